"""The loss around a fit, to second order, and each row's part in it.

For most families the loss is minus a log-likelihood, so its Hessian is called the information, and minus its
gradient the score. Three conventions hold throughout:

- The slopes are one vector, output after output. Classes are compared with the first.
- The intercepts are profiled out: wherever the slopes move, the intercepts follow to their best values.
- Sampling weights are scaled to a mean of one.
"""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design import Design
from penreg.design.base import row_chunks
from penreg.errors import ArgumentError
from penreg.families import Family
from penreg.families.capabilities import ExponentialFamily, Survival
from penreg.families.thresholds import BoundSquares, JointLoss, RankedOutcome, summed_squares
from penreg.solvers.coefs import Coefs
from penreg.solvers.linalg import ALIASED, whitener
from penreg.solvers.solver_data import InMemorySolverData

# The step of a central difference. Near the cube root of machine precision, it balances truncation and rounding.
_DIFFERENCE_STEP = 1e-5
# Keeps reciprocals finite where a fitted mean has all but reached zero.
_MIN_MEAN = 1e-12
# The cap on leverages that are only approximate, and could pass one. It is Fay and Graubard's (2001).
_MAX_APPROXIMATE_LEVERAGE = 0.75
# A row is curved if its second derivative is above this share of the family's stand-in, far more than rounding leaves.
_MIN_CURVED_SHARE = 0.01

#: Given two outputs, each row's weight in their cross products, with shape (n,); None if all are zero.
PairWeights = Callable[[int, int], Array | None]


def compared_outputs(sample: InMemorySolverData) -> Array:
    """Return the outputs that have slopes of their own: all but a reference class."""
    return np.arange(sample.n_outputs - sample.free_outputs, sample.n_outputs)


def exact_inverse(information: Array) -> Array:
    """Invert the information, with zeros for a slope that those before it make redundant."""
    factor, _ = whitener(information)
    return factor.T @ factor


class Expansion(ABC):
    """The quadratic expansion of a loss around a fit, along the slopes of some columns.

    Attributes
    ----------
    columns : ndarray
    design : Design
        Those columns alone.
    outputs : ndarray
        The `compared_outputs`.
    slopes : ndarray of shape (len(outputs) * len(columns),)
        Those of the fit.
    eta : ndarray of shape (all outputs, n)
        The fit's linear predictor.
    loss : float
    gradients : ndarray of shape (all outputs, n)
        The loss's derivative in the linear predictor.
    """

    def __init__(self, sample: InMemorySolverData, columns: Array, fit: Coefs) -> None:
        self.sample = sample
        self.columns = columns
        self.design = sample.design.subset(columns)
        self.outputs = compared_outputs(sample)
        self.slopes = fit.full(sample.p)[0][np.ix_(self.outputs, columns)].ravel()
        self.eta = sample.linear(fit)[0]
        self.weight_unit = sample.tally.weight_unit
        self.loss, self.gradients = self._evaluate(self.eta)

    def _evaluate(self, eta: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            losses, gradients = self.sample.family.evaluate(self.sample.outcome, eta[None].copy())
        return float(losses[0]) / self.weight_unit, gradients[0] / self.weight_unit

    def residual_df(self, rank: int) -> float:
        """Return the rows that a fit leaves over, given its rank without the intercepts."""
        return self.sample.tally.nobs - (rank + self.sample.intercept_df) / len(self.outputs)

    # What the family says of each row.

    @cached_property
    def curvature(self) -> Array:
        """Each row's information about each output's linear predictor, with shape (all outputs, n)."""
        return self._row_curvature()

    @abstractmethod
    def _row_curvature(self) -> Array:
        """Compute `curvature`."""

    def row_information(self, first: int, second: int) -> Array | None:
        """Return each row's information that joins two outputs; None if there is none."""
        return self.curvature[first] if first == second else None

    @property
    def gradient_variances(self) -> Array:
        """The variance of each of the `gradients`, up to a dispersion. Under a likelihood, it is the information."""
        return self.curvature

    def expected_squares(self) -> Array:
        """Return each row's expected sum of squared `gradients`, up to a dispersion, with shape (n,)."""
        return self.gradient_variances.sum(axis=0)

    @property
    def distribution_free(self) -> bool:
        """Whether the loss leaves the shape of the errors' distribution open, so that the residuals must show it."""
        return False

    @property
    def defines_sandwich(self) -> bool:
        """Whether the model's published errors are the plain sandwich, which must then not be corrected."""
        return False

    def curved_rows(self) -> float:
        """Count the rows at which the loss is curved. The Hessian is estimated from these alone."""
        return self.sample.tally.nobs

    def excess_kurtosis(self) -> Array:
        """Return roughly that of each response at a dispersion of one, which is large where events are rare."""
        return np.zeros(self.eta.shape)

    # Sums over the rows.

    @property
    def score(self) -> Array:
        """Minus the gradient of the loss in the slopes."""
        gradients = self.gradients[self.outputs]
        return self.centring @ gradients.sum(axis=1) - self.design.tdot(gradients).ravel()

    @cached_property
    def information(self) -> Array:
        """The Hessian of the loss in the slopes, with zeros for a slope that the loss ignores."""
        information = self._profiled(self._products) - self._across_rows()
        # Profiling leaves only rounding error of a constant column, which its size before profiling reveals.
        unprofiled = np.einsum("kjkj->kj", self._products)[:, 1:].ravel()
        informative = information.diagonal() > ALIASED * unprofiled
        return np.where(informative & informative[:, None], information, 0.0)

    def _across_rows(self) -> Array | float:
        """Return what terms of the loss that join rows take from the information."""
        return 0.0

    @cached_property
    def whitener(self) -> Array:
        """A triangular W with ``W information W' = I``, and zeros for a slope that those before it make redundant."""
        return whitener(self.information)[0]

    @cached_property
    def inverse(self) -> Array:
        """The inverse of the information, with the same zeros."""
        return self.whitener.T @ self.whitener

    @cached_property
    def intercept_whitener(self) -> Array:
        """The same as `whitener`, for the information about the intercepts; zero if the model has none."""
        if not self.sample.intercept:
            return np.zeros((len(self.outputs), len(self.outputs)))
        return whitener(self._products[:, 0, :, 0])[0]

    def nodewise_gram(self) -> Array:
        """Return the Gram matrix for the nodewise lasso, which must not depend on the rows' errors."""
        return self.information

    def score_covariance(self, by_row: PairWeights) -> Array:
        """Return the score's covariance, given each row's covariance of two outputs' gradients."""
        return self._profiled(self._bordered_products(by_row))

    def observed_covariance(self, inflation: Array) -> Array:
        """Return the middle of the sandwich: the sum of the rows' squared scores, each times its `inflation`."""
        # A gradient sums a row's copies, so its square counts each of them `repeats` times.
        factors = inflation / self.sample.outcome.repeats
        return self.score_covariance(lambda first, second: self.gradients[first] * self.gradients[second] * factors)

    @cached_property
    def _products(self) -> Array:
        """The information about the intercepts and the slopes together."""
        return self._bordered_products(self.row_information)

    def _bordered_products(self, by_row: PairWeights) -> Array:
        """Return the weighted cross products of [1, X], with shape (outputs, 1 + columns, outputs, 1 + columns)."""
        width = 1 + len(self.columns)
        products = np.zeros((len(self.outputs), width, len(self.outputs), width))
        for i, first in enumerate(self.outputs):
            for j, second in enumerate(self.outputs[: i + 1]):
                weights = by_row(first, second)
                if weights is not None:
                    gram = _bordered_gram(self.design, weights)
                    products[i, :, j] = gram
                    products[j, :, i] = gram
        return products

    @cached_property
    def centring(self) -> Array:
        """How far each intercept falls as each slope rises, with shape (slopes, outputs).

        With one output, these are the columns' means, weighted by the rows' information.
        """
        slope_by_intercept = self._products[:, 1:, :, 0].reshape(len(self.slopes), len(self.outputs))
        return slope_by_intercept @ self.intercept_whitener.T @ self.intercept_whitener

    def _profiled(self, products: Array) -> Array:
        """Turn cross products of [1, X] into those of the columns less their `centring`."""
        size = len(self.slopes)
        among_slopes = products[:, 1:, :, 1:].reshape(size, size)
        slope_by_intercept = products[:, 1:, :, 0].reshape(size, len(self.outputs))
        among_intercepts = products[:, 0, :, 0]
        # With C the centring, XX - X1 C' - C 1X + C 11 C' is XX less a matrix and its transpose.
        half = (slope_by_intercept - self.centring @ among_intercepts / 2) @ self.centring.T
        return among_slopes - half - half.T

    # How each row's linear predictor responds to the slopes.

    def influences(self, directions: Array, intercepts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield runs of rows, and how their linear predictors change along each direction of the slopes.

        `directions` has the shape (directions, slopes), and the changes (directions, outputs, rows). Unless their
        own changes are given, the `intercepts` follow the slopes.
        """
        if intercepts is None:
            intercepts = -directions @ self.centring
        by_output = directions.reshape(intercepts.size, len(self.columns))
        for rows in row_chunks(self.sample.n, max(by_output.shape)):
            changes = self.design.take(rows).dot(by_output)
            yield rows, changes.reshape(*intercepts.shape, changes.shape[1]) + intercepts[:, :, None]

    def row_scores(self, directions: Array, intercepts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield runs of rows, and each row's part of the score along each direction, as `influences` takes them."""
        for rows, changes in self.influences(directions, intercepts):
            yield rows, -np.einsum("dki,ki->di", changes, self.gradients[:, rows])

    def whitened_steps(self, factor: Array) -> tuple[Array, Array]:
        """Return steps of the slopes and of the intercepts, a row for each, in which the information is the identity.

        The rows of `factor` whiten the information about the slopes. One more step moves each intercept alone.
        """
        intercepts_alone = self.intercept_whitener[: self.sample.intercept_df]
        slope_steps = np.vstack([factor, np.zeros((len(intercepts_alone), len(self.slopes)))])
        intercept_steps = np.vstack([-factor @ self.centring, intercepts_alone])
        return slope_steps, intercept_steps

    def predictor_variances(self, factor: Array) -> Array:
        """Return the variance of each fitted linear predictor, where `factor` whitens the information."""
        slope_steps, intercept_steps = self.whitened_steps(factor)
        return np.hstack([(changes**2).sum(axis=0) for _, changes in self.influences(slope_steps, intercept_steps)])

    def leverages(self) -> Array:
        """Return the leverage of one copy of each row, averaged over the outputs."""
        variances = self.predictor_variances(self.whitener) / self.sample.outcome.repeats
        return self._leverages_by_output(variances).sum(axis=0) / len(self.outputs)

    def _leverages_by_output(self, variances: Array) -> Array:
        return self.curvature * variances


class FisherExpansion(Expansion):
    """The expansion of a likelihood whose Fisher information is known at any fit, as Firth's method needs."""

    @abstractmethod
    def log_determinant_gradient(self, factor: Array) -> Array:
        """Return the derivative of the information's log determinant in each linear predictor.

        `factor` whitens the information.
        """

    @property
    def _trials(self) -> Array | float:
        """The number of trials behind each row's classes or proportions."""
        outcome = self.sample.outcome
        if self.sample.tally.bare_proportions:
            return outcome.weights
        return 1.0 if outcome.trials is None else outcome.trials


class GLMExpansion(FisherExpansion):
    """A generalized linear model, or least squares with several responses."""

    def __init__(self, sample: InMemorySolverData, columns: Array, fit: Coefs, glm: ExponentialFamily) -> None:
        super().__init__(sample, columns, fit)
        self._glm = glm

    def _row_curvature(self) -> Array:
        return self._expected_curvature(self.eta)

    def _expected_curvature(self, eta: Array) -> Array:
        # A GLM's curvature is linear in the response, so its expectation is its value at the mean.
        family = self.sample.family
        at_mean = dataclasses.replace(self.sample.outcome, y=family.mean(eta))
        return family.curvature(at_mean, eta).diagonal / self.weight_unit

    @property
    def distribution_free(self) -> bool:
        return self.sample.family.quadratic

    def excess_kurtosis(self) -> Array:
        if self.distribution_free:
            return super().excess_kurtosis()
        mean = self.sample.family.mean(self.eta)
        variance = self._glm.variance(mean)
        if self.sample.family.classifier is None:
            # The squared coefficient of variation, which is exact for Poisson counts.
            return variance / np.maximum(mean**2, _MIN_MEAN)
        # Bernoulli's is 1 / variance - 6. This is two more, and so never negative.
        return (1 / np.maximum(variance, _MIN_MEAN) - 4) / self._trials

    def _leverages_by_output(self, variances: Array) -> Array:
        # Under a link that is not canonical, an outlier moves the fit more than expected, and so hides its residual.
        observed = self.sample.family.curvature(self.sample.outcome, self.eta).diagonal / self.weight_unit
        surplus = (observed - self.curvature).clip(0) * variances
        return (self.curvature * variances + surplus) / (1 + surplus)

    def log_determinant_gradient(self, factor: Array) -> Array:
        above = self._expected_curvature(self.eta + _DIFFERENCE_STEP)
        below = self._expected_curvature(self.eta - _DIFFERENCE_STEP)
        return (above - below) / (2 * _DIFFERENCE_STEP) * self.predictor_variances(factor)


class MultinomialExpansion(FisherExpansion):
    """Several classes, as Poisson counts whose predictors are measured from their probability-weighted mean."""

    @cached_property
    def _probabilities(self) -> Array:
        return self.sample.family.mean(self.eta)

    def _row_curvature(self) -> Array:
        return self._probabilities * self.sample.outcome.weights / self.weight_unit

    def row_information(self, first: int, second: int) -> Array:
        identity = 1.0 if first == second else 0.0
        return self.curvature[first] * (identity - self._probabilities[second])

    def expected_squares(self) -> Array:
        return (self.curvature * (1 - self._probabilities)).sum(axis=0)

    def excess_kurtosis(self) -> Array:
        return (1 / np.maximum(self._probabilities, _MIN_MEAN) - 1) / self._trials

    def influences(self, directions: Array, intercepts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        for rows, changes in super().influences(directions, intercepts):
            with_reference = np.pad(changes, ((0, 0), (1, 0), (0, 0)))
            mean_change = (with_reference * self._probabilities[:, rows]).sum(axis=1, keepdims=True)
            yield rows, with_reference - mean_change

    def log_determinant_gradient(self, factor: Array) -> Array:
        variances = self.predictor_variances(factor)
        mean_variance = (self._probabilities * variances).sum(axis=0)
        return self.curvature * (variances - mean_variance)


class CoxExpansion(FisherExpansion):
    """The partial likelihood. A row's columns are measured from the means of the risk sets that it was in."""

    def __init__(self, sample: InMemorySolverData, columns: Array, fit: Coefs, survival: Survival) -> None:
        super().__init__(sample, columns, fit)
        self._sets = survival.risk_sets(sample.outcome)
        # The centred design, with shape (columns, n).
        self._x = np.ascontiguousarray(self.design.toarray().T - sample.mean[columns, None])
        self._hazards = np.exp(self.eta - self.eta.max())
        self._denominators = self._sets.denominators(self._hazards)
        self._expected_events = self._sets.expected(self._hazards, self._denominators)

    def _risk_set_means(self, values: Array) -> Array:
        """Average values of shape (batch, n) over each risk set, with the hazards as weights."""
        return self._sets.denominators(self._hazards * values) / self._denominators

    def _while_at_risk(self, by_risk_set: Array) -> Array:
        """Return each row's sum of some values over its risk sets, weighted by its expected events in each."""
        # Dividing a denominator by a value multiplies that risk set's expected events by it.
        with np.errstate(divide="ignore", over="ignore"):
            return self._sets.expected(self._hazards, self._denominators / by_risk_set)

    @cached_property
    def _deviations(self) -> Array:
        """Each row's columns, less their average over its risk sets; the columns themselves if it was in none."""
        summed_means = self._while_at_risk(self._risk_set_means(self._x))
        return self._x - summed_means / np.where(self._expected_events > 0, self._expected_events, np.inf)

    def _row_curvature(self) -> Array:
        return self.sample.family.curvature(self.sample.outcome, self.eta).diagonal / self.weight_unit

    def excess_kurtosis(self) -> Array:
        # As for a Poisson count with the same mean.
        return 1 / np.maximum(self._expected_events, _MIN_MEAN)

    def _across_rows(self) -> Array:
        curvature = self.sample.family.curvature(self.sample.outcome, self.eta)
        explained = curvature.across_rows(self.design.toarray().T)
        return explained @ explained.T / self.weight_unit

    def nodewise_gram(self) -> Array:
        # The information weighs each row by how long it was at risk, which is its outcome.
        return self.sample.covariance(self.columns)

    @cached_property
    def _score_residuals(self) -> Array:
        """Each row's part of the score before its weight, with shape (columns, n)."""
        return self._row_score_residuals()

    def _row_score_residuals(self) -> Array:
        sets = self._sets
        means_by_time = sets.by_time(sets.mass * self._risk_set_means(self._x)) / sets.deaths
        # The padding serves the rows that leave before any event.
        means_at_exit = np.pad(means_by_time, ((0, 0), (0, 1)))[:, sets.index.exit]
        return self.sample.outcome.y * (self._x - means_at_exit) - self._expected_events * self._deviations

    def observed_covariance(self, inflation: Array) -> Array:
        """Return Lin and Wei's (1989) covariance of the score, with each row's part times its `inflation`."""
        outcome = self.sample.outcome
        squared_weights = outcome.weights * outcome.row_weights / self.weight_unit**2
        return (self._score_residuals * squared_weights * inflation) @ self._score_residuals.T

    def row_scores(self, directions: Array, intercepts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        weights = self.sample.outcome.weights / self.weight_unit
        for rows in row_chunks(self.sample.n, max(directions.shape)):
            yield rows, directions @ self._score_residuals[:, rows] * weights[rows]

    def influences(self, directions: Array, intercepts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        for rows in row_chunks(self.sample.n, max(directions.shape)):
            yield rows, (directions @ self._deviations[:, rows])[:, None]

    def leverages(self) -> Array:
        return np.minimum(super().leverages(), _MAX_APPROXIMATE_LEVERAGE)

    def log_determinant_gradient(self, factor: Array) -> Array:
        # In whitened columns z, each risk set adds a row's squared distance from its mean m, less its variance:
        # |z - m|^2 - (E|z|^2 - |m|^2) = |z|^2 - 2 z'm + (2 |m|^2 - E|z|^2).
        whitened = factor @ self._x
        squared_norms = (whitened**2).sum(axis=0, keepdims=True)
        means = self._risk_set_means(whitened)
        cross_terms = (whitened * self._while_at_risk(means)).sum(axis=0)
        by_risk_set = 2 * (means**2).sum(axis=0, keepdims=True) - self._risk_set_means(squared_norms)
        by_row = squared_norms * self._expected_events - 2 * cross_terms + self._while_at_risk(by_risk_set)
        return by_row * self.sample.outcome.weights / self.weight_unit


class FineGrayExpansion(CoxExpansion):
    """The same, where a row bears on the score also through the estimated distribution of censoring."""

    @property
    def defines_sandwich(self) -> bool:
        return True

    def _row_score_residuals(self) -> Array:
        residuals = super()._row_score_residuals()
        censoring = self._sets.censoring
        return residuals if censoring is None else residuals + censoring.influences(self._lingering_terms())

    def _lingering_terms(self) -> Array:
        """Total the terms of the score that depend on censoring, as `Censoring.influences` takes them.

        There is one for each competing event and each later event of the cause: the first row's expected events at
        the time of the second, times its columns less their mean in that risk set.
        """
        sets = self._sets
        lingering = sets.only_lingering()
        means = self._risk_set_means(self._x)
        with np.errstate(divide="ignore", over="ignore"):
            summed_means = lingering.expected(self._hazards, self._denominators / means)
        starting = (self._x * lingering.expected(self._hazards, self._denominators) - summed_means) * sets.weights

        deviations = lingering.denominators(self._hazards * self._x) - means * lingering.denominators(self._hazards)
        # The padding serves the rows that leave before any event.
        ending = np.pad(deviations / self._denominators, ((0, 0), (0, 1)))[:, sets.index.exit] * sets.event_weights
        return starting - ending


class OrdinalExpansion(FisherExpansion):
    """Ordered classes, whose thresholds follow the slopes to their best values. The information is the observed one.

    Attributes
    ----------
    intercepts : ndarray of shape (thresholds,)
        Minus the thresholds.
    joint : JointLoss
    intercept_inverse : ndarray of shape (thresholds, thresholds)
        The inverse of the information about the intercepts alone.
    joint_steps : ndarray of shape (slopes, thresholds + columns)
        How the intercepts, and then the columns' slopes, move with each of `slopes`.
    """

    def __init__(self, sample: InMemorySolverData, columns: Array, fit: Coefs, ranked: RankedOutcome) -> None:
        super().__init__(sample, columns, fit)
        self.intercepts = -ranked.best(self.eta)[0]
        self.joint = JointLoss(ranked, self.intercepts, self.eta[0], sample.outcome.weights / self.weight_unit)
        self.intercept_inverse = exact_inverse(self.joint.among_intercepts(self.joint.hessian))
        self._crossed = self._with_columns(self.joint.hessian)
        self.joint_steps = np.hstack([-self._crossed.T @ self.intercept_inverse, np.eye(len(columns))])

    def with_intercepts(self) -> OrdinalExpansion:
        """Return the same expansion, in which the intercepts are the first of the `slopes`."""
        other = copy.copy(self)
        other.slopes = np.append(self.intercepts, self.slopes)
        other.joint_steps = np.eye(len(other.slopes))
        other.information = self._joint_products(self.joint.hessian)
        return other

    def _with_columns(self, squares: BoundSquares) -> Array:
        """Return the part of a sum of squares that joins the intercepts with the columns."""
        products = self.joint.ranked.by_threshold(squares.upper, squares.lower) @ self.design.explicit()
        return products if isinstance(products, np.ndarray) else products.toarray()

    def _joint_products(self, squares: BoundSquares) -> Array:
        """Return the matrix of a weighted sum of squares in the intercepts and the columns' slopes."""
        crossed = self._with_columns(squares)
        among_columns = _bordered_gram(self.design, squares.upper + squares.lower)[1:, 1:]
        return np.block([[self.joint.among_intercepts(squares), crossed], [crossed.T, among_columns]])

    def _row_curvature(self) -> Array:
        return (self.joint.hessian.upper + self.joint.hessian.lower)[None]

    def excess_kurtosis(self) -> Array:
        # As for two classes, whose curvature is their variance.
        variances = self.curvature * self.weight_unit / self.sample.outcome.weights
        return (1 / np.maximum(variances, _MIN_MEAN) - 4).clip(0)

    @property
    def score(self) -> Array:
        # That of the intercepts is zero.
        return -self.joint_steps[:, len(self.intercepts) :] @ self.design.tdot(self.gradients)[0]

    def _across_rows(self) -> Array:
        return self._crossed.T @ self.intercept_inverse @ self._crossed

    def nodewise_gram(self) -> Array:
        # The information weighs each row by where its class lies, which is its outcome.
        return self.sample.covariance(self.columns)

    def score_covariance(self, by_row: PairWeights) -> Array:
        factors = by_row(0, 0) / np.where(self.curvature[0] > 0, self.curvature[0], np.inf)
        return self.joint_steps @ self._joint_products(self.joint.hessian.times(factors)) @ self.joint_steps.T

    def _bound_gradients(self) -> tuple[Array, Array]:
        """Split each row's gradient, with any adjustment of Firth's, between its upper and its lower threshold."""
        joint = self.joint
        adjustment = self.gradients[0] - joint.upper_gradients - joint.lower_gradients
        upper = joint.upper_gradients + joint.upper_shares * adjustment
        return upper, self.gradients[0] - upper

    def observed_covariance(self, inflation: Array) -> Array:
        upper, lower = self._bound_gradients()
        # (a u + b l)^2 = a (a + b) u^2 + b (a + b) l^2 - a b (u - l)^2
        squares = BoundSquares(upper * self.gradients[0], lower * self.gradients[0], -upper * lower)
        products = self._joint_products(squares.times(inflation / self.sample.outcome.repeats))
        return self.joint_steps @ products @ self.joint_steps.T

    def _bound_changes(self, directions: Array) -> Iterator[tuple[slice, Array, Array]]:
        of_intercepts, of_slopes = np.split(directions @ self.joint_steps, [len(self.intercepts)], axis=1)
        of_slopes = np.ascontiguousarray(of_slopes)
        for rows in row_chunks(self.sample.n, max(directions.shape)):
            yield rows, *self.joint.bound_changes(self.design.take(rows).dot(of_slopes), of_intercepts, rows)

    def influences(self, directions: Array, intercepts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        shares = self.joint.upper_shares
        for rows, upper, lower in self._bound_changes(directions):
            yield rows, (lower + shares[rows] * (upper - lower))[:, None]

    def row_scores(self, directions: Array, intercepts: Array | None = None) -> Iterator[tuple[slice, Array]]:
        upper_gradients, lower_gradients = self._bound_gradients()
        for rows, upper, lower in self._bound_changes(directions):
            yield rows, -upper * upper_gradients[rows] - lower * lower_gradients[rows]

    def leverages(self) -> Array:
        return np.minimum(super().leverages(), _MAX_APPROXIMATE_LEVERAGE)

    def log_determinant_gradient(self, factor: Array) -> Array:
        joint = self.joint
        variances = np.hstack([summed_squares(upper, lower) for _, upper, lower in self._bound_changes(factor)])
        upper, lower = joint.trace_gradients(BoundSquares(*variances))
        # A row's linear predictor also moves the intercepts, and with them every other row's information.
        pushed = self.intercept_inverse @ joint.intercept_sums(upper, lower)
        return (upper + lower - pushed @ joint.ranked.by_threshold(joint.hessian.upper, joint.hessian.lower))[None]


class MEstimatorExpansion(Expansion):
    """Any other sum over rows, such as Huber's loss. Its Hessian is the observed one, as no model gives a mean."""

    def _row_curvature(self) -> Array:
        # The family's own curvature may be raised for the solver's sake, which would make every error too small.
        return self.sample.family.true_curvature(self.sample.outcome, self.eta) / self.weight_unit

    def _family_curvature(self) -> Array:
        return self.sample.family.curvature(self.sample.outcome, self.eta).diagonal / self.weight_unit

    def curved_rows(self) -> float:
        is_curved = self.curvature[0] > _MIN_CURVED_SHARE * self._family_curvature()[0]
        return float(is_curved @ self.sample.outcome.repeats)

    @property
    def gradient_variances(self) -> Array:
        # As if all rows' errors had one distribution.
        return self.sample.outcome.weights[None] / self.weight_unit

    @property
    def distribution_free(self) -> bool:
        return True

    def nodewise_gram(self) -> Array:
        return self.score_covariance(lambda first, second: self.gradient_variances[first])

    def leverages(self) -> Array:
        # A loss that is not convex has rows of negative curvature.
        return super().leverages().clip(0, _MAX_APPROXIMATE_LEVERAGE)


def has_fisher_information(family: Family) -> bool:
    """Tell whether `fisher_expansion` applies to a family."""
    if family.glm is not None:
        return True  # a mean and a variance give the information, even where they come from no likelihood
    return family.likelihood is not None and (family.classifier is not None or family.survival is not None)


def fisher_expansion(sample: InMemorySolverData, columns: Array, fit: Coefs) -> FisherExpansion:
    """Expand a likelihood around a fit, along the slopes of `columns`."""
    family = sample.family
    if family.survival is not None:
        kind = FineGrayExpansion if family.survival.competing_risks else CoxExpansion
        return kind(sample, columns, fit, family.survival)
    if family.ordered is not None:
        return OrdinalExpansion(sample, columns, fit, family.ordered.ranked(sample.outcome))
    if family.glm is not None:
        return GLMExpansion(sample, columns, fit, family.glm)
    return MultinomialExpansion(sample, columns, fit)


def expand_loss(sample: InMemorySolverData, columns: Array, fit: Coefs) -> Expansion:
    """Expand any family's loss around a fit, along the slopes of `columns`."""
    family = sample.family
    if has_fisher_information(family):
        return fisher_expansion(sample, columns, fit)
    if sample.n_outputs > 1 or family.survival is not None:
        raise ArgumentError(
            f"Standard errors for the {family.name} family need a loss that is a sum over rows, with one output. "
            "Use stability(), which takes any loss."
        )
    return MEstimatorExpansion(sample, columns, fit)


def _bordered_gram(design: Design, weights: Array) -> Array:
    """Return the weighted cross products of a column of ones and the design, for weights of either sign."""
    # A design's own cross products need weights of zero or more.
    products = np.zeros((design.shape[1], design.shape[1]))
    if (weights > 0).any():
        products += design.cross(weights.clip(0))
    if (weights < 0).any():
        products -= design.cross((-weights).clip(0))
    border = design.tdot(weights[None])
    return np.block([[weights.sum(), border], [border.T, products]])
