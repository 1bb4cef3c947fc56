"""Matrix, network and weight plots."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.results.canvas import Axes, axes, literal

MAX_LABELS = 50
MAX_NODES = 300
_POSITIVE, _NEGATIVE = "#2166ac", "#b2182b"


def plot_matrix(frame: pd.DataFrame, label: str, ax: Axes | None) -> Axes:
    """Draw a matrix with zero as white."""
    n_rows, n_columns = frame.shape
    ax = axes(ax, (7.0, 6.0) if n_columns > 8 else (5.5, float(np.clip(1.5 + 0.2 * n_rows, 3.0, 8.0))))
    values = frame.to_numpy(dtype=float)
    limit = np.abs(values).max(initial=0.0) or 1.0
    shown = np.ma.masked_equal(values if values.size else np.zeros((1, n_columns)), 0.0)
    colours, lowest = ("RdBu", -limit) if (values < 0).any() else ("Blues", 0.0)
    image = ax.imshow(shown, cmap=colours, vmin=lowest, vmax=limit, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=label)
    _name_ticks(ax.xaxis, frame.columns, rotation=90 if n_columns > 8 or frame.index.equals(frame.columns) else 0)
    _name_ticks(ax.yaxis, frame.index)
    return ax


def plot_loadings(loadings: pd.DataFrame, ax: Axes | None, label: str = "loading") -> Axes:
    """Draw the loadings; of many variables, only those that load on something."""
    if len(loadings) > MAX_LABELS:
        loadings = loadings[(loadings != 0).any(axis=1)]
    return plot_matrix(loadings, f"{label} (white is zero)", ax)


def _name_ticks(axis: Axes, names: pd.Index, rotation: int = 0) -> None:
    at = np.arange(0, len(names), 1 if len(names) <= MAX_LABELS else len(names) // 20)
    size = 7 if len(at) > 25 else 9
    axis.set_ticks(at, [literal(name, 24) for name in names[at]], rotation=rotation, fontsize=size)


def plot_network(weights: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw the graph: an edge's width shows its strength, and its colour its sign."""
    from matplotlib.collections import LineCollection

    ax = axes(ax, (7.0, 6.5))
    values, names = weights.to_numpy(), weights.index
    if len(names) > MAX_NODES:
        kept = np.sort(np.argsort(-np.abs(values).sum(axis=1), kind="stable")[:MAX_NODES])
        ax.set_title(f"The {MAX_NODES} most connected of {len(names):,} variables", fontsize=10)
        values, names = values[np.ix_(kept, kept)], names[kept]
    places = _layout(values != 0)
    strongest = np.abs(values).max() or 1.0
    for sign, colour, label in ((1, _POSITIVE, "positive"), (-1, _NEGATIVE, "negative")):
        ends = np.argwhere(np.triu(sign * values > 0))
        if len(ends):
            widths = 0.3 + 3.0 * np.abs(values[tuple(ends.T)]) / strongest
            ax.add_collection(LineCollection(places[ends], linewidths=widths, colors=colour, alpha=0.7))
            ax.plot([], [], color=colour, label=label)
    labelled = len(names) <= MAX_LABELS
    ax.scatter(*places.T, s=50 if labelled else 10, color="0.2", zorder=3)
    box = {"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 0.6}
    for name, place in zip(names, places, strict=True) if labelled else ():
        ax.annotate(literal(name, 24), place, (0, 7), textcoords="offset points", ha="center", size=8, bbox=box)
    if values.any():
        ax.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0.0))
    ax.margins(0.08)
    ax.set_axis_off()
    return ax


def _layout(linked: Array) -> Array:
    """Place the nodes so that distances on the page follow distances in the graph (stress majorization)."""
    from scipy.sparse.csgraph import shortest_path

    p = len(linked)
    hops = shortest_path(linked, method="D", unweighted=True)
    hops[np.isinf(hops)] = 0.6 * hops[np.isfinite(hops)].max() + 2.0
    pull = np.divide(1.0, hops**2, out=np.zeros((p, p)), where=hops > 0)
    solver = np.linalg.pinv(np.diag(pull.sum(axis=1)) - pull, hermitian=True)
    places = np.exp(2j * np.pi * np.arange(p) / p) + 0.05 * np.random.default_rng(0).standard_normal(p)
    for _ in range(200):
        apart = places[:, None] - places
        places = solver @ (pull * hops * apart / np.maximum(np.abs(apart), 1e-9)).sum(axis=1)
    return np.column_stack([places.real, places.imag])


def plot_weights(weights: pd.Series, ax: Axes | None) -> Axes:
    """Draw a bar for each variable's weight."""
    ax = axes(ax)
    ax.vlines(np.arange(len(weights)), 0.0, weights, linewidth=float(np.clip(250 / len(weights), 0.8, 20.0)))
    _name_ticks(ax.xaxis, weights.index, rotation=90)
    ax.set(ylabel="weight", ylim=(0.0, None))
    return ax


def plot_clusters(rows: Array, labels: Array, ax: Axes | None) -> Axes:
    """Draw the weighted rows on their first two principal axes, coloured by cluster."""
    ax = axes(ax)
    scores = rows @ np.linalg.svd(rows[:: 1 + len(rows) // 2_000], full_matrices=False)[2][:2].T
    flat = scores.shape[1] == 1
    for cluster in range(labels.max() + 1):
        at = np.flatnonzero(labels == cluster)
        ax.scatter(scores[at, 0], at if flat else scores[at, 1], s=14, label=str(cluster), rasterized=True)
    ax.set(xlabel="first axis of the weighted variables", ylabel="row" if flat else "second axis")
    if labels.max() < 10:  # beyond that, colours repeat
        ax.legend(title="cluster", frameon=False, loc="upper left", bbox_to_anchor=(1.0, 1.0))
    return ax
