"""Predictions at chosen values of the inputs, with intervals: the difference of two, or a band along a term."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, expit, fdtri, logit

from penreg.arrays import Array
from penreg.errors import ArgumentError, SizeError
from penreg.formula.spec import FormulaSpec
from penreg.inference.wald import WaldTests, critical_values
from penreg.results.delta import NOT_ESTIMABLE, DeltaMethod, Scale
from penreg.results.effects import (
    MAX_CELLS,
    Band,
    Effect,
    Grid,
    Points,
    grid_rows,
    is_relative,
    read_values,
    typical_frame,
    typical_inputs,
)
from penreg.results.result_table import show_value

#: A note lists the values of at most this many inputs that are held fixed.
_MAX_HELD = 12
#: Rows of a band span no direction whose singular value is under this share of the largest.
_RANK_TOLERANCE = 1e-8


def find_contrast(
    delta: DeltaMethod,
    first: Mapping[str, Any],
    second: Mapping[str, Any],
    *,
    at: Mapping[str, Any] | None,
    scale: Scale,
    alpha: float,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the prediction at `first` less that at `second`, and the values at which other inputs are held."""
    spec = delta.spec
    typical = typical_inputs(spec)
    shared = read_values(spec, at, "at")
    sides = [read_values(spec, first, "contrast()"), read_values(spec, second, "contrast()")]
    if not any(sides):
        raise ArgumentError("contrast() needs values to compare, as in contrast({'age': 60}, {'age': 40}).")
    count = _common_length([shared, *sides])
    compared = list(sides[0] | sides[1])
    varied = [name for name, values in shared.items() if len(values) > 1 and name not in compared]
    held = typical | {name: values[0] for name, values in shared.items()}

    settings = []
    for side in sides:
        given = {name: [held[name]] for name in compared} | shared | side
        settings.append(pd.DataFrame({name: values * (count // len(values)) for name, values in given.items()}))
    rows, baseline = (coded_rows(spec, held, setting) for setting in settings)
    if np.isnan(rows + baseline).any():
        raise ArgumentError("The model is undefined at these values, as at a missing one or the log of a negative.")
    estimable = delta.estimable((rows - baseline)[:, 1:])
    if not estimable.any():
        raise ArgumentError(f"This contrast cannot be estimated: {NOT_ESTIMABLE}.")

    values, gradients = delta.predictions(rows, scale)
    baseline_values, baseline_gradients = delta.predictions(baseline, scale)
    tests = delta.tests(values - baseline_values, gradients - baseline_gradients, estimable)
    labels = [_label(settings, row, compared, varied) for row in range(count)]
    others = {name: value for name, value in held.items() if name not in compared + varied}
    return delta.table(tests, labels, scale, alpha), others


def _common_length(grids: list[Grid]) -> int:
    """Return the number of contrasts: lists of values go together position by position."""
    lengths = {len(values) for grid in grids for values in grid.values()} - {1}
    if len(lengths) > 1:
        raise ArgumentError(f"Lists of values in a contrast must be equally long; got lengths {sorted(lengths)}.")
    return max(lengths, default=1)


def _label(settings: list[pd.DataFrame], row: int, compared: list[str], varied: list[str]) -> str:
    """Describe a contrast, as in "bili: 3 vs 1, sex = f"."""
    first, second = settings
    parts = [f"{name}: {show_value(first.at[row, name])} vs {show_value(second.at[row, name])}" for name in compared]
    parts += [f"{name} = {show_value(first.at[row, name])}" for name in varied]
    return ", ".join(parts)


def held_notes(held: Mapping[str, Any]) -> list[str]:
    """Say where the inputs that do not vary are held."""
    if len(held) > _MAX_HELD:
        return ["Other inputs are at typical or given values."]
    values = ", ".join(f"{name} = {show_value(value)}" for name, value in held.items())
    return [f"At {values}."] if held else []


def coded_rows(spec: FormulaSpec, held: Mapping[str, Any], varied: pd.DataFrame | None = None) -> Array:
    """Return rows of the design after a one, with shape (rows, 1 + p); NaN where the model is undefined."""
    if varied is not None and len(varied) * len(spec.names) > MAX_CELLS:
        raise SizeError(f"{len(varied):,} points are too many for a model this wide. Choose some values with at=.")
    frame = typical_frame(spec, held, varied)
    rows = np.full((len(frame.full_index), 1 + len(spec.names)), np.nan)
    rows[frame.rows, 0] = 1.0
    rows[frame.rows, 1:] = frame.design.toarray()
    return rows


def find_band(delta: DeltaMethod, points: Points, *, scale: Scale, alpha: float, simultaneous: bool) -> Effect:
    """Return predictions along a term's inputs with their band; if `is_relative`, less that at typical values."""
    spec = delta.spec
    rows = coded_rows(spec, points.held, grid_rows(points.grid))
    from_typical = is_relative(delta.family, "linear" if scale.is_linear else "mean")
    differences = rows - coded_rows(spec, typical_inputs(spec) if from_typical else points.held)
    estimable = delta.estimable(differences[:, 1:])
    moves = np.nan_to_num(differences).any(axis=1)
    if moves.any() and not estimable[moves].any():
        raise ArgumentError(f"The effect of {points.label} cannot be estimated: {NOT_ESTIMABLE}.")
    if from_typical:
        rows = differences

    is_probability = delta.outputs(scale) is not None and delta.family.classifier is not None and not scale.is_linear
    # A band is symmetric on the linear scale, where the normal approximation is best, and then transformed.
    tested_scale = scale if is_probability else delta.scale("linear")
    values, gradients = delta.predictions(rows, tested_scale)
    if is_probability:
        gradients /= (values * (1 - values))[:, :, None, None]
        values = logit(values)
    tests = delta.tests(values, gradients, estimable)
    rank = _rank(gradients[:, estimable]) if simultaneous else 1
    half_widths = _critical_values(alpha, tests, rank) * tests.errors
    curves = np.array([tests.values, tests.values - half_widths, tests.values + half_widths])

    if is_probability:
        predictions, *limits = expit(curves)
        errors = tests.errors * predictions * (1 - predictions)
    else:
        predictions, *limits = (scale.values(curve) for curve in curves)
        errors = tests.errors * np.abs(np.einsum("kki->ki", scale.jacobian(tests.values)))
        limits = _without_poles(predictions, limits)
    # A link may be decreasing.
    lower, upper = np.sort(limits, axis=0)
    return Effect(points, predictions, Band(errors, lower, upper))


def _without_poles(predictions: Array, limits: list[Array]) -> list[Array]:
    """Make a limit infinite if it has passed a pole of the inverse link, as of the reciprocal at zero."""
    first, second = limits
    has_passed = (first - predictions) * (second - predictions) > 0
    return [np.where(has_passed & (limit * predictions <= 0), np.inf, limit) for limit in limits]


def _rank(gradients: Array) -> int:
    """Return the dimension of the space that the gradients of a band's points span."""
    matrix = np.nan_to_num(gradients.reshape(-1, gradients.shape[2] * gradients.shape[3]))
    sizes = np.abs(matrix).max(axis=0, initial=0.0)
    if not sizes.any():
        return 1
    singular_values = np.linalg.svd(matrix[:, sizes > 0] / sizes[sizes > 0], compute_uv=False)
    return int(np.count_nonzero(singular_values > _RANK_TOLERANCE * singular_values[0]))


def _critical_values(alpha: float, tests: WaldTests, rank: int) -> Array:
    """Return Scheffe's (1953) half widths, in standard errors, for all functions in a space of some dimension."""
    if rank == 1:
        return critical_values(alpha, tests.df)
    return np.sqrt(np.where(np.isinf(tests.df), chdtri(rank, alpha), rank * fdtri(rank, tests.df, 1 - alpha)))
