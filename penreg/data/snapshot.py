"""Copies of the caller's data, so that editing it later does not change a model."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from penreg.data.columns import is_dask
from penreg.data.imputations import is_imputed

#: From this version on, pandas always copies shared data before it writes to it.
_COPY_ON_WRITE_VERSION = 3


def snapshot(value: Any) -> Any:
    """Return a table, column or option as it is now, sharing its memory wherever that is safe."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.copy(deep=not _copies_on_write())
    if is_dask(value):
        # Assigning a column replaces the collection's graph of tasks, and leaves the old graph as it was.
        return copy.copy(value)
    if type(value).__module__.startswith("polars") and hasattr(value, "clone"):
        return value.clone()  # shares the data, which polars never changes in place
    if is_imputed(value):
        return [snapshot(table) for table in value]
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | list | set | pd.api.extensions.ExtensionArray):
        return copy.copy(value)
    return value


def _copies_on_write() -> bool:
    """Return whether pandas keeps a shallow copy safe from edits to the original."""
    major_version = int(pd.__version__.partition(".")[0])
    return major_version >= _COPY_ON_WRITE_VERSION or pd.options.mode.copy_on_write is True
