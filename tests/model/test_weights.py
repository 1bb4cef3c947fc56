"""Sampling weights have no scale, frequency weights are repeated rows, and noise stays out under either."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import penreg
from penreg.selection import CV, AdaptiveSelection
from penreg.sklearn import PenalizedRegressor
from tests.cases import FAMILIES, table

DATA = table(160)
REPEATED = DATA.loc[DATA.index.repeat(DATA["w"])]
RIGHT = "a*b + c + d + g"
STATISTICS = ["nobs", "df_model", "df_resid", "llf", "aic", "bic", "ebic", "gcv", "deviance", "scale", "lam"]


def model_of(family, data, **options):
    left, kind = FAMILIES[family]
    return penreg.Model(f"{left} ~ {RIGHT}", data, family=kind, **options)


def assert_same_inference(first, second):
    for method in ("debiased", "split"):
        ours, theirs = (fit.inference(method, n_splits=3) for fit in (first, second))
        pd.testing.assert_frame_equal(ours.tidy(), theirs.tidy(), rtol=1e-4, atol=1e-6)
        pd.testing.assert_frame_equal(ours.terms, theirs.terms, rtol=1e-4, atol=1e-6)
    if first.family.likelihood is not None:
        np.testing.assert_allclose(*(fit.inference(cov_type="nonrobust").bse for fit in (first, second)), rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_frequency_weights_equal_repeated_rows(family):
    counted = model_of(family, DATA, weights="w", weight_type="frequency")
    repeated = model_of(family, REPEATED)
    for select in ("auto", "aicc" if counted.family.likelihood else "gcv", "cp", CV(3)):
        ours = counted.fit(select=select)
        theirs = repeated.fit(select=select)
        np.testing.assert_allclose(ours.params, theirs.params, atol=1e-6)
        np.testing.assert_allclose(ours.selection.score, theirs.selection.score, rtol=1e-6)
        for name in STATISTICS:
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-6, nan_ok=True), name
    kind = "martingale" if family.startswith("cox") else "pearson"
    np.testing.assert_allclose(ours.residuals(kind).loc[REPEATED.index], theirs.residuals(kind), atol=1e-6)
    assert_same_inference(ours, theirs)
    pd.testing.assert_frame_equal(ours.stability(n_pairs=2).path, theirs.stability(n_pairs=2).path)


def test_frequency_weights_in_the_other_entry_points():
    counted = model_of("gaussian", DATA, weights="w", weight_type="frequency")
    repeated = model_of("gaussian", REPEATED)
    ours, theirs = (model.fit(select=AdaptiveSelection(n_draws=4)) for model in (counted, repeated))
    np.testing.assert_allclose(ours.selection.scores, theirs.selection.scores, rtol=1e-4)
    np.testing.assert_allclose(ours.refit().pvalues, theirs.refit().pvalues, rtol=1e-6)
    columns = ["a", "b", "c", "d"]
    for select in ("bic", "cv"):
        ours = PenalizedRegressor(select=select).fit(DATA[columns], DATA["y"], sample_weight=DATA["w"])
        theirs = PenalizedRegressor(select=select).fit(REPEATED[columns], REPEATED["y"])
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_scale_of_sampling_weights_changes_nothing(family):
    small, large = (model_of(family, DATA, weights=scale * DATA["w"], weight_type="sampling") for scale in (1e-3, 5000))
    for select in ("bic" if small.family.likelihood else "gcv", "cp", CV(3), "auto"):
        first = small.fit(select=select)
        second = large.fit(select=select)
        np.testing.assert_allclose(first.params, second.params, atol=1e-6)
    assert_same_inference(first, second)


def test_the_weights_of_a_proportion_are_its_trials():
    data = DATA.assign(trials=DATA["wins"] + DATA["losses"], share=lambda d: d["wins"] / d["trials"])
    shares = penreg.Model(f"share ~ {RIGHT}", data, family="binomial", weights="trials")
    for select in ("auto", "bic"):
        ours = shares.fit(select=select)
        theirs = model_of("counts", data).fit(select=select)
        np.testing.assert_allclose(ours.params, theirs.params, atol=1e-7)
    np.testing.assert_allclose(*(fit.inference(cov_type="nonrobust").bse for fit in (ours, theirs)), rtol=1e-6)


def test_whole_weights_of_no_type_are_questioned_once_and_only_where_it_matters():
    model = model_of("poisson", DATA, weights="w")
    fit = model.fit(0.1)  # any warning here is an error
    model_of("poisson", DATA, weights=DATA["w"] / 2).fit()
    model_of("poisson", DATA, weights=DATA["w"] > 1).fit()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit().inference()
        fit.inference()
        model.fit(select=CV(3))
    assert ['weight_type="frequency"' in str(warning.message) for warning in caught] == [True]


def test_bad_weight_types_are_refused():
    with pytest.raises(penreg.ArgumentError, match="Did you mean 'frequency'"):
        model_of("gaussian", DATA, weights="w", weight_type="freq")
    with pytest.raises(penreg.DataError, match="whole number"):
        model_of("gaussian", DATA, weights="amount", weight_type="frequency")
    huge = model_of("gaussian", DATA, weights=DATA["w"] * 10**6, weight_type="frequency")
    assert huge.fit().nobs == DATA["w"].sum() * 10**6
    with pytest.raises(penreg.SizeError, match="resampling allows"):
        huge.fit(select="cv")


def dispersed(kind, seed, n=500):
    """Return a model with one real column and ten of noise, whose response varies as its family does not expect."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 11))
    mean = np.exp(0.5 * x[:, 0])
    options = {}
    if kind == "counts":
        y = rng.poisson(10 * mean * rng.gamma(1.0, size=n))
        family = "poisson"
    elif kind == "quasi-Poisson":
        y = rng.poisson(10 * mean * rng.gamma(1.0, size=n))
        family = sm.families.Tweedie(var_power=1)
    elif kind == "costs":
        y = mean * rng.lognormal(0, 1.2, n)
        family = "gamma"
    elif kind == "trials":
        wins = rng.binomial(200, rng.beta(3 * mean, 3))
        y = np.column_stack([wins, 200 - wins])
        family = "binomial"
    elif kind == "fractions":
        y = rng.beta(100 * mean**0.1, 100)
        family = "binomial"
    else:
        options = {"weights": 1000 * rng.lognormal(0, 0.8, n)}
        y, family = {
            "survey": (1.0 * (rng.logistic(size=n) < x[:, 0]), "binomial"),
            "survey means": (x[:, 0] + rng.normal(size=n), "gaussian"),
            "survey times": (np.column_stack([rng.exponential(1 / mean), np.ones(n)]), "cox"),
        }[kind]
    return penreg.Model.from_arrays(y, x, family=family, **options)


@pytest.mark.parametrize(
    "kind", ["counts", "quasi-Poisson", "costs", "trials", "fractions", "survey", "survey means", "survey times"]
)
def test_noise_stays_out_whatever_the_variance(kind):
    fits = [dispersed(kind, seed).fit() for seed in range(20)]
    assert all("x1" in fit.selected for fit in fits)
    assert np.mean([len(fit.selected) - 1 for fit in fits]) <= 0.5
    assert 0.015 <= np.mean([fit.inference().pvalues.iloc[1:] < 0.05 for fit in fits]) <= 0.09


def test_the_summary_gives_pearsons_dispersion_where_it_can_depart_from_one():
    fit = dispersed("counts", 0).fit(0)
    glm = sm.GLM(fit.model.endog, fit.model.exog, sm.families.Poisson()).fit()
    assert fit.dispersion == pytest.approx(glm.pearson_chi2 / glm.df_resid) and fit.scale == 1
    assert dict(fit.summary()._facts)["Dispersion"] == fit.dispersion
    assert "Dispersion" not in dict(model_of("binomial", DATA).fit().summary()._facts)


def test_cutting_follow_up_into_episodes_changes_no_selection():
    cuts = DATA.loc[DATA.index.repeat(np.ceil(DATA["time"] / 3))]
    cuts = cuts.assign(start=3 * cuts.groupby(level=0).cumcount())
    cuts["stop"] = np.minimum(cuts["start"] + 3, cuts["time"])
    cuts["event"] *= cuts["stop"] == cuts["time"]
    whole = model_of("cox", DATA)
    episodes = penreg.Model(f"Surv(start, stop, event) ~ {RIGHT}", cuts, family="cox")
    for select in ("auto", "bic", "aicc", "gic", "gcv"):
        ours = episodes.fit(select=select)
        theirs = whole.fit(select=select)
        np.testing.assert_allclose(ours.params, theirs.params, atol=1e-6)
        np.testing.assert_allclose(ours.terms["effect"], theirs.terms["effect"], atol=1e-6)
    assert ours.bic == pytest.approx(-2 * ours.llf + np.log(DATA["event"].sum()) * ours.df_model)


def test_transforms_and_medians_count_frequency_weights():
    formula = "y ~ ns(a, 3) + scale(b) + I(c > median(c))"
    data = DATA.assign(w=1 + 5 * (DATA["b"] > 1))
    ours = penreg.fit(formula, data, weights="w", weight_type="frequency", lam=0.01)
    theirs = penreg.fit(formula, data.loc[data.index.repeat(data["w"])], lam=0.01)
    np.testing.assert_allclose(ours.params, theirs.params, atol=1e-8)
    pd.testing.assert_frame_equal(ours.effect("a"), theirs.effect("a"))


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_the_scale_of_sampling_weights_changes_no_p_value_of_the_refit(family):
    fits = [model_of(family, DATA, weights=scale * DATA["amount"]).fit(0.01) for scale in (1, 1000)]
    np.testing.assert_allclose(*(fit.refit().pvalues for fit in fits), rtol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "tweedie", "binomial"])
def test_a_few_events_select_no_noise(family):
    kept = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        y = np.append(np.ones(4), np.zeros(96))
        y = np.column_stack([y, 30 - y]) if family == "binomial" else y
        fit = penreg.Model.from_arrays(y, rng.normal(size=(100, 10)), family=family).fit()
        kept.append(len(fit.selected))
        assert fit.params.iloc[1:].abs().max() < 5
    assert np.mean(kept) <= 0.5


def test_a_saturated_table_gets_the_models_errors():
    arms = pd.DataFrame({"arm": ["a", "b"], "wins": [100, 101], "losses": [900, 899]})
    fit = penreg.fit("cbind(wins, losses) ~ arm", arms, family="binomial")
    assert fit.selected == []
    assert fit.inference().bse.iloc[0] == pytest.approx(np.sqrt(1 / 100 + 1 / 101 + 1 / 900 + 1 / 899))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("level", [1, 3, 5, 7])
def test_a_constant_response_selects_nothing(family, level):
    assert penreg.fit("y ~ a", DATA.assign(y=level), family=family).selected == []


def test_errors_do_not_depend_on_the_order_of_rows_with_equal_trials():
    data = DATA.assign(wins=2 * DATA["wins"], losses=20 - 2 * DATA["wins"])
    found = [model_of("counts", data.sample(frac=1, random_state=seed)).fit(1).inference().tidy() for seed in range(4)]
    for other in found[1:]:
        pd.testing.assert_frame_equal(other, found[0], rtol=1e-5)


@pytest.mark.parametrize("rate", [0.01, 3e-5])
def test_a_rate_weighted_by_its_exposure_equals_counts_with_an_offset(rate):
    rng = np.random.default_rng(0)
    data = DATA.assign(exposure=rng.uniform(100, 1000, len(DATA)))
    data["events"] = rng.poisson(data["exposure"] * rate * np.exp(0.3 * data["a"]))
    rates = penreg.Model("I(events / exposure) ~ a + b", data, family="poisson", weights="exposure")
    counts = penreg.Model("events ~ a + b + offset(log(exposure))", data, family="poisson")
    for select in ("auto", "bic"):
        assert rates.fit(select=select).selected == counts.fit(select=select).selected
    ours = rates.fit(0.0001)
    theirs = counts.fit(0)
    np.testing.assert_allclose(*(fit.inference(cov_type="nonrobust").bse for fit in (ours, theirs)), rtol=1e-5)
    np.testing.assert_allclose(*(fit.inference().bse for fit in (ours, theirs)), rtol=0.1)
    np.testing.assert_allclose(rates.fit(0).refit().bse, theirs.refit().bse, rtol=1e-5)


def test_counts_that_vary_less_than_chance_keep_their_real_terms():
    noise = np.random.default_rng(0).normal(size=len(DATA))
    data = DATA.assign(y=np.round(20 * np.exp(0.02 * DATA["a"]) + 0.5 * noise))
    assert penreg.fit("y ~ a + b + c", data, family="poisson").selected == ["a"]


@pytest.mark.parametrize("right", ["a + b", "a + (1 | g)"])
def test_the_weights_of_a_proportion_are_trials_in_the_likelihood(right):
    data = DATA.assign(size=DATA["wins"] + DATA["losses"]).query("size > 0")
    counts = penreg.fit(f"cbind(wins, losses) ~ {right}", data, family="binomial", lam=0)
    shares = penreg.fit(f"I(wins / size) ~ {right}", data, family="binomial", weights="size", lam=0)
    assert (shares.llf, shares.aic) == pytest.approx((counts.llf, counts.aic))
