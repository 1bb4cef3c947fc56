"""A list of imputed tables: against one table, against sums by hand, and against statsmodels' fits of each table."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import penreg
from penreg.errors import DataError
from penreg.selection import CV

N = 150


@pytest.fixture(scope="module")
def complete():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(N, 3)), np.arange(N) * 2, ["x", "z", "noise"])
    data["a"] = random.choice(list("pqr"), N)
    eta = 0.7 * data.x + 0.6 * data.z + 0.6 * (data.a == "q")
    return data.assign(
        y=eta + random.normal(size=N),
        hit=(eta + random.logistic(size=N) > 0) * 1,
        count=random.poisson(np.exp(eta)),
        kind=pd.cut(eta + random.normal(size=N), [-9, -0.4, 0.6, 9], labels=list("LMH")),
        time=np.ceil(5 * random.exponential(np.exp(-eta))),
        event=(random.random(N) < 0.8) * 1,
        w=random.integers(0, 4, N),
        site=np.arange(N) % 30,
    )


@pytest.fixture(scope="module")
def tables(complete):
    random = np.random.default_rng(1)
    is_gap = random.random(N) < 0.3
    return [
        complete.assign(
            x=complete.x + is_gap * random.normal(size=N), a=complete.a.mask(is_gap, random.choice(list("pqr"), N))
        )
        for _ in range(5)
    ]


RIGHT = " ~ x + z + noise + a"
CASES = [
    ("y", {}),
    ("y", {"weights": "w", "weight_type": "sampling"}),
    ("y", {"cluster": "site"}),
    ("hit", {"family": "binomial", "weights": "w", "weight_type": "frequency"}),
    ("count", {"family": "poisson"}),
    ("kind", {"family": "multinomial"}),
    ("Surv(time, event)", {"family": "cox"}),
    ("Surv(time, event)", {"family": "cox", "weights": "w", "weight_type": "frequency"}),
]


@pytest.mark.parametrize(("left", "options"), CASES)
@pytest.mark.parametrize("select", ["auto", CV(3)], ids=["auto", "cv"])
def test_copies_of_one_table_are_that_table(complete, left, options, select):
    one = penreg.fit(left + RIGHT, complete, select=select, **options)
    stacked = penreg.fit(left + RIGHT, [complete] * 3, select=select, **options)
    for name in ["nobs", "lam", "llf", "bic", "deviance", "df_resid", "params", "fittedvalues", "resid"]:
        assert_allclose(getattr(stacked, name), getattr(one, name), rtol=1e-4, atol=1e-5, err_msg=name)
    assert stacked.fittedvalues.index.equals(one.fittedvalues.index)
    if select != "auto":
        assert_allclose(stacked.selection.table(), one.selection.table(), rtol=1e-3)
        return
    assert_allclose(stacked.inference().bse, one.inference().bse)
    assert_allclose(stacked.refit().bse, np.ravel(one.refit().bse, order="F"))
    if "Surv" in left:
        assert_allclose(stacked.predict_survival(times=[2, 5]), one.predict_survival(times=[2, 5]), atol=1e-5)
        assert_allclose(stacked.concordance, one.concordance)


def test_halves_keep_subjects_whole(complete):
    one = penreg.fit("y" + RIGHT, complete).inference("split", n_splits=3)
    stacked = penreg.fit("y" + RIGHT, [complete] * 3).inference("split", n_splits=3)
    assert_allclose(stacked.params, one.params)
    assert_allclose(stacked.bse, one.bse)


def test_double_selection_is_pooled(tables):
    pooled = penreg.fit("y" + RIGHT, tables).inference("double", of="x")
    alone = [penreg.fit("y" + RIGHT, table).inference("double", of="x") for table in tables]
    estimates = np.array([found.params["x"] for found in alone])
    variance = np.mean([found.bse["x"] ** 2 for found in alone]) + (1 + 1 / len(tables)) * estimates.var(ddof=1)
    assert_allclose([pooled.params["x"], pooled.bse["x"] ** 2], [estimates.mean(), variance])
    assert set(pooled.controls.index) == {name for found in alone for name in found.controls.index}


@pytest.mark.parametrize(("left", "options"), CASES[:5])
def test_plugin_rule_counts_subjects(complete, left, options):
    one, stacked = (penreg.fit(left + RIGHT, data, select="plugin", **options) for data in (complete, [complete] * 3))
    assert_allclose(stacked.lam, one.lam, rtol=1e-4)
    assert_allclose(stacked.params, one.params, atol=1e-4)


def test_cox_maximizes_the_mean_of_the_tables_likelihoods(tables):
    res = penreg.fit("Surv(time, event) ~ x + z", tables, family="cox", lam=0)
    models = [sm.PHReg(table.time, table[["x", "z"]], table.event, ties="efron") for table in tables]
    params = res.params.to_numpy()
    assert_allclose(sum(model.score(params) for model in models), 0, atol=1e-4)
    assert_allclose(res.llf, np.mean([model.loglike(params) for model in models]))


def test_rubins_rules(tables):
    m = len(tables)
    fits = [smf.ols("y ~ a + x + z", table).fit() for table in tables]
    params = np.array([fit.params for fit in fits])
    within = np.mean([fit.cov_params() for fit in fits], axis=0)
    between = (1 + 1 / m) * np.cov(params.T)
    total = np.diag(within + between)
    share = np.diag(between) / total
    complete_df = fits[0].df_resid
    old_df = (m - 1) / share**2
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
    df = old_df * observed_df / (old_df + observed_df)
    upper = params.mean(axis=0) + stats.t.ppf(0.975, df) * np.sqrt(total)

    res = penreg.fit("y ~ a + x + z", tables, lam=0)
    inference = res.inference(cov_type="nonrobust")
    assert_allclose(inference.conf_int()[1], upper[1:])
    assert_allclose(inference.tidy()["fmi"], (share + (1 - share) * 2 / (df + 3))[1:])
    assert_allclose(res.refit().conf_int()[1], upper)
    assert "Rubin" in str(inference.summary())
    assert "fmi" in str(res.refit().summary())

    # The joint test is close to D1, which has the whole covariance.
    a = slice(1, 3)
    precision = np.linalg.inv(within[a, a])
    increase = np.trace(between[a, a] @ precision) / 2
    mean = params.mean(axis=0)[a]
    d1 = stats.f.sf(mean @ precision @ mean / (2 * (1 + increase)), 2, 4 + 4 * (1 + 0.75 / increase) ** 2)
    assert_allclose(np.log(inference.terms.loc["a", "p_value"]), np.log(d1), rtol=0.2)


def test_predictions_are_means_over_the_tables(tables, tmp_path):
    res = penreg.fit("hit" + RIGHT, tables, family="binomial")
    mean = sum(res.predict(table) for table in tables) / len(tables)
    res.save(tmp_path / "model.json")
    loaded = penreg.load(tmp_path / "model.json")
    for values in (res.fittedvalues, loaded.predict(tables), pickle.loads(pickle.dumps(res)).predict(tables)):
        pd.testing.assert_series_equal(values, mean)
    assert_allclose(res.resid, tables[0].hit - mean)
    assert (res.predict(which="class") == (mean > 0.5)).all()
    assert "Imputations" in str(loaded.summary())


def test_arrays_go_with_the_subjects(tables):
    first = tables[0]
    expected = penreg.fit("y ~ x + z", tables, weights="w", weight_type="sampling", lam=0.1)
    designs = [table[["x", "z"]] for table in tables]
    model = penreg.Model.from_arrays(first.y, designs, weights=first.w.to_numpy(), weight_type="sampling")
    assert_allclose(model.fit(0.1).params, expected.params)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.iloc[1:], "149 rows"),
        (lambda table: table.drop(columns="z"), "different columns: 'z'"),
        (lambda table: table.iloc[::-1], "index"),
        (lambda table: table.sample(frac=1, random_state=0).set_axis(table.index), "same order"),
        (lambda table: table.astype({"z": str}), "'z' has the type"),
        (lambda table: table.assign(z=table.z.mask(table.index == 0)), "not in the same rows"),
        (lambda table: table.assign(w=table.w + 1), "'w', given as weights"),
    ],
)
def test_tables_that_do_not_match(tables, change, message):
    with pytest.raises(DataError, match=message):
        penreg.Model("y" + RIGHT, [tables[0], change(tables[1])], weights="w")


def test_identifiers_are_still_refused(tables):
    with pytest.raises(DataError, match="identifier"):
        penreg.Model("y ~ x + name", [table.assign(name=[f"no_{i}x" for i in range(N)]) for table in tables])


def test_noise_with_many_gaps_is_seldom_selected():
    """The stack takes imputed values as observed, so the criterion must charge for the missing information."""
    n_selected = 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        x, noise, error = random.normal(size=(3, N))
        data = pd.DataFrame({"x": x, "noise": noise, "y": x + error})
        is_gap = np.arange(N) < 0.7 * N
        known = sm.add_constant(data[["x", "y"]].to_numpy())
        imputer = sm.OLS(noise[~is_gap], known[~is_gap]).fit()
        slopes = random.multivariate_normal(imputer.params, imputer.cov_params(), 10)
        draws = random.normal(slopes @ known.T, np.sqrt(imputer.scale))
        res = penreg.fit("y ~ x + noise", [data.assign(noise=np.where(is_gap, draw, noise)) for draw in draws])
        assert "x" in res.selected
        n_selected += "noise" in res.selected
    assert n_selected <= 6
