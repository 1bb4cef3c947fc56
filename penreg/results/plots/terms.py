"""Pictures of a fit's coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import check_count
from penreg.results.canvas import (
    FIGURE_WIDTH,
    MAX_FIGURE_HEIGHT,
    ZERO_LINE,
    Artist,
    Axes,
    axes,
    colour,
    legend,
    literal,
    remark,
    term_colour,
)
from penreg.results.record import FitRecord
from penreg.results.shortlist import by_effect
from penreg.results.smooths import has_interactions, is_basis_column

#: More series than this could not be told apart by their colours.
MAX_SERIES = 12
# In inches: the room for one coefficient, and for the title and the axis.
_ROW_HEIGHT = 0.22
_MARGIN_HEIGHT = 1.2
_MIN_HEIGHT = 2.5


def plot_coefficients(fit: FitRecord, ax: Axes | None, standardize: bool | None, max_rows: int) -> Axes:
    """Draw the nonzero slopes in the model's order; if they are many, the largest of each term, by its effect."""
    if standardize is None:
        # Fused coefficients are equal only as they stand.
        standardize = not fit.penalty.fuses
    coefs = fit.predictor.coefs
    slopes = coefs.slopes[0]
    nonzero = _one_for_each_curve(fit, np.flatnonzero(slopes.any(axis=0)))
    if len(nonzero) > check_count("max_rows", max_rows):
        shown = _one_for_each_curve(fit, by_effect(fit, max_rows))[:max_rows]
    else:
        shown = nonzero[np.argsort(coefs.columns[nonzero])]
    columns = coefs.columns[shown]
    values = slopes[:, shown]
    if standardize:
        # A slope that is zero stays so, though an interaction may have handed it a part.
        values = np.where(values != 0, fit.anova.standardized[:, shown], 0.0)
    names = [literal(fit.predictor.spec.names[j]) for j in columns]
    for row in np.flatnonzero(is_basis_column(fit)[columns]).tolist():
        term = fit.terms.of_column[columns[row]]
        values[:, row] = fit.effects[term]
        names[row] = f"{literal(fit.terms.labels[term])} (SD)"

    height = float(np.clip(_MARGIN_HEIGHT + _ROW_HEIGHT * len(shown), _MIN_HEIGHT, MAX_FIGURE_HEIGHT))
    ax = axes(ax, (FIGURE_WIDTH, height))
    ax.axvline(0, **ZERO_LINE)
    ax.set_yticks(np.arange(len(shown)), names, fontsize="small")
    ax.set_xlabel(coefficient_label(standardize, has_interactions(fit)))
    if not len(shown):
        remark(ax, "Every coefficient is zero.")
        return ax
    _draw_stems(ax, values, fit.terms.of_column[columns], fit.predictor.outputs)
    if len(shown) < len(nonzero):
        ax.set_title(f"The largest {len(shown):,} of {len(nonzero):,} nonzero coefficients", fontsize="medium")
    return ax


def _one_for_each_curve(fit: FitRecord, positions: Array) -> Array:
    """Return some positions among the fit's slopes, with only the first of those of each smooth's basis."""
    columns = fit.predictor.coefs.columns[positions]
    is_kept = ~is_basis_column(fit)[columns]
    _, first_of_terms = np.unique(fit.terms.of_column[columns], return_index=True)
    is_kept[first_of_terms] = True
    return positions[is_kept]


def coefficient_label(standardize: bool, orthogonalized: bool = False) -> str:
    """Return the label of an axis of coefficients."""
    if not standardize:
        return "coefficient"
    if orthogonalized:
        return "standardized coefficient, with interactions orthogonal to their parents"
    return "coefficient \N{MULTIPLICATION SIGN} SD of its column"


def _draw_stems(ax: Axes, values: Array, terms: Array, outputs: pd.Index | None) -> None:
    """Draw a line from zero to each of `values`, of shape (outputs, rows), coloured by output or else by term."""
    rows = np.arange(len(terms))
    shifts = side_by_side(len(values), width=0.6)
    handles = []
    for output, (estimates, shift) in enumerate(zip(values, shifts, strict=True)):
        colours = [term_colour(term) for term in terms.tolist()] if outputs is None else colour(output)
        ax.hlines(rows + shift, 0, estimates, colors=colours, linewidth=1)
        without_zeros = np.where(estimates == 0, np.nan, estimates)
        handles.append(ax.scatter(without_zeros, rows + shift, c=colours, s=20, zorder=3))
    # The first row is at the top.
    ax.set_ylim(len(rows) - 0.4, -0.6)
    if outputs is not None and len(outputs) <= MAX_SERIES:
        side_legend(ax, handles, list(outputs), outputs.name or "")


def side_by_side(count: int, width: float) -> Array:
    """Return shifts, centred on zero, that set `count` marks side by side within `width`."""
    return (np.arange(count) - (count - 1) / 2) * width / count


def side_legend(ax: Axes, handles: list[Artist], labels: list[Any], title: object) -> None:
    legend(ax, handles, labels, title, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
