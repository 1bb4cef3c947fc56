"""The fit of some columns with no penalty: the minimum of the loss or, if need be, Firth's bias-reduced fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.families.quantile import lies_on_fit
from penreg.inference.expansion import (
    Expansion,
    compared_outputs,
    expand_loss,
    fisher_expansion,
    has_fisher_information,
)
from penreg.inference.firth import fit_firth
from penreg.solvers.coefs import Coefs
from penreg.solvers.refit import refit
from penreg.solvers.solver_data import InMemorySolverData

#: With fewer events than this for each coefficient, maximum likelihood is noticeably biased (Peduzzi et al., 1996).
EVENTS_FOR_LIKELIHOOD = 10
# The relative size of the gradient at which the fit stops. The estimates take one more Newton step from there.
_TOL = 1e-8
# Under separation, each further Newton step moves a linear predictor by about one. Otherwise it moves none.
_SEPARATING_STEP = 0.1


class ExpandedFit(NamedTuple):
    """A fit of some columns with no penalty, and the expansion of the loss around it.

    Attributes
    ----------
    coefs : Coefs
    expansion : Expansion
        That of the loss around the fit, along its own columns.
    rank : int
        Without the intercepts.
    bias_reduced : bool
        Whether the fit is Firth's. The expansion's gradients then include his adjustment.
    """

    coefs: Coefs
    expansion: Expansion
    rank: int
    bias_reduced: bool

    def expanded_along(self, columns: Array) -> Expansion:
        """Return the expansion around the fit along the slopes of `columns`, which include its own."""
        if len(columns) == len(self.expansion.columns):
            return self.expansion
        wider = expand_loss(self.expansion.sample, columns, self.coefs)
        # The gradients by row do not depend on the columns, and those of the fit have Firth's adjustment.
        wider.gradients = self.expansion.gradients
        return wider


def effective_rows(sample: InMemorySolverData) -> float:
    """Return what limits a model's size: the rows, the events, or the rows outside the largest class."""
    classes = sample.family.classes(sample.outcome)
    if classes is None or sample.family.survival is not None:
        return sample.tally.size
    largest_class = np.bincount(classes, sample.outcome.repeats).max()
    return float(sample.tally.nobs - largest_class)


def fit_unpenalized(sample: InMemorySolverData, columns: Array) -> ExpandedFit:
    """Minimize the loss over some columns, or use Firth's method if events are few or the outcomes are separated."""
    family = sample.family
    coordinates = sample.layout.slopes_by_output(columns)[compared_outputs(sample)].ravel()
    can_reduce_bias = has_fisher_information(family)
    has_few_events = sample.separable and effective_rows(sample) < EVENTS_FOR_LIKELIHOOD * len(coordinates)
    # Fine and Gray's loss is no likelihood, so Firth's argument does not hold for it. It only mends separation there.
    is_fine_gray = family.survival is not None and family.survival.competing_risks
    if can_reduce_bias and has_few_events and not is_fine_gray:
        return _bias_reduced_fit(sample, columns, dispersion=1.0)

    fit = refit(sample, coordinates, tol=_TOL)
    coefs = fit.coefs(sample)
    expansion = expand_loss(sample, columns, coefs)
    if family.quantile is not None and family.quantile.is_exact:
        _balance_at_kinks(expansion)
    # Not only classes can be separated: so can the zeros of counts, under a log link.
    may_diverge = sample.separable or not expansion.distribution_free
    if not (may_diverge and _is_separated(expansion, fit.df)):
        return ExpandedFit(coefs, expansion, fit.df, bias_reduced=False)

    if not can_reduce_bias:
        raise DataError(
            f"The predictors separate the classes, so the {family.name} family has no finite fit to test. "
            'Use family="binomial", whose fit stays finite, or stability().'
        )
    dispersion = 1.0
    if family.free_scale:
        dispersion = sample.scale(fit.deviance, fit.df, lambda: coefs) / sample.tally.weight_unit
    return _bias_reduced_fit(sample, columns, dispersion)


def _balance_at_kinks(expansion: Expansion) -> None:
    """Give the rows that an exact quantile fit passes through the derivatives that make its score zero."""
    sample = expansion.sample
    rows = np.flatnonzero(lies_on_fit(sample.outcome.y, expansion.eta)[0])
    columns = expansion.design.take(rows).toarray()
    gradient = expansion.design.tdot(expansion.gradients)[0]
    if sample.intercept:
        columns = np.column_stack([np.ones(len(rows)), columns])
        gradient = np.append(expansion.gradients.sum(), gradient)
    # If more rows than coefficients lie on the fit, they share the change by their weights.
    root_weights = np.sqrt(sample.outcome.weights[rows])
    weighted = columns.T * root_weights
    norms = np.linalg.norm(weighted, axis=1)
    norms[norms == 0] = 1.0
    change = np.linalg.lstsq(weighted / norms[:, None], gradient / norms)[0]
    expansion.gradients[0, rows] -= root_weights * change


def _is_separated(expansion: Expansion, rank: int) -> bool:
    """Tell whether a fit is on its way to infinity: its information has lost rank, or Newton's steps stay long."""
    if np.count_nonzero(expansion.inverse.diagonal()) < rank:
        return True
    step = expansion.inverse @ expansion.score
    return any(np.abs(changes).max() > _SEPARATING_STEP for _, changes in expansion.influences(step[None]))


def _bias_reduced_fit(sample: InMemorySolverData, columns: Array, dispersion: float) -> ExpandedFit:
    coefs, rank = fit_firth(sample, columns, dispersion)
    expansion = fisher_expansion(sample, columns, coefs)
    # With no residual df, a free dispersion is NaN and there is nothing to adjust by.
    bias_reduced = dispersion > 0
    if bias_reduced:
        # The adjusted score is the one that this fit has made zero.
        adjustment = dispersion * expansion.log_determinant_gradient(expansion.whitener) / 2
        expansion.gradients = expansion.gradients - adjustment
    return ExpandedFit(coefs, expansion, rank, bias_reduced)
