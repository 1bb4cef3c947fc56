"""A graph's path as something to tune."""

from __future__ import annotations

from functools import partial
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, SizeError
from penreg.multivariate.covariance import to_correlation
from penreg.multivariate.descent import TUNING_TOL
from penreg.multivariate.glasso import solve_glasso
from penreg.multivariate.graph_problem import GraphFit, GraphProblem, count_edges
from penreg.multivariate.standardized import StandardizedData
from penreg.multivariate.tuning import PATIENCE, SupportCache, patience_left, unscorable
from penreg.selection import CV, EBIC, GCV, Auto, Cp, Rule
from penreg.selection.criteria import Criterion
from penreg.selection.folds import FoldPlan, Split, SplittableRows, read_given_labels
from penreg.selection.parallel import run_tasks
from penreg.selection.rule import AllRefits, FoldScore, HeldOutScores, SelectionResult, Tunable
from penreg.solvers.fit_statistics import FitStatistics

#: Folds times p squared, as every fold keeps its covariances and its warm start.
MAX_FOLD_CELLS = 300_000_000
# A share of each variance is added to it, so that a refit exists though some of its variables are duplicates.
_REFIT_RIDGE = 1e-4
# Where many variables are nearly alike, as in spectra, the solver needs this share. The loss is then an upper bound.
_STIFF_REFIT_RIDGE = 1e-2
# A criterion tells graphs apart by far more than this accuracy leaves in a refit's loss.
_REFIT_TOL = 1e-3
# A training variance below this share of the whole sample's is rounding.
_CONSTANT = 1e-10


class _Graph(NamedTuple):
    """What is kept of one fit, as the fit itself has p squared numbers.

    `edges` is the adjacency matrix, packed into bits. `loss` is NaN unless the rule scores the penalized fits.
    """

    edges: bytes
    n_edges: int
    loss: float
    competes: bool


class GraphCandidates(Tunable):
    """Graphs down a grid, which are fitted as `search` reaches them. One instance serves one search.

    If the grid is `open_ended`, it is left once the scores have clearly turned, or a fit cannot be scored.
    """

    kind = "graph"

    def __init__(self, problem: GraphProblem, grid: Array, open_ended: bool) -> None:
        self.problem = problem
        self._grid = grid
        self._open_ended = open_ended
        self._fits = problem.trace(grid)
        self._graphs: list[_Graph] = []
        self._folds: list[_Fold] = []
        self._refit_losses = SupportCache()

    @property
    def lams(self) -> Array:
        return self._grid[: len(self._graphs)]

    @property
    def n_edges(self) -> Array:
        return np.array([graph.n_edges for graph in self._graphs])

    def search(self, rule: Rule) -> tuple[Self, SelectionResult]:
        # Cp without a scale is refused when it asks for one.
        if isinstance(rule, GCV) or (isinstance(rule, Cp) and rule.scale is not None):
            raise ArgumentError(
                f"A graph has no deviance, which {rule.label} needs. Use a criterion such as EBIC, or CV."
            )
        # A fit's loss costs a factorization, which these rules would not use.
        skips_loss = isinstance(rule, Auto | CV) or (isinstance(rule, Criterion) and rule.refit)
        wanted = PATIENCE + 1 if self._open_ended else len(self._grid)
        while wanted:
            self._fit_more(wanted, with_loss=not skips_loss)
            result = rule.choose(self)
            can_go_on = len(self._graphs) < len(self._grid) and np.isfinite(result.scores[-1])
            wanted = patience_left(self.n_edges, result.scores) if can_go_on else 0
        if not np.isfinite(result.loss):
            raise unscorable("lam", result.name)
        return self, result

    def _fit_more(self, count: int, with_loss: bool) -> None:
        sample = self.problem.sample
        for fit in islice(self._fits, count):
            n_edges = count_edges(fit)
            competes = fit.converged and n_edges <= self._n_values / 2
            loss = fit.loss(sample.matrix) if with_loss and competes else np.nan
            self._graphs.append(_Graph(np.packbits(fit.weights != 0).tobytes(), n_edges, loss, competes))
            if self._open_ended and not competes:
                return  # denser graphs cost the most, so ask the rule before fitting another

    @property
    def _n_values(self) -> float:
        """As in regression, graphs with at most n / 2 neighbours a variable compete; an edge joins two variables."""
        return self.problem.sample.n * self.problem.sample.size / 2

    def statistics(self) -> FitStatistics:
        return self._statistics_of([graph.loss if graph.competes else np.inf for graph in self._graphs])

    def refits(self) -> AllRefits:
        losses = [self._loss_of_refit(graph) if graph.competes else np.inf for graph in self._graphs]
        return AllRefits([graph.edges for graph in self._graphs], self._statistics_of(losses))

    def _loss_of_refit(self, graph: _Graph) -> float:
        sample = self.problem.sample
        bits = np.unpackbits(np.frombuffer(graph.edges, np.uint8), count=sample.size**2)
        adjacency = bits.reshape(sample.size, sample.size).view(bool)
        return self._refit_losses.score(adjacency, partial(_refit_loss, sample.matrix, adjacency))

    def _statistics_of(self, losses: list[float]) -> FitStatistics:
        """Return the statistics of fits whose loss is minus twice the log-likelihood of a row, up to a constant."""
        n = self.problem.sample.n
        p = self.problem.sample.size
        return FitStatistics(
            llf=-n * np.array(losses) / 2,
            deviance=np.full(len(losses), np.nan),
            df=self.n_edges,
            n_unpenalized=0,
            n=n,
            n_values=self._n_values,
            p=p * (p - 1) // 2,
        )

    def default_rule(self) -> Rule:
        return EBIC(refit=True)

    def score_folds(self, plan: FoldPlan) -> HeldOutScores:
        """Score each lam by the held-out loss. The folds go on from where the last call left them."""
        folds = self._folds or _make_folds(self.problem.sample, plan)
        self._folds = run_tasks(partial(_follow, self.problem, self.lams, self._open_ended), folds, plan.n_jobs)
        scores = [FoldScore(np.array(fold.losses), fold.n_test) for fold in self._folds]
        return HeldOutScores("held-out loss", maximize=False, folds=scores)


def _refit_loss(cov: Array, adjacency: Array) -> float:
    """Return the loss of the Gaussian maximum-likelihood fit with the given edges."""
    free = adjacency | np.eye(len(cov), dtype=bool)
    levels = np.where(free, 0.0, np.inf)
    variances = np.diag(np.diag(cov))
    try:
        return solve_glasso(cov + _REFIT_RIDGE * variances, levels, None, _REFIT_TOL).loss(cov)
    except DataError:
        return solve_glasso(cov + _STIFF_REFIT_RIDGE * variances, levels, None, _REFIT_TOL).loss(cov)


class _Fold(NamedTuple):
    """A fold's two covariance matrices, its held-out losses so far, and its last fit, to start the next from."""

    train: Array
    test: Array
    n_test: int
    losses: tuple[float, ...] = ()
    fit: GraphFit | None = None


def _follow(problem: GraphProblem, lams: Array, open_ended: bool, fold: _Fold) -> _Fold:
    """Return a fold with its losses at all of `lams`. A fit that fails gets infinity, and ends an open grid."""
    losses = list(fold.losses)
    fit = fold.fit
    for lam in lams[len(losses) :]:
        if open_ended and np.inf in losses:
            losses.append(np.inf)
            continue
        fit = problem.solver(fold.train, problem.levels(lam), fit, TUNING_TOL)
        losses.append(fit.loss(fold.test) if fit.converged else np.inf)
    return fold._replace(losses=tuple(losses), fit=fit)


def _make_folds(sample: StandardizedData, plan: FoldPlan) -> list[_Fold]:
    if plan.metric is not None:
        raise ArgumentError("A graph is scored by its held-out likelihood, so CV takes no metric.")
    n = len(sample.rows)
    rows = SplittableRows(
        copies=np.arange(n),
        target=np.zeros(n),
        read_labels=partial(read_given_labels, sample.observations.source_index, sample.observations.kept),
    )
    splits = plan.splits(rows)
    if n - max(len(split.unseen) for split in splits) < 2:
        raise ArgumentError("Every fold must leave at least two rows to train on.")
    if len(splits) * sample.size**2 > MAX_FOLD_CELLS:
        raise SizeError(f"{len(splits)} folds of {sample.size:,} variables need too much memory. Use fewer folds.")
    return [_make_fold(sample, split) for split in splits]


def _make_fold(sample: StandardizedData, split: Split) -> _Fold:
    """Compute the training and test covariances, both centred and scaled by the training rows alone."""
    unseen = sample.rows[split.unseen]
    n_train = sample.n - len(unseen)
    mean = -unseen.sum(axis=0) / n_train  # the whole sample is centred
    train = (sample.n * sample.matrix - unseen.T @ unseen) / n_train - np.outer(mean, mean)

    # A variable that is constant in this fold has no edges there.
    variances = np.diag(sample.matrix)
    varies = np.diag(train) > _CONSTANT * variances
    train = np.where(np.outer(varies, varies), train, np.diag(variances))

    test = sample.rows[split.test] - mean
    if sample.standardized:
        train, sd = to_correlation(train)
        test /= sd
    return _Fold(train, test.T @ test / len(test), len(test))
