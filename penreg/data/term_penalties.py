"""Finds the terms that the keys of ``penalty={...}`` stand for, and the penalties that are left to "auto"."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Array
from penreg.data.frame import DesignSpec
from penreg.data.options import automatic_penalty
from penreg.errors import ArgumentError
from penreg.penalties import FusedLevels
from penreg.penalties.by_term import REST, ByTerm, TermPenalty
from penreg.penalties.levels import level_graphs
from penreg.penalties.structure import CodedSpec, PenaltyStructure


def find_penalized_terms(penalty: ByTerm, structure: PenaltyStructure, spec: DesignSpec) -> ByTerm:
    """Return a mapping with the labels of each key's terms, and with no entry for the rest if there is none."""
    key_of_term: dict[int, str] = {}
    rest = TermPenalty(REST, penalty.rest, automatic=True)
    uncovered = np.ones(len(structure.names), bool)
    entries = []
    for entry in penalty.by_term:
        if entry.key == REST:
            rest = entry
            continue
        terms = _terms_of(entry.key, structure, spec)
        for term in terms.tolist():
            if term in key_of_term:
                label = spec.terms.labels[term]
                raise ArgumentError(f"penalty names {label!r} twice, as {key_of_term[term]!r} and as {entry.key!r}.")
            key_of_term[term] = entry.key
        columns = np.isin(spec.terms.of_column, terms)
        _check_not_random(entry.key, columns, structure)
        uncovered &= ~columns
        found = replace(entry, terms=tuple(spec.terms.labels[term] for term in terms))
        entries.append(_for_columns(found, structure.restricted_to(columns)))
    if uncovered.any() or not entries or not rest.automatic:
        entries.append(_for_columns(rest, structure.restricted_to(uncovered)))

    found_all = ByTerm(by_term=tuple(entries))
    _check_whole_groups(found_all, structure)
    return found_all


def _terms_of(key: str, structure: PenaltyStructure, spec: DesignSpec) -> Array:
    """Return the positions of the terms that the label of a group or of a term stands for."""
    groups = structure.groups
    if groups is not spec.terms and key in groups.labels:
        return np.unique(spec.terms.of_column[groups.columns.at(list(groups.labels).index(key))])
    labels = list(spec.terms.labels)
    return np.array([labels.index(key) if key in labels else spec.find_term(key)])


def _for_columns(entry: TermPenalty, confined: PenaltyStructure) -> TermPenalty:
    """Return an entry with the penalty that it means on its own columns."""
    if entry.automatic:
        return replace(entry, penalty=automatic_penalty(confined))
    penalty = entry.penalty
    spec = confined.spec
    if entry.key == REST or not isinstance(penalty, FusedLevels) or not confined.own_columns.any():
        return entry
    if isinstance(spec, CodedSpec) and penalty.graph is None:
        own_terms = np.unique(spec.terms.of_column[confined.own_columns])
        is_interaction = (spec.members[own_terms] >= 0).sum(axis=1) > 1
        penalty = replace(penalty, cells=penalty.cells or bool(is_interaction.any()))
    if not level_graphs(penalty, confined):
        wanted = "a factor, or an interaction of two" if penalty.graph is None else "a factor, for a graph"
        raise ArgumentError(
            f"penalty[{entry.key!r}] merges levels, so that term must be {wanted}. To make a factor of a number x, "
            "write C(x) in the formula, or ordered(x) if only adjacent values may merge."
        )
    return replace(entry, penalty=penalty)


def _check_not_random(key: str, columns: Array, structure: PenaltyStructure) -> None:
    if structure.random_columns[columns].any():
        raise ArgumentError(f"{key!r} is a random effect, which is always in the model and takes no options.")


def _check_whole_groups(penalty: ByTerm, structure: PenaltyStructure) -> None:
    for _, confined in penalty.split(structure):
        own = confined.own_columns
        divided = np.flatnonzero(structure.groups_with(own) & structure.groups_with(~own))
        if len(divided):
            label = structure.groups.labels[divided[0]]
            raise ArgumentError(f"The terms of the group {label!r} have different penalties; give it one.")
