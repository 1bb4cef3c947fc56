"""The sums over rows that a marginal likelihood needs: a loss, and its first three derivatives by coefficient.

In a Cox model the rows share risk sets, so that even the levels of one factor have a full Hessian. Where they are
eliminated, the part that joins them is left out, as in Therneau, Grambsch and Pankratz (2003), "Penalized survival
models and frailty". The gradient stays exact, and so do the coefficients at given strengths.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np
from scipy import sparse

from penreg.arrays import Array, starts_of
from penreg.caching import cached_property
from penreg.design import Dense, Design, Sparse, Stacked
from penreg.design.base import CHUNK_CELLS, row_chunks
from penreg.families.base import Curvature
from penreg.solvers.marginal.factor import Edge, LevelGram, MixedFactor, MixedGram
from penreg.solvers.marginal.variables import ONES, Variables
from penreg.solvers.solver_data import InMemorySolverData

#: Columns with a larger share of nonzero entries are multiplied as dense ones. This affects only the speed.
_DENSE_FILL = 0.2
#: Steps in the linear predictor for central first and second differences, which balance rounding and bias.
_FIRST_DIFFERENCE = 1e-5
_SECOND_DIFFERENCE = 1e-3
#: The levels' share of the leverages is computed once if it has at most this many cells, which are 256 MB.
_MAX_STORED_CELLS = 32 * CHUNK_CELLS


class Rows:
    """A model's columns on rows in memory, which may be one chunk of a sample.

    Attributes
    ----------
    levels : sparse array of shape (n, levels), or None
    plain, border : Design
        The columns that are no random effects, and those after the crossed ones.
    """

    def __init__(self, sample: InMemorySolverData, variables: Variables) -> None:
        self.sample = sample
        self.variables = variables
        self.plain = self.plain_design(sample.design, variables.plain)
        self.border = self.plain
        self._crossed = None
        if len(variables.crossed):
            self._crossed = Sparse(sample.design.select(variables.crossed).explicit())
            self.border = _side_by_side(self._crossed, self.plain)
        self.levels = None
        if variables.stages:
            # All models of a sample have the same levels.
            columns = variables.columns[: variables.n_levels]
            key = (Rows, columns.tobytes())
            if key not in sample.memo:
                by_level = sparse.csr_array(sample.design.select(columns).explicit().T)
                sample.memo[key] = sparse.csr_array(by_level.T), by_level
            self.levels, self._by_level = sample.memo[key]

    @staticmethod
    def plain_design(design: Design, columns: Array) -> Design:
        """Return some columns, of which one may be `ONES`."""
        n = design.shape[0]
        is_ones = columns == ONES
        if is_ones.all():
            return Dense(np.ones((n, len(columns))))
        selected = design.select(columns[~is_ones])
        if selected.filled().mean() > _DENSE_FILL * n:
            return Dense(np.insert(selected.toarray(), np.flatnonzero(is_ones), 1.0, axis=1))
        ones = Dense(np.ones((n, np.count_nonzero(is_ones))))
        return Stacked([ones, selected], [np.flatnonzero(is_ones), np.flatnonzero(~is_ones)])

    def starting_at(self, values: Array) -> Array:
        """Return some values from which to search, with any that follow from the others filled in."""
        return values

    def changes(self, steps: Array) -> Array:
        """Return how each row of `steps` moves the linear predictor, with shape (steps, n)."""
        n_levels = self.variables.n_levels
        changes = self.border.dot(steps[:, n_levels:])
        if self.levels is not None:
            changes += (self.levels @ steps[:, :n_levels].T).T
        return changes

    def predictor(self, values: Array) -> Array:
        """Return the linear predictor, with shape (1, n)."""
        eta = self.changes(values[None])
        offset = self.sample.outcome.offset
        return eta if offset is None else eta + offset

    def tdot(self, by_row: Array) -> Array:
        """Return the product of each variable's column with a vector."""
        on_border = self.border.tdot(by_row[None])[0]
        return on_border if self.levels is None else np.concatenate([self._by_level @ by_row, on_border])

    def loss(self, values: Array) -> tuple[float, Array]:
        """Return half the deviance, and its gradient."""
        with np.errstate(all="ignore"):  # a step too far gives an infinite loss, and is refused
            losses, derivatives = self.sample.family.evaluate(self.sample.outcome, self.predictor(values)[None])
            return float(losses[0]), self.tdot(derivatives[0, 0])

    def gram(self, weights: Array) -> MixedGram:
        """Return the cross products under some weights."""
        corner = self.border.cross(weights)
        if self.levels is None:
            return MixedGram(None, corner)
        by_level = self._by_level
        weighted = sparse.csr_array(
            (by_level.data * weights[by_level.indices], by_level.indices, by_level.indptr), by_level.shape
        )
        starts = starts_of(np.array([len(stage) for stage in self.variables.stages]))
        links = tuple(
            sparse.csr_array(weighted[:start] @ by_level[start:stop].T)
            for start, stop in itertools.pairwise(starts[1:])
        )
        crossed = None if self._crossed is None else sparse.csr_array(weighted @ self._crossed.by_row)
        plain = weighted @ self._plain_matrix
        edge = Edge(crossed, plain.toarray() if sparse.issparse(plain) else plain)
        return MixedGram(LevelGram(self._squared_by_level @ weights, links, edge), corner)

    @cached_property
    def _plain_matrix(self) -> Array | sparse.csr_array:
        matrix = self.plain.explicit()
        return sparse.csr_array(matrix) if sparse.issparse(matrix) else np.ascontiguousarray(matrix)

    @cached_property
    def _squared_by_level(self) -> sparse.csr_array:
        return self._by_level.power(2)

    @np.errstate(all="ignore")
    def curvature(self, eta: Array, expected: bool = False) -> Curvature:
        """Return the loss's Hessian by row or, for a GLM, its `expected` value."""
        family = self.sample.family
        outcome = self.sample.outcome
        # A GLM's Hessian is linear in the response.
        return family.curvature(replace(outcome, y=family.mean(eta)) if expected else outcome, eta)

    def departure_from_expected(self, values: Array) -> float:
        """Return how far a GLM's Hessian by row is from its expected value; zero under a canonical link."""
        eta = self.predictor(values)
        return float(np.abs(self.curvature(eta).diagonal - self.curvature(eta, expected=True).diagonal).sum())

    def hessian(self, values: Array, expected: bool = False) -> MixedGram:
        """Return the Hessian of half the deviance."""
        eta = self.predictor(values)
        curvature = self.curvature(eta, expected)
        gram = self.gram(curvature.diagonal[0])
        width = len(gram.corner)
        if not curvature.joins_rows or not width:
            return gram

        roots = []
        edges = []
        for chunk in column_chunks(self.sample.n, width):
            vectors = np.ascontiguousarray(self.border.select(chunk).toarray().T)
            roots.append(curvature.across_rows(vectors))
            if gram.levels is not None:
                edges.append(self._by_level @ self._hessian_times(eta, vectors).T)
        root = np.vstack(roots)
        levels = None if gram.levels is None else gram.levels._replace(edge=Edge(None, np.hstack(edges)))
        return MixedGram(levels, gram.corner - root @ root.T)

    def determinant_gradient(self, values: Array, factor: MixedFactor, size: int, expected: bool) -> Array:
        """Return the gradient of half the log determinant of the first `size` variables' penalized Hessian."""
        eta = self.predictor(values)
        # Under some links the predictor has the units of the response, and a pole at zero.
        steps = _FIRST_DIFFERENCE * np.abs(eta) + _FIRST_DIFFERENCE**2 * (float(np.abs(eta).mean()) or 1.0)
        above = self.curvature(eta + steps, expected)
        if above.joins_rows:
            with np.errstate(all="ignore"):
                return self.tdot(self._joined_trace_gradient(eta, factor, size)) / 2
        below = self.curvature(eta - steps, expected)
        third_derivatives = ((above.diagonal - below.diagonal) / (2 * steps))[0]
        return self.tdot(third_derivatives * self.leverages(factor, size)) / 2

    def leverages(self, factor: MixedFactor, size: int) -> Array:
        """Return ``x' H^-1 x`` for each row x of the first `size` variables."""
        directions = border_directions(factor, size)
        width = directions.shape[1]
        leverages = self._level_leverages(factor)
        if not width:
            return leverages
        is_stored = self.levels is not None and factor.n_levels * width <= _MAX_STORED_CELLS
        on_levels = factor.regression.dot(directions) if is_stored else None
        for rows in row_chunks(self.sample.n, width):
            whitened = self.border.take(rows).dot(directions.T).T
            if self.levels is not None:
                levels = self.levels[rows]
                whitened -= factor.regression.after(levels).dot(directions) if on_levels is None else levels @ on_levels
            leverages[rows] += np.einsum("ij,ij->i", whitened, whitened)
        return leverages

    def _level_leverages(self, factor: MixedFactor) -> Array:
        """Return the leverages that the eliminated levels would have alone."""
        if self.levels is None:
            return np.zeros(self.sample.n)
        whitened = factor.whitener @ self._by_level
        return np.bincount(whitened.indices, whitened.data**2, self.sample.n)

    def _joined_trace_gradient(self, eta: Array, factor: MixedFactor, size: int) -> Array:
        """Return the derivative by row of ``trace(V H)`` at ``V = H^-1``, for a loss that joins its rows.

        That trace is a sum of second derivatives along whitened directions. The gradient of each is a second
        difference of the loss's gradient.
        """
        directions = border_directions(factor, size)
        total = np.zeros(self.sample.n)
        # These multiply the diagonal of the Hessian by row, which is the loss's gradient plus a constant.
        on_diagonal = self._level_leverages(factor)
        for chunk in column_chunks(self.sample.n, directions.shape[1]):
            vectors = self.border.dot(directions[:, chunk].T)
            if self.levels is not None:
                by_levels = (self.levels @ factor.regression.dot(directions[:, chunk])).T
                vectors -= by_levels
                total -= self._third_derivatives(eta, by_levels)
                on_diagonal += (by_levels**2).sum(axis=0)
            total += self._third_derivatives(eta, vectors)
        return total + self._hessian_times(eta, on_diagonal[None])[0]

    def _gradients(self, etas: Array) -> Array:
        """Return the loss's derivatives by row, for linear predictors of shape (batch, n)."""
        return self.sample.family.evaluate(self.sample.outcome, etas[:, None].copy())[1][:, 0]

    def _hessian_times(self, eta: Array, vectors: Array) -> Array:
        """Return the Hessian by row times each of some vectors."""
        steps = _FIRST_DIFFERENCE / _largest(vectors)
        return (self._gradients(eta + steps * vectors) - self._gradients(eta - steps * vectors)) / (2 * steps)

    def _third_derivatives(self, eta: Array, vectors: Array) -> Array:
        """Return the gradient by row of the sum of the loss's second derivatives along some vectors."""
        steps = _SECOND_DIFFERENCE / _largest(vectors)
        on_both_sides = self._gradients(eta + steps * vectors) + self._gradients(eta - steps * vectors)
        return ((on_both_sides - 2 * self._gradients(eta)) / steps**2).sum(axis=0)

    def noise_sums(self, values: Array) -> Array:
        """Return two sums whose ratio is the dispersion, before any allowance for df.

        For a GLM that is Pearson's. For another loss it is the squared gradients over the curvatures.
        """
        family = self.sample.family
        outcome = self.sample.outcome
        eta = self.predictor(values)
        if family.glm is not None:
            residuals = family.residuals(outcome, eta, "pearson")[0]
            return np.array([residuals**2 @ outcome.repeats, outcome.repeats.sum()])
        squares = (self._gradients(eta)[0] ** 2 / outcome.repeats).sum()
        return np.array([squares, family.true_curvature(outcome, eta).sum()])


def _side_by_side(left: Design, right: Design) -> Design:
    positions = np.arange(left.shape[1] + right.shape[1])
    return Stacked([left, right], np.split(positions, [left.shape[1]]))


def border_directions(factor: MixedFactor, size: int) -> Array:
    """Return columns D on the whole border, such that ``D D'`` is its block in the first `size` variables' inverse."""
    return np.ascontiguousarray(factor.border_whitener[: size - factor.n_levels].T)


def column_chunks(n: int, width: int) -> list[Array]:
    """Split some columns of n rows into runs that are small enough to hold dense."""
    step = max(CHUNK_CELLS // n, 1)
    return [np.arange(start, min(start + step, width)) for start in range(0, width, step)]


def _largest(vectors: Array) -> Array:
    """Return the largest size in each row, as a column; one for a row of zeros."""
    sizes = np.abs(vectors).max(axis=1, keepdims=True)
    return np.where(sizes > 0, sizes, 1.0)
