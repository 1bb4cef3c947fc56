"""The layout of a report as text, HTML or LaTeX. Users' names and levels stay text in each."""

from __future__ import annotations

import html
import re
import textwrap
from itertools import zip_longest
from typing import NamedTuple

#: The width of statsmodels' summaries.
_MIN_WIDTH = 78
# The fewest and the most spaces between two columns of text.
_MIN_GAP = 2
_MAX_GAP = 6
#: A LaTeX table of more rows might not fit on a page, and so is allowed to break.
_PAGE_ROWS = 45

_NUMBER = re.compile(r"(?P<whole>-?\d[\d,]*)(\.\d+)?(e[-+]\d+)?")
#: A number with an exponent as Python prints it, standing as a word of its own.
_POWER_IN_PROSE = re.compile(r"(?<![^\s(])-?\d(\.\d+)?e[-+]\d{2,3}(?![^\s),;.])")
#: A dash or a quotation mark before another of its kind, which LaTeX would join into a ligature.
_LIGATURE = re.compile(r"([-`'])(?=\1)")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after a line break these would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)

#: The rows of a table, each led by its label.
Cells = list[list[str]]


class Panel(NamedTuple):
    """A captioned table of text."""

    caption: str
    cells: Cells
    has_header: bool


class Page(NamedTuple):
    """A report whose values have been formatted, but not yet escaped or laid out.

    Attributes
    ----------
    facts : list of list
        A label and a value in each row.
    n_phrases : int
        How many of the facts, from the first on, are words rather than numbers.
    """

    title: str
    facts: Cells
    n_phrases: int
    tables: list[Panel]
    notes: list[str]

    @property
    def panels(self) -> list[Panel]:
        """The facts as a table under the title, and then the other tables."""
        if self.tables and not self.facts:
            first, *others = self.tables
            return [first._replace(caption=f"{self.title}. {first.caption}"), *others]
        return [Panel(self.title, self.facts, has_header=False), *self.tables]


def render_text(page: Page) -> str:
    """Return fixed-width text, as wide as its widest table needs."""
    tables = [_align_decimals(table.cells) for table in page.tables]
    width = max([_MIN_WIDTH, *map(_needed_width, tables)])
    double_rule = "=" * width
    lines = [page.title.center(width), double_rule]
    if page.facts:
        lines += [*_fact_lines(page.facts, page.n_phrases, width), double_rule]
    for table, cells in zip(page.tables, tables, strict=True):
        header, *body = _table_lines(cells, width)
        lines += [*textwrap.wrap(table.caption, width), header, "-" * width, *body, double_rule]
    for note in page.notes:
        lines += textwrap.wrap(note, width)
    return "\n".join(line.rstrip() for line in lines)


def _align_decimals(cells: Cells) -> Cells:
    """Pad the numbers of each column on the right, so that their decimal points line up."""
    header, *body = cells
    body = [list(row) for row in body]
    for column in range(1, len(header)):
        numbers = [(row, _NUMBER.fullmatch(row[column])) for row in body]
        tails = [(row, number.end() - number.end("whole")) for row, number in numbers if number]
        longest = max((tail for _, tail in tails), default=0)
        for row, tail in tails:
            row[column] += " " * (longest - tail)
    return [header, *body]


def _column_widths(cells: Cells) -> list[int]:
    return [max(map(len, column)) for column in zip(*cells, strict=True)]


def _needed_width(cells: Cells) -> int:
    widths = _column_widths(cells)
    return sum(widths) + _MIN_GAP * (len(widths) - 1)


def _table_lines(cells: Cells, width: int) -> list[str]:
    """Set the values flush right, and give the labels whatever room is left."""
    label_width, *value_widths = _column_widths(cells)
    spare = width - label_width - sum(value_widths)
    gap = min(_MAX_GAP, spare // max(len(value_widths), 1))
    label_width += spare - gap * len(value_widths)
    lines = []
    for label, *values in cells:
        padded = [value.rjust(size + gap) for value, size in zip(values, value_widths, strict=True)]
        lines.append(label.ljust(label_width) + "".join(padded))
    return lines


def _fact_lines(facts: Cells, n_phrases: int, width: int) -> list[str]:
    """Give a line each to the leading phrases, and as far as the last long fact; set the rest in two columns."""
    half_width = width // 2 - _MIN_GAP
    n_long = n_phrases
    for count, (label, value) in enumerate(facts, 1):
        if len(label) + len(value) >= half_width:
            n_long = max(n_long, count)
    return _full_lines(facts[:n_long], width) + _paired_lines(facts[n_long:], half_width, width)


def _full_lines(facts: Cells, width: int) -> list[str]:
    indent = max((len(label) + 1 for label, _ in facts), default=0)
    lines = []
    for label, value in facts:
        # An empty value would make no line at all.
        lines += textwrap.wrap(value or "-", width, initial_indent=label.ljust(indent), subsequent_indent=" " * indent)
    return lines


def _paired_lines(facts: Cells, half_width: int, width: int) -> list[str]:
    halves = [label + value.rjust(half_width - len(label)) for label, value in facts]
    n_left = (len(halves) + 1) // 2
    pairs = zip_longest(halves[:n_left], halves[n_left:], fillvalue="")
    return [left + right.rjust(width - half_width) for left, right in pairs]


def render_html(page: Page) -> str:
    """Return HTML tables, in the class that statsmodels gives its own."""
    # Notebooks typeset text between dollar signs unless it stands in one of these classes.
    lines = ['<div class="tex2jax_ignore mathjax_ignore">']
    for panel in page.panels:
        lines += _html_table(panel)
    lines += [f"<p>{_escape_html(note)}</p>" for note in page.notes]
    lines.append("</div>")
    return "\n".join(lines)


def _html_table(panel: Panel) -> list[str]:
    lines = ['<table class="simpletable">', f"<caption>{_escape_html(panel.caption)}</caption>"]
    for position, (label, *values) in enumerate(panel.cells):
        tag = "th" if panel.has_header and position == 0 else "td"
        cells = "".join(f"<{tag}>{_escape_html(value)}</{tag}>" for value in values)
        lines.append(f'<tr><th style="text-align:left">{_escape_html(label)}</th>{cells}</tr>')
    lines.append("</table>")
    return lines


def _escape_html(text: str) -> str:
    # In an element of its own, a dollar sign cannot pair with another to open mathematics.
    return html.escape(text).replace("$", "<span>$</span>")


def render_latex(page: Page) -> str:
    """Return LaTeX tables, which need the packages booktabs and longtable."""
    lines = []
    for panel in page.panels:
        lines += _latex_table(panel)
    lines += [rf"{{\footnotesize {_escape_latex(note)}\par}}" for note in page.notes]
    return "\n".join(lines)


def _latex_table(panel: Panel) -> list[str]:
    rows = [" & ".join(map(_escape_latex, row)) + r" \\" for row in panel.cells]
    is_long = len(rows) > _PAGE_ROWS
    environment = "longtable" if is_long else "tabular"
    if panel.has_header:
        rows.insert(1, r"\midrule\endhead" if is_long else r"\midrule")
        n_values = len(panel.cells[0]) - 1
        alignment = "l" + "r" * n_values
    else:
        # Facts can be whole sentences, which must wrap.
        alignment = r"lp{0.58\linewidth}"
    return [
        r"\begin{center}",
        rf"\textbf{{{_escape_latex(panel.caption)}}}\par\smallskip",
        rf"\begin{{{environment}}}{{{alignment}}}",
        r"\toprule",
        *rows,
        r"\bottomrule",
        rf"\end{{{environment}}}",
        r"\end{center}",
    ]


def _escape_latex(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return _latex_number(text)
    escaped = _LIGATURE.sub(r"\1{}", text.translate(_LATEX_ESCAPES))
    return _POWER_IN_PROSE.sub(lambda number: _latex_number(number[0]), escaped)


def _latex_number(text: str) -> str:
    """Typeset a number with a true minus sign, and any exponent as a power of ten."""
    digits, _, exponent = text.partition("e")
    if exponent:
        return rf"${digits} \times 10^{{{int(exponent)}}}$"
    return digits.replace("-", "$-$")
