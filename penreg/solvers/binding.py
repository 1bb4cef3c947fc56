"""Binds a block penalty to a sample: which latents form each block, and what each block costs.

The latents are the standardized coefficients or, for a penalty on each term's part of the linear predictor, the
coordinates in an orthonormal basis of each block. Either way the result is a `Blockwise` regularizer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array, Ragged, starts_of
from penreg.kernels.blocks import CURVATURE, L1, LEVEL, LOWER, RIDGE, UPPER, Shapes
from penreg.penalties.base import BlockPenaltySpec, BlockUnit, block_columns
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.basis import Basis, DenseMixing, Mixing, Scaling
from penreg.solvers.blockwise import Blockwise, free_blocks
from penreg.solvers.collinear import mean_squares
from penreg.solvers.regularizer import leading_intercepts
from penreg.solvers.solver_data import SolverData
from penreg.solvers.whitening import LevelBasis, Whitening, conditioned, level_bases

#: Up to this many cells, a whitened basis is quicker held in full. This was chosen by timing.
_MAX_DENSE_BASIS = 50_000


class PenaltyWeights(NamedTuple):
    """Multipliers of the penalty. An infinite one excludes.

    Attributes
    ----------
    groups : ndarray of shape (n_groups,)
    columns : ndarray of shape (n_outputs, p)
    """

    groups: Array
    columns: Array


class _Latents(NamedTuple):
    """The latents of a block penalty. Only the basis includes the intercepts.

    Attributes
    ----------
    basis : Basis
    sizes, multipliers : ndarray of shape (n_blocks,)
        How many latents each block has, and the multiplier of its penalty.
    l1_weights : ndarray of shape (n_latents,)
        The multiplier of the penalty on each latent's absolute value.
    columns, scales : ndarray of shape (n_latents,)
        A latent that can be bounded is the coefficient of this column, times this scale.
    mean_squares : ndarray of shape (n_latents,)
        The mean square of what each latent multiplies.
    ranks : ndarray of shape (n_blocks,)
        The dimension that each block's latents span.
    """

    basis: Basis
    sizes: Array
    multipliers: Array
    l1_weights: Array
    columns: Array
    scales: Array
    mean_squares: Array
    ranks: Array


def block_regularizer(
    block_spec: BlockPenaltySpec, structure: PenaltyStructure, sample: SolverData, weights: PenaltyWeights | None = None
) -> Blockwise:
    """Return the regularizer of a block penalty, with any adaptive `weights` on top of the user's factors."""
    factors = PenaltyWeights(structure.factors, np.tile(structure.column_factors, (sample.n_outputs, 1)))
    if weights is not None:
        factors = PenaltyWeights(
            groups=_reweighted(factors.groups, weights.groups), columns=_reweighted(factors.columns, weights.columns)
        )
    make_latents = _whitened_latents if block_spec.whitened else _scaled_latents
    latents = make_latents(block_spec, structure, sample, factors)

    # Each intercept is an unpenalized block of one latent.
    n_intercepts = len(leading_intercepts(structure, sample))
    slopes = slice(n_intercepts, None)
    ones = np.ones(n_intercepts, np.int64)
    blocks = free_blocks(starts_of(np.concatenate([ones, latents.sizes])))
    blocks.table[slopes, LEVEL] = block_spec.strength * latents.multipliers
    blocks.table[slopes, RIDGE] = block_spec.ridge * latents.multipliers
    blocks.coordinates[slopes, L1] = block_spec.l1 * latents.l1_weights
    blocks.coordinates[slopes, CURVATURE] = sample.curvature * latents.mean_squares
    if structure.bounds is not None:
        blocks.coordinates[slopes, [LOWER, UPPER]] = (structure.bounds[:, latents.columns] * latents.scales).T
    blocks = blocks._replace(shapes=_kernel_shapes(block_spec, latents.sizes))

    overlapping = block_spec.includes_ancestors and len(structure.groups.ancestors.values) > 0
    orthonormal = block_spec.whitened and block_spec.strength > 0 and not overlapping
    return Blockwise(blocks, latents.basis, orthonormal, ranks=np.concatenate([ones, latents.ranks]))


def _reweighted(factors: Array, weights: Array) -> Array:
    """Return factors times weights, where a factor that keeps a term in or out overrules its weight."""
    return factors * np.where((factors == 0) | np.isinf(factors), 1.0, weights)


def _kernel_shapes(block_spec: BlockPenaltySpec, sizes: Array) -> Shapes:
    # The norm of one latent is an absolute value, which has the faster kernel.
    by_norm = block_spec.by_norm and (block_spec.l1 > 0 or sizes.max(initial=1) > 1)
    return Shapes(
        by_norm=bool(by_norm),
        outer=block_spec.outer.code,
        outer_parameter=block_spec.outer.parameter,
        inner=block_spec.inner.code,
        inner_parameter=block_spec.inner.parameter,
    )


def column_scales(structure: PenaltyStructure, sample: SolverData) -> Array:
    """Return the scales s for which ``t = s * b``; zero for a column that can do nothing."""
    scales = np.sqrt(sample.variance) if structure.standardize else (sample.variance > 0).astype(float)
    if not sample.centred:
        # Without an intercept, the first constant column stands in for one.
        constants = np.flatnonzero((sample.variance == 0) & (sample.mean != 0))
        if len(constants):
            scales[constants[0]] = abs(sample.mean[constants[0]]) if structure.standardize else 1.0
    return scales


def _scaled_latents(
    block_spec: BlockPenaltySpec, structure: PenaltyStructure, sample: SolverData, factors: PenaltyWeights
) -> _Latents:
    """Return blocks whose latents are the standardized coefficients."""
    groups = structure.groups
    scales = column_scales(structure, sample)
    outputs, columns = _usable_coefficients(block_spec, structure, factors, scales > 0)
    # A constant has no SD, so standardizing leaves it unpenalized.
    unpenalized = (sample.variance[columns] == 0) & structure.standardize
    l1_weights = np.where(unpenalized, 0.0, factors.columns[outputs, columns])

    if block_spec.by_column:
        sizes = np.ones(len(columns), np.int64)
        multipliers = l1_weights
    else:
        members, sizes = np.unique(groups.of_column[columns], return_counts=True)
        multipliers = factors.groups[members] * groups.columns.sizes[members] ** block_spec.size_power
        one_unpenalized_column = (sizes == sample.n_outputs) & (l1_weights[starts_of(sizes)[:-1]] == 0)
        multipliers[one_unpenalized_column] = 0.0

    intercepts = leading_intercepts(structure, sample)
    scales = scales[columns]
    targets = np.concatenate([intercepts, sample.layout.slopes(outputs, columns)])
    return _Latents(
        basis=Scaling(targets, np.concatenate([np.ones(len(intercepts)), 1 / scales]), sample.layout.size),
        sizes=sizes,
        multipliers=multipliers,
        l1_weights=l1_weights if block_spec.l1 else np.zeros(len(columns)),
        columns=columns,
        scales=scales,
        mean_squares=mean_squares(sample)[columns] / scales**2,
        ranks=sizes,
    )


def _usable_coefficients(
    block_spec: BlockPenaltySpec, structure: PenaltyStructure, factors: PenaltyWeights, varying: Array
) -> tuple[Array, Array]:
    """Return the output and the column of each coefficient that may be nonzero, block by block."""
    if block_spec.by_column:
        order = np.arange(len(varying))
        usable = np.isfinite(factors.columns)
    else:
        order = structure.groups.columns.values
        # A single coefficient's weight counts only if its absolute value is penalized.
        usable = np.isfinite(factors.columns) if block_spec.l1 else np.ones(factors.columns.shape, bool)
        usable &= np.isfinite(factors.groups)[structure.groups.of_column]
    usable &= varying
    positions, outputs = np.nonzero(usable[:, order].T)
    return outputs, order[positions]


class BlockBases(NamedTuple):
    """The bases of all groups' blocks. The large factors are in `factors`, by group, and are empty in `whitening`."""

    whitening: Whitening
    factors: dict[int, LevelBasis]


def bases_of(structure: PenaltyStructure, sample: SolverData, unit: BlockUnit) -> BlockBases:
    """Return a basis of each group's block, which is computed once for a sample."""
    part = None if structure.foreign is None else structure.foreign.tobytes()
    key = (id(structure.groups), unit, part)
    if key not in sample.memo:
        blocks = block_columns(structure, unit)
        factors = level_bases(sample, blocks)
        if factors:
            sizes = blocks.sizes
            sizes[list(factors)] = 0
            blocks = Ragged(starts_of(sizes), blocks.values[sizes[blocks.owners] > 0])
        sample.memo[key] = BlockBases(Whitening(sample, blocks), factors)
    return sample.memo[key]


def whitening_of(structure: PenaltyStructure, sample: SolverData, unit: BlockUnit) -> Whitening:
    """Return an orthonormal basis of each group's block, even of a large factor."""
    whitening, factors = bases_of(structure, sample, unit)
    return Whitening(sample, block_columns(structure, unit)) if factors else whitening


def owned_slots(structure: PenaltyStructure, blocks: Ragged) -> Array:
    """Tell whether each column of each block is the group's own, and not an ancestor's."""
    return structure.groups.of_column[blocks.values] == blocks.owners


def well_conditioned(sample: SolverData, structure: PenaltyStructure, block_spec: BlockPenaltySpec) -> SolverData:
    """Return a sample that gives the same fits under a block penalty, more accurately."""
    if not block_spec.whitened:
        return sample
    whitening = bases_of(structure, sample, block_spec.unit).whitening
    return conditioned(sample, whitening, owned_slots(structure, whitening.blocks))


def _whitened_latents(
    block_spec: BlockPenaltySpec, structure: PenaltyStructure, sample: SolverData, factors: PenaltyWeights
) -> _Latents:
    """Return blocks whose latents have the SD of their part of the linear predictor as their norm."""
    bases = bases_of(structure, sample, block_spec.unit)
    vectors, owners, columns = _usable_vectors(structure, bases, factors.groups)

    members, sizes = np.unique(owners, return_counts=True)
    ranks = sizes.copy()
    for block, basis in bases.factors.items():
        ranks[members == block] = basis.rank
    multipliers = factors.groups[members] * ranks**block_spec.size_power

    constant = None if sample.centred else bases.whitening.constant(sample)
    if constant is not None:
        # Some term's columns add up to a constant, which stands in for the intercept and is not penalized.
        vectors = sparse.vstack([constant, vectors], format="csr")
        columns = np.append(constant.indices[0], columns)
        sizes = np.append(1, sizes)
        ranks = np.append(1, ranks)
        multipliers = np.append(0.0, multipliers)

    columns = np.repeat(columns, sample.n_outputs)
    scales = np.where(sample.variance > 0, np.sqrt(sample.variance), np.abs(sample.mean))
    return _Latents(
        basis=_basis_for_each_output(vectors, leading_intercepts(structure, sample), sample),
        sizes=sizes * sample.n_outputs,
        multipliers=multipliers,
        l1_weights=np.zeros(len(columns)),
        columns=columns,
        scales=scales[columns],
        mean_squares=np.ones(len(columns)),
        ranks=ranks * sample.n_outputs,
    )


def _usable_vectors(
    structure: PenaltyStructure, bases: BlockBases, factors: Array
) -> tuple[sparse.csr_array, Array, Array]:
    """Return the basis vectors of the blocks that may be nonzero, in order, and each one's block and column."""
    whitening = bases.whitening
    owners = whitening.blocks.owners
    slots = _usable_slots(structure, whitening, owners, factors)
    vectors = whitening.rows if len(slots) == len(owners) else whitening.rows[slots]
    columns = whitening.blocks.values[slots]
    owners = owners[slots]

    for block, basis in bases.factors.items():
        if np.isfinite(factors[block]) and not structure.excluded_columns[structure.groups.columns.at(block)].any():
            # With no penalty, nothing would identify the reference's latent.
            rows = basis.rows if factors[block] > 0 else basis.rows[: basis.rank]
            position = np.searchsorted(owners, block)
            vectors = sparse.vstack([vectors[:position], rows, vectors[position:]], format="csr")
            owners = np.insert(owners, position, np.full(rows.shape[0], block))
            columns = np.insert(columns, position, rows.indices[rows.indptr[:-1]])
    return vectors, owners, columns


def _usable_slots(structure: PenaltyStructure, whitening: Whitening, owners: Array, factors: Array) -> Array:
    """Return the slots that have a basis vector, in the blocks that may be nonzero. `owners` are their blocks."""
    blocks = whitening.blocks
    n_excluded = np.bincount(owners, structure.excluded_columns[blocks.values], len(factors))
    own_rank = np.bincount(owners, whitening.kept & owned_slots(structure, blocks), len(factors))
    # A block drops out with an excluded ancestor, and if its own columns add nothing.
    usable = np.isfinite(factors) & (n_excluded == 0) & (own_rank > 0)
    return np.flatnonzero(whitening.kept & usable[owners])


def _basis_for_each_output(vectors: sparse.csr_array, intercepts: Array, sample: SolverData) -> Basis:
    """Return the intercepts, and then a latent for each output along each row of coefficients in `vectors`."""
    layout = sample.layout
    n_vectors = vectors.shape[0]
    nonzero = vectors.data != 0
    vector_of_entry = np.repeat(np.arange(n_vectors), np.diff(vectors.indptr))[nonzero]
    # A block's latents must be adjacent, whatever their outputs.
    outputs = np.arange(layout.n_outputs)[:, None]
    latents = len(intercepts) + vector_of_entry * layout.n_outputs + outputs
    coordinates = layout.slopes(outputs, vectors.indices[nonzero])

    positions = (np.append(np.arange(len(intercepts)), latents), np.append(intercepts, coordinates))
    entries = np.append(np.ones(len(intercepts)), np.tile(vectors.data[nonzero], layout.n_outputs))
    shape = (len(intercepts) + n_vectors * layout.n_outputs, layout.size)
    if shape[0] * shape[1] > _MAX_DENSE_BASIS:
        return Mixing(sparse.csr_array((entries, positions), shape))
    matrix = np.zeros(shape)
    matrix[positions] = entries
    return DenseMixing(matrix)
