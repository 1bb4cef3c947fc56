"""Columns by name, cleaned once, and what a model remembers about each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.columns import align, clean_column
from penreg.data.refusal import Refusals
from penreg.data.values import NUMERIC_KINDS, Factor, Level, Value, as_factor, as_numbers, listing, match, take
from penreg.errors import DataError, suggest

#: A median is only the value at which effects and plots hold a column, so it is not worth sorting a large table.
#: With more numbers than this, it is taken from about `_MEDIAN_ROWS` evenly spaced rows.
_MAX_EXACT_MEDIAN_CELLS = 1_000_000
_MEDIAN_ROWS = 500


class Input(NamedTuple):
    """A raw column as it was in training.

    Labels have `levels`, and numbers have a range and a median. Numbers that serve as a factor have both.

    Attributes
    ----------
    levels : tuple or None
    ordered : bool
        Whether the levels have an order.
    min, median, max : float or None
        The median is always a value that occurred. In tables of over a million numbers it is that of evenly
        spaced rows.
    mode : level or None
        The level of the greatest weight. From a file of version 1, it is the reference level.
    """

    levels: tuple[Level, ...] | None = None
    ordered: bool = False
    min: float | None = None
    median: float | None = None
    max: float | None = None
    mode: Level | None = None


class Table:
    """The columns of a DataFrame, under their names as text. Only those that are asked for are cleaned.

    Attributes
    ----------
    frame : pandas.DataFrame
    n_rows : int
    positions : dict
        The position in `frame` of each name.
    values : dict
        The columns that have been loaded, cleaned.
    labels : dict
        The columns that have been read as the groups of random effects.
    complete : set
        Those of them that are known to hold only finite numbers, and so need no search for missing rows.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.n_rows = len(frame)
        names = [str(name) for name in frame.columns.tolist()]
        self.positions = {name: position for position, name in enumerate(names)}
        if len(self.positions) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise DataError(f"The data has duplicate column names: {listing(repeated)}. Rename or drop them.")
        self.values: dict[str, Value] = {}
        self.labels: dict[str, Factor] = {}
        self.complete: set[str] = set()
        # The plain numeric columns of the last `load`, as the rows of one array: pandas is slow on single columns.
        self._numeric_names: list[str] = []
        self._numeric = np.empty((0, self.n_rows))

    def column(self, name: str) -> pd.Series:
        """Return a raw column."""
        if name not in self.positions:
            raise DataError(f"The data has no column {name!r}.{suggest(name, self.positions)}")
        return self.frame.iloc[:, self.positions[name]]

    def empty_columns(self) -> list[str]:
        """Return the columns in which every row is missing."""
        if not self.n_rows:
            return []
        names = list(self.positions)
        # The first and last rows rule out nearly all columns, at no cost in a long table.
        ends = self.frame.iloc[:: max(self.n_rows - 1, 1)].to_numpy(dtype=object)
        candidates = np.flatnonzero(pd.isna(ends).all(axis=0))
        return [names[position] for position in candidates if self.frame.iloc[:, position].isna().all()]

    def holds_numbers(self, name: str) -> bool:
        """Tell whether there is such a column, and it has a numeric type."""
        return name in self.positions and self.column(name).dtype.kind in NUMERIC_KINDS

    def with_many_values(self, names: Iterable[str], count: int) -> set[str]:
        """Return those of some columns that hold numbers, with at least `count` distinct ones."""
        numeric = [name for name in names if self.holds_numbers(name)]
        return {name for name, values in self._distinct_numbers(numeric, count).items() if len(values) >= count}

    def _distinct_numbers(self, names: list[str], count: int) -> dict[str, set[float]]:
        return distinct_numbers(self.frame, names, count)

    def add(self, name: str, column: Any) -> None:
        """Take in a variable of the caller's that is not in the DataFrame, but has a value for each row."""
        align(column, self.frame.index, self.n_rows, name)
        self.values[name] = clean_column(column, name, check_text=False)

    def load(self, names: Iterable[str]) -> None:
        """Clean the named columns into `values`, and raise one error for all that cannot be used."""
        wanted = [name for name in dict.fromkeys(names) if name not in self.values]
        incomplete = self._load_numeric(wanted)
        refusals = Refusals()
        for name in wanted:
            if name in self.values:
                continue
            column = incomplete[name] if name in incomplete else self.column(name)
            with refusals.about(name):
                self.values[name] = clean_column(column, name, check_text=False)
        refusals.raise_any()

    def _load_numeric(self, wanted: list[str]) -> dict[str, Array]:
        """Convert all the plain numeric columns at once. Load the finite ones, and return the others."""
        dtypes = self.frame.dtypes.tolist()
        is_numeric = [isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS for dtype in dtypes]
        names = [name for name in wanted if name in self.positions and is_numeric[self.positions[name]]]
        columns = self.frame.take([self.positions[name] for name in names], axis=1)
        self._numeric_names = names
        self._numeric = np.require(columns.to_numpy(dtype=np.float64).T, requirements=["C_CONTIGUOUS", "ALIGNED"])

        # A sum is finite only if all its terms are, and a matrix product is the fastest way to sum.
        with np.errstate(all="ignore"):
            has_finite_sum = np.isfinite(self._numeric @ np.ones(self.n_rows))
        incomplete = {}
        for name, column, is_finite in zip(names, self._numeric, has_finite_sum.tolist(), strict=True):
            if is_finite:
                self.values[name] = column
                self.complete.add(name)
            else:
                incomplete[name] = column
        return incomplete

    def conform(self, inputs: Mapping[str, Input]) -> None:
        """Give each loaded column the type that it had in training."""
        refusals = Refusals()
        for name, value in self.values.items():
            training = inputs[name]
            if training.levels is not None and training.min is None:  # it held labels, not numbers
                self.values[name] = _on_training_levels(as_factor(value), training.levels, training.ordered)
                self.complete.discard(name)
            elif isinstance(value, Factor):
                # A category of text that no row uses is no obstacle.
                without_unused = value.recode(value.used_levels())
                with refusals.about(name):
                    self.values[name] = as_numbers(without_unused, repr(name))
        refusals.raise_any()

    def describe(self, rows: Array | None, repeats: Array | None = None) -> dict[str, Input]:
        """Summarize every loaded column over some `rows`, or over all if that is None.

        `repeats` has the frequency weights of all the table's rows, if there are any.
        """
        if repeats is not None:
            repeats = take(repeats, rows)
        numeric = self._numeric if rows is None else self._numeric[:, rows]
        inputs = dict(zip(self._numeric_names, _describe_numbers(numeric, repeats), strict=True))
        for name, value in self.values.items():
            if isinstance(value, Factor):
                inputs[name] = _describe_factor(value, rows)
            elif name not in inputs:
                one_column = take(value, rows)[None]
                inputs[name] = _describe_numbers(one_column, repeats)[0]
        return inputs


def distinct_numbers(frame: pd.DataFrame, names: Iterable[str], count: int) -> dict[str, set[float]]:
    """Return `count` distinct values of each of some numeric columns, or as many as it has."""
    table = Table(frame)
    distinct = {}
    for name in names:
        column = table.column(name).to_numpy(dtype=np.float64, na_value=np.nan)
        # The first rows settle it for most measurements.
        for part in (column[: 2 * count], column):
            distinct[name] = set(np.unique(part[~np.isnan(part)])[:count].tolist())
            if len(distinct[name]) == count:
                break
    return distinct


def _on_training_levels(factor: Factor, levels: tuple[Level, ...], ordered: bool) -> Factor:
    """Return a factor with the training `levels` first, so that their codes agree, and then any new ones."""
    is_new = match(factor.levels, levels) < 0
    new_levels = [factor.levels[code] for code in np.flatnonzero(is_new)]
    return replace(factor.recode([*levels, *new_levels]), ordered=ordered)


def _describe_factor(factor: Factor, rows: Array | None) -> Input:
    """Return the levels of a factor that a model should remember."""
    # A comparison such as `size > "medium"` needs the whole scale, even the levels that do not occur.
    keeps_unused = factor.is_logical or factor.ordered
    levels = factor.levels if keeps_unused else take(factor, rows).used_levels()
    return Input(levels=levels, ordered=factor.ordered)


def _describe_numbers(columns: Array, repeats: Array | None) -> list[Input]:
    """Return the range and median of each of `columns`, of shape (columns, n), missing values aside."""
    medians = _medians(columns, repeats)
    minima = np.fmin.reduce(columns, axis=1)
    maxima = np.fmax.reduce(columns, axis=1)
    summaries = zip(minima.tolist(), medians.tolist(), maxima.tolist(), strict=True)
    return [Input(min=low, median=median, max=high) for low, median, high in summaries]


def _medians(columns: Array, repeats: Array | None) -> Array:
    """Return the lower median of each of `columns`, of shape (columns, n), so that it is a value that occurred."""
    n_columns, n_rows = columns.shape
    step = 1 if columns.size <= _MAX_EXACT_MEDIAN_CELLS else max(1, n_rows // _MEDIAN_ROWS)
    ranked = np.sort(columns[:, ::step], axis=1)  # NaN comes last
    n_present = np.count_nonzero(ranked == ranked, axis=1)  # only NaN differs from itself
    medians = ranked[np.arange(n_columns), (n_present - 1) // 2]
    if repeats is None or not repeats.any() or not n_columns:
        return medians
    # NumPy's weighted median is NaN for a column with missing values, which then keeps its unweighted one.
    weighted = np.quantile(columns, 0.5, axis=1, weights=repeats, method="inverted_cdf")
    return np.where(np.isnan(weighted), medians, weighted)
