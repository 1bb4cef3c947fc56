"""Backward merging of a factor's levels, on a quadratic approximation of the deviance.

A fused penalty shrinks a set of equal levels as a whole, and by the lam at which a weak term enters, noise has often
split a level off its set. So neighbouring sets are merged again, the closest first, while the criterion improves.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.penalties import FusedLevels, Penalty
from penreg.penalties.level_graphs import LevelGraph
from penreg.penalties.levels import level_graphs
from penreg.penalties.structure import PenaltyStructure
from penreg.penalties.sums import PenaltySum
from penreg.selection.pruning import NO_TERM, Charges, QuadraticDeviance, Submodel
from penreg.solvers.basis import Mixing
from penreg.solvers.linalg import whitener
from penreg.solvers.mixed import MixedSolver
from penreg.solvers.regularizer import SelectedModel

#: Stands for the set of the reference level, which has no direction. As an index it picks a last entry of zeros.
_REFERENCE = -1


def mergeable_terms(solver: MixedSolver) -> list[LevelGraph]:
    """Return the fused terms that have an indicator column for each level but the reference, and rows at each."""
    structure = solver.model.structure
    variance = solver.model.rows.variance
    penalized = (structure.column_factors > 0) & np.isfinite(structure.column_factors)
    return [
        term
        for term in _fused_terms(solver.penalty, structure)
        if term.contrasts.nnz == len(term.columns)
        and (term.contrasts.data == 1).all()
        and (penalized[term.columns] & (variance[term.columns] > 0)).all()
    ]


def _fused_terms(penalty: Penalty, structure: PenaltyStructure) -> list[LevelGraph]:
    parts = penalty.split(structure) if isinstance(penalty, PenaltySum) else [(penalty, structure)]
    return [term for part, own in parts if isinstance(part, FusedLevels) for term in level_graphs(part, own)]


def _coordinates(term: LevelGraph) -> Array:
    return term.columns + 1  # the intercept comes first


def _directions_of(model: Submodel, term: LevelGraph) -> Array:
    """Return the positions of a model's directions that move a term."""
    return np.flatnonzero(abs(model.directions[:, _coordinates(term)]).sum(axis=1))


def _neighbouring_sets(model: Submodel, term: LevelGraph) -> Array:
    """Return the pairs of a model's directions that hold neighbouring levels of a term."""
    entries = model.directions[:, _coordinates(term)].tocoo()
    if len(np.unique(entries.col)) < entries.nnz:
        return np.zeros((0, 2), np.int64)  # an interaction has brought the factor in whole
    set_of_column = np.full(len(term.columns), _REFERENCE)
    set_of_column[entries.col] = entries.row
    indicators = term.contrasts.tocoo()
    set_of_level = np.full(len(term.levels), _REFERENCE)
    set_of_level[indicators.row] = set_of_column[indicators.col]
    pairs = np.unique(np.sort(set_of_level[term.edges.ends], axis=1), axis=0)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def merge_sets(
    model: Submodel, terms: Sequence[LevelGraph], quadratic: QuadraticDeviance, charges: Charges
) -> Submodel:
    """Return a model with neighbouring sets of levels merged for as long as that lowers its score."""
    pairs = np.vstack([np.zeros((0, 2), np.int64), *(_neighbouring_sets(model, term) for term in terms)])
    if not len(pairs):
        return model
    directions = model.directions[:, quadratic.coordinates]
    factor, _ = whitener(directions @ (directions @ quadratic.hessian).T)
    whitened = factor @ (directions @ quadratic.slope)
    deviance = quadratic.at_zero - float(whitened @ whitened)
    # A row for each direction, which gives the coefficient of its levels from the whitened solution.
    heights = model.directions.data[model.directions.indptr[:-1]]
    loadings = np.vstack([heights[:, None] * factor.T, np.zeros(len(factor))])

    sizes = np.bincount(model.terms[model.terms != NO_TERM], minlength=len(charges.multipliers))
    # A split must earn as much as a term of one column, and EBIC's charge for a search among the term's columns.
    for_search = np.zeros(len(sizes))
    for term in terms:
        for_search[model.terms[_directions_of(model, term)]] = 2 * np.log(len(term.columns))
    savings = charges.multipliers * (charges.by_df[1] + for_search)
    set_of = np.append(np.arange(len(heights)), _REFERENCE)
    while True:
        # The later set of a pair is never the reference's. Dropping a term's last set is a matter for pruning.
        pairs = np.unique(np.sort(set_of[pairs], axis=1), axis=0)
        pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & (sizes[model.terms[pairs[:, 1]]] > 1)]
        covariance = loadings @ loadings.T
        first, second = pairs.T
        variances = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
        values = loadings @ whitened
        # Each increase is the Wald statistic of a difference.
        increases = np.divide(
            (values[first] - values[second]) ** 2, variances, out=np.full(len(pairs), np.inf), where=variances > 0
        )
        changes = charges.of_deviance(deviance + increases) - savings[model.terms[second]]
        if not changes.min(initial=np.inf) < charges.of_deviance(np.array(deviance)):
            return _with_sets(model, heights, set_of[:-1])
        closest = int(np.argmin(changes))
        kept, merged = pairs[closest]
        normal = (loadings[kept] - loadings[merged]) / np.sqrt(variances[closest])
        loadings -= np.outer(loadings @ normal, normal)
        deviance += increases[closest]
        sizes[model.terms[merged]] -= 1
        set_of[set_of == merged] = kept


def _with_sets(model: Submodel, heights: Array, set_of: Array) -> Submodel:
    """Return a model in which each direction has joined the one that `set_of` gives."""
    size = len(set_of)
    members = np.flatnonzero(set_of != _REFERENCE)
    joining = sparse.csr_array((np.ones(len(members)), (set_of[members], members)), shape=(size, size))
    directions = sparse.csr_array(joining @ model.directions).sorted_indices()
    has_grown = np.diff(joining.indptr) > 1
    owners = np.repeat(np.arange(size), np.diff(directions.indptr))
    directions.data = np.where(has_grown[owners], heights[owners], directions.data)
    kept = np.unique(set_of[members])
    return Submodel(directions[kept], model.terms[kept])


def with_merged_sets(selected: SelectedModel, model: Submodel, terms: Sequence[LevelGraph]) -> SelectedModel:
    """Confine the latents of a penalized fit to the fewer sets of levels that a model has, in the same metric."""
    for term in terms:
        rows = selected.basis.sparse()
        own = np.flatnonzero(abs(rows[:, _coordinates(term)]).sum(axis=1))
        sets = model.directions[_directions_of(model, term)]
        if not 0 < sets.shape[0] < len(own) or not len(_neighbouring_sets(model, term)):
            continue
        old = rows[own][:, _coordinates(term)].toarray()
        in_old = np.linalg.lstsq(old.T, sets[:, _coordinates(term)].toarray().T)[0]
        ridge, axes = np.linalg.eigh(in_old.T @ (selected.ridge[own, None] * in_old))
        theta = np.linalg.lstsq(in_old @ axes, selected.theta[own])[0]

        others = np.delete(np.arange(len(selected.theta)), own)
        unbounded = np.full(len(theta), np.inf)
        selected = selected._replace(
            basis=Mixing(sparse.vstack([rows[others], sparse.csr_array(axes.T) @ sets])),
            theta=np.append(selected.theta[others], theta),
            ridge=np.append(selected.ridge[others], ridge.clip(0)),
            lower=np.append(np.broadcast_to(selected.lower, len(selected.theta))[others], -unbounded),
            upper=np.append(np.broadcast_to(selected.upper, len(selected.theta))[others], unbounded),
        )
    return selected
