"""A GLM's loss, gradient and Hessian as sums over chunks of rows, for samples that are not in memory.

Reading the rows is the main cost, so each pass does as much as may save another. It evaluates a whole batch of points,
with gradients along all coordinates. In a small model it also takes Hessians, at up to a few of those points, so that
Newton's method converges quadratically at one pass a step. All of that is remembered, for every fit to the sample.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import SizeError
from penreg.solvers.coefs import Coefs
from penreg.solvers.coordinates import INTERCEPT, SLOPES, CoordinateLayout
from penreg.solvers.design_loss import DesignLoss
from penreg.solvers.known_points import Gradient, KnownPoints, Linearization
from penreg.solvers.losses import Evaluation, WorkingLoss
from penreg.solvers.solver_data import FULL_GRAM_COLUMNS, InMemorySolverData, SolverData

#: Every chunk returns a Hessian, which may be as large as the largest Gram.
MAX_HESSIAN_SIZE = CoordinateLayout(n_outputs=1, p=FULL_GRAM_COLUMNS).size

# The remaining constants affect only the number of passes, and what each costs.
#: A Hessian's cost grows with the square of the coordinates, and that of reading only in proportion. Up to about this
#: many, Hessians cost less than the passes that they save.
_FEW_COORDINATES = 512
#: A pass takes Hessians at this many points of a batch, and the other points borrow the nearest.
_HESSIANS_IN_PASS = 8
#: It takes fewer if they would have more numbers than this (4 MB), as a worker holds several partitions' results.
_HESSIAN_CELLS_IN_PASS = 1 << 19
#: A chunk is evaluated at this many points at once, so that a large batch takes no more of a worker's memory.
_POINTS_AT_ONCE = 4
#: A known point is much nearer than another if it is within this share of the other's distance.
_MUCH_NEARER = 0.5


def hessians_are_free(sample: SolverData) -> bool:
    """Tell whether a sample is read by passes that bring Hessians along with their gradients."""
    by_passes = not isinstance(sample, InMemorySolverData) and sample.sums is None
    return by_passes and sample.layout.size <= _FEW_COORDINATES


def cells_in_pass(sample: SolverData) -> int:
    """Return how many numbers the Hessians or cross products of one fit's pass may have."""
    return _n_hessians_in_pass(sample) * sample.layout.size**2


def _n_hessians_in_pass(sample: SolverData) -> int:
    if not hessians_are_free(sample):
        return 1
    return min(_HESSIANS_IN_PASS, _HESSIAN_CELLS_IN_PASS // sample.layout.size**2)


class SummedLoss(WorkingLoss):
    """Each `evaluate` and each `linearize` is one pass over the rows, unless its points are known."""

    def __init__(self, sample: SolverData) -> None:
        super().__init__(sample)
        self.has_free_hessians = hessians_are_free(sample)
        self._known = KnownPoints.of(sample)
        self._linearization: Linearization | None = None

    def evaluate(self, coefs: Array) -> Evaluation:
        points = self._on_all_coordinates(coefs)
        known = self._known.gradients_at(points)
        new_points = points[[gradient is None for gradient in known]]
        computed = iter(self._evaluate_by_pass(new_points) if len(new_points) else [])
        gradients = [gradient or next(computed) for gradient in known]
        losses = np.array([gradient.loss for gradient in gradients])
        full_gradients = np.array([gradient.values for gradient in gradients])
        return Evaluation(losses, full_gradients[:, self.coordinates], caches=full_gradients)

    def linearize(self, coefs: Array) -> float:
        if len(self.coordinates) > MAX_HESSIAN_SIZE:
            raise SizeError(
                f"This fit needs {len(self.coordinates):,} coefficients in play at once, and the limit for a "
                f"Dask DataFrame is {MAX_HESSIAN_SIZE:,}. Use a larger lam, or fewer columns or classes."
            )
        points = self._on_all_coordinates(coefs[None])
        linearization = self._known.linearization_near(points[0], self.coordinates)
        if linearization is None or not self._known.are_same(linearization.point, points[0]):
            if not self.has_free_hessians:
                self._known.forget_hessians()  # they are large, and no other point borrows them
            _, (linearization,) = self._make_pass(points, with_hessian=np.zeros(1, np.int64))
        return self._use(linearization)

    def linearize_near(self, coefs: Array) -> float:
        point = self._on_all_coordinates(coefs[None])[0]
        nearest = self._known.linearization_near(point, self.coordinates) if self.has_free_hessians else None
        return self.linearize(coefs) if nearest is None else self._use(nearest)

    def hessian(self, rows: Array | None = None) -> Array:
        if self._linearization is None:
            # Until a point is fixed, the curvature is that of least squares.
            return self._hessian_from_gram(rows)
        return self._linearization.along(self.coordinates)

    def borrowed_gradient(self, start: Array, end: Array) -> Array | None:
        """Return the gradient at a step's start of the quadratic around the known point that is nearest to its end.

        That is None unless the point is so much nearer than the start that its quadratic gives a better step.
        """
        start, end = self._on_all_coordinates(np.array([start, end]))
        known = self._known
        nearest = known.linearization_near(end, self.coordinates)
        if nearest is None or not known.distances(nearest.point, end) < _MUCH_NEARER * known.distances(start, end):
            return None
        return nearest.gradient_at(start)[self.coordinates]

    def _use(self, linearization: Linearization) -> float:
        self._linearization = linearization
        return linearization.curvature

    def _on_all_coordinates(self, coefs: Array) -> Array:
        points = np.zeros((len(coefs), self.sample.layout.size))
        points[:, self.coordinates] = coefs
        return points

    def _evaluate_by_pass(self, points: Array) -> list[Gradient]:
        with_hessian = self._spread_out(points) if self.has_free_hessians else np.zeros(0, np.int64)
        gradients, _ = self._make_pass(points, with_hessian)
        return gradients

    def _spread_out(self, points: Array) -> Array:
        """Return the rows of a few points that leave no other far away. Each is the farthest from those before."""
        chosen = [len(points) - 1]
        distances = np.full(len(points), np.inf)
        for _ in range(min(_n_hessians_in_pass(self.sample), len(points)) - 1):
            distances = np.minimum(distances, self._known.distances(points, points[chosen[-1]]))
            chosen.append(int(distances.argmax()))
        return np.unique(chosen)

    def _make_pass(self, points: Array, with_hessian: Array) -> tuple[list[Gradient], list[Linearization]]:
        """Evaluate the gradients at some points and the Hessians at some rows of those, and remember both."""
        sample = self.sample
        coordinates = np.sort(self.coordinates)
        if self.has_free_hessians and self._known.is_empty:
            # This is the null model, from which a path's first step may move any coordinate.
            coordinates = np.arange(sample.layout.size)
        coefs = sample.coefs(self.coordinates, points[:, self.coordinates])
        sums = sample.reduce(_ChunkSums.of, coefs, coordinates, points[np.ix_(with_hessian, coordinates)])

        with np.errstate(all="ignore"):  # a step too far gives an infinite loss, and is refused
            centred = sums.gradients - sums.gradients[:, INTERCEPT, None] * sample.centre
            full_gradients = centred.reshape(len(points), -1) / sample.total
        gradients = list(map(Gradient, points, sums.losses / sample.total, full_gradients))
        linearizations = [
            Linearization(points[row], full_gradients[row], float(curvature), coordinates, hessian)
            for row, curvature, hessian in zip(with_hessian, sums.curvatures, sums.hessians, strict=True)
        ]
        self._known.add(gradients, linearizations)
        return gradients, linearizations


def known_deviance(sample: SolverData, coefs: Coefs) -> float | None:
    """Return the deviance of one fit, if a pass has found it already."""
    points = np.zeros((1, *sample.layout.shape))
    slopes = coefs.full(sample.p)
    points[:, :, SLOPES] = slopes
    points[:, :, INTERCEPT] = coefs.intercepts + slopes @ sample.column_centres
    (gradient,) = KnownPoints.of(sample).gradients_at(points.reshape(1, -1))
    return None if gradient is None else float(sample.deviances(np.array(gradient.loss)))


class _ChunkSums(NamedTuple):
    """A chunk's share of a pass.

    Attributes
    ----------
    losses : ndarray of shape (fits,)
    gradients : ndarray of shape (fits * outputs, places)
        Along the uncentred ``[1, X]``.
    curvatures : ndarray of shape (points,)
    hessians : ndarray of shape (points, coordinates, coordinates)
    """

    losses: Array
    gradients: Array
    curvatures: Array
    hessians: Array

    @classmethod
    def of(cls, chunk: InMemorySolverData, coefs: Coefs, coordinates: Array, points: Array) -> _ChunkSums:
        """Take gradients at some fits, and Hessians at some points on the given coordinates."""
        return cls(*_losses_and_gradients(chunk, coefs), *_curvatures_and_hessians(chunk, coordinates, points))


def _losses_and_gradients(chunk: InMemorySolverData, coefs: Coefs) -> tuple[Array, Array]:
    losses = []
    gradients = []
    for first in range(0, len(coefs.intercepts), _POINTS_AT_ONCE):
        eta = chunk.linear(coefs.take(slice(first, first + _POINTS_AT_ONCE)))
        some_losses, derivatives = chunk.family.evaluate(chunk.outcome, eta)
        derivatives = derivatives.reshape(-1, chunk.n)
        losses.append(some_losses)
        gradients.append(np.column_stack([derivatives.sum(axis=1), chunk.design.tdot(derivatives)]))
    return np.concatenate(losses), np.concatenate(gradients)


def _curvatures_and_hessians(chunk: InMemorySolverData, coordinates: Array, points: Array) -> tuple[Array, Array]:
    curvatures = np.zeros(len(points))
    hessians = np.zeros((len(points), len(coordinates), len(coordinates)))
    if len(points) and len(coordinates):
        loss = DesignLoss(chunk, single=False)
        loss.add(coordinates)
        for position, point in enumerate(points):
            curvatures[position] = loss.linearize(point)
            hessians[position] = loss.hessian()
    return curvatures, hessians
