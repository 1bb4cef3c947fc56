"""The sums over rows of ordered classes, for a marginal likelihood.

Elsewhere the thresholds are profiled out of the loss. Here they are fixed effects, as they bear on Laplace's
determinant too. So the variables have an intercept for each, which is minus the threshold.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.design import Dense, Design, Stacked
from penreg.families.thresholds import BoundSquares, JointLoss, RankedOutcome, summed_squares
from penreg.solvers.marginal.factor import MixedFactor, MixedGram
from penreg.solvers.marginal.rows import Rows, border_directions, column_chunks
from penreg.solvers.marginal.variables import ONES, Variables
from penreg.solvers.solver_data import InMemorySolverData


class ThresholdRows(Rows):
    """`Rows` in which an intercept's column is zero, as it moves a threshold and not the linear predictor."""

    def __init__(self, sample: InMemorySolverData, variables: Variables, ranked: RankedOutcome) -> None:
        super().__init__(sample, variables)
        self._ranked = ranked
        self._intercepts = np.flatnonzero(variables.columns == ONES)

    @staticmethod
    def plain_design(design: Design, columns: Array) -> Design:
        is_intercept = columns == ONES
        slopes = Rows.plain_design(design, columns[~is_intercept])
        if isinstance(slopes, Dense):
            values = np.zeros((design.shape[0], len(columns)))
            values[:, ~is_intercept] = slopes.values
            return Dense(values)
        zeros = Dense(np.zeros((design.shape[0], np.count_nonzero(is_intercept))))
        return Stacked([zeros, slopes], [np.flatnonzero(is_intercept), np.flatnonzero(~is_intercept)])

    def _joint(self, values: Array) -> JointLoss:
        return JointLoss(self._ranked, values[self._intercepts], self.predictor(values)[0], self.sample.outcome.weights)

    def _total(self, joint: JointLoss, upper: Array, lower: Array) -> Array:
        """Turn derivatives in each row's two intercepts into those in the variables."""
        gradient = self.tdot(upper + lower)
        gradient[self._intercepts] = joint.intercept_sums(upper, lower)
        return gradient

    def starting_at(self, values: Array) -> Array:
        values = values.copy()
        values[self._intercepts] = -self._ranked.best(self.predictor(values))[0]
        return values

    @np.errstate(all="ignore")  # a step too far gives an infinite loss, and is refused
    def loss(self, values: Array) -> tuple[float, Array]:
        joint = self._joint(values)
        return joint.loss, self._total(joint, joint.upper_gradients, joint.lower_gradients)

    def hessian(self, values: Array, expected: bool = False) -> MixedGram:
        joint = self._joint(values)
        squares = joint.hessian
        gram = self.gram(squares.upper + squares.lower)
        weights = self._ranked.by_threshold(squares.upper, squares.lower)
        places = self._intercepts - self.variables.n_levels
        with_border = weights @ self.border.explicit()
        gram.corner[places] = with_border if isinstance(with_border, np.ndarray) else with_border.toarray()
        gram.corner[:, places] = gram.corner[places].T
        gram.corner[np.ix_(places, places)] = joint.among_intercepts(squares)
        if gram.levels is not None:
            gram.levels.edge.plain[:, places - len(self.variables.crossed)] = (weights @ self.levels).toarray().T
        return gram

    def determinant_gradient(self, values: Array, factor: MixedFactor, size: int, expected: bool) -> Array:
        joint = self._joint(values)
        of_levels = self._level_leverages(factor)
        variances = np.array([of_levels, of_levels, np.zeros(self.sample.n)])
        directions = border_directions(factor, size)
        for chunk in column_chunks(self.sample.n, directions.shape[1]):
            steps = directions[:, chunk]
            if self.levels is not None:
                steps = np.vstack([-factor.regression.dot(steps), steps])
            variances += summed_squares(*joint.bound_changes(self.changes(steps.T), steps[self._intercepts].T))
        return self._total(joint, *joint.trace_gradients(BoundSquares(*variances))) / 2

    def scores(self, values: Array, steps: Array) -> tuple[Array, Array]:
        """Return how some steps move each row against its thresholds, and each row's score along them."""
        joint = self._joint(values)
        upper, lower = joint.bound_changes(self.changes(steps), steps[:, self._intercepts])
        changes = lower + joint.upper_shares * (upper - lower)
        return changes, -upper * joint.upper_gradients - lower * joint.lower_gradients


def rows_of(sample: InMemorySolverData, variables: Variables) -> Rows:
    """Return the kind of `Rows` that a sample's family needs."""
    ordered = sample.family.ordered
    if ordered is None:
        return Rows(sample, variables)
    return ThresholdRows(sample, variables, ordered.ranked(sample.outcome))
