"""Reads the options that go by term: joined groups, penalty factors and bounds."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.design import Terms
from penreg.errors import ArgumentError
from penreg.formula import Spec
from penreg.penalties import GroupLasso, Lasso, Penalty, StrongHeredity
from penreg.penalties.base import Layout


def read_layout(spec: Spec, groups: Any, penalty_factor: Any, bounds: Any, standardize: bool) -> Layout:
    """Return the layout of a model's columns under the user's options."""
    if not isinstance(standardize, bool | np.bool_):
        raise ArgumentError(f"standardize must be True or False; got {standardize!r}.")
    terms, joined, group_of_term = spec.terms, spec.terms, np.arange(len(spec.terms))
    if groups is not None:
        labels, group_of_term = (_join if isinstance(groups, Mapping) else _label)(spec, groups)
        joined = terms.joined(labels, group_of_term)
        if not isinstance(groups, Mapping):
            terms = joined  # the labels are all the structure that an array has

    def members(label: Any) -> Array:
        """Return the spec's terms that a term's or a group's label stands for."""
        if groups is not None and str(label) in joined.labels:
            return np.flatnonzero(group_of_term == joined.labels.index(str(label)))
        return np.array([spec.find_term(label)])

    factors = np.ones(len(joined))
    if penalty_factor is not None:
        factors = _factors(penalty_factor, spec, joined, group_of_term, members)
    limits = None if bounds is None else _bounds(bounds, spec, members)
    return Layout(spec.names, terms, joined, factors, limits, bool(standardize), spec)


def automatic_penalty(layout: Layout) -> Penalty:
    """Return the simplest penalty that respects the model's structure."""
    if len(layout.groups.ancestors.values):
        return StrongHeredity()
    return GroupLasso() if np.bincount(layout.groups.of_column).max(initial=0) > 1 else Lasso()


def _join(spec: Spec, groups: Mapping[Any, Any]) -> tuple[list[str], Array]:
    labels, owner = list(spec.terms.labels), np.arange(len(spec.terms))
    taken: dict[int, Any] = {}
    for name, listed in groups.items():
        if not pd.api.types.is_list_like(listed) or not len(listed):
            raise ArgumentError(
                f"groups[{name!r}] must list terms, as in groups={{'smoking': ['packs', 'years']}}."
            )
        members = sorted({spec.find_term(label) for label in listed})
        for term in members:
            if taken.setdefault(term, name) != name:
                label = spec.terms.labels[term]
                raise ArgumentError(f"The term {label!r} is in two groups, {taken[term]!r} and {name!r}.")
        owner[members], labels[members[0]] = members[0], str(name)
    leaders, group_of_term = np.unique(owner, return_inverse=True)
    labels = [labels[leader] for leader in leaders]
    if len(set(labels)) < len(labels):
        clash = next(name for name in groups if labels.count(str(name)) > 1)
        raise ArgumentError(f"The group {clash!r} has the name of a term outside it. Rename the group.")
    return labels, group_of_term


def _label(spec: Spec, groups: Any) -> tuple[list[str], Array]:
    count = len(spec.terms)
    if not pd.api.types.is_list_like(groups) or len(groups) != count or any(map(np.ndim, groups[:1])):
        raise ArgumentError(
            f"groups must give one label for each of the {count:,} columns, or map names to lists of terms."
        )
    if isinstance(groups, pd.Series) and not pd.api.types.is_numeric_dtype(groups.index):
        groups = groups.iloc[np.argsort([spec.find_term(label) for label in groups.index])]
    codes, labels = pd.factorize(np.asarray(groups, dtype=object))
    if (codes < 0).any():
        raise ArgumentError(f"groups has no label for {spec.terms.labels[int(np.argmin(codes))]!r}.")
    return [str(label) for label in labels], codes


def _by_label(option: Any) -> bool:
    named = isinstance(option, pd.Series) and not pd.api.types.is_numeric_dtype(option.index)
    return named or isinstance(option, Mapping)


def _factors(given: Any, spec: Spec, joined: Terms, group_of_term: Array, members: Any) -> Array:
    by_term = np.ones(len(spec.terms))
    try:
        values = np.array([value for _, value in given.items()] if _by_label(given) else given, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.ndim != 1 or not (values >= 0).all():
        raise ArgumentError("penalty_factor must map terms to numbers of zero or more, or list one for each.")
    if _by_label(given):
        for (label, _), value in zip(given.items(), values, strict=True):
            by_term[members(label)] = value
    elif len(values) == len(by_term):
        by_term = values
    elif len(values) == len(joined):
        return values
    else:
        raise ArgumentError(f"penalty_factor has {len(values):,} values, for {len(by_term):,} terms.")
    factors = np.ones(len(joined))
    factors[group_of_term] = by_term
    if (differs := factors[group_of_term] != by_term).any():
        group = joined.labels[group_of_term[np.argmax(differs)]]
        raise ArgumentError(f"The terms of the group {group!r} have different penalty factors; give it one.")
    return factors


def _bounds(given: Any, spec: Spec, members: Any) -> Array:
    p = len(spec.names)
    limits = np.array([np.full(p, -np.inf), np.full(p, np.inf)])
    for label, pair in given.items() if _by_label(given) else [(None, given)]:
        columns = np.arange(p) if label is None else spec.terms.columns.take(members(label)).values
        name = "bounds" if label is None else f"bounds[{label!r}]"
        try:
            for side, limit in zip(limits, pair, strict=True):
                if isinstance(limit, str):
                    raise TypeError
                side[columns] = side[columns] if limit is None else limit
        except (TypeError, ValueError):
            raise ArgumentError(
                f"{name} must be a pair (lower, upper) of numbers or None; got {pair!r}."
            ) from None
        lower, upper = limits[:, columns]
        if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
            raise ArgumentError(
                f"{name} allows no value: the lower bound must not exceed the upper; got {pair!r}."
            )
    return limits


def read_lams(lam: Any) -> Array:
    """Return a user's lams, distinct and decreasing."""
    try:
        numeric = isinstance(lam, numbers.Real) or np.asarray(lam).dtype.kind in "fiu"
        lams = np.atleast_1d(np.asarray(lam, dtype=float)) if numeric else np.zeros(0)
    except (TypeError, ValueError):
        lams = np.zeros(0)
    if (
        isinstance(lam, bool)
        or lams.ndim != 1
        or not len(lams)
        or not (np.isfinite(lams) & (lams >= 0)).all()
    ):
        raise ArgumentError(f"lam must be a finite number of zero or more, or a list of them; got {lam!r}.")
    return np.unique(lams)[::-1].copy()
