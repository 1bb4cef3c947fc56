"""Reads the option `of`, which names the terms that inference is for."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from penreg.arrays import Array
from penreg.data.frame import DesignSpec
from penreg.design import Terms
from penreg.errors import ArgumentError
from penreg.penalties.structure import PenaltyStructure

#: The label of a term or of a group of joined terms, or several.
TermLabels = str | Iterable[str]


def read_targets(of: TermLabels, spec: DesignSpec, structure: PenaltyStructure) -> Array:
    """Tell for each group whether `of` names it, or it is an interaction with one that `of` names.

    A term's effect includes its interactions, and its own coefficients mean little without theirs.
    """
    labels = [of] if isinstance(of, str) or not isinstance(of, Iterable) else list(of)
    if not labels:
        raise ArgumentError('of must name a term or list several, as in of="treatment".')
    groups = structure.groups
    is_included = np.isfinite(structure.factors) & (groups.columns.sizes > 0)
    is_target = np.zeros(len(groups), bool)
    for label in labels:
        named = _find_groups(label, spec, groups)
        if not is_included[named].any():
            raise ArgumentError(f"of names {label!r}, which has no columns or is left out by its penalty factor.")
        is_target[named] = True
    is_target[groups.ancestors.owners[is_target[groups.ancestors.values]]] = True
    return is_target & is_included


def ancestors_of(groups: Terms, is_chosen: Array) -> Array:
    """Tell for each group whether it is an ancestor of one of those in a mask."""
    return np.isin(np.arange(len(groups)), groups.ancestors.take(np.flatnonzero(is_chosen)).values)


def _find_groups(label: str, spec: DesignSpec, groups: Terms) -> Array:
    """Return the position of the group that has a label, or else those that hold the columns of the terms it names."""
    if str(label) in groups.labels:
        return np.array([groups.labels.index(str(label))])
    return np.unique(groups.of_column[spec.terms.columns.take(_find_terms(label, spec)).values])


def _find_terms(label: str, spec: DesignSpec) -> Array:
    """Return the term that has a label, or else all that are computed from such a column, as ``bs(age)`` is."""
    try:
        return np.array([spec.find_term(label)])
    except ArgumentError:
        terms = [term for term in range(len(spec.terms)) if label in spec.term_inputs(term)]
        if not terms:
            raise
        return np.array(terms)
