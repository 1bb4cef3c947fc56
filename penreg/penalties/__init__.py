"""Penalties, as frozen dataclasses. The strength is always lam, and the mix `l1_ratio`."""

from __future__ import annotations

from penreg.errors import ArgumentError, check_choice
from penreg.penalties.adaptive import Adaptive
from penreg.penalties.base import Penalty
from penreg.penalties.bilevel import Composite, CompositeMCP, GroupBridge, GroupExponential, SparseGroupLasso
from penreg.penalties.columns import MCP, SCAD, Bridge, ElasticNet, Exponential, Lasso, Ridge
from penreg.penalties.edges import grid_edges
from penreg.penalties.groups import GroupLasso, GroupMCP, GroupSCAD, StrongHeredity
from penreg.penalties.shim import SHIM
from penreg.penalties.structured import FusedLasso, FusedLevels, GeneralizedLasso

__all__ = [
    "MCP",
    "SCAD",
    "SHIM",
    "Adaptive",
    "Bridge",
    "Composite",
    "CompositeMCP",
    "ElasticNet",
    "Exponential",
    "FusedLasso",
    "FusedLevels",
    "GeneralizedLasso",
    "GroupBridge",
    "GroupExponential",
    "GroupLasso",
    "GroupMCP",
    "GroupSCAD",
    "Lasso",
    "Penalty",
    "Ridge",
    "SparseGroupLasso",
    "StrongHeredity",
    "grid_edges",
]

BY_NAME: dict[str, type[Penalty]] = {
    globals()[name].name: globals()[name] for name in __all__ if name not in ("Penalty", "grid_edges")
}
#: What `penalty=` takes: the names in saved files, and the snake case of the one class that has another there.
_SPELLINGS = BY_NAME | {"adaptive": Adaptive}


def as_penalty(penalty: object) -> Penalty:
    """Return a penalty, or the one with default parameters that a name stands for."""
    if isinstance(penalty, Penalty):
        return penalty
    if isinstance(penalty, type):
        raise ArgumentError(f"penalty is the class {penalty.__name__}; call it, as in {penalty.__name__}().")
    kind = _SPELLINGS[check_choice("penalty", penalty, _SPELLINGS)]
    try:
        return kind()
    except TypeError:
        raise ArgumentError(f"{penalty!r} has no defaults; pass penreg.penalties.{kind.__name__}(...).") from None
