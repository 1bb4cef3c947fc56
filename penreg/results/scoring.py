"""A fit's scores on a test set."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.model_data import InMemoryModelData
from penreg.errors import ArgumentError, DataError, check_number
from penreg.families import Outcome
from penreg.results.predictor import Predictor
from penreg.results.procedure import term_effects
from penreg.results.record import FitRecord
from penreg.results.survival import Baseline
from penreg.selection.performance import Predictions, measure


def score_new(fit: FitRecord, new: Any, endog: Any, unseen: str, offset: Any, time: float | None) -> pd.Series:
    """Return each measure of the family on the complete rows of new data."""
    if endog is None and isinstance(new, tuple) and len(new) == 2:
        endog, new = new
    predictor = fit.predictor
    if endog is None and predictor.spec.formula is None:
        raise ArgumentError("The model has no formula to find the response by. Pass it too, as in score(X, y).")
    needs = predictor.needs(strata=True)
    frame = predictor.spec.apply(new, needs=needs, unseen=unseen, offset=offset, response=True, endog=endog)
    if not len(frame.rows):
        raise DataError("The new data has no complete row.")
    dataset = InMemoryModelData(frame, fit.family, predictor.labels, fit.status.frequency)
    time = read_time(time, fit, dataset.outcome)
    return pd.Series(score_rows(fit, predictor, dataset, time), name="score").rename_axis("metric")


def score_rows(
    fit: FitRecord, predictor: Predictor, dataset: InMemoryModelData, time: float | None
) -> dict[str, float]:
    """Return each measure of a fit on some rows that are coded for it. Its `predictor` may lack random effects."""
    effects = term_effects(predictor, dataset.frame)
    if dataset.used is not None:
        effects = effects[:, dataset.used]
    return score_effects(fit, dataset.outcome, effects, time)


def score_effects(fit: FitRecord, outcome: Outcome, effects: Array, time: float | None) -> dict[str, float]:
    """Return each measure of a fit, given its `term_effects` on some rows."""
    # Centring keeps the recalibrating fits accurate where columns have large means.
    centre = effects.mean(axis=1, keepdims=True)
    level = fit.predictor.intercepts.T + centre
    predictions = Predictions(outcome, np.broadcast_to(level, (len(level), effects.shape[1])), effects - centre)
    if time is not None:
        risks = predicted_risks(fit.required_baseline(), outcome.strata, predictions.eta[0], time)
        predictions = predictions._replace(risks=risks)
    return measure(fit.family, predictions, fit.predictor.intercept, time)


def predicted_risks(baseline: Baseline, strata: Array | None, eta: Array, time: float) -> Array:
    """Return each row's probability of an event by some time."""
    if strata is None:
        strata = np.zeros(len(eta), np.int64)
    risks = np.empty(len(eta))
    for stratum in np.unique(strata):
        in_stratum = strata == stratum
        risks[in_stratum] = 1 - baseline.survival(stratum, eta[in_stratum], np.array([time]))[:, 0]
    return risks


def read_time(time: float | None, fit: FitRecord, outcome: Outcome) -> float | None:
    """Check the time at which a survival model's Brier score is taken."""
    if time is None:
        return None
    if fit.family.survival is None:
        raise ArgumentError(f"time= is for survival models, and this one is {fit.family.title}.")
    if outcome.start is not None:
        raise ArgumentError("The Brier score needs one row for each subject, followed from time zero. Leave out time=.")
    return check_followed(time, outcome)


def check_followed(time: float, outcome: Outcome) -> float:
    """Return a time, unless it lies where the rows say nothing of survival."""
    assert outcome.stop is not None
    time = check_number("time", time)
    end = outcome.stop.max()
    if not 0 <= time < end:
        raise ArgumentError(f"time must lie within the follow-up, from 0 to before {end:g}; got {time:g}.")
    return time
