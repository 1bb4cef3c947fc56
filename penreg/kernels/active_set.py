"""An active-set Newton method for the problem of `penreg.kernels.descent`, given the Hessian as a matrix.

Coordinate descent slows down with the condition number, and real columns are often nearly collinear. This method does
not. While no coordinate reaches a kink or a bound, the objective is smooth in those that are *free*, so:

1. Take a Newton step in the free coordinates, as far as the first kink. A coordinate that reaches it is held there.
2. Once the free coordinates are nearly optimal, let a step of descent release the held ones that most want to move.

The Cholesky factor of the free coordinates' Hessian is updated as they come and go, and carried from one lam to the
next. For the lasso it is exact, so step 1 lands on the path, as in Osborne, Presnell and Turlach (2000), "A new
approach to variable selection in least squares problems". Where the penalty is curved, an old factor serves for as long
as it makes good progress.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels import cholesky
from penreg.kernels.blocks import (
    COUPLING,
    DIAGONAL,
    FREE,
    GRADIENT,
    L1,
    LEVEL,
    LOWER,
    UPPER,
    VECTOR,
    Blocks,
    block_violation,
    derivatives,
    elastic_net_violation,
    penalty_value,
)
from penreg.kernels.descent import Workspace, add_step, propose_elastic_net, update_block
from penreg.kernels.jit import kernel, leaf_kernel

#: The position of a coordinate that is not in the factor.
_ABSENT = -1
# Rows of `ActiveSet.scratch`.
_GRADIENT, _VIOLATIONS, _STEP, _TRIAL, _CHANGE, _COLUMN = range(6)
# How a Newton step ended.
_FAILED, _SHORTENED, _AT_KINK, _FULL = range(4)

#: An objective is known to about this share of the penalty.
_ROUNDING = 1e-14
#: After this many failed Newton steps on one problem, rounding or a nonconvex penalty has taken over.
_MAX_FAILURES = 4
#: A full step has failed too, if it leaves more than this share of a violation.
_STALL_RATE = 0.7
#: A step that raises the objective is cut to this share, up to so many times.
_BACKTRACK = 0.4
_MAX_BACKTRACKS = 6

# The remaining constants were chosen by timing. They decide how soon the tolerances are met, and not what those are.
#: Held coordinates are released once the free ones' violation is below this share of theirs.
_RELEASE_SHARE = 0.1
#: Only those go whose violation is at least this share of the worst. Most others are correlated with them.
_NEARLY_WORST = 0.5
#: The factor is computed anew if a full step leaves more than this share of a violation.
_SLOW_RATE = 0.1
#: A large factor costs more steps' worth of time, so it is kept at worse rates.
_SLOW_RATE_PER_MEMBER = 1e-3
_MAX_SLOW_RATE = 0.5
#: It is also computed anew, rather than updated, if more members change than so many plus this share of them.
_FEW_CHANGES = 2
_CHANGES_SHARE = 0.125


class ActiveSet(NamedTuple):
    """The free coordinates with their factor, which last as long as the Hessian does, and work space."""

    n_members: Array  # (1,)
    members: Array  # (size,): the coordinates in the factor, in its order
    positions: Array  # (size,): each coordinate's place among the members, or _ABSENT
    root: Array  # (size, size): the factor, in the top left corner
    arguments: Array  # for `penreg.kernels.cholesky`
    jitter: float  # the share by which the Hessian's diagonal is raised
    owners: Array  # (size,): the block of each coordinate
    derivatives: Array  # (5, size): the penalty's, at the current point
    scratch: Array  # (6, size)

    @classmethod
    def allocate(cls, starts: Array, jitter: float) -> ActiveSet:
        """Return an empty set. Where the free columns are aliased, `jitter` turns a step along the flat direction."""
        size = int(starts[-1])
        return cls(
            n_members=np.zeros(1, np.int64),
            members=np.empty(size, np.int64),
            positions=np.full(size, _ABSENT),
            root=np.empty((size, size)),
            arguments=cholesky.fortran_arguments(max(size, 1)),
            jitter=jitter,
            owners=np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1]),
            derivatives=np.zeros((5, size)),
            scratch=np.zeros((6, size)),
        )


# The factor


@leaf_kernel
def _fill_row(
    gram: Array, damping: float, blocks: Blocks, active: ActiveSet, position: int, first: int, last: int, row: Array
) -> None:
    """Write the objective's second derivatives between one member and the members from `first` to `last`."""
    j = active.members[position]
    for k in range(first, last):
        row[k] = damping * gram[j, np.uint64(active.members[k])]  # an unsigned index needs no check of its sign
    row[position] = row[position] * (1 + active.jitter) + active.derivatives[DIAGONAL, j]
    coupling = active.derivatives[COUPLING, j] * active.derivatives[VECTOR, j]
    if coupling != 0:
        block = active.owners[j]
        for partner in range(blocks.starts[block], blocks.starts[block + 1]):
            if first <= active.positions[partner] < last:
                row[active.positions[partner]] += coupling * active.derivatives[VECTOR, partner]


@leaf_kernel
def _drop_member(active: ActiveSet, position: int) -> None:
    active.positions[active.members[position]] = _ABSENT
    active.n_members[0] -= 1
    for later in range(position, active.n_members[0]):
        active.members[later] = active.members[later + 1]
        active.positions[active.members[later]] = later


@leaf_kernel
def clear(active: ActiveSet) -> None:
    """Forget the factor, as is needed when the Hessian changes."""
    for position in range(active.n_members[0]):
        active.positions[active.members[position]] = _ABSENT
    active.n_members[0] = 0


@leaf_kernel
def _update_factor(gram: Array, damping: float, blocks: Blocks, active: ActiveSet, anew: bool) -> bool:
    """Make the free coordinates the members, and return whether their Hessian is positive definite."""
    free = active.derivatives[FREE]
    n_changes = 0
    for j in range(len(free)):
        n_changes += (free[j] != 0) != (active.positions[j] != _ABSENT)
    if n_changes == 0 and not anew:
        return True
    anew = anew or n_changes > _FEW_CHANGES + _CHANGES_SHARE * active.n_members[0]

    for position in range(active.n_members[0] - 1, -1, -1):
        if free[active.members[position]] == 0:
            if not anew:
                cholesky.remove(active.root, active.n_members[0], position)
            _drop_member(active, position)
    n_factored = 0 if anew else active.n_members[0]
    for j in range(len(free)):
        if free[j] != 0 and active.positions[j] == _ABSENT:
            active.members[active.n_members[0]] = j
            active.positions[j] = active.n_members[0]
            active.n_members[0] += 1

    # A new factor starts from the upper triangle, and a border from the column above the diagonal.
    count = active.n_members[0]
    definite = True
    for position in range(n_factored, count):
        first = position if anew else 0
        last = count if anew else position + 1
        row = active.root[position] if anew else active.scratch[_COLUMN]
        _fill_row(gram, damping, blocks, active, position, first, last, row)
        if not anew:
            definite = definite and cholesky.border(active.root, position, active.arguments, row)
    if anew:
        definite = cholesky.factorize(active.root, count, active.arguments)
    if not definite:
        clear(active)
    return definite


# Newton steps


@leaf_kernel
def _newton_direction(active: ActiveSet, step: Array) -> None:
    """Set `step` to Newton's step in the free coordinates."""
    count = active.n_members[0]
    by_member = active.scratch[_COLUMN]
    for position in range(count):
        j = active.members[position]
        by_member[position] = -active.scratch[_GRADIENT, j] - active.derivatives[GRADIENT, j]
    cholesky.solve(active.root, count, active.arguments, by_member)
    for j in range(len(step)):
        step[j] = 0.0 if active.positions[j] == _ABSENT else by_member[active.positions[j]]


@leaf_kernel
def _advance(blocks: Blocks, lam: float, theta: Array, step: Array, length: float, trial: Array) -> float:
    """Set `trial` to ``theta + length * step``, held at the kinks it crosses. Return the length to the first kink."""
    coordinates = blocks.coordinates
    by_norm = blocks.shapes.by_norm
    first_kink = math.inf
    for b in range(len(blocks.table)):
        penalized = lam * blocks.table[b, LEVEL] > 0
        squared_norm = 0.0
        inward = 0.0
        for j in range(blocks.starts[b], blocks.starts[b + 1]):
            value = theta[j]
            trial[j] = value
            if step[j] == 0:
                continue
            squared_norm += value * value
            inward -= value * step[j]
            # The coordinate stops at its bound, or at zero if the penalty has a kink there and that comes first.
            wall = coordinates[j, UPPER] if step[j] > 0 else coordinates[j, LOWER]
            has_kink = lam * coordinates[j, L1] > 0 if by_norm else penalized
            if has_kink and value * step[j] < 0 and abs(wall - value) > abs(value):
                wall = 0.0
            reach = (wall - value) / step[j]
            first_kink = min(first_kink, reach)
            trial[j] = wall if length >= reach else value + length * step[j]

        # A norm has its kink at zero, which a step is taken to reach when it has turned the block by a right angle.
        if by_norm and penalized and inward > 0:
            reach = squared_norm / inward
            first_kink = min(first_kink, reach)
            if length >= reach:
                for j in range(blocks.starts[b], blocks.starts[b + 1]):
                    trial[j] = min(max(0.0, coordinates[j, LOWER]), coordinates[j, UPPER])
    return first_kink


@leaf_kernel
def _newton_step(
    gram: Array, workspace: Workspace, blocks: Blocks, general: bool | None, active: ActiveSet, theta: Array, lam: float
) -> int:
    """Move theta along Newton's direction, as far as lowers the objective, and return how the step ended."""
    gradient = active.scratch[_GRADIENT]
    step = active.scratch[_STEP]
    trial = active.scratch[_TRIAL]
    state_change = active.scratch[_CHANGE]
    _newton_direction(active, step)
    penalty_before = penalty_value(blocks, general, theta, lam)

    length = 1.0
    outcome = _FULL
    for _ in range(_MAX_BACKTRACKS):
        first_kink = _advance(blocks, lam, theta, step, length, trial)
        if first_kink < length:
            length = first_kink
            outcome = _AT_KINK
            continue

        for j in range(len(theta)):
            state_change[j] = 0.0
        for j in range(len(theta)):
            if trial[j] != theta[j]:
                add_step(gram, None, None, state_change, j, trial[j] - theta[j])
        change = penalty_value(blocks, general, trial, lam) - penalty_before
        for j in range(len(theta)):
            change += (gradient[j] + workspace.damping * state_change[j] / 2) * (trial[j] - theta[j])

        if change <= _ROUNDING * penalty_before:
            for j in range(len(theta)):
                theta[j] = trial[j]
                workspace.state[j] += state_change[j]
            return outcome
        length *= _BACKTRACK
        outcome = _SHORTENED
    return _FAILED


# The loop


@leaf_kernel
def _measure(blocks: Blocks, general: bool | None, active: ActiveSet, theta: Array, lam: float) -> tuple[float, float]:
    """Record each block's violation. Return the largest, and the largest among the free coordinates alone."""
    gradient = active.scratch[_GRADIENT]
    violations = active.scratch[_VIOLATIONS]
    worst = 0.0
    worst_free_square = 0.0
    for b in range(len(blocks.table)):
        if general is None:
            violations[b] = elastic_net_violation(blocks, b, theta[b], gradient[b], lam)
        if general is not None:
            violations[b] = block_violation(blocks, b, theta, gradient, lam)
        worst = max(worst, violations[b])
        square = 0.0
        for j in range(blocks.starts[b], blocks.starts[b + 1]):
            if active.derivatives[FREE, j] != 0:
                square += (gradient[j] + active.derivatives[GRADIENT, j]) ** 2
        worst_free_square = max(worst_free_square, square)
    return worst, math.sqrt(worst_free_square)


@leaf_kernel
def descend_block(
    gram: Array,
    workspace: Workspace,
    blocks: Blocks,
    general: bool | None,
    b: int,
    theta: Array,
    start_gradient: Array,
    lam: float,
    floor: float,
) -> None:
    """Give one block a step of descent, if its violation is above a floor."""
    if general is None:
        gradient = start_gradient[b] + workspace.damping * workspace.state[b]
        _, proposal = propose_elastic_net(workspace, blocks, b, theta, gradient, lam, floor)
        if proposal != theta[b]:
            add_step(gram, None, None, workspace.state, b, proposal - theta[b])
            theta[b] = proposal
    if general is not None:
        update_block(gram, None, None, workspace, blocks, b, theta, start_gradient, lam, floor)


@leaf_kernel
def _release(
    gram: Array,
    workspace: Workspace,
    blocks: Blocks,
    general: bool | None,
    active: ActiveSet,
    theta: Array,
    start_gradient: Array,
    lam: float,
    floor: float,
) -> None:
    """Give a step of descent to each block whose violation is above a floor."""
    for b in range(len(blocks.table)):
        if active.scratch[_VIOLATIONS, b] > floor:
            descend_block(gram, workspace, blocks, general, b, theta, start_gradient, lam, floor)


@kernel
def minimize(
    gram: Array,
    workspace: Workspace,
    blocks: Blocks,
    general: bool | None,
    active: ActiveSet,
    thetas: Array,
    gradients: Array,
    lams: Array,
    tolerances: Array,
    chained: bool,
    max_steps: int,
) -> int:
    """Do what `penreg.kernels.descent.descend` does, in at most `max_steps` steps for each problem."""
    state = workspace.state
    damping = workspace.damping
    gradient = active.scratch[_GRADIENT]
    for i in range(len(lams)):
        theta = thetas[i]
        start_gradient = gradients[0 if chained else i]
        lam = lams[i]
        tolerance = tolerances[i]
        for j in range(len(theta)):
            if not chained:
                state[j] = 0
            elif i > 0:
                theta[j] = thetas[i - 1, j]

        failures = 0
        outcome = _AT_KINK
        anew = False
        previous = math.inf
        for steps in range(max_steps + 1):
            for j in range(len(theta)):
                gradient[j] = start_gradient[j] + damping * state[j]
            derivatives(blocks, general, theta, lam, active.derivatives)
            worst, worst_free = _measure(blocks, general, active, theta, lam)
            if worst <= tolerance:
                break
            if steps == max_steps or failures > _MAX_FAILURES:
                for j in range(len(theta)):
                    gradients[i, j] = gradient[j]
                return i

            if worst_free > _RELEASE_SHARE * worst:
                slow_rate = min(_SLOW_RATE + _SLOW_RATE_PER_MEMBER * active.n_members[0], _MAX_SLOW_RATE)
                was_slow = outcome == _FULL and worst_free > slow_rate * previous
                if was_slow and anew and worst_free > _STALL_RATE * previous:
                    failures += 1  # even a new factor did not help
                anew = was_slow or outcome in (_FAILED, _SHORTENED)
                outcome = _FAILED
                if _update_factor(gram, damping, blocks, active, anew):
                    outcome = _newton_step(gram, workspace, blocks, general, active, theta, lam)
                previous = worst_free
                if outcome != _FAILED:
                    continue
                failures += 1

            # Where Newton has failed, descent moves every block.
            floor = 0.0 if outcome == _FAILED else max(tolerance, _NEARLY_WORST * worst)
            _release(gram, workspace, blocks, general, active, theta, start_gradient, lam, floor)
            previous = math.inf
    return len(lams)
