"""The problem of grpreg's ``gBridge``. For least squares, and each lambda of an increasing grid, minimize::

    RSS / (2 n) + lambda sum_g m_g (alpha (sum_j abs(t_gj))^gamma + (1 - alpha) sum_j t_gj^2 / 2)

where t_gj are the standardized coefficients of group g (Huang, Ma, Xie and Zhang, 2009). Other families rescale the
penalty by a bound on the curvature, as `grpreg_problem` describes. The bridge's slope is infinite at zero, so a group
that reaches zero never comes back. That is why a path is followed upwards from its smallest lambda.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.kernels.local_descent import descend
from penreg.kernels.reweighting import Reweighting
from penreg.kernels.small_loss import Loss, Point
from penreg.r.grpreg_problem import GrpregProblem
from penreg.solvers.coefs import Coefs
from penreg.solvers.latent_solutions import LatentSolutions

#: No lambda is known to be the least that empties the model. R guesses it to be that at which the bridge's slope
#: equals the largest gradient, in a group whose coefficients sum to this: for least squares, and otherwise.
_GUESSED_SIZE = 0.35
_GUESSED_GLM_SIZE = 0.2
#: A fit that needs more sweeps than this is reported as not converged.
_MAX_SWEEPS = 10_000
#: The first fit starts far away, so it takes this many of R's short steps, to head for the same local solution.
_FIRST_SHORT_SWEEPS = 200
#: Outside least squares, R starts each slope at this share of its column's covariance with the response.
_GLM_START_SHARE = 0.25


class BridgeProblem(GrpregProblem):
    """The group bridge on one sample. Its grids and fits go from the smallest lambda to the largest."""

    def path(self) -> LatentSolutions:
        """Return the fits on the user's grid, or on the package's own."""
        grid = self._default_grid() if self.settings.grid is None else self.settings.grid
        return self._climb(np.sort(grid))

    def exact(self, lams: Array, grid: Array) -> Coefs:
        """Return the fits at any lambdas, which are reached along `grid`."""
        route = np.union1d(lams, grid[grid < lams.max()])
        return self.coefs(self._climb(route)).take(np.searchsorted(route, lams))

    def _default_grid(self) -> Array:
        return self._grid_below(self.settings.lambda_max or self._guessed_lam_max())

    def _guessed_lam_max(self) -> float:
        penalty = self._compiled.penalty_on(np.arange(len(self.blocks.table)))
        penalized = penalty.levels > 0
        if not penalized.any():
            raise DataError("No penalized column varies, so there is no path.")
        largest_gradient = np.abs(self.solver.null.gradient[penalized] / penalty.levels[penalized]).max()
        size = _GUESSED_SIZE if self.least_squares else _GUESSED_GLM_SIZE
        gamma = penalty.parameter
        return float(largest_gradient / (gamma * size ** (gamma - 1)))

    def _start(self, loss: Loss, penalty: Reweighting) -> Point:
        """Return the point from which R starts. It has every group, and decides which local solutions are found."""
        size, n = loss.columns.shape
        point = Point.allocate(np.zeros(size), n)
        if self.least_squares:
            # Each column in turn is fitted to what those before it have left.
            descend(loss, None, penalty, point, 0.0, 0.0, 1, 0)
        else:
            point.theta[:] = _GLM_START_SHARE * loss.columns @ (loss.y - loss.y.mean()) / n
            point.theta[0] = self.sample.start[0]
        return point

    def _climb(self, lams: Array) -> LatentSolutions:
        """Solve at increasing lambdas, each from the fit before it."""
        solver = self._compiled
        all_blocks = np.arange(len(self.blocks.table))
        gradient_scale = np.abs(solver.null.gradient).max() or 1.0
        tolerance = self.settings.tol * gradient_scale

        loss = solver.loss_on(all_blocks).rows
        penalty = solver.penalty_on(all_blocks)
        point = self._start(loss, penalty)
        thetas = np.zeros((len(lams), len(point.theta)))
        violations = np.empty(len(lams))
        for index, lam in enumerate(lams):
            short_sweeps = 0 if index else _FIRST_SHORT_SWEEPS
            violations[index] = descend(loss, None, penalty, point, lam, tolerance, _MAX_SWEEPS, short_sweeps)
            thetas[index] = point.theta
        fits = LatentSolutions(
            lams=lams,
            blocks=all_blocks,
            thetas=thetas,
            deviances=np.zeros(len(lams)),
            kkt=violations / gradient_scale,
            converged=violations <= tolerance,
        )
        rows = self.sample.in_memory()
        losses, _ = rows.family.evaluate(rows.outcome, rows.linear(solver.coefs(fits)))
        return replace(fits, deviances=2 * np.maximum(losses, 0.0))
