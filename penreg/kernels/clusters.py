"""Hartigan's K-means step."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import kernel


@kernel
def transfer_pass(x: Array, labels: Array, centers: Array, sizes: Array) -> int:
    """Move each row to the cluster that lowers the sum of squares most, and return the number moved.

    Unlike Lloyd's step this allows for a row's pull on its own centre, which in many dimensions would hold
    it where it is. A cluster's last row never leaves.
    """
    moved = 0
    for i in range(len(x)):
        own = labels[i]
        if sizes[own] == 1.0:
            continue
        best, lowest = own, np.inf
        for k in range(len(centers)):
            distance = 0.0
            for j in range(x.shape[1]):
                distance += (x[i, j] - centers[k, j]) ** 2
            # The margin keeps rounding from trading a row back and forth.
            cost = distance * sizes[k] / (sizes[k] - 1.0 if k == own else (sizes[k] + 1.0) * (1.0 - 1e-12))
            if cost < lowest or (cost == lowest and k == own):
                best, lowest = k, cost
        if best != own:
            sizes[own] -= 1.0
            sizes[best] += 1.0
            leave, join = 1.0 / sizes[own], 1.0 / sizes[best]
            for j in range(x.shape[1]):
                centers[own, j] -= (x[i, j] - centers[own, j]) * leave
            for j in range(x.shape[1]):
                centers[best, j] += (x[i, j] - centers[best, j]) * join
            labels[i] = best
            moved += 1
    return moved
