"""A design stored by its nonzero entries; a factor costs one entry a row, however many levels it has."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from penreg.arrays import Array, kernel_ready
from penreg.design.base import Design, row_chunks
from penreg.design.dense import Dense
from penreg.design.stacked import Stacked
from penreg.kernels import products


class Sparse(Design):
    """Columns in a compressed sparse matrix."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = scipy.sparse.csc_array(matrix, dtype=np.float64)
        self.shape = self.matrix.shape

    @cached_property
    def _by_row(self) -> Any:
        rows = self.matrix.tocsr()
        rows.sum_duplicates()
        return rows

    @property
    def _streamed(self) -> Any:
        """The layout that reads the long side of a product in order, and so stays in cache."""
        return self._by_row if self.shape[0] > 8 * self.shape[1] else self.matrix

    def dot(self, coefs: Array) -> Array:
        return np.ascontiguousarray((self._streamed @ coefs.T).T)

    def tdot(self, residuals: Array) -> Array:
        return (self._streamed.T @ residuals.T).T

    def cross(self, weights: Array, other: Design | None = None) -> Array:
        if other is None:
            rows = self._by_row
            starts, indices = (kernel_ready(part, np.int32) for part in (rows.indptr, rows.indices))
            return products.sparse_gram(starts, indices, rows.data, kernel_ready(weights), self.shape[1])
        if isinstance(other, Stacked):
            return other.cross(weights, self).T
        if isinstance(other, Sparse):
            return (self.matrix.T @ scipy.sparse.diags_array(weights) @ other._by_row).toarray()
        gram = np.zeros((self.shape[1], other.shape[1]))
        for chunk in row_chunks(*other.shape):
            scaled = np.multiply(other.take(chunk).toarray(), weights[chunk, None], order="C")
            gram += self._by_row[chunk].T @ scaled
        return gram

    def squares(self, weights: Array) -> Array:
        return self.matrix.multiply(self.matrix).T @ weights

    def select(self, columns: Array) -> Sparse:
        return Sparse(self.matrix[:, columns])

    def take(self, rows: Array | slice) -> Sparse:
        return Sparse(self._by_row[rows])

    def toarray(self) -> Array:
        return self.matrix.toarray()

    def explicit(self) -> Any:
        return self.matrix

    def filled(self) -> Array:
        return np.diff(self.matrix.indptr)

    def recentred(self) -> tuple[Design, Array]:
        # Only a nearly full column can have a mean that dwarfs its spread, and it is no larger dense.
        full = self.filled() > 0.9 * self.shape[0]
        if not full.any():
            return self, np.zeros(self.shape[1])
        positions = [np.flatnonzero(full), np.flatnonzero(~full)]
        parts = [Dense(self.select(positions[0]).toarray()), self.select(positions[1])]
        return Stacked(parts, positions).recentred()
