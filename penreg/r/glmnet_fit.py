"""What `glmnet` returns."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_number
from penreg.r import output, paths, plots
from penreg.r.arguments import check_lambdas, match_choice
from penreg.r.data import RModelData
from penreg.r.glmnet_problem import GlmnetPath, GlmnetProblem
from penreg.r.signatures import strict
from penreg.r.survfit_curves import Survfit, survival_curves
from penreg.results.canvas import Axes, literal
from penreg.results.plots.curves import MAX_LABELS, count_axis, draw_paths
from penreg.selection.blending import blend
from penreg.solvers.coefs import Coefs


@explains_mistakes
class Glmnet:
    """A path of elastic-net fits, as `glmnet` returns it, with the fields of R's object.

    It keeps a reference to its data, to solve at further lambdas. Do not change x in place while you use it.

    Attributes
    ----------
    lambda_ : ndarray of shape (lambdas,)
        The lambdas that were fitted, decreasing.
    df : ndarray of shape (lambdas,)
        The number of columns with a nonzero coefficient.
    dev_ratio : ndarray of shape (lambdas,)
        The share of the null deviance that is explained.
    nobs : int
        The number of rows.
    dim : tuple of int
        The number of columns and of lambdas.
    offset : bool
        Whether the model has an offset.
    relaxed : Glmnet or None
        With ``relax=True``, the refits without a penalty.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> fit = r.glmnet(data.exog, data.endog)
    >>> fit.lambda_[:3].round(2)
    array([9.13, 8.32, 7.58])
    >>> fit.df[:3]
    array([0, 1, 1])
    """

    def __init__(
        self, data: RModelData, problem: GlmnetProblem, path: GlmnetPath, relaxed: Glmnet | None = None
    ) -> None:
        self._data = data
        self._problem = problem
        self._coefs = path.coefs
        self.lambda_ = path.lams
        self.df = paths.count_nonzero(path.coefs)
        self.dev_ratio = path.dev_ratio
        self.nobs = data.n
        self.dim = (data.p, len(path.lams))
        self.offset = data.whole.offset is not None
        self.relaxed = relaxed

    @property
    def a0(self) -> Array | None:
        """The intercept at each lambda, with a row for each class or response if there are several. None for Cox."""
        if not self._data.family.has_intercept:
            return None
        by_output = self._coefs.intercepts.T
        return by_output if len(by_output) > 1 else by_output[0]

    @cached_property
    def beta(self) -> pd.DataFrame | dict[Hashable, pd.DataFrame]:
        """The slopes, with a column for each lambda. For several classes or responses, a dict of such tables."""
        return output.coefficient_table(self._data, self._coefs, self.lambda_, intercept=False)

    @property
    def dfmat(self) -> Array:
        """The number of nonzero slopes, with a row for each class or response and a column for each lambda."""
        return np.count_nonzero(self._coefs.slopes, axis=2).T

    @property
    def classnames(self) -> list[Hashable]:
        """The labels of the classes, or the names of several responses."""
        return list(self._data.outcome.labels)

    @property
    def nulldev(self) -> float:
        """The deviance of the model with no column."""
        return self._problem.empty_deviance(self._problem.given_sample)

    def deviance(self) -> Array:
        """Return the deviance of each fit.

        Returns
        -------
        ndarray of shape (lambdas,)
            For least squares, the weighted sum of squared residuals.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.glmnet(data.exog, data.endog, lambda_=[5, 1]).deviance().round()
        array([778., 212.])
        """
        return (1 - self.dev_ratio) * self.nulldev

    @strict
    def coef(
        self,
        s: ArrayLike | None = None,
        *,
        exact: bool = False,
        gamma: float = 1.0,
        x: Any = None,
        y: Any = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> pd.DataFrame | dict[Hashable, pd.DataFrame]:
        """Return the coefficients at some lambdas.

        Parameters
        ----------
        s : float or array_like, optional
            The lambdas; by default the whole grid. Within the grid the fits are interpolated, and beyond it
            they are solved for.
        exact : bool, default False
            Whether to solve at every `s`, and not interpolate.
        gamma : float, default 1
            With ``relax=True``, the share of the penalized fit in its blend with the unpenalized refit.
        x, y, weights, offset : optional
            The data of the fit, which R asks for again. They are not needed, and must be the same if given.

        Returns
        -------
        DataFrame or dict
            A row for each coefficient, any intercept first, and a column for each lambda. For several classes
            or responses, a dict of such tables.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.glmnet(data.exog, data.endog).coef(s=2, exact=True).round(2)
        lambda         2.0
        (Intercept) -35.10
        AIRFLOW       0.55
        WATERTEMP     0.93
        ACIDCONC      0.00
        """
        self._data.check_same(x=x, y=y, weights=weights, offset=offset)
        lams, coefs = self._fits_at(s, exact=exact, gamma=gamma)
        return output.coefficient_table(self._data, coefs, lams, intercept=self._data.family.has_intercept)

    @strict
    def predict(
        self,
        newx: Any = None,
        s: ArrayLike | None = None,
        type: str = "link",
        *,
        exact: bool = False,
        newoffset: ArrayLike | None = None,
        gamma: float = 1.0,
        x: Any = None,
        y: Any = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Any:
        """Predict at some lambdas.

        Parameters
        ----------
        newx : array_like, DataFrame or sparse matrix, optional
            The rows to predict for, in the form that was fitted. "coefficients" and "nonzero" need none.
        s : float or array_like, optional
            The lambdas, as in `coef`; by default the whole grid.
        type : {"link", "response", "class", "coefficients", "nonzero"}, default "link"
            The linear predictor; the mean, which for Cox is the relative hazard; the likeliest class; the
            result of `coef`; or the columns of each fit.
        exact : bool, default False
            Whether to solve at every `s`, and not interpolate.
        newoffset : array_like, optional
            The offset of the new rows, if the fit was given one.
        gamma : float, default 1
            With ``relax=True``, the share of the penalized fit in its blend with the unpenalized refit.
        x, y, weights, offset : optional
            The data of the fit, which R asks for again. They are not needed, and must be the same if given.

        Returns
        -------
        ndarray, DataFrame, dict or list
            The first three types give an array of shape (rows, lambdas) or (rows, outputs, lambdas), without
            the last axis for a single lambda. "nonzero" gives a Series for each lambda, with the positions of
            the columns, from zero, under their names.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> fit = r.glmnet(data.exog, data.endog)
        >>> fit.predict(data.exog[:3], s=1).round(1)
        array([36. , 36. , 30.7])
        >>> fit.predict(s=1, type="nonzero")[0].to_dict()
        {'AIRFLOW': 0, 'WATERTEMP': 1}
        """
        type = match_choice("type", type, ("link", "response", "class", "coefficients", "nonzero"))
        self._data.check_same(x=x, y=y, weights=weights, offset=offset)
        if type == "coefficients":
            return self.coef(s, exact=exact, gamma=gamma)
        _, coefs = self._fits_at(s, exact=exact, gamma=gamma)
        if type == "nonzero":
            return output.nonzero_columns(self._data, coefs)
        frame, offset = self._data.new_rows(newx, newoffset)
        return output.predictions(self._data, frame, coefs.linear(frame.design, offset), type)

    @strict
    def survfit(
        self,
        s: ArrayLike | None = None,
        *,
        newx: Any = None,
        newoffset: ArrayLike | None = None,
        newstrata: ArrayLike | None = None,
        x: Any = None,
        y: Any = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Survfit | list[Survfit]:
        """Estimate survival curves from a Cox fit, like R's ``survfit``.

        The baseline hazard is that of ``survival::coxph`` at the fit's coefficients, with Efron's rule for ties.

        Parameters
        ----------
        s : float or array_like, optional
            The lambdas, as in `coef`; by default the whole grid.
        newx : array_like, DataFrame or sparse matrix, optional
            The rows that get a curve each. By default each stratum gets that of the mean linear predictor.
        newoffset : array_like, optional
            The offset of the new rows, if the fit was given one.
        newstrata : array_like, optional
            The stratum of each new row, if the response came from `stratify_surv`.
        x, y, weights, offset : optional
            The data of the fit, which R asks for again. They are not needed, and must be the same if given.

        Returns
        -------
        Survfit or list of Survfit
            The curves, in a list if there are several lambdas.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
        >>> r.glmnet(x, y, family="cox").survfit(s=0.1, newx=x[:2]).summary(1).round(2).squeeze().tolist()
        [0.38, 0.6]
        """
        self._data.check_same(x=x, y=y, weights=weights, offset=offset)
        _, coefs = self._fits_at(s)
        by_lambda = survival_curves(self._data, coefs, newx, newoffset, newstrata)
        return by_lambda[0] if len(by_lambda) == 1 else by_lambda

    def _fits_at(self, s: ArrayLike | None, *, exact: bool = False, gamma: float = 1.0) -> tuple[Array, Coefs]:
        """Return lambdas and their fits: interpolated within the grid, and solved for beyond it."""
        gamma = check_number("gamma", gamma, 0, 1)
        on_grid = self._coefs
        if gamma < 1:
            if self.relaxed is None:
                raise ArgumentError("gamma needs a fit made with relax=True.")
            on_grid = blend(on_grid, self.relaxed._coefs, gamma)
        if s is None:
            return self.lambda_, on_grid

        lams = check_lambdas("s", s)
        interpolated = paths.interpolate(self.lambda_, on_grid, lams)
        to_solve = paths.outside_grid(self.lambda_, lams) | bool(exact)
        if not to_solve.any():
            return lams, interpolated
        solved = self._problem.exact(lams[to_solve])
        if gamma < 1:
            refits = self._problem.relaxed(lams[to_solve], solved)
            solved = blend(solved, refits.coefs, gamma)
        return lams, paths.replace_fits(interpolated, to_solve, solved)

    def table(self) -> pd.DataFrame:
        """Return the table that printing the fit shows, unrounded.

        Returns
        -------
        DataFrame
            For each lambda: "Df", the number of columns; "%Dev", the percentage of deviance explained; with
            ``relax=True``, "%Dev R", that of the refit; and "Lambda".

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.glmnet(data.exog, data.endog, lambda_=[5, 1, 0.1]).table().round(1)
           Df  %Dev  Lambda
        0   2  62.4     5.0
        1   2  89.7     1.0
        2   3  91.3     0.1
        """
        columns = {"Df": self.df, "%Dev": 100 * self.dev_ratio}
        if self.relaxed is not None:
            columns["%Dev R"] = 100 * self.relaxed.dev_ratio
        columns["Lambda"] = self.lambda_
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        table = self.table().round({"%Dev": 2, "%Dev R": 2}) + 0  # adding zero turns -0.0 into 0.0
        return table.to_string(formatters={"Lambda": "{:#.4g}".format, "%Dev": "{:.2f}".format})

    @strict
    def plot(
        self,
        xvar: str = "lambda",
        label: bool = False,
        *,
        sign_lambda: int = -1,
        type_coef: str = "coef",
        gamma: float = 1.0,
        ax: Axes | None = None,
    ) -> Axes | list[Axes]:
        """Draw each coefficient along the path.

        Parameters
        ----------
        xvar : {"lambda", "norm", "dev"}, default "lambda"
            The horizontal axis: the log of lambda, the L1 norm of the slopes, or the share of deviance explained.
        label : bool, default False
            Whether to name the curves.
        sign_lambda : {-1, 1}, default -1
            The sign of the log of lambda. With -1 the model grows to the right.
        type_coef : {"coef", "2norm"}, default "coef"
            For several classes or responses: a panel for each, or one with each column's norm over them.
        gamma : float, default 1
            With ``relax=True``, the share of the penalized fit in its blend with the unpenalized refit.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        matplotlib.axes.Axes or list
            The axes, in a list if there are several panels.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.glmnet(data.exog, data.endog).plot(xvar="norm", label=True).get_xlabel()
        'L1 Norm'
        """
        _, coefs = self._fits_at(None, gamma=gamma)
        axis = self._horizontal_axis(xvar, coefs, sign_lambda, gamma)
        curves_by_title = self._curves_by_title(type_coef, coefs)
        max_labels = MAX_LABELS if label else 0
        panels = plots.panels(ax, len(curves_by_title))
        for panel, (title, curves) in zip(panels, curves_by_title.items(), strict=True):
            draw_paths(panel, axis.values, curves, coefs.columns, self._data.names, max_labels=max_labels)
            panel.set(xlabel=axis.label, ylabel=literal(title))
            count_axis(panel, axis.values, self.df, "Nonzero coefficients")
        return panels if len(panels) > 1 else panels[0]

    def _horizontal_axis(self, xvar: str, coefs: Coefs, sign_lambda: int, gamma: float) -> plots.HorizontalAxis:
        dev_ratio = self.dev_ratio
        if self.relaxed is not None:
            dev_ratio = gamma * dev_ratio + (1 - gamma) * self.relaxed.dev_ratio
        choices = {
            "lambda": plots.log_axis(self.lambda_, sign_lambda),
            "norm": plots.HorizontalAxis(np.abs(coefs.slopes).sum(axis=(1, 2)), "L1 Norm"),
            "dev": plots.HorizontalAxis(dev_ratio, "Fraction Deviance Explained"),
        }
        return choices[match_choice("xvar", xvar, choices)]

    def _curves_by_title(self, type_coef: str, coefs: Coefs) -> dict[str, Array]:
        """Return the curves of each panel, with shape (lambdas, columns), under the title of its vertical axis."""
        if match_choice("type_coef", type_coef, ("coef", "2norm")) == "2norm":
            return {"Coefficient 2Norms": np.linalg.norm(coefs.slopes, axis=1)}
        if coefs.slopes.shape[1] == 1:
            return {"Coefficients": coefs.slopes[:, 0]}
        return {f"Response {name}": coefs.slopes[:, k] for k, name in enumerate(self.classnames)}
