"""Which rows belong together in folds and resamples: clusters, and the groups of the first random effect."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from penreg.arrays import Array


def joined(labellings: Sequence[Array]) -> Array:
    """Number the smallest sets of rows that keep the groups of every labelling whole."""
    codes = [np.unique(labels, return_inverse=True)[1] for labels in labellings]
    if len(codes) == 1:
        return codes[0]
    from scipy.sparse.csgraph import connected_components

    # Two groups of the first labelling are linked if they share a group of another.
    first, *others = codes
    ones = np.ones(len(first))
    shared = scipy.sparse.hstack([scipy.sparse.csr_array((ones, (first, other))) for other in others])
    _, components = connected_components(shared @ shared.T, directed=False)
    return components[first]


def units_of_groups(groups: Array, clusters: Array | None, n_imputations: int) -> Array:
    """Number the sets of rows that stay whole, given each row's group, which is negative if it has none.

    If groups and clusters are nested, the larger stay whole, and so both do. If they cross, keeping both whole could
    leave a single set, so the clusters, which the user asked for, decide.
    """
    # A row without a group is a group of its own, together with its versions in other imputed tables.
    subjects = np.arange(len(groups)) % max(len(groups) // n_imputations, 1)
    codes = joined([np.where(groups < 0, -1 - subjects, groups)])
    if clusters is None:
        return codes
    both = joined([clusters, codes])
    are_nested = both.max() == min(clusters.max(), codes.max())
    return both if are_nested else clusters
