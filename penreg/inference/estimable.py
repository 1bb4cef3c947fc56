"""Which differences between rows of the design the tested slopes determine.

A slope has no estimate if its column is constant or redundant, or if the method was not asked for it. A difference
may still move a redundant column, provided that it keeps the relation which makes the column redundant. That is the
usual condition for an estimable function (Searle, 1971, Linear Models).
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.solvers.collinear import mean_squares
from penreg.solvers.linalg import ALIASED, whitener
from penreg.solvers.solver_data import InMemorySolverData

# A column is redundant if others leave under this share of its variance. Cross products resolve little less.
_REDUNDANT = 1e3 * ALIASED
# A difference keeps a relation if it misses it by under this share of its size, which allows for numerical slopes.
_TOLERANCE = 1e-4


def is_estimable(differences: Array, sample: InMemorySolverData, tested: Array, untested: Array) -> Array:
    """Tell whether the slopes of the columns `tested` determine each of `differences`, of shape (rows, p)."""
    if not len(untested):
        return np.ones(len(differences), bool)
    sizes = np.sqrt(mean_squares(sample))
    sizes[sizes == 0] = 1.0
    scaled = differences / sizes
    implied = scaled[:, tested] @ _relations(sample, tested, untested, sizes)
    misses = np.abs(scaled[:, untested] - implied).max(axis=1)
    return misses <= _TOLERANCE * np.abs(scaled).max(axis=1)


def _relations(sample: InMemorySolverData, tested: Array, untested: Array, sizes: Array) -> Array:
    """Return each untested column as a combination of the tested ones, all scaled; zeros if it is not redundant."""
    # As many columns as rows would explain anything.
    if not 0 < len(tested) < sample.n - 1:
        return np.zeros((len(tested), len(untested)))
    columns = np.concatenate([tested, untested])
    products = sample.design.select(tested).cross(sample.weights, sample.design.select(columns))
    products -= np.outer(sample.column_centres[tested], sample.column_centres[columns])
    products /= np.outer(sizes[tested], sizes[columns])
    factor, _ = whitener(np.ascontiguousarray(products[:, : len(tested)]))
    whitened = factor @ products[:, len(tested) :]
    is_redundant = (whitened**2).sum(axis=0) > 1 - _REDUNDANT
    return np.where(is_redundant, factor.T @ whitened, 0.0)
