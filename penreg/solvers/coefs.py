"""The coefficients of a batch of fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.design import Design
from penreg.design.base import row_chunks


class Coefs(NamedTuple):
    """Slopes of shape (fits, outputs, columns) on the listed columns, all others being zero, and intercepts."""

    columns: Array
    slopes: Array
    intercepts: Array

    def take(self, fits: Any) -> Coefs:
        """Keep some of the fits, and the columns that they use."""
        slopes = self.slopes[fits]
        used = slopes.any(axis=(0, 1))
        return Coefs(self.columns[used], slopes[:, :, used], self.intercepts[fits])

    def centred_over_classes(self, unpenalized: Array) -> Coefs:
        """Make slopes sum to zero over the classes where no penalty tells them from the same ones shifted.

        `unpenalized` marks those by fit and column.
        """
        return self._replace(slopes=self.slopes - self.slopes.mean(axis=1, keepdims=True) * unpenalized[:, None])

    def full(self, p: int) -> Array:
        """Return the slopes of all p columns."""
        slopes = np.zeros((*self.intercepts.shape, p))
        slopes[:, :, self.columns] = self.slopes
        return slopes

    def linear(self, design: Design, offset: Array | None = None) -> Array:
        """Return linear predictors of shape (fits, outputs, n)."""
        (n, p), count = design.shape, self.intercepts.size
        if 4 * len(self.columns) > p:
            eta = design.dot(self.full(p).reshape(count, p))
        else:
            eta, slopes = np.empty((count, n)), self.slopes.reshape(count, len(self.columns))
            whole = n * len(self.columns) < 1 << 25
            for rows in [slice(None)] if whole else row_chunks(n, len(self.columns) // 16):
                eta[:, rows] = (design if whole else design.take(rows)).select(self.columns).dot(slopes)
        eta = eta.reshape(*self.intercepts.shape, n)
        eta += self.intercepts[:, :, None]
        if offset is not None:
            eta += offset
        return eta


def stack(parts: Sequence[Coefs]) -> Coefs:
    """Join batches of fits, each on columns of its own."""
    columns = np.unique(np.concatenate([part.columns for part in parts]))
    intercepts = np.concatenate([part.intercepts for part in parts])
    slopes, first = np.zeros((*intercepts.shape, len(columns))), 0
    for part in parts:
        slopes[first : first + len(part.slopes), :, np.searchsorted(columns, part.columns)] = part.slopes
        first += len(part.slopes)
    return Coefs(columns, slopes, intercepts)


def mix(coefs: Coefs, first: Array, second: Array, share: Array) -> Coefs:
    """Return ``share`` of each of the fits `first` plus the rest of the fits `second`."""
    share = share[:, None]
    slopes = share[:, None] * coefs.slopes[first] + (1 - share[:, None]) * coefs.slopes[second]
    return Coefs(coefs.columns, slopes, share * coefs.intercepts[first] + (1 - share) * coefs.intercepts[second])
