"""The states in which follow-up can end: censoring, or an event of one of several causes."""

from __future__ import annotations

from typing import Any, NamedTuple


class StateCoding(NamedTuple):
    """What the last column of a ``Surv()`` response stands for.

    Attributes
    ----------
    labels : tuple
        If the states were labels, the column holds their positions here. The first is censoring.
    origin : int
        If they were numbers, it holds them less this: one where they are 1 and 2, which R reads as censored and dead.
    """

    labels: tuple[Any, ...] = ()
    origin: int = 0


#: States that are numbers as they stand, with 0 for censoring.
NUMBERED_STATES = StateCoding()
