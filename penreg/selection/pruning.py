"""Backward elimination of whole terms from a model, on a quadratic approximation of the deviance.

A path admits terms by their size, and so may let in noise before a weak curve. Each of its models therefore stands for
the best model that dropping its terms one by one leads to. On a quadratic that needs no pass over the rows: a term's
Wald statistic is what dropping it costs, and the inverse Hessian of the other terms is a Schur complement.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.arrays import Array
from penreg.design import Terms
from penreg.solvers.linalg import ALIASED, whitener
from penreg.solvers.marginal.fit import ComponentFit
from penreg.solvers.solver_data import SolverData
from penreg.solvers.working import make_loss

#: The term of an intercept's direction.
NO_TERM = -1


class Submodel(NamedTuple):
    """The directions in which a model is free.

    Attributes
    ----------
    directions : sparse array of shape (k, coordinates)
    terms : ndarray of shape (k,)
        The term of each. Pruning needs them in ascending order.
    """

    directions: sparse.csr_array
    terms: Array

    @classmethod
    def spanning(cls, basis: sparse.csr_array, term_of_coordinate: Array) -> Submodel:
        """Return the model whose directions are the rows of a basis, in its order."""
        directions = sparse.csr_array(basis).sorted_indices()
        directions.eliminate_zeros()
        return cls(directions, term_of_coordinate[directions.indices[directions.indptr[:-1]]].astype(int))

    def keeping(self, terms: Array) -> Submodel:
        """Return the model with only the terms that a mask marks."""
        rows = np.flatnonzero(np.append(terms, True)[self.terms])
        return Submodel(self.directions[rows], self.terms[rows])

    @property
    def coordinates(self) -> Array:
        """The coordinates that it can move."""
        return np.unique(self.directions.indices)

    @property
    def key(self) -> bytes:
        """What two models share if they are the same."""
        return self.directions.indptr.astype(int).tobytes() + self.directions.indices.astype(int).tobytes()


class Chosen(NamedTuple):
    """A selected model, and its fit with the strengths estimated."""

    model: Submodel
    fit: ComponentFit


class QuadraticDeviance(NamedTuple):
    """The penalized deviance ``at_zero - 2 * slope' b + b' hessian b``, for values b of some `coordinates`."""

    coordinates: Array
    hessian: Array
    slope: Array
    at_zero: float

    @classmethod
    def around(cls, sample: SolverData, coordinates: Array, point: Array) -> QuadraticDeviance:
        """Return the second-order expansion of a sample's deviance at a point."""
        loss = make_loss(sample)
        loss.add(coordinates)
        losses, gradients, _ = loss.evaluate(point[None])
        loss.linearize(point)
        hessian = sample.total * loss.hessian()
        gradient = sample.total * gradients[0]
        at_zero = 2 * sample.total * losses[0] + point @ (hessian @ point - 2 * gradient)
        return cls(coordinates, hessian, slope=hessian @ point - gradient, at_zero=float(at_zero))

    def at(self, point: Array) -> float:
        return self.at_zero + float(point @ (self.hessian @ point - 2 * self.slope))


class Charges(NamedTuple):
    """A criterion: ``of_deviance(deviance) + of_counts(plain terms, curves)``, plus a charge for each term.

    Attributes
    ----------
    by_df : ndarray
        What a plain term costs if it has so many df, from zero on.
    multipliers, of_curves : ndarray of shape (terms,)
        The factor on each term's cost, and what it costs if it is a curve.
    is_curve, is_optional : ndarray of shape (terms,)
        Only optional terms are counted, or dropped.
    """

    of_deviance: Callable[[Array], Array]
    of_counts: Callable[[Array, Array], Array]
    by_df: Array
    multipliers: Array
    of_curves: Array
    is_curve: Array
    is_optional: Array

    def by_term(self, sizes: Array) -> Array:
        """Return what each term costs, given its number of directions."""
        return self.multipliers * np.where(self.is_curve & (sizes > 0), self.of_curves, self.by_df[sizes])

    def counts(self, sizes: Array) -> tuple[int, int]:
        """Return how many plain terms and how many curves have been selected."""
        selected = (sizes > 0) & self.is_optional
        n_curves = int(np.count_nonzero(selected & self.is_curve))
        return int(np.count_nonzero(selected)) - n_curves, n_curves

    def score(self, deviance: float, sizes: Array) -> float:
        n_plain, n_curves = self.counts(sizes)
        for_search = self.of_counts(np.array(n_plain), np.array(n_curves))
        return float(self.of_deviance(np.array(deviance)) + self.by_term(sizes).sum() + for_search)


class Pruned(NamedTuple):
    """The best of a model's submodels, as a mask of terms, and its score."""

    score: float
    terms: Array


class _Elimination:
    """The minimum of a quadratic on a model that loses one term after another."""

    def __init__(self, quadratic: QuadraticDeviance, model: Submodel, n_terms: int) -> None:
        directions = model.directions[:, quadratic.coordinates]
        hessian = directions @ (directions @ quadratic.hessian).T
        floors = np.where(hessian.diagonal() > 0, ALIASED * hessian.diagonal(), np.inf)
        factor, pivots = whitener(hessian, floors)
        independent = pivots > floors
        factor = factor[:, independent]
        slope = (directions @ quadratic.slope)[independent]
        self.inverse = factor.T @ factor
        self.values = self.inverse @ slope
        self.deviance = quadratic.at_zero - float(slope @ self.values)
        self.terms = model.terms[independent]
        self.sizes = np.bincount(self.terms[self.terms != NO_TERM], minlength=n_terms)

    def increases(self, terms: Array) -> Array:
        """Return how much the deviance grows without each of some terms."""
        increases = np.empty(len(terms))
        sizes = self.sizes[terms]
        firsts = np.searchsorted(self.terms, terms)
        for size in set(sizes.tolist()):
            alike = sizes == size
            rows = firsts[alike, None] + np.arange(size)
            values = self.values[rows]
            solved = np.linalg.solve(self.inverse[rows[:, :, None], rows[:, None]], values[:, :, None])
            increases[alike] = (values * solved[:, :, 0]).sum(axis=1)
        return increases

    def drop(self, term: int, increase: float) -> None:
        own = self.terms == term
        rest = np.flatnonzero(~own)
        own_rows = self.inverse[own]
        across = own_rows[:, rest]
        regression = np.linalg.solve(own_rows[:, own], across)
        self.values = self.values[rest] - self.values[own] @ regression
        self.inverse = self.inverse[rest].take(rest, axis=1) - across.T @ regression
        self.terms = self.terms[rest]
        self.sizes[term] = 0
        self.deviance += increase


class Pruner:
    """Prunes models under one criterion. A term stays for as long as a descendant that `needs_ancestors` does."""

    def __init__(self, quadratic: QuadraticDeviance, charges: Charges, terms: Terms, needs_ancestors: Array) -> None:
        self.quadratic = quadratic
        self.charges = charges
        binding = needs_ancestors[terms.ancestors.owners]
        self._descendants = terms.ancestors.owners[binding]
        self._ancestors = terms.ancestors.values[binding]
        # A path's models are nearly nested, so their eliminations soon meet.
        self._known: dict[bytes, Pruned] = {}

    def __call__(self, model: Submodel) -> Pruned:
        state = _Elimination(self.quadratic, model, len(self.charges.is_curve))
        term_of_entry = np.repeat(model.terms, np.diff(model.directions.indptr))
        visited = []
        best = None
        while True:
            present = state.sizes > 0
            key = state.sizes.tobytes() + model.directions.indices[np.append(present, True)[term_of_entry]].tobytes()
            best = self._known.get(key)
            if best is not None:
                break
            visited.append((key, Pruned(self.charges.score(state.deviance, state.sizes), present)))
            if not self._drop_weakest(state):
                break
        for key, pruned in reversed(visited):
            if best is None or pruned.score < best.score:
                best = pruned
            self._known[key] = best
        assert best is not None
        return best

    def _drop_weakest(self, state: _Elimination) -> bool:
        """Drop the term without which the score is least, and tell whether there was any to drop."""
        charges = self.charges
        can_go = (state.sizes > 0) & charges.is_optional
        can_go[self._ancestors[state.sizes[self._descendants] > 0]] = False
        terms = np.flatnonzero(can_go)
        if not len(terms):
            return False
        increases = state.increases(terms)
        n_plain, n_curves = charges.counts(state.sizes)
        is_curve = charges.is_curve[terms]
        for_search = charges.of_counts(
            np.where(is_curve, n_plain, n_plain - 1), np.where(is_curve, n_curves - 1, n_curves)
        )
        scores = charges.of_deviance(state.deviance + increases) - charges.by_term(state.sizes)[terms] + for_search
        weakest = int(np.argmin(scores))
        state.drop(int(terms[weakest]), float(increases[weakest]))
        return True
