"""Denoisers: each minimizes ``sum(weight f^2 / 2 - pull f) + lam norm1(D f)`` for one kind of D."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.kernels import splines
from penreg.kernels.chain import fuse_chain
from penreg.solvers.structured.graph import Graph

_KNOT_TOLERANCE = 1e-10  # by how much, relative to lam, a multiplier may exceed it
_MAX_EXCHANGES = 500
_LOCAL_EXCHANGES = 40
_TIE = 1e-12


class Denoised(NamedTuple):
    """Fitted `values`, and the nonzero `jumps` of ``D values``, which lie in the rows `knots`."""

    values: Array
    knots: Array
    jumps: Array
    dual: Array | None = None  # the multipliers over lam, where they make a warm start


class Denoiser(Protocol):
    def solve(self, weight: Array, pull: Array, lam: float, start: Denoised | None) -> Denoised:
        """Return the minimizer."""

    def refit(self, weight: Array, pull: Array, knots: Array) -> Array:
        """Return the minimizer without a penalty, among signals with jumps at these knots only."""

    def lam_max(self, residual: Array) -> float:
        """Return the smallest lam with no knots, given the weighted residual of the fit that has none."""

    def violation(self, residual: Array, fit: Denoised, lam: float) -> float:
        """Return the largest violation of the optimality conditions, in the units of lam."""

    def dimension(self, knots: Array) -> int:
        """Return the dimension of the signals with jumps at these knots only."""


def _running_violation(residual: Array, spacing: Array, fit: Denoised, lam: float) -> float:
    """Measure optimality by plain running sums, which owe nothing to the solvers."""
    sums = -np.cumsum(residual)
    for step in spacing:
        sums = -np.cumsum(sums * step)
    multipliers, beyond = np.split(sums, [len(sums) - len(spacing) - 1])
    gaps = np.abs(multipliers) - lam
    gaps[fit.knots] = np.abs(multipliers[fit.knots] - lam * np.sign(fit.jumps))
    return float(max(gaps.max(initial=0.0), np.abs(beyond).max()))


def _group_means(labels: Array, weight: Array, pull: Array) -> Array:
    mass = np.bincount(labels, weight)
    return np.divide(np.bincount(labels, pull), mass, out=np.zeros(len(mass)), where=mass > 0)[labels]


class ChainDenoiser:
    """First differences along a chain. Weights must be positive."""

    def solve(self, weight: Array, pull: Array, lam: float, start: Denoised | None) -> Denoised:
        values = np.empty(len(weight))
        fuse_chain(kernel_ready(weight), kernel_ready(pull), lam, values)
        knots = np.flatnonzero(values[1:] != values[:-1])
        return Denoised(values, knots, values[knots + 1] - values[knots])

    def refit(self, weight: Array, pull: Array, knots: Array) -> Array:
        starts = np.append(0, knots + 1)
        means = np.add.reduceat(pull, starts) / np.add.reduceat(weight, starts)
        return np.repeat(means, np.diff(starts, append=len(weight)))

    def lam_max(self, residual: Array) -> float:
        return float(np.abs(np.cumsum(residual[:-1])).max(initial=0.0))

    def violation(self, residual: Array, fit: Denoised, lam: float) -> float:
        return _running_violation(residual, np.empty((0, 0)), fit, lam)

    def dimension(self, knots: Array) -> int:
        return len(knots) + 1


class SplineDenoiser:
    """Differences of order ``order + 1`` at increasing `x`, by exchanging knots. Weights must be positive."""

    def __init__(self, x: Array, order: int) -> None:
        self._order = order
        self._n_rows = len(x) - order - 1
        self._spacing = np.zeros((order, len(x)))
        for lag in range(1, order + 1):
            self._spacing[lag - 1, :-lag] = (x[lag:] - x[:-lag]) / lag

    def solve(self, weight: Array, pull: Array, lam: float, start: Denoised | None) -> Denoised:
        knots, jumps = (np.zeros(0, np.int64), np.zeros(0)) if start is None else (start.knots, start.jumps)
        signs, sizes = np.sign(jumps), np.abs(jumps)
        previous = None
        for exchange in range(_MAX_EXCHANGES):
            # Local steps are fast but could cycle; a growing reach ends at the step that cannot.
            reach = (self._order + 1) << min(exchange // _LOCAL_EXCHANGES, 30)
            values = self._fit_signed(weight, pull, knots, signs, sizes, lam, reach)
            knots, sizes, signs = knots[signs != 0], sizes[signs != 0], signs[signs != 0]
            fit = Denoised(values, knots, signs * sizes)
            multipliers = self._multipliers(pull - weight * values, knots, lam * signs)
            peaks = splines.find_peaks(multipliers, lam * (1 + _KNOT_TOLERANCE))
            support = (knots + 1) * signs
            if not len(peaks) or (previous is not None and np.array_equal(support, previous)):
                break
            previous = support
            merged = np.argsort(np.concatenate([knots, peaks]), kind="stable")
            knots = np.concatenate([knots, peaks])[merged]
            signs = np.concatenate([signs, np.sign(multipliers[peaks])])[merged]
            sizes = np.concatenate([sizes, np.zeros(len(peaks))])[merged]
        return fit

    def refit(self, weight: Array, pull: Array, knots: Array) -> Array:
        problem, first, basis = self._restrict(weight, pull, knots)
        return self._evaluate(splines.solve_signed(problem, np.zeros(len(knots)), 0.0)[0], first, basis)

    def lam_max(self, residual: Array) -> float:
        return float(np.abs(self._multipliers(residual, np.zeros(0, np.int64), np.zeros(0))).max(initial=0.0))

    def violation(self, residual: Array, fit: Denoised, lam: float) -> float:
        return _running_violation(residual, self._spacing, fit, lam)

    def dimension(self, knots: Array) -> int:
        return len(knots) + self._order + 1

    def _fit_signed(
        self, weight: Array, pull: Array, knots: Array, signs: Array, sizes: Array, lam: float, reach: int
    ) -> Array:
        """Fit on the knots whose jumps can keep their signs; `signs` and `sizes` are updated in place."""
        problem, first, basis = self._restrict(weight, pull, knots)
        coef = np.empty(len(problem.pull))
        while not splines.shed_knots(problem, signs, sizes, lam, reach, coef):
            pass
        return self._evaluate(coef, first, basis)

    def _restrict(self, weight: Array, pull: Array, knots: Array) -> tuple[splines.Banded, Array, Array]:
        first, basis = np.empty(len(pull), np.int64), np.empty((self._order + 1, len(pull)))
        data = splines.Banded(kernel_ready(weight).reshape(-1, 1), kernel_ready(pull), self._spacing)
        return splines.restrict(data, knots, first, basis), first, basis

    @staticmethod
    def _evaluate(coef: Array, first: Array, basis: Array) -> Array:
        values = np.empty(len(first))
        splines.evaluate(coef, first, basis, values)
        return values

    def _multipliers(self, residual: Array, knots: Array, pinned: Array) -> Array:
        multipliers = np.empty(self._n_rows)
        splines.fill_multipliers(residual, self._spacing, knots, pinned, multipliers)
        return multipliers


def interpolate(x: Array, fit: Denoised, order: int, new: Array) -> Array:
    """Extend a fit at the increasing `x` to `new` places, by the polynomial piece that covers each."""
    if order == 0:
        return fit.values[np.maximum(np.searchsorted(x, new, side="right") - 1, 0)]
    piece = np.searchsorted(fit.knots, np.searchsorted(x, new) - order)
    first, last = np.append(0, fit.knots + 1)[piece], np.append(fit.knots + order, len(x) - 1)[piece]
    # Points spread over the whole piece determine it more accurately than neighbours would.
    nodes = [first + (last - first) * j // order for j in range(order + 1)]
    table = [fit.values[node] for node in nodes]
    for width in range(1, order + 1):  # Neville's scheme
        table = [
            table[j] + (table[j + 1] - table[j]) * (new - x[nodes[j]]) / (x[nodes[j + width]] - x[nodes[j]])
            for j in range(order + 1 - width)
        ]
    return table[0]


class GraphDenoiser:
    """Differences along the edges of a graph. Weights are zero except at the `observed` nodes."""

    def __init__(self, graph: Graph, observed: Array) -> None:
        self._graph, self._observed = graph, observed

    def solve(self, weight: Array, pull: Array, lam: float, start: Denoised | None) -> Denoised:
        graph, capacity = self._graph, lam * self._graph.strength
        warm = None if start is None or start.dual is None else start.dual * capacity
        values, flow = graph.denoise(weight, pull, capacity, warm)
        # Rounded data give neighbouring groups that tie, and reach their level by different sums.
        labels = graph.components(np.abs(graph.differences(values)) <= _TIE * np.abs(values).max())
        levels = np.empty(len(values))
        levels[labels] = values
        values = levels[labels]
        jumps = graph.strength * graph.differences(values)
        knots = np.flatnonzero(jumps)
        return Denoised(values, knots, jumps[knots], flow / capacity if lam > 0 else flow)

    def refit(self, weight: Array, pull: Array, knots: Array) -> Array:
        return _group_means(self._groups(knots), weight, pull)

    def lam_max(self, residual: Array) -> float:
        """Find the set with the most residual per unit of boundary, by Dinkelbach's iteration."""
        graph, lam, flow, side = self._graph, 0.0, None, residual
        while True:
            boundary = graph.strength @ (graph.differences(1.0 * (side > 0)) != 0)
            ratio = residual[side > 0].sum() / boundary if boundary else 0.0
            if ratio <= lam * (1 + _TIE):
                return float(lam)
            lam = ratio
            side, flow = graph.denoise(np.ones(len(residual)), residual, lam * graph.strength, flow, max_depth=1)

    def violation(self, residual: Array, fit: Denoised, lam: float) -> float:
        graph = self._graph
        dual = np.zeros(len(graph.heads)) if fit.dual is None else fit.dual.copy()
        dual[fit.knots] = np.sign(fit.jumps)
        imbalance = np.abs(residual - graph.outflow(lam * graph.strength * dual)).max()
        return float(imbalance / graph.strength.max()) if len(dual) else 0.0

    def dimension(self, knots: Array) -> int:
        return int(np.count_nonzero(np.bincount(self._groups(knots)[self._observed])))

    def _groups(self, knots: Array) -> Array:
        """Label the nodes by the groups that remain when the edges `knots` are cut."""
        joined = np.ones(len(self._graph.heads), bool)
        joined[knots] = False
        return self._graph.components(joined)
