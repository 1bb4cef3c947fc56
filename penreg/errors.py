"""The errors and warnings that penreg raises, and the checks of scalar arguments."""

from __future__ import annotations

import difflib
import math
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from penreg.spellings import value_advice

_SILENCED = ContextVar("silenced", default=False)


class PenregError(Exception):
    """Base of every error that penreg raises on purpose.

    Each subclass is also a built-in error, so ``except ValueError`` works too. The message names the cause and,
    where there is one, the remedy.

    See Also
    --------
    ArgumentError, DataError, FormulaError, SizeError, FileFormatError, NoRowsError

    Examples
    --------
    >>> import penreg
    >>> try:
    ...     penreg.fit("y ~ x", {"y": [], "x": []})
    ... except penreg.PenregError as error:
    ...     print(f"{type(error).__name__}: {error}")
    DataError: The data has no rows.
    """


class ArgumentError(PenregError, ValueError):
    """An option has a value with no meaning, or does not go with the other options.

    Examples are an unknown family, a negative `lam`, and a penalty factor for a term that the model lacks.

    Examples
    --------
    >>> import penreg
    >>> try:
    ...     penreg.fit("y ~ x", {"y": [1, 3, 2], "x": [1, 2, 3]}, standardize="no")
    ... except penreg.ArgumentError as error:
    ...     print(error)
    standardize must be True or False; got 'no'.
    """


class ArgumentTypeError(ArgumentError, TypeError):
    """A call has an unknown option, lacks a required argument, or has a value of the wrong type.

    It is also a `TypeError`. If the option is one of R, statsmodels or scikit-learn, the message gives our spelling.

    Examples
    --------
    >>> import penreg
    >>> try:
    ...     penreg.fit("y ~ x", {"y": [1, 3, 2], "x": [1, 2, 3]}, nfolds=5)
    ... except penreg.ArgumentTypeError as error:
    ...     print(error)
    fit has no option 'nfolds'. Use select="cv", or select=CV(folds=...).
    """


class DataError(PenregError, ValueError):
    """The data cannot be used as given.

    Examples are dates or infinite values in a predictor, a response outside the family's range, too many
    incomplete rows, and a level in new data that the training data lacked. If several columns are at fault, one
    error lists them all.

    Examples
    --------
    >>> import penreg
    >>> try:
    ...     penreg.fit("y ~ x", {"y": [1, 3, 2], "x": [1, 2, 3]}, weights=[1, -1, 1])
    ... except penreg.DataError as error:
    ...     print(error)
    Weights cannot be negative, and 'weights' has 1 negative value(s).
    """


class FormulaError(PenregError, ValueError):
    """The formula cannot be parsed or evaluated.

    Examples are a syntax error, an unknown column or function, and a wrong argument of a transform.

    Examples
    --------
    >>> import penreg
    >>> try:
    ...     penreg.fit("y ~ log(x", {"y": [1, 3, 2], "x": [1, 2, 3]})
    ... except penreg.FormulaError as error:
    ...     print(error)
    The formula has unbalanced parentheses.
    """


class SizeError(PenregError, ValueError):
    """The request exceeds a documented size limit.

    It is raised before the memory is allocated. The message gives the size, the limit and a way to stay under it.

    Examples
    --------
    >>> import penreg
    >>> rows = list(range(300))
    >>> try:
    ...     penreg.fit("y ~ C(a):C(b):C(c)", {"y": rows, "a": rows, "b": rows, "c": rows})
    ... except penreg.SizeError as error:
    ...     print(error)
    The formula expands to 27,000,000 columns; the limit is 10,000,000. Cross fewer factors, or merge their levels.
    """


class FileFormatError(PenregError, ValueError):
    """A model cannot be written to a file, or a file is not a readable model.

    In saving, the model holds something that a file cannot. In loading, the file is no saved model, is damaged, is
    of a newer version, or needs a function that was not supplied. Errors of the file system are `OSError`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import penreg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "notes.txt")
    ...     _ = file.write_text("This is no model.")
    ...     try:
    ...         penreg.load(file)
    ...     except penreg.FileFormatError:
    ...         print("refused")
    refused
    """


class NoRowsError(PenregError, AttributeError):
    """A loaded model is asked for something that needs its training rows.

    A saved file holds no rows, so a loaded model has no ``resid``, ``fittedvalues``, ``path`` or ``model``. This is
    an `AttributeError`, so that `hasattr` gives False for them.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import penreg
    >>> results = penreg.fit("y ~ x", {"y": [1, 3, 2, 5], "x": [1, 2, 3, 4]}, lam=0.1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "model.json")
    ...     results.save(file)
    ...     loaded = penreg.load(file)
    >>> try:
    ...     loaded.resid
    ... except penreg.NoRowsError:
    ...     print("no residuals")
    no residuals
    """


class PenregWarning(UserWarning):
    """Base of every warning that penreg issues.

    A warning points at the caller's own line, and can be filtered like any other.

    See Also
    --------
    ConvergenceWarning, SeparationWarning, DataWarning

    Examples
    --------
    Turn all of penreg's warnings into errors:

    >>> import warnings
    >>> import penreg
    >>> data = {"y": [1, 3, 2], "x": [1, 2, 3], "site": ["A", "A", "A"]}
    >>> with warnings.catch_warnings(action="error", category=penreg.PenregWarning):
    ...     try:
    ...         penreg.Model("y ~ x + site", data)
    ...     except penreg.PenregWarning as warning:
    ...         print(type(warning).__name__)
    DataWarning
    """


class ConvergenceWarning(PenregWarning):
    """A solver stopped short of its accuracy.

    The fit is still returned. Its ``converged`` is False if the warning is about the fit itself, rather than about
    others on its path or in its folds.

    Examples
    --------
    Let no such fit pass unnoticed:

    >>> import warnings
    >>> import penreg
    >>> with warnings.catch_warnings(action="error", category=penreg.ConvergenceWarning):
    ...     results = penreg.fit("y ~ x", {"y": [1, 3, 2, 5], "x": [1, 2, 3, 4]}, lam=0.1)
    >>> results.converged
    True
    """


class SeparationWarning(ConvergenceWarning):
    """The likelihood has no finite maximum, so some coefficients are not identified.

    This happens where predictors separate the outcomes along a direction that the penalty leaves free: at
    ``lam=0``, with a penalty factor of zero, or where SCAD and MCP are flat. The coefficients that are returned are
    large but arbitrary. Penalize them, or add a ridge part.

    Examples
    --------
    >>> import warnings
    >>> import penreg
    >>> data = {"y": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6]}
    >>> with warnings.catch_warnings(action="ignore", category=penreg.SeparationWarning):
    ...     results = penreg.fit("y ~ x", data, family="binomial", lam=0)
    >>> results.converged
    False
    """


class DataWarning(PenregWarning):
    """The data can be used, but part of it carries no information or may not mean what was intended.

    Examples are a factor with a single level, levels that differ only in case, and predictors whose missing values
    cost over a tenth of the rows.

    Examples
    --------
    >>> import warnings
    >>> import penreg
    >>> data = {"y": [1, 3, 2], "x": [1, 2, 3], "site": ["A", "A", "A"]}
    >>> with warnings.catch_warnings(record=True, action="always", category=penreg.DataWarning) as caught:
    ...     model = penreg.Model("y ~ x + site", data)
    >>> print(caught[0].message)
    'site' has the single level 'A', so it cannot explain anything.
    """


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's calls of `warn`. Python's own filters belong to all threads at once."""
    token = _SILENCED.set(True)
    try:
        yield
    finally:
        _SILENCED.reset(token)


def warn(message: str, category: type[PenregWarning]) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    if _SILENCED.get():
        return
    package_folder = os.path.dirname(__file__) + os.sep
    frame = sys._getframe()
    stack_level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package_folder):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, category, stacklevel=stack_level)


def suggest(name: object, known: Iterable[object]) -> str:
    """Return ``" Did you mean 'x'?"`` for the nearest known name, or an empty string."""
    spellings = {_folded(item): str(item) for item in known}
    nearest = difflib.get_close_matches(_folded(name), spellings, n=1)
    if not nearest:
        return ""
    return f" Did you mean {spellings[nearest[0]]!r}?"


def _folded(name: object) -> str:
    """Return a name without its case and outer spaces, which should not count against a match."""
    return str(name).strip().casefold()


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`. `name` is what the error calls the argument."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    advice = value_advice(value, choices) or suggest(value, choices)
    raise ArgumentError(f"{name} must be one of {listed}; got {value!r}.{advice}")


def check_flag(name: str, value: object) -> bool:
    """Return `value` if it is a boolean. Text such as "no" is refused, since it would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, ends: str = "[]"
) -> float:
    """Return `value` as a finite float between `low` and `high`.

    `ends` has the brackets of the interval as mathematics writes them: "(]" excludes `low` and includes `high`.
    """
    opening = ends[0]
    closing = ends[1]
    # Python counts True as the number 1, but a flag in the place of a number is a mistake.
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        is_above = number >= low if opening == "[" else number > low
        is_below = number <= high if closing == "]" else number < high
        if is_above and is_below:
            return number
    if high == math.inf:
        closing = ")"
    raise ArgumentError(f"{name} must be a number in {opening}{low:g}, {high:g}{closing}; got {value!r}.")


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an integer from `low` to `high`, both included."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    allowed = f"of at least {low}" if high == math.inf else f"from {low} to {int(high):,}"
    raise ArgumentError(f"{name} must be a whole number {allowed}; got {value!r}.")
