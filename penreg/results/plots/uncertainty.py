"""Plots of intervals and of stability paths."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.results.canvas import FIGURE_WIDTH, MUTED, Axes, axes, legend, literal, term_colour
from penreg.results.plots.curves import MAX_LABELS

_RULE = "0.85"
_NEARLY_BLACK = "0.2"
#: A parent often has the very same frequencies as its interaction, so colours alone would hide one of them.
_LINE_STYLES = ("-", "--", "-.", ":", (0, (6, 3)))
#: With at most this many terms, all are named, stable or not.
_FEW_TERMS = 10
# In inches: the room for one interval, and for the title and the axis.
_ROW_HEIGHT = 0.24
_MARGIN_HEIGHT = 1.8
#: A figure has room for at least this many intervals.
_MIN_ROWS = 4
#: The share of its range that the axis of intervals leaves free at either end.
_PADDING = 0.05


def plot_intervals(table: pd.DataFrame, alpha: float, max_rows: int, standardize: bool, ax: Axes | None) -> Axes:
    """Draw the first rows of a tidy table that also has `sd`, `p_adjusted`, `position` and `row`.

    The last two are the position of a slope's term in the model, and its own in the whole table.

    An interval with no end runs, dotted, to the edge.
    """
    shown = table.iloc[:max_rows]
    # Terms keep their order, and each brings its rows together in the model's order.
    shown = shown.iloc[np.lexsort((shown["row"], pd.factorize(shown["position"])[0]))]
    scales = shown["sd"].to_numpy() if standardize else 1.0
    # A constant column has an SD of zero, and may have an infinite interval.
    with np.errstate(invalid="ignore"):
        estimates = shown["estimate"].to_numpy() * scales
        lower = shown["conf_low"].to_numpy() * scales
        upper = shown["conf_high"].to_numpy() * scales
    left, right = _padded_range(np.concatenate([[0.0], estimates, lower, upper]))
    excludes_zero = (lower > 0) | (upper < 0)
    is_significant = excludes_zero & (shown["p_adjusted"].to_numpy() <= alpha)
    is_unbounded = np.isinf(lower) | np.isinf(upper)

    ax = axes(ax, (FIGURE_WIDTH, _MARGIN_HEIGHT + _ROW_HEIGHT * max(len(shown), _MIN_ROWS)))
    ax.axvline(0, color=_NEARLY_BLACK, linewidth=0.8)
    positions = np.arange(len(shown))

    colours = np.array([term_colour(term) for term in shown["position"].tolist()])
    styles = np.where(is_unbounded, ":", "-").tolist()
    ax.hlines(positions, lower.clip(left, right), upper.clip(left, right), colours, styles, linewidth=1.6)
    for position, shade in enumerate(colours):
        face = shade if is_significant[position] else "white"
        ax.plot(estimates[position], position, "o", color=shade, markerfacecolor=face, markersize=5.5)
    # Faint rules set each term of several rows apart from its neighbours.
    terms = shown["position"].to_numpy()
    has_several = shown["position"].duplicated(keep=False).to_numpy()
    for boundary in np.flatnonzero((terms[1:] != terms[:-1]) & (has_several[1:] | has_several[:-1])):
        ax.axhspan(boundary + 0.5, boundary + 0.5, color=_RULE, linewidth=0.6, zorder=0)

    ax.set_yticks(positions, [literal(label) for label in shown.index], fontsize="small")
    quantity = "coefficient times SD" if standardize else "coefficient"
    ax.set_xlabel(f"{quantity}, with {100 * (1 - alpha):g}% interval")
    # The first row is at the top.
    ax.set(xlim=(left, right), ylim=(len(shown) - 0.4, -0.6))
    title = "Filled: significant after adjusting for all terms tested"
    if len(shown) < len(table):
        title = f"The {len(shown)} smallest p-values of {len(table):,}\n{title}"
    ax.set_title(title, fontsize="medium")
    return ax


def _padded_range(values: Array) -> tuple[float, float]:
    """Return limits for an axis that holds all finite values."""
    finite = values[np.isfinite(values)]
    padding = _PADDING * np.ptp(finite) or 1.0
    return finite.min() - padding, finite.max() + padding


def plot_stability(path: pd.DataFrame, q: int, threshold: float, terms: Array, ax: Axes | None) -> Axes:
    """Draw the stable terms, or all if they are few, in colour and named; the others in grey.

    `path` has a row of frequencies for each size of model from one up, and a column for each term. `terms` has their
    positions in the model.
    """
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator

    sizes = path.index.to_numpy()
    frequencies = path.to_numpy().T
    at_q = frequencies[:, q - 1]
    is_stable = at_q >= threshold
    order = np.lexsort((-frequencies.sum(axis=1), -at_q))
    n_named = len(order) if len(order) <= _FEW_TERMS else min(int(is_stable.sum()), MAX_LABELS)
    named = order[:n_named]
    unnamed = order[n_named:]
    # Terms that never enter would only lie on the axis.
    unnamed = unnamed[frequencies[unnamed, -1] > 0]

    ax = axes(ax)
    vertices = np.stack(np.broadcast_arrays(sizes, frequencies[unnamed]), axis=2)
    greys = [_NEARLY_BLACK if is_stable[term] else MUTED for term in unnamed]
    ax.add_collection(LineCollection(list(vertices), colors=greys, linewidths=0.7))
    handles = []
    for rank, term in enumerate(named):
        linestyle = _LINE_STYLES[rank % len(_LINE_STYLES)]
        handles += ax.plot(sizes, frequencies[term], color=term_colour(terms[term]), linestyle=linestyle, linewidth=1.8)
    ax.axhline(threshold, color=_NEARLY_BLACK, linestyle="--", linewidth=0.8)
    ax.axvline(q, color=_NEARLY_BLACK, linestyle="--", linewidth=0.8)
    if handles:
        legend(ax, handles, path.columns[named], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="terms selected in each half", ylabel="selection frequency", ylim=(-0.02, 1.02))
    ax.set_xlim(sizes[0] - 0.1, sizes[-1] + 0.1)
    ax.set_title(f"{is_stable.sum():,} of {len(order):,} terms reach {threshold:g} at q = {q}", fontsize="medium")
    return ax
