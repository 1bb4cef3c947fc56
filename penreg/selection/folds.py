"""From the ways in which users describe folds to splits of the rows."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array, Ragged
from penreg.data.columns import align, convert
from penreg.data.values import as_factor
from penreg.errors import ArgumentError, DataError
from penreg.families.outcome import in_every_table

#: The fold of a row that is never held out.
ALWAYS_TRAIN = -1


class Splitter(Protocol):
    """A cross-validator of scikit-learn's."""

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int: ...
    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterable[tuple[Array, Array]]: ...


class Split(NamedTuple):
    """The rows to score on, and all rows that the fit must not see. These differ only under a splitter."""

    test: Array
    unseen: Array


class SplittableRows(NamedTuple):
    """What must be known of some rows in order to split them.

    Attributes
    ----------
    copies : ndarray
        Each row's position, as often as its frequency weight says. Drawn folds part a row's copies.
    target : ndarray of shape (n,)
        What a splitter gets as y.
    read_labels : callable
        Takes a role, "folds" or "groups", and what the user gave for it. Returns a label for each row.
    classes : ndarray of shape (n,), optional
        What drawn folds should balance.
    interleave : callable, optional
        Takes a count, and returns each row's fold or `ALWAYS_TRAIN`. It replaces the draw where rows have neighbours.
    clusters : ndarray of shape (n,), optional
        What drawn folds keep whole, and a splitter gets as groups, unless the plan has groups of its own.
    n_imputations : int
        The number of imputed tables. The other fields describe the first, and the rest are split as it is.
    """

    copies: Array
    target: Array
    read_labels: Callable[[str, Any], Array]
    classes: Array | None = None
    interleave: Callable[[int], Array] | None = None
    clusters: Array | None = None
    n_imputations: int = 1


@dataclass(frozen=True, eq=False)
class FoldPlan:
    """How to split the rows, and how to score each split. `penreg.selection.CV` describes the fields."""

    folds: Any
    seed: int
    repeats: int
    groups: Any
    stratify: bool
    metric: str | None
    n_jobs: int | None
    tol: float | None

    @property
    def count(self) -> int | None:
        """The number of folds, if they are to be drawn."""
        return int(self.folds) if isinstance(self.folds, numbers.Integral) else None

    @property
    def splitter(self) -> Splitter | None:
        """The splitter, if that is how the folds were given."""
        return self.folds if hasattr(self.folds, "get_n_splits") else None

    @property
    def seeds(self) -> range:
        """A seed for each repeat."""
        return range(self.seed, self.seed + self.repeats)

    def labels(self) -> dict[str, Any]:
        """Return the labels for the rows that the plan needs, by role."""
        labels = {}
        if self.count is None and self.splitter is None:
            labels["folds"] = self.folds
        if self.groups is not None:
            labels["groups"] = self.groups
        return labels

    def splits(self, rows: SplittableRows) -> list[Split]:
        """Return the splits of all repeats, as positions of rows; a row appears once for each of its copies."""
        splits = self._splits_of_table(rows)
        if rows.n_imputations == 1:
            return splits
        n_subjects = len(rows.target)
        return [Split._make(in_every_table(part, n_subjects, rows.n_imputations) for part in split) for split in splits]

    def _splits_of_table(self, rows: SplittableRows) -> list[Split]:
        labels = {role: rows.read_labels(role, given) for role, given in self.labels().items()}
        groups = labels.get("groups", rows.clusters)
        if self.splitter is not None:
            return _from_splitter(self.splitter, rows, groups)
        if self.count is None:
            divisions = [labels["folds"][rows.copies]]
        elif rows.interleave is not None and groups is None:
            return self._interleaved(rows.interleave(self.count))
        else:
            divisions = self._draw(self.count, rows, groups)
        splits = [split for folds in divisions for split in splits_of(folds)]
        return [Split(rows.copies[split.test], rows.copies[split.unseen]) for split in splits]

    def _interleaved(self, folds: Array) -> list[Split]:
        if self.repeats > 1:
            raise ArgumentError("A signal's folds are interleaved, so they have no repeats. Pass fold ids.")
        return [split for split in splits_of(folds) if folds[split.test[0]] != ALWAYS_TRAIN]

    def _draw(self, count: int, rows: SplittableRows, groups: Array | None) -> list[Array]:
        """Return the fold of each copy of a row, for each repeat."""
        strata = None
        if self.stratify and rows.classes is not None:
            strata = rows.classes[rows.copies]
        if groups is None:
            _check_enough(count, len(rows.copies), "rows")
            return [assign_folds(len(rows.copies), count, seed, strata) for seed in self.seeds]
        groups = groups[rows.copies]
        n_groups = len(np.unique(groups))
        if self.groups is None:
            # With fewer clusters than folds, each is left out in turn.
            count = min(count, n_groups)
        _check_enough(count, n_groups, "groups")
        return [assign_group_folds(groups, count, seed, strata) for seed in self.seeds]


def _from_splitter(splitter: Splitter, rows: SplittableRows, groups: Array | None) -> list[Split]:
    no_columns = np.zeros((len(rows.target), 1))  # splitters read only the length of X
    copies = rows.copies
    return [
        Split(test=copies[np.isin(copies, test)], unseen=copies[~np.isin(copies, train)])
        for train, test in splitter.split(no_columns, rows.target, groups)
    ]


def _check_enough(n_folds: int, n_units: int, units: str) -> None:
    if n_folds > n_units:
        raise ArgumentError(f"folds={n_folds} exceeds the {n_units:,} {units}.")


def read_given_labels(index: pd.Index, kept: Array | slice, role: str, given: ArrayLike) -> Array:
    """Return a code for each kept row, from labels for all rows of data that has no columns to name."""
    if isinstance(given, str):
        raise ArgumentError(f"{role}={given!r} names a column, which only a regression can look up. Pass the values.")
    if np.ndim(given) > 1:
        given = np.ravel(given)  # in the shape of an image
    aligned = align(given, index, len(index), role)
    codes = as_factor(convert(aligned, role)).codes[kept]
    if (codes < 0).any():
        raise DataError(f"{role} has missing values. Every row needs a label.")
    return codes


def splits_of(folds: ArrayLike) -> list[Split]:
    """Return one split for each distinct label."""
    labels, codes = np.unique(folds, return_inverse=True)
    if len(labels) < 2:
        raise ArgumentError("folds puts every row in one fold, and cross-validation needs two or more.")
    members = Ragged.from_labels(codes, len(labels))
    return [Split(members.at(fold), members.at(fold)) for fold in range(len(labels))]


def assign_folds(n: int, n_folds: int, seed: int, strata: Array | None = None) -> Array:
    """Return a random fold for each row. Folds differ in size by at most one, within each stratum too."""
    order = np.random.default_rng(seed).permutation(n)
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    # Deal the rows out in that order, like cards.
    folds = np.empty(n, np.int64)
    folds[order] = np.arange(n) % n_folds
    return folds


def assign_group_folds(groups: Array, n_folds: int, seed: int, strata: Array | None = None) -> Array:
    """Return a random fold for each row that keeps groups whole; a group counts as its rarest stratum."""
    labels, codes = np.unique(groups, return_inverse=True)
    group_strata = None
    if strata is not None:
        commonest_first = np.argsort(-np.bincount(strata))
        rarity = np.argsort(commonest_first)
        group_strata = np.zeros(len(labels), np.int64)
        np.maximum.at(group_strata, codes, rarity[strata])
    return assign_folds(len(labels), n_folds, seed, group_strata)[codes]
