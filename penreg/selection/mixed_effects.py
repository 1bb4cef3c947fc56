"""The design effects of clustered or imputed rows, in a model with random effects.

The prior of a random effect acts as one more row for each group, whose curvature is the prior's precision. On these
longer columns the marginal likelihood is an ordinary one. So a column's score and information are those of the part
that neither the random effects nor the fitted columns explain, and the random effects stay sparse.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.selection.dispersion import DOUBTED_DF, pooled
from penreg.selection.imputation_effects import variance_between_tables
from penreg.selection.loadings import indicators
from penreg.selection.unique_parts import UniqueParts, column_runs
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.mixed_model import MixedModel


class _MarginalParts(UniqueParts):
    """Unique parts around a fit, with the data's rows and then one for each random column.

    Attributes
    ----------
    random : ndarray
        The random columns, in the order of their rows.
    curvature, gradient : ndarray of shape (n + random columns,)
        Those of the penalized loss.
    """

    def __init__(self, mixed: MixedModel, fit: ComponentFit) -> None:
        rows = mixed.rows.in_memory()
        # The random effects are a fit's leading variables.
        n_random = np.count_nonzero(mixed.is_random)
        self.random = fit.variables.columns[:n_random]
        precision = fit.point.penalty[:n_random]
        modes = fit.point.values[:n_random]
        eta = rows.linear(fit.coefs)
        self._weights = rows.family.true_curvature(rows.outcome, eta[0])[0].clip(0)
        self._levels = rows.design.select(self.random).explicit()
        self._factor = fit.point.factor
        self.gradient = np.append(rows.family.evaluate(rows.outcome, eta)[1][0, 0], precision * modes)
        self.curvature = np.append(self._weights, precision)
        super().__init__(rows, mixed.fixed_part(fit.coefs).columns, self.curvature)

    def _as_regressed(self, columns: Array) -> Array:
        if not columns.size:
            return np.zeros((len(self.curvature), 0))
        taken_up = self._factor.solve(self._levels.T @ (self._weights[:, None] * columns))
        return np.vstack([columns - self._levels @ taken_up, -taken_up])


def effects_beside_random(mixed: MixedModel, fit: ComponentFit) -> tuple[Array, Array]:
    """Return the variance of each column's score over what a fit says of it, and the df of that."""
    rows = mixed.rows.in_memory()
    unique = _MarginalParts(mixed, fit)
    members = None if rows.outcome.clusters is None else _cluster_members(mixed, unique.random)
    effects = np.ones(rows.p)
    df = np.full(rows.p, np.inf)
    for run in column_runs(rows):
        columns = run[~mixed.is_random[run]]
        if not len(columns):
            continue
        parts, information = unique.of(columns, unique.centred(columns))
        scores = unique.gradient[:, None] * parts / np.sqrt(fit.dispersion * information)
        if members is None:
            effects[columns] += variance_between_tables(rows.outcome, scores[: rows.n])
        else:
            shares = unique.curvature[:, None] * parts**2 / information
            effects[columns], df[columns] = _clustered_effects(members @ scores, members @ shares)
    # A column that the fit's others explain has no score.
    is_scored = np.isfinite(effects)
    return np.where(is_scored, effects, 1.0), np.where(is_scored, df, np.inf)


def _cluster_members(mixed: MixedModel, random: Array) -> sparse.csr_array:
    """Return the rows of each cluster. The prior's rows are among them if each of an effect's groups is in one."""
    rows = mixed.rows.in_memory()
    members = indicators(rows.outcome.cluster_codes)
    meetings = members @ abs(rows.design.select(random).explicit()) != 0
    is_within = meetings.sum(axis=0) <= 1
    for component in mixed.structure.components:
        own = np.isin(random, component.columns)
        is_within[own] = is_within[own].all()
    return sparse.hstack([members, meetings.multiply(is_within)], format="csr", dtype=float)


def _clustered_effects(scores: Array, shares: Array) -> tuple[Array, Array]:
    """Return design effects and their df, from each cluster's standardized score and its share of the information."""
    clustered = shares.sum(axis=0)
    shares = shares / clustered
    # One Newton step takes out the column's own effect, which must not pass for noise.
    squares = ((scores - shares * scores.sum(axis=0)) ** 2).sum(axis=0)
    # A column that compares clusters uses up about two of them, for a mean and a slope.
    n_clusters = 1 / (shares**2).sum(axis=0)
    df = np.maximum(n_clusters - 2, 1.0)
    effects = pooled(clustered, DOUBTED_DF, squares * n_clusters / df, df)
    # Random effects that cross the clusters are taken at the model's word.
    return effects + 1 - clustered, np.minimum(df + DOUBTED_DF, max(len(shares) - 1, 1))
