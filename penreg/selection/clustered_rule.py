"""The default rule for clustered rows: EBIC of refits, in which each term pays for its own design effect.

The charges alone would not do. Noise that is constant within clusters enters a path before weak effects of single
rows, so that no model on it has the latter without the former. Each term's penalty is therefore also multiplied by
the root of its design effect, its *loading*, as in the cluster-lasso.

References
----------
Lumley, T. and Scott, A. (2015). AIC and BIC for modeling with complex survey data. Journal of Survey Statistics and
Methodology 3, 1-18.

Belloni, A., Chernozhukov, V., Hansen, C. and Kozbur, D. (2016). Inference in high-dimensional panel models with an
application to gun control. Journal of Business & Economic Statistics 34, 590-605.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, stdtrit

from penreg.arrays import Array
from penreg.design import Terms
from penreg.selection.criteria import Criterion, default_gamma
from penreg.selection.default_rule import FIRST_GUESS_FLOOR
from penreg.selection.design_effects import DesignEffects, design_effects
from penreg.selection.refits import RefitSearch
from penreg.selection.rule import SelectionResult, Tunable
from penreg.solvers.fit_statistics import FitStatistics
from penreg.solvers.problem import Problem
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver_data import SolverData


@dataclass(frozen=True, eq=False)
class ClusteredEBIC(Criterion):
    """The deviance over the dispersion of single rows, plus the `charges` of a model's columns for each df."""

    charges: Array
    effects: DesignEffects
    description: str

    label = "EBIC"

    def _describe(self, statistics: FitStatistics) -> str:
        return self.description

    def score(self, statistics: FitStatistics) -> Array:
        return statistics.deviance / self.effects.dispersion + statistics.df * statistics.design_effects

    def choose(self, candidates: Tunable) -> SelectionResult:
        return super().choose(candidates.charging(self.charges))


def with_cluster_loadings(problem: Problem) -> Problem:
    """Return the problem with each penalty factor times the root of its term's design effect around the null fit.

    Without clusters, or under a penalty that selects nothing, it is the problem itself.
    """
    solver = problem.solver
    if problem.sample.in_memory().outcome.clusters is None or not solver.regularizer.selects:
        return problem
    structure = problem.structure
    groups = structure.groups
    effects = null_design_effects(SolutionPath(solver, solver.null.fits, problem.sample.p), groups)
    # In proportion to what the criterion will ask of each, so that terms enter in the order of their evidence.
    threshold = _bic_weight(problem.sample)
    squares = np.ones(len(groups))
    squares[groups.of_column] = _charges(effects, threshold) / threshold
    if any(part.block_spec.includes_ancestors for part in problem.penalty.whitened_parts(structure)):
        squares = _mean_with_ancestors(squares, groups)
    loadings = np.sqrt(squares)
    return Problem(problem.sample, replace(structure, factors=structure.factors * loadings), problem.penalty)


def _mean_with_ancestors(by_group: Array, groups: Terms) -> Array:
    """Average some values over the columns of each group and its ancestors.

    Under heredity an interaction's block holds a copy of its ancestors, and must not let them in more cheaply.
    """
    ancestors = groups.ancestors
    sizes = groups.columns.sizes.clip(1)

    def with_ancestors(values: Array) -> Array:
        return values + np.bincount(ancestors.owners, values[ancestors.values], len(groups))

    return with_ancestors(sizes * by_group) / with_ancestors(sizes)


def null_design_effects(solution: SolutionPath, groups: Terms) -> DesignEffects:
    """Return the design effects around the fit of the unpenalized terms."""
    solver = solution.solver
    null = SolutionPath(solver, solver.null.fits, solution.p)
    deviance = max(float(null.fits.deviances[0]), null.rounding)
    return design_effects(null.sample.in_memory(), groups, null.prepared, deviance, null.df()[0])


def clustered_criterion(refits: RefitSearch, groups: Terms) -> ClusteredEBIC:
    """Return the criterion with the design effects around the model that wins under those same design effects."""
    solution = refits.solution
    sample = refits.sample.in_memory()
    refits = refits.by_deviance()
    gamma = default_gamma(sample.tally.size, solution.p * sample.free_outputs)
    description = f"EBIC (gamma = {gamma:.2g}, a design effect for each term)"

    def criterion(effects: DesignEffects, columns: Array) -> ClusteredEBIC:
        thresholds = _bic_weight(sample) + gamma * _search_costs(refits, columns)
        return ClusteredEBIC(_charges(effects, thresholds), effects, description, refit=True)

    floor = max(FIRST_GUESS_FLOOR * float(solution.solver.null.fits.deviances[0]), solution.rounding)

    def first_guess(statistics: FitStatistics) -> Array:
        # Least squares' criterion needs no dispersion, which the null fit would overstate.
        return statistics.n_values * np.log(statistics.deviance + floor) + statistics.df * statistics.design_effects

    at_null = null_design_effects(solution, groups)
    key, fit = refits.charging(criterion(at_null, np.zeros(0, np.int64)).charges).winner(first_guess)
    least_dispersion = max(solution.rounding / sample.tally.nobs, np.finfo(float).tiny)
    rules: dict[bytes, ClusteredEBIC] = {}
    while key not in rules:
        coefs = fit.coefs(sample)
        effects = design_effects(sample, groups, coefs, fit.deviance, fit.df, earlier=at_null.values)
        rule = criterion(effects._replace(dispersion=max(effects.dispersion, least_dispersion)), coefs.columns)
        rules[key] = rule
        key, fit = refits.charging(rule.charges).winner(rule.score)
    # Should several models take turns to win, the strictest of their rules decides.
    cycle = list(rules.values())[list(rules).index(key) :]
    return max(cycle, key=lambda rule: rule.effects.dispersion * rule.charges.sum())


def _bic_weight(sample: SolverData) -> float:
    return max(math.log(sample.tally.size), 1.0)


def _search_costs(refits: RefitSearch, selected: Array) -> Array | float:
    """Return, for each df of each column, how twice the log of the number of models grows with one more choice."""
    n_outputs = refits.sample.free_outputs
    terms = refits.terms
    if terms is None:
        return 2 * math.log(max(refits.solution.p * n_outputs / (len(selected) * n_outputs + 1), 1.0))
    n_selected = len(np.unique(terms.of_column[selected]))
    term_df = terms.columns.sizes[terms.of_column] * n_outputs
    return 2 * math.log(max(len(terms) / (n_selected + 1), 1.0)) / term_df


def _charges(effects: DesignEffects, thresholds: Array | float) -> Array:
    """Return the thresholds that noise passes as rarely as a chi-squared variable passes those given."""
    t_quantiles = stdtrit(effects.df, ndtr(-np.sqrt(thresholds)))
    return effects.values * np.where(np.isinf(effects.df), thresholds, t_quantiles**2)
