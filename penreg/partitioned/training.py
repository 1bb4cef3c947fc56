"""From a formula and a Dask DataFrame to the recipe that the whole table would give in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from penreg.errors import FormulaError, SizeError, check_choice
from penreg.families import Cox, Family
from penreg.families.multinomial import MAX_CLASSES
from penreg.formula.frame import check_gaps
from penreg.formula.plan import plan_formula
from penreg.formula.recipe import Recipe
from penreg.formula.scope import Binder
from penreg.formula.spec import extra_columns
from penreg.formula.table import Table
from penreg.formula.training import report_undefined, train
from penreg.partitioned.frame import PartitionedFrame, check_extra
from penreg.partitioned.learning import check_by_row, learn_state, trial_rows
from penreg.partitioned.passes import Partitions, refuse
from penreg.partitioned.reader import Reader
from penreg.partitioned.survey import Survey, survey
from penreg.solvers.sample import FULL_GRAM_COLUMNS

#: Every partition returns the cross products of all columns.
MAX_COLUMNS = FULL_GRAM_COLUMNS


class _Header(Table):
    """The names of a table's columns, without its rows."""

    def add(self, name: str, column: Any) -> None:
        raise FormulaError(f"{name!r} is not a column of the Dask DataFrame. Add it with data.assign().")


def build_partitioned(
    formula: str,
    data: Any,
    family: Family,
    *,
    scope: Mapping[str, Any],
    extras: Mapping[str, Any],
    missing: str,
    polynomial: bool,
) -> PartitionedFrame:
    """Do for a Dask DataFrame what `penreg.formula.build` does in memory."""
    check_choice("missing", missing, ("drop", "raise"))
    if isinstance(family, Cox):
        refuse("A Cox model, whose risk sets join rows across partitions,")
    for role, given in extras.items():
        check_extra(role, given)
    header = _Header(Partitions(data).meta)
    binder, named = Binder(header, scope), [name for name in extra_columns(extras).values() if name]
    for name in named:
        header.column(name)
    plan = plan_formula(formula, binder, named)
    partitions = Partitions(data, [*named, *(name for variable in plan.everything for name in variable.inputs)])
    classes = MAX_CLASSES + 1 if family.symmetric else 7
    reader, found = _study(partitions, Reader(plan, binder.constants, dict(extras)), classes, missing)
    report_undefined(found.undefined)

    # Twice the examples are rows enough to tell levels from identifiers as all rows would.
    assert found.examples is not None
    rows = np.resize(np.arange(len(found.examples)), min(found.n_complete, 2 * len(found.examples)))
    options = {"formula": formula, "constants": binder.constants, "state": reader.states[-1]}
    example = train(plan, Table(found.examples.iloc[rows]), extras, missing, polynomial=polynomial, **options)  # type: ignore[arg-type]
    recipe = example.spec
    assert isinstance(recipe, Recipe)
    if example.design.shape[1] > MAX_COLUMNS:
        raise SizeError(
            f"The model has {example.design.shape[1]:,} columns, and the limit for a Dask DataFrame is "
            f"{MAX_COLUMNS:,}. Use fewer interactions or levels, or screen terms on a sample in memory."
        )
    for name, extent in found.ranges.items():
        if recipe.inputs[name].min is not None:
            recipe.inputs[name] = extent.widen(recipe.inputs[name])
    dropped = found.n_rows - found.n_complete
    return PartitionedFrame(partitions, partial(reader.frame, recipe), recipe, dropped, example)


def _study(partitions: Partitions, reader: Reader, classes: int, missing: str) -> tuple[Reader, Survey]:
    """Learn the transforms and survey the table; then again without any incomplete rows, as in memory."""
    plain = all(variable.is_column for variable in reader.plan.everything)
    trial = None if plain else trial_rows(partitions)
    while True:
        state = {} if trial is None else learn_state(partitions, reader, trial)
        if trial is not None:
            check_by_row(reader, state, trial)
        reader = replace(reader, states=(*reader.states, state))
        found = survey(partitions, reader, classes)
        check_gaps(found.gaps, found.n_rows, found.n_complete, missing)
        if not (state and found.gaps) or len(reader.states) == 2:
            return reader, found
