"""``glmnet`` and ``bigGlm``: from R's arguments to a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, check_choice, check_count, check_number
from penreg.families import GLM, Cox, Family, Gaussian, as_family
from penreg.r.arguments import MAX_LAMBDAS, one_each, positions, refuse, strict, tolerance, user_grid
from penreg.r.data import Data
from penreg.r.elastic import Elastic, Settings
from penreg.r.glmnet_fit import Glmnet
from penreg.r.paths import report_convergence

FAMILIES = ("gaussian", "binomial", "poisson", "multinomial", "cox", "mgaussian")
_CONTROL = {"fdev": 1e-5, "devmax": 0.999, "mnlam": 5, "eps": 1e-6, "thresh": None, "dfmax": None, "pmax": None}


def read_family(family: Any, ties: str = "breslow") -> tuple[str, Family]:
    """Return glmnet's name for a family, which is "GLM" for an object, and penreg's family."""
    if not isinstance(family, str):
        found = as_family(family)
        if not isinstance(found, GLM):
            raise ArgumentError(f"Pass this family as the string {found.name!r}.")
        return "GLM", found
    if check_choice("family", family, FAMILIES) == "cox":
        return family, Cox(check_choice("cox_ties", ties, ("breslow", "efron")))
    return family, Gaussian() if family == "mgaussian" else as_family(family)


@strict
def glmnet(
    x: Any,
    y: Any = None,
    family: Any = "gaussian",
    *,
    weights: Any = None,
    offset: Any = None,
    alpha: float = 1.0,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    lambda_: Any = None,
    standardize: bool = True,
    intercept: bool = True,
    thresh: float | None = None,
    dfmax: int | None = None,
    pmax: int | None = None,
    exclude: Any = None,
    penalty_factor: Any = 1.0,
    lower_limits: Any = -np.inf,
    upper_limits: Any = np.inf,
    standardize_response: bool = False,
    type_multinomial: str = "ungrouped",
    relax: bool = False,
    maxp: int | None = None,
    cox_ties: str = "breslow",
    control: Mapping[str, Any] | None = None,
    tol: float | None = None,
) -> Glmnet:
    """Fit the elastic net along a path, as R's glmnet 5.0 does.

    It minimizes ``loss + lambda * sum(v * (alpha * abs(t) + (1 - alpha) * t^2 / (2 c)))``, where t is a
    coefficient times its column's SD, v the penalty factors scaled to sum to the number of columns, and c
    the SD of y for "gaussian" and otherwise one. Arguments that are not listed here are as in R.

    Parameters
    ----------
    x, y
        An array, DataFrame or sparse matrix and a response; or a formula and its data.
    family : str or family
        One of R's strings, or a statsmodels or penreg family in place of R's family objects.
    exclude : array_like or callable
        Positions from zero, names or a mask; or a function of the keywords x, y and weights that gives them.
    control : mapping
        Any of fdev, devmax, mnlam, eps, thresh, dfmax and pmax.
    tol : float, optional
        The optimality conditions hold to this share of the largest gradient: by default 1e-4, or 1e-6 for a
        small x, or the root of `thresh` if that is less.
    """
    kind, found = read_family(family, cox_ties)
    data = Data(x, y, found, weights, offset, intercept, second_is_target=kind == "binomial")
    if found.quadratic and (kind == "mgaussian") != (len(data.outcome.y) > 1):
        raise DataError('y must have several columns for family="mgaussian", and one for "gaussian".')
    grouped = check_choice("type_multinomial", type_multinomial, ("ungrouped", "grouped")) == "grouped"
    bounds = _bounds(data.in_order("lower_limits", lower_limits), data.in_order("upper_limits", upper_limits), data.p)
    for given, name, needs, met in [
        (grouped, "type_multinomial", 'family="multinomial"', kind == "multinomial"),
        (cox_ties != "breslow", "cox_ties", 'family="cox"', kind == "cox"),
        (standardize_response, "standardize_response", 'family="mgaussian"', kind == "mgaussian"),
        (standardize_response, "standardize_response", "coefficients without limits", bounds is None),
        (maxp is not None, "maxp", "relax=True", relax),
    ]:
        if given and not met:
            raise ArgumentError(f"{name} needs {needs}.")
    options = _control(control, thresh=thresh, dfmax=dfmax, pmax=pmax)
    if lambda_min_ratio is not None:
        lambda_min_ratio = max(check_number("lambda_min_ratio", lambda_min_ratio, 0, 1, ends="[)"), options["eps"])
    most = data.p + 1 if options["dfmax"] is None else check_count("dfmax", options["dfmax"], 0)
    settings = Settings(
        kind=kind,
        alpha=check_number("alpha", alpha, 0, 1),
        grid=user_grid(lambda_),
        nlambda=check_count("nlambda", nlambda, 1, MAX_LAMBDAS),
        ratio=lambda_min_ratio,
        factors=one_each("penalty_factor", data.in_order("penalty_factor", penalty_factor), data.p, "columns"),
        excluded=_exclusion(exclude, data),
        bounds=bounds,
        standardize=bool(standardize),
        standardize_response=bool(standardize_response),
        grouped=grouped or kind == "mgaussian",
        maxp=None if maxp is None else check_count("maxp", maxp, 0),
        tol=tolerance(tol, options["thresh"] and options["thresh"] ** 0.5, data.n * data.p),
        fdev=0.0 if bounds is not None and not bounds.all() else options["fdev"],
        devmax=options["devmax"],
        mnlam=check_count("mnlam", options["mnlam"]),
        dfmax=most,
        pmax=2 * most + 20 if options["pmax"] is None else check_count("pmax", options["pmax"]),
    )
    problem = Elastic(data.sample, settings, data.n)
    solution = problem.path()
    report_convergence(solution.lams, solution.converged)
    refits = problem.relaxed(solution.lams, solution.coefs) if relax else None
    return Glmnet(data, problem, solution, None if refits is None else Glmnet(data, problem, refits))


def big_glm(x: Any, y: Any = None, family: Any = "gaussian", **options: Any) -> Glmnet:
    """Fit a model with no penalty and any of `glmnet`'s other arguments, such as limits, as ``bigGlm``."""
    if "lambda_" in options:
        raise ArgumentError("big_glm fits at lambda = 0. For other values, use glmnet.")
    options.setdefault("tol", 1e-9)
    return glmnet(x, y, family, lambda_=0.0, **options)


def _control(control: Mapping[str, Any] | None, **direct: Any) -> dict[str, Any]:
    for name in (control or {}).keys() - _CONTROL.keys():
        raise refuse(name, "control", list(_CONTROL))
    options = _CONTROL | dict(control or {}) | {name: v for name, v in direct.items() if v is not None}
    for name in ("fdev", "devmax", "eps", "thresh"):
        if options[name] is not None:
            check_number(name, options[name], 0, 1, ends="[]" if name == "fdev" else "(]")
    return options


def _bounds(lower: Any, upper: Any, p: int) -> Array | None:
    lows = one_each("lower_limits", lower, p, "columns", -np.inf, 0)
    bounds = np.array([lows, one_each("upper_limits", upper, p, "columns")])
    return bounds if np.isfinite(bounds).any() else None


def _exclusion(exclude: Any, data: Data) -> Callable[[Array | None], Array]:
    return partial(_excluded, exclude if callable(exclude) else _columns(exclude, data), data)


def _columns(given: Any, data: Data) -> Array:
    return np.zeros(0, np.int64) if given is None else positions("exclude", given, data.p, lambda: data.names)


def _excluded(exclude: Any, data: Data, held_out: Array | None) -> Array:
    """Return the columns to leave out; a filter sees only the rows that are fitted."""
    if not callable(exclude):
        return exclude
    assert data.frame.response is not None
    rows = np.delete(np.arange(data.n), [] if held_out is None else held_out)
    x, y = data.frame.design.take(rows).explicit(), data.frame.response.values[rows]
    return _columns(exclude(x=x, y=y, weights=data.whole.weights[rows]), data)
