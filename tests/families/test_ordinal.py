"""Ordered classes: R's stored answers, the thresholds' optimality, absent classes, errors and metrics."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import penreg
from penreg.errors import ArgumentError, DataError, SeparationWarning
from penreg.families import Ordinal, Outcome
from penreg.selection import CV, Validation
from penreg.sklearn import PenalizedClassifier
from tests.optimality import ORDINAL_ERRORS, Conditions, ordinal_derivatives

STORED = json.loads((Path(__file__).parents[1] / "reference" / "ordinal.json").read_text())
DATA = pd.DataFrame(STORED["data"])
LINKS = list(STORED["polr"])
GRADES = ["poor", "fair", "good", "great", "best"]
GRADED = DATA.assign(y=pd.Categorical.from_codes(DATA["y"] - 1, GRADES, ordered=True))
CLASSES = DATA["y"].to_numpy() - 1


def fit(formula="y ~ a + b + c + g", data=DATA, family="ordinal", **options):
    return penreg.fit(formula, data, family=family, **options)


@pytest.mark.parametrize("link", LINKS)
def test_equals_polr(link):
    polr = STORED["polr"][link]
    res = fit("y ~ a + b + g + offset(shift)", family=Ordinal(link), weights="w", weight_type="frequency", lam=0)
    np.testing.assert_allclose(res.params, polr["params"], atol=1e-6)
    np.testing.assert_allclose(res.thresholds, polr["thresholds"], atol=1e-6)
    np.testing.assert_allclose([[res.llf], [res.aic], [res.bic]], [polr["llf"], polr["aic"], polr["bic"]], rtol=1e-10)
    np.testing.assert_allclose(res.predict().iloc[0], polr["first_row"], atol=1e-6)
    inference = res.inference(cov_type="nonrobust")
    np.testing.assert_allclose([*inference.bse, *inference.thresholds()["std_err"]], polr["errors"], rtol=1e-5)


@pytest.mark.parametrize("link", STORED["ordinalNet"])
def test_equals_ordinalnet_along_the_path(link):
    stored = STORED["ordinalNet"][link]
    path = penreg.Model("y ~ a + b + c + g", DATA, family=Ordinal(link), penalty="lasso").path(stored["lams"], tol=1e-9)
    # ordinalNet adds its slopes to the thresholds.
    np.testing.assert_allclose(np.hstack([path.thresholds, -path.params]).ravel(), stored["coefs"], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "bars"), [("few", "(1 | few)"), ("many", "(1 | many)"), ("crossed", "(1 | many) + (1 | few)")]
)
def test_equals_clmm(name, bars):
    clmm = STORED["clmm"][name]
    res = fit(f"y ~ a + b + g + {bars}", lam=0)
    np.testing.assert_allclose(res.params, clmm["params"], atol=5e-4)
    np.testing.assert_allclose(res.thresholds, clmm["thresholds"], atol=5e-4)
    np.testing.assert_allclose(res.variance_components, clmm["variances"], atol=2e-3)
    np.testing.assert_allclose([res.llf, res.aic], clmm["llf"] + clmm["aic"], atol=1e-3)  # the next test is exact
    # These errors take the variances as known, which clmm's do not.
    inference = res.inference(cov_type="nonrobust")
    ratios = np.append(inference.thresholds()["std_err"], inference.bse) / clmm["errors"]
    assert 0.85 < ratios.min() <= ratios.max() < 1.01


def test_the_marginal_likelihood_is_laplaces():
    res = fit("y ~ a + b + (1 | few)", lam=0)
    variance = res.variance_components["few"]
    edges = np.array([-np.inf, *res.thresholds, np.inf])
    eta = res.predict(which="linear").to_numpy()
    upper, lower = edges[CLASSES + 1] - eta, edges[CLASSES] - eta
    curvatures = np.bincount(DATA["few"], stats.logistic.pdf(upper) + stats.logistic.pdf(lower))
    prior = (res.random_effects["few"].to_numpy() ** 2).sum() / variance
    laplace = np.log(expit(upper) - expit(lower)).sum() - (prior + np.log1p(variance * curvatures).sum()) / 2
    assert res.llf == pytest.approx(laplace, abs=1e-6)  # a ridge of 1e-10 guards against separation


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("n_classes", [2, 60])
def test_slopes_and_thresholds_are_optimal_along_a_path(link, n_classes):
    rng = np.random.default_rng(n_classes)
    data = DATA.assign(y=pd.qcut(DATA["a"] - DATA["c"] + rng.normal(size=len(DATA)), n_classes, labels=False))
    model = penreg.Model("y ~ a + b + c", data, family=Ordinal(link), weights="w", weight_type="sampling")
    path = model.path([0.1, 0.01], tol=1e-9)
    for lam in path.params.index:
        eta = model.exog @ path.params.loc[lam].to_numpy()
        _, by_threshold = ordinal_derivatives(link, data["y"].to_numpy(), eta, path.thresholds.loc[lam])
        assert np.abs(data["w"] @ by_threshold).max() < 1e-8
    assert Conditions(model, path.params.iloc[-1], data["w"]).violation(0.01) < 1e-8


@pytest.mark.parametrize(("link", "errors"), ORDINAL_ERRORS.items())
def test_far_tails_keep_their_digits(link, errors):
    family = Ordinal(link)
    eta = np.array([-60.0, -20.0, -4.0, 4.0, 20.0, 60.0])
    for label, expected in enumerate([errors.logcdf(-eta), errors.logsf(-eta)]):
        outcome = Outcome(np.full((1, len(eta)), float(label)), np.ones(len(eta)), labels=(0, 1))
        np.testing.assert_allclose(-family.observed_terms(outcome, eta[None]).loss, expected, rtol=1e-12, atol=1e-15)
        np.testing.assert_allclose(family.mean(eta[None])[label], np.exp(expected), rtol=1e-10)


def test_two_classes_are_the_binomial():
    data = DATA.assign(y=DATA["y"] > 2)
    ours, binomial = (fit(data=data, family=family, lam=0.01) for family in ("ordinal", "binomial"))
    np.testing.assert_allclose([-ours.thresholds.iloc[0], *ours.params], binomial.params, atol=1e-8)
    np.testing.assert_allclose([ours.aic, ours.df_resid], [binomial.aic, binomial.df_resid])


def test_labels_follow_the_order(tmp_path):
    res = penreg.fit("y ~ a + b", GRADED)
    assert list(res.params.index) == ["a", "b"]
    assert list(res.thresholds.index) == ["poor|fair", "fair|good", "good|great", "great|best"]
    chances = res.predict(GRADED)
    assert list(chances) == GRADES
    linear = res.predict(GRADED, which="linear").to_numpy()
    np.testing.assert_allclose(chances.cumsum(axis=1).iloc[:, :-1], expit(res.thresholds.to_numpy() - linear[:, None]))
    assert res.predict(GRADED, which="class").tolist() == chances.idxmax(axis=1).tolist()
    assert "great|best" in str(res.summary())

    res.save(tmp_path / "fit.json")
    for copy in (penreg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(res))):
        pd.testing.assert_frame_equal(copy.predict(GRADED), chances)
        pd.testing.assert_series_equal(copy.penalized.thresholds, res.penalized.thresholds)
    assert not hasattr(penreg.fit("y ~ a", DATA), "thresholds")


def test_text_needs_an_order():
    text = GRADED.astype({"y": str})
    for data in (text, text.astype({"y": "category"})):
        with pytest.raises(DataError, match="ordered=True"):
            fit(data=data)
    res = fit(f"ordered(y, levels={GRADES}) ~ a", text, lam=0)
    pd.testing.assert_series_equal(res.thresholds, fit("y ~ a", GRADED, lam=0).thresholds)
    with pytest.raises(DataError, match="only one class"):
        fit(data=DATA.assign(y=3))
    with pytest.raises(ArgumentError, match="link"):
        Ordinal("identity")


@pytest.mark.parametrize("absent", ["poor", "good", "best"])
def test_a_class_without_rows_or_weight_changes_nothing(absent):
    kept = GRADED["y"] != absent
    clean = fit(data=GRADED[kept], lam=0.01)
    assert list(clean.predict()) == [grade for grade in GRADES if grade != absent]
    res = fit(data=GRADED.assign(w=kept * 1.0), weights="w", lam=0.01)
    np.testing.assert_allclose([*res.params, res.aic], [*clean.params, clean.aic], atol=1e-8)
    np.testing.assert_allclose(res.predict(DATA), clean.predict(DATA).reindex(columns=GRADES, fill_value=0), atol=1e-8)
    found, expected = (each.inference().margins("a").set_index("response")["std_err"] for each in (res, clean))
    np.testing.assert_allclose(found[expected.index], expected, rtol=1e-5)


def test_folds_and_resamples_may_lack_a_class():
    data = DATA.assign(y=[0, 2.5, 9, *DATA["y"][3:]])
    res = fit(data=data, select="cv")
    assert np.isfinite(res.selection.scores).all()
    assert {"a", "b"} <= set(res.selected)
    held_out = res.selection.predictions()
    np.testing.assert_allclose(held_out.sum(axis=1), 1)
    assert 0 < held_out.iloc[1][2.5] < 1 / len(data)
    assert np.isfinite(fit(data=data, lam=0.01).validate(repeats=1).table()["validated"]).all()


def test_held_out_rows_do_not_set_the_thresholds():
    folds = np.arange(len(DATA)) % 3
    res = fit(lam=[0.02], select=CV(folds=folds))
    deviances = []
    for fold in range(3):
        rows = folds == fold
        chances = fit(data=DATA[~rows], lam=0.02).predict(DATA[rows])
        np.testing.assert_allclose(res.selection.predictions()[rows], chances, atol=1e-5)
        deviances.append(-2 * np.log(chances.to_numpy()[np.arange(rows.sum()), CLASSES[rows]]).mean())
    assert res.selection.score == pytest.approx(np.mean(deviances), rel=1e-5)
    validated = fit(data=DATA[folds != 2], lam=[0.02], select=Validation(DATA[folds == 2]))
    assert validated.selection.score == pytest.approx(deviances[2], rel=1e-4)


def test_scores_follow_their_definitions():
    res = fit(data=DATA[:120], lam=0.02)
    chances = res.predict(DATA).to_numpy()
    eta = res.predict(DATA, which="linear").to_numpy()
    is_higher = CLASSES[:, None] > CLASSES
    expected = {
        "mse": np.mean((chances @ np.arange(5) - CLASSES) ** 2),
        "mae": np.abs((chances.cumsum(axis=1) >= 0.5).argmax(axis=1) - CLASSES).mean(),
        "misclassification": np.mean(chances.argmax(axis=1) != CLASSES),
        "rps": np.mean((chances.cumsum(axis=1)[:, :4] - (CLASSES[:, None] <= np.arange(4))) ** 2),
        "brier": ((chances - np.eye(5)[CLASSES]) ** 2).sum(axis=1).mean(),
        "concordance": (np.sign(eta[:, None] - eta)[is_higher].mean() + 1) / 2,
        "calibration_slope": fit("y ~ eta", DATA.assign(eta=eta), lam=0).params["eta"],
    }
    np.testing.assert_allclose(res.score(DATA)[list(expected)], list(expected.values()), rtol=1e-7)
    for metric in set(expected) - {"calibration_slope"}:
        selection = fit(data=DATA[:120], lam=[0.02], select=Validation(DATA, metric=metric)).selection
        assert selection.score == pytest.approx(expected[metric], rel=1e-3)
        assert fit(lam=[0.02], select=CV(3, metric=metric)).selection.score == pytest.approx(expected[metric], rel=0.2)


def test_margins_and_contrasts_follow_the_delta_method():
    # The huge mean makes the solver shift the column, which the thresholds must undo.
    data = DATA.assign(b=DATA["b"] + 1e4)
    inference = fit("y ~ a + b", data, lam=0).inference(cov_type="nonrobust")
    reference = fit("y ~ a + b", lam=0).refit()

    def chances(params, a):
        return reference.model.predict(params, np.column_stack([a, DATA["b"]])).mean(axis=0)

    def margins(params):
        return (chances(params, DATA["a"] + 1e-4) - chances(params, DATA["a"] - 1e-4)) / 2e-4

    params = reference.params.to_numpy()
    jacobian = np.array([margins(params + step) - margins(params - step) for step in 1e-4 * np.eye(6)]) / 2e-4
    found = inference.margins("a")
    np.testing.assert_allclose(found["estimate"], margins(params), atol=1e-6)
    errors = np.sqrt(np.diag(jacobian.T @ reference.cov_params().to_numpy() @ jacobian))
    np.testing.assert_allclose(found["std_err"], errors, rtol=1e-3)
    contrast = inference.contrast({"a": 1}, {"a": 0})
    np.testing.assert_allclose(contrast[["estimate", "std_err"]], [[params[0], reference.bse.iloc[0]]], rtol=1e-4)
    band = inference.effect("a", which="mean")
    assert ((band["lower"] > 0) & (band["lower"] < band["prediction"]) & (band["upper"] < 1)).all()


@pytest.mark.parametrize("clustered", [False, True])
def test_robust_errors_are_the_sandwich_in_a_large_sample(clustered):
    rng = np.random.default_rng(0)
    n = 6000
    data = pd.DataFrame({"a": rng.normal(size=n) + 2, "unit": np.arange(n) // 3, "w": rng.uniform(0.2, 3, n)})
    noise = rng.normal(size=n // 3).repeat(3) + rng.standard_t(3, n) * (0.3 + np.abs(data["a"] - 2))
    data["y"] = np.digitize(data["a"] + noise, [1, 2, 4])
    res = fit("y ~ a", data, Ordinal("probit"), weights="w", lam=0, cluster="unit" if clustered else None)

    def scores(params):
        by_eta, by_threshold = ordinal_derivatives("probit", data["y"], params[0] * data["a"].to_numpy(), params[1:])
        return np.column_stack([by_eta * data["a"], by_threshold]) * data[["w"]].to_numpy()

    params = np.append(res.params, res.thresholds)
    hessian = np.array([(scores(params + h) - scores(params - h)).sum(axis=0) for h in 1e-5 * np.eye(4)]) / 2e-5
    influences = scores(params).reshape(-1, 3 if clustered else 1, 4).sum(axis=1) @ np.linalg.inv(hessian)
    inference = res.inference()
    errors = [*inference.bse, *inference.thresholds()["std_err"]]
    np.testing.assert_allclose(errors, np.linalg.norm(influences, axis=0), rtol=0.01)


def test_a_refit_has_clustered_errors():
    res = fit("y ~ a + b", lam=0, cluster="many")
    np.testing.assert_allclose(res.refit().bse[:2], res.inference().bse, rtol=0.06)
    assert not np.allclose(res.refit().bse, res.refit(cov_type="nonrobust").bse, rtol=0.01)


def test_noise_columns_do_not_stretch_the_debiased_thresholds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 250))
    y = np.digitize(1.5 * x[:, 0] + rng.logistic(size=200), [-1, 1])
    thresholds = penreg.Model.from_arrays(y, x, family="ordinal").fit().inference().thresholds()
    assert np.diff(thresholds["estimate"])[0] == pytest.approx(2, abs=0.5)


def test_separation_warns_and_inference_is_firths():
    data = DATA[:40].assign(y=np.digitize(DATA["a"][:40], [-0.5, 0.5]))
    with pytest.warns(SeparationWarning):
        res = fit("y ~ a", data, lam=0)
    assert not res.converged
    slope = res.inference().params["a"]

    def loss(value):
        return -fit("y ~ offset(eta)", data.assign(eta=value * data["a"]), lam=0).llf

    def penalized_loss(value, step=0.02):
        information = (loss(value + step) - 2 * loss(value) + loss(value - step)) / step**2
        return loss(value) - np.log(information) / 2

    assert penalized_loss(slope) < min(penalized_loss(0.97 * slope), penalized_loss(1.03 * slope))


def test_prediction_sets_have_no_gaps_and_plots_show_the_classes():
    res = fit(data=GRADED, lam=0.01)
    for classes in res.predict_interval(DATA, alpha=0.4)["set"]:
        first = GRADES.index(classes[0])
        assert list(classes) == GRADES[first : first + len(classes)]
    assert [text.get_text() for text in res.plot_effect("a", which="mean").get_legend().get_texts()] == GRADES
    legend = res.validate(repeats=1).plot().get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [f"above {grade}" for grade in GRADES[:-1]]
    assert res.plot_residuals().get_xlabel() == "linear predictor"
    assert (res.residuals("deviance") ** 2).sum() == pytest.approx(res.deviance)


def test_the_scikit_learn_classifier_keeps_the_order():
    x = DATA[["a", "b"]]
    classifier = PenalizedClassifier("lasso", lam=0.01, family="ordinal").fit(x, GRADED["y"])
    res = fit("y ~ a + b", GRADED, lam=0.01)
    np.testing.assert_allclose(classifier.predict_proba(x), res.predict()[classifier.classes_], atol=1e-8)
    np.testing.assert_allclose(classifier.intercept_, -res.thresholds, atol=1e-8)
    assert classifier.predict(x).tolist() == res.predict(which="class").tolist()
