"""How widely to smooth around a quantile of some residuals.

Both bandwidths are multiples of a *local scale*: the SD of the normal distribution that is as dense at its own
quantile as the residuals are at theirs. An overall SD would be far too wide at the steep end of skewed errors.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtr, ndtri

from penreg.arrays import Array
from penreg.families.outcome import Outcome

#: The local scale is read off the residuals that lie within this many normal scores of the quantile.
_WINDOW = 0.5
#: The window holds at least this many rows, as a fit at an extreme quantile passes through the outermost ones.
_MIN_WINDOW_ROWS = 20
#: Where many residuals tie, it is at least this share of their overall size.
_MIN_SHARE = 0.02
#: For a perfect fit, it is at least this share of the response's spread.
_MIN_SHARE_OF_RESPONSE = 1e-5
#: A sum of weights that is this close to a level has reached it.
_ROUNDING = 1e-10
#: Terms that were selected fit the rows more closely than their number says. This was chosen by simulation.
_SELECTION_ALLOWANCE = 1.5
#: More parameters than this are counted only roughly.
_FEW_PARAMS = 8
#: The loss's bandwidth is at most this many local scales.
_MAX_LOSS_WIDTH = 1.0
#: The density's bandwidth, in local scales, times the cube root of the rows. The rate is Hall and Sheather's (1988).
_DENSITY_WIDTH = 1.3


def normal_density(z: Array | float) -> Array:
    return np.exp(-np.square(z) / 2) / math.sqrt(2 * math.pi)


def weighted_quantiles(values: Array, weights: Array, levels: Array | float) -> Array:
    """Return the least values that have at least these shares of the weight at or below them."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return values[order[np.searchsorted(cumulative, levels * cumulative[-1] * (1 - _ROUNDING))]]


def loss_bandwidth(outcome: Outcome, residuals: Array, tau: float, n_params: float) -> float:
    """Return the bandwidth at which a fit of so many parameters has the share tau of new rows below it.

    Fitting k parameters to n rows pulls that share toward a half, by ``(tau - 1/2) k / n`` (Bai, Mei, Wang and Xiong,
    2021). Smoothing normal errors by h pushes it outward, by ``h^2 z phi(z) / 2`` at the normal score z. They cancel.
    """
    if n_params > _FEW_PARAMS:
        # Were each term that enters to move the bandwidth, it could drive that term out again.
        n_params = 2 ** (round(2 * math.log2(n_params)) / 2)
    z = float(ndtri(tau))
    pull_per_push = (2 * tau - 1) / (z * float(normal_density(z))) if abs(z) > 1e-4 else 2.0  # the limit at the median
    width = math.sqrt(pull_per_push * _SELECTION_ALLOWANCE * n_params / _effective_rows(outcome))
    return min(width, _MAX_LOSS_WIDTH) * local_scale(outcome, residuals, tau)


def density_bandwidth(outcome: Outcome, residuals: Array, tau: float) -> float:
    """Return the bandwidth with which to estimate the errors' density at their quantile."""
    return _DENSITY_WIDTH * _effective_rows(outcome) ** (-1 / 3) * local_scale(outcome, residuals, tau)


def local_scale(outcome: Outcome, residuals: Array, tau: float) -> float:
    """Return the slope of the residuals' normal probability plot around tau, kept above zero."""
    low, high = _window(tau, _effective_rows(outcome))
    below, centre, above = weighted_quantiles(residuals, outcome.weights, np.array([low, tau, high]))
    mean_size = np.average(np.abs(residuals - centre), weights=outcome.weights)
    # A gross outlier raises the mean size, but not the spread.
    spread = _spread_of_response(outcome)
    floor = max(_MIN_SHARE * min(mean_size, spread), _MIN_SHARE_OF_RESPONSE * spread)
    return float(max((above - below) / (ndtri(high) - ndtri(low)), floor))


def _window(tau: float, n_rows: float) -> tuple[float, float]:
    """Return two levels around tau, with enough rows between them, and neither beyond the outermost row."""
    tail = min(tau, 1 - tau)
    outermost = 0.5 / (n_rows + 1)
    outer = max(float(ndtr(ndtri(tail) - _WINDOW)), outermost)
    inner = max(float(ndtr(ndtri(tail) + _WINDOW)), outer + min(_MIN_WINDOW_ROWS / n_rows, 0.5))
    return (outer, inner) if tau <= 0.5 else (1 - inner, 1 - outer)


def _spread_of_response(outcome: Outcome) -> float:
    """Return the median distance of the response from its median, among the rows that differ from that."""
    if "spread" not in outcome.memo:
        y = outcome.y[0]
        distances = np.abs(y - weighted_quantiles(y, outcome.weights, 0.5))
        differs = distances > 0
        if differs.any():
            outcome.memo["spread"] = float(weighted_quantiles(distances[differs], outcome.weights[differs], 0.5))
        else:
            outcome.memo["spread"] = abs(float(y[0])) or 1.0
    return outcome.memo["spread"]


def _effective_rows(outcome: Outcome) -> float:
    """Return Kish's count of the rows, which unequal sampling weights lower."""
    return float(outcome.weights.sum() ** 2 / (outcome.weights @ outcome.row_weights))
