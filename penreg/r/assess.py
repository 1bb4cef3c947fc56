"""Judging a glmnet fit, or its predictions: ``assess.glmnet``, ``confusion.glmnet``, ``roc.glmnet`` and ``Cindex``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, DataError
from penreg.families import Cox, Family, Outcome
from penreg.families.capabilities import Classifier
from penreg.formula import clean_column
from penreg.r import measures
from penreg.r.arguments import one_each
from penreg.r.data import RModelData, read_response
from penreg.r.glmnet_call import read_family
from penreg.r.glmnet_cv_fit import CvGlmnet
from penreg.r.glmnet_fit import Glmnet
from penreg.r.signatures import strict


@explains_mistakes
@strict
def assess_glmnet(
    object: Glmnet | CvGlmnet | ArrayLike,
    newx: Any = None,
    newy: Any = None,
    weights: ArrayLike | None = None,
    family: Any = None,
    *,
    s: ArrayLike | None = "default",
    exact: bool = False,
    newoffset: ArrayLike | None = None,
    gamma: float | str | None = None,
) -> dict[str, Array]:
    """Score a fit on new data by each of its family's measures, like ``assess.glmnet``.

    Parameters
    ----------
    object : Glmnet, CvGlmnet or array_like
        A fit; or linear predictors such as ``fit_preval``, with shape (n,), (n, lambdas) or (n, outputs, lambdas).
    newx : array_like, DataFrame or sparse matrix, optional
        For a fit, the rows to score. For a fit to a formula they hold the response too.
    newy : array_like, optional
        The response of those rows.
    weights : array_like of shape (n,), optional
        The weight of each row in the measures.
    family : str or family, optional
        For linear predictors, their family, as in `glmnet`; by default "gaussian".
    s : str, float or array_like, default "default"
        For a fit, the lambdas. By default all of a `Glmnet`'s, and "lambda.1se" of a `CvGlmnet`.
    exact : bool, default False
        For a fit, whether to solve at every `s`, and not interpolate.
    newoffset : array_like, optional
        For a fit that was given an offset, that of the new rows.
    gamma : float or str, optional
        For a relaxed fit, the share of the penalized fit, as in its ``predict``.

    Returns
    -------
    dict
        For each measure that `glmnet_measures` lists, an array with a value for each lambda. As in R, Cox's
        deviance is a total, and the other losses are means.

    Examples
    --------
    >>> from statsmodels.datasets import spector
    >>> from penreg import r
    >>> data = spector.load_pandas()
    >>> fit = r.glmnet(data.exog, data.endog, family="binomial")
    >>> scores = r.assess_glmnet(fit, data.exog, data.endog, s=[0.1, 0.01])
    >>> scores["auc"].round(2)
    array([0.88, 0.88])
    """
    request = _PredictArguments(newx=newx, s=s, exact=exact, newoffset=newoffset, gamma=gamma)
    scored = _read(object, request, newy, weights=weights, family=family)
    if scored.family.survival is None:
        return {measure: scored.score(measure) for measure in measures.glmnet_measures()[scored.kind]}
    by_breslow = scored._replace(family=Cox("breslow"))  # R scores by Breslow's rule, whichever it fitted by
    return {"deviance": by_breslow.score("deviance") * scored.outcome.weights.sum(), "C": scored.score("C")}


@explains_mistakes
@strict
def confusion_glmnet(
    object: Glmnet | CvGlmnet | ArrayLike,
    newx: Any = None,
    newy: Any = None,
    family: Any = None,
    *,
    s: ArrayLike | None = "default",
    exact: bool = False,
    newoffset: ArrayLike | None = None,
    gamma: float | str | None = None,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Count the rows by predicted and true class, like ``confusion.glmnet``.

    Parameters
    ----------
    object : Glmnet, CvGlmnet or array_like
        A binomial or multinomial fit, or the linear predictors of one.
    newx : array_like, DataFrame or sparse matrix, optional
        For a fit, the rows to classify.
    newy : array_like, optional
        The class of each row.
    family : {"binomial", "multinomial"}, optional
        For linear predictors, their family; by default "binomial".
    s, exact, newoffset, gamma
        For a fit, where and how to predict, as in `assess_glmnet`.

    Returns
    -------
    DataFrame or list of DataFrame
        A row for each predicted class and a column for each true one. For several lambdas, a list of such tables.

    Examples
    --------
    >>> from statsmodels.datasets import spector
    >>> from penreg import r
    >>> data = spector.load_pandas()
    >>> passed = data.endog.map({0: "no", 1: "yes"})
    >>> fit = r.glmnet(data.exog, passed, family="binomial")
    >>> r.confusion_glmnet(fit, data.exog, passed, s=0.01)  # doctest: +NORMALIZE_WHITESPACE
    True       no  yes
    Predicted
    no         18    3
    yes         3    8
    """
    if family is None and not isinstance(object, Glmnet | CvGlmnet):
        family = "binomial"
    request = _PredictArguments(newx=newx, s=s, exact=exact, newoffset=newoffset, gamma=gamma)
    scored = _read(object, request, newy, family=family)
    classifier, true_classes = scored.classes()

    labels = scored.outcome.labels
    n_classes = len(labels)
    index = pd.Index(labels, name="Predicted")
    columns = pd.Index(labels, name="True")
    tables = []
    for predicted in classifier.predict(scored.eta):
        counts = np.bincount(n_classes * predicted + true_classes, minlength=n_classes**2)
        tables.append(pd.DataFrame(counts.reshape(n_classes, n_classes), index, columns))
    return tables[0] if len(tables) == 1 else tables


@explains_mistakes
@strict
def roc_glmnet(
    object: Glmnet | CvGlmnet | ArrayLike,
    newx: Any = None,
    newy: Any = None,
    *,
    s: ArrayLike | None = "default",
    exact: bool = False,
    newoffset: ArrayLike | None = None,
    gamma: float | str | None = None,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Trace the ROC curve of a binomial fit, like ``roc.glmnet``.

    Parameters
    ----------
    object : Glmnet, CvGlmnet or array_like
        A binomial fit, or the linear predictors of one.
    newx : array_like, DataFrame or sparse matrix, optional
        For a fit, the rows to score.
    newy : array_like, optional
        The class of each row. Both classes must occur.
    s, exact, newoffset, gamma
        For a fit, where and how to predict, as in `assess_glmnet`.

    Returns
    -------
    DataFrame or list of DataFrame
        The false and true positive rates, "FPR" and "TPR", as the threshold falls through each distinct
        prediction. For several lambdas, a list of such tables.

    Examples
    --------
    >>> from penreg import r
    >>> r.roc_glmnet([2.0, 1.0, 0.5, -1.0], newy=[1, 0, 1, 0])
       FPR  TPR
    0  0.0  0.5
    1  0.5  0.5
    2  0.5  1.0
    3  1.0  1.0
    """
    request = _PredictArguments(newx=newx, s=s, exact=exact, newoffset=newoffset, gamma=gamma)
    scored = _read(object, request, newy, family="binomial")
    _, positive = scored.classes()
    if not 0 < positive.mean() < 1:
        raise DataError("A ROC curve needs rows of both classes.")
    tables = []
    for eta in scored.eta[:, 0]:
        _, rank = np.unique(-eta, return_inverse=True)  # tied rows cross the threshold together
        negatives = np.bincount(rank, 1 - positive)
        positives = np.bincount(rank, positive)
        rates = {"FPR": negatives.cumsum() / negatives.sum(), "TPR": positives.cumsum() / positives.sum()}
        tables.append(pd.DataFrame(rates))
    return tables[0] if len(tables) == 1 else tables


@explains_mistakes
def cindex(pred: ArrayLike, y: Any, weights: ArrayLike | None = None) -> float | Array:
    """Compute Harrell's concordance of risk scores with survival times, like glmnet's ``Cindex``.

    Among the pairs of rows in which one is known to fail first, it is the share in which that row has the higher
    score. A tie in the scores counts as one half.

    Parameters
    ----------
    pred : array_like of shape (n,) or (n, lambdas)
        The risk scores, such as the linear predictors of a Cox fit.
    y : array_like of shape (n, 2) or (n, 3)
        The columns (time, status), or (start, stop, status).
    weights : array_like of shape (n,), optional
        The weight of each row.

    Returns
    -------
    float or ndarray
        The concordance, or that of each column of `pred`.

    References
    ----------
    Harrell, F. E., Califf, R. M., Pryor, D. B., Lee, K. L. and Rosati, R. A. (1982). Evaluating the yield of
    medical tests. *Journal of the American Medical Association* 247(18).

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> y = np.column_stack([[1, 2, 3, 4], [1, 1, 1, 0]])
    >>> round(r.cindex([4, 2, 3, 1], y), 3)
    0.833
    """
    concordance = _read(pred, _PredictArguments(), y, weights=weights, family="cox").score("C")
    return float(concordance[0]) if len(concordance) == 1 else concordance


@dataclass(frozen=True, kw_only=True)
class _PredictArguments:
    """The arguments that are passed on to a fit's `predict`."""

    newx: Any = None
    s: ArrayLike | None = "default"
    exact: bool = False
    newoffset: ArrayLike | None = None
    gamma: float | str | None = None

    def given(self) -> dict[str, Any]:
        """Return those that the user set. The two kinds of fit have their own defaults for the others."""
        optional = {"newx": self.newx, "newoffset": self.newoffset, "gamma": self.gamma}
        keywords = {name: value for name, value in optional.items() if value is not None}
        if not (isinstance(self.s, str) and self.s == "default"):
            keywords["s"] = self.s
        if self.exact:
            keywords["exact"] = True
        return keywords


class _PredictedRows(NamedTuple):
    """Linear predictors of shape (lambdas, outputs, rows), with what was observed and the family that links them."""

    kind: str
    family: Family
    outcome: Outcome
    eta: Array

    def score(self, measure: str) -> Array:
        return measures.score(measure, self.kind, self.family, self.outcome, self.eta)

    def classes(self) -> tuple[Classifier, Array]:
        """Return the family's classifier and each row's true class, or raise if there are none."""
        classifier = self.family.classifier
        true_classes = self.family.classes(self.outcome)
        if classifier is None or true_classes is None:
            raise ArgumentError("This needs a binomial or multinomial model, and one class for each row.")
        return classifier, true_classes


def _read(
    source: Glmnet | CvGlmnet | ArrayLike,
    request: _PredictArguments,
    newy: Any,
    *,
    weights: ArrayLike | None = None,
    family: Any = None,
) -> _PredictedRows:
    """Pair a response with linear predictors, which are given or come from a fit."""
    if isinstance(source, Glmnet | CvGlmnet):
        fit = source if isinstance(source, Glmnet) else source.glmnet_fit
        kind = fit._problem.settings.kind
        if family is not None and read_family(family)[0] != kind:
            raise ArgumentError(f"family is {family!r}, but the fit is {kind}.")
        penreg_family = fit._data.family
        eta = source.predict(**request.given())
        outcome = _outcome_of_new_rows(fit._data, request.newx, newy, weights)
    else:
        if request.given() or newy is None:
            raise ArgumentError("Predictions go with newy, family and weights; other arguments need a fit.")
        kind, penreg_family = read_family("gaussian" if family is None else family)
        eta = np.asarray(source, float)
        outcome = read_response(newy, penreg_family, weights, failures_first=kind == "binomial")
    return _PredictedRows(kind, penreg_family, outcome, _lambdas_first(eta, outcome))


def _lambdas_first(eta: Array, outcome: Outcome) -> Array:
    """Check predictors in R's shapes against an outcome, and return them as (lambdas, outputs, rows)."""
    n_outputs, n = outcome.y.shape
    leading_shape = (n, n_outputs) if n_outputs > 1 else (n,)
    if eta.shape[: len(leading_shape)] != leading_shape or not np.isfinite(eta).all():
        raise DataError(f"There must be a finite prediction for each of the {n:,} rows and {n_outputs} output(s).")
    return np.ascontiguousarray(eta.reshape(n, n_outputs, -1).T)


def _outcome_of_new_rows(data: RModelData, newx: Any, newy: Any, weights: ArrayLike | None) -> Outcome:
    """Return a new response with the classes of the training `data`, even if it lacks some."""
    spec = data.frame.spec
    from_formula = spec.formula is not None
    if from_formula != (newy is None):
        raise ArgumentError("Pass newy for a fit to x and y. A fit to a formula finds it in the new data.")
    if not from_formula and (not data.outcome.labels or np.ndim(newy) == 2):
        # There are no labels to match, so the response can be read by itself.
        return read_response(newy, data.family, weights, failures_first=data.failures_first)

    # The predictors already include the offset, so any value will do here.
    offset = 0.0 if "offset" in spec.extras else None
    outcome = data.like(newx, newy, offset).in_memory().whole
    if weights is None:
        return outcome
    n_rows = outcome.y.shape[1]
    return replace(outcome, weights=one_each("weights", clean_column(weights, "weights"), n_rows, "rows"))
