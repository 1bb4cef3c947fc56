"""Families for counts and positive amounts, with a log link."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from penreg.arrays import Array
from penreg.errors import DataError, check_number
from penreg.families.base import MIN_MEAN
from penreg.families.glm import GLM, statsmodels_families
from penreg.families.outcome import Outcome, require

if TYPE_CHECKING:
    from statsmodels.genmod.families import Family as StatsmodelsFamily


@dataclass(frozen=True)
class LogLinear(GLM):
    """A family of nonnegative responses whose mean is ``exp(eta)``."""

    ratio_name = "mean ratio"

    @property
    def title(self) -> str:
        return f"{self.name} (log link)"

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, np.inf

    def check(self, y: Array, name: str) -> None:
        require(y >= 0, y, name, f"must be zero or positive for the {self.name} family")

    def check_informative(self, outcome: Outcome, name: str) -> None:
        if not outcome.y.any():
            raise DataError(f"{name} is zero in every row used, so its log mean is not finite.")

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def link(self, mean: Array) -> Array:
        return np.log(np.where(mean > 0, mean, MIN_MEAN))

    def start(self, outcome: Outcome) -> Array:
        if outcome.offset is None:
            return self.link(outcome.mean)
        # This intercept makes the fitted total equal the observed one, however widely the exposures range.
        log_mean_exposure = logsumexp(outcome.offset, b=outcome.weights / outcome.weights.sum())
        return self.link(outcome.mean) - log_mean_exposure


@dataclass(frozen=True)
class Poisson(LogLinear):
    r"""Counts whose variance equals their mean, with a log link: ``family="poisson"``.

    .. math:: \ell(y, \eta) = e^\eta - y \eta

    The response is zero or positive. For rates, give the log of the exposure as an offset.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition, chapter 6. Chapman and Hall.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import anes96
    >>> voters = anes96.load_pandas().data
    >>> res = penreg.fit("TVnews ~ age + educ + selfLR", voters, family="poisson", lam=0.2)
    >>> print(res.params.round(3).to_dict())
    {'Intercept': 0.637, 'age': 0.014, 'educ': 0.0, 'selfLR': 0.0}
    """

    name = "poisson"
    ratio_name = "rate ratio"
    allows_single = True

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        # The losses overwrite eta, and the gradients the means, so that only one array is allocated.
        mean = np.exp(eta)
        eta *= y
        losses = np.subtract(mean, eta, out=eta)
        gradients = np.subtract(mean, y, out=mean)
        return losses, gradients

    def unit_constant(self, y: Array) -> Array:
        return xlogy(y, y) - y

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        return np.exp(eta)

    def variance(self, mean: Array) -> Array:
        return mean

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        y = outcome.y[0]
        return float((self.unit_constant(y) - gammaln(y + 1)) @ outcome.weights)

    def statsmodels(self) -> StatsmodelsFamily:
        return statsmodels_families().Poisson()


@dataclass(frozen=True)
class Gamma(LogLinear):
    r"""Positive amounts whose variance is proportional to their squared mean, with a log link: ``family="gamma"``.

    .. math:: \ell(y, \eta) = y e^{-\eta} + \eta

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition, chapter 8. Chapman and Hall.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> res = penreg.fit("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data, family="gamma", lam=0.1)
    >>> print(res.params.round(2).to_dict())
    {'Intercept': 0.04, 'AIRFLOW': 0.03, 'WATERTEMP': 0.05, 'ACIDCONC': 0.0}
    """

    name = "gamma"

    @property
    def free_scale(self) -> bool:
        return True

    def check(self, y: Array, name: str) -> None:
        require(y > 0, y, name, "must be positive for the gamma family (Tweedie allows zeros)")

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        y_over_mean = y * np.exp(-eta)
        return y_over_mean + eta, 1 - y_over_mean

    def unit_constant(self, y: Array) -> Array:
        return -np.log(y) - 1

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        return y * np.exp(-eta)

    def variance(self, mean: Array) -> Array:
        return mean * mean

    def statsmodels(self) -> StatsmodelsFamily:
        families = statsmodels_families()
        return families.Gamma(families.links.Log())


@dataclass(frozen=True)
class Tweedie(LogLinear):
    r"""Amounts with exact zeros, such as insurance claims, with a log link and a variance proportional to a power.

    .. math:: \ell(y, \eta) = \frac{\mu^{2 - p}}{2 - p} - \frac{y \mu^{1 - p}}{1 - p}, \qquad \mu = e^\eta

    Parameters
    ----------
    var_power : float, default 1.5
        The power :math:`p` of the mean to which the variance is proportional, strictly between 1 (Poisson) and
        2 (gamma). For another power, pass statsmodels' Tweedie family.

    References
    ----------
    Jørgensen, B. (1987). Exponential dispersion models. *Journal of the Royal Statistical Society B* 49, 127-162.

    Examples
    --------
    >>> import penreg
    >>> from penreg.families import Tweedie
    >>> from statsmodels.datasets import fair
    >>> survey = fair.load_pandas().data
    >>> res = penreg.fit("affairs ~ rate_marriage + religious + educ", survey, family=Tweedie(1.3), lam=0.05)
    >>> print(res.params.round(2).to_dict())
    {'Intercept': 2.08, 'rate_marriage': -0.43, 'religious': -0.35, 'educ': 0.0}
    """

    var_power: float = 1.5

    name = "tweedie"

    def __post_init__(self) -> None:
        check_number("var_power", self.var_power, 1, 2, ends="()")

    @property
    def title(self) -> str:
        return f"Tweedie (log link, variance power {self.var_power:g})"

    @property
    def free_scale(self) -> bool:
        return True

    def _powers(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return ``mean^(2 - p)``, which rises with eta, and ``y mean^(1 - p)``, which falls."""
        rising = np.exp((2 - self.var_power) * eta)
        falling = y * np.exp((1 - self.var_power) * eta)
        return rising, falling

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        rising, falling = self._powers(y, eta)
        losses = rising / (2 - self.var_power) + falling / (self.var_power - 1)
        return losses, rising - falling

    def unit_constant(self, y: Array) -> Array:
        return y ** (2 - self.var_power) / ((1 - self.var_power) * (2 - self.var_power))

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        rising, falling = self._powers(y, eta)
        return (2 - self.var_power) * rising + (self.var_power - 1) * falling

    def statsmodels(self) -> StatsmodelsFamily:
        return statsmodels_families().Tweedie(var_power=self.var_power)
