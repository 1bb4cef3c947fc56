"""Average marginal effects: how the prediction changes with one input, averaged over the training rows.

Every row keeps its other inputs and its offset. The input is changed in the raw table and coded again, so the effect
passes through every term that it enters. The rows are taken as fixed, as in R's marginaleffects and Stata's margins.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.columns import clean_column
from penreg.data.missing import MISSING_LEVEL
from penreg.data.needs import Needs
from penreg.data.values import as_numbers, match
from penreg.design import Dense, Design
from penreg.errors import ArgumentError, SizeError
from penreg.formula.variables import inputs_of
from penreg.results.delta import NOT_ESTIMABLE, DeltaMethod, Scale
from penreg.results.effects import MAX_CELLS, find_inputs, typical_frame
from penreg.results.result_table import show_value

#: Coding the rows again for interactions and transforms may take this many cells in all, or about a minute.
MAX_RECODED_CELLS = 10_000_000_000
# The step of a central difference in an input, as a share of its SD. Near the cube root of machine precision, it
# balances truncation and rounding. Near zero, where a log bends sharply, it shrinks by up to the second factor.
_STEP = 1e-5
_MIN_STEP_SHARE = 1e-3
# Doubling the step halves the difference quotient at a jump, and leaves that of a smooth function as it is.
_JUMP_SHARE = 0.1
SLOPE = "dY/dX"


class _Margin(NamedTuple):
    """One average effect at the fit.

    Attributes
    ----------
    values : ndarray of shape (values,)
    gradients : ndarray of shape (values, outputs, 1 + p)
    difference : ndarray of shape (p,)
        The average change in the design's row.
    """

    label: str
    term: str
    contrast: str
    values: Array
    gradients: Array
    difference: Array


class _Coded(NamedTuple):
    """An input's columns at other values, in a single row if all rows have the same, and the change in any offset."""

    design: Design
    offset: Array | float = 0.0

    def sums(self, weights: Array) -> Array:
        """Return the sums of the columns under each row of `weights`."""
        if self.design.shape[0] == 1:
            weights = weights.sum(axis=1, keepdims=True)
        return self.design.tdot(np.ascontiguousarray(weights))


def find_margins(delta: DeltaMethod, terms: str | Sequence[str] | None, scale: Scale, alpha: float) -> pd.DataFrame:
    """Return a row for each slope or difference of some inputs; by default, of all that the findings cover."""
    rows = _Rows(delta, scale)
    is_tested = {name: delta.covers(rows.columns_of(name)) for name in rows.terms_of}
    if terms is None:
        names = [name for name, tested in is_tested.items() if tested]
    else:
        wanted = terms if pd.api.types.is_list_like(terms) else [terms]
        names = list(dict.fromkeys(name for term in wanted for name in find_inputs(delta.spec, str(term))[1]))
    for name in names:
        if not is_tested.get(name):
            raise ArgumentError(f"The marginal effect of {name!r} cannot be estimated: {NOT_ESTIMABLE}.")
    inputs = [_Input(rows, name) for name in names]
    if sum(each.n_codings for each in inputs) * np.prod(rows.design.shape, dtype=float) > MAX_RECODED_CELLS:
        raise SizeError(
            f"The margins of all these inputs would code over {MAX_RECODED_CELLS:,} cells. "
            "Name some of them, as in margins(['age', 'sex'])."
        )
    margins = [margin for each in inputs for margin in each.margins()]
    if not margins:
        raise ArgumentError("No input has a marginal effect to estimate. With of=, name every term that one enters.")

    tests = delta.tests(
        np.stack([margin.values for margin in margins], axis=1),
        np.stack([margin.gradients for margin in margins], axis=1),
        delta.estimable(np.array([margin.difference for margin in margins])),
    )
    table = delta.table(tests, [margin.label for margin in margins], scale, alpha)
    n_values = len(tests.values)
    table.insert(0, "term", [margin.term for margin in margins] * n_values)
    table.insert(1, "contrast", [margin.contrast for margin in margins] * n_values)
    outputs = delta.outputs(scale)
    if outputs is not None:
        table.insert(0, "response", outputs.repeat(len(margins)))
    return table


class _Rows:
    """The training rows of positive weight, at the fit."""

    def __init__(self, delta: DeltaMethod, scale: Scale) -> None:
        self.delta = delta
        self.scale = scale
        self.spec = delta.spec
        self.design = delta.dataset.design
        self.weights = delta.dataset.outcome.weights
        frame = delta.frame
        self._used = slice(None) if delta.dataset.used is None else delta.dataset.used
        self.offset = 0.0 if frame.offset is None else frame.offset[self._used]
        self.given_offset = frame.extras["offset"][self._used] if "offset" in frame.extras else None
        self.eta = delta.linear(self.design) + self.offset
        if not scale.is_linear and len(self.eta) * self.eta.size > MAX_CELLS:
            raise SizeError(
                f"Margins of probabilities allow {MAX_CELLS:,} rows times squared classes. Use "
                'which="linear", contrast(), or fewer classes.'
            )
        self.jacobian = scale.jacobian(self.eta)
        self.terms_of: dict[str, list[int]] = defaultdict(list)
        for term in range(len(self.spec.terms)):
            for name in self.spec.term_inputs(term):
                self.terms_of[name].append(term)

    def columns_of(self, name: str) -> Array:
        """Return the columns of the design that an input enters."""
        return self.spec.column_map.columns_of(np.array(self.terms_of[name], dtype=np.int64))

    def raw(self, names: Sequence[str]) -> pd.DataFrame:
        """Return some inputs as the user gave them."""
        frame = self.delta.frame
        assert frame.raw is not None
        return frame.raw.table(names, frame.rows[self._used])


class _Input:
    """One input, and the predictions as it alone changes.

    Attributes
    ----------
    n_codings : int
        About how many times `margins` codes all rows again.
    """

    def __init__(self, rows: _Rows, name: str) -> None:
        spec = rows.spec
        self._rows = rows
        self._name = name
        self._source = spec.inputs[name]
        self._terms = rows.terms_of[name]
        self._columns = rows.columns_of(name)
        self._slopes = np.ascontiguousarray(rows.delta.combinations.fitted[:, 1 + self._columns])
        members = np.unique(spec.members[self._terms])
        members = members[members >= 0].tolist()
        self._partners = inputs_of(spec.variables[v] for v in members)
        self._codings = [spec.codings[v] for v in members if name in spec.variables[v].inputs]
        # An input that meets no other has columns that depend on its own value alone.
        self._is_additive = self._partners == [name] and name not in inputs_of(spec.offsets)
        is_as_given = len(members) == len(self._columns) == 1 and spec.variables[members[0]].is_column
        self._is_plain = self._is_additive and is_as_given and self._codings[0].levels is None

        if self._source.levels:
            self.n_codings = 0 if self._is_additive else len(self._source.levels)
        else:
            self.n_codings = 0 if self._is_plain else 4

    def margins(self) -> Iterator[_Margin]:
        """Yield a slope or, where there is none, differences from a reference."""
        if self._source.levels:
            yield from self._between_levels(self._source.levels)
            return
        x = self._numbers()
        observed = x[~np.isnan(x)]
        # A row whose value is missing has no slope, though `missing="indicator"` keeps it.
        weights = np.where(np.isnan(x), 0.0, self._rows.weights)
        if np.isin(observed, (0, 1)).all():
            yield from self._differences({self._name: 1}, reference=0)
            return
        slope = self._slope(x, weights / weights.sum())
        if slope is not None:
            yield slope
            return
        low, high = np.quantile(x[weights > 0], [0.25, 0.75], weights=weights[weights > 0], method="inverted_cdf")
        if low == high:
            low = observed.min()
            high = observed.max()
        yield from self._differences({self._name: float(high)}, reference=float(low))

    def _numbers(self) -> Array:
        column = self._rows.raw([self._name])[self._name]
        return as_numbers(clean_column(column, self._name, check_text=False))

    def _between_levels(self, levels: Sequence[Any]) -> Iterator[_Margin]:
        """Compare each level that occurs with the reference of the factor's coding, or else with the first."""
        present = self._rows.raw([self._name])[self._name].dropna().unique().tolist()
        levels = [levels[position] for position in np.unique(match([*present, MISSING_LEVEL], levels)) if position >= 0]
        references = [coding.levels[coding.reference] for coding in self._codings if coding.levels]
        reference = next((level for level in levels if level in references[:1]), levels[0])
        others = {f"{self._name}[T.{level}]": level for level in levels if level != reference}
        return self._differences(others, reference)

    def _differences(self, values: dict[str, Any], reference: Any) -> Iterator[_Margin]:
        """Yield the average prediction with all rows at each of some values, by label, less that at a reference."""
        weights = self._rows.weights / self._rows.weights.sum()
        observed = self._rows.design.subset(self._columns)
        without_input = self._rows.eta - observed.dot(self._slopes)
        scale = self._rows.scale

        def average(coded: _Coded) -> tuple[Array, Array, Array]:
            eta = without_input + coded.design.dot(self._slopes) + coded.offset
            gradients = self._gradients(scale.jacobian(eta) * weights, coded)
            return scale.values(eta) @ weights, gradients, coded.sums(weights[None])[0]

        averages = map(average, self._at_each([reference, *values.values()]))
        baseline = next(averages)
        for (label, value), found in zip(values.items(), averages, strict=True):
            changes, gradients, difference = (part - base for part, base in zip(found, baseline, strict=True))
            contrast = f"{show_value(value)} - {show_value(reference)}"
            yield _Margin(label, self._name, contrast, changes, gradients, self._on_all_columns(difference))

    def _slope(self, x: Array, weights: Array) -> _Margin | None:
        """Return the average derivative; None if the prediction jumps, as under ``cut(x)``."""
        rows = self._rows
        if self._is_plain:
            derivative = _Derivative(_Coded(Dense(np.ones((1, 1)))), _Coded(Dense(np.zeros((1, 1)))), 1.0)
        else:
            derivative = self._derivative(x, _STEP)
            if any(coding.levels for coding in self._codings) or self._jumps(
                derivative, self._derivative(x, 2 * _STEP)
            ):
                return None

        eta_slopes = np.broadcast_to(derivative.of_predictor(self._slopes), rows.eta.shape)
        values = np.einsum("vki,ki,i->v", rows.jacobian, eta_slopes, weights)
        # The coefficients act through each row's predictor, and through the predictor's slope.
        shape = rows.jacobian.shape[:2]
        gradients = np.zeros((*shape, 1 + rows.design.shape[1]))
        if not rows.scale.is_linear:
            gradients = self._gradients(rows.scale.jacobian_change(rows.eta, eta_slopes) * weights)
        by_row = (rows.jacobian * weights).reshape(-1, len(weights))
        gradients[:, :, 1 + self._columns] += derivative.sums(by_row).reshape(*shape, -1)
        difference = self._on_all_columns(derivative.sums(weights[None])[0])
        return _Margin(self._name, self._name, SLOPE, values, gradients, difference)

    def _derivative(self, x: Array, step: float) -> _Derivative:
        sd = np.nanstd(x)
        steps = step * np.abs(x).clip(_MIN_STEP_SHARE * sd, sd)
        # Beyond the training range, a transform may be undefined.
        above = np.minimum(x + steps, np.nanmax(x))
        below = np.maximum(x - steps, np.nanmin(x))
        widths = np.where(above > below, above - below, np.inf)
        return _Derivative(self._coded(above), self._coded(below), widths)

    def _jumps(self, derivative: _Derivative, wider: _Derivative) -> bool:
        """Tell whether any of the input's terms is flat at all rows, or has a quotient that depends on the step."""
        term_of_column = self._rows.spec.terms.of_column[self._columns]
        # Unequal slopes keep the changes of a term's columns from cancelling, as those of a spline's basis would.
        slopes = (term_of_column == np.unique(term_of_column)[:, None]) * np.sqrt(2 + np.arange(len(self._columns)))
        sizes, wider_sizes = (np.abs(each.of_columns(slopes)).sum(axis=1) for each in (derivative, wider))
        return bool((np.abs(sizes - wider_sizes) >= _JUMP_SHARE * sizes).any())

    def _gradients(self, by_row: Array, coded: _Coded | None = None) -> Array:
        """Sum the rows of [1, X] under weights of shape (values, outputs, n), with any `coded` columns replaced."""
        flat = np.ascontiguousarray(by_row.reshape(-1, by_row.shape[2]))
        sums = np.column_stack([flat.sum(axis=1), self._rows.design.tdot(flat)])
        if coded is not None:
            sums[:, 1 + self._columns] = coded.sums(flat)
        return sums.reshape(*by_row.shape[:2], -1)

    def _on_all_columns(self, values: Array) -> Array:
        full = np.zeros(self._rows.design.shape[1])
        full[self._columns] = values
        return full

    def _needs(self) -> Needs:
        return Needs(self._columns, np.ones((1, len(self._columns)), bool))

    def _at_each(self, values: list[Any]) -> Iterator[_Coded]:
        """Yield the input's columns with all rows at each of some values."""
        if self._is_plain:
            return (_Coded(Dense(np.full((1, 1), float(value)))) for value in values)
        if not self._is_additive:
            return map(self._coded, values)
        frame = typical_frame(self._rows.spec, {}, pd.DataFrame({self._name: values}), self._needs())
        self._check_defined(frame.n_dropped)
        design = frame.design.select(self._columns)
        return (_Coded(design.take(np.array([row]))) for row in range(len(values)))

    def _coded(self, values: Any) -> _Coded:
        """Code all rows again, with the input at one value or at one for each row."""
        rows = self._rows
        table = rows.raw(list(dict.fromkeys([*self._partners, *inputs_of(rows.spec.offsets)])))
        table[self._name] = values
        frame = rows.spec.apply(table, needs=self._needs(), unseen="nan", offset=rows.given_offset)
        self._check_defined(frame.n_dropped)
        offset = 0.0 if frame.offset is None else frame.offset - rows.offset
        return _Coded(frame.design.subset(self._columns), offset)

    def _check_defined(self, n_undefined: int) -> None:
        if n_undefined:
            raise ArgumentError(
                f"The model is undefined for some rows once {self._name!r} changes, so it has no marginal effect. "
                "Name the other inputs, as in margins(['age', 'sex'])."
            )


class _Derivative(NamedTuple):
    """The derivative of an input's columns, as the difference of two codings over each row's `widths`."""

    above: _Coded
    below: _Coded
    widths: Array | float

    def of_columns(self, slopes: Array) -> Array:
        """Return the derivative of the columns times each row of `slopes`."""
        return (self.above.design.dot(slopes) - self.below.design.dot(slopes)) / self.widths

    def of_predictor(self, slopes: Array) -> Array:
        """The same, with that of any offset."""
        return self.of_columns(slopes) + (self.above.offset - self.below.offset) / self.widths

    def sums(self, weights: Array) -> Array:
        """Return the sums of the columns' derivatives under each row of `weights`."""
        return self.above.sums(weights / self.widths) - self.below.sums(weights / self.widths)
