"""``glmnet``, ``bigGlm`` and ``relax.glmnet``: from R's arguments to a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, DataError, check_count, check_number
from penreg.families import Cox, Family, Gaussian, as_family
from penreg.r.arguments import MAX_LAMBDAS, check_positions, match_choice, one_each, solver_tolerance, user_grid
from penreg.r.data import RModelData
from penreg.r.glmnet_fit import Glmnet
from penreg.r.glmnet_problem import GlmnetProblem, GlmnetSettings
from penreg.r.paths import warn_unless_converged
from penreg.r.signatures import forwards_to, strict, unsupported_argument

_FAMILIES = ("gaussian", "binomial", "poisson", "multinomial", "cox", "mgaussian")
#: glmnet's default pmax is twice dfmax, plus this.
_PMAX_MARGIN = 20


@explains_mistakes
@strict
def glmnet(
    x: Any,
    y: Any = None,
    family: Any = "gaussian",
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    alpha: float = 1.0,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    lambda_: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    thresh: float | None = None,
    dfmax: int | None = None,
    pmax: int | None = None,
    exclude: ArrayLike | Callable[..., ArrayLike] | None = None,
    penalty_factor: ArrayLike | Mapping[str, float] = 1.0,
    lower_limits: ArrayLike | Mapping[str, float] = -np.inf,
    upper_limits: ArrayLike | Mapping[str, float] = np.inf,
    standardize_response: bool = False,
    type_multinomial: str = "ungrouped",
    relax: bool = False,
    maxp: int | None = None,
    cox_ties: str = "breslow",
    control: Mapping[str, float] | None = None,
    tol: float | None = None,
) -> Glmnet:
    r"""Fit the elastic net along a path of lambdas, with the arguments and numbers of R's glmnet 5.0.

    At each :math:`\lambda` the fit minimizes

    .. math::

        \frac{D(\beta_0, \beta)}{2 \sum_i w_i}
        + \lambda \sum_j v_j \left( \alpha |s_j \beta_j| + \frac{1 - \alpha}{2 c} (s_j \beta_j)^2 \right),

    where :math:`D` is the weighted deviance, :math:`s_j` the SD of column :math:`j`, and :math:`v` the penalty
    factors, scaled to sum to the number of columns. :math:`c` is the SD of y for the family "gaussian", and
    otherwise one.

    Parameters
    ----------
    x : array_like, DataFrame or sparse matrix of shape (n, p), or str
        The predictors, with no column for the intercept; or a formula.
    y : array_like or DataFrame
        The response, or the data of a formula. "binomial" takes two labels, proportions, or the two columns
        (failures, successes). "multinomial" takes labels, or a column of counts for each class. "cox" takes the
        columns (time, status) or (start, stop, status), or the result of `stratify_surv`.
    family : str or family, default "gaussian"
        "gaussian", "binomial", "poisson", "multinomial", "cox", or "mgaussian" for several responses. A
        statsmodels or penreg family takes the place of R's family objects.
    weights : array_like of shape (n,), optional
        The weight of each row in the loss and in the columns' SDs.
    offset : array_like of shape (n,) or (n, outputs), optional
        A known part of the linear predictor. Predictions then need `newoffset`.
    alpha : float, default 1
        The lasso's share of the penalty, from 0 (ridge) to 1 (lasso).
    nlambda : int, default 100
        The length of the default grid. The path may end sooner; see `control`.
    lambda_min_ratio : float, optional
        The smallest lambda of the default grid over its largest. By default 0.01 if n < p, and otherwise 1e-4.
    lambda_ : array_like, optional
        A grid to use in place of the default one. It is put in decreasing order.
    standardize : bool, default True
        Whether the penalty applies to coefficients times their columns' SDs. The coefficients that are
        returned are in the columns' own units either way.
    intercept : bool, default True
        Whether to fit an intercept. Cox's model has none.
    thresh : float, optional
        R's convergence threshold. Its square root becomes `tol`, if that is tighter than the default.
    dfmax : int, optional
        The default grid ends with the first fit that has more columns than this.
    pmax : int, optional
        The path ends before more than this many columns have been in any of its fits. By default
        ``2 * dfmax + 20``.
    exclude : array_like or callable, optional
        Columns to leave out, as positions from zero, names or a mask. A function is called with the keywords
        ``x``, ``y`` and ``weights`` and returns those; cross-validation calls it on each training set.
    penalty_factor : float, array_like or mapping, default 1
        The relative penalty of each column, in order or by name. Zero leaves a column unpenalized, and
        infinity leaves it out.
    lower_limits : float, array_like or mapping, default -inf
        The least value of each coefficient, which cannot be above zero.
    upper_limits : float, array_like or mapping, default inf
        The greatest value of each coefficient, which cannot be below zero.
    standardize_response : bool, default False
        For "mgaussian", whether to fit each response divided by its SD.
    type_multinomial : {"ungrouped", "grouped"}, default "ungrouped"
        "grouped" penalizes the norm of a column's coefficients over the classes, so that they enter together.
    relax : bool, default False
        Whether to refit the columns of each fit without a penalty, for blends of the two.
    maxp : int, optional
        With `relax`, the most columns to refit. By default n - 3.
    cox_ties : {"breslow", "efron"}, default "breslow"
        How the partial likelihood treats tied event times.
    control : mapping, optional
        Settings of R's ``glmnet.control``, for this call. After ``mnlam`` (5) fits, the default grid ends once
        the share of deviance explained exceeds ``devmax`` (0.999) or gains less than ``fdev`` (1e-5). ``eps``
        (1e-6) is the least `lambda_min_ratio`. ``thresh``, ``dfmax`` and ``pmax`` may be given here too.
    tol : float, optional
        The optimality conditions hold to this share of the largest gradient. By default 1e-4, or 1e-6 if x has
        at most 20,000 cells.

    Returns
    -------
    Glmnet
        The path.

    See Also
    --------
    cv_glmnet : Choose lambda by cross-validation.

    References
    ----------
    Friedman, J., Hastie, T. and Tibshirani, R. (2010). Regularization paths for generalized linear models via
    coordinate descent. *Journal of Statistical Software* 33(1).

    Simon, N., Friedman, J., Hastie, T. and Tibshirani, R. (2011). Regularization paths for Cox's proportional
    hazards model via coordinate descent. *Journal of Statistical Software* 39(5).

    Tay, J. K., Narasimhan, B. and Hastie, T. (2023). Elastic net regularization paths for all generalized linear
    models. *Journal of Statistical Software* 106(1).

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> fit = r.glmnet(data.exog, data.endog)
    >>> fit.coef(s=[5, 0.1]).round(2)
    lambda         5.0    0.1
    (Intercept) -12.22 -41.78
    AIRFLOW       0.36   0.70
    WATERTEMP     0.39   1.28
    ACIDCONC      0.00  -0.11
    """
    cox_ties = match_choice("cox_ties", cox_ties, ("breslow", "efron"))
    kind, penreg_family = read_family(family, cox_ties)
    data = RModelData(
        x, y, penreg_family, weights=weights, offset=offset, intercept=intercept, failures_first=kind == "binomial"
    )
    _check_number_of_responses(data, kind)
    grouped_classes = match_choice("type_multinomial", type_multinomial, ("ungrouped", "grouped")) == "grouped"
    bounds = _read_bounds(lower_limits, upper_limits, data)

    # An option that would have no effect is an error.
    if grouped_classes and kind != "multinomial":
        raise ArgumentError('type_multinomial needs family="multinomial".')
    if cox_ties != "breslow" and kind != "cox":
        raise ArgumentError('cox_ties needs family="cox".')
    if standardize_response and kind != "mgaussian":
        raise ArgumentError('standardize_response needs family="mgaussian".')
    if standardize_response and bounds is not None:
        raise ArgumentError("standardize_response needs coefficients without limits.")
    if maxp is not None and not relax:
        raise ArgumentError("maxp needs relax=True.")

    controls = _read_control(control, thresh=thresh, dfmax=dfmax, pmax=pmax)
    if lambda_min_ratio is not None:
        lambda_min_ratio = max(check_number("lambda_min_ratio", lambda_min_ratio, 0, 1, ends="[)"), controls.eps)
    dfmax, pmax = controls.size_limits(data.p)
    # A coefficient that is held at zero can make the path flat for a while, so R then turns the fdev rule off.
    has_zero_limit = bounds is not None and not bounds.all()
    factors = data.in_column_order("penalty_factor", penalty_factor)
    settings = GlmnetSettings(
        kind=kind,
        alpha=check_number("alpha", alpha, 0, 1),
        grid=user_grid(lambda_),
        nlambda=check_count("nlambda", nlambda, 1, MAX_LAMBDAS),
        lambda_min_ratio=lambda_min_ratio,
        penalty_factors=one_each("penalty_factor", factors, data.p, "columns"),
        excluded=_Exclusion(exclude, data),
        bounds=bounds,
        standardize=bool(standardize),
        standardize_response=bool(standardize_response),
        grouped=grouped_classes or kind == "mgaussian",
        maxp=None if maxp is None else check_count("maxp", maxp, 0),
        tol=solver_tolerance(tol, implied=controls.implied_tol, cells=data.n * data.p),
        fdev=0.0 if has_zero_limit else controls.fdev,
        devmax=controls.devmax,
        mnlam=check_count("mnlam", controls.mnlam),
        dfmax=dfmax,
        pmax=pmax,
    )
    return _fit(data, settings, relax)


@explains_mistakes
@forwards_to(glmnet, without=["lambda_"])
def big_glm(x: Any, y: Any = None, family: Any = "gaussian", *, tol: float | None = 1e-9, **options: Any) -> Glmnet:
    """Fit a model with no penalty, like glmnet's ``bigGlm``.

    This is `glmnet` at lambda = 0, so it takes sparse matrices and limits on the coefficients.

    Parameters
    ----------
    tol : float, default 1e-9
        The optimality conditions hold to this share of the largest gradient.
    **options
        Any keyword of `glmnet` but ``lambda_``.

    Returns
    -------
    Glmnet
        A path with one fit.

    Examples
    --------
    Least squares with no negative slope:

    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> r.big_glm(data.exog, data.endog, lower_limits=0).coef().round(2)
    lambda         0.0
    (Intercept) -50.36
    AIRFLOW       0.67
    WATERTEMP     1.30
    ACIDCONC      0.00
    """
    if "lambda_" in options:
        raise ArgumentError("big_glm fits at lambda = 0. For other values, use glmnet.")
    return glmnet(x, y, family, lambda_=0.0, tol=tol, **options)


def _fit(data: RModelData, settings: GlmnetSettings, relax: bool) -> Glmnet:
    problem = GlmnetProblem(data.sample, settings, nobs=data.n)
    path = problem.path()
    warn_unless_converged(path.lams, path.converged)
    relaxed = None
    if relax:
        relaxed = Glmnet(data, problem, problem.relaxed(path.lams, path.coefs))
    return Glmnet(data, problem, path, relaxed)


@explains_mistakes
@strict
def relax_glmnet(
    fit: Glmnet,
    x: Any = None,
    y: Any = None,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    maxp: int | None = None,
) -> Glmnet:
    """Add the unpenalized refits to a path, like ``relax.glmnet``. The result is that of ``relax=True``.

    Parameters
    ----------
    fit : Glmnet
        The path, which is left as it is.
    x, y, weights, offset : optional
        The data of the fit, which R asks for again. They are not needed, and must be the same if given.
    maxp : int, optional
        The most columns to refit. By default n - 3.

    Returns
    -------
    Glmnet
        The path with the field ``relaxed``, whose methods take `gamma`.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> relaxed = r.relax_glmnet(r.glmnet(data.exog, data.endog))
    >>> relaxed.coef(s=2, gamma=0).squeeze().round(2).tolist()
    [-50.36, 0.67, 1.3, 0.0]
    """
    if not isinstance(fit, Glmnet):
        raise ArgumentError(f"relax_glmnet needs a fit from glmnet; got {type(fit).__name__}.")
    data = fit._data
    data.check_same(x=x, y=y, weights=weights, offset=offset)
    settings = replace(fit._problem.settings, maxp=None if maxp is None else check_count("maxp", maxp, 0))
    problem = GlmnetProblem(data.sample, settings, nobs=data.n)
    with_refits = copy(fit)
    with_refits._problem = problem
    with_refits.relaxed = Glmnet(data, problem, problem.relaxed(fit.lambda_, fit._coefs))
    return with_refits


def read_family(family: Any, cox_ties: str = "breslow") -> tuple[str, Family]:
    """Return glmnet's name for a family, which is "GLM" for an object, and penreg's family."""
    if not isinstance(family, str):
        penreg_family = as_family(family)
        if penreg_family.glm is None:
            raise ArgumentError(f"Pass this family as the string {penreg_family.name!r}.")
        return "GLM", penreg_family
    kind = match_choice("family", family, _FAMILIES)
    if kind == "cox":
        return kind, Cox(cox_ties)
    if kind == "mgaussian":
        return kind, Gaussian()
    return kind, as_family(kind)


def _check_number_of_responses(data: RModelData, kind: str) -> None:
    """penreg's least squares takes any number of responses, where R has a name for one and a name for several."""
    several = len(data.outcome.y) > 1
    if data.family.multi_response and several != (kind == "mgaussian"):
        raise DataError('y must have several columns for family="mgaussian", and one for "gaussian".')


def _read_bounds(lower_limits: object, upper_limits: object, data: RModelData) -> Array | None:
    """Return the lower and upper limits with shape (2, p), or None if all are infinite."""
    lower_limits = data.in_column_order("lower_limits", lower_limits)
    upper_limits = data.in_column_order("upper_limits", upper_limits)
    lower = one_each("lower_limits", lower_limits, data.p, "columns", low=-np.inf, high=0)
    upper = one_each("upper_limits", upper_limits, data.p, "columns", low=0, high=np.inf)
    bounds = np.array([lower, upper])
    return bounds if np.isfinite(bounds).any() else None


@dataclass(frozen=True)
class _GlmnetControl:
    """The entries of `control`, as `glmnet` describes them. The defaults are those of R's ``glmnet.control``."""

    fdev: float = 1e-5
    devmax: float = 0.999
    mnlam: int = 5
    eps: float = 1e-6
    thresh: float | None = None
    dfmax: int | None = None
    pmax: int | None = None

    def __post_init__(self) -> None:
        check_number("fdev", self.fdev, 0, 1)
        check_number("devmax", self.devmax, 0, 1, ends="(]")
        check_number("eps", self.eps, 0, 1, ends="(]")
        if self.thresh is not None:
            check_number("thresh", self.thresh, 0, 1, ends="(]")

    @property
    def implied_tol(self) -> float | None:
        """The tolerance that matches `thresh`, which bounds a change in the objective: a gradient, squared."""
        return None if self.thresh is None else self.thresh**0.5

    def size_limits(self, p: int) -> tuple[int, int]:
        """Return dfmax and pmax. By default neither can end a path on p columns."""
        dfmax = p + 1 if self.dfmax is None else check_count("dfmax", self.dfmax, 0)
        pmax = 2 * dfmax + _PMAX_MARGIN if self.pmax is None else check_count("pmax", self.pmax)
        return dfmax, pmax


def _read_control(control: Mapping[str, float] | None, **direct: float | None) -> _GlmnetControl:
    """Merge `control` with those of its entries that are `glmnet`'s arguments too, which take precedence."""
    known = [field.name for field in fields(_GlmnetControl)]
    entries: dict[str, Any] = dict(control or {})
    for name in entries:
        if name not in known:
            raise unsupported_argument(name, "control", known)
    entries |= {name: value for name, value in direct.items() if value is not None}
    return _GlmnetControl(**entries)


class _Exclusion:
    """The argument `exclude`, as a function from the held-out rows to the columns that a fit leaves out."""

    def __init__(self, exclude: ArrayLike | Callable[..., ArrayLike] | None, data: RModelData) -> None:
        self.data = data
        self.filter = exclude if callable(exclude) else None
        self.fixed = self._positions(None if callable(exclude) else exclude)

    def __call__(self, held_out: Array | None) -> Array:
        if self.filter is None:
            return self.fixed
        # A filter sees only the rows that are fitted, or the held-out error would be too low.
        frame = self.data.frame
        assert frame.response is not None
        rows = np.delete(np.arange(self.data.n), [] if held_out is None else held_out)
        chosen = self.filter(
            x=frame.design.take(rows).explicit(),
            y=frame.response.values[rows],
            weights=self.data.whole.weights[rows],
        )
        return self._positions(chosen)

    def _positions(self, columns: ArrayLike | None) -> Array:
        if columns is None:
            return np.zeros(0, np.int64)
        return check_positions("exclude", columns, self.data.p, lambda: self.data.names)
