"""The variables of new data: which of them some fits use, and what becomes of gaps and unseen levels.

Several fits, such as those of a path, predict from one design. A row is *lost* to a fit if it lacks a variable
that the fit uses, and may still serve the others.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.frame import unseen_error
from penreg.data.needs import Needs, lost_rows
from penreg.data.values import Block, Factor, Value, as_factor, as_numbers, listing, missing_rows, take
from penreg.errors import DataError, suggest
from penreg.formula.coding import Coding, conform
from penreg.formula.variables import Variable

LEVEL_ADVICE = (
    "In prediction, unseen='average' takes them as the weighted mean of the training levels, "
    "unseen='reference' as the reference level, and unseen='nan' gives NaN."
)
STRATUM_ADVICE = "A new stratum has no baseline hazard: unseen='nan' gives NaN, and unseen='reference' takes the first."
NO_SHARES_ADVICE = (
    "The model's file does not say how common each level was, which unseen='average' needs. "
    "Fit the model again, or pass unseen='reference' or unseen='nan'."
)


class CodedVariable(NamedTuple):
    """A variable that new data must supply, with its coding."""

    variable: Variable
    coding: Coding
    is_stratum: bool = False


class Conformed(NamedTuple):
    """Variables of new data, with a usable value in every row.

    Attributes
    ----------
    values : dict
        Under each variable's text.
    lost : ndarray of shape (fits, rows)
    averaged : list of int
        The variables in which the code after the last level stands for the mean of the levels.
    """

    values: dict[str, Value]
    lost: Array
    averaged: list[int]


def variables_used(members: Array, n_variables: int, of_column: Array, needs: Needs) -> Array:
    """Return, with shape (fits, variables), whether a fit has a term that holds the variable."""
    terms = of_column[needs.columns]
    # The extra column takes the padding of the terms.
    uses = np.zeros((len(needs.used), n_variables + 1), dtype=bool)
    for fit, used in enumerate(needs.used):
        uses[fit, members[terms[used]]] = True
    return uses[:, :-1]


def incomplete_rows(values: Iterable[Value | None], n_rows: int) -> Array:
    """Return whether each row lacks any of the values that every fit needs, such as an offset or the response."""
    incomplete = np.zeros(n_rows, dtype=bool)
    for value in values:
        if value is not None:
            incomplete |= missing_rows(value)
    return incomplete


def check_columns_present(wanted: Iterable[str], columns: Collection[str], all_inputs: Collection[str]) -> None:
    """Refuse new data that lacks a column, and suggest one of those that the model does not know."""
    absent = [name for name in wanted if name not in columns]
    if absent:
        hint = suggest(absent[0], set(columns).difference(all_inputs))
        raise DataError(f"The new data lacks {listing(absent)}, which the model uses.{hint}")


def conform_new(
    wanted: Mapping[int, CodedVariable],
    values: Mapping[str, Value],
    *,
    gaps: Mapping[str, Array],
    uses: Array,
    incomplete: Array,
    unseen: str,
) -> Conformed:
    """Put some variables in their training form.

    Parameters
    ----------
    wanted : mapping
        The variables, under their positions in `uses`.
    values, gaps : mapping
        Their values, and the missing rows of those that have some, under their texts. A factor's missing
        rows that are not listed stand for the mean of its levels.
    uses : ndarray of shape (fits, variables)
    incomplete : ndarray of shape (rows,)
        The rows that are lost to every fit, for want of an offset or the like.
    unseen : str
        As in `DesignSpec.apply`.
    """
    n_rows = len(incomplete)
    gaps_by_position = {v: gaps[coded.variable.text] for v, coded in wanted.items() if coded.variable.text in gaps}
    lost = lost_rows(uses, gaps_by_position, n_rows)
    lost |= incomplete
    conformed: dict[str, Value] = {}
    unseen_rows: dict[int, Array] = {}
    averaged = []
    for v, coded in wanted.items():
        text = coded.variable.text
        if coded.coding.levels is None:
            numbers = conform(values[text], coded.coding, coded.variable.label)
            conformed[text] = _zero_filled(numbers, gaps.get(text))
            continue
        # A level does not matter in a row that gives NaN anyway.
        matters = ~np.all(lost[uses[:, v]], axis=0)
        factor = as_factor(values[text])
        recoded, is_unseen = _recode(factor, coded, matters, unseen)
        if is_unseen.any():
            unseen_rows[v] = is_unseen
        is_averaged = is_unseen & (unseen == "average")
        if text not in gaps:
            is_averaged |= missing_rows(factor)
        if is_averaged.any():
            recoded.codes[is_averaged] = len(recoded.levels)
            averaged.append(v)
        conformed[text] = recoded
    if unseen == "nan":
        lost |= lost_rows(uses, unseen_rows, n_rows)
    return Conformed(conformed, lost, averaged)


def _recode(factor: Factor, coded: CodedVariable, matters: Array, unseen: str) -> tuple[Factor, Array]:
    """Return a factor with a valid code in every row, and the rows that matter and have a new level.

    Missing and new levels become the reference.
    """
    recoded = factor.recode(coded.coding.levels or ())
    is_unseen = matters & (recoded.codes < 0) & (factor.codes >= 0)
    advice = _why_refused(coded, unseen)
    if advice and is_unseen.any():
        raise unseen_error(take(factor, is_unseen).used_levels(), recoded.levels, coded.variable.label, advice)
    codes = np.where(recoded.codes < 0, coded.coding.reference, recoded.codes)
    return replace(recoded, codes=codes), is_unseen


def _why_refused(coded: CodedVariable, unseen: str) -> str | None:
    """Return the advice for a variable's new levels, or None if `unseen` says what to do with them."""
    if coded.is_stratum and unseen in ("raise", "average"):
        return STRATUM_ADVICE
    if unseen == "raise":
        return LEVEL_ADVICE
    if unseen == "average" and coded.coding.shares is None:
        return NO_SHARES_ADVICE
    return None


def _zero_filled(value: Value, is_missing: Array | None) -> Value:
    """Put zeros in missing rows, which fits that do not use the variable can still predict."""
    if is_missing is None:
        return value
    return np.where(is_missing, 0.0, as_numbers(value).T).T


def stand_in(coding: Coding, n_rows: int) -> Value:
    """Return a value, which takes no memory, for a variable whose coefficients are all zero."""
    if coding.levels is not None:
        return Factor(np.broadcast_to(coding.reference, n_rows), coding.levels)
    return Block(np.broadcast_to(0.0, (n_rows, len(coding.suffixes))), coding.suffixes)
