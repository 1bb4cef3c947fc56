"""Every kind of storage gives the products of the plain array that it stands for."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from penreg.design import Dense, Products, Sparse, Stacked
from penreg.design.growing import GrowingDesign

N_ROWS = 50
rng = np.random.default_rng(0)
BASE = np.where(rng.random((N_ROWS, 4)) < 0.6, rng.normal(size=(N_ROWS, 4)), 0.0)
LEFT, RIGHT = np.triu_indices(4, 1)
X = BASE[:, LEFT] * BASE[:, RIGHT]
WEIGHTS = rng.random(N_ROWS)

DESIGNS = {
    "by row": Dense(np.ascontiguousarray(X)),
    "by column": Dense(np.asfortranarray(X)),
    "sparse": Sparse(X),
    "products": Products(BASE, LEFT, RIGHT),
    "stacked": Stacked([Dense(X[:, ::2]), Sparse(X[:, 1::2])], [np.arange(0, 6, 2), np.arange(1, 6, 2)]),
}


@pytest.fixture(params=DESIGNS)
def design(request):
    return DESIGNS[request.param]


def test_products_with_vectors(design):
    assert_allclose(design.dot(X[:3]), X[:3] @ X.T, atol=1e-12)
    assert_allclose(design.tdot(BASE.T), BASE.T @ X, atol=1e-12)


@pytest.mark.parametrize("weights", [WEIGHTS, np.full(N_ROWS, 0.5)], ids=["unequal", "equal"])
def test_weighted_cross_products(design, weights):
    gram = X.T @ (weights[:, None] * X)
    assert_allclose(design.cross(weights), gram, atol=1e-12)
    assert_allclose(design.squares(weights), gram.diagonal(), atol=1e-12)
    assert_allclose(design.pair_sums(weights, LEFT, RIGHT), gram[LEFT, RIGHT], atol=1e-12)
    columns = np.array([5, 0, 2])
    for other in DESIGNS.values():
        assert_allclose(design.cross(weights, other.subset(columns)), gram[:, columns], atol=1e-12)


@pytest.mark.parametrize("positions", [[4, 1, 2], []])
def test_selections(design, positions):
    positions = np.array(positions, dtype=np.int64)
    assert_array_equal(design.select(positions).toarray(), X[:, positions])
    assert_array_equal(design.take(positions).toarray(), X[positions])
    assert_array_equal(scipy.sparse.csc_array(design.explicit()).toarray(), X)


@pytest.mark.parametrize("storage", [Dense, Sparse])
def test_only_a_column_far_from_zero_is_shifted(storage):
    values = np.column_stack([X, 1e9 + WEIGHTS])
    shifted, shift = storage(values).recentred()
    assert np.flatnonzero(shift).tolist() == [6]
    assert_array_equal(shifted.toarray(), values - shift)


def test_few_vectors_against_a_wide_array():
    # These sizes make `tdot` work in tiles, with some columns left over.
    wide = np.random.default_rng(1).normal(size=(500, 1003))
    residuals = wide[:, :10].T
    assert_allclose(Dense(wide).tdot(residuals), residuals @ wide, atol=1e-10)


def test_a_growing_design_holds_centred_columns_in_order(design):
    growing = GrowingDesign(N_ROWS, np.float64)
    means = X.mean(axis=0)
    batches = [np.array([3, 0]), np.array([1, 4, 5])]
    for columns in batches:
        growing.append(design.select(columns), means[columns], expected=6)
    centred = growing.design.toarray() - growing.centre
    assert_allclose(centred, (X - means)[:, np.concatenate(batches)], atol=1e-12)


def test_products_with_a_long_factor_are_look_ups_and_sums_by_level():
    rng = np.random.default_rng(0)
    n = 20_000
    codes = rng.integers(50, size=n)
    design = Sparse(scipy.sparse.csc_array((np.ones(n), (np.arange(n), codes))))
    coefs = rng.normal(size=(3, 50))
    residuals = rng.normal(size=(3, n))
    np.testing.assert_array_equal(design.dot(coefs), coefs[:, codes])
    np.testing.assert_allclose(design.tdot(residuals), [np.bincount(codes, row) for row in residuals])
