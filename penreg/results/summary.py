"""The report of a fitted model."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.frame import DesignSpec
from penreg.formula.spec import FormulaSpec
from penreg.results.random_effects import variance_tables
from penreg.results.ratios import ratios
from penreg.results.record import FitRecord
from penreg.results.report import Fact, ReportTable, Summary, abridge, check_max_rows, exceeds, show
from penreg.results.shortlist import by_effect
from penreg.results.smooths import (
    curved_terms,
    fit_columns_with_ratio,
    has_interactions,
    is_basis_column,
    smooth_table,
    smooths_of,
)
from penreg.results.tables import term_table

#: This many columns of coefficients fit in the width of a report.
_OUTPUTS_PER_TABLE = 5
#: A shortened report shows at most this many classes or responses.
_MAX_OUTPUTS = 15
#: The note on reference levels names at most this many factors.
_MAX_REFERENCES = 8
# The most characters that are shown of each of the user's texts.
_MAX_FORMULA_LENGTH = 300
_MAX_RESPONSE_LENGTH = 100
_MAX_REFERENCE_LENGTH = 60


def summarize(fit: FitRecord, max_rows: int | None) -> Summary:
    """Return the facts, terms and coefficients. If those are many, show the largest selected."""
    max_rows = check_max_rows(max_rows)
    tables_of_variances = variance_tables(fit)
    fit = fit.fixed
    outputs = fit.predictor.outputs
    # With one coefficient for each term, a table of terms would only repeat that of the coefficients.
    terms_are_columns = outputs is None and list(fit.terms.labels) == list(fit.predictor.spec.names)
    tables = _smooth_tables(fit, max_rows)
    tables += [] if terms_are_columns else _term_tables(fit, max_rows)
    tables += _coefficient_tables(fit, max_rows, with_effects=terms_are_columns)
    tables += _threshold_tables(fit, max_rows)
    tables += _penalty_tables(fit, max_rows)
    tables += tables_of_variances

    notes = _notes(fit, shows_effects=not smooths_of(fit) or any("effect" in table.frame for table in tables))
    hides_rows = any(exceeds(len(table.frame), max_rows) for table in tables)
    hides_outputs = max_rows is not None and fit.predictor.n_outputs > _MAX_OUTPUTS
    if hides_rows or hides_outputs:
        notes.append("summary(max_rows=None) shows everything.")
    return Summary("Penalized Regression Results", _facts(fit), tables, notes + fit_warnings(fit))


def _facts(fit: FitRecord) -> list[Fact]:
    """Return what opens the report. Facts that do not apply to the model are left out."""
    spec = fit.predictor.spec
    statistics = fit.statistics
    formula = " ".join((spec.formula or "").split())
    ebic_is_informative = fit.family.likelihood is not None and statistics.ebic != statistics.bic
    facts = {
        "Formula": abridge(formula, _MAX_FORMULA_LENGTH) or None,
        "Response": _describe_response(fit),
        "Family": _describe_family(fit),
        "Penalty": _describe_penalty(fit),
        "lam": f"{show(fit.lam)}, {lam_origin(fit)}",
        "Estimates": _describe_estimates(fit),
        "Held out": _describe_held_out(fit),
        "Rows used": statistics.nobs,
        "Imputations": statistics.n_imputations if statistics.n_imputations > 1 else None,
        "Rows dropped (missing)": statistics.n_dropped,
        "Rows of zero weight": statistics.n_zero_weight or None,
        "Clusters": describe_clusters(spec, fit.status.n_clusters),
        "Events": statistics.n_events,
        "Competing events": statistics.n_competing,
        "Strata": len(spec.strata_levels or ()) or None,
        "Df model": statistics.df_model,
        "Df residual": None if fit.family.survival else statistics.df_resid,
        "Converged": fit.status.converged,
        **measures(fit),
        "EBIC": statistics.ebic if ebic_is_informative else None,
        "GCV": statistics.gcv if fit.family.quadratic else None,
    }
    return [(label, value) for label, value in facts.items() if value is not None]


def describe_clusters(spec: DesignSpec, n_clusters: int | None) -> str | None:
    """Say how many clusters there are, if any, and which column labels them."""
    if n_clusters is None:
        return None
    column = spec.extras.get("cluster")
    return f"{n_clusters:,}" if column is None else f"{n_clusters:,}, by {abridge(column, _MAX_RESPONSE_LENGTH)}"


def measures(fit: FitRecord) -> dict[str, float]:
    """Return the measures of fit on the training rows, and any extra parameters, by the names that suit the family."""
    family = fit.family
    statistics = fit.statistics
    by_name = _deviance_measures(fit)
    by_name |= {f"Estimated {name}": value for name, value in family.extra_params.items()}
    if family.likelihood is not None:
        llf_name = "Log partial likelihood" if family.survival else "Log-likelihood"
        by_name |= {llf_name: statistics.llf, "AIC": statistics.aic, "BIC": statistics.bic}
    return by_name


def _deviance_measures(fit: FitRecord) -> dict[str, float]:
    """Return the measures that need no likelihood."""
    statistics = fit.statistics
    if fit.family.quadratic:
        return {
            "R-squared": statistics.rsquared,
            "Residual sum of squares": statistics.deviance,
            "Residual SD": statistics.scale**0.5,
        }
    if statistics.concordance is not None:
        return {"Deviance explained": statistics.rsquared, "Concordance": statistics.concordance}
    if fit.family.quantile is not None:
        return {"Pseudo R-squared": statistics.rsquared, "Deviance": statistics.deviance}
    by_name = {"Deviance explained": statistics.rsquared, "Deviance": statistics.deviance}
    if fit.dispersion is not None:
        by_name["Dispersion"] = fit.dispersion
    return by_name


def _describe_response(fit: FitRecord) -> str:
    name = abridge(str(fit.predictor.spec.response_name), _MAX_RESPONSE_LENGTH)
    labels = fit.predictor.labels
    if fit.family.ordered:
        return f"{name} ({len(labels):,} classes, from {labels[0]!r} to {labels[-1]!r})"
    if fit.predictor.outputs is not None:
        noun = "classes" if fit.family.multiclass else "responses"
        return f"{name} ({len(labels):,} {noun})"
    if not labels:
        return name
    if name.startswith("cbind("):
        return f"{name} (successes, failures)"
    failure, success = labels
    return f"{name} (models {success!r} against {failure!r})"


def _describe_family(fit: FitRecord) -> str:
    phrases = [fit.family.title]
    # That a number is fitted by least squares goes without saying.
    if fit.status.automatic_family and not fit.family.quadratic:
        phrases.append("chosen from the response")
    if fit.status.weighted:
        phrases.append("with frequency weights" if fit.status.frequency else "weighted")
    if fit.predictor.has_offset:
        phrases.append("with an offset")
    return ", ".join(phrases)


def _describe_penalty(fit: FitRecord) -> str:
    if fit.status.automatic_penalty:
        return f"{fit.penalty.title}, chosen from the model's terms"
    return fit.penalty.title


def lam_origin(fit: FitRecord) -> str:
    """Say where lam came from."""
    return f"chosen by {fit.selection.description}" if fit.selection else "as given"


def _describe_estimates(fit: FitRecord) -> str:
    relaxation = fit.relaxation
    if relaxation is None:
        return "penalized: the fit at lam, shrunken toward zero" if fit.lam > 0 else "unpenalized"
    if relaxation.gamma is not None:
        return f"relaxed: {relaxation.gamma:.0%} of the penalized fit, and the rest of its unpenalized refit"
    return (
        "relaxed: the model that lam selects, estimated again with only the shrinkage that the data ask for "
        f"(a ridge of {relaxation.ridge:.3g}); .penalized is the fit at lam"
    )


def _describe_held_out(fit: FitRecord) -> str | None:
    selection = fit.selection
    # Only scores on held-out rows have standard errors.
    if selection is None or selection.se is None:
        return None
    return f"{selection.name} {show(selection.score)} (SE {selection.se[selection.index]:.2g})"


def _count_caption(fit: FitRecord) -> str:
    return f"Terms: {fit.count_selected} selected"


def _order_caption(fit: FitRecord) -> str:
    return "unpenalized terms and then largest effect first" if len(fit.unpenalized) else "largest effect first"


def _smooth_tables(fit: FitRecord, max_rows: int | None) -> list[ReportTable]:
    """Return the table of smooths, if the model has any."""
    if not smooths_of(fit):
        return []
    table = smooth_table(fit)
    counts = table["shape"].value_counts()
    caption = "Smooths: " + ", ".join(f"{counts.get(shape, 0):,} {shape}" for shape in ("curved", "linear", "out"))
    if exceeds(len(table), max_rows):
        table = table.sort_values("edf", ascending=False, kind="stable")
        caption += "; largest edf first"
    return [ReportTable(caption, table, max_rows)]


def _term_tables(fit: FitRecord, max_rows: int | None) -> list[ReportTable]:
    """Return the table of terms, if there are any to show."""
    terms = np.arange(len(fit.terms))
    caption = _count_caption(fit)
    if smooths_of(fit):
        straight = [term for smooth in smooths_of(fit) for term in smooth.straight]
        terms = np.setdiff1d(terms, [*straight, *curved_terms(fit)])
        caption = f"Other terms: {fit.in_model[terms].sum():,} of {len(terms):,} selected"
    if exceeds(len(terms), max_rows):
        terms = terms[fit.in_model[terms]]
        caption += "; the others are not shown"
    if exceeds(len(terms), max_rows):
        is_penalized = ~np.isin(terms, fit.unpenalized)
        terms = terms[np.lexsort((-fit.effects[terms], is_penalized))]
        caption += f"; {_order_caption(fit)}"
    if not len(terms):
        return []
    table = term_table(fit, terms).rename(columns={"df": "nonzero"})
    table["selected"] = np.where(table["selected"], "in", "out")
    return [ReportTable(caption, table, max_rows)]


def _coefficient_tables(fit: FitRecord, max_rows: int | None, with_effects: bool) -> list[ReportTable]:
    """Return the table of coefficients or, for many outputs, several."""
    predictor = fit.predictor
    params = predictor.params()[0].T
    rows, caption = _coefficient_rows(fit, params, max_rows)
    if not len(rows):
        return []
    columns = rows - predictor.n_intercepts
    names = [predictor.name_of(column) for column in columns.tolist()]
    if predictor.outputs is not None:
        table = pd.DataFrame(params[rows], names, list(map(str, predictor.outputs)))
        return _split_by_output(caption, table, max_rows)

    estimates = params[rows, 0]
    table = pd.DataFrame({"coef": estimates}, names)
    has_ratio = fit_columns_with_ratio(fit, columns) & (estimates != 0)
    if fit.family.ratio_name and has_ratio.any():
        table[fit.family.ratio_name] = ratios(estimates, has_ratio)
    if with_effects and len(fit.terms):
        # The intercept is the column -1, and has no effect.
        table["effect"] = np.append(fit.effects[fit.terms.of_column], np.nan)[columns]
        caption = f"{_count_caption(fit)}. {caption}"
    return [ReportTable(caption, table, max_rows)]


def _coefficient_rows(fit: FitRecord, params: Array, max_rows: int | None) -> tuple[Array, str]:
    """Return the rows of `params`, of shape (names, outputs), in the order to show them, and a caption for that."""
    n_intercepts = fit.predictor.n_intercepts
    is_listed = np.append(np.ones(n_intercepts, dtype=bool), ~is_basis_column(fit))
    if max_rows is None or np.count_nonzero(is_listed) <= max_rows:
        return np.flatnonzero(is_listed), "Coefficients"
    is_listed &= np.count_nonzero(params, axis=1) > 0
    is_listed[:n_intercepts] = True
    if np.count_nonzero(is_listed) <= max_rows:
        return np.flatnonzero(is_listed), "Nonzero coefficients"
    columns = fit.predictor.coefs.columns[by_effect(fit, max_rows - n_intercepts)]
    rows = np.append(np.arange(n_intercepts), columns + n_intercepts)
    return rows[is_listed[rows]], f"Nonzero coefficients, {_order_caption(fit)}"


def _threshold_tables(fit: FitRecord, max_rows: int | None) -> list[ReportTable]:
    """Return the table of thresholds, if the classes are ordered."""
    if fit.predictor.thresholds is None:
        return []
    return [ReportTable("Thresholds", fit.predictor.threshold_table().T.set_axis(["threshold"], axis=1), max_rows)]


def _split_by_output(caption: str, table: pd.DataFrame, max_rows: int | None) -> list[ReportTable]:
    """Split many classes or responses over several tables, each narrow enough to print."""
    n_outputs = table.shape[1]
    # One column too many does not earn a second table.
    if n_outputs <= _OUTPUTS_PER_TABLE + 1:
        return [ReportTable(caption, table, max_rows)]
    n_shown = n_outputs if max_rows is None else min(n_outputs, _MAX_OUTPUTS)
    tables = []
    for start in range(0, n_shown, _OUTPUTS_PER_TABLE):
        stop = min(start + _OUTPUTS_PER_TABLE, n_outputs)
        part_caption = f"{caption} ({start + 1} to {stop} of {n_outputs:,} outputs)"
        tables.append(ReportTable(part_caption, table.iloc[:, start:stop], max_rows))
    return tables


def _penalty_tables(fit: FitRecord, max_rows: int | None) -> list[ReportTable]:
    """Return any tables that the penalty adds, such as one of fused levels. Each is labelled by its first column."""
    spec = fit.predictor.spec
    tables = []
    for caption, columns in fit.penalty.describe(fit.predictor.slopes()[0], spec):
        first_column = next(iter(columns))
        tables.append(ReportTable(caption, pd.DataFrame(columns).set_index(first_column), max_rows))
    return tables


def _notes(fit: FitRecord, shows_effects: bool) -> list[str]:
    """Return the notes that explain the tables."""
    if not len(fit.terms):
        return []
    if not fit.in_model.any():
        return ["No term is selected."]
    qualifier = ", apart from what its parents can explain" if has_interactions(fit) else ""
    notes = [f"Effect: the SD of the term's part of the linear predictor{qualifier}."] if shows_effects else []
    if smooths_of(fit):
        notes.append(
            "edf: effective degrees of freedom, of which a line has one. The coefficient of a curved variable is the "
            "slope of the line closest to its curve; plot_effect() draws the curve."
        )
    notes += _reference_notes(fit)
    if fit.family.ordered:
        notes.append("A positive coefficient makes higher classes likelier: link(P(Y <= j)) = threshold j - x'b.")
    if fit.family.multiclass:
        notes.append("No class is the reference: the difference of two columns is a log odds ratio.")
    if fit.lam > 0:
        notes.append(
            "Ordinary standard errors and p-values do not hold after penalization and selection; "
            "inference() gives valid ones."
        )
    return notes


def _reference_notes(fit: FitRecord) -> list[str]:
    """Return a note on the level that each factor in the fit is compared with, if any has one."""
    spec = fit.predictor.spec
    if not isinstance(spec, FormulaSpec):
        return []
    terms = np.unique(spec.terms.of_column[fit.predictor.coefs.columns])
    references = []
    for variable in spec.column_map.contrast_variables(terms):
        coding = spec.codings[variable]
        # Contrasts other than indicators have a matrix, and no reference level.
        if coding.levels and coding.matrix is None:
            reference = f"{spec.variables[variable].label} = {coding.levels[coding.reference]}"
            references.append(abridge(reference, _MAX_REFERENCE_LENGTH))
    if not references:
        return []
    listed = "; ".join(references[:_MAX_REFERENCES])
    if len(references) > _MAX_REFERENCES:
        listed += f" and {len(references) - _MAX_REFERENCES:,} more"
    return [f"Reference levels: {listed}."]


def fit_warnings(fit: FitRecord) -> list[str]:
    """Return what a reader must know before trusting a fit."""
    if fit.status.separated:
        return ["Warning: the outcomes are separated, so some coefficients have no finite optimum."]
    notes = []
    if not fit.status.converged:
        notes.append("Warning: this fit, or one made to choose lam, did not converge.")
    statistics = fit.statistics
    if statistics.n_competing and statistics.nobs - statistics.n_competing == statistics.n_events:
        notes.append("No row is censored. If some are, their state must be 0, or the first level of a factor.")
    if fit.selection and fit.selection.cut_short:
        notes.append("The chosen lam is the smallest that was tried; a smaller one might score better.")
    return notes
