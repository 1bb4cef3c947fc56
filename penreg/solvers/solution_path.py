"""Solved fits, and what is derived from them on demand: coefficients, degrees of freedom and log-likelihoods."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.solvers.basis import Basis
from penreg.solvers.coefs import Coefs, FitIndex
from penreg.solvers.fit_statistics import FitStatistics
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.solver import Solver
from penreg.solvers.working import WorkingSet

#: Each extension of a grid takes its last lam down by this factor.
_EXTENSION = 1e-2
#: Below this share of lam_max, a penalty is lost in the rounding of the gradient.
_MIN_RATIO = 1e-10
#: A ridge's grid starts far above the lams that matter, so it may go further.
_MIN_RIDGE_RATIO = 1e-15
#: The accuracy of the unpenalized fit that shows whether an extension could help. Only its deviance is used.
_UNPENALIZED_TOL = 1e-8

#: The share of the response's values that a competing fit may have as df.
_DF_SHARE = 0.5
#: Among more columns than rows, a nonconvex path finds noise that fits so well that the estimated error variance
#: collapses, and no criterion's charge keeps up. In simulations that began beyond this share.
_GREEDY_DF_SHARE = 0.25

#: The df can fall again along a path, so they are computed until they pass this multiple of a limit, plus this many.
_DF_OVERSHOOT = 1.2
_DF_SLACK = 5
#: The df are rounded to this many decimals, so that whole numbers are exact.
_DF_DECIMALS = 9

#: A deviance is known to about this share of the null deviance.
_DEVIANCE_ROUNDING = 1e-13
#: Keeps the logarithm of a deviance finite, even if the response is constant.
_MIN_DEVIANCE = 1e-300

Choice = TypeVar("Choice")


def is_well_beyond(df: float, limit: float) -> bool:
    """Tell whether a path's df have passed a limit by so much that they will not return to it."""
    return df > _DF_OVERSHOOT * limit + _DF_SLACK


class SolutionPath:
    """A solver's fits at decreasing lams.

    Parameters
    ----------
    solver : Solver
    fits : LatentSolutions
    p : int
        The number of the user's columns, which the solver may have replaced by fewer. Random effects do not count.
    open_tol : float, optional
        If the grid is a default one, which may be extended, the accuracy with which to go on.
    df : ndarray, optional
        The fits' degrees of freedom, if they are known.
    memo : dict, optional
        Where rules keep what they derive from the fits, such as refits.
    """

    def __init__(
        self,
        solver: Solver,
        fits: LatentSolutions,
        p: int,
        open_tol: float | None = None,
        df: Array | None = None,
        memo: dict[str, Any] | None = None,
    ) -> None:
        self.solver = solver
        self.fits = fits
        self.p = p
        self.open_tol = open_tol
        self.sample = solver.sample
        self.lams = fits.lams
        self._df = np.full(len(fits.lams), np.nan) if df is None else df
        self.memo = {} if memo is None else memo

    def take(self, rows: FitIndex) -> SolutionPath:
        """Keep some of the fits, as a grid that cannot be extended."""
        return SolutionPath(self.solver, self.fits.take(rows), self.p, df=self._df[rows].copy())

    # Further fits

    def exact(self, lam: float) -> SolutionPath:
        """Return the polished fit at any lam, starting from the nearest of these above it."""
        return SolutionPath(self.solver, self.solver.exact(lam, self.fits), self.p)

    def search(
        self, choose: Callable[[SolutionPath], Choice], last_wins: Callable[[SolutionPath, Choice], bool]
    ) -> tuple[SolutionPath, Choice]:
        """Choose among the fits, and extend an open-ended path for as long as its last fit wins."""
        solution = self
        while True:
            choice = choose(solution)
            longer = solution._extended() if last_wins(solution, choice) else None
            if longer is None:
                return solution, choice
            solution = longer

    def _extended(self) -> SolutionPath | None:
        """Return an open-ended path with further lams at the same spacing; None if they could change nothing."""
        lams = self.lams
        if self.open_tol is None or self.fits.reason or len(lams) < 2 or not self._can_improve():
            return None
        ratio = lams[-1] / lams[-2]
        n_further = np.ceil(np.log(_EXTENSION) / np.log(ratio))
        further_lams = lams[-1] * ratio ** np.arange(1, n_further + 1)
        solver = self.solver
        further = solver.path(further_lams, self.open_tol, stop=solver.saturation, start=self.fits.take([-1]))
        if not further.converged.all():
            return None  # nearly collinear columns have used up the digits that so small a lam needs
        return SolutionPath(solver, self.fits.followed_by(further), self.p, self.open_tol)

    def _can_improve(self) -> bool:
        """Tell whether no penalty at all would lower the last deviance by more than one row's share of it."""
        solver = self.solver
        nobs = self.sample.tally.nobs
        last = self.fits.take([-1])
        deviance = float(last.deviances[0])
        min_ratio = _MIN_RATIO if solver.regularizer.selects else _MIN_RIDGE_RATIO
        if last.lams[0] <= solver.lam_max * min_ratio or deviance <= self.rounding:
            return False
        if self.sample.separable and solver.are_almost_perfect(last)[0]:
            return False  # the outcomes are separated, so a weaker ridge would only inflate the slopes
        if self.sample.p >= nobs:
            return True  # with no penalty, the fit would be perfect
        unpenalized = solver.path(np.zeros(1), _UNPENALIZED_TOL, start=last)
        return bool(deviance - unpenalized.deviances[0] > deviance / nobs)

    # Coefficients

    @cached_property
    def prepared(self) -> Coefs:
        """The coefficients on the solver's own design."""
        return self.solver.coefs(self.fits)

    @cached_property
    def coefs(self) -> Coefs:
        """The coefficients on the user's columns."""
        return self.sample.original(self.prepared)

    def supports(self) -> list[Array | Basis]:
        """Return the model that each fit selects, as `Regularizer.support` does."""
        regularizer = self.solver.regularizer
        latents = self.solver.latents(self.fits.blocks)
        penalty = regularizer.restrict(self.fits.blocks, latents)
        basis = regularizer.basis.take(latents)
        coordinates = np.sort(basis.coordinates())
        basis = basis.onto(coordinates)
        return [penalty.support(theta, basis, coordinates) for theta in self.fits.thetas]

    # What criteria need

    @property
    def max_df(self) -> float:
        """The most df with which a fit competes under any criterion: as a rule, half the response's values."""
        sample = self.sample
        is_greedy = not self.solver.regularizer.convex and self.p > sample.tally.size * sample.n_outputs
        share = _GREEDY_DF_SHARE if is_greedy and sample.family.free_scale else _DF_SHARE
        return share * sample.tally.size * sample.n_outputs

    def df(self, limit: float = np.inf) -> Array:
        """Return the df without the intercepts; NaN after the path has gone well beyond `limit`.

        The df of large models are costly, so each is computed only once, and only if it is asked for.
        """
        return self.df_at(range(len(self.lams)), limit)

    def df_at(self, rows: Iterable[int], limit: float = np.inf) -> Array:
        """Compute the df of some fits, until one is well beyond `limit`. Return all fits'; NaN where unknown."""
        working = None
        for row in rows:
            if np.isnan(self._df[row]):
                if working is None:
                    working = self.solver.working_set(self.fits)
                self._df[row] = self._df_of(row, working)
            if is_well_beyond(self._df[row], limit):
                break
        return self._df.copy()

    def _df_of(self, row: int, working: WorkingSet) -> float:
        theta = self.fits.thetas[row]
        if not len(theta):
            return 0.0
        with_intercepts = working.penalty.df(theta, float(self.lams[row]), working)
        df = round(with_intercepts - self.sample.intercept_df, _DF_DECIMALS)
        return 0.0 if df <= 0 else df

    @cached_property
    def rounding(self) -> float:
        """A deviance below this is rounding, and no better than any other such."""
        return max(_DEVIANCE_ROUNDING * float(self.solver.null.fits.deviances[0]), _MIN_DEVIANCE)

    def loglike(self, deviance: float, df: float, coefs: Callable[[], Coefs]) -> float:
        """Return a fit's log-likelihood for a criterion; NaN if the family has none.

        Unlike `SolverData.loglike`, it lets all perfect fits tie, and takes sampling weights to have a mean of one.
        """
        sample = self.sample
        if not sample.family.free_scale:
            return sample.loglike(deviance, df, coefs) / sample.tally.weight_unit
        if deviance > self.rounding or sample.family.likelihood is None:
            return sample.loglike(max(deviance, self.rounding), df, coefs)
        # Pearson's scale would be rounding too, so take the one that maximizes the likelihood.
        n_values = sample.tally.nobs * sample.n_outputs
        return sample.saturated(self.rounding / n_values) - n_values / 2

    def fit_statistics(self, df: Array | None = None) -> FitStatistics:
        """Return what criteria need. By default df are computed only for fits that can compete, with up to n / 2."""
        sample = self.sample
        deviances = np.maximum(self.fits.deviances, self.rounding)
        if df is None:
            df = self.df(limit=self.max_df)
        llf = [self.loglike(deviances[i], df[i], partial(self.prepared.take, [i])) for i in range(len(deviances))]
        return FitStatistics.of(sample, self.p, llf, deviances, df)
