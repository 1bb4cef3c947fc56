"""How many passes a GLM takes, and that what is remembered of them is what another pass would give."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.datasets import anes96

import penreg
from penreg.dask.passes import Partitions
from penreg.selection import refits
from penreg.solvers import known_points, summed_loss
from penreg.solvers.summed_loss import SummedLoss


@pytest.fixture
def passes(monkeypatch):
    """A list that gains an entry at each pass."""
    reduce = Partitions.reduce
    made = []

    def counted(self, function, join):
        made.append(None)
        return reduce(self, function, join)

    monkeypatch.setattr(Partitions, "reduce", counted)
    return made


@pytest.fixture
def events():
    rng = np.random.default_rng(3)
    df = pd.DataFrame(rng.normal(size=(5000, 12))).add_prefix("x")
    eta = -0.5 + 0.8 * df.x0 - 0.4 * df.x1 + 0.2 * df.x2
    return df.assign(y=rng.logistic(size=len(df)) < eta)


def binomial_loss(df):
    """Return the loss on the intercept and all slopes of a partitioned table."""
    model = penreg.Model("y ~ .", dd.from_pandas(df, npartitions=2), family="binomial")
    sample = model._regression.dataset.sample
    loss = SummedLoss(sample)
    loss.add(np.arange(sample.layout.size))
    return loss


def test_a_known_point_costs_no_pass_and_a_close_one_does(events, passes):
    loss = binomial_loss(events)
    points = np.random.default_rng(0).normal(size=(11, 13)) / 3
    loss.evaluate(points[:6])
    passes.clear()
    evaluation = loss.evaluate(points)
    assert len(passes) == 1

    columns = events.drop(columns="y")
    design = np.column_stack([np.ones(len(events)), columns - columns.mean()])
    means = expit(points @ design.T)
    np.testing.assert_allclose(evaluation.gradients, (means - events.y.to_numpy()) @ design / len(events), atol=1e-14)
    for point, mean in zip(points, means, strict=True):
        loss.evaluate(np.nextafter(point, 1)[None])
        loss.linearize(point)
        np.testing.assert_allclose(loss.hessian(), design.T * mean * (1 - mean) @ design / len(events), atol=1e-14)
    assert len(passes) == 1

    loss.evaluate(points[:1] * (1 + 1e-13))
    loss.linearize(points[1] * (1 + 1e-13))
    assert len(passes) == 3


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (known_points, "_MAX_POINTS"),
        (known_points, "_MAX_HESSIAN_CELLS"),
        (summed_loss, "_FEW_COORDINATES"),
        (refits, "_MAX_CELLS_TOGETHER"),
    ],
)
def test_a_model_beyond_the_limits_gets_the_same_fit(events, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    df = events.head(1000)
    ours, theirs = (penreg.fit("y ~ x0 + x1 + x5", data, family="binomial") for data in (dd.from_pandas(df, 1), df))
    assert ours.lam == pytest.approx(theirs.lam)
    np.testing.assert_allclose(ours.params, theirs.params, atol=1e-9)


def test_a_default_binomial_fit_takes_at_most_25_passes(events, passes):
    ours = penreg.fit("y ~ .", dd.from_pandas(events, npartitions=2), family="binomial")
    summary = ours.summary().as_text()
    assert len(passes) <= 25
    theirs = penreg.fit("y ~ .", events, family="binomial")
    assert summary == theirs.summary().as_text()
    np.testing.assert_allclose(ours.params, theirs.params, atol=1e-10)
    assert np.nanmin(ours.selection.scores) == pytest.approx(np.nanmin(theirs.selection.scores), rel=1e-9)


def strong_effects():
    return anes96.load_pandas().data.rename(columns={"vote": "y"})


def many_columns():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(3000, 300))).add_prefix("x")
    return df.assign(y=rng.logistic(size=len(df)) < df.iloc[:, :5].sum(axis=1) / 2)


@pytest.mark.parametrize("make_table", [strong_effects, many_columns])
def test_harder_binomial_fits_take_at_most_25_passes(make_table, passes):
    df = make_table()
    ours = penreg.fit("y ~ .", dd.from_pandas(df, npartitions=1), family="binomial")
    ours.summary()
    assert len(passes) <= 25
    theirs = penreg.fit("y ~ .", df, family="binomial")
    assert ours.lam == pytest.approx(theirs.lam)
    np.testing.assert_allclose(ours.params, theirs.params, atol=1e-9)


def test_steps_that_overshoot_still_reach_the_fit(events):
    df = events.head(500)
    df = df.assign(count=np.random.default_rng(0).poisson(np.exp(2 * df.x0 - df.x1)))
    ours, theirs = (penreg.fit("count ~ x0 + x1 + x2", data, family="poisson") for data in (dd.from_pandas(df, 1), df))
    assert ours.converged
    assert ours.lam == pytest.approx(theirs.lam)
    np.testing.assert_allclose(ours.params, theirs.params, atol=1e-9)
