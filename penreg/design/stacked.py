"""A design whose columns are spread over designs of different storage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.design.base import Design
from penreg.design.dense import Dense


class Stacked(Design):
    """``parts[i]`` holds the columns ``positions[i]``."""

    def __init__(self, parts: Sequence[Design], positions: Sequence[Array]) -> None:
        self.shape = (parts[0].shape[0], sum(part.shape[1] for part in parts))
        self.pieces: list[tuple[Design, Array]] = []
        for part, where in zip(parts, map(np.asarray, positions), strict=True):
            if isinstance(part, Stacked):
                self.pieces += [(inner, where[within]) for inner, within in part.pieces]
            elif part.shape[1]:
                self.pieces.append((part, where))

    def _gather(self, compute: Callable[[Design], Array], leading: tuple[int, ...] = ()) -> Array:
        """Place each part's result, which has a last axis over its columns."""
        result = np.empty((*leading, self.shape[1]))
        for part, where in self.pieces:
            result[..., where] = compute(part)
        return result

    def _restacked(self, parts: list[Design], positions: list[Array], n: int) -> Design:
        return Stacked(parts, positions) if parts else Dense(np.empty((n, 0)))

    def dot(self, coefs: Array) -> Array:
        total = np.zeros((len(coefs), self.shape[0]))
        for part, where in self.pieces:
            total += part.dot(coefs[:, where])
        return total

    def tdot(self, residuals: Array) -> Array:
        return self._gather(lambda part: part.tdot(residuals), (len(residuals),))

    def cross(self, weights: Array, other: Design | None = None) -> Array:
        if other is not None:
            return self._gather(lambda part: part.cross(weights, other).T, (other.shape[1],)).T
        gram = np.empty((self.shape[1], self.shape[1]))
        for i, (part, where) in enumerate(self.pieces):
            gram[np.ix_(where, where)] = part.cross(weights)
            for earlier, there in self.pieces[:i]:
                block = part.cross(weights, earlier)
                gram[np.ix_(where, there)], gram[np.ix_(there, where)] = block, block.T
        return gram

    def squares(self, weights: Array) -> Array:
        return self._gather(lambda part: part.squares(weights))

    def select(self, columns: Array) -> Design:
        return self._pick(columns, lambda part, local: part.select(local))

    def subset(self, columns: Array) -> Design:
        return self._pick(columns, lambda part, local: part.subset(local))

    def _pick(self, columns: Array, pick: Callable[[Design, Array], Design]) -> Design:
        parts, positions = [], []
        for part, where in self.pieces:
            local = np.full(self.shape[1], -1)
            local[where] = np.arange(len(where))
            wanted = np.flatnonzero(local[columns] >= 0)
            if len(wanted):
                parts.append(pick(part, local[columns[wanted]]))
                positions.append(wanted)
        return parts[0] if len(parts) == 1 else self._restacked(parts, positions, self.shape[0])

    def take(self, rows: Array | slice) -> Design:
        parts = [part.take(rows) for part, _ in self.pieces]
        n = len(range(self.shape[0])[rows] if isinstance(rows, slice) else rows)
        return self._restacked(parts, [where for _, where in self.pieces], n)

    def toarray(self) -> Array:
        return self._gather(lambda part: part.toarray(), (self.shape[0],))

    def explicit(self) -> Any:
        matrices = [part.explicit() for part, _ in self.pieces]
        if not any(map(scipy.sparse.issparse, matrices)):
            return self.toarray()
        joined = scipy.sparse.hstack([scipy.sparse.csc_array(matrix) for matrix in matrices], format="csc")
        return joined[:, np.argsort(np.concatenate([where for _, where in self.pieces]))]

    def filled(self) -> Array:
        return self._gather(lambda part: part.filled())

    def recentred(self) -> tuple[Design, Array]:
        parts, shift = [], np.zeros(self.shape[1])
        for part, where in self.pieces:
            shifted, shift[where] = part.recentred()
            parts.append(shifted)
        return self._restacked(parts, [where for _, where in self.pieces], self.shape[0]), shift
