"""Intervals and p-values, as users get them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.caching import cached_property
from penreg.calls import explains_mistakes
from penreg.errors import check_count, check_flag, check_number
from penreg.inference.components import curve_columns
from penreg.results.canvas import Axes
from penreg.results.contrasts import find_band, find_contrast, held_notes
from penreg.results.delta import NOT_ESTIMABLE, DeltaMethod, Scale
from penreg.results.effects import Effect, Points, choose_points
from penreg.results.findings import LabelledFindings
from penreg.results.margins import SLOPE, find_margins
from penreg.results.plots.effects import effect_label, plot_effect
from penreg.results.plots.uncertainty import plot_intervals
from penreg.results.ratios import ratio_key, ratios
from penreg.results.regression import Regression
from penreg.results.report import ReportTable, Summary, check_max_rows, exceeds
from penreg.results.result_table import ResultTable
from penreg.results.shortlist import shortlist

_TITLES = {
    "debiased": "Debiased Inference",
    "double": "Inference by Double Selection",
    "split": "Inference by Repeated Sample Splitting",
}
#: The conventional level, at which the repr counts significant terms.
_REPR_ALPHA = 0.05
#: The facts of a report that a table of effects repeats.
_METHOD_FACTS = ("Estimates", "Errors", "Random effects", "Imputations")


@explains_mistakes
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
        rejection among them. The row ``s(x)`` tests a curve against a straight line, and the row ``x`` that line.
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
        # The coefficients of a curve's basis mean nothing one by one.
        self._is_shown = is_target[findings.labels.groups] & ~curve_columns(regression.structure)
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
        lower, upper = self._findings.limits(_check_alpha(alpha))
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
        self, ax: Axes | None = None, *, alpha: float = 0.05, max_rows: int = 25, standardize: bool = True
    ) -> Axes:
        """Plot the slopes with their intervals, each term's together and in its own colour.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.
        max_rows : int, default 25
            Of more slopes, those with the smallest p-values are shown.
        standardize : bool, default True
            Whether to multiply each slope by its column's SD, so that different units can share an axis.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        table = self._ranked_slopes(alpha, check_count("max_rows", max_rows))
        return plot_intervals(table, alpha, max_rows, standardize, ax)

    def contrast(
        self,
        first: Mapping[str, Any],
        second: Mapping[str, Any],
        *,
        at: Mapping[str, Any] | None = None,
        which: str = "linear",
        alpha: float = 0.05,
    ) -> ResultTable:
        r"""Estimate the difference between the predictions at two settings of the inputs.

        The inputs are coded as in training, so the difference passes through splines, logs and interactions:

        .. math:: (x_{\mathrm{first}} - x_{\mathrm{second}})^\top b.

        Parameters
        ----------
        first, second : mapping
            Values of raw columns, as in ``{"bili": 3}``. Lists of values give a row for each position.
        at : mapping, optional
            Values for both sides. All other inputs are at their medians or most frequent levels.
        which : {"linear", "mean"}, default "linear"
            The scale of the difference. "mean" gives a difference of means or probabilities, with an offset of zero.
        alpha : float, default 0.05
            The interval has the level ``1 - alpha``.

        Returns
        -------
        ResultTable
            A DataFrame of `estimate`, `std_err`, `lower`, `upper` and `p_value`. On the linear scale, an odds, rate
            or hazard ratio follows with its limits, named as in `tidy`. Several classes or responses have a row each.

        Raises
        ------
        ArgumentError
            If the method is "split", or the data do not determine the difference.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> res = penreg.fit("STACKLOSS ~ log(AIRFLOW) + WATERTEMP", stackloss.load_pandas().data)
        >>> res.inference().contrast({"AIRFLOW": 70}, {"AIRFLOW": 60})[["estimate", "lower", "upper"]].round(1)
                           estimate  lower  upper
        AIRFLOW: 70 vs 60       6.2    2.3   10.2
        """
        delta = self._delta
        scale = delta.difference_scale(which)
        table, held = find_contrast(delta, first, second, at=at, scale=scale, alpha=_check_alpha(alpha))
        caption = f"Difference in {delta.describe(scale)}, with {_level(alpha)} interval"
        return self._effect_table(table, "Contrast", caption, held_notes(held))

    def effect(
        self,
        term: str,
        *,
        which: str = "linear",
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        simultaneous: bool = False,
    ) -> ResultTable:
        """Predict as a term's inputs vary, with a confidence band.

        The points are those of `Results.effect`: other inputs are at typical values, any offset is zero, and a Cox
        model's predictions are relative to the row of typical values.

        Parameters
        ----------
        term : str
            A term's label, or the names of columns, as in "age" or "age:sex".
        which : {"linear", "mean"}, default "linear"
            The scale of the predictions. On the linear one, classes are compared with the first.
        at : mapping, optional
            A value to hold a column at, or several to vary it over.
        alpha : float, default 0.05
            The band has the level ``1 - alpha``.
        simultaneous : bool, default False
            Whether the band holds at all points at once, by Scheffé's method, rather than at each.

        Returns
        -------
        ResultTable
            A DataFrame of `prediction`, `std_err`, `lower` and `upper`, with a row for each point and output.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> inference = penreg.fit("STACKLOSS ~ AIRFLOW + WATERTEMP", stackloss.load_pandas().data).inference()
        >>> inference.effect("AIRFLOW", at={"AIRFLOW": [50, 80]})["prediction"].round(1).to_dict()
        {50: 9.1, 80: 29.2}
        """
        scale = self._delta.scale(which)
        effect = self._band_finder(scale, alpha, simultaneous)(choose_points(self._delta.spec, term, at))
        quantity = self._delta.describe(scale)
        if self._delta.family.survival:
            ratio = f"the {self._delta.family.ratio_name} against typical values"
            quantity = f"the log of {ratio}" if scale.is_linear else ratio
        if self._delta.family.ordered and scale.is_linear:
            quantity += " against typical values"
        caption = f"Estimates of {quantity}, with {_band_name(alpha, simultaneous)}"
        table = effect.table(self._delta.outputs(scale))
        return self._effect_table(table, f"Effect of {effect.points.label}", caption, held_notes(effect.points.others))

    def plot_effect(
        self,
        term: str,
        ax: Axes | None = None,
        *,
        which: str = "linear",
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        simultaneous: bool = False,
    ) -> Axes:
        """Plot what `effect` returns: curves with bands, or a factor's levels with intervals.

        Parameters
        ----------
        term : str
            A term's label, or the names of columns, as in "age" or "age:sex".
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        which, at, alpha, simultaneous
            As for `effect`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        delta = self._delta
        scale = delta.scale(which)
        find = self._band_finder(scale, alpha, simultaneous)
        points = choose_points(delta.spec, term, at)
        ax = plot_effect(find, points, spec=delta.spec, frame=delta.frame, outputs=delta.outputs(scale), ax=ax)
        label = effect_label(delta.dataset.frame.spec, delta.family, delta.dataset.labels, which)
        ax.set_ylabel(f"{label}\n{_band_name(alpha, simultaneous)}")
        return ax

    def thresholds(self, alpha: float = 0.05) -> ResultTable:
        """Estimate an ordinal model's thresholds, with the slopes at this method's estimates.

        Parameters
        ----------
        alpha : float, default 0.05
            One less the intervals' level.

        Returns
        -------
        ResultTable
            A DataFrame of `estimate`, `std_err`, `lower` and `upper`, with a row for each threshold.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import anes96
        >>> res = penreg.fit("PID ~ selfLR", anes96.load_pandas().data, family="ordinal")
        >>> res.inference().thresholds().shape
        (6, 4)
        """
        table = self._delta.thresholds(_check_alpha(alpha))
        return self._effect_table(table, "Thresholds", f"Estimates with {_level(alpha)} limits", [])

    def margins(
        self, terms: str | Sequence[str] | None = None, *, which: str | None = None, alpha: float = 0.05
    ) -> ResultTable:
        r"""Estimate average marginal effects on the response's scale, as R's ``avg_slopes`` does.

        A number's effect is the weighted mean, over the training rows, of the prediction's derivative:

        .. math:: \frac{\sum_i w_i \, \partial \mu(x_i) / \partial x}{\sum_i w_i}.

        For a factor or a 0/1 variable it is the mean difference between each level and the reference. A number that
        enters by steps, as in ``cut(x)``, gets the difference between its quartiles.

        Parameters
        ----------
        terms : str or list of str, optional
            The raw columns, or terms whose columns are wanted. By default, all that have a slope with an estimate;
            with ``of=``, those that enter no other term.
        which : {"mean", "linear"}, optional
            The scale of the effects. By default it is the mean, and for Cox the log hazard.
        alpha : float, default 0.05
            The intervals have the level ``1 - alpha``.

        Returns
        -------
        ResultTable
            A DataFrame of `term`, `contrast`, `estimate`, `std_err`, `lower`, `upper` and `p_value`, labelled like
            the slopes. Several classes or responses have rows of their own.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import anes96
        >>> res = penreg.fit("vote ~ selfLR + log(age)", anes96.load_pandas().data, family="binomial")
        >>> res.inference().margins()["estimate"].round(3).to_dict()
        {'selfLR': 0.185, 'age': 0.0}
        """
        delta = self._delta
        if which is None:
            which = "linear" if delta.family.survival else "mean"
        scale = delta.difference_scale(which)
        table = find_margins(delta, terms, scale, _check_alpha(alpha))
        caption = f"Average change in {delta.describe(scale)}, with {_level(alpha)} intervals"
        notes = [f"{SLOPE} is a slope, for one unit of the input. The p-values are not adjusted."]
        return self._effect_table(table, "Average Marginal Effects", caption, notes, ["response", "term"])

    @cached_property
    def _delta(self) -> DeltaMethod:
        return DeltaMethod(self._regression, self._findings)

    def _band_finder(self, scale: Scale, alpha: float, simultaneous: bool) -> Callable[[Points], Effect]:
        check_flag("simultaneous", simultaneous)
        return partial(find_band, self._delta, scale=scale, alpha=_check_alpha(alpha), simultaneous=simultaneous)

    def _effect_table(
        self, table: pd.DataFrame, title: str, caption: str, notes: list[str], label_columns: Sequence[str] = ()
    ) -> ResultTable:
        """Add to a table's notes where its estimates and errors come from, and why any are missing."""
        notes = notes + [f"{label}: {value}." for label, value in self._findings.facts if label in _METHOD_FACTS]
        if table["std_err"].isna().any():
            notes.append(f"A row is blank if the model is undefined there, or if {NOT_ESTIMABLE}.")
        return ResultTable._of(table, title, caption, notes, label_columns)

    def _headers(self, alpha: float) -> dict[str, str]:
        """Return the columns of `tidy` that a summary shows, with statsmodels' headers for them."""
        _check_alpha(alpha)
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

        It also has the further columns that `plot_intervals` needs.
        """
        labels = self._labels
        terms = self._findings.terms
        is_shown = labels.for_each_output(self._is_shown)
        groups = labels.for_each_output(labels.groups)[is_shown]
        table = self.tidy(alpha)
        table["sd"] = labels.for_each_output(labels.sd)[is_shown]
        table["p_adjusted"] = terms["p_adjusted"].to_numpy()[groups]
        table["position"] = labels.for_each_output(self._regression.structure.terms.of_column)[is_shown]
        table["row"] = np.arange(len(table))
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


def _check_alpha(alpha: float) -> float:
    return check_number("alpha", alpha, 0, 1, ends="()")


def _level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def _band_name(alpha: float, simultaneous: bool) -> str:
    return f"{'simultaneous' if simultaneous else 'pointwise'} {_level(alpha)} limits"
