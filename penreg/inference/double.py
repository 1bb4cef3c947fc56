"""Double selection: the effects of a few terms, adjusted for the controls that predict either them or the response.

A control that one selection misses has a small effect on the response or on the targets. One that both miss has
two small effects, and the bias that it leaves is their product.

References
----------
Belloni, A., Chernozhukov, V. and Hansen, C. (2014). Inference on treatment effects after selection among
high-dimensional controls. Review of Economic Studies 81, 608-650.

Belloni, A., Chernozhukov, V. and Wei, Y. (2016). Post-selection inference for generalized linear models with many
controls. Journal of Business and Economic Statistics 34, 606-619.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.options import automatic_penalty
from penreg.design import Dense
from penreg.errors import DataError, DataWarning, SizeError, warn
from penreg.families import Gaussian, Outcome
from penreg.inference.components import ComponentTests, fixed_problem, infer_with_components
from penreg.inference.correlates import centred_products, with_close_correlates
from penreg.inference.debiased import MAX_COEFFICIENTS
from penreg.inference.slopes import SlopeTests, infer_unpenalized, warn_if_too_flat
from penreg.inference.targets import ancestors_of
from penreg.inference.unpenalized import fit_unpenalized
from penreg.inference.wald import CovarianceType, check_model_covariance
from penreg.penalties.structure import PenaltyStructure
from penreg.selection.loadings import indicators
from penreg.selection.parallel import run_tasks
from penreg.selection.plugin import Plugin, plugin_fit
from penreg.solvers.collinear import mean_squares, orthogonalized
from penreg.solvers.linalg import whitener
from penreg.solvers.problem import Problem
from penreg.solvers.solver_data import InMemorySolverData

# A row keeps this share of the mean weight even if the fit is certain of its outcome, as weights must be positive.
_MIN_RELATIVE_WEIGHT = 1e-8
# The relative error of a weighted mean, with a wide margin.
_ROUNDING = 1e-12
# Deviations from the means of groups are dense, and this many take 1.6 GB.
_MAX_WITHIN_CELLS = 200_000_000
# How many terms of pure noise may pass a step of forward selection. Noise that fits a target only widens the
# intervals. Noise that fits the response also shrinks the residuals, so that step has a conventional test's level.
_FALSE_FOR_TARGET = 0.5
_FALSE_FOR_RESPONSE = 0.05


class DoubleSelection(NamedTuple):
    """The result of double selection.

    Attributes
    ----------
    columns : ndarray
        Those of the final fit.
    tests : SlopeTests
        Of those columns; NaN for the controls.
    kept, for_response : ndarray of bool, of shape (groups,)
        The controls that were not subject to selection, and those that were selected to predict the response.
    for_targets : dict
        For each target's position, the same mask of those that were selected to predict it.
    """

    columns: Array
    tests: SlopeTests | ComponentTests
    kept: Array
    for_response: Array
    for_targets: dict[int, Array]


def select_twice(problem: Problem, is_target: Array, robust: bool, n_jobs: int | None) -> DoubleSelection:
    """Select controls for the response and for each column of the targets, and test the targets after them all."""
    whole = problem
    problem = fixed_problem(problem)
    sample = problem.sample.in_memory()
    if not robust:
        check_model_covariance(sample.family)
    groups = problem.structure.groups
    is_included = np.isfinite(problem.structure.factors)
    is_unpenalized = (problem.structure.factors == 0) | is_target | _cluster_effects(sample, problem.structure)
    kept = (is_unpenalized | ancestors_of(groups, is_unpenalized)) & is_included & ~is_target
    _check_size(sample, _columns_of(problem.structure, is_target | kept))

    # Whatever the model's own penalty is, all candidates compete alike.
    factors = np.where(is_included & ~is_target, 1.0, np.inf)
    factors[kept] = 0.0
    controls = replace(problem.structure, factors=factors, bounds=None, standardize=True)
    for_response, row_weights = _select_for_response(sample, controls, is_target)
    for_targets = _select_for_targets(sample, controls, is_target, row_weights, n_jobs)

    # A mixed model may rest on differences within groups, which those between groups can drown.
    within = _within_groups(sample)
    if within is not None:
        for target, selected in _select_for_targets(within, controls, is_target, row_weights, n_jobs).items():
            for_targets[target] |= selected

    is_control = np.any([kept, for_response, *for_targets.values()], axis=0)
    overlooked = _select_for_residuals(sample, controls, is_control | is_target)
    if within is not None:
        overlooked |= _select_for_residuals(within, controls, is_control | is_target | overlooked)
    for_response = for_response | overlooked
    is_control |= overlooked
    control_columns = _columns_of(controls, is_control)
    _check_size(sample, _columns_of(controls, is_control | is_target))
    target_columns = _identified_columns(sample, controls, is_target, control_columns)
    columns = np.union1d(control_columns, target_columns)
    if whole.structure.components:
        found = infer_with_components(whole.sample.in_memory(), whole.structure, columns, robust, target_columns)
        return DoubleSelection(columns, found, kept, for_response, for_targets)
    covariance_type = CovarianceType.SANDWICH if robust else CovarianceType.MODEL
    tests = infer_unpenalized(sample, columns, groups, covariance_type, tested=target_columns)
    warn_if_too_flat(tests, sample)
    return DoubleSelection(columns, tests, kept, for_response, for_targets)


def _cluster_effects(sample: InMemorySolverData, structure: PenaltyStructure) -> Array:
    """Tell which groups are fixed effects for the clusters.

    Each of those rests on a single cluster, so clustered evidence could never select them, however much they confound.
    """
    is_fixed_effects = np.zeros(len(structure.groups), bool)
    outcome = sample.outcome
    if outcome.clusters is None:
        return is_fixed_effects
    _, first_rows = np.unique(outcome.cluster_codes, return_index=True)
    is_large_enough = structure.groups.columns.sizes >= outcome.n_clusters - 1
    for group in np.flatnonzero(is_large_enough & np.isfinite(structure.factors)):
        columns = structure.groups.columns.at(group)
        # A random sum of the columns is constant within clusters only if each is, and takes no more memory than one.
        mixture = np.random.default_rng(0).normal(size=(1, len(columns)))
        values = sample.design.subset(columns).dot(mixture)[0]
        deviations = values - values[first_rows][outcome.cluster_codes]
        is_fixed_effects[group] = np.abs(deviations).max() <= _ROUNDING * np.abs(values).max()
    return is_fixed_effects


def _within_groups(sample: InMemorySolverData) -> InMemorySolverData | None:
    """Return the same rows with the groups of any first random effect as strata, which regressions then stay within."""
    groups = sample.outcome.groups
    if groups is None:
        return None
    if sample.n * sample.p > _MAX_WITHIN_CELLS:
        raise SizeError(
            f"With random effects, double selection allows a design of {_MAX_WITHIN_CELLS:,} cells, and this one is "
            f"{sample.n:,} x {sample.p:,}."
        )
    outcome = replace(sample.outcome, strata=groups, clusters=None)
    return InMemorySolverData(sample.design, outcome, sample.family, sample.intercept)


def _columns_of(structure: PenaltyStructure, is_chosen: Array) -> Array:
    return np.flatnonzero(is_chosen[structure.groups.of_column])


def _check_size(sample: InMemorySolverData, columns: Array) -> None:
    """Raise unless some columns can be fitted with no penalty."""
    n_coefficients = len(columns) * sample.free_outputs
    if n_coefficients > MAX_COEFFICIENTS:
        raise SizeError(
            f"Double selection allows {MAX_COEFFICIENTS:,} coefficients for the terms in of= and the controls that "
            f"it keeps, and these have {n_coefficients:,}."
        )
    if len(columns) + sample.intercept >= sample.tally.nobs:
        raise DataError(
            f"The terms in of= and the controls that double selection keeps have {len(columns):,} columns, which is "
            f"too many for {sample.tally.nobs:,} rows. Name fewer terms, or penalize more of the controls."
        )


def _select(sample: InMemorySolverData, controls: PenaltyStructure, fitted: Array) -> Array:
    """Tell which candidates the plug-in rule selects, with their ancestors. Groups in `fitted` are unpenalized."""
    is_candidate = controls.factors == 1
    if not is_candidate.any():
        return is_candidate
    structure = replace(controls, factors=np.where(fitted, 0.0, controls.factors))
    solution = plugin_fit(Problem(sample, structure, automatic_penalty(structure)), Plugin()).solution
    groups = structure.groups
    is_used = np.isin(np.arange(len(groups)), groups.of_column[solution.coefs.take([0]).columns])
    return (is_used | ancestors_of(groups, is_used)) & is_candidate


def _select_for_response(
    sample: InMemorySolverData, controls: PenaltyStructure, is_target: Array
) -> tuple[Array, Array]:
    """Return the controls that predict the response, and one or more sets of weights for the next step, (sets, n)."""
    if sample.family.quadratic:
        return _select(sample, controls, fitted=np.zeros_like(is_target)), sample.outcome.weights[None]
    # Without the targets, the model would no longer be of the same family.
    selected = _select(sample, controls, fitted=is_target)
    _, row_weights = _working_residuals(sample, controls, selected | is_target)
    return selected, row_weights


def _select_for_residuals(sample: InMemorySolverData, controls: PenaltyStructure, fitted: Array) -> Array:
    """Return further controls that clearly predict the response, after the targets and all controls so far."""
    selected = np.zeros_like(fitted)
    for residuals, weights in zip(*_working_residuals(sample, controls, fitted), strict=True):
        regression = _least_squares(sample, residuals, weights)
        selected = _extend(regression, controls, fitted, selected, _FALSE_FOR_RESPONSE)
    return selected


def _working_residuals(sample: InMemorySolverData, controls: PenaltyStructure, fitted: Array) -> tuple[Array, Array]:
    """Return the responses and the weights of the least squares problems that approximate a loss, each (outputs, n).

    That is around the fit of some groups and the unpenalized ones. A control biases a target as far as the two are
    correlated under these weights.
    """
    columns = _columns_of(controls, fitted | (controls.factors == 0))
    _check_size(sample, columns)
    expansion = fit_unpenalized(orthogonalized(sample, columns).in_memory(), columns).expansion
    variances = expansion.gradient_variances[expansion.outputs]
    means = variances.mean(axis=1, keepdims=True)
    variances = np.maximum(variances, _MIN_RELATIVE_WEIGHT * means)
    return -expansion.gradients[expansion.outputs] / variances, variances / means


def _extend(
    regression: InMemorySolverData, controls: PenaltyStructure, fitted: Array, selected: Array, expected_false: float
) -> Array:
    """Add to the lasso's selection by forward steps. The groups in `fitted` are adjusted for too."""
    return with_close_correlates(
        regression,
        controls.groups,
        fitted=fitted | (controls.factors == 0),
        candidates=controls.factors == 1,
        selected=selected,
        expected_false=expected_false,
    )


def _select_for_targets(
    sample: InMemorySolverData, controls: PenaltyStructure, is_target: Array, row_weights: Array, n_jobs: int | None
) -> dict[int, Array]:
    """Return, for each target, the controls that predict any of its columns under any set of weights."""
    columns = _columns_of(controls, is_target)
    columns = columns[sample.variance[columns] > 0]
    task = partial(_select_for_column, sample, controls, row_weights)
    by_column = run_tasks(task, columns.tolist(), n_jobs, "columns", heavy=False)
    for_targets = {target: np.zeros_like(is_target) for target in np.flatnonzero(is_target).tolist()}
    for column, selected in zip(columns, by_column, strict=True):
        for_targets[controls.groups.of_column[column]] |= selected
    return for_targets


def _select_for_column(
    sample: InMemorySolverData, controls: PenaltyStructure, row_weights: Array, column: int
) -> Array:
    groups = controls.groups
    # An interaction is regressed on its parents too, so that their origins do not matter.
    ancestors = ancestors_of(groups, np.arange(len(groups)) == groups.of_column[column])
    values = sample.design.select(np.array([column])).toarray()[:, 0]
    selected = np.zeros(len(groups), bool)
    for weights in row_weights:
        regression = _least_squares(sample, values, weights)
        by_lasso = _select(regression, controls, ancestors)
        selected |= _extend(regression, controls, ancestors, by_lasso, _FALSE_FOR_TARGET)
    return selected


def _least_squares(sample: InMemorySolverData, response: Array, weights: Array) -> InMemorySolverData:
    """Return the weighted least squares problem of another response on a sample's columns."""
    design = sample.design
    outcome = sample.outcome
    if outcome.strata is not None:
        # Only differences within a stratum bear on a hazard ratio.
        _, strata = np.unique(outcome.strata, return_inverse=True)
        members = indicators(strata)
        values = np.column_stack([response, design.toarray()])
        means = (members * weights) @ values / (members @ weights)[:, None]
        deviations = values - means[strata]
        # Rounding is all that is left of a column that is constant within the strata.
        deviations[:, np.ptp(deviations, axis=0) <= _ROUNDING * np.abs(values).max(axis=0)] = 0.0
        response = deviations[:, 0]
        design = Dense(np.ascontiguousarray(deviations[:, 1:]))
    regressed = Outcome(y=response[None], weights=np.array(weights), counts=outcome.counts, clusters=outcome.clusters)
    return InMemorySolverData(design, regressed, Gaussian(), intercept=sample.centred)


def _identified_columns(
    sample: InMemorySolverData, structure: PenaltyStructure, is_target: Array, control_columns: Array
) -> Array:
    """Return the targets' columns, without those that the controls determine.

    A fit drops the later of two collinear columns, so a target could otherwise get the effect of a control.
    """
    columns = _columns_of(structure, is_target)
    controls_first = np.concatenate([control_columns, columns])
    gram = centred_products(sample, controls_first, controls_first)
    # Centring leaves rounding error in place of a constant column.
    varies = mean_squares(sample)[controls_first] > 0
    gram = np.where(varies & varies[:, None], gram, 0.0)
    own = slice(len(control_columns), None)
    varies_alone = whitener(gram[own, own])[0].diagonal() > 0
    varies_after_controls = whitener(gram)[0].diagonal()[own] > 0
    is_determined = varies_alone & ~varies_after_controls
    if is_determined.any():
        name = structure.names[columns[is_determined][0]]
        problem = f"The controls determine {name!r} exactly, so its effect cannot be told from theirs."
        if not varies_after_controls.any():
            raise DataError(f"{problem} Leave out the controls that it is computed from, or constant within.")
        warn(f"{problem} It has no estimate.", DataWarning)
    return columns[~is_determined]
