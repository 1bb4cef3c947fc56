"""Random halves of the rows, and the beginning of the path on each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.families.outcome import in_every_table
from penreg.inference.unpenalized import effective_rows
from penreg.penalties import Lasso
from penreg.penalties.sums import PenaltySum
from penreg.selection.folds import assign_folds, assign_group_folds
from penreg.solvers.dispatch import make_regularizer
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.problem import Problem
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver_data import InMemorySolverData

# A half then has four: enough for an intercept, a slope and a variance.
_MIN_ROWS = 8
# A half then has two, the fewest that show how clusters vary.
_MIN_CLUSTERS = 4
# Fits of a smaller design spend most of their time in Python, where threads only wait for one another.
_CELLS_FOR_THREADS = 200_000


def check_divisible(sample: InMemorySolverData) -> None:
    """Raise unless each half of the rows can support a fit."""
    rows = effective_rows(sample)
    if rows < _MIN_ROWS:
        unit = "rows" if rows == sample.tally.nobs else "events, or rows outside the largest class"
        raise DataError(f"Fitting halves of the data needs {_MIN_ROWS} {unit}, and there are {rows:g}.")
    outcome = sample.outcome
    if outcome.kept_whole is None:
        return
    count = len(np.unique(outcome.kept_whole))
    if count < _MIN_CLUSTERS:
        unit = "clusters" if outcome.groups is None else "groups"
        raise DataError(f"Fitting halves of the data needs {_MIN_CLUSTERS} {unit}, and there are {count}.")


def halves(sample: InMemorySolverData, seed: int, draw: int) -> tuple[Array, Array]:
    """Return the rows of two halves, as `Outcome.copies`, that share the classes or events evenly.

    Clusters and the groups of the first random effect stay whole, and so do the subjects of imputed tables.
    """
    # Each draw has a seed of its own, so that the result does not depend on which worker runs it.
    draw_seed = int(np.random.SeedSequence([seed, draw]).generate_state(1, np.uint64)[0])
    subjects, outcome = sample.outcome.table(0)
    copies = outcome.copies()
    classes = sample.family.classes(outcome)
    strata = None if classes is None else classes[copies]
    if outcome.kept_whole is None:
        folds = assign_folds(len(copies), 2, draw_seed, strata)
    else:
        folds = assign_group_folds(outcome.kept_whole[copies], 2, draw_seed, strata)
    first, second = (
        in_every_table(copies[folds == half], len(subjects), sample.outcome.n_imputations) for half in (0, 1)
    )
    return first, second


def gains_from_threads(sample: InMemorySolverData) -> bool:
    """Tell whether fits take long enough to gain from threads."""
    return sample.n * sample.p > _CELLS_FOR_THREADS


def optional_groups(problem: Problem) -> Array:
    """Tell, for each group of terms, whether it is the penalty that decides if it is in the model."""
    structure = problem.structure
    solver = problem.solver
    is_penalized = (structure.factors > 0) & np.isfinite(structure.factors)
    optional = is_penalized & (structure.groups.columns.sizes > 0)
    # A penalized group can still be in every fit, as the parent of an unpenalized term is under heredity.
    null_fit = SolutionPath(solver, solver.null.fits, problem.sample.p).coefs.take([0])
    optional[structure.groups.of_column[null_fit.columns]] = False
    if isinstance(problem.penalty, PenaltySum):
        # So is a group in a part that only shrinks, such as a ridge.
        for part, confined in problem.penalty.split(structure):
            if not make_regularizer(part, confined, problem.sample).selects:
                optional[structure.groups_with(confined.own_columns)] = False
    return optional & solver.regularizer.selects


def with_lasso(problem: Problem) -> Problem:
    """Return the same problem under the lasso, for when its own penalty selects nothing."""
    return Problem(problem.sample, problem.structure, Lasso())


def uses_column(solution: SolutionPath) -> Array:
    """Tell whether each fit uses each of ``solution.coefs.columns``, with shape (fits, columns)."""
    return np.count_nonzero(solution.coefs.slopes, axis=1) > 0


def short_path(problem: Problem, n_lams: int, sizes: Callable[[SolutionPath], Array], max_size: int) -> SolutionPath:
    """Solve the default path of `n_lams` lams for as long as the `sizes` of its fits stay within `max_size`."""
    solver = problem.solver
    p = problem.sample.p

    def stop(fits: LatentSolutions) -> tuple[int, str] | None:
        too_large = sizes(SolutionPath(solver, fits, p)) > max_size
        if not too_large.any():
            return solver.saturation(fits)
        n_kept = max(int(too_large.argmax()), 1)
        return n_kept, "it is long enough"

    return SolutionPath(solver, solver.path(solver.grid(n_lams), stop=stop), p)
