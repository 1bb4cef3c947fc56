"""Complementary-pairs stability selection.

Both halves of many random splits are fitted, and each notes the first q groups to enter its path. A group is stable
if it is among them in a large share of the halves. The expected number of stable groups that are noise has a bound.

References
----------
Meinshausen, N. and Buhlmann, P. (2010). Stability selection. Journal of the Royal Statistical Society B 72, 417-473.

Shah, R. D. and Samworth, R. J. (2013). Variable selection with error control: another look at stability selection.
Journal of the Royal Statistical Society B 75, 55-80.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_count, check_number
from penreg.inference.halves import (
    check_divisible,
    gains_from_threads,
    halves,
    optional_groups,
    short_path,
    uses_column,
)
from penreg.selection.clustered_rule import with_cluster_loadings
from penreg.selection.parallel import run_tasks
from penreg.solvers.problem import Problem
from penreg.solvers.solution_path import SolutionPath

# Far more than the frequencies need to settle; Shah and Samworth use 50.
_MAX_PAIRS = 10_000
# A half's path must be fine enough for groups to enter one at a time.
_N_LAMS = 100
# The default q leaves a half two rows for each group.
_ROWS_PER_GROUP = 4
# So that a plot can show what a larger q would give, paths go on to twice q groups, and to at least this many.
_MIN_RECORDED = 5
# Shah and Samworth's bound for unimodal frequencies holds up to this q / p, and changes form at this threshold.
_MAX_UNIMODAL_SHARE = 1 / math.sqrt(3)
_UNIMODAL_BREAK = 3 / 4


class Frequencies(NamedTuple):
    """How often halves of the rows select each group.

    Attributes
    ----------
    path : ndarray of shape (sizes, groups)
        Row k - 1 holds the share of halves in which a group is among the first k to enter.
    optional : ndarray of shape (groups,)
        Whether a group competes; the others are always in or always out.
    q, n_pairs : int
    threshold : float
    bound : float
        On the expected number of false selections.
    converged : bool
    """

    path: Array
    optional: Array
    q: int
    n_pairs: int
    threshold: float
    bound: float
    converged: bool


class _EntryOrder(NamedTuple):
    """The groups that enter one half's path. The rank of each counts those that have entered by then, with itself."""

    groups: Array
    ranks: Array
    converged: bool


def error_bound(q: int, p: int, threshold: float, n_pairs: int) -> float:
    """Bound the expected number of groups that reach the threshold and are no likelier picks than average.

    Where its conditions hold this is Shah and Samworth's bound for unimodal frequencies, and otherwise
    Meinshausen and Buhlmann's, which is about twice as large. Both are a factor times ``q^2 / p``.
    """
    share = q / p
    factor = 1 / (2 * threshold - 1)

    # Frequencies are multiples of this step.
    step = 1 / (2 * n_pairs)
    min_threshold = 0.5 + max(min(share**2, step + 3 / 4 * share**2), step)
    if share <= _MAX_UNIMODAL_SHARE and threshold > min_threshold:
        if threshold <= _UNIMODAL_BREAK:
            unimodal_factor = 1 / (2 * (2 * threshold - 1 - step))
        else:
            unimodal_factor = 4 * (1 - threshold + step) / (1 + 2 * step)
        factor = min(factor, unimodal_factor)
    return factor * q * share


def select_stably(
    problem: Problem, q: int | None, threshold: float, max_false: float, n_pairs: int, seed: int, n_jobs: int | None
) -> Frequencies:
    """Record the order in which groups enter the path, on both halves of `n_pairs` random splits."""
    check_number("threshold", threshold, 0.5, 1, ends="(]")
    check_number("max_false", max_false, 0, ends="()")
    check_count("n_pairs", n_pairs, 2, _MAX_PAIRS)
    check_count("seed", seed, 0)
    sample = problem.sample.in_memory()
    check_divisible(sample)
    # The bound needs all noise to be picked equally often, which clusters would otherwise prevent.
    problem = with_cluster_loadings(problem)
    optional = optional_groups(problem)
    p = int(optional.sum())
    if p < 2:
        raise ArgumentError(
            f"Stability selection needs two or more terms that the penalty can leave out, and the "
            f'{problem.penalty.title} penalty has {p} in this model. Use one that selects, such as "lasso".'
        )
    if q is None:
        supported_by_rows = max(sample.tally.nobs // _ROWS_PER_GROUP, 1)
        q = min(_largest_q(p, threshold, max_false, n_pairs), supported_by_rows)
    check_count("q", q, 1, p - 1)

    max_rank = min(max(2 * q, _MIN_RECORDED), p)
    task = partial(_fit_pair, problem, optional, max_rank, seed)
    pairs = run_tasks(task, range(n_pairs), n_jobs, "pairs", heavy=gains_from_threads(sample))
    orders = [order for pair in pairs for order in pair]

    counts_by_rank = np.zeros((max_rank, len(optional)))
    for order in orders:
        counts_by_rank[order.ranks - 1, order.groups] += 1
    return Frequencies(
        path=counts_by_rank.cumsum(axis=0) / len(orders),
        optional=optional,
        q=q,
        n_pairs=n_pairs,
        threshold=threshold,
        bound=error_bound(q, p, threshold, n_pairs),
        converged=all(order.converged for order in orders),
    )


def _largest_q(p: int, threshold: float, max_false: float, n_pairs: int) -> int:
    """Return the largest q whose bound is within `max_false`, or else one."""
    # No bound is below 4 q^2 / (p (2 n_pairs + 2)), so larger sizes need not be tried.
    too_large = int(math.sqrt(max_false * p * (n_pairs + 1))) + 2
    allowed = [q for q in range(1, min(p, too_large)) if error_bound(q, p, threshold, n_pairs) <= max_false]
    return max(allowed, default=1)


def _fit_pair(problem: Problem, optional: Array, max_rank: int, seed: int, draw: int) -> list[_EntryOrder]:
    """Return the order of entry on each half of one random split."""
    pair = halves(problem.sample.in_memory(), seed, draw)
    return [_entry_order(problem.without(rows), optional, max_rank) for rows in pair]


def _entry_order(half: Problem, optional: Array, max_rank: int) -> _EntryOrder:
    """Follow one half's path until `max_rank` of the optional groups have entered."""
    group_of_column = half.structure.groups.of_column

    def first_fits(solution: SolutionPath) -> Array:
        """Return the fit at which each group first enters; the number of fits if it does not."""
        never = len(solution.lams)
        used = uses_column(solution)
        by_column = np.where(used.any(axis=0), used.argmax(axis=0), never)
        by_group = np.full(len(optional), never)
        np.minimum.at(by_group, group_of_column[solution.coefs.columns], by_column)
        return by_group

    def count_entered(solution: SolutionPath) -> Array:
        """Return how many optional groups have entered by each fit, whether or not they are still in it."""
        n_fits = len(solution.lams)
        entering = np.bincount(first_fits(solution)[optional], minlength=n_fits)[:n_fits]
        return entering.cumsum()

    solution = short_path(half, _N_LAMS, count_entered, max_rank)
    first = first_fits(solution)
    groups = np.flatnonzero(first < len(solution.lams))
    # Groups that enter together share the last of their ranks. One that is always in the model has the first.
    ranks = np.where(optional[groups], count_entered(solution)[first[groups]], 1)
    recorded = ranks <= max_rank
    return _EntryOrder(groups[recorded], ranks[recorded], bool(solution.fits.converged.all()))
