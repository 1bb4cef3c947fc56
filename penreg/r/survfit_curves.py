"""The survival curves of a Cox glmnet fit, as R's ``survfit`` gives them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, DataError, SizeError
from penreg.families import Cox, Outcome
from penreg.r.arguments import check_vector
from penreg.r.data import RModelData
from penreg.results.canvas import Axes, axes, colour, legend
from penreg.results.survival import MAX_CELLS
from penreg.solvers.coefs import Coefs

#: A plot names its curves only if there are at most this many.
_MAX_NAMED_CURVES = 10


class _Timeline(NamedTuple):
    """One stratum's number of rows, its distinct times, and the weighted counts at each."""

    n: int
    time: Array
    n_risk: Array
    n_event: Array
    n_censor: Array


class _Curve(NamedTuple):
    label: Hashable
    timeline: _Timeline
    cumhaz: Array


@explains_mistakes
class Survfit:
    """Survival curves at one lambda, as `survfit` returns them, with the fields of R's object.

    Without strata all curves share their times. With strata each curve has those of its stratum, and as in R every
    field holds one curve after another.

    Attributes
    ----------
    time : ndarray of shape (times,)
        The distinct times of events and of censoring.
    n_risk, n_event, n_censor : ndarray of shape (times,)
        The weight of the rows that are at risk, that fail and that are censored at each time.
    cumhaz, surv : ndarray of shape (times,) or (times, curves)
        The cumulative hazard, and ``exp(-cumhaz)``. Several curves with shared times have a column each.
    strata : Series or None
        With strata, the number of times in each curve.
    n : int or ndarray
        The number of rows; with strata, that of each curve's stratum.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
    >>> r.glmnet(x, y, family="cox").survfit(s=0.1, newx=x[:3]).surv.shape
    (100, 3)
    """

    def __init__(self, curves: list[_Curve], *, stratified: bool) -> None:
        self._curves = curves
        timelines = [curve.timeline for curve in (curves if stratified else curves[:1])]
        self.time = np.concatenate([timeline.time for timeline in timelines])
        self.n_risk = np.concatenate([timeline.n_risk for timeline in timelines])
        self.n_event = np.concatenate([timeline.n_event for timeline in timelines])
        self.n_censor = np.concatenate([timeline.n_censor for timeline in timelines])
        hazards = [curve.cumhaz for curve in curves]
        self.cumhaz = np.concatenate(hazards) if stratified or len(curves) == 1 else np.column_stack(hazards)
        self.surv = np.exp(-self.cumhaz)
        self.strata = pd.Series(map(len, hazards), self._labels) if stratified else None
        self.n = np.array([timeline.n for timeline in timelines]) if stratified else timelines[0].n

    @property
    def _labels(self) -> list[Hashable]:
        return [curve.label for curve in self._curves]

    def table(self) -> pd.DataFrame:
        """Return the table that printing the curves shows.

        Returns
        -------
        DataFrame
            For each curve, "n" and "events" of its stratum, and the "median" time, which is NaN if survival stays
            above one half.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
        >>> r.glmnet(x, y, family="cox").survfit(s=0.1, newx=x[:2]).table().columns.tolist()
        ['n', 'events', 'median']
        """
        rows = []
        for _, timeline, cumhaz in self._curves:
            past_median = timeline.time[cumhaz >= np.log(2)]
            rows.append((timeline.n, timeline.n_event.sum(), past_median[0] if len(past_median) else np.nan))
        return pd.DataFrame(rows, self._labels, ["n", "events", "median"])

    def __repr__(self) -> str:
        return self.table().to_string(float_format="{:.4g}".format)

    def summary(self, times: ArrayLike | None = None) -> pd.DataFrame:
        """Return the chance of surviving beyond some times, like R's ``summary(curves, times = )``.

        Parameters
        ----------
        times : float or array_like, optional
            By default the event times.

        Returns
        -------
        DataFrame
            A row for each time and a column for each curve. Past a curve's last time, its last value is kept.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
        >>> r.glmnet(x, y, family="cox").survfit(s=0.1, newx=x[:2]).summary([0.5, 1]).shape
        (2, 2)
        """
        wanted = np.unique(self.time[self.n_event > 0]) if times is None else check_vector("times", times)
        columns = []
        for _, timeline, cumhaz in self._curves:
            n_passed = np.searchsorted(timeline.time, wanted, side="right")
            columns.append(np.exp(-np.append(0.0, cumhaz)[n_passed]))
        return pd.DataFrame(np.column_stack(columns), pd.Index(wanted, name="time"), self._labels)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the survival curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
        >>> r.glmnet(x, y, family="cox").survfit(s=0.1).plot().get_ylabel()
        'Survival'
        """
        ax = axes(ax)
        lines = []
        for rank, (_, timeline, cumhaz) in enumerate(self._curves):
            times = np.append(min(0.0, timeline.time[0]), timeline.time)
            lines += ax.step(times, np.exp(-np.append(0.0, cumhaz)), where="post", color=colour(rank))
        if 1 < len(lines) <= _MAX_NAMED_CURVES:
            legend(ax, lines, self._labels)
        ax.set(xlabel="Time", ylabel="Survival", ylim=(0, 1.02))
        return ax


class _Subjects(NamedTuple):
    """Those who get a curve each: their labels, strata, and linear predictors of shape (lambdas, subjects)."""

    labels: list[Hashable]
    strata: Array
    eta: Array


def survival_curves(
    data: RModelData, coefs: Coefs, newx: Any, newoffset: ArrayLike | None, newstrata: ArrayLike | None
) -> list[Survfit]:
    """Return the curves of each fit: for the rows of `newx`, or for the mean linear predictor in each stratum."""
    if data.family.survival is None:
        raise ArgumentError('survfit needs a fit with family="cox".')
    outcome = data.outcome
    stratified = outcome.strata is not None
    strata = np.zeros(len(outcome.weights), np.int64) if outcome.strata is None else outcome.strata
    training_eta = coefs.linear(data.design, outcome.offset)
    if newx is not None:
        subjects = _new_subjects(data, coefs, newx, newoffset, newstrata)
    elif newoffset is not None or newstrata is not None:
        raise ArgumentError("newoffset and newstrata describe the rows of newx, which is missing.")
    else:
        present = np.unique(strata)
        labels = [data.strata_labels[stratum] for stratum in present] if stratified else [0]
        mean_eta = np.average(training_eta, axis=2, weights=outcome.weights)
        subjects = _Subjects(labels, present, np.repeat(mean_eta, len(present), axis=1))

    timelines = {
        stratum: _timeline(outcome.take(np.flatnonzero(strata == stratum))) for stratum in set(subjects.strata)
    }
    cells = len(training_eta) * sum(len(timelines[stratum].time) for stratum in subjects.strata)
    if cells > MAX_CELLS:
        raise SizeError(f"The curves have {cells:,} values, and the limit is {MAX_CELLS:,}. Pass one s, or fewer rows.")

    by_lambda = []
    for eta, subject_eta in zip(training_eta, subjects.eta, strict=True):
        # R's curves follow Efron's rule, whichever the fit followed.
        event_strata, event_times, log_jumps = Cox("efron").baseline(outcome, eta)
        log_baselines = {}
        for stratum, timeline in timelines.items():
            in_stratum = event_strata == stratum
            log_cumulative = np.append(-np.inf, np.logaddexp.accumulate(log_jumps[in_stratum]))
            log_baselines[stratum] = log_cumulative[np.searchsorted(event_times[in_stratum], timeline.time, "right")]
        curves = [
            _Curve(label, timelines[stratum], np.exp(log_baselines[stratum] + own_eta))
            for label, stratum, own_eta in zip(subjects.labels, subjects.strata, subject_eta, strict=True)
        ]
        by_lambda.append(Survfit(curves, stratified=stratified))
    return by_lambda


def _new_subjects(
    data: RModelData, coefs: Coefs, newx: Any, newoffset: ArrayLike | None, newstrata: ArrayLike | None
) -> _Subjects:
    frame, offset = data.new_rows(newx, newoffset)
    if frame.n_dropped or not len(frame.rows):
        raise DataError("A survival curve needs rows of newx with no missing value.")
    if newstrata is not None and (data.outcome.strata is None or frame.strata is not None):
        raise ArgumentError("newstrata is for a fit whose response came from stratify_surv.")

    strata = frame.strata
    if data.outcome.strata is None:
        strata = np.zeros(len(frame.rows), np.int64)
    elif newstrata is not None:
        strata = pd.Index(data.strata_labels).get_indexer(np.atleast_1d(newstrata))
    if strata is None or len(strata) != len(frame.rows):
        raise ArgumentError("The fit has strata, so each row of newx needs one, in newstrata or a formula's column.")
    if data.outcome.strata is not None and not np.isin(strata, data.outcome.strata).all():
        raise DataError("A row of newx is in a stratum that the fit has not seen, which has no baseline hazard.")
    return _Subjects(list(frame.full_index), strata, coefs.linear(frame.design, offset)[:, 0])


def _timeline(outcome: Outcome) -> _Timeline:
    """Count the rows of one stratum at each of its times."""
    weights = outcome.weights
    times, time_of_row = np.unique(np.asarray(outcome.stop), return_inverse=True)
    leaving = np.bincount(time_of_row, weights)
    failing = np.bincount(time_of_row, weights * outcome.y[0])
    net_leaving = leaving
    if outcome.start is not None:
        # A row is not yet at risk at the times up to its start.
        n_times_missed = np.searchsorted(times, outcome.start, side="right")
        net_leaving = leaving - np.bincount(n_times_missed, weights, len(times) + 1)[1:]
    at_risk = net_leaving[::-1].cumsum()[::-1]
    return _Timeline(n=len(weights), time=times, n_risk=at_risk, n_event=failing, n_censor=leaving - failing)
