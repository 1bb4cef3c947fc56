"""An unpenalized fit with its score and information, and the Wald tests that they give.

Slopes are flat, output after output, with the intercepts profiled out. Classes are compared with the first.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri, stdtrit

from penreg.arrays import Array, Ragged
from penreg.design import Design
from penreg.families import GLM, Cox
from penreg.solvers.coefs import Coefs
from penreg.solvers.linalg import whitener
from penreg.solvers.refit import refit
from penreg.solvers.sample import Sample


class Expansion(NamedTuple):
    """The log-likelihood around a fit, to second order.

    Attributes
    ----------
    slopes, score : ndarray
    information : ndarray
        With zeros for a slope that the likelihood ignores.
    variability : ndarray
        The covariance of the score.
    df : float
        The degrees of freedom of the dispersion; infinite if the family fixes it.
    """

    slopes: Array
    score: Array
    information: Array
    variability: Array
    df: float


class Estimates(NamedTuple):
    """Slopes and their covariance; NaN for those that cannot be estimated."""

    values: Array
    covariance: Array
    df: float

    @classmethod
    def of(cls, at: Expansion, inverse: Array) -> Estimates:
        """Take one Newton step, with an exact or approximate `inverse` of the information."""
        known = np.where(inverse.any(axis=1) & (at.df > 0), 1.0, np.nan)
        covariance = inverse @ at.variability @ inverse.T
        return cls((at.slopes + inverse @ at.score) * known, covariance * known, at.df)

    def take(self, places: Array) -> Estimates:
        return Estimates(self.values[places], self.covariance[np.ix_(places, places)], self.df)

    @property
    def errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal().clip(0))

    def joint_pvalues(self, owners: Array, count: int) -> Array:
        """Return, for each of `count` sets of slopes, the p-value that all are zero; NaN if none is known."""
        known = np.flatnonzero(self.errors > 0)
        members = Ragged.from_labels(owners[known], count)
        ranks = members.sizes
        statistics = np.bincount(owners[known], (self.values[known] / self.errors[known]) ** 2, count)
        for owner in np.flatnonzero(ranks > 1).tolist():
            places = known[members.at(owner)]
            factor, _ = whitener(self.covariance[np.ix_(places, places)])
            statistics[owner] = np.sum((factor @ self.values[places]) ** 2)
            ranks[owner] = np.count_nonzero(factor.diagonal())
        return wald_pvalues(statistics, np.where(ranks > 0, ranks, np.nan), self.df)


def wald_pvalues(statistics: Array, ranks: Array | int, df: float) -> Array:
    """Refer Wald statistics to F, or to chi-squared if the dispersion is known."""
    return chdtrc(ranks, statistics) if np.isinf(df) else fdtrc(ranks, df, statistics / ranks)


def critical_values(alpha: Array | float, df: Array | float) -> Array:
    """Return how many standard errors a two-sided interval reaches."""
    return -np.where(np.isinf(df), ndtri(alpha / 2), stdtrit(df, alpha / 2))


def free_outputs(sample: Sample) -> Array:
    """Return the outputs that have slopes of their own: all but a reference class."""
    return np.arange(int(sample.family.symmetric), sample.n_outputs)


def effective_rows(sample: Sample) -> float:
    """Return what limits a model's size: the rows, the events, or the rows outside the largest class."""
    classes = sample.family.classes(sample.outcome)
    if classes is None:
        return sample.n
    return float(classes.sum() if isinstance(sample.family, Cox) else sample.n - np.bincount(classes).max())


def unpenalized(sample: Sample, columns: Array, tol: float = 1e-8) -> tuple[Coefs, int]:
    """Return the maximum-likelihood fit on some columns, and its rank without the intercepts."""
    fit = refit(sample, sample.coordinates(columns)[free_outputs(sample)].ravel(), tol=tol)
    return fit.coefs(sample), fit.df


def expand(sample: Sample, fit: Coefs, rank: int, columns: Array) -> Expansion:
    """Expand the log-likelihood around an unpenalized `fit`, along the slopes of `columns`."""
    family, outputs, eta = sample.family, free_outputs(sample), sample.linear(fit)
    design = sample.design.subset(columns)
    gradients = family.evaluate(sample.outcome, eta.copy())[1][0, outputs]
    score = -design.tdot(gradients).ravel()
    information = _information(sample, design, eta[0])
    slopes = fit.full(sample.p)[0][np.ix_(outputs, columns)].ravel()
    if not family.free_scale:
        return Expansion(slopes, score, information, information, np.inf)
    df = sample.n - (rank + sample.intercept_df) / len(outputs)
    # Several responses each get their own variance, and covary.
    residuals = family.residuals(sample.outcome, eta[0], "pearson")
    dispersion = residuals @ residuals.T / max(df, 1)
    variability = np.kron(dispersion, information[: len(columns), : len(columns)])
    return Expansion(slopes, score, information, variability, df)


def cox_sandwich(sample: Sample, fit: Coefs, columns: Array) -> Array:
    """Return Lin and Wei's covariance of the score, which allows for surprisingly long survivors."""
    assert isinstance(sample.family, Cox)
    sets, eta = sample.family.risk_sets(sample.outcome), sample.linear(fit)[0]
    x = np.ascontiguousarray(sample.design.select(columns).toarray().T - sample.mean[columns, None])
    hazards = np.exp(eta - eta.max())
    totals = sets.denominators(hazards)
    means = sets.denominators(hazards * x) / totals
    at_failure = np.pad(sets.by_time(sets.mass * means) / sets.deaths, ((0, 0), (0, 1)))[:, sets.index.exit]
    with np.errstate(divide="ignore"):
        while_at_risk = sets.expected(hazards, totals / means)
    residuals = sample.outcome.y * (x - at_failure) - (sets.expected(hazards, totals) * x - while_at_risk)
    return (residuals * sample.outcome.weights) @ residuals.T


def exact_inverse(information: Array) -> Array:
    """Invert the information, with zeros for a slope that those before it make redundant."""
    factor, _ = whitener(information)
    return factor.T @ factor


def _information(sample: Sample, design: Design, eta: Array) -> Array:
    family, outcome, outputs = sample.family, sample.outcome, free_outputs(sample)
    if isinstance(family, GLM):
        outcome = dataclasses.replace(outcome, y=family.mean(eta))  # the expected information
    curvature, width = family.curvature(outcome, eta), design.shape[1] + 1
    blocks = np.zeros((len(outputs), width, len(outputs), width))
    for i, first in enumerate(outputs):
        blocks[i, :, i] = _bordered_gram(design, curvature.diagonal[first])
        for j, second in enumerate(outputs[:i]):
            if (between := curvature.between(first, second)) is not None:
                blocks[i, :, j] = blocks[j, :, i] = -_bordered_gram(design, between)
    size = len(outputs) * (width - 1)
    information = blocks[:, 1:, :, 1:].reshape(size, size)
    floors = 1e-11 * information.diagonal()
    if curvature.joins_rows:
        explained = curvature.across_rows(design.toarray().T)
        information -= explained @ explained.T
    if sample.intercept:
        factor, _ = whitener(blocks[:, 0, :, 0])
        explained = blocks[:, 1:, :, 0].reshape(size, len(outputs)) @ factor.T
        information -= explained @ explained.T
    live = information.diagonal() > floors
    return information * live * live[:, None]


def _bordered_gram(design: Design, weights: Array) -> Array:
    border = design.tdot(weights[None])
    return np.block([[weights.sum(), border], [border.T, design.cross(weights)]])
