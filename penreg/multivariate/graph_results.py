"""Fitted graphs."""

from __future__ import annotations

from functools import cached_property
from typing import ClassVar, Generic, Self

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import check_choice
from penreg.multivariate.base import MultivariateResults
from penreg.multivariate.covariance import inverse
from penreg.multivariate.glasso import Optimality, PrecisionFit, check_optimality
from penreg.multivariate.graph_path import GraphPath
from penreg.multivariate.graph_problem import Fit, GraphProblem
from penreg.multivariate.plots import plot_matrix, plot_network
from penreg.multivariate.regressions import RegressionFit
from penreg.multivariate.standardized import Fact
from penreg.multivariate.tuning import geometric_grid
from penreg.results.canvas import Axes
from penreg.results.report import ReportTable, Summary
from penreg.results.selection import Selection

_MAX_LISTED_EDGES = 30
# The path down to a given lam has this many steps, or fewer if neighbouring lams would be closer than this ratio.
_PATH_STEPS = 30
_MAX_PATH_RATIO = 0.95


class GraphResults(MultivariateResults, Generic[Fit]):
    """An undirected graph on the variables.

    Attributes
    ----------
    lam : float
        The strength of the penalty.
    relaxed : bool
        Whether the selected edges were estimated again without the shrinkage, as they are by default.
    """

    _TITLE: ClassVar[str]
    _WEIGHT_NAME: ClassVar[str] = "partial_correlation"
    #: Whether the method is a likelihood's, so that its fit without the penalty is the refit that a rule scores.
    _CAN_RELAX: ClassVar[bool] = False

    def __init__(self, problem: GraphProblem[Fit], lam: float, selection: Selection | None, relaxed: bool) -> None:
        self.lam = float(lam)
        self.relaxed = relaxed and self._CAN_RELAX
        self._problem = problem
        self._levels = problem.levels(lam)
        self._fit = problem.solve(self._levels)
        if self.relaxed:
            self._levels = problem.relaxed_levels(lam, self._fit)
            self._fit = problem.solve(self._levels, start=self._fit)
        super().__init__(self._TITLE, problem.sample, selection, self._fit.converged)

    @cached_property
    def penalized(self) -> Self:
        """The graph with the shrinkage of `lam`. It is this one, unless this is `relaxed`."""
        return type(self)(self._problem, self.lam, self.selection, relaxed=False) if self.relaxed else self

    @cached_property
    def edges(self) -> pd.DataFrame:
        """A row for each edge, strongest first, with its `source`, `target` and weight."""
        names = self._sample.used_names
        sources, targets = np.nonzero(np.triu(self._fit.weights))
        weights = self._fit.weights[sources, targets]
        order = np.argsort(-np.abs(weights), kind="stable")
        return pd.DataFrame(
            {"source": names[sources[order]], "target": names[targets[order]], self._WEIGHT_NAME: weights[order]}
        )

    @property
    def adjacency(self) -> pd.DataFrame:
        """Whether each pair is an edge."""
        return self._sample.square(self._fit.weights) != 0

    @cached_property
    def path(self) -> GraphPath[Self]:
        """The graphs at the values that tuning tried, or else from the empty graph down to this `lam`."""
        grid = self._problem.default_grid
        lam_max = grid[0]
        if self.selection is not None:
            grid = self.selection.lam
        elif 0 < self.lam < lam_max:
            ratio = (self.lam / lam_max) ** (1 / _PATH_STEPS)
            grid = geometric_grid(lam_max, self.lam, min(_MAX_PATH_RATIO, ratio))
        return GraphPath(self._problem, grid, type(self))

    def summary(self) -> Summary:
        """Report the size of the graph and its strongest edges.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        degrees = np.count_nonzero(self._fit.weights, axis=0)
        facts = [
            ("lam", self.lam),
            ("Edges", len(self.edges)),
            ("Largest degree", degrees.max()),
            ("Isolated variables", np.count_nonzero(degrees == 0)),
            *self._method_facts(),
        ]
        table = ReportTable("Edges, strongest first", self.edges.set_index("source"), max_rows=_MAX_LISTED_EDGES)
        return self._summary(facts, [table] if len(self.edges) else [])

    def plot(self, kind: str = "network", ax: Axes | None = None) -> Axes:
        """Draw the graph.

        Parameters
        ----------
        kind : {"network", "matrix"}, default "network"
            Nodes and edges, or the matrix of edge weights.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        weights = self._sample.square(self._fit.weights)
        if check_choice("kind", kind, ["network", "matrix"]) == "network":
            return plot_network(weights, ax)
        return plot_matrix(weights, self._WEIGHT_NAME.replace("_", " "), ax)

    def _method_facts(self) -> list[Fact]:
        """Return the lines of the summary that only this method has."""
        return []


class _PartialCorrelationResults(GraphResults[Fit]):
    """A graph whose edge weights are partial correlations."""

    @cached_property
    def partial_correlation(self) -> pd.DataFrame:
        """The correlation of each pair given all other variables, with ones on the diagonal."""
        return self._sample.square(self._fit.weights + np.eye(self._sample.size))


@explains_mistakes
class GraphicalLassoResults(_PartialCorrelationResults[PrecisionFit]):
    r"""A sparse precision matrix, from `penreg.graphical_lasso`.

    It is that of the variables as analysed, that is, standardized by default, and minimizes

    .. math:: -\log \det W + \operatorname{tr}(S W) + \lambda \sum_{j \ne k} f_{jk} \lvert W_{jk} \rvert

    Attributes
    ----------
    lam : float
        The strength of the penalty.
    selection : Selection or None
        How `lam` was chosen, if it was not given.
    relaxed : bool
        Whether the selected edges were estimated again without the shrinkage, as they are by default.
    nobs : int or None
        The number of complete rows.
    converged : bool
        Whether the solver reached its tolerance.

    References
    ----------
    Friedman, Hastie and Tibshirani (2008), Sparse inverse covariance estimation with the graphical lasso.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> graph = penreg.graphical_lasso(stackloss.load_pandas().data, lam=0.5)
    >>> float(graph.precision.loc["WATERTEMP", "ACIDCONC"])
    0.0
    >>> graph.duality_gap < 1e-8
    True
    """

    _TITLE = "Graphical lasso"
    _CAN_RELAX = True

    @cached_property
    def precision(self) -> pd.DataFrame:
        """The precision matrix: symmetric and positive definite, with exact zeros."""
        return self._sample.square(self._fit.precision)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The inverse of `precision`."""
        return self._sample.square(inverse(self._fit.precision))

    @property
    def duality_gap(self) -> float:
        """A bound on how far the objective is above its minimum."""
        return self._optimality.duality_gap

    @property
    def kkt(self) -> float:
        """The largest violation of the optimality conditions, on the scale of correlations."""
        return self._optimality.kkt

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood."""
        sample = self._sample
        constant = sample.size * float(np.log(2.0 * np.pi))
        return -0.5 * sample.n * (self._fit.loss(sample.matrix) + constant)

    @cached_property
    def _optimality(self) -> Optimality:
        return check_optimality(self._sample.matrix, self._levels, self._fit)

    def _method_facts(self) -> list[Fact]:
        facts: list[Fact] = [("Fit", "relaxed" if self.relaxed else "penalized")]
        facts.append(("Duality gap", f"{self.duality_gap:.1e}"))
        if self.nobs:
            facts.append(("Log-Likelihood", self.llf))
        return facts


@explains_mistakes
class NeighborhoodResults(GraphResults[RegressionFit]):
    r"""A lasso for each variable, from `penreg.neighborhood_selection`.

    An edge's `weight` is the mean of its two standardized coefficients. Variable j's coefficients minimize

    .. math:: \frac{1}{2} \operatorname{var}(x_j - X_{-j} \beta) + \lambda \sum_{k \ne j} f_{jk} \lvert \beta_k \rvert

    Attributes
    ----------
    lam : float
        The strength of the penalty.
    selection : Selection or None
        How `lam` was chosen, if it was not given.
    nobs : int or None
        The number of complete rows.
    converged : bool
        Whether every lasso reached its tolerance.

    References
    ----------
    Meinshausen and Bühlmann (2006), High-dimensional graphs and variable selection with the lasso.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> graph = penreg.neighborhood_selection(stackloss.load_pandas().data, lam=0.3)
    >>> graph.coef.loc["STACKLOSS"].round(2).tolist()
    [0.0, 0.44, 0.23, 0.0]
    """

    _TITLE = "Neighbourhood selection"
    _WEIGHT_NAME = "weight"

    @cached_property
    def coef(self) -> pd.DataFrame:
        """Each row holds the coefficients that predict that variable from the others."""
        return self._sample.square(self._fit.coef)


@explains_mistakes
class SpaceResults(_PartialCorrelationResults[RegressionFit]):
    r"""Jointly estimated partial correlations, from `penreg.partial_correlation`.

    With :math:`r_j` the residual of variable j given the others, they minimize

    .. math:: \frac{1}{2} \sum_j \operatorname{var}(r_j) + \lambda \sum_{j \ne k} f_{jk} \lvert \rho_{jk} \rvert

    Attributes
    ----------
    lam : float
        The strength of the penalty.
    selection : Selection or None
        How `lam` was chosen, if it was not given.
    nobs : int or None
        The number of complete rows.
    converged : bool
        Whether the partial correlations and the residual variances came to rest.

    References
    ----------
    Peng, Wang, Zhou and Zhu (2009), Partial correlation estimation by joint sparse regression models.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> graph = penreg.partial_correlation(stackloss.load_pandas().data, lam=0.3)
    >>> graph.residual_variance.round(2).tolist()
    [0.17, 0.24, 0.32, 0.82]
    """

    _TITLE = "Sparse partial correlations (SPACE)"

    @property
    def residual_variance(self) -> pd.Series:
        """Each variable's variance given the others: the inverse of the precision's diagonal."""
        return self._sample.series(self._fit.variance, "residual_variance")
