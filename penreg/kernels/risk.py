"""Sums over the risk sets of a Cox model."""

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
    sums = np.zeros((len(vectors), 2, n_times + 1))
    for v in range(len(vectors)):
        at_risk, failing, vector = sums[v, 0], sums[v, 1], vectors[v]
        for i in range(len(weights)):
            value = weights[i] * vector[i]
            at_risk[index.exit[i]] += value
            failing[index.exit[i]] += value * index.event[i]
            if index.entry[i] < n_times:
                at_risk[index.entry[i]] -= value
        for t in range(n_times - 1, 0, -1):
            if not index.opens_stratum[t]:
                at_risk[t - 1] += at_risk[t]
    return sums[:, :, :n_times]


@kernel
def exposures(index: RiskIndex, hazards: Array, relief: Array) -> Array:
    """Return each row's sum of `hazards` over its times at risk, less `relief` at the time when it fails."""
    n_times = len(index.opens_stratum)
    result, cumulative = np.empty((len(hazards), len(index.exit))), np.zeros(n_times + 1)
    for v in range(len(hazards)):
        for t in range(n_times):
            cumulative[t] = hazards[v, t] + (0.0 if index.opens_stratum[t] else cumulative[t - 1])
        for i in range(len(index.exit)):
            result[v, i] = cumulative[index.exit[i]] - cumulative[index.entry[i]]
            if index.event[i] > 0:
                result[v, i] -= relief[v, index.exit[i]]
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
