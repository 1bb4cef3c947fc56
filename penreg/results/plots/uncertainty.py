"""Plots of intervals and of stability paths."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.results.canvas import MUTED, Axes, axes, colour, legend, literal

_GREY, _MAX_LABELS = "0.55", 15
_DASHES = ("-", "--", "-.", ":", (0, (6, 3)))  # a parent often shares its line with its interaction


def plot_intervals(table: pd.DataFrame, alpha: float, max_rows: int, standardize: bool, ax: Axes | None) -> Axes:
    """Draw the first rows of a tidy table. An interval with no end runs, dotted, to the edge."""
    shown = table.iloc[:max_rows]
    ax = axes(ax, (7.0, 1.8 + 0.24 * max(len(shown), 4)))
    scales = shown["spread"].to_numpy() if standardize else 1.0
    with np.errstate(invalid="ignore"):
        estimate, low, high = (shown[name].to_numpy() * scales for name in ("estimate", "conf_low", "conf_high"))
    ends = np.concatenate([[0.0], estimate, low, high])
    left, right = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
    margin = 0.05 * (right - left) or 1.0
    edges, places = (left - margin, right + margin), np.arange(len(shown))
    clear = ((low > 0) | (high < 0)) & (shown["p_adjusted"].to_numpy() <= alpha)
    unbounded = np.isinf(low) | np.isinf(high)
    ax.axvline(0, color="0.2", linewidth=0.8)
    for rows, shade, line in ((clear, colour(0), "-"), (~clear & ~unbounded, _GREY, "-"), (unbounded, _GREY, ":")):
        ax.hlines(places[rows], low[rows].clip(*edges), high[rows].clip(*edges), shade, line, linewidth=1.6)
        ax.plot(estimate[rows], places[rows], "o", color=shade, markersize=5)
    ax.set_yticks(places, [literal(label) for label in shown.index])
    label = f"{'coefficient times SD' if standardize else 'coefficient'}, with {100 * (1 - alpha):g}% interval"
    ax.set(xlim=edges, ylim=(len(shown) - 0.4, -0.6), xlabel=label)
    title = f"The {len(shown)} smallest p-values of {len(table):,}\n" * (len(shown) < len(table))
    ax.set_title(f"{title}Blue: significant after adjusting for all terms", fontsize="medium")
    return ax


def plot_stability(path: pd.DataFrame, q: int, threshold: float, ax: Axes | None) -> Axes:
    """Draw the stable terms, or all if they are few, in colour and named; the others in grey."""
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator

    ax = axes(ax)
    sizes, values = path.index.to_numpy(), path.to_numpy().T
    order = np.lexsort((-values.sum(axis=1), -values[:, q - 1]))
    stable = values[:, q - 1] >= threshold
    count = len(order) if len(order) <= 10 else min(int(stable.sum()), _MAX_LABELS)
    others = order[count:][values[order[count:], -1] > 0]
    lines = np.stack(np.broadcast_arrays(sizes, values[others]), axis=2)
    colours = ["0.2" if stable[term] else MUTED for term in others]
    ax.add_collection(LineCollection(list(lines), colors=colours, linewidths=0.7))
    handles = [
        ax.plot(sizes, values[term], color=colour(i), linestyle=_DASHES[i % len(_DASHES)], linewidth=1.8)[0]
        for i, term in enumerate(order[:count])
    ]
    ax.axhline(threshold, color="0.2", linestyle="--", linewidth=0.8)
    ax.axvline(q, color="0.2", linestyle="--", linewidth=0.8)
    if handles:
        legend(ax, handles, path.columns[order[:count]], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="terms selected in each half", ylabel="selection frequency", ylim=(-0.02, 1.02))
    ax.set_xlim(sizes[0] - 0.1, sizes[-1] + 0.1)
    title = f"{stable.sum():,} of {len(values):,} terms reach {threshold:g} at q = {q}"
    ax.set_title(title, fontsize="medium")
    return ax
