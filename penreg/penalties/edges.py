"""The edges of a graph, in the forms that users have them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.errors import ArgumentError, SizeError, check_count, suggest

MAX_NODES = 20_000_000
_FORMS = "edges must be pairs, triples that end in a weight, a sparse adjacency matrix or a networkx graph"


class Edges(NamedTuple):
    """The `ends`, of shape (edges, 2), have an integer dtype if they could be positions."""

    ends: Array
    weights: Array


def grid_edges(*shape: int) -> Array:
    """Return the pairs of neighbouring cells in a grid whose cells are numbered row by row.

    Parameters
    ----------
    *shape : int
        The length of each axis, as in ``grid_edges(8, 8)``.
    """
    lengths = [check_count("each length of the grid", length) for length in shape or (0,)]
    if math.prod(lengths) > MAX_NODES:
        raise SizeError(f"A grid of {math.prod(lengths):,} cells is beyond the limit of {MAX_NODES:,}.")
    cells = np.arange(math.prod(lengths)).reshape(lengths)
    lines = [np.moveaxis(cells, axis, -1) for axis in range(len(lengths))]
    return np.concatenate([np.column_stack([line[..., :-1].ravel(), line[..., 1:].ravel()]) for line in lines])


def read_edges(edges: Any) -> Edges:
    """Check the form and the weights of a user's edges."""
    if sparse.issparse(edges):
        edges = _adjacent_pairs(edges)
    elif hasattr(edges, "adjacency"):
        edges = list(edges.edges(data="weight", default=1.0))
    table = _as_table(edges)
    try:
        weights = table[:, 2].astype(float) if table.shape[1] == 3 else np.ones(len(table))
    except (TypeError, ValueError):
        weights = np.array([np.nan])
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ArgumentError("The weights of edges must be finite numbers, zero or positive.")
    ends = table[:, :2]
    if ends.dtype != object or all(isinstance(end, numbers.Real) for end in ends.flat):
        places = ends.astype(float)
        if (np.abs(places) < 2**53).all() and (places == np.round(places)).all():
            ends = places.astype(np.int64)
    return Edges(ends, weights)


def locate(edges: Edges, names: Sequence[Any] | None, n_nodes: int, what: str) -> Edges:
    """Return the edges between positions, without loops and zero weights. Names win over positions."""
    ends = edges.ends
    if names is not None:
        positions = {name: at for at, name in enumerate(names)}
        if len(positions) < n_nodes:
            raise ArgumentError(f"Edges cannot tell the {what}s apart, as some share a label. Relabel them.")
        labels = ends.ravel().tolist()
        numbered = any(isinstance(name, numbers.Real) for name in positions)
        for label in labels:
            if label not in positions and (numbered or not isinstance(label, numbers.Integral)):
                raise ArgumentError(f"edges names {label!r}, which is not a {what}.{suggest(label, names[:20_000])}")
        ends = np.array([positions.get(label, label) for label in labels], np.int64).reshape(-1, 2)
    elif ends.dtype.kind != "i":
        raise ArgumentError(f"The {what}s have no labels, so edges must give whole-number positions.")
    if (outside := (ends < 0) | (ends >= n_nodes)).any():
        raise ArgumentError(f"edges holds {ends[outside][0]}, but the {what}s are numbered from 0 to {n_nodes - 1}.")
    kept = (ends[:, 0] != ends[:, 1]) & (edges.weights > 0)
    return Edges(ends[kept], edges.weights[kept])


def _adjacent_pairs(adjacency: Any) -> Array:
    matrix = sparse.csr_array(adjacency, dtype=float)
    if matrix.shape[0] != matrix.shape[1] or not (matrix.data >= 0).all():
        raise ArgumentError("A sparse matrix given as edges must be square, with entries zero or positive.")
    upper = sparse.triu(matrix.maximum(matrix.T), k=1, format="coo")
    return np.column_stack([upper.row, upper.col, upper.data])


def _as_table(edges: Any) -> Array:
    edges = edges.to_numpy() if hasattr(edges, "to_numpy") else edges
    if isinstance(edges, np.ndarray) and edges.dtype.kind in "iuf":
        if edges.ndim != 2 or edges.shape[1] not in (2, 3):
            raise ArgumentError(f"{_FORMS}; got an array of shape {edges.shape}.")
        return edges
    try:
        rows = [() if isinstance(edge, str) else tuple(edge) for edge in edges]
    except TypeError:
        rows = [()]
    if any(len(row) not in (2, 3) for row in rows):
        raise ArgumentError(f"{_FORMS}.")
    cells = (cell for row in rows for cell in (*row, 1.0)[:3])
    return np.fromiter(cells, object, 3 * len(rows)).reshape(-1, 3)
