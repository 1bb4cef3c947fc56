"""Checks of a `DesignSpec` that was read from a file, so that damage shows on loading and not in a prediction.

There are four, in the order in which they run: of each field's type, of what the expressions name, of whether the
fields agree, and of whether a typical row can be evaluated.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection

import numpy as np

from penreg.arrays import Array
from penreg.data.backticks import unquote
from penreg.data.frame import DesignSpec
from penreg.data.groupings import Grouping
from penreg.data.missing import MISSING_LEVEL
from penreg.data.table import Input
from penreg.data.values import Factor, Value
from penreg.errors import FileFormatError, FormulaError
from penreg.formula.bars import Bar
from penreg.formula.coding import Coding, conform
from penreg.formula.evaluate import Evaluator
from penreg.formula.indicators import GapFiller
from penreg.formula.matrices import MatrixSpec
from penreg.formula.mixed import MixedSpec
from penreg.formula.scope import names_in, resolve
from penreg.formula.spec import FormulaSpec
from penreg.formula.syntax import parse
from penreg.formula.training_column import LEARNT
from penreg.formula.variables import Variable, inputs_of, present

#: The only attributes that a file's expressions may use. Others could reach files or Python's internals.
HARMLESS_METHODS = {
    *("mean", "median", "std", "var", "min", "max", "sum", "quantile"),  # summaries
    *("abs", "clip", "round", "between", "isin", "isna", "notna", "fillna", "astype"),  # elementwise
    *("str", "lower", "upper", "strip", "startswith", "endswith"),  # text
}

#: Tells whether a value has some type. The functions below build such tests from simpler ones.
TypeTest = Callable[[object], bool]


def _exactly(*kinds: type) -> TypeTest:
    """Test for one of the types and no subclass, since a bool would pass for an int."""
    return lambda value: type(value) in kinds


def _optional(test: TypeTest) -> TypeTest:
    return lambda value: value is None or test(value)


def _list_of(test: TypeTest) -> TypeTest:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _tuple_of(test: TypeTest, min_length: int = 0) -> TypeTest:
    return lambda value: isinstance(value, tuple) and len(value) >= min_length and all(map(test, value))


def _dict_of(test: TypeTest) -> TypeTest:
    """Test for a dict whose keys are text and whose values pass the test."""
    return lambda value: isinstance(value, dict) and all(map(_is_text, value)) and all(map(test, value.values()))


def _matrix_of(dtype_kinds: str) -> TypeTest:
    """Test for a 2-D array of integers ("i") or floats ("f")."""
    return lambda value: isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in dtype_kinds


def _record(kind: type, **field_tests: TypeTest) -> TypeTest:
    """Test for a named tuple, each of whose fields passes its own test."""

    def is_record(value: object) -> bool:
        if type(value) is not kind:
            return False
        return all(test(getattr(value, name)) for name, test in field_tests.items())

    return is_record


def _is_learnt(value: object) -> bool:
    """Test for what penreg's own transforms learn: a number, a level, or nested lists of them."""
    if isinstance(value, list):
        return all(map(_is_learnt, value))
    return _is_level(value)


def _is_state(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    # The state of formulaic's transforms and the caller's may hold anything.
    return LEARNT not in value or _is_learnt(value[LEARNT])


_is_text = _exactly(str)
_is_flag = _exactly(bool)
_is_number = _exactly(int, float)
_is_level = _exactly(str, int, float, bool)
_is_levels_or_none = _optional(_tuple_of(_is_level))
_is_variable = _record(
    Variable,
    text=_is_text,
    label=_is_text,
    inputs=_tuple_of(_is_text, min_length=1),
)
_is_input = _record(
    Input,
    levels=_is_levels_or_none,
    ordered=_is_flag,
    min=_optional(_is_number),
    median=_optional(_is_number),
    max=_optional(_is_number),
    mode=_optional(_is_level),
)
_is_coding = _record(
    Coding,
    suffixes=_tuple_of(_is_text),
    levels=_is_levels_or_none,
    reference=_exactly(int),
    matrix=_optional(_matrix_of("if")),
    ordered=_is_flag,
    shares=_optional(_tuple_of(_is_number)),
    all_levels=_is_flag,
    marks_missing=_is_flag,
)
_is_columns = _tuple_of(_is_text, min_length=1)
_is_bar = _record(
    Bar, text=_is_text, columns=_is_columns, intercept=_is_flag, members=_matrix_of("i"), independent=_is_flag
)
_is_grouping = _record(Grouping, columns=_is_columns, levels=_tuple_of(_tuple_of(_is_level)), cells=_matrix_of("i"))
_FIELD_TESTS: dict[str, TypeTest] = {
    # Of every specification.
    "formula": _optional(_is_text),
    "intercept": _is_flag,
    "inputs": _dict_of(_is_input),
    "strata_levels": _is_levels_or_none,
    "response_name": _optional(_is_text),
    "response_levels": _is_levels_or_none,
    "extras": _dict_of(_optional(_is_text)),
    # Of a MatrixSpec.
    "n_columns": _exactly(int),
    # Of a FormulaSpec.
    "variables": _list_of(_is_variable),
    "codings": _list_of(_is_coding),
    "members": _matrix_of("i"),
    "response": _optional(_is_variable),
    "strata": _optional(_is_variable),
    "offsets": _list_of(_is_variable),
    "constants": _exactly(dict),
    "state": _dict_of(_is_state),
    "medians": _optional(_dict_of(_is_number)),
    # Of a MixedSpec.
    "bars": _list_of(_is_bar),
    "groupings": _list_of(_is_grouping),
}


def check_types(spec: DesignSpec) -> None:
    """Raise ValueError if a field is not of its type."""
    for name, test in _FIELD_TESTS.items():
        if hasattr(spec, name) and not test(getattr(spec, name)):
            raise ValueError(f"{name} holds a value of the wrong type")
    if isinstance(spec, MatrixSpec) and spec.n_columns < 0:
        raise ValueError("n_columns is negative")


def check_expressions(spec: FormulaSpec) -> None:
    """Raise FileFormatError if an expression names anything but columns, built-ins, constants and harmless methods."""
    for variable in (*spec.variables, *spec.offsets, *present(spec.response), *present(spec.strata)):
        if not set(variable.inputs) <= spec.inputs.keys():
            raise FileFormatError(f"The stored formula is damaged: {variable.label} reads an unknown column.")
        if variable.is_column:
            continue
        try:
            attributes = _attributes_used(variable, spec)
        except FormulaError as error:
            raise FileFormatError(f"{variable.text} cannot be part of a saved model. {error}") from error
        forbidden = attributes - HARMLESS_METHODS
        if forbidden:
            raise FileFormatError(
                f"{variable.text} uses .{min(forbidden)}, which a file may not. Compute it beforehand."
            )


def _attributes_used(variable: Variable, spec: FormulaSpec) -> set[str]:
    """Return the attributes that an expression uses. Raise FormulaError if any of its names is unknown."""
    tree = parse(variable.text)
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    # As in R, x.mean is parsed as one name. Only looking it up shows that it ends in an attribute.
    for name, is_called in names_in(tree):
        reference = resolve(name, is_called, variable.inputs, spec.constants)
        attributes.update(reference.attributes)
    return attributes


def check_structure(spec: FormulaSpec) -> None:
    """Raise ValueError if the fields contradict each other."""
    _check_members(spec.members, spec)
    if not all(map(_is_consistent, spec.codings)):
        raise ValueError("contrasts and shares must match their levels")
    if (spec.strata is None) != (spec.strata_levels is None):
        raise ValueError("strata must have levels")
    _check_medians(spec)
    for name, column in spec.inputs.items():
        if not _has_range_or_levels(column):
            raise ValueError(f"the column {name!r} must have levels or a range")
    if isinstance(spec, MixedSpec):
        _check_random_effects(spec)


def _check_members(members: Array, spec: FormulaSpec) -> None:
    # Each row has the position of at least one variable, and is then padded with -1.
    if (members < -1).any() or (members[:, 0] < 0).any():
        raise ValueError("terms must list their variables")
    n_variables = len(spec.variables)
    if len(spec.codings) != n_variables or members.max(initial=-1) >= n_variables:
        raise ValueError("each variable must have a coding")


def _check_random_effects(spec: MixedSpec) -> None:
    for bar in spec.bars:
        _check_members(bar.members, spec)
    if not spec.bars or {frozenset(bar.columns) for bar in spec.bars} != {frozenset(g.columns) for g in spec.groupings}:
        raise ValueError("each random effect must have its groups")
    if not all(map(_has_distinct_groups, spec.groupings)):
        raise ValueError("groups must be distinct combinations of their columns' levels")


def _has_distinct_groups(grouping: Grouping) -> bool:
    cells = grouping.cells
    if not len(grouping.columns) == len(grouping.levels) == cells.shape[1]:
        return False
    # Every level occurs, so the cells of a single column count its levels off.
    uses_levels = all(
        np.array_equal(np.unique(codes), np.arange(len(set(levels)))) and len(set(levels)) == len(levels)
        for codes, levels in zip(cells.T, grouping.levels, strict=True)
    )
    return uses_levels and np.array_equal(np.unique(cells, axis=0), cells)


def _check_medians(spec: FormulaSpec) -> None:
    if spec.medians is None:
        if any(coding.marks_missing for coding in spec.codings):
            raise ValueError("indicators of missing values must come with medians")
        return
    for name in inputs_of(spec.variables):
        if spec.inputs[name].min is not None and not np.isfinite(spec.medians.get(name, np.nan)):
            raise ValueError(f"the column {name!r} must have a median to fill its gaps")


def _has_range_or_levels(column: Input) -> bool:
    """Return whether a column has its minimum, median and maximum, or else has levels and none of the three."""
    is_known = [value is not None for value in (column.min, column.median, column.max)]
    if any(is_known):
        return all(is_known)
    return column.levels is not None


def _is_consistent(coding: Coding) -> bool:
    """Return whether a variable's columns, contrasts, reference and shares suit its levels."""
    n_columns = len(coding.suffixes)
    if coding.levels is None:
        return coding.matrix is None and coding.shares is None

    n_levels = len(coding.levels)
    if coding.shares is not None and (len(coding.shares) != n_levels or not np.isclose(sum(coding.shares), 1)):
        return False
    if not 0 <= coding.reference < n_levels:
        return False
    if coding.matrix is None:
        # Treatment contrasts: an indicator for each level but the reference.
        return n_columns == n_levels - 1
    return coding.matrix.shape == (n_levels, n_columns) and bool(np.isfinite(coding.matrix).all())


def check_typical_row(spec: FormulaSpec, supplied: Collection[str]) -> None:
    """Raise ValueError unless the expressions can be evaluated, which tests what they have learnt.

    Those that call one of the `supplied` functions are left alone: loading runs none of the caller's code.
    """
    # Gaps that the user labelled may be the most frequent level.
    inputs = {
        name: spec.inputs[name] if column.mode == MISSING_LEVEL else column
        for name, column in spec.observed_inputs.items()
    }
    row = {name: _typical_value(name, column) for name, column in inputs.items()}
    evaluate = Evaluator(row, 1, spec.constants, spec.state, training=False)
    codings = dict(zip(spec.variables, spec.codings, strict=True))
    for variable in (*spec.variables, *spec.offsets, *present(spec.strata)):
        if variable.is_column or _uses_any(variable, supplied):
            continue
        value = evaluate(variable.text)
        # Numbers must give as many columns as in training. A factor may give a level that no training row had.
        if variable in codings and codings[variable].levels is None:
            if spec.medians is not None:
                value = GapFiller(evaluate, spec.medians, spec.inputs)(variable, codings[variable], value)
            conform(value, codings[variable], variable.label)


def _uses_any(variable: Variable, names: Collection[str]) -> bool:
    tree = parse(variable.text)
    return any(unquote(name) in names for name, _ in names_in(tree))


def _typical_value(name: str, column: Input) -> Value:
    """Return a column of one row: the median of numbers, or the most frequent level."""
    if column.levels and column.mode not in column.levels:
        raise ValueError(f"the typical level of {name!r} must be one of its levels")
    if column.levels is None or column.median is not None:
        return np.array([column.median], dtype=np.float64)
    code = column.levels.index(column.mode) if column.levels else -1  # without levels, it can only be missing
    return Factor(np.array([code]), column.levels, column.ordered)
