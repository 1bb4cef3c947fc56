"""Clustered rows: how they are read, kept whole, charged for in selection, and allowed for in errors."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg
from penreg.inference.halves import halves
from penreg.sklearn import PenalizedRegressor

R = json.loads((Path(__file__).parents[1] / "reference" / "clusters.json").read_text())
COX = "Surv(start, stop, event) ~ x + z + strata(site)"
MODELS = {
    "gaussian": "y ~ x + z",
    "binomial": "b ~ x + z",
    "poisson": "k ~ x + z",
    "multinomial": "grade ~ x + z",
    "cox": COX,
}


@pytest.fixture
def data():
    table = pd.DataFrame(R["data"])
    return table.assign(grade=pd.cut(table["y"], [-np.inf, -0.5, 0.5, np.inf]).astype(str))


def unpenalized(formula, data, **options):
    return penreg.fit(formula, data, lam=0, cluster="id", **options)


def panel(seed, n_clusters=50, size=20, n_noise=10):
    """A weak effect of single rows, a strong one of clusters, and noise that is constant within clusters."""
    random = np.random.default_rng(seed)
    ids = np.repeat(np.arange(n_clusters), size)
    table = pd.DataFrame(random.normal(size=(n_clusters, n_noise + 1))[ids]).add_prefix("z")
    table["x"] = random.normal(size=len(ids))
    errors = random.normal(size=n_clusters)[ids] + random.normal(size=len(ids))
    return table.assign(id=ids, y=0.25 * table["x"] + table["z0"] + errors)


def cr2_by_definition(x, y, ids, tested):
    """Return CR2's covariance of the tested coefficients, and the df of its Wishart approximation, from n by n."""
    bread = np.linalg.inv(x.T @ x)
    annihilator = np.eye(len(y)) - x @ bread @ x.T
    maps = []
    for rows in pd.Series(ids).groupby(ids).indices.values():
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        root = vectors / np.sqrt(np.where(values > 1e-9, values, np.inf)) @ vectors.T
        maps.append(bread[tested] @ x[rows].T @ root @ annihilator[rows])
    maps = np.array(maps)
    white = np.linalg.inv(np.linalg.cholesky(bread[np.ix_(tested, tested)])) @ maps
    products = np.einsum("gsi,hti->ghst", white, white)
    variance = np.einsum("ghst,ghts->", products, products) + np.einsum("ghss,ghtt->", products, products)
    return (maps @ y).T @ (maps @ y), len(tested) * (len(tested) + 1) / variance


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + C(id)", "y ~ z + x"])
def test_errors_and_df_follow_the_definition(data, formula):
    ols = smf.ols(formula, data).fit()
    name = formula.split()[2]
    variance, df = cr2_by_definition(ols.model.exog, ols.model.endog, data["id"], [ols.model.exog_names.index(name)])
    inference = unpenalized(formula, data).inference()
    error = inference.bse[name]
    # Below the model's variance, the sandwich is raised a little toward it.
    assert -1e-9 < error / variance.item() ** 0.5 - 1 < (0.02 if "id" in formula else 1e-9)
    assert_allclose(inference.conf_int().loc[name, 1], ols.params[name] + scipy.stats.t.ppf(0.975, df) * error)


def test_a_term_is_tested_by_hotellings_approximation(data):
    ols = smf.ols("y ~ x + z + I(z**2)", data).fit()
    covariance, df = cr2_by_definition(ols.model.exog, ols.model.endog, data["id"], [2, 3])
    slopes = ols.params.to_numpy()[2:]
    statistic = slopes @ np.linalg.solve(covariance, slopes) * (df - 1) / (2 * df)
    found = unpenalized("y ~ x + poly(z, 2)", data).inference().terms["p_value"].iloc[1]
    assert_allclose(found, scipy.stats.f.sf(statistic, 2, df - 1), rtol=1e-6)


@pytest.mark.parametrize(("family", "tolerance"), [("gaussian", 1e-8), ("binomial", 0.02), ("poisson", 0.1)])
def test_errors_agree_with_r(data, family, tolerance):
    # For a GLM, R applies the adjustment to weighted residuals with a hat matrix that is not symmetric.
    assert_allclose(unpenalized(MODELS[family], data, family=family).inference().bse, R[family], rtol=tolerance)


def test_refits_agree_with_r(data):
    assert_allclose(unpenalized(COX, data, family="cox").refit().bse, R["cox"], rtol=1e-5)
    res = unpenalized("y ~ x + z", data)
    assert_allclose(res.refit().bse[1:], R["gaussian_cr1"])
    assert res.refit().df_resid_inference == 59
    assert res.refit(cov_type="nonrobust").bse["z"] < 0.7 * R["gaussian_cr1"][1]


@pytest.mark.parametrize("family", MODELS)
def test_with_many_clusters_inference_and_the_refit_agree(data, family):
    tall = pd.concat([data.assign(id=data["id"] + 100 * k, stop=data["stop"] + k * 1e-5) for k in range(20)])
    res = unpenalized(MODELS[family], tall.reset_index(drop=True), family=family)
    assert_allclose(res.inference().bse, np.asarray(res.refit().bse)[-2:], rtol=0.01)


@pytest.mark.parametrize("family", MODELS)
def test_frequency_weights_are_copies_in_the_same_cluster(data, family):
    data["w"] = np.random.default_rng(0).integers(0, 4, len(data))
    options = {"family": family, "cluster": "id"}
    weighted = penreg.fit(MODELS[family], data, weights="w", weight_type="frequency", **options)
    repeated = penreg.fit(MODELS[family], data.loc[data.index.repeat(data["w"])].reset_index(), **options)
    assert_allclose(weighted.params, repeated.params, rtol=1e-4, atol=1e-7)
    assert_allclose(weighted.inference().conf_int(), repeated.inference().conf_int(), rtol=1e-5)
    assert_allclose(weighted.refit().bse, repeated.refit().bse, rtol=0.01)


def test_cutting_follow_up_into_episodes_hardly_changes_the_errors(data):
    middle = (data["start"] + data["stop"]) / 2
    episodes = pd.concat([data.assign(stop=middle, event=0), data.assign(start=middle)], ignore_index=True)
    whole = unpenalized(COX, data, family="cox")
    cut = unpenalized(COX, episodes, family="cox")
    assert_allclose(cut.refit().bse, R["cox"], rtol=1e-5)
    assert_allclose(cut.inference().bse, whole.inference().bse, rtol=0.01)


def test_what_rests_on_one_cluster_has_no_error(data):
    inference = unpenalized("y ~ x + I(id == 3)", data).inference()
    assert inference.bse.isna().tolist() == [False, True]
    assert "rests on one cluster" in " ".join(str(inference.summary()).split())
    assert unpenalized("y ~ x + C(id)", data).inference().terms["p_value"].isna().tolist() == [False, True]


def test_one_huge_cluster_leaves_few_df(data):
    data["id"] = data["id"].clip(upper=5)
    inference = unpenalized("y ~ x", data).inference()
    half_width = inference.conf_int().loc["x", 1] - inference.params["x"]
    assert half_width > scipy.stats.t.ppf(0.975, 4) * inference.bse["x"]


def test_the_default_keeps_cluster_noise_out_and_finds_weak_effects_of_rows():
    tables = [panel(seed) for seed in range(10)]
    clustered = [set(penreg.fit("y ~ . + cluster(id)", table).selected) for table in tables]
    assert all({"x", "z0"} <= selected for selected in clustered)
    assert sum(map(len, clustered)) <= 23
    assert sum(len(penreg.fit("y ~ . - id", table).selected) for table in tables) > 50


def test_under_heredity_an_interaction_does_not_come_in_with_its_parent():
    for seed in range(3):
        table = panel(seed)
        assert penreg.fit("y ~ x * z0", table, cluster="id").selected == ["x", "z0"]
        table["y"] += 0.3 * table["x"] * table["z0"]
        assert "x:z0" in penreg.fit("y ~ x * z0", table, cluster="id").selected


def test_other_criteria_and_stability_allow_for_clusters():
    table = panel(0)
    model = penreg.Model("y ~ .", table, cluster="id")
    assert len(model.fit(select="bic").selected) < len(penreg.fit("y ~ . - id", table, select="bic").selected)
    assert set(model.fit().stability(q=3, n_pairs=10).selected) == {"x", "z0"}
    assert "CV" in penreg.fit("y ~ .", table, cluster="id", penalty="ridge").selection.description


def test_paths_choose_as_the_model_does():
    model = penreg.Model("y ~ .", panel(1), cluster="id")
    res = model.fit()
    assert_allclose(model.path().select().params, res.params)
    assert_allclose(res.path.select("cv").params, model.fit(select="cv").params)


@pytest.mark.parametrize("penalty", ["mcp", "adaptive", "group_lasso", penreg.penalties.ElasticNet(0.5)])
def test_the_default_works_for_other_penalties(penalty):
    assert set(penreg.fit("y ~ .", panel(1), cluster="id", penalty=penalty).selected) == {"x", "z0"}


def test_folds_and_halves_keep_clusters_whole(data):
    res = penreg.fit("y ~ x + z", data[data["id"] <= 7], cluster="id", select="cv")
    assert res.selection.description.startswith("7-fold")
    by_groups = penreg.fit("y ~ x + z", data, select=penreg.selection.CV(groups="id"))
    clustered = penreg.fit("y ~ x + z", data, cluster="id", select="cv")
    assert_allclose(clustered.params, by_groups.params)
    first, second = halves(clustered.model._regression.dataset.sample, seed=0, draw=0)
    assert not set(data["id"][first]) & set(data["id"][second])
    assert clustered.inference("split", n_splits=5).pvalues["x"] < 0.05


def test_every_way_to_give_clusters_agrees(data):
    table = data[["y", "x", "z", "id"]]
    expected = penreg.fit("y ~ .", table, cluster="id").inference().bse
    labels = "firm " + table["id"].astype(str)
    for res in (
        penreg.fit("y ~ . + cluster(id)", table),
        penreg.fit("y ~ x + z + cluster(factor(id))", table, cluster="id"),
        penreg.fit("y ~ x + z", table, cluster=labels),
        penreg.fit("y ~ .", table.assign(id=pd.to_datetime(table["id"], unit="D")), cluster="id"),
        penreg.fit("y ~ x + z", table, cluster=pd.to_datetime(table["id"], unit="D").dt.to_period("D")),
        penreg.Model.from_arrays(table["y"], table[["x", "z", "id"]], cluster="id").fit(),
        PenalizedRegressor().fit(table[["x", "z"]], table["y"], cluster=labels).results_,
    ):
        assert_allclose(pickle.loads(pickle.dumps(res)).inference().bse, expected)


def test_reports_and_files_say_that_rows_are_clustered(data, tmp_path):
    data["id"] = data["id"].where(data["id"] != 1)
    res = penreg.fit("y ~ x + z + cluster(id)", data)
    assert res.nobs == len(data) - 3
    res.save(tmp_path / "model.json")
    loaded = penreg.load(tmp_path / "model.json")
    assert "59, by id" in str(loaded.summary())
    assert_allclose(loaded.predict(data[["x", "z"]]), res.predict(data))
    assert "CR2" in str(res.inference().summary())
    assert "ignore the clusters" in str(res.inference(cov_type="nonrobust").summary())


@pytest.mark.parametrize(
    ("formula", "cluster", "message"),
    [
        ("y ~ x + cluster(id, site)", None, "one column"),
        ("y ~ x + cluster(id > 3)", None, "must name a column"),
        ("y ~ x:cluster(id)", None, "interaction"),
        ("y ~ I(cluster(id))", None, "term of its own"),
        ("y ~ x + cluster(id)", "site", "twice"),
        ("y ~ x", np.ones(420), "one cluster"),
        ("y ~ x", "firm", "firm"),
    ],
)
def test_bad_clusters_are_refused(data, formula, cluster, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.fit(formula, data, cluster=cluster)


def test_dask_tables_refuse_clusters(data):
    with pytest.raises(penreg.PenregError, match="rows in memory"):
        penreg.fit("y ~ x + cluster(id)", dd.from_pandas(data, npartitions=2))


def test_matrices_take_their_clusters_from_the_rows_that_formulaic_kept(data):
    data = data.assign(x=data["x"].mask(data.index % 7 == 0))
    complete = data.dropna(subset="x")
    expected = unpenalized("y ~ x + z", complete).inference().bse
    matrices = formulaic.model_matrix("y ~ x + z", data)
    by_name = penreg.Model.from_matrices(matrices, data=data, cluster="id")
    by_labels = penreg.Model.from_matrices(matrices, cluster=complete["id"].to_numpy())
    for model in (by_name, by_labels):
        assert_allclose(model.fit(lam=0).inference().bse, expected)


def test_the_default_lam_belongs_to_a_weighted_penalty_and_says_so():
    res = penreg.fit("y ~ .", panel(0), cluster="id")
    assert_allclose(res.path.at(res.lam).params, res.penalized.params, atol=1e-6)
    assert "weighted for clusters" in " ".join(str(res.summary()).split())
    assert "weighted for clusters" not in res.path.select("bic").selection.description
