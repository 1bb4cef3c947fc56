"""Fitted graphs and their paths."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import check_choice, check_number
from penreg.multivariate.base import MultivariateResults
from penreg.multivariate.covariance import inverse
from penreg.multivariate.glasso import certificate
from penreg.multivariate.graph_tuning import GraphProblem
from penreg.multivariate.plots import plot_matrix, plot_network
from penreg.multivariate.tuning import Tuning, falling
from penreg.results.canvas import Axes, axes
from penreg.results.report import Summary, Table


class GraphResults(MultivariateResults):
    """An undirected graph on the variables.

    Attributes
    ----------
    lam : float
    """

    _TITLE: str
    _WEIGHT = "partial_correlation"

    def __init__(self, problem: GraphProblem, lam: float, selection: Tuning | None = None) -> None:
        self._problem, self.lam = problem, float(lam)
        self._fit = problem.solve(lam)
        super().__init__(self._TITLE, problem.sample, selection, self._fit.converged)

    @cached_property
    def edges(self) -> pd.DataFrame:
        """A row for each edge, strongest first, with its `source`, `target` and weight."""
        weights, names = self._fit.weights, self._sample.names[self._sample.used]
        rows, columns = np.nonzero(np.triu(weights))
        order = np.argsort(-np.abs(weights[rows, columns]), kind="stable")
        rows, columns = rows[order], columns[order]
        return pd.DataFrame({"source": names[rows], "target": names[columns], self._WEIGHT: weights[rows, columns]})

    @property
    def adjacency(self) -> pd.DataFrame:
        """Whether each pair is an edge."""
        return self._sample.square(self._fit.weights) != 0

    @cached_property
    def path(self) -> GraphPath:
        """The graphs at the values that tuning tried, or else from the empty graph down to this `lam`."""
        grid = self._problem.default_grid
        if self.selection is not None:
            grid = self.selection.table.index.to_numpy()
        elif 0 < self.lam < grid[0]:
            grid = falling(grid[0], self.lam, min(0.95, (self.lam / grid[0]) ** (1 / 30)))
        return GraphPath(self._problem, grid, type(self))

    def _facts(self) -> list[tuple[str, object]]:
        return []

    def summary(self) -> Summary:
        """Return the size of the graph and its strongest edges."""
        degrees = np.count_nonzero(self._fit.weights, axis=0)
        facts = [("lam", self.lam), ("Edges", len(self.edges)), ("Largest degree", degrees.max())]
        facts += [("Isolated variables", np.count_nonzero(degrees == 0))]
        table = Table("Edges, strongest first", self.edges.set_index("source"), 30)
        return self._summary([*facts, *self._facts()], [table] if len(self.edges) else [])

    def plot(self, kind: str = "network", ax: Axes | None = None) -> Axes:
        """Draw the ``"network"``, or the ``"matrix"`` of edge weights."""
        weights = self._sample.square(self._fit.weights)
        if check_choice("kind", kind, ["network", "matrix"]) == "network":
            return plot_network(weights, ax)
        return plot_matrix(weights, self._WEIGHT.replace("_", " "), ax)


class _PartialCorrelationResults(GraphResults):
    @cached_property
    def partial_correlation(self) -> pd.DataFrame:
        """The correlation of each pair given all other variables, with ones on the diagonal."""
        return self._sample.square(self._fit.weights + np.eye(self._sample.size))


class GraphicalLassoResults(_PartialCorrelationResults):
    """A sparse precision matrix of the variables as analysed, that is, standardized by default."""

    _TITLE = "Graphical lasso"

    @cached_property
    def precision(self) -> pd.DataFrame:
        """Symmetric and positive definite, with exact zeros."""
        return self._sample.square(self._fit.precision)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The inverse of `precision`."""
        return self._sample.square(inverse(self._fit.precision))

    @cached_property
    def _certificate(self) -> tuple[float, float]:
        levels = self._problem.levels(self.lam)
        return certificate(self._sample.matrix, levels, self._fit, inverse(self._fit.precision))

    @property
    def duality_gap(self) -> float:
        """A bound on how far the objective is above its minimum."""
        return self._certificate[0]

    @property
    def kkt(self) -> float:
        """The largest violation of the optimality conditions, on the scale of correlations."""
        return self._certificate[1]

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood."""
        sample = self._sample
        return -0.5 * sample.n * (self._fit.loss(sample.matrix) + sample.size * float(np.log(2.0 * np.pi)))

    def _facts(self) -> list[tuple[str, object]]:
        return [("Duality gap", f"{self.duality_gap:.1e}")] + ([("Log-Likelihood", self.llf)] if self.nobs else [])


class NeighborhoodResults(GraphResults):
    """A lasso for each variable. An edge's `weight` is the mean of its two standardized coefficients."""

    _TITLE = "Neighbourhood selection"
    _WEIGHT = "weight"

    @cached_property
    def coef(self) -> pd.DataFrame:
        """Each row holds the coefficients that predict that variable from the others."""
        return self._sample.square(self._fit.coef)


class SpaceResults(_PartialCorrelationResults):
    """Jointly estimated partial correlations."""

    _TITLE = "Sparse partial correlations (SPACE)"

    @property
    def residual_variance(self) -> pd.Series:
        """Each variable's variance given the others: the inverse of the precision's diagonal."""
        return self._sample.series(self._fit.variance, "residual_variance")


class GraphPath:
    """Graphs along decreasing values of `lam`, fitted when first needed."""

    def __init__(
        self, problem: GraphProblem, lam: Array, results: Callable[[GraphProblem, float], GraphResults]
    ) -> None:
        self._problem, self.lam, self._results = problem, lam, results

    @cached_property
    def _walked(self) -> tuple[list[pd.Series], list[float]]:
        """Each graph's nonzero weights, by flat position, and its loss."""
        graphs, losses = [], []
        for _, fit in self._problem.along(self.lam):
            at = np.flatnonzero(np.triu(fit.weights))
            graphs.append(pd.Series(fit.weights.ravel()[at], at))
            losses.append(fit.loss(self._problem.sample.matrix))
        return graphs, losses

    def table(self) -> pd.DataFrame:
        """Return the number of edges and the loss per row at each `lam`."""
        graphs, losses = self._walked
        return pd.DataFrame({"edges": map(len, graphs), "loss": losses}, pd.Index(self.lam, name="lam"))

    def at(self, lam: float) -> GraphResults:
        """Return an exact fit at any `lam`."""
        return self._results(self._problem, check_number("lam", lam, 0.0))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the weights of the 200 strongest edges against `lam`."""
        ax = axes(ax)
        weights = pd.concat(self._walked[0], axis=1).fillna(0.0)
        ax.plot(self.lam, weights.loc[weights.abs().max(axis=1).nlargest(200).index].to_numpy().T, linewidth=1)
        ax.set(xlabel="lam", ylabel="edge weight")
        return ax

    def __repr__(self) -> str:
        return f"<GraphPath: {len(self.lam)} values of lam from {self.lam[0]:.4g} to {self.lam[-1]:.4g}>"
