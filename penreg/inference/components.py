"""Tests of the slopes and terms of a model with smooths or random effects.

The model is fitted with all the given columns and no selection, so the tests hold whatever a path selects.

A curve is tested against a straight line. Its estimated smoothness would bias a Wald test, so the test uses its score
instead, with weights that do not depend on the response: those of the most powerful test against a curve of a few df.

References
----------
King, M. L. (1987). Towards a theory of point optimal testing. Econometric Reviews 6, 169-218.

Zhang, D. and Lin, X. (2003). Hypothesis testing in semiparametric additive mixed models. Biostatistics 4, 57-74.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.errors import ConvergenceWarning, DataError, warn
from penreg.inference.component_errors import ComponentErrors
from penreg.inference.ordered import by_threshold, split_weights
from penreg.inference.unpenalized import effective_rows
from penreg.inference.wald import WaldTests, check_model_covariance, wald_pvalues
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.coefs import Coefs
from penreg.solvers.collinear import orthogonalized
from penreg.solvers.linalg import whitener
from penreg.solvers.marginal.factor import MixedFactor
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.marginal.model import ComponentModel
from penreg.solvers.marginal.threshold_rows import rows_of
from penreg.solvers.marginal.variables import ONES
from penreg.solvers.problem import Problem
from penreg.solvers.solver_data import InMemorySolverData

#: The test of a curve is most powerful against one whose penalty halves this direction, counted from the smoothest.
_HALVED_DIRECTION = 2
#: A direction of a curve with under this share of the first one's information is known only to rounding.
_NEGLIGIBLE_INFORMATION = 1e-6
#: A direction with fewer df than this, which are a difference from one, is only rounding.
_ROUNDING = 1e-13
#: A slope is separated if its error for one SD of its column is over this, and its variance has grown by that factor.
_VAGUE_ERROR = 5.0
_SEPARATED_GROWTH = 1e3
#: The rows that each unpenalized coefficient needs: for least squares, and for Wald tests of another family.
_ROWS_PER_COLUMN_OF_LEAST_SQUARES = 1.25
_ROWS_PER_COLUMN = 2


class ComponentCombinations:
    """The `Combinations` of a fit's fixed effects and smooths, with the random effects at zero."""

    def __init__(self, errors: ComponentErrors, n_columns: int) -> None:
        self.errors = errors
        self._n_columns = n_columns
        sample = errors.fit.sample.in_memory()
        ordered = sample.family.ordered
        self._ranked = None if ordered is None else ordered.ranked(sample.outcome)
        variables = errors.fit.variables
        self.variables = np.arange(variables.size - len(variables.plain), variables.size)

    @cached_property
    def fitted(self) -> Array:
        fit = self.errors.fit
        coefs = self._on_user_columns(fit.coefs)
        if self._ranked is None or fit.thresholds is None:
            return coefs
        return by_threshold(self._ranked, fit.thresholds, coefs[0, 1:])

    def tests(self, weights: Array) -> WaldTests:
        own_weights = weights.sum(axis=1) @ self.to_user
        if self._ranked is not None:
            # Each threshold has an intercept of its own, and all of them move with the slopes as one would.
            own_weights[:, self.errors.fit.variables.plain == ONES] = split_weights(self._ranked, weights)[0]
        tests = self.errors.tests(self.variables, own_weights)
        return tests._replace(values=np.tensordot(weights, self.fitted, axes=2))

    @cached_property
    def to_user(self) -> Array:
        """How each of the user's coefficients moves with each of `variables`, whose columns may have been changed."""
        columns = self.errors.fit.variables.plain
        # The map is read off a batch of fits: one of zeros, and then each with one coefficient of one.
        units = np.eye(1 + len(columns))[:, None, 1:]
        is_slope = columns != ONES
        mapped = self._on_user_columns(Coefs(columns[is_slope], units[:, :, is_slope], units[:, :, ~is_slope].sum(2)))
        return (mapped[1:] - mapped[0]).T

    def _on_user_columns(self, coefs: Coefs) -> Array:
        """Return each fit's intercept and fixed slopes, with shape (fits, 1 + columns)."""
        sample = self.errors.fit.sample
        coefs = sample.original(coefs) if self._ranked is None else sample.restored(coefs)
        is_fixed = coefs.columns < self._n_columns
        values = np.zeros((len(coefs.intercepts), 1 + self._n_columns))
        values[:, :1] = coefs.intercepts
        values[:, 1 + coefs.columns[is_fixed]] = coefs.slopes[:, 0, is_fixed]
        return values


class ComponentTests(NamedTuple):
    """Tests of some columns and of the fixed terms, which have NaN if they are not tested.

    Attributes
    ----------
    slopes : WaldTests
        A coefficient of a curve has no meaning alone, and gets only its posterior SD.
    term_pvalues, term_edf : ndarray of shape (fixed groups,)
    separated : ndarray
        The columns whose slopes have no finite estimate.
    """

    slopes: WaldTests
    term_pvalues: Array
    term_edf: Array
    separated: Array
    combinations: ComponentCombinations


def curve_columns(structure: PenaltyStructure) -> Array:
    """Tell whether each column belongs to the curved part of a smooth."""
    is_curve = np.zeros(len(structure.names), bool)
    for component in structure.components:
        is_curve[component.columns] = not component.random
    return is_curve


def fixed_problem(problem: Problem) -> Problem:
    """Return a problem of the fixed terms alone.

    The groups of the first random effect are its clusters, so a column that only differs between groups is no likelier
    to enter than other noise. Curves are groups of columns like any other.
    """
    structure = problem.structure
    if not structure.components:
        return problem
    sample = problem.sample.in_memory()
    fixed = replace(structure.fixed, components=())
    if len(fixed.names) < sample.p:
        outcome = replace(sample.outcome, clusters=sample.outcome.kept_whole)
        design = sample.design.subset(np.arange(len(fixed.names)))
        sample = InMemorySolverData(design, outcome, sample.family, sample.intercept)
    return Problem(sample, fixed, problem.penalty)


def _count_plain_columns(sample: InMemorySolverData, structure: PenaltyStructure) -> int:
    """Count the fixed columns that no variance component shrinks, other than the empty cells of interactions."""
    fixed = structure.fixed
    varies = sample.variance[: len(fixed.column_factors)] > 0
    return int(np.count_nonzero(varies & np.isfinite(fixed.column_factors) & ~curve_columns(fixed)))


def has_enough_rows(sample: InMemorySolverData, structure: PenaltyStructure) -> bool:
    """Tell whether the rows can support the fit of all terms at once."""
    rows_per_column = _ROWS_PER_COLUMN_OF_LEAST_SQUARES if sample.family.quadratic else _ROWS_PER_COLUMN
    return rows_per_column * (_count_plain_columns(sample, structure) + 1) <= effective_rows(sample)


def check_enough_rows(sample: InMemorySolverData, structure: PenaltyStructure) -> None:
    """Refuse more unpenalized columns than the rows can support."""
    if not has_enough_rows(sample, structure):
        n_plain = _count_plain_columns(sample, structure)
        rows = effective_rows(sample)
        unit = "rows" if rows == sample.tally.nobs else "events, or rows outside the largest class"
        raise DataError(
            f"With random effects, inference fits all terms at once, and {n_plain:,} columns are too many "
            f'for {rows:,.0f} {unit}. Use inference("double", of=...) for a few terms, or "split" for all.'
        )


def infer_with_components(
    sample: InMemorySolverData, structure: PenaltyStructure, columns: Array, robust: bool, tested: Array | None = None
) -> ComponentTests:
    """Fit some fixed columns, which must be in order, with all random effects. Test all, or those in `tested`."""
    if not robust:
        check_model_covariance(sample.family)
    is_curve = curve_columns(structure)
    sample = orthogonalized(sample, columns[~is_curve[columns]]).in_memory()
    fit = ComponentModel(sample, structure.components).fit(columns)
    if not fit.converged:
        warn("The estimates of the variance components did not converge.", ConvergenceWarning)
    groups = structure.fixed.groups
    combinations = ComponentCombinations(ComponentErrors(fit, structure.components, robust), len(groups.of_column))

    is_estimated = np.isin(columns, fit.variables.plain)
    is_tested = is_estimated if tested is None else is_estimated & np.isin(columns, tested)
    values, errors, df = np.full((3, len(columns)), np.nan)
    values[is_tested] = combinations.fitted[0, 1 + columns[is_tested]]
    is_basis = is_tested & is_curve[columns]
    errors[is_basis] = np.sqrt(fit.posterior_variances()[columns[is_basis]])
    df[is_basis] = np.inf
    is_plain = is_tested & ~is_basis
    weights = combinations.to_user[1 + columns[is_plain]]
    _, errors[is_plain], df[is_plain] = combinations.errors.tests(combinations.variables, weights)
    slopes = WaldTests(values, errors, df)

    edf = np.ones(fit.variables.size)
    edf[: fit.variables.n_penalized] = np.where(fit.is_zero[: fit.variables.n_penalized], 0.0, fit.point.edf)
    positions = fit.variables.positions(sample.p)
    term_of_column = groups.of_column[columns]
    term_edf = np.bincount(term_of_column[is_estimated], edf[positions[columns[is_estimated]]], len(groups))

    pvalues = np.full(len(groups), np.nan)
    for term in np.unique(term_of_column[is_tested]).tolist():
        is_own = is_tested & (term_of_column == term)
        descendants = groups.ancestors.owners[groups.ancestors.values == term]
        ignored = columns[is_estimated & ~is_curve[columns] & np.isin(term_of_column, descendants)]
        plain = columns[is_own & is_plain]
        curved = positions[columns[is_own & is_basis]]
        if len(plain) == 1 and not len(curved) and not len(ignored):
            pvalues[term] = slopes.pvalues[is_own][0]
        else:
            pvalues[term] = _term_pvalue(combinations, plain, ignored, curved)
    return ComponentTests(slopes, pvalues, term_edf, _separated_columns(fit), combinations)


def _separated_columns(fit: ComponentFit) -> Array:
    """Return the unpenalized columns about which the fit, by nearing certainty, has lost almost all information."""
    sample = fit.sample.in_memory()
    variables = fit.variables
    columns = variables.fixed[variables.fixed != ONES]
    if sample.family.free_scale:
        return columns[:0]
    variances = fit.posterior_variances()[columns]
    is_vague = variances * sample.variance[columns] > _VAGUE_ERROR**2
    if not is_vague.any():
        return columns[:0]
    # Collinear columns are vague too, but they are so from the start.
    null = np.where(variables.columns == ONES, sample.start[0], 0.0)
    rows = rows_of(sample, variables)
    at_null = MixedFactor(rows.hessian(rows.starting_at(null)), fit.point.penalty).inverse_diagonal(variables.size)
    growth = variances / (fit.dispersion * at_null[variables.positions(sample.p)[columns]])
    return columns[is_vague & (growth > _SEPARATED_GROWTH)]


def _term_pvalue(combinations: ComponentCombinations, plain: Array, ignored: Array, curved: Array) -> float:
    """Test some plain columns, as if the `ignored` ones were not in the model, together with some curved variables."""
    errors = combinations.errors
    point = errors.fit.point
    weights = np.zeros((0, len(combinations.variables)))
    if len(plain):
        weights = _plain_hypothesis(combinations, plain, ignored)
    if len(curved):
        weights = np.vstack([weights, _curve_hypothesis(combinations, curved)])
    if not len(weights):
        return np.nan
    # These are the values before a curve of zero variance is set to zero, and so still tell its score.
    estimates = weights @ point.values[combinations.variables]
    covariance, df = errors.null_covariance(errors.directions(combinations.variables, weights), curved)
    return _sum_of_squares_pvalue(float(estimates @ estimates), covariance, df)


def _plain_hypothesis(combinations: ComponentCombinations, plain: Array, ignored: Array) -> Array:
    """Return combinations of unit information, which are uncorrelated with one another and with the ignored slopes."""
    contrasts = combinations.to_user[1 + np.concatenate([ignored, plain])]
    variables = combinations.variables
    # Contrasts of nearly collinear columns nearly repeat one another, which their covariance would square.
    sizes = 1 / np.sqrt(combinations.errors.fit.point.gram.diagonal()[variables].clip(min=np.finfo(float).tiny))
    contrasts = np.linalg.qr((contrasts * sizes).T)[0].T / sizes
    covariance = combinations.errors.directions(variables, contrasts)[:, variables] @ contrasts.T
    rows = (whitener(covariance)[0] @ contrasts)[len(ignored) :]
    return rows[rows.any(axis=1)]


def _curve_hypothesis(combinations: ComponentCombinations, curved: Array) -> Array:
    """Return combinations that give a curve's standardized scores, each times the root of its weight in the test."""
    point = combinations.errors.fit.point
    roots = np.sqrt(point.penalty[curved])
    scaled = np.zeros((len(curved), len(combinations.variables)))
    scaled[np.arange(len(curved)), curved - combinations.variables[0]] = roots
    shrinkage = combinations.errors.directions(combinations.variables, scaled)[:, curved] * roots
    # In each eigenvector the fit is the score times a known factor, with the information ``edf / (1 - edf)``.
    retained, vectors = np.linalg.eigh(shrinkage)
    retained = retained.clip(_ROUNDING, 1.0)
    edf = 1 - retained
    information = edf / retained
    kept = (edf > _ROUNDING) & (information > _NEGLIGIBLE_INFORMATION * information[0])
    if not kept.any():
        return scaled[:0]
    information = information[kept]
    weights = information / (information + information[: _HALVED_DIRECTION + 1][-1])
    return (vectors[:, kept] * np.sqrt(weights / (edf * retained)[kept])).T @ scaled


def _sum_of_squares_pvalue(statistic: float, covariance: Array, df: float) -> float:
    """Refer a sum of squares of normal variables to the F distribution that matches its first three cumulants."""
    eigenvalues = np.linalg.eigvalsh(covariance).clip(min=0)
    first, second, third = (float((eigenvalues**power).sum()) for power in (1, 2, 3))
    if not third > 0:
        return np.nan
    rank = second**3 / third**2
    matched = rank + (statistic - first) * second / third
    return float(wald_pvalues(max(matched, 0.0), rank, df))
