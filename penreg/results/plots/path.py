"""The picture of a regression's coefficients along its path."""

from __future__ import annotations

import numpy as np

from penreg.results.canvas import Axes, axes
from penreg.results.plots.curves import PATH_FIGURE_SIZE, count_axis, draw_paths, lam_axis
from penreg.results.plots.terms import coefficient_label
from penreg.results.solved_path import SolvedPath


def plot_path(path: SolvedPath, ax: Axes | None) -> Axes:
    """Draw each coefficient, times its column's SD, against lam."""
    regression = path.regression
    terms = regression.structure.terms
    coefs = path.predictor.fixed.coefs
    values = coefs.slopes
    # Fused coefficients are equal only as they stand.
    standardize = not regression.penalty.fuses
    if standardize:
        values = values * np.sqrt(regression.dataset.sample.variance[coefs.columns])

    ax = axes(ax, PATH_FIGURE_SIZE)
    lam_axis(ax, path.lams)
    draw_paths(ax, path.lams, values, terms.of_column[coefs.columns], terms.labels, outputs=path.predictor.outputs)
    count_axis(ax, path.lams, path.count_terms(), "terms with a nonzero coefficient")
    ax.set_ylabel(coefficient_label(standardize))
    return ax
