"""Scores of a test set, and the validation of a whole procedure."""

import pickle
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import metrics
from sklearn.model_selection import KFold
from statsmodels.duration.survfunc import SurvfuncRight

import penreg
from penreg.families import Outcome
from penreg.families.kaplan_meier import observed_risk
from penreg.selection import CV
from penreg.selection.resamples import folds_of


def table(n=120, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(n, 3)), columns=["x", "z", "noise"])
    data["g"] = random.choice(list("abc"), n)
    eta = data["x"] - 0.7 * data["z"]
    failure = random.exponential(np.exp(-eta))
    censoring = random.exponential(3, n)
    return data.assign(
        y=eta + random.normal(size=n),
        b=(eta + random.logistic(size=n) > 0).astype(int),
        k=pd.cut(eta + random.logistic(size=n), [-99, -1, 1, 99], labels=["lo", "mid", "hi"]),
        count=random.poisson(np.exp(eta / 2)),
        time=np.minimum(failure, censoring),
        event=(failure < censoring).astype(int),
        w=random.integers(1, 4, n),
        site=np.arange(n) // 4,
    )


DATA = table()
TEST = table(200, seed=1)


def first_fold(res, n_folds=4):
    procedure = res._procedure
    return procedure.fit(procedure.units.without(folds_of(n_folds, 1, 0)[0]))


def test_scores_of_numbers_agree_with_scikit_learn_and_statsmodels():
    res = penreg.fit("y ~ x + z", DATA, weights="w", weight_type="sampling", lam=0.2)
    predicted = res.predict(TEST)
    score = res.score(TEST)
    weighted = {"sample_weight": TEST["w"]}
    assert score["mse"] == pytest.approx(metrics.mean_squared_error(TEST["y"], predicted, **weighted))
    assert score["mae"] == pytest.approx(metrics.mean_absolute_error(TEST["y"], predicted, **weighted))
    assert score["rsquared"] == pytest.approx(metrics.r2_score(TEST["y"], predicted, **weighted))
    line = sm.WLS(TEST["y"], sm.add_constant(predicted), TEST["w"]).fit()
    assert score["calibration_slope"] == pytest.approx(line.params.iloc[1])


def test_a_loaded_model_scores_two_classes(tmp_path):
    res = penreg.fit("b ~ x + z", DATA, family="binomial", lam=0.05)
    res.save(tmp_path / "model.json")
    loaded = penreg.load(tmp_path / "model.json")
    score = loaded.score(TEST)
    predicted = res.predict(TEST)
    assert score["auc"] == pytest.approx(metrics.roc_auc_score(TEST["b"], predicted))
    assert score["brier"] == pytest.approx(metrics.brier_score_loss(TEST["b"], predicted))
    assert score["deviance"] == pytest.approx(2 * metrics.log_loss(TEST["b"], predicted))
    line = sm.Logit(TEST["b"], sm.add_constant(res.predict(TEST, "linear"))).fit(disp=False)
    assert score["calibration_slope"] == pytest.approx(line.params.iloc[1])
    assert np.isnan(loaded.score(TEST[TEST["b"] == 1])[["auc", "rsquared", "calibration_slope"]]).all()
    with pytest.raises(penreg.NoRowsError):
        loaded.validate()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("k ~ x + z", "multinomial"),
        ("count ~ x + z + offset(log(w))", "poisson"),
        ("Surv(time, event) ~ x + z + strata(g)", "cox"),
        ("cbind(y, count) ~ x + z", "gaussian"),
        ("cbind(count, w) ~ x + z", "binomial"),
    ],
)
def test_an_unpenalized_fit_is_calibrated_on_its_own_rows_and_worse_on_others(formula, family):
    res = penreg.fit(formula, DATA, family=family, lam=0)
    validation = res.validate(folds=5, repeats=1)
    found = validation.table()
    pd.testing.assert_series_equal(found["apparent"], res.score(DATA), check_names=False)
    assert found.loc["calibration_slope", "apparent"] == pytest.approx(1, abs=1e-5)
    assert found.loc["rsquared", "apparent"] == pytest.approx(res.rsquared)
    assert found.loc["deviance", "validated"] > found.loc["deviance", "apparent"]
    assert (found["se"] > 0).all()


def test_survival_is_checked_against_kaplan_and_meier():
    entry = DATA["time"].to_numpy() * np.linspace(0, 0.5, len(DATA))
    outcome = Outcome(DATA[["event"]].to_numpy(float).T, np.ones(len(DATA)), start=entry, stop=DATA["time"].to_numpy())
    curve = SurvfuncRight(DATA["time"], DATA["event"], entry=entry)
    assert observed_risk(outcome, 1.0) == pytest.approx(1 - curve.surv_prob[curve.surv_times <= 1][-1])

    res = penreg.fit("Surv(time, event) ~ x + z", DATA, family="cox", lam=0.01)
    survival = res.predict_survival(TEST, times=1.0)[1.0]
    censoring = SurvfuncRight(TEST["time"], 1 - TEST["event"])
    uncensored = np.append(1, censoring.surv_prob)[np.searchsorted(censoring.surv_times, np.minimum(TEST["time"], 1))]
    errors = np.where(TEST["time"] > 1, (1 - survival) ** 2, TEST["event"] * survival**2)
    assert res.score(TEST, time=1.0)["brier"] == pytest.approx(np.mean(errors / uncensored))


def test_leaving_out_each_row_gives_press_and_its_standard_error():
    data = DATA.head(40)
    found = penreg.fit("y ~ x + z", data, lam=0).validate(folds=40, repeats=1).table()
    squares = sm.OLS.from_formula("y ~ x + z", data).fit().get_influence().resid_press ** 2
    assert found.loc["mse", "validated"] == pytest.approx(squares.mean())
    assert found.loc["mse", "se"] == pytest.approx(squares.std(ddof=1) / np.sqrt(40))


def test_the_optimism_of_least_squares_is_about_twice_its_df():
    res = penreg.fit("y ~ x + z + noise + g", DATA, lam=0)
    mse = res.validate("bootstrap", repeats=100).table().loc["mse"]
    # The mean of 100 optimisms has an error of about an eighth of that.
    assert mse["validated"] - mse["apparent"] == pytest.approx(2 * 6 * res.scale / len(DATA), rel=0.4)


def test_the_ties_that_the_bootstrap_makes_are_no_optimism():
    res = penreg.fit("Surv(time, event) ~ noise", DATA, family="cox", lam=10)
    deviance = res.validate("bootstrap", repeats=3).table().loc["deviance"]
    assert deviance["validated"] == pytest.approx(deviance["apparent"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "weight_type": "sampling", "offset": "z"},
        {"penalty": "elastic_net", "grid": {"l1_ratio": [0.5, 1]}, "select": "bic", "relax": True},
        {"select": CV(3), "cluster": "site"},
        {"missing": "indicator", "lam": 0.01},
    ],
)
def test_a_resample_is_fitted_as_its_rows_alone_would_be(options):
    data = DATA.assign(y=DATA["y"].mask(DATA.index < 5))
    if "missing" in options:
        data["x"] = data["x"].mask(data.index % 7 == 0)
    formula = "y ~ ns(x, 3) + scale(noise) + g"
    fitted = first_fold(penreg.fit(formula, data, **options))
    complete = data.dropna(subset="y")
    alone = penreg.fit(formula, complete.iloc[fitted.resample.train], **options)
    assert fitted.fit.lam == pytest.approx(alone.lam)
    expected = alone.predict(complete, offset=0.0) - alone.params["Intercept"]
    np.testing.assert_allclose(fitted.effects[0], expected, atol=1e-7)


def test_the_penalized_fit_and_a_path_are_validated_as_what_they_are():
    res = penreg.fit("y ~ x + z + noise", DATA)
    assert first_fold(res).fit.relaxed
    assert not first_fold(res.penalized).fit.relaxed
    assert first_fold(res.path.at(0.3)).fit.lam == 0.3
    assert first_fold(res.model.path([0.5, 0.2]).select("aic")).fit.lam == 0.2


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ ns(x, 2) + z"])
def test_frequency_weights_are_repeated_rows(formula):
    counted = penreg.fit(formula, DATA, weights="w", weight_type="frequency", lam=0.1)
    repeated = penreg.fit(formula, DATA.loc[DATA.index.repeat(DATA["w"])], lam=0.1)
    for method in ("cv", "bootstrap"):
        tables = [res.validate(method, folds=3, repeats=2).table() for res in (counted, repeated)]
        pd.testing.assert_frame_equal(*tables, rtol=1e-5)


@pytest.mark.parametrize("folds", [4, KFold(4, shuffle=True, random_state=0)])
def test_copies_of_a_bootstrap_row_share_their_inner_fold(folds):
    procedure = penreg.fit("y ~ x + z", DATA, select=CV(folds))._procedure
    fitted = procedure.fit(procedure.units.bootstrap(0))
    originals = [set(fitted.resample.train[rows]) for rows, _ in fitted.fit.selection._held_out.folds]
    assert sum(map(len, originals)) == len(set(fitted.resample.train)) < len(DATA)


@pytest.mark.parametrize("options", [{"cluster": "site"}, {"select": CV(3, groups="site")}])
def test_groups_stay_whole(options):
    procedure = penreg.fit("y ~ x + z", DATA, **options)._procedure
    sites = DATA["site"].to_numpy()
    for resample in (procedure.units.bootstrap(0), procedure.units.without(folds_of(5, 1, 0)[0])):
        assert not set(sites[resample.train]) & set(sites[resample.held_out])
        assert len(resample.held_out) > 0
        assert procedure.fit(resample).fit.selected == ["x", "z"]


@pytest.mark.parametrize("method", ["cv", "bootstrap"])
def test_a_rare_level_or_class_neither_fails_nor_warns(method):
    data = DATA.assign(
        g=DATA["g"].mask(DATA.index == 0, "_first"), k=DATA["k"].astype(str).mask(DATA.index == 1, "rare")
    )
    res = penreg.fit("k ~ x + g", data, family="multinomial", lam=0.05)
    with warnings.catch_warnings(action="error"):
        found = res.validate(method, folds=4, repeats=2).table()
    assert np.isfinite(found).all(axis=None)


def test_noise_is_found_out():
    random = np.random.default_rng(0)
    res = penreg.Model.from_arrays(np.arange(100) % 2, random.normal(size=(100, 90)), family="binomial").fit(lam=0.03)
    auc = res.validate(repeats=1).table().loc["auc"]
    assert auc["apparent"] > 0.9
    assert abs(auc["validated"] - 0.5) < 2.5 * auc["se"] < 0.2


def test_a_seed_gives_one_result_for_any_workers_and_after_pickling():
    res = penreg.fit("y ~ x + z + noise", DATA)
    found = res.validate(folds=3, repeats=1)
    again = pickle.loads(pickle.dumps(res)).validate(folds=3, repeats=1, n_jobs=2)
    pd.testing.assert_frame_equal(found.table(), again.table(), check_exact=True)
    assert not found.table().equals(res.validate(folds=3, repeats=1, seed=1).table())
    assert found.frequencies.to_dict() == {"x": 1, "z": 1, "noise": 0}


def test_reports_and_plots():
    data = DATA.rename(columns={"x": "a<b_1"})
    validation = penreg.fit("Surv(time, event) ~ `a<b_1` + z", data, family="cox").validate(folds=3, repeats=1, time=1)
    summary = validation.summary()
    assert "concordance" in summary.as_text()
    assert "a&lt;b_1" in summary.as_html()
    assert r"calibration\_slope" in summary.as_latex()
    ax = validation.plot(time=0.5, bins=3)
    predicted, observed = ax.lines[0].get_data()
    np.testing.assert_allclose(observed, predicted, atol=0.15)
    assert "0.5" in ax.get_xlabel()
    with pytest.raises(penreg.ArgumentError, match="follow-up"):
        validation.plot(time=1000)


@pytest.mark.parametrize("options", [{"method": "jackknife"}, {"folds": 1}, {"repeats": 0}, {"time": 1}, {"seed": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(penreg.ArgumentError, match=next(iter(options))):
        penreg.fit("y ~ x", DATA, lam=0).validate(**options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ scale(x) + z", {"select": CV(3)}),
        ("y ~ x + z", {"weights": "w", "weight_type": "frequency"}),
        ("Surv(time, event) ~ x + z", {"family": "cox", "cluster": "site"}),
    ],
)
def test_identical_imputations_are_validated_as_one_table(formula, options):
    one = penreg.fit(formula, DATA, **options)
    stacked = penreg.fit(formula, [DATA, DATA], **options)
    for method in ("cv", "bootstrap"):
        tables = [res.validate(method, folds=3, repeats=1).table() for res in (one, stacked)]
        pd.testing.assert_frame_equal(*tables, rtol=1e-4)
    if not one.family.survival:
        pd.testing.assert_frame_equal(*(res.predict_interval(TEST, folds=3) for res in (one, stacked)), rtol=1e-4)


@dataclass(frozen=True)
class CountsWithShape(penreg.families.NegativeBinomial):
    """A family whose extra parameter shows which rows it was estimated from."""

    def reestimated_from(self, fitted):
        outcome, _ = fitted.in_memory()
        return self.with_extra_params({"theta": float(outcome.mean[0])})


def test_a_resample_estimates_its_own_extra_parameters():
    res = penreg.fit("count ~ x", DATA, family=CountsWithShape(), lam=0.01)
    fitted = first_fold(res)
    assert fitted.fit.family.theta == pytest.approx(DATA["count"].iloc[fitted.resample.train].mean())
    assert fitted.fit.family.theta != pytest.approx(res.family.theta)
