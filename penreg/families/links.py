"""The links of a cumulative model. Each is the distribution of the error in a latent measurement."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from penreg.arrays import Array, kernel_ready
from penreg.kernels import thresholds


class BoundTerms(NamedTuple):
    """The loss of rows between two bounds, and its derivatives, as `penreg.kernels.thresholds` defines them."""

    loss: Array
    upper_pull: Array
    lower_pull: Array
    upper_curvature: Array
    lower_curvature: Array

    @property
    def width_curvature(self) -> Array:
        """What multiplies the squared change in the distance between the bounds."""
        return self.upper_pull * self.lower_pull


class CumulativeLink(NamedTuple):
    """A distribution: its code in the kernels and name in SciPy, its two tails, and its quantiles."""

    code: int
    distribution: str
    below: Callable[[Array], Array]
    above: Callable[[Array], Array]
    quantile: Callable[[Array], Array]

    def terms(self, upper: Array, lower: Array) -> BoundTerms:
        """Return the unweighted terms for bounds of any one shape."""
        terms = np.empty((len(BoundTerms._fields), upper.size))
        thresholds.bound_terms(self.code, kernel_ready(upper).ravel(), kernel_ready(lower).ravel(), terms)
        return BoundTerms(*terms.reshape(len(terms), *upper.shape))

    @np.errstate(over="ignore")
    def probabilities(self, bounds: Array) -> Array:
        """Return those of all classes, from increasing bounds of shape (..., thresholds, n)."""
        by_lower_tail = np.diff(self.below(bounds), axis=-2, prepend=0.0, append=1.0)
        by_upper_tail = -np.diff(self.above(bounds), axis=-2, prepend=1.0, append=0.0)
        # A difference of two probabilities near one would lose a small result.
        by_lower_tail[..., 1:, :] = np.where(bounds > 0, by_upper_tail[..., 1:, :], by_lower_tail[..., 1:, :])
        return by_lower_tail + 0.0


def _logistic_above(z: Array) -> Array:
    return expit(-z)


def _normal_above(z: Array) -> Array:
    return ndtr(-z)


# The complementary log-log link has the distribution of a minimum, and the log-log link that of a maximum.


def _minimum_below(z: Array) -> Array:
    return -np.expm1(-np.exp(z))


def _minimum_above(z: Array) -> Array:
    return np.exp(-np.exp(z))


def _minimum_quantile(share: Array) -> Array:
    return np.log(-np.log1p(-share))


def _maximum_below(z: Array) -> Array:
    return _minimum_above(-z)


def _maximum_above(z: Array) -> Array:
    return _minimum_below(-z)


def _maximum_quantile(share: Array) -> Array:
    return -np.log(-np.log(share))


LINKS = {
    "logit": CumulativeLink(thresholds.LOGIT, "logistic", expit, _logistic_above, logit),
    "probit": CumulativeLink(thresholds.PROBIT, "norm", ndtr, _normal_above, ndtri),
    "cloglog": CumulativeLink(thresholds.CLOGLOG, "gumbel_l", _minimum_below, _minimum_above, _minimum_quantile),
    "loglog": CumulativeLink(thresholds.LOGLOG, "gumbel_r", _maximum_below, _maximum_above, _maximum_quantile),
}
