"""What a fit leaves unexplained of each column. A column's score and information are those of that part."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.design.base import CHUNK_CELLS
from penreg.solvers.linalg import whitener
from penreg.solvers.solver_data import InMemorySolverData

#: What keeps under this share of its sum of squares is explained but for rounding.
EXPLAINED = 1e-8
# However tall the table, this many columns are copied at once: a cache line of a row.
_MIN_COLUMNS_TOGETHER = 8


def column_runs(sample: InMemorySolverData) -> list[Array]:
    """Divide the columns into runs that are small enough to copy."""
    step = max(CHUNK_CELLS // sample.n, _MIN_COLUMNS_TOGETHER)
    return [np.arange(start, min(start + step, sample.p)) for start in range(0, sample.p, step)]


class UniqueParts:
    """Regresses any column on the other `fitted` ones, with the rows' `curvature` as weights.

    Attributes
    ----------
    basis : ndarray of shape (n, rank)
        The fitted columns and any constant, made orthonormal.
    """

    def __init__(self, sample: InMemorySolverData, fitted: Array, curvature: Array) -> None:
        self._sample = sample
        self._fitted = fitted
        self._curvature = curvature[:, None]
        constant = self._as_regressed(np.ones((sample.n, 1 if sample.centred else 0)))
        bordered = np.hstack([constant, self.centred(fitted)])
        factor, _ = whitener(bordered.T @ (self._curvature * bordered))
        self.basis = bordered @ factor.T
        # What is left of each fitted column after all the others, up to its scale.
        self._of_fitted = self.basis @ factor[:, constant.shape[1] :]

    def centred(self, columns: Array) -> Array:
        values = self._sample.design.select(columns).toarray()
        return self._as_regressed(values - self._sample.mean[columns] if self._sample.centred else values)

    def _as_regressed(self, columns: Array) -> Array:
        """Return some columns on the rows that the curvature is for, which here are the sample's own."""
        return columns

    def of(self, columns: Array, centred: Array) -> tuple[Array, Array]:
        """Return the unique parts of some `centred` columns, and each one's information; NaN if none is left."""
        weighted = self._curvature * centred
        total = np.einsum("ij,ij->j", weighted, centred)
        parts = centred - self.basis @ (self.basis.T @ weighted)
        _, in_run, in_fit = np.intersect1d(columns, self._fitted, return_indices=True)
        parts[:, in_run] = self._of_fitted[:, in_fit]
        total[in_run] = 0.0
        information = (self._curvature * parts**2).sum(axis=0)
        return parts, np.where(information > EXPLAINED * total, information, np.nan)
