"""The ``grid=`` option: tuning a penalty's other parameters together with lam."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import pandas as pd

from penreg.errors import ArgumentError, suggest
from penreg.penalties import Penalty, term_penalty
from penreg.penalties.by_term import ByTerm
from penreg.results.selection import Selection
from penreg.selection.rule import SelectionResult

# Settings that select the same model tie but for rounding, which is below this share of a score.
_TIE = 1e-10


def grid_settings(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return every combination of a grid's values."""
    is_valid = isinstance(grid, Mapping) and len(grid) > 0 and all(map(_lists_values, grid.values()))
    if not is_valid:
        raise ArgumentError("grid must map the penalty's parameters to lists of values, as in {'l1_ratio': [0.5, 1]}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _lists_values(values: Any) -> bool:
    return pd.api.types.is_list_like(values) and len(values) > 0


def changed_penalty(penalty: Penalty, setting: dict[str, Any]) -> Penalty:
    """Set parameters of a penalty or, failing that, of its base."""
    if isinstance(penalty, ByTerm):
        for name, value in setting.items():
            penalty = _changed_by_term(penalty, name, value)
        return penalty
    known = [field.name for field in dataclasses.fields(penalty)]
    changes = {name: value for name, value in setting.items() if name in known}
    others = {name: value for name, value in setting.items() if name not in known}
    if others:
        base = getattr(penalty, "base", None)
        if base is None:
            name = next(iter(others))
            raise ArgumentError(
                f"The {penalty.label} penalty has no parameter {name!r}, only {known}.{suggest(name, known)}"
            )
        changes["base"] = changed_penalty(base, others)
    return dataclasses.replace(penalty, **changes)


def _changed_by_term(penalty: ByTerm, name: str, value: Any) -> ByTerm:
    """Set the penalty of a key, ``key__parameter`` of that penalty, or a parameter of all that have it."""
    keys = [entry.key for entry in penalty.by_term]
    key, _, parameter = name.rpartition("__")
    entries = []
    for entry in penalty.by_term:
        if name == entry.key:
            entries.append(term_penalty(name, value))
        elif key == entry.key or _has_parameter(entry.penalty, name):
            changed = changed_penalty(entry.penalty, {parameter: value})
            entries.append(dataclasses.replace(entry, penalty=changed, automatic=False))
        else:
            entries.append(entry)
    if all(new is old for new, old in zip(entries, penalty.by_term, strict=True)):
        raise ArgumentError(
            f"{name!r} is neither a parameter of one of the penalties nor one of their keys, {keys}. "
            f"For a parameter of one term's penalty, write '{keys[0]}__l1_ratio' or the like."
        )
    return ByTerm(by_term=tuple(entries))


def _has_parameter(penalty: Penalty, name: str) -> bool:
    base = getattr(penalty, "base", None)
    is_own = any(field.name == name for field in dataclasses.fields(penalty))
    return is_own or (base is not None and _has_parameter(base, name))


def beats(result: SelectionResult, best: SelectionResult) -> bool:
    """Tell whether one setting scores better than another by more than rounding."""
    return result.loss < best.loss - _TIE * abs(best.loss)


def with_grid(selection: Selection, grid: pd.DataFrame) -> Selection:
    """Add the best lam and score of each setting to the record of the winner."""
    tuned = ", ".join(grid.columns.drop(["lam", "score"]))
    return dataclasses.replace(selection, grid=grid, description=f"{selection.description}, together with {tuned}")
