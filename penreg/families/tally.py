"""How much data some rows hold, which is not their number once they have weights, trials or censoring."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.families.base import Family
from penreg.families.outcome import Outcome

# Numbers that differ by less than this share differ only by the rounding of a product or a sum.
_ROUNDING = 1e-10


class Tally(NamedTuple):
    """Sums over rows, each counted as often as its frequency weight says.

    Every field adds up over partitions of the rows. "The likelihood's weights" are `Outcome.weights`.

    Attributes
    ----------
    nobs : int
        The rows.
    size : int
        The n of information criteria: the rows or, for survival, the events.
    nonzero : int
        The rows whose response is not zero.
    weight, trials : float
        The likelihood's weights, and the numbers of trials, of the rows that `size` counts.
    total, squares : float
        The likelihood's weights of all rows, and their squares.
    bare_proportions : int
        The responses strictly between 0 and 1 whose weights are their numbers of trials.
    fractional_weights, fractional_responses : int
        The user's weights, and the responses, that are not whole numbers.
    fractional_events : int
        The responses that are no rates: times their weights, they are not whole numbers of events.
    """

    nobs: int
    size: int
    nonzero: int
    weight: float
    trials: float
    total: float
    squares: float
    bare_proportions: int
    fractional_weights: int
    fractional_responses: int
    fractional_events: int

    @classmethod
    def of(cls, family: Family, outcome: Outcome) -> Tally:
        """Count the rows of an outcome."""
        repeats = outcome.repeats
        counted = family.counted_rows(outcome)
        trials = 1.0 if outcome.trials is None else outcome.trials
        # Only where the dispersion is fixed does it matter whether the responses are counts.
        fractional_responses = 0 if family.free_scale else _count_fractions(outcome.y)
        # Weights can be trials or exposures only if the user has not declared them to be frequencies.
        has_classes = bool(outcome.labels)
        may_be_proportions = has_classes and outcome.trials is None and outcome.counts is None
        may_be_rates = not has_classes and not family.free_scale and outcome.counts is None
        table_weights = outcome.weights * outcome.n_imputations
        return cls(
            nobs=round(repeats.sum()),
            size=round(np.sum(repeats * counted)),
            nonzero=round(float(repeats @ outcome.y.any(axis=0))),
            weight=float(np.sum(outcome.weights * counted)),
            trials=float(np.sum(repeats * counted * trials)),
            total=float(outcome.weights.sum()),
            squares=float(outcome.weights @ outcome.row_weights),
            bare_proportions=fractional_responses if may_be_proportions else 0,
            fractional_weights=0 if outcome.unweighted else _count_fractions(table_weights / trials),
            fractional_responses=fractional_responses,
            fractional_events=_count_fractions(outcome.y * table_weights) if may_be_rates else len(repeats),
        )

    def join(self, other: Tally) -> Tally:
        """Return the tally of both sets of rows."""
        return Tally._make(mine + theirs for mine, theirs in zip(self, other, strict=True))

    @property
    def weight_unit(self) -> float:
        """The weight of one observation: the mean of sampling weights, whose scale is arbitrary, or else one."""
        weights_have_scale = self.bare_proportions or self._rates
        if weights_have_scale or not self.trials:
            return 1.0
        return self.weight / self.trials

    @property
    def _rates(self) -> bool:
        """Whether the responses are counts over their weights, which are then exposures and have a scale."""
        return bool(self.fractional_responses) and not self.fractional_events

    @property
    def uniform(self) -> bool:
        """Whether every row is one observation, and weighs as much as any other."""
        return math.isclose(self.squares / self.total, self.weight_unit, rel_tol=_ROUNDING)

    @property
    def whole_responses(self) -> bool:
        """Whether the responses are whole numbers, or such numbers over their trials or exposures."""
        if not self.fractional_responses:
            return True
        has_trials = self.trials > self.size
        weights_are_trials = bool(self.bare_proportions) and not self.fractional_weights and self.total > self.nobs
        return has_trials or weights_are_trials or self._rates


def _count_fractions(values: Array) -> int:
    """Count the values that are not whole numbers, beyond rounding."""
    distances = np.abs(values - np.round(values))
    return int(np.count_nonzero(distances > _ROUNDING * np.abs(values)))
