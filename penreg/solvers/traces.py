"""Stein's degrees of freedom where a penalty is smooth: ``trace(H (H + P)^-1)``, P being its Hessian."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.solvers.hessians import GramHessian, Hessian, RowHessian
from penreg.solvers.linalg import ALIASED, solve_aliased, whitener

# With more rows and more free latents than this, the trace is estimated.
_MAX_EXACT = 4000
_PROBES = 24


def stein_trace(hessian: Hessian, free: Array, bend: Any) -> float:
    """Return the trace over the `free` latents; `bend` is P, sparse, or None if that is zero."""
    if isinstance(hessian, GramHessian):
        return _by_latents(hessian.block(free), bend)
    rows = hessian.weights.size
    if min(rows, len(free)) > _MAX_EXACT or rows * len(free) > 200_000_000:
        return float(min(rows, len(free))) if bend is None else _estimated(hessian, free, bend)
    root = hessian.root(free)
    return _by_latents(root @ root.T, bend) if len(free) <= rows else _by_rows(root, bend)


def _by_latents(gram: Array, bend: Any) -> float:
    if bend is None:
        return solve_aliased(gram, np.zeros(len(gram)))[1]
    factor, _ = whitener(gram + bend.toarray(), ALIASED * gram.diagonal())
    return float(np.count_nonzero(factor.diagonal()) - np.vdot(bend @ factor.T, factor.T))


def _by_rows(root: Array, bend: Any) -> float:
    """With ``H = root root'``, the eigenvalues k of ``root' P^-1 root`` each add ``k / (1 + k)``."""
    from scipy.sparse.linalg import splu

    # A trace of curvature where P has none makes those directions count as one each.
    inverted = scipy.sparse.diags_array(1e-8 * np.einsum("ij,ij->i", root, root) + 1e-300)
    inverted = inverted if bend is None else inverted + bend
    eigenvalues = np.linalg.eigvalsh(root.T @ splu(inverted.tocsc()).solve(root))
    return float((eigenvalues / (1 + eigenvalues)).sum())


def _estimated(hessian: RowHessian, free: Array, bend: Any) -> float:
    """Return Hutchinson's estimate, by conjugate gradients from fixed random signs."""

    def curve(vectors: Array) -> Array:
        spread = np.zeros((_PROBES, hessian.size))
        spread[:, free] = vectors
        return hessian.dot(spread)[:, free]

    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(free)))
    residual = curve(signs)
    solution, direction, norms = np.zeros_like(signs), residual.copy(), (residual**2).sum(axis=1)
    goal = 1e-10 * norms
    for _ in range(300):
        image = curve(direction) + direction @ bend
        length = (norms / (direction * image).sum(axis=1))[:, None]
        solution, residual, before = solution + length * direction, residual - length * image, norms
        norms = (residual**2).sum(axis=1)
        if (norms <= goal).any():
            break
        direction = residual + (norms / before)[:, None] * direction
    return float(np.vdot(signs, solution)) / _PROBES


def ridge_trace(hessian: GramHessian, ridge: Array, lam: float) -> float:
    """Return the trace for ``P = lam * diag(ridge)``, from one eigendecomposition that serves every lam."""
    if "spectrum" not in hessian.memo:
        free, shrunk = np.flatnonzero(ridge == 0), np.flatnonzero(ridge)
        factor, _ = whitener(hessian.block(free))
        explained, roots = hessian.matrix[np.ix_(shrunk, free)] @ factor.T, np.sqrt(ridge[shrunk])
        rest = (hessian.block(shrunk) - explained @ explained.T) / np.outer(roots, roots)
        hessian.memo["spectrum"] = np.count_nonzero(factor.diagonal()), np.linalg.eigvalsh(rest).clip(0)
    rank, eigenvalues = hessian.memo["spectrum"]
    return float(rank + (eigenvalues / (eigenvalues + lam)).sum())
