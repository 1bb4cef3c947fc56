"""Columns for each term that are the same however its factors are coded, and wherever its variables' zeros lie.

The nodewise lasso treats columns one by one. On the user's own columns, a term's test would therefore change with
a factor's reference level.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.design import Dense
from penreg.penalties import StrongHeredity
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.binding import owned_slots, well_conditioned, whitening_of
from penreg.solvers.solver_data import InMemorySolverData
from penreg.solvers.whitening import Unmix


def has_coding(structure: PenaltyStructure) -> bool:
    """Tell whether any term has several columns or an ancestor, so that its columns are one choice among many."""
    groups = structure.groups
    has_ancestors = len(groups.ancestors.values) > 0
    return bool(has_ancestors or groups.columns.sizes.max(initial=0) > 1)


def canonical_columns(sample: InMemorySolverData, structure: PenaltyStructure) -> InMemorySolverData:
    """Return the same model, with each term's columns orthonormal and orthogonal to its ancestors'.

    That leaves each term a rotation, which is fixed by the principal axes of its correlations with all columns.
    """
    sample = well_conditioned(sample, structure, StrongHeredity().block_spec()).in_memory()
    mixing, kept = _orthonormal_mixing(sample, structure)
    values = mixing @ sample.design.toarray().T - (mixing @ sample.mean)[:, None]
    rotation = _principal_axes(values, kept, sample, structure)
    mixing = scipy.sparse.csr_array(rotation @ mixing)
    return sample.changed(Dense((rotation @ values).T), np.zeros(sample.p), Unmix(mixing, mixing @ sample.mean))


def _orthonormal_mixing(
    sample: InMemorySolverData, structure: PenaltyStructure
) -> tuple[scipy.sparse.csr_array, Array]:
    """Return each new column as a row that combines the old ones, and whether it is kept, rather than redundant."""
    # Strong heredity whitens each term after its ancestors, which is just what is needed here.
    whitening = whitening_of(structure, sample, "overlapping_group")
    slots = np.flatnonzero(owned_slots(structure, whitening.blocks))
    in_column_order = slots[np.argsort(whitening.blocks.values[slots])]
    return whitening.rows[in_column_order], whitening.kept[in_column_order]


def _principal_axes(
    values: Array, kept: Array, sample: InMemorySolverData, structure: PenaltyStructure
) -> scipy.sparse.csr_array:
    """Return the matrix that rotates each term's orthonormal `values`, which have the shape (p, n)."""
    weighted = values * sample.weights
    rotation = scipy.sparse.eye_array(sample.p, format="lil")
    columns_of_term = structure.groups.columns
    for term in np.flatnonzero(columns_of_term.sizes > 1).tolist():
        columns = columns_of_term.at(term)
        columns = columns[kept[columns]]
        correlations = weighted[columns] @ values.T
        # This product is the same under any rotation of the other terms.
        _, axes = np.linalg.eigh(correlations @ correlations.T)
        rotation[np.ix_(columns, columns)] = axes.T
    return rotation.tocsr()
