"""Standard errors and Wald tests, from the sandwich or from the model.

The sandwich is HC2: each row's squared score is divided by one less its leverage. Alone it is erratic wherever few
rows or events decide a coefficient, as for a rare level. So each sandwich variance gets Satterthwaite's df, which
count the rows that decide it. Where it is below the model's variance, it is pooled with that as with a few more df.
With many rows it is the plain sandwich. For clustered rows it is CR2, with df that count the clusters.

References
----------
MacKinnon, J. G. and White, H. (1985). Some heteroskedasticity-consistent covariance matrix estimators with improved
finite sample properties. Journal of Econometrics 29, 305-325.

Satterthwaite, F. E. (1946). An approximate distribution of estimates of variance components. Biometrics Bulletin 2,
110-114.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import chdtrc, fdtrc, ndtri, stdtrit

from penreg.arrays import Array, starts_of
from penreg.errors import ArgumentError
from penreg.families import Family
from penreg.inference.clusters import ClusterLeverages
from penreg.inference.expansion import Expansion
from penreg.inference.unpenalized import ExpandedFit
from penreg.inference.working_variance import WorkingVariance
from penreg.selection.dispersion import pooled
from penreg.solvers.linalg import whitener

COV_TYPES = ("robust", "nonrobust")


class CovarianceType(Enum):
    """Where variances come from."""

    #: The inverse of the information, times the dispersion.
    MODEL = auto()
    #: The sandwich, with Satterthwaite's df.
    SANDWICH = auto()
    #: The same, except that tests on well-behaved rows are referred to the model's df.
    PLAIN_SANDWICH = auto()


def check_model_covariance(family: Family) -> None:
    """Raise unless the family's inverse Hessian is a covariance, as under a likelihood or a variance function."""
    if family.likelihood is None and family.glm is None:
        raise ArgumentError(
            f'cov_type="nonrobust" needs a likelihood, and the {family.name} family has none. '
            'Use cov_type="robust", the default.'
        )


class WaldTests(NamedTuple):
    """Estimates, their standard errors, and the df of their t distributions; NaN for what cannot be estimated."""

    values: Array
    errors: Array
    df: Array

    @property
    def pvalues(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return wald_pvalues((self.values / self.errors) ** 2, 1, self.df)


def wald_pvalues(statistics: Array | float, rank: float, df: Array | float) -> Array:
    """Refer Wald statistics of `rank` constraints to F, or to chi-squared if the variance is known."""
    return np.where(np.isinf(df), chdtrc(rank, statistics), fdtrc(rank, df, statistics / rank))


def critical_values(alpha: Array | float, df: Array | float) -> Array:
    """Return the half width of a two-sided interval, in standard errors."""
    return -np.where(np.isinf(df), ndtri(alpha / 2), stdtrit(df, alpha / 2))


class WaldEstimates:
    """Slopes after one Newton step from an unpenalized fit, with the model's own covariance.

    Parameters
    ----------
    expansion : Expansion
        That of the loss around the fit.
    inverse : ndarray of shape (slopes, slopes)
        An exact or approximate inverse of the information, with zeros for a slope that cannot be estimated.
    rank : int
        That of the fit, without the intercepts.

    Attributes
    ----------
    estimable, values : ndarray of shape (slopes,)
        Whether each slope can be estimated, and its estimate or else zero.
    covariance : ndarray of shape (slopes, slopes)
    """

    def __init__(self, expansion: Expansion, inverse: Array, rank: int) -> None:
        self.expansion = expansion
        self.inverse = inverse
        self.residual_df = expansion.residual_df(rank)
        has_dispersion = self.residual_df > 0 or not expansion.sample.family.free_scale
        self.estimable = inverse.any(axis=1) & has_dispersion
        self.values = np.where(self.estimable, expansion.slopes + inverse @ expansion.score, 0.0)
        self.covariance = inverse @ self._score_covariance() @ inverse.T

    def _score_covariance(self) -> Array:
        expansion = self.expansion
        sample = expansion.sample
        if not sample.family.free_scale:
            return expansion.information
        # Pearson's dispersion is a matrix: several responses each get their own variance, and covary.
        residuals = sample.family.residuals(sample.outcome, expansion.eta, "pearson")
        products = (residuals * sample.outcome.repeats) @ residuals.T / expansion.weight_unit
        dispersion = products / max(self.residual_df, 1)
        width = len(expansion.columns)
        return np.kron(dispersion, expansion.information[:width, :width])

    @property
    def df(self) -> float:
        """The df of the model's variance."""
        return self.residual_df if self.expansion.sample.family.free_scale else np.inf

    def tests(self, contrasts: scipy.sparse.csr_array) -> WaldTests:
        """Estimate the combination of the slopes that each row of `contrasts` gives."""
        errors = np.sqrt(_variances(contrasts, self.covariance))
        return WaldTests(contrasts @ self.values, errors, np.full(len(errors), self.df))

    def joint_pvalues(self, hypotheses: Sequence[Array]) -> Array:
        """Return, for each result of `hypothesis`, the p-value that all its combinations are zero."""
        return np.array([wald_pvalues(np.sum((rows @ self.values) ** 2), len(rows), self.df) for rows in hypotheses])

    def hypothesis(self, tested: Array, ignored: Array) -> Array:
        """Return combinations of the slopes that test some contrasts as if the `ignored` ones were not in the model.

        The arguments and the result have a row for each combination. Those of the result are uncorrelated with one
        another and with the ignored ones, and have a variance of one under the model.
        """
        contrasts = np.vstack([ignored, tested])
        used = np.flatnonzero(contrasts.any(axis=0))
        covariance = self.covariance[np.ix_(used, used)]

        # Contrasts of nearly collinear columns nearly repeat one another, which their covariance would square.
        # So they are first made orthogonal, in units of the slopes' standard errors.
        errors = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        basis, _ = np.linalg.qr((contrasts[:, used] * errors).T)
        orthogonal = basis.T / errors

        # The whitener is triangular, so its later rows are adjusted for the ignored contrasts, which come first.
        factor, _ = whitener(orthogonal @ covariance @ orthogonal.T)
        kept = factor.diagonal() > 0
        kept[: len(ignored)] = False
        rows = np.zeros((np.count_nonzero(kept), len(self.values)))
        rows[:, used] = factor[kept] @ orthogonal
        return rows


class SandwichEstimates(WaldEstimates):
    """The same estimates, with errors that do not trust the family's variance.

    Here `covariance` is that of the `WorkingVariance`, and `sandwich` is HC2's. With `plain`, tests on well-behaved
    rows are referred to the model's df.
    """

    def __init__(self, expansion: Expansion, inverse: Array, rank: int, leverages: Array, plain: bool) -> None:
        self._working = WorkingVariance(expansion, leverages, rank)
        self._uses_model_df = plain and self._working.well_behaved
        super().__init__(expansion, inverse, rank)
        self.sandwich = self._sandwich()

    def _sandwich(self) -> Array:
        return self.inverse @ self.expansion.observed_covariance(self._working.inflation) @ self.inverse.T

    def _score_covariance(self) -> Array:
        return self._working.score_covariance()

    @property
    def df(self) -> float:
        return np.inf if self._working.anchored else self.residual_df

    def tests(self, contrasts: scipy.sparse.csr_array) -> WaldTests:
        count = contrasts.shape[0]
        sandwich_df = self._satterthwaite_df(contrasts @ self.inverse, ranks=np.ones(count, np.int64))
        model_variances = _variances(contrasts, self.covariance)
        sandwich_variances = _variances(contrasts, self.sandwich)
        variances = pooled(model_variances, self._working.df, sandwich_variances, sandwich_df)
        df = np.full(count, self.df) if self._uses_model_df else np.minimum(sandwich_df + self._working.df, self.df)
        return WaldTests(contrasts @ self.values, np.sqrt(variances), df)

    def joint_pvalues(self, hypotheses: Sequence[Array]) -> Array:
        if not len(hypotheses):
            return np.zeros(0)
        ranks = np.array([len(rows) for rows in hypotheses])
        dfs = self._satterthwaite_df(np.vstack(hypotheses) @ self.inverse, ranks)
        return np.array([self._joint_pvalue(rows, df) for rows, df in zip(hypotheses, dfs, strict=True)])

    def _joint_pvalue(self, rows: Array, sandwich_df: float) -> float:
        """Pool the sandwich with the model along each of its principal axes, and refer the sum of squares to F."""
        rank = len(rows)
        # Along any axis of a hypothesis, the model's variance is one.
        sandwich_variances, axes = np.linalg.eigh(rows @ self.sandwich @ rows.T)
        variances = pooled(1.0, self._working.df, sandwich_variances.clip(0), sandwich_df)
        statistic = np.sum((rows @ self.values @ axes) ** 2 / variances)
        if self._uses_model_df:
            return float(wald_pvalues(statistic, rank, self.df))
        # Hotelling's correction, for a sandwich that is as variable as a Wishart matrix with these df.
        wishart_df = self._wishart_df(rows, sandwich_df)
        denominator_df = wishart_df - rank + 1
        if not denominator_df > 0:
            return np.nan
        corrected = statistic * denominator_df / wishart_df
        return float(wald_pvalues(corrected, rank, min(denominator_df, self.df)))

    def _wishart_df(self, rows: Array, sandwich_df: float) -> float:
        return (sandwich_df + self._working.df) * (len(rows) + 1) / 2

    def _satterthwaite_df(self, directions: Array, ranks: Array) -> Array:
        """Return the df of the sandwich along one axis of each hypothesis.

        `directions` stacks the hypotheses, of `ranks` rows each. A sandwich variance is a sum over the data's rows,
        and its df are twice its squared mean over its variance, both under the working model.
        """
        if not len(ranks):
            return np.zeros(0)
        gradient_variances = self._working.gradient_variances
        relative_variances = self._working.relative_variances()
        first_directions = starts_of(ranks)[:-1]
        means = np.zeros(len(ranks))
        variances = np.zeros(len(ranks))
        for rows, changes in self.expansion.influences(directions):
            # What each output and row is expected to add to each hypothesis's sandwich.
            shares = changes**2 * gradient_variances[:, rows]
            if len(ranks) < len(directions):
                shares = np.add.reduceat(shares, first_directions)
            means += shares.sum(axis=(1, 2))
            variances += np.einsum("dki,dki,ki->d", shares, shares, relative_variances[:, rows])
        return np.divide(2 * means**2, ranks * variances, out=np.zeros(len(ranks)), where=variances > 0)


class UncorrectedEstimates(SandwichEstimates):
    """The same estimates, with the sandwich as it stands. Only the df of the tests allow for few rows or events."""

    def __init__(self, expansion: Expansion, inverse: Array, rank: int) -> None:
        super().__init__(expansion, inverse, rank, leverages=np.zeros(expansion.sample.n), plain=False)
        self._working.df = 0.0


class ClusteredEstimates(SandwichEstimates):
    """The same estimates, with errors that allow any correlation within clusters.

    Here `sandwich` is CR2's. It still leans on the working model where few rows or events decide a variance, but few
    clusters only lower the df, as that model knows nothing of them. An estimate that rests on one cluster alone, as
    a cluster's fixed effect does, has NaN for its error.
    """

    def __init__(self, expansion: Expansion, inverse: Array, fit: ExpandedFit) -> None:
        self._clusters = ClusterLeverages(fit.expansion)
        super().__init__(expansion, inverse, fit.rank, fit.expansion.leverages(), plain=False)

    def _sandwich(self) -> Array:
        return self._clusters.sandwich(self.expansion, self.inverse)

    def tests(self, contrasts: scipy.sparse.csr_array) -> WaldTests:
        values, errors, df_of_rows = super().tests(contrasts)
        df = self._clusters.df(self.expansion, (contrasts @ self.inverse)[:, None], self._working.gradient_variances)
        return WaldTests(values, np.where(np.isnan(df), np.nan, errors), np.minimum(df, df_of_rows))

    def _wishart_df(self, rows: Array, sandwich_df: float) -> float:
        df = self._clusters.df(self.expansion, (rows @ self.inverse)[None], self._working.gradient_variances)
        return float(np.minimum(df[0], super()._wishart_df(rows, sandwich_df)))


def wald_estimates(
    fit: ExpandedFit, expansion: Expansion, inverse: Array, covariance_type: CovarianceType
) -> WaldEstimates:
    """Take one Newton step from a fit, along the slopes of an expansion around it."""
    if covariance_type is CovarianceType.MODEL:
        return WaldEstimates(expansion, inverse, fit.rank)
    if expansion.sample.outcome.clusters is not None:
        return ClusteredEstimates(expansion, inverse, fit)
    # Halves of a sample report no errors that could be compared, and need the power that the correction gives.
    if expansion.defines_sandwich and covariance_type is CovarianceType.SANDWICH:
        return UncorrectedEstimates(expansion, inverse, fit.rank)
    # The residuals are those of the fit, so the leverages are too, even if the expansion has more columns.
    leverages = fit.expansion.leverages()
    plain = covariance_type is CovarianceType.PLAIN_SANDWICH
    return SandwichEstimates(expansion, inverse, fit.rank, leverages, plain=plain)


def _variances(contrasts: scipy.sparse.csr_array, covariance: Array) -> Array:
    """Return the diagonal of ``contrasts @ covariance @ contrasts.T``, which rounding must not make negative."""
    return np.asarray((contrasts * (contrasts @ covariance)).sum(axis=1)).clip(0)
