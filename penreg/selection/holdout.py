"""Choosing lam by prediction on rows that the fit has not seen."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from functools import partial, singledispatch
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, check_choice, check_count, check_number
from penreg.families import Cox
from penreg.problem.dataset import Dataset
from penreg.problem.problem import Problem
from penreg.selection.folds import Split, assign_folds, assign_group_folds, splits_of
from penreg.selection.metrics import METRICS, Metric, find_metric
from penreg.selection.parallel import run_tasks
from penreg.selection.rule import Candidates, Choice, HeldOut, Rule
from penreg.solvers.coefs import Coefs
from penreg.solvers.path import PATH_TOL

# Up to this many cells, folds are solved tightly and one after another, as both cost next to nothing.
_SMALL = 100_000


@dataclass(frozen=True, eq=False)
class CV(Rule):
    """Cross-validation on the path's lams. Scales and adaptive weights come from each training set alone.

    The score is the weighted mean over folds, and its standard error comes from their spread. A Cox fold's
    deviance is what its rows add to that of the training rows (Verweij and van Houwelingen).

    Parameters
    ----------
    folds : int, array_like, str or splitter
        A count, a fold for each row, the column that holds those, or a scikit-learn splitter.
    rule : {"min", "1se"}
        Take the best score, or the largest lam within one standard error of it.
    metric : str, optional
        "deviance" (the default), "mse", "mae", "misclassification", "auc" or "concordance".
    seed : int
    n_jobs : int, optional
        As in joblib. By default, large problems use as many workers as BLAS has threads.
    repeats : int
        How many times to draw the folds.
    groups : array_like or str, optional
        Rows with one label, such as a patient's, stay in one fold.
    stratify : bool
        Whether drawn folds balance the classes or the events.
    tol : float, optional
        The accuracy of the folds' paths.
    """

    folds: Any = 10
    rule: str = "min"
    metric: str | None = None
    seed: int = 0
    n_jobs: int | None = None
    repeats: int = field(default=1, kw_only=True)
    groups: Any = field(default=None, kw_only=True)
    stratify: bool = field(default=True, kw_only=True)
    tol: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, ("min", "1se"))
        check_count("seed", self.seed, 0)
        check_count("repeats", self.repeats, 1, 1000)
        if self.metric is not None:
            check_choice("metric", self.metric, METRICS)
        if self.tol is not None:
            check_number("tol", self.tol, 0, 1, ends="()")
        if self._drawn or self.folds is None:
            check_count("folds", self.folds, 2)
        elif self.repeats > 1 or (self.groups is not None and not self._splitter):
            raise ArgumentError("repeats and groups apply to folds that are drawn; these folds are given.")

    @property
    def _drawn(self) -> bool:
        return isinstance(self.folds, numbers.Number)

    @property
    def _splitter(self) -> bool:
        return hasattr(self.folds, "get_n_splits")

    def extras(self) -> dict[str, Any]:
        given = {"folds": None if self._drawn or self._splitter else self.folds, "groups": self.groups}
        return {role: labels for role, labels in given.items() if labels is not None}

    def splits(self, dataset: Dataset) -> list[Split]:
        n, groups = len(dataset.outcome.weights), dataset.extra("groups") if self.groups is not None else None
        classes = dataset.family.classes(dataset.outcome)
        if self._splitter:
            pairs = self.folds.split(np.zeros((n, 1)), dataset.outcome.y[0] if classes is None else classes, groups)
            return [Split(np.asarray(test), np.delete(np.arange(n), train)) for train, test in pairs]
        if not self._drawn:
            return splits_of(dataset.extra("folds"))
        strata, seeds = classes if self.stratify else None, range(self.seed, self.seed + self.repeats)
        units = n if groups is None else len(np.unique(groups))
        if self.folds > units:
            raise ArgumentError(f"folds={self.folds} exceeds the {units:,} {'rows' if groups is None else 'groups'}.")
        if groups is None:
            return [split for seed in seeds for split in splits_of(assign_folds(n, self.folds, seed, strata))]
        return [split for seed in seeds for split in splits_of(assign_group_folds(groups, self.folds, seed, strata))]

    def choose(self, candidates: Candidates) -> Choice:
        course, problem, dataset = candidates
        small = problem.sample.n * problem.sample.p <= _SMALL
        tol = self.tol or (1e-8 if small else PATH_TOL)
        return cross_validate(dataset, self, problem, course.lams, tol, not small)

    def verdict(
        self, metric: Metric, scores: Array, weights: Array, converged: bool, held_out: tuple[HeldOut, ...] = ()
    ) -> Choice:
        """Choose from each fold's scores, a row for each, and its total weight."""
        count, usable = len(scores) // self.repeats, ~np.isnan(scores).all(axis=1)
        if not usable.any():
            raise DataError(f"No fold has the two kinds of outcome that {metric.label} compares. Use fewer folds.")
        with np.errstate(invalid="ignore", over="ignore"):
            mean = np.average(scores[usable], axis=0, weights=weights[usable])
            spread = np.average((scores[usable] - mean) ** 2, axis=0, weights=weights[usable])
            se = np.sqrt(spread / max(usable.sum() / self.repeats - 1, 1))
        losses = np.where(np.isnan(mean), np.inf, -mean if metric.maximize else mean)
        best = int(np.argmin(losses))
        one_se = int(np.argmax(losses <= losses[best] + np.nan_to_num(se[best])))
        rule = "one-SE rule" if self.rule == "1se" else "maximum" if metric.maximize else "minimum"
        how = f"{count}-fold CV{f', {self.repeats} repeats' * (self.repeats > 1)} ({metric.label}, {rule})"
        index = best if self.rule == "min" else one_se
        return Choice(index, f"CV {metric.label}", how, mean, best, metric.maximize, se, one_se, held_out, converged)


@singledispatch
def cross_validate(dataset: Dataset, rule: CV, problem: Problem, lams: Array, tol: float, heavy: bool) -> Choice:
    """Fit a path without each fold, score it on that fold, and return the rule's verdict."""
    metric, splits = find_metric(rule.metric, dataset.family, dataset.outcome), rule.splits(dataset)
    task = partial(_score_split, problem, dataset, metric, lams, tol)
    scores, coefs, converged = zip(*run_tasks(task, splits, rule.n_jobs, "folds", heavy), strict=True)
    weights = np.array([dataset.outcome.weights[split.test].sum() for split in splits])
    held_out = tuple(HeldOut(split.test, path) for split, path in zip(splits, coefs, strict=True))
    return rule.verdict(metric, np.array(scores), weights, all(converged), held_out)


@singledispatch
def validate(dataset: Dataset, name: str | None, coefs: Coefs) -> tuple[Metric, Array, int]:
    """Return a metric, each fit's score by it on a data set, and the number of rows."""
    metric = find_metric(name, dataset.family, dataset.outcome)
    return metric, metric(dataset.family, dataset.outcome, dataset.design, coefs), dataset.design.shape[0]


def _score_split(
    problem: Problem, dataset: Dataset, metric: Metric, lams: Array, tol: float, split: Split
) -> tuple[Array, Coefs, bool]:
    course = problem.without(split.unseen).path(lams, tol=tol)
    family, outcome, coefs = dataset.family, dataset.outcome, course.coefs
    if isinstance(family, Cox) and metric.label == "deviance":
        # A fold's own risk sets are too small, and may hold no event.
        rows = np.delete(np.arange(len(outcome.weights)), np.setdiff1d(split.unseen, split.test))
        both = (
            (outcome, dataset.design)
            if len(rows) == len(outcome.weights)
            else (outcome.take(rows), dataset.design.take(rows))
        )
        added = metric(family, *both, coefs) * both[0].weights.sum() - course.fits.deviances
        scores = added / outcome.weights[split.test].sum()
    else:
        scores = metric(family, outcome.take(split.test), dataset.design.take(split.test), coefs)
    return scores, coefs, bool(course.fits.converged.all())


@dataclass(frozen=True, eq=False)
class Validation(Rule):
    """The best score on a separate data set.

    Parameters
    ----------
    data : table, or a pair (endog, exog) for a model made from arrays
    metric : str, optional
        As for `CV`.
    offset : array_like, optional
        Needed if the model's offset was an array.
    """

    data: Any
    metric: str | None = None
    offset: Any = None

    def choose(self, candidates: Candidates) -> Choice:
        course, _, dataset = candidates
        endog, data = self.data if isinstance(self.data, tuple) and len(self.data) == 2 else (None, self.data)
        metric, scores, n = validate(dataset.like(data, endog, self.offset), self.metric, course.coefs)
        if np.isnan(scores).all():
            raise DataError(f"The validation data lacks the two kinds of outcome that {metric.label} compares.")
        best = int(np.nanargmax(scores) if metric.maximize else np.nanargmin(scores))
        how = f"{metric.label} on {n:,} validation rows"
        return Choice(best, f"validation {metric.label}", how, scores, best, metric.maximize)
