"""The thresholds between ordered classes, which follow from the rows and a linear predictor."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array, kernel_ready
from penreg.families.links import BoundTerms, CumulativeLink
from penreg.families.outcome import Outcome
from penreg.kernels import thresholds as kernels

#: In predictions for held-out rows, a class that the training rows lack counts as this share of one row.
_ABSENT_SHARE = 0.5
#: Keeps the link of a cumulative share finite, if a class has next to no weight.
_MIN_SHARE = 1e-15
#: The step of a central difference. Near the cube root of machine precision, it balances truncation and rounding.
_DIFFERENCE_STEP = 1e-5


class Profiled(NamedTuple):
    """Some fits at their best thresholds. The `profile` is that of the last.

    Attributes
    ----------
    losses : ndarray of shape (fits,)
    gradients : ndarray of shape (fits, n)
    thresholds : ndarray of shape (fits, `RankedOutcome.n_thresholds`)
    """

    losses: Array
    gradients: Array
    thresholds: Array
    profile: kernels.Profile


class RankedOutcome:
    """The rows of an outcome in ordered classes. Only classes that have some weight get thresholds of their own.

    Attributes
    ----------
    totals : ndarray of shape (labels,)
        The weight of each of the outcome's classes.
    rows : RankedRows
        For the kernels, with the classes that occur numbered from zero.
    """

    def __init__(self, outcome: Outcome, link: CumulativeLink) -> None:
        classes = outcome.y[0].astype(np.int64)
        self.link = link
        self.totals = np.bincount(classes, outcome.weights, len(outcome.labels))
        self._row_weight = self.totals.sum() / outcome.repeats.sum()
        self._occurs = self.totals > 0
        self._n_up_to = np.cumsum(self._occurs)
        ranks = np.maximum(self._n_up_to - 1, 0)[classes]
        quantiles = self._quantiles(self.totals[self._occurs])
        self.rows = kernels.RankedRows(link.code, ranks, kernel_ready(outcome.weights), quantiles)

    @property
    def n_thresholds(self) -> int:
        """How many are estimated: one less than the classes that occur."""
        return len(self.rows.quantiles)

    def _quantiles(self, totals: Array) -> Array:
        shares = np.cumsum(totals)[:-1] / totals.sum()
        quantiles = self.link.quantile(shares.clip(_MIN_SHARE, 1 - _MIN_SHARE))
        # Rounding must not tie two of them.
        return quantiles + 100 * _MIN_SHARE * np.arange(len(shares))

    def profiled(self, eta: Array) -> Profiled:
        """Find the best thresholds for each row of `eta`, which has the shape (fits, n) and may be overwritten."""
        gradients = kernel_ready(eta)
        losses = np.empty(len(eta))
        thresholds = np.empty((len(eta), self.n_thresholds))
        profile = kernels.Profile.allocate(self.rows)
        kernels.profile_batch(self.rows, gradients, profile, losses, thresholds)
        return Profiled(losses, gradients, thresholds, profile)

    def best(self, eta: Array) -> Array:
        """Return the best thresholds alone, and leave `eta` as it is."""
        return self.profiled(eta.astype(float)).thresholds

    @property
    def positions(self) -> Array:
        """For each threshold between all of the outcome's classes, the estimated one that it equals.

        Beyond the classes that occur, that is -1 or `n_thresholds`.
        """
        return self._n_up_to[:-1] - 1

    def between_all(self, thresholds: Array) -> Array:
        """Extend estimated thresholds to all of the outcome's classes. One that does not occur gets no room."""
        return with_ends(thresholds)[..., self.positions + 1]

    def for_new_rows(self, eta: Array) -> Array:
        """Return each fit's thresholds between all classes, with a little room for any that these rows lack.

        A new row of such a class would otherwise have a probability of zero, and every fit an infinite deviance.
        """
        thresholds = self.best(eta)
        if self._occurs.all():
            return thresholds
        wanted = self._quantiles(np.where(self._occurs, self.totals, _ABSENT_SHARE * self._row_weight))
        if not self.n_thresholds:
            return wanted + np.average(eta, axis=1, weights=self.rows.weights)[:, None]
        # The thresholds are a rising function of the classes' quantiles, which is continued with a slope of one.
        known = self.rows.quantiles
        return wanted + np.array([np.interp(wanted, known, each - known) for each in thresholds])

    def by_threshold(self, upper: Array, lower: Array) -> sparse.csr_array:
        """Return a matrix of shape (thresholds, n) with each row's two values at its two thresholds."""
        classes = self.rows.classes
        rows = np.arange(len(classes))
        places = (np.append(classes + 1, classes), np.append(rows, rows))
        return sparse.csr_array((np.append(upper, lower), places), (self.n_thresholds + 2, len(rows)))[1:-1]


class BoundSquares(NamedTuple):
    """By row, a number for each of three squares: of a change in the upper bound, the lower, and their distance."""

    upper: Array
    lower: Array
    width: Array

    def times(self, factors: Array) -> BoundSquares:
        return BoundSquares(self.upper * factors, self.lower * factors, self.width * factors)


class JointLoss:
    """The loss in both the linear predictor and the *intercepts*, which are minus the thresholds, at one point.

    Attributes
    ----------
    loss : float
    upper_gradients, lower_gradients : ndarray of shape (n,)
        The derivatives of each row's loss in the intercepts of its two thresholds. Their sum is that in its predictor.
    hessian : BoundSquares
        The weights of the squares that make up its second derivative.
    """

    def __init__(self, ranked: RankedOutcome, intercepts: Array, eta: Array, weights: Array) -> None:
        edges = with_ends(-intercepts)
        self.ranked = ranked
        self._weights = weights
        self._upper = edges[ranked.rows.classes + 1] - eta
        self._lower = edges[ranked.rows.classes] - eta
        terms = ranked.link.terms(self._upper, self._lower)
        self.loss = float(weights @ terms.loss) if (np.diff(intercepts) < 0).all() else np.inf
        self.upper_gradients = weights * terms.upper_pull
        self.lower_gradients = -weights * terms.lower_pull
        self.hessian = self._hessian_of(terms)

    def _hessian_of(self, terms: BoundTerms) -> BoundSquares:
        return BoundSquares(terms.upper_curvature, terms.lower_curvature, terms.width_curvature).times(self._weights)

    def intercept_sums(self, upper: Array, lower: Array) -> Array:
        """Add up each row's two values at its two thresholds."""
        n_classes = self.ranked.n_thresholds + 1
        classes = self.ranked.rows.classes
        return np.bincount(classes, upper, n_classes)[:-1] + np.bincount(classes, lower, n_classes)[1:]

    def among_intercepts(self, squares: BoundSquares) -> Array:
        """Return the matrix of a weighted sum of squares, if only the intercepts change."""
        links = np.bincount(self.ranked.rows.classes, squares.width)[1:-1]
        diagonal = self.intercept_sums(squares.upper + squares.width, squares.lower + squares.width)
        return np.diag(diagonal) - np.diag(links, 1) - np.diag(links, -1)

    def bound_changes(self, of_eta: Array, of_intercepts: Array, rows: slice = slice(None)) -> tuple[Array, Array]:
        """Return how some rows' predictors move against their upper and lower thresholds, for a batch of steps."""
        edges = with_ends(of_intercepts, 0.0)
        classes = self.ranked.rows.classes[rows]
        return of_eta + edges[:, classes + 1], of_eta + edges[:, classes]

    @property
    def upper_shares(self) -> Array:
        """The part of each row's curvature that lies at its upper bound."""
        curvature = self.hessian.upper + self.hessian.lower
        is_lowest = (self.ranked.rows.classes == 0).astype(float)
        return np.divide(self.hessian.upper, curvature, out=is_lowest, where=curvature > 0)

    def trace_gradients(self, variances: BoundSquares) -> tuple[Array, Array]:
        """Differentiate the Hessian's sum of some squares, as `upper_gradients` and `lower_gradients` do the loss."""
        steps = _DIFFERENCE_STEP * np.minimum(self._upper - self._lower, 1.0)

        def trace(upper: Array, lower: Array) -> Array:
            return np.sum(np.multiply(self._hessian_of(self.ranked.link.terms(upper, lower)), variances), axis=0)

        by_upper = trace(self._upper - steps, self._lower) - trace(self._upper + steps, self._lower)
        by_lower = trace(self._upper, self._lower - steps) - trace(self._upper, self._lower + steps)
        return by_upper / (2 * steps), by_lower / (2 * steps)


def summed_squares(upper: Array, lower: Array) -> BoundSquares:
    """Return each row's sums over a batch of `JointLoss.bound_changes`."""
    return BoundSquares((upper**2).sum(axis=0), (lower**2).sum(axis=0), ((upper - lower) ** 2).sum(axis=0))


def with_ends(thresholds: Array, end: float = np.inf) -> Array:
    """Put minus `end` before some thresholds and `end` after them, along the last axis."""
    ends = np.full((*thresholds.shape[:-1], 1), end)
    return np.concatenate([-ends, thresholds, ends], axis=-1)


def threshold_names(labels: tuple[object, ...]) -> list[str]:
    """Name each threshold after the classes that it parts, as in "low|mid"."""
    return [f"{below}|{above}" for below, above in itertools.pairwise(labels)]
