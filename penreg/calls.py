"""Explaining a mistaken call of a public function or method, in place of Python's bare `TypeError`.

Nothing is checked on the way in. The arguments are examined only after a call has failed with an error that is not
penreg's own, so a correct call is neither slowed nor refused. If no argument is at fault, the error passes unchanged.
"""

from __future__ import annotations

import functools
import inspect
import numbers
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np

from penreg.errors import ArgumentTypeError, PenregError, suggest
from penreg.spellings import option_advice

Public = TypeVar("Public", bound=Callable[..., Any])

#: What Python and NumPy raise on meeting a value of the wrong type.
_SYMPTOMS = (TypeError, ValueError, AttributeError, LookupError)
_CONSTRUCTORS = ("__init__", "__new__")


class Kind(NamedTuple):
    """A type of argument in words, and the test of whether a value has it."""

    words: str
    fits: Callable[[Any], bool]


def _instance_of(words: str, *types: type) -> Kind:
    return Kind(words, lambda value: isinstance(value, types))


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _has_rows(value: object) -> bool:
    if isinstance(value, list):  # it must not be ragged
        return len({len(row) if isinstance(row, list | tuple) else -1 for row in value}) <= 1
    return isinstance(value, Sized) or hasattr(value, "shape") or hasattr(value, "__array__")


def _is_array_like(value: object) -> bool:
    return isinstance(value, numbers.Real) or (_has_rows(value) and not isinstance(value, str | Mapping))


#: By the name that annotations use. A parameter with any other annotation is never blamed.
_KINDS = {
    "None": _instance_of("None", type(None)),
    "bool": _instance_of("True or False", bool, np.bool_),
    "int": _instance_of("a whole number", numbers.Integral),
    "float": _instance_of("a number", numbers.Real),
    "str": _instance_of("text", str),
    "Mapping": _instance_of("a mapping", Mapping),
    "PathLike": _instance_of("a path", os.PathLike),
    "Sequence": Kind("a list", _is_collection),
    "Iterable": Kind("a list", _is_collection),
    "ArrayLike": Kind("an array", _is_array_like),
    "Axes": Kind("Matplotlib's Axes", lambda value: hasattr(value, "plot") and hasattr(value, "figure")),
    "Rows": Kind("a table or an array", _has_rows),
}
#: The kinds of parameters that take objects of several libraries, or of Matplotlib, and so are annotated loosely.
#: `data` is not among them: its readers check it, and a model of arrays rightly has None.
_KIND_BY_PARAMETER = {"ax": "Axes"} | dict.fromkeys(("X", "y", "newy", "newx", "new", "train", "test"), "Rows")


def explains_mistakes(public: Public) -> Public:
    """Make a function, or a class's constructor and public methods, raise `ArgumentTypeError` for a mistaken call."""
    if not isinstance(public, type):
        return _explaining(public)
    # An inherited method is replaced where it is defined, so that it stays the same object for all subclasses.
    for owner in public.__mro__:
        if owner.__module__.partition(".")[0] == "penreg":
            _explain_methods(owner)
    return public


@functools.cache  # once for each class, however many inherit from it
def _explain_methods(owner: type) -> None:
    for name, member in list(vars(owner).items()):
        if name.startswith("_") and name not in _CONSTRUCTORS:
            continue
        if isinstance(member, classmethod | staticmethod):
            setattr(owner, name, type(member)(_explaining(member.__func__)))
        elif inspect.isfunction(member):
            setattr(owner, name, _explaining(member))


def _explaining(function: Any) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        try:
            return function(*args, **options)
        except _SYMPTOMS as error:
            mistake = "" if isinstance(error, PenregError) else _find_mistake(call, args, options, error)
            if not mistake:
                raise
            raise ArgumentTypeError(mistake) from error

    return call


def _find_mistake(
    function: Callable[..., Any], args: tuple[Any, ...], options: Mapping[str, Any], failure: Exception
) -> str:
    """Return what is wrong with the arguments of a call that failed, or an empty string."""
    signature = inspect.signature(function)
    called = _called(function, args)
    where = called.__name__
    parameters = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in options:
            if name not in parameters:
                return _unknown_option(called, name, list(parameters))
    try:
        given = signature.bind(*args, **options).arguments
    except TypeError as error:
        return f"In the call of {where}: {error}.{_listed(parameters)}"
    for name, value in given.items():
        # Such options are handed on to statsmodels, which alone knows their types.
        if parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            return f"{where} failed with the options {reprlib.repr(value)}: {failure!r}."
        kinds = _kinds_of(parameters[name])
        if kinds and not any(kind.fits(value) for kind in kinds):
            expected = " or ".join(kind.words for kind in kinds)
            return f"In {where}, {name} must be {expected}; got {reprlib.repr(value)}."
    return ""


def _unknown_option(called: Any, name: str, known: list[str]) -> str:
    """Return the message for a keyword that a call lacks, with our spelling of it or else the `known` ones."""
    classes = [base.__name__ for base in getattr(called, "__mro__", ())]
    advice = option_advice(name, known + classes) or suggest(name, known) or _listed(known)
    return f"{called.__name__} has no option {name!r}.{advice}"


def _listed(parameters: Iterable[str]) -> str:
    names = [name for name in parameters if name not in ("self", "cls") and not name.startswith("_")]
    return f" It takes {', '.join(names) or 'no arguments'}."


def _called(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Return what the user called, which for a constructor is the class."""
    if function.__name__ not in _CONSTRUCTORS or not args:
        return function
    return args[0] if isinstance(args[0], type) else type(args[0])


def _kinds_of(parameter: inspect.Parameter) -> list[Kind]:
    """Return the types that a parameter's annotation allows, or none if any of them cannot be tested."""
    if parameter.kind is parameter.VAR_POSITIONAL:
        return []
    annotation = str(parameter.annotation)
    if parameter.name in _KIND_BY_PARAMETER:
        annotation = _KIND_BY_PARAMETER[parameter.name] + (" | None" if parameter.default is None else "")
    names = [part.partition("[")[0].rpartition(".")[2] for part in annotation.split(" | ")]
    return [_KINDS[name] for name in names] if set(names) <= _KINDS.keys() else []
