"""Solved fits, and what is derived from them on demand."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.problem.scores import Scorecard
from penreg.solvers.basis import Basis
from penreg.solvers.coefs import Coefs
from penreg.solvers.fits import Fits
from penreg.solvers.path import Solver


class Course:
    """A solver's fits at decreasing lams, for a model of `p` columns."""

    def __init__(self, solver: Solver, fits: Fits, p: int) -> None:
        self.solver, self.fits, self.p = solver, fits, p
        self.sample, self.lams = solver.sample, fits.lams
        self._df = np.full(len(fits.lams), np.nan)

    def exact(self, lam: float) -> Course:
        """Return the polished fit at any lam, starting from the nearest of these above it."""
        return Course(self.solver, self.solver.exact(lam, self.fits), self.p)

    @cached_property
    def prepared(self) -> Coefs:
        """The coefficients on the solver's own design."""
        return self.solver.coefs(self.fits)

    @cached_property
    def coefs(self) -> Coefs:
        """The coefficients on the user's columns."""
        return self.sample.original(self.prepared)

    def faces(self) -> list[Array | Basis]:
        """Return the model that each fit selects, as `Regularizer.face` does."""
        blocks, latents = self.fits.blocks, self.solver.latents(self.fits.blocks)
        penalty, basis = (
            self.solver.regularizer.restrict(blocks, latents),
            self.solver.regularizer.basis.take(latents),
        )
        coordinates = np.sort(basis.coordinates())
        basis = basis.onto(coordinates)
        return [penalty.face(theta, basis, coordinates) for theta in self.fits.thetas]

    def df(self, limit: float = np.inf) -> Array:
        """Return the df without the intercepts; NaN after the path has gone well beyond `limit`."""
        probe = None
        for i, (lam, theta) in enumerate(zip(self.lams, self.fits.thetas, strict=True)):
            if np.isnan(self._df[i]):
                probe = probe or self.solver.probe(self.fits)
                df = probe.penalty.df(theta, float(lam), probe) if len(theta) else 0.0
                self._df[i] = max(round(df - self.sample.intercept_df, 9), 0.0) + 0.0
            if self._df[i] > 1.2 * limit + 5:
                break
        return self._df.copy()

    @cached_property
    def rounding(self) -> float:
        """A deviance below this is rounding, and no better than any other such."""
        return 1e-13 * float(self.solver.null.fits.deviances[0]) or 1e-300

    def loglike(self, deviance: float, df: float, coefs: Callable[[], Coefs]) -> float:
        """Return a fit's log-likelihood for a criterion, under which all exact fits tie."""
        sample = self.sample
        if deviance > self.rounding or not sample.family.free_scale:
            return sample.loglike(deviance, df, coefs)
        values = sample.n * sample.n_outputs  # Pearson's scale would be rounding too
        return sample.saturated(self.rounding / values) - values / 2

    def scorecard(self, df: Array | None = None) -> Scorecard:
        """Return what criteria need; by default, only for the fits that can compete."""
        sample, deviances = self.sample, np.maximum(self.fits.deviances, self.rounding)
        df = self.df(sample.n * sample.n_outputs / 2) if df is None else df
        llf = [self.loglike(deviance, df[i], partial(self.prepared.take, [i])) for i, deviance in enumerate(deviances)]
        return Scorecard.of(sample, self.p, llf, deviances, df)
