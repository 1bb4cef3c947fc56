"""Sparse K-means: the public function."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice, check_count
from penreg.formula import Formula
from penreg.multivariate.cluster_results import SparseKMeansResults
from penreg.multivariate.cluster_tuning import METHODS, KMeansMethod, choose_bound
from penreg.multivariate.inputs import read_numbers, read_sample
from penreg.multivariate.kmeans import starting_partitions
from penreg.multivariate.standardized import Rows


@explains_mistakes
def sparse_kmeans(
    data: Rows,
    n_clusters: int,
    *,
    bound: ArrayLike | None = None,
    method: str = "global",
    seed: int = 0,
    n_starts: int = 20,
    n_permutations: int = 10,
    n_jobs: int | None = None,
    formula: str | Formula | None = None,
    standardize: bool = True,
    missing: str = "auto",
) -> SparseKMeansResults:
    r"""Cluster the rows, and find the few variables that tell the clusters apart.

    ``method="global"`` weights each variable's sum of squares between the clusters, and solves

    .. math::

        \max \sum_j w_j \cdot \mathrm{between}_j
        \quad \text{subject to} \quad w_j \ge 0, \quad \lVert w \rVert_2 = 1, \quad \sum_j w_j \le \mathrm{bound}

    ``method="cluster"`` (Kwon, Han and Lee) weights each variable's sum of squares within each cluster k, and solves

    .. math::

        \min \sum_{k, j} w_{kj} \cdot \mathrm{within}_{kj}
        \quad \text{subject to} \quad 0 \le w_{kj} \le 1, \quad \sum_j w_{kj} = \mathrm{bound}

    Parameters
    ----------
    data : DataFrame or array_like of shape (n, p)
        The rows: a pandas, polars or Arrow table, a dict of columns, or an array. Text columns become dummies.
    n_clusters : int
        The number of clusters, at least 2. None is left empty.
    bound : float or list of float, optional
        "global" takes 1 or more, and keeps at least about ``bound**2`` variables. "cluster" keeps about
        `bound` for each cluster, and is plain K-means once that is all of them. From a list, or a default
        grid, the smallest is chosen whose gap to data with shuffled columns is within a standard deviation,
        or a tenth, of the best.
    method : {"global", "cluster"}, default "global"
        One weight for each variable, or one for each cluster and variable.
    seed : int, default 0
        For the starts and the shuffles.
    n_starts : int, default 20
        The starts of K-means, of which the best result is kept.
    n_permutations : int, default 10
        The shuffled copies, for tuning.
    n_jobs : int, optional
        Workers for those copies. The result does not depend on it.
    formula : str or formulaic.Formula, optional
        One-sided, such as ``"~ . - id"``. The default is every column.
    standardize : bool, default True
        Whether to divide each variable by its standard deviation. Results are on the scale analysed.
    missing : {"auto", "drop", "raise"}, default "auto"
        What to do with incomplete rows. "auto" drops them, but warns if they are over a tenth of the rows, and
        refuses if they are over half.

    Returns
    -------
    SparseKMeansResults
        The rows' `labels`, the clusters' `centers` and the variables' `weights`.

    References
    ----------
    Witten and Tibshirani (2010), A framework for feature selection in clustering.

    Examples
    --------
    The two halves of the rows differ in three of twenty columns.

    >>> import numpy as np
    >>> import penreg
    >>> x = np.random.default_rng(0).standard_normal((60, 20))
    >>> x[30:, :3] += 4
    >>> clusters = penreg.sparse_kmeans(x, 2, bound=1.7)
    >>> clusters.weights[clusters.weights > 0].index.tolist()
    ['x1', 'x2', 'x3']
    >>> clusters.labels.value_counts().tolist()
    [30, 30]
    """
    solver = METHODS[check_choice("method", method, METHODS)]
    seed = check_count("seed", seed, 0)
    n_starts = check_count("n_starts", n_starts)
    n_permutations = check_count("n_permutations", n_permutations, 2)
    bounds = None if bound is None else _read_bounds(bound, solver)
    sample = read_sample(data, formula=formula, standardize=standardize, missing=missing)
    x = sample.rows
    k = check_count("n_clusters", n_clusters, 2, sample.n)
    n_distinct = _count_distinct_rows(x)
    if n_distinct < k:
        raise ArgumentError(f"The data has only {n_distinct} distinct rows. Use n_clusters <= {n_distinct}.")

    if bounds is None:
        bounds = solver.default_bounds(sample.size)
    if len(bounds) == 1:
        selection = None
        chosen = bounds[0]
    else:
        selection = choose_bound(x, k, solver, bounds, seed=seed, n_permutations=n_permutations, n_jobs=n_jobs)
        chosen = selection.chosen

    random = np.random.default_rng(seed)
    fit = solver.solve(x, k, chosen, starting_partitions(x, k, n_starts, random), random)
    return SparseKMeansResults(sample, method, chosen, fit, selection)


def _read_bounds(bound: ArrayLike, method: KMeansMethod) -> Array:
    """Return the user's distinct bounds in increasing order."""
    least = 1.0 if method.is_global else 0.0  # no unit vector has an L1 norm below 1
    bounds = np.unique(read_numbers("bound", bound, least))
    if bounds[0] == 0:
        raise ArgumentError("bound must be above 0: it is the sum of each cluster's weights.")
    return bounds


def _count_distinct_rows(x: Array) -> int:
    """Count by one random projection, along which rows that differ almost surely differ. It spares sorting x."""
    direction = np.random.default_rng(0).standard_normal(x.shape[1]) / np.abs(x).max(axis=0)
    # Unlike a BLAS product, einsum rounds every row alike, so equal rows stay equal.
    return len(np.unique(np.einsum("ij,j->i", x, direction)))
