"""What `grpreg`, `ncvreg` and their survival forms return."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError
from penreg.r import false_discovery, output, paths, plots, survival
from penreg.r.arguments import check_lambdas, check_positions, match_choice
from penreg.r.convexity import first_nonconvex
from penreg.r.data import RModelData
from penreg.r.grpreg_problem import GrpregProblem, group_norms
from penreg.r.ncvreg_summary import NcvregSummary, rows_to_show, title
from penreg.r.signatures import strict
from penreg.r.splines import ExpandedMatrix
from penreg.results.canvas import Axes, axes
from penreg.results.plots.curves import MAX_LABELS, draw_paths
from penreg.solvers.coefs import Coefs

#: The label that marks grpreg's unpenalized group, as a number and as text.
UNPENALIZED_LABELS = (0, "0")
#: What both packages call each family's regression in a summary.
_MODEL_NAMES = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson", "cox": "Cox"}
#: The types of prediction that have a value for each new row, for any family.
_ROW_TYPES = ("link", "response", "class")
#: These penalties have no gamma, and R reports its default for them.
_WITHOUT_GAMMA = ("lasso", "grLasso", "gel")
_DEFAULT_GAMMA = 3.0


@explains_mistakes
class LogLik(NamedTuple):
    """The log-likelihoods along a path, as `Ncvreg.logLik` returns them.

    Attributes
    ----------
    value : ndarray of shape (lambdas,)
        The log-likelihood, or for Cox the log partial likelihood.
    df : ndarray of shape (lambdas,)
        The number of parameters, with any intercept and a Gaussian variance.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> r.ncvreg(data.exog, data.endog, lambda_=[5, 1]).logLik().df
    array([3, 4])
    """

    value: Array
    df: Array


class _PathCurves(NamedTuple):
    """Curves of shape (lambdas, curves), and for each the position of its label among `labels`."""

    values: Array
    label_of_curve: Array
    labels: list[str]


@explains_mistakes
class Ncvreg:
    """A path of fits, as `ncvreg` and `ncvsurv` return it, with the fields of R's object.

    It keeps a reference to its data, to solve at further lambdas. Do not change X in place while you use it.

    Attributes
    ----------
    lambda_ : ndarray of shape (lambdas,)
        The lambdas that were fitted, decreasing; for `gBridge`, increasing.
    deviance : ndarray of shape (lambdas,)
        The deviance of each fit. For Cox, minus twice the log partial likelihood.
    family : str
        "gaussian", "binomial", "poisson" or "cox".
    penalty : str
        The name of the penalty.
    alpha : float
        The share of the penalty that is not ridge.
    gamma : float
        The parameter of MCP, SCAD or the bridge.
    n : int
        The number of rows.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> r.ncvreg(data.exog, data.endog)
    MCP-penalized linear regression with n=21, p=3, at 100 values of lambda
    """

    #: The types of prediction that describe the fits' columns.
    _SUPPORT_TYPES: tuple[str, ...] = ("vars", "nvars")

    def __init__(self, data: RModelData, problem: GrpregProblem, penalty: str) -> None:
        self._data = data
        self._problem = problem
        self._fits = problem.path()
        self._coefs = problem.coefs(self._fits)
        self.lambda_ = self._fits.lams
        self.deviance = self._fits.deviances + problem.deviance_offset
        self.family = data.family.name
        self.penalty = penalty
        self.alpha = problem.settings.block_spec.strength
        shape = problem.settings.block_spec.outer
        self.gamma = _DEFAULT_GAMMA if penalty in _WITHOUT_GAMMA else float(shape.parameter)
        self.n = data.n

    @cached_property
    def beta(self) -> pd.DataFrame:
        """The coefficients, any intercept first, with a column for each lambda."""
        return self.coef(drop=False)

    @property
    def order(self) -> Array:
        """The positions of the rows in order of time. Without survival times, in their own order."""
        times = self._data.outcome.stop
        return np.arange(self.n) if times is None else np.argsort(times, kind="stable")

    @property
    def loss(self) -> Array:
        """The sum of squared residuals at each lambda, or outside least squares half of `deviance`."""
        return self.deviance if self.family == "gaussian" else self.deviance / 2

    @property
    def penalty_factor(self) -> Array:
        """The multiplier of each column's penalty."""
        return self._problem.multipliers[self._problem.settings.group_of_column]

    @property
    def X(self) -> Array:
        """The standardized columns that vary, as a dense matrix. For Cox, the rows are in order of time."""
        sample = self._data.sample
        columns = np.flatnonzero(sample.variance > 0)
        return (self._data.centred_columns(columns).T / np.sqrt(sample.variance[columns]))[self.order]

    @property
    def y(self) -> Array | None:
        """The response, with a binomial one as zeros and ones. None for Cox, which has `time` and `fail`."""
        return None if self._is_survival else self._data.outcome.y[0].copy()

    @property
    def time(self) -> Array | None:
        """For Cox, the survival times in increasing order."""
        times = self._data.outcome.stop
        return None if times is None else times[self.order]

    @property
    def fail(self) -> Array | None:
        """For Cox, whether each of `time` is that of an event."""
        return self._data.outcome.y[0, self.order] if self._is_survival else None

    @property
    def W(self) -> Array | None:
        """For Cox, the rows' relative hazards in order of time, with shape (n, lambdas)."""
        return np.exp(self.linear_predictors[self.order]) if self._is_survival else None

    @cached_property
    def convex_min(self) -> int | None:
        """For ncvreg, the position of the first lambda at which the objective is not locally convex, or None."""
        self._require_ncvreg("convex_min")
        return first_nonconvex(self._data, self.lambda_, self._coefs, self._problem.settings, self.penalty)

    @property
    def linear_predictors(self) -> Array:
        """The linear predictors of the training rows, with shape (n, lambdas). For Cox they are centred."""
        return output.rows_first(self._training_eta(self._coefs))

    @property
    def df(self) -> Array:
        """The number of nonzero coefficients at each lambda, with any intercept."""
        return self._active_df()

    @property
    def _title(self) -> str:
        """The first line of R's summaries."""
        return title(self.penalty, self._model, self.n, self._data.p)

    @property
    def _model(self) -> str:
        return _MODEL_NAMES[self.family]

    def _require_ncvreg(self, what: str) -> None:
        if not self._problem.settings.is_ncvreg:
            raise ArgumentError(f"{what} needs a fit from ncvreg or ncvsurv, whose penalty is on single columns.")

    def __repr__(self) -> str:
        return f"{self._title}, at {len(self.lambda_)} values of lambda"

    @property
    def _is_survival(self) -> bool:
        return self._data.family.survival is not None

    def _active_df(self) -> Array:
        n_intercepts = 1 if self._data.family.has_intercept else 0
        return paths.count_nonzero(self._coefs) + n_intercepts

    def _training_eta(self, coefs: Coefs) -> Array:
        """Return the linear predictors of the training rows, as (lambdas, 1, n). R centres them for Cox."""
        eta = coefs.linear(self._data.design)
        return eta - eta.mean(axis=2, keepdims=True) if self._is_survival else eta

    def _fits_at(self, lambda_: ArrayLike | None, which: ArrayLike | None) -> tuple[Array, Coefs]:
        """Return lambdas and their fits: by position, interpolated within the grid, or solved for beyond it."""
        if lambda_ is None:
            chosen = slice(None) if which is None else check_positions("which", which, len(self.lambda_))
            return self.lambda_[chosen], self._coefs.take(chosen)
        if which is not None:
            raise ArgumentError("Pass lambda_ or which, not both.")
        lams = check_lambdas("lambda_", lambda_)
        decreasing = np.argsort(-self.lambda_, kind="stable")
        grid = self.lambda_[decreasing]
        coefs = paths.interpolate(grid, self._coefs.take(decreasing), lams)
        to_solve = paths.outside_grid(grid, lams)
        if to_solve.any():
            solved = self._problem.exact(lams[to_solve], self.lambda_)
            coefs = paths.replace_fits(coefs, to_solve, solved)
        return lams, coefs

    @strict
    def coef(
        self, lambda_: ArrayLike | None = None, which: ArrayLike | None = None, drop: bool = True
    ) -> pd.DataFrame | pd.Series:
        """Return the coefficients at some lambdas, by default all of the grid.

        Parameters
        ----------
        lambda_ : float or array_like, optional
            The lambdas. Within the grid the fits are interpolated, and beyond it they are solved for.
        which : int or array_like, optional
            Positions on the grid, from zero, in place of lambdas.
        drop : bool, default True
            Whether a single lambda gives a Series.

        Returns
        -------
        DataFrame or Series
            A row for each coefficient, any intercept first, and a column for each lambda.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog).coef(lambda_=[5, 1]).round(2)
        lambda         5.0    1.0
        (Intercept) -24.31 -50.36
        AIRFLOW       0.69   0.67
        WATERTEMP     0.00   1.30
        ACIDCONC      0.00   0.00
        """
        lams, coefs = self._fits_at(lambda_, which)
        table = output.coefficient_table(self._data, coefs, lams, intercept=self._data.family.has_intercept)
        return _drop_single_column(table) if drop else table

    @strict
    def predict(
        self, X: Any = None, type: str = "link", lambda_: ArrayLike | None = None, which: ArrayLike | None = None
    ) -> Any:
        """Predict, or describe the fits, at some lambdas; by default at all of the grid.

        Parameters
        ----------
        X : array_like, DataFrame or sparse matrix, optional
            The rows to predict for, in the form that was fitted. Types that describe the fits need none.
        type : str, default "link"
            What to return:

            - "link", "response" or "class": the linear predictor, the mean or the likelier class of each row.
            - "coefficients": the result of `coef`.
            - "vars" or "nvars": the positions of the nonzero slopes, from zero, or their number.
            - "groups", "ngroups" or "norm", for a `Grpreg`: the labels of the nonzero groups, their number, or
              the Euclidean norm of each group's coefficients.
            - "survival", "hazard" or "median", for Cox: a table of rows by event times with the survival
              curves or the cumulative hazards, or each row's median time.
        lambda_ : float or array_like, optional
            The lambdas, as in `coef`.
        which : int or array_like, optional
            Positions on the grid, from zero, in place of lambdas.

        Returns
        -------
        ndarray, DataFrame, Series, list or int
            Numbers come with lambda as their last axis, and positions, labels and curves in a list by lambda.
            A single lambda has no such axis or list.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> fit = r.ncvreg(data.exog, data.endog)
        >>> fit.predict(data.exog[:3], lambda_=1).round(1)
        array([38.3, 38.3, 32.4])
        >>> fit.predict(type="nvars", lambda_=[5, 1, 0.1])
        array([1, 2, 3])
        """
        survival_types = survival.PREDICTION_TYPES if self._is_survival else ()
        type = match_choice("type", type, (*_ROW_TYPES, "coefficients", *self._SUPPORT_TYPES, *survival_types))
        if type == "coefficients":
            return self.coef(lambda_, which)
        lams, coefs = self._fits_at(lambda_, which)
        if type in self._SUPPORT_TYPES:
            return self._describe_support(type, lams, coefs)

        frame, _ = self._data.new_rows(self._as_fitted(X))
        eta = coefs.linear(frame.design)
        if type in _ROW_TYPES:
            return output.predictions(self._data, frame, eta, type)
        by_lambda = survival.predict(type, self._data.outcome, coefs.linear(self._data.design), eta, frame)
        if type == "median" and len(lams) > 1:
            return np.array(by_lambda).T
        return _drop_single_lambda(by_lambda)

    def _as_fitted(self, new: Any) -> Any:
        """Return new rows in the form of the data that were fitted."""
        return new

    def _describe_support(self, type: str, lams: Array, coefs: Coefs) -> Any:
        """Return the prediction of one of `_SUPPORT_TYPES`."""
        if type == "vars":
            return _drop_single_lambda(output.nonzero_columns(self._data, coefs))
        return _drop_single_lambda(paths.count_nonzero(coefs))

    @strict
    def residuals(self, lambda_: ArrayLike | None = None, which: ArrayLike | None = None, drop: bool = True) -> Array:
        """Return the deviance residuals at some lambdas, by default all of the grid.

        Parameters
        ----------
        lambda_ : float or array_like, optional
            The lambdas, as in `coef`.
        which : int or array_like, optional
            Positions on the grid, from zero, in place of lambdas.
        drop : bool, default True
            Whether a single lambda gives a vector.

        Returns
        -------
        ndarray of shape (n, lambdas) or (n,)
            In the order of the data's rows, for Cox too.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog).residuals(lambda_=1)[:3].round(1)
        array([ 3.7, -1.3,  4.6])
        """
        data = self._data
        lams, coefs = self._fits_at(lambda_, which)
        by_lambda = [data.family.residuals(data.outcome, eta, "deviance") for eta in self._training_eta(coefs)]
        residuals = np.vstack(by_lambda).T
        return residuals[:, 0] if drop and len(lams) == 1 else residuals

    @strict
    def logLik(self, df_method: str = "default", REML: bool = False) -> LogLik:
        """Return the log-likelihood of each fit, with its degrees of freedom.

        Parameters
        ----------
        df_method : {"default", "active"}, default "default"
            Whether to take the fit's `df`, or count the nonzero coefficients. They differ only for a `Grpreg`.
        REML : bool, default False
            For least squares, whether to estimate the variance over n - df, and not over n.

        Returns
        -------
        LogLik
            The fields ``value`` and ``df``, each with an entry for each lambda.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog, lambda_=[5, 1]).logLik().value.round(1)
        array([-63.1, -52.9])
        """
        df_method = match_choice("df_method", df_method, ("default", "active"))
        df = self._active_df() if df_method == "active" else self.df
        if self.family == "gaussian":
            residual_df = self.n - df if REML else self.n
            with np.errstate(all="ignore"):
                value = -self.n / 2 * np.log(2 * np.pi * self.deviance / residual_df) - residual_df / 2
            return LogLik(value, df + 1)  # the variance is a parameter too
        if REML:
            raise ArgumentError('REML needs family="gaussian".')
        likelihood = self._data.family.likelihood
        assert likelihood is not None
        saturated = likelihood.saturated_loglike(self._data.outcome, 1.0)
        return LogLik(saturated - self._fits.deviances / 2, df)

    def AIC(self, k: float = 2.0) -> Array:
        """Return Akaike's criterion for each fit, ``k * df - 2 * logLik``.

        Parameters
        ----------
        k : float, default 2
            The cost of each parameter.

        Returns
        -------
        ndarray of shape (lambdas,)
            Smaller is better.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog, lambda_=[5, 1]).AIC().round(1)
        array([132.2, 113.7])
        """
        loglike, df = self.logLik()
        return k * df - 2 * loglike

    def BIC(self) -> Array:
        """Return the Bayesian information criterion for each fit, ``log(n) * df - 2 * logLik``.

        Returns
        -------
        ndarray of shape (lambdas,)
            Smaller is better. n is the number of rows, for Cox too.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog, lambda_=[5, 1]).BIC().round(1)
        array([135.3, 117.9])
        """
        return self.AIC(k=np.log(self.n))

    def mfdr(self) -> pd.DataFrame:
        """Estimate the marginal false discovery rate along an ncvreg path, like R's ``mfdr``.

        That is the expected share of the selected columns that are independent of the response. It is somewhat too
        large if such columns are correlated with each other.

        Returns
        -------
        DataFrame
            For each lambda: "EF", the expected number of false discoveries; "S", the number of penalized columns
            that are selected; and their ratio "mFDR".

        References
        ----------
        Breheny, P. (2019). Marginal false discovery rates for penalized regression models. *Biostatistics* 20(2).

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog, lambda_=[5, 1]).mfdr()["mFDR"].round(2).to_dict()
        {5.0: 0.0, 1.0: 0.24}
        """
        self._require_ncvreg("mfdr")
        levels = self.alpha * self.penalty_factor
        return false_discovery.path_rates(self._data, self.lambda_, self._coefs, self.deviance, levels)

    def _local_rates(
        self, lambda_: ArrayLike | None, which: ArrayLike | None, sigma: float | None, method: str
    ) -> tuple[float, false_discovery.LocalMfdr]:
        """Return one lambda, and the local false discovery rates there."""
        self._require_ncvreg("A local false discovery rate")
        if method == "ashr":
            raise ArgumentError('method="ashr" needs R\'s package of that name. Only "kernel" is supported.')
        match_choice("method", method, ["kernel"])
        lams, coefs = self._fits_at(lambda_, which)
        if len(lams) != 1:
            raise ArgumentError("Local false discovery rates are those of one fit. Pass a single lambda_ or which.")
        if paths.outside_grid(self.lambda_, lams)[0]:
            deviance = self._data.sample.deviance(coefs)
        else:
            deviance = float(np.interp(-lams[0], -self.lambda_, self.deviance))  # as R does
        return float(lams[0]), false_discovery.local_rates(self._data, coefs, deviance, self.penalty_factor, sigma)

    @strict
    def summary(
        self,
        lambda_: float | None = None,
        which: int | None = None,
        number: float | None = None,
        cutoff: float | None = None,
        sort: bool = True,
        sigma: float | None = None,
        *,
        method: str = "kernel",
    ) -> NcvregSummary:
        """List the columns of one ncvreg fit with their local false discovery rates, like R's ``summary``.

        A column's rate is roughly the chance that it is independent of the response; see `local_mfdr`.

        Parameters
        ----------
        lambda_ : float, optional
            The lambda of the fit.
        which : int, optional
            Its position on the grid, from zero, in place of a lambda.
        number : int or inf, optional
            List this many columns with the least rates, and not the selected ones.
        cutoff : float, optional
            List the columns whose rate is at most this, and not the selected ones.
        sort : bool, default True
            Whether the rows go by their rates, and not in the columns' order.
        sigma : float, optional
            For least squares, the SD of the noise. By default it is estimated from the fit's residuals.
        method : {"kernel"}, default "kernel"
            As in `local_mfdr`.

        Returns
        -------
        NcvregSummary
            It prints as R's summary does, and holds the table.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog).summary(lambda_=1).table["z"].round(1).to_dict()
        {'AIRFLOW': 9.0, 'WATERTEMP': 6.0}
        """
        lam, (penalized, unpenalized) = self._local_rates(lambda_, which, sigma, method)
        return NcvregSummary(
            penalty=self.penalty,
            model=self._model,
            n=self.n,
            p=self._data.p,
            lambda_=lam,
            nvars=int(np.count_nonzero(penalized["Estimate"]) + np.count_nonzero(unpenalized["Estimate"])),
            custom=number is not None or cutoff is not None,
            table=rows_to_show(penalized, number, cutoff, sort=sort),
            unpen_table=unpenalized if len(unpenalized) else None,
        )

    @strict
    def plot(self, *, log_l: bool = False, label: bool = False, norm: bool = False, ax: Axes | None = None) -> Axes:
        """Draw each coefficient against lambda, which decreases to the right.

        Parameters
        ----------
        log_l : bool, default False
            Whether the horizontal axis is the log of lambda.
        label : bool, default False
            Whether to name the curves.
        norm : bool, default False
            For a `Grpreg`, whether to draw the norm of each group in place of its coefficients.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> from statsmodels.datasets import stackloss
        >>> from penreg import r
        >>> data = stackloss.load_pandas()
        >>> r.ncvreg(data.exog, data.endog).plot(log_l=True).get_ylabel()
        'Coefficients'
        """
        ax = axes(ax)
        x, x_label = plots.decreasing_axis(ax, self.lambda_, log=log_l)
        curves = self._curves(norm)
        draw_paths(ax, x, curves.values, curves.label_of_curve, curves.labels, max_labels=MAX_LABELS if label else 0)
        ax.set(xlabel=x_label, ylabel="Group norms" if norm else "Coefficients")
        return ax

    def _curves(self, norm: bool) -> _PathCurves:
        if norm:
            raise ArgumentError("norm draws the norms of groups, and this fit has none.")
        return _PathCurves(self._coefs.slopes[:, 0], self._coefs.columns, self._data.names)


@explains_mistakes
class Grpreg(Ncvreg):
    """A path of fits with groups, as `grpreg`, `grpsurv` and `gBridge` return it.

    It has the fields and methods of `Ncvreg`, and adds `group`, `group_multiplier`, grpreg's own `df`, and the
    types "groups", "ngroups" and "norm" of `predict`. `select` chooses among its fits. The false discovery rates of
    `mfdr` and `summary` are for ncvreg alone.

    Attributes
    ----------
    lambda_, deviance, family, penalty, alpha, gamma, n
        As in `Ncvreg`.
    meta : ExpandedMatrix or None
        The splines, if X came from `expand_spline`. `predict` then takes the predictors, and expands them.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> fit = r.grpreg(data.exog, data.endog, group=["cooling", "cooling", "acid"])
    >>> fit.group_multiplier.round(2).to_dict()
    {'acid': 1.0, 'cooling': 1.41}
    >>> fit.predict(type="groups", lambda_=1)
    ['cooling']
    """

    _SUPPORT_TYPES = (*Ncvreg._SUPPORT_TYPES, "groups", "ngroups", "norm")

    def __init__(
        self,
        data: RModelData,
        problem: GrpregProblem,
        penalty: str,
        group_labels: pd.Index,
        meta: ExpandedMatrix | None,
    ) -> None:
        super().__init__(data, problem, penalty)
        self.meta = meta
        self._group_labels = group_labels
        self._group_of_column = problem.settings.group_of_column

    @property
    def group(self) -> pd.Index:
        """The label of each column's group."""
        return self._group_labels[self._group_of_column]

    @property
    def group_multiplier(self) -> pd.Series:
        """The multiplier of each group's penalty, by label, without the unpenalized group 0."""
        multipliers = pd.Series(self._problem.multipliers, self._group_labels)
        return multipliers.drop(list(UNPENALIZED_LABELS), errors="ignore")

    @property
    def df(self) -> Array:
        """The effective number of parameters at each lambda, in which a shrunken coefficient counts for less."""
        return self._effective_df

    @cached_property
    def _effective_df(self) -> Array:
        df = self._problem.df(self._fits)
        settings = self._problem.settings
        starts_empty = settings.grid is None and settings.multipliers.all() and self.penalty != "gBridge"
        if self.family != "gaussian" and starts_empty:
            df[0] = 0.0  # at the top of a GLM's own grid, R does not count even the intercept
        return df

    def _as_fitted(self, new: Any) -> Any:
        return new if self.meta is None or new is None else self.meta._expand(new)

    def _describe_support(self, type: str, lams: Array, coefs: Coefs) -> Any:
        if type in Ncvreg._SUPPORT_TYPES:
            return super()._describe_support(type, lams, coefs)
        norms = group_norms(coefs, self._group_of_column)
        if type == "norm":
            return _drop_single_column(pd.DataFrame(norms.T, self._group_labels, pd.Index(lams, name="lambda")))
        if type == "ngroups":
            return _drop_single_lambda(np.count_nonzero(norms, axis=1))
        return _drop_single_lambda([list(self._group_labels[nonzero]) for nonzero in norms > 0])

    def _curves(self, norm: bool) -> _PathCurves:
        labels = [str(label) for label in self._group_labels]
        if norm:
            return _PathCurves(group_norms(self._coefs, self._group_of_column), np.arange(len(labels)), labels)
        return _PathCurves(self._coefs.slopes[:, 0], self._group_of_column[self._coefs.columns], labels)


def _drop_single_column(table: pd.DataFrame) -> pd.DataFrame | pd.Series:
    return table.iloc[:, 0] if table.shape[1] == 1 else table


def _drop_single_lambda(by_lambda: list[Any] | Array) -> Any:
    return by_lambda[0] if len(by_lambda) == 1 else by_lambda
