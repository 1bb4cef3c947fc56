"""What each name in an expression refers to: a column, a built-in, or something of the caller's."""

from __future__ import annotations

import ast
import contextlib
import copy
import itertools
import sys
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from penreg.data.backticks import unquote
from penreg.data.imputations import is_imputed
from penreg.data.snapshot import snapshot
from penreg.data.table import Table
from penreg.data.values import listing
from penreg.errors import FormulaError, suggest
from penreg.formula.adapter import Formula
from penreg.formula.functions import CONSTANTS, FUNCTION_NAMES, is_builtin_function
from penreg.formula.syntax import Token, parse, split_sides
from penreg.formula.text import formula_text
from penreg.spellings import function_advice

#: What these names mean unless the caller has defined them.
DEFAULTS = {"np": np, "numpy": np, "pi": np.pi, "T": True, "F": False, "int": int, "float": float, "str": str}


def caller_scope() -> Mapping[str, Any]:
    """Return the variables of the nearest calling frame outside penreg."""
    frame = sys._getframe()
    while frame.f_back is not None and _package_of(frame.f_globals) == "penreg":
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def _package_of(module_globals: Mapping[str, Any]) -> str:
    return str(module_globals.get("__name__")).partition(".")[0]


def pin_variables(formula: str | Formula, data: Any, scope: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the scope with snapshots of the variables that a formula names, for reading it again later."""
    left, right = split_sides(formula_text(formula))
    columns = _column_names(data)
    pinned = {}
    for token, following in itertools.pairwise([*left, *right, Token("end", "")]):
        is_keyword_or_function = following.text in ("=", "(")
        if token.kind != "name" or token.text in columns or is_keyword_or_function:
            continue
        name = unquote(token.text)
        root, *attributes = name.split(".")
        if root in scope:
            # A name that leads nowhere is reported when the formula is read.
            with contextlib.suppress(AttributeError):
                pinned[name] = snapshot(reduce(getattr, attributes, scope[root]))
    return ChainMap(pinned, scope)  # type: ignore[arg-type]


def _column_names(data: Any) -> set[str]:
    if is_imputed(data):
        data = data[0]
    if isinstance(data, Mapping):
        names = list(data)
    elif hasattr(data, "column_names"):  # Arrow, whose `columns` are the values
        names = data.column_names
    else:
        names = getattr(data, "columns", [])
    return set(map(str, names))


class Reference(NamedTuple):
    """Where a name is found, and the attributes that follow it, as ``clip`` does in ``x.clip``."""

    source: Literal["column", "builtin", "scope"]
    name: str
    attributes: tuple[str, ...] = ()


def resolve(text: str, called: bool, columns: Collection[str], scope: Mapping[str, Any]) -> Reference:
    """Look a name up: built-in functions win over the caller's, and columns over the caller's variables."""
    name = unquote(text)
    if not called and name in columns:
        return Reference("column", name)
    is_builtin = is_builtin_function(name, scope) if called else name in CONSTANTS
    if is_builtin:
        return Reference("builtin", name)
    # A dot may be part of a name, as in R, or lead to an attribute. The longest name wins.
    parts = name.split(".")
    for length in range(len(parts), 0, -1):
        root = ".".join(parts[:length])
        attributes = tuple(parts[length:])
        is_method = called and attributes and root in columns
        # np.log(x) stays NumPy's even if a column is called np.
        if is_method and not isinstance(scope.get(root), ModuleType):
            return Reference("column", root, attributes)
        if root in scope:
            return Reference("scope", root, attributes)
    if called:
        advice = function_advice(name) or suggest(name, FUNCTION_NAMES)
        raise FormulaError(f"The formula calls {name!r}, which is not defined.{advice}")
    raise _not_a_column(name, columns)


def _not_a_column(name: str, columns: Collection[str]) -> FormulaError:
    hint = suggest(name, columns)
    if not hint and columns:  # a wrong separator or header row shows at once in the names
        hint = f" Its columns are {listing(list(columns))}."
    return FormulaError(f"The formula uses {name!r}, which is not a column of the data.{hint}")


def names_in(tree: ast.expr) -> Iterator[tuple[str, bool]]:
    """Yield each name of an expression, and whether it is called."""
    nodes = list(ast.walk(tree))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    return ((node.id, id(node) in called) for node in nodes if isinstance(node, ast.Name))


class Binder:
    """Finds the columns that expressions read, and copies what they use of the caller's.

    Attributes
    ----------
    table : Table
        It gains those of the caller's variables that have a value for each row.
    constants : dict
        The caller's other values and functions, under their names as written.
    """

    def __init__(self, table: Table, scope: Mapping[str, Any]) -> None:
        self.table = table
        self.scope = ChainMap(scope, DEFAULTS)  # type: ignore[arg-type]
        self.constants: dict[str, Any] = {}

    def inputs(self, text: str) -> tuple[str, ...]:
        """Return the columns that an expression reads."""
        tree = parse(text)
        is_bare_name = isinstance(tree, ast.Name)
        inputs = []
        for name, called in names_in(tree):
            reference = resolve(name, called, self.table.positions, self.scope)
            if reference.source == "column":
                inputs.append(reference.name)
            elif reference.source == "scope" and self._capture(reference, called, is_bare_name):
                inputs.append(unquote(name))
        if isinstance(tree, ast.Name) and not inputs:
            raise _not_a_column(unquote(tree.id), self.table.positions)
        return tuple(dict.fromkeys(inputs))

    def _capture(self, reference: Reference, called: bool, is_bare_name: bool) -> bool:
        """Keep one of the caller's objects. Return whether it is a column, which new data must supply."""
        name = ".".join((reference.name, *reference.attributes))
        try:
            value = reduce(getattr, reference.attributes, self.scope[reference.name])
        except AttributeError:
            raise _not_a_column(name, self.table.positions) from None
        shape = _shape_of_variable(value)
        # An array that is a term by itself is meant as a column, so a wrong length is reported as such.
        if shape and not called and (is_bare_name or shape[0] == self.table.n_rows):
            if len(shape) > 1:
                raise FormulaError(f"{name!r} is a whole table. Put its columns in the data, or use Model.from_arrays.")
            self.table.add(name, value)
            return True
        if isinstance(value, ModuleType):
            raise _not_a_column(name, self.table.positions)
        self.constants[name] = value if callable(value) else copy.copy(value)
        return False


def _shape_of_variable(value: object) -> tuple[int, ...]:
    if isinstance(value, list | tuple | range):
        return (len(value),)
    shape = getattr(value, "shape", ())
    return shape if isinstance(shape, tuple) else ()  # np.shape is a function
