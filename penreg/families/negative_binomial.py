"""Overdispersed counts: the negative binomial family, and the maximum likelihood estimate of its shape."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import betaln, digamma, xlogy, zeta

from penreg.arrays import Array
from penreg.errors import check_flag, check_number
from penreg.families.capabilities import FittedRows
from penreg.families.glm import statsmodels_families
from penreg.families.loglinear import LogLinear
from penreg.families.outcome import Outcome

if TYPE_CHECKING:
    from statsmodels.genmod.families import Family as StatsmodelsFamily

#: The estimate for counts with no overdispersion. The fit is then Poisson's, and every formula stays finite.
MAX_THETA = 1e8
_MIN_THETA = 1e-8

#: Newton's steps on the logarithm of theta are at most this long. One this short leaves an error of its square.
_MAX_STEP = 4.0
_LAST_STEP = 1e-6
_MAX_STEPS = 60
#: From here on, four terms of its asymptotic series give the digamma function to rounding.
_SERIES_FROM = 100.0
#: The exponential of a larger linear predictor would overflow once it is squared.
_MAX_ETA = 300.0


@dataclass(frozen=True)
class NegativeBinomial(LogLinear):
    r"""Overdispersed counts, with a log link: ``family="negative_binomial"``.

    .. math:: \ell(y, \eta) = (y + \theta) \log(e^\eta + \theta) - y \eta

    The variance is :math:`\mu + \mu^2 / \theta`. At ``lam=0`` the fit is that of R's ``MASS::glm.nb``.

    Parameters
    ----------
    theta : float, optional
        The shape, above zero; statsmodels' ``alpha`` is its reciprocal. By default it is estimated by maximum
        likelihood, counts as a parameter in AIC and BIC, and is a result's ``family.theta``. Counts with no
        overdispersion get 1e8, which gives the Poisson fit.
    estimated : bool, default False
        Whether `theta` is an estimate, which each fit makes anew. A result's family says so; leave it out.

    References
    ----------
    Lawless, J. F. (1987). Negative binomial and mixed Poisson regression. *Canadian Journal of Statistics* 15,
    209-225.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import anes96
    >>> voters = anes96.load_pandas().data
    >>> res = penreg.fit("TVnews ~ age + educ + selfLR", voters, family="negative_binomial")
    >>> res.selected, round(res.family.theta, 1)
    (['age'], 3.4)
    """

    theta: float | None = None
    estimated: bool = field(default=False, kw_only=True, repr=False)

    name = "negative_binomial"
    ratio_name = "rate ratio"

    def __post_init__(self) -> None:
        check_flag("estimated", self.estimated)
        if self.theta is not None:
            check_number("theta", self.theta, 0, ends="()")

    @property
    def shape(self) -> float:
        """The `theta` of the loss, which is one until it has been estimated."""
        return 1.0 if self.theta is None else float(self.theta)

    @property
    def title(self) -> str:
        if not self.extra_params:
            return f"negative binomial (log link, theta fixed at {self.theta:g})"
        if self.shape >= MAX_THETA:
            return "negative binomial (log link; no overdispersion, so the fit is Poisson's)"
        return "negative binomial (log link)"

    @property
    def extra_params(self) -> dict[str, float]:
        return {"theta": self.shape} if self.theta is None or self.estimated else {}

    def with_extra_params(self, values: dict[str, Any]) -> Self:
        return replace(self, theta=min(values["theta"], MAX_THETA), estimated=True)

    def reestimated_from(self, fitted: FittedRows) -> Self:
        # The likelihood is flat near Poisson's, where a search could miss a peak further down.
        start = self.shape if self.shape < MAX_THETA else 1.0
        leverages = _leverages(fitted, self.shape) if fitted.leverage else None
        return self.with_extra_params({"theta": _likeliest_theta(fitted, leverages, start)})

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        # Up to a constant this is the logistic loss of y successes and theta failures.
        odds = _mean(eta) / self.shape
        trials = y + self.shape
        losses = trials * np.log1p(odds) - y * np.minimum(eta, _MAX_ETA)
        gradients = (self.shape * odds - y) / (1 + odds)
        return losses, gradients

    def unit_constant(self, y: Array) -> Array:
        return xlogy(y, y) - (y + self.shape) * np.log1p(y / self.shape)

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        odds = _mean(eta) / self.shape
        return (y + self.shape) * odds / (1 + odds) ** 2

    def variance(self, mean: Array) -> Array:
        return mean + mean**2 / self.shape

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        y = outcome.y[0]
        # The beta function keeps the digits that a difference of log gammas loses when theta is large.
        log_choose = -betaln(y + 1, self.shape) - np.log(y + self.shape)
        return float((log_choose + self.unit_constant(y) - y * np.log(self.shape)) @ outcome.weights)

    def statsmodels(self) -> StatsmodelsFamily:
        families = statsmodels_families()
        if self.shape >= MAX_THETA:
            return families.Poisson()
        return families.NegativeBinomial(alpha=1 / self.shape)


def _mean(eta: Array) -> Array:
    return np.exp(np.minimum(eta, _MAX_ETA))


class _Leverages(NamedTuple):
    """Each row's leverage, if the rest of the data leave all linear predictors the same variance.

    A large count then has more leverage than a small one, and it is the large ones that tell of theta.
    """

    theta: float
    variance: float

    def of(self, eta: Array) -> Array:
        information = self.information(eta)
        return self.variance * information / (1 + self.variance * information)

    def information(self, eta: Array) -> Array:
        return 1 / (1 / self.theta + _mean(-eta[0]))

    def sums(self, outcome: Outcome, eta: Array) -> Array:
        """Return the sums of the weights, of the leverages, and of their derivatives in the variance."""
        leverages = self.of(eta)
        slopes = self.information(eta) * (1 - leverages) ** 2
        return np.array([np.ones_like(slopes), leverages, slopes]) @ outcome.weights


def _leverages(fitted: FittedRows, theta: float) -> _Leverages:
    """Return leverages whose mean is the fit's. That mean is concave in the variance, so Newton's steps only rise."""
    leverages = _Leverages(theta, variance=0.0)
    for _ in range(_MAX_STEPS):
        weight, total, slope = fitted.total(leverages.sums)
        step = (fitted.leverage * weight - total) / slope
        leverages = leverages._replace(variance=leverages.variance + step)
        if step < _LAST_STEP * leverages.variance:
            break
    return leverages


def _likeliest_theta(fitted: FittedRows, leverages: _Leverages | None, theta: float) -> float:
    """Return the root of theta's score at fixed means, by Newton's method on its logarithm, kept within a bracket."""
    lower = 0.0
    upper = np.inf
    for _ in range(_MAX_STEPS):
        score, slope = fitted.total(partial(_score_and_slope, theta, leverages))
        if score > 0:
            lower = theta
        else:
            upper = theta
        if lower >= MAX_THETA or upper <= _MIN_THETA:
            break
        # The score fades as theta grows, and explodes near zero. Times theta (1 + theta) it does neither.
        slope_by_log = theta * slope + score * (1 + theta / (1 + theta))
        step = -score / slope_by_log if slope_by_log < 0 else np.copysign(_MAX_STEP, score)
        theta = float(np.clip(theta * np.exp(np.clip(step, -_MAX_STEP, _MAX_STEP)), _MIN_THETA, MAX_THETA))
        if abs(step) < _LAST_STEP:
            break
        if not lower < theta < upper:
            theta = float(np.sqrt(lower * upper))
    return theta


def _score_and_slope(theta: float, leverages: _Leverages | None, outcome: Outcome, eta: Array) -> Array:
    """Return the first two derivatives of the log-likelihood in theta, in a form that keeps its digits up to 1e8."""
    y = outcome.y[0]
    mean = _mean(eta[0])
    excess = (y - mean) / (theta + mean)
    # Far below the mean, one plus the excess would round to zero.
    log_ratio = np.where(excess > -0.5, np.log1p(excess.clip(-0.5)), np.log((theta + y) / (theta + mean)))
    scores = log_ratio - excess
    slopes = excess**2 / (theta + y)
    if leverages is not None:
        # Cox and Reid's adjustment, minus half the log determinant of the information that the fit has used.
        adjustments = leverages.of(eta) / 2 * mean / (theta * (theta + mean))
        scores -= adjustments
        slopes += adjustments * (1 / theta + 1 / (theta + mean))

    # The costly terms depend only on the count, of which there are few distinct ones.
    if "distinct counts" not in outcome.memo:
        counts, positions = np.unique(y, return_inverse=True)
        outcome.memo["distinct counts"] = counts, np.bincount(positions, outcome.weights)
    counts, weights = outcome.memo["distinct counts"]
    remainders = _digamma_less_log(np.append(counts, 0.0) + theta)
    return np.array([scores, slopes]) @ outcome.weights + (remainders[:, :-1] - remainders[:, -1:]) @ weights


def _digamma_less_log(x: Array) -> Array:
    """Return ``digamma(x) - log(x)`` and its derivative, as two rows."""
    u = 1 / x
    direct = [digamma(x) - np.log(x), zeta(2, x) - u]
    series = [-u / 2 - u**2 / 12 + u**4 / 120 - u**6 / 252, u**2 / 2 + u**3 / 6 - u**5 / 30 + u**7 / 42]
    return np.where(x < _SERIES_FROM, direct, series)
