"""One graph estimator on one sample, and its fits down a grid of lams."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np

from penreg.arrays import Array
from penreg.multivariate.covariance import to_correlation
from penreg.multivariate.descent import TUNING_TOL
from penreg.multivariate.standardized import StandardizedData
from penreg.multivariate.tuning import geometric_grid

_GRID_RATIO = 0.9
# The default grid starts this factor above lam_max, so that rounding lets no edge in.
_ABOVE_LAM_MAX = 1.0 + 1e-9
# It ends at this share of a correlation's standard error, 1 / sqrt(n), or of its start if that is lower.
_END_SHARE_OF_NOISE = 0.3
_END_SHARE_OF_START = 0.1
# The sample size to suppose for that, if a covariance matrix came without one.
_NOMINAL_NOBS = 100
# A relaxed fit keeps this share of lam, so that it exists though variables repeat each other.
_RELAXED_SHARE = 0.002


class GraphFit(Protocol):
    """What every graph solver returns."""

    @property
    def weights(self) -> Array:
        """A symmetric matrix with a zero diagonal, which is nonzero at the edges."""

    @property
    def converged(self) -> bool:
        """Whether the solver reached its tolerance."""

    def loss(self, cov: Array) -> float:
        """Return the loss for one row, on the scale of a deviance, of rows whose covariance is `cov`."""


Fit = TypeVar("Fit", bound=GraphFit)


class GraphSolver(Protocol[Fit]):
    """A method of estimating a graph."""

    def __call__(self, cov: Array, levels: Array, start: Fit | None, tol: float) -> Fit:
        """Fit a covariance matrix with a penalty level for each pair, from a nearby fit if there is one."""


def sd_products(sd: Array) -> Array:
    """Return the product of the two standard deviations of each pair."""
    return np.outer(sd, sd)


@dataclass(frozen=True, eq=False)
class GraphProblem(Generic[Fit]):
    """A graph to be estimated at any lam.

    Attributes
    ----------
    sample : StandardizedData
    solver : GraphSolver
    gradient_scale : callable
        Takes the standard deviations, and returns what multiplies each pair's correlation in the solver's gradient
        at the empty graph.
    factors : ndarray of shape (p, p) or None
        What multiplies lam for each pair.
    tol : float
    grid : ndarray or None
        The lams to choose from, if the user listed some.
    """

    sample: StandardizedData
    solver: GraphSolver[Fit]
    gradient_scale: Callable[[Array], Array]
    factors: Array | None
    tol: float
    grid: Array | None

    def levels(self, lam: float) -> Array:
        """Return the penalty on each pair, with a zero diagonal."""
        if self.factors is None:
            levels = np.full(self.sample.matrix.shape, float(lam))
        else:
            # A forbidden edge stays so at lam = 0, where the product would be NaN.
            levels = np.multiply(lam, self.factors, out=self.factors.copy(), where=self.factors < np.inf)
        np.fill_diagonal(levels, 0.0)
        return levels

    def relaxed_levels(self, lam: float, fit: Fit) -> Array:
        """Return levels that forbid all but the edges of the fit at `lam`, and hardly penalize those."""
        levels = np.where(fit.weights != 0, self.levels(_RELAXED_SHARE * lam), np.inf)
        np.fill_diagonal(levels, 0.0)
        return levels

    def solve(self, levels: Array, start: Fit | None = None) -> Fit:
        """Return the fit with a penalty level for each pair, to the user's tolerance."""
        return self.solver(self.sample.matrix, levels, start, self.tol)

    def trace(self, grid: Array) -> Iterator[Fit]:
        """Yield the fits at decreasing lams, each started from the one before, accurately enough for tuning."""
        fit = None
        for lam in grid:
            fit = self.solver(self.sample.matrix, self.levels(lam), fit, TUNING_TOL)
            yield fit

    @cached_property
    def default_grid(self) -> Array:
        """From the lam that leaves no penalized edge, to one well within the sampling noise."""
        correlation, sd = to_correlation(self.sample.matrix)
        factors = self.levels(1.0)
        penalized = (factors > 0) & (factors < np.inf)
        if not penalized.any():
            return np.zeros(1)
        # A pair enters the empty graph when lam falls to its absolute correlation times this.
        lam_per_correlation = self.gradient_scale(sd)[penalized] / factors[penalized]
        lam_max = float((np.abs(correlation[penalized]) * lam_per_correlation).max())
        start = lam_max * _ABOVE_LAM_MAX or 1.0
        n = self.sample.nobs or _NOMINAL_NOBS
        within_noise = _END_SHARE_OF_NOISE * float(np.min(lam_per_correlation)) / np.sqrt(n)
        return geometric_grid(start, min(within_noise, _END_SHARE_OF_START * start), _GRID_RATIO)


def count_edges(fit: GraphFit) -> int:
    return int(np.count_nonzero(fit.weights)) // 2
