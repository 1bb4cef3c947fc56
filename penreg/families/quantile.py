"""Quantile regression: the check loss, smoothed or exact."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from penreg.arrays import Array
from penreg.errors import check_number
from penreg.families.bandwidths import density_bandwidth, loss_bandwidth, normal_density, weighted_quantiles
from penreg.families.base import Curvature
from penreg.families.capabilities import FittedRows
from penreg.families.outcome import Outcome
from penreg.families.row_loss import RowLoss
from penreg.kernels import check_loss

#: A residual below this share of the response's size is zero but for the solver's rounding.
_ON_THE_FIT = 1e-11
#: A row far from the fit counts for this over its distance in the errors' density. So a rare level whose rows are all
#: far away gets a large standard error, and not an infinite one.
_TAIL_DENSITY = 3e-3


@dataclass(frozen=True)
class Quantile(RowLoss):
    r"""A quantile of the response, such as its median, as a linear function of the predictors.

    With the residual :math:`r = y - \eta`, the exact loss of a row is the check loss, also called the pinball loss:

    .. math:: \rho_\tau(r) = r \, (\tau - 1\{r < 0\}).

    With a bandwidth :math:`h`, it is :math:`E \, \rho_\tau(r + h Z)` for a standard normal :math:`Z`. That is the
    loss of R's conquer, which is faster to minimize and gives steadier estimates.

    Parameters
    ----------
    tau : float, default 0.5
        The share of the responses that should lie below their predictions, strictly between 0 and 1.
    bandwidth : float, optional
        In the response's units. Zero gives the exact loss of R's ``quantreg::rq``. By default it is estimated from
        the residuals, so that the units do not matter, and a result's ``family.bandwidth`` has its value.
    estimated : bool, default False
        Whether `bandwidth` is an estimate, which each fit makes anew. A result's family says so; leave it out.

    References
    ----------
    Koenker, R. and Bassett, G. (1978). Regression quantiles. *Econometrica* 46, 33-50.

    He, X., Pan, X., Tan, K. M. and Zhou, W.-X. (2023). Smoothed quantile regression with large-scale inference.
    *Journal of Econometrics* 232, 367-388.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import engel
    >>> households = engel.load_pandas().data
    >>> upper = penreg.families.Quantile(0.9, bandwidth=0)
    >>> print(penreg.fit("foodexp ~ income", households, family=upper, lam=0).params.round(3).to_dict())
    {'Intercept': 67.351, 'income': 0.686}
    """

    tau: float = 0.5
    bandwidth: float | None = None
    estimated: bool = field(default=False, kw_only=True, repr=False)

    name = "quantile"
    default_metric = "pinball"
    plotted_residuals = "response"

    def __post_init__(self) -> None:
        check_number("tau", self.tau, 0, 1, ends="()")
        if self.bandwidth is not None:
            check_number("bandwidth", self.bandwidth, 0)

    @property
    def title(self) -> str:
        if self.bandwidth is None:
            return f"quantile {self.tau:g}"
        smoothing = "exact" if self.is_exact else f"bandwidth = {self.bandwidth:.3g}"
        return f"quantile {self.tau:g} ({smoothing})"

    @property
    def predicts(self) -> str:
        return "median" if self.tau == 0.5 else f"{self.tau:g} quantile"

    @property
    def of_residuals(self) -> bool:
        return True

    @property
    def quantile(self) -> Self:
        return self

    @property
    def is_exact(self) -> bool:
        """Whether the loss keeps its kink."""
        return self.bandwidth == 0

    @property
    def width(self) -> float:
        """The bandwidth, which is one until it has been estimated."""
        return 1.0 if self.bandwidth is None else float(self.bandwidth)

    @property
    def working_likelihood(self) -> Self:
        return self

    def mean_loglike(self, mean_loss: float) -> float:
        """Compute the mean log of the asymmetric Laplace density, at the scale that maximizes it.

        Parameters
        ----------
        mean_loss : float
            The mean of a fit's exact check losses.

        Returns
        -------
        float
            A fit's log-likelihood over its number of rows.
        """
        return math.log(self.tau * (1 - self.tau) / mean_loss) - 1 if mean_loss > 0 else math.inf

    # Estimating the bandwidth

    @property
    def extra_params(self) -> dict[str, float]:
        return {"bandwidth": self.width} if self.bandwidth is None or self.estimated else {}

    def with_extra_params(self, values: dict[str, Any]) -> Self:
        return replace(self, bandwidth=values["bandwidth"], estimated=True)

    def reestimated_from(self, fitted: FittedRows) -> Self:
        outcome, eta = fitted.in_memory()
        residuals = (outcome.y - eta)[0] / np.sqrt(1 - fitted.leverage)
        return self.with_extra_params({"bandwidth": loss_bandwidth(outcome, residuals, self.tau, fitted.df + 1)})

    # The loss

    def start(self, outcome: Outcome) -> Array:
        net = outcome.y if outcome.offset is None else outcome.y - outcome.offset
        return weighted_quantiles(net[0], outcome.weights, np.array([self.tau]))

    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        errors = np.ascontiguousarray(eta - y, dtype=float)
        if self.is_exact:
            slopes = (errors > 0) - self.tau
            return errors * slopes, slopes
        losses = np.empty(errors.shape)
        check_loss.fill_losses(errors.reshape(-1), float(self.tau), self.width, losses.reshape(-1))
        return losses, errors

    def evaluate(self, outcome: Outcome, eta: Array) -> tuple[Array, Array]:
        losses, gradients = super().evaluate(outcome, eta)
        if self.is_exact:
            # A row on the fit may have any derivative between the two slopes. Choose one that balances the others.
            on_fit = lies_on_fit(outcome.y, eta)
            tied_weights = on_fit * outcome.weights
            gradients[on_fit] = 0.0
            total = tied_weights.sum(axis=-1, keepdims=True)
            balance = -gradients.sum(axis=-1, keepdims=True) / np.where(total > 0, total, 1.0)
            gradients += tied_weights * balance.clip(-self.tau, 1 - self.tau)
        return losses, gradients

    def unit_curvature(self, y: Array, eta: Array) -> Array:
        if self.is_exact:
            return self.true_curvature(Outcome(y, np.ones(y.shape[1])), eta)
        errors = np.ascontiguousarray(eta - y, dtype=float)
        check_loss.fill_curvatures(errors.reshape(-1), self.width)
        return errors

    def curvature(self, outcome: Outcome, eta: Array) -> Curvature:
        return Curvature(self.true_curvature(outcome, eta)) if self.is_exact else super().curvature(outcome, eta)

    def true_curvature(self, outcome: Outcome, eta: Array) -> Array:
        # The expected curvature is the errors' density at the fit, for which the loss's own bandwidth may hold too few
        # rows, or none. So this is each row's part in a kernel estimate of that density (Powell, 1991).
        residuals = outcome.y - eta
        width = max(self.width, density_bandwidth(outcome, residuals[0], self.tau))
        z = residuals / width
        return np.maximum(normal_density(z), _TAIL_DENSITY / (1 + np.abs(z))) * (outcome.weights / width)


def lies_on_fit(y: Array, eta: Array) -> Array:
    """Tell which responses equal their linear predictors, but for rounding."""
    return np.abs(y - eta) <= _ON_THE_FIT * (np.abs(y) + np.median(np.abs(y)))
