"""Reading a signal's response, with its weights and offset."""

from __future__ import annotations

import dataclasses
from collections.abc import Sized
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.data.frame import Response, find_gaps, read_endog, read_extras, training_rows
from penreg.data.values import take
from penreg.errors import ArgumentError, DataError, SizeError
from penreg.families import Family, Outcome, RowLoss, as_family
from penreg.formula import as_numbers
from penreg.penalties.edges import MAX_NODES


@dataclass(frozen=True, eq=False)
class SignalResponse:
    """A response on the rows in use: those that are complete and have weight.

    Attributes
    ----------
    name : str
    family : RowLoss
    outcome : Outcome
        The values, weights and offsets of the rows in use.
    rows : ndarray
        Their positions among the caller's rows.
    index : pandas.Index
        The labels of all the caller's rows.
    offset : ndarray or None
        For all the caller's rows, since those left out get fitted values too.
    """

    name: str
    family: RowLoss
    outcome: Outcome
    rows: Array
    index: pd.Index
    offset: Array | None

    def take(self, kept: Array) -> SignalResponse:
        """Return the response with only some of the rows still in use."""
        return dataclasses.replace(self, outcome=self.outcome.take(kept), rows=self.rows[kept])


def count_rows(y: object) -> int:
    """Return the length of y, and refuse what is not a sequence of values or is too long."""
    is_scalar = getattr(y, "ndim", 1) == 0
    if isinstance(y, str | dict | set) or not isinstance(y, Sized) or is_scalar:
        raise DataError(f"y must be a series or an array of values; got {type(y).__name__}.")
    if len(y) > MAX_NODES:
        raise SizeError(f"y has {len(y):,} values; the limit is {MAX_NODES:,}. Average it in bins first.")
    return len(y)


def index_of(values: object) -> pd.Index | None:
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def read_response(
    y: ArrayLike,
    family: Family | str,
    *,
    weights: ArrayLike | None,
    offset: ArrayLike | None,
    x: Array | None = None,
) -> SignalResponse:
    """Check a response, and leave out the rows where it, its weight, its offset or `x` is missing."""
    family = as_family(family)
    n_rows = count_rows(y)
    index = index_of(y)
    if not isinstance(family, RowLoss):
        raise ArgumentError(f"A signal has one mean at each point, which the {family.name} family has not.")
    if family.quantile is not None and family.quantile.is_exact:
        raise ArgumentError("A signal needs a smooth loss. Give Quantile a bandwidth, such as a tenth of the noise.")
    if family.extra_params:
        names = ", ".join(family.extra_params)
        raise ArgumentError(f"A signal cannot estimate the family's {names}. Pass a family with no extra parameters.")
    name, values = read_endog(y, index, n_rows)
    extras = read_extras({"weights": weights, "offset": offset}, None, index, n_rows)

    columns = {name: values, **extras}
    if x is not None:
        columns["x"] = x
    complete = training_rows(find_gaps(columns), n_rows, "drop")  # None if every row is
    rows = np.arange(n_rows) if complete is None else complete

    row_weights = as_numbers(extras["weights"])[rows] if "weights" in extras else np.ones(len(rows))
    outcome = family.read(Response.of(name, take(values, complete)), row_weights)
    if len(outcome.y) > 1:
        raise DataError(f"y has {len(outcome.y)} columns. Filter them one at a time, or use fused_signal for a grid.")
    all_offsets = None
    if "offset" in extras:
        all_offsets = np.array(extras["offset"])
        outcome = dataclasses.replace(outcome, offset=all_offsets[None, rows])

    labels = pd.RangeIndex(n_rows) if index is None else index
    response = _drop_zero_weights(SignalResponse(name, family, outcome, rows, index=labels, offset=all_offsets))
    family.check_informative(response.outcome, name)
    return response


def _drop_zero_weights(response: SignalResponse) -> SignalResponse:
    has_weight = response.outcome.weights > 0
    if has_weight.all():
        return response
    if not has_weight.any():
        raise DataError("Every weight is zero, so no row is left to fit.")
    return response.take(has_weight)
