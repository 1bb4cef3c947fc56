"""Pictures of predictions along a term's inputs, with or without bands."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.columns import clean_column
from penreg.data.frame import DesignSpec, ModelFrame
from penreg.data.missing import MISSING_LEVEL
from penreg.data.model_data import InMemoryModelData
from penreg.data.values import as_factor, as_numbers, match
from penreg.families import Family
from penreg.formula.spec import FormulaSpec
from penreg.results.canvas import Artist, Axes, axes, colour, literal, name_levels, remark, term_colour
from penreg.results.effects import Effect, Points, choose_points, effect_spec, is_discrete, predict_at
from penreg.results.plots.terms import MAX_SERIES, side_by_side, side_legend
from penreg.results.predictor import has_offset
from penreg.results.record import FitRecord
from penreg.results.result_table import show_value
from penreg.results.solved_fit import SolvedFit

#: With more levels than this, their marks are small and not joined.
_FEW_LEVELS = 30
#: A title lists the values of at most this many inputs that are held fixed.
_MAX_HELD = 4
# The most characters that are shown of each of the user's texts.
_MAX_TITLE_LENGTH = 60
_MAX_HELD_LENGTH = 70
_BAND_OPACITY = 0.18


class _Series(NamedTuple):
    """One line of a plot.

    Attributes
    ----------
    curves : ndarray of shape (1 or 3, points)
        The predictions, and any lower and upper limits.
    seen : ndarray or None
        The values along the axis, or the positions of its levels, that the line's own rows have; None if unknown.
    """

    curves: Array
    seen: Array | None
    colour: str


def plot_fit_effect(fit: FitRecord, term: str, ax: Axes | None, which: str, at: Mapping[str, Any] | None) -> Axes:
    """Draw a fit's own predictions. Only rows in memory tell what range each level has."""
    predictor = fit.predictor
    spec = effect_spec(predictor)
    points = choose_points(spec, term, at)
    dataset = fit.regression.dataset if isinstance(fit, SolvedFit) else None
    frame = dataset.frame if isinstance(dataset, InMemoryModelData) else None
    find = partial(predict_at, predictor, which)
    ax = plot_effect(find, points, spec=spec, frame=frame, outputs=predictor.outputs_of(which), ax=ax)
    ax.set_ylabel(effect_label(predictor.spec, predictor.family, predictor.labels, which))
    return ax


def plot_effect(
    find: Callable[[Points], Effect],
    points: Points,
    *,
    spec: FormulaSpec,
    frame: ModelFrame | None,
    outputs: pd.Index | None,
    ax: Axes | None,
) -> Axes:
    """Draw the predictions that `find` makes along one input, with a series for each output and other setting."""
    name = next(iter(points.grid))
    is_factor = spec.inputs[name].levels is not None
    seen = _seen_values(points, spec, frame)
    x = points.grid[name]
    ends = [end for values in seen if values is not None and len(values) for end in (values.min(), values.max())]
    if ends and not is_factor:
        # Each line must reach the ends of its own rows.
        x = np.union1d(x, ends).tolist()
    effect = find(points._replace(grid=points.grid | {name: x}))
    parts = [effect.values] if effect.band is None else [effect.values, effect.band.lower, effect.band.upper]
    curves = np.stack([part.reshape(-1, len(x)) for part in parts], axis=1)
    shown = curves[:MAX_SERIES]
    colours = [colour(rank) for rank in range(len(shown))] if len(shown) > 1 else [_colour_of(points, spec)]
    # Each output goes through the same settings.
    series = [_Series(*fields) for fields in zip(shown, itertools.cycle(seen), colours, strict=False)]

    is_new_figure = ax is None
    ax = axes(ax)
    handles = _draw_levels(ax, len(x), series) if is_factor else [_draw_curve(ax, x, each) for each in series]
    _name_series(ax, handles, points, outputs)
    if np.isnan(shown).all():
        remark(ax, "The model is undefined at these values. Choose others with at=.")
    elif len(shown) < len(curves):
        remark(ax, f"the first {len(shown)} of {len(curves):,} series; effect() gives all", corner=True)
    elif effect.band is not None and np.isnan(shown).any():
        remark(ax, "gaps cannot be estimated; see effect()", corner=True)
    # The caller names the vertical axis, whose room is kept meanwhile.
    ax.set(xlabel=literal(name), ylabel="prediction\nand limits")
    ax.set_title(_effect_title(points), fontsize="medium")
    if is_factor:
        name_levels(ax, [show_value(level) for level in x], may_grow=is_new_figure)
    return ax


def _colour_of(points: Points, spec: FormulaSpec) -> str:
    """Return the colour of the term that was named, or else of the first that has the axis's input."""
    labels = list(spec.terms.labels)
    if points.label in labels:
        return term_colour(labels.index(points.label))
    name = next(iter(points.grid))
    return term_colour(next((term for term in range(len(labels)) if name in spec.term_inputs(term)), 0))


def _seen_values(points: Points, spec: FormulaSpec, frame: ModelFrame | None) -> list[Array | None]:
    """Return `_Series.seen` for the first settings of the inputs that are not along the axis."""
    name, *others = points.grid
    discrete = [other for other in others if is_discrete(spec.inputs[other])]
    # Values that the user chose are drawn wherever they lie.
    if frame is None or frame.raw is None or not discrete or name in points.given:
        return [None]
    table = frame.raw.table([name, *discrete], frame.rows)
    values = {label: clean_column(table[label], label, check_text=False) for label in table}

    def positions(label: str) -> Array:
        factor = as_factor(values[label])
        # The last entry serves the code of a missing value.
        return match([*factor.levels, MISSING_LEVEL], points.grid[label])[factor.codes]

    x = as_numbers(values[name]) if spec.inputs[name].levels is None else positions(name).astype(float)
    codes = {label: positions(label) for label in discrete}
    settings = itertools.product(*(range(len(points.grid[other])) for other in others))
    seen: list[Array | None] = []
    for setting in itertools.islice(settings, MAX_SERIES):
        matches = [codes[label] == position for label, position in zip(others, setting, strict=True) if label in codes]
        seen.append(x[np.all(matches, axis=0) & ~np.isnan(x)])
    return seen


def _draw_curve(ax: Axes, values: list[Any], series: _Series) -> Artist:
    """Draw a series against a number, over the range that its rows have."""
    order = np.argsort(values)
    x = np.array(values, dtype=float)[order]
    curves = series.curves[:, order]
    if series.seen is not None:
        is_spanned = (x >= series.seen.min(initial=np.inf)) & (x <= series.seen.max(initial=-np.inf))
        curves = curves[:, is_spanned]
        x = x[is_spanned]
    y, *limits = curves
    if limits and len(x) == 1:
        ax.vlines(x, limits[0], limits[1], color=series.colour)
    elif limits:
        ax.fill_between(x, limits[0], limits[1], color=series.colour, alpha=_BAND_OPACITY, linewidth=0)
    return ax.plot(x, y, "o" if len(x) == 1 else "-", color=series.colour)[0]


def _draw_levels(ax: Axes, n_levels: int, series: list[_Series]) -> list[Artist]:
    """Draw each series against a factor, at the levels that its rows have."""
    positions = np.arange(n_levels)
    ax.set_xlim(-0.5, n_levels - 0.5)
    has_few_levels = n_levels <= _FEW_LEVELS
    # Faint lines make it plain where series are not parallel.
    linestyle = ":" if len(series) > 1 and has_few_levels else "none"
    size = 6 if has_few_levels else 2.5
    handles = []
    for each, shift in zip(series, side_by_side(len(series), width=0.3), strict=True):
        is_seen = True if each.seen is None else np.isin(positions, each.seen)
        y, *limits = np.where(is_seen, each.curves, np.nan)
        if limits:
            ax.vlines(positions + shift, limits[0], limits[1], color=each.colour, linewidth=1.4)
        handles += ax.plot(positions + shift, y, marker="o", markersize=size, linestyle=linestyle, color=each.colour)
    return handles


def _name_series(ax: Axes, handles: list[Artist], points: Points, outputs: pd.Index | None) -> None:
    """Add a legend of what differs between the series: the output, and the inputs other than the axis's."""
    varying = list(points.grid.items())[1:]
    if outputs is not None:
        varying.insert(0, (outputs.name, list(outputs)))
    if not varying:
        return
    settings = itertools.product(*(values for _, values in varying))
    labels = [", ".join(map(show_value, setting)) for setting in itertools.islice(settings, len(handles))]
    side_legend(ax, handles, labels, title=", ".join(str(name) for name, _ in varying))


def _effect_title(points: Points) -> str:
    title = literal(points.label, _MAX_TITLE_LENGTH)
    if not points.others:
        return title
    if len(points.others) > _MAX_HELD:
        return f"{title}\nother inputs at typical or given values"
    held = ", ".join(f"{name} = {show_value(value)}" for name, value in points.others.items())
    return f"{title}\nat {literal(held, _MAX_HELD_LENGTH)}"


def effect_label(spec: DesignSpec, family: Family, labels: tuple[Any, ...], which: str) -> str:
    """Return the label of an axis of predictions. `labels` are the classes, if there are any."""
    if family.survival:
        ratio = f"{family.ratio_name} against typical values"
        return f"log {ratio}" if which == "linear" else ratio
    if family.ordered and which == "linear":
        return f"{'log odds ratio' if family.ratio_name else 'linear predictor'} against typical values"
    is_mean = which == "mean" or family.identity_link
    label = _mean_label(spec, family, labels) if is_mean else "linear predictor"
    return f"{label}, with an offset of zero" if has_offset(spec) else label


def _mean_label(spec: DesignSpec, family: Family, labels: tuple[Any, ...]) -> str:
    if family.classifier is None:
        return f"{family.predicts} of {literal(spec.response_name)}"
    if not family.classifier.binary or labels == (0, 1):
        return "probability"
    return f"probability of {literal(labels[1])}"
