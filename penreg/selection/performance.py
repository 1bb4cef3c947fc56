"""How well one model predicts some rows, by every measure that has a meaning for its family."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.design import Dense
from penreg.errors import DataError
from penreg.families import Family, Outcome
from penreg.families.kaplan_meier import censoring_weights
from penreg.families.quantile import lies_on_fit
from penreg.selection.metrics import find_metric, metrics_for
from penreg.solvers.basis import DenseMixing
from penreg.solvers.refit import refit
from penreg.solvers.solver_data import InMemorySolverData

#: These only rank the rows.
_RANK_METRICS = ("auc", "concordance")
#: The accuracy of the small fits that recalibrate predictions, well beyond the digits that are printed.
_TOL = 1e-9


class Predictions(NamedTuple):
    """Some rows with their linear predictors, which may come from the fits of several folds.

    A predictor is held in two parts, beside the offset. The level is a fit's mean prediction. It is highest in the fold
    whose own rows have the lowest responses, so it would make rows of different folds look wrongly ranked.

    Attributes
    ----------
    outcome : Outcome
    levels, effects : ndarray of shape (outputs, n)
        The level of the fit that predicts each row, and the row's departure from it. Ordered classes have a level for
        each threshold, and one row of effects.
    risks : ndarray of shape (n,) or None
        For survival, the predicted probability of an event by some time.
    """

    outcome: Outcome
    levels: Array
    effects: Array
    risks: Array | None = None

    @property
    def relative(self) -> Array:
        """The linear predictor without its level."""
        return self.effects if self.outcome.offset is None else self.effects + self.outcome.offset

    @property
    def eta(self) -> Array:
        """The linear predictor."""
        return self.levels + self.relative

    def take(self, rows: Array) -> Predictions:
        """Select some rows."""
        risks = None if self.risks is None else self.risks[rows]
        return Predictions(self.outcome.take(rows), self.levels[:, rows], self.effects[:, rows], risks)


def measure(family: Family, predictions: Predictions, intercept: bool, time: float | None = None) -> dict[str, float]:
    """Return each measure by name; NaN for one that has no value on these rows.

    `intercept` is whether the null model has one, and `time` is that of the predictions' `risks`.
    """
    outcome = predictions.outcome
    relative = predictions.relative
    # A loss with no intercept ignores a common level, so each fit's own means nothing.
    eta = predictions.eta if family.has_intercept or family.ordered else relative
    is_informative = _is_informative(family, outcome)
    scores = {}
    with np.errstate(all="ignore"):
        for name in metrics_for(family):
            predictor = relative if name in _RANK_METRICS else eta
            scores[name] = find_metric(name, family).measure(family, outcome, predictor[None].copy())[0]
        if family.quantile:
            is_covered = (outcome.y <= eta) | lies_on_fit(outcome.y, eta)
            scores["coverage"] = np.average(is_covered[0], weights=outcome.weights)
        if family.classifier and not family.ordered:
            scores["brier"] = scores["mse"] + _variance_within_rows(outcome)
        if time is not None and predictions.risks is not None:
            scores["brier"] = _survival_brier(outcome, predictions.risks, time)
        null_deviance = _null_deviance(family, outcome, intercept) if is_informative else 0.0
        scores["rsquared"] = 1 - scores["deviance"] / null_deviance if null_deviance > 0 else np.nan
        scores["calibration_slope"] = _calibration_slope(family, predictions) if is_informative else np.nan
    return {name: float(score) for name, score in scores.items()}


def _is_informative(family: Family, outcome: Outcome) -> bool:
    """Tell whether even a null model has a finite fit. New rows may lack events, or have only one class."""
    if family.multiclass:
        return bool(np.count_nonzero(outcome.mean) > 1)
    try:
        family.check_informative(outcome, "The response")
    except DataError:
        return False
    return True


def _variance_within_rows(outcome: Outcome) -> float:
    """Return what the squared error of single trials adds to that of their proportions; zero for one trial a row."""
    variances = (outcome.y * (1 - outcome.y)).sum(axis=0)
    return float(np.average(variances, weights=outcome.weights))


def _survival_brier(outcome: Outcome, risks: Array, time: float) -> float:
    """Return Graf's Brier score: the squared error of the rows whose status is known, weighted up for the others."""
    assert outcome.stop is not None
    has_failed = (outcome.stop <= time) & (outcome.y[0] > 0)
    errors = censoring_weights(outcome, time) * (has_failed - risks) ** 2
    return float(np.average(errors, weights=outcome.weights))


def _null_deviance(family: Family, outcome: Outcome, intercept: bool) -> float:
    """Return the mean deviance of the best fit to these rows that has only an intercept and the offset."""
    no_columns = Dense(np.zeros((len(outcome.weights), 0)))
    sample = InMemorySolverData(no_columns, outcome, family, intercept)
    fit = refit(sample, np.zeros(0, np.int64), tol=_TOL)
    return sample.deviance(fit.coefs(sample)) / outcome.weights.sum()


def _calibration_slope(family: Family, predictions: Predictions) -> float:
    """Return the factor by which the rows themselves would multiply the effects. Several outputs share one."""
    outcome, levels, effects, _ = predictions
    spread = float(effects.std(axis=1).max())
    is_constant = not np.ptp(effects, axis=1).any()
    if is_constant or not np.isfinite(spread):
        return np.nan
    if family.has_intercept:
        offset = levels if outcome.offset is None else levels + outcome.offset
        outcome = replace(outcome, offset=offset)
    sample = InMemorySolverData(Dense(effects.T / spread), outcome, family, True)

    # After the intercepts, one latent is the slope of every output on its own column.
    outputs = np.arange(len(effects))
    n_intercepts = len(sample.intercepts)
    directions = np.zeros((n_intercepts + 1, sample.layout.size))
    directions[np.arange(n_intercepts), sample.intercepts] = 1
    directions[n_intercepts, sample.layout.slopes(outputs, outputs)] = 1
    fit = refit(sample, DenseMixing(directions), tol=_TOL)
    slopes = sample.original(fit.coefs(sample)).full(sample.p)[0]
    return float(slopes[0, 0]) / spread
