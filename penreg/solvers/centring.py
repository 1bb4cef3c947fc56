"""Takes large means out of the columns and the response before a fit, and puts them back into the intercepts after.

Cross products of values far from zero lose the digits in which the values differ. A *shift* is what is taken from a
column for that reason, and a *level* what is taken from a response.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from penreg.arrays import Array
from penreg.families import Family, Outcome
from penreg.solvers.coefs import Coefs


def is_centred(family: Family, intercept: bool) -> bool:
    """Tell whether a constant may be taken from each column: an intercept absorbs it, or the loss ignores it."""
    return intercept or not family.has_intercept


def mean_response(y: Array, weights: Array) -> Array:
    """Return the weighted mean of each row of `y`, which has the shape (outputs, n)."""
    # Measured from the first value, the mean of a constant is exact.
    first = y[:, 0]
    return first + (y - first[:, None]) @ weights / weights.sum()


def net_response(outcome: Outcome) -> Array:
    """Return the response less any offset, which is all that a loss of residuals needs of the two."""
    return outcome.y if outcome.offset is None else outcome.y - outcome.offset


def without_level(outcome: Outcome, level: Array) -> Outcome:
    """Return an outcome with its offset, and a level for each output, taken from the response."""
    return dataclasses.replace(outcome, y=net_response(outcome) - level[:, None], offset=None)


def levelled(outcome: Outcome, family: Family, intercept: bool) -> tuple[Outcome, Array]:
    """Return the outcome, without its offset and its level if only residuals matter, and the level taken."""
    level = np.zeros(len(outcome.y))
    if not family.of_residuals:
        return outcome, level
    if intercept:
        level = mean_response(net_response(outcome), outcome.weights) if family.quadratic else family.start(outcome)
    return without_level(outcome, level), level


@dataclass(frozen=True, eq=False)
class Unshift:
    """Maps the coefficients of ``y - level`` on ``X - shift`` to those of y on X."""

    shift: Array
    level: Array

    def __call__(self, coefs: Coefs) -> Coefs:
        intercepts = coefs.intercepts + self.level - coefs.slopes @ self.shift[coefs.columns]
        return coefs._replace(intercepts=intercepts)
