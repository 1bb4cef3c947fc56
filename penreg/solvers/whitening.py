"""Orthonormal bases for blocks of columns, and the change of columns that keeps them accurate.

A penalty on the SD of a term's part of the linear predictor is a plain Euclidean norm in an orthonormal basis of the
term's centred columns (Simon and Tibshirani, 2012, "Standardization and the group lasso penalty"). `Whitening` finds
such bases from the inverse Cholesky factor of each block's covariance, and so never changes the design.

A covariance squares the condition number, though. So a column that nearly repeats the others in its block, as the
product of two variables far from zero does, is first replaced by its residual, computed from the rows: `conditioned`.

A large factor needs no factorization at all: `LevelBasis`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array, Ragged, SparseEntries, runs, starts_of
from penreg.design import Dense, Design, Stacked
from penreg.design.levels import disjoint_columns
from penreg.errors import SizeError
from penreg.kernels.factor import invert_factors
from penreg.solvers.coefs import Coefs
from penreg.solvers.linalg import ALIASED, MAX_KERNEL_SIZE, whitener
from penreg.solvers.solver_data import MIN_LEVELS, SolverData

#: Limits on the columns of one block, and on the entries of all blocks' triangular factors (480 MB a copy).
MAX_BLOCK_COLUMNS = 6000
MAX_BLOCK_ENTRIES = 60_000_000

#: A column that adds under this share of its variance to its block is orthogonalized in the rows.
ILL_CONDITIONED = 1e-4
#: That needs dense copies, so it is done only in blocks of at most this many columns and cells (240 MB).
_MAX_CONDITIONED_COLUMNS = 200
_MAX_CELLS_IN_BLOCK = 30_000_000
#: If the residuals would take more cells than this (800 MB), only columns under the smaller share are replaced.
_MAX_CELLS_REPLACED = 100_000_000
_VERY_ILL_CONDITIONED = 1e-8

#: What arithmetic, or a text file with 15 digits, may have done to a column: shares of its mean and of its SD.
_ROUNDING_OF_MEAN = 1e-14
_ROUNDING_OF_SD = 1e-11
#: A tighter bound, for one multiplication: about two machine epsilons of a value this many SDs from the mean.
_ROUNDING_OF_PRODUCT = 4e-16
_EXTREME_SDS = 100
#: A residual is next to nothing if its square is under this share of the part that was explained.
_NEXT_TO_NOTHING = 1e-14
#: The bits in the significand of a single-precision number.
_SINGLE_BITS = 24

#: A relation among centred columns gives a constant, and not zero, if that is over this share of the columns' sizes.
_NONZERO_CONSTANT = 1e-7
#: A column that contributes less than this to a column of ones takes no part in it.
_NEGLIGIBLE_PART = 1e-9


class Whitening:
    """For each block, the Gram-Schmidt basis of its centred columns. A *slot* is one column of one block.

    Covariances and their inverse Cholesky factors are held as lower triangles, packed row by row and block by block.
    So each *entry* pairs a slot with itself or with an earlier slot of its block, its *partner*.

    Attributes
    ----------
    blocks : Ragged
        The columns of each block.
    rows : sparse array of shape (n_slots, p)
        The coefficients of each slot's basis vector, which are zero if the slot is aliased.
    kept : ndarray of shape (n_slots,)
        Whether each slot has a basis vector.
    shares : ndarray of shape (n_slots,)
        The share of each slot's variance that is new to its block; one for a constant.
    """

    def __init__(self, sample: SolverData, blocks: Ragged) -> None:
        sizes = blocks.sizes
        _check_size(sizes)
        self.blocks = blocks
        self._lay_out_triangles(sizes)

        # A slot is aliased if the variance that it adds to its block, its pivot, is no more than its floor.
        variances = sample.variance[blocks.values]
        floors = np.where(variances > 0, ALIASED * variances, np.inf)
        self._factor_small_blocks(sample, sizes, floors)
        for block in np.flatnonzero(sizes > MAX_KERNEL_SIZE).tolist():
            self._factor_large_block(sample, block, floors)

        self.kept = self._pivots > floors
        self.shares = np.divide(self._pivots, variances, out=np.ones(len(variances)), where=variances > 0)
        entries = (self._inverse_factors, self._partner_columns, self._row_starts)
        self.rows = sparse.csr_array(entries, shape=(len(variances), sample.p))

    def _lay_out_triangles(self, sizes: Array) -> None:
        """Find the entries of each slot's row, and make room for them."""
        first_slots = np.repeat(self.blocks.starts[:-1], sizes)
        self._row_lengths = np.arange(len(first_slots)) - first_slots + 1
        self._row_starts = starts_of(self._row_lengths)
        self._partners = runs(first_slots, self._row_lengths)
        self._partner_columns = self.blocks.values[self._partners]

        self._covariances = np.zeros(len(self._partners))
        self._inverse_factors = np.empty(len(self._partners))
        self._pivots = np.empty(len(first_slots))

    def _factor_small_blocks(self, sample: SolverData, sizes: Array, floors: Array) -> None:
        """Factor all the small blocks in one call, as there may be very many."""
        small = sizes <= MAX_KERNEL_SIZE
        slots = np.repeat(small, sizes)
        entries = slice(None) if small.all() else np.repeat(slots, self._row_lengths)
        own_columns = np.repeat(self.blocks.values, self._row_lengths)
        self._covariances[entries] = sample.covariances(own_columns[entries], self._partner_columns[entries])

        packed = self._covariances[entries].copy()
        pivots = self._pivots[slots]
        invert_factors(packed, sizes[small], floors[slots], pivots)  # overwrites packed and pivots
        self._inverse_factors[entries] = packed
        self._pivots[slots] = pivots

    def _factor_large_block(self, sample: SolverData, block: int, floors: Array) -> None:
        """Factor one block as a dense matrix, where matrix products are faster."""
        first, end = self.blocks.starts[block : block + 2]
        entries = slice(self._row_starts[first], self._row_starts[end])
        self._inverse_factors[entries] = 0.0
        self._pivots[first:end] = 0.0

        # Most cells of two large factors' interaction may be empty, and such columns have only zeros here.
        varying = np.flatnonzero(np.isfinite(floors[first:end]))
        if not len(varying):
            return
        slots = first + varying
        covariance = sample.covariance(self.blocks.values[slots])
        inverse_factor, self._pivots[slots] = whitener(covariance, floors[slots])
        lower = np.tri(len(slots), dtype=bool)
        places = np.add.outer(self._row_starts[slots], varying)[lower]
        self._covariances[places] = covariance[lower]
        self._inverse_factors[places] = inverse_factor[lower]

    def _unpacked(self, entries: Array) -> sparse.csr_array:
        """Return packed triangles as one block-diagonal matrix, slots by slots."""
        n_slots = len(self.kept)
        return sparse.csr_array((entries, self._partners, self._row_starts), shape=(n_slots, n_slots))

    def latents(self, slopes: Array) -> Array:
        """Return the size, along each slot's basis vector, of each block's part of a linear predictor."""
        lower = self._unpacked(self._covariances)
        by_slot = slopes[self.blocks.values]
        covariances_with_part = lower @ by_slot + lower.T @ by_slot - lower.diagonal() * by_slot
        return self._unpacked(self._inverse_factors) @ covariances_with_part

    def constant(self, sample: SolverData) -> sparse.csr_array | None:
        """Return coefficients, with shape (1, p), that give a column of ones, if one block's columns can."""
        columns = self.blocks.values
        magnitudes = np.abs(sample.mean) + np.sqrt(sample.variance)

        # An aliased slot less its regression on the earlier ones has no variance, so it is a constant.
        aliased = np.flatnonzero(~self.kept)
        factor = self._unpacked(self._inverse_factors)
        regressions = self._unpacked(self._covariances)[aliased] @ factor.T @ factor
        relations = sparse.eye_array(len(columns), format="csr")[aliased] - regressions
        constants = relations @ sample.mean[columns]
        nonzero = np.abs(constants) > _NONZERO_CONSTANT * (abs(relations) @ magnitudes[columns])
        if not nonzero.any():
            return None

        first = int(np.argmax(nonzero))
        by_slot = relations[[first]] / constants[first]
        row = sparse.csr_array((by_slot.data, columns[by_slot.indices], by_slot.indptr), shape=(1, sample.p))
        row.data[np.abs(row.data) * magnitudes[row.indices] < _NEGLIGIBLE_PART] = 0.0
        row.eliminate_zeros()
        return row


class LevelBasis(NamedTuple):
    """Latents for a block of columns that share no row, whose least norm is the SD of the block's part.

    Each level, the reference too, has a latent: its effect times the root of its share of the rows. That is one more
    than the block's rank. But the direction that is left over moves no fitted value, so a penalty sets it to zero, and
    in return only the reference's latent has more than one coefficient.

    Attributes
    ----------
    rows : sparse array of shape (rank + 1, p)
        The coefficients of each latent, the reference's last. ``rows.T @ rows`` inverts the block's covariance.
    """

    rows: sparse.csr_array

    @classmethod
    def of(cls, sample: SolverData, columns: Array) -> LevelBasis:
        """Invert the covariance, which is ``diag(squares) - means means'``, by Sherman and Morrison's formula."""
        columns = columns[sample.variance[columns] > 0]
        means = sample.mean[columns]
        squares = sample.variance[columns] + means**2
        reference_share = 1 - means @ (means / squares)
        if reference_share <= ALIASED:
            # No row is at the reference level, so the last column is aliased, and its level takes that place.
            return cls.of(sample, columns[:-1])

        rank = len(columns)
        entries = SparseEntries()
        entries.add(np.arange(rank), columns, 1 / np.sqrt(squares))
        entries.add(np.full(rank, rank), columns, -means / squares / np.sqrt(reference_share))
        return cls(entries.matrix((rank + 1, sample.p)).tocsr())

    @property
    def rank(self) -> int:
        return int(self.rows.shape[0]) - 1


def level_bases(sample: SolverData, blocks: Ragged) -> dict[int, LevelBasis]:
    """Return the basis of each large block, if the sample has `levels` and all such blocks are like factors."""
    if not len(sample.levels):
        return {}
    design = sample.in_memory().design
    large = {block: blocks.at(block) for block in np.flatnonzero(blocks.sizes >= MIN_LEVELS).tolist()}
    for columns in large.values():
        if len(disjoint_columns(design.subset(columns))) < len(columns) or not sample.variance[columns].any():
            return {}
    return {block: LevelBasis.of(sample, columns) for block, columns in large.items()}


def _check_size(sizes: Array) -> None:
    entries = int((sizes * (sizes + 1) // 2).sum())
    if sizes.max(initial=0) > MAX_BLOCK_COLUMNS or entries > MAX_BLOCK_ENTRIES:
        raise SizeError(
            f"Group and heredity penalties factor each term's covariance, and allow {MAX_BLOCK_COLUMNS:,} columns "
            f"in a term (with its ancestors) and {MAX_BLOCK_ENTRIES:,} entries in all. This model needs "
            f'{sizes.max():,} and {entries:,}. Merge rare levels, or use penalty="sparse_group_lasso" or "lasso".'
        )


def conditioned(sample: SolverData, whitening: Whitening, owned: Array) -> SolverData:
    """Replace each nearly collinear column by its residual on the columns before it in its own block.

    No block's span changes, so neither does a fit, but a product of variables far from zero keeps its digits.
    `owned` tells the slots whose columns belong to their block rather than to an ancestor.
    """
    blocks = whitening.blocks
    owners = blocks.owners
    to_replace = _slots_to_replace(sample, whitening, owned, owners)
    if not (to_replace.any() and sample.centred):
        return sample

    replaced = blocks.values[to_replace]
    affected_blocks = np.unique(owners[to_replace])
    held, weights = sample.stand_in(np.unique(blocks.values[np.isin(owners, affected_blocks)]))
    # What a product adds to its parents may lie in its last few digits, so this is tighter than `rounding_errors`.
    tight = _ROUNDING_OF_PRODUCT * (np.abs(sample.mean + sample.shift) + _EXTREME_SDS * np.sqrt(sample.variance))
    loose = rounding_errors(sample)
    sizes = magnitudes(sample)

    values = np.empty((len(replaced), len(weights)))
    combinations: list[tuple[Array, Array]] = []
    for block in affected_blocks:
        slots = slice(*blocks.starts[block : block + 2])
        columns = blocks.at(block)
        raw = held.select(columns).toarray().T
        single_errors = single_rounding(raw + sample.shift[columns, None]) * sizes[columns]
        # The ancestors' columns come first, so the first owned slot counts them.
        noise = Noise(tight[columns], loose[columns] + single_errors, inherited=int(np.argmax(owned[slots])))

        residuals = np.subtract(raw, sample.mean[columns, None], order="C")
        mixing = np.eye(len(columns))
        gram_schmidt(residuals, mixing, weights, noise)
        for position in np.flatnonzero(to_replace[slots]):
            values[len(combinations)] = residuals[position]
            combinations.append((columns, mixing[position]))
    return with_residuals(sample, held, replaced, values, combinations)


def _slots_to_replace(sample: SolverData, whitening: Whitening, owned: Array, owners: Array) -> Array:
    """Tell which slots are nearly collinear with their block, as far as memory allows them to be replaced."""
    block_sizes = whitening.blocks.sizes[owners]
    affordable = (block_sizes <= _MAX_CONDITIONED_COLUMNS) & (block_sizes * sample.n_held <= _MAX_CELLS_IN_BLOCK)
    chosen = owned & affordable & (whitening.shares < ILL_CONDITIONED)
    if chosen.sum() * sample.n_held > _MAX_CELLS_REPLACED:
        chosen &= whitening.shares < _VERY_ILL_CONDITIONED
    if chosen.sum() * sample.n_held > _MAX_CELLS_REPLACED:
        raise SizeError(
            f"{chosen.sum():,} interaction columns nearly repeat their parents, which is too many to separate. "
            "Centre the numeric variables; the fit does not depend on their origins."
        )
    return chosen


@dataclass(frozen=True, eq=False)
class Unmix:
    """Maps coefficients of orthogonalized columns back to those of the columns X that they were made from.

    Attributes
    ----------
    mixing : sparse array of shape (p, p)
    level : ndarray of shape (p,)
        The new column j is ``X @ mixing[j] - level[j]``.
    """

    mixing: sparse.csr_array
    level: Array

    def __call__(self, coefs: Coefs) -> Coefs:
        mixing = self.mixing[coefs.columns]
        columns = np.unique(mixing.indices)
        slopes = coefs.slopes.reshape(coefs.intercepts.size, len(coefs.columns)) @ mixing[:, columns]
        intercepts = coefs.intercepts - coefs.slopes @ self.level[coefs.columns]
        return Coefs(columns, slopes.reshape(*intercepts.shape, len(columns)), intercepts)

    def undo(self, slopes: Array) -> Array:
        """Map slopes on X, a row for each output, to those on the new columns."""
        from scipy.sparse.linalg import spsolve

        # An aliased column became zero. A one on its diagonal makes the system regular.
        aliased = self.mixing.diagonal() == 0
        regular = self.mixing + sparse.diags_array(aliased.astype(float))
        return np.array([spsolve(regular.T.tocsc(), row) for row in slopes])


def with_residuals(
    sample: SolverData, held: Design, replaced: Array, values: Array, rows: list[tuple[Array, Array]]
) -> SolverData:
    """Return the sample with some columns replaced by combinations of centred columns.

    `held` is the sample's stand-in. For each replaced column, `values` has a row on the stand-in's rows, and `rows`
    has the columns that are combined and their coefficients.
    """
    others = np.setdiff1d(np.arange(sample.p), replaced)
    # The mixing matrix is the identity on the other columns.
    entries = SparseEntries()
    entries.add_ones(others, others)
    for column, (combined, coefficients) in zip(replaced, rows, strict=True):
        entries.add(np.full(len(combined), column), combined, coefficients)
    mixing = entries.matrix((sample.p, sample.p)).tocsr()
    mixing.eliminate_zeros()

    level = np.zeros(sample.p)
    level[replaced] = mixing[replaced] @ sample.column_centres
    shift = sample.shift.copy()
    shift[replaced] = 0.0
    design = Stacked([held.subset(others), Dense(values.T)], [others, replaced])
    changed = sample.changed(design, shift, Unmix(mixing, level))
    # A residual is small, but carries the errors of the columns that it was made from.
    changed.memo["rounding"] = abs(mixing) @ rounding_errors(sample)
    return changed


def rounding_errors(sample: SolverData) -> Array:
    """Return how large the rounding errors in each column may be."""
    if "rounding" in sample.memo:
        return sample.memo["rounding"]
    return _ROUNDING_OF_MEAN * np.abs(sample.mean + sample.shift) + _ROUNDING_OF_SD * np.sqrt(sample.variance)


def magnitudes(sample: SolverData) -> Array:
    """Return the root mean square of each column as the user gave it."""
    return np.hypot(sample.mean + sample.shift, np.sqrt(sample.variance))


def single_rounding(values: Array) -> Array:
    """Return the relative error of each row that has been rounded to single precision, and zero for the others."""
    fractions, _ = np.frexp(values)
    significands = fractions * 2.0**_SINGLE_BITS
    fits_in_single = (significands == np.round(significands)).all(axis=1)
    # Whole numbers, and fractions that leave the last two bits unused, are exact and were not rounded.
    needs_all_bits = ((significands % 4 != 0) & (values != np.round(values))).any(axis=1)
    return np.where(fits_in_single & needs_all_bits, 2.0**-_SINGLE_BITS, 0.0)


class Noise(NamedTuple):
    """Two bounds on the errors in each column, which tell when a residual is only rounding.

    It is if the `tight` errors account for it. It is too if the `loose` ones do, and it is next to nothing beside the
    part that was explained by the columns after the first `inherited`, which are the ancestors'.
    """

    tight: Array
    loose: Array
    inherited: int = 0


def gram_schmidt(residuals: Array, mixing: Array, weights: Array, noise: Noise, centred: bool = True) -> None:
    """Replace each row of `residuals` by its residual on those before it, or by zeros if it is aliased.

    `residuals` has a row for each column of data, and `weights` weigh its entries. `mixing` gives each row as a
    combination of the original columns, and is kept in step. If `centred`, the rows are also kept at a mean of zero.
    """
    # An aliased row keeps an infinite square, so that no later row is regressed on it.
    squares = np.full(len(residuals), np.inf)
    for j, residual in enumerate(residuals):
        explained_by_own = 0.0
        for _ in range(2):  # the second pass removes what rounding left of the first
            if centred:
                residual -= weights @ residual
            slopes = residuals[:j] @ (weights * residual) / squares[:j]
            residual -= slopes @ residuals[:j]
            mixing[j] -= slopes @ mixing[:j]
            own = noise.inherited + np.flatnonzero(slopes[noise.inherited :])
            explained_by_own += float(slopes[own] ** 2 @ squares[own])

        square = weights @ residual**2
        tight_error = np.abs(mixing[j]) @ noise.tight
        loose_error = np.abs(mixing[j]) @ noise.loose
        if square > tight_error**2 + min(loose_error**2, _NEXT_TO_NOTHING * explained_by_own):
            squares[j] = square
        else:
            residual[:] = 0.0
            mixing[j] = 0.0
