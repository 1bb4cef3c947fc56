"""From the caller's tables and columns to float64 arrays and factors.

polars, Arrow and Dask are optional, so their objects are recognized by their attributes, without importing them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.advice import to_days
from penreg.data.levels import check_levels
from penreg.data.values import NUMERIC_KINDS, Factor, Value, check_finite, logical, plain_level
from penreg.errors import DataError

#: The ``dtype.kind`` of NumPy's durations and dates.
_TIME_KINDS = "mM"
#: What `pandas.api.types.infer_dtype` calls a column of objects that are numbers, and one of dates or times.
_NUMERIC_CONTENTS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}
_TIME_CONTENTS = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}


def is_dask(data: object) -> bool:
    """Return whether this is one of Dask's collections."""
    return hasattr(type(data), "__dask_graph__")


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas, polars or Arrow table, a dict of columns or a structured array as a pandas DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data
    if is_dask(data):
        raise DataError(
            "This needs its data in memory, and got a Dask collection. Call .compute() on it, or on a sample."
        )
    if isinstance(data, Mapping):
        return _frame_from_dict(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    return _frame_from_other_library(data)


def _frame_from_dict(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """Return a dict of columns as a table. A dict of single values is one row."""
    # pandas would match Series by label, and silently fill the rows that they do not share with NaN.
    index = shared_index(columns)
    for name, column in columns.items():
        if isinstance(column, pd.Series):
            align(column, index, len(column), str(name))
    try:
        is_one_row = all(map(pd.api.types.is_scalar, columns.values()))  # None and NA are single values too
        return pd.DataFrame(dict(columns), index=[0] if is_one_row else None)
    except (ValueError, TypeError) as error:
        raise DataError(f"The entries of data must be columns of one length: {error}") from error


def _frame_from_other_library(data: Any) -> pd.DataFrame:
    """Return a table that has a ``to_pandas`` method as a DataFrame, with its levels in a reproducible order."""
    frame = data.to_pandas() if hasattr(data, "to_pandas") else None
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            "data must be a pandas, polars or Arrow table, or a dict of columns; "
            f"got {type(data).__name__}. Arrays go to Model.from_arrays."
        )
    # A category that came from pandas has the order that its owner gave it.
    from_pandas = _categories_from_pandas(data)
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if isinstance(dtype, pd.CategoricalDtype) and name not in from_pandas:
            frame.isetitem(position, _sort_dictionary(frame.iloc[:, position]))
    return frame


def _categories_from_pandas(table: object) -> set[str]:
    """Return the columns of an Arrow table that were categorical in the DataFrame that it was made from."""
    schema = getattr(table, "schema", None)
    metadata = getattr(schema, "pandas_metadata", None)
    if not metadata:
        return set()
    return {column["name"] for column in metadata["columns"] if column["pandas_type"] == "categorical"}


def _sort_dictionary(series: pd.Series) -> pd.Series:
    """Sort the levels of dictionary-encoded text, whose order is only that in which rows happened to come."""
    if not isinstance(series.dtype, pd.CategoricalDtype) or series.cat.ordered:
        return series
    return series.cat.reorder_categories(series.cat.categories.sort_values())


def shared_index(named: Mapping[Any, Any]) -> pd.Index | None:
    """Return the index of the first pandas object among the values, if there is one."""
    for value in named.values():
        if isinstance(value, pd.Series | pd.DataFrame):
            return value.index
    return None


def align(values: Any, index: pd.Index | None, n_rows: int, name: str) -> Any:
    """Return `values`, having checked that its rows are the data's rows, position by position.

    A pandas object must carry the data's `index`: with any other, matching by label and by position
    differ, and only the caller knows which is meant.
    """
    try:
        length = len(values)
    except TypeError:
        raise DataError(f"{name!r} must have a value for each of {n_rows:,} rows; got {values!r}.") from None
    if length != n_rows:
        raise DataError(f"{name!r} has {length:,} values, but the data has {n_rows:,} rows.")
    if index is not None and isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(index):
        raise DataError(
            f"The index of {name!r} differs from the data's. Use .reindex(data.index) to match rows "
            "by label, or .to_numpy() to match them by position."
        )
    return values


def clean_column(column: Any, name: str, *, check_text: bool = True) -> Value:
    """Return one raw column as a float64 array (NaN where missing) or a `Factor`.

    Parameters
    ----------
    column : array_like of shape (n,)
    name : str
        What messages call the column.
    check_text : bool, default True
        Whether to refuse text that looks like numbers, identifiers or misspelt levels.

    Raises
    ------
    DataError
        For dates, infinite values and other content that is neither numbers nor labels.
    """
    value = convert(column, name)
    check_finite(value, name)
    if check_text and isinstance(value, Factor):
        check_levels(value, name)
    return value


def convert(column: Any, name: str) -> Value:
    """Return a column as float64 or a factor, by its type alone. Booleans are a factor, as in R."""
    # A plain array needs no pandas. A masked one does, to turn its mask into NaN.
    if isinstance(column, np.ndarray) and column.ndim == 1 and not np.ma.isMaskedArray(column):
        if column.dtype.kind in NUMERIC_KINDS:
            return column.astype(np.float64, copy=False)
        if column.dtype.kind == "b":
            return logical(column)
    try:
        return _convert_series(_as_series(column), name)
    except DataError:
        raise  # It is a ValueError too, but already says what is wrong.
    except (TypeError, ValueError, NotImplementedError) as error:
        raise DataError(f"{name!r} must be one column of numbers or labels: {error}") from error


def _as_series(column: Any) -> pd.Series:
    if isinstance(column, pd.Series):
        return column
    if hasattr(column, "to_pandas"):
        return _sort_dictionary(column.to_pandas())
    return pd.Series(column)


def _convert_series(series: pd.Series, name: str) -> Value:
    """Do the work of `convert` for a Series of any dtype."""
    dtype = series.dtype
    is_arrow_dictionary = isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type")
    if is_arrow_dictionary:
        categorical = _as_series(series.array.__arrow_array__())
        return _convert_series(categorical, name)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = np.asarray(series.array.codes, dtype=np.int64)
        levels = tuple(map(plain_level, dtype.categories.tolist()))
        return Factor(codes, levels, ordered=bool(dtype.ordered))

    # The dtype of a column of objects says nothing, so pandas looks at its values.
    content = pd.api.types.infer_dtype(series) if dtype.kind == "O" else ""
    if dtype.kind in _TIME_KINDS or content in _TIME_CONTENTS:
        # A column of nothing but NaT is missing, like any other empty column.
        if len(series) and series.isna().all():
            return np.full(len(series), np.nan)
        raise DataError(
            f"{name!r} holds dates or times. Convert it to a number, as with {_time_as_number(series, name)}."
        )
    if dtype.kind == "c" or content == "complex":
        raise DataError(f"{name!r} holds complex numbers. Use its real and imaginary parts as two columns.")
    if dtype.kind in NUMERIC_KINDS:
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    return _convert_by_values(series, content)


def _convert_by_values(series: pd.Series, content: str) -> Array | Factor:
    """Convert booleans, text or objects, judging by the distinct values. `content` is pandas' name for the objects."""
    codes, uniques = pd.factorize(series)  # a missing row has the code -1
    distinct = uniques.tolist()

    holds_booleans = bool(distinct) and all(isinstance(value, bool | np.bool_) for value in distinct)
    if series.dtype.kind == "b" or holds_booleans:
        return Factor(codes, tuple(map(bool, distinct))).recode((False, True))

    if content in _NUMERIC_CONTENTS or all(map(_is_number, distinct)):
        numbers = np.array(distinct, dtype=np.float64)
        return np.append(numbers, np.nan)[codes]

    if content != "string":
        # Among mixed objects, 3 and 3.0 are both the level "3".
        distinct = [plain_level(value) for value in distinct]
    labels = tuple(map(str, distinct))
    return Factor(codes, labels, is_plain_text=True).recode(sorted(set(labels)))


def _is_number(value: object) -> bool:
    # NumPy's strings have `__float__` too.
    return hasattr(value, "__float__") and not isinstance(value, str)


def _time_as_number(series: pd.Series, name: str) -> str:
    """Return the code that makes numbers of a column of dates, durations, periods or times of day."""
    column = f"data[{name!r}]"
    first_value = series.dropna().head(1).astype(object)
    content = pd.api.types.infer_dtype(first_value)
    if series.dtype.kind == "m" or content.startswith("timedelta"):
        return f"pandas.to_timedelta({column}).dt.total_seconds()"
    if content == "time":
        return f"pandas.to_timedelta({column}.astype(str)).dt.total_seconds()"
    if content == "period":
        return to_days(f"{column}.dt.start_time")
    return to_days(column)
