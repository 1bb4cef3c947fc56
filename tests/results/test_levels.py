"""The rating table, and what makes plots of factors readable."""

import itertools
import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

import penreg

RANDOM = np.random.default_rng(0)
N = 900
DATA = pd.DataFrame({"x": RANDOM.normal(size=N), "years": RANDOM.uniform(0.5, 2, N)})
DATA["zone"] = RANDOM.choice(list("abcd"), N, p=[0.1, 0.2, 0.3, 0.4])
DATA["noise"] = RANDOM.choice(list("uv"), N)
DATA["claims"] = RANDOM.poisson(DATA.years * np.exp(DATA.zone.isin(["c", "d"]) + 0.3 * DATA.x))


def rate_model(factor="zone", data=DATA, **options):
    return penreg.fit(f"claims ~ {factor} + x + noise + offset(log(years))", data, family="poisson", **options)


@pytest.mark.parametrize("factor", ["zone", "relevel(zone, 'c')", "C(zone, Sum)", "ordered(zone)", "0 + zone"])
def test_levels_reproduce_the_predictions_under_any_coding(factor):
    res = rate_model(factor)
    table = res.levels().set_index("level").sort_index()
    assert table.index.tolist() == list("abcd")
    assert table["count"].tolist() == DATA.groupby("zone").size().tolist()
    assert_allclose(table["exposure"], DATA.groupby("zone").years.sum())
    rates = res.predict(pd.DataFrame({"zone": list("abcd"), "x": 0.0, "years": 1.0}))
    assert_allclose(table["rate_ratio"] * np.exp(res.params.get("Intercept", 0.0)), rates)


def test_merged_sets_are_the_fused_ones():
    res = rate_model(penalty="fused_levels", lam=0.3)
    table = res.levels()
    assert table["merged"].tolist() == [("a", "b")] * 2 + [("c", "d")] * 2
    assert set(table["merged"]) <= set(res.fused["members"])
    assert "c, d" in table.as_text()


def test_counts_follow_the_weights():
    data = DATA.assign(w=np.arange(N) % 3)
    by_zone = data.groupby("zone").w
    counted = penreg.fit("claims ~ zone", data, weights="w", weight_type="frequency").levels()
    assert counted["count"].tolist() == by_zone.sum().tolist()
    assert "exposure" not in counted
    weighted = penreg.fit("claims ~ zone", data, weights="w", weight_type="sampling").levels()
    assert weighted["count"].tolist() == by_zone.agg(np.count_nonzero).tolist()
    assert_allclose(weighted["exposure"], by_zone.sum())


def test_classes_have_rows_of_their_own_and_no_factor_gives_none():
    res = penreg.fit("k ~ zone", DATA.assign(k=DATA.claims.clip(0, 2)), family="multinomial", lam=0.01)
    table = res.levels().query("level == 'd'")
    assert_allclose(table["coefficient"], res.params.loc["zone[T.d]", table["response"]])
    empty = penreg.fit("claims ~ x", DATA).levels()
    assert empty.empty
    assert "No factor" in empty.as_text()


def test_a_loaded_model_has_the_same_levels(tmp_path):
    res = rate_model()
    path = tmp_path / "model.json"
    res.save(path)
    pd.testing.assert_frame_equal(penreg.load(path).levels(), res.levels())
    pd.testing.assert_frame_equal(penreg.load(path).penalized.levels(), res.penalized.levels())

    stored = json.loads(path.read_text())
    del stored["levels"]
    path.write_text(json.dumps(stored))
    older = penreg.load(path).levels()
    assert older["count"].isna().all()
    assert_allclose(older["coefficient"], res.levels()["coefficient"])


def test_a_dask_table_has_the_same_levels():
    partitioned = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)
    columns = ["count", "exposure", "coefficient"]
    assert_allclose(
        rate_model(data=partitioned, lam=0.1).levels()[columns], rate_model(lam=0.1).levels()[columns], atol=1e-3
    )


@pytest.mark.parametrize(("n_levels", "width"), [(4, 7), (12, 7), (28, 3)])
def test_long_level_names_do_not_overlap(n_levels, width):
    names = [f"Professional and managerial, grade {level}" for level in np.arange(N) % n_levels]
    _, ax = plt.subplots(figsize=(width, 5), layout="constrained")
    penreg.fit("claims ~ job * noise", DATA.assign(job=names), lam=0).plot_effect("job:noise", ax)
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))
    assert len(boxes) == n_levels or width < 7


def test_an_interactions_lines_span_their_own_levels_rows():
    data = DATA.assign(x=DATA.x + 5 * (DATA.noise == "v"))
    res = penreg.fit("claims ~ x * noise", data, lam=0)
    for ax in (res.plot_effect("x:noise"), res.inference().plot_effect("x:noise")):
        ends = [line.get_xdata()[[0, -1]] for line in ax.lines]
        assert_allclose(ends, data.groupby("noise").x.agg(["min", "max"]))
    assert [
        line.get_xdata().tolist() for line in res.plot_effect("x:noise", at={"x": [-9, 9], "noise": ["u", "v"]}).lines
    ] == [[-9, 9]] * 2


def test_a_term_has_one_colour_in_all_plots():
    res = rate_model("years + zone")
    in_path = {text.get_text(): to_hex(text.get_color()) for text in res.path.plot().texts}
    assert len(set(in_path.values())) == len(in_path)
    assert to_hex(res.plot().collections[1].get_facecolors()[-1]) == in_path["x"]
    assert to_hex(res.plot_effect("zone").lines[0].get_color()) == in_path["zone"]
    forest = res.inference().plot()
    names = [label.get_text() for label in forest.get_yticklabels()]
    assert to_hex(forest.collections[0].get_colors()[names.index("x")]) == in_path["x"]
    legend = res.stability(q=2, n_pairs=2).plot().get_legend()
    in_stability = {
        text.get_text(): line.get_color() for text, line in zip(legend.texts, legend.get_lines(), strict=True)
    }
    assert in_stability["zone"] == in_path["zone"]


def test_the_forest_plot_is_standardized_and_keeps_a_terms_levels_together():
    found = rate_model().inference()
    ax = found.plot(max_rows=4)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert [name for name in names if name != "noise[T.v]"] in (
        ["x", "zone[T.c]", "zone[T.d]"],
        ["zone[T.c]", "zone[T.d]", "x"],
    )
    bar = ax.collections[0].get_segments()[names.index("x")]
    assert_allclose(bar[:, 0], found.conf_int().loc["x"] * DATA.x.std(ddof=0))


def test_whole_exposures_print_as_counts():
    data = DATA.assign(years=100)
    res = penreg.fit("claims ~ zone + offset(log(years))", data, family="poisson")
    assert f" {100 * (data.zone == 'd').sum():,} " in res.levels().as_text()


def test_the_notes_give_the_base_rate():
    res = penreg.fit("claims ~ zone + offset(log(years))", DATA, family="poisson", lam=0)
    reference = DATA[DATA.zone == "a"]
    assert f"its exponential, {reference.claims.sum() / reference.years.sum():.5g}." in res.levels().as_text()


def test_one_factor_can_be_asked_for():
    res = rate_model("C(zone)", lam=0)
    assert res.levels("noise")["count"].tolist() == DATA.groupby("noise").size().tolist()
    assert res.levels("zone")["level"].tolist() == list("abcd")
    with pytest.raises(penreg.ArgumentError, match="not among the selected factors"):
        res.levels("x")


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_a_tariff_has_pearsons_dispersion_whether_or_not_its_scale_is_free(family):
    res = penreg.fit("claims ~ zone", DATA, family=family, lam=0)
    means = DATA.groupby("zone").claims.transform("mean")
    assert res.dispersion == pytest.approx(((DATA.claims - means) ** 2 / means).sum() / (N - 4))
