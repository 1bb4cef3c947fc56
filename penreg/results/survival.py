"""A survival model's baseline hazard, and the curves that follow from it.

In Fine and Gray's model the hazard is that of the subdistribution, and "survival" is one less the cumulative incidence.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.frame import ModelFrame
from penreg.errors import ArgumentError, SizeError
from penreg.families.ties import count_reached

#: The largest table of survival probabilities: 1.6 GB of doubles.
MAX_CELLS = 200_000_000


class Baseline(NamedTuple):
    """The hazard of a row whose linear predictor is zero, at each event time; sorted by stratum, then time.

    Attributes
    ----------
    strata, times : ndarray of shape (event times,)
    log_jumps : ndarray of shape (event times,)
        The log of the cumulative hazard's jump. The jump itself can overflow if zero lies far from the data.
    """

    strata: Array
    times: Array
    log_jumps: Array

    def survival(self, stratum: int, eta: Array, times: Array) -> Array:
        """Return the probabilities of survival in one stratum, with shape (linear predictors, times)."""
        in_stratum = self.strata == stratum
        # The first entry is for times before any event.
        log_cumulative = np.append(-np.inf, np.logaddexp.accumulate(self.log_jumps[in_stratum]))
        n_events = count_reached(self.times[in_stratum], times)
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(eta[:, None] + log_cumulative[n_events]))

    def table(self, levels: tuple[Any, ...] | None, eta: float) -> pd.DataFrame:
        """Return the hazard and survival of a row with the linear predictor `eta`; `levels` name any strata."""
        with np.errstate(over="ignore"):
            table = pd.DataFrame({"time": self.times, "hazard": np.exp(self.log_jumps + eta)})
        table["cumulative_hazard"] = table["hazard"].groupby(self.strata).cumsum()
        table["survival"] = np.exp(-table["cumulative_hazard"])
        if levels is not None:
            table.insert(0, "stratum", [levels[stratum] for stratum in self.strata])
        return table

    def curves(self, frame: ModelFrame, eta: Array, times: Any, every_row: bool) -> pd.DataFrame:
        """Return the probability that each row survives beyond each time; NaN for incomplete ones if `every_row`."""
        times = np.unique(self.times) if times is None else _read_times(times)
        if len(times) * len(eta) > MAX_CELLS:
            raise SizeError(f"{len(eta):,} curves at {len(times):,} times exceed {MAX_CELLS:,} values. Pass times=.")
        strata = strata_of(frame)
        positions = frame.rows if every_row else np.arange(len(eta))
        index = frame.full_index if every_row else frame.index
        survival = np.full((len(index), len(times)), np.nan)
        for stratum in np.unique(strata):
            in_stratum = strata == stratum
            survival[positions[in_stratum]] = self.survival(stratum, eta[in_stratum], times)
        return pd.DataFrame(survival, index=index, columns=pd.Index(times, name="time"))


def strata_of(frame: ModelFrame) -> Array:
    """Return each row's stratum, which is zero in a model that has none."""
    return np.zeros(len(frame.rows), np.int64) if frame.strata is None else frame.strata


def _read_times(given: Any) -> Array:
    refusal = ArgumentError("times must be a number or a list of numbers.")
    try:
        times = np.atleast_1d(np.asarray(given, dtype=float))
    except (TypeError, ValueError):
        raise refusal from None
    if times.ndim != 1 or np.isnan(times).any():
        raise refusal
    return times
