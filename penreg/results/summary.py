"""The report of a fitted model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from penreg.errors import check_count
from penreg.results.report import Summary, Table, show

if TYPE_CHECKING:
    from penreg.results.estimate import Estimate


def summarize(fit: Estimate, max_rows: int | None) -> Summary:
    """Return the facts, terms and coefficients. If those are many, show the selected, largest effect first."""
    limit = np.inf if max_rows is None else check_count("max_rows", max_rows)
    terms, notes = np.arange(len(fit.structure)), []
    brief = len(terms) > limit
    if brief:
        terms = np.flatnonzero(fit.in_model)
        if len(terms) > limit:
            terms = terms[np.argsort(-fit.effects[terms], kind="stable")]
    by_term = fit.term_table(terms)
    by_term["selected"] = np.where(by_term["selected"], "in", "out")
    caption = f"Terms: {fit.in_model.sum():,} of {len(fit.structure):,} selected"
    tables = [Table(caption + ("; the others are not shown" if brief else ""), by_term, max_rows)] * bool(
        len(terms)
    )
    tables += [_coefficients(fit, limit, max_rows)]
    spec = fit.predictor.spec
    for caption, columns in fit.penalty.describe(
        spec.names, fit.predictor.coefs.full(len(spec.names))[0], spec
    ):
        tables.append(Table(caption, pd.DataFrame(columns).set_index(next(iter(columns))), max_rows))
    if len(terms):
        notes.append(
            "Effect: the SD of the term's part of the linear predictor. df: its nonzero coefficients."
        )
    elif len(fit.structure):
        notes.append(f"None of the {len(fit.structure):,} terms is selected.")
    if fit.lam > 0 and fit.in_model.any():
        notes.append("The coefficients are shrunken. For valid intervals and p-values, use inference().")
    if fit.status.separated:
        notes.append("Warning: the outcomes are separated, so some coefficients have no finite optimum.")
    if not fit.converged:
        notes.append("Warning: a fit did not converge.")
    return Summary("Penalized Regression Results", _facts(fit), tables, notes)


def _coefficients(fit: Estimate, limit: float, max_rows: int | None) -> Table:
    predictor, values = fit.predictor, fit.predictor.params()[0].T
    rows, caption = np.arange(len(values)), "Coefficients"
    if len(rows) > limit:
        rows, caption = (
            np.flatnonzero(values.any(axis=1) | (rows < predictor.intercept)),
            "Nonzero coefficients",
        )
    if len(rows) > limit:
        sizes = np.append(np.full(int(predictor.intercept), np.inf), fit.effects[fit.structure.of_column])
        rows, caption = (
            rows[np.argsort(-sizes[rows], kind="stable")],
            f"{caption}, by the effect of their term",
        )
    names = [
        predictor.spec.names[j] if j >= 0 else "Intercept" for j in (rows - predictor.intercept).tolist()
    ]
    table = pd.DataFrame(
        values[rows], index=names, columns=["coef"] if predictor.outputs is None else predictor.outputs
    )
    if fit.family.ratio_name:
        with np.errstate(over="ignore"):
            table[fit.family.ratio_name] = np.where(
                rows >= predictor.intercept, np.exp(table["coef"]), np.nan
            )
    return Table(caption, table, max_rows)


def _facts(fit: Estimate) -> list[tuple[str, object]]:
    spec, family, numbers, labels = fit.predictor.spec, fit.family, fit.statistics, fit.predictor.labels
    formula = " ".join((spec.formula or "").split())
    facts: list[tuple[str, object]] = [
        ("Formula", formula if len(formula) <= 300 else formula[:296] + " ...")
    ] * bool(formula)
    response = str(spec.response_name)
    if labels and fit.predictor.outputs is None:
        response += f" (models {labels[1]!r} against {labels[0]!r})"
    facts += [("Response", response), ("Family", family.title + ", weighted" * fit.status.weighted)]
    facts += [
        ("Penalty", fit.penalty.title + ", chosen from the model's terms" * fit.status.automatic_penalty)
    ]
    facts += [
        (
            "lam",
            f"{show(fit.lam)}, "
            + (f"chosen by {fit.selection.description}" if fit.selection else "as given"),
        )
    ]
    facts += [("Rows used", numbers.nobs), ("Rows dropped (missing)", numbers.n_dropped)]
    if numbers.n_unweighted:
        facts += [("Rows of zero weight", numbers.n_unweighted)]
    if numbers.n_events is not None:
        facts += [("Events", numbers.n_events), ("Concordance", numbers.concordance)]
    facts += [("Df model", numbers.df_model), ("Df residual", numbers.df_resid)]
    facts += [("R-squared" if family.quadratic else "Deviance explained", fit.rsquared)]
    facts += [("Residual sum of squares" if family.quadratic else "Deviance", numbers.deviance)]
    facts += [("Scale", numbers.scale)] * family.free_scale
    facts += [
        ("Log-likelihood", numbers.llf),
        ("AIC", numbers.aic),
        ("BIC", numbers.bic),
        ("EBIC", numbers.ebic),
    ]
    return [*facts, ("GCV", numbers.gcv), ("Converged", fit.converged)]
