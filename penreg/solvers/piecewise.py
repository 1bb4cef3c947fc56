"""Penalties that are smooth once the zeros are known: coordinate descent finds those, and Newton finishes."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.solvers.hessians import GramHessian
from penreg.solvers.linalg import solve_aliased, solve_definite
from penreg.solvers.regularizer import Probe, Quadratic, Regularizer
from penreg.solvers.traces import stein_trace

_MAX_ROUNDS = 25
_MAX_NEWTON_STEPS = 30
_GRAM_ERROR = 1e-10


class Smooth(NamedTuple):
    """The latents that are free to move, and the penalty's gradient and sparse Hessian along them."""

    free: Array
    gradient: Array
    hessian: Any


class Piecewise(Regularizer):
    """A regularizer with a coordinate descent kernel and two derivatives."""

    @abstractmethod
    def sweep(self, problem: Quadratic, max_sweeps: int) -> int:
        """Run the kernel in place and return how many problems it finished, leaving the next as a new start."""

    @abstractmethod
    def smooth(self, theta: Array, lam: float) -> Smooth:
        """Return the penalty's derivatives; the Hessian is None if it is zero."""

    @abstractmethod
    def walk(self, theta: Array, step: Array, lam: float, lengths: Array) -> tuple[Array, float]:
        """Return the points at the given lengths along a step, stopped at kinks, and then at the first kink."""

    def minimize(self, problem: Quadratic) -> Array:
        hessian, damping, thetas, gradients, lams, tolerances, chained = problem
        size, explicit = hessian.size, isinstance(hessian, GramHessian)
        # As many sweeps as a few Newton steps would cost.
        budget = int(25 + size / 25 + 2e6 / (size + 30) ** 2) if explicit else 100
        done, rounds = 0, 0
        if not chained and explicit and lams[0] == 0:
            self._newton(hessian, damping, thetas[0], gradients[0], 0.0)
        while done < len(lams):
            rest = slice(done, None)
            remaining = Quadratic(
                hessian, damping, thetas[rest], gradients[rest], lams[rest], tolerances[rest], chained
            )
            finished = self.sweep(remaining, budget)
            done, rounds = done + finished, 0 if finished else rounds + 1
            if done == len(lams):
                break
            progress = not explicit or self._newton(hessian, damping, thetas[done], gradients[done], lams[done])
            if rounds >= (_MAX_ROUNDS if progress else 3):
                # Rounding has taken over. The caller sees the violation, and decides.
                if chained and done + 1 < len(lams):
                    thetas[done + 1], gradients[done + 1] = thetas[done], gradients[done]
                done, rounds = done + 1, 0
        return thetas

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is refused
    def _newton(self, hessian: Any, damping: float, theta: Array, gradient: Array, lam: float) -> bool:
        """Step, in place, to the minimum on the current face or a smaller one; return whether that helped."""
        helped, lengths = False, np.array([1.0, 0.5, 0.2, 0.05, 0.01])
        for _ in range(_MAX_NEWTON_STEPS):
            smooth = self.smooth(theta, lam)
            step = np.zeros_like(theta)
            step[smooth.free] = _direction(hessian, damping, gradient[smooth.free] + smooth.gradient, smooth, lam)
            points, kink = self.walk(theta, step, lam, lengths)
            moves = points - theta
            curved = damping * hessian.dot(moves)
            penalties = self.values(np.vstack([theta, points]), np.full(len(points) + 1, lam))
            change = ((gradient + curved / 2) * moves).sum(axis=1) + (penalties[1:] - penalties[0])
            rounding = 1e-14 * penalties[0]
            best = 0 if kink > 1 and change[0] <= change.min() + rounding else int(np.argmin(change))
            if not change[best] <= rounding:
                break
            helped = helped or bool(change[best] < -rounding)
            theta[:] = points[best]
            gradient += curved[best]
            if (best == 0 and kink > 1) or change[best] >= -rounding:
                break
        return helped

    def df(self, theta: Array, lam: float, probe: Probe) -> float:
        if lam == 0 and probe.unpenalized_df is not None:
            return probe.unpenalized_df
        smooth = self.smooth(theta, lam)
        return stein_trace(probe.hessian_at(theta), smooth.free, smooth.hessian)


def _direction(hessian: GramHessian, damping: float, slope: Array, smooth: Smooth, lam: float) -> Array:
    """Return Newton's direction, with the penalty's curvature raised if it makes the model nonconvex."""
    gram = damping * hessian.block(smooth.free)
    if not len(gram):
        return slope
    if lam == 0:
        return -solve_aliased(gram, slope)[0]
    # On a singular face, a little ridge turns the step along the flat direction, to the first kink.
    gram.flat[:: len(gram) + 1] *= 1 + 2e3 * np.finfo(float).eps + 10 * np.finfo(hessian.matrix.dtype).eps
    bend: Any = 0.0 if smooth.hessian is None else smooth.hessian.toarray()
    solved = solve_definite(gram + bend, slope)
    if solved is None and smooth.hessian is not None:
        gram += bend + np.diag((np.abs(bend).sum(axis=1) - np.abs(bend.diagonal()) - bend.diagonal()).clip(0))
        solved = solve_definite(gram, slope)
    elif solved is None:
        # Centring a Gram of columns far from zero can leave larger errors than that ridge.
        gram.flat[:: len(gram) + 1] *= 1 + _GRAM_ERROR
        solved = solve_definite(gram, slope)
    return -(solved or solve_aliased(gram, slope))[0]
