"""Paths and exact fits of one regularizer on one sample.

Problem
    Minimize ``deviance / (2 * total weight) + penalty(theta; lam)``, at a list of lams or at one.

Method
    Every fit is reached from the null model by warm starts, through `penreg.solvers.follower`, with further lams put
    in wherever a step is long. For a nonconvex penalty that also defines the answer: it is the local minimum that the
    path from the null model leads to. A path is solved only as accurately as choosing a lam needs. The one fit that
    is returned is then polished, checked for separation, and made unique where columns repeat.

Sources
    Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via coordinate
    descent". For nonconvex penalties, Breheny and Huang (2011), "Coordinate descent algorithms for nonconvex penalized
    regression, with applications to biological feature selection", Annals of Applied Statistics 5(1).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.solvers.follower import PathFollower
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.null import NullModel
from penreg.solvers.precision import MIN_SINGLE_TOL, single_precision_noise
from penreg.solvers.unpenalized import UnpenalizedFit, fit_collinear
from penreg.solvers.working import WorkingSet

#: The violation of the optimality conditions, relative to lam_max, that a path may have.
PATH_TOL = 1e-4
#: The same for a returned fit.
EXACT_TOL = 1e-9
#: A returned fit aims lower, so that its coefficients are accurate too.
POLISH_TOL = 1e-12
#: Separation shows as a large move between a fit at this tolerance and the polished one.
_ROUGH_TOL = 1e-7
#: A violation is also held below this share of its own lam, or the wrong blocks could be selected at small lams.
_SHARE_OF_LAM = 0.1

#: A default path ends once it explains this share of the null deviance, as in R's glmnet.
_SATURATED = 0.999
#: Linear predictors this far apart give probabilities that are 0 or 1 to far more digits than a double has.
_SEPARATED_RANGE = 100

#: No lams are put in if each is at least this share of the one before, as on a default grid.
_SHORT_STEP = 0.9
#: A convex penalty can take longer steps, and those put in fall by this ratio. This affects only the speed.
_CONVEX_STEP = 0.7
_MAX_EXTRA_LAMS = 300
#: Lams within this share of one another count as the same.
_SAME_LAM = 1e-3

#: Repeated columns have null gradients that agree to this many digits of `unit`. Far smaller gradients tie by chance.
_TIE_DIGITS = 10
_MIN_TIED_GRADIENT = 1e-9
#: If more than twice a fit's blocks and this many more tie, the cause is a balanced design rather than repeats.
_MAX_EXTRA_TIES = 100

#: Given all solutions so far, returns how many to keep and why, or None to go on.
StopRule = Callable[[LatentSolutions], tuple[int, str] | None]


class _SolvedBatch(NamedTuple):
    """What is kept of some `Iterates`, whose caches may be as long as the data."""

    lams: Array
    thetas: Array
    losses: Array
    violations: Array
    converged: Array


class Solver(NullModel):
    """Minimizes a sample's loss plus a regularizer."""

    # Paths

    def path(
        self, lams: Array, tol: float = PATH_TOL, stop: StopRule | None = None, start: LatentSolutions | None = None
    ) -> LatentSolutions:
        """Solve at decreasing lams.

        Parameters
        ----------
        lams : ndarray
        tol : float
            Each fit's violation is at most ``min(tol * lam_max, 0.1 * lam)``.
        stop : callable, optional
            A rule that may end the path early, such as `saturation`.
        start : LatentSolutions, optional
            One fit from which to begin; by default the null model.
        """
        fits = self._follow(lams, tol, stop, self.null.fits if start is None else start)
        reaches_zero = not fits.lams.all()
        if reaches_zero and self._collinear_fit is not None:
            return self._with_fit_at_zero(fits, self._collinear_fit.fits)
        return fits

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is refused, and failure is reported
    def _follow(self, lams: Array, tol: float, stop: StopRule | None, start: LatentSolutions) -> LatentSolutions:
        """Run the path loop, by way of any lams that must be put in, and return the fits that were asked for."""
        route, requested, tolerances = self._route(lams, tol, start)
        noise = single_precision_noise(self, tolerances) if tol >= MIN_SINGLE_TOL else None
        # The null model's lam is infinite, but it is the solution at lam_max too.
        start_lam = min(float(start.lams[0]), max(self.lam_max, route[0]))
        follower = PathFollower(self.sample, self.regularizer, start.blocks, start.thetas[0], start_lam, noise)

        batches = []
        for points in follower.follow(route, tolerances):
            batches.append(_SolvedBatch(points.lams, points.thetas, points.losses, points.violations, points.converged))
            if stop is None:
                continue
            fits = self._joined(batches, follower.working, requested)
            ending = stop(fits) if len(fits.lams) else None
            if ending is not None:
                n_kept, reason = ending
                return replace(fits.take(slice(n_kept)), reason=reason if n_kept < len(lams) else None)
        return self._joined(batches, follower.working, requested)

    def _route(self, lams: Array, tol: float, start: LatentSolutions) -> tuple[Array, Array, Array]:
        """Return all the lams to visit, which of them were asked for, and the violation that each fit may have."""
        route = self._with_short_steps(lams, float(start.lams[0]))
        requested = np.isin(route, lams) if len(route) > len(lams) else np.ones(len(route), bool)
        # The other lams only give warm starts, and need no more than a path's usual accuracy.
        tolerances = np.where(requested, self.tolerances(route, tol), self.tolerances(route, max(tol, PATH_TOL)))
        return route, requested, tolerances

    def _joined(self, batches: list[_SolvedBatch], working: WorkingSet, requested: Array) -> LatentSolutions:
        """Return the requested fits among some batches, on the blocks that the working set has now."""
        # lam_max is in a gradient's units only if the penalty selects and is not reweighted.
        kkt_scale = max(self.unit, self.lam_max) if self.regularizer.selects else self.unit
        fits = LatentSolutions(
            lams=np.concatenate([batch.lams for batch in batches]),
            blocks=working.blocks,
            thetas=np.concatenate([working.padded(batch.thetas) for batch in batches]),
            deviances=self.sample.deviances(np.concatenate([batch.losses for batch in batches])),
            kkt=np.concatenate([batch.violations for batch in batches]) / kkt_scale,
            converged=np.concatenate([batch.converged for batch in batches]),
        )
        return fits if requested.all() else fits.take(requested[: len(fits.lams)])

    def _with_short_steps(self, lams: Array, start_lam: float) -> Array:
        """Return the lams, with others put in wherever the step from one to the next is long."""
        previous = np.minimum(np.append(start_lam, lams[:-1]), self.lam_max)
        positive = lams[lams > 0]
        if not len(positive) or self.lam_max == 0 or not self.regularizer.selects:
            return lams
        short_step = _CONVEX_STEP if self.regularizer.convex else _SHORT_STEP
        if (lams >= short_step * previous).all():
            return lams

        # A nonconvex fit depends on its warm starts, so those must be the default grid's, whatever lams are asked for.
        ratio = _CONVEX_STEP if self.regularizer.convex else self.grid()[1] / self.lam_max
        n_steps = min(np.log(positive[-1] / self.lam_max), 0) / np.log(ratio)
        candidates = self.lam_max * ratio ** np.arange(1, min(n_steps, _MAX_EXTRA_LAMS))

        # Keep a candidate if it lies inside a step, and that step is longer than the candidates' own.
        step = np.searchsorted(-lams, -candidates).clip(max=len(lams) - 1)
        above = previous[step]
        below = lams[step]
        inside = (candidates < above * (1 - _SAME_LAM)) & (candidates > below * (1 + _SAME_LAM))
        is_long = below < (1 - _SAME_LAM) * ratio * above
        return np.sort(np.concatenate([lams, candidates[inside & is_long]]))[::-1].copy()

    def tolerances(self, lams: Array, tol: float) -> Array:
        """Return the violation that the fit at each lam may have."""
        quantile = self.sample.family.quantile
        if quantile is not None and quantile.is_exact:
            tol = min(tol, EXACT_TOL)  # at a kink, a small violation does not make the coefficients close
        share: Array | float = 1.0
        if self.regularizer.selects:
            share = np.where(lams > 0, _SHARE_OF_LAM * lams / (self.lam_max or 1.0), np.inf)
        return self.unit * np.clip(share, min(tol, POLISH_TOL), np.full(len(lams), tol))

    @cached_property
    def _collinear_fit(self) -> UnpenalizedFit | None:
        """The fit at lam = 0, if nearly collinear columns hide it from the path loop."""
        return fit_collinear(self.sample, self.regularizer)

    def _with_fit_at_zero(self, fits: LatentSolutions, unpenalized: LatentSolutions) -> LatentSolutions:
        """Replace the fits at lam = 0 by one that is given on all blocks."""
        at_zero = fits.lams == 0
        merged = replace(
            fits,
            blocks=unpenalized.blocks,
            thetas=np.where(at_zero[:, None], unpenalized.thetas, self.every_latent(fits)),
            deviances=np.where(at_zero, unpenalized.deviances, fits.deviances),
            kkt=np.where(at_zero, unpenalized.kkt, fits.kkt),
            converged=np.where(at_zero, unpenalized.converged, fits.converged),
        )
        return self.trimmed(merged)

    # Ending a path early

    def saturation(self, fits: LatentSolutions) -> tuple[int, str] | None:
        """The `StopRule` of the default grid: end at the first fit that is almost perfect, or about to overflow."""
        sample = self.sample
        if self._nears_overflow(fits, -1):
            first = next(row for row in range(len(fits.lams)) if self._nears_overflow(fits, row))
            return first + 1, "the outcomes are nearly separated: the fitted hazards are too far apart to compute with"

        saturated = self.are_almost_perfect(fits)
        if saturated.any() and not sample.separable:
            # A small model that fits almost perfectly may still have small effects to find.
            saturated &= np.count_nonzero(fits.thetas, axis=1) >= sample.tally.nobs / 2
        if not (saturated.any() and self.regularizer.selects):
            return None
        cause = "the outcomes are separated" if sample.separable else "the model is saturated"
        return int(np.argmax(saturated)) + 1, f"{cause}: it explains over {_SATURATED:.1%} of the deviance"

    def are_almost_perfect(self, fits: LatentSolutions) -> Array:
        """Tell which fits leave next to none of the null deviance."""
        return fits.deviances < (1 - _SATURATED) * self.null.fits.deviances[0]

    def _nears_overflow(self, fits: LatentSolutions, row: int) -> bool:
        """Tell whether one fit's linear predictors are further apart than the family can compute with."""
        limit = self.sample.family.max_eta_range
        # Finding out takes a pass over the rows, which a fit that leaves most of the deviance is not worth.
        if limit == np.inf or fits.deviances[row] > self.null.fits.deviances[0] / 2:
            return False
        return self.sample.predictor_range(self.coefs(fits.take([row]))) > limit

    # Exact fits

    def exact(self, lam: float, near: LatentSolutions | None = None) -> LatentSolutions:
        """Return the fit at one lam, polished; `near` may hold fits to start from."""
        if lam == 0 and self._collinear_fit is not None:
            return self.trimmed(self._collinear_fit.fits)
        rough = self._rough_fit(lam, near)
        polished = self._polished(lam, rough)
        separated = self._is_separated(rough, polished)
        fit = self._identified(lam, polished)
        return replace(fit, converged=fit.kkt <= EXACT_TOL, separated=separated)

    def _rough_fit(self, lam: float, near: LatentSolutions | None) -> LatentSolutions:
        """Return a start for polishing, reached from the nearest known fit above the lam."""
        lams = np.array([lam], float)
        fit = self.null.fits
        if near is not None and (near.lams >= lam).any():
            fit = near.take([int(np.count_nonzero(near.lams >= lam)) - 1])
        if fit.lams[0] != lam and lam > 0:
            fit = self.path(lams, start=self.trimmed(fit))
        fit = self.trimmed(fit)
        if self.sample.family.quadratic:
            return fit  # least squares cannot diverge, so it needs no fit to compare with
        return self.path(lams, _ROUGH_TOL, start=fit)

    def _polished(self, lam: float, rough: LatentSolutions) -> LatentSolutions:
        fit = self.path(np.array([lam], float), POLISH_TOL, start=rough)
        if not self.max_null_gradient:
            # The gradient of the penalized latents, which come after the null model's, is only rounding.
            fit.thetas[:, self.null.fits.thetas.shape[1] :] = 0.0
        return fit

    def _is_separated(self, rough: LatentSolutions, polished: LatentSolutions) -> bool:
        """Tell whether some coefficients would grow for ever, given a fit before and after polishing."""
        if self.null.fits.separated:
            return True
        before = np.zeros_like(polished.thetas)
        before[:, : rough.thetas.shape[1]] = rough.thetas
        return self._diverges(polished.blocks, before, polished.thetas) or self.ran_out_of_range(polished)

    def ran_out_of_range(self, fit: LatentSolutions) -> bool:
        """Tell whether one fit failed because separation drove it to the end of the floating-point range."""
        if not (fit.kkt[0] > EXACT_TOL and self.sample.separable):
            return False
        return self.sample.predictor_range(self.coefs(fit)) > _SEPARATED_RANGE

    def _identified(self, lam: float, fit: LatentSolutions) -> LatentSolutions:
        """Among the fits that are as good as this one, return that with zeros for what cannot be estimated."""
        # Of several repeated columns the first should carry the effect, even if it is now zero.
        spare = self._possible_repeats(self.trimmed(fit).blocks)
        if lam == 0 and len(self.sample.levels):
            spare = fit.blocks  # eliminating a factor first gives zeros to the terms that it repeats, even earlier ones
        fit = self.trimmed(fit, spare=spare)
        working = self.working_set(fit)
        theta = working.penalty.identify(fit.thetas[0], lam, working)
        changed = (theta != fit.thetas[0]).any()
        fit = self.trimmed(replace(fit, thetas=theta[None]))
        if changed and lam > 0 and not self.regularizer.convex:
            # The merged coefficient is larger than its parts, and a concave penalty has another slope there.
            return self.trimmed(self.path(np.array([lam], float), POLISH_TOL, start=fit))
        return fit

    def _possible_repeats(self, blocks: Array) -> Array:
        """Return blocks that may repeat some of these, as their first latents have the same null gradient."""
        # The appended zero is read for an empty block at the end.
        first_latents = self.regularizer.starts[:-1]
        gradients = np.abs(np.append(self.null.gradient, 0.0)[first_latents]) / self.unit
        rounded = gradients.round(_TIE_DIGITS)
        tied = np.flatnonzero(np.isin(rounded, rounded[blocks]) & (gradients > _MIN_TIED_GRADIENT))
        return tied if len(tied) <= 2 * len(blocks) + _MAX_EXTRA_TIES else blocks

    # Working with solutions

    def trimmed(self, fits: LatentSolutions, spare: Array | None = None) -> LatentSolutions:
        """Drop the zero blocks other than `spare`, and put the rest in order, the permanent ones first."""
        permanent = self.regularizer.permanent
        thetas = self.every_latent(fits)
        nonzero_latents = np.flatnonzero(thetas.any(axis=0))
        kept = np.searchsorted(self.regularizer.starts, nonzero_latents, side="right") - 1
        if spare is not None:
            kept = np.append(kept, spare)
        blocks = np.concatenate([permanent, np.setdiff1d(kept, permanent)])
        return replace(fits, blocks=blocks, thetas=thetas[:, self.latents(blocks)])

    def working_set(self, fits: LatentSolutions) -> WorkingSet:
        """Return a working set of the fits' blocks, in double precision."""
        working = WorkingSet(self.sample, self.regularizer, fits.blocks)
        if not fits.lams.all() and self._collinear_fit is not None:
            working.unpenalized_df = self._collinear_fit.df
        return working
