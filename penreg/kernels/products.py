"""Weighted products of columns that BLAS has no routine for."""

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import kernel


@kernel
def pair_sums(columns: Array, weights: Array, first: Array, second: Array) -> Array:
    """Return the weighted inner product of each pair of rows of `columns`."""
    sums = np.empty(len(first))
    for pair in range(len(first)):
        a, b = columns[first[pair]], columns[second[pair]]
        total = 0.0
        for i in range(len(weights)):
            total += weights[i] * a[i] * b[i]
        sums[pair] = total
    return sums


@kernel
def product_pair_sums(
    base: Array, left: Array, right: Array, shift: Array, weights: Array, first: Array, second: Array
) -> Array:
    """Return `pair_sums` for the columns ``base[left] * base[right] - shift``."""
    sums = np.empty(len(first))
    for pair in range(len(first)):
        j, k = first[pair], second[pair]
        a, b, c, d = base[left[j]], base[right[j]], base[left[k]], base[right[k]]
        total = 0.0
        for i in range(len(weights)):
            total += weights[i] * (a[i] * b[i] - shift[j]) * (c[i] * d[i] - shift[k])
        sums[pair] = total
    return sums


@kernel
def sparse_gram(starts: Array, indices: Array, values: Array, weights: Array, width: int) -> Array:
    """Return the weighted Gram of a matrix compressed by row, with sorted indices."""
    gram = np.zeros((width, width))
    for i in range(len(weights)):
        for a in range(starts[i], starts[i + 1]):
            row, scaled = gram[indices[a]], weights[i] * values[a]
            for b in range(a, starts[i + 1]):
                row[indices[b]] += scaled * values[b]
    for j in range(width):
        for k in range(j):
            gram[j, k] = gram[k, j]
    return gram
