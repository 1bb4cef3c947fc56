"""The three estimators of a conditional independence graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice, check_number
from penreg.formula import Formula
from penreg.multivariate.glasso import solve_glasso
from penreg.multivariate.graph_inputs import PairValues, read_penalty
from penreg.multivariate.graph_path import GraphPath
from penreg.multivariate.graph_problem import Fit, GraphProblem, GraphSolver, sd_products
from penreg.multivariate.graph_results import GraphicalLassoResults, NeighborhoodResults, SpaceResults
from penreg.multivariate.inputs import read_sample
from penreg.multivariate.regressions import mean_variances, solve_neighborhoods, solve_space
from penreg.multivariate.standardized import Rows, StandardizedData
from penreg.results.path import Fitted
from penreg.results.selection import Selection
from penreg.selection import Rule

# Up to this many variables the last digits take no time to speak of, so the default tolerance is tighter.
_FEW_VARIABLES = 200
_TOL_FOR_FEW = 1e-10
_TOL_FOR_MANY = 1e-6
# A smaller tolerance is lost in rounding, and a larger one is as large as the correlations of interest.
_MIN_TOL = 1e-13
_MAX_TOL = 1e-2


@explains_mistakes
def graphical_lasso(
    data: Rows | None = None,
    lam: ArrayLike | None = None,
    *,
    select: Rule | str = "auto",
    penalty_factor: PairValues | None = None,
    tol: float | None = None,
    formula: str | Formula | None = None,
    standardize: bool = True,
    cov: ArrayLike | None = None,
    nobs: int | None = None,
    missing: str = "auto",
) -> GraphicalLassoResults:
    r"""Estimate a sparse inverse covariance matrix.

    With S the sample covariance with divisor n, the precision matrix W minimizes

    .. math:: -\log \det W + \operatorname{tr}(S W) + \lambda \sum_{j \ne k} f_{jk} \lvert W_{jk} \rvert

    For Gaussian data, a zero in W says that two variables are independent given all the others.

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, p), optional
        The rows: a pandas, polars or Arrow table, a dict of columns, or an array. Text columns become dummies.
    lam : float, list of float or square matrix, optional
        The strength of the penalty. From a list, or a default grid, `select` chooses. A matrix gives each pair its
        own penalty.
    select : str or Rule, default "auto"
        Cross-validation, or any criterion of `penreg.selection` but GCV and Cp. "auto" is EBIC on the unpenalized
        refit of each graph. A rule that scores refits gives the relaxed fit: the chosen edges, hardly shrunken.
    penalty_factor : dict or square matrix, optional
        The factors f that multiply `lam`, as in ``{("a", "b"): 0}``; 1 by default. Zero frees an edge and infinity
        forbids it.
    tol : float, optional
        The optimality violation to reach, on the scale of correlations: 1e-10, or 1e-6 above 200 variables.
    formula : str or formulaic.Formula, optional
        One-sided, such as ``"~ . - id"``. The default is every column.
    standardize : bool, default True
        Whether to divide each variable by its standard deviation. Results are on the scale analysed.
    cov : DataFrame or array_like of shape (p, p), optional
        A covariance or correlation matrix, in place of `data`.
    nobs : int, optional
        The number of rows behind `cov`, which tuning needs.
    missing : {"auto", "drop", "raise"}, default "auto"
        What to do with incomplete rows. "auto" drops them, but warns if they are over a tenth of the rows, and
        refuses if they are over half.

    Returns
    -------
    GraphicalLassoResults
        The `edges`, and the `precision` and `covariance` matrices.

    References
    ----------
    Friedman, Hastie and Tibshirani (2008), Sparse inverse covariance estimation with the graphical lasso.

    Foygel and Drton (2010), Extended Bayesian information criteria for Gaussian graphical models.

    Examples
    --------
    Each column is the one before it plus noise, so the graph is a chain.

    >>> import numpy as np
    >>> import penreg
    >>> x = np.random.default_rng(0).standard_normal((500, 4)).cumsum(axis=1)
    >>> penreg.graphical_lasso(x).edges.round(2)
      source target  partial_correlation
    0     x3     x4                 0.71
    1     x1     x2                 0.52
    2     x2     x3                 0.49
    """
    sample = read_sample(data, formula=formula, standardize=standardize, missing=missing, cov=cov, nobs=nobs)
    problem = _make_problem(sample, solve_glasso, sd_products, lam=lam, penalty_factor=penalty_factor, tol=tol)
    return _estimate(problem, select, GraphicalLassoResults)


@explains_mistakes
def neighborhood_selection(
    data: Rows | None = None,
    lam: ArrayLike | None = None,
    *,
    rule: str = "and",
    select: Rule | str = "auto",
    penalty_factor: PairValues | None = None,
    tol: float | None = None,
    formula: str | Formula | None = None,
    standardize: bool = True,
    cov: ArrayLike | None = None,
    nobs: int | None = None,
    missing: str = "auto",
) -> NeighborhoodResults:
    r"""Estimate a graph by a lasso of each variable on the others.

    The neighbours of variable j are the variables with a nonzero coefficient in the minimum of

    .. math:: \frac{1}{2} \operatorname{var}(x_j - X_{-j} \beta) + \lambda \sum_{k \ne j} f_{jk} \lvert \beta_k \rvert

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, p), optional
        The rows: a pandas, polars or Arrow table, a dict of columns, or an array. Text columns become dummies.
    lam : float, list of float or square matrix, optional
        The strength of the penalty. From a list, or a default grid, `select` chooses. A matrix gives each pair its
        own penalty.
    rule : {"and", "or"}, default "and"
        Whether two variables are joined if each selects the other, or if either does.
    select : str or Rule, default "auto"
        Cross-validation, or any criterion of `penreg.selection` but GCV and Cp. "auto" is EBIC on the unpenalized
        refit of each graph.
    penalty_factor : dict or square matrix, optional
        The factors f that multiply `lam`, as in ``{("a", "b"): 0}``; 1 by default. Zero frees an edge and infinity
        forbids it.
    tol : float, optional
        The optimality violation to reach, on the scale of correlations: 1e-10, or 1e-6 above 200 variables.
    formula : str or formulaic.Formula, optional
        One-sided, such as ``"~ . - id"``. The default is every column.
    standardize : bool, default True
        Whether to divide each variable by its standard deviation. Results are on the scale analysed.
    cov : DataFrame or array_like of shape (p, p), optional
        A covariance or correlation matrix, in place of `data`.
    nobs : int, optional
        The number of rows behind `cov`, which tuning needs.
    missing : {"auto", "drop", "raise"}, default "auto"
        What to do with incomplete rows. "auto" drops them, but warns if they are over a tenth of the rows, and
        refuses if they are over half.

    Returns
    -------
    NeighborhoodResults
        The `edges`, and each regression's `coef`.

    References
    ----------
    Meinshausen and Bühlmann (2006), High-dimensional graphs and variable selection with the lasso.

    Examples
    --------
    Each column is the one before it plus noise, so the graph is a chain.

    >>> import numpy as np
    >>> import penreg
    >>> x = np.random.default_rng(0).standard_normal((500, 4)).cumsum(axis=1)
    >>> penreg.neighborhood_selection(x).edges.round(2)
      source target  weight
    0     x3     x4    0.70
    1     x1     x2    0.52
    2     x2     x3    0.47
    """
    solver = partial(solve_neighborhoods, rule=check_choice("rule", rule, ["and", "or"]))
    sample = read_sample(data, formula=formula, standardize=standardize, missing=missing, cov=cov, nobs=nobs)
    problem = _make_problem(sample, solver, sd_products, lam=lam, penalty_factor=penalty_factor, tol=tol)
    return _estimate(problem, select, NeighborhoodResults)


@explains_mistakes
def partial_correlation(
    data: Rows | None = None,
    lam: ArrayLike | None = None,
    *,
    select: Rule | str = "auto",
    penalty_factor: PairValues | None = None,
    tol: float | None = None,
    formula: str | Formula | None = None,
    standardize: bool = True,
    cov: ArrayLike | None = None,
    nobs: int | None = None,
    missing: str = "auto",
) -> SpaceResults:
    r"""Estimate sparse partial correlations by joint regressions (SPACE).

    The symmetric partial correlations :math:`\rho` minimize

    .. math::

        \frac{1}{2} \sum_j \operatorname{var}(r_j) + \lambda \sum_{j \ne k} f_{jk} \lvert \rho_{jk} \rvert,
        \qquad r_j = x_j - \sum_{k \ne j} \rho_{jk} \sqrt{w_k / w_j} \, x_k

    This alternates with updating the precision's diagonal, :math:`w_j = 1 / \operatorname{var}(r_j)`.

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, p), optional
        The rows: a pandas, polars or Arrow table, a dict of columns, or an array. Text columns become dummies.
    lam : float, list of float or square matrix, optional
        The strength of the penalty. From a list, or a default grid, `select` chooses. A matrix gives each pair its
        own penalty.
    select : str or Rule, default "auto"
        Cross-validation, or any criterion of `penreg.selection` but GCV and Cp. "auto" is EBIC on the unpenalized
        refit of each graph.
    penalty_factor : dict or square matrix, optional
        The factors f that multiply `lam`, as in ``{("a", "b"): 0}``; 1 by default. Zero frees an edge and infinity
        forbids it.
    tol : float, optional
        The optimality violation to reach, on the scale of correlations: 1e-10, or 1e-6 above 200 variables.
    formula : str or formulaic.Formula, optional
        One-sided, such as ``"~ . - id"``. The default is every column.
    standardize : bool, default True
        Whether to divide each variable by its standard deviation. Results are on the scale analysed.
    cov : DataFrame or array_like of shape (p, p), optional
        A covariance or correlation matrix, in place of `data`.
    nobs : int, optional
        The number of rows behind `cov`, which tuning needs.
    missing : {"auto", "drop", "raise"}, default "auto"
        What to do with incomplete rows. "auto" drops them, but warns if they are over a tenth of the rows, and
        refuses if they are over half.

    Returns
    -------
    SpaceResults
        The `edges`, the `partial_correlation` matrix and each variable's `residual_variance`.

    References
    ----------
    Peng, Wang, Zhou and Zhu (2009), Partial correlation estimation by joint sparse regression models.

    Examples
    --------
    Each column is the one before it plus noise, so the graph is a chain.

    >>> import numpy as np
    >>> import penreg
    >>> x = np.random.default_rng(0).standard_normal((500, 4)).cumsum(axis=1)
    >>> penreg.partial_correlation(x).edges.round(2)
      source target  partial_correlation
    0     x3     x4                 0.66
    1     x1     x2                 0.48
    2     x2     x3                 0.44
    """
    sample = read_sample(data, formula=formula, standardize=standardize, missing=missing, cov=cov, nobs=nobs)
    problem = _make_problem(sample, solve_space, mean_variances, lam=lam, penalty_factor=penalty_factor, tol=tol)
    return _estimate(problem, select, SpaceResults)


def _make_problem(
    sample: StandardizedData,
    solver: GraphSolver[Fit],
    gradient_scale: Callable[[Array], Array],
    *,
    lam: ArrayLike | None,
    penalty_factor: PairValues | None,
    tol: float | None,
) -> GraphProblem[Fit]:
    """Check the arguments that the three estimators share."""
    p = len(sample.matrix)  # refuses too many variables, before any other matrix of their size is made
    if tol is None:
        tol = _TOL_FOR_FEW if p <= _FEW_VARIABLES else _TOL_FOR_MANY
    tol = check_number("tol", tol, _MIN_TOL, _MAX_TOL)
    penalty = read_penalty(lam, penalty_factor, sample)
    return GraphProblem(sample, solver, gradient_scale, factors=penalty.factors, tol=tol, grid=penalty.grid)


def _estimate(
    problem: GraphProblem[Fit],
    select: Rule | str,
    results: Callable[[GraphProblem[Fit], float, Selection | None, bool], Fitted],
) -> Fitted:
    """Fit at the one lam that was given, or else at the lam that `select` chooses."""
    if problem.grid is None:
        return GraphPath(problem, problem.default_grid, results).select(select)
    if len(problem.grid) > 1:
        return GraphPath(problem, problem.grid, results).select(select)
    if select != "auto":
        raise ArgumentError("select= chooses lam, but one lam was given. Pass a list, or only one of them.")
    return results(problem, problem.grid[0], None, False)
