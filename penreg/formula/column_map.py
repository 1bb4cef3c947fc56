"""Which columns each term has, by the rules of R's ``model.matrix``.

A term's columns are all the products of one column from each of its variables. A factor can enter a term in two ways:
by its contrasts, or with an indicator for every level, as ``a`` does in ``y ~ a:x``. A variable that is coded in one
of these ways is called a *piece* of the term.

Pieces are numbered, so that the pieces of millions of terms fit in one integer array. Only `piece_number`,
`variable_of` and `has_all_levels`, and the arrays that `ColumnMap` builds by piece, know how.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from penreg.arrays import Array, runs, starts_of
from penreg.errors import SizeError
from penreg.formula.coding import Coding

#: The documented limit on the columns of a formula, which keeps their names and indices within memory.
MAX_COLUMNS = 10_000_000
#: Fills the row of a term that has fewer variables than the longest. As an index it picks the last entry of an array,
#: where the arrays by piece describe a column of ones.
PADDING = -1

Pieces = TypeVar("Pieces", int, Array)


def piece_number(variables: Array, all_levels: Array | bool) -> Array:
    """Return the pieces of some variables: ``2 v`` by contrasts or as numbers, and ``2 v + 1`` with all levels."""
    return np.where(all_levels, 2 * variables + 1, 2 * variables)


def variable_of(piece: Pieces) -> Pieces:
    """Return the variable that a piece codes."""
    return piece // 2


def has_all_levels(piece: int) -> bool:
    """Return whether a piece has an indicator for every level of its factor."""
    return piece % 2 == 1


class ColumnMap:
    """The columns of a design as products of the columns of its variables.

    Parameters
    ----------
    members : ndarray of shape (terms, highest order)
        The variables of each term, followed by `PADDING`.
    codings : sequence of Coding
        The columns of each variable.
    intercept : bool

    Attributes
    ----------
    pieces : ndarray of shape (terms, highest order)
        The piece that codes each of `members`.
    strides : ndarray of shape (terms, highest order)
        How many columns of the design lie between consecutive columns of each of `pieces`.
    widths : ndarray of shape (2 * variables + 1,)
        The number of columns of each piece, and last that of the column of ones.
    piece_starts : ndarray of shape (2 * variables + 1,)
        The first column of each piece, if the columns of all pieces are numbered through.
    term_widths : ndarray of shape (terms,)
        The number of columns of each term.
    first_columns : ndarray of shape (terms + 1,)
        The first column of each term, and then the number of columns.
    """

    def __init__(self, members: Array, codings: Sequence[Coding], intercept: bool) -> None:
        self.members = members
        self.codings = codings
        self.intercept = intercept

        n_levels = [len(coding.levels or ()) for coding in codings]
        is_factor = np.array([*n_levels, 0])[members] > 0  # the last entry is for PADDING
        all_levels = _needs_all_levels(members, is_factor, intercept)
        # A coding such as hashed() asks for all levels itself. The last entry is for the padding of short terms.
        all_levels |= np.array([*(coding.all_levels for coding in codings), False])[members]
        self.pieces = np.where(members == PADDING, PADDING, piece_number(members, all_levels))

        n_coded_columns = [len(coding.suffixes) for coding in codings]
        self.widths = _by_piece(n_coded_columns, n_levels, ones=1, dtype=np.int64)
        self.piece_starts = starts_of(self.widths)[:-1]

        member_widths = self.widths[self.pieces]
        _check_columns(member_widths)
        self.term_widths = member_widths.prod(axis=1)
        self.first_columns = starts_of(self.term_widths)
        self.strides = _strides(members, member_widths)

    @property
    def n_terms(self) -> int:
        return len(self.members)

    @property
    def n_columns(self) -> int:
        return int(self.first_columns[-1])

    @cached_property
    def of_column(self) -> Array:
        """The term of each column."""
        return np.repeat(np.arange(self.n_terms), self.term_widths)

    @cached_property
    def is_indicator(self) -> Array:
        """Whether the columns of each piece are indicators of levels, so that a row has at most one nonzero."""
        has_treatment_contrasts = [coding.levels is not None and coding.matrix is None for coding in self.codings]
        return _by_piece(has_treatment_contrasts, True, ones=False, dtype=bool)

    def columns_of(self, terms: Array) -> Array:
        """Return the columns of some terms, one term after another."""
        return runs(self.first_columns[terms], self.term_widths[terms])

    def pieces_of(self, term: int) -> list[tuple[int, int]]:
        """Return each piece of a term with its stride, without the padding."""
        pairs = zip(self.pieces[term].tolist(), self.strides[term].tolist(), strict=True)
        return [(piece, stride) for piece, stride in pairs if piece != PADDING]

    def coding_of(self, piece: int) -> Coding:
        """Return the coding of a piece's variable."""
        return self.codings[variable_of(piece)]

    def suffixes_of(self, piece: int) -> Sequence[str]:
        """Return what follows the variable's label in the name of each of a piece's columns."""
        coding = self.coding_of(piece)
        return [f"[{level}]" for level in coding.levels or ()] if has_all_levels(piece) else coding.suffixes

    def contrast_variables(self, terms: Array) -> list[int]:
        """Return, in order, the factors that any of some terms codes by contrasts, rather than by all levels."""
        pieces = np.unique(self.pieces[terms]).tolist()
        return [
            variable_of(piece)
            for piece in pieces
            if piece != PADDING and not has_all_levels(piece) and self.coding_of(piece).levels
        ]

    def piece_columns(self, columns: Array) -> Array:
        """Return the columns of pieces whose product each of some design columns is.

        The result has shape (columns, highest order), and is numbered as `piece_starts` is.
        """
        terms = self.of_column[columns]
        pieces = self.pieces[terms]
        position_in_term = (columns - self.first_columns[terms])[:, None]
        # The position in the term is a number in mixed radix, with a digit for each piece.
        position_in_piece = position_in_term // self.strides[terms] % self.widths[pieces]
        return self.piece_starts[pieces] + position_in_piece

    def names(self, labels: Sequence[str]) -> list[str]:
        """Return the name of each column, such as ``a[T.q]:x``, given the label of each variable."""
        piece_column_names = []
        for label, coding in zip(labels, self.codings, strict=True):
            piece_column_names += [label + suffix for suffix in coding.suffixes]
            piece_column_names += [f"{label}[{level}]" for level in coding.levels or ()]
        piece_columns = self.piece_columns(np.arange(self.n_columns))
        is_ones = piece_columns == self.piece_starts[PADDING]
        return joined(piece_column_names, np.where(is_ones, PADDING, piece_columns))


def joined(names: Sequence[str], rows: Array) -> list[str]:
    """Return the names in each row of positions, joined by colons. `PADDING` may follow the positions in a row."""
    # Arrays of objects join all rows at once. The last entry, which PADDING picks, is empty.
    first_names = np.array([*names, ""], dtype=object)
    texts = first_names[rows[:, 0]]
    if rows.shape[1] > 1:
        later_names = np.array([":" + name for name in names] + [""], dtype=object)
        for positions in rows.T[1:]:
            texts += later_names[positions]
    return texts.tolist()


def _by_piece(coded: Sequence[int], all_levels: Sequence[int] | int, ones: int, dtype: type) -> Array:
    """Return an array by piece, from its entries for each variable's two pieces and for the column of ones."""
    entries: Array = np.empty(2 * len(coded) + 1, dtype)
    entries[:-1:2] = coded
    entries[1::2] = all_levels
    entries[PADDING] = ones
    return entries


def _check_columns(member_widths: Array) -> None:
    """Refuse too many columns. They are counted as floats, since a product of integers could overflow."""
    n_columns = member_widths.prod(axis=1, dtype=np.float64).sum()
    if n_columns > MAX_COLUMNS:
        raise SizeError(
            f"The formula expands to {n_columns:,.0f} columns; the limit is {MAX_COLUMNS:,}. "
            "Cross fewer factors, or merge their levels."
        )


def _strides(members: Array, member_widths: Array) -> Array:
    """Return the stride of each member of each term. As in R, the variable mentioned first varies fastest."""
    order = np.argsort(members, axis=1)
    # A factor with one level has no column, which must not make a stride zero.
    sorted_widths = np.maximum(np.take_along_axis(member_widths, order, axis=1), 1)
    product_of_earlier = sorted_widths.cumprod(axis=1) // sorted_widths
    strides = np.empty_like(member_widths)
    np.put_along_axis(strides, order, product_of_earlier, axis=1)
    return strides


def _needs_all_levels(members: Array, is_factor: Array, intercept: bool) -> Array:
    """Mark the `members` that are coded by all their levels. `is_factor` has the same shape as `members`.

    Contrasts suffice for a factor if the rest of its term is contained in an earlier term, which then supplies the
    columns that the contrasts lack. formulaic's materializer cannot decide this for us: it codes ``a:b`` without its
    margins unlike R, and expands every column in memory.
    """
    all_levels = np.zeros(members.shape, dtype=bool)
    has_factor = is_factor.any(axis=1)
    is_interaction = (members != PADDING).sum(axis=1) > 1
    factor_interactions = np.flatnonzero(has_factor & is_interaction)
    if len(factor_interactions):
        earlier_terms = _TermSets()
        rows = members[: factor_interactions[-1] + 1].tolist()
        for term, (row, row_is_factor) in enumerate(zip(rows, is_factor.tolist(), strict=False)):
            variables = frozenset(row) - {PADDING}
            for position, variable in enumerate(row):
                if row_is_factor[position] and not earlier_terms.contain(variables - {variable}):
                    all_levels[term, position] = True
            earlier_terms.add(variables)

    if not intercept and has_factor.any():
        # The first factor of the first term that has one stands in for the intercept.
        first_term = int(has_factor.argmax())
        positions = np.flatnonzero(is_factor[first_term])
        first_factor = positions[members[first_term, positions].argmin()]
        all_levels[first_term, first_factor] = True
    return all_levels


class _TermSets:
    """Terms as sets of variables, indexed so that a search need not look at them all."""

    def __init__(self) -> None:
        self._terms: set[frozenset[int]] = {frozenset()}  # the empty set is the intercept
        self._with_variable: dict[int, list[frozenset[int]]] = defaultdict(list)

    def add(self, variables: frozenset[int]) -> None:
        self._terms.add(variables)
        for variable in variables:
            self._with_variable[variable].append(variables)

    def contain(self, variables: frozenset[int]) -> bool:
        """Return whether any one of the terms has all these variables."""
        if variables in self._terms:
            return True
        candidates = self._with_variable[min(variables)]
        return any(variables <= term for term in candidates)
