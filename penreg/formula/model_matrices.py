"""Designs that formulaic has built, with the terms and the coding of new data that their `model_spec` gives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from penreg.arrays import Array
from penreg.data.backticks import quote
from penreg.data.columns import as_frame, clean_column
from penreg.data.frame import (
    ApplyOptions,
    DesignSpec,
    ModelFrame,
    extra_columns,
    read_endog,
    read_extras,
    unseen_error,
)
from penreg.data.missing import refuse_indicator
from penreg.data.needs import Needs, lost_rows, predictable_rows
from penreg.data.table import Table
from penreg.data.values import Block, Factor, Value, as_numbers, check_finite, plain_level, take
from penreg.design.terms import Terms
from penreg.errors import DataError, FormulaError
from penreg.formula.adapter import MatrixCoder, MatrixTerm, Operand, OperandRows, split_matrices, unwrap_matrix
from penreg.formula.matrices import Matrix, as_design, as_matrix, train_on_matrix
from penreg.formula.prediction import check_columns_present, incomplete_rows, variables_used
from penreg.formula.syntax import parse
from penreg.formula.terms import TermIndex, pad_terms
from penreg.formula.variables import Variable

UNSEEN_ADVICE = (
    "A model of formulaic's matrices can give NaN for them, with unseen='nan'. "
    "For unseen='average' or unseen='reference', pass the formula and the data to penreg.Model."
)


@dataclass(eq=False, kw_only=True)
class FormulaicSpec(DesignSpec):
    """A `DesignSpec` for a model matrix of formulaic's. It cannot be saved, since formulaic would `eval` the file.

    Attributes
    ----------
    right : MatrixCoder
        Of the design.
    left : MatrixCoder or None
        Of the response.
    """

    right: MatrixCoder
    left: MatrixCoder | None

    @cached_property
    def _positions(self) -> list[int]:
        """Where each term is among formulaic's, which include the intercept."""
        return [position for position, term in enumerate(self.right.terms) if term.operands]

    @cached_property
    def _matrix_terms(self) -> list[MatrixTerm]:
        return [self.right.terms[position] for position in self._positions]

    @cached_property
    def _operands(self) -> list[Operand]:
        return _operands_of(self._matrix_terms)

    @cached_property
    def _term_index(self) -> TermIndex:
        numbers = {operand: v for v, operand in enumerate(self._operands)}
        members = pad_terms([[numbers[operand] for operand in term.operands] for term in self._matrix_terms])
        variables = [Variable(_text_of(each), each.text, self.right.inputs(each)) for each in self._operands]
        return TermIndex(variables, members, columns={name for variable in variables for name in variable.inputs})

    @cached_property
    def names(self) -> list[str]:
        return _design_columns(self.right)

    @cached_property
    def terms(self) -> Terms:
        widths = [len(term.columns) for term in self._matrix_terms]
        return self._term_index.with_columns(np.repeat(np.arange(len(widths)), widths))

    def term_inputs(self, term: int) -> list[str]:
        return self._term_index.inputs(term)

    def _search(self, label: str) -> int | None:
        return self._term_index.find(label)

    def _apply(self, new: Any, options: ApplyOptions) -> ModelFrame:
        """Return the rows that some fit can predict. Columns that no fit uses hold zeros."""
        table = Table(as_frame(new.to_frame().T if isinstance(new, pd.Series) else new))
        needs = options.needs or Needs.everything(len(self.names), strata=False)
        uses = variables_used(self._term_index.members, len(self._operands), self.terms.of_column, needs)
        wanted = {v: self._operands[v] for v in np.flatnonzero(uses.any(axis=0)).tolist()}
        data = _prepare(table, self.right, list(wanted.values()))
        inspected = {v: self.right.inspect(operand, data) for v, operand in wanted.items()}

        extras = read_extras(options.extras, table, table.frame.index, table.n_rows)
        response = self._new_response(table, options)
        lost = lost_rows(uses, {v: rows.missing for v, rows in inspected.items()}, table.n_rows)
        lost |= incomplete_rows([*extras.values(), response], table.n_rows)
        if options.unseen != "nan":
            for v, rows in inspected.items():
                # A level does not matter in a row that gives NaN anyway.
                matters = ~np.all(lost[uses[:, v]], axis=0)
                _refuse_unseen(self.right, wanted[v], rows, matters, UNSEEN_ADVICE)
        lost |= lost_rows(uses, {v: rows.unseen for v, rows in inspected.items()}, table.n_rows)

        faults = {v: rows.missing | rows.unseen for v, rows in inspected.items()}
        matrix = self._code(np.unique(self.terms.of_column[needs.columns]), data, faults)
        kept, unknown = predictable_rows(lost)
        frame = self.make_frame(
            as_design(matrix, kept),
            kept,
            n_rows=table.n_rows,
            index=table.frame.index,
            response=response,
            extras=extras,
        )
        return replace(frame, unknown=unknown)

    def _code(self, terms: Array, data: pd.DataFrame, faults: Mapping[int, Array]) -> Matrix:
        """Return the design with some terms filled in, each on the rows in which none of its operands has a fault."""
        # formulaic codes terms together only on the same rows, so they are grouped by their faulty operands.
        faulty = frozenset(v for v, rows in faults.items() if rows.any())
        groups = defaultdict(list)
        for term in terms.tolist():
            operands = faulty.intersection(self._term_index.members[term].tolist())
            groups[operands].append(term)

        shape = (len(data), len(self.names))
        matrix = scipy.sparse.csc_array(shape) if self.right.sparse else np.zeros(shape, order="F")
        for operands, group in groups.items():
            is_usable = np.ones(len(data), dtype=bool)
            for v in operands:
                is_usable &= ~faults[v]
            rows = np.flatnonzero(is_usable)
            if not len(rows):
                continue
            coded = self.right.code([self._positions[term] for term in group], data.iloc[rows].reset_index(drop=True))
            block = as_matrix(coded, vector_is_row=False)
            check_finite(block if isinstance(block, np.ndarray) else block.data, "the design of the new data")
            columns = self.terms.columns.take(np.array(group)).values
            if isinstance(block, np.ndarray):
                matrix[np.ix_(rows, columns)] = block
            else:
                entries = block.tocoo()
                matrix += scipy.sparse.csc_array((entries.data, (rows[entries.row], columns[entries.col])), shape=shape)
        return matrix

    def _new_response(self, table: Table, options: ApplyOptions) -> Value | None:
        if options.endog is not None:
            _, response = read_endog(options.endog, table.frame.index, table.n_rows)
            return response
        if not options.response or self.left is None:
            return None
        operands = _operands_of(self.left.terms)
        data = _prepare(table, self.left, operands)
        is_complete = np.ones(table.n_rows, dtype=bool)
        for operand in operands:
            rows = self.left.inspect(operand, data)
            _refuse_unseen(self.left, operand, rows, np.ones(table.n_rows, dtype=bool), advice="")
            is_complete &= ~rows.missing
        columns = np.full((table.n_rows, len(_design_columns(self.left))), np.nan)
        if is_complete.any():
            coded = self.left.code(range(len(self.left.terms)), data[is_complete].reset_index(drop=True))
            columns[is_complete] = _dense(coded)
        _, response = _read_response(self.left, columns)
        return response


def build_matrices(
    matrices: Any,
    *,
    data: Any = None,
    scope: Mapping[str, Any] | None = None,
    extras: Mapping[str, Any] | None = None,
    missing: str = "drop",
    polynomial: bool = True,
    counts: bool = False,
    frequency: bool = False,
) -> ModelFrame:
    """Return what `build` does, for the result of `formulaic.model_matrix`.

    Parameters
    ----------
    matrices : formulaic.ModelMatrices, a pair of formulaic.ModelMatrix, or one for a design alone
        With any output: pandas, NumPy or sparse. A column for the intercept is taken out, and not penalized.
    data : table, optional
        The table that the matrices were built from. With it, extras may name its columns or have a value for each of
        its rows, although formulaic dropped some.
    scope : mapping, optional
        The caller's variables and functions, which the formula may need again for new data.
    extras : mapping, optional
        As in `build`. Without `data`, each has a value for each row of the matrices, or if those are pandas', is a
        Series on the index of the whole table.
    missing : {"drop", "auto", "raise"}
        For the gaps that formulaic left, and those of the extras.
    polynomial, counts, frequency
        Taken as by `build`, and of no effect, since formulaic has done the coding.
    """
    refuse_indicator(missing, "on matrices that formulaic has built", "Pass the formula and the data to Model.")
    extras = extras or {}
    left, right = _read_sides(matrices, scope or {})
    n_rows = right.values.shape[0]
    if data is None:
        index = right.index
        on_rows = {role: _on_matrix_rows(role, given, index, n_rows) for role, given in extras.items()}
        extra_values = read_extras(on_rows, None, index, n_rows)
    else:
        table = Table(as_frame(data))
        kept = _rows_kept(table, [side.coder for side in (left, right) if side], n_rows)
        index = take(table.frame.index, kept)
        if isinstance(data, pd.DataFrame):
            _check_same_rows(right, index)
        extra_values = _read_extras_of_table(extras, table, kept, index)

    is_intercept = np.array([not term.operands for term in right.coder.terms for _ in term.columns], dtype=bool)
    left_text = _side_text(left.coder) if left else ""
    make_spec = partial(
        FormulaicSpec,
        formula=f"{left_text} ~ {_side_text(right.coder)}".lstrip(),
        intercept=bool(is_intercept.any()),
        inputs={},
        extras=extra_columns(extras),
        right=right.coder,
        left=left.coder if left else None,
    )
    return train_on_matrix(
        right.values[:, np.flatnonzero(~is_intercept)],
        make_spec,
        names=_design_columns(right.coder),
        index=index,
        extras=extra_values,
        endog=_read_response(left.coder, _dense(left.values)) if left else None,
        missing=missing,
    )


@dataclass(frozen=True)
class _Side:
    """One of formulaic's matrices: how it was coded, its numbers, and its index if it has one."""

    coder: MatrixCoder
    values: Matrix
    index: pd.Index | None


def _read_sides(matrices: Any, scope: Mapping[str, Any]) -> tuple[_Side | None, _Side]:
    """Return the response, if there is one, and the design."""
    response_matrix, design_matrix = split_matrices(matrices)
    right = _read_side(design_matrix, scope)
    if response_matrix is None:
        return None, right
    left = _read_side(response_matrix, scope)
    indexes_differ = left.index is not None and right.index is not None and not left.index.equals(right.index)
    if indexes_differ or left.values.shape[0] != right.values.shape[0]:
        raise DataError("The two matrices have different rows. Build them in one call of formulaic.model_matrix.")
    return left, right


def _read_side(model_matrix: Any, scope: Mapping[str, Any]) -> _Side:
    content, model_spec = unwrap_matrix(model_matrix)
    index = content.index if isinstance(content, pd.DataFrame) else None
    if hasattr(content, "columns"):
        content = as_frame(content).to_numpy(dtype=np.float64, na_value=np.nan)
    matrix = as_matrix(content, vector_is_row=False)
    coder = MatrixCoder(model_spec, scope, matrix.shape[0])
    n_columns = sum(len(term.columns) for term in coder.terms)
    if matrix.shape[1] != n_columns:
        raise DataError(f"The matrix has {matrix.shape[1]:,} columns, but its model_spec describes {n_columns:,}.")
    return _Side(coder, matrix, index)


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else np.asarray(matrix, dtype=np.float64)


def _operands_of(terms: Sequence[MatrixTerm]) -> list[Operand]:
    return list(dict.fromkeys(operand for term in terms for operand in term.operands))


def _design_columns(coder: MatrixCoder) -> list[str]:
    """Return the names of a matrix's columns, without the intercept."""
    return [name for term in coder.terms if term.operands for name in term.columns]


def _side_text(coder: MatrixCoder) -> str:
    return " + ".join(term.label for term in coder.terms)


def _text_of(operand: Operand) -> str:
    """Return the text from which ancestors are found. Code that penreg cannot parse counts as a column of its own."""
    if operand.is_name:
        return quote(operand.text)
    try:
        parse(operand.text)
    except FormulaError:
        return quote(operand.text)
    return operand.text


def _read_response(coder: MatrixCoder, columns: Array) -> tuple[str, Value]:
    """Return the name and the value of a response, from its matrix of shape (rows, columns)."""
    name = _side_text(coder)
    check_finite(columns, name)
    operands = _operands_of(coder.terms)
    levels = coder.levels(operands[0]) if len(operands) == 1 else None
    if levels is not None and len(levels) == columns.shape[1]:
        # formulaic gives labels an indicator for each class.
        codes = np.where(columns.sum(axis=1) == 1, columns.argmax(axis=1), -1)
        return name, Factor(codes, tuple(map(plain_level, levels)))
    if columns.shape[1] == 1:
        return name, columns[:, 0]
    return name, Block(columns, tuple(_design_columns(coder)))


def _on_matrix_rows(role: str, given: Any, index: pd.Index | None, n_rows: int) -> Any:
    """Return an extra on the rows that formulaic kept, as far as can be told without the table."""
    if isinstance(given, str):
        raise DataError(f"{role}={given!r} names a column, so pass the table as data= too.")
    if not hasattr(given, "__len__") or len(given) <= n_rows:
        return given
    if isinstance(given, pd.Series) and index is not None:
        return given[given.index.isin(index)]
    raise DataError(
        f"{role!r} has {len(given):,} values, but the matrices have {n_rows:,} rows. If formulaic dropped "
        "incomplete rows, pass the table as data= too, which tells which they were."
    )


def _rows_kept(table: Table, coders: Sequence[MatrixCoder], n_kept: int) -> Array | None:
    """Return the rows of the training table that formulaic kept, which its matrices do not record; None for all."""
    if table.n_rows == n_kept:
        return None
    is_complete = np.ones(table.n_rows, dtype=bool)
    for coder in coders:
        for operand in _operands_of(coder.terms):
            is_complete &= ~coder.inspect(operand, table.frame).missing
    if is_complete.sum() != n_kept:
        raise DataError(
            f"data has {is_complete.sum():,} complete rows, but the matrices have {n_kept:,}. "
            "Pass the table that they were built from."
        )
    return np.flatnonzero(is_complete)


def _check_same_rows(design: _Side, index: pd.Index) -> None:
    """Refuse a table that has since been sorted, say, whose weights and folds would go to the wrong rows."""
    if design.index is not None and design.coder.keeps_index and not design.index.equals(index):
        raise DataError(
            "The index of data differs from that of the matrices. Pass the table that they were built from."
        )


def _read_extras_of_table(
    extras: Mapping[str, Any], table: Table, kept: Array | None, index: pd.Index
) -> dict[str, Value]:
    """Return the extras on the `kept` rows, whether they are given on those or on all rows of the table."""
    values: dict[str, Value] = {}
    for role, given in extras.items():
        if given is None:
            continue
        is_on_kept_rows = not isinstance(given, str) and hasattr(given, "__len__") and len(given) == len(index)
        if is_on_kept_rows:
            values |= read_extras({role: given}, None, index, len(index))
        else:
            values[role] = take(read_extras({role: given}, table, table.frame.index, table.n_rows)[role], kept)
    return values


def _prepare(table: Table, coder: MatrixCoder, operands: Sequence[Operand]) -> pd.DataFrame:
    """Return new data in which the columns that are operands have the kind of type that they had in training.

    formulaic goes by the type alone, and would take a factor's codes for numbers, or a column of None for a factor.
    """
    inputs = [name for operand in operands for name in coder.inputs(operand)]
    check_columns_present(dict.fromkeys(inputs), table.positions, inputs)
    data = table.frame.reset_index(drop=True)
    retyped: dict[str, object] = {name: np.nan for name in inputs if table.column(name).isna().all()}
    for operand in operands:
        if not operand.is_name:
            continue
        column = table.column(operand.text)
        if coder.levels(operand) is None:
            cleaned = clean_column(column, operand.text, check_text=False)
            if column.dtype.kind not in "fiub" or column.hasnans:
                retyped[operand.text] = as_numbers(cleaned, repr(operand.text))
        elif operand.text in retyped or not isinstance(column.dtype, pd.CategoricalDtype):
            retyped[operand.text] = pd.Series(column.to_numpy(dtype=object), dtype=object)
    for name, column in retyped.items():
        data[name] = column
    return data


def _refuse_unseen(coder: MatrixCoder, operand: Operand, rows: OperandRows, matters: Array, advice: str) -> None:
    levels = [level for level, counts in zip(rows.unseen_levels, matters[rows.unseen], strict=True) if counts]
    if levels:
        distinct = list(dict.fromkeys(map(plain_level, levels)))
        raise unseen_error(distinct, coder.levels(operand) or (), operand.text, advice)
