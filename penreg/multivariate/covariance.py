"""A covariance matrix behind the few operations that components and factors need."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from penreg.arrays import Array


@dataclass(frozen=True)
class FullCovariance:
    """S itself."""

    matrix: Array

    @cached_property
    def diagonal(self) -> Array:
        return np.diag(self.matrix)

    def times(self, vectors: Array) -> Array:
        return self.matrix @ vectors

    def block(self, chosen: Array) -> Array:
        return self.matrix[np.ix_(chosen, chosen)]

    def scaled(self, by: Array) -> FullCovariance:
        return FullCovariance(self.matrix * np.outer(by, by))

    def without(self, basis: Array) -> FullCovariance:
        """Return the covariance after the orthonormal columns of `basis` are projected out."""
        half = self.matrix - basis @ (basis.T @ self.matrix)
        return FullCovariance(half - (half @ basis) @ basis.T)

    def leading(self, k: int) -> tuple[Array, Array]:
        """Return the k largest eigenvalues, in decreasing order, and their vectors as columns."""
        p = len(self.matrix)
        values, vectors = scipy.linalg.eigh(self.matrix, subset_by_index=(p - k, p - 1))
        return values[::-1], vectors[:, ::-1]


@dataclass(frozen=True)
class WideCovariance:
    """``S = root' root``, which is never formed."""

    root: Array

    @cached_property
    def diagonal(self) -> Array:
        return np.einsum("ij,ij->j", self.root, self.root)

    def times(self, vectors: Array) -> Array:
        used = np.flatnonzero(vectors.reshape(len(vectors), -1).any(axis=1))
        sparse = 8 * len(used) < len(vectors)
        scores = self.root[:, used] @ vectors[used] if sparse else self.root @ vectors
        return (scores.T @ self.root).T

    def block(self, chosen: Array) -> Array:
        columns = self.root[:, chosen]
        return columns.T @ columns

    def scaled(self, by: Array) -> WideCovariance:
        return WideCovariance(self.root * by)

    def without(self, basis: Array) -> WideCovariance:
        return WideCovariance(self.root - (self.root @ basis) @ basis.T)

    def leading(self, k: int) -> tuple[Array, Array]:
        values, left = FullCovariance(self.root @ self.root.T).leading(k)
        return values, np.linalg.qr(self.root.T @ left)[0]


Covariance = FullCovariance | WideCovariance


def log_det(matrix: Array) -> float:
    """Return the log determinant of a symmetric matrix, or minus infinity unless it is positive definite."""
    lower, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, clean=False)
    return -np.inf if failed else 2.0 * float(np.log(np.diag(lower)).sum())


def inverse(matrix: Array) -> Array:
    """Return the exactly symmetric inverse of a positive definite matrix."""
    lower = scipy.linalg.lapack.dpotri(scipy.linalg.cholesky(matrix, lower=True), lower=True)[0]
    return lower + np.tril(lower, -1).T


def to_correlation(matrix: Array) -> tuple[Array, Array]:
    """Return the correlation matrix, which is `matrix` itself if it is one, and the standard deviations."""
    sd = np.sqrt(np.diag(matrix))
    if (sd == 1.0).all():
        return matrix, sd
    correlation = matrix / np.outer(sd, sd)
    np.fill_diagonal(correlation, 1.0)
    return correlation, sd


def is_singular(correlation: Array) -> bool:
    return log_det(correlation - 1e-11 * np.eye(len(correlation))) == -np.inf


def positive_side(loadings: Array) -> Array:
    """Flip each column so that its largest entry is positive."""
    largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])]
    return loadings * np.where(largest < 0, -1.0, 1.0) + 0.0
