"""Array types shared by every layer."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def kernel_ready(values: Any, dtype: type = np.float64) -> Array:
    """Return a C-ordered, aligned, writable array: each other layout or flag would be another compilation."""
    array: Array = np.ascontiguousarray(values, dtype=dtype)
    return array if array.flags.behaved else array.copy()


def starts_of(sizes: Array) -> Array:
    """Return the offsets, from zero to the total, of consecutive runs of the given sizes."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def runs(firsts: Array, sizes: Array) -> Array:
    """Concatenate ``arange(first, first + size)`` over the pairs."""
    starts = starts_of(sizes)
    return np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])


class Ragged(NamedTuple):
    """A list of integer lists, stored flat: list ``i`` is ``values[starts[i]:starts[i + 1]]``."""

    starts: Array
    values: Array

    @classmethod
    def from_labels(cls, labels: Array, n_lists: int) -> Ragged:
        """Return, for each label below `n_lists`, the positions that carry it."""
        return cls(starts_of(np.bincount(labels, minlength=n_lists)), np.argsort(labels, kind="stable"))

    @property
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Array:
        """The list that each value belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1), self.sizes)

    def at(self, i: int | np.integer) -> Array:
        return self.values[self.starts[i] : self.starts[i + 1]]

    def take(self, lists: Array) -> Ragged:
        sizes = self.starts[lists + 1] - self.starts[lists]
        return Ragged(starts_of(sizes), self.values[runs(self.starts[lists], sizes)])
