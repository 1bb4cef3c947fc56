"""Survival curves and held-out losses for ``grpsurv`` and ``ncvsurv``."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import SizeError
from penreg.families import Cox, Outcome
from penreg.formula import ModelFrame
from penreg.results.survival import MAX_CELLS

TYPES = ("survival", "hazard", "median")


def _log_steps(outcome: Outcome, scores: Array) -> tuple[Array, Array]:
    """Return the event times, and the log of Kalbfleisch and Prentice's chance of outliving each."""
    times, places = np.unique(np.asarray(outcome.stop), return_inverse=True)
    deaths, failing, leaving = (np.bincount(places, v) for v in (outcome.y[0], outcome.y[0] * scores, scores))
    at_risk, some = leaving[::-1].cumsum()[::-1], deaths > 0
    with np.errstate(divide="ignore"):
        return times[some], np.log1p(-(failing / at_risk)[some].clip(max=1)) * deaths[some] / failing[some]


def predict(kind: str, outcome: Outcome, fitted: Array, new: Array, frame: ModelFrame) -> list[Any]:
    """Return, for each lambda, the new rows' median times, or a table of their curves by time."""
    cells = len(new) * new.shape[2] * int(outcome.y.sum())
    if kind != "median" and cells > MAX_CELLS:
        raise SizeError(f"The curves have {cells:,} values, and the limit is {MAX_CELLS:,}. Pass one lambda_.")
    found = []
    for own, eta in zip(fitted[:, 0], new[:, 0], strict=True):
        times, steps = _log_steps(outcome, np.exp(own - own.mean()))
        scores = np.full(len(frame.full_index), np.nan)
        scores[frame.rows] = np.exp(eta - own.mean())
        if kind == "median":
            found.append(np.append(times, np.nan)[np.searchsorted(-steps.cumsum(), np.log(2) / scores, "right")])
            continue
        baseline = steps.cumsum() if kind == "survival" else -np.expm1(steps).cumsum()
        curves = np.outer(scores, baseline)
        values = np.exp(curves) if kind == "survival" else curves
        found.append(pd.DataFrame(values, frame.full_index, pd.Index(times, name="time")))
    return found


def event_losses(outcome: Outcome, eta: Array) -> Array:
    """Return minus twice each event's term of the log partial likelihood, for predictors (lambdas, rows)."""
    sets, events = Cox().risk_sets(outcome), np.flatnonzero(outcome.y[0])
    eta = np.ascontiguousarray(eta - eta.max(axis=1, keepdims=True))
    logs = sets.by_time(sets.mass * np.log(sets.denominators(np.exp(eta)))) / sets.deaths
    return 2 * (logs[:, sets.index.exit[events]] - eta[:, events])
