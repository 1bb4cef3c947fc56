"""A Cox model's baseline hazard, and the survival curves that follow from it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import ArgumentError, SizeError
from penreg.families.ties import count_reached
from penreg.formula import ModelFrame

MAX_CELLS = 200_000_000


class Baseline(NamedTuple):
    """The log of the hazard's jump at each event time, for a linear predictor of zero; by stratum, then time."""

    strata: Array
    times: Array
    log_jumps: Array

    def survival(self, stratum: int, eta: Array, times: Array) -> Array:
        """Return probabilities in one stratum, a row for each linear predictor."""
        own = self.strata == stratum
        steps = np.append(-np.inf, np.logaddexp.accumulate(self.log_jumps[own]))
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(eta[:, None] + steps[count_reached(self.times[own], times)]))

    def table(self, levels: tuple[Any, ...] | None, eta: float) -> pd.DataFrame:
        """Return the hazard and survival of a row with the linear predictor `eta`."""
        with np.errstate(over="ignore"):
            table = pd.DataFrame({"time": self.times, "hazard": np.exp(self.log_jumps + eta)})
        table["cumulative_hazard"] = table["hazard"].groupby(self.strata).cumsum()
        table["survival"] = np.exp(-table["cumulative_hazard"])
        if levels is not None:
            table.insert(0, "stratum", [levels[stratum] for stratum in self.strata])
        return table

    def curves(self, frame: ModelFrame, eta: Array, times: Any, every_row: bool) -> pd.DataFrame:
        """Return the probability that each row survives beyond each time."""
        try:
            times = np.unique(self.times) if times is None else np.atleast_1d(np.asarray(times, dtype=float))
        except (TypeError, ValueError):
            times = np.array([np.nan])
        if times.ndim != 1 or np.isnan(times).any():
            raise ArgumentError("times must be a number or a list of numbers.")
        if len(times) * len(eta) > MAX_CELLS:
            raise SizeError(f"{len(eta):,} curves at {len(times):,} times exceed {MAX_CELLS:,} values. Pass times=.")
        strata = np.zeros(len(eta), np.int64) if frame.strata is None else frame.strata
        places = frame.rows if every_row else np.arange(len(eta))
        index = frame.full_index if every_row else frame.index
        survival = np.full((len(index), len(times)), np.nan)
        for stratum in np.unique(strata):
            own = strata == stratum
            survival[places[own]] = self.survival(stratum, eta[own], times)
        return pd.DataFrame(survival, index=index, columns=pd.Index(times, name="time"))
