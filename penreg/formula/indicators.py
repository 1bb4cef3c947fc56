"""What ``missing="indicator"`` makes of the gaps in a formula's variables.

A factor gets one more level. A number is computed as if its missing inputs had their training medians, and gets one
more column that marks those rows. Both belong to the variable, so they enter every term that it does. A variable that
was complete in training has no such level or column: there, a gap in new data is just the median, or the mean level.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.missing import MISSING_LEVEL
from penreg.data.table import Input
from penreg.data.values import Block, Factor, Value, as_factor, as_numbers, missing_rows, take
from penreg.errors import DataWarning, warn
from penreg.formula.coding import Coding
from penreg.formula.column_map import ColumnMap, piece_number
from penreg.formula.evaluate import Evaluator
from penreg.formula.frequencies import recoded_column
from penreg.formula.variables import Variable, evaluate_all, inputs_of

#: What follows a number's label in the name of its indicator.
INDICATOR_SUFFIX = "[missing]"


def learn_medians(
    variables: Sequence[Variable], columns: Mapping[str, Value], rows: Array | None, repeats: Array | None
) -> dict[str, float]:
    """Return the median of each numeric input over some rows, each counted as often as `repeats` says."""
    counts = None if repeats is None else take(repeats, rows)
    names = [name for name in inputs_of(variables) if not isinstance(columns[name], Factor)]
    return {name: _median(take(columns[name], rows), counts) for name in names}


def _median(column: Array, counts: Array | None) -> float:
    """Return the median of the values that are present, or zero if none is."""
    is_present = ~np.isnan(column)
    if counts is not None:
        is_present &= counts > 0
    values = column[is_present]
    if not len(values):
        return 0.0
    if counts is None:
        return float(np.median(values))
    # The mean of the lower and the upper median is the median of the repeated rows.
    lower = np.quantile(values, 0.5, weights=counts[is_present], method="inverted_cdf")
    upper = -np.quantile(-values, 0.5, weights=counts[is_present], method="inverted_cdf")
    return float((lower + upper) / 2)


def with_known_ranges(inputs: Mapping[str, Input], medians: Mapping[str, float]) -> dict[str, Input]:
    """Return the inputs, with the value that fills their gaps wherever training showed too few to describe them."""
    described = dict(inputs)
    for name, median in medians.items():
        column = inputs[name]
        if pd.isna(column.min):
            described[name] = column._replace(min=median, median=median, max=median)
        elif pd.isna(column.median):
            described[name] = column._replace(median=median)
    return described


def warn_of_gaps(variable: Variable, is_missing: Array, columns: Mapping[str, Value], rows: Array | None) -> None:
    """Point out a variable that has no value at all, or lacks some although its inputs are there."""
    if is_missing.all():
        warn(f"{variable.label!r} is missing in every row, so it cannot explain anything.", DataWarning)
        return
    lacks_input = np.any([missing_rows(take(columns[name], rows)) for name in variable.inputs], axis=0)
    n_undefined = np.count_nonzero(is_missing & ~lacks_input)
    if n_undefined:
        warn(f"{variable.label} is undefined in {n_undefined:,} row(s), which count as missing.", DataWarning)


def with_indicator(coding: Coding, missing_share: float) -> Coding:
    """Return a variable's coding with a column for its gaps, which have some share of the training weight."""
    if coding.levels is None:
        return coding._replace(suffixes=(*coding.suffixes, INDICATOR_SUFFIX), marks_missing=True)
    if MISSING_LEVEL in coding.levels:
        return coding._replace(marks_missing=True)  # the gaps join the rows that the user marked in the same way
    shares = np.array(coding.shares)
    matrix = coding.matrix
    if matrix is not None:
        # A gap has no place on the scale of the contrasts. It gets their mean, and a column of its own.
        matrix = np.block([[matrix, np.zeros((len(matrix), 1))], [shares @ matrix, 1.0]])
    return coding._replace(
        suffixes=(*coding.suffixes, f"[T.{MISSING_LEVEL}]"),
        levels=(*coding.levels, MISSING_LEVEL),
        matrix=matrix,
        shares=(*(shares * (1 - missing_share)).tolist(), missing_share),
        marks_missing=True,
    )


def indicator_columns(column_map: ColumnMap) -> Array:
    """Tell whether each column of a design is, or is a product with, the indicator of a number's gaps."""
    numbers = [v for v, coding in enumerate(column_map.codings) if coding.marks_missing and coding.levels is None]
    if not numbers:
        return np.zeros(column_map.n_columns, dtype=bool)
    pieces = piece_number(np.array(numbers), all_levels=False)
    last_columns = column_map.piece_starts[pieces] + column_map.widths[pieces] - 1
    return np.asarray(np.isin(column_map.piece_columns(np.arange(column_map.n_columns)), last_columns).any(axis=1))


def with_missing_level(value: Value) -> Factor:
    """Return a value as a factor whose gaps are a level."""
    factor = as_factor(value)
    levels = factor.levels if MISSING_LEVEL in factor.levels else (*factor.levels, MISSING_LEVEL)
    return replace(factor, codes=np.where(factor.codes < 0, levels.index(MISSING_LEVEL), factor.codes), levels=levels)


def columns_with_missing_level(variables: Sequence[Variable], codings: Sequence[Coding]) -> set[str]:
    """Return the raw columns whose values are the levels of a factor, and whose gaps are one more."""
    factors = (v for v, coding in zip(variables, codings, strict=True) if coding.marks_missing and coding.levels)
    return {name for name in map(recoded_column, factors) if name is not None}


def listing_missing_level(inputs: Mapping[str, Input], names: Collection[str], listed: bool) -> dict[str, Input]:
    """Return the inputs with or without the level for gaps among those of some columns, where effects look for it."""
    changed = dict(inputs)
    for name in names:
        column = inputs[name]
        if column.levels:
            observed = tuple(level for level in column.levels if level != MISSING_LEVEL)
            changed[name] = column._replace(levels=(*observed, MISSING_LEVEL) if listed else observed)
    return changed


def unlabel_gaps(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Return a table in which some columns are missing wherever they name the level for that."""
    frame = frame.copy(deep=False)
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if str(name) in names and dtype.kind == "O":
            column = frame.iloc[:, position]
            frame.isetitem(position, column.mask(column.isin([MISSING_LEVEL])))
    return frame


class GapFiller:
    """Gives variables the form that their codings expect, with no gaps in numbers.

    Parameters
    ----------
    evaluator : Evaluator
        Holds the raw columns, and what the transforms have learnt.
    medians : mapping
        What fills each numeric input.
    inputs : mapping
        Has the most frequent level of any other input.
    """

    def __init__(self, evaluator: Evaluator, medians: Mapping[str, float], inputs: Mapping[str, Input]) -> None:
        self.evaluator = evaluator
        self.medians = medians
        self.inputs = inputs

    def __call__(self, variable: Variable, coding: Coding, value: Value) -> Value:
        """Return a variable's filled value. A factor that has no level for gaps keeps them."""
        if coding.levels is not None:
            return with_missing_level(value) if coding.marks_missing else value
        is_missing = missing_rows(value)
        if is_missing.any():
            value = self._filled(variable, as_numbers(value), is_missing)
        if not coding.marks_missing:
            return value
        return Block.numbered(np.column_stack([as_numbers(value), is_missing]))

    def _filled(self, variable: Variable, numbers: Array, is_missing: Array) -> Array:
        """Fill the missing inputs; where that does not help, as for the log of a negative number, all the inputs."""
        numbers = numbers.copy()
        for replace_all in (False, True):
            columns = {name: self._filled_input(name, is_missing & replace_all) for name in variable.inputs}
            evaluator = replace(self.evaluator, columns=columns, training=False)
            numbers[is_missing] = as_numbers(evaluate_all([variable], evaluator)[variable.text])[is_missing]
            is_missing = is_missing & ~np.isfinite(numbers).reshape(len(numbers), -1).all(axis=1)
            if not is_missing.any():
                return numbers
        # The expression is undefined even at the medians. Next to an indicator, any constant serves.
        numbers[is_missing] = 0.0
        return numbers

    def _filled_input(self, name: str, also: Array) -> Value:
        """Return a raw column with its typical value in its gaps, and `also` in some other rows."""
        column = self.evaluator.columns[name]
        is_replaced = missing_rows(column) | also
        if not isinstance(column, Factor):
            return np.where(is_replaced, self.medians[name], as_numbers(column))
        mode = self.inputs[name].mode
        if mode not in column.levels:
            return column
        return replace(column, codes=np.where(is_replaced, column.levels.index(mode), column.codes))
