"""Penalties of the form ``lam * norm1(D b)``, on the coefficients b in the user's own units."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.errors import check_number
from penreg.penalties.base import Penalty, PenaltyTable
from penreg.penalties.edges import Edges, locate, read_edges
from penreg.penalties.structure import ColumnSpec, PenaltyStructure

#: A summary lists a set's members in full if that takes at most this many characters.
_MAX_LISTING = 50
#: Abridging fewer members than this to the first and the last would save nothing.
_MIN_ABRIDGED = 4


class FusedSet(NamedTuple):
    """Columns, or levels of the factor `term`, that share one `value`."""

    term: str | None
    members: tuple[Hashable, ...]
    value: float


@dataclass(frozen=True)
class StructuredPenalty(Penalty):
    """A penalty that is ``lam * norm1(D b)`` for some sparse D. A subclass needs `name`, `label` and `matrix`."""

    #: Whether the sets that it fuses hold the levels of factors, and not columns.
    _fuses_levels: ClassVar[bool] = False

    @property
    def fuses(self) -> bool:
        return True

    def matrix(self, structure: PenaltyStructure, means: Array, deviations: Array) -> sparse.csr_array:
        """Return the matrix D for a model.

        Parameters
        ----------
        structure : PenaltyStructure
            The model's columns and terms.
        means, deviations : ndarray of shape (p,)
            The columns' means and standard deviations.

        Returns
        -------
        sparse array of shape (n_rows, p)
            D, with the penalty factors applied.
        """
        raise NotImplementedError

    def fused_table(self, coefs: Array, spec: ColumnSpec) -> dict[str, list[object]]:
        """Return the sets of equal coefficients, which a result shows as ``fused``.

        Parameters
        ----------
        coefs : ndarray of shape (n_outputs, p)
            The fitted coefficients.
        spec : ColumnSpec
            The record of how the columns were made.

        Returns
        -------
        dict of list
            The columns of a table with a row for each set.
        """
        by_output = self._sets_by_output(PenaltyStructure.of_spec(spec), coefs)
        return self._as_columns(by_output)

    def _tables(self, structure: PenaltyStructure, slopes: Array) -> list[PenaltyTable]:
        by_output = self._sets_by_output(structure, slopes)
        sets = [fused for found in by_output for fused in found]
        if not self._fuses_levels and all(len(fused.members) == 1 for fused in sets):
            return []  # it would only repeat the table of coefficients
        columns = self._as_columns(by_output)
        columns["members"] = [_abridged(fused.members) for fused in sets]
        return [PenaltyTable("Merged levels" if self._fuses_levels else "Fused groups", columns)]

    def _sets_by_output(self, structure: PenaltyStructure, coefs: Array) -> list[list[FusedSet]]:
        return [self._fused_sets(structure, coef) for coef in coefs]

    def _as_columns(self, by_output: list[list[FusedSet]]) -> dict[str, list[object]]:
        sets = [fused for found in by_output for fused in found]
        columns: dict[str, list[object]] = {}
        if len(by_output) != 1:
            columns["output"] = [output for output, found in enumerate(by_output) for _ in found]
        if self._fuses_levels:
            columns["term"] = [fused.term for fused in sets]
        columns["members"] = [fused.members for fused in sets]
        columns["value"] = [fused.value for fused in sets]
        return columns

    def _fused_sets(self, structure: PenaltyStructure, coef: Array) -> list[FusedSet]:
        """Return the sets of columns that rows of D link and whose coefficients are equal."""
        p = len(coef)
        rows = self.matrix(structure, np.zeros(p), np.ones(p))
        # Only a row that is a multiple of the difference of two coefficients makes them equal.
        firsts = rows.indptr[:-1][np.diff(rows.indptr) == 2]
        firsts = firsts[rows.data[firsts] == -rows.data[firsts + 1]]
        pairs = np.column_stack([rows.indices[firsts], rows.indices[firsts + 1]])

        own = structure.own_columns
        sets = []
        for members in equal_sets(coef, pairs, tolerance=0.0):
            if own[members[0]]:
                names = tuple(structure.names[j] for j in members)
                sets.append(FusedSet(None, names, coef[members[0]]))
        return sets


@dataclass(frozen=True)
class FusedLasso(StructuredPenalty):
    r"""The fused lasso, which makes neighbouring coefficients equal.

    .. math:: \lambda \left( \alpha \sum_j |b_j| + (1 - \alpha) \sum_{(j, k) \in E} w_{jk} |b_j - b_k| \right)

    The coefficients :math:`b` are in the columns' own units, which should therefore be alike.

    Parameters
    ----------
    l1_ratio : float, default 0.5
        The mix :math:`\alpha`, from 0 (fusion alone) to 1 (the lasso alone).
    edges : array_like, sparse matrix or networkx graph, optional
        The neighbours :math:`E`: pairs of columns, by name or by position with the intercept not counted; triples
        that end in a weight; an adjacency matrix; or a graph. `grid_edges` gives those of a grid. By default each
        penalized column is joined to the next.

    References
    ----------
    Tibshirani, R., Saunders, M., Rosset, S., Zhu, J. and Knight, K. (2005). Sparsity and smoothness via the fused
    lasso. *Journal of the Royal Statistical Society B*, 67, 91-108.

    Examples
    --------
    >>> import numpy as np
    >>> import penreg
    >>> from penreg.penalties import FusedLasso
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(200, 6))
    >>> y = x @ [0, 0, 0, 2, 2, 2] + rng.normal(size=200)
    >>> res = penreg.Model.from_arrays(y, x, penalty=FusedLasso(l1_ratio=0.3)).fit(lam=0.4)
    >>> res.fused["members"].tolist()
    [('x1', 'x2', 'x3'), ('x4', 'x5', 'x6')]
    """

    l1_ratio: float = 0.5
    edges: object = field(default=None, repr=False)

    name = "fused_lasso"
    label = "fused lasso"

    def __post_init__(self) -> None:
        check_number("l1_ratio", self.l1_ratio, 0, 1)
        if self.edges is not None:
            # Plain triples can be compared and saved, and do not change with the caller's array.
            ends, weights = read_edges(self.edges)
            heads, tails = ends.T.tolist()
            object.__setattr__(self, "edges", tuple(zip(heads, tails, weights.tolist(), strict=True)))

    def matrix(self, structure: PenaltyStructure, means: Array, deviations: Array) -> sparse.csr_array:
        p = len(structure.names)
        if self.edges is None:
            chain = np.flatnonzero((structure.column_factors != 0) & structure.own_columns)
            neighbours = np.column_stack([chain[:-1], chain[1:]])
            edges = Edges(neighbours, np.ones(len(neighbours)))
        else:
            edges = locate(read_edges(self.edges), structure.names, p, "column")
        sparsity = self.l1_ratio * sparse.eye_array(p)
        fusion = (1 - self.l1_ratio) * edges.incidence(p)
        return apply_factors(sparse.vstack([sparsity, fusion]), structure)


def apply_factors(rows: sparse.sparray, structure: PenaltyStructure) -> sparse.csr_array:
    """Scale each row of D by the geometric mean of its columns' penalty factors, so that a zero frees a column."""
    rows = sparse.csr_array(rows)
    rows.eliminate_zeros()
    counts = np.diff(rows.indptr)
    row_of_entry = np.repeat(np.arange(len(counts)), counts)
    # An excluded column is held at zero, and its rows still bind its neighbours.
    factors = np.where(np.isinf(structure.column_factors), 1.0, structure.column_factors)
    scales = np.ones(len(counts))
    np.multiply.at(scales, row_of_entry, factors[rows.indices] ** (1 / counts[row_of_entry]))
    rows.data *= scales[row_of_entry]
    rows.eliminate_zeros()
    return rows


def equal_sets(values: Array, pairs: Array, tolerance: float) -> list[Array]:
    """Return the positions in each connected set of values, where a pair is linked if it is equal to a tolerance."""
    if not len(values):
        return []
    from scipy.sparse.csgraph import connected_components

    heads, tails = pairs.T
    equal = np.abs(values[heads] - values[tails]) <= tolerance
    links = sparse.coo_array((np.ones(equal.sum()), (heads[equal], tails[equal])), shape=(len(values), len(values)))
    _, labels = connected_components(links, directed=False)
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def _abridged(members: tuple[Hashable, ...]) -> str:
    # A cell of two factors is a pair of levels.
    names = [":".join(map(str, member)) if isinstance(member, tuple) else str(member) for member in members]
    listing = ", ".join(names)
    if len(listing) <= _MAX_LISTING or len(members) < _MIN_ABRIDGED:
        return listing
    return f"{names[0]}, ..., {names[-1]} ({len(members):,})"
