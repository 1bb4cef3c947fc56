"""Information criteria. Only models with at most n / 2 df compete, so none drifts to the saturated fit."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_flag, check_number
from penreg.problem.course import Course
from penreg.problem.scores import Scorecard
from penreg.selection.dispersion import estimate_dispersion, likelihood_is_trusted
from penreg.selection.refits import RefitSearch, face_key, lowest
from penreg.selection.rule import Candidates, Choice, Rule
from penreg.solvers.refit import refit

# The share of the null deviance that the first guess at a dispersion takes to be left in any fit.
_FIRST_GUESS_FLOOR = 0.05


def log_choose(p: float, k: Any) -> Any:
    """Return the log of p choose k, for any real k up to p."""
    k = np.clip(k, 0, p)
    return gammaln(p + 1) - gammaln(k + 1) - gammaln(p - k + 1)


def default_gamma(n: float, p: float) -> float:
    """Return EBIC's gamma: zero while p is below the root of n, and one once p reaches n."""
    return min(max(2 - math.log(n) / math.log(p), 0.0), 1.0) if p > 1 else 0.0


def _log_log(value: float) -> float:
    return math.log(max(math.log(max(value, 1.0)), 1.0))


@dataclass(frozen=True)
class Criterion(Rule):
    """A score of fit and df, to be minimized.

    Parameters
    ----------
    refit : bool
        Score each distinct selected set by its unpenalized refit, and take the smallest lam that selects the
        best set. Shrinkage then does not pass for lack of fit, and the result is the relaxed fit of that set.
    """

    refit: bool = field(default=False, kw_only=True)

    label: ClassVar[str]

    @abstractmethod
    def score(self, card: Scorecard) -> Array: ...

    def describe(self, card: Scorecard) -> str:
        return self.label

    def choose(self, candidates: Candidates) -> Choice:
        course = candidates.course
        if not check_flag("refit", self.refit):
            card = course.scorecard()
            scores = self.score(card)
            best = card.best(scores)
            return Choice(best, self.label, self.describe(card), scores, best)
        if not course.solver.regularizer.selects:
            raise ArgumentError("refit=True scores selected sets, and ridge selects nothing. Use GCV or CV.")
        return self.choose_set(RefitSearch(course, candidates.problem.whole_terms))

    def choose_set(self, search: RefitSearch) -> Choice:
        """Choose among a path's selected sets by their refits."""
        course, scores = search.course, search.scores(self.score)
        winner = search.keys[lowest(scores)]
        rows = [i for i, key in enumerate(search.keys) if key == winner]
        index, fit = _last_that_holds(course, rows, winner)
        description = f"{self.describe(Scorecard.of(course.sample, course.p, 0, 0, 0))} of unpenalized refits"
        return Choice(index, self.label, description, scores, index, fit=fit, refitted=True)


def _last_that_holds(course: Course, rows: list[int], key: bytes) -> tuple[int, Course]:
    """Polishing can reveal a term that is just entering; the set is then that of the lam before."""
    fits = []
    for row in rows[:-4:-1]:
        fits.append((row, course.exact(course.lams[row])))
        if face_key(fits[-1][1].faces()[0], course) == key:
            return fits[-1]
    return fits[0]


@dataclass(frozen=True)
class AIC(Criterion):
    """Akaike's criterion, ``-2 llf + 2 df``."""

    label = "AIC"

    def score(self, card: Scorecard) -> Array:
        return card.information(2.0)


@dataclass(frozen=True)
class AICc(Criterion):
    """AIC with the small-sample correction ``2 k (k + 1) / (n - k - 1)``, for k parameters."""

    label = "AICc"

    def score(self, card: Scorecard) -> Array:
        k = card.df + card.fixed
        left = card.values - k - 1
        return card.information(2.0) + np.divide(2 * k * (k + 1), left, out=np.full(len(k), np.inf), where=left > 0)


@dataclass(frozen=True)
class BIC(Criterion):
    """Schwarz's criterion, ``-2 llf + log(n) df``."""

    label = "BIC"

    def score(self, card: Scorecard) -> Array:
        return card.information(math.log(card.n))


@dataclass(frozen=True)
class EBIC(Criterion):
    """Chen and Chen's extended BIC, which adds ``2 gamma log(p choose df)``.

    That counts the models of one size. So for refits under a penalty that selects whole terms, it counts terms.

    Parameters
    ----------
    gamma : float, optional
        By default ``2 - log(n) / log(p)``, kept between 0 and 1.
    refit : bool
    """

    gamma: float | None = None

    label = "EBIC"

    def __post_init__(self) -> None:
        if self.gamma is not None:
            check_number("gamma", self.gamma, 0)

    def _gamma(self, card: Scorecard) -> float:
        return default_gamma(card.n, card.p) if self.gamma is None else self.gamma

    def describe(self, card: Scorecard) -> str:
        return f"EBIC (gamma = {self._gamma(card):.2g})"

    def score(self, card: Scorecard) -> Array:
        return BIC().score(card) + 2 * self._gamma(card) * log_choose(*(card.terms or (card.p, card.df)))


@dataclass(frozen=True)
class MBIC(Criterion):
    """Wang, Li and Leng's modified BIC, with the weight ``log(n) max(1, log log p)``."""

    label = "mBIC"

    def score(self, card: Scorecard) -> Array:
        return card.information(math.log(card.n) * max(1.0, _log_log(card.p)))


@dataclass(frozen=True)
class HBIC(Criterion):
    """Wang and Zhu's high-dimensional BIC, with the weight ``2 gamma log(p)``."""

    gamma: float = 1.0

    label = "HBIC"

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma, 0, ends="()")

    def score(self, card: Scorecard) -> Array:
        return card.information(2 * self.gamma * math.log(max(card.p, 1)))


@dataclass(frozen=True)
class GIC(Criterion):
    """The criterion ``-2 llf + weight * df``; by default Fan and Tang's, ``log(log n) log(p)``."""

    weight: float | None = None

    label = "GIC"

    def __post_init__(self) -> None:
        if self.weight is not None:
            check_number("weight", self.weight, 0)

    def _weight(self, card: Scorecard) -> float:
        return _log_log(card.n) * math.log(max(card.p, 1)) if self.weight is None else self.weight

    def describe(self, card: Scorecard) -> str:
        return f"GIC (weight = {self._weight(card):.3g})"

    def score(self, card: Scorecard) -> Array:
        return card.information(self._weight(card))


@dataclass(frozen=True)
class GCV(Criterion):
    """Generalized cross-validation, ``(deviance / n) / (1 - k / n)^2``, for k parameters."""

    label = "GCV"

    def score(self, card: Scorecard) -> Array:
        return card.gcv()


@dataclass(frozen=True)
class Cp(Criterion):
    """Mallows' Cp, ``deviance / scale + 2 k - n``, for k parameters.

    Parameters
    ----------
    scale : float, optional
        The dispersion. By default that of `reference_scale`.
    refit : bool
    """

    scale: float | None = None

    label = "Cp"

    def __post_init__(self) -> None:
        if self.scale is not None:
            check_number("scale", self.scale, 0, ends="()")

    def score(self, card: Scorecard) -> Array:
        return card.deviance / self.scale + 2 * (card.df + card.fixed) - card.values

    def choose(self, candidates: Candidates) -> Choice:
        if self.scale is None:
            settled = Cp(reference_scale(candidates), refit=self.refit)
            return replace(settled.choose(candidates), settled=settled)
        return super().choose(candidates)


@dataclass(frozen=True)
class QuasiEBIC(EBIC):
    """EBIC with ``deviance / dispersion`` in place of ``-2 llf``. `weight_unit` serves only to describe it."""

    dispersion: float = 1.0
    weight_unit: float = 1.0

    def describe(self, card: Scorecard) -> str:
        return f"EBIC (gamma = {self._gamma(card):.2g}, design effect = {self.dispersion / self.weight_unit:.3g})"

    def score(self, card: Scorecard) -> Array:
        return super().score(card._replace(llf=-card.deviance / (2 * self.dispersion)))


@dataclass(frozen=True)
class Auto(Rule):
    """EBIC of unpenalized refits; GCV for ridge, which selects nothing.

    Where the data can vary more or less than the family says, as counts, proportions, amounts and weighted rows
    can, the deviance is divided by the design effect of the model that wins.
    """

    def choose(self, candidates: Candidates) -> Choice:
        course = candidates.course
        if not course.solver.regularizer.selects:
            return GCV().choose(candidates)
        search = RefitSearch(course, candidates.problem.whole_terms)
        rule = EBIC(refit=True) if likelihood_is_trusted(course.sample) else _self_consistent(search)
        return replace(rule.choose_set(search), settled=rule)


def _self_consistent(search: RefitSearch) -> QuasiEBIC:
    """Return the criterion whose dispersion is that around its own winner."""
    course, sample = search.course, search.sample
    floor = max(_FIRST_GUESS_FLOOR * float(course.solver.null.fits.deviances[0]), course.rounding)

    def first_guess(card: Scorecard) -> Array:
        # Least squares' criterion needs no dispersion. The floor keeps a fit that separates from winning it.
        deviance = card.deviance + floor
        return EBIC().score(card._replace(llf=-card.values / 2 * np.log(deviance)))

    threshold = max(math.log(sample.tally.size), 1.0)
    key, fit = search.winner(first_guess)
    winners: list[bytes] = []
    dispersions: list[float] = []
    while key not in winners:
        found = estimate_dispersion(sample, fit.coefs(sample), fit.deviance, fit.df)
        winners.append(key)
        dispersions.append(max(found.for_threshold(threshold), course.rounding / sample.tally.nobs))
        key, fit = search.winner(QuasiEBIC(dispersion=dispersions[-1]).score)
    # Should several sets take turns to win, the strictest of their dispersions decides.
    dispersion = max(dispersions[winners.index(key) :])
    return QuasiEBIC(refit=True, dispersion=dispersion, weight_unit=sample.tally.weight_unit)


def reference_scale(candidates: Candidates) -> float:
    """Return the full model's dispersion, or with fewer than two rows a column, the default choice's."""
    course, sample = candidates.course, candidates.course.sample
    if not sample.family.free_scale:
        return sample.tally.weight_unit
    if course.p <= sample.tally.nobs / 2:
        fit = refit(sample, np.arange(sample.size))
    elif course.solver.regularizer.selects:
        fit = refit(sample, course.faces()[Auto().choose(candidates).index])
    else:
        row = Auto().choose(candidates).index
        return sample.scale(course.fits.deviances[row], course.df()[row], lambda: course.prepared.take([row]))
    scale = sample.scale(max(fit.deviance, course.rounding), fit.df, lambda: fit.coefs(sample))
    return scale if scale > 0 else 1.0
