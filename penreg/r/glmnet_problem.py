"""glmnet's problem on penreg's solver.

For each lambda of a decreasing grid, minimize::

    deviance / (2 sum(weights)) + lambda * sum_j v_j * (alpha * abs(t_j) + (1 - alpha) * t_j^2 / (2 c))

within limits on the coefficients. t_j is a coefficient times its column's SD, the penalty factors v are scaled to
sum to the number of columns, and c is the SD of y for the family "gaussian" and otherwise one (Friedman, Hastie and
Tibshirani, 2010). `Solver` does the minimizing. This module adds what makes the numbers R's: that scaling, the
default grid, the rules that end a path early, and the relaxed fits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError
from penreg.kernels.blocks import LEVEL, LOWER, RIDGE, UPPER
from penreg.penalties.base import BlockPenaltySpec
from penreg.r.paths import STOP_REASON, columns_used, count_nonzero, log_grid, penalty_structure, with_null_first
from penreg.selection.blending import SPARE_ROWS, refit_each
from penreg.solvers.binding import block_regularizer
from penreg.solvers.blockwise import Blockwise
from penreg.solvers.coefs import Coefs, stack
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.solver import Solver
from penreg.solvers.solver_data import InMemorySolverData

#: glmnet's default lambda.min.ratio, with fewer rows than columns and otherwise.
_WIDE_MIN_RATIO = 1e-2
_TALL_MIN_RATIO = 1e-4
#: No finite lambda makes ridge's coefficients zero, so glmnet starts its grid as if alpha were at least this.
_MIN_GRID_ALPHA = 1e-3
#: glmnet makes its first fit at this lambda, which leaves ridge's coefficients tiny but not zero.
_FIRST_LAMBDA = 9.9e35
#: With fewer columns than this, glmnet's default for "gaussian" is its covariance algorithm.
_COVARIANCE_COLUMNS = 500
#: For these families glmnet measures the gain in deviance over several fits, against this multiple of fdev.
_FDEV_MULTIPLES = {"poisson": 10, "cox": 100}
#: glmnet scales devmax for Cox, so that its default of 0.999 becomes 0.99.
_COX_DEVMAX_SCALE = 0.99 / 0.999
#: A fit at a lambda that the user names is at least this accurate, whatever the path's tolerance.
_EXACT_FIT_TOL = 1e-8


@dataclass(frozen=True, kw_only=True)
class GlmnetSettings:
    """glmnet's checked arguments. Those that are not listed are as `glmnet` describes them.

    Attributes
    ----------
    kind : str
        The family's string, or "GLM" for a family object.
    grid : ndarray or None
        The user's lambdas, decreasing, or None for glmnet's own grid.
    excluded : callable
        Given the rows that are held out, or None, returns the positions of the columns to leave out.
    bounds : ndarray of shape (2, p) or None
        The lower and upper limits, unless all are infinite.
    grouped : bool
        Whether a column enters for all classes or responses at once.
    """

    kind: str
    alpha: float
    grid: Array | None
    nlambda: int
    lambda_min_ratio: float | None
    penalty_factors: Array
    excluded: Callable[[Array | None], Array]
    bounds: Array | None
    standardize: bool
    standardize_response: bool
    grouped: bool
    maxp: int | None
    tol: float
    fdev: float
    devmax: float
    mnlam: int
    dfmax: int
    pmax: int


class GlmnetPath(NamedTuple):
    """Fits on the user's columns, with the share of the null deviance that each explains."""

    lams: Array
    coefs: Coefs
    dev_ratio: Array
    converged: Array


class GlmnetProblem:
    """The elastic net on one sample: all of the data, or the training rows of a fold.

    Parameters
    ----------
    nobs : int
        The number of rows as R counts them, with those of weight zero.
    held_out : ndarray, optional
        For a fold, the rows that the sample lacks.

    Attributes
    ----------
    given_sample, sample : InMemorySolverData
        The sample as it came, and as it is solved. They differ only under `standardize_response`.
    factors : ndarray of shape (p,)
        The rescaled penalty factors, infinite for the columns that are left out.
    """

    def __init__(
        self, sample: InMemorySolverData, settings: GlmnetSettings, *, nobs: int, held_out: Array | None = None
    ) -> None:
        self.settings = settings
        self.nobs = nobs
        self.given_sample = sample
        self.sample = sample
        self.y_scales = np.ones(sample.n_outputs)
        if settings.standardize_response:
            self.sample, self.y_scales = _with_standardized_response(sample)
        self.factors = _rescaled_factors(settings.penalty_factors, settings.excluded(held_out))

    # The objective

    @cached_property
    def block_spec(self) -> BlockPenaltySpec:
        """The penalty on one column."""
        ridge = 1 - self.settings.alpha
        if self.settings.kind == "gaussian":
            # R fits y over its SD and scales the result back, which leaves the ridge part divided by that SD.
            ridge /= np.sqrt(self.null_deviance / self.sample.total)
        block_spec = BlockPenaltySpec(strength=self.settings.alpha, ridge=ridge)
        if self.settings.grouped:
            return replace(block_spec, unit="group", extent="norm")
        return block_spec

    @cached_property
    def regularizer(self) -> Blockwise:
        return self._make_regularizer(self.block_spec, self.factors, self.sample)

    @cached_property
    def solver(self) -> Solver:
        return Solver(self.sample, self.regularizer)

    def _make_regularizer(self, block_spec: BlockPenaltySpec, factors: Array, sample: InMemorySolverData) -> Blockwise:
        factors = np.where(sample.variance > 0, factors, np.inf)  # R leaves constant columns out
        structure = penalty_structure(factors, bounds=self.settings.bounds, standardize=self.settings.standardize)
        return block_regularizer(block_spec, structure, sample)

    def _unpenalized_solver(self, columns: Array, sample: InMemorySolverData) -> Solver:
        """Return a solver whose null model is the unpenalized fit on some columns, within the limits."""
        factors = np.ones(sample.p)
        factors[columns] = 0.0
        return Solver(sample, self._make_regularizer(BlockPenaltySpec(), factors, sample))

    def empty_deviance(self, sample: InMemorySolverData) -> float:
        """Return the deviance with no column in the model, not even an unpenalized one."""
        if sample.family.quadratic:
            residuals = _centred_response(sample) if sample.intercept else sample.outcome.y
            return float(((residuals * residuals) @ sample.outcome.weights).sum())
        all_penalized = self.factors.all()
        solver = self.solver if all_penalized else self._unpenalized_solver(np.zeros(0, int), sample)
        return float(solver.null.fits.deviances[0])

    @cached_property
    def null_deviance(self) -> float:
        """The deviance to which `dev_ratio` is relative."""
        deviance = self.empty_deviance(self.sample)
        if not deviance > 0:
            raise DataError("y is constant, so there is nothing to fit.")
        return deviance

    # Fitting

    def path(self) -> GlmnetPath:
        """Return the fits on the user's grid, or on glmnet's own until it would stop."""
        settings = self.settings
        own_grid = settings.grid is None
        grid = self._default_grid() if settings.grid is None else settings.grid
        fits = self.solver.path(grid, settings.tol, partial(self._stop, own_grid=own_grid))
        if own_grid:
            penalized_latents = 0.0 if settings.alpha else self._first_ridge_latents(fits)
            fits = with_null_first(self.solver, fits, penalized_latents)
        return self._on_user_scale(self.solver, fits)

    def exact(self, lams: Array) -> Coefs:
        """Return the fits at any lambdas, in the order given."""
        negated_grid, positions = np.unique(-lams, return_inverse=True)
        fits = self.solver.path(-negated_grid, min(self.settings.tol, _EXACT_FIT_TOL))
        return self._on_user_scale(self.solver, fits).coefs.take(positions)

    def relaxed(self, lams: Array, coefs: Coefs) -> GlmnetPath:
        """Refit the columns of each fit with no penalty. A fit with over `maxp` columns gets the refit before it."""
        maxp = self.nobs - SPARE_ROWS if self.settings.maxp is None else self.settings.maxp
        used = columns_used(coefs)

        def refit(index: int) -> GlmnetPath:
            solver = self._unpenalized_solver(coefs.columns[used[index]], self.sample)
            return self._on_user_scale(solver, solver.null.fits)

        supports = [mask.tobytes() for mask in used]
        too_large = used.sum(axis=1) > maxp
        refits = refit_each(supports, too_large, refit)
        return GlmnetPath(
            lams=lams,
            coefs=stack([fit.coefs for fit in refits]),
            dev_ratio=np.concatenate([fit.dev_ratio for fit in refits]),
            converged=np.concatenate([fit.converged for fit in refits]),
        )

    def _first_ridge_latents(self, fits: LatentSolutions) -> Array:
        """Return ridge's latents at `_FIRST_LAMBDA`. Tiny as they are, they count in df and rank rows for AUC and C."""
        blocks = self.regularizer.blocks
        ridges = np.repeat(blocks.table[:, RIDGE], np.diff(blocks.starts))
        # Beside such a penalty the loss's curvature is nothing, so one step from the null model is exact.
        latents = -self.solver.null.gradient / np.where(ridges > 0, ridges * _FIRST_LAMBDA, np.inf)
        latents = latents.clip(blocks.coordinates[:, LOWER], blocks.coordinates[:, UPPER])
        return latents[self.solver.latents(fits.blocks)]

    def _on_user_scale(self, solver: Solver, fits: LatentSolutions) -> GlmnetPath:
        """Turn a solver's latents into coefficients for the user's columns and response."""
        coefs = self.sample.original(solver.coefs(fits))
        if self.settings.standardize_response:
            slopes = coefs.slopes * self.y_scales[:, None]
            intercepts = coefs.intercepts * self.y_scales
            coefs = self.given_sample.original(Coefs(coefs.columns, slopes, intercepts))
        if self.sample.family.multiclass and self.settings.bounds is None:
            # Without a penalty, a column's multinomial slopes are known only up to a shift. R centres them.
            is_refit = solver is not self.solver
            unpenalized = (fits.lams[:, None] == 0) | is_refit | (self.factors[coefs.columns] == 0)
            coefs = coefs.centred_over_classes(unpenalized)
        return GlmnetPath(fits.lams, coefs, 1 - fits.deviances / self.null_deviance, fits.converged)

    # The default grid

    def _default_grid(self) -> Array:
        """Return glmnet's grid, whose top takes no account of limits on the coefficients."""
        settings = self.settings
        blocks = self.regularizer.blocks
        # Each block's penalty factor, as the regularizer has scaled it.
        factors = (blocks.table[:, LEVEL] + blocks.table[:, RIDGE]) / (self.block_spec.strength + self.block_spec.ridge)
        if not factors.any():
            raise DataError("No penalized column varies and is left in the model, so there is no path.")
        gradient_norms = np.sqrt(np.add.reduceat(self._gradient_at_top() ** 2, blocks.starts[:-1]))
        penalized = factors > 0
        lam_max = (gradient_norms[penalized] / factors[penalized]).max() / max(settings.alpha, _MIN_GRID_ALPHA)
        if not self.solver.max_null_gradient:
            lam_max = 0.0  # the null model is the fit at every lambda
        default_ratio = _WIDE_MIN_RATIO if self.nobs < self.sample.p else _TALL_MIN_RATIO
        return log_grid(lam_max, settings.lambda_min_ratio or default_ratio, settings.nlambda)

    def _gradient_at_top(self) -> Array:
        """Return the gradient of the loss from which R finds the top of its grid."""
        kind = self.settings.kind
        fits_unpenalized_first = kind == "GLM" or (kind == "gaussian" and self.sample.p < _COVARIANCE_COLUMNS)
        if self.settings.alpha > 0 or self.factors.all() or fits_unpenalized_first:
            return self.solver.null.gradient
        # For ridge, R's other algorithms take the gradient before they fit the unpenalized columns.
        all_penalized = np.where(np.isinf(self.factors), np.inf, 1.0)
        regularizer = self._make_regularizer(self.block_spec, all_penalized, self.sample)
        return Solver(self.sample, regularizer).null.gradient

    # Early stopping

    def _stop(self, fits: LatentSolutions, *, own_grid: bool) -> tuple[int, str] | None:
        """Return how many of the fits so far glmnet would keep, and why, or None if it would go on."""
        settings = self.settings
        lengths = []  # of the path, under each rule that ends it
        is_last = np.zeros(len(fits.lams), bool)
        if min(settings.dfmax, settings.pmax) < self.sample.p:
            coefs = self.solver.coefs(fits)
            is_last = count_nonzero(coefs) > settings.dfmax
            n_ever_used = np.logical_or.accumulate(columns_used(coefs)).sum(axis=1)
            over_pmax = np.flatnonzero(n_ever_used > settings.pmax)
            if len(over_pmax):
                lengths.append(max(over_pmax[0], 1))  # the fit that exceeds pmax is dropped
        # Only pmax can end a user's grid.
        if own_grid:
            is_last |= self._deviance_ends_path(fits)
            is_last[: settings.mnlam - 1] = False
            if is_last.any():
                lengths.append(is_last.argmax() + 1)
        return (int(min(lengths)), STOP_REASON) if lengths else None

    def _deviance_ends_path(self, fits: LatentSolutions) -> Array:
        """Tell which fits explain more of the deviance than `devmax`, or gain too little on those before them."""
        dev_ratio = 1 - fits.deviances / self.null_deviance
        dev_ratio[0] = 1 - self.solver.null.fits.deviances[0] / self.null_deviance  # see `with_null_first`
        devmax = self.settings.devmax
        if self.sample.family.survival is not None:
            devmax *= _COX_DEVMAX_SCALE
        return (dev_ratio > devmax) | self._gains_too_little(dev_ratio)

    def _gains_too_little(self, dev_ratio: Array) -> Array:
        """Tell which fits fail the `fdev` rule, which takes another form for almost each of glmnet's families."""
        settings = self.settings
        too_little = np.zeros(len(dev_ratio), bool)
        if settings.fdev == 0:
            return too_little

        family_name = self.sample.family.name
        min_gain = np.full(len(dev_ratio), settings.fdev)
        lag = 1
        if settings.kind == "mgaussian":
            min_gain *= 1 - dev_ratio
        elif family_name == "gaussian":
            min_gain *= dev_ratio
        elif family_name in _FDEV_MULTIPLES:
            min_gain = min_gain * dev_ratio * _FDEV_MULTIPLES[family_name]
            lag = max(settings.mnlam - 1, 1)
        too_little[lag:] = dev_ratio[lag:] - dev_ratio[:-lag] < min_gain[lag:]
        return too_little


def _centred_response(sample: InMemorySolverData) -> Array:
    """Return y less its weighted mean, with shape (outputs, rows)."""
    y = sample.outcome.y
    return y - (y @ sample.weights)[:, None]


def _with_standardized_response(sample: InMemorySolverData) -> tuple[InMemorySolverData, Array]:
    """Return the sample with each response divided by its SD, and those SDs."""
    scales = np.sqrt(_centred_response(sample) ** 2 @ sample.weights)
    if not scales.all():
        raise DataError("A column of y is constant, so standardize_response cannot scale it.")
    outcome = replace(sample.outcome, y=sample.outcome.y / scales[:, None])
    return InMemorySolverData(sample.design, outcome, sample.family, sample.intercept), scales


def _rescaled_factors(given: Array, excluded: Array) -> Array:
    """Scale penalty factors to sum to their number. An excluded column is infinite, and as in R counts as one."""
    factors = given.copy()
    factors[excluded] = np.inf
    total = np.where(np.isinf(factors), 1.0, factors).sum()
    if not total:
        raise ArgumentError("Every penalty_factor is zero. For a fit with no penalty, use big_glm.")
    return factors * (len(factors) / total)
