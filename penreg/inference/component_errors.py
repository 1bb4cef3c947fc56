"""Errors of linear combinations of the coefficients in a model with smooths or random effects.

The variance is the Bayesian one, ``l' H^-1 l`` times the dispersion, which is lme4's for fixed effects and mgcv's for
smooths. It is a sum of two parts: one from the rows' noise, and one from the components' prior, which for a smooth
allows for its bias. The robust variance replaces the first by the sandwich (HC2). It also allows for curves that
the fit has flattened, and for the downward bias of variances under maximum likelihood. Satterthwaite's df allow for the
estimation of the variances, and so count the groups if a combination compares groups.

References
----------
Giesbrecht, F. G. and Burns, J. C. (1985). Two-stage analysis based on a mixed model: large-sample asymptotic theory
and small-sample simulation results. Biometrics 41, 477-486.

Marra, G. and Wood, S. N. (2012). Coverage properties of confidence intervals for generalized additive model
components. Scandinavian Journal of Statistics 39, 53-74.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design import Dense, VarianceComponent
from penreg.design.base import CHUNK_CELLS
from penreg.inference.expansion import expand_loss
from penreg.inference.wald import WaldTests
from penreg.selection.dispersion import DOUBTED_DF, pooled
from penreg.selection.loadings import indicators
from penreg.solvers.coefs import Coefs
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.marginal.objective import FLOOR
from penreg.solvers.marginal.rows import Rows
from penreg.solvers.marginal.threshold_rows import ThresholdRows, rows_of
from penreg.solvers.solver_data import InMemorySolverData

#: Combinations are taken so many at a time that their changes of all rows have this many cells.
_CELLS_AT_ONCE = 4 * CHUNK_CELLS
#: A row that the fit all but interpolates has no residual to inflate.
_MAX_LEVERAGE = 0.99
#: A log variance that the data do not determine has this information, relative to the others, and so almost no df.
_LEAST_INFORMATION = 1e-8
#: With fewer df, the quantiles of t overflow.
_LEAST_DF = 0.1
#: A standardized combination has less information only by rounding, as where a factor repeats a curve.
_ROUNDED_INFORMATION = 1e-5
#: Even a flat curve has more df than this, unless other terms repeat it.
_ROUNDED_EDF = 1e-11


class _Sandwich(NamedTuple):
    """The part of some combinations' variances that the residuals estimate.

    Attributes
    ----------
    scores : ndarray of shape (combinations, rows or clusters)
    model, df : ndarray of shape (combinations,)
        What the model says of the sum of the squared scores, and Satterthwaite's df for that sum.
    """

    scores: Array
    model: Array
    df: Array


class ComponentErrors:
    """Estimates combinations of a fit's variables. A combination l is given by its *direction*, ``H^-1 l``.

    Parameters
    ----------
    fit : ComponentFit
    components : sequence of VarianceComponent
        Those of the fit's model.
    robust : bool
    """

    def __init__(self, fit: ComponentFit, components: Sequence[VarianceComponent], robust: bool) -> None:
        self.fit = fit
        self._robust = robust
        self._components = [component for component, present in zip(components, fit.is_present, strict=True) if present]
        self._is_random = np.array([component.random for component in self._components], bool)
        self._point = fit.point
        self._sample = fit.sample.in_memory()
        self._n_penalized = fit.variables.n_penalized
        self._residual_df = self._point.profiled_df
        if self._sample.family.free_scale and np.isinf(self._residual_df):
            self._residual_df = max(self._sample.tally.nobs - len(fit.variables.fixed) - fit.edf.sum(), 1.0)

    def tests(self, variables: Array, weights: Array) -> WaldTests:
        """Estimate the combinations of some variables that the rows of `weights` give."""
        errors = np.empty(len(weights))
        df = np.empty(len(weights))
        step = max(_CELLS_AT_ONCE // max(self._sample.n, self.fit.variables.size), 1)
        for start in range(0, len(weights), step):
            some = slice(start, start + step)
            variances, df[some] = self._variances(self.directions(variables, weights[some]))
            errors[some] = np.sqrt(variances)
        return WaldTests(weights @ self.fit.values[variables], errors, df)

    def directions(self, variables: Array, weights: Array) -> Array:
        """Return the direction of each row of `weights`, with shape (combinations, all variables)."""
        right = np.zeros((self.fit.variables.size, len(weights)))
        right[variables] = weights.T
        return self._point.factor.solve(right).T

    def null_covariance(self, directions: Array, null: Array | None = None) -> tuple[Array, float]:
        """Return the covariance of a few combinations and its df, if the penalized variables `null` are truly zero.

        The combinations are standardized, so that each has an information of at most one.
        """
        variances, df = self._variances(directions, null)
        prior = self._prior_variances(null)
        covariance = directions @ np.array([self._point.gram.dot(direction) for direction in directions]).T
        covariance = self.fit.dispersion * covariance + (directions * prior) @ directions.T
        # The correlations stay the model's, as the sandwich's are erratic for a term of many columns.
        is_informed = covariance.diagonal() > _ROUNDED_INFORMATION * self.fit.dispersion
        if not is_informed.any():
            return np.zeros_like(covariance), np.inf
        scales = np.zeros(len(variances))
        scales[is_informed] = np.sqrt(variances[is_informed] / covariance.diagonal()[is_informed])
        inverse_df = float(np.average(1 / df[is_informed], weights=variances[is_informed]))
        return covariance * np.outer(scales, scales), 1 / inverse_df if inverse_df else np.inf

    def _prior_variances(self, null: Array | None) -> Array:
        """Return what the square of each entry of a direction adds to the variance, through the prior."""
        variances = self.fit.dispersion * self._point.penalty
        variances[self._n_penalized :] = 0.0
        if null is not None:
            variances[null] = 0.0
        return variances

    @np.errstate(divide="ignore", invalid="ignore")  # a combination of zeros has a variance of zero, and no df
    def _variances(self, directions: Array, null: Array | None = None) -> tuple[Array, Array]:
        """Return the variances of some combinations, and their df."""
        gram = self._point.gram
        of_rows = self.fit.dispersion * np.array([direction @ gram.dot(direction) for direction in directions])
        of_rows = np.maximum(of_rows, 0.0)
        of_prior = directions**2 * self._prior_variances(null)
        variances = of_rows + of_prior.sum(axis=1)

        # Satterthwaite's df are twice the squared variance over the variance of its estimate.
        slopes = of_prior[:, : self._n_penalized] @ self._point.shares.T
        if self._robust:
            variances += slopes @ (self._likelihood_bias + self._hidden_curvature)
        slopes -= np.outer(variances, self._point.shares @ self._point.edf) / self._point.profiled_df
        uncertainty = ((slopes @ self._log_variance_covariance) * slopes).sum(axis=1) / 2
        uncertainty += variances**2 / self._residual_df
        df = variances**2 / uncertainty

        if self._robust:
            sandwich = self._sandwich(directions, of_rows, of_prior)
            robust = pooled(sandwich.model, DOUBTED_DF, (sandwich.scores**2).sum(axis=1), sandwich.df)
            variances += np.nan_to_num(robust - sandwich.model)
            of_sandwich = (variances / robust) ** 2 * sandwich.df
            if self._sample.outcome.clusters is None:
                # The model's df have counted the rows already, as if all were equally influential.
                df = 1 / (1 / df + np.maximum(1 / of_sandwich - (robust / variances) ** 2 / self._residual_df, 0))
            else:
                df = np.minimum(df, of_sandwich)
        return variances, np.where(np.isnan(df), np.inf, np.maximum(df, _LEAST_DF))

    @cached_property
    def _log_variance_covariance(self) -> Array:
        """The inverse of the information on the components' log variances, with zeros for those left out.

        A variance of zero is left out, unless it is that of a few groups, which may well have hidden it.
        """
        point = self._point
        has_few_groups = self._is_random & point.shares[:, point.factor.n_levels :].any(axis=1)
        information = self._information
        kept = np.flatnonzero(((point.parameters > FLOOR) | has_few_groups) & (information.diagonal() > 0))
        scales = np.sqrt(np.outer(information.diagonal()[kept], information.diagonal()[kept]))
        relative = information[np.ix_(kept, kept)] / scales + _LEAST_INFORMATION * np.eye(len(kept))
        covariance = np.zeros_like(information)
        covariance[np.ix_(kept, kept)] = np.linalg.inv(relative) / scales
        return covariance

    @cached_property
    def _information(self) -> Array:
        return self._point.information()

    @cached_property
    def _hidden_curvature(self) -> Array:
        """The share by which each curve's prior variance is raised, to the root of its mean square.

        A slight curve is often estimated as a straight line, whose band would then have no room for it.
        """
        information = self._information.diagonal()
        has_df = self._point.shares @ self._point.edf > _ROUNDED_EDF
        is_curve = ~self._is_random & has_df & (information > 0)
        shares = np.zeros(len(information))
        shares[is_curve] = np.sqrt(1 + 1 / information[is_curve]) - 1
        return shares

    @cached_property
    def _likelihood_bias(self) -> Array:
        """How far maximum likelihood falls short of REML in each log variance, by one step of Fisher's scoring."""
        point = self._point
        lost_df = point.shares @ (point.edf_among(point.n_integrated) - point.edf)
        return np.where(point.parameters > FLOOR, np.maximum(self._log_variance_covariance @ lost_df / 2, 0.0), 0.0)

    def _sandwich(self, directions: Array, of_rows: Array, of_prior: Array) -> _Sandwich:
        outcome = self._sample.outcome
        changes, scores = self._row_scores(directions)
        by_row = changes**2 * self._curvature
        scores /= np.sqrt(1 - self._leverages)
        if outcome.clusters is None:
            df = by_row.sum(axis=1) ** 2 / (by_row**2 @ (1 / outcome.repeats))
            return _Sandwich(scores / np.sqrt(outcome.repeats), of_rows, df)

        # A cluster's residuals include the random effects that lie within it, in place of their prior.
        is_within = self._is_within_clusters
        effects = self._rows.changes(np.where(is_within, self.fit.values, 0.0)[None])[0]
        members = indicators(outcome.cluster_codes)
        scores = (scores + changes * self._curvature * effects) @ members.T
        by_cluster = by_row @ members.T
        n_clusters = by_cluster.sum(axis=1) ** 2 / (by_cluster**2).sum(axis=1)
        # An estimate that compares clusters uses up about two of them, for a mean and a slope.
        df = np.maximum(n_clusters - 2, 1.0)
        return _Sandwich(scores * np.sqrt(n_clusters / df)[:, None], of_rows + of_prior @ is_within, df)

    def _row_scores(self, directions: Array) -> tuple[Array, Array]:
        """Return how some directions change the linear predictor as the loss feels it, and each row's scores."""
        if isinstance(self._rows, ThresholdRows):
            return self._rows.scores(self.fit.values, directions)
        changes = self._rows.changes(directions)
        sample = self._sample
        if sample.family.survival is None:
            _, gradients = sample.family.evaluate(sample.outcome, self._eta[None].copy())
            return changes, -changes * gradients[0]
        # A row is compared with its risk sets. The changes are the columns of a model whose offset is the fit.
        along = InMemorySolverData(Dense(changes.T), replace(sample.outcome, offset=self._eta), sample.family, False)
        columns = np.arange(len(changes))
        expansion = expand_loss(along, columns, Coefs(columns, np.zeros((1, 1, len(columns))), np.zeros((1, 1))))
        each = np.eye(len(columns))
        deviations = np.hstack([part[:, 0] for _, part in expansion.influences(each)])
        return deviations, np.hstack([part for _, part in expansion.row_scores(each)]) * expansion.weight_unit

    @cached_property
    def _rows(self) -> Rows:
        return rows_of(self._sample, self.fit.variables)

    @cached_property
    def _eta(self) -> Array:
        return self._rows.predictor(self.fit.values)

    @cached_property
    def _curvature(self) -> Array:
        return self._rows.curvature(self._eta, expected=self._sample.family.glm is not None).diagonal[0]

    @cached_property
    def _leverages(self) -> Array | float:
        """The leverage of one copy of each row; for a Cox or an ordinal model, their mean over the events or rows."""
        sample = self._sample
        if sample.outcome.clusters is not None:
            return 0.0
        if not sample.family.has_intercept:
            return min(self.fit.df / max(sample.tally.size, 1), _MAX_LEVERAGE)
        variances = self._rows.leverages(self._point.factor, self.fit.variables.size)
        return np.minimum(variances * self._curvature / sample.outcome.repeats, _MAX_LEVERAGE)

    @cached_property
    def _is_within_clusters(self) -> Array:
        """Whether each variable belongs to a random effect of which no group has rows in two clusters."""
        sample = self._sample
        members = indicators(sample.outcome.cluster_codes)
        positions = self.fit.variables.positions(sample.p)
        is_within = np.zeros(self.fit.variables.size, bool)
        for component in self._components:
            if component.random:
                meetings = members @ abs(sample.design.select(component.columns).explicit())
                is_within[positions[component.columns]] = ((meetings != 0).sum(axis=0) <= 1).all()
        return is_within
