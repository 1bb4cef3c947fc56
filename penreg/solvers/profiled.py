"""A sample whose random effects are profiled out, so that a path sees only the fixed effects.

Problem
    With Z the random effects' columns and P their diagonal precision, the loss of a fixed linear predictor is
    ``min over u of loss(eta + Z u) + u' P u / 2``. For least squares that is generalized least squares.

Method
    Newton's method finds the modes u, from those of the last call. The gradient in eta is the family's own at the
    modes, and the Hessian is the family's W less ``W Z (Z'WZ + P)^-1 Z'W``. So the result is one more family whose rows
    interact, as those of Cox's model do, and every penalty can be solved on it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.errors import ArgumentError
from penreg.families import Family, Outcome
from penreg.families.base import Curvature
from penreg.families.capabilities import Likelihood
from penreg.families.tally import Tally
from penreg.solvers.coefs import Coefs, stack
from penreg.solvers.secants import Secant, bfgs_solve
from penreg.solvers.solver_data import InMemorySolverData

#: The modes are found once a step would move none by more than this many of its prior SDs, at unit dispersion.
_MODE_TOL = 1e-13
#: A step under this size is taken unchecked, as the change in the loss is near its rounding.
_SAFE_STEP = 1e-5
_MAX_STEPS = 100
_MAX_HALVINGS = 40
#: A sparse factorization serves this many steps, which correct it by the secant updates of BFGS.
_STEPS_PER_FACTORIZATION = 12


class _ModeHessian:
    """``Z'WZ + P`` for diagonal weights W. It is diagonal itself if there is one random term."""

    def __init__(self, columns: sparse.csr_array, weights: Array, precision: Array) -> None:
        self.is_diagonal = bool(np.diff(columns.indptr).max(initial=0) <= 1)
        if self.is_diagonal:
            by_entry = columns.data**2 * np.repeat(weights, np.diff(columns.indptr))
            self._pivots = np.bincount(columns.indices, by_entry, len(precision)) + precision
            return
        self._matrix = columns.T @ sparse.diags_array(weights) @ columns + sparse.diags_array(precision)
        self._pivots = self._factors.U.diagonal()

    @cached_property
    def _factors(self) -> Any:
        from scipy.sparse.linalg import splu

        options = {"SymmetricMode": True}
        return splu(self._matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)

    def __getstate__(self) -> dict[str, Any]:
        # SuperLU's factors do not pickle, and are computed again on first use.
        return {name: value for name, value in vars(self).items() if name != "_factors"}

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum())

    def solve(self, vectors: Array) -> Array:
        """Multiply a vector, or each row of a matrix, by the inverse."""
        return vectors / self._pivots if self.is_diagonal else self._factors.solve(vectors.T).T

    def root_times(self, vectors: Array) -> Array:
        """Multiply each row by a Cholesky factor, so that its square is its quadratic form in this matrix."""
        if self.is_diagonal:
            return vectors * np.sqrt(self._pivots)
        permuted = vectors[:, np.argsort(self._factors.perm_c)]
        return (self._factors.U @ permuted.T).T / np.sqrt(self._pivots)


class _ProfiledCurvature(Curvature):
    """A family's Hessian, less what the modes take up when they follow a change in the linear predictor."""

    joins_rows = True

    def __init__(self, own: Curvature, columns: sparse.csr_array, hessian: _ModeHessian) -> None:
        super().__init__(own.diagonal)
        self._own = own
        self._columns = columns
        self._hessian = hessian

    def across_rows(self, vectors: Array) -> Array:
        response = self._hessian.solve((vectors * self.diagonal[0]) @ self._columns)
        taken_up = self._hessian.root_times(response)
        if not self._own.joins_rows:
            return taken_up
        # The modes' response leaves out the family's own coupling. It is near a minimum, so that errs in second order.
        return np.hstack([taken_up, self._own.across_rows(vectors - response @ self._columns.T)])


class ProfiledFamily(Family):
    """The loss of `family` on one sample's rows, at the modes of some random effects.

    Parameters
    ----------
    family : Family
    columns : sparse array of shape (n, q)
    precision, modes : ndarray of shape (q,)
        The diagonal of P, and where to start.
    """

    name = "mixed"

    def __init__(self, family: Family, columns: sparse.csr_array, precision: Array, modes: Array) -> None:
        self.family = family
        self.columns = columns
        self.precision = precision
        self._modes = modes
        self._hessian: _ModeHessian | None = None

    @property
    def of_residuals(self) -> bool:
        return self.family.of_residuals

    @property
    def free_scale(self) -> bool:
        return self.family.free_scale

    @property
    def likelihood(self) -> Likelihood | None:
        return self.family.likelihood

    def read(self, response: Any, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        return self.family.read(response, weights, labels)

    def start(self, outcome: Outcome) -> Array:
        return self.family.start(outcome)

    def mean(self, eta: Array) -> Array:
        return self.family.mean(eta)

    def residuals(self, outcome: Outcome, eta: Array, kind: str) -> Array:
        return self.family.residuals(outcome, self._with_modes(outcome, eta), kind)

    def true_curvature(self, outcome: Outcome, eta: Array) -> Array:
        return self.family.true_curvature(outcome, self._with_modes(outcome, eta))

    def evaluate(self, outcome: Outcome, eta: Array) -> tuple[Array, Array]:
        losses = np.empty(len(eta))
        for fit, fixed in enumerate(eta):
            _, losses[fit], eta[fit] = self.find_modes(outcome, fixed)
        return losses, eta

    def curvature(self, outcome: Outcome, eta: Array) -> Curvature:
        own = self.family.curvature(outcome, self._with_modes(outcome, eta))
        return _ProfiledCurvature(own, self.columns, self._factor(own))

    def log_determinant(self, outcome: Outcome, eta: Array) -> float:
        """Return ``log det(I + Z'WZ / P)``, which Laplace's approximation adds to the penalized deviance."""
        own = self.family.curvature(outcome, self._with_modes(outcome, eta))
        return self._factor(own).log_determinant - float(np.log(self.precision).sum())

    def _with_modes(self, outcome: Outcome, eta: Array) -> Array:
        return eta + self.columns @ self.find_modes(outcome, eta)[0]

    def _factor(self, curvature: Curvature) -> _ModeHessian:
        if self._hessian is None or not self.family.quadratic:
            self._hessian = _ModeHessian(self.columns, curvature.diagonal[0], self.precision)
        return self._hessian

    @np.errstate(all="ignore")  # a step too far gives an infinite loss, and is refused
    def find_modes(self, outcome: Outcome, eta: Array) -> tuple[Array, float, Array]:
        """Return the modes for one fixed linear predictor, the loss there, and its derivative by row."""

        def objective(modes: Array) -> tuple[float, Array]:
            losses, derivatives = self.family.evaluate(outcome, (eta + self.columns @ modes)[None])
            return float(losses[0] + self.precision @ modes**2 / 2), derivatives[0]

        modes = self._modes
        loss, derivatives = objective(modes)
        gradient = derivatives[0] @ self.columns + self.precision * modes
        hessian = self._hessian
        secants: list[Secant] = []
        last_size = np.inf
        for _ in range(_MAX_STEPS):
            if not np.isfinite(loss):
                return modes, np.inf, derivatives
            is_cheap = hessian is not None and hessian.is_diagonal and self.family.has_intercept
            if hessian is None or is_cheap or len(secants) == _STEPS_PER_FACTORIZATION:
                hessian = self._factor(self.family.curvature(outcome, eta + self.columns @ modes))
                secants = []
            step = -bfgs_solve(hessian.solve, secants, gradient)
            size = float(np.abs(step).max())
            # Rounding shows as a small step that is no smaller than the one before.
            if size < _MODE_TOL or _SAFE_STEP**2 > size >= last_size:
                break
            last_size = size
            for _ in range(_MAX_HALVINGS):
                new_loss, derivatives = objective(modes + step)
                if new_loss <= loss or size < _SAFE_STEP or self.family.quadratic:
                    break
                step /= 2
            modes = modes + step
            loss = new_loss
            if self.family.quadratic:
                break
            change = derivatives[0] @ self.columns + self.precision * modes - gradient
            gradient = gradient + change
            if not step @ change > 0:
                break
            secants.append((step, change))
        if np.isfinite(loss):
            self._modes = modes
        return modes, loss, derivatives


class ProfiledData(InMemorySolverData):
    """The same rows and columns as `rows`, under a `ProfiledFamily`.

    A fit must leave the random effects' columns at zero. `original` fills in their modes. Deviances include the modes'
    penalty, and log-likelihoods are Laplace's approximation of the marginal one.

    Parameters
    ----------
    rows : InMemorySolverData
    columns, precision, modes : ndarray of shape (q,)
        The positions of the random effects' columns, the diagonal of P, and where to start.
    """

    family: ProfiledFamily

    def __init__(self, rows: InMemorySolverData, columns: Array, precision: Array, modes: Array) -> None:
        if rows.n_outputs > 1:
            raise ArgumentError(f"Random effects need one linear predictor, and this model has {rows.n_outputs}.")
        vars(self).update(vars(rows._copy_without_caches()))
        self.rows = rows
        self.design = rows.design
        self.columns = columns
        indicators = sparse.csr_array(rows.design.select(columns).explicit())
        self.family = ProfiledFamily(rows.family, indicators, precision, modes)
        self.restores = (self.with_modes, *rows.restores)

    def with_modes(self, coefs: Coefs) -> Coefs:
        """Return some fits of the fixed effects, with their modes, as fits of `rows`."""
        fits = []
        for position in range(len(coefs.intercepts)):
            fixed = coefs.take([position])
            modes, _, _ = self.family.find_modes(self.outcome, self.linear(fixed)[0])
            slopes = np.append(fixed.slopes, modes)[None, None]
            fits.append(Coefs(np.append(fixed.columns, self.columns), slopes, fixed.intercepts))
        return stack(fits)

    @property
    def tally(self) -> Tally:
        return self.rows.tally

    @property
    def separable(self) -> bool:
        return self.rows.separable

    @cached_property
    def levels(self) -> Array:
        return np.zeros(0, np.int64)

    def log_determinant(self, coefs: Coefs) -> float:
        """Return what integrating over the random effects adds to one fit's scaled deviance."""
        return self.family.log_determinant(self.outcome, self.linear(coefs)[0])

    def scale(self, deviance: float, df: float, coefs: Callable[[], Coefs]) -> float:
        return self.rows.scale(deviance, df, lambda: self.with_modes(coefs()))

    def loglike(self, deviance: float, df: float, coefs: Callable[[], Coefs]) -> float:
        at_modes = self.rows.loglike(deviance, df, lambda: self.with_modes(coefs()))
        unit = 1.0 if self.family.free_scale else self.tally.weight_unit
        return at_modes - unit * self.log_determinant(coefs()) / 2
