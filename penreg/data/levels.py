"""Checks that the levels of a factor are what the user meant.

One stray "?" makes a column of numbers text, and one typo makes two levels of one. A model would fit either without
complaint. Such faults are errors in plain text, and warnings or nothing in a column that was declared categorical.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from penreg.data.advice import NUMBER_LIKE, as_written, to_days, to_numbers
from penreg.data.values import Factor, listing
from penreg.errors import DataError, DataWarning, warn

#: Text with up to this many distinct values is a plausible factor, whatever the values look like.
_FEW_LEVELS = 10
#: Text is taken for an identifier if it has more distinct values than this share of its rows.
_IDENTIFIER_SHARE = 0.9
#: A message shows this many examples of dates or numbers.
_N_EXAMPLES = 3
#: A message spells out at most this many levels that look alike.
_MAX_LOOKALIKES_SHOWN = 10

#: A plain code for a level, such as "2", "3+" or "<5".
_CODE_LIKE = re.compile(r"[<>]?\d+\+?")
_DATE_LIKE = re.compile(
    r"\s*(\d{4}([-/.])\d\d?\2\d\d?"  # the year first, as in 2020-12-31,
    r"|\d\d?([-/.])\d\d?\3\d{4})"  # or last, as in 31.12.2020
    r"([ T]\d\d?:\d\d.*)?\s*"  # and perhaps a time of day
)
#: Unicode's categories of control and format characters, such as the zero-width space.
_INVISIBLE_CATEGORIES = ("Cc", "Cf")


def check_levels(factor: Factor, name: str) -> None:
    """Refuse text that is unlikely to be meant as a factor, and report levels that are nearly the same."""
    words = [level for level in factor.used_levels() if isinstance(level, str)]
    if factor.is_plain_text:
        n_present = int(np.count_nonzero(factor.codes >= 0))
        _check_text(words, n_present, name)
    _check_lookalikes(words, name, is_text=factor.is_plain_text)


def _how_to_declare(name: str) -> str:
    """Return the advice for a user who does mean a column's text as levels."""
    return f"write C({as_written(name)}) in its place or make it a category with .astype('category')"


def _check_text(words: list[str], n_rows: int, name: str) -> None:
    """Refuse many levels that look like dates, numbers or identifiers, and point out a few doubtful ones."""
    column = f"data[{name!r}]"
    otherwise = f"; or, if these are levels, {_how_to_declare(name)}."
    has_many_levels = len(words) > _FEW_LEVELS

    # Dates are tested first, since those with points, such as 31.12.2020, also look like numbers.
    if has_many_levels and _mostly_match(words, _DATE_LIKE):
        raise DataError(
            f"{name!r} is text that holds dates, such as {listing(words[:_N_EXAMPLES])}. Convert it to a number, "
            f"as with {to_days(column, words)}{otherwise}"
        )

    if _are_numbers(words):
        problem = _describe_numbers(words, name)
        advice = f"Convert it with {to_numbers(column, words)}{otherwise}"
        if has_many_levels:
            raise DataError(f"{problem}. {advice}")
        warn(f"{problem}, and is used as a factor. {advice}", DataWarning)
        return

    if has_many_levels and len(words) > _IDENTIFIER_SHARE * n_rows:
        raise DataError(
            f"{name!r} is text in which nearly all values are distinct, like an identifier: "
            f"{listing(words)}. Leave it out{otherwise} If it groups rows for cross-validation, pass Model "
            f"labels={{'groups': {name!r}}}."
        )

    blanks = [word for word in words if not word.strip()]
    if blanks:
        warn(
            f"{name!r} has the blank level {listing(blanks)}. If it means missing, "
            f"use {column}.replace({blanks!r}, numpy.nan){otherwise}",
            DataWarning,
        )


def check_not_numbers(words: list[str], name: str, way_out: str) -> None:
    """Refuse labels that are mostly numbers, however few they are."""
    if _are_numbers(words):
        conversion = to_numbers(f"data[{name!r}]", words)
        raise DataError(f"{_describe_numbers(words, name)}. Convert it with {conversion}; or, {way_out}")


def _are_numbers(words: list[str]) -> bool:
    """Tell whether text is mostly numbers. A few plain codes, such as "1", "2" and "3+", are ordinary levels."""
    is_coded = len(words) <= _FEW_LEVELS and all(map(_CODE_LIKE.fullmatch, words))
    return not is_coded and _mostly_match(words, NUMBER_LIKE)


def _mostly_match(words: list[str], pattern: re.Pattern[str]) -> bool:
    """Return whether over half of the words match a pattern."""
    matching = [word for word in words if pattern.fullmatch(word)]
    return len(matching) > len(words) / 2


def _describe_numbers(words: list[str], name: str) -> str:
    """Say that a column is mostly numbers, and name the other values, which are probably what made it text."""
    numbers = [word for word in words if NUMBER_LIKE.fullmatch(word)]
    others = [word for word in words if not NUMBER_LIKE.fullmatch(word)]
    description = f"{name!r} is text that is mostly numbers, such as {listing(numbers[:_N_EXAMPLES])}"
    if others:
        description += f", but also {listing(others)}"
    return description


def _check_lookalikes(words: list[str], name: str, is_text: bool) -> None:
    """Report levels that a reader would take for the same: by an error in plain text, and otherwise a warning."""
    alike = _lookalikes(words, _without_case)
    difference = "case or outer spaces"
    if not alike:
        alike = _lookalikes(words, _appearance)
        difference = "Unicode form, invisible characters, spacing or a final point"
    if not alike:
        return
    message = (
        f"{name!r} has levels that differ only in {difference}: {listing(alike, _MAX_LOOKALIKES_SHOWN)}. "
        f"Merge them with data[{name!r}]{_merging_methods(words, is_text)}"
    )
    if is_text:
        raise DataError(f"{message}; or, if they are distinct, {_how_to_declare(name)}.")
    warn(f"{message} unless they are distinct.", DataWarning)


def _lookalikes(words: list[str], simplify: Callable[[str], str]) -> list[str]:
    """Return the words that `simplify` makes equal to another, with those that are alike side by side."""
    spellings = defaultdict(list)
    for word in words:
        spellings[simplify(word)].append(word)
    alike = []
    for group in spellings.values():
        if len(group) > 1:
            alike += group
    return alike


def _merging_methods(words: list[str], is_text: bool) -> str:
    """Return the simplest chain of pandas methods that gives one spelling to all the levels that look alike."""
    n_in_lower_case = len({word.strip().lower() for word in words})
    n_appearances = len(set(map(_appearance, words)))
    if n_in_lower_case == n_appearances:
        return ".str.strip().str.lower()"

    first_spellings: dict[str, str] = {}
    changes = {}
    for word in words:
        first_spelling = first_spellings.setdefault(_appearance(word), word)
        if word != first_spelling:
            changes[word] = first_spelling
    if len(changes) <= _MAX_LOOKALIKES_SHOWN:
        # `!a` writes escapes, which show the differences and survive copying.
        replacing = f".replace({changes!a})"
        return replacing if is_text else f".astype(object){replacing}"

    # These are the steps of `_appearance`.
    methods = ".str.normalize('NFKC').str.casefold().str.split().str.join(' ')"
    characters = set("".join(words))
    invisible = "".join(sorted(filter(_is_invisible, characters)))
    if invisible:
        pattern = f"[{invisible}]"
        methods += f".str.replace({pattern!a}, '', regex=True)"
    return methods + ".str.removesuffix('.')"


def _without_case(word: str) -> str:
    return word.strip().casefold()


def _appearance(word: str) -> str:
    """Return what a reader would take a label for."""
    normalized = unicodedata.normalize("NFKC", word).casefold()
    evenly_spaced = " ".join(normalized.split())
    visible = "".join(character for character in evenly_spaced if not _is_invisible(character))
    return visible.removesuffix(".")


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) in _INVISIBLE_CATEGORIES
