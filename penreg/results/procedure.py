"""The procedure that led to a fit, carried out again on a resample of the rows.

All that the procedure learnt from the rows is learnt anew: the knots of splines and the like, the columns' scales, lam
and any grid, the relaxed fit, and a family's extra parameters. Only the lists of levels and classes stay those of the
whole table. So every resample has the same columns, and options that name a level keep their meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.data.frame import ModelFrame
from penreg.data.model_data import InMemoryModelData
from penreg.errors import ArgumentError, ConvergenceWarning, DataError, DataWarning, PenregError, silenced, warn
from penreg.results.fitting import FitRequest, fit_regression
from penreg.results.predictor import Predictor
from penreg.results.regression import Regression
from penreg.results.solved_fit import SolvedFit
from penreg.results.source import ModelSource
from penreg.selection import CV
from penreg.selection.parallel import run_tasks
from penreg.selection.regression import SMALL_CELLS
from penreg.selection.resamples import Resample, Units, keeping_copies_together

Task = TypeVar("Task")
Finding = TypeVar("Finding")

#: If more of the resamples than this cannot be fitted, the others no longer stand for them all.
_MAX_FAILED_SHARE = 0.5


class ResampleFit(NamedTuple):
    """A fit to a resample, and its predictions for all of the model's rows.

    Attributes
    ----------
    fit : SolvedFit
    resample : Resample
    effects : ndarray of shape (outputs, n)
        The linear predictor without intercept and offset. It is NaN in a row that the resample's transforms cannot
        code, as one beyond the ends of ``cut(x, 3)``.
    """

    fit: SolvedFit
    resample: Resample
    effects: Array


@dataclass(frozen=True, eq=False)
class Procedure:
    """A model, and how it was fitted. With `penalized`, its result is the fit before any relaxing."""

    source: ModelSource
    regression: Regression
    request: FitRequest
    penalized: bool = False

    @property
    def dataset(self) -> InMemoryModelData:
        return self.regression.dataset.in_memory()

    @cached_property
    def units(self) -> Units:
        return Units(self.dataset)

    @cached_property
    def effects_within_units(self) -> list[str]:
        """The labels of the random effects whose groups each lie within one unit, so that a new unit has new ones."""
        return [
            component.label
            for component in self.regression.structure.components
            if component.random and self.units.contain(self.dataset.design.select(component.columns))
        ]

    def for_new_units(self, predictor: Predictor) -> Predictor:
        """Return a fit as it predicts units that it has not seen, which none of their own random effects help."""
        if not self.effects_within_units:
            return predictor
        unknown = [each.columns for each in predictor.spec.components if each.label in self.effects_within_units]
        coefs = predictor.coefs
        return replace(predictor, coefs=coefs.on(~np.isin(coefs.columns, np.concatenate(unknown))))

    def repeat(
        self,
        tasks: Sequence[Task],
        draw: Callable[[Task], Resample],
        examine: Callable[[Task, ResampleFit], Finding],
        n_jobs: int | None,
    ) -> list[Finding | None]:
        """Fit the resample that each task draws, and return what `examine` makes of it; None where fitting failed.

        A resample and its fit live only as long as their task, so memory does not grow with the number of tasks.
        """
        if self.dataset.frame.spec.learns_from_rows and self.source.read is None:
            raise ArgumentError(
                "Each resample learns its own knots, medians and the like from the raw table, which an unpickled "
                "model does not hold. Fit the model to the data again."
            )
        self.regression.check_weight_type()
        n, p = self.dataset.design.shape
        attempts = run_tasks(
            partial(self._attempt, draw, examine),
            tasks,
            n_jobs,
            "resamples",
            heavy=n * p > SMALL_CELLS,
            # The raw table does not pickle, so no other process could read it.
            threads_only=self.dataset.frame.spec.learns_from_rows,
        )
        _report_failures(attempts)
        return [attempt.finding for attempt in attempts]

    def _attempt(
        self, draw: Callable[[Task], Resample], examine: Callable[[Task, ResampleFit], Finding], task: Task
    ) -> _Attempt[Finding]:
        # The user has had the warnings about the data once, and those about fits are summed up afterwards.
        with silenced():
            try:
                fitted = self.fit(draw(task))
            except PenregError as error:
                return _Attempt(error=str(error))
            return _Attempt(examine(task, fitted), converged=fitted.fit.status.converged)

    def fit(self, resample: Resample) -> ResampleFit:
        """Carry out the procedure on the training rows of a resample."""
        frame, places = self._coded_rows(resample)
        training = self._training_frame(frame, places, resample)
        original = self.regression
        structure = original.structure if frame is self.dataset.frame else self.source.structure(frame.spec)
        request = self.request
        if resample.draws is not None and isinstance(request.rule, CV):
            n_subjects = len(training.rows) // training.n_imputations
            rule = keeping_copies_together(
                request.rule, training.extras["original"][:n_subjects], training.extras["unit"]
            )
            request = replace(request, rule=rule)
            if "groups" in rule.extras():
                training = replace(training, extras=training.extras | {"groups": training.extras["unit"]})
        # A fit to ordered classes keeps room for any that the resample lacks.
        classes = original.dataset.labels if original.family.ordered else None
        dataset = InMemoryModelData(training, original.family, classes, original.dataset.frequency)
        if dataset.labels != original.dataset.labels:
            raise DataError("The resample lacks one of the classes.")
        fit = fit_regression(replace(original, dataset=dataset, structure=structure), request)
        if self.penalized:
            fit = fit.penalized
        if classes and dataset.sample.n_thresholds < len(classes) - 1:
            thresholds = dataset.thresholds(fit.predictor.coefs, for_new_rows=True)
            fit = replace(fit, predictor=replace(fit.predictor, thresholds=thresholds))
        effects = term_effects(self.for_new_units(fit.predictor), frame)[:, places]
        effects[:, places < 0] = np.nan
        return ResampleFit(fit, resample, effects)

    def _coded_rows(self, resample: Resample) -> tuple[ModelFrame, Array]:
        """Return all rows, coded by what the resample teaches, and where each row used is among them; -1 if nowhere."""
        dataset = self.dataset
        whole = dataset.frame
        used = np.arange(len(whole.rows)) if dataset.used is None else dataset.used
        if not whole.spec.learns_from_rows:
            return whole, used
        table_rows = whole.rows[used]
        n_table_rows = len(whole.full_index)
        counts = np.bincount(table_rows[self.units.rows[resample.train]], minlength=n_table_rows)
        by_subject = counts[: n_table_rows // whole.n_imputations]
        frame = self.source.frame_learnt_from(by_subject, dataset.family, self.regression.penalty)
        places = np.full(n_table_rows, -1)
        places[frame.rows] = np.arange(len(frame.rows))
        return frame, places[table_rows]

    def _training_frame(self, frame: ModelFrame, places: Array, resample: Resample) -> ModelFrame:
        """Return the rows to fit. Those of the bootstrap are labelled with their "original" and its "unit"."""
        dataset = self.dataset
        is_coded = places[self.units.rows[resample.train]] >= 0
        copies = resample.train[is_coded]
        rows = self.units.rows[copies]
        labels = {}
        if resample.draws is not None and isinstance(self.request.rule, CV):
            labels = {"original": self.units.subjects[copies], "unit": self.units.codes[copies]}
        if resample.draws is not None and dataset.outcome.clusters is not None:
            # A cluster that is drawn twice counts as two, as it would in a new sample.
            pairs = resample.draws[is_coded] * dataset.outcome.n_clusters + dataset.outcome.cluster_codes[rows]
            labels["cluster"] = np.unique(pairs, return_inverse=True)[1]

        weights = dataset.extra("weights")
        if weights is None:
            training = frame.take(places[rows])
            # The weights that a frame was read again with served only its transforms.
            extras = {role: values for role, values in training.extras.items() if role != "weights"}
            return replace(training, extras=extras | labels)
        if not dataset.frequency:
            labels["weights"] = weights[rows]
        elif labels:
            labels["weights"] = np.ones(len(rows))
        else:
            rows, counts = np.unique(rows, return_counts=True)
            labels["weights"] = counts.astype(float)
        training = frame.take(places[rows])
        return replace(training, extras=training.extras | labels)


def term_effects(predictor: Predictor, frame: ModelFrame) -> Array:
    """Return one fit's linear predictor without intercept and offset, with shape (outputs, rows)."""
    coefs = predictor.coefs
    return coefs._replace(intercepts=np.zeros_like(coefs.intercepts)).linear(frame.design)[0]


@dataclass(frozen=True)
class _Attempt(Generic[Finding]):
    """What came of one resample: a finding, or the message of an error."""

    finding: Finding | None = None
    error: str | None = None
    converged: bool = True


def _report_failures(attempts: Sequence[_Attempt[Finding]]) -> None:
    """Say once how many resamples gave trouble, and refuse if too few are left."""
    errors = [attempt.error for attempt in attempts if attempt.error is not None]
    if errors:
        problem = f"{len(errors):,} of {len(attempts):,} resamples could not be fitted"
        if len(errors) > _MAX_FAILED_SHARE * len(attempts):
            raise DataError(f"{problem}. The first failed with: {errors[0]}")
        warn(f"{problem}, and are left out. The first failed with: {errors[0]}", DataWarning)
    n_unconverged = sum(not attempt.converged for attempt in attempts)
    if n_unconverged:
        warn(
            f"In {n_unconverged:,} of {len(attempts):,} resamples a fit separated the outcomes or did not converge. "
            "Their predictions are used as they are.",
            ConvergenceWarning,
        )
