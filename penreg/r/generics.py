"""The methods that R's scripts call as functions of a package, and not as one of R's own generics."""

from __future__ import annotations

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError
from penreg.r.false_discovery import LocalMfdr
from penreg.r.glmnet_cv_fit import CvGlmnet
from penreg.r.glmnet_fit import Glmnet
from penreg.r.grpreg_cv_fit import CvFit
from penreg.r.grpreg_fit import Ncvreg
from penreg.r.signatures import forwards_to, strict
from penreg.r.survfit_curves import Survfit


@explains_mistakes
@forwards_to(Glmnet.survfit, without=["self"])
def survfit(fit: Glmnet | CvGlmnet, s: ArrayLike | None = None, **options: Any) -> Survfit | list[Survfit]:
    """Estimate survival curves from a Cox glmnet fit, like R's ``survfit``. It is the same as ``fit.survfit()``.

    Parameters
    ----------
    fit : Glmnet or CvGlmnet
        A fit with ``family="cox"``.
    s : str, float or array_like, optional
        The lambdas. By default all of a `Glmnet`'s, and "lambda.1se" of a `CvGlmnet`.
    **options
        Any keyword of `Glmnet.survfit`, such as `newx`.

    Returns
    -------
    Survfit or list of Survfit
        The curves, in a list if there are several lambdas.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
    >>> r.survfit(r.glmnet(x, y, family="cox"), s=0.1, newx=x[:2])
         n  events  median
    0  100      85  0.7479
    1  100      85   1.445
    """
    _check_fit("survfit", fit, (Glmnet, CvGlmnet), "glmnet or cv_glmnet")
    return fit.survfit(**options) if s is None else fit.survfit(s, **options)


@explains_mistakes
@strict
def mfdr(fit: Ncvreg, X: Any = None) -> pd.DataFrame:
    """Estimate the marginal false discovery rate along a path, like ncvreg's ``mfdr``. See `Ncvreg.mfdr`.

    Parameters
    ----------
    fit : Ncvreg
        A path from `ncvreg` or `ncvsurv`.
    X : optional
        The predictors, which R may ask for again. A fit keeps its own, so they are not used.

    Returns
    -------
    DataFrame
        For each lambda, the expected false discoveries "EF", the selected columns "S", and their ratio "mFDR".

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> r.mfdr(r.ncvreg(data.exog, data.endog, lambda_=[5, 1, 0.1]))["S"].tolist()
    [1, 2, 3]
    """
    _check_fit("mfdr", fit, Ncvreg, "ncvreg or ncvsurv")
    return fit.mfdr()


@explains_mistakes
@strict
def local_mfdr(
    fit: Ncvreg, lambda_: float, *, method: str = "kernel", sigma: float | None = None
) -> pd.DataFrame | LocalMfdr:
    r"""Estimate each column's local marginal false discovery rate in one fit, like ncvreg's ``local_mfdr``.

    A column's :math:`z` is its unpenalized update, with the other coefficients held at the fit, over that update's
    standard error. It is about standard normal if the column is independent of the response. The rate is
    :math:`\min(\phi(z) / \hat f(z), 1)`, where :math:`\hat f` is the density of all the columns' :math:`z`. With
    few columns that density is rough, and so is the rate.

    Parameters
    ----------
    fit : Ncvreg
        A path from `ncvreg` or `ncvsurv`.
    lambda_ : float
        The lambda of the fit.
    method : {"kernel"}, default "kernel"
        How the density is estimated. This is R's default unless its package ashr is installed.
    sigma : float, optional
        For least squares, the SD of the noise. By default it is estimated from the fit's residuals.

    Returns
    -------
    DataFrame or LocalMfdr
        "Estimate", "z", "mfdr" and "Selected" for each column. If some are unpenalized, the pair of that table and
        their classical tests.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> r.local_mfdr(r.ncvreg(data.exog, data.endog), 1)["Selected"].tolist()
    ['*', '*', '']
    """
    _check_fit("local_mfdr", fit, Ncvreg, "ncvreg or ncvsurv")
    _, tables = fit._local_rates(lambda_, None, sigma, method)
    return tables if len(tables.unpen_vars) else tables.pen_vars


@explains_mistakes
def AUC(obj: CvFit) -> Array:
    """Return the cross-validated concordance of a Cox path, like ncvreg's and grpreg's ``AUC``. See `CvFit.AUC`.

    Parameters
    ----------
    obj : CvFit
        The result of `cv_ncvsurv` or `cv_grpsurv`, with ``returnY=True``.

    Returns
    -------
    ndarray of shape (lambdas,)
        Harrell's concordance of the held-out linear predictors.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
    >>> r.AUC(r.cv_ncvsurv(x, y, nfolds=5, nlambda=10, returnY=True)).shape
    (10,)
    """
    _check_fit("AUC", obj, CvFit, "cv_ncvsurv or cv_grpsurv")
    return obj.AUC()


def _check_fit(function: str, fit: object, classes: type | tuple[type, ...], makers: str) -> None:
    if not isinstance(fit, classes):
        raise ArgumentError(f"{function} needs a result of {makers}; got {type(fit).__name__}.")
