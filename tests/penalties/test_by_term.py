"""``penalty=`` as a mapping, and fusion over graphs and grids."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear

import penreg
from penreg.errors import ArgumentError
from penreg.penalties import ElasticNet, FusedLevels, grid_edges

FORMULA = "y ~ region + x*z + noise"
MAPPING = {"region": "fused_levels"}
RING = list(zip("abcdef", "bcdefa", strict=True))
LAMS = np.geomspace(0.6, 0.01, 10)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 600
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "noise"])
    data["region"] = rng.choice(list("abcdef"), n)
    data["a"] = pd.Categorical(rng.integers(4, size=n), ordered=True)
    data["b"] = pd.Categorical(rng.integers(3, size=n), ordered=True)
    by_region = data["region"].map(dict(zip("abcdef", [0, 0, 2, 2, 0, 0], strict=True)))
    data["y"] = by_region + data["x"] * (1 + data["z"]) + data["z"] + rng.normal(size=n)
    data["corner"] = 2.0 * ((data["a"] >= 2) & (data["b"] >= 1)) + rng.normal(size=n)
    return data


def fused_by_cvxpy(y, codes, pairs, lam):
    """Return the fitted values under Gertheiss and Tutz's weights on some pairs of levels."""
    shares = np.bincount(codes) / len(codes)
    effects = cp.Variable(len(shares))
    j, k = np.transpose(pairs)
    cost = np.sqrt(shares[j] + shares[k]) @ cp.abs(effects[j] - effects[k])
    cp.Problem(cp.Minimize(cp.sum_squares(y - effects[codes]) / (2 * len(y)) + lam * cost)).solve("CLARABEL")
    return effects.value[codes]


def test_default_finds_the_terms_and_the_sets(data):
    res = penreg.fit(FORMULA, data, penalty=MAPPING)
    assert res.selected == ["region", "x", "z", "x:z"]
    assert res.fused["members"].tolist() == [("a", "b", "e", "f"), ("c", "d")]
    assert res.levels()["merged"].iloc[2] == ("c", "d")
    assert "fused levels for region; strong heredity for the rest" in str(res.summary())
    assert res.model.terms["penalty"].tolist() == ["fused levels", *["strong heredity"] * 4]
    assert len(res.refit().params) == 5


@pytest.mark.parametrize("mapping", [{}, {".": "auto"}, {"region": "strong_heredity"}])
def test_one_penalty_for_all_is_that_penalty(data, mapping):
    expected = penreg.fit(FORMULA, data, lam=0.05).params
    np.testing.assert_allclose(penreg.fit(FORMULA, data, penalty=mapping, lam=0.05).params, expected, atol=1e-8)


@pytest.mark.parametrize("graph", [RING, {"a": ["b", "f"], "b": ["a", "c"], "d": {"c": 1, "e": 1}, "f": "e"}])
def test_graph_matches_cvxpy(data, graph):
    res = penreg.fit("y ~ region", data, penalty={"region": FusedLevels(graph=graph)}, lam=0.05)
    codes = pd.factorize(data["region"], sort=True)[0]
    expected = fused_by_cvxpy(data["y"].to_numpy(), codes, [(j, (j + 1) % 6) for j in range(6)], 0.05)
    np.testing.assert_allclose(res.fittedvalues, expected, atol=1e-5)


def test_a_region_without_rows_still_joins_its_neighbours(data):
    detour = [*RING[1:], ("a", "empty"), ("empty", "b")]
    direct, around = (penreg.fit("y ~ region", data, penalty=FusedLevels(graph), lam=0.05) for graph in [RING, detour])
    np.testing.assert_allclose(direct.params, around.params)


def test_an_island_is_not_merged(data):
    res = penreg.fit("y ~ region", data, penalty={"region": FusedLevels([*RING[:4], ("f", "f")])}, lam=100)
    assert res.fused["members"].tolist() == [tuple("abcde"), ("f",)]


def test_grid_matches_cvxpy(data):
    res = penreg.fit("corner ~ a:b", data, penalty={"a:b": "fused_levels"}, lam=0.03)
    codes = (3 * data["a"].cat.codes + data["b"].cat.codes).to_numpy()
    expected = fused_by_cvxpy(data["corner"].to_numpy(), codes, grid_edges(4, 3), 0.03)
    np.testing.assert_allclose(res.fittedvalues, expected, atol=1e-5)


@pytest.mark.parametrize("formula", ["corner ~ a:b", "corner ~ a*b"])
def test_grid_finds_a_corner(data, formula):
    res = penreg.fit(formula, data, penalty={"b:a": "fused_levels"})
    assert res.fused["members"].iloc[-1] == ((2, 1), (2, 2), (3, 1), (3, 2))


def test_an_empty_cell_follows_its_neighbours(data):
    rows = data[(data["a"] != 3) | (data["b"] != 2)]
    res = penreg.fit("corner ~ a:b", rows, penalty={"a:b": "fused_levels"})
    assert res.predict(pd.DataFrame({"a": [3], "b": [2]})).iloc[0] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("penalty", ["group_lasso", "lasso", "fused_levels", "sparse_group_lasso", "fused_lasso"])
def test_a_noise_factor_enters_as_often_as_a_noise_number(penalty):
    rng = np.random.default_rng(1)
    n = 2000
    data = pd.DataFrame({"g": rng.choice(list("abcdefghijkl"), n, p=np.arange(1, 13) / 78), "x": rng.normal(size=n)})
    data["y"] = rng.normal(size=n)
    problem = penreg.Model("y ~ g + x", data, penalty={"g": penalty, "x": "mcp"})._regression.problem
    regularizer = problem.solver.regularizer
    design = pd.get_dummies(data["g"], drop_first=True).to_numpy(float)
    gradients = rng.normal(size=(300, n)) @ (design - design.mean(axis=0)) / np.sqrt(n)
    on_latents = regularizer.basis.contract(np.column_stack([np.zeros(300), gradients, np.zeros(300)]))
    levels = np.array([regularizer.entry_levels(regularizer.origin(), row).max() for row in on_latents])
    # A number exceeds 1.645 a tenth of the time.
    assert 0.04 < np.mean(levels > 1.645) < 0.18


@pytest.mark.parametrize("select", ["bic", "aic", "gcv", penreg.selection.CV(3)])
def test_rules(data, select):
    res = penreg.fit(FORMULA, data, penalty=MAPPING, lam=LAMS, select=select, relax=True)
    assert {"region", "x:z"} <= set(res.selected)


def test_grid_sets_parameters_and_penalties(data):
    model = penreg.Model("y ~ region + x + z", data, penalty=MAPPING | {"x": ElasticNet()})
    res = model.fit(LAMS, grid={"x__l1_ratio": [0.3, 1], "region": ["group_lasso", "fused_levels"]})
    assert len(res.selection.grid) == 4
    assert res.penalty.title.startswith("fused levels for region")
    with pytest.raises(ArgumentError, match="neither a parameter"):
        model.fit(grid={"gamma": [2, 3]})


def test_groups_are_keys(data):
    options = {"groups": {"both": ["x", "z"]}}
    model = penreg.Model("y ~ x + z + noise", data, penalty={"both": "group_mcp"}, **options)
    assert model.terms["penalty"].tolist() == ["group MCP (gamma = 3)"] * 2 + ["lasso"]
    with pytest.raises(ArgumentError, match="different penalties"):
        penreg.Model("y ~ x + z + noise", data, penalty={"x": "mcp"}, **options)


def test_saving_and_pickling(data, tmp_path):
    res = penreg.fit(FORMULA, data, penalty={"region": FusedLevels(graph=RING), "noise": "mcp"}, lam=0.1)
    res.save(tmp_path / "model.json")
    for copy in [penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(res))]:
        assert copy.penalty == res.penalty
        assert str(copy.summary()) == str(res.summary())
        pd.testing.assert_frame_equal(copy.fused, res.fused)


def test_scikit_learn(data):
    from sklearn.base import clone

    from penreg.sklearn import PenalizedRegressor

    mapping = MAPPING | {"noise": "elastic_net"}
    estimator = clone(PenalizedRegressor(mapping, formula="~ region + x*z + noise", lam=0.05))
    assert estimator.get_params()["penalty"] == mapping
    estimator = clone(estimator.set_params(penalty__noise__l1_ratio=0.9)).fit(data.drop(columns="y"), data["y"])
    expected = penreg.fit(FORMULA, data, penalty=MAPPING | {"noise": ElasticNet(0.9)}, lam=0.05)
    np.testing.assert_allclose(estimator.coef_, expected.params.iloc[1:], atol=1e-8)


def test_dask(data):
    dd = pytest.importorskip("dask.dataframe")
    options = {"penalty": MAPPING | {"a:b": "fused_levels"}, "bounds": {"x": (None, 0.5)}, "lam": 0.05}
    expected = penreg.fit(FORMULA + " + a:b", data, **options)
    res = penreg.fit(FORMULA + " + a:b", dd.from_pandas(data, npartitions=2), **options)
    np.testing.assert_allclose(res.params, expected.params, atol=1e-7)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"regoin": "lasso"}, "no term 'regoin'"),
        ({"region": "fused"}, "For 'region'"),
        ({"x:z": "lasso", "z:x": "mcp"}, "twice"),
        ({"x": "fused_levels"}, "must be a factor"),
        ({"region": {"a": ["b"]}}, "FusedLevels"),
        ({"region": FusedLevels(RING[:3])}, "lacks its level 'e' and 1 more"),
        ({("x", "z"): "lasso"}, "must name one term"),
    ],
)
def test_refusals(data, mapping, message):
    with pytest.raises(ArgumentError, match=message):
        penreg.Model(FORMULA, data, penalty=mapping)


def test_two_way_clustering_is_refused_by_name(data):
    for cluster in [["a", "b"], data[["a", "b"]]]:
        with pytest.raises(ArgumentError, match="two-way clustering"):
            penreg.fit("y ~ x", data, cluster=cluster)


def test_beside_a_smooth_and_a_random_effect(data):
    rng = np.random.default_rng(2)
    groups = rng.integers(20, size=len(data))
    rows = data.assign(g=groups, y=data["y"] + 2 * np.sin(2 * data["noise"]) + rng.normal(size=20)[groups])
    formula = "y ~ region + x*z + s(noise) + (1 | g)"
    res = penreg.fit(formula, rows, penalty=MAPPING, bounds={"region": (None, 1.5)})
    assert res.smooths["shape"].tolist() == ["curved"]
    assert res.params[["region[T.c]", "region[T.d]"]].tolist() == [1.5, 1.5]
    with pytest.raises(ArgumentError, match="random effect"):
        penreg.Model(formula, rows, penalty={"(1 | g)": "lasso"})


def test_sets_that_noise_has_split_are_merged_again():
    rng = np.random.default_rng(0)
    n = 2000
    region, group = rng.integers(12, size=n), rng.integers(20, size=n)
    x = rng.normal(size=n)
    y = region // 4 + 0.1 * x + rng.normal(size=20)[group] + rng.normal(size=n)
    rows = pd.DataFrame({"y": y, "x": x, "region": pd.Categorical(region), "g": group})
    res = penreg.fit("y ~ region + x + (1 | g)", rows, penalty=MAPPING)
    assert len(res.penalized.fused) > 3
    assert res.fused["members"].tolist() == [(0, 1, 2, 3), (4, 5, 6, 7), (8, 9, 10, 11)]
    np.testing.assert_allclose(res.fused["value"], [0, 1, 2], atol=0.15)
    assert len(res.refit().fe_params) == 4


def three_sets(seed, family):
    """Twelve levels in three sets, beside a weak term that needs a small lam."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"level": rng.integers(12, size=2000), "weak": rng.normal(size=2000)})
    eta = np.array([0, 0.6, -0.6])[table["level"] // 4] + 0.12 * table["weak"]
    y = eta + rng.normal(size=2000) if family == "gaussian" else rng.poisson(np.exp(eta))
    return table.assign(y=y, cluster=rng.integers(100, size=2000))


@pytest.mark.parametrize(("family", "cluster"), [("gaussian", None), ("poisson", None), ("gaussian", "cluster")])
def test_the_default_merges_levels_that_noise_split_off(family, cluster):
    options = {"family": family, "cluster": cluster, "penalty": {"level": "fused_levels"}}
    fits = [penreg.fit("y ~ C(level) + weak", three_sets(seed, family), **options) for seed in range(5, 11)]
    assert any(len(fit.penalized.fused) > 3 for fit in fits)
    for fit in fits:
        assert sorted(fit.fused["members"]) == [(0, 1, 2, 3), (4, 5, 6, 7), (8, 9, 10, 11)]
        assert len(fit.refit().params) == 2 + len(fit.selected)


def test_a_level_without_events_is_not_merged_back():
    table = three_sets(0, "poisson")
    table.loc[table["level"] == 11, "y"] = 0
    fit = penreg.fit("y ~ C(level) + weak", table, family="poisson", penalty={"level": "fused_levels"})
    assert (11,) in list(fit.fused["members"])


@pytest.mark.parametrize("sign", [1, -1])
def test_bounds_on_cells_are_on_differences_from_the_first(data, sign):
    table = data.assign(corner=sign * data["corner"])
    fit = penreg.fit("corner ~ a:b", table, penalty={"a:b": "fused_levels"}, bounds={"a:b": (0, None)}, lam=1e-8)
    cells = pd.get_dummies(3 * table["a"].cat.codes + table["b"].cat.codes).to_numpy(float)
    design = np.column_stack([np.ones(len(table)), cells[:, 1:]])
    expected = lsq_linear(design, table["corner"], bounds=([-np.inf] + [0] * 11, np.inf), method="bvls").x
    assert fit.params.iloc[1] == 0
    np.testing.assert_allclose(fit.predict(), design @ expected, atol=1e-5)
