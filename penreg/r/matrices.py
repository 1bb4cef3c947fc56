"""glmnet's ``makeX``: from a table with factors and missing values to a numeric matrix."""

from __future__ import annotations

from typing import Any

import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import DataError
from penreg.formula import as_frame
from penreg.r.signatures import strict


@explains_mistakes
@strict
def make_x(train: pd.DataFrame, test: pd.DataFrame | None = None, na_impute: bool = False, sparse: bool = False) -> Any:
    """Code a table as numbers, like glmnet's ``makeX``.

    A column that is not numeric becomes an indicator for every level. None is left out as a reference, so a
    penalty treats all levels alike.

    Parameters
    ----------
    train : DataFrame
        The predictors.
    test : DataFrame, optional
        More rows with the same columns. Both results then have the levels of both tables.
    na_impute : bool, default False
        Whether to fill each missing value with the mean of its coded column in `train`.
    sparse : bool, default False
        Whether to return SciPy's ``csc_array``, which has no names, in place of a DataFrame.

    Returns
    -------
    DataFrame or sparse array, or a tuple of two
        The coded `train`, or with `test` the pair of both.

    Examples
    --------
    >>> import pandas as pd
    >>> from penreg import r
    >>> table = pd.DataFrame({"dose": [1.0, None, 3.0], "arm": ["A", "B", "A"]})
    >>> r.make_x(table, na_impute=True)
       dose  armA  armB
    0   1.0   1.0   0.0
    1   2.0   0.0   1.0
    2   3.0   1.0   0.0
    """
    tables = [as_frame(table) for table in (train, test) if table is not None]
    train_columns = tables[0].columns
    if set(train_columns) != set(tables[-1].columns) or not train_columns.is_unique:
        raise DataError("train and test must have the same columns, each named once.")

    # Coding both tables as one gives them the same indicators.
    stacked = pd.concat(tables, ignore_index=True)
    coded = pd.concat([_as_numbers(column) for _, column in stacked.items()], axis=1)
    n_train = len(tables[0])
    if na_impute:
        coded = coded.fillna(coded[:n_train].mean())

    coded_train = _finish(coded[:n_train], tables[0].index, sparse)
    if test is None:
        return coded_train
    return coded_train, _finish(coded[n_train:], tables[1].index, sparse)


def _as_numbers(column: pd.Series) -> pd.Series | pd.DataFrame:
    """Return a numeric column as floats, and any other as indicators that are missing where it is."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    indicators = pd.get_dummies(column, prefix=str(column.name), prefix_sep="", dtype=float)
    return indicators.mask(column.isna(), axis=0)


def _finish(coded: pd.DataFrame, index: pd.Index, sparse: bool) -> Any:
    """Return coded rows under their original index, or as a sparse array."""
    if not sparse:
        return coded.set_axis(index)
    from scipy.sparse import csc_array

    return csc_array(coded.to_numpy())
