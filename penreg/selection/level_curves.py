"""Selection among the levels of ``s(x, by=g)``, so that each is out, linear or curved by itself.

The path and the rule's search admit all levels' lines together, and then all their curves. Here each level's line and
curve become terms of their own, which are pruned. The whole has paid for the search, so each faces only a test at 5%,
which is milder if most of many levels pass it.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse
from scipy.special import betaln, chdtri

from penreg.arrays import Array, Ragged
from penreg.design import Terms, VarianceComponent
from penreg.selection.merging import with_combinations
from penreg.selection.pruning import NO_TERM, Charges, Pruner, QuadraticDeviance, Submodel
from penreg.solvers.mixed_model import MixedModel
from penreg.solvers.regularizer import SelectedModel

#: The chance that a flat level keeps its line.
_LINE_CHANCE = 0.05
#: The prior on the share of levels that have a line, or a curve, counts as this many levels of each kind.
_PRIOR_LEVELS = 4


def level_curves(mixed: MixedModel) -> list[VarianceComponent]:
    return [component for component in mixed.structure.components if component.level_line is not None]


def prune_levels(
    model: Submodel, mixed: MixedModel, quadratic: QuadraticDeviance, charges: Charges, curve_costs: Array
) -> Submodel:
    """Return a model without the levels' curves and lines that do not pay. `curve_costs` go by `level_curves`."""
    curves = level_curves(mixed)
    groups = mixed.structure.groups
    # Level j has the parts 2j, its line, and 2j + 1, its curve. All other directions stay, as intercepts do.
    part_of_column = np.full(mixed.rows.p, NO_TERM)
    is_free = _may_lose_levels(model, mixed, charges)
    for level, curve in enumerate(curves):
        assert curve.level_line is not None
        part_of_column[curve.level_line] = 2 * level
        part_of_column[curve.columns] = 2 * level + 1
    part_of_column[~is_free[groups.of_column]] = NO_TERM
    directions, parts = Submodel.spanning(model.directions, mixed.rows.layout.by_place(NO_TERM, part_of_column))
    parts[np.diff(directions.indptr) > 1] = NO_TERM
    if (parts == NO_TERM).all():
        return model

    n_parts = 2 * len(curves)
    is_curve = np.arange(n_parts) % 2 == 1
    multipliers = np.ones(n_parts)
    multipliers[parts[parts != NO_TERM]] = charges.multipliers[model.terms[parts != NO_TERM]]
    n_lines, n_curves = np.bincount(np.unique(parts[parts != NO_TERM]) % 2, minlength=2)
    by_level = charges._replace(
        of_counts=lambda lines, bent: _for_count(lines, n_lines) + _for_count(bent, n_curves),
        by_df=np.append(0.0, chdtri(np.arange(1, len(charges.by_df)), _LINE_CHANCE)),
        multipliers=multipliers,
        of_curves=np.repeat(curve_costs, 2),
        is_curve=is_curve,
        is_optional=np.ones(n_parts, bool),
    )
    lines = Ragged(starts=np.append(0, np.cumsum(is_curve)), values=np.flatnonzero(~is_curve))
    as_terms = Terms([""] * n_parts, part_of_column, ancestors=lines)
    order = np.argsort(parts, kind="stable")
    stays = Pruner(quadratic, by_level, as_terms, is_curve)(Submodel(directions[order], parts[order])).terms
    is_kept = np.append(stays, True)[parts]
    # A term that pays only with all its levels together stays whole, and so then do the lines of such a curve.
    is_whole = np.isin(np.arange(len(groups)), np.setdiff1d(model.terms, model.terms[is_kept]))
    is_whole[groups.ancestors.take(np.flatnonzero(is_whole)).values] = True
    kept = np.flatnonzero(is_kept | np.append(is_whole, False)[model.terms])
    return Submodel(model.directions[kept], model.terms[kept])


def _for_count(n_kept: Array, n_levels: int) -> Array:
    """Return minus twice the log of the beta-binomial prior of one set of levels."""
    return -2 * betaln(n_kept + _PRIOR_LEVELS, n_levels - n_kept + _PRIOR_LEVELS)


def _may_lose_levels(model: Submodel, mixed: MixedModel, charges: Charges) -> Array:
    """Tell which terms are not forced in, and are needed by no selected descendant but their own levels' curves."""
    groups = mixed.structure.groups
    ancestors = groups.ancestors
    own_line = np.full(len(groups), NO_TERM)
    for curve in level_curves(mixed):
        if curve.level_line is not None and len(curve.level_line):
            own_line[groups.of_column[curve.columns[0]]] = groups.of_column[curve.level_line[0]]
    is_needed = np.isin(ancestors.owners, model.terms) & (ancestors.values != own_line[ancestors.owners])
    is_free = charges.is_optional.copy()
    is_free[ancestors.values[is_needed]] = False
    # A curve that must stay whole keeps its lines.
    is_held = ~is_free & np.isin(np.arange(len(groups)), model.terms) & (own_line != NO_TERM)
    is_free[own_line[is_held]] = False
    return is_free


def without_dropped_lines(selected: SelectedModel, mixed: MixedModel, is_chosen: Array) -> SelectedModel:
    """Confine the latents of a penalized fit to hold at zero the levels' lines that a mask of coordinates lacks."""
    is_line = np.zeros(mixed.rows.p, bool)
    for curve in level_curves(mixed):
        is_line[curve.level_line] = True
    layout = mixed.rows.layout
    is_dropped = (layout.by_place(0.0, is_line) > 0) & ~is_chosen
    is_foreign = (layout.by_place(0.0, mixed.is_curved) > 0) | ~(is_chosen | is_dropped)
    rows = selected.basis.sparse()
    own = np.flatnonzero((abs(rows) @ is_dropped > 0) & (abs(rows) @ is_foreign == 0))
    if not len(own):
        return selected
    old = rows[own].toarray()
    on_dropped = old[:, is_dropped][:, old[:, is_dropped].any(axis=0)]
    combinations = linalg.null_space((on_dropped / np.linalg.norm(on_dropped, axis=0)).T)
    return with_combinations(selected, own, combinations, sparse.csr_array(combinations.T @ old * ~is_dropped))
