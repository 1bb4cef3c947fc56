"""The order of a model's coefficients, and the penalty that its variance components put on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design.components import VarianceComponent
from penreg.errors import SizeError
from penreg.solvers.coefs import Coefs
from penreg.solvers.solver_data import SolverData

#: Stands for the intercept in a list of columns.
ONES = -1
#: The most coefficients that are factored as a dense matrix, which then takes 200 MB and seconds for each step.
MAX_BORDER = 5000
#: The most products of eliminated levels with columns that are no random effects, which then take 800 MB.
MAX_EDGE_CELLS = 100_000_000
#: A random effect with fewer levels is factored as quickly as it is eliminated. This was chosen by timing.
_MIN_ELIMINATED = 64
#: In a Cox model elimination is an approximation, whose error falls as one over the number of levels.
_MIN_ELIMINATED_FRAILTIES = 300


@dataclass(frozen=True, eq=False)
class Variables:
    """A model's coefficients in the order of their elimination: levels, and then the *border* of all others.

    Attributes
    ----------
    stages : tuple of ndarray
        The columns of each random effect that is eliminated. Given the stages before it, its Gram is diagonal.
    crossed : ndarray
        The columns of the other random effects.
    smooth : ndarray
        The other columns that a component penalizes.
    fixed : ndarray
        The columns with no penalty, starting with any intercept as `ONES`. Ordered classes have one for each threshold.
    """

    stages: tuple[Array, ...]
    crossed: Array
    smooth: Array
    fixed: Array

    @cached_property
    def columns(self) -> Array:
        """The column of each variable."""
        return np.concatenate([*self.stages, self.crossed, self.smooth, self.fixed])

    @property
    def size(self) -> int:
        return len(self.columns)

    @cached_property
    def n_levels(self) -> int:
        """How many variables are eliminated."""
        return sum(map(len, self.stages))

    @property
    def n_penalized(self) -> int:
        return self.size - len(self.fixed)

    @property
    def plain(self) -> Array:
        """The columns that are no random effects."""
        return np.concatenate([self.smooth, self.fixed])

    def check_size(self) -> None:
        """Refuse a model that is too large to factor."""
        n_border = self.size - self.n_levels
        if n_border > MAX_BORDER:
            raise SizeError(
                f"Beside the largest random factor and those that it is nested in, this model has {n_border:,} "
                f"coefficients, of which {len(self.crossed):,} are levels of other random factors. The limit is "
                f"{MAX_BORDER:,}. Drop a crossed factor, merge its rare levels, or use fewer columns."
            )
        if self.n_levels * len(self.plain) > MAX_EDGE_CELLS:
            raise SizeError(
                f"This model has {self.n_levels:,} random effects and {len(self.plain):,} other coefficients, and the "
                f"limit for the product of those numbers is {MAX_EDGE_CELLS:,}. Use fewer columns."
            )

    def positions(self, p: int) -> Array:
        """Return the variable of each of p columns, and last that of `ONES`; -1 for a column that has none."""
        positions = np.full(p + 1, -1)
        positions[self.columns] = np.arange(self.size)
        return positions

    def coefs(self, values: Array) -> Coefs:
        """Return a value for each variable as the coefficients of one fit."""
        order = np.argsort(self.columns, kind="stable")
        slopes = order[self.columns[order] != ONES]
        intercept = values[self.columns == ONES].sum()
        return Coefs(self.columns[slopes], values[slopes][None, None], np.array([[intercept]]))

    def values(self, coefs: Coefs, p: int) -> Array:
        """Return the value that the coefficients of one fit give each variable."""
        return np.append(coefs.full(p)[0, 0], coefs.intercepts[0, 0])[self.columns]

    def penalty_weights(self, components: Sequence[VarianceComponent], p: int) -> Array:
        """Return each component's weight on each penalized variable, with shape (components, penalized)."""
        positions = self.positions(p)
        weights = np.zeros((len(components), self.n_penalized))
        for row, component in zip(weights, components, strict=True):
            own = positions[component.columns]
            row[own[own >= 0]] = component.weights[own >= 0]
        return weights


def split_random_effects(
    sample: SolverData, components: Sequence[VarianceComponent]
) -> tuple[tuple[Array, ...], Array]:
    """Return the `Variables.stages` and the `Variables.crossed` of some components.

    The largest random effect is eliminated first. Another follows if that leaves its Gram diagonal, as it does for
    a slope on the same factor, and for a factor that the first is nested in.
    """
    fewest = _MIN_ELIMINATED if sample.family.survival is None else _MIN_ELIMINATED_FRAILTIES
    effects = sorted((component.columns for component in components if component.random), key=len, reverse=True)
    stages: list[Array] = []
    crossed = [np.zeros(0, np.int64)]
    # For each eliminated level, the rows that it or a level within it has.
    reach = sparse.csr_array((0, sample.n))
    for columns in effects:
        if len(columns) < fewest:
            crossed.append(columns)
            continue
        rows_of_levels = abs(sparse.csr_array(sample.in_memory().design.select(columns).explicit().T))
        meetings = sparse.csr_array(reach @ rows_of_levels.T)
        if (np.diff(meetings.indptr) > 1).any():
            crossed.append(columns)
            continue
        stages.append(columns)
        if len(effects) > 1:
            reach = sparse.vstack([reach, rows_of_levels + meetings.T @ reach], format="csr")
    return tuple(stages), np.concatenate(crossed)
