"""From a regression to one fit: choose lam, solve there exactly, and relax.

Two loops can go around that. One tries each setting of the penalty's other parameters, and the outermost, which is in
`extra_params.py`, estimates a family's own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from penreg.data.options import read_lams
from penreg.errors import ArgumentError, check_flag
from penreg.results.extra_params import fit_jointly
from penreg.results.held_out import HeldOutPredictor
from penreg.results.path import tune
from penreg.results.penalty_grid import beats, changed_penalty, grid_settings, with_grid
from penreg.results.regression import Regression
from penreg.results.selection import Selection, record_selection
from penreg.results.solved_fit import SolvedFit, record_fit
from penreg.results.solved_path import DEFAULT_N_LAM, SolvedPath, solve_path
from penreg.selection import Auto, Rule
from penreg.selection.clustered_rule import with_cluster_loadings
from penreg.selection.criteria import Criterion
from penreg.selection.early_stop import path_for_default_rule
from penreg.selection.mixed_fit import relax_mixed
from penreg.selection.plugin import Plugin, has_loadings, plugin_path
from penreg.selection.pruning import Chosen
from penreg.selection.regression import RegressionCandidates
from penreg.selection.relaxing import FinalFit, relax_by_blend, relax_by_ridge, relax_merged
from penreg.selection.rule import SelectionResult
from penreg.selection.stowaways import without_stowaways
from penreg.selection.ties import only_splits_a_tie
from penreg.solvers.solution_path import SolutionPath


@dataclass(frozen=True, eq=False)
class FitRequest:
    """The arguments of `Model.fit`."""

    lam: ArrayLike | None
    rule: Rule
    grid: Mapping[str, Any] | None
    relax: bool | None

    @property
    def is_default(self) -> bool:
        """Whether the default rule is to choose lam from the default grid."""
        return self.lam is None and self.rule == Auto()

    @classmethod
    def on_path(cls, path: SolvedPath, rule: Rule, relax: bool | None) -> FitRequest:
        """Return the request that `select_fit` answers. A default grid depends on the rows, so it is not kept."""
        is_default_grid = path.solution.open_tol is not None
        return cls(lam=None if is_default_grid else path.lams, rule=rule, grid=None, relax=relax)

    @property
    def leaves_a_choice(self) -> bool:
        """Whether the rule is to be applied. One that the user named scores even a single lam."""
        is_one_lam = self.lam is not None and not pd.api.types.is_list_like(self.lam)
        return not (is_one_lam and self.grid is None and self.rule == Auto())


def fit_regression(regression: Regression, request: FitRequest) -> SolvedFit:
    """Return the fit that was asked for. The regression must already hold the rule's labels, such as folds."""
    fit_once = partial(_fit_once, request=request)
    if not regression.family.extra_params:
        return fit_once(regression)
    by_default = FitRequest(lam=None, rule=Auto(), grid=None, relax=None)
    fit_default = None if request.is_default else partial(_fit_once, request=by_default)
    return fit_jointly(regression, fit_once, fit_default, is_tuned=request.leaves_a_choice)


def fit_at(path: SolvedPath, lam: float, relax: bool | None) -> SolvedFit:
    """Return the exact fit at any lam, starting from the nearest on a path."""
    return _given_fit(path.regression, path.solution.exact(lam), relax, path)


def select_fit(path: SolvedPath, rule: Rule, relax: bool | None) -> SolvedFit:
    """Return the exact fit at the lam that a rule chooses. The path must already hold the rule's labels."""
    if isinstance(rule, Plugin):
        return _plugin_fit(path.regression, rule, relax)
    has_default_grid = path.solution.open_tol is not None
    if rule == Auto() and _needs_loadings(path.regression) and has_default_grid:
        path = path if path.for_clusters else _path_for_clusters(path.regression)
    elif has_loadings(path.solution) or path.for_clusters:
        path = solve_path(path.regression)
    return _chosen_fit(_tune_path(path, rule, relax), rule)


def _needs_loadings(regression: Regression) -> bool:
    """Tell whether the default rule weighs the penalty for clusters. With variance components it prunes instead."""
    return regression.dataset.clustered and not regression.structure.components


def _path_for_clusters(regression: Regression) -> SolvedPath:
    """Return the path that the default rule chooses from if rows are clustered."""
    solution = with_cluster_loadings(regression.problem).path(count=DEFAULT_N_LAM)
    return SolvedPath(regression, solution, for_clusters=True)


def _plugin_fit(regression: Regression, rule: Plugin, relax: bool | None) -> SolvedFit:
    """Return the fit of the plug-in rule, which needs a path of its own, as its loadings change the penalty."""
    if regression.structure.components:
        raise ArgumentError("The plug-in rule has no loadings for smooths or random effects. Use the default rule.")
    path = SolvedPath(regression, plugin_path(regression.problem, rule))
    return _chosen_fit(_tune_path(path, rule, relax), rule)


def _fit_once(regression: Regression, request: FitRequest) -> SolvedFit:
    """Return the fit, with the family as it stands."""
    if not request.leaves_a_choice:
        lam = float(read_lams(request.lam)[0])
        return _given_fit(regression, regression.problem.exact(lam), request.relax, path=None)
    if isinstance(request.rule, Plugin):
        if request.lam is not None or request.grid is not None:
            raise ArgumentError("The plug-in rule computes lam, and compares no fits. Leave out lam= and grid=.")
        return _plugin_fit(regression, request.rule, request.relax)
    if request.grid is not None:
        return _fit_grid(regression, request, grid_settings(request.grid))
    if request.is_default and _needs_loadings(regression):
        path = _path_for_clusters(regression)
    elif request.is_default:
        path = SolvedPath(regression, path_for_default_rule(regression.problem, DEFAULT_N_LAM))
    else:
        path = solve_path(regression, request.lam)
    return select_fit(path, request.rule, request.relax)


def _given_fit(
    regression: Regression, solution: SolutionPath, relax: bool | None, path: SolvedPath | None
) -> SolvedFit:
    """Return the record of an exact fit at a lam that the user gave."""
    # At lam = 0 there is no shrinkage to undo.
    is_relaxed = _read_relax(relax, solution, default=False) and solution.lams[0] > 0
    final = _relax(regression, solution) if is_relaxed else FinalFit((solution,))
    return record_fit(regression, solution, final, path=path)


def _relax(regression: Regression, penalized: SolutionPath, chosen: Chosen | None = None) -> FinalFit:
    """Estimate again the model that a fit selects, or the part of it that a rule has `chosen`."""
    return relax_mixed(penalized, chosen) if regression.structure.components else relax_by_ridge(penalized)


def _read_relax(relax: bool | None, solution: SolutionPath, default: bool) -> bool:
    """Return whether to relax a fit."""
    if relax is None:
        return default
    if check_flag("relax", relax) and not solution.solver.regularizer.selects:
        raise ArgumentError("relax=True estimates a selected model again, and ridge selects nothing. Leave it out.")
    return bool(relax)


@dataclass(frozen=True, eq=False)
class _TunedPath:
    """A path, as far as a rule took it, with what the rule found and the user's `relax`."""

    path: SolvedPath
    candidates: RegressionCandidates
    result: SelectionResult
    relax: bool | None


def _tune_path(path: SolvedPath, rule: Rule, relax: bool | None) -> _TunedPath:
    regression = path.regression
    blend = _read_relax(relax, path.solution, default=False)
    if rule.counts_rows:
        regression.check_weight_type()
    candidates, result = tune(regression.candidates(path.solution, blend), rule)
    was_extended = candidates.solution is not path.solution
    if was_extended:
        path = SolvedPath(regression, candidates.solution, path.for_clusters)
    return _TunedPath(path, candidates, result, relax)


def _chosen_fit(tuned: _TunedPath, rule: Rule, grid: pd.DataFrame | None = None) -> SolvedFit:
    """Return the exact fit that a rule chose; `grid` lists the settings of the penalty that it chose from."""
    result = tuned.result
    penalized = tuned.candidates.exact(result.index)
    if result.gamma is not None:
        final = relax_by_blend(penalized, result.gamma)
    elif _read_relax(tuned.relax, penalized, default=result.refitted):
        merged = None
        if rule == Auto():
            problem = tuned.candidates.problem
            merged = tuned.candidates.merged(result.index) or without_stowaways(penalized, problem, result.settled)
        final = relax_merged(penalized, merged) if merged else _relax(tuned.path.regression, penalized, result.model)
    else:
        final = FinalFit((penalized,))
    if rule == Auto() and result.index > 0 and only_splits_a_tie(final):
        description = f"{result.description}, but no term improves on the tied quantile"
        result = dataclasses.replace(result, index=0, best=0, description=description)
        return _chosen_fit(dataclasses.replace(tuned, result=result), rule, grid)
    selection = _selection(tuned)
    if grid is not None:
        selection = with_grid(selection, grid)
    return record_fit(
        tuned.path.regression,
        penalized,
        final,
        path=tuned.path,
        selection=selection,
        tuning_converged=result.converged and tuned.path.converged,
        chosen=result.model,
    )


def _selection(tuned: _TunedPath) -> Selection:
    """Return the record of how lam was chosen."""
    path = tuned.path
    result = tuned.result
    held_out = None
    if result.held_out:
        held_out = HeldOutPredictor(tuned.candidates.dataset.in_memory(), path.predictor, path.lams, result.held_out)
    # A default grid is extended while its last fit wins, and no lam is smaller than zero.
    user_ended_grid = path.solution.open_tol is None and path.lams[-1] > 0
    last_won = 0 < result.index == len(path.lams) - 1
    if path.for_clusters and path.solution.solver.regularizer.selects:
        # This lam means something else to `fit(lam=...)`, whose penalty has no such weights.
        result = dataclasses.replace(result, description=f"{result.description}, on a penalty weighted for clusters")
    selection = record_selection(result, path.lams)
    return dataclasses.replace(selection, cut_short=bool(user_ended_grid and last_won), _held_out=held_out)


def _fit_grid(regression: Regression, request: FitRequest, settings: list[dict[str, Any]]) -> SolvedFit:
    """Choose lam for each setting of the penalty, all by one rule, and return the best fit."""
    variants = [regression.with_penalty(changed_penalty(regression.penalty, setting)) for setting in settings]
    selects = [variant.problem.solver.regularizer.selects for variant in variants]
    # A setting that selects goes first, and settles the rule: "auto" would score a ridge alone on another scale.
    order = sorted(range(len(variants)), key=lambda i: not selects[i])
    rule = request.rule
    rows = {}
    best = None
    for i in order:
        is_ridge_among_others = any(selects) and not selects[i]
        if is_ridge_among_others and isinstance(rule, Criterion):
            rule = dataclasses.replace(rule, refit=False)
        relax = None if is_ridge_among_others else request.relax
        for_clusters = request.is_default and _needs_loadings(regression)
        path = _path_for_clusters(variants[i]) if for_clusters else solve_path(variants[i], request.lam)
        tuned = _tune_path(path, rule, relax)
        result = tuned.result
        rule = result.settled or rule
        rows[i] = settings[i] | {"lam": tuned.path.lams[result.best], "score": result.scores[result.best]}
        if best is None or beats(result, best.result):
            best = tuned
    assert best is not None
    return _chosen_fit(best, request.rule, grid=pd.DataFrame([rows[i] for i in sorted(rows)]))
