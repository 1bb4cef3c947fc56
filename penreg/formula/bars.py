"""Random effects as lme4 spells them, with a bar between what varies and the groups that it varies over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from penreg.arrays import Array
from penreg.errors import FormulaError
from penreg.formula.algebra import SIGNS
from penreg.formula.syntax import Token, bracket_depths, spell, split_at

BARS = ("|", "||")


class WrittenBar(NamedTuple):
    """The tokens on each side of a bar, and whether it is double, which makes the effects independent."""

    effects: list[Token]
    groups: list[Token]
    independent: bool

    @property
    def text(self) -> str:
        return f"({spell(self.effects)} {'||' if self.independent else '|'} {spell(self.groups)})"


class Bar(NamedTuple):
    """The random effects of one grouping.

    Attributes
    ----------
    text : str
        As it was written. ``(1 | a/b)`` gives two bars with the same text.
    columns : tuple of str
        Those whose combinations are the groups.
    intercept : bool
    members : ndarray of shape (terms, highest order)
        The terms that have random slopes, as positions among the formula's variables.
    independent : bool
    """

    text: str
    columns: tuple[str, ...]
    intercept: bool
    members: Array
    independent: bool


def split_bars(tokens: Sequence[Token]) -> tuple[list[Token], list[WrittenBar]]:
    """Return a right side without its random effects, and those."""
    if not any(token.text in BARS for token in tokens):
        return list(tokens), []
    fixed: list[Token] = []
    bars = []
    for summand in _signed_summands(tokens):
        has_sign = summand[0].text in SIGNS
        bar = _as_bar(summand[1:] if has_sign else summand)
        if bar is None:
            fixed += summand
        elif summand[0].text == "-":
            raise FormulaError(f"The random effect {bar.text} cannot be subtracted. Leave it out.")
        else:
            bars.append(bar)
    return fixed or [Token("number", "1")], bars


def _signed_summands(tokens: Sequence[Token]) -> list[list[Token]]:
    """Return the operands of the outermost sum, each with the sign before it."""
    summands: list[list[Token]] = []
    for token, depth in zip(tokens, bracket_depths(tokens), strict=True):
        if not summands or (token.text in SIGNS and depth == 0):
            summands.append([])
        summands[-1].append(token)
    return summands


def _as_bar(tokens: Sequence[Token]) -> WrittenBar | None:
    """Return the sides of an operand that is a bar in parentheses, or None if it is anything else."""
    is_enclosed = bool(tokens) and tokens[0].text == "(" and all(bracket_depths(tokens)[:-1])
    if not is_enclosed:
        return None
    inside = tokens[1:-1]
    for bar in BARS:
        sides = split_at(inside, bar)
        if len(sides) == 1:
            continue
        if len(sides) > 2 or not all(sides) or any(token.text == "." for token in inside):
            raise FormulaError(
                f"{spell(tokens)} is no random effect. Name what varies, and after one bar the groups, as in (1 | g)."
            )
        return WrittenBar(sides[0], sides[1], independent=bar == "||")
    return _as_bar(inside)


def correlated_error(text: str) -> FormulaError:
    """Return the refusal of several effects before a single bar."""
    effects, _, groups = text.rpartition(" | ")
    return FormulaError(
        f"{text} asks for correlated random effects, which penreg does not fit. For independent ones use || and write "
        f"{effects} || {groups}. Centre a slope's variable first, as independence depends on where its zero is."
    )
