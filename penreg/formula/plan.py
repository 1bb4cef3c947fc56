"""From the text of a formula to its variables and terms, before any value is computed."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import FormulaError
from penreg.formula.algebra import RightSide
from penreg.formula.recipe import Variable, identity
from penreg.formula.scope import Binder
from penreg.formula.syntax import parse, quote, spell, split_sides, unquote


class Plan(NamedTuple):
    """The parts of a formula. `members` has a row for each term: its variables' positions, padded with -1."""

    variables: list[Variable]
    members: Array
    intercept: bool
    response: Variable | None = None
    offsets: Sequence[Variable] = ()
    strata: Variable | None = None

    @property
    def everything(self) -> list[Variable]:
        return [*self.variables, *self.offsets, *filter(None, [self.response, self.strata])]


def plan_columns(names: Iterable[str], intercept: bool) -> Plan:
    """Return the plan with one term for each column."""
    variables = [_column(name, ()) for name in names]
    return Plan(variables, np.arange(len(variables))[:, None], intercept)


def plan_formula(formula: str, binder: Binder, reserved: Collection[str]) -> Plan:
    """Return the plan of a formula, whose dot leaves out the `reserved` columns."""
    try:
        return _plan(formula, binder, reserved)
    except RecursionError:
        raise FormulaError("The formula is nested too deeply. Write it as a sum of terms.") from None


def _plan(formula: str, binder: Binder, reserved: Collection[str]) -> Plan:
    left, right = split_sides(formula)
    columns = binder.table.positions
    response = None
    if left:
        text = quote(left[0].text) if len(left) == 1 and left[0].text in columns else spell(left)
        response = _variable(text, binder, ())
    side = RightSide(right, columns)
    calls = {text for text in side.variables if text[0] != "`"}
    written = {text: _variable(text, binder, calls) for text in side.variables}
    apart = [written[text] for text in calls if _role(text)] + ([response] if response else [])
    excluded = {*reserved, *(name for variable in apart for name in variable.inputs)}
    dot = [name for name in columns if name not in excluded] if any(token.text == "." for token in right) else []
    dotted = {variable.text: variable for variable in (_column(name, calls) for name in dot)}
    numbers: dict[str, int] = {}
    variables: list[Variable] = []

    def number(text: str) -> int:
        variable = written.get(text) or dotted[text]
        if (position := numbers.setdefault(identity(variable.text), len(numbers))) == len(variables):
            variables.append(variable)
        return position

    terms, intercept = side.expand(number, list(dotted))
    plan = _separate(variables, _padded(terms), intercept)._replace(response=response)
    if response:
        _check_response(response, plan.variables)
    return plan


def _column(name: str, calls: Collection[str]) -> Variable:
    """Return a column as a variable, labelled in backticks if its name could be taken for something else."""
    text = quote(name)
    return Variable(text, text if name == "Intercept" or ":" in name or name in calls else name, (name,))


def _variable(text: str, binder: Binder, calls: Collection[str]) -> Variable:
    if text[0] == "`" and quote(name := unquote(text)) == text and name in binder.table.positions:
        return _column(name, calls)
    inputs, tree = binder.inputs(text), parse(text)
    if isinstance(tree, ast.Name):
        column = _column(unquote(tree.id), calls)
        return column._replace(label=text) if text.startswith("Q(") else column
    if not inputs:
        raise FormulaError(f"{text} uses no column of the data.")
    return Variable(text, text, inputs)


def _role(text: str) -> str:
    return next((role for role in ("offset", "strata") if text.startswith(role + "(") and text[-1] == ")"), "")


def _padded(terms: Sequence[Sequence[int]]) -> Array:
    orders = np.fromiter(map(len, terms), np.int64, len(terms))
    members = np.full((len(terms), orders.max(initial=1)), -1)
    members[np.arange(members.shape[1]) < orders[:, None]] = np.fromiter(itertools.chain.from_iterable(terms), np.int64)
    return members


def _separate(variables: list[Variable], members: Array, intercept: bool) -> Plan:
    """Take offsets and strata out of the terms, and drop the variables that no term has."""
    special = np.array([variable.text[0] != "`" and bool(_role(variable.text)) for variable in variables] + [False])
    is_apart = special[members].any(axis=1)
    if (members[is_apart, 1:] >= 0).any():
        raise FormulaError("offset() and strata() cannot be part of an interaction. Add them as terms of their own.")
    apart = [variables[v] for v in members[is_apart, 0]]
    members = members[~is_apart]
    used = np.flatnonzero(np.bincount(members[members >= 0], minlength=len(variables)))
    members = np.where(members < 0, -1, np.searchsorted(used, members))
    strata = None
    if layers := [variable for variable in apart if _role(variable.text) == "strata"]:
        text = f"strata({', '.join(layer.text[len('strata(') : -1] for layer in layers)})"
        strata = Variable(text, text, tuple(dict.fromkeys(name for layer in layers for name in layer.inputs)))
    offsets = [variable for variable in apart if _role(variable.text) == "offset"]
    return Plan([variables[v] for v in used.tolist()], members, intercept, None, offsets, strata)


def _check_response(response: Variable, variables: Iterable[Variable]) -> None:
    for variable in variables:
        if variable.inputs == response.inputs and (
            variable.is_column or identity(variable.text) == identity(response.text)
        ):
            raise FormulaError(f"{variable.label!r} is on both sides of the formula. Remove it from the right side.")
