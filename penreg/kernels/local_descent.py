"""Local coordinate descent: each latent in turn is soft-thresholded at the penalty's current slope.

These are the steps of Breheny and Huang (2009), "Penalized methods for bi-level variable selection", for the penalties
of `penreg.kernels.reweighting` that select single latents. They are slower than Newton steps, but short. So they find
R's local solution of the group bridge, which has very many, and settle where Newton steps jump to and fro.
"""

from __future__ import annotations

import math

import numpy as np

from penreg.kernels.jit import inner_kernel, kernel
from penreg.kernels.reweighting import Reweighting, update_h, weight
from penreg.kernels.risk import RiskTerms
from penreg.kernels.small_loss import GAUSSIAN, Loss, Point, evaluate_rows

#: The floor on the rows' curvatures falls by this factor in each sweep.
_FLOOR_DECAY = 0.5
#: It stays above this share of h, so that a nearly perfect fit cannot take a huge step.
_MIN_FLOOR = 1e-3


@inner_kernel
def _sweep(loss: Loss, penalty: Reweighting, point: Point, lam: float, floor: float) -> float:
    """Update each latent on the loss's quadratic at an evaluated point. Return the largest violation that it met."""
    size, n = loss.columns.shape
    gradients = point.row_gradients
    curvatures = point.row_curvatures
    for i in range(n):
        curvatures[i] = max(curvatures[i], floor * penalty.h[0])

    largest = 0.0
    for j in range(size):
        slope = lam * penalty.levels[j] * weight(penalty, j, point.theta, lam)
        if slope == math.inf and point.theta[j] == 0:
            continue
        column = loss.columns[j]
        gradient = np.dot(column, gradients) / n
        curvature = 1.0  # the columns are standardized
        if loss.code != GAUSSIAN:
            curvature = 0.0
            for i in range(n):
                curvature += curvatures[i] * column[i] * column[i]
            curvature /= n
        target = curvature * point.theta[j] - gradient
        ridge = lam * penalty.ridges[j] * penalty.h[j]
        updated = math.copysign(max(abs(target) - slope, 0.0), target) / (curvature + ridge)
        step = updated - point.theta[j]
        if step != 0:
            point.theta[j] = updated
            for i in range(n):
                gradients[i] += step * curvatures[i] * column[i]
            largest = max(largest, abs(step) * curvature)
    return largest


@kernel
def descend(
    loss: Loss,
    risk: RiskTerms | None,
    penalty: Reweighting,
    point: Point,
    lam: float,
    tolerance: float,
    max_sweeps: int,
    short_sweeps: int,
) -> float:
    """Move a point to a fixed point at one lambda, for unweighted rows. Return the violation in the last sweep.

    The first `short_sweeps` take h as the least curvature of a row. The later ones go over to the rows' own.
    """
    floor = 1.0
    violation = math.inf
    for sweep in range(max_sweeps):
        if sweep == 0 or loss.code != GAUSSIAN:  # a sweep keeps the residuals of least squares up to date
            evaluate_rows(loss, risk, None, point)
            update_h(loss, penalty, point)
        violation = _sweep(loss, penalty, point, lam, floor)
        if violation <= tolerance:
            break
        if sweep >= short_sweeps:
            floor = max(floor * _FLOOR_DECAY, _MIN_FLOOR)
    return violation
