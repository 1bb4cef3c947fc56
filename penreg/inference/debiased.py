"""The debiased lasso of van de Geer, Buhlmann, Ritov and Dezeure, for every family."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.errors import SizeError
from penreg.families import Cox
from penreg.inference.halves import with_lasso
from penreg.inference.likelihood import (
    Estimates,
    cox_sandwich,
    effective_rows,
    exact_inverse,
    expand,
    free_outputs,
    unpenalized,
)
from penreg.penalties.structured import StructuredPenalty
from penreg.problem.dataset import Dataset
from penreg.problem.problem import Problem
from penreg.selection.criteria import EBIC
from penreg.selection.parallel import run_tasks
from penreg.selection.rule import Candidates
from penreg.solvers.lasso import gram_lasso

MAX_COEFFICIENTS = 6000
# The nodewise lam, over sqrt(log(p) / n) times the residual SD. Less gives less bias and wider intervals.
_NODEWISE_LEVEL = 0.5
_ROWS_PER_TASK = 128


class Debiased(NamedTuple):
    """Estimates for some columns. `pilot` holds those of the first fit, or None if it had them all."""

    columns: Array
    estimates: Estimates
    pilot: Array | None
    separated: bool


def debias(problem: Problem, dataset: Dataset, n_jobs: int | None) -> Debiased:
    """Correct a sparse pilot fit by one Newton step, with the nodewise lasso's inverse of the information.

    The pilot is unpenalized on the columns that EBIC selects, and these are unpenalized in the nodewise
    regressions too, so that they leave no bias. With enough rows the pilot is the full model.
    """
    sample = problem.sample
    columns, outputs = np.flatnonzero(np.isfinite(problem.layout.column_factors)), len(free_outputs(sample))
    if len(columns) * outputs > MAX_COEFFICIENTS:
        raise SizeError(
            f"Debiased inference allows {MAX_COEFFICIENTS:,} coefficients, and this model has "
            f'{len(columns) * outputs:,}. Use method="split", which has no such limit.'
        )
    needed = 2 * len(columns) if sample.family.quadratic else 10 * len(columns) * outputs
    pilot = None if effective_rows(sample) >= needed else _pilot_columns(problem, dataset)
    fitted = columns if pilot is None else pilot
    fit, rank = unpenalized(sample, fitted)
    at = expand(sample, fit, rank, columns)
    cox = isinstance(sample.family, Cox)
    if pilot is None:
        found = Estimates.of(at, exact_inverse(at.information))
    else:
        # Cox's information weighs rows by their outcomes, which the nodewise regressions must not see.
        gram = sample.covariance(columns) if cox else at.information
        free = np.tile(np.isin(columns, pilot), outputs)
        inverse = nodewise_inverse(at.information, gram, free, sample.n, n_jobs)
        found = Estimates.of(at, inverse)
        if cox:
            # With few events either estimate of the error is often too small, so each slope takes the larger.
            robust = Estimates.of(at._replace(variability=cox_sandwich(sample, fit, columns)), inverse)
            growth = np.fmax(robust.errors / found.errors, 1.0)
            found = found._replace(covariance=found.covariance * growth * growth[:, None])
    separated = False
    if not sample.family.quadratic:
        # Only a likelihood without a maximum lets a looser tolerance move the fit this far.
        moved = sample.linear(fit) - sample.linear(unpenalized(sample, fitted, 1e-5)[0])
        separated = bool(np.ptp(moved, axis=-1).max() > 1)
    return Debiased(columns, found, pilot, separated)


def _pilot_columns(problem: Problem, dataset: Dataset) -> Array:
    if isinstance(problem.penalty, StructuredPenalty) or not problem.solver.regularizer.selects:
        problem = with_lasso(problem)
    course = problem.path()
    choice = EBIC(refit=True).choose(Candidates(course, problem, dataset))
    return course.coefs.take([choice.index]).columns


def nodewise_inverse(information: Array, gram: Array, free: Array, n: int, n_jobs: int | None) -> Array:
    """Return an approximate inverse of the information, from a scaled lasso of each column of `gram`.

    The columns that are `free` are not penalized. A row is zero if they explain its column completely.
    """
    inverse, live = np.zeros_like(information), np.flatnonzero(information.diagonal())
    if not len(live):
        return inverse
    units, cells = np.sqrt(gram.diagonal()[live]), np.ix_(live, live)
    gram, information = (matrix[cells] / units / units[:, None] for matrix in (gram, information))
    free = np.flatnonzero(free[live])
    free = free[exact_inverse(information[np.ix_(free, free)]).diagonal() > 0]
    levels = np.full(len(live), _NODEWISE_LEVEL * np.sqrt(np.log(max(len(live), 2)) / n))
    levels[free] = 0.0
    batches = np.split(np.arange(len(live)), range(_ROWS_PER_TASK, len(live), _ROWS_PER_TASK))
    rows = np.vstack(run_tasks(partial(_residuals, gram, levels), batches, n_jobs, "columns", len(live) > 500))

    # Make each row exactly orthogonal, in the information, to the free columns other than its own.
    among = exact_inverse(information[np.ix_(free, free)])
    rows[:, free] -= rows @ information[:, free] @ among
    rows[np.ix_(free, free)] += ((1 - rows[free, free]) / among.diagonal())[:, None] * among
    pivots = np.einsum("ij,ij->i", rows, information)
    rows /= np.where(pivots > 1e-9 * information.diagonal(), pivots, np.inf)[:, None]
    inverse[cells] = rows / units / units[:, None]
    return inverse


def _residuals(gram: Array, levels: Array, nodes: Array) -> Array:
    """Return the combinations of columns that are the residuals of some, each regressed on all others."""
    own, targets = (np.arange(len(nodes)), nodes), gram[nodes]
    scaled = np.tile(levels, (len(nodes), 1))
    scaled[own] = np.inf
    # A first fit gives each residual's SD, which scales its lam. Validity needs neither fit to be exact.
    slopes = gram_lasso(gram, targets, scaled, tol=1e-2)
    variances = 1 + np.einsum("ij,ij->i", scipy.sparse.csr_array(slopes) @ gram - 2 * targets, slopes)
    scaled *= np.sqrt(variances.clip(1e-4))[:, None]
    residuals = -gram_lasso(gram, targets, scaled, slopes, tol=2e-3)
    residuals[own] = 1.0
    return residuals
