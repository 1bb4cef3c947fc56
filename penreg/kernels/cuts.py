"""Total variation on a graph, exactly, by dividing the nodes at minimum cuts (Hochbaum).

A group of nodes is tried at its mean level. If the edges can carry every node's excess to the nodes that fall
short, the group is fused. If not, the saturated cut parts the nodes above that level from those below, and
each side goes on alone from the flow it has.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel

_ROUNDING = 1e-14
_WORK_PER_CALL = 20_000_000


class Arcs(NamedTuple):
    """Both directions of every edge, sorted by the node that they leave."""

    starts: Array
    target: Array
    reverse: Array


class Division(NamedTuple):
    """The state of the division. A group is a run of `order`, and is named by where that run starts."""

    room: Array  # what each arc can still carry
    excess: Array
    level: Array
    order: Array
    group: Array
    pending: Array  # rows of (start, stop, depth)


@kernel
def divide(arcs: Arcs, state: Division, weight: Array, noise: Array, n_pending: int, max_depth: int) -> int:
    """Work through the pending groups for a while, and return how many are left."""
    n = len(weight)
    order, excess = state.order, state.excess
    height, queue = np.zeros(n, np.int64), np.empty(n, np.int64)
    scratch = np.empty((4, n + 1), np.int64)
    work = 0
    while n_pending > 0 and work < _WORK_PER_CALL:
        n_pending -= 1
        start, stop, depth = (state.pending[n_pending, 0], state.pending[n_pending, 1], state.pending[n_pending, 2])
        if depth > 0:
            slack = _ROUNDING * _move_to_mean(state, weight, noise, start, stop)
            if stop - start == 1 or depth > max_depth:
                continue
            work += _push_excess(arcs, state, start, stop, height, queue, scratch)
            above = below = 0.0
            for at in range(start, stop):
                node = order[at]
                height[node] = height[node] >= stop - start
                if height[node]:
                    above += excess[node]
                else:
                    below -= excess[node]
            if min(above, below) <= slack:
                continue
        n_pending = _queue_parts(arcs, state, start, stop, depth + 1, height, queue, n_pending)
    return n_pending


@inner_kernel
def _move_to_mean(state: Division, weight: Array, noise: Array, start: int, stop: int) -> float:
    """Set a group to the level at which its excess sums to zero; return the size of the terms summed."""
    mass = total = size = 0.0
    for at in range(start, stop):
        node = state.order[at]
        mass += weight[node]
        total += state.excess[node]
        size += noise[node]
    if mass > 0:
        for at in range(start, stop):
            node = state.order[at]
            state.level[node] += total / mass
            state.excess[node] -= weight[node] * (total / mass)
    return size


@inner_kernel
def _queue_parts(
    arcs: Arcs, state: Division, start: int, stop: int, depth: int, side: Array, queue: Array, n_pending: int
) -> int:
    """Make a pending group of each connected part of each side."""
    order, group = state.order, state.group
    for at in range(start, stop):
        queue[at] = order[at]
        group[order[at]] = -1
    filled = start
    for at in range(start, stop):
        if group[queue[at]] >= 0:
            continue
        first = visit = filled
        order[filled], group[queue[at]] = queue[at], first
        filled += 1
        while visit < filled:
            node = order[visit]
            visit += 1
            for arc in range(arcs.starts[node], arcs.starts[node + 1]):
                other = arcs.target[arc]
                if group[other] < 0 and side[other] == side[node] and _open(arcs, state.room, arc):
                    order[filled], group[other] = other, first
                    filled += 1
        state.pending[n_pending, 0], state.pending[n_pending, 1], state.pending[n_pending, 2] = (first, filled, depth)
        n_pending += 1
    return n_pending


@inner_kernel
def _open(arcs: Arcs, room: Array, arc: int) -> bool:
    return room[arc] > 0 or room[arcs.reverse[arc]] > 0


@inner_kernel
def _measure_heights(arcs: Arcs, state: Division, start: int, stop: int, height: Array, queue: Array) -> int:
    """Set each height to the distance to a node that falls short, and queue the nodes that can reach one."""
    size, reached = stop - start, 0
    starts, target, reverse, room, group = arcs.starts, arcs.target, arcs.reverse, state.room, state.group
    for at in range(start, stop):
        node = state.order[at]
        height[node] = size
        if state.excess[node] < 0:
            height[node], queue[reached] = 0, node
            reached += 1
    visit = 0
    while visit < reached:
        node = queue[visit]
        visit += 1
        for arc in range(starts[node], starts[node + 1]):
            other = target[arc]
            if height[other] == size and group[other] == start and room[reverse[arc]] > 0:
                height[other], queue[reached] = height[node] + 1, other
                reached += 1
    return reached


@inner_kernel
def _push_excess(
    arcs: Arcs, state: Division, start: int, stop: int, height: Array, queue: Array, scratch: Array
) -> int:
    """Find a maximum flow within a group by push-relabel, highest node first, and return the work done.

    Afterwards the nodes that cannot reach a shortfall are those whose height is the group's size.
    """
    starts, target, reverse = arcs.starts, arcs.target, arcs.reverse
    room, excess, group = state.room, state.excess, state.group
    top_of, below, count = scratch[0], scratch[1], scratch[2]
    size, work = stop - start, 0
    while True:
        reached = _measure_heights(arcs, state, start, stop, height, queue)
        work += size
        highest = -1
        for h in range(size + 1):
            top_of[h], count[h] = -1, 0
        for at in range(reached):
            node = queue[at]
            count[height[node]] += 1
            if excess[node] > 0:
                highest = height[node]
                below[node], top_of[highest] = top_of[highest], node
        if highest < 0:
            return work
        relabels = 0
        while highest >= 0:
            node = top_of[highest]
            if node < 0:
                highest -= 1
                continue
            top_of[highest] = below[node]
            lowest = size
            for arc in range(starts[node], starts[node + 1]):
                other = target[arc]
                if room[arc] <= 0 or group[other] != start:
                    continue
                if height[other] >= highest:
                    lowest = min(lowest, height[other] + 1)
                    continue
                amount = min(excess[node], room[arc])
                room[arc] -= amount
                room[reverse[arc]] += amount
                excess[node] -= amount
                idle = excess[other] <= 0
                excess[other] += amount
                if idle and excess[other] > 0:
                    below[other], top_of[height[other]] = top_of[height[other]], other
                if excess[node] <= 0:
                    break
            # Once heights have gone stale, the sweep only runs downhill, and they are then measured afresh.
            if excess[node] > 0 and relabels < size:
                relabels += 1
                count[highest] -= 1
                height[node] = lowest if count[highest] > 0 else size
                if height[node] < size:
                    highest = height[node]
                    count[highest] += 1
                    below[node], top_of[highest] = top_of[highest], node
        work += relabels


@kernel
def label_components(n_nodes: int, heads: Array, tails: Array, joined: Array) -> Array:
    """Number the components that the `joined` edges form, in the order of their first nodes."""
    root = np.empty(n_nodes, np.int64)
    for node in range(n_nodes):
        root[node] = node
    for edge in range(len(heads)):
        if joined[edge]:
            a, b = _find(root, heads[edge]), _find(root, tails[edge])
            root[max(a, b)] = min(a, b)
    n_found = 0
    for node in range(n_nodes):
        if root[node] == node:
            root[node] = n_found
            n_found += 1
        else:
            root[node] = root[root[node]]
    return root


@inner_kernel
def _find(root: Array, node: int) -> int:
    while root[node] != node:
        root[node] = root[root[node]]
        node = root[node]
    return node
