"""The columns of a working set, gathered once each."""

from __future__ import annotations

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.design.base import Design
from penreg.design.dense import Dense
from penreg.design.sparse import Sparse
from penreg.design.stacked import Stacked


class GrowingDesign:
    """Columns appended over time, less their centres.

    Dense columns are centred as they are copied, which lets them be stored in single precision. Sparse ones
    are not: `design` minus `centre` is the centred matrix.
    """

    def __init__(self, n: int, dtype: type) -> None:
        self._buffer: Array = np.empty((0, n), dtype)
        self._dense = np.zeros(0, np.int64)
        self._sparse: list[tuple[Sparse, Array]] = []
        self.centre = np.zeros(0)
        self.design: Design = Dense(self._buffer.T)

    def append(self, columns: Design, centre: Array, expected: int) -> None:
        """Add explicit columns; `expected` is how many there may be in the end."""
        first = len(self.centre)
        self.centre = np.concatenate([self.centre, centre])
        pieces = columns.pieces if isinstance(columns, Stacked) else [(columns, np.arange(len(centre)))]
        for part, where in pieces:
            if isinstance(part, Sparse):
                self._append_sparse(part, first + where)
            else:
                self._append_dense(part.toarray(), first + where, expected)
        dense = Dense(self._buffer[: len(self._dense)].T)
        pieces = [(dense, self._dense), *self._sparse]
        in_order = not self._sparse and bool((np.diff(self._dense) > 0).all())
        self.design = dense if in_order else Stacked([part for part, _ in pieces], [at for _, at in pieces])

    def _append_sparse(self, part: Sparse, where: Array) -> None:
        for earlier, there in self._sparse:
            part = Sparse(scipy.sparse.hstack([earlier.matrix, part.matrix], format="csc"))
            where = np.concatenate([there, where])
        self._sparse = [(part, where)]

    def _append_dense(self, values: Array, where: Array, expected: int) -> None:
        used, needed = len(self._dense), len(self._dense) + len(where)
        if needed > len(self._buffer):
            # Pages that are never written cost nothing, so room is cheaper than copying.
            larger = np.empty((max(needed, min(expected, 8 * needed + 256)), len(values)), self._buffer.dtype)
            larger[:used] = self._buffer[:used]
            self._buffer = larger
        np.subtract(values.T, self.centre[where, None], out=self._buffer[used:needed], casting="same_kind")
        self.centre[where] = 0.0
        self._dense = np.concatenate([self._dense, where])
