"""What every plot needs: axes, and labels that stay text."""

from __future__ import annotations

from typing import Any

Axes = Any  # matplotlib is imported on use


def axes(ax: Axes | None, size: tuple[float, float] = (7.0, 4.5)) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    return ax


def literal(text: object, limit: int = 40) -> str:
    """Shorten a user's text to `limit` characters, and keep matplotlib from reading it as mathematics."""
    shown = str(text)
    if len(shown) > limit:
        shown = shown[: limit - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return shown.replace("$", r"\$")
