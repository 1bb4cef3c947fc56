"""Reads the option `bounds`, the lower and upper limits on the coefficients.

It takes three forms: a mapping from terms or groups to pairs, a list with a pair for each column, or one pair for all
columns. Each side of a pair is None, a number, a number for each column, or a mapping from columns to numbers.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.groups import TermGroups, is_labelled
from penreg.errors import ArgumentError


class _GivenBounds(NamedTuple):
    """One pair of bounds as the user wrote it, with its name in messages and the columns that it is for."""

    name: str
    columns: Array
    pair: Any


def read_bounds(bounds: Any, term_groups: TermGroups) -> Array:
    """Return the lower and the upper bound of each coefficient, with shape (2, p); infinite where there is none."""
    column_names = np.array(list(term_groups.spec.names), dtype=object)
    lower = np.full(len(column_names), -np.inf)
    upper = np.full(len(column_names), np.inf)
    is_curved = _curved_columns(term_groups)
    # A bound on a slope says nothing of the rows that lack it, nor of a basis. Those are bounded only by name.
    is_slope = ~(term_groups.spec.indicator_columns() | is_curved)
    for name, columns, pair in _split_into_pairs(bounds, term_groups, is_slope):
        if len(columns) and is_curved[columns].all():
            raise ArgumentError(
                f"{name} would limit the coefficients of a curve's basis, whose signs mean nothing. "
                "To bound the slope of the line closest to the curve, name its variable."
            )
        try:
            given_lower, given_upper = pair
            # A side that is None keeps what an earlier pair, such as that of the term's group, gave it.
            for side, given, default in ((lower, given_lower, -np.inf), (upper, given_upper, np.inf)):
                if given is None:
                    continue
                bounded = columns if is_labelled(given) else columns[is_slope[columns]]
                side[bounded] = _read_side(given, column_names[bounded], default)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"{name} must be a pair (lower, upper) of numbers or None, each for all columns or one "
                f"for each; got {pair!r}."
            ) from None
        if not _allow_a_value(lower[columns], upper[columns]):
            raise ArgumentError(f"{name} allows no value: the lower bound must not exceed the upper; got {pair!r}.")
    return np.array([lower, upper])


def _curved_columns(term_groups: TermGroups) -> Array:
    is_curved = np.zeros(len(term_groups.spec.names), bool)
    for component in term_groups.spec.components:
        is_curved[component.columns] = True
    return is_curved


def _split_into_pairs(bounds: Any, term_groups: TermGroups, is_slope: Array) -> list[_GivenBounds]:
    """Return the pairs in `bounds`, whichever form it has."""
    spec = term_groups.spec
    if is_labelled(bounds):
        pairs = []
        for label, pair in bounds.items():
            columns = spec.terms.columns.take(term_groups.find_terms(label)).values
            pairs.append(_GivenBounds(f"bounds[{label!r}]", columns, pair))
        return pairs

    all_columns = np.arange(len(spec.names))
    own_columns = all_columns[is_slope]
    is_list_of_pairs = isinstance(bounds, list) and all(isinstance(pair, tuple) for pair in bounds)
    if not is_list_of_pairs or len(bounds) != len(own_columns):
        return [_GivenBounds("bounds", all_columns, bounds)]
    if len(bounds) == 2:
        raise ArgumentError(
            "With two columns, bounds could be a pair for each, or (lowers, uppers). Map terms to pairs."
        )
    return [_GivenBounds(f"bounds[{j}]", own_columns[j : j + 1], pair) for j, pair in enumerate(bounds)]


def _read_side(side: Any, column_names: Array, default: float) -> Array:
    """Return one side of a pair as one number, or one for each column. `default` takes the place of None."""
    if is_labelled(side):
        by_name = {str(label): value for label, value in side.items()}
        if not by_name.keys() <= set(column_names):
            raise ValueError("A bound is for an unknown column.")
        side = [by_name.get(name) for name in column_names]
    values = list(side) if pd.api.types.is_list_like(side, allow_sets=False) else [side]
    # NumPy would read text such as "1" as a number.
    if any(isinstance(value, str) for value in values):
        raise TypeError("A bound is text.")
    return np.array([default if value is None else value for value in values], dtype=float)


def _allow_a_value(lower: Array, upper: Array) -> bool:
    """Return whether a finite number lies between each pair of bounds. None does if a bound is NaN."""
    is_feasible = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    return bool(is_feasible.all())
