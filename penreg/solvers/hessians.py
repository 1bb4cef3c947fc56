"""The two forms in which an inner solver gets the Hessian of the working set's latents.

They are the "covariance" and the "naive" updates of Friedman, Hastie and Tibshirani (2010), "Regularization paths for
generalized linear models via coordinate descent". Updating one latent reads a row of the matrix in the first form, and
the latent's column of data in the second.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from penreg.arrays import Array, kernel_ready
from penreg.kernels.descent import HessianRows
from penreg.solvers.basis import Basis, Scaling
from penreg.solvers.design_loss import DesignLoss
from penreg.solvers.linalg import is_well_conditioned, solve_aliased

#: A matrix that outgrows its buffer gets one for twice its latents and this many more, so that copies are rare.
_SPARE_LATENTS = 200
#: If steps move at most this share of the latents, it is quicker to copy their rows than to read the whole matrix.
_FEW_MOVED = 0.25
#: Besides a value for each row, an output's state holds two sums; see `penreg.kernels.descent.HessianRows`.
_SUMS_IN_STATE = 2


class KernelHessian(NamedTuple):
    """A Hessian as the descent kernels take it. Numba compiles away the branches for the parts that are None.

    Attributes
    ----------
    gram : ndarray or None
        The matrix. Its rows may be longer than it has latents.
    rows : HessianRows or None
        The latents' columns, if there is no matrix.
    indices : ndarray or None
        The row of each stored value, if those columns are sparse.
    state : ndarray
        Zeros, in which a kernel keeps the Hessian times its step.
    """

    gram: Array | None
    rows: HessianRows | None
    indices: Array | None
    state: Array


class GramHessian:
    """A matrix, with room to grow.

    Attributes
    ----------
    size : int
        The number of latents.
    memo : dict
        Where an inner solver keeps what it derives from the matrix. It is emptied when the matrix changes.
    """

    def __init__(self, matrix: Array) -> None:
        self._buffer = kernel_ready(matrix, matrix.dtype.type)
        self.size = len(matrix)
        self.memo: dict[str, Any] = {}

    @property
    def matrix(self) -> Array:
        return self._buffer[: self.size, : self.size]

    def extend(self, rows: Array, limit: int) -> None:
        """Add rows of shape (added, size + added), and their mirror columns, on the way to at most `limit` in all."""
        old_size = self.size
        new_size = rows.shape[1]
        if new_size > len(self._buffer):
            capacity = max(new_size, min(limit, 2 * new_size + _SPARE_LATENTS))
            larger = np.empty((capacity, capacity), self._buffer.dtype)
            larger[:old_size, :old_size] = self.matrix
            self._buffer = larger
        self._buffer[old_size:new_size, :new_size] = rows
        self._buffer[:old_size, old_size:new_size] = rows[:, :old_size].T
        self.size = new_size
        self.memo = {}

    def diagonal(self) -> Array:
        return self.matrix.diagonal().astype(float)

    def dot(self, steps: Array) -> Array:
        """Return the Hessian times each row of `steps`."""
        steps = steps.astype(self._buffer.dtype, copy=False)
        moved = np.flatnonzero(steps.any(axis=0))
        if len(moved) > _FEW_MOVED * self.size:
            return steps @ self.matrix
        return steps[:, moved] @ self.matrix[moved]

    def block(self, latents: Array) -> Array:
        """Return the Hessian of some latents, in double precision."""
        return self._buffer[latents].take(latents, axis=1).astype(float, copy=False)

    def is_well_conditioned(self) -> bool:
        """Tell whether no latent's column nearly repeats the others."""
        return is_well_conditioned(self.matrix)

    def solve(self, gradient: Array) -> tuple[Array, int]:
        """Return a solution of ``H step = gradient``, and the rank of H."""
        return solve_aliased(self.matrix, gradient)

    def for_kernel(self) -> KernelHessian:
        # Whole rows of the buffer are contiguous, as the kernels require, and `matrix` is not.
        state = np.zeros(self.size, self._buffer.dtype)
        return KernelHessian(gram=self._buffer[: self.size], rows=None, indices=None, state=state)


class RowHessian:
    """The latents' own columns and a weight for each row, for working sets too large for a matrix.

    For each output, it stands for ``(Z - centre)' diag(weights) (Z - centre)``. Second derivatives that join different
    rows or outputs are left out, and further Newton steps make up for that.

    Attributes
    ----------
    size : int
        The number of latents.
    columns : ndarray or csr_array of shape (size, n)
        The transpose of Z: how each latent moves the linear predictor, before centring.
    centre, output : ndarray of shape (size,)
        What centring takes from each latent's column, and the output that the latent acts on.
    weights : ndarray of shape (outputs, n)
    totals : ndarray of shape (outputs,)
        The sums of the weights.
    sums : ndarray of shape (size,)
        The weighted sum of each latent's column.
    memo : dict
        As in `GramHessian`.
    """

    def __init__(self, loss: DesignLoss, basis: Basis) -> None:
        by_coordinate = basis.sparse()
        self.size = by_coordinate.shape[0]
        # All of a latent's coordinates belong to one output, so the first tells which.
        first_coordinates = by_coordinate.indices[by_coordinate.indptr[:-1]]
        self.output = kernel_ready(loss.outputs[first_coordinates], np.int64)

        design = loss.columns.design
        slots = loss.slots[by_coordinate.indices]
        shape = (self.size, design.shape[1])
        by_slot = scipy.sparse.csr_array((by_coordinate.data, slots, by_coordinate.indptr), shape=shape)
        self.centre = by_slot @ loss.columns.centre

        stored = design.explicit()
        self._is_sparse = scipy.sparse.issparse(stored)
        if self._is_sparse:
            self.columns = scipy.sparse.csr_array(by_slot @ stored.T)
        elif isinstance(basis, Scaling):
            self.columns = stored.T[by_slot.indices]
            self.columns *= by_slot.data[:, None].astype(stored.dtype)
        else:
            self.columns = kernel_ready(by_slot.astype(stored.dtype) @ stored.T, stored.dtype.type)
        self.reweight(loss)

    def reweight(self, loss: DesignLoss) -> None:
        """Take the weights from the point that the loss was last linearized at."""
        self.weights = kernel_ready(loss.curvature.diagonal / loss.sample.total, self.columns.dtype.type)
        self.totals = self.weights.sum(axis=1, dtype=float)
        self.sums = self._at_own_output(self.columns @ self.weights.T)
        self.memo: dict[str, Any] = {}

    def _at_own_output(self, table: Array) -> Array:
        """Pick each latent's entry from a table of shape (size, outputs)."""
        return table[np.arange(self.size), self.output].astype(float)

    def diagonal(self) -> Array:
        if self._is_sparse:
            columns = self.columns
            squared = scipy.sparse.csr_array((columns.data**2, columns.indices, columns.indptr), columns.shape)
            squares = squared @ self.weights.T
        else:
            by_output = [np.einsum("ji,ji,i->j", self.columns, self.columns, weights) for weights in self.weights]
            squares = np.stack(by_output, axis=1)
        centring = self.centre * (2 * self.sums - self.centre * self.totals[self.output])
        return self._at_own_output(squares) - centring

    def dot(self, steps: Array) -> Array:
        """Return the Hessian times each row of `steps`."""
        products = np.empty_like(steps)
        for output, weights in enumerate(self.weights):
            own = self.output == output
            own_steps = np.where(own, steps, 0)
            eta_change = own_steps @ self.columns - (own_steps @ self.centre)[:, None]
            weighted = eta_change * weights
            by_latent = weighted @ self.columns.T - weighted.sum(axis=1)[:, None] * self.centre
            products[:, own] = by_latent[:, own]
        return products

    def root(self, latents: Array) -> Array:
        """Return R, of shape (latents, outputs * n), such that ``R @ R.T`` is the Hessian of some latents."""
        columns = self.columns[latents]
        if self._is_sparse:
            columns = columns.toarray()
        centred = columns - self.centre[latents, None]
        outputs = self.output[latents, None]
        parts = [np.where(outputs == k, centred, 0.0) * np.sqrt(weights) for k, weights in enumerate(self.weights)]
        return np.hstack(parts)

    def for_kernel(self) -> KernelHessian:
        n_outputs, n = self.weights.shape
        if self._is_sparse:
            starts = kernel_ready(self.columns.indptr, np.int64)
            values = self.columns.data
            # Numba need not check an unsigned index for a negative value.
            indices = kernel_ready(self.columns.indices, np.int32).view(np.uint32)
        else:
            starts = np.arange(self.size + 1) * n
            values = self.columns.ravel()
            indices = None
        rows = HessianRows(
            starts=starts,
            values=values,
            output=self.output,
            centre=self.centre,
            sums=self.sums,
            weights=self.weights,
            totals=self.totals,
        )
        state = np.zeros(n_outputs * (n + _SUMS_IN_STATE), values.dtype)
        return KernelHessian(gram=None, rows=rows, indices=indices, state=state)


Hessian = GramHessian | RowHessian
