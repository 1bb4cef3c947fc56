"""A design stored by its nonzero entries; a factor costs one entry a row, however many levels it has."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse

from penreg.arrays import Array, kernel_ready
from penreg.design.base import Design, row_chunks
from penreg.design.dense import Dense
from penreg.design.stacked import Stacked
from penreg.kernels import products

#: A matrix with more than this many rows for each column is multiplied row by row. This affects only the speed.
_TALL = 8
#: With many rows and few entries in each, as a large factor has, vectors are multiplied one at a time. SciPy takes a
#: batch only as columns, and transposing that would cost more than the products. These too affect only the speed.
_MANY_ROWS = 10_000
_FEW_PER_ROW = 2
#: A column with a larger share of nonzero entries is recentred as a dense one. Below it, the zeros alone keep the
#: mean within three SDs of zero.
_NEARLY_FULL = 0.9


class Sparse(Design):
    """Columns in a compressed sparse matrix.

    Attributes
    ----------
    matrix : scipy.sparse.csc_array of shape (n, p)
    """

    def __init__(self, matrix: scipy.sparse.sparray | scipy.sparse.spmatrix | Array) -> None:
        self.matrix = scipy.sparse.csc_array(matrix, dtype=np.float64)
        self.shape = self.matrix.shape

    @cached_property
    def by_row(self) -> scipy.sparse.csr_array:
        """A copy compressed by row, with each row's entries in order and none repeated."""
        by_row = self.matrix.tocsr()
        by_row.sum_duplicates()
        return by_row

    @property
    def _for_products(self) -> scipy.sparse.csr_array | scipy.sparse.csc_array:
        """The copy that reads the long side of a product in order, so that the short side stays in cache."""
        n, p = self.shape
        return self.by_row if n > _TALL * p else self.matrix

    def _times_each(self, matrix: scipy.sparse.sparray, vectors: Array) -> Array:
        """Return `matrix`, which is this one or its transpose, times each row of `vectors`."""
        n = self.shape[0]
        if n < _MANY_ROWS or self.matrix.nnz > _FEW_PER_ROW * n:
            return (matrix @ vectors.T).T
        results = np.empty((len(vectors), matrix.shape[0]))
        for result, vector in zip(results, vectors, strict=True):
            result[:] = matrix @ vector
        return results

    def dot(self, coefs: Array) -> Array:
        return np.ascontiguousarray(self._times_each(self._for_products, coefs))

    def tdot(self, residuals: Array) -> Array:
        return self._times_each(self._for_products.T, residuals)

    def cross(self, weights: Array, other: Design | None = None) -> Array:
        if other is None:
            return self._gram(weights)
        if isinstance(other, Stacked):
            # It calls back with each of its parts, so that the sparse ones stay sparse.
            return other.cross(weights, self).T
        if isinstance(other, Sparse):
            product = self.matrix.T @ scipy.sparse.diags_array(weights) @ other.by_row
            return product.toarray()
        gram = np.zeros((self.shape[1], other.shape[1]))
        for rows in row_chunks(*other.shape):
            weighted = np.multiply(other.take(rows).toarray(), weights[rows, None], order="C")
            gram += self.by_row[rows].T @ weighted
        return gram

    def _gram(self, weights: Array) -> Array:
        """Return ``X.T @ diag(weights) @ X`` as a dense array."""
        by_row = self.by_row
        starts = kernel_ready(by_row.indptr, np.int32)
        columns = kernel_ready(by_row.indices, np.int32)
        return products.sparse_gram(starts, columns, by_row.data, kernel_ready(weights), self.shape[1])

    def squares(self, weights: Array) -> Array:
        return self.matrix.multiply(self.matrix).T @ weights

    def select(self, columns: Array) -> Sparse:
        return Sparse(self.matrix[:, columns])

    def take(self, rows: Array | slice) -> Sparse:
        return Sparse(self.by_row[rows])

    def toarray(self) -> Array:
        return self.matrix.toarray()

    def explicit(self) -> scipy.sparse.csc_array:
        return self.matrix

    def filled(self) -> Array:
        return np.diff(self.matrix.indptr)

    def recentred(self) -> tuple[Design, Array]:
        n, p = self.shape
        # Only a nearly full column can have a mean that dwarfs its SD, and it takes no more memory dense.
        is_full = self.filled() > _NEARLY_FULL * n
        if not is_full.any():
            return self, np.zeros(p)
        full = np.flatnonzero(is_full)
        others = np.flatnonzero(~is_full)
        dense = Dense(self.select(full).toarray())
        return Stacked([dense, self.select(others)], [full, others]).recentred()
