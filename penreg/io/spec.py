"""A `DesignSpec` as JSON data, and back, in the tagged notation of `codec`.

A formula's expressions are stored as text, which is later interpreted and never executed. The functions that they
call are stored by name, and a name is looked up only in `HARMLESS_FUNCTIONS` or among those that the caller supplies.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np

from penreg.data.frame import DesignSpec
from penreg.errors import FileFormatError
from penreg.formula.adapter import HARMLESS_TRANSFORMS
from penreg.formula.functions import NUMPY_SUMMARIES
from penreg.formula.matrices import MatrixSpec
from penreg.formula.mixed import MixedSpec
from penreg.formula.spec import FormulaSpec
from penreg.formula.training_column import LEARNT, State
from penreg.io.codec import DAMAGE_ERRORS, Json, JsonObject, read_tagged, store_tagged
from penreg.io.spec_checks import check_expressions, check_structure, check_types, check_typical_row
from penreg.io.version1 import upgrade_spec

#: The caller's functions, by their names in the formula.
Functions: TypeAlias = Mapping[str, Callable[..., Any]]

SPEC_VERSION = 2
#: What a file calls each class of specification.
_FORMULA_KIND = "recipe"
_MIXED_KIND = "mixed"
_MATRIX_KIND = "matrix"
_CLASSES_BY_KIND: dict[str, type[DesignSpec]] = {
    _FORMULA_KIND: FormulaSpec,
    _MIXED_KIND: MixedSpec,
    _MATRIX_KIND: MatrixSpec,
}

#: NumPy's functions that a file may name, besides the elementwise ones.
_NUMPY_FUNCTIONS = (
    *NUMPY_SUMMARIES,
    np.where,
    np.clip,
    np.round,
    np.isin,
    np.digitize,
    np.interp,
    np.nan_to_num,
    np.nanmean,
    np.nanmedian,
    np.nanstd,
    np.column_stack,
)
#: The functions that a file may name. They only compute: none opens a file or evaluates text.
HARMLESS_FUNCTIONS: dict[str, object] = {
    **{f"numpy.{name}": member for name, member in vars(np).items() if isinstance(member, np.ufunc)},
    **{f"numpy.{function.__name__}": function for function in _NUMPY_FUNCTIONS},
    **{kind.__name__: kind for kind in (int, float, str)},
    **HARMLESS_TRANSFORMS,
}


def store_spec(spec: DesignSpec, *, allow_functions: bool = False) -> JsonObject:
    """Return a specification as JSON data.

    A function of the caller's cannot be stored. With `allow_functions` its name is, and `read_spec` needs the function.
    """
    if not isinstance(spec, FormulaSpec | MatrixSpec):
        raise FileFormatError(
            "A model of formulaic's matrices cannot be saved, since formulaic would run the file's expressions as "
            "code. Pass the formula and the data to penreg.Model, whose results can be saved, or pickle these."
        )
    values = {name: getattr(spec, name) for name in _tagged_fields(type(spec))}
    stored: JsonObject
    if isinstance(spec, FormulaSpec):
        # Refuse now what loading would refuse later.
        check_expressions(spec)
        values["state"] = {call: _compact_state(call, state) for call, state in spec.state.items()}
        constants = {name: _store_constant(name, value, allow_functions) for name, value in spec.constants.items()}
        kind = _MIXED_KIND if isinstance(spec, MixedSpec) else _FORMULA_KIND
        stored = {"kind": kind, "version": SPEC_VERSION, "constants": constants}
    else:
        stored = {"kind": _MATRIX_KIND, "version": SPEC_VERSION}
    return stored | {name: store_tagged(value) for name, value in values.items()}


def read_spec(stored: JsonObject, functions: Functions | None = None) -> DesignSpec:
    """Return the specification that `store_spec` was given, or raise FileFormatError if it is damaged."""
    functions = functions or {}
    try:
        spec = _read_fields(stored, functions)
        check_types(spec)
        version = _read_version(stored)
        if isinstance(spec, FormulaSpec):
            # Each step relies on the checks before it. Nothing is evaluated until the last.
            check_expressions(spec)
            check_structure(spec)
            if version == 1:
                spec = upgrade_spec(spec)
            check_typical_row(spec, functions)
    except FileFormatError:
        raise
    except (*DAMAGE_ERRORS, RecursionError) as error:
        raise FileFormatError(f"The stored formula is damaged ({type(error).__name__}: {error}).") from error
    return spec


def _tagged_fields(spec_class: type[DesignSpec]) -> list[str]:
    """Return the names of all fields but the constants, which may be functions and so are stored apart."""
    return [field.name for field in fields(spec_class) if field.name != "constants"]


def _read_fields(stored: JsonObject, functions: Functions) -> DesignSpec:
    """Return a specification whose fields are not yet checked."""
    spec_class = _CLASSES_BY_KIND[stored["kind"]]
    stored = {"medians": None} | stored  # version 1 has none
    values = {name: read_tagged(stored[name]) for name in _tagged_fields(spec_class)}
    if issubclass(spec_class, FormulaSpec):
        constants = stored["constants"]
        values["constants"] = {name: _read_constant(name, value, functions) for name, value in constants.items()}
        if isinstance(values["state"], dict):  # if not, `check_types` reports it
            values["state"] = {call: _expand_state(state) for call, state in values["state"].items()}
    return spec_class(**values)


def _read_version(stored: JsonObject) -> int:
    version = stored.get("version", 1)  # the first version did not record it
    if type(version) is not int or not 1 <= version <= SPEC_VERSION:
        raise ValueError(f"its version is {version!r}")
    return version


def _compact_state(call: str, state: State) -> object:
    """Return the one value that a transform of penreg's learnt, or the whole state of any other."""
    # Try it here, where an error can name the call.
    try:
        store_tagged(state)
    except FileFormatError as error:
        raise FileFormatError(f"The state of {call} cannot be saved. {error}") from None
    # A lone dict stays wrapped, or `_expand_state` would take it for a whole state.
    if state.keys() == {LEARNT} and not isinstance(state[LEARNT], dict):
        return state[LEARNT]
    return state


def _expand_state(compact: object) -> State:
    return compact if isinstance(compact, dict) else {LEARNT: compact}


def _store_constant(name: str, value: object, allow_functions: bool) -> Json:
    """Return a value of the caller's that the formula uses, or the name of a function."""
    if callable(value):
        return {"function": _store_function(name, value, allow_functions)}
    try:
        return store_tagged(value)
    except FileFormatError as error:
        raise FileFormatError(f"The formula uses the variable {name!r}. {error}") from None


def _store_function(name: str, function: object, allow_functions: bool) -> str | None:
    """Return a function's key in `HARMLESS_FUNCTIONS`, or None if the caller must supply it on loading."""
    for key, harmless in HARMLESS_FUNCTIONS.items():
        if harmless is function:
            return key
    if not allow_functions:
        raise FileFormatError(
            f"The formula calls your function {name!r}, which a file cannot hold. Compute that column "
            f"beforehand; or save with allow_functions=True and load with functions={{{name!r}: ...}}."
        )
    return None


def _read_constant(name: str, stored: Json, functions: Functions) -> object:
    is_function = isinstance(stored, dict) and "function" in stored
    if not is_function:
        return read_tagged(stored)
    if stored["function"] is not None:
        return HARMLESS_FUNCTIONS[stored["function"]]
    if name not in functions:
        raise FileFormatError(f"The formula calls the function {name!r}. Load with functions={{{name!r}: ...}}.")
    return functions[name]
