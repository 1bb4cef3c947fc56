"""The graphical lasso, by block coordinate ascent on its dual, one connected component at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.errors import DataError
from penreg.kernels.graphical import glasso_sweep
from penreg.multivariate.covariance import inverse, is_singular, log_det, to_correlation

MAX_SWEEPS = 5_000
_COLUMNS_PER_CALL = 250_000  # divided by p, so that Ctrl-C is seen within a sweep of a large problem
NO_SOLUTION = (
    "The precision matrix does not exist: variables whose edges are not penalized are linearly dependent "
    "(duplicated, summing to a constant, or more than the rows). Use a larger lam, or penalize those edges."
)


@dataclass(frozen=True)
class PrecisionFit:
    """A solution. `dual` and `coefs`, on the correlation scale, are what a warm start needs."""

    precision: Array
    log_det: float
    converged: bool
    dual: Array
    coefs: Array

    @cached_property
    def weights(self) -> Array:
        """The partial correlations, with a zero diagonal."""
        return np.eye(len(self.precision)) - to_correlation(self.precision)[0]

    def loss(self, cov: Array) -> float:
        """Minus twice the mean log-likelihood, less its constant, of rows whose covariance is `cov`."""
        return float(np.vdot(cov, self.precision)) - self.log_det


def solve_glasso(cov: Array, levels: Array, start: PrecisionFit | None, tol: float) -> PrecisionFit:
    """Minimize ``-log det W + trace(cov W) + sum levels abs(W)``; `levels` has a zero diagonal."""
    p = len(cov)
    correlation, sd = to_correlation(cov)
    rescale = correlation is not cov
    if rescale:
        levels = levels / np.outer(sd, sd)
    dual, coefs = (np.eye(p), np.zeros((p, p))) if start is None else (start.dual.copy(), start.coefs.copy())
    blocks = list(components(np.abs(correlation) > levels))
    if blocks and len(blocks[0]) == p:
        fit = _solve_block(kernel_ready(correlation), kernel_ready(levels), dual, coefs, tol)
        precision, total, converged, dual = fit.precision, fit.log_det, fit.converged, fit.dual
    else:
        precision, total, converged = np.eye(p), 0.0, True
        before, dual = (dual, coefs), np.eye(p)
        coefs = np.zeros((p, p))
        for block in blocks:
            at = np.ix_(block, block)
            fit = _solve_block(correlation[at], levels[at], before[0][at], before[1][at], tol)
            precision[at], dual[at], coefs[at] = fit.precision, fit.dual, fit.coefs
            total, converged = total + fit.log_det, converged and fit.converged
    if rescale:
        precision = precision / np.outer(sd, sd)
    return PrecisionFit(precision, total - 2.0 * float(np.log(sd).sum()), converged, dual, coefs)


def components(linked: Array) -> Iterator[Array]:
    """Yield the connected components with at least two members; `linked` has a true diagonal."""
    waiting = np.count_nonzero(linked, axis=1) > 1
    while waiting.any():
        before, frontier = waiting.copy(), np.array([waiting.argmax()])
        while len(frontier):
            waiting[frontier] = False
            frontier = np.flatnonzero(linked[frontier].any(axis=0) & waiting)
        yield np.flatnonzero(before & ~waiting)


def certificate(cov: Array, levels: Array, fit: PrecisionFit, estimate: Array) -> tuple[float, float]:
    """Return the duality gap, and the largest optimality violation on the correlation scale.

    `estimate` is the inverse of the fitted precision.
    """
    edges = fit.precision != 0
    signed = np.where(edges, levels, 0.0) * np.sign(fit.precision)
    feasible = cov + np.where(edges, signed, np.clip(estimate - cov, -levels, levels))
    gap = fit.loss(cov) + float(np.vdot(signed, fit.precision)) - log_det(feasible) - len(cov)
    sd = np.sqrt(np.diag(cov))
    # Only rounding can make the gap negative.
    return max(gap, 0.0), float(np.abs((feasible - estimate) / np.outer(sd, sd)).max())


def _solve_block(correlation: Array, levels: Array, dual: Array, coefs: Array, tol: float) -> PrecisionFit:
    """Solve one component from the warm start `dual` and `coefs`, which it overwrites."""
    if not levels.any():
        if is_singular(correlation):
            raise DataError(NO_SOLUTION)
        return PrecisionFit(inverse(correlation), -log_det(correlation), True, correlation, coefs)
    # Loose inner solves and long steps are fast, but on a nearly singular problem can leave the cone.
    for careful in (False, True):
        margin = _make_feasible(correlation, levels, dual, coefs)
        converged = False
        for error in sweeps(correlation, levels, dual, coefs, margin, careful):
            if converged := error <= tol:
                break
        if error < np.inf:
            precision = _precision(dual, coefs)
            if (total := log_det(precision)) > -np.inf and (converged or careful):
                return PrecisionFit(precision, total, converged, dual, coefs)
        dual[:], coefs[:] = np.eye(len(dual)), 0.0
    raise DataError(NO_SOLUTION)


def sweeps(
    correlation: Array, levels: Array, dual: Array, coefs: Array, margin: float, careful: bool
) -> Iterator[float]:
    """Sweep `dual` and `coefs` in place, yielding each time an estimate of the optimality violation left."""
    change, stretch = margin, 0.0
    for count in range(MAX_SWEEPS):
        inner = max((1e-6 if careful else 0.02) * min(change, margin), 1e-15)
        before, change = change, _sweep(correlation, levels, dual, coefs, inner, stretch)
        if change == np.inf:
            yield change
            return
        rate = min(change / before, 0.99)
        error = max(change * rate / (1.0 - rate), inner) if count else max(change, inner)
        if error < 1e-4:
            # An error in the dual grows, on its way to the precision and back, with the precision's size.
            error /= max(float(_residual_variances(dual, coefs).min()), 1e-12) ** 2
        yield 0.0 if max(change, inner) < 1e-14 else error
        change = max(change, 1e-14)
        if not careful:
            # Over-relaxation: the slower the sweeps contract, the further past each block's optimum to go.
            stretch = min(stretch + 0.05, 0.8) if count > 3 and rate > stretch + 0.2 else max(stretch, 0.17)


def _sweep(correlation: Array, levels: Array, dual: Array, coefs: Array, tol: float, stretch: float) -> float:
    p = len(dual)
    change, size = 0.0, max(1, _COLUMNS_PER_CALL // p)
    for first in range(0, p, size):
        columns = np.arange(first, min(first + size, p))
        change = max(change, glasso_sweep(dual, coefs, correlation, levels, columns, tol, stretch))
    return change


def _make_feasible(correlation: Array, levels: Array, dual: Array, coefs: Array) -> float:
    """Move `dual` to within `levels` of the sample, still positive definite; return a safe error size."""
    dual -= correlation
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = np.divide(dual, levels)
    excess = float(np.fmax.reduce(np.abs(ratio, out=ratio), axis=None, initial=1.0))
    if excess < 1e3:
        dual /= excess
        dual += correlation
        return min(0.3, max(float(np.abs(dual[0] - correlation[0]).max()), 1e-3) / 0.7, 1.0 / excess)
    # With free edges the segment from the sample is of no use. Solve with a ridge instead, and withdraw it
    # as fast as the growing smallest eigenvalue allows.
    identity, kept = np.eye(len(dual)), 0.5
    dual[:] = kept * correlation + (1.0 - kept) * identity
    for _ in range(100):
        if _sweep(kept * correlation, kept * levels, dual, coefs, 1e-4 * (1.0 - kept), 0.0) == np.inf:
            break
        cut = whole = 1.0 - kept
        while cut > 1e-12 and log_det(dual - 1.2 * cut * identity) == -np.inf:
            cut /= 2.0
        if cut <= 1e-12:
            break
        dual[:] = (dual - cut * identity) / (1.0 - cut)
        kept /= 1.0 - cut
        if cut == whole:
            return 0.2 * cut
    raise DataError(NO_SOLUTION)


def _residual_variances(dual: Array, coefs: Array) -> Array:
    return -np.einsum("ij,ij->i", dual, coefs)


def _precision(dual: Array, coefs: Array) -> Array:
    """Join each row's regression into a symmetric matrix."""
    half = coefs * (-0.5 / _residual_variances(dual, coefs))[:, None]
    precision = half + half.T
    precision += 0.0  # no negative zeros
    return precision
