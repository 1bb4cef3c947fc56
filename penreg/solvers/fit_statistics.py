"""The quantities that information criteria are made of."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.solvers.solver_data import SolverData


class TermCounts(NamedTuple):
    """How many terms there are to select from, and how many each fit has."""

    total: int
    selected: Array


class FitStatistics(NamedTuple):
    """Some fits' log-likelihoods, deviances and df, with the size of their problem.

    Attributes
    ----------
    llf, deviance : ndarray of shape (fits,)
        `llf` is NaN if the family has no likelihood.
    df : ndarray of shape (fits,)
        Without the parameters that `n_unpenalized` counts.
    n_unpenalized : int
        The intercepts or thresholds, and the extra parameters of the family's likelihood.
    n : int
        The sample size of a criterion: the rows or, for survival, the events.
    n_values : float
        The response values that those rows hold.
    p : int
        The slopes to select from.
    terms : TermCounts or None
        Given if the penalty selects whole terms.
    design_effects : float or ndarray of shape (fits,)
        What each df of a fit counts for in a criterion. It differs from one only for clustered or imputed rows.
    """

    llf: Array
    deviance: Array
    df: Array
    n_unpenalized: int
    n: int
    n_values: float
    p: int
    terms: TermCounts | None = None
    design_effects: Array | float = 1.0

    @classmethod
    def of(cls, sample: SolverData, p: int, llf: ArrayLike, deviance: ArrayLike, df: ArrayLike) -> FitStatistics:
        """Return the statistics of one or several fits of a regression with `p` columns."""
        n = sample.tally.size
        return cls(
            llf=np.array(llf, dtype=float, ndmin=1),
            deviance=np.array(deviance, dtype=float, ndmin=1),
            df=np.array(df, dtype=float, ndmin=1),
            n_unpenalized=sample.intercept_df + sample.n_thresholds + sample.family.n_likelihood_params,
            n=n,
            n_values=n * sample.free_outputs,
            p=p * sample.free_outputs,
        )

    @property
    def n_params(self) -> Array:
        """All that each fit estimates."""
        return self.df + self.n_unpenalized

    @property
    def n_charged(self) -> Array:
        """The parameters that a criterion charges for."""
        return self.df * self.design_effects + self.n_unpenalized

    @property
    def competing(self) -> Array:
        """Which fits a criterion may choose. Beyond half the values, its score drifts toward the saturated fit."""
        return self.df <= self.n_values / 2

    def information(self, weight: float) -> Array:
        """Return the criterion that charges `weight` for each parameter."""
        return -2 * self.llf + weight * self.n_charged

    def gcv(self) -> Array:
        """Return generalized cross-validation; infinite for a fit that leaves no residual df."""
        share_left = 1 - self.n_charged / self.n_values
        scores = np.full(len(share_left), np.inf)
        return np.divide(self.deviance / self.n_values, share_left**2, out=scores, where=share_left > 0)

    def check(self, scores: Array) -> None:
        """Refuse undefined scores among the fits that compete, as the choice would then be arbitrary."""
        has_residuals = self.n_params < self.n_values
        if np.isnan(scores[self.competing & has_residuals]).any():
            raise DataError(
                "The criterion is NaN, so it cannot choose lam: the family has no likelihood, or its likelihood is "
                'undefined for this response. Use select="cv", or pass lam=.'
            )

    def best(self, scores: Array) -> int:
        """Return the position of the first fit with the lowest score among those that compete."""
        self.check(scores)
        return lowest(np.where(self.competing, scores, np.nan))


def lowest(scores: Array) -> int:
    """Return the position of the first lowest score that is not NaN."""
    return int(np.argmin(np.where(np.isnan(scores), np.inf, scores)))
