"""The regularizer of every penalty that is a sum over blocks."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse

from penreg.arrays import Array, kernel_ready, starts_of
from penreg.kernels import descent
from penreg.kernels.descent import (
    CURVATURE,
    L1,
    LEVEL,
    LINEAR,
    LOWER,
    POWER,
    RIDGE,
    STRETCH,
    UPPER,
    Blocks,
    Shapes,
)
from penreg.solvers.basis import Basis
from penreg.solvers.hessians import GramHessian, Hessian
from penreg.solvers.linalg import whitener
from penreg.solvers.piecewise import Piecewise, Smooth
from penreg.solvers.regularizer import Probe, Quadratic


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
        shapes = blocks.shapes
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
        coordinates = old.coordinates[latents]
        coordinates[:, CURVATURE] = np.inf  # within a working set, descent itself tries the jumps from zero
        restricted = Blocks(starts_of(self._sizes[blocks]), old.table[blocks], coordinates, old.shapes)
        return Blockwise(restricted, self.basis, self.orthonormal)

    def origin(self) -> Array:
        return np.minimum(
            np.maximum(self.blocks.coordinates[:, LOWER], 0.0), self.blocks.coordinates[:, UPPER]
        )

    def values(self, thetas: Array, lams: Array) -> Array:
        if self.plain:
            table = self.blocks.table
            return lams * (np.abs(thetas) @ table[:, LEVEL] + (thetas * thetas) @ table[:, RIDGE] / 2)
        return descent.values(self.blocks, kernel_ready(thetas), kernel_ready(lams))

    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        measure = descent.plain_violations if self.plain else descent.violations
        return measure(self.blocks, kernel_ready(thetas), kernel_ready(gradients), kernel_ready(lams))

    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        levels = descent.entry_levels(self.blocks, kernel_ready(gradient))
        levels[~self._penalized] = 0.0
        # At its very level, a jump ties with zero.
        return (
            levels * (1 + 1e-9) if POWER in (self.blocks.shapes.outer, self.blocks.shapes.inner) else levels
        )

    def _curvatures(self, hessian: Hessian) -> Array:
        if "curvatures" not in hessian.memo:
            hessian.memo["curvatures"] = curvatures = hessian.diagonal()
            if self.blocks.shapes.by_norm:
                descent.block_curvatures(*hessian.for_kernel(), self.starts, curvatures)
        return hessian.memo["curvatures"]

    def sweep(self, problem: Quadratic, max_sweeps: int) -> int:
        hessian, damping, *batch = problem
        general = None if self.plain else True
        curvatures = self._curvatures(hessian)
        return descent.descend(
            *hessian.for_kernel(), curvatures, damping, self.blocks, general, *batch, max_sweeps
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
                vanish = self._by_latent(
                    np.where(held & (inward > 0), self._by_block(theta**2) / inward, np.inf)
                )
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
        hessian = probe.hessian_at(theta)
        if lam > 0 and not self.selects and not bounded and isinstance(hessian, GramHessian):
            return (
                self._ridge_df(lam, hessian)
                if probe.sample.family.quadratic
                else self.stein_df(theta, lam, hessian)
            )
        return self.stein_df(theta, lam, hessian)

    def _count(self, theta: Array, probe: Probe) -> float:
        """Count the lasso's free coefficients; one class's is redundant where nothing is penalized."""
        limits, sample = self.blocks.coordinates, probe.sample
        moving = (theta != 0) & (theta > limits[:, LOWER]) & (theta < limits[:, UPPER])
        fixed = ~self._penalized
        kept = np.count_nonzero(moving[fixed][len(sample.intercepts) :])
        if sample.family.symmetric:
            kept = min(
                kept, (fixed.sum() - len(sample.intercepts)) // sample.n_outputs * (sample.n_outputs - 1)
            )
        return float(sample.intercept_df + kept + np.count_nonzero(moving & ~fixed))

    def _yuan_lin(self, theta: Array, lam: float, probe: Probe) -> float:
        """Return each block's trace formula as if the blocks were orthogonal to one another."""
        sample = probe.sample
        _, _, across, coupling, _ = descent.derivatives(self.blocks, kernel_ready(theta), lam)[
            :, self.starts[:-1]
        ]
        share = 1 - sample.family.symmetric / sample.n_outputs
        h, active = probe.curvature_at(theta) / share, self._by_block(np.abs(theta)) > 0
        radial = np.where(h + across + coupling > 0, h + across + coupling, h)
        by_block = h / radial + (self._sizes * share - 1) * h / (h + across)
        by_block = np.where(self._penalized, by_block, self._sizes * share)[len(sample.intercepts) :]
        total = sample.intercept_df + by_block[active[len(sample.intercepts) :]].sum()
        return min(float(total), sample.n * sample.n_outputs * share)

    def _ridge_df(self, lam: float, hessian: GramHessian) -> float:
        """Return the trace formula from one eigendecomposition, which serves every lam."""
        if "spectrum" not in hessian.memo:
            ridge = self._by_latent(self.blocks.table[:, RIDGE])
            free, shrunk = np.flatnonzero(ridge == 0), np.flatnonzero(ridge)
            factor, _ = whitener(hessian.block(free))
            explained = hessian.matrix[np.ix_(shrunk, free)] @ factor.T
            rest = (hessian.block(shrunk) - explained @ explained.T) / np.sqrt(
                np.outer(ridge[shrunk], ridge[shrunk])
            )
            hessian.memo["spectrum"] = np.count_nonzero(factor.diagonal()), np.linalg.eigvalsh(rest).clip(0)
        rank, eigenvalues = hessian.memo["spectrum"]
        return float(rank + (eigenvalues / (eigenvalues + lam)).sum())

    def identify(self, theta: Array, lam: float, probe: Probe) -> Array:
        """Move the weight of each aliased column to those before it, wherever that costs no more."""
        moving = np.flatnonzero((theta != 0) | ~self._by_latent(self._penalized))
        if len(moving) < 2 or (lam > 0 and self.blocks.table[:, RIDGE].any()):
            return theta
        hessian = probe.hessian_at(self.origin())  # at the fit, separation would pass for aliasing
        if not isinstance(hessian, GramHessian):
            return theta
        moving = moving[np.argsort(self._by_latent(self._penalized)[moving], kind="stable")]
        gram = hessian.block(moving)
        factor, _ = whitener(gram)
        limits, lams = self.blocks.coordinates, np.full(2, lam)
        for aliased in np.flatnonzero(factor.diagonal() == 0)[:100]:
            shares = factor.T @ (factor @ gram[aliased])
            merged = theta.copy()
            merged[moving] += theta[moving[aliased]] * np.where(
                np.abs(shares) > 1e-9 * np.abs(shares).max(), shares, 0
            )
            merged[moving[aliased]] = 0.0
            before, after = self.values(np.array([theta, merged]), lams)
            if (
                after <= before * (1 + 1e-11)
                and (merged >= limits[:, LOWER]).all()
                and (merged <= limits[:, UPPER]).all()
            ):
                theta = merged
        return theta
