"""Cross-validation: from the scores of the folds to a choice of lam."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, check_choice, check_count, check_number
from penreg.selection.folds import FoldPlan
from penreg.selection.metrics import METRICS, ORDERED_METRICS
from penreg.selection.one_se import best_blends
from penreg.selection.rule import HeldOut, HeldOutScores, Rule, SelectionResult, Tunable

MAX_REPEATS = 1000


@dataclass(frozen=True, eq=False)
class CV(Rule):
    """Cross-validation on the path's lams, which aims at the least prediction error.

    Scales and adaptive weights come from each training set alone. The score is the weighted mean over folds, and its
    standard error comes from their spread. A Cox fold's deviance is what its rows add to that of the training rows.

    Parameters
    ----------
    folds : int, array_like, str or splitter, default 10
        A count, a fold for each row, the column that holds those, or a scikit-learn splitter. A signal's folds are
        interleaved, unless it has `groups`.
    rule : {"min", "1se"}, default "min"
        Take the best score, or the largest lam within one standard error of it.
    metric : str, optional
        "deviance" (the default), "mse", "mae", "biweight", "misclassification", "auc" or "concordance".
        Ordered classes also have "rps" and "brier", and a graph has its own.
    seed : int, default 0
        Of the folds that are drawn.
    n_jobs : int, optional
        As in joblib. By default, large problems use as many workers as BLAS has threads.
    repeats : int, default 1
        How many times to draw the folds.
    groups : array_like or str, optional
        Rows with one label, such as a patient's, stay in one fold.
    stratify : bool, default True
        Whether drawn folds balance the classes or the events.
    tol : float, optional
        The accuracy of a regression's paths on the folds. By default it is 1e-4. With up to 100 coefficients it is
        1e-8 for least squares on up to 100,000 cells, and 1e-6 for other families on up to 20,000.

    References
    ----------
    Stone (1974), Cross-validatory choice and assessment of statistical predictions.

    Verweij and van Houwelingen (1993), Cross-validation in survival analysis.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> rule = penreg.selection.CV(5, rule="1se")
    >>> penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data, select=rule).selection.description
    '5-fold CV (mean squared error, one-SE rule)'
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
        check_count("repeats", self.repeats, 1, MAX_REPEATS)
        if self.metric is not None:
            check_choice("metric", self.metric, METRICS | ORDERED_METRICS)
        if self.tol is not None:
            check_number("tol", self.tol, 0, 1, ends="()")
        if self.folds is None or isinstance(self.folds, numbers.Number):
            check_count("folds", self.folds, 2)
            return
        unused_groups = self.groups is not None and self._plan.splitter is None
        if self.repeats > 1 or unused_groups:
            raise ArgumentError("repeats and groups apply to folds that are drawn; these folds are given.")

    @property
    def _plan(self) -> FoldPlan:
        return FoldPlan(
            folds=self.folds,
            seed=self.seed,
            repeats=self.repeats,
            groups=self.groups,
            stratify=self.stratify,
            metric=self.metric,
            n_jobs=self.n_jobs,
            tol=self.tol,
        )

    @property
    def counts_rows(self) -> bool:
        # Given folds and groups keep a row whole, however many rows it stands for.
        return not self.extras() and self._plan.splitter is None

    def extras(self) -> dict[str, Any]:
        return self._plan.labels()

    def choose(self, candidates: Tunable) -> SelectionResult:
        held_out = candidates.score_folds(self._plan)
        mean, se = aggregate_folds(held_out, self.repeats)
        losses = -mean if held_out.maximize else mean
        best, simplest = best_blends(losses, se)
        chosen = best if self.rule == "min" else simplest
        # The scores that are reported, with their own best and one-SE lams, are those of the chosen blend.
        blend = [chosen.gamma]
        best_of_blend, simplest_of_blend = best_blends(losses[blend], se[blend])
        return SelectionResult(
            index=chosen.lam,
            name=f"CV {held_out.label}",
            description=self._describe(held_out),
            scores=mean[chosen.gamma],
            best=best_of_blend.lam,
            maximize=held_out.maximize,
            se=se[chosen.gamma],
            one_se=simplest_of_blend.lam if self.rule == "min" else chosen.lam,
            held_out=_fits_of_blend(held_out, chosen.gamma, n_lams=mean.shape[1]),
            converged=all(fold.converged for fold in held_out.folds),
            gamma=None if held_out.gammas is None else float(held_out.gammas[chosen.gamma]),
        )

    def _describe(self, held_out: HeldOutScores) -> str:
        folds = f"{len(held_out.folds) // self.repeats}-fold CV"
        if self.repeats > 1:
            folds += f", {self.repeats} repeats"
        extreme = "maximum" if held_out.maximize else "minimum"
        choice = "one-SE rule" if self.rule == "1se" else extreme
        return f"{folds} ({held_out.label}, {choice})"


class MeanScores(NamedTuple):
    """Scores and their standard errors, with a row for each blend and a column for each lam."""

    mean: Array
    se: Array


def aggregate_folds(held_out: HeldOutScores, repeats: int) -> MeanScores:
    """Return the weighted mean of the folds' scores, and its standard error."""
    # A fold has no score at all if the metric is undefined on it, as AUC is on one class.
    folds = [fold for fold in held_out.folds if not np.isnan(fold.scores).all()]
    if not folds:
        raise DataError(f"No fold has the two kinds of outcome that {held_out.label} compares. Use fewer folds.")
    scores = np.array([fold.scores for fold in folds])
    weights = np.array([fold.weight for fold in folds])
    # Repeats reuse the same rows, so they add nothing to the df of the spread.
    spread_df = max(len(folds) / repeats - 1, 1)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.average(scores, axis=0, weights=weights)
        variance = np.average((scores - mean) ** 2, axis=0, weights=weights)
        se = np.sqrt(variance / spread_df)
    n_blends = 1 if held_out.gammas is None else len(held_out.gammas)
    return MeanScores(mean.reshape(n_blends, -1), se.reshape(n_blends, -1))


def _fits_of_blend(held_out: HeldOutScores, blend: int, n_lams: int) -> tuple[HeldOut, ...]:
    """Return each fold's fits of one blend, if the folds kept any."""
    fits = tuple(fold.held_out for fold in held_out.folds if fold.held_out is not None)
    if held_out.gammas is None:
        return fits
    of_blend = slice(blend * n_lams, (blend + 1) * n_lams)
    return tuple(HeldOut(rows, coefs.take(of_blend)) for rows, coefs in fits)
