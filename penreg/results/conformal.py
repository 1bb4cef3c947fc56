"""Prediction intervals and sets by cross-conformal prediction.

Each fold's rows get a *score*, which says how far they lie from the fit that left them out. A value of the response
is plausible for a new row if enough of those scores are as large as its own, each under the same fold's fit. For
numbers that is the CV+ interval of Barber, Candès, Ramdas and Tibshirani (2021), here with a limit for each tail.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.columns import as_frame
from penreg.data.frame import ModelFrame, read_extras
from penreg.data.imputations import is_imputed
from penreg.data.table import Table
from penreg.data.values import as_numbers
from penreg.errors import ArgumentError, DataError
from penreg.families import Family, RowLoss
from penreg.families.base import MIN_VARIANCE
from penreg.results.predictor import Predictor
from penreg.results.procedure import Procedure, ResampleFit
from penreg.selection.ordered_metrics import class_indicators
from penreg.selection.resamples import Fold, folds_of

#: Halving this often leaves a billionth of the range between the folds' own limits.
_BISECTIONS = 30
#: A share, or a limit relative to its size, that is this close to another equals it but for rounding.
_ROUNDING = 1e-9


class _HeldOutFit(NamedTuple):
    """A fold's fit, the rows that it left out with the number of copies of each, and its means for them."""

    predictor: Predictor
    rows: Array
    counts: Array
    means: Array


class _SortedScores:
    """One fold's scores in increasing order, with their weights."""

    def __init__(self, scores: Array, weights: Array) -> None:
        order = np.argsort(scores)
        self.values = scores[order]
        self.cumulative = np.append(0.0, np.cumsum(weights[order]))
        self.total = float(self.cumulative[-1])

    def weight_up_to(self, limits: Array, side: Any = "right") -> Array:
        """Return the weight of the scores at or below each limit; with ``side="left"``, of those below it."""
        return self.cumulative[np.searchsorted(self.values, limits, side=side)]

    def quantile(self, level: float) -> float:
        return self.values[np.searchsorted(self.cumulative[1:], level * self.total * (1 - _ROUNDING))]


class CrossConformal:
    """A procedure's fits without each fold, from which any new row gets an interval or a set at any level."""

    def __init__(self, procedure: Procedure, folds: int, seed: int, n_jobs: int | None) -> None:
        dataset = procedure.dataset
        self._family = dataset.family
        if self._family.survival:
            raise ArgumentError(
                "Censored times have no prediction interval, as the data often says nothing of the later ones. "
                "predict_survival() gives each row's chance to survive beyond any time, and predict_incidence() "
                "that of the event by then."
            )
        self._units = procedure.units
        self._outcome = dataset.outcome
        self._weight_type = procedure.regression.weight_type
        tasks = folds_of(self._units.count_folds(folds), 1, seed)
        fits = procedure.repeat(tasks, self._units.without, self._held_out_fit, n_jobs)
        self._fits = [fit for fit in fits if fit is not None and len(fit.rows)]
        share_scored = sum(fit.counts.sum() for fit in self._fits) / len(self._units.rows)
        self._n_scored = round(share_scored * dataset.sample.tally.nobs)

    def _held_out_fit(self, fold: Fold, fitted: ResampleFit) -> _HeldOutFit:
        rows, counts = np.unique(self._units.rows[fitted.resample.held_out], return_counts=True)
        predictor = fitted.fit.predictor
        eta = fitted.effects[:, rows] + predictor.intercepts.T
        if self._outcome.offset is not None:
            eta += self._outcome.offset[:, rows]
        is_coded = ~np.isnan(eta[0])
        return _HeldOutFit(predictor, rows[is_coded], counts[is_coded], predictor.family.mean(eta[:, is_coded]))

    @property
    def _predicts_classes(self) -> bool:
        """Whether a new row's response is a class. That of a binomial model may be a proportion."""
        if self._family.classifier is None:
            return False
        is_one_trial_each = self._outcome.trials is None and self._family.classes(self._outcome) is not None
        return self._family.multiclass or is_one_trial_each

    @property
    def _has_precisions(self) -> bool:
        """Whether the weights divide the variance, as precision weights and numbers of trials do."""
        if self._predicts_classes:
            return False
        return self._weight_type == "precision" or self._family.classifier is not None

    def _weights(self, fit: _HeldOutFit) -> Array:
        """Return what each held-out row counts for. Only sampling weights make it stand for more than its copies."""
        if self._weight_type != "sampling":
            return fit.counts.astype(float)
        trials = 1.0 if self._outcome.trials is None else self._outcome.trials[fit.rows]
        return self._outcome.weights[fit.rows] / trials

    def predict(
        self, predictor: Predictor, new: Any, alpha: float, unseen: str, offset: Any, weights: Any
    ) -> pd.DataFrame:
        """Return the predictions of the fit to all rows, with their intervals or sets."""
        if is_imputed(new):
            raise ArgumentError("predict_interval() takes one table of new rows, and not a list of imputed ones.")
        if self._level(alpha) > 1:
            raise DataError(
                f"alpha={alpha:g} needs at least {np.ceil(1 / alpha - 1 - _ROUNDING):,.0f} training rows, and "
                f"{self._n_scored:,} could be held out. Use a larger alpha."
            )
        frame = predictor.spec.apply(new, needs=predictor.needs(), unseen=unseen, offset=offset)
        own_means = predictor.values(frame, "mean")[0]
        precisions = self._new_precisions(predictor, frame, new, weights)
        means = [_fold_means(fit.predictor, new, frame, own_means, unseen, offset) for fit in self._fits]
        if self._predicts_classes:
            table = self._sets(predictor, frame, means, alpha)
        else:
            by_output = [
                self._intervals(output, own_means[output], [each[output] for each in means], precisions, alpha)
                for output in range(predictor.n_outputs)
            ]
            table = by_output[0] if len(by_output) == 1 else pd.concat(by_output, axis=1, keys=predictor.outputs)
        return frame.on_all_rows(table)

    def _level(self, miss_rate: float) -> float:
        """Return the share of the scores that a limit must cover. The new row counts as one more, beyond them all."""
        if not self._n_scored:
            return np.inf
        return (1 - miss_rate) * (1 + 1 / self._n_scored) - _ROUNDING

    def _new_precisions(self, predictor: Predictor, frame: ModelFrame, new: Any, given: Any) -> Array | None:
        """Return the new rows' precision weights or trials; None if they have no meaning, or are not known."""
        if not self._has_precisions:
            if given is not None:
                raise ArgumentError(
                    'weights= narrows an interval only under weight_type="precision", or as the trials of a proportion.'
                )
            return None
        table = Table(as_frame(new)) if hasattr(new, "columns") or isinstance(new, dict) else None
        column = predictor.spec.extras.get("weights")
        if given is None and table is not None and column in table.positions and self._outcome.trials is None:
            given = column
        if given is None:
            return None
        n_rows = len(frame.full_index)
        if pd.api.types.is_number(given):
            given = np.full(n_rows, given)
        precisions = as_numbers(read_extras({"weights": given}, table, frame.source_index, n_rows)["weights"])
        return np.where(precisions > 0, precisions, np.nan)[frame.rows]

    def _intervals(
        self, output: int, prediction: Array, means: Sequence[Array], precisions: Array | None, alpha: float
    ) -> pd.DataFrame:
        """Return one response's limits. The scores are Pearson's residuals, so widths follow the family's variance."""
        outcome = self._outcome
        trials_or_weights = outcome.row_weights if outcome.trials is None else outcome.trials
        residuals = []
        spreads = []
        for fit, new_means in zip(self._fits, means, strict=True):
            family = fit.predictor.family
            held_out_precisions = None if precisions is None else trials_or_weights[fit.rows]
            errors = outcome.y[output, fit.rows] - fit.means[output]
            residuals.append(errors / _spread(family, fit.means[output], held_out_precisions))
            spreads.append(_spread(family, new_means, precisions))

        level = self._level(alpha / 2)
        upward = residuals
        downward = [-each for each in residuals]
        if level > 1:
            # There are too few rows for a limit in each tail, so the two tails share their scores.
            level = self._level(alpha)
            upward = [np.abs(each) for each in residuals]
            downward = upward
        weights = [self._weights(fit) for fit in self._fits]
        upper = _upper_limits(list(map(_SortedScores, upward, weights)), means, spreads, level)
        lower = -_upper_limits(list(map(_SortedScores, downward, weights)), [-each for each in means], spreads, level)

        if self._is_count:
            # No count lies between a limit and the next whole number inward, so that costs no coverage.
            lower = np.minimum(np.ceil(lower - _ROUNDING * (1 + np.abs(lower))), np.floor(prediction))
            upper = np.maximum(np.floor(upper + _ROUNDING * (1 + np.abs(upper))), np.ceil(prediction))
        low, high = self._family.support
        # Adding zero turns -0.0 into 0.0.
        return pd.DataFrame(
            {"prediction": prediction, "lower": lower.clip(low, high) + 0.0, "upper": upper.clip(low, high) + 0.0}
        )

    @property
    def _is_count(self) -> bool:
        """Whether the family is one for counts, such as quasi-Poisson, and the response holds only such."""
        family = self._family
        y = self._outcome.y
        is_for_amounts = family.free_scale and (family.likelihood is not None or family.glm is None)
        is_for_counts = not is_for_amounts and family.support == (0, np.inf)
        return is_for_counts and bool((y == np.round(y)).all())

    def _sets(self, predictor: Predictor, frame: ModelFrame, means: Sequence[Array], alpha: float) -> pd.DataFrame:
        """Return the plausible classes. A class scores minus its probability, which gives the smallest sets."""
        less_surprising = np.zeros((len(predictor.labels), len(frame.rows)))
        total = 0.0
        for fit, new_means in zip(self._fits, means, strict=True):
            # A row of counts is a trial of each class, with that class's share of its weight.
            rows = self._outcome.take(fit.rows)
            weights = (class_indicators(rows) if self._family.ordered else _by_class(rows.y)) * self._weights(fit)
            occurs = weights > 0
            scores = _SortedScores(-_by_class(fit.means)[occurs], weights[occurs])
            less_surprising += scores.weight_up_to(-_by_class(new_means), side="left")
            total += scores.total
        is_plausible = less_surprising < self._level(alpha) * total
        likeliest = predictor.values(frame, "class")[0, 0]
        is_plausible[likeliest, np.arange(len(likeliest))] = True
        if self._family.ordered:
            # A set of ordered classes has no gaps.
            is_plausible = (is_plausible.cumsum(axis=0) > 0) & (is_plausible[::-1].cumsum(axis=0) > 0)[::-1]

        # Many rows share a set, which is built only once.
        patterns, pattern_of_row = np.unique(is_plausible.T, axis=0, return_inverse=True)
        sets = [tuple(predictor.labels[k] for k in np.flatnonzero(pattern)) for pattern in patterns]
        by_row = pd.Series(sets, dtype=object).to_numpy()[pattern_of_row.ravel()]  # a column in NumPy 2.0.0
        return pd.DataFrame({"prediction": np.array(predictor.labels)[likeliest], "set": by_row})


def _by_class(shares: Array) -> Array:
    """Return a row for each class, from probabilities or responses that for two classes have only the second's."""
    return np.vstack([1 - shares, shares]) if len(shares) == 1 else shares


def _spread(family: Family, means: Array, precisions: Array | None) -> Array:
    """Return the response's SD at each mean, up to a common factor."""
    variances = family.variance(means) if isinstance(family, RowLoss) else np.ones_like(means)
    if precisions is not None:
        variances = variances / precisions
    return np.sqrt(np.maximum(variances, MIN_VARIANCE))


def _fold_means(fold: Predictor, new: Any, frame: ModelFrame, own_means: Array, unseen: str, offset: Any) -> Array:
    """Return a fold's means for the rows of `frame`, which the fit to all rows predicts as `own_means`.

    A fold may have selected an input that the fit itself does without. Where that is lacking, the fit stands in.
    """
    coded = None
    # "raise" comes first, as under "nan" a new group of a random effect would have no prediction either.
    for choice in ("raise", "nan") if unseen == "raise" else (unseen,):
        with contextlib.suppress(DataError):
            coded = coded or fold.spec.apply(new, needs=fold.needs(), unseen=choice, offset=offset)
    if coded is None:
        return own_means
    means = np.full((len(own_means), len(frame.full_index)), np.nan)
    means[:, coded.rows] = fold.values(coded, "mean")[0]
    means = means[:, frame.rows]
    return np.where(np.isnan(means), own_means, means)


def _upper_limits(
    scores: Sequence[_SortedScores], means: Sequence[Array], spreads: Sequence[Array], level: float
) -> Array:
    """Return, for each new row, a quantile of ``mean + spread * score`` over the scores of all folds.

    Listing those values would take new rows times training rows of memory. Bisection only counts them.
    """
    folds = list(zip(scores, means, spreads, strict=True))
    wanted = level * sum(each.total for each in scores)
    with np.errstate(all="ignore"):
        # The quantile of all folds together lies between their own.
        own_limits = [mean + spread * each.quantile(level) for each, mean, spread in folds]
        low = np.min(own_limits, axis=0)
        high = np.max(own_limits, axis=0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            covered = sum(each.weight_up_to((middle - mean) / spread) for each, mean, spread in folds)
            is_enough = covered >= wanted
            high = np.where(is_enough, middle, high)
            low = np.where(is_enough, low, middle)
    return high
