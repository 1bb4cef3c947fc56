"""A formula's variables on the training data, with transforms learnt from the rows that are complete.

Which rows are complete can depend on what was learnt, as with ``cut(x, 3)`` or ``log(x - mean(x))``. So the
variables are evaluated on all rows, and if some prove incomplete, once more after learning from the others. The
model then equals the one fitted to the complete rows alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.frame import complete_rows, extra_columns, find_gaps
from penreg.data.missing import MissingCounts, count_missing, refuse_missing
from penreg.data.table import Table
from penreg.data.values import Value, missing_rows, take
from penreg.errors import DataWarning, warn
from penreg.families.outcome import repeat_rows
from penreg.formula.evaluate import Evaluator
from penreg.formula.parsing import ParsedFormula
from penreg.formula.variables import Variable, evaluate_all, gaps_in, inputs_of


class TrainingValues(NamedTuple):
    """The variables on all rows, under their texts; the missing rows, under labels; and counts of those."""

    values: dict[str, Value]
    gaps: dict[str, Array]
    missing_counts: MissingCounts


def evaluate_training(
    parsed: ParsedFormula,
    table: Table,
    evaluator: Evaluator,
    *,
    other_gaps: Mapping[str, Array],
    missing: str,
    repeats: Array | None,
) -> TrainingValues:
    """Evaluate all variables, and leave what transforms learnt in the evaluator's state.

    `other_gaps` are those of the extras and of a response given apart, and `repeats` are any frequency weights.
    """

    def checked_losses(gaps: Mapping[str, Array]) -> MissingCounts:
        missing_counts = count_missing(gaps, table.n_rows, parsed.predictors if gaps else {}, table.values)
        refuse_missing(missing_counts, missing)
        return missing_counts

    checked_losses({})  # An empty table is refused before any transform complains of it.
    variables = parsed.all_variables
    values = evaluate_all(variables, evaluator)
    required = parsed.required_variables if missing == "indicator" else variables
    gaps = add_gaps(other_gaps, required, values, table)
    missing_counts = checked_losses(gaps)
    if evaluator.state and (gaps or repeats is not None):
        expressions = [variable for variable in variables if not variable.is_column]
        _learn_again(expressions, evaluator, learning_rows(complete_rows(gaps), repeats))
        values |= evaluate_all(expressions, evaluator)
        gaps = add_gaps(gaps, required, values, table)
        missing_counts = checked_losses(gaps)
    return TrainingValues(values, gaps, missing_counts)


def _learn_again(expressions: Sequence[Variable], evaluator: Evaluator, rows: Array | None) -> None:
    """Replace an evaluator's state with what some of its rows give."""
    columns = {name: take(evaluator.columns[name], rows) for name in inputs_of(expressions)}
    learner = replace(evaluator, columns=columns, n_rows=evaluator.n_rows if rows is None else len(rows), state={})
    evaluate_all(expressions, learner)
    evaluator.state = learner.state


def learning_rows(complete: Array | None, repeats: Array | None) -> Array | None:
    """Return the rows that transforms learn from: the complete ones, each as often as its frequency weight says."""
    if repeats is None:
        return complete
    rows = np.arange(len(repeats)) if complete is None else complete
    counts = np.ceil(np.nan_to_num(repeats[rows]))
    return repeat_rows(
        rows, counts, "transforms such as splines learn from at most", "Compute such columns beforehand."
    )


def gaps_of_extras(given: Mapping[str, object], values: Mapping[str, Value]) -> dict[str, Array]:
    """Return the missing rows of the extras, each under the column that it was `given` as, or else its role."""
    columns = extra_columns(given)
    return find_gaps({columns[role] or role: value for role, value in values.items()})


def add_gaps(
    known: Mapping[str, Array], variables: Sequence[Variable], values: Mapping[str, Value], table: Table
) -> dict[str, Array]:
    """Return the `known` gaps together with those of some variables, under their labels."""
    labels = {variable.text: variable.label for variable in variables}
    gaps = dict(known)
    for text, is_missing in gaps_in(variables, values, table).items():
        label = labels[text]
        gaps[label] = is_missing | gaps.get(label, False)
    return gaps


def count_undefined(
    variables: Sequence[Variable], gaps: Mapping[str, Array], table: Table, other_gaps: Mapping[str, Array]
) -> dict[str, int]:
    """Count the complete rows that each expression loses, as the logarithm of a negative number does."""
    labels = [variable.label for variable in variables if variable.label in gaps and not variable.is_column]
    if not labels:
        return {}
    raw_gaps = [missing_rows(value) for name, value in table.values.items() if name not in table.complete]
    is_incomplete = np.any([*raw_gaps, *other_gaps.values()], axis=0)
    return {label: int(np.count_nonzero(gaps[label] & ~is_incomplete)) for label in labels}


def warn_of_undefined(counts: Mapping[str, int]) -> None:
    for label, count in counts.items():
        if count:
            warn(f"{label} is undefined in {count:,} complete row(s), which are dropped.", DataWarning)
