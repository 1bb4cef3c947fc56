"""The functions and constants that every formula knows, with R's meaning."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.data.survival import has_labelled_states, state_codes, state_labels, survival_block
from penreg.data.values import (
    Block,
    Factor,
    Level,
    Value,
    as_factor,
    as_numbers,
    listing,
    logical,
    missing_rows,
    shape_of,
)
from penreg.errors import DataError
from penreg.families.states import StateCoding
from penreg.formula import bases, factors
from penreg.formula.adapter import cyclic_cubic_spline, natural_cubic_spline, stateful_transform
from penreg.formula.arithmetic import round_to, seq
from penreg.formula.contrasts import CONTRASTS
from penreg.formula.logic import combine, ifelse, is_in
from penreg.formula.training_column import LEARNT, Metadata, State, finite, training_column

#: What else R or patsy call a function's arguments.
SYNONYMS = {
    "C": {"object": "x", "data": "x", "contr": "contrasts", "contrast": "contrasts"},
    "seq": {"from": "start", "length": "length_out", "len": "length_out"},
    "standardize": {"rescale": "scale"},
    "scale": {"rescale": "scale"},
    "poly": {"deg": "degree"},
    "quantile": {"prob": "probs", "p": "probs"},
    "cut": {"ordered": "ordered_result"},
    "factor": {"level": "levels"},
    "hashed": {"data": "x"},
}
#: The default of R's ``quantile``.
QUARTILES = (0, 0.25, 0.5, 0.75, 1)


def call_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's named arguments under the names that the function has here."""
    synonyms = SYNONYMS.get(name, {})
    renamed = {}
    for key, value in options.items():
        spelling = key.replace(".", "_").lower()
        renamed[synonyms.get(spelling, spelling)] = value
    if len(renamed) < len(options):
        raise DataError(f"two of {listing(list(options))} are names of the same argument.")
    return renamed


def elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Lift a function of arrays to values. One column combines with each column of a block."""

    def lifted(*values: Value) -> Array:
        # With the rows on the last axis, a column broadcasts against a block.
        return np.transpose(function(*(as_numbers(value).T for value in values)))

    return lifted


def _unary(ufunc: np.ufunc) -> Callable[..., Array]:
    """Lift a ufunc, and refuse a second argument, which it would take as the place for its output."""
    return elementwise(lambda x: ufunc(x))


def _by_row(plain: np.ufunc, skipping: np.ufunc) -> Callable[..., Value]:
    """Make ``pmin`` or ``pmax``, which skip missing values with ``na.rm=TRUE``."""

    def extreme(*columns: Value, na_rm: bool = False) -> Value:
        return reduce(elementwise(skipping if na_rm else plain), columns)

    return extreme


def _log(x: Value, base: Value | None = None) -> Array:
    divisor = 1.0 if base is None else np.log(as_numbers(base))
    return np.log(as_numbers(x)) / divisor


def _offset(x: Value) -> Array:
    values = as_numbers(x)
    if values.size != len(values):
        raise DataError("an offset is a single column.")
    return values.ravel()


def _as_numeric(x: Value) -> Array:
    """Labels are read as the numbers that they spell, never as their codes."""
    if not isinstance(x, Factor):
        return as_numbers(x)
    used = x.recode(x.used_levels())
    return used.by_row(np.array([float(level) for level in used.levels]), np.nan)


@stateful_transform
def surv(time: Value, time2: Value | None = None, event: Value | None = None, *, _state: State) -> Block:
    """R's ``Surv``: (time, state) or (start, stop, state). A time alone is an event in every row."""
    parts = [part for part in (time, time2, event) if part is not None]
    status = parts.pop() if len(parts) > 1 else np.ones(len(as_numbers(time)))
    times = [as_numbers(part) for part in parts]
    if LEARNT not in _state:
        _state[LEARNT] = _learn_states(status)
    learnt = _state[LEARNT]
    if isinstance(learnt, list):
        return survival_block(times, state_codes(as_factor(status), learnt), StateCoding(labels=tuple(learnt)))
    return survival_block(times, as_numbers(status) - learnt, StateCoding(origin=learnt))


def _learn_states(status: Value) -> list[Level] | int:
    """Return the labels of states, or what to subtract from their numbers. New rows may not show either."""
    if has_labelled_states(status):
        return state_labels(as_factor(status))
    is_coded_from_one = set(np.unique(finite(status))) in ({1, 2}, {2})
    return 1 if is_coded_from_one else 0


# Summaries are those of the training rows. They always leave out missing values, so `na_rm` changes nothing.


def numpy_summary(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a stateful transform of one of `NUMPY_SUMMARIES`, with NumPy's arguments."""

    @stateful_transform
    def summary(x: Value, *args: Any, na_rm: bool = True, _state: State, _metadata: Metadata, **options: Any) -> Any:
        if LEARNT not in _state:
            result = training_column(x, _metadata).statistic(function, *args, **options)
            _state[LEARNT] = np.asarray(result).tolist()
        return _state[LEARNT]

    return summary


def _r_summary(function: Callable[..., Any], **defaults: int) -> Callable[..., float]:
    """Make one of R's summaries. Further numbers may follow the column in ``min``, ``max`` and ``sum``."""

    @stateful_transform
    def summary(x: Value, *others: Any, na_rm: bool = True, _state: State, _metadata: Metadata, **options: Any) -> Any:
        if LEARNT not in _state:
            takes_others = function in (np.min, np.max, np.sum)
            if others and (not takes_others or any(map(shape_of, others))):
                raise DataError("a summary takes one column. To compare columns row by row, use pmin() or pmax().")
            result = training_column(x, _metadata).statistic(function, **(defaults | options))
            if others:
                result = function([result, *combine(*others)])
            _state[LEARNT] = np.asarray(result).tolist()
        return _state[LEARNT]

    return summary


_numpy_quantile = numpy_summary(np.quantile)


@stateful_transform
def _quantile(x: Value, probs: ArrayLike = QUARTILES, na_rm: bool = True, *, _state: State, _metadata: Metadata) -> Any:
    return _numpy_quantile(x, probs, _state=_state, _metadata=_metadata)


NUMPY_SUMMARIES = (np.mean, np.median, np.std, np.var, np.min, np.max, np.sum, np.quantile, np.percentile)
_UFUNCS = ("sqrt", "exp", "expm1", "log1p", "log2", "log10", "sin", "cos", "tan", "tanh", "sign", "floor", "trunc")

#: These win over any function of the caller's with the same name.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    # Arithmetic
    **{name: _unary(getattr(np, name)) for name in _UFUNCS},
    "abs": _unary(np.abs),
    "ceiling": _unary(np.ceil),
    "round": round_to,
    "log": _log,
    "pmin": _by_row(np.minimum, np.fmin),
    "pmax": _by_row(np.maximum, np.fmax),
    "%%": elementwise(operator.mod),
    "%/%": elementwise(operator.floordiv),
    "as.numeric": _as_numeric,
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
    # Logic and lists
    "%in%": is_in,
    "ifelse": ifelse,
    "is.na": lambda x: logical(missing_rows(x)),
    "c": combine,
    "seq": seq,
    # Roles in the model
    "I": lambda x: x,
    "offset": _offset,
    "strata": factors.strata,
    "cluster": factors.cluster,
    "Surv": surv,
    # Factors
    **CONTRASTS,
    "C": factors.categorical,
    "factor": factors.factor,
    "ordered": stateful_transform(partial(factors.factor, ordered=True)),
    "as.factor": factors.make_factor,
    "as.ordered": partial(factors.make_factor, ordered=True),
    "relevel": factors.relevel,
    "fct_lump_prop": factors.fct_lump_prop,
    "cut": factors.cut,
    # Scaling and bases
    "scale": bases.scale,
    "center": stateful_transform(partial(bases.scale, scale=False)),
    "standardize": stateful_transform(partial(bases.scale, ddof=0)),
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
    # Summaries
    "mean": _r_summary(np.mean),
    "median": _r_summary(np.median),
    "sd": _r_summary(np.std, ddof=1),
    "var": _r_summary(np.var, ddof=1),
    "min": _r_summary(np.min),
    "max": _r_summary(np.max),
    "sum": _r_summary(np.sum),
    "quantile": _quantile,
}
#: formulaic's own. As in formulaic, a function of the caller's with the same name wins over these.
FORMULAIC_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cr": bases.cubic_regression_spline(natural_cubic_spline),
    "cs": bases.cubic_regression_spline(natural_cubic_spline),
    "cc": bases.cubic_regression_spline(cyclic_cubic_spline),
    "hashed": factors.hashed,
}
#: mgcv's smooths, which the evaluator does itself. A function of the caller's wins over these too.
SMOOTHS = ("s", "te", "ti")
#: ``cbind`` names its columns by the text of its arguments, so the evaluator does it itself.
FUNCTION_NAMES = {*FUNCTIONS, *FORMULAIC_FUNCTIONS, *SMOOTHS, "cbind"}
CONSTANTS: dict[str, Any] = {
    **CONTRASTS,
    "TRUE": True,
    "True": True,
    "FALSE": False,
    "False": False,
    "NULL": None,
    "None": None,
    "NA": np.nan,
    "Inf": np.inf,
}


def is_builtin_function(name: str, scope: Mapping[str, Any]) -> bool:
    """Return whether a call of this name means a built-in function, given the caller's variables."""
    if name in FORMULAIC_FUNCTIONS or name in SMOOTHS:
        return not callable(scope.get(name))
    return name in FUNCTION_NAMES
