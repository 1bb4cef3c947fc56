"""Estimates of any linear combination of the user's coefficients, which contrasts, bands and margins are made of.

Coefficients have the shape (outputs, 1 + p). Each output's intercept comes first, even where the model has none and
it is zero. Classes are compared with the first, which is therefore no output.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design import Dense, Stacked
from penreg.inference.expansion import Expansion, expand_loss
from penreg.inference.unpenalized import ExpandedFit
from penreg.inference.wald import CovarianceType, WaldEstimates, WaldTests, wald_estimates
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import InMemorySolverData


class Combinations(Protocol):
    """What a method of inference gives, so that its findings have contrasts, bands and margins.

    A coefficient that the method's final model lacks, as an aliased or unselected column's, counts as zero, with no
    error. Callers learn from the NaN among the slopes' own errors which columns an effect must not be about.
    """

    @property
    def fitted(self) -> Array:
        """The coefficients of a fit that predicts well, around which a function of them is made linear."""

    def tests(self, weights: Array) -> WaldTests:
        """Estimate the sum of the coefficients times each of some weights, of shape (combinations, outputs, 1 + p)."""


class WaldCombinations:
    """The `Combinations` of one Newton step from a fit. Nothing is computed until it is asked for.

    Parameters
    ----------
    fit : ExpandedFit
    estimates : WaldEstimates
        The result of `wald_estimates` for the fit and the `covariance_type`. A slope that has no row in their
        inverse stays at the fit's value, with no error.
    covariance_type : CovarianceType
    """

    def __init__(self, fit: ExpandedFit, estimates: WaldEstimates, covariance_type: CovarianceType) -> None:
        self._fit = fit
        self._estimates = estimates
        self._covariance_type = covariance_type
        self._expansion = estimates.expansion
        self._sample = estimates.expansion.sample

    @cached_property
    def fitted(self) -> Array:
        coefs = self._sample.original(self._fit.coefs)
        return self._compared(np.column_stack([coefs.intercepts[0], coefs.full(self._sample.p)[0]]))

    def tests(self, weights: Array) -> WaldTests:
        # The estimates are on the sample's own columns, which may be shifted and mixed.
        of_slopes = weights[:, :, 1 + self._expansion.columns]
        own_weights = (np.vstack(list(of_slopes)) @ self._user_slopes).reshape(of_slopes.shape)
        estimates = self._estimates
        if self._sample.intercept and weights[:, :, 0].any():
            of_intercepts = weights[:, :, :1]
            own_weights = np.concatenate([of_intercepts, own_weights + of_intercepts * self._user_intercept], axis=2)
            estimates = self._with_intercepts

        contrasts = scipy.sparse.csr_array(own_weights.reshape(len(weights), -1))
        step = np.where(estimates.estimable, estimates.values - estimates.expansion.slopes, 0.0)
        values = np.tensordot(weights, self.fitted, axes=2) + contrasts @ step
        return estimates.tests(contrasts)._replace(values=values)

    def _compared(self, by_output: Array) -> Array:
        """Return the values of the compared outputs, along the first axis; for classes, less those of the first."""
        return by_output[1:] - by_output[0] if self._sample.family.symmetric else by_output

    @cached_property
    def _user_slopes(self) -> scipy.sparse.csr_array:
        return user_slopes(self._sample, self._expansion.columns)

    @cached_property
    def _user_intercept(self) -> Array:
        """How far the user's intercept moves with the slope of each of the sample's own columns."""
        columns = self._expansion.columns
        # The map is read off a batch of fits: one of zeros, and then each with one slope of one in the last output.
        slopes = np.zeros((1 + len(columns), self._sample.n_outputs, len(columns)))
        slopes[1:, -1] = np.eye(len(columns))
        intercepts = self._sample.original(Coefs(columns, slopes, np.zeros(slopes.shape[:2]))).intercepts
        of_last_output = self._compared(intercepts.T)[-1]
        return of_last_output[1:] - of_last_output[0]

    @cached_property
    def _with_intercepts(self) -> WaldEstimates:
        """The same estimates with each intercept as the slope of a column of ones, so that it has errors too."""
        bordered = _with_column_of_ones(self._expansion, self._fit.coefs)
        inverse = _bordered_inverse(self._expansion, self._estimates.inverse)
        return wald_estimates(self._fit, bordered, inverse, self._covariance_type)


def user_slopes(sample: InMemorySolverData, columns: Array) -> scipy.sparse.csr_array:
    """Return a row for each of the user's slopes, which combines the slopes of the sample's own columns."""
    # The map is linear, so it is read off a batch of fits that each have one slope of one.
    count = len(columns)
    unit_slopes = np.broadcast_to(np.eye(count)[:, None], (count, sample.n_outputs, count))
    original = sample.original(Coefs(columns, unit_slopes, np.zeros((count, sample.n_outputs))))
    combinations = np.zeros((count, count))
    combinations[np.searchsorted(columns, original.columns)] = original.slopes[:, 0].T
    return scipy.sparse.csr_array(combinations)


def _with_column_of_ones(expansion: Expansion, fit: Coefs) -> Expansion:
    """Return the same expansion along a column of ones and then its own columns, with no intercept profiled out."""
    sample = expansion.sample
    width = 1 + len(expansion.columns)
    design = Stacked([Dense(np.ones((sample.n, 1))), expansion.design], [np.arange(1), np.arange(1, width)])
    widened = sample.changed(design, np.zeros(width), restore=_unchanged)
    slopes = np.zeros((sample.n_outputs, width))
    slopes[:, 1:] = fit.full(sample.p)[0][:, expansion.columns]
    columns = np.arange(width)
    bordered = expand_loss(widened, columns, Coefs(columns, slopes[None], fit.intercepts))
    bordered.intercept_whitener = np.zeros_like(expansion.intercept_whitener)
    # Those of the fit have any adjustment of Firth's.
    bordered.gradients = expansion.gradients
    return bordered


def _unchanged(coefs: Coefs) -> Coefs:
    return coefs


def _bordered_inverse(expansion: Expansion, inverse: Array) -> Array:
    """Extend an exact or approximate inverse of the profiled information to each output's intercept and slopes."""
    n_outputs = len(expansion.outputs)
    positions = np.arange(n_outputs + len(inverse)).reshape(n_outputs, -1)
    intercepts = positions[:, 0]
    slopes = positions[:, 1:].ravel()
    centring = expansion.centring
    of_centred_intercepts = expansion.intercept_whitener.T @ expansion.intercept_whitener

    bordered = np.empty((positions.size, positions.size))
    bordered[np.ix_(slopes, slopes)] = inverse
    bordered[np.ix_(slopes, intercepts)] = -inverse @ centring
    bordered[np.ix_(intercepts, slopes)] = -centring.T @ inverse
    bordered[np.ix_(intercepts, intercepts)] = of_centred_intercepts + centring.T @ inverse @ centring
    return bordered
