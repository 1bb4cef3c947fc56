"""Array types and index arithmetic that every layer shares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

#: A NumPy array of any dtype. Docstrings give the shapes.
Array = NDArray[Any]


def kernel_ready(values: ArrayLike, dtype: type = np.float64) -> Array:
    """Return a C-ordered, aligned, writable array, copying only if need be.

    Numba compiles a kernel anew for each dtype, memory order and flag of its arguments.
    """
    array: Array = np.ascontiguousarray(values, dtype=dtype)
    return array if array.flags.behaved else array.copy()


def starts_of(sizes: Array) -> Array:
    """Return where consecutive runs of the given sizes start, and then their total.

    >>> starts_of(np.array([2, 0, 3])).tolist()
    [0, 2, 2, 5]
    """
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=starts[1:])
    return starts


def runs(firsts: Array, sizes: Array) -> Array:
    """Concatenate ``arange(first, first + size)`` over the pairs, without a loop.

    >>> runs(np.array([10, 4]), np.array([2, 3])).tolist()
    [10, 11, 4, 5, 6]
    """
    starts = starts_of(sizes)
    # Within a run, a value and its position in the result differ by a constant.
    return (firsts - starts[:-1]).repeat(sizes) + np.arange(starts[-1])


class Ragged(NamedTuple):
    """A list of integer lists, stored flat like the rows of a compressed sparse matrix.

    Attributes
    ----------
    starts : ndarray of shape (lists + 1,)
        List ``i`` is ``values[starts[i]:starts[i + 1]]``.
    values : ndarray
        All the lists, one after another.
    """

    starts: Array
    values: Array

    @classmethod
    def from_labels(cls, labels: Array, n_lists: int) -> Ragged:
        """Return, for each label below `n_lists`, the positions that carry it, in ascending order."""
        sizes = np.bincount(labels, minlength=n_lists)
        return cls(starts_of(sizes), np.argsort(labels, kind="stable"))

    @property
    def sizes(self) -> Array:
        """The length of each list."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Array:
        """The list that each value belongs to."""
        n_lists = len(self.starts) - 1
        return np.repeat(np.arange(n_lists), self.sizes)

    def at(self, i: int | np.integer) -> Array:
        """Return one list, as a view."""
        return self.values[self.starts[i] : self.starts[i + 1]]

    def take(self, lists: Array) -> Ragged:
        """Return some of the lists, in the order given."""
        firsts = self.starts[lists]
        sizes = self.starts[lists + 1] - firsts
        return Ragged(starts_of(sizes), self.values[runs(firsts, sizes)])


class SparseEntries:
    """The entries of a sparse matrix, collected a batch at a time.

    It suits a map that copies most columns of a design and combines a few.
    """

    def __init__(self) -> None:
        self._rows: list[Array] = []
        self._columns: list[Array] = []
        self._values: list[Array] = []

    def add(self, rows: Array, columns: Array, values: Array) -> None:
        """Put ``values[k]`` at ``(rows[k], columns[k])``. Entries at the same place add up."""
        self._rows.append(rows)
        self._columns.append(columns)
        self._values.append(values)

    def add_ones(self, rows: Array, columns: Array) -> None:
        """Put a one at each ``(rows[k], columns[k])``."""
        self.add(rows, columns, np.ones(len(rows)))

    def matrix(self, shape: tuple[int, int]) -> scipy.sparse.coo_array:
        """Return the matrix of all the entries, of which at least one batch must have been added."""
        places = (np.concatenate(self._rows), np.concatenate(self._columns))
        return scipy.sparse.coo_array((np.concatenate(self._values), places), shape=shape)
