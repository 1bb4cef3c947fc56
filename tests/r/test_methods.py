"""Survival curves, relaxing, false discovery rates, the group bridge and splines, against R's stored answers.

tests/reference/r_methods.R wrote those, with the data.
"""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from penreg import r
from penreg.errors import ArgumentError, DataError
from tests.r.cases import ALLOWED
from tests.r.conditions import violation

REFERENCE = Path(__file__).parents[1] / "reference"
GLMNET, NCVREG, GRPREG = (
    json.loads((REFERENCE / f"r_methods_{package}.json").read_text()) for package in ("glmnet", "ncvreg", "grpreg")
)
X = np.array(GLMNET["x"])
Y = {family: np.array(values) for family, values in GLMNET["y"].items()}
FOLD = np.array(GLMNET["fold"])
INPUTS = {name: np.array(values) for name, values in GLMNET["inputs"].items()}
TIED = np.column_stack([INPUTS["time"], Y["cox"][:, 1]])
STRATIFIED = r.stratify_surv(TIED, INPUTS["strata"])
GROUP = np.array([1, 1, 2, 2, 3, 3])
TIGHT = {"tol": 1e-11}


def close(got, want, rtol=1e-6):
    assert np.shape(got) == np.shape(want)
    assert_allclose(np.asarray(got, float), np.asarray(want, float), rtol=rtol, atol=1e-7)


# glmnet

#: For each of R's calls: the response, the keywords of the fit, and those of the curves.
SURVFITS = {
    "mean": (TIED, {}, {}),
    "new": (TIED, {}, {"newx": X[:3]}),
    "weighted": (TIED, {"weights": INPUTS["weights"], "offset": INPUTS["offset"]}, {}),
    "offset": (TIED, {"offset": INPUTS["offset"]}, {"newx": X[:2], "newoffset": [0.5, -1]}),
    "strata": (STRATIFIED, {}, {}),
    "new_strata": (STRATIFIED, {}, {"newx": X[:3], "newstrata": ["b", "a", "b"]}),
    "start": (np.column_stack([INPUTS["start"], TIED]), {}, {}),
}


@pytest.mark.parametrize("name", SURVFITS)
def test_survfit(name):
    y, options, new = SURVFITS[name]
    want = GLMNET["survfit"][name]
    fit = r.glmnet(X, y, "cox", lambda_=[0.2, 0.05], **options, **TIGHT)
    curves = r.survfit(fit, s=0.1, x=X, y=y, **options, **new)
    for field in ("n", "time", "n.risk", "n.event", "n.censor", "surv"):
        close(getattr(curves, field.replace(".", "_")), want[field])
    close(curves.table()["median"].squeeze(), want["median"])
    assert want["strata"] == (None if curves.strata is None else curves.strata.tolist())


def test_survfit_of_a_cross_validation_and_of_a_whole_path():
    cv = r.cv_glmnet(X, TIED, family="cox", foldid=FOLD, nlambda=10, **TIGHT)
    curves = r.survfit(cv)
    close(curves.surv, GLMNET["cv_surv"])
    close(cv.glmnet_fit.survfit()[cv.index["min"]].surv, cv.survfit("lambda.min").surv)
    close(curves.summary([0, 2, 2.5])[0], [1, GLMNET["cv_surv"][1], GLMNET["cv_surv"][1]])
    close(curves.plot().lines[0].get_ydata(), [1, *GLMNET["cv_surv"]])
    plt.close()


def test_survfit_of_a_formula_finds_the_strata_in_the_new_data():
    table = pd.DataFrame(X).add_prefix("x").assign(time=TIED[:, 0], status=TIED[:, 1], arm=INPUTS["strata"])
    formula = "Surv(time, status) ~ x0 + x1 + x2 + x3 + x4 + x5 + strata(arm)"
    fit = r.glmnet(formula, table, "cox", lambda_=[0.2, 0.05], **TIGHT)
    close(fit.survfit(0.1, newx=table[:3]).surv, GLMNET["survfit"]["new_strata"]["surv"])
    assert fit.survfit(0.1).strata.index.tolist() == ["a", "b"]
    assert r.glmnet(X, STRATIFIED, "cox").survfit(0.1).strata.index.tolist() == ["a", "b"]


def test_relax_glmnet():
    fit = r.glmnet(X, Y["binomial"], "binomial", nlambda=10, **TIGHT)
    relaxed = r.relax_glmnet(fit, x=X, y=Y["binomial"])
    close(relaxed.coef(s=0.05, gamma=0.3).squeeze(), GLMNET["relaxed"])
    assert fit.relaxed is None
    assert r.relax_glmnet(fit, maxp=3).relaxed.df.max() <= 3 < relaxed.relaxed.df.max()


def test_the_fields_of_a_relaxed_cross_validation():
    blends = r.cv_glmnet(X, Y["gaussian"], foldid=FOLD, nlambda=10, relax=True, **TIGHT).relaxed
    for column, want in GLMNET["statlist"].items():
        close(blends.statlist["g:0.5"][column], want)
    assert [blends.nzero_min, blends.nzero_1se] == GLMNET["nzero"]


def test_the_data_may_be_given_again():
    fit = r.glmnet(X, Y["gaussian"])
    again = fit.predict(X, s=0.1, exact=True, x=pd.DataFrame(X), y=Y["gaussian"])
    close(again, fit.predict(X, s=0.1, exact=True))


# ncvreg


@pytest.mark.parametrize("name", NCVREG["fits"])
def test_ncvreg_fields_and_rates(name):
    family, setting = name.split()
    want = NCVREG["fits"][name]
    options = {"penalty_factor": want["penalty_factor"], "alpha": want["alpha"], "gamma": 8, "family": family}
    cv = r.cv_ncvreg(X, Y[family], fold=FOLD, lambda_=want["lambda"], returnY=True, **options, **TIGHT)
    fit = cv.fit
    assert fit.gamma == 8
    close(fit.penalty_factor, want["penalty_factor"])
    close(fit.loss[1:], want["loss"][1:])  # R's first can be doubled
    close(fit.X[:2], want["X"])
    # One binomial fold is nearly separated, and there R's fits miss their own score equations by 2e-6.
    cv_rtol = ALLOWED if family == "binomial" else 1e-6
    close(cv.cve, want["cve"], cv_rtol)
    assert str(cv.summary()).splitlines()[1:] == want["cv_summary"][1:]  # R's title has one column too few for Cox
    if family == "cox":
        close(fit.time[:5], want["time"])
        close(fit.fail[:5], want["fail"])
        close(r.AUC(cv), want["AUC"])
    else:
        close(cv.Bias, want["Bias"], cv_rtol)
    for column, values in (want["mfdr"] or {}).items():  # R has none for Poisson
        close(r.mfdr(fit)[column].iloc[1:], values[1:])  # at the first lambda, rounding decides S

    local = r.local_mfdr(fit, fit.lambda_[4])
    if setting != "plain":
        for column, values in want["unpenalized"].items():
            close(local.unpen_vars[column].squeeze(), values, rtol=1e-4)  # glm stops sooner
        local = local.pen_vars
    close(local["z"], want["local"]["z"])
    close(local["mfdr"], want["local"]["mfdr"], rtol=1e-2)  # R's density is binned
    close(local["mfdr"], want["unbinned"], rtol=1e-5)


def test_the_nearly_separated_fold_is_solved_exactly():
    x, y = X[FOLD != 3], Y["binomial"][FOLD != 3]
    fit = r.ncvreg(x, y, "binomial", gamma=8, lambda_=NCVREG["fits"]["binomial plain"]["lambda"], **TIGHT)
    args = {"family": "binomial", "penalty": "MCP", "gamma": 8}
    assert max(violation(x, y, args, lam, coef.to_numpy()) for lam, coef in fit.beta.items()) < 1e-10


def test_ncvreg_summary():
    fit = r.ncvreg(X, Y["gaussian"], **TIGHT)
    assert str(fit.summary(0.1)).splitlines()[:7] == NCVREG["summary"][:7]
    close(fit.summary(0.1, sigma=2).table["z"], NCVREG["z"])
    requests = [{}, {"number": 2}, {"cutoff": 0.5}, {"number": np.inf, "sort": False}]
    assert [fit.summary(0.1, **request).table.index.tolist() for request in requests] == NCVREG["shown"]
    cv = r.cv_ncvreg(X, Y["gaussian"])
    assert str(cv.summary(include_fit=True)).endswith(str(cv.fit.summary(which=cv.min)).split("\n", 4)[-1])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])  # docs/r.md lists Poisson's as a difference
def test_convex_min(family):
    settings = [{"gamma": 2}, {"gamma": 2.8}, {"gamma": 30}, {"penalty": "SCAD"}, {"gamma": 2, "alpha": 0.5}]
    found = [r.ncvreg(X, Y[family], family, **options).convex_min for options in settings]
    assert found == [position and position - 1 for position in NCVREG["convex_min"][family]]


def test_a_fixed_point_is_found_where_newton_steps_jump_to_and_fro():
    fit = r.ncvreg(X, Y["binomial"], "binomial", gamma=2, **TIGHT)
    args = {"family": "binomial", "penalty": "MCP", "gamma": 2}
    assert max(violation(X, Y["binomial"], args, lam, coef.to_numpy()) for lam, coef in fit.beta.items()) < 1e-8


def test_an_infinite_penalty_factor_leaves_a_column_out():
    fit = r.ncvreg(X, Y["gaussian"], penalty_factor=[1, np.inf, 1, 1, 1, 1], **TIGHT)
    close(fit.coef(0.1), NCVREG["left_out"])
    assert "V2" not in r.local_mfdr(fit, 0.1).index


@pytest.mark.parametrize("family", Y)
def test_rates_ignore_units_origins_sparsity_and_constant_columns(family):
    messy = np.column_stack([X * [1e6, 1, 1e-6, 1, 1, 1] + [0, 1e5, 0, 0, 0, 0], np.ones(len(X))])
    fits = [r.ncvreg(x, Y[family], family, "lasso", nlambda=8, **TIGHT) for x in (X, messy, scipy.sparse.csc_array(X))]
    for fit in fits[1:]:
        close(fit.mfdr(), fits[0].mfdr())
        close(r.local_mfdr(fit, 0.1)["mfdr"], r.local_mfdr(fits[0], 0.1)["mfdr"])


def test_poisson_mfdr_expects_the_noise_columns_that_are_selected():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 1200))
    fit = r.ncvreg(x, rng.poisson(np.exp(x[:, 0] / 2)), "poisson", "lasso", lambda_=[0.2, 0.1, 0.07])
    last = fit.mfdr().iloc[-1]
    assert last["EF"] == pytest.approx(last["S"] - 1, rel=0.3)
    rates = r.local_mfdr(fit, 0.07)["mfdr"]
    assert rates.iloc[0] < 1e-6
    assert rates.median() > 0.9


# grpreg

BRIDGES = [{"group": GROUP}, {"group": GROUP - 1, "gamma": 0.3, "alpha": 0.6, "group_multiplier": [2, 0.5]}]


@pytest.mark.parametrize("family", GRPREG["bridges"])
@pytest.mark.parametrize("setting", range(len(BRIDGES)))
def test_group_bridge(family, setting):
    want = GRPREG["bridges"][family][setting]
    fit = r.gBridge(X, Y[family], family=family, nlambda=15, **BRIDGES[setting], **TIGHT)
    close(fit.lambda_, want["lambda"], rtol=1e-4)
    fit = r.gBridge(X, Y[family], family=family, lambda_=want["lambda"], **BRIDGES[setting], **TIGHT)
    close(fit.beta, want["beta"])
    close(fit.df, want["df"])
    close(fit.deviance, (fit.residuals() ** 2).sum(axis=0))
    close(2 * fit.deviance, want["deviance"])  # R's is doubled


@pytest.mark.parametrize("family", GRPREG["bridges"])
def test_group_bridge_with_more_columns_than_rows(family):
    wide = np.hstack([X[:20], X[20:40], X[40:], X[:20] ** 2])
    y = Y[family][:20]
    args = {"group": np.arange(24) // 3 + 1, "family": family}
    fit = r.gBridge(wide, y, lambda_=[0.05, 0.1], **args, **TIGHT)
    for lam, coef in fit.beta.items():
        assert coef[1:].any()
        assert violation(wide, y, args | {"penalty": "gBridge"}, lam, coef.to_numpy()) < 1e-8
    if family == "gaussian":  # the others may find another local solution than R's
        close(fit.beta, GRPREG["wide_bridge"])


def test_group_bridge_between_and_beyond_its_lambdas_and_cross_validated():
    cv = r.cv_grpreg(X, Y["gaussian"], GROUP, penalty="gBridge", fold=FOLD, nlambda=15, **TIGHT)
    close(cv.cve, GRPREG["bridge_cve"])
    fit = cv.fit
    close(fit.coef(fit.lambda_[9:11].mean()), fit.beta.iloc[:, 9:11].mean(axis=1))
    close(fit.coef(0), np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), Y["gaussian"])[0])
    assert fit.predict(type="nvars", lambda_=100) == 0


@pytest.mark.parametrize(("setting", "options"), list(enumerate([{}, {"df": 4, "degree": 2, "type": "bs"}])))
def test_splines(setting, options):
    want = GRPREG["splines"][setting]
    expanded = r.expand_spline(X[:, :3], **options)
    close(expanded.X[:4], want["X"])
    close(expanded.knots, want["knots"])
    assert expanded.X.columns.tolist() == want["names"]
    fit = r.grpreg(expanded, Y["gaussian"], **TIGHT)
    close(fit.coef(0.1), want["coef"])
    new = 1.5 * X[:8, :3]
    for form in (new, pd.DataFrame(new[:, ::-1], columns=["V3", "V2", "V1"]), r.expand_spline(new)):
        close(fit.predict(form, lambda_=0.1), want["predicted"])
    close(fit.predict(new[0], lambda_=0.1), want["predicted"][:1])

    for type, limits in want["limits"].items():
        ax = r.plot_spline(fit, "V1", 0.1, type=type, partial=True)
        grid, curve = ax.lines[0].get_data()
        assert_allclose([curve.min(), curve.max()] + 0.04 * np.ptp(curve) * np.array([-1, 1]), limits, atol=1e-3)
        x, partial = ax.collections[0].get_offsets().T
        assert_allclose(partial - np.interp(x, grid, curve), fit.residuals(0.1), atol=1e-3)
        plt.close()


def test_grpsurv_auc_and_hazards():
    cv = r.cv_grpsurv(X, Y["cox"], GROUP, fold=FOLD, nlambda=10, returnY=True, **TIGHT)
    close(cv.AUC(), GRPREG["AUC"])
    close(cv.fit.W[:3], GRPREG["W"])


# Arguments


def test_partial_values():
    cv = r.cv_glmnet(X, Y["binomial"], family="bin", type_measure="cl", alignment="frac", nlambda=10, nfolds=3)
    assert cv.name == "Misclassification Error"
    assert cv.predict(type="coef", s="lambda.m").equals(cv.coef("lambda.min"))
    close(cv.predict(X, type="resp"), cv.predict(X, type="response"))
    fit = r.grpreg(X, Y["poisson"], GROUP, "grM", "pois", nlambda=5)
    assert (fit.penalty, fit.family) == ("grMCP", "poisson")
    assert fit.predict(type="coef").equals(fit.beta)
    close(r.select(fit, "E", "act").IC, r.select(fit, "EBIC", "active").IC)
    assert r.select(fit, "AIC").IC[1] != r.select(fit, "AICc").IC[1]


def cox_fit(y=TIED):
    return r.glmnet(X, y, "cox", nlambda=3)


def gaussian_fit(function=r.ncvreg):
    return function(X, Y["gaussian"], nlambda=3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gaussian_fit(r.glmnet).predict(X, type="c"), ArgumentError, "'class' or 'coefficients'"),
        (lambda: gaussian_fit(r.glmnet).coef(1, x=X[::-1], y=Y["gaussian"]), ArgumentError, "those of the fit"),
        (lambda: gaussian_fit(r.glmnet).coef(1, x=X, y=Y["poisson"]), ArgumentError, "those of the fit"),
        (lambda: gaussian_fit(r.glmnet).survfit(), ArgumentError, "cox"),
        (lambda: cox_fit(STRATIFIED).survfit(newx=X[:2]), ArgumentError, "newstrata"),
        (lambda: cox_fit(STRATIFIED).survfit(newx=X[:1], newstrata=["c"]), DataError, "has not seen"),
        (lambda: cox_fit().survfit(newx=X[:1], newstrata=["a"]), ArgumentError, "stratify_surv"),
        (lambda: r.mfdr(gaussian_fit(r.grpreg)), ArgumentError, "single columns"),
        (lambda: r.mfdr(gaussian_fit(r.cv_ncvreg)), ArgumentError, "got CvFit"),
        (lambda: gaussian_fit().summary(), ArgumentError, "single lambda_"),
        (lambda: gaussian_fit().summary(0.1, method="ashr"), ArgumentError, "kernel"),
        (lambda: r.cv_ncvsurv(X, Y["cox"], nlambda=3, nfolds=2).AUC(), ArgumentError, "returnY"),
        (lambda: r.grpreg(X, Y["gaussian"], penalty="gBridge"), ArgumentError, "function of its own"),
        (lambda: r.expand_spline(np.ones((5, 2))), DataError, "'V1' cannot be expanded"),
        (lambda: r.expand_spline(pd.DataFrame({"league": ["A", "N"]})), DataError, "'league' must be numeric"),
        (lambda: r.expand_spline([[1.0], [np.nan]]), DataError, "missing"),
        (lambda: r.grpreg(r.expand_spline(X), Y["gaussian"], nlambda=3).predict(X[:, :2]), DataError, "6 predictors"),
        (lambda: r.plot_spline(gaussian_fit(r.grpreg), "V1", 0.1), ArgumentError, "expand_spline"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
