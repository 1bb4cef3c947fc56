"""Any family's loss, gradient and Hessian, from rows in memory.

The family gives the derivatives by linear predictor, d and W. With the centred columns Z of the working set, the
gradient is ``Z' d`` and the Hessian ``Z' W Z``. Z itself is never formed, as centring would fill a sparse design:
products are taken with the stored columns, and corrected for the centres afterwards.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.design import Dense, Design
from penreg.design.base import CHUNK_CELLS
from penreg.design.growing import GrowingDesign
from penreg.families.base import Curvature
from penreg.solvers.coordinates import INTERCEPT, SLOPES
from penreg.solvers.losses import Evaluation, WorkingLoss
from penreg.solvers.solver_data import InMemorySolverData

#: New columns are copied about this many cells at a time, to bound the temporary arrays, but never too few at once.
_COPY_CELLS = 4 * CHUNK_CELLS
_MIN_COPY_COLUMNS = 8
#: The same bound, where columns must be made dense.
_DENSE_CELLS = 8 * CHUNK_CELLS
#: This floor under the weights keeps single precision clear of subnormal numbers, which are very slow.
_MIN_SINGLE_WEIGHT = 1e-20
#: If under this share of the rows have any curvature, a Hessian reads only those.
_FEW_CURVED = 0.3

#: The slot of the column of ones, and the mark of a column that has not been copied.
_ONES = 0
_NOT_COPIED = -1


class _Columns(NamedTuple):
    """Some slots, and the stored columns in them."""

    slots: Array
    design: Design


class DesignLoss(WorkingLoss):
    """Works on a contiguous copy of the columns in use. A column's position in that copy is its *slot*.

    Attributes
    ----------
    columns : GrowingDesign
        The copy, which starts with a column of ones. All outputs share it.
    slots : ndarray
        The slot of each coordinate in use.
    curvature : Curvature
        The Hessian by linear predictor, at the point that `linearize` fixed. Until then, that of least squares.
    """

    sample: InMemorySolverData

    def __init__(self, sample: InMemorySolverData, single: bool) -> None:
        super().__init__(sample)
        self.single = single
        self.dtype = np.float32 if single else np.float64
        self.columns = GrowingDesign(sample.n, self.dtype)
        self.columns.append(Dense(np.ones((sample.n, 1))), np.zeros(1), sample.layout.n_places)
        self._slot_of_place = np.full(sample.layout.n_places, _NOT_COPIED)
        self._slot_of_place[INTERCEPT] = _ONES
        self.curvature = Curvature(np.broadcast_to(sample.outcome.weights, sample.outcome.y.shape))

    def add(self, coordinates: Array) -> None:
        super().add(coordinates)
        missing = self.places[self._slot_of_place[self.places] == _NOT_COPIED]
        if len(missing):
            # Copying in order of first use tends to keep slots consecutive, which `_columns_at` takes as a view.
            distinct, first_uses = np.unique(missing, return_index=True)
            self._copy_columns(distinct[np.argsort(first_uses)])
        self.slots = self._slot_of_place[self.places]

    def _copy_columns(self, places: Array) -> None:
        """Append the columns at some places to the copy."""
        sample = self.sample
        self._slot_of_place[places] = len(self.columns.centre) + np.arange(len(places))
        columns = sample.layout.columns_of_places(places)
        cells_per_column = int(sample.design.filled()[columns].mean() + 1)
        step = max(_COPY_CELLS // cells_per_column, _MIN_COPY_COLUMNS)
        for start in range(0, len(columns), step):
            chunk = columns[start : start + step]
            self.columns.append(sample.design.select(chunk), sample.column_centres[chunk], sample.layout.n_places)

    def predict(self, coefs: Array) -> Array:
        """Return the linear predictors of a batch of points, with shape (batch, outputs, n)."""
        eta = self.change(coefs)
        if self.sample.outcome.offset is not None:
            eta += self.sample.outcome.offset
        return eta

    def change(self, coefs: Array) -> Array:
        """Return what a batch of steps add to the linear predictors, which is `predict` without the offset."""
        centre = self.columns.centre
        by_slot = np.zeros((len(coefs), self.sample.n_outputs, len(centre)))
        by_slot[:, self.outputs, self.slots] = coefs
        by_slot[:, :, _ONES] -= by_slot @ centre
        eta = self.columns.design.dot(by_slot.reshape(-1, len(centre)))
        return eta.reshape(len(coefs), *self.sample.outcome.y.shape)

    def evaluate(self, coefs: Array) -> Evaluation:
        sample = self.sample
        with np.errstate(all="ignore"):  # a step too far gives an infinite loss, and is refused
            losses, derivatives = sample.family.evaluate(sample.outcome, self.predict(coefs))
            gradients = self.gradients(derivatives)
        return Evaluation(losses / sample.total, gradients, caches=derivatives)

    def gradients(self, derivatives: Array) -> Array:
        """Return the gradients along the coordinates in use, given derivatives of shape (batch, outputs, n)."""
        sample = self.sample
        by_slot = self.columns.design.tdot(derivatives.reshape(-1, sample.n)).astype(float, copy=False)
        by_slot -= by_slot[:, _ONES, None] * self.columns.centre
        return by_slot.reshape(len(derivatives), sample.n_outputs, -1)[:, self.outputs, self.slots] / sample.total

    def full_gradients(self, caches: Sequence[Array] | Array) -> Array:
        """Multiply the derivatives by row with the whole design, which is read once for the batch."""
        sample = self.sample
        derivatives = np.array(caches, dtype=float).reshape(-1, sample.n)
        derivatives /= sample.total
        gradients = np.empty((len(derivatives), sample.layout.n_places))
        gradients[:, INTERCEPT] = derivatives.sum(axis=1)
        if sample.centred:
            # Centring the derivatives gives the same products as centring the columns.
            derivatives -= gradients[:, INTERCEPT, None] * sample.weights
        gradients[:, SLOPES] = self._full_design.tdot(derivatives)
        return gradients.reshape(len(caches), -1)

    @cached_property
    def _full_design(self) -> Design:
        return self.sample.design.single() if self.single else self.sample.design

    def linearize(self, coefs: Array) -> float:
        sample = self.sample
        if not sample.family.quadratic:
            with np.errstate(all="ignore"):
                eta = self.predict(coefs[None])[0].astype(float)
                self.curvature = sample.family.curvature(sample.outcome, eta)
        return float(self.curvature.diagonal.sum()) / sample.total / sample.n_outputs

    def hessian(self, rows: Array | None = None) -> Array:
        sample = self.sample
        is_least_squares = sample.family.quadratic
        if sample.n_outputs > 1 and not is_least_squares:
            return self._hessian_of_several_outputs()
        columns = self._columns_in(self.slots)
        if is_least_squares:
            row_columns = columns if rows is None else self._columns_in(self.slots[rows])
            return self._within_outputs(self._cross(sample.outcome.weights, row_columns, columns), rows)
        hessian = self._cross(self.curvature.diagonal[0], columns, columns)
        if self.curvature.joins_rows:
            return hessian - self._coupling_of_rows()
        return hessian

    def _hessian_of_several_outputs(self) -> Array:
        """Assemble the Hessian from a block for each pair of outputs."""
        # With the coordinates in order of output and then of slot, each block is a slice.
        order = np.lexsort((self.slots, self.outputs))
        starts = np.searchsorted(self.outputs[order], np.arange(self.sample.n_outputs + 1))
        spans = {output: slice(*ends) for output, ends in enumerate(itertools.pairwise(starts)) if ends[0] < ends[1]}
        columns = {output: self._columns_in(self.slots[order[span]]) for output, span in spans.items()}

        # If only differences between outputs matter, the blocks in a row sum to zero, which gives the diagonal ones.
        slots = [part.slots for part in columns.values()]
        share_columns = len(slots) == self.sample.n_outputs and all(np.array_equal(slots[0], own) for own in slots)
        is_coupled = self.curvature.between(0, 1) is not None  # as that of least squares is not
        sums_to_zero = self.sample.family.symmetric and is_coupled and share_columns
        pairs = itertools.combinations if sums_to_zero else itertools.combinations_with_replacement

        hessian = np.zeros((len(order), len(order)), self.dtype)
        for first, second in pairs(spans, 2):
            weights = self.curvature.diagonal[first] if first == second else self.curvature.between(first, second)
            if weights is None:
                continue
            block = self._cross(weights, columns[first], columns[second])
            if sums_to_zero:
                hessian[spans[first], spans[first]] += block
                hessian[spans[second], spans[second]] += block
            if first != second:
                block = -block  # `between` gives minus the entries, so that the weights are positive
                hessian[spans[second], spans[first]] = block.T
            hessian[spans[first], spans[second]] = block
        positions = np.argsort(order)
        return hessian[positions].take(positions, axis=1)

    def _coupling_of_rows(self) -> Array:
        """Return what the Hessian loses because rows interact, as they do in the risk sets of Cox's model."""
        n_chunks = len(self.slots) * self.sample.n // _DENSE_CELLS + 1
        parts = []
        for chunk in np.array_split(self.slots, n_chunks):
            vectors = self._columns_at(chunk).toarray().T
            centre = self.columns.centre[chunk, None]
            if centre.any():
                vectors = vectors - centre
            parts.append(self.curvature.across_rows(vectors))
        root = parts[0] if len(parts) == 1 else np.vstack(parts)
        return root @ root.T / self.sample.total

    def _cross(self, weights: Array, left: _Columns, right: _Columns) -> Array:
        """Return the weighted mean products of two sets of centred columns."""
        weights = np.maximum(weights / self.sample.total, _MIN_SINGLE_WEIGHT if self.single else 0.0)
        # A design's product with itself is symmetric, which halves the work.
        same = left is right or np.array_equal(left.slots, right.slots)
        if same and np.count_nonzero(weights) < _FEW_CURVED * len(weights) and weights.any():
            curved = np.flatnonzero(weights)
            products = left.design.take(curved).cross(weights[curved])
        else:
            products = left.design.cross(weights, None if same else right.design)
        centre = self.columns.centre
        if centre.any():
            sums = self.columns.design.tdot(weights[None])[0]
            centred_sums = sums - sums[_ONES] * centre
            rows = left.slots[:, None]
            products -= centre[rows] * centred_sums[right.slots] + sums[rows] * centre[right.slots]
        return products

    def _columns_in(self, slots: Array) -> _Columns:
        return _Columns(slots, self._columns_at(slots))

    def _columns_at(self, slots: Array) -> Design:
        """Return the stored columns in some slots, without a copy if that is possible."""
        design = self.columns.design
        if isinstance(design, Dense) and len(slots) and (np.diff(slots) == 1).all():
            return Dense(design.values[:, slots[0] : slots[-1] + 1])
        if len(slots) == design.shape[1] and (slots == np.arange(len(slots))).all():
            return design
        return design.select(slots)
