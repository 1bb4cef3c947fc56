"""Trend filtering in the basis of discrete B-splines on the current knots.

The textbook dual has the matrix ``D D'``, whose condition number grows as ``n^(2 order + 2)``. A B-spline
basis stays well conditioned at any n, and has a banded Gram matrix.

``spacing[j]`` scales the differences that take derivative j to derivative ``j + 1``. A knot is a row of D: a
place where the last derivative jumps. The coefficients of a spline obey the same rule as its values, with the
masses of the B-splines for spacing, so one routine restricts both the data to some knots and those knots to
fewer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel


class Banded(NamedTuple):
    """The quadratic ``c' G c / 2 - pull' c``, where ``gram[i, j]`` is ``G[i, i + j]``."""

    gram: Array
    pull: Array
    spacing: Array


@kernel
def restrict(problem: Banded, knots: Array, first: Array, basis: Array) -> Banded:
    """Return the problem in the splines on `knots`; ``basis[:, i]`` gets those from ``first[i]`` on."""
    n, width = len(problem.pull), len(basis)
    masses = _fill_basis(problem.spacing, knots, first, basis, n)
    size = len(knots) + width
    gram, pull = np.zeros((size, width)), np.zeros(size)
    start = 0
    while start < n:
        stop = start + 1
        while stop < n and first[stop] == first[start]:
            stop += 1
        for a in range(width):
            total = 0.0
            for i in range(start, stop):
                total += basis[a, i] * problem.pull[i]
            pull[first[start] + a] += total
            for b in range(a, width):
                total = 0.0
                for i in range(start, stop):
                    total += basis[a, i] * basis[b, i] * problem.gram[i, 0]
                gram[first[start] + a, b - a] += total
        start = stop
    for lag in range(1, problem.gram.shape[1]):
        for i in range(n - lag):
            for a in range(width):
                for b in range(width):
                    row, column = first[i] + a, first[i + lag] + b
                    if abs(row - column) < width:
                        term = problem.gram[i, lag] * basis[a, i] * basis[b, i + lag]
                        gram[min(row, column), abs(row - column)] += 2 * term if row == column else term
    return Banded(gram, pull, masses)


@inner_kernel
def _fill_basis(spacing: Array, knots: Array, first: Array, basis: Array, n: int) -> Array:
    """Raise the degree one at a time: a B-spline is the difference of two normalized running sums."""
    order = len(basis) - 1
    piece = 0
    for i in range(n):
        if piece < len(knots) and i - order > knots[piece]:
            piece += 1
        first[i] = piece
        for a in range(order + 1):
            basis[a, i] = a == 0
    masses = np.zeros((order, len(knots) + order + 1))
    running = np.empty(len(knots) + order + 1)
    for degree in range(order):
        shift = order - degree  # the values of this degree start at that point
        step, mass = spacing[shift - 1], masses[shift - 1]
        for a in range(len(running)):
            running[a] = 0.0
        for a in range(degree, -1, -1):
            piece, total = 0, running[a]
            for i in range(shift, n):
                if first[i] != piece:
                    running[piece + a] = total
                    piece = first[i]
                    total = running[piece + a]
                total += step[i - shift] * basis[a, i]
                basis[a, i] = total
            running[piece + a] = total
        for a in range(len(running)):
            mass[a] = running[a]
        for i in range(shift, n):
            before = 1.0
            for a in range(degree + 1):
                share = basis[a, i] / mass[first[i] + a]
                basis[a, i] = before - share
                before = share
            basis[degree + 1, i] = before
    return masses


@kernel
def evaluate(coef: Array, first: Array, basis: Array, out: Array) -> None:
    for i in range(len(out)):
        total = 0.0
        for a in range(len(basis)):
            total += basis[a, i] * coef[first[i] + a]
        out[i] = total


@kernel
def solve_signed(problem: Banded, signs: Array, lam: float) -> tuple[Array, Array]:
    """Minimize the quadratic plus ``lam signs' jumps``; return the coefficients and their jumps."""
    size, order = len(problem.pull), len(problem.spacing)
    coef = np.zeros(size)
    for a in range(len(signs)):
        coef[a] += lam * signs[a]
        coef[a + 1] -= lam * signs[a]
    for j in range(order - 1, -1, -1):
        before = 0.0
        for a in range(size - j - 1):
            scaled = coef[a] / problem.spacing[j, a]
            coef[a], before = before - scaled, scaled
        coef[size - j - 1] = before
    for a in range(size):
        coef[a] += problem.pull[a]
    _solve_banded(problem.gram.copy(), coef)
    slope = coef.copy()
    for j in range(order):
        for a in range(size - j - 1):
            slope[a] = (slope[a + 1] - slope[a]) / problem.spacing[j, a]
    for a in range(len(signs)):
        slope[a] = slope[a + 1] - slope[a]
    return coef, slope[: len(signs)]


@inner_kernel
def _solve_banded(gram: Array, values: Array) -> None:
    """Solve in place by ``L D L'``."""
    size, width = gram.shape
    for a in range(size):
        for lag in range(1, min(width, size - a)):
            ratio = gram[a, lag] / gram[a, 0]
            values[a + lag] -= ratio * values[a]
            for further in range(lag, width):
                gram[a + lag, further - lag] -= ratio * gram[a, further]
    for a in range(size - 1, -1, -1):
        for lag in range(1, min(width, size - a)):
            values[a] -= gram[a, lag] * values[a + lag]
        values[a] /= gram[a, 0]


@kernel
def shed_knots(problem: Banded, signs: Array, sizes: Array, lam: float, reach: int, coef: Array) -> bool:
    """Move the jumps' `sizes` toward their best values, and take the sign from those that reach zero first.

    A knot is stopped only by those within `reach` knots of it. With unlimited reach this is the step of
    Lawson and Hanson, which always descends; a short reach sheds knots all along the signal at once. Returns
    whether the best values were reached, in which case `coef` holds the spline.
    """
    kept, kept_signs = np.empty(len(signs), np.int64), np.empty(len(signs))
    n_kept = 0
    for a in range(len(signs)):
        if signs[a] != 0:
            kept[n_kept], kept_signs[n_kept] = a, signs[a]
            n_kept += 1
    first, basis = np.empty(len(coef), np.int64), np.empty((len(problem.spacing) + 1, len(coef)))
    best, jumps = solve_signed(restrict(problem, kept[:n_kept], first, basis), kept_signs[:n_kept], lam)
    crossing, step = np.empty(n_kept), np.empty(n_kept)
    for a in range(n_kept):
        step[a] = 1.0
    reached = True
    for a in range(n_kept):
        size, target = sizes[kept[a]], jumps[a] * kept_signs[a]
        crossing[a] = 2.0
        if target <= 0:
            reached = False
            crossing[a] = size / (size - target) if size > 0 else 0.0
            for near in range(max(a - reach, 0), min(a + reach + 1, n_kept)):
                step[near] = min(step[near], crossing[a])
    for a in range(n_kept):
        sizes[kept[a]] += step[a] * (jumps[a] * kept_signs[a] - sizes[kept[a]])
        if crossing[a] <= step[a]:
            sizes[kept[a]] = signs[kept[a]] = 0.0
    if reached:
        evaluate(best, first, basis, coef)
    return reached


@kernel
def fill_multipliers(residual: Array, spacing: Array, knots: Array, pinned: Array, out: Array) -> None:
    """Solve ``D' u = residual``, given that u is `pinned` at the knots.

    u is a repeated running sum, whose rounding error would grow like a polynomial along the signal. At each
    knot the error is known, and is removed by the free solution that vanishes at the knots just before.
    """
    order, m = len(spacing), len(out)
    sums = np.zeros(order + 1)  # sums[order] is u, less its value at the last knot
    free = np.zeros((order + 1, order + 1))  # free[d] are such sums for a solution that vanishes at d knots
    for d in range(order + 1):
        free[d, order - d] = 1.0
    shape = np.empty(m + 1)
    start, base = 0, 0.0
    for piece in range(len(knots) + 1):
        stop = knots[piece] if piece < len(knots) else m
        for i in range(start, stop + 1):
            sums[0] -= residual[i]
            for j in range(order):
                sums[j + 1] -= spacing[j, i] * sums[j]
                for d in range(order - j, order + 1):
                    free[d, j + 1] -= spacing[j, i] * free[d, j]
            shape[i] = free[order, order]
            if i < m:
                out[i] = sums[order]
        value = pinned[piece] if piece < len(knots) else 0.0
        error = (value - base - sums[order]) / free[order, order]
        for i in range(start, stop):
            out[i] += base + error * shape[i]
        if stop < m:
            out[stop] = value
        for j in range(order):
            sums[j] += error * free[order, j]
        for d in range(order, 0, -1):
            ratio = free[d, order] / free[d - 1, order]
            for j in range(order):
                free[d, j] -= ratio * free[d - 1, j]
            free[d, order] = 0.0
        start, base, sums[order] = stop + 1, value, 0.0


@kernel
def find_peaks(multipliers: Array, limit: float) -> Array:
    """Return where each run of multipliers beyond `limit`, on one side, is largest."""
    peaks = np.empty(len(multipliers), np.int64)
    n_peaks, side = 0, 0
    for i in range(len(multipliers)):
        here = (multipliers[i] > limit) - (multipliers[i] < -limit)
        if here != 0 and here != side:
            peaks[n_peaks] = i
            n_peaks += 1
        elif here != 0 and abs(multipliers[i]) > abs(multipliers[peaks[n_peaks - 1]]):
            peaks[n_peaks - 1] = i
        side = here
    return peaks[:n_peaks]
