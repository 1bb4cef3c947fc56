"""The specification of a formula with random effects, whose sparse columns follow all the fixed ones."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from penreg.arrays import Array, starts_of
from penreg.data.frame import FIRST_GROUPING, ApplyOptions, ModelFrame
from penreg.data.groupings import NEW_GROUP, Grouping, grouping_columns, learn_grouping
from penreg.data.needs import Needs
from penreg.data.table import Table
from penreg.data.values import Value, listing, take
from penreg.design import Design, Sparse, Stacked, VarianceComponent
from penreg.design.terms import Terms
from penreg.errors import DataError, FormulaError
from penreg.formula.bars import Bar, correlated_error
from penreg.formula.column_map import PADDING
from penreg.formula.spec import FormulaSpec
from penreg.formula.variables import inputs_of

INTERCEPT = "Intercept"


class RandomEffect(NamedTuple):
    """One term of a design: an intercept or a slope for each group.

    Attributes
    ----------
    grouping : int
        Its position among the specification's groupings.
    name : str
        `INTERCEPT`, or that of the column whose slope varies.
    bar : int
        The position of the bar that it comes from.
    slope : int or None
        The position of that column among the bar's; None for an intercept.
    """

    grouping: int
    name: str
    bar: int
    slope: int | None


@dataclass(eq=False, kw_only=True)
class MixedSpec(FormulaSpec):
    """A `FormulaSpec` with random effects.

    `names`, `terms` and `components` cover the whole design. `members` and `column_map` describe only the fixed
    terms, which come first, so a position means the same here and in `fixed`. `variables` include the slopes'.

    Attributes
    ----------
    bars : list of Bar
    groupings : list of Grouping
        In the order of mention.
    """

    bars: list[Bar]
    groupings: list[Grouping]

    @classmethod
    def learn(cls, fixed: FormulaSpec, bars: Sequence[Bar], table: Table, rows: Array | None) -> MixedSpec:
        """Add random effects to a specification, with the groups that occur in the training rows."""
        columns: dict[frozenset[str], tuple[str, ...]] = {}
        for bar in bars:
            columns.setdefault(frozenset(bar.columns), bar.columns)
        groupings = [learn_grouping(names, table, rows) for names in columns.values()]
        return cls(**_fixed_fields(fixed), bars=list(bars), groupings=groupings)

    @cached_property
    def fixed(self) -> FormulaSpec:
        return FormulaSpec(**_fixed_fields(self))

    @property
    def group_columns(self) -> list[str]:
        return grouping_columns(self.groupings)

    @cached_property
    def _slope_specs(self) -> list[FormulaSpec]:
        """For each bar, the specification of the columns whose slopes vary."""
        return [replace(self.fixed, members=bar.members, intercept=bar.intercept) for bar in self.bars]

    @cached_property
    def effects(self) -> list[RandomEffect]:
        """The random terms, in the formula's order. One that is written twice counts once."""
        groupings = [set(grouping.columns) for grouping in self.groupings]
        effects: dict[tuple[int, str], RandomEffect] = {}
        for position, (bar, spec) in enumerate(zip(self.bars, self._slope_specs, strict=True)):
            grouping = groupings.index(set(bar.columns))
            of_bar = [RandomEffect(grouping, INTERCEPT, position, None)] if bar.intercept else []
            # A slope is for a number's values, and not for the indicator of its gaps.
            slopes = np.flatnonzero(~spec.indicator_columns()).tolist()
            of_bar += [RandomEffect(grouping, spec.names[slope], position, slope) for slope in slopes]
            if not of_bar:
                raise FormulaError(f"Nothing varies in {bar.text}. A random intercept is written (1 | g).")
            if len(of_bar) > 1 and not bar.independent:
                raise correlated_error(bar.text)
            for effect in of_bar:
                effects.setdefault((grouping, effect.name), effect)
        return list(effects.values())

    @cached_property
    def _first_columns(self) -> Array:
        """The first column of each random term, and then the number of all columns."""
        widths = [self.groupings[effect.grouping].n_groups for effect in self.effects]
        return self.column_map.n_columns + starts_of(np.array(widths))

    def columns_of(self, effect: int) -> Array:
        """Return the columns of one of `effects`, a group each."""
        return np.arange(self._first_columns[effect], self._first_columns[effect + 1])

    def component_label(self, effect: RandomEffect) -> str:
        """Return "g" for the intercepts of g's groups, and "x | g" for their slopes of x."""
        grouping = self.groupings[effect.grouping].label
        return grouping if effect.slope is None else f"{effect.name} | {grouping}"

    def _term_label(self, effect: RandomEffect) -> str:
        varying = "1" if effect.slope is None else f"0 + {effect.name}"
        return f"({varying} | {self.groupings[effect.grouping].label})"

    @cached_property
    def names(self) -> list[str]:
        names = list(self.fixed.names)
        for effect in self.effects:
            label = self._term_label(effect)
            names += [f"{label}[{group}]" for group in self.groupings[effect.grouping].group_names()]
        return names

    @cached_property
    def terms(self) -> Terms:
        return self.fixed.terms.followed_by(list(map(self._term_label, self.effects)), np.diff(self._first_columns))

    @cached_property
    def components(self) -> tuple[VarianceComponent, ...]:
        components = list(self.fixed.components)
        for position, effect in enumerate(self.effects):
            columns = self.columns_of(position)
            label = self.component_label(effect)
            components.append(VarianceComponent(label, columns, np.ones(len(columns)), random=True))
        return tuple(components)

    def indicator_columns(self) -> Array:
        n_random = self._first_columns[-1] - self._first_columns[0]
        return np.append(self.fixed.indicator_columns(), np.zeros(n_random, dtype=bool))

    def term_inputs(self, term: int) -> list[str]:
        if term < self.column_map.n_terms:
            return self.fixed.term_inputs(term)
        effect = self.effects[term - self.column_map.n_terms]
        slope_inputs = inputs_of(self.variables[v] for v in self._slope_variables(effect))
        return [*slope_inputs, *self.groupings[effect.grouping].columns]

    def _slope_variables(self, effect: RandomEffect) -> list[int]:
        if effect.slope is None:
            return []
        slope_map = self._slope_specs[effect.bar].column_map
        return [v for v in slope_map.members[slope_map.of_column[effect.slope]].tolist() if v != PADDING]

    def check_group_sizes(self, design: Design, repeats: Array, least_squares: bool) -> None:
        """Refuse random intercepts whose variance the rows of positive weight cannot show."""
        # A column of indicators adds up to its group's rows. Shared among imputed tables, those may not be whole.
        totals = design.tdot(repeats[None])[0]
        for position, effect in enumerate(self.effects):
            if effect.slope is not None:
                continue
            sizes = totals[self.columns_of(position)]
            grouping = self.groupings[effect.grouping]
            grouping.check_count(int(np.count_nonzero(sizes)))
            if least_squares and sizes.round().max() <= 1:
                raise DataError(
                    f"Each group of {grouping.label!r} has one row, so least squares cannot tell their variance "
                    f"from the residuals'. Leave out {self._term_label(effect)}."
                )

    def _split_needs(self, needs: Needs) -> tuple[Needs, Array]:
        """Return what fits need of the fixed columns, and whether each uses each random term, as (fits, effects)."""
        effect_of_column = np.searchsorted(self._first_columns, needs.columns, side="right") - 1
        is_fixed = effect_of_column < 0
        uses = [needs.used[:, effect_of_column == effect].any(axis=1) for effect in range(len(self.effects))]
        return Needs(needs.columns[is_fixed], needs.used[:, is_fixed], needs.strata), np.column_stack(uses)

    def _variables_used(self, needs: Needs) -> Array:
        fixed_needs, uses_effect = self._split_needs(needs)
        uses = super()._variables_used(fixed_needs)
        for effect, is_used in zip(self.effects, uses_effect.T, strict=True):
            uses[:, self._slope_variables(effect)] |= is_used[:, None]
        return uses

    def _apply(self, new: Any, options: ApplyOptions) -> ModelFrame:
        """Return the rows that some fit can predict. A row of a new or missing group has no random effects."""
        table = Table(self._as_frame(new))
        needs = options.needs or Needs.everything(len(self.terms.of_column), strata=False)
        _, uses_effect = self._split_needs(needs)
        used = [self.effects[position] for position in np.flatnonzero(uses_effect.any(axis=0))]
        groupings = [self.groupings[position] for position in sorted({effect.grouping for effect in used})]
        _check_groups_present(groupings, table)
        frame = super()._apply(table.frame, options)
        if options.unseen != "nan" or not groupings:
            return frame
        is_new = np.any([grouping.codes(table) == NEW_GROUP for grouping in groupings], axis=0)
        return frame.keeping(np.flatnonzero(~is_new[frame.rows]))

    def frame_of_values(
        self,
        table: Table,
        values: Mapping[str, Value],
        rows: Array | None,
        response: Value | None,
        extras: Mapping[str, Value],
        averaged: Collection[int] = (),
    ) -> ModelFrame:
        frame = super().frame_of_values(table, values, rows, response, extras, averaged)
        n_rows = len(frame.rows)
        groups = [take(grouping.codes(table), rows) for grouping in self.groupings]
        slopes = [spec._design(values, rows, n_rows, averaged).toarray() for spec in self._slope_specs]
        blocks = []
        for effect in self.effects:
            entries = np.ones(n_rows) if effect.slope is None else slopes[effect.bar][:, effect.slope]
            blocks.append(_by_group(entries, groups[effect.grouping], self.groupings[effect.grouping].n_groups))
        random = Sparse(scipy.sparse.hstack(blocks, format="csc"))
        positions = np.split(np.arange(self._first_columns[-1]), self._first_columns[:1])
        design = Stacked([frame.design, random], positions)
        return replace(frame, design=design, extras=frame.extras | {FIRST_GROUPING: groups[0]})


def _fixed_fields(spec: FormulaSpec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in fields(FormulaSpec)}


def _by_group(entries: Array, groups: Array, n_groups: int) -> scipy.sparse.csc_array:
    """Return the matrix that has each row's entry in the column of its group, if it has one."""
    rows = np.flatnonzero(groups >= 0)
    positions = (rows.astype(np.int32), groups[rows].astype(np.int32))
    return scipy.sparse.csc_array((entries[rows], positions), shape=(len(groups), n_groups))


def _check_groups_present(groupings: Sequence[Grouping], table: Table) -> None:
    absent = [name for name in grouping_columns(groupings) if name not in table.positions]
    if absent:
        raise DataError(
            f"The new data lacks {listing(absent)}, by which the random effects vary. "
            "To predict for the population, pass random=False, or add the column with missing values."
        )
