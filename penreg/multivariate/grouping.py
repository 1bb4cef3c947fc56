"""Groups of variables: the public function."""

from __future__ import annotations

from numpy.typing import ArrayLike

from penreg.calls import explains_mistakes
from penreg.formula import Formula
from penreg.multivariate.descent import FINAL_TOL
from penreg.multivariate.disjoint_components import components_by_bound, components_by_threshold
from penreg.multivariate.grouping_results import VariableGroupsResults
from penreg.multivariate.grouping_tuning import choose_threshold
from penreg.multivariate.inputs import read_numbers, read_sample
from penreg.multivariate.standardized import Rows


@explains_mistakes
def group_variables(
    data: Rows | None = None,
    *,
    bound: ArrayLike | None = None,
    formula: str | Formula | None = None,
    standardize: bool = True,
    cov: ArrayLike | None = None,
    nobs: int | None = None,
    missing: str = "auto",
) -> VariableGroupsResults:
    r"""Split the variables into groups that are correlated within and little between.

    The groups are the supports of sparse components (Kwon, Han and Lee). With S the sample covariance, each in turn
    solves

    .. math::

        \max_a \; a^\top S a \quad \text{subject to} \quad \lVert a \rVert_2 = 1,
        \quad \lVert a \rVert_1 \le \mathrm{bound}

    over the variables that no earlier component uses, until none is left.

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, p), optional
        The rows: a pandas, polars or Arrow table, a dict of columns, or an array. Text columns become dummies.
    bound : float or list of float, optional
        At least 1; a group then has about ``bound**2`` variables or more. A list gives the first
        groups' bounds, and its last value serves the rest. One bound cannot suit groups of different sizes,
        so by default each group gets its own: the one that admits just the variables whose correlation with
        the component passes a threshold, which EBIC of the block-diagonal model chooses.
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
    VariableGroupsResults
        The `groups`, each variable's `labels`, and the components' `loadings`.

    References
    ----------
    Jolliffe, Trendafilov and Uddin (2003), A modified principal component technique based on the LASSO.

    Examples
    --------
    One hidden trait drives the first four columns, and another the last three.

    >>> import numpy as np
    >>> import penreg
    >>> rng = np.random.default_rng(0)
    >>> hidden = rng.standard_normal((200, 2))
    >>> x = hidden[:, [0, 0, 0, 0, 1, 1, 1]] + 0.5 * rng.standard_normal((200, 7))
    >>> penreg.group_variables(x).groups
    [['x1', 'x2', 'x3', 'x4'], ['x5', 'x6', 'x7']]
    """
    bounds = None if bound is None else read_numbers("bound", bound, 1.0)
    sample = read_sample(data, formula=formula, standardize=standardize, missing=missing, cov=cov, nobs=nobs)
    if bounds is not None:
        return VariableGroupsResults(sample, components_by_bound(sample.matrix, bounds, FINAL_TOL), selection=None)
    selection = choose_threshold(sample.matrix, sample.n)
    fits = components_by_threshold(sample.matrix, selection.chosen, FINAL_TOL)
    return VariableGroupsResults(sample, fits, selection)
