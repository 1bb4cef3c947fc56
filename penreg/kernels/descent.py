"""Block coordinate descent on a quadratic plus a block-separable penalty, and that penalty's calculus.

At strength lam, with ``level = lam * LEVEL``, a block t costs::

    level * outer(norm(t)) + lam * sum(L1 * abs(t)) + lam * RIDGE * norm(t)^2 / 2       if by_norm
    level * outer(sum(inner(abs(t))))               + lam * RIDGE * norm(t)^2 / 2       otherwise

within bounds on each coordinate. Each shape but POWER has slope one at zero and bends on the scale of its
knee, which is the level.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel

LINEAR, MCP, SCAD, EXPONENTIAL, POWER = range(5)
# Columns of `Blocks.table`. STRETCH multiplies the knees.
LEVEL, RIDGE, STRETCH = range(3)
# Columns of `Blocks.coordinates`. CURVATURE is the loss's, which decides when a POWER shape leaves zero.
L1, LOWER, UPPER, CURVATURE = range(4)


class Shapes(NamedTuple):
    by_norm: bool
    outer: int
    outer_parameter: float
    inner: int
    inner_parameter: float


class Blocks(NamedTuple):
    """The penalty: block b covers the coordinates from ``starts[b]`` to ``starts[b + 1]``."""

    starts: Array
    table: Array
    coordinates: Array
    shapes: Shapes


class Rows(NamedTuple):
    """A Hessian held as ``(Z - centre)' diag(weights) (Z - centre)``, for each output.

    The state of a step d is, for each output, ``weights * (Z d)``, then its sum, then ``centre' d``.
    """

    starts: Array
    values: Array
    output: Array
    centre: Array
    sums: Array  # of each weighted column
    weights: Array
    totals: Array  # of the weights


@inner_kernel
def _shape(code: int, parameter: float, knee: float, u: float) -> tuple[float, float, float]:
    """Return the value, slope and curvature of a shape at u >= 0."""
    if code == LINEAR:
        return u, 1.0, 0.0
    if code == POWER:
        if u <= 0:
            return 0.0, math.inf, 0.0
        value = u**parameter
        return value, parameter * value / u, parameter * (parameter - 1) * value / (u * u)
    if code == EXPONENTIAL:
        drop = math.expm1(-parameter * u / knee)
        return -drop * knee / parameter, 1 + drop, -(1 + drop) * parameter / knee
    straight = knee if code == SCAD else 0.0
    bend = parameter * knee - straight
    if u <= straight:
        return u, 1.0, 0.0
    if u >= straight + bend:
        return straight + bend / 2, 0.0, 0.0
    return u - (u - straight) ** 2 / (2 * bend), 1 - (u - straight) / bend, -1 / bend


@inner_kernel
def _knees(shapes: Shapes, level: float, stretch: float, size: int) -> tuple[float, float]:
    """Return the outer and inner knees. Two bent shapes share the level, and flatten together."""
    level = max(level, 1e-300)
    if LINEAR < shapes.outer < POWER and LINEAR < shapes.inner < POWER:
        root = math.sqrt(level) * stretch
        return size * root / 2, root
    return level * stretch, level * stretch


@inner_kernel
def _composed(shapes: Shapes, level: float, knees: Any, rest: float, u: float) -> tuple[float, float]:
    """Return the value and slope in u of ``level * outer(rest + inner(u))``."""
    if level == 0:
        return 0.0, 0.0
    inside, inner_slope, _ = _shape(shapes.inner, shapes.inner_parameter, knees[1], u)
    value, outer_slope, _ = _shape(shapes.outer, shapes.outer_parameter, knees[0], rest + inside)
    return level * value, 0.0 if outer_slope == 0 else level * outer_slope * inner_slope


@inner_kernel
def _extent(shapes: Shapes, knees: Any, theta: Array, first: int, last: int, skip: int) -> float:
    """Return the argument of a block's outer shape, leaving out one coordinate."""
    total = 0.0
    for j in range(first, last):
        if shapes.by_norm:
            total += theta[j] * theta[j]
        elif j != skip:
            total += _shape(shapes.inner, shapes.inner_parameter, knees[1], abs(theta[j]))[0]
    return math.sqrt(total) if shapes.by_norm else total


@inner_kernel
def _shrink(shapes: Shapes, level: float, knees: Any, rest: float, pull: float, h: float, u: float) -> float:
    """Descend on ``h u^2 / 2 - pull u + level * outer(rest + inner(u))`` over u >= 0.

    Each step minimizes a tangent bound, so it descends whatever h is. Where zero has an infinite slope, the
    steps start from the far side, and the better of the two minima wins.
    """
    at_zero, slope = _composed(shapes, level, knees, rest, 0.0)
    trapped = slope == math.inf
    if trapped:
        u = pull / h
    for _ in range(200 if trapped else 12):
        before = u
        u = max(pull - _composed(shapes, level, knees, rest, u)[1], 0.0) / h
        if abs(u - before) <= 1e-15 * u:
            break
    if trapped and u * (h * u / 2 - pull) + _composed(shapes, level, knees, rest, u)[0] >= at_zero:
        return 0.0
    return u


@inner_kernel
def _gap(t: float, gradient: float, slope: float, lower: float, upper: float) -> float:
    """Return the distance from ``-gradient`` to the subdifferential of ``slope * abs(t)`` within bounds."""
    if t < lower or t > upper:
        return math.inf
    up = -gradient - (slope if t >= 0 else -slope) if t < upper else 0.0
    down = gradient - (slope if t <= 0 else -slope) if t > lower else 0.0
    return max(up, down, 0.0)


@inner_kernel
def _jump_level(shapes: Shapes, pull: float, h: float) -> float:
    """Return the level below which the global minimum of a power penalty is away from zero."""
    power = shapes.outer_parameter if shapes.outer == POWER else 1.0
    power *= shapes.inner_parameter if shapes.inner == POWER else 1.0
    jump = 2 * (1 - power) * pull / ((2 - power) * h)
    return pull * jump ** (1 - power) / (2 - power)


@inner_kernel
def _violation(blocks: Blocks, b: int, theta: Array, gradient: Array, lam: float) -> float:
    """Return the distance of a block from its optimality conditions."""
    first, last, shapes, limits = blocks.starts[b], blocks.starts[b + 1], blocks.shapes, blocks.coordinates
    level, ridge = lam * blocks.table[b, LEVEL], lam * blocks.table[b, RIDGE]
    knees = _knees(shapes, level, blocks.table[b, STRETCH], last - first)
    extent = _extent(shapes, knees, theta, first, last, -1)
    outer = level * _shape(shapes.outer, shapes.outer_parameter, knees[0], extent)[1] if level > 0 else 0.0
    total = 0.0
    for j in range(first, last):
        t, smooth, slope = theta[j], gradient[j] + ridge * theta[j], lam * limits[j, L1]
        if not shapes.by_norm and outer > 0:
            slope += outer * _shape(shapes.inner, shapes.inner_parameter, knees[1], abs(t))[1]
        elif extent > 0:
            smooth += outer * t / extent
        gap = _gap(t, smooth, slope, limits[j, LOWER], limits[j, UPPER])
        if slope == math.inf and _jump_level(shapes, abs(smooth), limits[j, CURVATURE]) > level:
            gap = abs(smooth)
        total = total + gap * gap if shapes.by_norm else max(total, gap)
    return max(math.sqrt(total) - (outer if extent == 0 else 0.0), 0.0) if shapes.by_norm else total


@kernel
def violations(blocks: Blocks, thetas: Array, gradients: Array, lams: Array) -> Array:
    """Return each block's distance from its optimality conditions, for each point of a batch."""
    result = np.empty((len(lams), len(blocks.table)))
    for i in range(len(lams)):
        for b in range(len(blocks.table)):
            result[i, b] = _violation(blocks, b, thetas[i], gradients[i], lams[i])
    return result


@kernel
def plain_violations(blocks: Blocks, thetas: Array, gradients: Array, lams: Array) -> Array:
    """Return `violations` for a weighted elastic net, faster and with less to compile."""
    result, table, limits = np.empty(thetas.shape), blocks.table, blocks.coordinates
    for i in range(len(lams)):
        for j in range(len(table)):
            t, level, ridge = thetas[i, j], lams[i] * table[j, LEVEL], lams[i] * table[j, RIDGE]
            result[i, j] = _gap(t, gradients[i, j] + ridge * t, level, limits[j, LOWER], limits[j, UPPER])
    return result


@kernel
def values(blocks: Blocks, thetas: Array, lams: Array) -> Array:
    """Return the penalty at each point of a batch."""
    result, shapes = np.zeros(len(lams)), blocks.shapes
    for i in range(len(lams)):
        theta, lam = thetas[i], lams[i]
        for b in range(len(blocks.table)):
            first, last, level = blocks.starts[b], blocks.starts[b + 1], lam * blocks.table[b, LEVEL]
            knees = _knees(shapes, level, blocks.table[b, STRETCH], last - first)
            extent = _extent(shapes, knees, theta, first, last, -1)
            result[i] += level * _shape(shapes.outer, shapes.outer_parameter, knees[0], extent)[0]
            for j in range(first, last):
                size = abs(theta[j])
                result[i] += lam * size * (blocks.coordinates[j, L1] + blocks.table[b, RIDGE] * size / 2)
    return result


@kernel
def derivatives(blocks: Blocks, theta: Array, lam: float) -> Array:
    """Return five rows over the coordinates that describe the penalty where it is smooth.

    They are: whether the coordinate is free to move, the gradient, and d, c and v of a block's Hessian
    ``diag(d) + c v v'``.
    """
    result, shapes, limits = np.zeros((5, len(theta))), blocks.shapes, blocks.coordinates
    for b in range(len(blocks.table)):
        first, last = blocks.starts[b], blocks.starts[b + 1]
        level, ridge = lam * blocks.table[b, LEVEL], lam * blocks.table[b, RIDGE]
        knees = _knees(shapes, level, blocks.table[b, STRETCH], last - first)
        extent = _extent(shapes, knees, theta, first, last, -1)
        if extent == 0 and level > 0:
            continue
        slope, bend = 0.0, 0.0
        if level > 0:
            _, slope, bend = _shape(shapes.outer, shapes.outer_parameter, knees[0], extent)
        for j in range(first, last):
            t, sign = theta[j], math.copysign(1.0, theta[j])
            kinked = lam * limits[j, L1] > 0 or (level > 0 and not shapes.by_norm)
            if (t == 0 and kinked) or not limits[j, LOWER] < t < limits[j, UPPER]:
                continue
            along, diagonal, coupling = 0.0, 0.0, level * bend
            if level > 0 and shapes.by_norm:
                along, diagonal = t / extent, level * slope / extent
                coupling -= diagonal
            elif level > 0:
                _, inner_slope, inner_bend = _shape(shapes.inner, shapes.inner_parameter, knees[1], abs(t))
                along, diagonal = sign * inner_slope, level * slope * inner_bend
            result[0, j] = 1.0
            result[1, j] = level * slope * along + lam * limits[j, L1] * sign + ridge * t
            result[2, j], result[3, j], result[4, j] = diagonal + ridge, coupling, along
    return result


@kernel
def entry_levels(blocks: Blocks, gradient: Array) -> Array:
    """Return the lam below which each block leaves zero; infinite if it is not held there."""
    result, shapes, limits = np.zeros(len(blocks.table)), blocks.shapes, blocks.coordinates
    for b in range(len(result)):
        level, lam = blocks.table[b, LEVEL], 0.0
        # Newton's steps on norm(soft(pull, lam * L1)) = lam * level rise to the root, as that is convex.
        for _ in range(100):
            total, descent = 0.0, 0.0
            for j in range(blocks.starts[b], blocks.starts[b + 1]):
                lower, upper = limits[j, LOWER], limits[j, UPPER]
                pull = _gap(min(max(0.0, lower), upper), gradient[j], lam * limits[j, L1], lower, upper)
                if shapes.by_norm:
                    total += pull * pull
                    descent += pull * limits[j, L1]
                elif POWER in (shapes.outer, shapes.inner):
                    total = max(total, _jump_level(shapes, pull, limits[j, CURVATURE]) ** 2)
                else:
                    total = max(total, pull * pull)
            norm = math.sqrt(total)
            if norm <= lam * level * (1 + 1e-15):
                break
            lam += (norm - lam * level) / (level + descent / norm)
            if not descent > 0 or not lam < math.inf:
                break
        result[b] = lam if lam == lam else math.inf
    return result


@inner_kernel
def _read(gram: Any, rows: Any, indices: Any, state: Array, j: int) -> float:
    """Return entry j of the Hessian times the step so far."""
    total = 0.0
    if gram is not None:
        total = state[j]
    if rows is not None:
        n, output = rows.weights.shape[1], rows.output[j]
        moved, column = state[output * (n + 2) :], rows.values[rows.starts[j] : rows.starts[j + 1]]
        if indices is None:
            for i in range(len(column)):
                total += column[i] * moved[i]
        else:
            where = indices[rows.starts[j] :]
            for i in range(len(column)):
                total += column[i] * moved[where[i]]
        total -= moved[n + 1] * rows.sums[j] + rows.centre[j] * (
            moved[n] - moved[n + 1] * rows.totals[output]
        )
    return total


@inner_kernel
def _move(gram: Any, rows: Any, indices: Any, state: Array, j: int, step: float) -> None:
    """Add a step along coordinate j to the state."""
    if gram is not None:
        row = gram[j]
        for k in range(len(state)):
            state[k] += step * row[k]
    if rows is not None:
        n, weights = rows.weights.shape[1], rows.weights[rows.output[j]]
        moved, column = state[rows.output[j] * (n + 2) :], rows.values[rows.starts[j] : rows.starts[j + 1]]
        if indices is None:
            for i in range(len(column)):
                moved[i] += step * weights[i] * column[i]
        else:
            where = indices[rows.starts[j] :]
            for i in range(len(column)):
                moved[where[i]] += step * weights[where[i]] * column[i]
        moved[n] += step * rows.sums[j]
        moved[n + 1] += step * rows.centre[j]


@kernel
def block_curvatures(gram: Any, rows: Any, indices: Any, state: Array, starts: Array, result: Array) -> None:
    """Set `result`, over each block's coordinates, to the largest eigenvalue of its Hessian."""
    vector, image = np.empty(len(result)), np.empty(len(result))
    for b in range(len(starts) - 1):
        first, last, largest = starts[b], starts[b + 1], 0.0
        for j in range(first, last):
            vector[j] = (1 + (j - first) % 3) * math.sqrt(result[j])
            largest = max(largest, result[j])
        estimate = 0.0
        for _ in range(12 if last - first > 1 and largest > 0 else 0):
            before, length, stretched = estimate, 0.0, 0.0
            if gram is not None:
                for j in range(first, last):
                    image[j] = 0.0
                    for k in range(first, last):
                        image[j] += gram[j, k] * vector[k]
            else:
                for j in range(first, last):
                    _move(gram, rows, indices, state, j, vector[j])
                for j in range(first, last):
                    image[j] = _read(gram, rows, indices, state, j)
                for j in range(first, last):
                    _move(gram, rows, indices, state, j, -vector[j])
            for j in range(first, last):
                length += vector[j] * vector[j]
                stretched += image[j] * image[j]
            estimate = math.sqrt(stretched / length)
            for j in range(first, last):
                vector[j] = image[j] / estimate
            if not abs(estimate - before) > 0.01 * estimate:
                break
        for j in range(first, last):
            result[j] = estimate if estimate > largest else largest


@inner_kernel
def _propose_norm(
    blocks: Blocks, b: int, theta: Array, gradient: Array, lam: float, h: float, new: Array
) -> None:
    """Set `new` to a block's proximal step, with h bounding its curvature."""
    first, last, limits = blocks.starts[b], blocks.starts[b + 1], blocks.coordinates
    level, total = lam * blocks.table[b, LEVEL], h + lam * blocks.table[b, RIDGE]
    pull, size = 0.0, 0.0
    for j in range(first, last):
        target = h * theta[j] - gradient[j]
        new[j] = math.copysign(max(abs(target) - lam * limits[j, L1], 0.0), target)
        if (new[j] < 0 <= limits[j, LOWER]) or (new[j] > 0 >= limits[j, UPPER]):
            new[j] = 0.0
        pull += new[j] * new[j]
        size += theta[j] * theta[j]
    pull, knees = math.sqrt(pull), _knees(blocks.shapes, level, blocks.table[b, STRETCH], last - first)
    size = _shrink(blocks.shapes, level, knees, 0.0, pull, total, math.sqrt(size))
    factor = size / pull if size > 0 else 0.0
    # Clipping shortens the block, which strengthens the shrinkage of the rest.
    for _ in range(100):
        clipped = 0.0
        for j in range(first, last):
            clipped += min(max(factor * new[j], limits[j, LOWER]), limits[j, UPPER]) ** 2
        clipped = math.sqrt(clipped)
        if abs(clipped - size) <= 1e-14 * size or clipped == 0:
            break
        size = clipped
        factor = 1 / (total + _composed(blocks.shapes, level, knees, 0.0, size)[1] / size)
    for j in range(first, last):
        new[j] = min(max(factor * new[j], limits[j, LOWER]), limits[j, UPPER])


@inner_kernel
def _propose_coordinate(
    blocks: Blocks, b: int, j: int, theta: Array, slope: float, lam: float, h: float
) -> float:
    """Return the next value of one coordinate of a block that is not penalized by its norm."""
    first, last, shapes = blocks.starts[b], blocks.starts[b + 1], blocks.shapes
    level, target = lam * blocks.table[b, LEVEL], h * theta[j] - slope
    knees = _knees(shapes, level, blocks.table[b, STRETCH], last - first)
    rest = _extent(shapes, knees, theta, first, last, j)
    start = abs(theta[j]) if theta[j] * target > 0 else 0.0
    size = _shrink(shapes, level, knees, rest, abs(target), h + lam * blocks.table[b, RIDGE], start)
    return min(max(math.copysign(size, target), blocks.coordinates[j, LOWER]), blocks.coordinates[j, UPPER])


@kernel
def descend(
    gram: Any,
    rows: Any,
    indices: Any,
    state: Array,
    curvature: Array,
    damping: float,
    blocks: Blocks,
    general: Any,
    thetas: Array,
    gradients: Array,
    lams: Array,
    tolerances: Array,
    chained: bool,
    max_sweeps: int,
) -> int:
    """Minimize the quadratic plus the penalty for each lam, in place; return how many were finished.

    Row i of `thetas` and `gradients` starts problem i, or, if `chained`, row 0 starts the first and each
    solution the next. An unfinished row is left as a new start. `general` is None for a weighted elastic
    net, and so is one of `gram` and `rows`: Numba then compiles only the branches that run.
    """
    table, limits, shapes = blocks.table, blocks.coordinates, blocks.shapes
    order, seed = np.arange(len(table)), 88172645463325252
    current, new, previous = np.empty(len(curvature)), np.empty(len(curvature)), np.zeros(len(state))
    convex = shapes.outer == LINEAR and shapes.inner == LINEAR
    trapped = POWER in (shapes.outer, shapes.inner)
    for i in range(len(lams)):
        theta, base, lam, tolerance = thetas[i], gradients[0 if chained else i], lams[i], tolerances[i]
        onward = 0.0
        if chained and i > 1 and convex and lams[i - 2] > lams[i - 1]:
            onward = min((lams[i - 1] - lam) / (lams[i - 2] - lams[i - 1]), 1.0)
        for k in range(len(state)):
            last_state = state[k] if chained else 0.0
            state[k], previous[k] = last_state + onward * (last_state - previous[k]), last_state
        for j in range(len(theta) if chained and i > 0 else 0):
            theta[j] = thetas[i - 1, j] + onward * (thetas[i - 1, j] - thetas[max(i - 2, 0), j])

        finished, whole = False, True
        for _ in range(max_sweeps):
            worst = 0.0
            for visit in range(len(order)):
                # A fresh random order each sweep: cyclic order crawls when columns share a factor.
                seed = (seed * 6364136223846793005 + 1442695040888963407) & 0x7FFFFFFFFFFFFFFF
                other = visit + (((seed >> 31) * (len(order) - visit)) >> 32)
                b = order[other]
                order[other], order[visit] = order[visit], b
                if general is None:
                    t = theta[b]
                    if not whole and t == 0:
                        continue
                    slope, h = (
                        base[b] + damping * _read(gram, rows, indices, state, b),
                        damping * curvature[b],
                    )
                    level, ridge = lam * table[b, LEVEL], lam * table[b, RIDGE]
                    gap = _gap(t, slope + ridge * t, level, limits[b, LOWER], limits[b, UPPER])
                    if gap > 0.3 * tolerance and h > 0:
                        size = max(abs(h * t - slope) - level, 0.0) / (h + ridge)
                        theta[b] = min(
                            max(math.copysign(size, h * t - slope), limits[b, LOWER]), limits[b, UPPER]
                        )
                        _move(gram, rows, indices, state, b, theta[b] - t)
                        worst = max(worst, gap)
                    continue
                if general is not None:
                    first, last = blocks.starts[b], blocks.starts[b + 1]
                    idle = not whole
                    for j in range(first, last):
                        idle = idle and theta[j] == 0
                    if idle:
                        continue
                    for j in range(first, last):
                        current[j] = base[j] + damping * _read(gram, rows, indices, state, j)
                    gap = _violation(blocks, b, theta, current, lam)
                    if gap <= 0.3 * tolerance and (gap == 0 or not trapped):
                        continue
                    if shapes.by_norm and curvature[first] > 0:
                        _propose_norm(blocks, b, theta, current, lam, damping * curvature[first], new)
                    for j in range(first, last):
                        h = damping * curvature[j]
                        if h > 0 and not shapes.by_norm:
                            if j > first:
                                current[j] = base[j] + damping * _read(gram, rows, indices, state, j)
                            new[j] = _propose_coordinate(blocks, b, j, theta, current[j], lam, h)
                        if h > 0 and new[j] != theta[j]:
                            worst = max(worst, gap, h * abs(new[j] - theta[j]) if trapped else 0.0)
                            _move(gram, rows, indices, state, j, new[j] - theta[j])
                            theta[j] = new[j]
            finished = whole and worst <= tolerance
            if finished:
                break
            # Reading a gradient from the rows costs as much as a step, so zeros wait for the rest to settle.
            whole = rows is None or worst <= tolerance
        if not finished:
            for j in range(len(theta)):
                gradients[i, j] = base[j] + damping * _read(gram, rows, indices, state, j)
            return i
    return len(lams)
