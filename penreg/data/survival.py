"""Survival responses: which state is censoring, and the forms that such a response takes outside a formula."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from penreg.arrays import Array
from penreg.data.values import Block, Factor, Level, Value, as_numbers, listing
from penreg.errors import DataError
from penreg.families.states import NUMBERED_STATES, StateCoding

#: Labels that mean censoring.
_CENSORING = re.compile(r"(right.?)?cens(or(ed|ing)?)?|0|alive|no.?event|event.?free", re.IGNORECASE)
#: The last word in the name of a record array's field of states.
_STATE_WORDS = {"event", "status", "state", "cause"}
#: Part of the name of its field of entry times.
_ENTRY = re.compile("start|entry|enter|begin", re.IGNORECASE)


def has_labelled_states(state: Value) -> bool:
    """Tell whether states go by their labels, so that the first is censoring."""
    if not isinstance(state, Factor):
        return False
    if any(isinstance(level, str) for level in state.levels) or state.levels == (1, 2):
        return True
    # A zero is censoring wherever it stands, and Cox's model reads 1 and 2 alike in either order.
    return 0 not in state.levels and not set(state.levels) <= {1, 2}


def state_labels(state: Factor) -> list[Level]:
    """Return the levels of a factor of states, with that of censoring first."""
    levels = list(state.levels)
    candidates = [level for level in levels if _CENSORING.fullmatch(str(level))]
    if state.is_plain_text:
        # Text has no first level, but for the alphabet's.
        if len(candidates) == 1:
            return candidates + [level for level in levels if level not in candidates]
        problem = f"the states are text, {listing(levels)}, so it is not clear which one is censoring."
    elif not candidates or levels[0] in candidates:
        return levels
    else:
        problem = f"a factor's first level is censoring, but here that is {levels[0]!r} and not {candidates[0]!r}."
    raise DataError(
        f"{problem} Make them a category whose first level is censoring, with pandas.Categorical(states, levels), "
        "or numbers with 0 for censoring."
    )


def state_codes(state: Factor, labels: Sequence[Level]) -> Array:
    """Return the position of each row's state among the `labels`, and NaN where it is missing."""
    recoded = state.recode(labels)
    unseen = np.unique(state.codes[(recoded.codes < 0) & (state.codes >= 0)])
    if len(unseen):
        raise DataError(f"the training data lacked the states {listing([state.levels[code] for code in unseen])}.")
    return recoded.by_row(np.arange(len(labels), dtype=float), np.nan)


def survival_block(times: Sequence[Array], states: Array, coding: StateCoding) -> Block:
    """Return a response of (time, event) or (start, stop, event)."""
    if len(times) == 1:
        return Block(np.column_stack([*times, states]), ("time", "event"), "surv", coding)
    start, stop = times
    n_reversed = np.count_nonzero(start >= stop)
    if n_reversed:
        raise DataError(f"each start must come before its stop, and {n_reversed:,} do not.")
    return Block(np.column_stack([start, stop, states]), ("start", "stop", "event"), "surv", coding)


def state_field(dtype: np.dtype) -> str | None:
    """Return the field that has the states, if records of this type are survival times as in scikit-survival."""
    names = dtype.names or ()
    # Any other three fields are more likely three responses.
    has_entry = len(names) == 3 and any(_ENTRY.search(name) for name in names)
    if len(names) != 2 and not has_entry:
        return None
    logical = [name for name in names if dtype[name].kind == "b"]
    # With competing risks, the states are numbers.
    fields = logical or [name for name in names if _names_states(name)]
    return fields[0] if len(fields) == 1 else None


def _names_states(name: str) -> bool:
    """Tell whether a name is like "os_status" or "DeathEvent", and unlike "real_estate" or "time_to_event"."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
    return bool(words) and words[-1] in _STATE_WORDS and "time" not in words


def state_column(endog: object, columns: Mapping[str, Value]) -> str | None:
    """Return the column that has the states, if a response is records of survival, or times with labelled states."""
    if isinstance(endog, np.ndarray):
        return state_field(endog.dtype)
    *_, (name, last) = columns.items()
    is_declared = isinstance(last, Factor) and not last.is_plain_text
    has_words = isinstance(last, Factor) and any(isinstance(level, str) for level in last.levels)
    return name if len(columns) == 2 and is_declared and has_words else None


def survival_columns(columns: Mapping[str, Value], state_name: str) -> Block:
    """Return the response that some named columns make: one of states, and the others of times."""
    times = [as_numbers(value, repr(name)) for name, value in columns.items() if name != state_name]
    state = columns[state_name]
    if not has_labelled_states(state):
        return survival_block(times, as_numbers(state), NUMBERED_STATES)
    assert isinstance(state, Factor)
    labels = state_labels(state)
    return survival_block(times, state_codes(state, labels), StateCoding(tuple(labels)))
