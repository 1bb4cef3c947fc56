"""ncvreg's ``convex.min``: where along a path the objective stops being locally convex (Breheny and Huang, 2011)."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.r.data import RModelData
from penreg.r.grpreg_problem import GrpregSettings
from penreg.solvers.coefs import Coefs


def first_nonconvex(data: RModelData, lams: Array, coefs: Coefs, settings: GrpregSettings, penalty: str) -> int | None:
    """Return the position of the first fit at which the penalty's concavity outweighs the loss's curvature.

    The curvature is taken at the next fit, along the columns that are in either.
    """
    if penalty == "lasso":
        return None
    gamma = settings.block_spec.outer.parameter
    concavity = 1 / gamma if penalty == "MCP" else 1 / (gamma - 1)
    standardized = data.centred_columns(coefs.columns) / np.sqrt(data.sample.variance[coefs.columns, None])
    nonzero = coefs.slopes[:, 0] != 0
    for index, lam in enumerate(lams):
        used = nonzero[index : index + 2].any(axis=0)
        if not used.any():
            continue
        vectors = standardized[used]
        eta = coefs.take([min(index + 1, len(lams) - 1)]).linear(data.design)[0]
        curvature = data.family.curvature(data.outcome, eta)
        weights = curvature.diagonal[0]
        hessian = (vectors * weights) @ vectors.T / data.n
        # Outside least squares the penalty is rescaled by the curvature along each column.
        h = hessian.diagonal().copy()
        ridges = lam * settings.block_spec.ridge * settings.multipliers[coefs.columns[used]]
        if np.linalg.eigvalsh(hessian + np.diag(h * (ridges - concavity)))[0] < 0:
            return index
    return None
