"""``fct_lump_prop`` pools the levels that are rare in training."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg

RANDOM = np.random.default_rng(0)
HOUSES = pd.DataFrame({"roof": RANDOM.permutation(np.repeat(list("abcde"), [2, 120, 70, 4, 4]))})
HOUSES["y"] = HOUSES.roof.map({"a": 3, "b": 0, "c": 1, "d": 3, "e": 3}) + RANDOM.normal(size=200)
LUMPED = "y ~ fct_lump_prop(roof, 0.02)"
NEW = pd.DataFrame({"roof": ["b", "c", "a", "thatch", None]})


def group_means():
    pooled = HOUSES.y[HOUSES.roof.isin(list("ade"))].mean()
    return [*HOUSES.groupby("roof").y.mean()[["b", "c"]], pooled, pooled, np.nan]


def test_rare_and_new_levels_get_the_mean_of_the_pool(tmp_path):
    res = penreg.fit(LUMPED, HOUSES, lam=0)
    assert res.levels()[["level", "count"]].to_numpy().tolist() == [["b", 120], ["c", 70], ["Other", 10]]
    res.save(tmp_path / "model.json")
    for model in (res, penreg.load(tmp_path / "model.json")):
        assert_allclose(model.predict(NEW), group_means())


def test_numbers_are_levels_and_the_pool_may_be_one_of_them():
    coded = HOUSES.assign(roof=HOUSES.roof.map(dict(zip("abcde", range(5), strict=True))))
    assert penreg.fit(LUMPED, coded, lam=0).levels()["level"].tolist() == [1, 2, "Other"]
    joined = penreg.fit("y ~ fct_lump_prop(roof, 0.02, other_level=1)", coded, lam=0)
    assert joined.levels()[["level", "count"]].to_numpy().tolist() == [[2, 70], [1, 130]]


def test_without_a_pool_a_new_level_is_unseen():
    res = penreg.fit("y ~ fct_lump_prop(roof, 0.001)", HOUSES, lam=0)
    with pytest.raises(penreg.DataError, match="thatch"):
        res.predict(NEW)


def test_frequency_weights_count_as_rows():
    table = HOUSES.groupby("roof").y.agg(y="mean", n="size").reset_index()
    res = penreg.fit(LUMPED, table, weights="n", weight_type="frequency", lam=0)
    assert_allclose(res.predict(NEW), group_means())


def test_partitions_are_counted_together():
    partitioned = pytest.importorskip("dask.dataframe").from_pandas(HOUSES, npartitions=3)
    assert_allclose(penreg.fit(LUMPED, partitioned, lam=0).predict(NEW), group_means())


@pytest.mark.parametrize("prop", [0.009, 0.02])
def test_resamples_may_pool_other_levels(prop):
    res = penreg.fit(f"y ~ fct_lump_prop(roof, {prop})", HOUSES)
    assert 0.8 < res.validate(folds=5, repeats=1).table().loc["mse", "validated"] < 1.3
    assert res.predict_interval(NEW.head(3)).notna().all(axis=None)


@pytest.mark.parametrize("prop", ["10", "-0.1", "'a'"])
def test_prop_is_a_share(prop):
    with pytest.raises(penreg.PenregError, match="share of the rows"):
        penreg.fit(f"y ~ fct_lump_prop(roof, {prop})", HOUSES)
