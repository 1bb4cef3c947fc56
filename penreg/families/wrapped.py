"""Any statsmodels family, with any link."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.families.base import Family
from penreg.families.binomial import Binomial
from penreg.families.capabilities import Classifier, TwoClasses
from penreg.families.gaussian import Gaussian
from penreg.families.glm import GLM
from penreg.families.loglinear import Gamma, Poisson, Tweedie
from penreg.families.negative_binomial import NegativeBinomial
from penreg.families.outcome import Outcome, ResponseLike, require

if TYPE_CHECKING:
    from statsmodels.genmod.families import Family as StatsmodelsFamily

# Where a link makes the loss concave, this share of Fisher's information stands in for the curvature.
_MIN_SHARE_OF_INFORMATION = 0.01
# The extended quasi-likelihood needs the variance at each response, and a zero has none. Nelder and Pregibon (1987)
# add 1/6 to counts for this reason. The choice adds the same constant to the log-likelihood of every fit.
_STAND_IN_FOR_ZERO = 1 / 6


class _Distribution(NamedTuple):
    """What penreg must know of a statsmodels family, which only its class tells.

    Attributes
    ----------
    name : str
    normal, binomial : bool
    free_scale : bool
    allows_zero, allows_negative : bool
        Which responses are valid.
    quasi : bool
        Whether to use the extended quasi-likelihood.
    """

    name: str
    normal: bool
    binomial: bool
    free_scale: bool
    allows_zero: bool
    allows_negative: bool
    quasi: bool

    @classmethod
    def of(cls, family: StatsmodelsFamily) -> _Distribution:
        name = type(family).__name__
        normal = name == "Gaussian"
        # A Tweedie family with a power of 0 has the normal's variance, and from 2 up it has no mass at zero.
        power = getattr(family, "var_power", None)
        return cls(
            name=name,
            normal=normal,
            binomial=name == "Binomial",
            free_scale=name not in ("Binomial", "Poisson", "NegativeBinomial"),
            allows_zero=name not in ("Gamma", "InverseGaussian") and (power is None or power < 2),
            allows_negative=normal or power == 0,
            # statsmodels has Tweedie's likelihood only for a power above 1, up to 2.
            quasi=name == "Tweedie" and bool(family.eql or not 1 < family.var_power <= 2),
        )


@dataclass(frozen=True)
class Statsmodels(GLM):
    r"""The deviance of any statsmodels family, with any link.

    .. math:: \ell(y, \eta) = \tfrac{1}{2} d\bigl(y, g^{-1}(\eta)\bigr)

    Here :math:`d` is the family's unit deviance and :math:`g` its link. There is no need to build this class:
    ``family=`` takes the statsmodels object itself.

    A Tweedie family with a power of 1, or outside 1 to 2, is scored by the extended quasi-likelihood.

    Parameters
    ----------
    family : statsmodels.genmod.families.Family
        The distribution, with its link.

    References
    ----------
    Nelder, J. A. and Pregibon, D. (1987). An extended quasi-likelihood function. *Biometrika* 74, 221-232.

    Examples
    --------
    >>> import penreg
    >>> import statsmodels.api as sm
    >>> voters = sm.datasets.anes96.load_pandas().data
    >>> probit = sm.families.Binomial(sm.families.links.Probit())
    >>> res = penreg.fit("vote ~ selfLR + age + income", voters, family=probit, lam=0.04)
    >>> res.family.title
    'Binomial (Probit link)'
    >>> print(res.params.round(2).to_dict())
    {'Intercept': -3.49, 'selfLR': 0.6, 'age': 0.0, 'income': 0.04}
    """

    family: StatsmodelsFamily

    name = "statsmodels"

    @cached_property
    def _distribution(self) -> _Distribution:
        return _Distribution.of(self.family)

    @property
    def _link_name(self) -> str:
        return type(self.family.link).__name__

    @property
    def title(self) -> str:
        quasi = ", extended quasi-likelihood" if self._distribution.quasi else ""
        return f"{self._distribution.name} ({self._link_name} link{quasi})"

    @property
    def free_scale(self) -> bool:
        return self._distribution.free_scale

    @property
    def identity_link(self) -> bool:
        return self._link_name == "Identity"

    @property
    def normal(self) -> bool:
        return self._distribution.normal

    @property
    def classifier(self) -> Classifier | None:
        return TwoClasses(self.mean) if self._distribution.binomial else None

    @property
    def support(self) -> tuple[float, float]:
        distribution = self._distribution
        return super().support if distribution.binomial or distribution.allows_negative else (0.0, np.inf)

    def read(self, response: ResponseLike, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        if self._distribution.binomial:
            return Binomial().read(response, weights, labels)
        return super().read(response, weights, labels)

    def check(self, y: Array, name: str) -> None:
        distribution = self._distribution
        if not distribution.allows_zero:
            require(y > 0, y, name, f"must be positive for the {distribution.name} family")
        elif not distribution.allows_negative:
            require(y >= 0, y, name, f"must be zero or positive for the {distribution.name} family")

    def check_informative(self, outcome: Outcome, name: str) -> None:
        if self._distribution.binomial:
            Binomial().check_informative(outcome, name)
        elif not self.normal:
            # Like counts, the other distributions need a response that is not zero throughout.
            Poisson().check_informative(outcome, name)

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = self.mean(eta)
        losses = self.family._resid_dev(y, mean) / 2
        if not self.normal:
            # statsmodels clips means into range, which would hide a step that leaves it.
            max_mean = 1 if self._distribution.binomial else np.inf
            losses[(mean < 0) | (mean > max_mean)] = np.inf
        mean_derivative = _elementwise(self.family.link.inverse_deriv, eta)
        return losses, (mean - y) * mean_derivative / self.variance(mean)

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        mean = self.mean(eta)
        mean_derivative = _elementwise(self.family.link.inverse_deriv, eta)
        mean_second_derivative = _elementwise(self.family.link.inverse_deriv2, eta)
        variance = self.variance(mean)
        variance_derivative = _elementwise(self.family.variance.deriv, mean)
        # Fisher's information alone can be under half the true curvature, and then Newton's steps never converge.
        expected = mean_derivative**2 / variance
        observed = expected + (mean - y) * (mean_second_derivative - expected * variance_derivative) / variance
        return np.fmax(observed, _MIN_SHARE_OF_INFORMATION * expected)

    def mean(self, eta: Array) -> Array:
        return _elementwise(self.family.link.inverse, eta)

    def link(self, mean: Array) -> Array:
        return self.family.link(mean)

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        if self._distribution.quasi:
            y = outcome.y[0]
            variance = self.variance(np.where(y == 0, _STAND_IN_FOR_ZERO, y))
            return float(-np.log(2 * np.pi * scale * variance / outcome.row_weights) @ outcome.repeats / 2)
        if self._distribution.binomial:
            return Binomial().saturated_loglike(outcome, scale)
        return super().saturated_loglike(outcome, scale)

    def classes(self, outcome: Outcome) -> Array | None:
        return Binomial().classes(outcome) if self._distribution.binomial else None

    def statsmodels(self) -> StatsmodelsFamily:
        # A statsmodels fit writes to its family.
        return copy.deepcopy(self.family)


def _elementwise(function: Callable[[Array], Array], values: Array) -> Array:
    """Apply a function of statsmodels, some of which take only vectors, to an array of any shape."""
    return np.reshape(function(values.ravel()), values.shape)


def from_statsmodels(family: StatsmodelsFamily) -> Family:
    """Return penreg's own, faster form of a statsmodels family if it has one, and otherwise wrap a copy."""
    match type(family).__name__, type(family.link).__name__:
        case "Gaussian", "Identity":
            return Gaussian()
        case "Binomial", "Logit":
            return Binomial()
        case "Poisson", "Log":
            return Poisson()
        case "Gamma", "Log":
            return Gamma()
        case "NegativeBinomial", "Log":
            return NegativeBinomial(1 / family.alpha)
        case "Tweedie", "Log" if 1 < family.var_power < 2 and not family.eql:
            return Tweedie(family.var_power)
    private = copy.deepcopy(family)
    if hasattr(private, "n"):
        private.n = 1  # a statsmodels fit leaves its numbers of trials here
    return Statsmodels(private)
