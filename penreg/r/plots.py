"""The parts of R's plots."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError
from penreg.results.canvas import Axes, axes, literal

_LAMBDA = "\N{GREEK SMALL LETTER LAMDA}"
_MAX_LABELS = 60


def panels(ax: Axes | None, count: int) -> list[Axes]:
    """Return the caller's axes, or those of a new figure, for `count` plots."""
    if ax is not None and np.size(ax) != count:
        raise ArgumentError(f"This plot has {count} panel(s), so ax must hold as many axes.")
    if ax is not None or count == 1:
        return list(np.ravel(axes(ax)))
    import matplotlib.pyplot as plt

    rows = (count + 1) // 2
    figure = plt.figure(figsize=(10, 3.5 * rows), layout="constrained")
    return [figure.add_subplot(rows, 2, k + 1) for k in range(count)]


def log_axis(lams: Array, sign: int) -> tuple[Array, str]:
    """Return glmnet's horizontal axis, on which a lambda of zero has no place."""
    if sign not in (-1, 1):
        raise ArgumentError(f"sign_lambda must be 1 or -1; got {sign!r}.")
    return sign * np.log(np.where(lams > 0, lams, np.nan)), f"{'-' * (sign < 0)}Log({_LAMBDA})"


def falling_axis(ax: Axes, lams: Array, logged: bool) -> tuple[Array, str]:
    """Return grpreg's and ncvreg's horizontal axis, which decreases to the right."""
    ax.xaxis.set_inverted(True)
    return log_axis(lams, 1) if logged else (lams, _LAMBDA)


def count_axis(ax: Axes, x: Array, counts: Array) -> None:
    """Show the size of the model along the top."""
    finite = np.flatnonzero(np.isfinite(x))
    if len(finite):
        wanted = np.linspace(x[finite].min(), x[finite].max(), 8)
        shown = np.unique(finite[np.abs(x[finite] - wanted[:, None]).argmin(axis=1)])
        ax.secondary_xaxis("top").set_xticks(x[shown], counts[shown])


def draw_paths(
    ax: Axes,
    x: Array,
    values: Array,
    x_label: str,
    y_label: str,
    names: Sequence[str] | None,
    colours: Array | None = None,
    opacity: float = 1.0,
) -> None:
    """Draw each column of `values` that is ever nonzero, and name the largest at their ends."""
    drawn = np.flatnonzero(values.any(axis=0))
    named = set(drawn[np.argsort(-np.abs(values[-1, drawn]))[:_MAX_LABELS]])
    ax.axhline(0, color="0.7", linewidth=0.8)
    for j in drawn:
        colour = f"C{j if colours is None else colours[j]}"
        ax.plot(x, values[:, j], color=colour, alpha=opacity, linewidth=1.2)
        if names is not None and j in named:
            style = {"color": colour, "fontsize": "x-small", "va": "center", "textcoords": "offset points"}
            ax.annotate(literal(names[j]), (x[-1], values[-1, j]), (3, 0), **style)
    ax.margins(x=0.05 if names is None else 0.12)
    ax.set(xlabel=x_label, ylabel=literal(y_label))


def draw_errors(ax: Axes, x: Array, mean: Array, low: Array, high: Array, label: str | None = None) -> None:
    """Draw one curve as R's red points with bars, or one of several as a line with a band."""
    if label is None:
        ax.vlines(x, low, high, color="0.7", linewidth=1)
        ax.plot(x, mean, "o", color="red", markersize=3)
    else:
        ax.fill_between(
            x, low, high, color=ax.plot(x, mean, label=label)[0].get_color(), alpha=0.1, linewidth=0
        )
        ax.legend(frameon=False)


def finish_errors(ax: Axes, x_label: str, y_label: str, marks: Sequence[float]) -> None:
    for mark in marks:
        ax.axvline(mark, color="0.3", linestyle=":", linewidth=1)
    ax.set(xlabel=x_label, ylabel=y_label)
