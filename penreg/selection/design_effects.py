"""How much each column would lower the deviance of clustered rows if it were pure noise.

Such a column lowers it by its *noise level* times a chi-squared variable with one df. With independent rows all
columns have one level, the dispersion. With clusters each has its own: it is far higher for a column that is constant
within clusters, and lower for one that varies only within them. The level is the clustered variance of the column's
score over its information, and its ratio to the dispersion is Kish's design effect.

Few clusters decide the score of some columns, such as a rare level's. So a level leans, as the sandwich does, on a
working model, in which rows of one cluster share a random intercept.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.design import Terms
from penreg.selection.dispersion import DOUBTED_DF, estimate_dispersion, pooled
from penreg.selection.loadings import indicators
from penreg.selection.unique_parts import EXPLAINED, UniqueParts, column_runs
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import InMemorySolverData

# No cluster's squared score is inflated more than tenfold for its leverage, which is only approximate.
_MAX_LEVERAGE = 0.9
# Keeps every column penalized, should one explain the response exactly.
_MIN_DESIGN_EFFECT = 1e-3


class DesignEffects(NamedTuple):
    """The columns' noise levels around one fit, as multiples of the `dispersion` of single rows.

    Attributes
    ----------
    values, df : ndarray of shape (p,)
        Each design effect, and Satterthwaite's df for it. The columns of a term have the same.
    dispersion : float
    """

    values: Array
    df: Array
    dispersion: float


def design_effects(
    sample: InMemorySolverData, terms: Terms, coefs: Coefs, deviance: float, df: float, earlier: Array | None = None
) -> DesignEffects:
    """Measure each term's design effect around a fit, whose `df` leave out the intercepts.

    A term that the fit's other columns explain has no score, and keeps its `earlier` design effect, or else one.
    """
    dispersion = estimate_dispersion(sample, coefs, deviance, df).value
    values = np.ones(len(terms))
    if earlier is not None:
        values[terms.of_column] = earlier
    term_df = np.full(len(terms), np.inf)
    if dispersion > 0:
        scores = _ClusterScores(sample, coefs, dispersion)
        runs = [scores.levels(columns) for columns in column_runs(sample)]
        levels, level_df, is_between = np.hstack([np.zeros((3, 0)), *runs])

        def term_sums(by_column: Array) -> Array:
            return np.bincount(terms.of_column, np.nan_to_num(by_column), len(terms))

        n_scored = term_sums(np.isfinite(levels))
        np.divide(term_sums(levels) / dispersion, n_scored, out=values, where=n_scored > 0)
        term_df = np.where(n_scored > 0, term_sums(level_df), np.inf)
        # Fixed effects for the clusters are the clusters' own differences, and are judged against single rows.
        is_fixed_effects = term_sums(is_between) >= max(sample.outcome.n_clusters - 1, 2)
        values[is_fixed_effects] = 1.0
        term_df[is_fixed_effects] = np.inf
    values = np.maximum(values, _MIN_DESIGN_EFFECT)
    return DesignEffects(values[terms.of_column], term_df[terms.of_column], dispersion)


class _ClusterScores:
    """The residuals of one fit by cluster, from which any column's noise level follows."""

    def __init__(self, sample: InMemorySolverData, coefs: Coefs, dispersion: float) -> None:
        outcome = sample.outcome
        self._dispersion = dispersion
        self._members = indicators(outcome.cluster_codes)

        eta = sample.linear(coefs)
        with np.errstate(all="ignore"):
            self._curvature = sample.family.true_curvature(outcome, eta[0]).sum(axis=0).clip(0)
            self._gradients = sample.family.evaluate(outcome, eta)[1][0]
        squares = float((self._gradients**2 / outcome.repeats).sum())
        if sample.separable and squares > 0:
            # Residuals vanish as a fit nears separation, though new rows' would not.
            self._gradients *= max(dispersion * self._curvature.sum() / squares, 1.0) ** 0.5
        self._cluster_curvature = self._members @ self._curvature
        # A row's own share of its cluster's squared curvature, which no other row is correlated with.
        self._own_squares = self._curvature**2 / outcome.repeats

        self._unique = UniqueParts(sample, coefs.columns, self._curvature)
        cluster_sums = self._members @ (self._curvature[:, None] * self._unique.basis)
        self._mean_leverages = _shares((cluster_sums**2).sum(axis=1), self._cluster_curvature)
        self._intercept_variance = self._random_intercept_variance()

    def _random_intercept_variance(self) -> float:
        """Return the moment estimate, from the clusters whose mean the fit leaves free."""
        is_free = self._mean_leverages < _MAX_LEVERAGE
        curvature = self._cluster_curvature[is_free]
        squared_sums = ((self._members @ self._gradients.T)[is_free] ** 2).sum(axis=1)
        surplus = np.sum(squared_sums / (1 - self._mean_leverages[is_free]) - self._dispersion * curvature)
        pairs = np.sum(curvature**2 - (self._members @ self._own_squares)[is_free])
        if not pairs > EXPLAINED * np.sum(curvature**2):
            return 0.0
        # At this variance, rows of one cluster would be perfectly correlated.
        largest = self._dispersion * self._curvature.sum() / self._own_squares.sum()
        return float(np.clip(surplus / pairs, 0, largest))

    def levels(self, columns: Array) -> Array:
        """Return three rows: the columns' noise levels or NaN, their df, and whether each is constant in clusters."""
        members = self._members
        curvature = self._curvature[:, None]
        x = self._unique.centred(columns)
        weighted = curvature * x
        total = np.einsum("ij,ij->j", weighted, x)
        between = _shares((members @ weighted) ** 2, self._cluster_curvature[:, None]).sum(axis=0)
        is_between = (total > 0) & (between > (1 - EXPLAINED) * total)

        x, whole = self._unique.of(columns, x)
        weighted = curvature * x
        information = members @ (weighted * x)
        shares = information / whole
        squared_sums = (members @ weighted) ** 2

        squared_scores = np.zeros(shares.shape)
        for gradients in self._gradients:
            scores = members @ (gradients[:, None] * x)
            # One Newton step takes out the column's own effect, which must not pass for noise.
            squared_scores += (scores - shares * scores.sum(axis=0)) ** 2
        between_shares = _shares(squared_sums, information * self._cluster_curvature[:, None])
        leverages = np.minimum(shares + between_shares * self._mean_leverages[:, None], _MAX_LEVERAGE)
        observed = (squared_scores / (1 - leverages)).sum(axis=0) / whole
        observed_df = (1 / (shares**2).sum(axis=0) - 1).clip(0)

        pairs = squared_sums.sum(axis=0) - self._own_squares @ x**2
        expected = (self._dispersion + self._intercept_variance * pairs / whole).clip(0)
        levels = pooled(expected, DOUBTED_DF, observed, observed_df)
        df = np.minimum(observed_df + DOUBTED_DF, len(shares) - 1)
        return np.array([levels, df, is_between])


def _shares(parts: Array, wholes: Array) -> Array:
    """Divide, with zero where there is no whole, as in a cluster at which the loss is flat."""
    return parts / np.where(wholes > 0, wholes, np.inf)
