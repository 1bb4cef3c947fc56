"""Huber's robust regression, with the scale estimated by the median absolute residual."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from penreg.arrays import Array
from penreg.errors import check_flag, check_number
from penreg.families.outcome import Outcome
from penreg.families.row_loss import RowLoss
from penreg.kernels.small_loss import HUBER_TAIL_CURVATURE

if TYPE_CHECKING:
    from statsmodels.robust.norms import RobustNorm

#: The median absolute value of a standard normal variable, to the digits that R's MASS uses.
_NORMAL_MAD = 0.6745
#: If over half of the rows can be fitted exactly, the scale stops at this share of the response's spread.
_MIN_RELATIVE_SCALE = 1e-4
#: If over half of the responses are equal, it stops sooner: the loss would become a kink, with all those rows on it.
_MIN_RELATIVE_SCALE_IF_TIED = 1e-2
#: Two sums of weights that differ by less than this share differ only by rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Huber(RowLoss):
    r"""A regression that outliers in the response hardly move: ``family="huber"``.

    With the residual :math:`r = y - \eta` and the threshold :math:`c = k \sigma`, the loss of a row is

    .. math:: \ell(r) = \begin{cases} r^2 / 2 & |r| \le c \\ c |r| - c^2 / 2 & |r| > c. \end{cases}

    At ``lam=0`` the fit is that of R's ``MASS::rlm``.

    Parameters
    ----------
    k : float, default 1.345
        The threshold, in units of the scale. The default keeps 95% of the efficiency of least squares under normal
        errors. A smaller one is more robust.
    scale : float, optional
        The errors' scale :math:`\sigma`, in the response's units. By default it is the median absolute residual over
        0.6745, estimated together with the coefficients, and a result's ``family.scale`` has its value.
    estimated : bool, default False
        Whether `scale` is an estimate, which each fit makes anew. A result's family says so; leave it out.

    References
    ----------
    Huber, P. J. (1964). Robust estimation of a location parameter. *Annals of Mathematical Statistics* 35, 73-101.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> res = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data, family="huber", lam=0)
    >>> print(res.params.round(2).to_dict())
    {'Intercept': -41.03, 'AIRFLOW': 0.83, 'WATERTEMP': 0.93, 'ACIDCONC': -0.13}
    >>> round(res.family.scale, 2)
    2.44
    """

    k: float = 1.345
    scale: float | None = None
    estimated: bool = field(default=False, kw_only=True, repr=False)

    name = "huber"
    default_metric = "biweight"
    plotted_residuals = "response"

    def __post_init__(self) -> None:
        check_number("k", self.k, 0, ends="()")
        check_flag("estimated", self.estimated)
        if self.scale is not None:
            check_number("scale", self.scale, 0, ends="()")

    @property
    def title(self) -> str:
        if self.extra_params:
            return f"Huber (k = {self.k:g})"
        return f"Huber (k = {self.k:g}, scale fixed at {self.scale:g})"

    @property
    def _sigma(self) -> float:
        """The scale of the loss, which is one until it has been estimated."""
        return 1.0 if self.scale is None else float(self.scale)

    @property
    def threshold(self) -> float:
        """The size of a residual beyond which the loss is straight."""
        return self.k * self._sigma

    @property
    def huber_threshold(self) -> float:
        return self.threshold

    @property
    def of_residuals(self) -> bool:
        return True

    @property
    def robust_dispersion(self) -> float:
        return self._sigma**2

    @property
    def working_likelihood(self) -> Self:
        return self

    def mean_loglike(self, mean_loss: float) -> float:
        """Compute the mean log of Huber's least favourable density, which is normal with exponential tails.

        Parameters
        ----------
        mean_loss : float
            The mean of a fit's losses.

        Returns
        -------
        float
            A fit's log-likelihood over its number of rows.
        """
        centre = math.sqrt(2 * math.pi) * math.erf(self.k / math.sqrt(2))
        tails = 2 * math.exp(-(self.k**2) / 2) / self.k
        return -mean_loss / self._sigma**2 - math.log(self._sigma * (centre + tails))

    @property
    def extra_params(self) -> dict[str, float]:
        return {"scale": self._sigma} if self.scale is None or self.estimated else {}

    def with_extra_params(self, values: dict[str, Any]) -> Self:
        return replace(self, scale=values["scale"], estimated=True)

    def reestimated(self, outcome: Outcome, eta: Array) -> Self:
        mad = _median(np.abs(outcome.y - eta)[0], outcome.weights) / _NORMAL_MAD
        if "least scale" not in outcome.memo:
            outcome.memo["least scale"] = _least_scale(_net_response(outcome), outcome.weights)
        return self.with_extra_params({"scale": max(mad, outcome.memo["least scale"])})

    def statsmodels_norm(self) -> RobustNorm | None:
        from statsmodels.robust.norms import HuberT

        # RLM always estimates its scale.
        return HuberT(self.k) if self.extra_params else None

    def start(self, outcome: Outcome) -> Array:
        return np.array([_median(_net_response(outcome), outcome.weights)])

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        errors = np.subtract(eta, y, out=eta)
        clipped = errors.clip(-self.threshold, self.threshold)
        errors -= clipped / 2
        return np.multiply(errors, clipped, out=errors), clipped

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        sizes = np.maximum(np.abs(eta - y) / self.threshold, 1.0)
        return np.where(sizes > 1, HUBER_TAIL_CURVATURE / sizes, 1.0)

    def true_curvature(self, outcome: Outcome, eta: Array) -> Array:
        return (np.abs(eta - outcome.y) <= self.threshold) * outcome.weights


def _net_response(outcome: Outcome) -> Array:
    return outcome.y[0] if outcome.offset is None else outcome.y[0] - outcome.offset[0]


def _median(values: Array, weights: Array) -> float:
    """Return the median of the values, each repeated in proportion to its weight."""
    if weights.min() == weights.max():
        return float(np.median(values))
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    middle = np.searchsorted(shares, [0.5 - _ROUNDING, 0.5 + _ROUNDING])
    return float(values[order[middle]].mean())


def _least_scale(y: Array, weights: Array) -> float:
    """Return a small share of the median distance from the median, among the responses that are not at it."""
    distances = np.abs(y - _median(y, weights))
    differs = distances > 0
    spread = _median(distances[differs], weights[differs]) if differs.any() else 1.0
    is_mostly_tied = weights[differs].sum() < weights.sum() / 2
    return spread * (_MIN_RELATIVE_SCALE_IF_TIED if is_mostly_tied else _MIN_RELATIVE_SCALE)
