"""Scores the models that a regression's path selects by their unpenalized refits.

No model fits better than a union that holds it, so one refit of the union bounds the scores of a whole run of
models along the path. A best-first branch and bound over runs finds the exact winner with a few refits.
"""

from __future__ import annotations

import copy
import heapq
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from penreg.arrays import Array
from penreg.design import Terms
from penreg.selection.rule import Score
from penreg.solvers.basis import Basis
from penreg.solvers.fit_statistics import FitStatistics, TermCounts, lowest
from penreg.solvers.refit import LeastSquaresRefits, Refit, refit
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver_data import SolverData
from penreg.solvers.summed_loss import hessians_are_free

#: The coordinates that a fit leaves free or, if it fuses some, a basis of its free subspace.
Support = Array | Basis

# Below these sizes, which were chosen by timing, refitting every model is quicker than searching.
_FEW_SLOPES_FOR_LEAST_SQUARES = 120
_FEW_CELLS = 300_000
# A union with more slopes than this share of the rows leaves too few to estimate a scale, and bounds nothing.
_MAX_UNION_SHARE = 0.8
# A criterion tells models apart by far more than this accuracy leaves in a deviance.
_REFIT_TOL = 1e-5
# Refits that share their passes have Hessians of at most this many numbers in all (8 MB).
_MAX_CELLS_TOGETHER = 1 << 20
# The models beyond the end of a path are taken to keep at least this share of its last one's slopes and terms.
_LEAST_SHARE_KEPT = 0.5
# Terms pass for noise if they earn under this share of what a criterion charges. Under EBIC, noise earns about 0.4.
_NOISE_SHARE = 0.5


def support_key(support: Support, sample: SolverData) -> bytes:
    """Return what two fits share exactly when they select the same model."""
    if isinstance(support, Basis):
        matrix = support.sparse()
        return matrix.indptr.tobytes() + matrix.indices.tobytes() + matrix.data.tobytes()
    return sample.layout.without_intercepts(support).tobytes()


def support_size(support: Support, sample: SolverData) -> int:
    """Return how many slopes a support leaves free."""
    if isinstance(support, Basis):
        return support.sparse().shape[0] - len(sample.intercepts)
    return len(sample.layout.without_intercepts(support))


def mean_over_selected(solution: SolutionPath, by_column: Array) -> Array:
    """Return, for each fit, the mean of some values over the columns that it uses."""
    coefs = solution.prepared
    is_used = coefs.slopes.any(axis=1)
    return is_used @ by_column[coefs.columns] / is_used.sum(axis=1).clip(1)


def _halves(run: slice) -> tuple[slice, slice]:
    middle = (run.start + run.stop) // 2
    return slice(run.start, middle), slice(middle, run.stop)


def _with_all_halves(run: slice) -> Iterator[slice]:
    """Yield a run, its halves, their halves and so on."""
    yield run
    if run.stop - run.start > 1:
        for half in _halves(run):
            yield from _with_all_halves(half)


def _supports(solution: SolutionPath) -> list[Support]:
    """Return the model that each fit selects. A path that has grown knows those of its first fits."""
    known = solution.memo.setdefault("supports", [])
    if len(known) < len(solution.lams):
        known += solution.take(slice(len(known), None)).supports()
    return known[: len(solution.lams)]


class RefitSearch:
    """The `Refits` of a regression. `terms` is given if the penalty selects each term whole.

    The path's distinct models that are small enough to compete are numbered in order; a *run* is a slice of them.
    """

    def __init__(self, solution: SolutionPath, terms: Terms | None = None) -> None:
        self.solution = solution
        self.sample = sample = solution.sample
        self.terms = terms
        self.max_df = solution.max_df
        #: The scores whose `winner` has been asked for.
        self.contests: list[Score] = []
        self._design_effects: Array | None = None
        self._refits: dict[bytes, Refit] = solution.memo.setdefault("refits", {})
        self._made_ahead: dict[bytes, Refit] = solution.memo.setdefault("refits made ahead", {})
        self._llfs: dict[bytes, float] | None = solution.memo.setdefault("llfs", {})

        supports = _supports(solution)
        self.keys = [support_key(support, sample) for support in supports]
        last_positions = {key: position for position, key in enumerate(self.keys)}.values()
        sizes = {position: support_size(supports[position], sample) for position in last_positions}
        #: For each model, the last lam that selects it. The first competes even if it is too large.
        self.positions = [position for position, size in sizes.items() if size <= self.max_df] or [0]
        self.supports = [supports[position] for position in self.positions]
        self.sizes = np.array([support_size(support, sample) for support in self.supports])
        self.term_counts = np.array([self._count_terms(support) for support in self.supports])

        # Only subsets of the coordinates have unions.
        self._subsets = [support for support in self.supports if not isinstance(support, Basis)]
        self._all_subsets = len(self._subsets) == len(self.supports)
        self._least_squares = None
        if sample.family.quadratic and self._all_subsets and not len(sample.levels):
            self._least_squares = LeastSquaresRefits(sample, np.unique(np.concatenate(self._subsets)))

    @property
    def null_statistics(self) -> FitStatistics:
        return FitStatistics.of(self.sample, self.solution.p, llf=0, deviance=0, df=0)

    def by_deviance(self) -> RefitSearch:
        """Return the same search with NaN for the log-likelihoods, each of which can take a pass over the rows."""
        other = copy.copy(self)
        other._llfs = None
        return other

    def charging(self, by_column: Array) -> RefitSearch:
        """Return the same search, in which each df of a model counts for the mean of its columns' values."""
        other = copy.copy(self)
        other._design_effects = mean_over_selected(self.solution, by_column)[self.positions]
        return other

    def winner(self, score: Score) -> tuple[bytes, Refit]:
        """Return the best model's key, and its refit."""
        self.contests.append(score)
        key = self.keys[lowest(self.scores(score))]
        return key, self._refits[key]

    def scores(self, score: Score) -> Array:
        """Return the score of each lam's model; NaN for models that were ruled out."""
        if self._search_pays():
            self._branch_and_bound(score)
        else:
            for model in range(len(self.supports)):
                self._bound(score, slice(model, model + 1))
        known = {}
        for model, position in enumerate(self.positions):
            key = self.keys[position]
            fit = self._refits.get(key)
            if fit is not None and (fit.df <= self.max_df or key == self.keys[0]):
                known[key] = score(self._statistics(key, fit.df, slice(model, model + 1)))[0]
        return np.array([known.get(key, np.nan) for key in self.keys])

    def later_models_lose(self, score: Score) -> bool:
        """Tell whether larger models than the last would lose under EBIC even if they fitted like the full one."""
        sample = self.sample
        everything = np.arange(sample.layout.size)
        key = support_key(everything, sample)
        if key not in self._refits:
            self._refits[key] = self._rounded(refit(sample, everything, self._start(-1), tol=_REFIT_TOL))
        full = self._refits[key]
        n_aliased = support_size(everything, sample) - full.df
        least_df = max(_LEAST_SHARE_KEPT * self.sizes[-1] - n_aliased, 0)

        # The charge is concave in the size, so it is least for the smallest model or for the largest.
        if self.terms is None:
            df = [least_df, full.df]
            terms = None
        else:
            least_terms = _LEAST_SHARE_KEPT * self.term_counts[-1]
            df = [least_df, max(least_df, len(self.terms) - n_aliased)]
            terms = TermCounts(len(self.terms), np.array([least_terms, len(self.terms)]))
        at_best = FitStatistics.of(sample, self.solution.p, self._llf(key), full.deviance, df)._replace(terms=terms)
        return bool(score(at_best).min() > np.nanmin(self.scores(score)))

    def latest_terms_are_noise(self, score: Score, patience: int) -> bool:
        """Tell whether the last model has over twice the winner's df plus `patience`, and earns little by them."""
        scores = self.scores(score)
        position = lowest(scores)
        best = self.keys[position]
        if self.sizes[-1] < 2 * self._refits[best].df + patience:
            return False
        last = slice(len(self.supports) - 1, len(self.supports))
        last_score = self._bound(score, last)
        last_df = self._refits[self.keys[self.positions[-1]]].df
        with_no_gain = score(self._statistics(best, last_df, last))[0]
        charge = with_no_gain - scores[position]
        return bool(with_no_gain - last_score < _NOISE_SHARE * charge)

    def _search_pays(self) -> bool:
        largest = int(self.sizes.max())
        if self._least_squares is not None:
            return largest > _FEW_SLOPES_FOR_LEAST_SQUARES
        return self._all_subsets and self.sample.n * largest * len(self.supports) > _FEW_CELLS

    def _branch_and_bound(self, score: Score) -> None:
        """Halve the run with the lowest bound until that is a single model, which then beats every other bound."""
        queue = [(-np.inf, 0, len(self.supports))]
        while True:
            _, start, stop = heapq.heappop(queue)
            if stop - start == 1:
                self._bound(score, slice(start, stop))
                return
            for half in _halves(slice(start, stop)):
                heapq.heappush(queue, (self._bound(score, half), half.start, half.stop))

    def _bound(self, score: Score, run: slice) -> float:
        """Return a lower bound on the scores of a run of models, which is exact for one."""
        sample = self.sample
        is_union = run.stop - run.start > 1
        support = self._union(run)
        size = support_size(support, sample)
        key = support_key(support, sample)
        if key not in self._refits:
            if is_union and sample.family.free_scale and size > _MAX_UNION_SHARE * sample.tally.nobs:
                return -np.inf
            self._refits[key] = self._refit(support, self.positions[run.stop - 1])
        fit = self._refits[key]

        # At best, a model fits as well as the union and holds all of the union's aliased columns.
        n_aliased = size - fit.df
        least_df = (self.sizes[run] - n_aliased).clip(0)
        bound = score(self._statistics(key, least_df, run)).min()
        if np.isnan(bound):
            self._statistics(key, fit.df, run).check(np.array([bound]))
            return np.inf
        return float(bound)

    def _union(self, run: slice) -> Support:
        if run.stop - run.start == 1:
            return self.supports[run.start]
        return np.unique(np.concatenate(self._subsets[run]))

    def _refit(self, support: Support, position: int) -> Refit:
        """Refit a model, starting from the penalized fit at one lam."""
        if self._least_squares is not None and not isinstance(support, Basis):
            return self._rounded(self._least_squares(support))
        key = support_key(support, self.sample)
        if key not in self._made_ahead:
            self._made_ahead.update(self._refit_together(support, position))
        fit = self._made_ahead.get(key)
        return self._rounded(fit or refit(self.sample, support, self._start(position), tol=_REFIT_TOL))

    def _refit_together(self, wanted: Support, position: int) -> dict[bytes, Refit]:
        """Make a refit and others that the search may ask for, if reading is the cost: all take the passes of one."""
        if not hessians_are_free(self.sample):
            return {}
        tasks: dict[bytes, Callable[[SolverData], Refit]] = {}
        cells = 0
        for support, start_position in [(wanted, position), *self._models_by_size()]:
            key = support_key(support, self.sample)
            if key in tasks or key in self._refits or key in self._made_ahead:
                continue
            cells += support_size(support, self.sample) ** 2
            if tasks and cells > _MAX_CELLS_TOGETHER:
                break
            tasks[key] = partial(refit, support=support, start=self._start(start_position), tol=_REFIT_TOL)
        return dict(zip(tasks, self.sample.together(list(tasks.values())), strict=True))

    def _models_by_size(self) -> list[tuple[Support, int]]:
        """Return all that the search may refit, the smallest first, each with the position of a fit to start from."""
        runs = _with_all_halves(slice(0, len(self.supports)))
        searched = [run for run in runs if run.stop - run.start == 1 or self._search_pays()]
        models = [(self._union(run), self.positions[run.stop - 1]) for run in searched]
        return sorted(models, key=lambda model: support_size(model[0], self.sample))

    def _start(self, position: int) -> Array:
        """Return the coordinates of the penalized fit at one lam."""
        solver = self.solution.solver
        fits = self.solution.fits
        basis = solver.regularizer.basis.take(solver.latents(fits.blocks))
        return basis.expand(fits.thetas[[position]])[0]

    def _rounded(self, fit: Refit) -> Refit:
        """Let exact fits tie, whatever rounding leaves of their deviances."""
        return fit._replace(deviance=max(fit.deviance, self.solution.rounding))

    def _llf(self, key: bytes) -> float:
        if self._llfs is None:
            return np.nan
        if key not in self._llfs:
            fit = self._refits[key]
            self._llfs[key] = self.solution.loglike(fit.deviance, fit.df, lambda: fit.coefs(self.sample))
        return self._llfs[key]

    def _count_terms(self, support: Support) -> int:
        if self.terms is None or isinstance(support, Basis):
            return 0
        return len(np.unique(self.terms.of_column[self.sample.layout.columns(support)]))

    def _statistics(self, key: bytes, df: Array | int, run: slice) -> FitStatistics:
        """Return the statistics of a run of models, were each to fit as well as one refit."""
        statistics = FitStatistics.of(self.sample, self.solution.p, self._llf(key), self._refits[key].deviance, df)
        if self._design_effects is not None:
            statistics = statistics._replace(design_effects=self._design_effects[run])
        if self.terms is None:
            return statistics
        return statistics._replace(terms=TermCounts(len(self.terms), self.term_counts[run]))
