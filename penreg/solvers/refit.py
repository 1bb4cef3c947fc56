"""Unpenalized fits on a subspace of a sample's coordinates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.solvers.basis import Basis, Scaling
from penreg.solvers.coefs import Coefs
from penreg.solvers.hessians import GramHessian
from penreg.solvers.linalg import solve_aliased
from penreg.solvers.losses import make_loss
from penreg.solvers.newton import Points, settle
from penreg.solvers.regularizer import Probe, Quadratic, Regularizer
from penreg.solvers.sample import Sample
from penreg.solvers.working import WorkingSet


class _Unpenalized(Regularizer):
    """No penalty, on one block. It remembers the rank of the first Hessian, before any separation."""

    def __init__(self, basis: Basis, size: int) -> None:
        self.basis, self.starts, self.permanent = basis, np.array([0, size]), np.zeros(1, np.int64)
        self.rank = -1

    def restrict(self, blocks: Array, latents: Array) -> Regularizer:
        return self

    def values(self, thetas: Array, lams: Array) -> Array:
        return np.zeros(len(lams))

    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        return np.abs(gradients).max(axis=1, keepdims=True, initial=0.0)

    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        return np.zeros(1)

    def minimize(self, problem: Quadratic) -> Array:
        assert isinstance(problem.hessian, GramHessian)
        step, rank = solve_aliased(problem.hessian.matrix, problem.gradients[0])
        self.rank = max(self.rank, rank)
        return problem.thetas - step / problem.damping

    def df(self, theta: Array, lam: float, probe: Probe) -> float:
        return self.rank


class Refit(NamedTuple):
    """The deviance, the rank less the intercepts', and the values of some coordinates."""

    deviance: float
    df: int
    coordinates: Array
    values: Array

    def coefs(self, sample: Sample) -> Coefs:
        return sample.coefs(self.coordinates, self.values[None])


def refit(sample: Sample, face: Array | Basis, start: Array | None = None, tol: float = 1e-6) -> Refit:
    """Minimize the loss over some coordinates and the intercepts, or over a basis that leads with those.

    `start` holds a value for each of the sample's coordinates. Under separation the deviance still converges.
    """
    theta: Array | None = None
    if not isinstance(face, Basis):
        coordinates = np.concatenate([sample.intercepts, face[face % (sample.p + 1) > 0]])
        squares = np.append(1.0, sample.variance + (not sample.centred) * sample.mean**2)[coordinates % (sample.p + 1)]
        coordinates, units = coordinates[squares > 0], np.sqrt(squares[squares > 0])
        face, theta = (
            Scaling(coordinates, 1 / units, sample.size),
            None if start is None else start[coordinates] * units,
        )
    size = face.sparse().shape[0] if theta is None else len(theta)
    if theta is None:
        theta = np.zeros(size)
        theta[: len(sample.intercepts)] = sample.start[: len(sample.intercepts)]
    if not size:
        nothing = np.zeros(0, np.int64)
        return Refit(sample.deviance(sample.coefs(nothing, np.zeros((1, 0)))), 0, nothing, np.zeros(0))
    penalty = _Unpenalized(face, size)
    working = WorkingSet(sample, penalty, penalty.permanent)
    points = Points.at(working, theta, 0.0)
    points.tolerances[:] = tol * sample.gradient_scale
    points = settle(working, points, np.zeros(1, int), False)
    deviance = 2 * sample.total * max(float(points.losses[0]), 0.0)
    values = working.basis.expand(points.thetas)[0]
    return Refit(deviance, penalty.rank - sample.intercept_df, working.loss.coordinates, values)


class LeastSquaresRefits:
    """Least-squares refits of many subsets of some coordinates, from one Gram matrix."""

    def __init__(self, sample: Sample, coordinates: Array) -> None:
        self.sample, self.coordinates = sample, np.union1d(sample.intercepts, coordinates)
        loss = make_loss(sample)
        loss.add(self.coordinates)
        losses, gradients, _ = loss.evaluate(np.zeros((1, len(self.coordinates))))
        self.loss, self.gradient, self.gram = float(losses[0]), gradients[0], GramHessian(loss.hessian())

    def __call__(self, coordinates: Array) -> Refit:
        chosen = np.searchsorted(self.coordinates, np.union1d(self.sample.intercepts, coordinates))
        step, rank = solve_aliased(self.gram.block(chosen), self.gradient[chosen])
        deviance = self.sample.total * max(2 * self.loss - float(step @ self.gradient[chosen]), 0.0)
        return Refit(deviance, rank - self.sample.intercept_df, self.coordinates[chosen], -step)
