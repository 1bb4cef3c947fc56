"""Alternating descent for the strong heredity interaction model."""

import math

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import kernel


@kernel
def alternate(
    gram: Array,
    damping: float,
    parents: Array,
    child_starts: Array,
    children: Array,
    order: Array,
    levels: Array,
    theta: Array,
    gradient: Array,
    tolerance: float,
    max_sweeps: int,
) -> bool:
    """Sweep the main effects with every d fixed, then the interactions with the main effects fixed.

    Each step is the exact minimum of a lasso in one variable, so the objective never rises. Works in place,
    and returns whether it converged.
    """
    size = len(theta)
    members, direction = np.empty(size, np.int64), np.empty(size)
    for _ in range(max_sweeps):
        worst = 0.0
        for j in order:
            product = 1.0
            for parent in parents[j]:
                product *= theta[parent] if parent >= 0 else 1.0
            if product == 0:
                continue
            level, count = levels[j] / abs(product), 1
            members[0], direction[0] = j, 1.0
            for child in children[child_starts[j] : child_starts[j + 1]]:
                if theta[child] != 0:
                    members[count], direction[count] = child, theta[child] / theta[j]
                    count += 1
            slope, h = 0.0, 0.0
            for a in range(count):
                slope += direction[a] * gradient[members[a]]
                for b in range(count):
                    h += damping * direction[a] * direction[b] * gram[members[a], members[b]]
            gap = abs(slope + math.copysign(level, theta[j])) if theta[j] != 0 else abs(slope) - level
            if gap <= 0.3 * tolerance or not h > 0:
                continue
            worst, target = max(worst, gap), h * theta[j] - slope
            new = math.copysign(max(abs(target) - level, 0.0), target) / h
            step = new - theta[j]
            for a in range(count):
                theta[members[a]] = new * direction[a]
                row, scaled = gram[members[a]], damping * step * direction[a]
                for k in range(size):
                    gradient[k] += scaled * row[k]
        if worst <= tolerance:
            return True
    return False
