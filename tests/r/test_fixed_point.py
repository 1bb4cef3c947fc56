"""The compiled path of grpreg and ncvreg, against their conditions and against the general solver."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit

from penreg import r
from penreg.r import fixed_point
from tests.r.conditions import violation

FAMILIES = ["gaussian", "binomial", "poisson", "cox"]


def _table(family, n, p):
    """Return correlated columns, and a response that depends on the first three."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    eta = x[:, :3] @ [0.8, -0.8, 0.4]
    responses = {
        "gaussian": eta + rng.normal(size=n),
        "binomial": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(eta / 2)),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)), rng.random(n) < 0.8]),
    }
    return x, responses[family]


def _worst_violation(fit, x, y, args):
    pairs = zip(fit.lambda_, fit.beta.to_numpy().T, strict=True)
    return max(violation(x, y, args, lam, coef) for lam, coef in pairs) / fit.lambda_[0]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", ["grLasso", "grMCP", "grSCAD", "gel", "cMCP"])
def test_groups_meet_their_conditions(family, penalty):
    x, y = _table(family, 80, 12)
    args = {"family": family, "penalty": penalty, "group": np.arange(12) // 3, "alpha": 0.9}
    assert _worst_violation(r.grpreg(x, y, **args, tol=1e-9), x, y, args) < 1e-7


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", ["grMCP", "cMCP"])
def test_screened_sparse_columns_meet_the_conditions(family, penalty, monkeypatch):
    monkeypatch.setattr(fixed_point, "_MAX_UNSCREENED_LATENTS", 0)
    x, y = _table(family, 120, 60)
    x[np.abs(x) < 0.7] = 0.0
    args = {"family": family, "penalty": penalty, "group": np.arange(60) // 2}
    fit = r.grpreg(scipy.sparse.csc_array(x), y, **args, lambda_min=0.2, nlambda=30, tol=1e-9)
    assert fit.predict(type="nvars", which=20) > 3
    assert _worst_violation(fit, x, y, args) < 1e-7


@pytest.mark.parametrize("family", FAMILIES)
def test_both_solvers_give_the_same_convex_fits(family, monkeypatch):
    x, y = _table(family, 80, 12)
    args = {"family": family, "group": np.arange(12) // 3, "lambda_min": 0, "nlambda": 20, "tol": 1e-10}
    general = r.grpreg(x, y, **args)
    monkeypatch.setattr(fixed_point.FixedPointSolver, "is_best", True)
    compiled = r.grpreg(x, y, **args)
    np.testing.assert_allclose(compiled.beta, general.beta, atol=1e-7)
    np.testing.assert_allclose([compiled.deviance, compiled.df], [general.deviance, general.df], rtol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_a_wide_path_ends_before_its_fits_diverge(family):
    x, y = _table(family, 60, 150)
    args = {"family": family, "penalty": "grMCP", "group": np.arange(150) // 3 + 1}
    cv = r.cv_grpreg(x, y, **args, nfolds=3)
    assert 10 < len(cv.fit.lambda_) < 100
    assert np.isfinite(cv.cve).all()
    assert _worst_violation(cv.fit, x, y, args) < 1e-5


def test_an_outlying_row_does_not_end_a_cox_path():
    x, y = _table("cox", 80, 4)
    last = y[:, 0].argmax()
    x[last, 0] = -600
    y[last, 1] = 0
    fit = r.ncvsurv(x, y, lambda_min=1e-5)
    assert len(fit.lambda_) == 100
    assert np.ptp(fit.predict(x, which=99)) > 200
