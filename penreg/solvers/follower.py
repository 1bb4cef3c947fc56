"""The path loop, which keeps the working set small and the answers exact.

Problem
    Solve at each of a decreasing list of lams, when most blocks are zero at most of them.

Method
    For a batch of consecutive lams:

    1. Extrapolate the gradient to the batch's last lam, and admit to the working set the blocks that it predicts
       will be nonzero there.
    2. Solve on the working set, starting from the solution before the batch.
    3. Check the optimality conditions of all other blocks, with one product with X for the whole batch. Admit those
       that fail, and go back to step 2.

    The prediction can be wrong, but the check makes the answer that of the full problem.

Sources
    Warm starts along a path: Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear
    models via coordinate descent", Journal of Statistical Software 33(1). Screening followed by a check: Tibshirani
    et al. (2012), "Strong rules for discarding predictors in lasso-type problems", JRSS B 74(2). Their rule assumes a
    bound on how fast the gradient changes with lam, where step 1 estimates that rate from the latest solutions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.solvers.newton import Iterates, prox_newton
from penreg.solvers.regularizer import NeedsDoublePrecision, Regularizer
from penreg.solvers.small_path import is_small, small_solutions
from penreg.solvers.solver_data import SolverData
from penreg.solvers.summed_loss import hessians_are_free
from penreg.solvers.working import WorkingSet

#: Single precision is used only for tolerances that are at least this many times its rounding error.
NOISE_MARGIN = 3

# The remaining constants are heuristics. They decide how soon the tolerances are met, and not what those are.

# The working set
#: So few latents are cheaper to carry than to screen; more so if the loss works from the Gram of all columns.
_FEW_LATENTS = 48
_FEW_LATENTS_WITH_GRAM = 600
#: On the rows that also holds while the Hessian of all latents takes no more multiplications than this.
_CHEAP_HESSIAN = 1e7
#: A block is admitted if it is predicted to enter above this share of the batch's last lam.
_ENTRY_MARGIN = 0.93
#: One admission at most doubles the working set, or adds this many blocks if that is more.
_MIN_ADMISSION = 100
#: Under a loss with straight tails, such as a quantile's, the gradient of a wide fit suggests far more blocks than the
#: rows have room for. One admission then adds at most this share of the rows that are left, or so many blocks.
_SHARE_OF_FREE_ROWS = 0.3
_MIN_CROWDED_ADMISSION = 20
#: Once this share of the blocks is in, the rest cost less to carry than to check, if the rows outnumber the latents.
_NEARLY_ALL = 0.8

# Extrapolation
#: The line runs through the first and the last of this many latest solutions.
_HISTORY = 3
#: Extrapolate at most this many times the distance between the known points; beyond it, kinks make the guess useless.
_MAX_EXTRAPOLATION = 4.0

# Batches
#: The most lams in a batch: on the rows, on a Gram, and on a Gram or with free Hessians and no blocks left to screen.
_MAX_BATCH = 10
_MAX_BATCH_WITH_GRAM = 12
_MAX_BATCH_UNSCREENED = 100
#: The most values in a batch's linear predictors, which are then 64 MB.
_MAX_BATCH_CELLS = 1 << 23
#: A batch ends above this share of the lam that it starts from, as predictions and Hessians hold only nearby.
_MIN_LAM_RATIO = 0.4
#: Where the Hessian varies, batches start at this size. They grow by this much, or are halved after a hard one.
_FIRST_BATCH = 5
_BATCH_GROWTH = 2
#: A batch was hard if it took more Newton steps than this.
_HARD_STEPS = 6
#: If it took no more than this, its Hessian serves the next batch too.
_EASY_STEPS = 2
#: With few rows and no screening, a step costs mostly its calls. Batches then start larger, and double until they have
#: this many linear predictors or take over so many steps.
_FIRST_CHEAP_BATCH = 20
_CHEAP_BATCH_CELLS = 100_000
_HARD_CHEAP_STEPS = 9


def extrapolate(older: Array, newer: Array, older_lam: float, newer_lam: float, lam: float) -> Array:
    """Continue the line through two solved points to a smaller lam."""
    if not older_lam > newer_lam:
        return newer
    reach = (newer_lam - lam) / (older_lam - newer_lam)
    return newer + (newer - older) * min(reach, _MAX_EXTRAPOLATION)


class _SolvedPoint(NamedTuple):
    """A solution, with its gradient along all latents unless the working set had all blocks."""

    lam: float
    theta: Array
    full_gradient: Array | None


class _SolvedBatch(NamedTuple):
    """Some solutions, with their gradients along all latents unless the working set had all blocks."""

    points: Iterates
    full_gradients: Array | None


class PathFollower:
    """Follows the solution down a list of lams from a known one.

    Parameters
    ----------
    sample : SolverData
    regularizer : Regularizer
    blocks, theta : ndarray
        The blocks of the first working set, and the values of their latents.
    lam : float
        The lam at which `theta` is the solution.
    noise : float, optional
        A bound on a gradient's error in single precision. If it is given, single precision is used for as long as
        it reaches the tolerances.

    Attributes
    ----------
    working : WorkingSet
    """

    def __init__(
        self,
        sample: SolverData,
        regularizer: Regularizer,
        blocks: Array,
        theta: Array,
        lam: float,
        noise: float | None = None,
    ) -> None:
        self.sample = sample
        self.regularizer = regularizer
        self._noise = noise or 0.0
        self._hessian_varies = not sample.family.quadratic
        self._start_at(self._first_blocks(blocks), theta, lam, single=noise is not None)
        self._tries_compiled_loop = True
        compiles_whole_path = self.working.has_all_blocks and is_small(self.working)
        takes_long_batches = self.working.has_all_blocks and regularizer.batches_are_cheap
        self._steps_are_cheap = compiles_whole_path or (
            takes_long_batches and self._cheap_batch() >= _FIRST_CHEAP_BATCH
        )
        self._shares_hessian = self._hessian_varies and not self.working.loss.has_free_hessians
        self._max_batch_size = self._largest_batch()
        self._batch_size = self._max_batch_size
        if compiles_whole_path:
            self._batch_size = _MAX_BATCH_UNSCREENED
        elif self._shares_hessian:
            self._batch_size = min(self._batch_size, _FIRST_CHEAP_BATCH if self._steps_are_cheap else _FIRST_BATCH)

    def follow(self, lams: Array, tolerances: Array) -> Iterator[Iterates]:
        """Yield the solutions, a batch at a time, each along the latents that the working set had at the time."""
        done = 0
        while done < len(lams):
            size = self._size_of_next_batch(lams[done:])
            batch = slice(done, done + size)
            solved = self._solve_if_precise_enough(lams[batch], tolerances[batch])
            if solved is None:
                self._start_at(self.working.blocks, self._latest.thetas[0], self._latest.lams[0], single=False)
                continue
            self._remember(solved)
            self._adapt_batch_size(solved.points, attempted=size)
            done += len(solved.points.lams)
            yield solved.points

    # Starting

    def _first_blocks(self, blocks: Array) -> Array:
        """Return the given blocks, followed by all others if the problem is too small for screening to pay."""
        starts = self.regularizer.starts
        few = _FEW_LATENTS_WITH_GRAM
        if self.sample.sums is None and not hessians_are_free(self.sample):
            few = max(_FEW_LATENTS, int(np.sqrt(_CHEAP_HESSIAN / self.sample.n)))
        if starts[-1] > few:
            return blocks
        is_other = np.ones(len(starts) - 1, bool)
        is_other[blocks] = False
        return np.concatenate([blocks, np.flatnonzero(is_other)])

    def _start_at(self, blocks: Array, theta: Array, lam: float, single: bool) -> None:
        """Make a new working set, with one known solution."""
        working = WorkingSet(self.sample, self.regularizer, blocks, single)
        point = Iterates.at(working, working.padded(theta), lam)
        full_gradients = None if working.has_all_blocks else working.full_gradients(point.caches)
        self.working = working
        self._history: list[_SolvedPoint] = []
        self._remember(_SolvedBatch(point, full_gradients))

    def _remember(self, solved: _SolvedBatch) -> None:
        """Keep the last few solutions to extrapolate from, and the very last to start from."""
        points, full_gradients = solved
        for row in range(len(points.lams))[-_HISTORY:]:
            full_gradient = None if full_gradients is None else full_gradients[row]
            self._history.append(_SolvedPoint(points.lams[row], points.thetas[row], full_gradient))
        self._history = self._history[-_HISTORY:]
        self._latest = points.take(slice(-1, None))

    # The size of a batch

    def _cheap_batch(self) -> int:
        return _CHEAP_BATCH_CELLS // (self.sample.n * self.sample.n_outputs)

    def _largest_batch(self) -> int:
        sample = self.sample
        if sample.sums is not None:
            takes_all = self.working.has_all_blocks and self.regularizer.batches_are_cheap
            return _MAX_BATCH_UNSCREENED if takes_all else _MAX_BATCH_WITH_GRAM
        if self._hessian_varies and not self.regularizer.convex:
            # After the first step a batch's lams are refined apart, which could lead to other local minima.
            return 1
        if self.working.loss.has_free_hessians:
            return _MAX_BATCH_UNSCREENED
        if self._steps_are_cheap:
            return self._cheap_batch()
        fits_in_memory = _MAX_BATCH_CELLS // (sample.n_held * sample.n_outputs)
        return max(min(_MAX_BATCH, fits_in_memory), 1)

    def _size_of_next_batch(self, remaining: Array) -> int:
        """Return how many of the remaining lams to solve together."""
        lams = remaining[: self._batch_size]
        solves_at_once = self.working.has_all_blocks and not self._shares_hessian
        if not (solves_at_once or self._steps_are_cheap):
            lams = lams[lams >= _MIN_LAM_RATIO * self._latest.lams[0]]
        # A lam of zero needs every block and double precision, so it is solved alone.
        return max(int(np.count_nonzero(lams)), 1)

    def _adapt_batch_size(self, points: Iterates, attempted: int) -> None:
        if not self._shares_hessian:
            return
        hard_steps = _HARD_CHEAP_STEPS if self._steps_are_cheap else _HARD_STEPS
        if len(points.lams) < attempted or points.steps > hard_steps:
            self._batch_size = max(self._batch_size // 2, 1)
        else:
            growth = self._batch_size if self._steps_are_cheap else _BATCH_GROWTH
            self._batch_size = min(self._batch_size + growth, self._max_batch_size)

    # Solving a batch

    def _solve_if_precise_enough(self, lams: Array, tolerances: Array) -> _SolvedBatch | None:
        """Solve a batch, or return None if the working set is in single precision and that falls short."""
        if not self.working.single:
            return self._solve(lams, tolerances)
        if not (tolerances.min() > NOISE_MARGIN * self._noise and lams[0] > 0):
            return None
        try:
            solved = self._solve(lams, tolerances - self._noise)
        except NeedsDoublePrecision:
            return None
        return solved if solved.points.converged.all() else None

    def _solve(self, lams: Array, tolerances: Array) -> _SolvedBatch:
        """Solve the full problem at the first few of some lams, and if possible at all of them."""
        working = self.working
        self._admit_predicted(lams[-1])
        points = self._solve_on_members(lams, tolerances)
        if working.has_all_blocks:
            return _SolvedBatch(points, None)

        pending = np.arange(len(points.lams))
        full_gradients = np.empty((len(lams), working.n_all_latents))
        while True:
            pending = self._check_other_blocks(points, pending, full_gradients)
            if len(pending) and not self.regularizer.convex:
                # Later solutions started from a wrong one, and may be at other local minima: drop them.
                points = points.take(slice(max(pending[0], 1)))
                pending = pending[pending == 0]
            if not len(pending):
                return _SolvedBatch(points, full_gradients)
            self._extend_to_new_members(points, full_gradients)
            points = prox_newton(working, points, pending)
            if working.has_all_blocks:
                return _SolvedBatch(points, None)

    def _solve_on_members(self, lams: Array, tolerances: Array) -> Iterates:
        """Solve on the working set as it is, at the first few of some lams."""
        working = self.working
        # At lam = 0 no penalty identifies aliased columns, which the compiled loop relies on.
        if lams[0] > 0 and self._tries_compiled_loop and is_small(working):
            thetas = small_solutions(working, self._latest.thetas[0], lams, tolerances)
            if len(thetas):
                points = Iterates.evaluated(working, thetas, lams[: len(thetas)], tolerances[: len(thetas)])
                pending = np.flatnonzero(~points.converged)
                return prox_newton(working, points, pending) if len(pending) else points
            self._tries_compiled_loop = False  # smaller lams will be no easier
            lams = lams[:_FIRST_BATCH]
        self._prepare_hessian(lams)
        points = self._latest.warm_starts(lams, tolerances[: len(lams)])
        return prox_newton(working, points, chained=len(lams) > 1)

    def _admit_predicted(self, lam: float) -> None:
        """Admit the blocks that are expected to be nonzero at a lam, and extend the latest solution to them."""
        oldest = self._history[0]
        newest = self._history[-1]
        if oldest.full_gradient is None or newest.full_gradient is None:
            return  # the latest solution has all blocks already
        working = self.working
        if not working.has_all_blocks:
            gradient = extrapolate(oldest.full_gradient, newest.full_gradient, oldest.lam, newest.lam, lam)
            theta = working.full_thetas(self._latest.thetas)[0]
            entry_lams = self.regularizer.entry_levels(theta, gradient)
            # With no penalty, every block is needed.
            priority = entry_lams if lam else np.full(len(entry_lams), np.inf)
            self._admit(entry_lams >= _ENTRY_MARGIN * lam, priority)
        self._extend_to_new_members(self._latest, newest.full_gradient[None])

    def _prepare_hessian(self, lams: Array) -> None:
        """Have a Hessian ready for a batch. If a new one is due, take it where the middle solution is expected."""
        if not self._shares_hessian:
            return
        working = self.working
        middle = self._predicted_theta(lams[len(lams) // 2]) if len(lams) > 1 else self._latest.thetas[0]
        if self._latest.steps > _EASY_STEPS:
            working.hessian_at(middle)
        else:
            working.current_hessian(middle)

    def _predicted_theta(self, lam: float) -> Array:
        oldest = self._history[0]
        newest = self._history[-1]
        padded = self.working.padded
        return extrapolate(padded(oldest.theta), padded(newest.theta), oldest.lam, newest.lam, lam)

    def _check_other_blocks(self, points: Iterates, rows: Array, full_gradients: Array) -> Array:
        """Check some points against the blocks outside the working set, and return those that fail.

        The blocks at fault are admitted. The points' violations, and their rows of `full_gradients`, are updated.
        """
        working = self.working
        rows = rows[rows < len(points.lams)]  # the batch may have been shortened
        if not len(rows):
            return rows
        full_gradients[rows] = working.full_gradients([points.caches[row] for row in rows])
        thetas = working.full_thetas(points.thetas[rows])
        by_block = self.regularizer.violations(thetas, full_gradients[rows], points.lams[rows])
        by_block[:, working.blocks] = 0.0
        by_point = by_block.max(axis=1)
        points.violations[rows] = np.maximum(points.violations[rows], by_point)

        failed = by_point > points.tolerances[rows]
        if failed.any():
            worst_by_block = by_block[failed].max(axis=0)
            self._admit(worst_by_block > 0, priority=worst_by_block)
        return rows[failed]

    def _admit(self, wanted: Array, priority: Array) -> None:
        """Admit the blocks in a mask; if they are many for the working set's size, those of the highest priority."""
        working = self.working
        blocks = np.flatnonzero(wanted & ~working.is_member)
        n_required = int(np.isinf(priority[blocks]).sum())
        room = max(self._room(), n_required)
        if len(blocks) > room:
            most_urgent = np.argpartition(-priority[blocks], room)[:room]
            blocks = np.sort(blocks[most_urgent])
        nearly_all = len(working.blocks) + len(blocks) > _NEARLY_ALL * working.n_all_blocks
        if nearly_all and working.n_all_latents < self.sample.n:
            blocks = np.flatnonzero(~working.is_member)
        if len(blocks):
            working.admit(blocks)

    def _room(self) -> int:
        """Return how many blocks one admission may add."""
        room = max(len(self.working.blocks), _MIN_ADMISSION)
        free_rows = self.sample.n - int(np.count_nonzero(self._latest.thetas))
        has_straight_tails = self._hessian_varies and self.sample.family.of_residuals
        # Under an elastic net, the coefficients can outnumber the rows.
        if not (has_straight_tails and self.regularizer.convex and free_rows >= 0):
            return room
        return min(room, max(int(_SHARE_OF_FREE_ROWS * free_rows), _MIN_CROWDED_ADMISSION))

    def _extend_to_new_members(self, points: Iterates, full_gradients: Array) -> None:
        """Give points from before an admission their zeros, and their gradients, along the new latents."""
        points.thetas = self.working.padded(points.thetas)
        points.gradients = full_gradients[: len(points.lams), self.working.latents]
