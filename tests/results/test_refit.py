"""refit() against statsmodels' own formulas, and against penreg's unpenalized fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import penreg
from penreg import penalties
from tests.cases import FAMILIES, table

DATA = table()
OUT = {"c": np.inf, "d": np.inf}


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in ("cox competing", "quantile", "huber")])
def test_equals_the_unpenalized_fit_of_the_selected_terms(family):
    left, kind = FAMILIES[family]
    extra = "" if family == "multinomial" else " + offset(shift)"
    extra += " + strata(wins > 2)" * family.startswith("cox")
    options = {"family": kind, "weights": "w", "weight_type": "frequency"}
    fit = penreg.fit(f"{left} ~ a + b + c + d + g{extra}", DATA, lam=1e-3, penalty_factor=OUT, **options)
    expected = penreg.fit(f"{left} ~ a + b + g{extra}", DATA, lam=0, **options)
    found = fit.refit()
    params = expected.params
    if family == "several":
        assert list(found) == ["y", "y2"]
        np.testing.assert_allclose(pd.DataFrame({y: found[y].params for y in found}), params, atol=1e-8)
        return
    if family == "ordinal":
        thresholds = found.model.transform_threshold_params(found.params.to_numpy())[1:-1]
        np.testing.assert_allclose(
            [*found.params[params.index], *thresholds], [*params, *expected.thresholds], atol=1e-4
        )
        return
    if family == "multinomial":
        params = params.sub(params["bus"], axis=0)[["car", "foot"]]
    assert found.model.exog_names == list(params.index)
    np.testing.assert_allclose(found.params, params, atol=1e-4)


def test_is_statsmodels_with_names_index_and_options():
    data = DATA.set_axis(DATA.index[::-1] * 2)
    data = data.assign(a=data["a"].mask(data.index == 4), w=data["w"].mask(data.index == 8, 0))
    fit = penreg.fit("y ~ a*b + c + d + g", data, weights="w", weight_type="precision", penalty_factor=OUT)
    assert fit.selected == ["a", "b", "g", "a:b"]
    found = fit.refit(cov_type="HC3")
    used = data.drop([4, 8])
    expected = smf.wls("y ~ a*b + g", used, weights=used["w"]).fit(cov_type="HC3")
    assert isinstance(found.model, sm.WLS) and found.model.endog_names == "y"
    pd.testing.assert_series_equal(found.bse.sort_index(), expected.bse.sort_index())
    pd.testing.assert_series_equal(found.fittedvalues, expected.fittedvalues)
    assert type(penreg.fit("y ~ a", DATA).refit().model) is sm.OLS


def test_whole_terms_or_only_their_nonzero_columns():
    fit = penreg.fit("y ~ g", DATA, penalty="lasso", lam=0.15)
    assert list(fit.refit().params.index) == ["Intercept", "g[T.south]", "g[T.west]"]
    assert list(fit.refit(whole_terms=False).params.index) == ["Intercept", "g[T.west]"]


def test_fused_columns_share_a_coefficient():
    random = np.random.default_rng(1)
    x = pd.DataFrame(random.normal(size=(300, 6)) * [1, 3, 1, 1, 9, 1], columns=list("uvwxyz"))
    y = x @ [2, 2, 2, -1, -1, -1] + 0.1 * random.normal(size=300)
    found = penreg.Model.from_arrays(y, x, penalty=penalties.FusedLasso(0)).fit().refit()
    assert list(found.params.index) == ["Intercept", "u + v + w", "x + y + z"]
    expected = sm.OLS(y, np.column_stack([np.ones(300), x.u + x.v + x.w, x.x + x.y + x.z])).fit()
    np.testing.assert_allclose(found.params, expected.params)


def test_a_general_structure_is_refitted_on_its_subspace():
    random = np.random.default_rng(2)
    x = random.normal(size=(100, 5))
    y = x @ np.arange(5.0) + random.normal(size=100)
    penalty = penalties.GeneralizedLasso(np.diff(np.eye(5), 2, axis=0))
    found = penreg.Model.from_arrays(y, x, penalty=penalty).fit(100).refit()
    expected = sm.OLS(y, np.column_stack([np.ones(100), x.sum(axis=1), x @ np.arange(5)])).fit()
    np.testing.assert_allclose(found.fittedvalues, expected.fittedvalues, atol=1e-8)
    assert found.df_model == 2


def test_redundant_columns_are_dropped_and_the_empty_model_fits():
    fit = penreg.fit("y ~ a + twice", DATA.assign(twice=2 * DATA["a"] + 1), penalty="ridge")
    assert list(fit.refit().params.index) == ["Intercept", "a"]
    assert penreg.fit("y ~ a", DATA, lam=9).refit().params["Intercept"] == pytest.approx(DATA["y"].mean())


def test_what_statsmodels_cannot_fit_is_refused():
    with pytest.raises(penreg.ArgumentError, match="MNLogit takes no weights"):
        penreg.fit("kind ~ a", DATA, family="multinomial", weights="amount").refit()
    with pytest.raises(penreg.ArgumentError, match="PHReg takes no weights"):
        penreg.fit("Surv(time, event) ~ a", DATA, family="cox", weights="amount", lam=0).refit()
    with pytest.raises(penreg.DataError, match="nothing to refit"):
        penreg.fit("Surv(time, event) ~ a", DATA, family="cox", lam=9).refit()
    with pytest.raises(penreg.DataError, match="too many"):
        penreg.fit("y ~ a + b + c + d", DATA[:4], penalty="ridge", lam=1).refit()


@pytest.mark.parametrize(
    ("left", "family"),
    [("Surv(time, event)", "cox"), ("kind", "multinomial"), ("amount", "gamma"), ("wins", "poisson")],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_strong_effect_does_not_make_it_diverge(left, family, seed):
    data = table(seed=seed)
    data["rare"] = 1.0 * (data["time"].rank(method="first") % 3 == 0) * (data["time"] <= data["time"].quantile(0.15))
    data["skewed"] = np.exp(2 * data["a"])
    data.loc[data.index[data["rare"] > 0][:3], ["kind", "event"]] = [["bus", 1], ["car", 1], ["foot", 1]]
    fit = penreg.fit(f"{left} ~ rare + skewed", data, family=family, lam=0)
    expected = fit.params
    if family == "multinomial":
        expected = expected.sub(expected["bus"], axis=0)[["car", "foot"]]
    found = fit.refit()
    np.testing.assert_allclose(found.params, expected, rtol=1e-6)
    assert np.isfinite(found.bse).all(axis=None)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_a_level_without_events_leaves_the_other_estimates_finite():
    data = DATA.assign(spared=1.0 * (DATA["event"] == 0) * (DATA["w"] == 1))
    found = penreg.fit("Surv(time, event) ~ a + spared", data, family="cox", lam=0.001).refit()
    others = penreg.fit("Surv(time, event) ~ a", data[data["spared"] == 0], family="cox", lam=0)
    assert found.params[0] == pytest.approx(others.params["a"], rel=1e-6)
    assert -100 < found.params[1] < -10
