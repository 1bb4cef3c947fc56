"""grpreg's ``select``: choosing lambda by an information criterion."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError
from penreg.r.arguments import match_choice
from penreg.r.grpreg_fit import Grpreg, LogLik
from penreg.r.signatures import strict


@explains_mistakes
class Selected(NamedTuple):
    """The fit that `select` chose.

    Attributes
    ----------
    beta : Series
        Its coefficients, any intercept first.
    lambda_ : float
        Its lambda.
    df : float
        Its number of parameters, as `Grpreg.logLik` counts them.
    IC : ndarray of shape (lambdas,)
        The criterion of every fit on the path.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> chosen = r.select(r.grpreg(data.exog, data.endog))
    >>> round(chosen.lambda_, 2), chosen.IC.shape
    (0.42, (100,))
    """

    beta: pd.Series
    lambda_: float
    df: float
    IC: Array


@explains_mistakes
@strict
def select(obj: Grpreg, criterion: str = "BIC", df_method: str = "default") -> Selected:
    r"""Choose the fit of a path with the least information criterion, like grpreg's ``select``.

    With the log-likelihood :math:`\ell` and :math:`d` parameters, of which :math:`k` are among the :math:`p` slopes,

    .. math::

        \mathrm{AIC} &= 2 d - 2 \ell \\
        \mathrm{AICc} &= \mathrm{AIC} + 2 d (d + 1) / (n - d - 1) \\
        \mathrm{BIC} &= d \log n - 2 \ell \\
        \mathrm{EBIC} &= \mathrm{BIC} + 2 \log \binom{p}{k} \\
        \mathrm{GCV} &= -2 \ell / (n (1 - d / n)^2)

    Parameters
    ----------
    obj : Grpreg
        A path from `grpreg` or `grpsurv`.
    criterion : {"BIC", "AIC", "GCV", "AICc", "EBIC"}, default "BIC"
        What to minimize.
    df_method : {"default", "active"}, default "default"
        Whether to take the path's effective `df`, or count the nonzero coefficients.

    Returns
    -------
    Selected
        The chosen coefficients, lambda and df, and the criterion along the path.

    References
    ----------
    Breheny, P. and Huang, J. (2009). Penalized methods for bi-level variable selection. *Statistics and Its
    Interface* 2(3).

    Chen, J. and Chen, Z. (2008). Extended Bayesian information criteria for model selection with large model
    spaces. *Biometrika* 95(3).

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> fit = r.grpreg(data.exog, data.endog, group=["cooling", "cooling", "acid"])
    >>> r.select(fit, "BIC").beta.round(2).to_dict()
    {'(Intercept)': -46.56, 'AIRFLOW': 0.63, 'WATERTEMP': 1.22, 'ACIDCONC': 0.0}
    """
    if not isinstance(obj, Grpreg):
        raise ArgumentError(f"select needs a fit from grpreg or grpsurv; got {type(obj).__name__}.")
    loglik = obj.logLik(df_method)
    criteria = _criteria(obj, loglik)
    values = criteria[match_choice("criterion", criterion, criteria)]
    best = int(np.argmin(np.where(np.isfinite(values), values, np.inf)))
    return Selected(beta=obj.coef(which=best), lambda_=float(obj.lambda_[best]), df=float(loglik.df[best]), IC=values)


def _criteria(fit: Grpreg, loglik: LogLik) -> dict[str, Array]:
    """Return each criterion along the path. It may be infinite or NaN where df is near n."""
    loglike, df = loglik
    n = fit.n
    p = fit._data.p
    # R takes off one for the intercept in every family, and one for a Gaussian variance.
    n_slopes = df - 1
    if fit.family == "gaussian":
        n_slopes = n_slopes - 1
    with np.errstate(all="ignore"):
        aic = 2 * df - 2 * loglike
        bic = np.log(n) * df - 2 * loglike
        log_n_models = gammaln(p + 1) - gammaln(n_slopes + 1) - gammaln(p - n_slopes + 1)
        return {
            "BIC": bic,
            "AIC": aic,
            "GCV": -2 * loglike / n / (1 - df / n) ** 2,
            "AICc": aic + 2 * df * (df + 1) / (n - df - 1),
            "EBIC": bic + 2 * log_n_models,
        }
