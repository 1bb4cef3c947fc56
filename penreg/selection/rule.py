"""What a rule for choosing lam receives and returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from penreg.arrays import Array
from penreg.problem.course import Course
from penreg.problem.dataset import Dataset
from penreg.problem.problem import Problem
from penreg.solvers.coefs import Coefs


class Candidates(NamedTuple):
    """A solved path, with the problem and the data that it came from."""

    course: Course
    problem: Problem
    dataset: Dataset


class HeldOut(NamedTuple):
    """Some of the rows used, and the path that was fitted without them."""

    rows: Array
    coefs: Coefs


@dataclass(frozen=True, eq=False)
class Choice:
    """A rule's verdict on a path.

    Attributes
    ----------
    index : int
        The lam chosen.
    name : str
        What the scores are.
    description : str
        How lam was chosen, for a summary.
    scores : ndarray
        NaN for a fit that was ruled out without being scored.
    best : int
        The lam with the best score, which a one-SE rule does not choose.
    maximize : bool
    se : ndarray, optional
    one_se : int, optional
    held_out : tuple of HeldOut
    converged : bool
        Whether every fit that the rule made converged.
    fit : Course, optional
        The exact fit at the lam chosen, if the rule needed it.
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
    fit: Course | None = None

    @property
    def loss(self) -> float:
        """The best score, on a scale where less is better."""
        return float(self.scores[self.best]) * (-1 if self.maximize else 1)


@dataclass(frozen=True)
class Rule(ABC):
    """A way to choose lam."""

    def extras(self) -> dict[str, Any]:
        """Return the labels for the rows that the rule needs, by role: column names or full-length arrays."""
        return {}

    @abstractmethod
    def choose(self, candidates: Candidates) -> Choice: ...
