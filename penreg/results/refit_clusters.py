"""Clustered errors for a refit in statsmodels."""

from __future__ import annotations

from typing import Any

import numpy as np

from penreg.design import Dense
from penreg.families import Family, Outcome
from penreg.inference.clusters import cluster_sums
from penreg.inference.expansion import expand_loss
from penreg.results.statsmodels_fit import Preconditioned, StatsmodelsResults
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import InMemorySolverData


def with_clusters(options: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    """Return the options of statsmodels' ``fit`` for the rows' clusters, unless the user asked for other errors."""
    if outcome.clusters is None or options.get("cov_type", "cluster") != "cluster":
        return options
    keywords = {"groups": outcome.cluster_codes} | (options.get("cov_kwds") or {})
    return {"cov_type": "cluster", "use_t": True} | options | {"cov_kwds": keywords}


def cluster_cox_errors(results: StatsmodelsResults, design: Preconditioned, family: Family, outcome: Outcome) -> None:
    """Give PHReg's results the covariance of R's ``coxph`` with ``cluster()``, from the scores that inference uses."""
    values = design.columns.to_numpy()
    transform = np.eye(values.shape[1]) if design.transform is None else design.transform
    sample = InMemorySolverData(Dense(values), outcome, family, intercept=False)
    columns = np.arange(sample.p)
    slopes = np.linalg.solve(transform, results.params)
    expansion = expand_loss(sample, columns, Coefs(columns, slopes[None, None], np.zeros((1, 1))))
    influences = cluster_sums(outcome, expansion.row_scores(transform @ expansion.inverse), sample.p)
    results.normalized_cov_params = influences.T @ influences
    # These two make its summary say what the errors are.
    results.covariance_type = "robust"
    results.model.groups = outcome.cluster_codes
