"""Sparse principal components by regression (Zou, Hastie and Tibshirani)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import SizeError
from penreg.multivariate.covariance import Covariance
from penreg.multivariate.descent import descend
from penreg.solvers.lasso import gram_lasso

MAX_LOADINGS = 4_000
_COUNT_ROUNDS = 1_000
# As lam falls to zero the minimizer tends to a rotation of the principal axes, toward which the steps creep.
# A penalty whose first step turns no axis by this angle is taken to ask for the axes themselves.
_NEGLIGIBLE_TURN = 1e-3


class Components(NamedTuple):
    """Unit-length or zero columns, the penalty on each, and the objective after each step."""

    loadings: Array
    lam: Array
    history: Array
    converged: bool


def soft_threshold(values: Array, level: Array | float) -> Array:
    return values - np.minimum(np.maximum(values, -level), level)


def unit_columns(vectors: Array) -> Array:
    return vectors / _lengths(vectors)


def _lengths(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def solve_spca(cov: Covariance, axes: Array, lam: Array, ridge: float, tol: float) -> Components:
    """Minimize ``trace(S) + sum_k (b' S b - 2 a' S b + ridge b' b + lam_k norm1(b))`` from ``A = axes``.

    With an infinite ridge, ``b' S b + ridge b' b`` becomes ``b' b``, which is its limit after rescaling.
    """
    if not lam.any():
        return Components(axes, lam, np.zeros(0), True)
    return _Alternation(cov, ridge, np.broadcast_to(lam / 2.0, axes.shape), tol).run(axes, lam)


def solve_spca_counts(cov: Covariance, axes: Array, counts: Array, ridge: float, tol: float) -> Components:
    """As `solve_spca`, with each step's `lam` the smallest that leaves `counts` nonzero loadings."""
    alternation = _Alternation(cov, ridge, np.zeros(axes.shape), tol)
    half = np.abs(cov.times(axes)).max(axis=0)
    best, support = -np.inf, alternation.coefs != 0
    for _ in range(_COUNT_ROUNDS):
        targets = cov.times(axes)
        for k, count in enumerate(counts):
            half[k] = alternation.fit_count(k, targets[:, k], half[k], count)
        before, (axes, product) = axes, alternation.rotate(axes)
        loadings = unit_columns(alternation.coefs)
        if np.abs(axes - before).max() <= 100.0 * tol:
            return Components(loadings, 2.0 * half, np.zeros(0), True)
        if (variance := float(np.vdot(loadings, product / _lengths(alternation.coefs)))) > best:
            best, support = variance, loadings != 0
    # Steps with a moving penalty share no objective and can cycle. Then the best support stays, unpenalized.
    alternation.levels = np.where(support, 0.0, np.inf)
    return alternation.run(axes, np.zeros(len(counts)))


class _Alternation:
    """The two steps, and the coefficients B that carry over between them."""

    def __init__(self, cov: Covariance, ridge: float, levels: Array, tol: float) -> None:
        self.cov, self.ridge, self.levels, self.tol = cov, ridge, levels, tol
        self.coefs = np.zeros(levels.shape)

    def run(self, axes: Array, lam: Array) -> Components:
        turned, value = self.step(axes)
        history, converged = np.array([value]), True
        if np.linalg.norm(turned - axes, axis=0).max() > _NEGLIGIBLE_TURN:
            _, history, converged = descend(self.step, turned, self.tol)
        return Components(unit_columns(self.coefs), lam, history, converged)

    def step(self, axes: Array) -> tuple[Array, float]:
        axes = _nearest_orthonormal(axes)
        self.coefs = self.regress(self.cov.times(axes), self.levels, self.coefs)
        axes, product = self.rotate(axes)
        coefs, used = self.coefs, self.coefs != 0
        curved = coefs if self.ridge == np.inf else product + self.ridge * coefs
        penalty = 2.0 * self.levels[used] @ np.abs(coefs[used])
        return axes, float(self.cov.diagonal.sum() + np.vdot(coefs, curved) - 2.0 * np.vdot(axes, product) + penalty)

    def rotate(self, axes: Array) -> tuple[Array, Array]:
        """Return the best A for the current B, and ``S B``."""
        product = self.cov.times(self.coefs)
        # An empty component leaves its axis undetermined: keep it where it is.
        anchor = 1e-10 * (np.abs(product).max() or 1.0) * axes
        return _nearest_orthonormal(np.where(self.coefs.any(axis=0), product, anchor)), product

    def regress(self, targets: Array, levels: Array, coefs: Array) -> Array:
        """Solve each column's elastic net on a working set that grows until no other variable would enter."""
        if self.ridge == np.inf:
            return soft_threshold(targets, levels)
        coefs = coefs.copy()
        tols = 1e-2 * self.tol * np.abs(targets).max(axis=0)
        working = coefs != 0
        pending: Array = np.ones(coefs.shape[1], dtype=bool)
        while pending.any():
            for k in np.flatnonzero(pending & working.any(axis=0)):
                chosen = np.flatnonzero(working[:, k])
                linear, limits, start = (part[None, chosen, k] for part in (targets, levels, coefs))
                coefs[chosen, k] = gram_lasso(self._gram(chosen), linear, limits, start, tol=tols[k])[0]
            excess = np.where(working, 0.0, np.abs(targets - self.cov.times(coefs)) - levels - tols)
            pending = excess.max(axis=0) > 0
            for k in np.flatnonzero(pending):
                entering = np.flatnonzero(excess[:, k] > 0)
                room = 50 + np.count_nonzero(coefs[:, k])
                working[entering[np.argsort(-excess[entering, k])[:room]], k] = True
        return coefs

    def fit_count(self, k: int, target: Array, level: float, count: int) -> float:
        """Follow column k's lasso path to just before loading ``count + 1`` enters; return that level."""
        if self.ridge == np.inf or count == len(target):
            level = np.sort(np.append(np.abs(target), 0.0))[-count - 1]
            self._fit_level(k, target, level)
            return level
        rise = 1e-4
        while np.count_nonzero(self._fit_level(k, target, level)) > count:
            level, rise = level * (1.0 + rise), 4.0 * rise
        coef = self.coefs[:, k]
        chosen = np.flatnonzero(coef)
        slope = target - self.cov.times(coef) - self.ridge * coef
        for _ in range(20 * len(target)):
            direction = np.zeros(len(target))
            direction[chosen] = np.linalg.solve(self._gram(chosen), np.sign(slope[chosen]))
            turn = self.cov.times(direction) + self.ridge * direction
            with np.errstate(divide="ignore", invalid="ignore"):
                room = [np.where(s * turn < 1, (level - s * slope) / (1 - s * turn), np.inf) for s in (1, -1)]
                events = np.maximum(np.minimum(*room), 0.0)
                events[chosen] = np.where(coef * direction < 0, -coef / direction, np.inf)[chosen]
            j = int(events.argmin())
            fall = min(events[j], level)
            coef += fall * direction
            slope -= fall * turn
            level -= fall
            if level > 0 and j in chosen:
                coef[j], chosen = 0.0, chosen[chosen != j]
            elif level > 0 and len(chosen) < count:
                chosen = np.append(chosen, j)
            else:
                break
        return level

    def _fit_level(self, k: int, target: Array, level: float) -> Array:
        self.coefs[:, [k]] = self.regress(target[:, None], np.full((len(target), 1), level), self.coefs[:, [k]])
        return self.coefs[:, k]

    def _gram(self, chosen: Array) -> Array:
        if len(chosen) > MAX_LOADINGS:
            raise SizeError(
                f"A component would have more than {MAX_LOADINGS:,} candidate loadings. Use a larger lam, or "
                "ridge=numpy.inf or method='scotlass', which have no such limit."
            )
        return self.cov.block(chosen) + self.ridge * np.eye(len(chosen))


def _nearest_orthonormal(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right
