"""Logistic regression, for two classes, proportions, or counts of successes and failures."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, gammaln, logit, xlogy

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.families.base import MIN_MEAN
from penreg.families.capabilities import Classifier, TwoClasses
from penreg.families.glm import GLM, statsmodels_families
from penreg.families.outcome import Outcome, ResponseLike, class_codes, counts_outcome, listed

if TYPE_CHECKING:
    from statsmodels.genmod.families import Family as StatsmodelsFamily

# The labels of a response that does not name its classes: proportions, and counts of successes and failures.
_FAILURE_AND_SUCCESS = (0, 1)


@dataclass(frozen=True)
class Binomial(GLM):
    r"""Logistic regression: ``family="binomial"``.

    .. math:: \ell(y, \eta) = \log(1 + e^\eta) - y \eta

    The response has two levels, of which the second is modelled. Or it is a proportion, whose weights are the
    numbers of trials, or ``cbind(successes, failures)``.

    References
    ----------
    Friedman, J., Hastie, T. and Tibshirani, R. (2010). Regularization paths for generalized linear models via
    coordinate descent. *Journal of Statistical Software* 33(1).

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import anes96
    >>> voters = anes96.load_pandas().data
    >>> res = penreg.fit("vote ~ selfLR + age + income", voters, family="binomial", lam=0.02)
    >>> print(res.params.round(2).to_dict())
    {'Intercept': -6.05, 'selfLR': 1.04, 'age': 0.0, 'income': 0.06}
    """

    name = "binomial"
    ratio_name = "odds ratio"
    allows_single = True

    @property
    def title(self) -> str:
        return "binomial (logit link)"

    @property
    def classifier(self) -> Classifier:
        return TwoClasses(self.mean)

    def read(self, response: ResponseLike, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        if response.kind == "cbind":
            if response.values.shape[1] != 2:
                raise DataError(f"{response.name} must have two columns, successes and failures.")
            outcome = counts_outcome(response, weights)
            return dataclasses.replace(outcome, y=outcome.y[:1], labels=_FAILURE_AND_SUCCESS)

        # After a fit to the classes 1 and 2, say, new rows that are all 1 are no proportions.
        if labels in (None, _FAILURE_AND_SUCCESS) and _holds_proportions(response):
            return Outcome(response.values[None, :], weights, labels=_FAILURE_AND_SUCCESS)

        codes, labels = class_codes(response, labels)
        if len(labels) > 2:
            raise DataError(
                f"The binomial family needs two classes or proportions, but {response.name} has "
                f'{len(labels):,} values: {listed(labels)}. Use family="multinomial" for more classes, '
                "or cbind(successes, failures) for counts."
            )
        return Outcome(codes[None, :].astype(float), weights, labels=labels)

    def check_informative(self, outcome: Outcome, name: str) -> None:
        if outcome.y.max() == 0 or outcome.y.min() == 1:
            raise DataError(f"{name} has only one class among the rows used, and the binomial family needs two.")

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        # This works from the odds of the less likely class, so that a tiny probability keeps its digits:
        #     loss     = log(1 + odds) + ([eta >= 0] - y) eta
        #     gradient = ([eta >= 0] - y) - sign(eta) odds / (1 + odds)
        # It is the solver's inner loop, so each array is reused once its values are no longer needed.
        magnitude = np.abs(eta)
        odds = np.exp(-magnitude)
        one_plus_odds = odds + 1
        losses = np.log(one_plus_odds)
        if eta.dtype != np.float32:
            # Put back what adding one rounded away. NumPy's log1p would do the same, but is not vectorized.
            losses += np.subtract(odds, np.subtract(one_plus_odds, 1, out=magnitude), out=magnitude)
        probability = np.divide(odds, one_plus_odds, out=odds)
        gradients = np.subtract(~np.signbit(eta), y, out=one_plus_odds)
        losses += np.multiply(gradients, eta, out=magnitude)
        gradients -= np.copysign(probability, eta, out=probability)
        return losses, gradients

    def unit_constant(self, y: Array) -> Array:
        return xlogy(y, y) + xlogy(1 - y, 1 - y)

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2

    def mean(self, eta: Array) -> Array:
        return expit(eta)

    def link(self, mean: Array) -> Array:
        return logit(np.clip(mean, MIN_MEAN, 1 - MIN_MEAN))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        if outcome.trials is None and outcome.counts is None:
            # The weights of proportions are their trials. A row of one class adds zero, whatever its weight.
            outcome = dataclasses.replace(outcome, trials=np.where(outcome.weights > 0, outcome.row_weights, 1.0))
        return saturated_counts(outcome, np.vstack([outcome.y, 1 - outcome.y]))

    def classes(self, outcome: Outcome) -> Array | None:
        y = outcome.y[0]
        is_binary = ((y == 0) | (y == 1)).all()
        return y.astype(np.intp) if is_binary else None

    def statsmodels(self) -> StatsmodelsFamily:
        return statsmodels_families().Binomial()


def _holds_proportions(response: ResponseLike) -> bool:
    if response.kind != "numeric":
        return False
    return bool(response.values.min(initial=0) >= 0 and response.values.max(initial=1) <= 1)


def saturated_counts(outcome: Outcome, proportions: Array) -> float:
    """Return the multinomial log-likelihood if the observed `proportions`, (classes, n), are the probabilities."""
    trials = 1.0 if outcome.trials is None else outcome.trials
    counts = proportions * trials
    by_class = xlogy(counts, proportions) - gammaln(counts + 1)
    by_row = gammaln(trials + 1) + by_class.sum(axis=0)
    # The outcome's weights include the trials, which the counts have already taken in.
    return float(by_row @ (outcome.weights / trials))
