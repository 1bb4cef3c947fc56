"""Fits with smooths: against mgcv, on awkward columns, and with the rest of the package."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.sklearn import PenalizedRegressor

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "smooths.json").read_text())
#: How far a fit may be from mgcv's, in its standard errors, where the basis differs by design.
LOOSER = {"saturating ~ s(skewed)": 0.5, "surface ~ s(x) + s(z) + ti(x, z)": 1.0, "surface ~ te(x, z)": 1.0}


@pytest.fixture(scope="module")
def df():
    rng = np.random.default_rng(0)
    n = 400
    table = pd.DataFrame({"x": rng.uniform(size=n), "z": rng.normal(size=n), "noise": rng.lognormal(size=n)})
    table["g"] = rng.choice(["a", "b"], n)
    return table.assign(y=np.sin(6 * table.x) + 0.5 * table.z + rng.normal(scale=0.3, size=n))


@pytest.fixture(scope="module")
def res(df):
    return penreg.fit("y ~ s(.)", df)


@pytest.mark.parametrize("formula", REFERENCE["fits"])
def test_lam_zero_is_mgcvs_reml_fit(formula):
    data = pd.DataFrame(REFERENCE["data"])
    expected = REFERENCE["fits"][formula]
    fit = penreg.fit(formula, data, family=expected["family"], lam=0)
    predicted = fit.predict(data[: len(expected["se"])], which="linear")
    assert np.abs((predicted - expected["linear"]) / expected["se"]).max() < LOOSER.get(formula, 0.1)
    assert len(fit.smooths) == len(expected["edf"])
    if formula not in LOOSER:
        np.testing.assert_allclose(fit.smooths["edf"], expected["edf"], atol=0.05)


def test_shapes(res):
    assert res.smooths["shape"].to_dict() == {"s(x)": "curved", "s(z)": "linear", "s(noise)": "out"}
    assert res.smooths["edf"].tolist()[1:] == [1, 0]


def test_a_model_without_smooths_has_an_empty_table(df):
    assert penreg.fit("y ~ x", df).smooths.shape == (0, 2)


@pytest.mark.parametrize("outliers", [[5, 8], [-50, 30, 100], [1e3, 1e6]])
def test_outliers_do_not_ruin_the_curve(outliers):
    rng = np.random.default_rng(1)
    x = np.append(rng.uniform(size=500), outliers)
    y = np.sin(2 * np.pi * x.clip(0, 1)) + rng.normal(scale=0.3, size=len(x))
    grid = np.linspace(0, 1, 50)
    errors = penreg.fit("y ~ s(x)", {"x": x, "y": y}).predict({"x": grid}) - np.sin(2 * np.pi * grid)
    assert np.sqrt(np.mean(errors**2)) < 0.08


def test_heavy_skew_does_not_ruin_the_curve():
    rng = np.random.default_rng(2)
    x, new = rng.lognormal(sigma=2, size=(2, 500))
    fit = penreg.fit("y ~ s(x)", {"x": x, "y": np.sin(np.log(x)) + rng.normal(scale=0.4, size=500)})
    assert np.sqrt(np.mean((fit.predict({"x": new}) - np.sin(np.log(new))) ** 2)) < 0.2


def test_reports_show_shapes_and_no_basis(res):
    text = str(res.summary())
    assert "1 curved, 1 linear, 1 out" in text
    assert "s(x)[1]" not in text
    assert [label.get_text() for label in res.plot().get_yticklabels()] == ["x", "s(x) (SD)", "z"]
    assert res.terms.loc["s(x)", "selected"]
    assert (res.tidy().term == "s(x)").sum() == 8


def test_only_a_straight_smooth_has_a_ratio(df):
    counts = np.random.default_rng(3).poisson(np.exp(df.y))
    fit = penreg.fit("y ~ s(x) + s(z)", df.assign(y=counts), family="poisson")
    assert fit.tidy().dropna()["name"].tolist() == ["z"]


def test_comparisons_show_edf(df, res):
    statistics, coefficients = penreg.compare([res, penreg.fit("y ~ x + z", df)]).tables
    assert statistics.frame.loc["edf of s(z)"].tolist() == [1, None]
    assert coefficients.frame.index.tolist() == ["Intercept", "x", "z"]


def test_bands_cover_the_curve(df, res):
    inference = res.inference()
    band = inference.effect("s(x)", at={"z": 0})
    truth = np.sin(6 * band.index)
    assert ((band.lower < truth) & (truth < band.upper)).mean() > 0.8
    assert (band.upper - band.lower).median() < 0.3
    assert len(inference.plot_effect("s(x)").collections) == 1


def test_the_effect_is_the_whole_curve(res):
    effect = res.effect("s(x)")["prediction"]
    assert np.std(effect - np.sin(6 * effect.index)) < 0.07
    np.testing.assert_allclose(res.plot_effect("s(x)").lines[0].get_ydata(), effect)


def test_penalty_factors_force_a_smooth_in_or_keep_it_straight(df):
    fit = penreg.fit("y ~ s(.)", df, penalty_factor={"s(x)": np.inf, "s(noise)": 0})
    assert fit.smooths.loc["s(x)", "shape"] == "linear"
    assert fit.smooths.loc["s(noise)", "shape"] != "out"


def test_gaps_have_one_indicator(df):
    gappy = df.assign(x=df.x.mask(df.index % 7 == 0))
    fit = penreg.fit("y ~ s(x) + z", gappy, missing="indicator")
    assert [name for name in fit.params.index if "missing" in name] == ["x[missing]"]
    assert fit.smooths["shape"].tolist() == ["curved"]
    assert fit.predict(gappy).notna().all()


def test_copies_of_a_table_give_its_fit(df, res):
    np.testing.assert_allclose(penreg.fit("y ~ s(.)", [df, df]).predict(df), res.predict(df), atol=1e-4)


@pytest.mark.parametrize("right", ["s(.)", "s(x, bs='cc') + s(z, by=g)", "te(x, z) + s(as.numeric(g == 'a'))"])
def test_saving(df, right, tmp_path):
    fit = penreg.fit(f"y ~ {right}", df)
    fit.save(tmp_path / "model.json")
    new = df.assign(x=2 * df.x)
    for copy in (penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_series_equal(copy.predict(new), fit.predict(new))
        pd.testing.assert_frame_equal(copy.smooths, fit.smooths)


def test_dask_gives_the_fit_in_memory(df, res):
    fit = penreg.fit("y ~ s(.)", dd.from_pandas(df, npartitions=3))
    pd.testing.assert_frame_equal(fit.smooths, res.smooths, atol=1e-3)
    np.testing.assert_allclose(fit.predict(df), res.predict(df), atol=1e-4)


def test_scikit_learn(df, res):
    estimator = PenalizedRegressor(formula="s(.)", select="auto").fit(df.drop(columns="y"), df.y)
    pd.testing.assert_frame_equal(estimator.results_.smooths, res.smooths)


@pytest.mark.parametrize("smooth", ["s(two)", "te(two, z)", "s(constant)"])
def test_a_smooth_without_curves_has_a_summary(df, smooth):
    fit = penreg.fit(f"y ~ s(x) + {smooth}", df.assign(two=1 * (df.g == "a"), constant=1.0))
    assert smooth in str(fit.summary())


def test_a_line_among_curves_is_seldom_called_curved():
    shapes = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.uniform(size=(300, 3)), columns=["a", "b", "line"])
        table["y"] = np.sin(6 * table.a) + np.sin(6 * table.b) + 2 * table.line + rng.normal(scale=0.5, size=300)
        shapes.append(penreg.fit("y ~ s(.)", table).smooths.loc["s(line)", "shape"])
    assert shapes.count("linear") >= 36


def test_bounds_leave_the_basis_of_a_curve_alone(df):
    free = penreg.fit("y ~ s(x) + z", df, lam=0)
    bounded = penreg.fit("y ~ s(x) + z", df.assign(x=-df.x), bounds=(0, None), lam=0)
    np.testing.assert_allclose(bounded.predict(), free.predict(), atol=0.01)
    with pytest.raises(penreg.PenregError, match="basis"):
        penreg.fit("y ~ s(x)", df, bounds={"s(x)": (0, None)})


@pytest.mark.parametrize("penalty", ["auto", "lasso", "group_lasso"])
def test_each_level_of_by_has_its_own_shape(penalty):
    n_right = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"x": rng.uniform(size=900), "g": rng.choice(["a", "b", "c"], 900)})
        mean = np.select([table.g == "b", table.g == "c"], [np.sin(6 * table.x), 2 * table.x])
        fit = penreg.fit("y ~ s(x, by=g)", table.assign(y=mean + rng.normal(scale=0.5, size=900)), penalty=penalty)
        shapes = list(fit.smooths["shape"])
        n_right += shapes == ["out", "curved", "linear"]
        assert (shapes[0] == "out") == (np.ptp(fit.predict(table[table.g == "a"])) == 0)
        assert np.sqrt(np.mean((fit.predict() - mean) ** 2)) < 0.1
    assert n_right >= 7
