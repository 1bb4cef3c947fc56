"""A design whose columns are products of two stored columns, computed on demand."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.design.base import CHUNK_CELLS, Design, large_offsets, probe_rows, row_chunks
from penreg.design.dense import Dense
from penreg.kernels import products


class Products(Design):
    """Column j is ``base[:, left[j]] * base[:, right[j]] - shift[j]``."""

    def __init__(self, base: Array, left: Array, right: Array, shift: Array | None = None) -> None:
        self.base = kernel_ready(base.T).T
        self.left, self.right = kernel_ready(left, np.int64), kernel_ready(right, np.int64)
        self.shift = np.zeros(len(left)) if shift is None else shift
        self.shape = (len(base), len(left))

    def dot(self, coefs: Array) -> Array:
        used = np.flatnonzero(coefs.any(axis=0))
        total = np.zeros((len(coefs), self.shape[0]))
        step = max(CHUNK_CELLS // max(self.shape[0], 1), 16)
        for start in range(0, len(used), step):
            columns = used[start : start + step]
            total += self.select(columns).dot(coefs[:, columns])
        return total

    def tdot(self, residuals: Array) -> Array:
        # All pairs at once are base' diag(r) base, and each sign of r makes a symmetric product.
        result = np.empty((len(residuals), self.shape[1]))
        if self.base.shape[1] ** 2 > 64 * self.shape[1]:
            for rows in row_chunks(self.shape[1], self.shape[0]):
                result[:, rows] = self.select(np.arange(self.shape[1])[rows]).tdot(residuals)
            return result
        base = Dense(self.base)
        for row, residual in zip(result, residuals, strict=True):
            gram = np.zeros((self.base.shape[1],) * 2)
            for sign in (1.0, -1.0):
                chosen = np.flatnonzero(sign * residual > 0)
                if len(chosen):
                    gram += sign * base.take(chosen).cross(sign * residual[chosen])
            row[:] = gram[self.left, self.right] - residual.sum() * self.shift
        return result

    def cross(self, weights: Array, other: Design | None = None) -> Array:
        gram = np.zeros((self.shape[1], (other or self).shape[1]))
        for rows in row_chunks(*self.shape):
            gram += Dense(self.take(rows).toarray()).cross(weights[rows], other and other.take(rows))
        return gram

    def squares(self, weights: Array) -> Array:
        every = np.arange(self.shape[1])
        return self.pair_sums(weights, every, every)

    def pair_sums(self, weights: Array, first: Array, second: Array) -> Array:
        stored = (self.base.T, self.left, self.right, self.shift, kernel_ready(weights))
        step = max(500 * CHUNK_CELLS // self.shape[0], 1)  # short calls let Ctrl-C through
        chunks = [slice(start, start + step) for start in range(0, max(len(first), 1), step)]
        return np.concatenate([products.product_pair_sums(*stored, first[at], second[at]) for at in chunks])

    def select(self, columns: Array) -> Dense:
        values = self.base.T[self.left[columns]]
        values *= self.base.T[self.right[columns]]
        values -= self.shift[columns, None]
        return Dense(values.T)

    def subset(self, columns: Array) -> Products:
        return Products(self.base, self.left[columns], self.right[columns], self.shift[columns])

    def take(self, rows: Array | slice) -> Products:
        return Products(self.base[rows], self.left, self.right, self.shift)

    def toarray(self) -> Array:
        return self.select(np.arange(self.shape[1])).values

    def recentred(self) -> tuple[Design, Array]:
        shift = large_offsets(self.take(probe_rows(self.shape[0])).toarray())
        return Products(self.base, self.left, self.right, self.shift + shift), shift
