"""Criteria against their formulas, and cross-validation against fitting each fold by hand."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import norm
from sklearn import metrics, model_selection

import penreg
from penreg import penalties
from penreg.selection import AIC, BIC, CV, EBIC, GIC, HBIC, Cp, Validation
from penreg.selection.metrics import METRICS
from penreg.selection.refits import RefitSearch
from penreg.selection.regression import splittable_rows
from penreg.solvers.fit_statistics import FitStatistics
from penreg.solvers.refit import refit
from tests.cases import FAMILIES, table, weighted

DATA = table(150).assign(fold=np.arange(150) % 3)
LAMS = [0.1, 0.03, 0.005]
RIGHT = "a + b + c + d + g"


def sparse_problem(n, p, family="gaussian", seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, p)) + 0.5 * random.normal(size=(n, 1))
    y = x[:, :5] @ [1, -1, 0.6, -0.4, 0.2] + random.normal(size=n)
    if family == "cox":
        return np.column_stack([np.exp(-y), random.random(n) < 0.8]), x
    return {"gaussian": y, "binomial": 1.0 * (y > 0), "poisson": np.floor(np.exp(y / 3))}[family], x


def test_criteria_follow_their_formulas():
    n, p = 120, 40
    y, x = sparse_problem(n, p)
    path = penreg.Model.from_arrays(y, x).path(n_lam=25, tol=1e-10)
    rss = ((path.predict().to_numpy() - y[:, None]) ** 2).sum(axis=0)
    df = np.count_nonzero(path.params.iloc[:, 1:], axis=1)
    fit, k, log = n * np.log(2 * np.pi * rss / n) + n, df + 1, math.log
    subsets, scale = np.log([float(math.comb(p, d)) for d in df]), sm.OLS(y, sm.add_constant(x)).fit().scale
    for rule, expected in [
        ("aic", fit + 2 * k),
        ("aicc", fit + 2 * k * n / (n - k - 1)),
        ("bic", fit + log(n) * k),
        ("ebic", fit + log(n) * k + 2 * (2 - log(n) / log(p)) * subsets),
        (EBIC(0.25), fit + log(n) * k + 0.5 * subsets),
        ("mbic", fit + log(n) * log(log(p)) * k),
        ("hbic", fit + 2 * log(p) * k),
        (HBIC(1.5), fit + 3 * log(p) * k),
        ("gic", fit + log(log(n)) * log(p) * k),
        (GIC(3.3), fit + 3.3 * k),
        ("gcv", rss / n / (1 - k / n) ** 2),
        ("cp", rss / scale + 2 * k - n),
        (Cp(2.0), rss / 2 + 2 * k - n),
    ]:
        selection = path.select(rule).selection
        np.testing.assert_allclose(selection.scores, expected, rtol=1e-8, err_msg=str(rule))
        assert selection.chosen == path.lam[expected.argmin()]


@pytest.mark.parametrize("rule", ["aic", "aicc", "bic", "gcv", "cp", AIC(refit=True)])
def test_no_criterion_drifts_to_saturation(rule):
    assert penreg.Model.from_arrays(*sparse_problem(40, 200)).fit(select=rule).df_model <= 20


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_refit_criteria_are_those_of_statsmodels(family):
    y, x = sparse_problem(200, 10, family)
    path = penreg.Model.from_arrays(y, x, family=family).path(n_lam=20)
    sets = (path.params != 0).assign(Intercept=True).to_numpy()
    model = sm.OLS if family == "gaussian" else sm.Logit
    expected = np.array([model(y, sm.add_constant(x)[:, used]).fit(disp=False).bic for used in sets])
    selection = path.select(BIC(refit=True)).selection
    np.testing.assert_allclose(selection.scores, expected, rtol=1e-6)
    assert selection.chosen == path.lam[expected == expected.min()].min()


@pytest.mark.parametrize("rule", [EBIC(), AIC()])
@pytest.mark.parametrize(
    ("family", "n", "p"), [("gaussian", 400, 160), ("binomial", 500, 40), ("poisson", 500, 40), ("cox", 500, 40)]
)
def test_the_pruned_search_finds_the_best_refit(family, n, p, rule):
    solution = penreg.Model.from_arrays(*sparse_problem(n, p, family), family=family).path(n_lam=50)._solved.solution
    sample, every = solution.sample, []
    for support in solution.supports():
        fit = refit(sample, support)
        llf = sample.loglike(fit.deviance, fit.df, None)
        every.append(rule.score(FitStatistics.of(sample, p, llf, fit.deviance, fit.df))[0])
    pruned = RefitSearch(solution).scores(rule.score)
    scored = ~np.isnan(pruned)
    assert not scored.all()
    assert np.nanargmin(pruned) == np.argmin(every)
    np.testing.assert_allclose(pruned[scored], np.array(every)[scored], rtol=1e-6)


def partial_loglike(rows, eta, ties, entry):
    repeated = np.repeat(np.arange(len(rows)), rows["w"])
    rows, eta = rows.iloc[repeated], np.asarray(eta)[repeated]
    model = sm.PHReg(rows["time"], eta[:, None], rows["event"], entry=rows["entry"] + 0.5 if entry else None, ties=ties)
    counts = rows[rows["event"] == 1].groupby("time").size()
    saturated = -sum(math.lgamma(d + 1) if ties == "efron" else d * math.log(d) for d in counts)
    return model.loglike(np.ones(1)) - saturated


def harrell(rows, eta, entry):
    time, event, w, eta = (np.asarray(part) for part in (rows["time"], rows["event"], rows["w"], eta))
    later = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    pairs = later * (event * w)[:, None] * w * (rows["entry"].to_numpy() < time[:, None] if entry else 1)
    return (pairs * (1 + np.sign(eta[:, None] - eta))).sum() / 2 / pairs.sum()


def score_by_hand(name, metric, fit, train, test):
    """Return a fold's score and its weight."""
    left, kind = FAMILIES[name]
    w, mean = test["w"].to_numpy(), fit.predict(test).to_numpy().reshape(len(test), -1)
    if name.startswith("cox"):
        if metric == "concordance":
            return harrell(test, mean[:, 0], "entry" in left), w.sum()
        both, rest = (
            partial_loglike(rows, fit.predict(rows, "linear"), kind.ties, "entry" in left)
            for rows in (pd.concat([train, test]), train)
        )
        return -2 * (both - rest) / w.sum(), w.sum()
    if name in ("counts", "quasibinomial"):
        y, w = ((test["wins"] / (test["wins"] + test["losses"])).to_numpy(), w * (test["wins"] + test["losses"]))
    else:
        y = {"several": test[["y", "y2"]], "multinomial": pd.get_dummies(test["kind"])}.get(name, test.get(left))
    y, w = np.asarray(y, float).reshape(mean.shape), np.asarray(w)
    if metric == "auc":
        scores, weights = np.tile(mean[:, 0], 2), np.append(w * y[:, 0], w * (1 - y[:, 0]))
        return metrics.roc_auc_score(np.repeat([1, 0], len(w)), scores, sample_weight=weights), w.sum()
    if metric == "misclassification" and name == "multinomial":
        by_row = y.argmax(axis=1) != mean.argmax(axis=1)
    elif metric == "misclassification":
        by_row = np.where(mean > 0.5, 1 - y, y)[:, 0]
    elif metric == "biweight":
        tukey = sm.robust.norms.TukeyBiweight(4.685 * kind.scale)
        by_row = 2 * (tukey.rho(y - mean) - tukey.rho(np.zeros(1)))[:, 0]
    elif metric == "pinball":
        by_row = ((y - mean) * (kind.tau - (y < mean)))[:, 0]
    elif metric != "deviance" or name == "several":
        by_row = (np.abs(y - mean) ** (1 if metric == "mae" else 2)).sum(axis=1)
    elif name == "multinomial":
        by_row = -2 * np.log(mean[y == 1])
    elif name == "quantile":
        z = (y - mean)[:, 0] / kind.bandwidth
        by_row = 2 * kind.bandwidth * (norm.pdf(z) + z * (kind.tau - norm.cdf(-z)))
    elif name == "huber":
        by_row = 2 * sm.robust.norms.HuberT(kind.k * kind.scale).rho(y - mean)[:, 0]
    else:
        by_row = fit.family.statsmodels().resid_dev(y[:, 0], mean[:, 0]) ** 2
    return np.average(by_row, weights=w), w.sum()


def metrics_of(name):
    if name.startswith("cox"):
        return ["deviance", "concordance"]
    if name == "huber":
        return ["deviance", "biweight", "mse", "mae"]
    if name == "quantile":
        return ["deviance", "pinball", "mse", "mae"]
    classes = name in ("binomial", "counts", "probit", "quasibinomial")
    return ["deviance", "mse", "mae"] + ["misclassification"] * (classes or name == "multinomial") + ["auc"] * classes


def model_of(name, data, penalty="lasso"):
    left, kind = FAMILIES[name]
    offset = "" if name == "multinomial" else " + offset(shift)"
    return penreg.Model(f"{left} ~ {RIGHT}{offset}", data, family=kind, penalty=penalty, **weighted(kind))


def assert_equals_hand(name, pairs, metric_names, penalty="lasso", **options):
    pairs = [(DATA.iloc[train], DATA.iloc[test]) for train, test in pairs]
    paths = [model_of(name, train, penalty).path(LAMS) for train, _ in pairs]
    fits = [[path.at(lam) for lam in LAMS] for path in paths]
    path = model_of(name, DATA, penalty).path(LAMS)
    for metric in metric_names:
        folds = np.array(
            [[score_by_hand(name, metric, fit, *pair) for fit in row] for row, pair in zip(fits, pairs, strict=True)]
        )
        scores, weights = folds[:, :, 0], folds[:, 0, 1]
        mean = np.average(scores, axis=0, weights=weights)
        se = np.sqrt(np.average((scores - mean) ** 2, axis=0, weights=weights) / (len(pairs) - 1))
        selection = path.select(CV(metric=metric, **options)).selection
        np.testing.assert_allclose(selection.scores, mean, rtol=1e-6, err_msg=metric)
        np.testing.assert_allclose(selection.se, se, atol=1e-6, err_msg=metric)
        losses = -mean if METRICS[metric].maximize else mean
        assert selection.lam_min == LAMS[losses.argmin()]
        assert selection.lam_1se == LAMS[np.argmax(losses <= losses.min() + se[losses.argmin()])]


BY_FOLD = list(model_selection.PredefinedSplit(DATA["fold"]).split())


# See test_fine_gray.py and test_ordinal.py for the others.
@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in ("cox competing", "ordinal")])
def test_cv_equals_refitting_each_fold(name):
    assert_equals_hand(name, BY_FOLD, metrics_of(name), folds="fold")
    for metric in set(METRICS) - set(metrics_of(name)):
        with pytest.raises(penreg.ArgumentError, match="no meaning"):
            model_of(name, DATA).fit(LAMS, select=CV(metric=metric))


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "penalty", ["ridge", "group_lasso", "sparse_group_lasso", "mcp", "fused_lasso", "fused_levels", "adaptive_lasso"]
)
def test_scales_and_adaptive_weights_come_from_the_training_rows(name, penalty):
    assert_equals_hand(name, BY_FOLD, ["deviance"], penalty, folds=DATA["fold"].to_numpy())


@pytest.mark.parametrize("name", ["gaussian", "cox"])
@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(3, shuffle=True, random_state=0),
        model_selection.TimeSeriesSplit(2),
        model_selection.ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0),
    ],
)
def test_scikit_learn_splitters(name, splitter):
    assert_equals_hand(name, splitter.split(DATA), ["deviance"], folds=splitter)


def test_splitters_get_classes_and_groups():
    by_class, by_group = model_selection.StratifiedKFold(3), model_selection.GroupKFold(3)
    assert_equals_hand("binomial", by_class.split(DATA, DATA["event"]), ["auc"], folds=by_class)
    pairs = by_group.split(DATA, groups=DATA["wins"])
    assert_equals_hand("gaussian", pairs, ["mse"], folds=by_group, groups="wins")


def drawn(rule, model):
    return [
        split.test
        for split in rule._plan.splits(splittable_rows(model._with_labels(rule.extras())._regression.dataset))
    ]


def test_drawn_folds_partition_the_rows_and_keep_groups_whole():
    model, rule = model_of("gaussian", DATA), CV(4, groups="wins", seed=3)
    tests = drawn(rule, model)
    assert sorted(np.concatenate(tests)) == list(range(150))
    assert sum(DATA["wins"].iloc[test].nunique() for test in tests) == DATA["wins"].nunique()
    pairs = [(np.setdiff1d(np.arange(150), test), test) for test in tests]
    assert_equals_hand("gaussian", pairs, ["mse"], folds=4, groups="wins", seed=3)


def test_repeats_average_the_draws():
    path = model_of("gaussian", DATA).path(LAMS)
    single = [path.select(CV(5, seed=seed)).selection.scores for seed in range(3)]
    assert not np.allclose(single[0], single[1])
    np.testing.assert_allclose(path.select(CV(5, repeats=3)).selection.scores, np.mean(single, axis=0))


@pytest.mark.parametrize("name", ["gaussian", "binomial", "multinomial", "cox"])
def test_any_number_of_workers_gives_the_same_answer(name):
    one, two = (model_of(name, DATA).fit(LAMS, select=CV(4, n_jobs=n_jobs)) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.selection.scores, two.selection.scores)
    np.testing.assert_array_equal(one.params, two.params)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("name", ["binomial", "multinomial", "cox", "poisson"])
def test_a_rare_class_event_or_level(name, count):
    rare = np.arange(150) < count
    data = DATA.assign(event=1 * rare, count=1 * rare, kind=DATA["kind"].mask(rare, "boat"))
    model = model_of(name, data.assign(g=DATA["g"].mask(DATA.index == 77, "east")))
    if name != "poisson":
        # Frequency weights, which the Cox model has, part the copies of a row.
        copies = data["w"][rare].sum() if name == "cox" else count
        assert max(rare[test].sum() for test in drawn(CV(5), model)) == math.ceil(copies / 5)
    fit = model.path(n_lam=10, lam_min_ratio=0.1).select(CV(5))
    assert np.isfinite(fit.selection.scores).all() and fit.converged


def test_folds_share_the_fate_of_their_rows_and_stay_out_of_the_dot():
    clean = DATA[["y", "a", "b", "w", "fold"]]
    messy = pd.concat([clean[:5].assign(a=np.nan), clean[:5].assign(w=0), clean, clean[:3].assign(fold=np.nan)])
    expected = penreg.fit("y ~ a + b", clean, weights="w", lam=LAMS, select=CV("fold"))
    found = penreg.fit("y ~ .", messy, weights="w", lam=LAMS, select=CV("fold"))
    assert list(found.params.index) == ["Intercept", "a", "b"]
    np.testing.assert_allclose(found.selection.scores, expected.selection.scores)


def test_a_flat_curve_keeps_the_one_se_lam_above_the_minimum():
    for metric in ("misclassification", "auc", "deviance"):
        selection = model_of("binomial", DATA).fit([9, 8, 7], select=CV(3, "1se", metric)).selection
        assert selection.chosen == selection.lam_1se == 9 >= selection.lam_min


def test_a_fold_that_fails_to_converge_is_reported(monkeypatch):
    path, solve = model_of("binomial", DATA).path(LAMS), penreg.solvers.problem.Problem.path

    def failing(*args, **options):
        solution = solve(*args, **options)
        solution.fits.converged[-1] = False
        return solution

    monkeypatch.setattr(penreg.solvers.problem.Problem, "path", failing)
    with pytest.warns(penreg.ConvergenceWarning, match="3-fold CV"):
        assert not path.select(CV(3)).converged


def test_held_out_predictions():
    fit = model_of("poisson", DATA).fit(LAMS, select=CV("fold"))
    parts = [model_of("poisson", DATA.iloc[train]).fit(0.03).predict(DATA.iloc[test]) for train, test in BY_FOLD]
    np.testing.assert_allclose(fit.selection.predictions(0.03), pd.concat(parts).sort_index(), rtol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "counts", "multinomial"])
def test_a_validation_set_is_scored_with_its_weights_and_offset(name):
    train, test = DATA[:100], DATA[100:]
    path = model_of(name, train).path(LAMS, tol=1e-9)
    expected = [score_by_hand(name, "deviance", path.at(lam), train, test)[0] for lam in LAMS]
    selection = path.select(Validation(test)).selection
    np.testing.assert_allclose(selection.scores, expected, rtol=1e-6)
    assert selection.chosen == LAMS[np.argmin(expected)]


def test_a_grid_is_searched_on_shared_folds():
    ratios, rule = [0.1, 0.5, 1.0], CV(4, seed=2)
    fit = model_of("gaussian", DATA, "elastic_net").fit(select=rule, grid={"l1_ratio": ratios})
    alone = [model_of("gaussian", DATA, penalties.ElasticNet(ratio)).fit(select=rule) for ratio in ratios]
    scores = [each.selection.scores.min() for each in alone]
    np.testing.assert_allclose(fit.selection.grid["score"], scores)
    pd.testing.assert_series_equal(fit.params, alone[np.argmin(scores)].params)


@pytest.mark.parametrize(
    "options",
    [{"folds": 1}, {"folds": 151}, {"folds": 2.5}, {"folds": [0] * 150}, {"folds": [0, 1]}, {"folds": "nowhere"}],
)
def test_bad_folds_are_refused(options):
    with pytest.raises(penreg.PenregError):
        model_of("gaussian", DATA).fit(select=CV(**options))


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
@pytest.mark.parametrize("seed", range(3))
def test_a_nonconvex_default_leaves_out_the_noise_of_wide_data(penalty, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(100, 1000))
    y = x[:, :3].sum(axis=1) + rng.normal(size=100)
    slopes = penreg.Model.from_arrays(y, x, penalty=penalty).fit().params.to_numpy()[1:]
    assert slopes[:3].all()
    assert np.count_nonzero(slopes[3:]) <= 2
