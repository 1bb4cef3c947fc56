"""Finds the columns that a few nodewise lassos use, so that no matrix of all columns by all is formed.

The lassos are solved on a working set. Columns outside it that violate their optimality conditions join it, until
none does. The solutions are then those of the lassos on all columns.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.inference.nodewise import lasso_residuals
from penreg.inference.unpenalized import ExpandedFit

# How many columns are checked at once, and how many may join in one round. Both affect only the speed.
_COLUMNS_PER_CHECK = 200
_COLUMNS_PER_ROUND = 150


def nodewise_columns(fit: ExpandedFit, candidates: Array, nodes: Array, lam: float) -> Array:
    """Return the fit's columns, the `nodes`, and all `candidates` that the nodes' lassos may use, in order."""
    if len(candidates) <= _COLUMNS_PER_CHECK:
        return candidates
    working = np.union1d(fit.expansion.columns, nodes)
    while True:
        outside = np.setdiff1d(candidates, working)
        residuals = _residuals_over_lams(fit, working, nodes, lam)
        if not len(outside) or not len(residuals):
            return working
        batches = np.split(outside, range(_COLUMNS_PER_CHECK, len(outside), _COLUMNS_PER_CHECK))
        ratios = np.concatenate([_largest_gradients(fit, working, residuals, batch) for batch in batches])
        n_joining = min(np.count_nonzero(ratios > 1), max(_COLUMNS_PER_ROUND, len(working) // 2))
        if n_joining == 0:
            return working
        working = np.union1d(working, outside[np.argsort(-ratios, kind="stable")[:n_joining]])


def _residuals_over_lams(fit: ExpandedFit, working: Array, nodes: Array, lam: float) -> Array:
    """Return each node's residual, divided by its own lam, as a combination of the working slopes."""
    expansion = fit.expanded_along(working)
    n_outputs = len(expansion.outputs)
    informative = np.flatnonzero(expansion.information.diagonal())
    gram = expansion.nodewise_gram()[np.ix_(informative, informative)]
    scales = np.sqrt(gram.diagonal())
    is_node = np.tile(np.isin(working, nodes), n_outputs)[informative]
    is_free = np.tile(np.isin(working, fit.expansion.columns), n_outputs)[informative]

    combinations = np.zeros((np.count_nonzero(is_node), len(expansion.slopes)))
    if is_node.any():
        lams = np.where(is_free, 0.0, lam)
        residuals, sds = lasso_residuals(gram / scales / scales[:, None], lams, np.flatnonzero(is_node))
        combinations[:, informative] = residuals / scales / (lam * sds[:, None])
    return combinations


def _largest_gradients(fit: ExpandedFit, working: Array, residuals: Array, batch: Array) -> Array:
    """Return the largest product of each column of a batch, standardized, with any of the residuals."""
    columns = np.union1d(working, batch)
    expansion = fit.expanded_along(columns)
    n_outputs = len(expansion.outputs)
    gram = expansion.nodewise_gram()
    in_batch = np.tile(np.isin(columns, batch), n_outputs)
    products = np.abs(residuals @ gram[np.ix_(~in_batch, in_batch)]).max(axis=0)
    variances = gram.diagonal()[in_batch]
    standardized = products / np.sqrt(np.where(variances > 0, variances, np.inf))
    return standardized.reshape(n_outputs, -1).max(axis=0)
