"""The penalty that a mapping from terms to penalties stands for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError
from penreg.penalties.base import Penalty, PenaltyTable
from penreg.penalties.level_graphs import LevelGraph
from penreg.penalties.levels import FusedLevels, level_graphs
from penreg.penalties.structure import ColumnSpec, PenaltyStructure
from penreg.penalties.structured import StructuredPenalty
from penreg.penalties.sums import PenaltySum

#: The key of all terms that no other key names.
REST = "."


@dataclass(frozen=True)
class TermPenalty:
    """One entry of the mapping.

    Attributes
    ----------
    key : str
        A term or a group as the user spelled it, or `REST`.
    penalty : Penalty
    automatic : bool
        Whether the penalty follows from the terms. Until they are known, `penalty` only holds its place.
    terms : tuple of str
        The labels of the terms that the key stands for, once they are known. `REST` lists none.
    """

    key: str
    penalty: Penalty
    automatic: bool = False
    terms: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ByTerm(PenaltySum):
    """A sum whose parts go by the labels of terms, so that it outlasts a new coding of the rows and can be saved.

    Attributes
    ----------
    by_term : tuple of TermPenalty
        In place of a sum's `parts` and `rest`. An entry for `REST`, if any terms are left for it, comes last.
    scales : mapping
        By label, the multipliers of the terms' penalties that balance the parts. The default is 1.
    """

    by_term: tuple[TermPenalty, ...] = ()
    scales: Mapping[str, float] = field(default_factory=dict)

    name = "by_term"
    label = "term-by-term"

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(isinstance(entry.penalty, PenaltySum) for entry in self.by_term):
            raise ArgumentError("The penalty of a term cannot itself go by term.")

    def __repr__(self) -> str:
        return repr({entry.key: "auto" if entry.automatic else entry.penalty for entry in self.by_term})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByTerm) and self.by_term == other.by_term

    def __hash__(self) -> int:
        return hash(tuple(entry.key for entry in self.by_term))

    @property
    def _penalties(self) -> list[Penalty]:
        return [entry.penalty for entry in self.by_term]

    @property
    def title(self) -> str:
        keys_by_title: dict[str, list[str]] = {}
        for entry in self.by_term:
            keys_by_title.setdefault(entry.penalty.title, []).append("the rest" if entry.key == REST else entry.key)
        return "; ".join(f"{title} for {', '.join(keys)}" for title, keys in keys_by_title.items())

    def group_scales(self, structure: PenaltyStructure) -> Array:
        """Return the multiplier of each group's penalty."""
        terms = (structure.spec or structure).terms
        by_term = np.array([self.scales.get(label, 1.0) for label in terms.labels])
        scales = np.ones(len(structure.groups))
        scales[structure.groups.of_column] = by_term[terms.of_column]
        return scales

    def split(self, structure: PenaltyStructure) -> list[tuple[Penalty, PenaltyStructure]]:
        terms = (structure.spec or structure).terms
        entry_of_label = {label: position for position, entry in enumerate(self.by_term) for label in entry.terms}
        last = len(self.by_term) - 1
        entry_of_term = np.array([entry_of_label.get(label, last) for label in terms.labels], np.int64)

        # Terms with equal penalties form one part, unless that would link the columns of one to those of the next.
        penalties = self._penalties
        part_of_entry = np.array(
            [own if _links_terms(penalty) else penalties.index(penalty) for own, penalty in enumerate(penalties)]
        )
        part_of_column = part_of_entry[entry_of_term[terms.of_column]]
        scales = self.group_scales(structure)
        own = structure.own_columns
        return [
            (penalties[part], structure.restricted_to(own & (part_of_column == part), scales))
            for part in np.unique(part_of_column[own]).tolist()
        ]

    def fused_table(self, coefs: Array, spec: ColumnSpec) -> dict[str, list[object]]:
        """Return the sets of equal coefficients in all parts that fuse, as `StructuredPenalty.fused_table` does."""
        structure = PenaltyStructure.of_spec(spec)
        term_of_column = dict(zip(spec.names, spec.terms.of_column.tolist(), strict=True))
        rows = []
        for output, coef in enumerate(coefs):
            for penalty, confined in self.split(structure):
                if isinstance(penalty, StructuredPenalty):
                    for fused in penalty._fused_sets(confined, coef):
                        term = fused.term or spec.terms.labels[term_of_column[str(fused.members[0])]]
                        rows.append((output, term, fused.members, fused.value))
        names = ["output", "term", "members", "value"]
        columns = {name: [row[position] for row in rows] for position, name in enumerate(names)}
        if len(coefs) == 1:
            del columns["output"]
        return columns

    def _tables(self, structure: PenaltyStructure, slopes: Array) -> list[PenaltyTable]:
        """Return the parts' tables, with those of one caption joined."""
        joined: dict[str, dict[str, list[object]]] = {}
        for caption, columns in super()._tables(structure, slopes):
            for name, values in columns.items():
                joined.setdefault(caption, {}).setdefault(name, []).extend(values)
        return [PenaltyTable(caption, columns) for caption, columns in joined.items()]


def fused_terms(penalty: Penalty, structure: PenaltyStructure) -> list[LevelGraph]:
    """Return the terms whose levels may merge under any penalty, or under the parts of a sum."""
    parts = penalty.split(structure) if isinstance(penalty, PenaltySum) else [(penalty, structure)]
    return [term for part, own in parts if isinstance(part, FusedLevels) for term in level_graphs(part, own)]


def _links_terms(penalty: Penalty) -> bool:
    return isinstance(penalty, StructuredPenalty) and not isinstance(penalty, FusedLevels)
