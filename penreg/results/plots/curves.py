"""Coefficient paths and score curves, drawn from plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from penreg.arrays import Array
from penreg.results.canvas import MUTED, Axes, axes, colour, legend, literal, remark

MAX_LABELS = 15
MAX_LINES = 2000
_DASHES = ("-", "--", ":", "-.")
_TOP_TICKS = 8


def lam_axis(ax: Axes, lams: Array) -> None:
    """Make the horizontal axis that of lam: logarithmic, falling to the right, and with room for a zero."""
    positive = lams[lams > 0]
    if len(positive) == len(lams):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.3)
    if len(lams) == 1:
        ax.set_xticks(lams, [f"{lams[0]:.4g}"])
        ax.minorticks_off()
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("lam")


def count_axis(ax: Axes, x: Array, counts: Array, label: str) -> None:
    """Write a count, such as that of the nonzero coefficients, above some of the points `x`."""
    to_screen = ax.xaxis.get_transform().transform
    # A secondary axis follows a logarithmic scale by itself, but not a symlog one.
    top = ax.secondary_xaxis("top", functions=(np.asarray, to_screen) if ax.get_xscale() == "symlog" else None)
    places = to_screen(np.asarray(x, dtype=float))
    slots = np.linspace(places.min(), places.max(), _TOP_TICKS)
    distances = np.abs(places - slots[:, None])
    near = distances.min(axis=1) <= np.ptp(places) / (4 * _TOP_TICKS)
    shown = np.unique(distances.argmin(axis=1)[near])
    top.set_xticks(x[shown], [f"{count:,.0f}" for count in counts[shown]])
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel(label)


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
    from matplotlib.collections import LineCollection

    ax = axes(ax, (8.0, 4.8))
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.plot(x, np.zeros(len(x)), linestyle="none")  # spans the axis, even if nothing enters
    values = values[:, None] if values.ndim == 2 else values
    output, column = np.nonzero(values.any(axis=0))
    if not len(column):
        remark(ax, "Every coefficient is zero.")
        return ax
    lines = values[:, output, column].T
    order = np.lexsort((-np.abs(lines).max(axis=1), (lines != 0).argmax(axis=1)))
    terms, firsts = np.unique(owners[column[order]], return_index=True)
    named = terms[np.argsort(firsts)][: max_labels or None]
    colours = {term: colour(rank) for rank, term in enumerate(named.tolist())}
    # Named terms come before any others, and are drawn last so as to lie on top.
    order = order[np.argsort(~np.isin(owners[column[order]], named), kind="stable")][:MAX_LINES][::-1]
    total, lines, owner, output = len(lines), lines[order], owners[column[order]], output[order]
    tints = [colours.get(term, MUTED) for term in owner.tolist()]
    if len(x) == 1:
        ax.scatter(np.repeat(x, len(lines)), lines[:, 0], c=tints, s=18)
    else:
        dashed = outputs is not None and len(outputs) <= len(_DASHES)
        drawn = LineCollection(
            np.stack(np.broadcast_arrays(x, lines), axis=2),
            colors=tints,
            linewidths=np.where(np.isin(owner, named), 1.4, 0.5),
            linestyles=[_DASHES[k] for k in output] if dashed else "-",
        )
        ax.add_collection(drawn, autolim=False)
        ax.update_datalim([(x[0], lines.min()), (x[0], lines.max())])
        if dashed and outputs is not None:
            keys = [ax.plot([], [], dash, color="0.3")[0] for dash in _DASHES[: len(outputs)]]
            legend(ax, keys, outputs, loc="upper left")
    ax.autoscale_view()
    if max_labels:
        ends = [max(lines[owner == term, -1], key=abs) for term in named if term in owner]
        _name_ends(ax, x[-1], np.array(ends), [labels[term] for term in named[: len(ends)]])
    hidden = [f"{len(terms) - len(named):,} later terms in grey"] * (len(terms) > len(named))
    hidden += [f"{len(lines):,} of {total:,} lines drawn"] * (total > len(lines))
    if hidden:
        remark(ax, "; ".join(hidden), corner=True)
    return ax


def _name_ends(ax: Axes, x: float, ends: Array, names: Sequence[str]) -> None:
    """Write each name in the right margin, as near to the end of its line as the others allow."""
    from scipy.optimize import isotonic_regression

    low, high = ax.get_ylim()
    order, gap = np.argsort(ends), min(0.055, 0.96 / len(ends))
    steps = gap * np.arange(len(ends))
    heights = isotonic_regression((ends[order] - low) / (high - low) - steps).x
    for rank, height in zip(order, heights.clip(0.02, 0.98 - steps[-1]) + steps, strict=True):
        leader = {"arrowstyle": "-", "color": colour(rank), "linewidth": 0.5, "relpos": (0, 0.5)}
        ax.annotate(
            literal(names[rank], 28),
            (x, ends[rank]),
            (1.02, height),
            textcoords="axes fraction",
            arrowprops=leader | {"linestyle": ":"},
            color=colour(rank),
            fontsize="small",
            va="center",
        )


def draw_scores(ax: Axes | None, x: Array, scores: Array, se: Array | None, marks: Mapping[str, float]) -> Axes:
    """Draw the finite `scores` with bars of one standard error, and a labelled vertical line at each mark."""
    ax, finite = axes(ax), np.isfinite(scores)
    ax.plot(x, np.full(len(x), scores[finite][0] if finite.any() else 0.0), linestyle="none")  # spans the axis
    if se is not None:
        barred = finite & np.isfinite(se)
        ax.vlines(x[barred], scores[barred] - se[barred], scores[barred] + se[barred], color=MUTED, linewidth=1)
    ax.plot(x[finite], scores[finite], "o", color=colour(0), markersize=3.5)
    if not finite.any():
        remark(ax, "No fit has a finite score.")
    lines = [
        ax.axvline(place, color=colour(3) if i == 0 else "0.3", linestyle=_DASHES[1 + i % 3], linewidth=1)
        for i, place in enumerate(marks.values())
    ]
    if lines:
        unscored = np.count_nonzero(~finite)
        legend(ax, lines, list(marks), f"{unscored:,} of {len(x):,} fits have no score" if unscored else "")
    return ax
