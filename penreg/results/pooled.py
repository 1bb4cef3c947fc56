"""Inference on a list of imputed tables: a method runs on each, and Rubin's rules combine what it finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.inference.pooling import PooledCombinations, pool, pool_terms
from penreg.inference.wald import WaldTests
from penreg.results.findings import LabelledFindings, SlopeLabels, holm, infer, wald_limits
from penreg.results.regression import Regression
from penreg.results.report import Fact

_NOTE = (
    "Pooling assumes that values are missing at random, and that the imputations used the response and all that the "
    "model does. fmi: the fraction of the information on a coefficient that is missing."
)


def infer_pooled(regression: Regression, method: str, **options: Any) -> LabelledFindings:
    """Do as `infer`, and allow for the imputation if the data is a list of tables."""
    n_tables = regression.dataset.frame.n_imputations
    if n_tables == 1:
        return infer(regression, method, **options)
    if method == "split":
        # A half selects once for all the tables, so the pooling happens within each split.
        findings = infer(regression, method, **options)
    else:
        findings = _pooled(regression.fixed, [infer(table, method, **options) for table in regression.tables()])
    pooling = ("Imputations", f"{n_tables} tables, whose findings are pooled by Rubin's rules")
    return replace(findings, facts=[*findings.facts, pooling])


def _pooled(regression: Regression, by_table: Sequence[LabelledFindings]) -> LabelledFindings:
    first = by_table[0]
    labels = first.labels
    groups = regression.structure.groups
    slopes = pool([WaldTests(table.estimates, table.errors, table.df) for table in by_table])
    tests = slopes.tests

    pvalues = np.array([table.terms["p_value"].to_numpy() for table in by_table])
    term_pvalues = pool_terms(pvalues, slopes, labels.for_each_output(labels.groups), groups)
    combinations = [table.combinations for table in by_table if table.combinations is not None]
    notes = dict.fromkeys(note for table in by_table for note in table.notes)
    terms = first.terms.assign(p_value=term_pvalues, p_adjusted=holm(term_pvalues))
    if "edf" in terms:
        terms["edf"] = np.mean([table.terms["edf"] for table in by_table], axis=0)
    return replace(
        first,
        labels=SlopeLabels.of(regression),
        terms=terms,
        estimates=tests.values,
        errors=tests.errors,
        df=tests.df,
        pvalues=tests.pvalues,
        limits=partial(wald_limits, *tests),
        combinations=PooledCombinations(combinations) if len(combinations) == len(by_table) else None,
        missing_information=slopes.missing_information,
        facts=[_qualified(fact, by_table) for fact in first.facts],
        notes=[*notes, _NOTE],
        controls=_any_controls(by_table),
    )


def _any_controls(by_table: Sequence[LabelledFindings]) -> pd.DataFrame | None:
    """Return the controls that double selection chose in any table, with the steps that did."""
    tables = [table.controls for table in by_table if table.controls is not None]
    if not tables:
        return None
    chosen = pd.concat(tables).groupby(level=0).any()
    return chosen.loc[by_table[0].terms.index.intersection(chosen.index, sort=False)]


def _qualified(fact: Fact, by_table: Sequence[LabelledFindings]) -> Fact:
    """Return a fact of the first table, and say so unless it holds for all."""
    if all(fact in table.facts for table in by_table):
        return fact
    label, value = fact
    return label, f"{value} (in the first table)"
