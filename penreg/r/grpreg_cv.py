"""``cv.grpreg``, ``cv.ncvreg`` and their survival forms: predict each row from the other folds, then score all rows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError
from penreg.families import Outcome
from penreg.r import measures, output
from penreg.r.arguments import match_choice
from penreg.r.grpreg_call import gBridge, grpreg, ncvreg, with_cox_family
from penreg.r.grpreg_cv_fit import CvFit
from penreg.r.grpreg_fit import Grpreg, Ncvreg
from penreg.r.signatures import forwards_to
from penreg.r.survival import event_losses
from penreg.selection.folds import splits_of
from penreg.selection.parallel import run_tasks

#: The number of resamples behind se="bootstrap", as in R.
_BOOTSTRAP_RESAMPLES = 100


@explains_mistakes
@forwards_to(grpreg)
def cv_grpreg(
    X: Any,
    y: Any = None,
    group: ArrayLike | Mapping[str, Hashable] | None = None,
    *,
    nfolds: int = 10,
    fold: ArrayLike | None = None,
    seed: int | None = None,
    returnY: bool = False,
    se: str = "quick",
    **options: Any,
) -> CvFit:
    """Choose the lambda of `grpreg` by cross-validation, like R's ``cv.grpreg``.

    Every fold is fitted on the full data's grid. The error is the mean held-out deviance of a row, which for
    least squares is its squared error. With ``penalty="gBridge"``, the fits and the keywords are those of `gBridge`.

    Parameters
    ----------
    nfolds : int, default 10
        The number of random folds. They are balanced over a binomial response, or over the censoring.
    fold : array_like of shape (n,), optional
        The number of each row's fold. Pass R's to get R's curve, as no seed here draws R's folds. For Cox, as
        in R, they are for the rows in order of time.
    seed : int, optional
        Draws the folds and any bootstrap; by default 0.
    returnY : bool, default False
        Whether to keep the held-out fitted values, as ``Y``.
    se : {"quick", "bootstrap"}, default "quick"
        For Cox, whether the standard error comes from the events' losses, or from resampling the rows.
    **options
        Any keyword of `grpreg`, such as `penalty` or `family`.

    Returns
    -------
    CvFit
        The error curve, the best lambda and the path on the full data.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
    >>> cv = r.cv_grpreg(x, y, group=["a", "a", "b", "b"])
    >>> cv.predict(type="norm").round(1).to_dict()
    {'a': 2.0, 'b': 0.0}
    """
    if options.get("penalty") == "gBridge":
        del options["penalty"]
        fit = gBridge(X, y, group, **options)
    else:
        fit = grpreg(X, y, group, **options)
    return _cross_validate(fit, nfolds=nfolds, fold=fold, seed=seed, keep_fitted=returnY, se=se)


@explains_mistakes
@forwards_to(cv_grpreg, without=["family"])
def cv_grpsurv(X: Any, y: Any = None, group: ArrayLike | Mapping[str, Hashable] | None = None, **options: Any) -> CvFit:
    """Choose the lambda of `grpsurv` by cross-validation, like R's ``cv.grpsurv``.

    The held-out linear predictors of all folds are pooled into one partial likelihood. The error is minus twice
    its log, over the number of events.

    Parameters
    ----------
    y : array_like of shape (n, 2), or DataFrame
        The columns (time, status), or the data of a formula.
    **options
        Any keyword of `cv_grpreg` but `family`.

    Returns
    -------
    CvFit
        The error curve, the best lambda and the path on the full data. As in R, its ``fold`` and ``Y`` are for
        the rows in order of time, ``fit.order``.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> time = rng.exponential(np.exp(-x[:, 0]))
    >>> y = np.column_stack([time, rng.random(100) < 0.8])
    >>> cv = r.cv_grpsurv(x, y, group=["a", "a", "b", "b"], nfolds=5, nlambda=20)
    >>> cv.predict(type="norm").round(1).to_dict()
    {'a': 1.1, 'b': 0.0}
    """
    return cv_grpreg(X, y, group, **with_cox_family(options))


@explains_mistakes
@forwards_to(ncvreg)
def cv_ncvreg(
    X: Any,
    y: Any = None,
    *,
    nfolds: int = 10,
    fold: ArrayLike | None = None,
    seed: int | None = None,
    returnY: bool = False,
    se: str = "quick",
    **options: Any,
) -> CvFit:
    """Choose the lambda of `ncvreg` by cross-validation, like R's ``cv.ncvreg``.

    The grid and the error are as in `cv_grpreg`.

    Parameters
    ----------
    nfolds : int, default 10
        The number of random folds. They are balanced over a binomial response, or over the censoring.
    fold : array_like of shape (n,), optional
        The number of each row's fold. Pass R's to get R's curve, as no seed here draws R's folds.
    seed : int, optional
        Draws the folds and any bootstrap; by default 0.
    returnY : bool, default False
        Whether to keep the held-out fitted values, as ``Y``.
    se : {"quick", "bootstrap"}, default "quick"
        For Cox, whether the standard error comes from the events' losses, or from resampling the rows.
    **options
        Any keyword of `ncvreg`, such as `penalty` or `family`.

    Returns
    -------
    CvFit
        The error curve, the best lambda and the path on the full data.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
    >>> r.cv_ncvreg(x, y, penalty="SCAD").coef().round(1).to_dict()
    {'(Intercept)': 0.0, 'V1': 1.9, 'V2': -0.8, 'V3': 0.0, 'V4': 0.0}
    """
    fit = ncvreg(X, y, **options)
    return _cross_validate(fit, nfolds=nfolds, fold=fold, seed=seed, keep_fitted=returnY, se=se)


@explains_mistakes
@forwards_to(cv_ncvreg, without=["family"])
def cv_ncvsurv(X: Any, y: Any = None, **options: Any) -> CvFit:
    """Choose the lambda of `ncvsurv` by cross-validation, like R's ``cv.ncvsurv``.

    The error is as in `cv_grpsurv`, but the folds are for the rows in their own order.

    Parameters
    ----------
    y : array_like of shape (n, 2), or DataFrame
        The columns (time, status), or the data of a formula.
    **options
        Any keyword of `cv_ncvreg` but `family`.

    Returns
    -------
    CvFit
        The error curve, the best lambda and the path on the full data.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> time = rng.exponential(np.exp(-x[:, 0]))
    >>> y = np.column_stack([time, rng.random(100) < 0.8])
    >>> r.cv_ncvsurv(x, y, nfolds=5, nlambda=10).coef().round(1).head(1).to_dict()
    {'V1': 1.2}
    """
    return cv_ncvreg(X, y, **with_cox_family(options))


def _cross_validate(
    fit: Ncvreg, *, nfolds: int, fold: ArrayLike | None, seed: int | None, keep_fitted: bool, se: str
) -> CvFit:
    """Cross-validate the model of a path on the full data."""
    data = fit._data
    family = data.family
    se = match_choice("se", se, ("quick", "bootstrap"))
    if se == "bootstrap" and not fit._is_survival:
        raise ArgumentError("se is for the survival functions.")

    # grpsurv's folds and fitted values, given or returned, are for the rows in order of time.
    row_order = fit.order if isinstance(fit, Grpreg) else np.arange(fit.n)
    folds = data.fold_labels("fold", fold, nfolds=nfolds, seed=seed, min_folds=2, classes=family.classes(data.outcome))
    if fold is None:
        folds = folds[row_order]
    held_out = [np.sort(row_order[split.test]) for split in splits_of(folds)]
    eta = _held_out_eta(fit, held_out)

    if fit._is_survival:
        losses = event_losses(data.outcome, eta[:, 0])
    else:
        losses = measures.row_losses("deviance", fit.family, family, data.outcome.y, eta)
    if se == "bootstrap":
        cvse = _bootstrap_se(data.outcome, eta[:, 0], seed or 0)
    else:
        cvse = losses.std(axis=1, ddof=1) / np.sqrt(losses.shape[1])

    misclassified = None
    if family.classifier is not None:
        misclassified = measures.score("class", fit.family, family, data.outcome, eta)
    fitted = None
    if keep_fitted:
        means = eta if fit._is_survival else family.mean(eta)
        fitted = means[:, 0, row_order].T
    cve = losses.mean(axis=1)
    bias = None if fit._is_survival else _bias_of_minimum(losses, held_out, best=int(np.nanargmin(cve)))
    return CvFit(fit, fold=folds, cve=cve, cvse=cvse, pe=misclassified, Y=fitted, Bias=bias)


def _bias_of_minimum(losses: Array, held_out: list[Array], best: int) -> float:
    """Return how far the folds' errors at the best lambda lie above their own least, on average.

    That estimates the optimism of the least error (Tibshirani and Tibshirani, 2009). `losses` is (lambdas, n).
    """
    by_fold = np.array([losses[:, rows].mean(axis=1) for rows in held_out])
    return float((by_fold[:, best] - by_fold.min(axis=1)).mean())


def _held_out_eta(fit: Ncvreg, held_out: list[Array]) -> Array:
    """Return each row's linear predictor from the fit without its fold, with shape (lambdas, 1, n)."""
    by_fold = run_tasks(partial(_predict_fold, fit), held_out, label="folds", heavy=fit._data.worth_threads)
    # A fold's path may end early, and R keeps only the lambdas that all have reached.
    n_reached = min(len(eta) for eta in by_fold)
    return output.in_data_order([eta[:n_reached] for eta in by_fold], held_out)


def _predict_fold(fit: Ncvreg, rows: Array) -> Array:
    """Return the linear predictors of some rows, from a path fitted to all the others."""
    data = fit._data
    full_settings = fit._problem.settings
    # The fold takes the full data's grid, and its multipliers too, even if a group loses rank here.
    settings = replace(
        full_settings,
        block_spec=replace(full_settings.block_spec, size_power=0.0),
        multipliers=fit._problem.multipliers,
        grid=fit.lambda_,
    )
    problem = type(fit._problem)(data.training_sample(rows), settings)
    coefs = problem.coefs(problem.path())
    if fit._is_survival and isinstance(fit, Grpreg):
        # grpreg cuts its folds from centred columns, which matters when their predictions are pooled.
        column_means = data.sample.mean + data.sample.shift
        coefs = coefs._replace(intercepts=-coefs.slopes @ column_means[coefs.columns])
    return coefs.linear(data.design.take(rows))


def _bootstrap_se(outcome: Outcome, eta: Array, seed: int) -> Array:
    """Return the SD of Cox's held-out error over resamples of the rows, for `eta` of shape (lambdas, n)."""
    rng = np.random.default_rng(seed)
    status = outcome.y[0]
    n = len(status)
    total_losses = []
    for _ in range(_BOOTSTRAP_RESAMPLES):
        rows = rng.integers(n, size=n)
        if status[rows].any():  # without an event there is no partial likelihood
            total_losses.append(event_losses(outcome.take(rows), eta[:, rows]).sum(axis=1))
    return np.std(total_losses, axis=0, ddof=1) / status.sum()
