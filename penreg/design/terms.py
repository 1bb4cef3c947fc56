"""Which columns form a term, and how terms descend from one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from penreg.arrays import Array, Ragged, starts_of


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of a design, the intercept left out.

    In ``y ~ a*b*c``, the *ancestors* of ``a:b:c`` are the six other terms, and its *parents* are ``a:b``, ``a:c``
    and ``b:c``. Strong heredity lets a term into a model only with all its ancestors.

    Attributes
    ----------
    labels : sequence of str
        The name of each term.
    of_column : ndarray of shape (p,)
        The term of each column. A term may have no column, as a factor with a single level has none.
    ancestors : Ragged
        For each term, in ascending order, the terms of the model whose factors are a proper subset of its own.
    """

    labels: Sequence[str]
    of_column: Array
    ancestors: Ragged

    @classmethod
    def unrelated(cls, labels: Sequence[str], of_column: Array) -> Terms:
        """Return terms of which none is an interaction of others."""
        no_ancestors = Ragged(starts=np.zeros(len(labels) + 1, np.int64), values=np.zeros(0, np.int64))
        return cls(labels, of_column, no_ancestors)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def columns(self) -> Ragged:
        """The columns of each term."""
        return Ragged.from_labels(self.of_column, len(self))

    def parents(self, term: int) -> Array:
        """Return the ancestors of a term that are not ancestors of another of them."""
        ancestors = self.ancestors.at(term)
        if len(ancestors) < 2:
            return ancestors
        indirect: set[int] = set()
        for ancestor in ancestors:
            indirect.update(self.ancestors.at(ancestor).tolist())
        is_parent = [ancestor not in indirect for ancestor in ancestors.tolist()]
        return ancestors[is_parent]

    @cached_property
    def overlapping_groups(self) -> Ragged:
        """For each term, its ancestors and then itself. Every member comes after its own ancestors."""
        every_term = np.arange(len(self))
        owners = np.concatenate([self.ancestors.owners, every_term])
        members = np.concatenate([self.ancestors.values, every_term])
        n_ancestors = self.ancestors.sizes
        # The last key sorts first. A term has more ancestors than any of its ancestors has.
        order = np.lexsort((n_ancestors[members], members == owners, owners))
        return Ragged(starts_of(n_ancestors + 1), members[order])

    def first(self, count: int) -> Terms:
        """Return the first terms, which must have the first columns and descend from no later term."""
        return Terms(self.labels[:count], self.of_column[self.of_column < count], self.ancestors.take(np.arange(count)))

    def followed_by(self, labels: Sequence[str], widths: Array) -> Terms:
        """Return these terms and then some that are related to none, with so many columns each."""
        of_new_column = np.repeat(len(self) + np.arange(len(labels)), widths)
        n_ancestors = np.append(self.ancestors.sizes, np.zeros(len(labels), np.int64))
        ancestors = Ragged(starts_of(n_ancestors), self.ancestors.values)
        return Terms([*self.labels, *labels], np.append(self.of_column, of_new_column), ancestors)

    def joined(self, labels: Sequence[str], group_of_term: Array) -> Terms:
        """Return groups of these terms, each descending from the groups that hold its terms' ancestors.

        `labels` names the groups, and `group_of_term` gives each term's position among them.
        """
        descendant_groups = group_of_term[self.ancestors.owners]
        ancestor_groups = group_of_term[self.ancestors.values]
        links = np.ones(len(descendant_groups), bool)
        shape = (len(labels), len(labels))
        descends = scipy.sparse.csr_array((links, (descendant_groups, ancestor_groups)), shape=shape)
        descends = _transitive_closure(descends)

        # A group that holds both a term and its ancestor is not its own ancestor.
        off_diagonal = scipy.sparse.tril(descends, -1) + scipy.sparse.triu(descends, 1)
        descends = off_diagonal.tocsr().sorted_indices()
        ancestors = Ragged(descends.indptr.astype(np.int64), descends.indices.astype(np.int64))
        return Terms(labels, group_of_term[self.of_column], ancestors)


def _transitive_closure(links: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Return the boolean matrix that links i to j wherever a chain of `links` leads from i to j."""
    while True:
        extended = links + links @ links
        if extended.nnz <= links.nnz:
            return links
        links = extended
