"""A signal observed through a GLM family: Newton steps, each of which a denoiser solves exactly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.families import GLM, Outcome
from penreg.solvers.structured.signals import Denoised, Denoiser

_MAX_STEPS = 100
_MAX_HALVINGS = 40
_ACCURACY = 1e-11
_REFIT_ACCURACY = 1e-6
_ROUNDING = 1e-13
_LEAST_CURVATURE = 1e-13
_NO_KNOTS = np.zeros(0, np.int64)


class SignalFit(NamedTuple):
    """The linear predictor at each site, in `signal.values`, and how well it fits."""

    lam: float
    signal: Denoised
    deviance: float
    converged: bool


class _Point(NamedTuple):
    values: Array
    loss: float
    residual: Array  # minus the gradient of the loss, by site


class SignalProblem:
    """Minimizes the mean loss of rows that observe a signal f at their `sites`, plus ``lam norm1(D f)``."""

    def __init__(self, family: GLM, outcome: Outcome, sites: Array, n_sites: int, denoiser: Denoiser) -> None:
        self.family, self.outcome, self.denoiser = family, outcome, denoiser
        self.sites, self.n_sites = sites, n_sites
        self._one_row_each = len(sites) == n_sites and bool((sites[1:] > sites[:-1]).all())
        self._total = float(outcome.weights.sum())
        self._level = float(family.start(outcome)[0])
        self._flat = self._evaluate(np.full(n_sites, self._level))
        self._flat_curvature = self._curvature(self._flat.values)

    @cached_property
    def null(self) -> SignalFit:
        """The fit without knots."""
        return self._newton(self._flat, 0.0, None, self._restricted(_NO_KNOTS), _ACCURACY)

    @cached_property
    def lam_max(self) -> float:
        """The smallest lam without knots; zero if that fit leaves only rounding error."""
        residual = self._evaluate(self.null.signal.values).residual
        noise = _ROUNDING * (self._flat_curvature @ np.abs(self.null.signal.values))
        exact = np.abs(residual).sum() <= max(noise, 10 * self._accuracy_unit * _ACCURACY)
        return 0.0 if exact else self.denoiser.lam_max(residual)

    def solve(self, lam: float, start: SignalFit | None = None) -> SignalFit:
        if lam >= self.lam_max:
            return self.null._replace(lam=lam)

        def step(weight: Array, pull: Array, last: Denoised | None) -> Denoised:
            return self.denoiser.solve(weight, pull, lam, last)

        signal = (start or self.null).signal
        point = self._flat if self.family.quadratic else self._evaluate(signal.values)
        return self._newton(point, lam, signal, step, _ACCURACY)

    def trace(self, lams: Iterable[float]) -> Iterator[SignalFit]:
        """Yield the fits at decreasing lams, each started from the one before."""
        fit = None
        for lam in lams:
            fit = self.solve(float(lam), fit)
            yield fit

    def refit(self, fit: SignalFit) -> SignalFit:
        """Return the unpenalized fit with the same knots."""
        point = self._flat if self.family.quadratic else self._evaluate(fit.signal.values)
        free = self._newton(point, 0.0, None, self._restricted(fit.signal.knots), _REFIT_ACCURACY)
        return free._replace(signal=fit.signal._replace(values=free.signal.values))

    def stalled(self, fit: SignalFit) -> bool:
        """Tell whether a fit failed because it all but separates the outcomes, as smaller lams then will."""
        return not fit.converged and bool(
            (self._curvature(fit.signal.values) < _LEAST_CURVATURE * self._flat_curvature).any()
        )

    def loglike(self, fit: SignalFit, df: int) -> float:
        """Return the log-likelihood as statsmodels does: for least squares, at the best variance."""
        family, n, scale = self.family, len(self.sites), 1.0
        if family.quadratic:
            scale = fit.deviance / n
        elif family.free_scale:
            pearson = family.residuals(self.outcome, self._by_row(fit.signal.values), "pearson")
            scale = float((pearson**2).sum()) / (n - df) if n > df else np.nan
        if not scale > 0:
            return np.inf if scale == 0 else np.nan
        return family.saturated_loglike(self.outcome, scale) - fit.deviance / (2 * scale)

    def separated(self, fit: SignalFit) -> bool:
        """Tell whether the likelihood has no finite maximum: a further Newton step would still go far."""
        if self.family.quadratic:
            return False
        fit = self.null if fit.lam > 0 else fit  # a penalty bounds all but the part without knots
        point = self._evaluate(fit.signal.values)
        weight = np.maximum(self._curvature(point.values), _LEAST_CURVATURE * self._flat_curvature)
        return bool(np.abs(self.denoiser.refit(weight, point.residual, fit.signal.knots)).max() > 1e-3)

    def kkt(self, fit: SignalFit) -> float:
        """Return the largest violation of the optimality conditions, relative to `lam_max`."""
        if fit.lam >= self.lam_max:
            return 0.0
        residual = self._evaluate(fit.signal.values).residual
        return self.denoiser.violation(residual, fit.signal, fit.lam) / self.lam_max

    @cached_property
    def _accuracy_unit(self) -> float:
        return 0.0 if self.family.quadratic else float(np.abs(self._flat.residual).sum())

    def _restricted(self, knots: Array) -> Callable[[Array, Array, Denoised | None], Denoised]:
        return lambda weight, pull, _: Denoised(self.denoiser.refit(weight, pull, knots), _NO_KNOTS, np.zeros(0))

    def _newton(
        self,
        point: _Point,
        lam: float,
        signal: Denoised | None,
        step: Callable[[Array, Array, Denoised | None], Denoised],
        accuracy: float,
    ) -> SignalFit:
        """Take damped Newton steps until two in a row leave the gradient where the quadratic model said."""
        penalty = 0.0 if signal is None else lam * np.abs(signal.jumps).sum()
        close = False
        for _ in range(_MAX_STEPS):
            weight = self._flat_curvature
            if not self.family.quadratic:
                weight = np.maximum(self._curvature(point.values), _LEAST_CURVATURE * weight)
            # Constants cost no penalty, and leaving out the mean level keeps a huge one from costing digits.
            signal = step(weight, weight * (point.values - self._level) + point.residual, signal)
            signal = signal._replace(values=signal.values + self._level)
            full = self._evaluate(signal.values)
            if self.family.quadratic or (close and self._agrees(point, full, weight, accuracy)):
                return SignalFit(lam, signal, max(2 * full.loss * self._total, 0.0), True)
            close = self._agrees(point, full, weight, accuracy)
            point, penalty = self._backtrack(point, penalty, full, lam * np.abs(signal.jumps).sum())
        assert signal is not None
        return SignalFit(lam, signal, 2 * full.loss * self._total, False)

    def _agrees(self, point: _Point, full: _Point, weight: Array, accuracy: float) -> bool:
        surprise = np.abs(full.residual - point.residual + weight * (full.values - point.values)).sum()
        return bool(surprise <= accuracy * self._accuracy_unit + _ROUNDING * self._flat_curvature.sum())

    def _backtrack(self, point: _Point, penalty: float, full: _Point, full_penalty: float) -> tuple[_Point, float]:
        """Halve a step until the objective falls. Between the ends, the penalty's chord bounds it."""
        trial, length = full, 1.0
        for _ in range(_MAX_HALVINGS):
            chord = penalty + length * (full_penalty - penalty)
            if trial.loss + chord <= point.loss + penalty + _ACCURACY * (abs(point.loss) + penalty):
                return trial, chord
            length /= 2
            trial = self._evaluate(point.values + length * (full.values - point.values))
        return point, penalty

    def _evaluate(self, values: Array) -> _Point:
        with np.errstate(over="ignore", invalid="ignore"):  # an overlong step is refused by its loss
            loss, slopes = self.family.evaluate(self.outcome, self._by_row(values)[None])
        return _Point(values, float(loss[0]) / self._total, -self._by_site(slopes[0, 0]))

    def _curvature(self, values: Array) -> Array:
        return self._by_site(self.family.curvature(self.outcome, self._by_row(values)).diagonal[0])

    def _by_row(self, values: Array) -> Array:
        eta = (values.copy() if self._one_row_each else values[self.sites])[None]
        return eta if self.outcome.offset is None else eta + self.outcome.offset

    def _by_site(self, values: Array) -> Array:
        return (values if self._one_row_each else np.bincount(self.sites, values, self.n_sites)) / self._total
