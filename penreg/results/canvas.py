"""What every plot needs: axes, colours, and labels that stay text. matplotlib is imported on use."""

from __future__ import annotations

import colorsys
import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from penreg.errors import ArgumentError
from penreg.results.report import abridge, show

if TYPE_CHECKING:
    import matplotlib.artist
    import matplotlib.axes

    Artist: TypeAlias = matplotlib.artist.Artist
    Axes: TypeAlias = matplotlib.axes.Axes
else:
    Artist = Any
    Axes = Any

#: The width and height of a new figure, in inches.
FIGURE_WIDTH = 7.0
FIGURE_HEIGHT = 4.5
#: A figure that grows with its rows stops at this height, well within what matplotlib can rasterize.
MAX_FIGURE_HEIGHT = 60

# matplotlib reads a number in a string as a grey, from 0 for black to 1 for white.
MUTED = "0.75"
DARK = "0.3"
BLUE = "#1f77b4"
RED = "#d62728"
# Grey is left out, as it stands for whatever has no name; the colours are dark enough to write in.
_PALETTE = (
    *(BLUE, "#e8710a", "#2ca02c", RED, "#9467bd", "#8c564b", "#d957b0", "#999a14"),
    *("#12a5b5", "#1b2a80", "#00665a", "#8e0152", "#b8860b", "#5b21b6", "#222222"),
)

# Terms beyond the palette get colours as dark and as strong as its own.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_LIGHTNESSES = (0.28, 0.37, 0.46)
_SATURATION = 0.75

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
#: At most this many of a factor's levels are named along an axis, each by at most this many characters.
_MAX_TICKS = 30
_MAX_TICK_LENGTH = 36
#: The rotation of names and the length of their lines, from the easiest to read to the most compact.
_TICK_STYLES = ((0, 18), (0, 10), (90, 20), (90, _MAX_TICK_LENGTH))
#: The pixels between two names.
_TICK_GAP = 2

#: The style of the line that marks zero.
ZERO_LINE = {"color": DARK, "linewidth": 0.6}


def axes(ax: Axes | None, size: tuple[float, float] = (FIGURE_WIDTH, FIGURE_HEIGHT)) -> Axes:
    """Return `ax`, or the axes of a new figure of the given size."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    elif not hasattr(ax, "plot"):
        raise ArgumentError(f"ax must be one matplotlib Axes, or None for a new figure; got {ax!r}.")
    return ax


def colour(rank: int) -> str:
    """Return the colour of a series; after fifteen, they repeat."""
    return _PALETTE[rank % len(_PALETTE)]


def term_colour(term: int) -> str:
    """Return the colour of the term at a position in its model, which is the same in every plot."""
    if term < len(_PALETTE):
        return _PALETTE[term]
    # Steps of the golden ratio never repeat a hue, and keep neighbours far apart.
    hue = term * _GOLDEN_RATIO % 1
    lightness = _LIGHTNESSES[term % len(_LIGHTNESSES)]
    return "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue, lightness, _SATURATION))


def name_levels(ax: Axes, names: Sequence[str], may_grow: bool) -> None:
    """Write names under the positions 0, 1, ... in the first way in which they do not overlap.

    Call it last, as a legend takes room from the axis. With `may_grow`, the figure gains the height of the names.
    """
    step = math.ceil(len(names) / _MAX_TICKS)
    if not any(_try_ticks(ax, names, step, *style) for style in _TICK_STYLES):
        while step < len(names) and not _try_ticks(ax, names, step + 1, *_TICK_STYLES[-1]):
            step += 1
    labels = ax.get_xticklabels()
    if may_grow and labels[0].get_rotation():
        figure = ax.figure.figure
        figure.set_figheight(FIGURE_HEIGHT + max(label.get_window_extent().height for label in labels) / figure.dpi)


def _try_ticks(ax: Axes, names: Sequence[str], step: int, rotation: int, line_length: int) -> bool:
    """Write every `step`-th name, and tell whether each is clear of the next."""
    labels = []
    for name in names[::step]:
        lines = textwrap.wrap(abridge(show(name), _MAX_TICK_LENGTH, _ELLIPSIS), line_length, break_long_words=False)
        labels.append("\n".join(map(literal, lines)))
    ax.set_xticks(range(0, len(names), step), labels, rotation=rotation, fontsize="small" if rotation else "medium")
    figure = ax.figure.figure  # the whole figure, if the axes are in a part of one
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    return all(left.x1 + _TICK_GAP < right.x0 for left, right in itertools.pairwise(boxes))


def literal(text: object, limit: int = 40) -> str:
    """Shorten a user's text to `limit` characters, and keep matplotlib from reading it as mathematics."""
    shortened = abridge(show(str(text)), limit, gap=_ELLIPSIS)
    return shortened.replace("$", r"\$")


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[object], title: object = "", **place: Any) -> None:
    """Add a legend of users' text. `place` holds options for `Axes.legend`."""
    # matplotlib skips a label that begins with an underscore, so the true ones are put in afterwards.
    placeholders = ["-"] * len(handles)
    box = ax.legend(handles, placeholders, title=literal(title), fontsize="small", **place)
    box.get_title().set_fontsize("small")
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(literal(label))


def remark(ax: Axes, text: str, corner: bool = False) -> None:
    """Say what a plot leaves out, in its `corner`, or in its middle why it is empty."""
    style = {"transform": ax.transAxes, "va": "bottom", "color": "0.4"}
    if corner:
        ax.text(0.01, 0.015, text, ha="left", fontsize="small", **style)
    else:
        ax.text(0.5, 0.6, text, ha="center", fontsize="medium", **style)
