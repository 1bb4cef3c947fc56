"""Random effects in formulas: their terms, their columns, and what is refused."""

import datetime

import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.formula import build


def spec_of(formula, data, **options):
    return build(formula, data, scope={}, **options).spec


@pytest.mark.parametrize(
    ("formula", "fixed", "components"),
    [
        ("y ~ x + (1 | a)", ["x"], ["a"]),
        ("y ~ (1 | k) + x + (1 | a)", ["x"], ["k", "a"]),
        ("y ~ (1 | a/b/k)", [], ["a", "a:b", "a:b:k"]),
        ("y ~ (1 | a:b) + (1 | b:a) + (1 | a/b)", [], ["a:b", "a"]),
        ("y ~ (1 + x || a)", [], ["a", "x | a"]),
        ("y ~ z + (x || factor(k))", ["z"], ["k", "x | k"]),
        ("y ~ x + (0 + log(z) | a) + (1 | a)", ["x"], ["log(z) | a", "a"]),
        ("y ~ (x - 1 | a)", [], ["x | a"]),
        ("y ~ (b || a)", [], ["a", "b[T.v] | a"]),
        ("y ~ . - z + (x || a/k)", ["x", "b"], ["a", "x | a", "a:k", "x | a:k"]),
        ("y ~ k + I(x > 0 | z > 5) + ((1 | k))", ["k", "I(x > 0 | z > 5)"], ["k"]),
    ],
)
def test_terms_and_components(df, formula, fixed, components):
    spec = spec_of(formula, df)
    assert list(spec.fixed.terms.labels) == fixed
    assert [component.label for component in spec.components] == components
    assert all(component.random for component in spec.components)


@pytest.mark.parametrize("seed", range(3))
def test_columns_are_indicators_times_slopes(df, seed):
    data = df.sample(25, random_state=seed)
    frame = build("y ~ 0 + z + (x || a:k)", data, scope={})
    indicators = pd.get_dummies(data["a"] + data["k"].astype(str)).to_numpy(float)
    expected = np.hstack([data[["z"]], indicators, indicators * data[["x"]].to_numpy()])
    np.testing.assert_array_equal(frame.design.toarray(), expected)
    np.testing.assert_array_equal(frame.spec.apply(data[::-1]).design.toarray(), expected[::-1])
    assert not frame.spec.intercept


def test_random_terms_are_outside_heredity_and_the_options_on_terms(df):
    model = penreg.Model("y ~ x * a + (x || a) + (1 | k)", df, penalty_factor=[1, 2, 3])
    assert model.terms["parents"].tolist() == [[], [], ["x", "a"], [], [], []]
    assert model.terms["penalty_factor"].tolist() == [1, 2, 3, 0, 0, 0]
    assert penreg.Model("y ~ x + z + (1 | a)", df).penalty == penreg.penalties.Lasso()


@pytest.mark.parametrize(
    "label",
    [
        lambda codes: codes / 2,
        lambda codes: 2**62 + codes,
        lambda codes: [f"{code:02},5" for code in codes],
        lambda codes: pd.Categorical(codes, range(-3, 99)),
        lambda codes: pd.array(codes, "Int64"),
        lambda codes: pd.to_datetime(codes, unit="D"),
        lambda codes: pd.to_datetime(codes, unit="h", utc=True),
        lambda codes: pd.PeriodIndex.from_ordinals(codes, freq="M"),
        lambda codes: [datetime.date(2020, 1, 1) + datetime.timedelta(int(code)) for code in codes],
    ],
)
def test_labels_of_any_kind_give_the_same_columns(df, label):
    codes = np.minimum(np.arange(len(df)), 33)  # nearly all distinct, like an identifier
    frame = build("y ~ (1 | g)", df.assign(g=label(codes)), scope={})
    np.testing.assert_array_equal(frame.design.toarray(), np.eye(34)[codes])


def test_a_day_or_a_number_is_found_in_another_type(df):
    spec = spec_of("y ~ (1 | day) + (1 | k)", df.assign(day=pd.to_datetime(df["k"], unit="D")))
    for new in [{"day": "1970-01-03", "k": 2.0}, {"day": datetime.date(1970, 1, 3), "k": "2"}]:
        assert spec.apply(new).design.toarray().tolist() == [[0, 1, 0, 0, 0, 1, 0, 0]]


def test_a_missing_group_costs_its_row_unless_gaps_are_kept(df):
    data = df.assign(a=df["a"].mask(df.index < 2), x=df["x"].mask(df.index == 5))
    assert build("y ~ (x || a)", data, scope={}).n_dropped == 3
    design = build("y ~ (x || a)", data, scope={}, missing="indicator").design.toarray()
    assert design.shape == (len(df), 6)
    assert not design[:2].any()
    assert design[5, 3:].sum() == data["x"].median()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (x | a)", r"correlated.*\(x \|\| a\)"),
        ("y ~ (1 + x | a/b)", r"\(1 \+ x \|\| a / b\)"),
        ("y ~ (0 + x + z | a)", r"\|\|"),
        ("y ~ (0 + b | a)", r"\|\|"),
        ("y ~ (0 | a)", "Nothing varies"),
        ("y ~ x - (1 | a)", "cannot be subtracted"),
        ("y ~ x * (1 | a)", "term of its own"),
        ("y ~ (1 | a | b)", "no random effect"),
        ("y ~ (. || a)", "no random effect"),
        ("y ~ (1 | )", "no random effect"),
        ("y ~ (1 | log(z))", "must be columns"),
        ("y ~ (offset(x) || a)", "cannot be part"),
        ("y ~ (1 | y)", "response itself"),
        ("y ~ (0 + y | a)", "both sides"),
        ("y ~ (1 | aa)", "not a column"),
        ("y ~ (1 | same)", "a single group"),
        ("y ~ x + (1 | z)", "has one row"),
    ],
)
def test_refusals(df, formula, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.Model(formula, df.assign(same="one"))


def test_groups_of_zero_weight_do_not_count(df):
    with pytest.raises(penreg.DataError, match="a single group"):
        penreg.Model("y ~ x + (1 | a)", df, weights=1.0 * (df["a"] == "p"))


@pytest.mark.parametrize("option", [{"penalty_factor": {"(1|a)": 2}}, {"penalty": {"(1 | a)": "lasso"}}])
def test_a_random_term_takes_no_options(df, option):
    with pytest.raises(penreg.ArgumentError, match="takes no options"):
        penreg.Model("y ~ x + (1 | a)", df, **option)
