"""What every plot needs: axes, colours, and labels that stay text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penreg.errors import ArgumentError
from penreg.results.report import abridge, show

Axes = Any  # matplotlib is imported on use

MUTED = "0.75"
# Grey is left out, as it stands for whatever has no name; the colours are dark enough to write in.
_PALETTE = (
    *("#1f77b4", "#e8710a", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#d957b0", "#999a14"),
    *("#12a5b5", "#1b2a80", "#00665a", "#8e0152", "#b8860b", "#5b21b6", "#222222"),
)


def axes(ax: Axes | None, size: tuple[float, float] = (7.0, 4.5)) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    elif not hasattr(ax, "plot"):
        raise ArgumentError(f"ax must be one matplotlib Axes, or None for a new figure; got {ax!r}.")
    return ax


def colour(rank: int) -> str:
    return _PALETTE[rank % len(_PALETTE)]


def literal(text: object, limit: int = 40) -> str:
    """Shorten a user's text to `limit` characters, and keep matplotlib from reading it as mathematics."""
    return abridge(show(str(text)), limit, "\N{HORIZONTAL ELLIPSIS}").replace("$", r"\$")


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], title: object = "", **place: Any) -> None:
    """Add a legend of users' text, which matplotlib would skip if it began with an underscore."""
    box = ax.legend(handles, ["-"] * len(handles), title=literal(title), fontsize="small", **place)
    box.get_title().set_fontsize("small")
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(literal(label))


def remark(ax: Axes, text: str, corner: bool = False) -> None:
    """Say what a plot leaves out, in its corner, or why it is empty."""
    x, y, align = (0.01, 0.015, "left") if corner else (0.5, 0.6, "center")
    size = "small" if corner else "medium"
    ax.text(x, y, text, transform=ax.transAxes, ha=align, va="bottom", color="0.4", fontsize=size)
