"""``grpreg``, ``grpsurv``, ``gBridge``, ``ncvreg`` and ``ncvsurv``: from R's arguments to a fit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg import penalties
from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, DataError, check_count, check_number
from penreg.families import as_family
from penreg.penalties.base import BlockPenalty, BlockPenaltySpec
from penreg.r.arguments import MAX_LAMBDAS, MAX_STRENGTH, match_choice, one_each, solver_tolerance, user_grid
from penreg.r.bridge_problem import BridgeProblem
from penreg.r.data import RModelData
from penreg.r.grpreg_fit import UNPENALIZED_LABELS, Grpreg, Ncvreg
from penreg.r.grpreg_problem import GrpregProblem, GrpregSettings
from penreg.r.paths import warn_unless_converged
from penreg.r.signatures import forwards_to, strict
from penreg.r.splines import ExpandedMatrix

_GROUP_PENALTIES: dict[str, type[BlockPenalty]] = {
    "grLasso": penalties.GroupLasso,
    "grMCP": penalties.GroupMCP,
    "grSCAD": penalties.GroupSCAD,
    "gel": penalties.GroupExponential,
    "cMCP": penalties.CompositeMCP,
}
_COLUMN_PENALTIES: dict[str, type[BlockPenalty]] = {
    "MCP": penalties.MCP,
    "SCAD": penalties.SCAD,
    "lasso": penalties.ElasticNet,
}

#: R's default lambda.min with more rows than columns: in grpreg, in grpsurv, and in ncvreg, ncvsurv and gBridge.
_GRPREG_MIN_RATIO = 1e-4
_GRPSURV_MIN_RATIO = 1e-3
_NCVREG_MIN_RATIO = 1e-3
#: R's default lambda.min otherwise, in all four.
_WIDE_MIN_RATIO = 0.05


@explains_mistakes
@strict
def grpreg(
    X: Any,
    y: Any = None,
    group: ArrayLike | Mapping[str, Hashable] | None = None,
    penalty: str = "grLasso",
    family: str = "gaussian",
    *,
    nlambda: int = 100,
    lambda_: ArrayLike | None = None,
    lambda_min: float | None = None,
    log_lambda: bool = True,
    alpha: float = 1.0,
    eps: float | None = None,
    dfmax: int | None = None,
    gmax: int | None = None,
    gamma: float | None = None,
    tau: float | None = None,
    group_multiplier: ArrayLike | Mapping[Hashable, float] | None = None,
    warn: bool = True,
    tol: float | None = None,
) -> Grpreg:
    r"""Fit a path with a penalty on groups of columns, with the arguments and numbers of R's grpreg 3.6.

    For least squares, "grLasso", "grMCP" and "grSCAD" minimize

    .. math::

        \frac{\mathrm{RSS}}{2 n}
        + \sum_g \left( P(u_g; \alpha \lambda m_g) + \frac{1 - \alpha}{2} \lambda m_g u_g^2 \right),

    where :math:`u_g` is the SD of group :math:`g`'s part of the fit, :math:`m_g` its multiplier, and :math:`P` the
    lasso, MCP or SCAD. These keep or drop a group as a whole; "gel" and "cMCP" also select within groups. For
    other families the penalty is rescaled by the curvature of the loss, so a fit may be a fixed point and not a
    minimum.

    Parameters
    ----------
    X : array_like, DataFrame or sparse matrix of shape (n, p), or str
        The predictors, with no column for the intercept; a formula; or the result of `expand_spline`.
    y : array_like or DataFrame
        The response, or the data of a formula. A binomial response has two values.
    group : array_like of shape (p,) or mapping, optional
        The label of each column's group, in order or by name. The label 0 marks columns without a penalty. By
        default each term of a formula, or each column of a matrix, is a group.
    penalty : {"grLasso", "grMCP", "grSCAD", "gel", "cMCP"}, default "grLasso"
        The group lasso, group MCP, group SCAD, group exponential lasso or composite MCP.
    family : {"gaussian", "binomial", "poisson", "cox"}, default "gaussian"
        The distribution of the response. "cox" is the same as calling `grpsurv`.
    nlambda : int, default 100
        The length of the default grid. Outside least squares, a path ends before it explains 99% of the deviance.
    lambda_ : array_like, optional
        A grid to use in place of the default one. It is put in decreasing order.
    lambda_min : float, optional
        The smallest lambda of the default grid over its largest. By default 0.05 if n <= p, and otherwise 1e-4,
        or 1e-3 for Cox.
    log_lambda : bool, default True
        Whether the default grid is evenly spaced in the log of lambda, and not in lambda.
    alpha : float, default 1
        The share of the penalty that is not ridge, above 0 and at most 1.
    eps : float, optional
        R's convergence threshold. It becomes `tol`, if it is tighter than the default.
    dfmax : int, optional
        The path ends with the first fit that has more nonzero penalized coefficients than this.
    gmax : int, optional
        The path ends with the first fit that has more penalized groups than this.
    gamma : float, optional
        How far MCP or SCAD reaches before it is flat, in multiples of lambda. By default 3, or 4 for "grSCAD".
    tau : float, optional
        For "gel", how fast a group's penalty falls off as its coefficients grow. By default 1/3.
    group_multiplier : array_like or mapping, optional
        The multiplier of each penalized group: by label, or in the order of the sorted labels or categories. By
        default the root of the group's rank, or one for "gel" and "cMCP".
    warn : bool, default True
        Whether to warn of fits that miss the tolerance.
    tol : float, optional
        The optimality conditions hold to this share of the largest gradient. By default 1e-4, or 1e-6 if X has
        at most 20,000 cells.

    Returns
    -------
    Grpreg
        The path.

    See Also
    --------
    cv_grpreg : Choose lambda by cross-validation.
    select : Choose lambda by an information criterion.

    References
    ----------
    Breheny, P. and Huang, J. (2015). Group descent algorithms for nonconvex penalized linear and logistic
    regression models with grouped predictors. *Statistics and Computing* 25(2).

    Breheny, P. and Huang, J. (2009). Penalized methods for bi-level variable selection. *Statistics and Its
    Interface* 2(3).

    Breheny, P. (2015). The group exponential lasso for bi-level variable selection. *Biometrics* 71(3).

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> fit = r.grpreg(data.exog, data.endog, group=["cooling", "cooling", "acid"])
    >>> fit.coef(lambda_=1).round(2).to_dict()
    {'(Intercept)': -40.21, 'AIRFLOW': 0.57, 'WATERTEMP': 1.1, 'ACIDCONC': 0.0}
    """
    if penalty == "gBridge":
        raise ArgumentError("As in R, the group bridge has a function of its own: gBridge.")
    penalty = match_choice("penalty", penalty, _GROUP_PENALTIES)
    data, groups, splines = _read_grouped_data(X, y, group, family)
    block_spec = _read_penalty(_GROUP_PENALTIES[penalty], penalty, alpha, gamma=gamma, tau=tau)
    if group_multiplier is not None:
        block_spec = replace(block_spec, size_power=0.0)  # the user's multipliers replace the root of the rank
    tall_ratio = _GRPREG_MIN_RATIO if data.family.survival is None else _GRPSURV_MIN_RATIO
    settings = GrpregSettings(
        block_spec=block_spec,
        group_of_column=groups.of_column,
        multipliers=_read_multipliers(group_multiplier, groups),
        grid=user_grid(lambda_),
        nlambda=check_count("nlambda", nlambda, 2, MAX_LAMBDAS),
        lambda_min_ratio=_read_min_ratio(lambda_min, tall_ratio, data),
        log_lambda=bool(log_lambda),
        dfmax=_read_size_limit("dfmax", dfmax, data),
        gmax=_read_size_limit("gmax", gmax, data),
        tol=_read_tolerance(tol, eps, data),
    )
    fit = Grpreg(data, GrpregProblem(data.sample, settings), penalty, groups.labels, splines)
    if warn:
        warn_unless_converged(fit.lambda_, fit._fits.converged)
    return fit


@explains_mistakes
@forwards_to(grpreg, without=["family"])
def grpsurv(
    X: Any,
    y: Any = None,
    group: ArrayLike | Mapping[str, Hashable] | None = None,
    penalty: str = "grLasso",
    **options: Any,
) -> Grpreg:
    """Fit Cox's model with a penalty on groups of columns, like R's ``grpsurv``.

    This is `grpreg` with minus the log partial likelihood, over n, as the loss. Tied times follow Efron's rule.

    Parameters
    ----------
    y : array_like of shape (n, 2), or DataFrame
        The columns (time, status), or the data of a formula.
    **options
        Any keyword of `grpreg` but `family`.

    Returns
    -------
    Grpreg
        The path, which can also predict survival curves.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> time = rng.exponential(np.exp(-x[:, 0]))
    >>> y = np.column_stack([time, rng.random(100) < 0.8])
    >>> fit = r.grpsurv(x, y, group=["a", "a", "b", "b"])
    >>> fit.predict(type="groups", lambda_=0.2)
    ['a']
    """
    return grpreg(X, y, group, penalty, **with_cox_family(options))


@explains_mistakes
@strict
def gBridge(
    X: Any,
    y: Any = None,
    group: ArrayLike | Mapping[str, Hashable] | None = None,
    family: str = "gaussian",
    *,
    nlambda: int = 100,
    lambda_: ArrayLike | None = None,
    lambda_min: float | None = None,
    lambda_max: float | None = None,
    alpha: float = 1.0,
    eps: float | None = None,
    gamma: float = 0.5,
    group_multiplier: ArrayLike | Mapping[Hashable, float] | None = None,
    warn: bool = True,
    tol: float | None = None,
) -> Grpreg:
    r"""Fit a path of the group bridge, which selects groups and columns within them, like grpreg's ``gBridge``.

    For least squares a fit is a local minimum of

    .. math::

        \frac{\mathrm{RSS}}{2 n} + \lambda \sum_g m_g \left(
        \alpha \Big( \sum_j |t_{gj}| \Big)^\gamma + \frac{1 - \alpha}{2} \sum_j t_{gj}^2 \right),

    where :math:`t_{gj}` are the standardized coefficients of group :math:`g`, and :math:`m_g` is its multiplier. For
    other families the penalty is rescaled by the curvature of the loss. A group at zero is always at a local
    minimum, so as in R the path starts from the smallest lambda, and **the fit's lambdas increase**.

    Parameters
    ----------
    X, y, group
        The data and the groups, as in `grpreg`.
    family : {"gaussian", "binomial", "poisson"}, default "gaussian"
        The distribution of the response.
    nlambda : int, default 100
        The length of the default grid.
    lambda_ : array_like, optional
        A grid to use in place of the default one. It is put in increasing order.
    lambda_min : float, optional
        The smallest lambda of the default grid over its largest. By default 0.05 if n <= p, and otherwise 1e-3.
    lambda_max : float, optional
        The largest lambda of the default grid. By default R's guess, at which the model need not be empty.
    alpha : float, default 1
        The share of the penalty that is not ridge, above 0 and at most 1.
    eps : float, optional
        R's convergence threshold. It becomes `tol`, if it is tighter than the default.
    gamma : float, default 0.5
        The power of each group's L1 norm, between 0 and 1.
    group_multiplier : array_like or mapping, optional
        The multiplier of each penalized group, as in `grpreg`. By default one.
    warn : bool, default True
        Whether to warn of fits that miss the tolerance.
    tol : float, optional
        The accuracy, as in `grpreg`.

    Returns
    -------
    Grpreg
        The path. To cross-validate it, pass ``penalty="gBridge"`` to `cv_grpreg`.

    References
    ----------
    Huang, J., Ma, S., Xie, H. and Zhang, C.-H. (2009). A group bridge approach for variable selection.
    *Biometrika* 96(2).

    Breheny, P. and Huang, J. (2009). Penalized methods for bi-level variable selection. *Statistics and Its
    Interface* 2(3).

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> fit = r.gBridge(data.exog, data.endog, group=["cooling", "cooling", "acid"])
    >>> fit.predict(type="groups", lambda_=2)
    ['cooling']
    """
    family = match_choice("family", family, ("gaussian", "binomial", "poisson"))
    data, groups, splines = _read_grouped_data(X, y, group, family)
    gamma = check_number("gamma", gamma, 0, 1, ends="()")
    if lambda_max is not None:
        lambda_max = check_number("lambda_max", lambda_max, 0, MAX_STRENGTH, ends="(]")
    settings = GrpregSettings(
        block_spec=_read_penalty(penalties.GroupBridge, "gBridge", alpha, gamma=gamma),
        group_of_column=groups.of_column,
        multipliers=_read_multipliers(group_multiplier, groups),
        grid=user_grid(lambda_),
        nlambda=check_count("nlambda", nlambda, 2, MAX_LAMBDAS),
        lambda_min_ratio=_read_min_ratio(lambda_min, _NCVREG_MIN_RATIO, data),
        lambda_max=lambda_max,
        log_lambda=True,
        dfmax=data.p,
        gmax=data.p,
        tol=_read_tolerance(tol, eps, data),
    )
    fit = Grpreg(data, BridgeProblem(data.sample, settings), "gBridge", groups.labels, splines)
    if warn:
        warn_unless_converged(fit.lambda_, fit._fits.converged)
    return fit


@explains_mistakes
@strict
def ncvreg(
    X: Any,
    y: Any = None,
    family: str = "gaussian",
    penalty: str = "MCP",
    *,
    gamma: float | None = None,
    alpha: float = 1.0,
    lambda_min: float | None = None,
    nlambda: int = 100,
    lambda_: ArrayLike | None = None,
    eps: float | None = None,
    dfmax: int | None = None,
    penalty_factor: ArrayLike | Mapping[str, float] = 1.0,
    warn: bool = True,
    tol: float | None = None,
) -> Ncvreg:
    r"""Fit a path of MCP, SCAD or lasso fits, with the arguments and conventions of R's ncvreg 3.16.

    For least squares the fit minimizes

    .. math::

        \frac{\mathrm{RSS}}{2 n}
        + \sum_j \left( P(|t_j|; \alpha \lambda m_j) + \frac{1 - \alpha}{2} \lambda m_j t_j^2 \right),

    where :math:`t_j` is a coefficient times its column's SD, :math:`m_j` its penalty factor, and :math:`P` the
    penalty. For other families the penalty is rescaled by the curvature of the loss along each column, so a fit
    may be a fixed point and not a minimum.

    Parameters
    ----------
    X : array_like, DataFrame or sparse matrix of shape (n, p), or str
        The predictors, with no column for the intercept; or a formula.
    y : array_like or DataFrame
        The response, or the data of a formula. A binomial response has two values.
    family : {"gaussian", "binomial", "poisson", "cox"}, default "gaussian"
        The distribution of the response. "cox" is the same as calling `ncvsurv`.
    penalty : {"MCP", "SCAD", "lasso"}, default "MCP"
        MCP and SCAD level off, and so shrink large coefficients less than the lasso does.
    gamma : float, optional
        How far the penalty reaches before it is flat, in multiples of lambda. By default 3 for MCP and 3.7 for
        SCAD.
    alpha : float, default 1
        The share of the penalty that is not ridge, above 0 and at most 1.
    lambda_min : float, optional
        The smallest lambda of the default grid over its largest. By default 0.05 if n <= p, and otherwise 1e-3.
    nlambda : int, default 100
        The length of the default grid. Outside least squares, a path ends before it explains 99% of the deviance.
    lambda_ : array_like, optional
        A grid to use in place of the default one. It is put in decreasing order.
    eps : float, optional
        R's convergence threshold. It becomes `tol`, if it is tighter than the default.
    dfmax : int, optional
        The path ends with the first fit that has more nonzero slopes than this.
    penalty_factor : float, array_like or mapping, default 1
        The multiplier of each column's penalty, in order or by name. Zero leaves a column unpenalized, and
        infinity leaves it out. Unlike glmnet's, the factors are not rescaled.
    warn : bool, default True
        Whether to warn of fits that miss the tolerance.
    tol : float, optional
        The optimality conditions hold to this share of the largest gradient. By default 1e-4, or 1e-6 if X has
        at most 20,000 cells.

    Returns
    -------
    Ncvreg
        The path.

    See Also
    --------
    cv_ncvreg : Choose lambda by cross-validation.

    References
    ----------
    Breheny, P. and Huang, J. (2011). Coordinate descent algorithms for nonconvex penalized regression, with
    applications to biological feature selection. *Annals of Applied Statistics* 5(1).

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> r.ncvreg(data.exog, data.endog).coef(lambda_=1).round(2).to_dict()
    {'(Intercept)': -50.36, 'AIRFLOW': 0.67, 'WATERTEMP': 1.3, 'ACIDCONC': 0.0}
    """
    data = _read_data(X, y, family)
    penalty = match_choice("penalty", penalty, _COLUMN_PENALTIES)
    block_spec = _read_penalty(_COLUMN_PENALTIES[penalty], penalty, alpha, gamma=gamma)
    factors = one_each("penalty_factor", data.in_column_order("penalty_factor", penalty_factor), data.p, "columns")
    settings = GrpregSettings(
        block_spec=block_spec,
        group_of_column=np.arange(data.p),
        multipliers=np.where(factors > MAX_STRENGTH, np.inf, factors),
        grid=user_grid(lambda_),
        nlambda=check_count("nlambda", nlambda, 2, MAX_LAMBDAS),
        lambda_min_ratio=_read_min_ratio(lambda_min, _NCVREG_MIN_RATIO, data),
        log_lambda=True,
        dfmax=_read_size_limit("dfmax", dfmax, data),
        gmax=data.p,
        tol=_read_tolerance(tol, eps, data),
    )
    fit = Ncvreg(data, GrpregProblem(data.sample, settings), penalty)
    if warn:
        warn_unless_converged(fit.lambda_, fit._fits.converged)
    return fit


@explains_mistakes
@forwards_to(ncvreg, without=["family"])
def ncvsurv(X: Any, y: Any = None, penalty: str = "MCP", **options: Any) -> Ncvreg:
    """Fit Cox's model with MCP, SCAD or the lasso, like R's ``ncvsurv``.

    This is `ncvreg` with minus the log partial likelihood, over n, as the loss. Tied times follow Efron's rule.

    Parameters
    ----------
    y : array_like of shape (n, 2), or DataFrame
        The columns (time, status), or the data of a formula.
    **options
        Any keyword of `ncvreg` but `family`.

    Returns
    -------
    Ncvreg
        The path, which can also predict survival curves.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> time = rng.exponential(np.exp(-x[:, 0]))
    >>> y = np.column_stack([time, rng.random(100) < 0.8])
    >>> fit = r.ncvsurv(x, y, lambda_=[0.4, 0.2])
    >>> fit.predict(x[:3], type="median", lambda_=0.2).round(2)
    array([0.81, 1.65, 1.77])
    """
    return ncvreg(X, y, penalty=penalty, **with_cox_family(options))


def with_cox_family(options: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of a survival function, as those of the function that it calls."""
    if "family" in options:
        raise ArgumentError("The survival functions fit Cox's model, and take no family.")
    return options | {"family": "cox"}


def _read_data(x: Any, y: Any, family: str) -> RModelData:
    """Read the data, and refuse what a formula can express but the two packages cannot fit."""
    family = match_choice("family", family, ("gaussian", "binomial", "poisson", "cox"))
    data = RModelData(x, y, as_family(family))
    outcome = data.whole
    unsupported = (outcome.offset, outcome.strata, outcome.start, outcome.trials)
    if len(outcome.y) > 1 or any(part is not None for part in unsupported) or not data.intercept:
        raise DataError(
            "grpreg and ncvreg fit one response with an intercept, and no offset, strata, start times or "
            "counts of trials. penreg.Model takes all of these."
        )
    if data.family.classifier is not None and data.family.classes(outcome) is None:
        raise DataError("A binomial y must have two values here, not proportions. penreg.Model takes those.")
    return data


class _LabelledGroups(NamedTuple):
    """The groups' labels, the position among them of each column's group, and which groups are penalized."""

    labels: pd.Index
    of_column: Array
    penalized: Array


def _read_groups(group: Any, data: RModelData) -> _LabelledGroups:
    if group is None:
        terms = data.frame.spec.terms
        used_terms, of_column = np.unique(terms.of_column, return_inverse=True)
        one_column_each = len(used_terms) == data.p
        labels = data.names if one_column_each else [terms.labels[term] for term in used_terms]
        return _LabelledGroups(pd.Index(labels), of_column, penalized=np.ones(len(used_terms), bool))
    if np.shape(group) != (data.p,) or pd.isna(np.asarray(group)).any():
        raise ArgumentError(f"group must have one label, not missing, for each of the {data.p:,} columns.")
    coded = pd.Categorical(group).remove_unused_categories()
    penalized = np.array([label not in UNPENALIZED_LABELS for label in coded.categories])
    return _LabelledGroups(coded.categories, coded.codes.astype(np.int64), penalized)


def _read_grouped_data(
    x: Any, y: Any, group: Any, family: str
) -> tuple[RModelData, _LabelledGroups, ExpandedMatrix | None]:
    """Read the data and their groups. Spline columns bring their own groups, and are returned too."""
    splines = x if isinstance(x, ExpandedMatrix) else None
    if splines is not None:
        x = splines.X
        group = splines.group if group is None else group
    data = _read_data(x, y, family)
    return data, _read_groups(data.in_column_order("group", group), data), splines


def _read_multipliers(group_multiplier: Any, groups: _LabelledGroups) -> Array:
    """Return the multiplier of each group, from any that were given for the penalized ones."""
    multipliers = np.where(groups.penalized, 1.0, 0.0)
    if group_multiplier is None:
        return multipliers
    labels = groups.labels[groups.penalized]
    if hasattr(group_multiplier, "keys"):
        # A label that is left out becomes NaN, which the check below refuses.
        group_multiplier = [group_multiplier.get(label, np.nan) for label in labels]
    given = one_each("group_multiplier", group_multiplier, len(labels), "penalized groups", high=MAX_STRENGTH)
    multipliers[groups.penalized] = given
    return multipliers


def _read_penalty(
    penalty_class: type[BlockPenalty], penalty: str, alpha: float, **shape: float | None
) -> BlockPenaltySpec:
    """Return the penalty that R calls `penalty`. Its `shape` parameters keep their defaults where they are None."""
    accepted = {field.name for field in fields(penalty_class)}
    parameters = {name: value for name, value in shape.items() if value is not None}
    for name in parameters:
        if name not in accepted:
            raise ArgumentError(f"{name} has no part in the {penalty} penalty.")
    parameters["l1_ratio"] = check_number("alpha", alpha, 0, 1, ends="(]")
    return penalty_class(**parameters).block_spec()


def _read_min_ratio(lambda_min: float | None, tall_default: float, data: RModelData) -> float:
    if lambda_min is None:
        return tall_default if data.n > data.p else _WIDE_MIN_RATIO
    return check_number("lambda_min", lambda_min, 0, 1, ends="[)")


def _read_size_limit(name: str, limit: int | None, data: RModelData) -> int:
    """Return dfmax or gmax. No fit can exceed the default, p."""
    return data.p if limit is None else check_count(name, limit, 0)


def _read_tolerance(tol: float | None, eps: float | None, data: RModelData) -> float:
    implied = None if eps is None else check_number("eps", eps, 0, 1, ends="()")
    return solver_tolerance(tol, implied=implied, cells=data.n * data.p)
