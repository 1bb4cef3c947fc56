"""Learning a recipe from training data: the rows to keep, the state of transforms, and levels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.errors import DataWarning, FormulaError, check_choice, warn
from penreg.formula.ancestry import root_of
from penreg.formula.coding import Coding, learn_coding
from penreg.formula.columns import as_frame, check_levels
from penreg.formula.evaluate import Evaluator
from penreg.formula.frame import ModelFrame, find_gaps, read_extras, response_levels, training_rows
from penreg.formula.plan import Plan, plan_formula
from penreg.formula.recipe import Recipe, Variable, evaluate_all, gaps_in
from penreg.formula.scope import Binder
from penreg.formula.spec import extra_columns
from penreg.formula.syntax import unquote
from penreg.formula.table import Input, Table
from penreg.formula.values import Block, Factor, Level, Value, missing_rows, plain_level, take


def build(
    formula: str,
    data: Any,
    *,
    scope: Mapping[str, Any],
    extras: Mapping[str, Any] | None = None,
    missing: str = "drop",
    levels: Mapping[str, Sequence[Level]] | None = None,
    polynomial: bool = True,
) -> ModelFrame:
    """Return the design, response and recipe of a formula.

    Parameters
    ----------
    formula : str
        With or without a left side.
    data : table
        Anything that `as_frame` takes.
    scope : mapping
        The caller's variables and functions; see `caller_scope`.
    extras : mapping, optional
        For each role, a column name, a full-length array or None. "weights" and "offset" are numeric and
        any other role is labels. Columns so named are left out of ``.``.
    missing : {"drop", "raise"}
    levels : mapping, optional
        The levels of factors, by label or by raw column, in place of those found in `data`.
    polynomial : bool
        Whether ordered factors get polynomial contrasts by default, as in R, or indicators.
    """
    table, extras = Table(as_frame(data)), extras or {}
    binder = Binder(table, scope)
    plan = plan_formula(formula, binder, [name for name in extra_columns(extras).values() if name is not None])
    return train(
        plan, table, extras, missing, formula=formula, constants=binder.constants, levels=levels, polynomial=polynomial
    )


def train(
    plan: Plan,
    table: Table,
    extras: Mapping[str, Any],
    missing: str,
    *,
    formula: str | None = None,
    constants: dict[str, Any] | None = None,
    levels: Mapping[str, Sequence[Level]] | None = None,
    polynomial: bool = True,
    endog: tuple[str, Value] | None = None,
    state: dict[str, Any] | None = None,
) -> ModelFrame:
    """Evaluate a plan, whose response may be given apart as `endog`, a name and a value.

    `state` is what transforms have already learnt, from a table of which this holds some complete rows.
    """
    check_choice("missing", missing, ("drop", "raise"))
    levels = levels or {}
    given = read_extras(extras, table, table.frame.index, table.n_rows)
    columns = extra_columns(extras)
    other_gaps = find_gaps(
        {columns[role] or role: value for role, value in given.items()} | dict([endog] if endog else [])
    )
    table.load(name for variable in plan.everything for name in variable.inputs)
    evaluator = Evaluator(table.values, table.n_rows, constants or {}, state or {}, training=True)
    values, rows = _evaluate(plan.everything, table, evaluator, other_gaps, missing)
    if plan.response:
        endog = plan.response.label, values[plan.response.text]
    if endog and isinstance(endog[1], Factor):
        check_levels(take(endog[1], rows), endog[0])
    codings = [_coding(variable, values[variable.text], rows, levels, polynomial) for variable in plan.variables]
    strata_levels = None
    if plan.strata:
        strata_levels = _preset(plan.strata, levels) or take(values[plan.strata.text], rows).used_levels()
    outcome_levels = response_levels(take(endog[1], rows)) if endog else None
    if outcome_levels and plan.response:
        outcome_levels = _preset(plan.response, levels) or outcome_levels
    recipe = Recipe(
        formula=formula,
        intercept=plan.intercept,
        inputs=_describe(plan, codings, table, rows),
        strata_levels=strata_levels,
        response_name=endog[0] if endog else None,
        response_levels=outcome_levels,
        extras=columns,
        variables=plan.variables,
        codings=codings,
        members=plan.members,
        response=plan.response,
        strata=plan.strata,
        offsets=list(plan.offsets),
        constants=constants or {},
        state=evaluator.state,
    )
    return recipe.finish(table, values, rows, endog[1] if endog else None, given)


def _evaluate(
    variables: Sequence[Variable], table: Table, evaluator: Evaluator, other_gaps: dict[str, Array], missing: str
) -> tuple[dict[str, Value], Array | None]:
    """Return the variables on all rows, with transforms learnt from the complete rows, and those rows."""
    labels = {variable.text: variable.label for variable in variables}

    def complete(values: Mapping[str, Value], known: dict[str, Array]) -> dict[str, Array]:
        found = {labels[text]: absent for text, absent in gaps_in(variables, values, table).items()}
        return known | {label: absent | known.get(label, False) for label, absent in found.items()}

    training_rows({}, table.n_rows, missing)
    values = evaluate_all(variables, evaluator)
    gaps = complete(values, other_gaps)
    rows = training_rows(gaps, table.n_rows, missing)
    if rows is not None and evaluator.state:
        # Learn again without the incomplete rows, so that dropping them beforehand gives the same model.
        computed = [variable for variable in variables if not variable.is_column]
        kept = {name: take(table.values[name], rows) for variable in computed for name in variable.inputs}
        evaluator.state.clear()
        evaluate_all(computed, Evaluator(kept, len(rows), evaluator.constants, evaluator.state, training=True))
        values |= evaluate_all(computed, evaluator)
        gaps = complete(values, gaps)
        rows = training_rows(gaps, table.n_rows, missing)
    report_undefined(count_undefined(variables, gaps, table, other_gaps))
    return values, rows


def count_undefined(
    variables: Sequence[Variable], gaps: Mapping[str, Array], table: Table, other_gaps: Mapping[str, Array]
) -> dict[str, int]:
    """Count the complete rows that each expression loses, as the logarithm of a negative number does."""
    labels = [variable.label for variable in variables if variable.label in gaps and not variable.is_column]
    if not labels:
        return {}
    raw = [missing_rows(value) for name, value in table.values.items() if name not in table.complete]
    explained = np.any([*raw, *other_gaps.values()], axis=0)
    return {label: int(np.count_nonzero(gaps[label] & ~explained)) for label in labels}


def report_undefined(counts: Mapping[str, int]) -> None:
    for label, count in counts.items():
        if count:
            warn(f"{label} is undefined in {count:,} complete row(s), which are dropped.", DataWarning)


def _factor_of(variable: Variable) -> str | None:
    """Return the raw column whose values are the levels of a factor, if there is one."""
    root, power = root_of(variable.text)
    same = power == 1 and unquote(root) == variable.inputs[0] and "labels=" not in variable.text
    return variable.inputs[0] if same else None


def _preset(variable: Variable, levels: Mapping[str, Sequence[Level]]) -> tuple[Level, ...] | None:
    """Return the levels given for a variable. Those of its column serve unless it arranges its own."""
    given = levels.get(variable.label)
    if given is None and levels and not any(word in variable.text for word in ("relevel(", "levels=")):
        given = levels.get(_factor_of(variable))  # type: ignore[arg-type]
    return None if given is None else tuple(map(plain_level, given))


def _describe(plan: Plan, codings: Sequence[Coding], table: Table, rows: Array | None) -> dict[str, Input]:
    inputs = table.describe(rows)
    for variable, coding in zip(plan.variables, codings, strict=True):
        if coding.levels and (name := _factor_of(variable)) and inputs[name].levels is None:
            inputs[name] = inputs[name]._replace(levels=coding.levels)
    return inputs


def _coding(
    variable: Variable, value: Value, rows: Array | None, levels: Mapping[str, Sequence[Level]], polynomial: bool
) -> Coding:
    if isinstance(value, Block) and value.kind == "surv":
        raise FormulaError(f"{variable.label} is a response, and belongs on the left of '~'.")
    if variable.is_column and variable.inputs[0].startswith("Unnamed: "):
        warn(
            f"{variable.inputs[0]!r} is used as a predictor, but it had no header and may be a saved index. "
            "Read the file with index_col=0, or drop or rename the column.",
            DataWarning,
        )
    if not isinstance(value, Factor):
        return learn_coding(value, variable.label)
    factor, preset = take(value, rows), _preset(variable, levels)
    if preset is None:
        check_levels(factor, variable.inputs[0] if variable.is_column else variable.label)
    coded = factor if polynomial else replace(factor, ordered=False)
    return learn_coding(coded, variable.label, preset)._replace(ordered=value.ordered)
