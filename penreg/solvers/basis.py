"""Linear maps from the latent variables that a penalty acts on to a sample's coordinates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse

from penreg.arrays import Array

#: Normal equations lose digits, which solving again for the remainder wins back.
_REFINEMENTS = 3


class Basis(ABC):
    """A matrix M, latents by coordinates: the coefficients of latents theta are ``theta @ M``."""

    @abstractmethod
    def expand(self, thetas: Array) -> Array:
        """Return ``thetas @ M``."""

    @abstractmethod
    def contract(self, gradients: Array) -> Array:
        """Return ``gradients @ M.T``."""

    @abstractmethod
    def take(self, latents: Array) -> Basis:
        """Keep the given latents."""

    @abstractmethod
    def coordinates(self) -> Array:
        """Return the distinct coordinates that the latents reach."""

    @abstractmethod
    def onto(self, coordinates: Array) -> Basis:
        """Number the coordinates by their place in a list that holds all that are reached."""

    @abstractmethod
    def sparse(self) -> Any:
        """Return M, compressed by row."""

    @abstractmethod
    def solve(self, values: Array) -> Array:
        """Return latents that expand to the given value of each coordinate that they reach."""


def _places(coordinates: Array, size: int) -> Array:
    places = np.empty(size, np.int64)
    places[coordinates] = np.arange(len(coordinates))
    return places


class Scaling(Basis):
    """Each latent is a multiple of a different coordinate."""

    def __init__(self, targets: Array, factors: Array, size: int) -> None:
        self.targets, self.factors, self.size = targets, factors, size
        in_order = len(targets) == size and bool((targets[1:] > targets[:-1]).all())
        self._where = slice(None) if in_order else targets

    def expand(self, thetas: Array) -> Array:
        coefs = np.zeros((len(thetas), self.size))
        coefs[:, self._where] = thetas * self.factors
        return coefs

    def contract(self, gradients: Array) -> Array:
        return gradients[:, self._where] * self.factors.astype(gradients.dtype, copy=False)

    def take(self, latents: Array) -> Scaling:
        return Scaling(self.targets[latents], self.factors[latents], self.size)

    def coordinates(self) -> Array:
        return self.targets

    def onto(self, coordinates: Array) -> Scaling:
        return Scaling(_places(coordinates, self.size)[self.targets], self.factors, len(coordinates))

    def sparse(self) -> Any:
        shape = (len(self.targets), self.size)
        return scipy.sparse.csr_array((self.factors, self.targets, np.arange(shape[0] + 1)), shape=shape)

    def solve(self, values: Array) -> Array:
        return values[self.targets] / self.factors


class Mixing(Basis):
    """Each latent is a combination of coordinates."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = scipy.sparse.csr_array(matrix)

    def expand(self, thetas: Array) -> Array:
        return (self.matrix.T @ thetas.T).T

    def contract(self, gradients: Array) -> Array:
        if len(gradients) > 64 and self.matrix.nnz > 0.03 * np.prod(self.matrix.shape):
            return gradients @ self.matrix.toarray().T
        return (self.matrix @ gradients.T).T

    def take(self, latents: Array) -> Mixing:
        return Mixing(self.matrix[latents])

    def coordinates(self) -> Array:
        reached = np.zeros(self.matrix.shape[1], bool)
        reached[self.matrix.indices] = True
        return np.flatnonzero(reached)

    def onto(self, coordinates: Array) -> Mixing:
        old = self.matrix
        parts = (old.data, _places(coordinates, old.shape[1])[old.indices], old.indptr)
        return Mixing(scipy.sparse.csr_array(parts, shape=(old.shape[0], len(coordinates))))

    def sparse(self) -> Any:
        return self.matrix

    def solve(self, values: Array) -> Array:
        from scipy.sparse.linalg import splu

        # Blocks may overlap, so take the shortest solution.
        reached = self.coordinates()
        lengths = np.sqrt(self.matrix.power(2).sum(axis=0))[reached]
        matrix = self.matrix[:, reached] @ scipy.sparse.diags_array(1 / lengths)
        factor = splu(scipy.sparse.csc_array(matrix.T @ matrix))
        thetas = np.zeros(matrix.shape[0])
        for _ in range(_REFINEMENTS):
            missing = (values - self.expand(thetas[None])[0])[reached]
            thetas += matrix @ factor.solve(missing / lengths)
        return thetas
