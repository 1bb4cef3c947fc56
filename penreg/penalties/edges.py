"""The edges of a graph, in the forms that users have them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, SizeError, check_count, suggest

#: The most nodes in a graph. A larger request is more likely a slip than a problem that fits in memory.
MAX_NODES = 20_000_000
#: A misspelled name is compared with at most this many others, so that the error comes quickly.
_MAX_SUGGESTIONS = 20_000
#: Beyond this, a double cannot hold every whole number.
_MAX_EXACT_INTEGER = 2**53
#: The lengths of an edge that is given as its two ends, and as those and a weight.
_PAIR = 2
_TRIPLE = 3
_FORMS = "edges must be pairs, triples that end in a weight, a sparse adjacency matrix or a networkx graph"


class Edges(NamedTuple):
    """Weighted edges.

    Attributes
    ----------
    ends : ndarray of shape (n_edges, 2)
        Labels or positions. The dtype is an integer one if they could be positions.
    weights : ndarray of shape (n_edges,)
    """

    ends: Array
    weights: Array

    def incidence(self, n_nodes: int) -> sparse.csr_array:
        """Return a row for each edge between positions: its weight at the first end, and minus that at the second."""
        n_edges = len(self.weights)
        values = np.outer(self.weights, [1.0, -1.0]).ravel()
        row_starts = 2 * np.arange(n_edges + 1)
        return sparse.csr_array((values, self.ends.ravel(), row_starts), shape=(n_edges, n_nodes))


@explains_mistakes
def grid_edges(*shape: int) -> Array:
    """Return the pairs of neighbouring cells in a grid whose cells are numbered row by row.

    Parameters
    ----------
    *shape : int
        The length of each axis, as in ``grid_edges(8, 8)``.

    Returns
    -------
    ndarray of shape (n_edges, 2)
        The positions of each pair, ready to pass as ``edges``.

    Examples
    --------
    >>> from penreg.penalties import grid_edges
    >>> grid_edges(2, 2).tolist()
    [[0, 2], [1, 3], [0, 1], [2, 3]]
    """
    # With no axes at all, a length of zero gets the usual refusal.
    lengths = [check_count("each length of the grid", length) for length in shape or (0,)]
    n_cells = math.prod(lengths)
    if n_cells > MAX_NODES:
        raise SizeError(f"A grid of {n_cells:,} cells is beyond the limit of {MAX_NODES:,}.")

    cells = np.arange(n_cells).reshape(lengths)
    pairs = []
    for axis in range(len(lengths)):
        lines = np.moveaxis(cells, axis, -1)
        pairs.append(np.column_stack([lines[..., :-1].ravel(), lines[..., 1:].ravel()]))
    return np.concatenate(pairs)


def read_edges(edges: object) -> Edges:
    """Check the form and the weights of a user's edges. Their ends are not yet matched with any nodes."""
    if sparse.issparse(edges):
        edges = _adjacent_pairs(sparse.csr_array(edges, dtype=float))
    elif hasattr(edges, "adjacency") and hasattr(edges, "edges"):  # a networkx graph
        edges = list(edges.edges(data="weight", default=1.0))
    table = _as_table(edges)
    weights = _read_weights(table)
    return Edges(_as_positions_if_whole(table[:, :_PAIR]), weights)


def locate(edges: Edges, names: Sequence[Hashable] | None, n_nodes: int, what: str) -> Edges:
    """Return the edges between positions, without loops and zero weights.

    `names` are the nodes' labels, if they have any, and `what` is the word for a node in messages.
    """
    ends = edges.ends
    if names is not None:
        ends = _positions(ends, names, n_nodes, what)
    elif ends.dtype.kind != "i":
        raise ArgumentError(f"The {what}s have no labels, so edges must give whole-number positions.")

    outside = (ends < 0) | (ends >= n_nodes)
    if outside.any():
        raise ArgumentError(f"edges holds {ends[outside][0]}, but the {what}s are numbered from 0 to {n_nodes - 1}.")
    kept = (ends[:, 0] != ends[:, 1]) & (edges.weights > 0)
    return Edges(ends[kept], edges.weights[kept])


def _positions(ends: Array, names: Sequence[Hashable], n_nodes: int, what: str) -> Array:
    """Replace each end that is a node's label by its position. Other whole numbers are positions already."""
    position_of = {name: position for position, name in enumerate(names)}
    if len(position_of) < n_nodes:
        raise ArgumentError(f"Edges cannot tell the {what}s apart, as some share a label. Relabel them.")

    # If any label is a number, then reading another number as a position would hide a mistake.
    allow_positions = not any(isinstance(name, numbers.Real) for name in position_of)
    labels = ends.ravel().tolist()
    for label in labels:
        if label not in position_of and not (allow_positions and isinstance(label, numbers.Integral)):
            hint = suggest(label, names[:_MAX_SUGGESTIONS])
            raise ArgumentError(f"edges names {label!r}, which is not a {what}.{hint}")
    return np.array([position_of.get(label, label) for label in labels], np.int64).reshape(-1, _PAIR)


def _adjacent_pairs(adjacency: sparse.csr_array) -> Array:
    """Return a row for each edge of an adjacency matrix, which may hold it on either side of the diagonal."""
    if adjacency.shape[0] != adjacency.shape[1] or not (adjacency.data >= 0).all():
        raise ArgumentError("A sparse matrix given as edges must be square, with entries zero or positive.")
    upper = sparse.triu(adjacency.maximum(adjacency.T), k=1, format="coo")
    return np.column_stack([upper.row, upper.col, upper.data])


def _as_table(edges: object) -> Array:
    """Return an array with a row for each edge: its two ends and perhaps a weight."""
    if hasattr(edges, "to_numpy"):
        edges = edges.to_numpy()
    if isinstance(edges, np.ndarray) and edges.dtype.kind in "iuf":
        if edges.ndim != 2 or edges.shape[1] not in (_PAIR, _TRIPLE):
            raise ArgumentError(f"{_FORMS}; got an array of shape {edges.shape}.")
        return edges

    if not isinstance(edges, Iterable):
        raise ArgumentError(f"{_FORMS}.")
    try:
        cells = [cell for edge in edges for cell in _as_triple(edge)]
    except TypeError:
        raise ArgumentError(f"{_FORMS}.") from None
    # Unlike np.array, fromiter keeps a label that is itself a tuple in one cell.
    return np.fromiter(cells, object, len(cells)).reshape(-1, _TRIPLE)


def _as_triple(edge: Iterable[object]) -> tuple[object, ...]:
    cells = tuple(edge)
    if isinstance(edge, str) or len(cells) not in (_PAIR, _TRIPLE):
        raise ArgumentError(f"{_FORMS}.")
    return cells if len(cells) == _TRIPLE else (*cells, 1.0)


def _read_weights(table: Array) -> Array:
    if table.shape[1] == _PAIR:
        return np.ones(len(table))
    problem = "The weights of edges must be finite numbers, zero or positive."
    try:
        weights = table[:, -1].astype(float)
    except (TypeError, ValueError):
        raise ArgumentError(problem) from None
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ArgumentError(problem)
    return weights


def _as_positions_if_whole(ends: Array) -> Array:
    """Return the ends as integers if all are whole numbers, which an array that also holds weights has made floats."""
    if ends.dtype == object and not all(isinstance(end, numbers.Real) for end in ends.flat):
        return ends
    values = ends.astype(float)
    whole = (np.abs(values) < _MAX_EXACT_INTEGER).all() and (values == np.round(values)).all()
    return values.astype(np.int64) if whole else ends
