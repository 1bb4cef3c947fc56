"""A penalty on a sample."""

from __future__ import annotations

import importlib

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design import Terms
from penreg.penalties import SHIM, Adaptive, Penalty
from penreg.penalties.base import BlockPenalty, Layout
from penreg.problem.course import Course
from penreg.solvers.binding import well_conditioned
from penreg.solvers.collinear import orthogonalized
from penreg.solvers.path import PATH_TOL, Solver
from penreg.solvers.regularizer import bind
from penreg.solvers.rotation import rotated_solver, rotation_pays
from penreg.solvers.sample import Sample
from penreg.solvers.whitening import ILL_CONDITIONED

# Each of these registers how to bind its penalties.
for _module in ("problem.adaptive", "solvers.shim", "solvers.structured.binding"):
    importlib.import_module(f"penreg.{_module}")


class Problem:
    """Everything that is learned from the rows, such as scales and adaptive weights, is learned in `solver`."""

    def __init__(self, sample: Sample, layout: Layout, penalty: Penalty) -> None:
        self.sample, self.layout, self.penalty = sample, layout, penalty

    @property
    def whole_terms(self) -> Terms | None:
        """The groups of columns, if the penalty selects each as a whole."""
        whole = isinstance(self.penalty, BlockPenalty) and self.penalty.form().extent == "spread"
        return self.layout.groups if whole else None

    def without(self, rows: Array) -> Problem:
        """Return the same problem on all other rows."""
        return Problem(self.sample.without(rows), self.layout, self.penalty)

    @cached_property
    def solver(self) -> Solver:
        sample = self._with_free_columns_apart()
        if isinstance(self.penalty, BlockPenalty):
            if rotation_pays(sample, self.layout, self.penalty.form()) and not isinstance(self.penalty, Adaptive):
                return rotated_solver(sample, self.layout, self.penalty.form())
            sample = well_conditioned(sample, self.layout, self.penalty.form())
        return Solver(sample, bind(self.penalty, self.layout, sample))

    def _with_free_columns_apart(self) -> Sample:
        """Return the sample, with unpenalized columns orthogonalized if they nearly repeat one another."""
        layout = self.layout
        free = layout.column_factors == 0
        if np.count_nonzero(free) < 2:
            return self.sample
        if layout.bounds is not None:
            free &= np.isinf(layout.bounds).all(axis=0)
        # Under heredity, what a term costs depends on its ancestors' columns.
        inherited = np.zeros(len(free), bool)
        if self.penalty.hereditary or isinstance(self.penalty, SHIM):
            ancestors = layout.groups.ancestors
            inherited = np.isin(layout.groups.of_column, ancestors.values[layout.factors[ancestors.owners] > 0])
        # SHIM's depends on their coefficients too, so they cannot even take up the part of another column.
        anchors = free & inherited & (not isinstance(self.penalty, SHIM))
        return orthogonalized(self.sample, np.flatnonzero(free & ~inherited), np.flatnonzero(anchors), ILL_CONDITIONED)

    def path(
        self, lams: Array | None = None, count: int = 100, ratio: float | None = None, tol: float = PATH_TOL
    ) -> Course:
        """Solve at the given lams, or on a grid from lam_max that ends at saturation.

        Unless its `ratio` is given, such a grid can be extended.
        """
        solver = self.solver
        if lams is None:
            fits = solver.path(solver.grid(count, ratio), tol, solver.saturation)
            return Course(solver, fits, self.sample.p, open_tol=tol if ratio is None else None)
        return Course(solver, solver.path(lams, tol), self.sample.p)

    def exact(self, lam: float) -> Course:
        return Course(self.solver, self.solver.exact(lam), self.sample.p)
