"""The shared solver of least-squares folds gives what a model of the training rows alone does."""

import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.selection import CV
from penreg.solvers.fold_solver import FoldSolver

N_ROWS = 120
N_FOLDS = 4
FOLDS = np.arange(N_ROWS) % N_FOLDS


def table(rare: bool) -> pd.DataFrame:
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(N_ROWS, 3)) * [1, 30, 0.1], columns=["a", "b", "c"])
    data["year"] = 2000 + random.normal(size=N_ROWS)  # its products nearly repeat their parents
    data["g"] = random.choice(["p", "q", "r"], N_ROWS)
    data["w"] = random.uniform(0.5, 2, N_ROWS)
    data["y"] = data.a * (1 + data.b / 30) + (data.g == "q") + random.normal(size=N_ROWS)
    # Either way the column varies in the first fold, and if rare, only there.
    data["flag"] = (np.arange(N_ROWS) % (40 if rare else 3) == 0).astype(float)
    return data


@pytest.mark.filterwarnings("ignore::penreg.errors.DataWarning")  # the column that is constant
@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "lasso"},
        {"penalty": "lasso", "standardize": False},
        {"penalty": "elastic_net", "penalty_factor": {"a": 3}},
        {"penalty": "sparse_group_lasso"},
        {"penalty": "group_lasso"},
        {"penalty": "strong_heredity"},
    ],
)
def test_scores_are_those_of_separate_models(options, rare, monkeypatch):
    shared = []
    solve = FoldSolver._solve

    def recording_solve(self, fold):
        coefs = solve(self, fold)
        shared.append(coefs is not None)
        return coefs

    monkeypatch.setattr(FoldSolver, "_solve", recording_solve)
    data = table(rare)
    formula = "y ~ a * b + c * g + a * year + flag"
    path = penreg.Model(formula, data, weights="w", **options).path(n_lam=8, lam_min_ratio=0.01)
    selection = path.select(CV(FOLDS, tol=1e-9)).selection
    assert shared == [not rare, True, True, True]

    squares = np.zeros(len(path))
    for fold in range(N_FOLDS):
        held_out = data[fold == FOLDS]
        model = penreg.Model(formula, data[fold != FOLDS], weights="w", **options)
        for position, lam in enumerate(np.asarray(path.lam)):
            errors = held_out.y - model.fit(lam=lam).predict(held_out)
            squares[position] += held_out.w @ errors**2
    np.testing.assert_allclose(selection.scores, squares / data.w.sum(), rtol=1e-6)
