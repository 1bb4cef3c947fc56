"""Debiased inference, sample splitting and stability selection."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from sklearn.linear_model import Lasso
from statsmodels.stats.multitest import multipletests

import penreg
from penreg.inference.expansion import expand_loss
from penreg.inference.halves import halves
from penreg.inference.nodewise import nodewise_inverse, nodewise_lam
from penreg.inference.splitting import combine_pvalues
from penreg.inference.stability import error_bound
from tests.cases import FAMILIES, PENALTIES, table

DATA = table(300)


def wide(seed, n=80, p=100):
    random = np.random.default_rng(seed)
    x, slopes = random.normal(size=(n, p)) + random.normal(size=(n, 1)), np.zeros(p)
    slopes[:3] = 2, -2, 1.5
    return x @ slopes + random.normal(size=n), x, slopes


def fit_of(y, x, **options):
    return penreg.Model.from_arrays(y, x, **options).fit(1e3)


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if name not in ("several", "cox competing", "quantile", "huber")]
)
def test_with_enough_rows_debiasing_gives_the_classical_fit(family):
    left, kind = FAMILIES[family]
    extra = "" if family == "multinomial" else " + offset(shift)"
    extra += " + strata(wins > 2)" * family.startswith("cox")
    fit = penreg.fit(f"{left} ~ a + d + g{extra}", DATA, family=kind, weights="w", weight_type="frequency", lam=1e-4)
    found, expected, slopes = fit.inference(cov_type="nonrobust"), fit.refit(), slice(-4, None)
    if family == "ordinal":
        slopes = slice(4)  # the thresholds come last
    np.testing.assert_allclose(found.params, np.asarray(expected.params)[slopes], atol=2e-5)
    np.testing.assert_allclose(found.bse, np.asarray(expected.bse)[slopes], rtol=1e-4)


def test_gaussian_tests_equal_those_of_least_squares():
    found, ols = penreg.fit("y ~ g + a + c", DATA).inference(cov_type="nonrobust"), smf.ols("y ~ g + a + c", DATA).fit()
    pd.testing.assert_frame_equal(found.conf_int(0.1), ols.conf_int(0.1)[1:], check_index_type=False)
    np.testing.assert_allclose(found.pvalues, ols.pvalues[1:])
    expected = sm.stats.anova_lm(ols, typ=2)["PR(>F)"][:-1]
    np.testing.assert_allclose(found.terms["p_value"], expected)
    np.testing.assert_allclose(found.terms["p_adjusted"], multipletests(expected, method="holm")[1])


def test_each_of_several_responses_has_its_own_variance():
    data = DATA.assign(y2=100 * DATA["y2"])
    found = penreg.fit("cbind(y, y2) ~ a + c", data).inference(cov_type="nonrobust")
    for name in ("y", "y2"):
        expected = smf.ols(f"{name} ~ a + c", data).fit().conf_int()[1:]
        np.testing.assert_allclose(found.conf_int().loc[name], expected)


def test_the_cox_sandwich_sums_the_score_residuals():
    data = DATA[:60].assign(time=DATA["amount"], part=DATA["wins"] > 2)
    fit = penreg.fit("Surv(time, event) ~ a + d + strata(part)", data, family="cox", lam=0)
    x, time, event, part = (data[name].to_numpy() for name in (["a", "d"], "time", "event", "part"))
    residuals = np.zeros(x.shape)
    for i in np.flatnonzero(event):
        shares = np.exp(x @ fit.params.to_numpy()) * (time >= time[i]) * (part == part[i])
        shares /= shares.sum()
        residuals += ((np.arange(60) == i) - shares)[:, None] * (x - shares @ x)
    found = expand_loss(fit._record.solution.sample, np.arange(2), fit._record.solution.prepared).observed_covariance(
        np.ones(60)
    )
    np.testing.assert_allclose(found, residuals.T @ residuals)


def test_nodewise_rows_meet_the_lasso_conditions():
    x = wide(0)[1]
    gram, free = np.corrcoef(x.T), np.arange(100) < 3
    options = {"wanted": np.ones(100, bool), "lam": nodewise_lam(80, 100), "n_jobs": None}
    inverse = nodewise_inverse(gram, gram, unpenalized=free, **options)
    products = inverse @ gram
    np.testing.assert_allclose(products.diagonal(), 1)
    np.testing.assert_allclose(products[:, :3], np.eye(100)[:, :3], atol=1e-10)
    # With no free column, a residual's largest product with the others is lam times a first fit's SD.
    rows = nodewise_inverse(gram, gram, unpenalized=np.zeros(100, bool), **options)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    level = 0.5 * np.sqrt(np.log(100) / 80)
    for j in range(0, 100, 20):
        others = np.delete(z, j, axis=1)
        residual_sd = np.std(z[:, j] - Lasso(level, tol=1e-8, max_iter=10_000).fit(others, z[:, j]).predict(others))
        largest_product = np.abs(others.T @ z @ rows[j]).max() / 80 / rows[j, j]
        assert largest_product == pytest.approx(level * residual_sd, abs=2e-3)


@pytest.mark.parametrize("family", ["gaussian", "cox"])
def test_wide_intervals_cover(family):
    covered = []
    for seed in range(12):
        y, x, slopes = wide(seed)
        if family == "cox":
            slopes = slopes / 3
            y = np.column_stack([np.random.default_rng(seed + 99).exponential(np.exp(-x @ slopes)), np.ones(80)])
        lower, upper = fit_of(y, x, family=family).inference().conf_int().to_numpy().T
        covered.append((lower <= slopes) & (slopes <= upper))
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("method", ["debiased", "split"])
def test_units_storage_and_lam_do_not_matter(method):
    y, x, _ = wide(1)
    units = np.geomspace(1e-4, 1e4, 100)
    expected = fit_of(y, x).inference(method, n_splits=6)
    rescaled = fit_of(1e3 * y + 1e6, (x + 1e4) * units).inference(method, n_splits=6)
    np.testing.assert_allclose(rescaled.conf_int() * units[:, None] / 1e3, expected.conf_int(), atol=1e-4)
    sparse = penreg.Model.from_arrays(y, scipy.sparse.csc_array(x)).fit(0.5).inference(method, n_splits=6)
    np.testing.assert_allclose(sparse.conf_int(), expected.conf_int(), atol=1e-4)


@pytest.mark.parametrize("rows", [300, 11])
def test_what_cannot_be_estimated_is_nan(rows):
    data = DATA[:rows].assign(y=lambda d: d["y"] + 9 * d["a"], same=0.1, twice=2 * DATA["a"])
    fit = penreg.fit("y ~ a + twice + same + b + c + d + g", data, penalty_factor={"c": np.inf, "a": 0})
    found = fit.inference()
    assert list(found.params.index[found.bse.isna()]) == ["twice", "same", "c"]
    assert list(found.terms.index[found.terms["p_adjusted"].isna()]) == ["twice", "same", "c"]


def test_separated_outcomes_get_finite_intervals():
    fit = penreg.fit("event ~ a + b", DATA.assign(event=DATA["a"] > 0), family="binomial", lam=0.1)
    found = fit.inference()
    assert "Firth" in found.summary().as_text() and found.bse.max() < 50
    assert found.pvalues["a"] < 0.05 < found.pvalues["b"]


def test_one_split_equals_least_squares_on_the_second_half():
    fit = penreg.fit("y ~ a + b + g", DATA, penalty_factor={"a": 0, "b": 0, "g": 0})
    found, second = (
        fit.inference("split", n_splits=1, cov_type="nonrobust"),
        halves(fit.model._regression.dataset.sample, 0, 0)[1],
    )
    ols, cost = smf.ols("y ~ a + b + g", DATA.iloc[second]).fit(), 3 * (1 - np.log(0.05))
    expected = sm.stats.anova_lm(ols, typ=2)["PR(>F)"][["a", "b", "g"]]
    np.testing.assert_allclose(found.pvalues, np.minimum(cost * expected, 1))
    np.testing.assert_allclose(found.conf_int(), ols.conf_int(0.05 / cost).loc[found.params.index])


def test_combined_pvalues_follow_their_definition():
    pvalues = np.random.default_rng(0).random((40, 5)) ** 4 / 3
    levels = np.arange(2, 41) / 40
    quantiles = [np.quantile(pvalues, level - 1e-9, axis=0, method="inverted_cdf") / level for level in levels]
    expected = np.minimum((1 - np.log(0.05)) * np.min(quantiles, axis=0), 1)
    np.testing.assert_allclose(combine_pvalues(pvalues), expected)


def test_splitting_finds_signals_and_its_intervals_agree():
    y, x, slopes = wide(2, n=120)
    found = fit_of(y, x).inference("split", n_splits=20)
    lower, upper = found.conf_int().to_numpy().T
    np.testing.assert_array_equal(found.pvalues <= 0.05, slopes != 0)
    np.testing.assert_array_equal((lower > 0) | (upper < 0), slopes != 0)
    assert ((lower <= slopes) & (slopes <= upper)).all()
    assert found.params[found.terms["frequency"] == 0].isna().all()


def test_a_stand_in_for_a_true_variable_is_not_significant():
    for seed in range(4):
        random = np.random.default_rng(seed)
        x = random.normal(size=(100, 10))
        x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
        found = fit_of(x[:, 0] + random.normal(size=100), x).inference("split", n_splits=10)
        assert found.pvalues.iloc[1] > 0.05


def test_stability_equals_paths_on_the_halves():
    y, x, _ = wide(3, p=30)
    fit, counts = fit_of(y, x), np.zeros(30)
    for rows in (half for draw in range(4) for half in halves(fit.model._regression.dataset.sample, 7, draw)):
        entered = (penreg.Model.from_arrays(y[rows], x[rows]).path().params.iloc[:, 1:] != 0).cummax()
        counts += entered[entered.sum(axis=1) <= 5].iloc[-1].to_numpy()
    np.testing.assert_allclose(fit.stability(q=5, n_pairs=4, seed=7).frequencies, counts / 8)


def test_stability_takes_the_largest_q_within_its_bound():
    y, x, _ = wide(4, n=200)
    found = fit_of(y, x, penalty_factor={"x50": 0}).stability()
    assert found.error_bound == pytest.approx(found.q**2 / 99 / (2 * (0.5 - 0.01)))
    assert found.error_bound <= 1 < error_bound(found.q + 1, 99, 0.75, 50)
    assert set(found.selected) == {*found.frequencies.index[:3], "x50"}
    assert error_bound(8, 10, 0.9, 50) == pytest.approx(64 / 10 / 0.8)  # too large a share for the unimodal bound


CASES = [(family, "heredity") for family in FAMILIES] + [("gaussian", penalty) for penalty in PENALTIES]
CASES += [("poisson", "fused_lasso"), ("gaussian", "fused_levels")]


@pytest.mark.parametrize(("family", "penalty"), CASES)
def test_every_family_and_penalty(family, penalty):
    left, kind = FAMILIES[family]
    fit = penreg.fit(f"{left} ~ a*b + c + d + g", DATA, family=kind, penalty=PENALTIES.get(penalty, penalty), lam=0.1)
    for found in (fit.inference(), fit.inference("split", n_splits=4)):
        assert found.terms["p_adjusted"].idxmin() != "d" and found.terms.loc["d", "p_adjusted"] > 0.01
        assert len(found.tidy()) == found.params.size == len(found.conf_int())
        assert "g[T.west]" in found.summary().as_text()
    if penalty == "ridge":
        with pytest.raises(penreg.ArgumentError, match="leave out"):
            fit.stability()
    else:
        assert "d" not in fit.stability(n_pairs=3).selected


@pytest.mark.parametrize("family", ["binomial", "multinomial", "cox", "gamma", "several"])
def test_every_kind_of_family_with_few_rows(family):
    left, kind = FAMILIES[family]
    found = penreg.fit(f"{left} ~ (a + b + c + d + g)^2", DATA[:28], family=kind, lam=9).inference()
    assert "nodewise" in found.summary().as_text()
    assert (found.tidy()["std_error"] > 0).all()


def test_any_number_of_workers_gives_the_same_answer():
    fit = fit_of(*wide(5, p=300)[:2])
    for run in (
        lambda n_jobs: fit.inference(n_jobs=n_jobs).tidy(),
        lambda n_jobs: fit.inference("split", n_splits=6, n_jobs=n_jobs).tidy(),
        lambda n_jobs: fit.stability(n_pairs=4, n_jobs=n_jobs).path,
    ):
        pd.testing.assert_frame_equal(run(1), run(2), check_exact=True)


def test_reports_keep_names_as_text_and_can_be_pickled():
    y, x, _ = wide(6, p=60)
    fit = fit_of(y, pd.DataFrame(x, columns=["<b>$\\x$", *map(str, range(59))]))
    for found in (fit.inference(), fit.inference("split", n_splits=4), fit.stability(n_pairs=4)):
        found = pickle.loads(pickle.dumps(found))
        assert "&lt;b&gt;" in found.summary().as_html() and "and 20 more" in found.summary().as_text()
        figure = Figure()
        ax = found.plot(figure.subplots())
        figure.draw_without_rendering()
        texts = ax.get_legend().get_texts() if ax.get_legend() else ax.get_yticklabels()
        assert "<b>\\$\\x\\$" in [text.get_text() for text in texts]


def test_bad_requests_are_refused(tmp_path):
    fit = penreg.fit("y ~ a + b + c", DATA)
    for call, message in [
        (lambda: fit.inference("debias"), "Did you mean 'debiased'"),
        (lambda: fit.inference("split", max_columns=200), "max_columns"),
        (lambda: fit.inference().conf_int(95), "alpha"),
        (lambda: fit.stability(threshold=0.5), "threshold"),
        (lambda: fit.stability(q=3), "q must"),
        (lambda: penreg.fit("y ~ 1", DATA).inference(), "no slopes"),
        (lambda: penreg.fit("y ~ a + b", DATA[:6]).stability(), "needs 8 rows"),
        (lambda: fit_of(*wide(0, 10, 6001)[:2]).inference(), 'method="split"'),
    ]:
        with pytest.raises(penreg.PenregError, match=message):
            call()
    fit.save(tmp_path / "model")
    for method in ("refit", "inference", "stability"):
        with pytest.raises(penreg.ArgumentError, match=f"no training rows, which {method}"):
            getattr(penreg.load(tmp_path / "model"), method)()
