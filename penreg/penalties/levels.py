"""The penalty that merges the levels of factors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_flag
from penreg.penalties.level_graphs import LevelGraph, cell_graph, factor_graph, read_graph
from penreg.penalties.structure import CodedSpec, PenaltyStructure
from penreg.penalties.structured import FusedSet, StructuredPenalty, apply_factors, equal_sets

#: Under contrasts other than indicators, equal effects are sums that round differently. They count as equal within
#: this share of the effects' range.
_TIE = 1e-10


@dataclass(frozen=True)
class FusedLevels(StructuredPenalty):
    r"""A penalty that merges the levels of each factor. All other columns get the lasso.

    With :math:`b_j` the effect of level :math:`j`, and zero for the reference level, a factor costs

    .. math:: \lambda \sum_{(j, k)} w_{jk} |b_j - b_k|.

    The sum is over adjacent levels if the factor is ordered, and otherwise over all pairs. So that factors of any
    size compete fairly, :math:`w_{jk}` is the root of the two levels' share of the rows, times ``2 / levels`` over all
    pairs. With ``standardize=False`` it is 1. A result's ``fused`` lists the merged levels.

    Parameters
    ----------
    graph : mapping, pairs or networkx graph, optional
        The levels that may merge, such as regions with a common border: a mapping from each level to its neighbours,
        pairs of levels, or triples that end in a multiplier of :math:`w_{jk}`. It must name every level, so with
        several factors give it to one, as in ``penalty={"region": FusedLevels(graph=borders)}``.
    cells : bool, default False
        Whether to merge the cells of each interaction of two factors too. Two cells are neighbours if they agree in
        one factor and are neighbours in the other. ``penalty={"a:b": "fused_levels"}`` implies it.

    References
    ----------
    Gertheiss, J. and Tutz, G. (2010). Sparse modeling of categorial explanatory variables. *Annals of Applied
    Statistics*, 4, 2150-2180.

    Examples
    --------
    >>> import penreg
    >>> from penreg.penalties import FusedLevels
    >>> from statsmodels.datasets import anes96
    >>> voters = anes96.load_pandas().data
    >>> formula = "selfLR ~ C(PID)"
    >>> res = penreg.fit(formula, voters, penalty=FusedLevels(), lam=0.1)
    >>> len(res.fused)  # the sets that the 7 levels form
    5
    """

    graph: object = field(default=None, repr=False)
    cells: bool = False

    name = "fused_levels"
    label = "fused levels"
    _fuses_levels = True

    def __post_init__(self) -> None:
        check_flag("cells", self.cells)
        if self.graph is not None:
            object.__setattr__(self, "graph", read_graph(self.graph))

    @property
    def title(self) -> str:
        if self.graph is not None:
            return "fused neighbours"
        return "fused cells" if self.cells else self.label

    @property
    def merges_levels(self) -> bool:
        return True

    def matrix(self, structure: PenaltyStructure, means: Array, deviations: Array) -> sparse.csr_array:
        p = len(structure.names)
        identity = sparse.eye_array(p, format="csr")
        outside_factors = np.ones(p, bool)
        rows = []
        for term in self._graphs(structure):
            outside_factors[term.columns] = False
            edges = term.weighted_edges(term.shares(means)) if structure.standardize else term.edges
            rows.append(edges.incidence(len(term.levels)) @ term.contrasts @ identity[term.columns])
            if repeats_intercept(term, structure):
                # The intercept can take over any constant, so this costs nothing, and makes the first cell zero.
                rows.append(identity[term.columns[:1]])

        lasso = sparse.diags_array(deviations, format="csr") if structure.standardize else identity
        rows.append(lasso[np.flatnonzero(outside_factors & structure.own_columns)])
        return apply_factors(sparse.vstack(rows), structure)

    def _fused_sets(self, structure: PenaltyStructure, coef: Array) -> list[FusedSet]:
        sets = []
        for term in self._graphs(structure):
            effects = term.contrasts @ coef[term.columns]
            tolerance = _TIE * np.ptp(effects)
            effects[np.abs(effects) <= tolerance] = 0.0
            for members in equal_sets(effects, term.edges.ends, tolerance):
                levels = tuple(term.levels[j] for j in members)
                sets.append(FusedSet(term.label, levels, effects[members[0]]))
        return sets

    def _graphs(self, structure: PenaltyStructure) -> Iterator[LevelGraph]:
        """Yield the penalty's own terms that have levels to merge."""
        spec = structure.spec
        if not isinstance(spec, CodedSpec):
            raise ArgumentError("FusedLevels finds factors in a formula or a DataFrame. For an array use FusedLasso.")
        graph = self.graph if isinstance(self.graph, tuple) else None

        eligible = structure.own_columns & ~structure.component_columns
        n_variables = (spec.members >= 0).sum(axis=1)
        for term in np.flatnonzero(n_variables <= (2 if self.cells else 1)).tolist():
            codings = [spec.codings[variable] for variable in spec.members[term, : n_variables[term]]]
            columns = spec.terms.columns.at(term)
            if any(len(coding.levels or ()) < 2 for coding in codings) or not eligible[columns].all():
                continue
            label = spec.terms.labels[term]
            if len(codings) == 1:
                yield factor_graph(label, columns, codings[0], graph)
            else:
                yield cell_graph(label, columns, codings, spec)


def level_graphs(penalty: FusedLevels, structure: PenaltyStructure) -> list[LevelGraph]:
    """Return the terms of a model whose levels a penalty may merge."""
    return list(penalty._graphs(structure))


def repeats_intercept(term: LevelGraph, structure: PenaltyStructure) -> bool:
    """Tell whether a term has a column for every cell although the model has an intercept, as in ``y ~ a:b``."""
    spec = structure.spec
    has_every_cell = term.expected_shares is not None and len(term.columns) == len(term.levels)
    return has_every_cell and isinstance(spec, CodedSpec) and spec.intercept
