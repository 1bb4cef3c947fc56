"""The training table's own columns, which marginal effects change one at a time and code again."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.table import Table
from penreg.data.values import Factor, Value


@dataclass(frozen=True, eq=False)
class RawInputs:
    """A reference to the columns that a model read, on all rows. Nothing is copied until they are asked for.

    Attributes
    ----------
    frame : DataFrame
    positions : dict
        Those in `frame` of the columns that were read.
    outside : dict
        The values of the caller's variables that served as columns.
    """

    frame: pd.DataFrame
    positions: dict[str, int]
    outside: dict[str, Value]

    @classmethod
    def of(cls, table: Table) -> RawInputs:
        positions = {name: table.positions[name] for name in table.values | table.labels if name in table.positions}
        outside = {name: value for name, value in table.values.items() if name not in positions}
        return cls(table.frame, positions, outside)

    def table(self, names: Iterable[str], rows: Array) -> pd.DataFrame:
        """Return some rows of some columns, numbered from zero."""
        return pd.DataFrame({name: self._column(name).take(rows).reset_index(drop=True) for name in names})

    def _column(self, name: str) -> pd.Series:
        if name in self.positions:
            return self.frame.iloc[:, self.positions[name]]
        value = self.outside[name]
        if isinstance(value, Factor):
            return pd.Series(pd.Categorical.from_codes(value.codes, list(value.levels)))
        return pd.Series(np.asarray(value))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # A pickle must not carry the columns that the model never read.
        frame = self.frame.iloc[:, list(self.positions.values())]
        return RawInputs, (frame, {name: position for position, name in enumerate(self.positions)}, self.outside)
