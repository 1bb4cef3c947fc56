"""The panels and axes of R's plots."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError
from penreg.results.canvas import Axes, axes

_LAMBDA = "\N{GREEK SMALL LETTER LAMDA}"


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
    """Return glmnet's horizontal axis, on which a lambda of zero stands just beyond the others."""
    if sign not in (-1, 1):
        raise ArgumentError(f"sign_lambda must be 1 or -1; got {sign!r}.")
    least = lams[lams > 0].min() / 2 if lams.any() else 1.0
    return sign * np.log(np.maximum(lams, least)), f"{'-' * (sign < 0)}Log({_LAMBDA})"


def falling_axis(ax: Axes, lams: Array, logged: bool) -> tuple[Array, str]:
    """Return grpreg's and ncvreg's horizontal axis, which decreases to the right."""
    ax.xaxis.set_inverted(True)
    return log_axis(lams, 1) if logged else (lams, _LAMBDA)
