"""Cholesky factors of many small Gram matrices, skipping columns that earlier ones explain."""

import math

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import kernel


@kernel
def invert_factors(triangles: Array, sizes: Array, floors: Array, pivots: Array) -> None:
    """Replace each packed lower triangle of a Gram G by that of a W with ``W G W' = I``.

    `pivots` gets the variance that each column adds to those before it. Where that is no more than the column's
    floor, its row and column of W are zero.
    """
    offset, column = 0, 0
    for size in sizes:
        projection = np.empty(size)
        for i in range(size):
            row = offset + i * (i + 1) // 2
            pivot = triangles[row + i]
            for k in range(i):
                earlier, total = offset + k * (k + 1) // 2, 0.0
                for j in range(k + 1):
                    total += triangles[earlier + j] * triangles[row + j]
                projection[k] = total
                pivot -= total * total
            pivots[column + i] = pivot
            for j in range(i + 1):
                triangles[row + j] = 0.0
            if pivot > floors[column + i]:
                inverse = 1 / math.sqrt(pivot)
                triangles[row + i] = inverse
                for k in range(i):
                    earlier, step = offset + k * (k + 1) // 2, inverse * projection[k]
                    for j in range(k + 1):
                        triangles[row + j] -= step * triangles[earlier + j]
        offset += size * (size + 1) // 2
        column += size
