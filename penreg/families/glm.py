"""Generalized linear models."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

from penreg.arrays import Array
from penreg.errors import check_choice
from penreg.families.capabilities import ExponentialFamily, Likelihood
from penreg.families.outcome import Outcome
from penreg.families.row_loss import RESIDUAL_KINDS, RowLoss

if TYPE_CHECKING:
    from statsmodels.genmod.families import Family as StatsmodelsFamily


@dataclass(frozen=True)
class GLM(RowLoss):
    r"""The base class of generalized linear models, whose loss is half the deviance of an exponential family.

    With the link :math:`g` and the variance function :math:`V`, a row's loss is

    .. math:: \ell(y, \eta) = \int_\mu^y \frac{y - t}{V(t)} \, dt, \qquad \mu = g^{-1}(\eta).

    Beyond what a `RowLoss` needs, a subclass writes `mean`, `link` and `statsmodels`. The twin in statsmodels
    supplies the likelihood, the variance function, further kinds of residuals and a result's ``refit()``.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from penreg.families import GLM, Gamma
    >>> isinstance(Gamma(), GLM)
    True
    >>> type(Gamma().statsmodels().link).__name__
    'Log'
    """

    @property
    def likelihood(self) -> Likelihood | None:
        return self

    @property
    def glm(self) -> ExponentialFamily:
        return self

    @property
    def normal(self) -> bool:
        """Whether the response is normal, under whichever link, and so may be any real number."""
        return False

    @property
    def free_scale(self) -> bool:
        return False

    # A GLM must state its link, where a plain RowLoss defaults to the identity.
    @abstractmethod
    def mean(self, eta: Array) -> Array: ...

    @abstractmethod
    def link(self, mean: Array) -> Array: ...

    @abstractmethod
    def statsmodels(self) -> StatsmodelsFamily:
        """Build the family's twin in statsmodels.

        Returns
        -------
        statsmodels.genmod.families.Family
            A new object with the same distribution and link.
        """

    def variance(self, mean: Array) -> Array:
        return self.statsmodels().variance(mean)

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        """Compute the log-likelihood of a perfect fit.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        scale : float
            The dispersion.

        Returns
        -------
        float
            The log-likelihood. That of any other fit is ``deviance / (2 * scale)`` less.
        """
        twin = self.statsmodels()
        y = outcome.y[0]
        # Any valid mean gives the same sum below. y itself will not do, as it may lie on the boundary.
        mean = (y + outcome.mean) / 2
        loglike = twin.loglike(y, mean, outcome.row_weights, outcome.repeats, scale=scale)
        deviance = twin.deviance(y, mean, outcome.weights)
        return float(loglike + deviance / 2 / scale)

    def residuals(self, outcome: Outcome, eta: Array, kind: str) -> Array:
        check_choice("kind", kind, (*RESIDUAL_KINDS, "working", "anscombe"))
        if kind == "working":
            mean = self.mean(eta)
            return (outcome.y - mean) * self.statsmodels().link.deriv(mean)
        if kind == "anscombe":
            return self.statsmodels().resid_anscombe(outcome.y, self.mean(eta), var_weights=outcome.row_weights)
        return super().residuals(outcome, eta, kind)


def statsmodels_families() -> ModuleType:
    """Import statsmodels' families on use, as that takes about a second."""
    from statsmodels.genmod import families

    return families
