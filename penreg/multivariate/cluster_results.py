"""Fitted sparse clusters."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import check_choice
from penreg.multivariate.base import MultivariateResults, nonzero_rows
from penreg.multivariate.kmeans import Partition, apply_weights, cluster_means, first_rows, renumber, weighted_distances
from penreg.multivariate.plots import plot_clusters, plot_loadings, plot_weights
from penreg.multivariate.standardized import Rows, StandardizedData
from penreg.results.canvas import Axes
from penreg.results.report import ReportTable, Summary
from penreg.results.selection import Selection

_MAX_LISTED_VARIABLES = 25


@explains_mistakes
class SparseKMeansResults(MultivariateResults):
    r"""Clusters, from `penreg.sparse_kmeans`.

    They are numbered from 0 in the order of their first rows. On the scale analysed, the distance from a row x to the
    centre :math:`c_k` of cluster k is

    .. math:: \sum_j w_{kj} (x_j - c_{kj})^2

    Attributes
    ----------
    labels : Series
        The cluster of each complete row.
    centers : DataFrame
        A row for each cluster, in the data's own units.
    weights : Series or DataFrame
        A weight for each variable; with ``method="cluster"``, a row of them for each cluster.
    method : str
        "global" or "cluster".
    bound : float
        The bound on the sum of the weights.
    objective : float
        The weighted sum of squares: between clusters for "global", within them for "cluster".
    history : ndarray
        The objective after each round of the best start.
    selection : Selection or None
        How the sparsity was chosen, if it was not given.
    nobs : int or None
        The number of complete rows.
    converged : bool
        Whether the solver reached its tolerance.

    References
    ----------
    Witten and Tibshirani (2010), A framework for feature selection in clustering.

    Examples
    --------
    >>> import numpy as np
    >>> import penreg
    >>> x = np.random.default_rng(0).standard_normal((60, 20))
    >>> x[30:, :3] += 4
    >>> clusters = penreg.sparse_kmeans(x, 2, bound=1.7)
    >>> float(clusters.centers.loc[1, "x1"].round(1))
    3.6
    >>> clusters.predict(x[[0, -1]]).tolist()
    [0, 1]
    """

    def __init__(
        self, sample: StandardizedData, method: str, bound: float, fit: Partition, selection: Selection | None
    ) -> None:
        super().__init__("Sparse K-means", sample, selection, fit.converged)
        self.method = method
        self.bound = float(bound)
        self.history = np.abs(fit.history)
        self.objective = float(fit.sum_of_squares)

        training = sample.observations
        labels = renumber(fit.labels)
        clusters = pd.RangeIndex(labels.max() + 1, name="cluster")
        self.labels = pd.Series(labels, training.index, name="cluster")
        self._centers, _ = cluster_means(training.x, labels, len(clusters))
        self.centers = sample.by_variable((self._centers * sample.scale).T, clusters).T + training.means

        # A row of weights for each cluster, whichever the method, in the order of the new numbers.
        old_numbers = fit.labels[first_rows(labels)]
        self._weights = np.broadcast_to(fit.weights, self._centers.shape)[old_numbers]
        if method == "global":
            self.weights = sample.series(fit.weights, "weight")
        else:
            self.weights = sample.by_variable(self._weights.T, clusters).T

    def predict(self, new: Rows | None = None) -> pd.Series:
        """Assign rows to the cluster whose centre is nearest in weighted distance.

        Parameters
        ----------
        new : DataFrame or array_like, optional
            Rows with the columns of the training data. By default the training rows, which get their `labels`.

        Returns
        -------
        Series
            The cluster of each row; NaN for one that has a missing input.
        """
        if new is None:
            return self.labels.copy()
        rows, index = self._sample.standardize(new)
        distances = weighted_distances(rows, rows**2, self._centers, self._weights)
        labels = pd.Series(distances.argmin(axis=1), index, name="cluster")
        complete = ~np.isnan(distances[:, 0])
        return labels if complete.all() else labels.where(complete)

    def summary(self) -> Summary:
        """Report the clusters' sizes, and the weights and centres of the variables in use.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        sizes = pd.DataFrame({"size": np.bincount(self.labels)}, self.centers.index)
        weights = self.weights.to_frame() if self.method == "global" else self.weights.T.add_prefix("weight ")
        heaviest_first = np.argsort(-weights.sum(axis=1).to_numpy(), kind="stable")
        weights = nonzero_rows(weights.iloc[heaviest_first])
        centers = self.centers.T.add_prefix("centre ").loc[weights.index]
        facts = [
            ("Weights", self.method),
            ("bound", self.bound),
            ("Variables in use", len(weights)),
            ("Objective", self.objective),
        ]
        variables = ReportTable("Variables", pd.concat([weights, centers], axis=1), max_rows=_MAX_LISTED_VARIABLES)
        return self._summary(facts, [ReportTable("Clusters", sizes), variables])

    def plot(self, kind: str = "clusters", ax: Axes | None = None) -> Axes:
        """Draw the clusters or the weights.

        Parameters
        ----------
        kind : {"clusters", "weights"}, default "clusters"
            The rows on the first two principal axes of the weighted variables, or the variables' weights.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        if check_choice("kind", kind, ["clusters", "weights"]) == "clusters":
            rows = apply_weights(self._sample.rows, self._weights.mean(axis=0))
            return plot_clusters(rows, self.labels.to_numpy(), ax)
        if self.method == "global":
            return plot_weights(self.weights, ax)
        return plot_loadings(self.weights.T.add_prefix("cluster "), ax, "weight")
