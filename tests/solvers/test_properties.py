"""A random valid formula gives an optimal fit. With one fault added, it gives the error that names the fault."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import penreg
from penreg import ArgumentError, DataError, FormulaError
from tests.cases import FAMILIES, PENALTIES, table
from tests.optimality import relative_violation

# Three rows and a constant column are meant to be awkward, and penreg may say so.
pytestmark = pytest.mark.filterwarnings("ignore::penreg.PenregWarning")

PIECES = [
    *["a", "b", "c", "d", "g", "g", "flag", "rank", "whole", "gaps", "flat", "`odd name`"],
    *["C(whole)", "log(d)", "I(a^2)", "poly(b, 2)", "bs(c, df=4)", "ns(a, 3)", "scale(d)", "I(a > 0)", "cut(b, 3)"],
]

#: A faulty term, the error that it raises, and a part of the message.
FAULTY_TERMS = {
    "missing": (FormulaError, "'missing', which is not a column"),
    "I(a +)": (FormulaError, "not a valid expression"),
    "a | g": (FormulaError, "Unexpected '|'"),
    "1/0": (FormulaError, "0 and 1 can only be added or subtracted"),
    "C()": (FormulaError, "uses no column"),
    "(": (FormulaError, "unbalanced parentheses"),
    "log(-d)": (DataError, "log(-d)"),
    "text": (DataError, "like an identifier"),
    "when": (DataError, "holds dates or times"),
    "poly(flag, 3)": (DataError, "needs more than 3 distinct values"),
}

#: The outside check of these needs what a result does not hold: an initial fit, or products of single columns.
UNCHECKED = {"shim", *(name for name in PENALTIES if name.startswith("adaptive"))}


@dataclass
class Draw:
    """The arguments of a call to penreg.fit."""

    response: str
    right_side: str
    data: pd.DataFrame
    family: str
    penalty: str
    weighted: bool
    select: str

    def __str__(self):
        return (
            f"{self.response} ~ {self.right_side}: {len(self.data)} rows, {self.family}, {self.penalty}, {self.select}"
        )

    def rows_used(self):
        return self.data.dropna(subset="gaps") if "gaps" in self.right_side else self.data

    def fit(self):
        return penreg.fit(
            f"{self.response} ~ {self.right_side}",
            self.data,
            family=FAMILIES[self.family][1],
            penalty=PENALTIES[self.penalty],
            weights="w" if self.weighted else None,
            weight_type="frequency",
            select=self.select,
        )


def random_frame(rng, sizes):
    n = int(rng.choice(sizes))
    data = table(n, int(rng.integers(1000)))
    data["flag"] = rng.random(n) < rng.choice([0.05, 0.5])
    data["whole"] = rng.integers(0, 4, n).astype("int8")
    data["rank"] = pd.Categorical(rng.choice(["low", "mid", "high"], n), ["low", "mid", "high", "top"], ordered=True)
    data["gaps"] = rng.normal(size=n)
    data["flat"] = 2.5
    data["odd name"] = data["a"] * 10.0 ** rng.integers(-6, 7)
    data["text"] = [f"id{i}" for i in range(n)]
    data["when"] = pd.date_range("2020-01-01", periods=n)
    # The first three rows are complete and hold every outcome, so that each family has something to fit.
    data.loc[rng.choice(np.arange(3, n), n // 5, replace=False), "gaps"] = np.nan
    data.loc[:2, "kind"] = ["bus", "car", "foot"]
    data.loc[:2, ["event", "wins", "losses", "count", "claim"]] = [[1, 2, 1, 3, 1], [0, 0, 2, 0, 0], [1, 1, 1, 1, 2]]
    data.index = rng.integers(0, n, n)
    return data.convert_dtypes() if rng.random() < 0.2 else data


def random_right_side(rng, penalty):
    pieces = list(rng.choice(PIECES, rng.integers(1, 5)))
    if penalty == "shim":  # defined for two-way interactions with their main effects
        return rng.choice(["{}", "({})^2"]).format(" + ".join(pieces))
    text = pieces[0] + "".join(rng.choice([" + ", " + ", " + ", "*", ":", "/"]) + piece for piece in pieces[1:])
    return rng.choice(["{}", "{}", "{}", "({})^2", "{} - a"]).format(text)


def random_draw(rng, sizes=(3, 8, 25, 60, 140)):
    family = str(rng.choice(list(FAMILIES)))
    penalty = str(rng.choice(list(PENALTIES)))
    has_no_likelihood = family.startswith("quasi")
    return Draw(
        response=FAMILIES[family][0],
        right_side=random_right_side(rng, penalty),
        data=random_frame(rng, sizes),
        family=family,
        penalty=penalty,
        weighted=rng.random() < 0.3,
        select=str(rng.choice(["auto", "auto", "gcv" if has_no_likelihood else "aic", "gcv", "cp"])),
    )


def is_too_wide_for_its_initial_fit(draw):
    """Tell whether the penalty starts from an unpenalized fit, and there are too few rows for one."""
    if getattr(PENALTIES[draw.penalty], "initial", None) != "ols":
        return False
    model = penreg.Model(f"y ~ {draw.right_side}", draw.data)
    rows = draw.rows_used()
    nobs = rows["w"].sum() if draw.weighted else len(rows)
    return len(model.exog_names) - 1 >= nobs


def assert_refused(draw, error, message):
    print(draw)  # shown on failure
    before = draw.data.copy()
    with pytest.raises(error, match=re.escape(message)):
        draw.fit()
    pd.testing.assert_frame_equal(draw.data, before)


@pytest.mark.parametrize("seed", range(240))
def test_a_valid_formula_gives_an_optimal_fit(seed):
    draw = random_draw(np.random.default_rng(seed))
    if is_too_wide_for_its_initial_fit(draw):
        assert_refused(draw, ArgumentError, "needs more rows than columns")
        return
    print(draw)  # shown on failure
    before = draw.data.copy()
    result = draw.fit()
    assert np.isfinite(result.params).all(axis=None)
    assert result.predict(draw.data).index.equals(draw.data.index)
    assert result.summary().as_text()
    pd.testing.assert_frame_equal(draw.data, before)

    penalized = result.penalized
    if draw.penalty in UNCHECKED or penalized.lam == 0 or penalized._record.status.separated:
        return
    weights = draw.rows_used()["w"].to_numpy(float) if draw.weighted else None
    assert relative_violation(penalized, weights=weights) < 1e-8


@pytest.fixture(params=range(4))
def draw(request):
    """A valid call, on enough rows to tell an identifier from a factor."""
    return random_draw(np.random.default_rng(request.param), sizes=(60, 140))


@pytest.mark.parametrize("term", FAULTY_TERMS)
def test_a_faulty_term_is_named(draw, term):
    draw.right_side += f" + {term}"
    assert_refused(draw, *FAULTY_TERMS[term])


def test_the_response_is_refused_as_a_predictor(draw):
    draw.family = "gaussian"
    draw.response = "y"
    draw.right_side += " + y"
    assert_refused(draw, FormulaError, "'y' is on both sides")


def test_a_single_class_is_refused(draw):
    draw.family = "binomial"
    draw.response = "event"
    draw.data["event"] = 1
    assert_refused(draw, DataError, "only one class")


@pytest.mark.parametrize(("term", "message"), [("y2*shift*entry", "two-way"), ("g/shift", "main-effect column")])
def test_shim_refuses_what_it_does_not_define(draw, term, message):
    draw.family = "gaussian"
    draw.response = "y"
    draw.penalty = "shim"
    draw.right_side = f"a*b + {term}"
    assert_refused(draw, ArgumentError, message)
