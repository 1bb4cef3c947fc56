"""What a solver may ask of a design matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from penreg.arrays import Array

# Temporary copies are made this many cells at a time.
CHUNK_CELLS = 1 << 20


class Design(ABC):
    """An n x p matrix X of raw columns, without the intercept. A batch of vectors has one in each row."""

    shape: tuple[int, int]

    @abstractmethod
    def dot(self, coefs: Array) -> Array:
        """Return ``coefs @ X.T``, as a new array."""

    @abstractmethod
    def tdot(self, residuals: Array) -> Array:
        """Return ``residuals @ X``."""

    @abstractmethod
    def cross(self, weights: Array, other: Design | None = None) -> Array:
        """Return ``X.T @ diag(weights) @ other``, which is X itself by default. Weights are not negative."""

    @abstractmethod
    def squares(self, weights: Array) -> Array:
        """Return the weighted sum of squares of each column."""

    @abstractmethod
    def select(self, columns: Array) -> Design:
        """Return the given columns, stored explicitly."""

    @abstractmethod
    def take(self, rows: Array | slice) -> Design:
        """Return the given rows."""

    @abstractmethod
    def toarray(self) -> Array:
        """Return X as an array, which the caller must not modify."""

    @abstractmethod
    def recentred(self) -> tuple[Design, Array]:
        """Return ``X - shift`` and `shift`, nonzero where a mean is so large that centring would cancel."""

    def single(self) -> Design:
        """Return X in single precision, if that makes `tdot` faster."""
        return self

    def subset(self, columns: Array) -> Design:
        """Return the given columns, stored no less compactly than they are."""
        return self.select(columns)

    def explicit(self) -> Any:
        """Return X as an array, or as a sparse matrix if any of it is sparse."""
        return self.toarray()

    def filled(self) -> Array:
        """Return the number of stored entries in each column."""
        return np.full(self.shape[1], self.shape[0])

    def pair_sums(self, weights: Array, first: Array, second: Array) -> Array:
        """Return the entries ``[first, second]`` of the weighted Gram; neighbouring pairs share columns."""
        sums = np.empty(len(first))
        start, step = 0, 256
        while start < len(first):
            pairs = slice(start, start + step)
            columns, local = np.unique([first[pairs], second[pairs]], return_inverse=True)
            sums[pairs] = self.select(columns).cross(weights)[tuple(local.reshape(2, -1))]
            start += step
        return sums


def row_chunks(n: int, width: int) -> Iterator[slice]:
    """Split the rows into runs that are short enough to copy, and long enough for BLAS."""
    step = max(CHUNK_CELLS // max(width, 1), min(width, 2048))
    return (slice(start, start + step) for start in range(0, n, step))


def probe_rows(n: int) -> slice:
    """Return a few rows spread over the data."""
    return slice(None, None, max(n // 24, 1))


def large_offsets(probe: Array) -> Array:
    """Return a typical value of each column that lies far from zero for its spread, and zero elsewhere."""
    low, high = probe.min(axis=0), probe.max(axis=0)
    typical = probe[len(probe) // 2]
    # A column of ones and rare zeros looks constant, but its spread is no danger.
    far = (np.abs(typical) > 8 * (high - low)) & ~((low == 1) & (high == 1))
    return np.where(far, typical, 0.0)
