"""ncvreg's marginal false discovery rates.

A column is a false discovery, marginally, if it is selected although it is independent of the response. The score
of such a column is about normal, which gives the chance that it passes lambda (Breheny, 2019; Miller and Breheny,
2019), and a z statistic for each column, from which comes its local rate (Miller and Breheny, 2023).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, DataError, check_number
from penreg.families.base import Curvature
from penreg.r.data import RModelData
from penreg.solvers.coefs import Coefs

#: The most cells of x that are made dense at a time.
_CHUNK_CELLS = 1 << 21
#: With more columns than this, the density of their z statistics is interpolated between about as many points.
_MAX_DENSITY_POINTS = 1024


@explains_mistakes
class LocalMfdr(NamedTuple):
    """The two tables of `local_mfdr`, for a fit with unpenalized columns.

    Attributes
    ----------
    pen_vars : DataFrame
        For each penalized column, "Estimate", "z", "mfdr" and "Selected".
    unpen_vars : DataFrame
        For each unpenalized column, "Estimate", "std.error", "statistic" and "p.value", from the classical model
        in which the penalized part of the fit is an offset.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> fit = r.ncvreg(data.exog, data.endog, penalty_factor=[0, 1, 1])
    >>> r.local_mfdr(fit, 0.5).unpen_vars.index.tolist()
    ['AIRFLOW']
    """

    pen_vars: pd.DataFrame
    unpen_vars: pd.DataFrame


def path_rates(data: RModelData, lams: Array, coefs: Coefs, deviances: Array, levels: Array) -> pd.DataFrame:
    """Return R's table of rates along a path. A column's score must pass lambda times its `levels` to enter."""
    sample = data.sample
    penalized = _penalized(data, levels)
    nonzero = coefs.slopes[:, 0] != 0
    n_selected = np.count_nonzero(nonzero & penalized[coefs.columns], axis=1)

    if data.family.quadratic:
        residual_df = data.n - nonzero.sum(axis=1) - 1
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = np.where(residual_df > 0, deviances / residual_df, np.inf)
        score_variances = data.n * noise[:, None]
    else:
        weights = np.array([_row_variances(data, eta) for eta in coefs.linear(data.design)])
        squares = np.array([sample.design.squares(by_row) for by_row in weights])
        sums = sample.design.tdot(weights)
        centred = squares - 2 * sample.mean * sums + np.outer(weights.sum(axis=1), sample.mean**2)
        score_variances = centred[:, penalized] / sample.variance[penalized]
    with np.errstate(divide="ignore"):
        thresholds = data.n * np.outer(lams, levels[penalized]) / np.sqrt(score_variances)
    expected = np.minimum(2 * ndtr(-thresholds).sum(axis=1), n_selected)
    table = {"EF": expected, "S": n_selected, "mFDR": expected / np.maximum(n_selected, 1)}
    return pd.DataFrame(table, pd.Index(lams, name="lambda"))


def local_rates(data: RModelData, coefs: Coefs, deviance: float, factors: Array, sigma: float | None) -> LocalMfdr:
    """Return the tables of `local_mfdr` for one fit."""
    sample = data.sample
    slopes = coefs.full(data.p)[0, 0]
    eta = coefs.linear(data.design)
    curvature = data.family.curvature(data.outcome, eta[0].copy())
    _, gradients = data.family.evaluate(data.outcome, eta)
    residuals = -gradients[0, 0]

    columns = np.flatnonzero(_penalized(data, factors))
    scores = np.empty(len(columns))
    information = np.empty(len(columns))
    width = max(_CHUNK_CELLS // data.n, 1)
    for first in range(0, len(columns), width):
        chunk = slice(first, first + width)
        centred = data.centred_columns(columns[chunk])
        scores[chunk] = centred @ residuals
        information[chunk] = centred**2 @ curvature.diagonal[0]
        if curvature.joins_rows:
            information[chunk] -= (curvature.across_rows(centred) ** 2).sum(axis=1)
    # This is the column's unpenalized update, with all others held at the fit, over its standard error.
    z = (scores + information * slopes[columns]) / np.sqrt(information)
    z /= _noise_sd(data, deviance, int(np.count_nonzero(slopes)), sigma)

    names = pd.Index(data.names)
    penalized = {
        "Estimate": slopes[columns],
        "z": z,
        "mfdr": np.minimum(_normal_density(z) / _kernel_density(z), 1.0),
        "Selected": np.where(slopes[columns] != 0, "*", ""),
    }
    free = np.flatnonzero((factors == 0) & (sample.variance > 0))
    unpenalized = _classical_tests(data, free, slopes[free], curvature, residuals)
    return LocalMfdr(pd.DataFrame(penalized, names[columns]), pd.DataFrame(unpenalized, names[free]))


def _penalized(data: RModelData, factors: Array) -> Array:
    """Tell which columns the penalty may select."""
    return (factors > 0) & np.isfinite(factors) & (data.sample.variance > 0)


def _row_variances(data: RModelData, eta: Array) -> Array:
    """Return the diagonal of the loss's Hessian in the linear predictor `eta`, of shape (1, n)."""
    survival = data.family.survival
    if survival is None:
        return data.family.curvature(data.outcome, eta).diagonal[0]
    # Over the events, a row sums P (1 - P), where P is its share of the hazard among those at risk.
    risk_sets = survival.risk_sets(data.outcome)
    hazards = np.exp(eta - eta.max())
    totals = risk_sets.denominators(hazards)
    return (risk_sets.expected(hazards, totals) - risk_sets.expected(hazards**2, totals**2))[0]


def _noise_sd(data: RModelData, deviance: float, n_nonzero: int, sigma: float | None) -> float:
    """Return the residual SD of least squares as R estimates it, unless it is given. Other families have none."""
    if not data.family.quadratic:
        if sigma is not None:
            raise ArgumentError('sigma needs family="gaussian".')
        return 1.0
    if sigma is not None:
        return check_number("sigma", sigma, 0, np.inf, ends="()")
    residual_df = data.n - n_nonzero + 1
    if residual_df <= 0 or deviance <= 0:
        raise DataError("This fit leaves no residual to estimate the noise. Pass sigma, or a larger lambda_.")
    return float(np.sqrt(deviance / residual_df))


def _normal_density(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _kernel_density(z: Array) -> Array:
    """Return the density of z at its own values, with a normal kernel and Silverman's bandwidth, as in R."""
    if len(z) < 2:
        raise DataError("A local rate compares the columns, so it needs at least two that are penalized.")
    sd = z.std(ddof=1)
    lower, upper = np.quantile(z, [0.25, 0.75])
    spread = min(sd, (upper - lower) / 1.34) or sd or 1.0
    bandwidth = 0.9 * spread * len(z) ** -0.2

    points = np.sort(z)
    if len(z) > _MAX_DENSITY_POINTS:
        # Quantiles follow the bulk, and the largest statistics, which matter most, are points themselves.
        n_each = _MAX_DENSITY_POINTS // 2
        points = np.union1d(np.quantile(z, np.linspace(0, 1, n_each)), z[np.argsort(-np.abs(z))[:n_each]])
    density = [_normal_density((point - z) / bandwidth).mean() / bandwidth for point in points]
    return np.interp(z, points, density)


def _classical_tests(
    data: RModelData, columns: Array, slopes: Array, curvature: Curvature, residuals: Array
) -> dict[str, Array]:
    """Return Wald tests of the unpenalized columns, with the rest of the fit as an offset.

    Their scores are zero at the fit, so it is already the estimate of that model.
    """
    se = np.zeros(0)
    residual_df = data.n - len(columns) - 1
    if len(columns):
        vectors = data.centred_columns(columns)
        if data.family.has_intercept:
            vectors = np.vstack([vectors, np.ones(data.n)])
        information = (vectors * curvature.diagonal) @ vectors.T
        if curvature.joins_rows:
            joining = curvature.across_rows(vectors)
            information -= joining @ joining.T
        scales = np.sqrt(information.diagonal())  # so that the columns' units do not decide the rank
        variances = np.linalg.pinv(information / np.outer(scales, scales), hermitian=True).diagonal() / scales**2
        se = np.sqrt(variances[: len(columns)])
    if data.family.quadratic:
        se = se * np.sqrt(residuals @ residuals / residual_df)
    statistics = slopes / se
    tails = stdtr(residual_df, -np.abs(statistics)) if data.family.quadratic else ndtr(-np.abs(statistics))
    return {"Estimate": slopes, "std.error": se, "statistic": statistics, "p.value": 2 * tails}
