"""The first estimate of an adaptive penalty, and the weights that it gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, suggest
from penreg.penalties import Adaptive, Ridge
from penreg.penalties.base import Form, Layout
from penreg.problem.course import Course
from penreg.solvers.binding import Weights, bind_form, column_scales, owned_slots, whitening_of
from penreg.solvers.blockwise import Blockwise
from penreg.solvers.path import PATH_TOL, Solver
from penreg.solvers.regularizer import bind
from penreg.solvers.sample import Sample


@bind.register
def _bind_adaptive(penalty: Adaptive, layout: Layout, sample: Sample) -> Blockwise:
    form = penalty.form()
    slopes = _initial_slopes(penalty, dataclasses.replace(layout, bounds=None), sample)
    columns = np.abs(slopes) * column_scales(layout, sample)
    if form.extent == "spread":
        whitening = whitening_of(layout, sample, form.unit)
        squares = sum(whitening.latents(row) ** 2 for row in slopes) * owned_slots(layout, whitening.blocks)
        groups = np.bincount(whitening.blocks.owners, squares, len(layout.groups))
        groups *= np.bincount(layout.groups.of_column, columns.any(axis=0), len(groups)) > 0
    else:
        groups = np.bincount(layout.groups.of_column, (columns**2).sum(axis=0), len(layout.groups))
    with np.errstate(divide="ignore", over="ignore"):
        weights = Weights(np.sqrt(groups) ** -penalty.power, columns**-penalty.power)
    return bind_form(form, layout, sample, weights)


def _initial_slopes(penalty: Adaptive, layout: Layout, sample: Sample) -> Array:
    """Return slopes on the sample's design, with a row for each output."""
    kind, form = penalty.initial, penalty.form()
    if not isinstance(kind, str):
        return sample.from_original(_given_slopes(kind, layout, sample))
    if kind == "marginal":
        apart = dataclasses.replace(form, unit="group") if form.extent == "spread" else Form()
        solver = Solver(sample, bind_form(apart, dataclasses.replace(layout, standardize=True), sample))
        # One Newton step from the null model, which for least squares is the marginal regression itself.
        steps = solver.regularizer.basis.expand(-solver.null.gradient[None] / sample.curvature)
        return steps.reshape(sample.n_outputs, -1)[:, 1:]
    if kind == "ols" and sample.p >= sample.tally.nobs:
        raise ArgumentError(
            f'initial="ols" needs more rows than columns, and there are {sample.tally.nobs:,} and {sample.p:,}. '
            'Use "lasso", "ridge" or "marginal".'
        )
    if kind == "ols" or (kind == "auto" and sample.tally.nobs >= 5 * sample.p * sample.n_outputs):
        solver = Solver(sample, bind_form(Form(), layout, sample))
        fit = solver.exact(0.0)
        if kind == "ols" or not fit.separated:
            return _slopes(Course(solver, fit, sample.p))
    solver = Solver(sample, bind_form(Ridge().form() if kind == "ridge" else form, layout, sample))
    course = Course(solver, solver.path(solver.grid(50), stop=solver.saturation), sample.p, open_tol=PATH_TOL)
    course, best = course.search(_best_initial_fit, last_wins=lambda tried, best: best == len(tried.lams) - 1)
    return _slopes(course.exact(course.lams[best]))


def _best_initial_fit(course: Course) -> int:
    """Choose by AIC or, for a ridge, by GCV."""
    card = course.scorecard()
    return card.best(card.information(2.0) if course.solver.regularizer.selects else card.gcv())


def _slopes(course: Course) -> Array:
    slopes = course.prepared.full(course.sample.p)[0]
    return slopes - slopes.mean(axis=0) if course.sample.family.symmetric and course.lams[0] == 0 else slopes


def _given_slopes(given: Mapping[str, object] | list[object], layout: Layout, sample: Sample) -> Array:
    if isinstance(given, Mapping):
        absent = [name for name in layout.names if name not in given]
        if absent:
            raise ArgumentError(f"initial has no coefficient for {absent[0]!r}.{suggest(absent[0], given)}")
        given = [given[name] for name in layout.names]
    values = np.array(given, dtype=float)
    values = values.reshape(len(values), -1)[int(len(values) == sample.p + 1) :]
    if values.shape not in ((sample.p, 1), (sample.p, sample.n_outputs)):
        raise ArgumentError(f"initial has {len(given):,} coefficients, for {sample.p:,} columns.")
    return np.broadcast_to(values.T, (sample.n_outputs, sample.p))
