"""Newton steps with a line search for the check loss of a quantile, smoothed or exact, and for Huber's loss.

Problem
    Minimize ``loss(theta) + penalty(theta; lam)`` over a working set's latents, where only the few rows that lie near
    the fit are curved. The Hessian may then be singular, and it changes from step to step.

Method
    Rows far from the fit get a curvature of ``stiffness / distance``. At a stiffness of one the quadratic lies above
    the loss, as in reweighted least squares, and at zero it is Newton's. The regularizer minimizes that quadratic, and
    a line search finds how far to go. The stiffness falls after a full step, and rises after a short one.

    The exact loss has a kink, where a row's derivative may be anything from ``-tau`` to ``1 - tau``. The method of
    multipliers finds those derivatives. Each round rounds the kink off over some width, shifts each row so that at an
    error of zero it has its derivative of the round before, and minimizes that. For a linear program the rounds end
    with the exact solution, at any width, and sooner at a small one.

    Huber's loss with the threshold c is 2c times the median's check loss, rounded off in that way over a width of 2c.

Source
    Rockafellar (1976), "Augmented Lagrangians and applications of the proximal point algorithm in convex programming",
    Mathematics of Operations Research 1(2).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.errors import ArgumentError
from penreg.families.base import Curvature
from penreg.kernels import check_loss
from penreg.solvers.design_loss import DesignLoss
from penreg.solvers.hessians import GramHessian, Hessian
from penreg.solvers.regularizer import Quadratic
from penreg.solvers.working import WorkingSet

# When to give up. A fit that meets one of these is reported as not converged.
_MAX_STEPS = 200
_MAX_ROUNDS = 40
_MAX_STALLS = 5
#: A step stalls if it lowers the objective only by rounding, and leaves this share of the least violation so far.
_STALL_RATE = 0.9
#: The relative error of an objective.
_ROUNDING = 1e-14
_LAST_DIGITS = 2 * np.finfo(float).eps

# The remaining constants decide how soon the tolerances are met, and not what those are.
_FIRST_STIFFNESS = 1e-2
_MIN_STIFFNESS = 1e-12
_MAX_STIFFNESS = 1e3
_STIFFNESS_FACTOR = 8.0
#: A step is short if the line search leaves less than this share of it.
_SHORT_STEP = 0.1
#: A full step is taken if it gains this share of what its first slope promises (Armijo's rule).
_ENOUGH_GAIN = 0.2
#: A quadratic is solved to the first share of the violation, or to the second of the tolerance.
_FORCING = 0.01
_INNER_SHARE = 0.3
#: The first width is the mean absolute error over the root of the rows. It is divided by this after each round
#: that leaves more than the second share of the duality gap.
_NARROWING = 6.0
_FAST_RATE = 0.01
#: Below this share of the mean absolute error, a width would turn the latents' rounding into a large gradient.
_MIN_WIDTH = 1e-6
#: That mean is taken to be at least this share of the null model's.
_MIN_SCALE = 0.1
#: Early rounds need only cut the violation to this share of the duality gap.
_ROUND_ACCURACY = 0.1
#: A Hessian is made in two parts if it takes more multiplications than this, and most rows are away from the kink.
_COSTLY_HESSIAN = 3e6
_ROWS_PER_LATENT = 4


class CheckFit(NamedTuple):
    """One point, with the derivative that each row has there, times its weight."""

    theta: Array
    loss: float
    gradient: Array
    derivatives: Array
    violation: float


def minimize_check_loss(working: WorkingSet, theta: Array, derivatives: Array, lam: float, tol: float) -> CheckFit:
    """Solve from a point until the violation is within `tol`. The rows' `derivatives` there may be a guess."""
    descent = _Descent(working, theta, lam)
    if descent.is_exact:
        return _by_multipliers(descent, derivatives.ravel() / working.sample.in_memory().outcome.weights, tol)
    descent.minimize(tol)
    return descent.fit(descent.loss, descent.violation)


def _by_multipliers(descent: _Descent, multipliers: Array, tol: float) -> CheckFit:
    """Minimize the exact loss. The violation also counts the duality gap, over the mean absolute error."""
    start = descent.theta
    start_loss = descent.exact_loss(descent.errors)
    errors = descent.errors
    # The errors of a perfect fit are only rounding.
    scale = max(float(np.abs(errors) @ descent.weights), _MIN_SCALE * descent.null_scale)
    width = scale / np.sqrt(len(errors))
    gap = 0.0
    round_tol = max(tol, _ROUND_ACCURACY / len(errors))
    for _ in range(_MAX_ROUNDS):
        descent.restart(errors + width * multipliers, width)
        descent.minimize(round_tol)
        errors = descent.errors - width * multipliers
        multipliers = descent.slopes
        # A row that keeps its place at the kink adds nothing, and neither does one beyond it with the slope there.
        last_gap = gap
        gap = float((descent.exact_losses(errors) - multipliers * errors) @ descent.weights) / scale
        if gap <= max(tol, _ROUNDING) and round_tol == tol:
            break
        round_tol = max(tol, min(round_tol, _ROUND_ACCURACY * gap))
        if gap > max(tol, _FAST_RATE * last_gap):
            width = max(width / _NARROWING, _MIN_WIDTH * scale)
    fit = descent.fit(descent.exact_loss(errors), max(descent.violation, gap))

    # A linear program may have many solutions. To stay at the start, if it is one, keeps the null model at lam_max.
    start_objective = start_loss + descent.penalty_at(start)
    gain = start_objective - fit.loss - descent.penalty_at(fit.theta)
    start_violation = descent.violation_at(start)
    if gain <= _ROUNDING * start_objective and start_violation <= max(tol, descent.violation):
        return fit._replace(theta=start, loss=start_loss, violation=max(start_violation, gap))
    return fit


class _Descent:
    """A point on its way down the smoothed loss or, for the exact one and Huber's, down an envelope.

    Attributes
    ----------
    errors : ndarray of shape (n,)
        The linear predictor less the response, plus any shift. They are updated rather than computed anew, which
        keeps the small ones accurate.
    width : float
        The bandwidth, or that of the envelope.
    slopes : ndarray of shape (n,)
        The derivative of each row's loss.
    null_scale : float
        About the size of the null model's errors.
    """

    def __init__(self, working: WorkingSet, theta: Array, lam: float) -> None:
        if not isinstance(working.loss, DesignLoss):
            raise ArgumentError(
                "The exact check loss, of bandwidth=0, needs all rows in memory, so it cannot work on a Dask "
                "DataFrame. Fit to data.compute(), or give a bandwidth above zero, such as that of a fit to a sample."
            )
        sample = working.sample.in_memory()
        quantile = sample.family.quantile
        self._working = working
        self._rows = working.loss
        self._row_weights = sample.outcome.weights
        self._lams = np.array([lam])
        self._stiffness = _FIRST_STIFFNESS
        self._has_stepped = False
        self._noise = 0.0
        if quantile is None:
            assert sample.family.huber_threshold is not None
            self._tau = 0.5
            width = 2 * sample.family.huber_threshold
            self._row_weights = width * self._row_weights
        else:
            self._tau = float(quantile.tau)
            width = quantile.width
        self.is_exact = quantile is not None and quantile.is_exact
        self._is_envelope = quantile is None or quantile.is_exact
        self.weights = self._row_weights / sample.total
        self.null_scale = sample.gradient_scale / sample.curvature
        self.theta = theta
        self.errors = self._rows.predict(working.basis.expand(theta[None]))[0, 0] - sample.outcome.y[0]
        if not self.is_exact:
            self.restart(self.errors, width)

    def restart(self, errors: Array, width: float) -> None:
        """Take up another loss at the same latents."""
        self.width = width
        self._far_part: Array | None = None
        self._move(self.theta, errors, *self._evaluate(errors))

    def minimize(self, tol: float) -> None:
        """Take steps until the violation is within `tol`, or rounding has taken over."""
        least_violation = self.violation
        stalls = 0
        for _ in range(_MAX_STEPS):
            # A refit learns its rank from the first step.
            reachable = max(tol, self._noise)
            if (self.violation <= reachable and self._has_stepped) or stalls >= _MAX_STALLS:
                return
            has_gained = self._step(reachable)
            stalls = 0 if has_gained or self.violation < _STALL_RATE * least_violation else stalls + 1
            least_violation = min(least_violation, self.violation)

    def _step(self, tol: float) -> bool:
        """Move toward the minimum of the quadratic, and tell whether the objective fell by more than rounding."""
        self._has_stepped = True
        target = self._minimize_quadratic(tol)
        step = target - self.theta
        changes = self._rows.change(self._working.basis.expand(step[None]))[0, 0]
        penalty = self.penalty_at(self.theta)
        penalty_change = self.penalty_at(target) - penalty
        objective = self.loss + penalty
        rounding = _ROUNDING * abs(objective)

        # A full step comes first, as only that leaves the regularizer's zeros exact.
        errors = self.errors + changes
        loss, slopes = self._evaluate(errors)
        gain = self.loss - loss - penalty_change
        promised = -float(self.gradient @ step) - penalty_change
        length = 1.0
        if not gain >= _ENOUGH_GAIN * promised - rounding:
            length = check_loss.step_length(
                self.errors, changes, self.weights, self._tau, self.width, self._is_envelope, penalty_change
            )
            target = self.theta + length * step
            errors = self.errors + length * changes
            loss, slopes = self._evaluate(errors)
            gain = objective - loss - self.penalty_at(target)

        # Under a nonconvex penalty, even the shorter step may lead uphill.
        if gain >= -rounding:
            self._move(target, errors, loss, slopes)
        if length < _SHORT_STEP or not gain >= -rounding:
            self._stiffness = min(self._stiffness * _STIFFNESS_FACTOR, _MAX_STIFFNESS)
        elif length == 1:
            self._stiffness = max(self._stiffness / _STIFFNESS_FACTOR, _MIN_STIFFNESS)
        return gain > rounding

    def _minimize_quadratic(self, tol: float) -> Array:
        z = self.errors / self.width
        near = z == self.slopes if self._is_envelope else np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        far = 1 / (1 + np.abs(z))
        by_row = np.maximum(near, self._stiffness * far) / self.width
        # The latents' last digits move the gradient by this much, and a regularizer that aims lower only wanders.
        self._noise = _LAST_DIGITS * float(np.abs(self.theta).max(initial=0.0) * (by_row @ self.weights))
        tol = max(_INNER_SHARE * tol, _FORCING * self.violation, self._noise)
        model = Quadratic(
            hessian=self._hessian_in_parts(near, far) if self._keeps_far_part else self._hessian(by_row),
            damping=1.0,
            thetas=self.theta[None].copy(),
            gradients=self.gradient[None].copy(),
            lams=self._lams,
            tolerances=np.array([tol]),
            chained=False,
        )
        return self._working.penalty.minimize(model)[0]

    def _hessian(self, by_row: Array) -> Hessian:
        self._rows.curvature = Curvature(by_row[None] * self._row_weights)
        return self._working.linearized_hessian()

    @property
    def _keeps_far_part(self) -> bool:
        hessian = self._working.hessian
        size = len(self.theta)
        is_costly = len(self.errors) * size**2 > _COSTLY_HESSIAN and len(self.errors) > _ROWS_PER_LATENT * size
        return self.is_exact and is_costly and isinstance(hessian, GramHessian) and hessian.size == size

    def _hessian_in_parts(self, near: Array, far: Array) -> Hessian:
        """Read only the rows at the kink. The others only restrain the step, so their part serves for a whole round."""
        if self._far_part is None:
            self._far_part = self._matrix(far / self.width)
        self._working.hessian = GramHessian(self._matrix(near / self.width) + self._stiffness * self._far_part)
        return self._working.hessian

    def _matrix(self, by_row: Array) -> Array:
        hessian = self._hessian(by_row)
        assert isinstance(hessian, GramHessian)
        return hessian.matrix

    def _evaluate(self, errors: Array) -> tuple[float, Array]:
        """Return the mean loss, and each row's derivative."""
        if self._is_envelope:
            slopes = (errors / self.width).clip(-self._tau, 1 - self._tau)
            losses = slopes * (errors - slopes * (self.width / 2))
        else:
            slopes = errors.copy()
            losses = np.empty(len(errors))
            check_loss.fill_losses(slopes, self._tau, self.width, losses)
        return float(losses @ self.weights), slopes

    def _move(self, theta: Array, errors: Array, loss: float, slopes: Array) -> None:
        self.theta = theta
        self.errors = errors
        self.loss = loss
        self.slopes = slopes
        by_coordinate = self._rows.gradients((slopes * self._row_weights)[None, None])
        self.gradient = kernel_ready(self._working.basis.contract(by_coordinate))[0]
        self.violation = self.violation_at(theta)

    def violation_at(self, theta: Array) -> float:
        """Return the violation that some latents would have with the present gradient."""
        return float(self._working.penalty.violations(theta[None], self.gradient[None], self._lams).max(initial=0.0))

    def penalty_at(self, theta: Array) -> float:
        return float(self._working.penalty.values(theta[None], self._lams)[0])

    def exact_losses(self, errors: Array) -> Array:
        return errors * ((errors > 0) - self._tau)

    def exact_loss(self, errors: Array) -> float:
        return float(self.exact_losses(errors) @ self.weights)

    def fit(self, loss: float, violation: float) -> CheckFit:
        derivatives = (self.slopes * self._row_weights)[None]
        return CheckFit(self.theta, loss, self.gradient, derivatives, violation)
