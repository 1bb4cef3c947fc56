"""A model's predictions as one term's inputs vary and all others stay at typical values.

An *input* is a raw column of the data, as opposed to the design's columns that are computed from it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.frame import ModelFrame
from penreg.data.needs import Needs
from penreg.data.table import Input
from penreg.data.values import listing, match
from penreg.errors import ArgumentError, SizeError, check_choice, suggest
from penreg.families import Family
from penreg.formula.spec import FormulaSpec
from penreg.formula.variables import inputs_of
from penreg.results.predictor import Predictor

#: A number along the axis takes this many values, which cut its range into a hundred steps.
N_POINTS = 101
#: The largest table of inputs that is built: 800 MB of doubles.
MAX_CELLS = 100_000_000
#: Coding a row takes memory however few its inputs are, so it counts as at least this many cells.
_MIN_CELLS_PER_ROW = 100

#: The values of each of some inputs, by name.
Grid = dict[str, list[Any]]


class Band(NamedTuple):
    """The standard errors of some predictions, and the limits of their intervals."""

    errors: Array
    lower: Array
    upper: Array


class Effect(NamedTuple):
    """Predictions on a grid of inputs.

    Attributes
    ----------
    points : Points
    values : ndarray of shape (outputs, points of the grid)
    band : Band or None
        Its arrays have the same shape.
    """

    points: Points
    values: Array
    band: Band | None = None

    def table(self, outputs: pd.Index | None) -> pd.DataFrame:
        """Return a row for each point and a column for each output; with a band, a row for each of both."""
        rows = grid_rows(self.points.grid)
        if self.band is None:
            return pd.DataFrame(self.values.T, _as_index(rows), ["prediction"] if outputs is None else outputs)
        columns = zip(("prediction", "std_err", "lower", "upper"), (self.values, *self.band), strict=True)
        if outputs is not None:
            rows = outputs.to_frame(index=False).merge(rows, how="cross")
        return pd.DataFrame({name: values.ravel() for name, values in columns}, _as_index(rows))


def _as_index(rows: pd.DataFrame) -> pd.Index:
    index = pd.MultiIndex.from_frame(rows)
    return index.get_level_values(0) if index.nlevels == 1 else index


class Points(NamedTuple):
    """The values of the inputs at which an effect is found.

    Attributes
    ----------
    label : str
        The term, or the inputs, that were asked for.
    grid : dict of list
        The values of each input. The first is the one to draw along the axis, and varies fastest.
    held : dict
        The value of every input where the grid does not set it.
    given : list of str
        The inputs whose values the user chose.
    """

    label: str
    grid: Grid
    held: dict[str, Any]
    given: list[str]

    @property
    def others(self) -> dict[str, Any]:
        """The value of every input that does not vary."""
        return {name: value for name, value in self.held.items() if name not in self.grid}


def choose_points(spec: FormulaSpec, term: str, at: Mapping[str, Any] | None) -> Points:
    """Vary a term's inputs over their ranges or as `at` says, and hold the others."""
    label, names = find_inputs(spec, term)
    given = read_values(spec, at, "at")
    held = typical_inputs(spec) | {name: values[0] for name, values in given.items() if len(values) == 1}
    grid = _make_grid(spec, names, given)
    n_rows = math.prod(map(len, grid.values()))
    if n_rows * max(len(held), _MIN_CELLS_PER_ROW) > MAX_CELLS:
        raise SizeError(f"The inputs of {label} have {n_rows:,} combinations. Choose some values with at=.")
    return Points(label, grid, held, list(given))


def find_effect(predictor: Predictor, term: str, which: str, at: Mapping[str, Any] | None) -> Effect:
    """Return one fit's predictions along a term's inputs."""
    return predict_at(predictor, which, choose_points(effect_spec(predictor), term, at))


def effect_spec(predictor: Predictor) -> FormulaSpec:
    return formula_spec(predictor.fixed, advice="Use plot(), or fit it to a DataFrame.")


def predict_at(predictor: Predictor, which: str, points: Points) -> Effect:
    """Return one fit's predictions without any offset; if `is_relative`, less that at typical values."""
    check_choice("which", which, ("linear", "mean"))
    predictor = predictor.fixed
    spec = effect_spec(predictor)
    needs = predictor.needs()
    eta = _linear_without_offset(predictor, typical_frame(spec, points.held, grid_rows(points.grid), needs))
    if is_relative(predictor.family, which):
        eta -= _linear_without_offset(predictor, typical_frame(spec, typical_inputs(spec), needs=needs))
    return Effect(points, eta if which == "linear" else predictor.family.mean(predictor.less_thresholds(eta[None])[0]))


def is_relative(family: Family, which: str) -> bool:
    """Tell whether an effect is measured from the row of typical values, as a predictor with no intercept must be."""
    return family.survival is not None or (family.ordered is not None and which == "linear")


def formula_spec(predictor: Predictor, advice: str) -> FormulaSpec:
    """Return a model's record of its inputs, or refuse with some `advice` if its design came ready-made."""
    if not isinstance(predictor.spec, FormulaSpec):
        source = "an array" if predictor.spec.formula is None else "formulaic's matrices"
        raise ArgumentError(f"A model of {source} does not record its columns' ranges. {advice}")
    return predictor.spec


def typical_inputs(spec: FormulaSpec) -> dict[str, Any]:
    """Return each predictor's median, or its most frequent level."""
    return {name: _typical(spec.inputs[name]) for variable in spec.variables for name in variable.inputs}


def _typical(source: Input) -> Any:
    return source.mode if source.levels else source.median


def typical_frame(
    spec: FormulaSpec, held: Mapping[str, Any], varied: pd.DataFrame | None = None, needs: Needs | None = None
) -> ModelFrame:
    """Return the coded rows of `varied`, or one row, with the other inputs as `held`."""
    if varied is None:
        varied = pd.DataFrame(index=[0])
    # The formula's offsets are evaluated too, though callers ignore their values.
    offset_inputs = {name: _typical(spec.inputs[name]) for offset in spec.offsets for name in offset.inputs}
    constants = {name: value for name, value in (offset_inputs | dict(held)).items() if name not in varied}
    table = pd.concat([varied, pd.DataFrame(constants, varied.index)], axis=1)
    return spec.apply(table, needs=needs, unseen="nan", offset=0.0)


def find_inputs(spec: FormulaSpec, term: str) -> tuple[str, list[str]]:
    """Return the label and the inputs of what a user named: an input, several joined by colons, or a term."""
    known = set(inputs_of(spec.variables))
    label = str(term)
    if label in known:
        return label, [label]
    names = list(dict.fromkeys(name.strip() for name in label.split(":")))
    if all(name in known for name in names):
        return label, names
    position = spec.find_term(term)
    return spec.terms.labels[position], spec.term_inputs(position)


def read_values(spec: FormulaSpec, at: Mapping[str, Any] | None, option: str) -> Grid:
    """Check an option such as ``at=``, and return a list of values for each input that it names."""
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise ArgumentError(f"{option} must map columns to values, as in {{'age': [30, 60]}}.")
    known = {name: spec.inputs[name] for name in inputs_of(spec.variables)}
    grid = {}
    for key, given in at.items():
        name = str(key)
        if name not in known:
            raise ArgumentError(f"{option} names {key!r}, which is no predictor of the model.{suggest(key, known)}")
        values = list(given) if pd.api.types.is_list_like(given) else [given]
        if not values:
            raise ArgumentError(f"{option} gives no value for {key!r}.")
        levels = known[name].levels
        if levels and (match(values, levels) < 0).any():
            raise ArgumentError(f"{option} gives {given!r} for {key!r}, whose levels are {listing(levels)}.")
        grid[name] = values
    return grid


def _make_grid(spec: FormulaSpec, names: list[str], given: Grid) -> Grid:
    """Return the values of a term's inputs, and then of any others that the user gave several for."""
    names = sorted(names, key=lambda name: _axis_rank(spec.inputs[name], is_given=name in given))
    names += [name for name, values in given.items() if len(values) > 1 and name not in names]
    return {name: given.get(name) or _default_values(spec.inputs[name], name == names[0]) for name in names}


def _axis_rank(source: Input, is_given: bool) -> tuple[bool, bool, int]:
    """Prefer, along the axis, an input that the user left free, then a measurement, then many levels."""
    return is_given, is_discrete(source), -len(source.levels or ())


def is_discrete(source: Input) -> bool:
    """Tell whether an input is a factor, or looks like an indicator."""
    is_indicator = source.min == 0 and source.max == 1 and source.median in (0, 1)
    return source.levels is not None or is_indicator


def _default_values(source: Input, along_axis: bool) -> list[Any]:
    """Return a factor's levels; for a number, its whole range along the axis, and otherwise three values."""
    if source.levels is not None:
        return list(source.levels)
    assert source.min is not None and source.median is not None and source.max is not None
    if along_axis:
        return np.unique(np.linspace(source.min, source.max, N_POINTS)).tolist()
    return np.unique([source.min, source.median, source.max]).tolist()


def grid_rows(grid: Grid) -> pd.DataFrame:
    """Return a row for each point of a grid, with the first input varying fastest."""
    first, *others = grid.values()
    rows = [(value, *setting) for setting in itertools.product(*others) for value in first]
    return pd.DataFrame(rows, columns=list(grid))


def _linear_without_offset(predictor: Predictor, frame: ModelFrame) -> Array:
    """Return the linear predictor of shape (outputs, rows); NaN where the model is undefined, as for log(0)."""
    eta = np.full((predictor.n_outputs, len(frame.full_index)), np.nan)
    eta[:, frame.rows] = predictor.coefs.linear(frame.design)[0]
    return eta
