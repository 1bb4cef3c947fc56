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
from penreg.kernels.jit import kernel, leaf_kernel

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


class Model(NamedTuple):
    """What `descend` needs of the quadratic besides its Hessian, and its work space."""

    state: Array  # the Hessian times the step so far, in the form that `_read` reads
    curvature: Array
    damping: float
    earlier: Array  # two rows like `state`
    scratch: Array  # five rows like `curvature`
    order: Array  # an entry for each block

    @classmethod
    def around(cls, state: Array, curvature: Array, damping: float, n_blocks: int) -> "Model":
        earlier, scratch = np.zeros((2, len(state)), state.dtype), np.zeros((5, len(curvature)))
        return cls(state, curvature, damping, earlier, scratch, np.empty(n_blocks, np.int64))


@leaf_kernel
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


@leaf_kernel
def _knees(shapes: Shapes, level: float, stretch: float, size: int) -> tuple[float, float]:
    """Return the outer and inner knees. Two bent shapes share the level, and flatten together."""
    level = max(level, 1e-300)
    if LINEAR < shapes.outer < POWER and LINEAR < shapes.inner < POWER:
        root = math.sqrt(level) * stretch
        return size * root / 2, root
    return level * stretch, level * stretch


@leaf_kernel
def _composed(shapes: Shapes, level: float, knees: Any, rest: float, u: float) -> tuple[float, float]:
    """Return the value and slope in u of ``level * outer(rest + inner(u))``."""
    if level == 0:
        return 0.0, 0.0
    inside, inner_slope, _ = _shape(shapes.inner, shapes.inner_parameter, knees[1], u)
    value, outer_slope, _ = _shape(shapes.outer, shapes.outer_parameter, knees[0], rest + inside)
    return level * value, 0.0 if outer_slope == 0 else level * outer_slope * inner_slope


@leaf_kernel
def _extent(shapes: Shapes, knees: Any, theta: Array, first: int, last: int, skip: int) -> float:
    """Return the argument of a block's outer shape, leaving out one coordinate."""
    total = 0.0
    for j in range(first, last):
        if shapes.by_norm:
            total += theta[j] * theta[j]
        elif j != skip:
            total += _shape(shapes.inner, shapes.inner_parameter, knees[1], abs(theta[j]))[0]
    return math.sqrt(total) if shapes.by_norm else total


@leaf_kernel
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


@leaf_kernel
def _gap(t: float, gradient: float, slope: float, lower: float, upper: float) -> float:
    """Return the distance from ``-gradient`` to the subdifferential of ``slope * abs(t)`` within bounds."""
    if t < lower or t > upper:
        return math.inf
    up = -gradient - (slope if t >= 0 else -slope) if t < upper else 0.0
    down = gradient - (slope if t <= 0 else -slope) if t > lower else 0.0
    return max(up, down, 0.0)


@leaf_kernel
def _jump_level(shapes: Shapes, pull: float, h: float) -> float:
    """Return the level below which the global minimum of a power penalty is away from zero."""
    power = shapes.outer_parameter if shapes.outer == POWER else 1.0
    power *= shapes.inner_parameter if shapes.inner == POWER else 1.0
    jump = 2 * (1 - power) * pull / ((2 - power) * h)
    return pull * jump ** (1 - power) / (2 - power)


@leaf_kernel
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


@leaf_kernel
def _read(gram: Any, rows: Any, indices: Any, state: Array, j: int) -> float:
    """Return entry j of the Hessian times the step so far."""
    total = state.dtype.type(0)
    if gram is not None:
        total = state[j]
    if rows is not None:
        n, output = rows.weights.shape[1], rows.output[j]
        moved, column = state[output * (n + 2) :], rows.values[rows.starts[j] : rows.starts[j + 1]]
        if indices is None:
            for i in range(len(column)):
                total += column[i] * moved[i]
        if indices is not None:
            where = indices[rows.starts[j] :]
            for i in range(len(column)):
                total += column[i] * moved[where[i]]
        shift = moved[n + 1]
        return total - shift * rows.sums[j] - rows.centre[j] * (moved[n] - shift * rows.totals[output])
    return float(total)


@leaf_kernel
def _move(gram: Any, rows: Any, indices: Any, state: Array, j: int, step: float) -> None:
    """Add a step along coordinate j to the state."""
    size = state.dtype.type(step)
    if gram is not None:
        row = gram[j]
        for k in range(len(state)):
            state[k] += size * row[k]
    if rows is not None:
        n, weights = rows.weights.shape[1], rows.weights[rows.output[j]]
        moved, column = state[rows.output[j] * (n + 2) :], rows.values[rows.starts[j] : rows.starts[j + 1]]
        if indices is None:
            for i in range(len(column)):
                moved[i] += size * weights[i] * column[i]
        if indices is not None:
            where = indices[rows.starts[j] :]
            for i in range(len(column)):
                moved[where[i]] += size * weights[where[i]] * column[i]
        moved[n] += step * rows.sums[j]
        moved[n + 1] += step * rows.centre[j]


@kernel
def block_curvatures(gram: Any, rows: Any, indices: Any, state: Array, starts: Array, result: Array) -> None:
    """Set `result`, over each block's coordinates, to the largest eigenvalue of its Hessian."""
    vector, image = np.empty(len(result)), np.empty(len(result))
    for b in range(len(starts) - 1):
        first, last, largest = starts[b], starts[b + 1], 0.0
        for j in range(first, last):
            # An irregular start: a patterned one can miss the top direction of a block that spans classes.
            vector[j] = (0.3 + math.sin(1.0 + 2.4 * (j - first) ** 2)) * math.sqrt(result[j])
            largest = max(largest, result[j])
        estimate = 0.0
        for _ in range(25 if last - first > 1 and largest > 0 else 0):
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
            if not abs(estimate - before) > 0.002 * estimate:
                break
        for j in range(first, last):
            result[j] = estimate if estimate > largest else largest


@leaf_kernel
def _propose_norm(blocks: Blocks, b: int, theta: Array, gradient: Array, lam: float, h: float, new: Array) -> None:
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


@leaf_kernel
def _propose_coordinate(blocks: Blocks, b: int, j: int, theta: Array, slope: float, lam: float, h: float) -> float:
    """Return the next value of one coordinate of a block that is not penalized by its norm."""
    first, last, shapes = blocks.starts[b], blocks.starts[b + 1], blocks.shapes
    level, target = lam * blocks.table[b, LEVEL], h * theta[j] - slope
    knees = _knees(shapes, level, blocks.table[b, STRETCH], last - first)
    rest = _extent(shapes, knees, theta, first, last, j)
    start = abs(theta[j]) if theta[j] * target > 0 else 0.0
    size = _shrink(shapes, level, knees, rest, abs(target), h + lam * blocks.table[b, RIDGE], start)
    return min(max(math.copysign(size, target), blocks.coordinates[j, LOWER]), blocks.coordinates[j, UPPER])


@leaf_kernel
def _visit_plain(model: Any, blocks: Blocks, j: int, theta: Array, slope: float, lam: float, skip: float) -> Any:
    """Return the violation of a weighted elastic net's coordinate, and its next value."""
    t, h, limits = theta[j], model.damping * model.curvature[j], blocks.coordinates
    level, ridge = lam * blocks.table[j, LEVEL], lam * blocks.table[j, RIDGE]
    gap = _gap(t, slope + ridge * t, level, limits[j, LOWER], limits[j, UPPER])
    if gap <= skip or not h > 0:
        return 0.0, t
    new = math.copysign(max(abs(h * t - slope) - level, 0.0) / (h + ridge), h * t - slope)
    return gap, min(max(new, limits[j, LOWER]), limits[j, UPPER])


@leaf_kernel
def _visit(
    gram: Any,
    rows: Any,
    indices: Any,
    model: Any,
    blocks: Blocks,
    b: int,
    theta: Array,
    base: Array,
    lam: float,
    skip: float,
) -> float:
    """Update a block unless its violation is at most `skip`, and return that violation if it moved."""
    first, last, shapes = blocks.starts[b], blocks.starts[b + 1], blocks.shapes
    state, damping, current, new = model.state, model.damping, model.scratch[0], model.scratch[1]
    for j in range(first, last):
        current[j] = base[j] + damping * _read(gram, rows, indices, state, j)
    gap, worst = _violation(blocks, b, theta, current, lam), 0.0
    trapped = shapes.outer == POWER or shapes.inner == POWER
    if gap <= skip and (gap == 0 or not trapped):
        return 0.0
    if shapes.by_norm and model.curvature[first] > 0:
        _propose_norm(blocks, b, theta, current, lam, damping * model.curvature[first], new)
    for j in range(first, last):
        h = damping * model.curvature[j]
        if h > 0 and not shapes.by_norm:
            if j > first:
                current[j] = base[j] + damping * _read(gram, rows, indices, state, j)
            new[j] = _propose_coordinate(blocks, b, j, theta, current[j], lam, h)
        if h > 0 and new[j] != theta[j]:
            worst = max(worst, gap, h * abs(new[j] - theta[j]) if trapped else 0.0)
            _move(gram, rows, indices, state, j, new[j] - theta[j])
            theta[j] = new[j]
    return worst


@leaf_kernel
def _shuffle(order: Array, count: int, seed: int) -> int:
    """Shuffle the first entries, and return the next seed."""
    for i in range(count):
        seed = (seed * 6364136223846793005 + 1442695040888963407) & 0x7FFFFFFFFFFFFFFF
        other = i + (((seed >> 31) * (count - i)) >> 32)
        order[i], order[other] = order[other], order[i]
    return seed


@leaf_kernel
def _moving_blocks(blocks: Blocks, theta: Array, order: Array, everything: bool) -> int:
    """List the blocks that are not held at zero, or all of them, in `order`, and return how many there are."""
    count = 0
    for b in range(len(order)):
        wanted = everything or blocks.table[b, LEVEL] == 0
        for j in range(blocks.starts[b], blocks.starts[b + 1]):
            wanted |= theta[j] != 0
        order[count] = b
        count += wanted
    return count


@leaf_kernel
def _extrapolate(values: Array, earlier: Array, share: float) -> None:
    """Move on by a share of the step from `earlier`, which then holds the values from before the move."""
    for j in range(len(values)):
        value = values[j]
        values[j] = value + share * (value - earlier[j])
        earlier[j] = value


@kernel
def descend(
    gram: Any,
    rows: Any,
    indices: Any,
    model: Model,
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
    state, damping, order, seed = model.state, model.damping, model.order, 88172645463325252
    last_fit, last_sweep, origin = model.scratch[2], model.scratch[3], model.scratch[4]
    convex = blocks.shapes.outer == LINEAR and blocks.shapes.inner == LINEAR
    for i in range(len(lams)):
        theta, base, lam, tolerance = thetas[i], gradients[0 if chained else i], lams[i], tolerances[i]
        for j in range(len(theta) if chained and i > 0 else 0):
            theta[j] = thetas[i - 1, j]
        for k in range(0 if chained else len(state)):
            state[k] = 0
        onward = 0.0
        if chained and i > 1 and convex and lams[i - 2] > lams[i - 1]:
            onward = min((lams[i - 1] - lam) / (lams[i - 2] - lams[i - 1]), 1.0)
        _extrapolate(theta, last_fit, onward)
        _extrapolate(state, model.earlier[0], onward)

        finished, whole, streak, cap, least = False, True, 0, 0.9 * convex, math.inf
        for sweep in range(max_sweeps):
            # Nesterov's momentum across sweeps, for as long as each sweep goes the way of the last.
            momentum = min(max(streak - 1, 0) / (streak + 2), cap)
            _extrapolate(theta, last_sweep, momentum)
            _extrapolate(state, model.earlier[1], momentum)
            _extrapolate(theta, origin, 0.0)
            count, worst = _moving_blocks(blocks, theta, order, whole), 0.0
            if indices is None:
                # Cyclic order crawls when columns share a factor, which sparse ones hardly can.
                seed = _shuffle(order, count, seed)
            for visit in range(count):
                b = order[visit]
                if general is None:
                    slope = base[b] + damping * _read(gram, rows, indices, state, b)
                    gap, new = _visit_plain(model, blocks, b, theta, slope, lam, 0.3 * tolerance)
                    if gap > 0:
                        _move(gram, rows, indices, state, b, new - theta[b])
                        theta[b], worst = new, max(worst, gap)
                if general is not None:
                    gap = _visit(gram, rows, indices, model, blocks, b, theta, base, lam, 0.3 * tolerance)
                    worst = max(worst, gap)
            finished = whole and worst <= tolerance
            if finished:
                break
            agreement = 0.0
            for j in range(len(theta)):
                step = theta[j] - origin[j]
                agreement += model.curvature[j] * step * (theta[j] - last_sweep[j] - 1e-3 * step)
            streak = streak + 1 if agreement > 0 and worst > tolerance else 0
            if momentum > 0 and worst > 30 * least:
                # Momentum can diverge where plain sweeps do not, as when a block's curvature is underestimated.
                streak, cap, least = 0, 0.7 * cap, worst
            least = min(least, worst) if worst > tolerance else math.inf
            # Checking a zero can cost as much as a step, so zeros mostly wait for the rest to settle.
            whole = (rows is None and general is None) or worst <= tolerance or sweep % 8 == 7
        if not finished:
            for j in range(len(theta)):
                gradients[i, j] = base[j] + damping * _read(gram, rows, indices, state, j)
            return i
    return len(lams)
