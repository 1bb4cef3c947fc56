"""``missing="indicator"`` against designs that are filled by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg
from penreg.errors import ArgumentError, DataWarning


@pytest.fixture
def gappy():
    random = np.random.default_rng(0)
    n = 240
    data = pd.DataFrame(
        {
            "x": random.lognormal(size=n),
            "z": random.normal(size=n),
            "a": random.choice(list("pqr"), n),
            "b": random.choice(list("uv"), n),
            "k": random.integers(1, 4, n).astype(float),
            "flag": pd.array(random.random(n) < 0.5, dtype="boolean"),
            "size": pd.Categorical(random.choice(list("SML"), n), list("SML"), ordered=True),
        }
    )
    data["y"] = np.log(data.x) + data.z + (data.a == "q") + (data.b == "u") + random.normal(size=n)
    for name in ["x", "a", "k", "flag", "size"]:
        data[name] = data[name].mask(random.random(n) < 0.2)
    return data


def fit(formula, data, **options):
    return penreg.fit(formula, data, missing="indicator", **options)


def by_hand(data):
    labels = {name: data[name].astype(object).fillna("~").astype(str) for name in ["a", "k", "flag", "size"]}
    return data.assign(x=data.x.fillna(data.x.median()), gap=data.x.isna() * 1.0, **labels)


def test_coefficients_are_those_of_the_filled_design(gappy):
    res = fit("y ~ a + x + z", gappy, lam=0)
    assert list(res.params.index) == ["Intercept", "a[T.q]", "a[T.r]", "a[T.(missing)]", "x", "x[missing]", "z"]
    assert list(res.model.terms.index) == ["a", "x", "z"]
    assert_allclose(res.params, smf.ols("y ~ a + x + gap + z", by_hand(gappy)).fit().params, atol=1e-6)


@pytest.mark.parametrize(
    ("right", "filled"),
    [
        ("log(x) + flag", "np.log(x) + gap + flag"),
        ("poly(x, 2) + C(k)", "x + I(x**2) + gap + k"),
        ("x * a", "(x + gap) * a"),
        ("I(x * z) + size", "I(x * z) + gap + size"),
        ("ordered(size) + C(a, Sum)", "size + a"),
        ("bs(x, knots=[1]) + I(x > 1)", "bs(x, knots=[1]) + gap + I((x > 1) & (gap == 0))"),
    ],
)
def test_terms_span_the_filled_design_and_survive_saving(gappy, right, filled, tmp_path):
    before = gappy.copy()
    res = fit(f"y ~ {right}", gappy, lam=0)
    expected = smf.ols(f"y ~ {filled}", by_hand(gappy)).fit().fittedvalues
    res.save(tmp_path / "model.json")
    assert_allclose(res.fittedvalues, expected, atol=1e-5)
    for model in (res, pickle.loads(pickle.dumps(res)), penreg.load(tmp_path / "model.json")):
        assert_allclose(model.predict(gappy), expected, atol=1e-5)
    pd.testing.assert_frame_equal(gappy, before)


def test_gaps_that_only_new_data_has(gappy):
    res = fit("y ~ ns(z, 3) + b + x + a", gappy, lam=0)
    new = gappy.head(5)
    assert_allclose(res.predict(new.assign(z=np.nan)), res.predict(new.assign(z=gappy.z.median())))
    shares = gappy.b.value_counts(normalize=True)
    mean = sum(share * res.predict(new.assign(b=level)) for level, share in shares.items())
    assert_allclose(res.predict(new.assign(b=np.nan)), mean)
    assert res.predict(dict.fromkeys(new.columns)).notna().tolist() == [True]


def test_only_the_response_and_weights_cost_rows(gappy):
    data = gappy.assign(y=gappy.y.mask(gappy.index < 10), w=np.where(gappy.index == 20, np.nan, 1.0))
    assert fit("y ~ .", data, weights="w").nobs == len(data) - 11


@pytest.mark.parametrize("term", ["empty", "C(empty)", "log(empty)"])
def test_a_wholly_missing_column_explains_nothing(gappy, term, tmp_path):
    with pytest.warns(DataWarning, match="missing in every row"):
        res = fit(f"y ~ z + {term}", gappy.assign(empty=np.nan))
    res.save(tmp_path / "model.json")
    assert res.selected == ["z"]
    assert penreg.load(tmp_path / "model.json").predict(gappy.assign(empty=1.0)).notna().all()


def test_undefined_values_count_as_missing(gappy):
    with pytest.warns(DataWarning, match="count as missing"):
        res = fit("y ~ log(z)", gappy, lam=0)
    assert_allclose(res.fittedvalues[gappy.z < 0], gappy.y[gappy.z < 0].mean())


def test_frequency_weights_repeat_rows(gappy):
    counts = np.random.default_rng(1).integers(0, 4, len(gappy))
    weighted = fit("y ~ x + a", gappy, weights=counts, weight_type="frequency", lam=0.05)
    repeated = fit("y ~ x + a", gappy.loc[gappy.index.repeat(counts)], lam=0.05)
    assert_allclose(weighted.params, repeated.params, atol=1e-6)


def test_missing_strata_are_a_stratum(gappy):
    data = gappy.assign(time=np.exp(-gappy.y), event=1)
    res = fit("Surv(time, event) ~ z + strata(a)", data, family="cox", lam=0)
    expected = penreg.fit("Surv(time, event) ~ z + strata(a)", by_hand(data), family="cox", lam=0)
    assert_allclose(res.params, expected.params)


def test_arrays_and_estimators(gappy):
    from penreg.sklearn import PenalizedRegressor

    X = gappy[["x", "z"]].to_numpy()
    expected = fit("y ~ x + z", gappy, lam=0.05, penalty_factor={"x": 2}).fittedvalues
    res = penreg.Model.from_arrays(gappy.y, X, missing="indicator", penalty_factor=[2, 1]).fit(0.05)
    assert_allclose(res.predict(X), expected)
    estimator = PenalizedRegressor(lam=0.05, missing="indicator", penalty_factor=[2, 1])
    assert_allclose(estimator.fit(X, gappy.y).predict(X), expected)


@pytest.mark.parametrize(("term", "name"), [("a", "a"), ("flag", "flag"), ("C(k)", "k"), ("ordered(size)", "size")])
def test_effects_list_the_missing_level(gappy, term, name):
    res = fit(f"y ~ {term}", gappy, lam=0)
    assert_allclose(res.effect(name).loc["(missing)", "prediction"], gappy.y[gappy[name].isna()].mean())


def test_the_margin_of_a_number_is_that_of_its_observed_values(gappy):
    inference = fit("y ~ x + z", gappy).inference()
    assert_allclose(inference.margins().loc["x", "estimate"], inference.params["x"], rtol=1e-5)
    contrast = inference.contrast({"x": np.nan}, {"x": gappy.x.median()})
    assert contrast.index[0].startswith("x: (missing) vs")
    assert_allclose(contrast["estimate"], inference.params["x[missing]"])


def test_bounds_leave_the_indicator_free(gappy):
    data = gappy.assign(y=gappy.y - 5 * gappy.x.isna())
    free = fit("y ~ x", data, lam=0)
    assert free.params["x[missing]"] < 0 < free.params["x"]
    assert_allclose(fit("y ~ x", data, lam=0, penalty="lasso", bounds={"x": (0, None)}).params, free.params, atol=1e-5)
    assert fit("y ~ x", data, lam=0, penalty="lasso", bounds={"x": ({"x[missing]": 0}, None)}).params["x[missing]"] == 0


def test_gaps_of_an_ordered_factor_can_merge_with_any_level(gappy):
    noise = np.random.default_rng(2).normal(size=len(gappy)) / 10
    data = gappy.assign(y=3 * gappy["size"].cat.codes.clip(0) + noise)
    res = fit("y ~ size", data, penalty=penreg.penalties.FusedLevels(), lam=0.3, relax=True)
    assert abs(res.params["size[T.(missing)]"]) < 0.1


def test_dates_work_as_days(gappy):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * gappy.x).round(), unit="D")
    data = gappy.assign(day=(dates - pd.Timestamp("1970-01-01")).dt.days)
    assert_allclose(fit("y ~ day", data, lam=0).fittedvalues[dates.isna()], gappy.y[dates.isna()].mean())


def test_refusals(gappy):
    with pytest.raises(ArgumentError, match="sparse matrix"):
        penreg.Model.from_arrays(gappy.y, scipy.sparse.csc_array(gappy[["z"]].to_numpy()), missing="indicator")
    dask_frame = pytest.importorskip("dask.dataframe").from_pandas(gappy[["y", "x"]], npartitions=2)
    with pytest.raises(ArgumentError, match="Dask"):
        fit("y ~ x", dask_frame)
