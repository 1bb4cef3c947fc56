"""The rows of a problem, prepared for solving: the interface that solvers see, and its form for rows in memory.

The two classes share a file because each refers to the other: any `SolverData` hands out its rows, whole or by
chunks, as `InMemorySolverData`.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_names, cached_property
from penreg.design import Design
from penreg.design.levels import disjoint_columns
from penreg.families import Family, Outcome
from penreg.families.tally import Tally
from penreg.solvers.centring import Unshift, is_centred, levelled
from penreg.solvers.coefs import Coefs
from penreg.solvers.coordinates import INTERCEPT, SLOPES, CoordinateLayout
from penreg.solvers.moments import ColumnMoments, MomentsFromProducts, MomentsFromRows, Sums, cross_sums

#: Least squares works from the Gram of all columns if there are at most this many (128 MB), and more rows.
FULL_GRAM_COLUMNS = 4000
#: A Gram of this many columns is cheap however few the rows.
_ALWAYS_GRAM_COLUMNS = 300
#: A factor's levels are eliminated, and not factored, if there are at least this many, if they are at least this share
#: of the columns, and if their number cubed is at least this many times the rows. These were chosen by timing.
MIN_LEVELS = 400
_MIN_SHARE_OF_LEVELS = 1 / 3
_CUBED_LEVELS_PER_ROW = 20_000
#: The least `gradient_scale` of a GLM, as a share of its curvature, for a null model that fits almost perfectly.
_MIN_GRADIENT_SCALE = 1e-2
#: A dispersion below this share of the mean deviance shows that the fit is perfect, and its deviance only rounding.
_PERFECT_FIT = 1e-8
#: What a sample remembers that does not depend on a family's extra parameters.
_APART_FROM_THE_LOSS = ("design", "weights", "total", "tally", "levels", "moments", "variance", "centre", "_cross_sums")

#: Maps coefficients on changed columns back to those before the change. If it has a method ``undo``, that maps
#: slopes the other way.
Restore = Callable[[Coefs], Coefs]

Total = TypeVar("Total")


class SolverData(ABC):
    """What a solver may ask about the rows, wherever they are kept: every answer is a sum over them.

    The columns and the response are moved where needed, so that large means cost no accuracy. Coefficients refer to
    these prepared columns until `original` has mapped them back.

    Attributes
    ----------
    family : Family
    intercept : bool
        Whether intercepts are fitted.
    centred : bool
        Whether coordinates are those of centred columns.
    n, p, n_outputs : int
        The numbers of rows, of columns, and of linear predictors in a row.
    layout : CoordinateLayout
    shift : ndarray of shape (p,)
        What was taken from each of the user's columns.
    has_offset : bool
    restores : tuple of callable
        Each undoes one change of the design or the outcome, on coefficients. The latest comes first.
    """

    def __init__(
        self, family: Family, intercept: bool, *, n: int, shift: Array, level: Array, has_offset: bool
    ) -> None:
        self.family = family
        self.intercept = intercept and family.has_intercept
        self.centred = is_centred(family, intercept)
        self.n = n
        self.p = len(shift)
        self.n_outputs = len(level)
        self.layout = CoordinateLayout(self.n_outputs, self.p)
        self.shift = shift
        self.has_offset = has_offset
        self.restores: tuple[Restore, ...] = (Unshift(shift, level),)
        # The rounding error of each variance, if the cross products come from subtracting those of other rows.
        self._subtraction_noise: Array | float = 0.0

    # What an implementation provides

    @abstractmethod
    def in_memory(self) -> InMemorySolverData:
        """Return the rows themselves, or refuse if they are not all in memory."""

    @abstractmethod
    def reduce(
        self, function: Callable[..., Total], *args: object, join: Callable[[Total, Total], Total] | None = None
    ) -> Total:
        """Return ``function(rows, *args)``, where `rows` is an `InMemorySolverData`.

        The rows may come in chunks, whose results are added up unless `join` says otherwise.
        """

    @property
    @abstractmethod
    def n_held(self) -> int:
        """How many rows are in memory at once."""

    @property
    @abstractmethod
    def tally(self) -> Tally:
        """How much data the rows hold."""

    @property
    @abstractmethod
    def total(self) -> float:
        """The sum of the weights."""

    @property
    @abstractmethod
    def start(self) -> Array:
        """Intercepts from which to start, one for each output."""

    @property
    @abstractmethod
    def separable(self) -> bool:
        """Whether rows fall into classes, so that the deviance nears zero only as coefficients grow without bound."""

    @property
    @abstractmethod
    def sums(self) -> Sums | None:
        """The cross products that are all that least squares needs, if it works from them."""

    @property
    @abstractmethod
    def products(self) -> Array | None:
        """The weighted cross products of ``[1, X]``, if they are at hand. Only rows in memory can do without."""

    @property
    @abstractmethod
    def moments(self) -> ColumnMoments:
        """The means and covariances of the columns."""

    @abstractmethod
    def stand_in(self, columns: Array) -> tuple[Design, Array]:
        """Return rows and weights, held in memory, that give these columns their means and covariances."""

    @abstractmethod
    def null_curvature(self) -> float:
        """Return the sum of the loss's second derivatives by row, with no predictor in the model."""

    @abstractmethod
    def null_squares(self) -> float:
        """Return the mean square of the loss's derivative by row, with no predictor in the model."""

    @abstractmethod
    def extremes(self, coefs: Coefs) -> Array:
        """Return the least and the greatest linear predictor of some coefficients, without the offset."""

    @abstractmethod
    def deviance(self, coefs: Coefs) -> float:
        """Return the deviance of one fit, from its residuals."""

    @abstractmethod
    def pearson(self, coefs: Coefs) -> float:
        """Return the sum of one fit's squared Pearson residuals."""

    @abstractmethod
    def saturated(self, scale: float) -> float:
        """Return the log-likelihood of a perfect fit; NaN if the family has no likelihood."""

    def together(self, tasks: Sequence[Callable[[SolverData], Total]]) -> list[Total]:
        """Return each task's result on this sample. If the rows are read by passes, the tasks share those."""
        return [task(self) for task in tasks]

    # Related samples, and what is remembered about this one

    def changed(self, design: Design, shift: Array, restore: Restore) -> Self:
        """Return the same rows with other columns, whose coefficients `restore` maps to those of these."""
        other = self._copy_without_caches()
        other.p = design.shape[1]
        other.layout = CoordinateLayout(self.n_outputs, other.p)
        other.shift = shift
        other.restores = (restore, *self.restores)
        other._subtraction_noise = 0.0
        return other

    def with_family(self, family: Family) -> Self:
        """Return the same rows and columns under a family that differs only in its extra parameters."""
        other = self._copy_without_caches()
        other.family = family
        vars(other).update((name, value) for name, value in vars(self).items() if name in _APART_FROM_THE_LOSS)
        return other

    def _copy_without_caches(self) -> Self:
        """Return a shallow copy that will compute all its cached properties afresh."""
        other = copy.copy(self)
        for name in cached_names(type(self)).intersection(vars(other)):
            delattr(other, name)
        return other

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """Where solvers keep what they derive from this sample alone."""
        return {}

    @cached_property
    def known_aliases(self) -> dict[int, Array]:
        """For each column that `penreg.solvers.collinear` has shown to be a combination of others, those others."""
        return {}

    # The columns

    @cached_property
    def levels(self) -> Array:
        """The indicators of a factor that is so large that solvers should exploit its diagonal Gram; usually none."""
        return np.zeros(0, np.int64)

    @property
    def mean(self) -> Array:
        """Each column's mean."""
        return self.moments.mean

    @cached_property
    def variance(self) -> Array:
        """Each column's variance; exactly zero if it is constant up to rounding."""
        return self.moments.variance(self.shift, self._subtraction_noise)

    @cached_property
    def centre(self) -> Array:
        """What coordinates take from the column at each place: its mean if `centred`, but nothing from the ones."""
        return self.layout.by_place(0.0, self.mean if self.centred else np.zeros(self.p))

    @property
    def column_centres(self) -> Array:
        """The `centre` of each column."""
        return self.centre[SLOPES]

    @cached_property
    def gram(self) -> Array:
        """The mean products of the ones and the centred columns. Only a sample with `products` has them."""
        assert self.products is not None
        gram = self.products / self.total
        if self.centred:
            gram -= self.centre[:, None] * self.centre
            gram[INTERCEPT, SLOPES] = 0.0
            gram[SLOPES, INTERCEPT] = 0.0
        return gram

    def covariances(self, first: Array, second: Array) -> Array:
        """Return the covariance of each pair of columns."""
        return self.moments.covariances(first, second)

    def covariance(self, columns: Array) -> Array:
        """Return the covariance matrix of some columns."""
        return self.moments.covariance(columns)

    # The scales that tolerances are relative to

    @cached_property
    def curvature(self) -> float:
        """The loss's curvature along a standardized column, with no predictor in the model."""
        if self.family.quadratic:
            return 1.0
        return self.null_curvature() / self.total / self.n_outputs

    @cached_property
    def gradient_scale(self) -> float:
        """The size that a gradient along a standardized column cannot much exceed, by Cauchy and Schwarz."""
        if self.sums is not None:
            size = float(np.sqrt(max(self.sums.yy, 0.0) / self.total))
        else:
            size = float(np.sqrt(self.null_squares()))
        if not self.family.of_residuals:
            size = max(size, _MIN_GRADIENT_SCALE * self.curvature)
        return size or 1.0

    @cached_property
    def loss_scale(self) -> float:
        """The size of the terms that are summed into a loss, which sets its rounding error."""
        if self.family.of_residuals and not self.family.quadratic:
            return self.gradient_scale**2 / self.curvature  # in the response's units, whatever they are
        return self.curvature * (1 + float(np.abs(self.start).max())) ** 2

    def predictor_range(self, coefs: Coefs) -> float:
        """Return how far apart some coefficients, or a change in them, put the linear predictors."""
        return float(np.ptp(self.extremes(coefs)))

    # Coordinates and coefficients

    @property
    def free_outputs(self) -> int:
        """How many outputs can vary apart: all but one of several classes."""
        return self.n_outputs - 1 if self.family.symmetric else self.n_outputs

    @property
    def intercept_df(self) -> int:
        """The degrees of freedom of the intercepts."""
        return self.free_outputs if self.intercept else 0

    @property
    def n_thresholds(self) -> int:
        """How many thresholds between ordered classes the loss estimates within itself."""
        ordered = self.family.ordered
        return 0 if ordered is None else ordered.ranked(self.in_memory().outcome).n_thresholds

    @property
    def intercepts(self) -> Array:
        """The coordinates of the intercepts, if the model has any."""
        return self.layout.intercepts if self.intercept else np.zeros(0, np.int64)

    def coefs(self, coordinates: Array, values: Array) -> Coefs:
        """Return the coefficients that values of some coordinates, with shape (fits, coordinates), stand for."""
        outputs, places = self.layout.split(coordinates)
        used = np.zeros(self.layout.n_places, bool)
        used[INTERCEPT] = True
        used[places] = True
        position_among_used = used.cumsum() - 1
        table = np.zeros((len(values), self.n_outputs, np.count_nonzero(used)))
        table[:, outputs, position_among_used[places]] = values
        # Coordinates refer to centred columns, and coefficients to the columns as they are stored.
        intercepts = table[:, :, INTERCEPT] - table @ self.centre[used]
        return Coefs(np.flatnonzero(used[SLOPES]), table[:, :, SLOPES], intercepts)

    def restored(self, coefs: Coefs) -> Coefs:
        """Return the same linear predictors on the user's columns, with an intercept even if the loss ignores it."""
        for restore in self.restores:
            coefs = restore(coefs)
        return coefs

    def original(self, coefs: Coefs) -> Coefs:
        """Map coefficients on the prepared columns to the user's columns and response."""
        coefs = self.restored(coefs)
        intercepts = coefs.intercepts if self.intercept else np.zeros_like(coefs.intercepts)
        if self.family.symmetric:
            intercepts = intercepts - intercepts.mean(axis=1, keepdims=True)
        return Coefs(coefs.columns, coefs.slopes, intercepts)

    def from_original(self, slopes: Array) -> Array:
        """Map slopes on the user's columns, with shape (outputs, p), to those on the prepared ones."""
        for restore in reversed(self.restores):
            if hasattr(restore, "undo"):
                slopes = restore.undo(slopes)
        return slopes

    # The likelihood. `coefs` is a function that returns the fit, since most families never need it.

    def deviances(self, losses: Array) -> Array:
        """Convert values of the solver's loss to deviances, which rounding must not make negative."""
        return 2 * self.total * np.maximum(losses, 0.0)

    def scale(self, deviance: float, df: float, coefs: Callable[[], Coefs]) -> float:
        """Return Pearson's estimate of the dispersion, or one if the family fixes it."""
        if not self.family.free_scale:
            return 1.0
        if self.family.robust_dispersion is not None:
            return self.family.robust_dispersion * self.tally.weight_unit
        pearson = deviance if self.family.quadratic else self.pearson(coefs())
        df_resid = self.tally.nobs * self.n_outputs - df - self.intercept_df
        return pearson / df_resid if df_resid > 0 else np.nan

    def loglike(self, deviance: float, df: float, coefs: Callable[[], Coefs]) -> float:
        """Return the log-likelihood as statsmodels does; without one, the working likelihood's or NaN.

        For least squares it is taken at the variance that maximizes it, and otherwise at `scale`.
        """
        if self.family.likelihood is None:
            return self._working_loglike(deviance, coefs)
        if not self.family.free_scale:
            return self._saturated_at_unit_scale - deviance / 2

        n_values = self.tally.nobs * self.n_outputs
        scale = deviance / n_values if self.family.quadratic else self.scale(deviance, df, coefs)
        if np.isnan(scale):
            return np.nan
        if not scale > _PERFECT_FIT * deviance / n_values:
            return np.inf
        return self.saturated(scale) - deviance / (2 * scale)

    def _working_loglike(self, deviance: float, coefs: Callable[[], Coefs]) -> float:
        likelihood = self.family.working_likelihood
        if likelihood is None:
            return np.nan
        quantile = self.family.quantile
        # Smoothing adds to the loss, so that fits with different bandwidths would not compare.
        is_smoothed = quantile is not None and not quantile.is_exact
        loss = self.check_loss(coefs()) if is_smoothed else deviance / 2
        return self.tally.nobs * likelihood.mean_loglike(loss / self.total)

    def check_loss(self, coefs: Coefs) -> float:
        """Return the sum of one quantile fit's exact check losses, whatever its bandwidth."""
        return float(self.reduce(_check_loss, coefs))

    @cached_property
    def _saturated_at_unit_scale(self) -> float:
        return self.saturated(1.0)


class InMemorySolverData(SolverData):
    """Rows that are all in memory.

    Attributes
    ----------
    design : Design
        The columns, less `shift`.
    outcome : Outcome
        For a loss of residuals, less its offset and its level.
    """

    def __init__(self, design: Design, outcome: Outcome, family: Family, intercept: bool) -> None:
        shift = np.zeros(design.shape[1])
        if is_centred(family, intercept):
            design, shift = design.recentred()
        self.outcome, level = levelled(outcome, family, intercept)
        has_offset = self.outcome.offset is not None
        super().__init__(family, intercept, n=design.shape[0], shift=shift, level=level, has_offset=has_offset)
        # A fold that works from cross products never needs its rows, so they are copied only on demand.
        self._parent_design = design
        self._rows_of_parent: Array | None = None

    @cached_property
    def design(self) -> Design:
        if self._rows_of_parent is None:
            return self._parent_design
        return self._parent_design.take(self._rows_of_parent)

    @cached_property
    def weights(self) -> Array:
        """The weights of the columns' moments, scaled to sum to one."""
        continued = self.outcome.continued
        if continued is None or continued.min() == 1:
            return self.outcome.weights / self.total
        # Splitting a subject's follow-up into several rows must not change how columns are standardized.
        first_episodes = self.outcome.weights * (1 - continued)
        return first_episodes / first_episodes.sum()

    def linear(self, coefs: Coefs) -> Array:
        """Return the linear predictors of coefficients on `design`, with shape (fits, outputs, n)."""
        return coefs.linear(self.design, self.outcome.offset)

    def without(self, rows: Array) -> Self:
        """Return the sample without some of `Outcome.copies`. Least squares only subtracts their cross products."""
        other = self._copy_without_caches()
        kept, other.outcome = self.outcome.rest(rows)
        other.n = len(kept)
        other._parent_design = self.design
        other._rows_of_parent = kept
        # Subtracting more than half of the rows would be slower than summing the rest, and less accurate.
        if self.sums is not None and len(rows) <= len(kept):
            removed, removed_outcome = self.outcome.part(rows)
            other.sums = self.sums.minus(cross_sums(self.design.take(removed), removed_outcome))
            other._subtraction_noise = self.moments.subtraction_noise(self.total, other.total)
        return other

    def changed(self, design: Design, shift: Array, restore: Restore) -> Self:
        other = super().changed(design, shift, restore)
        other._parent_design = design
        other._rows_of_parent = None
        return other

    def in_memory(self) -> Self:
        return self

    def reduce(
        self, function: Callable[..., Total], *args: object, join: Callable[[Total, Total], Total] | None = None
    ) -> Total:
        return function(self, *args)

    @property
    def n_held(self) -> int:
        return self.n

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.family, self.outcome)

    @cached_property
    def total(self) -> float:
        return float(self.outcome.weights.sum())

    @cached_property
    def start(self) -> Array:
        return self.family.start(self.outcome) if self.intercept else np.zeros(self.n_outputs)

    @cached_property
    def separable(self) -> bool:
        return self.family.classes(self.outcome) is not None

    @cached_property
    def levels(self) -> Array:
        none = np.zeros(0, np.int64)
        fewest = max(MIN_LEVELS, _MIN_SHARE_OF_LEVELS * self.p, (_CUBED_LEVELS_PER_ROW * self.n) ** (1 / 3))
        # Elimination needs an intercept to take up the centring, and one weight for each row.
        if self.p < fewest or not self.intercept or self.n_outputs > 1:
            return none
        columns = disjoint_columns(self._parent_design)
        return columns if len(columns) >= fewest else none

    @cached_property
    def sums(self) -> Sums | None:
        max_columns = min(max(self.n, _ALWAYS_GRAM_COLUMNS), FULL_GRAM_COLUMNS)
        if not self.family.quadratic or self.p > max_columns or len(self.levels):
            return None
        with np.errstate(over="ignore", invalid="ignore"):  # `variance` reports an overflow
            return cross_sums(self.design, self.outcome)

    @property
    def products(self) -> Array | None:
        return None if self.sums is None else self.sums.xx

    @cached_property
    def moments(self) -> ColumnMoments:
        if self.products is None:
            return MomentsFromRows(self.design, self.weights)
        return MomentsFromProducts(self.products, self.total)

    def stand_in(self, columns: Array) -> tuple[Design, Array]:
        return self.design, self.weights

    def null_curvature(self) -> float:
        with np.errstate(all="ignore"):
            curvature = self.family.curvature(self.outcome, self._null_predictor())
            return float(curvature.diagonal.sum())

    def null_squares(self) -> float:
        with np.errstate(all="ignore"):
            _, weighted = self.family.evaluate(self.outcome, self._null_predictor()[None])
            derivatives = weighted[0] / self.outcome.weights
        return float((derivatives**2).sum(axis=0) @ self.weights)

    def _null_predictor(self) -> Array:
        offset = np.zeros(self.n) if self.outcome.offset is None else self.outcome.offset
        return self.start[:, None] + offset

    def extremes(self, coefs: Coefs) -> Array:
        eta = coefs.linear(self.design)
        if self.family.symmetric:
            eta -= eta.mean(axis=1, keepdims=True)
        return np.array([eta.min(), eta.max()])

    def deviance(self, coefs: Coefs) -> float:
        with np.errstate(all="ignore"):
            losses, _ = self.family.evaluate(self.outcome, self.linear(coefs))
        return max(2 * float(losses[0]), 0.0)

    def pearson(self, coefs: Coefs) -> float:
        residuals = self.family.residuals(self.outcome, self.linear(coefs)[0], "pearson")
        return float((residuals**2).sum(axis=0) @ self.outcome.repeats)

    def saturated(self, scale: float) -> float:
        likelihood = self.family.likelihood
        return np.nan if likelihood is None else likelihood.saturated_loglike(self.outcome, scale)


def _check_loss(sample: InMemorySolverData, coefs: Coefs) -> Array:
    quantile = sample.family.quantile
    assert quantile is not None
    errors = (sample.linear(coefs)[0] - sample.outcome.y)[0]
    return (errors * ((errors > 0) - quantile.tau)) @ sample.outcome.weights
