"""A list of imputed tables as one table: the first's rows, then the second's, and so on.

All the tables are then coded alike, with the same levels and knots, and one fit minimizes their mean loss.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from penreg.data.columns import align, as_frame
from penreg.data.values import listing
from penreg.errors import DataError

#: With fewer rows, imputations could well agree as little as shuffled rows do.
_MIN_ROWS_TO_JUDGE_ORDER = 30
#: A column is in step with another table's if it has under this share of the differences that shuffling would give.
_IN_STEP = 0.75


def is_imputed(data: object) -> bool:
    """Tell whether data is a list of tables, rather than a table or the rows of a matrix."""
    return isinstance(data, list | tuple) and len(data) > 0 and _is_table(data[0])


def _is_table(item: object) -> bool:
    if isinstance(item, Mapping):
        return any(map(pd.api.types.is_list_like, item.values()))  # a dict of single values is a row
    return hasattr(item, "columns")


class Stack:
    """Imputed tables that have been checked against one another.

    Attributes
    ----------
    table : pandas.DataFrame
        The rows of all the tables.
    n_tables : int
    index : pandas.Index
        That of each table.
    """

    def __init__(self, tables: Sequence[Any]) -> None:
        frames = [as_frame(table) for table in tables]
        first = frames[0]
        for number, other in enumerate(frames[1:], start=2):
            _check_alike(first, other, number)
        self.table = pd.concat(frames)
        self.n_tables = len(frames)
        self.index = first.index

    def repeat(self, given: Any, name: str) -> Any:
        """Return what was given for each subject, such as weights, for each row. Names and numbers stay as they are."""
        if given is None or np.isscalar(given):
            return given
        align(given, self.index, len(self.index), name)
        if hasattr(given, "to_pandas"):
            given = given.to_pandas().set_axis(self.index)
        if isinstance(given, pd.Series | pd.DataFrame):
            return pd.concat([given] * self.n_tables)
        if isinstance(given, list | tuple):
            return list(given) * self.n_tables
        return given[np.tile(np.arange(len(self.index)), self.n_tables)]

    def repeat_all(self, extras: Mapping[str, Any]) -> dict[str, Any]:
        return {role: self.repeat(given, role) for role, given in extras.items()}


def _check_alike(first: pd.DataFrame, other: pd.DataFrame, number: int) -> None:
    """Refuse a table that cannot be another imputation of the first. Tables are numbered from one."""
    if len(other) != len(first):
        raise DataError(
            f"Imputed table {number} has {len(other):,} rows, and the first has {len(first):,}. "
            "Each must have the same subjects, in the same order."
        )
    unshared = [name for name in (*first.columns, *other.columns) if (name in first) != (name in other)]
    if unshared:
        raise DataError(f"Imputed table {number} and the first have different columns: {listing(unshared)}.")
    if not (first.columns.is_unique and other.columns.is_unique):
        raise DataError("The imputed tables have duplicate column names. Rename or drop them.")
    if not other.index.equals(first.index):
        raise DataError(
            f"The index of imputed table {number} differs from the first's. Use .reindex() to match rows by label, "
            "or .reset_index(drop=True) on every table to match them by position."
        )
    for name, first_type, other_type in zip(first.columns, first.dtypes, other.dtypes[first.columns], strict=True):
        if not _same_kind(first_type, other_type):
            raise DataError(
                f"{name!r} has the type {other_type!r} in imputed table {number}, and {first_type!r} in the first. "
                "Give it one type, with the same levels, in all of them."
            )
    if _is_shuffled(first, other):
        raise DataError(
            f"Imputed table {number} agrees with the first in no column, so its rows cannot be the same subjects "
            "in the same order. Sort the tables alike."
        )


def _same_kind(first: Any, other: Any) -> bool:
    """Tell whether columns of two dtypes keep their meaning when they are stacked."""
    if isinstance(first, pd.CategoricalDtype) or isinstance(other, pd.CategoricalDtype):
        return bool(first == other)
    return first.kind == other.kind or (first.kind in "fiu" and other.kind in "fiu")


def _is_shuffled(first: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Tell whether every column that varies differs between two tables about as much as unrelated rows would."""
    n_rows = len(first)
    if n_rows < _MIN_ROWS_TO_JUDGE_ORDER:
        return False
    any_varies = False
    for name in first.columns:
        codes, _ = pd.factorize(pd.concat([first[name], other[name]]), use_na_sentinel=False)
        shares = np.bincount(codes) / len(codes)
        by_chance = 1 - shares @ shares
        if np.mean(codes[:n_rows] != codes[n_rows:]) < _IN_STEP * by_chance:
            return False
        any_varies |= len(shares) > 1
    return any_varies
