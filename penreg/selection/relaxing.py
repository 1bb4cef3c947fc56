"""Relaxed fits: a selected model, estimated again with only the shrinkage that the data ask for.

The shrinkage is a ridge on the selected model. Read as a normal prior, it has a strength that maximizes the Laplace
approximation of the marginal likelihood. MacKay's update finds it: ``dispersion * df / squared coefficients``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from penreg.caching import cached_property
from penreg.problem.course import Course
from penreg.selection.blending import blend
from penreg.selection.dispersion import estimate_dispersion
from penreg.solvers.coefs import Coefs
from penreg.solvers.relaxed import ridge_on_selected

# Selection favours coefficients that came out too large, which the marginal likelihood does not know. Twice its
# shrinkage is the most that is still no worse than the plain refit where there is no such bias (James and Stein).
_SELECTION_ALLOWANCE = 2.0
_MAX_UPDATES = 50
# The strength has settled once an update changes it by less than this share.
_SETTLED = 1e-5
# Fits during the search need only this accuracy.
_SEARCH_TOL = 1e-8
# With fewer df than this, nothing is left to shrink.
_MIN_DF = 1e-3
# An extrapolation goes at most this many times as far as the update itself.
_MAX_ACCELERATION = 10.0


class _Update(NamedTuple):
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


@dataclass(frozen=True, eq=False)
class FinalFit:
    """The coefficients that a result reports.

    Attributes
    ----------
    courses : tuple of Course
        One exact fit or, for a blend, the penalized fit and its refit.
    relaxation : Relaxation or None
        None for the penalized fit itself.
    """

    courses: tuple[Course, ...]
    relaxation: Relaxation | None = None

    @property
    def _share(self) -> float:
        """The first fit's share."""
        return 1.0 if self.relaxation is None or self.relaxation.gamma is None else self.relaxation.gamma

    @cached_property
    def prepared(self) -> Coefs:
        """The coefficients on the solver's own design."""
        first, *refit = self.courses
        return blend(first.prepared, refit[0].prepared, self._share) if refit else first.prepared

    @property
    def df(self) -> float:
        return float(self._share * self.courses[0].df()[0] + (1 - self._share) * self.courses[-1].df()[0])

    @property
    def kkt(self) -> float:
        return max(float(course.fits.kkt[0]) for course in self.courses)

    @property
    def converged(self) -> bool:
        return all(course.fits.converged[0] for course in self.courses)

    @property
    def separated(self) -> bool:
        return any(course.fits.separated for course in self.courses)


def relax_by_blend(penalized: Course, gamma: float) -> FinalFit:
    """Return one exact fit, blended with its unpenalized refit."""
    if gamma == 1:
        return FinalFit((penalized,), Relaxation(gamma=gamma))
    refit = Course(*ridge_on_selected(penalized.solver, penalized.fits), penalized.p).exact(0.0)
    if refit.fits.separated:
        # There is no unpenalized refit, and the finite one that is nearest stands in.
        refit = relax_by_ridge(penalized).courses[0]
    return FinalFit((penalized, refit), Relaxation(gamma=gamma))


def relax_by_ridge(penalized: Course) -> FinalFit:
    """Return the model that one exact fit selects, under the ridge that its marginal likelihood asks for."""
    course = Course(*ridge_on_selected(penalized.solver, penalized.fits), penalized.p)
    if not _penalty_size(course) > 0:
        # Nothing in the model is penalized, so there is no shrinkage to undo.
        return FinalFit((penalized,), Relaxation(ridge=0.0))
    course, likeliest = _tuned(course)
    strength = _SELECTION_ALLOWANCE * likeliest
    exact = Course(course.solver, replace(course.fits, lams=np.array([strength])), course.p).exact(strength)
    return FinalFit((exact,), Relaxation(ridge=strength))


def _tuned(course: Course) -> tuple[Course, float]:
    """Return the strength at which MacKay's update stands still, after a ridge fit near it."""
    solver, sample = course.solver, course.sample
    unpenalized_df = Course(solver, solver.null.fits, course.p).df()[0]
    # The marginal likelihood can have several peaks. Starting low finds the one nearest the plain refit.
    one_row = sample.curvature * solver.spread**2 / sample.tally.nobs
    strength = min(_updated_strength(course, 0.0, 1.0), one_row)
    previous = None
    for _ in range(_MAX_UPDATES):
        course = _solved(course, strength)
        df = course.df()[0]
        if strength == 0 or df - unpenalized_df < _MIN_DF or not _penalty_size(course) > 0:
            break
        step = _Update(strength, _updated_strength(course, df, df - unpenalized_df))
        strength = step.updated if previous is None else _secant(previous, step)
        if abs(strength - step.strength) <= _SETTLED * strength:
            break
        previous = step
    return course, float(strength)


def _solved(course: Course, strength: float) -> Course:
    lams = np.array([strength])
    start = replace(course.fits, lams=lams)
    return Course(course.solver, course.solver.path(lams, _SEARCH_TOL, start=start), course.p)


def _penalty_size(course: Course) -> float:
    """Return the weighted sum of the squared latents."""
    blocks = course.fits.blocks
    ridge = course.solver.regularizer.restrict(blocks, course.solver.latents(blocks))
    return 2 * float(ridge.values(course.fits.thetas, np.ones(1))[0])


def _updated_strength(course: Course, df: float, shrunken_df: float) -> float:
    deviance = float(course.fits.deviances[0])
    if deviance <= course.rounding and not course.sample.separable:
        return 0.0  # an exact relation
    dispersion = estimate_dispersion(course.sample, course.prepared, deviance, df).value
    return dispersion * shrunken_df / (course.sample.total * _penalty_size(course))


def _secant(older: _Update, newer: _Update) -> float:
    """Return where the line through two updates stands still, if it leads there."""
    slope = (newer.updated - older.updated) / (newer.strength - older.strength)
    if not slope < 1:
        return newer.updated
    target = newer.strength + (newer.updated - newer.strength) * min(1 / (1 - slope), _MAX_ACCELERATION)
    return target if target > 0 else newer.updated
