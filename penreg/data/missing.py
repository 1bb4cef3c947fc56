"""How many rows missing values cost in training, and when that is too many.

Rows with a missing value are dropped, as by R's ``na.omit``. Among many predictors, a few missing values in each can
remove most of the data unnoticed, so ``missing="auto"`` warns of a large loss and refuses a very large one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.refusal import UnusableColumns
from penreg.data.values import Value, missing_rows
from penreg.errors import ArgumentError, DataError, DataWarning, check_choice, warn

#: The level that ``missing="indicator"`` gives to the gaps of a factor.
MISSING_LEVEL = "(missing)"
#: By default, predictors may cost this share of the usable rows without a warning,
_MAX_SILENT_SHARE = 0.1
#: and this share without an error.
_MAX_LOST_SHARE = 0.5
#: A message gives the counts of at most this many columns.
_MAX_COLUMNS_SHOWN = 10


class MissingCounts(NamedTuple):
    """Counts of missing rows. They add up over the partitions of a table.

    Attributes
    ----------
    n_rows : int
    n_usable : int
        The rows that lack nothing, predictors aside: they have a response, a weight and so on.
    n_complete : int
        The rows that lack nothing at all.
    gaps : Counter
        For each variable, the rows in which it is missing.
    blame : Counter
        For each raw column behind a predictor, the usable rows that it costs.
    """

    n_rows: int
    n_usable: int
    n_complete: int
    gaps: Counter[str]
    blame: Counter[str]

    @property
    def n_lost(self) -> int:
        """The rows that the predictors alone cost."""
        return self.n_usable - self.n_complete


def check_missing(missing: object) -> None:
    """Check the value of the option `missing`."""
    if isinstance(missing, str) and missing in ("impute", "mice"):
        raise ArgumentError(
            "penreg does not impute. To predict for rows with gaps, pass missing='indicator'. For estimates and tests, "
            "impute several times with another tool, and pass the list of tables as the data."
        )
    check_choice("missing", missing, ("auto", "drop", "raise", "indicator"))


def refuse_indicator(missing: object, where: str, way_out: str) -> None:
    """Check the option `missing` for data whose gaps cannot get indicators."""
    check_missing(missing)
    if missing == "indicator":
        raise ArgumentError(f"missing='indicator' does not work {where}. {way_out}")


def count_missing(
    gaps: Mapping[str, Array], n_rows: int, predictors: Mapping[str, Sequence[str]], columns: Mapping[str, Value]
) -> MissingCounts:
    """Count the missing rows of a model's variables.

    Parameters
    ----------
    gaps : mapping of str to ndarray of shape (n_rows,)
        For each variable with missing values, whether each row is missing.
    n_rows : int
    predictors : mapping of str to sequence of str
        For each variable that is a predictor, the raw columns that it reads.
    columns : mapping of str to Value
        Those raw columns.
    """
    is_usable = np.ones(n_rows, dtype=bool)
    is_complete = np.ones(n_rows, dtype=bool)
    for label, is_missing in gaps.items():
        is_complete &= ~is_missing
        if label not in predictors:
            is_usable &= ~is_missing

    lost_by_column: dict[str, Array] = {}
    for label, is_missing in gaps.items():
        if label not in predictors:
            continue
        is_lost = is_missing & is_usable
        causes = {name: is_lost & missing_rows(columns[name]) for name in predictors[label]}
        # What no column explains is due to the expression itself, as with the logarithm of a negative number.
        is_explained = np.any(list(causes.values()), axis=0)
        causes.setdefault(label, is_lost & ~is_explained)
        for name, rows in causes.items():
            lost_by_column[name] = rows | lost_by_column.get(name, False)

    return MissingCounts(
        n_rows=n_rows,
        n_usable=int(is_usable.sum()),
        n_complete=int(is_complete.sum()),
        gaps=_count_rows(gaps),
        blame=_count_rows(lost_by_column),
    )


def _count_rows(masks: Mapping[str, Array]) -> Counter[str]:
    """Return the number of rows in each mask that has any."""
    counts: Counter[str] = Counter()
    for name, mask in masks.items():
        count = int(np.count_nonzero(mask))
        if count:
            counts[name] = count
    return counts


def refuse_missing(missing_counts: MissingCounts, missing: str) -> None:
    """Raise if no row is complete, or if more are incomplete than the option `missing` allows."""
    if not missing_counts.n_rows:
        raise DataError("The data has no rows.")
    if not missing_counts.n_complete:
        columns = _list_counts(missing_counts.gaps, missing_counts.n_rows)
        message = f"No row is complete: values are missing in {columns}. Fill them or leave them out."
        raise _too_few_rows(missing_counts, message)
    if missing == "raise" and missing_counts.gaps:
        columns = _list_counts(missing_counts.gaps, missing_counts.n_rows)
        raise DataError(f"There are missing values in {columns}. Fill them, or pass missing='drop'.")
    if missing == "auto" and missing_counts.n_lost > _MAX_LOST_SHARE * missing_counts.n_usable:
        message = (
            f"{_describe_cost(missing_counts)} Fill the gaps, leave out the worst columns, "
            "keep a regression's rows with missing='indicator', "
            f"or pass missing='drop' to fit the {missing_counts.n_complete:,} complete rows."
        )
        raise _too_few_rows(missing_counts, message)


def _too_few_rows(missing_counts: MissingCounts, message: str) -> DataError:
    """Return an error with `message` that also carries the columns to leave out, if that would help."""
    if not missing_counts.blame:
        return DataError(message)
    return UnusableColumns(dict.fromkeys(_worst_columns(missing_counts), message))


def _worst_columns(missing_counts: MissingCounts) -> list[str]:
    """Return the columns that cost too many rows on their own or, if none does, enough of the worst ones."""
    allowed = _MAX_LOST_SHARE * missing_counts.n_usable
    worst = [name for name, count in missing_counts.blame.items() if count > allowed]
    if worst:
        return worst
    # The sum of the counts is what the columns would cost if their missing rows never coincided.
    remaining = missing_counts.blame.total()
    for name, count in missing_counts.blame.most_common():
        if remaining <= allowed:
            break
        worst.append(name)
        remaining -= count
    return worst


def warn_of_missing(missing_counts: MissingCounts, missing: str) -> None:
    """Warn if the predictors cost many rows, unless the user chose what to do about missing values."""
    if missing == "auto" and missing_counts.n_lost > _MAX_SILENT_SHARE * missing_counts.n_usable:
        advice = (
            "To keep those rows, fill the gaps or leave out the columns, or in a regression pass missing='indicator'; "
            "missing='drop' drops them silently."
        )
        warn(f"{_describe_cost(missing_counts)} {advice}", DataWarning)


def _describe_cost(missing_counts: MissingCounts) -> str:
    share = missing_counts.n_lost / missing_counts.n_usable
    columns = _list_counts(missing_counts.blame, missing_counts.n_usable)
    return (
        f"Missing predictors cost {missing_counts.n_lost:,} of {missing_counts.n_usable:,} rows ({share:.0%}): "
        f"values are missing in {columns}."
    )


def _list_counts(counts: Counter[str], n_rows: int) -> str:
    """Return the columns with the most missing rows, and their counts, for a message."""
    worst = counts.most_common(_MAX_COLUMNS_SHOWN)
    text = ", ".join(f"{name!r} ({count:,} of {n_rows:,} rows)" for name, count in worst)
    if len(counts) > len(worst):
        text += f" and {len(counts) - len(worst):,} more"
    return text
