"""How much data some rows hold, which is not their number once they have weights, trials or censoring."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.families.base import Family, Outcome


class Tally(NamedTuple):
    """Sums over rows, each counted as often as its frequency weight says.

    Attributes
    ----------
    nobs : int
        The rows.
    size : int
        The n of information criteria: the rows or, for survival, the events.
    weight, trials : float
        The likelihood's weights, and the numbers of trials, of the rows that `size` counts.
    total, squares : float
        The likelihood's weights of all rows, and their squares.
    proportions : bool
        Whether the response is a bare proportion, whose weights are its numbers of trials.
    fractional : bool
        Whether any of the user's weights is no whole number.
    """

    nobs: int
    size: int
    weight: float
    trials: float
    total: float
    squares: float
    proportions: bool
    fractional: bool

    @classmethod
    def of(cls, family: Family, outcome: Outcome) -> Tally:
        counted = family.counted_rows(outcome)
        repeats = outcome.repeats * counted
        trials = repeats if outcome.trials is None else repeats * outcome.trials
        shares = bool(outcome.labels) and not family.quadratic and family.classes(outcome) is None
        given = outcome.weights if outcome.trials is None else outcome.weights / outcome.trials
        return cls(
            nobs=int(outcome.repeats.sum()),
            size=int(repeats.sum()),
            weight=float(np.sum(outcome.weights * counted)),
            trials=float(trials.sum()),
            total=float(outcome.weights.sum()),
            squares=float(outcome.weights @ outcome.row_weights),
            proportions=shares and outcome.trials is None and outcome.counts is None,
            fractional=not np.allclose(given, np.round(given), rtol=1e-12, atol=0),
        )

    def join(self, other: Tally) -> Tally:
        sums = [mine + theirs for mine, theirs in zip(self[:-2], other[:-2], strict=True)]
        return Tally._make([*sums, self.proportions or other.proportions, self.fractional or other.fractional])

    @property
    def weight_unit(self) -> float:
        """The weight of one observation: the mean of sampling weights, whose scale is arbitrary, or else one."""
        return 1.0 if self.proportions or not self.trials else self.weight / self.trials

    @property
    def uniform(self) -> bool:
        """Whether every row is one observation, and weighs as much as any other."""
        return math.isclose(self.squares / self.total, self.weight_unit, rel_tol=1e-10)
