"""Keeps the default rule from selecting terms for a quantile that lies on a tie.

If a fifth of the responses are zero, the 0.1 quantile may be zero for every row. A smoothed loss is still lowered by
terms that change the chance of a zero: they move the fit by a fraction of the bandwidth, and the quantile not at all.
"""

from __future__ import annotations

from penreg.families.quantile import lies_on_fit
from penreg.selection.relaxing import FinalFit
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import InMemorySolverData


def only_splits_a_tie(final: FinalFit) -> bool:
    """Tell whether a constant on which many responses tie has no more exact check loss than a quantile's fit."""
    sample = final.sample
    if sample.family.quantile is None or not isinstance(sample, InMemorySolverData):
        return False
    outcome = sample.outcome
    constant = Coefs.of_intercepts(sample.family.start(outcome))
    n_tied = lies_on_fit(outcome.y, sample.linear(constant)[0])[0] @ outcome.repeats
    return bool(n_tied > final.df + 1 and sample.check_loss(constant) <= sample.check_loss(final.prepared))
