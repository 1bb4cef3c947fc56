"""Penalties that select terms, and standardized coefficients t within them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from penreg.errors import ArgumentError, check_number
from penreg.penalties.base import BlockPenalty, Form
from penreg.penalties.columns import MCP, Bridge, Exponential, Lasso


@dataclass(frozen=True)
class SparseGroupLasso(BlockPenalty):
    """The sparse-group lasso, ``lam * (a * sum(abs(t)) + (1 - a) * sum_g sqrt(p_g) * norm(t_g))``.

    Parameters
    ----------
    l1_ratio : float
        The mix a, from 0 to 1 (lasso).
    """

    l1_ratio: float = 0.5

    name = "sparse_group_lasso"
    label = "sparse-group lasso"

    def __post_init__(self) -> None:
        check_number("l1_ratio", self.l1_ratio, 0, 1)

    def form(self) -> Form:
        if self.l1_ratio == 1:
            return Form()
        return Form("group", "norm", strength=1 - self.l1_ratio, l1=self.l1_ratio, size_power=0.5)


@dataclass(frozen=True)
class Composite(BlockPenalty):
    """The penalty ``sum_g outer(sum_j inner(abs(t_gj)))``.

    The outer penalty has the level lam, and the inner one is divided by lam, so that a coefficient at zero
    meets the slope lam. If both level off they share it: each has the level ``sqrt(lam)``, and the outer one
    is stretched to flatten when all of the group's coefficients have, as in composite MCP.

    Parameters
    ----------
    outer, inner : Lasso, SCAD, MCP, Bridge or Exponential, or the name of one
        The outer penalty's `l1_ratio` gives the ridge part.
    """

    outer: BlockPenalty
    inner: BlockPenalty

    name = "composite"
    label = "composite"

    def __post_init__(self) -> None:
        from penreg.penalties import as_penalty

        for role in ("outer", "inner"):
            part = as_penalty(getattr(self, role))
            form = part.form() if isinstance(part, BlockPenalty) else None
            if form is None or form.unit != "column" or not form.strength or (role == "inner" and form.ridge):
                raise ArgumentError(
                    f"The {role} part of Composite must be Lasso, SCAD, MCP, Bridge or Exponential"
                    f"{', with no ridge part' * (role == 'inner')}; got {part!r}."
                )
            object.__setattr__(self, role, part)

    @property
    def title(self) -> str:
        return f"composite of {self.outer.title} over {self.inner.title}"

    def form(self) -> Form:
        return _compose(self.outer.form(), self.inner.form())


def _compose(outer: Form, inner: Form) -> Form:
    return replace(outer, unit="group", inner=inner.outer)


@dataclass(frozen=True)
class GroupBridge(Bridge):
    """The group bridge, ``lam * sum_g (sum_j abs(t_gj))^gamma``: ``Composite(Bridge(gamma), Lasso())``."""

    name = "group_bridge"
    label = "group bridge"

    def form(self) -> Form:
        return _compose(super().form(), Lasso().form())


@dataclass(frozen=True)
class CompositeMCP(MCP):
    """Breheny and Huang's composite MCP: ``Composite(MCP(gamma), MCP(gamma))``."""

    name = "composite_mcp"
    label = "composite MCP"

    def form(self) -> Form:
        return _compose(super().form(), super().form())


@dataclass(frozen=True)
class GroupExponential(Exponential):
    """Breheny's group exponential lasso: ``Composite(Exponential(tau), Lasso())``."""

    name = "group_exponential"
    label = "group exponential"

    def form(self) -> Form:
        return _compose(super().form(), Lasso().form())
