"""Repeated sample splitting (Meinshausen, Meier and Buhlmann): select on one half, and test on the other."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import check_count
from penreg.inference.halves import (
    MAX_DRAWS,
    check_divisible,
    halves,
    is_heavy,
    optional_groups,
    short_path,
    used_columns,
    with_lasso,
)
from penreg.inference.likelihood import (
    Estimates,
    critical_values,
    effective_rows,
    exact_inverse,
    expand,
    free_outputs,
    unpenalized,
)
from penreg.problem.problem import Problem
from penreg.selection.parallel import run_tasks
from penreg.solvers.coefs import Coefs

# The smallest quantile of the splits' p-values that may decide, and the price of searching those above it.
_MIN_QUANTILE = 0.05
_SEARCH_COST = 1 - math.log(_MIN_QUANTILE)
_MAX_COLUMNS = 1000
_RIVAL_CORRELATION = 0.7


class _Split(NamedTuple):
    """The columns that one half selects, and the other's estimates, by output, and p-values, by group."""

    columns: Array
    values: Array
    errors: Array
    df: float
    groups: Array
    pvalues: Array
    converged: bool


class Splits(NamedTuple):
    """What all splits found.

    Attributes
    ----------
    columns : ndarray
        Those that any split selected.
    values, errors : ndarray of shape (splits, outputs, columns)
        NaN where a split did not select or could not estimate.
    df, tests : ndarray
        Each split's residual degrees of freedom, and the number of groups that it tested.
    pvalues, frequencies : ndarray
        For each group, the p-value adjusted for all groups, and the share of splits that selected it.
    max_columns : int
    penalty : str
        The penalty that selected.
    converged : bool
    """

    columns: Array
    values: Array
    errors: Array
    df: Array
    tests: Array
    pvalues: Array
    frequencies: Array
    max_columns: int
    penalty: str
    converged: bool

    def limits(self, alpha: float) -> tuple[Array, Array]:
        """Return the values beyond which the combined test rejects, for the slopes of `columns`."""
        count = len(self.values)
        bounds = np.full((2, *self.values.shape[1:]), -np.inf)
        for rank in _ranks(count):
            levels = alpha * rank / (count * _SEARCH_COST * self.tests.clip(1))
            reach = critical_values(levels, self.df)[:, None, None] * self.errors
            # A limit holds if at least `rank` splits rule out all values beyond it.
            ends = np.stack([self.values - reach, -self.values - reach], axis=1)
            ends[np.isnan(ends)] = -np.inf
            bounds = np.maximum(bounds, np.partition(ends, count - rank, axis=0)[count - rank])
        # Splits that contradict one another would leave no value; the gap between them is then reported.
        return np.minimum(bounds[0], -bounds[1]), np.maximum(bounds[0], -bounds[1])


def _ranks(count: int) -> Array:
    return np.arange(math.ceil(_MIN_QUANTILE * count), count + 1)


def combine_pvalues(pvalues: Array) -> Array:
    """Return one p-value for each column of dependent p-values, from their best scaled quantile."""
    ranks = _ranks(len(pvalues))
    quantiles = np.sort(pvalues, axis=0)[ranks - 1] * len(pvalues) / ranks[:, None]
    return np.minimum(_SEARCH_COST * quantiles.min(axis=0), 1.0)


def split_repeatedly(problem: Problem, n_splits: int, max_columns: int | None, seed: int, n_jobs: int | None) -> Splits:
    """Select by AIC among the fits with at most `max_columns` columns, and test those on the other half."""
    sample, outputs = problem.sample, len(free_outputs(problem.sample))
    check_count("n_splits", n_splits, 1, MAX_DRAWS // 10)
    check_count("seed", seed, 0)
    check_divisible(sample)
    if not optional_groups(problem).any():
        problem = with_lasso(problem)
    if max_columns is None:
        rows_per_column = 3 if sample.family.quadratic else 4 * outputs
        room = min(int(effective_rows(sample) / 2 / rows_per_column), _MAX_COLUMNS)
        max_columns = max(room, int((problem.layout.column_factors == 0).sum()) + 1)
    else:
        check_count("max_columns", max_columns, 1, sample.n // 2 - 2)
    task = partial(_split_once, problem, max_columns, seed)
    splits = run_tasks(task, range(n_splits), n_jobs, "splits", is_heavy(sample))

    columns = np.unique(np.concatenate([split.columns for split in splits]))
    values, errors = np.full((2, n_splits, outputs, len(columns)), np.nan)
    pvalues, counts = np.ones((n_splits, len(problem.layout.groups))), np.zeros(len(problem.layout.groups))
    for i, split in enumerate(splits):
        places = np.searchsorted(columns, split.columns)
        values[i][:, places], errors[i][:, places] = split.values, split.errors
        pvalues[i, split.groups] = np.fmin(split.pvalues * len(split.groups), 1.0)
        counts[split.groups] += 1
    df, tests = np.array([(split.df, len(split.groups)) for split in splits]).T
    verdicts = combine_pvalues(pvalues), counts / n_splits
    converged = all(split.converged for split in splits)
    return Splits(columns, values, errors, df, tests, *verdicts, max_columns, problem.penalty.title, converged)


def _rivals(problem: Problem, chosen: Coefs, limit: int) -> Array:
    """Return columns that a half left out, though they resemble ones that it chose; the weightiest first.

    The lasso often takes a variable's close correlate in its place. Tested without the variable, that
    stand-in would be falsely significant. Interactions are no rivals: they resemble their parents by coding.
    """
    sample, layout, columns = problem.sample, problem.layout, chosen.columns
    if sample.products is not None:
        products = sample.products[columns + 1, 1:] / sample.total
    else:
        products = sample.design.tdot(sample.design.select(columns).toarray().T * sample.weights)
    spreads = np.where(sample.variance > 0, np.sqrt(sample.variance), np.inf)
    likeness = np.abs(products - np.outer(sample.mean[columns], sample.mean)) / spreads / spreads[columns, None]
    effects = np.linalg.norm(chosen.slopes[0], axis=0) * np.sqrt(sample.variance[columns])
    stakes = (np.where(likeness > _RIVAL_CORRELATION, likeness**2, 0.0) * effects[:, None]).max(axis=0)
    stakes *= np.isfinite(layout.column_factors) & (layout.terms.ancestors.sizes[layout.terms.of_column] == 0)
    stakes[columns] = 0.0
    return np.argsort(-stakes, kind="stable")[: min(np.count_nonzero(stakes), limit)]


def _split_once(problem: Problem, max_columns: int, seed: int, draw: int) -> _Split:
    first, second = halves(problem.sample, seed, draw)
    course = short_path(problem.without(second), 40, lambda c: used_columns(c)[1].sum(axis=1), max_columns)
    card, converged = course.scorecard(), bool(course.fits.converged.all())
    chosen, sample = course.coefs.take([card.best(card.information(2.0))]), problem.sample.without(first)
    columns, outputs = chosen.columns, len(free_outputs(sample))
    if not len(columns):
        nothing = np.zeros((outputs, 0))
        return _Split(columns, nothing, nothing, np.inf, columns, np.zeros(0), converged)
    room = max(min((max_columns + 1) // 2, (sample.n - len(columns)) // 3), 0)
    fitted = np.concatenate([columns, _rivals(problem, chosen, room)])
    at = expand(sample, *unpenalized(sample, fitted), fitted)
    tested = (np.arange(outputs)[:, None] * len(fitted) + np.arange(len(columns))).ravel()
    found = Estimates.of(at, exact_inverse(at.information)).take(tested)
    groups, owners = np.unique(problem.layout.groups.of_column[columns], return_inverse=True)
    pvalues = found.joint_pvalues(np.tile(owners, outputs), len(groups))
    values, errors = found.values.reshape(outputs, -1), found.errors.reshape(outputs, -1)
    return _Split(columns, values, errors, found.df, groups, pvalues, converged)
