"""A fitted sparse factor model."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.multivariate.base import MultivariateResults, nonzero_rows, numbered
from penreg.multivariate.descent import FINAL_TOL, Descent
from penreg.multivariate.factor_em import MIN_UNIQUENESS, loadings_of, pack, posterior, refit, uniqueness_of
from penreg.multivariate.factor_problem import FactorProblem
from penreg.multivariate.plots import plot_loadings
from penreg.multivariate.sparse_vectors import fix_signs
from penreg.multivariate.standardized import Fact, Rows
from penreg.results.canvas import Axes
from penreg.results.report import ReportTable, Summary
from penreg.results.selection import Selection

_MAX_LISTED_VARIABLES = 10


@explains_mistakes
class SparseFactorResults(MultivariateResults):
    r"""A factor model, from `penreg.sparse_factor_analysis`.

    The factors are uncorrelated, and ordered by the variance that they explain. With loadings L and uniquenesses
    :math:`\psi`, the covariance of the variables as analysed is

    .. math:: C = L L^\top + \operatorname{diag}(\psi)

    Attributes
    ----------
    loadings : DataFrame
        A column for each factor, whose largest entry is positive.
    uniqueness : Series
        The variance of each variable that the factors leave, at least 0.005 of its whole variance.
    lam : float
        The strength of the penalty.
    history : ndarray
        The objective at each step.
    selection : Selection or None
        How the sparsity was chosen, if it was not given.
    nobs : int or None
        The number of complete rows.
    converged : bool
        Whether the solver reached its tolerance.

    References
    ----------
    Choi, Zou and Oehlert (2010), A penalized maximum likelihood approach to sparse factor analysis.

    Examples
    --------
    >>> import numpy as np
    >>> import penreg
    >>> rng = np.random.default_rng(0)
    >>> hidden = rng.standard_normal((200, 2))
    >>> x = hidden[:, [0, 0, 0, 0, 1, 1, 1]] + 0.5 * rng.standard_normal((200, 7))
    >>> factors = penreg.sparse_factor_analysis(x, 2)
    >>> (factors.loadings != 0).sum().tolist()
    [4, 3]
    >>> factors.refit().llf > factors.llf
    True
    """

    def __init__(self, problem: FactorProblem, lam: float, fit: Descent, selection: Selection | None) -> None:
        sample = problem.sample
        super().__init__("Sparse factor analysis", sample, selection, fit.converged)
        self._problem = problem
        self.lam = float(lam)

        loadings = loadings_of(fit.point)
        uniqueness = uniqueness_of(fit.point)
        largest_first = np.argsort(-(loadings**2).sum(axis=0), kind="stable")
        loadings = fix_signs(loadings[:, largest_first])
        self._point = pack(loadings, uniqueness)

        # From the solver's correlation scale to that of the variables as analysed.
        sd = problem.sd
        score_weights, _ = posterior(loadings, uniqueness)
        self._score_weights = score_weights / sd[:, None]
        self.loadings = sample.by_variable(loadings * sd[:, None], numbered("F", loadings.shape[1]))
        self.uniqueness = sample.series(uniqueness * sd**2, "uniqueness")
        self.history = fit.history + 2.0 * np.log(sd).sum()

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood of the variables as analysed, that is, standardized by default."""
        return -0.5 * self._problem.deviance(self._point)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance that the model implies."""
        return self.loadings @ self.loadings.T + np.diag(self.uniqueness)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The expected factors of the training rows (regression scores)."""
        training = self._sample.observations
        return pd.DataFrame(training.x @ self._score_weights, training.index, self.loadings.columns)

    def transform(self, new: Rows) -> pd.DataFrame:
        """Compute the expected factors of new rows.

        Parameters
        ----------
        new : DataFrame or array_like
            Rows with the columns of the training data.

        Returns
        -------
        DataFrame
            A column for each factor; NaN in a row that has a missing input.
        """
        rows, index = self._sample.standardize(new)
        return pd.DataFrame(rows @ self._score_weights, index, self.loadings.columns)

    def refit(self) -> SparseFactorResults:
        """Fit the nonzero loadings again, free of the penalty's shrinkage.

        Returns
        -------
        SparseFactorResults
            The maximum-likelihood fit with the same zeros.
        """
        fit = refit(self._problem.correlation, self._point, FINAL_TOL)
        return SparseFactorResults(self._problem, 0.0, fit, selection=None)

    def summary(self) -> Summary:
        """Report the factors' sizes, the loadings and the uniquenesses.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        variance = (self.loadings**2).sum()
        share = variance / (self._problem.sd**2).sum()
        factors = pd.DataFrame({"nonzero": (self.loadings != 0).sum(), "variance": variance, "share": share})
        variables = pd.concat([self.loadings, self.uniqueness], axis=1)
        tables = [ReportTable("Factors", factors), ReportTable("Loadings", nonzero_rows(variables))]

        facts: list[Fact] = [("Factors", len(factors)), ("lam", self.lam)]
        if self.nobs:
            facts.append(("Log-Likelihood", self.llf))
        return self._summary(facts, tables, self._notes())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the loadings.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_loadings(self.loadings, ax)

    def _notes(self) -> list[str]:
        notes = []
        if self.lam:
            notes.append("The penalty shrinks the loadings; refit() frees the nonzero ones.")
        at_floor = self._sample.used_names[uniqueness_of(self._point) <= MIN_UNIQUENESS]
        if len(at_floor):
            listed = ", ".join(map(str, at_floor[:_MAX_LISTED_VARIABLES]))
            notes.append(f"At the least uniqueness allowed (Heywood case): {listed}.")
        return notes
