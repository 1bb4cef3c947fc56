"""The record of one fit: all that summaries, plots and saved files need, without the training rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.dask import code_new
from penreg.data.frame import Frame
from penreg.design import Terms
from penreg.design.components import ComponentEstimate
from penreg.errors import ArgumentError
from penreg.families import Family
from penreg.penalties import Penalty
from penreg.results.anova import Anova
from penreg.results.level_totals import FactorTerm, LevelTotals, factor_terms
from penreg.results.predictor import Predictor
from penreg.results.selection import Selection
from penreg.results.survival import Baseline
from penreg.selection.relaxing import Relaxation


@dataclass(frozen=True)
class Statistics:
    """The numbers that describe a fit. The properties of `BaseResults` say what each means.

    Attributes
    ----------
    n_zero_weight : int
        The complete rows whose weight is zero, which `nobs` does not count.
    n_events : int or None
        None unless the response is a survival time.
    n_imputations : int
        The number of imputed tables. The other numbers are means over them.
    n_competing : int or None
        With competing risks, the events of other causes.
    """

    nobs: int
    n_dropped: int
    n_zero_weight: int
    df_model: float
    df_resid: float
    llf: float
    aic: float
    bic: float
    ebic: float
    gcv: float
    deviance: float
    null_deviance: float
    scale: float
    n_events: int | None
    concordance: float | None
    dispersion: float | None
    n_imputations: int = 1
    n_competing: int | None = None

    @property
    def rsquared(self) -> float:
        """The share of the null deviance that the model explains; zero if there is none to explain."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance > 0 else 0.0


@dataclass(frozen=True)
class Status:
    """How a fit came about, and how well it was solved.

    Attributes
    ----------
    kkt : float
        The largest violation of the optimality conditions, relative to lam_max.
    converged : bool
        Whether this fit, and every fit made to choose it, reached its accuracy.
    separated : bool
        Whether the predictors separate the outcomes, so that there is no finite optimum.
    automatic_penalty : bool
        Whether the penalty was chosen from the terms.
    weighted, frequency : bool
        Whether the rows have weights, and whether those count rows.
    n_clusters : int or None
        None unless the rows are clustered.
    automatic_family : bool
        Whether the family was chosen from the response.
    """

    kkt: float
    converged: bool
    separated: bool
    automatic_penalty: bool
    weighted: bool
    frequency: bool
    n_clusters: int | None
    automatic_family: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class FitRecord(ABC):
    """The coefficients at one lam, and what is known about them.

    The abstract properties take a pass over the rows. So a fresh fit computes each on first use, while a saved
    one has read them all from its file.

    Attributes
    ----------
    predictor : Predictor
        Of this one fit.
    terms : Terms
        The model's terms, their columns and their ancestors.
    unpenalized : ndarray
        The positions of the terms with a penalty factor of zero.
    selection : Selection or None
        How lam was chosen, unless it was given.
    relaxation : Relaxation or None
        How the selected model was estimated again; None for the penalized fit itself.
    components : tuple of ComponentEstimate
        One for each of the design's variance components, in their order, whether or not it is in the model.
    """

    predictor: Predictor
    lam: float
    penalty: Penalty
    terms: Terms
    unpenalized: Array
    status: Status
    selection: Selection | None
    relaxation: Relaxation | None
    components: tuple[ComponentEstimate, ...] = ()

    @property
    @abstractmethod
    def statistics(self) -> Statistics:
        """The measures of fit on the training rows."""

    @property
    @abstractmethod
    def anova(self) -> Anova:
        """Each term's part of the linear predictor."""

    @property
    @abstractmethod
    def baseline(self) -> Baseline | None:
        """The baseline hazard, if the response is a survival time."""

    @property
    @abstractmethod
    def level_totals(self) -> LevelTotals | None:
        """The rows and the exposure at each level of `selected_factors`; None if a file does not hold them."""

    @property
    @abstractmethod
    def penalized(self) -> FitRecord:
        """The fit on the path at `lam`, which is this one unless it is relaxed."""

    @property
    def fixed(self) -> FitRecord:
        """The record without random effects, which is what tables and plots of coefficients show."""
        spec = self.predictor.spec
        return self if spec.fixed is spec else self._fixed_effects

    @cached_property
    def _fixed_effects(self) -> FitRecord:
        spec = self.predictor.spec
        n_random = len(spec.terms) - len(spec.fixed.terms)
        n_terms = len(self.terms) - n_random
        fixed: dict[str, Any] = {
            "predictor": self.predictor.fixed,
            "terms": self.terms.first(n_terms),
            "unpenalized": self.unpenalized[self.unpenalized < n_terms],
            "components": self.components[: len(spec.fixed.components)],
        }
        shared = {field.name: getattr(self, field.name) for field in fields(FitRecord)}
        return _FixedEffects(**shared | fixed, whole=self)

    @property
    def family(self) -> Family:
        return self.predictor.family

    @property
    def relaxed(self) -> bool:
        return self.relaxation is not None

    @property
    def effects(self) -> Array:
        """The SD of each term's part of the linear predictor, apart from its ancestors'."""
        return self.anova.effects

    @cached_property
    def nonzero(self) -> Array:
        """For each term, how many of its coefficients are not zero."""
        coefs = self.predictor.coefs
        by_column = np.count_nonzero(coefs.slopes[0], axis=0)
        by_term = np.bincount(self.terms.of_column[coefs.columns], by_column, len(self.terms))
        return by_term.astype(int)

    @cached_property
    def in_model(self) -> Array:
        """Whether each term is selected. Under heredity, a selected term brings its ancestors."""
        is_selected = self.nonzero > 0
        if self.penalty.hereditary and self.lam > 0:
            ancestors = self.terms.ancestors.take(np.flatnonzero(is_selected))
            is_selected[ancestors.values] = True
        return is_selected

    @property
    def selected(self) -> list[str]:
        """The labels of the fixed terms in the model."""
        return [self.terms.labels[term] for term in np.flatnonzero(self.fixed.in_model).tolist()]

    @property
    def selected_factors(self) -> list[FactorTerm]:
        """The terms in the model that are one factor."""
        fixed = self.fixed
        return factor_terms(fixed.predictor.spec, np.flatnonzero(fixed.in_model[fixed.terms.of_column]))

    @property
    def dispersion(self) -> float | None:
        """Pearson's estimate, which is the scale where that is free. A robust family's scale is another thing."""
        if self.family.robust_dispersion is not None or self.family.quantile is not None:
            return None
        return self.statistics.scale if self.family.free_scale else self.statistics.dispersion

    @property
    def count_selected(self) -> str:
        """How many terms are selected, as in "3 of 10"."""
        return f"{self.fixed.in_model.sum():,} of {len(self.fixed.terms):,}"

    def term_of(self, column: int) -> str:
        """Return the label of a design column's term; the column -1 is the intercept."""
        return "Intercept" if column < 0 else self.terms.labels[self.terms.of_column[column]]

    def required_baseline(self, for_survival: bool = False) -> Baseline:
        """Return the baseline hazard, or refuse if the model has none, or none that gives survival if that is asked."""
        if for_survival and self.family.survival and self.family.survival.competing_risks:
            raise ArgumentError(
                "A Fine-Gray model describes one cause, and survival depends on all. Use predict_incidence() or "
                "plot_incidence() for the chance of that cause, or a Cox model of any event for survival."
            )
        if self.baseline is None:
            raise ArgumentError(
                f"Only a Cox or Fine-Gray model has a baseline hazard, and this one is {self.family.title}."
            )
        return self.baseline

    def rows(self, new: Any, unseen: str, offset: Any, strata: bool = False) -> Frame:
        """Return what the fit needs of new data, coded as in training.

        A survival curve needs the rows' `strata`, though a linear predictor does not.
        """
        if new is None:
            raise ArgumentError("A loaded model holds no training rows; pass the data to predict for.")
        return code_new(self.predictor.spec, new, needs=self.predictor.needs(strata), unseen=unseen, offset=offset)


@dataclass(eq=False, repr=False, kw_only=True)
class _FixedEffects(FitRecord):
    """The fixed terms of a fit that also has random ones. Its statistics are those of the `whole` fit."""

    whole: FitRecord

    @property
    def statistics(self) -> Statistics:
        return self.whole.statistics

    @cached_property
    def anova(self) -> Anova:
        effects, standardized = self.whole.anova
        is_fixed = self.whole.predictor.coefs.columns < len(self.terms.of_column)
        return Anova(effects[: len(self.terms)], standardized[:, is_fixed])

    @property
    def baseline(self) -> Baseline | None:
        return self.whole.baseline

    @property
    def level_totals(self) -> LevelTotals | None:
        return self.whole.level_totals

    @property
    def penalized(self) -> FitRecord:
        return self.whole.penalized.fixed

    def rows(self, new: Any, unseen: str, offset: Any, strata: bool = False) -> Frame:
        """Return the fixed columns of new data, or the training rows, whose further columns have no coefficient."""
        if new is None:
            return self.whole.rows(None, unseen, offset, strata)
        return super().rows(new, unseen, offset, strata)
