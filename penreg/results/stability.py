"""Stability selection, as users get it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import ConvergenceWarning, warn
from penreg.inference.stability import Frequencies
from penreg.results.canvas import Axes
from penreg.results.findings import group_index, model_facts
from penreg.results.plots.uncertainty import plot_stability
from penreg.results.regression import Regression
from penreg.results.report import Fact, ReportTable, Summary, check_max_rows


@explains_mistakes
class Stability:
    """How often random halves of the rows select each term, or each group of joined terms.

    `Results.stability` returns it.

    Attributes
    ----------
    frequencies : Series
        The share of halves in which a term is among the first `q` to enter the path.
    path : DataFrame
        The same for other sizes than `q`, a row for each.
    selected : list of str
        The terms whose frequency reaches `threshold`.
    q : int
        How many terms each half selects.
    threshold : float
        The frequency at which a term counts as stable.
    error_bound : float
        A bound on the expected number of selected terms that are noise.

    Examples
    --------
    >>> import numpy as np
    >>> import penreg
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(200, 20))
    >>> y = X[:, 0] - X[:, 1] + random.normal(size=200)
    >>> stability = penreg.Model.from_arrays(y, X).fit().stability(q=2, n_pairs=10)
    >>> stability.selected
    ['x1', 'x2']
    """

    def __init__(self, regression: Regression, frequencies: Frequencies) -> None:
        if not frequencies.converged:
            warn("Some of the fits on halves of the data did not converge.", ConvergenceWarning)
        self.q = frequencies.q
        self.threshold = frequencies.threshold
        self.error_bound = frequencies.bound
        sizes = pd.RangeIndex(1, len(frequencies.path) + 1, name="q")
        structure = regression.structure.fixed
        # Any random effects come last, and are in every fit.
        fixed = slice(len(structure.groups))
        self.path = pd.DataFrame(frequencies.path[:, fixed], sizes, group_index(regression))
        self.frequencies = self.path.loc[self.q].rename("frequency")
        self.selected: list[str] = list(self.frequencies.index[self.frequencies >= self.threshold])
        # Only these terms compete for the q places: a penalty factor keeps the others in or out.
        self._is_candidate = frequencies.optional[fixed]
        self._units = "clusters" if regression.dataset.clustered else "rows"
        if regression.dataset.frame.spec.group_columns:
            self._units = "groups"
        # A group of joined terms takes the colour of its first.
        first_terms = np.full(len(structure.groups), len(structure.terms))
        np.minimum.at(first_terms, structure.groups.of_column, structure.terms.of_column)
        self._terms = first_terms
        self._facts: list[Fact] = [
            *model_facts(regression),
            ("Penalty", regression.penalty.title),
            ("Halves", 2 * frequencies.n_pairs),
            ("Terms per half (q)", self.q),
            ("Threshold", self.threshold),
            ("Expected false terms", f"at most {self.error_bound:.2g}"),
        ]

    def tidy(self) -> pd.DataFrame:
        """List the terms, the most frequent first.

        Returns
        -------
        DataFrame
            A row for each `term`, with its `frequency` and whether it is `selected`.
        """
        table = self.frequencies.sort_values(ascending=False, kind="stable").reset_index()
        return table.assign(selected=table["frequency"] >= self.threshold)

    def summary(self, max_rows: int | None = 40) -> Summary:
        """Report the terms' frequencies, with the bound on false selections.

        Parameters
        ----------
        max_rows : int or None, default 40
            How many of the most frequent terms to show. None shows all.

        Returns
        -------
        Summary
            It prints as text, and renders in notebooks.
        """
        caption = f"Terms: {len(self.selected):,} of {len(self.frequencies):,} selected"
        table = ReportTable(caption, self.tidy().set_index("term"), check_max_rows(max_rows))
        return Summary("Stability Selection", self._facts, [table], self._notes())

    def _notes(self) -> list[str]:
        notes = [
            f"frequency: the share of halves of the {self._units} in which the term is among the first q to enter."
        ]
        frequencies = self.frequencies[self._is_candidate]
        # The sum of the frequencies is the mean number of terms that a half selected.
        if np.count_nonzero(frequencies >= self.threshold) >= self.q:
            notes.append("All q places are taken, so more terms may matter. Raise q, and with it the bound.")
        elif frequencies.sum() < self.q / 2:
            notes.append("Most halves have fewer than q terms, as several enter at once or none does. Try a larger q.")
        return notes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each term's frequency against the number of terms that a half may select.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        shown = self._is_candidate
        return plot_stability(self.path.loc[:, shown], self.q, self.threshold, self._terms[shown], ax)

    def __repr__(self) -> str:
        counts = f"{len(self.selected):,} of {len(self.frequencies):,} terms"
        return f"<Stability: {counts}, with at most {self.error_bound:.2g} expected to be false>"
