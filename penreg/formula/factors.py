"""The functions of a formula that make factors or rearrange them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.data.values import Factor, Level, Value, as_factor, as_numbers, match, plain_level
from penreg.errors import DataError, FormulaError, check_count
from penreg.formula.adapter import hash_buckets, stateful_transform
from penreg.formula.bases import MAX_BASIS, whole_number
from penreg.formula.contrasts import LevelChoice, read_contrast
from penreg.formula.logic import combine
from penreg.formula.training_column import LEARNT, Extent, Metadata, State, training_column

#: R's ``cut`` moves its outer breaks away by the range over this number, so that the extremes fall inside.
CUT_MARGIN_DIVISOR = 1000
#: It prints breaks with 3 digits, or as many as tell them apart. 17 do so for any two float64 numbers.
CUT_DIGITS = range(3, 18)
#: Catches a mistyped number of buckets before they are allocated, and allows the usual 2^20.
MAX_BUCKETS = 2**20


def _distinct(levels: Iterable[Level]) -> list[Level]:
    return list(dict.fromkeys(levels))


def make_factor(x: Value, levels: object = None, labels: object = None, ordered: bool | None = None) -> Factor:
    """Declare a column categorical. Values outside `levels` become missing, and equal `labels` merge levels."""
    result = as_factor(x)
    if levels is not None:
        result = result.recode(_distinct(map(plain_level, combine(levels))))
    if labels is not None:
        names = tuple(map(plain_level, combine(labels)))
        if len(names) != len(result.levels):
            raise DataError(f"there are {len(result.levels)} levels but {len(names)} labels.")
        result = replace(result, levels=names).recode(_distinct(names))
    if ordered is not None:
        result = replace(result, ordered=bool(ordered), polynomial=bool(ordered))
    return replace(result, is_plain_text=False)


@stateful_transform
def factor(
    x: Value,
    levels: object = None,
    labels: object = None,
    ordered: bool | None = None,
    *,
    _state: State,
    _metadata: Metadata,
) -> Factor:
    """R's ``factor``. Labels go by the position of a level, so without `levels` they need the training levels."""
    if labels is None or levels is not None:
        return make_factor(x, levels, labels, ordered)
    x = as_factor(x)
    if LEARNT not in _state:
        _state[LEARNT] = list(training_column(x, _metadata).factor().used_levels())
    known = _state[LEARNT]
    names = combine(labels)
    if len(names) == len(known):
        # A new level stays a level, to be dealt with as unseen, and does not become missing.
        unseen = [x.levels[i] for i in np.flatnonzero(match(x.levels, known) < 0)]
        known = [*known, *unseen]
        names += [f"{level} (unlabelled)" for level in unseen]
    return make_factor(x, known, names, ordered)


def categorical(
    x: Value, contrasts: object = None, levels: object = None, *, how_many: int | None = None, **options: Any
) -> Factor:
    """``C()``. Its third argument is patsy's list of levels, or R's number of columns."""
    if isinstance(levels, int) and how_many is None:
        return categorical(x, contrasts, how_many=levels, **options)
    result = make_factor(x, levels)
    if contrasts is None and (options or how_many is not None):
        contrasts = "contr.poly" if result.polynomial else "contr.treatment"
    if contrasts is None:
        return result
    contrast = read_contrast(contrasts, options)
    if how_many is not None:
        contrast = contrast._replace(n_columns=check_count("how.many", how_many))
    return replace(result, contrast=contrast)


@stateful_transform
def relevel(x: Value, ref: Level, *, _state: State, _metadata: Metadata) -> Factor:
    """R's ``relevel``. `ref` may be a position, which counts the training levels."""
    result = make_factor(x, ordered=False)
    if LEARNT not in _state:
        levels = training_column(result, _metadata).factor().levels
        _state[LEARNT] = levels[LevelChoice(plain_level(ref), "either").position(levels)]
    return result.recode(_distinct([_state[LEARNT], *result.levels]))


@stateful_transform
def fct_lump_prop(x: Value, prop: float, other_level: Level = "Other", *, _state: State, _metadata: Metadata) -> Factor:
    """forcats' ``fct_lump_prop``: pool the levels that have at most the share `prop` of the training rows.

    A level that training lacked is as rare as any, so it joins the pool if there is one.
    """
    if not (isinstance(prop, Real) and 0 <= prop < 1):
        raise DataError(f"prop is a share of the rows, at least 0 and below 1; got {prop!r}.")
    source = make_factor(x)
    if LEARNT not in _state:
        counts = training_column(source, _metadata).level_counts()
        n_rows = counts.total()
        common = [level for level, count in counts.items() if count / n_rows > prop]
        _state[LEARNT] = common if len(common) < len(counts) else None
    if _state[LEARNT] is None:
        return source
    pool = plain_level(other_level)
    is_common = match(source.levels, _state[LEARNT]) >= 0
    names = [level if keep else pool for level, keep in zip(source.levels, is_common, strict=True)]
    # The pool comes last, so that it is not the reference. It has no place in an order.
    levels = [*(name for name in names if name != pool), pool]
    return Factor(source.codes, tuple(names)).recode(levels)


def hashed(x: Value, levels: int, contrasts: object = None, *, spans_intercept: bool = False) -> Factor:
    """formulaic's ``hashed``: a factor whose `levels` are buckets, into which even an unseen value falls.

    Each distinct value is hashed once, and missing values stay missing. As in formulaic, every bucket has a
    column, unless `spans_intercept` asks for the `contrasts`.
    """
    n_buckets = whole_number("levels", levels, 1, MAX_BUCKETS)
    source = as_factor(x)
    buckets = hash_buckets([str(level) for level in source.levels], n_buckets)
    contrast = read_contrast("Treatment" if contrasts is None else contrasts, {})
    contrast = contrast._replace(keep_unused=True, all_levels=not spans_intercept)
    return Factor(source.by_row(buckets, -1), tuple(range(n_buckets)), contrast=contrast)


def strata(*columns: Value) -> Factor:
    """Return the combinations of levels that occur."""
    return reduce(_cross, map(make_factor, columns))


def cluster(*columns: Value) -> NoReturn:
    """Refuse a call inside an expression. As a term, it is taken out before anything is evaluated."""
    raise FormulaError("cluster() must be a term of its own, as in y ~ x + cluster(state).")


def _cross(a: Factor, b: Factor) -> Factor:
    width = len(b.levels)
    is_missing = (a.codes < 0) | (b.codes < 0)
    cells = as_factor(np.where(is_missing, np.nan, a.codes * width + b.codes))
    pairs = (divmod(int(cell), width) for cell in cells.levels)
    return Factor(cells.codes, tuple(f"{a.levels[i]}, {b.levels[j]}" for i, j in pairs))


@stateful_transform
def cut(
    x: Value,
    breaks: ArrayLike,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    ordered_result: bool = False,
    *,
    _state: State,
    _metadata: Metadata,
) -> Value:
    """R's ``cut``: the intervals between some breaks, or a number of equally wide ones. Beyond them is missing."""
    x = as_numbers(x)
    edges = np.sort(np.atleast_1d(as_numbers(breaks)))
    if len(edges) == 1:
        count = whole_number("breaks", edges[0], 2, MAX_BASIS)
        if LEARNT not in _state:
            _state[LEARNT] = _even_breaks(training_column(x, _metadata).extent, count)
        edges = np.array(_state[LEARNT])
    if not (edges[1:] > edges[:-1]).all():
        raise DataError(f"the breaks must be distinct; got {edges.tolist()}.")
    codes = _interval_codes(x, edges, right, include_lowest)
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    names = _interval_names(edges, right, include_lowest) if labels is None else list(map(plain_level, labels))
    if len(names) != len(edges) - 1:
        raise DataError(f"there are {len(edges) - 1} intervals but {len(names)} labels.")
    intervals = Factor(codes, tuple(names), ordered=bool(ordered_result), polynomial=bool(ordered_result))
    return intervals.recode(_distinct(names))


def _even_breaks(extent: Extent, count: int) -> list[float]:
    # A constant column has no range, so its size or else 1 stands in.
    width = extent.high - extent.low or abs(extent.low) or 1.0
    margin = width / CUT_MARGIN_DIVISOR
    inner = np.linspace(extent.low, extent.high, count + 1)[1:-1]
    return [float(extent.low - margin), *inner.tolist(), float(extent.high + margin)]


def _interval_codes(x: Array, edges: Array, right: bool, include_lowest: bool) -> Array:
    """Return the interval of each value, or -1. `include_lowest` closes the one outer end that is open."""
    last = len(edges) - 2
    codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
    if include_lowest and right:
        codes[x == edges[0]] = 0
    elif include_lowest:
        codes[x == edges[-1]] = last
    codes[codes > last] = -1
    return codes


def _interval_names(edges: Array, right: bool, include_lowest: bool) -> list[Level]:
    for digits in CUT_DIGITS:
        texts = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    ranges = [f"{low},{high}" for low, high in pairwise(texts)]
    names: list[Level] = [f"({ends}]" if right else f"[{ends})" for ends in ranges]
    if include_lowest:
        closed = 0 if right else -1
        names[closed] = f"[{ranges[closed]}]"
    return names
