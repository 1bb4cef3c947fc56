"""How a penalty describes itself to the solvers and to summaries."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from penreg.arrays import Array, Ragged, starts_of
from penreg.errors import ArgumentError, suggest
from penreg.kernels.blocks import LINEAR
from penreg.penalties.structure import ColumnSpec, PenaltyStructure

BlockUnit = Literal["column", "group", "overlapping_group"]


class Shape(NamedTuple):
    """A concave function of a size, by its code in the descent kernel and its one parameter, such as MCP's gamma."""

    code: int = LINEAR
    parameter: float = 0.0


#: The shape of the lasso.
IDENTITY = Shape()


@dataclass(frozen=True)
class BlockPenaltySpec:
    """A penalty that is a sum over blocks of standardized coefficients t.

    With ``m = factor * size^size_power`` and ``level = lam * strength * m``, a block costs
    ``level * outer(extent) + lam * l1 * factor * sum(abs(t)) + lam * ridge * m * norm(t)^2 / 2``.

    Attributes
    ----------
    unit : {"column", "group", "overlapping_group"}
        What a block holds: one coefficient, a group's, or a copy of a group's and its ancestors'.
    extent : {"sum", "norm", "predictor_sd"}
        How large a block is: ``sum(inner(abs(t)))``, the Euclidean norm, or the SD of the block's part of the linear
        predictor. For the last, the size is the block's rank.
    outer, inner : Shape
    strength, l1, ridge : float
        The shares of lam that go to the three parts of the cost.
    size_power : float
    """

    unit: BlockUnit = "column"
    extent: Literal["sum", "norm", "predictor_sd"] = "sum"
    outer: Shape = IDENTITY
    inner: Shape = IDENTITY
    strength: float = 1.0
    l1: float = 0.0
    ridge: float = 0.0
    size_power: float = 0.0

    @property
    def convex(self) -> bool:
        """Whether neither shape is concave."""
        return self.outer.code == LINEAR and self.inner.code == LINEAR

    @property
    def by_column(self) -> bool:
        """Whether each coefficient is a block of its own."""
        return self.unit == "column"

    @property
    def includes_ancestors(self) -> bool:
        """Whether a group's block also covers its ancestors' columns, so that blocks may overlap."""
        return _includes_ancestors(self.unit)

    @property
    def by_norm(self) -> bool:
        """Whether a block's extent is a Euclidean norm, of its coefficients as they are or whitened."""
        return self.extent != "sum"

    @property
    def whitened(self) -> bool:
        """Whether a block's extent is the SD of its part of the linear predictor, which no recoding changes."""
        return self.extent == "predictor_sd"

    @property
    def bilevel(self) -> bool:
        """Whether a group's extent is a sum over its coefficients, which selects within the groups too."""
        return not self.by_column and not self.by_norm


def _includes_ancestors(unit: BlockUnit) -> bool:
    return unit == "overlapping_group"


def block_columns(structure: PenaltyStructure, unit: BlockUnit) -> Ragged:
    """Return the columns of each group's block: those of any ancestors, lowest order first, and then its own.

    A group that belongs to another part of a sum has an empty block.
    """
    groups = structure.groups
    blocks = groups.columns
    if _includes_ancestors(unit):
        members = groups.overlapping_groups
        columns = blocks.take(members.values)
        blocks = Ragged(columns.starts[members.starts], columns.values)
    if structure.foreign is None:
        return blocks
    own = structure.groups_with(structure.own_columns)
    return Ragged(starts_of(np.where(own, blocks.sizes, 0)), blocks.values[own[blocks.owners]])


class Dependence(NamedTuple):
    """How a penalty depends on columns even where their own penalty factor is zero, as two masks over the columns.

    The solver may recombine nearly collinear unpenalized columns, but only in ways that the penalty cannot see.

    Attributes
    ----------
    on_values : ndarray
        These columns must stay as they are.
    on_coefficients : ndarray
        So must these columns' coefficients, so they cannot even take over a part of another column.
    """

    on_values: Array
    on_coefficients: Array


class WhitenedPart(NamedTuple):
    """Some groups, and a penalty on them that depends only on the space that each block spans."""

    structure: PenaltyStructure
    block_spec: BlockPenaltySpec


class PenaltyTable(NamedTuple):
    """A table that a penalty adds to a summary. The first of its columns labels the rows."""

    caption: str
    columns: dict[str, list[object]]


@dataclass(frozen=True)
class Penalty:
    """The base class of all penalties.

    A penalty is an immutable description, and the strength ``lam`` is not part of it. To write one, subclass
    ``penreg.penalties.base.BlockPenalty`` or, if it needs a solver of its own,
    ``penreg.solvers.dispatch.CustomPenalty``. The methods here are what the library asks of a penalty; fitting a
    model needs none of them.

    Attributes
    ----------
    name : str
        The string that stands for the class with its defaults.
    label : str
        What a summary calls it.

    Examples
    --------
    >>> from penreg.penalties import MCP, Penalty
    >>> isinstance(MCP(), Penalty)
    True
    >>> MCP(gamma=2.5).title
    'MCP (gamma = 2.5)'
    """

    name: ClassVar[str]
    label: ClassVar[str]

    @property
    def title(self) -> str:
        """The label, followed by the numeric parameters."""
        shown = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            unused_ridge_part = field.name == "l1_ratio" and value == 1
            if isinstance(value, int | float) and not unused_ridge_part:
                shown.append(f"{field.name} = {value:g}")
        return f"{self.label} ({', '.join(shown)})" if shown else self.label

    @property
    def hereditary(self) -> bool:
        """Whether selecting a term selects its ancestors."""
        return False

    @property
    def selects_whole_terms(self) -> bool:
        """Whether all of a term's columns enter the model together."""
        return False

    @property
    def fuses(self) -> bool:
        """Whether it can make coefficients equal, in the user's own units."""
        return False

    @property
    def merges_levels(self) -> bool:
        """Whether it can make the levels of a factor equal, which shows only if they are coded by indicators."""
        return False

    def dependence(self, structure: PenaltyStructure) -> Dependence:
        """Tell which columns the penalty depends on even if they are unpenalized.

        Parameters
        ----------
        structure : PenaltyStructure
            The model's columns and terms.

        Returns
        -------
        Dependence
            Two masks over the columns. Under heredity, a term's cost depends on the values of its ancestors.
        """
        nothing = np.zeros(len(structure.names), bool)
        inherited = structure.ancestor_columns(structure.factors > 0) if self.hereditary else nothing
        return Dependence(on_values=inherited, on_coefficients=nothing)

    def whitened_parts(self, structure: PenaltyStructure) -> list[WhitenedPart]:
        """Tell where the penalty ignores the coding, so that the solver may orthogonalize columns for accuracy.

        Parameters
        ----------
        structure : PenaltyStructure
            The model's columns and terms.

        Returns
        -------
        list of WhitenedPart
            Empty unless the penalty measures some terms by their part of the linear predictor.
        """
        return []

    def ridge_spec(self) -> BlockPenaltySpec | None:
        """Tell whether the penalty is a plain ridge, which has a faster solution when columns outnumber rows.

        Returns
        -------
        BlockPenaltySpec or None
            The ridge, or None for any other penalty.
        """
        return None

    def describe(self, slopes: Array, spec: ColumnSpec) -> list[PenaltyTable]:
        """Return the tables that the penalty adds to a summary.

        Parameters
        ----------
        slopes : ndarray of shape (n_outputs, p)
            The fitted coefficients.
        spec : ColumnSpec
            The record of how the columns were made.

        Returns
        -------
        list of PenaltyTable
            Each is a caption and named columns.
        """
        return self._tables(PenaltyStructure.of_spec(spec), slopes)

    def _tables(self, structure: PenaltyStructure, slopes: Array) -> list[PenaltyTable]:
        """Do the work of `describe`, for the structure's own columns."""
        return []


@dataclass(frozen=True)
class BlockPenalty(Penalty):
    """A penalty that is a sum over blocks, which block coordinate descent can minimize.

    A subclass needs only `name`, `label` and `block_spec`.
    """

    def block_spec(self) -> BlockPenaltySpec:
        """Say what a block is and what it costs.

        Returns
        -------
        BlockPenaltySpec
            All that the solver needs to know of the penalty.
        """
        raise NotImplementedError

    @property
    def hereditary(self) -> bool:
        return self.block_spec().includes_ancestors

    @property
    def selects_whole_terms(self) -> bool:
        return self.block_spec().whitened

    def whitened_parts(self, structure: PenaltyStructure) -> list[WhitenedPart]:
        block_spec = self.block_spec()
        return [WhitenedPart(structure, block_spec)] if block_spec.whitened else []

    def ridge_spec(self) -> BlockPenaltySpec | None:
        block_spec = self.block_spec()
        return block_spec if block_spec.by_column and block_spec.strength == 0 else None


def refuse_class(given: object) -> None:
    """Refuse a penalty's class in place of a penalty."""
    if isinstance(given, type):
        raise ArgumentError(f"penalty is the class {given.__name__}; call it, as in {given.__name__}().")


def read_part(given: object, kinds: Iterable[type[BlockPenalty]]) -> tuple[object, str]:
    """Read an argument that is itself a penalty, or the name of one of `kinds`.

    Returns the penalty, or else the argument as it is, and a suggestion to add to the message if it is refused.
    """
    refuse_class(given)
    if not isinstance(given, str):
        return given, ""
    by_name = {kind.name: kind for kind in kinds}
    if given in by_name:
        return by_name[given](), ""
    return given, suggest(given, by_name)
