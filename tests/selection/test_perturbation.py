"""Generalized df, adaptive selection, and the table that compares rules."""

import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.selection import BY_NAME, CV, EBIC, AdaptiveSelection
from tests.cases import FAMILIES, table

DATA = table()


@pytest.mark.parametrize("family", [name for name in FAMILIES if not name.startswith(("cox", "ordinal"))])
def test_ridge_has_the_df_of_its_trace(family):
    left, kind = FAMILIES[family]
    offset = "" if family == "multinomial" else " + offset(shift)"
    model = penreg.Model(f"{left} ~ a + b + c + d + g{offset}", DATA, family=kind, penalty="ridge", weights="w")
    path = model.path([0.02, 1e-3])
    np.testing.assert_allclose(path.generalized_df(n_draws=150), path.table()["df"], rtol=0.15, atol=0.5)


def test_a_search_costs_more_df_than_it_keeps():
    random = np.random.default_rng(0)
    path = penreg.Model.from_arrays(random.normal(size=100), random.normal(size=(100, 30)), penalty="bridge").path(
        n_lam=20, lam_min_ratio=0.1
    )
    rule = penreg.selection.AIC(refit=True)
    assert path.generalized_df(rule, n_draws=40) > path.select(rule).df_model + 1


def test_the_adaptive_weight_falls_as_the_truth_gets_denser():
    sizes = {}
    for count in (1, 15):
        random = np.random.default_rng(3)
        x = random.normal(size=(150, 15))
        y = x[:, :count].sum(axis=1) * (1 if count == 1 else 0.25) + random.normal(size=150)
        path = penreg.Model.from_arrays(y, x, penalty="mcp").path(n_lam=30)
        sizes[count] = {rule: len(path.select(rule).selected) for rule in ("aic", "bic", "adaptive")}
    assert sizes[1]["adaptive"] <= sizes[1]["bic"] < sizes[1]["aic"]
    assert sizes[15]["adaptive"] >= sizes[15]["aic"] >= sizes[15]["bic"]


def test_adaptive_selection_ignores_workers_and_units():
    one, two, scaled = (
        penreg.fit(f"{y} ~ a*b + c + d", DATA, select=AdaptiveSelection(8, n_jobs=n_jobs))
        for y, n_jobs in (("y", 1), ("y", 2), ("1e6 * y", 1))
    )
    np.testing.assert_array_equal(one.selection.scores, two.selection.scores)
    assert scaled.lam == pytest.approx(1e6 * one.lam)


def test_adaptive_selection_stays_clear_of_saturation():
    random = np.random.default_rng(1)
    x = random.normal(size=(40, 100))
    fit = penreg.Model.from_arrays(3 * x[:, 0] + random.normal(size=40), x).fit(select=AdaptiveSelection(20))
    assert 1 <= fit.df_model <= 20


def test_cox_is_refused_and_left_out_of_the_comparison():
    path = penreg.Model("Surv(time, event) ~ a + b", DATA, family="cox").path(n_lam=10)
    for call in (path.generalized_df, lambda: path.select("adaptive")):
        with pytest.raises(penreg.ArgumentError, match="Cox"):
            call()
    assert set(BY_NAME) - set(path.compare().index) == {"adaptive", "plugin"}


@pytest.mark.parametrize("penalty", ["auto", "ridge"])
def test_comparison_shows_what_each_rule_selects(penalty):
    path = penreg.Model("y ~ a*b + c + d + g", DATA, penalty=penalty).path(n_lam=20)
    found = path.compare()
    assert list(found.index) == [name for name in BY_NAME if name != "plugin"]
    for name, row in found.iterrows():
        fit = path.select(name)
        assert (row["lam"], row["df"], row["selected"]) == (fit.lam, fit.df_model, fit.selected)


def test_comparison_takes_objects_and_labels():
    path = penreg.Model("y ~ a + b + c", DATA).path(n_lam=20)
    listed, named = path.compare([EBIC(1), CV("g")]), path.compare({"strict": EBIC(1), "by region": CV("g")})
    assert listed.index[0] == "EBIC (gamma = 1)" and list(named.index) == ["strict", "by region"]
    pd.testing.assert_frame_equal(listed.set_axis(named.index), named)
    for rules in ([], 3, ["bicc"]):
        with pytest.raises(penreg.ArgumentError):
            path.compare(rules)
