"""A penalty ``lam * norm1(D b)`` as the path loop sees it: one block that is always in the working set.

The penalty does not separate over the coefficients, so coordinate descent could stall on it. Each quadratic is
minimized by the exact method of `penreg.solvers.structured.active_set`.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from penreg.arrays import Array, Ragged
from penreg.errors import ArgumentError, SizeError
from penreg.penalties.structure import PenaltyStructure
from penreg.penalties.structured import StructuredPenalty
from penreg.solvers.basis import Basis, Mixing, Scaling
from penreg.solvers.collinear import mean_squares
from penreg.solvers.hessians import GramHessian, Hessian
from penreg.solvers.linalg import ALIASED, solve_aliased
from penreg.solvers.piecewise import PenaltyDerivatives, PiecewiseSmooth, with_first_kink
from penreg.solvers.regularizer import Probe, Quadratic, SelectedModel, leading_intercepts
from penreg.solvers.solver_data import SolverData
from penreg.solvers.structured import active_set
from penreg.solvers.structured.geometry import FusedSubspace, structure_of

#: The method holds a dense Hessian of all the coefficients, which at this size takes 800 MB.
MAX_COEFFICIENTS = 10_000
#: An entry of a Gram matrix under this share of a typical column's curvature is rounding.
_NEGLIGIBLE = 1e-13


class StructuredRegularizer(PiecewiseSmooth):
    """The penalty ``lam * norm1(matrix @ b)``, where b holds some of the sample's coordinates.

    The latents are ``units * b``. Units are the powers of two nearest the columns' scales: that standardizes well
    enough, and converts without rounding, so that fused coefficients stay equal to the last bit.

    Parameters
    ----------
    matrix : sparse array of shape (n_rows, n_latents)
    targets : ndarray of shape (n_latents,)
        The coordinates that b holds.
    scales : ndarray of shape (n_latents,)
        The root mean square of each one's column. Where it is zero, the coefficient does not affect the loss, and
        only follows its neighbours.
    size : int
        The number of the sample's coordinates.
    """

    batches_are_cheap = False

    def __init__(self, matrix: sparse.csr_array, targets: Array, scales: Array, size: int) -> None:
        self._affects_loss = scales > 0
        exponents = np.log2(scales, out=np.zeros(len(scales)), where=self._affects_loss)
        exponents[~self._affects_loss] = np.median(exponents) if len(exponents) else 0.0
        self._units = 2.0 ** np.round(exponents)
        self._gradient_units = np.where(self._affects_loss, self._units, 0.0)
        self._geometry = structure_of(matrix, self._units**2)
        self._hessian_for_rank: Array | None = None

        self.basis = Scaling(targets, 1 / self._units, size)
        # Maps b to the sample's coordinates, leaving out those that do not affect the loss.
        self._to_coordinates = sparse.csr_array(sparse.diags_array(self._gradient_units) @ self.basis.sparse())
        self.starts = np.array([0, len(targets)])
        self.permanent = np.zeros(1, np.int64)

    def _coef_gradients(self, gradients: Array) -> Array:
        """Return gradients in the latents as gradients in b."""
        return gradients * self._gradient_units

    def _coef_hessian(self, hessian: Hessian) -> Array:
        """Return the Hessian in the latents as one in b."""
        assert isinstance(hessian, GramHessian)
        if "unscaled" not in hessian.memo:
            hessian.memo["unscaled"] = self._coef_gradients(hessian.matrix) * self._gradient_units[:, None]
        return hessian.memo["unscaled"]

    def _subspace_at(self, theta: Array) -> FusedSubspace:
        """Return the subspace of b in which the rows of the matrix that are zero at a point stay zero."""
        return self._geometry.fused_subspace(self._geometry.signs(theta / self._units) == 0)

    def penalizes(self) -> bool:
        return self._geometry.matrix.shape[0] > 0

    def restrict(self, blocks: Array, latents: Array) -> StructuredRegularizer:
        return self

    def values(self, thetas: Array, lams: Array) -> Array:
        return lams * np.array([self._geometry.norm(coef) for coef in thetas / self._units])

    def violations(self, thetas: Array, gradients: Array, lams: Array) -> Array:
        coefs = thetas / self._units
        gradients = self._coef_gradients(gradients)
        worst = np.empty((len(lams), 1))
        for row, lam in enumerate(lams):
            worst[row] = active_set.violations(self._geometry, coefs[row], gradients[row], lam).max(initial=0.0)
        return worst

    def entry_levels(self, theta: Array, gradient: Array) -> Array:
        return np.array([active_set.lam_max(self._geometry, self._coef_gradients(gradient))])

    def minimize(self, problem: Quadratic) -> Array:
        hessian = self._coef_hessian(problem.hessian)
        coefs = problem.thetas / self._units
        # Dividing the rest of the objective by the damping leaves the Hessian as it is.
        gradients = self._coef_gradients(problem.gradients) / problem.damping
        lams = problem.lams / problem.damping
        tolerances = problem.tolerances / problem.damping

        solved = np.empty_like(coefs)
        for row, lam in enumerate(lams):
            start = solved[row - 1] if problem.chained and row > 0 else coefs[row]
            gradient = gradients[row] + hessian @ (start - coefs[row])
            solved[row] = active_set.minimize(self._geometry, hessian, gradient, start, lam, tolerances[row])
        return solved * self._units

    def derivatives(self, theta: Array, lam: float) -> PenaltyDerivatives:
        if lam == 0:
            free = np.flatnonzero(self._affects_loss)
            return PenaltyDerivatives(free, np.zeros(len(free)), None)
        # While no row changes its sign, the penalty is linear.
        signs = self._geometry.signs(theta / self._units)
        gradient = lam * (self._geometry.transposed @ signs)
        directions = self._subspace_at(theta).basis()
        directions = directions[np.flatnonzero(abs(directions) @ self._gradient_units)]
        on_latents = sparse.csr_array(directions @ sparse.diags_array(self._units))
        return PenaltyDerivatives(np.arange(len(theta)), directions @ gradient, None, on_latents)

    def projected_steps(self, theta: Array, step: Array, lam: float, lengths: Array) -> tuple[Array, float]:
        coef = theta / self._units
        coef_step = step / self._units
        matrix = self._geometry.matrix
        signs = self._geometry.signs(coef)
        rates = matrix @ coef_step
        closing = (signs * rates < 0) & (lam > 0)
        to_zero = np.divide(-(matrix @ coef), rates, out=np.full(len(rates), np.inf), where=closing)
        first_kink = float(to_zero.min(initial=np.inf))

        lengths = with_first_kink(lengths, first_kink)
        points = coef + lengths * coef_step
        for point, crossed in zip(points, lengths >= to_zero, strict=True):
            if crossed.any():
                # Fuse the rows that reached zero. The subspace's basis is orthonormal in the latents.
                directions = self._geometry.fused_subspace((signs == 0) | crossed).basis()
                point[:] = (directions @ (self._units**2 * point)) @ directions
        return points * self._units, first_kink

    def df(self, theta: Array, lam: float, probe: Probe) -> float:
        """Return the rank of the design on the fit's subspace (Tibshirani and Taylor, 2012)."""
        if lam == 0 and probe.unpenalized_df is not None:
            return probe.unpenalized_df
        if self._hessian_for_rank is None:
            # The rank does not depend on the rows' weights, so one Hessian serves the whole path.
            self._hessian_for_rank = self._coef_hessian(probe.hessian_at(self.origin()))
        subspace = self._subspace_at(theta)
        if not subspace.size:
            return 0.0

        gram = subspace.gram(self._hessian_for_rank)
        # What rounding leaves of fused columns that cancel would pass for a column of its own.
        typical_curvature = self._hessian_for_rank.diagonal().dot(self._units**-2.0) / len(theta)
        gram[np.abs(gram) < _NEGLIGIBLE * typical_curvature] = 0.0
        _, rank = solve_aliased(gram, np.zeros(subspace.size))
        return float(rank)

    def support(self, theta: Array, basis: Basis, coordinates: Array) -> Array | Basis:
        return Mixing(self._subspace_at(theta).basis() @ self._to_coordinates)

    def selected_model(self, theta: Array) -> SelectedModel:
        """Return the fit's subspace, along the principal axes of the metric ``norm(matrix @ b)^2``."""
        directions = self._subspace_at(theta).basis()
        differences = directions @ self._geometry.matrix.T
        ridge, axes = _principal_axes(sparse.csr_array(differences @ differences.T))
        on_latents = axes @ directions @ sparse.diags_array(self._units)
        return SelectedModel(Mixing(on_latents @ self.basis.sparse()), on_latents @ theta, ridge)


def _principal_axes(metric: sparse.csr_array) -> tuple[Array, sparse.csr_array]:
    """Return the eigenvalues of a sparse positive semidefinite matrix, and its eigenvectors as rows.

    Directions that the matrix does not link, such as the intercepts, stay apart and in their places.
    """
    from scipy.sparse.csgraph import connected_components

    eigenvalues = np.zeros(metric.shape[0])
    axes = sparse.lil_array(metric.shape)
    n_components, labels = connected_components(metric, directed=False)
    components = Ragged.from_labels(labels, n_components)
    for component in range(n_components):
        members = components.at(component)
        values, vectors = np.linalg.eigh(metric[members][:, members].toarray())
        eigenvalues[members] = np.where(values > ALIASED * values[-1], values, 0.0)
        axes[np.ix_(members, members)] = vectors.T
    return eigenvalues, axes.tocsr()


def structured_regularizer(
    penalty: StructuredPenalty, structure: PenaltyStructure, sample: SolverData
) -> StructuredRegularizer:
    """Return the regularizer of a structured penalty, which applies its matrix to each output's slopes."""
    _check_size(penalty, structure, sample)
    rows = penalty.matrix(structure, sample.mean + sample.shift, np.sqrt(sample.variance))
    _check_own_columns(rows, penalty, structure)
    columns = np.flatnonzero(np.isfinite(structure.column_factors))
    on_slopes = sparse.block_diag([rows[:, columns]] * sample.n_outputs, format="csr")

    # The intercepts come first, and no row touches them.
    intercepts = leading_intercepts(structure, sample)
    targets = np.concatenate([intercepts, sample.layout.slopes_by_output(columns).ravel()])
    entries = (on_slopes.data, on_slopes.indices + len(intercepts), on_slopes.indptr)
    matrix = sparse.csr_array(entries, (on_slopes.shape[0], len(targets)))
    column_scales = np.sqrt(mean_squares(sample))[columns]
    scales = np.concatenate([np.ones(len(intercepts)), np.tile(column_scales, sample.n_outputs)])
    return StructuredRegularizer(matrix, targets, scales, sample.layout.size)


def _check_size(penalty: StructuredPenalty, structure: PenaltyStructure, sample: SolverData) -> None:
    own = structure.own_columns
    n_coefficients = np.count_nonzero(own) * sample.n_outputs
    if n_coefficients > MAX_COEFFICIENTS:
        raise SizeError(
            f"The {penalty.label} penalty allows {MAX_COEFFICIENTS:,} coefficients, and this model has "
            f"{n_coefficients:,}. With no design, use trend_filter or fused_signal."
        )


def _check_own_columns(rows: sparse.csr_array, penalty: StructuredPenalty, structure: PenaltyStructure) -> None:
    """Refuse a row that links one of the penalty's own columns to a column of another part of a sum."""
    if structure.foreign is None:
        return
    touches = abs(rows)
    own_rows = touches @ structure.own_columns > 0
    linked = np.flatnonzero((own_rows @ touches > 0) & structure.foreign)
    if len(linked):
        raise ArgumentError(
            f"The {penalty.label} penalty links its columns to {structure.names[linked[0]]!r}, which has another."
        )
