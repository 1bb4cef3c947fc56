"""Coefficient paths and score curves, drawn from plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.results.canvas import BLUE, DARK, MUTED, RED, ZERO_LINE, Axes, axes, legend, literal, remark, term_colour

#: In inches; wider than other figures, for the names in the right margin.
PATH_FIGURE_SIZE = (8.0, 4.8)
#: As many terms as the palette has colours are named.
MAX_LABELS = 15
#: More lines would be slow to draw, and could not be told apart.
MAX_LINES = 2000

_OUTPUT_STYLES = ("-", "--", ":", "-.")
_MARK_STYLES = ("--", ":", "-.")
_N_TOP_TICKS = 8
_MAX_NAME_LENGTH = 28
# As shares of the axes' height: the room that a name needs, and the margin that names keep from either edge.
_NAME_HEIGHT = 0.055
_NAME_MARGIN = 0.02


class _Lines(NamedTuple):
    """The paths of some coefficients, with `values` of shape (lines, points), and the term and output of each."""

    values: Array
    terms: Array
    outputs: Array

    def take(self, positions: Array) -> _Lines:
        return _Lines(self.values[positions], self.terms[positions], self.outputs[positions])


def lam_axis(ax: Axes, lams: Array) -> None:
    """Make the horizontal axis that of lam: logarithmic, falling to the right, and with room for a zero."""
    positive = lams[lams > 0]
    if len(positive) == len(lams):
        ax.set_xscale("log")
    elif len(positive):
        # The scale turns linear below the last decade that holds a lam.
        last_decade = 10 ** np.floor(np.log10(positive.min()))
        ax.set_xscale("symlog", linthresh=last_decade, linscale=0.3)
    if len(lams) == 1:
        ax.set_xticks(lams, [f"{lams[0]:.4g}"])
        ax.minorticks_off()
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("lam")


def count_axis(ax: Axes, x: Array, counts: Array, label: str) -> None:
    """Write a count, such as that of the nonzero coefficients, above some of the points `x`."""
    to_screen = ax.xaxis.get_transform().transform
    # A secondary axis follows a logarithmic scale by itself, but not a symlog one.
    functions = (np.asarray, to_screen) if ax.get_xscale() == "symlog" else None
    top = ax.secondary_xaxis("top", functions=functions)
    shown = _evenly_spaced(to_screen(np.asarray(x, dtype=float)))
    top.set_xticks(x[shown], [f"{count:,.0f}" for count in counts[shown]])
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel(label)


def _evenly_spaced(positions: Array) -> Array:
    """Return the points that lie nearest to evenly spaced ticks."""
    ticks = np.linspace(positions.min(), positions.max(), _N_TOP_TICKS)
    distances = np.abs(positions - ticks[:, None])
    # A point over a quarter of the spacing away from its tick could collide with the next.
    has_point = distances.min(axis=1) <= np.ptp(positions) / (4 * _N_TOP_TICKS)
    return np.unique(distances.argmin(axis=1)[has_point])


def draw_paths(
    ax: Axes | None,
    x: Array,
    values: Array,
    owners: Array,
    labels: Sequence[str],
    *,
    outputs: Sequence[object] | None = None,
    max_labels: int = MAX_LABELS,
) -> Axes:
    """Draw a line for each coefficient, coloured and labelled by its term.

    The terms that enter first are named in the right margin, so the last point should lie on the right.

    Parameters
    ----------
    x : ndarray of shape (points,)
        Starting from the most penalized fit.
    values : ndarray of shape (points, columns) or (points, outputs, columns)
    owners : ndarray of shape (columns,)
        The position of each column's term in `labels`.
    outputs : sequence, optional
        The names of several outputs, which the style of a line tells apart.
    max_labels : int
        The other terms are grey. With 0, all are coloured and none is named.
    """
    ax = axes(ax, PATH_FIGURE_SIZE)
    ax.axhline(0, **ZERO_LINE)
    _span_axis(ax, x, height=0.0)
    lines = _lines_by_entry(values, owners)
    if not len(lines.values):
        remark(ax, "Every coefficient is zero.")
        return ax

    terms, first_lines = np.unique(lines.terms, return_index=True)
    coloured = terms[np.argsort(first_lines)][: max_labels or None]
    # Coloured terms are the last to be left out, and are drawn last so as to lie on top.
    by_priority = np.argsort(~np.isin(lines.terms, coloured), kind="stable")
    drawn = lines.take(by_priority[:MAX_LINES][::-1])
    _draw_lines(ax, x, drawn, coloured, outputs)
    ax.autoscale_view()
    if max_labels:
        named = [term for term in coloured if term in drawn.terms]
        ends = [max(drawn.values[drawn.terms == term, -1], key=abs) for term in named]
        _name_ends(ax, x[-1], np.array(ends), named, labels)

    omissions = []
    if len(coloured) < len(terms):
        omissions.append(f"{len(terms) - len(coloured):,} later terms in grey")
    if len(drawn.values) < len(lines.values):
        omissions.append(f"{len(drawn.values):,} of {len(lines.values):,} lines drawn")
    if omissions:
        remark(ax, "; ".join(omissions), corner=True)
    return ax


def _span_axis(ax: Axes, x: Array, height: float) -> None:
    """Make the axis cover all of `x` by an invisible line, even if nothing else is drawn."""
    ax.plot(x, np.full(len(x), height), linestyle="none")


def _lines_by_entry(values: Array, owners: Array) -> _Lines:
    """Return the paths that ever leave zero, in the order in which they do; of those that tie, the largest first."""
    if values.ndim == 2:
        values = values[:, None]
    outputs, columns = np.nonzero(values.any(axis=0))
    paths = values[:, outputs, columns].T
    entry = (paths != 0).argmax(axis=1)
    size = np.abs(paths).max(axis=1)
    return _Lines(paths, owners[columns], outputs).take(np.lexsort((-size, entry)))


def _draw_lines(ax: Axes, x: Array, lines: _Lines, coloured: Array, outputs: Sequence[object] | None) -> None:
    """Draw the lines of the terms `coloured` in their own colours, and the others thin and grey."""
    from matplotlib.collections import LineCollection

    colour_of_term = {term: term_colour(term) for term in coloured.tolist()}
    colours = [colour_of_term.get(term, MUTED) for term in lines.terms.tolist()]
    if len(x) == 1:
        ax.scatter(np.repeat(x, len(lines.values)), lines.values[:, 0], c=colours, s=18)
        return

    styles: str | list[str] = "-"
    if outputs is not None and len(outputs) <= len(_OUTPUT_STYLES):
        styles = [_OUTPUT_STYLES[output] for output in lines.outputs]
        handles = [ax.plot([], [], style, color=DARK)[0] for style in _OUTPUT_STYLES[: len(outputs)]]
        legend(ax, handles, outputs, loc="upper left")
    vertices = np.stack(np.broadcast_arrays(x, lines.values), axis=2)
    widths = np.where(np.isin(lines.terms, coloured), 1.4, 0.5)
    ax.add_collection(LineCollection(vertices, colors=colours, linewidths=widths, linestyles=styles), autolim=False)
    ax.update_datalim([(x[0], lines.values.min()), (x[0], lines.values.max())])


def _name_ends(ax: Axes, x: float, ends: Array, terms: Sequence[int], labels: Sequence[str]) -> None:
    """Write each term's name in the right margin, as near to the end of its line as the others allow."""
    bottom, top = ax.get_ylim()
    order = np.argsort(ends)
    heights = _keep_apart((ends[order] - bottom) / (top - bottom))
    for rank, height in zip(order, heights, strict=True):
        shade = term_colour(terms[rank])
        leader = {"arrowstyle": "-", "color": shade, "linewidth": 0.5, "linestyle": ":", "relpos": (0, 0.5)}
        ax.annotate(
            literal(labels[terms[rank]], _MAX_NAME_LENGTH),
            xy=(x, ends[rank]),
            xytext=(1.02, height),
            textcoords="axes fraction",
            arrowprops=leader,
            color=shade,
            fontsize="small",
            va="center",
        )


def _keep_apart(wanted: Array) -> Array:
    """Return the heights that are closest to some increasing ones, yet leave room for a name at each."""
    from scipy.optimize import isotonic_regression

    gap = min(_NAME_HEIGHT, (1 - 2 * _NAME_MARGIN) / len(wanted))
    # Less these offsets, heights that keep the gap are merely increasing.
    offsets = gap * np.arange(len(wanted))
    increasing = isotonic_regression(wanted - offsets).x
    return increasing.clip(_NAME_MARGIN, 1 - _NAME_MARGIN - offsets[-1]) + offsets


def draw_scores(ax: Axes | None, x: Array, scores: Array, se: Array | None, marks: Mapping[str, float]) -> Axes:
    """Draw the finite `scores` with bars of one standard error, and a labelled vertical line at each mark."""
    ax = axes(ax)
    is_scored = np.isfinite(scores)
    _span_axis(ax, x, height=scores[is_scored][0] if is_scored.any() else 0.0)
    if se is not None:
        has_bar = is_scored & np.isfinite(se)
        lower = scores[has_bar] - se[has_bar]
        upper = scores[has_bar] + se[has_bar]
        ax.vlines(x[has_bar], lower, upper, color=MUTED, linewidth=1)
    ax.plot(x[is_scored], scores[is_scored], "o", color=BLUE, markersize=3.5)
    if not is_scored.any():
        remark(ax, "No fit has a finite score.")

    handles = []
    for rank, position in enumerate(marks.values()):
        style = _MARK_STYLES[rank % len(_MARK_STYLES)]
        handles.append(ax.axvline(position, color=RED if rank == 0 else DARK, linestyle=style, linewidth=1))
    if handles:
        n_unscored = np.count_nonzero(~is_scored)
        title = f"{n_unscored:,} of {len(x):,} fits have no score" if n_unscored else ""
        legend(ax, handles, list(marks), title)
    return ax
