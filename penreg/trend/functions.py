"""Trend filtering and fused denoising: the public functions."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_count
from penreg.families import Family
from penreg.penalties.edges import Edges, locate, read_edges
from penreg.results.path import Fitted
from penreg.selection import Rule
from penreg.solvers.structured.graph import Graph
from penreg.trend.grids import SignalGrid
from penreg.trend.path import SignalPath
from penreg.trend.positions import read_positions
from penreg.trend.response import count_rows, index_of, read_response
from penreg.trend.results import FusedSignalResults, TrendResults
from penreg.trend.smoothers import MAX_ORDER, ChainSmoother, GraphSmoother, TrendSmoother


@explains_mistakes
def trend_filter(
    y: ArrayLike,
    x: ArrayLike | None = None,
    *,
    order: int = 1,
    lam: float | None = None,
    select: Rule | str = "auto",
    weights: ArrayLike | None = None,
    family: Family | str = "gaussian",
    offset: ArrayLike | None = None,
) -> TrendResults:
    r"""Fit a piecewise polynomial whose knots the data choose.

    With weights w that sum to 1, the trend f minimizes

    .. math:: \frac{1}{2} \sum_i w_i (y_i - f_i)^2 + \lambda \lVert D f \rVert_1

    or the like for a family's loss. D takes differences of order ``order + 1`` over the distinct x, divided by their
    spacing.

    Parameters
    ----------
    y : array_like of shape (n,)
        Rows with a missing value are left out of the fit, and filled in from it. For the binomial family, two
        columns are successes and failures.
    x : array_like of shape (n,), optional
        Numbers, dates or durations, in any order and with any ties; time is measured in days. By default y's
        index, if that holds times, named numbers or consecutive numbers, and otherwise 0, 1, 2, ...
    order : {0, 1, 2, 3}, default 1
        The degree of the pieces: 0 gives steps, and 1 a broken line.
    lam : float, optional
        The strength of the penalty. By default `select` chooses it.
    select : str or Rule, default "auto"
        A criterion or cross-validation, as in `Model.fit`, with interleaved folds. "auto" is BIC, or cross-validation
        if the family has no likelihood.
    weights : array_like of shape (n,), optional
        The weight of each row; equal by default. A row of weight zero is left out, and filled in.
    family : str or Family, default "gaussian"
        Any family with one mean for each row. The penalty acts on the linear predictor.
    offset : array_like of shape (n,), optional
        A known part of the linear predictor, such as the log of an exposure.

    Returns
    -------
    TrendResults
        The `fittedvalues`, the `knots` and the `segments` between them.

    References
    ----------
    Kim, Koh, Boyd and Gorinevsky (2009), L1 trend filtering.

    Tibshirani (2014), Adaptive piecewise polynomial estimation via trend filtering.

    Examples
    --------
    The flow of the Nile dropped after 1898.

    >>> import penreg
    >>> from statsmodels.datasets import nile
    >>> data = nile.load_pandas().data
    >>> trend = penreg.trend_filter(data["volume"], data["year"].astype(int), order=0)
    >>> trend.knots.tolist()
    [1898]
    """
    order = check_count("order", order, 0, MAX_ORDER)
    positions = read_positions(x, y)
    response = read_response(y, family, weights=weights, offset=offset, x=positions.numbers)
    return _fit(SignalPath(TrendSmoother(response, positions, order), TrendResults), lam, select)


@explains_mistakes
def fused_signal(
    y: ArrayLike,
    edges: Iterable[object] | sparse.sparray | None = None,
    *,
    lam: float | None = None,
    select: Rule | str = "auto",
    weights: ArrayLike | None = None,
    family: Family | str = "gaussian",
    offset: ArrayLike | None = None,
) -> FusedSignalResults:
    r"""Denoise values on a grid or a graph into connected groups that share one value.

    With weights w that sum to 1, and a weight :math:`v_{st}` for each of the edges E, the signal f minimizes

    .. math:: \frac{1}{2} \sum_i w_i (y_i - f_i)^2 + \lambda \sum_{(s, t) \in E} v_{st} \lvert f_s - f_t \rvert

    or the like for a family's loss. On an image this is anisotropic total variation denoising.

    Parameters
    ----------
    y : array_like
        Without `edges`, a grid of any dimension, such as an image. With them, a value for each node. Missing
        values are filled in from their neighbours.
    edges : list of tuple, sparse matrix or networkx graph, optional
        Pairs of nodes, by y's labels or by position; triples that end in a weight; a sparse adjacency matrix;
        or a networkx graph. By default, the adjacent cells of the grid.
    lam : float, optional
        The strength of the penalty. By default `select` chooses it.
    select : str or Rule, default "auto"
        A criterion or cross-validation, as in `Model.fit`, with interleaved folds. "auto" is BIC, or cross-validation
        if the family has no likelihood.
    weights : array_like, optional
        The weight of each value, in the shape of y; equal by default.
    family : str or Family, default "gaussian"
        Any family with one mean for each row. The penalty acts on the linear predictor.
    offset : array_like, optional
        A known part of the linear predictor, in the shape of y.

    Returns
    -------
    FusedSignalResults
        The `fittedvalues` and the `groups`, in the form that y had.

    References
    ----------
    Rudin, Osher and Fatemi (1992), Nonlinear total variation based noise removal algorithms.

    Tibshirani, Saunders, Rosset, Zhu and Knight (2005), Sparsity and smoothness via the fused lasso.

    Examples
    --------
    >>> import penreg
    >>> image = [[1.1, 0.9, 5.2], [1.0, 1.0, 4.8]]
    >>> penreg.fused_signal(image, lam=0.05).fittedvalues.round(2)
    array([[1.15, 1.15, 4.7 ],
           [1.15, 1.15, 4.7 ]])
    """
    count_rows(y)
    if edges is None:
        grid = SignalGrid.of(y)
        node_edges = grid.edges()
        y = grid.flatten(y, "y")
        weights = None if weights is None else grid.flatten(weights, "weights")
        offset = None if offset is None else grid.flatten(offset, "offset")
    else:
        grid = None
        node_edges = _read_node_edges(edges, y)
    response = read_response(y, family, weights=weights, offset=offset)

    heads, tails = np.array(node_edges.ends.T, dtype=np.int64, order="C")
    graph = Graph(len(response.index), heads, tails, node_edges.weights)
    smoother_class = ChainSmoother if graph.is_chain else GraphSmoother
    return _fit(SignalPath(smoother_class(response, graph, grid), FusedSignalResults), lam, select)


def _read_node_edges(edges: object, y: ArrayLike) -> Edges:
    """Return a user's edges between positions in y. An adjacency matrix goes by position, whatever y's labels."""
    n_nodes = count_rows(y)
    index = index_of(y)
    labels = None
    if index is not None and not sparse.issparse(edges) and not index.equals(pd.RangeIndex(n_nodes)):
        labels = index.tolist()
    return locate(read_edges(edges), labels, n_nodes, "node")


def _fit(path: SignalPath[Fitted], lam: float | None, select: Rule | str) -> Fitted:
    if lam is None:
        return path.select(select)
    if not (isinstance(select, str) and select == "auto"):
        raise ArgumentError("Give either lam, or a rule in select that chooses it, but not both.")
    return path.at(lam)
