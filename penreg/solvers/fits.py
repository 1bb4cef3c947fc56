"""The record of a solver's answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from penreg.arrays import Array


@dataclass(frozen=True, eq=False)
class Fits:
    """Solutions at decreasing lams, as the latents of some blocks; all other blocks are zero.

    Attributes
    ----------
    kkt : ndarray
        The largest violation of the optimality conditions, relative to lam_max.
    reason : str or None
        Why the path ended before its grid did.
    separated : bool
        Whether some coefficients would grow for ever. Only an exact fit finds out.
    """

    lams: Array
    blocks: Array
    thetas: Array
    deviances: Array
    kkt: Array
    converged: Array
    reason: str | None = None
    separated: bool = False

    def take(self, rows: Any) -> Fits:
        names = ("lams", "thetas", "deviances", "kkt", "converged")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})
