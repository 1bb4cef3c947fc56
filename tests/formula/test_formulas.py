"""What a formula means: its terms, names and columns, and the errors for what it cannot mean."""

import itertools
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penreg.design import Dense, Products, Sparse
from penreg.errors import ArgumentError, DataError, DataWarning, FormulaError, PenregError, SizeError
from penreg.formula import assemble, build, caller_scope


def matrix(formula, data, **scope):
    return build(formula, data, scope=scope).design.toarray()


def spec_of(formula, data, **options):
    return build(formula, data, scope={}, **options).spec


def test_caret_is_a_power(df):
    assert_array_equal(matrix("y ~ I(k^2) + I(k^(2+1))", df), np.c_[df.k**2, df.k**3])


@pytest.mark.parametrize(
    ("formula", "extras", "labels"),
    [
        ("log(y) ~ .", {}, "x z k a b"),
        ("scale(y) ~ .", {}, "x z k a b"),
        ("Surv(y, k > 2) ~ .", {}, "x z a b"),
        ("y ~ . + offset(log(z)) + strata(a)", {}, "x k b"),
        ("y ~ .", {"weights": "z", "offset": "x", "folds": "a"}, "k b"),
        ("~ . - a", {}, "y x z k b"),
    ],
)
def test_dot_leaves_out_variables_with_another_role(df, formula, extras, labels):
    assert spec_of(formula, df, extras=extras).terms.labels == labels.split()


def test_arithmetic_on_the_left(df):
    assert_allclose(build("y - z ~ x", df, scope={}).response.values, df.y - df.z)
    assert_allclose(build("y/100 ~ x", df, scope={}).response.values, df.y / 100)
    response = build("y > 1 ~ x", df, scope={}).response
    assert (response.name, response.kind, response.labels) == ("y > 1", "factor", (False, True))
    assert_array_equal(response.values, df.y > 1)


def test_kinds_of_response(df):
    assert build("~ x", df, scope={}).response is None
    text = build("a ~ x", df, scope={}).response
    assert_array_equal(np.array(text.labels)[text.values.astype(int)], df.a)
    pair = build("cbind(k, 5 - k) ~ x", df, scope={}).response
    assert (pair.kind, pair.labels) == ("cbind", ("k", "5 - k"))
    assert_array_equal(pair.values, np.c_[df.k, 5 - df.k])


@pytest.mark.parametrize("event", ["dead", "status", "status == 2", "status - 1", "event=dead"])
def test_surv_codings(df, event):
    df = df.assign(dead=df.k > 2, status=1 + (df.k > 2))
    frame = build(f"Surv(y, {event}) ~ x", df, scope={})
    assert frame.response.kind == "surv"
    assert_array_equal(frame.response.values, np.c_[df.y, df.dead])
    assert not frame.spec.apply(df[~df.dead], response=True).response.values[:, 1].any()


def test_start_stop_offsets_and_strata(df):
    formula = "Surv(y, y + z, k > 1) ~ x + offset(z) + offset(log(k)) + strata(a) + strata(b)"
    frame = build(formula, df, scope={}, extras={"offset": df.x})
    assert_allclose(frame.response.values, np.c_[df.y, df.y + df.z, df.k > 1])
    assert_allclose(frame.offset, df.z + np.log(df.k) + df.x)
    assert_array_equal(np.array(frame.spec.strata_levels)[frame.strata], df.a + ", " + df.b)
    assert frame.spec.apply(df[["x", "z", "k"]], offset=0).strata is None
    assert_array_equal(frame.spec.apply(df[:2], offset=0).strata, frame.strata[:2])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + y", "both sides"),
        ("log(y) ~ x + log(y)", "both sides"),
        ("y ~ . - zz", "'zz'.*Did you mean 'z'"),
        ("y ~ log(xx)", "'xx'.*Did you mean 'x'"),
        ("y ~ sqr(z)", "Did you mean 'sqrt'"),
        ("y ~ x | a", "random effect"),
        ("y ~ x + 1 | a", "term of its own in parentheses"),
        ("y ~ x +", "ends"),
        ("y ~ (x", "unbalanced"),
        ("y + x", "exactly one '~'"),
        ("y ~ 2*x", r"I\(\)"),
        ("y ~ x > 2", r"I\(\)"),
        ("y ~ x^0.5", "whole number"),
        ("y ~ x:offset(z)", "interaction"),
        ("y ~ offset(cbind(x, z))", "single column"),
        ("y ~ C(k + 2^60)", "too coarse"),
        ("y ~ I(1e200 * x):I(1e200 * z)", "overflows"),
        ("y ~ mean(x)", "one value for each row"),
        ("y ~ log(a)", "log.a.*numeric"),
        ("y ~ poly(k, 5)", "more than 5 distinct values, and there are 4"),
        ("y ~ C(a, Treatment('s'))", "'s'.*not among"),
        ("y ~ relevel(a, ref='s')", "'s'.*not among"),
        ("y ~ ns(x, knots=c(50))", "between the boundary"),
        ("Surv(y, a) ~ x", "which one is censoring"),
        ("Surv(z, y, k > 1) ~ x", "before its stop"),
        ("y ~ log(k - 1)", r"log\(k - 1\).*infinite"),
    ],
)
def test_mistakes_are_named(df, formula, message):
    with pytest.raises(PenregError, match=message):
        build(formula, df, scope={})


def test_undefined_values_are_reported(df):
    with pytest.warns(DataWarning, match=r"log\(x\) is undefined"):
        assert build("y ~ log(x)", df, scope={}).n_dropped == (df.x < 0).sum()


@pytest.mark.parametrize(
    ("right", "labels", "intercept"),
    [
        ("(x + z + k)^2:(k + a)", "k x:k x:a z:k z:a k:a x:z:k x:z:a x:k:a z:k:a", True),
        ("(1 + a):b", "a:b", True),
        ("x*b %in% a", "x b:a x:b:a", True),
        ("x - (z - 1) + 0", "x", False),
        ("0 + x - (z - 1)", "x", True),
    ],
)
def test_operators_give_the_terms_of_r(df, right, labels, intercept):
    spec = spec_of("y ~ " + right, df)
    assert (spec.terms.labels, spec.intercept) == (labels.split(), intercept)


def test_long_sums_and_high_powers(df):
    assert spec_of("y ~ " + " + ".join(["x + z - x"] * 1000), df).terms.labels == ["z"]
    assert spec_of("y ~ (x + z:k + a)^99", df).terms.labels[-1] == "x:z:k:a"


def test_polynomials_do_not_overflow(df):
    assert_allclose(matrix("y ~ poly(x * 1e100, 4)", df), matrix("y ~ poly(x, 4)", df), atol=1e-12)


def test_a_step_spline_is_missing_where_its_input_is(df):
    df.loc[3, "x"] = np.nan
    assert build("y ~ bs(x, df=3, degree=0)", df, scope={}).n_dropped == 1


def test_nesting_is_one_term(df):
    assert spec_of("y ~ b %in% a", df).terms.labels == ["b:a"]


@pytest.mark.parametrize(
    "right",
    [
        "np.log(z) + I(x**2) + Q('k') + center(z) + scale(x)",
        "C(a, Treatment('q'))*x",
        "a + x + x:a",
        "0 + a*b",
        "C(a, Sum) + C(k, Helmert)",
        "C(a, Diff) + C(k, Poly)",
        "C(a, levels=['r', 'p', 'q']) + C(k, contr.SAS)",
        "poly(x, degree=2) + bs(z, df=5) + np.where((x > 0) & (z < 5), 1, 0)",
    ],
)
def test_python_spellings_match_formulaic(df, right):
    expected = formulaic.model_matrix(right, df).drop(columns="Intercept", errors="ignore")
    frame = build("y ~ " + right, df, scope={})
    assert frame.spec.names == list(expected.columns)
    assert_allclose(frame.design.toarray(), expected, atol=1e-12)


def test_reference_by_position_and_custom_contrasts(df):
    assert_array_equal(matrix("y ~ C(a, Treatment(1))", df), np.c_[df.a == "p", df.a == "r"])
    assert_array_equal(matrix("y ~ C(b, m)", df, m=np.array([[-1], [2]]))[:, 0], np.where(df.b == "u", -1, 2))


@pytest.mark.parametrize("term", ["I(x + parts['w'])", "table['z']", "table"])
def test_rows_that_new_data_could_not_supply(df, term):
    with pytest.raises(FormulaError, match="the data"):
        matrix(f"y ~ {term}", df, parts={"w": df.z}, table=df)


def test_methods_and_braces(df):
    got = matrix("y ~ x.clip(0, 1) + a.isin(['p']) + {x + z} + I(a.str.upper() == 'Q') + I(k not in [1, 2])", df)
    assert_allclose(got, np.c_[df.x.clip(0, 1), df.a == "p", df.x + df.z, df.a == "q", df.k > 2])


def test_the_callers_names(df):
    def double(series):
        return series.mul(2)

    log, x, shift, other = (lambda v: 0 * v), "hidden by the column", 3, df.z.to_numpy() ** 2  # noqa: F841
    frame = build("y ~ double(z) + log(z) + I(x + shift) + other", df, scope=caller_scope())
    assert_allclose(frame.design.toarray(), np.c_[2 * df.z, np.log(df.z), df.x + 3, other])


def test_the_callers_values_are_copied(df):
    knots = [3, 6]
    frame = build("y ~ cut(z, c(0, knots, 10))", df, scope={"knots": knots})
    knots[0] = 4
    assert_array_equal(frame.spec.apply(df).design.toarray(), frame.design.toarray())


@pytest.mark.parametrize(
    "name",
    ["Sepal.Length", "lambda", "class", "in", "C", "I", "log", "np", "T", "Intercept", "µg", "2nd", "größe", "आयु"],
)
def test_awkward_column_names(df, name):
    data = pd.DataFrame({"y": df.y, name: df.z})
    for formula in (f"y ~ {name}", "y ~ ."):
        assert_array_equal(matrix(formula, data)[:, 0], df.z)
        assert spec_of(formula, data).find_term(name) == 0
    assert_allclose(matrix(f"y ~ log({name}) + np.log({name} + 0) + I({name}^2)", data)[:, 1], np.log(df.z))
    assert "Intercept" not in spec_of("y ~ .", data).names


@pytest.mark.parametrize("names", [[0, 1, 2], ["0", "1", "2"]])
def test_numbers_as_column_names(df, names):
    data = df[["y", "x", "z"]].set_axis(names, axis=1)
    assert_array_equal(matrix("0 ~ .", data), df[["x", "z"]])
    assert_allclose(matrix("`0` ~ `1` + 2 + log(`2`) + exp(Q(1))", data), np.c_[df.x, df.z, np.log(df.z), np.exp(df.x)])


def test_duplicate_names(df):
    with pytest.raises(DataError, match="duplicate column names: '1'"):
        matrix("y ~ .", df[["y", "x", "z"]].set_axis(["y", 1, "1"], axis=1))


def test_names_and_levels_are_never_evaluated(df):
    names = ["1/0", "<b>x</b>", r"$\alpha$", "a`b\\", "x:z", "log(z)", "y ~ x", "", "offset(z)"]
    data = df.assign(**dict.fromkeys(names, df.x), a=df.a.map({"p": "1/0", "q": "{x}", "r": "')"}))
    frame = build('y ~ . + log(z) + x:z + I(a == "\')") + exp(`<b>x</b>`)', data, scope={})
    table = pd.DataFrame(frame.design.toarray(), columns=frame.spec.names)
    assert table.columns.is_unique
    assert frame.offset is None
    for name in ("1/0", "<b>x</b>", "a`b\\", "`x:z`", "`log(z)`", ""):
        assert_array_equal(table[name], df.x)
    assert_array_equal(table["a[T.{x}]"], df.a == "q")


def test_smallest_models(df):
    assert matrix("y ~ x", df).shape == (36, 1)
    empty = build("y ~ 1", df, scope={})
    assert (empty.design.shape, len(empty.spec.terms), empty.spec.names) == ((36, 0), 0, [])
    assert empty.spec.apply(df[:2]).design.shape == (2, 0)
    assert spec_of("y ~ 0 + a", df).names == ["a[p]", "a[q]", "a[r]"]


@pytest.mark.parametrize(
    "right",
    [".^3", ".*.*.", *("*".join(f"v{j}" for j in range(k)) for k in (20, 40)), "C(v0):C(v1):C(v2):C(v3):C(v4):C(v5)"],
)
def test_oversized_expansions_are_refused_before_allocation(right):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2000))).add_prefix("v")
    tracemalloc.start()
    with pytest.raises(SizeError, match=r"\d,\d{3},\d{3} (terms|columns|ancestors)"):
        matrix("~ " + right, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def ancestors(formula, data):
    terms = spec_of(formula, data).terms
    return {label: [terms.labels[i] for i in terms.ancestors.at(t)] for t, label in enumerate(terms.labels)}


def test_ancestors_see_through_recodings_and_powers(df):
    found = ancestors("y ~ C(a) + x + I(x^2) + I(x**3) + factor(a):x + I(x^2):a + z:k + log(z)", df)
    assert found["I(x ** 3)"] == ["x", "I(x^2)"]
    assert found["factor(a):x"] == ["C(a)", "x"]
    assert found["I(x^2):a"] == ["C(a)", "x", "I(x^2)", "factor(a):x"]
    assert found["z:k"] == found["log(z)"] == []


@pytest.mark.parametrize("seed", range(5))
def test_ancestors_are_the_proper_subsets(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(5, 7)), columns=list("abcdefg"))
    subsets = [":".join(terms) for k in range(1, 8) for terms in itertools.combinations("abcdefg", k)]
    found = ancestors("~ " + " + ".join(rng.choice(subsets, 20 * seed + 10)), data)
    for label, listed in found.items():
        assert listed == [other for other in found if set(other.split(":")) < set(label.split(":"))]


def test_find_term(df):
    spec = spec_of("y ~ C(a)*x + poly(z, degree=2) + I(x^2)", df)
    for label, term in {"a": 0, "C( a )": 0, " x": 1, "poly(z,degree = 2)": 2, "I(x**2)": 3, "x : a": 4}.items():
        assert spec.find_term(label) == term
    assert spec.term_inputs(4) == ["a", "x"]
    with pytest.raises(ArgumentError, match=r"Did you mean 'poly\(z, degree=2\)'"):
        spec.find_term("poly(z, 2)")
    for label in ("a + x", "x:z", "(", "", "1", "(x", "x)", "log(x"):
        with pytest.raises(ArgumentError):
            spec.find_term(label)


def test_large_designs_are_not_expanded():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 60))).add_prefix("v")
    assert isinstance(build("~ .", data, scope={}).design, Dense)
    pairs = build("~ .^2", data, scope={})
    assert isinstance(pairs.design, Products)
    assert pairs.design.base.shape == (3000, 61)
    assert isinstance(build("~ C(g)", {"g": np.arange(3000) % 1000}, scope={}).design, Sparse)


@pytest.mark.parametrize("right", [".^4", "(x + z + k + y)^4 - (x + z + k + y)^3", "poly(x, 4):poly(y, 4):poly(z, 4)"])
@pytest.mark.parametrize("many_terms", [0, assemble.MANY_TERMS])
def test_storage_does_not_change_the_design(df, monkeypatch, right, many_terms):
    expected = matrix("~ " + right, df)
    monkeypatch.setattr(assemble, "SMALL_CELLS", 0)
    monkeypatch.setattr(assemble, "MANY_TERMS", many_terms)
    assert_allclose(matrix("~ " + right, df), expected)


@pytest.mark.filterwarnings("ignore::penreg.PenregWarning")
def test_random_formulas_build_or_explain(df):
    rng = np.random.default_rng(1)
    df.loc[3, "x"] = np.nan
    df.loc[5, "a"] = None
    operands = ["x", "z", "k", "a", "b", ".", "0", "1", "C(k)", "log(x)", "I(x>0)", "ns(z,2)", "poly(x,2)"]
    operands += ["cut(z,3)", "offset(z)", "strata(b)", "scale(a)", "(a+x)", "c()", "pi"]
    operators = [*"+++++**::-/", "%in%", "^2+", "", "|", ",", "("]
    built = 0
    for _ in range(600):
        words = [word for _ in range(rng.integers(1, 5)) for word in (rng.choice(operators), rng.choice(operands))]
        try:
            frame = build(f"{rng.choice(['y', 'y', '', *operands[:8]])} ~ {' '.join(words[1:])}", df, scope={})
        except (FormulaError, DataError):
            continue
        built += 1
        again = frame.spec.apply(df.iloc[frame.rows])
        assert_allclose(again.design.toarray(), frame.design.toarray(), atol=1e-12)
        assert len(frame.spec.names) == len(frame.spec.terms.of_column) == frame.design.shape[1]
    assert built > 150
