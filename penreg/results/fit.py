"""A fitted model with its data."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import ConvergenceWarning, SeparationWarning, warn
from penreg.families import Cox
from penreg.families.risk_sets import concordance
from penreg.formula import ModelFrame
from penreg.problem.course import Course
from penreg.problem.dataset import read_outcome
from penreg.problem.scores import Scorecard
from penreg.results import plots
from penreg.results.canvas import Axes
from penreg.results.estimate import Estimate, Statistics, Status
from penreg.results.selection import Selection
from penreg.results.survival import Baseline
from penreg.selection import AIC, BIC, EBIC
from penreg.solvers.refit import refit


class Results(Estimate):
    """The exact fit of a model at one lam.

    Attributes
    ----------
    model : Model
    course : Course
        The solver's record of the fit.
    """

    def __init__(
        self, model: Any, course: Course, path: Any = None, selection: Selection | None = None, sound: bool = True
    ) -> None:
        self.model, self.course, self.selection, fits = model, course, selection, course.fits
        if path is not None:
            self.path = path
        self.lam, self.penalty, self.structure = float(fits.lams[0]), model.penalty, model.layout.terms
        self.predictor = model.predictor(course)
        converged = bool(fits.converged[0] and sound and not fits.separated)
        weighted = "weights" in model.dataset.frame.extras
        self.status = Status(float(fits.kkt[0]), converged, fits.separated, model.automatic_penalty, weighted)
        if fits.separated:
            warn(
                f"At lam = {self.lam:.4g} the predictors separate the outcomes, so some coefficients have no finite "
                "optimum; the values returned are large but arbitrary. Penalize them, or add a ridge part.",
                SeparationWarning,
            )
        elif not fits.converged[0]:
            warn(f"The fit at lam = {self.lam:.4g} did not converge: kkt = {self.kkt:.1e}.", ConvergenceWarning)

    @cached_property
    def path(self) -> Any:
        """The path that lam was chosen from; if lam was given, the default path."""
        return self.model.path()

    @cached_property
    def statistics(self) -> Statistics:  # type: ignore[override]
        course, sample, dataset = self.course, self.course.sample, self.model.dataset
        df, deviance = float(course.df()[0]), sample.deviance(course.prepared)
        null = sample.deviance(refit(sample, np.zeros(0, np.int64), tol=1e-12).coefs(sample))
        llf, scale = (statistic(deviance, df, lambda: course.prepared) for statistic in (sample.loglike, sample.scale))
        card = Scorecard.of(sample, course.p, llf, deviance, df)
        criteria = [
            float(scores[0]) for scores in (AIC().score(card), BIC().score(card), EBIC().score(card), card.gcv())
        ]
        events = agreement = None
        if isinstance(self.family, Cox):
            events, agreement = (int(sample.outcome.y.sum()), float(concordance(sample.outcome, self._eta_used)[0]))
        counts = (sample.n, dataset.frame.n_dropped, dataset.n_unweighted)
        left = card.values - card.fixed - df
        return Statistics(*counts, df, left, llf, *criteria, deviance, null, scale, events, agreement)  # type: ignore[call-arg, arg-type]

    @cached_property
    def effects(self) -> Array:  # type: ignore[override]
        sample, coefs, terms = self.model.dataset.sample, self.predictor.coefs, self.structure
        slopes, owners = coefs.slopes[0], terms.of_column[coefs.columns]
        squares = np.bincount(owners, (slopes**2).sum(axis=0) * sample.variance[coefs.columns], len(terms)).astype(
            float
        )
        for term in np.flatnonzero(np.bincount(owners) > 1):
            own = owners == term
            squares[term] = sample.spread(coefs.columns[own], slopes[:, own])
        return np.sqrt(squares.clip(0))

    @cached_property
    def spreads(self) -> Array:  # type: ignore[override]
        return np.sqrt(self.model.dataset.sample.variance[self.predictor.coefs.columns])

    @cached_property
    def baseline(self) -> Baseline | None:  # type: ignore[override]
        if not isinstance(self.family, Cox):
            return None
        return Baseline(*self.family.baseline(self.model.dataset.outcome, self._eta_used))

    @cached_property
    def _eta(self) -> Array:
        return self.predictor.values(self._rows(None, "raise", None), "linear")[0]

    @property
    def _eta_used(self) -> Array:
        used = self.model.dataset.used
        return self._eta if used is None else self._eta[:, used]

    def _training_model(self, method: str) -> Any:
        return self.model

    def _rows(self, new: Any, unseen: str, offset: Any, strata: bool = False) -> ModelFrame:
        return self.model.rows(new, unseen, offset, self.predictor.needs(strata))

    @cached_property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted means of the complete rows."""
        return self.predict()

    def residuals(self, kind: str = "default") -> pd.Series | pd.DataFrame:
        """Return residuals as statsmodels defines them.

        Parameters
        ----------
        kind : str
            "response", "pearson", "deviance", "working" or "anscombe"; for Cox, "martingale" or "deviance".
            The default is the response less its fitted mean, or for Cox the martingale residual.
        """
        predictor, unit = self.predictor, np.sqrt(self.scale) if kind == "anscombe" else 1.0

        def compute(frame: ModelFrame) -> pd.Series | pd.DataFrame:
            outcome = read_outcome(frame, predictor.family, predictor.labels)
            with np.errstate(all="ignore"):
                values = predictor.family.residuals(outcome, predictor.values(frame, "linear")[0], kind)
            return predictor.labelled(pd.DataFrame(values.T / unit, index=frame.index))

        return self.model.dataset.frame.map(compute)

    def plot_residuals(self, ax: Axes | None = None, *, kind: str | None = None) -> Axes:
        """Plot residuals against the fit: Pearson's by default, or for Cox the martingale residuals."""
        return plots.plot_residuals(self, ax, kind or ("martingale" if isinstance(self.family, Cox) else "pearson"))

    resid = property(residuals, doc="The response less its fitted mean; for Cox, the martingale residuals.")
    resid_response = property(lambda self: self.residuals("response"))
    resid_pearson = property(lambda self: self.residuals("pearson"))
    resid_deviance = property(lambda self: self.residuals("deviance"))
    resid_working = property(lambda self: self.residuals("working"))
    resid_anscombe = property(lambda self: self.residuals("anscombe"))
    resid_martingale = property(lambda self: self.residuals("martingale"))
