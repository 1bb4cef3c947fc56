"""The three objects that users hold: a `Model`, its `Path` and their `Results`.

Each leads to the other two, so they share a module. They read arguments and label answers; the work is done below.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.data.automatic_family import is_automatic
from penreg.data.snapshot import snapshot
from penreg.errors import check_choice, check_count, check_number
from penreg.families import Family, as_family
from penreg.penalties import Penalty, PenaltyLike, as_penalty
from penreg.results import tables
from penreg.results.base import BaseResults
from penreg.results.canvas import Axes
from penreg.results.conformal import CrossConformal
from penreg.results.extra_params import settled
from penreg.results.fitting import FitRequest, fit_at, fit_regression, select_fit
from penreg.results.path import BasePath
from penreg.results.plots.path import plot_path
from penreg.results.plots.rows import plot_residuals
from penreg.results.procedure import Procedure
from penreg.results.proportional_hazards import check_proportional_hazards
from penreg.results.refit_design import new_refit_design, refit_design
from penreg.results.regression import Regression
from penreg.results.result_table import ResultTable
from penreg.results.rule_comparison import Rules, compare_rules
from penreg.results.solved_fit import SolvedFit
from penreg.results.solved_path import SolvedPath, solve_path
from penreg.results.source import (
    FrameReader,
    ModelSource,
    array_reader,
    check_one_way,
    formula_reader,
    matrices_reader,
    read_labels,
)
from penreg.results.validation import ValidationResults, validate
from penreg.selection import Auto, Rule, as_rule
from penreg.selection.perturbation import Draws

WEIGHT_TYPES = ("sampling", "precision", "frequency")


@explains_mistakes
class Model:
    r"""A penalized regression, before it is fitted.

    It minimizes the family's loss, averaged over the weights, plus a penalty of strength lam:

    .. math:: \frac{\sum_i w_i \, \ell(y_i, b_0 + x_i^\top b)}{\sum_i w_i} + P_\lambda(b).

    Parameters
    ----------
    formula : str or formulaic.Formula
        As in R or statsmodels, such as ``"y ~ C(region) + x1*x2"``.
    data : DataFrame
        pandas, polars, Arrow, Dask, or a dict of columns. It is not modified, and editing it later does not
        change the model. A list of imputed tables gives one model for all of them, and pooled inference.
    family : str or family, default "auto"
        A name, such as "gaussian", "binomial", "poisson" or "cox", an object from `penreg.families`, or a
        statsmodels family with any link. "auto" is Gaussian for numbers and booleans, Cox for ``Surv()``, binomial
        for two labels, ordinal for an ordered category of more, and multinomial for other labels.
    penalty : str, Penalty or mapping, default "auto"
        An object from `penreg.penalties`, or its name, such as "lasso". "auto" is strong heredity if an interaction
        comes with a parent, else the group lasso if a term has several columns, else the lasso. A mapping, such as
        ``{"region": "fused_levels"}``, gives terms their own; its key "." sets the rest, which is otherwise "auto".
    weights : str or array_like, optional
        A column's name, or a weight for each row.
    weight_type : {"sampling", "precision", "frequency"}, optional
        The first two, which are treated alike and are the default, say only how rows weigh against one another.
        Frequency weights count rows. The weights of a binomial proportion are its trials.
    offset : str or array_like, optional
        A column's name, or a value for each row, that is added to the linear predictor.
    cluster : str or array_like, optional
        A column's name, or a label for each row, if rows with one label may be correlated. It governs the choice of
        lam, folds, resamples and standard errors. ``cluster(state)`` in the formula says the same.
    penalty_factor : mapping, optional
        Multiplies a term's penalty: 0 keeps it in, and infinity keeps it out.
    groups : mapping, optional
        Joins terms, as in ``{"smoking": ["packs", "years"]}``.
    bounds : mapping or pair, optional
        ``(lower, upper)`` for a term's coefficients, or for all slopes; None is no bound.
    standardize : bool, default True
        Whether to penalize each coefficient times its column's SD.
    missing : {"auto", "drop", "raise", "indicator"}, default "auto"
        What to do with incomplete rows. "auto" drops them, but warns if the predictors cost over a tenth of the
        rows, and refuses if they cost over half. "indicator" keeps them, in prediction too: a factor gets a level
        for missing, and a number gets its training median and an indicator in the same term.
    labels : mapping, optional
        The columns that cross-validation will need, as in ``{"groups": "patient"}``; they stay out of ``.``.
        Only identifiers that would be refused as predictors need this, and `penreg.fit` passes it by itself.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> model = penreg.Model("STACKLOSS ~ AIRFLOW * WATERTEMP", stackloss.load_pandas().data)
    >>> model
    <Model: gaussian, strong heredity, 21 rows, 3 columns>
    >>> model.fit(lam=5).selected
    ['AIRFLOW', 'WATERTEMP']
    """

    def __init__(
        self,
        formula: Any,
        data: Any,
        *,
        family: Any = "auto",
        penalty: PenaltyLike = "auto",
        weights: str | ArrayLike | None = None,
        weight_type: str | None = None,
        offset: str | ArrayLike | None = None,
        cluster: str | ArrayLike | None = None,
        penalty_factor: Any = None,
        groups: Any = None,
        bounds: Any = None,
        standardize: bool = True,
        missing: str = "auto",
        labels: Mapping[str, Any] | None = None,
    ) -> None:
        given_family = None if is_automatic(family) else as_family(family)
        check_one_way(cluster)
        given_penalty = None if is_automatic(penalty) else as_penalty(penalty)
        # The other constructors bring a reader of their own in place of a formula.
        reader = formula if isinstance(formula, FrameReader) else formula_reader(formula, data, given_family, missing)
        self._source = ModelSource(
            read=reader.read,
            sparse=reader.sparse,
            extras=snapshot({"weights": weights, "offset": offset, "cluster": cluster}) | read_labels(labels),
            weight_type=None if weight_type is None else check_choice("weight_type", weight_type, WEIGHT_TYPES),
            groups=snapshot(groups),
            penalty_factor=snapshot(penalty_factor),
            bounds=snapshot(bounds),
            standardize=standardize,
            automatic_family=given_family is None,
        )
        self._regression = self._source.regression(given_family, given_penalty, warned=set())

    @classmethod
    def from_arrays(
        cls,
        endog: Any,
        exog: Any,
        *,
        intercept: bool = True,
        family: Any = "auto",
        penalty: PenaltyLike = "auto",
        weights: str | ArrayLike | None = None,
        weight_type: str | None = None,
        offset: str | ArrayLike | None = None,
        cluster: str | ArrayLike | None = None,
        penalty_factor: Any = None,
        groups: Any = None,
        bounds: Any = None,
        standardize: bool = True,
        missing: str = "auto",
    ) -> Self:
        """Make a model of a response and a design, with no formula.

        Parameters
        ----------
        endog : array_like
            The response. For survival, it has the columns (time, event) or (start, stop, event), or is a record
            array as in scikit-survival, whose fields may come in either order.
        exog : ndarray, DataFrame or sparse matrix
            The design, without a column of ones. An array is not copied.
        intercept : bool, default True
            Whether to fit an intercept.
        family, penalty, weights, weight_type, offset, cluster, bounds, standardize, missing
            As for `Model`.
        penalty_factor : mapping or array_like, optional
            As for `Model`, or a number for each column.
        groups : mapping or array_like, optional
            As for `Model`, or a label for each column.

        Returns
        -------
        Model
            Each column, or each group of them, is a term.

        Examples
        --------
        >>> import numpy as np
        >>> import penreg
        >>> random = np.random.default_rng(0)
        >>> X = random.normal(size=(100, 20))
        >>> y = X[:, 0] - X[:, 1] + random.normal(size=100)
        >>> penreg.Model.from_arrays(y, X).fit().selected
        ['x1', 'x2']
        """
        return cls(
            array_reader(endog, exog, intercept, missing),
            data=None,
            family=family,
            penalty=penalty,
            weights=weights,
            weight_type=weight_type,
            offset=offset,
            cluster=cluster,
            penalty_factor=penalty_factor,
            groups=groups,
            bounds=bounds,
            standardize=standardize,
        )

    @classmethod
    def from_matrices(
        cls,
        matrices: Any,
        *,
        data: Any = None,
        family: Any = "auto",
        penalty: PenaltyLike = "auto",
        weights: str | ArrayLike | None = None,
        weight_type: str | None = None,
        offset: str | ArrayLike | None = None,
        cluster: str | ArrayLike | None = None,
        penalty_factor: Any = None,
        groups: Any = None,
        bounds: Any = None,
        standardize: bool = True,
        missing: str = "auto",
    ) -> Self:
        """Make a model of a response and a design that formulaic has built.

        Terms and their ancestors come from the matrices' ``model_spec``, through which new data is coded.

        Parameters
        ----------
        matrices : formulaic.ModelMatrices
            What ``formulaic.model_matrix`` returns, with pandas, NumPy or sparse output. Its column for the
            intercept is taken out, and is not penalized.
        data : DataFrame, optional
            The table that the matrices were built from. With it, weights, offsets and folds may name its columns,
            or have a value for each of its rows although formulaic dropped some.
        family, penalty, weights, weight_type, offset, cluster, penalty_factor, groups, bounds, standardize, missing
            As for `Model`.

        Returns
        -------
        Model
            Its results can be pickled, but not saved.

        Examples
        --------
        >>> import formulaic
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> matrices = formulaic.model_matrix("STACKLOSS ~ AIRFLOW * WATERTEMP", stackloss.load_pandas().data)
        >>> penreg.Model.from_matrices(matrices)
        <Model: gaussian, strong heredity, 21 rows, 3 columns>
        """
        return cls(
            matrices_reader(matrices, data, missing),
            data=None,
            family=family,
            penalty=penalty,
            weights=weights,
            weight_type=weight_type,
            offset=offset,
            cluster=cluster,
            penalty_factor=penalty_factor,
            groups=groups,
            bounds=bounds,
            standardize=standardize,
        )

    def _with_penalty(self, penalty: PenaltyLike) -> Self:
        """Return the model with another penalty, which shares this one's design."""
        return self._with(self._source, self._regression.with_penalty(as_penalty(penalty)))

    def _with_labels(self, labels: Mapping[str, Any]) -> Self:
        """Return the model with labels, such as folds, that are dropped with its rows and stay out of '.'."""
        if self._source.has_labels(labels):
            return self
        source = self._source.with_labels(labels)
        given_penalty = None if self._regression.automatic_penalty else self.penalty
        return self._with(source, source.regression(self.family, given_penalty, self._regression.warned))

    def _with_family_of(self, regression: Regression) -> Self:
        """Return the model with the extra parameters of one of its own paths or fits."""
        return self._with(self._source, regression) if self.family.extra_params else self

    def _with(self, source: ModelSource, regression: Regression) -> Self:
        """Return a variant of the model, or the model itself if it already has that regression."""
        if regression is self._regression:
            return self
        other = copy.copy(self)
        other._source = source
        other._regression = regression
        vars(other).pop("exog", None)  # its rows may differ
        return other

    @property
    def family(self) -> Family:
        """The family; for "auto", the one that the response calls for."""
        return self._regression.family

    @property
    def penalty(self) -> Penalty:
        """The penalty; for "auto", the one that the terms call for."""
        return self._regression.penalty

    @property
    def weight_type(self) -> str | None:
        """What the weights were said to mean."""
        return self._regression.weight_type

    @property
    def formula(self) -> str | None:
        """The formula, if the model has one."""
        return self._regression.dataset.frame.spec.formula

    @property
    def endog(self) -> Array:
        """The response on the complete rows; classes are numbered from zero."""
        return tables.response_array(self._regression)

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of `exog`."""
        return self._regression.exog_names

    @cached_property
    def exog(self) -> Array | scipy.sparse.csc_array:
        """The raw design on the complete rows, any intercept first; sparse only if it was given so."""
        return tables.design_matrix(self._regression, self._source.sparse)

    @property
    def terms(self) -> pd.DataFrame:
        """Each term's columns, parents and penalty factor, and its group if any were joined."""
        return tables.structure_table(self._regression)

    def path(
        self,
        lam: ArrayLike | None = None,
        *,
        n_lam: int = 100,
        lam_min_ratio: float | None = None,
        tol: float | None = None,
    ) -> Path:
        """Fit the model along a grid of lams.

        A family's extra parameters, if it has any, are held at their values in the default fit. A fit that is taken
        from the path has them estimated again.

        Parameters
        ----------
        lam : array_like, optional
            The grid, in any order. By default it is log-spaced from lam_max, and ends at saturation. A rule
            whose best fit is the last extends it, unless `lam_min_ratio` is given.
        n_lam : int, default 100
            The length of the default grid.
        lam_min_ratio : float, optional
            The last lam over lam_max: by default 1e-4, or 1e-2 with fewer rows than columns.
        tol : float, optional
            The optimality conditions hold to ``min(tol * lam_max, 0.1 * lam)``; by default 1e-4.

        Returns
        -------
        Path
            The coefficients and criteria at each lam.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> path = penreg.Model("STACKLOSS ~ .", stackloss.load_pandas().data).path([10, 5, 0.1])
        >>> path.table()["nonzero"].tolist()
        [0, 2, 3]
        """
        model = self.fit().model if self.family.extra_params else self
        solved = solve_path(model._regression, lam, n_lam, lam_min_ratio, tol)
        solved.check_separation()
        return Path(model, solved)

    def fit(
        self,
        lam: ArrayLike | None = None,
        *,
        select: Rule | str = "auto",
        grid: Mapping[str, Any] | None = None,
        relax: bool | None = None,
    ) -> Results:
        """Fit the model exactly at one lam, which is given or chosen.

        Parameters
        ----------
        lam : float or array_like, optional
            The strength of the penalty, or a grid to choose it from. By default it is chosen from the whole path.
        select : str or Rule, default "auto"
            How to choose; see `penreg.selection`. "auto" is EBIC of unpenalized refits, which aims at the
            true terms. "cv" aims at the least prediction error, and keeps more.
        grid : mapping, optional
            Values to try for the penalty's other parameters, such as ``{"l1_ratio": [0.2, 0.5, 1]}``.
        relax : bool, optional
            Whether to estimate the selected model again, with only the shrinkage that the data ask for. By default
            that is done if the rule scores refits, as "auto" does. Under cross-validation, True tunes glmnet's blend
            of each fit and its unpenalized refit together with lam.

        Returns
        -------
        Results
            The fit, with how lam was chosen in `selection`.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> model = penreg.Model("STACKLOSS ~ .", stackloss.load_pandas().data)
        >>> model.fit(select="bic").selection.description
        'BIC'
        """
        request = FitRequest(lam=snapshot(lam), rule=as_rule(select), grid=snapshot(grid), relax=relax)
        model = self._with_labels(request.rule.extras())
        fit = fit_regression(model._regression, request)
        # Fitting may have tuned the penalty's other parameters, or estimated the family's.
        return Results(model._with(model._source, fit.regression), fit, request)

    def __repr__(self) -> str:
        regression = self._regression
        shape = f"{regression.dataset.sample.tally.nobs:,} rows, {len(regression.structure.names):,} columns"
        return f"<Model: {self.family.title}, {self.penalty.title}, {shape}>"


@explains_mistakes
class Path(BasePath["Results"]):
    """A model's fits at decreasing lams, as `Model.path` returns them.

    Attributes
    ----------
    model : Model
        The model.
    penalty : Penalty
        Its penalty.
    kkt : ndarray
        The largest violation of the optimality conditions at each lam, relative to lam_max.
    converged : bool
        Whether every fit reached its accuracy.
    stop_reason : str or None
        Why the path ended before its grid did.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> path = penreg.Model("STACKLOSS ~ .", stackloss.load_pandas().data).path()
    >>> path.at(path.lam_max / 2).selected
    ['AIRFLOW', 'WATERTEMP']
    """

    def __init__(self, model: Model, solved: SolvedPath) -> None:
        fits = solved.solution.fits
        self.model = model
        self.penalty: Penalty = model.penalty
        self.kkt: Array = fits.kkt
        self.converged: bool = solved.converged
        self.stop_reason: str | None = fits.reason
        self._solved = solved

    @property
    def lam(self) -> Array:
        return self._solved.lams

    @property
    def lam_max(self) -> float:
        """The smallest lam at which nothing penalized is selected."""
        return self._solved.solution.solver.lam_max

    @cached_property
    def params(self) -> pd.DataFrame:
        """The coefficients, a row for each lam; with several outputs, columns go by output and then by name."""
        return self._solved.params()

    @property
    def thresholds(self) -> pd.DataFrame:
        """An ordinal model's thresholds, a row for each lam."""
        return self._solved.predictor.threshold_table().set_axis(self._solved.index)

    def table(self) -> pd.DataFrame:
        """Describe each fit.

        Returns
        -------
        DataFrame
            For each lam: the numbers of `terms` and `nonzero` slopes, `df`, `deviance`, `llf`, `aic`, `bic`, `ebic`,
            `gcv` and `kkt`.
        """
        return self._solved.table()

    def at(self, lam: float, *, relax: bool = False) -> Results:
        """Fit exactly at any lam, on the grid or off it.

        Parameters
        ----------
        lam : float
            The strength of the penalty.
        relax : bool, default False
            Whether to estimate the selected model again, as `Model.fit` describes.

        Returns
        -------
        Results
            The fit.
        """
        lam = check_number("lam", lam, 0)
        request = FitRequest(lam=lam, rule=Auto(), grid=None, relax=relax)
        fit = settled(fit_at(self._solved, lam, relax))
        return Results(self.model._with_family_of(fit.regression), fit, request, self)

    def select(self, rule: Rule | str = "auto", *, relax: bool | None = None) -> Results:
        """Fit exactly at the lam that a rule chooses.

        Parameters
        ----------
        rule : Rule or str, default "auto"
            A rule from `penreg.selection`, or its name.
        relax : bool, optional
            As for `Model.fit`.

        Returns
        -------
        Results
            The fit. If the last lam of a default grid wins, its `path` goes further than this one.
        """
        rule = as_rule(rule)
        path = self._for_rule(rule)
        fit = settled(select_fit(path._solved, rule, relax))
        was_extended = fit.path is not path._solved
        request = FitRequest.on_path(path._solved, rule, relax)
        return Results(path.model._with_family_of(fit.regression), fit, request, None if was_extended else path)

    def _for_rule(self, rule: Rule) -> Path:
        """Return this path on a model that holds the rule's labels, such as its folds."""
        model = self.model._with_labels(rule.extras())
        if model is self.model:
            return self
        return Path(model, self._solved.for_regression(model._regression))

    def compare(self, rules: Rules | None = None) -> pd.DataFrame:
        """Show what each of several rules would choose.

        Parameters
        ----------
        rules : list or mapping, optional
            Rules or their names, or labels mapped to them. By default, all that have a name and apply to the model.

        Returns
        -------
        DataFrame
            For each rule: `lam`, `df`, the share of the deviance explained, and the terms selected.
        """
        return compare_rules(self._solved.regression, rules, lambda rule: self.select(rule)._record)

    def generalized_df(
        self, select: Rule | str | None = None, *, n_draws: int = 100, seed: int = 0, n_jobs: int | None = None
    ) -> pd.Series | float:
        r"""Estimate Ye's degrees of freedom from fits to perturbed responses.

        .. math:: \sum_i \frac{\partial \hat\mu_i}{\partial y_i}, \quad \text{less the intercept's.}

        Parameters
        ----------
        select : Rule or str, optional
            A rule, whose choice of lam is then counted as well.
        n_draws : int, default 100
            How many perturbed responses to fit.
        seed : int, default 0
            Of the perturbations.
        n_jobs : int, optional
            As in joblib; it does not change the result.

        Returns
        -------
        Series or float
            A value for each lam or, with `select`, one number.

        References
        ----------
        Ye (1998), On measuring and correcting the effects of data mining and model selection.
        """
        rule = None if select is None else as_rule(select)
        path = self if rule is None else self._for_rule(rule)
        df = path._solved.generalized_df(rule, Draws(n_draws, seed, n_jobs))
        return pd.Series(df, path._index, name="generalized_df") if rule is None else float(df[0])

    def predict(
        self, new: Any = None, which: str = "mean", *, unseen: str = "raise", offset: Any = None, random: bool = True
    ) -> pd.DataFrame:
        """Predict by every fit.

        Parameters
        ----------
        new, which, unseen, offset, random
            As for `Results.predict`.

        Returns
        -------
        DataFrame
            A row for each row of `new`, and a column for each lam and, within it, each output.
        """
        return self._solved.predict(new, which, unseen, offset, random)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the standardized coefficients against lam, coloured and labelled by term.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_path(self._solved, ax)

    @property
    def _title(self) -> str:
        return self.penalty.title

    def __repr__(self) -> str:
        if not self.stop_reason:
            return super().__repr__()
        return f"{super().__repr__().removesuffix('>')}; ended early, as {self.stop_reason}>"


@explains_mistakes
class Results(BaseResults):
    """The exact fit of a model at one lam, or the relaxed fit of what that selects.

    `penreg.fit`, `Model.fit`, `Path.at` and `Path.select` return it. It keeps the training rows, and computes each
    statistic from them on first use.

    Attributes
    ----------
    model : Model
        The model, with any parameters of its penalty or family that fitting settled.

    See Also
    --------
    penreg.load : Read a model that `save` wrote.
    penreg.compare : Report several fits side by side.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> res = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data)
    >>> res.selected
    ['AIRFLOW', 'WATERTEMP']
    >>> round(res.rsquared, 2)
    0.91
    >>> res.relaxed, res.penalized.relaxed
    (True, False)
    """

    _record: SolvedFit

    def __init__(self, model: Model, record: SolvedFit, request: FitRequest, path: Path | None = None) -> None:
        super().__init__(record)
        self.model = model
        self._request = request
        self._path = path
        self._conformal: dict[tuple[int, int], CrossConformal] = {}

    @property
    def path(self) -> Path:
        """The path that lam was chosen from; if lam was given, the default path.

        Where the default rule did not need all of it, the rest is solved on first use.
        """
        if self._path is None:
            solved = self._record.path
            if solved is None or not solved.is_whole:
                solved = solve_path(self._record.regression)
            self._path = Path(self.model._with_family_of(solved.regression), solved)
        return self._path

    @cached_property
    def _unrelaxed(self) -> Self:
        solved = self._record.path
        path = self.path if solved is not None and solved.is_whole else self._path
        penalized = self._record.penalized
        return type(self)(self.model._with_family_of(penalized.regression), penalized, self._request, path)

    @property
    def _procedure(self) -> Procedure:
        """How this fit was made, so that resamples can be fitted in the same way."""
        return Procedure(self.model._source, self._record.regression, self._request, penalized=not self.relaxed)

    def validate(
        self,
        method: str = "cv",
        *,
        folds: int = 10,
        repeats: int | None = None,
        time: float | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> ValidationResults:
        """Estimate how well the model predicts new rows, by repeating all of its fitting in resamples.

        Each resample learns its own medians and knots, chooses its own lam, and selects its own terms. Clusters, the
        groups of a cross-validation or else of the first random effect, and the imputations of one subject stay
        together.

        Parameters
        ----------
        method : {"cv", "bootstrap"}, default "cv"
            Repeated cross-validation, or Harrell's bootstrap of the optimism. The bootstrap stays too optimistic
            where a model can nearly fit its rows exactly.
        folds : int, default 10
            Of cross-validation. With fewer rows or clusters, each is a fold.
        repeats : int, optional
            How often to draw the folds, by default 5 times; or how many bootstrap resamples, by default 200.
        time : float, optional
            For survival, the time at which to take the Brier score and to plot calibration.
        seed : int, default 0
            Of the resamples.
        n_jobs : int, optional
            As in joblib; it does not change the result.

        Returns
        -------
        ValidationResults
            Apparent and validated metrics with standard errors, the terms' frequencies, and a calibration plot.

        References
        ----------
        Harrell, Lee and Mark (1996), Multivariable prognostic models: issues in developing models, evaluating
        assumptions and adequacy, and measuring and reducing errors.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> res = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data)
        >>> mse = res.validate(repeats=1).table().loc["mse"]
        >>> bool(mse["validated"] > mse["apparent"])
        True
        """
        return validate(
            self._record, self._procedure, method, folds=folds, repeats=repeats, time=time, seed=seed, n_jobs=n_jobs
        )

    def predict_interval(
        self,
        new: Any,
        alpha: float = 0.05,
        *,
        unseen: str = "raise",
        offset: Any = None,
        weights: Any = None,
        folds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        r"""Predict new responses with intervals or, for classes, with sets, by cross-conformal prediction.

        All of the fitting is repeated without each fold. If row :math:`i` has the Pearson residual :math:`r_i` under
        the fit :math:`\hat\mu_{-i}` that left it out, the limits at :math:`x` are the :math:`\alpha / 2` and
        :math:`1 - \alpha / 2` quantiles of

        .. math:: \hat\mu_{-i}(x) + r_i \sqrt{V(\hat\mu_{-i}(x))}.

        They cover on average over rows like the training rows, whether or not the model is right. The folds' fits
        are kept for later calls.

        Parameters
        ----------
        new : DataFrame or array_like
            The rows to predict.
        alpha : float, default 0.05
            The share of responses that may be missed. It needs ``1 / alpha - 1`` training rows.
        unseen, offset
            As for `predict`.
        weights : str, float or array_like, optional
            The new rows' precision weights, or the trials of their proportions. By default the model's column of
            weights, if `new` has it.
        folds : int, default 10
            With fewer rows or clusters, each is a fold.
        seed : int, default 0
            Of the folds.
        n_jobs : int, optional
            As in joblib; it does not change the result.

        Returns
        -------
        DataFrame
            For each row of `new`: the `prediction`, and its `lower` and `upper` limits; several responses have these
            each. For classes, the likeliest as `prediction`, and in `set` a tuple of all that are plausible.

        References
        ----------
        Vovk (2015), Cross-conformal predictors.

        Barber, Candès, Ramdas and Tibshirani (2021), Predictive inference with the jackknife+.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> res = penreg.fit("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data)
        >>> res.predict_interval({"AIRFLOW": [60]}, alpha=0.2).columns.tolist()
        ['prediction', 'lower', 'upper']
        """
        alpha = check_number("alpha", alpha, 0, 1, ends="()")
        key = (check_count("folds", folds, 2), check_count("seed", seed, 0))
        if key not in self._conformal:
            self._conformal[key] = CrossConformal(self._procedure, folds, seed, n_jobs)
        return self._conformal[key].predict(self._record.predictor, new, alpha, unseen, offset, weights)

    def design(self, new: Any = None, *, whole_terms: bool = True, unseen: str = "raise") -> pd.DataFrame:
        """Code rows as the columns of `refit`, so that its results can predict them.

        Parameters
        ----------
        new : DataFrame or array_like, optional
            By default, the rows that `refit` fits.
        whole_terms : bool, default True
            As it was given to `refit`.
        unseen : str, default "raise"
            As for `predict`.

        Returns
        -------
        DataFrame
            Any intercept and the selected columns, for each row of `new`; NaN where an input is missing.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> res = penreg.fit("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data)
        >>> res.refit().predict(res.design({"AIRFLOW": [50, 80]})).round(1).tolist()
        [6.9, 37.5]
        """
        if new is None:
            return refit_design(self._record, whole_terms)
        return new_refit_design(self._record, new, whole_terms, unseen)

    @cached_property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted means of the complete rows; for imputed tables, each subject's mean over them."""
        return self.predict()

    def residuals(self, kind: str = "default") -> pd.Series | pd.DataFrame:
        """Compute residuals as statsmodels defines them.

        Parameters
        ----------
        kind : str, default "default"
            "response", "pearson", "deviance", "working" or "anscombe"; for Cox, "martingale" or "deviance".
            The default is the response less its fitted mean, or for Cox the martingale residual.

        Returns
        -------
        Series or DataFrame
            On the index of the complete rows. Several classes or responses have a column each.
        """
        return self._record.residuals(kind)

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """The response less its fitted mean; for Cox, the martingale residuals."""
        return self.residuals()

    @property
    def resid_response(self) -> pd.Series | pd.DataFrame:
        """The response less its fitted mean; for binomial trials, as a count."""
        return self.residuals("response")

    @property
    def resid_pearson(self) -> pd.Series | pd.DataFrame:
        """The response residuals, each over the SD that its fitted mean implies."""
        return self.residuals("pearson")

    @property
    def resid_deviance(self) -> pd.Series | pd.DataFrame:
        """The signed square root of each row's part of the deviance."""
        return self.residuals("deviance")

    @property
    def resid_working(self) -> pd.Series | pd.DataFrame:
        """The response residuals on the scale of the linear predictor."""
        return self.residuals("working")

    @property
    def resid_anscombe(self) -> pd.Series | pd.DataFrame:
        """The residuals on the scale that makes the response most nearly normal."""
        return self.residuals("anscombe")

    @property
    def resid_martingale(self) -> pd.Series | pd.DataFrame:
        """For Cox, each row's events less their expected number."""
        return self.residuals("martingale")

    def check_proportional_hazards(self) -> ResultTable:
        """Test whether a Cox model's hazard ratios are constant over time, as R's ``cox.zph`` does.

        Returns
        -------
        ResultTable
            A DataFrame of `chisq`, `df` and `p_value`, with a row for each selected term and one for them all.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import heart
        >>> res = penreg.fit("Surv(survival, censors) ~ age", heart.load_pandas().data, lam=0)
        >>> res.check_proportional_hazards()["df"].to_dict()
        {'age': 1, '(all terms)': 1}
        """
        return check_proportional_hazards(self._record)

    def plot_residuals(self, ax: Axes | None = None, *, kind: str | None = None) -> Axes:
        """Plot residuals against the fitted means or, for Cox, against the linear predictor.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        kind : str, optional
            As for `residuals`. By default Pearson's, or for Cox the martingale residuals.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_residuals(self._record, ax, kind or self.family.plotted_residuals)

    def save(self, path: str | os.PathLike[str], *, allow_functions: bool = False) -> None:
        # Most scripts never save, and need not import the file format.
        from penreg.io.saving import save

        save(self._record, path, allow_functions)
