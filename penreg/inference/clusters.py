"""The leverage of whole clusters, which the clustered sandwich and its df are made of.

A fit absorbs part of each cluster's errors, so the plain clustered sandwich is too small. CR2 multiplies a cluster's
residuals by ``(I - H)^(-1/2)``, where H is the cluster's block of the hat matrix. Along an axis where H is one, as a
cluster's own fixed effect makes it, the residuals are zero whatever the errors were. Such an axis is *hidden*: it is
left out, and an estimate that depends on it has no clustered variance.

Cox's leverages are only approximate, and CR2's tests reject a little too often. It gets CR3, ``(I - H)^(-1)``.

H has no higher rank than the fit, so a large cluster costs no more for each row than a small one.

References
----------
Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear regression with multi-stage
samples. Survey Methodology 28, 169-181.

Pustejovsky, J. E. and Tipton, E. (2018). Small-sample methods for cluster-robust variance estimation and hypothesis
testing in fixed effects models. Journal of Business & Economic Statistics 36, 672-683.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array, Ragged
from penreg.design.base import CHUNK_CELLS
from penreg.errors import SizeError
from penreg.families import Outcome
from penreg.inference.expansion import Expansion
from penreg.selection.loadings import indicators

#: The leverages take up to two dense arrays of rows by coefficients, of 2 GB each at this size.
MAX_CELLS = 250_000_000
# A leverage above this is one but for rounding. Cox's are approximate, and a hidden axis falls short by more.
_HIDDEN_LEVERAGE = 1 - 1e-6
_HIDDEN_COX_LEVERAGE = 0.9
# A leverage below this is zero but for rounding.
_ZERO_LEVERAGE = 1e-10
# If hidden axes carry more than this share of an estimate's variance, the sandwich misses too much of it.
_MAX_HIDDEN_SHARE = 0.05
# The df are exact while the pairs of clusters take at most this many products for each estimate (a few ms), and a
# matrix of at most this order. Beyond that the pairs matter little, and are taken to cost one df.
_MAX_PAIR_PRODUCTS = 20_000_000
_MAX_PAIR_ORDER = 2000


class _Batch(NamedTuple):
    """Some clusters of one size. A cluster's *cells* are its rows' outputs, one row after another.

    Attributes
    ----------
    clusters : ndarray of shape (clusters,)
    rows : ndarray of shape (clusters, size)
    design : ndarray of shape (clusters, cells, coefficients)
        The fit's columns, weighted and whitened so that ``design @ design.T`` is a block of the hat matrix.
    axes : ndarray of shape (clusters, cells, axes)
        The eigenvectors of each block.
    excess, is_hidden : ndarray of shape (clusters, axes)
        Along each axis, CR2's factor less one, and whether the leverage is one.
    """

    clusters: Array
    rows: Array
    design: Array
    axes: Array
    excess: Array
    is_hidden: Array


class ClusterLeverages:
    """The blocks of a fit's hat matrix, given the expansion along the fit's own columns."""

    def __init__(self, expansion: Expansion) -> None:
        outcome = expansion.sample.outcome
        self.n_clusters = outcome.n_clusters
        slope_steps, intercept_steps = expansion.whitened_steps(expansion.whitener)
        self._width = len(slope_steps)
        if expansion.eta.size * self._width > MAX_CELLS:
            raise SizeError(
                f"Clustered errors allow {MAX_CELLS:,} rows times coefficients, and this model has "
                f"{expansion.eta.size * self._width:,}. Use fewer terms, or a sample of the clusters."
            )
        changes = _all_influences(expansion, slope_steps, intercept_steps)
        scores = cluster_sums(outcome, expansion.row_scores(slope_steps, intercept_steps), self._width)
        curvature = expansion.curvature.clip(0).T[:, :, None]
        # A baseline hazard or thresholds are profiled out, so the leverages leave out their part.
        is_approximate = not expansion.sample.family.has_intercept
        hidden_above = _HIDDEN_COX_LEVERAGE if is_approximate else _HIDDEN_LEVERAGE

        self._batches: list[_Batch] = []
        # What CR2 adds to minus the gradients, with shape (n, outputs).
        self._corrections = np.zeros(changes.shape[:2])
        for clusters, rows in _by_size(outcome.cluster_codes, self.n_clusters, changes[0].size):
            root_curvature = _by_cell(np.sqrt(curvature[rows]))
            design = root_curvature * _by_cell(changes[rows])
            leverages, axes = _spectrum(design)
            is_hidden = leverages > hidden_above
            excess = np.where(is_hidden, -1.0, 1 / np.sqrt(1 - leverages.clip(0, hidden_above)) - 1)
            self._batches.append(_Batch(clusters, rows, design, axes, excess, is_hidden))

            # The residuals along the axes come from the scores, as a row of no curvature has no scaled residual.
            along_axes = axes.mT @ (design @ scores[clusters, :, None])
            residuals = along_axes / np.maximum(leverages, _ZERO_LEVERAGE)[:, :, None]
            applied = (1 + excess) ** 2 - 1 if is_approximate else excess
            corrections = root_curvature * (axes @ (applied[:, :, None] * residuals))
            self._corrections[rows] = corrections.reshape(*rows.shape, -1)

    def sandwich(self, expansion: Expansion, inverse: Array) -> Array:
        """Return CR2's covariance of ``inverse @ expansion.score``."""
        outcome = expansion.sample.outcome
        corrections = (
            (rows, np.einsum("dki,ik->di", changes, self._corrections[rows]))
            for rows, changes in expansion.influences(inverse)
        )
        by_cluster = cluster_sums(outcome, expansion.row_scores(inverse), len(inverse))
        by_cluster += cluster_sums(outcome, corrections, len(inverse))
        return by_cluster.T @ by_cluster

    def df(self, expansion: Expansion, directions: Array, gradient_variances: Array) -> Array:
        """Return the df of the Wishart matrix that varies as each hypothesis's sandwich does; NaN if it is hidden.

        `directions` has the shape (hypotheses, rank, slopes), and those of one hypothesis have uncorrelated estimates
        of equal variance. For a rank of one, these are Bell and McCaffrey's df.
        """
        n_hypotheses, rank, n_slopes = directions.shape
        order = self.n_clusters * rank
        is_exact = order <= _MAX_PAIR_ORDER and order * self.n_clusters * self._width <= _MAX_PAIR_PRODUCTS
        cells = max(expansion.eta.size * rank, order * max(order, self._width) if is_exact else 0)
        step = max(4 * CHUNK_CELLS // cells, 1)
        df = np.zeros(n_hypotheses)
        for start in range(0, n_hypotheses, step):
            some = slice(start, start + step)
            weights = _all_influences(expansion, directions[some].reshape(-1, n_slopes))
            weights *= np.sqrt(gradient_variances).T[:, :, None]
            df[some] = self._wishart_df(weights, rank, is_exact)
        return df

    def _wishart_df(self, weights: Array, rank: int, is_exact: bool) -> Array:
        """Return the df, from each estimate's weights on the standardized errors, of shape (n, outputs, estimates)."""
        n_hypotheses = weights.shape[2] // rank
        mean = np.zeros(n_hypotheses)
        variance = np.zeros(n_hypotheses)
        shared = []
        for batch in self._batches:
            own = _by_cell(weights[batch.rows])
            along_axes = batch.axes.mT @ own
            visible = own - batch.axes @ (batch.is_hidden[:, :, None] * along_axes) if batch.is_hidden.any() else own
            # What each cluster is expected to add to each hypothesis's sandwich.
            visible = visible.reshape(*visible.shape[:2], n_hypotheses, rank).transpose(0, 2, 3, 1)
            parts = visible @ visible.mT
            traces = np.einsum("ghss->gh", parts)
            mean += traces.sum(axis=0) / rank
            variance += (traces**2).sum(axis=0) + (parts**2).sum(axis=(0, 2, 3))
            if is_exact:
                shared.append(batch.design.mT @ (own + batch.axes @ (batch.excess[:, :, None] * along_axes)))
        if is_exact:
            variance += _variance_from_pairs(np.concatenate(shared), rank)

        df = np.divide(rank * (rank + 1) * mean**2, variance, out=np.zeros(n_hypotheses), where=variance > 0)
        if not is_exact:
            df -= 1
        total = np.einsum("ikd,ikd->d", weights, weights).reshape(n_hypotheses, rank).mean(axis=1)
        is_hidden = mean < (1 - _MAX_HIDDEN_SHARE) * total
        return np.where(is_hidden, np.nan, df.clip(1, self.n_clusters - 1))


def cluster_sums(outcome: Outcome, runs: Iterator[tuple[slice, Array]], width: int) -> Array:
    """Add up runs of rows' values, of shape (width, rows), to the shape (clusters, width)."""
    sums = np.zeros((outcome.n_clusters, width))
    for rows, values in runs:
        clusters, codes = np.unique(outcome.cluster_codes[rows], return_inverse=True)
        sums[clusters] += indicators(codes) @ values.T
    return sums


def _variance_from_pairs(shared: Array, rank: int) -> Array:
    """Return what a sandwich's variance gains because clusters' residuals are correlated through the fit.

    `shared` has the shape (clusters, coefficients, estimates): the part of each cluster's weights that lies in the fit.
    """
    n_clusters, width, n_estimates = shared.shape
    n_hypotheses = n_estimates // rank
    by_hypothesis = shared.reshape(n_clusters, width, n_hypotheses, rank).transpose(2, 0, 3, 1)
    stacked = by_hypothesis.reshape(n_hypotheses, n_clusters * rank, width)
    covariances = (stacked @ stacked.mT).reshape(n_hypotheses, n_clusters, rank, n_clusters, rank)
    same = np.arange(n_clusters)
    covariances[:, same, :, same, :] = 0.0
    traces = np.einsum("hgsfs->hgf", covariances)
    return np.einsum("hgf,hgf->h", traces, traces) + np.einsum("hgsft,hgtfs->h", covariances, covariances)


def _all_influences(expansion: Expansion, directions: Array, intercepts: Array | None = None) -> Array:
    """Return `Expansion.influences` on all rows, with shape (n, outputs, directions)."""
    changes = np.empty((*expansion.eta.T.shape, len(directions)))
    for rows, of_rows in expansion.influences(directions, intercepts):
        changes[rows] = of_rows.T
    return changes


def _by_size(codes: Array, n_clusters: int, cells_per_row: int) -> Iterator[tuple[Array, Array]]:
    """Yield batches of equally large clusters, and their rows with shape (clusters, size)."""
    members = Ragged.from_labels(codes, n_clusters)
    sizes = members.sizes
    for size in np.unique(sizes).tolist():
        of_size = np.flatnonzero(sizes == size)
        step = max(CHUNK_CELLS // max(size * cells_per_row, 1), 1)
        for start in range(0, len(of_size), step):
            clusters = of_size[start : start + step]
            yield clusters, members.values[members.starts[clusters, None] + np.arange(size)]


def _by_cell(values: Array) -> Array:
    """Join the axes of rows and outputs, in values of shape (clusters, size, outputs, any)."""
    n_clusters, size, n_outputs, width = values.shape
    return values.reshape(n_clusters, size * n_outputs, width)


def _spectrum(design: Array) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of each ``design @ design.T``, through the smaller of its two Grams."""
    _, n_cells, width = design.shape
    if n_cells <= width:
        return np.linalg.eigh(design @ design.mT)
    leverages, directions = np.linalg.eigh(design.mT @ design)
    lengths = np.sqrt(np.where(leverages > _ZERO_LEVERAGE, leverages, np.inf))
    return leverages, design @ (directions / lengths[:, None, :])
