"""The public objects of penreg. The API reference has a page for each, and a test checks their docstrings."""

import importlib
import inspect
import pkgutil
from dataclasses import dataclass
from functools import cache

import penreg

#: The modules that users import from, by the title of their section. Each lists its objects in ``__all__``.
MODULES = {
    "Models and methods": "penreg",
    "Families": "penreg.families",
    "Penalties": "penreg.penalties",
    "Rules that choose lam": "penreg.selection",
    "Functions of R's packages": "penreg.r",
    "scikit-learn estimators": "penreg.sklearn",
}

#: The classes that users get back but never import. They are looked up by name, in whichever file defines them.
RETURNED = {
    "Results of a regression": [
        "SavedResults",
        "Selection",
        "Inference",
        "PooledRefit",
        "Stability",
        "ValidationResults",
        "Summary",
        "ResultTable",
    ],
    "Results for signals": ["TrendResults", "FusedSignalResults", "SignalPath"],
    "Results of unsupervised methods": [
        "GraphicalLassoResults",
        "NeighborhoodResults",
        "SpaceResults",
        "GraphPath",
        "SparsePCAResults",
        "SparseFactorResults",
        "VariableGroupsResults",
        "SparseKMeansResults",
    ],
}

ERRORS = "Errors and warnings"


@dataclass(frozen=True)
class PublicObject:
    """A function or class, and the module to import it from."""

    module: str
    name: str

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def value(self) -> object:
        return getattr(importlib.import_module(self.module), self.name)

    @property
    def is_class(self) -> bool:
        return inspect.isclass(self.value)

    @property
    def is_exception(self) -> bool:
        return self.is_class and issubclass(self.value, Exception)

    def members(self) -> dict[str, object]:
        """Return a class's public methods and properties, except those that it inherits from another library."""
        if not self.is_class:
            return {}
        members = {}
        for base in reversed(self.value.__mro__):
            if _is_from_penreg(base):
                members |= vars(base)
        return {name: member for name, member in sorted(members.items()) if _is_public_member(name, member)}


def sections() -> dict[str, list[PublicObject]]:
    """Return every public object, under the title of its section of the reference."""
    exported = {title: _exports(module) for title, module in MODULES.items()}
    by_title = {title: [item for item in items if not item.is_exception] for title, items in exported.items()}
    by_title |= {title: [_find_class(name) for name in names] for title, names in RETURNED.items()}
    by_title[ERRORS] = [item for items in exported.values() for item in items if item.is_exception]
    return by_title


def public_objects() -> list[PublicObject]:
    """Return every public object."""
    return [item for items in sections().values() for item in items]


def _exports(module: str) -> list[PublicObject]:
    names = sorted(importlib.import_module(module).__all__, key=str.lower)
    items = [PublicObject(module, name) for name in names]
    return [item for item in items if item.is_class or inspect.isfunction(item.value)]


def _find_class(name: str) -> PublicObject:
    homes = [module.__name__ for module in _all_modules() if _defines(module, name)]
    if len(homes) != 1:
        raise LookupError(f"docs/public_api.py lists the class {name}, which penreg defines {len(homes)} times.")
    return PublicObject(homes[0], name)


@cache
def _all_modules() -> list[object]:
    return [importlib.import_module(info.name) for info in pkgutil.walk_packages(penreg.__path__, "penreg.")]


def _defines(module: object, name: str) -> bool:
    value = vars(module).get(name)
    return inspect.isclass(value) and value.__module__ == module.__name__


def _is_from_penreg(value: object) -> bool:
    return value.__module__.partition(".")[0] == "penreg"


def _is_public_member(name: str, member: object) -> bool:
    if name.startswith("_") or not hasattr(member, "__get__"):
        return False
    if inspect.isfunction(member):
        return _is_from_penreg(member)
    # scikit-learn plants descriptors, such as set_fit_request, in the subclasses of its estimators.
    return not type(member).__module__.startswith("sklearn")
