"""The compiled path loop, against optimality conditions and against Newton steps driven from Python."""

import numpy as np
import pytest

import penreg
from penreg.families import Cox, Tweedie
from penreg.solvers import follower, small_path
from tests.cases import table, weighted
from tests.optimality import Conditions

RESPONSES = [
    ("event", "binomial"),
    ("cbind(wins, losses)", "binomial"),
    ("count", "poisson"),
    ("amount", "gamma"),
    ("claim", Tweedie(1.3)),
    ("Surv(time, event)", Cox(ties="breslow")),
    ("Surv(entry, time, event)", "cox"),
]


def _model(response, family, **options):
    formula = f"{response} ~ (a + b + c + g)^2 + offset(shift)"
    return penreg.Model(formula, table(), family=family, **weighted(family), **options)


@pytest.mark.parametrize(("response", "family"), RESPONSES)
@pytest.mark.parametrize("penalty", ["lasso", "elastic_net", "group_lasso", "sparse_group_lasso"])
def test_the_kernel_alone_meets_the_conditions(response, family, penalty, monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("the kernel's fits needed more steps")

    monkeypatch.setattr(follower, "prox_newton", refuse)
    data = table()
    model = _model(response, family, penalty=penalty)
    path = model.path(n_lam=30, lam_min_ratio=1e-3, tol=1e-8)
    for lam, params in path.params.iloc[::7].iterrows():
        conditions = Conditions(model, params, weights=data.w, offset=data["shift"].to_numpy())
        assert conditions.violation(lam) < 1e-7 * path.lam_max


@pytest.mark.parametrize(("response", "family"), RESPONSES)
@pytest.mark.parametrize("options", [{"penalty": "strong_heredity"}, {"penalty": "lasso", "bounds": {"a": (0, 0.1)}}])
def test_both_loops_give_one_path(response, family, options, monkeypatch):
    compiled = _model(response, family, **options).path(n_lam=20, tol=1e-10)
    monkeypatch.setattr(small_path, "_MAX_ROWS", 0)
    general = _model(response, family, **options).path(n_lam=20, tol=1e-10)
    np.testing.assert_allclose(compiled.params, general.params, atol=1e-6)


def test_newton_steps_take_over_where_the_kernel_stops(monkeypatch):
    whole = _model("event", "binomial").path(tol=1e-9)
    monkeypatch.setattr(small_path, "_ROUNDS_BEFORE_HANDOVER", 1)
    np.testing.assert_allclose(_model("event", "binomial").path(tol=1e-9).params, whole.params, atol=1e-6)
