"""The model frame, and the specification that makes one from new data.

A `ModelFrame` holds a design with its response, weights, offset and labels, on the rows that are complete. Its
`DesignSpec` holds no rows, only what is needed to code others in the same way. Weights, an offset and labels such as
folds are together called the *extras*, each under its role.
"""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.columns import align, clean_column, convert
from penreg.data.imputations import Stack, is_imputed
from penreg.data.missing import count_missing, refuse_missing, warn_of_missing
from penreg.data.needs import Needs
from penreg.data.raw_inputs import RawInputs
from penreg.data.survival import state_column, survival_columns
from penreg.data.table import Input, Table
from penreg.data.values import Block, Factor, Level, Value, as_factor, as_numbers, listing, missing_rows, take
from penreg.design import Design, VarianceComponent
from penreg.design.terms import Terms
from penreg.errors import ArgumentError, DataError, check_choice, suggest
from penreg.families.states import NUMBERED_STATES, StateCoding

#: A misspelt term is compared with only this many labels, so that the error stays quick.
MAX_SUGGESTIONS = 20_000
#: The extras that are numbers. Any other role is labels.
NUMERIC_ROLES = ("weights", "offset")
#: The role of the extra that has each row's group in the first random effect, or a negative number if it has none.
FIRST_GROUPING = "first grouping"
UNSEEN_CHOICES = ("raise", "average", "reference", "nan")


@dataclass(frozen=True, eq=False)
class Response:
    """The left side of a model.

    Attributes
    ----------
    name : str
    kind : {"numeric", "factor", "cbind", "surv"}
    values : ndarray of shape (rows,) or (rows, columns)
        Float64: numbers, level codes, a column for each part of ``cbind()``, or (time, event) or
        (start, stop, event) with the event as 0 or 1, or as the code of a state.
    labels : tuple
        The levels of a factor, or the names of the columns.
    states : StateCoding
        For "surv", what the last column stands for.
    ordered : bool
        Whether a factor's levels were declared to have an order.
    """

    name: str
    kind: str
    values: Array
    labels: tuple[Level, ...] = ()
    states: StateCoding = NUMBERED_STATES
    ordered: bool = False

    @classmethod
    def of(cls, name: str, value: Value) -> Response:
        """Return a response with its own copy of a value."""
        if isinstance(value, Factor):
            return cls(name, "factor", value.codes.astype(np.float64), value.levels, ordered=value.ordered)
        if isinstance(value, Block) and len(value.labels) > 1:
            return cls(name, value.kind, np.array(value.values, order="C"), value.labels, states=value.states)
        return cls(name, "numeric", as_numbers(value).flatten())


class Frame(Protocol):
    """A model's rows, in memory or in partitions."""

    @property
    def spec(self) -> DesignSpec: ...
    @property
    def n_dropped(self) -> int: ...
    @property
    def n_imputations(self) -> int: ...
    @property
    def extras(self) -> Mapping[str, object]: ...

    def map(self, function: Callable[[ModelFrame], Any]) -> Any:
        """Return the Series or DataFrame that a function makes of the rows; lazily, if they are in partitions."""


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """Everything a fit or a prediction needs, on the rows that have no missing value.

    Attributes
    ----------
    design : Design
        Without the intercept.
    response : Response or None
    offset : ndarray of shape (rows,) or None
        The sum of the ``offset()`` terms and the "offset" extra.
    strata : ndarray of shape (rows,) or None
        Positions in ``spec.strata_levels``.
    extras : dict of ndarray
        The extras that were given: float64 for "weights" and "offset", labels for any other.
    rows : ndarray of shape (rows,)
        The positions kept.
    n_dropped : int
    spec : DesignSpec
    source_index : pandas.Index or None
        The caller's index, if the data had one.
    unknown : ndarray of shape (fits, rows) or None
        In prediction by several fits, the kept rows that lack an input which only some of the fits use.
    n_imputations : int
        The number of imputed tables whose rows these are, one table after another. Each has the same subjects.
    raw : RawInputs or None
        In training on a table, the columns that the design was made from.
    """

    design: Design
    response: Response | None
    offset: Array | None
    strata: Array | None
    extras: dict[str, Array]
    rows: Array
    n_dropped: int
    spec: DesignSpec
    source_index: pd.Index | None
    unknown: Array | None = None
    raw: RawInputs | None = None
    n_imputations: int = 1

    def as_stack(self, n_tables: int) -> ModelFrame:
        """Return the frame of a `Stack`, having checked that its tables agree on what imputing cannot change."""
        is_kept = np.zeros(len(self.full_index), dtype=bool)
        is_kept[self.rows] = True
        if not _is_repeated(is_kept, n_tables):
            raise DataError(
                "The imputed tables still have missing values, and not in the same rows. Impute them in every table."
            )
        for role, values in self.extras.items():
            if role != "offset" and not _is_repeated(values, n_tables):
                if role == FIRST_GROUPING:
                    raise DataError("The groups of the first random effect must be the same in every imputed table.")
                name = self.spec.extras.get(role)
                raise DataError(f"The column {name!r}, given as {role}, must be the same in every imputed table.")
        return replace(self, n_imputations=n_tables)

    def tables(self) -> list[ModelFrame]:
        """Return the frame of each imputed table."""
        if self.n_imputations == 1:
            return [self]
        return [self._table(rows) for rows in np.split(np.arange(len(self.rows)), self.n_imputations)]

    def _table(self, rows: Array) -> ModelFrame:
        return replace(
            self.take(rows),
            rows=self.rows[: len(rows)],
            n_dropped=self.n_dropped // self.n_imputations,
            source_index=self.full_index[: len(self.full_index) // self.n_imputations],
            unknown=None if self.unknown is None else self.unknown[:, rows],
            raw=None,
            n_imputations=1,
        )

    def average(self, function: Callable[[ModelFrame], Any]) -> Any:
        """Return the mean over the imputed tables of the numbers that a function makes of each one's rows."""
        if self.n_imputations == 1:
            return function(self)
        return sum(map(function, self.tables())) / self.n_imputations

    def map(self, function: Callable[[ModelFrame], Any]) -> Any:
        """Return the Series or DataFrame that a function makes of these rows, as partitions do lazily."""
        return function(self)

    def take(self, positions: Array) -> ModelFrame:
        """Return some of the kept rows, which may repeat, as a table of their own that has no index."""
        response = self.response
        return replace(
            self,
            design=self.design.take(positions),
            response=None if response is None else replace(response, values=response.values[positions]),
            offset=None if self.offset is None else self.offset[positions],
            strata=None if self.strata is None else self.strata[positions],
            extras={role: values[positions] for role, values in self.extras.items()},
            rows=np.arange(len(positions)),
            n_dropped=0,
            source_index=None,
            unknown=None,
        )

    def keeping(self, positions: Array) -> ModelFrame:
        """Return the frame in which only some of the kept rows are left, and the others count as dropped."""
        return replace(
            self.take(positions),
            rows=self.rows[positions],
            n_dropped=self.n_dropped + len(self.rows) - len(positions),
            source_index=self.source_index,
            unknown=None if self.unknown is None else self.unknown[:, positions],
        )

    def on_all_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table of the kept rows on the caller's whole index, with NaN in the other rows."""
        return table.set_axis(self.rows).reindex(range(len(self.full_index))).set_axis(self.full_index)

    @cached_property
    def full_index(self) -> pd.Index:
        """The caller's index on all rows."""
        return pd.RangeIndex(len(self.rows) + self.n_dropped) if self.source_index is None else self.source_index

    @cached_property
    def index(self) -> pd.Index:
        """The caller's index on the kept rows."""
        return self.full_index[self.rows] if self.n_dropped else self.full_index


def _is_repeated(values: Array, n_tables: int) -> bool:
    by_table = values.reshape(n_tables, len(values) // n_tables)
    return bool((by_table == by_table[0]).all())


class ApplyOptions(NamedTuple):
    """What `DesignSpec.apply` was asked for, with the `extras` to read from the new data."""

    needs: Needs | None
    unseen: str
    extras: dict[str, Any]
    response: bool
    endog: Any


@dataclass(eq=False, kw_only=True)
class DesignSpec(ABC):
    """How a design is made from data. It holds no training rows, and can be pickled.

    Attributes
    ----------
    formula : str or None
    intercept : bool
    inputs : dict of Input
        For each raw column, its levels or its range and median. Empty for a design given as a matrix.
    strata_levels : tuple or None
    response_name : str or None
    response_levels : tuple or None
    extras : dict
        For each extra of the fit, its column, or None if it was given in full.
    """

    formula: str | None = None
    intercept: bool
    inputs: dict[str, Input]
    strata_levels: tuple[Level, ...] | None = None
    response_name: str | None
    response_levels: tuple[Level, ...] | None
    extras: dict[str, str | None]

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The names of the design's columns, without the intercept."""

    @property
    @abstractmethod
    def terms(self) -> Terms:
        """The terms, their columns and their ancestors."""

    @property
    def components(self) -> tuple[VarianceComponent, ...]:
        """The smooths' and the random effects' variance components, in the formula's order."""
        return ()

    @property
    def fixed(self) -> DesignSpec:
        """The specification without random effects, whose terms and columns are the first of this one's."""
        return self

    @property
    def group_columns(self) -> list[str]:
        """The columns that label the groups of random effects. As such they are not among the `inputs`."""
        return []

    @property
    def learns_from_rows(self) -> bool:
        """Whether a row's columns depend on the other training rows, as through a spline's knots."""
        return False

    @abstractmethod
    def term_inputs(self, term: int) -> list[str]:
        """Return the raw columns that a term is computed from."""

    @abstractmethod
    def _search(self, label: str) -> int | None:
        """Return the position of a term, if the label is one."""

    @abstractmethod
    def _apply(self, new: Any, options: ApplyOptions) -> ModelFrame:
        """Do the work of `apply`."""

    def smooth_parts(self, term: int) -> list[int]:
        """Return the other terms of the smooth whose curves a term is, such as ``x`` for ``s(x)``, if any."""
        return []

    def indicator_columns(self) -> Array:
        """Tell whether each column marks the gaps of a number, as under ``missing="indicator"``."""
        return np.zeros(len(self.names), dtype=bool)

    def find_term(self, label: str | int) -> int:
        """Return a term's position. Spaces and the order of factors do not matter; "a" finds ``C(a)``."""
        term = self._search(str(label))
        if term is None and str(label).startswith("(") and "|" in str(label):
            raise ArgumentError(
                f"{label} is no fixed term. A random effect is always in the model and takes no options; "
                "its estimates are in variance_components and random_effects."
            )
        if term is None:
            hint = suggest(label, self.terms.labels[:MAX_SUGGESTIONS])
            raise ArgumentError(f"The model has no term {label!r}.{hint}")
        return term

    def apply(
        self,
        new: Any,
        *,
        needs: Needs | None = None,
        unseen: str = "raise",
        offset: Any = None,
        response: bool = False,
        endog: Any = None,
    ) -> ModelFrame:
        """Return the complete rows of new data, coded as in training.

        Parameters
        ----------
        new : table, array or list of imputed tables
        needs : Needs, optional
            The columns to code, by default all. The data may lack the inputs of the others.
        unseen : {"raise", "average", "reference", "nan"}
            What to do with a level that training lacked; "nan" leaves its row out.
        offset : str, float or array_like, optional
            Takes the place of the "offset" extra of the fit.
        response : bool
            Whether to evaluate the response too, and the weights if they were named by column.
        endog : array_like, optional
            The response, for a model that has no formula.
        """
        check_choice("unseen", unseen, UNSEEN_CHOICES)
        extras = {"offset": self.extras.get("offset") if offset is None else offset}
        if "offset" in self.extras and extras["offset"] is None:
            raise ArgumentError(
                "The model was fitted with an array as its offset, so new data needs one too: pass offset=."
            )
        if response:
            if self.response_name is None or (self.formula is None and endog is None):
                raise ArgumentError("The model has no formula with a left side, so new data gives no response.")
            extras["weights"] = self.extras.get("weights")
        if not is_imputed(new):
            return self._apply(new, ApplyOptions(needs, unseen, extras, response, endog))
        stack = Stack(new)
        options = ApplyOptions(needs, unseen, stack.repeat_all(extras), response, stack.repeat(endog, "endog"))
        return self._apply(stack.table, options).as_stack(stack.n_tables)

    def make_frame(
        self,
        design: Design,
        rows: Array | None,
        *,
        n_rows: int,
        index: pd.Index | None,
        response: Value | None,
        extras: Mapping[str, Value],
        offsets: Sequence[Array] = (),
        strata: Array | None = None,
    ) -> ModelFrame:
        """Join a design and `strata`, both on the kept `rows`, to the other parts, which are on all `n_rows`."""
        kept_extras = {role: _as_array(take(value, rows)) for role, value in extras.items()}
        kept_offsets = [take(offset, rows) for offset in offsets]
        if "offset" in kept_extras:
            kept_offsets.append(kept_extras["offset"])
        positions = np.arange(n_rows) if rows is None else rows
        return ModelFrame(
            design=design,
            response=None if response is None else self._code_response(take(response, rows)),
            offset=np.sum(kept_offsets, axis=0) if kept_offsets else None,
            strata=strata,
            extras=kept_extras,
            rows=positions,
            n_dropped=n_rows - len(positions),
            spec=self,
            source_index=index,
        )

    def _code_response(self, value: Value) -> Response:
        name = str(self.response_name)
        if self.response_levels is not None:
            value = on_training_levels(value, self.response_levels, name)
        elif isinstance(value, Factor):
            raise DataError(f"The response {name!r} was numeric in training, but now holds labels.")
        return Response.of(name, value)


def _as_array(value: Value) -> Array:
    """Return a copy of numbers, or the labels of a factor."""
    return np.array(value.levels)[value.codes] if isinstance(value, Factor) else np.array(value)


def on_training_levels(value: Value, levels: tuple[Level, ...], label: str) -> Factor:
    """Return a value as a factor whose codes refer to the training levels. Any other level is an error."""
    factor = as_factor(value)
    if factor.levels == levels:
        return factor
    recoded = factor.recode(levels)
    is_unseen = (recoded.codes < 0) & (factor.codes >= 0)
    if is_unseen.any():
        raise unseen_error(take(factor, is_unseen).used_levels(), levels, label)
    return recoded


def unseen_error(unseen: Sequence[Level], known: Sequence[Level], label: str, advice: str = "") -> DataError:
    """Return the error for levels that the training data lacked."""
    hint = suggest(unseen[0], known)
    return DataError(f"{label!r} has levels that the training data lacked: {listing(unseen)}.{hint} {advice}".strip())


def response_levels(value: Value) -> tuple[Level, ...] | None:
    """Return the classes of a response that is a factor. A logical one has both, even if only one occurs."""
    if not isinstance(value, Factor):
        return None
    return value.levels if value.is_logical else value.used_levels()


def read_endog(endog: Any, index: pd.Index | None, n_rows: int) -> tuple[str, Value]:
    """Return the name and the value of a response that is given apart from the data."""
    own_name = getattr(endog, "name", None)
    name = "y" if own_name is None or own_name == "" else str(own_name)
    align(endog, index, n_rows, name)
    columns = _endog_columns(endog, name)
    values = {label: clean_column(column, label, check_text=False) for label, column in columns.items()}
    if not values:
        raise DataError("The response has no columns.")
    if len(values) == 1:
        return next(iter(values.items()))
    states = state_column(endog, values)
    if states is not None:
        return name, survival_columns(values, states)
    matrix = np.column_stack([as_numbers(value, repr(label)) for label, value in values.items()])
    return name, Block(matrix, tuple(values))


def _endog_columns(endog: Any, name: str) -> dict[str, Any]:
    """Split a table, matrix, record array or single column into named columns."""
    if isinstance(endog, list | tuple):
        endog = np.array(endog, dtype=object)
    if hasattr(endog, "columns"):
        table = Table(endog if isinstance(endog, pd.DataFrame) else endog.to_pandas())
        return {label: table.column(label) for label in table.positions}
    if getattr(endog, "ndim", 1) == 2:
        return {f"y{j + 1}": column for j, column in enumerate(np.asarray(endog).T)}
    if isinstance(endog, np.ndarray) and endog.dtype.names:
        return {label: endog[label] for label in endog.dtype.names}
    return {name: endog}


def extra_columns(extras: Mapping[str, Any]) -> dict[str, str | None]:
    """Return, for each extra that is given, the column that it names, or None if it is given in full."""
    return {role: given if isinstance(given, str) else None for role, given in extras.items() if given is not None}


def read_extras(
    extras: Mapping[str, Any], table: Table | None, index: pd.Index | None, n_rows: int
) -> dict[str, Value]:
    """Return the extras that are given, by column name or in full, on all rows."""
    values: dict[str, Value] = {}
    for role, given in extras.items():
        if given is None:
            continue
        name = role
        if isinstance(given, str):
            if table is None:
                raise DataError(f"{role}={given!r} names a column, but an array has no names. Pass the values.")
            name = given
            given = table.column(name)
        elif role == "offset" and isinstance(given, numbers.Real):
            given = np.full(n_rows, given)
        values[role] = _clean_extra(role, align(given, index, n_rows, name), name)
    return values


def _clean_extra(role: str, column: Any, name: str) -> Value:
    if role not in NUMERIC_ROLES:
        return as_factor(convert(_times_as_text(column), name))
    amounts = as_numbers(clean_column(column, name, check_text=False), repr(name))
    if role == "weights" and (amounts < 0).any():
        n_negative = np.count_nonzero(amounts < 0)
        raise DataError(f"Weights cannot be negative, and {name!r} has {n_negative:,} negative value(s).")
    return amounts


def _times_as_text(column: Any) -> Any:
    """Return dates or periods as text, since they can label rows although they are no predictor."""
    dtype = getattr(column, "dtype", None)
    if not (isinstance(dtype, pd.PeriodDtype) or getattr(dtype, "kind", None) == "M"):
        return column
    return pd.Categorical(column).rename_categories(str)


def find_gaps(named: Mapping[str, Value]) -> dict[str, Array]:
    """Return, for each value that has missing rows, a mask of them."""
    masks = ((name, missing_rows(value)) for name, value in named.items())
    return {name: mask for name, mask in masks if mask.any()}


def complete_rows(gaps: Mapping[str, Array]) -> Array | None:
    """Return the positions of the rows with no gap, or None if that is all of them."""
    return np.flatnonzero(~np.any(list(gaps.values()), axis=0)) if gaps else None


def training_rows(gaps: Mapping[str, Array], n_rows: int, missing: str, predictors: Iterable[str] = ()) -> Array | None:
    """Return the `complete_rows` of plain columns, unless `missing` does not allow so many to be dropped."""
    counts = count_missing(gaps, n_rows, dict.fromkeys(predictors, ()), {})
    refuse_missing(counts, missing)
    warn_of_missing(counts, missing)
    return complete_rows(gaps)
