"""Sums over the risk sets of a Cox model.

Running sums serve the rows that are at risk from the start. Taking a late entrant back out of one would cancel
when hazards differ greatly, so those rows go through a segment tree over the times, which only adds.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import kernel


class RiskIndex(NamedTuple):
    """Where rows stand among the event times, which are numbered by stratum and then by time.

    A row is at risk at the times after `entry`, up to and including `exit`. One past the last time means none.
    """

    entry: Array
    exit: Array
    event: Array
    opens_stratum: Array  # of each time


@kernel
def risk_sums(index: RiskIndex, vectors: Array, weights: Array) -> Array:
    """Return, for each vector and time, its weighted sums over the rows at risk and over those that fail."""
    n_times = len(index.opens_stratum)
    sums, tree = np.zeros((len(vectors), 2, n_times + 1)), np.zeros(2 * n_times)
    for v in range(len(vectors)):
        at_risk, failing, vector, late = sums[v, 0], sums[v, 1], vectors[v], False
        for i in range(len(weights)):
            value = weights[i] * vector[i]
            failing[index.exit[i]] += value * index.event[i]
            if index.entry[i] == n_times:
                at_risk[index.exit[i]] += value
                continue
            low, high, late = n_times + index.entry[i] + 1, n_times + index.exit[i] + 1, True
            while low < high:
                if low & 1:
                    tree[low] += value
                if high & 1:
                    tree[high - 1] += value
                low, high = (low + 1) >> 1, high >> 1
        for t in range(n_times - 1, 0, -1):
            if not index.opens_stratum[t]:
                at_risk[t - 1] += at_risk[t]
        for node in range(1, 2 * n_times if late else 0):
            if node < n_times:
                tree[2 * node] += tree[node]
                tree[2 * node + 1] += tree[node]
            else:
                at_risk[node - n_times] += tree[node]
            tree[node] = 0.0
    return sums[:, :, :n_times]


@kernel
def exposures(index: RiskIndex, hazards: Array, relief: Array) -> Array:
    """Return each row's sum of `hazards` over its times at risk, less `relief` at the time when it fails."""
    n_times = len(index.opens_stratum)
    result, cumulative = np.empty((len(hazards), len(index.exit))), np.zeros(n_times + 1)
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
                low, high, total = n_times + index.entry[i] + 1, n_times + index.exit[i] + 1, 0.0
                while low < high:
                    total += (tree[low] if low & 1 else 0.0) + (tree[high - 1] if high & 1 else 0.0)
                    low, high = (low + 1) >> 1, high >> 1
            result[v, i] = total - (relief[v, index.exit[i]] if index.event[i] > 0 else 0.0)
    return result


@kernel
def concordant_pairs(order: Array, kinds: Array, ranks: Array, weights: Array) -> tuple[float, float]:
    """Return the weight of concordant pairs, ties counting half, and of comparable ones.

    `order` lists rows along falling time. A kind of +1 adds the row to the risk set, -1 removes it, and 0
    compares it, as a failure, with the set. `ranks` order the risk scores from 1.
    """
    tree = np.zeros(len(ranks) + 2)
    at_risk, concordant, comparable = 0.0, 0.0, 0.0
    for step in range(len(order)):
        weight, rank = weights[order[step]], ranks[order[step]]
        if kinds[step] == 0:
            comparable += weight * at_risk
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
