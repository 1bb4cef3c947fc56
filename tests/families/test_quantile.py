"""Quantile regression, against R's stored answers, linear and conic programs, and new rows."""

import json
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.stats import laplace_asymmetric, norm

import penreg
from penreg.families import Quantile
from penreg.solvers.check_newton import minimize_check_loss
from tests.cases import PENALTIES, arrays, table
from tests.optimality import Conditions, relative_violation
from tests.oracles import minimum

R = json.loads((Path(__file__).parents[1] / "reference" / "quantile.json").read_text())
R_DATA = pd.DataFrame(R["data"])
DATA = table(120)


def pinball(residuals, tau):
    return np.mean(residuals * (tau - (residuals < 0)))


@pytest.mark.parametrize("stored", R["fits"], ids=lambda stored: stored["tau"])
def test_unpenalized_fits_equal_rq_and_conquer(stored):
    def fit(bandwidth, **options):
        return penreg.fit("y ~ a + b + g", R_DATA, family=Quantile(stored["tau"], bandwidth), lam=0, **options)

    exact = fit(0)
    np.testing.assert_allclose(exact.params, stored["rq"], atol=1e-9)
    np.testing.assert_allclose(exact.inference().params, stored["rq"][1:], atol=1e-9)
    np.testing.assert_allclose(fit(0, weights="w").params, stored["weighted"], atol=1e-9)
    assert exact.rsquared == pytest.approx(stored["r1"], abs=1e-10)
    # rq's kernel is about twice as wide, which raises its errors at the median.
    np.testing.assert_allclose(exact.inference().bse, stored["rq_errors"][1:], rtol=0.3)

    smoothed = fit(R["bandwidth"])
    np.testing.assert_allclose(smoothed.params, stored["conquer"], atol=1e-8)
    np.testing.assert_allclose(smoothed.inference().bse, stored["conquer_errors"][1:], rtol=0.02)


@pytest.mark.parametrize(
    ("n", "p", "change"),
    [(101, 6, np.positive), (41, 80, np.positive), (150, 6, np.round), (150, 6, lambda y: y.clip(0))],
    ids=["tall", "wide", "ties", "zeros"],
)
def test_exact_lasso_path_solves_linear_programs(n, p, change):
    x, eta, rng = arrays(n, p)
    y = change(eta + rng.standard_t(3, n))
    tau = 0.3
    path = penreg.Model.from_arrays(y, x, family=Quantile(tau, 0), penalty="lasso").path(n_lam=12, lam_min_ratio=0.05)
    assert path.converged
    assert not path.params.iloc[0, 1:].any()
    constraints = np.hstack([np.ones((n, 1)), x, -x, np.eye(n), -np.eye(n)])
    for lam, params in zip(path.lam[1:], path.params.to_numpy()[1:], strict=True):
        levels = lam * x.std(axis=0)
        costs = np.concatenate([[0], levels, levels, np.full(n, tau / n), np.full(n, (1 - tau) / n)])
        best = linprog(costs, A_eq=constraints, b_eq=y, bounds=[(None, None)] + [(0, None)] * (2 * p + 2 * n))
        objective = pinball(y - params[0] - x @ params[1:], tau) + levels @ np.abs(params[1:])
        assert objective == pytest.approx(best.fun, rel=1e-8)
        slopes = best.x[1 : p + 1] - best.x[p + 1 : 2 * p + 1]
        np.testing.assert_allclose(params[1:], slopes, atol=1e-7)
        np.testing.assert_array_equal(params[1:] == 0, np.abs(slopes) < 1e-12)


@pytest.mark.parametrize("name", [name for name in PENALTIES if not name.startswith("adaptive")])
def test_exact_fit_is_stationary_under_each_penalty(name, monkeypatch):
    """The rows on the fit have derivatives, between the two slopes, under which the penalty's own conditions hold."""
    proposed = []

    def recording(*arguments):
        proposed.append(minimize_check_loss(*arguments))
        return proposed[-1]

    monkeypatch.setattr("penreg.solvers.newton.minimize_check_loss", recording)
    tau = 0.63
    model = penreg.Model("y ~ a*b + g", DATA, family=Quantile(tau, 0), penalty=PENALTIES[name])
    lam = 0.02 if name == "ridge" else 0.3 * model.path(n_lam=1).lam_max
    result = model.fit(lam)
    assert result.converged
    assert result.selected
    errors = (result.fittedvalues - DATA["y"]).to_numpy()
    on_fit = np.abs(errors) < 1e-8

    # The solver proposes those derivatives. They are checked with none of the solver's code.
    slopes = proposed[-1].derivatives[0]
    assert ((-tau <= slopes) & (slopes <= 1 - tau)).all()
    np.testing.assert_allclose(slopes[~on_fit], (errors[~on_fit] > 0) - tau, atol=1e-12)

    # Least squares of this response has those derivatives at the fit.
    twin = penreg.Model("y ~ a*b + g", DATA.assign(y=result.fittedvalues - slopes), penalty=PENALTIES[name])
    assert Conditions(twin, result.params).violation(lam) < 1e-7


def test_exact_fit_with_weights_an_offset_and_bounds_equals_cvxpy():
    x, eta, rng = arrays(80, 6)
    y = eta + rng.normal(size=80)
    weights = rng.uniform(0.5, 2, 80)
    offset = rng.normal(size=80)
    options = {"weights": weights, "offset": offset, "bounds": (-0.5, np.inf), "standardize": False}
    result = penreg.Model.from_arrays(y, x, family=Quantile(0.8, 0), penalty=PENALTIES["elastic net"], **options).fit(
        0.05
    )
    intercept = cp.Variable()
    room = cp.Variable(6, nonneg=True)
    slopes = room - 0.5
    residuals = y - offset - intercept - x @ slopes
    loss = weights / weights.sum() @ cp.maximum(0.8 * residuals, -0.2 * residuals)
    minimum(loss + 0.05 * (0.4 * cp.norm1(slopes) + 0.3 * cp.sum_squares(slopes)))
    np.testing.assert_allclose(result.params, [intercept.value, *slopes.value], atol=1e-6)


@pytest.mark.parametrize("bandwidth", [None, 0])
@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0.0), (1e8, 0.0), (1.0, 1e6)])
def test_units_of_the_response_do_not_matter(bandwidth, scale, shift):
    family = Quantile(0.77, bandwidth)
    plain = penreg.fit("y ~ a*b + g + c", DATA, family=family)
    changed = penreg.fit("y ~ a*b + g + c", DATA.assign(y=scale * DATA["y"] + shift), family=family)
    assert plain.selected
    assert changed.converged
    np.testing.assert_allclose((changed.fittedvalues - shift) / scale, plain.fittedvalues, atol=1e-6)


def test_estimated_bandwidth_is_that_of_the_reported_fit(tmp_path):
    result = penreg.fit("y ~ a*b + g", DATA, family="quantile", penalty="lasso", lam=0.03)
    assert result.family.bandwidth > 0
    assert relative_violation(result) < 1e-9
    result.save(tmp_path / "fit.json")
    assert penreg.load(tmp_path / "fit.json").family == result.family


@pytest.mark.parametrize("tau", [0.1, 0.9, 0.99])
def test_default_fit_has_its_share_of_skewed_new_rows_below_it(tau):
    shares = []
    for seed in range(6):
        x, eta, rng = arrays(5300, 6, seed, effects=3)
        y = eta + np.exp(0.3 * x[:, 0]) * rng.exponential(size=len(eta))
        result = penreg.Model.from_arrays(y[:300], x[:300], family=Quantile(tau)).fit()
        shares.append(np.mean(y[300:] <= result.predict(x[300:])))
    assert np.mean(shares) == pytest.approx(tau, abs=0.02)


def test_scores_are_the_pinball_loss_and_the_coverage():
    result = penreg.fit("y ~ a*b + g", DATA, family=Quantile(0.9), select="cv")
    assert "pinball" in result.summary().as_text()
    new = table(300, seed=1)
    residuals = new["y"] - result.predict(new)
    scores = result.score(new)
    assert scores["pinball"] == pytest.approx(pinball(residuals, 0.9))
    assert scores["coverage"] == pytest.approx(np.mean(residuals <= 0))


def test_smoothed_loss_is_accurate_to_rounding():
    z = np.linspace(-12, 12, 10_001)[None]
    losses, slopes = Quantile(0.2, 2.0).unit_loss(np.zeros_like(z), 2 * z)
    np.testing.assert_allclose(slopes, norm.cdf(z) - 0.2, rtol=0, atol=2e-15)
    np.testing.assert_allclose(losses, 2 * (norm.pdf(z) + z * (norm.cdf(z) - 0.2)), rtol=1e-14)


@pytest.mark.parametrize("options", [{"tau": 0}, {"tau": 1}, {"tau": 90}, {"tau": [0.1, 0.9]}, {"bandwidth": -1}])
def test_bad_parameters_are_refused(options):
    with pytest.raises(penreg.errors.ArgumentError, match=next(iter(options))):
        Quantile(**options)


def test_exact_loss_refuses_what_needs_curvature():
    with pytest.raises(penreg.errors.ArgumentError, match="bandwidth"):
        penreg.fit("y ~ s(a)", DATA, family=Quantile(bandwidth=0))
    with pytest.raises(penreg.errors.ArgumentError, match="bandwidth"):
        penreg.trend_filter(DATA["y"], family=Quantile(bandwidth=0))


@pytest.mark.parametrize("bandwidth", [0, None, 0.5])
def test_criteria_use_the_asymmetric_laplace_likelihood(bandwidth):
    res = penreg.fit("y ~ a + b + g", R_DATA, family=Quantile(0.75, bandwidth), select="bic")
    # SciPy's density, at the scale that maximizes it.
    kappa = np.sqrt(0.75 / 0.25)
    scale = pinball(res.resid, 0.75) / np.sqrt(0.75 * 0.25)
    assert res.llf == pytest.approx(laplace_asymmetric.logpdf(res.resid, kappa, scale=scale).sum())
    assert res.bic == pytest.approx(-2 * res.llf + np.log(len(R_DATA)) * (res.df_model + 1))
    assert res.selected


def test_the_default_selects_nothing_for_a_quantile_that_is_zero_in_every_row():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["a", "b", "c"])
    spends = rng.random(3000) < np.where(data.a > 0, 0.8, 0.5)
    data["y"] = spends * rng.lognormal(size=3000)
    assert penreg.fit("y ~ .", data, family=Quantile(0.1)).selected == []
    # This quantile is zero in only half of the rows.
    assert penreg.fit("y ~ .", data, family=Quantile(0.35)).selected == ["a"]


@pytest.mark.parametrize("select", ["cp", penreg.selection.AdaptiveSelection(n_draws=3)], ids=["cp", "adaptive"])
def test_rules_with_a_reference_scale_ignore_the_units_of_the_response(select):
    plain = penreg.fit("y ~ a + b + g", R_DATA, family="quantile", select=select)
    scaled = penreg.fit("y ~ a + b + g", R_DATA.assign(y=1000 * R_DATA.y), family="quantile", select=select)
    assert plain.selected
    np.testing.assert_allclose(scaled.params / 1000, plain.params, atol=1e-5)


def test_an_exact_fit_of_many_rows_and_columns_solves_the_linear_program():
    # At this size, a Hessian reads only the rows at the kink.
    x, eta, rng = arrays(900, 70)
    y = eta + rng.standard_t(3, 900)
    res = penreg.Model.from_arrays(y, x, family=Quantile(0.3, 0)).fit(lam=0)
    dual = linprog(-y, A_eq=np.vstack([np.ones(900), x.T]), b_eq=np.zeros(71), bounds=(-0.7, 0.3))
    np.testing.assert_allclose(res.params, -dual.eqlin.marginals, atol=1e-7)


def test_an_effect_plot_names_the_quantile():
    res = penreg.fit("y ~ a + b", R_DATA, family=Quantile(0.9))
    assert res.plot_effect("a").get_ylabel() == "0.9 quantile of y"
