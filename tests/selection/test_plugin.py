"""The plug-in rule: against hdm, and against its own definition computed outside the solver."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from scipy.stats import norm

import penreg
from penreg.selection import Plugin
from tests.cases import FAMILIES, table

HDM = json.loads((Path(__file__).parents[1] / "reference" / "double.json").read_text())
DATA = pd.DataFrame(HDM["data"])
X = DATA.filter(like="x")


def assert_lasso_conditions(res, x, y, loadings):
    """A selected column's gradient is lam times its loading, and no other's is larger."""
    slopes = res.penalized.params[x.columns].to_numpy()
    gradients = x.to_numpy().T @ (y - res.penalized.predict()).to_numpy() / len(y)
    bounds = res.lam * np.asarray(loadings)
    assert slopes.any()
    np.testing.assert_allclose(gradients[slopes != 0], (np.sign(slopes) * bounds)[slopes != 0], rtol=1e-4)
    assert (np.abs(gradients) < bounds)[slopes == 0].all()


def test_lam_loadings_and_model_are_hdms():
    res = penreg.fit("y ~ . - d - event", DATA, select="plugin")
    assert 2 * len(DATA) * res.lam == pytest.approx(HDM["lambda0"], rel=1e-12)
    assert res.selected == HDM["selected"]
    assert_lasso_conditions(res, X, DATA["y"], HDM["loadings"])


@pytest.mark.parametrize("clustered", [False, True])
def test_loadings_are_of_columns_less_their_fixed_effects(clustered):
    unit = np.arange(200) // 4
    random = np.random.default_rng(0)
    x = X + 5 * random.normal(size=(50, 20))[unit]
    data = x.assign(y=x["x3"] + random.normal(size=200), unit=unit)
    formula = f"y ~ {' + '.join(x)} + C(unit)"
    res = penreg.fit(formula, data, penalty_factor={"C(unit)": 0}, cluster=unit if clustered else None, select="plugin")
    assert res.lam == pytest.approx(1.1 * norm.isf(0.1 / np.log(200) / 40) / np.sqrt(200))

    within = data - data.groupby("unit").transform("mean")
    residuals = sm.OLS(within["y"], within[res.selected[:-1]]).fit().resid
    scores = within[x.columns].mul(residuals, axis=0).groupby(unit if clustered else np.arange(200)).sum()
    assert_lasso_conditions(res, x, data["y"], np.sqrt((scores**2).sum() / 200))


def test_loadings_of_a_glm_and_the_users_factors():
    factors = np.linspace(0.6, 1.2, 20)
    res = penreg.Model.from_arrays(DATA["event"], X, family="binomial", penalty_factor=factors).fit(select="plugin")
    means = (
        sm.Logit(DATA["event"], sm.add_constant(X[res.selected]))
        .fit(disp=0)
        .fittedvalues.map(lambda eta: 1 / (1 + np.exp(-eta)))
    )
    centred = X - np.average(X, axis=0, weights=means * (1 - means))
    loadings = np.sqrt((centred.mul(DATA["event"] - means, axis=0) ** 2).mean())
    assert_lasso_conditions(res, X, DATA["event"], factors * loadings)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_finds_a_strong_term_and_no_noise(family):
    left, kind = FAMILIES[family]
    data = table(600)
    data["noise"] = np.random.default_rng(1).normal(size=600)
    data["label"] = np.random.default_rng(2).choice(list("uvwx"), 600)
    selected = penreg.fit(f"{left} ~ a*noise + label", data, family=kind, select="plugin").selected
    assert selected == ["a"]


@pytest.mark.parametrize("penalty", ["lasso", "elastic_net", "mcp", "scad", "group_lasso", "sparse_group_lasso"])
def test_penalties_keep_noise_out(penalty):
    data = DATA.assign(label=np.random.default_rng(2).choice(list("uvwx"), 200))
    assert penreg.fit("y ~ . - d - event", data, penalty=penalty, select="plugin").selected == HDM["selected"]


def test_clustered_loadings_keep_out_noise_that_is_constant_within_clusters():
    n_false = {"rows": 0, "clusters": 0}
    unit = np.arange(600) // 12
    for seed in range(30):
        random = np.random.default_rng(seed)
        x = random.normal(size=(50, 20))[unit]
        y = random.normal(size=50)[unit] + random.normal(size=600)
        for name, cluster in (("rows", None), ("clusters", unit)):
            n_false[name] += len(penreg.Model.from_arrays(y, x, cluster=cluster).fit(select="plugin").selected)
    # Of 20 columns of noise, on average more than two against fewer than a quarter of one.
    assert n_false["rows"] > 2 * 30
    assert n_false["clusters"] < 30 / 4


def test_weights_units_and_storage_change_nothing_that_they_should_not():
    def slopes(y, x, **options):
        return penreg.Model.from_arrays(y, x, **options).fit(select="plugin").penalized.params.to_numpy()

    y, x = DATA["y"].to_numpy(), X.to_numpy()
    counts = np.random.default_rng(0).integers(1, 4, 200)
    repeated = slopes(y.repeat(counts), x.repeat(counts, axis=0))
    np.testing.assert_allclose(slopes(y, x, weights=counts, weight_type="frequency"), repeated, atol=1e-7)
    np.testing.assert_allclose(slopes(y, x, weights=counts / 7), slopes(y, x, weights=counts * 0.31), atol=1e-7)
    np.testing.assert_allclose(slopes(1e6 * y, scipy.sparse.csr_array(x)) / 1e6, slopes(y, x), atol=1e-7)
    np.testing.assert_allclose(slopes(y, x, standardize=False), slopes(y, x), atol=1e-7)


def test_perfect_fits_and_models_with_nothing_to_select():
    exact = DATA.assign(y=2 * DATA["x1"], constant=1.0)
    assert penreg.fit("y ~ .", exact, select="plugin").selected == ["x1"]
    assert penreg.fit("constant ~ .", exact, select="plugin").selected == []
    assert penreg.fit("y ~ 1", DATA, select="plugin").selected == []
    separated = DATA.assign(event=DATA["x1"] > 0)
    assert penreg.fit("event ~ . - d", separated, family="binomial", select="plugin", relax=False).selected == ["x1"]


def test_its_path_serves_other_rules_and_it_is_saved(tmp_path):
    model = penreg.Model("y ~ . - d - event", DATA)
    res = model.path().select("plugin")
    assert res.lam == model.fit(select="plugin").lam
    np.testing.assert_allclose(res.path.at(res.lam).params, res.penalized.params, atol=1e-8)
    assert res.path.select("cv").lam == model.fit(select="cv").lam
    assert res.selection.score == pytest.approx(0.1 / np.log(200))
    res.save(tmp_path / "model.json")
    assert "plug-in rule" in str(penreg.load(tmp_path / "model.json").summary())


def test_refusals():
    for options in ({"penalty": "ridge"}, {"penalty": "adaptive"}, {"penalty": "fused_lasso"}, {"lam": 0.1}):
        with pytest.raises(penreg.ArgumentError, match="plug-in"):
            penreg.fit("y ~ x1 + x2", DATA, select="plugin", **options)
    for options in ({"c": 0}, {"gamma": 1}, {"max_iter": 0}):
        with pytest.raises(penreg.ArgumentError, match=next(iter(options))):
            Plugin(**options)


def test_imputed_tables_count_each_subject_once():
    once = penreg.fit("y ~ . - d - event", DATA, select="plugin")
    stacked = penreg.fit("y ~ . - d - event", [DATA] * 4, select="plugin")
    np.testing.assert_allclose(stacked.penalized.params, once.penalized.params, atol=1e-7)
