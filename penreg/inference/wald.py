"""Standard errors and Wald tests, from the sandwich or from the model.

The sandwich is HC2: each row's squared score is divided by one less its leverage. Alone it is erratic wherever few
rows or events decide a coefficient, as for a rare level. So each sandwich variance gets Satterthwaite's df, which
count the rows that decide it. Where it is below the model's variance, it is pooled with that as with a few more df.
With many rows it is the plain sandwich.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri, stdtrit

from penreg.arrays import Array, starts_of
from penreg.inference.likelihood import Likelihood
from penreg.inference.unpenalized import Unpenalized
from penreg.inference.working import WorkingVariance
from penreg.selection.dispersion import pooled
from penreg.solvers.linalg import whitener

COV_TYPES = ("robust", "nonrobust")


class Errors(Enum):
    """Where variances come from.

    On well-behaved rows, the plain sandwich refers its tests to the model's df and not to Satterthwaite's.
    """

    MODEL = auto()
    SANDWICH = auto()
    PLAIN_SANDWICH = auto()


class Tests(NamedTuple):
    """Estimates, their standard errors, and the df of their t distributions; NaN for what cannot be estimated."""

    values: Array
    errors: Array
    df: Array

    @property
    def pvalues(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return wald_pvalues((self.values / self.errors) ** 2, 1, self.df)


def wald_pvalues(statistics: Array | float, rank: int, df: Array | float) -> Array:
    """Refer Wald statistics to F, or to chi-squared if the variance is known."""
    return np.where(np.isinf(df), chdtrc(rank, statistics), fdtrc(rank, df, statistics / rank))


def critical_values(alpha: Array | float, df: Array | float) -> Array:
    """Return how many standard errors a two-sided interval reaches."""
    return -np.where(np.isinf(df), ndtri(alpha / 2), stdtrit(df, alpha / 2))


class WaldEstimates:
    """Slopes after one Newton step from an unpenalized fit, with the model's own covariance.

    Parameters
    ----------
    likelihood : Likelihood
    inverse : ndarray
        An exact or approximate inverse of the information, with zeros for a slope that cannot be estimated.
    rank : int
        That of the fit, without the intercepts.
    """

    def __init__(self, likelihood: Likelihood, inverse: Array, rank: int) -> None:
        sample = likelihood.sample
        self.likelihood = likelihood
        self.inverse = inverse
        self.residual_df = likelihood.residual_df(rank)
        self.known = inverse.any(axis=1) & (self.residual_df > 0 or not sample.family.free_scale)
        self.values = (likelihood.slopes + inverse @ likelihood.score) * self.known
        self.covariance = inverse @ self._score_covariance() @ inverse.T

    def _score_covariance(self) -> Array:
        likelihood, sample = self.likelihood, self.likelihood.sample
        if not sample.family.free_scale:
            return likelihood.information
        # Several responses each get their own variance, and covary.
        residuals = sample.family.residuals(sample.outcome, likelihood.eta, "pearson")
        squares = (residuals * sample.outcome.repeats) @ residuals.T / likelihood.weight_unit
        width = likelihood.design.shape[1]
        return np.kron(squares / max(self.residual_df, 1), likelihood.information[:width, :width])

    @property
    def df(self) -> float:
        """The df of the model's variance."""
        return self.residual_df if self.likelihood.sample.family.free_scale else np.inf

    def tests(self, contrasts: Array) -> Tests:
        """Estimate the combination of the slopes that each row of `contrasts` gives."""
        variances = _diagonal(contrasts, self.covariance)
        return Tests(contrasts @ self.values, np.sqrt(variances), np.full(contrasts.shape[0], self.df))

    def joint_pvalues(self, hypotheses: Sequence[Array]) -> Array:
        """Return, for each set of rows from `hypothesis`, the p-value that all those combinations are zero."""
        return np.array([wald_pvalues(np.sum((rows @ self.values) ** 2), len(rows), self.df) for rows in hypotheses])

    def hypothesis(self, tested: Array, ignored: Array) -> Array:
        """Return combinations that test some contrasts as if the `ignored` ones were left out of the model.

        They are uncorrelated, and have a variance of one under the model.
        """
        contrasts = np.vstack([ignored, tested])
        used = np.flatnonzero(contrasts.any(axis=0))
        covariance = self.covariance[np.ix_(used, used)]
        units = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        # Contrasts of nearly collinear columns nearly repeat one another, which their covariance would square.
        apart = np.linalg.qr((contrasts[:, used] * units).T)[0].T / units
        factor, _ = whitener(apart @ covariance @ apart.T)
        own = factor[len(ignored) :][factor.diagonal()[len(ignored) :] > 0]
        rows = np.zeros((len(own), len(self.values)))
        rows[:, used] = own @ apart
        return rows


class SandwichEstimates(WaldEstimates):
    """The same estimates, with errors that do not trust the family's variance.

    Here `covariance` is that of the `WorkingVariance`.
    """

    def __init__(self, likelihood: Likelihood, inverse: Array, rank: int, leverages: Array, plain: bool) -> None:
        self._working = WorkingVariance(likelihood, leverages, rank)
        self._plain = plain and self._working.well_behaved
        super().__init__(likelihood, inverse, rank)
        self.sandwich = inverse @ likelihood.observed_covariance(self._working.inflation) @ inverse.T

    def _score_covariance(self) -> Array:
        return self._working.score_covariance()

    @property
    def df(self) -> float:
        return np.inf if self._working.anchored else self.residual_df

    def _pooled(self, model: Array | float, sandwich: Array, df: Array | float) -> Array:
        return pooled(model, self._working.df, sandwich, df)

    def tests(self, contrasts: Array) -> Tests:
        df = self._satterthwaite(contrasts @ self.inverse, np.ones(contrasts.shape[0], np.int64))
        variances = self._pooled(_diagonal(contrasts, self.covariance), _diagonal(contrasts, self.sandwich), df)
        reference_df = np.full(len(df), self.df) if self._plain else np.minimum(df + self._working.df, self.df)
        return Tests(contrasts @ self.values, np.sqrt(variances), reference_df)

    def joint_pvalues(self, hypotheses: Sequence[Array]) -> Array:
        if not len(hypotheses):
            return np.zeros(0)
        ranks = np.array([len(rows) for rows in hypotheses])
        dfs = self._satterthwaite(np.vstack(hypotheses) @ self.inverse, ranks)
        return np.array([self._joint_pvalue(rows, df) for rows, df in zip(hypotheses, dfs, strict=True)])

    def _joint_pvalue(self, rows: Array, df: float) -> float:
        """Pool the sandwich with the model along each of its principal axes, and refer the sum to F."""
        ratios, axes = np.linalg.eigh(rows @ self.sandwich @ rows.T)
        statistic = np.sum((rows @ self.values @ axes) ** 2 / self._pooled(1.0, ratios.clip(0), df))
        rank = len(rows)
        if self._plain:
            return float(wald_pvalues(statistic, rank, self.df))
        # Hotelling's correction, for a sandwich that is as variable as a Wishart matrix with these df.
        wishart_df = (df + self._working.df) * (rank + 1) / 2
        f_df = wishart_df - rank + 1
        return float(wald_pvalues(statistic * f_df / wishart_df, rank, min(f_df, self.df)))

    def _satterthwaite(self, directions: Array, ranks: Array) -> Array:
        """Return the df of the sandwich along one axis of each run of `ranks` directions."""
        if not len(ranks):
            return np.zeros(0)
        likelihood = self.likelihood
        variances = likelihood.curvature * self._working.spread
        volatility = self._working.volatility()
        firsts = starts_of(ranks)[:-1]
        means, spreads = np.zeros((2, len(ranks)))
        for rows, moves in likelihood.influences(directions):
            shares = moves**2 * variances[:, rows]
            if len(firsts) < len(shares):
                shares = np.add.reduceat(shares, firsts)
            means += shares.sum(axis=(1, 2))
            spreads += np.einsum("dki,dki,ki->d", shares, shares, volatility[:, rows])
        return np.divide(2 * means**2, ranks * spreads, out=np.zeros(len(ranks)), where=spreads > 0)


def wald_estimates(fit: Unpenalized, likelihood: Likelihood, inverse: Array, errors: Errors) -> WaldEstimates:
    """Take one Newton step from a fit, along the slopes of a likelihood around it."""
    if errors is Errors.MODEL:
        return WaldEstimates(likelihood, inverse, fit.rank)
    leverages = fit.likelihood.leverages()
    return SandwichEstimates(likelihood, inverse, fit.rank, leverages, plain=errors is Errors.PLAIN_SANDWICH)


def _diagonal(contrasts: Array, covariance: Array) -> Array:
    return np.asarray((contrasts * (contrasts @ covariance)).sum(axis=1)).clip(0)
