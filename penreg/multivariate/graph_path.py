"""A graph's fits along a grid of lams."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import check_number
from penreg.multivariate.graph_problem import GraphProblem
from penreg.multivariate.graph_tuning import GraphCandidates
from penreg.results.canvas import Axes, axes
from penreg.results.path import BasePath, Fitted, tune
from penreg.results.selection import Selection, record_selection
from penreg.selection import Rule, as_rule

# More lines than this cannot be told apart.
_MAX_PLOTTED_EDGES = 200


class _SparseGraph(NamedTuple):
    """A graph's nonzero weights, by flat position in the upper triangle, and its loss for one row."""

    weights: pd.Series
    loss: float


@explains_mistakes
class GraphPath(BasePath[Fitted]):
    """Graphs along decreasing values of `lam`, fitted when first needed.

    Attributes
    ----------
    lam : ndarray
        The grid, in decreasing order.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> path = penreg.graphical_lasso(stackloss.load_pandas().data).path
    >>> len(path.at(0.9).edges)
    1
    """

    def __init__(
        self,
        problem: GraphProblem,
        lam: Array,
        results: Callable[[GraphProblem, float, Selection | None, bool], Fitted],
    ) -> None:
        self._problem = problem
        self._lam = lam
        self._results = results

    @property
    def lam(self) -> Array:
        return self._lam

    @property
    def _title(self) -> str:
        return f"{self._problem.sample.size:,} variables"

    @cached_property
    def _graphs(self) -> list[_SparseGraph]:
        graphs = []
        for fit in self._problem.trace(self.lam):
            edges = np.flatnonzero(np.triu(fit.weights))
            weights = pd.Series(fit.weights.ravel()[edges], edges)
            graphs.append(_SparseGraph(weights, fit.loss(self._problem.sample.matrix)))
        return graphs

    def table(self) -> pd.DataFrame:
        """Describe each graph.

        Returns
        -------
        DataFrame
            For each lam, the number of `edges` and the `loss` for one row.
        """
        rows = [(len(graph.weights), graph.loss) for graph in self._graphs]
        return pd.DataFrame(rows, self._index, ["edges", "loss"])

    def at(self, lam: float) -> Fitted:
        return self._results(self._problem, check_number("lam", lam, 0.0), None, False)

    def select(self, rule: Rule | str = "auto") -> Fitted:
        # Another rule may need to go further down the default grid than the one that this path came from.
        grid = self._problem.default_grid if self._problem.grid is None else self._problem.grid
        open_ended = self._problem.grid is None
        candidates, result = tune(GraphCandidates(self._problem, grid, open_ended), as_rule(rule))
        selection = dataclasses.replace(record_selection(result, candidates.lams), nonzero=candidates.n_edges)
        return self._results(self._problem, selection.chosen, selection, result.refitted)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the weights of the 200 strongest edges against lam.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        ax = axes(ax)
        weights = pd.concat([graph.weights for graph in self._graphs], axis=1).fillna(0.0)
        strongest = weights.abs().max(axis=1).nlargest(_MAX_PLOTTED_EDGES).index
        ax.plot(self.lam, weights.loc[strongest].to_numpy().T, linewidth=1)
        ax.set(xlabel="lam", ylabel="edge weight")
        return ax
