"""Estimates a family's extra parameters, such as a shape or a scale, together with the coefficients.

Problem
    Find a joint fixed point: the coefficients are the exact fit under the parameters, and the parameters are the
    family's estimates at those coefficients.

Method
    1. Start from the estimates at the full model or, if its columns are too many, at the null model. Neither depends
       on the values that the family holds, so a resample learns its own.
    2. Choose lam with the parameters held. Choose again only while the winner's estimates change the loss enough to
       matter. A rule that is costly, or that keeps large models, starts where the default rule ends.
    3. Settle the parameters on the winner alone, by the secant method, with each fit started from the one before.

    Residuals understate the noise if a fit spends many df on them. The family is told so for random effects, and for
    a penalized fit of wide data, which would otherwise spiral toward a perfect fit.

Source
    Reid, Tibshirani and Friedman (2016), "A study of error variance estimation in lasso regression", Statistica
    Sinica 26(1), allow for the df of a tuned lasso in the same way.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.errors import ArgumentError, ConvergenceWarning, warn
from penreg.families import Family, Outcome
from penreg.results.regression import Regression
from penreg.results.solved_fit import SolvedFit, record_fit
from penreg.selection.mixed_fit import AtStrengths, relax_mixed, with_components
from penreg.selection.mixed_rule import estimate
from penreg.selection.relaxing import FinalFit, relax_by_blend, relax_by_ridge
from penreg.solvers.coefs import Coefs
from penreg.solvers.mixed import MixedSolver
from penreg.solvers.refit import refit
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver import Solver
from penreg.solvers.solver_data import InMemorySolverData, SolverData

#: The full model gives the start if it has this many rows for each column, and at most so many columns.
_ROWS_PER_COLUMN = 4
_MAX_START_COLUMNS = 300
#: A start needs no more accurate a fit than this.
_START_TOL = 1e-3
#: New parameters matter to the choice if they change the loss's gradient by this share, a third of a grid's step.
_MATTERS = 0.03
#: Winners can take turns for ever, each under the other's parameters. The last of this many is kept.
_MAX_CHOICES = 5

#: The parameters have settled once an update changes each by under this share.
_TOL = 1e-9
#: The same with variance components, which are themselves known to fewer digits.
_MIXED_TOL = 1e-5
#: The same while the fit's df, which jump as terms enter, are still taken anew at each step.
_ROUGH_TOL = 2e-2
_MAX_STEPS = 50
#: An extrapolation goes at most this many times as far as the update itself.
_MAX_ACCELERATION = 10.0

#: Data are wide if their columns are over this share of their rows.
_WIDE = 0.5
#: A fit of wide data may spend this share of the rows as df before its residuals are doubted.
_HARMLESS_SHARE = 0.1
_MAX_LEVERAGE = 0.9

#: Fits a regression with its family as it stands.
FitOnce = Callable[[Regression], SolvedFit]


@dataclass(frozen=True, eq=False)
class _Fitted:
    """Some rows with one fit of them, as the `FittedRows` that a family estimates from."""

    sample: SolverData
    coefs: Coefs
    leverage: float
    df: float

    @cached_property
    def _eta(self) -> Array:
        return self.sample.in_memory().linear(self.coefs)[0]

    def in_memory(self) -> tuple[Outcome, Array]:
        if not isinstance(self.sample, InMemorySolverData):
            names = ", ".join(self.sample.family.extra_params)
            raise ArgumentError(
                f"Estimating the family's {names} needs all rows in memory, so it cannot work on a Dask DataFrame. "
                f"Fit to data.compute(), or give the family a fixed {names}, such as that of a fit to a sample."
            )
        return self.sample.outcome, self._eta

    def total(self, function: Callable[[Outcome, Array], Array]) -> Array:
        if isinstance(self.sample, InMemorySolverData):
            return function(*self.in_memory())
        coefs = self.coefs
        return self.sample.reduce(lambda rows: function(rows.outcome, rows.linear(coefs)[0]))

    def estimated(self) -> Family:
        """Return the family with the estimates at this fit."""
        return self.sample.family.reestimated_from(self)

    def change_under(self, other: Family) -> float:
        """Return by what share the loss's gradient changes under other parameters."""
        family = self.sample.family

        def squares(outcome: Outcome, eta: Array) -> Array:
            before = family.evaluate(outcome, eta[None].copy())[1][0]
            after = other.evaluate(outcome, eta[None].copy())[1][0]
            return (np.array([after - before, before]) ** 2).sum(axis=1) @ (1 / outcome.weights)

        change, size = self.total(squares)
        return float(np.sqrt(change / size)) if size > 0 else 0.0


class _Trial(NamedTuple):
    """The penalized fit under some values of the parameters, and the fit that would be reported."""

    solution: SolutionPath
    final: FinalFit

    @property
    def family(self) -> Family:
        return self.final.sample.family

    def leverage(self) -> float:
        """Return the share of a row's noise that the fit is taken to have absorbed."""
        final = self.final
        n_rows = final.sample.tally.nobs
        random_df = 0.0
        if isinstance(final, AtStrengths):
            random_df = float(final.estimated.edf[np.flatnonzero(final.model.are_random)].sum())
        share = random_df / n_rows
        if self.solution.p > _WIDE * n_rows and self.solution.lams[0] > 0:
            fixed_share = (final.df - random_df) / n_rows
            share += max(fixed_share - _HARMLESS_SHARE, 0.0) / (1 - _HARMLESS_SHARE)
        return min(share, _MAX_LEVERAGE)

    def fitted(self, leverage: float | None = None) -> _Fitted:
        final = self.final
        return _Fitted(final.sample, final.prepared, self.leverage() if leverage is None else leverage, final.df)


#: Takes a trial and a family, and returns the same model's fit under that family.
_Again = Callable[[_Trial, Family], _Trial]


def fit_jointly(regression: Regression, fit_once: FitOnce, fit_default: FitOnce | None) -> SolvedFit:
    """Return the fit that `fit_once` asks for, with the family's extra parameters estimated.

    `fit_default` applies the default rule, if that is to provide the start wherever the full model cannot.
    """
    sample = regression.dataset.sample
    has_full_model = _ROWS_PER_COLUMN * sample.p <= sample.tally.size and sample.p <= _MAX_START_COLUMNS
    family = _estimated_at_null(sample)
    if has_full_model:
        family = _estimated_at_full(sample.with_family(family))
    elif fit_default is not None:
        _, family = _choose(regression, family, fit_default)
    fit, _ = _choose(regression, family, fit_once)
    fit = settled(fit)
    if fit.selection is not None or regression.structure.components:
        return fit
    # A penalty may learn from the family, as adaptive weights do, and a concave one depends on the way to its lam.
    # So a fit at a given lam ends as it would if the estimates had been given.
    fit = fit_once(fit.regression)
    return _settled_by(fit, lambda _, family: _trial_of(fit_once(regression.with_family(family))))


def settled(fit: SolvedFit) -> SolvedFit:
    """Return the fit of the same lam, or the same relaxed model, at which any extra parameters stand still."""
    if not fit.family.extra_params:
        return fit
    if fit.regression.structure.components:
        return _settled_by(fit, lambda _, family: _mixed_again(fit, family))
    return _settled_by(fit, lambda trial, family: _again(fit, trial, family))


# The start, and the choice of lam


def _estimated_at_null(sample: SolverData) -> Family:
    null = Coefs(np.zeros(0, np.int64), np.zeros((1, sample.n_outputs, 0)), sample.start[None])
    return _Fitted(sample, null, leverage=0.0, df=0.0).estimated()


def _estimated_at_full(sample: SolverData) -> Family:
    """Return rough estimates at the unpenalized fit of all columns."""
    coordinates = np.arange(sample.layout.size)
    values = None
    for _ in range(_MAX_CHOICES):
        full = refit(sample, coordinates, values, _START_TOL)
        fitted = _Fitted(sample, full.coefs(sample), leverage=full.df / sample.tally.nobs, df=full.df)
        family = fitted.estimated()
        if fitted.change_under(family) <= _MATTERS:
            break
        sample = sample.with_family(family)
        values = np.bincount(full.coordinates, full.values, len(coordinates))
    return family


def _choose(regression: Regression, family: Family, fit_once: FitOnce) -> tuple[SolvedFit, Family]:
    """Return a fit whose own estimates would not change the choice of lam, and those estimates."""
    for _ in range(_MAX_CHOICES):
        fit = fit_once(regression.with_family(family))
        fitted = _trial_of(fit).fitted()
        family = fitted.estimated()
        if fit.selection is None or fitted.change_under(family) <= _MATTERS:
            break
    return fit, family


# The winner's fit under other parameters


def _trial_of(fit: SolvedFit) -> _Trial:
    return _Trial(fit.solution, fit.final)


def _keeps_its_model(fit: SolvedFit) -> bool:
    """Tell whether a rule chose the fit's terms, and lam only led to them."""
    return fit.selection is not None and fit.relaxation is not None and fit.relaxation.gamma is None


def _again(fit: SolvedFit, latest: _Trial, family: Family) -> _Trial:
    """Return the fit under another family, from the latest trial. The penalty keeps any loadings."""
    previous = latest.solution
    solver = Solver(previous.sample.with_family(family), previous.solver.regularizer)
    solution = SolutionPath(solver, previous.fits, previous.p)
    if not _keeps_its_model(fit):
        solution = solution.exact(fit.lam)
    if fit.relaxation is None:
        return _Trial(solution, FinalFit((solution,)))
    if fit.relaxation.gamma is not None:
        return _Trial(solution, relax_by_blend(solution, fit.relaxation.gamma))
    final = relax_by_ridge(solution)
    if final.solutions[0] is solution:
        # Nothing was penalized, so relaxing solved nothing.
        final = dataclasses.replace(final, solutions=(solution.exact(fit.lam),))
    return _Trial(solution, final)


def _mixed_again(fit: SolvedFit, family: Family) -> _Trial:
    """Return the fit under another family, with the variance components estimated anew."""
    solution = fit.regression.with_family(family).problem.exact(fit.lam)
    solver = solution.solver
    assert isinstance(solver, MixedSolver)
    final = FinalFit((solution,))
    if fit.relaxation is not None and fit.relaxation.gamma is not None:
        final = relax_by_blend(solution, fit.relaxation.gamma)
    elif fit.relaxation is not None:
        chosen = fit.chosen and estimate(solver.model, fit.chosen.model, solver.model.pilot)
        final = relax_mixed(solution, chosen)
    return _Trial(solution, with_components(final, solver))


# The search for the fixed point


def _settled_by(fit: SolvedFit, again: _Again) -> SolvedFit:
    start = _trial_of(fit)
    tol = _MIXED_TOL if fit.regression.structure.components else _TOL
    trial = start
    leverage = None
    if fit.solution.p > _WIDE * fit.final.sample.tally.nobs:
        trial, _ = _search(trial, again, _ROUGH_TOL, leverage=None)
        leverage = trial.leverage()
    trial, converged = _search(trial, again, tol, leverage)
    if not converged:
        warn(f"The estimate of the family's {', '.join(fit.family.extra_params)} did not settle.", ConvergenceWarning)
    elif trial is start:
        return fit
    return record_fit(
        fit.regression.with_family(trial.family),
        fit.solution if _keeps_its_model(fit) else trial.solution,
        trial.final,
        path=fit.path,
        selection=fit.selection,
        tuning_converged=fit.tuning_converged and converged,
        chosen=fit.chosen,
    )


def _search(trial: _Trial, again: _Again, tol: float, leverage: float | None) -> tuple[_Trial, bool]:
    """Return the trial whose parameters are its own estimates, and whether it was found."""
    secant = _Secant()
    for _ in range(_MAX_STEPS):
        family = trial.family
        estimated = trial.fitted(leverage).estimated()
        point = _logarithms(family)
        update = _logarithms(estimated) - point
        if np.abs(update).max() <= tol or secant.width <= tol or trial.final.separated:
            return trial, True
        step = secant.step(point, update)
        values = dict(zip(family.extra_params, np.exp(point + step).tolist(), strict=True))
        # An estimate at the end of its range must be reached exactly.
        trial = again(trial, estimated if (step == update).all() else estimated.with_extra_params(values))
    return trial, False


def _logarithms(family: Family) -> Array:
    return np.log(list(family.extra_params.values()))


class _Secant:
    """Steps toward the point at which an update vanishes.

    A single parameter is kept between the points that were pushed up and down. So its search ends even if the update
    has a kink, as a median does, or jumps over zero.
    """

    def __init__(self) -> None:
        self._previous: tuple[Array, Array] | None = None
        self._lower = -np.inf
        self._upper = np.inf

    @property
    def width(self) -> float:
        """The distance between those two points."""
        return self._upper - self._lower

    def step(self, point: Array, update: Array) -> Array:
        previous = self._previous
        self._previous = point, update
        step = update
        is_slow = False
        if previous is not None:
            moved = point - previous[0]
            # How much of a move the update takes back: all of it, if the estimates ignore the fit.
            recoil = moved @ (previous[1] - update) / (moved @ moved) if moved.any() else 1.0
            step = update / max(recoil, 1 / _MAX_ACCELERATION) if recoil > 0 else 2 * update
            is_slow = np.abs(update).max() > np.abs(previous[1]).max() / 2
        if len(point) > 1:
            return step

        if update[0] > 0:
            self._lower = point[0]
        else:
            self._upper = point[0]
        is_inside = self._lower < point[0] + step[0] < self._upper
        if np.isfinite(self.width) and (is_slow or not is_inside):
            return (self._lower + self._upper) / 2 - point
        return step
