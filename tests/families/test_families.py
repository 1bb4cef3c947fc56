"""The contract that every family keeps, and what is particular to some."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import penreg
from penreg import families
from tests.cases import FAMILIES, LINKS, table

DATA = table(120, seed=1)
RIGHT = "a + b + g"


def model_of(family, data=DATA, **options):
    left, chosen = FAMILIES[family]
    return penreg.Model(f"{left} ~ {RIGHT}", data, family=chosen, **options)


def dense_hessian(curvature, outputs, n):
    hessian = np.diag(curvature.diagonal.ravel())
    for k in range(outputs):
        for other in range(outputs):
            if other != k and (between := curvature.between(k, other)) is not None:
                hessian[k * n : (k + 1) * n, other * n : (other + 1) * n] = -np.diag(between)
    if curvature.joins_rows:
        images = curvature.across_rows(np.eye(n))
        hessian -= images @ images.T
    return hessian


@pytest.mark.parametrize("name", FAMILIES)
def test_derivatives_match_finite_differences(name):
    model = model_of(name, DATA.iloc[:40], weights="w", weight_type="frequency")
    family, outcome = model.family, model._regression.dataset.outcome
    eta = 0.4 * np.random.default_rng(0).normal(size=outcome.y.shape)
    steps = 1e-5 * np.eye(eta.size).reshape(-1, *eta.shape)
    (up, up_gradients), (down, down_gradients) = (family.evaluate(outcome, eta + sign * steps) for sign in (1, -1))
    assert_allclose(family.evaluate(outcome, eta[None].copy())[1].ravel(), (up - down) / 2e-5, atol=1e-7)
    expected = (up_gradients - down_gradients).reshape(eta.size, -1) / 2e-5
    if isinstance(family, families.Statsmodels):
        # Where this loss is concave, the curvature is a hundredth of Fisher's.
        reference, mean = family.statsmodels(), family.mean(eta[0])
        expected = np.maximum(expected, np.diag(0.01 * outcome.weights * reference.weights(mean)) - 1e-12)
    if name == "quantile":
        # Far from the fit, the solver is given a stand-in that falls with the distance.
        distances = family.bandwidth + np.abs(eta - outcome.y)[0]
        expected = np.maximum(expected, np.diag(3e-3 * outcome.weights / distances))
    if name == "huber":
        # Where this loss is straight, the solver is given a stand-in.
        assert_allclose(np.diag(family.true_curvature(outcome, eta)[0]), expected, atol=1e-7)
        return
    assert_allclose(dense_hessian(family.curvature(outcome, eta), *eta.shape), expected, atol=1e-7)


CAPABILITIES = ("likelihood", "glm", "classifier", "survival", "multiclass", "multi_response", "identity_link")


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gaussian", {"likelihood", "glm", "multi_response", "identity_link"}),
        ("binomial", {"likelihood", "glm", "classifier"}),
        ("poisson", {"likelihood", "glm"}),
        ("multinomial", {"likelihood", "classifier", "multiclass"}),
        ("cox", {"likelihood", "survival"}),
        (sm.families.Binomial(LINKS.Probit()), {"likelihood", "glm", "classifier"}),
        (sm.families.Poisson(LINKS.Identity()), {"likelihood", "glm", "identity_link"}),
    ],
)
def test_families_declare_their_capabilities(family, expected):
    family = families.as_family(family)
    assert {name for name in CAPABILITIES if getattr(family, name)} == expected


@pytest.mark.parametrize("name", FAMILIES)
def test_labels_tell_the_number_of_outputs(name):
    model = model_of(name)
    outcome = model._regression.dataset.outcome
    assert model.family.count_outputs(outcome.labels) == len(outcome.y)


@pytest.mark.parametrize("name", FAMILIES)
def test_weights_equal_repeated_rows(name):
    weighted = model_of(name, weights="w", weight_type="frequency").fit(0.02)
    repeated = model_of(name, DATA.loc[DATA.index.repeat(DATA["w"])]).fit(0.02)
    assert weighted.selected
    assert_allclose(weighted.params, repeated.params, atol=1e-9)
    assert_allclose(weighted.deviance, repeated.deviance)


# The quasi families and the robust losses have no likelihood, and are compared with R instead.
NO_TWIN = ("gaussian", "several", "multinomial", "ordinal", "cox", "quasi", "huber", "quantile")
GLMS = [name for name in FAMILIES if not name.startswith(NO_TWIN)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", GLMS)
def test_no_penalty_equals_statsmodels_glm(name, weighted):
    model = model_of(name, offset="shift", weights="w" if weighted else None)
    weights = DATA["w"].to_numpy() if weighted else None
    glm = sm.GLM(model.endog, model.exog, model.family.statsmodels(), DATA["shift"].to_numpy(), var_weights=weights)
    ours, theirs = model.fit(0), glm.fit(tol=1e-14, tol_criterion="params")
    assert ours.bic == pytest.approx(theirs.bic_llf, rel=1e-9)
    statistics = ["params", "llf", "aic", "deviance", "df_model", "df_resid", "scale", "fittedvalues"]
    kinds = ["response", "pearson", "deviance", "anscombe", "working"]
    # statsmodels multiplies the working residuals of counts by the squared trials; R and penreg do not.
    for statistic in statistics + [f"resid_{kind}" for kind in kinds[: 4 if name == "counts" else 5]]:
        assert_allclose(getattr(ours, statistic), getattr(theirs, statistic), rtol=1e-7, atol=1e-9, err_msg=statistic)
    null = sm.GLM(model.endog, model.exog[:, :1], model.family.statsmodels(), glm.offset, var_weights=weights)
    assert ours.null_deviance == pytest.approx(null.fit().deviance, rel=1e-7)


@pytest.mark.parametrize("penalty", ["lasso", "ridge", "group_lasso", "strong_heredity", "mcp", "shim", "bridge"])
@pytest.mark.parametrize("formula", ["y ~ a*g + b", "y ~ 0 + a + b"])
def test_no_penalty_equals_least_squares(formula, penalty):
    model = penreg.Model(formula, DATA, weights="w", penalty=penalty)
    ours, theirs = model.fit(0), sm.WLS(model.endog, model.exog, DATA["w"].to_numpy()).fit()
    for name in ("params", "llf", "aic", "bic", "df_model", "df_resid", "scale", "rsquared", "resid", "nobs"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, atol=1e-11, err_msg=name)


def test_no_penalty_is_accurate_on_longley():
    data = sm.datasets.longley.load_pandas().data
    model = penreg.Model("TOTEMP ~ .", data)
    assert_allclose(model.fit(0).params, sm.OLS(model.endog, model.exog).fit(method="qr").params, rtol=1e-8)


def test_several_responses_without_penalty_are_separate_regressions():
    params = model_of("several").fit(0).params
    for response in ("y", "y2"):
        model = penreg.Model(f"{response} ~ {RIGHT}", DATA)
        assert_allclose(params[response], sm.OLS(model.endog, model.exog).fit().params, atol=1e-10)


def test_multinomial_without_penalty_equals_mnlogit():
    model = model_of("multinomial")
    ours, theirs = model.fit(0), sm.MNLogit(model.endog, model.exog).fit(disp=False, tol=1e-12)
    assert_allclose(ours.params.sub(ours.params["bus"], axis=0).iloc[:, 1:], theirs.params, atol=1e-8)
    assert_allclose(ours.params.sum(axis=1), 0, atol=1e-12)
    assert_allclose(
        [ours.llf, ours.aic, ours.bic, ours.df_model], [theirs.llf, theirs.aic, theirs.bic, theirs.df_model]
    )
    assert (ours.predict(which="class") == ours.fittedvalues.idxmax(axis=1)).all()
    assert (ours.resid_deviance**2).to_numpy().sum() == pytest.approx(ours.deviance)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_without_penalty_equals_phreg(ties):
    data = DATA.assign(entry=DATA["entry"] + 0.5)  # statsmodels has a row at risk at its entry time
    formula = "Surv(entry, time, event) ~ a + b + strata(g) + offset(shift)"
    model = penreg.Model(formula, data, family=families.Cox(ties))
    strata, offset = pd.factorize(data["g"])[0], data["shift"].to_numpy()
    reference = sm.PHReg(data["time"], model.exog, data["event"], data["entry"], strata, offset, ties=ties)
    ours, theirs = model.fit(0), reference.fit(tol=1e-12)
    assert_allclose(ours.params, theirs.params, atol=1e-8)
    assert ours.llf == pytest.approx(theirs.llf)


def test_cox_ignores_row_order_and_the_origin_of_columns():
    first = model_of("cox").fit(0.03)
    second = model_of("cox", DATA.sample(frac=1, random_state=0).assign(a=lambda d: d["a"] + 1e4)).fit(0.03)
    assert_allclose(second.params, first.params, atol=1e-9)
    assert_allclose(second.predict_survival().loc[DATA.index], first.predict_survival(), atol=1e-7)


def test_two_levels_model_the_second():
    data = DATA.assign(label=np.where(DATA["event"], "yes", "no"), coded=DATA["event"] + 1, flag=DATA["event"] > 0)
    expected = model_of("binomial").fit(0.02)
    for left, levels in [("label", ["no", "yes"]), ("coded", [1, 2]), ("flag", [False, True])]:
        result = penreg.fit(f"{left} ~ {RIGHT}", data, family="binomial", lam=0.02)
        assert_allclose(result.params, expected.params)
        assert f"models {levels[1]!r} against {levels[0]!r}" in result.summary().as_text()
        assert result.predict(data, "class").tolist() == [levels[int(p > 0.5)] for p in expected.fittedvalues]


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("amount", sm.families.Gamma()),
        ("count", sm.families.Poisson(LINKS.Sqrt())),
        ("amount", sm.families.Gaussian(LINKS.Log())),
    ],
)
def test_links_with_a_limited_range(left, family):
    model = penreg.Model(f"{left} ~ {RIGHT}", DATA, family=family)
    assert model.path().converged
    expected = sm.GLM(model.endog, model.exog, family).fit(tol=1e-13, tol_criterion="params").params
    assert_allclose(model.fit(0).params, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("kind ~ a", {"family": "binomial"}, "3 values.*multinomial"),
        ("kind ~ a", {"family": "gaussian"}, "numeric response.*'bus'"),
        ("y ~ a", {"family": "poisson"}, "y must be zero or positive"),
        ("claim ~ a", {"family": "gamma"}, "claim must be positive"),
        ("cbind(wins, -losses) ~ a", {"family": "binomial"}, "counts of zero or more"),
        ("0 * event ~ a", {"family": "binomial"}, "only one class"),
        ("0 * count ~ a", {"family": "poisson"}, "zero in every row"),
        ("Surv(time, 0 * event) ~ a", {"family": "cox"}, "no events"),
        ("Surv(time, event) ~ a", {"family": "gaussian"}, 'family="cox"'),
        ("time ~ a", {"family": "cox"}, "needs Surv"),
        ("y ~ a + strata(g)", {}, "strata"),
        ("kind ~ a + offset(shift)", {"family": "multinomial"}, "cancels"),
        ("y ~ a", {"weights": "y2"}, "negative"),
        ("y ~ a", {"weights": np.zeros(len(DATA))}, "weight.* of zero"),
        ("y ~ a", {"family": "binomal"}, "Did you mean 'binomial'"),
        ("y ~ a", {"family": families.Cox}, r"Cox\(\)"),
    ],
)
def test_wrong_responses_are_named(formula, options, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.Model(formula, DATA, **options)
