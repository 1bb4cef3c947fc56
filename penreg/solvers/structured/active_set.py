"""An active-set method for a convex quadratic plus a generalized lasso penalty::

    minimize over b:   (b - start)' H (b - start) / 2 + g' (b - start) + lam * norm1(D b)

The penalty is that of Tibshirani and Taylor (2011), "The solution path of the generalized lasso". While the signs of
``D b`` are fixed it is linear, so each round has two steps:

1. A Newton step finds the best point with the current signs. A row of D that would change its sign is fused instead.
2. The direction of steepest descent from there either vanishes, which proves optimality, or shows which fused rows
   to release, and with which signs.

Every round lowers the objective, so no pattern of signs recurs. Neither H nor D needs full rank.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from penreg.arrays import Array
from penreg.solvers.structured.geometry import GraphStructure

#: A safeguard only: in exact arithmetic the method ends by itself.
_MAX_ROUNDS = 2000
#: After this many rounds in a row that lower neither the objective nor the violation, only rounding error is left.
_MAX_IDLE_ROUNDS = 5
#: A relative change this small is taken for rounding error: a few thousand times the machine epsilon.
_NEGLIGIBLE = 1e-12
#: The least curvature allowed in any direction, relative to its scale, so that steps in flat directions are finite.
_RIDGE = 1e-12
#: The factor by which the ridge grows each time that a Cholesky factorization fails.
_RIDGE_GROWTH = 100
#: A vector lies in a span if no more than this share of its squared length, or 1e-10 of its length, is outside.
_IN_SPAN = 1e-20


def minimize(
    geometry: GraphStructure, hessian: Array, gradient: Array, start: Array, lam: float, tolerance: float
) -> Array:
    """Minimize ``(b - start)' hessian (b - start) / 2 + gradient' (b - start) + lam norm1(D b)``.

    `hessian` has shape (p, p); `gradient`, `start` and the result have shape (p,). Stops when no entry of
    `violations` exceeds `tolerance`, or when rounding allows no more progress.
    """
    transposed = geometry.transposed
    column_scales = np.sqrt(geometry.metric)
    coef = start
    coef_gradient = gradient  # of the quadratic, at coef
    signs = geometry.signs(start)
    least_violation = np.inf
    idle_rounds = 0
    for _ in range(_MAX_ROUNDS):
        old_coef = coef
        old_gradient = coef_gradient
        coef = _newton_step(geometry, hessian, coef_gradient + lam * (transposed @ signs), coef, signs)
        coef_gradient = gradient + hessian @ (coef - start)
        signs = geometry.signs(coef)

        negative_gradient = -coef_gradient - lam * (transposed @ signs)
        direction, released_signs = geometry.steepest_descent(negative_gradient, signs == 0, lam)
        violation = np.abs(direction * column_scales).max(initial=0.0)

        # The trapezoid rule gives the change in a quadratic exactly.
        quadratic_change = (coef_gradient + old_gradient) @ (coef - old_coef) / 2
        old_penalty = lam * geometry.norm(old_coef)
        decrease = old_penalty - lam * geometry.norm(coef) - quadratic_change
        progressed = violation < least_violation or decrease > _NEGLIGIBLE * old_penalty
        idle_rounds = 0 if progressed else idle_rounds + 1
        if violation <= tolerance or idle_rounds > _MAX_IDLE_ROUNDS:
            return coef
        least_violation = min(least_violation, violation)

        # Move the released rows off zero, or the next Newton step could fuse them again without moving at all.
        signs = np.where(signs == 0, released_signs, signs)
        gradient_change = hessian @ direction
        length = _step_length(geometry, coef, signs, direction, gradient_change)
        coef = coef + length * direction
        coef_gradient = coef_gradient + length * gradient_change
    return _project(geometry, coef, signs == 0)


def violations(geometry: GraphStructure, coef: Array, gradient: Array, lam: float) -> Array:
    """Return the shortest subgradient of the objective, in absolute value and per standardized column.

    `gradient` is that of the loss at `coef`. The result, of shape (p,), is zero only at a minimum.
    """
    signs = geometry.signs(coef)
    negative_gradient = -gradient - lam * (geometry.transposed @ signs)
    direction, _ = geometry.steepest_descent(negative_gradient, signs == 0, lam)
    return np.abs(direction) * np.sqrt(geometry.metric)


def lam_max(geometry: GraphStructure, gradient: Array) -> float:
    """Return the smallest lam at which ``D b = 0`` is optimal, given the gradient at the best such b.

    That is the largest ``-gradient' d / norm1(D d)`` over directions d. The length of the steepest direction is
    convex in lam, and linear just before it vanishes, so Newton's method on it rises to the answer in a few steps.
    """
    all_fused = np.ones(geometry.matrix.shape[0], bool)
    null_space = geometry.fused_subspace(all_fused)
    # No lam can balance a gradient along the null space of D, so take out what the null fit has left there.
    negative_gradient = geometry.metric * null_space.expand(null_space.reduce(gradient)) - gradient
    squared_noise = _NEGLIGIBLE**2 * (gradient @ (gradient / geometry.metric))

    lam = 0.0
    direction = negative_gradient / geometry.metric
    while direction @ (geometry.metric * direction) > squared_noise:
        loss_decrease = negative_gradient @ direction
        penalty_increase = np.abs(geometry.matrix @ direction).sum()
        if penalty_increase == 0 or loss_decrease <= lam * penalty_increase * (1 + _NEGLIGIBLE):
            break
        lam = float(loss_decrease / penalty_increase)
        direction, signs = geometry.steepest_descent(negative_gradient, all_fused, lam)
        if not signs.any():
            break
    return lam


def _newton_step(geometry: GraphStructure, hessian: Array, gradient: Array, coef: Array, signs: Array) -> Array:
    """Move toward the best point with these `signs` of ``D b``, fusing each row that would change its sign.

    `gradient` includes the penalty's. In whitened coordinates, where the Hessian is the identity, a newly fused row
    is one more direction to project out of the step, so one factorization serves for all of them.
    """
    matrix = geometry.matrix
    subspace = geometry.fused_subspace(signs == 0)
    if not subspace.size:
        return np.zeros(len(coef))
    signs = signs.copy()
    factor = _cholesky(subspace.gram(hessian))
    whitened_step = -blas.dtrsv(factor, subspace.reduce(gradient), lower=1)
    slack = signs * (matrix @ coef)  # how far each row is from changing its sign
    normals = np.empty((subspace.size, subspace.size))  # an orthonormal basis of the newly fused rows, whitened
    n_normals = 0
    while n_normals < subspace.size:
        step = subspace.expand(blas.dtrsv(factor, whitened_step, lower=1, trans=1))
        slack_change = signs * (matrix @ step)
        length, blocking = _first_crossing(slack, slack_change)
        if length >= 1:
            coef = coef + step
            break

        coef = coef + length * step
        slack = slack + length * slack_change
        whitened_step = (1 - length) * whitened_step
        signs[blocking] = 0
        whitened_row = blas.dtrsv(factor, subspace.reduce(_dense_row(matrix, blocking)), lower=1)
        normal = _orthogonal_part(whitened_row, normals[:n_normals])
        if normal is None:
            # The row repeats a constraint, as parallel edges between two groups do. Fuse all its copies at once.
            signs[(slack == slack[blocking]) & (slack_change == slack_change[blocking])] = 0
        else:
            normals[n_normals] = normal
            n_normals += 1
            whitened_step -= (normal @ whitened_step) * normal
    return _project(geometry, coef, signs == 0)


def _step_length(
    geometry: GraphStructure, coef: Array, signs: Array, direction: Array, gradient_change: Array
) -> float:
    """Return the best step along the steepest `direction` that goes at most halfway to a change of sign."""
    descent_rate = direction @ (geometry.metric * direction)
    curvature = max(direction @ gradient_change, _RIDGE * descent_rate)
    crossing, _ = _first_crossing(signs * (geometry.matrix @ coef), signs * (geometry.matrix @ direction))
    return min(descent_rate / curvature, crossing / 2)


def _project(geometry: GraphStructure, coef: Array, fused: Array) -> Array:
    """Return the nearest point where the `fused` rows vanish, so that fused coefficients are exactly equal."""
    subspace = geometry.fused_subspace(fused)
    return subspace.expand(subspace.reduce(geometry.metric * coef))


def _first_crossing(slack: Array, slack_change: Array) -> tuple[float, int]:
    """Return the share of a step after which a slack first reaches zero, and which one does (-1 if none)."""
    shrinking = np.flatnonzero(slack_change < 0)
    if not len(shrinking):
        return np.inf, -1
    lengths = np.maximum(slack[shrinking], 0) / -slack_change[shrinking]
    first = lengths.argmin()
    return float(lengths[first]), int(shrinking[first])


def _dense_row(matrix: sparse.csr_array, row: int) -> Array:
    """Return one row, without the overhead of SciPy's indexing."""
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    dense = np.zeros(matrix.shape[1])
    dense[matrix.indices[entries]] = matrix.data[entries]
    return dense


def _orthogonal_part(vector: Array, basis: Array) -> Array | None:
    """Return the part of `vector` orthogonal to the orthonormal rows of `basis`, normalized; None if it has none."""
    squared_length = vector @ vector
    for _ in range(2):  # a second pass of Gram-Schmidt removes the rounding error of the first
        vector = vector - (basis @ vector) @ basis
    squared_remainder = vector @ vector
    if squared_remainder > _IN_SPAN * squared_length:
        return vector / np.sqrt(squared_remainder)
    return None


def _cholesky(gram: Array) -> Array:
    """Return the lower Cholesky factor, with the least ridge that allows one.

    A step in a flat direction is then very long, and runs until a row of D stops it.
    """
    ridge = _RIDGE * (gram.diagonal().max() or 1.0)
    while True:
        factor, failed = lapack.dpotrf(gram + ridge * np.eye(len(gram)), lower=1, overwrite_a=1)
        if not failed or not np.isfinite(ridge):
            return factor
        ridge = _RIDGE_GROWTH * abs(ridge)
