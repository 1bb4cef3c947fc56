"""Total-variation denoising on a graph, exactly, by dividing the nodes at minimum cuts::

    minimize over f:   sum_i (weight_i f_i^2 / 2 - linear_i f_i) + sum_edges capacity * abs(f_head - f_tail)

A node's *excess* is ``linear - weight * f``, less the flow that leaves it. A group of nodes is tried at the one level
that makes its excesses sum to zero. If the edges can carry every excess to the nodes with a deficit, the group is
fused. If not, the saturated cut separates the nodes above that level from those below, and each side goes on alone from
the flow that it has.

The division follows Hochbaum (2001), "An efficient algorithm for image segmentation, Markov random fields and related
problems". Flows come from the push-relabel method of Goldberg and Tarjan (1988).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel

#: An excess this small, relative to the terms that formed it, is rounding error: some tens of the machine epsilon.
_ROUNDING = 1e-14
#: The visits to nodes after which `divide` returns to Python, so that Ctrl-C works.
_WORK_PER_CALL = 20_000_000

# Columns of `Division.pending`.
_START, _STOP, _DEPTH = range(3)
#: Stands for no node, no group or no height.
_NONE = -1


class Arcs(NamedTuple):
    """Both directions of every edge, sorted by the node that they leave."""

    starts: Array  # (n_nodes + 1,): where each node's arcs start
    target: Array  # (n_arcs,): the node that each arc enters
    reverse: Array  # (n_arcs,): the arc in the other direction


class Division(NamedTuple):
    """The state of the division. A group is a run of `order`, and is numbered by where that run starts."""

    spare_capacity: Array  # (n_arcs,): what each arc can still carry
    excess: Array  # (n_nodes,): negative for a deficit
    level: Array  # (n_nodes,): the current f
    order: Array  # (n_nodes,): the nodes, group by group
    group: Array  # (n_nodes,): the group of each node
    pending: Array  # (n_nodes, 3): a stack of the groups still to try, as start, stop and depth


@kernel
def divide(
    arcs: Arcs, state: Division, weight: Array, magnitude: Array, n_pending: int, max_depth: int, floor: float
) -> int:
    """Work through the pending groups for a while, and return how many are left.

    `magnitude` is the size of the terms in each node's excess. Groups deeper than `max_depth` are not cut again.
    No level goes below `floor`, so a group whose mean is lower is cut there, and its lower side no further.
    """
    n = len(weight)
    order = state.order
    excess = state.excess
    height = np.zeros(n, np.int64)
    queue = np.empty(n, np.int64)
    scratch = np.empty((4, n + 1), np.int64)
    work = 0
    while n_pending > 0 and work < _WORK_PER_CALL:
        n_pending -= 1
        start = state.pending[n_pending, _START]
        stop = state.pending[n_pending, _STOP]
        depth = state.pending[n_pending, _DEPTH]
        # At depth zero the whole graph is only split into its connected parts.
        if depth > 0:
            rounding_error = _ROUNDING * _move_to_mean(state, weight, magnitude, start, stop, floor)
            if stop - start == 1 or depth > max_depth:
                continue
            work += _push_excess(arcs, state, start, stop, height, queue, scratch)

            # From here `height` marks the side of the cut: 1 for the nodes that cannot reach a deficit.
            excess_above = 0.0
            deficit_below = 0.0
            for position in range(start, stop):
                node = order[position]
                height[node] = height[node] >= stop - start
                if height[node]:
                    excess_above += excess[node]
                else:
                    deficit_below -= excess[node]
            if min(excess_above, deficit_below) <= rounding_error:
                continue  # the flow balances, so the group is fused
        n_pending = _add_pending_parts(arcs, state, start, stop, depth + 1, height, queue, n_pending)
    return n_pending


@inner_kernel
def _move_to_mean(state: Division, weight: Array, magnitude: Array, start: int, stop: int, floor: float) -> float:
    """Move a group to the level at which its excesses sum to zero, or to `floor`; return its total magnitude."""
    total_weight = 0.0
    total_excess = 0.0
    total_magnitude = 0.0
    for position in range(start, stop):
        node = state.order[position]
        total_weight += weight[node]
        total_excess += state.excess[node]
        total_magnitude += magnitude[node]
    if total_weight > 0:
        for position in range(start, stop):
            node = state.order[position]
            rise = max(total_excess / total_weight, floor - state.level[node])
            state.level[node] += rise
            state.excess[node] -= weight[node] * rise
    return total_magnitude


@inner_kernel
def _add_pending_parts(
    arcs: Arcs, state: Division, start: int, stop: int, depth: int, side: Array, members: Array, n_pending: int
) -> int:
    """Make a pending group of each connected part of each `side` of a group, and return the number pending."""
    order = state.order
    group = state.group
    for position in range(start, stop):
        members[position] = order[position]
        group[order[position]] = _NONE

    # Search breadth first from each member that has no group yet. The rewritten `order` is the search's queue.
    filled = start
    for position in range(start, stop):
        root = members[position]
        if group[root] >= 0:
            continue
        part_start = filled
        visit = filled
        order[filled] = root
        group[root] = part_start
        filled += 1
        while visit < filled:
            node = order[visit]
            visit += 1
            for arc in range(arcs.starts[node], arcs.starts[node + 1]):
                other = arcs.target[arc]
                if group[other] < 0 and side[other] == side[node] and _has_capacity(arcs, state.spare_capacity, arc):
                    order[filled] = other
                    group[other] = part_start
                    filled += 1
        state.pending[n_pending, _START] = part_start
        state.pending[n_pending, _STOP] = filled
        state.pending[n_pending, _DEPTH] = depth
        n_pending += 1
    return n_pending


@inner_kernel
def _has_capacity(arcs: Arcs, spare_capacity: Array, arc: int) -> bool:
    """Tell whether an arc's edge can carry flow in either direction. One that cannot joins nothing."""
    return spare_capacity[arc] > 0 or spare_capacity[arcs.reverse[arc]] > 0


@inner_kernel
def _measure_heights(arcs: Arcs, state: Division, start: int, stop: int, height: Array, queue: Array) -> int:
    """Set each height to the distance to a deficit along arcs with spare capacity, or else to the group's size.

    Returns the number of nodes that can reach a deficit, which `queue` then lists by increasing height.
    """
    size = stop - start
    starts = arcs.starts
    target = arcs.target
    reverse = arcs.reverse
    spare_capacity = state.spare_capacity
    group = state.group
    n_reached = 0
    for position in range(start, stop):
        node = state.order[position]
        height[node] = size
        if state.excess[node] < 0:
            height[node] = 0
            queue[n_reached] = node
            n_reached += 1

    visit = 0
    while visit < n_reached:
        node = queue[visit]
        visit += 1
        for arc in range(starts[node], starts[node + 1]):
            other = target[arc]
            if height[other] == size and group[other] == start and spare_capacity[reverse[arc]] > 0:
                height[other] = height[node] + 1
                queue[n_reached] = other
                n_reached += 1
    return n_reached


@inner_kernel
def _push_excess(
    arcs: Arcs, state: Division, start: int, stop: int, height: Array, queue: Array, scratch: Array
) -> int:
    """Find a maximum flow within a group by push-relabel, highest node first, and return the work done.

    Afterwards the nodes that cannot reach a deficit are those whose height is the group's size.
    """
    starts = arcs.starts
    target = arcs.target
    reverse = arcs.reverse
    spare_capacity = state.spare_capacity
    excess = state.excess
    group = state.group
    # The active nodes, which have an excess to push, are in a linked list for each height.
    first_active = scratch[0]
    next_active = scratch[1]
    n_at_height = scratch[2]
    size = stop - start
    work = 0
    while True:
        # Start from exact heights.
        n_reached = _measure_heights(arcs, state, start, stop, height, queue)
        work += size
        highest = _NONE
        for each_height in range(size + 1):
            first_active[each_height] = _NONE
            n_at_height[each_height] = 0
        for position in range(n_reached):
            node = queue[position]
            n_at_height[height[node]] += 1
            if excess[node] > 0:
                highest = height[node]
                next_active[node] = first_active[highest]
                first_active[highest] = node
        if highest < 0:
            return work

        n_relabels = 0
        while highest >= 0:
            node = first_active[highest]
            if node < 0:
                highest -= 1
                continue
            first_active[highest] = next_active[node]

            # Push to lower neighbours, and note the least height from which another could be reached.
            new_height = size
            for arc in range(starts[node], starts[node + 1]):
                other = target[arc]
                if spare_capacity[arc] <= 0 or group[other] != start:
                    continue
                if height[other] >= highest:
                    new_height = min(new_height, height[other] + 1)
                    continue
                amount = min(excess[node], spare_capacity[arc])
                spare_capacity[arc] -= amount
                spare_capacity[reverse[arc]] += amount
                excess[node] -= amount
                was_inactive = excess[other] <= 0
                excess[other] += amount
                if was_inactive and excess[other] > 0:
                    next_active[other] = first_active[height[other]]
                    first_active[height[other]] = other
                if excess[node] <= 0:
                    break

            # Relabel a node that has excess left. After as many relabels as nodes the heights are stale, so the
            # remaining nodes only push, and the heights are then measured again.
            if excess[node] > 0 and n_relabels < size:
                n_relabels += 1
                n_at_height[highest] -= 1
                # No path to a deficit can cross a height that has no node.
                height[node] = new_height if n_at_height[highest] > 0 else size
                if height[node] < size:
                    highest = height[node]
                    n_at_height[highest] += 1
                    next_active[node] = first_active[highest]
                    first_active[highest] = node
        work += n_relabels


@kernel
def label_components(n_nodes: int, heads: Array, tails: Array, joined: Array) -> Array:
    """Number the components that the `joined` edges form, in the order of their first nodes, by union-find."""
    parent = np.empty(n_nodes, np.int64)
    for node in range(n_nodes):
        parent[node] = node
    for edge in range(len(heads)):
        if joined[edge]:
            head_root = _find_root(parent, heads[edge])
            tail_root = _find_root(parent, tails[edge])
            parent[max(head_root, tail_root)] = min(head_root, tail_root)

    # A parent comes before its children, so one pass in order can replace parents by labels.
    n_components = 0
    for node in range(n_nodes):
        if parent[node] == node:
            parent[node] = n_components
            n_components += 1
        else:
            parent[node] = parent[parent[node]]
    return parent


@inner_kernel
def _find_root(parent: Array, node: int) -> int:
    """Return the root of a node's tree, halving the path to it on the way."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node
