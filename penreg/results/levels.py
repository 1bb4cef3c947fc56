"""The rating table: every level of a fit's factors, with how much data it has and what it adds to the predictor."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import ArgumentError
from penreg.formula.spec import FormulaSpec
from penreg.results.level_totals import FactorTerm
from penreg.results.ratios import ratio_key
from penreg.results.record import FitRecord
from penreg.results.result_table import ResultTable, show_value

#: Coefficients that differ by under this share of their factor's range are equal but for rounding.
_TIE = 1e-8


def level_table(fit: FitRecord, term: str | None = None) -> ResultTable:
    """Return a row for each output and level of the selected factors, or of one of them."""
    predictor = fit.predictor
    if not isinstance(predictor.spec, FormulaSpec):
        raise ArgumentError("levels() needs a model of a formula or a DataFrame: a ready-made design has no factors.")
    factors = fit.selected_factors
    slopes = predictor.slopes()[0]
    by_factor = [factor.by_level(slopes[:, factor.columns]) for factor in factors]
    # Adding zero turns -0.0 into 0.0.
    coefficients = np.hstack([np.zeros((len(slopes), 0)), *by_factor]) + 0.0

    totals = fit.level_totals
    levels = [level for factor in factors for level in factor.levels]
    columns: dict[str, object] = {
        "term": pd.Series([factor.label for factor in factors for _ in factor.levels], dtype=object),
        "level": pd.Series(levels, dtype=object),
        "count": _counts(fit, factors),
    }
    if totals is not None and totals.exposures is not None:
        columns["exposure"] = _as_integers_if_whole(totals.exposures)
    merged = [members for pair in zip(factors, by_factor, strict=True) for members in _merged_sets(*pair)]

    parts = []
    for of_output in coefficients:
        part = pd.DataFrame(columns | {"coefficient": of_output})
        if fit.family.ratio_name:
            with np.errstate(over="ignore"):
                part[ratio_key(fit.family.ratio_name)] = np.exp(of_output)
        part["merged"] = pd.Series(merged, dtype=object)
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
    if predictor.outputs is not None:
        table.insert(0, "response", predictor.outputs.repeat(len(levels)))
    if term is not None:
        factors = [_find_factor(predictor.spec, factors, term)]
        table = table[table["term"] == factors[0].label].reset_index(drop=True)
    caption = "Each level's part of the linear predictor"
    notes = _notes(fit, predictor.spec, factors)
    return ResultTable._of(table, "Levels of the Selected Factors", caption, notes, ["response", "term", "level"])


def _find_factor(spec: FormulaSpec, factors: list[FactorTerm], term: str) -> FactorTerm:
    label = spec.terms.labels[spec.find_term(term)]
    for factor in factors:
        if factor.label == label:
            return factor
    raise ArgumentError(f"{label} is not among the selected factors, which are all that levels() lists.")


def _counts(fit: FitRecord, factors: list[FactorTerm]) -> Array:
    """Return the rows at each level, as integers if all are known."""
    if fit.level_totals is None:
        # An older file does not hold them.
        return np.full(sum(len(factor.levels) for factor in factors), np.nan)
    return _as_integers_if_whole(fit.level_totals.counts)


def _as_integers_if_whole(totals: Array) -> Array:
    is_whole = np.isclose(totals, totals.round(), rtol=0, atol=1e-6)
    return totals.round().astype(np.int64) if is_whole.all() else totals


def _merged_sets(factor: FactorTerm, coefficients: Array) -> list[tuple[object, ...]]:
    """Return, for each level, the levels whose coefficients, of shape (outputs, levels), equal its own."""
    order = np.lexsort(coefficients)
    gaps = np.abs(np.diff(coefficients[:, order])).max(axis=0)
    starts = np.flatnonzero(gaps > _TIE * np.ptp(coefficients, axis=1).max()) + 1
    sets: list[tuple[object, ...]] = [()] * len(order)
    for positions in np.split(order, starts):
        members = tuple(factor.levels[position] for position in np.sort(positions))
        for position in positions:
            sets[position] = members
    return sets


def _notes(fit: FitRecord, spec: FormulaSpec, factors: list[FactorTerm]) -> list[str]:
    if not factors:
        return ["No factor is selected."]
    notes = ["merged: the levels that share a coefficient."]
    if fit.predictor.intercept and fit.predictor.n_outputs == 1:
        intercept = float(fit.predictor.coefs.intercepts[0, 0])
        notes.append(f"The coefficients add to an intercept of {show_value(intercept)}.")
        if fit.family.ratio_name:
            with np.errstate(over="ignore"):
                notes.append(f"The ratios multiply its exponential, {show_value(float(np.exp(intercept)))}.")
    members = spec.members[np.unique(spec.terms.of_column[fit.predictor.coefs.columns])]
    interacting = members[(members >= 0).sum(axis=1) > 1]
    labels = [factor.label for factor in factors if factor.variable in interacting]
    if labels:
        notes.append(f"Interactions add to the coefficients of {', '.join(labels)}; effect() includes them.")
    return notes
