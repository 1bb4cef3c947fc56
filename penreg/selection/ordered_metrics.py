"""Scores of predictions for ordered classes.

Each measure takes the linear predictor less each threshold, with shape (fits, thresholds, n). A class's *rank* is its
position, so neighbouring classes are one apart.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Array
from penreg.families import Family, Outcome, risk_sets


def _mean(by_row: Array, outcome: Outcome) -> Array:
    return by_row @ outcome.weights / outcome.weights.sum()


def class_indicators(outcome: Outcome) -> Array:
    """Tell whether each row is in each class, with shape (classes, n)."""
    return np.arange(len(outcome.labels))[:, None] == outcome.y


def deviance(family: Family, outcome: Outcome, eta: Array) -> Array:
    assert family.ordered is not None
    losses = family.ordered.observed_terms(outcome, eta).loss
    # A class with no room between its thresholds has a probability of zero.
    return 2 * _mean(np.where(np.isnan(losses), np.inf, losses), outcome)


def squared_error(family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return that of the expected rank."""
    expected = np.arange(len(outcome.labels)) @ family.mean(eta)
    return _mean((expected - outcome.y) ** 2, outcome)


def absolute_error(family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return that of the median rank, which is the prediction that makes it least."""
    median = np.count_nonzero(family.mean(eta).cumsum(axis=1) < 0.5, axis=1)
    return _mean(np.abs(median - outcome.y), outcome)


def misclassification(family: Family, outcome: Outcome, eta: Array) -> Array:
    return _mean(family.mean(eta).argmax(axis=1) != outcome.y, outcome)


def brier_score(family: Family, outcome: Outcome, eta: Array) -> Array:
    errors = family.mean(eta) - class_indicators(outcome)
    return _mean((errors**2).sum(axis=1), outcome)


def ranked_probability_score(family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return Epstein's (1969) score: the squared error of the cumulative probabilities, averaged over thresholds."""
    errors = (family.mean(eta) - class_indicators(outcome)).cumsum(axis=1)[:, :-1]
    return _mean((errors**2).mean(axis=1), outcome)


def concordance(family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return the share of the pairs in different classes that the linear predictor puts in the right order."""
    # That is Harrell's concordance if every row fails, and the higher classes first.
    as_times = replace(outcome, y=np.ones_like(outcome.y), stop=len(outcome.labels) - outcome.y[0], imputation=None)
    return risk_sets.concordance(as_times, eta[:, eta.shape[1] // 2])
