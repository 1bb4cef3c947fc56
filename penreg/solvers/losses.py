"""A sample's loss as a function of the coordinates in a working set, and its form for least squares.

The other forms are `penreg.solvers.design_loss`, on rows in memory, and `penreg.solvers.summed_loss`, on chunks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.solvers.coordinates import INTERCEPT
from penreg.solvers.solver_data import SolverData

#: Copying the Gram's rows in use pays if it has over this many times as many. This affects only the speed.
_SPARSE_RATIO = 3


class Evaluation(NamedTuple):
    """The loss at a batch of points.

    Attributes
    ----------
    losses : ndarray of shape (batch,)
    gradients : ndarray of shape (batch, variables)
        Along the variables of the working set only.
    caches : ndarray of shape (batch, ...)
        What `WorkingLoss.full_gradients` needs to get each point's gradient along all the others.
    """

    losses: Array
    gradients: Array
    caches: Array


class WorkingLoss(ABC):
    """Half the deviance over the total weight, on a growing list of coordinates, with all others at zero.

    Attributes
    ----------
    coordinates : ndarray
        Those in use, in the order of a point's values.
    outputs, places : ndarray
        The output and the place of each.
    single : bool
        Whether the arithmetic is in single precision.
    has_free_hessians : bool
        Whether `evaluate` is so costly that it takes Hessians too, which `linearize_near` then finds.
    """

    single = False
    has_free_hessians = False

    def __init__(self, sample: SolverData) -> None:
        self.sample = sample
        self.coordinates = np.zeros(0, np.int64)

    def add(self, coordinates: Array) -> None:
        """Append coordinates that are not yet in use."""
        self.coordinates = np.concatenate([self.coordinates, coordinates])
        self.outputs, self.places = self.sample.layout.split(self.coordinates)

    @abstractmethod
    def evaluate(self, coefs: Array) -> Evaluation:
        """Return the losses and the gradients at points of shape (batch, coordinates)."""

    def full_gradients(self, caches: Sequence[Array] | Array) -> Array:
        """Return the gradients along every coordinate of the sample. By default, the caches are just those."""
        return np.array(caches)

    @abstractmethod
    def linearize(self, coefs: Array) -> float:
        """Fix the point that `hessian` refers to, and return the mean curvature there."""

    def linearize_near(self, coefs: Array) -> float:
        """Do as `linearize`, but at a point nearby if its Hessian is at hand."""
        return self.linearize(coefs)

    @abstractmethod
    def hessian(self, rows: Array | None = None) -> Array:
        """Return the Hessian along the coordinates in use. A quadratic loss can return only some `rows` of it."""

    def _hessian_from_gram(self, rows: Array | None) -> Array:
        """Return some rows of the Hessian of least squares, from the sample's Gram."""
        places = self.places if rows is None else self.places[rows]
        products = self.sample.gram[places].take(self.places, axis=1)
        return self._within_outputs(products, rows)

    def _within_outputs(self, products: Array, rows: Array | None) -> Array:
        """Zero the products of columns that belong to different outputs, which least squares fits apart."""
        if self.sample.n_outputs == 1:
            return products
        outputs = self.outputs if rows is None else self.outputs[rows]
        return np.where(outputs[:, None] == self.outputs, products, 0)


def response_products(sample: SolverData) -> Array:
    """Return the mean products of the responses with the ones and the centred columns, of shape (outputs, places)."""
    sums = sample.sums
    assert sums is not None
    return (sums.yx - sums.yx[:, INTERCEPT, None] * sample.centre) / sample.total


class GramLoss(WorkingLoss):
    """Least squares from cross products, which never looks at the rows.

    With the mean products ``G = X'X``, ``c = X'y`` and ``s = y'y`` of the centred columns, the gradient at b is
    ``G b - c``, and twice the loss is ``s + b'(G b - 2 c)``.
    """

    def __init__(self, sample: SolverData) -> None:
        super().__init__(sample)
        sums = sample.sums
        assert sums is not None
        self._response_products = response_products(sample).ravel()
        self._response_square = sums.yy / sample.total

    def evaluate(self, coefs: Array) -> Evaluation:
        full_gradients = self._times_gram(coefs) - self._response_products
        gradients = full_gradients[:, self.coordinates]
        change = (coefs * (gradients - self._response_products[self.coordinates])).sum(axis=1)
        losses = np.maximum(self._response_square + change, 0.0) / 2
        return Evaluation(losses, gradients, caches=full_gradients)

    def _times_gram(self, coefs: Array) -> Array:
        """Return ``G b`` along every coordinate of the sample, for each point b."""
        gram = self.sample.gram
        if self.sample.n_outputs == 1 and _SPARSE_RATIO * len(self.places) < len(gram):
            return coefs @ gram[self.places]
        all_coefs = np.zeros((len(coefs), self.sample.layout.size))
        all_coefs[:, self.coordinates] = coefs
        return (all_coefs.reshape(-1, len(gram)) @ gram).reshape(len(coefs), -1)

    def linearize(self, coefs: Array) -> float:
        return 1.0

    def hessian(self, rows: Array | None = None) -> Array:
        return self._hessian_from_gram(rows)
