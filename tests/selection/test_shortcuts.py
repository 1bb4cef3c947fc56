"""The default rule's shortcuts on large problems choose what scoring the whole path does."""

import pickle

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import rankdata

import penreg
from penreg.selection import perturbation
from penreg.solvers.solution_path import SolutionPath


def response(family, eta, random):
    if family == "cox":
        ranks = rankdata(random.exponential(np.exp(-eta)))
        return np.column_stack([ranks, random.random(len(eta)) < 0.8])
    if family == "binomial":
        return random.binomial(1, expit(eta))
    if family == "poisson":
        return random.poisson(random.gamma(2, np.exp(eta / 2) / 2))
    return eta + random.normal(size=len(eta))


def sparse_model(family, n, p, **options):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, p))
    y = response(family, X[:, :4] @ [1, -1, 0.8, -0.8], random)
    return penreg.Model.from_arrays(y, X, family=family, **options)


def assert_chooses_as_whole_path(model):
    res = model.fit()
    whole = model.path().select()
    assert res.lam == whole.lam
    assert res.selected == whole.selected
    np.testing.assert_allclose(res.params, whole.params, atol=1e-8)
    return res, whole


@pytest.mark.parametrize(
    ("family", "n", "p", "options"),
    [
        ("binomial", 1000, 120, {}),
        ("binomial", 1000, 120, {"penalty": "mcp"}),
        ("poisson", 1000, 120, {"penalty": "group_lasso", "groups": np.arange(120) // 3}),
        ("cox", 400, 500, {}),
        ("gaussian", 150, 700, {}),
    ],
)
def test_a_default_fit_solves_the_rest_of_its_path_on_demand(family, n, p, options):
    res, whole = assert_chooses_as_whole_path(sparse_model(family, n, p, **options))
    tried = res.selection.lam
    assert len(tried) < len(whole.path)
    np.testing.assert_array_equal(tried, whole.path.lam[: len(tried)])
    for fit in (pickle.loads(pickle.dumps(res)), res.penalized, res):
        np.testing.assert_allclose(fit.path.params, whole.path.params, atol=1e-12)
        assert fit.path.stop_reason == whole.path.stop_reason


def test_the_path_goes_on_to_a_pair_that_enters_after_the_noise():
    random = np.random.default_rng(1)
    X = random.normal(size=(2000, 60))
    contrast = random.normal(size=2000)
    X[:, 1] = X[:, 0] + 0.01 * contrast
    y = response("binomial", X[:, 2] + 2 * contrast, random)
    res, _ = assert_chooses_as_whole_path(penreg.Model.from_arrays(y, X, family="binomial"))
    assert {"x1", "x2"} <= set(res.selected)
    assert len(res.selected) > 40


@pytest.mark.parametrize("family", ["cox", "poisson"])
def test_a_late_pair_is_found_with_under_three_rows_a_column(family):
    random = np.random.default_rng(3)
    X = random.normal(size=(700, 260))
    contrast = random.normal(size=700)
    X[:, 1] = X[:, 0] + 0.06 * contrast
    if family == "cox":
        y = response(family, X[:, 2] + 3 * contrast, random)
    else:
        y = random.poisson(np.exp(4 + (X[:, 2] + contrast) / 2))
    res, _ = assert_chooses_as_whole_path(penreg.Model.from_arrays(y, X, family=family))
    assert {"x1", "x2"} <= set(res.selected)


def test_the_path_goes_on_to_many_effects_that_win_only_together():
    random = np.random.default_rng(2)
    X = random.normal(size=(900, 400))
    y = response("cox", X[:, :130].sum(axis=1), random)
    res, _ = assert_chooses_as_whole_path(penreg.Model.from_arrays(y, X, family="cox"))
    assert len(res.selected) > 130


@pytest.mark.parametrize(("family", "n", "p"), [("binomial", 3400, 30), ("poisson", 300, 350), ("cox", 3400, 30)])
def test_a_default_ridge_finds_the_least_gcv_from_a_few_fits(family, n, p):
    model = sparse_model(family, n, p, penalty="ridge")
    res = model.fit()
    every = model.fit(select="gcv")
    assert res.lam == every.lam
    assert res.selection.description == "GCV"
    scored = np.flatnonzero(~np.isnan(res.selection.scores))
    assert len(scored) < 20
    np.testing.assert_allclose(res.selection.scores[scored], every.path.table()["gcv"].iloc[scored], rtol=1e-8)
    np.testing.assert_array_equal(res.path.lam, every.path.lam)


def test_a_default_ridge_does_not_reward_separation():
    random = np.random.default_rng(0)
    X = random.normal(size=(1100, 50))
    y = (X[:, :4].sum(axis=1) + random.logistic(size=1100) > 0).astype(int)
    model = penreg.Model.from_arrays(y[:100], X[:100], family="binomial", penalty="ridge")
    coin_toss = 2 * np.log(2)
    assert model.fit().score(X[100:], y[100:])["deviance"] < coin_toss
    assert model.fit(select="gcv").score(X[100:], y[100:])["deviance"] > 2 * coin_toss


@pytest.mark.filterwarnings("error::penreg.SeparationWarning")
def test_a_default_ridge_keeps_its_penalty_though_every_fold_is_separated():
    X = np.random.default_rng(0).normal(size=(50, 4))
    y = np.arange(50) % 2
    res = penreg.Model.from_arrays(y, X + 6 * y[:, None], family="binomial", penalty="ridge").fit()
    assert res.lam > 1e-8


@pytest.mark.filterwarnings("ignore::penreg.SeparationWarning")  # a lone event cannot be held out
@pytest.mark.parametrize("y", [[0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 0, 0], [0, 1]])
def test_a_default_ridge_of_classes_fits_a_handful_of_rows(y):
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    res = penreg.Model.from_arrays(y, X, family="binomial", penalty="ridge").fit()
    assert np.isfinite(res.params).all()


def test_the_default_rule_of_counts_computes_no_likelihood(monkeypatch):
    monkeypatch.delattr(SolutionPath, "loglike")
    assert {"x1", "x2", "x3", "x4"} <= set(sparse_model("poisson", 1000, 120).fit().selected)


def test_adaptive_selection_loses_nothing_by_dropping_hopeless_fits(monkeypatch):
    path = sparse_model("binomial", 700, 150).path()
    rule = penreg.selection.AdaptiveSelection(n_draws=5)
    shortened = path.select(rule).selection
    monkeypatch.setattr(perturbation, "_HOPELESS_SDS", 1e9)
    np.testing.assert_allclose(shortened.scores, path.select(rule).selection.scores, rtol=1e-5)
