"""Backward merging of a factor's levels, on a quadratic approximation of the deviance.

A fused penalty shrinks a set of equal levels as a whole, and by the lam at which a weak term enters, noise has often
split a level off its set. So neighbouring sets are merged again, the closest first, while the criterion improves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.penalties import Penalty
from penreg.penalties.by_term import fused_terms
from penreg.penalties.level_graphs import LevelGraph
from penreg.penalties.structure import PenaltyStructure
from penreg.selection.dispersion import estimate_dispersion
from penreg.selection.pruning import NO_TERM, QuadraticDeviance, Submodel
from penreg.solvers.basis import Basis, Mixing
from penreg.solvers.linalg import whitener
from penreg.solvers.problem import Problem
from penreg.solvers.refit import refit
from penreg.solvers.regularizer import SelectedModel
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver_data import SolverData

#: Stands for the set of the reference level, which has no direction. As an index it picks a last entry of zeros.
_REFERENCE = -1


class SplitCharges(NamedTuple):
    """A criterion: `of_deviance`, plus for each df BIC's `threshold` times the `multipliers` entry of its term."""

    of_deviance: Callable[[Array], Array]
    threshold: float
    multipliers: Array

    def by_term(self, model: Submodel, terms: Sequence[LevelGraph]) -> Array:
        """Return what a split must earn: as much as one df, and EBIC's charge for a search among the term's columns."""
        for_search = np.zeros(len(self.multipliers))
        for term in terms:
            for_search[model.terms[_directions_of(model, term)]] = 2 * np.log(len(term.columns))
        return self.multipliers * (self.threshold + for_search)


class MergedModel(NamedTuple):
    """A fit's model with fewer sets of levels: in the penalty's own latents, and as directions among coordinates."""

    selected: SelectedModel
    directions: sparse.csr_array


def mergeable_terms(penalty: Penalty, structure: PenaltyStructure, sample: SolverData) -> list[LevelGraph]:
    """Return the fused terms that have an indicator column for each level but the reference, and rows at each."""
    # The quadratic knows nothing of bounds, which may be what holds two sets apart or together.
    if structure.bounds is not None or sample.n_outputs > 1:
        return []
    penalized = (structure.column_factors > 0) & np.isfinite(structure.column_factors)
    return [
        term
        for term in fused_terms(penalty, structure)
        if term.contrasts.nnz == len(term.columns)
        and (term.contrasts.data == 1).all()
        and (penalized[term.columns] & (sample.variance[term.columns] > 0)).all()
    ]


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
    model: Submodel, terms: Sequence[LevelGraph], quadratic: QuadraticDeviance, charges: SplitCharges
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
    savings = charges.by_term(model, terms)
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


def merge_selected(penalized: SolutionPath, problem: Problem, column_effects: Array | None) -> MergedModel | None:
    """Merge the sets of one exact fit that has no variance components, or return None if that gains nothing.

    `column_effects` are what each column's df count for, if rows are clustered or imputed.
    """
    solver = penalized.solver
    sample = penalized.sample
    groups = problem.structure.groups
    terms = mergeable_terms(problem.penalty, problem.structure, sample)
    support = penalized.supports()[0]
    if not (terms and isinstance(support, Basis)):
        return None
    model = Submodel.spanning(support.sparse(), sample.layout.by_place(NO_TERM, groups.of_column))
    if not any(len(_neighbouring_sets(model, term)) for term in terms):
        return None

    fit = refit(sample, support)
    threshold = max(math.log(sample.tally.size), 1.0)
    estimated = estimate_dispersion(sample, fit.coefs(sample), fit.deviance, fit.df).for_threshold(threshold)
    dispersion = max(estimated, penalized.rounding / sample.tally.nobs, np.finfo(float).tiny)
    effects = np.ones(sample.p) if column_effects is None else column_effects
    multipliers = np.bincount(groups.of_column, effects, len(groups)) / groups.columns.sizes.clip(1)
    charges = SplitCharges(lambda deviance: deviance, threshold, dispersion * multipliers)

    # A penalized fit is finite even if a level has no events.
    latents = solver.every_latent(penalized.fits)
    point = solver.regularizer.basis.expand(latents)[0, model.coordinates]
    merged = merge_sets(model, terms, QuadraticDeviance.around(sample, model.coordinates, point), charges)
    if len(merged.terms) == len(model.terms):
        return None
    # Near separation a Wald statistic is far too small, so the deviance itself has the last word.
    by_term = np.append(charges.by_term(model, terms), 0.0)
    saved = by_term[model.terms].sum() - by_term[merged.terms].sum()
    if refit(sample, Mixing(merged.directions)).deviance - fit.deviance >= saved:
        return None
    selected = solver.regularizer.selected_model(latents[0])
    return MergedModel(with_merged_sets(selected, merged, terms), merged.directions)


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
        selected = with_combinations(selected, own, in_old, sets)
    return selected


def with_combinations(
    selected: SelectedModel, own: Array, combinations: Array, directions: sparse.csr_array
) -> SelectedModel:
    """Replace some latents by the columns of `combinations` of them, whose `directions` are given exactly."""
    ridge, axes = np.linalg.eigh(combinations.T @ (selected.ridge[own, None] * combinations))
    theta = np.linalg.lstsq(combinations @ axes, selected.theta[own])[0]

    others = np.delete(np.arange(len(selected.theta)), own)
    unbounded = np.full(len(theta), np.inf)
    return selected._replace(
        basis=Mixing(sparse.vstack([selected.basis.sparse()[others], sparse.csr_array(axes.T) @ directions])),
        theta=np.append(selected.theta[others], theta),
        ridge=np.append(selected.ridge[others], ridge.clip(0)),
        lower=np.append(np.broadcast_to(selected.lower, len(selected.theta))[others], -unbounded),
        upper=np.append(np.broadcast_to(selected.upper, len(selected.theta))[others], unbounded),
    )
