"""The loop that runs an alternating or majorizing step to its fixed point."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array

# Largest move of a unit-scale parameter in one step: for a returned fit, and for a candidate in tuning.
EXACT, ROUGH = 1e-9, 1e-5


class Descent(NamedTuple):
    """Where the steps ended, and the objective at each accepted one."""

    point: Array
    history: Array
    converged: bool


def descend(step: Callable[[Array], tuple[Array, float]], point: Array, tol: float, max_steps: int = 10_000) -> Descent:
    """Repeat `step`, which returns the next point and an objective that it never raises.

    After every two steps it jumps along their path (Varadhan and Roland's squared extrapolation), and keeps
    the jump only if the objective falls. So `step` must accept points outside its constraints. The point
    returned is always one that `step` returned.
    """
    history: list[float] = []
    reach = 1.0
    for _ in range(max_steps // 3):
        first, value = step(point)
        history.append(value)
        move = first - point
        if np.abs(move).max() <= tol:
            return Descent(first, np.array(history), True)
        second, value = step(first)
        history.append(value)
        bend = second - first - move
        length = max(1.0, float(np.linalg.norm(move) / max(np.linalg.norm(bend), np.linalg.norm(move) / reach)))
        jumped, trial = step(point + 2.0 * length * move + length**2 * bend)
        if trial <= value + 1e-14 * abs(value):
            point = jumped
            history.append(trial)
            reach *= 4.0 if length > 0.99 * reach else 1.0
        else:
            point, reach = second, max(1.0, length / 4.0)
    return Descent(point, np.array(history), False)
