"""Adds a quadratic penalty ``b' S b / 2``, which does not scale with lam, to any regularizer.

To the inner regularizer it is a part of the loss: it adds ``Q theta`` to the gradient and Q to the Hessian, where Q is
S in terms of the latents. So screening, lam_max and the inner solver all work as they are.
"""

from __future__ import annotations

import copy

from scipy import sparse

from penreg.arrays import Array, kernel_ready
from penreg.solvers.basis import Basis
from penreg.solvers.hessians import GramHessian
from penreg.solvers.piecewise import PenaltyDerivatives, PiecewiseSmooth
from penreg.solvers.regularizer import Quadratic, SelectedModel


class PlusQuadratic(PiecewiseSmooth):
    """A regularizer plus ``b' S b / 2``.

    Parameters
    ----------
    inner : PiecewiseSmooth
    matrix : sparse array
        S, over all of the sample's coordinates. It is symmetric and positive semidefinite.
    """

    vanishes_at_zero = False

    def __init__(self, inner: PiecewiseSmooth, matrix: sparse.csr_array) -> None:
        to_coordinates = inner.basis.sparse()
        self._matrix = matrix
        self._set_parts(inner, sparse.csr_array(to_coordinates @ matrix @ to_coordinates.T))
        self.basis = inner.basis
        self.convex = inner.convex
        self.selects = inner.selects

    def _set_parts(self, inner: PiecewiseSmooth, latent_matrix: sparse.csr_array) -> None:
        self._inner = inner
        self._latent_matrix = latent_matrix
        self.starts = inner.starts
        self.permanent = inner.permanent

    def _gradients(self, thetas: Array) -> Array:
        """Return the quadratic penalty's gradient at one point, or at each of a batch."""
        return (self._latent_matrix @ thetas.T).T

    def restrict(self, blocks: Array, latents: Array) -> PlusQuadratic:
        restricted = copy.copy(self)
        restricted._set_parts(self._inner.restrict(blocks, latents), self._latent_matrix[latents][:, latents])
        return restricted

    def penalizes(self) -> bool:
        return self._inner.penalizes()

    def origin(self) -> Array:
        return self._inner.origin()

    def bounds(self, size: int) -> tuple[Array, Array]:
        return self._inner.bounds(size)

    def values(self, thetas: Array, lams: Array) -> Array:
        return self._inner.values(thetas, lams) + (thetas * self._gradients(thetas)).sum(axis=1) / 2

    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        return self._inner.violations(thetas, gradients + self._gradients(thetas), lams)

    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        return self._inner.entry_levels(theta, gradient + self._gradients(theta))

    def minimize(self, problem: Quadratic) -> Array:
        assert isinstance(problem.hessian, GramHessian)
        hessian = self._added_to(problem.hessian, problem.damping)
        gradients = kernel_ready(problem.gradients + self._gradients(problem.thetas))
        return self._inner.minimize(problem._replace(hessian=hessian, gradients=gradients))

    def _added_to(self, hessian: GramHessian, damping: float) -> GramHessian:
        """Return ``H + Q / damping``: only the loss's Hessian is an approximation that may need damping."""
        last_damping, total = hessian.memo.get("plus_quadratic", (None, None))
        if last_damping != damping:
            total = GramHessian(hessian.matrix + self._latent_matrix.toarray() / damping)
            hessian.memo["plus_quadratic"] = (damping, total)
        return total

    def derivatives(self, theta: Array, lam: float) -> PenaltyDerivatives:
        inner = self._inner.derivatives(theta, lam)
        hessian = self._latent_matrix[inner.free][:, inner.free]
        if inner.directions is not None:
            hessian = inner.directions @ hessian @ inner.directions.T
        if inner.hessian is not None:
            hessian = hessian + inner.hessian
        return inner._replace(gradient=inner.gradient + inner.reduce(self._gradients(theta)), hessian=hessian)

    def projected_steps(self, theta: Array, step: Array, lam: float, lengths: Array) -> tuple[Array, float]:
        return self._inner.projected_steps(theta, step, lam, lengths)

    def selected_model(self, theta: Array) -> SelectedModel:
        return self._inner.selected_model(theta)._replace(quadratic=self._matrix)

    def support(self, theta: Array, basis: Basis, coordinates: Array) -> Array | Basis:
        return self._inner.support(theta, basis, coordinates)
