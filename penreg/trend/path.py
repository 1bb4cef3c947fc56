"""A signal's fits along a grid of lams."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ConvergenceWarning, SeparationWarning, SizeError, check_number, warn
from penreg.results.canvas import Axes, axes
from penreg.results.path import BasePath, Fitted, tune
from penreg.results.selection import Selection, record_selection
from penreg.selection import Rule, as_rule
from penreg.selection.criteria import criteria_columns
from penreg.solvers.structured.smoothing import SignalFit
from penreg.trend.smoothers import Smoother
from penreg.trend.tuning import SignalCandidates

#: Lams times rows in `SignalPath.params`, which then takes 1.6 GB.
MAX_PARAMS_CELLS = 200_000_000


class FinishedSignal(NamedTuple):
    """An exact fit, how its lam was chosen, and whether it and every fit made to choose it converged."""

    smoother: Smoother
    fit: SignalFit
    selection: Selection | None
    converged: bool


@explains_mistakes
class SignalPath(BasePath[Fitted]):
    """A signal's fits from `lam_max` down to where half the degrees of freedom are spent, or the outcomes separate.

    It is computed when first used, and keeps a few numbers for each lam: the fits themselves would take a
    hundred times the memory of the data, and `at` finds any of them again.

    Attributes
    ----------
    lam : ndarray
        The grid, in decreasing order.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import nile
    >>> path = penreg.trend_filter(nile.load_pandas().data.volume, order=0).path
    >>> path.at(path.lam_max / 2).df_model
    1
    """

    def __init__(self, smoother: Smoother, results: Callable[[SignalPath[Fitted], FinishedSignal], Fitted]) -> None:
        self._smoother = smoother
        self._results = results

    @property
    def lam_max(self) -> float:
        """The smallest lam that leaves no knot."""
        return self._smoother.problem.lam_max

    @property
    def lam(self) -> Array:
        return self._candidates.lams

    @cached_property
    def params(self) -> pd.DataFrame:
        """The signal on the scale of the linear predictor, a row for each lam."""
        index = self._smoother.response.index
        if len(self) * len(index) > MAX_PARAMS_CELLS:
            raise SizeError(f"The whole path has over {MAX_PARAMS_CELLS:,} values. Use at(lam) for one fit.")
        signals = [self._smoother.at_all_rows(fit) for fit in self._smoother.problem.trace(self.lam)]
        return pd.DataFrame(np.array(signals), self._index, index, copy=False)

    def table(self) -> pd.DataFrame:
        """Describe each fit.

        Returns
        -------
        DataFrame
            For each lam: `df`, `deviance`, `llf`, `aic`, `bic`, `ebic` and `gcv`.
        """
        return pd.DataFrame(criteria_columns(self._candidates.statistics()), self._index)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the degrees of freedom against lam.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        ax = axes(ax)
        ax.plot(self.lam, self._candidates.statistics().n_params, ".-")
        ax.set(xscale="log" if self.lam_max else "linear", yscale="log", title=self._title)
        ax.set(xlabel="lam", ylabel="degrees of freedom")
        ax.xaxis.set_inverted(True)
        return ax

    @property
    def _title(self) -> str:
        return self._smoother.title

    @cached_property
    def _candidates(self) -> SignalCandidates:
        candidates = SignalCandidates(self._smoother)
        if not candidates.converged:
            warn("Some fits on the path did not converge; the choice of lam may suffer.", ConvergenceWarning)
        return candidates

    def at(self, lam: float) -> Fitted:
        fit = self._solve(check_number("lam", lam, 0))
        return self._results(self, FinishedSignal(self._smoother, fit, None, fit.converged))

    def select(self, rule: Rule | str = "auto") -> Fitted:
        candidates, result = tune(self._candidates, as_rule(rule))
        selection = record_selection(result, candidates.lams)
        fit = self._solve(selection.chosen)
        converged = fit.converged and result.converged and candidates.converged
        return self._results(self, FinishedSignal(self._smoother, fit, selection, converged))

    def _solve(self, lam: float) -> SignalFit:
        problem = self._smoother.problem
        fit = problem.solve(lam)
        if problem.separated(fit):
            warn(
                "The fitted mean reaches the edge of its range, where the linear predictor has no finite "
                "best value. Use a larger lam or lower order.",
                SeparationWarning,
            )
        elif not fit.converged:
            warn(f"The fit at lam = {lam:.4g} did not converge. Try a larger lam.", ConvergenceWarning)
        return fit
