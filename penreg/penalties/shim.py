"""The strong heredity interaction model."""

from __future__ import annotations

from dataclasses import dataclass

from penreg.errors import check_number
from penreg.penalties.base import Penalty


@dataclass(frozen=True)
class SHIM(Penalty):
    """Choi, Li and Zhu's model, with the penalty ``lam * (sum(abs(t)) + ratio * sum(abs(d)))``.

    An interaction's standardized coefficient is d times the product of its parent columns' coefficients, so
    it vanishes with any of them. As d has the reciprocal units of the response, the fit depends on those.

    Parameters
    ----------
    ratio : float
        The strength on interactions relative to main effects.
    """

    ratio: float = 1.0

    name = "shim"
    label = "SHIM"

    def __post_init__(self) -> None:
        check_number("ratio", self.ratio, 0, ends="()")
