"""The selected model, fitted by statsmodels to each imputed table and pooled by Rubin's rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import DataError, check_number
from penreg.inference.pooling import pool
from penreg.inference.wald import WaldTests, critical_values
from penreg.results.refit import refit_selected
from penreg.results.report import ReportTable, Summary
from penreg.results.solved_fit import SolvedFit
from penreg.results.statsmodels_fit import StatsmodelsResults


@explains_mistakes
class PooledRefit:
    """Unpenalized estimates of the selected terms, pooled over imputed tables by Rubin's rules.

    `Results.refit` returns it if the data was a list of tables. Its errors allow for the imputation, but not for the
    selection.

    Attributes
    ----------
    fits : list
        statsmodels' results for each table.
    params, bse, pvalues : Series
        The mean estimates, their errors and their p-values. A multinomial model's go by class, and then by name.
    df, fmi : Series
        Barnard and Rubin's degrees of freedom, and the fraction of missing information.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> plant = stackloss.load_pandas().data
    >>> tables = [plant.replace({"AIRFLOW": {75: guess}}) for guess in (70, 75, 80)]
    >>> penreg.fit("STACKLOSS ~ AIRFLOW", tables).refit().params.round(1).to_dict()
    {'Intercept': -43.7, 'AIRFLOW': 1.0}
    """

    def __init__(self, fits: Sequence[StatsmodelsResults]) -> None:
        self.fits = list(fits)
        names = _names(fits[0])
        if not all(_names(fit).equals(names) for fit in fits):
            raise DataError(
                "Some selected columns can be estimated in only some of the imputed tables, as when a rare level is "
                "imputed. Merge such levels, or use inference()."
            )
        pooled = pool([_tests(fit) for fit in fits])
        self.params = pd.Series(pooled.tests.values, names)
        self.bse = pd.Series(pooled.tests.errors, names)
        self.pvalues = pd.Series(pooled.tests.pvalues, names)
        self.df = pd.Series(pooled.tests.df, names)
        self.fmi = pd.Series(pooled.missing_information, names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute confidence intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.

        Returns
        -------
        DataFrame
            The lower and upper limits, in columns 0 and 1 as in statsmodels.
        """
        half_width = critical_values(check_number("alpha", alpha, 0, 1, ends="()"), self.df.to_numpy()) * self.bse
        return pd.DataFrame({0: self.params - half_width, 1: self.params + half_width})

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """Average the predictions of the tables' fits.

        Parameters
        ----------
        exog : DataFrame, optional
            Coded rows, as `Results.design` gives them. By default, each table's own.
        **options
            For statsmodels' ``predict``.

        Returns
        -------
        Series, DataFrame or ndarray
            The mean prediction for each row.
        """
        predictions = [fit.predict(exog, **options) for fit in self.fits]
        # PHReg wraps its predictions in an object.
        return sum(getattr(values, "predicted_values", values) for values in predictions) / len(predictions)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Report the coefficients with their intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        limits = self.conf_int(alpha)
        columns = {
            "coef": self.params,
            "std err": self.bse,
            "p-value": self.pvalues,
            f"[{alpha / 2:g}": limits[0],
            f"{1 - alpha / 2:g}]": limits[1],
            "fmi": self.fmi,
        }
        table = pd.DataFrame(columns)
        if table.index.nlevels > 1:
            table.index = [f"{label}: {name}" for label, name in table.index]
        facts = [("Model", type(self.fits[0].model).__name__), ("Imputations", len(self.fits))]
        note = "The errors ignore the selection of the terms. fmi: the fraction of the information that is missing."
        return Summary("Refit Pooled by Rubin's Rules", facts, [ReportTable("Coefficients", table, None)], [note])

    def __repr__(self) -> str:
        return f"<PooledRefit: {len(self.params):,} coefficients, {len(self.fits):,} imputations>"


def refit_pooled(fit: SolvedFit, whole_terms: bool, options: dict[str, Any]) -> StatsmodelsResults:
    """Do as `refit_selected`, and pool the refits of any imputed tables."""
    if fit.regression.dataset.frame.n_imputations == 1:
        return refit_selected(fit, whole_terms, options)
    on_each_table = (dataclasses.replace(fit, regression=table) for table in fit.regression.tables())
    fits = [refit_selected(table, whole_terms, options) for table in on_each_table]
    if isinstance(fits[0], dict):
        return {response: PooledRefit([by_response[response] for by_response in fits]) for response in fits[0]}
    return PooledRefit(fits)


def _names(fit: StatsmodelsResults) -> pd.Index:
    """Return the labels of the coefficients, in the order of `_tests`."""
    names = pd.Index(fit.model.exog_names)
    if np.ndim(fit.params) == 1:
        return names
    _, *compared = fit.model.data.orig_endog.cat.categories
    return pd.MultiIndex.from_product([compared, names])


def _tests(fit: StatsmodelsResults) -> WaldTests:
    values = np.ravel(fit.params, order="F")
    df = getattr(fit, "df_resid_inference", fit.df_resid) if fit.use_t else np.inf
    return WaldTests(values, np.ravel(fit.bse, order="F"), np.full(len(values), float(df)))
