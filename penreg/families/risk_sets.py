"""The risk sets of survival data, and the terms of its partial likelihood."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array, kernel_ready, runs, starts_of
from penreg.errors import SizeError
from penreg.families.censoring import Censoring
from penreg.families.outcome import Outcome
from penreg.kernels import risk

#: Efron's rule has a term for each copy of an event with a frequency weight. This many take 160 MB an array.
MAX_TERMS = 20_000_000

#: Strata that have fewer rows than this on average, such as matched sets, share one distribution of censoring.
MIN_ROWS_FOR_OWN_CENSORING = 10

#: Where `risk.risk_sums` puts the sums over the rows at risk, and over the rows that fail.
AT_RISK = 0
FAILING = 1

# What a step of `risk.concordant_pairs` does with its row.
_REMOVE = -1
_COMPARE = 0
_ADD = 1

# Comparable pairs that weigh less than this, against the heaviest possible pair, are only the rounding error of
# adding and removing rows.
_NEGLIGIBLE_PAIRS = 1e-9


class _TimeKeys(NamedTuple):
    """Integers that order the rows' times by stratum and then by time: ``stratum * stride + 1 + rank``.

    Attributes
    ----------
    start, stop : ndarray of shape (n,)
        A row with no start time has the key before all times of its stratum.
    times : ndarray
        The distinct times, in order, which the ranks refer to.
    stride : int
    """

    start: Array
    stop: Array
    times: Array
    stride: int

    @classmethod
    def of(cls, outcome: Outcome) -> _TimeKeys:
        assert outcome.stop is not None
        n = len(outcome.stop)
        all_times = outcome.stop if outcome.start is None else np.concatenate([outcome.stop, outcome.start])
        times, ranks = np.unique(all_times, return_inverse=True)
        stride = len(times) + 1
        strata = np.zeros(n, np.int64) if outcome.strata is None else outcome.strata.astype(np.int64)
        if outcome.imputation is not None:
            # Each imputed table has risk sets of its own, or a subject would be tied with its other versions.
            strata = strata * outcome.n_imputations + outcome.imputation
        origins = strata * stride
        start = origins if outcome.start is None else origins + ranks[n:] + 1
        stop = origins + ranks[:n] + 1
        return cls(start, stop, times, stride)


class RiskSets:
    """The rows at risk at each event time, and the terms of the log partial likelihood.

    That is ``sum_rows weight * event * eta - sum_terms mass * log(at_risk - fraction * failing)``, where `at_risk`
    and `failing` sum the weighted hazards of those rows at the term's time. Under Breslow's rule each event time
    has one term, and under Efron's each tied event has one.

    Attributes
    ----------
    weights, event_weights : ndarray of shape (n,)
        The rows' weights, and the same with zeros for censored rows.
    index : RiskIndex
        The event times at which each row is at risk.
    times, strata, deaths, first_terms : ndarray of shape (event times,)
        Each event time, its stratum, the total weight of its events, and the position of its first term.
    time_of_term, fraction, mass : ndarray of shape (terms,)
        Each term's event time as a position, the share of the failing rows that it leaves out, and its weight.
    terms : RiskTerms
        All of these, as the kernels take them.
    censoring : Censoring or None
        If any row had a competing event, the distribution by which it stays at risk.
    untied : bool
        Whether every event time has one term.
    saturated_loss : float
        Minus the log partial likelihood if each failure is certain.
    """

    def __init__(self, outcome: Outcome, efron: bool, frequency_weights: bool) -> None:
        self.weights = kernel_ready(outcome.weights)
        self._n_imputations = outcome.n_imputations
        event = np.where(self.weights > 0, outcome.y[0], 0.0)
        self.event_weights = self.weights * event

        keys = _TimeKeys.of(outcome)
        event_keys = np.unique(keys.stop[event > 0])
        self.times = keys.times[event_keys % keys.stride - 1]
        self.strata = event_keys // keys.stride
        self.index = risk.RiskIndex(
            entry=self._latest_event_time(keys.start, event_keys, keys.stride),
            exit=self._latest_event_time(keys.stop, event_keys, keys.stride),
            event=event,
            opens_stratum=np.diff(self.strata, prepend=-1) != 0,
            resumes=np.zeros(0, np.int64),
            lingering=np.zeros(0),
            uncensored=np.zeros(0),
        )
        self.censoring = _censoring(outcome, keys)
        if self.censoring is not None:
            self.index = self._with_lingering_rows(outcome, keys, event_keys, self.censoring.uncensored)
        self.deaths = self._sum_by_exit(self.event_weights)

        n_terms = self._count_terms(efron, repeated=frequency_weights and outcome.counts is not None)
        self.untied = bool((n_terms == 1).all())
        self.first_terms = starts_of(n_terms)[:-1]
        self.time_of_term = np.repeat(np.arange(len(self.times)), n_terms)
        # The d terms of one time leave out 0, 1/d, ..., (d - 1)/d of the failing rows.
        self.fraction = runs(np.zeros_like(n_terms), n_terms) / n_terms[self.time_of_term]
        self.mass = (self.deaths / n_terms)[self.time_of_term]
        self.terms = risk.RiskTerms(self.index, self.weights, self.time_of_term, self.fraction, self.mass)
        self.saturated_loss = float(self.mass @ np.log(self.deaths[self.time_of_term] * (1 - self.fraction)))

    def _latest_event_time(self, keys: Array, event_keys: Array, stride: int) -> Array:
        """Return the last event time of its stratum at or before each key; one past the last if there is none."""
        latest = np.searchsorted(event_keys, keys, side="right") - 1
        # A key before all events has the position -1, which finds the appended stratum that no row has.
        in_same_stratum = np.append(self.strata, -1)[latest] == keys // stride
        return np.where(in_same_stratum, latest, len(event_keys))

    def _with_lingering_rows(
        self, outcome: Outcome, keys: _TimeKeys, event_keys: Array, uncensored: Array
    ) -> risk.RiskIndex:
        """Return the index in which the rows that had a competing event stay at risk while they may be uncensored."""
        following = np.searchsorted(event_keys, keys.stop, side="right")
        in_same_stratum = np.append(self.strata, -1)[following] == keys.stop // keys.stride
        lingers = in_same_stratum & outcome.competing
        fails = self.index.event > 0
        uncensored_by_time = np.empty(len(event_keys))
        uncensored_by_time[self.index.exit[fails]] = uncensored[fails]
        return self.index._replace(
            resumes=np.where(lingers, following, len(event_keys)),
            lingering=np.divide(1, uncensored, out=np.zeros(len(lingers)), where=lingers),
            uncensored=uncensored_by_time,
        )

    def only_lingering(self) -> RiskSets:
        """Return the part of each risk set that has already had a competing event."""
        part = copy.copy(self)
        never = np.full_like(self.index.exit, len(self.times))
        part.index = self.index._replace(exit=never, event=np.zeros_like(self.index.event))
        part.terms = self.terms._replace(rows=part.index)
        return part

    def _sum_by_exit(self, values: Array) -> Array:
        """Sum the rows' values by the last event time at which they are at risk."""
        return np.bincount(self.index.exit, values, len(self.times) + 1)[:-1]

    def _count_terms(self, efron: bool, repeated: bool) -> Array:
        """Return the number of terms at each event time. With `repeated`, a weight counts as that many events."""
        if not efron:
            return np.ones(len(self.times), np.int64)
        tied_events = np.round(self.deaths * self._n_imputations) if repeated else self._sum_by_exit(self.index.event)
        n_terms = tied_events.astype(np.int64)
        if n_terms.sum() > max(MAX_TERMS, len(self.weights)):
            raise SizeError(
                f"Frequency weights count as repeated rows, here {n_terms.sum():,} events, and Efron's rule "
                f'allows {MAX_TERMS:,}. Use Cox(ties="breslow") or Cox(frequency_weights=False).'
            )
        return n_terms

    def denominators(self, hazards: Array) -> Array:
        """Return the arguments of the logarithms, (batch, terms), for relative hazards of shape (batch, n)."""
        return risk.denominators(self.terms, kernel_ready(hazards))

    def by_time(self, terms: Array) -> Array:
        """Sum values of shape (..., terms) over the terms of each event time."""
        return terms if self.untied else np.add.reduceat(terms, self.first_terms, axis=-1)

    def expected(self, hazards: Array, denominators: Array) -> Array:
        """Return each row's expected number of events before weighting, with shape (batch, n)."""
        expected = risk.cumulative_baseline(self.terms, kernel_ready(denominators))
        expected *= hazards
        return expected


def _censoring(outcome: Outcome, keys: _TimeKeys) -> Censoring | None:
    """Estimate the distribution of censoring, if any row had a competing event and so needs it."""
    if outcome.competing is None or not outcome.competing.any():
        return None
    groups = keys.stop // keys.stride
    n_strata = len(np.unique(groups)) / outcome.n_imputations
    if outcome.repeats.sum() < MIN_ROWS_FOR_OWN_CENSORING * n_strata:
        groups = groups % outcome.n_imputations  # which leaves the imputed table
    return Censoring(groups, keys.stop % keys.stride, outcome.weights, ~outcome.failed)


def concordance(outcome: Outcome, eta: Array) -> Array:
    """Return Harrell's concordance, within strata, for each row of a batch of risk scores.

    A failure is compared with every row at risk at its time, other than those that fail with it. The result is
    NaN if no pair can be compared. A row with a competing event will never fail, so every failure is compared with
    it, as in Wolbers et al. (2009), "Prognostic models with competing risks", Epidemiology 20, 555-561.
    """
    if outcome.competing is not None:
        assert outcome.stop is not None
        outcome = replace(outcome, stop=np.where(outcome.competing, np.inf, outcome.stop))
    rows, actions = _steps_back_in_time(outcome)
    weights = kernel_ready(outcome.weights)
    negligible = _NEGLIGIBLE_PAIRS * weights.max() ** 2
    shares = np.full(len(eta), np.nan)
    for i, scores in enumerate(eta):
        _, ranks = np.unique(scores, return_inverse=True)
        concordant, comparable = risk.concordant_pairs(rows, actions, ranks + 1, weights)
        if comparable > negligible:
            shares[i] = concordant / comparable
    return shares


def _steps_back_in_time(outcome: Outcome) -> tuple[Array, Array]:
    """Return rows, and what to do with each, to keep the risk set up to date from the last time to the first.

    Each row is removed at its start and added at its stop, where it is also compared if it fails.
    """
    keys = _TimeKeys.of(outcome)
    event = outcome.y[0]
    n = len(event)
    failed = np.flatnonzero(event)

    rows = np.concatenate([np.arange(n), np.arange(n), failed])
    actions = np.repeat([_REMOVE, _ADD, _COMPARE], [n, n, len(failed)])
    times = np.concatenate([keys.start, keys.stop, keys.stop[failed]])
    # The order of the steps at one time, which keeps tied failures from being compared with one another.
    remove, add_censored, compare, add_failed = range(4)
    additions = np.where(event > 0, add_failed, add_censored)
    stages = np.concatenate([np.full(n, remove), additions, np.full(len(failed), compare)])
    order = np.lexsort((stages, -times))
    return rows[order], actions[order]
