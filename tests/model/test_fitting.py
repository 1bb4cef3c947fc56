"""Awkward data, and the routes that large problems take."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import penreg
from penreg import Model
from penreg.solvers import newton, small_path
from tests.cases import arrays, table
from tests.optimality import Conditions, relative_violation

DATA = table(150, seed=3)
KINDS = ["lasso", "elastic_net", "group_lasso", "sparse_group_lasso", "mcp"]


def response(family, eta, rng):
    if family == "binomial":
        return rng.binomial(1, 1 / (1 + np.exp(-eta)))
    if family == "poisson":
        return rng.poisson(np.exp(eta / 3))
    if family == "cox":
        return np.column_stack([rng.exponential(np.exp(-eta / 2)), rng.random(len(eta)) < 0.7])
    if family == "multinomial":
        return (np.outer(eta, [1, 0, -1]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)
    return eta + rng.normal(size=len(eta))


def assert_path_is_accurate(model, path, rows=(10, 40, -1)):
    top = model._with_penalty("lasso").path(n_lam=1).lam_max if model.penalty.name == "ridge" else path.lam_max
    assert path.converged
    for row in rows:
        params = np.asarray(path.params.iloc[row]).reshape(-1, len(model.exog_names)).T
        assert Conditions(model, params).violation(path.lam[row]) <= min(1e-4 * top, 0.1 * path.lam[row])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox", "multinomial"])
@pytest.mark.parametrize(("n", "p", "correlation"), [(700, 90, 0.9), (90, 700, 0.3)])
@pytest.mark.parametrize("penalty", ["lasso", "group_lasso"])
def test_screened_paths_reach_their_accuracy(family, n, p, correlation, penalty):
    x, eta, rng = arrays(n, p, correlation=correlation)
    groups = rng.permutation(p) // 3 if penalty == "group_lasso" else None
    model = Model.from_arrays(response(family, eta, rng), x, family=family, penalty=penalty, groups=groups)
    path = model.path()
    assert_path_is_accurate(model, path)
    assert relative_violation(path.at(path.lam[60] * 1.01)) < 1e-9


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("penalty", ["ridge", penreg.penalties.ElasticNet(0.01), penreg.penalties.GroupLasso(0.01)])
def test_working_sets_too_large_for_a_gram(family, penalty):
    x, eta, rng = arrays(40, 3000, correlation=0.1)
    model = Model.from_arrays(
        response(family, eta, rng), x, family=family, penalty=penalty, groups=np.arange(3000) // 2
    )
    path = model.path(n_lam=20)
    assert_path_is_accurate(model, path, rows=(5, -1))
    result = path.at(path.lam[-1])
    assert relative_violation(result) < 1e-9
    assert 0 < result.df_model < 40


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_wide_sparse_designs(family):
    rng = np.random.default_rng(0)
    x = scipy.sparse.csr_array((rng.random(24_000), (rng.integers(1500, size=24_000), rng.integers(4000, size=24_000))))
    model = Model.from_arrays(response(family, x @ rng.normal(size=4000), rng), x, family=family)
    assert_path_is_accurate(model, model.path(n_lam=30), rows=(10, -1))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox", "multinomial"])
@pytest.mark.parametrize("penalty", KINDS)
def test_storage_and_order_do_not_matter(family, penalty):
    x, eta, rng = arrays(120, 12)
    x[:, 3:] *= rng.random((120, 9)) < 0.4
    x[:, 0] += 1e6
    y = response(family, eta, rng)
    groups = np.arange(12) // 3
    rows = rng.permutation(120)
    columns = rng.permutation(12)

    def slopes(y, x, groups, **options):
        params = Model.from_arrays(y, x, family=family, penalty=penalty, groups=groups, **options).fit(0.04).params
        return params.to_numpy()[-12:]

    expected = slopes(y, x, groups)
    assert expected.any()
    padded = np.concatenate([y, y[:9]]), np.vstack([x, 100 * x[9:18]])
    for got in (
        slopes(y, scipy.sparse.csr_array(x), groups),
        slopes(y[rows], np.asfortranarray(x[rows]), groups),
        slopes(y, x[:, columns], groups[columns])[np.argsort(columns)],
        slopes(*padded, groups, weights=np.arange(129) < 120),
    ):
        assert_allclose(got, expected, atol=1e-8)


@pytest.mark.parametrize("penalty", ["lasso", "ridge", "group_lasso", "strong_heredity", "mcp", "adaptive_lasso"])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_units_do_not_matter(penalty, scale):
    formula = "y ~ a + b + g + d"
    plain = penreg.fit(formula, DATA, penalty=penalty)
    moved = DATA.assign(y=scale * (DATA["y"] + 1000), a=DATA["a"] * scale, d=DATA["d"] + 1e8)
    other = penreg.fit(formula, moved, penalty=penalty)
    assert other.selected == plain.selected and other.converged
    assert_allclose(other.fittedvalues / scale - 1000, plain.fittedvalues, atol=1e-7)


def test_a_far_origin_without_an_intercept_is_refused():
    with pytest.raises(penreg.DataError, match="Keep the intercept"):
        penreg.fit("y ~ 0 + g + I(a + 1e8)", DATA)


@pytest.mark.parametrize("classes", [3, 4, 6])
def test_ordered_classes_by_term(classes):
    # Their curvature differs by direction within a block, which descent must not underestimate.
    x, eta, rng = arrays(2000, 20, correlation=0)
    y = np.digitize(eta / 3 + rng.logistic(size=2000), np.linspace(-1, 1, classes - 1))
    model = Model.from_arrays(y, x, family="multinomial", penalty="group_lasso")
    assert_path_is_accurate(model, model.path())


def test_implicit_designs_equal_explicit_ones():
    x, eta, rng = arrays(1200, 60)
    data = pd.DataFrame(x + 1).add_prefix("x").assign(g=rng.integers(40, size=1200).astype(str))
    data["y"] = eta + x[:, 0] * x[:, 1] + rng.normal(size=1200)
    model = Model("y ~ (. - g)^2 + C(g)", data, penalty="lasso")
    assert type(model._regression.dataset.design).__name__ == "Stacked"
    explicit = Model.from_arrays(model.endog, model.exog[:, 1:])
    assert_allclose(model.fit(0.05).params, explicit.fit(0.05).params, atol=1e-9)
    hereditary = model._with_penalty("strong_heredity").fit(0.06)
    assert "x0:x1" in hereditary.selected and relative_violation(hereditary) < 1e-9


@pytest.mark.parametrize("lam", [0.03, 0])
@pytest.mark.parametrize("penalty", ["lasso", "group_lasso", "strong_heredity", "mcp"])
def test_what_cannot_be_estimated_is_zero(penalty, lam):
    data = DATA.assign(one=0.1 + 0.2, none=0.0, twin=DATA["a"], h=np.where(DATA["g"] == "west", "u", ["u", "v"] * 75))
    result = penreg.fit("y ~ a + twin + one + none + g*h", data, penalty=penalty, lam=lam)
    assert result.converged
    assert (result.params[["twin", "one", "none", "g[T.west]:h[T.v]"]] == 0).all()
    clean = penreg.fit("y ~ a + g*h", data, penalty=penalty, lam=lam)
    assert_allclose(result.fittedvalues, clean.fittedvalues, atol=1e-8)
    assert result.df_model == pytest.approx(clean.df_model)


@pytest.mark.parametrize("penalty", ["scad", "mcp", "exponential"])
def test_repeated_columns_stay_optimal_under_a_concave_penalty(penalty):
    model = Model("cbind(y, y2) ~ g + g:flat + a + I(2 * a)", DATA.assign(flat=2.5), penalty=penalty)
    path = model.path(n_lam=30, lam_min_ratio=0.01)
    assert max(relative_violation(path.at(lam)) for lam in path.lam) < 1e-9


def test_a_group_wider_than_the_data():
    x, eta, rng = arrays(20, 50)
    result = Model.from_arrays(eta + rng.normal(size=20), x, groups=[0] * 5 + [1] * 45).fit(0.1)
    assert result.converged and relative_violation(result) < 1e-9


@pytest.mark.parametrize("select", ["auto", "bic", "cv", "cp"])
@pytest.mark.parametrize("formula", ["constant ~ a*g", "y ~ 1", "y ~ constant"])
def test_nothing_to_find_gives_the_intercept(formula, select):
    data = DATA.assign(constant=0.7)
    result = penreg.fit(formula, data, select=select)
    assert result.selected == [] and result.converged
    assert_allclose(result.predict(data), data[formula.split()[0]].mean())
    assert "Intercept" in result.summary().as_text()


def test_an_exact_relation_is_found():
    assert penreg.fit("y ~ a + b + c + d", DATA.assign(y=2 * DATA["a"] - 0.01 * DATA["c"])).selected == ["a", "c"]


@pytest.mark.parametrize("grid", [[0.01, 0.1, 0.3], [0.05], [1e-7], [0.0, 0.2], [50.0]])
def test_any_grid_is_solved_exactly_there(grid):
    model = Model("event ~ a*b + g", DATA, family="binomial", penalty="lasso")
    path = model.path(grid, tol=1e-10)
    assert path.lam.tolist() == sorted(grid, reverse=True)
    for lam, params in path.params.iterrows():
        assert Conditions(model, params).violation(lam) < 1e-10 * path.lam_max


def test_default_grid():
    path = Model("y ~ a + b + g", DATA).path()
    assert_allclose(path.lam, path.lam_max * np.logspace(0, -4, 100))
    x, eta, _ = arrays(30, 200)
    assert_allclose(np.diff(np.log10(Model.from_arrays(eta, x).path().lam)), -2 / 99)


@pytest.mark.parametrize("penalty", ["lasso", "mcp", "group_scad"])
def test_separation_ends_the_path_with_its_reason(penalty):
    data = DATA.assign(flag=DATA["a"] > 0, a=DATA["a"] + np.sign(DATA["a"]))
    path = Model("flag ~ a + b + g", data, family="binomial", penalty=penalty).path()
    assert "separated" in path.stop_reason and np.isfinite(path.params).all(axis=None)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("I(a + b > 0) ~ a + b", "binomial", {"lam": 0}),
        ("I(event * (g != 'west')) ~ g + b", "binomial", {"lam": 0.01, "penalty_factor": {"g": 0}}),
        ("I(count * (g != 'west')) ~ g + b", "poisson", {"lam": 0}),
    ],
)
def test_separation_in_a_fit_is_reported(formula, family, options):
    with pytest.warns(penreg.SeparationWarning):
        result = penreg.fit(formula, DATA, family=family, **options)
    assert np.isfinite(result.params).all() and not result.converged
    assert "separated" in result.summary().as_text()


def test_cox_with_few_events_and_a_small_lam():
    x, eta, rng = arrays(60, 30)
    model = Model.from_arrays(np.column_stack([rng.exponential(np.exp(-eta)), np.arange(60) < 5]), x, family="cox")
    path = model.path()
    assert np.isfinite(path.params).all(axis=None) and path.converged
    assert np.isfinite(model.fit(1e-5).params).all() and np.isfinite(model.fit().llf)


def test_cox_with_as_many_columns_as_rows_ends_before_it_overflows():
    x, eta, rng = arrays(200, 200, correlation=0)
    path = Model.from_arrays(response("cox", eta, rng), x, family="cox").path()
    assert path.converged and "separated" in path.stop_reason


def test_huge_counts_and_offsets_do_not_overflow():
    data = DATA.assign(count=np.round(1e7 * DATA["amount"] ** 4), exposure=np.exp(40 * DATA["shift"]))
    result = penreg.fit("count ~ a + b + d + offset(log(exposure))", data, family="poisson", lam=10.0)
    assert relative_violation(result, offset=np.log(data["exposure"])) < 1e-9


def test_failure_to_converge_is_never_silent(monkeypatch):
    monkeypatch.setattr(newton, "_MAX_STEPS", 1)
    monkeypatch.setattr(small_path, "_ROUNDS_BEFORE_HANDOVER", 1)
    model = Model("event ~ a + b + c", DATA, family="binomial")
    with pytest.warns(penreg.ConvergenceWarning):
        assert not model.fit(0.001).converged
    with pytest.warns(penreg.ConvergenceWarning):
        assert not model.fit(select="cv").converged


def test_arrays_are_not_modified():
    x, eta, rng = arrays(50, 5)
    given = [eta, x + 1e6, rng.random(50), rng.random(50)]
    for array in given:
        array.flags.writeable = False
    assert Model.from_arrays(*given[:2], weights=given[2], offset=given[3]).fit(select="cv").converged


def test_a_second_process_compiles_nothing():
    script = (
        "import penreg, numpy as np; x = np.random.default_rng(0).normal(size=(3, 60));"
        "print(penreg.fit('y ~ a*b', dict(zip('yab', x)), lam=0.01).summary())"
    )
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True) for _ in "12"]
    assert "strong heredity" in runs[1].stdout and runs[1].stderr == ""
