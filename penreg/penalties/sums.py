"""A different penalty on different terms.

The objective is ``loss + sum_k penalty_k(lam, b[columns_k])``. One lam serves all the parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_number
from penreg.penalties.base import Dependence, Penalty, PenaltyTable, WhitenedPart
from penreg.penalties.columns import Lasso
from penreg.penalties.structure import PenaltyStructure


@dataclass(frozen=True, eq=False)
class PenaltyPart:
    """A penalty on some of a model's terms.

    Attributes
    ----------
    penalty : Penalty
    columns : sequence of int
        All the columns of those terms, by position, the intercept not counted.
    weight : float
        Multiplies the terms' penalty factors, to balance the parts against one another. Zero leaves them unpenalized.
    """

    penalty: Penalty
    columns: Sequence[int] | Array
    weight: float = 1.0

    def __post_init__(self) -> None:
        _check_part(self.penalty)
        _check_positions(self.columns)
        check_number("the weight of a part", self.weight, 0)


@dataclass(frozen=True, eq=False)
class PenaltySum(Penalty):
    """A sum of penalties on different terms.

    Under `StrongHeredity`, a term's latent vector covers its ancestors even if they belong to another part, so an
    interaction still brings them in. `SHIM` needs them in its own part.

    Attributes
    ----------
    parts : sequence of PenaltyPart
        No two may share a column.
    rest : Penalty
        The penalty on all other columns.
    """

    parts: Sequence[PenaltyPart] = ()
    rest: Penalty = field(default_factory=Lasso)

    name = "sum"
    label = "sum"

    def __post_init__(self) -> None:
        # They are read many times, which would exhaust a generator.
        object.__setattr__(self, "parts", tuple(self.parts))
        _check_part(self.rest)

    @property
    def _penalties(self) -> list[Penalty]:
        return [self.rest, *(part.penalty for part in self.parts)]

    @property
    def title(self) -> str:
        titles = [penalty.title for penalty in self._penalties]
        return " + ".join(dict.fromkeys(titles))

    @property
    def hereditary(self) -> bool:
        return all(penalty.hereditary for penalty in self._penalties)

    @property
    def selects_whole_terms(self) -> bool:
        return all(penalty.selects_whole_terms for penalty in self._penalties)

    @property
    def fuses(self) -> bool:
        return any(penalty.fuses for penalty in self._penalties)

    @property
    def merges_levels(self) -> bool:
        return any(penalty.merges_levels for penalty in self._penalties)

    def split(self, structure: PenaltyStructure) -> list[tuple[Penalty, PenaltyStructure]]:
        """Return each penalty that has any columns, with the structure that confines it to them."""
        uncovered = np.ones(len(structure.names), bool)
        pieces = []
        for part in self.parts:
            own = _mask(part.columns, len(uncovered))
            repeated = np.flatnonzero(own & ~uncovered)
            if len(repeated):
                raise ArgumentError(f"The column {structure.names[repeated[0]]!r} is given two penalties.")
            divided = np.flatnonzero(structure.groups_with(own) & structure.groups_with(~own))
            if len(divided):
                raise ArgumentError(f"All columns of {structure.groups.labels[divided[0]]!r} need the same penalty.")
            uncovered &= ~own
            pieces.append((part.penalty, structure.restricted_to(own, part.weight)))
        pieces.append((self.rest, structure.restricted_to(uncovered)))
        return [(penalty, confined) for penalty, confined in pieces if confined.own_columns.any()]

    def dependence(self, structure: PenaltyStructure) -> Dependence:
        on_coefficients = np.zeros(len(structure.names), bool)
        on_values = on_coefficients.copy()
        for penalty, confined in self.split(structure):
            part = penalty.dependence(confined)
            on_values |= part.on_values
            on_coefficients |= part.on_coefficients
        return Dependence(on_values, on_coefficients)

    def whitened_parts(self, structure: PenaltyStructure) -> list[WhitenedPart]:
        return [part for penalty, confined in self.split(structure) for part in penalty.whitened_parts(confined)]

    def _tables(self, structure: PenaltyStructure, slopes: Array) -> list[PenaltyTable]:
        return [table for penalty, confined in self.split(structure) for table in penalty._tables(confined, slopes)]


def _check_part(penalty: object) -> None:
    """Raise unless a penalty can be a part of a sum."""
    if not isinstance(penalty, Penalty):
        raise ArgumentError(f"A part of a sum must be a penalty object, such as Lasso(); got {penalty!r}.")
    if isinstance(penalty, PenaltySum):
        raise ArgumentError("A sum of penalties cannot be a part of another. List its parts with the others.")


def _check_positions(columns: Sequence[int] | Array) -> None:
    """Raise unless columns are given as integers. A mask would otherwise be read as the positions 0 and 1."""
    positions = np.asarray(columns)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise ArgumentError("A penalty's columns must be a list of integer positions, not names or a mask.")


def _mask(columns: Sequence[int] | Array, p: int) -> Array:
    """Return a mask over p columns that is true at some positions."""
    positions = np.asarray(columns, dtype=np.int64)
    if ((positions < 0) | (positions >= p)).any():
        raise ArgumentError(f"A penalty's columns must be positions from 0 to {p - 1}.")
    mask = np.zeros(p, bool)
    mask[positions] = True
    return mask
