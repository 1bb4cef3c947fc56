"""Ends a default path once the default rule has passed its best, as the largest models cost the most.

There are three grounds for it, of which a ridge has only the first.

1. The models have grown well beyond half the rows, where none competes.
2. No model fits better than the full one. If even that fit would not pay for half of the latest model's df, then no
   later model can win, unless the path sheds half of its terms again.
3. Where the full model is out of reach: many more terms have entered since the best model, and they have lowered the
   deviance by under half of what the rule charges for them. Noise does that, whereas many real effects that win only
   together already lower it by more. Least squares is never ended so, as a last few terms can raise its likelihood
   without limit. This ground alone can miss terms, those that matter only together and enter very late, so the
   second is used wherever it can be.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.selection.criteria import QuasiEBIC
from penreg.selection.default_rule import default_criterion, ridge_needs_cv
from penreg.selection.refits import RefitSearch, support_size
from penreg.selection.regression import SMALL_CELLS
from penreg.selection.ridge_search import KNOT_SPACING
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.problem import Problem
from penreg.solvers.solution_path import SolutionPath, is_well_beyond
from penreg.solvers.solver import PATH_TOL

# The rule is first asked at a model with this many slopes, and again whenever they have grown by this factor.
_FIRST_CHECK = 20
_CHECK_GROWTH = 1.5
# The full model is fitted if it has this many rows for each slope and at most so many; more if its Gram is at hand.
_ROWS_PER_SLOPE = 2
_MAX_FULL_SLOPES = 1000
_MAX_FULL_SLOPES_WITH_GRAM = 4000
# Without it, the latest model must have this many more df than twice the best one's.
_PATIENCE = 100
# A path that will be pruned is solved at one in this many lams, each about two thirds of the one before.
_PRUNED_SPACING = 4

_REASON = "the default rule has passed its best"


class _EarlyStop(ABC):
    """The `StopRule` of a path on a default grid of `n_lams`, from which only the default rule will choose."""

    def __init__(self, problem: Problem, n_lams: int) -> None:
        self.problem = problem
        self.n_lams = n_lams
        self._df = np.full(n_lams, np.nan)
        self._memo: dict[str, Any] = {}

    def __call__(self, fits: LatentSolutions) -> tuple[int, str] | None:
        ending = self.problem.solver.saturation(fits)
        if ending is None and len(fits.lams) < self.n_lams and self._has_passed_best(self.solution(fits)):
            return len(fits.lams), _REASON
        return ending

    def solution(self, fits: LatentSolutions) -> SolutionPath:
        """Return the path so far, which shares the df and the refits of the shorter ones."""
        problem = self.problem
        df = self._df[: len(fits.lams)]
        return SolutionPath(problem.solver, fits, problem.sample.p, open_tol=PATH_TOL, df=df, memo=self._memo)

    @abstractmethod
    def _has_passed_best(self, solution: SolutionPath) -> bool:
        """Tell whether no later fit will be chosen."""


class _RidgeStop(_EarlyStop):
    """For a ridge, whose df only grow. They are computed where the search for the least GCV will need them."""

    def _has_passed_best(self, solution: SolutionPath) -> bool:
        df = solution.df_at(range(0, len(solution.lams), KNOT_SPACING))
        return bool(np.nanmax(df) > solution.max_df)


class _SelectionStop(_EarlyStop):
    """For a penalty that selects."""

    def __init__(self, problem: Problem, n_lams: int) -> None:
        super().__init__(problem, n_lams)
        sample = problem.solver.sample
        n_slopes = sample.p * sample.n_outputs
        is_affordable = n_slopes <= (_MAX_FULL_SLOPES if sample.sums is None else _MAX_FULL_SLOPES_WITH_GRAM)
        self._has_full_model = is_affordable and _ROWS_PER_SLOPE * n_slopes <= sample.tally.size
        self._next_check: float = _FIRST_CHECK if self._has_full_model else _PATIENCE

    def _has_passed_best(self, solution: SolutionPath) -> bool:
        sample = solution.sample
        size = support_size(solution.take([-1]).supports()[0], sample)
        if size > solution.max_df:
            return is_well_beyond(size, solution.max_df)
        if size < self._next_check or (sample.family.quadratic and not self._has_full_model):
            return False
        self._next_check = _CHECK_GROWTH * size

        refits = RefitSearch(solution, self.problem.whole_terms)
        criterion = default_criterion(refits)
        if isinstance(criterion, QuasiEBIC):
            refits = refits.by_deviance()
        # An estimate of the dispersion rests on the winners under other scores, which must be final too.
        scores = [*refits.contests, criterion.score]
        if self._has_full_model:
            return all(refits.later_models_lose(score) for score in scores)
        return all(refits.latest_terms_are_noise(score, _PATIENCE) for score in scores)


def path_for_default_rule(problem: Problem, n_lams: int) -> SolutionPath:
    """Solve the default path as far as the default rule needs. Its fits are the first of `Problem.path`'s."""
    sample = problem.sample
    solver = problem.solver
    selects = solver.regularizer.selects
    if problem.structure.components:
        return _path_for_pruning(problem, n_lams) if selects else problem.path(count=n_lams)
    # A ridge's path is cheap for least squares, and competes to its end if the columns are few or CV chooses.
    is_whole_ridge = not selects and (
        sample.family.quadratic or 2 * sample.p <= sample.tally.size or ridge_needs_cv(problem)
    )
    if sample.n * sample.p <= SMALL_CELLS or is_whole_ridge:
        return problem.path(count=n_lams)
    stop = _SelectionStop(problem, n_lams) if selects else _RidgeStop(problem, n_lams)
    return stop.solution(solver.path(solver.grid(n_lams), PATH_TOL, stop))


def _path_for_pruning(problem: Problem, n_lams: int) -> SolutionPath:
    """Solve a path with variance components: on large data at every few lams, as pruning finds the models between."""
    solver = problem.solver
    sample = solver.sample
    if sample.n * sample.p <= SMALL_CELLS:
        return problem.path(count=n_lams)
    n_coordinates = len(solver.regularizer.basis.coordinates())

    def stop(fits: LatentSolutions) -> tuple[int, str] | None:
        size = np.count_nonzero(solver.coefs(fits.take([-1])).slopes) + len(sample.intercepts)
        is_full = size >= n_coordinates and not problem.penalty.fuses
        return (len(fits.lams), _REASON) if is_full or size > sample.tally.size else solver.saturation(fits)

    fits = solver.path(solver.grid(n_lams)[::_PRUNED_SPACING], PATH_TOL, stop)
    solution = SolutionPath(solver, fits, problem.n_candidates, open_tol=PATH_TOL)
    if problem.n_candidates < sample.tally.size:
        # One term may so dwarf the others that the grid ends before they enter.
        solution, _ = solution.search(choose=lambda _: None, last_wins=lambda *_: True)
    return SolutionPath(solver, replace(solution.fits, reason=_REASON), problem.n_candidates, open_tol=PATH_TOL)


def was_ended_early(solution: SolutionPath) -> bool:
    """Tell whether a path lacks fits that the default rule did not need."""
    return solution.fits.reason == _REASON
