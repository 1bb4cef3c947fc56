"""Scales the parts of a penalty by term, so that a term of pure noise is as likely to enter whatever its kind.

Problem
    A term leaves the null model once lam falls below its *entry level*, a norm of its gradient. If the term has no
    effect, that gradient is about normal, with the covariance of the term's columns times a constant that all terms
    share. In units of that constant, the entry level of one standardized number is the absolute value of a standard
    normal variable. Each other term's penalty is multiplied by the ratio of an upper quantile of its entry level to
    that of the number.

Method
    The quantile is known for a norm, from the chi-squared distribution, and for separate columns, from Sidak's
    correction. Otherwise it is simulated, from a fixed seed and from the design alone.

Source
    Levels from the null distribution of the gradient: Giacobino, Sardy, Diaz-Rodriguez and Hengartner (2017),
    "Quantile universal threshold", Electronic Journal of Statistics 11(2).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from penreg.arrays import Array
from penreg.penalties import SHIM, FusedLevels, Penalty
from penreg.penalties.base import BlockPenalty, BlockPenaltySpec
from penreg.penalties.by_term import REST, ByTerm
from penreg.penalties.level_graphs import MIN_SHARE, LevelGraph
from penreg.penalties.levels import level_graphs
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.dispatch import make_regularizer
from penreg.solvers.solver_data import SolverData
from penreg.solvers.structured.graph import Graph

#: Terms are matched at the lam where each has this chance to enter. It is about where the first of several does.
ENTRY_CHANCE = 0.1
#: The entry level that one number exceeds with that chance.
_NUMBER_LEVEL = float(special.ndtri(1 - ENTRY_CHANCE / 2))

#: A graph gets as many draws as have this many edges in all, within limits. Large graphs vary little between draws.
_EDGES_IN_ALL = 120_000
_MIN_DRAWS = 5
_MAX_DRAWS = 1000
#: The draws for any other penalty, each of which costs a call.
_OTHER_DRAWS = 100
#: The search for a graph's entry level ends within this share of it. It converges faster than linearly.
_LEVEL_ACCURACY = 0.01
#: Shares that agree to this many digits are tied, however their sums were rounded.
_SHARE_DIGITS = 10


def balanced(penalty: ByTerm, structure: PenaltyStructure, sample: SolverData) -> ByTerm:
    """Return a penalty with the scale of each term. One penalty for all, or ``standardize=False``, is left as it is."""
    first = penalty.by_term[0].penalty
    is_uniform = penalty.by_term[-1].key == REST and all(entry.penalty == first for entry in penalty.by_term)
    if is_uniform or not structure.standardize:
        return penalty

    # The user's own factors and bounds come on top of the balance.
    plain = replace(structure, factors=np.ones(len(structure.groups)), bounds=None)
    scales = np.ones(len(structure.groups))
    for part, confined in replace(penalty, scales={}).split(plain):
        own = plain.groups_with(confined.own_columns)
        scales[own] = _part_scales(part, confined, sample)[own]
    # Smooths and random effects have metrics of their own, and a term that cannot enter has no level.
    scales[plain.groups_with(plain.component_columns) | ~(scales > 0)] = 1.0

    terms = (structure.spec or structure).terms
    by_term = np.ones(len(terms))
    by_term[terms.of_column] = scales[structure.groups.of_column]
    labelled = zip(terms.labels, by_term.tolist(), strict=True)
    return replace(penalty, scales={label: scale for label, scale in labelled if scale != 1})


def _part_scales(penalty: Penalty, structure: PenaltyStructure, sample: SolverData) -> Array:
    """Return a scale for each group, of which those count that are the part's own."""
    groups = structure.groups
    ranks = np.bincount(groups.of_column, sample.variance > 0, len(groups)).clip(1)
    if isinstance(penalty, FusedLevels):
        return _fused_scales(penalty, structure, sample, ranks)
    if isinstance(penalty, SHIM):
        return _largest_of(ranks)  # its main effects enter as under the lasso
    if isinstance(penalty, BlockPenalty):
        block_spec = penalty.block_spec()
        if block_spec.strength == 0 and not block_spec.l1:
            return np.ones(len(groups))  # a ridge never enters
        if block_spec.whitened:
            return _norm_scales(block_spec, structure, ranks) / block_spec.strength
        if block_spec.by_column:
            return _largest_of(ranks) / block_spec.strength
    return _simulated_scales(penalty, structure, sample)


def _largest_of(n_columns: Array) -> Array:
    """Return the scale of terms that enter with the first of their columns, taken to be independent."""
    chance_each = 1 - (1 - ENTRY_CHANCE) ** (1 / n_columns)
    return np.where(n_columns > 1, special.ndtri(1 - chance_each / 2) / _NUMBER_LEVEL, 1.0)


def _norm_scales(block_spec: BlockPenaltySpec, structure: PenaltyStructure, ranks: Array) -> Array:
    """Return the scale of terms that enter by the norm of their whitened gradient."""
    squares = np.where(ranks > 1, special.chdtri(ranks, ENTRY_CHANCE) / _NUMBER_LEVEL**2, 1.0)
    if block_spec.includes_ancestors:
        # Ancestors in the model have gradients of their full level, so the term's own part decides if it follows.
        ancestors = structure.groups.ancestors
        squares = squares + np.bincount(ancestors.owners, squares[ancestors.values], len(ranks))
        ranks = ranks + np.bincount(ancestors.owners, ranks[ancestors.values], len(ranks))
    return np.sqrt(squares) / ranks**block_spec.size_power


def _fused_scales(penalty: FusedLevels, structure: PenaltyStructure, sample: SolverData, ranks: Array) -> Array:
    """Return the scale of each factor whose levels may merge, and of the other terms, which get the lasso."""
    scales = np.zeros(len(ranks))
    for term in level_graphs(penalty, structure):
        levels = _graph_entry_levels(term, term.shares(sample.mean + sample.shift))
        group = structure.groups.of_column[term.columns[0]]
        scales[group] = max(scales[group], np.quantile(levels, 1 - ENTRY_CHANCE) / _NUMBER_LEVEL)
    return np.where(scales > 0, scales, _largest_of(ranks))


def _graph_entry_levels(term: LevelGraph, shares: Array) -> Array:
    """Draw the lam at which a factor's levels first part, for many gradients at once on copies of its graph.

    That lam is the largest ratio of ``gradient' d`` to the penalty of d. Dinkelbach's method raises a bound to it.
    """
    ends, weights = term.weighted_edges(shares)
    # The cells without a column of their own are all held at zero, as one node.
    nodes = np.arange(len(shares))
    at_zero = np.diff(term.contrasts.indptr) == 0
    nodes[at_zero] = np.argmax(at_zero)
    shares = np.bincount(nodes, shares, len(nodes)).clip(MIN_SHARE)
    ends = nodes[ends]
    is_edge = ends[:, 0] != ends[:, 1]
    one = Graph(len(nodes), ends[is_edge, 0], ends[is_edge, 1], weights[is_edge])
    if not is_edge.any():
        return np.zeros(1)

    n_draws = int(np.clip(_EDGES_IN_ALL // len(one.heads), _MIN_DRAWS, _MAX_DRAWS))
    gradients = _level_gradients(one, shares, n_draws)
    # A level that parts from all its neighbours gives the first bound.
    degrees = np.bincount(one.heads, one.strength, one.n_nodes) + np.bincount(one.tails, one.strength, one.n_nodes)
    levels = (np.abs(gradients) / np.where(degrees > 0, degrees, np.inf)).max(axis=1)
    pending = np.arange(n_draws)
    while len(pending):
        copies = one.copies(len(pending))
        capacity = np.outer((1 + _LEVEL_ACCURACY) * levels[pending], one.strength).ravel()
        steps, _ = copies.denoise(np.tile(shares, len(pending)), gradients[pending].ravel(), capacity)
        costs = np.abs(copies.differences(steps)).reshape(len(pending), -1) @ one.strength
        gains = (steps.reshape(len(pending), -1) * gradients[pending]).sum(axis=1)
        rises = (costs > 0) & (gains > (1 + _LEVEL_ACCURACY) * levels[pending] * costs)
        pending = pending[rises]
        levels[pending] = gains[rises] / costs[rises]
    return levels


def _level_gradients(graph: Graph, shares: Array, n_draws: int) -> Array:
    """Draw the gradients of a factor's levels, where each connected part of its graph has an unpenalized mean."""
    # Handing out the draws by share makes them independent of the levels' names.
    places = np.argsort(np.argsort(shares.round(_SHARE_DIGITS), kind="stable"))
    gradients = _normal_draws(n_draws, len(shares))[:, places] * np.sqrt(shares)
    parts = graph.components(np.ones(len(graph.heads), bool))
    totals = np.zeros((parts.max() + 1, n_draws))
    np.add.at(totals, parts, gradients.T)
    return gradients - totals[parts].T * (shares / np.bincount(parts, shares)[parts])


def _normal_draws(n_draws: int, size: int) -> Array:
    """Return the same standard normal draws each time, spread evenly in each column to lessen the error."""
    quantiles = special.ndtri((np.arange(n_draws) + 0.5) / n_draws)
    quantiles /= quantiles.std()
    return np.random.default_rng(0).permuted(np.tile(quantiles[:, None], size), axis=0)


def _simulated_scales(penalty: Penalty, structure: PenaltyStructure, sample: SolverData) -> Array:
    """Return scales for any penalty, from the entry levels of its own regularizer."""
    groups = structure.groups
    regularizer = make_regularizer(penalty, structure, sample)
    own = np.flatnonzero(structure.groups_with(structure.own_columns))
    # The groups of one block enter together, so they are drawn together and get one scale.
    is_one_block = len(regularizer.starts) == 2
    units = [groups.columns.take(own).values] if is_one_block else [groups.columns.at(group) for group in own]

    gradients = np.zeros((_OTHER_DRAWS, sample.layout.size))
    draws = _normal_draws(_OTHER_DRAWS, sample.p * sample.n_outputs).reshape(_OTHER_DRAWS, sample.n_outputs, -1)
    for columns in units:
        variances, axes = np.linalg.eigh(sample.covariance(columns))
        root = (axes * np.sqrt(variances.clip(0))) @ axes.T
        gradients[:, sample.layout.slopes_by_output(columns)] = draws[:, :, columns] @ root
    origin = regularizer.origin()
    by_block = np.array([regularizer.entry_levels(origin, row) for row in regularizer.basis.contract(gradients)])

    by_group = np.zeros((len(groups), _OTHER_DRAWS))
    if is_one_block:
        by_group[own] = by_block.T
    elif by_block.size:
        first_latents = regularizer.basis.take(regularizer.starts[:-1]).sparse()
        coordinates = first_latents.indices[first_latents.indptr[:-1]]
        column_of = np.zeros(sample.layout.size, np.int64)
        column_of[sample.layout.slopes_by_output(np.arange(sample.p))] = np.arange(sample.p)
        np.maximum.at(by_group, groups.of_column[column_of[coordinates]], by_block.T)
    return np.quantile(by_group, 1 - ENTRY_CHANCE, axis=1) / _NUMBER_LEVEL
