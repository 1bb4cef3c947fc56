"""The validation of a whole procedure, as users get it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice, check_count
from penreg.results.canvas import Axes
from penreg.results.findings import model_facts
from penreg.results.plots.calibration import plot_calibration
from penreg.results.procedure import Procedure
from penreg.results.report import Fact, ReportTable, Summary, check_max_rows
from penreg.results.resampled import Resampler
from penreg.results.scoring import check_followed, read_time, score_rows
from penreg.results.solved_fit import SolvedFit

#: By then the choice of folds adds little to the error that comes of the sample.
CV_REPEATS = 5
#: Where the optimism's own error is usually a small part of the standard error.
BOOTSTRAP_REPEATS = 200
#: More resamples than this are taken for a mistake.
MAX_RESAMPLES = 100_000


def validate(
    fit: SolvedFit,
    procedure: Procedure,
    method: str,
    *,
    folds: int,
    repeats: int | None,
    time: float | None,
    seed: int,
    n_jobs: int | None,
) -> ValidationResults:
    """Check the options of `Results.validate`, and carry it out."""
    is_cv = check_choice("method", method, ("cv", "bootstrap")) == "cv"
    n_folds = procedure.units.count_folds(folds)
    if repeats is None:
        repeats = CV_REPEATS if is_cv else BOOTSTRAP_REPEATS
    resampler = Resampler(
        procedure=procedure,
        repeats=check_count("repeats", repeats, 1, max(MAX_RESAMPLES // n_folds, 1) if is_cv else MAX_RESAMPLES),
        time=read_time(time, fit, procedure.dataset.outcome),
        seed=check_count("seed", seed, 0),
        n_jobs=n_jobs,
    )
    return ValidationResults(fit, resampler, n_folds if is_cv else None)


@explains_mistakes
class ValidationResults:
    """How well a model will predict new rows, judged by repeating all of its fitting in resamples.

    `Results.validate` returns it.

    Attributes
    ----------
    method : str
        "cv" or "bootstrap".
    frequencies : Series
        For each term, the share of the resamples that selected it.
    n_resamples : int
        How many resamples were fitted.
    time : float or None
        For survival, the time of the Brier score.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> validation = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data).validate(repeats=1)
    >>> validation.table().loc["rsquared", ["apparent", "validated"]].round(1).tolist()
    [0.9, 0.9]
    >>> float(validation.frequencies["AIRFLOW"])
    1.0
    """

    def __init__(self, fit: SolvedFit, resampler: Resampler, n_folds: int | None) -> None:
        procedure = resampler.procedure
        predictor = procedure.for_new_units(fit.predictor)
        apparent = pd.Series(score_rows(fit, predictor, procedure.dataset, resampler.time))
        if n_folds is None:
            resampled = resampler.bootstrap(apparent)
            scheme = f"optimism bootstrap, {resampler.repeats:,} resamples"
        else:
            resampled = resampler.cross_validate(n_folds)
            scheme = f"{n_folds:,}-fold cross-validation"
            if resampler.repeats > 1:
                scheme += f", {resampler.repeats:,} repeats"
        validated = resampled.estimates.mean()
        se = resampler.standard_errors(resampled).where(validated.notna())
        terms = pd.Index(list(fit.fixed.terms.labels), name="term", dtype=object)

        self.method = "bootstrap" if n_folds is None else "cv"
        self.frequencies = pd.Series(resampled.frequencies, terms, name="frequency")
        self.n_resamples = len(resampled.selected)
        self.time = resampler.time
        self._table = pd.DataFrame({"apparent": apparent, "validated": validated, "se": se}, apparent.index)
        self._scheme = scheme
        self._in_model = fit.fixed.in_model
        self._rounds = resampled.rounds
        self._predictor = predictor
        self._outcome = procedure.dataset.outcome
        self._facts: list[Fact] = [
            ("Method", scheme),
            ("Penalty", fit.penalty.title),
            ("lam", "given" if fit.selection is None else f"chosen by {fit.selection.description}"),
            *model_facts(fit.regression),
            ("Terms selected", fit.count_selected),
            ("Terms in resamples", f"{resampled.selected.min():,} to {resampled.selected.max():,}"),
        ]
        if procedure.units.grouped:
            self._facts.append(("Groups kept whole", procedure.units.count))
        if procedure.effects_within_units:
            self._facts.append(("Random effects left at zero", ", ".join(procedure.effects_within_units)))

    def table(self) -> pd.DataFrame:
        """List the measures of prediction.

        Returns
        -------
        DataFrame
            A row for each metric that `Results.score` has. `apparent` is its value on the training rows, `validated`
            is the estimate for new rows, and `se` is that estimate's standard error.
        """
        return self._table.rename_axis("metric").copy()

    def tidy(self) -> pd.DataFrame:
        """List the terms, the most often selected first.

        Returns
        -------
        DataFrame
            A row for each `term`, with its `frequency` in the resamples and whether the fit itself `selected` it.
        """
        table = self.frequencies.reset_index().assign(selected=self._in_model)
        return table.sort_values("frequency", ascending=False, kind="stable", ignore_index=True)

    def summary(self, max_rows: int | None = 40) -> Summary:
        """Report the measures of prediction, and how often each term was selected.

        Parameters
        ----------
        max_rows : int or None, default 40
            How many of the most frequent terms to show. None shows all.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        terms = self.tidy().set_index("term")
        tables = [
            ReportTable("Performance", self.table()),
            ReportTable(f"Selection in {self.n_resamples:,} resamples", terms, check_max_rows(max_rows)),
        ]
        return Summary("Validation", self._facts, tables, self._notes())

    def _notes(self) -> list[str]:
        notes = [
            "apparent: on the training rows. validated: expected on new rows from the same source, with all fitting "
            "and selection repeated in each resample. se: of validated, from the sample and the resampling."
        ]
        if self.time is not None:
            notes.append(f"brier: of the risk of an event by time {self.time:g}.")
        if self._table.loc["calibration_slope"].isna().any():
            notes.append("A model that selects nothing has no calibration slope.")
        if self.method == "bootstrap":
            notes.append('With many terms for the rows, the bootstrap can be far off; prefer method="cv" there.')
        return notes

    def plot(self, ax: Axes | None = None, *, time: float | None = None, bins: int | None = None) -> Axes:
        """Plot calibration: what was observed against what was predicted, for rows that the fits had not seen.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        time : float, optional
            For survival, the time by which risks are predicted. By default that of `Results.validate`, or else the
            median time of the events.
        bins : int, optional
            How many groups of like predictions to form. By default 10, or fewer if they would have under 20 rows.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        if self._predictor.family.survival:
            time = self._time_to_plot(time)
        elif time is not None:
            raise ArgumentError(f"time= is for survival models, and this one is {self._predictor.family.title}.")
        rounds = [each.predictions(time) for each in self._rounds]
        return plot_calibration(self._predictor, rounds, time, bins, ax)

    def _time_to_plot(self, given: float | None) -> float:
        if given is not None:
            return check_followed(given, self._outcome)
        if self.time is not None:
            return self.time
        assert self._outcome.stop is not None
        return float(np.median(self._outcome.stop[self._outcome.y[0] > 0]))

    def __repr__(self) -> str:
        return f"<ValidationResults: {self._scheme}>\n{self.table()}"
