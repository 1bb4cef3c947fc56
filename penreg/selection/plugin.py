"""The plug-in rule: the least penalty that keeps noise out, from theory and the residuals rather than from a search."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_count, check_number
from penreg.kernels.blocks import L1, LEVEL, RIDGE
from penreg.penalties import Adaptive
from penreg.penalties.base import BlockPenalty, BlockPenaltySpec
from penreg.selection.loadings import Loadings
from penreg.selection.regression import as_regression
from penreg.selection.rule import Rule, SelectionResult, Tunable
from penreg.solvers.binding import block_regularizer
from penreg.solvers.blockwise import Blockwise
from penreg.solvers.bounds import Bounded
from penreg.solvers.coefs import Coefs
from penreg.solvers.problem import Problem
from penreg.solvers.refit import refit
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver import Solver

# The default gamma is this over log(n), as Belloni, Chen, Chernozhukov and Hansen (2012) recommend.
_GAMMA_TIMES_LOG_N = 0.1
# The first residuals are those of this many of the strongest blocks. Those of the null model can be so large, where
# a predictor is strong, that nothing is ever selected.
_N_FIRST_BLOCKS = 5
# A refit with more coefficients than this share of the rows or events has residuals too small to go by.
_MAX_REFIT_SHARE = 0.5
# So has one that leaves under this share of the null deviance of classes or survival times: it separates them.
_SEPARATED_SHARE = 0.01
# The path that is shown around the plug-in lam has this many lams for each halving, and goes on for one halving.
_LAMS_PER_HALVING = 8
# Where a solution keeps the `PluginFit` that it was solved for.
_MEMO_KEY = "plug-in"


@dataclass(frozen=True)
class Plugin(Rule):
    r"""Belloni, Chernozhukov and Hansen's lam, which keeps noise out under unequal variances and clusters.

    Among p candidates, the lasso's penalty becomes :math:`\lambda \sum_j \psi_j |b_j|`, with

    .. math:: \lambda = c \, \Phi^{-1}(1 - \gamma / (2p)) / \sqrt{n}, \qquad
        \psi_j = \sqrt{\textstyle\sum_i x_{ij}^2 e_i^2 / n}.

    The residuals e are those of the selected model's refit, so the loadings and the model are found in turn. With
    clusters, the products of x and e are summed within each before they are squared. A term of several columns gets
    the matching quantile of its gradient's norm. The rule applies to all penalties that select columns or terms,
    except adaptive ones and SHIM.

    Parameters
    ----------
    c : float, default 1.1
        By what factor the penalty exceeds the noise.
    gamma : float, optional
        About the chance that the noise exceeds the penalty anywhere; by default ``0.1 / log(n)``.
    max_iter : int, default 15
        The most fits to make. The loadings are final as soon as a model is selected a second time.

    References
    ----------
    Belloni, Chen, Chernozhukov and Hansen (2012), Sparse models and methods for optimal instruments with an
    application to eminent domain.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> res = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data, select=penreg.selection.Plugin())
    >>> res.selected, round(res.lam, 3)
    (['AIRFLOW', 'WATERTEMP'], 0.611)
    """

    c: float = 1.1
    gamma: float | None = None
    max_iter: int = 15

    def __post_init__(self) -> None:
        check_number("c", self.c, 0, math.inf, ends="()")
        if self.gamma is not None:
            check_number("gamma", self.gamma, 0, 1, ends="()")
        check_count("max_iter", self.max_iter)

    def choose(self, candidates: Tunable) -> SelectionResult:
        solution = as_regression(candidates, self).solution
        fit: PluginFit = solution.memo[_MEMO_KEY]
        sample = solution.sample.in_memory()
        index = int(np.abs(solution.lams - fit.lam).argmin())
        # The rule's formula, solved for gamma.
        bounds = 2 * fit.n_candidates * ndtr(-solution.lams * math.sqrt(sample.tally.nobs) / self.c)
        loadings = "robust" if sample.outcome.clusters is None else "clustered"
        return SelectionResult(
            index=index,
            name="chance of selecting noise",
            description=f"the plug-in rule, with {loadings} loadings",
            scores=bounds.clip(max=1),
            best=index,
            refitted=True,
        )


class PluginFit(NamedTuple):
    """The exact fit at the plug-in lam, whose solver has the loadings, and the number of blocks that could enter."""

    solution: SolutionPath
    n_candidates: int

    @property
    def lam(self) -> float:
        return float(self.solution.lams[0])


def has_loadings(solution: SolutionPath) -> bool:
    """Tell whether a path's penalty has the plug-in rule's loadings, so that it suits no other rule."""
    return _MEMO_KEY in solution.memo


def plugin_path(problem: Problem, rule: Plugin) -> SolutionPath:
    """Return a path under the final loadings, from the null model to a little below the plug-in lam."""
    fit = plugin_fit(problem, rule)
    solver = fit.solution.solver
    n_above = math.ceil(_LAMS_PER_HALVING * math.log2(max(solver.lam_max / fit.lam, 1.0)))
    lams = fit.lam * 2 ** (np.arange(n_above, -_LAMS_PER_HALVING - 1, -1) / _LAMS_PER_HALVING)
    return SolutionPath(solver, solver.path(lams), problem.sample.p, memo={_MEMO_KEY: fit})


def plugin_fit(problem: Problem, rule: Plugin) -> PluginFit:
    """Find the loadings and the model in turn, until a model comes up again."""
    block_spec = _block_spec(problem)
    nobs = problem.sample.in_memory().tally.nobs
    solver = _without_joint_bounds(problem.solver)
    sample = solver.sample.in_memory()
    n_penalized = len(solver.regularizer.starts) - 1 - len(solver.regularizer.permanent)
    n_candidates = max(n_penalized, 1)
    gamma = rule.gamma or _GAMMA_TIMES_LOG_N / max(math.log(nobs), 1.0)
    lam = -rule.c * float(ndtri(gamma / (2 * n_candidates))) / math.sqrt(nobs)
    if not n_penalized:
        return PluginFit(problem.exact(lam), n_candidates)
    loadings = _loadings(problem, block_spec)

    def loaded_solver(fit: Coefs) -> Solver:
        return _with_loadings(solver, loadings.penalized, loadings.critical_lams(fit, gamma, rule.c) / lam)

    loaded = loaded_solver(solver.coefs(solver.null.fits))
    support = _strongest_coordinates(loaded)
    seen = set()
    for _ in range(rule.max_iter):
        seen.add(support.tobytes())
        refitted = _refit_with_residuals(solver, support)
        if refitted is not None:
            loaded = loaded_solver(refitted)
        bounded = _with_bounds_of(problem.solver, loaded)
        solution = SolutionPath(bounded, bounded.exact(lam), problem.sample.p)
        support = sample.layout.slopes_by_output(solution.prepared.take([0]).columns).ravel()
        if support.tobytes() in seen:
            break
    return PluginFit(solution, n_candidates)


def _without_joint_bounds(solver: Solver) -> Solver:
    """Return a solver whose blocks are the penalty's own, which bounds on a factor join into one."""
    regularizer = solver.regularizer
    return Solver(solver.sample, regularizer.inner) if isinstance(regularizer, Bounded) else solver


def _with_bounds_of(original: Solver, solver: Solver) -> Solver:
    """Put back what `_without_joint_bounds` took from the `original`."""
    if not isinstance(original.regularizer, Bounded):
        return solver
    assert isinstance(solver.regularizer, Blockwise)
    sample = solver.sample
    return Solver(sample, Bounded(solver.regularizer, original.regularizer.limits, sample.gradient_scale))


def _block_spec(problem: Problem) -> BlockPenaltySpec:
    """Describe a problem's penalty, or refuse it."""
    penalty = problem.penalty
    if isinstance(penalty, BlockPenalty) and not isinstance(penalty, Adaptive):
        block_spec = penalty.block_spec()
        if block_spec.strength > 0 or block_spec.l1 > 0:
            return block_spec
    raise ArgumentError(
        "The plug-in rule sets the level at which each column or term enters the model, and that has no meaning "
        f'for the {penalty.label} penalty. Use select="auto" or "cv".'
    )


def _loadings(problem: Problem, block_spec: BlockPenaltySpec) -> Loadings:
    """Prepare the loadings of the plain penalty, so that the user's factors multiply them."""
    structure = problem.structure
    solver = _without_joint_bounds(problem.solver)
    sample = solver.sample.in_memory()
    is_penalized = (structure.factors > 0) & np.isfinite(structure.factors)
    plain = replace(structure, factors=np.where(is_penalized, 1.0, structure.factors), bounds=None)
    regularizer = block_regularizer(block_spec, plain, sample)
    unpenalized = np.unique(sample.layout.columns(_coordinates_of(solver, regularizer.permanent)))
    return Loadings(sample, regularizer, block_spec, structure.groups, unpenalized)


def _with_loadings(solver: Solver, blocks: Array, loadings: Array) -> Solver:
    """Return a solver for which the whole penalty of each of some blocks is multiplied by its loading."""
    regularizer = solver.regularizer
    assert isinstance(regularizer, Blockwise)
    table = regularizer.blocks.table.copy()
    multipliers = np.ones(len(table))
    multipliers[blocks] = loadings
    table[:, [LEVEL, RIDGE]] *= multipliers[:, None]
    coordinates = regularizer.blocks.coordinates.copy()
    coordinates[:, L1] *= np.repeat(multipliers, np.diff(regularizer.starts))
    loaded = regularizer.blocks._replace(table=table, coordinates=coordinates)
    return Solver(solver.sample, Blockwise(loaded, regularizer.basis, regularizer.orthonormal, regularizer.ranks))


def _coordinates_of(solver: Solver, blocks: Array) -> Array:
    return np.unique(solver.regularizer.basis.take(solver.latents(blocks)).coordinates())


def _strongest_coordinates(solver: Solver) -> Array:
    """Return the slopes of the unpenalized blocks, and of the few others that are nearest to entering the model."""
    regularizer = solver.regularizer
    levels = regularizer.entry_levels(regularizer.origin(), solver.null.gradient)
    strongest = np.argsort(-levels, kind="stable")[:_N_FIRST_BLOCKS]
    coordinates = _coordinates_of(solver, np.union1d(regularizer.permanent, strongest))
    return solver.sample.layout.without_intercepts(coordinates)


def _refit_with_residuals(solver: Solver, support: Array) -> Coefs | None:
    """Return the unpenalized fit of some slopes; None if it leaves no residuals to speak of."""
    sample = solver.sample
    n_unpenalized = len(_coordinates_of(solver, solver.regularizer.permanent))
    spare_rows = sample.tally.size * sample.n_outputs - n_unpenalized
    if len(support) + len(sample.intercepts) - n_unpenalized > _MAX_REFIT_SHARE * spare_rows:
        return None
    fit = refit(sample, support)
    if sample.separable and fit.deviance < _SEPARATED_SHARE * solver.null.fits.deviances[0]:
        return None
    return fit.coefs(sample)
