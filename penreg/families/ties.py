"""Times that are equal but for rounding, as differences of dates often are."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array

#: Times closer than this share of the mean time since the first are one. It is that of R's ``timefix``.
TIE_TOLERANCE = float(np.sqrt(np.finfo(float).eps))
# The share of the largest time that arithmetic on somewhat larger dates can round away.
_ROUNDING = 1e-12


def tie_width(times: Array) -> float:
    """Return how far apart two of these distinct times may be, and still count as equal."""
    # Whole numbers have not been rounded, however large they are.
    if (times == np.round(times)).all():
        return 0.0
    # Unlike in R, times are measured from the first, so that timestamps some seconds apart stay distinct.
    return TIE_TOLERANCE * float((times - times.min()).mean()) + _ROUNDING * float(np.abs(times).max())


def with_exact_ties(times: Array) -> Array:
    """Replace each run of times that differ only by rounding with the first of the run."""
    distinct, places = np.unique(times.ravel(), return_inverse=True)
    opens_run = np.diff(distinct, prepend=-np.inf) > tie_width(distinct)
    firsts = distinct[opens_run][opens_run.cumsum() - 1]
    return firsts[places].reshape(times.shape)


def count_reached(event_times: Array, times: Array) -> Array:
    """Return how many of the sorted `event_times` are no later than each of `times`, up to rounding."""
    if not len(event_times):
        return np.zeros(len(times), np.intp)
    # Either side may be the one that was rounded, so whole event times need some room too, but under half a unit.
    width = tie_width(event_times) or min(TIE_TOLERANCE * float(np.abs(event_times).mean()), 0.5)
    return np.searchsorted(event_times, times + width, side="right")
