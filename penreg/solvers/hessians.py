"""The two forms in which an inner solver gets the Hessian of the working set's latents."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from penreg.arrays import Array, kernel_ready
from penreg.kernels.descent import Rows
from penreg.solvers.basis import Basis, Scaling
from penreg.solvers.losses import DesignLoss


class GramHessian:
    """A matrix, with room to grow.

    Attributes
    ----------
    memo : dict
        Where an inner solver keeps what it derives from the matrix. It is emptied when the matrix changes.
    """

    def __init__(self, matrix: Array) -> None:
        self._buffer, self.size = kernel_ready(matrix, matrix.dtype.type), len(matrix)
        self.memo: dict[str, Any] = {}

    @property
    def matrix(self) -> Array:
        return self._buffer[: self.size, : self.size]

    def extend(self, rows: Array, limit: int) -> None:
        """Add rows, and their mirror columns, on the way to at most `limit` in all."""
        old, new = self.size, rows.shape[1]
        if new > len(self._buffer):
            larger = np.empty((max(new, min(limit, 2 * new + 200)),) * 2, self._buffer.dtype)
            larger[:old, :old] = self.matrix
            self._buffer = larger
        self._buffer[old:new, :new], self._buffer[:old, old:new] = rows, rows[:, :old].T
        self.size, self.memo = new, {}

    def diagonal(self) -> Array:
        return self.matrix.diagonal().astype(float)

    def dot(self, steps: Array) -> Array:
        return steps.astype(self._buffer.dtype, copy=False) @ self.matrix

    def block(self, latents: Array) -> Array:
        return self._buffer[latents].take(latents, axis=1).astype(float, copy=False)

    def for_kernel(self) -> tuple[Any, Any, Any, Array]:
        return self._buffer[: self.size], None, None, np.zeros(self.size, self._buffer.dtype)


class RowHessian:
    """The latents' own columns and a weight for each row, for working sets too large for a matrix.

    What joins rows or outputs is left out, and the outer iteration makes up for it.
    """

    def __init__(self, loss: DesignLoss, basis: Basis) -> None:
        mixing, design = basis.sparse(), loss.columns.design
        self.size = mixing.shape[0]
        self.output = kernel_ready(loss.outputs[mixing.indices[mixing.indptr[:-1]]], np.int64)
        parts = (mixing.data, loss.slots[mixing.indices], mixing.indptr)
        mixing = scipy.sparse.csr_array(parts, shape=(self.size, design.shape[1]))
        self.centre, stored = mixing @ loss.columns.centre, design.explicit()
        if scipy.sparse.issparse(stored):
            self.columns = scipy.sparse.csr_array(mixing @ stored.T)
        elif isinstance(basis, Scaling):
            self.columns = stored.T[mixing.indices]
            self.columns *= mixing.data[:, None].astype(stored.dtype)
        else:
            self.columns = kernel_ready(mixing.astype(stored.dtype) @ stored.T, stored.dtype.type)
        self.reweight(loss)

    def reweight(self, loss: DesignLoss) -> None:
        self.weights = kernel_ready(loss.curvature.diagonal / loss.sample.total, self.columns.dtype.type)
        self.totals = self.weights.sum(axis=1, dtype=float)
        self.sums = self._own(self.columns @ self.weights.T)
        self.memo: dict[str, Any] = {}

    def _own(self, by_output: Array) -> Array:
        return by_output[np.arange(self.size), self.output].astype(float)

    def diagonal(self) -> Array:
        if scipy.sparse.issparse(self.columns):
            squares = self.columns.multiply(self.columns) @ self.weights.T
        else:
            squares = np.stack([np.einsum("ji,ji,i->j", self.columns, self.columns, w) for w in self.weights], 1)
        return self._own(squares) - self.centre * (2 * self.sums - self.centre * self.totals[self.output])

    def dot(self, steps: Array) -> Array:
        result = np.empty_like(steps)
        for output, weights in enumerate(self.weights):
            own = self.output == output
            moved = ((steps * own) @ self.columns - ((steps * own) @ self.centre)[:, None]) * weights
            result[:, own] = (moved @ self.columns.T - moved.sum(axis=1)[:, None] * self.centre)[:, own]
        return result

    def root(self, latents: Array) -> Array:
        """Return R, with a row for each latent, such that ``R @ R.T`` is their Hessian."""
        columns, output = self.columns[latents], self.output[latents]
        centred = (columns.toarray() if scipy.sparse.issparse(columns) else columns) - self.centre[latents, None]
        return np.hstack([centred * (output == k)[:, None] * np.sqrt(w) for k, w in enumerate(self.weights)])

    def for_kernel(self) -> tuple[Any, Any, Any, Array]:
        outputs, n = self.weights.shape
        if scipy.sparse.issparse(self.columns):
            starts, values = kernel_ready(self.columns.indptr, np.int64), self.columns.data
            indices = kernel_ready(self.columns.indices, np.int32).view(np.uint32)
        else:
            starts, values, indices = np.arange(self.size + 1) * n, self.columns.ravel(), None
        rows = Rows(starts, values, self.output, self.centre, self.sums, self.weights, self.totals)
        return None, rows, indices, np.zeros(outputs * (n + 2), values.dtype)


Hessian = GramHessian | RowHessian
