"""Binds a block penalty's form to a sample: which latents form each block, and what each block costs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse

from penreg.arrays import Array, Ragged, starts_of
from penreg.errors import ArgumentError
from penreg.kernels.descent import CURVATURE, L1, LEVEL, LOWER, RIDGE, UPPER, Shapes
from penreg.penalties.base import BlockPenalty, Form, Layout, block_columns
from penreg.solvers.basis import Basis, Mixing, Scaling
from penreg.solvers.blockwise import Blockwise, free_blocks
from penreg.solvers.collinear import mean_squares
from penreg.solvers.regularizer import bind
from penreg.solvers.sample import Sample
from penreg.solvers.whitening import Whitening, conditioned


class Weights(NamedTuple):
    """Multipliers of the penalty, by group and by output and column. An infinite one excludes."""

    groups: Array
    columns: Array


class _Parts(NamedTuple):
    """The blocks after the intercepts. Their latents have a column each, or a multiple of one in `unit`."""

    basis: Basis
    sizes: Array
    multipliers: Array
    l1: Array
    columns: Array
    units: Array
    variances: Array


def column_scales(layout: Layout, sample: Sample) -> Array:
    """Return s, for which ``t = s * b``; zero for a column that can do nothing."""
    scales = np.sqrt(sample.variance) if layout.standardize else (sample.variance > 0).astype(float)
    if not sample.centred:
        # Without an intercept, the first constant column stands in for one.
        for column in np.flatnonzero((sample.variance == 0) & (sample.mean != 0))[:1]:
            scales[column] = abs(sample.mean[column]) if layout.standardize else 1.0
    return scales


def whitening_of(layout: Layout, sample: Sample, unit: str) -> Whitening:
    key = (id(layout.groups), unit)
    if key not in sample.memo:
        sample.memo[key] = Whitening(sample, block_columns(layout, unit))
    return sample.memo[key]


def owned_slots(layout: Layout, blocks: Ragged) -> Array:
    return layout.groups.of_column[blocks.values] == blocks.owners


def well_conditioned(sample: Sample, layout: Layout, form: Form) -> Sample:
    """Return a sample that gives the same fits under this form, more accurately."""
    if form.extent != "spread":
        return sample
    whitening = whitening_of(layout, sample, form.unit)
    return conditioned(sample, whitening, owned_slots(layout, whitening.blocks))


@bind.register
def _bind_blocks(penalty: BlockPenalty, layout: Layout, sample: Sample) -> Blockwise:
    return bind_form(penalty.form(), layout, sample)


def bind_form(form: Form, layout: Layout, sample: Sample, weights: Weights | None = None) -> Blockwise:
    """Return the regularizer of a form, with adaptive `weights` on top of the user's factors."""
    factors = Weights(layout.factors, np.tile(layout.column_factors, (sample.n_outputs, 1)))
    if weights is not None:
        pairs = zip(factors, weights, strict=True)
        factors = Weights(*(given * np.where((given == 0) | np.isinf(given), 1.0, weight) for given, weight in pairs))
    parts = (_whitened if form.extent == "spread" else _scaled)(form, layout, sample, factors)

    lead = len(sample.intercepts)
    blocks = free_blocks(starts_of(np.concatenate([np.ones(lead, np.int64), parts.sizes])))
    blocks.table[lead:, LEVEL] = form.strength * parts.multipliers
    blocks.table[lead:, RIDGE] = form.ridge * parts.multipliers
    blocks.coordinates[lead:, L1] = form.l1 * parts.l1
    blocks.coordinates[lead:, CURVATURE] = sample.curvature * parts.variances
    if layout.bounds is not None:
        blocks.coordinates[lead:, [LOWER, UPPER]] = (layout.bounds[:, parts.columns] * parts.units).T
    # A norm of one latent is an absolute value, which has the faster kernel.
    by_norm = form.extent != "sum" and (form.l1 > 0 or parts.sizes.max(initial=1) > 1)
    blocks = blocks._replace(shapes=Shapes(bool(by_norm), *form.outer, *form.inner))
    orthonormal = form.extent == "spread" and form.strength > 0 and not _overlaps(form, layout)
    return Blockwise(blocks, parts.basis, orthonormal)


def _overlaps(form: Form, layout: Layout) -> bool:
    return form.unit == "lineage" and len(layout.groups.ancestors.values) > 0


def _scaled(form: Form, layout: Layout, sample: Sample, factors: Weights) -> _Parts:
    """Return blocks whose latents are the standardized coefficients."""
    scales, groups = column_scales(layout, sample), layout.groups
    by_column = factors.columns
    order = np.arange(sample.p) if form.unit == "column" else groups.columns.values
    usable = np.isfinite(by_column) if form.unit == "column" or form.l1 else np.ones(by_column.shape, bool)
    usable &= (scales > 0) & (form.unit == "column" or np.isfinite(factors.groups)[groups.of_column])
    places, outputs = np.nonzero(usable[:, order].T)
    columns = order[places]
    # A constant has no SD, so standardizing leaves it unpenalized.
    l1 = np.where((sample.variance[columns] == 0) & layout.standardize, 0.0, by_column[outputs, columns])
    if form.unit == "column":
        sizes, multipliers = np.ones(len(columns), np.int64), l1
    else:
        members, sizes = np.unique(groups.of_column[columns], return_counts=True)
        multipliers = factors.groups[members] * groups.columns.sizes[members] ** form.size_power
        multipliers[(sizes == sample.n_outputs) & (l1[starts_of(sizes)[:-1]] == 0)] = 0.0
    targets = np.concatenate([sample.intercepts, outputs * (sample.p + 1) + 1 + columns])
    units = scales[columns]
    basis = Scaling(targets, np.concatenate([np.ones(len(sample.intercepts)), 1 / units]), sample.size)
    variances = mean_squares(sample)[columns] / units**2
    return _Parts(basis, sizes, multipliers, l1 if form.l1 else np.zeros(len(l1)), columns, units, variances)


def _whitened(form: Form, layout: Layout, sample: Sample, factors: Weights) -> _Parts:
    """Return blocks whose latents have the SD of their part of the linear predictor as their norm."""
    whitening = whitening_of(layout, sample, form.unit)
    blocks, owners = whitening.blocks, whitening.blocks.owners
    _check_bounds(layout, blocks)
    # A block drops out with an excluded ancestor, and if its own columns add nothing.
    excluded = np.isinf(layout.column_factors[blocks.values])
    usable = np.isfinite(factors.groups) & (np.bincount(owners, excluded, len(factors.groups)) == 0)
    usable &= np.bincount(owners, whitening.kept & owned_slots(layout, blocks), len(usable)) > 0
    slots = np.flatnonzero(whitening.kept & usable[owners])
    members, ranks = np.unique(owners[slots], return_counts=True)
    multipliers, rows, columns = (
        factors.groups[members] * ranks**form.size_power,
        whitening.rows[slots],
        blocks.values[slots],
    )
    rows.eliminate_zeros()
    constant = None if sample.centred else whitening.constant(sample)
    if constant is not None:
        # It has no spread, so it is not penalized.
        rows, columns = (scipy.sparse.vstack([constant, rows], format="csr"), np.append(constant.indices[0], columns))
        ranks, multipliers = np.append(1, ranks), np.append(0.0, multipliers)

    outputs = sample.n_outputs
    intercepts = Scaling(sample.intercepts, np.ones(len(sample.intercepts)), sample.size).sparse()
    matrix = scipy.sparse.csr_array((rows.data, rows.indices + 1, rows.indptr), (rows.shape[0], sample.p + 1))
    if outputs > 1:
        interleaved = np.arange(outputs * len(columns)).reshape(outputs, -1).T.ravel()
        matrix = scipy.sparse.block_diag([matrix] * outputs, format="csr")[interleaved]
    basis = Mixing(scipy.sparse.vstack([intercepts, matrix], format="csr"))
    columns = np.repeat(columns, outputs)
    units = np.where(sample.variance > 0, np.sqrt(sample.variance), np.abs(sample.mean))[columns]
    return _Parts(basis, ranks * outputs, multipliers, np.zeros(len(columns)), columns, units, np.ones(len(columns)))


def _check_bounds(layout: Layout, blocks: Ragged) -> None:
    if layout.bounds is None:
        return
    mixed = np.isfinite(layout.bounds[:, blocks.values]).any(axis=0) & (blocks.sizes[blocks.owners] > 1)
    if mixed.any():
        term = layout.terms.labels[layout.terms.of_column[blocks.values[mixed][0]]]
        raise ArgumentError(
            f"bounds cannot apply to {term!r}: this penalty acts on the joint effect of several columns, whatever "
            'their coding, and not on single coefficients. Use penalty="sparse_group_lasso" or "lasso".'
        )
