"""Factorizations of Gram matrices that may be singular."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from penreg.arrays import Array, kernel_ready
from penreg.kernels.factor import invert_factors

#: A column is aliased if those before it explain all but this share of its variance.
ALIASED = 1e-11
#: If they leave under this share, a Gram has too few digits of what is left; see `penreg.solvers.collinear`.
NEARLY_ALIASED = 1e-6
SMALL = 48


def whitener(gram: Array, floors: Array | None = None) -> tuple[Array, Array]:
    """Return a lower triangular W with ``W gram W' = I``, and the variance that each column adds.

    Columns are taken in order, as R takes them. An aliased one has zeros for its row and column of W.
    """
    floors = ALIASED * gram.diagonal() if floors is None else floors
    size = len(gram)
    factor, pivots = np.zeros((size, size)), np.empty(size)
    if size <= SMALL:
        lower = np.tri(size, dtype=bool)
        packed = kernel_ready(gram[lower])
        invert_factors(packed, np.array([size]), kernel_ready(np.maximum(floors, 0)), pivots)
        factor[lower] = packed
        return factor, pivots
    head, tail = slice(None, size // 2), slice(size // 2, None)
    factor[head, head], pivots[head] = whitener(gram[head, head], floors[head])
    explained = gram[tail, head] @ factor[head, head].T
    factor[tail, tail], pivots[tail] = whitener(gram[tail, tail] - explained @ explained.T, floors[tail])
    factor[tail, head] = -factor[tail, tail] @ (explained @ factor[head, head])
    return factor, pivots


def solve_definite(matrix: Array, vector: Array) -> tuple[Array, Array] | None:
    """Return the solution and Cholesky's pivots, or None if the matrix is not positive definite."""
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    return scipy.linalg.cho_solve((factor.T, False), vector, check_finite=False), factor.diagonal() ** 2


def is_well_conditioned(gram: Array, share: float = NEARLY_ALIASED) -> bool:
    """Tell whether each column adds more than this share of its variance to those before it."""
    try:
        pivots = np.linalg.cholesky(gram).diagonal() ** 2
    except np.linalg.LinAlgError:
        return False
    return bool((pivots > share * gram.diagonal()).all())


def solve_aliased(gram: Array, vector: Array) -> tuple[Array, int]:
    """Return a solution of the normal equations that is zero on aliased columns, and the rank."""
    solved = solve_definite(gram, vector) if len(gram) else None
    if solved is not None and (solved[1] > ALIASED * gram.diagonal()).all():
        return solved[0], len(gram)
    factor, _ = whitener(gram)
    return factor.T @ (factor @ vector), int(np.count_nonzero(factor.diagonal()))
