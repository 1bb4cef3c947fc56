"""A ridge on the model that a fit selects, for relaxed fits.

Problem
    Minimize ``loss(theta) + strength * sum(weight * theta**2) / 2`` over the latents that a fit leaves free.

    The ridge is on the penalty's own latents, so it ignores whatever the penalty ignores, such as a factor's coding.
    It keeps the fit's zeros, merged levels, bounds and unpenalized terms.

Method
    Proximal Newton steps on one working set, with each strength started from the one before.

Source
    Selecting with one penalty and shrinking with a weaker one is the idea of Meinshausen (2007), "Relaxed Lasso",
    Computational Statistics & Data Analysis 52(1), where the second is a lasso too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.kernels.blocks import LOWER, RIDGE, UPPER
from penreg.solvers.blockwise import Blockwise, free_blocks
from penreg.solvers.bounds import Bounded
from penreg.solvers.latent_solutions import LatentSolutions
from penreg.solvers.newton import Iterates, prox_newton
from penreg.solvers.piecewise import PiecewiseSmooth
from penreg.solvers.quadratic import PlusQuadratic
from penreg.solvers.regularizer import Regularizer, SelectedModel
from penreg.solvers.solver import EXACT_TOL, Solver
from penreg.solvers.solver_data import SolverData

#: Up to this many latents, the kernels for any block penalty are about as quick on a ridge as its own.
_FEW_LATENTS = 100
#: `RidgeSearch.approach` cuts a violation to this share, which one Newton step nearly always does.
_APPROACH_SHARE = 0.1


def ridge_on_selected(solver: Solver, fit: LatentSolutions) -> tuple[Solver, LatentSolutions]:
    """Return the solver of a ridge on the model that one fit selects, and that fit as its starting point."""
    selected = solver.regularizer.selected_model(solver.every_latent(fit)[0])
    return ridge_on(selected, solver.sample, solver.regularizer, fit)


def ridge_on(
    selected: SelectedModel, sample: SolverData, selector: Regularizer, fit: LatentSolutions
) -> tuple[Solver, LatentSolutions]:
    """Do as `ridge_on_selected` does, for any model that was derived from a fit of the regularizer `selector`."""
    n_latents = len(selected.theta)

    # Each latent is a block of its own, and the largest weight is one.
    blocks = free_blocks(np.arange(n_latents + 1))
    blocks.table[:, RIDGE] = selected.ridge / (selected.ridge.max(initial=0.0) or 1.0)
    blocks.coordinates[:, LOWER] = selected.lower
    blocks.coordinates[:, UPPER] = selected.upper
    ridge = Blockwise(blocks, selected.basis)
    ridge.needs_matrix = selector.needs_matrix
    if isinstance(selector, Blockwise) and n_latents <= _FEW_LATENTS:
        # The kernels that the fit has used will do, so a first run has no others to compile.
        ridge.elastic_net = selector.elastic_net
    # A fixed quadratic penalty, such as a smooth's roughness, is not relaxed.
    regularizer: PiecewiseSmooth = ridge if selected.quadratic is None else PlusQuadratic(ridge, selected.quadratic)
    theta = selected.theta
    if selected.limits is not None:
        regularizer = Bounded(regularizer, selected.limits, sample.gradient_scale)
        theta = regularizer.extended(theta)
    ridge_solver = Solver(sample, regularizer)

    start = replace(fit, blocks=np.arange(len(regularizer.starts) - 1), thetas=theta[None], separated=False)
    return ridge_solver, ridge_solver.trimmed(start, spare=start.blocks)


class RidgeSearch:
    """Solves one ridge at several strengths, each from the fit before, on one working set and its Hessian.

    Parameters
    ----------
    solver : Solver
    start : LatentSolutions
        As `ridge_on_selected` returns them.

    Attributes
    ----------
    fit : LatentSolutions
        The latest.
    """

    def __init__(self, solver: Solver, start: LatentSolutions) -> None:
        self.solver = solver
        self.fit = start
        self._working = solver.working_set(start)
        self._latest: Iterates | None = None

    @property
    def size(self) -> float:
        """The weighted sum of the fit's squared latents."""
        penalty = self._working.penalty
        at_unit_strength = penalty.values(self.fit.thetas, np.ones(1))
        if not penalty.vanishes_at_zero:
            at_unit_strength -= penalty.values(self.fit.thetas, np.zeros(1))
        return 2 * float(at_unit_strength[0])

    def approach(self, strength: float, tol: float) -> float:
        """Do as `solve` does, for a search that will move on from this strength.

        Where each Newton step costs a pass, one will do. Its error is of second order in the change of strength, as is
        that of the search's own next guess, so both vanish together.
        """
        if not self._working.loss.has_free_hessians:
            return self.solve(strength, tol)
        latest = self._starting_point(strength)
        violation = self._working.penalty.violations(latest.thetas, latest.gradients, np.array([strength])).max()
        return self.solve(strength, max(tol, _APPROACH_SHARE * violation / self.solver.unit))

    def solve(self, strength: float, tol: float) -> float:
        """Move the fit to a strength above zero, and return its df without the intercepts."""
        solver = self.solver
        working = self._working
        start = self._starting_point(strength).warm_starts(np.array([strength]), np.array([tol * solver.unit]))
        point = prox_newton(working, start)
        self._latest = point

        kkt = point.violations / solver.unit
        fit = LatentSolutions(
            lams=point.lams,
            blocks=self.fit.blocks,
            thetas=point.thetas,
            deviances=solver.sample.deviances(point.losses),
            kkt=kkt,
            converged=kkt <= EXACT_TOL,
        )
        out_of_range = not point.converged[0] and solver.ran_out_of_range(fit)
        self.fit = replace(fit, separated=solver.null.fits.separated or out_of_range)
        return working.penalty.df(point.thetas[0], strength, working) - solver.sample.intercept_df

    def _starting_point(self, strength: float) -> Iterates:
        if self._latest is None:
            return Iterates.at(self._working, self.fit.thetas[0], strength)
        return self._latest
