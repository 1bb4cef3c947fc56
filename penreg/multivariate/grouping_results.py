"""Fitted groups of variables."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.multivariate.base import MultivariateResults, numbered
from penreg.multivariate.covariance import to_correlation
from penreg.multivariate.descent import Descent
from penreg.multivariate.disjoint_components import sparse_product
from penreg.multivariate.plots import outline_blocks, plot_matrix
from penreg.multivariate.sparse_vectors import fix_signs
from penreg.multivariate.standardized import StandardizedData
from penreg.results.canvas import Axes
from penreg.results.report import ReportTable, Summary
from penreg.results.selection import Selection

# The characters that a summary gives to a group's names.
_MAX_LIST_LENGTH = 40


@explains_mistakes
class VariableGroupsResults(MultivariateResults):
    r"""A partition of the variables, from `penreg.group_variables`.

    The groups are in the order in which they were found. Each is the support of a unit vector a, its component, which
    has the variance

    .. math:: a^\top S a

    Attributes
    ----------
    groups : list of list of str
        The variables of each group. Constant variables come last, each alone.
    labels : Series
        Each variable's position in `groups`.
    loadings : DataFrame
        Each group's component: unit length, and zero outside the group.
    explained_variance : Series
        The variance of each component.
    bound : Series
        The L1 norm of each component.
    history : list of ndarray
        For each component, the objective to minimize after each step.
    selection : Selection or None
        How the sparsity was chosen, if it was not given.
    nobs : int or None
        The number of complete rows.
    converged : bool
        Whether the solver reached its tolerance.

    Examples
    --------
    >>> import numpy as np
    >>> import penreg
    >>> rng = np.random.default_rng(0)
    >>> hidden = rng.standard_normal((200, 2))
    >>> x = hidden[:, [0, 0, 0, 0, 1, 1, 1]] + 0.5 * rng.standard_normal((200, 7))
    >>> blocks = penreg.group_variables(x)
    >>> blocks.labels.tolist()
    [0, 0, 0, 0, 1, 1, 1]
    >>> blocks.explained_variance.round(1).tolist()
    [3.4, 2.6]
    """

    def __init__(self, sample: StandardizedData, fits: list[Descent], selection: Selection | None) -> None:
        super().__init__("Variable grouping", sample, selection, all(fit.converged for fit in fits))
        loadings = fix_signs(np.column_stack([fit.point for fit in fits]))
        self.history = [fit.history for fit in fits]
        self.loadings = sample.by_variable(loadings, numbered("G", len(fits)))
        self.bound = self.loadings.abs().sum().rename("bound")
        variances = [vector @ sparse_product(sample.matrix, vector) for vector in loadings.T]
        self.explained_variance = pd.Series(variances, self.loadings.columns, name="variance")

        # The group of each variable that varies. Each constant one then gets a group of its own.
        self._labels = (loadings != 0).argmax(axis=1)
        labels = np.empty(len(sample.names), dtype=np.int64)
        labels[sample.used] = self._labels
        constant = np.delete(np.arange(len(labels)), sample.used)
        labels[constant] = len(fits) + np.arange(len(constant))
        self.labels = pd.Series(labels, sample.names, name="group")
        self.groups = [list(sample.names[labels == group]) for group in range(labels.max() + 1)]

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """S within the groups and zero between them: block diagonal, once sorted by `labels`."""
        same_group = self._labels[:, None] == self._labels
        return self._sample.square(np.where(same_group, self._sample.matrix, 0.0))

    def summary(self) -> Summary:
        """Report the groups, with the share of each one's variance that its component carries.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        groups = self.groups[: len(self.bound)]  # without the constant variables, which have no component
        total_variance = np.bincount(self._labels, np.diag(self._sample.matrix))
        table = pd.DataFrame(
            {
                "size": [len(group) for group in groups],
                "L1 norm": self.bound,
                "variance": self.explained_variance,
                "share of group": self.explained_variance / total_variance,
                "variables": [_list_group(group) for group in groups],
            }
        )
        return self._summary([("Groups", len(self.groups))], [ReportTable("Groups", table)])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the sample correlations, sorted by group, with each group outlined.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        order = np.argsort(self._labels, kind="stable")
        names = self._sample.used_names[order]
        correlation, _ = to_correlation(self._sample.matrix)
        ax = plot_matrix(pd.DataFrame(correlation[np.ix_(order, order)], names, names), "correlation", ax)
        outline_blocks(ax, np.bincount(self._labels))
        return ax


def _list_group(names: list[Hashable]) -> str:
    text = ", ".join(map(str, names))
    if len(text) <= _MAX_LIST_LENGTH:
        return text
    return text[: _MAX_LIST_LENGTH - len("...")] + "..."
