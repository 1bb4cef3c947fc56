"""Fits models with variance components: any columns of one sample, with the strengths estimated or held."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from penreg.arrays import Array
from penreg.design.components import VarianceComponent
from penreg.errors import ArgumentError, DataError
from penreg.solvers.coordinates import INTERCEPT
from penreg.solvers.linalg import ALIASED, is_well_conditioned, whitener
from penreg.solvers.marginal.factor import MixedGram
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.marginal.laplace import LaplaceObjective, Modes, point_at_mode
from penreg.solvers.marginal.objective import FLOOR, MarginalPoint, MixedDeviance, Prior, QuadraticObjective
from penreg.solvers.marginal.row_sums import RowSums
from penreg.solvers.marginal.rows import Rows
from penreg.solvers.marginal.search import Bounds, minimize
from penreg.solvers.marginal.variables import MAX_EDGE_CELLS, ONES, Variables, split_random_effects
from penreg.solvers.solver_data import SolverData

Method = Literal["reml", "ml"]

#: Least squares takes the products of all columns at once if there are at most this many beside the random effects.
_FEW_COLUMNS = 500
#: This share of their information is a ridge on the fixed effects of a GLM, so that separated ones have a mode.
_SEPARATION_RIDGE = 1e-10
#: Rounds of penalized quasi-likelihood end once one would gain less log-likelihood: if they are the whole fit, and if
#: they only start it.
_WORKING_TOLERANCE = 1e-4
_STARTING_TOLERANCE = 0.5
_MAX_ROUNDS = 30
#: After this many rounds, the steps are halved whenever they turn back.
_UNDAMPED_ROUNDS = 10
#: Within a round, the strengths and the mode are found to this share of that tolerance.
_WITHIN_ROUND = 1e-2
#: An estimated dispersion has settled once it changes by less than this share.
_DISPERSION_TOLERANCE = 1e-3
#: Hessians that differ by less than this share are the same but for rounding.
_ROUNDING = 1e-8
#: Keeps the dispersion of a perfect fit positive.
_LEAST_DISPERSION = 1e-100


class ComponentModel:
    """A sample and its variance components, from which any number of models are fitted.

    Least squares reads the rows once, and all its fits share the cross products.

    Parameters
    ----------
    sample : SolverData
        With one output. Columns that a component penalizes must not have been mixed with others.
    components : sequence of VarianceComponent
    """

    def __init__(self, sample: SolverData, components: Sequence[VarianceComponent]) -> None:
        if sample.n_outputs > 1:
            what = "a multinomial model" if sample.family.multiclass else "several responses"
            raise ArgumentError(
                f"Smooths and random effects need one linear predictor, so they cannot be fitted to {what}. Fit one "
                "response or one pair of classes at a time, or write bs(x, df=5) for a spline of fixed df."
            )
        self.sample = sample
        self.components = tuple(components)
        self._is_random = np.zeros(sample.p, bool)
        self._is_penalized = np.zeros(sample.p, bool)
        for component in self.components:
            self._is_penalized[component.columns] = True
            self._is_random[component.columns] |= component.random
        self._stages, self._crossed = split_random_effects(sample, self.components)
        self._variables(np.zeros(0, np.int64)).check_size()
        self._products: tuple[Variables, MixedDeviance] | None = None

    @property
    def default_method(self) -> Method:
        """REML, but maximum likelihood for random effects outside least squares: the defaults of mgcv and lme4."""
        return "ml" if self._is_random.any() and not self.sample.family.quadratic else "reml"

    def fit(
        self,
        columns: Array,
        *,
        start: ComponentFit | None = None,
        held: Array | None = None,
        method: Method | None = None,
        dispersion: float | None = None,
        exact: bool = True,
    ) -> ComponentFit:
        """Fit some columns, with the intercept and all random effects.

        Parameters
        ----------
        columns : ndarray
            Those of no component are not penalized. Of aliased ones, the later get zero.
        start : ComponentFit, optional
            A similar fit with the same components, whose strengths and coefficients the search starts from.
        held : ndarray of shape (components,), optional
            Strengths to hold, which may be infinite, with NaN for each that is to be estimated.
        method : {"reml", "ml"}, optional
            By default `default_method`.
        dispersion : float, optional
            A dispersion to hold. By default it is estimated if the family's is free.
        exact : bool
            If false, a family that is not least squares gets penalized quasi-likelihood. That is several times
            quicker and nearly the same for smooths, but underestimates the variance of small clusters. A robust loss
            always gets it.
        """
        variables = self._without_aliases(self._variables(columns))
        variables.check_size()
        weights = variables.penalty_weights(self.components, self.sample.p)
        is_present = np.count_nonzero(weights, axis=1) > 0
        unknown = np.full(len(self.components), np.nan)
        search = _StrengthSearch(
            self.sample,
            variables,
            weights[is_present],
            guessed=(unknown if start is None else start.strengths)[is_present],
            held=(unknown if held is None else np.asarray(held, float))[is_present],
            method=method or self.default_method,
        )
        if self.sample.family.quadratic:
            point, converged = search.least_squares(self._deviance(variables), dispersion)
        else:
            # A robust loss is curved only near the fit, so Laplace's objective jumps as rows come and go there.
            is_robust = self.sample.family.of_residuals
            point, converged = search.laplace(start, dispersion, exact and not is_robust)
        return ComponentFit(self.sample, variables, point, is_present, converged)

    def prepare(self, columns: Array) -> None:
        """Take at once the cross products that later fits of least squares on some of these columns will share."""
        if self.sample.family.quadratic:
            self._deviance(self._variables(columns))

    @property
    def _intercepts(self) -> Array:
        """The variable of any intercept or, for ordered classes, one for each threshold."""
        return np.full(self.sample.intercept_df + self.sample.n_thresholds, ONES)

    def _variables(self, columns: Array) -> Variables:
        columns = np.asarray(columns, np.int64)
        columns = np.unique(columns[~self._is_random[columns]])
        is_penalized = self._is_penalized[columns]
        fixed = np.append(self._intercepts, columns[~is_penalized])
        return Variables(self._stages, self._crossed, smooth=columns[is_penalized], fixed=fixed)

    def _without_aliases(self, variables: Variables) -> Variables:
        """Leave out each unpenalized column that is constant, or a combination of those before it."""
        sample = self.sample
        slopes = variables.fixed[variables.fixed != ONES]
        if not len(slopes):
            return variables
        variables.check_size()
        if sample.family.quadratic:
            gram = self._deviance(replace(variables, smooth=slopes[:0]), fixed_only=True).gram.corner
            kept = variables.fixed
        else:
            # With the ones in front, a column that an intercept or a baseline hazard absorbs is aliased too.
            means = np.append(1.0, sample.mean[slopes])
            gram = np.outer(means, means)
            gram[1:, 1:] += sample.covariance(slopes)
            kept = np.append(ONES, slopes)
            if not sample.centred:
                gram = gram[1:, 1:]
                kept = slopes
        if not is_well_conditioned(gram, ALIASED):
            kept = kept[whitener(gram)[0].diagonal() > 0]
        return replace(variables, fixed=np.append(self._intercepts, kept[kept != ONES]))

    def _deviance(self, variables: Variables, fixed_only: bool = False) -> MixedDeviance:
        """Return the deviance of least squares on some variables, or on their fixed effects alone."""
        sums = None if self._stages else self.sample.sums
        if sums is not None:
            columns = variables.fixed if fixed_only else variables.columns
            places = np.where(columns == ONES, INTERCEPT, self.sample.layout.places_of_columns(columns))
            return MixedDeviance(MixedGram(None, sums.xx[places].take(places, axis=1)), sums.yx[0, places], sums.yy)

        known, (gram, linear, constant) = self._products_with(variables)
        positions = known.positions(self.sample.p)[variables.fixed if fixed_only else variables.columns]
        if fixed_only:
            gram = MixedGram(None, gram.corner)
        border = positions[positions >= known.n_levels] - known.n_levels
        return MixedDeviance(gram.take(border), linear[positions], constant)

    def _products_with(self, variables: Variables) -> tuple[Variables, MixedDeviance]:
        """Return the cross products of some variables that include these, from the rows only if they are new."""
        columns = variables.plain[variables.plain != ONES]
        if self._products is not None:
            known = self._products[0].plain
            if np.isin(variables.plain, known).all():
                return self._products
            if len(known) <= _FEW_COLUMNS:
                columns = np.union1d(columns, known[known != ONES])
        everything = np.flatnonzero(~self._is_random)
        if len(everything) <= _FEW_COLUMNS and len(everything) * variables.n_levels <= MAX_EDGE_CELLS:
            columns = everything
        wider = self._variables(columns)
        sample = self.sample.in_memory()
        rows = Rows(sample, wider)
        weights = sample.outcome.weights
        y = sample.outcome.y[0]
        self._products = wider, MixedDeviance(rows.gram(weights), rows.tdot(weights * y), float(weights @ y**2))
        return self._products


class _StrengthSearch:
    """The search for one model's strengths. Its arrays have an entry for each component that is present."""

    def __init__(
        self, sample: SolverData, variables: Variables, weights: Array, *, guessed: Array, held: Array, method: Method
    ) -> None:
        self._sample = sample
        self._variables = variables
        self._weights = weights
        self._method = method
        self._is_held = ~np.isnan(held)
        self._strengths = np.where(self._is_held, held, guessed)
        self._n_integrated = variables.size if method == "reml" else variables.n_penalized

    def _bounds(self, prior: Prior, n_unbounded: int = 0) -> Bounds:
        held = prior.parameters(self._strengths)
        unbounded = np.full(n_unbounded, np.inf)
        lower = np.append(np.where(self._is_held, held, FLOOR), -unbounded)
        return Bounds(lower, np.append(np.where(self._is_held, held, prior.upper), unbounded))

    def least_squares(self, deviance: MixedDeviance, dispersion: float | None) -> tuple[MarginalPoint, bool]:
        prior = Prior(self._weights, deviance.gram.diagonal())
        objective = QuadraticObjective(deviance, prior, self._n_integrated, dispersion, self._sample.tally.nobs)
        return minimize(objective, prior.parameters(self._strengths), self._bounds(prior))

    def laplace(self, start: ComponentFit | None, dispersion: float | None, exact: bool) -> tuple[MarginalPoint, bool]:
        sample = self._sample
        variables = self._variables
        sums = RowSums(sample, variables)
        modes = Modes(sums, self._starting_values(sums, start))
        if not np.isfinite(modes.loss):
            raise DataError(
                f"The {sample.family.title} family has no valid mean where all coefficients are zero, which is where "
                "a fit with smooths or random effects starts. Keep the intercept, or use the log link."
            )
        prior = Prior(self._weights, modes.gram.diagonal(), _SEPARATION_RIDGE)
        is_estimated = dispersion is None and sample.family.free_scale
        if dispersion is None:
            dispersion = self._dispersion(modes, len(variables.fixed)) if is_estimated else sample.tally.weight_unit

        tolerance = _STARTING_TOLERANCE if exact else _WORKING_TOLERANCE
        point, converged = self._quasi_likelihood(modes, prior, dispersion, is_estimated, tolerance)
        if not exact:
            return point, converged

        # A Cox model's fixed effects stay at their mode, as in Ripatti and Palmgren (2000).
        n_moving = self._n_integrated if sample.family.survival is None else variables.size
        n_outer = variables.size - n_moving
        expected = False
        if self._method == "ml" and sample.family.glm is not None:
            expected = sums(Rows.departure_from_expected, point.values) > _ROUNDING * sample.total * sample.curvature
        for _ in range(_MAX_ROUNDS):
            parameters = np.append(point.parameters, np.zeros(n_outer))
            objective = LaplaceObjective(modes, point, n_moving, expected)
            point, converged = minimize(objective, parameters, self._bounds(prior, n_outer))
            if not is_estimated:
                break
            modes.return_to(point.values, point.gram)
            dispersion = self._dispersion(modes, len(variables.fixed) + point.edf.sum())
            if abs(dispersion / point.dispersion - 1) < _DISPERSION_TOLERANCE:
                break
            point = replace(point, dispersion=dispersion)
        return point, converged and modes.converged

    def _starting_values(self, sums: RowSums, start: ComponentFit | None) -> Array:
        """Return an earlier fit's coefficients, unless they fit these columns worse than the intercept alone."""
        variables = self._variables
        null = sums.starting_at(np.where(variables.columns == ONES, self._sample.start[0], 0.0))
        if start is None:
            return null
        values = sums.starting_at(variables.values(start.coefs, self._sample.p))
        return values if sums(Rows.loss, values)[0] <= sums(Rows.loss, null)[0] else null

    def _quasi_likelihood(
        self, modes: Modes, prior: Prior, dispersion: float, is_estimated: bool, tolerance: float
    ) -> tuple[MarginalPoint, bool]:
        """Estimate the strengths on the loss's quadratic approximation, move to their mode, and repeat.

        This is the method of Breslow and Clayton (1993). It reads the rows only to find the modes.
        """
        variables = self._variables
        parameters = prior.parameters(self._strengths)
        bounds = self._bounds(prior)
        fine = _WITHIN_ROUND * tolerance
        share = 1.0
        last_step = np.zeros_like(parameters)
        for round_number in range(_MAX_ROUNDS):
            working = QuadraticObjective(modes.quadratic(), prior, self._n_integrated, dispersion, np.inf)
            best, _ = minimize(working, parameters, bounds, fine)
            point = point_at_mode(modes, prior, parameters, dispersion, self._n_integrated)
            # Where the curvature jumps, full steps can cross the jump and return for ever. Shorter ones close in on it.
            step = best.parameters - parameters
            if round_number >= _UNDAMPED_ROUNDS and step @ last_step < 0:
                share /= 2
            last_step = step
            if share**2 * (point.value - best.value) < tolerance and (round_number or not is_estimated):
                return point, modes.converged
            parameters = best.parameters - (1 - share) * step
            modes.find(prior.penalty(parameters), variables.size, fine * dispersion)
            if is_estimated:
                dispersion = self._dispersion(modes, len(variables.fixed) + best.edf.sum())
        return point_at_mode(modes, prior, parameters, dispersion, self._n_integrated), False

    def _dispersion(self, modes: Modes, df: float) -> float:
        """Estimate the dispersion at the last mode, which has used some df."""
        squares, scale = modes.sums(Rows.noise_sums, modes.values)
        nobs = self._sample.tally.nobs
        if scale == 0:
            # Far from its mode, a robust loss may be straight at every row. Count one row of average curvature.
            scale = self._sample.curvature * self._sample.total / nobs
        return max(float(squares / scale * nobs / max(nobs - df, 1.0)), _LEAST_DISPERSION)
