"""A DataFrame that also renders as a report does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import pandas as pd

from penreg.calls import explains_mistakes
from penreg.data.missing import MISSING_LEVEL
from penreg.results.report import ReportTable, Summary, show

#: Printing shows all the points of one curve, and leaves the rest of a longer table to `as_text`.
_MAX_PRINTED_ROWS = 120
#: A cell names at most this many members of a set.
_MAX_MEMBERS = 6


@explains_mistakes
class ResultTable(pd.DataFrame):
    """A DataFrame of results, which prints with its title and notes, and renders as text, HTML or LaTeX.

    Any table that is computed from it is a plain DataFrame.

    Parameters
    ----------
    data, index, columns, dtype, copy
        As for a DataFrame.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> margins = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data).inference().margins()
    >>> margins.as_text().splitlines()[0].strip()
    'Average Marginal Effects'
    """

    # pandas keeps these attributes in a pickle.
    _metadata: ClassVar[list[str]] = ["_title", "_caption", "_notes", "_label_columns"]
    _title = ""
    _caption = ""
    _notes: Sequence[str] = ()
    _label_columns: Sequence[str] = ()

    @classmethod
    def _of(
        cls, frame: pd.DataFrame, title: str, caption: str, notes: Sequence[str], label_columns: Sequence[str] = ()
    ) -> ResultTable:
        """Return a table whose rendered rows are labelled by `label_columns`, or else by its index."""
        table = cls(frame)
        table._title = title
        table._caption = caption
        table._notes = list(notes)
        table._label_columns = list(label_columns)
        return table

    def as_text(self) -> str:
        """Render the table as fixed-width text.

        Returns
        -------
        str
            The title, all rows and the notes.
        """
        return self._summary().as_text()

    def as_html(self) -> str:
        """Render the table as HTML.

        Returns
        -------
        str
            A ``div`` of tables and paragraphs.
        """
        return self._summary().as_html()

    def as_latex(self) -> str:
        """Render the table as LaTeX.

        Returns
        -------
        str
            Tables, which need the packages booktabs and longtable.
        """
        return self._summary().as_latex()

    def __repr__(self) -> str:
        return self._summary(_MAX_PRINTED_ROWS).as_text()

    def _repr_html_(self) -> str:
        return self._summary(_MAX_PRINTED_ROWS).as_html()

    def _summary(self, max_rows: int | None = None) -> Summary:
        frame = pd.DataFrame(self)
        label_columns = [name for name in self._label_columns if name in frame]
        if label_columns:
            frame = frame.set_index(label_columns)
        labels = [": ".join(map(show_value, row)) for row in frame.index.to_frame().itertuples(index=False)]
        name = ": ".join(str(name) for name in frame.index.names if name is not None)
        shown = frame.set_axis(pd.Index(labels, name=name, dtype=object)).map(_as_cell)
        return Summary(self._title, tables=[ReportTable(self._caption, shown, max_rows)], notes=self._notes)


def show_value(value: object) -> str:
    """Format a value of an input: a number briefly, and a level as it is."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING_LEVEL
    return show(value) if isinstance(value, float) else str(value)


def _as_cell(value: object) -> object:
    if not isinstance(value, tuple):
        return value
    members = ", ".join(map(show_value, value[:_MAX_MEMBERS]))
    return members if len(value) <= _MAX_MEMBERS else f"{members} and {len(value) - _MAX_MEMBERS:,} more"
