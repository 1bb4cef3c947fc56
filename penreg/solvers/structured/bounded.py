"""Least squares on the rows of a sparse matrix A of any rank, with and without bounds::

    minimize over u:   norm(target - A' u)   subject to   abs(u) <= limit

This is the dual of finding a generalized lasso's direction of steepest descent. Bounds are handled by an active-set
method like that of Stark and Parker (1995), "Bounded-variable least-squares". Each unbounded problem is solved through
the augmented system, which does not square the condition number as the normal equations would (Bjorck, 1996,
"Numerical Methods for Least Squares Problems").
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import qr
from scipy.sparse.linalg import splu

from penreg.arrays import Array

#: Bjorck's scaling of the augmented system. With unit rows, it resolves singular values down to about this.
_SCALE = 1e-10
#: A gradient this small, relative to the residual, is rounding error and releases no bound.
_NEGLIGIBLE = 1e-12
#: A safeguard only: each release of bounds lowers the residual.
_MAX_RELEASES = 1000
#: The shares of a full step that are tried, clipped to the bounds. Each is about a quarter of the one before.
_TRIAL_LENGTHS = (1.0, 0.25, 0.06)
#: Random vectors drawn beyond the least possible dimension of a null space.
_EXTRA_PROBES = 8
#: With this many more random vectors than their rank, they are all but sure to span the null space well.
_MIN_SPARE_PROBES = 4
#: Projected standard normal vectors have pivots of order one or of rounding error; this lies between.
_RANK_THRESHOLD = 1e-4


class UnitRows:
    """A sparse matrix A of shape (m, n), with rows of unit length, of which any subset can be factored.

    With s for `_SCALE`, the augmented system is::

        [ s I    A'  ] [ residual / s ]   [ values ]
        [ A     -s I ] [ u            ] = [ 0      ]

    The lower right block amounts to a ridge of s^2, which makes the system regular whatever the rank of A. It is laid
    out once, as that costs more than to factor it. A subset of the rows only sets the others' entries to zero.
    """

    def __init__(self, matrix: sparse.csr_array) -> None:
        n_rows, n_columns = matrix.shape
        self.matrix = matrix
        self.transposed = matrix.T
        self._row_of_entry = np.repeat(np.arange(n_rows), np.diff(matrix.indptr))
        size = n_columns + n_rows
        shifted_rows = n_columns + self._row_of_entry
        diagonal = np.arange(size)
        # The entries of A, of A' and of the diagonal, in turn.
        entries = np.concatenate([matrix.data, matrix.data, np.repeat([_SCALE, -_SCALE], [n_columns, n_rows])])
        entry_rows = np.concatenate([shifted_rows, matrix.indices, diagonal])
        entry_columns = np.concatenate([matrix.indices, shifted_rows, diagonal])
        self._system = sparse.csc_array((entries, (entry_rows, entry_columns)), shape=(size, size))
        self._system_columns = np.repeat(diagonal, np.diff(self._system.indptr))
        # The same subset is often asked for twice in a row.
        self._last_span: RowSpace | None = None

    def __getstate__(self) -> dict[str, object]:
        """Leave out SciPy's factorization, which cannot be pickled."""
        return self.__dict__ | {"_last_span": None}

    def span(self, chosen: Array) -> RowSpace:
        """Return the span of the `chosen` rows, a mask."""
        last = self._last_span
        if last is not None and np.array_equal(last.chosen, chosen):
            return last
        in_use = np.concatenate([np.ones(self.matrix.shape[1], bool), chosen])
        system = self._system.copy()
        rows = system.indices
        columns = self._system_columns
        system.data *= (in_use[rows] & in_use[columns]) | (rows == columns)
        system.eliminate_zeros()
        self._last_span = RowSpace(system, chosen)
        return self._last_span

    def null_space(self, chosen: Array) -> Array:
        """Return an orthonormal basis, of shape (n, n - rank), of the vectors orthogonal to the `chosen` rows.

        It begins with a unit vector for each column that those rows do not touch.
        """
        is_touched = np.zeros(self.matrix.shape[1], bool)
        is_touched[self.matrix.indices[chosen[self._row_of_entry]]] = True
        untouched = np.flatnonzero(~is_touched)
        on_touched = self.span(chosen).complement_within(np.flatnonzero(is_touched))
        basis = np.zeros((len(is_touched), len(untouched) + on_touched.shape[1]))
        basis[untouched, np.arange(len(untouched))] = 1.0
        basis[is_touched, len(untouched) :] = on_touched
        return basis


class RowSpace:
    """A sparse factorization that splits vectors between the span of some rows and its orthogonal complement.

    `system` is the augmented system of some `UnitRows`, with zeros for those that the mask `chosen` leaves out.
    """

    def __init__(self, system: sparse.csc_array, chosen: Array) -> None:
        self.chosen = chosen.copy()
        self._n_rows = len(chosen)
        self._n_columns = system.shape[0] - len(chosen)
        # The factors are too sparse to gain from treating columns together.
        self._factor = splu(system, relax=1, panel_size=1)

    def split(self, values: Array) -> tuple[Array, Array]:
        """Return the shortest u, zero on the other rows, that minimizes ``norm(values - A' u)``, and that residual."""
        residual = self._residual(values)
        # With dependent rows, u is accurate only for a right side that lies in their span.
        multipliers = self._solve(values - residual)[self._n_columns :]
        return multipliers, residual

    def complement_within(self, columns: Array) -> Array:
        """Return an orthonormal basis of the complement, along `columns`, which hold all of the rows' entries.

        Random vectors are projected onto that space, in growing numbers, until they are linearly dependent.
        """
        rng = np.random.default_rng(0)
        n_probes = max(len(columns) - int(self.chosen.sum()), 0) + _EXTRA_PROBES
        while True:
            probes = np.zeros((self._n_columns, n_probes))
            probes[columns] = rng.standard_normal((len(columns), n_probes))
            projected = self._residual(probes)[columns]
            basis, triangle, _ = qr(projected, mode="economic", pivoting=True, check_finite=False)
            rank = np.count_nonzero(np.abs(triangle.diagonal()) > _RANK_THRESHOLD)
            if rank + _MIN_SPARE_PROBES <= n_probes:
                return basis[:, :rank]
            n_probes *= 2

    def _residual(self, values: Array) -> Array:
        """Return the part of `values`, a vector or columns of them, that is orthogonal to every row."""
        for _ in range(2):  # a second projection removes the error of the first
            values = _SCALE * self._solve(values)[: self._n_columns]
        return values

    def _solve(self, values: Array) -> Array:
        right_side = np.zeros((self._n_columns + self._n_rows, *values.shape[1:]))
        right_side[: self._n_columns] = values
        return self._factor.solve(right_side)


def bounded_least_squares(rows: UnitRows, target: Array, limit: Array, start: Array) -> tuple[Array, Array]:
    """Minimize ``norm(target - rows' u)`` subject to ``abs(u) <= limit``, and return u and the residual.

    `rows` has shape (m, n), `target` has shape (n,), and `limit` and the feasible `start` have shape (m,). A limit of
    zero leaves a row out.
    """
    u = start
    free = np.abs(u) < limit
    least_norm = np.inf
    for _ in range(_MAX_RELEASES):
        u, residual = _minimize_free(rows, target, limit, u, free)
        free = np.abs(u) < limit
        residual_norm = float(np.linalg.norm(residual))
        improves_inward = np.sign(u) * (rows.matrix @ residual) < -_NEGLIGIBLE * residual_norm
        released = ~free & improves_inward
        if not released.any() or residual_norm >= least_norm:
            break
        free = free | released
        least_norm = residual_norm
    return u, residual


def _minimize_free(rows: UnitRows, target: Array, limit: Array, u: Array, free: Array) -> tuple[Array, Array]:
    """Minimize over the `free` entries of u, fixing each that meets its bound on the way; return u and the residual."""
    transposed = rows.transposed
    while True:
        step, residual = rows.span(free).split(target - transposed @ u)
        beyond = np.flatnonzero(np.abs(u + step) > limit)
        if not len(beyond):
            return u + step, residual

        # Stopping at the first bound is sure to lower the residual.
        bound_ahead = np.copysign(limit, step)
        lengths = (bound_ahead - u)[beyond] / step[beyond]
        safe_length = lengths.min()
        blocking = beyond[lengths == safe_length]
        next_u = np.clip(u + safe_length * step, -limit, limit)
        next_u[blocking] = bound_ahead[blocking]

        # A longer step, clipped, fixes many entries for one factorization. Take it if it does better.
        safe_norm = np.linalg.norm(target - transposed @ next_u)
        for length in _TRIAL_LENGTHS:
            trial = np.clip(u + length * step, -limit, limit)
            if length > safe_length and np.linalg.norm(target - transposed @ trial) < safe_norm:
                next_u = trial
                break
        u = next_u
        free = free & (u != bound_ahead)
