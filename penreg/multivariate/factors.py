"""Sparse factor analysis: the public function."""

from __future__ import annotations

from numpy.typing import ArrayLike

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_count
from penreg.formula import Formula
from penreg.multivariate.descent import FINAL_TOL
from penreg.multivariate.factor_problem import FactorProblem
from penreg.multivariate.factor_results import SparseFactorResults
from penreg.multivariate.inputs import read_grid, read_sample
from penreg.multivariate.standardized import Rows


@explains_mistakes
def sparse_factor_analysis(
    data: Rows | None = None,
    n_factors: int | None = None,
    *,
    lam: ArrayLike | None = None,
    formula: str | Formula | None = None,
    standardize: bool = True,
    cov: ArrayLike | None = None,
    nobs: int | None = None,
    missing: str = "auto",
) -> SparseFactorResults:
    r"""Fit a factor model with few nonzero loadings.

    With S the sample covariance, the loadings L and the uniquenesses :math:`\psi` minimize

    .. math::

        \log \det C + \operatorname{tr}(S C^{-1}) + \lambda \sum_{j, k} \lvert L_{jk} \rvert,
        \qquad C = L L^\top + \operatorname{diag}(\psi)

    The method is EM with lasso steps, from the maximum-likelihood fit rotated by varimax.

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, p), optional
        The rows: a pandas, polars or Arrow table, a dict of columns, or an array. Text columns become dummies.
    n_factors : int
        The number of factors, which must be given. The penalty may empty some of them.
    lam : float or list of float, optional
        The strength of the penalty. From a list, or a default grid, EBIC on the unpenalized refit of each pattern of
        zeros chooses.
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
    SparseFactorResults
        The `loadings`, each variable's `uniqueness`, and the rows' `scores`.

    References
    ----------
    Choi, Zou and Oehlert (2010), A penalized maximum likelihood approach to sparse factor analysis.

    Examples
    --------
    One hidden trait drives the first four columns, and another the last three.

    >>> import numpy as np
    >>> import penreg
    >>> rng = np.random.default_rng(0)
    >>> hidden = rng.standard_normal((200, 2))
    >>> x = hidden[:, [0, 0, 0, 0, 1, 1, 1]] + 0.5 * rng.standard_normal((200, 7))
    >>> penreg.sparse_factor_analysis(x, 2).loadings.round(2)
          F1    F2
    x1  0.67  0.00
    x2  0.62  0.00
    x3  0.66  0.00
    x4  0.67  0.00
    x5  0.00  0.69
    x6  0.00  0.72
    x7  0.00  0.66
    """
    grid = read_grid(lam)
    sample = read_sample(data, formula=formula, standardize=standardize, missing=missing, cov=cov, nobs=nobs)
    if sample.size < 2:
        raise ArgumentError("Factor analysis needs at least two variables that vary; got one.")
    max_factors = min(sample.size, sample.nobs or sample.size) - 1
    problem = FactorProblem(sample, check_count("n_factors", n_factors, 1, max_factors))

    if grid is not None and len(grid) == 1:
        selection = None
        chosen = grid[0]
    else:
        selection = problem.choose_lam(grid)
        chosen = selection.chosen
    return SparseFactorResults(problem, chosen, problem.solve(chosen, FINAL_TOL), selection)
