"""The terms that are one factor, and the rows and the exposure at each of their levels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.frame import DesignSpec
from penreg.data.values import Level
from penreg.families import Family
from penreg.formula.coding import Coding
from penreg.formula.column_map import has_all_levels
from penreg.formula.spec import FormulaSpec
from penreg.solvers.solver_data import InMemorySolverData, SolverData


class FactorTerm(NamedTuple):
    """A factor's main effect, whose `columns` are those of its `coding` or, with `all_levels`, all indicators."""

    label: str
    variable: int
    columns: Array
    coding: Coding
    all_levels: bool

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.coding.levels or ()

    def by_level(self, slopes: Array) -> Array:
        """Turn slopes of shape (outputs, columns) into each level's part of the linear predictor."""
        if self.all_levels:
            return slopes
        if self.coding.matrix is None:
            return np.insert(slopes, self.coding.reference, 0.0, axis=1)
        return slopes @ self.coding.matrix.T

    def level_sums(self, column_sums: Array, total: float) -> Array:
        """Return the sum of some weights at each level, given their `total` and their products with the columns."""
        if self.all_levels:
            return column_sums
        if self.coding.matrix is None:
            return np.insert(column_sums, self.coding.reference, total - column_sums.sum())
        equations = np.vstack([self.coding.matrix.T, np.ones(len(self.levels))])
        sums, _, rank, _ = np.linalg.lstsq(equations, np.append(column_sums, total))
        # Too few contrasts do not tell the levels apart.
        return sums if rank == len(self.levels) else np.full(len(self.levels), np.nan)


class LevelTotals(NamedTuple):
    """The rows and the exposure at each level of some factors, one after another.

    Exposure is the sum of the weights or trials, times the exponential of a rate's offset. It is None if the model
    has none of these.
    """

    counts: Array
    exposures: Array | None


def factor_terms(spec: DesignSpec, columns: Array) -> list[FactorTerm]:
    """Return the main effects of factors that have any of some columns."""
    if not isinstance(spec, FormulaSpec):
        return []
    factors = []
    for term in np.unique(spec.terms.of_column[columns]).tolist():
        (piece, _), *others = spec.column_map.pieces_of(term)
        coding = spec.column_map.coding_of(piece)
        if coding.levels and not others:
            variable = int(spec.members[term, 0])
            own_columns = spec.terms.columns.at(term)
            factors.append(FactorTerm(spec.terms.labels[term], variable, own_columns, coding, has_all_levels(piece)))
    return factors


def total_by_level(sample: SolverData, factors: list[FactorTerm]) -> LevelTotals:
    """Sum over the rows, in memory or in partitions, in one pass."""
    if not factors:
        return LevelTotals(np.zeros(0), None)
    columns = np.concatenate([factor.columns for factor in factors])
    sums = sample.reduce(_weighted_sums, columns)
    ends = np.cumsum([len(factor.columns) for factor in factors])

    def by_level(row: Array) -> Array:
        parts = np.split(row[1:], ends[:-1])
        return np.concatenate([factor.level_sums(part, row[0]) for factor, part in zip(factors, parts, strict=True)])

    # Imputed tables repeat each row, which `nobs` counts once.
    counts = by_level(sums[0]) * sample.tally.nobs / sums[0, 0]
    has_exposure = not np.allclose(sums[0], sums[1])
    return LevelTotals(counts, by_level(sums[1]) if has_exposure else None)


def _has_log_link(family: Family) -> bool:
    """Tell whether a family's mean is the exponential of its predictor, so that an offset is a log exposure."""
    return not (family.survival or family.classifier) and bool(np.allclose(family.mean(np.ones((1, 1))), np.e))


def _weighted_sums(rows: InMemorySolverData, columns: Array) -> Array:
    """Return the sums of a column of ones and some columns, weighted by the rows' counts and by their exposures."""
    outcome = rows.outcome
    exposures = outcome.weights
    if outcome.offset is not None and _has_log_link(rows.family):
        exposures = exposures * np.exp(outcome.offset[0])
    weights = np.array([outcome.repeats, exposures], dtype=float)
    totals = weights.sum(axis=1, keepdims=True)
    return np.hstack([totals, rows.design.subset(columns).tdot(weights) + totals * rows.shift[columns]])
