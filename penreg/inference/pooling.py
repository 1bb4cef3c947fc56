"""Rubin's rules: from the findings in each of several imputed tables to those that allow for the imputation.

References
----------
Rubin, D. B. (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.

Barnard, J. and Rubin, D. B. (1999). Small-sample degrees of freedom with multiple imputation. Biometrika 86, 948-955.

Li, K.-H., Raghunathan, T. E. and Rubin, D. B. (1991). Large-sample significance levels from multiply imputed data
using moment-based statistics and an F reference distribution. JASA 86, 1065-1073.

Li, K.-H., Meng, X.-L., Raghunathan, T. E. and Rubin, D. B. (1991). Significance levels from repeated p-values with
multiply-imputed data. Statistica Sinica 1, 65-92.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from penreg.arrays import Array, Ragged
from penreg.design import Terms
from penreg.inference.combinations import Combinations
from penreg.inference.slopes import infer_unpenalized
from penreg.inference.wald import CovarianceType, WaldTests, wald_pvalues
from penreg.solvers.solver_data import InMemorySolverData

#: A p-value that has underflowed counts as this, so that its statistic is finite.
_MIN_PVALUE = 1e-300
#: With up to this many df between the tables, Li, Raghunathan and Rubin give another formula for a test's df.
_FEW_BETWEEN_DF = 4


class Pooled(NamedTuple):
    """Estimates that were pooled over the tables.

    Attributes
    ----------
    tests : WaldTests
        The mean estimates, their total errors, and Barnard and Rubin's df.
    increase : ndarray
        The relative increase in each variance that is due to the missing values.
    """

    tests: WaldTests
    increase: Array

    @property
    def missing_information(self) -> Array:
        """The fraction of the information on each estimate that is missing."""
        return (self.increase + 2 / (self.tests.df + 3)) / (1 + self.increase)


@np.errstate(divide="ignore", invalid="ignore")
def pool(by_table: Sequence[WaldTests]) -> Pooled:
    """Combine the same estimates from each table. One that any table cannot make is NaN."""
    n_tables = len(by_table)
    values, errors, df = (np.array(part) for part in zip(*by_table, strict=True))
    within = np.mean(errors**2, axis=0)
    between = (1 + 1 / n_tables) * values.var(axis=0, ddof=1)
    total = within + between
    # An estimate that has no error at all, such as a level against itself, has no df to lose.
    is_exact = total == 0
    between_share = np.where(is_exact, 0.0, between / total)

    complete_df = df.mean(axis=0)
    shrinkage = np.where(np.isinf(complete_df), 1.0, (complete_df + 1) / (complete_df + 3))
    observed_df = shrinkage * complete_df * (1 - between_share)
    pooled_df = 1 / (between_share**2 / (n_tables - 1) + 1 / observed_df)
    return Pooled(WaldTests(values.mean(axis=0), np.sqrt(total), pooled_df), between_share / (1 - between_share))


def pool_terms(pvalues: Array, slopes: Pooled, term_of_slope: Array, terms: Terms) -> Array:
    """Return one test of each term, from its `pvalues` of shape (tables, terms) and its pooled slopes."""
    slope_pvalues = slopes.tests.pvalues.ravel()
    increase = slopes.increase.ravel()
    testable = np.flatnonzero(slopes.tests.errors > 0)
    by_term = Ragged.from_labels(term_of_slope[testable], len(terms))
    has_descendants = np.isin(np.arange(len(terms)), terms.ancestors.values)

    pooled = np.full(len(terms), np.nan)
    for term in np.flatnonzero((by_term.sizes > 0) & ~np.isnan(pvalues).any(axis=0)).tolist():
        own = testable[by_term.at(term)]
        if has_descendants[term]:
            # It is tested without its interactions, so its slopes do not tell how much information the test lacks.
            pooled[term] = _pool_test(pvalues[:, term], len(own), increase=None)
        elif len(own) == 1:
            pooled[term] = slope_pvalues[own[0]]
        else:
            pooled[term] = _pool_test(pvalues[:, term], len(own), increase[own].mean())
    return pooled


@np.errstate(divide="ignore", over="ignore")
def _pool_test(pvalues: Array, rank: int, increase: Array | None) -> float:
    """Pool a joint test, given the mean relative increase in variance as for D1, or estimating it as for D2."""
    n_tables = len(pvalues)
    # Going back from the p-values keeps each table's own corrections, for small samples or few clusters.
    statistics = chdtri(rank, pvalues.clip(_MIN_PVALUE))
    between_df = rank * (n_tables - 1)
    if increase is None:
        increase = (1 + 1 / n_tables) * np.sqrt(statistics).var(ddof=1)
        df = rank ** (-3 / n_tables) * (n_tables - 1) * (1 + 1 / increase) ** 2
    elif between_df > _FEW_BETWEEN_DF:
        df = _FEW_BETWEEN_DF + (between_df - _FEW_BETWEEN_DF) * (1 + (1 - 2 / between_df) / increase) ** 2
    else:
        df = between_df * (1 + 1 / rank) * (1 + 1 / increase) ** 2 / 2
    # The tables' mean statistic exceeds that of their mean estimate by the spread between them.
    of_mean = max(statistics.mean() - rank * increase * (n_tables - 1) / (n_tables + 1), 0.0)
    return float(wald_pvalues(of_mean / (1 + increase), rank, df))


class PooledCombinations:
    """The `Combinations` of several tables, by Rubin's rules."""

    def __init__(self, by_table: Sequence[Combinations]) -> None:
        self._by_table = by_table

    @property
    def fitted(self) -> Array:
        return np.mean([table.fitted for table in self._by_table], axis=0)

    def tests(self, weights: Array) -> WaldTests:
        return pool([table.tests(weights) for table in self._by_table]).tests


def unpenalized_tests(
    sample: InMemorySolverData, columns: Array, terms: Terms, covariance_type: CovarianceType
) -> tuple[WaldTests, Array]:
    """Return the tests of some columns' slopes and the p-values of the terms, pooled over any imputed tables."""
    outcome = sample.outcome
    if outcome.n_imputations == 1:
        tests = infer_unpenalized(sample, columns, terms, covariance_type)
        return tests.slopes, tests.term_pvalues
    by_table = []
    for number in range(outcome.n_imputations):
        rows, own_outcome = outcome.table(number)
        table = InMemorySolverData(sample.design.take(rows), own_outcome, sample.family, sample.intercept)
        by_table.append(infer_unpenalized(table, columns, terms, covariance_type))
    slopes = pool([tests.slopes for tests in by_table])
    term_of_slope = np.tile(terms.of_column[columns], sample.free_outputs)
    return slopes.tests, pool_terms(np.array([tests.term_pvalues for tests in by_table]), slopes, term_of_slope, terms)
