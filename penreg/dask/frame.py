"""A model frame whose rows stay in their partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.dask.passes import Partitions
from penreg.data.columns import is_dask
from penreg.data.frame import DesignSpec, ModelFrame
from penreg.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class DaskFrame:
    """The `Frame` of a Dask DataFrame: the table, with the function that codes any part of it.

    Attributes
    ----------
    partitions : Partitions
        The raw columns that the model reads.
    code : callable
        Turns some raw rows into their `ModelFrame`. Every pass calls it anew, so no design is ever stored.
    spec : DesignSpec
    n_dropped : int
        In training, the number of incomplete rows.
    example : ModelFrame or None
        In training, a few rows that hold every level and class.
    """

    partitions: Partitions
    code: Callable[[pd.DataFrame], ModelFrame]
    spec: DesignSpec
    n_dropped: int = 0
    example: ModelFrame | None = None

    @property
    def n_imputations(self) -> int:
        return 1

    @property
    def extras(self) -> dict[str, str | None]:
        """The column that holds the weights, the offset or other labels, by role."""
        return self.spec.extras

    def map(self, function: Callable[[ModelFrame], Any]) -> Any:
        """Return, as a lazy collection, the Series or DataFrame that a function makes of each partition."""
        # A task that referred to `self` would carry the whole collection to its worker.
        code = self.code
        return self.partitions.map(lambda partition: function(code(partition)))


def check_extra(role: str, given: object) -> None:
    """Refuse weights, an offset or labels that are given as an array, which is not partitioned with the rows."""
    if given is None or np.isscalar(given):
        return
    raise ArgumentError(
        f"With a Dask DataFrame, {role} must name a column, so that it is partitioned with the rows. "
        f"Add one, as in data.assign({role}=...), and pass {role}={role!r}."
    )


def code_new(spec: DesignSpec, new: Any, *, offset: Any = None, **options: Any) -> Any:
    """Return ``spec.apply(new, offset=offset, **options)``: a `ModelFrame`, or a lazy `DaskFrame` of Dask's data."""
    apply: Callable[..., ModelFrame] = spec.apply
    code = partial(apply, offset=offset, **options)
    if not is_dask(new):
        return code(new)
    check_extra("offset", offset)
    # Coding the table without its rows reports a missing column now, while the other names are there to suggest.
    code(Partitions(new).meta)
    return DaskFrame(Partitions(new, _columns_to_read(spec, offset)), code, spec)


def _columns_to_read(spec: DesignSpec, offset: object) -> list[str] | None:
    """Return the columns of new data that a model may read, or None for all: a model of an array has no names."""
    if not spec.inputs:
        return None
    extra_columns = [column for column in spec.extras.values() if column]
    # An offset that is no name matches no column.
    return [*spec.inputs, *spec.group_columns, *extra_columns, str(offset)]
