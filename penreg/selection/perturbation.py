"""Generalized degrees of freedom, and the selection rule that is built on them.

The generalized df of any procedure are ``sum(d fitted / d y)``, which is estimated by running it again on perturbed
responses (Ye 1998, On measuring and correcting the effects of data mining and model selection).
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.model_data import InMemoryModelData
from penreg.design import Design
from penreg.errors import ArgumentError, check_count
from penreg.families import Outcome
from penreg.selection.parallel import run_tasks
from penreg.selection.regression import InMemoryCandidates, RegressionCandidates, as_regression
from penreg.selection.response_noise import ResponseNoise, gets_added_noise
from penreg.selection.rule import Auto, Rule, SelectionResult, Tunable
from penreg.solvers.coefs import Coefs
from penreg.solvers.problem import Problem
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver_data import InMemorySolverData

MAX_DRAWS = 10_000
# The size of a perturbation, in error SDs.
_DEFAULT_SIZE = 0.5
# Small perturbations would give df as erratic as the choices, and adaptive selection would act like AIC.
_ADAPTIVE_SIZE = 1.0
# Adaptive selection tries weights from AIC's up to twice the risk inflation criterion's 2 log p, or at least to 20.
_N_WEIGHTS = 40
_LEAST_WEIGHT = 2.0
_MIN_TOP_WEIGHT = 20.0
# A fit that trails the best by this many SDs of a chi-squared variable does not overtake it when rows are redrawn.
_HOPELESS_SDS = 4.0

#: Returns the position of the fit that each of some procedures chooses from a path.
Procedures = Callable[[RegressionCandidates], Array]


class Draws(NamedTuple):
    """How many perturbed responses to fit, from which seed, on how many workers, and how large the noise is."""

    n_draws: int
    seed: int
    n_jobs: int | None
    size: float = _DEFAULT_SIZE


class Sensitivity(NamedTuple):
    """The generalized df of some procedures, without the intercepts."""

    df: Array
    converged: bool


def every_fit(candidates: RegressionCandidates) -> Array:
    """The procedures that each keep one lam."""
    return np.arange(len(candidates.lams))


def chosen_by(rule: Rule, candidates: RegressionCandidates) -> Array:
    """The one procedure that chooses lam by a rule."""
    return np.array([rule.choose(candidates).index])


def generalized_df(candidates: RegressionCandidates, procedures: Procedures, scale: float, draws: Draws) -> Sensitivity:
    """Estimate the generalized df of each procedure, for a response whose dispersion is `scale`."""
    check_count("n_draws", draws.n_draws, 2, MAX_DRAWS)
    check_count("seed", draws.seed, 0)
    _check_perturbable(candidates)
    dataset = _one_row_each(candidates.dataset.in_memory())
    candidates = InMemoryCandidates(candidates.solution, candidates.problem, dataset, candidates.blend)
    # A quantile's dispersion is about the errors' SD, and not their variance.
    variance = scale**2 / dataset.sample.tally.weight_unit if dataset.family.quantile else scale
    noise = ResponseNoise(dataset.family, dataset.outcome, _pilot_predictor(candidates), variance, draws.size)
    task = partial(_respond, candidates, procedures, procedures(candidates), noise, draws.seed)
    responses = run_tasks(task, range(draws.n_draws), draws.n_jobs, "perturbations", candidates.is_large)
    df = np.mean([response.df for response in responses], axis=0) - candidates.problem.sample.intercept_df
    return Sensitivity(df, all(response.converged for response in responses))


def _check_perturbable(candidates: RegressionCandidates) -> None:
    if candidates.dataset.family.ordered:
        raise ArgumentError(
            "Generalized df and adaptive selection measure how a fitted mean follows its response, and ordered "
            'classes have no mean. Use a criterion such as "bic", or "cv".'
        )
    if candidates.dataset.family.survival:
        raise ArgumentError(
            "Generalized df and adaptive selection perturb the response, which the censored times of a Cox or "
            'Fine-Gray model do not allow. Use a criterion such as "bic", or "cv".'
        )


def _with_rows(dataset: InMemoryModelData, design: Design, outcome: Outcome) -> InMemoryModelData:
    other = copy.copy(dataset)
    other.design = design
    other.outcome = outcome
    other.sample = InMemorySolverData(design, outcome, dataset.family, dataset.intercept)
    return other


def _one_row_each(dataset: InMemoryModelData) -> InMemoryModelData:
    """Write out the copies that frequency weights stand for, as each gets noise of its own."""
    outcome = dataset.outcome
    if outcome.imputation is not None:
        raise ArgumentError("A perturbed response would need new imputations, so this takes only one table.")
    if outcome.counts is None:
        return dataset
    copies = outcome.copies()
    counted_once = dataclasses.replace(outcome, weights=outcome.row_weights, counts=np.ones(len(outcome.counts)))
    return _with_rows(dataset, dataset.design.take(copies), counted_once.take(copies))


def _pilot_predictor(candidates: RegressionCandidates) -> Array:
    """Return the linear predictor around which to perturb: the default fit's."""
    dataset = candidates.dataset.in_memory()
    if dataset.family.quadratic:
        return dataset.outcome.y  # the noise of least squares does not depend on the fit
    pilot = candidates.solution.coefs.take([Auto().choose(candidates).index])
    return pilot.linear(dataset.design, dataset.outcome.offset)[0]


def _respond(
    candidates: RegressionCandidates, procedures: Procedures, chosen: Array, noise: ResponseNoise, seed: int, draw: int
) -> Sensitivity:
    """Return one draw's estimate of the df, with the intercepts; `chosen` are the choices on the real response."""
    dataset = candidates.dataset.in_memory()
    y, probe = noise.draw(np.random.default_rng([seed, draw]))
    perturbed = _with_rows(dataset, dataset.design, dataclasses.replace(dataset.outcome, y=y))
    problem = Problem(perturbed.sample, candidates.problem.structure, candidates.problem.penalty)
    rerun = problem.path(candidates.lams)
    chosen_again = procedures(InMemoryCandidates(rerun, problem, perturbed))
    probe_by_column = dataset.design.tdot(probe)

    def probed(coefs: Coefs) -> Array:
        """Return the probe's product with each fit's linear predictor."""
        by_slopes = np.einsum("fkj,kj->f", coefs.slopes, probe_by_column[:, coefs.columns])
        return by_slopes + coefs.intercepts @ probe.sum(axis=1)

    # The unperturbed fit's product has mean zero, and takes most of the variance with it.
    df = probed(rerun.coefs)[chosen_again] - probed(candidates.solution.coefs)[chosen]
    return Sensitivity(df, bool(rerun.fits.converged.all()))


def _best_by_weight(weights: Array, scale: float, candidates: RegressionCandidates) -> Array:
    """The procedures that each minimize ``deviance / scale + weight * df``."""
    solution = candidates.solution
    max_df = solution.sample.tally.size * solution.sample.free_outputs / 2
    df = solution.df(max_df)
    scores = solution.fits.deviances / scale + weights[:, None] * df
    return np.where(df <= max_df, scores, np.inf).argmin(axis=1)


def _contenders(candidates: RegressionCandidates, scale: float) -> SolutionPath:
    """Drop the last fits, which cost the most, as far as no weight would choose them for a perturbed response."""
    solution = candidates.solution
    df = solution.df(solution.max_df)
    # The df are unknown far beyond the half-saturated fits, which never compete.
    contends = ~np.isnan(df)
    if candidates.is_large and not gets_added_noise(solution.sample.family):
        # The least weight goes furthest along the path.
        best = _best_by_weight(np.array([_LEAST_WEIGHT]), scale, candidates)[0]
        scores = solution.fits.deviances / scale + _LEAST_WEIGHT * df
        sd = np.sqrt(2 * np.abs(df - df[best]))
        contends = scores - scores[best] <= _HOPELESS_SDS * sd
    return solution.take(slice(np.flatnonzero(contends)[-1] + 1))


@dataclass(frozen=True)
class AdaptiveSelection(Rule):
    r"""Shen and Ye's adaptive selection, which lets the data set the weight of a regression's criterion.

    Each weight makes a procedure: minimize ``deviance / scale + weight * df`` over the path. The weight
    taken is the one with the least estimated loss,

    .. math:: \mathrm{deviance} + 2 \cdot \mathrm{scale} \cdot \mathrm{gdf},

    where the generalized df count the search as well as the fit. The scale is that of `Cp`.

    Parameters
    ----------
    n_draws : int, default 100
        How many perturbed responses to fit a path to.
    seed : int, default 0
        Of the perturbations.
    n_jobs : int, optional
        As for `CV`.

    References
    ----------
    Shen and Ye (2002), Adaptive model selection.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> rule = penreg.selection.AdaptiveSelection(n_draws=20)
    >>> penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data, select=rule).selection.name
    'estimated loss'
    """

    n_draws: int = 100
    seed: int = 0
    n_jobs: int | None = None

    def choose(self, candidates: Tunable) -> SelectionResult:
        regression = as_regression(candidates, self)
        _check_perturbable(regression)
        solution = regression.solution
        scale = regression.reference_scale()
        top_weight = max(_MIN_TOP_WEIGHT, 4 * math.log(solution.p + 1))
        weights = np.geomspace(top_weight, _LEAST_WEIGHT, _N_WEIGHTS)
        procedures = partial(_best_by_weight, weights, scale)
        chosen = procedures(regression)

        draws = Draws(self.n_draws, self.seed, self.n_jobs, _ADAPTIVE_SIZE)
        contenders = regression.with_solution(_contenders(regression, scale))
        sensitivity = generalized_df(contenders, procedures, scale, draws)
        losses = solution.fits.deviances[chosen] + 2 * scale * (sensitivity.df + solution.sample.intercept_df)

        # A lam scores as the best of the weights that choose it.
        scores = np.full(len(solution.lams), np.nan)
        np.fmin.at(scores, chosen, losses)
        best = int(losses.argmin())
        index = int(chosen[best])
        description = f"adaptive selection (weight = {weights[best]:.3g}, generalized df = {sensitivity.df[best]:.3g})"
        return SelectionResult(index, "estimated loss", description, scores, index, converged=sensitivity.converged)
