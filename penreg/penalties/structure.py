"""What a penalty may know of a model: its columns, their terms, and the user's options for each.

A penalty never sees the family or the rows.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from penreg.arrays import Array
from penreg.design import Terms, VarianceComponent


class ColumnSpec(Protocol):
    """What every record of a design tells: the names of its columns, without the intercept, and their terms."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def terms(self) -> Terms: ...

    @property
    def components(self) -> tuple[VarianceComponent, ...]: ...


class VariableCoding(Protocol):
    """How one variable of a formula becomes columns."""

    @property
    def levels(self) -> Sequence[Hashable] | None:
        """The levels of a factor; None for any other variable."""

    @property
    def ordered(self) -> bool:
        """Whether the levels have an order."""

    @property
    def marks_missing(self) -> bool:
        """Whether a factor's last level stands for its gaps."""

    @property
    def matrix(self) -> Array | None:
        """The contrasts, a row for each level; None for indicators of all levels but the reference."""

    @property
    def reference(self) -> int:
        """The position of the reference level."""

    @property
    def shares(self) -> Sequence[float] | None:
        """Each level's share of the training weight, if it is known."""


class ColumnProducts(Protocol):
    """The columns of a design as products of the columns of its variables."""

    def piece_columns(self, columns: Array) -> Array:
        """Return a row for each column, with a number for each variable's column that it is a product of."""


@runtime_checkable
class CodedSpec(Protocol):
    """What the record of a design also tells if penreg coded its variables, and was not given a matrix."""

    @property
    def members(self) -> Array:
        """A row for each term: the positions of its variables, padded with -1."""

    @property
    def codings(self) -> Sequence[VariableCoding]:
        """The coding of each variable."""

    @property
    def column_map(self) -> ColumnProducts: ...

    @property
    def terms(self) -> Terms: ...

    @property
    def intercept(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class PenaltyStructure:
    """The columns of a model, and what the user asked of each.

    Attributes
    ----------
    names : sequence of str
        The names of the p columns, without the intercept.
    terms : Terms
    groups : Terms
        The terms, with those that the user joined made one.
    factors : ndarray of shape (n_groups,)
        The penalty factors. Zero leaves a group unpenalized, and infinity leaves it out.
    bounds : ndarray of shape (2, p), optional
        The lower and upper bound of each coefficient.
    standardize : bool
    spec : ColumnSpec, optional
        The record of how the columns were made, for penalties that need levels or parents.
    whole : PenaltyStructure, optional
        For one part of a sum of penalties, the structure of the whole model.
    foreign : ndarray of shape (p,), optional
        For such a part, whether each column belongs to another part. Those have infinite factors here, so a penalty
        needs to tell them from excluded columns only if it links columns to one another.
    components : tuple of VarianceComponent
        The columns of smooths and random effects, which are also penalized by estimated strengths.
    """

    names: Sequence[str]
    terms: Terms
    groups: Terms
    factors: Array
    bounds: Array | None = None
    standardize: bool = True
    spec: ColumnSpec | None = None
    whole: PenaltyStructure | None = None
    foreign: Array | None = None
    components: tuple[VarianceComponent, ...] = ()

    @classmethod
    def of_spec(cls, spec: ColumnSpec) -> PenaltyStructure:
        """Return the structure of a design with every option at its default."""
        return cls(spec.names, spec.terms, spec.terms, np.ones(len(spec.terms)), spec=spec, components=spec.components)

    @property
    def column_factors(self) -> Array:
        """The penalty factor of each column."""
        return self.factors[self.groups.of_column]

    @property
    def own_columns(self) -> Array:
        """Whether each column is this penalty's, and not another part's."""
        return np.ones(len(self.names), bool) if self.foreign is None else ~self.foreign

    @property
    def excluded_columns(self) -> Array:
        """Whether the user left each column out of the model."""
        return np.isinf((self.whole or self).column_factors)

    @property
    def random_columns(self) -> Array:
        """Whether each column is that of a random effect."""
        is_random = np.zeros(len(self.names), bool)
        for component in self.components:
            is_random[component.columns] = component.random
        return is_random

    @property
    def component_columns(self) -> Array:
        """Whether each column is in the curved part of a smooth, or in a random effect."""
        covered = np.zeros(len(self.names), bool)
        for component in self.components:
            covered[component.columns] = True
        return covered

    @property
    def fixed(self) -> PenaltyStructure:
        """The structure without the random effects, whose columns, terms and groups come last."""
        n_random = sum(component.random for component in self.components)
        if not n_random:
            return self
        p = len(self.names) - int(self.random_columns.sum())
        terms = self.terms.first(len(self.terms) - n_random)
        groups = terms if self.groups is self.terms else self.groups.first(len(self.groups) - n_random)
        return replace(
            self,
            names=self.names[:p],
            terms=terms,
            groups=groups,
            factors=self.factors[: len(groups)],
            bounds=None if self.bounds is None else self.bounds[:, :p],
            spec=getattr(self.spec, "fixed", None),
            components=self.components[:-n_random],
        )

    def groups_with(self, columns: Array) -> Array:
        """Tell whether each group has any of the columns in a mask."""
        return np.bincount(self.groups.of_column, columns, len(self.groups)) > 0

    def ancestor_columns(self, groups: Array) -> Array:
        """Tell whether each column belongs to an ancestor of one of the groups in a mask."""
        ancestors = self.groups.ancestors
        return np.isin(self.groups.of_column, ancestors.values[groups[ancestors.owners]])

    def restricted_to(self, columns: Array, weight: Array | float = 1.0) -> PenaltyStructure:
        """Return the structure for a penalty on the whole groups in a mask of columns, with factors times `weight`."""
        columns = columns & self.own_columns
        own_groups = self.groups_with(columns)
        included = own_groups & np.isfinite(self.factors)
        factors = np.full(len(self.factors), np.inf)
        factors[included] = np.broadcast_to(weight, len(factors))[included] * self.factors[included]

        bounds = None
        if self.bounds is not None:
            # Under heredity a term also moves its ancestors' coefficients, so their bounds concern it.
            concerned = columns | self.ancestor_columns(own_groups)
            if np.isfinite(self.bounds[:, concerned]).any():
                bounds = np.where(concerned, self.bounds, [[-np.inf], [np.inf]])
        return replace(self, factors=factors, bounds=bounds, whole=self.whole or self, foreign=~columns)
