"""Graphs from regressions of each variable on the rest: one at a time, or jointly (SPACE)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from penreg.arrays import Array, kernel_ready
from penreg.errors import DataError
from penreg.kernels.graphical import space_sweep
from penreg.multivariate.covariance import inverse, is_singular, to_correlation
from penreg.solvers.lasso import gram_lasso

MAX_ROUNDS = 2_000
_SWEEPS_PER_ROUND = 4
_WORK_PER_CALL = 500_000_000
_COLLAPSE = 1e3  # a residual standard deviation this many times below the variable's own is a perfect fit


@dataclass(frozen=True)
class RegressionFit:
    """Row j of `coef` predicts variable j, with residual variance ``variance[j]``.

    `weights` is symmetric, has a zero diagonal, and is nonzero at the edges.
    """

    coef: Array
    variance: Array
    weights: Array
    converged: bool

    def loss(self, cov: Array) -> float:
        """Minus the mean log pseudo-likelihood: on the scale of a deviance, as it counts each edge twice."""
        variances = _residual_variances(self.coef, cov - self.coef @ cov)
        return 0.5 * float((np.log(self.variance) + variances / self.variance).sum())


def _least_squares(correlation: Array) -> Array:
    """Return the precision matrix, from which all the unpenalized regressions follow."""
    if is_singular(correlation):
        raise DataError(
            "With no penalty the regressions have no unique solution: the variables are linearly dependent "
            "(duplicated, summing to a constant, or more than the rows). Use lam > 0."
        )
    return inverse(correlation)


def solve_neighborhoods(
    cov: Array, levels: Array, start: RegressionFit | None, tol: float, *, rule: str
) -> RegressionFit:
    """Minimize, for each j, ``var(x_j - X b) / 2 + sum_k levels_jk abs(b_k)`` with ``b_j = 0``."""
    correlation, sd = to_correlation(cov)
    ratio = sd[:, None] / sd
    scaled = levels / np.outer(sd, sd)
    np.fill_diagonal(scaled, np.inf)
    if levels.any():
        coef = gram_lasso(correlation, correlation, scaled, None if start is None else start.coef / ratio, tol=tol)
    else:
        precision = _least_squares(correlation)
        coef = np.eye(len(cov)) - precision / np.diag(precision)[:, None]
    chosen = coef != 0
    edges = chosen & chosen.T if rule == "and" else chosen | chosen.T
    slope = correlation - coef @ correlation
    variance = np.maximum(_residual_variances(coef, slope), 1e-12) * sd**2
    converged = _violation(coef, slope, scaled).max() <= max(2.0 * tol, 1e-13 * np.abs(coef).sum())
    return RegressionFit(coef * ratio, variance, np.where(edges, (coef + coef.T) / 2.0, 0.0), converged)


def _violation(coef: Array, slope: Array, levels: Array) -> Array:
    return np.where(coef != 0, np.abs(slope - np.copysign(levels, coef)), np.abs(slope) - levels)


def solve_space(cov: Array, levels: Array, start: RegressionFit | None, tol: float) -> RegressionFit:
    """Minimize ``sum_j var(r_j) / 2 + sum levels abs(rho)`` over the symmetric partial correlations.

    Here ``r_j = x_j - sum_k rho_jk (d_k / d_j) x_k``. The precision's diagonal, ``d^2``, moves toward
    ``1 / var(r)`` after every few sweeps, until both stand still.
    """
    correlation, sd = to_correlation(cov)
    p = len(cov)
    if not levels.any():
        unit, root = to_correlation(_least_squares(correlation))
        return _space_fit(np.eye(p) - unit, root / sd, True)
    rho, root = (np.zeros((p, p)), np.ones(p))
    if start is not None:
        rho, root = start.weights.copy(), sd / np.sqrt(start.variance)
    upper, random = np.triu(np.ones((p, p), dtype=bool), 1), np.random.default_rng(0)
    pair_size = (sd[:, None] ** 2 + sd**2) / 2.0
    update, damping = np.zeros(p), np.full(p, 0.5)
    for _ in range(MAX_ROUNDS):
        scaled, weight = correlation * np.outer(root, root), (sd / root) ** 2
        product = kernel_ready(scipy.sparse.csr_array(np.eye(p) - rho) @ scaled)
        slope = weight[:, None] * product
        slope = (slope + slope.T) / 2.0
        pairs = np.nonzero(upper & ((rho != 0) | (np.abs(slope) > levels)))
        values, limits, slopes = rho[pairs], levels[pairs], slope[pairs]
        violation = _violation(values, slopes, limits)
        error = max(
            (violation / pair_size[pairs]).max(initial=0.0), np.abs(_residual_variances(rho, product) - 1.0).max()
        )
        if error <= tol or root.max() > _COLLAPSE:
            break
        for _ in range(_SWEEPS_PER_ROUND):
            # A common factor makes cyclic descent crawl, and shuffled descent not.
            for part in np.array_split(random.permutation(len(values)), 1 + len(values) * p // _WORK_PER_CALL):
                moved = values[part]
                space_sweep(scaled, weight, product, pairs[0][part], pairs[1][part], moved, limits[part])
                values[part] = moved
        rho[pairs] = rho[pairs[::-1]] = values
        # The full update of the diagonal can oscillate forever, so a variable that reverses takes less of it.
        before, update = update, -0.5 * np.log(np.maximum(_residual_variances(rho, product), 1e-6))
        damping = np.clip(damping * np.where(before * update < 0, 0.6, 1.1), 0.002, 0.8)
        root = root * np.exp(damping * update)
    return _space_fit(rho, root / sd, error <= tol)


def _residual_variances(coef: Array, product: Array) -> Array:
    """Return the diagonal of ``A C A'``, given ``A = I - coef`` and ``product = A C``."""
    return np.diag(product) - np.einsum("ij,ij->i", coef, product)


def _space_fit(rho: Array, root: Array, converged: bool) -> RegressionFit:
    return RegressionFit(rho * root / root[:, None], root**-2.0, rho, bool(converged))
