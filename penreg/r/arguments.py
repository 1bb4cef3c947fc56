"""Checks of the arguments that R's packages share: vectors, grids of lambda, positions and tolerances."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_choice, check_number, suggest
from penreg.solvers.solver import PATH_TOL

#: The longest grid. A path stores every fit, so a mistyped length must not exhaust the memory.
MAX_LAMBDAS = 10_000
#: The largest lambda or multiplier. The product of a few such numbers still does not overflow.
MAX_STRENGTH = 1e90

#: Up to this many cells in x, more digits cost next to nothing, and they decide where R's rule ends a path.
_SMALL_PROBLEM_CELLS = 20_000
_SMALL_PROBLEM_TOL = 1e-6
#: R's thresholds can imply any accuracy, but rounding keeps the solver from going far below this.
_MIN_IMPLIED_TOL = 1e-11


def match_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return the choice that `value` is, or the only one that it begins, as R's ``match.arg`` does."""
    choices = list(choices)
    if isinstance(value, str) and value and value not in choices:
        begun = [choice for choice in choices if choice.startswith(value)]
        if len(begun) == 1:
            return begun[0]
        if begun:
            raise ArgumentError(f"{name}={value!r} could be {' or '.join(map(repr, begun))}. Write more of it.")
    return check_choice(name, value, choices)


def check_vector(name: str, values: object, low: float = -np.inf, high: float = np.inf) -> Array:
    """Return one or more numbers from `low` to `high`, as a new vector."""
    try:
        vector = np.array(values, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        vector = np.array([np.nan])  # fails the test below
    if vector.ndim != 1 or not len(vector) or not ((vector >= low) & (vector <= high)).all():
        raise ArgumentError(f"{name} must be one or more numbers from {low:g} to {high:g}; got {values!r:.80}.")
    return vector


def one_each(name: str, values: object, count: int, what: str, *, low: float = 0, high: float = np.inf) -> Array:
    """Return a number for each of `count` things, which an error calls `what`. A single number serves all."""
    vector = check_vector(name, values, low, high)
    if len(vector) == count:
        return vector
    if len(vector) == 1:
        return np.full(count, vector[0])
    raise ArgumentError(f"{name} has {len(vector):,} values, but there are {count:,} {what}.")


def check_lambdas(name: str, values: ArrayLike) -> Array:
    """Return finite, nonnegative values of lambda, in the order given."""
    lams = check_vector(name, values, 0, MAX_STRENGTH)
    if len(lams) > MAX_LAMBDAS:
        raise ArgumentError(f"{name} has {len(lams):,} values, and the limit is {MAX_LAMBDAS:,}.")
    return lams


def user_grid(lambda_: ArrayLike | None) -> Array | None:
    """Return the user's lambdas in decreasing order, or None if the grid is left to the package."""
    if lambda_ is None:
        return None
    return -np.sort(-check_lambdas("lambda_", lambda_))


def check_positions(name: str, values: ArrayLike, count: int, labels: Callable[[], Sequence[Hashable]] = list) -> Array:
    """Return positions among `count` things, given as a mask, as labels or as positions from zero.

    `labels` is called only if it is needed, as a wide matrix has very many.
    """
    try:
        given = np.atleast_1d(np.asarray(values))
    except ValueError:  # a ragged list, which is refused below
        given = np.empty((0, 0))
    if given.dtype.kind == "b" and given.shape == (count,):
        return np.flatnonzero(given)
    if given.dtype.kind in "OU":
        return _positions_of_labels(name, given.tolist(), labels())
    if given.dtype.kind not in "iuf" or given.ndim != 1 or not np.isin(given, np.arange(count)).all():
        raise ArgumentError(f"{name} must hold positions from 0 to {count - 1:,} (R's, less one); got {values!r:.80}.")
    return given.astype(np.int64)


def _positions_of_labels(name: str, wanted: Sequence[Hashable], labels: Sequence[Hashable]) -> Array:
    position_of = {label: position for position, label in enumerate(labels)}
    for label in wanted:
        if not isinstance(label, Hashable) or label not in position_of:
            raise ArgumentError(f"{name} names {label!r}, which is not known.{suggest(label, position_of)}")
    return np.array([position_of[label] for label in wanted], np.int64)


def solver_tolerance(tol: float | None, *, implied: float | None, cells: int) -> float:
    """Return `tol` if it is given. Otherwise return the default for an x of this size, or a tighter `implied` one.

    `implied` is the tolerance that matches R's own threshold, if the user passed one.
    """
    if tol is not None:
        return check_number("tol", tol, 0, 1, ends="()")
    default = _SMALL_PROBLEM_TOL if cells <= _SMALL_PROBLEM_CELLS else PATH_TOL
    if implied is None:
        return default
    return min(max(implied, _MIN_IMPLIED_TOL), default)
