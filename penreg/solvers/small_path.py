"""Hands a small problem to the compiled loop of `penreg.kernels.small_path`, as dense columns."""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np

from penreg.arrays import Array, kernel_ready
from penreg.families import (
    Binomial,
    Cox,
    Family,
    FineGray,
    Gamma,
    Gaussian,
    Huber,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Quantile,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
)
from penreg.kernels import small_loss, small_path
from penreg.kernels.blocks import Blocks
from penreg.kernels.reweighting import Reweighting
from penreg.kernels.thresholds import Profile
from penreg.solvers.basis import Basis
from penreg.solvers.blockwise import THREADED_LATENTS, Blockwise, max_active_set_steps
from penreg.solvers.coordinates import INTERCEPT
from penreg.solvers.piecewise import diagonal_jitter
from penreg.solvers.solver_data import InMemorySolverData
from penreg.solvers.working import WorkingSet
from penreg.threads import single_threaded_blas

#: The families that the kernel knows. A subclass may have another loss, so it is not among them.
_LOSS_CODES: dict[type[Family], int] = {
    Gaussian: small_loss.GAUSSIAN,
    Binomial: small_loss.BINOMIAL,
    Poisson: small_loss.LOG_POWER,
    Gamma: small_loss.LOG_POWER,
    Tweedie: small_loss.LOG_POWER,
    Quantile: small_loss.SMOOTHED_CHECK,
    Ordinal: small_loss.ORDINAL,
    Cox: small_loss.COX,
    QuasiBinomial: small_loss.BINOMIAL,
    QuasiPoisson: small_loss.LOG_POWER,
    NegativeBinomial: small_loss.NEGATIVE_BINOMIAL,
    Huber: small_loss.HUBER,
    FineGray: small_loss.COX,
}

# Beyond these sizes, batches of lams in NumPy are faster: they share their passes over the rows, in single precision
# and with vectorized exponentials. All were chosen by timing.
_MAX_ROWS = 3500
_MAX_CELLS = 120_000
_MAX_LATENTS = 500
#: A fit that needs more rounds is left to `prox_newton`, which has an objective to guard its steps.
_ROUNDS_BEFORE_HANDOVER = 25
#: The kernel aims at this share of the tolerance, so that the family's own gradient, rounded otherwise, passes too.
_TOLERANCE_SHARE = 0.9


class SmallLoss:
    """A sample's loss along some latents, in the form that the kernels take."""

    def __init__(self, sample: InMemorySolverData, basis: Basis) -> None:
        family = sample.family
        outcome = sample.outcome
        self.risk = None if family.survival is None else family.survival.risk_sets(outcome).terms
        self.ranks = None
        if family.ordered is not None:
            ranked = family.ordered.ranked(outcome).rows._replace(weights=outcome.weights / sample.total)
            self.ranks = small_loss.Ranks(ranked, Profile.allocate(ranked))
        self.rows = small_loss.Loss(
            code=_LOSS_CODES[type(family)],
            parameter=_parameter(family),
            columns=_latent_columns(sample, basis),
            y=kernel_ready(outcome.y[0]),
            weights=outcome.weights / sample.total,
            offset=np.zeros(sample.n) if outcome.offset is None else kernel_ready(outcome.offset).ravel(),
            tau=float(family.quantile.tau) if family.quantile else 0.0,
            bandwidth=family.quantile.width if family.quantile else 0.0,
        )


class SmallPath:
    """Follows a path from one point, in as many calls of the kernel as it takes.

    Attributes
    ----------
    path : Path
        The lams, whose first `n_solved` rows are filled in.
    point : Point
        Where the kernel stopped.
    """

    def __init__(
        self,
        loss: SmallLoss,
        blocks: Blocks,
        theta: Array,
        lams: Array,
        tolerances: Array,
        reweighting: Reweighting | None = None,
    ) -> None:
        size, n = loss.rows.columns.shape
        self.n_solved = 0
        self.point = small_loss.Point.allocate(theta, n)
        thetas = np.empty((len(lams), size))
        self.path = small_path.Path(kernel_ready(lams), kernel_ready(tolerances), thetas, np.empty(len(lams)))
        self._loss = loss
        self._blocks = blocks
        self._reweighting = reweighting
        self._general = True if blocks.shapes.by_norm or len(blocks.table) < size else None
        self._model = small_path.Model.allocate(blocks.starts, n, diagonal_jitter(thetas), max_active_set_steps(size))

    def advance(self, max_rounds: int) -> None:
        """Go on to the end, or to a fit that needs more than so many rounds."""
        # The kernel uses SciPy's BLAS, whose threads would fight NumPy's for the cores.
        with single_threaded_blas() if len(self.point.theta) >= THREADED_LATENTS else nullcontext():
            self.n_solved = small_path.follow(
                self._loss.rows,
                self._loss.risk,
                self._loss.ranks,
                self._blocks,
                self._general,
                self._reweighting,
                self.point,
                self._model,
                self.path,
                self.n_solved,
                max_rounds,
            )

    def give_up(self) -> None:
        """Take the point as it is for the fit that the kernel stopped at."""
        self.path.thetas[self.n_solved] = self.point.theta
        self._model.damping[0] = 0.0
        self.n_solved += 1


def is_small(working: WorkingSet) -> bool:
    """Tell whether the kernel can solve on a working set, and faster than `prox_newton`."""
    sample = working.sample
    family = sample.family
    if type(family) not in _LOSS_CODES or family.quadratic or not isinstance(sample, InMemorySolverData):
        return False
    if family.quantile is not None and family.quantile.is_exact:
        return False
    penalty = working.penalty
    if not (isinstance(penalty, Blockwise) and penalty.convex and not penalty.needs_matrix):
        return False
    size = len(working.latents)
    n_rows = sample.n
    if family.survival is not None:
        n_rows = max(n_rows, len(family.survival.risk_sets(sample.outcome).mass))
    return n_rows <= _MAX_ROWS and 0 < size <= _MAX_LATENTS and n_rows * size <= _MAX_CELLS


def small_solutions(working: WorkingSet, theta: Array, lams: Array, tolerances: Array) -> Array:
    """Return the solutions on a working set that `is_small`, at as many of the first lams as the kernel finishes."""
    penalty = working.penalty
    assert isinstance(penalty, Blockwise)
    loss = SmallLoss(working.sample.in_memory(), working.regularizer.basis.take(working.latents))
    follower = SmallPath(loss, penalty.blocks, theta, lams, _TOLERANCE_SHARE * tolerances)
    follower.advance(_ROUNDS_BEFORE_HANDOVER)
    return follower.path.thetas[: follower.n_solved]


def _parameter(family: Family) -> float:
    """Return the one number that the kernel needs of a loss; as a rule, the power of its variance function."""
    if isinstance(family, NegativeBinomial):
        return family.shape
    if isinstance(family, Huber):
        return family.threshold
    if isinstance(family, Tweedie):
        return float(family.var_power)
    return 2.0 if isinstance(family, Gamma) else 1.0


def _latent_columns(sample: InMemorySolverData, basis: Basis) -> Array:
    """Return what each latent of a basis multiplies, with shape (latents, n)."""
    coordinates = np.union1d(INTERCEPT, basis.coordinates())
    columns = coordinates[1:] - 1
    centred = np.ones((len(coordinates), sample.n))
    np.subtract(sample.design.select(columns).toarray().T, sample.column_centres[columns, None], out=centred[1:])
    return kernel_ready(basis.onto(coordinates).contract(centred.T).T)
