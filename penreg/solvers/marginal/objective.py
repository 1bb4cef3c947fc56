"""Minus the log marginal likelihood of a quadratic loss, and its derivatives by the strengths.

Problem
    With the diagonal penalty S of the components, the Gram G, and the least penalized deviance D, that is::

        D / (2 dispersion) + log det(G + S) / 2 - log det(S) / 2

    REML takes the first determinant over all coefficients, and maximum likelihood over the penalized ones. If the
    dispersion is unknown it is profiled out, and the first term becomes ``df log(D) / 2``.

Method
    The Hessian is exact for the components in the border, as in Wood (2011), "Fast stable restricted maximum
    likelihood and marginal likelihood estimation of semiparametric generalized linear models". For eliminated ones it
    is the average information of Gilmour, Thompson and Cullis (1995), which needs no traces.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.solvers.marginal.factor import MixedFactor, MixedGram

#: The least parameter. A component then has under this many df for each column, and counts as infinitely strong.
FLOOR = 1e-8
#: A penalty is at least this share of the information in its weakest column, so that the Gram can still be factored.
_LEAST_PENALTY = 1e-10
#: A deviance that is a difference of cross products is only rounding below this share of them.
_ROUNDING = 1e-14


class Prior:
    """The penalty as a function of a parameter for each component, ``log(1 + unit / strength)``.

    The *unit* is the strength that halves the component's best determined column. So the parameter is the log of a
    large variance, and proportional to a small one. The objective is nearly quadratic in it at both ends, and a
    variance of zero is a bound that one step can reach, where the log strength would have to run to infinity.

    Parameters
    ----------
    weights : ndarray of shape (components, penalized)
    information : ndarray of shape (variables,)
        The diagonal of the Gram.
    ridge : float
        The share of their information that is added to the fixed effects' diagonal.

    Attributes
    ----------
    start, upper : ndarray of shape (components,)
        Parameters that halve a typical column, and their upper bounds.
    """

    def __init__(self, weights: Array, information: Array, ridge: float = 0.0) -> None:
        self.weights = weights
        self.n_penalized = weights.shape[1]
        self._on_fixed = ridge * information[self.n_penalized :]
        self.units = np.ones(len(weights))
        self.start = np.full(len(weights), FLOOR)
        self.upper = np.full(len(weights), FLOOR)
        for component, own_weights in enumerate(weights):
            own = np.flatnonzero(own_weights)
            ratios = information[own] / own_weights[own]
            ratios = np.sort(ratios[ratios > 0])
            if len(ratios):
                unit = ratios[-1]
                self.units[component] = unit
                self.start[component] = np.log1p(unit / ratios[len(ratios) // 2])
                self.upper[component] = np.log1p(unit / (_LEAST_PENALTY * ratios[0]))

    def strengths(self, parameters: Array) -> Array:
        return self.units / np.expm1(parameters)

    def parameters(self, strengths: Array) -> Array:
        """Return the parameters of some strengths, and the `start` for any that is NaN."""
        with np.errstate(divide="ignore"):
            parameters = np.log1p(self.units / strengths)
        return np.where(np.isnan(strengths), self.start, np.clip(parameters, FLOOR, self.upper))

    def penalty(self, parameters: Array) -> Array:
        """Return the penalty's diagonal, on all variables."""
        return np.concatenate([self.strengths(parameters) @ self.weights, self._on_fixed])


@dataclass(frozen=True, eq=False)
class MarginalPoint:
    """The mode of the coefficients at some strengths.

    Attributes
    ----------
    parameters : ndarray of shape (components,)
    values, penalty : ndarray of shape (variables,)
        The coefficients, and the penalty's diagonal.
    penalized_deviance, dispersion : float
    profiled_df : float
        The df of the dispersion if it is profiled out, and otherwise infinite.
    n_integrated : int
        How many leading variables the likelihood integrates over.
    """

    prior: Prior
    parameters: Array
    values: Array
    penalty: Array
    gram: MixedGram
    factor: MixedFactor
    penalized_deviance: float
    dispersion: float
    profiled_df: float
    n_integrated: int

    @cached_property
    def value(self) -> float:
        """The objective."""
        if np.isinf(self.profiled_df):
            misfit = self.penalized_deviance / self.dispersion
        else:
            misfit = self.profiled_df * np.log(self.penalized_deviance)
        return float(misfit + self.log_determinants(self.n_integrated)) / 2

    def log_determinants(self, size: int) -> float:
        """Return the log determinant of the first `size` variables' penalized Gram, less that of the penalty."""
        return self.factor.log_determinant(size) - float(np.log(self.penalty[: self.prior.n_penalized]).sum())

    @cached_property
    def shares(self) -> Array:
        """Each component's share in the penalty of each penalized variable."""
        prior = self.prior
        return prior.strengths(self.parameters)[:, None] * prior.weights / self.penalty[: prior.n_penalized]

    @cached_property
    def edf(self) -> Array:
        """The effective df of each penalized variable."""
        return self.edf_among(len(self.values))

    def edf_among(self, size: int) -> Array:
        """Return the same if only the first `size` variables are estimated."""
        n_penalized = self.prior.n_penalized
        return 1 - self.penalty[:n_penalized] * self.factor.inverse_diagonal(size)[:n_penalized]

    @cached_property
    def squares(self) -> Array:
        """The square of each penalized coefficient over its prior variance."""
        return (self.penalty * self.values**2)[: self.prior.n_penalized] / self.dispersion

    @cached_property
    def forces(self) -> Array:
        """The gradient of each component's penalty, with shape (penalized, components)."""
        return (self.shares * (self.penalty * self.values)[: self.prior.n_penalized]).T

    def mode_derivatives(self, n_moving: int) -> Array:
        """Return the derivative of the first `n_moving` coefficients by each log variance, if the others stay."""
        right = np.zeros((n_moving, len(self.parameters)))
        right[: self.prior.n_penalized] = self.forces
        return self.factor.solve(right)

    def derivatives(self, moves: Array, through_mode: Array | float = 0.0) -> tuple[Array, Array]:
        """Return the objective's gradient and Hessian by the parameters.

        `moves` are the `mode_derivatives`. `through_mode` is any further gradient by the log variances.
        """
        shares = self.shares
        edf = self.edf if self.n_integrated == len(self.values) else self.edf_among(self.n_integrated)
        by_variable = (edf - self.squares) / 2
        own_gradient = shares @ by_variable
        gradient = own_gradient + through_mode

        # First by the log variances.
        observed = self._observed_products(moves)
        hessian = observed - self._expected_information(observed)
        hessian += 2 * (shares * by_variable) @ shares.T + np.diag(gradient - 2 * own_gradient)
        totals = shares @ self.squares
        hessian -= np.outer(totals, totals) / (2 * self.profiled_df)

        slopes = self.log_variance_slopes
        hessian = hessian * np.outer(slopes, slopes) + np.diag(gradient * slopes * (1 - slopes))
        return gradient * slopes, hessian

    @property
    def log_variance_slopes(self) -> Array:
        """The derivative of each log variance by its parameter."""
        return -1 / np.expm1(-self.parameters)

    def information(self) -> Array:
        """Return Fisher's information on the log variances, with any unknown dispersion profiled out."""
        expected = self._expected_information(self._observed_products(self.mode_derivatives(len(self.values))))
        edf = self.shares @ self.edf
        return expected - np.outer(edf, edf) / (2 * self.profiled_df)

    def _observed_products(self, moves: Array) -> Array:
        """Return twice the average of the observed and the expected information on the log variances."""
        explained = self.forces.T @ moves[: self.prior.n_penalized] / self.dispersion
        return (self.shares * self.squares) @ self.shares.T - explained

    def _expected_information(self, observed: Array) -> Array:
        """Return Fisher's information on the log variances. Half of `observed` estimates it for eliminated levels."""
        n_levels = self.factor.n_levels
        n_penalized = self.prior.n_penalized
        width = n_penalized - n_levels
        roots = np.sqrt(self.penalty[n_levels:n_penalized])
        influence = self.factor.border_inverse(self.n_integrated)[:width, :width] * roots * roots[:, None]
        influence.flat[:: width + 1] -= 1
        shares = self.shares[:, n_levels:]
        in_border = shares.any(axis=1)
        return np.where(np.outer(in_border, in_border), shares @ influence**2 @ shares.T, observed) / 2


class MixedDeviance(NamedTuple):
    """The deviance ``constant - 2 linear'b + b' gram b``."""

    gram: MixedGram
    linear: Array
    constant: float


class QuadraticObjective:
    """The objective of least squares, or of another family's quadratic approximation.

    Parameters
    ----------
    deviance : MixedDeviance
    prior : Prior
    n_integrated : int
    dispersion : float or None
        None if it is to be profiled out.
    nobs : float
    """

    #: The search ends once Newton's step would gain less than this, and so move by under 1e-4 standard errors.
    tolerance = 1e-9

    def __init__(
        self, deviance: MixedDeviance, prior: Prior, n_integrated: int, dispersion: float | None, nobs: float
    ) -> None:
        self._deviance = deviance
        self._prior = prior
        self._n_integrated = n_integrated
        self._dispersion = dispersion
        self._residual_df = max(nobs - (n_integrated - prior.n_penalized), 1.0)
        self.has_exact_hessian = deviance.gram.levels is None

    def at(self, parameters: Array, near: MarginalPoint | None = None) -> MarginalPoint:
        gram, linear, constant = self._deviance
        penalty = self._prior.penalty(parameters)
        factor = MixedFactor(gram, penalty)
        values = factor.solve(linear)
        penalized_deviance = constant - float(linear @ values)
        dispersion = self._dispersion
        if dispersion is None:
            penalized_deviance = max(penalized_deviance, _ROUNDING * constant, np.finfo(float).tiny ** 0.5)
            dispersion = penalized_deviance / self._residual_df
        return MarginalPoint(
            prior=self._prior,
            parameters=parameters,
            values=values,
            penalty=penalty,
            gram=gram,
            factor=factor,
            penalized_deviance=penalized_deviance,
            dispersion=dispersion,
            profiled_df=self._residual_df if self._dispersion is None else np.inf,
            n_integrated=self._n_integrated,
        )

    def noise(self, point: MarginalPoint) -> float:
        return _ROUNDING * (abs(self._deviance.constant) / point.dispersion + len(point.values))

    def derivatives(self, point: MarginalPoint) -> tuple[Array, Array]:
        return point.derivatives(point.mode_derivatives(len(point.values)))
