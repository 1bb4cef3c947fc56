"""A report of facts, tables and notes, which prints as text and renders as HTML or LaTeX."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import check_count
from penreg.results.rendering import Cells, Page, Panel, render_html, render_latex, render_text

#: A longer cell is abridged.
_MAX_CELL_LENGTH = 80
#: In this range of sizes, five significant digits would give way to an exponent, which is harder to read.
_FIXED_POINT_FROM = 1e4
_FIXED_POINT_BELOW = 1e10
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")

#: A label and its value.
Fact = tuple[str, object]


def show(value: object) -> str:
    """Format one cell: counts in full, other numbers to five significant digits, missing as blank."""
    if value is None or value is pd.NA:
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{int(value):,}"
    if isinstance(value, numbers.Real):
        return _show_float(float(value))
    # A line break in a user's label would break the table.
    return _CONTROL_CHARACTERS.sub(" ", str(value))


def _show_float(number: float) -> str:
    if math.isnan(number):
        return ""
    if _FIXED_POINT_FROM <= abs(number) < _FIXED_POINT_BELOW:
        return f"{number:.1f}"
    # Adding zero turns -0.0 into 0.0.
    return f"{number + 0.0:.5g}"


def abridge(text: str, limit: int, gap: str = "...") -> str:
    """Shorten a text in the middle, since names often differ only at the end."""
    if len(text) <= limit:
        return text
    room = limit - len(gap)
    tail = room // 3
    return text[: room - tail] + gap + text[len(text) - tail :]


def check_max_rows(max_rows: int | None) -> int | None:
    """Check the ``max_rows=`` option, for which None is no limit."""
    return None if max_rows is None else check_count("max_rows", max_rows)


def exceeds(n_rows: int, max_rows: int | None) -> bool:
    """Tell whether a table is too long to be shown whole."""
    return max_rows is not None and n_rows > max_rows


@dataclass(frozen=True)
class ReportTable:
    """A captioned table, of which the first `max_rows` rows are shown."""

    caption: str
    frame: pd.DataFrame
    max_rows: int | None = 50

    def cells(self) -> Cells:
        """Return the header and the shown rows, each led by its label."""
        shown = self.frame.iloc[: self.max_rows]
        header = [show(self.frame.index.name), *map(show, shown.columns)]
        body = [[show(str(label)), *map(show, values)] for label, *values in shown.itertuples(name=None)]
        rows = [[abridge(cell, _MAX_CELL_LENGTH) for cell in row] for row in [header, *body]]
        n_hidden = len(self.frame) - len(shown)
        if n_hidden:
            blanks = [""] * shown.shape[1]
            rows.append([f"... and {n_hidden:,} more", *blanks])
        return rows


@explains_mistakes
class Summary:
    """A report that prints as text and renders in notebooks, as every ``summary()`` returns it.

    It opens with some facts, goes on with tables, and ends with notes. Names and levels from the data are escaped
    in each format.

    Attributes
    ----------
    tables : list
        Each has a `caption`, and in `frame` a DataFrame of its numbers, unrounded.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> summary = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data).summary()
    >>> summary.as_text().splitlines()[0].strip()
    'Penalized Regression Results'
    >>> list(summary.tables[0].frame.columns)
    ['coef', 'effect']
    """

    def __init__(
        self, title: str, facts: Sequence[Fact] = (), tables: Sequence[ReportTable] = (), notes: Sequence[str] = ()
    ) -> None:
        self.tables = list(tables)
        self._title = title
        self._facts = list(facts)
        self._notes = list(notes)

    def as_text(self) -> str:
        """Render the report as fixed-width text.

        Returns
        -------
        str
            What printing the report shows.
        """
        return render_text(self._page())

    def as_html(self) -> str:
        """Render the report as HTML.

        Returns
        -------
        str
            A ``div`` of tables and paragraphs.
        """
        return render_html(self._page())

    def as_latex(self) -> str:
        """Render the report as LaTeX.

        Returns
        -------
        str
            Tables, which need the packages booktabs and longtable.
        """
        return render_latex(self._page())

    def _page(self) -> Page:
        """Turn every value into text."""
        values = (value for _, value in self._facts)
        leading_phrases = list(takewhile(lambda value: isinstance(value, str), values))
        return Page(
            title=show(self._title),
            facts=[[show(label) + ":", show(value)] for label, value in self._facts],
            n_phrases=len(leading_phrases),
            tables=[Panel(show(table.caption), table.cells(), has_header=True) for table in self.tables],
            notes=[show(note) for note in self._notes],
        )

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
