"""Bounds on coefficients that are not latents: in a whitened term, under heredity, or where levels fuse.

Problem
    Minimize a quadratic plus any regularizer of latents theta, subject to ``lower <= A theta <= upper``. Each row of A
    gives one bounded coefficient.

Method
    The method of multipliers. Its augmented Lagrangian adds a steep quadratic for each coefficient that is beyond a
    bound, so while that set stays the same, it is a problem for the regularizer's own solver.

    The bounded coefficients and their multipliers are kept as further latents. So a coefficient at its bound is there
    exactly, the optimality conditions can be checked at any point, and the multipliers share in warm starts.

Source
    Rockafellar (1976), "Augmented Lagrangians and applications of the proximal point algorithm in convex programming",
    Mathematics of Operations Research 1(2).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from penreg.arrays import Array, kernel_ready
from penreg.errors import SizeError
from penreg.solvers.basis import Basis, Mixing, Scaling
from penreg.solvers.hessians import GramHessian
from penreg.solvers.piecewise import PenaltyDerivatives, PiecewiseSmooth
from penreg.solvers.regularizer import INFINITE_LAM, Quadratic, SelectedModel

#: The method holds several dense Hessians of all latents, which at this size take 200 MB each.
MAX_LATENTS = 5000

#: The steepness starts at this many times the loss's curvature. It grows whenever a round does not cut the distance
#: from the bounds by the same factor, up to a limit beyond which rounding would spoil the multipliers.
_FIRST_STEEPNESS = 300.0
_GROWTH = 10.0
_MAX_STEEPNESS = 3e7
#: A safeguard only: a few rounds are the rule.
_MAX_ROUNDS = 200
#: So many steps that change the set of violated bounds are taken in full. A line search keeps later ones from cycling.
_FULL_STEPS = 12
#: Relative to the latents' size: how closely bounds are met, what rounding leaves, and what then counts as zero.
_FEASIBLE = 1e-14
_ROUNDING = 1e-15
_VANISHED = 1e-11

#: If the bounds exclude zero, no lam holds the fit still. The null model is then the fit at this many gradient scales.
_NULL_LAM = 1e3
#: The search for lam_max starts at this share of the unbounded one, takes steps this much shorter than the distance
#: to any other bound, and ends this share above the answer. At the answer itself multipliers converge very slowly.
_LEAST_ENTRY_SHARE = 1e-6
_SHORT_STEP = 1e-6
_ENTRY_ACCURACY = 1e-5


class _Point(NamedTuple):
    """The inner regularizer's latents, and a multiplier for each bounded coefficient: positive at an upper bound."""

    theta: Array
    multipliers: Array


class Bounded(PiecewiseSmooth):
    """A regularizer within bounds on the coefficients, as one block that is always in the working set.

    Its latents are those of `inner`, then the bounded coefficients, and then their multipliers.

    Parameters
    ----------
    inner : PiecewiseSmooth
    limits : ndarray of shape (2, size)
        The lower and the upper bound of each of the sample's coordinates.
    gradient_scale : float
        The sample's.
    """

    batches_are_cheap = False

    def __init__(self, inner: PiecewiseSmooth, limits: Array, gradient_scale: float) -> None:
        n_inner = int(inner.starts[-1])
        if n_inner > MAX_LATENTS:
            raise SizeError(
                f"Bounds on factors, on fused terms or under heredity allow {MAX_LATENTS:,} latent coefficients, and "
                f'this model has {n_inner:,}. With penalty="lasso" bounds have no such limit.'
            )
        matrix = inner.basis.sparse()
        lengths = np.sqrt(matrix.power(2).sum(axis=0))
        is_bounded = np.isfinite(limits).any(axis=0) & (lengths > 0)
        coordinates = np.flatnonzero(is_bounded)
        # Powers of two give the rows about unit length, and convert without rounding.
        units = 2.0 ** np.round(np.log2(lengths[coordinates]))

        self.inner = inner
        self.limits = limits
        self._coordinates = coordinates
        self._rows = matrix[:, coordinates].toarray().T / units[:, None]
        self._lower, self._upper = limits[:, coordinates] / units
        self._is_involved = self._rows.any(axis=0)
        self._allows_zero = bool(((self._lower <= 0) & (self._upper >= 0)).all())
        self._null_lam = INFINITE_LAM if self._allows_zero else _NULL_LAM * gradient_scale
        self._splits = [n_inner, n_inner + len(coordinates)]

        size = limits.shape[1]
        on_others = matrix @ sparse.diags_array((~is_bounded).astype(float))
        no_effect = sparse.csr_array((len(coordinates), size))
        stacked = sparse.vstack([on_others, Scaling(coordinates, units, size).sparse(), no_effect], format="csr")
        stacked.eliminate_zeros()
        self.basis = Mixing(stacked)
        self.starts = np.array([0, stacked.shape[0]])
        self.permanent = np.zeros(1, np.int64)
        self.convex = inner.convex
        self.selects = inner.selects
        self.vanishes_at_zero = inner.vanishes_at_zero

    def extended(self, theta: Array) -> Array:
        """Return the point within the bounds that is nearest one of the inner regularizer."""
        size = self._size_of(theta)
        latents = self._joined(_Point(theta, np.zeros(len(self._rows))), size)
        if np.abs(self._excess(self._rows @ theta)).max(initial=0.0) <= _VANISHED * size:
            return latents
        return self._proximal(latents, np.zeros(len(theta)), 0.0, 1.0)

    def _joined(self, point: _Point, size: float) -> Array:
        """Return all latents of a point, with exact zeros and bounds where it is within rounding of them."""
        margin = _VANISHED * size
        magnitudes = np.abs(point.theta) * self._is_involved
        starts = self.inner.starts
        largest_in_block = np.repeat(np.maximum.reduceat(magnitudes, starts[:-1]), np.diff(starts))
        # A norm's gradient is its block's direction, so a tiny block must vanish whole or not at all.
        vanishes = (largest_in_block <= margin) | (magnitudes <= _VANISHED * largest_in_block)
        theta = np.where(self._is_involved & vanishes, 0.0, point.theta)
        coefs = self._rows @ theta
        coefs = np.where(coefs <= self._lower + margin, self._lower, coefs)
        coefs = np.where(coefs >= self._upper - margin, self._upper, coefs)
        return np.concatenate([theta, coefs, point.multipliers])

    def _size_of(self, theta: Array) -> float:
        """Return the size of the latents that bear on the bounds, or of the least that could meet them."""
        least = np.abs(np.clip(0.0, self._lower, self._upper)).max(initial=0.0)
        return float(np.abs(theta[self._is_involved]).max(initial=least))

    def _point(self, latents: Array) -> _Point:
        """Return a point, with the multipliers of only those bounds that it is at."""
        theta, coefs, multipliers = np.split(latents, self._splits)
        holds = np.where(multipliers > 0, coefs == self._upper, coefs == self._lower)
        return _Point(theta, np.where(holds, multipliers, 0.0))

    def _inner_gradients(self, gradients: Array) -> Array:
        """Return gradients along the inner latents, which move the bounded coefficients with them."""
        along_inner, along_coefs, _ = np.split(gradients, self._splits, axis=-1)
        return along_inner + along_coefs @ self._rows

    def _finite(self, lams: Array) -> Array:
        return np.where(lams >= INFINITE_LAM, self._null_lam, lams)

    def restrict(self, blocks: Array, latents: Array) -> Bounded:
        return self

    def penalizes(self) -> bool:
        return self.inner.penalizes()

    def origin(self) -> Array:
        return self.extended(self.inner.origin())

    def bounds(self, size: int) -> tuple[Array, Array]:
        return self.limits[0], self.limits[1]

    def values(self, thetas: Array, lams: Array) -> Array:
        return self.inner.values(thetas[:, : self._splits[0]], self._finite(lams))

    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        multipliers = np.array([self._point(latents).multipliers for latents in thetas])
        multipliers = multipliers.reshape(len(thetas), len(self._rows))  # a batch may be empty
        gradients = self._inner_gradients(gradients) + multipliers @ self._rows
        by_block = self.inner.violations(thetas[:, : self._splits[0]], gradients, self._finite(lams))
        # A stand-in for an infinite lam brings rounding errors that are larger in proportion.
        slack = np.where(self._finite(lams) < lams, _NULL_LAM**2, 1.0)
        return by_block.max(axis=1, keepdims=True, initial=0.0) / slack[:, None]

    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        """Return the largest ratio of the loss's fall to the penalty's rise, over directions that the bounds allow."""
        start = theta[: self._splits[0]]
        gradient = self._inner_gradients(gradient)
        unbounded = float(self.inner.entry_levels(start, gradient).max(initial=0.0))
        if not (self._allows_zero and 0 < unbounded < np.inf):
            return np.array([unbounded])

        distances = np.abs(np.concatenate([self._lower, self._upper]))
        curvature = unbounded / (_SHORT_STEP * distances[distances > 0].min(initial=unbounded))
        lam = _LEAST_ENTRY_SHARE * unbounded
        # Dinkelbach's method: the ratio along the steepest direction at one lam is the next lam.
        for _ in range(_MAX_ROUNDS):
            moved = self._proximal(theta, gradient, lam, curvature)[: len(start)]
            with_penalty, without = self.inner.values(np.array([moved, moved]), np.array([lam, 0.0]))
            if with_penalty <= without:
                break
            rise = curvature * np.sum((moved - start) ** 2) / (with_penalty - without)
            lam = min(lam * (1 + rise + _ENTRY_ACCURACY), unbounded)
            if rise < _ENTRY_ACCURACY or lam == unbounded:
                break
        return np.array([lam])

    def _proximal(self, start: Array, gradient: Array, lam: float, curvature: float) -> Array:
        """Minimize with the same curvature in every direction."""
        identity = GramHessian(np.eye(len(gradient)))
        return self._solve(identity, curvature, self._point(start), gradient, lam, np.inf)

    def minimize(self, problem: Quadratic) -> Array:
        assert isinstance(problem.hessian, GramHessian)
        memo = problem.hessian.memo
        if "within bounds" not in memo:
            inner_matrix = self._inner_gradients(self._inner_gradients(problem.hessian.matrix).T)
            memo["within bounds"] = GramHessian(kernel_ready(inner_matrix))
        hessian = memo["within bounds"]

        gradients = self._inner_gradients(problem.gradients)
        solved = np.empty_like(problem.thetas)
        for row, lam in enumerate(self._finite(problem.lams)):
            start = self._point(solved[row - 1] if problem.chained and row > 0 else problem.thetas[row])
            move = start.theta - problem.thetas[row, : len(start.theta)]
            gradient = gradients[row] + problem.damping * (hessian.matrix @ move)
            solved[row] = self._solve(hessian, problem.damping, start, gradient, lam, problem.tolerances[row])
        return solved

    def _solve(
        self, hessian: GramHessian, damping: float, start: _Point, gradient: Array, lam: float, tolerance: float
    ) -> Array:
        """Return all latents of the solution of one problem, whose gradient is given at its start."""
        theta, multipliers = start
        curvature = damping * (hessian.matrix.diagonal()[self._is_involved].max(initial=0.0) or 1.0)
        least_size = np.abs(gradient[self._is_involved]).max(initial=0.0) / curvature
        steepness = _FIRST_STEEPNESS * curvature
        last_distance = np.inf
        n_changes = 0
        for _ in range(_MAX_ROUNDS):
            size = max(self._size_of(theta), least_size)
            shifted = self._rows @ theta + multipliers / steepness
            excess = self._excess(shifted)
            is_beyond = excess != 0
            rounding = steepness * _ROUNDING * (np.abs(self._rows[is_beyond]) @ np.abs(theta)).max(initial=0.0)
            accuracy = max(min(tolerance / 2, _FIRST_STEEPNESS * curvature * size * _FEASIBLE), rounding)
            problem = Quadratic(
                hessian=self._stiffened(hessian, is_beyond, steepness / damping),
                damping=damping,
                thetas=theta[None].copy(),
                gradients=(gradient + steepness * excess @ self._rows)[None],
                lams=np.array([lam]),
                tolerances=np.array([accuracy or min(tolerance, _ROUNDING)]),
                chained=False,
            )
            solution = self.inner.minimize(problem)[0]
            step = solution - theta
            change = self._rows @ step
            new_excess = self._excess(shifted + change)
            same_bounds = np.abs(new_excess - excess - is_beyond * change).max(initial=0.0) <= size * _ROUNDING

            gradient_change = damping * (hessian.matrix @ step)
            n_changes += not same_bounds
            if not same_bounds and n_changes > _FULL_STEPS:
                line = _Line(theta, step, shifted, gradient @ step, gradient_change @ step)
                length = self._best_length(line, lam, steepness)
                solution = theta + length * step
                gradient_change *= length
            theta = solution
            gradient = gradient + gradient_change
            if not same_bounds:
                continue

            distance = np.abs(new_excess - multipliers / steepness).max(initial=0.0)
            multipliers = steepness * new_excess
            if distance <= size * _FEASIBLE:
                break
            if distance > last_distance / _GROWTH:
                if (
                    steepness >= _MAX_STEEPNESS * curvature
                    and distance >= last_distance
                    and distance < size * _VANISHED
                ):
                    break  # rounding has taken over
                steepness = min(_GROWTH * steepness, _MAX_STEEPNESS * curvature)
            last_distance = distance
        return self._joined(_Point(theta, multipliers), size)

    def _excess(self, coefs: Array) -> Array:
        """Return how far some values of the bounded coefficients are beyond their bounds, with the sign."""
        return coefs - coefs.clip(self._lower, self._upper)

    def _stiffened(self, hessian: GramHessian, is_beyond: Array, steepness: float) -> GramHessian:
        """Return the augmented Lagrangian's Hessian. The last is kept, with all that the inner solver derives."""
        if not is_beyond.any():
            return hessian
        key = (is_beyond.tobytes(), steepness)
        last_key, stiffened = hessian.memo.get("stiffened", (None, None))
        if key != last_key:
            rows = self._rows[is_beyond]
            stiffened = GramHessian(hessian.matrix + steepness * (rows.T @ rows))
            hessian.memo["stiffened"] = (key, stiffened)
        return stiffened

    def _best_length(self, line: _Line, lam: float, steepness: float) -> float:
        """Return the share of a step that minimizes the augmented Lagrangian."""
        from scipy.optimize import minimize_scalar

        change = self._rows @ line.step

        def objective(length: float) -> float:
            excess = self._excess(line.shifted + length * change)
            penalty = self.inner.values((line.theta + length * line.step)[None], np.array([lam]))[0]
            return float(length * line.slope + (length**2 * line.curvature + steepness * excess @ excess) / 2 + penalty)

        best = minimize_scalar(objective, bounds=(0, 1), method="bounded", options={"xatol": _VANISHED})
        # Where rounding hides any gain, the full step at least changes the set of bounds.
        return float(best.x) if best.fun < min(objective(0.0), objective(1.0)) else 1.0

    def derivatives(self, theta: Array, lam: float) -> PenaltyDerivatives:
        inner_theta, coefs, _ = np.split(theta, self._splits)
        inner = self.inner.derivatives(inner_theta, lam)
        directions = np.zeros((len(inner.gradient), len(inner_theta)))
        directions[:, inner.free] = np.eye(len(inner.free)) if inner.directions is None else inner.directions.toarray()

        # Keep the combinations of them that leave each coefficient at a bound where it is.
        held = self._rows[(coefs == self._lower) | (coefs == self._upper)] @ directions.T
        moving = held.any(axis=0)
        kept = np.eye(len(directions))[~moving]
        if moving.any():
            null_space = linalg.null_space(held[:, moving], rcond=_VANISHED)
            kept = np.vstack([kept, null_space.T @ np.eye(len(directions))[moving]])
        directions = kept @ directions
        hessian = None if inner.hessian is None else sparse.csr_array(kept @ (inner.hessian @ kept.T))
        with_coefs = sparse.csr_array(np.hstack([directions, directions @ self._rows.T]))
        return PenaltyDerivatives(np.arange(self._splits[1]), kept @ inner.gradient, hessian, with_coefs)

    def projected_steps(self, theta: Array, step: Array, lam: float, lengths: Array) -> tuple[Array, float]:
        raise NotImplementedError("Bounds go around a whole sum, and are never a part of one.")

    def selected_model(self, theta: Array) -> SelectedModel:
        return self.inner.selected_model(theta[: self._splits[0]])._replace(limits=self.limits)

    def support(self, theta: Array, basis: Basis, coordinates: Array) -> Array | Basis:
        inner_theta, coefs, _ = np.split(theta, self._splits)
        # The inner latents give a coefficient that is held at zero only to within rounding.
        is_free = np.ones(self.limits.shape[1])
        is_free[self._coordinates[coefs == 0]] = 0.0
        inner_basis = Mixing(self.inner.basis.sparse() @ sparse.diags_array(is_free))
        return self.inner.support(inner_theta, inner_basis, np.arange(len(is_free)))


class _Line(NamedTuple):
    """A step from `theta`, the shifted coefficients there, and the quadratic's two derivatives along the step."""

    theta: Array
    step: Array
    shifted: Array
    slope: float
    curvature: float
