"""An approximate inverse of an information matrix that has more columns than its rows can support.

Each column is regressed on all others by the lasso. Scaled so that its product with its own column of the
information is one, the residual's combination of columns is a row of the inverse.

References
----------
Meinshausen, N. and Buhlmann, P. (2006). High-dimensional graphs and variable selection with the lasso. Annals of
Statistics 34, 1436-1462.

Zhang, C.-H. and Zhang, S. S. (2014). Confidence intervals for low dimensional parameters in high dimensional linear
models. Journal of the Royal Statistical Society B 76, 217-242.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.inference.expansion import exact_inverse
from penreg.selection.parallel import run_tasks
from penreg.solvers.lasso import gram_lasso

# The nodewise lam, over sqrt(log(p) / n) times the residual SD. Less gives less bias and wider intervals.
_NODEWISE_LEVEL = 0.5
# The tolerances of the two lassos, on columns of unit variance. Validity needs neither fit to be exact.
_FIRST_TOL = 1e-2
_SECOND_TOL = 2e-3
# Keeps lam above zero for a column that the first fit explains all but completely.
_MIN_RESIDUAL_VARIANCE = 1e-4
# A residual that keeps less than this share of its column's information is only rounding error.
_MIN_PIVOT = 1e-9
# These only decide how the work is shared among threads, and not the result.
_COLUMNS_PER_TASK = 128
_COLUMNS_FOR_THREADS = 500


def nodewise_lam(n: int, p: int) -> float:
    """Return the lam of a regression among p columns of n rows, for a residual SD of one."""
    return _NODEWISE_LEVEL * float(np.sqrt(np.log(max(p, 2)) / n))


def nodewise_inverse(
    information: Array, gram: Array, *, unpenalized: Array, wanted: Array, lam: float, n_jobs: int | None
) -> Array:
    """Return rows of an approximate inverse of the information, each from a scaled lasso of a column of `gram`.

    Parameters
    ----------
    information, gram : ndarray of shape (p, p)
    unpenalized, wanted : ndarray of bool, of shape (p,)
        The columns that no regression penalizes, and those whose rows are computed.
    lam : float
        The `nodewise_lam`.
    n_jobs : int or None

    Returns
    -------
    ndarray of shape (p, p)
        A row is zero if it is not wanted, if its column has no information, or if the unpenalized columns explain
        that completely.
    """
    inverse = np.zeros_like(information)
    informative = np.flatnonzero(information.diagonal())
    nodes = np.flatnonzero(wanted[informative])
    if not len(nodes):
        return inverse

    # Work on the informative columns, scaled to unit variance.
    cells = np.ix_(informative, informative)
    scales = np.sqrt(gram.diagonal()[informative])
    gram = gram[cells] / scales / scales[:, None]
    information = information[cells] / scales / scales[:, None]
    free = _without_redundant(information, np.flatnonzero(unpenalized[informative]))

    lams = np.full(len(informative), lam)
    lams[free] = 0.0
    batches = np.split(nodes, range(_COLUMNS_PER_TASK, len(nodes), _COLUMNS_PER_TASK))
    task = partial(lasso_residuals, gram, lams)
    by_batch = run_tasks(task, batches, n_jobs, "columns", heavy=len(nodes) > _COLUMNS_FOR_THREADS)
    rows = np.vstack([residuals for residuals, _ in by_batch])

    _orthogonalize(rows, nodes, information, free)
    pivots = np.einsum("ij,ij->i", rows, information[nodes])
    rows /= np.where(pivots > _MIN_PIVOT * information.diagonal()[nodes], pivots, np.inf)[:, None]
    inverse[np.ix_(informative[nodes], informative)] = rows / scales / scales[nodes, None]
    return inverse


def _without_redundant(information: Array, columns: Array) -> Array:
    """Return those of some columns that the ones before them do not explain."""
    inverse = exact_inverse(information[np.ix_(columns, columns)])
    return columns[inverse.diagonal() > 0]


def lasso_residuals(gram: Array, lams: Array, nodes: Array) -> tuple[Array, Array]:
    """Regress each of the columns `nodes` on all others.

    Returns the residuals as combinations, with shape (nodes, p), and the SD by which each one's lams were scaled.
    """
    own_column = (np.arange(len(nodes)), nodes)
    targets = gram[nodes]
    node_lams = np.tile(lams, (len(nodes), 1))
    node_lams[own_column] = np.inf

    # A first fit gives each residual's SD, which scales its lam.
    slopes = gram_lasso(gram, targets, node_lams, tol=_FIRST_TOL)
    variances = 1 + np.einsum("ij,ij->i", scipy.sparse.csr_array(slopes) @ gram - 2 * targets, slopes)
    sds = np.sqrt(variances.clip(_MIN_RESIDUAL_VARIANCE))
    node_lams *= sds[:, None]

    residuals = -gram_lasso(gram, targets, node_lams, slopes, tol=_SECOND_TOL)
    residuals[own_column] = 1.0
    return residuals, sds


def _orthogonalize(rows: Array, nodes: Array, information: Array, free: Array) -> None:
    """Make each node's row, in place, exactly orthogonal in the information to the `free` columns but its own."""
    free_inverse = exact_inverse(information[np.ix_(free, free)])
    rows[:, free] -= rows @ information[:, free] @ free_inverse
    # That also took a free column out of its own row. Restore its weight of one, orthogonally to the others.
    own, among_nodes, among_free = np.intersect1d(nodes, free, return_indices=True)
    missing_weight = 1 - rows[among_nodes, own]
    steps = free_inverse[among_free] / free_inverse.diagonal()[among_free, None]
    rows[np.ix_(among_nodes, free)] += missing_weight[:, None] * steps
