"""K-means with weights on the variables, on centred arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.kernels.clusters import transfer_pass
from penreg.multivariate.scotlass import bounded_direction

MAX_ROUNDS = 300


class Partition(NamedTuple):
    """Clusters, their weights (one row, or a row each), and the objective to minimize after each round."""

    labels: Array
    weights: Array
    history: Array
    converged: bool


def cluster_means(x: Array, labels: Array, k: int) -> tuple[Array, Array]:
    """Return the clusters' column means and sizes."""
    members = (labels == np.arange(k)[:, None]).astype(np.float64)
    sizes = members.sum(axis=1)
    return members @ x / sizes[:, None], sizes


def weighted_distances(x: Array, squares: Array, centers: Array, weights: Array) -> Array:
    """Return ``sum_j weights_kj (x_ij - centers_kj)^2``, a row for each row of `x`."""
    return squares @ weights.T - 2.0 * x @ (weights * centers).T + (weights * centers**2).sum(axis=1)


def by_first_row(labels: Array) -> Array:
    """Renumber the clusters in the order of their first rows, so that equal partitions are equal arrays."""
    return np.argsort(np.argsort(np.unique(labels, return_index=True)[1]))[labels]


def starting_partitions(x: Array, k: int, n_starts: int, random: np.random.Generator) -> list[Array]:
    """Return the distinct results of plain K-means from K-means++ seeds, best first."""
    lengths = np.einsum("ij,ij->i", x, x)
    return _distinct([_refine(x, _seed(x, lengths, k, random), k) for _ in range(n_starts)], x, k)


def _distinct(partitions: list[Array], x: Array, k: int) -> list[Array]:
    unique = {labels.tobytes(): labels for labels in map(by_first_row, partitions)}
    return sorted(unique.values(), key=lambda labels: -_between(x, labels, k).sum())


def _seed(x: Array, lengths: Array, k: int, random: np.random.Generator) -> Array:
    distances, nearest = np.empty((len(x), k)), np.ones(len(x))
    for cluster in range(k):
        row = random.choice(len(x), p=nearest / nearest.sum() if nearest.any() else None)
        distances[:, cluster] = np.maximum(lengths + lengths[row] - 2.0 * (x @ x[row]), 0.0)
        nearest = distances[:, : cluster + 1].min(axis=1)
    return _assign(distances)


def _assign(distances: Array) -> Array:
    """Give each row its nearest cluster, then each empty cluster the worst-fitting row that can be spared."""
    labels, cost = distances.argmin(axis=1), distances.min(axis=1)
    k = distances.shape[1]
    for empty in np.flatnonzero(np.bincount(labels, minlength=k) == 0):
        labels[np.where(np.bincount(labels)[labels] > 1, cost, -np.inf).argmax()] = empty
    return labels


def _refine(x: Array, labels: Array, k: int) -> Array:
    labels = np.array(labels, dtype=np.int64)
    centers, sizes = cluster_means(x, labels, k)
    for _ in range(MAX_ROUNDS):
        if not transfer_pass(x, labels, centers, sizes):
            break
    return labels


def _between(x: Array, labels: Array, k: int) -> Array:
    centers, sizes = cluster_means(x, labels, k)
    return sizes @ centers**2


def solve_global(x: Array, k: int, bound: float, starts: list[Array], random: np.random.Generator) -> Partition:
    """Maximize ``sum_j w_j between_j`` over partitions and unit ``w >= 0`` with ``sum w <= bound``."""
    best = min((_alternate_global(x, k, bound, labels) for labels in starts), key=_final)
    # Partitions that the noise variables hid can show once those are weighted down.
    fresh = starting_partitions(_weighted(x, best.weights), k, len(starts), random)[0]
    return min(best, _alternate_global(x, k, bound, fresh), key=_final)


def _final(partition: Partition) -> float:
    return partition.history[-1]


def _weighted(x: Array, weights: Array) -> Array:
    used = np.flatnonzero(weights)
    return kernel_ready(x.take(used, axis=1) * np.sqrt(weights[used]))


def _alternate_global(x: Array, k: int, bound: float, labels: Array) -> Partition:
    history: list[float] = []
    while True:
        between = _between(x, labels, k)
        weights = bounded_direction(between, bound)
        history.append(-float(weights @ between))
        moved = _refine(_weighted(x, weights), labels, k)
        if (converged := _settled(labels, moved, history)) or len(history) == MAX_ROUNDS:
            return Partition(labels, weights, np.array(history), converged)
        labels = moved


def _settled(labels: Array, moved: Array, history: list[float]) -> bool:
    """Tell whether no row moved, or rows only move between equally good places."""
    return np.array_equal(labels, moved) or (len(history) > 1 and history[-1] >= history[-2])


def solve_by_cluster(x: Array, k: int, bound: float, starts: list[Array], random: np.random.Generator) -> Partition:
    """Minimize ``sum_kj w_kj within_kj`` over partitions and ``0 <= w <= 1`` with ``sum_j w_kj = bound``."""
    squares = x**2
    if bound < x.shape[1]:
        # Tight clusters are easy to find in noise, so one start comes from variables that separate the rows.
        starts = [solve_global(x, k, np.sqrt(max(bound, 1.0)), starts, random).labels, *starts]
    return min((_alternate_by_cluster(x, squares, k, bound, labels) for labels in starts), key=_final)


def _alternate_by_cluster(x: Array, squares: Array, k: int, bound: float, labels: Array) -> Partition:
    by_rank = np.clip(bound - np.arange(x.shape[1]), 0.0, 1.0)
    history: list[float] = []
    while True:
        centers, sizes = cluster_means(x, labels, k)
        within = sizes[:, None] * np.maximum(cluster_means(squares, labels, k)[0] - centers**2, 0.0)
        weights = np.empty(centers.shape)
        np.put_along_axis(weights, np.argsort(within, axis=1, kind="stable"), by_rank[None], axis=1)
        history.append(float(np.vdot(weights, within)))
        moved = _assign(weighted_distances(x, squares, centers, weights))
        if (converged := _settled(labels, moved, history)) or len(history) == MAX_ROUNDS:
            return Partition(labels, weights, np.array(history), converged)
        labels = moved
