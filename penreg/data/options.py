"""Reads the user's options on the penalty: its structure by term, the default penalty, and the values of lam."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.data.bounds import read_bounds
from penreg.data.frame import DesignSpec
from penreg.data.groups import TermGroups, is_labelled, read_groups
from penreg.data.values import NUMERIC_KINDS
from penreg.errors import ArgumentError, check_flag
from penreg.penalties import GroupLasso, Lasso, Penalty, StrongHeredity
from penreg.penalties.structure import PenaltyStructure


def read_structure(
    spec: DesignSpec, groups: Any, penalty_factor: Any, bounds: Any, standardize: bool
) -> PenaltyStructure:
    """Return a model's terms with what the user asked of each. The options are those of `penreg.Model`."""
    if spec.fixed is not spec:
        return _with_random_terms(read_structure(spec.fixed, groups, penalty_factor, bounds, standardize), spec)
    standardize = check_flag("standardize", standardize)
    term_groups = read_groups(spec, groups)
    # A label for each column is how the terms of an array are declared, so those groups replace the terms.
    groups_are_terms = groups is not None and not isinstance(groups, Mapping)
    return PenaltyStructure(
        names=spec.names,
        terms=term_groups.groups if groups_are_terms else spec.terms,
        groups=term_groups.groups,
        factors=_read_penalty_factors(penalty_factor, term_groups),
        bounds=None if bounds is None else read_bounds(bounds, term_groups),
        standardize=standardize,
        spec=spec,
        components=spec.components,
    )


def _with_random_terms(fixed: PenaltyStructure, spec: DesignSpec) -> PenaltyStructure:
    """Return a structure with the random terms added, which are neither selected nor bounded."""
    n_fixed = len(spec.fixed.terms)
    labels = spec.terms.labels[n_fixed:]
    widths = spec.terms.columns.sizes[n_fixed:]
    terms = spec.terms if fixed.terms is spec.fixed.terms else fixed.terms.followed_by(labels, widths)
    no_bounds = np.repeat([[-np.inf], [np.inf]], widths.sum(), axis=1)
    return replace(
        fixed,
        names=spec.names,
        terms=terms,
        groups=terms if fixed.groups is fixed.terms else fixed.groups.followed_by(labels, widths),
        factors=np.append(fixed.factors, np.zeros(len(labels))),
        bounds=None if fixed.bounds is None else np.hstack([fixed.bounds, no_bounds]),
        spec=spec,
        components=spec.components,
    )


def automatic_penalty(structure: PenaltyStructure) -> Penalty:
    """Return the simplest penalty that respects the model's structure."""
    groups = structure.groups
    own = structure.own_columns
    # A term without columns belongs to no part of a sum, but counts in a whole model.
    foreign_groups = structure.groups_with(~own)
    has_interactions = not foreign_groups[groups.ancestors.owners].all()
    if has_interactions:
        return StrongHeredity()
    largest_group_size = np.bincount(groups.of_column[own & ~structure.random_columns]).max(initial=0)
    return GroupLasso() if largest_group_size > 1 else Lasso()


def _read_penalty_factors(given: Any, term_groups: TermGroups) -> Array:
    """Return the penalty factor of each group, from a mapping by label or a list by term or by group."""
    n_terms = len(term_groups.group_of_term)
    n_groups = len(term_groups.groups)
    if given is None:
        return np.ones(n_groups)
    values = _penalty_factor_values(given)
    if is_labelled(given):
        by_term = np.ones(n_terms)
        named = [
            (term_groups.find_terms(label), value) for (label, _), value in zip(given.items(), values, strict=True)
        ]
        # A smooth is forced in as a whole, unless its other parts have factors of their own.
        for terms, value in named:
            if value == 0:
                by_term[[part for term in terms.tolist() for part in term_groups.spec.smooth_parts(term)]] = 0
        for terms, value in named:
            by_term[terms] = value
        return _factors_by_group(by_term, term_groups)
    if len(values) == n_terms:
        return _factors_by_group(values, term_groups)
    if len(values) == n_groups:
        _check_group_order(term_groups.groups.labels)
        return values
    raise ArgumentError(f"penalty_factor has {len(values):,} values, for {n_terms:,} terms.")


def _penalty_factor_values(given: Any) -> Array:
    """Return the numbers in `penalty_factor`, without their labels."""
    problem = "penalty_factor must map terms to numbers of zero or more, or list one for each."
    listed = [value for _, value in given.items()] if is_labelled(given) else given
    try:
        values = np.array(listed, dtype=float)
    except (TypeError, ValueError):
        raise ArgumentError(problem) from None
    # NaN fails the comparison too.
    if values.ndim != 1 or not (values >= 0).all():
        raise ArgumentError(problem)
    return values


def _factors_by_group(by_term: Array, term_groups: TermGroups) -> Array:
    """Return the penalty factor of each group, on which its terms must agree."""
    group_of_term = term_groups.group_of_term
    by_group = np.ones(len(term_groups.groups))
    by_group[group_of_term] = by_term
    disagrees = by_group[group_of_term] != by_term
    if disagrees.any():
        group = group_of_term[np.argmax(disagrees)]
        label = term_groups.groups.labels[group]
        raise ArgumentError(f"The terms of the group {label!r} have different penalty factors; give it one.")
    return by_group


def _check_group_order(labels: Sequence[str]) -> None:
    """Refuse a bare list for groups whose order of appearance is not their sorted order, which R uses."""
    are_numbers = all(map(str.isdecimal, labels))
    sorted_labels = sorted(labels, key=int) if are_numbers else sorted(labels)
    if list(labels) != sorted_labels:
        raise ArgumentError(
            "penalty_factor lists a value for each group, but the groups do not appear in sorted order, so "
            f"it could mean either. Map labels to values, as in {{{labels[0]!r}: 0}}."
        )


def read_lams(lam: Any) -> Array:
    """Return a user's lam, or list of them, as an array of distinct values in decreasing order."""
    lams = _as_list_of_numbers(lam)
    if lams is None or not len(lams) or not (np.isfinite(lams) & (lams >= 0)).all():
        raise ArgumentError(f"lam must be a finite number of zero or more, or a list of them; got {lam!r}.")
    return np.unique(lams)[::-1].copy()


def _as_list_of_numbers(given: Any) -> Array | None:
    """Return a number or a flat list of numbers as a 1-D array, and None for anything else."""
    if isinstance(given, bool):
        return None
    try:
        # Text and booleans must be ruled out first, since NumPy would convert them.
        if not isinstance(given, numbers.Real) and np.asarray(given).dtype.kind not in NUMERIC_KINDS:
            return None
        values = np.atleast_1d(np.asarray(given, dtype=float))
    except (TypeError, ValueError):
        return None
    return values if values.ndim == 1 else None
