"""Choosing and fitting models with smooths and random effects."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse, stats
from scipy.special import expit

import penreg
from penreg.design import Terms
from penreg.selection import BIC, CV
from penreg.selection.pruning import Charges, Pruner, QuadraticDeviance, Submodel

SMOOTHS = "s(x0) + s(x1) + s(x2) + s(x3)"
PLAIN = ["x0", "x1", "x2", "x3", "c"]
SHAPES = ["curved", "curved", "linear", "out"]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(1)
    n = 1000
    table = pd.DataFrame(random.uniform(-1, 1, (n, 4))).add_prefix("x")
    table["g"] = random.integers(0, 30, n)
    table["h"] = random.integers(0, 12, n)
    table["c"] = random.normal(size=30)[table["g"]]
    table["f"] = random.choice(list("abcd"), n)
    eta = np.sin(3 * table["x0"]) + 2 * table["x1"] ** 2 + table["x2"] - 1 + table["f"].isin(["c", "d"])
    eta += 0.6 * random.normal(size=30)[table["g"]] + 0.4 * random.normal(size=12)[table["h"]]
    return table.assign(
        gaussian=eta + random.normal(size=n),
        binomial=1 * (random.random(n) < expit(eta)),
        poisson=random.poisson(np.exp(eta / 2)),
        time=random.exponential(np.exp(-eta)),
        event=random.random(n) < 0.8,
    )


def indicators(data, groupings):
    return [pd.get_dummies(data[grouping]).to_numpy(float) for grouping in groupings]


@pytest.mark.parametrize("groupings", ["g", "gh"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_penalized_fit_is_optimal_at_the_variances_of_the_full_model(data, family, groupings):
    terms = " + ".join([*PLAIN, *(f"(1 | {grouping})" for grouping in groupings)])
    model = penreg.Model(f"{family} ~ {terms}", data, family=family)
    lam = 0.02
    res = model.fit(lam)
    np.testing.assert_allclose(res.variance_components, model.fit(0).variance_components, rtol=1e-6)

    residuals = (data[family] - res.predict()).to_numpy()
    gradient = residuals @ data[PLAIN] / len(data) / data[PLAIN].std(ddof=0)
    slopes = res.params[PLAIN]
    assert 0 < np.count_nonzero(slopes) < len(PLAIN)
    np.testing.assert_allclose(gradient[slopes != 0], lam * np.sign(slopes[slopes != 0]), rtol=1e-6)
    assert (gradient[slopes == 0].abs() <= lam).all()
    # Each mode is its variance times its level's score.
    fixed = res.params["Intercept"] + data[PLAIN] @ slopes
    variances = res.variance_components.to_numpy()
    ratios = variances / (variances[-1] if family == "gaussian" else 1)
    random = sum(ratio * z @ (residuals @ z) for ratio, z in zip(ratios, indicators(data, groupings), strict=False))
    np.testing.assert_allclose(res.predict(which="linear"), fixed + random, atol=1e-7)


def test_the_likelihood_of_a_penalized_fit_is_marginal(data):
    res = penreg.fit("gaussian ~ x0 + x2 + x3 + (1 | g) + (1 | h)", data, lam=0.05)
    *variances, residual = res.variance_components
    blocks = indicators(data, "gh")
    shape = np.eye(len(data)) + sum(
        variance / residual * z @ z.T for variance, z in zip(variances, blocks, strict=True)
    )
    errors = data["gaussian"] - res.params["Intercept"] - data[["x0", "x2", "x3"]] @ res.params[["x0", "x2", "x3"]]
    scale = errors @ np.linalg.solve(shape, errors) / len(data)
    assert res.llf == pytest.approx(stats.multivariate_normal(cov=scale * shape).logpdf(errors))


def test_the_default_is_the_reml_fit_of_the_selected_terms(data):
    res = penreg.fit("gaussian ~ x0 + x2 + x3 + c + (1 | g)", data)
    assert res.selected == ["x0", "x2"]
    expected = smf.mixedlm("gaussian ~ x0 + x2", data, groups="g").fit()
    np.testing.assert_allclose(res.params[expected.fe_params.index], expected.fe_params, rtol=1e-3)
    assert res.scale == pytest.approx(expected.scale, rel=1e-3)
    assert res.llf == pytest.approx(expected.llf, abs=1e-4)
    assert res.aic == pytest.approx(-2 * expected.llf + 2 * 5, abs=1e-3)


@pytest.mark.parametrize("random", ["", " + (1 | g) + (1 | h)"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
def test_the_default_names_the_shapes(data, family, random):
    response = "Surv(time, event)" if family == "cox" else family
    res = penreg.fit(f"{response} ~ {SMOOTHS} + f{random}", data, family=family)
    assert list(res.smooths["shape"]) == SHAPES
    assert res.converged
    assert set(res.selected) <= set(res.penalized.selected)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "lasso"},
        {"penalty": "group_mcp"},
        {"penalty": "elastic_net", "grid": {"l1_ratio": [0.5, 1]}},
        {"select": BIC(refit=True)},
    ],
)
def test_other_penalties_and_rules_name_the_shapes(data, options):
    assert list(penreg.fit(f"gaussian ~ {SMOOTHS} + f + (1 | g)", data, **options).smooths["shape"]) == SHAPES


@pytest.mark.parametrize("random", ["", " + (1 | g)"])
def test_relaxing_keeps_merged_levels_and_bounds(data, random):
    formula = f"gaussian ~ {SMOOTHS} + f{random}"
    levels = penreg.fit(formula, data, penalty={"f": "fused_levels"}).params.filter(like="f[")
    assert levels.iloc[0] == 0
    assert levels.iloc[1] == pytest.approx(levels.iloc[2], abs=1e-12)
    assert levels.iloc[1] > 0.5
    for penalty in ["lasso", "auto"]:
        bounded = penreg.fit(formula, data, penalty=penalty, bounds={"x2": (None, 0.5)})
        assert bounded.params["x2"] == pytest.approx(0.5)


def test_the_path_ends_in_the_reml_fit(data):
    model = penreg.Model(f"gaussian ~ {SMOOTHS} + (1 | g)", data)
    nearly = model.fit(1e-8)
    unpenalized = model.fit(0)
    np.testing.assert_allclose(nearly.predict(), unpenalized.predict(), atol=1e-5)
    np.testing.assert_allclose(nearly.smooths["edf"], unpenalized.smooths["edf"], atol=1e-3)


def test_held_out_rows_do_not_reach_the_strengths(data):
    folds = np.arange(len(data)) % 3
    formula = "gaussian ~ x0 + x2 + (1 | g)"
    res = penreg.fit(formula, data, lam=[0.1, 0.01], select=CV(folds))
    alone = penreg.fit(formula, data[folds != 0], lam=0.1)
    np.testing.assert_allclose(res.selection.predictions(0.1)[folds == 0], alone.predict(data[folds == 0]), atol=1e-4)


def test_overdispersion_is_not_taken_for_curves():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(size=(500, 6))).add_prefix("x")
    table["y"] = random.poisson(np.exp(2 + table["x0"]) * random.gamma(2, 0.5, 500))
    assert penreg.fit("y ~ s(.)", table, family="poisson").selected == ["x0"]


def test_more_columns_than_rows():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(120, 200))).add_prefix("x")
    formula = f"y ~ {' + '.join(table)} + (1 | g)"
    group = np.arange(120) % 20
    y = 2 * table["x0"] - 2 * table["x1"] + random.normal(size=20)[group] + random.normal(size=120)
    assert penreg.fit(formula, table.assign(g=group, y=y)).selected == ["x0", "x1"]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_dask_gives_the_same_smooths(data, family):
    dd = pytest.importorskip("dask.dataframe")
    formula = f"{family} ~ {SMOOTHS}"
    expected = penreg.fit(formula, data, family=family)
    res = penreg.fit(formula, dd.from_pandas(data, npartitions=2), family=family)
    assert res.selected == expected.selected
    np.testing.assert_allclose(res.predict(data), expected.predict(data), atol=0.02)


def test_the_plugin_rule_is_refused(data):
    with pytest.raises(penreg.ArgumentError, match="smooths or random effects"):
        penreg.fit("gaussian ~ s(x0)", data, select="plugin")


@pytest.mark.parametrize("seed", range(3))
def test_pruning_scores_its_winner_by_least_squares(seed):
    random = np.random.default_rng(seed)
    of_column = np.array([0, 1, 1, 2, 3, 3, 3])
    x = random.normal(size=(200, 7))
    y = x[:, 0] + x[:, 4] + random.normal(size=200)
    by_df = 7.0 * np.arange(4)
    everything = np.ones(4, bool)
    charges = Charges(
        lambda deviance: deviance, lambda *_: np.array(0.0), by_df, np.ones(4), np.zeros(4), ~everything, everything
    )
    quadratic = QuadraticDeviance(np.arange(7), x.T @ x, x.T @ y, y @ y)
    prune = Pruner(quadratic, charges, Terms.unrelated("abcd", of_column), needs_ancestors=~everything)

    def score(terms):
        columns = x[:, np.array(terms)[of_column]]
        return np.sum((y - columns @ np.linalg.lstsq(columns, y)[0]) ** 2) + 7 * columns.shape[1]

    best = min(itertools.product([False, True], repeat=4), key=score)
    pruned = prune(Submodel(sparse.eye_array(7, format="csr"), of_column))
    assert tuple(pruned.terms) == best
    assert pruned.score == pytest.approx(score(best))
