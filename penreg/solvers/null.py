"""The null model, with nothing penalized in it, which sets the scale of lam and of accuracy.

It is the solution at an infinite lam: the intercepts and the unpenalized terms are fitted, and all else is held at the
penalty's minimum. Its gradient tells the lam at which each block enters, and the largest of those, lam_max, is where a
path starts. The default grid is that of Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized
linear models via coordinate descent", with the ratios of R's glmnet.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.errors import DataError
from penreg.solvers.basis import Scaling
from penreg.solvers.coefs import Coefs
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.newton import Iterates, prox_newton
from penreg.solvers.regularizer import INFINITE_LAM, Regularizer
from penreg.solvers.solver_data import SolverData
from penreg.solvers.working import WorkingSet, latents_of
from penreg.solvers.zeros import with_exact_zeros

#: The null model is solved to the first of these and then to the second, and has converged if it meets the third.
#: All are shares of `SolverData.gradient_scale`.
_ROUGH_TOL = 1e-7
_TIGHT_TOL = 1e-13
_ACCEPTED_TOL = 1e-9
#: A gradient below this share of that scale is only rounding.
_ZERO_GRADIENT = 1e-12

#: Under separation the loss falls exponentially for ever, so a millionfold tighter tolerance moves the linear predictor
#: by about log(1e6). A finite optimum hardly moves. This lies between the two.
_DIVERGENT_CHANGE = 1.0
#: A smaller change in the latents is not worth a pass over the rows to measure.
_NEGLIGIBLE_CHANGE = 1e-3

#: No finite lam gives a ridge's null model. At this many times the loss's curvature, it leaves next to nothing.
_RIDGE_DOMINANCE = 1e3
#: Large penalty factors make lam_max small, but tolerances stay relative to at least this share of the gradient.
_MIN_UNIT = 1e-3

#: The last lam of a default grid over the first, if the columns outnumber the rows and if not; as in glmnet.
_RATIO_WIDE = 1e-2
_RATIO_TALL = 1e-4
#: A ridge's grid starts far above the lams that matter, so it goes four decades further.
_RIDGE_RATIO_WIDE = 1e-6
_RIDGE_RATIO_TALL = 1e-8


class NullFit(NamedTuple):
    """The null model as a batch of one fit, and its gradient along all latents."""

    fits: LatentSolutions
    gradient: Array


class NullModel:
    """What is known of a regularizer on a sample before any lam is chosen."""

    def __init__(self, sample: SolverData, regularizer: Regularizer) -> None:
        self.sample = sample
        self.regularizer = regularizer

    @cached_property
    def null(self) -> NullFit:
        """The fit with nothing penalized in it."""
        sample = self.sample
        working = WorkingSet(sample, self.regularizer, self.regularizer.permanent)
        point = self._starting_point(working)

        # With only intercepts and no offset, a likelihood's start is the solution already.
        start_is_rough = sample.has_offset or sample.family.likelihood is None
        n_latents = len(working.latents)
        separated = False
        if n_latents > len(sample.intercepts) or (n_latents and start_is_rough):
            rough = self._solve(working, point, _ROUGH_TOL)
            tight = self._solve(working, point, _TIGHT_TOL)
            separated = self._diverges(working.blocks, rough, tight)

        fits = LatentSolutions(
            lams=np.array([INFINITE_LAM]),
            blocks=working.blocks,
            thetas=point.thetas,
            deviances=2 * sample.total * point.losses,
            kkt=np.zeros(1),
            converged=point.violations <= _ACCEPTED_TOL * sample.gradient_scale,
            separated=separated,
        )
        return NullFit(fits, gradient=working.full_gradients(point.caches)[0])

    def _starting_point(self, working: WorkingSet) -> Iterates:
        """Return the penalty's minimum, with the family's starting intercepts."""
        sample = self.sample
        n_intercepts = len(sample.intercepts)
        theta = self.regularizer.origin()[working.latents]
        theta[:n_intercepts] = sample.start[:n_intercepts]
        # Without a penalty every lam has the same fit, and at zero least squares goes straight to Newton's step.
        is_plain_least_squares = sample.family.quadratic and not self.regularizer.penalizes()
        point = Iterates.at(working, theta, 0.0 if is_plain_least_squares else INFINITE_LAM)
        if not np.isfinite(point.losses[0]):
            raise DataError(
                f"The {sample.family.title} deviance is not finite at the start. Check that the link can reach "
                "the mean response, that any offset is on the link's scale, and that the model has an intercept."
            )
        return point

    def _solve(self, working: WorkingSet, point: Iterates, tol: float) -> Array:
        """Move a point to the solution, and return a copy of its latents."""
        point.tolerances[:] = tol * self.sample.gradient_scale
        return prox_newton(working, point).thetas.copy()

    def _diverges(self, blocks: Array, rough: Array, tight: Array) -> bool:
        """Tell whether a tighter tolerance moved the linear predictor, as only a flat likelihood allows."""
        if self.sample.family.of_residuals:
            return False
        change = tight - rough
        if np.abs(change).max(initial=0.0) * max(self.max_column_sd, 1) < _NEGLIGIBLE_CHANGE:
            return False
        return self.sample.predictor_range(self._unrounded_coefs(blocks, change)) > _DIVERGENT_CHANGE

    # Scales

    @cached_property
    def max_null_gradient(self) -> float:
        """The null model's largest gradient, which is the lasso's lam_max; zero if it is only rounding."""
        largest = float(np.abs(self.null.gradient).max(initial=0.0))
        rounding = _ZERO_GRADIENT * self.sample.gradient_scale * min(self.max_column_sd or 1.0, 1.0)
        return largest if largest > rounding else 0.0

    @cached_property
    def max_column_sd(self) -> float:
        """The largest SD of a latent's column, roughly: one unless `standardize` is off."""
        sample = self.sample
        basis = self.regularizer.basis
        if not isinstance(basis, Scaling):
            return 1.0
        sd_by_place = np.sqrt(sample.layout.by_place(0.0, sample.variance))
        sd_by_coordinate = np.tile(sd_by_place, sample.n_outputs)
        return float(basis.contract(sd_by_coordinate[None]).max(initial=0.0))

    @cached_property
    def lam_max(self) -> float:
        """The smallest lam with nothing penalized selected; for ridge, one that leaves next to nothing."""
        if not self.regularizer.selects:
            # With more columns than rows, the Gram's nonzero eigenvalues average p / n.
            eigenvalue = max(self.sample.p / self.sample.tally.nobs, 1.0)
            return (_RIDGE_DOMINANCE * self.sample.curvature * self.max_column_sd**2 * eigenvalue) or 1.0
        if not self.max_null_gradient:
            return 0.0
        theta = self.every_latent(self.null.fits)[0]
        return float(self.regularizer.entry_levels(theta, self.null.gradient).max(initial=0.0))

    @cached_property
    def unit(self) -> float:
        """What tolerances are relative to: lam_max, unless penalty factors put that on another scale."""
        gradient = self.max_null_gradient
        if not gradient:
            return self.sample.gradient_scale
        if not self.regularizer.selects:
            return gradient
        return float(np.clip(self.lam_max, _MIN_UNIT * gradient, gradient))

    def grid(self, count: int = 100, ratio: float | None = None) -> Array:
        """Return log-spaced lams from lam_max down to `ratio` times it."""
        if self.lam_max == 0:
            return np.zeros(1)
        if ratio is None:
            ratio = self._default_ratio()
        return self.lam_max * ratio ** (np.arange(count) / max(count - 1, 1))

    def _default_ratio(self) -> float:
        wide = self.sample.tally.nobs < self.sample.p
        if self.regularizer.selects:
            return _RATIO_WIDE if wide else _RATIO_TALL
        return _RIDGE_RATIO_WIDE if wide else _RIDGE_RATIO_TALL

    # From blocks to latents and coefficients

    def latents(self, blocks: Array) -> Array:
        """Return the latents of some blocks, block by block."""
        return latents_of(self.regularizer, blocks)

    def every_latent(self, fits: LatentSolutions) -> Array:
        """Return the fits' values of all of the regularizer's latents."""
        thetas = np.zeros((len(fits.lams), self.regularizer.starts[-1]))
        thetas[:, self.latents(fits.blocks)] = fits.thetas
        return thetas

    def coefs(self, fits: LatentSolutions) -> Coefs:
        """Return the coefficients on the sample's design; `SolverData.original` maps them to the user's."""
        return with_exact_zeros(self.sample, self._unrounded_coefs(fits.blocks, fits.thetas))

    def _unrounded_coefs(self, blocks: Array, thetas: Array) -> Coefs:
        basis = self.regularizer.basis.take(self.latents(blocks))
        coordinates = basis.coordinates()
        return self.sample.coefs(coordinates, basis.onto(coordinates).expand(thetas))
