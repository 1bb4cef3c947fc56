"""Families and penalties as JSON data, and back.

Each is stored as a name and the arguments of its constructor. A name is looked up only among penreg's own families
and penalties, statsmodels' families and links, and SciPy's continuous distributions.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Collection
from types import ModuleType
from typing import Any

from penreg import families, penalties
from penreg.errors import FileFormatError
from penreg.families import Family, Statsmodels
from penreg.families.glm import statsmodels_families
from penreg.io.codec import JsonObject, read_value, store_plain
from penreg.penalties import Penalty
from penreg.penalties.by_term import ByTerm, TermPenalty

#: The arguments that statsmodels' families and links may take, and keep as attributes of the same names.
_FAMILY_PARAMETERS = ("alpha", "var_power", "eql")
_LINK_PARAMETERS = ("alpha", "power", "dbn")


def store_penalty(penalty: Penalty) -> JsonObject:
    """Return a penalty's name and parameters, with any penalties within it under "parts"."""
    if isinstance(penalty, ByTerm):
        return {"name": penalty.name, "entries": [_store_term_penalty(entry) for entry in penalty.by_term]}
    parameters = {}
    parts = {}
    for name, value in _fields_of(penalty, penalties.BY_NAME.values(), "penalty").items():
        if isinstance(value, Penalty):
            parts[name] = store_penalty(value)
        else:
            parameters[name] = value
    return {"name": penalty.name, "parameters": store_plain(parameters), "parts": parts}


def read_penalty(stored: JsonObject) -> Penalty:
    """Return the penalty that `store_penalty` was given. Its constructor checks the parameters."""
    if stored["name"] == ByTerm.name:
        return ByTerm(by_term=tuple(map(_read_term_penalty, stored["entries"])))
    parts = {name: read_penalty(part) for name, part in stored["parts"].items()}
    penalty_class = penalties.BY_NAME[stored["name"]]
    return penalty_class(**stored["parameters"], **parts)


def _store_term_penalty(entry: TermPenalty) -> JsonObject:
    penalty = store_penalty(entry.penalty)
    return {"key": entry.key, "penalty": penalty, "automatic": entry.automatic, "terms": list(entry.terms)}


def _read_term_penalty(stored: JsonObject) -> TermPenalty:
    return TermPenalty(
        key=read_value(stored["key"], str),
        penalty=read_penalty(stored["penalty"]),
        automatic=read_value(stored["automatic"], bool),
        terms=tuple(read_value(label, str) for label in stored["terms"]),
    )


def store_family(family: Family) -> JsonObject:
    """Return a family's name and parameters; for one of statsmodels', those of its family and its link."""
    if type(family) is not Statsmodels:
        parameters = _fields_of(family, families.BY_NAME.values(), "family")
        return {"name": family.name, "parameters": store_plain(parameters)}
    module = statsmodels_families()
    return {
        "name": family.name,
        "family": _store_statsmodels(family.family, module, _FAMILY_PARAMETERS),
        "link": _store_statsmodels(family.family.link, module.links, _LINK_PARAMETERS),
    }


def read_family(stored: JsonObject) -> Family:
    """Return the family that `store_family` was given."""
    if stored["name"] == Statsmodels.name:
        return _read_statsmodels(stored)
    family_class = families.BY_NAME[stored["name"]]
    return family_class(**stored["parameters"])


def _fields_of(component: Any, listed: Collection[object], role: str) -> dict[str, object]:
    """Return the fields of a dataclass, if its class is `listed`. A subclass would be loaded as its parent."""
    if type(component) not in listed:
        raise _own_code_error(f"{role} {type(component).__name__}")
    return {field.name: getattr(component, field.name) for field in dataclasses.fields(component)}


def _store_statsmodels(component: object, module: ModuleType, parameter_names: tuple[str, ...]) -> JsonObject:
    """Return the name of a family or link that `module` defines, and those of the parameters that it takes."""
    kind = type(component)
    if getattr(module, kind.__name__, None) is not kind:
        raise _own_code_error(f"class {kind.__name__}")
    accepted = inspect.signature(kind).parameters
    parameters = {name: getattr(component, name) for name in parameter_names if name in accepted}
    if "dbn" in parameters:
        parameters["dbn"] = _store_distribution(parameters["dbn"])
    return {"name": kind.__name__, "parameters": store_plain(parameters)}


def _read_statsmodels(stored: JsonObject) -> Statsmodels:
    module = statsmodels_families()
    link_parameters = dict(stored["link"]["parameters"])
    if "dbn" in link_parameters:
        link_parameters["dbn"] = _read_distribution(link_parameters["dbn"])
    link_class = _find_subclass(module.links, stored["link"]["name"], module.links.Link)
    link = link_class(**link_parameters)

    family_class = _find_subclass(module, stored["family"]["name"], module.Family)
    # The model was fitted with this link, whether or not statsmodels lists it for the family.
    family = family_class(link=link, check_link=False, **stored["family"]["parameters"])
    return Statsmodels(family)


def _find_subclass(module: ModuleType, name: str, base: type) -> type:
    """Return a class of a module, refusing anything else that the module holds under the name."""
    kind = getattr(module, name)
    if not issubclass(kind, base):
        raise ValueError(f"{name} is not a {base.__name__}")
    return kind


def _store_distribution(distribution: object) -> str:
    """Return the name in `scipy.stats` of a ``CDFLink``'s distribution. One with parameters has none."""
    import scipy.stats

    name = str(getattr(distribution, "name", ""))
    if type(getattr(scipy.stats, name, None)) is not type(distribution):
        raise _own_code_error("distribution of this link")
    return name


def _read_distribution(name: str) -> object:
    import scipy.stats

    distribution = getattr(scipy.stats, name)
    if not isinstance(distribution, scipy.stats.rv_continuous):
        raise ValueError("the link names no distribution")
    return distribution


def _own_code_error(what: str) -> FileFormatError:
    return FileFormatError(f"The {what} is your own, and a file holds no code. Pickle the results instead.")
