"""Unit vectors of large variance and small L1 norm, found in turn (Jolliffe, Trendafilov and Uddin)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.multivariate.covariance import Covariance
from penreg.multivariate.descent import Descent, descend
from penreg.multivariate.spca import soft_threshold, unit_columns

_COUNT_STEPS = 150
_NOISE = 1e-11  # relative size below which an entry is rounding


class Limit(NamedTuple):
    """What makes a component sparse: a penalty on its L1 norm, a bound on it, or a count of loadings."""

    kind: Literal["lam", "bound", "count"]
    value: float


def bounded_direction(target: Array, bound: float) -> Array:
    """Maximize ``target' a`` over unit vectors with ``norm1(a) <= bound``, for a bound of at least one."""
    size = np.abs(target)
    if size.sum() <= bound * np.linalg.norm(size):
        return unit_columns(target)
    order = np.argsort(-size, kind="stable")
    below = size[order] - size[order[0]]  # measured from the top, so that near ties do not cancel
    counts = np.arange(1.0, len(size) + 1.0)
    means = np.cumsum(below) / counts
    spreads = np.maximum(np.cumsum(below**2) / counts - means**2, 0.0)
    # With the top m kept and a mean height h above the threshold, (norm1 / norm2)^2 = m h^2 / (h^2 + spread).
    heights = means - np.append(below[1:], -size[order[0]])
    reached = (counts * heights**2 >= bound**2 * (heights**2 + spreads)) & (heights > 0)
    m = int(reached.argmax()) + 1 if reached.any() else len(size)
    direction = np.zeros(len(size))
    if m <= bound**2:
        direction[order[:m]] = 1.0
    elif spreads[m - 1] > 0:
        height = bound * np.sqrt(spreads[m - 1] / (m - bound**2))
        direction[order[:m]] = np.maximum(below[:m] - means[m - 1] + height, 0.0)
    else:  # the top m are tied: any split among them is as good
        return _split_tie(target, order[:m], bound)
    direction[direction < _NOISE * direction.max()] = 0.0
    return unit_columns(direction * np.sign(target))


def _split_tie(target: Array, tied: Array, bound: float) -> Array:
    """Give the first few of `tied` equal loadings, and one more the remainder that meets both norms."""
    m = int(bound**2)
    rest = (bound - np.sqrt(m * (m + 1 - bound**2))) / (m + 1)
    direction = np.zeros(len(target))
    direction[tied[:m]], direction[tied[m]] = (bound - rest) / m, rest if rest > _NOISE else 0.0
    return direction * np.sign(target)


def solve_scotlass(cov: Covariance, limits: list[Limit], tol: float) -> list[Descent | None]:
    """Return each component, up to a None for the first that found no unit vector within its limit."""
    found: list[Descent | None] = []
    earlier = np.zeros((len(cov.diagonal), 0))
    for limit in limits:
        rest = cov.without(earlier) if earlier.size else cov
        starts = [rest.leading(1)[1][:, 0]]
        if limit.kind == "count" or limit.value > 0:
            starts.append(_single_variable_start(rest, starts[0], earlier))
        tries = [_climb(cov, earlier, limit, start, tol) for start in starts]
        valid = [fit for fit in tries if limit.kind == "lam" or fit.point @ fit.point > 1.0 - 1e-7]
        if not valid:
            return [*found, None]
        best = min(valid, key=lambda fit: fit.history[-1])
        found.append(best._replace(point=unit_columns(best.point)))
        if best.point.any():
            earlier = np.column_stack([earlier, unit_columns(best.point)])
    return found


def _climb(cov: Covariance, earlier: Array, limit: Limit, start: Array, tol: float) -> Descent:
    step = _Ascent(cov, earlier, limit).step
    if limit.kind != "count":
        return descend(step, start, tol)
    fit = descend(step, start, tol, _COUNT_STEPS)
    if fit.converged:
        return fit
    # Steps with a moving penalty share no objective and can cycle. Then the support stays, unpenalized.
    support = (fit.point != 0).astype(np.float64)
    return descend(_Ascent(cov.scaled(support), earlier * support[:, None], Limit("lam", 0.0)).step, fit.point, tol)


def _single_variable_start(rest: Covariance, axis: Array, earlier: Array) -> Array:
    """Return the variable that leads `axis`, preferring one that no earlier component uses."""
    start = np.zeros(len(axis))
    start[((np.abs(axis) + 1e-3) * rest.diagonal * np.where(earlier.any(axis=1), 1e-6, 1.0)).argmax()] = 1.0
    return start


class _Ascent:
    """Maximizes the tangent of ``a' S a``, which lies below it, over the constraints."""

    def __init__(self, cov: Covariance, earlier: Array, limit: Limit) -> None:
        self.cov, self.earlier, self.limit = cov, earlier, limit
        self.multipliers = np.zeros(earlier.shape[1])

    def step(self, vector: Array) -> tuple[Array, float]:
        target = self.cov.times(unit_columns(vector) if self.limit.kind == "lam" else vector)
        kind, value = self.limit
        if kind == "lam":
            vector = unit_columns(self._shrink(target, value / 2.0))
        else:
            vector = self._bounded(target, value) if kind == "bound" else self._counted(target, int(value))
        penalty = value * np.abs(vector).sum() if kind == "lam" else 0.0
        return vector, float(penalty - vector @ self.cov.times(vector))

    def _bounded(self, target: Array, bound: float) -> Array:
        vector = bounded_direction(target, bound)
        if np.abs(vector @ self.earlier).max(initial=0.0) <= _NOISE:
            return vector
        vector = unit_columns(self._least_shrunk(target, lambda a: np.abs(unit_columns(a)).sum() - bound))
        # Where the bound leaves no unit vector nearby, the maximum lies inside the sphere.
        return vector / max(1.0, np.abs(vector).sum() / bound)

    def _counted(self, target: Array, count: int) -> Array:
        vector = soft_threshold(target, np.sort(np.append(np.abs(target), 0.0))[-count - 1])
        if not vector.any() or np.abs(unit_columns(vector) @ self.earlier).max(initial=0.0) > _NOISE:
            vector = self._least_shrunk(target, lambda a: np.count_nonzero(a) - count - 0.5)
        if np.count_nonzero(vector) > count:  # ties, or variables that orthogonality brings in together
            vector[np.argsort(-np.abs(vector), kind="stable")[count:]] = 0.0
            if np.abs(unit_columns(vector) @ self.earlier).max(initial=0.0) > _NOISE:
                return np.zeros(len(target))
        return unit_columns(vector)

    def _least_shrunk(self, target: Array, excess: Callable[[Array], float]) -> Array:
        """Return the shrunken target at the level where `excess` turns negative, or the last nonzero one."""
        from scipy.optimize import brentq

        nearest = {}

        def gauge(level: float) -> float:
            vector = self._shrink(target, level)
            value = excess(vector)
            nearest[value > 0] = vector
            return value

        if gauge(0.0) > 0:
            top = float(np.abs(target).max())
            brentq(gauge, 0.0, top, xtol=1e-12 * top, maxiter=200)
        return nearest[False] if nearest[False].any() else nearest.get(True, nearest[False])

    def _shrink(self, target: Array, level: float) -> Array:
        """Minimize ``norm(target - a)^2 / 2 + level norm1(a)`` orthogonally to the earlier components.

        Newton's method finds the multipliers, which minimize the length of the thresholded remainder.
        """
        earlier, scale = self.earlier, np.abs(target).max()
        if level >= scale:
            return np.zeros(len(target))
        vector = soft_threshold(target - earlier @ self.multipliers, level)
        for _ in range(100):
            gradient = vector @ earlier
            if np.abs(gradient).max(initial=0.0) <= 1e-14 * scale:
                break
            used = earlier[vector != 0]
            move = np.linalg.solve(used.T @ used + 1e-13 * np.eye(len(gradient)), gradient)
            for _ in range(60):
                trial = soft_threshold(target - earlier @ (self.multipliers + move), level)
                if trial @ trial <= (1.0 + 1e-13) * (vector @ vector) - 0.1 * gradient @ move:
                    break
                move /= 2.0
            self.multipliers, vector = self.multipliers + move, trial
        vector[np.abs(vector) < 1e-12 * scale] = 0.0
        # A remainder near rounding error has no reliable direction.
        return vector if np.abs(vector).max() > 1e-6 * scale or not earlier.size else np.zeros(len(target))
