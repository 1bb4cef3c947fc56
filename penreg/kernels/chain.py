"""Total variation on a chain, exactly and in linear time, by Johnson's dynamic program."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel

# Neighbouring levels closer than this, relative to the terms that formed them, differ by rounding alone.
_TIE = 1e-14


@kernel
def fuse_chain(weight: Array, pull: Array, lam: float, out: Array) -> None:
    """Minimize ``sum(weight f^2 / 2 - pull f) + lam sum(abs(diff(f)))``, for positive weights."""
    n = len(weight)
    ceiling = np.empty(n)
    _clip_ranges(weight, pull, lam, out, ceiling)
    rise = np.zeros(n, np.int8)
    level = out[n - 1]
    for i in range(n - 2, -1, -1):
        if level > ceiling[i]:
            level, rise[i] = ceiling[i], 1
        elif level < out[i]:
            level, rise[i] = out[i], -1
    _fill_levels(weight, pull, lam, rise, out)


@inner_kernel
def _clip_ranges(weight: Array, pull: Array, lam: float, floor: Array, ceiling: Array) -> None:
    """Find the range to which ``f[i + 1]`` is clipped to give ``f[i]``; the last floor is ``f[-1]`` itself.

    The derivative of the cost so far is piecewise linear. Its bends lie in a double-ended queue, each with
    its change of slope, and every point adds two bends, so the work is linear.
    """
    n = len(weight)
    place, bend = np.empty(2 * n + 2), np.empty(2 * n + 2)
    first, last = n + 1, n
    before = 0.0
    for i in range(n):
        limit = lam if i < n - 1 else 0.0
        slope, shift = weight[i], -pull[i] - before
        while first <= last and slope * place[first] + shift < -limit:
            slope += bend[first]
            shift -= bend[first] * place[first]
            first += 1
        slope = max(slope, weight[i])
        floor[i] = (-limit - shift) / slope
        first -= 1
        place[first], bend[first] = floor[i], slope
        slope, shift = weight[i], -pull[i] + before
        while first < last and slope * place[last] + shift > limit:
            slope -= bend[last]
            shift += bend[last] * place[last]
            last -= 1
        slope = max(slope, weight[i])
        ceiling[i] = (limit - shift) / slope
        last += 1
        place[last], bend[last] = ceiling[i], -slope
        before = limit


@inner_kernel
def _fill_levels(weight: Array, pull: Array, lam: float, rise: Array, out: Array) -> None:
    """Recompute each run's level from its own sums, which sheds the program's rounding, and pool ties."""
    n = len(weight)
    ends, masses, totals, noises = np.empty(n, np.int64), np.empty(n), np.empty(n), np.empty(n)
    runs = 0
    mass = total = noise = 0.0
    for i in range(n):
        mass += weight[i]
        total += pull[i]
        noise += abs(pull[i])
        if rise[i] == 0 and i < n - 1:
            continue
        force = lam * rise[i]
        total += force
        noise += abs(force)
        while runs > 0:
            step = (total / mass - totals[runs - 1] / masses[runs - 1]) * rise[ends[runs - 1]]
            if step > _TIE * (noise / mass + noises[runs - 1] / masses[runs - 1]):
                break
            runs -= 1
            mass, total, noise = mass + masses[runs], total + totals[runs], noise + noises[runs]
        ends[runs], masses[runs], totals[runs], noises[runs] = i, mass, total, noise
        runs += 1
        mass, total, noise = 0.0, -force, abs(force)
    start = 0
    for run in range(runs):
        level = totals[run] / masses[run]
        for i in range(start, ends[run] + 1):
            out[i] = level
        start = ends[run] + 1
