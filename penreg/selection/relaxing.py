"""Relaxed fits: a selected model, estimated again with only the shrinkage that the data ask for.

The shrinkage is a ridge on the selected model. Read as a normal prior, it has a strength that maximizes the Laplace
approximation of the marginal likelihood. MacKay's update finds it: ``dispersion * df / squared coefficients``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design.components import ComponentEstimate
from penreg.selection.blending import blend
from penreg.selection.dispersion import estimate_dispersion
from penreg.selection.merging import MergedModel
from penreg.solvers.coefs import Coefs
from penreg.solvers.relaxed import RidgeSearch, ridge_on, ridge_on_selected
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver import POLISH_TOL
from penreg.solvers.solver_data import SolverData

# Selection favours coefficients that came out too large, which the marginal likelihood does not know. Twice its
# shrinkage is the most that is still no worse than the plain refit where there is no such bias (James and Stein).
_SELECTION_ALLOWANCE = 2.0
_MAX_UPDATES = 50
# The strength has settled once an update changes it by less than this share.
_SETTLED = 1e-5
# Fits during the search need only this accuracy.
_SEARCH_TOL = 1e-9
# With fewer df than this, nothing is left to shrink.
_MIN_DF = 1e-3
# An extrapolation goes at most this many times as far as the update itself.
_MAX_ACCELERATION = 10.0


class _Update(NamedTuple):
    """A strength that was tried, and what MacKay's update made of it."""

    strength: float
    updated: float


@dataclass(frozen=True)
class Relaxation:
    """How a relaxed fit was made. One of the two is None.

    Attributes
    ----------
    ridge : float or None
        The strength of the ridge on the selected model, whose heaviest coefficient has a weight of one.
    gamma : float or None
        The share of the penalized fit in a blend with its unpenalized refit.
    """

    ridge: float | None = None
    gamma: float | None = None


class Measures(NamedTuple):
    """How well one fit fits. `llf_df` is what criteria count beside the intercepts: `df`, unless `llf` is marginal."""

    deviance: float
    df: float
    scale: float
    llf: float
    llf_df: float

    @classmethod
    def of(cls, sample: SolverData, coefs: Coefs, df: float) -> Measures:
        deviance = sample.deviance(coefs)
        scale = sample.scale(deviance, df, lambda: coefs)
        return cls(deviance, df, scale, llf=sample.loglike(deviance, df, lambda: coefs), llf_df=df)


@dataclass(frozen=True, eq=False)
class FinalFit:
    """The coefficients that a result reports.

    Attributes
    ----------
    solutions : tuple of SolutionPath
        One exact fit or, for a blend, the penalized fit and its refit.
    relaxation : Relaxation or None
        None for the penalized fit itself.
    directions : sparse array or None
        Those in which a relaxed fit is free, if a rule may have left it fewer than its lam selects.
    """

    solutions: tuple[SolutionPath, ...]
    relaxation: Relaxation | None = None
    directions: sparse.csr_array | None = None

    @property
    def _share(self) -> float:
        """The first fit's share."""
        return 1.0 if self.relaxation is None or self.relaxation.gamma is None else self.relaxation.gamma

    @property
    def sample(self) -> SolverData:
        """The rows, with the columns that `prepared` refers to."""
        return self.solutions[0].sample

    @property
    def lams(self) -> Array:
        """The strength, as an array of one, that the last of the fits is shrunken with."""
        return self.solutions[-1].lams

    @property
    def thresholds(self) -> Array | None:
        """Those between ordered classes, if they were estimated apart; as a rule they follow from the slopes."""
        return None

    @property
    def components(self) -> tuple[ComponentEstimate, ...]:
        return ()

    @property
    def measures(self) -> Measures:
        return Measures.of(self.sample, self.prepared, self.df)

    @cached_property
    def prepared(self) -> Coefs:
        """The coefficients on the solver's own design."""
        return self._blended()

    def _blended(self) -> Coefs:
        first, *refit = self.solutions
        return blend(first.prepared, refit[0].prepared, self._share) if refit else first.prepared

    @property
    def df(self) -> float:
        """The degrees of freedom, which blend as the fits do."""
        first_df = self.solutions[0].df()[0]
        last_df = self.solutions[-1].df()[0]
        return float(self._share * first_df + (1 - self._share) * last_df)

    @property
    def kkt(self) -> float:
        return max(float(solution.fits.kkt[0]) for solution in self.solutions)

    @property
    def converged(self) -> bool:
        return all(solution.fits.converged[0] for solution in self.solutions)

    @property
    def separated(self) -> bool:
        return any(solution.fits.separated for solution in self.solutions)


def relax_by_blend(penalized: SolutionPath, gamma: float) -> FinalFit:
    """Return one exact fit, blended with its unpenalized refit."""
    if gamma == 1:
        return FinalFit((penalized,), Relaxation(gamma=gamma))
    solver, start = ridge_on_selected(penalized.solver, penalized.fits)
    refit = SolutionPath(solver, start, penalized.p).exact(0.0)
    if refit.fits.separated:
        # There is no unpenalized refit, and the finite one that is nearest stands in.
        refit = relax_by_ridge(penalized).solutions[0]
    return FinalFit((penalized, refit), Relaxation(gamma=gamma))


def relax_by_ridge(penalized: SolutionPath) -> FinalFit:
    """Return the model that one exact fit selects, under the ridge that its marginal likelihood asks for."""
    search = RidgeSearch(*ridge_on_selected(penalized.solver, penalized.fits))
    if not search.size > 0:
        # Nothing in the model is penalized, so there is no shrinkage to undo.
        return FinalFit((penalized,), Relaxation(ridge=0.0))
    return shrink_by_ridge(search, penalized)


def relax_merged(penalized: SolutionPath, merged: MergedModel) -> FinalFit:
    """Do as `relax_by_ridge` does, with some of the fit's sets of levels merged."""
    solver = penalized.solver
    search = RidgeSearch(*ridge_on(merged.selected, solver.sample, solver.regularizer, penalized.fits))
    return replace(shrink_by_ridge(search, penalized), directions=merged.directions)


def shrink_by_ridge(search: RidgeSearch, penalized: SolutionPath) -> FinalFit:
    """Find the strength of a ridge on a model that was derived from the fit `penalized`, and return the fit there."""
    strength = _SELECTION_ALLOWANCE * _likeliest_strength(search, penalized) if search.size > 0 else 0.0
    if strength == 0:
        unpenalized = SolutionPath(search.solver, search.fit, penalized.p).exact(0.0)
        return FinalFit((unpenalized,), Relaxation(ridge=0.0))
    df = search.solve(strength, POLISH_TOL)
    solution = SolutionPath(search.solver, search.fit, penalized.p, df=np.array([max(df, 0.0)]))
    return FinalFit((solution,), Relaxation(ridge=strength))


def _likeliest_strength(search: RidgeSearch, penalized: SolutionPath) -> float:
    """Return the strength at which MacKay's update stands still; zero for an exact relation."""
    solver = search.solver
    sample = solver.sample
    unpenalized_df = SolutionPath(solver, solver.null.fits, penalized.p).df()[0]

    def update(df: float, shrunken_df: float) -> float:
        deviance = float(search.fit.deviances[0])
        if deviance <= penalized.rounding and not sample.separable:
            return 0.0
        dispersion = estimate_dispersion(sample, solver.coefs(search.fit), deviance, df).value
        return dispersion * shrunken_df / (sample.total * search.size)

    # The marginal likelihood can have several peaks. Starting low finds the one nearest the plain refit.
    one_row = sample.curvature * solver.max_column_sd**2 / sample.tally.nobs
    strength = min(update(0.0, 1.0), one_row)
    previous = None
    for _ in range(_MAX_UPDATES):
        if strength == 0:
            break
        df = search.approach(strength, _SEARCH_TOL)
        if df - unpenalized_df < _MIN_DF or not search.size > 0:
            break
        step = _Update(strength, update(df, df - unpenalized_df))
        strength = step.updated if previous is None or step.updated == 0 else _secant(previous, step)
        if abs(strength - step.strength) <= _SETTLED * strength:
            break
        previous = step
    return float(strength)


def _secant(older: _Update, newer: _Update) -> float:
    """Return where the line through two updates stands still, if it leads there."""
    slope = (newer.updated - older.updated) / (newer.strength - older.strength)
    if not slope < 1:
        return newer.updated
    acceleration = min(1 / (1 - slope), _MAX_ACCELERATION)
    target = newer.strength + (newer.updated - newer.strength) * acceleration
    return target if target > 0 else newer.updated
