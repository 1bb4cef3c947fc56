"""From a model's arguments to a `Regression`. They are kept, as cross-validation may need the rows read again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from penreg.arrays import Array
from penreg.dask import DaskFrame, DaskModelData, build_dask_frame
from penreg.data.automatic_family import automatic_family
from penreg.data.columns import is_dask
from penreg.data.frame import DesignSpec, ModelFrame
from penreg.data.model_data import InMemoryModelData, ModelData
from penreg.data.options import automatic_penalty, read_structure
from penreg.data.snapshot import snapshot
from penreg.errors import ArgumentError, check_flag
from penreg.families import Family
from penreg.formula import build, build_arrays, build_matrices, caller_scope, pin_variables, split_matrices
from penreg.formula.mixed import MixedSpec
from penreg.penalties import Penalty
from penreg.penalties.structure import PenaltyStructure
from penreg.results.regression import Regression, bound_penalty

#: A list of up to this many texts is taken for names of columns, since so few rows could not be clustered.
_MAX_WAYS = 3


class FrameReader(NamedTuple):
    """A function that codes the caller's data as a model frame, and whether the design was given as sparse."""

    read: Callable[..., ModelFrame | DaskFrame]
    sparse: bool = False


def formula_reader(formula: Any, data: Any, family: Family | None, missing: str) -> FrameReader:
    builder = partial(build_dask_frame, family=family) if is_dask(data) else build
    scope = pin_variables(formula, data, caller_scope())
    return FrameReader(partial(builder, formula, snapshot(data), scope=scope, missing=missing))


def array_reader(endog: Any, exog: Any, intercept: bool, missing: str) -> FrameReader:
    # An array may fill most of the memory, so it alone is not copied.
    design = exog if isinstance(exog, np.ndarray) else snapshot(exog)
    read = partial(build_arrays, snapshot(endog), design, intercept=check_flag("intercept", intercept), missing=missing)
    return FrameReader(read, sparse=scipy.sparse.issparse(exog))


def matrices_reader(matrices: Any, data: Any, missing: str) -> FrameReader:
    """Return the reader of formulaic's matrices which, like an array, are not copied."""
    _, design = split_matrices(matrices)
    read = partial(build_matrices, matrices, data=snapshot(data), scope=caller_scope(), missing=missing)
    return FrameReader(read, sparse=scipy.sparse.issparse(design))


def read_labels(labels: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check the ``labels=`` option."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or labels.keys() & {"weights", "offset", "cluster"}:
        raise ArgumentError("labels must map 'folds' or 'groups' to a column, as in {'groups': 'patient'}.")
    return dict(labels)


def check_one_way(cluster: Any) -> None:
    """Refuse a ``cluster=`` that gives several labels for each row, by name or in full."""
    is_names = isinstance(cluster, list | tuple) and all(isinstance(name, str) for name in cluster)
    shape: tuple[int, ...] = getattr(cluster, "shape", ())
    if (is_names and 1 < len(cluster) <= _MAX_WAYS) or (len(shape) == 2 and shape[1] > 1):
        raise ArgumentError(
            "cluster= takes one column: two-way clustering is not supported. If one grouping is nested in the other, "
            "pass the larger. If they cross, cluster on one and put the other in the formula, as (1 | b) or C(b)."
        )
    if is_names and len(cluster) == 1:
        raise ArgumentError(f"cluster= takes a column's name, and not a list of names. Write cluster={cluster[0]!r}.")


@dataclass(frozen=True, eq=False)
class ModelSource:
    """A model's data and the options on its rows and terms, as the user gave them.

    Attributes
    ----------
    read : callable or None
        As in `FrameReader`; None once the model has been pickled.
    extras : dict
        What goes with the rows, by role: "weights", "offset", "cluster", and labels such as "folds".
    automatic_family : bool
        Whether the family was left to follow from the response.
    """

    read: Callable[..., ModelFrame | DaskFrame] | None
    sparse: bool
    extras: dict[str, Any]
    weight_type: str | None
    groups: Any
    penalty_factor: Any
    bounds: Any
    standardize: bool
    automatic_family: bool

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"read": None}  # it holds the caller's variables

    def has_labels(self, labels: Mapping[str, Any]) -> bool:
        return all(self.extras.get(role) is given for role, given in labels.items())

    def with_labels(self, labels: Mapping[str, Any]) -> ModelSource:
        return replace(self, extras=self.extras | dict(labels))

    def regression(self, family: Family | None, penalty: Penalty | None, warned: set[str]) -> Regression:
        """Read the data. With no `family`, it follows from the response; with no `penalty`, from the terms."""
        dataset = self._dataset(family, penalty)
        structure = self.structure(dataset.frame.spec)
        regression = Regression(
            dataset=dataset,
            structure=structure,
            penalty=bound_penalty(penalty or automatic_penalty(structure), structure, dataset),
            automatic_penalty=penalty is None,
            weight_type=self.weight_type,
            warned=warned,
            automatic_family=self.automatic_family,
        )
        # Preparing the rows checks them, which should not wait for the first fit.
        _ = regression.problem
        if dataset.family.depends_on_weight_type:
            regression.check_weight_type()
        return regression

    def structure(self, spec: DesignSpec) -> PenaltyStructure:
        """Return the terms of a design, with what the user asked of each."""
        return read_structure(spec, self.groups, self.penalty_factor, self.bounds, self.standardize)

    def frame_learnt_from(self, counts: Array, family: Family, penalty: Penalty) -> ModelFrame:
        """Read all rows again, with knots, medians and the like learnt from `counts` copies of each.

        That is what frequency weights do, so the frame has those counts in place of the model's weights.
        """
        # Under a role of its own, a column of weights still stays out of the formula's dot.
        extras = self.extras | {"weights": counts, "model weights": self.extras.get("weights")}
        frame = self._frame(family, penalty, extras, frequency=True)
        assert isinstance(frame, ModelFrame)
        return frame

    def _frame(
        self, family: Family | None, penalty: Penalty | None, extras: dict[str, Any], frequency: bool
    ) -> ModelFrame | DaskFrame:
        if self.read is None:
            raise ArgumentError("An unpickled model cannot look up folds or groups in its data. Build it again.")
        return self.read(
            extras=extras,
            # Merged levels show as equal coefficients only under indicators.
            polynomial=penalty is None or not penalty.merges_levels,
            counts=family is not None and family.classifier is not None,
            frequency=frequency,
        )

    def _dataset(self, family: Family | None, penalty: Penalty | None) -> ModelData:
        frequency = self.weight_type == "frequency"
        frame = self._frame(family, penalty, self.extras, frequency)
        if family is None:
            rows = frame.example if isinstance(frame, DaskFrame) else frame
            family = automatic_family(None if rows is None else rows.response)
        if isinstance(frame, DaskFrame):
            return DaskModelData(frame, family, frequency=frequency)
        dataset = InMemoryModelData(frame, family, frequency=frequency)
        if isinstance(frame.spec, MixedSpec):
            frame.spec.check_group_sizes(dataset.design, dataset.outcome.repeats, least_squares=family.quadratic)
        return dataset
