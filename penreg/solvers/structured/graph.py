"""An undirected graph, and exact total-variation denoising on it::

    minimize over f:   sum_i (weight_i f_i^2 / 2 - linear_i f_i) + sum_edges capacity * abs(f_head - f_tail)

The dual variables are a flow along the edges, within their capacities. `penreg.kernels.cuts` finds it by dividing the
nodes at minimum cuts (Hochbaum, 2001); this module lays out the arrays that it works on.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from penreg.arrays import Array, kernel_ready, starts_of
from penreg.kernels.cuts import Arcs, Division, divide, label_components


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph whose edges run from `heads` to `tails`, both int64, each with a positive `strength`.

    The direction of an edge only fixes the sign of a difference or a flow along it.
    """

    n_nodes: int
    heads: Array
    tails: Array
    strength: Array

    @property
    def is_chain(self) -> bool:
        """Whether the edges join each node to the next, in order and with unit strength."""
        nodes = np.arange(self.n_nodes)
        in_order = np.array_equal(self.heads, nodes[:-1]) and np.array_equal(self.tails, nodes[1:])
        return in_order and bool((self.strength == 1).all())

    def copies(self, count: int) -> Graph:
        """Return several copies of the graph side by side, as one."""
        firsts = self.n_nodes * np.arange(count)[:, None]
        heads = (firsts + self.heads).ravel()
        tails = (firsts + self.tails).ravel()
        return Graph(count * self.n_nodes, heads, tails, np.tile(self.strength, count))

    def differences(self, values: Array) -> Array:
        """Return, for each edge, the value at its head less that at its tail."""
        return values[self.heads] - values[self.tails]

    def outflow(self, flow: Array) -> Array:
        """Return the net flow out of each node, given the flow from head to tail on each edge."""
        return np.bincount(self.heads, flow, self.n_nodes) - np.bincount(self.tails, flow, self.n_nodes)

    def components(self, joined: Array) -> Array:
        """Label the nodes from 0 by the connected components that the `joined` edges, a mask, form."""
        return label_components(self.n_nodes, self.heads, self.tails, kernel_ready(joined, np.bool_))

    def denoise(
        self,
        weight: Array,
        linear: Array,
        capacity: Array,
        flow: Array | None = None,
        max_depth: int | None = None,
        floor: float = -np.inf,
    ) -> tuple[Array, Array]:
        """Minimize ``sum(weight f^2 / 2 - linear f) + sum(capacity abs(differences(f)))``.

        Parameters
        ----------
        weight, linear : ndarray of shape (n_nodes,)
        capacity : ndarray of shape (n_edges,)
        flow : ndarray of shape (n_edges,), optional
            A warm start: any flow within the capacities.
        max_depth : int, optional
            Stop after this many nested cuts, short of the minimum.
        floor : float, optional
            A lower bound on f. The minimizer is then the unbounded one, clipped, and takes fewer cuts.

        Returns
        -------
        values : ndarray of shape (n_nodes,)
        flow : ndarray of shape (n_edges,)
            The dual solution, which proves the values optimal.
        """
        arcs, arc_positions = self._arcs
        if flow is None:
            flow = np.zeros(len(capacity))
        state = self._initial_division(linear, capacity, flow)
        weight = kernel_ready(weight)
        # The size of the terms in each node's balance, by which the kernel judges rounding error.
        magnitude = np.abs(linear) + np.bincount(self.heads, capacity, self.n_nodes)

        n_pending = 1
        while n_pending:  # the kernel returns now and then, so that Ctrl-C works
            n_pending = divide(arcs, state, weight, magnitude, n_pending, max_depth or self.n_nodes, floor)

        forward_arcs = arc_positions[: len(capacity)]
        flow = np.clip(capacity - state.spare_capacity[forward_arcs], -capacity, capacity)
        return state.level, flow

    def _initial_division(self, linear: Array, capacity: Array, flow: Array) -> Division:
        """Return the kernel's state with all nodes in one pending group, at level zero."""
        n = self.n_nodes
        _, arc_positions = self._arcs
        spare_capacity = np.empty(len(arc_positions))
        spare_capacity[arc_positions] = np.concatenate([capacity - flow, capacity + flow])
        pending = np.empty((n, 3), np.int64)
        pending[0] = (0, n, 0)  # start, stop and depth
        return Division(
            spare_capacity=spare_capacity,
            excess=linear - self.outflow(flow),
            level=np.zeros(n),
            order=np.arange(n),
            group=np.zeros(n, np.int64),
            pending=pending,
        )

    @cached_property
    def _arcs(self) -> tuple[Arcs, Array]:
        """Both directions of every edge, and the positions among them of all forward arcs, then all backward ones."""
        sources = np.concatenate([self.heads, self.tails])
        targets = np.concatenate([self.tails, self.heads])
        order = np.argsort(sources, kind="stable")
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        # Before sorting, an arc and its reverse are half the list apart.
        reverse_positions = np.roll(positions, len(self.heads))
        starts = starts_of(np.bincount(sources, minlength=self.n_nodes))
        return Arcs(starts=starts, target=targets[order], reverse=reverse_positions[order]), positions
