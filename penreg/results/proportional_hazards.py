"""A test of whether a Cox model's hazard ratios are constant over time.

It is the score test of adding, for each column, its product with a function of time.

References
----------
Grambsch, P. M. and Therneau, T. M. (1994). Proportional hazards tests and diagnostics based on weighted residuals.
Biometrika 81, 515-526.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from penreg.arrays import Array
from penreg.errors import ArgumentError, SizeError
from penreg.families.kaplan_meier import survival_before
from penreg.families.risk_sets import RiskSets
from penreg.results.result_table import ResultTable
from penreg.results.solved_fit import SolvedFit
from penreg.solvers.linalg import whitener

#: The selected columns are held densely, in a few copies of 400 MB at this size.
MAX_CELLS = 50_000_000

_NOTES = [
    "A small p-value says that a term's hazard ratio changes with time. Then put it in strata(), or split the "
    "follow-up with Surv(start, stop, event) and let the term interact with the period.",
    "Time is on the scale of Kaplan and Meier's estimate, as in R's cox.zph.",
]


def check_proportional_hazards(fit: SolvedFit) -> ResultTable:
    """Test each selected term, and then all together. Any random effects are held at their estimates."""
    _check_supported(fit)
    assert fit.family.survival is not None
    sample = fit.solution.sample.in_memory()
    coefs = fit.fixed.predictor.coefs
    columns = coefs.columns[coefs.slopes[0].any(axis=0)]
    if not len(columns):
        raise ArgumentError("The fit selected no terms, so it has no hazard ratios to check.")
    if sample.n * len(columns) > MAX_CELLS:
        raise SizeError(f"The check allows {MAX_CELLS:,} rows times nonzero coefficients.")

    x = fit.regression.dataset.in_memory().frame.design.select(columns).toarray()
    sets = fit.family.survival.risk_sets(sample.outcome)
    # The origin of time does not change the test, and this one keeps it positive.
    scaled_times = 2 - survival_before(sample.outcome, sets.times)
    hazards = np.exp(fit.eta - fit.eta.max())
    score, information = _trend_scores(sets, x - x.mean(axis=0), hazards, scaled_times)

    terms = fit.terms.of_column[columns]
    tests = [(fit.terms.labels[term], np.flatnonzero(terms == term)) for term in np.unique(terms)]
    tests.append(("(all terms)", np.arange(len(columns))))
    index = pd.Index([label for label, _ in tests], name="term")
    table = pd.DataFrame([_score_test(score, information, tested) for _, tested in tests], index, ["chisq", "df"])
    table["p_value"] = chdtrc(table["df"].where(table["df"] > 0), table["chisq"])
    return ResultTable._of(table, "Proportional Hazards", "Tests of a trend in each log hazard ratio", _NOTES)


def _check_supported(fit: SolvedFit) -> None:
    if fit.family.survival is None or fit.family.survival.competing_risks:
        raise ArgumentError(f"Proportional hazards can be checked in a Cox model; the family is {fit.family.name}.")
    if fit.status.n_clusters is not None or (fit.status.weighted and not fit.status.frequency):
        raise ArgumentError(
            "The test of proportional hazards has no sandwich errors, so it allows neither clusters nor weights other "
            "than frequencies. Split the follow-up with Surv(start, stop, event), and test an interaction with the "
            "period by inference()."
        )


def _trend_scores(sets: RiskSets, x: Array, hazards: Array, scaled_times: Array) -> tuple[Array, Array]:
    """Return the score and the information of the columns, followed by those of their products with time."""
    denominators = sets.denominators(hazards)
    risk_set_means = sets.denominators(hazards * x.T) / denominators
    term_times = scaled_times[sets.time_of_term]
    # A row that is never at risk has the position after the last time.
    exit_times = np.append(scaled_times, 0.0)[sets.index.exit]

    def score(power: int) -> Array:
        return (sets.event_weights * exit_times**power) @ x - risk_set_means @ (sets.mass * term_times**power)

    def information(power: int) -> Array:
        """Sum the risk sets' covariances, each multiplied by a power of its time."""
        expected = sets.weights * sets.expected(hazards, denominators / term_times**power)[0]
        return (x.T * expected) @ x - (risk_set_means * sets.mass * term_times**power) @ risk_set_means.T

    between = information(1)
    return np.concatenate([score(0), score(1)]), np.block([[information(0), between], [between, information(2)]])


def _score_test(score: Array, information: Array, tested: Array) -> tuple[float, int]:
    """Return the statistic and the df for the trends of some columns.

    Whitening in order adjusts them for the columns themselves, whose scores are not zero in a shrunken fit.
    """
    n_columns = len(score) // 2
    used = np.concatenate([np.arange(n_columns), n_columns + tested])
    factor = whitener(information[np.ix_(used, used)])[0]
    adjusted = factor[n_columns:] @ score[used]
    return float(adjusted @ adjusted), int(np.count_nonzero(factor.diagonal()[n_columns:]))
