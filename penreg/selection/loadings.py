"""Penalty loadings: how large each block's gradient can be by chance, judged by the residuals of a fit.

A latent's gradient is a sum of independent scores, one for each row or cluster, so its variance is estimated by their
squares. The squared norm of a block's gradient is referred to Satterthwaite's multiple of a chi-squared variable,
which for one latent is exactly the square of a normal one.

References
----------
Belloni, A., Chernozhukov, V., Hansen, C. and Kozbur, D. (2016). Inference in high-dimensional panel models with an
application to gun control. Journal of Business and Economic Statistics 34, 590-605.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtri, ndtri

from penreg.arrays import Array, Ragged
from penreg.design import Terms
from penreg.design.base import CHUNK_CELLS
from penreg.penalties.base import BlockPenaltySpec
from penreg.solvers.blockwise import Blockwise
from penreg.solvers.coefs import Coefs
from penreg.solvers.linalg import whitener
from penreg.solvers.solver_data import InMemorySolverData

# Covariances are formed among this many latents at most. A larger term counts as several uncorrelated pieces.
_MAX_PIECE = 64
# The scores' SD is taken to be at least this share of the response's. So a gradient that is only rounding, as after
# a perfect fit or along a column that the unpenalized ones explain, selects nothing.
_MIN_RELATIVE_NOISE = 1e-6


def indicators(codes: Array) -> sparse.csr_array:
    """Return a row for each code, with ones at the positions that have it."""
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


class _Scores:
    """The scores of any columns around one fit, after their regression on the columns that are always fitted."""

    def __init__(self, sample: InMemorySolverData, fit: Coefs, unpenalized: sparse.csr_array) -> None:
        outcome = sample.outcome
        eta = sample.linear(fit)
        with np.errstate(all="ignore"):
            curvature = sample.family.curvature(outcome, eta[0]).diagonal.sum(axis=0)
            _, gradients = sample.family.evaluate(outcome, eta)
        self._gradients = gradients[0] / sample.total
        self._clusters = None
        if outcome.clusters is None:
            # A gradient sums a row's copies, which are independent.
            self._gradients /= np.sqrt(outcome.repeats)
        else:
            self._clusters = indicators(outcome.clusters)
        self._sample = sample
        self._unpenalized = unpenalized
        self._weighted = sparse.csr_array(unpenalized * curvature.clip(0))
        factor, _ = whitener((self._weighted @ unpenalized.T).toarray())
        self._inverse = factor.T @ factor

    def of(self, combinations: sparse.csr_array, outputs: Array) -> Array:
        """Return the scores of some combinations of the columns, with shape (combinations, rows or clusters)."""
        used = np.unique(combinations.indices)
        values = self._sample.design.select(used).toarray() @ combinations[:, used].T
        values = values - self._unpenalized.T @ (self._inverse @ (self._weighted @ values))
        scores = values * self._gradients[outputs].T
        return scores.T if self._clusters is None else (self._clusters @ scores).T

    def column_variances(self) -> Array | None:
        """Return the variance of each output's gradient along each column, if no column need be made dense for it."""
        if self._clusters is not None or self._unpenalized.shape[0] > 1:
            return None
        design = self._sample.design
        squares = self._gradients**2
        variances = np.array([design.squares(row) for row in squares])
        if self._unpenalized.shape[0]:
            constant = self._unpenalized.toarray()[0]
            slopes = self._inverse[0, 0] * design.tdot(self._weighted.toarray())
            variances += slopes**2 * (squares @ constant**2)[:, None] - 2 * slopes * design.tdot(squares * constant)
        return variances.clip(0)


class _Moments(NamedTuple):
    """For each block, the trace of its own gradients' covariance, that of its square, and its largest diagonal."""

    trace: Array
    trace_of_square: Array
    largest: Array


class Loadings:
    """Computes the loadings of a block penalty on a sample.

    Parameters
    ----------
    sample : InMemorySolverData
    regularizer : Blockwise
        With no bounds, and no penalty factors but zero, one and infinity.
    block_spec : BlockPenaltySpec
    groups : Terms
    unpenalized : ndarray
        The columns that are in every fit.

    Attributes
    ----------
    penalized : ndarray
        The positions of the penalized blocks.
    """

    def __init__(
        self,
        sample: InMemorySolverData,
        regularizer: Blockwise,
        block_spec: BlockPenaltySpec,
        groups: Terms,
        unpenalized: Array,
    ) -> None:
        self._sample = sample
        self._regularizer = regularizer
        self._block_spec = block_spec
        self._groups = groups
        self._sizes = np.diff(regularizer.starts)
        self._unpenalized = _always_fitted(sample, unpenalized)
        self.penalized = np.setdiff1d(np.arange(len(self._sizes)), regularizer.permanent)

        # Each latent belongs to one output, and combines some columns. An intercept's row is empty.
        basis = regularizer.basis.sparse().tocoo()
        outputs, places = sample.layout.split(basis.col)
        self._outputs = np.zeros(basis.shape[0], np.int64)
        self._outputs[basis.row] = outputs
        by_place = sparse.csr_array((basis.data, (basis.row, places)), (basis.shape[0], sample.layout.n_places))
        self._combinations = by_place[:, sample.layout.places_of_columns(np.arange(sample.p))]
        self._own, self._group_of_block = self._own_latents()

    def _own_latents(self) -> tuple[Ragged, Array]:
        """Return each penalized block's latents, without those that copy its ancestors', and each block's group."""
        groups = self._groups
        entries = self._combinations.tocoo()
        # A term has more ancestors than any of its ancestors has, so the highest rank in a block is its own.
        by_depth = np.argsort(groups.ancestors.sizes, kind="stable")
        rank_of_latent = np.zeros(entries.shape[0], np.int64)
        np.maximum.at(rank_of_latent, entries.row, np.argsort(by_depth)[groups.of_column[entries.col]])
        block_of_latent = np.repeat(np.arange(len(self._sizes)), self._sizes)
        rank_of_block = np.zeros(len(self._sizes), np.int64)
        np.maximum.at(rank_of_block, block_of_latent, rank_of_latent)

        is_own = (rank_of_latent == rank_of_block[block_of_latent]) & np.isin(block_of_latent, self.penalized)
        own = np.flatnonzero(is_own)
        by_block = Ragged.from_labels(block_of_latent[own], len(self._sizes))
        return Ragged(by_block.starts, own[by_block.values]), by_depth[rank_of_block]

    def critical_lams(self, fit: Coefs, gamma: float, c: float) -> Array:
        """Return, for each penalized block, the lam at which it would enter with `c` times its critical gradient.

        With probability about ``1 - gamma``, no block's gradient exceeds its critical one by chance.
        """
        regularizer = self._regularizer
        origin = regularizer.origin()
        moments = self._moments(_Scores(self._sample, fit, self._unpenalized))
        sample = self._sample
        least_variance = (_MIN_RELATIVE_NOISE * sample.gradient_scale) ** 2 / sample.tally.nobs

        trace = np.maximum(moments.trace, least_variance)
        scale = np.maximum(moments.trace_of_square / trace, least_variance)
        squared_norms = np.zeros(len(self._sizes))
        squared_norms[self.penalized] = (scale * chdtri(trace / scale, gamma / len(self.penalized)))[self.penalized]
        if self._block_spec.includes_ancestors:
            squared_norms += self._inherited(squared_norms)
        spread_evenly = np.repeat(np.sqrt(squared_norms / self._sizes), self._sizes)
        lams = regularizer.entry_levels(origin, c * spread_evenly)

        if self._block_spec.bilevel or self._block_spec.l1 > 0:
            # Such a penalty also lets one latent enter by itself.
            quantile = -ndtri(gamma / (2 * len(self._own.values)))
            concentrated = np.zeros(len(origin))
            concentrated[regularizer.starts[:-1]] = quantile * np.sqrt(moments.largest)
            lams = np.maximum(lams, regularizer.entry_levels(origin, c * concentrated))
        return lams[self.penalized]

    def _inherited(self, squared_norms: Array) -> Array:
        """Return the sum over each block's ancestors. A selected ancestor's gradient uses up its whole allowance."""
        groups = self._groups
        by_group = np.bincount(self._group_of_block, squared_norms, len(groups))
        inherited = np.bincount(groups.ancestors.owners, by_group[groups.ancestors.values], len(groups))
        return inherited[self._group_of_block]

    def _moments(self, scores: _Scores) -> _Moments:
        moments = _Moments(*np.zeros((3, len(self._sizes))))
        for blocks, covariances in self._covariances(scores):
            variances = np.einsum("bii->bi", covariances)
            np.add.at(moments.trace, blocks, variances.sum(axis=1))
            np.add.at(moments.trace_of_square, blocks, (covariances**2).sum(axis=(1, 2)))
            np.maximum.at(moments.largest, blocks, variances.max(axis=1))
        return moments

    def _covariances(self, scores: _Scores) -> Iterator[tuple[Array, Array]]:
        """Yield batches of equally large pieces: their blocks, and their gradients' covariance matrices."""
        own = self._own
        combinations = self._combinations[own.values]
        outputs = self._outputs[own.values]
        is_by_column = combinations.nnz == len(own.values) == len(self.penalized)
        variances = scores.column_variances() if is_by_column else None
        if variances is not None:
            yield own.owners, (combinations.data**2 * variances[outputs, combinations.indices])[:, None, None]
            return

        position_in_block = np.arange(len(own.values)) - own.starts[own.owners]
        starts = np.flatnonzero(position_in_block % _MAX_PIECE == 0)
        sizes = np.diff(starts, append=len(own.values))
        for size in np.unique(sizes).tolist():
            firsts = starts[sizes == size]
            n_at_once = max(CHUNK_CELLS // (size * self._sample.n), 1)
            for batch in np.split(firsts, range(n_at_once, len(firsts), n_at_once)):
                latents = (batch[:, None] + np.arange(size)).ravel()
                values = scores.of(combinations[latents], outputs[latents]).reshape(len(batch), size, -1)
                yield own.owners[batch], values @ values.transpose(0, 2, 1)


def _always_fitted(sample: InMemorySolverData, columns: Array) -> sparse.csr_array:
    """Return a row for the constant, or for each stratum's, and one for each of the unpenalized `columns`."""
    strata = sample.outcome.strata
    rows = [sparse.csr_array((0, sample.n))]
    if sample.centred:
        rows.append(indicators(np.zeros(sample.n, np.int64) if strata is None else strata))
    if len(columns):
        rows.append(sparse.csr_array(sample.design.subset(columns).explicit().T))
    return sparse.vstack(rows, format="csr")
