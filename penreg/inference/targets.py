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
        named = _find_group(label, spec, groups)
        if not is_included[named].any():
            raise ArgumentError(f"of names {label!r}, which has no columns or is left out by its penalty factor.")
        is_target[named] = True
    is_target[groups.ancestors.owners[is_target[groups.ancestors.values]]] = True
    return is_target & is_included


def ancestors_of(groups: Terms, is_chosen: Array) -> Array:
    """Tell for each group whether it is an ancestor of one of those in a mask."""
    return np.isin(np.arange(len(groups)), groups.ancestors.take(np.flatnonzero(is_chosen)).values)


def _find_group(label: str, spec: DesignSpec, groups: Terms) -> Array:
    """Return the position of the group that has a label, or that holds the term with it; none if it has no column."""
    if str(label) in groups.labels:
        return np.array([groups.labels.index(str(label))])
    return np.unique(groups.of_column[spec.terms.columns.at(spec.find_term(label))])
