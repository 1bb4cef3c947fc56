"""Pictures of a fitted signal."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.results.canvas import Axes, axes, literal

_MAX_POINTS = 20_000
_MAX_MARKED_KNOTS = 60
_MAX_TICKS = 12


def scatter(ax: Axes | None, x: pd.Index, y: Array, names: tuple[object, object]) -> Axes:
    """Draw the data; of a long signal, evenly spaced rows."""
    ax, every = axes(ax), -(-len(y) // _MAX_POINTS)
    size = float(np.clip(60 / np.sqrt(len(y)), 1.0, 4.0))
    ax.plot(_drawable(x[::every]), y[::every], "o", color="0.65", markersize=size, markeredgewidth=0, label="data")
    ax.set(xlabel=_axis_name(names[0], x), ylabel=literal(names[1]))
    if isinstance(x, pd.DatetimeIndex):
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator(), tz=x.tz))
    return ax


def legend(ax: Axes) -> None:
    """Put the legend in a strip above the data."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.08 * (high - low))
    ax.legend(loc="upper right", ncols=3, frameon=False)


def curve(ax: Axes, x: pd.Index, y: Array, steps: bool, **style: Any) -> None:
    ax.plot(_drawable(x), y, drawstyle="steps-post" if steps else "default", **style)


def mark_knots(ax: Axes, knots: pd.Index) -> None:
    if 0 < len(knots) <= _MAX_MARKED_KNOTS:
        heights = np.full(len(knots), 0.02)
        ax.plot(_drawable(knots), heights, "^", color="C3", transform=ax.get_xaxis_transform(), label="knots")


def image(ax: Axes | None, grid: Any, name: object) -> Axes:
    """Draw a two-dimensional array or DataFrame."""
    ax, (height, width) = axes(ax, (6.0, 5.0)), grid.shape
    shown = ax.imshow(np.asarray(grid), aspect="equal" if 1 / 3 <= height / width <= 3 else "auto")
    ax.figure.colorbar(shown, ax=ax, label=literal(name))
    if isinstance(grid, pd.DataFrame):
        for axis, labels in ((ax.yaxis, grid.index), (ax.xaxis, grid.columns)):
            places = range(0, len(labels), -(-len(labels) // _MAX_TICKS))
            axis.set_ticks(places, [literal(labels[place], 12) for place in places])
            axis.set_label_text(literal(labels.name or ""))
        ax.tick_params("x", labelrotation=90)
    return ax


def _drawable(x: pd.Index) -> Array:
    return np.asarray(x / pd.Timedelta(days=1) if isinstance(x, pd.TimedeltaIndex) else x)


def _axis_name(name: object, x: pd.Index) -> str:
    return literal(name) + (" (days)" if isinstance(x, pd.TimedeltaIndex) else "")
