"""The fit that is reported for a model with variance components, and its statistics."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design.components import ComponentEstimate
from penreg.selection.level_curves import without_dropped_lines
from penreg.selection.merging import mergeable_terms, with_merged_sets
from penreg.selection.mixed_rule import estimate, selected_model
from penreg.selection.pruning import Chosen
from penreg.selection.refits import mean_over_selected, support_key
from penreg.selection.relaxing import FinalFit, Measures, Relaxation, shrink_by_ridge
from penreg.selection.rule import AllRefits
from penreg.solvers.basis import Mixing
from penreg.solvers.coefs import Coefs
from penreg.solvers.fit_statistics import FitStatistics
from penreg.solvers.linalg import whitener
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.mixed import MixedSolver, on_coordinates
from penreg.solvers.mixed_model import MixedModel
from penreg.solvers.piecewise import PiecewiseSmooth
from penreg.solvers.profiled import ProfiledData
from penreg.solvers.regularizer import SelectedModel
from penreg.solvers.relaxed import RidgeSearch, ridge_on, ridge_on_selected
from penreg.solvers.solution_path import SolutionPath, is_well_beyond
from penreg.solvers.solver_data import SolverData
from penreg.solvers.working import make_loss

#: A criterion tells models apart by far more than this accuracy leaves in a deviance.
_REFIT_TOL = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class AtStrengths(FinalFit):
    """A penalized fit, in which the components have the strengths of the fit `estimated`."""

    model: MixedModel
    estimated: ComponentFit

    @property
    def sample(self) -> SolverData:
        return self.model.rows

    @cached_property
    def prepared(self) -> Coefs:
        sample = self.solutions[0].sample
        fixed = self._blended()
        return sample.with_modes(fixed) if isinstance(sample, ProfiledData) else fixed

    @property
    def _estimated_edf(self) -> Array:
        return self.estimated.edf[: len(self.model.are_random)]

    @property
    def _random_df(self) -> float:
        return float(self._estimated_edf[self.model.are_random].sum())

    @property
    def df(self) -> float:
        return super().df + self._random_df

    @property
    def converged(self) -> bool:
        return super().converged and self.estimated.converged

    @property
    def measures(self) -> Measures:
        conditional = super().measures
        sample = self.solutions[0].sample
        if not isinstance(sample, ProfiledData):
            return conditional
        fixed = self._blended()
        fixed_df = self.df - self._random_df
        llf = sample.loglike(sample.deviance(fixed), fixed_df, lambda: fixed)
        return self._marginal(conditional, llf)

    def _marginal(self, conditional: Measures, llf: float) -> Measures:
        """Return the measures with a marginal likelihood, whose parameters are counted as in lme4."""
        n_variances = np.count_nonzero(self.model.are_random) + int(self.sample.family.free_scale)
        # The residual variance goes with the other variances, as only their ratios enter the fit.
        scale = self.estimated.dispersion if self.sample.family.quadratic else conditional.scale
        return conditional._replace(scale=scale, llf=llf, llf_df=self.df - self._random_df + n_variances)

    @cached_property
    def _edf(self) -> Array:
        """The effective df of each component."""
        model = self.model
        if model.are_random.all():
            return self._estimated_edf
        by_column = self._share * _df_by_column(self.solutions[0])
        if self._share < 1:
            by_column += (1 - self._share) * _df_by_column(self.solutions[-1])
        return np.where(model.are_random, self._estimated_edf, model.share_out(by_column, self.estimated))

    @property
    def components(self) -> tuple[ComponentEstimate, ...]:
        estimated = self.estimated
        is_used = self.prepared.full(self.sample.p)[0].any(axis=0)
        found = []
        for position, component in enumerate(self.model.structure.components):
            if component.random or is_used[component.columns].any():
                numbers = estimated.strengths[position], estimated.variances[position], self._edf[position]
                found.append(ComponentEstimate(component.label, *map(float, numbers)))
            else:
                found.append(ComponentEstimate(component.label, strength=np.inf, variance=0.0, edf=0.0))
        return tuple(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class Unpenalized(AtStrengths):
    """The REML or Laplace fit `estimated` itself. `solutions` holds the fit that selected its terms."""

    @cached_property
    def prepared(self) -> Coefs:
        return self.estimated.coefs

    @property
    def thresholds(self) -> Array | None:
        thresholds = self.estimated.thresholds
        ordered = self.sample.family.ordered
        if thresholds is None or ordered is None:
            return None
        return ordered.ranked(self.sample.in_memory().outcome).between_all(thresholds[None])

    @property
    def lams(self) -> Array:
        return np.zeros(1)

    @property
    def df(self) -> float:
        return self.estimated.df

    @property
    def converged(self) -> bool:
        return self.estimated.converged

    @property
    def separated(self) -> bool:
        return self.model.is_separated(self.estimated)

    @property
    def measures(self) -> Measures:
        conditional = Measures.of(self.sample, self.prepared, self.df)
        if not self.model.are_random.any():
            return conditional
        is_restricted = self.sample.family.quadratic
        return self._marginal(
            conditional, self.estimated.restricted_loglike if is_restricted else self.estimated.loglike
        )

    @cached_property
    def _edf(self) -> Array:
        return self._estimated_edf


def _df_by_column(solution: SolutionPath) -> Array:
    """Return the diagonal of one fit's influence on its own coefficients."""
    solver = solution.solver
    sample = solution.sample
    working = solver.working_set(solution.fits)
    theta = solution.fits.thetas[0]
    if not (len(theta) and isinstance(working.penalty, PiecewiseSmooth)):
        return np.zeros(sample.p)
    derivatives = working.penalty.derivatives(theta, float(solution.lams[0]))
    directions = working.basis.sparse()[derivatives.free]
    if derivatives.directions is not None:
        directions = derivatives.directions @ directions
    loss = make_loss(sample)
    loss.add(working.loss.coordinates)
    loss.linearize(working.basis.expand(theta[None])[0])
    across = directions @ loss.hessian()
    hessian = directions @ across.T
    if derivatives.hessian is not None:
        hessian = hessian + derivatives.hessian.toarray()
    factor, _ = whitener(hessian)
    diagonal = ((factor @ directions) * (factor @ across)).sum(axis=0)
    return np.bincount(loss.places, diagonal, sample.layout.n_places)[1:]


def with_components(final: FinalFit, solver: MixedSolver) -> AtStrengths:
    """Return a fit of a path, or a blend, with the strengths that the path has. At lam = 0 it is the REML fit."""
    if isinstance(final, AtStrengths):
        return final
    model = solver.model
    is_unpenalized = final.relaxation is None and (final.lams[0] == 0 or not solver.regularizer.penalizes())
    if is_unpenalized and model.structure.bounds is None:
        return Unpenalized(final.solutions, model=model, estimated=model.full)
    return AtStrengths(final.solutions, final.relaxation, model=model, estimated=model.pilot)


def relax_mixed(penalized: SolutionPath, chosen: Chosen | None) -> AtStrengths:
    """Return the relaxed fit of a model that a rule has `chosen` or, by default, of the one that a fit selects."""
    solver = penalized.solver
    assert isinstance(solver, MixedSolver)
    model = solver.model
    chosen = chosen or estimate(model, selected_model(model, penalized.supports()[0]), model.pilot)
    fit = chosen.fit
    directions = chosen.model.directions
    is_constrained = model.structure.bounds is not None or directions.nnz > directions.shape[0]
    if model.are_random.any() and not (is_constrained or model.is_separated(fit)):
        # A ridge would give the joint mode, which lacks Laplace's correction of the fixed effects.
        return Unpenalized((penalized,), Relaxation(ridge=0.0), model=model, estimated=fit, directions=directions)

    selected = _latents(model, penalized, chosen)
    search = RidgeSearch(*ridge_on(selected, model.profiled(fit), solver.regularizer, penalized.fits))
    relaxed = shrink_by_ridge(search, penalized)
    return AtStrengths(relaxed.solutions, relaxed.relaxation, model=model, estimated=fit, directions=directions)


def _latents(model: MixedModel, penalized: SolutionPath, chosen: Chosen) -> SelectedModel:
    """Return a chosen model in the penalty's own latents, except for curves, whose roughness alone shrinks them."""
    sample = model.rows
    layout = sample.layout
    solver = penalized.solver
    assert isinstance(solver, MixedSolver)
    own = solver.regularizer.selected_model(solver.every_latent(penalized.fits)[0])
    own = with_merged_sets(own, chosen.model, mergeable_terms(solver.penalty, model.structure, sample))
    is_curved = layout.by_place(0.0, model.is_curved) > 0
    is_chosen = np.isin(np.arange(layout.size), chosen.model.coordinates)
    own = without_dropped_lines(own, model, is_chosen)
    rows = own.basis.sparse()
    kept = np.flatnonzero(abs(rows) @ (is_curved | ~is_chosen) == 0)

    # The rest are the curves that have not been flattened, and any ancestors that the penalty had left at zero.
    is_flat = layout.by_place(0.0, model.flat_curves(chosen.fit)[model.structure.groups.of_column]) > 0
    added = np.flatnonzero(is_chosen & ~is_flat & (abs(rows[kept]).sum(axis=0) == 0))
    roughness = model.roughness(chosen.fit)
    variances = layout.by_place(1.0, sample.variance + roughness)
    added = added[variances[added] > 0]
    scales = np.sqrt(variances[added])
    standardized = sparse.csr_array((1 / scales, (np.arange(len(added)), added)), shape=(len(added), layout.size))
    lower, upper = solver.regularizer.bounds(layout.size)

    def joined(of_own: Array | float, of_added: Array) -> Array:
        return np.append(np.broadcast_to(of_own, len(own.theta))[kept], of_added)

    start = np.clip(model.coordinates_of(chosen.fit.coefs), lower, upper)[added] * scales
    return own._replace(
        basis=Mixing(sparse.vstack([rows[kept], standardized])),
        theta=joined(own.theta, np.zeros(len(added)) if model.is_separated(chosen.fit) else start),
        ridge=joined(own.ridge, np.where(is_curved[added], 0.0, 1.0)),
        lower=joined(own.lower, lower[added] * scales),
        upper=joined(own.upper, upper[added] * scales),
        quadratic=on_coordinates(sample, roughness),
    )


def refits_at_strengths(solution: SolutionPath, charges: Array | None) -> AllRefits:
    """Refit each of a path's models with no penalty but the components'. `charges` are what each column's df cost."""
    sample = solution.sample
    keys = [support_key(support, sample) for support in solution.supports()]
    known: dict[bytes, tuple[float, float, float]] = {}
    for position, key in enumerate(keys):
        if key in known:
            continue
        solver, start = ridge_on_selected(solution.solver, solution.fits.take([position]))
        refit = SolutionPath(solver, solver.path(np.zeros(1), _REFIT_TOL, start=start), solution.p)
        deviance = max(float(refit.fits.deviances[0]), solution.rounding)
        df = float(refit.df()[0])
        known[key] = (solution.loglike(deviance, df, partial(refit.prepared.take, [0])), deviance, df)
        if is_well_beyond(df, solution.max_df):
            break
    llf, deviances, dfs = np.array([known.get(key, (np.nan,) * 3) for key in keys]).T
    statistics = FitStatistics.of(sample, solution.p, llf, deviances, dfs)
    if charges is not None:
        statistics = statistics._replace(design_effects=mean_over_selected(solution, charges))
    return AllRefits(keys, statistics)
