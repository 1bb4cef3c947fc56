"""Ordered classes, with one set of slopes and a threshold between each two classes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.errors import DataError, SizeError, check_choice
from penreg.families.base import MIN_VARIANCE, Curvature, Family
from penreg.families.capabilities import Classifier, Likelihood, OrderedClasses
from penreg.families.links import LINKS, BoundTerms
from penreg.families.outcome import Outcome, ResponseLike, class_codes, listed
from penreg.families.thresholds import RankedOutcome
from penreg.kernels import thresholds as kernels

#: A fit is linear in the classes, but predictions have a column for each, and errors a matrix of all their pairs.
MAX_CLASSES = 2000


class _ThresholdCurvature(Curvature):
    """The rows' own curvatures, less what the thresholds take up as they follow a change in the linear predictor."""

    joins_rows = True

    def __init__(self, rows: kernels.RankedRows, profile: kernels.Profile) -> None:
        super().__init__((rows.weights * (profile.upper_curvatures + profile.lower_curvatures))[None])
        self._rows = rows
        self._profile = profile

    def across_rows(self, vectors: Array) -> Array:
        roots = np.empty((len(vectors), len(self._profile.thresholds)))
        kernels.absorbed(self._rows, self._profile, kernel_ready(vectors), roots)
        return roots


@dataclass(frozen=True)
class _LikeliestClass:
    """The classifier of a family whose `mean` has each class's probability."""

    mean: Callable[[Array], Array]

    binary = False

    def predict(self, eta: Array) -> Array:
        return self.mean(eta).argmax(axis=1)


@dataclass(frozen=True)
class Ordinal(Family):
    r"""Cumulative link regression for ordered classes: ``family="ordinal"``.

    .. math:: P(Y \le j) = F(\theta_j - \eta), \qquad
        \ell(y, \eta) = -\log \left[ F(\theta_y - \eta) - F(\theta_{y-1} - \eta) \right]

    A positive slope makes higher classes likelier. The thresholds :math:`\theta` take the place of the intercept.
    They are not penalized, and are at their optimum for every fit. A result has them as ``thresholds``.

    The response is an ordered category, or numbers, of which each distinct value is a class.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "loglog"}, default "logit"
        The inverse of :math:`F`. The logit link gives the proportional odds model, and the complementary log-log
        link gives proportional hazards.

    References
    ----------
    McCullagh, P. (1980). Regression models for ordinal data. *Journal of the Royal Statistical Society B* 42, 109-142.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import anes96
    >>> voters = anes96.load_pandas().data
    >>> res = penreg.fit("PID ~ selfLR + age", voters, family="ordinal", lam=0)
    >>> print(res.params.round(2).to_dict())
    {'selfLR': 0.98, 'age': -0.01}
    >>> res.thresholds.index.tolist()
    ['0|1', '1|2', '2|3', '3|4', '4|5', '5|6']
    """

    link: str = "logit"

    name = "ordinal"
    has_intercept = False
    plotted_residuals = "probability"

    def __post_init__(self) -> None:
        check_choice("link", self.link, LINKS)

    @property
    def title(self) -> str:
        return f"ordinal ({self.link} link)"

    @property
    def ratio_name(self) -> str | None:  # type: ignore[override]
        """What the exponential of a slope is called: under the logit link, an odds ratio for any higher class."""
        return "odds ratio" if self.link == "logit" else None

    @property
    def likelihood(self) -> Likelihood:
        return self

    @property
    def classifier(self) -> Classifier:
        return _LikeliestClass(self.mean)

    @property
    def ordered(self) -> OrderedClasses:
        return self

    def read(self, response: ResponseLike, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        name = response.name
        if response.kind not in ("numeric", "factor"):
            raise DataError(
                f"The ordinal family needs one column of classes, and {name} has several. For counts of classes, "
                'make a row of each and pass the counts as weights, with weight_type="frequency".'
            )
        codes, classes = class_codes(response, labels)
        if labels is None and response.kind == "factor" and not (response.ordered or _order_is_plain(classes)):
            raise DataError(
                f"The classes of {name} have no order: {listed(classes)}. List them from lowest to highest, as in "
                f"pd.Categorical(column, [...], ordered=True), or ordered({name}, levels=[...]) in the formula. "
                'If they have none, use family="multinomial".'
            )
        if len(classes) > MAX_CLASSES:
            raise SizeError(
                f"{name} has {len(classes):,} distinct values, and the ordinal family allows {MAX_CLASSES:,} classes. "
                "Round it, or use a family for measurements."
            )
        return Outcome(codes[None, :].astype(float), weights, labels=classes)

    def check_informative(self, outcome: Outcome, name: str) -> None:
        if not self.ranked(outcome).n_thresholds:
            raise DataError(f"{name} has only one class among the rows used, and a model needs two or more.")

    def ranked(self, outcome: Outcome) -> RankedOutcome:
        """Prepare some rows for finding thresholds.

        Parameters
        ----------
        outcome : Outcome
            The rows.

        Returns
        -------
        RankedOutcome
            The rows by class, which are prepared only once for an outcome.
        """
        if self not in outcome.memo:
            outcome.memo[self] = RankedOutcome(outcome, LINKS[self.link])
        return outcome.memo[self]

    def start(self, outcome: Outcome) -> Array:
        return np.zeros(1)

    def evaluate(self, outcome: Outcome, eta: Array) -> tuple[Array, Array]:
        profiled = self.ranked(outcome).profiled(eta[:, 0])
        return profiled.losses, profiled.gradients[:, None]

    def curvature(self, outcome: Outcome, eta: Array) -> Curvature:
        ranked = self.ranked(outcome)
        return _ThresholdCurvature(ranked.rows, ranked.profiled(eta.astype(float)).profile)

    def mean(self, eta: Array) -> Array:
        """Compute each class's probability.

        Parameters
        ----------
        eta : ndarray of shape (..., thresholds, n)
            The linear predictor less each threshold.

        Returns
        -------
        ndarray of shape (..., classes, n)
            The probabilities.
        """
        return LINKS[self.link].probabilities(-eta)

    def observed_terms(self, outcome: Outcome, eta: Array) -> BoundTerms:
        """Compute each row's loss at given thresholds, with its derivatives.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (..., thresholds, n)
            The linear predictor less each threshold.

        Returns
        -------
        BoundTerms
            Arrays of shape (..., n), which are not weighted.
        """
        classes = outcome.y[0].astype(np.intp)
        rows = np.arange(len(classes))
        last = eta.shape[-2]
        upper = np.where(classes < last, -eta[..., np.minimum(classes, last - 1), rows], np.inf)
        lower = np.where(classes > 0, -eta[..., classes - 1, rows], -np.inf)
        return LINKS[self.link].terms(upper, lower)

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        """Compute the log-likelihood if each row's class is certain.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        scale : float
            Not used, as the family has no dispersion.

        Returns
        -------
        float
            Zero. The log-likelihood of any other fit is minus half its deviance.
        """
        return 0.0

    def residuals(self, outcome: Outcome, eta: Array, kind: str) -> Array:
        """Compute the residuals of one fit.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (1, n) or (thresholds, n)
            The linear predictor less each threshold; or alone, if the thresholds are the best for these rows.
        kind : {"default", "response", "pearson", "deviance", "probability"}
            The first two are the class's rank less the expected one, and Pearson's divides that by its SD.
            The last is Li and Shepherd's: the probability of a lower class than the row's, less that of a higher.

        Returns
        -------
        ndarray of shape (1, n)
            The residuals.
        """
        check_choice("kind", kind, ("default", "response", "pearson", "deviance", "probability"))
        if len(eta) < len(outcome.labels) - 1:
            ranked = self.ranked(outcome)
            eta = eta - ranked.between_all(ranked.best(eta)).T
        probabilities = self.mean(eta)
        distances = outcome.y - np.arange(len(probabilities))[:, None]
        if kind in ("probability", "deviance"):
            balance = (probabilities * np.sign(distances)).sum(axis=0, keepdims=True)
            if kind == "probability":
                return balance
            return np.copysign(np.sqrt(2 * outcome.row_weights * self.observed_terms(outcome, eta).loss), balance)
        raw = (probabilities * distances).sum(axis=0, keepdims=True)
        if kind != "pearson":
            return raw
        variances = (probabilities * (distances - raw) ** 2).sum(axis=0)
        return raw * np.sqrt(outcome.row_weights / np.maximum(variances, MIN_VARIANCE))

    def classes(self, outcome: Outcome) -> Array:
        return outcome.y[0].astype(np.intp)


def _order_is_plain(classes: tuple[Any, ...]) -> bool:
    """Tell whether categories that were given no order are rising numbers, or false and true."""
    are_numbers = all(isinstance(label, int | float | np.number | np.bool_) for label in classes)
    return are_numbers and list(classes) == sorted(classes)
