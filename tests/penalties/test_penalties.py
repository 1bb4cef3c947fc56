"""Penalties against cvxpy, and the properties that they promise."""

from itertools import pairwise

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg
from penreg import penalties
from tests.cases import arrays, table, weighted
from tests.optimality import relative_violation

DATA = table(150, seed=2)
FORMULA = "a*b + g*c + d"


def cvxpy_fit(model, lam, kind, bounds=None):
    """Minimize the documented objective, written out anew."""
    x, weights = model.exog[:, 1:], DATA["w"].to_numpy() / DATA["w"].sum()
    centred = x - weights @ x
    sd = np.sqrt(weights @ centred**2)
    z = centred / sd
    names, terms = model.exog_names[1:], model.terms
    own = {label: [names.index(name) for name in columns] for label, columns in terms["columns"].items()}
    t, intercept, constraints = cp.Variable(len(sd)), cp.Variable(), []

    def spread(columns, values):
        return np.sqrt(len(columns)) * cp.norm(np.linalg.qr(np.sqrt(weights)[:, None] * z[:, columns])[1] @ values)

    if kind == "strong_heredity":
        blocks = [own[label] + [j for parent in terms["parents"][label] for j in own[parent]] for label in own]
        latents = [cp.Variable(len(block)) for block in blocks]
        constraints = [t == sum(np.eye(len(sd))[:, block] @ v for block, v in zip(blocks, latents, strict=True))]
        cost = sum(map(spread, blocks, latents))
    elif kind == "group_lasso":
        cost = sum(spread(columns, t[columns]) for columns in own.values())
    elif kind == "sparse_group_lasso":
        cost = (cp.norm1(t) + sum(np.sqrt(len(columns)) * cp.norm(t[columns]) for columns in own.values())) / 2
    else:
        cost = {
            "lasso": cp.norm1(t),
            "ridge": cp.sum_squares(t) / 2,
            "elastic_net": cp.norm1(t) / 2 + cp.sum_squares(t) / 4,
        }[kind]
    for label, (lower, upper) in (bounds or {}).items():
        constraints += [t[own[label]] >= lower * sd[own[label]], t[own[label]] <= upper * sd[own[label]]]
    eta, y = intercept + z @ t, model.endog
    loss = cp.square(y - eta) / 2 if model.family.quadratic else cp.logistic(eta) - cp.multiply(y, eta)
    problem = cp.Problem(cp.Minimize(weights @ loss + lam * cost), constraints)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return eta.value


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("event", "binomial")])
@pytest.mark.parametrize(
    ("kind", "bounds"),
    [
        *(
            (kind, None)
            for kind in ("lasso", "ridge", "elastic_net", "group_lasso", "sparse_group_lasso", "strong_heredity")
        ),
        ("lasso", {"a": (-1, 0.1), "b": (0, 5), "d": (0.01, 0.02)}),
        ("group_lasso", {"a": (-1, 0.1), "b": (0, 5)}),
        ("sparse_group_lasso", {"g": (0, 0.2), "b": (-0.05, 0)}),
    ],
)
def test_agrees_with_cvxpy(kind, bounds, left, family):
    model = penreg.Model(f"{left} ~ {FORMULA}", DATA, family=family, penalty=kind, bounds=bounds, **weighted(family))
    result = model.fit(0.02)
    assert result.converged
    assert_allclose(result.predict(which="linear"), cvxpy_fit(model, 0.02, kind, bounds), atol=3e-5)


def test_automatic_choice():
    expected = {"a + b": "lasso", "a + g": "group_lasso", "a*b": "strong_heredity", "a:b + c": "lasso", "1": "lasso"}
    assert {right: penreg.Model(f"y ~ {right}", DATA).penalty.name for right in expected} == expected
    assert penreg.Model("y ~ a + b", DATA, groups={"both": ["a", "b"]}).penalty.name == "group_lasso"


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(("shift", "tolerance"), [(0, 1e-10), (30, 1e-9), (2000, 1e-6)])
def test_heredity_ignores_coding_units_and_origin(family, shift, tolerance):
    left = "y" if family == "gaussian" else "event"
    plain = penreg.fit(f"{left} ~ a*b*g + c + I(c^2)", DATA, family=family, lam=0.015)
    moved = DATA.assign(a=1e6 * (DATA["a"] + shift), b=(shift - DATA["b"]) / 1e5, c=DATA["c"] + shift)
    other = penreg.fit(f"{left} ~ a*b*relevel(g, 'west') + c + I(c^2)", moved, family=family, lam=0.015)
    assert_allclose(other.fittedvalues, plain.fittedvalues, atol=tolerance)
    assert other.terms["selected"].tolist() == plain.terms["selected"].tolist()
    assert other.df_model == pytest.approx(plain.df_model, rel=1e-6)


def test_heredity_survives_an_origin_of_1e8():
    plain, moved = (penreg.fit("y ~ a*b + a*g", data) for data in (DATA, DATA.assign(a=DATA["a"] + 1e8)))
    assert moved.selected == plain.selected
    assert_allclose(moved.fittedvalues, plain.fittedvalues, atol=1e-6)


@pytest.mark.parametrize("penalty", ["strong_heredity", "shim", penalties.Adaptive("strong_heredity")])
def test_no_interaction_without_its_parents(penalty):
    data = DATA.assign(y=DATA["a"] * DATA["c"] + 0.3 * DATA["y"])
    model = penreg.Model("y ~ (a + b + c + g)^2", data, penalty=penalty)
    nonzero, terms = model.path().params != 0, model.terms
    present = pd.DataFrame({label: nonzero[columns].any(axis=1) for label, columns in terms["columns"].items()})
    assert present["a:c"].any()
    for label, parents in terms["parents"].items():
        assert present.loc[present[label], parents].all(axis=None)


def test_shim_objective_never_rises(monkeypatch):
    from penreg.solvers import shim

    alternate, runs = shim.alternate, []

    def one_sweep_at_a_time(gram, damping, parents, starts, children, order, levels, theta, gradient, tol, sweeps):
        linear, values = gradient - gram[:, : len(theta)] @ theta, []
        for _ in range(sweeps):
            products = np.where(parents >= 0, theta[parents], 1.0).prod(axis=1)
            ratios = np.divide(theta, products, out=np.zeros(len(theta)), where=theta != 0)
            values.append(theta @ (gradient + linear) / 2 + levels @ np.abs(ratios))
            done = alternate(gram, damping, parents, starts, children, order, levels, theta, gradient, tol, 1)
            if done:
                break
        runs.append(values)
        return done

    monkeypatch.setattr(shim, "alternate", one_sweep_at_a_time)
    assert "a:b" in penreg.fit("y ~ (a + b + g)^2", DATA, penalty="shim", lam=0.005).selected
    changes = [after - before for values in runs for before, after in pairwise(values)]
    assert len(changes) > 50 and max(changes) < 1e-13


def test_shim_finds_parents_whatever_the_levels_are_called():
    # With these labels, the name of one of g's columns begins the name of another's interactions.
    awkward = DATA["g"].map({"north": "0", "south": "p", "west": "p]:a"})
    plain, renamed = (
        penreg.fit("y ~ g*a + g*b", data, penalty=penalties.SHIM(0.05), lam=0.005)
        for data in (DATA, DATA.assign(g=awkward))
    )
    assert {"g:a", "g:b"} & set(plain.selected)
    assert_allclose(renamed.params, plain.params, atol=1e-10)


def test_bridge_takes_the_global_minimum_in_one_dimension():
    model = penreg.Model("y ~ a", DATA, penalty=penalties.Bridge(0.4))
    z = np.cov(DATA["a"], DATA["y"], ddof=0)[0, 1] / DATA["a"].std(ddof=0)
    grid, top = np.linspace(0, z, 200_001), model.path(n_lam=1).lam_max
    for lam in top * np.array([1.01, 0.99, 0.5, 0.1]):
        best = grid[np.argmin((grid - z) ** 2 / 2 + lam * grid**0.4)]
        assert model.fit(lam).params["a"] * DATA["a"].std(ddof=0) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("penalty", ["sparse_group_lasso", "group_bridge", "composite_mcp", "group_exponential"])
def test_bilevel_penalties_select_within_groups(penalty):
    x, eta, rng = arrays(300, 20, effects=2, correlation=0)
    model = penreg.Model.from_arrays(eta + rng.normal(size=300), x, groups=np.arange(20) // 5, penalty=penalty)
    assert np.flatnonzero(model.fit().params.iloc[1:]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("named", "outer", "inner"),
    [
        ("group_bridge", "bridge", "lasso"),
        ("composite_mcp", "mcp", "mcp"),
        ("group_exponential", "exponential", "lasso"),
    ],
)
def test_named_composites_are_instances(named, outer, inner):
    fits = [penreg.fit(f"y ~ {FORMULA}", DATA, penalty=p, lam=0.05) for p in (named, penalties.Composite(outer, inner))]
    assert fits[0].selected and fits[0].params.equals(fits[1].params)


@pytest.mark.parametrize("penalty", ["scad", "mcp", "adaptive_lasso"])
def test_oracle_penalties_lose_the_lassos_bias(penalty):
    x, eta, rng = arrays(4000, 30)
    y = eta + rng.normal(size=4000)
    oracle = np.append(np.linalg.lstsq(np.column_stack([np.ones(4000), x[:, :5]]), y)[0], np.zeros(25))
    lasso, other = (
        np.abs(penreg.Model.from_arrays(y, x, penalty=p).fit(relax=False).params - oracle).max()
        for p in ("lasso", penalty)
    )
    assert other < 0.005 < 0.02 < lasso


@pytest.mark.parametrize("penalty", ["mcp", "group_scad", "group_bridge"])
def test_a_single_nonconvex_lam_follows_the_path(penalty):
    x, eta, rng = arrays(60, 90, correlation=0.7)
    model = penreg.Model.from_arrays(eta + rng.normal(size=60), x, groups=np.arange(90) // 2, penalty=penalty)
    path = model.path()
    assert_allclose(model.fit(path.lam[45]).params, path.at(path.lam[45]).params, atol=1e-8)


def test_adaptive_initial_estimates():
    model = penreg.Model("y ~ a + b + c + d", DATA)
    slopes = DATA[["a", "b", "c", "d"]].apply(lambda x: np.polyfit(x, DATA["y"], 1)[0])
    known = {"ols": model.fit(0).params, "marginal": slopes}
    for name, initial in known.items():
        fits = [
            model._with_penalty(penalties.Adaptive(initial=i)).fit(0.01) for i in (name, initial, initial.to_numpy())
        ]
        assert relative_violation(fits[0], initial=initial[slopes.index]) < 1e-9
        assert_allclose([fits[1].params, fits[2].params], [fits[0].params] * 2, atol=1e-9)
    assert model._with_penalty(penalties.Adaptive(initial=[0, 1, 1, 1])).fit(1e-6).selected == ["b", "c", "d"]
    x, eta, rng = arrays(100, 300)
    y = eta + 0.5 * rng.normal(size=100)
    for initial in ("auto", "lasso", "ridge"):
        selected = penreg.Model.from_arrays(y, x, penalty=penalties.Adaptive(initial=initial)).fit().selected
        assert selected[:5] == ["x1", "x2", "x3", "x4", "x5"]


def test_the_default_counts_models_by_term():
    x, _, rng = arrays(400, 2000, correlation=0)
    y = x[:, :40:5].sum(axis=1) + 2 * rng.normal(size=400)
    assert penreg.Model.from_arrays(y, x, groups=np.arange(2000) // 5).fit().selected == list("01234567")


def test_factors_and_joined_groups():
    options = {"groups": {"pair": ["c", "d"]}, "penalty_factor": {"pair": 0, "a": np.inf, "g": 2}}
    model = penreg.Model("y ~ a + b + c + d + g", DATA, **options)
    assert model.terms["penalty_factor"].tolist() == [np.inf, 1, 0, 0, 2]
    assert model.fit(10).selected == ["c", "d"]
    assert_allclose(model.fit(10).params[["Intercept", "c", "d"]], penreg.fit("y ~ c + d", DATA, lam=0).params)
    assert model.fit(1e-4).selected == ["b", "c", "d", "g"]
    assert relative_violation(penreg.fit("y ~ a + b + g", DATA, penalty_factor={"g": 2, "a": 0.1}, lam=0.05)) < 1e-9


@pytest.mark.parametrize("penalty", ["group_lasso", "strong_heredity"])
def test_a_full_set_of_dummies_stands_in_for_the_intercept(penalty):
    fits = [penreg.fit(f"y + 50 ~ {lead}g + a + b", DATA, penalty=penalty, lam=0.1) for lead in ("", "0 + ")]
    assert_allclose(fits[1].fittedvalues, fits[0].fittedvalues, atol=1e-8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: penalties.SCAD(2), r"gamma must be a number in \(2"),
        (lambda: penalties.Bridge(1.5), "gamma"),
        (lambda: penalties.ElasticNet(-0.1), "l1_ratio"),
        (lambda: penalties.Adaptive("mcp"), "has no weights"),
        (lambda: penalties.Adaptive("laso"), "Did you mean 'lasso'"),
        (lambda: penreg.fit("y ~ 0 + g*a", DATA, penalty="shim"), "main-effect column"),
        (lambda: penalties.Composite("group_lasso", "lasso"), "outer part"),
        (lambda: penreg.fit("y ~ a", DATA, penalty="laso"), "Did you mean 'lasso'"),
        (lambda: penreg.fit("y ~ a", DATA, bounds={"a": (1, 0)}), "allows no value"),
        (lambda: penreg.fit("y ~ a", DATA, bounds={"a": 1}), "must be a pair"),
        (lambda: penreg.fit("y ~ a*b*c", DATA, penalty="shim"), "two-way"),
        (lambda: penreg.fit("y ~ a", DATA, penalty_factor={"a": -1}), "zero or more"),
        (lambda: penreg.fit("y ~ a", DATA, penalty_factor={"z": 1}), "no term 'z'"),
        (lambda: penreg.fit("y ~ a + b", DATA, groups={"p": ["a"], "q": ["a", "b"]}), "two groups"),
        (lambda: penreg.fit("y ~ a + b", DATA, groups={"p": ["a", "b"]}, penalty_factor={"a": 2}), "different"),
        (lambda: penreg.fit("y ~ a", DATA, lam=-1), "lam must be"),
        (lambda: penreg.fit("y ~ a", DATA, grid={"gamma": [3]}), "no parameter 'gamma'"),
    ],
)
def test_meaningless_options_are_named(make, message):
    with pytest.raises(penreg.ArgumentError, match=message):
        make()
