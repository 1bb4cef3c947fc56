"""Repeated sample splitting: select on one half of the rows, test on the other, and combine many such splits.

Each split's p-values are adjusted by Bonferroni's rule, for the groups that it tests. A group's combined p-value is
the best of its quantiles over the splits, each divided by its level, times a constant that pays for that search.

References
----------
Meinshausen, N., Meier, L. and Buhlmann, P. (2009). P-values for high-dimensional regression. Journal of the American
Statistical Association 104, 1671-1681.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_count
from penreg.families import Family
from penreg.inference.components import fixed_problem, infer_with_components
from penreg.inference.halves import (
    check_divisible,
    gains_from_threads,
    halves,
    optional_groups,
    short_path,
    uses_column,
    with_lasso,
)
from penreg.inference.pooling import unpenalized_tests
from penreg.inference.targets import ancestors_of
from penreg.inference.unpenalized import effective_rows
from penreg.inference.wald import CovarianceType, WaldTests, check_model_covariance, critical_values
from penreg.selection.clustered_rule import with_cluster_loadings
from penreg.selection.parallel import run_tasks
from penreg.solvers.coefs import Coefs
from penreg.solvers.coordinates import SLOPES
from penreg.solvers.problem import Problem
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver_data import InMemorySolverData

# The smallest quantile of the splits' p-values that may decide, as the paper recommends, and its price of searching
# the quantiles above that.
_MIN_QUANTILE = 0.05
_SEARCH_COST = 1 - math.log(_MIN_QUANTILE)
# Far more than the result needs to settle. Every split's estimates are kept.
_MAX_SPLITS = 1000

# A half's path may be coarse, as it only screens the columns.
_N_LAMS = 40
_AIC_WEIGHT = 2.0
# The rows of a half that each tested column needs: under least squares, whose tests are exact, and otherwise for
# each output.
_ROWS_PER_COLUMN_OF_LEAST_SQUARES = 3
_ROWS_PER_COEFFICIENT = 4
# The default's upper limit, as the time of a test grows with the cube of its columns.
_MAX_COLUMNS = 1000
# Above this correlation, two columns share about half of their variance, and the lasso may mistake them.
_CLOSE_CORRELATION = 0.7


class _Split(NamedTuple):
    """What one half selects, and the other half's tests of it.

    Attributes
    ----------
    columns : ndarray
    tests : WaldTests
        Of the slopes, each field with shape (outputs, columns).
    groups, pvalues : ndarray
        The groups that the columns belong to, and their unadjusted p-values.
    converged : bool
    """

    columns: Array
    tests: WaldTests
    groups: Array
    pvalues: Array
    converged: bool


class Splits(NamedTuple):
    """What all splits found.

    Attributes
    ----------
    columns : ndarray
        Those that any split selected.
    values, errors, df : ndarray of shape (splits, outputs, columns)
        NaN where a split did not select or could not estimate.
    n_tested : ndarray of shape (splits,)
        The number of groups that each split tested.
    pvalues, frequencies : ndarray of shape (groups,)
        For each group, the p-value adjusted for all groups, and the share of splits that selected it.
    max_columns : int
    penalty, criterion : str
        The penalty that selected, and the criterion that chose its lam.
    converged : bool
    """

    columns: Array
    values: Array
    errors: Array
    df: Array
    n_tested: Array
    pvalues: Array
    frequencies: Array
    max_columns: int
    penalty: str
    criterion: str
    converged: bool

    def limits(self, alpha: float) -> tuple[Array, Array]:
        """Return the values beyond which the combined test rejects, each with shape (outputs, columns)."""
        n_splits = len(self.values)
        lower = np.full(self.values.shape[1:], -np.inf)
        upper = np.full(self.values.shape[1:], np.inf)
        for rank in _searched_ranks(n_splits):
            levels = alpha * rank / (n_splits * _SEARCH_COST * self.n_tested.clip(1))
            half_widths = critical_values(levels[:, None, None], self.df) * self.errors
            # A limit holds if at least `rank` splits rule out all values beyond it.
            lower = np.maximum(lower, _kth_largest(self.values - half_widths, rank))
            upper = np.minimum(upper, -_kth_largest(-self.values - half_widths, rank))
        # Splits that contradict one another would leave no value; the gap between them is then reported.
        return np.minimum(lower, upper), np.maximum(lower, upper)


def _kth_largest(values: Array, k: int) -> Array:
    """Return the k-th largest along the first axis, where NaN counts as minus infinity."""
    position = len(values) - k
    return np.partition(np.where(np.isnan(values), -np.inf, values), position, axis=0)[position]


def _searched_ranks(n_splits: int) -> Array:
    """Return the ranks, from one, of the order statistics that may decide."""
    return np.arange(math.ceil(_MIN_QUANTILE * n_splits), n_splits + 1)


def combine_pvalues(pvalues: Array) -> Array:
    """Return one p-value for each column of dependent p-values, from their best scaled quantile."""
    n_splits = len(pvalues)
    ranks = _searched_ranks(n_splits)
    scaled_quantiles = np.sort(pvalues, axis=0)[ranks - 1] * n_splits / ranks[:, None]
    return np.minimum(_SEARCH_COST * scaled_quantiles.min(axis=0), 1.0)


def split_repeatedly(
    problem: Problem,
    n_splits: int,
    max_columns: int | None,
    robust: bool,
    seed: int,
    n_jobs: int | None,
    is_target: Array | None = None,
) -> Splits:
    """Select among the fits with at most `max_columns` columns on one half, and test those on the other.

    If some groups are targets, every half keeps those, and only they are tested.
    """
    if problem.structure.components and problem.sample.in_memory().outcome.n_imputations > 1:
        raise ArgumentError(
            'method="split" cannot pool smooths or random effects over imputed tables. Use "debiased" or "double".'
        )
    if is_target is not None:
        problem = _keeping(problem, is_target)
    sample = problem.sample.in_memory()
    check_count("n_splits", n_splits, 1, _MAX_SPLITS)
    check_count("seed", seed, 0)
    check_divisible(sample)
    if not robust:
        check_model_covariance(sample.family)
    if not optional_groups(problem).any():
        problem = with_lasso(problem)
    fixed = fixed_problem(problem)
    if max_columns is None:
        max_columns = _default_max_columns(fixed)
    else:
        # A half must have rows left for an intercept and a variance.
        check_count("max_columns", max_columns, 1, sample.tally.nobs // 2 - 2)

    # Combining the splits is conservative, so on well-behaved rows it needs no margin for an uncertain sandwich.
    covariance_type = CovarianceType.PLAIN_SANDWICH if robust else CovarianceType.MODEL
    task = partial(_split_once, problem, fixed, max_columns, covariance_type, seed)
    splits = run_tasks(task, range(n_splits), n_jobs, "splits", heavy=gains_from_threads(sample))
    if is_target is not None:
        splits = [_only_targets(split, is_target) for split in splits]
    return _combine(splits, fixed, max_columns)


def _keeping(problem: Problem, is_target: Array) -> Problem:
    """Return the same problem with no penalty on some groups, nor on their ancestors."""
    structure = problem.structure
    # Any random effects follow the fixed terms, and are no targets.
    is_target = np.pad(is_target, (0, len(structure.groups) - len(is_target)))
    is_kept = (is_target | ancestors_of(structure.groups, is_target)) & np.isfinite(structure.factors)
    factors = np.where(is_kept, 0.0, structure.factors)
    return Problem(problem.sample, replace(structure, factors=factors), problem.penalty)


def _only_targets(split: _Split, is_target: Array) -> _Split:
    """Drop the tests of all other groups, so that no adjustment pays for them."""
    tested = is_target[split.groups]
    return split._replace(groups=split.groups[tested], pvalues=split.pvalues[tested])


def _default_max_columns(problem: Problem) -> int:
    """Return as many columns as half of the rows can test, and at least one beyond the unpenalized ones."""
    sample = problem.sample.in_memory()
    if sample.family.quadratic:
        rows_per_column = _ROWS_PER_COLUMN_OF_LEAST_SQUARES
    else:
        rows_per_column = _ROWS_PER_COEFFICIENT * sample.free_outputs
    testable = min(int(effective_rows(sample) / 2 / rows_per_column), _MAX_COLUMNS)
    n_unpenalized = int((problem.structure.column_factors == 0).sum())
    return max(testable, n_unpenalized + 1)


def _combine(splits: list[_Split], problem: Problem, max_columns: int) -> Splits:
    """Line up the splits' estimates by column, and combine their p-values by group."""
    columns = np.unique(np.concatenate([split.columns for split in splits]))
    shape = (len(splits), problem.sample.free_outputs, len(columns))
    values = np.full(shape, np.nan)
    errors = np.full(shape, np.nan)
    df = np.full(shape, np.nan)
    n_groups = len(problem.structure.groups)
    pvalues = np.ones((len(splits), n_groups))
    times_selected = np.zeros(n_groups)

    for i, split in enumerate(splits):
        positions = np.searchsorted(columns, split.columns)
        values[i][:, positions] = split.tests.values
        errors[i][:, positions] = split.tests.errors
        df[i][:, positions] = split.tests.df
        # Bonferroni's adjustment. A group that could not be tested gets a p-value of one.
        pvalues[i, split.groups] = np.fmin(split.pvalues * len(split.groups), 1.0)
        times_selected[split.groups] += 1

    return Splits(
        columns=columns,
        values=values,
        errors=errors,
        df=df,
        n_tested=np.array([len(split.groups) for split in splits]),
        pvalues=combine_pvalues(pvalues),
        frequencies=times_selected / len(splits),
        max_columns=max_columns,
        penalty=problem.penalty.title,
        criterion=_criterion(problem.sample.family),
        converged=all(split.converged for split in splits),
    )


def _split_once(
    problem: Problem, fixed: Problem, max_columns: int, covariance_type: CovarianceType, seed: int, draw: int
) -> _Split:
    """Select columns on the first half of one random split, and test them on the second.

    `fixed` is the problem's `fixed_problem`.
    """
    sample = problem.sample.in_memory()
    first, second = halves(sample, seed, draw)
    selected, converged = _select(with_cluster_loadings(problem.without(second)), max_columns)
    columns = selected.columns
    groups = np.unique(problem.structure.groups.of_column[columns])
    if not len(columns):
        empty = np.zeros((sample.free_outputs, 0))
        return _Split(columns, WaldTests(empty, empty, empty), groups, np.zeros(0), converged)

    second_half = sample.without(first)
    spare_rows = second_half.tally.nobs - len(columns)
    max_correlates = min((max_columns + 1) // 2, spare_rows // _ROWS_PER_COLUMN_OF_LEAST_SQUARES)
    fitted = np.union1d(columns, _close_correlates(fixed, selected)[: max(max_correlates, 0)])
    if problem.structure.components:
        found = infer_with_components(
            second_half, problem.structure, fitted, covariance_type is not CovarianceType.MODEL
        )
        tests = found.slopes
        term_pvalues = found.term_pvalues
    else:
        tests, term_pvalues = unpenalized_tests(second_half, fitted, problem.structure.groups, covariance_type)

    # The correlates are only adjusted for, and their own tests are dropped.
    positions = np.searchsorted(fitted, columns)
    slopes = WaldTests._make(part.reshape(sample.free_outputs, -1)[:, positions] for part in tests)
    return _Split(columns, slopes, groups, term_pvalues[groups], converged)


def _criterion(family: Family) -> str:
    """Name what chooses a half's lam. Both are lenient, as a half must not miss a term that matters."""
    return "GCV" if family.likelihood is None else "AIC"


def _select(half: Problem, max_columns: int) -> tuple[Coefs, bool]:
    """Return the best fit with at most `max_columns` columns, and whether the path converged."""
    is_fixed = ~half.structure.random_columns

    def sizes(path: SolutionPath) -> Array:
        return uses_column(path)[:, is_fixed[path.coefs.columns]].sum(axis=1)

    solution = short_path(half, _N_LAMS, sizes, max_columns)
    statistics = solution.fit_statistics()
    uses_aic = _criterion(half.sample.family) == "AIC"
    scores = statistics.information(_AIC_WEIGHT) if uses_aic else statistics.gcv()
    best = solution.coefs.take([statistics.best(scores)])
    kept = is_fixed[best.columns]
    return Coefs(best.columns[kept], best.slopes[:, :, kept], best.intercepts), bool(solution.fits.converged.all())


def _close_correlates(problem: Problem, selected: Coefs) -> Array:
    """Return columns that a half left out, though they resemble ones that it selected; the most important first.

    The lasso often takes a variable's close correlate in its place. Tested without the variable, that
    stand-in would be falsely significant.
    """
    sample = problem.sample.in_memory()
    structure = problem.structure
    columns = selected.columns

    # A correlate matters as far as it could account for a large standardized effect.
    correlations = np.abs(_correlations(sample, columns))
    shared_variance = np.where(correlations > _CLOSE_CORRELATION, correlations**2, 0.0)
    effects = np.linalg.norm(selected.slopes[0], axis=0) * np.sqrt(sample.variance[columns])
    importance = (shared_variance * effects[:, None]).max(axis=0)

    # Interactions do not count: they resemble their parents by their coding.
    is_interaction = structure.terms.ancestors.sizes[structure.terms.of_column] > 0
    is_excluded = ~np.isfinite(structure.column_factors)
    importance[is_interaction | is_excluded] = 0.0
    importance[columns] = 0.0
    return np.argsort(-importance, kind="stable")[: np.count_nonzero(importance)]


def _correlations(sample: InMemorySolverData, columns: Array) -> Array:
    """Return the correlations of some columns with all, with shape (columns, p); zero for a constant column."""
    if sample.products is not None:
        mean_products = sample.products[SLOPES, SLOPES][columns] / sample.total
    else:
        mean_products = sample.design.tdot(sample.design.select(columns).toarray().T * sample.weights)
    covariances = mean_products - np.outer(sample.mean[columns], sample.mean)
    sds = np.where(sample.variance > 0, np.sqrt(sample.variance), np.inf)
    return covariances / sds / sds[columns, None]
