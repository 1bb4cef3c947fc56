"""Smooths in formulas: their terms, their columns and penalties, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_smoothing_spline

from penreg.errors import PenregError
from penreg.formula import build


@pytest.fixture(scope="module")
def df():
    rng = np.random.default_rng(0)
    n = 200
    columns = {"x": rng.uniform(size=n), "z": rng.lognormal(size=n), "w": rng.normal(size=n)}
    columns |= {"g": rng.choice(list("abc"), n), "k": rng.integers(0, 4, n), "y": rng.normal(size=n)}
    return pd.DataFrame(columns)


def spec_of(right, data, **scope):
    return build(f"y ~ {right}", data, scope=scope).spec


def columns_at(spec, **inputs):
    return spec.apply(pd.DataFrame(inputs)).design.toarray()


@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("s(x)", "x, s(x)"),
        ("x + s(x)", "x, s(x)"),
        ("s(log(z)) + s(x/2)", "log(z), s(log(z)), I(x / 2), s(x / 2)"),
        ("s(x, bs='cc')", "s(x, bs='cc')"),
        ("s(x, by=g)", "g, x:g, s(x):g"),
        ("s(x) * g", "x, s(x), g, x:g, s(x):g"),
        ("ti(x, z)", "x, z, x:z, ti(x, z)"),
        ("te(x, z)", "x, z, s(x), s(z), x:z, te(x, z)"),
        ("s(x, k=5) + te(x, z)", "x, s(x, k=5), z, s(z), x:z, te(x, z)"),
        ("s(.)", "x, s(x), z, s(z), w, s(w), g, k"),
        ("s(.) - x - (g + w)", "z, s(z), k"),
        ("s(.) - x + x - s(z) - w:g", "w, s(w), g, k, x"),
        ("s(., k=5) + s(x, k=20) - z", "x, s(x, k=20), w, s(w, k=5), g, k"),
        ("s(.) + offset(w) + (1 | z)", "x, s(x), g, k, (1 | z)"),
        ("s(.) + x:g - z - w", "x, s(x), g, k, x:g"),
    ],
)
def test_terms(df, right, labels):
    data = df.assign(z=df.z.round(1) + 0.1)
    assert ", ".join(spec_of(right, data).terms.labels) == labels


def test_a_dot_without_columns_has_no_terms(df):
    assert not len(spec_of("s(.)", df[["y"]]).terms)


def test_the_dot_smooths_columns_of_any_name(df):
    names = ["x", "Sepal.Length", "a b", "not", "s(x)"]
    spec = spec_of("s(.)", pd.DataFrame(dict.fromkeys((*names, "y"), df.x)))
    assert spec.terms.labels[1::2] == ["s(x)", "s(Sepal.Length)", "s(`a b`)", "s(`not`)", "s(`s(x)`)"]
    assert len(set(spec.terms.labels)) == 10


def test_curves_descend_from_lines_and_products_from_margins(df):
    terms = spec_of("s(x) + s(z) + ti(x, z) + s(x, by=g) + I(x^3)", df).terms
    parents = {label: {terms.labels[p] for p in terms.parents(t)} for t, label in enumerate(terms.labels)}
    assert parents["s(x)"] == parents["I(x^3)"] == {"x"}
    assert parents["ti(x, z)"] == {"s(x)", "s(z)", "x:z"}
    assert parents["s(x):g"] == {"s(x)", "x:g"}


def test_every_level_has_a_slope(df):
    assert {"x:g[a]", "x:g[b]", "x:g[c]"} <= set(spec_of("s(x, by=w) + s(x, by=g)", df).names)


def awkward_column(kind, rng):
    if kind == "many":
        return rng.normal(size=5000)
    x = rng.uniform(size=300)
    return {
        "uniform": x,
        "skewed": rng.lognormal(sigma=2, size=300),
        "outliers": np.append(x, [-1e3, 1e6]),
        "mostly zero": np.where(rng.uniform(size=300) < 0.95, 0, x),
        "three values": np.floor(3 * x),
        "rounding twins": np.append(x.round(1), 0.1 + 0.2),
        "timestamps": 1.7e9 + 1e4 * x,
        "tiny": 1e-12 * x,
    }[kind]


KINDS = ["uniform", "skewed", "outliers", "mostly zero", "three values", "rounding twins", "timestamps", "tiny", "many"]


@pytest.mark.parametrize("basis", ["tp", "cr"])
@pytest.mark.parametrize("kind", KINDS)
def test_curves_are_orthonormal_and_straight_beyond_the_range(kind, basis):
    x = awkward_column(kind, np.random.default_rng(1))
    frame = build(f"y ~ s(x, bs='{basis}')", {"x": x, "y": x}, scope={})
    curves = frame.design.toarray()[:, 1:]
    columns = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std(), curves])
    np.testing.assert_allclose(columns.T @ columns / len(x), np.eye(columns.shape[1]), atol=1e-4)
    for end, direction in ((x.min(), -1), (x.max(), 1)):
        beyond = columns_at(frame.spec, x=end + direction * np.ptp(x) * np.arange(4))[:, 1:]
        np.testing.assert_allclose(np.diff(beyond, 2, axis=0), 0, atol=1e-6 * np.abs(beyond).max())


@pytest.mark.parametrize("low", [0, -1])
def test_a_common_value_does_not_use_up_the_knots(low):
    x = np.append(np.zeros(30_000), np.random.default_rng(3).uniform(low, 1, 2500))
    assert len(spec_of("s(x, bs='cr')", {"x": x, "y": x}).components[0].columns) == 8


def test_weights_are_the_integrals_of_squared_second_derivatives(df):
    spec = spec_of("s(x)", df)
    grid = np.linspace(df.x.min(), df.x.max(), 4001)
    second = np.diff(columns_at(spec, x=grid)[:, 1:], 2, axis=0)
    roughness = second.T @ second
    weights = spec.components[0].weights
    np.testing.assert_allclose(roughness / roughness[0, 0] / np.sqrt(np.outer(weights, weights)), np.eye(8), atol=1e-3)


def test_a_full_basis_gives_the_smoothing_spline():
    rng = np.random.default_rng(2)
    x = np.sort(rng.uniform(size=15))
    y = rng.normal(size=15)
    frame = build("y ~ s(x, k=15)", {"x": x, "y": y}, scope={})
    design = np.column_stack([np.ones(15), frame.design.toarray()])
    # The weights are relative to the first curve's roughness.
    grid, step = np.linspace(x[0], x[-1], 20001, retstep=True)
    unit = (np.diff(columns_at(frame.spec, x=grid)[:, 1], 2) ** 2).sum() / step**3
    penalty = np.diag([0, 0, *(1e-3 * unit * frame.spec.components[0].weights)])
    fitted = design @ np.linalg.solve(design.T @ design + penalty, design.T @ y)
    np.testing.assert_allclose(fitted, make_smoothing_spline(x, y, lam=1e-3)(x), atol=1e-5)


def test_units_and_origins_change_no_curve(df):
    plain, moved = (build("y ~ s(z)", data, scope={}).design.toarray() for data in (df, df.assign(z=5e3 * df.z - 70)))
    np.testing.assert_allclose(plain[:, 1:], moved[:, 1:], atol=1e-6)


def test_a_cycle_repeats(df):
    spec = spec_of("s(x, bs='cc', knots=c(0, 2))", df)
    x = np.linspace(0, 2, 9)
    np.testing.assert_allclose(columns_at(spec, x=x), columns_at(spec, x=x - 6), atol=1e-9)
    around_the_joint = columns_at(spec, x=[-1e-5, 0, 1e-5])
    np.testing.assert_allclose(np.diff(around_the_joint, 2, axis=0), 0, atol=1e-7)


def test_each_margin_of_a_product_has_a_penalty(df):
    along_x, along_w = spec_of("ti(x, w, k=c(4, 6))", df).components
    assert (len(along_x.columns), len(along_w.columns)) == (2 * 5, 3 * 4)
    assert len(np.union1d(along_x.columns, along_w.columns)) == 3 * 5 - 1


def test_two_values_have_no_curve(df):
    spec = spec_of("s(k)", df.assign(k=df.k % 2))
    assert spec.names == ["k"]
    assert spec.components == ()


def test_the_users_own_s_wins(df):
    assert spec_of("s + s(s)", df.rename(columns={"x": "s"})).terms.labels == ["s", "s(s)"]
    frame = build("y ~ s(x) + te(x, z)", df, scope={"s": np.sqrt, "te": lambda a, b: a * b})
    np.testing.assert_allclose(frame.design.toarray(), np.column_stack([df.x**0.5, df.x * df.z]))
    assert frame.spec.components == ()
    assert len(spec_of("s(x, k=s)", df, s=6).names) == 5


@pytest.mark.parametrize(
    ("label", "found"),
    [("s(x)", "s(x, k=20)"), ("s( x,k = 20)", "s(x, k=20)"), ("s(z)", "s(z):g"), ("s(z, by=g)", "s(z):g")],
)
def test_a_smooth_is_found_without_its_options(df, label, found):
    spec = spec_of("s(x, k=20) + s(x, by=w) + s(z, by=g)", df)
    assert spec.terms.labels[spec.find_term(label)] == found


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(x, z)", r"te\(x, z\)"),
        ("s(g, bs='re')", r"\(1 \| g\)"),
        ("s(x, g, bs='fs')", "by=g"),
        ("s(x, bs='gp')", "bs must be one of"),
        ("s(g)", "g is a factor"),
        ("s(x, k=2)", "k must"),
        ("s(x, k=4.5)", "k must"),
        ("s(x, 5)", "must be named"),
        ("s(x, df=4)", "no argument 'df'"),
        ("s(x, fx=TRUE)", r"ns\(x, df\)"),
        ("s(x, knots=c(0.2, 0.8))", "must span"),
        ("te(x, z, k=c(3, 4, 5))", "one for each variable"),
        ("te(x, z, k=100)", "Lower k"),
        ("te(.)", "the dot"),
        ("I(2 * s(x))", "must be a term"),
        ("s(poly(x, 2))", "single column"),
        ("s(log(k))", "infinite"),
        ("s(xx)", "not a column"),
        ("s()", "no column"),
        ("(0 + s(x) | g)", "by=g"),
    ],
)
def test_mistakes_are_named(df, right, message):
    with pytest.raises(PenregError, match=message):
        spec_of(right, df)
