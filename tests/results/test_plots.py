import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.results.plots import curves
from tests.results.examples import DATA, HOSTILE, RIGHT, fit_family

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # matplotlib warns of collapsed layouts


def texts(ax):
    """Lay the figure out, which fails if a label is read as mathematics, and return what it says."""
    ax.figure.draw_without_rendering()
    shown = [*ax.texts, *ax.get_yticklabels(), *(ax.get_legend().get_texts() if ax.get_legend() else [])]
    return [text.get_text() for text in shown]


@pytest.mark.parametrize("family", ["gaussian", "responses", "trials", "multinomial", "poisson", "cox", "probit"])
def test_each_plot_draws_on_the_given_axes(family):
    fit = fit_family(family, [0.1, 0.01], select="bic")
    plots = [fit.plot, fit.path.plot, fit.selection.plot, fit.plot_residuals, fit.plot_heredity]
    plots.append(lambda ax: fit.plot_effect("b:g", ax, which="mean"))
    figure, grid = plt.subplots(2, 3)
    for plot, ax in zip(plots, grid.flat, strict=True):
        assert plot(ax=ax) is ax
        assert ax.has_data() or ax.texts
    figure.draw_without_rendering()


def test_paths_are_standardized_and_coloured_by_term():
    model = penreg.Model(f"y ~ {RIGHT}", DATA)
    path = model.path([0.3, 0.1, 0.01, 0])
    ax = path.plot()
    (lines,) = ax.collections
    ends = {
        round(line[-1, 1], 9): tuple(tint) for line, tint in zip(lines.get_segments(), lines.get_colors(), strict=True)
    }
    tints = [ends[round(end, 9)] for end in path.params.iloc[-1, 1:] * model.exog[:, 1:].std(axis=0)]
    assert pd.factorize(pd.Series(tints))[0].tolist() == [0, 0, 0, 1, 2, 2, 3, 3]
    assert set(model.terms.index) <= set(texts(ax))
    assert ax.get_xlim()[0] > 0.3 and ax.get_xlim()[1] < 0


@pytest.mark.parametrize("lams", [[0], [0.1], [100, 50]])
def test_short_and_empty_paths(lams):
    path = penreg.Model("y ~ a + b", DATA).path(lams)
    assert ("Every coefficient is zero." if lams[0] == 100 else "b") in texts(path.plot())
    assert any("chosen" in text for text in texts(path.select("aic").selection.plot()))


def test_many_terms_keep_labels_apart():
    X = np.random.default_rng(0).normal(size=(200, 500))
    path = penreg.Model.from_arrays(X[:, :100] @ np.linspace(1, 0, 100), X).path(n_lam=20)
    ax = path.plot()
    assert any("later terms in grey" in text for text in texts(ax))
    heights = sorted(text.get_position()[1] for text in ax.texts if text.get_text().startswith("x"))
    assert len(heights) == curves.MAX_LABELS and np.diff(heights).min() > 0.05 and heights[-1] < 1
    fit = path.at(path.lam[-1])
    assert len(fit.plot().get_yticks()) == len(fit.plot_heredity().texts) == 40
    with pytest.raises(penreg.ArgumentError, match="DataFrame"):
        fit.plot_effect("x1")


def test_scores_that_are_not_finite_are_left_out():
    x, scores = np.array([3.0, 2, 1]), np.array([5, np.nan, np.inf])
    ax = curves.draw_scores(None, x, scores, np.ones(3), {"chosen": 3})
    assert ax.lines[1].get_xydata().tolist() == [[3, 5]]
    assert "2 of 3" in ax.get_legend().get_title().get_text()
    assert "No fit has a finite score." in texts(curves.draw_scores(None, x, x * np.nan, None, {}))


def test_empty_models():
    for formula in ("y ~ 1", "y ~ b*g"):
        fit = penreg.fit(formula, DATA, lam=100)
        assert "Every coefficient is zero." in texts(fit.plot())
        assert fit.plot_heredity().get_title().startswith("0 of")
        assert fit.plot_residuals().has_data()
    np.testing.assert_allclose(fit.effect("b:g"), DATA.y.mean())


def test_hostile_labels_stay_text():
    data = DATA.rename(columns={"b": "$\\b$" + "long" * 80})
    fit = penreg.fit("kind ~ odd * .", data[["kind", "odd", data.columns[1]]], family="multinomial", lam=0.01)
    for ax in (fit.plot(), fit.path.plot(), fit.plot_effect("odd"), fit.plot_residuals()):
        assert HOSTILE[1] in texts(ax)
    assert max(map(len, texts(fit.plot_heredity()))) < 40


def test_effects_are_predictions_at_typical_values():
    fit, median = fit_family("poisson"), np.sort(DATA.a)[(len(DATA) - 1) // 2]
    table = fit.effect("g:b", which="mean").reset_index()
    assert (table.b.min(), table.b.max(), set(table.g)) == (DATA.b.min(), DATA.b.max(), set("pqr"))
    np.testing.assert_allclose(table.prediction, fit.predict(table.assign(a=median, size=1)))
    lines = fit.plot_effect("b:g", which="mean").lines
    np.testing.assert_allclose(lines[1].get_xydata(), table.query("g == 'q'")[["b", "prediction"]])
    assert fit.effect("a:g").equals(fit.effect("a", at={"g": list("pqr")}))
    chosen = fit.effect("a", at={"b": [0, 1], "g": "r"}).reset_index()
    np.testing.assert_allclose(chosen.prediction, fit.predict(chosen.assign(g="r", size=1), "linear"))
    with pytest.raises(penreg.ArgumentError, match="Did you mean 'g'"):
        fit.effect("a", at={"G": "r"})
    with pytest.raises(penreg.ArgumentError, match="whose levels are 'p'"):
        fit.effect("a", at={"g": "z"})


def test_effects_hold_the_most_frequent_level_and_cox_is_relative():
    data = DATA.assign(flag=DATA.c > 0)
    fit = penreg.fit("Surv(time, event) ~ relevel(g, 'r') + b + flag", data, family="cox", lam=0.001)
    ratios = fit.effect("g", which="mean").prediction
    np.testing.assert_allclose(ratios[["p", "q", "r"]], np.exp(np.append(fit.params.iloc[:2], 0) - fit.params.iloc[1]))
    np.testing.assert_allclose(fit.effect("flag").prediction, [0, fit.params.iloc[-1]], atol=1e-12)


def test_heredity_marks_an_interaction_without_its_parent():
    data = DATA.assign(y=DATA.a * DATA.b)
    warning = "selected without this parent"
    assert warning in texts(penreg.fit("y ~ a*b", data, penalty="lasso", lam=0.2).plot_heredity())
    assert warning not in texts(penreg.fit("y ~ a*b", data, lam=0.2).plot_heredity())


def test_residuals_leave_out_rows_of_no_weight():
    fit = penreg.fit("y ~ b", DATA, weights="site", lam=0.01)
    expected = np.column_stack([fit.fittedvalues, fit.resid / np.sqrt(fit.scale)])[DATA.site == 1]
    np.testing.assert_allclose(fit.plot_residuals().collections[0].get_offsets(), expected)


def test_survival_curves():
    fit, new = fit_family("cox"), DATA.head(3)
    for row, line in enumerate(fit.plot_survival(new).lines):
        times, survival = line.get_data()
        np.testing.assert_allclose(survival, fit.predict_survival(new, times).iloc[row])
    assert len(fit.plot_survival().lines) == 2
    assert len(fit.plot_survival(DATA).lines) == 100
    for method in (fit.plot_survival, fit.predict_survival):
        with pytest.raises(penreg.DataError, match="strata"):
            method(new.drop(columns="site"))
    with pytest.raises(penreg.ArgumentError, match="Only a Cox model"):
        fit_family("gaussian").plot_survival()
