"""The record of a fit as JSON data, and back, in the plain notation of `codec`.

The keys, and their order, are those of the file: see docs/saved-format.md.
"""

from __future__ import annotations

import dataclasses
import warnings

import numpy as np
import pandas as pd

from penreg.arrays import Array, Ragged
from penreg.data.frame import DesignSpec
from penreg.data.values import Level
from penreg.design import Terms
from penreg.design.components import ComponentEstimate
from penreg.errors import ConvergenceWarning, check_number
from penreg.families import Family
from penreg.io.codec import (
    JsonObject,
    read_list,
    read_numbers,
    read_positions,
    read_record,
    read_value,
    store_plain,
)
from penreg.io.components import read_family, read_penalty, store_family, store_penalty
from penreg.io.spec import Functions, read_spec, store_spec
from penreg.results.anova import Anova
from penreg.results.level_totals import LevelTotals
from penreg.results.predictor import Predictor
from penreg.results.record import FitRecord, Statistics, Status
from penreg.results.selection import Selection
from penreg.results.survival import Baseline
from penreg.selection.relaxing import Relaxation
from penreg.solvers.coefs import Coefs

#: What a file calls `Statistics.n_zero_weight`.
_ZERO_WEIGHT_KEY = "n_unweighted"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class StoredFit(FitRecord):
    """The record of a fit that was read from a file. It holds what a fresh fit computes from the rows.

    Attributes
    ----------
    stored_baseline : Baseline or None
        None unless the response is a survival time.
    stored_penalized : StoredFit or None
        None unless the fit is relaxed.
    """

    stored_statistics: Statistics
    stored_anova: Anova
    stored_baseline: Baseline | None
    stored_penalized: StoredFit | None
    stored_level_totals: LevelTotals | None = None

    @property
    def statistics(self) -> Statistics:
        return self.stored_statistics

    @property
    def anova(self) -> Anova:
        return self.stored_anova

    @property
    def baseline(self) -> Baseline | None:
        return self.stored_baseline

    @property
    def level_totals(self) -> LevelTotals | None:
        return self.stored_level_totals

    @property
    def penalized(self) -> StoredFit:
        return self.stored_penalized or self


def store_model(fit: FitRecord, *, allow_functions: bool) -> JsonObject:
    """Return all that a file holds after its header."""
    spec = fit.predictor.spec
    # The terms are the specification's own, unless a label for each column defined them.
    has_groups = fit.terms is not spec.terms
    results = {
        "lam": fit.lam,
        "labels": fit.predictor.labels,
        **_store_estimates(fit),
        "groups": _store_groups(fit.terms) if has_groups else None,
        "unpenalized": fit.unpenalized,
        "selection": None if fit.selection is None else _store_selection(fit.selection),
        "relaxation": None if fit.relaxation is None else dataclasses.asdict(fit.relaxation),
        "penalized": _store_penalized(fit) if fit.relaxed else None,
    }
    return {
        "family": store_family(fit.family),
        "penalty": store_penalty(fit.penalty),
        # The helpers leave arrays and NaN as they are, to be converted here at once.
        **store_plain(results),
        "spec": store_spec(spec, allow_functions=allow_functions),
    }


def read_model(stored: JsonObject, functions: Functions | None) -> StoredFit:
    """Return the record that `store_model` was given, with every field checked."""
    spec = read_spec(stored["spec"], functions)
    return _read_fit(stored, spec)


def _read_fit(stored: JsonObject, spec: DesignSpec) -> StoredFit:
    family = read_family(stored["family"])
    labels = tuple(read_list(stored["labels"], str | float | int | bool))
    predictor = _read_predictor(stored["coefs"], spec, family, labels)
    terms = spec.terms if stored["groups"] is None else _read_groups(stored["groups"], spec)

    relaxation = None
    penalized = None
    if stored["relaxation"] is not None:
        relaxation = _read_relaxation(stored["relaxation"])
        # Of the penalized fit, a file holds only what differs from the relaxed one.
        stored_penalized = {**stored, **stored["penalized"], "relaxation": None}
        penalized = _read_fit(stored_penalized, spec)

    fit = StoredFit(
        predictor=predictor,
        lam=check_number("lam", stored["lam"], 0),
        penalty=read_penalty(stored["penalty"]),
        terms=terms,
        unpenalized=read_positions(stored["unpenalized"], len(terms)),
        status=read_record(Status, {"n_clusters": None, "automatic_family": False} | stored["status"]),
        selection=None if stored["selection"] is None else _read_selection(stored["selection"]),
        relaxation=relaxation,
        components=tuple(read_record(ComponentEstimate, component) for component in stored.get("components", ())),
        stored_statistics=_read_statistics(stored["statistics"]),
        stored_anova=_read_anova(stored, predictor, len(terms)),
        stored_baseline=_read_baseline(stored["baseline"], spec) if family.survival else None,
        stored_penalized=penalized,
    )
    if [each.label for each in fit.components] != [each.label for each in spec.components]:
        raise ValueError("each variance component must have its estimate")
    if stored.get("levels") is not None:
        fit.stored_level_totals = _read_level_totals(stored["levels"], fit)
    return fit


def _read_level_totals(stored: JsonObject, fit: FitRecord) -> LevelTotals:
    n_levels = sum(len(factor.levels) for factor in fit.selected_factors)
    exposures = None if stored["exposures"] is None else read_numbers(stored["exposures"], n_levels)
    return LevelTotals(read_numbers(stored["counts"], n_levels), exposures)


def _store_estimates(fit: FitRecord) -> JsonObject:
    """Return the entries in which a relaxed fit and its penalized one differ."""
    coefs = fit.predictor.coefs
    selected_terms = np.flatnonzero(fit.effects)
    return {
        # A predictor's first axis is for the fits of a path, and this one has a single fit.
        "coefs": {
            "columns": coefs.columns,
            "slopes": coefs.slopes[0],
            "intercepts": coefs.intercepts[0],
            "standardized": fit.anova.standardized,
            "centre": fit.predictor.centres[0],
            "thresholds": None if fit.predictor.thresholds is None else fit.predictor.thresholds[0],
        },
        "effects": {"terms": selected_terms, "values": fit.effects[selected_terms]},
        "status": dataclasses.asdict(fit.status),
        "statistics": _store_statistics(fit.statistics),
        "baseline": None if fit.baseline is None else fit.baseline._asdict(),
        "levels": None if fit.level_totals is None else fit.level_totals._asdict(),
        "components": [dataclasses.asdict(component) for component in fit.components],
    }


def _store_penalized(fit: FitRecord) -> JsonObject:
    """Return the estimates of the penalized fit behind a relaxed one, which may have to be solved first."""
    with warnings.catch_warnings():
        # Its status records any failure, which does not concern the fit that is being saved.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return _store_estimates(fit.penalized)


def _read_predictor(stored: JsonObject, spec: DesignSpec, family: Family, labels: tuple[Level, ...]) -> Predictor:
    """Return the predictor of one fit, whose slopes are stored with the shape (outputs, columns in use)."""
    n_outputs = family.count_outputs(labels)
    # A single linear predictor is for a number, which has no labels, or for two or ordered classes.
    if len(labels) < 2 if family.ordered else labels and n_outputs == 1 and len(labels) != 2:
        raise ValueError(f"the {family.title} family cannot have {len(labels)} labels")
    columns = read_positions(stored["columns"], len(spec.names))
    slopes = read_numbers(stored["slopes"], n_outputs, len(columns))
    intercepts = read_numbers(stored["intercepts"], n_outputs)
    centres = read_numbers([stored["centre"]], 1)
    coefs = Coefs(columns, slopes[np.newaxis], intercepts[np.newaxis])
    thresholds = _read_thresholds(stored["thresholds"], len(labels) - 1)[np.newaxis] if family.ordered else None
    return Predictor(spec, family, labels, coefs, centres, thresholds)


def _read_thresholds(stored: JsonObject, count: int) -> Array:
    thresholds = read_numbers(stored, count)
    if np.isnan(thresholds).any() or (thresholds[1:] < thresholds[:-1]).any():
        raise ValueError("the thresholds are out of order")
    return thresholds


def _read_anova(stored: JsonObject, predictor: Predictor, n_terms: int) -> Anova:
    """Read the standardized slopes and the terms' effects, of which a file lists only those that are not zero."""
    selected_terms = read_positions(stored["effects"]["terms"], n_terms)
    effects = np.zeros(n_terms)
    effects[selected_terms] = read_numbers(stored["effects"]["values"], len(selected_terms))
    n_outputs, n_columns = predictor.coefs.slopes[0].shape
    standardized = read_numbers(stored["coefs"]["standardized"], n_outputs, n_columns)
    return Anova(effects, standardized)


def _read_baseline(stored: JsonObject, spec: DesignSpec) -> Baseline:
    n_strata = len(spec.strata_levels) if spec.strata_levels else 1
    strata = read_positions(stored["strata"], n_strata)
    times = read_numbers(stored["times"], len(strata))
    log_jumps = read_numbers(stored["log_jumps"], len(strata))
    return Baseline(strata, times, log_jumps)


def _read_relaxation(stored: JsonObject) -> Relaxation:
    relaxation = read_record(Relaxation, stored)
    if (relaxation.ridge is None) == (relaxation.gamma is None):
        raise ValueError("a relaxed fit has either a ridge or a gamma")
    return relaxation


def _store_statistics(statistics: Statistics) -> JsonObject:
    stored = {}
    for name, value in dataclasses.asdict(statistics).items():
        key = _ZERO_WEIGHT_KEY if name == "n_zero_weight" else name
        stored[key] = value
    return stored


def _read_statistics(stored: JsonObject) -> Statistics:
    n_zero_weight = stored[_ZERO_WEIGHT_KEY]
    defaults = {"n_imputations": 1, "n_competing": None}
    return read_record(Statistics, defaults | stored | {"n_zero_weight": n_zero_weight})


def _store_groups(terms: Terms) -> JsonObject:
    return {
        "labels": list(terms.labels),
        "of_column": terms.of_column,
        "ancestors": terms.ancestors._asdict(),
    }


def _read_groups(stored: JsonObject, spec: DesignSpec) -> Terms:
    """Return terms that were defined by a label for each column. Each `reshape` only checks a length."""
    labels = read_list(stored["labels"], str)
    n_terms = len(labels)
    of_column = read_positions(stored["of_column"], n_terms).reshape(len(spec.names))

    # Term i's ancestors are ancestors[starts[i]:starts[i + 1]].
    ancestors = read_positions(stored["ancestors"]["values"], n_terms)
    starts = read_positions(stored["ancestors"]["starts"], len(ancestors) + 1).reshape(n_terms + 1)
    if starts[0] != 0 or starts[-1] != len(ancestors) or (np.diff(starts) < 0).any():
        raise ValueError("the lists of ancestors are out of order")
    return Terms(labels, of_column, Ragged(starts, ancestors))


def _store_selection(selection: Selection) -> JsonObject:
    """Return how lam was chosen, without the held-out predictions, which have a value for each row."""
    return {
        "name": selection.name,
        "description": selection.description,
        "lam": selection.lam,
        "scores": selection.scores,
        "se": selection.se,
        "chosen": selection.chosen,
        "lam_min": selection.lam_min,
        "lam_1se": selection.lam_1se,
        "gamma": selection.gamma,
        "cut_short": selection.cut_short,
        "grid": None if selection.grid is None else _store_grid(selection.grid),
    }


def _store_grid(grid: pd.DataFrame) -> JsonObject:
    """Return the columns of a grid search. A setting that is no number, such as a penalty, is kept as its text."""
    stored = {}
    for name, column in grid.items():
        stored[name] = [value if isinstance(value, str | int | float) else str(value) for value in column.tolist()]
    return stored


def _read_selection(stored: JsonObject) -> Selection:
    n_lams = len(stored["lam"])
    if n_lams == 0:
        raise ValueError("a selection has no lams")
    return Selection(
        name=read_value(stored["name"], str),
        description=read_value(stored["description"], str),
        lam=read_numbers(stored["lam"], n_lams),
        scores=read_numbers(stored["scores"], n_lams),
        se=None if stored["se"] is None else read_numbers(stored["se"], n_lams),
        chosen=read_value(stored["chosen"], float),
        lam_min=read_value(stored["lam_min"], float),
        lam_1se=read_value(stored["lam_1se"], float | None),
        grid=None if stored["grid"] is None else _read_grid(stored["grid"]),
        gamma=read_value(stored["gamma"], float | None),
        cut_short=read_value(stored["cut_short"], bool),
    )


def _read_grid(stored: JsonObject) -> pd.DataFrame:
    # A score that is not finite was stored as text.
    return pd.DataFrame(stored).astype({"score": float})
