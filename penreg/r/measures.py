"""glmnet's measures of prediction error.

Throughout, `eta` holds linear predictors of shape (lambdas, outputs, rows), and `kind` is glmnet's name for the
family: one of its strings, or "GLM" for a family object.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.families import Family, Outcome
from penreg.selection.metrics import METRICS

#: The measures that glmnet allows for each kind of family, with its default first.
_MEASURES = {
    "gaussian": ("mse", "mae"),
    "binomial": ("deviance", "class", "auc", "mse", "mae"),
    "poisson": ("deviance", "mse", "mae"),
    "cox": ("deviance", "C"),
    "multinomial": ("deviance", "class", "mse", "mae"),
    "mgaussian": ("mse", "mae"),
    "GLM": ("deviance", "mse", "mae"),
}
#: What glmnet prints for each measure, and for the deviance of each kind of family.
_TITLES = {
    "mse": "Mean-Squared Error",
    "mae": "Mean Absolute Error",
    "class": "Misclassification Error",
    "auc": "AUC",
    "C": "C-index",
}
_DEVIANCE_TITLES = {
    "binomial": "Binomial Deviance",
    "poisson": "Poisson Deviance",
    "cox": "Partial Likelihood Deviance",
    "multinomial": "Multinomial Deviance",
    "GLM": "GLM Deviance",
}
#: The measures of how well the rows are ranked. More is better, and a single row has no value.
RANKING_MEASURES = ("auc", "C")
#: glmnet keeps probabilities this far from zero and one in a deviance, which bounds the loss of one row.
_MIN_PROBABILITY = 1e-5


@explains_mistakes
def glmnet_measures() -> dict[str, tuple[str, ...]]:
    """List the values of `type_measure` that each family allows, like ``glmnet.measures``.

    Returns
    -------
    dict
        The measures by family, with the default first. The key "GLM" stands for any family object.

    Examples
    --------
    >>> from penreg import r
    >>> r.glmnet_measures()["binomial"]
    ('deviance', 'class', 'auc', 'mse', 'mae')
    """
    return dict(_MEASURES)


def title(measure: str, kind: str) -> str:
    """Return the name under which glmnet prints a measure."""
    return _DEVIANCE_TITLES[kind] if measure == "deviance" else _TITLES[measure]


def row_losses(measure: str, kind: str, family: Family, y: Array, eta: Array) -> Array:
    """Return each row's loss, with shape (lambdas, rows), for a response `y` of shape (outputs, rows)."""
    if measure == "deviance" and kind not in ("binomial", "multinomial"):
        assert family.glm is not None
        return family.glm.unit_deviance(y, eta)[:, 0]

    mean = family.mean(eta)
    if kind == "binomial":
        # R scores both classes, as it does for a multinomial. That doubles "mse" and "mae".
        y = np.vstack([1 - y, y])
        mean = np.concatenate([1 - mean, mean], axis=1)
    if measure == "class":
        # y holds each class's share of a row, so this is right for proportions too.
        predicted = mean.argmax(axis=1)
        return 1 - y[predicted, np.arange(y.shape[1])]
    if measure == "deviance":
        log_probabilities = np.log(mean.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        saturated_loglike = xlogy(y, y).sum(axis=0)
        return 2 * (saturated_loglike - np.einsum("kn,lkn->ln", y, log_probabilities))
    errors = mean - y
    if measure == "mse":
        return np.einsum("lkn,lkn->ln", errors, errors)
    return np.abs(errors).sum(axis=1)


def score(measure: str, kind: str, family: Family, outcome: Outcome, eta: Array) -> Array:
    """Return a measure over all rows, with their weights, for each lambda."""
    # A metric may overwrite the predictors, so it gets a copy.
    with np.errstate(all="ignore"):
        if measure == "auc":
            # R ranks the probabilities, which tie where they round to one.
            return METRICS["auc"].measure(family, outcome, family.mean(eta).copy())
        if measure == "C":
            # R compares rows across strata.
            return METRICS["concordance"].measure(family, replace(outcome, strata=None), eta.copy())
        if family.survival is not None:
            # A partial likelihood is not a sum of the rows' own losses.
            return METRICS[measure].measure(family, outcome, eta.copy())
        losses = row_losses(measure, kind, family, outcome.y, eta)
        return losses @ outcome.weights / outcome.weights.sum()
