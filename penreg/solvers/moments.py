"""Weighted means and covariances of a design's columns, from their cross products or from the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.design import Design
from penreg.errors import DataError
from penreg.families import Outcome
from penreg.solvers.coordinates import INTERCEPT, SLOPES

#: Smaller mean squares are too near the least double, 1e-308, to compute with.
_MIN_MEAN_SQUARE = 1e-280
#: A variance is the difference of two sums, and may be off by this share of the mean square.
_CANCELLATION = 1e-12
#: The values of a shifted column keep the rounding of the originals: about ten machine epsilons of the shift.
_ROUNDING_OF_SHIFT = 2e-15
#: Cross products from which others were subtracted may be off by this share of what they were before.
_ROUNDING_OF_SUMS = 1e-13


class Sums(NamedTuple):
    """Weighted cross products of ``[1, X]`` and Y: all that least squares needs. They add over rows.

    Attributes
    ----------
    xx : ndarray of shape (places, places)
    yx : ndarray of shape (outputs, places)
    yy : float
        Summed over the outputs.
    """

    xx: Array
    yx: Array
    yy: float

    def minus(self, other: Sums) -> Sums:
        """Return the sums without those of some of the rows."""
        return Sums(self.xx - other.xx, self.yx - other.yx, self.yy - other.yy)


def cross_sums(design: Design, outcome: Outcome) -> Sums:
    """Return the cross products of some rows."""
    # The weights ride along as a first response, so that one product with X gives the column sums too.
    weighted = np.concatenate([outcome.weights[None], outcome.y * outcome.weights])
    products = np.concatenate([weighted.sum(axis=1, keepdims=True), design.tdot(weighted)], axis=1)
    column_sums = products[0]
    xx = np.empty((len(column_sums), len(column_sums)))
    xx[INTERCEPT] = column_sums
    xx[:, INTERCEPT] = column_sums
    xx[SLOPES, SLOPES] = design.cross(outcome.weights)
    return Sums(xx, yx=products[1:], yy=float(np.vdot(weighted[1:], outcome.y)))


class ColumnMoments(ABC):
    """The first two moments of the columns, under weights that sum to one.

    Attributes
    ----------
    mean, mean_square : ndarray of shape (p,)
    """

    def __init__(self, mean: Array, mean_square: Array) -> None:
        self.mean = mean
        self.mean_square = mean_square

    def variance(self, shift: Array, noise: Array | float) -> Array:
        """Return each column's variance; exactly zero if it is constant up to rounding.

        `shift` was taken from the columns beforehand, and `noise` is any further error in the mean squares.
        """
        underflows = (self.mean_square < _MIN_MEAN_SQUARE) & (self.mean != 0)
        extreme = ~np.isfinite(self.mean_square) | underflows
        if extreme.any():
            raise DataError(
                f"Column {np.argmax(extreme) + 1} of the design is too large or too small to square: "
                "beyond 1e150, or within 1e-140 of zero. Rescale it."
            )
        variance = self.mean_square - self.mean * self.mean
        rounding = _CANCELLATION * self.mean_square + (_ROUNDING_OF_SHIFT * shift) ** 2 + noise
        return np.where(variance > rounding, variance, 0.0)

    def subtraction_noise(self, total: float, remaining: float) -> Array:
        """Return the error in the mean squares once subtraction has taken the weight from `total` to `remaining`."""
        return _ROUNDING_OF_SUMS * self.mean_square * total / remaining

    def covariances(self, first: Array, second: Array) -> Array:
        """Return the covariance of each pair of columns ``first[i]`` and ``second[i]``."""
        return self._pair_products(first, second) - self.mean[first] * self.mean[second]

    def covariance(self, columns: Array) -> Array:
        """Return the covariance matrix of some columns."""
        return self._all_products(columns) - np.outer(self.mean[columns], self.mean[columns])

    @abstractmethod
    def predictor_variance(self, columns: Array, slopes: Array) -> float:
        """Return the variance of ``X[:, columns] @ slope``, summed over the rows of `slopes`."""

    @abstractmethod
    def _pair_products(self, first: Array, second: Array) -> Array:
        """Return the mean product of each pair of columns."""

    @abstractmethod
    def _all_products(self, columns: Array) -> Array:
        """Return the matrix of the mean products of some columns."""


class MomentsFromProducts(ColumnMoments):
    """Moments that are read off `Sums.xx`, whose rows have a weight of `total` in all."""

    def __init__(self, products: Array, total: float) -> None:
        super().__init__(products[INTERCEPT, SLOPES] / total, products.diagonal()[SLOPES] / total)
        self._products = products[SLOPES, SLOPES]
        self._total = total

    def predictor_variance(self, columns: Array, slopes: Array) -> float:
        return float(np.vdot(slopes @ self.covariance(columns), slopes))

    def _pair_products(self, first: Array, second: Array) -> Array:
        return self._products[first, second] / self._total

    def _all_products(self, columns: Array) -> Array:
        return self._products[np.ix_(columns, columns)] / self._total


class MomentsFromRows(ColumnMoments):
    """Moments that are computed from the rows as they are needed. The weights sum to one."""

    def __init__(self, design: Design, weights: Array) -> None:
        with np.errstate(over="ignore"):  # `variance` reports an overflow
            super().__init__(design.tdot(weights[None])[0], design.squares(weights))
        self._design = design
        self._weights = weights

    def predictor_variance(self, columns: Array, slopes: Array) -> float:
        centred = self._design.select(columns).dot(slopes) - (slopes @ self.mean[columns])[:, None]
        return float((centred**2).sum(axis=0) @ self._weights)

    def _pair_products(self, first: Array, second: Array) -> Array:
        products = self.mean_square[first]
        distinct = first != second
        products[distinct] = self._design.pair_sums(self._weights, first[distinct], second[distinct])
        return products

    def _all_products(self, columns: Array) -> Array:
        return self._design.select(columns).cross(self._weights)
