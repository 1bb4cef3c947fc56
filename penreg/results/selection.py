"""The record of how a penalty's strength was chosen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError
from penreg.results.canvas import Axes, axes, literal
from penreg.results.plots.curves import draw_scores, lam_axis
from penreg.selection.rule import SelectionResult

#: Takes a lam and a scale, "mean" or "linear", and returns each row's held-out prediction.
HeldOutPredictions = Callable[[float, str], pd.Series | pd.DataFrame]

# A longer description would not fit above the plot.
_MAX_TITLE_LENGTH = 75


@explains_mistakes
@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """A rule's score at each value that was tried. Every tuned result has one, as ``selection``.

    Attributes
    ----------
    name : str
        What the scores are.
    description : str
        How the choice was made.
    lam : ndarray
        The values tried, from the strongest penalty to the weakest.
    scores : ndarray
        NaN for a fit that was ruled out without being scored.
    se : ndarray or None
        The scores' standard errors, if they have any.
    chosen : float
        The value chosen.
    lam_min : float
        The value with the best score.
    lam_1se : float or None
        The strongest penalty within one standard error of the best score.
    grid : DataFrame or None
        The best lam and score for each setting of ``grid=``.
    gamma : float or None
        With ``relax=True``, the share of the penalized fit in the blend that was chosen, and that the scores are of.
    cut_short : bool
        Whether the lam chosen is the smallest of a grid that was given.
    parameter : str
        What the values are of: "lam", unless a multivariate method tunes something else, such as "bound".
    nonzero : ndarray or None
        For a multivariate method, the edges, loadings or variables of each fit.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> selection = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data, select="cv").selection
    >>> list(selection.table().columns)
    ['score', 'se']
    >>> selection.lam_1se > selection.lam_min
    True
    """

    name: str
    description: str
    lam: Array
    scores: Array
    se: Array | None
    chosen: float
    lam_min: float
    lam_1se: float | None = None
    grid: pd.DataFrame | None = None
    gamma: float | None = None
    cut_short: bool = False
    parameter: str = "lam"
    nonzero: Array | None = None
    _held_out: HeldOutPredictions | None = field(default=None)

    @property
    def score(self) -> float:
        """The score of the value chosen."""
        return float(self.scores[self.index])

    @property
    def index(self) -> int:
        """The position of the value chosen."""
        return int(abs(self.lam - self.chosen).argmin())

    def table(self) -> pd.DataFrame:
        """List the scores.

        Returns
        -------
        DataFrame
            A row for each value tried, with its `score`, and its `se` and `nonzero` where there are any.
        """
        columns = {"nonzero": self.nonzero, "score": self.scores, "se": self.se}
        given = {name: values for name, values in columns.items() if values is not None}
        return pd.DataFrame(given, index=pd.Index(self.lam, name=self.parameter))

    def predictions(self, lam: float | None = None, which: str = "mean") -> pd.Series | pd.DataFrame:
        """Predict each row of a regression by the cross-validation fit that left it out.

        Parameters
        ----------
        lam : float, optional
            One of the path's lams; by default the one chosen.
        which : {"mean", "linear"}, default "mean"
            For Cox, both are relative to the training data's mean row, so that folds compare.

        Returns
        -------
        Series or DataFrame
            On the index of the complete rows, and averaged over any repeats.
        """
        if self._held_out is None:
            raise ArgumentError(
                "Held-out predictions come from cross-validation of a regression that has its data in memory."
            )
        return self._held_out(self.chosen if lam is None else lam, which)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the score against the values tried, and mark the choice and its rivals.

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
        lam_axis(ax, self.lam)
        # The weakest penalty is on the right, which for a bound is the largest value.
        ax.xaxis.set_inverted(bool(self.lam[0] >= self.lam[-1]))
        draw_scores(ax, self.lam, self.scores, self.se, self._marks())
        error_bars = "" if self.se is None else " \N{PLUS-MINUS SIGN} SE"
        ax.set(xlabel=self.parameter, ylabel=literal(self.name) + error_bars)
        ax.set_title(literal(self.description, _MAX_TITLE_LENGTH), fontsize="medium")
        return ax

    def _marks(self) -> dict[str, float]:
        """Return the values to mark, by label. Marks that coincide share one."""
        marks = {"chosen": self.chosen, "best score": self.lam_min, "one-SE rule": self.lam_1se}
        names_at: dict[float, list[str]] = {}
        for name, value in marks.items():
            if value is not None:
                names_at.setdefault(value, []).append(name)
        return {f"{', '.join(names)} at {self.parameter} = {value:.3g}": value for value, names in names_at.items()}

    def __repr__(self) -> str:
        return f"<Selection: {self.parameter} = {self.chosen:.5g} of {len(self.lam)}, by {self.description}>"


def record_selection(result: SelectionResult, lams: Array) -> Selection:
    """Label what a rule found on a grid."""
    return Selection(
        name=result.name,
        description=result.description,
        lam=lams,
        scores=result.scores,
        se=result.se,
        chosen=float(lams[result.index]),
        lam_min=float(lams[result.best]),
        lam_1se=None if result.one_se is None else float(lams[result.one_se]),
        gamma=result.gamma,
    )
