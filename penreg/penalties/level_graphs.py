"""Which levels of a factor, or cells of two, are neighbours that a penalty may merge."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.errors import ArgumentError, SizeError, suggest
from penreg.penalties.edges import Edges, read_edges
from penreg.penalties.structure import CodedSpec, VariableCoding

#: All pairs of this many levels are half a million rows of D, and a grid may have as many pairs.
MAX_NOMINAL_LEVELS = 1000
MAX_PAIRS = MAX_NOMINAL_LEVELS**2 // 2
#: Two levels that a fold lacks keep this share of the rows, so that their edge stays in the penalty.
MIN_SHARE = 1e-10

#: A user's graph: the two ends and the weight of each edge. A level with no neighbour is joined to itself.
Triples = tuple[tuple[Hashable, Hashable, float], ...]


class LevelGraph(NamedTuple):
    """A term whose levels may merge. The levels of an interaction are its cells.

    Attributes
    ----------
    label : str
    columns : ndarray
        The term's columns in the design.
    levels : sequence
    contrasts : sparse array of shape (n_levels, n_columns)
        The value of each column at each level.
    edges : Edges
        The neighbours, by position, with the weights that they have before any regard to the data.
    corrections : ndarray of shape (n_edges,)
        What makes up for the number of an unordered factor's pairs.
    expected_shares : ndarray of shape (n_levels,), optional
        For cells, the product of their two levels' shares of the rows.
    """

    label: str
    columns: Array
    levels: Sequence[Hashable]
    contrasts: sparse.csr_array
    edges: Edges
    corrections: Array
    expected_shares: Array | None = None

    def weighted_edges(self, shares: Array) -> Edges:
        """Return the edges with Gertheiss and Tutz's weights, given each level's share of the rows."""
        pair_shares = shares[self.edges.ends].sum(axis=1)
        weights = self.edges.weights * self.corrections * np.sqrt(np.maximum(pair_shares, MIN_SHARE))
        return Edges(self.edges.ends, weights)

    def shares(self, means: Array) -> Array:
        """Return each level's share of the rows, given the means of all the design's columns."""
        means = means[self.columns]
        n_levels = len(self.levels)
        entries = self.contrasts.tocoo()
        are_indicators = entries.nnz == len(means) == len(np.unique(entries.row)) and (entries.data == 1).all()
        if are_indicators:
            # The levels without a column divide the other rows among them.
            shares = np.ones(n_levels) if self.expected_shares is None else self.expected_shares.copy()
            shares[entries.row] = 0.0
            shares *= (1 - means.sum()) / (shares.sum() or 1.0)
            shares[entries.row] = means[entries.col]
            return shares
        if self.expected_shares is not None:
            return self.expected_shares
        # Solve ``contrasts' shares = means`` and ``sum(shares) = 1``.
        equations = np.vstack([self.contrasts.T.toarray(), np.ones(n_levels)])
        if len(equations) < n_levels:
            return np.full(n_levels, 1 / n_levels)  # too few contrasts to tell
        totals = np.append(means, 1.0)
        return np.linalg.solve(equations[:n_levels], totals[:n_levels])


def factor_graph(label: str, columns: Array, coding: VariableCoding, graph: Triples | None) -> LevelGraph:
    """Return a factor's levels, joined by the user's graph if there is one."""
    levels = coding.levels or ()
    edges, corrections = _neighbours(label, coding, graph)
    return LevelGraph(label, columns, levels, _contrasts(coding, len(columns)), edges, corrections)


def cell_graph(label: str, columns: Array, codings: Sequence[VariableCoding], spec: CodedSpec) -> LevelGraph:
    """Return the cells of two factors. Neighbours agree in one factor, and are neighbours in the other."""
    first, second = codings
    cells = np.arange(len(first.levels or ()) * len(second.levels or ())).reshape(len(first.levels or ()), -1)
    ends = []
    corrections = []
    for coding, lines in [(first, cells.T), (second, cells)]:
        along, along_corrections = _neighbours(label, coding, None)
        if len(lines) * len(along.weights) > MAX_PAIRS:
            raise SizeError(f"{label!r} has over {MAX_PAIRS:,} pairs of cells to compare. Order or pool the levels.")
        ends.append(lines[:, along.ends].reshape(-1, 2))
        corrections.append(np.tile(along_corrections, len(lines)))
    pairs = np.concatenate(ends)

    # Each column is the product of one column of each factor.
    pieces = spec.column_map.piece_columns(columns)[:, :2]
    positions = pieces - pieces.min(axis=0)
    first_width, second_width = positions.max(axis=0) + 1
    products = sparse.kron(_contrasts(first, first_width), _contrasts(second, second_width), format="csc")
    contrasts = sparse.csr_array(products[:, positions[:, 0] * second_width + positions[:, 1]])
    contrasts.eliminate_zeros()
    return LevelGraph(
        label=label,
        columns=columns,
        levels=list(itertools.product(first.levels or (), second.levels or ())),
        contrasts=contrasts,
        edges=Edges(pairs, np.ones(len(pairs))),
        corrections=np.concatenate(corrections),
        expected_shares=np.outer(_training_shares(first), _training_shares(second)).ravel(),
    )


def _training_shares(coding: VariableCoding) -> Array:
    n_levels = len(coding.levels or ())
    return np.full(n_levels, 1 / n_levels) if coding.shares is None else np.array(coding.shares)


def _contrasts(coding: VariableCoding, n_columns: int) -> sparse.csr_array:
    """Return the value of each of a factor's columns at each level."""
    n_levels = len(coding.levels or ())
    identity = sparse.eye_array(n_levels, format="csr")
    if n_columns == n_levels:
        return identity  # the factor stands in for the intercept, or for a margin
    if coding.matrix is None:
        return identity[:, np.delete(np.arange(n_levels), coding.reference)]
    return sparse.csr_array(coding.matrix)


def _neighbours(label: str, coding: VariableCoding, graph: Triples | None) -> tuple[Edges, Array]:
    """Return the pairs of a factor's levels that may merge, and the correction of each."""
    levels = coding.levels or ()
    n_levels = len(levels)
    # With k levels there are k / 2 times as many pairs as adjacent ones.
    among_all = 2 / n_levels
    if graph is None and not coding.ordered:
        if n_levels > MAX_NOMINAL_LEVELS:
            raise SizeError(
                f"{label!r} has {n_levels:,} levels, and FusedLevels compares all pairs of at most "
                f"{MAX_NOMINAL_LEVELS:,}. Order the levels, give their graph, or pool the rare ones."
            )
        pairs = np.column_stack(np.triu_indices(n_levels, 1))
        return Edges(pairs, np.ones(len(pairs))), np.full(len(pairs), among_all)

    observed = np.arange(n_levels - coding.marks_missing)
    if graph is None:
        edges = Edges(np.column_stack([observed[:-1], observed[1:]]), np.ones(len(observed) - 1))
    else:
        edges = _located(graph, levels[: len(observed)], label)
    corrections = np.ones(len(edges.weights))
    if not coding.marks_missing:
        return edges, corrections
    # The level for gaps has no place in the order or on the map, so it may merge with any other.
    with_gaps = np.column_stack([observed, np.full(len(observed), n_levels - 1)])
    edges = Edges(np.vstack([edges.ends, with_gaps]), np.append(edges.weights, np.ones(len(observed))))
    return edges, np.append(corrections, np.full(len(observed), among_all))


def read_graph(graph: object) -> Triples:
    """Return a user's graph as plain triples, which can be compared and saved, and which later edits do not reach."""
    if sparse.issparse(graph) or isinstance(graph, str):
        raise ArgumentError("graph must name levels: map each to its neighbours, or list pairs of them.")
    if isinstance(graph, Mapping):
        graph = [edge for level, others in graph.items() for edge in _edges_from(level, others)]
    elif hasattr(graph, "adjacency") and hasattr(graph, "edges"):  # a networkx graph
        alone = [(node, node) for node, others in graph.adjacency() if not others]
        graph = [*graph.edges(data="weight", default=1.0), *alone]
    ends, weights = read_edges(graph)
    if not len(weights):
        raise ArgumentError("graph is empty. Map each level to its neighbours, or list pairs of levels.")
    return tuple(
        (_plain(head), _plain(tail), weight)
        for (head, tail), weight in zip(ends.tolist(), weights.tolist(), strict=True)
    )


def _edges_from(level: Hashable, others: object) -> list[tuple[object, ...]]:
    """Return the edges of one entry of a mapping, which gives neighbours or maps them to weights."""
    if isinstance(others, Mapping):
        edges: list[tuple[object, ...]] = [(level, other, weight) for other, weight in others.items()]
    elif isinstance(others, Iterable) and not isinstance(others, str):
        edges = [(level, other) for other in others]
    else:
        edges = [(level, others)]
    return edges or [(level, level)]


def _plain(level: object) -> Hashable:
    """Return a level as a number or as text."""
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, int | float | str) else str(level)


def _located(graph: Triples, levels: Sequence[Hashable], label: str) -> Edges:
    """Return each edge of a user's graph once, between the positions of levels."""
    n_levels = len(levels)
    position_of: dict[Hashable, int] = {str(level): position for position, level in enumerate(levels)}
    position_of |= {level: position for position, level in enumerate(levels)}
    # Nodes that the data lack are numbered after the levels.
    absent: dict[Hashable, int] = {}

    def find(node: Hashable) -> int:
        position = position_of.get(node, position_of.get(str(node)))
        return absent.setdefault(node, n_levels + len(absent)) if position is None else position

    ends = np.array([(find(head), find(tail)) for head, tail, _ in graph])
    unnamed = np.setdiff1d(np.arange(n_levels), ends)
    if len(unnamed):
        level = levels[unnamed[0]]
        others = f" and {len(unnamed) - 1:,} more" if len(unnamed) > 1 else ""
        raise ArgumentError(
            f"The graph of {label!r} lacks its level {level!r}{others}. Give each level a neighbour, or join it to "
            f"itself if it has none.{suggest(level, [str(node) for node in absent])}"
        )

    size = n_levels + len(absent)
    weights = np.array([weight for _, _, weight in graph])
    # An edge that is listed again, in either direction, counts once and at its largest weight.
    order = np.argsort(-weights, kind="stable")
    distinct, firsts = np.unique(np.sort(ends[order], axis=1), axis=0, return_index=True)
    adjacency = sparse.csr_array((weights[order][firsts], tuple(distinct.T)), shape=(size, size))
    adjacency = adjacency.maximum(adjacency.T)
    upper = sparse.triu(_bypassing_absent(adjacency, n_levels), k=1, format="coo")
    upper.eliminate_zeros()
    return Edges(np.column_stack([upper.row, upper.col]).astype(np.int64), upper.data)


def _bypassing_absent(adjacency: sparse.csr_array, n_levels: int) -> sparse.csr_array:
    """Return the graph among the first nodes, in which those that border on one stretch of the others are joined."""
    among_levels = adjacency[:n_levels, :n_levels]
    n_absent = adjacency.shape[0] - n_levels
    if not n_absent:
        return among_levels
    from scipy.sparse.csgraph import connected_components

    _, stretches = connected_components(adjacency[n_levels:, n_levels:] > 0, directed=False)
    membership = sparse.csr_array((np.ones(n_absent), (np.arange(n_absent), stretches)))
    borders = (adjacency[:n_levels, n_levels:] @ membership > 0).astype(float)
    # As among all pairs of a factor's levels, k neighbours of a stretch have k / 2 times the pairs of a chain.
    corrections = sparse.diags_array(2 / borders.sum(axis=0).clip(2))
    bypasses = adjacency.data.mean() * (borders @ corrections @ borders.T)
    return among_levels + bypasses - bypasses.multiply(among_levels > 0)
