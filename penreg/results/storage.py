"""Families, penalties and numbers as plain JSON data, and back. A file names only classes listed here."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from penreg import families, penalties
from penreg.arrays import Array
from penreg.errors import FileFormatError
from penreg.families import Family, Statsmodels
from penreg.families.glm import statsmodels_families
from penreg.penalties import Penalty

_FAMILY_PARAMETERS = ("alpha", "var_power", "eql")
_LINK_PARAMETERS = ("alpha", "power", "dbn")


def plain(value: Any) -> Any:
    """Return JSON data: arrays become lists, and numbers that JSON lacks "nan", "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "iub" or (value.dtype.kind == "f" and np.isfinite(value).all()):
            return value.tolist()
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    raise FileFormatError(f"A file cannot hold a {type(value).__name__}.")


def read_numbers(stored: Any, *shape: int) -> Array:
    """Return floats of the given shape."""
    values = np.array(stored, dtype=float)
    if values.shape != shape:
        raise ValueError(f"expected numbers of shape {shape}, and found {values.shape}")
    return values


def read_positions(stored: Any, limit: int) -> Array:
    """Return a list of whole numbers below `limit`."""
    values = read_numbers(stored, len(stored))
    if not ((values >= 0) & (values < limit) & (values == values.round())).all():
        raise ValueError(f"expected positions below {limit}")
    return values.astype(np.int64)


def read_record(kind: type, stored: Mapping[str, Any]) -> Any:
    """Return a dataclass whose fields are numbers, truth values or None."""
    return kind(**{name: item if isinstance(item, int | None) else float(item) for name, item in stored.items()})


def store_penalty(penalty: Penalty) -> dict[str, Any]:
    values = _parameters(penalty, penalties.BY_NAME, "penalty")
    parts = {role: store_penalty(part) for role, part in values.items() if isinstance(part, Penalty)}
    others = {name: value for name, value in values.items() if name not in parts}
    return {"name": penalty.name, "parameters": plain(others), "parts": parts}


def read_penalty(stored: Mapping[str, Any]) -> Penalty:
    parts = {role: read_penalty(part) for role, part in stored["parts"].items()}
    return penalties.BY_NAME[stored["name"]](**stored["parameters"], **parts)


def store_family(family: Family) -> dict[str, Any]:
    if type(family) is not Statsmodels:
        return {"name": family.name, "parameters": plain(_parameters(family, families.BY_NAME, "family"))}
    module = statsmodels_families()
    return {
        "name": family.name,
        "family": _store_statsmodels(family.family, module, _FAMILY_PARAMETERS),
        "link": _store_statsmodels(family.family.link, module.links, _LINK_PARAMETERS),
    }


def read_family(stored: Mapping[str, Any]) -> Family:
    if stored["name"] != Statsmodels.name:
        return families.BY_NAME[stored["name"]](**stored["parameters"])
    import scipy.stats

    module, options = statsmodels_families(), dict(stored["link"]["parameters"])
    if "dbn" in options:
        options["dbn"] = getattr(scipy.stats, options["dbn"])
        if not isinstance(options["dbn"], scipy.stats.rv_continuous):
            raise ValueError("the link names no distribution")
    link = _subclass(module.links, stored["link"]["name"], module.links.Link)(**options)
    kind = _subclass(module, stored["family"]["name"], module.Family)
    return Statsmodels(kind(link=link, check_link=False, **stored["family"]["parameters"]))


def _parameters(item: Any, known: Mapping[str, Any], role: str) -> dict[str, Any]:
    if type(item) not in list(known.values()):
        raise _foreign(f"{role} {type(item).__name__}")
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}


def _store_statsmodels(item: Any, module: Any, names: tuple[str, ...]) -> dict[str, Any]:
    kind = type(item)
    if getattr(module, kind.__name__, None) is not kind:
        raise _foreign(f"class {kind.__name__}")
    values = {name: getattr(item, name) for name in names if name in inspect.signature(kind).parameters}
    if "dbn" in values:
        import scipy.stats

        name = str(getattr(values["dbn"], "name", ""))
        if type(getattr(scipy.stats, name, None)) is not type(values["dbn"]):
            raise _foreign("distribution of this link")
        values["dbn"] = name
    return {"name": kind.__name__, "parameters": plain(values)}


def _subclass(module: Any, name: str, base: type) -> Any:
    kind = getattr(module, name)
    if not issubclass(kind, base):
        raise ValueError(f"{name} is not a {base.__name__}")
    return kind


def _foreign(what: str) -> FileFormatError:
    return FileFormatError(f"The {what} is your own, and a file holds no code. Pickle the results instead.")
