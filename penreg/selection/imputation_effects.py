"""How much more a column of noise lowers the deviance of stacked imputations than that of complete data.

The stack takes imputed values as observed. A coefficient's true variance is greater by Rubin's factor 1 + r, where r is
(1 + 1/m) times the variance between the m tables over that within them. Criteria charge each df that many times.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.families import Outcome
from penreg.selection.dispersion import estimate_dispersion
from penreg.selection.unique_parts import UniqueParts, column_runs
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import InMemorySolverData


def imputation_effects(sample: InMemorySolverData, coefs: Coefs, deviance: float, df: float) -> Array:
    """Return 1 + r for each column, from the spread of the tables' scores around a fit."""
    outcome = sample.outcome
    dispersion = estimate_dispersion(sample, coefs, deviance, df).value
    effects = np.ones(sample.p)
    if outcome.imputation is None or not dispersion > 0:
        return effects

    eta = sample.linear(coefs)
    with np.errstate(all="ignore"):
        curvature = sample.family.true_curvature(outcome, eta[0]).sum(axis=0).clip(0)
        gradients = sample.family.evaluate(outcome, eta)[1][0]
    unique = UniqueParts(sample, coefs.columns, curvature)
    for columns in column_runs(sample):
        parts, information = unique.of(columns, unique.centred(columns))
        between = sum(variance_between_tables(outcome, of_output[:, None] * parts) for of_output in gradients)
        effects[columns] += np.nan_to_num(between / (dispersion * information))
    return effects


def variance_between_tables(outcome: Outcome, scores: Array) -> Array:
    """Return what imputation adds to the variance of each column's score, given that of each row of the stack."""
    m = outcome.n_imputations
    n = len(scores)
    # A row of the stack has 1/m of the weight that it has in its own table.
    table_sums = scipy.sparse.csr_array((np.full(n, float(m)), (outcome.imputation, np.arange(n))))
    return (1 + 1 / m) * (table_sums @ scores).var(axis=0, ddof=1)
