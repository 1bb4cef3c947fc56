"""grpreg's and ncvreg's problem on the shared solver: their grids, early stopping, GLM rescaling and df."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.errors import DataError
from penreg.kernels import descent
from penreg.kernels.descent import RIDGE, STRETCH
from penreg.penalties.base import Form
from penreg.r.data import layout_of
from penreg.r.paths import count_nonzero, from_null, log_grid
from penreg.solvers.binding import bind_form, well_conditioned
from penreg.solvers.coefs import Coefs
from penreg.solvers.path import Fits, Solver
from penreg.solvers.sample import Sample

_MAX_ROUNDS = 200


@dataclass(frozen=True)
class Settings:
    """The checked arguments of either package. ncvreg's form has the unit "column".

    Attributes
    ----------
    of_column, multipliers : ndarray
        The group of each column, and the multiplier of each group's penalty.
    """

    form: Form
    of_column: Array
    multipliers: Array
    grid: Array | None
    nlambda: int
    ratio: float
    log_spaced: bool
    dfmax: int
    gmax: int
    tol: float


class Concave:
    """A penalty of grpreg or ncvreg on a sample.

    Away from least squares both packages apply the penalty to ``h * t``, where h is a curvature of the loss.
    Where h moves with the fit, a solution is a fixed point, found by solving and updating h in turn.
    """

    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.given, self.settings, form = sample, settings, settings.form
        self.layout = layout = layout_of(settings.multipliers, settings.of_column)
        self.varies = sample.variance > 0
        self.sample = well_conditioned(sample, layout, form)
        self.regularizer = bind_form(form, layout, self.sample)
        self.blocks, self.lead = self.regularizer.blocks, len(sample.intercepts)
        #: The group of each block after the intercept's.
        self.members = np.unique(settings.of_column[self.varies])
        self.ranks = np.diff(self.blocks.starts)[self.lead :]
        self._ridges = self.blocks.table[:, RIDGE].copy()
        self.by_column = form.unit == "column"
        self._rescale(0.25 if sample.family.name == "binomial" else 1.0)
        self.solver = Solver(self.sample, self.regularizer)

    @cached_property
    def multipliers(self) -> Array:
        """Each group's multiplier, with the root of its rank if that is part of it."""
        sizes = np.zeros(len(self.settings.multipliers))
        sizes[self.members] = self.ranks
        return self.settings.multipliers * sizes**self.settings.form.size_power

    def _rescale(self, h: Array | float, blocks: Array | slice = slice(None)) -> None:
        form = self.settings.form
        if self.by_column or form.extent == "spread":
            self.blocks.table[blocks, STRETCH] = 1 / h
        self.blocks.table[blocks, RIDGE] = self._ridges[blocks] * h

    @cached_property
    def _moves(self) -> bool:
        """Whether the penalty depends on an h that depends on the fit."""
        name, form = self.sample.family.name, self.settings.form
        varying = name == "poisson" or (self.by_column and name != "gaussian")
        return varying and (form.ridge > 0 or not form.convex)

    def _curvatures(self, fit: Fits) -> tuple[Array | float, Array | slice]:
        """Return h at one fit, and the blocks that it is for."""
        sample, name = self.sample, self.sample.family.name
        if not self.by_column and name != "poisson":
            return 0.25 if name == "binomial" else 1.0, slice(None)
        coefs = self.solver.coefs(fit).take([0])
        by_row = sample.family.curvature(sample.outcome, sample.linear(coefs)[0]).diagonal[0]
        if not self.by_column:
            return float(by_row.max()), slice(None)
        weights = np.maximum(by_row, 1e-4 * (name == "binomial")) / sample.n
        design, mean = sample.design.select(coefs.columns), sample.mean[coefs.columns]
        squares = design.squares(weights) - mean * (2 * design.tdot(weights[None])[0] - mean * weights.sum())
        h = np.maximum(squares / sample.variance[coefs.columns], 1e-12)
        return h, self.lead + np.searchsorted(self.members, coefs.columns)

    def _slopes(self, fit: Fits) -> tuple[Array, Array]:
        """Return every latent of one fit, and the penalty's gradient along those that are not zero."""
        theta = np.zeros(self.blocks.starts[-1])
        theta[self.solver.latents(fit.blocks)] = fit.thetas[0]
        return theta, descent.derivatives(self.blocks, kernel_ready(theta), float(fit.lams[0]))[1]

    def _fixed_point(self, lam: float, fit: Fits) -> Fits:
        tol, last, damped = self.settings.tol, np.inf, False
        for _ in range(_MAX_ROUNDS):
            fit = self.solver.path(np.array([lam]), tol, start=self.solver.trimmed(fit))
            before, table = self._slopes(fit)[1], self.blocks.table.copy()
            self._rescale(*self._curvatures(fit))
            change = np.abs(self._slopes(fit)[1] - before).max(initial=0.0)
            if change <= tol * self.solver.unit:
                return fit
            damped, last = damped or change > 0.9 * last, change
            if damped:  # h overshoots where a larger coefficient flattens the loss
                self.blocks.table[:] = (self.blocks.table + table) / 2
        return replace(fit, converged=np.zeros(1, bool))

    def _solve(self, lams: Array, stop: bool) -> Fits:
        if not self._moves:
            return self.solver.path(lams, self.settings.tol, self._stop if stop else None)
        fit, solved = self.solver.null.fits, []
        self._rescale(*self._curvatures(fit))
        for lam in lams:
            fit = self._fixed_point(lam, fit)
            solved.append(fit)
            kept = self._kept(fit) if stop else None
            if kept is not None:
                return self._joined(solved[: max(len(solved) - 1 + kept, 1)])
        return self._joined(solved)

    def _joined(self, solved: list[Fits]) -> Fits:
        others = np.setdiff1d(np.concatenate([fit.blocks for fit in solved]), self.regularizer.permanent)
        blocks = np.concatenate([self.regularizer.permanent, others])
        latents = self.solver.latents(blocks)
        thetas = np.array([self._slopes(fit)[0][latents] for fit in solved])
        names = ("lams", "deviances", "kkt", "converged")
        parts = {name: np.concatenate([getattr(fit, name) for fit in solved]) for name in names}
        return Fits(blocks=blocks, thetas=thetas, **parts)

    @cached_property
    def floor(self) -> float:
        """What R's deviance has over penreg's: for Cox it is minus twice the log partial likelihood."""
        family = self.sample.family
        return 0.0 if family.has_intercept else -2 * family.saturated_loglike(self.sample.outcome, 1.0)

    @cached_property
    def empty_deviance(self) -> float:
        sample = self.sample
        return sample.deviance(Coefs(np.zeros(0, int), np.zeros((1, 1, 0)), sample.start[None]))

    def _kept(self, fits: Fits) -> int | None:
        """Return how many fits R keeps, if it stops: the one that is too large, but not a saturated one."""
        settings, ends = self.settings, []
        if settings.dfmax < self.sample.p or settings.gmax < len(settings.multipliers):
            coefs = self.solver.coefs(fits)
            penalized = settings.multipliers[settings.of_column[coefs.columns]] > 0
            if not self.by_column:
                coefs = Coefs(coefs.columns[penalized], coefs.slopes[..., penalized], coefs.intercepts)
            groups = np.count_nonzero(group_norms(coefs, settings.of_column), axis=1)
            ends += list(
                np.flatnonzero((count_nonzero(coefs) > settings.dfmax) | (groups > settings.gmax)) + 1
            )
        if not self.sample.family.quadratic:
            ends += list(np.flatnonzero(fits.deviances < 0.01 * self.empty_deviance))
        return int(min(ends)) if ends else None

    def _stop(self, fits: Fits) -> tuple[int, str] | None:
        kept = self._kept(fits)
        return None if kept is None else (max(kept, 1), "R's rule")

    def _grid(self) -> Array:
        settings, top, count = self.settings, self.solver.lam_max, self.settings.nlambda
        if not settings.multipliers[self.members].any():
            raise DataError("No penalized column varies, so there is no path.")
        if not settings.log_spaced:
            grid = np.linspace(top, top * (settings.ratio or 1e-3), count - (settings.ratio == 0))
        else:
            grid = log_grid(top, settings.ratio or 1e-3, count - (settings.ratio == 0))
        if not settings.multipliers.all():
            grid[0] = grid[0] * 1.000001 if self.by_column else grid[0] + 1e-5
        return grid if settings.ratio else np.append(grid, 0.0)

    def path(self) -> Fits:
        """Return the fits on the user's grid or on R's own, until R would stop."""
        if self.settings.grid is not None:
            return self._solve(self.settings.grid, stop=True)
        return from_null(self.solver, self._solve(self._grid(), stop=True))

    def exact(self, lams: Array, grid: Array) -> Coefs:
        """Return the fits at any lambdas, reached along the grid."""
        route = np.union1d(-lams, -grid[grid > lams.min()])
        return self.coefs(self._solve(-route, stop=False)).take(np.searchsorted(route, -lams))

    def coefs(self, fits: Fits) -> Coefs:
        """Return coefficients on the user's columns; of all that fit alike, R's are the shortest in SDs."""
        coefs, groups = self.sample.original(self.solver.coefs(fits)), self.layout.groups
        sizes = np.bincount(groups.of_column, self.varies)[self.members]
        aliased = self.members[self.ranks < sizes]
        if not len(aliased):
            return coefs
        given, slopes = self.given, coefs.full(self.given.p)
        before = slopes.copy()
        for group, rank in zip(aliased, self.ranks[self.ranks < sizes], strict=True):
            columns = groups.columns.at(group)[self.varies[groups.columns.at(group)]]
            scales = np.sqrt(given.variance[columns])
            span = np.linalg.eigh(given.covariance(columns) / np.outer(scales, scales))[1][:, -rank:]
            slopes[..., columns] = (slopes[..., columns] * scales) @ span @ span.T / scales
        moved = (before - slopes) @ (given.mean + given.shift) * given.intercept
        return Coefs(np.arange(given.p), slopes, coefs.intercepts + moved).take(slice(None))

    def df(self, fits: Fits) -> Array:
        """Return grpreg's df: each size of a block, or of a coefficient, over its unpenalized update's."""
        counts, starts = np.zeros(len(fits.lams)), self.blocks.starts
        if self.settings.form.extent != "spread":
            starts = np.arange(starts[-1] + 1)
        for i in range(len(counts)):
            fit = fits.take([i])
            h = self._curvatures(fit)[0]
            self._rescale(h)
            theta, slopes = self._slopes(fit)
            sizes, updates = (np.add.reduceat(v**2, starts[:-1]) for v in (theta, theta + slopes / h))
            free = np.repeat(self.blocks.table[:, descent.LEVEL] == 0, np.diff(self.blocks.starts))[
                starts[:-1]
            ]
            counts[i] = np.diff(starts) @ np.where(
                free, 1.0, np.sqrt(sizes / np.where(sizes > 0, updates, 1.0))
            )
        return counts


def group_norms(coefs: Coefs, of_column: Array) -> Array:
    """Return the Euclidean norm of each group's coefficients, with a row for each fit."""
    squares = np.zeros((of_column.max() + 1, len(coefs.slopes)))
    np.add.at(squares, of_column[coefs.columns], coefs.slopes[:, 0].T ** 2)
    return np.sqrt(squares.T)
