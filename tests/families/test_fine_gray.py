"""Fine and Gray's model, against cmprsk's stored answers and against its definitions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.families import FineGray
from penreg.families.kaplan_meier import observed_risk
from penreg.selection import CV
from penreg.sklearn import PenalizedRegressor
from tests.optimality import fine_gray_slopes

STORED = json.loads((Path(__file__).parents[1] / "reference/fine_gray.json").read_text())
DATA = pd.DataFrame(STORED.pop("data"))
X = DATA[["a", "b", "c"]].to_numpy()
FORMULA = "Surv(time, state) ~ a + b + c"
NAMES = ["censored", "relapse", "death", "transplant"]


def fit(data=DATA, cause=1, formula=FORMULA, **options):
    return penreg.fit(formula, data, family=FineGray(cause), **({"lam": 0} | options))


@pytest.mark.parametrize("case", STORED)
def test_equals_crr(case):
    column, cause = case.split()
    expected = STORED[case]
    result = fit(DATA.assign(time=DATA[column]), int(cause))
    np.testing.assert_allclose(result.params, expected["coef"], atol=1e-8)
    np.testing.assert_allclose(result.llf, expected["loglik"], rtol=1e-10)
    np.testing.assert_allclose(result.inference().bse, expected["se"], rtol=1e-7)
    np.testing.assert_allclose(result.inference(cov_type="nonrobust").bse, expected["model_se"], rtol=1e-7)
    incidence = result.predict_incidence(DATA[:3], times=expected["times"])
    np.testing.assert_allclose(incidence.to_numpy().ravel(), expected["incidence"], atol=1e-9)

    outcome = result.model._regression.dataset.outcome
    observed = [observed_risk(outcome, time) for time in expected["times"]]
    np.testing.assert_allclose(observed, expected["aalen_johansen"], atol=1e-10)


def test_strata_have_their_own_risk_sets_and_censoring():
    result = fit(formula="Surv(tied, state) ~ a + c + strata(b)")
    score = np.zeros(2)
    for _, rows in DATA.groupby("b"):
        x = rows[["a", "c"]].to_numpy()
        score += x.T @ fine_gray_slopes(rows[["tied", "state"]].to_numpy(), x @ result.params, np.ones(len(x)), 1)
    np.testing.assert_allclose(score, 0, atol=1e-7)


@pytest.mark.parametrize("n_strata", [2, 30])
def test_errors_are_the_infinitesimal_jackknife_with_strata_and_weights(n_strata):
    """Small strata share one distribution of censoring. Without it in the errors, these would be 1% away."""
    data = DATA[:90].assign(site=np.arange(90) % n_strata)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(data))
    formula = "Surv(time, state) ~ a + strata(site)"
    result = fit(data, formula=formula, weights=weights)
    nudged = [fit(data, formula=formula, weights=weights * (1 + 1e-5 * row)).params["a"] for row in np.eye(len(data))]
    influences = (np.array(nudged) - result.params["a"]) / 1e-5
    assert result.inference().bse["a"] == pytest.approx(np.linalg.norm(influences), rel=1e-3)


def test_concordance_and_brier_score_count_competing_events_as_known():
    result = fit(DATA.assign(time=DATA["tied"]))
    eta, time, state = X @ result.params, DATA["tied"].to_numpy(), DATA["state"].to_numpy()
    later = (time > time[:, None]) | ((time == time[:, None]) & (state == 0))
    comparable = (state == 1)[:, None] & (later | (state > 1))
    assert result.concordance == pytest.approx((eta[:, None] > eta)[comparable].mean())

    followed = DATA[state > 0].assign(time=DATA["tied"])
    errors = ((followed["time"] <= 3) & (followed["state"] == 1)) - result.predict_incidence(followed, 3)[3]
    assert result.score(followed, time=3)["brier"] == pytest.approx((errors**2).mean())


@pytest.mark.parametrize(
    ("states", "cause"),
    [
        (pd.Categorical.from_codes(DATA["state"], NAMES), "death"),
        (pd.Categorical.from_codes(DATA["state"], ["z", "y", "x", "w"]), 2),
        (pd.Categorical.from_codes(DATA["state"], [5, 3, 1, 2]), 1),
        (np.array(NAMES)[DATA["state"]], "death"),
        (10 * DATA["state"], 20),
    ],
)
def test_states_may_be_labels_and_survive_saving(states, cause, tmp_path):
    data = DATA.assign(state=states)
    result = fit(data, cause)
    np.testing.assert_allclose(result.params, STORED["time 2"]["coef"], atol=1e-8)
    result.save(tmp_path / "model.json")
    loaded = penreg.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.predict_incidence(data), result.predict_incidence())
    assert str(loaded.summary()) == str(result.summary())
    # These rows do not show which state is censoring.
    events = DATA["state"].isin([1, 2])
    np.testing.assert_allclose(loaded.score(data[events]), fit(cause=2).score(DATA[events]))


def test_states_of_one_and_two_are_both_causes():
    data = DATA[DATA["state"].isin([1, 2])]
    result = fit(data)
    never = data.assign(time=data["time"].where(data["state"] == 1, 100))
    cox = penreg.fit("Surv(time, state == 1) ~ a + b + c", never, lam=0)
    np.testing.assert_allclose(result.params, cox.params, atol=1e-8)
    assert "No row is censored" in str(result.summary())


def test_a_category_of_one_and_two_is_censored_at_its_first_level():
    result = fit(DATA.assign(state=pd.Categorical(np.where(DATA["state"] == 1, 2, 1))), cause=2)
    np.testing.assert_allclose(result.params, fit(DATA.assign(state=DATA["state"] == 1)).params)


def test_three_states_without_a_zero_are_questioned():
    data = DATA[DATA["state"] > 0]
    with pytest.warns(penreg.DataWarning, match="are 1, 2, 3, with no 0"):
        questioned = fit(data)
    declared = fit(data.assign(state=pd.Categorical(data["state"], ["censored", 1, 2, 3])))
    np.testing.assert_allclose(declared.params, questioned.params)
    assert np.isfinite(fit().score(data)["concordance"])  # new rows need no censoring


def test_contrasts_and_levels_are_those_of_the_coefficients():
    result = fit(DATA.assign(g=np.array(list("pqr"))[DATA.index % 3]), formula="Surv(time, state) ~ a + g")
    inference = result.inference()
    contrast = inference.contrast({"g": "r"}, {"g": "p"}).iloc[0]
    assert contrast["estimate"] == pytest.approx(result.params["g[T.r]"])
    assert contrast["std_err"] == pytest.approx(inference.bse["g[T.r]"])
    np.testing.assert_allclose(result.levels()["subhazard_ratio"], np.exp([0, *result.params[1:]]))
    # The typical level is compared with itself.
    assert (inference.effect("g")["std_err"] == 0).sum() == 1


def test_scikit_learn_takes_a_table_with_labelled_states():
    y = DATA[["time"]].assign(state=pd.Categorical.from_codes(DATA["state"], NAMES))
    estimator = PenalizedRegressor(family=FineGray(2), lam=0).fit(X, y)
    np.testing.assert_allclose(estimator.coef_, STORED["time 2"]["coef"], atol=1e-8)


def test_cv_scores_what_each_fold_adds_to_the_deviance():
    folds = np.arange(len(DATA)) % 3
    added = 0.0
    for fold in range(3):
        trained = fit(DATA[folds != fold], lam=0.02)
        # The offset holds the fold's slopes, while all rows make the risk sets and the distribution of censoring.
        with_fold = fit(lam=100, offset=X @ trained.params)
        added += with_fold.deviance - trained.deviance
    scores = fit(lam=[0.1, 0.02], select=CV(folds=folds)).selection.scores
    assert scores[1] == pytest.approx(added / len(DATA), rel=1e-4)


def test_folds_may_lack_the_cause():
    folds = np.where(DATA["state"] == 1, np.arange(len(DATA)) % 2, 2)
    for metric in ("deviance", "concordance"):
        result = fit(lam=None, select=CV(folds=folds, metric=metric))
        assert np.isfinite(result.selection.scores).all()
        assert "a" in result.selected


def test_plot_shows_the_predictions():
    result = fit()
    times, drawn = result.plot_incidence(DATA[:1]).lines[0].get_data()
    np.testing.assert_allclose(drawn, result.predict_incidence(DATA[:1], times).iloc[0])
    assert drawn[0] == 0 < drawn[-1]
    assert list(result.baseline_hazard())[-1] == "incidence"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(cause=7), "no events of the cause 7"),
        (lambda: fit(cause=0), "censored rows"),
        (lambda: fit(cause=1.5), "whole number or a label"),
        (lambda: fit(cause="death"), "states are numbers"),
        (lambda: fit(DATA.assign(state=DATA["state"] - 1)), "0 for censoring"),
        (lambda: fit(DATA.assign(state=np.array(NAMES)[DATA["state"]]), "daeth"), "causes are 'death'"),
        (lambda: fit(DATA.assign(state=np.array(list("wxyz"))[DATA["state"]]), "x"), "which one is censoring"),
        (lambda: fit(DATA.assign(state=pd.Categorical.from_codes(DATA["state"], NAMES[::-1]))), "first level"),
        (lambda: fit(formula="Surv(time / 2, time, state) ~ a"), "from time zero"),
        (lambda: fit().predict_survival(), "predict_incidence"),
        (lambda: fit().refit(), "statsmodels has no model"),
        (lambda: penreg.fit(FORMULA, DATA), "status == 3.*FineGray"),
        (lambda: penreg.Model.from_arrays(DATA[["time", "state"]], X, family="cox"), "FineGray"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(penreg.PenregError, match=message):
        call()
