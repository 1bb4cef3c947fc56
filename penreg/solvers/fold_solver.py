"""The paths of least squares on training folds, from what the problem on all rows has already worked out.

Problem
    On a small table, binding a penalty to a fold and setting up its path loop take far longer than solving does.

Method
    A fold's blocks and their costs are nearly always those of the whole sample. Only the scales differ: the latents
    are standardized, or orthonormal within each block, on all rows but not quite on the fold's. So each block is
    standardized or whitened once more, by the fold's own Gram. A norm does not depend on which orthonormal basis it is
    taken in, so this is the very problem that the fold would pose by itself, and it owes nothing to the held-out rows.
    The loss is its own quadratic model, so one call of the regularizer then solves the whole path.

    A fold that has lost most of some latent's variance, as it does without a rare level, may have other blocks. It is
    solved as a problem of its own, and so is one that misses a tolerance.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array, kernel_ready, runs, starts_of
from penreg.kernels.factor import invert_factors
from penreg.penalties import Adaptive
from penreg.penalties.base import BlockPenalty
from penreg.solvers.basis import Basis, DenseMixing, Mixing, Scaling
from penreg.solvers.blockwise import Blockwise
from penreg.solvers.coefs import Coefs
from penreg.solvers.hessians import GramHessian
from penreg.solvers.losses import response_products
from penreg.solvers.problem import Problem
from penreg.solvers.regularizer import Quadratic
from penreg.solvers.solver_data import SolverData

#: With more latents than this, the path loop's screening saves more than its setup costs.
_MAX_LATENTS = 600
#: Large blocks are quicker to whiten anew. This limits the entries of all blocks' covariances, times the columns.
_MAX_WHITENING_COST = 2_000_000
#: A fold must keep this share of each latent's variance, and of lam_max, so that at most one digit is lost.
_MIN_KEPT_SHARE = 0.1
#: The regularizer aims at this share of the tolerance, which leaves room for the rounding of its own gradients.
_INNER_SHARE = 0.6


class FoldFits(NamedTuple):
    """The fits without one fold, to predict from the user's columns, and whether all met their tolerances."""

    coefs: Coefs
    converged: bool


class FoldSolver:
    """Solves a problem at given lams without some of its rows. Only use it on a problem that it `suits`."""

    def __init__(self, problem: Problem, lams: Array, tol: float) -> None:
        assert isinstance(problem.penalty, BlockPenalty)
        self.problem = problem
        self.lams = kernel_ready(lams)
        self.tol = tol
        solver = problem.solver
        assert isinstance(solver.regularizer, Blockwise)
        self._sample = solver.sample.in_memory()
        self._regularizer = solver.regularizer
        self._lam_max = solver.lam_max
        self._tolerances = solver.tolerances(lams, tol)
        self._rescale: Callable[[Array], Basis | None]
        if problem.penalty.block_spec().whitened:
            self._rescale = _Rewhitening(self._regularizer)
        else:
            self._rescale = _Restandardizing(self._regularizer, self._sample.gram, problem.structure.standardize)
        self._coordinates = np.sort(self._regularizer.basis.coordinates())

    @staticmethod
    def suits(problem: Problem, lams: Array) -> bool:
        """Tell whether this is small least squares with one intercept, and a convex penalty on all else."""
        solver = problem.solver
        sample = solver.sample
        regularizer = solver.regularizer
        if sample.sums is None or sample.n_outputs > 1 or not sample.intercept:
            return False
        # Adaptive weights are learned from the rows, and bounds are not in standardized units.
        is_fixed = isinstance(problem.penalty, BlockPenalty) and not isinstance(problem.penalty, Adaptive)
        if not (is_fixed and problem.structure.bounds is None and isinstance(regularizer, Blockwise)):
            return False
        sizes = np.diff(regularizer.starts)
        is_small = sizes.sum() <= _MAX_LATENTS and (sizes @ sizes) * sample.p <= _MAX_WHITENING_COST
        penalizes_all = len(regularizer.permanent) == 1 and bool(lams.all())
        return bool(is_small and penalizes_all and regularizer.convex and regularizer.selects and solver.lam_max > 0)

    def without(self, rows: Array) -> FoldFits:
        """Return the fits on all other rows."""
        fold = self._sample.without(rows)
        coefs = None if fold.sums is None else self._solve(fold)
        if coefs is not None:
            return FoldFits(coefs, converged=True)

        problem = self.problem
        # Columns that were orthogonalized on all rows would hide which of them the fold leaves aliased.
        is_unchanged = self._sample is problem.sample
        own_problem = Problem(fold, problem.structure, problem.penalty) if is_unchanged else problem.without(rows)
        solution = own_problem.path(self.lams, tol=self.tol)
        return FoldFits(solution.coefs, bool(solution.fits.converged.all()))

    def _solve(self, fold: SolverData) -> Coefs | None:
        """Return a fold's fits; None if it differs too much from the whole sample, or misses a tolerance."""
        basis = self._rescale(fold.gram)
        if basis is None:
            return None
        hessian = basis.contract(basis.contract(fold.gram).T)
        gradient = -basis.contract(response_products(fold))[0]
        thetas = self._minimize(hessian, gradient)
        if thetas is None:
            return None
        coefs = fold.coefs(self._coordinates, basis.expand(thetas)[:, self._coordinates])
        return fold.original(coefs)

    def _minimize(self, hessian: Array, gradient: Array) -> Array | None:
        """Return the latents at each lam, given the loss's derivatives at zero; None if any misses its tolerance."""
        # A regularizer remembers which method was slow, and one fold's fits must not depend on another's.
        penalty = copy.copy(self._regularizer)
        shape = (len(self.lams), len(gradient))
        thetas = np.zeros(shape)
        kept_share = penalty.entry_levels(thetas[0], gradient).max() / self._lam_max
        if kept_share < _MIN_KEPT_SHARE:
            return None
        # Tolerances are relative to the fold's own lam_max, if that is the smaller.
        tolerances = self._tolerances * min(kept_share, 1.0)
        quadratic = Quadratic(
            # It is symmetric, so a transpose gives C order without a copy.
            hessian=GramHessian(hessian if hessian.flags.c_contiguous else hessian.T),
            damping=1.0,
            thetas=thetas,
            gradients=np.full(shape, gradient),
            lams=self.lams,
            tolerances=_INNER_SHARE * tolerances,
            chained=True,
        )
        thetas = penalty.minimize(quadratic)
        gradients = thetas @ hessian + gradient
        violations = penalty.violations(thetas, gradients, self.lams)
        is_solved = np.isfinite(gradients).all() and (violations <= tolerances[:, None]).all()
        return thetas if is_solved else None


class _Restandardizing:
    """Makes a fold's basis from its Gram, where each latent is a multiple of one coefficient."""

    def __init__(self, regularizer: Blockwise, gram: Array, standardize: bool) -> None:
        assert isinstance(regularizer.basis, Scaling)
        self._basis = regularizer.basis
        self._standardize = standardize
        self._floors = _MIN_KEPT_SHARE * gram.diagonal()[self._basis.targets]

    def __call__(self, gram: Array) -> Basis | None:
        targets = self._basis.targets
        variances = gram.diagonal()[targets]
        if (variances <= self._floors).any():
            return None
        return Scaling(targets, 1 / np.sqrt(variances), len(gram)) if self._standardize else self._basis


class _Rewhitening:
    """Makes a fold's basis from its Gram, where each block's latents are orthonormal on all rows.

    Each block's covariance on the fold is held as in `Whitening`: a lower triangle, packed row by row.
    """

    def __init__(self, regularizer: Blockwise) -> None:
        basis = regularizer.basis
        assert isinstance(basis, Mixing | DenseMixing)
        self._basis = basis
        self._sizes = np.diff(regularizer.starts)
        latents = np.arange(regularizer.starts[-1])
        first_of_block = np.repeat(regularizer.starts[:-1], self._sizes)
        row_lengths = latents - first_of_block + 1
        self._row_starts = starts_of(row_lengths)
        self._rows = np.repeat(latents, row_lengths)
        self._partners = runs(first_of_block, row_lengths)
        self._partner_vectors = basis.expand(np.eye(len(latents)))[self._partners]
        self._floors = np.full(len(latents), _MIN_KEPT_SHARE)

    def __call__(self, gram: Array) -> Basis | None:
        by_latent = self._basis.contract(gram).T
        triangles = np.einsum("ij,ij->i", by_latent[self._rows], self._partner_vectors)
        pivots = np.empty(len(self._floors))
        invert_factors(triangles, self._sizes, self._floors, pivots)  # overwrites triangles and pivots
        if (pivots <= self._floors).any():
            return None
        inverse_factor = sparse.csr_array((triangles, self._partners, self._row_starts), shape=(len(pivots),) * 2)
        return type(self._basis)(inverse_factor @ self._basis.matrix)
