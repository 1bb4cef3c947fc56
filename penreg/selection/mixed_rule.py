"""The default rule for a model with smooths or random effects.

It minimizes minus twice the log-likelihood, with the curves and the random effects integrated out, plus BIC's charge
for each other term, plus twice the log of the number of models with as many plain terms and as many curves. The last is
the charge of EBIC with gamma = 1, and of Scott and Berger's prior: strict where few terms matter, and lenient where
most do. It is never so lenient that a curve is free.

The likelihood depends on variances, and these on the model. So the rule takes turns: it prunes the path's models on
a quadratic around one fit, estimates the winner's variances, and starts again from there until the winner stays.

References
----------
Scott, J. G. and Berger, J. O. (2010). Bayes and empirical-Bayes multiplicity adjustment in the variable-selection
problem. Annals of Statistics 38, 2587-2619.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, chdtri, ndtr, stdtrit

from penreg.arrays import Array
from penreg.selection.criteria import log_choose
from penreg.selection.default_rule import FIRST_GUESS_FLOOR
from penreg.selection.design_effects import design_effects
from penreg.selection.dispersion import counts_events, estimate_dispersion, likelihood_is_trusted
from penreg.selection.imputation_effects import imputation_effects
from penreg.selection.level_curves import level_curves, prune_levels
from penreg.selection.merging import SplitCharges, merge_sets, mergeable_terms
from penreg.selection.mixed_effects import effects_beside_random
from penreg.selection.pruning import NO_TERM, Charges, Chosen, Pruned, Pruner, QuadraticDeviance, Submodel
from penreg.selection.refits import Support, support_key
from penreg.selection.rule import SelectionResult
from penreg.solvers.basis import Basis, Scaling
from penreg.solvers.coefs import Coefs
from penreg.solvers.fit_statistics import lowest
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.mixed import MixedSolver
from penreg.solvers.mixed_model import MixedModel
from penreg.solvers.profiled import ProfiledData
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver_data import InMemorySolverData

#: What a curve costs beyond its marginal likelihood, for the strength that was fitted to it: AIC's charge.
_CURVE_CHARGE = 2.0
#: Where most smooths are curved, the count of models would pay for one more. Each costs at least this much, which a
#: straight line earns about once in twenty times.
_LEAST_CURVE_CHARGE = 2.5
#: The winner nearly always stays after one or two turns.
_MAX_TURNS = 6
#: Models with this many more terms than twice the best one's are not pruned.
_PATIENCE = 60
#: Nor are those with more directions than this, whose Hessian would take seconds to invert.
_MAX_DIRECTIONS = 2000


class TermNoise(NamedTuple):
    """How much a df of noise lowers the deviance.

    Attributes
    ----------
    dispersion : float or None
        None if it is profiled out, as for least squares.
    design_effects, df : ndarray of shape (terms,)
        Each term's own multiple of that, and the df with which it is known.
    """

    dispersion: float | None
    design_effects: Array
    df: Array


def selected_model(mixed: MixedModel, support: Support) -> Submodel:
    """Return the model that a fit selects, in which a curve is whole and has its ancestors."""
    layout = mixed.rows.layout
    groups = mixed.structure.groups
    term_of_coordinate = layout.by_place(NO_TERM, groups.of_column).astype(int)
    if isinstance(support, Basis):
        basis = support.sparse()
    else:
        basis = _unit_directions(np.union1d(support, mixed.rows.intercepts), layout.size)
    directions, terms = Submodel.spanning(basis, term_of_coordinate)

    present = np.isin(np.arange(len(groups)), terms)
    curves = present & mixed.is_curve
    lacking = np.zeros(len(groups), bool)
    lacking[groups.ancestors.take(np.flatnonzero(curves)).values] = True
    is_whole = np.append(curves | (lacking & ~present & np.isfinite(mixed.structure.factors)), False)
    added = np.flatnonzero(is_whole[term_of_coordinate])
    kept = np.flatnonzero(~is_whole[terms])
    directions = sparse.vstack([directions[kept], _unit_directions(added, layout.size)], format="csr")
    terms = np.append(terms[kept], term_of_coordinate[added])
    order = np.argsort(terms, kind="stable")
    return Submodel(directions[order], terms[order])


def _unit_directions(coordinates: Array, size: int) -> sparse.csr_array:
    return Scaling(coordinates, np.ones(len(coordinates)), size).sparse()


def estimate(mixed: MixedModel, model: Submodel, start: ComponentFit) -> Chosen:
    """Estimate a model's strengths, with all its columns free."""
    return Chosen(model, mixed.fit(mixed.rows.layout.columns(model.coordinates), start))


def column_effects(mixed: MixedModel, fit: ComponentFit) -> tuple[Array, Array]:
    """Return what each column's df count for around a fit, if rows are clustered or imputed, and the df of that."""
    rows = mixed.rows
    known = np.full(rows.p, np.inf)
    if not isinstance(rows, InMemorySolverData) or (rows.outcome.clusters is None and rows.outcome.n_imputations == 1):
        return np.ones(rows.p), known
    if mixed.are_random.any():
        return effects_beside_random(mixed, fit)
    if rows.outcome.clusters is None:
        return imputation_effects(rows, fit.coefs, fit.deviance, fit.df), known
    effects = design_effects(rows, mixed.structure.groups, fit.coefs, fit.deviance, fit.df)
    return effects.values, effects.df


class _Turn(NamedTuple):
    """One search of the path: the score at each lam, the best lam, and what it led to."""

    scores: Array
    best: int
    chosen: Chosen


class _Expansion(NamedTuple):
    """The penalized deviance around a fit and at it, and what integrating out the components adds once it is scaled.

    `occam` has that for each curve, by term, `by_level` for each of the `level_curves`, and `log_determinant` for all
    random effects together.
    """

    quadratic: QuadraticDeviance
    deviance: float
    occam: Array
    by_level: Array
    log_determinant: float


def choose_mixed(
    solution: SolutionPath, hereditary: bool, noise: TermNoise | None
) -> tuple[SelectionResult, TermNoise]:
    """Apply the rule, with the noise that is given or else that around the winner, which is returned too."""
    search = _Search(solution, hereditary)
    turn, noise = search.run(noise)
    detail = ""
    if noise.dispersion is not None and not likelihood_is_trusted(search.rows):
        detail = f" (design effect = {noise.dispersion / search.rows.tally.weight_unit:.3g})"
    description = f"EBIC of marginal likelihoods{detail}"
    result = SelectionResult(turn.best, "EBIC", description, turn.scores, turn.best, refitted=True, model=turn.chosen)
    return result, noise


class _Search:
    """The models of one path, and the turns that find the best."""

    def __init__(self, solution: SolutionPath, hereditary: bool) -> None:
        assert isinstance(solution.solver, MixedSolver)
        self.solution = solution
        self.mixed = mixed = solution.solver.model
        self.rows = mixed.rows
        self.groups = mixed.structure.groups
        self.needs_ancestors = mixed.is_curve | hereditary
        factors = mixed.structure.factors
        self.is_optional = (factors > 0) & np.isfinite(factors)
        self.threshold = max(math.log(self.rows.tally.size), 1.0)
        # Noise of any df passes its charge as rarely as one df passes BIC's.
        largest = self.groups.columns.sizes[~mixed.structure.groups_with(mixed.is_random)].max(initial=0)
        self.charges_by_df = np.append(0.0, chdtri(np.arange(1, largest + 1), chdtrc(1, self.threshold)))
        self.mergeable = mergeable_terms(solution.solver.penalty, mixed.structure, self.rows)
        self.models = self._competing_models()
        self.coordinates = np.unique(np.concatenate([model.coordinates for model in self.models]))

    def _competing_models(self) -> list[Submodel]:
        """Return each lam's model, as far as they are small enough."""
        mixed = self.mixed
        layout = self.rows.layout
        df_by_coordinate = layout.by_place(0.0, mixed.df_by_column(mixed.pilot))
        models: list[Submodel] = []
        previous = None
        for support in self.solution.supports():
            key = support_key(support, self.rows)
            if key == previous:
                models.append(models[-1])
                continue
            previous = key
            model = selected_model(mixed, support)
            df = df_by_coordinate[model.directions.indices[model.directions.indptr[:-1]]].sum()
            if models and (df > self.solution.max_df or len(model.terms) > _MAX_DIRECTIONS):
                break
            models.append(model)
        return models

    def run(self, given: TermNoise | None) -> tuple[_Turn, TermNoise]:
        """Return the turn that found the winner, and the noise around that."""
        mixed = self.mixed
        # A penalized fit is finite even if its terms separate the outcomes.
        largest = self.solution.prepared.take([len(self.models) - 1])
        # Random effects cannot start from a guess, which would take what varies between their groups for noise.
        needs_dispersion = not likelihood_is_trusted(self.rows)
        if needs_dispersion and mixed.are_random.any():
            judged, noise = self._judged(mixed.pilot, given)
        else:
            judged, noise = mixed.pilot, given or self._first_noise()
        expansion = self._expand(judged, largest)
        latest = mixed.pilot
        turns: dict[bytes, tuple[_Turn, _Expansion, TermNoise]] = {}
        for _ in range(_MAX_TURNS):
            is_guess = not turns and needs_dispersion and given is None and not mixed.are_random.any()
            scores, best, model = self._search(expansion, self._charges(expansion, noise, is_guess))
            if model.key in turns:
                turn, *_ = turns[model.key]
                if model.key == list(turns)[-1]:
                    return _Turn(scores, best, turn.chosen), noise
                break
            chosen = estimate(mixed, model, latest)
            latest = chosen.fit
            judged, noise = self._judged(latest, given)
            is_separated = mixed.is_separated(latest)
            around = self.solution.prepared.take([best]) if is_separated else mixed.fixed_part(judged.coefs)
            expansion = self._expand(judged, around)
            turns[model.key] = (_Turn(scores, best, chosen), expansion, noise)

        # Several models take turns to win. Each is scored around its own fit, where the quadratic is exact.
        strictest = max((noise for *_, noise in turns.values()), key=lambda noise: noise.dispersion or 0.0)

        def own_score(turn: _Turn, expansion: _Expansion) -> float:
            terms = turn.chosen.model.terms
            sizes = np.bincount(terms[terms != NO_TERM], minlength=len(self.groups))
            return self._charges(expansion, strictest, False).score(expansion.deviance, sizes)

        return min(turns.values(), key=lambda entry: own_score(*entry[:2]))[0], strictest

    def _search(self, expansion: _Expansion, charges: Charges) -> tuple[Array, int, Submodel]:
        """Return the score of each lam's best submodel, the best lam, and its submodel.

        That is the last lam of the first model that holds the winner, which shrinks it least.
        """
        prune = Pruner(expansion.quadratic, charges, self.groups, self.needs_ancestors)
        scores = np.full(len(self.solution.lams), np.nan)
        found: list[Pruned] = []
        for position, model in enumerate(self.models):
            is_new = not found or model is not self.models[position - 1]
            if is_new and found and len(np.unique(model.terms)) > 2 * found[lowest(scores)].terms.sum() + _PATIENCE:
                break
            found.append(prune(model) if is_new else found[-1])
            scores[position] = found[-1].score
        best = lowest(scores)
        while best + 1 < len(found) and self.models[best + 1] is self.models[best]:
            best += 1
        # The larger models that only lead back to the winner have no score of their own.
        scores[best + 1 :][scores[best + 1 :] == scores[best]] = np.nan
        winner = self.models[best].keeping(found[best].terms)
        winner = prune_levels(
            winner, self.mixed, expansion.quadratic, charges, expansion.by_level + _LEAST_CURVE_CHARGE
        )
        splits = SplitCharges(charges.of_deviance, self.threshold, charges.multipliers)
        return scores, best, merge_sets(winner, self.mergeable, expansion.quadratic, splits)

    def _expand(self, fit: ComponentFit, around: Coefs) -> _Expansion:
        """Return the quadratic around some fixed effects, at a fit's strengths or, for curves it lacks, the pilot's."""
        mixed = self.mixed
        sample = mixed.profiled(fit)
        layout = sample.layout
        point = mixed.coordinates_of(around)[self.coordinates]
        unpenalized = QuadraticDeviance.around(sample, self.coordinates, point)
        hessian = unpenalized.hessian

        by_place = layout.by_place(0.0, sample.total * mixed.roughness(fit))
        precision = by_place[self.coordinates]
        terms = layout.by_place(NO_TERM, self.groups.of_column)[self.coordinates].astype(int)

        def occam_of(is_own: Array) -> float:
            own = np.flatnonzero(is_own & (precision > 0))
            prior_sds = precision[own] ** -0.5
            return np.linalg.slogdet(np.eye(len(own)) + hessian[np.ix_(own, own)] * np.outer(prior_sds, prior_sds))[1]

        occam = np.zeros(len(self.groups))
        for term in np.unique(terms[precision > 0]):
            occam[term] = occam_of(terms == term)
        places = (layout.places_of_columns(curve.columns) for curve in level_curves(mixed))
        by_level = np.array([occam_of(np.isin(self.coordinates, own)) for own in places])

        quadratic = unpenalized._replace(hessian=hessian + np.diag(precision))
        log_determinant = sample.log_determinant(around) if isinstance(sample, ProfiledData) else 0.0
        return _Expansion(quadratic, quadratic.at(point), occam, by_level, log_determinant)

    def _first_noise(self) -> TermNoise:
        """Return the noise before any model has been chosen."""
        rows = self.rows
        is_known = likelihood_is_trusted(rows) and not rows.family.quadratic
        n_terms = len(self.groups)
        return TermNoise(rows.tally.weight_unit if is_known else None, np.ones(n_terms), np.full(n_terms, np.inf))

    def _judged(self, fit: ComponentFit, given: TermNoise | None) -> tuple[ComponentFit, TermNoise]:
        """Return the fit around which terms are judged, and its noise unless that is given.

        The variances of random effects take up any overdispersion of their groups' means. So they are estimated
        again at the rows' dispersion, or a term that compares groups would be charged for it twice.
        """
        dispersion = self._dispersion(fit) if given is None else given.dispersion
        if dispersion is not None and dispersion != fit.dispersion and self.mixed.are_random.any():
            fit = self.mixed.at_dispersion(fit, dispersion)
        return fit, given or self._noise(fit, dispersion)

    def _dispersion(self, fit: ComponentFit) -> float | None:
        """Return the dispersion around a fit."""
        rows = self.rows
        if likelihood_is_trusted(rows):
            return self._first_noise().dispersion
        estimate = estimate_dispersion(rows, fit.coefs, fit.deviance, fit.df, self.mixed.random_df(fit))
        least = self.solution.rounding / rows.tally.nobs
        if self.mixed.are_random.any() and counts_events(rows):
            # Given the modes of their groups, small counts vary less than chance would make them.
            least = rows.tally.weight_unit
        return max(estimate.for_threshold(self.threshold), least)

    def _noise(self, fit: ComponentFit, dispersion: float | None) -> TermNoise:
        """Return the noise around a fit."""
        rows = self.rows
        effects, df = column_effects(self.mixed, fit)
        # A term that is constant within groups is judged against a variance that only the groups tell of.
        is_fitted = np.isin(np.arange(rows.p), fit.coefs.columns)
        for n_levels, is_between in self.mixed.between_columns:
            left = max(n_levels - 1 - int(np.count_nonzero(is_between & is_fitted)), 1)
            df = np.where(is_between, np.minimum(df, left), df)
        of_column = self.groups.of_column
        term_df = np.full(len(self.groups), np.inf)
        np.minimum.at(term_df, of_column, df)
        term_effects = np.bincount(of_column, effects, len(self.groups)) / self.groups.columns.sizes.clip(1)
        return TermNoise(dispersion, term_effects, term_df)

    def _charges(self, expansion: _Expansion, noise: TermNoise, is_guess: bool) -> Charges:
        """Return the criterion. With `is_guess`, least squares' own stands in for one that needs a dispersion."""
        rows = self.rows
        n_values = rows.tally.size
        floor = self.solution.rounding
        if is_guess:
            floor += FIRST_GUESS_FLOOR * float(self.solution.solver.null.fits.deviances[0])

        def of_deviance(deviance: Array) -> Array:
            if noise.dispersion is None:
                return n_values * np.log(np.maximum(deviance, 0.0) + floor) + expansion.log_determinant
            return deviance / noise.dispersion + expansion.log_determinant

        is_curve = self.mixed.is_curve
        n_curves = int(np.count_nonzero(self.is_optional & is_curve))
        n_plain = int(np.count_nonzero(self.is_optional)) - n_curves
        for_plain = 2 * log_choose(n_plain, np.arange(n_plain + 2))
        for_next_curve = np.diff(2 * log_choose(n_curves, np.arange(n_curves + 2)))
        for_curves = np.append(0.0, for_next_curve.clip(_LEAST_CURVE_CHARGE - _CURVE_CHARGE).cumsum())

        # Noise passes t's quantile as rarely as it would pass the normal's if its variance were known.
        t_quantiles = stdtrit(noise.df, ndtr(-math.sqrt(self.threshold)))
        effects = noise.design_effects * np.where(np.isinf(noise.df), 1.0, t_quantiles**2 / self.threshold)
        return Charges(
            of_deviance=of_deviance,
            of_counts=lambda plain, curves: for_plain[plain] + for_curves[curves],
            by_df=self.charges_by_df,
            multipliers=effects,
            of_curves=expansion.occam + _CURVE_CHARGE,
            is_curve=is_curve,
            is_optional=self.is_optional,
        )
