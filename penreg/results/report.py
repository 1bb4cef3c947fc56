"""A report of facts, tables and notes, rendered as text, HTML or LaTeX with users' text kept as text."""

from __future__ import annotations

import html
import numbers
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest

import pandas as pd

_MIN_WIDTH = 78
_MAX_CELL = 80
_PAGE_ROWS = 45
_NUMBER = re.compile(r"(-?\d[\d,]*)(\.\d+)?(e[-+]\d+)?")
#: A number with an exponent as Python prints it, standing as a word of its own.
_POWER_IN_PROSE = re.compile(r"(?<![^\s(])-?\d(\.\d+)?e[-+]\d{2,3}(?![^\s),;.])")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after a line break these would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def show(value: object) -> str:
    """Format one cell: counts in full, other numbers to five significant digits, missing as blank."""
    if value is None or value is pd.NA:
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{int(value):,}"
    if isinstance(value, numbers.Real):
        number = float(value) + 0.0
        if number != number:
            return ""
        return f"{number:.1f}" if 1e4 <= abs(number) < 1e10 else f"{number:.5g}"
    return re.sub(r"[\x00-\x1f\x7f]", " ", str(value))


def abridge(text: str, limit: int, gap: str = "...") -> str:
    """Shorten a text in the middle, since names often differ only at the end."""
    if len(text) <= limit:
        return text
    tail = (limit - len(gap)) // 3
    return text[: limit - len(gap) - tail] + gap + text[len(text) - tail :]


@dataclass(frozen=True)
class Table:
    """A captioned table, of which the first `max_rows` rows are shown."""

    caption: str
    frame: pd.DataFrame
    max_rows: int | None = 50

    def cells(self) -> list[list[str]]:
        """Return the header and the shown rows, each led by its label."""
        shown = self.frame.iloc[: self.max_rows]
        rows = [[show(self.frame.index.name), *map(show, shown.columns)]]
        rows += [[show(str(label)), *map(show, values)] for label, *values in shown.itertuples(name=None)]
        rows = [[abridge(cell, _MAX_CELL) for cell in row] for row in rows]
        if len(shown) < len(self.frame):
            rows.append([f"... and {len(self.frame) - len(shown):,} more"] + [""] * shown.shape[1])
        return rows


@dataclass(frozen=True, repr=False)
class Summary:
    """A report that prints as text and renders in notebooks.

    Attributes
    ----------
    title : str
    facts : sequence of (str, object)
        Labelled values, shown first.
    tables : sequence of Table
    notes : sequence of str
    """

    title: str
    facts: Sequence[tuple[str, object]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Return the report as fixed-width text."""
        grids = [_aligned(table.cells()) for table in self.tables]
        width = max([_MIN_WIDTH, *(sum(_column_widths(grid)) + 2 * len(grid[0]) - 2 for grid in grids)])
        lines = [show(self.title).center(width), "=" * width]
        if self.facts:
            phrases = len(list(takewhile(lambda fact: isinstance(fact[1], str), self.facts)))
            lines += [*_fact_lines(self._facts(), phrases, width), "=" * width]
        for table, grid in zip(self.tables, grids, strict=True):
            header, *body = _grid_lines(grid, width)
            lines += [*textwrap.wrap(show(table.caption), width), header, "-" * width, *body, "=" * width]
        for note in self.notes:
            lines += textwrap.wrap(show(note), width)
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """Return the report as HTML tables."""
        parts = []
        for caption, grid, headed in self._grids():
            parts.append(f'<table class="simpletable">\n<caption>{_html(caption)}</caption>')
            for i, (label, *values) in enumerate(grid):
                tag = "th" if headed and i == 0 else "td"
                cells = "".join(f"<{tag}>{_html(value)}</{tag}>" for value in values)
                parts.append(f'<tr><th style="text-align:left">{_html(label)}</th>{cells}</tr>')
            parts.append("</table>")
        parts += [f"<p>{_html(show(note))}</p>" for note in self.notes]
        # Notebooks typeset text between dollar signs unless it stands in one of these classes.
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def as_latex(self) -> str:
        """Return the report as LaTeX tables, which need the packages booktabs and longtable."""
        parts = []
        for caption, grid, headed in self._grids():
            rows = [" & ".join(map(_latex, row)) + r" \\" for row in grid]
            kind = "longtable" if len(rows) > _PAGE_ROWS else "tabular"
            if headed:
                rows.insert(1, r"\midrule" + r"\endhead" * (kind == "longtable"))
            columns = "l" + "r" * (len(grid[0]) - 1) if headed else r"lp{0.58\linewidth}"
            parts += [r"\begin{center}", rf"\textbf{{{_latex(caption)}}}\par\smallskip"]
            parts += [rf"\begin{{{kind}}}{{{columns}}}", r"\toprule", *rows, r"\bottomrule"]
            parts += [rf"\end{{{kind}}}", r"\end{center}"]
        parts += [rf"{{\footnotesize {_latex(show(note))}\par}}" for note in self.notes]
        return "\n".join(parts)

    def _facts(self) -> list[list[str]]:
        return [[show(label) + ":", show(value)] for label, value in self.facts]

    def _grids(self) -> list[tuple[str, list[list[str]], bool]]:
        tables = [(show(table.caption), table.cells(), True) for table in self.tables]
        return [(show(self.title), self._facts(), False), *tables]

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def _html(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")


def _latex(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return _latex_number(text)
    escaped = re.sub(r"([-`'])(?=\1)", r"\1{}", text.translate(_LATEX))  # doubled, these would become ligatures
    return _POWER_IN_PROSE.sub(lambda found: _latex_number(found[0]), escaped)


def _latex_number(text: str) -> str:
    """Typeset a number with a true minus sign, and any exponent as a power of ten."""
    digits, _, exponent = text.partition("e")
    if exponent:
        return rf"${digits} \times 10^{{{int(exponent)}}}$"
    return digits.replace("-", "$-$")


def _aligned(grid: list[list[str]]) -> list[list[str]]:
    """Pad the numbers of each column on the right, so that their decimal points line up."""
    labels, *columns = map(list, zip(*grid, strict=True))
    for column in columns:
        found = {i: number for i, cell in enumerate(column) if i and (number := _NUMBER.fullmatch(cell))}
        tails = {i: len(number[0]) - len(number[1]) for i, number in found.items()}
        longest = max(tails.values(), default=0)
        for i, tail in tails.items():
            column[i] += " " * (longest - tail)
    return list(map(list, zip(labels, *columns, strict=True)))


def _column_widths(grid: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*grid, strict=True)]


def _grid_lines(grid: list[list[str]], width: int) -> list[str]:
    first, *others = _column_widths(grid)
    gap = min(6, (width - first - sum(others)) // max(len(others), 1))
    first = width - sum(others) - gap * len(others)
    return [
        label.ljust(first) + "".join(cell.rjust(size + gap) for cell, size in zip(cells, others, strict=True))
        for label, *cells in grid
    ]


def _fact_lines(facts: list[list[str]], phrases: int, width: int) -> list[str]:
    """Give a line each to the leading phrases, and as far as the last long fact; pair up the rest."""
    half = width // 2 - 2
    count = max([phrases, *(i + 1 for i, fact in enumerate(facts) if len("".join(fact)) >= half)])
    long, short = facts[:count], [label + value.rjust(half - len(label)) for label, value in facts[count:]]
    indent = max((len(label) + 1 for label, _ in long), default=0)
    lines = []
    for label, value in long:
        lines += textwrap.wrap(value or "-", width, initial_indent=label.ljust(indent), subsequent_indent=" " * indent)
    middle = (len(short) + 1) // 2
    pairs = zip_longest(short[:middle], short[middle:], fillvalue="")
    return lines + [left + right.rjust(width - half) for left, right in pairs]
