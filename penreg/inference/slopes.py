"""Tests of the user's slopes and terms, from estimates on columns that may have been changed for accuracy."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse

from penreg.arrays import Array, Ragged
from penreg.design import Terms
from penreg.errors import DataWarning, warn
from penreg.inference.combinations import Combinations, WaldCombinations, user_slopes
from penreg.inference.ordered import ThresholdCombinations
from penreg.inference.unpenalized import ExpandedFit, fit_unpenalized
from penreg.inference.wald import CovarianceType, WaldEstimates, WaldTests, wald_estimates
from penreg.solvers.collinear import orthogonalized
from penreg.solvers.extra_params import at_unpenalized_fit
from penreg.solvers.solver_data import InMemorySolverData

# An estimate under this share of its standard error is zero but for rounding.
_ROUNDING = 1e-12
# With fewer curved rows than this for each coefficient, 95% intervals under Huber's loss covered under 90% in trials.
_MIN_CURVED_ROWS_PER_COEFFICIENT = 3


class SlopeTests(NamedTuple):
    """Tests of some columns' slopes, and of the terms that they belong to.

    Attributes
    ----------
    slopes : WaldTests
        Output after output.
    term_pvalues : ndarray
        For every term of the model; NaN if it has no test.
    bias_reduced : bool
        Whether the estimates come from Firth's fit.
    too_flat : bool
        Whether the loss is curved at too few rows for its Hessian, and so the errors, to be trusted.
    combinations : Combinations
    """

    slopes: WaldTests
    term_pvalues: Array
    bias_reduced: bool
    too_flat: bool
    combinations: Combinations


@np.errstate(over="ignore", divide="ignore", invalid="ignore")  # hazards too far apart give NaN, which callers report
def infer_unpenalized(
    sample: InMemorySolverData,
    columns: Array,
    terms: Terms,
    covariance_type: CovarianceType,
    tested: Array | None = None,
) -> SlopeTests:
    """Test the unpenalized fit of some columns, which must be in order: all of them, or only those in `tested`."""
    sample = at_unpenalized_fit(orthogonalized(sample, columns).in_memory(), columns)
    fit = fit_unpenalized(sample, columns)
    estimates = wald_estimates(fit, fit.expansion, fit.expansion.inverse, covariance_type)
    return slope_tests(fit, estimates, terms, covariance_type, tested)


def slope_tests(
    fit: ExpandedFit,
    estimates: WaldEstimates,
    terms: Terms,
    covariance_type: CovarianceType,
    tested: Array | None = None,
) -> SlopeTests:
    """Test the user's slopes of the estimates' columns, and their terms. Any that are not in `tested` get NaN."""
    expansion = estimates.expansion
    n_outputs = len(expansion.outputs)
    one_output = user_slopes(expansion.sample, expansion.columns)
    contrasts = scipy.sparse.block_diag([one_output] * n_outputs, format="csr")

    is_tested = np.asarray(estimates.estimable)
    if tested is not None:
        is_tested = is_tested & np.tile(np.isin(expansion.columns, tested), n_outputs)
    values, errors, df = np.full((3, len(is_tested)), np.nan)
    if is_tested.any():
        values[is_tested], errors[is_tested], df[is_tested] = estimates.tests(contrasts[np.flatnonzero(is_tested)])
    values[np.abs(values) < _ROUNDING * errors] = 0.0
    slopes = WaldTests(values, errors, df)

    term_of_slope = np.tile(terms.of_column[expansion.columns], n_outputs)
    term_pvalues = _term_pvalues(estimates, contrasts, slopes, term_of_slope, terms)
    kind = ThresholdCombinations if expansion.sample.family.ordered else WaldCombinations
    combinations = kind(fit, estimates, covariance_type)
    return SlopeTests(slopes, term_pvalues, fit.bias_reduced, _is_too_flat(estimates), combinations)


def warn_if_too_flat(tests: SlopeTests, sample: InMemorySolverData) -> None:
    """Warn if the errors rest on the curvature of too few rows."""
    if tests.too_flat:
        warn(
            f"The {sample.family.name} loss is curved at too few rows of this fit, so the standard errors may be far "
            "too small. If the loss has a threshold, set it near the size of the residuals, or rescale the response.",
            DataWarning,
        )


def _is_too_flat(estimates: WaldEstimates) -> bool:
    """Tell whether the loss is straight at most rows, which leaves few for each coefficient of the fit."""
    n_rows = estimates.expansion.sample.tally.nobs
    n_coefficients = n_rows - estimates.residual_df
    return estimates.expansion.curved_rows() < min(_MIN_CURVED_ROWS_PER_COEFFICIENT * n_coefficients, n_rows / 2)


def _term_pvalues(
    estimates: WaldEstimates, contrasts: scipy.sparse.csr_array, slopes: WaldTests, term_of_slope: Array, terms: Terms
) -> Array:
    """Test each term after all others except its own descendants, so that no test depends on coding or origins."""
    testable = np.flatnonzero(slopes.errors > 0)
    by_term = Ragged.from_labels(term_of_slope[testable], len(terms))
    slopes_of_term = Ragged(by_term.starts, testable[by_term.values])
    tested_terms = np.flatnonzero(slopes_of_term.sizes)
    descendants = _descendants_among(tested_terms, terms)
    pvalues = np.full(len(terms), np.nan)

    # A term with one slope and no descendants already has its test. Wide models have thousands of these.
    is_simple = (slopes_of_term.sizes == 1) & (descendants.sizes == 0)
    first_slopes = slopes_of_term.values[slopes_of_term.starts[:-1][is_simple]]
    pvalues[is_simple] = slopes.pvalues[first_slopes]

    hypotheses = {}
    for term in tested_terms[~is_simple[tested_terms]].tolist():
        tested = slopes_of_term.at(term)
        ignored = slopes_of_term.take(descendants.at(term)).values
        rows = estimates.hypothesis(contrasts[tested].toarray(), contrasts[ignored].toarray())
        if len(rows):
            hypotheses[term] = rows
    pvalues[list(hypotheses)] = estimates.joint_pvalues(list(hypotheses.values()))

    # Where clusters leave most of a term's slopes without an error, a test of the others would pass for its own.
    has_no_error = np.isfinite(slopes.values) & np.isnan(slopes.errors)
    pvalues[np.bincount(term_of_slope, has_no_error, len(terms)) > slopes_of_term.sizes] = np.nan
    return pvalues


def _descendants_among(candidates: Array, terms: Terms) -> Ragged:
    """Return, for every term, those of the `candidates` that have it as an ancestor."""
    ancestors = terms.ancestors.take(candidates)
    # Each entry of `ancestors` links a candidate to one ancestor. Sort these links by the ancestor.
    links = Ragged.from_labels(ancestors.values, len(terms))
    candidate_of_link = candidates[ancestors.owners]
    return Ragged(links.starts, candidate_of_link[links.values])
