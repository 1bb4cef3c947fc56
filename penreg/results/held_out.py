"""Each training row's prediction by the cross-validation fit that left it out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.model_data import InMemoryModelData
from penreg.errors import ArgumentError, check_choice
from penreg.results.predictor import Predictor
from penreg.selection.rule import HeldOut

# A lam that was printed with ten digits still finds its fit.
_SAME_LAM = 1e-9


@dataclass(frozen=True, eq=False)
class HeldOutPredictor:
    """The folds' fits at `lams`. `predictor` serves only to label their predictions."""

    dataset: InMemoryModelData
    predictor: Predictor
    lams: Array
    folds: tuple[HeldOut, ...]

    def __call__(self, lam: float, which: str) -> pd.Series | pd.DataFrame:
        check_choice("which", which, ("mean", "linear"))
        matches = np.flatnonzero(np.isclose(self.lams, lam, rtol=_SAME_LAM, atol=0))
        if not len(matches):
            raise ArgumentError(f"lam={lam!r} is not one of the lams that were cross-validated.")
        dataset = self.dataset
        outputs = self.predictor.outputs_of(which)
        totals = np.zeros((1 if outputs is None else len(outputs), len(dataset.whole.weights)))
        counts = np.zeros(len(dataset.whole.weights))
        for rows, coefs in self.folds:
            fit = coefs.take(matches[:1])
            if which == "linear" and dataset.family.ordered:
                fit = fit._replace(intercepts=np.zeros((1, 1)))
            eta = fit.linear(dataset.design.take(rows), dataset.outcome.take(rows).offset)[0]
            # Each fold's Cox model has a level of its own, which means nothing.
            eta -= dataset.centres(fit)[0]
            places = rows if dataset.used is None else dataset.used[rows]
            totals[:, places] += eta if which == "linear" else dataset.family.mean(eta)
            counts[places] += 1
        means = totals / np.where(counts > 0, counts, np.nan)
        by_subject = means.reshape(len(means), dataset.frame.n_imputations, -1).mean(axis=1)
        table = pd.DataFrame(by_subject.T, index=dataset.frame.index[: by_subject.shape[1]])
        return self.predictor.labelled(table, which)
