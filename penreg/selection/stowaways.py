"""Drops from the default rule's winner the terms that only entered the path ahead of a real one.

Under a log link a few large counts carry most of the information. While a real term is still shrunken, a product that
is large in the same rows stands in for it, and enters first. No model of the path is then the true one, and the
winner keeps that product although it does not pay for itself.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.selection.criteria import QuasiEBIC, default_gamma, log_choose
from penreg.selection.merging import MergedModel
from penreg.selection.pruning import NO_TERM, Charges, Pruner, QuadraticDeviance, Submodel
from penreg.selection.rule import Rule
from penreg.solvers.basis import Basis, Mixing
from penreg.solvers.problem import Problem
from penreg.solvers.refit import refit
from penreg.solvers.solution_path import SolutionPath


def without_stowaways(penalized: SolutionPath, problem: Problem, rule: Rule | None) -> MergedModel | None:
    """Return one exact fit's model without the terms whose loss improves the `rule`'s score; None if there are none."""
    sample = penalized.sample
    structure = problem.structure
    terms = problem.whole_terms
    has_log_link = sample.family.glm is not None and sample.family.support == (0, np.inf)
    # The quadratic knows nothing of bounds or components.
    is_plain = structure.bounds is None and not structure.components
    if not (has_log_link and is_plain and terms is not None and isinstance(rule, QuasiEBIC)):
        return None
    support = penalized.supports()[0]
    if isinstance(support, Basis) or not len(sample.layout.without_intercepts(support)):
        return None

    fit = refit(sample, support)
    term_of_coordinate = sample.layout.by_place(NO_TERM, terms.of_column).astype(int)
    coordinates = fit.coordinates[np.argsort(term_of_coordinate[fit.coordinates], kind="stable")]
    identity = sparse.eye_array(sample.layout.size, format="csr")
    model = Submodel.spanning(identity[coordinates], term_of_coordinate)

    charges = _charges(rule, penalized, is_optional=structure.factors > 0, max_df=len(coordinates))
    quadratic = QuadraticDeviance.around(sample, fit.coordinates, fit.values)
    pruner = Pruner(quadratic, charges, terms, needs_ancestors=np.ones(len(terms), bool))
    pruned = model.keeping(pruner(model).terms)
    if len(pruned.terms) == len(model.terms):
        return None

    def score(submodel: Submodel, deviance: float) -> float:
        return charges.score(deviance, np.bincount(submodel.terms[submodel.terms != NO_TERM], minlength=len(terms)))

    # Where a level has no events, a Wald statistic is far too small. So the deviance itself has the last word.
    if score(pruned, refit(sample, pruned.coordinates).deviance) >= score(model, fit.deviance):
        return None
    return _confined(penalized, pruned, is_dropped=~np.isin(term_of_coordinate, pruned.terms))


def _charges(rule: QuasiEBIC, penalized: SolutionPath, is_optional: Array, max_df: int) -> Charges:
    """Return the rule's score in the form that pruning takes. No term is a curve."""
    n = penalized.sample.tally.size
    n_terms = len(is_optional)
    gamma = default_gamma(n, penalized.p)
    return Charges(
        of_deviance=lambda deviance: deviance / rule.dispersion,
        of_counts=lambda n_selected, _: 2 * gamma * log_choose(int(is_optional.sum()), n_selected),
        by_df=math.log(n) * np.arange(max_df + 1),
        multipliers=np.ones(n_terms),
        of_curves=np.zeros(n_terms),
        is_curve=np.zeros(n_terms, bool),
        is_optional=is_optional,
    )


def _confined(penalized: SolutionPath, pruned: Submodel, is_dropped: Array) -> MergedModel:
    """Return the model that a fit selects, without the directions that move a dropped coordinate."""
    solver = penalized.solver
    selected = solver.regularizer.selected_model(solver.every_latent(penalized.fits)[0])
    rows = selected.basis.sparse()
    kept = np.flatnonzero(abs(rows) @ is_dropped == 0)
    selected = selected._replace(
        basis=Mixing(rows[kept]), theta=selected.theta[kept], ridge=selected.ridge[kept], lower=-np.inf, upper=np.inf
    )
    return MergedModel(selected, pruned.directions)
