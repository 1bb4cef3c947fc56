"""The problem of grpreg and ncvreg on penreg's solver. To this module, ncvreg is grpreg with one column a group.

For least squares, and each lambda of a decreasing grid, minimize::

    RSS / (2 n) + sum_g P(u_g; lambda m_g alpha) + lambda m_g (1 - alpha) u_g^2 / 2

where u_g is the SD of group g's part of the fit, m_g its multiplier, and P the lasso, MCP or SCAD (Breheny and
Huang, 2011 and 2015).

For other families both packages apply the penalty to ``h * u``, where h is a curvature of the loss, so that gamma
means what it does for least squares:

- in ncvreg, the curvature along each standardized column, at the fit;
- in grpreg, a bound for all columns: 1/4 for the binomial, the largest fitted mean for Poisson, and one for Cox.

Where h moves with the fit, a solution is a fixed point and not a minimum. `penreg.r.fixed_point` finds it.
This module also has the packages' default grid, early stopping and degrees of freedom.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.penalties.base import BlockPenaltySpec
from penreg.r.fixed_point import FixedPointSolver, RPathEnd
from penreg.r.paths import STOP_REASON, count_nonzero, log_grid, penalty_structure, with_null_first
from penreg.solvers.binding import block_regularizer, well_conditioned
from penreg.solvers.coefs import Coefs
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.solver import Solver
from penreg.solvers.solver_data import InMemorySolverData

#: Both packages call a model saturated, and end the path, once less than this share of the deviance is left.
_SATURATED_DEVIANCE = 0.01
#: With lambda.min = 0, both packages go down to this share of the largest lambda, and then jump to zero.
_RATIO_BEFORE_ZERO = 1e-3
#: With unpenalized columns, ncvreg raises its first lambda by this factor, and grpreg by this amount.
_NCVREG_FIRST_LAMBDA_FACTOR = 1.000001
_GRPREG_FIRST_LAMBDA_SHIFT = 1e-5


@dataclass(frozen=True, kw_only=True)
class GrpregSettings:
    """The checked arguments of grpreg or ncvreg. Those that are not listed are as `grpreg` describes them.

    Attributes
    ----------
    block_spec : BlockPenaltySpec
        The penalty on one group.
    group_of_column : ndarray of shape (p,)
        The position of each column's group.
    multipliers : ndarray of shape (groups,)
        The multiplier of each group's penalty, apart from any power of its rank that `block_spec` adds.
    grid : ndarray or None
        The user's lambdas, decreasing, or None for the package's own grid.
    lambda_max : float or None
        For the group bridge, the top of the grid, if the user gave it.
    """

    block_spec: BlockPenaltySpec
    group_of_column: Array
    multipliers: Array
    grid: Array | None
    nlambda: int
    lambda_min_ratio: float
    log_lambda: bool
    dfmax: int
    gmax: int
    tol: float
    lambda_max: float | None = None

    @property
    def is_ncvreg(self) -> bool:
        """Whether the penalty is on single columns, so that ncvreg's conventions hold and not grpreg's."""
        return self.block_spec.by_column


class GrpregProblem:
    """A penalty of grpreg or ncvreg on one sample: all of the data, or the training rows of a fold.

    Attributes
    ----------
    given_sample, sample : InMemorySolverData
        The sample as it came, and as it is solved, perhaps on better conditioned columns.
    blocks : Blocks
        A block for any intercept, and then one for each group that has a column that varies.
    first_group_block : int
        The position of the first of the groups' blocks.
    group_of_block, ranks : ndarray
        For each of the groups' blocks, its group in `structure`, and its number of latents.
    """

    def __init__(self, sample: InMemorySolverData, settings: GrpregSettings) -> None:
        self.settings = settings
        self.given_sample = sample
        self.least_squares = sample.family.quadratic
        # An infinite multiplier leaves a column out, as if it were constant.
        self.column_varies = (sample.variance > 0) & np.isfinite(settings.multipliers[settings.group_of_column])

        block_spec = settings.block_spec
        self.structure = penalty_structure(settings.multipliers, settings.group_of_column)
        self.sample = well_conditioned(sample, self.structure, block_spec)
        self.regularizer = block_regularizer(block_spec, self.structure, self.sample)
        self.blocks = self.regularizer.blocks
        self.first_group_block = len(sample.intercepts)
        self.group_of_block = np.unique(self.structure.groups.of_column[self.column_varies])
        self.ranks = np.diff(self.blocks.starts)[self.first_group_block :]

        self._compiled = FixedPointSolver(self.sample.in_memory(), self.regularizer, block_spec, rescaled=True)
        self.solver = self._compiled if self._compiled.is_best else Solver(self.sample, self.regularizer)

    @cached_property
    def multipliers(self) -> Array:
        """Each group's whole multiplier, which by default is the root of its rank."""
        if not self.settings.block_spec.size_power:
            return self.settings.multipliers
        rank_of_group = np.bincount(self.group_of_block, self.ranks, minlength=len(self.structure.factors))
        return self.settings.multipliers * rank_of_group**0.5

    @cached_property
    def deviance_offset(self) -> float:
        """What R's deviance has over penreg's. For Cox, R's is minus twice the log partial likelihood."""
        if self.sample.family.survival is None:
            return 0.0
        return -2 * self.sample.saturated(1.0)

    @cached_property
    def empty_deviance(self) -> float:
        """The deviance with no column in the model, not even an unpenalized one."""
        no_columns = Coefs(columns=np.zeros(0, int), slopes=np.zeros((1, 1, 0)), intercepts=self.sample.start[None])
        return self.sample.deviance(no_columns)

    # Fitting

    def path(self) -> LatentSolutions:
        """Return the fits on the user's grid or on the package's own, until R would stop."""
        if self.settings.grid is not None:
            return self._solve(self.settings.grid, stop_early=True)
        fits = self._solve(self._default_grid(), stop_early=True)
        return with_null_first(self.solver, fits)

    def exact(self, lams: Array, grid: Array) -> Coefs:
        """Return the fits at any lambdas. A nonconvex fit depends on its start, so they are reached along `grid`."""
        negated_route = np.union1d(-lams, -grid[grid > lams.min()])
        fits = self._solve(-negated_route, stop_early=False)
        return self.coefs(fits).take(np.searchsorted(negated_route, -lams))

    def _default_grid(self) -> Array:
        settings = self.settings
        lam_max = self.solver.lam_max
        if not self.structure.factors[self.group_of_block].any():
            raise DataError("No penalized column varies, so there is no path.")
        grid = self._grid_below(lam_max)
        if not settings.multipliers.all():
            if settings.is_ncvreg:
                grid[0] *= _NCVREG_FIRST_LAMBDA_FACTOR
            else:
                grid[0] += _GRPREG_FIRST_LAMBDA_SHIFT
        return grid

    def _grid_below(self, lam_max: float) -> Array:
        settings = self.settings
        ends_at_zero = settings.lambda_min_ratio == 0
        min_ratio = _RATIO_BEFORE_ZERO if ends_at_zero else settings.lambda_min_ratio
        n_positive = settings.nlambda - 1 if ends_at_zero else settings.nlambda
        if settings.log_lambda:
            grid = log_grid(lam_max, min_ratio, n_positive)
        else:
            grid = np.linspace(lam_max, lam_max * min_ratio, n_positive)
        return np.append(grid, 0.0) if ends_at_zero else grid

    def _solve(self, lams: Array, *, stop_early: bool) -> LatentSolutions:
        """Solve at decreasing lambdas."""
        if not stop_early:
            return self.solver.path(lams, self.settings.tol)
        return self.solver.path(lams, self.settings.tol, RPathEnd(self._stop, self._min_deviance))

    # Early stopping

    @property
    def _min_deviance(self) -> float:
        """The deviance below which a model is saturated."""
        return -np.inf if self.least_squares else _SATURATED_DEVIANCE * self.empty_deviance

    def _stop(self, fits: LatentSolutions) -> tuple[int, str] | None:
        """The stop rule that the solver takes."""
        n_kept = self._n_kept(fits)
        return None if n_kept is None else (max(n_kept, 1), STOP_REASON)

    def _n_kept(self, fits: LatentSolutions) -> int | None:
        """Return how many of these fits R keeps, or None if it goes on."""
        settings = self.settings
        lengths = []  # of the path, under each rule that ends it
        if settings.dfmax < self.sample.p or settings.gmax < len(settings.multipliers):
            too_large = np.flatnonzero(self._too_large(fits))
            if len(too_large):
                lengths.append(too_large[0] + 1)  # R keeps that fit
        saturated = np.flatnonzero(fits.deviances < self._min_deviance)
        if len(saturated):
            lengths.append(saturated[0])  # and drops this one
        return int(min(lengths)) if lengths else None

    def _too_large(self, fits: LatentSolutions) -> Array:
        """Tell which fits have more than `dfmax` columns or `gmax` groups."""
        settings = self.settings
        coefs = self.solver.coefs(fits)
        if not settings.is_ncvreg:
            # grpreg does not count the unpenalized columns.
            penalized = settings.multipliers[settings.group_of_column[coefs.columns]] > 0
            coefs = Coefs(coefs.columns[penalized], coefs.slopes[..., penalized], coefs.intercepts)
        n_groups = np.count_nonzero(group_norms(coefs, settings.group_of_column), axis=1)
        return (count_nonzero(coefs) > settings.dfmax) | (n_groups > settings.gmax)

    # What is reported of the fits

    def coefs(self, fits: LatentSolutions) -> Coefs:
        """Return coefficients on the user's columns."""
        coefs = self.sample.original(self.solver.coefs(fits))
        n_varying = np.bincount(self.structure.groups.of_column, self.column_varies)[self.group_of_block]
        deficient = self.ranks < n_varying
        if not deficient.any():
            return coefs
        return self._minimum_norm(coefs, self.group_of_block[deficient], self.ranks[deficient])

    def _minimum_norm(self, coefs: Coefs, groups: Array, ranks: Array) -> Coefs:
        """Of all coefficients that fit alike in some rank-deficient groups, return R's: the shortest, standardized."""
        sample = self.given_sample
        slopes = coefs.full(sample.p)
        old_slopes = slopes.copy()
        for group, rank in zip(groups, ranks, strict=True):
            columns = self.structure.groups.columns.at(group)
            columns = columns[self.column_varies[columns]]
            scales = np.sqrt(sample.variance[columns])
            correlation = sample.covariance(columns) / np.outer(scales, scales)
            # Project onto the eigenvectors with nonzero eigenvalues, which come last.
            span = np.linalg.eigh(correlation).eigenvectors[:, -rank:]
            slopes[..., columns] = (slopes[..., columns] * scales) @ span @ span.T / scales
        intercepts = coefs.intercepts
        if sample.intercept:
            # The centred fit is the same as before, and the intercept makes up for the columns' means.
            intercepts = intercepts + (old_slopes - slopes) @ (sample.mean + sample.shift)
        every_fit = slice(None)  # taking them drops the columns that none uses
        return Coefs(np.arange(sample.p), slopes, intercepts).take(every_fit)

    def df(self, fits: LatentSolutions) -> Array:
        """Return grpreg's effective number of parameters in each fit (Breheny and Huang, 2009).

        Each unit that the penalty selects, a group or a single coefficient, counts its number of parameters times
        its shrinkage: its norm over that of the update that it would get without the penalty.
        """
        return self._compiled.df(fits)


def group_norms(coefs: Coefs, group_of_column: Array) -> Array:
    """Return the Euclidean norm of each group's coefficients, with shape (fits, groups)."""
    n_groups = group_of_column.max() + 1
    squares = np.zeros((n_groups, len(coefs.slopes)))
    np.add.at(squares, group_of_column[coefs.columns], coefs.slopes[:, 0].T ** 2)
    return np.sqrt(squares.T)
