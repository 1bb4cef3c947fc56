"""What all families with one mean for each response value share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.errors import check_choice
from penreg.families.base import Curvature, Family, Outcome, Response, numeric_vector


@dataclass(frozen=True)
class GLM(Family):
    """A family whose loss is a sum over rows. A new one supplies the unit loss and its two derivatives."""

    @abstractmethod
    def unit_loss(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return half the unit deviance, less `unit_constant`, and its derivative. May overwrite `eta`."""

    def unit_constant(self, y: Array) -> Array:
        """Return the part of half the unit deviance that does not depend on the fit."""
        return np.zeros_like(y)

    @abstractmethod
    def unit_curvature(self, y: Array, eta: Array) -> Array:
        """Return the second derivative of the unit loss, raised to above zero where it is not."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """Return the linear predictor that gives a mean."""

    @abstractmethod
    def statsmodels(self) -> Any:
        """Return the same family and link as a statsmodels object."""

    def check(self, y: Array, name: str) -> None:
        """Raise if the response lies outside the family's support."""

    def read(self, response: Response, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        y = numeric_vector(response, self.name)
        self.check(y, response.name)
        return Outcome(y, weights)

    def start(self, outcome: Outcome) -> Array:
        shift = 0.0 if outcome.offset is None else outcome.offset @ outcome.weights / outcome.weights.sum()
        return self.link(outcome.mean) - shift

    def evaluate(self, outcome: Outcome, eta: Array) -> tuple[Array, Array]:
        if self not in outcome.memo:
            outcome.memo[self] = float((self.unit_constant(outcome.y) @ outcome.weights).sum())
        losses, slopes = self.unit_loss(outcome.cast("y", eta), eta)
        if not outcome.unweighted:
            losses *= outcome.cast("weights", losses)
            slopes *= outcome.cast("weights", slopes)
        return losses.reshape(len(eta), -1).sum(axis=1).astype(float) + outcome.memo[self], slopes

    def curvature(self, outcome: Outcome, eta: Array) -> Curvature:
        return Curvature(self.unit_curvature(outcome.y, eta) * outcome.weights)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        return 2 * np.maximum(self.unit_loss(y, eta.copy())[0] + self.unit_constant(y), 0.0)

    def variance(self, mean: Array) -> Array:
        return self.statsmodels().variance(mean)

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        # Any valid mean will do, and y itself may lie on the boundary.
        y, weights, family = outcome.y[0], outcome.weights, self.statsmodels()
        mean = (y + outcome.mean) / 2
        loglike = family.loglike(y, mean, outcome.row_weights, outcome.repeats, scale=scale)
        return float(loglike + family.deviance(y, mean, weights) / 2 / scale)

    def residuals(self, outcome: Outcome, eta: Array, kind: str) -> Array:
        check_choice("kind", kind, ("default", "response", "pearson", "deviance", "working", "anscombe"))
        y, mean, root = outcome.y, self.mean(eta), np.sqrt(outcome.row_weights)
        if kind == "pearson":
            return root * (y - mean) / np.sqrt(np.maximum(self.variance(mean), 1e-300))
        if kind == "deviance":
            return root * np.sign(y - mean) * np.sqrt(self.unit_deviance(y, eta))
        if kind == "working":
            return (y - mean) * self.statsmodels().link.deriv(mean)
        if kind == "anscombe":
            return self.statsmodels().resid_anscombe(y, mean, var_weights=outcome.row_weights)
        return (y - mean) * (outcome.trials if kind == "response" and outcome.trials is not None else 1.0)


def statsmodels_families() -> Any:
    """Import statsmodels' families on use, as that takes about a second."""
    from statsmodels.genmod import families

    return families
