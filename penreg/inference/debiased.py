"""The debiased lasso, for every family.

If the rows can support the unpenalized fit of all terms, there is no shrinkage to remove, and that fit is tested.
Otherwise the estimates are one Newton step from a sparse pilot fit, ``pilot + inverse @ score``, where the nodewise
lasso approximates the inverse of the information.

References
----------
van de Geer, S., Buhlmann, P., Ritov, Y. and Dezeure, R. (2014). On asymptotically optimal confidence regions and
tests for high-dimensional models. Annals of Statistics 42, 1166-1202.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.model_data import InMemoryModelData
from penreg.data.options import automatic_penalty
from penreg.errors import DataError, SizeError
from penreg.inference.canonical import canonical_columns, has_coding
from penreg.inference.halves import with_lasso
from penreg.inference.nodewise import nodewise_inverse, nodewise_lam
from penreg.inference.screening import nodewise_columns
from penreg.inference.slopes import SlopeTests, infer_unpenalized, slope_tests, warn_if_too_flat
from penreg.inference.unpenalized import effective_rows, fit_unpenalized
from penreg.inference.wald import CovarianceType, check_model_covariance, wald_estimates
from penreg.penalties.structure import PenaltyStructure
from penreg.selection.criteria import EBIC, default_gamma
from penreg.selection.dispersion import counts_events
from penreg.selection.regression import InMemoryCandidates
from penreg.selection.rule import Auto
from penreg.solvers.extra_params import at_unpenalized_fit
from penreg.solvers.problem import Problem
from penreg.solvers.solver_data import InMemorySolverData

#: The method holds several dense matrices of this order, of 288 MB each.
MAX_COEFFICIENTS = 6000
# Least squares estimates its variance well enough from this many residual df, or from as many as it has columns.
_MIN_RESIDUAL_DF = 10
# The rows that other unpenalized fits need for each coefficient, as their tests hold only approximately. A row of
# classes or survival times tells less than a measurement or a count.
_ROWS_PER_COEFFICIENT = 3
_ROWS_PER_COEFFICIENT_OF_CLASSES = 4


class Debiased(NamedTuple):
    """The result of debiased inference.

    Attributes
    ----------
    columns : ndarray
        Those that the tests line up with. They include all that were tested.
    tests : SlopeTests
    pilot : ndarray or None
        The columns of the sparse pilot fit; None if the unpenalized fit of all columns was tested.
    """

    columns: Array
    tests: SlopeTests
    pilot: Array | None


def debias(
    problem: Problem, dataset: InMemoryModelData, is_target: Array | None, robust: bool, n_jobs: int | None
) -> Debiased:
    """Test the unpenalized fit of all terms if the rows can support it, and otherwise debias a sparse fit.

    Only the groups in the mask `is_target` are tested; by default, all.
    """
    sample = problem.sample.in_memory()
    structure = problem.structure
    if not robust:
        check_model_covariance(sample.family)
    columns = np.flatnonzero(np.isfinite(structure.column_factors))
    columns = _without_constants(columns, sample)
    tested = columns if is_target is None else columns[is_target[structure.groups.of_column[columns]]]
    _check_size(sample, tested)

    covariance_type = CovarianceType.SANDWICH if robust else CovarianceType.MODEL
    if len(columns) * sample.free_outputs <= MAX_COEFFICIENTS and _supports_unpenalized_fit(sample, len(columns)):
        debiased = _test_unpenalized_fit(problem, columns, tested, covariance_type)
    else:
        debiased = _debias_pilot(problem, dataset, columns, tested, covariance_type, n_jobs)
    warn_if_too_flat(debiased.tests, sample)
    return debiased


def _without_constants(columns: Array, sample: InMemorySolverData) -> Array:
    """Leave out columns that only repeat the intercept, as an interaction's empty cells do, unless all are such."""
    varying = columns[sample.variance[columns] > 0]
    return varying if sample.centred and len(varying) else columns


def _check_size(sample: InMemorySolverData, columns: Array) -> None:
    n_coefficients = len(columns) * sample.free_outputs
    if n_coefficients > MAX_COEFFICIENTS:
        raise SizeError(
            f"Debiased inference allows {MAX_COEFFICIENTS:,} coefficients, and this needs {n_coefficients:,}. "
            'Name a few terms with of=, or use method="split", which has no such limit.'
        )


def _test_unpenalized_fit(problem: Problem, columns: Array, tested: Array, covariance_type: CovarianceType) -> Debiased:
    """Test some slopes of the unpenalized fit of all the columns that are not excluded."""
    sample = problem.sample.in_memory()
    tests = infer_unpenalized(sample, columns, problem.structure.groups, covariance_type, tested)
    if sample.separable and np.isnan(tests.slopes.errors).all() and sample.variance[tested].any():
        raise DataError(
            "The predictors order the outcomes almost perfectly, so no slope has a standard error. "
            "Check whether one of them was computed from the response."
        )
    return Debiased(columns, tests, pilot=None)


def _supports_unpenalized_fit(sample: InMemorySolverData, n_columns: int) -> bool:
    """Tell whether there are enough rows for the tests of an unpenalized fit to hold."""
    rows = sample.tally.nobs
    if sample.family.quadratic:
        return rows >= min(2 * n_columns, n_columns + 1 + _MIN_RESIDUAL_DF)
    n_coefficients = n_columns * sample.free_outputs
    if sample.separable:
        has_event_for_each = effective_rows(sample) >= n_coefficients
        return has_event_for_each and rows >= _ROWS_PER_COEFFICIENT_OF_CLASSES * n_coefficients
    # A table of counts holds much more than its rows.
    if counts_events(sample) and sample.tally.nonzero > n_coefficients:
        return True
    return rows >= _ROWS_PER_COEFFICIENT * n_coefficients


def _debias_pilot(
    problem: Problem,
    dataset: InMemoryModelData,
    columns: Array,
    tested: Array,
    covariance_type: CovarianceType,
    n_jobs: int | None,
) -> Debiased:
    """Correct a sparse pilot fit by one Newton step, with the nodewise lasso's inverse of the information.

    The pilot is unpenalized on the columns that it selects, and these are unpenalized in the nodewise
    regressions too, so that they leave no bias.
    """
    sample = problem.sample.in_memory()
    structure = problem.structure
    if has_coding(structure) and sample.centred:
        # Neither the pilot nor the nodewise regressions may depend on how the terms are coded.
        problem = Problem(sample, structure, automatic_penalty(structure))
        sample = canonical_columns(sample, structure)

    pilot = np.intersect1d(_pilot_columns(problem, dataset), columns)
    fit = fit_unpenalized(at_unpenalized_fit(sample, pilot), pilot)
    n_varying = int(np.count_nonzero(sample.variance[columns]))
    lam = nodewise_lam(sample.tally.nobs, n_varying * sample.free_outputs)
    if len(tested) < len(columns):
        columns = np.intersect1d(_with_whole_terms(nodewise_columns(fit, columns, tested, lam), structure), columns)
        _check_size(sample, columns)
    expansion = fit.expanded_along(columns)
    in_pilot = np.tile(np.isin(columns, pilot), sample.free_outputs)
    is_tested = np.tile(np.isin(columns, tested), sample.free_outputs)
    inverse = nodewise_inverse(
        expansion.information, expansion.nodewise_gram(), unpenalized=in_pilot, wanted=is_tested, lam=lam, n_jobs=n_jobs
    )
    estimates = wald_estimates(fit, expansion, inverse, covariance_type)
    return Debiased(columns, slope_tests(fit, estimates, structure.groups, covariance_type), pilot)


def _with_whole_terms(columns: Array, structure: PenaltyStructure) -> Array:
    """Return the columns of some columns' terms and their ancestors, which a change of coding mixes with them."""
    groups = structure.groups
    is_used = np.isin(np.arange(len(groups)), groups.of_column[columns])
    return np.flatnonzero(is_used[groups.of_column] | structure.ancestor_columns(is_used))


def _pilot_columns(problem: Problem, dataset: InMemoryModelData) -> Array:
    """Return the columns that the default rule selects; those of whole terms, if the penalty selects these."""
    if problem.penalty.fuses or not problem.solver.regularizer.selects:
        problem = with_lasso(problem)
    candidates, choice = InMemoryCandidates(problem.path(), problem, dataset).search(Auto())

    sample = problem.sample.in_memory()
    if sample.separable and sample.family.classifier is not None and isinstance(choice.settled, EBIC):
        # A predictor that the pilot misses biases all log odds ratios toward zero, so this pilot is less strict.
        gamma = default_gamma(sample.tally.size, sample.p * sample.free_outputs) / 2
        candidates, choice = candidates.search(replace(choice.settled, gamma=gamma))

    columns = candidates.solution.coefs.take([choice.index]).columns
    terms = problem.whole_terms
    if terms is None:
        return columns
    return np.flatnonzero(np.isin(terms.of_column, terms.of_column[columns]))
