"""From a formula and training data to a model frame, and the `FormulaSpec` that codes new data in the same way."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.advice import as_written
from penreg.data.backticks import quote, unquote
from penreg.data.columns import as_frame
from penreg.data.frame import ModelFrame, complete_rows, extra_columns, find_gaps, read_extras, response_levels
from penreg.data.groupings import read_labels
from penreg.data.imputations import Stack, is_imputed
from penreg.data.levels import check_levels
from penreg.data.missing import MISSING_LEVEL, check_missing, warn_of_missing
from penreg.data.raw_inputs import RawInputs
from penreg.data.refusal import MAX_NAMED, Refusals, UnusableColumns, refusing_all
from penreg.data.table import Input, Table
from penreg.data.values import Block, Factor, Level, Value, as_numbers, missing_rows, plain_level, take
from penreg.errors import DataWarning, FormulaError, warn
from penreg.formula.adapter import Formula
from penreg.formula.coding import NUMERIC, Coding, learn_coding
from penreg.formula.complete_cases import count_undefined, evaluate_training, gaps_of_extras, warn_of_undefined
from penreg.formula.evaluate import Evaluator
from penreg.formula.frequencies import (
    Totals,
    is_relabelled,
    level_totals,
    most_frequent,
    recoded_column,
    row_weights,
    shares_of,
)
from penreg.formula.indicators import (
    GapFiller,
    columns_with_missing_level,
    learn_medians,
    listing_missing_level,
    warn_of_gaps,
    with_indicator,
    with_known_ranges,
    with_missing_level,
)
from penreg.formula.mixed import MixedSpec
from penreg.formula.parsing import ParsedFormula, parse_formula
from penreg.formula.scope import Binder
from penreg.formula.smooth_terms import read_smooth
from penreg.formula.spec import FormulaSpec
from penreg.formula.syntax import tokenize
from penreg.formula.text import formula_text
from penreg.formula.training_column import State
from penreg.formula.variables import Variable, inputs_of

#: Levels that the caller gives, under a factor's label or its raw column.
GivenLevels = Mapping[str, Sequence[Level]]


class TrainingOptions(NamedTuple):
    """How to read a table; see `build`. Without `logical_factors`, a bool column is the numbers 0 and 1."""

    missing: str
    polynomial: bool
    levels: GivenLevels = MappingProxyType({})
    logical_factors: bool = True
    frequency: bool = False
    n_imputations: int = 1


class WholeTable(NamedTuple):
    """What is known of a table that is not in memory: the state of transforms, and its `level_totals`."""

    state: dict[str, State]
    totals: Mapping[str, Totals]


def build(
    formula: str | Formula,
    data: Any,
    *,
    scope: Mapping[str, Any],
    extras: Mapping[str, Any] | None = None,
    missing: str = "drop",
    levels: GivenLevels | None = None,
    polynomial: bool = True,
    counts: bool = False,
    frequency: bool = False,
) -> ModelFrame:
    """Return the model frame of a formula: its design, response and specification.

    Parameters
    ----------
    formula : str or formulaic.Formula
        With or without a left side.
    data : table
        Anything that `as_frame` takes, or a list of such tables that are imputations of one.
    scope : mapping
        The caller's variables and functions; see `caller_scope`.
    extras : mapping, optional
        For each role, a column name, a full-length array or None. "weights" and "offset" are numeric and
        any other role is labels. Columns so named are left out of ``.``.
    missing : {"drop", "auto", "raise", "indicator"}
    levels : mapping, optional
        The levels of factors, by label or by raw column, in place of those found in `data`.
    polynomial : bool
        Whether ``ordered()`` and its kin give polynomial contrasts by default, as in R, or indicators.
    counts : bool
        Whether several columns on the left count classes, so that ``a + b`` there means ``cbind(a, b)``.
    frequency : bool
        Whether the weights count rows, so that knots, means and medians are those of the repeated rows.
    """
    text = formula_text(formula)
    table, extras, n_imputations = read_table(data, extras or {})
    binder = Binder(table, scope)
    reserved = [name for name in extra_columns(extras).values() if name is not None]
    parsed = parse_formula(text, binder, reserved, counts)
    extras = parsed.with_cluster(extras)
    options = TrainingOptions(missing, polynomial, levels or {}, frequency=frequency, n_imputations=n_imputations)

    def attempt(left_out: Collection[str]) -> ModelFrame:
        return train(parsed.without(left_out), table, extras, options, formula=text, constants=binder.constants)

    return refusing_all(attempt, partial(advise_on_dot, text, parsed))


def read_table(data: Any, extras: Mapping[str, Any]) -> tuple[Table, Mapping[str, Any], int]:
    """Return the data as one table, the extras for its rows, and how many imputed tables it stacks."""
    if not is_imputed(data):
        return Table(as_frame(data)), extras, 1
    stack = Stack(data)
    return Table(stack.table), stack.repeat_all(extras), stack.n_tables


def advise_on_dot(formula: str, parsed: ParsedFormula, unusable: Sequence[str]) -> str:
    """Return how to take unusable columns out of a formula's dot, if that is where they come from."""
    written = {unquote(token.text) for token in tokenize(formula)}
    from_dot = {variable.inputs[0] for variable in parsed.variables if variable.is_column} - written
    names = [name for name in unusable if name in from_dot]
    if not names or len(names) > MAX_NAMED or "." not in written:
        return ""
    removals = " - ".join(map(as_written, names))
    return f"To leave out what cannot be used, write (. - {removals}) for the formula's dot."


def train(
    parsed: ParsedFormula,
    table: Table,
    extras: Mapping[str, Any],
    options: TrainingOptions,
    *,
    formula: str | None = None,
    constants: dict[str, Any] | None = None,
    endog: tuple[str, Value] | None = None,
    whole: WholeTable | None = None,
) -> ModelFrame:
    """Learn the specification of a parsed formula, and return the frame of the table.

    The response may be given apart as `endog`, a name and a value. With `whole`, the table holds only some complete
    rows of a larger one, among which every level occurs.
    """
    check_missing(options.missing)
    constants = constants or {}

    # Evaluate the variables, and find the complete rows.
    extra_values = _read_columns(parsed, table, extras)
    repeats = as_numbers(extra_values["weights"]) if options.frequency and "weights" in extra_values else None
    other_gaps = gaps_of_extras(extras, extra_values) | find_gaps(dict([endog] if endog else []))
    group_labels = {name: read_labels(table, name) for bar in parsed.bars for name in bar.columns}
    if options.missing != "indicator":
        other_gaps |= find_gaps(group_labels)
    evaluator = Evaluator(table.values, table.n_rows, constants, whole.state if whole else {}, training=True)
    values, gaps, missing_counts = evaluate_training(
        parsed, table, evaluator, other_gaps=other_gaps, missing=options.missing, repeats=None if whole else repeats
    )
    rows = complete_rows(gaps)
    if parsed.response:
        endog = (parsed.response.label, values[parsed.response.text])
    response_name, response = endog or (None, None)

    # Errors come first, so that nothing is said about the rows of a model that is refused.
    _check_text_factors(parsed, values, endog, _in_first_table(rows, table, options.n_imputations), options.levels)
    warn_of_undefined(count_undefined(parsed.all_variables, gaps, table, other_gaps))
    warn_of_missing(missing_counts, options.missing)

    # Learn the levels and contrasts from the complete rows.
    keeps_gaps = options.missing == "indicator"
    if keeps_gaps and parsed.strata:
        values[parsed.strata.text] = with_missing_level(values[parsed.strata.text])
    weights = row_weights(parsed, response, extra_values)
    totals = whole.totals if whole else level_totals(parsed, table.values, values, rows, weights)
    codings = [_coding(variable, values[variable.text], rows, options, totals) for variable in parsed.variables]
    inputs = _with_levels_and_modes(table.describe(rows, repeats), parsed.variables, codings, totals)
    medians = None
    if keeps_gaps:
        medians = learn_medians(parsed.variables, table.values, rows, repeats)
        inputs = with_known_ranges(inputs, medians)
        fill = GapFiller(evaluator, medians, inputs)
        for v, variable in enumerate(parsed.variables):
            smooth = read_smooth(variable.text, constants)
            if smooth is None or smooth.is_cyclic:  # otherwise its straight part has the indicator
                codings[v] = _coding_with_gaps(variable, codings[v], values[variable.text], table, rows, weights)
            values[variable.text] = fill(variable, codings[v], values[variable.text])
        inputs = listing_missing_level(inputs, columns_with_missing_level(parsed.variables, codings), listed=True)
    spec = FormulaSpec(
        formula=formula,
        intercept=parsed.intercept,
        inputs=inputs,
        strata_levels=_strata_levels(parsed.strata, values, rows, options.levels),
        response_name=response_name,
        response_levels=_classes(parsed.response, response, rows, options.levels),
        extras=extra_columns(extras),
        variables=parsed.variables,
        codings=codings,
        members=parsed.members,
        response=parsed.response,
        strata=parsed.strata,
        offsets=list(parsed.offsets),
        constants=constants,
        state=evaluator.state,
        medians=medians,
    )
    if parsed.bars:
        spec = MixedSpec.learn(spec, parsed.bars, table, rows)
    frame = spec.frame_of_values(table, values, rows, response, extra_values)
    frame = replace(frame, raw=RawInputs.of(table))
    return frame if options.n_imputations == 1 else frame.as_stack(options.n_imputations)


def _in_first_table(rows: Array | None, table: Table, n_imputations: int) -> Array | None:
    """Return those of some rows that are in the first imputed table. In the whole stack, identifiers repeat."""
    if n_imputations == 1:
        return rows
    n_subjects = table.n_rows // n_imputations
    return np.arange(n_subjects) if rows is None else rows[rows < n_subjects]


def _read_columns(parsed: ParsedFormula, table: Table, extras: Mapping[str, Any]) -> dict[str, Value]:
    """Load the formula's inputs and return the extras, or refuse at once all that cannot be used."""
    refusals = Refusals()
    extra_values: dict[str, Value] = {}
    for role, given in extras.items():
        with refusals.about(given if isinstance(given, str) else role):
            extra_values |= read_extras({role: given}, table, table.frame.index, table.n_rows)
    try:
        table.load(inputs_of(parsed.all_variables))
    except UnusableColumns as error:
        refusals.reasons |= error.reasons
    refusals.raise_any()
    return extra_values


def _given_levels(variable: Variable, levels: GivenLevels) -> tuple[Level, ...] | None:
    """Return the levels given for a variable. Those of its column serve unless it arranges or names its own."""
    if not levels:
        return None
    given = levels.get(variable.label)
    arranges_levels = "relevel(" in variable.text or "levels=" in variable.text
    if given is None and not arranges_levels and not is_relabelled(variable):
        name = recoded_column(variable)
        given = None if name is None else levels.get(name)
    return None if given is None else tuple(map(plain_level, given))


def _strata_levels(
    strata: Variable | None, values: Mapping[str, Value], rows: Array | None, levels: GivenLevels
) -> tuple[Level, ...] | None:
    if strata is None:
        return None
    return _given_levels(strata, levels) or take(values[strata.text], rows).used_levels()


def _classes(
    variable: Variable | None, response: Value | None, rows: Array | None, levels: GivenLevels
) -> tuple[Level, ...] | None:
    """Return the levels of a response that is a factor. `variable` is None if it was given apart."""
    if not isinstance(response, Factor):
        return None
    given = _given_levels(variable, levels) if variable else None
    return given or response_levels(take(response, rows))


def _check_text_factors(
    parsed: ParsedFormula,
    values: Mapping[str, Value],
    endog: tuple[str, Value] | None,
    rows: Array | None,
    levels: GivenLevels,
) -> None:
    """Refuse all the text that is unlikely to be meant as levels."""
    named = dict([endog] if endog else [])
    for variable in parsed.variables:
        value = values[variable.text]
        if isinstance(value, Factor) and _given_levels(variable, levels) is None:
            name = variable.inputs[0] if variable.is_column else variable.label
            named[name] = value
    refusals = Refusals()
    for name, value in named.items():
        if isinstance(value, Factor):
            with refusals.about(name):
                check_levels(take(value, rows), name)
    refusals.raise_any()


def _coding(
    variable: Variable, value: Value, rows: Array | None, options: TrainingOptions, totals: Mapping[str, Totals]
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
    if value.is_logical and not options.logical_factors:
        return NUMERIC
    factor = replace(take(value, rows), polynomial=value.polynomial and options.polynomial)
    if missing_rows(factor).all():
        return Coding(suffixes=(), levels=(MISSING_LEVEL,), shares=(1.0,), marks_missing=True)
    coding = learn_coding(factor, variable.label, _given_levels(variable, options.levels))
    shares = shares_of(totals.get(variable.text, {}), coding.levels or ())
    return coding._replace(ordered=value.ordered, shares=shares)


def _coding_with_gaps(
    variable: Variable, coding: Coding, value: Value, table: Table, rows: Array | None, weights: Array | None
) -> Coding:
    """Return a coding with an indicator if, among the training rows, the variable has both gaps and values."""
    is_missing = missing_rows(take(value, rows))
    if not is_missing.any():
        return coding
    warn_of_gaps(variable, is_missing, table.values, rows)
    if is_missing.all():
        return coding
    kept_weights = None if weights is None else take(weights, rows)
    if kept_weights is not None and not kept_weights.sum() > 0:
        kept_weights = None  # The family will refuse such weights, and say why.
    return with_indicator(coding, float(np.average(is_missing, weights=kept_weights)))


def _with_levels_and_modes(
    inputs: dict[str, Input], variables: Sequence[Variable], codings: Sequence[Coding], totals: Mapping[str, Totals]
) -> dict[str, Input]:
    """Give levels to the numeric columns that serve as factors, and a most frequent level to all that have levels."""
    for variable, coding in zip(variables, codings, strict=True):
        name = recoded_column(variable) if coding.levels and not coding.marks_missing else None
        if name and inputs[name].levels is None:
            levels = tuple(sorted(totals[quote(name)])) if is_relabelled(variable) else coding.levels
            inputs[name] = inputs[name]._replace(levels=levels or None)
    for name, column in inputs.items():
        if column.levels:
            inputs[name] = column._replace(mode=most_frequent(totals.get(quote(name), {}), column.levels))
    return inputs
