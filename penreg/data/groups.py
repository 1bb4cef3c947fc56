"""Reads the option `groups`, which joins terms so that a penalty selects them together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.frame import DesignSpec
from penreg.design import Terms
from penreg.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class TermGroups:
    """A model's terms, and the groups that the user made of them.

    Attributes
    ----------
    spec : DesignSpec
    groups : Terms
        The groups. A term that was not joined to others is a group of its own.
    group_of_term : ndarray of shape (terms,)
        The position in `groups` of each of the spec's terms.
    is_given : bool
        Whether the user passed `groups`.
    """

    spec: DesignSpec
    groups: Terms
    group_of_term: Array
    is_given: bool

    def find_terms(self, label: Any) -> Array:
        """Return the positions of the spec's terms that the label of a group or of a term stands for."""
        if self.is_given and str(label) in self.groups.labels:
            group = self.groups.labels.index(str(label))
            return np.flatnonzero(self.group_of_term == group)
        return np.array([self.spec.find_term(label)])


def is_labelled(option: object) -> bool:
    """Return whether an option names what its values are for. A Series does, unless its index counts from zero."""
    if isinstance(option, pd.Series):
        return not option.index.equals(pd.RangeIndex(len(option)))
    return isinstance(option, Mapping)


def read_groups(spec: DesignSpec, groups: Any) -> TermGroups:
    """Read `groups`: None, a mapping from names to lists of terms, or a label for each term."""
    if groups is None:
        return TermGroups(spec, spec.terms, np.arange(len(spec.terms)), is_given=False)
    if isinstance(groups, Mapping):
        labels, group_of_term = _read_lists_of_terms(spec, groups)
    else:
        labels, group_of_term = _read_label_per_term(spec, groups)
    return TermGroups(spec, spec.terms.joined(labels, group_of_term), group_of_term, is_given=True)


def _read_lists_of_terms(spec: DesignSpec, groups: Mapping[Any, Any]) -> tuple[list[str], Array]:
    """Return the labels of the groups and the group of each term, from ``{"smoking": ["packs", "years"]}``."""
    # A group takes the place of its first term in the model's order.
    first_term_of = np.arange(len(spec.terms))
    label_at_term = list(spec.terms.labels)
    group_name_of: dict[int, Any] = {}
    for name, listed in groups.items():
        if not pd.api.types.is_list_like(listed) or not len(listed):
            raise ArgumentError(f"groups[{name!r}] must list terms, as in groups={{'smoking': ['packs', 'years']}}.")
        members = sorted({spec.find_term(label) for label in listed})
        for term in members:
            earlier_name = group_name_of.setdefault(term, name)
            if earlier_name != name:
                label = spec.terms.labels[term]
                raise ArgumentError(f"The term {label!r} is in two groups, {earlier_name!r} and {name!r}.")
        first_term_of[members] = members[0]
        label_at_term[members[0]] = str(name)

    first_terms, group_of_term = np.unique(first_term_of, return_inverse=True)
    labels = [label_at_term[term] for term in first_terms]
    if len(set(labels)) < len(labels):
        clash = next(name for name in groups if labels.count(str(name)) > 1)
        raise ArgumentError(f"The group {clash!r} has the name of a term outside it. Rename the group.")
    return labels, group_of_term


def _read_label_per_term(spec: DesignSpec, groups: Any) -> tuple[list[str], Array]:
    """Return the labels of the groups, in order of appearance, and the group of each term, from ``[1, 1, 2]``."""
    n_terms = len(spec.terms)
    listed = list(groups) if pd.api.types.is_list_like(groups, allow_sets=False) else []
    if len(listed) != n_terms or not all(map(pd.api.types.is_scalar, listed)):
        raise ArgumentError(
            f"groups must give one label for each of the {n_terms:,} columns, or map names to lists of terms. "
            "For groups of rows, pass cluster=, or write a random intercept as (1 | g)."
        )
    if is_labelled(groups):
        # A Series may name the terms in any order.
        terms = [spec.find_term(label) for label in groups.index]
        unnamed = set(range(n_terms)) - set(terms)
        if unnamed:
            raise _no_label(spec, min(unnamed))
        listed = [listed[position] for position in np.argsort(terms)]

    group_of_term, labels = pd.factorize(np.asarray(listed, dtype=object))
    is_missing = group_of_term < 0
    if is_missing.any():
        raise _no_label(spec, int(np.argmax(is_missing)))
    return [str(label) for label in labels], group_of_term


def _no_label(spec: DesignSpec, term: int) -> ArgumentError:
    return ArgumentError(f"groups has no label for {spec.terms.labels[term]!r}.")
