"""Says which regularizer each penalty gets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from penreg.errors import ArgumentError
from penreg.penalties import SHIM, Adaptive, Penalty
from penreg.penalties.base import BlockPenalty, block_columns
from penreg.penalties.by_term import fused_terms
from penreg.penalties.levels import repeats_intercept
from penreg.penalties.structure import PenaltyStructure
from penreg.penalties.structured import StructuredPenalty
from penreg.penalties.sums import PenaltySum
from penreg.solvers.adaptive import adaptive_regularizer
from penreg.solvers.basis import Scaling
from penreg.solvers.binding import block_regularizer
from penreg.solvers.blockwise import Blockwise, free_blocks
from penreg.solvers.bounds import Bounded
from penreg.solvers.collinear import mean_squares
from penreg.solvers.piecewise import PiecewiseSmooth
from penreg.solvers.regularizer import Regularizer
from penreg.solvers.shim import shim_regularizer
from penreg.solvers.solver_data import SolverData
from penreg.solvers.structured.binding import structured_regularizer
from penreg.solvers.sums import add_regularizers


@dataclass(frozen=True)
class CustomPenalty(Penalty):
    """The base of a penalty that supplies its own regularizer."""

    def regularizer(self, structure: PenaltyStructure, sample: SolverData) -> Regularizer:
        """Return the penalty on a sample's columns.

        Its latents begin with `leading_intercepts`, and leave out the columns whose penalty factor is infinite. To be
        a part of a sum, it must be `PiecewiseSmooth`.
        """
        raise NotImplementedError


def make_regularizer(penalty: Penalty, structure: PenaltyStructure, sample: SolverData) -> Regularizer:
    """Return a penalty's regularizer for a sample."""
    if bounds_mix_latents(penalty, structure):
        return _bounded_regularizer(penalty, structure, sample)
    match penalty:
        case CustomPenalty():
            return penalty.regularizer(structure, sample)
        case Adaptive():  # it is a BlockPenalty too, so it must come first
            return adaptive_regularizer(penalty, structure, sample)
        case BlockPenalty():
            return block_regularizer(penalty.block_spec(), structure, sample)
        case SHIM():
            return shim_regularizer(penalty, structure, sample)
        case StructuredPenalty():
            return structured_regularizer(penalty, structure, sample)
        case PenaltySum():
            return _sum_regularizer(penalty, structure, sample)
    raise ArgumentError(f"There is no solver for the penalty {penalty!r}. Subclass BlockPenalty or CustomPenalty.")


def bounds_mix_latents(penalty: Penalty, structure: PenaltyStructure) -> bool:
    """Tell whether some bounded coefficient is not one latent that the penalty's own solver can hold in bounds."""
    if structure.bounds is None:
        return False
    bounded = np.isfinite(structure.bounds[0]) | np.isfinite(structure.bounds[1])
    if isinstance(penalty, PenaltySum):
        return any(bounds_mix_latents(part, confined) for part, confined in penalty.split(structure))
    if isinstance(penalty, StructuredPenalty):
        return bool(bounded[structure.own_columns].any())
    if isinstance(penalty, BlockPenalty) and penalty.block_spec().whitened:
        blocks = block_columns(structure, penalty.block_spec().unit)
        return bool((bounded[blocks.values] & (blocks.sizes[blocks.owners] > 1)).any())
    return False


def _bounded_regularizer(penalty: Penalty, structure: PenaltyStructure, sample: SolverData) -> Bounded:
    """Return the regularizer without any bounds, inside one that has them all."""
    assert structure.bounds is not None
    inner = make_regularizer(penalty, replace(structure, bounds=None), sample)
    if not isinstance(inner, PiecewiseSmooth):
        raise ArgumentError(f"bounds cannot be combined with the {penalty.label} penalty. Leave them out.")
    bounds = structure.bounds.copy()
    for term in fused_terms(penalty, structure):
        if repeats_intercept(term, structure):
            # The first cell is the reference. Otherwise all cells could shift together, and so escape their bounds.
            first = term.columns[0]
            bounds[:, first] = np.clip(0.0, *bounds[:, first])
    # A column that the intercept absorbs, such as that of a level which a fold lacks, has nothing to bound.
    columns = np.flatnonzero(mean_squares(sample) > 0)
    limits = np.array([[-np.inf], [np.inf]]).repeat(sample.layout.size, axis=1)
    limits[:, sample.layout.slopes_by_output(columns)] = bounds[:, None, columns]
    return Bounded(inner, limits, sample.gradient_scale)


def _sum_regularizer(penalty: PenaltySum, structure: PenaltyStructure, sample: SolverData) -> Regularizer:
    """Return the intercepts plus each part on its own columns."""
    n_intercepts = len(sample.intercepts)
    intercepts = Scaling(sample.intercepts, np.ones(n_intercepts), sample.layout.size)
    parts: list[PiecewiseSmooth] = [Blockwise(free_blocks(np.arange(n_intercepts + 1)), intercepts)]
    for part_penalty, part_structure in penalty.split(structure):
        part = make_regularizer(part_penalty, part_structure, sample)
        if not isinstance(part, PiecewiseSmooth):
            raise ArgumentError(f"The {part_penalty.label} penalty cannot be added to others.")
        parts.append(part)
    return add_regularizers(parts, n_intercepts)
