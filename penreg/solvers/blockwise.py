"""The regularizer of every penalty that is a sum over blocks."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse

from penreg.arrays import Array, kernel_ready, starts_of
from penreg.kernels import descent
from penreg.kernels.descent import CURVATURE, L1, LEVEL, LINEAR, LOWER, POWER, RIDGE, STRETCH, UPPER, Blocks, Shapes
from penreg.solvers.basis import Basis, Scaling
from penreg.solvers.hessians import GramHessian, Hessian
from penreg.solvers.linalg import solve_aliased, whitener
from penreg.solvers.piecewise import Piecewise, Smooth
from penreg.solvers.regularizer import Probe, Quadratic, SelectedModel
from penreg.solvers.traces import ridge_trace

_MAX_IDENTIFIED = 3000


def free_blocks(starts: Array) -> Blocks:
    """Return blocks with no penalty and no bounds, to be filled in."""
    table, coordinates = np.zeros((len(starts) - 1, 3)), np.zeros((starts[-1], 4))
    table[:, STRETCH], coordinates[:, LOWER], coordinates[:, UPPER] = 1.0, -np.inf, np.inf
    return Blocks(starts, table, coordinates, Shapes(False, LINEAR, 0.0, LINEAR, 0.0))


class Blockwise(Piecewise):
    """The penalty that `penreg.kernels.descent` defines.

    Parameters
    ----------
    blocks : Blocks
    basis : Basis
    orthonormal : bool
        Whether the blocks are disjoint and whitened, so that Yuan and Lin's df applies.
    """

    needs_matrix = False

    def __init__(self, blocks: Blocks, basis: Basis, orthonormal: bool = False) -> None:
        self.blocks, self.basis, self.orthonormal, self.starts = blocks, basis, orthonormal, blocks.starts
        self._checked, shapes = blocks, blocks.shapes
        self.convex = shapes.outer == shapes.inner == LINEAR
        self.plain = self.convex and not shapes.by_norm and len(blocks.table) == len(blocks.coordinates)

    @cached_property
    def _sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    def _by_latent(self, by_block: Array) -> Array:
        return np.repeat(by_block, self._sizes, axis=-1)

    def _by_block(self, by_latent: Array) -> Array:
        return np.add.reduceat(by_latent, self.starts[:-1], axis=-1) if len(self._sizes) else by_latent

    @cached_property
    def _penalized(self) -> Array:
        table = self.blocks.table
        return (table[:, LEVEL] > 0) | (table[:, RIDGE] > 0)

    @cached_property
    def permanent(self) -> Array:  # type: ignore[override]
        return np.flatnonzero(~self._penalized | (self._by_block(np.abs(self.origin())) > 0))

    @cached_property
    def selects(self) -> bool:  # type: ignore[override]
        return bool(self.blocks.table[:, LEVEL].any() or not self._penalized.any())

    def restrict(self, blocks: Array, latents: Array) -> Blockwise:
        old = self.blocks
        restricted = Blocks(starts_of(self._sizes[blocks]), old.table[blocks], old.coordinates[latents], old.shapes)
        penalty = Blockwise(restricted, self.basis, self.orthonormal)
        if POWER in (old.shapes.outer, old.shapes.inner):
            # Zero is always a local minimum. Within a working set descent tries the jumps, and may refuse them.
            penalty._checked = restricted._replace(coordinates=restricted.coordinates.copy())
            penalty._checked.coordinates[:, CURVATURE] = np.inf
        return penalty

    def origin(self) -> Array:
        return np.minimum(np.maximum(self.blocks.coordinates[:, LOWER], 0.0), self.blocks.coordinates[:, UPPER])

    def bounds(self, size: int) -> tuple[Array, Array]:
        lower, upper = super().bounds(size)
        for side, limits in [(lower, self.blocks.coordinates[:, LOWER]), (upper, self.blocks.coordinates[:, UPPER])]:
            # A bounded latent is a positive multiple of one coordinate.
            finite = np.isfinite(limits)
            bounded, values = self.basis.expand(np.array([finite, np.where(finite, limits, 0.0)]))
            side[bounded != 0] = values[bounded != 0]
        return lower, upper

    def values(self, thetas: Array, lams: Array) -> Array:
        if self.plain:
            table = self.blocks.table
            return lams * (np.abs(thetas) @ table[:, LEVEL] + (thetas * thetas) @ table[:, RIDGE] / 2)
        return descent.values(self.blocks, kernel_ready(thetas), kernel_ready(lams))

    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        measure = descent.plain_violations if self.plain else descent.violations
        return measure(self._checked, kernel_ready(thetas), kernel_ready(gradients), kernel_ready(lams))

    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        levels = descent.entry_levels(self.blocks, kernel_ready(gradient))
        levels[~self._penalized] = 0.0
        # At its very level, a jump ties with zero.
        return levels * (1 + 1e-9) if POWER in (self.blocks.shapes.outer, self.blocks.shapes.inner) else levels

    def _curvatures(self, hessian: Hessian) -> Array:
        if "curvatures" not in hessian.memo:
            hessian.memo["curvatures"] = curvatures = hessian.diagonal()
            if self.blocks.shapes.by_norm:
                descent.block_curvatures(*hessian.for_kernel(), self.starts, curvatures)
        return hessian.memo["curvatures"]

    def sweep(self, problem: Quadratic, max_sweeps: int) -> int:
        hessian, damping, thetas, gradients, lams, tolerances, chained = problem
        gram, rows, indices, state = hessian.for_kernel()
        model = descent.Model.around(state, self._curvatures(hessian), damping, len(self._sizes))
        general = None if self.plain else True
        return descent.descend(
            gram, rows, indices, model, self.blocks, general, thetas, gradients, lams, tolerances, chained, max_sweeps
        )

    def smooth(self, theta: Array, lam: float) -> Smooth:
        rows = descent.derivatives(self.blocks, kernel_ready(theta), float(lam))
        free = np.flatnonzero(rows[0])
        _, gradient, diagonal, coupling, along = rows[:, free]
        if not (diagonal.any() or coupling.any()):
            return Smooth(free, gradient, None)
        owners = self._by_latent(np.arange(len(self._sizes)))[free]
        shape, starts = (len(free), len(self._sizes)), np.arange(len(free) + 1)
        left, right = (scipy.sparse.csr_array((v, owners, starts), shape) for v in (coupling * along, along))
        return Smooth(free, gradient, scipy.sparse.diags_array(diagonal) + left @ right.T)

    def walk(self, theta: Array, step: Array, lam: float, lengths: Array) -> tuple[Array, float]:
        table, limits, by_norm = self.blocks.table, self.blocks.coordinates, self.blocks.shapes.by_norm
        held = lam * table[:, LEVEL] > 0
        kinked = lam * limits[:, L1] > 0 if by_norm else self._by_latent(held)
        low = np.where(kinked & (theta > 0), np.maximum(limits[:, LOWER], 0), limits[:, LOWER])
        high = np.where(kinked & (theta < 0), np.minimum(limits[:, UPPER], 0), limits[:, UPPER])
        wall, vanish = np.where(step > 0, high, low), np.full(len(theta), np.inf)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            reach = np.where(step != 0, (wall - theta) / step, np.inf)
            if by_norm:
                inward = -self._by_block(theta * step)
                vanish = self._by_latent(np.where(held & (inward > 0), self._by_block(theta**2) / inward, np.inf))
        kink = float(min(reach.min(initial=np.inf), vanish.min(initial=np.inf)))
        lengths = np.append(lengths, min(kink, 1.0))[:, None]
        points = np.where(lengths >= reach, wall, theta + lengths * step)
        return np.where(lengths >= vanish, self.origin(), points), kink

    def df(self, theta: Array, lam: float, probe: Probe) -> float:
        if lam > 0 and self.plain and not self.blocks.table[:, RIDGE].any():
            return self._count(theta, probe)
        bounded = np.isfinite(self.blocks.coordinates[:, [LOWER, UPPER]]).any()
        if lam > 0 and self.orthonormal and not bounded:
            return self._yuan_lin(theta, lam, probe)
        if lam > 0 and not self.selects and not bounded and probe.sample.family.quadratic:
            hessian = probe.hessian_at(theta)
            if isinstance(hessian, GramHessian):
                return ridge_trace(hessian, self._by_latent(self.blocks.table[:, RIDGE]), lam)
        return super().df(theta, lam, probe)

    def _count(self, theta: Array, probe: Probe) -> float:
        """Count the lasso's free coefficients; one class's is redundant where nothing is penalized."""
        limits, sample = self.blocks.coordinates, probe.sample
        moving = (theta != 0) & (theta > limits[:, LOWER]) & (theta < limits[:, UPPER])
        fixed = ~self._penalized
        kept = np.count_nonzero(moving[fixed][len(sample.intercepts) :])
        if sample.family.symmetric:
            kept = min(kept, (fixed.sum() - len(sample.intercepts)) // sample.n_outputs * (sample.n_outputs - 1))
        return float(sample.intercept_df + kept + np.count_nonzero(moving & ~fixed))

    def _yuan_lin(self, theta: Array, lam: float, probe: Probe) -> float:
        """Return each block's trace formula as if the blocks were orthogonal to one another."""
        sample = probe.sample
        _, _, across, coupling, _ = descent.derivatives(self.blocks, kernel_ready(theta), lam)[:, self.starts[:-1]]
        share = 1 - sample.family.symmetric / sample.n_outputs
        h, active = probe.curvature_at(theta) / share, self._by_block(np.abs(theta)) > 0
        radial = np.where(h + across + coupling > 0, h + across + coupling, h)
        by_block = h / radial + (self._sizes * share - 1) * h / (h + across)
        by_block = np.where(self._penalized, by_block, self._sizes * share)[len(sample.intercepts) :]
        total = sample.intercept_df + by_block[active[len(sample.intercepts) :]].sum()
        return min(float(total), sample.tally.nobs * sample.n_outputs * share)

    def selected_model(self, theta: Array) -> SelectedModel:
        limits = self.blocks.coordinates
        # Penalty factors say what to select. As weights here, one small factor would shrink all other terms away.
        ridge = 1.0 * (self._by_latent(self._penalized) | (limits[:, L1] > 0))
        free = (theta != 0) | (ridge == 0)
        if not isinstance(self.basis, Scaling):
            # Whole blocks are selected. Under heredity that takes in each ancestor's own block, even if it is zero.
            active = self._by_latent(self._by_block(1.0 * free) > 0)
            reach = abs(self.basis.sparse())
            left_out = (active @ reach) == 0
            free = self._by_latent(self._by_block(reach @ left_out) == 0)
        kept = np.flatnonzero(free)
        return SelectedModel(self.basis.take(kept), theta[kept], ridge[kept], limits[kept, LOWER], limits[kept, UPPER])

    def identify(self, theta: Array, lam: float, probe: Probe) -> Array:
        """Move the weight of each aliased column to those before it, wherever that costs no more."""
        # Far more latents than rows are all aliased, and it is the penalty that identifies them.
        limit = np.clip(probe.sample.n * probe.sample.n_outputs, 500, _MAX_IDENTIFIED)
        if not 1 < len(theta) <= limit or (lam > 0 and self.blocks.table[:, RIDGE].any()):
            return theta
        gram = probe.design_gram()
        if solve_aliased(gram, theta)[1] == len(theta):
            return theta
        factor, _ = whitener(gram)
        aliased = np.flatnonzero((factor.diagonal() == 0) & (theta != 0))
        shares = gram[aliased] @ factor.T @ factor
        shares[np.abs(shares) < 1e-9 * np.abs(shares).max(axis=1, keepdims=True)] = 0.0
        shares[np.arange(len(aliased)), aliased] = -1.0
        moves, lams = theta[aliased, None] * shares, np.full(2, lam)
        # A whole term may repeat another, so its latents move together.
        owners = self._by_latent(np.arange(len(self._sizes)))[aliased]
        lower, upper = self.blocks.coordinates[:, [LOWER, UPPER]].T
        for block in np.unique(owners):
            merged = theta + moves[owners == block].sum(axis=0)
            before, after = self.values(np.array([theta, merged]), lams)
            if after <= before * (1 + 1e-11) and ((lower <= merged) & (merged <= upper)).all():
                theta = merged
        return theta
