"""The groups of a random effect: the values of a column, or the combinations of several columns that occur.

A group's label is only a name. So identifiers, dates and huge integers all serve, and none of the checks that
protect a factor from misread text applies.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.table import Table
from penreg.data.values import Factor, Level, as_factor, plain_level, take
from penreg.errors import DataError

#: The code of a row whose group is missing, and that of one whose group training lacked.
NO_GROUP = -1
NEW_GROUP = -2


class Grouping(NamedTuple):
    """The groups that some columns form in the training rows.

    Attributes
    ----------
    columns : tuple of str
    levels : tuple of tuple
        The labels that occur in each column.
    cells : ndarray of shape (groups, columns)
        Each group's positions among `levels`.
    """

    columns: tuple[str, ...]
    levels: tuple[tuple[Level, ...], ...]
    cells: Array

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    @property
    def n_groups(self) -> int:
        return len(self.cells)

    def check_count(self, n_used: int) -> None:
        """Refuse a fit that would see fewer than two of the groups."""
        if n_used < 2:
            count = "a single group" if n_used else "no group"
            raise DataError(
                f"{self.label!r} has {count} in the rows used, so nothing shows how groups vary. "
                "Leave out its random effects."
            )

    def group_labels(self) -> pd.Index:
        """Return the label of each group, with a level for each column if there are several."""
        if len(self.columns) == 1:
            return pd.Index(self.levels[0], name=self.columns[0])
        return pd.MultiIndex(levels=self.levels, codes=self.cells.T, names=self.columns)

    def group_names(self) -> list[str]:
        """Return the label of each group as text."""
        parts = (
            [str(levels[code]) for code in codes]
            for levels, codes in zip(self.levels, self.cells.T.tolist(), strict=True)
        )
        return list(map(":".join, zip(*parts, strict=True)))

    def codes(self, table: Table) -> Array:
        """Return the group of each row, or `NO_GROUP` or `NEW_GROUP`. A column that is absent counts as missing."""
        if not all(name in table.positions or name in table.labels for name in self.columns):
            return np.full(table.n_rows, NO_GROUP)
        factors = [read_labels(table, name) for name in self.columns]
        positions = [
            factor.codes if factor.levels == levels else factor.recode(levels).codes
            for factor, levels in zip(factors, self.levels, strict=True)
        ]
        groups = positions[0]
        if len(positions) > 1:
            known = pd.MultiIndex.from_arrays(self.cells.T)
            groups = known.get_indexer(pd.MultiIndex.from_arrays(positions))
        is_missing = np.any([factor.codes < 0 for factor in factors], axis=0)
        return np.select([is_missing, groups < 0], [NO_GROUP, NEW_GROUP], groups)


def grouping_columns(groupings: Iterable[Grouping]) -> list[str]:
    """Return the columns of some groupings, each once."""
    return list(dict.fromkeys(name for grouping in groupings for name in grouping.columns))


def learn_grouping(columns: Sequence[str], table: Table, rows: Array | None) -> Grouping:
    """Return the groups that some columns form in some rows, in the order of their levels."""
    factors = [take(read_labels(table, name), rows) for name in columns]
    has_group = np.all([factor.codes >= 0 for factor in factors], axis=0)
    levels = []
    positions = []
    cell_of_row = np.zeros(np.count_nonzero(has_group), np.int64)
    for factor in factors:
        used, codes = np.unique(factor.codes[has_group], return_inverse=True)
        levels.append(tuple(factor.levels[code] for code in used.tolist()))
        positions.append(codes)
        # Numbering the cells anew after each column keeps the keys below the square of the rows.
        _, first_rows, cell_of_row = np.unique(cell_of_row * len(used) + codes, return_index=True, return_inverse=True)
    grouping = Grouping(tuple(columns), tuple(levels), np.column_stack(positions)[first_rows])
    grouping.check_count(grouping.n_groups)
    return grouping


def read_labels(table: Table, name: str) -> Factor:
    """Return a column of any type as labels, which the table then keeps."""
    if name not in table.labels:
        table.labels[name] = _as_labels(table, name)
    return table.labels[name]


def _as_labels(table: Table, name: str) -> Factor:
    if name not in table.positions and name in table.values:
        return as_factor(table.values[name])  # one of the caller's variables
    try:
        codes, distinct = pd.factorize(table.column(name), sort=True)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{name!r} must hold labels of one kind, such as numbers, text or dates: {error}") from error
    values = distinct.tolist()
    are_plain = set(map(type, values)) <= {int, str}
    return Factor(codes, tuple(values if are_plain else map(_plain_label, values)))


def _plain_label(value: object) -> Level:
    """Return a label as a built-in type. A day has one spelling, whether it comes as a date, a time or text."""
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return str(pd.Timestamp(value).tz_convert("UTC"))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return plain_level(value)
