"""Adds the controls that are still clearly correlated with a variable after a lasso has chosen some.

An omitted control biases a target's t statistic by about its own t statistic for the response, times its partial
correlation with the target. The plug-in penalty can leave correlations of a half, if rows or clusters are few or
the controls resemble one another. Forward selection removes those.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from penreg.arrays import Array
from penreg.design import Terms
from penreg.selection.loadings import indicators
from penreg.solvers.collinear import mean_squares
from penreg.solvers.linalg import whitener
from penreg.solvers.solver_data import InMemorySolverData

# A control with this partial correlation and a t statistic of 2 leaves a 95% interval a coverage of 94%.
_HARMLESS_CORRELATION = 0.15
# A column that keeps less than this share of its variance after the regression is left with only rounding.
_MIN_RESIDUAL_SHARE = 1e-8
# Larger terms are left to the lasso, as each step factors every candidate's Gram matrix.
_MAX_TERM_COLUMNS = 200


def with_close_correlates(
    sample: InMemorySolverData,
    groups: Terms,
    *,
    fitted: Array,
    candidates: Array,
    selected: Array,
    expected_false: float,
) -> Array:
    """Return the `selected` groups, and the `candidates` that forward selection adds to a least squares problem.

    The masks run over the groups. Those in `fitted` are always adjusted for. An interaction can follow only its
    ancestors. In each step, `expected_false` terms of pure noise are expected to pass the test.
    """
    sizes = groups.columns.sizes
    tally = sample.tally
    # Kish's effective number of rows.
    n_rows = tally.total**2 / tally.squares
    n_clusters = np.inf if sample.outcome.clusters is None else sample.outcome.n_clusters

    selected = selected.copy()
    while True:
        in_model = fitted | selected
        spare_rows = n_rows - sizes[in_model].sum()
        spare_clusters = max(n_clusters - sizes[selected].sum(), 1)
        absent_ancestors = np.bincount(groups.ancestors.owners, ~in_model[groups.ancestors.values], len(groups))
        is_small = (sizes > 0) & (sizes <= min(spare_rows / 2, _MAX_TERM_COLUMNS))
        eligible = np.flatnonzero(candidates & ~in_model & (absent_ancestors == 0) & is_small)
        if not len(eligible):
            return selected
        residuals = _Residuals(sample, np.flatnonzero(in_model[groups.of_column]))
        if residuals.is_perfect:
            return selected

        # The share that one column of noise explains on average.
        by_chance = np.full(len(eligible), 1 / spare_rows)
        if sample.outcome.clusters is not None:
            of_columns, of_response = residuals.between_shares()
            between = np.bincount(groups.of_column, of_columns, len(groups))[eligible] / sizes[eligible]
            by_chance = between * of_response / spare_clusters + (1 - between) * (1 - of_response) / spare_rows
        shares, ranks = residuals.explained_shares(groups, eligible)
        significant = chdtri(ranks, expected_false / len(eligible)) * by_chance
        harmful = _HARMLESS_CORRELATION**2 + (ranks - 1) * by_chance
        excess = shares / np.maximum(significant, harmful)
        if excess.max() <= 1:
            return selected
        selected[eligible[excess.argmax()]] = True


def centred_products(sample: InMemorySolverData, first: Array, second: Array) -> Array:
    """Return the mean products of some columns with others, about their means if the model has a constant."""
    design = sample.design
    centres = sample.column_centres
    products = design.subset(first).cross(sample.weights, design.subset(second))
    return products - np.outer(centres[first], centres[second])


class _Residuals:
    """The moments of the response and of all columns, after their regression on some `columns`."""

    def __init__(self, sample: InMemorySolverData, columns: Array) -> None:
        self._sample = sample
        self._columns = columns[mean_squares(sample)[columns] > 0]
        self._response = sample.outcome.y[0]
        if sample.centred:
            self._response = self._response - self._response @ sample.weights
        covariances = sample.design.tdot((self._response * sample.weights)[None])[0]

        # The coordinates of every column, and of the response, in an orthonormal basis of the regression's.
        self._whitener = np.zeros((0, 0))
        self._of_columns = np.zeros((0, sample.p))
        if len(self._columns):
            products = centred_products(sample, self._columns, np.arange(sample.p))
            self._whitener, _ = whitener(products[:, self._columns])
            self._of_columns = self._whitener @ products
        self._of_response = self._whitener @ covariances[self._columns]
        self._covariances = covariances - self._of_response @ self._of_columns

        total = self._response**2 @ sample.weights
        self._response_variance = total - self._of_response @ self._of_response
        self.is_perfect = self._response_variance <= _MIN_RESIDUAL_SHARE * total
        self._floors = np.where(mean_squares(sample) > 0, _MIN_RESIDUAL_SHARE * mean_squares(sample), np.inf)
        variances = mean_squares(sample) - (self._of_columns**2).sum(axis=0)
        self._variances = np.where(variances > self._floors, variances, np.inf)

    def explained_shares(self, groups: Terms, terms: Array) -> tuple[Array, Array]:
        """Return each of some terms' partial R-squared, and its rank."""
        first_columns = groups.columns.values[groups.columns.starts[terms]]
        squares = self._covariances[first_columns] ** 2 / self._variances[first_columns]
        ranks = np.ones(len(terms))
        for position in np.flatnonzero(groups.columns.sizes[terms] > 1).tolist():
            own = groups.columns.at(terms[position])
            explained = self._of_columns[:, own]
            gram = centred_products(self._sample, own, own) - explained.T @ explained
            factor, _ = whitener(gram, self._floors[own])
            squares[position] = np.sum((factor @ self._covariances[own]) ** 2)
            ranks[position] = np.count_nonzero(factor.diagonal()) or 1
        return squares / self._response_variance, ranks

    def between_shares(self) -> tuple[Array, float]:
        """Return the share of each column's variance, and of the response's, that lies between the clusters."""
        sample = self._sample
        members = indicators(sample.outcome.cluster_codes) * sample.weights
        weights = members.sum(axis=1)
        sums = members @ sample.design.explicit()
        means = (sums.toarray() if sparse.issparse(sums) else sums) / weights[:, None] - sample.column_centres
        basis = means[:, self._columns] @ self._whitener.T
        of_columns = weights @ (means - basis @ self._of_columns) ** 2
        of_response = weights @ (members @ self._response / weights - basis @ self._of_response) ** 2
        return of_columns / self._variances, float(of_response / self._response_variance)
