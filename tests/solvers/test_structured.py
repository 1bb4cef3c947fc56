"""The array-level solvers, against cvxpy and against optimality conditions in exact arithmetic."""

import pickle
from fractions import Fraction
from itertools import accumulate

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg
from scipy import sparse

from penreg.families import Outcome, RowLoss
from penreg.penalties.edges import grid_edges
from penreg.solvers.structured import active_set
from penreg.solvers.structured.bounded import UnitRows
from penreg.solvers.structured.geometry import structure_of
from penreg.solvers.structured.graph import Graph
from penreg.solvers.structured.signals import NO_KNOTS, ChainDenoiser, GraphDenoiser, SplineDenoiser
from penreg.solvers.structured.smoothing import SignalProblem
from tests.oracles import differences, incidence, minimum, random_edges


def graph_denoiser(edges, strength, observed):
    graph = Graph(len(observed), edges[:, 0].copy(), edges[:, 1].copy(), strength)
    return GraphDenoiser(graph, np.flatnonzero(observed))


def denoising_problem(kind, rng):
    """Return a denoiser, its dense D, a noisy step function and weights. `kind` is a name or a spline's order."""
    n = 60
    y = np.repeat(rng.normal(size=6), 10) + 0.3 * rng.normal(size=n)
    w = rng.uniform(0.1, 2, n)
    if kind == "chain":
        return ChainDenoiser(), differences(np.arange(n), 0), y, w
    if kind == "graph":
        edges = random_edges(rng, n, 90)
        strength = rng.uniform(0.2, 2, 90)
        w[rng.random(n) < 0.2] = 0
        return graph_denoiser(edges, strength, w > 0), incidence(edges, n, strength), y, w
    x = np.cumsum(rng.uniform(0.2, 2, n))
    return SplineDenoiser(x, kind), differences(x, kind), y, w


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["chain", "graph", 1, 2, 3])
def test_denoisers_reach_the_minimum_warm_or_cold(kind, seed):
    denoiser, D, y, w = denoising_problem(kind, np.random.default_rng(seed))
    lam_max = denoiser.lam_max(w * (y - denoiser.refit(w, w * y, NO_KNOTS)))
    assert len(denoiser.solve(w, w * y, lam_max * (1 + 1e-8), None).knots) == 0
    assert len(denoiser.solve(w, w * y, lam_max * (1 - 1e-6), None).knots) > 0
    fit = None
    for lam in lam_max * np.array([0.3, 0.02, 1e-4]):
        fit = denoiser.solve(w, w * y, lam, fit)
        cold = denoiser.solve(w, w * y, lam, None)
        f = cp.Variable(len(y))
        objective = w @ cp.square(y - f) / 2 + lam * cp.norm1(D @ f)
        best = minimum(objective)
        f.value = fit.values
        assert objective.value <= best + 1e-9
        np.testing.assert_allclose(w * cold.values, w * fit.values, atol=1e-10)
        jumps = np.zeros(len(D))
        jumps[fit.knots] = fit.jumps
        np.testing.assert_allclose(D @ fit.values, jumps, atol=1e-11)


@pytest.mark.parametrize("kind", ["chain", "graph", 2])
def test_violation_notices_a_wrong_fit(kind):
    denoiser, _, y, w = denoising_problem(kind, np.random.default_rng(5))
    fit = denoiser.solve(w, w * y, 0.2, None)
    assert denoiser.violation(w * (y - fit.values), fit, 0.2) < 1e-10
    assert denoiser.violation(w * (y - fit.values), fit, 0.21) > 1e-3


@pytest.mark.parametrize("seed", range(20))
def test_chain_and_graph_agree_on_the_groups_of_rounded_data(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 4, 200) / 10
    w = np.full(200, 1 / 200)
    lam = rng.integers(1, 6) / 4000
    chain = ChainDenoiser().solve(w, w * y, lam, None)
    graph = graph_denoiser(grid_edges(200), np.ones(199), w > 0).solve(w, w * y, lam, None)
    np.testing.assert_array_equal(chain.knots, graph.knots)
    np.testing.assert_allclose(chain.values, graph.values, atol=1e-13)
    assert np.abs(chain.jumps).min() > 1e-6


def test_chain_with_weights_over_twelve_orders_of_magnitude():
    rng = np.random.default_rng(1)
    y = rng.normal(size=2000)
    w = 10 ** rng.uniform(-12, 0, 2000)
    for lam in 1e-9, 1e-4, 1.0:
        fit = ChainDenoiser().solve(w, w * y, lam, None)
        assert np.abs(np.cumsum(w * (y - fit.values))).max() <= lam + 1e-13


def test_cubic_trend_on_many_points_is_optimal_in_exact_arithmetic():
    n = 20_000
    rng = np.random.default_rng(0)
    y = np.sin(4 / (np.arange(n) / n + 0.2)) + 0.3 * rng.normal(size=n)
    w = np.ones(n)
    denoiser = SplineDenoiser(np.arange(n, dtype=float), 3)
    lam = 1e-5 * denoiser.lam_max(y - denoiser.refit(w, y, NO_KNOTS))
    fit = denoiser.solve(w, y, lam, None)
    # The multipliers are the residual's fourth running sums, which floats could not compute to this accuracy.
    sums = [Fraction(a) - Fraction(b) for a, b in zip(y, fit.values, strict=True)]
    for _ in range(4):
        sums = list(accumulate(sums))
    multipliers = np.array(sums, dtype=float) / lam
    assert 10 < len(fit.knots) < 100
    assert np.abs(multipliers).max() < 1 + 1e-6
    assert np.abs(multipliers[-4:]).max() < 1e-6
    np.testing.assert_allclose(multipliers[fit.knots], np.sign(fit.jumps), atol=1e-6)
    assert np.abs(np.delete(np.diff(fit.values, 4), fit.knots)).max() < 1e-13


class LogCosh(RowLoss):
    """A robust loss that comes with no likelihood."""

    name = "log_cosh"

    def unit_loss(self, y, eta):
        return np.log(np.cosh(eta - y)), np.tanh(eta - y)

    def unit_curvature(self, y, eta):
        return np.cosh(eta - y) ** -2.0


def test_a_signal_is_fitted_under_a_loss_without_a_likelihood():
    denoiser, _, y, w = denoising_problem("chain", np.random.default_rng(0))
    problem = SignalProblem(LogCosh(), Outcome(y[None], w), np.arange(len(y)), len(y), denoiser)
    fit = problem.solve(0.2 * problem.lam_max)
    assert fit.converged
    multipliers = np.cumsum(w * np.tanh(fit.signal.values - y)) / w.sum()
    assert np.abs(multipliers).max() <= fit.lam * (1 + 1e-8)
    np.testing.assert_allclose(multipliers[fit.signal.knots], fit.lam * np.sign(fit.signal.jumps))
    assert np.isnan(problem.loglike(fit, denoiser.dimension(fit.signal.knots)))


def penalty_matrix(kind, p, rng):
    chain = differences(np.arange(p), 0)
    second = differences(np.arange(p), 1)
    return {
        "fused": np.vstack([0.4 * np.eye(p), chain]),
        "graph": incidence(random_edges(rng, p, 2 * p), p, rng.uniform(0.2, 2, 2 * p)),
        "pairs": incidence(np.column_stack(np.triu_indices(p, 1)), p),
        "cubic": differences(np.arange(p), 3),
        "mixed": np.vstack([np.eye(p), chain, second, second[:4]]),
        "tall": rng.normal(size=(2 * p, p)),
        "low rank": rng.normal(size=(p + 5, 6)) @ rng.normal(size=(6, p)),
    }[kind]


@pytest.mark.parametrize("design", ["tall", "wide", "collinear"])
@pytest.mark.parametrize("kind", ["fused", "graph", "pairs", "cubic", "mixed", "tall", "low rank"])
def test_quadratic_plus_any_penalty_matrix(kind, design):
    rng = np.random.default_rng(len(kind))
    p = 20
    n = 17 if design == "wide" else 80
    X = rng.normal(size=(n, p)) * rng.uniform(0.3, 3, p)
    if design == "collinear":
        X[:, 1] = X[:, 0]
        X[:, 7] = X[:, 8] + 1e-6 * rng.normal(size=n)
    y = X @ np.repeat([1.0, 0, -1, 0], 5) + rng.normal(size=n)
    D = penalty_matrix(kind, p, rng)
    hessian = X.T @ X / n
    geometry = structure_of(sparse.csr_array(D), X.var(axis=0))

    def gradient(b):
        return X.T @ (X @ b - y) / n

    # A huge lam fuses every row, which gives the null fit.
    coef = active_set.minimize(geometry, hessian, gradient(np.zeros(p)), np.zeros(p), 1e3, 1e-11)
    lam_max = active_set.lam_max(geometry, gradient(coef))
    assert active_set.violations(geometry, coef, gradient(coef), lam_max).max() < 1e-9
    assert active_set.violations(geometry, coef, gradient(coef), 0.999 * lam_max).max() > 1e-6
    for lam in lam_max * np.array([0.5, 0.05, 0.001]):
        coef = active_set.minimize(geometry, hessian, gradient(coef), coef, lam, 1e-11)
        b = cp.Variable(p)
        objective = cp.sum_squares(y - X @ b) / (2 * n) + lam * cp.norm1(D @ b)
        best = minimum(objective)
        b.value = coef
        assert objective.value <= best + 1e-9
        fused = np.abs(D @ coef) < 1e-9
        assert geometry.fused_subspace(geometry.signs(coef) == 0).size == p - np.linalg.matrix_rank(D * fused[:, None])
        # Fused edges hold exactly, and not just to a tolerance.
        fused_edges = (np.count_nonzero(D, axis=1) <= 2) & fused
        assert not (np.sign(D[fused_edges]) @ coef).any()


@pytest.mark.parametrize("seed", range(3))
def test_any_subset_of_dependent_rows_is_factored_as_if_alone(seed):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(14, 12)) * (rng.random((14, 12)) < 0.4)
    dense[:, 0] = 0.0
    dense[:, 1] += 1.0
    dense[-1] = dense[0] + dense[1]
    dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    rows = UnitRows(sparse.csr_array(dense))
    values = rng.normal(size=12)
    for share in (0.2, 0.5, 1.0):
        chosen = rng.random(14) < share
        chosen[[0, 1, -1]] = True
        expected = np.zeros(14)
        expected[chosen] = np.linalg.lstsq(dense[chosen].T, values, rcond=1e-10)[0]
        multipliers, residual = rows.span(chosen).split(values)
        np.testing.assert_allclose(residual, values - expected @ dense, atol=1e-9)
        np.testing.assert_allclose(multipliers @ dense, expected @ dense, atol=1e-9)
        assert not multipliers[~chosen].any()

        basis = pickle.loads(pickle.dumps(rows)).null_space(chosen)
        reference = scipy.linalg.null_space(dense[chosen], rcond=1e-10)
        np.testing.assert_allclose(basis @ basis.T, reference @ reference.T, atol=1e-10)
        np.testing.assert_array_equal(basis[:, 0], np.eye(12)[0])


@pytest.mark.parametrize("floor", [-0.3, 0.0, 0.4])
def test_denoising_above_a_floor_clips_the_free_solution(floor):
    rng = np.random.default_rng(0)
    heads = rng.integers(60, size=90)
    tails = (heads + rng.integers(1, 60, size=90)) % 60
    graph = Graph(60, heads, tails, np.ones(90))
    problem = (rng.uniform(0.5, 2, 60), rng.normal(size=60), rng.uniform(0, 0.4, 90))
    free, _ = graph.denoise(*problem)
    bounded, _ = graph.denoise(*problem, floor=floor)
    np.testing.assert_allclose(bounded, np.maximum(free, floor), atol=1e-12)
