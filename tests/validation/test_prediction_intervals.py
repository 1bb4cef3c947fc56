"""Cross-conformal intervals and sets, and the design that lets a refit predict."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import penreg


def table(n, seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": random.normal(size=n), "noise": random.normal(size=n), "g": random.choice(list("abc"), n)}
    )
    x = data["x"]
    trials = random.integers(2, 60, n)
    successes = random.binomial(trials, 1 / (1 + np.exp(-x)))
    return data.assign(
        y=x + random.normal(size=n),
        mean_of_trials=x + random.normal(size=n) / np.sqrt(trials),
        amount=random.gamma(2, np.exp(x)),
        count=random.poisson(np.exp(2 + x)),
        b=x + random.logistic(size=n) > 0,
        k=pd.cut(2 * x + random.logistic(size=n), [-99, -1, 1, 99], labels=["lo", "mid", "hi"]),
        trials=trials,
        share=successes / trials,
    )


DATA = table(600, seed=0)
NEW = table(3000, seed=1)
#: Three SDs of the coverage of a 90% interval, from these numbers of training and new rows.
MARGIN = 3 * np.sqrt(0.09 / 600 + 0.09 / 3000)


@pytest.mark.parametrize(("n", "alpha"), [(39, 0.1), (21, 0.05)])
def test_a_fold_for_each_row_gives_the_jackknife_plus(n, alpha):
    data = DATA.head(n)
    fits = [sm.OLS.from_formula("y ~ x", data.drop(i)).fit() for i in range(n)]
    residuals = np.array([data["y"][i] - fit.predict(data.loc[[i]])[i] for i, fit in enumerate(fits)])[:, None]
    means = np.array([fit.predict(NEW.head()) for fit in fits])
    if n == 39:
        lower, upper = np.sort(means + residuals, axis=0)[[1, -2]]
    else:
        # Too few rows for a limit in each tail.
        lower = (means - abs(residuals)).min(axis=0)
        upper = (means + abs(residuals)).max(axis=0)
    found = penreg.fit("y ~ x", data, lam=0).predict_interval(NEW.head(), alpha, folds=n)
    np.testing.assert_allclose(found[["lower", "upper"]].T, [lower, upper], atol=1e-7)


@pytest.mark.parametrize(
    ("response", "options", "by"),
    [
        ("y", {}, "x"),
        ("amount", {"family": "gamma"}, "x"),
        ("mean_of_trials", {"weights": "trials", "weight_type": "precision"}, "trials"),
        ("share", {"family": "binomial", "weights": "trials", "weight_type": "precision"}, "trials"),
    ],
)
def test_intervals_cover_where_the_variance_is_small_and_where_it_is_large(response, options, by):
    res = penreg.fit(f"{response} ~ x + noise", DATA, **options)
    found = res.predict_interval(NEW, alpha=0.1)
    pd.testing.assert_series_equal(found["prediction"], res.predict(NEW), check_names=False)
    covered = NEW[response].between(found["lower"], found["upper"])
    np.testing.assert_allclose(covered.groupby(NEW[by] > NEW[by].median()).mean(), 0.9, atol=MARGIN)
    low, high = res.family.support
    assert low <= found["lower"].min() < found["upper"].max() <= high


def test_counts_get_whole_limits():
    found = penreg.fit("count ~ x + noise", DATA, family="poisson").predict_interval(NEW, alpha=0.1)
    limits = found[["lower", "upper"]]
    assert (limits == limits.round()).all(axis=None)
    assert found["lower"].min() == 0
    assert NEW["count"].between(found["lower"], found["upper"]).mean() == pytest.approx(0.9, abs=MARGIN)


@pytest.mark.parametrize(("response", "family"), [("b", "binomial"), ("k", "multinomial")])
def test_sets_of_classes_cover(response, family):
    res = penreg.fit(f"{response} ~ x + noise", DATA, family=family)
    found = res.predict_interval(NEW, alpha=0.1)
    assert found["prediction"].tolist() == res.predict(NEW, "class").tolist()
    covered = [label in labels for label, labels in zip(NEW[response], found["set"], strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=MARGIN)


def test_every_row_that_has_a_prediction_has_an_interval():
    res = penreg.fit("cbind(y, mean_of_trials) ~ x + noise", DATA.head(60), lam=0.2)
    assert res.selected == ["x"]
    found = res.predict_interval(pd.DataFrame({"x": [0, np.nan]}, index=["a", "b"]))
    assert found.notna().all(axis=1).to_dict() == {"a": True, "b": False}
    assert found["y"].columns.tolist() == ["prediction", "lower", "upper"]
    assert res.predict_interval(NEW.head(0)).empty


def test_refusals():
    with pytest.raises(penreg.DataError, match="at least 99 training rows"):
        penreg.fit("y ~ x", DATA.head(30), lam=0).predict_interval(NEW, alpha=0.01)
    with pytest.raises(penreg.ArgumentError, match="predict_survival"):
        penreg.fit("Surv(amount, b) ~ x", DATA, family="cox", lam=0).predict_interval(NEW)


def test_the_refit_predicts_from_the_design():
    formula = "count ~ x * g + I(2 * x)"
    res = penreg.fit(formula, DATA, family="poisson", lam=0, offset=np.zeros(len(DATA)))
    new = NEW.head().assign(x=[0, 1, np.nan, -1, 2])
    expected = sm.GLM.from_formula("count ~ x * g", DATA, family=sm.families.Poisson()).fit().predict(new)
    np.testing.assert_allclose(res.refit().predict(res.design(new)), expected, rtol=1e-6)

    cox = penreg.fit("Surv(amount, b) ~ x + g", DATA, family="cox", lam=0)
    hazards = cox.refit().predict(cox.design(NEW.head())).predicted_values
    np.testing.assert_allclose(hazards, cox.predict(NEW.head(), "linear"), atol=1e-6)
