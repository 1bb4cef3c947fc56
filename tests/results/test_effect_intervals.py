"""Contrasts, bands and average marginal effects, against marginaleffects, statsmodels and direct computation."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg
from penreg.errors import ArgumentError

R = json.loads((Path(__file__).parents[1] / "reference" / "effects.json").read_text())
DATA = pd.DataFrame(R["data"])
SIMPLE = "log(x) + z * g + flag"
MODELS = {
    "gaussian": (f"y ~ {SIMPLE}", {}),
    "binomial": (
        "yes ~ log(x) + ns(z, knots = c(-0.5, 0.5), Boundary.knots = c(-2, 2)) + flag * g",
        {"family": "binomial"},
    ),
    "poisson": (f"count ~ {SIMPLE} + offset(log(t))", {"family": "poisson"}),
    "gamma": (f"amount ~ {SIMPLE}", {"family": "gamma"}),
    "weighted": (f"yes ~ {SIMPLE}", {"family": "binomial", "weights": "w", "weight_type": "frequency"}),
    "multinomial": (f"`class` ~ {SIMPLE}", {"family": "multinomial"}),
}
ROW = {"z": 0.5, "flag": 1, "g": "b"}


def infer(formula, data=DATA, cov_type="nonrobust", **options):
    return penreg.fit(formula, data, lam=1.0, **options).inference(cov_type=cov_type)


def beside(margins, reference):
    """Line up margins with marginaleffects' rows."""
    expected = pd.DataFrame(reference).rename(columns={"group": "response", "estimate": "expected"})
    joined = pd.DataFrame(margins).reset_index(drop=True).merge(expected)
    assert len(joined) == len(margins) == len(expected)
    return joined


@pytest.mark.parametrize("name", MODELS)
def test_margins_are_those_of_marginaleffects(name):
    formula, options = MODELS[name]
    joined = beside(infer(formula, **options).margins(), R["margins"][name])
    assert_allclose(joined["estimate"], joined["expected"], rtol=1e-5, atol=1e-7)
    assert_allclose(joined["std_err"], joined["std.error"], rtol=1e-4)


def test_robust_margins_are_hc2_or_pooled_a_little_above_it():
    joined = beside(infer(MODELS["gaussian"][0], cov_type="robust").margins(), R["sandwich"])
    ratios = joined["std_err"] / joined["std.error"]
    assert ratios.between(1 - 1e-4, 1.02).all()


@pytest.mark.parametrize(("which", "key"), [("linear", "link"), ("mean", "response")])
def test_a_contrast_is_that_of_marginaleffects(which, key):
    formula, options = MODELS["binomial"]
    found = infer(formula, **options).contrast({"x": 3}, {"x": 1}, at=ROW, which=which)
    assert_allclose(found["estimate"], R[key]["estimate"], rtol=1e-6)
    assert_allclose(found["std_err"], R[key]["std.error"], rtol=1e-5)
    assert list(found)[:5] == ["estimate", "std_err", "lower", "upper", "p_value"]
    if which == "linear":
        ratios = found[["odds_ratio", "odds_ratio_low", "odds_ratio_high"]]
        assert_allclose(ratios, np.exp(found[["estimate", "lower", "upper"]]))


@pytest.mark.parametrize("seed", range(3))
def test_contrasts_and_bands_are_those_of_statsmodels_wherever_the_origin_lies(seed):
    random = np.random.default_rng(seed)
    origin = 10.0 ** (2 * seed)
    found = infer("y ~ u + I(u^2) + g * x", DATA.assign(u=DATA.z + origin))
    ols = smf.ols("y ~ z + I(z**2) + g * x", DATA).fit()
    z = random.normal(size=4)
    new = pd.DataFrame({"z": z, "g": "c", "x": 2.0})
    expected = ols.get_prediction(new).summary_frame().iloc[:, :4]
    assert_allclose(found.effect("u", at={"u": z + origin, "g": "c", "x": 2}), expected, rtol=1e-5)

    test = ols.t_test("g[T.c] - g[T.b] + 2 * g[T.c]:x - 2 * g[T.b]:x")
    contrast = found.contrast({"g": "c"}, {"g": "b"}, at={"x": 2}).iloc[0]
    assert_allclose(contrast, [test.effect[0], test.sd[0, 0], *test.conf_int()[0], test.pvalue], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:statsmodels")
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("family", [sm.families.Binomial(sm.families.links.Probit()), sm.families.Gamma()])
def test_any_link_has_the_bands_and_margins_of_statsmodels(family):
    data = DATA.assign(response=DATA.yes if isinstance(family, sm.families.Binomial) else 1e4 * (1 + DATA.amount))
    found = infer("response ~ z + t", data, family=family)
    glm = smf.glm("response ~ z + t", data, family=family).fit(tol=1e-13)
    expected = glm.get_prediction(pd.DataFrame({"z": [-1.0, 1.0], "t": 2.0})).summary_frame()
    band = found.effect("z", which="mean", at={"z": [-1, 1], "t": 2})
    assert_allclose(band.iloc[:, :2], expected.iloc[:, :2], rtol=1e-5)
    assert_allclose(band.iloc[:, 2:], np.sort(expected.iloc[:, 2:]), rtol=1e-3)
    margins = glm.get_margeff()
    assert_allclose(found.margins()[["estimate", "std_err"]].T, [margins.margeff, margins.margeff_se], rtol=1e-4)


def test_cox_effects_are_hazard_ratios():
    found = infer(
        "Surv(amount, yes) ~ log(x) + g", family="cox", data=DATA.assign(amount=DATA.amount.rank(method="first"))
    )
    slope = found.tidy().set_index("name").loc["log(x)"]
    contrast = found.contrast({"x": np.e}, {"x": 1}).iloc[0]
    assert_allclose(contrast[["hazard_ratio", "std_err"]], slope[["hazard_ratio", "std_error"]].astype(float))
    typical = np.quantile(DATA.x, 0.5, method="lower")
    assert found.effect("x", which="mean", at={"x": typical}).iloc[0].tolist() == [1, 0, 1, 1]
    assert_allclose(found.margins().loc["x", "estimate"], slope["estimate"] * (1 / DATA.x).mean(), rtol=1e-5)
    with pytest.raises(ArgumentError, match="no mean"):
        found.margins(which="mean")


def test_probabilities_of_classes_sum_to_one_inside_their_bands():
    formula, options = MODELS["multinomial"]
    band = infer(formula, **options).effect("z:g", which="mean")
    unpenalized = penreg.fit(formula, DATA, lam=0, **options).effect("z:g", which="mean")
    assert_allclose(band["prediction"], unpenalized.to_numpy().T.ravel(), atol=1e-5)
    assert ((band.lower > 0) & (band.lower < band.prediction) & (band.prediction < band.upper) & (band.upper < 1)).all()


def test_several_responses_each_have_their_own_effects():
    both = infer("cbind(y, amount) ~ z * g")
    alone = infer("amount ~ z * g")
    assert_allclose(both.effect("z").loc["amount"], alone.effect("z"))
    assert_allclose(both.margins().loc["amount", "std_err"], alone.margins()["std_err"])


def test_a_simultaneous_band_of_a_line_is_working_and_hotellings():
    from scipy import stats

    band = infer("y ~ z").effect("z", simultaneous=True)
    assert_allclose((band.upper - band.prediction) / band.std_err, np.sqrt(2 * stats.f.ppf(0.95, 2, len(DATA) - 2)))


def test_margins_use_the_rows_that_the_fit_used_and_survive_pickling():
    gaps = DATA.assign(
        x=DATA.x.mask(DATA.index % 20 == 0), w=1.0 * (DATA.index % 7 > 0), unread=lambda _: [lambda: 0] * 600
    )
    gaps.index = gaps.index % 50
    found = infer("count ~ log(x) * g", gaps, family="poisson", weights="w", offset=np.log(DATA.t.to_numpy()))
    kept = gaps.dropna().query("w > 0").reset_index(drop=True)
    expected = infer("count ~ log(x) * g + offset(log(t))", kept, family="poisson").margins()
    assert_allclose(pickle.loads(pickle.dumps(found)).margins().iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-5)


def test_an_input_acts_through_the_offset_too():
    found = infer("count ~ t + offset(log(t))", family="poisson")
    glm = smf.glm("count ~ t", DATA, family=sm.families.Poisson(), exposure=DATA.t).fit()
    expected = (glm.fittedvalues * (glm.params["t"] + 1 / DATA.t)).mean()
    assert_allclose(found.margins()["estimate"], expected, rtol=1e-5)


@pytest.mark.parametrize("term", ["I(w > 1)", "I(1 * (w > 1.5))", "I(1 * (w > 1))"])
def test_a_number_that_enters_by_steps_gets_a_difference(term):
    found = infer(f"y ~ {term}")
    margins = found.margins()
    assert margins["contrast"].tolist() == ["3 - 1"]
    assert_allclose(margins["estimate"], found.params)


def test_margins_follow_the_reference_level_under_any_coding():
    expected = infer("yes ~ g + z", family="binomial").margins("g")
    assert_allclose(
        infer("yes ~ C(g, Sum) + z", family="binomial").margins("g").iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-5
    )
    assert infer("y ~ relevel(g, 'b')").margins()["contrast"].tolist() == ["a - b", "c - b"]
    assert infer("y ~ C(w) + b", DATA.assign(b=DATA.z > 0)).margins()["contrast"].tolist() == [
        "2 - 1",
        "3 - 1",
        "True - False",
    ]


def test_an_array_has_effects_by_column():
    x = DATA[["z", "t"]].to_numpy()
    found = penreg.Model.from_arrays(DATA.yes.to_numpy(), x, family="binomial").fit().inference(cov_type="nonrobust")
    expected = sm.Logit(DATA.yes, sm.add_constant(x)).fit(disp=0).get_margeff()
    assert_allclose(found.margins()[["estimate", "std_err"]].T, [expected.margeff, expected.margeff_se], rtol=1e-5)
    assert_allclose(found.contrast({"x1": 2}, {"x1": 0})["std_err"], 2 * found.bse["x1"])


def test_a_wide_model_has_the_contrasts_of_its_debiased_slopes():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(60, 80))).add_prefix("x").assign(g=random.choice(list("abc"), 60))
    found = infer("y ~ .", data.assign(y=5 + 2 * data.x0 + random.normal(size=60)), cov_type="robust")
    margins = found.margins().loc[found.params.index]
    assert_allclose(margins[["estimate", "std_err"]].T, [found.params, found.bse], rtol=1e-6)
    assert_allclose(found.contrast({"g": "b"}, {"g": "a"})[["lower", "upper"]], found.conf_int().loc[["g[T.b]"]])
    band = found.effect("x0", at={"x0": [0, 1]})
    assert_allclose(band["prediction"].diff().iloc[1], found.params["x0"])


def test_only_what_the_data_determine_is_estimated():
    found = infer("y ~ z + t + total + x", DATA.assign(total=DATA.z + DATA.t))
    with pytest.raises(ArgumentError, match="cannot be estimated"):
        found.contrast({"z": 1}, {"z": 0})
    together = found.contrast({"z": 1, "total": 1}, {"z": 0, "total": 0})
    assert_allclose(together, infer("y ~ z + t + x").contrast({"z": 1}, {"z": 0}), rtol=1e-6)
    assert found.margins()["estimate"].notna().to_dict() == {"z": False, "t": False, "x": True}

    without_cell = DATA.query("not (g == 'c' and flag == 1)")
    band = infer("y ~ g * C(flag)", without_cell).effect("g:flag")
    assert band.index[band["lower"].isna()].tolist() == [("c", 1)]


def test_a_missing_value_has_no_slope():
    data = DATA.assign(z=DATA.z.mask(DATA.index % 5 == 0), g=DATA.g.mask(DATA.index % 7 == 0))
    found = infer("y ~ z + g", data, missing="indicator")
    margins = found.margins()
    assert_allclose(margins.loc["z", "estimate"], found.params.iloc[0], rtol=1e-6)
    assert_allclose(margins.loc["g[T.b]", "std_err"], found.bse["g[T.b]"], rtol=1e-6)
    assert_allclose(margins["estimate"].iloc[-1], found.params.iloc[-1], rtol=1e-6)
    assert all(len(line.get_xdata()) for line in found.plot_effect("z:g").lines)


@pytest.mark.parametrize("method", ["debiased", "double"])
def test_only_the_terms_of_interest_have_effects(method):
    found = penreg.fit("y ~ flag + log(x) + z + g", DATA).inference(method, of="flag")
    assert_allclose(found.margins()[["lower", "upper"]], found.conf_int())
    assert_allclose(found.contrast({"flag": 1}, {"flag": 0})[["lower", "upper"]], found.conf_int())
    assert found.effect("flag")["std_err"].gt(0).all()
    for request in (lambda: found.margins("x"), lambda: found.effect("x"), lambda: found.contrast({"x": 2}, {})):
        with pytest.raises(ArgumentError, match="of= left out"):
            request()


@pytest.mark.parametrize("method", ["debiased", "double"])
def test_margins_skip_an_input_that_only_interacts_with_a_term_of_interest(method):
    res = penreg.fit("y ~ flag * z + g", DATA)
    found = res.inference(method, of="flag")
    assert list(found.margins()["term"]) == ["flag"]
    with pytest.raises(ArgumentError, match="of= left out"):
        found.margins("z")
    with pytest.raises(ArgumentError, match="name every term"):
        res.inference(method, of="flag:z").margins()


def test_imputed_tables_pool_by_rubins_rules():
    random = np.random.default_rng(0)
    tables = [DATA.assign(z=DATA.z.mask(DATA.index < 150, random.normal(size=len(DATA)))) for _ in range(4)]
    formula = "yes ~ z * g + log(x)"
    each = pd.concat([infer(formula, table, family="binomial").margins("z") for table in tables])
    pooled = infer(formula, tables, family="binomial").margins("z").iloc[0]
    total = (each["std_err"] ** 2).mean() + (1 + 1 / 4) * each["estimate"].var()
    # The margin is made linear around the mean fit, and not around each table's own.
    assert_allclose(pooled[["estimate", "std_err"]].astype(float), [each["estimate"].mean(), total**0.5], rtol=0.02)
    counts = penreg.fit(formula, tables, family="binomial", lam=0).levels()["count"]
    assert counts.tolist() == DATA.groupby("g").size().tolist()


def test_a_band_allows_for_clusters():
    site = np.arange(len(DATA)) // 10
    data = DATA.assign(site=site, y=DATA.y + 2 * np.random.default_rng(0).normal(size=60)[site])
    band = infer("y ~ z", data, cov_type="robust", cluster="site").effect("z", at={"z": [0, 1]})
    ols = smf.ols("y ~ z", data).fit(cov_type="cluster", cov_kwds={"groups": site})
    # statsmodels has CR1, which is a little smaller.
    assert_allclose(band["std_err"], ols.get_prediction(pd.DataFrame({"z": [0, 1]})).se_mean, rtol=0.03)


def test_bad_requests_name_their_cause():
    res = penreg.fit("y ~ log(x) + g", DATA)
    found = res.inference()
    for first, second, message in [
        ({"xx": 1}, {"x": 2}, "no predictor"),
        ({"g": "z"}, {"g": "a"}, "levels are"),
        ({"x": [1, 2]}, {"x": [1, 2, 3]}, "equally long"),
        ({"x": np.nan}, {"x": 1}, "undefined"),
        ({"x": "high"}, {"x": 1}, "'x'"),
        ({}, {}, "needs values"),
        ("x", {"x": 1}, "must map"),
    ]:
        with pytest.raises(penreg.PenregError, match=message):
            found.contrast(first, second)
    split = res.inference("split", n_splits=2)
    for request in (split.margins, lambda: split.effect("g"), lambda: split.contrast({"x": 2}, {"x": 1})):
        with pytest.raises(ArgumentError, match="no joint covariance"):
            request()


def test_tables_render_with_their_labels_as_text():
    margins = infer("y ~ g", DATA.assign(g=DATA.g.replace("b", "<b>_&"))).margins()
    margins = pickle.loads(pickle.dumps(margins))
    assert "a - <b>_&" in margins.as_text()
    assert "a - &lt;b&gt;_&amp;" in margins.as_html()
    assert r"\textless{}b\textgreater{}\_\&" in margins.as_latex()
    assert type(margins.round(2)) is pd.DataFrame


def test_a_plot_draws_the_band():
    found = infer(*MODELS["gaussian"][:1])
    band = found.effect("x")
    ax = found.plot_effect("x")
    assert_allclose(ax.lines[0].get_ydata(), band["prediction"])
    outline = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(outline), np.unique(band[["lower", "upper"]]))
    bars = np.array(found.plot_effect("g").collections[0].get_segments())
    assert_allclose(bars[:, :, 1], found.effect("g")[["lower", "upper"]])
