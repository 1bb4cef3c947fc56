"""Designs that the caller gives as arrays, sparse matrices or the columns of a table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd
import scipy.sparse

from penreg.arrays import Array
from penreg.data.columns import as_frame, clean_column, shared_index
from penreg.data.frame import (
    ApplyOptions,
    DesignSpec,
    ModelFrame,
    extra_columns,
    find_gaps,
    read_endog,
    read_extras,
    response_levels,
    training_rows,
)
from penreg.data.imputations import Stack, is_imputed
from penreg.data.levels import check_levels
from penreg.data.missing import check_missing, refuse_indicator
from penreg.data.needs import Needs, lost_rows, predictable_rows
from penreg.data.refusal import MAX_NAMED, Refusals, refusing_all
from penreg.data.table import Table
from penreg.data.values import Factor, Value, as_numbers, check_finite, take
from penreg.design import Dense, Design, Sparse
from penreg.design.terms import Terms
from penreg.errors import DataError
from penreg.formula.parsing import formula_of_columns
from penreg.formula.prediction import incomplete_rows
from penreg.formula.training import TrainingOptions, train

#: Float64, with shape (rows, columns).
Matrix: TypeAlias = Array | scipy.sparse.csc_array


class Numbered(Sequence[str]):
    """The names x1, x2, ..., made when they are asked for."""

    def __init__(self, count: int) -> None:
        self.numbers = range(1, count + 1)

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, which: int) -> str: ...
    @overload
    def __getitem__(self, which: slice) -> list[str]: ...
    def __getitem__(self, which: int | slice) -> str | list[str]:
        if isinstance(which, slice):
            return [f"x{number}" for number in self.numbers[which]]
        return f"x{self.numbers[which]}"

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])


@dataclass(eq=False, kw_only=True)
class MatrixSpec(DesignSpec):
    """A `DesignSpec` for a design whose columns go by position, each a term of its own."""

    n_columns: int

    @property
    def names(self) -> Sequence[str]:
        return Numbered(self.n_columns)

    @cached_property
    def terms(self) -> Terms:
        return Terms.unrelated(self.names, np.arange(self.n_columns))

    def term_inputs(self, term: int) -> list[str]:
        return [self.names[term]]

    def _search(self, label: str) -> int | None:
        label = label.strip()
        digits = label[1:]
        if label.startswith("x") and digits.isdecimal() and 1 <= int(digits) <= self.n_columns:
            return int(digits) - 1
        return None

    def _apply(self, new: Any, options: ApplyOptions) -> ModelFrame:
        needs = options.needs or Needs.everything(self.n_columns, strata=False)
        # A vector is one row, unless the model has only one column.
        vector_is_row = self.n_columns > 1
        if isinstance(new, pd.Series) and vector_is_row:
            new = new.to_frame().T
        table = Table(as_frame(new)) if _is_table(new) else None
        index = shared_index({"new": new, "endog": options.endog, **options.extras})
        matrix = as_matrix(new, vector_is_row) if table is None else self._from_table(table, needs.columns)
        n_rows, width = matrix.shape
        self._check_width(width)
        extras = read_extras(options.extras, table, index, n_rows)
        response = None
        if options.endog is not None:
            _, response = read_endog(options.endog, index, n_rows)

        # A row is lost to a fit only if it lacks a column that the fit uses.
        uses = np.zeros((len(needs.used), width), dtype=bool)
        uses[:, needs.columns] = needs.used
        nonfinite = _nonfinite_columns(matrix)
        lost = lost_rows(uses, _column_gaps(matrix, np.intersect1d(nonfinite, needs.columns), self.names), n_rows)
        lost |= incomplete_rows([*extras.values(), response], n_rows)
        rows, unknown = predictable_rows(lost)
        design = as_design(_zero_filled(matrix) if len(nonfinite) else matrix, rows)
        frame = self.make_frame(design, rows, n_rows=n_rows, index=index, response=response, extras=extras)
        return replace(frame, unknown=unknown)

    def _from_table(self, table: Table, columns: Array) -> Array:
        """Return a matrix with some columns filled in: by name if the table has the model's, else by position."""
        names = list(self.names)
        given = table.positions.keys()
        has_all = given >= set(names)
        has_needed_and_no_others = given <= set(names) and all(names[j] in given for j in columns)
        if not (has_all or has_needed_and_no_others):
            names = list(given)
            self._check_width(len(names))
        table.load(names[j] for j in columns)
        matrix = np.zeros((table.n_rows, self.n_columns), order="F")
        for j in columns:
            matrix[:, j] = as_numbers(table.values[names[j]], repr(names[j]))
        return matrix

    def _check_width(self, width: int) -> None:
        if width != self.n_columns:
            raise DataError(f"The model was fitted on {self.n_columns:,} columns; the new data has {width:,}.")


def build_arrays(
    endog: Any,
    exog: Any,
    *,
    intercept: bool = True,
    extras: Mapping[str, Any] | None = None,
    missing: str = "drop",
    polynomial: bool = True,
    counts: bool = False,
    frequency: bool = False,
) -> ModelFrame:
    """Return what `build` does, for a design with one term for each column of `exog`.

    Parameters
    ----------
    endog : array_like or None
        Numbers, labels, or several columns.
    exog : ndarray, DataFrame or sparse matrix
        A complete float64 array is not copied. A DataFrame's columns go by name; its text becomes factors,
        and its bools are 0 and 1.
    intercept : bool
    extras, missing, polynomial, counts, frequency
        As in `build`.
    """
    extras = extras or {}
    n_imputations = 1
    if is_imputed(exog):
        stack = Stack(exog)
        n_imputations = stack.n_tables
        exog = stack.table
        endog = stack.repeat(endog, "endog")
        extras = stack.repeat_all(extras)
    if scipy.sparse.issparse(exog):
        refuse_indicator(missing, "on a sparse matrix", "Pass a dense array or a table.")
    elif missing == "indicator" and not _is_table(exog):
        # Only a table's columns can grow into terms of two.
        matrix = as_matrix(exog, vector_is_row=False)
        index = shared_index({"exog": exog, "endog": endog, **extras})
        is_aligned = index is not None and len(index) == len(matrix)
        exog = pd.DataFrame(matrix, index if is_aligned else None, list(Numbered(matrix.shape[1])))
    if _is_table(exog):
        options = TrainingOptions(
            missing, polynomial, logical_factors=False, frequency=frequency, n_imputations=n_imputations
        )
        return _build_table(endog, Table(as_frame(exog)), bool(intercept), extras, options, counts)
    check_missing(missing)
    index = shared_index({"exog": exog, "endog": endog, **extras})
    matrix = as_matrix(exog, vector_is_row=False)
    n_rows, n_columns = matrix.shape
    return train_on_matrix(
        matrix,
        partial(MatrixSpec, intercept=bool(intercept), inputs={}, extras=extra_columns(extras), n_columns=n_columns),
        names=Numbered(n_columns),
        index=index,
        extras=read_extras(extras, None, index, n_rows),
        endog=None if endog is None else read_endog(endog, index, n_rows),
        missing=missing,
    )


def train_on_matrix(
    matrix: Matrix,
    make_spec: Callable[..., DesignSpec],
    *,
    names: Sequence[str],
    index: pd.Index | None,
    extras: Mapping[str, Value],
    endog: tuple[str, Value] | None,
    missing: str,
) -> ModelFrame:
    """Return the frame of a matrix's complete rows. `make_spec` takes the name and the levels of the response."""
    n_rows = matrix.shape[0]
    response_name, response = endog or (None, None)
    column_gaps = {names[j]: mask for j, mask in _column_gaps(matrix, _nonfinite_columns(matrix), names).items()}
    other_gaps = find_gaps({**extras, **dict([endog] if endog else [])})
    rows = training_rows(column_gaps | other_gaps, n_rows, missing, predictors=column_gaps)
    classes = None
    if isinstance(response, Factor):
        kept = take(response, rows)
        check_levels(kept, str(response_name))
        classes = response_levels(kept)
    spec = make_spec(response_name=response_name, response_levels=classes)
    return spec.make_frame(as_design(matrix, rows), rows, n_rows=n_rows, index=index, response=response, extras=extras)


def _build_table(
    endog: Any, table: Table, intercept: bool, extras: Mapping[str, Any], options: TrainingOptions, counts: bool
) -> ModelFrame:
    """Return the frame of the formula that adds up a table's columns, other than those named as extras."""
    reserved = set(extra_columns(extras).values())
    parsed = formula_of_columns((name for name in table.positions if name not in reserved), intercept, counts)
    named_response = None
    if endog is not None:
        named_response = read_endog(endog, table.frame.index, table.n_rows)
        name, response = named_response
        if name in table.positions and name not in reserved:
            _check_response_is_not_a_column(name, response, table)

    def attempt(left_out: Collection[str]) -> ModelFrame:
        return train(parsed.without(left_out), table, extras, options, endog=named_response)

    return refusing_all(attempt, partial(_advise_dropping, table))


def _advise_dropping(table: Table, unusable: Sequence[str]) -> str:
    positions = [table.positions[name] for name in unusable if name in table.positions]
    if not 0 < len(positions) <= MAX_NAMED:
        return ""
    # The table's own labels may be numbers, which `drop` would not find as text.
    labels = table.frame.columns[positions].tolist()
    return f"To leave out what cannot be used, pass data.drop(columns={labels})."


def _check_response_is_not_a_column(name: str, response: Value, table: Table) -> None:
    """Refuse a design that still holds the response, which it would explain perfectly."""
    column = clean_column(table.column(name), name, check_text=False)
    if not isinstance(response, np.ndarray | Factor):
        return
    if np.array_equal(_codes_or_numbers(response), _codes_or_numbers(column), equal_nan=True):
        raise DataError(f"The design holds the response {name!r} itself. Use .drop(columns={name!r}).")


def _codes_or_numbers(value: Value) -> Array:
    return value.codes if isinstance(value, Factor) else as_numbers(value)


def _is_table(data: object) -> bool:
    # A sparse matrix in dictionary-of-keys format is a Mapping too.
    return hasattr(data, "columns") or (isinstance(data, Mapping) and not scipy.sparse.issparse(data))


def as_matrix(exog: Any, vector_is_row: bool) -> Matrix:
    """Return an array, nested lists or a sparse matrix as a `Matrix`, without a copy if it is one."""
    if scipy.sparse.issparse(exog):
        return _as_sparse_matrix(exog)
    try:
        array = np.ma.filled(exog.astype(np.float64), np.nan) if np.ma.isMaskedArray(exog) else np.asarray(exog)
    except ValueError as error:
        raise DataError(f"The design must be a rectangular array of numbers: {error}") from error
    if array.ndim == 1:
        array = array[None, :] if vector_is_row else array[:, None]
    if array.ndim != 2:
        raise DataError(f"The design must have rows and columns; got an array of shape {array.shape}.")
    if array.dtype.kind in "fiub":
        return array.astype(np.float64, copy=False)
    return _convert_by_column(array)


def _as_sparse_matrix(exog: scipy.sparse.sparray) -> scipy.sparse.csc_array:
    if exog.ndim != 2 or exog.dtype.kind == "c":
        raise DataError("A sparse design must have two dimensions and real values.")
    matrix = scipy.sparse.csc_array(exog, dtype=np.float64)
    if not matrix.has_canonical_format:
        # Summing works in place, on arrays that may be the caller's.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _convert_by_column(array: Array) -> Array:
    """Return an array of objects or text as numbers, or name all the columns that are not."""
    numbers = np.empty(array.shape, order="F")
    refusals = Refusals()
    for j, name in enumerate(Numbered(array.shape[1])):
        with refusals.about(name):
            numbers[:, j] = as_numbers(clean_column(array[:, j], name, check_text=False), f"column {name}")
    refusals.raise_any()
    return numbers


def _nonfinite_columns(matrix: Matrix) -> Array:
    """Return the columns whose sums are not finite, which include all with a missing or infinite value."""
    with np.errstate(all="ignore"):
        return np.flatnonzero(~np.isfinite(np.ones(matrix.shape[0]) @ matrix))


def _column_gaps(matrix: Matrix, columns: Array, names: Sequence[str]) -> dict[int, Array]:
    """Return the missing rows of those of the columns that have some. Infinite values are refused."""
    gaps = {}
    refusals = Refusals()
    for j in columns.tolist():
        column = matrix[:, j] if isinstance(matrix, np.ndarray) else matrix[:, [j]].toarray().ravel()
        with refusals.about(names[j]):
            check_finite(column, names[j])
        is_missing = np.isnan(column)
        if is_missing.any():
            gaps[j] = is_missing
    refusals.raise_any()
    return gaps


def _zero_filled(matrix: Matrix) -> Matrix:
    """Return a copy in which a zero coefficient cancels every value."""
    filled = matrix.copy()
    entries = filled if isinstance(filled, np.ndarray) else filled.data
    np.nan_to_num(entries, copy=False, posinf=0.0, neginf=0.0)
    return filled


def as_design(matrix: Matrix, rows: Array | None) -> Design:
    """Return some rows of a matrix as a design; None stands for all."""
    kept = take(matrix, rows)
    return Dense(kept) if isinstance(kept, np.ndarray) else Sparse(kept)
