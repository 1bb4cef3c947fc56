"""A `SolverData` for a Dask DataFrame: every look at the rows is one pass, which sums over chunks in memory."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, NoReturn, Self

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.dask.lockstep import in_lockstep
from penreg.dask.passes import CHUNK_ROWS, add, refuse_rows
from penreg.dask.rows import Chunk, ChunkStream, RowSummary, Source, Step
from penreg.design import Dense, Design, Sparse, Stacked
from penreg.families import Family, Outcome
from penreg.families.tally import Tally
from penreg.solvers.centring import is_centred, levelled, without_level
from penreg.solvers.coefs import Coefs
from penreg.solvers.coordinates import SLOPES
from penreg.solvers.known_points import KnownPoints
from penreg.solvers.moments import ColumnMoments, MomentsFromProducts, Sums, cross_sums
from penreg.solvers.solver_data import InMemorySolverData, Restore, SolverData, Total
from penreg.solvers.summed_loss import known_deviance
from penreg.solvers.whitening import Unmix


class DaskSolverData(SolverData):
    """Rows that are read a chunk at a time.

    It keeps the cross products of all columns, so that scales and covariances cost no further pass.

    Parameters
    ----------
    rows : ChunkStream
        With the user's columns and response.
    summary : RowSummary
        Of those rows.
    intercept : bool

    Attributes
    ----------
    rows : ChunkStream
        With the columns shifted, and the response levelled, as in any sample.
    """

    def __init__(self, rows: ChunkStream, summary: RowSummary, intercept: bool) -> None:
        # One row that stands for all gives the shift, the level, the total weight and the start.
        family = summary.family
        shift = np.zeros(len(summary.shift))
        if is_centred(family, intercept):
            _, shift = Dense(summary.shift[None]).recentred()
        self._mean_row, level = levelled(summary.mean_row, family, intercept)
        has_offset = self._mean_row.offset is not None
        super().__init__(family, intercept, n=summary.n, shift=shift, level=level, has_offset=has_offset)
        self._summary = summary
        self._level = level

        if family.of_residuals:
            rows = rows.then(partial(_chunk_without_level, level))
        shifted = np.flatnonzero(shift)
        if len(shifted):
            identity = scipy.sparse.eye_array(len(shifted), format="csr")
            rows = rows.then(_Replacement(columns=shifted, sources=shifted, origin=shift[shifted], mixing=identity))
        self.rows = rows

    # Related samples

    def part(self, step: Step, summary: RowSummary, others: Sums | None) -> Self:
        """Return the sample of the rows that a step keeps.

        `summary` describes those rows. If the cross products of the `others` are given, they are subtracted from
        this sample's, which saves a pass.
        """
        part = self._copy_without_caches()
        part.rows = self.rows.then(step)
        part.n = summary.n
        part._summary = summary
        part._mean_row = without_level(summary.mean_row, self._level) if self.family.of_residuals else summary.mean_row
        if others is not None:
            part._cross_sums = self._cross_sums.minus(others)
            part._subtraction_noise = self.moments.subtraction_noise(self.total, part.total)
        return part

    def changed(self, design: Design, shift: Array, restore: Restore) -> Self:
        """`design` holds only the rows of `stand_in`, so each chunk derives its new columns from the mixing."""
        assert isinstance(restore, Unmix)
        mixing = restore.mixing
        replaced = np.flatnonzero(abs(mixing - scipy.sparse.eye_array(self.p)).sum(axis=1))
        sources = np.unique(mixing[replaced].indices)
        step = _Replacement(
            columns=replaced, sources=sources, origin=self.column_centres[sources], mixing=mixing[replaced][:, sources]
        )
        other = super().changed(design, shift, restore)
        other.rows = self.rows.then(step)
        return other

    def together(self, tasks: Sequence[Callable[[SolverData], Total]]) -> list[Total]:
        known_points = KnownPoints.of(self)

        def run(task: Callable[[SolverData], Total], source: Source) -> Total:
            view = copy.copy(self)
            view.rows = ChunkStream(source, self.rows.steps)
            # Anything else in the memo may hold a sample, whose source is not this task's or does not outlive it.
            view.memo = {KnownPoints: known_points}
            view.known_aliases = dict(self.known_aliases)
            return task(view)

        return in_lockstep(self.rows.source, [partial(run, task) for task in tasks])

    # What the summary tells

    def in_memory(self) -> NoReturn:
        refuse_rows()

    @property
    def n_held(self) -> int:
        return min(self.n, CHUNK_ROWS)

    @property
    def tally(self) -> Tally:
        return self._summary.tally

    @property
    def separable(self) -> bool:
        return self._summary.separable

    @cached_property
    def total(self) -> float:
        return float(self._mean_row.weights[0])

    @cached_property
    def start(self) -> Array:
        return self.family.start(self._mean_row) if self.intercept else np.zeros(self.n_outputs)

    # What the cross products tell, after one pass

    @cached_property
    def _cross_sums(self) -> Sums:
        if self.family.quadratic:
            return self.rows.reduce(_chunk_sums)
        # Any fit of a GLM needs the null sums next. They do not depend on the centres, which are not yet known.
        whole = self._whole_sample(centre=np.zeros(self.layout.n_places))
        sums, self._null_sums = self.rows.reduce(
            lambda chunk: (_chunk_sums(chunk), _NullSums.of(_ChunkSolverData(chunk, whole)))
        )
        return sums

    @property
    def sums(self) -> Sums | None:
        return self._cross_sums if self.family.quadratic else None

    @property
    def products(self) -> Array:
        return self._cross_sums.xx

    @cached_property
    def moments(self) -> ColumnMoments:
        return MomentsFromProducts(self.products, self.total)

    # What takes a pass of its own

    def reduce(
        self, function: Callable[..., Total], *args: object, join: Callable[[Total, Total], Total] | None = None
    ) -> Total:
        whole = self._whole_sample(self.centre)
        return self.rows.reduce(lambda chunk: function(_ChunkSolverData(chunk, whole), *args), join or add)

    def _whole_sample(self, centre: Array) -> _WholeSample:
        return _WholeSample(
            family=self.family,
            total=self.total,
            start=self.start,
            mean_response=self._mean_row.mean,
            centre=centre,
        )

    def stand_in(self, columns: Array) -> tuple[Design, Array]:
        """Return the rows of the columns' QR factor, which keep digits that the cross products have lost."""
        # Factoring the ones first leaves, in the rest of R, the factor of the exactly centred columns.
        factor = self.reduce(_qr_factor, columns, join=_join_qr_factors)[SLOPES, SLOPES]
        # With its negative below it, the factor has means of zero.
        values = np.vstack([factor, -factor]) * np.sqrt(len(factor)) + self.mean[columns]
        n_rows = len(values)
        others = np.setdiff1d(np.arange(self.p), columns)
        zeros = Sparse(scipy.sparse.csc_array((n_rows, len(others))))
        return Stacked([Dense(values), zeros], [columns, others]), np.full(n_rows, 1 / n_rows)

    @cached_property
    def _null_sums(self) -> _NullSums:
        return self.reduce(_NullSums.of)

    def null_curvature(self) -> float:
        return self._null_sums.curvature

    def null_squares(self) -> float:
        return self._null_sums.squares

    def extremes(self, coefs: Coefs) -> Array:
        return self.reduce(InMemorySolverData.extremes, coefs, join=_join_extremes)

    def deviance(self, coefs: Coefs) -> float:
        known = None if self.family.quadratic else known_deviance(self, coefs)
        return self.reduce(InMemorySolverData.deviance, coefs) if known is None else known

    def pearson(self, coefs: Coefs) -> float:
        return self.reduce(InMemorySolverData.pearson, coefs)

    def saturated(self, scale: float) -> float:
        if self.family.likelihood is None:
            return np.nan
        if scale == 1 and not self.family.free_scale:
            return self._null_sums.saturated
        if self.family.quadratic and scale != 1:
            # A normal likelihood depends on its variance in closed form, so one pass serves a whole path.
            n_values = self.tally.nobs * self.n_outputs
            return self._saturated_at_unit_scale - n_values * float(np.log(scale)) / 2
        return self.reduce(InMemorySolverData.saturated, scale)


class _WholeSample(NamedTuple):
    """What a chunk takes from the whole sample, so that the chunks' results add up to the whole's."""

    family: Family
    total: float
    start: Array
    mean_response: Array
    centre: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class _ChunkOutcome(Outcome):
    """A chunk's outcome, with the mean response of all rows. Its own may lie on a boundary, as when it is all zeros."""

    whole: _WholeSample

    @cached_property
    def mean(self) -> Array:
        return self.whole.mean_response


class _ChunkSolverData(InMemorySolverData):
    """One chunk as a sample, whose results are its share of those of the whole."""

    def __init__(self, chunk: Chunk, whole: _WholeSample) -> None:
        fields = {field.name: getattr(chunk.outcome, field.name) for field in dataclasses.fields(Outcome)}
        # The chunk is shifted and levelled already. With no intercept, it is not moved again by means of its own.
        super().__init__(chunk.design, _ChunkOutcome(**fields, whole=whole), whole.family, intercept=False)
        self._whole = whole

    @cached_property
    def total(self) -> float:
        return self._whole.total

    @cached_property
    def start(self) -> Array:
        return self._whole.start

    @cached_property
    def centre(self) -> Array:
        return self._whole.centre


class _NullSums(NamedTuple):
    """Sums that need no fit, and share a pass. The saturated log-likelihood is NaN unless the scale is fixed."""

    curvature: float
    squares: float
    saturated: float

    @classmethod
    def of(cls, chunk: InMemorySolverData) -> _NullSums:
        saturated = np.nan if chunk.family.free_scale else chunk.saturated(1.0)
        return cls(chunk.null_curvature(), chunk.null_squares(), saturated)


@dataclass(frozen=True, eq=False)
class _Replacement:
    """A step that puts ``(X[:, sources] - origin) @ mixing.T`` in place of some columns."""

    columns: Array
    sources: Array
    origin: Array
    mixing: scipy.sparse.csr_array

    def __call__(self, chunk: Chunk) -> Chunk:
        design = chunk.design
        moved = design.select(self.sources).toarray() - self.origin
        values = (self.mixing @ moved.T).T
        others = np.setdiff1d(np.arange(design.shape[1]), self.columns)
        return chunk._replace(design=Stacked([design.subset(others), Dense(values)], [others, self.columns]))


def _chunk_without_level(level: Array, chunk: Chunk) -> Chunk:
    return chunk._replace(outcome=without_level(chunk.outcome, level))


def _chunk_sums(chunk: Chunk) -> Sums:
    return cross_sums(chunk.design, chunk.outcome)


def _qr_factor(chunk: InMemorySolverData, columns: Array) -> Array:
    """Return the triangular factor R of a chunk's ones and some centred columns, weighted."""
    centred = chunk.design.select(columns).toarray() - chunk.column_centres[columns]
    weighted = np.column_stack([np.ones(chunk.n), centred]) * np.sqrt(chunk.weights)[:, None]
    return np.asarray(np.linalg.qr(weighted, "r"))


def _join_qr_factors(first: Array, second: Array) -> Array:
    """Return the factor of two sets of rows together, which is the factor of their factors, stacked."""
    return np.asarray(np.linalg.qr(np.vstack([first, second]), "r"))


def _join_extremes(first: Array, second: Array) -> Array:
    both = np.concatenate([first, second])
    return np.array([both.min(), both.max()])
