"""The default criterion of a regression: EBIC of refits, on a deviance that is scaled to measure noise rightly."""

from __future__ import annotations

import math

import numpy as np

from penreg.arrays import Array
from penreg.selection.criteria import EBIC, QuasiEBIC
from penreg.selection.dispersion import estimate_dispersion, likelihood_is_trusted
from penreg.selection.refits import RefitSearch
from penreg.solvers.fit_statistics import FitStatistics
from penreg.solvers.problem import Problem

#: The share of the null deviance that the first guess at a dispersion takes to be left in any fit.
FIRST_GUESS_FLOOR = 0.05
#: A ridge's GCV needs this much null deviance for each slope: with two equal classes, about ten events.
DEVIANCE_FOR_GCV = 30.0


def ridge_needs_cv(problem: Problem) -> bool:
    """Tell whether classes or events are too few for GCV to tune a ridge.

    As a fit nears separation its deviance vanishes while its df stay small, so GCV would choose almost no penalty.
    """
    sample = problem.sample
    if not sample.separable:
        return False
    null_deviance = problem.solver.null.fits.deviances[0] / sample.tally.weight_unit
    # An event among many classes, or in a large risk set, has more deviance than a coin's toss, but tells no more.
    evidence = min(null_deviance, 2 * math.log(2) * sample.tally.size)
    return bool(evidence < DEVIANCE_FOR_GCV * sample.p * sample.free_outputs)


def default_criterion(refits: RefitSearch) -> EBIC:
    """Return plain EBIC if the likelihood can be trusted, and otherwise one with an estimated dispersion."""
    sample = refits.sample
    if likelihood_is_trusted(sample):
        return EBIC(refit=True)
    dispersion = _self_consistent_dispersion(refits.by_deviance())
    return QuasiEBIC(refit=True, dispersion=dispersion, weight_unit=sample.tally.weight_unit)


def _self_consistent_dispersion(refits: RefitSearch) -> float:
    """Return the dispersion around the model that wins under that same dispersion."""
    solution = refits.solution
    sample = refits.sample
    null_deviance = float(solution.solver.null.fits.deviances[0])
    floor = max(FIRST_GUESS_FLOOR * null_deviance, solution.rounding)

    def first_guess(statistics: FitStatistics) -> Array:
        # Least squares' criterion needs no dispersion. The floor keeps a fit that separates from winning it.
        llf = -statistics.n_values / 2 * np.log(statistics.deviance + floor)
        return EBIC().score(statistics._replace(llf=llf))

    # BIC admits a column that lowers the scaled deviance by this much.
    threshold = max(math.log(sample.tally.size), 1.0)
    least_dispersion = solution.rounding / sample.tally.nobs
    winners: list[bytes] = []
    dispersions: list[float] = []
    key, fit = refits.winner(first_guess)
    while key not in winners:
        estimate = estimate_dispersion(sample, fit.coefs(sample), fit.deviance, fit.df)
        winners.append(key)
        dispersions.append(max(estimate.for_threshold(threshold), least_dispersion))
        key, fit = refits.winner(QuasiEBIC(dispersion=dispersions[-1]).score)
    # Should several models take turns to win, the strictest of their dispersions decides.
    return max(dispersions[winners.index(key) :])
