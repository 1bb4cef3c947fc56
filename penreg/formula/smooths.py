"""The smooths of a design: their penalties, their ancestors, and which terms make up each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array, Ragged
from penreg.data.backticks import quote
from penreg.design import VarianceComponent
from penreg.errors import FormulaError
from penreg.formula.ancestry import find_ancestors
from penreg.formula.column_map import PADDING, ColumnMap, has_all_levels, variable_of
from penreg.formula.smooth_calls import bases_in, roughness_by_margin
from penreg.formula.smooth_terms import WrittenSmooth, read_smooth
from penreg.formula.syntax import parse
from penreg.formula.terms import pad_terms
from penreg.formula.training_column import State, state_key
from penreg.formula.variables import Variable, canonical_text


class Smooth(NamedTuple):
    """A smooth as the user thinks of it. One that has a factor as ``by`` is a smooth for each level.

    Attributes
    ----------
    label : str
    term : int
        The term of its curves.
    straight : list of int
        The terms of its straight parts, each of which is one degree of freedom.
    components : list of int
        The positions of its penalties among the design's components.
    cell : str
        Its level, as in "[a]", if it has one.
    """

    label: str
    term: int
    straight: list[int]
    components: list[int]
    cell: str


class _Penalty(NamedTuple):
    """A component, its term, and the cell of the term's other variables that it belongs to, as in "[a]"."""

    component: VarianceComponent
    term: int
    cell: str


class SmoothIndex:
    """What the smooths among a formula's variables mean for its terms.

    Parameters
    ----------
    variables : sequence of Variable
    written : mapping
        As from `find_smooths`.
    column_map : ColumnMap
    state : mapping
        What the formula's transforms have learnt.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        written: Mapping[int, WrittenSmooth],
        column_map: ColumnMap,
        state: Mapping[str, State],
    ) -> None:
        self.variables = variables
        self.written = written
        self.column_map = column_map
        self.state = state

    @cached_property
    def _members(self) -> list[list[int]]:
        return [[v for v in row if v != PADDING] for row in self.column_map.members.tolist()]

    @cached_property
    def curved_terms(self) -> list[int]:
        """The terms that have a smooth's curves."""
        return np.flatnonzero(np.isin(self.column_map.members, list(self.written)).any(axis=1)).tolist()

    def _label(self, term: int) -> str:
        return ":".join(self.variables[v].label for v in self._members[term])

    def ancestors(self) -> Ragged:
        """Return the ancestors of every term.

        A smooth counts as the product of its variables and of a mark for the curvature of each. So it descends from
        their straight parts, and a tensor product from the smooths of its variables too.
        """
        texts = [variable.text for variable in self.variables]
        factors = {}
        for v, smooth in self.written.items():
            # No column's name starts with a null character.
            marks = [
                quote(f"\0{margin.is_cyclic}{canonical_text(text)}")
                for text, margin in zip(smooth.arguments, smooth.margins, strict=True)
            ]
            factors[v] = range(len(texts), len(texts) + len(smooth.straight) + len(marks))
            texts += [*smooth.straight, *marks]
        terms = [[factor for v in members for factor in factors.get(v, [v])] for members in self._members]
        return find_ancestors(pad_terms(terms), texts)

    @cached_property
    def _penalties(self) -> list[_Penalty]:
        return [penalty for term in self.curved_terms for penalty in self._penalties_of(term)]

    @property
    def components(self) -> tuple[VarianceComponent, ...]:
        """A penalty for each variable of each smooth, in each cell of any factors that it is crossed with."""
        return tuple(penalty.component for penalty in self._penalties)

    def _penalties_of(self, term: int) -> Iterator[_Penalty]:
        column_map = self.column_map
        columns = column_map.columns_of(np.array([term]))
        if not len(columns):
            return
        roughness = [
            (name, weights[within])
            for piece, within in self._pieces(term)
            if variable_of(piece) in self.written
            for name, weights in self._roughness(variable_of(piece))
        ]
        cells = self._cells(term)
        factors = [piece for piece, _ in self._pieces(term) if column_map.coding_of(piece).levels]
        has_own_levels = len(roughness) == 1 and factors and all(map(has_all_levels, factors))
        straight = self._straight_terms(term) if has_own_levels else []

        for cell in dict.fromkeys(cells.tolist()):
            line = np.concatenate([columns[:0], *(self._in_cell(part, cell) for part in straight)])
            for name, weights in roughness:
                is_penalized = (cells == cell) & (weights > 0)
                if is_penalized.any():
                    along = f" along {name}" if len(roughness) > 1 else ""
                    component = VarianceComponent(
                        label=f"{self._label(term)}{cell}{along}",
                        columns=columns[is_penalized],
                        weights=weights[is_penalized],
                        random=False,
                        level_line=line if has_own_levels else None,
                    )
                    yield _Penalty(component, term, cell)

    def _pieces(self, term: int) -> Iterator[tuple[int, Array]]:
        """Return each piece of a term, and which of the piece's columns each of the term's columns has."""
        column_map = self.column_map
        columns = column_map.columns_of(np.array([term]))
        pieces = [piece for piece, _ in column_map.pieces_of(term)]
        within_pieces = column_map.piece_columns(columns)[:, : len(pieces)] - column_map.piece_starts[pieces]
        return zip(pieces, within_pieces.T, strict=True)

    def _cells(self, term: int) -> Array:
        """Return the cell of a term's factors that each of its columns belongs to."""
        column_map = self.column_map
        cells = np.full(len(column_map.columns_of(np.array([term]))), "", dtype=object)
        for piece, within in self._pieces(term):
            if column_map.coding_of(piece).levels:
                cells += np.array(column_map.suffixes_of(piece), dtype=object)[within]
        return cells

    def _in_cell(self, term: int, cell: str) -> Array:
        return self.column_map.columns_of(np.array([term]))[self._cells(term) == cell]

    def lines(self, smooth: Smooth) -> list[Array]:
        """Return the columns of each of a smooth's straight parts: its own level's or, if it has none, all."""
        own = ((term, self._in_cell(term, smooth.cell)) for term in smooth.straight)
        return [columns if len(columns) else self.column_map.columns_of(np.array([term])) for term, columns in own]

    def _roughness(self, v: int) -> Iterator[tuple[str, Array]]:
        """Yield the name of each of a smooth's variables, and the roughness along it of each column."""
        bases = bases_in(self.state[state_key(parse(self.variables[v].text))])
        for text, weights in zip(self.written[v].arguments, roughness_by_margin(bases), strict=True):
            # Any indicator of gaps follows the curves, and has no roughness.
            yield text.strip("`"), np.append(weights, 0.0)

    @cached_property
    def _variable_positions(self) -> dict[str, int]:
        return {canonical_text(variable.text): v for v, variable in enumerate(self.variables)}

    @cached_property
    def _term_positions(self) -> dict[frozenset[int], int]:
        return {frozenset(members): term for term, members in enumerate(self._members)}

    def _positions(self, texts: Sequence[str]) -> list[int]:
        return [self._variable_positions[canonical_text(text)] for text in texts]

    def _straight_terms(self, term: int) -> list[int]:
        """Return the terms that a curved one's smooth has beside its curves."""
        members = self._members[term]
        others = [v for v in members if v not in self.written]
        smooths = [self.written[v] for v in members if v in self.written]
        straight = self._positions([text for smooth in smooths for text in smooth.straight])
        subsets = [] if any(smooth.is_cyclic for smooth in smooths) else [straight]
        if any(smooth.function == "te" for smooth in smooths):
            orders = range(1, len(straight) + 1)
            subsets = [list(subset) for order in orders for subset in itertools.combinations(straight, order)]
        # A curve that multiplies a number is not centred, so its constant is part of it, as in mgcv.
        by = self._positions([smooth.by for smooth in smooths if smooth.by])
        if by and not any(self.column_map.codings[v].levels for v in by):
            subsets.append([])
        keys = (frozenset([*subset, *others]) for subset in subsets)
        return [self._term_positions[key] for key in keys if key in self._term_positions]

    def _margin_terms(self, term: int) -> list[int]:
        """Return the other curved terms that belong to a te(): those of its own on fewer of its variables."""
        members = self._members[term]
        whole = [self.written[v] for v in members if v in self.written]
        if len(whole) > 1 or whole[0].function != "te":
            return []
        others = [v for v in members if v not in self.written]
        within = (
            v
            for v, smooth in self.written.items()
            if smooth.function == "te" and set(smooth.subject) < set(whole[0].subject)
        )
        keys = (frozenset([v, *others]) for v in within)
        return [self._term_positions[key] for key in keys if key in self._term_positions]

    def parts(self, term: int) -> list[int]:
        """Return the other terms of a curved term's smooth, and none for any other term."""
        return [*self._straight_terms(term), *self._margin_terms(term)] if term in self.curved_terms else []

    @cached_property
    def smooths(self) -> list[Smooth]:
        """The smooths, in the order of their terms."""
        margins = {term: self._margin_terms(term) for term in self.curved_terms}
        are_margins = set(itertools.chain(*margins.values()))
        by_term: dict[int, dict[str, list[int]]] = {term: {} for term in self.curved_terms}
        for position, penalty in enumerate(self._penalties):
            by_term[penalty.term].setdefault(penalty.cell, []).append(position)
        smooths = []
        for term in self.curved_terms:
            if term in are_margins:
                continue
            straight = self._straight_terms(term)
            for cell in by_term[term] or [""]:
                components = [c for part in (*margins[term], term) for c in by_term[part].get(cell, [])]
                smooths.append(Smooth(self._label(term) + cell, term, straight, components, cell))
        return smooths

    def find(self, label: str, constants: Mapping[str, Any]) -> int | None:
        """Return the curved term of the one smooth that a label spells, whatever options it leaves out."""
        matches = {smooth.term for smooth in self.smooths if smooth.label == label}
        try:
            wanted = read_smooth(label.strip(), constants)
        except FormulaError:
            wanted = None
        if wanted is not None and not matches:
            matches = self._terms_like(wanted, wanted.subject)
            if not matches and wanted.by is None:
                matches = self._terms_like(wanted, wanted.subject[:-1])
        return matches.pop() if len(matches) == 1 else None

    def _terms_like(self, wanted: WrittenSmooth, subject: tuple[str, ...]) -> set[int]:
        """Return the terms of the smooths that call the same function, and whose subjects start as given."""
        terms = set()
        for v, smooth in self.written.items():
            if smooth.function == wanted.function and smooth.subject[: len(subject)] == subject:
                members = frozenset([v, *self._positions([smooth.by] if smooth.by else [])])
                terms.add(self._term_positions.get(members))
        return {term for term in terms if term is not None}
