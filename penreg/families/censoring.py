"""The distribution of censoring, by which Fine and Gray's model weighs the rows that had a competing event."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array


class Censoring:
    """Kaplan and Meier's estimate of the chance to be still uncensored, within groups of rows.

    As in R's ``crr``, a row that fails at a time was still at risk of being censored at it.

    Parameters
    ----------
    groups, times, weights : ndarray of shape (n,)
    is_censored : ndarray of shape (n,)

    Attributes
    ----------
    steps : ndarray of shape (n,)
        The position of each row among the distinct pairs of a group and a time, in their order.
    uncensored : ndarray of shape (n,)
        The chance to be uncensored just before each row's time.
    """

    def __init__(self, groups: Array, times: Array, weights: Array, is_censored: Array) -> None:
        order = np.lexsort((times, groups))
        opens_group = np.diff(groups[order], prepend=-1) != 0
        opens_step = opens_group | (np.diff(times[order], prepend=-np.inf) != 0)
        self.steps = np.empty(len(order), np.int64)
        self.steps[order] = np.cumsum(opens_step) - 1
        self._is_censored = is_censored

        # The steps of each one's group run from `_first` up to, but not including, `ends`.
        first_steps = np.flatnonzero(opens_group[opens_step])
        sizes = np.diff(first_steps, append=np.count_nonzero(opens_step))
        self._first = np.repeat(first_steps, sizes)
        ends = self._first + np.repeat(sizes, sizes)

        later = np.append(np.cumsum(np.bincount(self.steps, weights)[::-1])[::-1], 0.0)
        at_risk = later[:-1] - later[ends]
        self._per_row_at_risk = np.divide(1, at_risk, out=np.zeros(len(at_risk)), where=at_risk > 0)
        self._hazards = np.bincount(self.steps, weights * is_censored) * self._per_row_at_risk
        # A hazard of one leaves nobody after it, and its logarithm would spoil the later groups' sums.
        log_kept = np.log1p(-np.where(self._hazards < 1, self._hazards, 0.0))
        self.uncensored = np.exp(self._sum_before(log_kept))[self.steps]

    def _sum_before(self, by_step: Array) -> Array:
        """Sum values of shape (..., steps) over the earlier steps of each one's group."""
        before = np.cumsum(by_step, axis=-1) - by_step
        return before - before[..., self._first]

    def influences(self, openings: Array) -> Array:
        """Return each row's influence, through the estimate, on some sums of terms; shape (sums, n).

        Each term is proportional to the chance to stay uncensored from one row's time to a later row's. `openings`
        has, for each sum and row, the total of the terms that start at that row less that of those that end there.
        The result is minus the first-order change for each unit of a row's weight: Fine and Gray's (1999) psi.
        """
        by_step = np.array([np.bincount(self.steps, each) for each in openings]).reshape(-1, len(self._hazards))
        # The terms that span a time, shared among the rows that might have been censored at it.
        shares = self._sum_before(by_step) * self._per_row_at_risk
        expected = shares * self._hazards
        expected += self._sum_before(expected)
        return self._is_censored * shares[:, self.steps] - expected[:, self.steps]
