"""A regression that is ready to be solved: its rows, its terms and its penalty."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.dask import DaskCandidates, DaskModelData, code_new
from penreg.data.frame import Frame
from penreg.data.model_data import InMemoryModelData, ModelData
from penreg.data.needs import Needs
from penreg.data.term_penalties import find_penalized_terms
from penreg.errors import ArgumentError, DataWarning, warn
from penreg.families import Family
from penreg.penalties import Penalty
from penreg.penalties.by_term import ByTerm
from penreg.penalties.structure import PenaltyStructure
from penreg.results.predictor import Predictor
from penreg.selection.regression import InMemoryCandidates, RegressionCandidates
from penreg.solvers.balance import balanced
from penreg.solvers.coefs import Coefs
from penreg.solvers.problem import Problem
from penreg.solvers.solution_path import SolutionPath


def bound_penalty(penalty: Penalty, structure: PenaltyStructure, dataset: ModelData) -> Penalty:
    """Return a penalty as it is or, if it goes by term, with its terms found and its parts balanced."""
    if not isinstance(penalty, ByTerm):
        return penalty
    found = find_penalized_terms(penalty, structure, dataset.frame.spec)
    if len(found.by_term) == 1:
        return found.by_term[0].penalty
    return balanced(found, structure, dataset.sample)


@dataclass(frozen=True, eq=False)
class Regression:
    """All that fitting, tuning and inference need of a `penreg.Model`.

    Attributes
    ----------
    automatic_penalty : bool
        Whether the penalty was chosen from the terms.
    weight_type : str or None
        As the user stated it.
    warned : set of str
        The warnings that have been given. Variants of one model share it, so that each is given once.
    automatic_family : bool
        Whether the family was chosen from the response.
    """

    dataset: ModelData
    structure: PenaltyStructure
    penalty: Penalty
    automatic_penalty: bool
    weight_type: str | None
    warned: set[str] = field(default_factory=set)
    automatic_family: bool = False

    @property
    def family(self) -> Family:
        return self.dataset.family

    @property
    def exog_names(self) -> list[str]:
        """The names of the design's columns, any intercept first."""
        names = list(self.structure.names)
        return ["Intercept", *names] if self.dataset.sample.intercept else names

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.dataset.sample, self.structure, self.penalty)

    @cached_property
    def fixed(self) -> Regression:
        """The same rows with the fixed terms alone, which are those that inference reports on."""
        spec = self.dataset.frame.spec
        if spec.fixed is spec:
            return self
        dataset = self.dataset.in_memory()
        design = dataset.frame.design.subset(np.arange(len(spec.fixed.names)))
        frame = replace(dataset.frame, design=design, spec=spec.fixed)
        fixed = InMemoryModelData(frame, self.family, frequency=dataset.frequency)
        return replace(self, dataset=fixed, structure=self.structure.fixed)

    def with_penalty(self, penalty: Penalty) -> Regression:
        return replace(self, penalty=bound_penalty(penalty, self.structure, self.dataset), automatic_penalty=False)

    def with_family(self, family: Family) -> Regression:
        return replace(self, dataset=self.dataset.with_family(family))

    def tables(self) -> list[Regression]:
        """Return the same regression on each imputed table alone."""
        dataset = self.dataset.in_memory()
        alone = (InMemoryModelData(frame, self.family, frequency=dataset.frequency) for frame in dataset.frame.tables())
        return [replace(self, dataset=table) for table in alone]

    def candidates(self, solution: SolutionPath, blend: bool = False) -> RegressionCandidates:
        """Return a solved path as something that a rule can choose from."""
        kind = DaskCandidates if isinstance(self.dataset, DaskModelData) else InMemoryCandidates
        return kind(solution, self.problem, self.dataset, blend)

    def rows(self, new: Any, unseen: str, offset: Any, needs: Needs) -> Frame:
        """Return what some fits need of new data, coded as in training, or the training rows themselves."""
        if new is not None:
            return code_new(self.dataset.frame.spec, new, needs=needs, unseen=unseen, offset=offset)
        if offset is not None:
            raise ArgumentError("offset= goes with new data; the training rows have their own.")
        return self.dataset.frame

    def predictor(self, coefs: Coefs, lams: Array) -> Predictor:
        """Label some fits on the user's columns, each of which was shrunken with the strength in `lams`."""
        if self.family.symmetric and self.structure.bounds is None:
            unpenalized = (lams[:, None] == 0) | (self.structure.column_factors[coefs.columns] == 0)
            coefs = coefs.centred_over_classes(unpenalized)
        dataset = self.dataset
        centres = dataset.centres(coefs)
        return Predictor(dataset.frame.spec, self.family, dataset.labels, coefs, centres, dataset.thresholds(coefs))

    def check_weight_type(self) -> None:
        """Say, once for a model, that whole-number weights of no stated type are not taken to count rows."""
        if self.weight_type is not None or "weight_type" in self.warned:
            return
        tally = self.dataset.sample.tally
        if not tally.fractional_weights and tally.weight_unit > 1:
            self.warned.add("weight_type")
            warn(
                "The weights are whole numbers, and are taken as sampling or precision weights, whose scale does not "
                'matter. If they count rows, pass weight_type="frequency"; if not, weight_type="sampling".',
                DataWarning,
            )
