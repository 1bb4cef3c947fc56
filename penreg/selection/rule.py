"""The contract between a rule that chooses lam and whatever it tunes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError
from penreg.selection.folds import FoldPlan
from penreg.selection.pruning import Chosen
from penreg.solvers.coefs import Coefs
from penreg.solvers.fit_statistics import FitStatistics

#: A criterion's formula: it gives each fit a score, and less is better.
Score = Callable[[FitStatistics], Array]


class HeldOut(NamedTuple):
    """Some rows of a regression, and the fits that were made without them."""

    rows: Array
    coefs: Coefs


class FoldScore(NamedTuple):
    """The score of each candidate on one fold, and the total weight of that fold's rows."""

    scores: Array
    weight: float
    converged: bool = True
    held_out: HeldOut | None = None


class HeldOutScores(NamedTuple):
    """Scores on rows that the fits have not seen.

    Attributes
    ----------
    label : str
        What the scores are.
    maximize : bool
    folds : sequence of FoldScore
    gammas : ndarray or None
        If each fit was blended with its refit, the blends. A fold then has a score for all lams of the first
        gamma, then for all of the next, and so on.
    """

    label: str
    maximize: bool
    folds: Sequence[FoldScore]
    gammas: Array | None = None


class Refits(Protocol):
    """The unpenalized refits of the models that a path selects."""

    @property
    def keys(self) -> Sequence[Hashable]:
        """For each lam, a value that two lams share exactly if they select the same model."""

    @property
    def null_statistics(self) -> FitStatistics:
        """Statistics that give the size of the problem."""

    def scores(self, score: Score) -> Array:
        """Return the score of each lam's refit; NaN for one that was ruled out."""

    def by_deviance(self) -> Refits:
        """Return these for a score that reads no log-likelihood, which may then be left out."""


class AllRefits(NamedTuple):
    """`Refits` that have all been computed."""

    keys: Sequence[Hashable]
    statistics: FitStatistics

    @property
    def null_statistics(self) -> FitStatistics:
        return self.statistics

    def scores(self, score: Score) -> Array:
        scores = score(self.statistics)
        self.statistics.check(scores)
        return np.where(self.statistics.competing, scores, np.nan)

    def by_deviance(self) -> AllRefits:
        return self


class Tunable(ABC):
    """Fits along a grid of lams, as a rule sees them. Regressions, signals and graphs each implement this."""

    #: What is being tuned, for messages.
    kind: ClassVar[str]

    @property
    @abstractmethod
    def lams(self) -> Array:
        """The grid, in decreasing order."""

    @abstractmethod
    def statistics(self) -> FitStatistics:
        """Return the statistics of the penalized fits."""

    @abstractmethod
    def refits(self) -> Refits:
        """Return the unpenalized refits."""

    @abstractmethod
    def score_folds(self, plan: FoldPlan) -> HeldOutScores:
        """Fit the grid without each fold of a plan, and score it on that fold."""

    @abstractmethod
    def default_rule(self) -> Rule:
        """Return the rule that "auto" stands for."""

    def reference_scale(self) -> float:
        """Return an estimate of the dispersion that does not depend on lam, as Mallows' Cp needs."""
        raise ArgumentError(f"A {self.kind} has no dispersion, which Cp needs.")

    def last_selecting(self, positions: list[int]) -> int:
        """Return the last of some lams whose fits select one model: it shrinks that model least."""
        return positions[-1]

    def charging(self, by_column: Array) -> Self:
        """Return the same fits, where a criterion counts each df as its column's value. Only clusters need it."""
        raise NotImplementedError

    def search(self, rule: Rule) -> tuple[Self, SelectionResult]:
        """Choose by a rule. A grid with an open end grows as far as the rule needs, and is returned too."""
        return self, rule.choose(self)


@dataclass(frozen=True, eq=False)
class SelectionResult:
    """What a rule found.

    Attributes
    ----------
    index : int
        The position of the lam chosen.
    name : str
        What the scores are.
    description : str
        How lam was chosen, for a summary.
    scores : ndarray
        For each lam; NaN for a fit that was ruled out without being scored.
    best : int
        The position of the best score, which a one-SE rule does not choose.
    maximize : bool
    se : ndarray, optional
        The scores' standard errors.
    one_se : int, optional
        The position of the largest lam within one standard error of the best.
    held_out : tuple of HeldOut
    converged : bool
        Whether every fit that the rule made converged.
    refitted : bool
        Whether the scores are those of refits, so that the penalized fit is not the one that won.
    gamma : float, optional
        The blend that was chosen, and that the scores are of.
    settled : Rule, optional
        The rule with what it estimated from this path held fixed, so that other paths' scores compare with these.
    model : Chosen, optional
        With variance components, the part of the selected model that is to be kept, and its fit.
    """

    index: int
    name: str
    description: str
    scores: Array
    best: int
    maximize: bool = False
    se: Array | None = None
    one_se: int | None = None
    held_out: tuple[HeldOut, ...] = ()
    converged: bool = True
    refitted: bool = False
    gamma: float | None = None
    settled: Rule | None = None
    model: Chosen | None = None

    @property
    def loss(self) -> float:
        """The best score, on a scale where less is better."""
        score = float(self.scores[self.best])
        return -score if self.maximize else score

    @property
    def last_wins(self) -> bool:
        """Whether the smallest lam scores as well as any."""
        return bool(self.scores[-1] == self.scores[self.best])


@dataclass(frozen=True)
class Rule(ABC):
    """A way to choose lam. Pass one, or its name, as ``select=``.

    Examples
    --------
    >>> from penreg.selection import BIC, Rule
    >>> isinstance(BIC(), Rule)
    True
    """

    def extras(self) -> dict[str, Any]:
        """Say which labels for the rows the rule needs.

        Returns
        -------
        dict
            For each role, such as "folds", a column's name or a label for each row.
        """
        return {}

    @property
    def counts_rows(self) -> bool:
        """Whether it matters to the rule if a weight stands for several rows."""
        return True

    @abstractmethod
    def choose(self, candidates: Tunable) -> SelectionResult:
        """Choose among fits. penreg calls this for you.

        Parameters
        ----------
        candidates : Tunable
            The fits along a grid of lams.

        Returns
        -------
        SelectionResult
            The position of the lam chosen, and the scores.
        """


@dataclass(frozen=True)
class Auto(Rule):
    """The default rule, which aims at the true model.

    For a regression or a graph it is `EBIC` of unpenalized refits. Where the data can vary more or less than the
    family says, as counts, proportions, amounts and weighted rows can, or the family has no likelihood, the deviance
    is divided by the design effect of the model that wins. Ridge selects nothing, and gets `GCV`, or `CV` where
    classes or survival times have few events for each column. A signal gets `BIC`, or `CV` if its family has no
    likelihood. With clusters each term has its own design effect, whose root also multiplies its penalty, and ridge
    gets `CV`. With smooths or random effects, the likelihood integrates them out, and each model of the path stands
    for the best that backward elimination finds in it. Under a penalty that fuses levels, the winner's neighbouring
    sets are merged unless their difference pays for itself.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> res = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data, select=penreg.selection.Auto())
    >>> res.selected
    ['AIRFLOW', 'WATERTEMP']
    """

    def choose(self, candidates: Tunable) -> SelectionResult:
        rule = candidates.default_rule()
        result = rule.choose(candidates)
        return replace(result, settled=result.settled or rule)
