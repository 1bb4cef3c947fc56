"""Errors for the thresholds of ordered classes, and so for the classes' probabilities.

Here the model has an output for each threshold: the linear predictor less that threshold. So the outputs share their
slopes, and their intercepts are minus the thresholds.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.families.thresholds import RankedOutcome
from penreg.inference.combinations import user_slopes
from penreg.inference.expansion import OrdinalExpansion, exact_inverse
from penreg.inference.unpenalized import ExpandedFit
from penreg.inference.wald import CovarianceType, WaldEstimates, WaldTests, wald_estimates
from penreg.solvers.coefs import Coefs

#: Stands in for the infinite threshold of an end class that has no weight, so that zero times it is zero.
_FAR = 1e100


def by_threshold(ranked: RankedOutcome, thresholds: Array, slopes: Array) -> Array:
    """Return estimated thresholds and the user's slopes as `Combinations.fitted`."""
    intercepts = -ranked.between_all(thresholds).clip(-_FAR, _FAR)
    return np.column_stack([intercepts, np.tile(slopes, (len(intercepts), 1))])


def split_weights(ranked: RankedOutcome, weights: Array) -> tuple[Array, Array]:
    """Return what the weights of `Combinations.tests` put on the estimated intercepts, and on the user's slopes."""
    is_same = ranked.positions[:, None] == np.arange(ranked.n_thresholds)
    return weights[:, :, 0] @ is_same, weights[:, :, 1:].sum(axis=1)


class ThresholdCombinations:
    """The `Combinations` of one Newton step from a fit to ordered classes. The arguments are `WaldCombinations`'."""

    def __init__(self, fit: ExpandedFit, estimates: WaldEstimates, covariance_type: CovarianceType) -> None:
        assert isinstance(estimates.expansion, OrdinalExpansion)
        self._fit = fit
        self._inverse = estimates.inverse
        self._covariance_type = covariance_type
        self._expansion = estimates.expansion
        self._sample = estimates.expansion.sample

    @cached_property
    def fitted(self) -> Array:
        coefs = self._sample.restored(self._fit.coefs)
        thresholds = -self._expansion.intercepts - coefs.intercepts[0]
        return by_threshold(self._expansion.joint.ranked, thresholds, coefs.full(self._sample.p)[0, 0])

    def tests(self, weights: Array) -> WaldTests:
        of_intercepts, of_slopes = split_weights(self._expansion.joint.ranked, weights)
        # The estimates are on the sample's own columns, which may be shifted and mixed.
        own_weights = of_slopes[:, self._expansion.columns] @ self._user_slopes
        own_weights += of_intercepts.sum(axis=1, keepdims=True) * self._user_intercept
        contrasts = scipy.sparse.csr_array(np.hstack([of_intercepts, own_weights]))
        estimates = self._estimates
        step = np.where(estimates.estimable, estimates.values - estimates.expansion.slopes, 0.0)
        values = np.tensordot(weights, self.fitted, axes=2) + contrasts @ step
        return estimates.tests(contrasts)._replace(values=values)

    @cached_property
    def _user_slopes(self) -> scipy.sparse.csr_array:
        return user_slopes(self._sample, self._expansion.columns)

    @cached_property
    def _user_intercept(self) -> Array:
        """How far the user's intercepts move with the slope of each of the sample's own columns."""
        columns = self._expansion.columns
        units = Coefs(columns, np.eye(len(columns))[:, None], np.zeros((len(columns), 1)))
        return self._sample.restored(units).intercepts[:, 0]

    def _joint_steps(self) -> Array:
        """Return how the intercepts and the slopes move with each slope.

        A column that the fit lacks seems to stretch the thresholds just as far as it happens to fit the response, and
        many such columns would add up to a bias. So it moves them only as its regression on the fit's columns does.
        """
        expansion = self._expansion
        is_fitted = np.isin(expansion.columns, self._fit.expansion.columns)
        if is_fitted.all():
            return expansion.joint_steps
        design = expansion.design
        regressors = np.vstack([np.ones(design.shape[0]), design.select(np.flatnonzero(is_fitted)).toarray().T])
        weighted = regressors * expansion.curvature
        regressions = exact_inverse(weighted @ regressors.T) @ design.tdot(weighted)
        n_intercepts = len(expansion.intercepts)
        of_regressors = np.vstack([-np.ones(n_intercepts), expansion.joint_steps[is_fitted, :n_intercepts]])
        return np.hstack([regressions.T @ of_regressors, np.eye(len(is_fitted))])

    @cached_property
    def _estimates(self) -> WaldEstimates:
        """The estimates of the intercepts and then the slopes."""
        expansion = self._expansion
        steps = self._joint_steps()
        inverse = steps.T @ self._inverse @ steps
        n_intercepts = len(expansion.intercepts)
        inverse[:n_intercepts, :n_intercepts] += expansion.intercept_inverse
        return wald_estimates(self._fit, expansion.with_intercepts(), inverse, self._covariance_type)
