"""The coefficients of a batch of fits, stored only for the columns that some fit uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.design import Design
from penreg.design.base import row_chunks

#: Picks some fits of a batch: their positions, a mask or a slice.
FitIndex = Array | slice | list[int]

#: If more than this share of the columns is in use, multiplying by all of them is cheaper than copying those.
_DENSE_SHARE = 0.25
#: The columns in use are copied whole below this many cells, which are 256 MB, and otherwise by chunks of rows.
_MAX_COPIED_CELLS = 1 << 25
#: Those chunks are this many times the usual size.
_CHUNK_MULTIPLE = 16


class Coefs(NamedTuple):
    """The intercepts and slopes of several fits.

    Attributes
    ----------
    columns : ndarray of shape (used,)
        The columns whose slopes are stored. All others are zero.
    slopes : ndarray of shape (fits, outputs, used)
    intercepts : ndarray of shape (fits, outputs)
        To predict ordered classes, there is one for each threshold, and all share one output's slopes.
    """

    columns: Array
    slopes: Array
    intercepts: Array

    @classmethod
    def of_intercepts(cls, intercepts: Array) -> Coefs:
        """Return one fit without slopes, from an intercept for each output."""
        return cls(np.zeros(0, np.int64), np.zeros((1, len(intercepts), 0)), intercepts[None])

    def take(self, fits: FitIndex) -> Coefs:
        """Keep some of the fits, and the columns that they use."""
        slopes = self.slopes[fits]
        used = slopes.any(axis=(0, 1))
        return Coefs(self.columns[used], slopes[:, :, used], self.intercepts[fits])

    def on(self, kept: Array) -> Coefs:
        """Keep the slopes of the `columns` in a mask, so that the others are zero."""
        return Coefs(self.columns[kept], self.slopes[:, :, kept], self.intercepts)

    def centred_over_classes(self, unpenalized: Array) -> Coefs:
        """Make unpenalized slopes sum to zero over the classes, as nothing else determines their sum.

        `unpenalized` is a mask of shape (fits, used).
        """
        means = self.slopes.mean(axis=1, keepdims=True)
        return self._replace(slopes=self.slopes - np.where(unpenalized[:, None], means, 0.0))

    def full(self, p: int) -> Array:
        """Return the slopes of all p columns, with shape (fits, outputs, p)."""
        slopes = np.zeros((*self.slopes.shape[:2], p))
        slopes[:, :, self.columns] = self.slopes
        return slopes

    def linear(self, design: Design, offset: Array | None = None) -> Array:
        """Return the linear predictors, with shape (fits, outputs, n)."""
        eta = self._times(design).reshape(*self.slopes.shape[:2], design.shape[0])
        is_shared = eta.shape[:2] != self.intercepts.shape
        eta = np.add(eta, self.intercepts[:, :, None], out=None if is_shared else eta)
        if offset is not None:
            eta += offset
        return eta

    def _times(self, design: Design) -> Array:
        """Return the products of the design with the slopes, with shape (fits * outputs, n)."""
        n, p = design.shape
        n_predictors = len(self.slopes) * self.slopes.shape[1]
        n_used = len(self.columns)
        if n_used > _DENSE_SHARE * p:
            return design.dot(self.full(p).reshape(n_predictors, p))

        slopes = self.slopes.reshape(n_predictors, n_used)
        products = np.empty((n_predictors, n))
        if n * n_used < _MAX_COPIED_CELLS:
            products[:] = design.select(self.columns).dot(slopes)
        else:
            for rows in row_chunks(n, n_used // _CHUNK_MULTIPLE):
                products[:, rows] = design.take(rows).select(self.columns).dot(slopes)
        return products


def stack(parts: Sequence[Coefs]) -> Coefs:
    """Join batches of fits, each on columns of its own."""
    columns = np.unique(np.concatenate([part.columns for part in parts]))
    intercepts = np.concatenate([part.intercepts for part in parts])
    slopes = np.zeros((*intercepts.shape, len(columns)))
    start = 0
    for part in parts:
        stop = start + len(part.slopes)
        slopes[start:stop, :, np.searchsorted(columns, part.columns)] = part.slopes
        start = stop
    return Coefs(columns, slopes, intercepts)


def mix(coefs: Coefs, first: Array, second: Array, share: Array) -> Coefs:
    """Interpolate between pairs of fits: fit i is ``share[i]`` of fit ``first[i]`` and the rest of ``second[i]``."""
    by_intercept = share[:, None]
    by_slope = share[:, None, None]
    intercepts = by_intercept * coefs.intercepts[first] + (1 - by_intercept) * coefs.intercepts[second]
    slopes = by_slope * coefs.slopes[first] + (1 - by_slope) * coefs.slopes[second]
    return Coefs(coefs.columns, slopes, intercepts)
