"""Minimizes a marginal objective by projected Newton steps.

A Hessian that is not positive definite has its eigenvalues made positive, and a step that does not lower the objective
is halved. Where the Hessian is only approximate, symmetric rank-one updates learn what it lacks from the gradients.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from penreg.arrays import Array
from penreg.solvers.marginal.objective import MarginalPoint

_MAX_STEPS = 100
_MAX_HALVINGS = 12
#: No bounded parameter moves further in one step, which multiplies a large variance by about 50.
_MAX_MOVE = 4.0
#: A flatter direction counts as having this curvature. Along it, the standard error would be 1,000.
_LEAST_CURVATURE = 1e-6
#: Over a longer step, a change in the gradient says little about the Hessian at its end.
_MAX_SECANT_MOVE = 1.0
#: A rank-one update is skipped if its vector is this nearly orthogonal to the step, as it would be huge.
_MIN_SECANT_COSINE = 0.05
#: A search that stalls has converged if Newton's step would gain less, and so move by under 0.15 standard errors.
_NEGLIGIBLE_GAIN = 1e-2


class Objective(Protocol):
    """Minus a log marginal likelihood. It is minimized until a step would gain less than `tolerance`."""

    tolerance: float
    has_exact_hessian: bool

    def at(self, parameters: Array, near: MarginalPoint | None = None) -> MarginalPoint:
        """Evaluate it, perhaps starting from a point nearby. This may raise `LinAlgError`."""

    def derivatives(self, point: MarginalPoint) -> tuple[Array, Array]:
        """Return its gradient and its Hessian."""

    def noise(self, point: MarginalPoint) -> float:
        """Return the error that its value may have."""


class Bounds(NamedTuple):
    """The limits of the parameters. Those that are held have equal limits."""

    lower: Array
    upper: Array


def minimize(objective: Objective, start: Array, bounds: Bounds, tolerance: float = 0.0) -> tuple[MarginalPoint, bool]:
    """Return the best point, and whether the search converged. A `tolerance` loosens the objective's own."""
    tolerance = max(tolerance, objective.tolerance)
    position = start
    point = objective.at(position)
    if (bounds.lower == bounds.upper).all():
        return point, True
    is_bounded = np.isfinite(bounds.lower)
    gradient, hessian = objective.derivatives(point)
    correction = np.zeros_like(hessian)

    for _ in range(_MAX_STEPS):
        step = _newton_step(position, gradient, hessian + correction, bounds)
        gain = -float(gradient @ step) / 2
        noise = objective.noise(point)
        if gain < tolerance and not _lands_on_bound(position, step, bounds):
            return point, True
        step *= _MAX_MOVE / np.abs(step[is_bounded]).max(initial=_MAX_MOVE)

        found = _line_search(objective, point, position, step, bounds)
        if found is None or (found.was_halved and found.point.value > point.value - noise):
            if not correction.any():
                return point, gain < max(_NEGLIGIBLE_GAIN, noise)
            correction[:] = 0.0
            continue

        new_gradient, new_hessian = objective.derivatives(found.point)
        move = found.position - position
        if objective.has_exact_hessian or np.abs(move[is_bounded]).max(initial=0.0) > _MAX_SECANT_MOVE:
            correction[:] = 0.0
        else:
            unexplained = new_gradient - gradient - ((hessian + new_hessian) / 2 + correction) @ move
            correction += _rank_one_update(move, np.where(move != 0, unexplained, 0.0))
        point = found.point
        position = found.position
        gradient = new_gradient
        hessian = new_hessian
    return point, gain < _NEGLIGIBLE_GAIN


def _lands_on_bound(position: Array, step: Array, bounds: Bounds) -> bool:
    """Tell whether a step takes a variance to zero, which is worth doing however little it gains."""
    return bool(((position > bounds.lower) & (step <= bounds.lower - position)).any())


def _newton_step(position: Array, gradient: Array, hessian: Array, bounds: Bounds) -> Array:
    """Return Newton's step, in which a parameter that is heading downhill through a bound stops there."""
    room = np.where(gradient > 0, bounds.lower, bounds.upper) - position
    is_free = room != 0
    step = np.zeros(len(position))
    while is_free.any():
        curvatures, directions = np.linalg.eigh(hessian[is_free][:, is_free])
        curvatures = np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
        step[is_free] = -directions @ (gradient[is_free] @ directions / curvatures)
        # A distant bound is left to later steps, as the quadratic says little about it.
        passes = is_free & (step * np.sign(room) > np.abs(room)) & (np.abs(room) < _MAX_MOVE)
        if not passes.any():
            break
        step[passes] = room[passes]
        is_free &= ~passes
    return step


class _Found(NamedTuple):
    point: MarginalPoint
    position: Array
    was_halved: bool


def _line_search(
    objective: Objective, point: MarginalPoint, position: Array, step: Array, bounds: Bounds
) -> _Found | None:
    """Return the first point that is no worse, of those at a step and at its halves."""
    for halvings in range(_MAX_HALVINGS):
        shortened = step / 2**halvings
        # Adding the distance to a bound would miss it by rounding.
        trial = np.where(shortened <= bounds.lower - position, bounds.lower, position + shortened)
        trial = np.minimum(trial, bounds.upper)
        try:
            candidate = objective.at(trial, point)
        except np.linalg.LinAlgError:
            continue
        if candidate.value <= point.value + objective.noise(point):
            return _Found(candidate, trial, was_halved=halvings > 0)
    return None


def _rank_one_update(move: Array, unexplained: Array) -> Array | float:
    """Return the symmetric matrix of rank one that maps a move to the unexplained change in the gradient."""
    along = float(move @ unexplained)
    if abs(along) <= _MIN_SECANT_COSINE * np.linalg.norm(move) * np.linalg.norm(unexplained):
        return 0.0
    return np.outer(unexplained, unexplained) / along
