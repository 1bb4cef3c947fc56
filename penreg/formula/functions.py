"""The functions and constants that every formula knows, with R's meaning."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.errors import DataError, check_count, suggest
from penreg.formula import bases
from penreg.formula.coding import CONTRASTS
from penreg.formula.observed import Observed, finite
from penreg.formula.values import (
    Block,
    Factor,
    as_factor,
    as_numbers,
    listing,
    logical,
    match,
    missing_rows,
    plain_level,
)

MAX_SEQUENCE = 100_000


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lift a function of arrays to values. One column combines with each column of a block."""
    return lambda *values: np.transpose(function(*(as_numbers(value).T for value in values)))


def truth(holds: Any, missing: Any) -> Any:
    """Return a logical column, or a bool if no column went into it."""
    return logical(holds, missing) if np.ndim(holds) else bool(holds)


def both(left: Any, right: Any) -> Any:
    """R's ``&``, in which false and missing is false."""
    a, b = as_numbers(left), as_numbers(right)
    undecided = (a != 0) & (b != 0)
    return truth(undecided, undecided & (np.isnan(a) | np.isnan(b)))


def negate(value: Any) -> Any:
    return truth(as_numbers(value) == 0, missing_rows(value))


def either(left: Any, right: Any) -> Any:
    return negate(both(negate(left), negate(right)))


def compare(relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    a, b = _comparable(left, right, relation in (operator.eq, operator.ne))
    return truth(relation(a, b), np.isnan(a) | np.isnan(b))


def _comparable(left: Any, right: Any, equality: bool) -> tuple[Array, Array]:
    """Return two operands as numbers: labels become their ranks among the levels of both."""
    ordered = next((side for side in (left, right) if isinstance(side, Factor) and side.ordered), None)
    if ordered is None and not (_is_text(left) or _is_text(right)):
        return as_numbers(left), as_numbers(right)
    a, b = _as_labels(left), _as_labels(right)
    levels = sorted({str(level) for level in a.levels + b.levels})
    if not equality:
        if ordered is None and not (_is_text(left) and _is_text(right)):
            return as_numbers(left), as_numbers(right)
        if ordered is not None:
            levels = list(map(str, ordered.levels))
            if unknown := [level for level in a.levels + b.levels if str(level) not in levels]:
                raise DataError(f"{listing(unknown)} is not among the ordered levels {listing(levels)}.")
    ranks = np.arange(len(levels), dtype=np.float64)
    return a.recode(levels).spread(ranks, np.nan), b.recode(levels).spread(ranks, np.nan)


def _is_text(value: Any) -> bool:
    return any(isinstance(level, str) for level in (value.levels if isinstance(value, Factor) else [value]))


def _as_labels(value: Any) -> Factor:
    """Return a column, or a single value that broadcasts against one, as a factor."""
    if isinstance(value, str | bool):
        return Factor(np.zeros(1, np.int64), (value,))
    return as_factor(value if isinstance(value, Factor) else np.atleast_1d(as_numbers(value)))


def is_in(value: Any, choices: Any) -> Factor:
    factor = _as_labels(value)
    found = match(factor.levels, [plain_level(choice) for choice in combine(choices)]) >= 0
    return logical(factor.spread(found, False), factor.codes < 0)


def combine(*items: Any) -> list[Any]:
    return [
        one for item in items for one in (item if isinstance(item, list | tuple | set | range | np.ndarray) else [item])
    ]


def seq(start: float, to: float, by: float | None = None, length_out: int | None = None) -> list[float]:
    step = np.sign(to - start) or 1 if by is None else by
    length = int((to - start) / step + 1e-10) + 1 if length_out is None else length_out
    length = check_count("the length of a sequence", length, 1, MAX_SEQUENCE)
    values = start + step * np.arange(length) if length_out is None else np.linspace(start, to, length)
    return values.tolist()  # type: ignore[no-any-return]


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    condition = as_numbers(test)
    branches = [_is_text(side) or isinstance(side, bool) or getattr(side, "is_logical", False) for side in (yes, no)]
    if not (_is_text(yes) or _is_text(no) or all(branches)):
        return np.where(np.isnan(condition), np.nan, np.where(condition != 0, as_numbers(yes), as_numbers(no)))
    a, b = _as_labels(yes), _as_labels(no)
    levels: Any = sorted(set(map(str, a.levels + b.levels))) if _is_text(a) or _is_text(b) else (False, True)
    codes = np.where(condition != 0, a.recode(levels).codes, b.recode(levels).codes)
    return Factor(np.where(np.isnan(condition), -1, codes), tuple(levels))


def factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool | None = None) -> Factor:
    result = as_factor(x)
    if levels is not None:
        result = result.recode(list(dict.fromkeys(map(plain_level, combine(levels)))))
    if labels is not None:
        names = tuple(map(plain_level, combine(labels)))
        if len(names) != len(result.levels):
            raise DataError(f"there are {len(result.levels)} levels but {len(names)} labels.")
        result = replace(result, levels=names).recode(list(dict.fromkeys(names)))
    if ordered is not None:
        result = replace(result, ordered=bool(ordered), polynomial=bool(ordered))
    return replace(result, guessed=False)


def learnt_factor(learn: bases.Learn, x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> Factor:
    """``factor()``. Labels go by the position of a level, so they need the training levels."""
    if labels is not None and levels is None:
        x = as_factor(x)
        levels = learn(x, lambda seen: list(seen.factor().used_levels()))
        if len(labels := combine(labels)) == len(levels):
            unseen = [x.levels[i] for i in np.flatnonzero(match(x.levels, levels) < 0)]
            levels, labels = [*levels, *unseen], [*labels, *(f"{level} (unlabelled)" for level in unseen)]
    return factor(x, levels, labels, ordered)


def categorical(x: Any, contrasts: Any = None, levels: Any = None) -> Factor:
    """``C()``."""
    result = factor(x, levels)
    if contrasts is None:
        return result
    return replace(result, contrast=contrasts() if callable(contrasts) else contrasts)


def relevel(learn: bases.Learn, x: Any, ref: Any) -> Factor:
    result = factor(x, ordered=False)

    def reference(seen: Observed) -> Any:
        levels = seen.factor().levels
        if (position := match([ref], levels)[0]) < 0:
            raise DataError(f"{ref!r} is not among the levels {listing(levels)}.{suggest(ref, levels)}")
        return levels[position]

    return result.recode(list(dict.fromkeys([learn(result, reference), *result.levels])))


def as_numeric(x: Any) -> Array:
    """Labels are read as the numbers that they spell, never as their codes."""
    if isinstance(x, Factor):
        x = x.recode(x.used_levels())
        return x.spread(np.array([float(level) for level in x.levels]), np.nan)
    return as_numbers(x)


def strata(*columns: Any) -> Factor:
    """The combinations of levels that occur."""

    def cross(a: Factor, b: Factor) -> Factor:
        width = len(b.levels)
        cells = as_factor(np.where((a.codes < 0) | (b.codes < 0), np.nan, a.codes * width + b.codes))
        names = (f"{a.levels[int(cell) // width]}, {b.levels[int(cell) % width]}" for cell in cells.levels)
        return Factor(cells.codes, tuple(names))

    return reduce(cross, map(factor, columns))


def surv(learn: bases.Learn, time: Any, time2: Any = None, event: Any = None) -> Block:
    *times, status = [as_numbers(part) for part in (time, time2, event) if part is not None]
    if not times:
        times, status = [status], np.ones(len(status))
    events = status - learn(time, lambda _: int(set(np.unique(finite(status))) in ({1, 2}, {2})))
    if not np.isin(events[~np.isnan(events)], (0, 1)).all():
        raise DataError(
            f"the event must be coded 0/1, 1/2 or False/True; got {listing(as_factor(status).levels)}. "
            "Say which value is the event, as in Surv(time, status == 2)."
        )
    if len(times) == 2 and (count := np.count_nonzero(times[0] >= times[1])):
        raise DataError(f"each start must come before its stop, and {count:,} do not.")
    labels = ("time", "event") if len(times) == 1 else ("start", "stop", "event")
    return Block(np.column_stack([*times, events]), labels, "surv")


def summary(function: Callable[..., Any], **fixed: Any) -> Callable[..., Any]:
    """Make a statistic of the training rows, missing values aside."""

    def learnt(learn: bases.Learn, x: Any, *args: Any, na_rm: bool = True, **options: Any) -> Any:
        return learn(x, lambda seen: np.asarray(seen.statistic(function, *args, **fixed | options)).tolist())

    return learnt


def _offset(x: Any) -> Array:
    values = as_numbers(x)
    if values.size != len(values):
        raise DataError("an offset is a single column.")
    return values.ravel()


def _log(x: Any, base: Any = None) -> Array:
    return np.log(as_numbers(x)) / (1.0 if base is None else np.log(as_numbers(base)))


_ONE_ARGUMENT = (np.sqrt, np.exp, np.expm1, np.log1p, np.log2, np.log10, np.sin, np.cos, np.tan, np.tanh)
STATELESS: dict[str, Callable[..., Any]] = {
    **{ufunc.__name__: elementwise(lambda x, f=ufunc: f(x)) for ufunc in (*_ONE_ARGUMENT, np.sign, np.floor, np.trunc)},
    **CONTRASTS,
    "I": lambda x: x,
    "offset": _offset,
    "abs": elementwise(lambda x: np.abs(x)),
    "ceiling": elementwise(lambda x: np.ceil(x)),
    "round": lambda x, digits=0: np.round(as_numbers(x), int(digits)),
    "log": _log,
    "pmin": elementwise(lambda *columns: reduce(np.minimum, columns)),
    "pmax": elementwise(lambda *columns: reduce(np.maximum, columns)),
    "%%": elementwise(operator.mod),
    "%/%": elementwise(operator.floordiv),
    "%in%": is_in,
    "ifelse": ifelse,
    "c": combine,
    "seq": seq,
    "is.na": lambda x: logical(missing_rows(x)),
    "as.numeric": as_numeric,
    "as.integer": lambda x: np.trunc(as_numeric(x)),
    "C": categorical,
    "as.factor": factor,
    "as.ordered": partial(factor, ordered=True),
    "strata": strata,
}
STATEFUL: dict[str, Callable[..., Any]] = {
    "factor": learnt_factor,
    "ordered": partial(learnt_factor, ordered=True),
    "relevel": relevel,
    "Surv": surv,
    "scale": bases.scale,
    "center": partial(bases.scale, scale=False),
    "standardize": partial(bases.scale, ddof=0),
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
    "cut": bases.cut,
    "mean": summary(np.mean),
    "median": summary(np.median),
    "sd": summary(np.std, ddof=1),
    "var": summary(np.var, ddof=1),
    "min": summary(np.min),
    "max": summary(np.max),
    "sum": summary(np.sum),
    "quantile": lambda learn, x, probs=(0, 0.25, 0.5, 0.75, 1), na_rm=True: summary(np.quantile)(learn, x, probs),
}
FUNCTION_NAMES = {*STATELESS, *STATEFUL, "cbind"}
CONSTANTS: dict[str, Any] = {
    **CONTRASTS,
    **{"TRUE": True, "FALSE": False, "True": True, "False": False, "NULL": None, "None": None},
    **{"NA": np.nan, "Inf": np.inf},
}
NUMPY_SUMMARIES = (np.mean, np.median, np.std, np.var, np.min, np.max, np.sum, np.quantile, np.percentile)
