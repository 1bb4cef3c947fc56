"""A penalty on a sample: prepares the columns for it, and solves it along a path or at one lam."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design import Terms
from penreg.errors import ArgumentError
from penreg.penalties import Penalty
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.binding import well_conditioned
from penreg.solvers.collinear import orthogonalized
from penreg.solvers.dispatch import bounds_mix_latents, make_regularizer
from penreg.solvers.mixed import MixedSolver, leaving_out
from penreg.solvers.mixed_model import MixedModel
from penreg.solvers.rotation import rotated_solver, rotation_pays
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver import PATH_TOL, Solver
from penreg.solvers.solver_data import SolverData
from penreg.solvers.whitening import ILL_CONDITIONED


class Problem:
    """The problem of minimizing a sample's loss plus a penalty, for any lam.

    Making one costs nothing. Whatever is learned from the rows, such as scales and adaptive weights, is learned in
    `solver`, so the problem on a training fold knows nothing of the rows that were held out.
    """

    def __init__(self, sample: SolverData, structure: PenaltyStructure, penalty: Penalty) -> None:
        self.sample = sample
        self.structure = structure
        self.penalty = penalty

    @property
    def whole_terms(self) -> Terms | None:
        """The groups of columns, if the penalty selects each as a whole."""
        return self.structure.groups if self.penalty.selects_whole_terms else None

    def without(self, rows: Array) -> Problem:
        """Return the same problem on all other rows."""
        return Problem(self.sample.in_memory().without(rows), self.structure, self.penalty)

    @cached_property
    def solver(self) -> Solver:
        """The solver, on whichever columns give this problem's fits fastest and most accurately."""
        if self.structure.components:
            return self._mixed_solver()
        sample = self._orthogonalize_unpenalized()
        ridge = self.penalty.ridge_spec()
        if ridge is not None and rotation_pays(sample, self.structure):
            return rotated_solver(sample, self.structure, ridge)
        sample = self._conditioned(sample, self.structure)
        return Solver(sample, make_regularizer(self.penalty, self.structure, sample))

    def _conditioned(self, sample: SolverData, structure: PenaltyStructure) -> SolverData:
        """Return the sample, with nearly collinear columns orthogonalized within the blocks that ignore coding."""
        if bounds_mix_latents(self.penalty, self.structure):
            return sample  # a bound is on a column's own coefficient, which that would change
        for part in self.penalty.whitened_parts(structure):
            sample = well_conditioned(sample, part.structure, part.block_spec)
        return sample

    def _mixed_solver(self) -> MixedSolver:
        """Return the solver of a model with variance components, whose columns must stay as they are."""
        quantile = self.sample.family.quantile
        if quantile is not None and quantile.is_exact:
            raise ArgumentError(
                "Smooths and random effects are tuned by the loss's curvature, and at bandwidth=0 it has none. "
                "Leave out the bandwidth, or write a curve as ns(x, df=5) and the groups as a factor."
            )
        structure = self.structure
        has_component = np.zeros(self.sample.p, bool)
        for component in structure.components:
            has_component[component.columns] = True
        inherits = structure.groups_with(has_component)
        ancestors = structure.groups.ancestors
        inherits[ancestors.owners[inherits[ancestors.values]]] = True
        sample = self._conditioned(self.sample, leaving_out(structure, inherits[structure.groups.of_column]))
        return MixedSolver(MixedModel(sample, structure), self.penalty)

    @property
    def n_candidates(self) -> int:
        """How many of the user's columns there are to select from, which those of random effects are not."""
        if not self.structure.components:
            return self.sample.p
        return self.sample.p - int(np.count_nonzero(self.structure.random_columns))

    def _orthogonalize_unpenalized(self) -> SolverData:
        """Return the sample, with unpenalized columns orthogonalized if they nearly repeat one another."""
        structure = self.structure
        free = structure.column_factors == 0
        if np.count_nonzero(free) < 2:
            return self.sample
        if structure.bounds is not None:
            free &= np.isinf(structure.bounds).all(axis=0)

        dependence = self.penalty.dependence(structure)
        free &= ~dependence.on_coefficients
        replaceable = np.flatnonzero(free & ~dependence.on_values)
        anchors = np.flatnonzero(free & dependence.on_values)
        return orthogonalized(self.sample, replaceable, anchors, ILL_CONDITIONED)

    def path(
        self, lams: Array | None = None, count: int = 100, ratio: float | None = None, tol: float = PATH_TOL
    ) -> SolutionPath:
        """Solve at the given decreasing lams, or on a grid of `count` from lam_max down to `ratio` times it.

        Such a grid ends early if the model saturates. Unless its `ratio` is given, it can be extended later.
        """
        solver = self.solver
        if lams is not None:
            return SolutionPath(solver, solver.path(lams, tol), self.n_candidates)
        fits = solver.path(solver.grid(count, ratio), tol, solver.saturation)
        return SolutionPath(solver, fits, self.n_candidates, open_tol=tol if ratio is None else None)

    def exact(self, lam: float) -> SolutionPath:
        """Return the one fit at a lam, polished to full accuracy."""
        return SolutionPath(self.solver, self.solver.exact(lam), self.n_candidates)
