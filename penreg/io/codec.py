"""Values as JSON data, and back.

JSON has no arrays, tuples, NaN or infinity, and its keys are always text. A file has two notations for what it lacks:

- *Plain*, where the reader knows which type to expect, as for coefficients. Arrays and tuples are lists, and a number
  that is not finite is the text "nan", "inf" or "-inf". `store_plain` writes it, and `read_value`, `read_list`,
  `read_numbers`, `read_positions` and `read_record` check that they find what is expected.
- *Tagged*, where it does not, as for the constants of a formula. An object names the type, as in
  ``{"tuple": [1, 2]}``. `store_tagged` writes it and `read_tagged` reads it.

The readers raise Python's own errors, such as TypeError. Their callers report those of `DAMAGE_ERRORS` as damage.
"""

from __future__ import annotations

import math
import typing
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from penreg.arrays import Array
from penreg.data.groupings import Grouping
from penreg.data.table import Input
from penreg.errors import FileFormatError
from penreg.formula.bars import Bar
from penreg.formula.coding import Coding
from penreg.formula.variables import Variable

#: What `json.loads` can return. It has no narrower type, since a damaged file may hold anything anywhere.
Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Json]
Record = TypeVar("Record")

#: What reading raises if an entry is missing, or has the wrong type or value.
DAMAGE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)

_NOT_FINITE = ("nan", "inf", "-inf")
#: The only classes that a tag can name: named tuples, which are stored as the list of their fields...
_RECORDS_BY_TAG: dict[str, type] = {record.__name__: record for record in (Input, Variable, Coding, Bar, Grouping)}
#: ...and built-in types, which are made from a single text or list.
_BUILTINS_BY_TAG: dict[str, Callable[[Any], object]] = {"float": float, "dict": dict, "tuple": tuple}
_TAGS_BY_RECORD = {record: tag for tag, record in _RECORDS_BY_TAG.items()}


def store_plain(value: object) -> Json:
    """Return a value in the plain notation."""
    if isinstance(value, np.ndarray | np.generic):
        is_whole = value.dtype.kind in "iub"
        if is_whole or (value.dtype.kind == "f" and np.isfinite(value).all()):
            # No entry needs converting, so a long array is spared the loop below.
            return value.tolist()
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {key: store_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [store_plain(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    raise FileFormatError(f"A file cannot hold a {type(value).__name__}.")


def read_value(stored: Json, kind: type | UnionType) -> Any:
    """Return one value of a built-in type, or of a union such as ``float | None``."""
    allowed = typing.get_args(kind) or (kind,)
    # Types are compared exactly, since a bool would pass for an int.
    if type(stored) in allowed:
        return stored
    if float in allowed and (type(stored) is int or stored in _NOT_FINITE):
        return float(stored)
    expected = getattr(kind, "__name__", kind)
    raise TypeError(f"expected {expected}, and found {stored!r:.40}")


def read_list(stored: Json, kind: type | UnionType) -> list[Any]:
    """Return a list of values of one type."""
    items = read_value(stored, list)
    return [read_value(item, kind) for item in items]


def read_numbers(stored: Json, *shape: int) -> Array:
    """Return floats of the given shape."""
    # Converted directly to floats, None would become NaN and "1" or True would become 1.
    entries = np.array(stored, dtype=object)
    if entries.shape != shape:
        raise ValueError(f"expected numbers of shape {shape}, and found {entries.shape}")
    numbers = [read_value(entry, float) for entry in entries.flat]
    return np.array(numbers, dtype=float).reshape(shape)


def read_positions(stored: Json, limit: int) -> Array:
    """Return a vector of whole numbers from 0 to ``limit - 1``."""
    numbers = read_numbers(stored, len(stored))
    is_in_range = (numbers >= 0) & (numbers < limit)
    is_whole = numbers == numbers.round()
    if not (is_in_range & is_whole).all():
        raise ValueError(f"expected positions below {limit}")
    return numbers.astype(np.int64)


def read_record(kind: type[Record], stored: JsonObject) -> Record:
    """Return a dataclass whose fields have built-in types, each checked against its annotation."""
    annotations = typing.get_type_hints(kind)
    values = {name: read_value(stored[name], annotation) for name, annotation in annotations.items()}
    return kind(**values)


def store_tagged(value: object) -> Json:
    """Return a value in the tagged notation. Sets and ranges become lists."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return _store_array(value)
    if type(value) is dict:  # a subclass, such as Counter, would come back without its behaviour
        # As pairs, since the keys need not be text.
        return {"dict": [[store_tagged(key), store_tagged(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return _store_tuple(value)
    if isinstance(value, list | set | range):
        return [store_tagged(item) for item in value]
    raise FileFormatError(f"A file cannot hold a {type(value).__name__}; use numbers, text or lists of them.")


def _store_array(array: Array) -> JsonObject:
    entries = array.ravel().tolist()
    # Integers need no tags, and the table of a large formula's terms has many.
    if array.dtype.kind != "i":
        entries = store_tagged(entries)
    return {"array": list(array.shape), "of": entries}


def _store_tuple(value: tuple[object, ...]) -> JsonObject:
    tag = _TAGS_BY_RECORD.get(type(value), "tuple")
    return {tag: [store_tagged(item) for item in value]}


def read_tagged(stored: Json) -> Any:
    """Return the value that `store_tagged` was given. The caller checks that its type suits."""
    if isinstance(stored, list):
        return [read_tagged(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "array" in stored:
        return _read_array(stored["of"], stored["array"])

    # Any other object has exactly one entry.
    [(tag, content)] = stored.items()
    content_type = str if tag == "float" else list
    if not isinstance(content, content_type):
        raise TypeError(f"a {tag} cannot be a {type(content).__name__}")
    if tag in _RECORDS_BY_TAG:
        return _RECORDS_BY_TAG[tag](*read_tagged(content))
    return _BUILTINS_BY_TAG[tag](read_tagged(content))


def _read_array(entries: Json, shape: Json) -> Array:
    if not isinstance(entries, list) or not isinstance(shape, list):
        raise TypeError("an array needs a list of entries and a shape")
    # NumPy would silently make numbers of the bools.
    entry_types = set(map(type, entries))
    if bool in entry_types and len(entry_types) > 1:
        raise TypeError("an array cannot mix bools with other values")
    # The dtype is inferred from the entries. A formula without terms has none, and needs integers.
    dtype = None if entries else np.int64
    return np.array(read_tagged(entries), dtype=dtype).reshape(shape)
