"""Sparse principal components: the public function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice, check_count, check_number
from penreg.formula import Formula
from penreg.multivariate.descent import FINAL_TOL
from penreg.multivariate.inputs import read_numbers, read_sample
from penreg.multivariate.pca_results import TITLES, SparsePCAResults
from penreg.multivariate.pca_tuning import choose_share
from penreg.multivariate.scotlass import L1Bound, L1Penalty, LoadingCount, solve_scotlass
from penreg.multivariate.sparse_vectors import Components
from penreg.multivariate.spca import solve_spca, solve_spca_counts
from penreg.multivariate.standardized import Rows, StandardizedData

# The default of R's elasticnet::spca: just enough to make each elastic net's solution unique.
_DEFAULT_RIDGE = 1e-6
# An eigenvalue is rounding error if it is below the sum of these shares of the variance of the variables on its axis,
# and of the largest eigenvalue. The first alone matters unless the variables' units differ widely.
_ZERO_SHARE_OF_VARIANCE = 1e-12
_ZERO_SHARE_OF_LARGEST = 1e-15


@explains_mistakes
def sparse_pca(
    data: Rows | None = None,
    n_components: int | None = None,
    *,
    lam: ArrayLike | None = None,
    n_nonzero: ArrayLike | None = None,
    bound: ArrayLike | None = None,
    method: str = "spca",
    ridge: float | None = None,
    formula: str | Formula | None = None,
    standardize: bool = True,
    cov: ArrayLike | None = None,
    nobs: int | None = None,
    missing: str = "auto",
) -> SparsePCAResults:
    r"""Find principal components that use few variables.

    With S the sample covariance, ``method="spca"`` starts at PCA and alternates between minimizing

    .. math::

        \sum_k \left( (a_k - b_k)^\top S (a_k - b_k) + \mathrm{ridge} \cdot \lVert b_k \rVert_2^2
        + \lambda_k \lVert b_k \rVert_1 \right)

    over B, and :math:`A = U V^\top` from the SVD of :math:`S B`. The loadings are the columns of B at unit length.

    ``method="scotlass"`` takes in turn the unit vector, orthogonal to the earlier ones, that solves

    .. math:: \max_a \; a^\top S a \quad \text{subject to} \quad \lVert a \rVert_1 \le \mathrm{bound}

    or, given `lam`, that maximizes :math:`a^\top S a - \lambda \lVert a \rVert_1`.

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, p), optional
        The rows: a pandas, polars or Arrow table, a dict of columns, or an array. Text columns become dummies.
    n_components : int
        The number of components. It must be given.
    lam : float or one for each component, optional
        The strength of the penalty. Give at most one of `lam`, `n_nonzero` and `bound`; with none, EBIC chooses `lam`.
    n_nonzero : int or one for each component, optional
        The number of nonzero loadings.
    bound : float or one for each component, optional
        For SCoTLASS, the largest L1 norm: at least 1, which leaves one variable.
    method : {"spca", "scotlass"}, default "spca"
        Which of the two problems to solve.
    ridge : float, optional
        For "spca". By default 1e-6, or infinity (soft thresholding) if `n_nonzero` asks for more loadings than a lasso
        can select from the rows.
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
    SparsePCAResults
        The `loadings`, their `explained_variance`, and the rows' `scores`.

    References
    ----------
    Zou, Hastie and Tibshirani (2006), Sparse principal component analysis.

    Jolliffe, Trendafilov and Uddin (2003), A modified principal component technique based on the LASSO.

    Examples
    --------
    One hidden trait drives the first four columns, and another the last three.

    >>> import numpy as np
    >>> import penreg
    >>> rng = np.random.default_rng(0)
    >>> hidden = rng.standard_normal((200, 2))
    >>> x = hidden[:, [0, 0, 0, 0, 1, 1, 1]] + 0.5 * rng.standard_normal((200, 7))
    >>> penreg.sparse_pca(x, 2).loadings.round(2)
         PC1   PC2
    x1  0.50  0.00
    x2  0.49  0.00
    x3  0.50  0.00
    x4  0.50  0.00
    x5  0.00  0.58
    x6  0.00  0.58
    x7  0.00  0.57
    """
    check_choice("method", method, TITLES)
    _check_options(method, lam=lam, n_nonzero=n_nonzero, bound=bound, ridge=ridge)
    sample = read_sample(data, formula=formula, standardize=standardize, missing=missing, cov=cov, nobs=nobs)
    k = check_count("n_components", n_components, 1, _max_rank(sample))
    variances, axes = _principal_axes(sample, k)
    solver = _SPCA(sample, axes, ridge) if method == "spca" else _SCoTLASS(sample)

    selection = None
    if bound is not None:
        bounds = [L1Bound(value) for value in _for_each("bound", bound, k, low=1.0)]
        fit = solve_scotlass(sample.covariance, bounds, FINAL_TOL)
    elif n_nonzero is not None:
        fit = solver.with_counts(_read_counts(n_nonzero, k, sample.size))
    elif lam is not None:
        fit = solver.with_penalty(_for_each("lam", lam, k, low=0.0), FINAL_TOL)
    else:
        lam_max = 2.0 * variances * np.abs(axes).max(axis=0)  # where each axis would lose every loading
        selection = choose_share(sample, lam_max, solver.with_penalty)
        fit = solver.with_penalty(selection.chosen * lam_max, FINAL_TOL)
    return SparsePCAResults(sample, method, fit, selection)


@dataclass(frozen=True, eq=False)
class _Method(ABC):
    """One of the two methods, on one sample."""

    sample: StandardizedData

    @abstractmethod
    def with_penalty(self, lam: Array, tol: float) -> Components:
        """Return the components for a penalty on each."""

    @abstractmethod
    def with_counts(self, counts: Array) -> Components:
        """Return the components for a number of loadings in each."""


@dataclass(frozen=True, eq=False)
class _SPCA(_Method):
    axes: Array
    ridge: float | None

    def with_penalty(self, lam: Array, tol: float) -> Components:
        ridge = _DEFAULT_RIDGE if self.ridge is None else self.ridge
        return solve_spca(self.sample.covariance, self.axes, lam, ridge, tol)

    def with_counts(self, counts: Array) -> Components:
        ridge = self.ridge
        if ridge is None:
            # A lasso selects no more variables than the rank of S.
            rank = _max_rank(self.sample)
            exceeds_lasso = counts.max() >= rank and rank < self.sample.size
            ridge = np.inf if exceeds_lasso else _DEFAULT_RIDGE
        return solve_spca_counts(self.sample.covariance, self.axes, counts, ridge, FINAL_TOL)


class _SCoTLASS(_Method):
    def with_penalty(self, lam: Array, tol: float) -> Components:
        return solve_scotlass(self.sample.covariance, [L1Penalty(value) for value in lam], tol)

    def with_counts(self, counts: Array) -> Components:
        return solve_scotlass(self.sample.covariance, [LoadingCount(int(count)) for count in counts], FINAL_TOL)


def _check_options(
    method: str, *, lam: ArrayLike | None, n_nonzero: ArrayLike | None, bound: ArrayLike | None, ridge: float | None
) -> None:
    given = [option for option in (lam, n_nonzero, bound) if option is not None]
    if len(given) > 1:
        raise ArgumentError("lam, n_nonzero and bound each set the sparsity. Pass only one of them.")
    if method == "spca" and bound is not None:
        raise ArgumentError("bound= is for method='scotlass'. With method='spca', pass lam or n_nonzero.")
    if ridge is not None and method != "spca":
        raise ArgumentError("ridge= is for method='spca' only.")
    if ridge is not None and ridge != np.inf:
        check_number("ridge", ridge, 0.0, ends="()")


def _max_rank(sample: StandardizedData) -> int:
    """Return a bound on the rank of S. Centring takes one dimension from the rows."""
    return min(sample.size, sample.n - 1) if sample.has_rows else sample.size


def _principal_axes(sample: StandardizedData, k: int) -> tuple[Array, Array]:
    """Return the k largest eigenvalues and their vectors, and refuse any that are zero."""
    cov = sample.covariance
    variances, axes = cov.leading(k)
    rounding_error = _ZERO_SHARE_OF_VARIANCE * cov.diagonal @ axes**2 + _ZERO_SHARE_OF_LARGEST * variances[0]
    rank = np.count_nonzero(variances > rounding_error)
    if rank < k:
        raise ArgumentError(f"The variables span only {rank} dimensions. Use n_components <= {rank}.")
    return variances, axes


def _for_each(argument: str, values: ArrayLike, k: int, low: float) -> Array:
    """Return a checked value for each of k components, given one for all or one for each."""
    numbers = read_numbers(argument, values, low)
    if len(numbers) not in (1, k):
        raise ArgumentError(f"{argument} needs one value, or one for each of {k} components; got {len(numbers)}.")
    return np.resize(numbers, k)


def _read_counts(n_nonzero: ArrayLike, k: int, p: int) -> Array:
    _for_each("n_nonzero", n_nonzero, k, low=1.0)  # checks the length; its floats would not pass for counts
    return np.array([check_count("n_nonzero", count, 1, p) for count in np.broadcast_to(n_nonzero, k)])
