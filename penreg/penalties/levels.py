"""The penalty that merges the levels of factors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.errors import ArgumentError, SizeError
from penreg.penalties.edges import Edges
from penreg.penalties.structure import CodedSpec, PenaltyStructure, VariableCoding
from penreg.penalties.structured import FusedSet, StructuredPenalty, apply_factors, equal_sets

#: All pairs of this many levels are half a million rows of D.
MAX_NOMINAL_LEVELS = 1000
#: Under contrasts other than indicators, equal effects are sums that round differently. They count as equal within
#: this share of the effects' range.
_TIE = 1e-10
#: Two levels that a fold lacks keep this share of the rows, so that their edge stays in the penalty.
_MIN_SHARE = 1e-10


@dataclass(frozen=True)
class FusedLevels(StructuredPenalty):
    r"""A penalty that merges the levels of each factor. All other columns get the lasso.

    With :math:`b_j` the effect of level :math:`j`, and zero for the reference level, a factor costs

    .. math:: \lambda \sum_{(j, k)} w_{jk} |b_j - b_k|.

    The sum is over adjacent levels if the factor is ordered, and otherwise over all pairs. So that factors of any
    size compete fairly, :math:`w_{jk}` is the root of the two levels' share of the rows, times ``2 / levels`` over all
    pairs. With ``standardize=False`` it is 1. A result's ``fused`` lists the merged levels.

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

    name = "fused_levels"
    label = "fused levels"
    _fuses_levels = True

    def matrix(self, structure: PenaltyStructure, means: Array, deviations: Array) -> sparse.csr_array:
        p = len(structure.names)
        identity = sparse.eye_array(p, format="csr")
        outside_factors = np.ones(p, bool)
        rows = []
        for factor in _factor_terms(structure):
            outside_factors[factor.columns] = False
            pairs = factor.pairs()
            weights = factor.weights(pairs, means[factor.columns]) if structure.standardize else np.ones(len(pairs))
            differences = Edges(pairs, weights).incidence(len(factor.levels))
            rows.append(differences @ sparse.csr_array(factor.contrasts) @ identity[factor.columns])

        lasso = sparse.diags_array(deviations, format="csr") if structure.standardize else identity
        rows.append(lasso[np.flatnonzero(outside_factors)])
        return apply_factors(sparse.vstack(rows), structure)

    def _fused_sets(self, structure: PenaltyStructure, coef: Array) -> list[FusedSet]:
        sets = []
        for factor in _factor_terms(structure):
            effects = factor.contrasts @ coef[factor.columns]
            tolerance = _TIE * np.ptp(effects)
            effects[np.abs(effects) <= tolerance] = 0.0
            for members in equal_sets(effects, factor.pairs(), tolerance):
                levels = tuple(factor.levels[j] for j in members)
                sets.append(FusedSet(factor.label, levels, effects[members[0]]))
        return sets


class _FactorTerm(NamedTuple):
    """A term that is one factor. `contrasts` has a row for each level and a column for each of its `columns`."""

    label: str
    columns: Array
    levels: Sequence[Hashable]
    ordered: bool
    contrasts: Array
    marks_missing: bool

    def pairs(self) -> Array:
        """Return the pairs of levels that may merge, with shape (n_pairs, 2)."""
        n_levels = len(self.levels)
        if not self.ordered:
            return np.column_stack(np.triu_indices(n_levels, 1))
        adjacent = np.column_stack([np.arange(n_levels - 1), np.arange(1, n_levels)])
        if not self.marks_missing:
            return adjacent
        # The level for gaps has no place in the order, so it may merge with any other.
        with_gaps = np.column_stack([np.arange(n_levels - 1), np.full(n_levels - 1, n_levels - 1)])
        return np.vstack([adjacent[:-1], with_gaps])

    def weights(self, pairs: Array, means: Array) -> Array:
        """Return Gertheiss and Tutz's weight for each pair, given the means of the term's columns."""
        pair_shares = self._shares(means)[pairs].sum(axis=1)
        weights = np.sqrt(np.maximum(pair_shares, _MIN_SHARE))
        # With k levels there are k / 2 times as many pairs as adjacent ones.
        is_adjacent = self.ordered & ~(self.marks_missing & (pairs[:, 1] == len(self.levels) - 1))
        return np.where(is_adjacent, weights, weights * (2 / len(self.levels)))

    def _shares(self, means: Array) -> Array:
        """Return each level's share of the rows, from ``contrasts' shares = means`` and ``sum(shares) = 1``."""
        n_levels = len(self.levels)
        equations = np.vstack([self.contrasts.T, np.ones(n_levels)])
        if len(equations) < n_levels:
            return np.full(n_levels, 1 / n_levels)  # too few contrasts to tell
        totals = np.append(means, 1.0)
        return np.linalg.solve(equations[:n_levels], totals[:n_levels])


def _factor_terms(structure: PenaltyStructure) -> Iterator[_FactorTerm]:
    """Yield the penalty's own terms that are one factor of several levels."""
    spec = structure.spec
    if not isinstance(spec, CodedSpec):
        raise ArgumentError("FusedLevels finds factors in a formula or a DataFrame. For an array use FusedLasso.")

    own = structure.own_columns
    n_variables = (spec.members >= 0).sum(axis=1)
    for term in np.flatnonzero(n_variables == 1).tolist():
        coding = spec.codings[spec.members[term].max()]
        columns = structure.terms.columns.at(term)
        levels = coding.levels or ()
        if len(levels) < 2 or not own[columns].all():
            continue
        label = structure.terms.labels[term]
        if len(levels) > MAX_NOMINAL_LEVELS and not coding.ordered:
            raise SizeError(
                f"{label!r} has {len(levels):,} levels, and FusedLevels compares all pairs of at most "
                f"{MAX_NOMINAL_LEVELS:,}. Order the levels, or pool the rare ones."
            )
        contrasts = _contrasts(coding, len(levels), len(columns))
        yield _FactorTerm(label, columns, levels, coding.ordered, contrasts, coding.marks_missing)


def _contrasts(coding: VariableCoding, n_levels: int, n_columns: int) -> Array:
    """Return the value of each of a factor's columns at each level."""
    if n_columns == n_levels:
        return np.eye(n_levels)  # the factor stands in for the intercept
    if coding.matrix is None:
        return np.delete(np.eye(n_levels), coding.reference, axis=1)
    return coding.matrix
