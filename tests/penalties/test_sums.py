"""Sums of penalties on different terms, and quadratic penalties, against cvxpy and their optimality conditions."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import penreg
from penreg import penalties
from penreg.penalties.sums import PenaltyPart, PenaltySum
from penreg.selection import CV
from penreg.solvers.dispatch import CustomPenalty, make_regularizer
from penreg.solvers.quadratic import PlusQuadratic
from tests import oracles
from tests.cases import arrays, table
from tests.optimality import Conditions, absolute_gap, norm_gap, shape_slope

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

DATA = table(200, seed=3)
# The columns of a band of `a`, so that the parts of a sum are correlated with one another.
DATA["band"] = pd.qcut(DATA["a"] + DATA["shift"], 5, labels=list("vwxyz")).astype(str)
FORMULA = "a + b + c + d + g + band + a:b"
A, B, C, D = [0], [1], [2], [3]
G = [4, 5]
BAND = [6, 7, 8, 9]
AB = [10]

FAMILIES = pytest.mark.parametrize("family", ["gaussian", "binomial"])
DIFFERENCES = np.diff(np.eye(4), axis=0)
ROUGHNESS = 0.05 * np.diff(np.eye(4), 2, axis=0).T @ np.diff(np.eye(4), 2, axis=0)


@dataclass(frozen=True)
class Rough(CustomPenalty):
    """A penalty plus the roughness of the band's columns, and a fixed ridge on some others."""

    base: penalties.Penalty
    ridged: tuple = ()

    name = label = "rough"

    def regularizer(self, structure, sample):
        matrix = np.zeros((sample.p, sample.p))
        matrix[np.ix_(BAND, BAND)] = ROUGHNESS
        matrix[self.ridged, self.ridged] += 0.1
        with_intercept = scipy.sparse.csr_array(np.pad(matrix, (1, 0)))
        return PlusQuadratic(make_regularizer(self.base, structure, sample), with_intercept)


def model_of(family, penalty, **options):
    left = {"gaussian": "y", "binomial": "event", "multinomial": "kind"}[family]
    return penreg.Model(f"{left} ~ {FORMULA}", DATA, family=family, penalty=penalty, **options)


X = model_of("gaussian", "lasso").exog[:, 1:]
CENTRED = (X - X.mean(axis=0)) / np.sqrt(len(X))
SD = X.std(axis=0)


def lasso(b, columns):
    return cp.norm1(cp.multiply(SD[columns], b[columns]))


def term_norm(columns, values):
    return np.sqrt(len(columns)) * cp.norm(np.linalg.qr(CENTRED[:, columns])[1] @ values)


def group_lasso(b, *terms):
    return sum(term_norm(columns, b[columns]) for columns in terms)


def fusion(b):
    return cp.norm1(DIFFERENCES @ b[BAND])


FUSED = PenaltyPart(penalties.FusedLasso(l1_ratio=0), BAND, weight=0.3)
SECOND_DIFFERENCES = np.zeros((2, 11))
SECOND_DIFFERENCES[:, BAND] = np.diff(np.eye(4), 2, axis=0)

# Each is a sum, and its value at lam = 1 written out anew.
CONVEX = {
    "lasso and groups": (
        PenaltySum([PenaltyPart(penalties.GroupLasso(), G + BAND, weight=0.5)]),
        lambda b: lasso(b, A + B + C + D + AB) + 0.5 * group_lasso(b, G, BAND),
    ),
    "ridge and lasso": (
        PenaltySum([PenaltyPart(penalties.Ridge(), A + BAND)]),
        lambda b: cp.sum_squares(cp.multiply(SD, b)[A + BAND]) / 2 + lasso(b, B + C + D + G + AB),
    ),
    "fusion and groups": (
        PenaltySum([FUSED], rest=penalties.GroupLasso()),
        lambda b: 0.3 * fusion(b) + group_lasso(b, A, B, C, D, G, AB),
    ),
    "a trend and the lasso": (
        PenaltySum([PenaltyPart(penalties.GeneralizedLasso(SECOND_DIFFERENCES), BAND, weight=0.1)]),
        lambda b: 0.1 * cp.norm1(SECOND_DIFFERENCES @ b) + lasso(b, A + B + C + D + G + AB),
    ),
}


def cvxpy_predictor(model, family, b, cost):
    eta = cp.Variable() + X @ b
    oracles.minimum(oracles.loss(family, model.endog, eta, np.ones(len(X))) + cost)
    return eta.value


def assert_fit(model, lam, expected):
    result = model.fit(lam)
    assert result.converged
    assert_allclose(result.predict(which="linear"), expected, atol=1e-4)


@FAMILIES
@pytest.mark.parametrize("name", CONVEX)
def test_convex_sums_agree_with_cvxpy(name, family):
    penalty, cost = CONVEX[name]
    model = model_of(family, penalty)
    b = cp.Variable(11)
    assert_fit(model, 0.02, cvxpy_predictor(model, family, b, 0.02 * cost(b)))
    assert model.path(n_lam=20).converged


@FAMILIES
@pytest.mark.parametrize("lam", [0.02, 0.0])
@pytest.mark.parametrize("name", ["lasso and groups", "fusion and groups"])
def test_a_quadratic_penalty_agrees_with_cvxpy_and_ignores_lam(name, lam, family):
    penalty, cost = CONVEX[name]
    model = model_of(family, Rough(penalty, ridged=tuple(A + G)))
    b = cp.Variable(11)
    quadratic = cp.quad_form(b[BAND], cp.psd_wrap(ROUGHNESS)) / 2 + cp.sum_squares(b[A + G]) / 20
    assert_fit(model, lam, cvxpy_predictor(model, family, b, lam * cost(b) + quadratic))


@FAMILIES
def test_heredity_reaches_a_parent_in_another_part(family):
    model = model_of(family, PenaltySum([PenaltyPart(penalties.Ridge(), A)], rest=penalties.StrongHeredity()))
    own = cp.Variable(11)
    latent = cp.Variable(3)
    b = own + np.eye(11)[:, A + B + AB] @ latent
    # A steep cost stands in for the constraint that only the latent vector reaches the interaction.
    cost = cp.sum_squares(cp.multiply(SD, own)[A]) / 2 + group_lasso(own, B, C, D, G, BAND) + 100 * cp.norm1(own[AB])
    assert_fit(model, 0.02, cvxpy_predictor(model, family, b, 0.02 * (cost + term_norm(A + B + AB, latent))))


@FAMILIES
def test_each_term_meets_the_conditions_of_its_own_shape(family):
    lam = 0.03
    parts = [PenaltyPart(penalties.MCP(8), A + C), PenaltyPart(penalties.GroupSCAD(8), G)]
    model = model_of(family, PenaltySum(parts))
    result = model.fit(lam)
    at = Conditions(model, result.params)
    assert result.converged and {"a", "g"} <= set(result.selected)
    assert at.intercept_gap < 1e-10

    slopes = np.full_like(at.t, lam)
    slopes[A + C] = shape_slope(penalties.MCP(8), np.abs(at.t[A + C]), lam)
    assert np.delete(absolute_gap(at.t, at.g, slopes), G).max() < 1e-10
    root = np.linalg.qr(CENTRED[:, G])[1]
    theta = root @ at.b[G]
    slope = shape_slope(penalties.GroupSCAD(8), np.linalg.norm(theta), lam * np.sqrt(2))
    assert norm_gap(theta, np.linalg.solve(root.T, at.gradient[G]), slope) < 1e-10


@FAMILIES
def test_shim_fusion_and_the_lasso_add_up(family):
    lam = 0.01
    model = model_of(family, PenaltySum([PenaltyPart(penalties.SHIM(0.2), A + B + AB), FUSED]))
    result = model.fit(lam)
    at = Conditions(model, result.params)
    t, g = at.t[:, 0], at.g[:, 0]
    assert result.converged and "a:b" in result.selected

    assert absolute_gap(t, g, lam)[C + D + G].max() < 1e-10
    d = t[AB] / (t[A] * t[B])
    assert absolute_gap(d, g[AB] * t[A] * t[B], 0.2 * lam).max() < 1e-10
    assert absolute_gap(t[A + B], g[A + B] + g[AB] * d * t[B + A], lam).max() < 1e-10
    # Along a chain, the running sums of the gradient are the multipliers of the differences.
    sums = np.cumsum(at.gradient[BAND, 0])
    assert absolute_gap(np.diff(at.b[BAND, 0]), -sums[:-1], 0.3 * lam).max() < 1e-10
    assert abs(sums[-1]) < 1e-10


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
def test_one_penalty_in_two_parts_is_that_penalty(family):
    # With no edges the fused lasso is the lasso, but it has a solver of its own.
    part = PenaltyPart(penalties.FusedLasso(l1_ratio=1), A + BAND)
    whole = model_of(family, "lasso", standardize=False)
    split = model_of(family, PenaltySum([part]), standardize=False)
    assert split.path(n_lam=1).lam_max == pytest.approx(whole.path(n_lam=1).lam_max)
    for lam in [0.02, 0.0]:
        expected = whole.fit(lam)
        result = split.fit(lam)
        assert_allclose(result.predict(), expected.predict(), atol=1e-8)
        assert result.df_model == expected.df_model


@FAMILIES
def test_a_sum_is_tuned_and_summarized(family):
    parts = [PenaltyPart(penalties.FusedLevels(), BAND), PenaltyPart(penalties.Adaptive(), C + D)]
    model = model_of(family, PenaltySum(parts, rest=penalties.GroupMCP()))
    top = model.path(n_lam=1).lam_max
    assert model.fit(1.0001 * top).selected == [] != model.fit(0.99 * top).selected

    for select in ["auto", CV(3)]:
        result = model.fit(select=select)
        assert result.converged and "a:b" in result.selected
    assert "Merged levels" in result.summary().as_text()


@FAMILIES
def test_a_relaxed_sum_is_a_ridge_in_each_parts_own_metric(family):
    model = model_of(family, PenaltySum([FUSED]))
    penalized = Conditions(model, model.fit(0.05).params).b[:, 0]
    at = Conditions(model, model.fit(0.05, relax=True).params)
    b = at.b[:, 0]
    assert (b == 0).tolist() == (penalized == 0).tolist()
    ties = np.cumsum(np.append(0, np.diff(penalized[BAND]) != 0))
    assert 0 < ties[-1] < 3
    assert_allclose(np.diff(b[BAND])[np.diff(ties) == 0], 0, atol=1e-12)

    # Along every free direction, the loss's gradient is one multiple of the ridge's.
    ridge_gradient = SD**2 * b
    ridge_gradient[BAND] = 0.3**2 * DIFFERENCES.T @ DIFFERENCES @ b[BAND]
    single = np.setdiff1d(np.flatnonzero(b), BAND)
    loss, ridge = (np.append(g[single], np.bincount(ties, g[BAND])) for g in (at.gradient[:, 0], ridge_gradient))
    assert loss[0] / ridge[0] < 0
    assert_allclose(loss, loss[0] / ridge[0] * ridge, atol=1e-9)


def test_the_support_of_a_sum_keeps_zeros_and_ties():
    solution = model_of("gaussian", PenaltySum([FUSED]))._regression.problem.exact(0.05)
    slopes = solution.coefs.full(11)[0, 0]
    directions = solution.supports()[0].sparse().toarray()
    n_free = np.count_nonzero(np.delete(slopes, BAND)) + len(np.unique(slopes[BAND]))
    assert len(directions) == 1 + n_free < 12
    assert directions[0].tolist() == [1] + [0] * 11
    assert solution.df()[0] == n_free
    assert_allclose(np.linalg.pinv(directions[1:, 1:]) @ directions[1:, 1:] @ slopes, slopes, atol=1e-12)


@FAMILIES
def test_screening_misses_nothing_in_a_wide_sum(family):
    x, eta, rng = arrays(80, 400)
    penalty = PenaltySum([PenaltyPart(penalties.MCP(30), np.arange(0, 400, 2))])
    model = penreg.Model.from_arrays(oracles.draw(family, eta, rng), x, family=family, penalty=penalty)
    result = model.fit({"gaussian": 0.2, "binomial": 0.45}[family] * model.path(n_lam=1).lam_max)
    at = Conditions(model, result.params)
    slopes = np.full_like(at.t, result.lam)
    slopes[::2] = shape_slope(penalties.MCP(30), np.abs(at.t[::2]), result.lam)
    assert at.t[::2].any() and at.t[1::2].any()
    assert absolute_gap(at.t, at.g, slopes).max() < 1e-10


@FAMILIES
def test_a_relaxed_fit_keeps_a_quadratic_penalty(family):
    penalty = Rough(PenaltySum([PenaltyPart(penalties.Lasso(), BAND, weight=0)]))
    model = model_of(family, penalty)
    at = Conditions(model, model.fit(0.05, relax=True).params)
    assert_allclose(at.gradient[BAND], -ROUGHNESS @ at.b[BAND], atol=1e-9)
    selected = np.setdiff1d(np.flatnonzero(at.b), BAND)
    strengths = -at.g[selected] / at.t[selected]
    assert len(selected) > 1 and strengths[0] > 0
    assert_allclose(strengths, strengths[0, 0], rtol=1e-6)


def test_a_quadratic_penalty_has_the_df_of_its_smoother():
    matrix = np.zeros((11, 11))
    matrix[np.ix_(BAND, BAND)] = ROUGHNESS
    model = model_of("gaussian", Rough(penalties.Lasso()))
    gram = CENTRED.T @ CENTRED
    assert model.fit(0).df_model == pytest.approx(np.trace(np.linalg.solve(gram + matrix, gram)))


def test_parts_may_come_from_a_generator():
    penalty = PenaltySum(PenaltyPart(penalties.Ridge(), columns) for columns in [C, D])
    assert model_of("gaussian", penalty).fit(10).selected == ["c", "d"]


def test_terms_under_a_ridge_do_not_compete_in_stability_selection():
    ridge = model_of("gaussian", PenaltySum([PenaltyPart(penalties.Ridge(), C + D)]))
    unpenalized = model_of("gaussian", "lasso", penalty_factor={"c": 0, "d": 0})
    stable = ridge.fit(0.1).stability(q=2, n_pairs=3)
    assert stable.error_bound == unpenalized.fit(0.1).stability(q=2, n_pairs=3).error_bound
    assert {"c", "d"} < set(stable.selected)


def test_bounds_and_factors_apply_within_a_sum():
    options = {"bounds": {"b": (0, None)}, "penalty_factor": {"c": 0, "d": np.inf}}
    result = model_of("gaussian", PenaltySum([FUSED]), **options).fit(0.05)
    assert result.converged
    assert result.params["b"] >= 0 and result.params["c"] != 0 and result.params["d"] == 0


def test_an_outside_penalty_supplies_its_own_regularizer():
    @dataclass(frozen=True)
    class Borrowed(CustomPenalty):
        name = "borrowed"
        label = "borrowed"

        def regularizer(self, structure, sample):
            return make_regularizer(penalties.Lasso(), structure, sample)

    expected = model_of("gaussian", "lasso").fit(0.05).params
    for penalty in [Borrowed(), PenaltySum([PenaltyPart(Borrowed(), G)])]:
        assert_allclose(model_of("gaussian", penalty).fit(0.05).params, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PenaltySum([FUSED, FUSED]), "two penalties"),
        (lambda: PenaltySum([PenaltyPart(penalties.MCP(), G[:1])]), "All columns of 'g'"),
        (lambda: PenaltySum([PenaltyPart(penalties.MCP(), [11])]), "from 0 to 10"),
        (lambda: PenaltySum([PenaltyPart(penalties.SHIM(), A + AB)]), "must also cover 'b'"),
        (lambda: PenaltySum([PenaltyPart(penalties.FusedLasso(edges=[("a", "b")]), A)]), "links its columns to 'b'"),
        (lambda: PenaltySum(rest=PenaltySum()), "part of another"),
        (lambda: PenaltySum([PenaltyPart(penalties.MCP(), np.arange(11) == 3)]), "integer positions"),
        (lambda: PenaltySum([PenaltyPart(penalties.MCP(), ["a"])]), "integer positions"),
        (lambda: PenaltySum([PenaltyPart("mcp", A)]), "penalty object"),
        (lambda: PenaltySum(rest="mcp"), "penalty object"),
    ],
)
def test_meaningless_sums_are_refused(make, message):
    with pytest.raises(penreg.ArgumentError, match=message):
        model_of("gaussian", make()).fit(0.1)
