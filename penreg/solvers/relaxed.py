"""The model that a fit selects, under the quadratic counterpart of its penalty.

The ridge is on the penalty's own latents, so it ignores whatever the penalty ignores, such as a factor's coding.
It keeps the fit's zeros, merged levels, bounds and unpenalized terms.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.kernels.descent import LOWER, RIDGE, UPPER
from penreg.solvers.blockwise import Blockwise, free_blocks
from penreg.solvers.fits import Fits
from penreg.solvers.path import Solver


def ridge_on_selected(solver: Solver, fit: Fits) -> tuple[Solver, Fits]:
    """Return the solver of a ridge on the model that one fit selects, and that fit as its starting point."""
    theta = np.zeros(solver.regularizer.starts[-1])
    theta[solver.latents(fit.blocks)] = fit.thetas[0]
    selected = solver.regularizer.selected_model(theta)
    size = len(selected.theta)
    blocks = free_blocks(np.arange(size + 1))
    blocks.table[:, RIDGE] = selected.ridge / (selected.ridge.max(initial=0.0) or 1.0)
    blocks.coordinates[:, LOWER] = selected.lower
    blocks.coordinates[:, UPPER] = selected.upper
    ridge = Blockwise(blocks, selected.basis)
    ridge.needs_matrix = solver.regularizer.needs_matrix
    start = replace(fit, blocks=np.arange(size), thetas=selected.theta[None], separated=False)
    ridge_solver = Solver(solver.sample, ridge)
    return ridge_solver, ridge_solver.trimmed(start, spare=start.blocks)
