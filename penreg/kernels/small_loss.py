"""A loss's gradient and Hessian along a few dense columns, for `penreg.kernels.small_path`.

Only the derivatives are here. The families compute the losses, and judge every point that the compiled loop returns.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels import check_loss
from penreg.kernels.jit import inner_kernel, leaf_kernel
from penreg.kernels.risk import RiskTerms, cumulative_baseline, denominators, risk_sums
from penreg.kernels.thresholds import Profile, RankedRows, fill_absorbed, find_thresholds

# Codes of the losses. LOG_POWER has a log link, and a variance that is a power of the mean from 1 to 2.
GAUSSIAN, BINOMIAL, LOG_POWER, COX, SMOOTHED_CHECK, NEGATIVE_BINOMIAL, HUBER, ORDINAL = range(8)
#: Where Huber's loss is straight, it is given this share of the curvature that would majorize it.
HUBER_TAIL_CURVATURE = 0.02


class Loss(NamedTuple):
    """The weighted mean of a loss over the rows."""

    code: int
    parameter: float  # that power, the negative binomial's theta, or Huber's threshold
    columns: Array  # (size, n): what each latent multiplies
    y: Array  # (n,): the response, or whether the row fails
    weights: Array  # (n,): they sum to one
    offset: Array  # (n,)
    tau: float = 0.0  # of a quantile, as is the bandwidth
    bandwidth: float = 0.0


class Ranks(NamedTuple):
    """Rows in ordered classes, with their thresholds at the last point."""

    rows: RankedRows
    profile: Profile


class Point(NamedTuple):
    """Latents, and the loss's derivatives there. Those by row are not weighted."""

    theta: Array  # (size,)
    gradient: Array  # (size,)
    eta: Array  # (1, n): for Cox's model, the relative hazards instead
    row_gradients: Array  # (n,)
    row_curvatures: Array  # (n,)

    @classmethod
    def allocate(cls, theta: Array, n: int) -> Point:
        """Return a point that has yet to be evaluated."""
        return cls(theta.copy(), np.empty(len(theta)), np.empty((1, n)), np.empty(n), np.empty(n))


@leaf_kernel
def _predict(loss: Loss, point: Point) -> None:
    size, n = loss.columns.shape
    for i in range(n):
        point.eta[0, i] = loss.offset[i]
    for j in range(size):
        value = point.theta[j]
        if value != 0:
            for i in range(n):
                point.eta[0, i] += value * loss.columns[j, i]


@leaf_kernel
def _row_derivatives(loss: Loss, point: Point) -> None:
    for i in range(len(loss.y)):
        eta = point.eta[0, i]
        if loss.code == GAUSSIAN:
            point.row_gradients[i] = eta - loss.y[i]
            point.row_curvatures[i] = 1.0
        elif loss.code == BINOMIAL:
            mean = 1 / (1 + math.exp(-eta))
            point.row_gradients[i] = mean - loss.y[i]
            point.row_curvatures[i] = mean * (1 - mean)
        elif loss.code == SMOOTHED_CHECK:
            gradient, curvature = check_loss.derivatives(eta - loss.y[i], loss.tau, loss.bandwidth)
            point.row_gradients[i] = gradient
            point.row_curvatures[i] = curvature
        elif loss.code == NEGATIVE_BINOMIAL:
            mean = math.exp(eta)
            damping = 1 / (1 + mean / loss.parameter)
            point.row_gradients[i] = (mean - loss.y[i]) * damping
            point.row_curvatures[i] = (1 + loss.y[i] / loss.parameter) * mean * damping**2
        elif loss.code == HUBER:
            error = eta - loss.y[i]
            point.row_gradients[i] = min(max(error, -loss.parameter), loss.parameter)
            is_inside = abs(error) <= loss.parameter
            point.row_curvatures[i] = 1.0 if is_inside else HUBER_TAIL_CURVATURE * loss.parameter / abs(error)
        else:
            power = loss.parameter
            rising = 1.0 if power == 2 else math.exp((2 - power) * eta)
            falling = loss.y[i] if power == 1 else loss.y[i] * math.exp((1 - power) * eta)
            point.row_gradients[i] = rising - falling
            point.row_curvatures[i] = (2 - power) * rising + (power - 1) * falling


@inner_kernel
def _risk_derivatives(loss: Loss, risk: RiskTerms, point: Point) -> None:
    """Set the hazards, and take each row's expected number of events as its curvature."""
    largest = -math.inf
    for i in range(len(loss.y)):
        largest = max(largest, point.eta[0, i])
    for i in range(len(loss.y)):
        point.eta[0, i] = math.exp(point.eta[0, i] - largest)  # the likelihood ignores the shift
    baseline = cumulative_baseline(risk, denominators(risk, point.eta))
    for i in range(len(loss.y)):
        point.row_curvatures[i] = baseline[0, i] * point.eta[0, i]
        point.row_gradients[i] = point.row_curvatures[i] - loss.y[i]


@inner_kernel
def _ranked_derivatives(ranks: Ranks, point: Point) -> None:
    """Move the thresholds to their best, and take the rows' derivatives there."""
    profile = ranks.profile
    loss, _ = find_thresholds(ranks.rows, point.eta[0], profile)
    for i in range(len(point.row_gradients)):
        point.row_gradients[i] = profile.gradients[i] if math.isfinite(loss) else math.inf
        point.row_curvatures[i] = profile.upper_curvatures[i] + profile.lower_curvatures[i]


@inner_kernel
def evaluate_rows(loss: Loss, risk: RiskTerms | None, ranks: Ranks | None, point: Point) -> None:
    """Bring the rows' derivatives up to date with a point's latents. `risk` and `ranks` are None for a GLM."""
    _predict(loss, point)
    if risk is None and ranks is None:
        _row_derivatives(loss, point)
    if ranks is not None:
        _ranked_derivatives(ranks, point)
    if risk is not None:
        _risk_derivatives(loss, risk, point)


@inner_kernel
def evaluate(loss: Loss, risk: RiskTerms | None, ranks: Ranks | None, point: Point) -> None:
    """Bring all of a point's derivatives up to date."""
    size, n = loss.columns.shape
    evaluate_rows(loss, risk, ranks, point)
    for j in range(size):
        total = 0.0
        for i in range(n):
            total += loss.columns[j, i] * loss.weights[i] * point.row_gradients[i]
        point.gradient[j] = total


@inner_kernel
def _subtract_risk_set_means(loss: Loss, risk: RiskTerms, point: Point, hessian: Array) -> None:
    """Take away, for each term of the partial likelihood, the square of the columns' mean over its risk set."""
    size, n = loss.columns.shape
    weighted_hazards = np.empty(n)
    total_weight = 0.0
    for i in range(n):
        weighted_hazards[i] = risk.weights[i] * point.eta[0, i]
        total_weight += risk.weights[i]
    totals = denominators(risk, point.eta)
    sums = risk_sums(risk.rows, loss.columns, weighted_hazards)

    means = np.empty((size, len(risk.mass)))
    for term in range(len(risk.mass)):
        time = risk.time_of_term[term]
        scale = math.sqrt(risk.mass[term] / total_weight) / totals[0, term]
        for j in range(size):
            means[j, term] = scale * (sums[j, 0, time] - risk.fraction[term] * sums[j, 1, time])
    squares = np.empty((size, size))
    np.dot(means, means.T, squares)
    for j in range(size):
        for k in range(size):
            hessian[j, k] -= squares[j, k]


@inner_kernel
def _subtract_absorbed(loss: Loss, ranks: Ranks, hessian: Array) -> None:
    """Take away what the thresholds absorb as they follow the latents."""
    size = len(hessian)
    roots = np.empty((size, len(ranks.profile.thresholds)))
    fill_absorbed(ranks.rows, ranks.profile, loss.columns, roots)
    for j in range(size):
        for k in range(size):
            for threshold in range(roots.shape[1]):
                hessian[j, k] -= roots[j, threshold] * roots[k, threshold]


@inner_kernel
def fill_hessian(
    loss: Loss, risk: RiskTerms | None, ranks: Ranks | None, point: Point, weighted: Array, hessian: Array
) -> None:
    """Write the Hessian at an evaluated point. `weighted` is work space with the shape of the columns."""
    size, n = loss.columns.shape
    for j in range(size):
        for i in range(n):
            weighted[j, i] = loss.columns[j, i] * loss.weights[i] * point.row_curvatures[i]
    np.dot(weighted, loss.columns.T, hessian)
    if risk is not None:
        _subtract_risk_set_means(loss, risk, point, hessian)
    if ranks is not None:
        _subtract_absorbed(loss, ranks, hessian)
