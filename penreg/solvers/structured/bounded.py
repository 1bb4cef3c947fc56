"""Least squares on the rows of a sparse matrix of any rank, with and without bounds."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from penreg.arrays import Array

# Bjorck's scaling of the augmented system: with unit rows, it resolves singular values down to about this.
_SCALE = 1e-10
_NEGLIGIBLE = 1e-12
_MAX_RELEASES = 1000


class RowSpace:
    """A sparse factorization that splits vectors between the span of some unit rows and its complement."""

    def __init__(self, rows: sparse.csr_array) -> None:
        m, self._n = rows.shape
        owners, diagonal = self._n + np.repeat(np.arange(m), np.diff(rows.indptr)), np.arange(self._n + m)
        entries = np.concatenate([rows.data, rows.data, np.repeat([_SCALE, -_SCALE], [self._n, m])])
        places = (np.concatenate([owners, rows.indices, diagonal]), np.concatenate([rows.indices, owners, diagonal]))
        self._factor = splu(sparse.csc_array((entries, places), shape=(len(diagonal),) * 2))

    def _solve(self, values: Array) -> Array:
        padded = np.zeros((self._factor.shape[0], *values.shape[1:]))
        padded[: self._n] = values
        return self._factor.solve(padded)

    def residual(self, values: Array) -> Array:
        """Return the part of `values` orthogonal to every row."""
        return _SCALE * self._solve(values)[: self._n]

    def split(self, values: Array) -> tuple[Array, Array]:
        """Return the shortest u that minimizes ``values - rows' u``, and that residual."""
        residual = self.residual(self.residual(values))
        # With dependent rows, u is accurate only for a right side that lies in their span.
        return self._solve(values - residual)[self._n :], residual

    def complement(self) -> Array:
        """Return an orthonormal basis of the vectors orthogonal to every row."""
        random = np.random.default_rng(0)
        n_probes = max(2 * self._n - self._factor.shape[0], 0) + 8
        while True:
            probes = self.residual(self.residual(random.standard_normal((self._n, n_probes))))
            basis, spread, _ = np.linalg.svd(probes, full_matrices=False)
            rank = np.count_nonzero(spread > 1e-4)
            if rank + 4 <= n_probes:
                return basis[:, :rank]
            n_probes *= 2


def bounded_least_squares(rows: sparse.csr_array, target: Array, limit: Array, u: Array) -> tuple[Array, Array]:
    """From u, minimize ``norm(target - rows' u)`` with ``abs(u) <= limit``; return u and the residual."""
    free, best = np.abs(u) < limit, np.inf
    for _ in range(_MAX_RELEASES):
        u, residual = _minimize_free(rows, target, limit, u, free)
        free, size = np.abs(u) < limit, float(np.linalg.norm(residual))
        released = ~free & (np.sign(u) * (rows @ residual) < -_NEGLIGIBLE * size)
        if not released.any() or size >= best:
            break
        free, best = free | released, size
    return u, residual


def _minimize_free(rows: sparse.csr_array, target: Array, limit: Array, u: Array, free: Array) -> tuple[Array, Array]:
    """Minimize over the `free` entries, fixing each that meets its bound on the way."""
    columns = rows.T
    while True:
        step = np.zeros(len(u))
        step[free], residual = RowSpace(rows[np.flatnonzero(free)]).split(target - columns @ u)
        bound = np.copysign(limit, step)
        beyond = np.flatnonzero(np.abs(u + step) > limit)
        if not len(beyond):
            return u + step, residual
        reach = (bound - u)[beyond] / step[beyond]
        first = reach.min()
        stop = np.clip(u + first * step, -limit, limit)
        stop[beyond[reach == first]] = bound[beyond[reach == first]]
        # A longer step, clipped, fixes many entries for one factorization.
        to_beat = np.linalg.norm(target - columns @ stop)
        for length in (1.0, 0.25, 0.06):
            trial = np.clip(u + length * step, -limit, limit)
            if length > first and np.linalg.norm(target - columns @ trial) < to_beat:
                stop = trial
                break
        u, free = stop, free & (stop != bound)
