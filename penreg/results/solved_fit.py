"""A fit that still has its training rows, and what is computed from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.data.frame import Frame, ModelFrame
from penreg.data.outcome import read_outcome
from penreg.errors import ConvergenceWarning, warn
from penreg.results.anova import Anova, decompose
from penreg.results.level_totals import LevelTotals, total_by_level
from penreg.results.record import FitRecord, Statistics, Status
from penreg.results.regression import Regression
from penreg.results.selection import Selection
from penreg.results.solved_path import SolvedPath, warn_of_separation
from penreg.results.survival import Baseline
from penreg.selection import AIC, BIC, EBIC
from penreg.selection.mixed_fit import with_components
from penreg.selection.pruning import Chosen
from penreg.selection.relaxing import FinalFit
from penreg.solvers.fit_statistics import FitStatistics
from penreg.solvers.mixed import MixedSolver
from penreg.solvers.refit import refit
from penreg.solvers.solution_path import SolutionPath

#: The null deviance is reported in full, so the fit with no slopes is solved nearly to rounding.
_NULL_FIT_TOL = 1e-12


@dataclass(eq=False, repr=False, kw_only=True)
class SolvedFit(FitRecord):
    """The record of a fit that was just made. `record_fit` builds one.

    Attributes
    ----------
    solution : SolutionPath
        The exact penalized fit at `lam`. If a rule chose a relaxed model, it keeps the path's extra parameters.
    final : FinalFit
        The coefficients that are reported: those of `solution`, or their relaxed fit.
    path : SolvedPath or None
        The path that the fit was taken from, if any.
    tuning_converged : bool
        Whether all the fits that were made to choose lam converged.
    chosen : Chosen or None
        With variance components, the model that a rule chose.
    """

    regression: Regression
    solution: SolutionPath
    final: FinalFit
    path: SolvedPath | None
    tuning_converged: bool
    chosen: Chosen | None

    @property
    def penalized(self) -> SolvedFit:
        return self._unrelaxed if self.relaxed else self

    @cached_property
    def _unrelaxed(self) -> SolvedFit:
        solver = self.solution.solver
        rows = solver.model.rows if isinstance(solver, MixedSolver) else solver.sample
        return record_fit(
            self.regression.with_family(rows.family) if self.family.extra_params else self.regression,
            self.solution,
            FinalFit((self.solution,)),
            path=self.path,
            selection=self.selection,
            tuning_converged=self.tuning_converged,
        )

    @cached_property
    def statistics(self) -> Statistics:
        sample = self.final.sample
        dataset = self.regression.dataset
        deviance, df, scale, llf, llf_df = self.final.measures
        for_criteria = FitStatistics.of(sample, self.solution.p, llf, deviance, llf_df)
        df_resid = sample.tally.nobs * sample.free_outputs - sample.intercept_df - sample.n_thresholds - df
        null_fit = refit(sample, np.zeros(0, np.int64), tol=_NULL_FIT_TOL)
        return Statistics(
            nobs=sample.tally.nobs,
            n_dropped=dataset.frame.n_dropped // dataset.frame.n_imputations,
            n_zero_weight=dataset.n_zero_weight,
            df_model=df,
            df_resid=df_resid,
            llf=llf,
            aic=float(AIC().score(for_criteria)[0]),
            bic=float(BIC().score(for_criteria)[0]),
            ebic=float(EBIC().score(for_criteria)[0]),
            gcv=float(for_criteria._replace(df=np.array([df])).gcv()[0]),
            deviance=deviance,
            null_deviance=sample.deviance(null_fit.coefs(sample)),
            scale=scale,
            n_events=sample.tally.size if self.family.survival else None,
            concordance=self._concordance(),
            dispersion=self._dispersion(df_resid),
            n_imputations=dataset.frame.n_imputations,
            n_competing=self._count_competing(),
        )

    def _count_competing(self) -> int | None:
        if self.family.survival is None or not self.family.survival.competing_risks:
            return None
        outcome = self.regression.dataset.in_memory().outcome
        return round(outcome.repeats[outcome.competing].sum())

    def _concordance(self) -> float | None:
        survival = self.family.survival
        if survival is None:
            return None
        outcome = self.solution.sample.in_memory().outcome
        return float(survival.concordance(outcome, self.eta)[0])

    def _dispersion(self, df_resid: float) -> float | None:
        """Return Pearson's dispersion where the family fixes it at one, so that overdispersion can be seen."""
        sample = self.final.sample
        # A row that falls into one class has no variance apart from its mean.
        can_be_overdispersed = not (self.family.free_scale or sample.separable)
        if can_be_overdispersed and df_resid > 0:
            return sample.pearson(self.final.prepared) / sample.tally.weight_unit / df_resid
        return None

    @cached_property
    def anova(self) -> Anova:
        return decompose(self.regression.dataset.sample, self.terms, self.predictor.coefs)

    @cached_property
    def level_totals(self) -> LevelTotals:
        return total_by_level(self.regression.dataset.sample, self.selected_factors)

    @cached_property
    def baseline(self) -> Baseline | None:
        survival = self.family.survival
        if survival is None:
            return None
        outcome = self.regression.dataset.in_memory().outcome
        return Baseline(*survival.baseline(outcome, self.eta))

    @cached_property
    def eta(self) -> Array:
        """The linear predictor of the rows of positive weight, with shape (outputs, n)."""
        dataset = self.regression.dataset.in_memory()
        eta = self.predictor.linear(dataset.frame)[0]
        return eta if dataset.used is None else eta[:, dataset.used]

    def rows(self, new: Any, unseen: str, offset: Any, strata: bool = False) -> Frame:
        """Return what the fit needs of new data or, if there is none, the training rows."""
        return self.regression.rows(new, unseen, offset, self.predictor.needs(strata))

    def residuals(self, kind: str) -> pd.Series | pd.DataFrame:
        """Return the residuals of the complete rows; lazily, if those are in partitions."""
        # Dask sends `compute` to its workers, so that must not refer to the fit, which holds all the rows.
        predictor = self.predictor
        frequency = self.regression.dataset.frequency
        unit = self._residual_unit(kind)

        def compute(frame: ModelFrame) -> pd.Series | pd.DataFrame:
            outcome = read_outcome(frame, predictor.family, predictor.labels, frequency)
            with np.errstate(all="ignore"):
                values = predictor.family.residuals(
                    outcome, predictor.less_thresholds(predictor.linear(frame))[0], kind
                )
            return predictor.labelled(pd.DataFrame(values.T / unit, index=frame.index))

        return self.regression.dataset.frame.map(lambda frame: frame.average(compute))

    def _residual_unit(self, kind: str) -> float:
        """Return what statsmodels divides a kind of residuals by."""
        # Its linear models, unlike its GLMs, divide Pearson's residuals by their SD.
        has_one_variance = self.family.quadratic or self.family.robust_dispersion is not None
        is_scaled = kind == "anscombe" or (kind == "pearson" and has_one_variance)
        if is_scaled and self.statistics.scale > 0:
            return float(np.sqrt(self.statistics.scale))
        return 1.0


def record_fit(
    regression: Regression,
    solution: SolutionPath,
    final: FinalFit,
    *,
    path: SolvedPath | None = None,
    selection: Selection | None = None,
    tuning_converged: bool = True,
    chosen: Chosen | None = None,
) -> SolvedFit:
    """Label an exact fit, and warn if it failed. The arguments are the attributes of `SolvedFit`."""
    structure = regression.structure
    if isinstance(solution.solver, MixedSolver):
        final = with_components(final, solution.solver)
    coefs = final.sample.original(final.prepared)
    status = Status(
        kkt=final.kkt,
        converged=bool(final.converged and tuning_converged and not final.separated),
        separated=bool(final.separated),
        automatic_penalty=regression.automatic_penalty,
        weighted="weights" in regression.dataset.frame.extras,
        frequency=regression.dataset.frequency,
        n_clusters=regression.dataset.n_clusters,
        automatic_family=regression.automatic_family,
    )
    lam = float(solution.lams[0])
    _warn_of_failure(final, lam)
    predictor = regression.predictor(coefs, final.lams)
    if final.thresholds is not None:
        predictor = replace(predictor, thresholds=final.thresholds)
    return SolvedFit(
        predictor=predictor,
        lam=lam,
        penalty=regression.penalty,
        terms=structure.terms,
        unpenalized=np.unique(structure.terms.of_column[structure.column_factors == 0]),
        status=status,
        selection=selection,
        relaxation=final.relaxation,
        components=final.components,
        regression=regression,
        solution=solution,
        final=final,
        path=path,
        tuning_converged=tuning_converged,
        chosen=chosen,
    )


def _warn_of_failure(final: FinalFit, lam: float) -> None:
    if final.separated:
        warn_of_separation(lam)
    elif not final.converged:
        warn(f"The fit at lam = {lam:.4g} did not converge: kkt = {final.kkt:.1e}.", ConvergenceWarning)
