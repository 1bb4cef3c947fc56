import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import linear_model
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import penreg
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor
from tests.results.examples import DATA

X, Y = DATA[["a", "b", "c"]].to_numpy(), DATA.y.to_numpy()


# The checks' classes are often separable; a short grid keeps their many fits quick.
@pytest.mark.filterwarnings("ignore::penreg.SeparationWarning")
@parametrize_with_checks([PenalizedRegressor(n_lam=10, cv=3), PenalizedClassifier(n_lam=10, cv=3)])
def test_conforms(estimator, check):
    with warnings.catch_warnings():
        if "check_class_weight_classifiers" in repr(check):
            # With weights of 1e7 to 1, lam_max is so small that the accuracy asked for lies below rounding.
            warnings.simplefilter("ignore", penreg.ConvergenceWarning)
        check(estimator)


@pytest.mark.parametrize("kind", [PenalizedRegressor, PenalizedClassifier])
def test_column_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(lam=0.1))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_weighted_lasso_matches_scikit_learn(form):
    ours = PenalizedRegressor(lam=0.05, standardize=False).fit(form(X), Y, DATA["size"])
    theirs = linear_model.Lasso(0.05, tol=1e-14).fit(X, Y, DATA["size"])
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    np.testing.assert_allclose(ours.predict(form(X)), theirs.predict(X), atol=1e-8)


def test_cross_validation_matches_scikit_learn():
    lams, folds = np.geomspace(0.5, 0.001, 12), KFold(5)
    ours = PenalizedRegressor(lam=lams, cv=folds, standardize=False).fit(X, Y)
    theirs = linear_model.LassoCV(alphas=lams, cv=folds, tol=1e-14).fit(X, Y)
    np.testing.assert_allclose(ours.results_.selection.scores, theirs.mse_path_.mean(axis=1), rtol=1e-6)
    assert ours.lam_ == theirs.alpha_


@pytest.mark.parametrize("labels", [DATA.yes, DATA.kind.astype(str)])
def test_ridge_classifier_matches_scikit_learn(labels):
    ours = PenalizedClassifier("ridge", lam=0.1, standardize=False, class_weight="balanced").fit(X, labels)
    theirs = linear_model.LogisticRegression(C=10 / len(X), tol=1e-12, class_weight="balanced").fit(X, labels)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_formula_matches_the_native_fit():
    table = DATA[["b", "g", "size"]].assign(target=DATA.a).set_axis(DATA.index[::-1])
    before = table.copy()
    estimator = PenalizedRegressor(formula="~ b*g + ns(target, 3) + offset(log(size))", family="poisson", lam=0.01)
    native = penreg.fit("count ~ b*g + ns(a, 3) + offset(log(size))", DATA, family="poisson", lam=0.01)
    with pytest.warns(penreg.DataWarning, match="matched by position"):
        estimator.fit(table, DATA["count"])
    np.testing.assert_allclose(estimator.predict(table), native.fittedvalues)
    assert estimator.coef_names_[0] == "b"
    pd.testing.assert_frame_equal(table, before)


def test_formula_on_arrays_and_several_responses():
    both = DATA[["y", "y2"]].to_numpy()
    estimator = PenalizedRegressor(formula="x1*x2", lam=0, fit_intercept=False).fit(X, both)
    expected = np.linalg.lstsq(np.column_stack([X[:, :2], X[:, 0] * X[:, 1]]), both)[0]
    np.testing.assert_allclose(estimator.coef_, expected.T)


def test_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), PenalizedRegressor("elastic_net"))
    grid = {"penalizedregressor__lam": [0.01, 5], "penalizedregressor__penalty__l1_ratio": [0.2, 0.9]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, Y)
    best = search.best_estimator_[-1]
    assert best.lam_ == 0.01
    assert best.results_.penalty.l1_ratio == search.best_params_["penalizedregressor__penalty__l1_ratio"]
    classifier = PenalizedClassifier(select="bic")
    search = GridSearchCV(classifier, {"formula": ["~ c", "~ b*g"]}, scoring="roc_auc", cv=3, error_score="raise")
    assert search.fit(DATA, DATA.yes).best_params_ == {"formula": "~ b*g"}
    scores = cross_val_score(make_pipeline(classifier), DATA[["b", "g"]], DATA.yes, cv=3, error_score="raise")
    assert scores.min() > 0.7


def test_bad_input():
    table = DATA[["b", "g"]]
    with pytest.raises(penreg.ArgumentError, match="right side only"):
        PenalizedRegressor(formula="log(y) ~ b").fit(table, Y)
    with pytest.raises(penreg.DataError, match="sparse"):
        PenalizedRegressor(formula="~ x1").fit(scipy.sparse.csr_array(X), Y)
    with pytest.raises(penreg.DataError, match="missing values in 'b'"):
        PenalizedRegressor().fit(table.assign(b=table.b.where(table.b > 0)), Y)
    fitted = PenalizedClassifier(lam=0.01).fit(table, DATA.yes)
    with pytest.raises(penreg.DataError, match="NaN"):
        fitted.predict(table.assign(b=np.nan))
    with pytest.raises(penreg.DataError, match="'new'"):
        fitted.predict(table.assign(g="new"))
    lenient = fitted.set_params(unseen="reference").predict_proba(table.assign(g="new"))
    np.testing.assert_array_equal(lenient, fitted.predict_proba(table.assign(g="p")))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("~ c + b + a", ["a"]),
        ("~ c + a", ["a"]),
        ("~ b + ns(a, 3)", ["a"]),  # as many columns as X has
        ("~ g + c + a", ["g", "a"]),
        (None, ["g", "a"]),
    ],
)
def test_selectors_get_importances_by_input_column(formula, expected):
    table = DATA[["g", "a", "b", "c"]]
    y = 3 * (table.a - table.a.mean()) / table.a.std() + 2 * (table.g == "p")
    y = y if formula is None or "g" in formula else 3 * table.a / table.a.std()
    selector = SelectFromModel(PenalizedRegressor(formula=formula, lam=0.3), threshold=1e-8).fit(table, y)
    assert list(selector.get_feature_names_out()) == expected
    assert len(selector.estimator_.coef_) == len(selector.estimator_.coef_names_)


def test_importances_sum_over_terms_and_classes():
    fitted = PenalizedClassifier(formula="~ x3*x1", lam=0).fit(X, DATA.kind.astype(str))
    third, first, both = np.abs(fitted.coef_).sum(axis=0)
    np.testing.assert_allclose(fitted.feature_importances_, [first + both, 0, third + both])
    plain = PenalizedRegressor(lam=0.01).fit(X, Y)
    np.testing.assert_array_equal(plain.feature_importances_, np.abs(plain.coef_))


GROUPS = np.arange(len(X)) // 10


@pytest.mark.parametrize(("kind", "y"), [(PenalizedRegressor, Y), (PenalizedClassifier, DATA.yes)])
def test_groups_reach_the_folds(kind, y):
    def scores(estimator):
        return estimator.results_.selection.scores

    expected = scores(kind(cv=list(GroupKFold(3).split(X, y, GROUPS)), n_lam=5).fit(X, y))
    grouped = kind(cv=GroupKFold(3), n_lam=5)
    np.testing.assert_array_equal(scores(grouped.fit(X, y, groups=GROUPS)), expected)
    by_rule = kind(select=penreg.selection.CV(GroupKFold(3)), n_lam=5)
    np.testing.assert_array_equal(scores(by_rule.fit(X, y, groups=GROUPS)), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(grouped)).fit(X, y, groups=GROUPS)
        np.testing.assert_array_equal(scores(routed[-1]), expected)
        for inner in (grouped, kind(cv=3, n_lam=5), kind(cv=3, n_lam=5).set_fit_request(groups=True)):
            cross_val_score(inner, X, y, cv=GroupKFold(2), params={"groups": GROUPS}, error_score="raise")
    with pytest.raises(penreg.DataError, match="groups has the shape"):
        grouped.fit(X, y, groups=GROUPS[1:])


def test_a_count_of_folds_keeps_groups_whole():
    halves = np.arange(len(X)) % 2
    found = PenalizedRegressor(n_lam=5).fit(X, Y, groups=halves)
    expected = PenalizedRegressor(n_lam=5, cv=GroupKFold(2)).fit(X, Y, groups=halves)
    np.testing.assert_allclose(found.results_.selection.scores, expected.results_.selection.scores)
