"""The graphical lasso. Given a covariance matrix S and a penalty level for each pair of variables::

    minimize over positive definite W:   -log det W + trace(S W) + sum_jk levels_jk abs(W_jk)

The dual problem maximizes ``log det C`` over the matrices with ``abs(C - S) <= levels``, and ``W = C^-1``. It is solved
by block coordinate ascent, in which updating one column of C is a lasso (Friedman, Hastie and Tibshirani, 2008, "Sparse
inverse covariance estimation with the graphical lasso").

W is block diagonal over the connected components of the graph ``abs(S) > levels``, so each is solved apart (Mazumder
and Hastie, 2012, "Exact covariance thresholding into connected components for large-scale graphical lasso"). All the
work is on the correlation scale, where one tolerance suits every variable.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.errors import DataError
from penreg.kernels.graphical import glasso_sweep
from penreg.multivariate.covariance import inverse, is_positive_definite, is_singular, log_det, to_correlation

#: A safeguard. Most problems take some tens of sweeps.
MAX_SWEEPS = 5_000
# A kernel call updates about this many entries, so that Ctrl-C is seen within a sweep of a large problem.
_ENTRIES_PER_CALL = 250_000

# Each column's lasso is solved to this share of the last sweep's change: loosely for speed, or closely for safety.
_FAST_LASSO_SHARE = 0.02
_CAREFUL_LASSO_SHARE = 1e-6
# Both are near the rounding error of a correlation.
_MIN_LASSO_TOL = 1e-15
_NO_CHANGE = 1e-14
# Keeps the estimate of the error finite when the changes do not fall.
_MAX_RATE = 0.99
# Above this error in the dual the end is far, and the error in the precision is not worth estimating.
_NEAR_OPTIMUM = 1e-4
_MIN_RESIDUAL_VARIANCE = 1e-12

# Over-relaxation goes this share of a step past each column's optimum. After the first sweeps it rises for as long as
# the rate of convergence exceeds it by a gap. The values are heuristic, and affect only the speed.
_MIN_RELAXATION = 0.17
_MAX_RELAXATION = 0.8
_RELAXATION_STEP = 0.05
_RELAXATION_GAP = 0.2
_FIRST_SWEEPS = 4

# A start that must shrink toward S by more than this factor would be left nearly as singular as S.
_MAX_SHRINKAGE = 1e3
# The first change is guessed from the distance between the start and S, within these heuristic limits.
_MIN_START_DISTANCE = 1e-3
_DISTANCE_PER_MARGIN = 0.7
_MAX_MARGIN = 0.3

# A ridge is withdrawn in stages, each by an amount that leaves a share of that amount as the smallest eigenvalue.
_FIRST_RIDGE = 0.5
_MAX_RIDGE_STAGES = 100
_RIDGE_LASSO_SHARE = 1e-4
_SPARE_EIGENVALUE = 0.2
_MIN_RIDGE_CUT = 1e-12

_NO_SOLUTION = (
    "The precision matrix does not exist: variables whose edges are not penalized are linearly dependent "
    "(duplicated, summing to a constant, or more than the rows). Use a larger lam, or penalize those edges."
)


@dataclass(frozen=True)
class PrecisionFit:
    """A solution of the graphical lasso.

    Attributes
    ----------
    precision : ndarray of shape (p, p)
    log_det : float
        The log determinant of `precision`.
    converged : bool
    dual, coefs : ndarray of shape (p, p)
        What a warm start needs, on the correlation scale: C, and in row j the coefficients of column j's lasso, with
        minus one on the diagonal.
    """

    precision: Array
    log_det: float
    converged: bool
    dual: Array
    coefs: Array

    @cached_property
    def weights(self) -> Array:
        """The partial correlations, with a zero diagonal."""
        unit_precision, _ = to_correlation(self.precision)
        return np.eye(len(self.precision)) - unit_precision

    def loss(self, cov: Array) -> float:
        """Minus twice the mean log-likelihood, less its constant, of rows whose covariance is `cov`."""
        return float(np.vdot(cov, self.precision)) - self.log_det


def solve_glasso(cov: Array, levels: Array, start: PrecisionFit | None, tol: float) -> PrecisionFit:
    """Solve the graphical lasso to an optimality violation of `tol`. `levels` has a zero diagonal."""
    p = len(cov)
    correlation, sd = to_correlation(cov)
    rescale = correlation is not cov
    if rescale:
        levels = levels / np.outer(sd, sd)
    dual = np.eye(p) if start is None else start.dual.copy()
    coefs = np.zeros((p, p)) if start is None else start.coefs.copy()

    blocks = list(_connected_components(np.abs(correlation) > levels))
    if blocks and len(blocks[0]) == p:
        fit = DualAscent(kernel_ready(correlation), kernel_ready(levels), dual, coefs).solve(tol)
    else:
        fit = _solve_blocks(blocks, DualAscent(correlation, levels, dual, coefs), tol)

    return PrecisionFit(
        precision=fit.precision / np.outer(sd, sd) if rescale else fit.precision,
        log_det=fit.log_det - 2.0 * float(np.log(sd).sum()),
        converged=fit.converged,
        dual=fit.dual,
        coefs=fit.coefs,
    )


def _connected_components(linked: Array) -> Iterator[Array]:
    """Yield the components with at least two members, by breadth-first search. `linked` has a true diagonal."""
    unvisited = np.count_nonzero(linked, axis=1) > 1
    while unvisited.any():
        unvisited_before = unvisited.copy()
        frontier = np.array([unvisited.argmax()])
        while len(frontier):
            unvisited[frontier] = False
            frontier = np.flatnonzero(linked[frontier].any(axis=0) & unvisited)
        yield np.flatnonzero(unvisited_before & ~unvisited)


def _solve_blocks(blocks: list[Array], whole: DualAscent, tol: float) -> PrecisionFit:
    """Solve each block of variables apart, and join the fits. A variable in no block has no edge."""
    p = len(whole.correlation)
    precision = np.eye(p)
    dual = np.eye(p)
    coefs = np.zeros((p, p))
    total_log_det = 0.0
    converged = True
    for block in blocks:
        at = np.ix_(block, block)
        fit = DualAscent(whole.correlation[at], whole.levels[at], whole.dual[at], whole.coefs[at]).solve(tol)
        precision[at] = fit.precision
        dual[at] = fit.dual
        coefs[at] = fit.coefs
        total_log_det += fit.log_det
        converged = converged and fit.converged
    return PrecisionFit(precision, total_log_det, converged, dual, coefs)


@dataclass(frozen=True, eq=False)
class DualAscent:
    """Block coordinate ascent on one correlation matrix. It overwrites its warm start, `dual` and `coefs`."""

    correlation: Array
    levels: Array
    dual: Array
    coefs: Array

    def solve(self, tol: float) -> PrecisionFit:
        if not self.levels.any():
            return self._unpenalized()
        # Loose lassos and over-relaxation are fast, but on a nearly singular problem can lose positive definiteness.
        fit = self._attempt(tol, careful=False)
        if fit is not None and fit.converged:
            return fit
        self.dual[:] = np.eye(len(self.dual))
        self.coefs[:] = 0.0
        fit = self._attempt(tol, careful=True)
        if fit is None:
            raise DataError(_NO_SOLUTION)
        return fit

    def _unpenalized(self) -> PrecisionFit:
        correlation = self.correlation
        if is_singular(correlation):
            raise DataError(_NO_SOLUTION)
        return PrecisionFit(inverse(correlation), -log_det(correlation), True, dual=correlation, coefs=self.coefs)

    def _attempt(self, tol: float, careful: bool) -> PrecisionFit | None:
        """Sweep until the error is within `tol`. Return None if the dual or the precision is not positive definite."""
        margin = self._make_feasible()
        for error in self.sweeps(margin, careful):
            # Where S is nearly singular, a loose tolerance can be met before the precision is positive definite.
            if error <= tol and (not careful or is_positive_definite(self._precision())):
                break
        if not error < np.inf:
            return None
        precision = self._precision()
        precision_log_det = log_det(precision)
        if not precision_log_det > -np.inf:
            return None
        return PrecisionFit(precision, precision_log_det, error <= tol, self.dual, self.coefs)

    def sweeps(self, margin: float, careful: bool) -> Iterator[float]:
        """Sweep over the columns, yielding each time an estimate of the optimality violation left.

        `margin` is a size of error that the dual can bear and stay positive definite. If it does not stay so, the
        last estimate is infinite.
        """
        lasso_share = _CAREFUL_LASSO_SHARE if careful else _FAST_LASSO_SHARE
        last_change = margin
        relaxation = 0.0
        for count in range(MAX_SWEEPS):
            lasso_tol = max(lasso_share * min(last_change, margin), _MIN_LASSO_TOL)
            change = self._sweep(self.correlation, self.levels, lasso_tol, relaxation)
            if change == np.inf:
                yield change
                return

            # If the changes go on falling at this rate, the distance left is the sum of a geometric series.
            rate = min(change / last_change, _MAX_RATE)
            distance_left = change * rate / (1.0 - rate) if count else change
            at_rounding_error = max(change, lasso_tol) < _NO_CHANGE
            yield 0.0 if at_rounding_error else self._violation(max(distance_left, lasso_tol))

            last_change = max(change, _NO_CHANGE)
            if not careful:
                relaxation = _next_relaxation(relaxation, rate, count)

    def _violation(self, dual_error: float) -> float:
        """Estimate the optimality violation. On its way to the precision and back, an error grows with its size."""
        if dual_error >= _NEAR_OPTIMUM:
            return dual_error
        least_variance = max(float(self._residual_variances().min()), _MIN_RESIDUAL_VARIANCE)
        return dual_error / least_variance**2

    def _sweep(self, correlation: Array, levels: Array, lasso_tol: float, relaxation: float) -> float:
        """Update each column once; return the largest change, or infinity if the dual would cease to be definite."""
        p = len(self.dual)
        columns_per_call = max(1, _ENTRIES_PER_CALL // p)
        largest = 0.0
        for first in range(0, p, columns_per_call):
            columns = np.arange(first, min(first + columns_per_call, p))
            change = glasso_sweep(self.dual, self.coefs, correlation, levels, columns, lasso_tol, relaxation)
            largest = max(largest, change)
        return largest

    def _make_feasible(self) -> float:
        """Move the dual to within `levels` of S, still positive definite, and return the margin for `sweeps`.

        The dual is definite and S semidefinite, so every point between them is definite.
        """
        dual = self.dual
        dual -= self.correlation
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratio = np.divide(dual, self.levels)
        # fmax skips the diagonal's 0 / 0.
        shrinkage = float(np.fmax.reduce(np.abs(ratio, out=ratio), axis=None, initial=1.0))
        if shrinkage >= _MAX_SHRINKAGE:
            return self._start_from_ridge()
        dual /= shrinkage
        dual += self.correlation
        distance = max(float(np.abs(dual[0] - self.correlation[0]).max()), _MIN_START_DISTANCE)
        return min(_MAX_MARGIN, distance / _DISTANCE_PER_MARGIN, 1.0 / shrinkage)

    def _start_from_ridge(self) -> float:
        """Find a feasible dual when some edges are free, so that no point on the way from the start to S is one.

        With S replaced by ``kept S + (1 - kept) I``, that matrix itself is a start. Each sweep raises the dual's
        smallest eigenvalue, which lets more of the ridge be withdrawn.
        """
        dual = self.dual
        identity = np.eye(len(dual))
        kept = 1.0 - _FIRST_RIDGE
        dual[:] = kept * self.correlation + _FIRST_RIDGE * identity
        for _ in range(_MAX_RIDGE_STAGES):
            ridge = 1.0 - kept
            change = self._sweep(kept * self.correlation, kept * self.levels, _RIDGE_LASSO_SHARE * ridge, 0.0)
            if change == np.inf:
                break
            cut = ridge
            while cut > _MIN_RIDGE_CUT and not is_positive_definite(dual - (1 + _SPARE_EIGENVALUE) * cut * identity):
                cut /= 2.0
            if cut <= _MIN_RIDGE_CUT:
                break
            dual[:] = (dual - cut * identity) / (1.0 - cut)
            kept /= 1.0 - cut
            if cut == ridge:
                return _SPARE_EIGENVALUE * cut
        raise DataError(_NO_SOLUTION)

    def _residual_variances(self) -> Array:
        """Return each variable's variance given the others, which is one over the precision's diagonal."""
        return -np.einsum("ij,ij->i", self.dual, self.coefs)

    def _precision(self) -> Array:
        """Return the precision. Each lasso gives one row of it, and the two triangles are averaged."""
        half = self.coefs * (-0.5 / self._residual_variances())[:, None]
        precision = half + half.T
        precision += 0.0  # no negative zeros
        return precision


def _next_relaxation(relaxation: float, rate: float, count: int) -> float:
    """Return how far past each column's optimum to go: the further, the slower the sweeps converge."""
    if count >= _FIRST_SWEEPS and rate > relaxation + _RELAXATION_GAP:
        return min(relaxation + _RELAXATION_STEP, _MAX_RELAXATION)
    return max(relaxation, _MIN_RELAXATION)


class Optimality(NamedTuple):
    """How close a fit is to the solution. `kkt` is the largest violation, on the correlation scale."""

    duality_gap: float
    kkt: float


def check_optimality(cov: Array, levels: Array, fit: PrecisionFit) -> Optimality:
    """Measure a fit against the dual point nearest to its inverse that meets the optimality conditions."""
    fitted_cov = inverse(fit.precision)
    is_edge = fit.precision != 0
    subgradient = np.where(is_edge, levels, 0.0) * np.sign(fit.precision)
    dual = cov + np.where(is_edge, subgradient, np.clip(fitted_cov - cov, -levels, levels))

    objective = fit.loss(cov) + float(np.vdot(subgradient, fit.precision))
    gap = objective - log_det(dual) - len(cov)
    sd = np.sqrt(np.diag(cov))
    violation = float(np.abs((dual - fitted_cov) / np.outer(sd, sd)).max())
    # Only rounding can make the gap negative.
    return Optimality(max(gap, 0.0), violation)
