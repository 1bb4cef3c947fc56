"""The Hessians' shortcuts, against their definitions."""

import numpy as np
import pytest

import penreg
from penreg.solvers.design_loss import DesignLoss
from penreg.solvers.hessians import GramHessian


@pytest.mark.parametrize("n_moved", [0, 2, 20])
def test_a_product_is_the_same_however_few_latents_move(n_moved):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(20, 20))
    steps = np.zeros((3, 20))
    steps[:, rng.permutation(20)[:n_moved]] = rng.normal(size=(3, n_moved))
    np.testing.assert_allclose(GramHessian(root @ root.T).dot(steps), steps @ root @ root.T, atol=1e-12)


@pytest.mark.parametrize("n_left_out", [0, 1])
def test_the_multinomial_hessian_is_the_derivative_of_the_gradient(n_left_out):
    """If all classes have the same columns, the diagonal blocks come from the others."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 4))
    y = rng.integers(3, size=80)
    model = penreg.Model.from_arrays(y, x, family="multinomial", weights=rng.uniform(1, 2, 80))
    sample = model._regression.dataset.sample
    size = sample.layout.size - n_left_out
    loss = DesignLoss(sample, single=False)
    loss.add(rng.permutation(size))
    assert loss.hessian().diagonal().all()  # that of least squares, until it is linearized
    point = rng.normal(size=size)
    loss.linearize(point)
    steps = 1e-5 * np.eye(size)
    differences = loss.evaluate(point + steps).gradients - loss.evaluate(point - steps).gradients
    np.testing.assert_allclose(loss.hessian(), differences / 2e-5, atol=1e-8)
