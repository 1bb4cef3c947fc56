"""What a transform may ask about the training rows of its argument.

Transforms follow formulaic's protocol: a function marked `stateful_transform` is given a dict, ``_state``, which
it fills on the training rows and reads ever after. penreg's own transforms do not learn from their argument
directly, since on a Dask DataFrame that is only a few rows. They put questions to `training_column`, which the
evaluator provides through the protocol's ``_metadata``.
"""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from penreg.arrays import Array
from penreg.data.values import Factor, Level, Value, as_factor, as_numbers
from penreg.errors import DataError

Result = TypeVar("Result")
#: What one call of a transform has learnt.
State = dict[str, Any]
#: What the evaluator tells a transform about its call.
Metadata = Mapping[str, Callable[[Value], "TrainingColumn"]]

#: penreg's own transforms learn one number, level or list, which their state holds under this key.
LEARNT = "_learnt"
#: The key in the metadata of the function that `training_column` calls.
TRAINING_COLUMN = "training_column"


def state_key(call: ast.expr) -> str:
    """Return the text under which a call's state is kept."""
    return ast.unparse(call)


def training_column(x: Value, metadata: Metadata) -> TrainingColumn:
    """Return all training rows of a transform's first argument, of which `x` may hold only some."""
    return metadata[TRAINING_COLUMN](x)


def finite(x: Value) -> Array:
    """Return the finite values of one column."""
    values = np.atleast_1d(as_numbers(x))
    if values.ndim != 1:
        raise DataError("it takes a single column.")
    return values[np.isfinite(values)]


def count_levels(x: Value) -> Counter[Level]:
    """Return the number of rows at each level that occurs."""
    factor = as_factor(x)
    counts = np.bincount(factor.codes[factor.codes >= 0], minlength=len(factor.levels))
    return Counter({factor.levels[code]: int(counts[code]) for code in np.flatnonzero(counts)})


class Extent(NamedTuple):
    """The number, sum, minimum and maximum of some values."""

    size: int
    total: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Array) -> Extent:
        return cls(len(values), values.sum(), values.min(initial=np.inf), values.max(initial=-np.inf))

    def join(self, other: Extent) -> Extent:
        return Extent(
            size=self.size + other.size,
            total=self.total + other.total,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
        )


class TrainingColumn(ABC):
    """Summaries of a column, whether it is in memory or in partitions. They leave out missing and infinite values."""

    @abstractmethod
    def reduce(
        self, function: Callable[[Array], Result], join: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """Return a function of the values, whose results on parts of them `join` combines."""

    @abstractmethod
    def quantiles(self, probs: Array, low: float = -np.inf, high: float = np.inf) -> Array:
        """Return quantiles of the values from `low` to `high`, interpolated as NumPy and R do by default."""

    @abstractmethod
    def statistic(self, function: Callable[..., Any], *args: Any, **options: Any) -> Array | float:
        """Return one of NumPy's summaries."""

    @abstractmethod
    def factor(self) -> Factor:
        """Return a factor in which the same levels occur."""

    @abstractmethod
    def level_counts(self) -> Counter[Level]:
        """Return the number of rows at each level that occurs."""

    @abstractmethod
    def all_values(self, way_out: str) -> Array:
        """Return the values themselves, or if they are not in memory, refuse and advise `way_out`."""

    @cached_property
    def extent(self) -> Extent:
        extent = self.reduce(Extent.of, Extent.join)
        if not extent.size:
            raise DataError("its argument has no values that are not missing.")
        return extent

    @property
    def mean(self) -> float:
        return self.extent.total / self.extent.size

    def sum_of_squares(self, origin: float) -> float:
        """Return the sum of squared distances from a number."""
        return float(self.reduce(lambda values: ((values - origin) ** 2).sum()))

    def count_distinct(self, limit: int) -> int:
        """Return the number of distinct values, or `limit` if there are more."""
        return len(self.smallest_distinct(limit))

    def smallest_distinct(self, limit: int) -> Array:
        """Return the distinct values in ascending order, or the first `limit` of them."""
        smallest = partial(_smallest_distinct, limit)
        return self.reduce(smallest, smallest)


def _smallest_distinct(limit: int, *parts: Array) -> Array:
    # The copy lets go of the values beyond the limit.
    return np.unique(np.concatenate(parts))[:limit].copy()


class InMemoryColumn(TrainingColumn):
    """A column whose rows are all at hand."""

    def __init__(self, x: Value) -> None:
        self.x = x

    @cached_property
    def _values(self) -> Array:
        return finite(self.x)

    def reduce(
        self, function: Callable[[Array], Result], join: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        return function(self._values)

    def quantiles(self, probs: Array, low: float = -np.inf, high: float = np.inf) -> Array:
        inside = (self._values >= low) & (self._values <= high)
        return np.quantile(self._values[inside], probs)

    def statistic(self, function: Callable[..., Any], *args: Any, **options: Any) -> Array | float:
        return function(self.all_values(way_out=""), *args, **options)

    def factor(self) -> Factor:
        return as_factor(self.x)

    def level_counts(self) -> Counter[Level]:
        return count_levels(self.x)

    def all_values(self, way_out: str) -> Array:
        _ = self.extent  # which refuses a column without values
        return self._values
