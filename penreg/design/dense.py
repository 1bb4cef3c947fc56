"""A design stored as an array."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.design.base import Design, large_offsets, probe_rows, row_chunks
from penreg.kernels import products

_SMALL_PRODUCT = 1_000_000  # OpenBLAS multiplies in place up to this many multiplications


class Dense(Design):
    """Columns in an array of either memory order. Products are computed in the array's precision."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.shape = (values.shape[0], values.shape[1])

    def _cast(self, operand: Array) -> Array:
        return operand.astype(self.values.dtype, copy=False)

    def dot(self, coefs: Array) -> Array:
        return self._cast(coefs) @ self.values.T

    def tdot(self, residuals: Array) -> Array:
        residuals, (n, p) = self._cast(residuals), self.shape
        width = _SMALL_PRODUCT // max(residuals.size, 1) // 8 * 8
        if not (1 < len(residuals) <= 24 and 0 < 4 * width < p):
            return residuals @ self.values
        # For a few vectors, BLAS spends longer repacking X than multiplying, unless the product is small.
        whole, product = p - p % width, np.empty((p, len(residuals)), self.values.dtype)
        tiles, vectors = self.values.T[:whole].reshape(-1, width, n), residuals.T
        np.matmul(tiles, vectors if n > 400 else vectors.copy(), out=product[:whole].reshape(len(tiles), width, -1))
        product[whole:] = self.values.T[whole:] @ vectors
        return np.ascontiguousarray(product.T)

    def single(self) -> Dense:
        return Dense(self.values.astype(np.float32))

    def cross(self, weights: Array, other: Design | None = None) -> Array:
        if other is not None and not isinstance(other, Dense):
            return other.cross(weights, self).T
        x, y = self.values, self.values if other is None else other.values
        if weights.min() == weights.max():
            gram = x.T @ y
            gram *= weights[0]
            return gram
        if y.shape[1] < x.shape[1]:
            return Dense(y).cross(weights, self).T
        factors = self._cast(np.sqrt(weights) if other is None else weights)[:, None]
        gram = np.zeros((x.shape[1], y.shape[1]), x.dtype)
        for rows in row_chunks(*self.shape):
            scaled = x[rows] * factors[rows]
            gram += scaled.T @ (scaled if other is None else y[rows])
        return gram

    def squares(self, weights: Array) -> Array:
        if self.values.flags.f_contiguous and self.values.flags.writeable:
            every = np.arange(self.shape[1])
            return self.pair_sums(weights, every, every)
        if weights.min() == weights.max():
            return np.einsum("ij,ij->j", self.values, self.values) * weights[0]
        return sum((weights[rows] @ np.square(self.values[rows]) for rows in row_chunks(*self.shape)), np.zeros(1))

    def pair_sums(self, weights: Array, first: Array, second: Array) -> Array:
        if not self.values.flags.f_contiguous:
            return super().pair_sums(weights, first, second)
        return products.pair_sums(self.values.T, kernel_ready(weights), first, second)

    def select(self, columns: Array) -> Dense:
        if self.values.flags.c_contiguous:
            return Dense(self.values.take(columns, axis=1))
        return Dense(self.values.T[columns].T)

    def take(self, rows: Array | slice) -> Dense:
        if isinstance(rows, slice) or not self.values.flags.f_contiguous:
            return Dense(self.values[rows])
        return Dense(self.values.T.take(rows, axis=1).T)

    def toarray(self) -> Array:
        return self.values

    def recentred(self) -> tuple[Design, Array]:
        shift = large_offsets(self.values[probe_rows(self.shape[0])])
        return (Dense(self.values - shift) if shift.any() else self), shift
