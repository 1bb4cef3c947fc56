"""Intervals and p-values, as users get them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.errors import check_count, check_number
from penreg.results.canvas import Axes
from penreg.results.findings import LabelledFindings
from penreg.results.plots.uncertainty import plot_intervals
from penreg.results.ratios import ratio_key, ratios
from penreg.results.regression import Regression
from penreg.results.report import ReportTable, Summary, check_max_rows, exceeds
from penreg.results.shortlist import shortlist

_TITLES = {
    "debiased": "Debiased Inference",
    "double": "Inference by Double Selection",
    "split": "Inference by Repeated Sample Splitting",
}
#: The conventional level, at which the repr counts significant terms.
_REPR_ALPHA = 0.05


class Inference:
    """Estimates, intervals and p-values for the slopes of the full model, valid despite selection.

    `Results.inference` returns it. With several classes or responses, `params` and `bse` have a column for each;
    classes are compared with the first. NaN marks a slope that cannot be estimated. If `of` was given, only
    the terms of interest are listed.

    Attributes
    ----------
    method : {"debiased", "double", "split"}
        The method that was used.
    terms : DataFrame
        A test of each term, or of each group of joined terms. ``p_adjusted`` controls the chance of any false
        rejection among them.
    controls : DataFrame or None
        For "double", a row for each control that was adjusted for, which tells the steps that chose it.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> inference = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data).inference(cov_type="nonrobust")
    >>> inference.conf_int().round(2)
                  0     1
    AIRFLOW    0.43  1.00
    WATERTEMP  0.52  2.07
    ACIDCONC  -0.48  0.18
    """

    def __init__(self, method: str, findings: LabelledFindings, regression: Regression) -> None:
        self._regression = regression
        self.method = method
        self.controls = findings.controls
        is_target = np.ones(len(findings.terms), bool) if findings.is_target is None else findings.is_target
        self.terms = findings.terms[is_target]
        self._is_shown = is_target[findings.labels.groups]
        self._findings = findings
        self._labels = findings.labels

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """The estimates on the original scale; for "split", the median of the halves that tested each."""
        return self._labels.labelled(self._findings.estimates)[self._is_shown]

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """The standard errors; for "split", the median of the halves', which errs on the large side."""
        return self._labels.labelled(self._findings.errors)[self._is_shown]

    @property
    def pvalues(self) -> pd.Series | pd.DataFrame:
        """By coefficient and unadjusted, except for "split", where they are by term and adjusted."""
        if self.method == "split":
            return self.terms["p_adjusted"].rename(None)
        return self._labels.labelled(self._findings.pvalues)[self._is_shown]

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute confidence intervals for the slopes.

        Parameters
        ----------
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.

        Returns
        -------
        DataFrame
            The lower and upper limits, in columns 0 and 1 as in statsmodels.
        """
        lower, upper = self._findings.limits(check_number("alpha", alpha, 0, 1, ends="()"))
        table = pd.DataFrame({0: lower.ravel(), 1: upper.ravel()}, self._labels.index)
        return table[self._labels.for_each_output(self._is_shown)]

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """List the slopes with their errors, p-values and intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.

        Returns
        -------
        DataFrame
            A row for each slope; for "split", its p-value is that of its term. Odds, rate and hazard ratios come
            with their own limits, as in ``odds_ratio_low`` and ``odds_ratio_high``. Slopes that are pooled over
            imputed tables have their `df`, and `fmi`, the fraction of missing information.
        """
        findings = self._findings
        labels = self._labels
        lower, upper = map(np.ravel, findings.limits(check_number("alpha", alpha, 0, 1, ends="()")))
        table = pd.DataFrame(
            {
                "term": labels.for_each_output(findings.terms.index[labels.groups]),
                "name": labels.for_each_output(labels.names),
                "estimate": findings.estimates.ravel(),
                "std_error": findings.errors.ravel(),
                "p_value": findings.pvalues.ravel(),
                "conf_low": lower,
                "conf_high": upper,
            }
        )
        if findings.missing_information is not None:
            table["df"] = findings.df.ravel()
            table["fmi"] = findings.missing_information.ravel()
        if labels.ratio_name:
            key = ratio_key(labels.ratio_name)
            has_ratio = labels.for_each_output(labels.has_ratio)
            table[key] = ratios(findings.estimates.ravel(), has_ratio)
            table[f"{key}_low"] = ratios(lower, has_ratio)
            table[f"{key}_high"] = ratios(upper, has_ratio)
        if labels.outputs is not None:
            table.insert(0, "response", labels.outputs.repeat(len(labels.names)))
        return table[labels.for_each_output(self._is_shown)].reset_index(drop=True)

    def summary(self, alpha: float = 0.05, max_rows: int | None = 40) -> Summary:
        """Report the tests of the terms, and the slopes with their intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.
        max_rows : int or None, default 40
            A longer table shows unpenalized terms and then the smallest p-values. None shows all.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        max_rows = check_max_rows(max_rows)
        headers = self._headers(alpha)
        frames = {
            "Terms": self._ranked_terms(max_rows),
            "Coefficients": self._ranked_slopes(alpha, max_rows)[list(headers)].rename(columns=headers),
        }
        order = "smallest p-value first"
        if self._labels.unpenalized[self._is_shown].any():
            order = f"unpenalized terms and then {order}"
        tables = []
        for name, frame in frames.items():
            caption = f"{name}, {order}" if exceeds(len(frame), max_rows) else name
            tables.append(ReportTable(caption, frame, max_rows))
        if self.controls is not None and len(self.controls):
            # Blanks in place of "no" let the eye find each step's choices.
            marks = self.controls.astype(object).where(self.controls, None)
            tables.append(ReportTable("Controls, and the steps that chose them", marks, max_rows))
        return Summary(_TITLES[self.method], self._findings.facts, tables, self._findings.notes)

    def plot(
        self, ax: Axes | None = None, *, alpha: float = 0.05, max_rows: int = 25, standardize: bool = False
    ) -> Axes:
        """Plot the slopes with their intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.
        max_rows : int, default 25
            Of more slopes, those with the smallest p-values are shown.
        standardize : bool, default False
            Whether to multiply each slope by its column's SD, so that different units can share an axis.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        table = self._ranked_slopes(alpha, check_count("max_rows", max_rows))
        return plot_intervals(table, alpha, max_rows, standardize, ax)

    def _headers(self, alpha: float) -> dict[str, str]:
        """Return the columns of `tidy` that a summary shows, with statsmodels' headers for them."""
        check_number("alpha", alpha, 0, 1, ends="()")
        headers = {
            "estimate": "coef",
            "std_error": "std err",
            "p_value": "p-value",
            "conf_low": f"[{alpha / 2:g}",
            "conf_high": f"{1 - alpha / 2:g}]",
        }
        if self._findings.missing_information is not None:
            headers["fmi"] = "fmi"
        ratio_name = self._labels.ratio_name
        if ratio_name and self._labels.has_ratio.any():
            key = ratio_key(ratio_name)
            headers |= {key: ratio_name, f"{key}_low": "ratio low", f"{key}_high": "ratio high"}
        return headers

    def _ranked_terms(self, max_rows: int | None) -> pd.DataFrame:
        """Return `terms`; if they are too many, with unpenalized terms and strong evidence first."""
        if not exceeds(len(self.terms), max_rows):
            return self.terms
        # Many adjusted p-values are exactly one, so a second column breaks the ties.
        if self.method == "split":
            terms = self.terms.sort_values(["p_adjusted", "frequency"], ascending=[True, False])
        else:
            terms = self.terms.sort_values(["p_adjusted", "p_value"])
        unpenalized = self._findings.terms.index[self._labels.groups[self._labels.unpenalized]]
        return terms.iloc[np.argsort(~terms.index.isin(unpenalized), kind="stable")]

    def _ranked_slopes(self, alpha: float, max_rows: int | None) -> pd.DataFrame:
        """Return `tidy` with labelled rows; if they are too many, with unpenalized terms and strong evidence first.

        It also has the SD of each slope's column, and the adjusted p-value of its term.
        """
        labels = self._labels
        terms = self._findings.terms
        is_shown = labels.for_each_output(self._is_shown)
        groups = labels.for_each_output(labels.groups)[is_shown]
        table = self.tidy(alpha)
        table["sd"] = labels.for_each_output(labels.sd)[is_shown]
        table["p_adjusted"] = terms["p_adjusted"].to_numpy()[groups]
        if labels.outputs is None:
            table.index = labels.names[is_shown]
        else:
            table.index = [f"{output}: {name}" for output, name in labels.index[is_shown]]
        if max_rows is None or len(table) <= max_rows:
            return table
        if self.method == "split":
            order = np.lexsort((-terms["frequency"].to_numpy()[groups], table["p_value"]))
        else:
            order = np.argsort(table["p_value"].to_numpy(), kind="stable")
        return table.iloc[shortlist(order, groups, labels.for_each_output(labels.unpenalized)[is_shown], max_rows)]

    def __repr__(self) -> str:
        n_significant = int((self.terms["p_adjusted"] <= _REPR_ALPHA).sum())
        counts = f"{n_significant:,} of {len(self.terms):,} terms"
        return f"<Inference: {self.method}, {counts} with adjusted p <= {_REPR_ALPHA}>"
