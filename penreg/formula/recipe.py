"""The recipe of a design that is made from named columns."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.design.terms import Terms
from penreg.errors import DataError, FormulaError, suggest
from penreg.formula.algebra import RightSide
from penreg.formula.ancestry import find_ancestors, root_of
from penreg.formula.assemble import assemble
from penreg.formula.coding import Coding, conform
from penreg.formula.columns import as_frame
from penreg.formula.evaluate import Evaluator
from penreg.formula.frame import ModelFrame, complete_rows, find_gaps, read_endog, read_extras
from penreg.formula.layout import Layout, joined
from penreg.formula.spec import Spec
from penreg.formula.syntax import parse, quote, tokenize, unquote
from penreg.formula.table import Table
from penreg.formula.values import Value, as_factor, as_numbers, check_finite, listing, take


class Variable(NamedTuple):
    """An expression's `text`, its `label` in results, and the raw columns that it reads."""

    text: str
    label: str
    inputs: tuple[str, ...]

    @property
    def is_column(self) -> bool:
        return self.text[0] == "`" == self.text[-1] and len(self.inputs) == 1 and unquote(self.text) == self.inputs[0]


def identity(text: str) -> str:
    """Return a text that is the same for all spellings of an expression."""
    if text[0] == "`" == text[-1]:
        return text
    tree = parse(text)
    return quote(unquote(tree.id)) if isinstance(tree, ast.Name) else ast.unparse(tree)


def evaluate_all(variables: Iterable[Variable], evaluator: Evaluator) -> dict[str, Value]:
    """Return the value of each variable, under its text."""
    return {v.text: evaluator.columns[v.inputs[0]] if v.is_column else evaluator(v.text) for v in variables}


def gaps_in(variables: Iterable[Variable], values: Mapping[str, Value], table: Table) -> dict[str, Array]:
    """Return the missing rows of the variables that have some, under their texts."""
    doubtful = (v for v in variables if v.inputs[:1] == () or v.inputs[0] not in table.complete or not v.is_column)
    return find_gaps({variable.text: values[variable.text] for variable in doubtful})


@dataclass(eq=False, kw_only=True)
class Recipe(Spec):
    """A `Spec` for a formula, or for the columns of a DataFrame.

    Attributes
    ----------
    variables, codings : list
        What the terms are made of.
    members : ndarray
        A row for each term: the positions of its variables, padded with -1.
    response, strata : Variable or None
    offsets : list of Variable
    constants : dict
        The caller's values and functions that the formula uses.
    state : dict
        What each transform learnt, under its text.
    """

    variables: list[Variable]
    codings: list[Coding]
    members: Array
    response: Variable | None
    strata: Variable | None
    offsets: list[Variable]
    constants: dict[str, Any]
    state: dict[str, Any]

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.members, self.codings, self.intercept)

    @cached_property
    def names(self) -> list[str]:
        return self.layout.names([variable.label for variable in self.variables])

    @cached_property
    def terms(self) -> Terms:
        ancestors = find_ancestors(self.members, [variable.text for variable in self.variables])
        labels = joined([variable.label for variable in self.variables], self.members)
        return Terms(labels, self.layout.of_column, ancestors)

    def term_inputs(self, term: int) -> list[str]:
        names = (name for v in self.members[term] if v >= 0 for name in self.variables[v].inputs)
        return list(dict.fromkeys(names))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {label: term for term, label in enumerate(self.terms.labels)}

    @cached_property
    def _spellings(self) -> dict[Any, int]:
        """The position of each variable under its identity, and under its root unless that is ambiguous."""
        spellings: dict[Any, int] = {}
        for v, variable in enumerate(self.variables):
            root = root_of(variable.text)
            spellings[root] = -2 if root in spellings else v
            spellings[identity(variable.text)] = v
        return spellings

    def _search(self, label: str) -> int | None:
        if label in self._positions:
            return self._positions[label]
        texts = [quote(label)]
        try:
            if label not in self.inputs:
                side = RightSide(tokenize(label), self.inputs)
                texts = side.variables
                if len(side.expand(texts.index, [])[0]) != 1:
                    return None
            wanted = {self._spellings.get(identity(text), self._spellings.get(root_of(text), -2)) for text in texts}
        except FormulaError:
            return None
        inside = np.isin(self.members, list(wanted)).sum(axis=1)
        found = np.flatnonzero((inside == len(wanted)) & (inside == (self.members >= 0).sum(axis=1)))
        return int(found[0]) if len(found) else None

    def _apply(self, new: Any, unseen: str, extras: dict[str, Any], response: bool, endog: Any) -> ModelFrame:
        table = Table(self._as_frame(new))
        index, needed = table.frame.index, [*self.variables, *self.offsets]
        if response and endog is None and self.response:
            needed.append(self.response)
        # A linear predictor does not depend on the stratum, so new data may leave it out.
        strata = (
            self.strata if self.strata and (response or set(self.strata.inputs) <= table.positions.keys()) else None
        )
        needed += [strata] if strata else []
        self._load(table, needed)
        values = evaluate_all(needed, Evaluator(table.values, table.n_rows, self.constants, self.state, False))
        coded = list(zip(self.variables, self.codings, strict=True))
        for variable, coding in coded + ([(strata, Coding(levels=self.strata_levels))] if strata else []):
            if coding.levels is not None or not variable.is_column:
                values[variable.text] = conform(values[variable.text], coding, variable.label, unseen)
        outcome = values.get(self.response.text) if response and self.response else None
        if endog is not None:
            outcome = read_endog(endog, index, table.n_rows)[1]
        given = read_extras(extras, table, index, table.n_rows)
        others = given if outcome is None else {**given, "response": outcome}
        rows = complete_rows(gaps_in(needed, values, table) | find_gaps(others))
        return self.finish(table, values, rows, outcome, given)

    def _as_frame(self, new: Any) -> pd.DataFrame:
        if isinstance(new, pd.Series):
            return new.to_frame() if str(new.name) in self.inputs else new.to_frame().T
        if self.formula is not None or not isinstance(new, np.ndarray | list):
            return as_frame(new)
        matrix = np.atleast_2d(new)
        if matrix.shape[1:] != (len(self.variables),):
            raise DataError(f"The model has {len(self.variables):,} inputs; the new data has shape {matrix.shape}.")
        return pd.DataFrame(matrix, columns=[variable.inputs[0] for variable in self.variables])

    def _load(self, table: Table, variables: Sequence[Variable]) -> None:
        names = list(dict.fromkeys(name for variable in variables for name in variable.inputs))
        if absent := [name for name in names if name not in table.positions]:
            hint = suggest(absent[0], table.positions.keys() - self.inputs.keys())
            raise DataError(f"The new data lacks {listing(absent)}, which the model was fitted on.{hint}")
        table.load(names)
        table.conform(self.inputs)

    def finish(
        self,
        table: Table,
        values: Mapping[str, Value],
        rows: Array | None,
        response: Value | None,
        extras: Mapping[str, Value],
    ) -> ModelFrame:
        """Return the frame of some rows, from the values of the variables on all rows."""
        for variable in (*self.variables, *self.offsets, *filter(None, [self.response])):
            if not variable.is_column and variable.text in values:
                check_finite(take(values[variable.text], rows), variable.label)
        columns = [take(values[variable.text], rows) for variable in self.variables]
        for v, coding in enumerate(self.codings):
            if coding.levels is not None:
                columns[v] = conform(columns[v], coding, self.variables[v].label)
        try:
            with np.errstate(over="raise"):
                design = assemble(self.layout, columns, table.n_rows if rows is None else len(rows))
        except FloatingPointError:
            raise DataError("An interaction overflows. Put its variables in larger units.") from None
        strata = None
        if self.strata and self.strata.text in values:
            stratum = take(values[self.strata.text], rows)
            strata = as_factor(conform(stratum, Coding(levels=self.strata_levels), self.strata.label)).codes
        offsets = [as_numbers(values[offset.text]) for offset in self.offsets]
        return self.frame(design, rows, table.n_rows, table.frame.index, response, extras, offsets, strata)
