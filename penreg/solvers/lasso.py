"""The lasso on a Gram matrix, for methods that are made of small lasso problems."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.kernels.descent import LEVEL, LOWER, UPPER
from penreg.solvers.basis import Scaling
from penreg.solvers.blockwise import Blockwise, free_blocks
from penreg.solvers.hessians import GramHessian
from penreg.solvers.regularizer import Quadratic


def gram_lasso(gram: Array, linear: Array, levels: Array | float, start: Array | None = None, *, tol: float) -> Array:
    """Minimize ``b' gram b / 2 - c' b + sum(levels * abs(b))`` for each row c of `linear`.

    `levels` broadcasts to the shape of `linear`, and an infinite one excludes its coordinate. `tol` bounds
    the violation of the optimality conditions.
    """
    hessian, size = GramHessian(kernel_ready(gram)), len(gram)
    levels = np.broadcast_to(levels, linear.shape)
    excluded = np.isinf(levels)
    thetas = np.zeros(linear.shape) if start is None else kernel_ready(np.where(excluded, 0.0, start))
    gradients = kernel_ready(thetas @ gram - linear)
    blocks = free_blocks(np.arange(size + 1))
    penalty = Blockwise(blocks, Scaling(np.arange(size), np.ones(size), size))
    for i in range(len(linear)):
        blocks.table[:, LEVEL] = np.where(excluded[i], 1.0, levels[i])
        blocks.coordinates[:, UPPER] = np.where(excluded[i], 0.0, np.inf)
        blocks.coordinates[:, LOWER] = -blocks.coordinates[:, UPPER]
        row = slice(i, i + 1)
        penalty.minimize(Quadratic(hessian, 1.0, thetas[row], gradients[row], np.ones(1), np.full(1, tol / 2), False))
    return thetas
