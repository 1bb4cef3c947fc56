"""The errors and warnings that penreg raises, and the checks of scalar arguments."""

from __future__ import annotations

import difflib
import math
import numbers
import os
import sys
import warnings
from collections.abc import Iterable

import numpy as np


class PenregError(Exception):
    """Base of every error that penreg raises on purpose."""


class ArgumentError(PenregError, ValueError):
    """An option has a value, or a combination, with no meaning."""


class DataError(PenregError, ValueError):
    """The data cannot be used as given."""


class FormulaError(PenregError, ValueError):
    """The formula cannot be parsed or evaluated."""


class SizeError(PenregError, ValueError):
    """The request exceeds a documented size limit."""


class FileFormatError(PenregError, ValueError):
    """A model cannot be written to a file, or a file is not a readable model."""


class NoRowsError(PenregError, AttributeError):
    """A loaded model is asked for something that needs its training rows."""


class PenregWarning(UserWarning):
    """Base of every warning that penreg issues."""


class ConvergenceWarning(PenregWarning):
    """A solver stopped short of its accuracy."""


class SeparationWarning(ConvergenceWarning):
    """The likelihood has no finite maximum, so some coefficients are not identified."""


class DataWarning(PenregWarning):
    """Part of the data carries no information."""


def warn(message: str, category: type[PenregWarning]) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def suggest(name: object, known: Iterable[object]) -> str:
    """Return ``" Did you mean 'x'?"`` for the nearest known name, or an empty string."""
    folded = {str(item).strip().casefold(): str(item) for item in known}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{name} must be one of {listed}; got {value!r}.{suggest(value, choices)}")
    return value


def check_flag(name: str, value: object) -> bool:
    """Return `value` if it is true or false itself, unlike text such as "no", which would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, ends: str = "[]"
) -> float:
    """Return `value` as a finite float in an interval whose `ends` are closed, "[]", or open, "()"."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return number
    closing = ")" if high == math.inf else ends[1]
    raise ArgumentError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{closing}; got {value!r}.")


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an integer from `low` to `high`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    span = f"of at least {low}" if high == math.inf else f"from {low} to {int(high):,}"
    raise ArgumentError(f"{name} must be a whole number {span}; got {value!r}.")
