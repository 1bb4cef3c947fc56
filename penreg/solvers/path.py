"""Paths and exact fits of one regularizer on one sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array, runs
from penreg.caching import cached_property
from penreg.errors import DataError
from penreg.solvers.coefs import Coefs
from penreg.solvers.newton import Points, settle
from penreg.solvers.regularizer import INFINITE_LAM, Regularizer
from penreg.solvers.sample import Sample
from penreg.solvers.walk import Walk
from penreg.solvers.working import WorkingSet

#: Violations of the optimality conditions, relative to lam_max, that a path and a returned fit may have.
PATH_TOL, EXACT_TOL = 1e-4, 1e-9
# A returned fit aims lower, so that its coefficients are accurate too.
_POLISH_TOL = 1e-12
_SATURATED = 0.999


@dataclass(frozen=True, eq=False)
class Fits:
    """Solutions at decreasing lams, as the latents of some blocks; all other blocks are zero.

    Attributes
    ----------
    kkt : ndarray
        The largest violation of the optimality conditions, relative to lam_max.
    reason : str or None
        Why the path ended before its grid did.
    separated : bool
        Whether some coefficients would grow for ever. Only an exact fit finds out.
    """

    lams: Array
    blocks: Array
    thetas: Array
    deviances: Array
    kkt: Array
    converged: Array
    reason: str | None = None
    separated: bool = False

    def take(self, rows: Any) -> Fits:
        names = ("lams", "thetas", "deviances", "kkt", "converged")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})


class _Null(NamedTuple):
    fits: Fits
    gradient: Array


#: Given all solutions so far, returns how many to keep and why, or None to go on.
StopRule = Callable[[Fits], tuple[int, str] | None]


class Solver:
    """Minimizes a sample's loss plus a regularizer."""

    def __init__(self, sample: Sample, regularizer: Regularizer) -> None:
        self.sample, self.regularizer = sample, regularizer

    def latents(self, blocks: Array) -> Array:
        starts = self.regularizer.starts
        return runs(starts[blocks], starts[blocks + 1] - starts[blocks])

    @cached_property
    def null(self) -> _Null:
        """The fit with nothing penalized in it, and its gradient along every latent."""
        sample, regularizer = self.sample, self.regularizer
        working = WorkingSet(sample, regularizer, regularizer.permanent)
        theta = regularizer.origin()[working.latents]
        theta[: len(sample.intercepts)] = sample.start[: len(sample.intercepts)]
        points = Points.at(working, theta, INFINITE_LAM)
        if not np.isfinite(points.losses[0]):
            raise DataError(
                f"The {sample.family.title} deviance is not finite at the start. Check that the link can reach "
                "the mean response, that any offset is on the link's scale, and that the model has an intercept."
            )
        separated = False
        if len(theta) > len(sample.intercepts) or (len(theta) and sample.has_offset):

            def solve(tol: float) -> Array:
                points.tolerances[:] = tol * sample.gradient_scale
                return settle(working, points, np.zeros(1, int), False).thetas.copy()

            separated = self._drifts(working.blocks, solve(1e-7), solve(1e-13))
        converged = points.violations <= 1e-9 * sample.gradient_scale
        deviances = 2 * sample.total * points.losses
        fits = Fits(
            points.lams, working.blocks, points.thetas, deviances, np.zeros(1), converged, None, separated
        )
        return _Null(fits, working.whole_gradients(points.traces)[0])

    @cached_property
    def pull(self) -> float:
        """The null model's largest gradient, which is the lasso's lam_max; zero if it is only rounding."""
        largest = float(np.abs(self.null.gradient).max(initial=0.0))
        return (
            largest if largest > 1e-12 * self.sample.gradient_scale * min(self._spread or 1.0, 1.0) else 0.0
        )

    @cached_property
    def _spread(self) -> float:
        """The largest SD of a latent's column, roughly: one unless `standardize` is off."""
        deviations = np.tile(np.sqrt(np.append(0.0, self.sample.variance)), self.sample.n_outputs)
        basis = self.regularizer.basis
        return float(basis.contract(deviations[None]).max(initial=0.0)) if hasattr(basis, "factors") else 1.0

    @cached_property
    def lam_max(self) -> float:
        """The smallest lam with nothing penalized selected; for ridge, one that leaves next to nothing."""
        if not self.regularizer.selects:
            return (
                1e3 * self.sample.curvature * self._spread**2 * max(self.sample.p / self.sample.n, 1.0) or 1.0
            )
        theta = np.zeros(len(self.null.gradient))
        theta[self.latents(self.null.fits.blocks)] = self.null.fits.thetas[0]
        levels = self.regularizer.entry_levels(theta, self.null.gradient)
        return float(levels.max(initial=0.0)) if self.pull else 0.0

    @cached_property
    def unit(self) -> float:
        """What tolerances are relative to: lam_max, unless penalty factors put that on another scale."""
        if not self.pull:
            return self.sample.gradient_scale
        return (
            float(np.clip(self.lam_max, 1e-3 * self.pull, self.pull))
            if self.regularizer.selects
            else self.pull
        )

    def grid(self, count: int = 100, ratio: float | None = None) -> Array:
        """Return log-spaced lams from lam_max down to `ratio` times it."""
        if self.lam_max == 0:
            return np.zeros(1)
        wide = self.sample.n < self.sample.p
        if ratio is None:
            ratio = (1e-2 if wide else 1e-4) if self.regularizer.selects else (1e-6 if wide else 1e-8)
        return self.lam_max * ratio ** (np.arange(count) / max(count - 1, 1))

    def saturation(self, fits: Fits) -> tuple[int, str] | None:
        """The stop rule of the default grid."""
        full = fits.deviances < (1 - _SATURATED) * self.null.fits.deviances[0]
        if full.any() and not self.sample.separable:
            # A small model that fits almost perfectly may still have small effects to find.
            full &= np.count_nonzero(fits.thetas, axis=1) >= self.sample.n / 2
        if not (full.any() and self.regularizer.selects):
            return None
        cause = "the outcomes are separated" if self.sample.separable else "the model is saturated"
        return int(np.argmax(full)) + 1, f"{cause}: it explains over {_SATURATED:.1%} of the deviance"

    def _route(self, start: float, lams: Array) -> Array:
        """Add lams to stop at where a step is long: each warm start must be good, and for nonconvex, the same."""
        tops, positive = np.minimum(np.append(start, lams[:-1]), self.lam_max), lams[lams > 0]
        if (
            not len(positive)
            or self.lam_max == 0
            or (lams >= 0.9 * tops).all()
            or not self.regularizer.selects
        ):
            return lams
        ratio = 0.7 if self.regularizer.convex else self.grid()[1] / self.lam_max
        count = min(np.log(positive[-1] / self.lam_max), 0) / np.log(ratio)
        stones = self.lam_max * ratio ** np.arange(1, min(count, 300))
        below = np.searchsorted(-lams, -stones).clip(max=len(lams) - 1)
        wanted = (
            (stones < tops[below] * 0.999)
            & (stones > lams[below] * 1.001)
            & (lams[below] < 0.999 * ratio * tops[below])
        )
        return np.sort(np.concatenate([lams, stones[wanted]]))[::-1].copy()

    def _tolerances(self, lams: Array, tol: float) -> Array:
        share = (
            np.where(lams > 0, 0.1 * lams / (self.lam_max or 1.0), np.inf)
            if self.regularizer.selects
            else 1.0
        )
        return self.unit * np.clip(share, min(tol, _POLISH_TOL), np.full(len(lams), tol))

    def _allows_single(self, tolerances: Array) -> bool:
        sample, live = self.sample, self.sample.variance[self.sample.variance > 0]
        if sample.n * sample.p < 50_000 or self.regularizer.needs_matrix or not sample.family.allows_single:
            return False
        if sample.sums is not None:
            return sample.p > 500 and tolerances.min() >= 1e-6 * self.unit
        in_range = 1e-12 < live.min(initial=1.0) and live.max(initial=1.0) < 1e12 and 1e-9 < self.unit < 1e9
        return bool(in_range and 1e-9 < sample.total < 1e12 and tolerances[0] > 3 * self._single_noise)

    @cached_property
    def _single_noise(self) -> float:
        """A bound on the error of a gradient in single precision."""
        sample = self.sample
        if sample.sums is not None:
            return 0.0
        size = (
            sample.gradient_scale
            if sample.family.quadratic
            else sample.curvature * (2 + np.abs(sample.start).max())
        )
        return 2e-7 * float(size) * max(self._spread, 1.0)

    def path(
        self, lams: Array, tol: float = PATH_TOL, stop: StopRule | None = None, start: Fits | None = None
    ) -> Fits:
        """Solve at decreasing lams, to violations of at most ``min(tol * lam_max, 0.1 * lam)``.

        The walk begins at the one fit in `start`, by default the null model.
        """
        start = self.null.fits if start is None else start
        route = self._route(float(start.lams[0]), lams)
        wanted = np.isin(route, lams) if len(route) > len(lams) else np.ones(len(route), bool)
        tolerances = np.where(
            wanted, self._tolerances(route, tol), self._tolerances(route, max(tol, PATH_TOL))
        )
        single = self._allows_single(tolerances) and tol >= 1e-6
        noise = self._single_noise if single else 0.0
        top = min(float(start.lams[0]), max(self.lam_max, route[0]))
        walk = Walk(self.sample, self.regularizer, start.blocks, start.thetas[0], top, single)
        # lam_max is in a gradient's units only if the penalty selects and is not reweighted.
        scale = max(self.unit, self.lam_max * self.regularizer.selects)
        batches: list[tuple[Array, ...]] = []
        for points in walk.follow(route, tolerances, noise):
            batches.append((points.lams, points.thetas, points.losses, points.violations, points.converged))
            if stop is None and sum(len(batch[0]) for batch in batches) < len(route):
                continue
            solved, losses, violations, converged = (
                np.concatenate([b[i] for b in batches]) for i in (0, 2, 3, 4)
            )
            thetas = np.concatenate([walk.working.padded(batch[1]) for batch in batches])
            deviances = 2 * self.sample.total * np.maximum(losses, 0.0)
            fits = Fits(solved, walk.working.blocks, thetas, deviances, violations / scale, converged)
            fits = fits if wanted.all() else fits.take(wanted[: len(solved)])
            ended = stop(fits) if stop is not None and len(fits.lams) else None
            if ended is not None:
                return replace(fits.take(slice(ended[0])), reason=ended[1] if ended[0] < len(lams) else None)
        return fits

    def exact(self, lam: float, near: Fits | None = None) -> Fits:
        """Return the fit at one lam, polished; `near` may hold fits to start from."""
        lams, start = np.array([lam], float), self.null.fits
        if near is not None and (near.lams >= lam).any():
            start = near.take([np.count_nonzero(near.lams >= lam) - 1])
        if start.lams[0] != lam and lam > 0:
            start = self.path(lams, start=self.trimmed(start))
        rough = self.trimmed(start)
        if not self.sample.family.quadratic:
            rough = self.path(lams, 1e-7, start=rough)
        fits = self.path(lams, _POLISH_TOL, start=rough)
        before = np.zeros_like(fits.thetas)
        before[:, : rough.thetas.shape[1]] = rough.thetas
        separated = self.null.fits.separated or self._drifts(fits.blocks, before, fits.thetas)
        if fits.kkt[0] > EXACT_TOL and self.sample.separable:
            # The drift may have run into the end of the floating-point range.
            separated = separated or self.sample.reach(self.coefs(fits)) > 100

        fits = self.trimmed(fits, self._twins(self.trimmed(fits).blocks))
        probe = self.probe(fits)
        theta = probe.penalty.identify(fits.thetas[0], lam, probe)
        fits = replace(fits, thetas=theta[None], converged=fits.kkt <= EXACT_TOL, separated=separated)
        return self.trimmed(fits)

    def _twins(self, blocks: Array) -> Array:
        """Return blocks that may repeat some of these, as they pull on the null model just as hard."""
        pulls = np.abs(np.append(self.null.gradient, 0.0)[self.regularizer.starts[:-1]]) / self.unit
        twins = np.flatnonzero(np.isin(pulls.round(10), pulls[blocks].round(10)) & (pulls > 1e-9))
        return twins if len(twins) <= 2 * len(blocks) + 100 else blocks

    def _drifts(self, blocks: Array, before: Array, after: Array) -> bool:
        """Tell whether a tighter tolerance moved the linear predictor, as only a flat likelihood allows."""
        if (
            self.sample.family.quadratic
            or np.abs(after - before).max(initial=0.0) * max(self._spread, 1) < 1e-3
        ):
            return False
        return self.sample.reach(self._coefs(blocks, after - before)) > 1

    def trimmed(self, fits: Fits, spare: Array | None = None) -> Fits:
        """Drop the zero blocks other than `spare`, and put the rest in order, the permanent ones first."""
        starts, permanent = self.regularizer.starts, self.regularizer.permanent
        theta = np.zeros((len(fits.lams), starts[-1]))
        theta[:, self.latents(fits.blocks)] = fits.thetas
        used = np.searchsorted(starts, np.flatnonzero(theta.any(axis=0)), side="right") - 1
        blocks = np.concatenate(
            [permanent, np.setdiff1d(used if spare is None else np.append(used, spare), permanent)]
        )
        return replace(fits, blocks=blocks, thetas=theta[:, self.latents(blocks)])

    def probe(self, fits: Fits) -> WorkingSet:
        """Return a working set of the fits' blocks, in double precision."""
        return WorkingSet(self.sample, self.regularizer, fits.blocks)

    def _coefs(self, blocks: Array, thetas: Array) -> Coefs:
        basis = self.regularizer.basis.take(self.latents(blocks))
        coordinates = basis.coordinates()
        return self.sample.coefs(coordinates, basis.onto(coordinates).expand(thetas))

    def coefs(self, fits: Fits) -> Coefs:
        """Return the coefficients on the sample's design; `Sample.original` maps them to the user's."""
        return self._coefs(fits.blocks, fits.thetas)
