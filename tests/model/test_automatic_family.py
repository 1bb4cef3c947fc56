"""The default family, which follows the response, and scikit-survival's record arrays."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.selection import CV
from penreg.sklearn import PenalizedRegressor
from tests.cases import table

DATA = table(120).assign(
    flag=lambda d: d["event"] > 0,
    answer=lambda d: np.where(d["event"], "yes", "no"),
    grade=lambda d: pd.qcut(d["y"], 3, labels=["low", "middle", "high"]),
    half=lambda d: pd.qcut(d["y"], 2, labels=["low", "high"]),
)
X = DATA[["a", "b"]]
CHOICES = {
    "y": "gaussian",
    "event": "gaussian",
    "flag": "gaussian",
    "cbind(wins, losses)": "gaussian",
    "answer": "binomial",
    "half": "binomial",
    "C(event)": "binomial",
    "grade": "ordinal",
    "ordered(w)": "ordinal",
    "kind": "multinomial",
    "Surv(time, event)": "cox",
}


@pytest.mark.parametrize(("left", "name"), CHOICES.items())
def test_family_follows_the_response_and_the_summary_says_so(left, name, tmp_path):
    result = penreg.fit(f"{left} ~ a + b", DATA)
    given = penreg.fit(f"{left} ~ a + b", DATA, family=name)
    assert result.family == given.family
    np.testing.assert_array_equal(result.params, given.params)
    result.save(tmp_path / "model.json")
    for chosen in (result, penreg.load(tmp_path / "model.json")):
        assert ("chosen from the response" in str(chosen.summary())) == (name != "gaussian")
    assert "chosen from the response" not in str(given.summary())
    if left in DATA:
        assert penreg.Model.from_arrays(DATA[left], X).family == given.family


def test_dask_chooses_alike():
    partitions = dd.from_pandas(DATA, 2)
    for left in ("flag", "answer", "kind"):
        assert penreg.Model(f"{left} ~ a", partitions).family.name == CHOICES[left]
    with pytest.raises(penreg.PenregError, match="Cox model"):
        penreg.Model("Surv(time, event) ~ a", partitions)


def test_the_choice_outlives_new_labels_and_resamples():
    data = DATA.assign(kind=DATA["answer"].mask(DATA.index < 2, "perhaps"))
    result = penreg.Model("kind ~ a + b", data).fit(select=CV(folds="g"))
    assert "multinomial, chosen from the response" in str(result.summary())
    assert "multinomial" in str(penreg.fit("kind ~ a + b", data).validate(folds=3, repeats=1).summary())


@pytest.mark.filterwarnings("ignore::penreg.DataWarning")
@pytest.mark.parametrize(
    ("response", "message"),
    [
        (DATA["y"].astype(str).mask(DATA.index == 0, "?"), "mostly numbers"),
        (DATA["w"].astype(str).mask(DATA.index == 0, "?"), "mostly numbers"),
        ([f"patient {i}" for i in DATA.index], "identifier"),
        (pd.Categorical([f"patient {i % 90}" for i in DATA.index]), "identifier"),
        (["same"] * len(DATA), "one class"),
    ],
)
def test_text_that_is_no_class_is_refused(response, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.fit("response ~ a", DATA.assign(response=response))
    with pytest.raises(penreg.PenregError, match=message):
        penreg.Model.from_arrays(response, X)


@pytest.mark.parametrize("fields", [["flag", "time"], ["time", "flag"], ["event", "time"]])
def test_records_are_read_by_their_fields(fields):
    records = DATA[fields].to_records(index=False)
    expected = penreg.fit("Surv(time, event) ~ a + b", DATA, family="cox", lam=0.01)
    result = penreg.Model.from_arrays(records, X).fit(0.01)
    np.testing.assert_allclose(result.params, expected.params)
    assert result.score(X, records)["concordance"] == expected.concordance
    for formula in (None, "~ a + b"):
        estimator = PenalizedRegressor(lam=0.01, formula=formula).fit(X, records)
        np.testing.assert_allclose(estimator.predict(X), X @ expected.params)
        assert estimator.score(X, records) == expected.concordance


@pytest.mark.parametrize("fields", [{"y": "y", "real_estate": "y2"}, {"y": "y", "time": "time", "flag": "flag"}])
def test_other_records_stay_gaussian_responses(fields):
    responses = pd.DataFrame({name: DATA[column] for name, column in fields.items()})
    result = penreg.Model.from_arrays(responses.to_records(index=False), X).fit(0.01)
    np.testing.assert_array_equal(result.params, penreg.Model.from_arrays(responses, X).fit(0.01).params)


@pytest.mark.parametrize("name", ["os_status", "DeathEvent", "EVENT"])
def test_records_may_have_entry_times_and_a_longer_name_for_the_event(name):
    records = DATA[["event", "entry", "time"]].rename(columns={"event": name}).to_records(index=False)
    expected = penreg.fit("Surv(entry, time, event) ~ a + b", DATA, lam=0.01)
    np.testing.assert_allclose(penreg.Model.from_arrays(records, X).fit(0.01).params, expected.params)
