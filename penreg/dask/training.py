"""From a formula and a Dask DataFrame to the specification that the whole table would give in memory.

Transforms learn over all partitions (`learning`), and one more pass surveys the table (`survey`). Training in memory
then runs on the survey's few example rows, so that levels, contrasts and messages come from the same code.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from penreg.dask.frame import DaskFrame, check_extra
from penreg.dask.learning import check_row_wise, learn_state, trial_rows
from penreg.dask.passes import Partitions, by_key, refuse
from penreg.dask.reader import ChunkReader
from penreg.dask.survey import Survey, survey_table
from penreg.data.automatic_family import automatic_family
from penreg.data.frame import extra_columns
from penreg.data.missing import refuse_indicator, refuse_missing, warn_of_missing
from penreg.data.refusal import UnusableColumns, refusing_all
from penreg.data.table import Table, distinct_numbers
from penreg.errors import ArgumentError, FormulaError, SizeError
from penreg.families import Family
from penreg.families.multinomial import MAX_CLASSES
from penreg.formula import Formula, formula_text
from penreg.formula.complete_cases import warn_of_undefined
from penreg.formula.parsing import ParsedFormula, parse_formula
from penreg.formula.scope import Binder
from penreg.formula.spec import FormulaSpec
from penreg.formula.training import TrainingOptions, WholeTable, advise_on_dot, train
from penreg.formula.variables import inputs_of
from penreg.solvers.solver_data import FULL_GRAM_COLUMNS

#: Every partition returns the cross products of all columns.
MAX_COLUMNS = FULL_GRAM_COLUMNS
#: So many values of a numeric response show whether it is binary, and are more than a message lists.
RESPONSE_VALUES = 7


class _Header(Table):
    """The names of a table's columns, without its rows."""

    def __init__(self, data: Any) -> None:
        super().__init__(Partitions(data).meta)
        self._data = data

    def _distinct_numbers(self, names: list[str], count: int) -> dict[str, set[float]]:
        if not names:
            return {}
        partitions = Partitions(self._data, names)
        join = partial(by_key, set.union)
        return partitions.reduce(lambda chunk, _: distinct_numbers(chunk, names, count), join) or {}

    def add(self, name: str, column: Any) -> None:
        raise FormulaError(f"{name!r} is not a column of the Dask DataFrame. Add it with data.assign().")


class _SurveyedTable(NamedTuple):
    """A table, the reader that has learnt its transforms, and its survey."""

    partitions: Partitions
    reader: ChunkReader
    survey: Survey

    def empty_columns(self) -> list[str]:
        """Return the columns among the terms in which every row is missing."""
        missing_counts = self.survey.missing_counts
        columns = (variable for variable in self.reader.parsed.variables if variable.is_column)
        return [
            column.inputs[0] for column in columns if 0 < missing_counts.n_rows == missing_counts.gaps[column.label]
        ]


def build_dask_frame(
    formula: str | Formula,
    data: Any,
    family: Family | None,
    *,
    scope: Mapping[str, Any],
    extras: Mapping[str, Any],
    missing: str,
    polynomial: bool,
    counts: bool,
    frequency: bool,
) -> DaskFrame:
    """Do for a Dask DataFrame what `penreg.formula.build` does in memory. The `family` may be yet to choose."""
    refuse_indicator(missing, "on a Dask DataFrame", "Fit to data.compute(), or add the indicators as columns.")
    if family is not None:
        _check_family(family)
    for role, given in extras.items():
        check_extra(role, given)
    text = formula_text(formula)
    header = _Header(data)
    reserved = [name for name in extra_columns(extras).values() if name]
    for name in reserved:
        header.column(name)  # which refuses a name that is no column
    binder = Binder(header, scope)
    parsed = parse_formula(text, binder, reserved, counts)
    if parsed.bars:
        refuse("A random effect, whose groups join rows across partitions,")
    if parsed.with_cluster(extras).get("cluster") is not None:
        raise ArgumentError(
            "Clusters need their rows in memory, so call compute() on the Dask table. "
            "To tune on it with whole clusters held out, leave out the cluster and pass select=CV(groups=...)."
        )
    # One class more than the limit lets the family refuse too many.
    n_response_values = MAX_CLASSES + 1 if family is not None and family.multiclass else RESPONSE_VALUES

    def surveyed(parsed: ParsedFormula) -> _SurveyedTable:
        partitions = Partitions(data, [*reserved, *inputs_of(parsed.all_variables)])
        reader = ChunkReader(parsed, binder.constants, dict(extras), frequency)
        return _learn_and_survey(partitions, reader, n_response_values, missing)

    def attempt(left_out: Collection[str]) -> DaskFrame:
        table = surveyed(parsed.without(left_out))
        # Only a pass can show which columns are empty, and so no part of the dot.
        empty = table.empty_columns()
        if empty:
            table = surveyed(parse_formula(text, binder, [*reserved, *empty], counts).without(left_out))
        frame = _train_on_examples(table, text, TrainingOptions(missing, polynomial))
        if family is None and frame.example is not None:
            _check_family(automatic_family(frame.example.response))
        return frame

    try:
        return refusing_all(attempt, partial(advise_on_dot, text, parsed))
    except UnusableColumns as error:
        # pandas' converters do not take a Dask column.
        reasons = {name: reason.replace("pandas.to_", "dask.dataframe.to_") for name, reason in error.reasons.items()}
        raise UnusableColumns(reasons, error.advice) from None


def _check_family(family: Family) -> None:
    """Refuse a family whose loss is no sum over partitions."""
    if family.ordered:
        refuse("An ordinal model, whose thresholds are estimated from all rows at every step,")
    if family.survival:
        model = "Fine-Gray" if family.survival.competing_risks else "Cox"
        refuse(f"A {model} model, whose risk sets join rows across partitions,")


def _learn_and_survey(
    partitions: Partitions, reader: ChunkReader, n_response_values: int, missing: str
) -> _SurveyedTable:
    """Learn the transforms and survey the table; then again without any incomplete rows, as in memory."""
    has_expressions = not all(variable.is_column for variable in reader.parsed.all_variables)
    trial = trial_rows(partitions) if has_expressions else None

    def one_round(reader: ChunkReader) -> _SurveyedTable:
        state = {}
        if trial is not None:
            state = learn_state(partitions, reader, trial)
            check_row_wise(reader, state, trial)
        reader = replace(reader, states=(*reader.states, state))
        return _SurveyedTable(partitions, reader, survey_table(partitions, reader, n_response_values))

    first = one_round(reader)
    missing_counts = first.survey.missing_counts
    has_learnt = bool(first.reader.states[-1])
    if not (has_learnt and 0 < missing_counts.n_complete < missing_counts.n_rows):
        return first
    refuse_missing(missing_counts, missing)
    return one_round(first.reader)


def _train_on_examples(table: _SurveyedTable, formula: str, options: TrainingOptions) -> DaskFrame:
    """Learn the specification from the survey's examples, and complete it with the whole table's ranges."""
    partitions, reader, survey = table
    missing_counts = survey.missing_counts
    refuse_missing(missing_counts, options.missing)
    assert survey.examples is not None  # there are complete rows
    # Each example is a level's only row, like an identifier's. Twice over they are judged as all rows would be.
    n_examples = len(survey.examples)
    rows = np.resize(np.arange(n_examples), min(missing_counts.n_complete, 2 * n_examples))
    example = train(
        reader.parsed,
        Table(survey.examples.iloc[rows]),
        reader.extras,
        options,
        formula=formula,
        constants=reader.constants,
        whole=WholeTable(reader.states[-1], survey.totals),
    )
    warn_of_undefined(survey.undefined)
    warn_of_missing(missing_counts, options.missing)
    n_columns = example.design.shape[1]
    if n_columns > MAX_COLUMNS:
        raise SizeError(
            f"The model has {n_columns:,} columns, and the limit for a Dask DataFrame is "
            f"{MAX_COLUMNS:,}. Use fewer interactions or levels, or screen terms on a sample in memory."
        )
    spec = example.spec
    assert isinstance(spec, FormulaSpec)
    for name, column_range in survey.ranges.items():
        if spec.inputs[name].min is not None:
            spec.inputs[name] = column_range.describe(spec.inputs[name])
    n_dropped = missing_counts.n_rows - missing_counts.n_complete
    return DaskFrame(partitions, partial(reader.frame, spec), spec, n_dropped, example)
