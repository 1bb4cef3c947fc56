"""The working set: the blocks that may be nonzero, with the loss and the penalty restricted to them.

A sparse solution uses few of the columns, so Newton steps work on those alone. The other blocks are held at zero, and
`penreg.solvers.follower` checks afterwards that they belong there.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from penreg.arrays import Array, kernel_ready, runs
from penreg.errors import SizeError
from penreg.solvers.basis import Scaling
from penreg.solvers.design_loss import DesignLoss
from penreg.solvers.hessians import GramHessian, Hessian, RowHessian
from penreg.solvers.level_hessian import LevelHessian, level_latents
from penreg.solvers.linalg import aliases_of, last_aliased
from penreg.solvers.losses import Evaluation, GramLoss, WorkingLoss
from penreg.solvers.regularizer import Regularizer
from penreg.solvers.solver_data import MIN_LEVELS, InMemorySolverData, SolverData
from penreg.solvers.summed_loss import SummedLoss

#: Limits on memory: a `GramHessian` of this size takes 1.2 GB, and a `RowHessian` of this many cells 8 GB.
MAX_MATRIX_SIZE = 12_000
MAX_ROW_CELLS = 1_000_000_000
#: The most latents beside a factor's levels in a `LevelHessian`, which factors a dense matrix of that size.
MAX_BORDER = 6000

# The remaining constants choose among the forms of the Hessian, and affect only the speed.
#: Up to this size a matrix always beats descent on the rows.
_SMALL_MATRIX = 1200
#: Reading a cell of a sparse column, through its index, costs about this many reads of a dense one.
_SPARSE_READ_COST = 4
#: A matrix is preferred until it has this many entries for each cell of the columns. The limit is lower under a
#: `Mixing`, since mixing a Gram's rows and columns costs about as much again as forming it.
_ENTRIES_PER_CELL_SCALED = 3
_ENTRIES_PER_CELL_MIXED = 1.2
#: Levels are eliminated only if the latents' columns fill at most this share of their cells.
_MAX_FILL_WITH_LEVELS = 0.25


def latents_of(regularizer: Regularizer, blocks: Array) -> Array:
    """Return the latents of some blocks, block by block."""
    firsts = regularizer.starts[blocks]
    return runs(firsts, regularizer.starts[blocks + 1] - firsts)


def make_loss(sample: SolverData, single: bool = False) -> WorkingLoss:
    """Return the cheapest form of a sample's loss, in single precision only if allowed."""
    if sample.sums is not None:
        return GramLoss(sample)
    if isinstance(sample, InMemorySolverData):
        return DesignLoss(sample, single)
    return SummedLoss(sample)


class WorkingSet:
    """A set of blocks that only grows, so that earlier latents keep their positions.

    Points, gradients and Hessians are along the members' latents, unless a method says otherwise.

    Attributes
    ----------
    regularizer : Regularizer
        On all blocks, of which there are `n_all_blocks`, with `n_all_latents` latents.
    single : bool
        Whether to work in single precision, as far as the loss can.
    blocks, latents : ndarray
        The members, numbered as in the whole regularizer, in order of admission.
    is_member : ndarray of shape (n_all_blocks,)
    loss : WorkingLoss
        On the coordinates that the members reach.
    penalty : Regularizer
        Restricted to the members.
    basis : Basis
        Maps the members' latents onto the loss's coordinates.
    hessian : Hessian or None
        The one that was computed last.
    unpenalized_df : float or None
        The df at lam = 0, if the columns are too nearly collinear for a Hessian to show it.
    """

    def __init__(self, sample: SolverData, regularizer: Regularizer, blocks: Array, single: bool = False) -> None:
        self.sample = sample
        self.regularizer = regularizer
        self.single = single
        self.n_all_blocks = len(regularizer.starts) - 1
        self.n_all_latents = int(regularizer.starts[-1])
        self.loss = make_loss(sample, single)
        self.is_member = np.zeros(self.n_all_blocks, bool)
        self.blocks = np.zeros(0, np.int64)
        self.latents = np.zeros(0, np.int64)
        self.hessian: Hessian | None = None
        self.unpenalized_df: float | None = None
        self._is_reached = np.zeros(sample.layout.size, bool)
        self.admit(blocks)

    @property
    def has_all_blocks(self) -> bool:
        return len(self.blocks) == self.n_all_blocks

    def admit(self, blocks: Array) -> None:
        """Add blocks that are not yet members."""
        latents = latents_of(self.regularizer, blocks)
        self.is_member[blocks] = True
        self.blocks = np.concatenate([self.blocks, blocks])
        self.latents = np.concatenate([self.latents, latents])

        # Where blocks overlap, the loss may have some of their coordinates already.
        full_basis = self.regularizer.basis
        coordinates = full_basis.take(latents).coordinates()
        coordinates = coordinates[~self._is_reached[coordinates]]
        self._is_reached[coordinates] = True
        self.loss.add(coordinates)
        self.basis = full_basis.take(self.latents).onto(self.loss.coordinates)
        self.penalty = self.regularizer.restrict(self.blocks, self.latents)

    def padded(self, thetas: Array) -> Array:
        """Extend one point, or a batch, from before an admission with zeros."""
        longer = np.zeros((*thetas.shape[:-1], len(self.latents)))
        longer[..., : thetas.shape[-1]] = thetas
        return longer

    def full_thetas(self, thetas: Array) -> Array:
        """Return a batch of points, perhaps from before an admission, along all of the regularizer's latents."""
        full = np.zeros((len(thetas), self.n_all_latents))
        full[:, self.latents[: thetas.shape[1]]] = thetas
        return full

    def evaluate(self, thetas: Array) -> Evaluation:
        """Return the losses and the gradients at points of shape (batch, latents)."""
        losses, gradients, caches = self.loss.evaluate(self.basis.expand(thetas))
        return Evaluation(losses, kernel_ready(self.basis.contract(gradients)), caches)

    def full_gradients(self, caches: Sequence[Array]) -> Array:
        """Return the gradients along all of the regularizer's latents, given the caches from `evaluate`."""
        return self.regularizer.basis.contract(self.loss.full_gradients(caches))

    def curvature_at(self, theta: Array) -> float:
        """Linearize the loss at a point, and return its mean curvature there."""
        return self.loss.linearize(self.basis.expand(theta[None])[0])

    def aliases(self) -> tuple[Array, Array]:
        """Return the latents whose columns repeat earlier ones, and for each a step that moves no fitted value.

        The step raises that latent by one, and no other such latent. No curvature may have been asked for yet.
        """
        levels = self.levels_to_eliminate()
        if levels is not None and isinstance(self.loss, DesignLoss):
            return last_aliased(LevelHessian(self.loss, self.basis, levels).null_directions())
        return aliases_of(self._on_latents(self.loss.hessian()))

    def current_hessian(self, theta: Array) -> Hessian:
        """Return the last Hessian, wherever it was computed; or that at `theta`, if members have joined since."""
        if self.hessian is None or self.hessian.size < len(self.latents):
            return self.hessian_at(theta, exact=False)
        return self.hessian

    def hessian_at(self, theta: Array, exact: bool = True) -> Hessian:
        """Return the Hessian at a point, or one at hand nearby, reusing as much of the last one as still holds."""
        last = self.hessian
        if last is not None and last.size == len(self.latents) and self.sample.family.quadratic:
            return last
        linearize = self.loss.linearize if exact else self.loss.linearize_near
        linearize(self.basis.expand(theta[None])[0])
        return self.linearized_hessian()

    def linearized_hessian(self) -> Hessian:
        """Return the Hessian for the curvature that the loss holds now."""
        last = self.hessian
        loss = self.loss
        is_constant = self.sample.family.quadratic
        same_members = last is not None and last.size == len(self.latents)
        if same_members and isinstance(last, RowHessian) and isinstance(loss, DesignLoss):
            last.reweight(loss)
            return last
        levels = self.levels_to_eliminate()
        if levels is not None and isinstance(loss, DesignLoss):
            self.hessian = LevelHessian(loss, self.basis, levels)
        elif self._prefers_rows() and isinstance(loss, DesignLoss):
            self.hessian = RowHessian(loss, self.basis)
        elif is_constant and isinstance(last, GramHessian):
            last.extend(self._hessian_rows_from(last.size), self.n_all_latents)
            return last
        else:
            matrix = self._on_latents(loss.hessian())
            self.hessian = GramHessian(matrix.astype(np.float32 if self.single else float, copy=False))
        return self.hessian

    def _on_latents(self, matrix: Array) -> Array:
        """Return ``M matrix M'``, for the basis M and a symmetric matrix on the loss's coordinates."""
        product = self.basis.contract(self.basis.contract(matrix).T)
        # It is symmetric, so a transpose gives C order without a copy.
        return product if product.flags.c_contiguous else product.T

    def _hessian_rows_from(self, first: int) -> Array:
        """Return the rows of a quadratic loss's Hessian for the latents from `first` on."""
        added = self.basis.take(np.arange(first, len(self.latents)))
        reached = added.coordinates()
        reached_by_latent = self.basis.contract(self.loss.hessian(reached))
        return added.onto(reached).contract(reached_by_latent.T).T

    def levels_to_eliminate(self) -> Array | None:
        """Return the latents that are levels of the sample's large factor, if a `LevelHessian` suits the members."""
        if not (len(self.sample.levels) and isinstance(self.loss, DesignLoss) and self.regularizer.takes_levels):
            return None
        size = len(self.latents)
        levels = level_latents(self.loss, self.basis)
        if len(levels) < MIN_LEVELS or size - len(levels) > MAX_BORDER:
            return None
        cells = self._cells_of_rows(self.loss)
        return levels if cells <= min(_MAX_FILL_WITH_LEVELS * size * self.sample.n, MAX_ROW_CELLS) else None

    def _prefers_rows(self) -> bool:
        """Tell whether a sweep over the rows is cheaper than one over a matrix; refuse if neither fits."""
        size = len(self.latents)
        if size <= _SMALL_MATRIX:
            return False
        cells = self._cost_of_rows()
        if size > MAX_MATRIX_SIZE:
            if cells > MAX_ROW_CELLS:
                raise SizeError(
                    f"This fit needs {size:,} coefficients in play at once, and the limit for such a model is "
                    f"{MAX_MATRIX_SIZE:,}. Use a larger lam or lam_min_ratio, or fewer columns."
                )
            return True
        entries_per_cell = _ENTRIES_PER_CELL_SCALED if isinstance(self.basis, Scaling) else _ENTRIES_PER_CELL_MIXED
        return size * size > entries_per_cell * cells

    def _cost_of_rows(self) -> float:
        """Return the cost of a sweep over a `RowHessian`, in dense cells; infinite if there can be none."""
        if not isinstance(self.loss, DesignLoss) or self.regularizer.needs_matrix:
            return np.inf
        cells = self._cells_of_rows(self.loss)
        is_dense = self.loss.columns.design.filled()[self.loss.slots].min() == self.sample.n
        return cells if is_dense else _SPARSE_READ_COST * cells

    def _cells_of_rows(self, loss: DesignLoss) -> float:
        """Return a bound on the nonzero cells in the latents' columns."""
        filled = loss.columns.design.filled()[loss.slots]
        # A latent's column has at most the cells of all the columns that it combines.
        cells_by_latent = (self.basis.sparse() != 0) @ filled.astype(float)
        return float(np.minimum(cells_by_latent, self.sample.n).sum())


def eliminates_levels(sample: SolverData, regularizer: Regularizer) -> bool:
    """Tell whether a working set of all the regularizer's blocks would have a `LevelHessian`."""
    if not len(sample.levels):
        return False
    every_block = np.arange(len(regularizer.starts) - 1)
    return WorkingSet(sample, regularizer, every_block).levels_to_eliminate() is not None
