"""What users can ask of any fitted regression, whether fresh or loaded from a file.

The methods here document their arguments, and hand the fit's record to the module that does the work.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.errors import ArgumentError, check_flag
from penreg.families import Family
from penreg.inference.stability import select_stably
from penreg.inference.targets import TermLabels
from penreg.penalties import Penalty
from penreg.results import tables
from penreg.results.canvas import Axes
from penreg.results.effects import find_effect
from penreg.results.inference import Inference
from penreg.results.levels import level_table
from penreg.results.plots.effects import plot_fit_effect
from penreg.results.plots.heredity import plot_heredity
from penreg.results.plots.rows import plot_survival
from penreg.results.plots.terms import plot_coefficients
from penreg.results.pooled import infer_pooled
from penreg.results.pooled_refit import refit_pooled
from penreg.results.random_effects import mode_tables, variance_components
from penreg.results.record import FitRecord
from penreg.results.report import Summary
from penreg.results.result_table import ResultTable
from penreg.results.scoring import score_new
from penreg.results.selection import Selection
from penreg.results.smooths import smooth_table
from penreg.results.solved_fit import SolvedFit
from penreg.results.stability import Stability
from penreg.results.statsmodels_fit import StatsmodelsResults
from penreg.results.summary import summarize
from penreg.selection.relaxing import Relaxation


class BaseResults(ABC):
    """The coefficients at one lam with their statistics: what `Results` and `SavedResults` share."""

    def __init__(self, record: FitRecord) -> None:
        self._record = record

    @property
    def family(self) -> Family:
        """The family, with any extra parameters at their estimates."""
        return self._record.family

    @property
    def penalty(self) -> Penalty:
        """The penalty, with any parameters that ``grid=`` chose."""
        return self._record.penalty

    @property
    def lam(self) -> float:
        """The strength of the penalty.

        The plug-in rule, and the default rule for clustered rows, give each term's penalty a weight of its own.
        Then ``path.at(lam)`` has those weights, and ``fit(lam=lam)`` does not.
        """
        return self._record.lam

    @property
    def selection(self) -> Selection | None:
        """How lam was chosen; None if it was given."""
        return self._record.selection

    @property
    def relaxed(self) -> bool:
        """Whether the selected model was estimated again."""
        return self._record.relaxed

    @property
    def relaxation(self) -> Relaxation | None:
        """The `ridge` or the `gamma` with which the selected model was estimated again; None if it was not."""
        return self._record.relaxation

    @property
    def penalized(self) -> Self:
        """The fit on the path at `lam`, which is this one unless it is relaxed."""
        return self._unrelaxed if self.relaxed else self

    @property
    @abstractmethod
    def _unrelaxed(self) -> Self:
        """The results of the record's penalized fit."""

    @cached_property
    def params(self) -> pd.Series | pd.DataFrame:
        """The coefficients on the original scale; with several classes or responses, a column for each.

        They are the fixed effects. `random_effects` has any others.
        """
        predictor = self._record.predictor.fixed
        return predictor.labelled(pd.DataFrame(predictor.params()[0].T, index=predictor.names))

    @property
    def thresholds(self) -> pd.Series:
        """An ordinal model's thresholds, each labelled by the classes that it parts, as in "low|mid"."""
        return self._record.predictor.threshold_table().iloc[0].rename(None)

    @property
    def smooths(self) -> pd.DataFrame:
        """For each smooth, its `shape`, which is "out", "linear" or "curved", and its `edf`.

        The effective degrees of freedom count the straight part too, as mgcv's do, so a line has one.
        A smooth by a factor has a row for each level.
        """
        return smooth_table(self._record.fixed)

    @property
    def variance_components(self) -> pd.Series:
        """The variance of each random effect, in the formula's order, and for least squares last the "Residual".

        The intercepts of ``(1 | g)`` are labelled "g", and the slopes of ``(0 + x | g)`` are "x | g".
        """
        return variance_components(self._record)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, the conditional modes: a row for each group, and a column for each effect."""
        return mode_tables(self._record)

    @property
    def selected(self) -> list[str]:
        """The labels of the terms in the model."""
        return self._record.selected

    @property
    def terms(self) -> pd.DataFrame:
        """For each term: whether it is selected, its columns, its nonzero coefficients and its effect.

        The effect is the SD of the term's part of the linear predictor, apart from what its ancestors explain.
        """
        return tables.term_table(self._record.fixed, np.arange(len(self._record.fixed.terms)))

    @property
    def fused(self) -> pd.DataFrame:
        """The sets of columns, or of a factor's levels, that a structured penalty has made equal."""
        return tables.fused_table(self._record.fixed)

    @property
    def nobs(self) -> int:
        """The number of rows used: complete, of positive weight, and counted by any frequency weights."""
        return self._record.statistics.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows with a missing value."""
        return self._record.statistics.n_dropped

    @property
    def df_model(self) -> float:
        """An estimate of Stein's degrees of freedom, without the intercept."""
        return self._record.statistics.df_model

    @property
    def df_resid(self) -> float:
        """The number of response values less all degrees of freedom."""
        return self._record.statistics.df_resid

    @property
    def llf(self) -> float:
        """The log-likelihood, as statsmodels defines it. It and its criteria are NaN if the family has none."""
        return self._record.statistics.llf

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return self._record.statistics.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        return self._record.statistics.bic

    @property
    def ebic(self) -> float:
        """The extended BIC."""
        return self._record.statistics.ebic

    @property
    def gcv(self) -> float:
        """Generalized cross-validation."""
        return self._record.statistics.gcv

    @property
    def deviance(self) -> float:
        """The deviance; for least squares, the weighted residual sum of squares."""
        return self._record.statistics.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept and any offset."""
        return self._record.statistics.null_deviance

    @property
    def rsquared(self) -> float:
        """The share of the null deviance that the model explains."""
        return self._record.statistics.rsquared

    @property
    def scale(self) -> float:
        """Pearson's estimate of the dispersion, or one if the family fixes it.

        For Huber's loss it is the square of the robust scale. For a quantile it is the sum of squared residuals
        over `df_resid`, which only describes their spread.
        """
        return self._record.statistics.scale

    @property
    def dispersion(self) -> float | None:
        """Pearson's estimate of the dispersion, even where `scale` is fixed at one; None if the family has none."""
        return self._record.dispersion

    @property
    def concordance(self) -> float | None:
        """Harrell's concordance of a Cox model on its training rows; None for other families."""
        return self._record.statistics.concordance

    @property
    def kkt(self) -> float:
        """The largest violation of the optimality conditions, relative to lam_max."""
        return self._record.status.kkt

    @property
    def converged(self) -> bool:
        """Whether this fit, and every fit made to choose it, reached its accuracy."""
        return self._record.status.converged

    def predict(
        self, new: Any = None, which: str = "mean", *, unseen: str = "raise", offset: Any = None, random: bool = True
    ) -> pd.Series | pd.DataFrame:
        """Predict the response for new data, or for the training rows.

        Only the inputs of selected terms, and of any offset, are read.

        Parameters
        ----------
        new : DataFrame or array_like, optional
            By default, the complete training rows. A Dask DataFrame gives a lazy result. A list of imputed tables
            gives the mean of their predictions.
        which : {"mean", "linear", "class"}, default "mean"
            "linear" includes the offset. For Cox it is not centred, and "mean" is the hazard relative to the
            training data's mean row.
        unseen : {"raise", "average", "reference", "nan"}, default "raise"
            What to do with a level that the training data lacked. "average" takes the mean of the linear
            predictor over the training levels, each weighted by its share of the training weight.
        offset : array_like, optional
            Needed if the model's offset was an array.
        random : bool, default True
            Whether each row gets the random effects of its groups. False predicts for the population, where they
            are zero. So they are in a group that is missing, or that is new unless ``unseen="nan"``.

        Returns
        -------
        Series or DataFrame
            A row for each row of `new`, on its index, with NaN where an input is missing unless the model has
            ``missing="indicator"``. Several classes or responses have a column each.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> res = penreg.fit("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data, lam=0)
        >>> res.predict({"AIRFLOW": [50, 80]}).round(1).tolist()
        [6.9, 37.5]
        """
        return tables.prediction_table(self._predicting(random), new, which, unseen, offset)

    def _predicting(self, random: bool) -> FitRecord:
        return self._record if check_flag("random", random) else self._record.fixed

    def score(
        self, new: Any, endog: Any = None, *, time: float | None = None, unseen: str = "raise", offset: Any = None
    ) -> pd.Series:
        """Score the predictions for a test set, by each metric of the family.

        Rows that lack the response or an input are left out. Any column of weights is read from `new` too.

        Parameters
        ----------
        new : DataFrame or array_like
            The test set, with the response.
        endog : array_like, optional
            The response, for a model that has no formula.
        time : float, optional
            For survival, the time at which to take the Brier score.
        unseen, offset
            As for `predict`.

        Returns
        -------
        Series
            The mean `deviance`, `rsquared` and `calibration_slope`, with `mse` and `mae` or, for survival,
            `concordance`. Classes add `misclassification` and `brier`, two classes `auc`, and ordered
            classes `rps` and `concordance`. A metric that has no value on these rows is NaN.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = penreg.fit("STACKLOSS ~ AIRFLOW", data[::2], lam=0)
        >>> res.score(data[1::2]).index.tolist()
        ['deviance', 'mse', 'mae', 'rsquared', 'calibration_slope']
        """
        return score_new(self._record, new, endog, unseen, offset, time)

    def baseline_hazard(self) -> pd.DataFrame:
        """Tabulate a Cox or Fine-Gray model's hazard for the training data's mean row.

        Returns
        -------
        DataFrame
            For each event `time`, within any `stratum`: the `hazard`, `cumulative_hazard` and `survival`. A
            Fine-Gray model has the subdistribution's hazards, and the cause's `incidence` in place of survival.
        """
        predictor = self._record.predictor
        table = self._record.required_baseline().table(predictor.spec.strata_levels, predictor.centres[0])
        if self.family.survival and self.family.survival.competing_risks:
            table["incidence"] = 1 - table.pop("survival")
        return table

    def predict_survival(
        self, new: Any = None, times: Any = None, *, unseen: str = "raise", offset: Any = None, random: bool = True
    ) -> pd.DataFrame:
        """Predict a Cox model's probabilities of survival.

        Parameters
        ----------
        new : DataFrame or array_like, optional
            By default, the complete training rows.
        times : float or array_like, optional
            By default, the training data's event times.
        unseen, offset, random
            As for `predict`.

        Returns
        -------
        DataFrame
            A row for each row of `new`, and a column for each time.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import heart
        >>> res = penreg.fit("Surv(survival, censors) ~ age", heart.load_pandas().data, family="cox", lam=0)
        >>> survival = res.predict_survival({"age": [30, 55]}, times=365)
        >>> survival[365].round(1).tolist()
        [0.7, 0.3]
        """
        return tables.survival_table(self._predicting(random), new, times, unseen, offset, incidence=False)

    def predict_incidence(
        self, new: Any = None, times: Any = None, *, unseen: str = "raise", offset: Any = None, random: bool = True
    ) -> pd.DataFrame:
        """Predict the cumulative incidence: the chance of having had the event by each time.

        For a Fine-Gray model the event is that of its cause. For a Cox model this is one less `predict_survival`.

        Parameters
        ----------
        new, times, unseen, offset, random
            As for `predict_survival`.

        Returns
        -------
        DataFrame
            A row for each row of `new`, and a column for each time.

        Examples
        --------
        >>> import penreg
        >>> patients = {"time": [1, 2, 3, 4, 5, 6], "state": [1, 2, 1, 0, 1, 2], "age": [70, 65, 50, 60, 55, 45]}
        >>> res = penreg.fit("Surv(time, state) ~ age", patients, family="fine_gray", lam=0)
        >>> res.predict_incidence({"age": [50, 70]}, times=[1, 5]).shape
        (2, 2)
        """
        return tables.survival_table(self._predicting(random), new, times, unseen, offset, incidence=True)

    def tidy(self, zeros: bool = True) -> pd.DataFrame:
        """List the coefficients, a row for each.

        Parameters
        ----------
        zeros : bool, default True
            Whether to list the coefficients that are zero.

        Returns
        -------
        DataFrame
            Each coefficient's `term`, `name` and `estimate`, and any odds, rate or hazard ratio. The ratio is NaN
            where it has no meaning, as for the intercept and a spline's basis.
        """
        return tables.tidy_table(self._record.fixed, zeros)

    def levels(self, term: str | None = None) -> ResultTable:
        """List every level of the selected factors, the reference too: a rating table.

        Parameters
        ----------
        term : str, optional
            One of those factors, if the others are not wanted.

        Returns
        -------
        ResultTable
            A DataFrame of each `term` and `level`, with its `count` of rows, any `exposure`, its `coefficient`,
            any odds, rate or hazard ratio, and in `merged` the levels that share its coefficient. The coefficient
            is what the level adds to the linear predictor, under any contrasts. Exposure is the sum of the
            weights or trials, times the exponential of a log link's offset.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import anes96
        >>> res = penreg.fit("selfLR ~ C(vote)", anes96.load_pandas().data)
        >>> res.levels()[["level", "count", "coefficient"]].round(2)
          level  count  coefficient
        0     0    551         0.00
        1     1    393         1.69
        """
        return level_table(self._record.fixed, term)

    def summary(self, max_rows: int | None = 40) -> Summary:
        """Report the fit: its statistics, terms and coefficients.

        Parameters
        ----------
        max_rows : int or None, default 40
            A longer table leaves out the zeros, and then the smallest effects. None shows all.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        return summarize(self._record, max_rows)

    def effect(self, term: str, *, which: str = "linear", at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Predict as a term's inputs vary, with the others at their medians or most frequent levels.

        Any offset and random effects are zero. A Cox model's predictions are relative to the row of typical values.

        Parameters
        ----------
        term : str
            A term's label, or the names of columns, as in "age" or "age:sex".
        which : {"linear", "mean"}, default "linear"
            The scale of the predictions.
        at : mapping, optional
            A value to hold a column at, or several to vary it over.

        Returns
        -------
        DataFrame
            A row for each combination of the inputs that vary, and a column for each output.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> res = penreg.fit("STACKLOSS ~ AIRFLOW + WATERTEMP", stackloss.load_pandas().data, lam=0)
        >>> res.effect("AIRFLOW", at={"AIRFLOW": [50, 80]})["prediction"].round(1).to_dict()
        {50: 9.1, 80: 29.2}
        """
        predictor = self._record.predictor
        return find_effect(predictor, term, which, at).table(predictor.outputs_of(which))

    def refit(self, *, whole_terms: bool = True, **options: Any) -> StatsmodelsResults:
        """Fit the selected terms in statsmodels, without a penalty or bounds.

        The p-values and intervals of this fit ignore the selection; `inference` gives valid ones. Columns that a
        structured penalty fused share one coefficient. If the rows are clustered, so are the errors, unless
        ``cov_type`` says otherwise.

        Parameters
        ----------
        whole_terms : bool, default True
            Whether a selected term brings all its columns, or only those with a nonzero coefficient.
        **options
            For statsmodels' ``fit``, such as ``cov_type="HC3"``.

        Returns
        -------
        statsmodels results
            Of OLS, WLS, GLM, MNLogit, PHReg or MixedLM. Several responses give a dict of them. A list of imputed tables
            gives a `PooledRefit` of each table's.

        Raises
        ------
        ArgumentError
            If statsmodels has no model like the family, or the results were loaded from a file.

        Examples
        --------
        >>> import penreg
        >>> from statsmodels.datasets import stackloss
        >>> res = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data)
        >>> res.refit().params.round(2).to_dict()
        {'Intercept': -50.36, 'AIRFLOW': 0.67, 'WATERTEMP': 1.3}
        """
        return refit_pooled(self._with_rows("refit"), whole_terms, options)

    def inference(
        self,
        method: str = "debiased",
        *,
        of: TermLabels | None = None,
        cov_type: str = "robust",
        n_splits: int = 50,
        max_columns: int | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> Inference:
        """Find valid intervals and p-values for slopes, selected or not. They do not depend on `lam`.

        With smooths or random effects, the estimates are those of the REML or Laplace fit, with Satterthwaite's df.
        Each curve is tested against a straight line, and its band is the Bayesian one.

        Parameters
        ----------
        method : {"debiased", "double", "split"}, default "debiased"
            The debiased lasso; double selection, which treats all terms but those in `of` as possible controls; or
            repeated sample splitting, which tests each term and adjusts for all.
        of : str or list of str, optional
            The terms of interest, to which their interactions are added. Only these are estimated and tested.
            A column that is no term itself stands for all terms computed from it, as "age" does for ``bs(age)``.
            "double" needs it, and the other methods take all terms by default.
        cov_type : {"robust", "nonrobust"}, default "robust"
            Sandwich errors with a small-sample correction, or the model's own, which trust the family's variance.
        n_splits : int, default 50
            How many times to split the rows in half.
        max_columns : int, optional
            The most columns that a split may select. By default a third of a half's rows for least squares, and
            otherwise a quarter of its rows, events, or rows outside the largest class.
        seed : int, default 0
            Of the splits.
        n_jobs : int, optional
            As in joblib; it does not change the result.

        Returns
        -------
        Inference
            The estimates and their intervals, and a test of each term.

        References
        ----------
        van de Geer, Bühlmann, Ritov and Dezeure (2014), On asymptotically optimal confidence regions and tests for
        high-dimensional models.

        Belloni, Chernozhukov and Hansen (2014), Inference on treatment effects after selection among
        high-dimensional controls.

        Meinshausen, Meier and Bühlmann (2009), P-values for high-dimensional regression.
        """
        regression = self._with_rows("inference").regression
        findings = infer_pooled(
            regression,
            method,
            of=of,
            cov_type=cov_type,
            n_splits=n_splits,
            max_columns=max_columns,
            seed=seed,
            n_jobs=n_jobs,
        )
        return Inference(method, findings, regression.fixed)

    def stability(
        self,
        *,
        q: int | None = None,
        threshold: float = 0.75,
        max_false: float = 1.0,
        n_pairs: int = 50,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> Stability:
        """Count how often each term is selected in complementary halves of the rows, whatever `lam` is.

        Parameters
        ----------
        q : int, optional
            How many terms each half selects; by default the most that `max_false` allows.
        threshold : float, default 0.75
            The frequency, above 0.5, at which a term counts as stable.
        max_false : float, default 1.0
            The expected number of false selections to allow, unless `q` is given.
        n_pairs : int, default 50
            How many times to split the rows in half.
        seed : int, default 0
            Of the splits.
        n_jobs : int, optional
            As in joblib; it does not change the result.

        Returns
        -------
        Stability
            The frequencies, the stable terms, and a bound on how many of those are noise.

        References
        ----------
        Meinshausen and Bühlmann (2010), Stability selection.

        Shah and Samworth (2013), Variable selection with error control: another look at stability selection.
        """
        regression = self._with_rows("stability").regression
        regression.check_weight_type()
        frequencies = select_stably(regression.problem, q, threshold, max_false, n_pairs, seed, n_jobs)
        return Stability(regression, frequencies)

    def _with_rows(self, method: str) -> SolvedFit:
        """Return the record for a method that needs the training rows."""
        if not isinstance(self._record, SolvedFit):
            raise ArgumentError(
                f"A loaded model holds no training rows, which {method}() needs. Fit the model to the data again."
            )
        return self._record

    def plot(self, ax: Axes | None = None, *, standardize: bool | None = None, max_rows: int = 40) -> Axes:
        """Plot the nonzero coefficients.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        standardize : bool, optional
            Whether to multiply each by its column's SD. Standardized coefficients are those of each term's effect
            in `terms`, so that they ignore the variables' origins. That is the default unless the penalty fuses
            coefficients, which are equal only as they stand.
        max_rows : int, default 40
            Of more coefficients, those of the largest effects are shown.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_coefficients(self._record.fixed, ax, standardize, max_rows)

    def plot_effect(
        self, term: str, ax: Axes | None = None, *, which: str = "linear", at: Mapping[str, Any] | None = None
    ) -> Axes:
        """Plot what `effect` returns: a curve, a factor's levels, or several of either for an interaction.

        Parameters
        ----------
        term : str
            A term's label, or the names of columns, as in "age" or "age:sex".
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        which, at
            As for `effect`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_fit_effect(self._record, term, ax, which, at)

    def plot_heredity(self, ax: Axes | None = None, *, max_terms: int = 40) -> Axes:
        """Plot which terms are selected, with each interaction joined to its parents.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        max_terms : int, default 40
            Of more terms, the largest selected ones are shown, with their ancestors.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_heredity(self._record.fixed, ax, max_terms)

    def plot_survival(
        self, new: Any = None, ax: Axes | None = None, *, unseen: str = "raise", offset: Any = None
    ) -> Axes:
        """Plot a Cox model's survival curves.

        Parameters
        ----------
        new : DataFrame or array_like, optional
            The rows to draw a curve for. By default, a row of typical values in each stratum.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        unseen, offset
            As for `predict`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_survival(self._record, new, ax, unseen, offset, incidence=False)

    def plot_incidence(
        self, new: Any = None, ax: Axes | None = None, *, unseen: str = "raise", offset: Any = None
    ) -> Axes:
        """Plot the curves of cumulative incidence that `predict_incidence` gives.

        Parameters
        ----------
        new, ax, unseen, offset
            As for `plot_survival`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_survival(self._record, new, ax, unseen, offset, incidence=True)

    @abstractmethod
    def save(self, path: str | os.PathLike[str], *, allow_functions: bool = False) -> None:
        """Write the model, without its training rows, to a JSON file that `penreg.load` reads.

        Parameters
        ----------
        path : path-like
            The file. It holds either its old content or all of the new at every moment.
        allow_functions : bool, default False
            Whether the formula may call functions of your own. The file holds only their names, so `penreg.load`
            must be given the functions.
        """

    def __repr__(self) -> str:
        parts = [self.family.title, self.penalty.title, f"lam = {self.lam:.5g}", f"{self._record.count_selected} terms"]
        if self.relaxed:
            parts.append("relaxed")
        return f"<{type(self).__name__}: {', '.join(parts)}>"
