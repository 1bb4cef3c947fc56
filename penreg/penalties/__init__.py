"""The penalties that ``penalty=`` takes.

Each is an immutable description: it holds a penalty's form, but neither its strength, which is always ``lam``, nor
any data. Its snake-case name, such as ``"group_lasso"``, stands for it with its default parameters.

In the objectives, :math:`b_j` is a coefficient and :math:`t_j` the same coefficient times its column's standard
deviation (or :math:`b_j` itself with ``standardize=False``). The intercept is never penalized.
"""

from __future__ import annotations

from collections.abc import Mapping

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice
from penreg.penalties.adaptive import Adaptive
from penreg.penalties.base import Penalty, refuse_class
from penreg.penalties.bilevel import Composite, CompositeMCP, GroupBridge, GroupExponential, SparseGroupLasso
from penreg.penalties.by_term import REST, ByTerm, TermPenalty
from penreg.penalties.columns import MCP, SCAD, Bridge, ElasticNet, Exponential, Lasso, Ridge
from penreg.penalties.edges import grid_edges
from penreg.penalties.generalized import GeneralizedLasso
from penreg.penalties.groups import GroupLasso, GroupMCP, GroupSCAD, StrongHeredity
from penreg.penalties.levels import FusedLevels
from penreg.penalties.shim import SHIM
from penreg.penalties.structured import FusedLasso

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

#: What ``penalty=`` takes.
PenaltyLike = Penalty | str | Mapping[str, Penalty | str]

_BUILT_IN: tuple[type[Penalty], ...] = (
    MCP,
    SCAD,
    SHIM,
    Adaptive,
    Bridge,
    Composite,
    CompositeMCP,
    ElasticNet,
    Exponential,
    FusedLasso,
    FusedLevels,
    GeneralizedLasso,
    GroupBridge,
    GroupExponential,
    GroupLasso,
    GroupMCP,
    GroupSCAD,
    Lasso,
    Ridge,
    SparseGroupLasso,
    StrongHeredity,
)
#: The penalties that a saved file can hold, under the names that it gives them.
BY_NAME: dict[str, type[Penalty]] = {kind.name: kind for kind in _BUILT_IN}
#: What `penalty=` takes. `Adaptive` is saved as "adaptive_lasso", and also goes by its own snake-case name.
_SPELLINGS = BY_NAME | {"adaptive": Adaptive}

for _kind in _BUILT_IN:
    explains_mistakes(_kind)


def as_penalty(penalty: object) -> Penalty:
    """Return a penalty as it is, the one with default parameters that a name stands for, or that of a mapping."""
    if isinstance(penalty, Penalty):
        return penalty
    if isinstance(penalty, Mapping):
        named = [term_penalty(key, given) for key, given in penalty.items() if key != REST]
        return ByTerm(by_term=(*named, term_penalty(REST, penalty.get(REST, "auto"))))
    refuse_class(penalty)
    kind = _SPELLINGS[check_choice("penalty", penalty, _SPELLINGS)]
    try:
        return kind()
    except TypeError:
        raise ArgumentError(f"{penalty!r} has no defaults; pass penreg.penalties.{kind.__name__}(...).") from None


def term_penalty(key: object, given: object) -> TermPenalty:
    """Read one entry of a mapping from terms to penalties."""
    if not isinstance(key, str | int):
        raise ArgumentError(f"A key of penalty must name one term, or be '.'; got {key!r}. groups= joins terms.")
    if isinstance(given, Mapping | ByTerm):
        raise ArgumentError(f"penalty[{key!r}] must be one penalty. For a graph, write FusedLevels(graph=...).")
    if isinstance(given, str) and given == "auto":
        return TermPenalty(str(key), Lasso(), automatic=True)
    try:
        return TermPenalty(str(key), as_penalty(given))
    except ArgumentError as error:
        raise ArgumentError(f"For {key!r}: {error}") from None
