"""Resamples on which a whole analysis is repeated: the folds of a cross-validation, or draws of the bootstrap.

What is dealt out or drawn is a *unit*: a set of rows that are not independent of one another, such as a cluster or the
imputations of one subject. Without such sets each row is a unit, and so is each copy of a row with a frequency weight.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from penreg.arrays import Array, Ragged
from penreg.caching import cached_property
from penreg.data.model_data import InMemoryModelData
from penreg.data.units import joined
from penreg.design import Design
from penreg.errors import DataError, check_count
from penreg.selection.cross_validation import CV
from penreg.selection.folds import Splitter, assign_group_folds
from penreg.selection.rule import Rule


class Resample(NamedTuple):
    """The copies of rows to fit, and those that the fit does not see, as positions in `Units.rows`.

    Attributes
    ----------
    train : ndarray
        In increasing order. The bootstrap lists a copy as often as it drew it.
    held_out : ndarray
    draws : ndarray or None
        For the bootstrap, which draw brought each entry of `train`.
    """

    train: Array
    held_out: Array
    draws: Array | None = None


class Fold(NamedTuple):
    """One of the `n_folds` parts into which a `seed` divides the units."""

    number: int
    n_folds: int
    seed: int


class Units:
    """The independent units of a model's rows.

    Attributes
    ----------
    rows : ndarray of shape (copies,)
        Each row's position, as often as its frequency weight says.
    subjects : ndarray of shape (copies,)
        A number for each, which only its versions in other imputed tables share.
    codes : ndarray of shape (copies,)
        The unit of each, numbered from zero.
    count : int
    grouped : bool
        Whether a unit may have several rows.
    """

    def __init__(self, dataset: InMemoryModelData) -> None:
        outcome = dataset.outcome
        given = dataset.extra("groups")
        # Groups that the user gave take the place of a random effect's.
        possible = [outcome.kept_whole] if given is None else [outcome.clusters, given]
        labellings = [labels for labels in possible if labels is not None]
        self.rows = outcome.copies()
        self.subjects = np.arange(len(self.rows)) % (len(self.rows) // outcome.n_imputations)
        self.grouped = bool(labellings) or outcome.n_imputations > 1
        self.codes = joined(labellings)[self.rows] if labellings else self.subjects
        self.count = int(self.codes.max()) + 1
        classes = dataset.family.classes(outcome)
        self._classes = None if classes is None else classes[self.rows]
        # Ordered classes share their slopes, so a fit can do without some of them.
        self._needs_every_class = dataset.family.ordered is None

    @cached_property
    def _members(self) -> Ragged:
        return Ragged.from_labels(self.codes, self.count)

    def contain(self, design: Design) -> bool:
        """Tell whether each column of a sparse design on the model's rows is zero outside of one unit."""
        entries = scipy.sparse.coo_array(design.take(self.rows).explicit())
        n_pairs = len(np.unique(entries.col.astype(np.int64) * self.count + self.codes[entries.row]))
        return n_pairs == len(np.unique(entries.col))

    def count_folds(self, folds: int) -> int:
        """Check the ``folds=`` option. With fewer units than folds, each unit is one."""
        if self.count < 2:
            raise DataError("The rows form a single group, so none can be held out.")
        return min(check_count("folds", folds, 2), self.count)

    def without(self, fold: Fold) -> Resample:
        """Return the resample that holds out one fold. Units stay whole, and the folds balance any classes."""
        is_held_out = assign_group_folds(self.codes, fold.n_folds, fold.seed, self._classes) == fold.number
        times_drawn = np.ones(self.count, np.int64)
        times_drawn[self.codes[is_held_out]] = 0
        is_fitted = self._with_every_class(times_drawn)[self.codes] > 0
        return Resample(np.flatnonzero(is_fitted), np.flatnonzero(~is_fitted))

    def bootstrap(self, seed: int) -> Resample:
        """Draw as many units as there are, with replacement."""
        drawn = np.random.default_rng(seed).integers(self.count, size=self.count)
        times_drawn = self._with_every_class(np.bincount(drawn, minlength=self.count))
        members = self._members.take(np.repeat(np.arange(self.count), times_drawn))
        draws = np.repeat(np.arange(len(members.sizes)), members.sizes)
        # The rows keep their order, which imputed tables and splitters for time series rely on.
        order = np.argsort(members.values, kind="stable")
        return Resample(members.values[order], np.flatnonzero(times_drawn[self.codes] == 0), draws[order])

    def _with_every_class(self, times_drawn: Array) -> Array:
        """Add a unit of each class that was not drawn, as a model cannot be fitted to a class that has no row."""
        if self._classes is None or not self._needs_every_class:
            return times_drawn
        times_drawn = times_drawn.copy()
        drawn_by_class = np.bincount(self._classes, times_drawn[self.codes])
        for absent in np.flatnonzero(drawn_by_class == 0):
            times_drawn[self.codes[self._classes == absent][:1]] = 1
        return times_drawn


def repeat_seeds(seed: int, count: int) -> list[int]:
    """Return a seed for each repeat. Unlike consecutive numbers, they share none with those of the next `seed`."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()


def folds_of(n_folds: int, repeats: int, seed: int) -> list[Fold]:
    """List the folds of one repeat after another."""
    return [Fold(number, n_folds, each) for each in repeat_seeds(seed, repeats) for number in range(n_folds)]


def keeping_copies_together(rule: Rule, originals: Array, groups: Array) -> Rule:
    """Return a rule whose folds do not part the rows that the bootstrap made of one original.

    Otherwise a fit would be scored on rows that it has seen, and the rule would choose too small a lam.
    `originals` has a code for each row, and `groups` the labels that folds keep whole, which copies share.
    """
    if not isinstance(rule, CV) or "folds" in rule.extras():
        return rule  # Given folds came along with the rows.
    if hasattr(rule.folds, "get_n_splits"):
        return replace(rule, folds=_SplitterOfOriginals(rule.folds, originals))
    n_groups = len(np.unique(groups))
    return replace(rule, folds=min(rule.folds, n_groups), groups=groups)


@dataclass(frozen=True, eq=False)
class _SplitterOfOriginals:
    """A splitter that sees each original row once, and sends all its copies the same way."""

    splitter: Splitter
    originals: Array

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return sum(1 for _ in self.split(X, y, groups))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterable[tuple[Array, Array]]:
        _, first, codes = np.unique(self.originals, return_index=True, return_inverse=True)
        first_groups = None if groups is None else groups[first]
        for train, test in self.splitter.split(X[first], y[first], first_groups):
            yield np.flatnonzero(np.isin(codes, train)), np.flatnonzero(np.isin(codes, test))
