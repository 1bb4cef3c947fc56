"""Exact summaries of an expression over all partitions, for transforms to learn from.

Sums take one pass. A quantile is found by selection: each pass makes a histogram of an interval known to hold the
wanted value, and the least and greatest value of the right bin become the next interval, until it is a point.
"""

from __future__ import annotations

import ast
import inspect
import operator
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.dask.examples import level_rows, stack
from penreg.dask.passes import Partitions, Place
from penreg.dask.reader import ChunkReader
from penreg.data.values import Factor, Level, Value, as_factor
from penreg.errors import DataError, FormulaError
from penreg.formula.training_column import Result, State, TrainingColumn, count_levels, finite

#: Each pass shares this many bins among the intervals that are left, but gives each at least `MIN_BINS`. More bins
#: mean fewer passes and larger results.
TOTAL_BINS = 8192
MIN_BINS = 64


class _Expression(NamedTuple):
    """What a worker needs to evaluate a transform's argument. Unlike `DaskColumn`, it does not hold the table."""

    reader: ChunkReader
    node: ast.expr
    state: dict[str, State]

    def evaluate(self, rows: pd.DataFrame) -> Value:
        return self.reader.evaluate(rows, self.node, self.state)

    def summarize(self, function: Callable[[Array], Result], chunk: pd.DataFrame, _: Place) -> Result:
        rows = self.reader.rows_to_learn_from(chunk)
        return function(finite(self.evaluate(rows)) if len(rows) else np.zeros(0))

    def level_counts(self, chunk: pd.DataFrame, _: Place) -> Counter[Level]:
        rows = self.reader.rows_to_learn_from(chunk)
        return count_levels(self.evaluate(rows)) if len(rows) else Counter()

    def examples(self, chunk: pd.DataFrame, _: Place) -> pd.DataFrame | None:
        rows = self.reader.rows_to_learn_from(chunk)
        return self._row_for_each_level(rows) if len(rows) else None

    def join_examples(self, first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
        return self._row_for_each_level(stack(first, second))

    def _row_for_each_level(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.iloc[level_rows({ast.unparse(self.node): as_factor(self.evaluate(rows))})]


class DaskColumn(TrainingColumn):
    """An expression on a table's training rows. Each question costs a pass, and quantiles a few."""

    def __init__(self, partitions: Partitions, reader: ChunkReader, node: ast.expr, state: dict[str, State]) -> None:
        self.partitions = partitions
        self.expression = _Expression(reader, node, state)

    def reduce(
        self, function: Callable[[Array], Result], join: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        return self.partitions.reduce(partial(self.expression.summarize, function), join)

    def factor(self) -> Factor:
        examples = self.partitions.reduce(self.expression.examples, self.expression.join_examples)
        return as_factor(self.expression.evaluate(examples))

    def level_counts(self) -> Counter[Level]:
        return self.partitions.reduce(self.expression.level_counts, operator.add)

    def all_values(self, way_out: str) -> NoReturn:
        raise FormulaError(f"it learns from all rows at once, and a Dask DataFrame is read a part at a time. {way_out}")

    def statistic(self, function: Callable[..., Any], *args: Any, **options: Any) -> Array | float:
        name = function.__name__
        extent = self.extent
        _, *parameters = inspect.signature(function).parameters
        given = dict(zip(parameters, args, strict=False)) | options
        unsupported = given.keys() - {"q", "ddof"}
        if unsupported:
            raise DataError(f"on a Dask DataFrame, {name} takes no argument {unsupported.pop()!r}.")
        if name in ("std", "var"):
            variance = np.divide(self.sum_of_squares(self.mean), extent.size - given.get("ddof", 0))
            return variance if name == "var" else np.sqrt(variance)
        if name in ("median", "quantile", "percentile"):
            probs = np.asarray(given.get("q", 0.5)) / (100 if name == "percentile" else 1)
            return self.quantiles(probs.ravel()).reshape(probs.shape)
        return {"mean": self.mean, "sum": extent.total, "min": extent.low, "max": extent.high}[name]

    def quantiles(self, probs: Array, low: float = -np.inf, high: float = np.inf) -> Array:
        if not ((probs >= 0) & (probs <= 1)).all():
            raise DataError(f"probabilities must lie from 0 to 1; got {probs.tolist()}.")
        if not len(probs):
            return np.zeros(0)
        extent = self.extent
        size = extent.size
        if low > extent.low or high < extent.high:
            size = self.reduce(lambda values: int(np.count_nonzero((values >= low) & (values <= high))))
        if not size:
            raise DataError(f"none of its values lies from {low:g} to {high:g}.")
        # A quantile lies between the two order statistics around its position.
        positions = probs * (size - 1)
        ranks = np.concatenate([np.floor(positions), np.ceil(positions)]).astype(np.int64)
        below, above = self._order_statistics(ranks, max(low, extent.low), min(high, extent.high)).reshape(2, -1)
        return below + (above - below) * (positions % 1)

    def _order_statistics(self, ranks: Array, low: float, high: float) -> Array:
        """Return the values of some ranks, counted from 0 among the values from `low` to `high`."""
        # Each target has an interval that holds it, and a rank among the values in that interval.
        ranks = ranks.copy()
        lows = np.full(len(ranks), float(low))
        highs = np.full(len(ranks), float(high))
        while (lows < highs).any():
            targets = np.flatnonzero(lows < highs)
            intervals, interval_of = np.unique(np.column_stack([lows, highs])[targets], axis=0, return_inverse=True)
            histograms = self.reduce(partial(_Histograms.of, intervals), _Histograms.join)
            for target, interval in zip(targets, interval_of.ravel(), strict=True):
                counts = histograms.counts[interval]
                bin_ = np.searchsorted(counts.cumsum(), ranks[target], side="right")
                ranks[target] -= counts[:bin_].sum()
                lows[target] = histograms.lows[interval, bin_]
                highs[target] = histograms.highs[interval, bin_]
        return lows


class _Histograms(NamedTuple):
    """The count, and the least and greatest value, in each bin. All have the shape (intervals, bins)."""

    counts: Array
    lows: Array
    highs: Array

    @classmethod
    def of(cls, intervals: Array, values: Array) -> _Histograms:
        """Bin some values. An interval's upper end has a bin of its own, so that every interval shrinks."""
        # The infinity gives the empty bins at the end something to index.
        ordered = np.append(np.sort(values), np.inf)
        upper_ends = intervals[:, 1:]
        n_bins = max(TOTAL_BINS // len(intervals), MIN_BINS)
        edges = np.linspace(intervals[:, 0], intervals[:, 1], n_bins, axis=1)
        starts = np.searchsorted(ordered, np.minimum(edges, upper_ends))
        stops = np.hstack([starts[:, 1:], np.searchsorted(ordered, upper_ends, side="right")])
        is_filled = stops > starts
        return cls(
            counts=stops - starts,
            lows=np.where(is_filled, ordered[starts], np.inf),
            highs=np.where(is_filled, ordered[stops - 1], -np.inf),
        )

    def join(self, other: _Histograms) -> _Histograms:
        return _Histograms(
            counts=self.counts + other.counts,
            lows=np.minimum(self.lows, other.lows),
            highs=np.maximum(self.highs, other.highs),
        )
