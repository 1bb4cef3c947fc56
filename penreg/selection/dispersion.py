"""How much a column of pure noise lowers the deviance, which the family's own variance may badly misjudge.

With g the loss's derivative by row and h its second derivative, such a column lowers the deviance by
``sum(g^2) / sum(h)`` times a chi-squared variable with one df. That ratio is Rao and Scott's design effect,
the column's sandwich variance over the model's. It covers overdispersion, a wrong variance function, unequal
weights and their scale alike.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from penreg.arrays import Array
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import InMemorySolverData, SolverData

# Keeps a dispersion finite as a fit's df approach the number of rows.
_MIN_RESIDUAL_DF = 1e-6
# With fewer nonzero responses than this for each df, a fit can all but separate them from the zeros.
_ROWS_PER_DF = 3
#: The df that a model's variance counts for against an observed one, where it may be wrong.
DOUBTED_DF = 4.0


class Dispersion(NamedTuple):
    """An estimate of the dispersion, and Satterthwaite's df for it, which are few if the tails are heavy."""

    value: float
    df: float = math.inf

    def for_threshold(self, threshold: float) -> float:
        """Return the value, raised so that noise passes a chi-squared threshold no more often than if it were known."""
        if math.isinf(self.df):
            return self.value
        tail_probability = ndtr(-math.sqrt(threshold))
        t_quantile = float(stdtrit(self.df, tail_probability))
        return self.value * t_quantile**2 / threshold


def likelihood_is_trusted(sample: SolverData) -> bool:
    """Tell whether the likelihood itself measures noise rightly.

    It does for equally weighted rows of least squares, which estimates its variance, and of classes and events,
    whose means fix theirs.
    """
    mean_fixes_variance = sample.separable and not sample.family.free_scale
    return (sample.family.quadratic or mean_fixes_variance) and sample.tally.uniform


def counts_events(sample: SolverData) -> bool:
    """Tell whether the response counts events, so that the family's dispersion of one has a meaning."""
    return not sample.family.free_scale and sample.tally.whole_responses


def estimate_dispersion(
    sample: SolverData, coefs: Coefs, deviance: float, df: float, random_df: float = 0.0
) -> Dispersion:
    """Return the dispersion around one fit, whose `df` leave out the intercepts.

    Of those, `random_df` belong to random effects, whose prior keeps them from separating anything.
    """
    tally = sample.tally
    least_squares = sample.family.quadratic
    n_values = tally.size * sample.free_outputs
    residual_df = max(n_values - df - sample.intercept_df, _MIN_RESIDUAL_DF)
    if likelihood_is_trusted(sample):
        return Dispersion(deviance / residual_df if least_squares else tally.weight_unit)
    if residual_df < 1 and not sample.family.free_scale:
        return Dispersion(tally.weight_unit)

    estimate = _design_effect(sample, coefs)
    if not sample.separable:
        # As for any residual variance, allow for the df that the fit has used.
        estimate = estimate._replace(value=estimate.value * n_values / residual_df)
    # Residuals vanish as a fit nears separation, though new rows' would not. The null model's cannot.
    few_nonzero = tally.nonzero < min(tally.nobs, _ROWS_PER_DF * (df - random_df + 1)) and not least_squares
    if sample.separable or few_nonzero:
        estimate = max(estimate, _null_design_effect(sample))
    if counts_events(sample) and not sample.separable and estimate.value < tally.weight_unit:
        relative = pooled_with_one(sample, estimate.value / tally.weight_unit, residual_df, df)
        return Dispersion(relative * tally.weight_unit)
    return estimate


def pooled(model: Array | float, model_df: float, observed: Array | float, observed_df: Array | float) -> Array:
    """Return an observed variance, raised toward the model's if it is below that."""
    if not model_df:
        return np.asarray(observed)  # which may have no df either, if it is the variance of a constant
    return np.maximum(observed, (model_df * model + observed_df * observed) / (model_df + observed_df))


def pooled_with_one(sample: SolverData, dispersion: float, residual_df: float, df: float) -> float:
    """Raise the dispersion of counts toward one: a few of them that vary less than chance do so by luck."""
    informative_df = max(min(residual_df, sample.tally.nonzero - df), 0.0)
    return float(pooled(1.0, DOUBTED_DF, dispersion, informative_df))


def _null_design_effect(sample: SolverData) -> Dispersion:
    """Return the design effect around the model with no predictor."""
    if "null design effect" not in sample.memo:
        null = Coefs.of_intercepts(sample.start)
        sample.memo["null design effect"] = _design_effect(sample, null)
    return sample.memo["null design effect"]


def _design_effect(sample: SolverData, coefs: Coefs) -> Dispersion:
    squares, fourth_powers, curvature = sample.reduce(_score_sums, coefs, sample.tally.weight_unit)
    if not (squares > 0 and curvature > 0):
        return Dispersion(0.0)
    # Satterthwaite: the sum of squares varies as a chi-squared variable with these df.
    variance = fourth_powers - squares**2 / sample.tally.nobs
    df = 2 * squares**2 / variance if variance > 0 else math.inf
    return Dispersion(float(sample.tally.weight_unit * squares / curvature), float(df))


def _score_sums(sample: InMemorySolverData, coefs: Coefs, weight_unit: float) -> Array:
    """Return the sums of g^2, g^4 and h, with the weights in the given unit."""
    outcome = sample.outcome
    eta = sample.linear(coefs)
    with np.errstate(all="ignore"):
        curvature = sample.family.true_curvature(outcome, eta[0]).sum() / weight_unit
        _, gradients = sample.family.evaluate(outcome, eta)
        of_one_copy = gradients[0] / (outcome.repeats * weight_unit)
        squares = (of_one_copy**2).sum(axis=0)
        return np.array([squares @ outcome.repeats, squares**2 @ outcome.repeats, curvature])
