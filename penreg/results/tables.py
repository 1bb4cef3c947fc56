"""A model's terms and data, and a fit's coefficients and predictions, as plain tables and arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from penreg.arrays import Array
from penreg.data.frame import ModelFrame
from penreg.errors import SizeError
from penreg.penalties.by_term import ByTerm
from penreg.penalties.structured import StructuredPenalty
from penreg.results.ratios import ratio_key, ratios
from penreg.results.record import FitRecord
from penreg.results.regression import Regression
from penreg.results.smooths import fit_columns_with_ratio

#: The largest dense design that `Model.exog` builds: 8 GB of doubles.
MAX_EXOG_CELLS = 1_000_000_000


def response_array(regression: Regression) -> Array:
    """Return a copy of the response on the complete rows, with classes numbered from zero."""
    dataset = regression.dataset.in_memory()
    response = dataset.frame.response
    assert response is not None
    if response.values.ndim == 2:
        return response.values.copy()
    y = dataset.whole.y
    # A response of one column has several outputs only as the indicators of its classes.
    return y.argmax(axis=0) if len(y) > 1 else y[0].copy()


def design_matrix(regression: Regression, sparse: bool) -> Array | scipy.sparse.csc_array:
    """Return the raw design on the complete rows, any intercept first."""
    dataset = regression.dataset.in_memory()
    design = dataset.frame.design
    n, p = design.shape
    ones = np.ones((n, 1 if dataset.sample.intercept else 0))
    if sparse:
        return scipy.sparse.hstack([scipy.sparse.csc_array(ones), design.explicit()], format="csc")
    if n * p > MAX_EXOG_CELLS:
        raise SizeError(f"exog would be {n:,} x {p:,}; the limit is {MAX_EXOG_CELLS:,} cells.")
    return np.hstack([ones, design.toarray()])


def structure_table(regression: Regression) -> pd.DataFrame:
    """Return each term's columns, parents and penalty factor, and its group if any were joined."""
    structure = regression.structure
    terms = structure.terms
    labels = list(terms.labels)
    names = list(structure.names)
    # A term with no column has no group; -1 finds the default that is appended below.
    group = np.full(len(terms), -1)
    group[terms.of_column] = structure.groups.of_column
    table = {
        "columns": [[names[j] for j in terms.columns.at(term)] for term in range(len(terms))],
        "parents": [[labels[parent] for parent in terms.parents(term)] for term in range(len(terms))],
        "penalty_factor": np.append(structure.factors, 1.0)[group],
    }
    if isinstance(regression.penalty, ByTerm):
        titles = np.full(len(structure.groups), None, dtype=object)
        for penalty, confined in regression.penalty.split(structure):
            titles[structure.groups_with(confined.own_columns)] = penalty.title
        table["penalty"] = np.array([*titles, None], dtype=object)[group]
        table["scale"] = np.append(regression.penalty.group_scales(structure), 1.0)[group]
    if structure.groups is not terms:
        table["group"] = np.array([*structure.groups.labels, None], dtype=object)[group]
    return pd.DataFrame(table, index=pd.Index(labels, name="term", dtype=object))


def term_table(fit: FitRecord, terms: Array) -> pd.DataFrame:
    """Return a row for each of some terms: whether it is selected, its size and its effect."""
    columns = {
        "selected": fit.in_model[terms],
        "columns": fit.terms.columns.sizes[terms],
        "df": fit.nonzero[terms],
        "effect": fit.effects[terms],
    }
    labels = [fit.terms.labels[term] for term in terms]
    return pd.DataFrame(columns, pd.Index(labels, name="term", dtype=object))


def tidy_table(fit: FitRecord, zeros: bool) -> pd.DataFrame:
    """Return a row for each coefficient, by output and then by column."""
    predictor = fit.predictor
    estimates = predictor.params()[0]
    is_listed = np.ones(estimates.shape, bool) if zeros else estimates != 0
    outputs, positions = np.nonzero(is_listed)
    columns = (positions - predictor.n_intercepts).tolist()
    table = pd.DataFrame(
        {
            "term": [fit.term_of(column) for column in columns],
            "name": [predictor.name_of(column) for column in columns],
            "estimate": estimates[outputs, positions],
        }
    )
    if predictor.outputs is not None:
        table.insert(0, "response", predictor.outputs[outputs])
    if fit.family.ratio_name:
        has_ratio = fit_columns_with_ratio(fit, columns)
        table[ratio_key(fit.family.ratio_name)] = ratios(table["estimate"].to_numpy(), has_ratio)
    return table


def fused_table(fit: FitRecord) -> pd.DataFrame:
    """Return the sets of coefficients that a structured penalty has made equal."""
    if not (isinstance(fit.penalty, StructuredPenalty | ByTerm) and fit.penalty.fuses):
        raise AttributeError(f"The {fit.penalty.label} penalty fuses nothing.")
    return pd.DataFrame(fit.penalty.fused_table(fit.predictor.slopes()[0], fit.predictor.spec))


def prediction_table(
    fit: FitRecord, new: Any, which: str, unseen: str = "raise", offset: Any = None
) -> pd.Series | pd.DataFrame:
    """Return the predictions for every row of `new`, or for the complete training rows."""
    # Dask sends the function below to its workers, so it refers to the predictor and not to the whole fit.
    predictor = fit.predictor
    every_row = new is not None
    rows = fit.rows(new, unseen, offset)
    return rows.map(lambda frame: predictor.labelled(predictor.table(frame, which, every_row), which))


def survival_table(fit: FitRecord, new: Any, times: Any, unseen: str, offset: Any, incidence: bool) -> pd.DataFrame:
    """Return the chance that each row of `new`, or each complete training row, survives beyond each time.

    With `incidence`, it is the chance that the row has had the event by then.
    """
    baseline = fit.required_baseline(for_survival=not incidence)
    predictor = fit.predictor
    every_row = new is not None
    rows = fit.rows(new, unseen, offset, strata=True)

    def curves(frame: ModelFrame) -> pd.DataFrame:
        survival = baseline.curves(frame, predictor.linear(frame)[0, 0], times, every_row)
        return 1 - survival if incidence else survival

    return rows.map(lambda frame: frame.average(curves))
