"""The solver for the fixed points of grpreg and ncvreg, which reweights the penalty within the compiled path loop.

With few latents, the kernel gets them all. Otherwise it gets the blocks that are likely to enter over the next few
lambdas, and one product with x then checks all the others, so that a large or sparse x is never copied in full.

Where h has no bearing on the fits, they are minima, which penreg's general solver finds too. Nonconvex ones are still
followed here on small or wide tables, where that is faster.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array, kernel_ready, starts_of
from penreg.kernels import reweighting
from penreg.kernels.blocks import LEVEL, RIDGE, entry_levels
from penreg.kernels.local_descent import descend
from penreg.kernels.small_loss import Point
from penreg.penalties.base import BlockPenaltySpec
from penreg.solvers.blockwise import Blockwise, free_blocks
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.small_path import SmallLoss, SmallPath
from penreg.solvers.solver import Solver, StopRule
from penreg.solvers.solver_data import InMemorySolverData

#: Up to this many cells in x, the kernel beats the general solver. This was chosen by timing.
_SMALL_CELLS = 400_000
#: Up to this many latents, carrying them all costs less than screening them.
_MAX_UNSCREENED_LATENTS = 100
#: The lambdas in one call of the kernel, with all columns and with screened ones.
_UNSCREENED_BATCH = 128
_SCREENED_BATCH = 8
#: A fit that takes more rounds than this may be running off to a perfect one, so it is checked for saturation.
_ROUNDS_UNWATCHED = 20
#: How many times a fit gets those rounds; only twice if the general solver can take over.
_MAX_ATTEMPTS = 50
_ATTEMPTS_BEFORE_HANDOVER = 2
#: A fit that has failed this many more times may be jumping to and fro, so it gets some sweeps of coordinate descent.
_ATTEMPTS_BEFORE_DESCENT = 5
_DESCENT_SWEEPS = 500
#: A fit is not said to diverge while it leaves this share of the null deviance, as in `Solver.saturation`.
_DIVERGING_DEVIANCE = 0.5


@dataclass(frozen=True)
class RPathEnd:
    """A stop rule that also tells the deviance below which it drops a fit, so that such a fit need not be finished."""

    rule: StopRule
    min_deviance: float

    def __call__(self, fits: LatentSolutions) -> tuple[int, str] | None:
        return self.rule(fits)


class _LambdaBatch(NamedTuple):
    """Some lambdas, the violation that each fit may have, and where the path ends.

    It ends before a fit that is saturated by `end`, unless that is among the first `n_exempt`.
    """

    lams: Array
    tolerances: Array
    end: RPathEnd | None
    n_exempt: int


class FixedPointSolver(Solver):
    """Follows a path in the compiled loop, for unweighted rows with no offset.

    If the penalty is `rescaled`, that is by the loss's curvature h, as `grpreg_problem` describes.
    """

    def __init__(
        self, sample: InMemorySolverData, regularizer: Blockwise, block_spec: BlockPenaltySpec, *, rescaled: bool
    ) -> None:
        super().__init__(sample, regularizer)
        self._rows = sample
        self._blocks = regularizer.blocks
        self._block_spec = block_spec
        self._rescaled = rescaled and not sample.family.quadratic  # for least squares h is one

    @property
    def h_matters(self) -> bool:
        """Whether h has a bearing on the fits. It cancels out of the lasso."""
        return self._rescaled and (self._block_spec.ridge > 0 or not self._block_spec.convex)

    @property
    def is_best(self) -> bool:
        """Whether the general solver would be slower on this problem, or could not solve it."""
        sample = self._rows
        if self._block_spec.convex:
            return self.h_matters
        return self.h_matters or sample.p > sample.n or sample.n * sample.p <= _SMALL_CELLS

    def df(self, fits: LatentSolutions) -> Array:
        """Return grpreg's effective number of parameters in each fit."""
        penalty = self.penalty_on(fits.blocks)
        loss = self.loss_on(fits.blocks)
        thetas = kernel_ready(fits.thetas)
        point = Point.allocate(thetas[0], self._rows.n)
        shares = reweighting.unit_df(loss.rows, loss.risk, penalty, point, thetas, kernel_ready(fits.lams))
        return np.where(penalty.levels == 0, 1.0, shares) @ np.diff(penalty.starts)

    def _follow(self, lams: Array, tol: float, stop: StopRule | None, start: LatentSolutions) -> LatentSolutions:
        fits = self._follow_in_batches(lams, tol, stop, start)
        if self.h_matters or fits.converged.all():
            return fits
        return super()._follow(lams, tol, stop, start)

    def _follow_in_batches(
        self, lams: Array, tol: float, stop: StopRule | None, start: LatentSolutions
    ) -> LatentSolutions:
        route, requested, tolerances = self._route(lams, tol, start)
        end = stop if isinstance(stop, RPathEnd) else None
        n_exempt = int(requested.argmax()) + 1  # a path keeps its first fit in any case

        screened = self._blocks.starts[-1] > _MAX_UNSCREENED_LATENTS
        batch_size = _SCREENED_BATCH if screened else _UNSCREENED_BATCH
        solve = self._solve_screened if screened else self._solve_unscreened
        fits = start
        for first in range(0, len(route), batch_size):
            rows = slice(first, first + batch_size)
            batch = _LambdaBatch(route[rows], tolerances[rows], end, n_exempt - first)
            solved = solve(fits.take([-1]) if first else start, batch)
            fits = fits.followed_by(solved) if first else solved
            wanted = fits if len(route) == len(lams) else fits.take(requested[: len(fits.lams)])
            stopped = stop(wanted) if stop is not None and len(wanted.lams) else None
            if stopped is not None:
                return wanted.take(slice(stopped[0]))
            if len(solved.lams) < len(batch.lams):
                break
        return wanted

    def _solve_unscreened(self, start: LatentSolutions, batch: _LambdaBatch) -> LatentSolutions:
        everything = np.ones(len(self._blocks.table), bool)
        return self._solve_batch(self._widened(start, everything), batch)

    def _solve_screened(self, start: LatentSolutions, batch: _LambdaBatch) -> LatentSolutions:
        """Solve on the blocks that seem about to enter, and again with any others that turn out to."""
        entering = self._entry_levels(start)[0] > batch.lams[-1]
        while True:
            start = self._widened(start, entering)
            fits = self._solve_batch(start, batch)
            if not len(fits.lams):
                return fits
            entering = (self._entry_levels(fits) - fits.lams[:, None]).max(axis=0) > 0
            entering[fits.blocks] = False
            if not entering.any():
                return fits

    def _entry_levels(self, fits: LatentSolutions) -> Array:
        """Return the lambda below which each block would leave zero at each fit, with shape (fits, blocks)."""
        sample = self._rows
        _, by_row = sample.family.evaluate(sample.outcome, sample.linear(self.coefs(fits)))
        by_row = by_row[:, 0] / sample.total
        totals = by_row.sum(axis=1, keepdims=True)
        by_coordinate = np.hstack([totals, sample.design.tdot(by_row) - totals * sample.column_centres])
        gradients = kernel_ready(self.regularizer.basis.contract(by_coordinate))
        return np.array([entry_levels(self._blocks, gradient) for gradient in gradients])

    def _widened(self, fit: LatentSolutions, wanted: Array) -> LatentSolutions:
        """Return one fit with zeros for those of the blocks marked as `wanted` that it lacks."""
        missing = wanted.copy()
        missing[fit.blocks] = False
        added = np.flatnonzero(missing)
        zeros = np.zeros((1, np.diff(self._blocks.starts)[added].sum()))
        return replace(fit, blocks=np.concatenate([fit.blocks, added]), thetas=np.hstack([fit.thetas, zeros]))

    def _solve_batch(self, start: LatentSolutions, batch: _LambdaBatch) -> LatentSolutions:
        """Solve on the blocks of `start`, with all others at zero."""
        loss = self.loss_on(start.blocks)
        penalty = self.penalty_on(start.blocks)
        tangent = free_blocks(penalty.starts)
        if len(penalty.levels) < len(penalty.h):
            tangent = tangent._replace(shapes=tangent.shapes._replace(by_norm=True))
        follower = SmallPath(loss, tangent, start.thetas[0], batch.lams, batch.tolerances, penalty)
        self._advance(follower, loss, penalty, batch)

        deviances, saturated = self._assess(loss, follower.path.thetas[: follower.n_solved], batch.end)
        saturated[: max(batch.n_exempt, 0)] = False
        kept = slice(int(saturated.argmax()) if saturated.any() else follower.n_solved)
        violations = follower.path.violations[kept]
        return LatentSolutions(
            lams=batch.lams[kept],
            blocks=start.blocks,
            thetas=follower.path.thetas[kept],
            deviances=deviances[kept],
            kkt=violations / max(self.unit, self.lam_max),
            converged=violations <= batch.tolerances[kept],
        )

    def _advance(
        self, follower: SmallPath, loss: SmallLoss, penalty: reweighting.Reweighting, batch: _LambdaBatch
    ) -> None:
        """Run the kernel to the end of a batch, or to a fit that is saturated before it is even finished."""
        max_attempts = _MAX_ATTEMPTS if self.h_matters else _ATTEMPTS_BEFORE_HANDOVER
        attempts = np.zeros(len(batch.lams), int)
        while True:
            follower.advance(_ROUNDS_UNWATCHED)
            unfinished = follower.n_solved
            if unfinished == len(batch.lams):
                return
            _, saturated = self._assess(loss, follower.point.theta[None], batch.end)
            if saturated[0] and unfinished >= batch.n_exempt:
                return
            attempts[unfinished] += 1
            if attempts[unfinished] == max_attempts:
                follower.give_up()
            elif attempts[unfinished] % _ATTEMPTS_BEFORE_DESCENT == 0 and len(penalty.levels) == len(penalty.h):
                lam = batch.lams[unfinished]
                tolerance = batch.tolerances[unfinished]
                descend(loss.rows, loss.risk, penalty, follower.point, lam, tolerance, _DESCENT_SWEEPS, 0)

    def _assess(self, loss: SmallLoss, thetas: Array, end: RPathEnd | None) -> tuple[Array, Array]:
        """Return the deviances of some fits, and whether each is saturated."""
        family = self._rows.family
        if not len(thetas):
            return np.zeros(0), np.zeros(0, bool)
        eta = thetas @ loss.rows.columns
        eta_ranges = np.ptp(eta, axis=1)
        with np.errstate(all="ignore"):
            losses, _ = family.evaluate(self._rows.outcome, eta[:, None])
        deviances = 2 * np.maximum(losses, 0.0)
        if end is None:
            return deviances, np.zeros(len(thetas), bool)
        saturated = deviances < end.min_deviance
        if not self._block_spec.convex:
            # Where the penalty has gone flat, a Cox fit can grow without bound and yet leave much of the deviance.
            fits_well = deviances < _DIVERGING_DEVIANCE * self.null.fits.deviances[0]
            saturated |= fits_well & (eta_ranges > family.max_eta_range)
        return deviances, saturated

    # The kernel's arguments

    def loss_on(self, blocks: Array) -> SmallLoss:
        """Return the loss along the latents of some blocks."""
        return SmallLoss(self._rows, self.regularizer.basis.take(self.latents(blocks)))

    def penalty_on(self, blocks: Array) -> reweighting.Reweighting:
        """Return the penalty on those latents."""
        block_spec = self._block_spec
        sizes = np.diff(self._blocks.starts)[blocks]
        block_starts = starts_of(sizes)
        # A bi-level penalty selects single latents, and any other selects whole blocks.
        owners = np.repeat(np.arange(len(blocks)), sizes if block_spec.bilevel else 1)
        return reweighting.Reweighting(
            starts=np.arange(len(owners) + 1) if block_spec.bilevel else block_starts,
            levels=self._blocks.table[blocks[owners], LEVEL],
            ridges=self._blocks.table[blocks[owners], RIDGE],
            group_starts=block_starts[owners],
            group_stops=block_starts[owners + 1],
            shape=block_spec.outer.code,
            parameter=float(block_spec.outer.parameter),
            bilevel=bool(block_spec.bilevel),
            h_kind=self._h_kind,
            h=np.empty(block_starts[-1]),
        )

    @property
    def _h_kind(self) -> int:
        if not self._rescaled:
            return reweighting.H_ONE
        # grpsurv's bi-level fits take the curvature along each column, as ncvreg does.
        by_column = self._block_spec.by_column or (self._block_spec.bilevel and self._rows.family.survival is not None)
        return reweighting.H_BY_COLUMN if by_column and self.h_matters else reweighting.H_BOUND
