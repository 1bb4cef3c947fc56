"""The structured penalties in models."""

import dataclasses
from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import sparse

import penreg
from penreg import Model, PenregError
from penreg.penalties import FusedLasso, FusedLevels, GeneralizedLasso, grid_edges
from penreg.selection import CV
from tests.oracles import differences, draw, incidence, loss, minimum, random_edges

P = 12
CHAIN = differences(np.arange(P), 0)
FUSED = np.vstack([0.3 * np.eye(P), 0.7 * CHAIN])


def design(rng, n, p=P):
    X = (rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))) * rng.uniform(0.5, 2, p)
    return X + rng.normal(size=p) / 4, X @ np.repeat([0.4, 0, -0.3], p // 3)


def penalty_and_matrix(kind, p, rng):
    edges, strength = random_edges(rng, p, 2 * p), rng.uniform(0.3, 2, 2 * p)
    second, tall = differences(np.arange(p), 1), rng.normal(size=(p + 4, p - 2)) @ rng.normal(size=(p - 2, p))
    return {
        "chain": (FusedLasso(0.3), np.vstack([0.3 * np.eye(p), 0.7 * differences(np.arange(p), 0)])),
        "graph": (FusedLasso(0, np.column_stack([edges, strength])), incidence(edges, p, strength)),
        "several": (
            GeneralizedLasso([(2, sparse.csr_array(second)), (0.5, np.eye(p))]),
            np.vstack([2 * second, 0.5 * np.eye(p)]),
        ),
        "deficient": (GeneralizedLasso(tall), tall),
    }[kind]


def assert_optimal(res, X, loss_of, D):
    intercept, b = cp.Variable(), cp.Variable(X.shape[1])
    objective = loss_of(intercept + X @ b) + res.lam * cp.norm1(D @ b)
    best = minimum(objective)
    params = res.params.to_numpy()
    intercept.value, b.value = params[0] * (len(params) > X.shape[1]), params[-X.shape[1] :]
    assert objective.value <= best + 1e-9
    assert res.converged
    assert res.kkt <= 1e-9


@pytest.mark.parametrize("shape", ["tall", "wide", "collinear"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("kind", ["chain", "graph", "several", "deficient"])
def test_fits_match_cvxpy(kind, family, shape):
    rng = np.random.default_rng(3)
    n, p = (30, 36) if shape == "wide" else (120, P)
    X, eta = design(rng, n, p)
    if shape == "collinear":
        X[:, 5] = X[:, 1] + 1e-7 * rng.normal(size=n)
    y, w = draw(family, eta / eta.std(), rng), rng.uniform(0.3, 2, n)
    penalty, D = penalty_and_matrix(kind, p, rng)
    model = Model.from_arrays(y, X, family=family, penalty=penalty, weights=w)
    path = model.path(n_lam=8, lam_min_ratio=0.05)
    assert np.abs(D @ path.params.iloc[0, 1:]).max() < 1e-10
    assert np.abs(D @ path.at(0.99 * path.lam[0]).params.iloc[1:]).max() > 1e-8
    res = model.fit(0.05 * path.lam[0])
    assert_optimal(res, X, lambda eta: loss(family, y, eta, w), D)
    fused = np.abs(D @ res.params.iloc[1:]) < 1e-9
    assert res.df_model == p - np.linalg.matrix_rank(D * fused[:, None])
    assert not (np.sign(D[fused & (np.count_nonzero(D, axis=1) <= 2)]) @ res.params.iloc[1:]).any()


def test_cox_matches_cvxpy():
    rng = np.random.default_rng(0)
    X, eta = design(rng, 50)
    data = pd.DataFrame(X).add_prefix("x").assign(t=rng.exponential(np.exp(-eta)), e=rng.random(50) < 0.7)
    res = penreg.fit("Surv(t, e) ~ .", data, family="cox", penalty=FusedLasso(0.3), lam=0.05)
    t = data["t"].to_numpy()

    def partial(eta):
        return sum(cp.log_sum_exp(eta[t >= t[i]]) - eta[i] for i in np.flatnonzero(data["e"])) / 50

    assert_optimal(res, X, partial, FUSED)
    assert 1 < res.params.nunique() < P


@pytest.mark.parametrize("family", ["multinomial", "gaussian"])
def test_each_output_has_its_own_structure(family):
    rng, n = np.random.default_rng(0), 90
    X, eta = design(rng, n)
    Y = np.column_stack([eta, -eta, 0 * eta]) + rng.gumbel(size=(n, 3))
    res = Model.from_arrays(Y if family == "gaussian" else Y.argmax(axis=1), X, family=family, penalty=FusedLasso(0.3))
    res = res.fit(0.03)
    B = cp.Variable((P + 1, 3))
    linear = sm.add_constant(X) @ B
    if family == "gaussian":
        total = cp.sum_squares(Y - linear) / 2
    else:
        total = cp.sum(cp.log_sum_exp(linear, axis=1)) - cp.sum(cp.multiply(np.eye(3)[Y.argmax(axis=1)], linear))
    objective = total / n + 0.03 * cp.sum(cp.abs(FUSED @ B[1:]))
    best = minimum(objective)
    B.value = res.params.to_numpy()
    assert objective.value <= best + 1e-9
    assert res.summary().as_text()


def test_edges_and_matrices_by_name_agree():
    rng = np.random.default_rng(0)
    X, eta = design(rng, 80)
    data = pd.DataFrame(X).add_prefix("x").assign(y=draw("gaussian", eta, rng))
    edges = grid_edges(3, 4)
    named = pd.DataFrame(incidence(edges, P)).add_prefix("x").iloc[:, ::-1]
    penalties = [
        FusedLasso(0.5, edges),
        FusedLasso(0.5, [(f"x{s}", f"x{t}") for s, t in edges]),
        GeneralizedLasso([(0.5, named), (0.5, np.eye(P).tolist())]),
    ]
    penalties.append(dataclasses.replace(penalties[-1]))
    first, *others = (penreg.fit("y ~ .", data, penalty=penalty, lam=0.1).params for penalty in penalties)
    for params in others:
        pd.testing.assert_series_equal(params, first, atol=1e-10)


def test_penalty_factors_constant_columns_and_sparse_designs():
    rng = np.random.default_rng(1)
    X, eta = design(rng, 80)
    X[:, 2] = 3.0
    y = draw("gaussian", eta, rng)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y)
    res = penreg.fit("y ~ .", data, penalty=FusedLasso(0.3), penalty_factor={"x5": 0, "x0": 4}, lam=0.08)
    factors = np.r_[4, np.ones(4), 0, np.ones(6)]
    chain = np.delete(np.arange(P), 5)
    fusion = incidence(np.column_stack([chain[:-1], chain[1:]]), P, np.r_[2, np.ones(9)])
    D = np.vstack([0.3 * np.diag(factors), 0.7 * fusion])
    assert_optimal(res, X, lambda eta: loss("gaussian", y, eta, np.ones(80)), D)
    dense, thin = (Model.from_arrays(y, x, penalty="fused_lasso").fit(0.08) for x in (X, sparse.csc_array(X)))
    np.testing.assert_allclose(thin.params, dense.params, atol=1e-9)


def test_no_penalty_is_least_squares_and_units_follow_algebra():
    rng = np.random.default_rng(2)
    X, eta = design(rng, 80)
    y = draw("gaussian", eta, rng)
    model = Model.from_arrays(y, X, penalty=FusedLasso())
    np.testing.assert_allclose(model.fit(0).params, sm.OLS(y, sm.add_constant(X)).fit().params, atol=1e-9)
    scaled = Model.from_arrays(1e8 * y, 1e-6 * X, penalty=FusedLasso()).fit(0.05 * 1e2)
    np.testing.assert_allclose(scaled.params.iloc[1:] / 1e14, model.fit(0.05).params.iloc[1:], atol=1e-9)


def test_degrees_of_freedom_match_monte_carlo():
    rng = np.random.default_rng(0)
    X, eta = design(rng, 40)
    center, gaps = Model.from_arrays(eta, X, penalty=FusedLasso()).fit(0.1).fittedvalues, []
    for noise in rng.normal(size=(200, 40)):
        res = Model.from_arrays(eta + noise, X, penalty=FusedLasso()).fit(0.1)
        gaps.append((res.fittedvalues - center) @ noise - res.df_model - 1)
    assert abs(np.mean(gaps)) < 3 * np.std(gaps) / np.sqrt(len(gaps))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("select", ["bic", CV(folds=4)])
def test_tuning_finds_the_blocks(select, family):
    rng = np.random.default_rng(0)
    X, eta = design(rng, 800)
    res = Model.from_arrays(draw(family, eta, rng), X, family=family, penalty=FusedLasso()).fit(select=select)
    np.testing.assert_allclose(res.params.iloc[1:], np.repeat([0.4, 0, -0.3], 4), atol=0.2)
    assert res.plot(ax=Figure().subplots()).has_data()
    assert res.path.plot(ax=Figure().subplots()).has_data()


def test_the_default_rule_takes_the_groups_whose_refit_has_the_best_bic():
    rng = np.random.default_rng(0)
    X, eta = design(rng, 800)
    y = draw("gaussian", eta, rng)
    res = Model.from_arrays(y, X, penalty=FusedLasso()).fit()

    def refit_bic(b):
        run = np.cumsum(np.diff(b, prepend=0) != 0)
        sums = [X[:, run == k].sum(axis=1) for k in np.unique(run[b != 0])]
        return sm.OLS(y, np.column_stack([np.ones(800), *sums])).fit().bic

    best = min(refit_bic(params[1:]) for params in res.path.params.to_numpy())
    assert refit_bic(res.params.to_numpy()[1:]) == pytest.approx(best)
    np.testing.assert_array_equal(np.sign(res.params.iloc[1:]), np.repeat([1, 0, -1], 4))


def levels_data(n=1200, seed=0):
    rng = np.random.default_rng(seed)
    g, stage, x = rng.integers(12, size=n), rng.integers(6, size=n), 50 * rng.normal(size=(2, n))
    y = np.array([0, 1.5, -1.5])[g % 3] + (stage > 2) + x[0] / 50 + rng.normal(size=n)
    stages = pd.Categorical(stage, ordered=True)
    return pd.DataFrame({"y": y, "g": np.array(list("abcdefghijkl"))[g], "stage": stages, "x": x[0], "z": x[1]})


def test_twelve_levels_merge_to_their_three_sets():
    res = penreg.fit("y ~ g + stage + x + z", levels_data(), penalty="fused_levels")
    sets = res.fused.groupby("term")["members"].agg(set)
    assert sets["g"] == {tuple("adgj"), tuple("behk"), tuple("cfil")}
    assert sets["stage"] == {(0, 1, 2), (3, 4, 5)}
    assert res.selected == ["g", "stage", "x"]
    assert res.penalized.df_model == 4
    assert res.params["g[T.b]"] == res.params["g[T.k]"] != res.params["g[T.d]"] == 0
    assert res.params["stage[T.3]"] == res.params["stage[T.5]"]
    assert "b, e, h, k" in res.summary().as_text()


@pytest.mark.parametrize("standardize", [True, False])
def test_fused_levels_matches_cvxpy(standardize):
    data = levels_data(300)
    res = penreg.fit("y ~ g + stage + x", data, penalty=FusedLevels(), lam=0.01, standardize=standardize)
    X = np.asarray(res.model.exog)[:, 1:]
    rows = [np.eye(17)[16] * (X[:, 16].std() if standardize else 1)]
    for name, first, pairs, scale in (("g", 0, combinations(range(12), 2), 2 / 12), ("stage", 11, grid_edges(6), 1)):
        shares = data[name].value_counts(normalize=True).sort_index().to_numpy()
        effects = np.vstack([np.zeros(17), np.eye(17)[first:]])
        for j, k in pairs:
            rows.append((effects[j] - effects[k]) * (scale * np.sqrt(shares[j] + shares[k]) if standardize else 1))
    assert_optimal(res, X, lambda eta: loss("gaussian", data["y"].to_numpy(), eta, np.ones(300)), np.array(rows))


@pytest.mark.parametrize("formula", ["y ~ C(g, Treatment('e')) + x", "y ~ C(g, Sum) + x", "y ~ 0 + g + x"])
def test_merging_does_not_depend_on_the_coding(formula):
    data = levels_data(300).eval("x = x - x.mean()")
    base, other = (penreg.fit(text, data, penalty=FusedLevels(), lam=0.05) for text in ("y ~ g + x", formula))
    np.testing.assert_allclose(other.fittedvalues, base.fittedvalues, atol=1e-8)
    assert other.fused["members"].tolist() == base.fused["members"].tolist()


@pytest.mark.parametrize(
    "penalty", [FusedLasso(0.2, [("x", "z", 2.0)]), GeneralizedLasso([[1, -2] + [0] * 11]), FusedLevels()]
)
def test_saving(penalty, tmp_path):
    data = levels_data(200)
    res = penreg.fit("y ~ g + x + z", data, penalty=penalty, lam=0.05)
    res.save(tmp_path / "model")
    loaded = penreg.load(tmp_path / "model")
    assert loaded.penalty == penalty
    np.testing.assert_allclose(loaded.predict(data), res.fittedvalues)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"penalty": FusedLasso(1.5)}, "l1_ratio"),
        (lambda: {"penalty": FusedLasso(edges=[("x", "zz")])}, "Did you mean 'z'"),
        (lambda: {"penalty": FusedLasso(edges=[(0, 2)])}, "from 0 to 1"),
        (lambda: {"penalty": GeneralizedLasso(np.eye(3))}, "intercept"),
        (lambda: {"penalty": GeneralizedLasso([[1, np.nan]])}, "finite"),
        (lambda: {"penalty": GeneralizedLasso([(-1, np.eye(2))])}, "weight"),
        (lambda: {"penalty": GeneralizedLasso(pd.DataFrame({"w": [1.0]}))}, "'w'"),
        (lambda: {"penalty": "generalized_lasso"}, "no defaults"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit("y ~ x + z", levels_data(50), **options())


def test_too_many_columns_are_refused():
    with pytest.raises(penreg.errors.SizeError, match="fused_signal"):
        Model.from_arrays(np.arange(20.0), sparse.eye_array(20, 50_000), penalty=FusedLasso()).fit(0.1)


@pytest.mark.parametrize("penalty", ["fused_lasso", "fused_levels"])
@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ 1", "gaussian"), ("one ~ g + x", "gaussian"), ("Surv(exp(y), one) ~ 1", "cox")]
)
def test_nothing_to_explain(formula, family, penalty):
    res = penreg.fit(formula, levels_data(100).assign(one=1), family=family, penalty=penalty)
    assert res.df_model == 0
    assert res.selected == []
    assert res.summary().as_text()
