"""The response and the weights of a model's rows, as a family holds them, and the checks that read them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, Self

import numpy as np

from penreg.arrays import Array
from penreg.errors import DataError, SizeError
from penreg.families.states import StateCoding

#: Folds, halves and transforms list every copy of a row that has a frequency weight. This many take 400 MB.
MAX_COPIES = 50_000_000
# How many values an error message shows.
_MAX_LISTED = 6


class ResponseLike(Protocol):
    """What a family reads of the left side of a formula."""

    @property
    def name(self) -> str:
        """How messages name the response."""

    @property
    def kind(self) -> str:
        """One of "numeric", "factor", "cbind" and "surv"."""

    @property
    def values(self) -> Array:
        """Numbers or a factor's codes, of shape (n,); for "cbind" and "surv", of shape (n, columns)."""

    @property
    def labels(self) -> Sequence[Any] | None:
        """The levels of a factor, or the names of the columns."""

    @property
    def ordered(self) -> bool:
        """Whether a factor's levels were given an order."""

    @property
    def states(self) -> StateCoding:
        """For "surv", what the last column stands for."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """Everything about the rows except the design, as the methods of a `Family` receive it.

    The last axis of each array runs over the rows.

    Parameters
    ----------
    y : ndarray of shape (outputs, n)
        The response. For counts of successes or classes, the proportions; for survival, the events.
    weights : ndarray of shape (n,)
        The weights of the loss: the user's, times `trials`.
    offset : ndarray of shape (1, n) or (outputs, n), optional
        A known part of the linear predictor.
    trials : ndarray of shape (n,), optional
        The total of each row's counts of successes and failures, or of classes.
    start, stop : ndarray of shape (n,), optional
        For survival: a row is at risk after its start, and up to its stop.
    strata : ndarray of shape (n,), optional
        For survival, the code of each row's stratum.
    labels : tuple, default ()
        The classes, or the names of several responses.
    counts : ndarray of shape (n,), optional
        Frequency weights: how many identical rows each stands for. They are part of `weights`.
    continued : ndarray of shape (n,), optional
        For survival, the share of each row that only continues an earlier one's follow-up.
    clusters : ndarray of shape (n,), optional
        The integer code of each row's cluster. All copies of a row are in it. A part of the rows keeps their codes.
    imputation : ndarray of shape (n,), optional
        The imputed table that each row is from. The tables follow one another, with the same subjects in each.
    n_imputations : int, default 1
        The number of those tables, by which `weights` are divided.
    groups : ndarray of shape (n,), optional
        With random effects, the code of the set of rows that each stays with in folds and halves.
    competing : ndarray of shape (n,), optional
        For competing risks, whether each row ended in an event of another cause than the one in `y`.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg.families import Gaussian, Outcome
    >>> outcome = Outcome(y=np.array([[1.0, 2.0, 4.0]]), weights=np.array([2.0, 1.0, 1.0]))
    >>> outcome.mean
    array([2.])
    >>> losses, gradients = Gaussian().evaluate(outcome, np.full((1, 1, 3), 2.0))
    >>> losses
    array([3.])
    """

    y: Array
    weights: Array
    offset: Array | None = None
    trials: Array | None = None
    start: Array | None = None
    stop: Array | None = None
    strata: Array | None = None
    labels: tuple[Any, ...] = ()
    counts: Array | None = None
    continued: Array | None = None
    clusters: Array | None = None
    imputation: Array | None = None
    n_imputations: int = 1
    groups: Array | None = None
    competing: Array | None = None

    @property
    def failed(self) -> Array:
        """For survival, whether each row ended in an event, of whichever cause."""
        return self.y[0] > 0 if self.competing is None else (self.y[0] > 0) | self.competing

    @property
    def repeats(self) -> Array:
        """How many rows each stands for: the frequency weights or else ones, shared among any imputed tables."""
        counts = np.ones(len(self.weights)) if self.counts is None else self.counts
        return counts if self.imputation is None else counts / self.n_imputations

    @property
    def row_weights(self) -> Array:
        """The weight of one copy of each row."""
        weights = self.weights if self.imputation is None else self.weights * self.n_imputations
        return weights if self.counts is None else weights / np.maximum(self.counts, 1)

    @cached_property
    def unweighted(self) -> bool:
        """Whether every weight is one."""
        return bool((self.weights == 1).all())

    @cached_property
    def mean(self) -> Array:
        """The weighted mean of each output's response."""
        return self.y @ self.weights / self.weights.sum()

    @property
    def kept_whole(self) -> Array | None:
        """A code for each set of rows that folds and halves do not part; None if each row stands alone."""
        return self.clusters if self.groups is None else self.groups

    @cached_property
    def cluster_codes(self) -> Array:
        """The `clusters`, numbered from zero without gaps. Without clusters, each row is its own."""
        if self.clusters is None:
            return np.arange(len(self.weights))
        occurs = np.bincount(self.clusters) > 0
        return (np.cumsum(occurs) - 1)[self.clusters]

    @cached_property
    def n_clusters(self) -> int:
        """The number of distinct `cluster_codes`."""
        return int(self.cluster_codes.max(initial=-1)) + 1

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """Where a family keeps what it derives from these rows alone."""
        return {}

    def cast(self, name: Literal["y", "weights"], like: Array) -> Array:
        """Convert an array to the precision of another, only once.

        Parameters
        ----------
        name : {"y", "weights"}
            The array to convert.
        like : ndarray
            An array of the precision that is wanted.

        Returns
        -------
        ndarray
            The converted array, which must not be changed.
        """
        key = (name, like.dtype)
        if key not in self.memo:
            self.memo[key] = getattr(self, name).astype(like.dtype, copy=False)
        return self.memo[key]

    def take(self, rows: Array | slice) -> Self:
        """Select some rows.

        Parameters
        ----------
        rows : ndarray or slice
            Positions, a mask or a slice.

        Returns
        -------
        Outcome
            That of those rows.
        """
        fields: dict[str, Any] = {}
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            fields[name] = value[..., rows] if isinstance(value, np.ndarray) else value
        return type(self)(**fields)

    def table(self, number: int) -> tuple[Array, Self]:
        """Select the rows of one imputed table.

        Parameters
        ----------
        number : int
            The table, from zero. Rows that were not imputed are all in the first.

        Returns
        -------
        rows : ndarray
            Their positions.
        outcome : Outcome
            Their outcome, with the weights that the table has alone.
        """
        if self.imputation is None:
            return np.arange(len(self.weights)), self
        rows = np.flatnonzero(self.imputation == number)
        table = self.take(rows)
        weights = table.weights * self.n_imputations
        return rows, dataclasses.replace(table, weights=weights, imputation=None, n_imputations=1)

    def copies(self) -> Array:
        """List the copies of the rows, so that resampling can separate them.

        Returns
        -------
        ndarray
            Each row's position, as often as its frequency weight says.
        """
        rows = np.arange(len(self.weights))
        if self.counts is None:
            return rows
        return repeat_rows(
            rows,
            self.counts,
            limited_by="resampling allows",
            way_out="Use a criterion, such as the default, which needs no resampling.",
        )

    def part(self, copies: Array) -> tuple[Array, Self]:
        """Select some copies of the rows.

        Parameters
        ----------
        copies : ndarray
            A part of what `copies` returns.

        Returns
        -------
        rows : ndarray
            The rows that those copies come from.
        outcome : Outcome
            Their outcome, with the numbers of copies as any frequency weights.
        """
        if self.counts is None:
            return copies, self.take(copies)
        return self._with_counts(np.bincount(copies, minlength=len(self.counts)))

    def rest(self, copies: Array) -> tuple[Array, Self]:
        """Select all but some copies of the rows.

        Parameters
        ----------
        copies : ndarray
            The part of what `copies` returns that is left out.

        Returns
        -------
        rows : ndarray
            The rows that the other copies come from.
        outcome : Outcome
            Their outcome, with the numbers of copies as any frequency weights.
        """
        if self.counts is None:
            is_kept = np.ones(len(self.weights), bool)
            is_kept[copies] = False
            return self.part(np.flatnonzero(is_kept))
        return self._with_counts(self.counts - np.bincount(copies, minlength=len(self.counts)))

    def _with_counts(self, counts: Array) -> tuple[Array, Self]:
        """Return the rows whose new frequency weight is not zero, and their outcome."""
        rows = np.flatnonzero(counts)
        weights = self.row_weights * counts / self.n_imputations
        recounted = dataclasses.replace(self, weights=weights, counts=counts.astype(float))
        return rows, recounted.take(rows)


def in_every_table(rows: Array, n_subjects: int, n_imputations: int) -> Array:
    """Return some rows of the first imputed table, and then the same subjects' rows in each of the others."""
    return (n_subjects * np.arange(n_imputations)[:, None] + rows).ravel()


def repeat_rows(rows: Array, counts: Array, limited_by: str, way_out: str) -> Array:
    """Return each row as often as its frequency weight says, or refuse beyond `MAX_COPIES`.

    `limited_by` and `way_out` complete the message of that refusal.
    """
    if counts.sum() > MAX_COPIES:
        raise SizeError(
            f"The frequency weights add up to {counts.sum():,.0f} rows, and {limited_by} {MAX_COPIES:,}. {way_out}"
        )
    return np.repeat(rows, counts.astype(np.int64))


def numeric_vector(response: ResponseLike, family: str) -> Array:
    """Return a response that must be one column of numbers or booleans, with shape (1, n)."""
    if response.kind == "numeric":
        return response.values[None, :]
    if response.kind == "cbind" and response.values.shape[1] == 1:
        return response.values.T

    if response.kind == "factor":
        labels = list(response.labels or ())
        if all(isinstance(label, bool | np.bool_) for label in labels):
            codes = response.values.astype(np.intp)
            return np.array(labels, dtype=float)[codes][None, :]
        problem = f'has the levels {listed(labels)}. Use family="binomial" or "multinomial", or convert it.'
    elif response.kind == "surv":
        problem = 'is a survival time. Use family="cox".'
    else:
        problem = 'has several columns. These suit family="gaussian", "binomial" or "multinomial".'
    raise DataError(f"The {family} family needs a numeric response, but {response.name} {problem}")


def class_codes(response: ResponseLike, labels: tuple[Any, ...] | None) -> tuple[Array, tuple[Any, ...]]:
    """Return the class of each row as a position, and the classes.

    The classes of a numeric response are the `labels` of an earlier fit, or else its sorted values.
    """
    if response.kind == "factor":
        return response.values.astype(np.intp), tuple(response.labels or ())
    if response.kind != "numeric":
        numeric_vector(response, "binomial or multinomial")  # raises, and names the family that would suit

    values = response.values
    levels = np.unique(values) if labels is None else np.array(labels, dtype=float)
    require(np.isin(values, levels), values, response.name, f"must be one of {listed(levels)}")
    codes = np.searchsorted(levels, values)
    # So that reports name a class 1 and not 1.0.
    if (levels == np.round(levels)).all():
        levels = levels.astype(int)
    return codes, tuple(levels.tolist())


def counts_outcome(response: ResponseLike, weights: Array) -> Outcome:
    """Return the proportions of a response that counts each class in a column."""
    counts = response.values.T
    require(counts >= 0, counts, response.name, "must be counts of zero or more")
    trials = counts.sum(axis=0)
    # A row with no trials gets a weight of zero.
    proportions = counts / np.where(trials > 0, trials, 1.0)
    return Outcome(proportions, weights * trials, trials=trials, labels=tuple(response.labels or ()))


def require(holds: Array, values: Array, name: str, rule: str) -> None:
    """Raise, with examples, if a rule fails for any value of a response."""
    if not holds.all():
        wrong = values[~holds]
        raise DataError(f"{name} {rule}, but {wrong.size:,} of its values are not: {listed(np.unique(wrong))}.")


def listed(values: Sequence[Any] | Array) -> str:
    """Show the first few of some values."""
    shown = [repr(value.item() if isinstance(value, np.generic) else value) for value in values[:_MAX_LISTED]]
    if len(values) > _MAX_LISTED:
        shown.append("...")
    return ", ".join(shown)
