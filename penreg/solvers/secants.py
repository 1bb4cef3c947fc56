"""Corrects a factored Hessian by the steps taken since, so that one factorization serves many of them."""

from __future__ import annotations

from collections.abc import Callable

from penreg.arrays import Array

#: A move, and the change in the gradient over it.
Secant = tuple[Array, Array]


def bfgs_solve(solve: Callable[[Array], Array], secants: list[Secant], gradient: Array) -> Array:
    """Apply the inverse Hessian of `solve`, as updated by BFGS with some secants (Nocedal, 1980)."""
    weights = []
    for move, change in reversed(secants):
        weights.append(move @ gradient / (move @ change))
        gradient = gradient - weights[-1] * change
    solution = solve(gradient)
    for (move, change), weight in zip(secants, reversed(weights), strict=True):
        solution = solution + (weight - change @ solution / (move @ change)) * move
    return solution
