"""The search for a family's extra parameters, on a model that is given.

Problem
    Find parameters that are the family's own estimates at the fit which they lead to.

Method
    The secant method on their logarithms. Plain alternation would converge slowly where the fit and the estimate feed
    each other, as when a robust scale shrinks toward an exact fit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.errors import ArgumentError
from penreg.families import Family, Outcome
from penreg.solvers.coefs import Coefs
from penreg.solvers.refit import Refit, refit
from penreg.solvers.solver_data import InMemorySolverData, SolverData

#: The parameters have settled once an update changes each by under this share.
TOL = 1e-9
_MAX_STEPS = 50
#: An extrapolation goes at most this many times as far as the update itself.
_MAX_ACCELERATION = 10.0
#: An unpenalized fit must be more accurate than the parameters are to be.
_REFIT_TOL = 1e-11

Trial = TypeVar("Trial")


@dataclass(frozen=True, eq=False)
class Fitted:
    """Some rows with one fit of them, as the `FittedRows` that a family estimates from."""

    sample: SolverData
    coefs: Coefs
    leverage: float
    df: float

    @cached_property
    def _eta(self) -> Array:
        return self.sample.in_memory().linear(self.coefs)[0]

    def in_memory(self) -> tuple[Outcome, Array]:
        if not isinstance(self.sample, InMemorySolverData):
            names = ", ".join(self.sample.family.extra_params)
            raise ArgumentError(
                f"Estimating the family's {names} needs all rows in memory, so it cannot work on a Dask DataFrame. "
                f"Fit to data.compute(), or give the family a fixed {names}, such as that of a fit to a sample."
            )
        return self.sample.outcome, self._eta

    def total(self, function: Callable[[Outcome, Array], Array]) -> Array:
        if isinstance(self.sample, InMemorySolverData):
            return function(*self.in_memory())
        coefs = self.coefs
        return self.sample.reduce(lambda rows: function(rows.outcome, rows.linear(coefs)[0]))

    def estimated(self) -> Family:
        """Return the family with the estimates at this fit."""
        return self.sample.family.reestimated_from(self)

    def change_under(self, other: Family) -> float:
        """Return by what share the loss's gradient changes under other parameters."""
        family = self.sample.family

        def squares(outcome: Outcome, eta: Array) -> Array:
            before = family.evaluate(outcome, eta[None].copy())[1][0]
            after = other.evaluate(outcome, eta[None].copy())[1][0]
            return (np.array([after - before, before]) ** 2).sum(axis=1) @ (1 / outcome.weights)

        change, size = self.total(squares)
        return float(np.sqrt(change / size)) if size > 0 else 0.0


def settle(
    trial: Trial, fitted_of: Callable[[Trial], Fitted], again: Callable[[Trial, Family], Trial], tol: float = TOL
) -> tuple[Trial, bool]:
    """Return the fit whose parameters are its own estimates, and whether it was found.

    A trial is a fit in any form. `again` takes the latest, and returns the same model's fit under another family.
    """
    secant = _Secant()
    for _ in range(_MAX_STEPS):
        fitted = fitted_of(trial)
        estimated = fitted.estimated()
        point = _logarithms(fitted.sample.family)
        update = _logarithms(estimated) - point
        if np.abs(update).max() <= tol or secant.width <= tol:
            return trial, True
        step = secant.step(point, update)
        values = dict(zip(estimated.extra_params, np.exp(point + step).tolist(), strict=True))
        # An estimate at the end of its range must be reached exactly.
        trial = again(trial, estimated if (step == update).all() else estimated.with_extra_params(values))
    return trial, False


class UnpenalizedTrial(NamedTuple):
    """The unpenalized fit of some coordinates, under the family of a sample."""

    sample: SolverData
    coordinates: Array
    tol: float
    fit: Refit

    @classmethod
    def of(cls, sample: SolverData, coordinates: Array, tol: float) -> UnpenalizedTrial:
        return cls(sample, coordinates, tol, refit(sample, coordinates, tol=tol))

    def again(self, family: Family) -> UnpenalizedTrial:
        sample = self.sample.with_family(family)
        start = np.bincount(self.fit.coordinates, self.fit.values, sample.layout.size)
        return self._replace(sample=sample, fit=refit(sample, self.coordinates, start, self.tol))

    def fitted(self, leverage: float = 0.0) -> Fitted:
        return Fitted(self.sample, self.fit.coefs(self.sample), leverage, self.fit.df)


def at_unpenalized_fit(sample: InMemorySolverData, columns: Array) -> InMemorySolverData:
    """Return the sample with any extra parameters as the unpenalized fit of some columns estimates them."""
    if not sample.family.extra_params:
        return sample
    start = UnpenalizedTrial.of(sample, sample.layout.slopes_by_output(columns).ravel(), _REFIT_TOL)
    trial, _ = settle(start, UnpenalizedTrial.fitted, UnpenalizedTrial.again)
    return trial.sample.in_memory()


def _logarithms(family: Family) -> Array:
    return np.log(list(family.extra_params.values()))


class _Secant:
    """Steps toward the point at which an update vanishes.

    A single parameter is kept between the points that were pushed up and down. So its search ends even if the update
    has a kink, as a median does, or jumps over zero.
    """

    def __init__(self) -> None:
        self._previous: tuple[Array, Array] | None = None
        self._lower = -np.inf
        self._upper = np.inf

    @property
    def width(self) -> float:
        """The distance between those two points."""
        return self._upper - self._lower

    def step(self, point: Array, update: Array) -> Array:
        previous = self._previous
        self._previous = point, update
        step = update
        is_slow = False
        if previous is not None:
            moved = point - previous[0]
            # How much of a move the update takes back: all of it, if the estimates ignore the fit.
            recoil = moved @ (previous[1] - update) / (moved @ moved) if moved.any() else 1.0
            step = update / max(recoil, 1 / _MAX_ACCELERATION) if recoil > 0 else 2 * update
            is_slow = np.abs(update).max() > np.abs(previous[1]).max() / 2
        if len(point) > 1:
            return step

        if update[0] > 0:
            self._lower = point[0]
        else:
            self._upper = point[0]
        is_inside = self._lower < point[0] + step[0] < self._upper
        if np.isfinite(self.width) and (is_slow or not is_inside):
            return (self._lower + self._upper) / 2 - point
        return step
