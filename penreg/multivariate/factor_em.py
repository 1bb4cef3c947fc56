"""Penalized maximum-likelihood factor analysis by EM with lasso steps (Choi, Zou and Oehlert).

Everything here is on the correlation scale. A point is the loadings with the uniquenesses as a last column.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from penreg.arrays import Array
from penreg.multivariate.covariance import Covariance
from penreg.multivariate.descent import Descent, descend
from penreg.multivariate.spca import soft_threshold

# The likelihood can peak at a uniqueness of zero (a Heywood case), so it stops here, as in R's factanal.
MIN_UNIQUENESS = 0.005
_ROUNDS, _STEPS_PER_ROUND = 60, 450


def posterior(loadings: Array, uniqueness: Array) -> tuple[Array, Array]:
    """Return the weights that predict the factors, and the factors' covariance given the variables."""
    weighted = loadings / uniqueness[:, None]
    remaining = np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ weighted)
    return weighted @ remaining, remaining


def expect(cov: Covariance, point: Array) -> tuple[Array, Array, float]:
    """Return the factors' second moments, those with the variables, and ``log det C + trace(S C^-1)``."""
    loadings, uniqueness = point[:, :-1], point[:, -1]
    weights, remaining = posterior(loadings, uniqueness)
    cross = cov.times(weights)
    trace = ((1.0 - np.einsum("jk,jk->j", loadings, cross)) / uniqueness).sum()
    loss = np.log(uniqueness).sum() - np.linalg.slogdet(remaining)[1] + trace
    return remaining + weights.T @ cross, cross, float(loss)


def solve_factors(cov: Covariance, start: Array, levels: Array, tol: float) -> Descent:
    """Minimize ``log det C + trace(S C^-1) + sum levels abs(loadings)``; an infinite level fixes a zero."""
    finite = np.where(np.isinf(levels), 0.0, levels)

    def step(point: Array) -> tuple[Array, float]:
        point = point.copy()
        loadings, uniqueness = point[:, :-1], point[:, -1]
        np.maximum(uniqueness, MIN_UNIQUENESS, out=uniqueness)
        moments, cross, loss = expect(cov, point)
        value = loss + float(np.vdot(finite, np.abs(loadings)))
        # The factors are nearly uncorrelated, so one pass all but solves every variable's lasso, all at once.
        for k, moment in enumerate(moments):
            pull = cross[:, k] - loadings @ moment + moment[k] * loadings[:, k]
            loadings[:, k] = soft_threshold(pull, levels[:, k] * uniqueness / 2.0) / moment[k]
        explained = np.einsum("jk,jk->j", loadings, 2.0 * cross - loadings @ moments)
        np.maximum(1.0 - explained, MIN_UNIQUENESS, out=uniqueness)
        return point, value

    if not finite.any():
        return descend(step, start, tol)
    # Only the penalty tells rotations apart, so under a weak one EM turns the factors very slowly.
    histories = []
    for _ in range(_ROUNDS):
        fit = descend(step, start, tol, _STEPS_PER_ROUND)
        histories.append(fit.history)
        if fit.converged:
            break
        turned = _rotate(fit.point[:, :-1], lambda plane: _least_norm_angle(plane * finite[:, 0]))
        start = np.column_stack([turned, fit.point[:, -1]])
    return fit._replace(history=np.concatenate(histories))


def refit(cov: Covariance, point: Array, tol: float) -> Descent:
    """Return the unpenalized fit that keeps the zeros of `point`."""
    return solve_factors(cov, point, np.where(point[:, :-1] != 0, 0.0, np.inf), tol)


def maximum_likelihood(cov: Covariance, n_factors: int, tol: float) -> Descent:
    """Return the unpenalized fit, rotated by varimax so that a penalty starts near a simple structure."""
    uniqueness = np.full(len(cov.diagonal), 0.5)
    for _ in range(3):  # the best loadings for given uniquenesses are eigenvectors
        values, vectors = cov.scaled(uniqueness**-0.5).leading(n_factors)
        loadings = vectors * np.sqrt(np.outer(uniqueness, np.maximum(values - 1.0, 0.05)))
        uniqueness = np.maximum(1.0 - (loadings**2).sum(axis=1), 0.05)
    fit = solve_factors(cov, np.column_stack([loadings, uniqueness]), np.zeros(loadings.shape), tol)
    fit.point[:, :-1] = _rotate(fit.point[:, :-1], _varimax_angle)
    return fit


def _varimax_angle(plane: Array) -> float:
    return float(np.angle((plane**4).mean() - (plane**2).mean() ** 2)) / 4.0


def _least_norm_angle(plane: Array) -> float:
    """Return the turn that minimizes the L1 norm, which is one that puts some variable on an axis."""
    angles = (np.angle(plane) + np.pi / 4.0) % (np.pi / 2.0) - np.pi / 4.0
    order = np.argsort(angles)
    folded = (np.abs(plane) * np.exp(1j * angles))[order]
    # Turned to the j-th angle, the variables before it lie below the first axis and the rest above.
    back, below = np.exp(-1j * angles[order]), np.cumsum(folded)
    norms = (back * folded.sum()).real + (back * (folded.sum() - 2.0 * below)).imag
    return float(angles[order[norms.argmin()]])


def _rotate(loadings: Array, best_angle: Callable[[Array], float]) -> Array:
    """Rotate one pair of factors at a time by its best angle, holding the pair as complex numbers."""
    loadings = loadings.copy()
    for _ in range(200):
        largest = 0.0
        for pair in zip(*np.triu_indices(loadings.shape[1], 1), strict=True):
            plane = loadings[:, pair[0]] + 1j * loadings[:, pair[1]]
            angle = best_angle(plane)
            plane *= np.exp(-1j * angle)
            loadings[:, pair[0]], loadings[:, pair[1]] = plane.real, plane.imag
            largest = max(largest, abs(angle))
        if largest < 1e-8:
            break
    return loadings
