"""What users read and predict from a model with random effects, and how its rows are resampled."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import penreg
from penreg.data.units import units_of_groups
from penreg.inference.halves import halves
from penreg.selection import CV
from penreg.selection.regression import splittable_rows
from penreg.sklearn import PenalizedRegressor

FORMULA = "y ~ x + noise + kind + (x || g) + (1 | site)"


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    n = 240
    g = np.arange(n) % 24
    site = random.integers(6, size=n)
    table = pd.DataFrame({"x": random.normal(size=n), "noise": random.normal(size=n)})
    table["kind"] = random.choice(["u", "v"], n)
    table["g"] = [f"g{code:02}" for code in g]
    table["site"] = site
    slopes = 1 + random.normal(0, 0.5, 24)[g]
    intercepts = random.normal(0, 1.5, 24)[g] + random.normal(size=6)[site]
    table["y"] = intercepts + slopes * table["x"] + (table["kind"] == "v") + random.normal(0, 0.7, n)
    return table


@pytest.fixture(scope="module")
def res(data):
    return penreg.fit(FORMULA, data, lam=0)


def population(res, rows):
    params = res.params
    numbers = rows[["x", "noise"]] @ params[["x", "noise"]]
    return params["Intercept"] + numbers + params["kind[T.v]"] * (rows["kind"] == "v")


def test_modes_are_the_best_linear_predictions_at_the_reported_variances(data, res):
    variances = res.variance_components
    assert variances.index.tolist() == ["g", "x | g", "site", "Residual"]
    by_g = pd.get_dummies(data["g"]).to_numpy(float)
    blocks = [by_g, by_g * data[["x"]].to_numpy(), pd.get_dummies(data["site"]).to_numpy(float), np.eye(len(data))]
    covariance = sum(variance * z @ z.T for variance, z in zip(variances, blocks, strict=True))
    scaled = np.linalg.solve(covariance, data["y"] - population(res, data))

    modes = res.random_effects
    reported = [modes["g"]["Intercept"], modes["g"]["x"], modes["site"]["Intercept"], res.resid]
    for variance, z, values in zip(variances, blocks, reported, strict=True):
        np.testing.assert_allclose(values, variance * z.T @ scaled, atol=1e-3)
    assert modes["g"].index.tolist() == sorted(set(data["g"]))
    assert modes["site"].index.tolist() == list(range(6))


def test_nested_modes_have_a_level_for_each_column(data):
    modes = penreg.fit("y ~ x + (1 | g/kind)", data, lam=0).random_effects
    assert list(modes) == ["g", "g:kind"]
    assert modes["g:kind"].index.equals(data.groupby(["g", "kind"]).size().index)


def test_reports_show_the_fixed_effects(data):
    res = penreg.fit(FORMULA, data)
    names = ["Intercept", "x", "noise", "kind[T.v]"]
    assert res.params.index.tolist() == res.tidy()["name"].tolist() == res.path.params.columns.tolist() == names
    assert res.selected == ["x", "kind"]
    assert res.terms.index.tolist() == ["x", "noise", "kind"]
    assert res.levels()["term"].tolist() == ["kind", "kind"]
    assert res.path.table()["terms"].max() <= 3
    assert [label.get_text() for label in res.plot().get_yticklabels()] == ["x", "kind[T.v]"]

    table = res.summary().tables[-1].frame
    assert table["groups"].tolist() == [24, 24, 6, None]
    np.testing.assert_allclose(table["SD"] ** 2, res.variance_components)
    statistics, coefficients = (table.frame for table in penreg.compare([res]).tables)
    assert coefficients.index.tolist() == ["Intercept", "x", "kind[T.v]"]
    assert statistics.loc["Variance of site"].item() == res.variance_components["site"]


def test_new_and_missing_groups_predict_at_the_population(data, res):
    new = data[:3].assign(g=["g01", "new", None], site=[99, 2, np.nan])
    modes = res.random_effects
    own = [modes["g"].loc["g01"] @ [1, new["x"][0]], modes["site"].loc[2].item(), 0]
    np.testing.assert_allclose(res.predict(new), population(res, new) + own)
    assert res.predict(new, unseen="nan").isna().tolist() == [True, True, False]

    without_groups = new.drop(columns=["g", "site"])
    np.testing.assert_allclose(res.predict(without_groups, random=False), population(res, new))
    np.testing.assert_allclose(res.predict(random=False), population(res, data))
    with pytest.raises(penreg.DataError, match="random=False"):
        res.predict(without_groups)


def test_effects_are_at_the_population_even_if_the_grouping_is_also_a_term(data):
    res = penreg.fit("y ~ site + (1 | site)", data, lam=0)
    effect = res.effect("site", at={"site": [0, 1]})["prediction"]
    np.testing.assert_allclose(effect, res.params["Intercept"] + res.params["site"] * np.arange(2))


def test_counts_may_have_a_group_for_each_row():
    random = np.random.default_rng(1)
    counts = pd.DataFrame({"row": range(600), "y": random.poisson(np.exp(2 + random.normal(0, 0.7, 600)))})
    variances = penreg.fit("y ~ (1 | row)", counts, family="poisson", lam=0).variance_components
    assert variances.to_dict() == {"row": pytest.approx(0.49, abs=0.1)}


def test_survival_curves_use_the_frailties(data):
    times = data.assign(time=np.exp(-data["y"]), event=data["noise"] < 1)
    res = penreg.fit("Surv(time, event) ~ x + (1 | g)", times, family="cox", lam=0)
    new = pd.DataFrame({"x": 0.3, "g": ["g03", "new"]})
    known, unknown = res.predict_survival(new, times=0.5)[0.5]
    frailty = res.random_effects["g"].loc["g03"].item()
    assert abs(frailty) > 0.1
    assert known == pytest.approx(unknown ** np.exp(frailty))
    np.testing.assert_allclose(res.predict_survival(new, times=0.5, random=False), unknown)


def is_whole(labels, rows):
    return labels.isin(labels.iloc[rows]).sum() == len(rows)


def test_folds_and_halves_keep_the_first_grouping_whole(data):
    dataset = penreg.Model(FORMULA, data)._regression.dataset
    parts = [split.test for split in CV()._plan.splits(splittable_rows(dataset))]
    assert all(is_whole(data["g"], rows) for rows in [*parts, *halves(dataset.sample, 0, 0)])


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [
        (None, [0, 0, 1, 1, 2, 2]),
        ([0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 1, 1]),
        ([0, 1, 2, 3, 4, 4], [0, 0, 1, 1, 2, 2]),
        ([0, 1, 0, 1, 0, 1], [0, 1, 0, 1, 0, 1]),
    ],
    ids=["alone", "larger clusters", "smaller clusters", "crossed"],
)
def test_clusters_and_groups_together(clusters, expected):
    clusters = None if clusters is None else np.array(clusters)
    assert units_of_groups(np.arange(6) // 2, clusters, n_imputations=1).tolist() == expected


def test_validation_is_for_new_groups_unless_told_otherwise(data):
    formula = "y ~ x + kind + (1 | g)"
    res = penreg.fit(formula, data, lam=0)
    at_population = np.mean((data["y"] - res.predict(random=False)) ** 2)
    for validation in [res.validate(folds=4, repeats=1), res.validate("bootstrap", repeats=10)]:
        mse = validation.table().loc["mse"]
        assert mse["apparent"] == pytest.approx(at_population)
        assert mse["validated"] == pytest.approx(at_population, rel=0.3)
        assert validation.frequencies.index.tolist() == ["x", "kind"]

    by_row = penreg.Model(formula, data, labels={"groups": np.arange(len(data))}).fit(lam=0)
    assert by_row.validate(folds=4, repeats=1).table().loc["mse", "validated"] < 0.7 * at_population
    new = data[:1].assign(g="new")
    wide, narrow = (fit.predict_interval(new, folds=4).eval("upper - lower").item() for fit in (res, by_row))
    assert narrow < 0.85 * wide


def test_saved_and_pickled_models_predict_and_report_alike(data, res, tmp_path):
    res.save(tmp_path / "model.json")
    new = data[:5].assign(g=["g01", "new", None, "g02", "g03"])
    for copy in [penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(res))]:
        pd.testing.assert_series_equal(copy.predict(new), res.predict(new))
        pd.testing.assert_frame_equal(copy.random_effects["g"], res.random_effects["g"])
        assert copy.summary().as_text() == res.summary().as_text()


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored["spec"]["groupings"].pop(),
        lambda stored: stored["spec"]["groupings"][0]["Grouping"][2]["of"].reverse(),
        lambda stored: stored["spec"]["bars"][0]["Bar"][3].update(of=[9]),
        lambda stored: stored["components"].pop(),
    ],
)
def test_damaged_files_are_refused(res, tmp_path, damage):
    path = tmp_path / "model.json"
    res.save(path)
    stored = json.loads(path.read_text())
    damage(stored)
    path.write_text(json.dumps(stored))
    with pytest.raises(penreg.FileFormatError):
        penreg.load(path)


def test_copies_of_one_imputed_table_give_its_results(data, res):
    pooled = penreg.fit(FORMULA, [data, data], lam=0)
    np.testing.assert_allclose(pooled.variance_components, res.variance_components, rtol=1e-3)
    np.testing.assert_allclose(pooled.predict(), res.predict(), atol=1e-3)


def test_scikit_learn(data, res):
    X = data.drop(columns="y")
    estimator = clone(PenalizedRegressor(formula="~ . + (x || g) + (1 | site)", lam=0)).fit(X, data["y"])
    np.testing.assert_allclose(estimator.coef_, res.params[1:])
    np.testing.assert_allclose(estimator.predict(X.assign(g="new")), res.predict(X.assign(g="new")))


def test_dask_predicts_but_does_not_fit(data, res):
    table = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    np.testing.assert_allclose(res.predict(table).compute(), res.predict())
    with pytest.raises(penreg.ArgumentError, match="random effect"):
        penreg.Model(FORMULA, table)
