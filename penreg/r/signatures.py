"""Decorators for the public functions: refusing R's unsupported arguments, and spelling out R's ``...``."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import ParamSpec, TypeVar

from penreg.errors import ArgumentTypeError, check_flag, suggest
from penreg.spellings import option_advice

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

#: Arguments that R has and penreg.r lacks, with what to tell someone who passes one.
_WHY_UNSUPPORTED = {
    ("maxit", "max_iter", "mxit", "mxitnr"): "The solver has no budget of passes: it runs until it meets tol=.",
    ("type_gaussian", "type_logistic", "path"): "It picks among R's algorithms, and would not change the fit.",
    ("trace", "trace_it", "itrace"): "Long cross-validations show a progress bar by themselves.",
    ("returnX",): "Leave it out: a fit keeps its data, and forms the field X when it is asked for.",
    ("convex",): "Leave it out: the field convex_min is computed when it is asked for.",
    ("cluster",): "Folds run on threads; joblib.parallel_config chooses other workers.",
    ("lambda", "lam"): "Pass lambda_=.",
    ("type",): "R completes a partial name. Write it in full, such as type_measure=.",
    ("delta",): "A group that reaches zero stays there, with no such bound.",
}

#: The entries under "Parameters" in a numpydoc docstring. They end where the next heading begins.
_PARAMETERS_SECTION = re.compile(r"(?<=\nParameters\n----------\n).*?(?=\n\n\S)", re.DOTALL)


def unsupported_argument(name: str, where: str, known: Sequence[str]) -> ArgumentTypeError:
    """Return the error for an argument that `where` does not take, with the reason or the nearest `known` name."""
    message = f"{where} does not support {name!r}."
    for names, reason in _WHY_UNSUPPORTED.items():
        if name.replace(".", "_") in names:
            return ArgumentTypeError(f"{message} {reason}")
    return ArgumentTypeError(message + (option_advice(name, known) or suggest(name, known)))


def strict(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function say why it does not take a keyword, and refuse anything but True or False for a flag."""
    parameters = inspect.signature(function).parameters
    known = list(parameters)
    flags = {name for name in known if isinstance(parameters[name].default, bool)}

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        unknown = kwargs.keys() - known
        if unknown:
            raise unsupported_argument(min(unknown), function.__name__, known)
        for name in kwargs.keys() & flags:
            check_flag(name, kwargs[name])
        return function(*args, **kwargs)

    return checked


def forwards_to(
    target: Callable[..., object], without: Collection[str] = ()
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Show `help` and the API reference the keywords that a function passes to `target` as ``**options``.

    The function's signature gains the parameters of `target`, other than those in `without`. Its docstring gains
    the entry of each parameter that it does not describe itself. So each default and description is written once.
    An unknown keyword is reported under the name of the function that the user called.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        parameters = {name: parameter for name, parameter in signature.parameters.items() if name != "options"}
        for name, parameter in inspect.signature(target).parameters.items():
            if name not in parameters and name not in without:
                parameters[name] = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        vars(function)["__signature__"] = signature.replace(parameters=list(parameters.values()))

        docstring = inspect.getdoc(function)
        if docstring is not None:  # python -OO drops docstrings
            entries = _parameter_entries(target) | _parameter_entries(function)
            # One entry may describe several parameters.
            section = "\n".join(dict.fromkeys(entries[name] for name in parameters if name != "self"))
            before, after = _PARAMETERS_SECTION.split(docstring, maxsplit=1)
            function.__doc__ = before + section + after

        @functools.wraps(function)
        def forwarding(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            try:
                return function(*args, **kwargs)
            except ArgumentTypeError:
                unknown = kwargs.keys() - parameters.keys()
                if not unknown:
                    raise
                raise unsupported_argument(min(unknown), function.__name__, list(parameters)) from None

        return forwarding

    return decorate


def _parameter_entries(function: Callable[..., object]) -> dict[str, str]:
    """Return the text that documents each of a function's parameters, by name."""
    section = _PARAMETERS_SECTION.findall(inspect.getdoc(function) or "")[0]
    entries = re.split(r"\n(?=\S)", section)  # only the first line of an entry is not indented
    return {name: entry for entry in entries for name in re.split(r" : |\n", entry)[0].split(", ")}
