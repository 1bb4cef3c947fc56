"""The penalized normal equations of a mixed model, solved in time that is linear in its largest factor's levels.

In the order of `Variables`, the matrix is::

    H = [ A    B ]        A = Z'WZ + penalty, on the eliminated levels
        [ B'   C ]        C, on the border

A has a sparse *whitener* R, a triangular matrix with ``R A R' = I``, which is built one random effect at a time. Only
the Schur complement ``C - (R B)'(R B)`` is factored as a dense matrix. This extends `penreg.solvers.bordered` from one
factor to nested ones and slopes.

The fixed effects come last. So the leading part of the factorization is that of the penalized variables alone, which
is what maximum likelihood integrates over. A method's argument `size` says how many leading variables it is about.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design.base import row_chunks


class Edge(NamedTuple):
    """A matrix with a row for each level, and a column for each variable of the border.

    Attributes
    ----------
    crossed : sparse array or None
        The columns of the crossed random effects, if there are any.
    plain : ndarray
        The others.
    """

    crossed: sparse.csr_array | None
    plain: Array

    @property
    def n_crossed(self) -> int:
        return 0 if self.crossed is None else self.crossed.shape[1]

    def after(self, left: sparse.sparray) -> Edge:
        """Return ``left @ self``."""
        return Edge(None if self.crossed is None else sparse.csr_array(left @ self.crossed), left @ self.plain)

    def rows(self, rows: Array | slice) -> Edge:
        return Edge(None if self.crossed is None else self.crossed[rows], self.plain[rows])

    def dot(self, right: Array) -> Array:
        """Return the product of the first ``len(right)`` columns, which include all crossed ones, with `right`."""
        on_plain = right[self.n_crossed :]
        product = self.plain[:, : len(on_plain)] @ on_plain
        if self.crossed is not None:
            product += self.crossed @ right[: self.n_crossed]
        return product

    def tdot(self, right: Array) -> Array:
        """Return ``self.T @ right``."""
        if self.crossed is None:
            return self.plain.T @ right
        return np.concatenate([self.crossed.T @ right, self.plain.T @ right])

    def gram(self) -> Array:
        """Return ``self.T @ self``."""
        of_plain = self.plain.T @ self.plain
        if self.crossed is None:
            return of_plain
        between = self.crossed.T @ self.plain
        return np.block([[(self.crossed.T @ self.crossed).toarray(), between], [between.T, of_plain]])


class LevelGram(NamedTuple):
    """The rows of a Gram that belong to eliminated levels.

    Attributes
    ----------
    diagonal : ndarray of shape (levels,)
    links : tuple of sparse array
        For each stage after the first, the products of all earlier levels with its own.
    edge : Edge
    """

    diagonal: Array
    links: tuple[sparse.csr_array, ...]
    edge: Edge

    def whitener(self, penalty: Array) -> sparse.csr_array:
        """Return R for these levels, with a penalty added to their diagonal."""
        diagonal = self.diagonal + penalty
        n_first = self.links[0].shape[0] if self.links else len(diagonal)
        whitener = _diagonal_matrix(1 / np.sqrt(diagonal[:n_first]))
        for link in self.links:
            n_earlier, n_own = link.shape
            own = slice(n_earlier, n_earlier + n_own)
            explained = whitener @ link
            # Only rounding could take a pivot below its penalty.
            pivots = np.maximum(diagonal[own] - explained.power(2).sum(axis=0), penalty[own])
            scales = _diagonal_matrix(1 / np.sqrt(pivots))
            whitener = sparse.block_array([[whitener, None], [-scales @ explained.T @ whitener, scales]], format="csr")
        return whitener

    def dot(self, vector: Array) -> Array:
        """Return the levels' own block times a vector."""
        product = self.diagonal * vector
        for link in self.links:
            n_earlier, n_own = link.shape
            own = slice(n_earlier, n_earlier + n_own)
            product[:n_earlier] += link @ vector[own]
            product[own] += link.T @ vector[:n_earlier]
        return product


class MixedGram(NamedTuple):
    """The weighted cross products of a model's variables, without any penalty."""

    levels: LevelGram | None
    corner: Array

    def diagonal(self) -> Array:
        if self.levels is None:
            return self.corner.diagonal()
        return np.concatenate([self.levels.diagonal, self.corner.diagonal()])

    def dot(self, vector: Array) -> Array:
        if self.levels is None:
            return self.corner @ vector
        on_levels, on_border = np.split(vector, [len(self.levels.diagonal)])
        edge = self.levels.edge
        by_level = self.levels.dot(on_levels) + edge.dot(on_border)
        return np.concatenate([by_level, edge.tdot(on_levels) + self.corner @ on_border])

    def take(self, border: Array) -> MixedGram:
        """Keep some variables of the border, which begin with all crossed ones."""
        corner = self.corner[border].take(border, axis=1)
        if self.levels is None:
            return MixedGram(None, corner)
        edge = self.levels.edge
        plain = edge.plain.take(border[edge.n_crossed :] - edge.n_crossed, axis=1)
        return MixedGram(self.levels._replace(edge=Edge(edge.crossed, plain)), corner)


class MixedFactor:
    """The factorization of a Gram plus a diagonal penalty. It raises `LinAlgError` unless that is positive definite.

    Attributes
    ----------
    n_levels, size : int
        The numbers of eliminated variables, and of all.
    whitener : sparse array of shape (levels, levels)
        R, if there are levels.
    """

    def __init__(self, gram: MixedGram, penalty: Array) -> None:
        self.size = len(penalty)
        self.n_levels = self.size - len(gram.corner)
        self._log_pivots = np.empty(self.size)
        if gram.levels is None:
            schur_complement = gram.corner.copy()
        else:
            self.whitener = gram.levels.whitener(penalty[: self.n_levels])
            self._whitened_edge = gram.levels.edge.after(self.whitener)
            self._log_pivots[: self.n_levels] = -2 * np.log(self.whitener.diagonal())
            schur_complement = gram.corner - self._whitened_edge.gram()
        schur_complement.flat[:: len(schur_complement) + 1] += penalty[self.n_levels :]
        self._lower = np.linalg.cholesky(schur_complement)
        self._log_pivots[self.n_levels :] = 2 * np.log(self._lower.diagonal())

    def log_determinant(self, size: int) -> float:
        return float(self._log_pivots[:size].sum())

    @cached_property
    def border_whitener(self) -> Array:
        """The inverse of the Schur complement's lower Cholesky factor."""
        if not len(self._lower):
            return self._lower
        # The transpose is an upper factor in Fortran order, which LAPACK takes as it is.
        return lapack.dtrtri(self._lower.T, lower=False)[0].T

    def schur_complement(self, size: int) -> Array:
        """Return the matrix of the variables after the first `size`, with those profiled out."""
        trailing = self._lower[size - self.n_levels :, size - self.n_levels :]
        return trailing @ trailing.T

    def solve(self, right: Array) -> Array:
        """Solve the equations of the first ``len(right)`` variables, for a vector or for each column of a matrix."""
        if not self.n_levels:
            return self._solve_border(right)
        whitened = self.whitener @ right[: self.n_levels]
        on_border = right[self.n_levels :]
        border = self._solve_border(on_border - self._whitened_edge.tdot(whitened)[: len(on_border)])
        return np.concatenate([self._whitener_transposed @ (whitened - self._whitened_edge.dot(border)), border])

    def _solve_border(self, right: Array) -> Array:
        size = len(right)
        if not size:
            return right
        return lapack.dpotrs(self._lower[:size, :size].T, right, lower=False)[0]

    @cached_property
    def _whitener_transposed(self) -> sparse.csc_array:
        return self.whitener.T

    @cached_property
    def regression(self) -> Edge:
        """``A^-1 B``: the penalized regression of each column of the border on the levels."""
        return self._whitened_edge.after(self._whitener_transposed)

    def leading_whitener(self, size: int) -> Array:
        """Return the part of `border_whitener` that belongs to the first `size` variables."""
        return self.border_whitener[: size - self.n_levels, : size - self.n_levels]

    def border_inverse(self, size: int) -> Array:
        """Return the border's block in the inverse of the first `size` variables' matrix."""
        whitener = self.leading_whitener(size)
        return whitener.T @ whitener

    def inverse_diagonal(self, size: int) -> Array:
        """Return the diagonal of the inverse of the first `size` variables' matrix."""
        whitener = self.leading_whitener(size)
        on_border = np.einsum("ij,ij->j", whitener, whitener)
        if not self.n_levels:
            return on_border
        on_levels = np.bincount(self.whitener.indices, self.whitener.data**2, self.n_levels)
        directions = np.ascontiguousarray(whitener.T)
        for levels in row_chunks(self.n_levels, len(whitener)):
            through_border = self.regression.rows(levels).dot(directions)
            on_levels[levels] += np.einsum("ij,ij->i", through_border, through_border)
        return np.concatenate([on_levels, on_border])


def _diagonal_matrix(diagonal: Array) -> sparse.csr_array:
    positions = np.arange(len(diagonal) + 1, dtype=np.int32)
    return sparse.csr_array((diagonal, positions[:-1], positions), shape=(len(diagonal), len(diagonal)))
