"""What the path loop asks of a penalty once it is bound to a sample.

A `Penalty` is only a description. A `Regularizer` is that penalty on one sample's columns, with their scales, and it
can minimize a quadratic plus itself. It acts on *latents*, theta, which its basis maps to the coefficients: the
standardized coefficients for the lasso, say, or an orthonormal basis of each term for the group lasso.
`penreg.solvers.dispatch` says which regularizer each penalty gets.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.basis import Basis
from penreg.solvers.hessians import Hessian
from penreg.solvers.solver_data import SolverData

#: The lam at which the null model is fitted, which holds whatever is penalized at its minimum. It is finite so that
#: a level of zero times it is still zero, and its square does not overflow.
INFINITE_LAM = 1e100


class NeedsDoublePrecision(Exception):
    """Raised by a regularizer that cannot minimize a quadratic whose Hessian is in single precision."""


class Quadratic(NamedTuple):
    """A batch of problems ``damping * d' H d / 2 + gradient' d + penalty(theta + d)`` in d, one for each lam.

    Attributes
    ----------
    hessian : Hessian
        H, which the batch shares.
    damping : float
    thetas, gradients : ndarray of shape (batch, n_latents)
        Where each problem starts, and the gradient of its quadratic there.
    lams : ndarray of shape (batch,)
    tolerances : ndarray of shape (batch,)
        The violation of the optimality conditions at which each problem counts as solved.
    chained : bool
        Whether all rows start at one point, so that each solution can be the warm start of the next.
    """

    hessian: Hessian
    damping: float
    thetas: Array
    gradients: Array
    lams: Array
    tolerances: Array
    chained: bool

    def rows(self, rows: slice) -> Quadratic:
        """Return some of the problems, as views of the same arrays."""
        return Quadratic(
            hessian=self.hessian,
            damping=self.damping,
            thetas=self.thetas[rows],
            gradients=self.gradients[rows],
            lams=self.lams[rows],
            tolerances=self.tolerances[rows],
            chained=self.chained,
        )

    def warm_start(self, row: int) -> None:
        """In a chain, move a problem's start to where the one before it stands."""
        if self.chained and 0 < row < len(self.lams):
            self.thetas[row] = self.thetas[row - 1]
            self.gradients[row] = self.gradients[row - 1]


class SelectedModel(NamedTuple):
    """The latents that a fit leaves free, the intercepts first, in a basis where the penalty's metric is diagonal.

    Attributes
    ----------
    basis : Basis
    theta : ndarray of shape (n_free,)
        The fit.
    ridge : ndarray of shape (n_free,)
        What each latent's square weighs in that metric; zero if it is not penalized.
    lower, upper : ndarray of shape (n_free,), or float
    quadratic : sparse array, optional
        The matrix, over the sample's coordinates, of a quadratic penalty that stays as it is in a relaxed fit.
    limits : ndarray of shape (2, size), optional
        Bounds on the sample's coordinates, where they are not bounds on single latents.
    """

    basis: Basis
    theta: Array
    ridge: Array
    lower: Array | float = -np.inf
    upper: Array | float = np.inf
    quadratic: sparse.csr_array | None = None
    limits: Array | None = None


class Probe(Protocol):
    """The loss's curvature around a fit, computed only if asked for."""

    sample: SolverData
    #: The df at lam = 0, if the columns are too nearly collinear for a Hessian to show it.
    unpenalized_df: float | None

    def hessian_at(self, theta: Array) -> Hessian:
        """Return the loss's Hessian in the latents."""

    def aliases(self) -> tuple[Array, Array]:
        """Return the latents whose columns repeat earlier ones, and for each a step that moves no fitted value."""

    def curvature_at(self, theta: Array) -> float:
        """Return the mean over the rows of the loss's second derivative."""


class Regularizer(ABC):
    """A penalty on latents, the intercepts first among them, which enter a working set in blocks.

    A penalty that does not separate is one permanent block. Methods that take a batch have `thetas` and `gradients`
    of shape (batch, n_latents), and `lams` of shape (batch,). A gradient is always that of the loss alone.

    Attributes
    ----------
    basis : Basis
        Maps the latents to the sample's coordinates. A restricted regularizer keeps the whole one's.
    starts : ndarray of shape (n_blocks + 1,)
        Block b holds the latents from ``starts[b]`` to ``starts[b + 1]``.
    permanent : ndarray
        The blocks that are always in the working set. They include all that can be nonzero at `INFINITE_LAM`.
    convex : bool
    selects : bool
        Whether a finite lam gives the null model.
    needs_matrix : bool
        Whether `minimize` needs a `GramHessian` in double precision.
    vanishes_at_zero : bool
        Whether the fit at lam = 0 is the unpenalized one.
    batches_are_cheap : bool
        Whether a batch of lams costs far less than its lams alone. If not, short batches let a path end sooner.
    """

    basis: Basis
    starts: Array
    permanent: Array
    convex = True
    selects = True
    needs_matrix = True
    vanishes_at_zero = True
    batches_are_cheap = True

    @property
    def takes_levels(self) -> bool:
        """Whether `minimize` and `df` can work with a `LevelHessian`."""
        return False

    @abstractmethod
    def restrict(self, blocks: Array, latents: Array) -> Regularizer:
        """Return the penalty on the given blocks, whose latents are `latents`, with all others at zero."""

    def penalizes(self) -> bool:
        """Tell whether lam acts on any latent at all."""
        return True

    def origin(self) -> Array:
        """Return latents that minimize the penalty."""
        return np.zeros(self.starts[-1])

    def bounds(self, size: int) -> tuple[Array, Array]:
        """Return the least and the greatest value that each of a sample's `size` coordinates may take."""
        return np.full(size, -np.inf), np.full(size, np.inf)

    @abstractmethod
    def values(self, thetas: Array, lams: Array) -> Array:
        """Return the penalty at each point of a batch."""

    @abstractmethod
    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        """Return each block's distance from its optimality conditions, with shape (batch, n_blocks)."""

    @abstractmethod
    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        """Return the lam below which each block leaves the null model; zero if it is not penalized."""

    @abstractmethod
    def minimize(self, problem: Quadratic) -> Array:
        """Return the solutions, none worse than its start. The problem's arrays may be overwritten."""

    @abstractmethod
    def df(self, theta: Array, lam: float, probe: Probe) -> float:
        """Return the degrees of freedom of a fit, the intercepts included."""

    def identify(self, theta: Array, lam: float, probe: Probe) -> Array:
        """Among fits that are all optimal, return one with zeros for what cannot be estimated."""
        return theta

    def selected_model(self, theta: Array) -> SelectedModel:
        """Return the model that a fit of all latents selects, for a relaxed fit. By default latents weigh alike."""
        sizes = np.diff(self.starts)
        unpenalized = np.repeat(np.isin(np.arange(len(sizes)), self.permanent), sizes)
        kept = np.flatnonzero(unpenalized | (theta != 0))
        ridge = np.where(unpenalized[kept], 0.0, 1.0)
        return SelectedModel(self.basis.take(kept), theta[kept], ridge)

    def support(self, theta: Array, basis: Basis, coordinates: Array) -> Array | Basis:
        """Return the model that a fit selects, for an unpenalized refit.

        `basis` maps this regularizer's latents onto `coordinates`. The result is either the sample's coordinates
        that are free, or a basis of the free subspace over all of the sample's coordinates, the intercepts first.
        """
        return coordinates[basis.expand(theta[None])[0] != 0]


def leading_intercepts(structure: PenaltyStructure, sample: SolverData) -> Array:
    """Return the coordinates of the intercepts with which a regularizer's latents must begin.

    A part of a sum has none, since the sum holds them once for all its parts.
    """
    return sample.intercepts if structure.whole is None else np.zeros(0, np.int64)
