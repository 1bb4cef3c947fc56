"""Fitted signals."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import check_choice
from penreg.results.canvas import Axes, literal
from penreg.results.report import ReportTable, Summary
from penreg.trend import plots
from penreg.trend.path import FinishedSignal, SignalPath
from penreg.trend.response import index_of
from penreg.trend.smoothers import GraphSmoother, LikeY, Smoother, TrendSmoother

_MAX_TITLE_LENGTH = 80


class SignalResults(ABC):
    """A signal fitted at one lam. Each subclass lists the attributes."""

    def __init__(self, path: SignalPath[Self], finished: FinishedSignal) -> None:
        self._smoother: Smoother = finished.smoother
        self._response = finished.smoother.response
        self._fit = finished.fit
        self._n_params = finished.smoother.problem.denoiser.dimension(finished.fit.signal.knots)

        self.path = path
        self.selection = finished.selection
        self.converged = finished.converged
        self.lam = finished.fit.lam
        self.deviance = finished.fit.deviance
        self.family = self._response.family
        self.nobs = len(self._response.rows)
        self.df_model = self._n_params - 1
        self.df_resid = self.nobs - self._n_params

    @cached_property
    def llf(self) -> float:
        """The log-likelihood; NaN if the family has none."""
        return self._smoother.problem.loglike(self._fit, self._n_params)

    @property
    def aic(self) -> float:
        """Akaike's criterion, with ``df_model + 1`` parameters."""
        return -2 * self.llf + 2 * self._n_params

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with ``df_model + 1`` parameters."""
        return float(-2 * self.llf + np.log(self.nobs) * self._n_params)

    @cached_property
    def kkt(self) -> float:
        """The largest violation of the optimality conditions, relative to lam_max."""
        return self._smoother.problem.kkt(self._fit)

    @cached_property
    def fittedvalues(self) -> LikeY:
        """The fitted mean in the form that y had, at the rows where y is missing too."""
        return self._fitted("mean")

    @cached_property
    def resid(self) -> LikeY:
        """y less its fitted mean; NaN at the rows that were left out."""
        rows = self._response.rows
        resid = np.full(len(self._signal), np.nan)
        resid[rows] = self._response.outcome.y[0] - np.ravel(self.fittedvalues)[rows]
        return self._smoother.like_y(resid)

    def summary(self) -> Summary:
        """Report the fit, and list its pieces or groups.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        facts = [
            ("Response", self._response.name),
            ("Family", self.family.title),
            ("Observations", self.nobs),
            ("Left out", len(self._response.index) - self.nobs),
            ("lam", self.lam),
            ("Chosen by", "the caller" if self.selection is None else self.selection.description),
            ("Df model", self.df_model),
            ("Deviance", self.deviance),
        ]
        if self.family.likelihood is not None:
            facts += [("Log-likelihood", self.llf), ("AIC", self.aic), ("BIC", self.bic)]
        facts.append(("Converged", self.converged))
        return Summary(self._smoother.title, facts, [self._table()], ["The penalty shrinks each change toward zero."])

    def __repr__(self) -> str:
        return f"<{self._smoother.title}, lam = {self.lam:.4g}, df_model = {self.df_model:,}>"

    @abstractmethod
    def _table(self) -> ReportTable:
        """Return the summary's list of pieces or groups."""

    @cached_property
    def _signal(self) -> Array:
        """The linear predictor at each of the caller's rows, without any offset."""
        return self._smoother.at_all_rows(self._fit)

    def _on_scale(self, eta: Array, which: str) -> Array:
        if check_choice("which", which, ("mean", "linear")) == "linear":
            return eta
        return self.family.mean(eta)

    def _fitted(self, which: str) -> LikeY:
        offset = 0.0 if self._response.offset is None else self._response.offset
        return self._smoother.like_y(self._on_scale(self._signal + offset, which))

    def _observed(self) -> Array:
        """Return the response on the scale of the signal's mean, which has no offset."""
        outcome = self._response.outcome
        if outcome.offset is None:
            return outcome.y[0]
        return self.family.mean(self.family.link(outcome.y[0]) - outcome.offset[0])

    def _set_title(self, ax: Axes) -> None:
        ax.set_title(literal(f"{self._smoother.title}, lam = {self.lam:.3g}", _MAX_TITLE_LENGTH))


@explains_mistakes
class TrendResults(SignalResults):
    r"""A piecewise polynomial, from `penreg.trend_filter`.

    Its knots are where the differences :math:`D f` are not zero, in the minimum of

    .. math:: \frac{1}{2} \sum_i w_i (y_i - f_i)^2 + \lambda \lVert D f \rVert_1

    or of the like for a family's loss.

    Attributes
    ----------
    lam : float
        The strength of the penalty.
    selection : Selection or None
        How `lam` was chosen, if it was not given.
    path : SignalPath
        The fits at other values of `lam`.
    family : Family
        The loss.
    nobs : int
        The number of rows that were fitted.
    df_model : int
        The dimension of the fit, less one for its level.
    df_resid : int
        `nobs`, less the dimension of the fit.
    deviance : float
        Twice the total loss; for the Gaussian family, the residual sum of squares.
    converged : bool
        Whether this fit, and every fit made to choose `lam`, converged.

    References
    ----------
    Tibshirani (2014), Adaptive piecewise polynomial estimation via trend filtering.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import nile
    >>> data = nile.load_pandas().data
    >>> trend = penreg.trend_filter(data["volume"], data["year"].astype(int), order=0)
    >>> trend.segments["points"].tolist()
    [28, 72]
    >>> trend.predict([1880, 1950]).round().tolist()
    [1064.0, 863.0]
    """

    _smoother: TrendSmoother

    @cached_property
    def knots(self) -> pd.Index:
        """The x at which one piece gives way to the next; for steps, the last x before each."""
        return self._smoother.site_labels(self._knot_sites)

    @cached_property
    def segments(self) -> pd.DataFrame:
        """For each piece, its first and last x and the fitted mean there, without any offset."""
        smoother = self._smoother
        x = smoother.x
        values = self._fit.signal.values
        is_steps = smoother.order == 0
        # A step starts after its knot. Pieces of a higher order share the knot between them.
        first = np.append(0, self._knot_sites + 1 if is_steps else self._knot_sites)
        last = np.append(self._knot_sites, len(x) - 1)

        columns = {"from": smoother.site_labels(first), "to": smoother.site_labels(last)}
        if is_steps:
            columns["points"] = last - first + 1
            columns["level"] = self.family.mean(values[first])
        else:
            columns["start"] = self.family.mean(values[first])
            columns["end"] = self.family.mean(values[last])
        if smoother.order == 1:
            columns["slope"] = (values[last] - values[first]) / (x[last] - x[first])
        return pd.DataFrame(columns, index=pd.RangeIndex(1, len(first) + 1, name="piece"))

    def predict(self, x: ArrayLike | None = None, which: str = "mean") -> pd.Series:
        """Evaluate the trend.

        A step lasts until the next x of the fit. Beyond the range, the outer pieces continue.

        Parameters
        ----------
        x : scalar or array_like, optional
            Positions of the kind that was fitted. Dates may be given as text.
        which : {"mean", "linear"}, default "mean"
            The scale of the response, or of the linear predictor.

        Returns
        -------
        Series
            The trend at `x`, without any offset; or with no `x`, the fitted values.
        """
        if x is None:
            return self._fitted(which)
        numbers = self._smoother.positions.measure(x if np.ndim(x) else [x])
        eta = self._smoother.at(self._fit, numbers)
        return pd.Series(self._on_scale(eta, which), index=index_of(x), name=self._response.name)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the data, the trend and its knots.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        smoother = self._smoother
        positions = smoother.positions
        observed_x = positions.labels[self._response.rows]
        ax = plots.draw_data(ax, observed_x, self._observed(), positions.name, self._response.name)
        sites = smoother.site_labels(np.arange(len(smoother.x)))
        plots.draw_fit(ax, sites, self.family.mean(self._fit.signal.values), steps=smoother.order == 0)
        plots.mark_knots(ax, self.knots)
        plots.add_legend(ax)
        self._set_title(ax)
        return ax

    @property
    def _knot_sites(self) -> Array:
        """The site of each knot. Row i of D spans sites i to ``i + order + 1``, and its knot is in the middle."""
        return self._fit.signal.knots + (self._smoother.order + 1) // 2

    def _table(self) -> ReportTable:
        segments = self.segments
        if self.knots.dtype.kind != "f":
            # As text, a year is not printed with a thousands separator, nor a date with midnight.
            segments = segments.astype({"from": str, "to": str})
        return ReportTable(f"Knots: {len(self.knots):,}. The pieces between them:", segments)


@explains_mistakes
class FusedSignalResults(SignalResults):
    r"""Connected groups that share a value, from `penreg.fused_signal`.

    The groups are joined by the edges with :math:`f_s = f_t`, in the minimum of

    .. math:: \frac{1}{2} \sum_i w_i (y_i - f_i)^2 + \lambda \sum_{(s, t) \in E} v_{st} \lvert f_s - f_t \rvert

    or of the like for a family's loss.

    Attributes
    ----------
    lam : float
        The strength of the penalty.
    selection : Selection or None
        How `lam` was chosen, if it was not given.
    path : SignalPath
        The fits at other values of `lam`.
    family : Family
        The loss.
    nobs : int
        The number of rows that were fitted.
    df_model : int
        The dimension of the fit, less one for its level.
    df_resid : int
        `nobs`, less the dimension of the fit.
    deviance : float
        Twice the total loss; for the Gaussian family, the residual sum of squares.
    converged : bool
        Whether this fit, and every fit made to choose `lam`, converged.

    References
    ----------
    Tibshirani, Saunders, Rosset, Zhu and Knight (2005), Sparsity and smoothness via the fused lasso.

    Examples
    --------
    >>> import pandas as pd
    >>> import penreg
    >>> cases = pd.Series({"north": 12, "east": 15, "south": 41, "west": 38})
    >>> borders = [("north", "east"), ("east", "south"), ("south", "west"), ("west", "north")]
    >>> rates = penreg.fused_signal(cases, borders, family="poisson", lam=1.0)
    >>> rates.groups.tolist()
    [0, 0, 1, 1]
    >>> rates.fittedvalues.round(1).tolist()
    [17.5, 17.5, 35.5, 35.5]
    """

    _smoother: GraphSmoother

    @cached_property
    def groups(self) -> LikeY:
        """The number of each node's group, from 0, in the form that y had."""
        return self._smoother.like_y(self._labels)

    def predict(self, which: str = "mean") -> LikeY:
        """Return the fit at every node, with any offset.

        Parameters
        ----------
        which : {"mean", "linear"}, default "mean"
            The scale of the response, or of the linear predictor.

        Returns
        -------
        Series, DataFrame or ndarray
            In the form that y had.
        """
        return self._fitted(which)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a two-dimensional grid as an image, and any other signal node by node.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        grid = self._smoother.grid
        mean = self.family.mean(self._signal)
        if grid is None:
            ax = self._plot_nodes(ax, mean, np.argsort(mean, kind="stable"), "nodes, by fitted value")
        elif grid.ndim == 2:
            ax = plots.draw_image(ax, grid.unflatten(mean), self._response.name)
        else:
            ax = self._plot_nodes(ax, mean, np.arange(len(mean)), "cell")
        self._set_title(ax)
        return ax

    def _plot_nodes(self, ax: Axes | None, mean: Array, order: Array, x_name: str) -> Axes:
        """Draw the data and the fitted mean, with the nodes from left to right in `order`."""
        ranks = np.argsort(order)
        observed_x = pd.Index(ranks[self._response.rows])
        ax = plots.draw_data(ax, observed_x, self._observed(), x_name, self._response.name)
        plots.draw_fit(ax, pd.RangeIndex(len(mean)), mean[order], steps=True)
        plots.add_legend(ax)
        return ax

    @cached_property
    def _labels(self) -> Array:
        return self._smoother.groups(self._fit)

    def _table(self) -> ReportTable:
        _, first_nodes, sizes = np.unique(self._labels, return_index=True, return_counts=True)
        levels = self.family.mean(self._signal[first_nodes])
        groups = pd.DataFrame({"nodes": sizes, "level": levels}).rename_axis("group")
        groups = groups.sort_values("nodes", ascending=False, kind="stable")
        # There can be millions of groups, so only those that will be shown are named.
        shown = groups.index[: ReportTable.max_rows]
        groups["first node"] = pd.Series([self._smoother.node_name(node) for node in first_nodes[shown]], shown)
        return ReportTable(f"Groups: {len(groups):,}. The largest first:", groups)
