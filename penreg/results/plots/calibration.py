"""The calibration plot: observed against predicted, in groups of held-out rows with like predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import check_count
from penreg.families import Family, Outcome
from penreg.families.kaplan_meier import observed_risk
from penreg.results.canvas import DARK, FIGURE_HEIGHT, Axes, axes, colour, legend, literal, remark
from penreg.results.predictor import Predictor
from penreg.selection.folds import assign_group_folds
from penreg.selection.performance import Predictions

#: Deciles are the custom.
_DEFAULT_BINS = 10
_MAX_BINS = 100
#: By default a group has at least this many rows, but there are at least three groups.
_ROWS_PER_BIN = 20
_MIN_BINS = 3
#: More classes or responses than this could not be told apart.
_MAX_OUTPUTS = 8
#: The bars come from a jackknife that leaves out this many parts of a group in turn.
_JACKKNIFE_PARTS = 20
#: The normal quantile for 95% bars.
_Z = 1.96


class _Point(NamedTuple):
    """A group's mean prediction, what was observed in it, the variance of that, and its independent units."""

    group: int
    predicted: float
    observed: float
    variance: float
    n_units: int


def plot_calibration(
    predictor: Predictor, rounds: Sequence[Predictions], time: float | None, bins: int | None, ax: Axes | None
) -> Axes:
    """Draw a line for each output, averaged over the rounds of held-out predictions."""
    if bins is None:
        n_rows = round(rounds[0].outcome.repeats.sum())
        bins = min(max(n_rows // _ROWS_PER_BIN, _MIN_BINS), _DEFAULT_BINS)
    bins = check_count("bins", bins, 1, _MAX_BINS)
    family = predictor.family
    ax = axes(ax, (FIGURE_HEIGHT + 0.5, FIGURE_HEIGHT + 0.5))

    lines = _lines(predictor)
    handles = []
    for rank, output in enumerate(lines):
        points = [point for each in rounds for point in _points(family, each, output, time, bins)]
        means = pd.DataFrame(points).groupby("group").mean().sort_values("predicted")
        lower, upper = _limits(means, family)
        style = {"color": colour(rank), "linewidth": 1.2}
        handles += ax.plot(means["predicted"], means["observed"], marker="o", markersize=4, **style)
        ax.vlines(means["predicted"], lower, upper, alpha=0.5, **style)

    limits = (min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1]))
    ax.plot(limits, limits, color=DARK, linewidth=0.8, linestyle="--", zorder=1)
    quantity = _quantity(predictor, time)
    ax.set(xlim=limits, ylim=limits, xlabel=f"predicted {quantity}", ylabel=f"observed {quantity}")
    ax.set_title("Calibration on held-out rows, with 95% intervals", fontsize="medium")
    if family.ordered or predictor.outputs is not None:
        legend(ax, handles, list(lines.values()), loc="upper left")
    if predictor.n_outputs > _MAX_OUTPUTS:
        remark(ax, f"the first {_MAX_OUTPUTS} of {predictor.n_outputs:,}", corner=True)
    return ax


def _limits(means: pd.DataFrame, family: Family) -> tuple[pd.Series, pd.Series]:
    """Return the ends of the groups' bars."""
    observed = means["observed"]
    if not (family.classifier or family.survival):
        margins = _Z * np.sqrt(means["variance"])
        return (observed - margins).clip(*family.support), (observed + margins).clip(*family.support)
    # Wilson's interval, at the size that the variance implies. With no events, that is the number of units.
    spread = (observed * (1 - observed)).clip(lower=0)
    sizes = (spread / means["variance"]).where((spread > 0) & (means["variance"] != 0), means["n_units"])
    centres = (sizes * observed + _Z**2 / 2) / (sizes + _Z**2)
    margins = _Z * np.sqrt(sizes * spread + _Z**2 / 4) / (sizes + _Z**2)
    return (centres - margins).clip(0, 1), (centres + margins).clip(0, 1)


def _lines(predictor: Predictor) -> dict[int, object]:
    """Return the outputs to draw, with their labels. Ordered classes have one for each of some thresholds."""
    if predictor.family.ordered:
        n_thresholds = len(predictor.labels) - 1
        spaced = (np.arange(1, _MAX_OUTPUTS + 1) - 0.5) * n_thresholds // _MAX_OUTPUTS
        return {j: f"above {predictor.labels[j]}" for j in spaced.astype(int).tolist()}
    return {0: None} if predictor.outputs is None else dict(enumerate(predictor.outputs[:_MAX_OUTPUTS]))


def _quantity(predictor: Predictor, time: float | None) -> str:
    """Say what the axes show."""
    family = predictor.family
    response = literal(predictor.spec.response_name)
    if time is not None:
        return f"risk of an event by time {time:g}"
    if family.ordered:
        return f"cumulative probability of {response}"
    if family.multiclass:
        return f"probability of each {response}"
    if family.classifier:
        return f"probability of {response} = {literal(predictor.labels[1])}"
    return response


def _points(family: Family, predictions: Predictions, output: int, time: float | None, bins: int) -> list[_Point]:
    """Divide the rows of one round into groups of equal weight, by their predictions."""
    if family.ordered:
        # At one threshold there are two classes, of which the second is all those above it.
        is_above = (predictions.outcome.y > output).astype(float)
        predicted = family.mean(predictions.eta[output][None])[1]
        return _grouped(
            predictions._replace(outcome=replace(predictions.outcome, y=is_above)), predicted, 0, None, bins
        )
    predicted = family.mean(predictions.eta)[output] if predictions.risks is None else predictions.risks
    return _grouped(predictions, predicted, output, time, bins)


def _grouped(predictions: Predictions, predicted: Array, output: int, time: float | None, bins: int) -> list[_Point]:
    outcome = predictions.outcome
    shares = np.arange(1, bins) / bins
    edges = np.quantile(predicted, shares, weights=outcome.weights, method="inverted_cdf")
    # Where nothing was selected, predictions differ only by fold, and groups of them would show nothing real.
    groups = np.searchsorted(edges, predicted) if predictions.relative.any() else np.zeros(len(predicted), np.int64)
    points = []
    for group in np.unique(groups).tolist():
        rows = np.flatnonzero(groups == group)
        members = outcome.take(rows)
        mean = float(np.average(predicted[rows], weights=members.weights))
        n_units = round(members.repeats.sum()) if members.clusters is None else members.n_clusters
        observed = _observed(members, output, time)
        points.append(_Point(group, mean, observed, _variance(members, output, time), n_units))
    return points


def _observed(outcome: Outcome, output: int, time: float | None) -> float:
    return float(outcome.mean[output]) if time is None else observed_risk(outcome, time)


def _variance(outcome: Outcome, output: int, time: float | None) -> float:
    """Return the jackknife's variance of what was observed in a group, with any clusters kept whole."""
    copies = outcome.copies()
    units: Array = np.arange(len(copies)) if outcome.clusters is None else outcome.clusters[copies]
    n_parts = min(_JACKKNIFE_PARTS, len(np.unique(units)))
    if n_parts < 2:
        return np.nan
    parts = assign_group_folds(units, n_parts, seed=0)
    estimates = [_observed(outcome.rest(copies[parts == part])[1], output, time) for part in range(n_parts)]
    return float((n_parts - 1) * np.var(estimates))
