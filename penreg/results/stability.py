"""Labelled selection frequencies."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.errors import ConvergenceWarning, check_count, warn
from penreg.inference.stability import Frequencies
from penreg.results.canvas import Axes
from penreg.results.inference import model_facts, term_index
from penreg.results.plots.uncertainty import plot_stability
from penreg.results.report import Summary, Table


class Stability:
    """How often random halves of the rows select each term, or each group of joined terms.

    Attributes
    ----------
    frequencies : Series
        The share of halves in which a term is among the first `q` to enter the path.
    path : DataFrame
        The same for other sizes than `q`, a row for each.
    selected : list of str
        The terms whose frequency reaches `threshold`.
    q : int
    threshold : float
    error_bound : float
        A bound on the expected number of selected terms that are noise.
    """

    def __init__(self, model: Any, found: Frequencies) -> None:
        if not found.converged:
            warn("Some of the fits on halves of the data did not converge.", ConvergenceWarning)
        self.q, self.threshold, self.error_bound = found.q, found.threshold, found.bound
        self.path = pd.DataFrame(found.path, pd.RangeIndex(1, len(found.path) + 1, name="q"), term_index(model))
        self.frequencies = self.path.loc[self.q].rename("frequency")
        self.selected = list(self.frequencies.index[self.frequencies >= self.threshold])
        self._optional = found.optional
        self._facts = [*model_facts(model), ("Penalty", model.penalty.title), ("Halves", 2 * found.n_pairs)]

    def tidy(self) -> pd.DataFrame:
        """Return a row for each term, the most frequent first."""
        table = self.frequencies.sort_values(ascending=False, kind="stable").reset_index()
        return table.assign(selected=table["frequency"] >= self.threshold)

    def summary(self, max_rows: int | None = 40) -> Summary:
        """Return the report, with the `max_rows` most frequent terms, or all if None."""
        if max_rows is not None:
            check_count("max_rows", max_rows)
        facts = [*self._facts, ("Terms per half (q)", self.q), ("Threshold", self.threshold)]
        facts += [("Expected false terms", f"at most {self.error_bound:.2g}")]
        caption = f"Terms: {len(self.selected):,} of {len(self.frequencies):,} selected"
        notes = ["frequency: the share of halves of the rows in which the term is among the first q to enter."]
        if np.count_nonzero(self.frequencies[self._optional] >= self.threshold) >= self.q:
            notes.append("All q places are taken, so more terms may matter. Raise q, and with it the bound.")
        elif self.frequencies[self._optional].sum() < self.q / 2:
            notes.append("Most halves have fewer than q terms, as several enter at once or none does. Try a larger q.")
        table = Table(caption, self.tidy().set_index("term"), max_rows)
        return Summary("Stability Selection", facts, [table], notes)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each term's frequency against the number of terms that a half may select."""
        return plot_stability(self.path.loc[:, self._optional], self.q, self.threshold, ax)

    def __repr__(self) -> str:
        counts = f"{len(self.selected):,} of {len(self.frequencies):,} terms"
        return f"<Stability: {counts}, with at most {self.error_bound:.2g} expected to be false>"
