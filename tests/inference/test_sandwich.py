"""Sandwich errors, Firth's estimates, and tests of terms that ignore coding."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import minimize

import penreg
from tests.cases import FAMILIES, table

DATA = table(300)


def test_errors_are_hc2_where_that_exceeds_the_models_and_near_it_elsewhere():
    data = table(5000)
    data["y"] += 2 * data["a"] * np.random.default_rng(1).normal(size=5000)
    found = penreg.fit("y ~ a + c + g", data).inference()
    expected = smf.ols("y ~ a + c + g", data).fit(cov_type="HC2").bse[found.bse.index]
    assert found.bse["a"] == pytest.approx(expected["a"], rel=1e-9)
    np.testing.assert_allclose(found.bse, expected, rtol=2e-3)


@pytest.mark.parametrize("family", ["binomial", "poisson", "counts", "multinomial", "cox"])
def test_errors_of_many_rows_are_the_plain_sandwichs(family):
    data, (left, kind) = table(4000 if family == "cox" else 20_000), FAMILIES[family]
    data["time"] += np.random.default_rng(0).random(len(data))
    fit = penreg.fit(f"{left} ~ a + b", data, family=kind, lam=0)
    if family == "cox":
        model = fit.refit()
        scores = np.nan_to_num(model.model.score_residuals(model.params))
        expected = np.sqrt(np.diag(model.cov_params() @ scores.T @ scores @ model.cov_params()))
    else:
        expected = np.asarray(fit.refit(cov_type="HC0").bse)[1:]
    np.testing.assert_allclose(fit.inference().bse, expected, rtol=5e-3)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    counts = pd.DataFrame({"g": list("aabb"), "y": [0, 1, 0, 1], "n": [9, 0, 4, 6]})
    fit = penreg.fit("y ~ g", counts, family="binomial", weights="n", weight_type="frequency", lam=0.1)
    assert fit.inference().params.iloc[0] == pytest.approx(np.log(6.5 / 4.5 / (0.5 / 9.5)), rel=1e-6)
    events = pd.DataFrame({"g": list("aaaaabbbbb"), "y": [0, 0, 0, 0, 0, 1, 3, 0, 2, 1]})
    fit = penreg.fit("y ~ g", events, family="poisson", lam=0.1)
    assert fit.inference().params.iloc[0] == pytest.approx(np.log(7.5 / 0.5), rel=1e-6)


@pytest.mark.parametrize("family", ["probit", "multinomial", "cox"])
def test_firths_estimates_maximize_the_penalized_likelihood(family):
    data, (left, kind) = DATA[:30].assign(time=DATA["amount"]), FAMILIES[family]
    fit = penreg.fit(f"{left} ~ a + b + c", data, family=kind, lam=0)
    refit = fit.refit()
    model = refit.model

    def objective(params):
        hessian = model.hessian(params, observed=False) if family == "probit" else model.hessian(params)
        return -model.loglike(params) - np.linalg.slogdet(-hessian)[1] / 2

    start = np.asarray(refit.params).ravel(order="F")
    expected = minimize(objective, start, method="BFGS", jac="3-point", options={"gtol": 1e-8}).x
    expected = expected.reshape(np.shape(refit.params), order="F")[-3:]
    np.testing.assert_allclose(fit.inference().params, expected, atol=1e-5)


@pytest.mark.parametrize("rows", [300, 60, 20])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial", "cox"])
def test_no_terms_test_depends_on_coding_or_origins(family, rows):
    left, kind = FAMILIES[family]
    data = DATA[:rows]
    plain = penreg.fit(f"{left} ~ a*g + a*b + c*g + d", data, family=kind, lam=9).inference()
    moved = data.assign(a=data["a"] + 1970, g=data["g"].replace({"west": "a west"}))
    other = penreg.fit(f"{left} ~ a*g + a*b + c*g + d", moved, family=kind, lam=9).inference()
    np.testing.assert_allclose(other.terms["p_value"], plain.terms["p_value"], rtol=2e-3)


def test_terms_beside_interactions_get_type_two_tests():
    found = penreg.fit("y ~ a*g + c", DATA).inference(cov_type="nonrobust").terms["p_value"]
    expected = sm.stats.anova_lm(smf.ols("y ~ a*g + c", DATA).fit(), typ=2)["PR(>F)"]
    np.testing.assert_allclose(found, expected[found.index], rtol=1e-6)


def test_nearly_collinear_columns_keep_their_digits():
    rng = np.random.default_rng(0)
    start, lasted = 1.7e9 + 3e7 * rng.random(200), rng.exponential(10, 200)
    data = pd.DataFrame({"start": start, "end": start + lasted, "y": lasted / 10 + rng.normal(size=200)})
    found = penreg.fit("y ~ start + end", data, lam=0).inference(cov_type="nonrobust")
    expected = smf.ols("y ~ I((start - 1.7e9) / 1e7) + I(end - start)", data).fit()
    assert found.params["end"] == pytest.approx(expected.params.iloc[2], rel=1e-6)
    assert found.bse["end"] == pytest.approx(expected.bse.iloc[2], rel=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
def test_each_interval_covers_beside_a_rare_reference_level(family):
    rng, n = np.random.default_rng(0), 120
    data = pd.DataFrame({"g": np.repeat(list("abcd"), [4, 30, 40, 46]), "x": rng.normal(size=n)})
    slopes, covered = np.array([1.0, 1.3, 1.8, 0.6]), []
    eta = data["g"].map({"a": 0, "b": 1.0, "c": 1.3, "d": 1.8}).to_numpy() + 0.6 * data["x"].to_numpy() - 1.8
    for _ in range(100):
        failure = rng.exponential(np.exp(-eta))
        y = {
            "gaussian": eta + rng.normal(size=n) * np.exp(0.5 * data["x"]),
            "binomial": rng.logistic(size=n) < eta,
            "poisson": rng.poisson(np.exp(eta)),
            "cox": failure < 0.6,
        }[family]
        left = "Surv(time, y)" if family == "cox" else "y"
        fit = penreg.fit(f"{left} ~ g + x", data.assign(y=y, time=failure.clip(max=0.6)), family=family, lam=9)
        lower, upper = fit.inference().conf_int().to_numpy().T
        covered.append((lower <= slopes) & (slopes <= upper))
        assert (upper - lower).max() < 15
    assert np.mean(covered, axis=0).min() >= 0.9


def test_rare_indicators_hold_their_level_under_a_skewed_response():
    rejected = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        model = penreg.Model.from_arrays(rng.lognormal(0, 1.5, 1000), 1.0 * (rng.random((1000, 10)) < 0.05))
        rejected.append(model.fit(1e3).inference().pvalues < 0.05)
    assert np.mean(rejected) < 0.07


def test_perfectly_ordered_times_are_refused():
    fit = penreg.fit("Surv(time, event) ~ a + b", DATA.assign(time=np.exp(-DATA["a"]), event=1), family="cox", lam=0.1)
    with pytest.raises(penreg.DataError, match="order the outcomes"):
        fit.inference()
