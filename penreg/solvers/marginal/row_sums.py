"""The sums of `Rows` over a whole sample, whether it is in memory or comes in chunks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from penreg.arrays import Array
from penreg.solvers.marginal.factor import MixedGram
from penreg.solvers.marginal.rows import Rows
from penreg.solvers.marginal.threshold_rows import rows_of
from penreg.solvers.marginal.variables import Variables
from penreg.solvers.solver_data import InMemorySolverData, SolverData

Total = TypeVar("Total")


class RowSums:
    """Calls a method of `Rows` on all of a sample's rows, in memory or a chunk at a time."""

    def __init__(self, sample: SolverData, variables: Variables) -> None:
        self._sample = sample
        self._variables = variables
        self._rows = rows_of(sample, variables) if isinstance(sample, InMemorySolverData) else None

    def __call__(self, method: Callable[..., Total], *args: object) -> Total:
        if self._rows is not None:
            return getattr(self._rows, method.__name__)(*args)  # a subclass may have its own
        return self._sample.reduce(_on_chunk, self._variables, method, args)

    def starting_at(self, values: Array) -> Array:
        return values if self._rows is None else self._rows.starting_at(values)

    def hessian(self, values: Array, expected: bool = False) -> MixedGram:
        if self._rows is not None:
            return self._rows.hessian(values, expected)
        return MixedGram(None, self(_corner_of_hessian, values, expected))


def _on_chunk(
    chunk: InMemorySolverData, variables: Variables, method: Callable[..., Total], args: tuple[object, ...]
) -> Total:
    return method(Rows(chunk, variables), *args)


def _corner_of_hessian(rows: Rows, values: Array, expected: bool) -> Array:
    return rows.hessian(values, expected).corner
