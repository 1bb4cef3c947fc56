"""Estimates a family's extra parameters, such as a shape or a scale, together with the coefficients.

Problem
    Find a joint fixed point: the coefficients are the exact fit under the parameters, and the parameters are the
    family's estimates at those coefficients.

Method
    1. Start from the estimates at the full model or, if its columns are too many, at the null model. Neither depends
       on the values that the family holds, so a resample learns its own.
    2. Choose lam with the parameters held. Choose again only while the winner's estimates change the loss enough to
       matter. A rule that is costly, or that keeps large models, starts where the default rule ends.
    3. Settle the parameters on the winner alone, by `penreg.solvers.extra_params`, each fit starting from the last.

    Residuals understate the noise if a fit spends many df on them. The family is told so for random effects, and for
    a penalized fit of wide data, which would otherwise spiral toward a perfect fit. Where even that is not enough,
    the parameters are those of the default fit, which is sparse.

Source
    Reid, Tibshirani and Friedman (2016), "A study of error variance estimation in lasso regression", Statistica
    Sinica 26(1), allow for the df of a tuned lasso in the same way.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from penreg.errors import ConvergenceWarning, warn
from penreg.families import Family
from penreg.results.regression import Regression
from penreg.results.solved_fit import SolvedFit, record_fit
from penreg.selection.mixed_fit import AtStrengths, Unpenalized, relax_mixed, with_components
from penreg.selection.mixed_rule import estimate
from penreg.selection.relaxing import FinalFit, relax_by_blend, relax_by_ridge
from penreg.solvers.coefs import Coefs
from penreg.solvers.extra_params import TOL, Fitted, UnpenalizedTrial, settle
from penreg.solvers.mixed import MixedSolver
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver import Solver
from penreg.solvers.solver_data import SolverData

#: The full model gives the start if it has this many rows for each column, and at most so many columns.
_ROWS_PER_COLUMN = 4
_MAX_START_COLUMNS = 300
#: A start needs no more accurate a fit than this.
_START_TOL = 1e-3
#: New parameters matter to the choice if they change the loss's gradient by this share, a third of a grid's step.
_MATTERS = 0.03
#: Cross-validation cannot tell lams apart that differ by less than this share. Nor does a quantile's choice depend on
#: such a change, which is that of half or twice the bandwidth.
_MATTERS_ROUGHLY = 0.25
#: The last of this many choices is kept.
_MAX_CHOICES = 5

#: The tolerance with variance components, which are themselves known to fewer digits.
_MIXED_TOL = 1e-5
#: The same while the fit's df, which jump as terms enter, are still taken anew at each step.
_ROUGH_TOL = 2e-2

#: Data are wide if their columns are over this share of their rows.
_WIDE = 0.5
#: A fit of wide data may spend this share of the rows as df before its residuals are doubted.
_HARMLESS_SHARE = 0.1
#: With more than this share, they tell too little of the noise.
_CROWDED_SHARE = 0.25
_MAX_LEVERAGE = 0.9

#: A marginal likelihood is taken at this distance on either side, in the logarithm of a parameter.
_SPACING = 0.03
#: The move toward its peak is at most this long, and is made at most this often.
_MAX_MOVE = 0.5
_MAX_MOVES = 4
#: Random effects with fewer df than this leave the likelihood as it is.
_MIN_RANDOM_DF = 0.01

#: Fits a regression with its family as it stands.
FitOnce = Callable[[Regression], SolvedFit]


class _Trial(NamedTuple):
    """The penalized fit under some values of the parameters, and the fit that would be reported."""

    solution: SolutionPath
    final: FinalFit

    @property
    def random_df(self) -> float:
        final = self.final
        if not isinstance(final, AtStrengths):
            return 0.0
        return float(final.estimated.edf[np.flatnonzero(final.model.are_random)].sum())

    @property
    def wide_share(self) -> float:
        """The share of the rows that a penalized fit of wide data spends as df; zero for any other fit."""
        n_rows = self.final.sample.tally.nobs
        if self.solution.p <= _WIDE * n_rows or self.solution.lams[0] == 0:
            return 0.0
        return (self.final.df - self.random_df) / n_rows

    @property
    def is_crowded(self) -> bool:
        return self.wide_share > _CROWDED_SHARE

    def leverage(self) -> float:
        """Return the share of a row's noise that the fit is taken to have absorbed."""
        of_fixed = max(self.wide_share - _HARMLESS_SHARE, 0.0) / (1 - _HARMLESS_SHARE)
        return min(self.random_df / self.final.sample.tally.nobs + of_fixed, _MAX_LEVERAGE)

    def fitted(self, leverage: float | None = None) -> Fitted:
        final = self.final
        return Fitted(final.sample, final.prepared, self.leverage() if leverage is None else leverage, final.df)


#: Takes a trial and a family, and returns the same model's fit under that family.
_Again = Callable[[_Trial, Family], _Trial]


def fit_jointly(regression: Regression, fit_once: FitOnce, fit_default: FitOnce | None, is_tuned: bool) -> SolvedFit:
    """Return the fit that `fit_once` asks for, with the family's extra parameters estimated.

    `fit_default` applies the default rule; it is None if `fit_once` does. `is_tuned` is false if lam is given.
    """
    sample = regression.dataset.sample

    @cache
    def fit_under(family: Family) -> SolvedFit:
        return fit_once(regression.with_family(family))

    @cache
    def of_default_fit() -> Family:
        return fit_jointly(regression, fit_default or fit_once, None, is_tuned=True).family

    if _ROWS_PER_COLUMN * sample.p <= sample.tally.size and sample.p <= _MAX_START_COLUMNS:
        family = _estimated_at_full(sample.with_family(_estimated_at_null(sample)))
    elif is_tuned and fit_default is not None:
        family = of_default_fit()
    else:
        family = _estimated_at_null(sample)

    fit = _choose(fit_under, family, is_default=fit_default is None)
    if fit_default is None:
        return _settled(fit)
    if not _trial_of(fit).is_crowded:
        fit = _settled(fit)
    if _trial_of(fit).is_crowded:
        return fit_under(of_default_fit())
    if is_tuned or regression.structure.components:
        return fit
    # A penalty may learn from the family, as adaptive weights do, and a concave one depends on the way to its lam.
    # So a fit at a given lam ends as it would if the estimates had been given.
    return _settled_by(fit_under(fit.family), lambda _, family: _trial_of(fit_under(family)))


def settled(fit: SolvedFit) -> SolvedFit:
    """Return a fit that was taken from a path, with any extra parameters estimated again if it can tell of them."""
    if not fit.family.extra_params or _trial_of(fit).is_crowded:
        return fit
    joint = _settled(fit)
    return fit if _trial_of(joint).is_crowded else joint


def _settled(fit: SolvedFit) -> SolvedFit:
    """Return the fit of the same lam, or the same relaxed model, at which the parameters stand still."""
    if fit.regression.structure.components:
        return _settled_by(fit, lambda _, family: _mixed_again(fit, family))
    return _settled_by(fit, lambda trial, family: _again(fit, trial, family))


# The start, and the choice of lam


def _estimated_at_null(sample: SolverData) -> Family:
    null = Coefs.of_intercepts(sample.start)
    return Fitted(sample, null, leverage=0.0, df=0.0).estimated()


def _estimated_at_full(sample: SolverData) -> Family:
    """Return rough estimates at the unpenalized fit of all columns."""
    trial = UnpenalizedTrial.of(sample, np.arange(sample.layout.size), _START_TOL)
    for _ in range(_MAX_CHOICES):
        fitted = trial.fitted(leverage=trial.fit.df / sample.tally.nobs)
        family = fitted.estimated()
        if fitted.change_under(family) <= _MATTERS:
            break
        trial = trial.again(family)
    return family


def _choose(fit_under: Callable[[Family], SolvedFit], family: Family, is_default: bool) -> SolvedFit:
    """Return a fit whose own estimates would not change the choice of lam."""
    winners = []
    for _ in range(_MAX_CHOICES):
        fit = fit_under(family)
        trial = _trial_of(fit)
        if fit.selection is None or (trial.is_crowded and not is_default):
            break
        if _keeps_its_model(fit) and fit.selected in winners:
            break  # winners can take turns for ever, each under the other's parameters
        winners.append(fit.selected)
        fitted = trial.fitted()
        family = fitted.estimated()
        is_cross_validated = fit.selection.se is not None
        matters = _MATTERS_ROUGHLY if is_cross_validated or family.quantile else _MATTERS
        if fitted.change_under(family) <= matters:
            break
    return fit


# The winner's fit under other parameters


def _trial_of(fit: SolvedFit) -> _Trial:
    return _Trial(fit.solution, fit.final)


def _keeps_its_model(fit: SolvedFit) -> bool:
    """Tell whether a rule chose the fit's terms, and lam only led to them."""
    return fit.selection is not None and fit.relaxation is not None and fit.relaxation.gamma is None


def _again(fit: SolvedFit, latest: _Trial, family: Family) -> _Trial:
    """Return the fit under another family, from the latest trial."""
    if _keeps_its_model(fit):
        # The ridge keeps its strength too, which so small a change hardly bears on.
        relaxed = _solved_under(latest.final.solutions[0], family)
        return _Trial(latest.solution, dataclasses.replace(latest.final, solutions=(relaxed,)))
    solution = _solved_under(latest.solution, family)
    if fit.relaxation is None:
        return _Trial(solution, FinalFit((solution,)))
    gamma = fit.relaxation.gamma
    return _Trial(solution, relax_by_ridge(solution) if gamma is None else relax_by_blend(solution, gamma))


def _solved_under(solution: SolutionPath, family: Family) -> SolutionPath:
    """Solve one exact fit again, from where it is. Its penalty keeps any weights or loadings."""
    solver = Solver(solution.sample.with_family(family), solution.solver.regularizer)
    return SolutionPath(solver, solution.fits, solution.p).exact(float(solution.lams[0]))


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
    tol = _MIXED_TOL if fit.regression.structure.components else TOL
    trial = start
    leverage = None
    if fit.solution.p > _WIDE * fit.final.sample.tally.nobs:
        trial, _ = settle(trial, _Trial.fitted, again, _ROUGH_TOL)
        leverage = trial.leverage()
    trial, converged = settle(trial, partial(_Trial.fitted, leverage=leverage), again, tol)
    has_marginal_peak = isinstance(trial.final, Unpenalized) and trial.random_df > _MIN_RANDOM_DF
    if has_marginal_peak and fit.family.n_likelihood_params == 1:
        trial = _at_marginal_peak(trial, again)
    if not converged:
        warn(f"The estimate of the family's {', '.join(fit.family.extra_params)} did not settle.", ConvergenceWarning)
    elif trial is start:
        return fit
    return record_fit(
        fit.regression.with_family(trial.final.sample.family),
        fit.solution if _keeps_its_model(fit) else trial.solution,
        trial.final,
        path=fit.path,
        selection=fit.selection,
        tuning_converged=fit.tuning_converged and converged,
        chosen=fit.chosen,
    )


def _at_marginal_peak(trial: _Trial, again: _Again) -> _Trial:
    """Move one parameter to where the marginal likelihood peaks, which leverages only approximate."""

    def moved(start: _Trial, step: float) -> _Trial:
        family = start.final.sample.family
        values = {name: value * math.exp(step) for name, value in family.extra_params.items()}
        return again(start, family.with_extra_params(values))

    for _ in range(_MAX_MOVES):
        below, at, above = (t.final.measures.llf for t in (moved(trial, -_SPACING), trial, moved(trial, _SPACING)))
        slope = (above - below) / 2
        curvature = 2 * at - above - below
        step = _SPACING * slope / curvature if curvature > 0 else math.copysign(_MAX_MOVE, slope)
        better = moved(trial, float(np.clip(step, -_MAX_MOVE, _MAX_MOVE)))
        if not better.final.measures.llf > at:
            break
        trial = better
        if abs(step) < _SPACING:
            break
    return trial
