"""The specification of a design that is made from named columns, and how it codes a table."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.columns import as_frame
from penreg.data.frame import ApplyOptions, DesignSpec, ModelFrame, on_training_levels, read_endog, read_extras
from penreg.data.missing import MISSING_LEVEL
from penreg.data.needs import Needs, predictable_rows
from penreg.data.refusal import Refusals
from penreg.data.table import Input, Table
from penreg.data.values import Factor, Value, as_numbers, check_finite, take
from penreg.design import Design, VarianceComponent
from penreg.design.terms import Terms
from penreg.errors import DataError
from penreg.formula.assemble import assemble
from penreg.formula.averaging import assemble_averaged
from penreg.formula.coding import Coding, conform
from penreg.formula.column_map import ColumnMap
from penreg.formula.evaluate import Evaluator
from penreg.formula.indicators import (
    GapFiller,
    columns_with_missing_level,
    indicator_columns,
    listing_missing_level,
    unlabel_gaps,
)
from penreg.formula.prediction import (
    CodedVariable,
    check_columns_present,
    conform_new,
    incomplete_rows,
    stand_in,
    variables_used,
)
from penreg.formula.smooth_terms import find_smooths
from penreg.formula.smooths import SmoothIndex
from penreg.formula.terms import TermIndex
from penreg.formula.training_column import State
from penreg.formula.variables import Variable, evaluate_all, gaps_in, inputs_of, present


@dataclass(eq=False, kw_only=True)
class FormulaSpec(DesignSpec):
    """A `DesignSpec` for a formula, or for the columns of a DataFrame.

    Attributes
    ----------
    variables, codings : list
        What the terms are made of, and the columns of each.
    members : ndarray of shape (terms, highest order)
        The positions of each term's variables, padded with -1.
    response, strata : Variable or None
    offsets : list of Variable
    constants : dict
        The caller's values and functions that the formula uses.
    state : dict
        What each call of a stateful transform learnt, under its text.
    medians : dict or None
        Under ``missing="indicator"``, what fills the gaps of each numeric input. None if a gap costs its row.
    """

    variables: list[Variable]
    codings: list[Coding]
    members: Array
    response: Variable | None
    strata: Variable | None
    offsets: list[Variable]
    constants: dict[str, Any]
    state: dict[str, State]
    medians: dict[str, float] | None = None

    @cached_property
    def column_map(self) -> ColumnMap:
        return ColumnMap(self.members, self.codings, self.intercept)

    @cached_property
    def _term_index(self) -> TermIndex:
        return TermIndex(self.variables, self.members, self.inputs)

    @cached_property
    def names(self) -> list[str]:
        return self.column_map.names([variable.label for variable in self.variables])

    @cached_property
    def terms(self) -> Terms:
        if self.smooth_index is None:
            return self._term_index.with_columns(self.column_map.of_column)
        return Terms(self._term_index.labels, self.column_map.of_column, self.smooth_index.ancestors())

    @cached_property
    def smooth_index(self) -> SmoothIndex | None:
        """What the formula's smooths mean for its terms; None if it has none."""
        written = find_smooths(self.variables, self.constants) if self.state else {}
        return SmoothIndex(self.variables, written, self.column_map, self.state) if written else None

    @cached_property
    def components(self) -> tuple[VarianceComponent, ...]:
        return () if self.smooth_index is None else self.smooth_index.components

    @cached_property
    def _with_missing_level(self) -> set[str]:
        return columns_with_missing_level(self.variables, self.codings)

    @property
    def observed_inputs(self) -> dict[str, Input]:
        """The `inputs` as expressions see them, for which a gap is no level."""
        if self.medians is None:
            return self.inputs
        return listing_missing_level(self.inputs, self._with_missing_level, listed=False)

    def indicator_columns(self) -> Array:
        return indicator_columns(self.column_map)

    @property
    def learns_from_rows(self) -> bool:
        return bool(self.state or self.medians)

    def term_inputs(self, term: int) -> list[str]:
        return self._term_index.inputs(term)

    def smooth_parts(self, term: int) -> list[int]:
        return [] if self.smooth_index is None else self.smooth_index.parts(term)

    def _search(self, label: str) -> int | None:
        term = self._term_index.find(label)
        if term is None and self.smooth_index is not None:
            return self.smooth_index.find(label, self.constants)
        return term

    def _apply(self, new: Any, options: ApplyOptions) -> ModelFrame:
        """Return the rows that some fit can predict. Columns that no fit uses hold arbitrary numbers."""
        given = self._as_frame(new)
        table = Table(given if self.medians is None else unlabel_gaps(given, self._with_missing_level))
        wanted, uses = self._wanted_variables(self._needs(table, options))
        variables = [coded.variable for coded in wanted.values()]
        left_side = self.response if options.response and options.endog is None else None
        values = self._evaluate(table, [*variables, *self.offsets, *present(left_side)])

        response = values[left_side.text] if left_side else None
        if options.endog is not None:
            _, response = read_endog(options.endog, table.frame.index, table.n_rows)
        extras = read_extras(options.extras, table, table.frame.index, table.n_rows)
        offsets = [values[offset.text] for offset in self.offsets]
        incomplete = incomplete_rows([*offsets, *extras.values(), response], table.n_rows)

        if self.medians is None:
            gaps = gaps_in(variables, values, table)
        else:
            fill = GapFiller(self._evaluator(table), self.medians, self.inputs)
            for variable, coding, _ in wanted.values():
                values[variable.text] = fill(variable, coding, values[variable.text])
            # Strata have no mean, so a gap in them still costs its row unless training had some too.
            gaps = gaps_in([coded.variable for coded in wanted.values() if coded.is_stratum], values, table)
        conformed = conform_new(wanted, values, gaps=gaps, uses=uses, incomplete=incomplete, unseen=options.unseen)
        values |= conformed.values
        for variable, coding in zip(self.variables, self.codings, strict=True):
            if variable.text not in values:
                values[variable.text] = stand_in(coding, table.n_rows)
        rows, unknown = predictable_rows(conformed.lost)
        frame = self.frame_of_values(table, values, rows, response, extras, conformed.averaged)
        return replace(frame, unknown=unknown)

    def _as_frame(self, new: Any) -> pd.DataFrame:
        """Return new data as a table. A model of a DataFrame, which has no formula, also takes a matrix."""
        if isinstance(new, pd.Series):
            is_column = str(new.name) in self.inputs
            return new.to_frame() if is_column else new.to_frame().T
        if self.formula is not None or not isinstance(new, np.ndarray | list):
            return as_frame(new)
        matrix = np.atleast_2d(new)
        if np.ndim(new) == 1 and len(self.variables) == 1:
            matrix = matrix.T  # a vector is one row, unless the model has only one column
        if matrix.shape[1:] != (len(self.variables),):
            raise DataError(f"The model has {len(self.variables):,} inputs; the new data has shape {matrix.shape}.")
        return pd.DataFrame(matrix, columns=[variable.inputs[0] for variable in self.variables])

    def _needs(self, table: Table, options: ApplyOptions) -> Needs:
        """Return what was asked for; by default every column, and the strata if the table has them."""
        has_strata = self.strata is not None and set(self.strata.inputs) <= table.positions.keys()
        if options.needs is None:
            return Needs.everything(len(self.terms.of_column), strata=options.response or has_strata)
        if options.needs.strata and self.strata and not has_strata:
            raise DataError("Survival differs by stratum, so the new data needs the columns of strata() too.")
        return options.needs

    def _wanted_variables(self, needs: Needs) -> tuple[dict[int, CodedVariable], Array]:
        """Return the variables that any fit uses, by position, and which fit uses which, as (fits, variables)."""
        uses = self._variables_used(needs)
        positions = np.flatnonzero(uses.any(axis=0)).tolist()
        wanted = {v: CodedVariable(self.variables[v], self.codings[v]) for v in positions}
        if self.strata and needs.strata:
            # The strata count as one more factor, which every fit uses.
            coding = Coding(levels=self.strata_levels, marks_missing=MISSING_LEVEL in (self.strata_levels or ()))
            wanted[len(self.variables)] = CodedVariable(self.strata, coding, is_stratum=True)
            uses = np.column_stack([uses, np.ones(len(uses), dtype=bool)])
        return wanted, uses

    def _variables_used(self, needs: Needs) -> Array:
        return variables_used(self.members, len(self.variables), self.column_map.of_column, needs)

    def _evaluate(self, table: Table, variables: Sequence[Variable]) -> dict[str, Value]:
        names = inputs_of(variables)
        check_columns_present(names, table.positions, self.inputs)
        table.load(names)
        table.conform(self.observed_inputs)
        return evaluate_all(variables, self._evaluator(table))

    def _evaluator(self, table: Table) -> Evaluator:
        return Evaluator(table.values, table.n_rows, self.constants, self.state, training=False)

    def frame_of_values(
        self,
        table: Table,
        values: Mapping[str, Value],
        rows: Array | None,
        response: Value | None,
        extras: Mapping[str, Value],
        averaged: Collection[int] = (),
    ) -> ModelFrame:
        """Return the frame of some rows, from the values of the variables on all rows.

        The `averaged` variables have rows that stand for the mean of their levels; see `assemble_averaged`.
        """
        self._check_finite(values, rows)
        design = self._design(values, rows, table.n_rows if rows is None else len(rows), averaged)
        strata = None
        if self.strata and self.strata.text in values:
            kept = take(values[self.strata.text], rows)
            strata = on_training_levels(kept, self.strata_levels or (), self.strata.label).codes
        return self.make_frame(
            design,
            rows,
            n_rows=table.n_rows,
            index=table.frame.index,
            response=response,
            extras=extras,
            offsets=[as_numbers(values[offset.text]) for offset in self.offsets],
            strata=strata,
        )

    def _check_finite(self, values: Mapping[str, Value], rows: Array | None) -> None:
        """Refuse expressions that are infinite, as log(0) is. Raw columns were checked when they were read."""
        refusals = Refusals()
        for variable in (*self.variables, *self.offsets, *present(self.response)):
            if not variable.is_column and variable.text in values:
                with refusals.about(variable.label):
                    check_finite(take(values[variable.text], rows), variable.label)
        refusals.raise_any()

    def _design(
        self, values: Mapping[str, Value], rows: Array | None, n_kept: int, averaged: Collection[int]
    ) -> Design:
        columns = []
        for variable, coding in zip(self.variables, self.codings, strict=True):
            value = take(values[variable.text], rows)
            if coding.levels is not None or isinstance(value, Factor):
                value = conform(value, coding, variable.label)
            columns.append(value)
        try:
            with np.errstate(over="raise"):
                if averaged:
                    return assemble_averaged(self.column_map, columns, n_kept, averaged)
                return assemble(self.column_map, columns, n_kept)
        except FloatingPointError:
            raise DataError("An interaction overflows. Put its variables in larger units.") from None
