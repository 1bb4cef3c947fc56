"""Choosing a penalty: a walk from sparse to dense that scores each candidate, and its record."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, check_number
from penreg.results.canvas import Axes, axes
from penreg.selection.criteria import default_gamma, log_choose

PATIENCE = 5  # larger and worse candidates in a row, after which the walk stops


@dataclass(frozen=True, eq=False)
class Tuning:
    """How a penalty was chosen.

    Attributes
    ----------
    rule : str
    table : DataFrame
        A row for each value tried: `nonzero`, the `criterion`, and its `se` where it has one.
    chosen : float
        The label of the chosen row.
    """

    rule: str
    table: pd.DataFrame
    chosen: float

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the criterion against the values tried, and mark the choice."""
        ax = axes(ax)
        table = self.table[np.isfinite(self.table["criterion"])]
        ax.errorbar(table.index, table["criterion"], table.get("se"), marker="o", markersize=3, elinewidth=0.7)
        label = f"chosen at {table.index.name} = {self.chosen:.3g}"
        ax.axvline(self.chosen, color="0.4", linestyle="--", label=label)
        if (table.index > 0).all():
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
        ax.set(xlabel=table.index.name, ylabel=self.rule)
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        return f"<Tuning by {self.rule}: {self.table.index.name} = {self.chosen:.4g} of {len(self.table)} tried>"


def ebic_cost(n: int, candidates: int, gamma: float | None = None) -> Callable[[int], float]:
    """Return EBIC's charge for a number of parameters chosen from `candidates`."""
    weight = 2.0 * (default_gamma(n, max(candidates, 1)) if gamma is None else gamma)
    return lambda size: float(size * np.log(n) + weight * log_choose(candidates, size))


def loading_cost(n: int, candidates: int) -> float:
    """Return EBIC's charge for each loading, in its form with ``k log p`` for ``log choose(p, k)``.

    A large share of the loadings is nonzero, and there the binomial form charges little for one more.
    """
    return float(np.log(n) + 2.0 * default_gamma(n, candidates) * np.log(candidates))


def walk(rule: str, parameter: str, rows: Iterable[dict[str, float]], patient: bool = False) -> Tuning:
    """Take `rows`, each a `value`, `nonzero` and `criterion`, until they stop improving, or all if `patient`.

    Of equally good rows the last is chosen: it has the same support and shrinks it least.
    """
    seen: list[dict[str, float]] = []
    best, worse = None, 0
    for row in rows:
        seen.append(row)
        if row["criterion"] < np.inf and (best is None or row["criterion"] <= best["criterion"]):
            best, worse = row, 0
        elif best is not None and row["nonzero"] > max(best["nonzero"], seen[-2]["nonzero"]):
            worse += 1
            if worse == PATIENCE and not patient:
                break
    if best is None:
        raise DataError(f"No value of {parameter} that was tried gives a model that {rule} can score. Pass a value.")
    return Tuning(rule, pd.DataFrame(seen).set_index("value").rename_axis(parameter), best["value"])


def once_per_support(score: Callable[..., float]) -> Callable[..., float]:
    """Remember the score of each support, which is the first argument."""
    known: dict[bytes, float] = {}

    def remembered(support: Array, *others: Any) -> float:
        key = np.packbits(support).tobytes()
        if key not in known:
            known[key] = score(support, *others)
        return known[key]

    return remembered


def falling(top: float, bottom: float, ratio: float) -> Array:
    """Return at most 100 values from `top` down to `bottom`, each about `ratio` of the one before."""
    return np.geomspace(top, bottom, int(np.clip(np.ceil(np.log(bottom / top) / np.log(ratio)) + 1, 2, 100)))


def read_numbers(name: str, values: Any, low: float) -> Array:
    """Return a number, or a sequence of them, as a checked one-dimensional array."""
    listed = np.atleast_1d(np.asarray(values, dtype=object))
    if listed.ndim != 1 or len(listed) == 0:
        raise ArgumentError(f"{name} must be a number or a list of numbers; got shape {listed.shape}.")
    return np.array([check_number(name, value, low) for value in listed])


def read_grid(lam: Any) -> Array | None:
    """Return the user's values of lam in decreasing order."""
    return None if lam is None else np.unique(read_numbers("lam", lam, 0.0))[::-1]
