"""Pictures with a mark for each row: residuals and survival curves."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.results.canvas import RED, ZERO_LINE, Artist, Axes, axes, colour, legend, remark
from penreg.results.effects import formula_spec, typical_frame, typical_inputs
from penreg.results.predictor import Predictor
from penreg.results.record import FitRecord
from penreg.results.solved_fit import SolvedFit
from penreg.results.survival import Baseline, strata_of
from penreg.results.tables import prediction_table

# More marks than these would be slow to draw, and would add nothing to the picture.
MAX_POINTS = 20_000
MAX_CURVES = 100
_MAX_STEPS = 2000
#: A legend names at most this many outputs or curves.
_MAX_NAMED = 10
#: Thinning the points always keeps this many of the largest residuals.
_N_EXTREMES = 200
#: More points than this are drawn as pixels, which keeps a PDF small.
_MAX_VECTOR_POINTS = 2000
# Binned means are drawn for at least so many residuals, in at most so many bins.
_MIN_BINNED = 30
_MAX_BINS = 20
#: The palest end of the colour map would not show on white.
_USABLE_COLOUR_RANGE = 0.9


class _Curves(NamedTuple):
    """The rows to draw survival curves for, with the `labels` of the first of them and a `title` for the legend."""

    eta: Array
    strata: Array
    labels: list[Any]
    title: str


def plot_residuals(fit: SolvedFit, ax: Axes | None, kind: str) -> Axes:
    """Draw the residuals of the rows used against their fit, with the means of equal bins."""
    used = fit.regression.dataset.in_memory().used
    is_linear = not fit.family.has_intercept
    fitted = _by_output(prediction_table(fit, None, "linear" if is_linear else "mean"), used)
    residuals = _by_output(fit.residuals(kind), used)

    ax = axes(ax)
    ax.axhline(0, **ZERO_LINE)
    drawn = [_thinned(values, MAX_POINTS // len(residuals)) for values in residuals]
    handles = _draw_points(ax, fitted, residuals, drawn)

    outputs = fit.predictor.outputs
    # Except in least squares, deviance residuals do not average zero, so their means would suggest a flaw.
    averages_zero = kind != "deviance" or fit.family.quadratic
    if outputs is not None and len(outputs) <= _MAX_NAMED:
        legend(ax, handles, list(outputs), outputs.name or "", loc="upper right")
    elif outputs is None and averages_zero and residuals.size >= _MIN_BINNED:
        _draw_binned_means(ax, fitted[0], residuals[0])

    n_drawn = sum(map(len, drawn))
    if n_drawn < residuals.size:
        remark(ax, f"{n_drawn:,} of {residuals.size:,} points, the most extreme among them", corner=True)
    ax.set(xlabel="linear predictor" if is_linear else "fitted mean", ylabel=f"{kind.capitalize()} residual")
    return ax


def _by_output(table: pd.Series | pd.DataFrame, used: Array | None) -> Array:
    """Return the values of the rows `used`, or of all, with shape (outputs, rows)."""
    values = table.to_numpy().reshape(len(table), -1).T
    return values if used is None else values[:, used[used < len(table)]]  # imputed tables repeat the rows


def _thinned(residuals: Array, limit: int) -> Array:
    """Return at most `limit` rows: those with the largest residuals, and others evenly spaced."""
    if len(residuals) <= limit:
        return np.arange(len(residuals))
    n_extremes = min(_N_EXTREMES, limit // 2)
    extremes = np.argsort(np.abs(residuals))[-n_extremes:]
    return np.union1d(extremes, _spaced(len(residuals), limit - len(extremes)))


def _spaced(count: int, limit: int) -> Array:
    """Return at most `limit` evenly spaced positions below `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(np.int64)


def _draw_points(ax: Axes, fitted: Array, residuals: Array, drawn: list[Array]) -> list[Artist]:
    """Draw some rows of each output, with markers that shrink as the points grow many."""
    area = float(np.clip(500 / np.sqrt(residuals.size), 3, 20))
    handles = []
    for output, rows in enumerate(drawn):
        points = ax.scatter(
            fitted[output, rows],
            residuals[output, rows],
            color=colour(output),
            s=area,
            alpha=0.5,
            linewidths=0,
            rasterized=len(rows) > _MAX_VECTOR_POINTS,
        )
        handles.append(points)
    return handles


def _draw_binned_means(ax: Axes, fitted: Array, residuals: Array) -> None:
    n_bins = min(int(np.sqrt(len(residuals)) / 2), _MAX_BINS)
    bins = np.array_split(np.argsort(fitted), n_bins)
    mean_fitted = [fitted[rows].mean() for rows in bins]
    mean_residuals = [residuals[rows].mean() for rows in bins]
    handles = ax.plot(mean_fitted, mean_residuals, ".-", color=RED)
    legend(ax, handles, ["mean of each bin"], loc="upper right")


def plot_survival(fit: FitRecord, new: Any, ax: Axes | None, unseen: str, offset: Any, incidence: bool) -> Axes:
    """Draw each row's survival or `incidence`, up to the last event of its stratum; without rows, a typical one's."""
    baseline = fit.required_baseline(for_survival=not incidence)
    curves = _typical_curves(fit.predictor.fixed) if new is None else _given_curves(fit.predictor, new, unseen, offset)
    if not len(curves.eta):
        raise DataError("No row is complete, so there is no survival curve to draw.")
    ax = axes(ax)
    if len(curves.eta) <= _MAX_NAMED:
        _draw_named_curves(ax, baseline, curves, incidence)
    else:
        _draw_curves_by_risk(ax, baseline, curves, incidence)
    if incidence:
        # Incidences are often small, and would not show on an axis that went up to one.
        ax.set(xlabel="time", ylabel="cumulative incidence")
    else:
        ax.set(xlabel="time", ylabel="probability of survival", ylim=(-0.02, 1.02))
    return ax


def _given_curves(predictor: Predictor, new: Any, unseen: str, offset: Any) -> _Curves:
    frame = predictor.spec.apply(new, needs=predictor.needs(strata=True), unseen=unseen, offset=offset)
    return _Curves(
        eta=predictor.linear(frame)[0, 0],
        strata=strata_of(frame),
        labels=list(frame.index[:_MAX_NAMED]),
        title=str(frame.index.name or ""),
    )


def _typical_curves(predictor: Predictor) -> _Curves:
    """Return the same row of typical values in each stratum, without any offset."""
    spec = formula_spec(predictor, advice="Pass the rows to draw.")
    frame = typical_frame(spec, typical_inputs(spec), needs=predictor.needs())
    eta = predictor.coefs.linear(frame.design)[0, 0]
    levels = list(spec.strata_levels or ["all rows"])
    return _Curves(
        eta=np.repeat(eta, len(levels)),
        strata=np.arange(len(levels)),
        labels=levels,
        title="at medians and most frequent levels",
    )


def _draw_named_curves(ax: Axes, baseline: Baseline, curves: _Curves, incidence: bool) -> None:
    handles = []
    for row, (stratum, eta) in enumerate(zip(curves.strata, curves.eta, strict=True)):
        times, chances = _steps(baseline, stratum, eta, incidence)
        handles += ax.step(times, chances, where="post", color=colour(row), linewidth=1.5)
    legend(ax, handles, curves.labels, curves.title)


def _draw_curves_by_risk(ax: Axes, baseline: Baseline, curves: _Curves, incidence: bool) -> None:
    """Draw curves from the whole range of linear predictors, shaded by their rank."""
    from matplotlib import colormaps

    n_rows = len(curves.eta)
    shown = np.argsort(curves.eta)[_spaced(n_rows, MAX_CURVES)]
    handles = []
    for rank, row in enumerate(shown):
        shade = colormaps["viridis"](_USABLE_COLOUR_RANGE * rank / (len(shown) - 1))
        times, chances = _steps(baseline, curves.strata[row], curves.eta[row], incidence)
        handles += ax.step(times, chances, where="post", color=shade, linewidth=0.7)
    title = f"{len(shown):,} of {n_rows:,} curves" if len(shown) < n_rows else f"{n_rows:,} curves"
    legend(ax, [handles[0], handles[-1]], ["lowest linear predictor", "highest linear predictor"], title)


def _steps(baseline: Baseline, stratum: int, eta: float, incidence: bool) -> tuple[Array, Array]:
    """Return the corners of one curve, which starts at time zero or at any earlier event."""
    times = baseline.times[baseline.strata == stratum]
    times = times[_spaced(len(times), _MAX_STEPS)]
    survival = np.append(1.0, baseline.survival(stratum, np.array([eta]), times)[0])
    return np.append(times.min(initial=0), times), 1 - survival if incidence else survival
