"""Laplace's approximation to the marginal likelihood of a family that is not least squares.

Problem
    The objective is that of `penreg.solvers.marginal.objective`, with the Hessian at the mode for the Gram. That
    Hessian changes with the coefficients. Penalized quasi-likelihood ignores the change, and so underestimates the
    variances of small clusters. Here the gradient includes it.

Method
    Under REML all coefficients are at their mode, as in Wood (2011). Under maximum likelihood the fixed effects are
    parameters of the search beside the strengths, as in Bates, Maechler, Bolker and Walker's lme4. A mode is found by
    quasi-Newton steps from the last Hessian, so that most points of the search cost only one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Array
from penreg.solvers.marginal.factor import MixedFactor, MixedGram
from penreg.solvers.marginal.objective import MarginalPoint, MixedDeviance, Prior
from penreg.solvers.marginal.row_sums import RowSums
from penreg.solvers.marginal.rows import Rows
from penreg.solvers.secants import Secant, bfgs_solve

#: A mode is found once a step would gain less log-likelihood. The determinant's error is of the order of its root.
MODE_TOLERANCE = 1e-12
#: The Hessian is computed anew after this many steps. This affects only the speed.
_STEPS_FOR_HESSIAN = 10
_MAX_HESSIANS = 30
_MAX_HALVINGS = 40
#: A loss is a sum over rows, which may be off by this share.
_ROUNDING = 1e-13
#: What the error of a mode may add to the objective.
_MODE_NOISE = 2e-5


class Modes:
    """Minimizes the penalized loss, and remembers the last mode.

    Attributes
    ----------
    values : ndarray of shape (variables,)
    loss : float
        Half the deviance there.
    gram : MixedGram
        The loss's Hessian there.
    converged : bool
    """

    def __init__(self, sums: RowSums, values: Array) -> None:
        self.sums = sums
        self.values = values
        self.loss, self._gradient = sums(Rows.loss, values)
        self.gram = sums.hessian(values)
        self.converged = True

    def quadratic(self) -> MixedDeviance:
        """Return the deviance's expansion around the last mode."""
        linear = self.gram.dot(self.values) - self._gradient
        return MixedDeviance(self.gram, linear, 2 * self.loss + float((linear - self._gradient) @ self.values))

    def return_to(self, values: Array, gram: MixedGram) -> None:
        """Start the next search from other values, with a Hessian from nearby."""
        self.gram = gram
        if values is not self.values:
            self.values = values
            self.loss, self._gradient = self.sums(Rows.loss, values)

    def find(self, penalty: Array, n_moving: int, tolerance: float) -> None:
        """Move the first `n_moving` coefficients to their mode."""
        if not np.isfinite(self.loss):
            raise np.linalg.LinAlgError("The loss is not finite.")
        for _ in range(_MAX_HESSIANS):
            self.converged = self._descend(MixedFactor(self.gram, penalty), penalty, n_moving, tolerance)
            self.gram = self.sums.hessian(self.values)
            if self.converged:
                return

    def _descend(self, factor: MixedFactor, penalty: Array, n_moving: int, tolerance: float) -> bool:
        """Take BFGS steps that start from a factored Hessian, and tell whether they reached the mode."""
        history: list[Secant] = []
        gradient = (self._gradient + penalty * self.values)[:n_moving]
        for _ in range(_STEPS_FOR_HESSIAN):
            step = -bfgs_solve(factor.solve, history, gradient)
            if -float(gradient @ step) / 2 < tolerance:
                return True
            move = self._move(step, penalty)
            if move is None:
                return not history
            new_gradient = (self._gradient + penalty * self.values)[:n_moving]
            if move @ (new_gradient - gradient) > 0:
                history.append((move, new_gradient - gradient))
            gradient = new_gradient
        return False

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is refused
    def _move(self, step: Array, penalty: Array) -> Array | None:
        """Take a step, halved until it does not raise the penalized loss, and return it; None if none will do."""
        current = self.loss + penalty @ self.values**2 / 2
        for _ in range(_MAX_HALVINGS):
            values = self.values.copy()
            values[: len(step)] += step
            loss, gradient = self.sums(Rows.loss, values)
            # Near the mode, rounding hides the gain. A convex loss has fallen if it still falls at the step's end.
            end_slope = (gradient + penalty * values)[: len(step)] @ step if np.isfinite(loss) else np.inf
            if loss + penalty @ values**2 / 2 <= current + _ROUNDING * abs(current) or end_slope <= 0:
                self.values = values
                self.loss = loss
                self._gradient = gradient
                return step
            step = step / 2
        return None


def point_at_mode(modes: Modes, prior: Prior, parameters: Array, dispersion: float, n_integrated: int) -> MarginalPoint:
    """Return the last mode as a point of the objective."""
    penalty = prior.penalty(parameters)
    return MarginalPoint(
        prior=prior,
        parameters=parameters,
        values=modes.values,
        penalty=penalty,
        gram=modes.gram,
        factor=MixedFactor(modes.gram, penalty),
        penalized_deviance=2 * modes.loss + float(penalty @ modes.values**2),
        dispersion=dispersion,
        profiled_df=np.inf,
        n_integrated=n_integrated,
    )


class LaplaceObjective:
    """Its parameters are those of the prior, and then any fixed effects that are not left at their mode.

    Those are measured from their values at the start, in standard errors.

    Parameters
    ----------
    modes : Modes
    start : MarginalPoint
        The last of the modes.
    n_moving : int
        How many leading coefficients are at their mode.
    expected : bool
        Whether the determinant is that of the expected Hessian, as in lme4.
    """

    #: The search ends once Newton's step would gain less than this, and so move by under 0.002 standard errors.
    tolerance = 1e-6
    has_exact_hessian = False

    def __init__(self, modes: Modes, start: MarginalPoint, n_moving: int, expected: bool) -> None:
        self._modes = modes
        self._expected = expected
        self._start = start
        self._n_moving = n_moving
        first = n_moving - start.factor.n_levels
        self._fixed_directions = start.factor.border_whitener[first:, first:].T * np.sqrt(start.dispersion)

    def at(self, parameters: Array, near: MarginalPoint | None = None) -> MarginalPoint:
        start = self._start
        near = near or start
        of_prior, of_fixed = np.split(parameters, [len(start.parameters)])
        values = near.values
        if len(of_fixed):
            fixed = start.values[self._n_moving :] + self._fixed_directions @ of_fixed
            values = np.concatenate([values[: self._n_moving], fixed])
            # The other coefficients take up what they can of the change.
            values[: self._n_moving] -= near.factor.solve(near.gram.dot(values - near.values)[: self._n_moving])
        self._modes.return_to(values, near.gram)
        self._modes.find(start.prior.penalty(of_prior), self._n_moving, MODE_TOLERANCE * start.dispersion)
        if self._expected:
            self._modes.gram = self._modes.sums.hessian(self._modes.values, expected=True)
        return point_at_mode(self._modes, start.prior, of_prior, start.dispersion, start.n_integrated)

    def noise(self, point: MarginalPoint) -> float:
        return _MODE_NOISE + _ROUNDING * abs(point.value)

    def derivatives(self, point: MarginalPoint) -> tuple[Array, Array]:
        n_moving = self._n_moving
        sums = self._modes.sums
        of_determinant = sums(Rows.determinant_gradient, point.values, point.factor, point.n_integrated, self._expected)
        # It is the observed Hessian that says how the mode moves.
        observed = point
        if self._expected:
            gram = sums.hessian(point.values)
            observed = replace(point, gram=gram, factor=MixedFactor(gram, point.penalty))
        moves = observed.mode_derivatives(n_moving)
        gradient, hessian = point.derivatives(moves, through_mode=of_determinant[:n_moving] @ moves)
        if n_moving == len(point.values):
            return gradient, hessian

        directions = self._fixed_directions
        _, of_loss = sums(Rows.loss, point.values)
        total = of_determinant + (of_loss + point.penalty * point.values) / point.dispersion
        by_fixed = total[n_moving:] - self._on_fixed(observed, observed.factor.solve(total[:n_moving]))
        cross = np.array([self._on_fixed(observed, move) for move in moves.T]).reshape(len(gradient), len(directions))
        cross = point.log_variance_slopes[:, None] * cross @ directions / point.dispersion
        of_fixed = directions.T @ observed.factor.schur_complement(n_moving) @ directions / point.dispersion
        return np.concatenate([gradient, by_fixed @ directions]), np.block([[hessian, cross], [cross.T, of_fixed]])

    def _on_fixed(self, point: MarginalPoint, move: Array) -> Array:
        """Return the change in the fixed effects' gradient that a move of the other coefficients makes."""
        return point.gram.dot(np.append(move, np.zeros(len(self._fixed_directions))))[self._n_moving :]
