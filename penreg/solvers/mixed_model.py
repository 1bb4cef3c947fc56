"""A sample with its variance components, as selection needs it: fits of any columns, and the pilot fit of all."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design import VarianceComponent
from penreg.design.base import row_chunks
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.coefs import Coefs
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.marginal.model import ComponentModel
from penreg.solvers.marginal.variables import ONES
from penreg.solvers.profiled import ProfiledData
from penreg.solvers.solver_data import SolverData

#: A curve with fewer effective df than this is flat.
MIN_EDF = 1e-3
#: An infinite strength is held to this many times a column's information, which leaves it next to no df.
_MAX_PRECISION = 1e8
#: The pilot leaves out plain columns if there are more than this many, whose dense fit would take many seconds.
_MAX_PILOT_COLUMNS = 1000
#: A column is constant within groups if their means explain this share of its variance.
_BETWEEN_SHARE = 0.9
#: Counts are overdispersed, and their curves are estimated again, if Pearson's dispersion is above this.
_OVERDISPERSED = 1.1
#: A separated slope has over this many times the variance that it has around the null model, and the linear
#: predictors then span at least this much. Collinear columns can do the first alone, and strong effects the second.
_SEPARATED_VARIANCE = 1e5
_SEPARATED_RANGE = 12.0


class Between(NamedTuple):
    """How many levels a random effect has, and a mask of the fixed columns that it could stand in for."""

    n_levels: int
    columns: Array


class MixedModel:
    """The rows and the terms of a model with variance components.

    Attributes
    ----------
    rows : SolverData
    structure : PenaltyStructure
    are_random : ndarray of shape (components,)
    is_random, is_curved : ndarray of shape (p,)
        Whether each column belongs to a random effect, or to the curved part of a smooth.
    is_curve : ndarray of shape (groups,)
    """

    def __init__(self, rows: SolverData, structure: PenaltyStructure) -> None:
        self.rows = rows
        self.structure = structure
        self.are_random = np.array([component.random for component in structure.components])
        self.is_random = structure.random_columns
        self.is_curved = np.zeros(rows.p, bool)
        for component in structure.components:
            self.is_curved[component.columns] = not component.random
        self.is_curve = structure.groups_with(self.is_curved)
        self._engine = ComponentModel(rows, structure.components)
        self._is_usable = np.isfinite(structure.column_factors) & ~self.is_random

    # Fits

    def fit(self, columns: Array, start: ComponentFit) -> ComponentFit:
        """Return the fit of some selected columns, from a similar one."""
        is_alike = len(start.strengths) == len(self.are_random)
        return self._fit(self._engine, columns, start if is_alike else None)

    def _fit(self, engine: ComponentModel, columns: Array, start: ComponentFit | None) -> ComponentFit:
        if self.are_random.any():
            return engine.fit(columns, start=start)
        # Curves need no more than quasi-likelihood, but would follow the noise of overdispersed counts.
        rows = self.rows
        fit = engine.fit(columns, start=start, exact=False)
        if rows.family.free_scale or rows.separable:
            return fit
        dispersion = rows.pearson(fit.coefs) / max(rows.tally.nobs - fit.df - rows.intercept_df, 1.0)
        if dispersion > _OVERDISPERSED * fit.dispersion:
            return engine.fit(columns, start=fit, dispersion=dispersion, exact=False)
        return fit

    @cached_property
    def full(self) -> ComponentFit:
        """The fit of every term, with no penalty but the components'."""
        return self._engine.fit(np.flatnonzero(self._is_usable))

    @cached_property
    def pilot(self) -> ComponentFit:
        """The fit of every term, in which those that are too many for the rows, or for the groups, are shrunken.

        They are shrunken as one more component, which comes after the model's own.
        """
        return self._fit(*self._pilot_model, start=None)

    @cached_property
    def _pilot_model(self) -> tuple[ComponentModel, Array]:
        """The pilot's components and its columns."""
        rows = self.rows
        is_candidate = self._is_usable & ~self.is_curved & (self.structure.column_factors > 0) & (rows.variance > 0)
        if np.count_nonzero(is_candidate) > _MAX_PILOT_COLUMNS:
            return self._engine, np.flatnonzero(self._is_usable & ~is_candidate)

        is_crowded = is_candidate & (2 * np.count_nonzero(is_candidate) > rows.tally.size)
        for n_levels, is_between in self.between_columns:
            if 2 * np.count_nonzero(is_between & is_candidate) > n_levels:
                is_crowded |= is_between & is_candidate
        engine = self._engine
        if is_crowded.any():
            crowded = np.flatnonzero(is_crowded)
            ridge = VarianceComponent("ridge", crowded, rows.variance[crowded], random=False)
            engine = ComponentModel(rows, [*self.structure.components, ridge])
        return engine, np.flatnonzero(self._is_usable)

    def at_dispersion(self, fit: ComponentFit, dispersion: float) -> ComponentFit:
        """Return a fit with its strengths estimated again, as if the rows had some dispersion."""
        engine = self._pilot_model[0] if fit is self.pilot else self._engine
        columns = fit.variables.plain
        return engine.fit(columns[columns != ONES], start=fit, dispersion=dispersion)

    @cached_property
    def between_columns(self) -> list[Between]:
        """For each random effect, the columns that hardly vary within its groups."""
        found = []
        fixed = np.flatnonzero(self._is_usable & ~self.is_curved)
        for component in self.structure.components:
            if not component.random:
                continue
            rows = self.rows.in_memory()
            levels = rows.design.select(component.columns)
            squares = levels.squares(rows.weights)
            present = squares > 0
            is_between = np.zeros(rows.p, bool)
            for chunk in row_chunks(len(fixed), rows.n):
                columns = fixed[chunk]
                centred = rows.design.select(columns).toarray().T - rows.mean[columns, None]
                explained = levels.tdot(centred * rows.weights)[:, present] ** 2 @ (1 / squares[present])
                is_between[columns] = explained > _BETWEEN_SHARE * rows.variance[columns]
            found.append(Between(int(np.count_nonzero(present)), is_between))
        return found

    @property
    def least_information_share(self) -> float:
        """The least share of its information that a random effect leaves to a column that compares its groups."""
        point = self.pilot.point
        positions = self.pilot.variables.positions(self.rows.p)
        random = [component for component in self.structure.components if component.random]
        least = 1.0
        for component, between in zip(random, self.between_columns, strict=True):
            own = positions[component.columns]
            information = point.gram.diagonal()[own]
            if between.columns.any() and information.any():
                shares = point.penalty[own] / (point.penalty[own] + information)
                least = min(least, float(np.average(shares, weights=information)))
        return least

    # What a fit implies

    def strengths(self, fit: ComponentFit) -> Array:
        """Return the strength of each of the model's components: a fit's or, for those that it lacks, the pilot's."""
        n_components = len(self.are_random)
        return np.where(
            fit.is_present[:n_components], fit.strengths[:n_components], self.pilot.strengths[:n_components]
        )

    def _precision(self, fit: ComponentFit) -> Array:
        """Return the components' penalty on each column, which is finite."""
        rows = self.rows
        precision = np.zeros(rows.p)
        for component, strength in zip(self.structure.components, self.strengths(fit), strict=True):
            precision[component.columns] += np.nan_to_num(strength, nan=np.inf, posinf=np.inf) * component.weights
        variances = np.where(rows.variance > 0, rows.variance, 1.0)
        return np.minimum(precision, _MAX_PRECISION * rows.total * rows.curvature * variances)

    def roughness(self, fit: ComponentFit) -> Array:
        """Return the curves' penalty on each column, which like the solver's loss is a mean over the rows."""
        return np.where(self.is_curved, self._precision(fit) / self.rows.total, 0.0)

    def profiled(self, fit: ComponentFit) -> SolverData:
        """Return the rows with any random effects profiled out, at a fit's variances."""
        columns = np.flatnonzero(self.is_random)
        if not len(columns):
            return self.rows
        modes = fit.coefs.full(self.rows.p)[0, 0, columns]
        return ProfiledData(self.rows.in_memory(), columns, self._precision(fit)[columns], modes)

    def df_by_column(self, fit: ComponentFit) -> Array:
        """Return each column's effective df in a fit, if it is curved, and otherwise one."""
        df = np.zeros(self.rows.p)
        penalized = fit.variables.columns[: fit.variables.n_penalized]
        df[penalized] = np.where(fit.is_zero[: len(penalized)], 0.0, fit.point.edf.clip(0))
        return np.where(self.is_curved, df, 1.0)

    def random_df(self, fit: ComponentFit) -> float:
        """Return the effective df of a fit's random effects."""
        return float(fit.edf[: len(self.are_random)][self.are_random].sum())

    def flat_curves(self, fit: ComponentFit) -> Array:
        """Tell which groups are curves of which a fit leaves nothing."""
        groups = self.structure.groups
        return self.is_curve & (np.bincount(groups.of_column, self.df_by_column(fit), len(groups)) < MIN_EDF)

    def share_out(self, df_by_column: Array, fit: ComponentFit) -> Array:
        """Return each component's part of its columns' df, in proportion to its part of their penalty."""
        precision = self._precision(fit)
        parts = []
        for component, strength in zip(self.structure.components, self.strengths(fit), strict=True):
            shares = np.fmin(strength * component.weights / precision[component.columns], 1.0)
            parts.append(shares @ df_by_column[component.columns])
        return np.array(parts)

    def fixed_part(self, coefs: Coefs) -> Coefs:
        """Return a fit's coefficients without the random effects."""
        is_fixed = ~self.is_random[coefs.columns]
        return Coefs(coefs.columns[is_fixed], coefs.slopes[:, :, is_fixed], coefs.intercepts)

    def coordinates_of(self, coefs: Coefs) -> Array:
        """Return the value of each coordinate in one fit."""
        slopes = coefs.full(self.rows.p)[0, 0]
        return self.rows.layout.by_place(coefs.intercepts[0, 0] + slopes @ self.rows.column_centres, slopes)

    def is_separated(self, fit: ComponentFit) -> bool:
        """Tell whether a fit's unpenalized columns have run off toward infinity."""
        rows = self.rows
        if rows.family.quadratic or not fit.rank:
            return False
        # Along such a direction the loss has no curvature left, so the linear predictor has a huge variance.
        columns = fit.variables.fixed[fit.variables.fixed != ONES]
        variances = fit.covariance(columns).diagonal() * rows.variance[columns] / fit.dispersion
        if not (variances * rows.curvature * rows.total > _SEPARATED_VARIANCE).any():
            return False
        return rows.predictor_range(fit.coefs) > _SEPARATED_RANGE
