"""What `cv_grpreg`, `cv_ncvreg` and their survival forms return."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError
from penreg.r import measures, plots
from penreg.r.arguments import match_choice
from penreg.r.grpreg_fit import Grpreg, Ncvreg
from penreg.r.ncvreg_summary import SUMMARY_RULE, NcvregSummary
from penreg.r.signatures import strict
from penreg.results.canvas import Axes
from penreg.results.plots.curves import count_axis, draw_scores

#: The label of the vertical axis in each type of plot.
_PLOT_TITLES = {
    "cve": "Cross-validation error",
    "rsq": "R-squared",
    "snr": "Signal-to-noise ratio",
    "scale": "Scale estimate",
    "pred": "Prediction error",
}
#: How each package's summary prints its fields.
_GRPREG_WORDING = {
    "nvars": "Nonzero coefficients: {}",
    "ngroups": "Nonzero groups: {}",
    "cve": "Cross-validation error of {:.2f}",
    "r_squared": "Maximum R-squared: {:.2f}",
    "snr": "Maximum signal-to-noise ratio: {:.2f}",
    "sigma": "Scale estimate (sigma) at lambda.min: {:.3f}",
    "pe": "Prediction error at lambda.min: {:.3f}",
}
_NCVREG_WORDING = {
    "nvars": "Nonzero coefficients: {}",
    "cve": "Cross-validation error (deviance): {:.2f}",
    "r_squared": "R-squared: {:.2f}",
    "snr": "Signal-to-noise ratio: {:.2f}",
    "sigma": "Scale estimate (sigma): {:.3f}",
    "pe": "Prediction error: {:.3f}",
}


@explains_mistakes
class CvSummary(NamedTuple):
    """What `CvFit.summary` returns. It prints as R's summary does.

    Attributes
    ----------
    text : str
        What is printed.
    r_squared : ndarray of shape (lambdas,)
        The share of the null error that cross-validation finds explained. Outside least squares it is Cox and
        Snell's, ``1 - exp(cve - null_dev)``. It is never below zero.
    snr : ndarray of shape (lambdas,)
        The signal-to-noise ratio: ``r_squared / (1 - r_squared)`` for ncvreg, and ``null_dev / cve - 1`` for
        grpreg. The two agree for least squares.
    nvars : ndarray of shape (lambdas,)
        The number of nonzero slopes.
    sigma : ndarray of shape (lambdas,) or None
        For least squares, the root of the cross-validation error.
    penalty, model, n, p
        As in `NcvregSummary`.
    min, lambda_, cve, pe
        As in `CvFit`.
    ngroups : ndarray of shape (lambdas,) or None
        For grpreg, the number of nonzero groups.
    fit_summary : NcvregSummary or None
        With ``include_fit=True``, the summary of the fit with the least error.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
    >>> cv = r.cv_ncvreg(x, y)
    >>> print(cv.summary().r_squared[cv.min].round(2))
    0.73
    """

    text: str
    r_squared: Array
    snr: Array
    nvars: Array
    sigma: Array | None
    penalty: str
    model: str
    n: int
    p: int
    min: int
    lambda_: Array
    cve: Array
    pe: Array | None
    ngroups: Array | None
    fit_summary: NcvregSummary | None

    def __repr__(self) -> str:
        return self.text


@explains_mistakes
class CvFit:
    """A cross-validated path, as `cv_grpreg`, `cv_ncvreg` and their survival forms return it, with R's fields.

    Attributes
    ----------
    lambda_ : ndarray of shape (lambdas,)
        The lambdas that every fold reached.
    cve, cvse : ndarray of shape (lambdas,)
        The mean held-out deviance of a row, or for Cox of an event, and its standard error.
    lambda_min : float
        The lambda with the least error.
    min : int
        Its position, from zero.
    null_dev : float
        The mean deviance of the model with no column. For Cox, the error at the first lambda.
    fit : Grpreg or Ncvreg
        The path on the full data.
    fold : ndarray of shape (n,)
        Each row's fold.
    pe : ndarray of shape (lambdas,) or None
        For a binomial response, the share of held-out rows that are misclassified.
    Y : ndarray of shape (n, lambdas) or None
        With ``returnY=True``, the held-out means, or for Cox the linear predictors.
    Bias : float or None
        Tibshirani and Tibshirani's estimate of how far the least error understates the true one. None for Cox.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
    >>> cv = r.cv_grpreg(x, y)
    >>> print(cv.cve[[0, cv.min]].round(1))
    [4.9 1.3]
    """

    def __init__(
        self,
        fit: Ncvreg,
        *,
        fold: Array,
        cve: Array,
        cvse: Array,
        pe: Array | None,
        Y: Array | None,
        Bias: float | None,
    ) -> None:
        self.fit = fit
        self.fold = fold
        self.lambda_ = fit.lambda_[: len(cve)]
        self.cve = cve
        self.cvse = cvse
        self.pe = pe
        self.Y = Y
        self.Bias = Bias
        self.min = int(np.nanargmin(cve))
        self.lambda_min = float(self.lambda_[self.min])
        self.null_dev = float(cve[0] if fit._is_survival else fit._problem.empty_deviance / fit.n)

    @strict
    def coef(
        self, lambda_: ArrayLike | None = None, which: ArrayLike | None = None, drop: bool = True
    ) -> pd.DataFrame | pd.Series:
        """Return the coefficients of the full data's path, by default at `lambda_min`.

        Parameters
        ----------
        lambda_ : float or array_like, optional
            Other lambdas.
        which : int or array_like, optional
            Positions on the grid, from zero, in place of lambdas.
        drop : bool, default True
            Whether a single lambda gives a Series.

        Returns
        -------
        Series or DataFrame
            As from `Ncvreg.coef`.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_grpreg(x, y).coef().round(1).tolist()
        [0.0, 1.9, -0.8, 0.1, -0.1]
        """
        return self.fit.coef(lambda_, self._which_or_best(lambda_, which), drop)

    @strict
    def predict(
        self, X: Any = None, type: str = "link", lambda_: ArrayLike | None = None, which: ArrayLike | None = None
    ) -> Any:
        """Predict from the full data's path, by default at `lambda_min`.

        Parameters
        ----------
        X : array_like, DataFrame or sparse matrix, optional
            The rows to predict for, in the form that was fitted.
        type : str, default "link"
            Any type of `Ncvreg.predict`.
        lambda_ : float or array_like, optional
            Other lambdas.
        which : int or array_like, optional
            Positions on the grid, from zero, in place of lambdas.

        Returns
        -------
        ndarray, DataFrame, Series, list or int
            As from `Ncvreg.predict`.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_grpreg(x, y).predict(x[:3]).round(1)
        array([ 0.4, -1.3, -0.3])
        """
        return self.fit.predict(X, type, lambda_, self._which_or_best(lambda_, which))

    def _which_or_best(self, lambda_: ArrayLike | None, which: ArrayLike | None) -> ArrayLike | None:
        return self.min if lambda_ is None and which is None else which

    def AUC(self) -> Array:
        """Return the concordance of the held-out linear predictors with the survival times, like R's ``AUC``.

        It needs a result of `cv_ncvsurv` or `cv_grpsurv` with ``returnY=True``.

        Returns
        -------
        ndarray of shape (lambdas,)
            Harrell's concordance at each lambda, over the pairs of rows from all folds.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
        >>> cv = r.cv_ncvsurv(x, y, nfolds=5, nlambda=10, returnY=True)
        >>> print(cv.AUC()[cv.min].round(2))
        0.74
        """
        fit = self.fit
        if not fit._is_survival or self.Y is None:
            raise ArgumentError("AUC needs the result of cv_ncvsurv or cv_grpsurv, with returnY=True.")
        outcome = fit._data.outcome
        if isinstance(fit, Grpreg):
            outcome = outcome.take(fit.order)
        return measures.score("C", "cox", fit._data.family, outcome, self.Y.T[:, None])

    @strict
    def summary(self, include_fit: bool = False) -> CvSummary:
        """Describe the fit with the least error, and the R-squared that the errors imply.

        Parameters
        ----------
        include_fit : bool, default False
            For ncvreg, whether to add that fit's table of local false discovery rates, from `Ncvreg.summary`.

        Returns
        -------
        CvSummary
            It prints as R's summary does, and holds the values at every lambda.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_grpreg(x, y).summary()
        grLasso-penalized linear regression with n=100, p=4
        At minimum cross-validation error (lambda=0.0002):
        -------------------------------------------------
          Nonzero coefficients: 4
          Nonzero groups: 4
          Cross-validation error of 1.31
          Maximum R-squared: 0.73
          Maximum signal-to-noise ratio: 2.66
          Scale estimate (sigma) at lambda.min: 1.145
        """
        fit = self.fit
        grouped = isinstance(fit, Grpreg)
        # grpreg's summary has a ratio of its own, which is that of its plots only for least squares.
        snr = self._error_removed(self.cve) / self.cve if grouped else self._expressed_as("snr", self.cve)
        summary = CvSummary(
            text="",
            r_squared=self._r_squared(self.cve),
            snr=snr,
            nvars=self._counts("nvars"),
            sigma=self._expressed_as("scale", self.cve) if fit.family == "gaussian" else None,
            penalty=fit.penalty,
            model=fit._model,
            n=fit.n,
            p=fit._data.p,
            min=self.min,
            lambda_=self.lambda_,
            cve=self.cve,
            pe=self.pe,
            ngroups=self._counts("ngroups") if grouped else None,
            fit_summary=fit.summary(which=self.min) if include_fit else None,
        )
        lines = [fit._title, f"At minimum cross-validation error (lambda={self.lambda_min:.4f}):", SUMMARY_RULE]
        lines += _summary_lines(summary, _GRPREG_WORDING if grouped else _NCVREG_WORDING)
        return summary._replace(text="\n".join(lines))

    def __repr__(self) -> str:
        return self.summary().text

    def _counts(self, type: str) -> Array:
        """Return "nvars" or "ngroups" at each lambda that every fold reached."""
        return np.atleast_1d(self.fit.predict(type=type))[: len(self.cve)]

    def _error_removed(self, errors: Array) -> Array:
        return np.maximum(self.null_dev - errors, 0.0)

    def _r_squared(self, errors: Array) -> Array:
        removed = self._error_removed(errors)
        if self.fit.family == "gaussian":
            return removed / self.null_dev
        return -np.expm1(-removed)  # Cox and Snell's

    def _expressed_as(self, type: str, errors: Array) -> Array:
        """Return errors on the scale of a type of plot."""
        if type == "rsq":
            return self._r_squared(errors)
        if type == "snr":
            r_squared = self._r_squared(errors)
            with np.errstate(divide="ignore"):
                return r_squared / (1 - r_squared)
        if type == "scale":
            return np.sqrt(errors.clip(0))
        return errors

    @strict
    def plot(
        self,
        *,
        log_l: bool = True,
        type: str = "cve",
        selected: bool = True,
        vertical_line: bool = True,
        ax: Axes | None = None,
    ) -> Axes | list[Axes]:
        """Draw the cross-validation error, or what follows from it, with bars of one standard error.

        Parameters
        ----------
        log_l : bool, default True
            Whether the horizontal axis is the log of lambda.
        type : {"cve", "rsq", "snr", "scale", "pred", "all"}, default "cve"
            The error, R-squared, the signal-to-noise ratio, the residual SD of least squares, or a binomial's
            misclassification rate. "all" draws a panel for each that applies.
        selected : bool, default True
            Whether to write the number of nonzero groups, or of slopes, along the top.
        vertical_line : bool, default True
            Whether to mark `lambda_min`.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        matplotlib.axes.Axes or list
            The axes, in a list if there are several panels.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_grpreg(x, y).plot(type="rsq").get_ylabel()
        'R-squared'
        """
        available = ["cve", "rsq", "snr"]
        if self.fit.family == "gaussian":
            available.append("scale")
        if self.pe is not None:
            available.append("pred")
        type = match_choice("type", type, [*available, "all"])
        panel_types = available if type == "all" else [type]

        panels = plots.panels(ax, len(panel_types))
        for panel, panel_type in zip(panels, panel_types, strict=True):
            x, x_label = plots.decreasing_axis(panel, self.lambda_, log=log_l)
            values, half_widths = self._curve(panel_type)
            marks = {"min": x[self.min]} if vertical_line else {}
            draw_scores(panel, x, values, half_widths, marks)
            panel.set(xlabel=x_label, ylabel=_PLOT_TITLES[panel_type])
            if selected:
                self._draw_counts(panel, x)
        return panels if len(panels) > 1 else panels[0]

    def _curve(self, type: str) -> tuple[Array, Array]:
        """Return the values of a type of plot, and half the length of their error bars."""
        errors = self.cve
        se = self.cvse
        if type == "pred" and self.pe is not None:
            errors = self.pe
            se = np.sqrt(self.pe * (1 - self.pe) / self.fit.n)
        # The ends of the error's own interval are carried over to the plot's scale.
        at_lower_end = self._expressed_as(type, errors - se)
        at_upper_end = self._expressed_as(type, errors + se)
        return self._expressed_as(type, errors), np.abs(at_upper_end - at_lower_end) / 2

    def _draw_counts(self, panel: Axes, x: Array) -> None:
        if isinstance(self.fit, Grpreg):
            count_axis(panel, x, self._counts("ngroups"), "Groups selected")
        else:
            count_axis(panel, x, self._counts("nvars"), "Variables selected")


def _summary_lines(summary: CvSummary, wording: dict[str, str]) -> list[str]:
    """Return a line for each field of `wording` that the summary has, at the least error, and any fit's table."""
    curves = {field: getattr(summary, field) for field in wording}
    lines = ["  " + wording[field].format(curve[summary.min]) for field, curve in curves.items() if curve is not None]
    return lines if summary.fit_summary is None else lines + summary.fit_summary._findings()
