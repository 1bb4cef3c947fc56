"""Fitted sparse principal components."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import DataWarning, warn
from penreg.multivariate.base import MultivariateResults, nonzero_rows, numbered
from penreg.multivariate.covariance import Covariance
from penreg.multivariate.plots import plot_loadings
from penreg.multivariate.sparse_vectors import Components, fix_signs
from penreg.multivariate.standardized import Rows, StandardizedData
from penreg.results.canvas import Axes
from penreg.results.report import ReportTable, Summary
from penreg.results.selection import Selection

#: The methods, and what a summary calls each.
TITLES = {"spca": "Sparse PCA", "scotlass": "SCoTLASS"}
# A component that keeps less than this share of its variance is, up to rounding, a combination of the earlier ones.
_ROUNDING = 1e-12


@explains_mistakes
class SparsePCAResults(MultivariateResults):
    r"""Sparse components, from `penreg.sparse_pca`.

    Sparse components are correlated, so each is credited only with the variance that it adds to the earlier ones.
    With V the loadings and R upper triangular, that is

    .. math:: R_{kk}^2, \qquad R^\top R = V^\top S V

    Attributes
    ----------
    loadings : DataFrame
        A unit-length column for each component, whose largest entry is positive.
    explained_variance : Series
        The variance of each component beyond what the earlier ones explain.
    explained_variance_ratio : Series
        The same, as a share of the total variance.
    lam : Series
        The penalty on each component; NaN for SCoTLASS under a bound or a count.
    bound : Series
        The L1 norm of each component.
    method : str
        "spca" or "scotlass".
    history : ndarray
        The objective after each step. For SCoTLASS, summed over the components.
    selection : Selection or None
        How the sparsity was chosen, if it was not given.
    nobs : int or None
        The number of complete rows.
    converged : bool
        Whether the solver reached its tolerance.

    References
    ----------
    Zou, Hastie and Tibshirani (2006), Sparse principal component analysis.

    Examples
    --------
    >>> import numpy as np
    >>> import penreg
    >>> rng = np.random.default_rng(0)
    >>> hidden = rng.standard_normal((200, 2))
    >>> x = hidden[:, [0, 0, 0, 0, 1, 1, 1]] + 0.5 * rng.standard_normal((200, 7))
    >>> pca = penreg.sparse_pca(x, 2, n_nonzero=[4, 3])
    >>> pca.explained_variance_ratio.round(2).tolist()
    [0.48, 0.37]
    >>> pca.transform(x[:5]).shape
    (5, 2)
    """

    def __init__(self, sample: StandardizedData, method: str, fit: Components, selection: Selection | None) -> None:
        super().__init__(TITLES[method], sample, selection, fit.converged)
        names = numbered("PC", len(fit.lam))
        self.method = method
        self.history = fit.history
        self.lam = pd.Series(fit.lam, names, name="lam")
        self._loadings = fix_signs(fit.loadings)
        self.loadings = sample.by_variable(self._loadings, names)
        self.bound = self.loadings.abs().sum().rename("bound")

        cov = sample.covariance
        self.explained_variance = pd.Series(_adjusted_variance(cov, self._loadings), names, name="variance")
        self.explained_variance_ratio = (self.explained_variance / cov.diagonal.sum()).rename("ratio")

        empty = names[self.bound == 0]
        if len(empty):
            warn(f"The penalty leaves no loading in {', '.join(empty)}. Use a smaller lam.", DataWarning)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The components of the training rows."""
        training = self._sample.observations
        return pd.DataFrame(training.x @ self._loadings, training.index, self.loadings.columns)

    def transform(self, new: Rows) -> pd.DataFrame:
        """Compute the components of new rows, centred and scaled as the training rows were.

        Parameters
        ----------
        new : DataFrame or array_like
            Rows with the columns of the training data.

        Returns
        -------
        DataFrame
            A column for each component; NaN in a row that has a missing input.
        """
        rows, index = self._sample.standardize(new)
        return pd.DataFrame(rows @ self._loadings, index, self.loadings.columns)

    def summary(self) -> Summary:
        """Report the explained variance and the nonzero loadings.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        components = pd.DataFrame(
            {
                "nonzero": (self.loadings != 0).sum(),
                "lam": self.lam,
                "L1 norm": self.bound,
                "variance": self.explained_variance,
                "share": self.explained_variance_ratio,
                "cumulative": self.explained_variance_ratio.cumsum(),
            }
        )
        tables = [ReportTable("Components", components), ReportTable("Loadings", nonzero_rows(self.loadings))]
        note = "Each variance is what the component adds to the earlier ones, with which it may be correlated."
        return self._summary([("Components", len(components))], tables, [note])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the loadings.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_loadings(self.loadings, ax)


def _adjusted_variance(cov: Covariance, loadings: Array) -> Array:
    """Return the squared diagonal of the Cholesky factor of ``V' S V``, by elimination, since that may be singular."""
    remaining = loadings.T @ cov.times(loadings)
    unadjusted = np.diag(remaining).copy()
    adjusted = np.zeros(len(remaining))
    for k in range(len(remaining)):
        if remaining[k, k] > _ROUNDING * unadjusted[k]:
            adjusted[k] = remaining[k, k]
            remaining = remaining - np.outer(remaining[k], remaining[k]) / remaining[k, k]
    return adjusted
