"""glmnet's measures of prediction error, on linear predictors of shape (lambdas, outputs, rows)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from penreg.arrays import Array
from penreg.families import GLM, Family, Outcome
from penreg.selection.metrics import METRICS

_MEASURES = {
    "gaussian": ("mse", "mae"),
    "binomial": ("deviance", "class", "auc", "mse", "mae"),
    "poisson": ("deviance", "mse", "mae"),
    "cox": ("deviance", "C"),
    "multinomial": ("deviance", "class", "mse", "mae"),
    "mgaussian": ("mse", "mae"),
    "GLM": ("deviance", "mse", "mae"),
}
_TITLES = {
    "mse": "Mean-Squared Error",
    "mae": "Mean Absolute Error",
    "class": "Misclassification Error",
    "auc": "AUC",
    "C": "C-index",
}
#: The measures of ranking, of which more is better, under penreg's names.
RANKING = {"auc": "auc", "C": "concordance"}


def glmnet_measures() -> dict[str, tuple[str, ...]]:
    """Return the measures that each family allows, its default first."""
    return dict(_MEASURES)


def title(measure: str, kind: str) -> str:
    families = {"cox": "Partial Likelihood", "GLM": "GLM"}
    return _TITLES.get(measure, f"{families.get(kind, kind.capitalize())} Deviance")


def row_losses(measure: str, kind: str, family: Family, y: Array, eta: Array) -> Array:
    """Return each row's loss. R scores both classes of a binomial, which doubles its "mse" and "mae"."""
    classes = kind in ("binomial", "multinomial")
    if measure == "deviance" and not classes:
        assert isinstance(family, GLM)
        return family.unit_deviance(y, eta)[:, 0]
    mean = family.mean(eta)
    if kind == "binomial":
        y, mean = np.vstack([1 - y, y]), np.concatenate([1 - mean, mean], axis=1)
    if measure == "class":
        return 1 - y[mean.argmax(axis=1), np.arange(y.shape[1])]
    if measure == "deviance":
        return 2 * (xlogy(y, y).sum(axis=0) - np.einsum("kn,lkn->ln", y, np.log(mean.clip(1e-5, 1 - 1e-5))))
    errors = mean - y
    return np.einsum("lkn,lkn->ln", errors, errors) if measure == "mse" else np.abs(errors).sum(axis=1)


def score(measure: str, kind: str, family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return the weighted mean of a measure, for each lambda."""
    with np.errstate(all="ignore"):
        if measure == "auc":
            eta = family.mean(eta)  # R ranks probabilities, which tie at one
        if measure == "C":
            outcome = replace(outcome, strata=None)  # R compares rows across strata
        if measure in RANKING or kind == "cox":
            return METRICS[RANKING.get(measure, measure)].measure(family, outcome, eta.copy())
        return row_losses(measure, kind, family, outcome.y, eta) @ outcome.weights / outcome.weights.sum()
