"""A regression's path as something to tune."""

from __future__ import annotations

import copy
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.data.model_data import InMemoryModelData, ModelData
from penreg.errors import ArgumentError
from penreg.selection.blending import GAMMAS, blended_path, eligible_blends
from penreg.selection.clustered_rule import ClusteredEBIC, clustered_criterion, null_design_effects
from penreg.selection.criteria import GCV
from penreg.selection.cross_validation import CV
from penreg.selection.default_rule import default_criterion, ridge_needs_cv
from penreg.selection.dispersion import estimate_dispersion
from penreg.selection.folds import FoldPlan, Split, SplittableRows
from penreg.selection.imputation_effects import imputation_effects
from penreg.selection.merging import MergedModel, merge_selected
from penreg.selection.metrics import METRICS, Metric, find_metric
from penreg.selection.mixed_fit import refits_at_strengths
from penreg.selection.mixed_rule import TermNoise, choose_mixed, column_effects
from penreg.selection.parallel import run_tasks
from penreg.selection.refits import RefitSearch, mean_over_selected, support_key
from penreg.selection.ridge_search import statistics_near_least_gcv
from penreg.selection.rule import Auto, FoldScore, HeldOut, HeldOutScores, Refits, Rule, SelectionResult, Tunable
from penreg.solvers.coefs import Coefs
from penreg.solvers.fit_statistics import FitStatistics
from penreg.solvers.fold_solver import FoldSolver
from penreg.solvers.mixed import MixedSolver
from penreg.solvers.problem import Problem
from penreg.solvers.refit import refit
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver import PATH_TOL
from penreg.solvers.solver_data import SolverData

#: Up to this many cells, the default rule takes no shortcuts, and folds are solved tightly and one after another, as
#: all that costs next to nothing.
SMALL_CELLS = 100_000

_SMALL_TOL = 1e-8
# With more latents than this, the extra factorizations that it takes do cost something.
_FEW_LATENTS = 100
# Other losses take a further pass over the rows for every digit or two, so they get less, and on fewer cells.
_SMALL_CELLS_FOR_NEWTON = 20_000
_SMALL_TOL_FOR_NEWTON = 1e-6
# How many lams to polish, from the last that selects a model, in search of one that still does when exact.
_MAX_POLISHED = 3


class FoldGrid(NamedTuple):
    """What to fit without each fold: a path, and with `blend` its blends."""

    lams: Array
    blend: bool
    tol: float

    def solve(self, problem: Problem) -> tuple[SolutionPath, Coefs]:
        """Return the path, and the coefficients to score."""
        solution = problem.path(self.lams, tol=self.tol)
        return solution, blended_path(solution) if self.blend else solution.coefs


class ScoredData(NamedTuple):
    """The score of each fit on a data set."""

    metric: Metric
    scores: Array
    n_rows: int


class RegressionCandidates(Tunable):
    """A solved path, with the problem and the data that it came from.

    With `blend`, a rule that scores predictions also tries each fit's blends with its unpenalized refit.
    Subclasses say how to fit and score folds, which depends on where the rows are.
    """

    kind = "regression"

    def __init__(self, solution: SolutionPath, problem: Problem, dataset: ModelData, blend: bool = False) -> None:
        self.solution = solution
        self.problem = problem
        self.dataset = dataset
        self.blend = blend
        self._exact_fits: dict[int, SolutionPath] = {}

    @property
    def lams(self) -> Array:
        return self.solution.lams

    @property
    def selects(self) -> bool:
        """Whether the penalty sets coefficients to zero, as all but ridge do."""
        return self.solution.solver.regularizer.selects

    @property
    def is_large(self) -> bool:
        """Whether fits cost enough to be run side by side."""
        sample = self.problem.sample
        return sample.n * sample.p > SMALL_CELLS

    def with_solution(self, solution: SolutionPath) -> Self:
        """Return the candidates of another path of the same problem."""
        if solution is self.solution:
            return self
        return type(self)(solution, self.problem, self.dataset, self.blend)

    def exact(self, position: int) -> SolutionPath:
        """Return the polished fit at one of the lams."""
        if position not in self._exact_fits:
            self._exact_fits[position] = self.solution.exact(self.lams[position])
        return self._exact_fits[position]

    def search(self, rule: Rule) -> tuple[Self, SelectionResult]:
        """Choose, and extend an open-ended path for as long as its last fit wins."""

        def choose(solution: SolutionPath) -> tuple[Self, SelectionResult]:
            candidates = self.with_solution(solution)
            return candidates, rule.choose(candidates)

        def last_wins(solution: SolutionPath, chosen: tuple[Self, SelectionResult]) -> bool:
            return chosen[1].last_wins

        return self.solution.search(choose, last_wins)[1]

    def statistics(self) -> FitStatistics:
        statistics = self.solution.fit_statistics()
        if not self._has_charges:
            return statistics
        return statistics._replace(design_effects=mean_over_selected(self.solution, self._column_charges))

    def charging(self, by_column: Array) -> Self:
        other = copy.copy(self)
        other._column_charges = by_column
        return other

    @property
    def _has_charges(self) -> bool:
        return self.dataset.clustered or (self.selects and self.dataset.frame.n_imputations > 1)

    @cached_property
    def _column_charges(self) -> Array:
        """What each column's df count for if rows are clustered or imputed, measured around the default fit."""
        solver = self.solution.solver
        if isinstance(solver, MixedSolver):
            return column_effects(solver.model, solver.model.pilot)[0]
        if not self.dataset.clustered:
            _, fit = self._refits.winner(default_criterion(self._refits).score)
            sample = self._refits.sample.in_memory()
            return imputation_effects(sample, fit.coefs(sample), fit.deviance, fit.df)
        if self.selects:
            return self._clustered_criterion.effects.values
        return null_design_effects(self.solution, self.problem.structure.groups).values

    @cached_property
    def _clustered_criterion(self) -> ClusteredEBIC:
        return clustered_criterion(self._refits, self.problem.structure.groups)

    def refits(self) -> Refits:
        if not self.selects:
            raise ArgumentError("refit=True scores selected sets, and ridge selects nothing. Use GCV or CV.")
        if self.problem.structure.components:
            return refits_at_strengths(self.solution, self._column_charges if self._has_charges else None)
        return self._refits.charging(self._column_charges) if self._has_charges else self._refits

    @cached_property
    def _refits(self) -> RefitSearch:
        return RefitSearch(self.solution, self.problem.whole_terms)

    def last_selecting(self, positions: list[int]) -> int:
        # Polishing can reveal a term that is just entering; the model is then that of the lam before.
        key = support_key(self.solution.take([positions[-1]]).supports()[0], self.solution.sample)
        for position in reversed(positions[-_MAX_POLISHED:]):
            support = self.exact(position).supports()[0]
            if support_key(support, self.solution.sample) == key:
                return position
        return positions[-1]

    def default_rule(self) -> Rule:
        if self.selects and self.problem.structure.components:
            return _MarginalEBIC()
        if self.dataset.clustered:
            return self._clustered_criterion if self.selects else CV()
        if self.selects:
            return default_criterion(self._refits)
        if ridge_needs_cv(self.problem):
            return CV(min(CV().folds, self.problem.sample.tally.nobs))
        has_costly_df = self.is_large and not self.problem.sample.family.quadratic
        is_default_grid = self.solution.open_tol is not None
        return _SearchedGCV() if has_costly_df and is_default_grid else GCV()

    def merged(self, position: int) -> MergedModel | None:
        """Return the model at one of the lams with fewer sets of levels, if the default rule prefers that."""
        if self.problem.structure.components or not self.problem.penalty.merges_levels:
            return None  # with components, the rule's own search has merged them
        effects = None
        if self.dataset.clustered:
            effects = self._clustered_criterion.effects.values
        elif self._has_charges:
            effects = self._column_charges
        return merge_selected(self.exact(position), self.problem, effects)

    def reference_scale(self) -> float:
        """Return the full model's dispersion or, with fewer than two rows a column, the default fit's."""
        solution = self.solution
        sample = solution.sample
        if not sample.family.free_scale:
            return sample.tally.weight_unit
        if isinstance(solution.solver, MixedSolver):
            return solution.solver.model.pilot.dispersion
        if solution.p <= sample.tally.nobs / 2:
            fit = refit(sample, np.arange(sample.layout.size))
        else:
            chosen = Auto().choose(self).index
            if not self.selects:
                deviance = solution.fits.deviances[chosen]
                return _deviance_scale(sample, deviance, solution.df()[chosen], solution.prepared.take([chosen]))
            fit = refit(sample, solution.supports()[chosen])
        scale = _deviance_scale(sample, max(fit.deviance, solution.rounding), fit.df, fit.coefs(sample))
        return scale if scale > 0 else 1.0

    def score_folds(self, plan: FoldPlan) -> HeldOutScores:
        grid = FoldGrid(self.lams, self.blend, plan.tol or self._fold_tolerance())
        return self.held_out_scores(*self._score_folds(plan, grid))

    def _fold_tolerance(self) -> float:
        """Return the accuracy of the folds' paths: that of any path, or more where it costs little."""
        sample = self.problem.sample
        n_latents = self.solution.solver.regularizer.starts[-1]
        if self.is_large or n_latents > _FEW_LATENTS:
            return PATH_TOL
        if sample.family.quadratic:
            return _SMALL_TOL
        return PATH_TOL if sample.n * sample.p > _SMALL_CELLS_FOR_NEWTON else _SMALL_TOL_FOR_NEWTON

    def held_out_scores(self, metric: Metric, folds: list[FoldScore]) -> HeldOutScores:
        """Label some scores, and rule out the blends that could not be returned."""
        if not self.blend:
            return HeldOutScores(metric.label, metric.maximize, folds)
        eligible = eligible_blends(self.solution)
        folds = [fold._replace(scores=np.where(eligible, fold.scores, np.nan)) for fold in folds]
        return HeldOutScores(metric.label, metric.maximize, folds, GAMMAS)

    @abstractmethod
    def _score_folds(self, plan: FoldPlan, grid: FoldGrid) -> tuple[Metric, list[FoldScore]]:
        """Fit the grid without each fold, and score it on that fold."""

    def score_data(self, data: ModelData, metric_name: str | None, coefs: Coefs) -> ScoredData:
        """Score some fits on another data set."""
        rows = data.in_memory()
        metric = find_metric(metric_name, rows.family)
        scores = metric(rows.family, rows.outcome, rows.design, self.dataset.predicting(coefs))
        return ScoredData(metric, scores, round(rows.outcome.repeats.sum()))


class InMemoryCandidates(RegressionCandidates):
    """A regression whose rows are in memory, so that each fold is a list of them."""

    def _score_folds(self, plan: FoldPlan, grid: FoldGrid) -> tuple[Metric, list[FoldScore]]:
        dataset = self.dataset.in_memory()
        metric = find_metric(plan.metric, dataset.family)
        if not (grid.blend or self.problem.structure.components) and FoldSolver.suits(self.problem, grid.lams):
            task = partial(_score_least_squares, FoldSolver(self.problem, grid.lams, grid.tol), dataset, metric)
        else:
            task = partial(_score_split, self.problem, dataset, metric, grid)
        splits = plan.splits(splittable_rows(dataset))
        return metric, run_tasks(task, splits, plan.n_jobs, "folds", self.is_large)


@dataclass(frozen=True)
class _SearchedGCV(GCV):
    """GCV for a ridge on a log-spaced grid, which scores only the fits that it takes to find the best."""

    def choose(self, candidates: Tunable) -> SelectionResult:
        statistics = statistics_near_least_gcv(as_regression(candidates, self).solution)
        scores = np.where(np.isnan(statistics.df), np.nan, self.score(statistics))
        best = statistics.best(scores)
        return SelectionResult(best, self.label, self.label, scores, best)


@dataclass(frozen=True, eq=False)
class _MarginalEBIC(Rule):
    """The default rule with variance components. Given the `noise` of another path, its scores compare with those."""

    noise: TermNoise | None = None

    def choose(self, candidates: Tunable) -> SelectionResult:
        regression = as_regression(candidates, self)
        if not regression.selects:
            raise ArgumentError("The default rule cannot compare a ridge with selected models here. Use select='cv'.")
        result, noise = choose_mixed(regression.solution, regression.problem.penalty.hereditary, self.noise)
        return replace(result, settled=_MarginalEBIC(noise))


def as_regression(candidates: Tunable, rule: Rule) -> RegressionCandidates:
    """Return the candidates of a rule that only a regression can use, or refuse."""
    if not isinstance(candidates, RegressionCandidates):
        raise ArgumentError(f"A {candidates.kind} is tuned by a criterion or by CV, and not by {type(rule).__name__}.")
    return candidates


def splittable_rows(dataset: InMemoryModelData) -> SplittableRows:
    """Describe a regression's rows for a `FoldPlan`. Their labels were read with the rest of the model frame."""
    rows, outcome = dataset.outcome.table(0)
    classes = dataset.family.classes(outcome)
    return SplittableRows(
        copies=outcome.copies(),
        target=outcome.y[0] if classes is None else classes,
        read_labels=lambda role, _: np.asarray(dataset.extra(role))[rows],
        classes=classes,
        clusters=outcome.kept_whole,
        n_imputations=dataset.outcome.n_imputations,
    )


def _deviance_scale(sample: SolverData, deviance: float, df: float, coefs: Coefs) -> float:
    """Return how much a column of noise lowers the deviance, around one fit."""
    if sample.family.quantile is not None:
        # The check loss is in the response's units, and Pearson's scale in their square.
        return estimate_dispersion(sample, coefs, deviance, df).value
    return sample.scale(deviance, df, lambda: coefs)


def _score_split(
    problem: Problem, dataset: InMemoryModelData, metric: Metric, grid: FoldGrid, split: Split
) -> FoldScore:
    solution, coefs = grid.solve(problem.without(split.unseen))
    converged = bool(solution.fits.converged.all())
    if not (dataset.family.survival and metric == METRICS["deviance"]):
        return _fold_score(dataset, metric, split, dataset.predicting(coefs, split.unseen), converged)
    # A fold's own risk sets are too small, and may hold no event. So take what it adds to the training rows'.
    unused = split.unseen[~np.isin(split.unseen, split.test)]
    with_fold = _deviances_without(dataset, coefs, unused)
    is_solved = not (grid.blend or problem.structure.components)
    without_fold = solution.fits.deviances if is_solved else _deviances_without(dataset, coefs, split.unseen)
    return _fold_score(dataset, metric, split, coefs, converged, with_fold - without_fold)


def _score_least_squares(solver: FoldSolver, dataset: InMemoryModelData, metric: Metric, split: Split) -> FoldScore:
    return _fold_score(dataset, metric, split, *solver.without(split.unseen))


def _fold_score(
    dataset: InMemoryModelData, metric: Metric, split: Split, coefs: Coefs, converged: bool, totals: Array | None = None
) -> FoldScore:
    """Score some fits on a split's test rows, unless their `totals` over those rows are known."""
    rows, tested = dataset.outcome.part(split.test)
    if totals is None:
        scores = metric(dataset.family, tested, dataset.design.take(rows), coefs)
    else:
        scores = totals / tested.weights.sum()
    weight = dataset.outcome.row_weights[split.test].sum()
    return FoldScore(scores=scores, weight=weight, converged=converged, held_out=HeldOut(rows, coefs))


def _deviances_without(dataset: InMemoryModelData, coefs: Coefs, copies: Array) -> Array:
    """Return each fit's deviance on all rows but some."""
    design = dataset.design
    outcome = dataset.outcome
    if len(copies):
        kept, outcome = outcome.rest(copies)
        design = design.take(kept)
    return METRICS["deviance"](dataset.family, outcome, design, coefs) * outcome.weights.sum()
