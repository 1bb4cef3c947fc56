"""``makeX``."""

from __future__ import annotations

from typing import Any

import pandas as pd

from penreg.errors import DataError
from penreg.formula import as_frame
from penreg.r.arguments import strict


@strict
def make_x(train: Any, test: Any = None, na_impute: bool = False, sparse: bool = False) -> Any:
    """Return a table of numbers, with an indicator for every level of each column that is not numeric.

    Parameters
    ----------
    train, test : DataFrame
        With `test`, the result is a pair of tables with the same columns.
    na_impute : bool
        Whether to fill missing values with the means of the training columns.
    sparse : bool
        Whether to return SciPy matrices, which have no names.
    """
    tables = [as_frame(table) for table in (train, test) if table is not None]
    if set(tables[0].columns) != set(tables[-1].columns) or not tables[0].columns.is_unique:
        raise DataError("train and test must have the same columns, each named once.")
    parts = []
    for name, column in pd.concat(tables, ignore_index=True).items():
        if pd.api.types.is_numeric_dtype(column):
            parts.append(column.astype(float))
        else:
            parts.append(pd.get_dummies(column, str(name), "", dtype=float).mask(column.isna(), axis=0))
    whole, n = pd.concat(parts, axis=1), len(tables[0])
    if na_impute:
        whole = whole.fillna(whole[:n].mean())
    made = [part.set_axis(table.index) for part, table in zip((whole[:n], whole[n:]), tables, strict=False)]
    if sparse:
        from scipy.sparse import csc_array

        made = [csc_array(part.to_numpy()) for part in made]
    return made[0] if test is None else tuple(made)
