"""Losses that are a sum over rows, whether or not they come from a likelihood."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.errors import check_choice
from penreg.families.base import MIN_VARIANCE, Curvature, Family
from penreg.families.outcome import Outcome, ResponseLike, numeric_vector

#: The kinds of residuals that need only a mean, a variance and a deviance.
RESIDUAL_KINDS = ("default", "response", "pearson", "deviance")
#: About the cube root of the machine epsilon, which balances the rounding and the bias of a central difference.
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class RowLoss(Family):
    r"""A loss that is a sum over rows, and the base class for a loss of your own.

    .. math:: L(\eta) = \sum_i w_i \, \ell(y_i, \eta_i)

    A subclass sets `name`, and writes `unit_loss` and `unit_curvature`. Unless it says otherwise, it predicts
    the linear predictor itself, and has no likelihood. Its standard errors are then those of an M-estimator,
    from the sandwich.

    References
    ----------
    Huber, P. J. (1964). Robust estimation of a location parameter. *Annals of Mathematical Statistics* 35, 73-101.

    Examples
    --------
    The log of the hyperbolic cosine, which a gross outlier hardly moves:

    >>> import numpy as np
    >>> import pandas as pd
    >>> import penreg
    >>> class LogCosh(penreg.families.RowLoss):
    ...     name = "log-cosh"
    ...
    ...     def unit_loss(self, y, eta):
    ...         return np.logaddexp(eta - y, y - eta) - np.log(2), np.tanh(eta - y)
    ...
    ...     def unit_curvature(self, y, eta):
    ...         return 1 / (1 + (eta - y) ** 2)
    >>> data = pd.DataFrame({"x": np.arange(20.0), "y": 2 * np.arange(20.0)})
    >>> data.loc[19, "y"] = 1000
    >>> print(penreg.fit("y ~ x", data, family=LogCosh(), lam=0).params.round(1).to_dict())
    {'Intercept': -0.1, 'x': 2.0}
    """

    @property
    def free_scale(self) -> bool:
        return True

    @property
    def identity_link(self) -> bool:
        # A subclass with another link has its own `mean`.
        return type(self).mean is RowLoss.mean

    @abstractmethod
    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Compute each row's loss and its derivative, before weighting.

        Parameters
        ----------
        y : ndarray of shape (outputs, n)
            The response.
        eta : ndarray of shape (..., outputs, n)
            Linear predictors. They may be overwritten.

        Returns
        -------
        losses : ndarray
            Half the unit deviance, less `unit_constant`, in the shape of `eta`.
        gradients : ndarray
            Its derivative in `eta`. The caller may overwrite both arrays.
        """

    @abstractmethod
    def unit_curvature(self, y: Array, eta: Array) -> Array:
        """Compute the second derivative of each row's loss, before weighting.

        Where that is zero or negative, return a positive number in its place. This changes the solver's steps,
        but not the solution.

        Parameters
        ----------
        y : ndarray of shape (outputs, n)
            The response.
        eta : ndarray of shape (outputs, n)
            The linear predictor.

        Returns
        -------
        ndarray of shape (outputs, n)
            Positive numbers.
        """

    def unit_constant(self, y: Array) -> Array:
        """Compute the part of half the unit deviance that does not depend on the fit.

        Parameters
        ----------
        y : ndarray of shape (outputs, n)
            The response.

        Returns
        -------
        ndarray of shape (outputs, n)
            What must be added to `unit_loss` for a perfect fit to have a loss of zero.
        """
        return np.zeros_like(y)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        """Compute each row's deviance, before weighting.

        Parameters
        ----------
        y : ndarray of shape (outputs, n)
            The response.
        eta : ndarray of shape (..., outputs, n)
            Linear predictors.

        Returns
        -------
        ndarray
            The deviances, in the shape of `eta`.
        """
        losses, _ = self.unit_loss(y, eta.copy())
        # Rounding can leave a perfect fit just below zero.
        return 2 * np.maximum(losses + self.unit_constant(y), 0.0)

    def mean(self, eta: Array) -> Array:
        return eta

    def link(self, mean: Array) -> Array:
        """Apply the link, which is the inverse of `mean`.

        Parameters
        ----------
        mean : ndarray
            Means of the response.

        Returns
        -------
        ndarray
            The linear predictors that give them.
        """
        return mean

    def variance(self, mean: Array) -> Array:
        """Apply the variance function.

        Parameters
        ----------
        mean : ndarray
            Means of the response.

        Returns
        -------
        ndarray
            The response's variance at each, up to the dispersion.
        """
        return np.ones_like(mean)

    def check(self, y: Array, name: str) -> None:
        """Raise a `DataError` if the response lies outside the family's support.

        Parameters
        ----------
        y : ndarray of shape (1, n)
            The response.
        name : str
            Its name, for the message.
        """

    def read(self, response: ResponseLike, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        y = numeric_vector(response, self.name)
        self.check(y, response.name)
        return Outcome(y, weights)

    def start(self, outcome: Outcome) -> Array:
        mean_offset = 0.0
        if outcome.offset is not None:
            mean_offset = outcome.offset @ outcome.weights / outcome.weights.sum()
        return self.link(outcome.mean) - mean_offset

    def evaluate(self, outcome: Outcome, eta: Array) -> tuple[Array, Array]:
        # The constant is the same for every fit, so it is computed once for these rows.
        if self not in outcome.memo:
            outcome.memo[self] = float((self.unit_constant(outcome.y) @ outcome.weights).sum())
        losses, gradients = self.unit_loss(outcome.cast("y", eta), eta)
        if not outcome.unweighted:
            losses *= outcome.cast("weights", losses)
            gradients *= outcome.cast("weights", gradients)
        totals = losses.reshape(len(eta), -1).sum(axis=1).astype(float)
        return totals + outcome.memo[self], gradients

    def curvature(self, outcome: Outcome, eta: Array) -> Curvature:
        # A loss of constant curvature may give one number for all rows.
        return Curvature(np.atleast_2d(self.unit_curvature(outcome.y, eta) * outcome.weights))

    def true_curvature(self, outcome: Outcome, eta: Array) -> Array:
        stated = self.curvature(outcome, eta).diagonal
        if self.likelihood is not None:
            return stated
        # Difference the gradient, by a small share of a typical Newton step of one row.
        _, gradients = self.evaluate(outcome, eta[None].copy())
        typical_step = np.abs(gradients).sum() / stated.sum()
        # A perfect fit has no such step, and the linear predictor must still change.
        step = _DIFFERENCE_STEP * np.maximum(typical_step or 1.0, _DIFFERENCE_STEP * np.abs(eta))
        above = eta + step
        below = eta - step
        _, (gradients_above, gradients_below) = self.evaluate(outcome, np.array([above, below]))
        return (gradients_above - gradients_below) / (above - below)

    def residuals(self, outcome: Outcome, eta: Array, kind: str) -> Array:
        check_choice("kind", kind, RESIDUAL_KINDS)
        mean = self.mean(eta)
        raw = outcome.y - mean
        root_weights = np.sqrt(outcome.row_weights)
        if kind == "pearson":
            return root_weights * raw / np.sqrt(np.maximum(self.variance(mean), MIN_VARIANCE))
        if kind == "deviance":
            return root_weights * np.sign(raw) * np.sqrt(self.unit_deviance(outcome.y, eta))
        if kind == "response" and outcome.trials is not None:
            # In successes rather than proportions, as in statsmodels.
            return raw * outcome.trials
        return raw
