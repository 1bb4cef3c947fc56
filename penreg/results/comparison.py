"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError
from penreg.results.base import BaseResults
from penreg.results.random_effects import variance_facts
from penreg.results.record import FitRecord
from penreg.results.report import Fact, ReportTable, Summary, abridge, check_max_rows
from penreg.results.shortlist import shortlist
from penreg.results.smooths import edf_facts, is_basis_column
from penreg.results.summary import fit_warnings, lam_origin, measures

#: These close the table of statistics, whatever rows the fits' families put before them.
_LAST_ROWS = ("AIC", "BIC")
#: The most characters of a fit's name that are shown beside its description.
_MAX_NAME_LENGTH = 30


class _Coefficient(NamedTuple):
    """What matches coefficients across fits: the column's name, and the class or response if there are several."""

    name: str
    output: str | None

    @property
    def label(self) -> str:
        return self.name if self.output is None else f"{self.name} ({self.output})"


class _Importance(NamedTuple):
    """A coefficient's term, and the largest effect of that term among the fits that use the coefficient."""

    term: str
    effect: float


@explains_mistakes
def compare(fits: Mapping[str, BaseResults] | Iterable[BaseResults], *, max_rows: int | None = 40) -> Summary:
    """Report several fits side by side: their statistics, and the coefficients that any of them uses.

    A note warns if the fits differ in their response, family, number of rows or use of weights.

    Parameters
    ----------
    fits : mapping or list
        Results or loaded models, under their names or to be numbered.
    max_rows : int or None, default 40
        If there are more coefficients, those of the largest terms are shown. None shows all.

    Returns
    -------
    Summary
        ``tables[0].frame`` holds the statistics, and ``tables[1].frame`` the coefficients. There, 0 is a
        coefficient that the fit left out, and NaN one that its model does not have.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> model = penreg.Model("STACKLOSS ~ .", stackloss.load_pandas().data)
    >>> comparison = penreg.compare({"lasso": model.fit(lam=1), "ols": model.fit(lam=0)})
    >>> comparison.tables[1].frame.loc["ACIDCONC"].round(2).to_dict()
    {'lasso': 0.0, 'ols': -0.15}
    """
    records = _named_records(fits)
    max_rows = check_max_rows(max_rows)
    fixed = {name: fit.fixed for name, fit in records.items()}
    tables = [_statistics_table(records), _coefficient_table(fixed, max_rows)]
    return Summary("Comparison of Penalized Regressions", _facts(records), tables, _notes(records))


def _named_records(fits: object) -> dict[str, FitRecord]:
    named = {}
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    elif isinstance(fits, Iterable):
        named = {f"({number})": fit for number, fit in enumerate(fits, 1)}
    if not named or not all(isinstance(fit, BaseResults) for fit in named.values()):
        raise ArgumentError("compare takes a list or a dict of fitted models, as in compare({'a': fit1, 'b': fit2}).")
    return {name: fit._record for name, fit in named.items()}


def _families_differ(fits: Mapping[str, FitRecord]) -> bool:
    return len({fit.family.title for fit in fits.values()}) > 1


def _facts(fits: Mapping[str, FitRecord]) -> list[Fact]:
    """Describe each fit in a line."""
    names_family = _families_differ(fits)
    facts: list[Fact] = []
    for name, fit in fits.items():
        phrases = [fit.family.title] if names_family else []
        phrases += [fit.penalty.title, f"lam {lam_origin(fit)}"]
        if fit.relaxed:
            phrases.append("relaxed")
        facts.append((abridge(name, _MAX_NAME_LENGTH), "; ".join(phrases)))
    return facts


def _statistics_table(fits: Mapping[str, FitRecord]) -> ReportTable:
    """Return a row for each statistic that any fit has."""
    by_fit = {name: _statistics(fit) for name, fit in fits.items()}
    labels = dict.fromkeys(label for statistics in by_fit.values() for label in statistics)
    rows = sorted(labels, key=lambda label: label in _LAST_ROWS)
    columns = {name: [statistics.get(row) for row in rows] for name, statistics in by_fit.items()}
    # As objects, counts stay whole numbers among the floats.
    return ReportTable("Fit", pd.DataFrame(columns, rows, dtype=object), max_rows=None)


def _statistics(fit: FitRecord) -> dict[str, float]:
    statistics = {
        "lam": fit.lam,
        "Rows used": fit.statistics.nobs,
        "Terms selected": len(fit.selected),
        "Df model": fit.statistics.df_model,
        **edf_facts(fit),
        **variance_facts(fit),
        **measures(fit),
    }
    if fit.selection and fit.selection.se is not None:
        statistics[fit.selection.name] = fit.selection.score
    return statistics


def _coefficient_table(fits: Mapping[str, FitRecord], max_rows: int | None) -> ReportTable:
    """Return a row for each coefficient that is not zero in every fit."""
    by_fit = {name: _estimates(fit) for name, fit in fits.items()}
    importances: dict[_Coefficient, _Importance] = {}
    for name, fit in fits.items():
        _add_importances(importances, fit, list(by_fit[name]))
    every_coefficient = dict.fromkeys(coefficient for estimates in by_fit.values() for coefficient in estimates)
    rows = [coefficient for coefficient in every_coefficient if coefficient in importances]

    caption = "Coefficients that are nonzero in any fit"
    if max_rows is not None and len(rows) > max_rows:
        order = _largest_first([importances[row] for row in rows], fits, max_rows)
        rows = [rows[i] for i in order]
        caption += ", largest effect first"
    columns = {name: [estimates.get(row, np.nan) for row in rows] for name, estimates in by_fit.items()}
    return ReportTable(caption, pd.DataFrame(columns, [row.label for row in rows]), max_rows)


def _estimates(fit: FitRecord) -> dict[_Coefficient, float]:
    """Return all of a fit's coefficients, by column and then by output."""
    predictor = fit.predictor
    outputs = [None] if predictor.outputs is None else [f"{output}" for output in predictor.outputs]
    coefficients = [_Coefficient(name, output) for name in predictor.names for output in outputs]
    values = predictor.params()[0].T.ravel()
    return dict(zip(coefficients, values.tolist(), strict=True))


def _add_importances(
    importances: dict[_Coefficient, _Importance], fit: FitRecord, coefficients: list[_Coefficient]
) -> None:
    """Enter the nonzero ones among a fit's `coefficients`, which are ordered as by `_estimates`."""
    predictor = fit.predictor
    # The intercept is the column -1, and goes before all others.
    effects = np.append(fit.effects[fit.terms.of_column], np.inf)
    is_shown = predictor.params()[0].T != 0
    is_shown[predictor.n_intercepts :][is_basis_column(fit)] = False
    for position in np.flatnonzero(is_shown).tolist():
        coefficient = coefficients[position]
        column = position // predictor.n_outputs - predictor.n_intercepts
        earlier = importances[coefficient].effect if coefficient in importances else 0.0
        importances[coefficient] = _Importance(fit.term_of(column), max(earlier, effects[column]))


def _largest_first(rows: list[_Importance], fits: Mapping[str, FitRecord], max_rows: int) -> list[int]:
    """Return the positions of the rows, with the `max_rows` to show first."""
    unpenalized = {"Intercept"} | {fit.terms.labels[term] for fit in fits.values() for term in fit.unpenalized}
    order = np.argsort([-row.effect for row in rows], kind="stable")
    term_codes, _ = pd.factorize(np.array([row.term for row in rows], dtype=object))
    is_unpenalized = np.array([row.term in unpenalized for row in rows])
    return shortlist(order, term_codes, is_unpenalized, max_rows).tolist()


def _restricted_likelihoods_differ(fits: Mapping[str, FitRecord]) -> bool:
    """Tell whether a REML likelihood stands beside a plain one, or beside one of other fixed terms."""
    fixed_terms = [
        frozenset(fit.selected)
        for fit in fits.values()
        if fit.family.quadratic and variance_facts(fit) and (fit.relaxed or fit.lam == 0)
    ]
    return 0 < len(fixed_terms) < len(fits) or len(set(fixed_terms)) > 1


def _notes(fits: Mapping[str, FitRecord]) -> list[str]:
    notes = ["0: the fit left the coefficient out. Blank: its model has no such column."]
    distinct: dict[str, set[object]] = {
        "responses": {fit.predictor.spec.response_name for fit in fits.values()},
        "rows or weights": {(fit.statistics.nobs, fit.status.weighted) for fit in fits.values()},
    }
    for aspect, values in distinct.items():
        if len(values) > 1:
            notes.append(f"Warning: the fits differ in their {aspect}, so their measures of fit do not compare.")
    if _families_differ(fits):
        notes.append("The families differ, so the deviances do not compare, and the coefficients may not.")
    if _restricted_likelihoods_differ(fits):
        notes.append(
            "Warning: without a penalty, least squares with random effects has REML's log-likelihood, AIC and BIC. "
            "They compare only with those of other such fits, of the same fixed terms."
        )
    return notes + [f"{name}: {note}" for name, fit in fits.items() for note in fit_warnings(fit)]
