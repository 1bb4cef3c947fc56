"""Scores the sets that a path selects by their unpenalized refits."""

from __future__ import annotations

import heapq
from collections.abc import Callable

import numpy as np

from penreg.arrays import Array
from penreg.design import Terms
from penreg.problem.course import Course
from penreg.problem.scores import Scorecard
from penreg.solvers.basis import Basis
from penreg.solvers.refit import LeastSquaresRefits, Refit, refit

Score = Callable[[Scorecard], Array]


def face_key(face: Array | Basis, course: Course) -> bytes:
    """Return what two fits share exactly when they select the same model."""
    if isinstance(face, Basis):
        matrix = face.sparse()
        return matrix.indptr.tobytes() + matrix.indices.tobytes() + matrix.data.tobytes()
    return face[face % (course.sample.p + 1) > 0].tobytes()


def face_size(face: Array | Basis, course: Course) -> int:
    """Return how many slopes a face leaves free."""
    if isinstance(face, Basis):
        return face.sparse().shape[0] - len(course.sample.intercepts)
    return int(np.count_nonzero(face % (course.sample.p + 1)))


class RefitSearch:
    """Finds the best of a path's distinct sets.

    No set fits better than a union that holds it, so one refit bounds the scores of a whole run of sets. A
    best-first search over runs finds the exact winner with a few refits. If refits are cheap, all are done.
    `terms` is given if the penalty selects each term whole.
    """

    def __init__(self, course: Course, terms: Terms | None = None) -> None:
        self.course, self.sample, self.terms = course, course.sample, terms
        faces = course.faces()
        self.keys = [face_key(face, course) for face in faces]
        self.limit = self.sample.tally.size * self.sample.n_outputs / 2
        last = {key: i for i, key in enumerate(self.keys)}
        sizes = {key: face_size(faces[i], course) for key, i in last.items()}
        self.rows = [i for key, i in last.items() if sizes[key] <= self.limit] or [0]
        self.faces, self.sizes = ([faces[i] for i in self.rows], np.array([sizes[self.keys[i]] for i in self.rows]))
        self.subsets = [face for face in self.faces if not isinstance(face, Basis)]
        self.counts = np.array([self._count_terms(face) for face in self.faces])
        self._least_squares = None
        if self.sample.family.quadratic and len(self.subsets) == len(self.faces):
            self._least_squares = LeastSquaresRefits(self.sample, np.unique(np.concatenate(self.subsets)))
        self._refits: dict[bytes, tuple[Refit, float]] = {}

    def winner(self, score: Score) -> tuple[bytes, Refit]:
        """Return the best set's key, and its refit."""
        key = self.keys[lowest(self.scores(score))]
        return key, self._refits[key][0]

    def scores(self, score: Score) -> Array:
        """Return the score of each lam's set; NaN for sets that were ruled out."""
        count, largest = len(self.faces), int(self.sizes.max())
        cheap = largest <= 120 if self._least_squares else self.sample.n * largest * count <= 300_000
        if cheap or len(self.subsets) < count:
            for first in range(count):
                self._bound(score, first, first + 1)
        else:
            self._search(score)
        known = {}
        for place, row in enumerate(self.rows):
            fit, llf = self._refits.get(self.keys[row], (None, np.nan))
            if fit is not None and (fit.df <= self.limit or self.keys[row] == self.keys[0]):
                known[self.keys[row]] = self._scores(score, fit, llf, fit.df, slice(place, place + 1))[0]
        return np.array([known.get(key, np.nan) for key in self.keys])

    def _search(self, score: Score) -> None:
        queue = [(-np.inf, 0, len(self.faces))]
        while True:
            _, first, last = heapq.heappop(queue)
            if last - first == 1:
                self._bound(score, first, last)
                return
            middle = (first + last) // 2
            for run in ((first, middle), (middle, last)):
                heapq.heappush(queue, (self._bound(score, *run), *run))

    def _bound(self, score: Score, first: int, last: int) -> float:
        """Return a lower bound on the scores of a run of sets, which is exact for one."""
        face = self.faces[first] if last - first == 1 else np.unique(np.concatenate(self.subsets[first:last]))
        key = face_key(face, self.course)
        if key not in self._refits:
            if (
                last - first > 1
                and self.sample.family.free_scale
                and face_size(face, self.course) > 0.8 * self.sample.tally.nobs
            ):
                return -np.inf
            fit = self._refit(face, self.rows[last - 1])
            deviance = max(fit.deviance, self.course.rounding)
            llf = self.course.loglike(deviance, fit.df, lambda: fit.coefs(self.sample))
            self._refits[key] = fit._replace(deviance=deviance), llf
        fit, llf = self._refits[key]
        aliased = face_size(face, self.course) - fit.df
        bound = self._scores(score, fit, llf, (self.sizes[first:last] - aliased).clip(0), slice(first, last)).min()
        Scorecard.of(self.sample, self.course.p, llf, fit.deviance, fit.df).check(np.array([bound]))
        return np.inf if np.isnan(bound) else float(bound)

    def _refit(self, face: Array | Basis, row: int) -> Refit:
        if self._least_squares and not isinstance(face, Basis):
            return self._least_squares(face)
        fits, solver = self.course.fits, self.course.solver
        start = solver.regularizer.basis.take(solver.latents(fits.blocks)).expand(fits.thetas[[row]])[0]
        return refit(self.sample, face, start, tol=1e-5)

    def _count_terms(self, face: Array | Basis) -> int:
        if self.terms is None or isinstance(face, Basis):
            return 0
        places = face % (self.sample.p + 1)
        return len(np.unique(self.terms.of_column[places[places > 0] - 1]))

    def _scores(self, score: Score, fit: Refit, llf: float, df: Array | int, sets: slice) -> Array:
        card = Scorecard.of(self.sample, self.course.p, llf, fit.deviance, df)
        return score(card if self.terms is None else card._replace(terms=(len(self.terms), self.counts[sets])))


def lowest(scores: Array) -> int:
    """Return the position of the first lowest score that is known."""
    return int(np.argmin(np.where(np.isnan(scores), np.inf, scores)))
