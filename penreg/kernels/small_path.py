"""A whole path in one call, for problems so small that Newton steps from Python would cost more than their arithmetic.

Each fit starts on the parabola through the three before it. Each *round* then replaces the loss by a quadratic, which
`penreg.kernels.active_set` minimizes with the penalty. Only the true gradient decides when a fit is done, so the
quadratic, and with it the Cholesky factor, is kept for as long as it makes good progress.

The penalty is convex, or is made so by `penreg.kernels.reweighting`. The fixed points of that have no objective to
search along. So a step is judged by how much the loss curved along it, and one that overshoots is cured by raising the
quadratic's diagonal, as in Levenberg and Marquardt's method.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels import active_set
from penreg.kernels.active_set import ActiveSet
from penreg.kernels.blocks import LOWER, UPPER, Blocks, block_violation, elastic_net_violation
from penreg.kernels.descent import Workspace, block_curvatures
from penreg.kernels.jit import inner_kernel, kernel, leaf_kernel
from penreg.kernels.reweighting import Reweighting, reweight, reweight_unit, update_h
from penreg.kernels.risk import RiskTerms
from penreg.kernels.small_loss import GAUSSIAN, Loss, Point, Ranks, evaluate, fill_hessian

# Rows of `Model.scratch`.
_DIAGONAL, _OLD_THETA, _OLD_GRADIENT, _LAST_STEP = range(4)

# These were chosen by timing. They affect only whether and how fast a fit is reached.
#: A quadratic is solved until its violation is this share of the one that the round began with.
_FORCING = 0.02
#: The share of the tolerance that is left to the errors of a step.
_MARGIN = 0.25
_MAX_REWEIGHTINGS = 200
#: Cyclic descent gets this many sweeps to lead toward one of several fixed points.
_LEADING_SWEEPS = 10
#: Forming and factoring the Hessian costs about one round for this many latents.
_LATENTS_PER_ROUND = 8
#: A round that leaves more than this share of the violation may be the fault of a stale Hessian.
_SLOW_PROGRESS = 0.1
#: A step is refused if the loss curves this many times more along it than the quadratic does. At two it gains nothing.
_MAX_CURVATURE_RATIO = 1.6
#: A step that undoes more than this share of the one before shows an oscillation.
_REVERSAL = 0.5
#: After a refused step or an oscillation, at least this share is added to the quadratic's diagonal. The share grows by
#: the first factor each time, and shrinks by the second after any other step.
_MIN_DAMPING = 0.05
_DAMPING_GROWTH = 3.0
_DAMPING_DECAY = 0.85
#: A smaller share is dropped, as it would only slow the steps along nearly collinear columns.
_NEGLIGIBLE_DAMPING = 0.005
#: The path is extrapolated only if the parabola through its last fits bends by less than this share of the step.
_MAX_BEND = 0.25


class Path(NamedTuple):
    """The lams to solve at, and a row for each to fill in."""

    lams: Array
    tolerances: Array
    thetas: Array
    violations: Array


class Model(NamedTuple):
    """The quadratic, with what minimizes it."""

    hessian: Array  # (size, size): with its diagonal raised by the damping
    damping: Array  # (1,)
    gradient: Array  # (1, size): the quadratic's, as the latents move
    workspace: Workspace
    active: ActiveSet
    max_steps: int  # of the active-set method
    weighted: Array  # (size, n): work space
    scratch: Array  # (4, size)

    @classmethod
    def allocate(cls, starts: Array, n: int, jitter: float, max_steps: int) -> Model:
        """Return room for a quadratic on some blocks."""
        size = int(starts[-1])
        return cls(
            hessian=np.empty((size, size)),
            damping=np.zeros(1),
            gradient=np.empty((1, size)),
            workspace=Workspace.allocate(np.zeros(size), np.empty(size), 1.0, len(starts) - 1),
            active=ActiveSet.allocate(starts, jitter),
            max_steps=max_steps,
            weighted=np.empty((size, n)),
            scratch=np.zeros((4, size)),
        )


@inner_kernel
def _violation(blocks: Blocks, general: bool | None, theta: Array, gradient: Array, lam: float) -> float:
    """Return the largest distance of a block from its conditions; infinite if the gradient has overflowed."""
    for j in range(len(theta)):
        if not math.isfinite(gradient[j]):
            return math.inf
    worst = 0.0
    for b in range(len(blocks.table)):
        if general is None:
            worst = max(worst, elastic_net_violation(blocks, b, theta[b], gradient[b], lam))
        if general is not None:
            worst = max(worst, block_violation(blocks, b, theta, gradient, lam))
    return worst


@inner_kernel
def _set_damping(model: Model, blocks: Blocks, general: bool | None, damping: float) -> None:
    """Raise the Hessian's diagonal by a share, and forget what was derived from the matrix as it was."""
    curvature = model.workspace.curvature
    model.damping[0] = damping
    for j in range(len(curvature)):
        curvature[j] = (1 + damping) * model.scratch[_DIAGONAL, j]
        model.hessian[j, j] = curvature[j]
    if general is not None:
        block_curvatures(model.hessian, None, None, model.workspace.state, blocks.starts, curvature)
    active_set.clear(model.active)


@inner_kernel
def _lead_by_descent(
    model: Model, blocks: Blocks, general: bool | None, reweighting: Reweighting, theta: Array, lam: float, floor: float
) -> None:
    """Sweep over the units in order, reweighting each in turn. R's cyclic descent mostly leads to the same solution."""
    state = model.workspace.state
    gradient = model.gradient[0]
    for _ in range(_LEADING_SWEEPS):
        for j in range(len(theta)):
            state[j] = 0.0
        for unit in range(len(blocks.table)):
            reweight_unit(reweighting, unit, theta, lam, blocks)
            active_set.descend_block(model.hessian, model.workspace, blocks, general, unit, theta, gradient, lam, floor)
        has_moved = False
        for j in range(len(theta)):
            gradient[j] += state[j]
            has_moved = has_moved or state[j] != 0
        if not has_moved:
            break
    reweight(reweighting, theta, lam, blocks)


@leaf_kernel
def _overshot(model: Model, point: Point, tolerance: float) -> bool:
    """Tell whether the loss curved much more along the last step than the quadratic did."""
    actual = 0.0
    predicted = 0.0
    squares = 0.0
    for j in range(len(point.theta)):
        step = point.theta[j] - model.scratch[_OLD_THETA, j]
        actual += step * (point.gradient[j] - model.scratch[_OLD_GRADIENT, j])
        predicted += step * (model.gradient[0, j] - model.scratch[_OLD_GRADIENT, j])
        squares += step * step
    # An error in the gradient that is within the tolerance may be rounding, and does no harm.
    return not abs(actual) <= _MAX_CURVATURE_RATIO * predicted + math.sqrt(squares) * _MARGIN * tolerance


@leaf_kernel
def _reversed(model: Model, point: Point) -> bool:
    """Tell whether a step undid much of the one before, and remember it in that one's place."""
    last_step = model.scratch[_LAST_STEP]
    agreement = 0.0
    last_squares = 0.0
    for j in range(len(last_step)):
        step = point.theta[j] - model.scratch[_OLD_THETA, j]
        agreement += step * last_step[j]
        last_squares += last_step[j] * last_step[j]
        last_step[j] = step
    return agreement < -_REVERSAL * last_squares


@leaf_kernel
def _extrapolate(path: Path, index: int, blocks: Blocks, theta: Array, step: Array) -> bool:
    """Move the latents along the parabola through the three fits before `index`, if the path is smooth there."""
    lams = path.lams
    thetas = path.thetas
    if index < 3 or not lams[index - 3] > lams[index - 2] > lams[index - 1]:
        return False
    reach = lams[index] - lams[index - 1]
    bend_factor = reach * (lams[index] - lams[index - 2]) / (lams[index - 1] - lams[index - 3])
    line_squares = 0.0
    bend_squares = 0.0
    for j in range(len(theta)):
        # Newton's divided differences.
        newer = (thetas[index - 1, j] - thetas[index - 2, j]) / (lams[index - 1] - lams[index - 2])
        older = (thetas[index - 2, j] - thetas[index - 3, j]) / (lams[index - 2] - lams[index - 3])
        line = reach * newer
        bend = bend_factor * (newer - older)
        line_squares += line * line
        bend_squares += bend * bend
        step[j] = line + bend
    if not bend_squares < _MAX_BEND * _MAX_BEND * line_squares:
        return False
    for j in range(len(theta)):
        lower = blocks.coordinates[j, LOWER]
        upper = blocks.coordinates[j, UPPER]
        if theta[j] != 0 and lower < theta[j] < upper:
            theta[j] = min(max(theta[j] + step[j], lower), upper)
    return True


@kernel
def follow(
    loss: Loss,
    risk: RiskTerms | None,
    ranks: Ranks | None,
    blocks: Blocks,
    general: bool | None,
    reweighting: Reweighting | None,
    point: Point,
    model: Model,
    path: Path,
    first: int,
    max_rounds: int,
) -> int:
    """Solve from a point at each lam from position `first` on, and return the position of the first that is left.

    The call ends at a fit that needs more than `max_rounds`, with the point on its way there, so another can go on.
    `risk`, `ranks`, `general` and `reweighting` are arguments of their own so that Numba drops the branches of a None.
    """
    # One function holds the whole loop, since Numba compiles the active-set method again into each of its callers.
    theta = point.theta
    size = len(theta)
    as_batch = theta.reshape((1, size))
    inner_tolerance = np.empty(1)
    is_quadratic = loss.code == GAUSSIAN
    has_moved = True
    needs_hessian = True
    age = 0  # of the Hessian, in rounds

    for index in range(first, len(path.lams)):
        lam = path.lams[index]
        tolerance = path.tolerances[index]
        violation = math.inf
        for rounds in range(max_rounds + 1):
            if has_moved:
                evaluate(loss, risk, ranks, point)
                has_moved = False
            if reweighting is not None:
                update_h(loss, reweighting, point)
                reweight(reweighting, theta, lam, blocks)
            last_violation = violation
            violation = _violation(blocks, general, theta, point.gradient, lam)
            path.violations[index] = violation
            if violation <= tolerance:
                break
            if rounds == max_rounds or violation == math.inf:
                return index

            is_slow = not is_quadratic and violation > _SLOW_PROGRESS * last_violation
            if needs_hessian or (is_slow and age * _LATENTS_PER_ROUND > size):
                fill_hessian(loss, risk, ranks, point, model.weighted, model.hessian)
                for j in range(size):
                    model.scratch[_DIAGONAL, j] = model.hessian[j, j]
                _set_damping(model, blocks, general, model.damping[0])
                needs_hessian = False
                age = 0

            # Minimize the quadratic. That of least squares is exact, so it may as well be solved at once.
            inner_tolerance[0] = max(0.0 if is_quadratic else _FORCING * violation, _MARGIN * tolerance)
            for j in range(size):
                model.scratch[_OLD_THETA, j] = theta[j]
                model.scratch[_OLD_GRADIENT, j] = point.gradient[j]
                model.gradient[0, j] = point.gradient[j]
            if reweighting is not None and rounds == 0:
                _lead_by_descent(model, blocks, general, reweighting, theta, lam, inner_tolerance[0])
            for _ in range(_MAX_REWEIGHTINGS):
                n_solved = active_set.minimize(
                    model.hessian,
                    model.workspace,
                    blocks,
                    general,
                    model.active,
                    as_batch,
                    model.gradient,
                    path.lams[index : index + 1],
                    inner_tolerance,
                    index < 0,  # False, as a variable: a literal would be compiled as a signature of its own
                    model.max_steps,
                )
                if n_solved:  # and otherwise it has moved the gradient itself
                    for j in range(size):
                        model.gradient[0, j] += model.workspace.state[j]
                if reweighting is not None:
                    reweight(reweighting, theta, lam, blocks)
                if not n_solved or _violation(blocks, general, theta, model.gradient[0], lam) <= inner_tolerance[0]:
                    break
            evaluate(loss, risk, ranks, point)

            damping = model.damping[0]
            stiffer = max(_DAMPING_GROWTH * damping, _MIN_DAMPING)
            softer = _DAMPING_DECAY * damping if damping > _NEGLIGIBLE_DAMPING else 0.0
            if _overshot(model, point, tolerance):
                for j in range(size):
                    theta[j] = model.scratch[_OLD_THETA, j]
                has_moved = True
                # If the Hessian is stale, a new one is the first thing to try.
                needs_hessian = age > 0 and not is_quadratic
                damping = damping if needs_hessian else stiffer
            else:
                # Where a larger coefficient flattens the loss, h falls and pulls it back, so full steps oscillate.
                damping = stiffer if _reversed(model, point) else softer
                age += 1
            if damping != model.damping[0]:
                _set_damping(model, blocks, general, damping)

        for j in range(size):
            path.thetas[index, j] = theta[j]
        if index + 1 < len(path.lams):
            has_moved = _extrapolate(path, index + 1, blocks, theta, model.scratch[_LAST_STEP])
        for j in range(size):
            model.scratch[_LAST_STEP, j] = 0.0
        if model.damping[0] > 0:
            model.damping[0] = 0.0
            needs_hessian = True
    return len(path.lams)
