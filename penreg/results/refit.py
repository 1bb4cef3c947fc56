"""The selected model, fitted without a penalty by statsmodels, which is imported on use."""

from __future__ import annotations

import dataclasses
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.design import Dense
from penreg.errors import ArgumentError, ArgumentTypeError, DataError, suggest
from penreg.families import Family, Outcome
from penreg.families.capabilities import Survival
from penreg.results.mixed_refit import check_mixed_refit, mixed_model
from penreg.results.refit_clusters import cluster_cox_errors, with_clusters
from penreg.results.refit_design import check_cells, refit_design
from penreg.results.regression import Regression
from penreg.results.solved_fit import SolvedFit
from penreg.results.statsmodels_fit import ModelBuilder, Preconditioned, StatsmodelsModel, StatsmodelsResults
from penreg.solvers.extra_params import at_unpenalized_fit
from penreg.solvers.refit import refit
from penreg.solvers.solver_data import InMemorySolverData
from penreg.spellings import option_advice

#: The accuracy of the fit that statsmodels starts from, which is finer than its own default of 1e-8.
_START_TOL = 1e-10
#: From the optimum a step or two confirm it. Under separation there is none, and further steps would only overflow.
_MAX_STEPS_FROM_OPTIMUM = 4
#: From a start that the user gave, as many steps as statsmodels allows its GLMs.
_MAX_STEPS = 100
#: RLM's own test of convergence, on the deviance, can stop it far from its fixed point.
_ROBUST_OPTIONS = {"conv": "weights", "maxiter": 500}
#: A weight within this share of a whole number is one but for rounding.
_ROUNDING = 1e-12
#: The keywords of statsmodels' ``fit`` methods and their optimizers, several of which ignore any other in silence.
_STATSMODELS_OPTIONS = """
    cov_type cov_kwds use_t scale groups method start_params maxiter tol full_output disp callback fargs retall
    skip_hessian warn_convergence max_start_irls atol rtol tol_criterion wls_method attach_wls optim_hessian
    scale_est init cov update_scale conv start_scale reml niter_sa do_cg fe_pen cov_pen free
    gtol xtol ftol pgtol avextol norm epsilon maxfun m factr bounds approx_grad loglike_and_score iprint ridge_factor
    fhess_p start_direc niter niter_success T stepsize interval minimizer seed min_method constraints
"""


def refit_selected(fit: SolvedFit, whole_terms: bool, options: dict[str, Any]) -> StatsmodelsResults:
    """Return statsmodels' results on the rows used; for several responses, a dict of them."""
    _check_options(options)
    family = fit.family
    if family.quantile is not None:
        raise ArgumentError(
            "refit() returns statsmodels' results, whose QuantReg only approximates the fit, and takes no weights. "
            "For exact estimates without a penalty, fit the selected terms with lam=0; inference() tests them."
        )
    norm = family.statsmodels_norm()
    is_cox = family.survival is not None and not family.survival.competing_risks
    if family.glm is None and norm is None and not is_cox and family.classifier is None:
        raise ArgumentError(
            f"refit() returns statsmodels' results, and statsmodels has no model like the {family.title} family. "
            "For estimates without a penalty, fit the selected terms with lam=0."
        )
    if fit.regression.fixed is not fit.regression:
        check_mixed_refit(fit.regression)
        return mixed_model(fit.regression, refit_design(fit, whole_terms)).fit(**options)
    dataset = fit.regression.dataset.in_memory()
    response = str(dataset.frame.spec.response_name)
    outcome = _with_unit_weights(fit.regression)
    design = Preconditioned(refit_design(fit, whole_terms), dataset.sample.intercept, dataset.sample.centred)
    if family.quadratic:
        return _least_squares_fits(design, family, outcome, response, options)
    if norm is not None:
        return design.fit(partial(_robust_model, norm, outcome, response), _ROBUST_OPTIONS, options)

    if family.ordered:
        return _ordered_fit(family, outcome, design.exog, response, options)

    # statsmodels takes full Newton steps, which from its own start can overshoot and never return.
    family, start = _maximum_likelihood(design.columns, dataset.sample, outcome)
    if family.survival:
        results = _newton_fit(design, partial(_cox_model, family.survival, outcome, response), start, options)
        results.predict = partial(_predict_hazards, results)
        if outcome.clusters is not None and "groups" not in options:
            cluster_cox_errors(results, design, family, outcome)
        return results
    if family.multiclass:
        rows, _ = _multinomial_rows(outcome, design.exog.shape[1])
        options = with_clusters(options, outcome.take(rows))
        return _newton_fit(design, partial(_multinomial_model, outcome, response), start, options)
    endog = pd.Series(outcome.y[0], design.exog.index, name=response)
    defaults: dict[str, Any] = {"start_params": start}
    if family.likelihood is None:
        # statsmodels has a quasi family only as an option of fitting its twin. Its tests are then t tests, as in R.
        defaults |= {"scale": "X2", "use_t": True}
    return _glm_fit(design, family, outcome, endog, defaults, options)


def _check_options(options: dict[str, Any]) -> None:
    known = ["whole_terms", *_STATSMODELS_OPTIONS.split()]
    for name in options:
        if name not in known:
            advice = option_advice(name, known) or suggest(name, known)
            raise ArgumentTypeError(f"refit has no option {name!r}, and nor has statsmodels' fit.{advice}")


def _glm_fit(
    design: Preconditioned,
    family: Family,
    outcome: Outcome,
    endog: pd.Series,
    defaults: dict[str, Any],
    options: dict[str, Any],
) -> StatsmodelsResults:
    options = with_clusters(options, outcome)
    with warnings.catch_warnings():
        if options.get("cov_type") == "cluster":
            # statsmodels doubts every sandwich under weights. The clustered one sums weighted scores, as it should.
            warnings.filterwarnings("ignore", "cov_type not fully supported")
        return design.fit(partial(_glm, family, outcome, endog), defaults, options)


def _with_unit_weights(regression: Regression) -> Outcome:
    """Return the outcome, with sampling weights scaled to a mean of one if statsmodels would take them as counts."""
    dataset = regression.dataset.in_memory()
    outcome = dataset.outcome
    if regression.family.free_scale:
        return outcome
    regression.check_weight_type()
    # MNLogit and PHReg can only repeat rows, which whole numbers of no stated type may still mean.
    if regression.weight_type is None and regression.family.glm is None:
        return outcome
    return dataclasses.replace(outcome, weights=outcome.weights / dataset.sample.tally.weight_unit)


def _maximum_likelihood(exog: pd.DataFrame, original: InMemorySolverData, outcome: Outcome) -> tuple[Family, Array]:
    """Return the `original`'s family as the unpenalized fit estimates it, and that fit in statsmodels' order."""
    family = original.family
    columns = exog.to_numpy()[:, 1:] if original.intercept else exog.to_numpy()
    sample = InMemorySolverData(Dense(columns), outcome, family, original.intercept)
    sample = at_unpenalized_fit(sample, np.arange(sample.p))
    free = sample.layout.slopes_by_output(np.arange(sample.p))
    if family.multiclass:
        # MNLogit compares each class with the first, whose slopes stay at zero.
        free = free[1:]
    coefs = sample.original(refit(sample, free.ravel(), tol=_START_TOL).coefs(sample))
    params = coefs.full(sample.p)[0]
    if original.intercept:
        params = np.column_stack([coefs.intercepts[0], params])
    if family.multiclass:
        params = params[1:] - params[0]
    return sample.family, params.ravel()


def _least_squares_fits(
    design: Preconditioned, family: Family, outcome: Outcome, response: str, options: dict[str, Any]
) -> StatsmodelsResults:
    """Return the results for one response, or a dict with those for each of several."""
    # OLS and WLS take no offset or frequency weights. A GLM does, but would refer its tests to the normal.
    needs_glm = outcome.offset is not None or outcome.counts is not None

    def fit_response(name: str, y: Array) -> StatsmodelsResults:
        endog = pd.Series(y, design.exog.index, name=name)
        if needs_glm:
            return _glm_fit(design, family, outcome, endog, {"use_t": True}, options)
        return design.fit(partial(_linear_model, outcome, endog), {}, with_clusters(options, outcome))

    if len(outcome.y) == 1:
        return fit_response(response, outcome.y[0])
    return {name: fit_response(name, y) for name, y in zip(outcome.labels, outcome.y, strict=True)}


def _newton_fit(
    design: Preconditioned, build: ModelBuilder, start: Array, options: dict[str, Any]
) -> StatsmodelsResults:
    """Fit a model whose Newton steps end in an error or in NaN under separation, and say so if they do."""
    max_steps = _MAX_STEPS if "start_params" in options else _MAX_STEPS_FROM_OPTIMUM
    defaults = {"disp": False, "start_params": start, "maxiter": max_steps}
    separation = DataError(
        "The unpenalized fit has no finite optimum that statsmodels can reach: the selected terms separate the "
        "outcomes. Use the penalized fit, a larger lam, or inference()."
    )
    try:
        with np.errstate(all="ignore"):
            results = design.fit(build, defaults, options)
    except np.linalg.LinAlgError:
        raise separation from None
    if not np.isfinite(results.params).all(axis=None):
        raise separation
    return results


def _linear_model(outcome: Outcome, endog: pd.Series, exog: pd.DataFrame) -> StatsmodelsModel:
    import statsmodels.api as sm

    return sm.OLS(endog, exog) if outcome.unweighted else sm.WLS(endog, exog, outcome.row_weights)


def _robust_model(norm: Any, outcome: Outcome, response: str, exog: pd.DataFrame) -> StatsmodelsModel:
    import statsmodels.api as sm

    if np.ptp(outcome.row_weights) or outcome.offset is not None or outcome.clusters is not None:
        raise ArgumentError("statsmodels' RLM takes no sampling weights, offset or cluster(). Use inference().")
    rows = _repeated_positions(outcome.repeats, exog.shape[1], "RLM")
    return sm.RLM(pd.Series(outcome.y[0], exog.index, name=response).iloc[rows], exog.iloc[rows], norm)


def _glm(family: Family, outcome: Outcome, endog: pd.Series, exog: pd.DataFrame) -> StatsmodelsModel:
    import statsmodels.api as sm

    assert family.glm is not None
    weights = outcome.row_weights
    if outcome.trials is not None and family.likelihood is not None:
        # statsmodels takes the trials from the counts, so they must leave the weights. Its dispersion would omit them.
        endog = pd.DataFrame({"successes": endog * outcome.trials, "failures": (1 - endog) * outcome.trials})
        weights = weights / outcome.trials
    return sm.GLM(
        endog,
        exog,
        family.glm.statsmodels(),
        offset=_offset(outcome),
        var_weights=weights,
        freq_weights=outcome.counts,
    )


def _multinomial_rows(outcome: Outcome, n_columns: int) -> tuple[Array, ...]:
    """Return each row once for each count of each of its classes, and those classes."""
    counts = (outcome.y * outcome.weights).T
    cells = _repeated_positions(counts.ravel(), n_columns, "MNLogit")
    return np.unravel_index(cells, counts.shape)


def _multinomial_model(outcome: Outcome, response: str, exog: pd.DataFrame) -> StatsmodelsModel:
    import statsmodels.api as sm

    rows, classes = _multinomial_rows(outcome, exog.shape[1])
    exog = exog.iloc[rows]
    endog = pd.Series(pd.Categorical.from_codes(classes, list(outcome.labels)), exog.index, name=response)
    return sm.MNLogit(endog, exog)


def _ordered_fit(
    family: Family, outcome: Outcome, exog: pd.DataFrame, response: str, options: dict[str, Any]
) -> StatsmodelsResults:
    """Return the results of statsmodels' `OrderedModel`, which starts from the optimum."""
    import scipy.stats
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    assert family.ordered is not None
    sample = InMemorySolverData(Dense(exog.to_numpy()), outcome, family, intercept=False)
    _, slopes = _maximum_likelihood(exog, sample, outcome)
    ranked = family.ordered.ranked(outcome)
    eta = exog.to_numpy() @ slopes
    thresholds = ranked.best(eta[None] if outcome.offset is None else eta + outcome.offset)[0]

    rows = _repeated_positions(outcome.weights, exog.shape[1], "OrderedModel")
    outcome = outcome.take(rows)
    classes = pd.Categorical.from_codes(outcome.y[0].astype(int), list(outcome.labels), ordered=True)
    endog = pd.Series(classes.remove_unused_categories(), exog.index[rows], name=response)
    distribution = getattr(scipy.stats, ranked.link.distribution)
    model = OrderedModel(endog, exog.iloc[rows], offset=_offset(outcome), distr=distribution)
    # Its parameters are the first threshold, and then the logs of the steps between them.
    start = np.concatenate([slopes, thresholds[:1], np.log(np.diff(thresholds))])
    return model.fit(**{"start_params": start, "method": "bfgs", "disp": False} | with_clusters(options, outcome))


def _cox_model(survival: Survival, outcome: Outcome, response: str, exog: pd.DataFrame) -> StatsmodelsModel:
    import statsmodels.api as sm

    # Under Efron's rule, a weighted event and as many tied ones have different likelihoods.
    weights_count_rows = survival.frequency_weights and outcome.counts is not None
    if not (outcome.unweighted or weights_count_rows or survival.ties == "breslow"):
        raise ArgumentError(
            "statsmodels' PHReg takes no weights, and these are not repeated rows. Use inference() or, if they "
            'count rows, weight_type="frequency".'
        )
    rows = _repeated_positions(outcome.weights, exog.shape[1], "PHReg")
    outcome = outcome.take(rows)
    exog = exog.iloc[rows]
    return sm.PHReg(
        pd.Series(outcome.stop, exog.index, name=response),
        exog,
        status=outcome.y[0],
        # PHReg has a row at risk at its very start, where Surv does not.
        entry=None if outcome.start is None else np.nextafter(outcome.start, np.inf),
        strata=outcome.strata,
        offset=_offset(outcome),
        ties=survival.ties,
    )


def _predict_hazards(results: StatsmodelsResults, *args: Any, **options: Any) -> Any:
    """Call PHReg's `predict`, but take a lone table as the design, as statsmodels' other models do.

    PHReg would take it for the times, ignore it, and return the predictions of the training rows.
    """
    if len(args) == 1 and np.ndim(args[0]) == 2:
        return type(results).predict(results, exog=np.asarray(args[0]), **options)
    return type(results).predict(results, *args, **options)


def _offset(outcome: Outcome) -> Array | None:
    return None if outcome.offset is None else outcome.offset[0]


def _repeated_positions(counts: Array, n_columns: int, model_name: str) -> Array:
    """Return each position as often as its count, for the models that take no weights."""
    whole = np.round(counts)
    if not np.allclose(counts, whole, rtol=_ROUNDING, atol=0):
        raise ArgumentError(
            f"statsmodels' {model_name} takes no weights, and only whole numbers that count rows can be repeated. "
            "Use inference(), which takes any weights."
        )
    check_cells(whole.sum() * n_columns)
    return np.repeat(np.arange(len(counts)), whole.astype(np.int64))
