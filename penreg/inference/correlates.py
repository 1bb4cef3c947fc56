"""Adds the controls that are still clearly correlated with a variable after a lasso has chosen some.

An omitted control biases a target's t statistic by about its own t statistic for the response, times its partial
correlation with the target. The plug-in penalty can leave correlations of a half, if rows or clusters are few or
the controls resemble one another. Forward selection removes those.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtri

from penreg.arrays import Array
from penreg.design import Terms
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
    n_units = tally.total**2 / tally.squares - sizes[fitted].sum()
    if sample.outcome.clusters is not None:
        n_units = min(n_units, sample.outcome.n_clusters)

    selected = selected.copy()
    while True:
        df = n_units - sizes[selected].sum()
        in_model = fitted | selected
        absent_ancestors = np.bincount(groups.ancestors.owners, ~in_model[groups.ancestors.values], len(groups))
        is_small = (sizes > 0) & (sizes <= min(df / 2, _MAX_TERM_COLUMNS))
        eligible = np.flatnonzero(candidates & ~in_model & (absent_ancestors == 0) & is_small)
        if not len(eligible):
            return selected
        shares, ranks = _explained_shares(sample, groups, in_model, eligible)
        significant = chdtri(ranks, expected_false / len(eligible)) / df
        # Each further column explains about 1 / df by chance.
        harmful = _HARMLESS_CORRELATION**2 + (ranks - 1) / df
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


def _explained_shares(sample: InMemorySolverData, groups: Terms, in_model: Array, terms: Array) -> tuple[Array, Array]:
    """Return each of some terms' partial R-squared after the groups in the model, and its rank."""
    every_column = np.arange(sample.p)
    adjusted_for = np.flatnonzero(in_model[groups.of_column] & (mean_squares(sample) > 0))
    response = sample.outcome.y[0]
    if sample.centred:
        response = response - response @ sample.weights
    covariances = sample.design.tdot((response * sample.weights)[None])[0]
    total_variance = response**2 @ sample.weights
    residual_variance = total_variance

    # The coordinates of every column in an orthonormal basis of the model's.
    explained = np.zeros((0, sample.p))
    if len(adjusted_for):
        products = centred_products(sample, adjusted_for, every_column)
        factor, _ = whitener(products[:, adjusted_for])
        explained = factor @ products
        of_response = factor @ covariances[adjusted_for]
        covariances = covariances - of_response @ explained
        residual_variance = total_variance - of_response @ of_response
    if residual_variance <= _MIN_RESIDUAL_SHARE * total_variance:
        return np.zeros(len(terms)), np.ones(len(terms))
    variances = mean_squares(sample) - (explained**2).sum(axis=0)
    floors = _MIN_RESIDUAL_SHARE * mean_squares(sample)
    variances = np.where(variances > floors, variances, np.inf)

    first_columns = groups.columns.values[groups.columns.starts[terms]]
    squares = covariances[first_columns] ** 2 / variances[first_columns]
    ranks = np.ones(len(terms))
    for position in np.flatnonzero(groups.columns.sizes[terms] > 1).tolist():
        own = groups.columns.at(terms[position])
        gram = centred_products(sample, own, own) - explained[:, own].T @ explained[:, own]
        factor, _ = whitener(gram, np.where(floors[own] > 0, floors[own], np.inf))
        squares[position] = np.sum((factor @ covariances[own]) ** 2)
        ranks[position] = max(np.count_nonzero(factor.diagonal()), 1)
    return squares / residual_variance, ranks
