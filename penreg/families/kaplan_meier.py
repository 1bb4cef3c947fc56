"""Kaplan and Meier's estimate, of survival and of censoring, against which predicted risks are checked.

With competing risks, the risk of one cause is Aalen and Johansen's estimate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.families.outcome import Outcome


class _EventCounts(NamedTuple):
    """For each distinct stop time, the weight of the rows at risk, and of those that leave in each way.

    Those that `failed` had an event of any cause, and `of_cause` are those among them whose cause is modelled.
    """

    times: Array
    at_risk: Array
    failed: Array
    of_cause: Array
    censored: Array

    @classmethod
    def of(cls, outcome: Outcome) -> _EventCounts:
        assert outcome.stop is not None
        times, places = np.unique(outcome.stop, return_inverse=True)
        failed = np.bincount(places, outcome.weights * outcome.failed)
        of_cause = np.bincount(places, outcome.weights * outcome.y[0])
        censored = np.bincount(places, outcome.weights * ~outcome.failed)
        leaving = failed + censored
        if outcome.start is not None:
            # Going back in time, a row leaves the risk set at the last time that is not after its start.
            n_before = np.searchsorted(times, outcome.start, side="right")
            leaving = leaving - np.bincount(n_before, outcome.weights, len(times) + 1)[1:]
        return cls(times, np.cumsum(leaving[::-1])[::-1], failed, of_cause, censored)

    @property
    def survival_before(self) -> Array:
        """The probability of no event of any cause before each time."""
        survival = np.cumprod(1 - np.minimum(self.failed / self.at_risk, 1))
        return np.append(1.0, survival[:-1])


def survival_before(outcome: Outcome, event_times: Array) -> Array:
    """Return the probability of no event before each of some of the rows' own times."""
    counts = _EventCounts.of(outcome)
    return counts.survival_before[np.searchsorted(counts.times, event_times)]


def observed_risk(outcome: Outcome, time: float) -> float:
    """Return the probability of an event by some time; NaN if no row was followed that far, and some survived."""
    counts = _EventCounts.of(outcome)
    if time > counts.times[-1] and counts.censored[-1] > 0:
        return np.nan
    risks = counts.survival_before * counts.of_cause / counts.at_risk
    return float(risks[counts.times <= time].sum())


def censoring_weights(outcome: Outcome, time: float) -> Array:
    """Return, for each row, one over the probability that its status at some time is known; zero if it is not."""
    assert outcome.stop is not None
    counts = _EventCounts.of(outcome)
    # A row that fails at a time can no longer be censored at it.
    exposed = counts.at_risk - counts.failed
    hazards = np.divide(counts.censored, exposed, out=np.zeros(len(exposed)), where=counts.censored > 0)
    uncensored = np.append(1.0, np.cumprod(1 - hazards))

    survives = outcome.stop > time
    is_known = survives | outcome.failed
    n_passed = np.where(
        survives, np.searchsorted(counts.times, time, side="right"), np.searchsorted(counts.times, outcome.stop)
    )
    return np.divide(1, uncensored[n_passed], out=np.zeros(len(survives)), where=is_known)
