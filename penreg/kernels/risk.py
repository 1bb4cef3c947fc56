"""Sums over the risk sets of a Cox model, from which its partial likelihood, gradient and concordance follow.

Running sums serve the rows that are at risk from the start. Taking a late entrant back out of one would cancel
when hazards differ greatly, so those rows go through a segment tree over the times, which only adds. In that tree,
node k has the children ``2 k`` and ``2 k + 1``, time t is the leaf ``n_times + t``, and any range of times is
covered by a logarithmic number of nodes. Concordance counts ranks in the binary indexed tree of Fenwick (1994).
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel

# The second axis of the result of `risk_sums`.
_AT_RISK, _FAILING = range(2)


class RiskIndex(NamedTuple):
    """Where rows stand among the event times, which are numbered by stratum and then by time.

    A row is at risk at the times after `entry`, up to and including `exit`. Either is `n_times` if the row's stratum
    has had no event by then.

    In Fine and Gray's model, a row that had a competing event lingers after its exit. From the time `resumes` to the
    end of its stratum, it counts `lingering` times `uncensored` times over. Without such rows, the three are empty.
    """

    entry: Array  # (n,)
    exit: Array  # (n,)
    event: Array  # (n,): 1 if the row fails at its exit, or else 0
    opens_stratum: Array  # (n_times,): whether each time is the first of its stratum
    resumes: Array  # (n,): the first time after the row's exit, or `n_times` if it does not linger
    lingering: Array  # (n,): one over the chance to be uncensored at the row's own time
    uncensored: Array  # (n_times,): that chance at each time


class RiskTerms(NamedTuple):
    """The terms of a log partial likelihood, each ``mass * log(at_risk - fraction * failing)`` at one event time."""

    rows: RiskIndex
    weights: Array  # (n,)
    time_of_term: Array  # (terms,)
    fraction: Array  # (terms,)
    mass: Array  # (terms,)


@inner_kernel
def _add_lingering_rows(index: RiskIndex, vector: Array, weights: Array, at_risk: Array) -> None:
    """Add the rows that had a competing event to a vector's sums over the later risk sets."""
    n_times = len(index.opens_stratum)
    joining = np.zeros(n_times + 1)
    for i in range(len(weights)):
        joining[index.resumes[i]] += weights[i] * vector[i] * index.lingering[i]
    total = 0.0
    for t in range(n_times):
        total = joining[t] + (0.0 if index.opens_stratum[t] else total)
        at_risk[t] += index.uncensored[t] * total


@inner_kernel
def _add_lingering_times(index: RiskIndex, hazards: Array, exposures: Array) -> None:
    """Add the hazards after their exits to the exposures of the rows that had a competing event."""
    n_times = len(index.opens_stratum)
    remaining = np.zeros(n_times + 1)
    total = 0.0
    for t in range(n_times - 1, -1, -1):
        total += index.uncensored[t] * hazards[t]
        remaining[t] = total
        if index.opens_stratum[t]:
            total = 0.0
    for i in range(len(exposures)):
        exposures[i] += index.lingering[i] * remaining[index.resumes[i]]


@kernel
def risk_sums(index: RiskIndex, vectors: Array, weights: Array) -> Array:
    """Return, for each vector and time, its weighted sums over the rows at risk and over those that fail.

    `vectors` has shape (n_vectors, n), and the result (n_vectors, 2, n_times).
    """
    n_times = len(index.opens_stratum)
    sums = np.zeros((len(vectors), 2, n_times + 1))  # the spare time takes the rows that are never at risk
    tree = np.zeros(2 * n_times)
    for v in range(len(vectors)):
        at_risk = sums[v, _AT_RISK]
        failing = sums[v, _FAILING]
        vector = vectors[v]
        any_late_entry = False
        for i in range(len(weights)):
            value = weights[i] * vector[i]
            failing[index.exit[i]] += value * index.event[i]
            if index.entry[i] == n_times:
                at_risk[index.exit[i]] += value
                continue
            # Add a late entrant to the nodes that cover the leaves from low up to, but not including, high.
            any_late_entry = True
            low = n_times + index.entry[i] + 1
            high = n_times + index.exit[i] + 1
            while low < high:
                if low & 1:
                    tree[low] += value
                if high & 1:
                    tree[high - 1] += value
                low = (low + 1) >> 1
                high = high >> 1

        # Any other row is at risk at every time of its stratum up to its exit.
        for t in range(n_times - 1, 0, -1):
            if not index.opens_stratum[t]:
                at_risk[t - 1] += at_risk[t]

        if any_late_entry:
            # Pass each node's sum down to the leaves, and clear the tree for the next vector.
            for node in range(1, 2 * n_times):
                if node < n_times:
                    tree[2 * node] += tree[node]
                    tree[2 * node + 1] += tree[node]
                else:
                    at_risk[node - n_times] += tree[node]
                tree[node] = 0.0
        if len(index.lingering):
            _add_lingering_rows(index, vector, weights, at_risk)
    return sums[:, :, :n_times]


@kernel
def denominators(terms: RiskTerms, hazards: Array) -> Array:
    """Return the arguments of the terms' logarithms, (batch, terms), for relative hazards of shape (batch, n)."""
    sums = risk_sums(terms.rows, hazards, terms.weights)
    result = np.empty((len(hazards), len(terms.mass)))
    for v in range(len(hazards)):
        for term in range(len(terms.mass)):
            time = terms.time_of_term[term]
            result[v, term] = sums[v, _AT_RISK, time] - terms.fraction[term] * sums[v, _FAILING, time]
    return result


@kernel
def cumulative_baseline(terms: RiskTerms, denominators: Array) -> Array:
    """Return the baseline hazard that each row is exposed to, with shape (batch, n)."""
    shape = (len(denominators), len(terms.rows.opens_stratum))
    baseline_jumps = np.zeros(shape)
    # Under Efron's rule, a row that fails is only partly at risk in the later terms of its own time.
    missed_by_failing = np.zeros(shape)
    for v in range(len(denominators)):
        for term in range(len(terms.mass)):
            jump = terms.mass[term] / denominators[v, term]
            baseline_jumps[v, terms.time_of_term[term]] += jump
            missed_by_failing[v, terms.time_of_term[term]] += jump * terms.fraction[term]
    return _exposures(terms.rows, baseline_jumps, missed_by_failing)


@inner_kernel
def _exposures(index: RiskIndex, hazards: Array, relief: Array) -> Array:
    """Return each row's sum of `hazards` over its times at risk, less `relief` at the time when it fails.

    `relief` is Efron's correction for tied events. Both have shape (n_vectors, n_times), and the result (n_vectors, n).
    """
    n_times = len(index.opens_stratum)
    result = np.empty((len(hazards), len(index.exit)))
    cumulative = np.zeros(n_times + 1)
    tree = np.empty(2 * n_times)
    for v in range(len(hazards)):
        for t in range(n_times):
            cumulative[t] = hazards[v, t] + (0.0 if index.opens_stratum[t] else cumulative[t - 1])
            tree[n_times + t] = hazards[v, t]
        for node in range(n_times - 1, 0, -1):
            tree[node] = tree[2 * node] + tree[2 * node + 1]

        for i in range(len(index.exit)):
            total = cumulative[index.exit[i]]
            if index.entry[i] < n_times:
                # A late entrant sums the nodes that cover its times instead.
                total = 0.0
                low = n_times + index.entry[i] + 1
                high = n_times + index.exit[i] + 1
                while low < high:
                    left_part = tree[low] if low & 1 else 0.0
                    right_part = tree[high - 1] if high & 1 else 0.0
                    total += left_part + right_part
                    low = (low + 1) >> 1
                    high = high >> 1
            correction = relief[v, index.exit[i]] if index.event[i] > 0 else 0.0
            result[v, i] = total - correction
        if len(index.lingering):
            _add_lingering_times(index, hazards[v], result[v])
    return result


@kernel
def concordant_pairs(order: Array, kinds: Array, ranks: Array, weights: Array) -> tuple[float, float]:
    """Return the weight of concordant pairs, ties counting half, and of comparable ones.

    `order` lists rows along falling time. A kind of +1 adds the row to the risk set, -1 removes it, and 0
    compares it, as a failure, with the set. `ranks` order the risk scores from 1.
    """
    # Node k holds the weight at risk in the last ``k & -k`` ranks up to k. That number is k's lowest set bit.
    tree = np.zeros(len(ranks) + 2)
    at_risk = 0.0
    concordant = 0.0
    comparable = 0.0
    for step in range(len(order)):
        weight = weights[order[step]]
        rank = ranks[order[step]]
        if kinds[step] == 0:
            comparable += weight * at_risk
            # The mean of the weights below this rank and up to it counts ties as half.
            for node in (rank - 1, rank):
                while node > 0:
                    concordant += weight * tree[node] / 2
                    node -= node & -node
        else:
            at_risk += kinds[step] * weight
            while rank < len(tree):
                tree[rank] += kinds[step] * weight
                rank += rank & -rank
    return concordant, comparable
