"""A model whose variance components have been estimated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.solvers.coefs import Coefs
from penreg.solvers.marginal.objective import FLOOR, MarginalPoint
from penreg.solvers.marginal.variables import ONES, Variables
from penreg.solvers.solver_data import SolverData


@dataclass(frozen=True, eq=False)
class ComponentFit:
    """The result of `ComponentModel.fit`. Whatever is costly is computed when it is first asked for.

    Arrays by component have an entry for each of the model's, even those with no column in this fit.

    Attributes
    ----------
    sample : SolverData
    variables : Variables
        The columns of the fit, without aliased ones.
    point : MarginalPoint
        The mode, with its factored Hessian.
    is_present : ndarray of shape (components,)
        Whether each component has columns in the fit.
    converged : bool
    """

    sample: SolverData
    variables: Variables
    point: MarginalPoint
    is_present: Array
    converged: bool

    @cached_property
    def is_zero(self) -> Array:
        """Whether each variable has a prior variance of zero."""
        point = self.point
        is_zero = np.zeros(self.variables.size, bool)
        is_zero[: self.variables.n_penalized] = point.prior.weights[point.parameters <= FLOOR].any(axis=0)
        return is_zero

    @cached_property
    def values(self) -> Array:
        """The coefficient of each variable."""
        return np.where(self.is_zero, 0.0, self.point.values)

    @cached_property
    def coefs(self) -> Coefs:
        """The coefficients on the sample's columns, which `SolverData.original` maps to the user's."""
        return self.variables.coefs(self.values)

    @property
    def thresholds(self) -> Array | None:
        """Any between the ordered classes that occur, for the linear predictor on the user's columns."""
        if self.sample.family.ordered is None:
            return None
        shift = self.sample.restored(self.coefs._replace(intercepts=np.zeros((1, 1)))).intercepts[0, 0]
        return -self.values[self.variables.columns == ONES] - shift

    @property
    def dispersion(self) -> float:
        """The residual variance of least squares, or another family's dispersion."""
        return self.point.dispersion

    @cached_property
    def strengths(self) -> Array:
        """Each component's strength: infinite if its variance is zero, and NaN if it is absent."""
        parameters = self.point.parameters
        return self._by_component(np.where(parameters > FLOOR, self.point.prior.strengths(parameters), np.inf), np.nan)

    @property
    def variances(self) -> Array:
        """Each component's variance, which is zero if it is absent."""
        return np.where(self.is_present, self.dispersion / self.strengths, 0.0)

    @cached_property
    def edf(self) -> Array:
        """Each component's effective df. Those that share columns share their df, so the sum counts none twice."""
        edf = np.where(self.is_zero[: self.variables.n_penalized], 0.0, self.point.edf.clip(min=0))
        return self._by_component(self.point.shares @ edf, 0.0)

    @property
    def rank(self) -> int:
        """The number of unpenalized slopes that are not aliased."""
        return int(np.count_nonzero(self.variables.fixed != ONES))

    @property
    def df(self) -> float:
        """The effective df of all slopes, with those of the random effects."""
        return self.rank + float(self.edf.sum())

    @property
    def penalized_deviance(self) -> float:
        """The deviance plus twice the components' penalty."""
        return self.point.penalized_deviance

    @property
    def deviance(self) -> float:
        """The deviance given the random effects."""
        return max(self.penalized_deviance - float(self.point.penalty @ self.point.values**2), 0.0)

    @property
    def log_determinant(self) -> float:
        """What integrating over the penalized coefficients adds to minus twice the log-likelihood."""
        return self.point.log_determinants(self.variables.n_penalized)

    @property
    def loglike(self) -> float:
        """The log-likelihood with the penalized coefficients integrated out, which can compare fixed effects.

        It is taken at this fit's strengths, so it is the maximum only for ``method="ml"``. A family with no
        likelihood has NaN, and is compared by ``penalized_deviance / dispersion + log_determinant``.
        """
        return self._loglike(self.sample.tally.nobs, self.log_determinant)[0]

    @property
    def restricted_loglike(self) -> float:
        """The log-likelihood with all coefficients integrated out, which REML maximizes."""
        n_fixed = len(self.variables.fixed)
        determinants = self.point.log_determinants(self.variables.size)
        loglike, dispersion = self._loglike(max(self.sample.tally.nobs - n_fixed, 1), determinants)
        return loglike + n_fixed * float(np.log(2 * np.pi * dispersion)) / 2

    def _loglike(self, df: float, determinants: float) -> tuple[float, float]:
        """Return a marginal log-likelihood, and its dispersion, which has the given df if it is profiled out."""
        is_profiled = np.isfinite(self.point.profiled_df)
        dispersion = self.penalized_deviance / df if is_profiled else self.dispersion
        saturated = self.sample.saturated(dispersion if self.sample.family.free_scale else 1.0)
        return saturated - (self.penalized_deviance / dispersion + determinants) / 2, dispersion

    def covariance(self, columns: Array) -> Array:
        """Return the posterior covariance of some columns' slopes, given the strengths.

        `ONES` stands for the intercept. A column that is absent, aliased or shrunk to zero has zeros.
        """
        positions = self.variables.positions(self.sample.p)[columns]
        varies = (positions >= 0) & ~self.is_zero[positions]
        units = np.zeros((self.variables.size, len(columns)))
        units[positions[varies], np.flatnonzero(varies)] = 1.0
        return self.dispersion * self.point.factor.solve(units)[positions] * varies[:, None]

    def posterior_variances(self) -> Array:
        """Return the posterior variance of each column's slope, with shape (p,)."""
        variances = np.where(self.is_zero, 0.0, self.point.factor.inverse_diagonal(self.variables.size))
        by_column = np.zeros(self.sample.p + 1)
        by_column[self.variables.columns] = self.dispersion * variances
        return by_column[:ONES]

    def _by_component(self, of_present: Array, fill: float) -> Array:
        values = np.full(len(self.is_present), fill)
        values[self.is_present] = of_present
        return values
