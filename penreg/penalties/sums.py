"""A different penalty on different terms, and fixed quadratic penalties on top.

The objective is ``loss + sum_k penalty_k(lam, b[columns_k]) + sum_q b[columns_q]' S_q b[columns_q] / 2``.
One lam serves all the parts. The quadratic penalties do not scale with it: they stand for a smooth's roughness or a
random effect's precision, whose strengths are estimated apart from the selection, and which remain at ``lam = 0``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_number
from penreg.penalties.base import Dependence, Penalty, PenaltyTable, WhitenedPart, block_columns
from penreg.penalties.columns import Lasso
from penreg.penalties.structure import PenaltyStructure

#: A computed matrix may miss being symmetric or semidefinite by this share of its largest entry, through rounding.
_ROUNDING = 1e-10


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
class QuadraticPenalty:
    """The penalty ``b' S b / 2`` on some coefficients, in the user's own units and for each output.

    It adds to whatever part covers the columns. Like the loss it is per row, so the precision P of a random effect
    is ``S = dispersion * P / n``. A coefficient that its part holds at zero stays there: that of a constant column,
    or of an aliased one under a penalty by term.

    Attributes
    ----------
    columns : sequence of int
        Positions, the intercept not counted.
    matrix : ndarray or sparse array
        S, which must be positive semidefinite, with a row and a column for each of `columns`.
    """

    columns: Sequence[int] | Array
    matrix: Array | sparse.sparray

    def __post_init__(self) -> None:
        _check_positions(self.columns)
        matrix = sparse.csr_array(self.matrix, dtype=float)
        size = len(self.columns)
        if matrix.shape != (size, size) or not np.isfinite(matrix.data).all():
            raise ArgumentError(f"A quadratic penalty on {size:,} columns needs a finite square matrix of that size.")
        asymmetry = np.abs((matrix - matrix.T).data).max(initial=0.0)
        allowance = _ROUNDING * np.abs(matrix.data).max(initial=0.0)
        if asymmetry > allowance:
            raise ArgumentError("The matrix of a quadratic penalty must be symmetric.")
        if allowance > 0 and not _is_positive_definite(matrix + allowance * sparse.eye_array(size)):
            raise ArgumentError("The matrix of a quadratic penalty must be positive semidefinite.")

    def placed(self, p: int) -> sparse.csr_array:
        """Return S on all p columns of a model."""
        entries = sparse.coo_array(self.matrix, dtype=float)
        columns = np.asarray(self.columns)
        return sparse.csr_array((entries.data, (columns[entries.row], columns[entries.col])), shape=(p, p))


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
    quadratics : sequence of QuadraticPenalty
        These may share columns with the parts and with one another.
    """

    parts: Sequence[PenaltyPart] = ()
    rest: Penalty = field(default_factory=Lasso)
    quadratics: Sequence[QuadraticPenalty] = ()

    name = "sum"
    label = "sum"

    def __post_init__(self) -> None:
        # Both are read many times, which would exhaust a generator.
        object.__setattr__(self, "parts", tuple(self.parts))
        object.__setattr__(self, "quadratics", tuple(self.quadratics))
        _check_part(self.rest)

    @property
    def _penalties(self) -> list[Penalty]:
        return [self.rest, *(part.penalty for part in self.parts)]

    @property
    def title(self) -> str:
        titles = [penalty.title for penalty in self._penalties]
        if self.quadratics:
            titles.append("quadratic")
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

    def quadratic_matrix(self, p: int) -> sparse.csr_array:
        """Return the sum of the quadratic penalties' matrices, on all p columns of a model."""
        total = sparse.csr_array((p, p))
        for quadratic in self.quadratics:
            total = total + quadratic.placed(p)
        return total

    def _quadratic_columns(self, p: int) -> Array:
        """Tell whether each column has a quadratic penalty."""
        covered = np.zeros(p, bool)
        for quadratic in self.quadratics:
            covered |= _mask(quadratic.columns, p)
        return covered

    def dependence(self, structure: PenaltyStructure) -> Dependence:
        on_coefficients = self._quadratic_columns(len(structure.names))
        on_values = on_coefficients.copy()
        for penalty, confined in self.split(structure):
            part = penalty.dependence(confined)
            on_values |= part.on_values
            on_coefficients |= part.on_coefficients
        return Dependence(on_values, on_coefficients)

    def whitened_parts(self, structure: PenaltyStructure) -> list[WhitenedPart]:
        # Orthogonalizing a block changes what its coefficients mean, which a quadratic penalty on them would see.
        has_quadratic = self._quadratic_columns(len(structure.names))
        whitened = []
        for penalty, confined in self.split(structure):
            for part in penalty.whitened_parts(confined):
                blocks = block_columns(part.structure, part.block_spec.unit)
                touched = np.isin(structure.groups.of_column, blocks.owners[has_quadratic[blocks.values]])
                untouched = part.structure.restricted_to(part.structure.own_columns & ~touched)
                whitened.append(WhitenedPart(untouched, part.block_spec))
        return whitened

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


def _is_positive_definite(matrix: sparse.csr_array) -> bool:
    """Tell whether a symmetric matrix has only positive pivots. A random effect's is too large to make dense."""
    from scipy.sparse.linalg import splu

    try:
        factors = splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # exactly singular
        return False
    return bool((factors.U.diagonal() > 0).all())


def _mask(columns: Sequence[int] | Array, p: int) -> Array:
    """Return a mask over p columns that is true at some positions."""
    positions = np.asarray(columns, dtype=np.int64)
    if ((positions < 0) | (positions >= p)).any():
        raise ArgumentError(f"A penalty's columns must be positions from 0 to {p - 1}.")
    mask = np.zeros(p, bool)
    mask[positions] = True
    return mask
