"""Assigning rows to folds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array, Ragged
from penreg.errors import ArgumentError


class Split(NamedTuple):
    """The rows to score on, and all rows that the fit must not see."""

    test: Array
    unseen: Array


def splits_of(folds: Any) -> list[Split]:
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
    folds = np.empty(n, np.int64)
    folds[order] = np.arange(n) % n_folds
    return folds


def assign_group_folds(groups: Array, n_folds: int, seed: int, strata: Array | None = None) -> Array:
    """Return a random fold for each row that keeps groups whole; a group counts as its rarest stratum."""
    labels, codes = np.unique(groups, return_inverse=True)
    by_group = None
    if strata is not None:
        by_group = np.zeros(len(labels), np.int64)
        np.maximum.at(by_group, codes, np.argsort(np.argsort(-np.bincount(strata)))[strata])
    return assign_folds(len(labels), n_folds, seed, by_group)[codes]
