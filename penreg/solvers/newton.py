"""Proximal Newton steps on a working set, for a batch of lams that share one Hessian.

Problem
    Minimize ``loss(theta) + penalty(theta; lam)`` over the working set's latents, for each lam.

Method
    Replace the loss by a quadratic model around theta, let the regularizer minimize

        gradient' d + damping * d' H d / 2 + penalty(theta + d; lam),

    move to ``theta + d``, and repeat. The models are solved loosely at first, and more tightly near the solution.

    Only the gradient decides the answer, so the Hessian H may be stale or in single precision, and is computed again
    only if progress is slow. A step that raises the objective is refused and retried with more damping. Unlike a
    search along the line, that keeps zeros exact and holds for nonconvex penalties too. Only where the loss is too
    flat for damping to work is a convex problem's step cut short as well. The check loss of a quantile is flat
    nearly everywhere, as Huber's loss can be. They have steps of their own in `penreg.solvers.check_newton`.

Source
    Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions", SIAM Journal on
    Optimization 24(3). The damping takes the place of their line search.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.solvers.check_newton import minimize_check_loss
from penreg.solvers.coefs import FitIndex
from penreg.solvers.losses import Evaluation
from penreg.solvers.regularizer import Quadratic
from penreg.solvers.summed_loss import SummedLoss
from penreg.solvers.working import WorkingSet

# When to give up. These are safeguards, and a fit that meets one is reported as not converged.
_MAX_STEPS = 300
_MAX_DAMPING = 1e12
#: A step stalls if it lowers no objective beyond rounding, and leaves this share or more of a violation.
_STALL_RATE = 0.9
_MAX_STALLS = 4

#: The relative error of an objective, by precision: some tens, or some hundreds, of machine epsilons.
_ROUNDING_SINGLE = 2e-6
_ROUNDING_DOUBLE = 1e-13
#: Stands in for a violation of zero as a divisor.
_TINY = 1e-300

# The remaining constants are heuristics. They decide how soon the tolerances are met, and not what those are.
#: A batch that needs more steps than this is too spread out to share a Hessian, and is shortened.
_MAX_BATCH_STEPS = 10
#: A quadratic model is solved to this share of the tolerance, which leaves room for the model's own error.
_INNER_SHARE = 0.6
#: If that proves not to be enough, the share is divided by this, up to so many times.
_TIGHTENING = 4
_MAX_TIGHTENINGS = 3
#: An inexact model need only cut the violation to this share: the "forcing term" of inexact Newton methods.
_FORCING = 0.08
#: The damping is multiplied by the first after a refused step, and divided by the second after an accepted one.
_DAMPING_RISE = 4
_DAMPING_FALL = 2
#: A step that needs more damping than this runs where the loss is flat, and damping alone does not shorten it. It is
#: then cut short as well, and the excess is dropped once a step is accepted.
_HEAVY_DAMPING = 256.0
#: The Hessian is computed again if a step leaves more than this share of a violation. No Hessian suits a whole batch.
_SLOW_RATE_ALONE = 0.1
_SLOW_RATE_IN_BATCH = 0.4


@dataclass
class Iterates:
    """A batch of points on a working set, each on its way to the solution at one lam.

    Attributes
    ----------
    lams : ndarray of shape (batch,)
        In decreasing order.
    tolerances, violations : ndarray of shape (batch,)
        The largest violation of the optimality conditions that each point may have, and the largest that it has.
    thetas, gradients : ndarray of shape (batch, latents)
    losses : ndarray of shape (batch,)
    caches : list of ndarray
        For `WorkingSet.full_gradients`.
    steps : int
        The Newton steps that the batch has taken.
    """

    lams: Array
    tolerances: Array
    thetas: Array
    gradients: Array
    losses: Array
    caches: list[Array]
    violations: Array
    steps: int = 0

    @classmethod
    def at(cls, working: WorkingSet, theta: Array, lam: float) -> Iterates:
        """Return a batch of one point, with its tolerance and its violation left at zero."""
        losses, gradients, caches = working.evaluate(theta[None])
        return cls(
            lams=np.array([lam]),
            tolerances=np.zeros(1),
            thetas=theta[None].copy(),
            gradients=gradients,
            losses=losses,
            caches=list(caches),
            violations=np.zeros(1),
        )

    @classmethod
    def evaluated(cls, working: WorkingSet, thetas: Array, lams: Array, tolerances: Array) -> Iterates:
        """Return a batch of points that were found otherwise, with their violations."""
        losses, gradients, caches = working.evaluate(thetas)
        violations = working.penalty.violations(thetas, gradients, lams).max(axis=1)
        return cls(lams, tolerances, thetas, gradients, losses, list(caches), violations)

    def take(self, rows: FitIndex) -> Iterates:
        """Return a copy of some of the points."""
        positions = np.arange(len(self.lams))[rows]
        return Iterates(
            lams=self.lams[positions],
            tolerances=self.tolerances[positions],
            thetas=self.thetas[positions],
            gradients=self.gradients[positions],
            losses=self.losses[positions],
            caches=[self.caches[position] for position in positions.tolist()],
            violations=self.violations[positions],
            steps=self.steps,
        )

    def warm_starts(self, lams: Array, tolerances: Array) -> Iterates:
        """Return copies of the last point, one for each of some new lams."""
        points = self.take(np.full(len(lams), -1))
        points.lams = lams
        points.tolerances = tolerances
        points.steps = 0
        return points

    @property
    def converged(self) -> Array:
        return self.violations <= self.tolerances


def prox_newton(working: WorkingSet, points: Iterates, pending: Array | None = None, chained: bool = False) -> Iterates:
    """Move points to their solutions, in place.

    Parameters
    ----------
    working : WorkingSet
    points : Iterates
    pending : ndarray, optional
        The positions of the points to solve, in order; by default all.
    chained : bool
        Whether all start at one point, so that in the first step each can start from the result of the one before.

    Returns
    -------
    Iterates
        The points; or, if they do not converge together, only the first few, but at least one.
    """
    if pending is None:
        pending = np.arange(len(points.lams))
    family = working.sample.family
    is_huber = family.huber_threshold is not None
    has_kink = family.quantile is not None and family.quantile.is_exact
    can_be_flat = is_huber or family.quantile is not None
    if not can_be_flat or (isinstance(working.loss, SummedLoss) and not has_kink):
        return _damped_steps(working, points, pending, chained, _MAX_STEPS)
    if is_huber or (len(pending) > 1 and not has_kink):
        # Sharing a Hessian is quicker, for as long as enough rows lie near the fit.
        points = _damped_steps(working, points, pending, chained, _MAX_BATCH_STEPS)
        pending = np.flatnonzero(~points.converged)
        chained = False
    return _searched_steps(working, points, pending, chained)


def _searched_steps(working: WorkingSet, points: Iterates, pending: Array, chained: bool) -> Iterates:
    """Solve points one by one, by `penreg.solvers.check_newton`."""
    for row in pending.tolist():
        start = row - 1 if chained and row else row
        theta = points.thetas[start].copy()
        fit = minimize_check_loss(working, theta, points.caches[start], points.lams[row], points.tolerances[row])
        points.thetas[row] = fit.theta
        points.gradients[row] = fit.gradient
        points.losses[row] = fit.loss
        points.caches[row] = fit.derivatives
        points.violations[row] = fit.violation
    return points


def _damped_steps(working: WorkingSet, points: Iterates, pending: Array, chained: bool, max_steps: int) -> Iterates:
    method = _FreshProxNewton if working.loss.has_free_hessians else _ProxNewton
    newton = method(working, points, pending)
    for step in range(max_steps):
        trial = newton.minimize_model(step, chained and step == 0)
        progress = newton.move_where_better(trial)
        if not len(newton.pending):
            break
        newton.shorten_batch_if_needed(step, progress)
        newton.adapt_damping(progress)
        if not len(newton.pending) or newton.is_stuck:
            break
        newton.update_hessian_if_needed(progress)
    return newton.points


class _Trial(NamedTuple):
    """A step that is proposed for the pending points, with a row for each."""

    lams: Array
    starts: Array
    start_violations: Array
    thetas: Array


class _Progress(NamedTuple):
    """What one step achieved.

    Attributes
    ----------
    refused : ndarray
        The positions of the points that did not move, and have not converged.
    decreased : bool
        Whether any objective is known to have fallen by more than rounding.
    rate : float
        The largest ratio of a violation to its value before the step, among points that have not converged.
    """

    refused: Array
    decreased: bool
    rate: float


class _ProxNewton:
    """The state that `prox_newton` carries from step to step.

    Attributes
    ----------
    pending : ndarray
        The positions of the points that have yet to converge.
    model_is_exact : bool
        Whether the loss is its own quadratic model, so that further steps only remove the inner solver's error.
    hessian_is_fresh : bool
        Whether the Hessian was computed just before the latest step, or all steps since have been refused.
    stalls : int
        How many accepted steps in a row have achieved next to nothing.
    """

    def __init__(self, working: WorkingSet, points: Iterates, pending: Array) -> None:
        self.working = working
        self.points = points
        self.pending = pending
        self.model_is_exact = working.sample.family.quadratic
        self.hessian = working.current_hessian(self._middle_point())
        self.hessian_is_fresh = False
        self.damping = 1.0
        self.stalls = 0
        if self.model_is_exact:
            points.violations[pending] = np.inf  # the first step is taken whatever they are
        else:
            thetas = points.thetas[pending]
            points.violations[pending] = self._violations(thetas, points.gradients[pending], points.lams[pending])

    @property
    def is_stuck(self) -> bool:
        return self.stalls >= _MAX_STALLS or self.damping > _MAX_DAMPING

    def minimize_model(self, step: int, chained: bool) -> _Trial:
        """Minimize the penalized quadratic model around each pending point."""
        points = self.points
        lams = points.lams[self.pending]
        starts = points.thetas[self.pending]
        violations = points.violations[self.pending]
        model = Quadratic(
            hessian=self.hessian,
            damping=self.damping,
            thetas=starts.copy(),
            gradients=points.gradients[self.pending],
            lams=lams,
            tolerances=self._inner_tolerances(step, violations, chained),
            chained=chained,
        )
        thetas = self._minimize(model)
        if self.damping > _HEAVY_DAMPING and self.working.regularizer.convex:
            thetas = starts + (thetas - starts) * (_HEAVY_DAMPING / self.damping)
        return _Trial(lams, starts, violations, thetas)

    def _minimize(self, model: Quadratic) -> Array:
        return self.working.penalty.minimize(model)

    def _inner_tolerances(self, step: int, violations: Array, chained: bool) -> Array:
        """Return how accurately to solve each quadratic model."""
        shortfalls = step if self.model_is_exact else self.stalls
        tightening = _TIGHTENING ** min(shortfalls, _MAX_TIGHTENINGS)
        tolerances = _INNER_SHARE * self.points.tolerances[self.pending] / tightening
        if self.model_is_exact:
            return tolerances
        # The model is itself off by a part of the step, so early solves need not be tight. In a chain, each point
        # starts only about one lam from its solution, as the first does.
        distance = violations.min() if chained else violations
        return np.maximum(tolerances, _FORCING * distance)

    def move_where_better(self, trial: _Trial) -> _Progress:
        """Accept the steps that do not raise the objective, and drop the points that converge from `pending`."""
        points = self.points
        evaluation = self.working.evaluate(trial.thetas)
        accepted, decreased = self._compare_objectives(trial, evaluation)
        self._move(accepted, trial, evaluation)
        points.steps += 1

        violations = points.violations[self.pending]
        unconverged = violations > points.tolerances[self.pending]
        if not unconverged.any():
            self.pending = self.pending[:0]
            return _Progress(refused=self.pending, decreased=decreased, rate=0.0)
        rates = violations[unconverged] / np.maximum(trial.start_violations[unconverged], _TINY)
        refused = self.pending[~accepted & unconverged]
        self.pending = self.pending[unconverged]
        return _Progress(refused, decreased, rate=float(rates.max()))

    def _compare_objectives(self, trial: _Trial, evaluation: Evaluation) -> tuple[Array, bool]:
        """Return which steps are acceptable, and whether any lowers its objective by more than rounding."""
        if self.model_is_exact:
            # The inner solver never raises the model, so only an overflow can go wrong.
            return np.isfinite(evaluation.losses), False
        working = self.working
        before = self.points.losses[self.pending] + working.penalty.values(trial.starts, trial.lams)
        after = evaluation.losses + working.penalty.values(trial.thetas, trial.lams)
        change = after - before
        precision = _ROUNDING_SINGLE if working.loss.single else _ROUNDING_DOUBLE
        rounding = precision * (before + working.sample.loss_scale)
        accepted = (change <= rounding) & np.isfinite(evaluation.gradients).all(axis=1)
        return accepted, bool((change < -rounding).any())

    def _move(self, accepted: Array, trial: _Trial, evaluation: Evaluation) -> None:
        """Store the accepted rows of a trial in `points`."""
        points = self.points
        moved = self.pending[accepted]
        thetas = trial.thetas[accepted]
        gradients = evaluation.gradients[accepted]
        points.thetas[moved] = thetas
        points.gradients[moved] = gradients
        points.losses[moved] = evaluation.losses[accepted]
        points.violations[moved] = self._violations(thetas, gradients, trial.lams[accepted])
        for position, row in zip(moved.tolist(), np.flatnonzero(accepted).tolist(), strict=True):
            points.caches[position] = evaluation.caches[row]

    def shorten_batch_if_needed(self, step: int, progress: _Progress) -> None:
        """End the batch before the first point in trouble, which will do better from a nearer start."""
        only_last_is_pending = len(self.pending) == 1 and self.pending[0] == len(self.points.lams) - 1
        if only_last_is_pending:
            return
        if len(progress.refused):
            first_in_trouble = int(progress.refused[0])
        elif step >= _MAX_BATCH_STEPS:
            first_in_trouble = int(self.pending[0])
        else:
            return
        n_kept = max(first_in_trouble, 1)
        self.points = self.points.take(slice(n_kept))
        self.pending = self.pending[self.pending < n_kept]

    def adapt_damping(self, progress: _Progress) -> None:
        """Take shorter steps after a refusal and longer ones after a success, and count the stalls."""
        if len(progress.refused):
            # If the Hessian is stale, a new one is the first thing to try.
            if self.hessian_is_fresh or self.model_is_exact:
                self.damping *= _DAMPING_RISE
            return
        self.damping = min(max(self.damping / _DAMPING_FALL, 1.0), _HEAVY_DAMPING)
        if progress.decreased or progress.rate < _STALL_RATE:
            self.stalls = 0
        else:
            self.stalls += 1

    def update_hessian_if_needed(self, progress: _Progress) -> None:
        """Compute the Hessian again if a stale one may be why the step was refused or gained little."""
        any_refused = len(progress.refused) > 0
        if any_refused and self.hessian_is_fresh:
            return
        slow_rate = _SLOW_RATE_ALONE if len(self.pending) == 1 else _SLOW_RATE_IN_BATCH
        self.hessian_is_fresh = any_refused or progress.rate > slow_rate
        if self.hessian_is_fresh:
            self.hessian = self.working.hessian_at(self._middle_point())

    def _middle_point(self) -> Array:
        """Return the pending point whose Hessian best serves them all."""
        return self.points.thetas[self.pending[len(self.pending) // 2]]

    def _violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        """Return each point's largest violation over the blocks of the working set."""
        return self.working.penalty.violations(thetas, gradients, lams).max(axis=1, initial=0.0)


class _FreshProxNewton(_ProxNewton):
    """For a loss whose evaluations are costly and bring Hessians: each point takes the best step that it can."""

    def _inner_tolerances(self, step: int, violations: Array, chained: bool) -> Array:
        return super()._inner_tolerances(step, np.zeros_like(violations), chained)

    def _minimize(self, model: Quadratic) -> Array:
        if model.chained:
            return self._minimize_from_one_place(model)
        if len(self.points.lams) == 1 and self.points.steps == 0:
            return self._first_step_alone(model)
        parts = [model.rows(slice(row, row + 1)) for row in range(len(model.lams))]
        return np.concatenate([self._minimize_from_one_place(part) for part in parts])

    def _minimize_from_one_place(self, model: Quadratic) -> Array:
        """Minimize models that all start at one point, with the Hessian that is nearest to it."""
        hessian = self.working.hessian_at(model.thetas[0], exact=False)
        return self.working.penalty.minimize(model._replace(hessian=hessian, thetas=model.thetas.copy()))

    def _first_step_alone(self, model: Quadratic) -> Array:
        """Stay at a solution. Otherwise, if an earlier fit has been near the step's end, use its quadratic."""
        working = self.working
        assert isinstance(working.loss, SummedLoss)
        thetas = self._minimize_from_one_place(model)
        if self.points.converged[0] and working.regularizer.convex:
            return model.thetas
        start, end = working.basis.expand(np.concatenate([model.thetas, thetas]))
        gradient = working.loss.borrowed_gradient(start, end)
        if gradient is None:
            return thetas
        hessian = working.hessian_at(thetas[0], exact=False)
        gradients = kernel_ready(working.basis.contract(gradient[None]))
        return working.penalty.minimize(model._replace(hessian=hessian, gradients=gradients))

    def adapt_damping(self, progress: _Progress) -> None:
        """Ignore the refusals of points that have left the batch, whose Hessians were their own."""
        super().adapt_damping(progress._replace(refused=np.intersect1d(progress.refused, self.pending)))

    def update_hessian_if_needed(self, progress: _Progress) -> None:
        """Have the Hessian at a point that was refused, which may have borrowed a neighbour's."""
        self.hessian_is_fresh = bool(np.isin(self.pending[0], progress.refused))
        if self.hessian_is_fresh:
            self.working.hessian_at(self.points.thetas[self.pending[0]])
