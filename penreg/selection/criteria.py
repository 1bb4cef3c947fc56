"""Information criteria. Only models with at most n / 2 df compete, so none drifts to the saturated fit."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from penreg.arrays import Array
from penreg.errors import check_flag, check_number
from penreg.selection.rule import Refits, Rule, SelectionResult, Tunable
from penreg.solvers.fit_statistics import FitStatistics, lowest


def log_choose(p: float, k: ArrayLike) -> Array:
    """Return the log of p choose k, for any real k up to p."""
    k = np.clip(k, 0, p)
    return gammaln(p + 1) - gammaln(k + 1) - gammaln(p - k + 1)


def default_gamma(n: float, p: float) -> float:
    """Return EBIC's gamma: zero while p is below the root of n, and one once p reaches n."""
    if p <= 1:
        return 0.0
    return min(max(2 - math.log(n) / math.log(p), 0.0), 1.0)


def _log_log(value: float) -> float:
    """Return ``log(log(value))``, or zero where that is negative or undefined."""
    return math.log(math.log(value)) if value > math.e else 0.0


@dataclass(frozen=True)
class Criterion(Rule):
    """A score of fit and df, to be minimized. With `refit`, the fits that it scores are unpenalized refits."""

    refit: bool = field(default=False, kw_only=True)

    label: ClassVar[str]

    @abstractmethod
    def score(self, statistics: FitStatistics) -> Array:
        """Compute the criterion.

        Parameters
        ----------
        statistics : FitStatistics
            The log-likelihoods, deviances and df of some fits.

        Returns
        -------
        ndarray
            A score for each fit; less is better.
        """

    def _describe(self, statistics: FitStatistics) -> str:
        """Return the label, with any parameter that depends on the size of the problem."""
        return self.label

    def choose(self, candidates: Tunable) -> SelectionResult:
        if check_flag("refit", self.refit):
            return self._choose_by_refits(candidates, candidates.refits())
        statistics = candidates.statistics()
        scores = self.score(statistics)
        best = statistics.best(scores)
        return SelectionResult(best, self.label, self._describe(statistics), scores, best)

    def _choose_by_refits(self, candidates: Tunable, refits: Refits) -> SelectionResult:
        """Find the model whose refit scores best, and take the smallest lam that selects it."""
        scores = refits.scores(self.score)
        winner = refits.keys[lowest(scores)]
        best = candidates.last_selecting([position for position, key in enumerate(refits.keys) if key == winner])
        description = f"{self._describe(refits.null_statistics)} of unpenalized refits"
        return SelectionResult(best, self.label, description, scores, best, refitted=True)


@dataclass(frozen=True)
class AIC(Criterion):
    r"""Akaike's criterion, which aims at prediction.

    .. math:: -2 \ell + 2 k

    Here k counts the degrees of freedom and the intercepts.

    Parameters
    ----------
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Akaike (1974), A new look at the statistical model identification.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.AIC()).selection.description
    'AIC'
    """

    label = "AIC"

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.information(2.0)


@dataclass(frozen=True)
class AICc(Criterion):
    r"""AIC with a correction for small samples.

    .. math:: -2 \ell + 2 k + \frac{2 k (k + 1)}{n - k - 1}

    Here k counts the degrees of freedom and the intercepts.

    Parameters
    ----------
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Hurvich and Tsai (1989), Regression and time series model selection in small samples.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.AICc()).selection.description
    'AICc'
    """

    label = "AICc"

    def score(self, statistics: FitStatistics) -> Array:
        k = statistics.n_charged
        left = statistics.n_values - k - 1
        correction = np.divide(2 * k * (k + 1), left, out=np.full(len(k), np.inf), where=left > 0)
        return statistics.information(2.0) + correction


@dataclass(frozen=True)
class BIC(Criterion):
    r"""Schwarz's criterion, which finds the true model if there are few columns.

    .. math:: -2 \ell + k \log n

    Here k counts the degrees of freedom and the intercepts. For survival, n counts the events.

    Parameters
    ----------
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Schwarz (1978), Estimating the dimension of a model.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.BIC(refit=True)).selection.description
    'BIC of unpenalized refits'
    """

    label = "BIC"

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.information(math.log(statistics.n))


@dataclass(frozen=True)
class EBIC(Criterion):
    r"""The extended BIC, which also charges for the number of models of one size.

    .. math:: \mathrm{BIC} + 2 \gamma \log \binom{p}{\mathrm{df}}

    For refits under a penalty that selects whole terms, the binomial coefficient counts terms.

    Parameters
    ----------
    gamma : float, optional
        By default ``2 - log(n) / log(p)``, kept between 0 and 1.
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Chen and Chen (2008), Extended Bayesian information criteria for model selection with large model spaces.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.EBIC(gamma=1)).selection.description
    'EBIC (gamma = 1)'
    """

    gamma: float | None = None

    label = "EBIC"

    def __post_init__(self) -> None:
        if self.gamma is not None:
            check_number("gamma", self.gamma, 0)

    def _gamma(self, statistics: FitStatistics) -> float:
        return default_gamma(statistics.n, statistics.p) if self.gamma is None else self.gamma

    def _describe(self, statistics: FitStatistics) -> str:
        return f"EBIC (gamma = {self._gamma(statistics):.2g})"

    def score(self, statistics: FitStatistics) -> Array:
        if statistics.terms is None:
            log_models = log_choose(statistics.p, statistics.df)
        else:
            log_models = log_choose(statistics.terms.total, statistics.terms.selected)
        return BIC().score(statistics) + 2 * self._gamma(statistics) * log_models


@dataclass(frozen=True)
class QuasiEBIC(EBIC):
    """EBIC with ``deviance / dispersion`` in place of ``-2 llf``. `weight_unit` serves only to describe it."""

    dispersion: float = 1.0
    weight_unit: float = 1.0

    def _describe(self, statistics: FitStatistics) -> str:
        design_effect = self.dispersion / self.weight_unit
        return f"EBIC (gamma = {self._gamma(statistics):.2g}, design effect = {design_effect:.3g})"

    def score(self, statistics: FitStatistics) -> Array:
        quasi_likelihood = -statistics.deviance / (2 * self.dispersion)
        return super().score(statistics._replace(llf=quasi_likelihood))

    def _choose_by_refits(self, candidates: Tunable, refits: Refits) -> SelectionResult:
        return super()._choose_by_refits(candidates, refits.by_deviance())


@dataclass(frozen=True)
class MBIC(Criterion):
    r"""The modified BIC, for a number of columns that grows with the rows.

    .. math:: -2 \ell + k \log n \, \max(1, \log \log p)

    Here k counts the degrees of freedom and the intercepts.

    Parameters
    ----------
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Wang, Li and Leng (2009), Shrinkage tuning parameter selection with a diverging number of parameters.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.MBIC()).selection.description
    'mBIC'
    """

    label = "mBIC"

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.information(math.log(statistics.n) * max(1.0, _log_log(statistics.p)))


@dataclass(frozen=True)
class HBIC(Criterion):
    r"""The high-dimensional BIC, for far more columns than rows.

    .. math:: -2 \ell + 2 \gamma k \log p

    Here k counts the degrees of freedom and the intercepts.

    Parameters
    ----------
    gamma : float, default 1
        Multiplies the charge for each parameter.
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Wang and Zhu (2011), Consistent tuning parameter selection in high dimensional sparse linear regression.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.HBIC()).selection.description
    'HBIC'
    """

    gamma: float = 1.0

    label = "HBIC"

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma, 0, ends="()")

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.information(2 * self.gamma * math.log(max(statistics.p, 1)))


@dataclass(frozen=True)
class GIC(Criterion):
    r"""The generalized information criterion, with any charge for a parameter.

    .. math:: -2 \ell + \mathrm{weight} \cdot k

    Here k counts the degrees of freedom and the intercepts.

    Parameters
    ----------
    weight : float, optional
        By default Fan and Tang's, ``log(log n) log(p)``.
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Fan and Tang (2013), Tuning parameter selection in high dimensional penalized likelihood.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.GIC(4)).selection.description
    'GIC (weight = 4)'
    """

    weight: float | None = None

    label = "GIC"

    def __post_init__(self) -> None:
        if self.weight is not None:
            check_number("weight", self.weight, 0)

    def _weight(self, statistics: FitStatistics) -> float:
        if self.weight is not None:
            return self.weight
        return _log_log(statistics.n) * math.log(max(statistics.p, 1))

    def _describe(self, statistics: FitStatistics) -> str:
        return f"GIC (weight = {self._weight(statistics):.3g})"

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.information(self._weight(statistics))


@dataclass(frozen=True)
class GCV(Criterion):
    r"""Generalized cross-validation, which approximates leaving out one row at a time.

    .. math:: \frac{\mathrm{deviance} / n}{(1 - k / n)^2}

    Here k counts the degrees of freedom and the intercepts.

    Parameters
    ----------
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Craven and Wahba (1979), Smoothing noisy data with spline functions.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.GCV()).selection.description
    'GCV'
    """

    label = "GCV"

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.gcv()


@dataclass(frozen=True)
class Cp(Criterion):
    r"""Mallows' Cp, an estimate of the prediction error at a known dispersion.

    .. math:: \mathrm{deviance} / \mathrm{scale} + 2 k - n

    Here k counts the degrees of freedom and the intercepts.

    Parameters
    ----------
    scale : float, optional
        The dispersion. By default the full model's or, with fewer than two rows a column, the default fit's.
    refit : bool, default False
        Whether to score each selected model by its unpenalized refit, so that shrinkage does not pass for lack of
        fit. The result is then the relaxed fit of the best model.

    References
    ----------
    Mallows (1973), Some comments on Cp.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> penreg.fit("STACKLOSS ~ .", data, select=penreg.selection.Cp()).selection.description
    'Cp'
    """

    scale: float | None = None

    label = "Cp"

    def __post_init__(self) -> None:
        if self.scale is not None:
            check_number("scale", self.scale, 0, ends="()")

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.deviance / self.scale + 2 * statistics.n_charged - statistics.n_values

    def choose(self, candidates: Tunable) -> SelectionResult:
        if self.scale is not None:
            return super().choose(candidates)
        settled = replace(self, scale=candidates.reference_scale())
        return replace(settled.choose(candidates), settled=settled)


def criteria_columns(statistics: FitStatistics) -> dict[str, Array]:
    """Return the columns that the table of every path has: the df, the fit and the usual criteria."""
    columns = {"df": statistics.df, "deviance": statistics.deviance, "llf": statistics.llf}
    return columns | {rule.label.lower(): rule.score(statistics) for rule in (AIC(), BIC(), EBIC(), GCV())}
