import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection

import penreg
from penreg.results.plots import curves
from tests.results.examples import DATA, HOSTILE, RIGHT, fit_family

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # matplotlib warns of collapsed layouts


def texts(ax):
    """Lay the figure out, which fails if a label is read as mathematics, and return what it says."""
    ax.figure.draw_without_rendering()
    shown = [*ax.texts, *ax.get_yticklabels(), *(ax.get_legend().get_texts() if ax.get_legend() else [])]
    return [text.get_text() for text in shown]


def dots(ax):
    """Return the points of the one series that is drawn with round markers."""
    (line,) = [line for line in ax.lines if line.get_marker() == "o"]
    return line.get_xydata()


def scatters(ax):
    """Return the points of each scatter plot."""
    return [np.ma.filled(drawn.get_offsets(), np.nan) for drawn in ax.collections if isinstance(drawn, PathCollection)]


def segments(ax):
    """Return the lines of all collections, with shape (lines, points, 2)."""
    collections = [drawn for drawn in ax.collections if isinstance(drawn, LineCollection)]
    return np.array([segment for drawn in collections for segment in drawn.get_segments()])


def column_sds(model):
    """Return the SD of each column but the intercept. A row of binomial counts weighs as its trials."""
    columns = pd.DataFrame(model.exog, columns=model.exog_names).drop(columns="Intercept", errors="ignore")
    counted = isinstance(model.family, penreg.families.Binomial) and model.endog.ndim == 2
    weights = model.endog.sum(axis=1) if counted else None
    return np.sqrt(np.cov(columns.T, aweights=weights, ddof=0).diagonal())


@pytest.fixture(scope="module", params=["gaussian", "responses", "trials", "multinomial", "poisson", "cox", "probit"])
def fit(request):
    return fit_family(request.param, [0.1, 0.01], select="bic")


def test_each_plot_draws_on_the_given_axes(fit):
    plots = [fit.plot, fit.path.plot, fit.selection.plot, fit.plot_residuals, fit.plot_heredity]
    plots.append(lambda ax: fit.plot_effect("b:g", ax, which="mean"))
    figure, grid = plt.subplots(2, 3)
    for plot, ax in zip(plots, grid.flat, strict=True):
        assert plot(ax=ax) is ax
        assert ax.has_data() or ax.texts
    assert plt.get_fignums() == [figure.number]
    figure.draw_without_rendering()


def test_each_nonzero_coefficient_is_drawn_beside_its_name(fit):
    fit = fit.path.at(0.01)
    expected = pd.DataFrame(fit.params).drop(index="Intercept", errors="ignore")
    expected = expected.replace(0, np.nan).dropna(how="all")
    ax = fit.plot(standardize=False)
    assert len(expected) > 0
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
    for points, output in zip(scatters(ax), expected, strict=True):
        nonzero = expected[output].notna().to_numpy()
        np.testing.assert_allclose(points[:, 0], expected[output])
        np.testing.assert_array_equal(points[nonzero, 1].round(), ax.get_yticks()[nonzero])


def test_coefficients_are_standardized_by_default():
    fit = penreg.fit("y ~ a + b + size", DATA, lam=0.001)
    (points,) = scatters(fit.plot())
    np.testing.assert_allclose(points[:, 0], fit.params.iloc[1:] * DATA[["a", "b", "size"]].std(ddof=0))


def test_a_path_has_a_line_through_each_standardized_coefficient(fit):
    path = fit.path
    names = path.params.columns.get_level_values(-1)
    by_lam = path.params.loc[:, names != "Intercept"].to_numpy()
    by_lam = by_lam * np.resize(column_sds(fit.model), by_lam.shape[1])  # the same columns for each output
    expected = by_lam.T[by_lam.any(axis=0)]
    lines = segments(path.plot())
    np.testing.assert_array_equal(lines[:, :, 0], np.broadcast_to(path.lam, expected.shape))
    heights = lines[:, :, 1]
    np.testing.assert_allclose(heights[heights[:, -1].argsort()], expected[expected[:, -1].argsort()], atol=1e-12)


def test_a_criterion_is_drawn_at_each_lam_and_the_choice_is_marked(fit):
    ax = fit.selection.plot()
    np.testing.assert_allclose(dots(ax), np.column_stack([fit.path.lam, fit.path.table()["bic"]]))
    assert list(ax.lines[-1].get_xdata()) == [fit.lam, fit.lam]
    assert texts(ax)[-1].startswith("chosen") and texts(ax)[-1].endswith(f"lam = {fit.lam:.3g}")


def test_cross_validation_shows_its_standard_errors_and_both_rules():
    selection = penreg.fit(f"y ~ {RIGHT}", DATA, select="cv1se").selection
    ax = selection.plot()
    np.testing.assert_allclose(dots(ax), np.column_stack([selection.lam, selection.scores]))
    bars = segments(ax)
    np.testing.assert_allclose(bars[:, 0], np.column_stack([selection.lam, selection.scores - selection.se]))
    np.testing.assert_allclose(bars[:, 1], np.column_stack([selection.lam, selection.scores + selection.se]))
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [selection.lam_1se, selection.lam_min]
    assert texts(ax)[-2].startswith("chosen, one-SE rule") and texts(ax)[-1].startswith("best score")


def test_residuals_are_drawn_against_the_fit(fit):
    cox = isinstance(fit.family, penreg.families.Cox)
    x = pd.DataFrame(fit.predict(which="linear" if cox else "mean"))
    y = pd.DataFrame(fit.residuals("martingale" if cox else "pearson"))
    for k, points in zip(range(x.shape[1]), scatters(fit.plot_residuals()), strict=True):
        np.testing.assert_allclose(points, np.column_stack([x.iloc[:, k], y.iloc[:, k]]))


def test_effect_lines_are_predictions(fit):
    lines = fit.plot_effect("b:g", which="linear").lines
    typical = {"a": np.sort(DATA.a)[(len(DATA) - 1) // 2], "size": 1, "site": 0}
    errors = []
    for position, line in enumerate(lines):
        output, level = divmod(position, 3)
        b = line.get_xdata()
        new = pd.DataFrame({"b": b, "g": "pqr"[level], **typical})
        errors.append(line.get_ydata() - pd.DataFrame(fit.predict(new, which="linear")).to_numpy()[:, output])
        seen = DATA.b[DATA.g == "pqr"[level]]
        assert (b[0], b[-1]) == (seen.min(), seen.max())
    # A Cox model's are known only up to a constant.
    constant = errors[0][0] if isinstance(fit.family, penreg.families.Cox) else 0.0
    np.testing.assert_allclose(np.concatenate(errors), constant, atol=1e-12, rtol=0)


def test_heredity_puts_each_term_in_the_column_of_its_order(fit):
    ax = fit.plot_heredity()
    boxes = {text.get_text(): text for text in ax.texts if text.get_text()}
    assert {name: box.get_position()[0] for name, box in boxes.items()} == {"ns(a, 3)": 0, "b": 0, "g": 0, "b:g": 1}
    assert {name for name, box in boxes.items() if box.get_color() == "black"} == set(fit.selected)
    edges = {(text.anncoords.get_text(), text.xycoords.get_text()) for text in ax.texts if not text.get_text()}
    assert edges == {("b", "b:g"), ("g", "b:g")}
    assert ax.get_title() == f"{len(fit.selected)} of 4 terms selected"


def test_intervals_are_drawn_beside_their_names():
    inference = penreg.fit("y ~ a + b + c + g", DATA).inference()
    ax = inference.plot(alpha=0.1, standardize=False)
    names = np.array([label.get_text() for label in ax.get_yticklabels()])
    assert sorted(names) == sorted(inference.params.index)
    points = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])
    bars = segments(ax)
    assert len(points) == len(bars) == len(names)
    np.testing.assert_allclose(points[:, 0], inference.params[names[points[:, 1].astype(int)]])
    np.testing.assert_allclose(bars[:, :, 0], inference.conf_int(0.1).loc[names[bars[:, 0, 1].astype(int)]])


def test_stability_paths_pass_through_the_frequencies():
    stability = penreg.fit("y ~ a + b + c + g + size", DATA).stability(q=2, threshold=0.8)
    ax = stability.plot()
    *paths, threshold, q = ax.lines
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    at_q = {name: dict(line.get_xydata())[2] for name, line in zip(names, paths, strict=True)}
    assert at_q == stability.frequencies.to_dict()
    assert (threshold.get_ydata()[0], q.get_xdata()[0]) == (0.8, 2)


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
    x = np.array([3.0, 2, 1])
    scores = np.array([5, np.nan, np.inf])
    ax = curves.draw_scores(None, x, scores, np.ones(3), {"chosen": 3})
    assert ax.lines[1].get_xydata().tolist() == [[3, 5]]
    assert "2 of 3" in ax.get_legend().get_title().get_text()
    assert "No fit has a finite score." in texts(curves.draw_scores(None, x, x * np.nan, None, {}))


def test_empty_models():
    for formula in ("y ~ 1", "y ~ b*g"):
        fit = penreg.fit(formula, DATA, lam=100)
        assert "Every coefficient is zero." in texts(fit.plot())
        assert fit.plot_heredity().get_title().startswith("0 of")
        (points,) = scatters(fit.plot_residuals())
        np.testing.assert_allclose(points[:, 0], np.full(len(DATA), DATA.y.mean()))
    np.testing.assert_allclose(fit.effect("b:g"), DATA.y.mean())


def test_hostile_labels_stay_text():
    data = DATA.rename(columns={"b": "$\\b$" + "long" * 80})
    fit = penreg.fit("kind ~ odd * .", data[["kind", "odd", data.columns[1]]], family="multinomial", lam=0.01)
    for ax in (fit.plot(), fit.path.plot(), fit.plot_effect("odd"), fit.plot_residuals()):
        assert HOSTILE[1] in texts(ax)
    assert max(map(len, texts(fit.plot_heredity()))) < 40


def test_effects_are_predictions_at_typical_values():
    fit = fit_family("poisson")
    median = np.sort(DATA.a)[(len(DATA) - 1) // 2]
    table = fit.effect("g:b", which="mean").reset_index()
    assert (table.b.min(), table.b.max(), set(table.g)) == (DATA.b.min(), DATA.b.max(), set("pqr"))
    np.testing.assert_allclose(table.prediction, fit.predict(table.assign(a=median, size=1)))
    lines = fit.plot_effect("b:g", which="mean").lines
    b, drawn = lines[1].get_xydata().T
    np.testing.assert_allclose(drawn, fit.effect("b", which="mean", at={"b": b, "g": "q"})["prediction"])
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
    fit = fit_family("cox")
    new = DATA.head(3)
    for row, line in enumerate(fit.plot_survival(new).lines):
        times, survival = line.get_data()
        np.testing.assert_allclose(survival, fit.predict_survival(new, times).iloc[row])
    assert len(fit.plot_survival().lines) == 2
    assert len(fit.plot_survival(DATA).lines) == 100
    for method in (fit.plot_survival, fit.predict_survival):
        with pytest.raises(penreg.DataError, match="strata"):
            method(new.drop(columns="site"))
    with pytest.raises(penreg.ArgumentError, match="Only a Cox or Fine-Gray model"):
        fit_family("gaussian").plot_survival()
