"""A model frame as a family reads it: the last step from the caller's data to the solvers.

`ModelData` is the interface, and has two implementations: `InMemoryModelData`, and `penreg.dask.DaskModelData` for
rows that stay in their partitions. The first is in this file because the interface itself returns it.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np

from penreg.arrays import Array
from penreg.data.episodes import continued_shares
from penreg.data.frame import Frame, ModelFrame
from penreg.data.outcome import check_outcome, read_outcome
from penreg.data.values import Level
from penreg.design import Design
from penreg.design.base import probe_rows, row_chunks
from penreg.errors import DataError
from penreg.families import Family, Outcome
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import InMemorySolverData, SolverData

#: Without an intercept, a column's range must be at least this share of its size. At that share its variance is
#: under 1e-10 of its mean square, and keeps only about five digits in a Gram matrix.
_MIN_RELATIVE_RANGE = 2e-5
#: A column whose range is under this share of its size is a constant with rounding errors, which is harmless.
_ROUNDING = 1e-14


class ModelData(ABC):
    """A model's complete rows as its family reads them, in memory or in partitions.

    Fitting, and tuning by a criterion, go through `sample` and so work on both kinds. Code that needs the rows
    themselves, such as resampling, asks for `in_memory`.

    Attributes
    ----------
    frame : Frame
        The design with its response, weights and offset.
    family : Family
    labels : tuple
        The classes, or the names of several responses.
    frequency : bool
        Whether the weights count rows.
    intercept : bool
        Whether the model asks for an intercept.
    """

    def __init__(self, frame: Frame, family: Family, labels: tuple[Level, ...], frequency: bool) -> None:
        self.frame = frame
        self.family = family
        self.labels = labels
        self.frequency = frequency
        self.intercept = frame.spec.intercept

    @abstractmethod
    def in_memory(self) -> InMemoryModelData:
        """Return the rows themselves, or refuse if they are not all in memory."""

    @property
    @abstractmethod
    def sample(self) -> SolverData:
        """The rows of positive weight, prepared for solving."""

    @property
    @abstractmethod
    def n_zero_weight(self) -> int:
        """How many complete rows have a weight of zero."""

    @property
    def clustered(self) -> bool:
        """Whether the rows come in clusters."""
        return self.n_clusters is not None

    @property
    def n_clusters(self) -> int | None:
        """How many clusters the rows used come in, if they do."""
        return None

    @abstractmethod
    def with_family(self, family: Family) -> ModelData:
        """Return the same rows under another family."""

    def like(self, new: Any, endog: Any = None, offset: Any = None) -> ModelData:
        """Return new data with its response, coded as this is, so that fits can be scored on it.

        `endog` is the response for a model that has no formula, and `offset` takes the place of the model's own.
        """
        frame = self.frame.spec.apply(new, response=True, endog=endog, offset=offset)
        if not len(frame.rows):
            raise DataError("The new data has no complete row.")
        return InMemoryModelData(frame, self.family, self.labels, self.frequency)

    def centres(self, coefs: Coefs) -> Array:
        """Return, for each fit, the linear predictor to which its predictions are relative.

        It is zero, except in a survival model, whose hazards are relative to that of the mean row.
        """
        n_fits = len(coefs.slopes)
        return np.zeros(n_fits)

    def thresholds(self, coefs: Coefs, for_new_rows: bool = False) -> Array | None:
        """Return the `best_thresholds` of some fits to all rows."""
        if self.family.ordered is None:
            return None
        rows = self.in_memory()
        return best_thresholds(self.family, rows.design, rows.outcome, coefs, for_new_rows)

    def predicting(self, coefs: Coefs, unseen: Array | None = None) -> Coefs:
        """Return some fits as metrics take them, which for ordered classes is with an intercept for each threshold.

        `unseen` are the copies of rows that the fits were made without.
        """
        if self.family.ordered is None:
            return coefs
        rows = self.in_memory()
        design = rows.design
        outcome = rows.outcome
        if unseen is not None:
            kept, outcome = outcome.rest(unseen)
            design = design.take(kept)
        thresholds = best_thresholds(self.family, design, outcome, coefs, for_new_rows=True)
        assert thresholds is not None
        return coefs._replace(intercepts=-thresholds)


class InMemoryModelData(ModelData):
    """The rows of a model frame, with their outcome.

    Rows of zero weight stay in `frame` and `whole`, so that they get fitted values, but no solver sees them.

    Parameters
    ----------
    frame : ModelFrame
    family : Family
    labels : tuple, optional
        The `labels` of the training data, if this is new data.
    frequency : bool, default False
        Whether the weights count rows.

    Attributes
    ----------
    whole : Outcome
        The outcome of all of the frame's rows.
    used : ndarray or None
        The positions in the frame of the rows of positive weight, or None if all have one.
    design : Design
        The columns of the rows used.
    outcome : Outcome
        The outcome of the rows used.
    """

    frame: ModelFrame

    #: Whether a subject whose follow-up is cut into episodes counts once in the columns' SDs.
    joins_episodes = True

    def __init__(
        self, frame: ModelFrame, family: Family, labels: tuple[Level, ...] | None = None, frequency: bool = False
    ) -> None:
        self.whole = read_outcome(frame, family, labels, frequency)
        super().__init__(frame, family, self.whole.labels, frequency)
        self.used: Array | None = None
        self.design: Design = frame.design
        self.outcome: Outcome = self.whole
        if not self.whole.weights.all():
            self.used = np.flatnonzero(self.whole.weights)
            self.design = frame.design.take(self.used)
            self.outcome = self.whole.take(self.used)
        check_outcome(self.outcome, family, str(frame.spec.response_name), training=labels is None)

    def in_memory(self) -> Self:
        return self

    @cached_property
    def sample(self) -> InMemorySolverData:
        # A loss that has no intercept at all ignores shifts, so its columns can always be centred.
        if self.family.has_intercept and not self.intercept:
            _check_uncentred_columns(self.design)
        outcome = self.outcome
        continued = continued_shares(self.design, outcome) if self.joins_episodes else None
        if continued is not None:
            outcome = dataclasses.replace(outcome, continued=continued)
        return InMemorySolverData(self.design, outcome, self.family, self.intercept)

    @property
    def n_zero_weight(self) -> int:
        return (len(self.whole.weights) - len(self.outcome.weights)) // self.frame.n_imputations

    @property
    def n_clusters(self) -> int | None:
        return None if self.outcome.clusters is None else self.outcome.n_clusters

    def with_family(self, family: Family) -> Self:
        return type(self)(self.frame, family, frequency=self.frequency)

    def centres(self, coefs: Coefs) -> Array:
        if not self.family.survival:
            return super().centres(coefs)
        sample = self.sample
        column_means = sample.mean + sample.shift
        # A survival model has one output.
        centres = coefs.slopes[:, 0] @ column_means[coefs.columns]
        if self.outcome.offset is None:
            return centres
        mean_offset = self.outcome.offset[0] @ sample.weights
        return centres + mean_offset

    def extra(self, role: str) -> Array | None:
        """Return the labels that came with the rows used, such as their folds; None if that role was not given."""
        labels = self.frame.extras.get(role)
        if labels is None or self.used is None:
            return labels
        return labels[self.used]


def best_thresholds(
    family: Family, design: Design, outcome: Outcome, coefs: Coefs, for_new_rows: bool = False
) -> Array | None:
    """Return each fit's thresholds between all classes on its training rows; None unless classes are ordered.

    With `for_new_rows`, a class that those rows lack keeps a small probability.
    """
    if family.ordered is None:
        return None
    ranked = family.ordered.ranked(outcome)
    parts = []
    for fits in row_chunks(len(coefs.slopes), len(outcome.weights)):
        eta = coefs.take(fits).linear(design, outcome.offset)[:, 0]
        parts.append(ranked.for_new_rows(eta) if for_new_rows else ranked.between_all(ranked.best(eta)))
    return np.vstack(parts)


def _check_uncentred_columns(design: Design) -> None:
    """Refuse a column that barely varies for its size, in a model that has no intercept to absorb its mean."""
    probe = design.take(probe_rows(design.shape[0])).toarray()
    ranges = np.ptp(probe, axis=0)
    sizes = np.abs(probe[0])
    is_unresolved = (ranges > _ROUNDING * sizes) & (ranges < _MIN_RELATIVE_RANGE * sizes)
    if is_unresolved.any():
        raise DataError(
            f"Column {np.argmax(is_unresolved) + 1} of the design varies by under {_MIN_RELATIVE_RANGE:.3%} of its "
            "size, which a model with no intercept cannot resolve. Keep the intercept, or subtract a constant from "
            "the column."
        )
