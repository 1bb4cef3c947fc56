"""The values that variables take: float64 arrays, factors and labelled blocks of columns."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.data.advice import to_numbers
from penreg.errors import DataError
from penreg.families.states import NUMBERED_STATES, StateCoding

#: The ``dtype.kind`` of NumPy's floats, signed integers and unsigned integers.
NUMERIC_KINDS = "fiu"
#: From here on a float64 cannot hold every integer, so distinct identifiers may have become equal.
_FIRST_INEXACT_INTEGER = 2**53

#: A level of a factor. It is of a built-in type, so that it can be saved as JSON.
Level = str | int | float | bool


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical variable.

    Attributes
    ----------
    codes : ndarray of shape (n,)
        Each row's position in `levels`, or -1 where it is missing.
    levels : tuple
        The categories, some of which may not occur.
    ordered : bool
        Whether the levels have an order, so that they can be compared.
    contrast : object
        The coding asked for in ``C()``, if any.
    is_plain_text : bool
        Whether this is plain text, which nobody has declared to be categorical.
    polynomial : bool
        Whether the formula itself ordered it, which makes polynomial contrasts the default.
    """

    codes: Array
    levels: tuple[Level, ...]
    ordered: bool = False
    contrast: Any = None
    is_plain_text: bool = False
    polynomial: bool = False

    @property
    def is_logical(self) -> bool:
        """Whether the levels are False and True themselves, rather than 0 and 1, which equal them."""
        return len(self.levels) == 2 and self.levels[0] is False and self.levels[1] is True

    def by_row(self, per_level: ArrayLike, fill: object) -> Array:
        """Return each row's entry of `per_level`, and `fill` for missing rows."""
        entries = np.asarray(per_level)
        # The code of a missing row, -1, picks the last entry.
        with_fill = np.append(entries, np.array([fill], entries.dtype))
        return with_fill[self.codes]

    def recode(self, levels: Sequence[Level]) -> Factor:
        """Return the factor on other levels. Rows whose level is not among them become missing."""
        new_code_of_level = match(self.levels, levels)
        return replace(self, codes=self.by_row(new_code_of_level, fill=-1), levels=tuple(levels))

    def used_levels(self) -> tuple[Level, ...]:
        """Return the levels that occur, in their order."""
        # The first bin takes the missing rows.
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return tuple(self.levels[code] for code in np.flatnonzero(counts))


@dataclass(frozen=True, eq=False)
class Block:
    """A variable of several columns, such as a spline basis or a ``Surv()`` response.

    Attributes
    ----------
    values : ndarray of shape (n, columns)
    labels : tuple of str
        The name of each column within the variable.
    kind : {"cbind", "surv"}
        How a family should read it, if it is the response.
    states : StateCoding
        For "surv", what the last column stands for.
    """

    values: Array
    labels: tuple[str, ...]
    kind: str = "cbind"
    states: StateCoding = NUMBERED_STATES

    @classmethod
    def numbered(cls, values: Array) -> Block:
        """Return a block whose columns are labelled from 1, as R labels those of a basis."""
        n_columns = values.shape[1]
        return cls(values, tuple(str(j + 1) for j in range(n_columns)))


#: A variable on all of its rows. An array is float64, with NaN where a row is missing.
Value = Array | Factor | Block


def plain_level(level: object) -> Level:
    """Return a level as a built-in type.

    Whole floats become integers, since one missing value is enough to make pandas store integers as floats.
    """
    if isinstance(level, bool | np.bool_):
        return bool(level)
    if not isinstance(level, numbers.Real):
        return str(level)
    if float(level).is_integer():
        return int(level)  # type: ignore[call-overload]
    return float(level)


def match(wanted: Sequence[object], levels: Sequence[Level]) -> Array:
    """Return the position in `levels` of each wanted one, or -1. As in R, 3 matches "3"."""
    # A level is found by its text or, with priority, by its value.
    positions: dict[Level, int] = {str(level): position for position, level in enumerate(levels)}
    positions.update(zip(levels, range(len(levels)), strict=True))
    matches = []
    for level in map(plain_level, wanted):
        position_by_text = positions.get(str(level), -1)
        matches.append(positions.get(level, position_by_text))
    return np.array(matches, dtype=np.int64)


def logical(truth: ArrayLike, missing: ArrayLike = False) -> Factor:
    """Return booleans as a factor with the levels False and True. `missing` marks the rows that are neither."""
    codes = np.where(missing, -1, truth).astype(np.int64, copy=False)
    return Factor(codes, (False, True))


def listing(items: Sequence[object], limit: int = 5) -> str:
    """Return the first few items, quoted, for a message."""
    shown = ", ".join(repr(item) for item in items[:limit])
    if len(items) > limit:
        shown += f" and {len(items) - limit:,} more"
    return shown


def as_numbers(value: Any, name: str = "its argument") -> Array:
    """Return a value as float64, with NaN where it is missing.

    A factor gives its levels, not its codes, and is refused if any is text. `name` is what the error calls the
    value: the `repr` of a column's name, or a description.
    """
    if isinstance(value, Block):
        return value.values
    if not isinstance(value, Factor):
        return np.asarray(value, dtype=np.float64)
    words = [level for level in value.levels if isinstance(level, str)]
    if words:
        raise _text_error(words, name)
    return value.by_row(np.array(value.levels, dtype=np.float64), fill=np.nan)


def _text_error(words: list[str], name: str) -> DataError:
    """Return the error for text where numbers are needed."""
    # The words that are no numbers are the ones to see, so they come first.
    words = sorted(words, key=_is_decimal_number)
    problem = f"{name} must be numeric, but holds text: {listing(words)}."
    is_column_name = name.startswith(("'", '"'))
    if is_column_name:
        return DataError(f"{problem} Convert it with {to_numbers(f'data[{name}]', words)}.")
    return DataError(f"{problem} Convert it with {to_numbers('data[NAME]', words)}. NAME is that of the column.")


def _is_decimal_number(word: str) -> bool:
    unsigned = word.strip().lstrip("+-")
    return unsigned.replace(".", "", 1).isdigit()


def as_factor(value: Any) -> Factor:
    """Return a value as a factor; numbers become levels in ascending order."""
    if isinstance(value, Factor):
        return value
    values = as_numbers(value)
    if values.ndim != 1:
        raise DataError("only a single column can be made a factor.")
    is_missing = np.isnan(values)
    levels = np.unique(values[~is_missing])
    largest = np.abs(levels).max(initial=0)
    if largest >= _FIRST_INEXACT_INTEGER:
        raise DataError(f"Numbers as large as {largest:g} are too coarse to be levels. Make the column a category.")
    codes = np.where(is_missing, -1, np.searchsorted(levels, values))
    return Factor(codes, tuple(map(plain_level, levels.tolist())))


def missing_rows(value: Any) -> Array:
    """Return whether each row is missing. A row of a block is if any of its entries is."""
    if isinstance(value, Factor):
        return value.codes < 0
    is_missing = np.isnan(as_numbers(value))
    return np.asarray(is_missing.any(axis=1)) if is_missing.ndim == 2 else is_missing


def take(value: Any, rows: Array | None) -> Any:
    """Return some rows of a `Value`, as a value of the same type. None stands for all rows."""
    if rows is None:
        return value
    if isinstance(value, Factor):
        return replace(value, codes=value.codes[rows])
    if isinstance(value, Block):
        return replace(value, values=value.values[rows])
    return value[rows]


def shape_of(value: object) -> tuple[int, ...]:
    """Return the shape of a `Value`, and () for anything that has none, such as a number or a list."""
    if isinstance(value, Factor):
        return value.codes.shape
    if isinstance(value, Block):
        return value.values.shape
    return getattr(value, "shape", ())


def check_finite(value: Any, name: str) -> None:
    """Refuse infinite values. NaN is allowed, since it stands for a missing one."""
    if isinstance(value, Factor):
        return
    n_infinite = int(np.isinf(as_numbers(value)).sum())
    if n_infinite:
        raise DataError(
            f"{name!r} has {n_infinite:,} infinite value(s). Remove those rows, or make the values missing "
            "with .replace([numpy.inf, -numpy.inf], numpy.nan)."
        )
