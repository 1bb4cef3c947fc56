"""Estimates of how a procedure's model does on new rows: by cross-validation, and by Harrell's optimism bootstrap.

Both pool the predictions for held-out rows into *rounds*, each of which predicts every row once. A round is one repeat
of cross-validation, or the out-of-bag rows of a few bootstrap resamples. Standard errors and plots come from them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.families import Outcome
from penreg.results.procedure import Procedure, ResampleFit
from penreg.results.scoring import predicted_risks, score_effects
from penreg.results.survival import Baseline
from penreg.selection.folds import assign_folds
from penreg.selection.performance import Predictions, measure
from penreg.selection.resamples import Fold, Units, folds_of, repeat_seeds

#: A row is out of bag with probability 0.37, so this many resamples miss only one row in 10,000.
_RESAMPLES_PER_ROUND = 20
#: More rounds than this would cost time and memory, and hardly steady a standard error or a plot.
_MAX_ROUNDS = 5
#: The jackknife leaves out this many groups over all rounds, which gives a standard error to about 7%.
_JACKKNIFE_GROUPS = 100


class HeldOutPart(NamedTuple):
    """One fit's predictions for copies of rows that it has not seen.

    Attributes
    ----------
    copies : ndarray
        Positions in `Units.rows`.
    level : ndarray of shape (outputs, 1)
    effects : ndarray of shape (outputs, copies)
        As in `Predictions`.
    baseline : Baseline or None
    """

    copies: Array
    level: Array
    effects: Array
    baseline: Baseline | None

    @classmethod
    def of(cls, fitted: ResampleFit, procedure: Procedure) -> HeldOutPart:
        units = procedure.units
        weights = procedure.dataset.outcome.weights
        is_coded = ~np.isnan(fitted.effects[0])
        centre = np.average(fitted.effects[:, is_coded], axis=1, weights=weights[is_coded], keepdims=True)
        held_out = fitted.resample.held_out
        copies = held_out[is_coded[units.rows[held_out]]]
        level = fitted.fit.predictor.intercepts.T + centre
        return cls(copies, level, fitted.effects[:, units.rows[copies]] - centre, fitted.fit.baseline)


class Round:
    """One held-out prediction for each copy of a row. Of several, the first counts."""

    def __init__(self, parts: Sequence[HeldOutPart], units: Units, outcome: Outcome) -> None:
        copies, first = np.unique(np.concatenate([part.copies for part in parts]), return_index=True)
        if not len(copies):
            raise DataError("No row could be held out, as every class must stay among the rows that are fitted.")
        self._part = np.repeat(np.arange(len(parts)), [len(part.copies) for part in parts])[first]
        self._effects = np.hstack([part.effects for part in parts])[:, first]
        self._levels = np.hstack([part.level for part in parts])
        self._baselines = [part.baseline for part in parts]
        self._rows = units.rows[copies]
        self._outcome = outcome
        self._is_grouped = units.grouped
        self.units = np.unique(units.codes[copies], return_inverse=True)[1]

    def predictions(self, time: float | None, kept: Array | slice = slice(None)) -> Predictions:
        """Return the predictions for some of the copies, with the risks of an event by any `time`."""
        rows = self._rows[kept]
        parts = self._part[kept]
        # The copies of a row that one fit predicts are alike, so one entry stands for them all.
        _, first, counts = np.unique(rows * len(self._baselines) + parts, return_index=True, return_counts=True)
        parts = parts[first]
        outcome = self._outcome.take(rows[first])
        if outcome.counts is not None:
            outcome = replace(outcome, weights=outcome.weights * counts / outcome.counts, counts=counts.astype(float))
        if self._is_grouped:
            outcome = replace(outcome, clusters=self.units[kept][first])
        predictions = Predictions(outcome, self._levels[:, parts], self._effects[:, kept][:, first])
        if time is None:
            return predictions

        eta = predictions.eta[0]
        risks = np.empty(len(eta))
        for part, baseline in enumerate(self._baselines):
            assert baseline is not None
            in_part = parts == part
            strata = None if outcome.strata is None else outcome.strata[in_part]
            risks[in_part] = predicted_risks(baseline, strata, eta[in_part], time)
        return predictions._replace(risks=risks)


class Resampled(NamedTuple):
    """What the resamples showed.

    Attributes
    ----------
    estimates : DataFrame
        A column for each measure, and a row for each repeat. Their mean is the validated value.
    rounds : list of Round
    selected : ndarray of shape (resamples,)
        How many terms each fit selected.
    frequencies : ndarray of shape (terms,)
        The share of the fits that selected each term.
    """

    estimates: pd.DataFrame
    rounds: list[Round]
    selected: Array
    frequencies: Array


class _Finding(NamedTuple):
    """What is kept of one resample: the positions of its terms, its held-out predictions, and any optimism."""

    terms: Array
    part: HeldOutPart | None
    optimism: pd.Series | None = None


@dataclass(frozen=True, eq=False)
class Resampler:
    """A procedure, with the options of `Results.validate` that both methods share."""

    procedure: Procedure
    repeats: int
    time: float | None
    seed: int
    n_jobs: int | None

    def cross_validate(self, n_folds: int) -> Resampled:
        """Score the held-out predictions of each repeat together, as a single fold may be too small for a measure."""
        folds = folds_of(n_folds, self.repeats, self.seed)
        findings = self.procedure.repeat(folds, self.procedure.units.without, self._examine_fold, self.n_jobs)
        rounds = self._rounds(findings, n_folds)
        estimates = pd.DataFrame([self._measure(each.predictions(self.time)) for each in rounds])
        return self._resampled(estimates, rounds[:_MAX_ROUNDS], findings)

    def _examine_fold(self, fold: Fold, fitted: ResampleFit) -> _Finding:
        return _Finding(np.flatnonzero(fitted.fit.fixed.in_model), HeldOutPart.of(fitted, self.procedure))

    def bootstrap(self, apparent: pd.Series) -> Resampled:
        """Take from the apparent scores how much better each fit does on its resample than on the original rows."""
        seeds = repeat_seeds(self.seed, self.repeats)
        # An incomplete round would miss rows, and so serves only if there is no other.
        n_rounds = min(max(self.repeats // _RESAMPLES_PER_ROUND, 1), _MAX_ROUNDS)
        examine = partial(self._examine_bootstrap, frozenset(seeds[: n_rounds * _RESAMPLES_PER_ROUND]))
        findings = self.procedure.repeat(seeds, self.procedure.units.bootstrap, examine, self.n_jobs)
        estimates = pd.DataFrame([apparent - finding.optimism for finding in findings if finding is not None])
        return self._resampled(estimates, self._rounds(findings, _RESAMPLES_PER_ROUND), findings)

    def _examine_bootstrap(self, seeds_of_rounds: frozenset[int], seed: int, fitted: ResampleFit) -> _Finding:
        fit = fitted.fit
        units = self.procedure.units
        outcome = self.procedure.dataset.outcome
        coded = np.flatnonzero(~np.isnan(fitted.effects[0]))
        on_original = score_effects(fit, outcome.take(coded), fitted.effects[:, coded], self.time)
        drawn = units.rows[fitted.resample.train]
        rows, resampled = outcome.part(drawn[np.isin(drawn, coded)])
        on_resample = score_effects(fit, resampled, fitted.effects[:, rows], self.time)
        if fit.family.survival:
            on_resample = _on_null_deviance_of(on_original, on_resample)
        part = HeldOutPart.of(fitted, self.procedure) if seed in seeds_of_rounds else None
        return _Finding(np.flatnonzero(fit.fixed.in_model), part, pd.Series(on_resample) - pd.Series(on_original))

    def _rounds(self, findings: Sequence[_Finding | None], size: int) -> list[Round]:
        """Pool the held-out predictions of each `size` resamples in a row."""
        rounds = []
        for first in range(0, len(findings), size):
            parts = [finding.part for finding in findings[first : first + size] if finding and finding.part]
            if parts:
                rounds.append(Round(parts, self.procedure.units, self.procedure.dataset.outcome))
        return rounds

    def _resampled(
        self, estimates: pd.DataFrame, rounds: list[Round], findings: Sequence[_Finding | None]
    ) -> Resampled:
        models = [finding.terms for finding in findings if finding is not None]
        structure = self.procedure.regression.structure
        n_terms = len(structure.terms) - sum(component.random for component in structure.components)
        frequencies = np.bincount(np.concatenate(models), minlength=n_terms) / len(models)
        return Resampled(estimates, rounds, np.array([len(terms) for terms in models]), frequencies)

    def _measure(self, predictions: Predictions) -> dict[str, float]:
        dataset = self.procedure.dataset
        return measure(dataset.family, predictions, dataset.intercept, self.time)

    def standard_errors(self, resampled: Resampled) -> pd.Series:
        """Return the error that comes of having only these units, together with that of having only these repeats.

        The spread of the repeats alone would shrink to nothing with their number, however few the rows.
        """
        rounds = resampled.rounds
        n_groups = _JACKKNIFE_GROUPS // len(rounds)
        seeds = repeat_seeds(self.seed + 1, len(rounds))
        variances = [self._jackknife(each, n_groups, seed) for each, seed in zip(rounds, seeds, strict=True)]
        with np.errstate(all="ignore"):
            of_repeats = resampled.estimates.var() / resampled.estimates.count()
            return np.sqrt(pd.DataFrame(variances).mean() + of_repeats.fillna(0))

    def _jackknife(self, held_out: Round, n_groups: int, seed: int) -> pd.Series:
        """Return each measure's sampling variance, from leaving out random groups of units in turn."""
        n_units = int(held_out.units.max()) + 1
        if n_units < 2:
            return pd.Series(dtype=float)
        n_groups = min(n_groups, n_units)
        groups = assign_folds(n_units, n_groups, seed)[held_out.units]
        scores = [self._measure(held_out.predictions(self.time, groups != group)) for group in range(n_groups)]
        with np.errstate(all="ignore"):
            return (n_groups - 1) * pd.DataFrame(scores).var(ddof=0)


def _on_null_deviance_of(original: dict[str, float], resample: dict[str, float]) -> dict[str, float]:
    """Return a resample's scores with the same gain over the null model, but from the original rows' null deviance.

    The bootstrap's copies of an event are tied, which lowers a survival model's deviance whatever it predicts.
    """
    with np.errstate(all="ignore"):
        null_deviance = np.divide(original["deviance"], 1 - original["rsquared"])
        gain = np.divide(resample["deviance"], 1 - resample["rsquared"]) - resample["deviance"]
        return resample | {"deviance": null_deviance - gain, "rsquared": gain / null_deviance}
