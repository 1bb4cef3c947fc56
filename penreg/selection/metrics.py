"""Scores of predictions on held-out rows.

Each measure takes linear predictors of shape (fits, outputs, n), and gives each fit a weighted mean over the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.design import Design
from penreg.errors import ArgumentError, check_choice
from penreg.families import Family, Outcome
from penreg.selection import ordered_metrics
from penreg.solvers.coefs import Coefs

# Fits are scored in batches whose linear predictors have at most this many cells: 32 MB.
_MAX_CELLS = 1 << 22
# Tukey's loss is flat beyond this many scales, which keeps 95% of the efficiency under normal errors.
_BIWEIGHT_CUTOFF = 4.685


def _weighted_mean(by_row: Array, outcome: Outcome) -> Array:
    return by_row @ outcome.weights / outcome.weights.sum()


def _deviance(family: Family, outcome: Outcome, eta: Array) -> Array:
    losses, _ = family.evaluate(outcome, eta)
    return 2 * losses / outcome.weights.sum()


def _squared_error(family: Family, outcome: Outcome, eta: Array) -> Array:
    errors = family.mean(eta) - outcome.y
    return _weighted_mean((errors**2).sum(axis=1), outcome)


def _absolute_error(family: Family, outcome: Outcome, eta: Array) -> Array:
    errors = family.mean(eta) - outcome.y
    return _weighted_mean(np.abs(errors).sum(axis=1), outcome)


def _pinball(family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return the exact check loss, which compares fits whatever their bandwidths."""
    assert family.quantile is not None
    errors = (eta - outcome.y)[:, 0]
    return _weighted_mean(np.maximum(errors, 0.0) - family.quantile.tau * errors, outcome)


def _biweight(family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return Tukey's loss, which is the squared error near zero and has a ceiling, so that no outlier sways a fold."""
    assert family.robust_dispersion is not None
    ceiling = _BIWEIGHT_CUTOFF**2 * family.robust_dispersion
    shares = np.minimum((eta - outcome.y)[:, 0] ** 2 / ceiling, 1.0)
    return ceiling * _weighted_mean(shares * (1 - shares + shares**2 / 3), outcome)


def _misclassification(family: Family, outcome: Outcome, eta: Array) -> Array:
    classifier = family.classifier
    assert classifier is not None
    # A row may hold several trials, so it has a share in each class.
    shares = np.vstack([1 - outcome.y, outcome.y]) if classifier.binary else outcome.y
    share_right = shares[classifier.predict(eta), np.arange(eta.shape[2])]
    return 1 - _weighted_mean(share_right, outcome)


def _auc(family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return the weighted share of the pairs of a case and a control in which the case scores higher."""
    cases = outcome.weights * outcome.y[0]
    controls = outcome.weights * (1 - outcome.y[0])
    concordant = []
    for predictor in eta[:, 0]:
        _, ranks = np.unique(predictor, return_inverse=True)
        controls_at_rank = np.bincount(ranks, controls)
        controls_below = controls_at_rank.cumsum() - controls_at_rank / 2  # a tie counts half
        concordant.append(np.bincount(ranks, cases) @ controls_below)
    return np.array(concordant) / (cases.sum() * controls.sum())


def _concordance(family: Family, outcome: Outcome, eta: Array) -> Array:
    assert family.survival is not None
    return family.survival.concordance(outcome, eta[:, 0])


class Metric(NamedTuple):
    """A measure with its label. It is NaN on rows where it has no value, such as AUC on one class."""

    label: str
    measure: Callable[[Family, Outcome, Array], Array]
    maximize: bool = False

    def __call__(self, family: Family, outcome: Outcome, design: Design, coefs: Coefs) -> Array:
        """Return the score of each fit."""
        batch_size = max(_MAX_CELLS // (coefs.intercepts.shape[1] * len(outcome.weights)), 1)
        scores = []
        with np.errstate(all="ignore"):
            for first in range(0, len(coefs.slopes), batch_size):
                eta = coefs.take(slice(first, first + batch_size)).linear(design, outcome.offset)
                scores.append(self.measure(family, outcome, eta))
        return np.concatenate(scores)


METRICS = {
    "deviance": Metric("deviance", _deviance),
    "mse": Metric("mean squared error", _squared_error),
    "mae": Metric("mean absolute error", _absolute_error),
    "pinball": Metric("pinball loss", _pinball),
    "biweight": Metric("biweight loss", _biweight),
    "misclassification": Metric("misclassification rate", _misclassification),
    "auc": Metric("AUC", _auc, maximize=True),
    "concordance": Metric("concordance", _concordance, maximize=True),
}

#: These take the place of `METRICS` if the classes are ordered.
ORDERED_METRICS = {
    "deviance": Metric("deviance", ordered_metrics.deviance),
    "mse": Metric("mean squared error in ranks", ordered_metrics.squared_error),
    "mae": Metric("mean absolute error in ranks", ordered_metrics.absolute_error),
    "misclassification": Metric("misclassification rate", ordered_metrics.misclassification),
    "rps": Metric("ranked probability score", ordered_metrics.ranked_probability_score),
    "concordance": Metric("concordance", ordered_metrics.concordance, maximize=True),
    "brier": Metric("Brier score", ordered_metrics.brier_score),
}


def metrics_for(family: Family) -> list[str]:
    """Return the names of the metrics that have a meaning for a family."""
    if family.ordered:
        return list(ORDERED_METRICS)
    if family.survival:
        return ["deviance", "concordance"]
    names = ["deviance", "mse", "mae"]
    if family.quantile:
        names.insert(0, "pinball")
    if family.robust_dispersion is not None:
        names.insert(0, "biweight")
    if family.classifier:
        names.append("misclassification")
        if family.classifier.binary:
            names.append("auc")
    return names


def find_metric(name: str | None, family: Family) -> Metric:
    """Return a metric by name, or the family's default, and refuse one that does not suit the family."""
    name = check_choice("metric", family.default_metric if name is None else name, METRICS | ORDERED_METRICS)
    allowed = metrics_for(family)
    if name not in allowed:
        raise ArgumentError(f"metric={name!r} has no meaning for the {family.title} family; use one of {allowed}.")
    return (ORDERED_METRICS if family.ordered else METRICS)[name]
