"""The penalties of grpreg and ncvreg, as convex ones whose weights depend on the fit.

A *unit* is what the penalty selects: a group of orthonormal latents, or a single latent. A solution has, in each unit::

    gradient + ridge * h * t + slope * t / norm(t) = 0        or, if t is zero,        norm(gradient) <= slope

where the slope depends on the fit, both directly and through the curvature h that `penreg.r.grpreg_problem` describes.
With the slopes and h held fixed these are the conditions of an elastic net, or of its group form, which is the local
linear approximation of Zou and Li (2008), "One-step sparse estimates in nonconcave penalized likelihood models". So a
fit is a fixed point of reweighting, and not always a minimum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.blocks import EXPONENTIAL, LEVEL, POWER, RIDGE, Blocks, evaluate_shape
from penreg.kernels.jit import inner_kernel, kernel, leaf_kernel
from penreg.kernels.risk import RiskTerms
from penreg.kernels.small_loss import BINOMIAL, LOG_POWER, Loss, Point, evaluate

# Codes of the kinds of h: one; a bound on the curvature along all columns; the curvature along each column.
H_ONE, H_BOUND, H_BY_COLUMN = range(3)

#: The largest curvature of the logistic loss, p (1 - p) at p = 1/2.
_BINOMIAL_CURVATURE_BOUND = 0.25
#: ncvreg's floor on p (1 - p) in a row.
_MIN_BINOMIAL_CURVATURE = 1e-4
#: A floor on h, which is a divisor.
_MIN_H = 1e-12


class Reweighting(NamedTuple):
    """Unit u covers the latents from ``starts[u]`` to ``starts[u + 1]``. Under a bi-level penalty, that is one."""

    starts: Array  # (units + 1,)
    levels: Array  # (units,): the slope at zero, over lam
    ridges: Array  # (units,): likewise
    group_starts: Array  # (units,): the first latent of the unit's group
    group_stops: Array  # (units,): and one past its last
    shape: int
    parameter: float
    bilevel: bool
    h_kind: int
    h: Array  # (size,): at the point that `update_h` saw last


@inner_kernel
def update_h(loss: Loss, penalty: Reweighting, point: Point) -> None:
    """Compute h at an evaluated point."""
    size, n = loss.columns.shape
    bound = 1.0
    if penalty.h_kind == H_BOUND and loss.code == BINOMIAL:
        bound = _BINOMIAL_CURVATURE_BOUND
    if penalty.h_kind == H_BOUND and loss.code == LOG_POWER:
        bound = _MIN_H
        for i in range(n):
            bound = max(bound, point.row_curvatures[i])

    floor = _MIN_BINOMIAL_CURVATURE if loss.code == BINOMIAL else 0.0
    for j in range(size):
        penalty.h[j] = bound
        if penalty.h_kind == H_BY_COLUMN:
            total = 0.0
            for i in range(n):
                curvature = point.row_curvatures[i]
                total += (curvature if curvature > floor else floor) * loss.columns[j, i] * loss.columns[j, i]
            penalty.h[j] = max(total / n, _MIN_H)


@leaf_kernel
def _norm(penalty: Reweighting, unit: int, theta: Array) -> float:
    total = 0.0
    for j in range(penalty.starts[unit], penalty.starts[unit + 1]):
        total += theta[j] * theta[j]
    return math.sqrt(total)


@leaf_kernel
def weight(penalty: Reweighting, unit: int, theta: Array, lam: float) -> float:
    """Return the derivative of the penalty by a unit's norm, over its level.

    That of a bi-level penalty is the product of an outer and an inner derivative (Breheny and Huang, 2009; Breheny,
    2015). grpreg takes the outer one at ``abs(t) / h`` and the inner one at ``abs(t)``.
    """
    level = lam * penalty.levels[unit]
    if level == 0:
        return 0.0
    h = penalty.h
    size = _norm(penalty, unit, theta)
    if not penalty.bilevel:
        return evaluate_shape(penalty.shape, penalty.parameter, level, h[penalty.starts[unit]] * size)[1]

    group = range(penalty.group_starts[unit], penalty.group_stops[unit])
    total = 0.0
    if penalty.shape in (EXPONENTIAL, POWER):
        for j in group:
            total += abs(theta[j]) / h[j]
        return evaluate_shape(penalty.shape, penalty.parameter, level, total)[1]

    # Composite MCP. The outer derivative is the share of the group's largest penalty that is not yet incurred.
    flat_beyond = penalty.parameter * math.sqrt(level)
    for j in group:
        remaining = max(1 - abs(theta[j]) / (h[j] * flat_beyond), 0.0)
        total += remaining * remaining
    return total / len(group) * max(1 - size / flat_beyond, 0.0)


@inner_kernel
def reweight_unit(penalty: Reweighting, unit: int, theta: Array, lam: float, blocks: Blocks) -> None:
    """Make a unit's block, in `blocks`, the convex penalty that is tangent at `theta`."""
    blocks.table[unit, LEVEL] = penalty.levels[unit] * weight(penalty, unit, theta, lam)
    blocks.table[unit, RIDGE] = penalty.ridges[unit] * penalty.h[penalty.starts[unit]]


@inner_kernel
def reweight(penalty: Reweighting, theta: Array, lam: float, blocks: Blocks) -> None:
    """Reweight all units."""
    for unit in range(len(penalty.levels)):
        reweight_unit(penalty, unit, theta, lam, blocks)


@kernel
def unit_df(
    loss: Loss, risk: RiskTerms | None, penalty: Reweighting, point: Point, thetas: Array, lams: Array
) -> Array:
    """Return the degrees of freedom of each latent in each unit, with shape (lams, units). `point` is work space.

    That is the unit's norm, over that of the update that it would get without the penalty.
    """
    result = np.empty((len(lams), len(penalty.levels)))
    for index, lam in enumerate(lams):
        for j in range(len(point.theta)):
            point.theta[j] = thetas[index, j]
        evaluate(loss, risk, None, point)
        update_h(loss, penalty, point)
        for unit in range(len(penalty.levels)):
            h = penalty.h[penalty.starts[unit]]
            size = _norm(penalty, unit, point.theta)
            slope = lam * penalty.levels[unit] * weight(penalty, unit, point.theta, lam)
            # At a solution the loss's gradient is minus the penalty's, so this is a Newton step on the loss alone.
            update = size * (1 + lam * penalty.ridges[unit]) + slope / h
            if penalty.h_kind == H_BY_COLUMN:
                update *= h  # as R leaves it
            result[index, unit] = size / update if size > 0 else 0.0
    return result
