"""An undirected graph, and exact total-variation denoising on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from penreg.arrays import Array, kernel_ready, starts_of
from penreg.kernels.cuts import Arcs, Division, divide, label_components


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges from `heads` to `tails`, both int64, each with a positive `strength`."""

    n_nodes: int
    heads: Array
    tails: Array
    strength: Array

    @cached_property
    def _layout(self) -> tuple[Arcs, Array]:
        """The arcs, and where each edge's forward arc and then each backward arc lies among them."""
        sources = np.concatenate([self.heads, self.tails])
        order = np.argsort(sources, kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        starts = starts_of(np.bincount(sources, minlength=self.n_nodes))
        target = np.concatenate([self.tails, self.heads])[order]
        return Arcs(starts, target, np.roll(place, len(self.heads))[order]), place

    @property
    def is_chain(self) -> bool:
        """Whether the edges join each node to the next, in order and with unit strength."""
        nodes = np.arange(self.n_nodes)
        in_order = np.array_equal(self.heads, nodes[:-1]) and np.array_equal(self.tails, nodes[1:])
        return in_order and bool((self.strength == 1).all())

    def differences(self, values: Array) -> Array:
        return values[self.heads] - values[self.tails]

    def outflow(self, flow: Array) -> Array:
        """Return what leaves each node, given the flow from head to tail on each edge."""
        return np.bincount(self.heads, flow, self.n_nodes) - np.bincount(self.tails, flow, self.n_nodes)

    def components(self, joined: Array) -> Array:
        """Label the nodes from 0 by the components that the `joined` edges form."""
        return label_components(self.n_nodes, self.heads, self.tails, kernel_ready(joined, np.bool_))

    def denoise(
        self, weight: Array, pull: Array, capacity: Array, flow: Array | None = None, max_depth: int | None = None
    ) -> tuple[Array, Array]:
        """Minimize ``sum(weight f^2 / 2 - pull f) + sum(capacity abs(differences(f)))``.

        Returns f and the flow that proves it optimal. Any `flow` within the capacities is a warm start.
        With `max_depth`, groups are cut only so many times.
        """
        n, (arcs, place) = self.n_nodes, self._layout
        flow = np.zeros(len(capacity)) if flow is None else flow
        room = np.empty(len(place))
        room[place] = np.concatenate([capacity - flow, capacity + flow])
        pending = np.empty((n, 3), np.int64)
        pending[0] = 0, n, 0
        state = Division(room, pull - self.outflow(flow), np.zeros(n), np.arange(n), np.zeros(n, np.int64), pending)
        weight, noise = kernel_ready(weight), np.abs(pull) + np.bincount(self.heads, capacity, n)
        n_pending = 1
        while n_pending:
            n_pending = divide(arcs, state, weight, noise, n_pending, max_depth or n)
        return state.level, np.clip(capacity - room[place[: len(capacity)]], -capacity, capacity)
