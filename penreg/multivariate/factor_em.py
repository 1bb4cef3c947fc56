"""Penalized maximum-likelihood factor analysis by EM with lasso steps (Choi, Zou and Oehlert).

Everything here is on the correlation scale. A point is the loadings with the uniquenesses as a last column.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.multivariate.covariance import Covariance
from penreg.multivariate.descent import Descent, descend
from penreg.multivariate.spca import soft_threshold

# The likelihood can peak at a uniqueness of zero (a Heywood case), so it stops here, as in R's factanal.
MIN_UNIQUENESS = 0.005


def posterior(loadings: Array, uniqueness: Array) -> tuple[Array, Array]:
    """Return the weights that predict the factors from the variables, and the factors' remaining covariance."""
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

    return descend(step, start, tol)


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
    fit.point[:, :-1] = _varimax(fit.point[:, :-1])
    return fit


def _varimax(loadings: Array) -> Array:
    """Rotate one pair of factors at a time by its best angle, which no symmetric start can stall."""
    loadings = loadings.copy()
    for _ in range(200):
        largest = 0.0
        for pair in zip(*np.triu_indices(loadings.shape[1], 1), strict=True):
            plane = loadings[:, pair[0]] + 1j * loadings[:, pair[1]]
            angle = float(np.angle((plane**4).mean() - (plane**2).mean() ** 2)) / 4.0
            plane *= np.exp(-1j * angle)
            loadings[:, pair[0]], loadings[:, pair[1]] = plane.real, plane.imag
            largest = max(largest, abs(angle))
        if largest < 1e-8:
            break
    return loadings
