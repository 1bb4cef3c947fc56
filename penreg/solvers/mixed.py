"""A penalty's solver for a model with variance components: smooths and random effects.

Problem
    Minimize ``(deviance + sum of strength * b' S b) / (2 * total weight) + penalty(b; lam)``. The strengths are those
    of a *pilot* fit, which is the REML fit of every term, and they stay the same along the path. So no variance holds
    an effect that has yet to enter, and the path ends in the REML fit.

Method
    Random effects are profiled out of the loss, and the penalty never sees them. A curve's roughness is a
    `PlusQuadratic`. It is also added to the covariance by which the penalty measures the curve, so that a rough
    direction costs more than a smooth one of the same SD, and the curve's size counts as its effective df.

Source
    Chouldechova and Hastie (2015), "Generalized additive model selection", arXiv:1506.03850, weigh the directions of
    a curve by their roughness too, but fix its df beforehand.
"""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.errors import ArgumentError
from penreg.penalties import Penalty
from penreg.penalties.base import block_columns
from penreg.penalties.structure import PenaltyStructure
from penreg.solvers.dispatch import make_regularizer
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.mixed_model import MixedModel
from penreg.solvers.moments import ColumnMoments
from penreg.solvers.piecewise import PiecewiseSmooth
from penreg.solvers.quadratic import PlusQuadratic
from penreg.solvers.solver import Solver
from penreg.solvers.solver_data import SolverData


class MixedSolver(Solver):
    """The solver of a penalty at the strengths of `model.pilot`."""

    def __init__(self, model: MixedModel, penalty: Penalty) -> None:
        self.model = model
        self.penalty = penalty
        pilot = model.pilot
        sample = model.profiled(pilot)
        structure = _selectable(model, pilot, penalty)
        if not (model.is_curved & np.isfinite(structure.column_factors)).any():
            super().__init__(sample, make_regularizer(penalty, structure, sample))
            return
        roughness = model.roughness(pilot)
        regularizer = make_regularizer(penalty, structure, _with_roughness(sample, roughness / sample.curvature))
        if not isinstance(regularizer, PiecewiseSmooth):
            raise ArgumentError(f"The {penalty.label} penalty cannot be added to the roughness of a smooth.")
        super().__init__(sample, PlusQuadratic(regularizer, on_coordinates(sample, roughness)))

    def _default_ratio(self) -> float:
        # The modes take up most of a column that compares groups, so it enters far later than others of its z value.
        return super()._default_ratio() * self.model.least_information_share**0.5


def on_coordinates(sample: SolverData, by_column: Array) -> sparse.csr_array:
    """Return the diagonal matrix that gives the slopes some values, and the intercept none."""
    diagonal = sample.layout.by_place(0.0, by_column)
    matrix = sparse.diags_array(diagonal, format="csr")
    matrix.eliminate_zeros()
    return matrix


def leaving_out(structure: PenaltyStructure, columns: Array) -> PenaltyStructure:
    """Return the structure for a penalty that is not to see the groups of the columns in a mask."""
    if not columns.any():
        return structure
    return replace(
        structure, factors=np.where(structure.groups_with(columns), np.inf, structure.factors), foreign=columns
    )


def _selectable(model: MixedModel, pilot: ComponentFit, penalty: Penalty) -> PenaltyStructure:
    """Return the terms that the path selects from, with each curve's penalty in proportion to its edf."""
    structure = leaving_out(model.structure, model.is_random)
    groups = structure.groups
    df = model.df_by_column(pilot)
    factors = structure.factors.copy()
    for part in penalty.whitened_parts(structure):
        blocks = block_columns(part.structure, part.block_spec.unit)
        has_curve = np.bincount(blocks.owners, model.is_curved[blocks.values], len(groups)) > 0
        # Under one df a curve is a single direction, shrunken, and noise would enter it too easily.
        block_df = np.bincount(blocks.owners, df[blocks.values], len(groups)).clip(1)
        factors[has_curve] *= (block_df[has_curve] / blocks.sizes[has_curve]) ** part.block_spec.size_power

    # A curve that the pilot has flattened is left out, unless that would take a descendant with it.
    is_flat = model.flat_curves(pilot)
    is_flat[groups.ancestors.values[~is_flat[groups.ancestors.owners]]] = False
    factors[is_flat] = np.inf
    return replace(structure, factors=factors)


class _RoughMoments(ColumnMoments):
    """Moments in which each column's variance is raised by its roughness."""

    def __init__(self, moments: ColumnMoments, roughness: Array) -> None:
        super().__init__(moments.mean, moments.mean_square + roughness)
        self._moments = moments
        self._roughness = roughness

    def predictor_variance(self, columns: Array, slopes: Array) -> float:
        return self._moments.predictor_variance(columns, slopes) + float((slopes**2 @ self._roughness[columns]).sum())

    def _pair_products(self, first: Array, second: Array) -> Array:
        return self._moments._pair_products(first, second) + np.where(first == second, self._roughness[first], 0.0)

    def _all_products(self, columns: Array) -> Array:
        return self._moments._all_products(columns) + np.diag(self._roughness[columns])


def _with_roughness(sample: SolverData, roughness: Array) -> SolverData:
    """Return the sample as a penalty is to measure it."""
    measured = copy.copy(sample)
    vars(measured).update(
        moments=_RoughMoments(sample.moments, roughness), variance=sample.variance + roughness, memo={}
    )
    return measured
