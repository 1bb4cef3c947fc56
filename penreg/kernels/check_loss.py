"""The check loss of a quantile, convolved with a normal density.

With ``z = (eta - y) / bandwidth``, the loss is ``bandwidth * (phi(z) + z * (Phi(z) - tau))``. Its derivative in eta is
``Phi(z) - tau``, and its second derivative ``phi(z) / bandwidth``. Most of a fit's time would go into Phi and phi, so
both come from a short Taylor series around the nearest node of a table, which is accurate to rounding.

The check loss's *envelope* rounds its kink off by a parabola instead, as Huber's loss does that of the absolute value.
Its derivative is ``(eta - y) / width``, clipped to the two slopes ``-tau`` and ``1 - tau``.
"""

from __future__ import annotations

import math

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import kernel, leaf_kernel

#: Beyond this z, Phi is 0 or 1 to the last digit.
_REACH = 8.5
_NODES_PER_UNIT = 64
_NODES = np.arange(-_REACH * _NODES_PER_UNIT, _REACH * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
_CDF = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _NODES])
_DENSITY = np.exp(-(_NODES**2) / 2) / math.sqrt(2 * math.pi)

#: A row far from the fit has no curvature. For the solver's sake, it gets this over its distance.
TAIL_CURVATURE = 3e-3

#: A line search ends once the slope is this share of the one that it began with.
_FLAT = 1e-4
_MAX_SEARCH_STEPS = 60


@leaf_kernel
def normal(z: float) -> tuple[float, float]:
    """Return the standard normal distribution function and density."""
    z = z if z > -_REACH else -_REACH  # also if it is NaN, which must not become an index
    z = min(z, _REACH)
    node = np.uint64((z + _REACH) * _NODES_PER_UNIT + 0.5)
    at = node / _NODES_PER_UNIT - _REACH
    step = z - at
    # The density's Taylor coefficients, over its value at the node, follow the recurrence of Hermite's polynomials.
    first = -at
    second = -(at * first + 1) * (1 / 2)
    third = -(at * second + first) * (1 / 3)
    fourth = -(at * third + second) * (1 / 4)
    fifth = -(at * fourth + third) * (1 / 5)
    ratio = 1 + step * (first + step * (second + step * (third + step * (fourth + step * fifth))))
    area = 1 + step * (first * (1 / 2) + step * (second * (1 / 3) + step * (third * (1 / 4) + step * fourth * (1 / 5))))
    return _CDF[node] + _DENSITY[node] * step * area, _DENSITY[node] * ratio


@leaf_kernel
def derivatives(error: float, tau: float, bandwidth: float) -> tuple[float, float]:
    """Return the loss's derivative at ``eta - y``, and a second derivative that stays above zero."""
    z = error / bandwidth
    cdf, density = normal(z)
    return cdf - tau, max(density, TAIL_CURVATURE / (1 + abs(z))) / bandwidth


@kernel
def fill_losses(errors: Array, tau: float, bandwidth: float, losses: Array) -> None:
    """Write the loss at each ``eta - y``, and replace that error by the loss's derivative."""
    per_bandwidth = 1 / bandwidth
    for i in range(len(errors)):
        cdf, density = normal(errors[i] * per_bandwidth)
        losses[i] = bandwidth * density + errors[i] * (cdf - tau)
        errors[i] = cdf - tau


@kernel
def fill_curvatures(errors: Array, bandwidth: float) -> None:
    """Replace each ``eta - y`` by the second derivative of `derivatives`."""
    for i in range(len(errors)):
        errors[i] = derivatives(errors[i], 0.0, bandwidth)[1]


@kernel
def step_length(
    errors: Array, changes: Array, weights: Array, tau: float, width: float, is_envelope: bool, penalty_slope: float
) -> float:
    """Return the t from 0 to 1 that minimizes the weighted loss of ``errors + t * changes``, plus a linear penalty.

    Newton's method finds where the slope is zero, with bisection wherever it would leave the bracket.
    """
    low = 0.0
    high = 1.0
    length = 0.0
    first_slope = 0.0
    for step in range(_MAX_SEARCH_STEPS):
        slope = penalty_slope
        curvature = 0.0
        for i in range(len(errors)):
            z = (errors[i] + length * changes[i]) / width
            if is_envelope:
                gradient = min(max(z, -tau), 1 - tau)
                density = 1.0 if gradient == z else 0.0
            else:
                cdf, density = normal(z)
                gradient = cdf - tau
            slope += weights[i] * changes[i] * gradient
            curvature += weights[i] * changes[i] * changes[i] * density / width
        if step == 0:
            first_slope = slope
        if not first_slope < 0 or abs(slope) <= -_FLAT * first_slope:
            break
        if slope < 0:
            low = length
        else:
            high = length
        newton = length - slope / curvature if curvature > 0 else high
        length = newton if low < newton < high else (low + high) / 2
    return length
