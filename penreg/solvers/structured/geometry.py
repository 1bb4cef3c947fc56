"""What the active-set method needs to know of the penalty ``norm1(D b)``.

Given the rows of D that are fused, it needs the subspace in which they stay zero, and the direction of steepest
descent when they are free to move::

    minimize over d:   d' diag(metric) d / 2 - negative_gradient' d + lam * norm1(D[fused] d)

Where D is a graph's, the subspace comes from connected components, and the direction from total-variation denoising.
Any other D takes a null space, and bounded least squares on the dual problem (Tibshirani and Taylor, 2011, "The
solution path of the generalized lasso").
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from penreg.arrays import Array, Ragged
from penreg.solvers.structured.bounded import UnitRows, bounded_least_squares
from penreg.solvers.structured.graph import Graph

#: A unit row of a general D is fused if its value is below this, relative to the largest standardized coefficient.
_FUSED_TOLERANCE = 1e-11
#: The rounding error of an inner product of unit vectors: some tens of the machine epsilon.
_PRODUCT_ROUNDING = 1e-14
#: The rounding error of an entry in a computed orthonormal basis: some hundreds of the machine epsilon.
_BASIS_ROUNDING = 1e-13
#: Multipliers are no warm start once lam has grown by more than this: scaled up, they swamp the gradient's digits.
_MAX_WARM_START_GROWTH = 10


@dataclass(frozen=True, eq=False)
class FusedSubspace:
    """The subspace in which the fused rows of D vanish, with a basis N that is orthonormal in the metric.

    Attributes
    ----------
    labels : ndarray of shape (p,)
        The group of each coefficient. Those of one group are equal, and the label `n_groups` means zero.
    group_scales : ndarray of shape (n_groups,)
        The factor that gives each group's indicator vector unit length.
    rotation : ndarray of shape (n_groups, size), optional
        The combinations of these indicators that form N, where rows that are not edges constrain the groups further.
    """

    labels: Array
    group_scales: Array
    rotation: Array | None = None

    @property
    def n_groups(self) -> int:
        return len(self.group_scales)

    @property
    def size(self) -> int:
        """The dimension of the subspace."""
        return self.n_groups if self.rotation is None else self.rotation.shape[1]

    def reduce(self, values: Array) -> Array:
        """Return ``N' values``, of shape (size,)."""
        by_group = np.bincount(self.labels, values, self.n_groups + 1)[:-1] * self.group_scales
        return by_group if self.rotation is None else by_group @ self.rotation

    def expand(self, reduced: Array) -> Array:
        """Return ``N reduced``, of shape (p,)."""
        by_group = reduced if self.rotation is None else self.rotation @ reduced
        levels = np.zeros(self.n_groups + 1)
        levels[:-1] = self.group_scales * by_group
        return levels[self.labels]

    def _indicators(self) -> sparse.csr_array:
        """Return the groups' indicator vectors, of unit length, as rows."""
        groups = Ragged.from_labels(self.labels, self.n_groups + 1)
        # The coefficients held at zero come last, and are left out.
        starts = groups.starts[:-1]
        members = groups.values[: starts[-1]]
        entries = self.group_scales[self.labels[members]]
        return sparse.csr_array((entries, members, starts), shape=(self.n_groups, len(self.labels)))

    def basis(self) -> sparse.csr_array:
        """Return ``N'``, of shape (size, p)."""
        indicators = self._indicators()
        return indicators if self.rotation is None else sparse.csr_array(self.rotation.T @ indicators)

    def gram(self, matrix: Array) -> Array:
        """Return ``N' matrix N``, of shape (size, size)."""
        indicators = self._indicators()
        by_group = indicators @ (indicators @ matrix).T
        return by_group if self.rotation is None else self.rotation.T @ by_group @ self.rotation


class GraphStructure:
    """A D whose rows are multiples of single coefficients or of differences of two.

    Its rows are the edges of a graph on the coefficients and one more node, the *ground*, which is held at zero.

    Attributes
    ----------
    matrix : csr_array of shape (m, p)
        D itself.
    transposed : csc_array of shape (p, m)
    metric : ndarray of shape (p,)
        The weight of each coefficient in the squared length of a direction: about its column's variance.
    """

    def __init__(self, matrix: sparse.csr_array, metric: Array) -> None:
        self.matrix = matrix
        self.transposed = matrix.T
        self.metric = metric
        self._ground = len(metric)
        self._is_edge = _edge_rows(matrix)
        first_entries = matrix.indptr[:-1][self._is_edge]
        last_entries = matrix.indptr[1:][self._is_edge] - 1
        is_difference = last_entries > first_entries
        self._graph = Graph(
            n_nodes=self._ground + 1,
            heads=matrix.indices[first_entries].astype(np.int64),
            tails=np.where(is_difference, matrix.indices[last_entries], self._ground).astype(np.int64),
            strength=np.abs(matrix.data[first_entries]),
        )
        self._orientation = np.sign(matrix.data[first_entries])

    def signs(self, coef: Array) -> Array:
        """Return the signs of ``D coef``, which are zero for the rows that are fused."""
        return self._orientation * np.sign(self._graph.differences(np.append(coef, 0.0)))

    def norm(self, coef: Array) -> float:
        """Return ``norm1(D coef)``, to which fused rows add not even rounding error."""
        return float(self.signs(coef) @ (self.matrix @ coef))

    def fused_subspace(self, fused: Array) -> FusedSubspace:
        """Return the subspace in which the `fused` rows, a mask, vanish."""
        components = self._graph.components(fused[self._is_edge])
        grounded = components[self._ground]
        n_groups = components.max()
        # Renumber, so that the ground's component comes last.
        new_labels = np.arange(n_groups + 1)
        new_labels[grounded:] -= 1
        new_labels[grounded] = n_groups
        labels = new_labels[components[: self._ground]]
        squared_lengths = np.bincount(labels, self.metric, n_groups + 1)[:-1]
        return FusedSubspace(labels, squared_lengths**-0.5)

    def steepest_descent(self, negative_gradient: Array, fused: Array, lam: float) -> tuple[Array, Array]:
        """Minimize ``d' metric d / 2 - negative_gradient' d + lam norm1(D[fused] d)``; return d and its `signs`."""
        graph = self._graph
        to_ground = graph.tails == self._ground
        capacity = np.where(fused, lam * graph.strength, 0.0)
        ground_capacity = np.bincount(graph.heads, np.where(to_ground, capacity, 0.0), graph.n_nodes)
        capacity[to_ground] = 0.0
        weight = np.append(self.metric, 1.0)
        linear = np.append(negative_gradient, 0.0)
        if ground_capacity.any():
            # On either side of zero the edges to the ground are a linear term, so solve for each side in turn.
            above, _ = graph.denoise(weight, linear - ground_capacity, capacity, floor=0.0)
            below, _ = graph.denoise(weight, -linear - ground_capacity, capacity, floor=0.0)
            levels = above - below
        else:
            levels, _ = graph.denoise(weight, linear, capacity)
        direction = levels[: self._ground]
        return direction, self.signs(direction)


class MatrixStructure(GraphStructure):
    """Any sparse D without empty rows. Those of its rows that are edges still fuse coefficients exactly."""

    def __init__(self, matrix: sparse.csr_array, metric: Array) -> None:
        super().__init__(matrix, metric)
        self._column_scales = np.sqrt(metric)
        # D for standardized coefficients, in which the metric is the identity.
        unit_rows, self._row_lengths = _normalize_rows(matrix @ sparse.diags_array(1 / self._column_scales))
        self._unit_rows = UnitRows(unit_rows)
        # The last multipliers, as shares of their limits, start the next search for a direction.
        self._last_dual = np.zeros(matrix.shape[0])
        self._last_lam = 0.0
        # A subspace costs a factorization, and the same one is often asked for twice in a row.
        self._last_subspace: tuple[Array, FusedSubspace] | None = None

    def signs(self, coef: Array) -> Array:
        standardized = coef * self._column_scales
        values = self._unit_rows.matrix @ standardized
        is_knot = np.abs(values) > _FUSED_TOLERANCE * np.abs(standardized).max()
        return np.where(is_knot, np.sign(values), 0.0)

    def fused_subspace(self, fused: Array) -> FusedSubspace:
        if self._last_subspace is not None:
            last_fused, subspace = self._last_subspace
            if np.array_equal(last_fused, fused):
                return subspace
        subspace = self._build_subspace(fused)
        self._last_subspace = (fused.copy(), subspace)
        return subspace

    def _build_subspace(self, fused: Array) -> FusedSubspace:
        """Group the coefficients by the fused edges, then take the null space of the other fused rows."""
        groups = super().fused_subspace(fused)
        other_rows = fused & ~self._is_edge
        if not other_rows.any() or not groups.size:
            return groups

        if groups.size == len(self.metric):
            # Each coefficient is a group of its own, so the rows constrain the groups as they stand.
            rotation = self._unit_rows.null_space(other_rows)
        else:
            rows = self._unit_rows.matrix[np.flatnonzero(other_rows)]
            constraints = rows @ (groups.basis() * self._column_scales).T.tocsr()
            constraints.data[np.abs(constraints.data) < _PRODUCT_ROUNDING] = 0  # those that the groups already satisfy
            constraints.eliminate_zeros()
            if not constraints.nnz:
                return groups
            unit_constraints, lengths = _normalize_rows(constraints)
            rotation = UnitRows(unit_constraints).null_space(lengths > 0)
        # Several rows together can hold a group at zero. Make that zero exact.
        rotation[np.abs(rotation).max(axis=1, initial=0) < _BASIS_ROUNDING] = 0
        return replace(groups, rotation=rotation)

    def steepest_descent(self, negative_gradient: Array, fused: Array, lam: float) -> tuple[Array, Array]:
        # The direction is the part of the gradient that multipliers on the fused rows, each within lam, cannot balance.
        limit = np.where(fused, lam * self._row_lengths, 0.0)
        if lam > _MAX_WARM_START_GROWTH * self._last_lam:
            self._last_dual[:] = 0.0
        target = negative_gradient / self._column_scales
        multipliers, residual = bounded_least_squares(self._unit_rows, target, limit, self._last_dual * limit)
        if lam > 0:
            self._last_dual[fused] = multipliers[fused] / limit[fused]
            self._last_lam = lam

        direction = residual / self._column_scales
        signs = self.signs(direction)
        signs[np.abs(multipliers) < limit] = 0  # only a row whose multiplier is at its limit can be released
        return direction, signs


def structure_of(matrix: sparse.csr_array, metric: Array) -> GraphStructure:
    """Return the fastest structure for the penalty matrix D, less its empty rows."""
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix = matrix[np.flatnonzero(np.diff(matrix.indptr))]
    if _edge_rows(matrix).all():
        return GraphStructure(matrix, metric)
    return MatrixStructure(matrix, metric)


def _edge_rows(matrix: sparse.csr_array) -> Array:
    """Return a mask of the rows that are a multiple of one coefficient, or of the difference of two."""
    n_entries = np.diff(matrix.indptr)
    is_difference = (n_entries == 2) & (matrix.sum(axis=1) == 0)
    return (n_entries == 1) | is_difference


def _normalize_rows(matrix: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
    """Return the matrix with rows of unit length, and the lengths that they had."""
    rows = sparse.csr_array(matrix, copy=True)
    lengths = np.sqrt(rows.power(2).sum(axis=1))
    rows.data /= np.repeat(lengths, np.diff(rows.indptr))
    return rows, lengths
