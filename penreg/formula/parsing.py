"""From the text of a formula to its variables and terms, before any value is computed."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.backticks import quote, unquote
from penreg.errors import FormulaError
from penreg.formula.algebra import RightSide
from penreg.formula.bars import Bar, WrittenBar, split_bars
from penreg.formula.column_map import PADDING
from penreg.formula.scope import Binder, names_in
from penreg.formula.smooth_terms import (
    dot_smooths,
    expand_dot_smooths,
    read_smooth,
    refuse_inner_smooths,
    refuse_subtracted_parts,
    with_parts_of_smooths,
)
from penreg.formula.syntax import Token, parse, spell, split_at, split_sides, tokenize
from penreg.formula.terms import pad_terms
from penreg.formula.variables import Variable, canonical_text, inputs_of, present

#: The calls that are written as terms but give no columns. R calls them specials.
SPECIALS = ("offset", "strata", "cluster")
_KEEP_LABELS = ("cluster", "C", "factor", "as.factor")


class ParsedFormula(NamedTuple):
    """The parts of a formula.

    Attributes
    ----------
    variables : list of Variable
        What the terms are made of.
    members : ndarray of shape (terms, highest order)
        The positions of each term's variables, followed by `PADDING`.
    intercept : bool
    response, strata : Variable or None
    offsets : sequence of Variable
    counts : bool
        Whether several columns of the response count classes.
    cluster : str or None
        The column that ``cluster()`` names.
    bars : sequence of Bar
        The random effects. The variables of their slopes are among `variables`.
    """

    variables: list[Variable]
    members: Array
    intercept: bool
    response: Variable | None = None
    offsets: Sequence[Variable] = ()
    strata: Variable | None = None
    counts: bool = False
    cluster: str | None = None
    bars: Sequence[Bar] = ()

    def with_cluster(self, extras: Mapping[str, Any]) -> dict[str, Any]:
        """Return the extras, with the column of ``cluster()`` as if it had been given as ``cluster=``."""
        if self.cluster is None:
            return dict(extras)
        given = extras.get("cluster")
        if given is not None and not (isinstance(given, str) and given == self.cluster):
            raise FormulaError("The clusters are given twice, by cluster() in the formula and by cluster=. Keep one.")
        return {**extras, "cluster": self.cluster}

    @property
    def has_specials(self) -> bool:
        return bool(self.offsets or self.strata or self.cluster)

    @property
    def all_variables(self) -> list[Variable]:
        """The variables of both sides."""
        return [*self.variables, *self.offsets, *present(self.response, self.strata)]

    @property
    def required_variables(self) -> list[Variable]:
        """The variables whose gaps no indicator can stand in for: all but those of the terms and the strata."""
        kept = {*self.variables, self.strata}
        return [variable for variable in self.all_variables if variable not in kept]

    @property
    def predictors(self) -> dict[str, tuple[str, ...]]:
        """The columns that each variable of the right side reads, under its label."""
        right_side = (*self.variables, *self.offsets, *present(self.strata))
        return {variable.label: variable.inputs for variable in right_side}

    def without(self, names: Collection[str]) -> ParsedFormula:
        """Return the variables that neither are nor read any of those named, as main effects.

        The result serves only to check the rest of the data.
        """
        if not names:
            return self

        def stays(variable: Variable | None) -> bool:
            return variable is not None and not any(name in names for name in (variable.label, *variable.inputs))

        variables = list(filter(stays, self.variables))
        return self._replace(
            variables=variables,
            members=_main_effects(len(variables)),
            response=self.response if stays(self.response) else None,
            offsets=list(filter(stays, self.offsets)),
            strata=self.strata if stays(self.strata) else None,
            bars=(),
        )


def _main_effects(n_variables: int) -> Array:
    return np.arange(n_variables)[:, None]


def formula_of_columns(names: Iterable[str], intercept: bool, counts: bool) -> ParsedFormula:
    """Return the formula with one term for each column, and no response."""
    variables = [_column(name, ()) for name in names]
    return ParsedFormula(variables, _main_effects(len(variables)), intercept, counts=counts)


def parse_formula(formula: str, binder: Binder, reserved: Collection[str], counts: bool) -> ParsedFormula:
    """Read a formula, whose dot leaves out the `reserved` columns and the empty ones.

    With `counts`, a sum on the left lists the counts of classes, as in statsmodels.
    """
    try:
        left, right = split_sides(formula)
        response = _parse_response(left, binder, counts) if left else None
        if response:
            reserved = [*reserved, *response.inputs]
        fixed, bars = split_bars(right)
        groupings = [(bar, columns) for bar in bars for columns in _parse_groupings(bar, binder, response)]
        reserved = [*reserved, *(name for _, columns in groupings for name in columns)]
        parsed = _parse_right_side(fixed, binder, reserved)
        for bar, columns in groupings:
            parsed = _with_bar(parsed, bar, columns, binder)
    except RecursionError:
        raise FormulaError("The formula is nested too deeply. Write it as a sum of terms.") from None
    if response:
        _check_not_on_both_sides(response, parsed.variables)
    return parsed._replace(response=response, counts=counts)


def _parse_response(tokens: Sequence[Token], binder: Binder, counts: bool) -> Variable:
    is_column = len(tokens) == 1 and tokens[0].text in binder.table.positions
    text = quote(tokens[0].text) if is_column else spell(tokens)
    response = _variable(text, binder, ())
    return _as_counts(response) if counts and not response.is_column else response


def _parse_right_side(tokens: Sequence[Token], binder: Binder, reserved: Collection[str]) -> ParsedFormula:
    side = RightSide(tokens, binder.table.positions)
    calls = {text for text in side.variables if not text.startswith("`")}
    refuse_inner_smooths(calls, binder.scope)
    smooths_of_dot = dot_smooths(side, binder.scope)
    if smooths_of_dot:
        # A column may be named like the smooth of another.
        calls |= {name for name in binder.table.positions if name.startswith("s(")}
    written = {text: _variable(text, binder, calls) for text in side.variables if text not in smooths_of_dot}
    if not smooths_of_dot:
        refuse_subtracted_parts(side, binder.constants)
    dot: dict[str, Variable] = {}
    if any(token.text == "." for token in tokens):
        specials = (written[text] for text in calls if _special_of(text))
        excluded = {*reserved, *inputs_of(specials), *binder.table.empty_columns()}
        columns = (_column(name, calls) for name in binder.table.positions if name not in excluded)
        dot = {column.text: column for column in columns}
    if smooths_of_dot:
        expand_dot_smooths(side, smooths_of_dot, [column.inputs[0] for column in dot.values()], binder)
    by_text = dot | written
    numbering = _Numbering(by_text)

    def number(text: str) -> int:
        if text not in by_text:  # a smooth brings variables that were not written
            by_text[text] = _variable(text, binder, calls)
        return numbering.number(text)

    terms, intercept = side.expand(number, list(dot))
    if calls:
        terms = with_parts_of_smooths(terms, numbering.variables, number, binder)
    return _separate_specials(numbering.variables, pad_terms(terms), intercept)


def _parse_groupings(bar: WrittenBar, binder: Binder, response: Variable | None) -> list[tuple[str, ...]]:
    """Return the columns of each grouping that follows a bar: ``a/b`` is a, and then a with b."""
    groups = _parse_right_side(bar.groups, binder, ())
    are_columns = all(_names_column(parse(variable.text)) for variable in groups.variables)
    if not len(groups.members) or not are_columns or groups.has_specials:
        raise FormulaError(
            f"In {bar.text}, the groups must be columns, as in (1 | a), (1 | a:b) or (1 | a/b). "
            "Compute any other labels as a column of the data."
        )
    if response is not None and set(response.inputs) & set(inputs_of(groups.variables)):
        raise FormulaError(f"{bar.text} groups the rows by the response itself. Remove it from the right side.")
    return [tuple(inputs_of(groups.variables[v] for v in term if v != PADDING)) for term in groups.members.tolist()]


def _with_bar(parsed: ParsedFormula, bar: WrittenBar, columns: tuple[str, ...], binder: Binder) -> ParsedFormula:
    """Return a formula with the random effects of one more grouping, and with the variables of their slopes."""
    slopes = _parse_right_side(bar.effects, binder, ())
    if slopes.has_specials:
        raise FormulaError(f"cluster(), offset() and strata() cannot be part of {bar.text}.")
    if any(read_smooth(variable.text, binder.constants) for variable in slopes.variables):
        raise FormulaError(f"A smooth cannot be part of {bar.text}. For a curve in each group, write s(x, by=g).")
    variables = [*parsed.variables, *slopes.variables]
    numbering = _Numbering({variable.text: variable for variable in reversed(variables)})
    numbers = [numbering.number(variable.text) for variable in variables]
    # The last entry is for PADDING.
    members = np.array([*numbers[len(parsed.variables) :], PADDING])[slopes.members]
    added = Bar(bar.text, columns, slopes.intercept, members, bar.independent)
    return parsed._replace(variables=numbering.variables, bars=[*parsed.bars, added])


class _Numbering:
    """Numbers variables in the order of mention. All spellings of an expression share the first one's number."""

    def __init__(self, by_text: Mapping[str, Variable]) -> None:
        self.by_text = by_text
        self.variables: list[Variable] = []
        self._numbers: dict[str, int] = {}

    def number(self, text: str) -> int:
        variable = self.by_text[text]
        key = canonical_text(variable.text)
        if key not in self._numbers:
            self._numbers[key] = len(self.variables)
            self.variables.append(variable)
        return self._numbers[key]


def _column(name: str, calls: Collection[str]) -> Variable:
    """Return a column as a variable, labelled in backticks if its name could be taken for something else."""
    text = quote(name)
    is_ambiguous = name == "Intercept" or ":" in name or name in calls
    return Variable(text, text if is_ambiguous else name, (name,))


def _variable(text: str, binder: Binder, calls: Collection[str]) -> Variable:
    """Return the variable of some text. `calls` are the formula's other expressions, which a label must not be."""
    name = unquote(text)
    if quote(name) == text and name in binder.table.positions:
        return _column(name, calls)
    inputs = binder.inputs(text)
    tree = parse(text)
    if isinstance(tree, ast.Name):
        # This is Q("a b"), or one of the caller's variables that has a value for each row.
        column = _column(unquote(tree.id), calls)
        return column._replace(label=text) if text.startswith("Q(") else column
    if not inputs:
        raise FormulaError(f"{text} uses no column of the data.")
    return Variable(text, text, inputs)


def _as_counts(response: Variable) -> Variable:
    """Return a response that adds up columns as one that binds them, and any other as it is."""
    tree = parse(response.text)
    if not (isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add)):
        return response
    tokens = tokenize(response.text)
    while len(split_at(tokens, "+")) == 1:
        tokens = tokens[1:-1]  # the whole sum is in parentheses
    addends = [spell(part) for part in split_at(tokens, "+")]
    # In y + 1, or with a leading sign, the sum is arithmetic.
    if not all(addend and _reads_column(addend, response) for addend in addends):
        return response
    return response._replace(text=f"cbind({', '.join(addends)})")


def _reads_column(part: str, whole: Variable) -> bool:
    """Return whether a part of an expression reads any of its columns, or calls a method of one."""
    names = (unquote(name) for name, _ in names_in(parse(part)))
    return any(name in whole.inputs or name.partition(".")[0] in whole.inputs for name in names)


def _special_of(text: str) -> str | None:
    """Return which of the `SPECIALS` a variable is, if any."""
    function = text.partition("(")[0]
    return function if function in SPECIALS and text.endswith(")") else None


def _separate_specials(variables: list[Variable], members: Array, intercept: bool) -> ParsedFormula:
    """Take offsets, strata and clusters out of the terms, and drop the variables that no term has."""
    # The last entry is for PADDING.
    is_special = np.array([_special_of(variable.text) is not None for variable in variables] + [False])
    has_special = is_special[members].any(axis=1)
    if (members[has_special, 1:] != PADDING).any():
        raise FormulaError(
            "cluster(), offset() and strata() cannot be part of an interaction. Add them as terms of their own."
        )
    specials = [variables[v] for v in members[has_special, 0]]

    members = members[~has_special]
    used = np.flatnonzero(np.bincount(members[members != PADDING], minlength=len(variables)))
    return ParsedFormula(
        variables=[variables[v] for v in used.tolist()],
        members=np.where(members == PADDING, PADDING, np.searchsorted(used, members)),
        intercept=intercept,
        offsets=[variable for variable in specials if _special_of(variable.text) == "offset"],
        strata=_merge_strata([variable for variable in specials if _special_of(variable.text) == "strata"]),
        cluster=_cluster_column([variable for variable in specials if _special_of(variable.text) == "cluster"]),
    )


def _cluster_column(calls: Sequence[Variable]) -> str | None:
    """Return the column that the formula's one ``cluster()`` names, as it is or made a factor."""
    if not calls:
        return None
    column, *others = inputs_of(calls)
    if others:
        raise FormulaError(
            "cluster() takes one column. If clusters are nested, name the largest; "
            "if each is a combination of several columns, join those into one."
        )
    for call in calls:
        if not _names_column(parse(call.text)):
            raise FormulaError(f"{call.text} must name a column. Compute the labels first, and pass them as cluster=.")
    return column


def _names_column(node: ast.expr) -> bool:
    """Tell whether an expression is a column, with nothing around it that would change its labels."""
    if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
        return ast.unparse(node.func) in _KEEP_LABELS and _names_column(node.args[0])
    return isinstance(node, ast.Name)


def _merge_strata(calls: Sequence[Variable]) -> Variable | None:
    """Return ``strata(a, b)`` for ``strata(a)`` and ``strata(b)``."""
    if not calls:
        return None
    arguments = (call.text.removeprefix("strata(").removesuffix(")") for call in calls)
    text = f"strata({', '.join(arguments)})"
    return Variable(text, text, tuple(inputs_of(calls)))


def _check_not_on_both_sides(response: Variable, variables: Iterable[Variable]) -> None:
    for variable in variables:
        if variable.inputs != response.inputs:
            continue
        if variable.is_column or canonical_text(variable.text) == canonical_text(response.text):
            raise FormulaError(f"{variable.label!r} is on both sides of the formula. Remove it from the right side.")
