"""Bounds on factors, on fused levels and under heredity, against cvxpy."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.penalties import FusedLevels

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def table(seed, family="gaussian", n=300):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"g": rng.choice(list("abcde"), n, p=[0.3, 0.3, 0.2, 0.1, 0.1]), "x": rng.normal(1, 2, n)})
    data["z"] = rng.normal(size=n) + 0.3 * data["x"]
    by_level = data["g"].map(dict(zip("abcde", [0, *rng.normal(0, 0.6, 4)], strict=True)))
    eta = by_level - 0.2 * data["x"] + 0.3 * data["z"] + 0.1 * data["x"] * data["z"]
    data["y"] = eta + rng.normal(size=n) if family == "gaussian" else rng.poisson(np.exp(eta.clip(upper=3)))
    data["gappy"] = data["x"].mask(rng.random(n) < 0.2)
    return data


def solve_by_cvxpy(model, lam, bounds):
    """Return the slopes under the group lasso or heredity, with fused levels for the terms that a mapping says."""
    design = model.exog[:, 1:]
    names = model.exog_names[1:]
    terms = model.terms
    centred = (design - design.mean(axis=0)) / np.sqrt(len(design))
    slopes = 0
    cost = 0
    for label, term in terms.iterrows():
        columns = [name for parent in [*term["parents"], label] for name in terms.loc[parent, "columns"]]
        placement = np.eye(len(names))[:, [names.index(name) for name in columns]]
        latent = cp.Variable(len(columns))
        slopes = slopes + placement @ latent
        if term.get("penalty") == "fused levels":
            shares = design.mean(axis=0) @ placement
            shares = np.append(1 - shares.sum(), shares)
            effects = cp.hstack([np.zeros(1), latent])
            j, k = np.triu_indices(len(shares), 1)
            size = 2 / len(shares) * np.sqrt(shares[j] + shares[k]) @ cp.abs(effects[j] - effects[k])
        else:
            size = np.sqrt(len(columns)) * cp.norm(np.linalg.qr(centred @ placement, mode="r") @ latent)
        cost = cost + term.get("scale", 1.0) * size

    constraints = []
    for label, (lower, upper) in bounds.items():
        own = [names.index(name) for name in terms.loc[label, "columns"] if "missing" not in name]
        constraints += [slopes[own] >= lower] if lower is not None else []
        constraints += [slopes[own] <= upper] if upper is not None else []
    eta = cp.Variable() + design @ slopes
    y = model.endog
    loss = cp.sum_squares(y - eta) / 2 if model.family.name == "gaussian" else cp.sum(cp.exp(eta)) - y @ eta
    problem = cp.Problem(cp.Minimize(loss / len(y) + lam * cost), constraints)
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return slopes.value


FUSED = {"g": "fused_levels"}
CASES = {
    "factor": ("y ~ g + x + z", "auto", {"g": (0, None)}),
    "box": ("y ~ g + x + z", "auto", {"g": (-0.1, 0.2), "x": (None, -0.05)}),
    "away from zero": ("y ~ g + x + z", "auto", {"g": (0.1, 0.4)}),
    "parent": ("y ~ x*z + g", "auto", {"x": (0, None)}),
    "interaction": ("y ~ g*x + z", "auto", {"g:x": (None, 0), "g": (0, None)}),
    "indicator": ("y ~ gappy + z", "auto", {"gappy": (0, None)}),
    "fused": ("y ~ g + x*z", FUSED, {"g": (-0.1, 0.2), "z": (None, 0.1)}),
    "unbounded sum": ("y ~ g + x*z", FUSED, {}),
    "fused parent": ("y ~ g*x + z", FUSED, {}),
}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("case", CASES)
def test_fits_match_cvxpy(case, family):
    formula, penalty, bounds = CASES[case]
    data = table(list(CASES).index(case), family)
    model = penreg.Model(formula, data, family=family, penalty=penalty, bounds=bounds or None, missing="indicator")
    for lam in [0.1, 0.01]:
        res = model.fit(lam=lam)
        assert res.converged
        np.testing.assert_allclose(res.params.iloc[1:], solve_by_cvxpy(model, lam, bounds), atol=5e-5)


@pytest.mark.parametrize("select", ["auto", penreg.selection.CV(3)])
@pytest.mark.parametrize("case", ["factor", "away from zero", "interaction", "fused"])
def test_tuned_fits_meet_their_bounds_exactly(case, select):
    formula, penalty, bounds = CASES[case]
    model = penreg.Model(formula, table(1), penalty=penalty, bounds=bounds)
    res = model.fit(np.geomspace(0.5, 0.005, 12), select=select)
    assert res.converged
    for label, (lower, upper) in bounds.items():
        values = res.params[model.terms.loc[label, "columns"]]
        assert values.between(-np.inf if lower is None else lower, np.inf if upper is None else upper).all()
        assert not values.abs().between(0, 1e-9, inclusive="neither").any()


@pytest.mark.parametrize("penalty", ["group_lasso", FusedLevels()])
@pytest.mark.parametrize("seed", range(3))
def test_lam_max_is_where_the_first_term_enters(seed, penalty):
    model = penreg.Model("y ~ g + x", table(seed), penalty=penalty, bounds=(0, None))
    lam_max = model.path(n_lam=2).lam_max
    assert model.fit(lam=lam_max).selected == []
    assert model.fit(lam=0.999 * lam_max).selected != []


def test_unpenalized_fit_is_bounded_least_squares():
    bounds = {"g": (0, 0.3)}
    model = penreg.Model("y ~ g + x*z", table(2), bounds=bounds)
    res = model.fit(lam=0)
    np.testing.assert_allclose(res.params.iloc[1:], solve_by_cvxpy(model, 0, bounds), atol=1e-6)
    assert res.df_model == pytest.approx((~res.params.iloc[1:].isin([0, 0.3])).sum())


def test_plug_in_rule_is_unchanged_by_bounds_that_do_not_bind():
    data = table(3, n=1000)
    free = penreg.fit("y ~ g + x + z", data, select="plugin")
    bounded = penreg.fit("y ~ g + x + z", data, select="plugin", bounds={"g": (-50, 50)})
    assert bounded.lam == free.lam
    np.testing.assert_allclose(bounded.penalized.params, free.penalized.params, atol=1e-7)
