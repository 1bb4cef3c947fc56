"""The regularizer of every penalty that is a sum over blocks: the lasso and its group, concave and bi-level forms.

It minimizes a quadratic plus the penalty that `penreg.kernels.blocks` defines. Small and ill-conditioned problems go
to `penreg.kernels.active_set`, and the others to the block coordinate descent of `penreg.kernels.descent`.
"""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np
from scipy import sparse

from penreg.arrays import Array, kernel_ready, starts_of
from penreg.caching import cached_property
from penreg.kernels import active_set, descent
from penreg.kernels import blocks as calculus
from penreg.kernels.blocks import CURVATURE, L1, LEVEL, LINEAR, LOWER, POWER, RIDGE, UPPER, Blocks, Shapes
from penreg.solvers.basis import Basis, Scaling
from penreg.solvers.hessians import GramHessian, Hessian
from penreg.solvers.level_hessian import FactoredPenalty, LevelHessian
from penreg.solvers.piecewise import PenaltyDerivatives, SolvedBySweeps, diagonal_jitter, with_first_kink
from penreg.solvers.regularizer import NeedsDoublePrecision, Probe, Quadratic, SelectedModel
from penreg.solvers.solver_data import SolverData
from penreg.solvers.traces import ridge_trace
from penreg.threads import single_threaded_blas

#: Aliased latents are looked for in fits with no more latents than rows, but always up to the first of these sizes,
#: where it is cheap, and never beyond the second, where factoring their Gram would cost more than the fit.
_ALWAYS_IDENTIFIED = 500
_MAX_IDENTIFIED = 3000
#: In an exact linear relation, a coefficient under this share of the largest is rounding.
_NEGLIGIBLE_SHARE = 1e-9
#: Two values of the penalty within this share of each other are equal but for rounding.
_EQUAL_COST = 1e-11
#: At its very entry level a bridge's jump ties with zero, so the level that is reported is higher by this share.
_TIE_BREAK = 1e-9

_LASSO_SHAPES = Shapes(by_norm=False, outer=LINEAR, outer_parameter=0.0, inner=LINEAR, inner_parameter=0.0)

# Which kernel minimizes a quadratic. These were chosen by timing, and affect only the speed.

#: Up to this many latents, the active-set method is never much slower than descent.
_ALWAYS_ACTIVE_SET = 150
#: With more, descent is tried first, for about as many sweeps as a factorization would cost.
_TRIAL_SWEEPS = 15
_LATENTS_PER_TRIAL_SWEEP = 25
#: Under a norm the factor goes stale along the path and must be computed again, so descent gets longer.
_TRIAL_SWEEPS_UNDER_NORM = 30
#: Beyond this, one call of the kernel could take so long that Ctrl-C would seem not to work.
_MAX_ACTIVE_SET = 2500
#: A nonconvex penalty's Hessian is often indefinite, and beyond this the factorizations that fail cost too much.
_MAX_NONCONVEX_ACTIVE_SET = 400
#: Each latent may enter and leave before the active-set method gives up.
_STEPS_PER_LATENT = 2
_SPARE_STEPS = 200
#: A smaller factorization is too short for its threads to matter.
THREADED_LATENTS = 64


def free_blocks(starts: Array) -> Blocks:
    """Return blocks with no penalty and no bounds, to be filled in."""
    table = np.zeros((len(starts) - 1, len((LEVEL, RIDGE))))
    coordinates = np.zeros((starts[-1], len((L1, LOWER, UPPER, CURVATURE))))
    coordinates[:, LOWER] = -np.inf
    coordinates[:, UPPER] = np.inf
    return Blocks(starts, table, coordinates, _LASSO_SHAPES)


def max_active_set_steps(n_latents: int) -> int:
    """Return how many steps the active-set method gets for one quadratic."""
    return _SPARE_STEPS + _STEPS_PER_LATENT * n_latents


def derivative_rows(blocks: Blocks, theta: Array, lam: float, general: bool | None = True) -> Array:
    """Return the five rows of `penreg.kernels.blocks.derivatives`."""
    rows = np.zeros((5, len(theta)))
    calculus.derivatives(blocks, general, kernel_ready(theta), float(lam), rows)
    return rows


class Blockwise(SolvedBySweeps):
    """The penalty that `penreg.kernels.blocks` defines.

    Parameters
    ----------
    blocks : Blocks
        The levels, bounds and shapes. They are not copied, and a caller may change the levels between solves.
    basis : Basis
    orthonormal : bool
        Whether the blocks are disjoint and whitened, so that Yuan and Lin's df applies.
    ranks : ndarray of shape (n_blocks,), optional
        The dimension that each block spans; by default the number of its latents.

    Attributes
    ----------
    elastic_net : bool
        Whether it is a weighted elastic net, with one latent in each block. That has faster kernels.
    """

    needs_matrix = False
    _descent_is_slow = False

    def __init__(self, blocks: Blocks, basis: Basis, orthonormal: bool = False, ranks: Array | None = None) -> None:
        shapes = blocks.shapes
        self.blocks = blocks
        self.basis = basis
        self.orthonormal = orthonormal
        self.starts = blocks.starts
        self.ranks = self._sizes if ranks is None else ranks
        self.convex = shapes.outer == LINEAR and shapes.inner == LINEAR
        self.elastic_net = self.convex and not shapes.by_norm and len(blocks.table) == len(blocks.coordinates)
        # A bridge has an infinite slope at zero, so a latent can leave zero only by a jump.
        self._jumps = POWER in (shapes.outer, shapes.inner)
        self._blocks_to_check = blocks

    @cached_property
    def _sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @property
    def takes_levels(self) -> bool:
        return not self.needs_matrix

    def _by_latent(self, by_block: Array) -> Array:
        """Repeat each block's value for its latents."""
        return np.repeat(by_block, self._sizes, axis=-1)

    def _block_sums(self, by_latent: Array) -> Array:
        return np.add.reduceat(by_latent, self.starts[:-1], axis=-1) if len(self._sizes) else by_latent

    def _block_of_latent(self) -> Array:
        return self._by_latent(np.arange(len(self._sizes)))

    @cached_property
    def _penalized(self) -> Array:
        table = self.blocks.table
        return (table[:, LEVEL] > 0) | (table[:, RIDGE] > 0)

    @cached_property
    def permanent(self) -> Array:  # type: ignore[override]
        bounded_away_from_zero = self._block_sums(np.abs(self.origin())) > 0
        return np.flatnonzero(~self._penalized | bounded_away_from_zero)

    @cached_property
    def selects(self) -> bool:  # type: ignore[override]
        return bool(self.blocks.table[:, LEVEL].any()) or not self.penalizes()

    def penalizes(self) -> bool:
        return bool(self._penalized.any())

    def restrict(self, blocks: Array, latents: Array) -> Blockwise:
        whole = self.blocks
        kept = Blocks(starts_of(self._sizes[blocks]), whole.table[blocks], whole.coordinates[latents], whole.shapes)
        restricted = Blockwise(kept, self.basis, self.orthonormal, self.ranks[blocks])
        restricted.elastic_net = self.elastic_net  # so that a path keeps to one set of kernels
        if self._jumps:
            # Outside a working set, a latent whose jump looks worthwhile counts as a violation, so that it is
            # admitted. Inside, descent tries the jump and may refuse it, so zero must pass. An infinite curvature
            # makes no jump look worthwhile.
            restricted._blocks_to_check = kept._replace(coordinates=kept.coordinates.copy())
            restricted._blocks_to_check.coordinates[:, CURVATURE] = np.inf
        return restricted

    def origin(self) -> Array:
        limits = self.blocks.coordinates
        return np.minimum(np.maximum(limits[:, LOWER], 0.0), limits[:, UPPER])

    def bounds(self, size: int) -> tuple[Array, Array]:
        lower, upper = super().bounds(size)
        for coordinate_limits, side in [(lower, LOWER), (upper, UPPER)]:
            # A bounded latent is a positive multiple of one coordinate, so the basis carries its bound over.
            limits = self.blocks.coordinates[:, side]
            finite = np.isfinite(limits)
            bounded, values = self.basis.expand(np.array([finite, np.where(finite, limits, 0.0)]))
            coordinate_limits[bounded != 0] = values[bounded != 0]
        return lower, upper

    def values(self, thetas: Array, lams: Array) -> Array:
        if self.elastic_net:
            table = self.blocks.table
            return lams * (np.abs(thetas) @ table[:, LEVEL] + (thetas * thetas) @ table[:, RIDGE] / 2)
        return calculus.values(self.blocks, True, kernel_ready(thetas), kernel_ready(lams))

    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        kernel = calculus.plain_violations if self.elastic_net else calculus.violations
        return kernel(self._blocks_to_check, kernel_ready(thetas), kernel_ready(gradients), kernel_ready(lams))

    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        levels = calculus.entry_levels(self.blocks, kernel_ready(gradient))
        levels[~self._penalized] = 0.0
        return levels * (1 + _TIE_BREAK) if self._jumps else levels

    def _curvatures(self, hessian: Hessian) -> Array:
        """Return the curvature that descent assumes for each latent: under a norm, the largest in its block."""
        if "curvatures" not in hessian.memo:
            curvatures = hessian.diagonal()
            if self.blocks.shapes.by_norm:
                descent.block_curvatures(*hessian.for_kernel(), self.starts, curvatures)
            hessian.memo["curvatures"] = curvatures
        return hessian.memo["curvatures"]

    @property
    def _general(self) -> bool | None:
        """What the kernels take as `general`. None, unlike False, lets Numba compile them without that branch."""
        return None if self.elastic_net else True

    def sweep(self, problem: Quadratic, max_sweeps: int) -> int:
        hessian = problem.hessian
        max_size = _MAX_ACTIVE_SET if self.convex else _MAX_NONCONVEX_ACTIVE_SET
        # At lam = 0 no penalty identifies aliased columns, and a Newton step from Python has come first.
        if not isinstance(hessian, GramHessian) or hessian.size > max_size or problem.lams[0] == 0:
            return self._descend(problem, max_sweeps)
        if not self.convex:
            return self._descend_with_help(problem, max_sweeps)

        done = 0
        if hessian.size > _ALWAYS_ACTIVE_SET and not self._descent_is_slow:
            sweeps = _TRIAL_SWEEPS_UNDER_NORM if self.blocks.shapes.by_norm else _TRIAL_SWEEPS
            done = self._descend(problem, sweeps + hessian.size // _LATENTS_PER_TRIAL_SWEEP)
            if done == len(problem.lams):
                return done
            self._descent_is_slow = True  # and it will be on the next Hessian of these latents
        done += self._follow_active_set(problem.rows(slice(done, None)))
        if done < len(problem.lams):
            # Rounding defeats Newton's long steps along a flat direction, which descent does not take.
            done += self._descend(problem.rows(slice(done, None)), max_sweeps)
        if done < len(problem.lams) and hessian.matrix.dtype == np.float32:
            # With aliased columns the rounded Hessian may be indefinite, and more rounds would only diverge.
            raise NeedsDoublePrecision
        return done

    def _descend_with_help(self, problem: Quadratic, max_sweeps: int) -> int:
        """Let descent choose each local minimum, and the active-set method finish those that it nears slowly."""
        done = 0
        while True:
            done += self._descend(problem.rows(slice(done, None)), max_sweeps)
            if done == len(problem.lams) or not self._follow_active_set(problem.rows(slice(done, done + 1))):
                return done
            done += 1
            if done == len(problem.lams):
                return done
            problem.warm_start(done)

    def _workspace(self, problem: Quadratic, state: Array) -> descent.Workspace:
        return descent.Workspace.allocate(state, self._curvatures(problem.hessian), problem.damping, len(self._sizes))

    def _descend(self, problem: Quadratic, max_sweeps: int) -> int:
        gram, rows, indices, state = problem.hessian.for_kernel()
        # The arguments are positional because Numba dispatches those fastest.
        return descent.descend(
            gram,
            rows,
            indices,
            self._workspace(problem, state),
            self.blocks,
            self._general,
            problem.thetas,
            problem.gradients,
            problem.lams,
            problem.tolerances,
            problem.chained,
            max_sweeps,
        )

    def _follow_active_set(self, problem: Quadratic) -> int:
        hessian = problem.hessian
        gram, _, _, state = hessian.for_kernel()
        assert gram is not None
        if "active set" not in hessian.memo:
            hessian.memo["active set"] = active_set.ActiveSet.allocate(self.starts, diagonal_jitter(gram))
        # The kernel factors with SciPy's BLAS, whose threads would fight NumPy's for the cores.
        with single_threaded_blas() if hessian.size >= THREADED_LATENTS else nullcontext():
            return active_set.minimize(
                gram,
                self._workspace(problem, state),
                self.blocks,
                self._general,
                hessian.memo["active set"],
                problem.thetas,
                problem.gradients,
                problem.lams,
                problem.tolerances,
                problem.chained,
                max_active_set_steps(hessian.size),
            )

    def derivatives(self, theta: Array, lam: float) -> PenaltyDerivatives:
        rows = derivative_rows(self.blocks, theta, lam, self._general)
        free = np.flatnonzero(rows[0])
        _, gradient, diagonal, coupling, vector = rows[:, free]
        if not (diagonal.any() or coupling.any()):
            return PenaltyDerivatives(free, gradient, None)

        # Each block's Hessian is diag(diagonal) + coupling * vector vector'. These two have a column for each block.
        owners = self._block_of_latent()[free]
        shape = (len(free), len(self._sizes))
        one_per_row = np.arange(len(free) + 1)
        scaled_vectors = sparse.csr_array((coupling * vector, owners, one_per_row), shape)
        vectors = sparse.csr_array((vector, owners, one_per_row), shape)
        return PenaltyDerivatives(free, gradient, sparse.diags_array(diagonal) + scaled_vectors @ vectors.T)

    def _factored_derivatives(self, theta: Array, lam: float) -> tuple[Array, FactoredPenalty]:
        """Return the gradient along all latents, and the Hessian in a form whose size is linear in theirs."""
        rows = derivative_rows(self.blocks, theta, lam, self._general)
        free = np.flatnonzero(rows[0])
        _, _, diagonal, coupling, vector = rows[:, free]
        # Neither a norm nor a concave shape has a positive coupling.
        coupled = np.flatnonzero(coupling < 0)
        blocks, owners = np.unique(self._block_of_latent()[free[coupled]], return_inverse=True)
        entries = np.sqrt(-coupling[coupled]) * vector[coupled]
        vectors = sparse.csr_array((entries, (coupled, owners)), shape=(len(free), len(blocks)))
        return rows[1], FactoredPenalty(free, diagonal, vectors)

    def _newton_step(self, problem: Quadratic, row: int) -> Array:
        if not isinstance(problem.hessian, LevelHessian):
            return super()._newton_step(problem, row)
        gradient, penalty = self._factored_derivatives(problem.thetas[row], problem.lams[row])
        return -problem.hessian.solve_penalized(problem.gradients[row] + gradient, penalty, problem.damping)

    def projected_steps(self, theta: Array, step: Array, lam: float, lengths: Array) -> tuple[Array, float]:
        limits = self.blocks.coordinates
        by_norm = self.blocks.shapes.by_norm
        block_has_kink = lam * self.blocks.table[:, LEVEL] > 0
        latent_has_kink = lam * limits[:, L1] > 0 if by_norm else self._by_latent(block_has_kink)

        # A latent stops at its bound or, if its absolute value is penalized, at zero.
        lower = np.where(latent_has_kink & (theta > 0), np.maximum(limits[:, LOWER], 0), limits[:, LOWER])
        upper = np.where(latent_has_kink & (theta < 0), np.minimum(limits[:, UPPER], 0), limits[:, UPPER])
        stops = np.where(step > 0, upper, lower)
        to_vanish = np.full(len(theta), np.inf)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            to_stop = np.where(step != 0, (stops - theta) / step, np.inf)
            if by_norm:
                # A block rarely passes through zero exactly. It vanishes when its part along theta does.
                inward = -self._block_sums(theta * step)
                shrinking = block_has_kink & (inward > 0)
                to_vanish = self._by_latent(np.where(shrinking, self._block_sums(theta**2) / inward, np.inf))

        first_kink = float(min(to_stop.min(initial=np.inf), to_vanish.min(initial=np.inf)))
        lengths = with_first_kink(lengths, first_kink)
        points = np.where(lengths >= to_stop, stops, theta + lengths * step)
        return np.where(lengths >= to_vanish, self.origin(), points), first_kink

    def df(self, theta: Array, lam: float, probe: Probe) -> float:
        """Return the df by a shortcut if there is one, and otherwise by the general trace."""
        if lam == 0:
            return self._trace_df(theta, lam, probe)
        ridge = self.blocks.table[:, RIDGE]
        if self.elastic_net and not ridge.any():
            return self._lasso_df(theta, probe.sample)

        unbounded = np.isinf(self.blocks.coordinates[:, [LOWER, UPPER]]).all()
        if unbounded and self.orthonormal:
            return self._yuan_lin_df(theta, lam, probe)
        if unbounded and not self.selects and probe.sample.family.quadratic:
            # The Hessian of least squares is the same all along a ridge's path.
            hessian = probe.hessian_at(theta)
            if isinstance(hessian, GramHessian):
                return ridge_trace(hessian, self._by_latent(ridge), lam)
        return self._trace_df(theta, lam, probe)

    def _trace_df(self, theta: Array, lam: float, probe: Probe) -> float:
        """Return the general trace, by eliminating a large factor's levels if there are any."""
        if len(probe.sample.levels) and (lam > 0 or probe.unpenalized_df is None):
            hessian = probe.hessian_at(theta)
            if isinstance(hessian, LevelHessian):
                _, penalty = self._factored_derivatives(theta, lam)
                return hessian.trace(penalty)
        return super().df(theta, lam, probe)

    def _lasso_df(self, theta: Array, sample: SolverData) -> float:
        """Count the coefficients that are neither zero nor at a bound (Zou, Hastie and Tibshirani, 2007)."""
        limits = self.blocks.coordinates
        n_intercepts = len(sample.intercepts)
        free = (theta != 0) & (theta > limits[:, LOWER]) & (theta < limits[:, UPPER])
        unpenalized = ~self._penalized
        n_unpenalized = np.count_nonzero(free[unpenalized][n_intercepts:])
        if sample.free_outputs < sample.n_outputs:
            # Where nothing is penalized, one class's coefficient is redundant.
            n_columns = (unpenalized.sum() - n_intercepts) // sample.n_outputs
            n_unpenalized = min(n_unpenalized, n_columns * sample.free_outputs)
        return float(sample.intercept_df + n_unpenalized + np.count_nonzero(free & self._penalized))

    def _yuan_lin_df(self, theta: Array, lam: float, probe: Probe) -> float:
        """Add up each block's trace as if the blocks were orthogonal to one another (Yuan and Lin, 2006)."""
        sample = probe.sample
        # Of several classes' latents, only this share can vary apart.
        share = 1 - (sample.n_outputs - sample.free_outputs) / sample.n_outputs
        dimensions = self.ranks * share
        curvature = probe.curvature_at(theta) / share

        # A norm's Hessian has one eigenvalue along the block's own direction, and another in all directions across it.
        _, _, across, coupling, _ = derivative_rows(self.blocks, theta, lam, self._general)[:, self.starts[:-1]]
        radial = curvature + across + coupling
        radial = np.where(radial > 0, radial, curvature)
        traces = curvature / radial + (dimensions - 1) * curvature / (curvature + across)
        traces = np.where(self._penalized, traces, dimensions)

        slopes = slice(len(sample.intercepts), None)
        active = self._block_sums(np.abs(theta)) > 0
        total = sample.intercept_df + traces[slopes][active[slopes]].sum()
        return min(float(total), sample.tally.nobs * sample.n_outputs * share)

    def selected_model(self, theta: Array) -> SelectedModel:
        limits = self.blocks.coordinates
        penalized = self._by_latent(self._penalized) | (limits[:, L1] > 0)
        free = (theta != 0) | ~penalized
        if not isinstance(self.basis, Scaling):
            free = self._blocks_within(free)
        kept = np.flatnonzero(free)
        # Penalty factors say what to select. As weights here, one small factor would shrink all other terms away.
        ridge = penalized[kept].astype(float)
        return SelectedModel(self.basis.take(kept), theta[kept], ridge, limits[kept, LOWER], limits[kept, UPPER])

    def _blocks_within(self, chosen: Array) -> Array:
        """Extend a mask of latents to every block that touches only the coordinates that their own blocks touch.

        So whole blocks are selected, and under heredity each ancestor's own block too, even if it is zero.
        """
        active = self._by_latent(self._block_sums(chosen.astype(float)) > 0)
        touches = abs(self.basis.sparse())
        untouched = (active @ touches) == 0
        return self._by_latent(self._block_sums(touches @ untouched) == 0)

    def identify(self, theta: Array, lam: float, probe: Probe) -> Array:
        """Move the weight of each aliased column to those before it, wherever that costs no more."""
        # Far more latents than rows are all aliased, and it is the penalty that identifies them. So does any ridge.
        limit = np.clip(probe.sample.n * probe.sample.n_outputs, _ALWAYS_IDENTIFIED, _MAX_IDENTIFIED)
        if not 1 < len(theta) <= limit or (lam > 0 and self.blocks.table[:, RIDGE].any()):
            return theta
        aliased, directions = probe.aliases()
        if not len(aliased):
            return theta

        aliased, moves = _moves_to_zero(aliased, directions, theta)
        owners = self._block_of_latent()[aliased]
        lower, upper = self.blocks.coordinates[:, [LOWER, UPPER]].T
        # A whole term may repeat another, so its latents move together.
        for block in np.unique(owners):
            merged = theta + moves[owners == block].sum(axis=0)
            before, after = self.values(np.array([theta, merged]), np.full(2, lam))
            feasible = ((lower <= merged) & (merged <= upper)).all()
            if feasible and after <= before * (1 + _EQUAL_COST):
                theta = merged
        return theta


def _moves_to_zero(aliased: Array, directions: Array, theta: Array) -> tuple[Array, Array]:
    """Return the nonzero latents that are aliased, and for each a step that zeroes it and keeps the fitted values."""
    nonzero = theta[aliased] != 0
    aliased = aliased[nonzero]
    # Each row is the regression of an aliased latent's column on the sound ones.
    relations = -directions[nonzero]
    own_entries = (np.arange(len(aliased)), aliased)
    relations[own_entries] = 0.0
    largest = np.abs(relations).max(axis=1, keepdims=True)
    relations[np.abs(relations) < _NEGLIGIBLE_SHARE * largest] = 0.0
    relations[own_entries] = -1.0
    return aliased, theta[aliased, None] * relations
