"""``cv.glmnet``: fit each fold on a grid of its own, score it at the full data's lambdas, and pool the scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, DataError, DataWarning, warn
from penreg.families import Cox, Outcome
from penreg.r import measures, output, paths
from penreg.r.arguments import check_vector, match_choice
from penreg.r.glmnet_call import glmnet
from penreg.r.glmnet_cv_fit import CvGlmnet, PooledErrors
from penreg.r.glmnet_fit import Glmnet
from penreg.r.glmnet_problem import GlmnetProblem
from penreg.r.signatures import forwards_to
from penreg.selection.blending import GAMMAS, blend
from penreg.selection.folds import splits_of
from penreg.selection.parallel import run_tasks
from penreg.solvers.coefs import Coefs

#: cv.glmnet's least number of folds.
_MIN_FOLDS = 3
#: The rows that cv.glmnet wants in an average fold for an AUC or a partial likelihood, and for a mean loss.
_MIN_ROWS_TO_COMPARE = 10
_MIN_ROWS_TO_AVERAGE = 3


@explains_mistakes
@forwards_to(glmnet)
def cv_glmnet(
    x: Any,
    y: Any = None,
    *,
    type_measure: str = "default",
    nfolds: int = 10,
    foldid: ArrayLike | None = None,
    alignment: str = "lambda",
    grouped: bool = True,
    keep: bool = False,
    parallel: bool = False,
    gamma: ArrayLike | None = None,
    relax: bool = False,
    seed: int | None = None,
    **options: Any,
) -> CvGlmnet:
    """Choose the lambda of `glmnet` by cross-validation, like R's ``cv.glmnet``.

    The full data gives the grid. Each fold is fitted on a grid of its own, and scored at the full data's lambdas.

    Parameters
    ----------
    type_measure : {"default", "deviance", "mse", "mae", "class", "auc", "C"}, default "default"
        What to score: the deviance, the squared or absolute error, the share misclassified, the area under the
        ROC curve, or Harrell's concordance. `glmnet_measures` lists those of each family, the default first.
    nfolds : int, default 10
        The number of random folds, at least 3.
    foldid : array_like of shape (n,), optional
        The number of each row's fold. Pass R's to get R's curve, as no seed here draws R's folds.
    alignment : {"lambda", "fraction"}, default "lambda"
        Whether a fold's path is interpolated at the full data's lambdas, or matched to them by position.
    grouped : bool, default True
        Whether the standard error comes from the folds' mean losses, and not the rows' losses. For Cox's
        deviance, whether a fold is scored by what it adds to the deviance of the other rows, and not alone.
    keep : bool, default False
        Whether to keep the held-out linear predictors, as ``fit_preval``.
    parallel : bool, default False
        Whether to use every core. Otherwise large problems get as many threads as BLAS has.
    gamma : array_like, optional
        With `relax`, the shares of the penalized fit to try. By default 0, 0.25, 0.5, 0.75 and 1.
    relax : bool, default False
        Whether to blend each fit with its unpenalized refit, and choose `gamma` too.
    seed : int, optional
        Draws the folds; by default 0.
    **options
        Any keyword of `glmnet`, such as `family`, `alpha` or `weights`.

    Returns
    -------
    CvGlmnet
        The error curve, the chosen lambdas and the path on the full data.

    References
    ----------
    Friedman, J., Hastie, T. and Tibshirani, R. (2010). Regularization paths for generalized linear models via
    coordinate descent. *Journal of Statistical Software* 33(1).

    Hastie, T., Tibshirani, R. and Tibshirani, R. (2020). Best subset, forward stepwise or lasso? Analysis and
    recommendations based on extensive comparisons. *Statistical Science* 35(4).

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
    >>> cv = r.cv_glmnet(x, y)
    >>> cv.coef(s="lambda.1se").squeeze().round(2).to_dict()
    {'(Intercept)': 0.01, 'V1': 1.48, 'V2': -0.33, 'V3': 0.0, 'V4': 0.0}
    """
    if gamma is not None and not relax:
        raise ArgumentError("gamma needs relax=True.")
    wanted_gammas = np.unique(check_vector("gamma", GAMMAS if gamma is None else gamma, 0, 1))
    alignment = match_choice("alignment", alignment, ("lambda", "fraction"))

    fit = glmnet(x, y, relax=relax, **options)
    data = fit._data
    settings = fit._problem.settings
    if settings.grid is not None and len(settings.grid) < 2:
        raise ArgumentError("Cross-validation needs more than one value of lambda_.")

    folds = data.fold_labels("foldid", foldid, nfolds=nfolds, seed=seed, min_folds=_MIN_FOLDS)
    held_out = [split.test for split in splits_of(folds)]
    rows_per_fold = data.n / len(held_out)
    measure = _usable_measure(type_measure, settings.kind, rows_per_fold)
    grouped = _usable_grouping(grouped, measure, settings.kind, rows_per_fold)
    # The plain path, gamma = 1, is scored even if it is not wanted: cvm and lambda_min are always its own.
    gammas = np.union1d(wanted_gammas if relax else [], [1.0])

    scorer = _GlmnetFoldScorer(fit=fit, measure=measure, grouped=grouped, alignment=alignment, keep=keep, gammas=gammas)
    scores = run_tasks(scorer.score, held_out, n_jobs=-1 if parallel else None, label="folds", heavy=data.worth_threads)
    cvm, cvsd = _pool(scores)
    errors = PooledErrors(measure=measure, gammas=gammas, wanted=np.isin(gammas, wanted_gammas), cvm=cvm, cvsd=cvsd)
    held_out_eta = output.in_data_order([score.eta for score in scores], held_out) if keep else None
    return CvGlmnet(fit, errors, folds, held_out_eta)


def _usable_measure(measure: str, kind: str, rows_per_fold: float) -> str:
    """Return the measure that R uses when it is asked for `measure`."""
    allowed = measures.glmnet_measures()[kind]
    deviance_is_mse = kind in ("gaussian", "mgaussian")
    choices = ["default", "deviance", *allowed] if deviance_is_mse else ["default", *allowed]
    measure = match_choice(f"type_measure for the {kind} family", measure, choices)
    if measure == "default" or (measure == "deviance" and deviance_is_mse):
        return allowed[0]
    if measure == "auc" and rows_per_fold < _MIN_ROWS_TO_COMPARE:
        message = f"Folds of under {_MIN_ROWS_TO_COMPARE} rows are too small for AUC, so the measure is the deviance."
        warn(message, DataWarning)
        return "deviance"
    return measure


def _usable_grouping(grouped: bool, measure: str, kind: str, rows_per_fold: float) -> bool:
    """Return the value of `grouped` that R uses for folds of this size."""
    if kind == "cox":
        if measure == "deviance" and not grouped and rows_per_fold < _MIN_ROWS_TO_COMPARE:
            warn(
                f"Folds of under {_MIN_ROWS_TO_COMPARE} rows have no useful partial likelihood, so grouped is True.",
                DataWarning,
            )
            return True
    elif grouped and rows_per_fold < _MIN_ROWS_TO_AVERAGE:
        warn(f"Folds have under {_MIN_ROWS_TO_AVERAGE} rows, so grouped is False.", DataWarning)
        return False
    return grouped


class _GlmnetFoldLosses(NamedTuple):
    """One fold's scores. A unit is each of its rows, or the fold as a whole.

    Attributes
    ----------
    losses : ndarray of shape (gammas, lambdas, units)
    weights : ndarray of shape (units,)
    eta : ndarray of shape (gammas, lambdas, outputs, rows)
        The held-out linear predictors. Empty unless they are to be kept.
    """

    losses: Array
    weights: Array
    eta: Array


@dataclass(frozen=True, kw_only=True)
class _GlmnetFoldScorer:
    """Refits the model of `fit` without a fold, and scores the fold. The fields are as in `cv_glmnet`."""

    fit: Glmnet
    measure: str
    grouped: bool
    alignment: str
    keep: bool
    gammas: Array

    @property
    def _is_survival(self) -> bool:
        return self.fit._data.family.survival is not None

    @property
    def _by_row(self) -> bool:
        """Whether the units are rows. A ranking or a partial likelihood compares rows, so it needs whole folds."""
        return not (self.grouped or self.measure in measures.RANKING_MEASURES or self._is_survival)

    def score(self, rows: Array) -> _GlmnetFoldLosses:
        """Return the losses of some rows, from a path fitted to all the others."""
        data = self.fit._data
        settings = self.fit._problem.settings
        problem = GlmnetProblem(data.training_sample(rows), settings, nobs=data.n - len(rows), held_out=rows)
        path = problem.path()
        refits = problem.relaxed(path.lams, path.coefs).coefs if len(self.gammas) > 1 else path.coefs

        design = data.frame.design.take(rows)
        outcome = data.whole.take(rows)
        losses = []
        kept_eta = []
        for gamma in self.gammas:
            blended = path.coefs if gamma == 1 else blend(path.coefs, refits, gamma)
            coefs = self._on_full_grid(path.lams, blended)
            eta = coefs.linear(design, outcome.offset)
            losses.append(self._losses(rows, outcome, coefs, eta))
            if self.keep:
                kept_eta.append(eta)
        weights = outcome.weights if self._by_row else outcome.weights.sum(keepdims=True)
        return _GlmnetFoldLosses(np.array(losses), weights, np.array(kept_eta))

    def _on_full_grid(self, fold_lams: Array, coefs: Coefs) -> Coefs:
        """Return a fit of the fold for each of the full data's lambdas. A path that is too short repeats its last."""
        full_lams = self.fit.lambda_
        if self.alignment == "lambda":
            return paths.interpolate(fold_lams, coefs, full_lams)
        return coefs.take(np.minimum(np.arange(len(full_lams)), len(fold_lams) - 1))

    def _losses(self, rows: Array, outcome: Outcome, coefs: Coefs, eta: Array) -> Array:
        """Return the losses of the held-out `rows`, with shape (lambdas, units)."""
        kind = self.fit._problem.settings.kind
        family = self.fit._data.family
        if self._by_row:
            return measures.row_losses(self.measure, kind, family, outcome.y, eta)
        if self._is_survival:
            family = Cox("breslow")  # R scores by Breslow's rule, whichever it fitted by
            if self.measure == "deviance" and self.grouped:
                return self._added_deviance(family, rows, coefs)[:, None] / outcome.weights.sum()
        return measures.score(self.measure, kind, family, outcome, eta)[:, None]

    def _added_deviance(self, cox: Cox, rows: Array, coefs: Coefs) -> Array:
        """Return what some rows add to Cox's deviance of all the others (Verweij and van Houwelingen, 1993)."""
        data = self.fit._data
        others = np.delete(np.arange(data.n), rows)
        eta = coefs.linear(data.frame.design, data.whole.offset)
        loss_of_all, _ = cox.evaluate(data.whole, eta)
        loss_of_others, _ = cox.evaluate(data.whole.take(others), eta[..., others])
        return 2 * (loss_of_all - loss_of_others)


def _pool(scores: list[_GlmnetFoldLosses]) -> tuple[Array, Array]:
    """Return the weighted mean loss and its standard error, each with shape (gammas, lambdas)."""
    losses = np.concatenate([score.losses for score in scores], axis=2)
    unit_weights = np.concatenate([score.weights for score in scores])
    # A unit may have no value, as for the AUC of a fold with one class. It is then left out.
    known = ~np.isnan(losses)
    n_known = known.sum(axis=2)
    if n_known.min() < 2:
        raise DataError("The measure has a value in fewer than two folds. Use fewer folds, or another one.")
    losses = np.where(known, losses, 0.0)
    weights = np.where(known, unit_weights, 0.0)
    weights = weights / weights.sum(axis=2, keepdims=True)
    with np.errstate(all="ignore"):
        mean = (losses * weights).sum(axis=2)
        variance = ((losses - mean[..., None]) ** 2 * weights).sum(axis=2)
        return mean, np.sqrt(variance / (n_known - 1))
