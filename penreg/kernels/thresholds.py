"""The thresholds of ordered classes that are best for a given linear predictor, and the loss's derivatives there.

A row lies between two thresholds. Less its linear predictor, these are its *bounds*, and its loss is
``-log(F(upper) - F(lower))``. If the bounds move by u and l, the second derivative of that loss is

    upper_curvature * u^2 + lower_curvature * l^2 + upper_pull * lower_pull * (u - l)^2,

where the *pulls* are the density at each bound over the row's probability. All four are positive if the density is
log-concave (Pratt, 1981). The Hessian in the thresholds is tridiagonal, so a Newton step is linear in the classes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel, leaf_kernel

# Codes of the links.
LOGIT, PROBIT, CLOGLOG, LOGLOG = range(4)

#: A Newton step that gains under this share of the loss is the last. It is applied to first order, with no new pass.
_LAST_GAIN = 1e-14
#: A loss is a sum over rows, which may be off by this share.
_ROUNDING = 1e-12
_MAX_PASSES = 300
#: Where the loss is all but flat, no threshold moves further in one step than this, plus the predictor's SD.
_MAX_STEP = 4.0
#: Keeps a pivot positive where all of a threshold's rows are certain of their side.
_MIN_PIVOT = 1e-200
#: Below this, the normal distribution function nears underflow, and its asymptotic series is exact to 1e-12.
_FAR_TAIL = -30.0
#: While predictors and thresholds are within the first, a row's odds times a product under the second cannot overflow.
_MAX_LOG_ODDS = 100.0
_MAX_PRODUCT = 1e100
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

# Rows of `Profile.sums`, which has a column for each threshold. A link joins a threshold with the one before it.
_GRADIENT, _CURVATURE, _LINK, _STEP = range(4)
# Columns of the weighted sums over each class's rows.
_UPPER_PULL, _LOWER_PULL, _UPPER_CURVATURE, _LOWER_CURVATURE, _BOTH_PULLS = range(5)


class RankedRows(NamedTuple):
    """Rows in ordered classes, each of which has some weight."""

    link: int
    classes: Array  # (n,): from zero
    weights: Array  # (n,)
    quantiles: Array  # (thresholds,): those that are best for a linear predictor of zero


class Profile(NamedTuple):
    """Thresholds, and the derivatives there. Those by row are in the linear predictor, and are not weighted."""

    thresholds: Array  # (thresholds,): NaN until there is an estimate to start from
    pivots: Array  # (thresholds,): D in the factorization L D L' of their Hessian
    multipliers: Array  # (thresholds,): minus the entry to the left of each of the ones in L
    gradients: Array  # (n,)
    upper_curvatures: Array  # (n,)
    lower_curvatures: Array  # (n,)
    odds: Array  # (n,): work space
    sums: Array  # (4, thresholds): work space

    @classmethod
    def allocate(cls, rows: RankedRows) -> Profile:
        size = len(rows.quantiles)
        n = len(rows.classes)
        by_threshold = (np.full(size, np.nan), np.ones(size), np.zeros(size))
        return cls(*by_threshold, np.zeros(n), np.zeros(n), np.zeros(n), np.empty(n), np.zeros((4, size)))


@leaf_kernel
def _logit_terms(upper: float, lower: float, narrowness: float) -> tuple[float, float, float, float, float]:
    """The probability is ``F(upper) (1 - F(lower)) / (1 + narrowness)``, so no digits are lost to a difference."""
    upper_odds = math.exp(-abs(upper))
    lower_odds = math.exp(-abs(lower))
    upper_share = 1 / (1 + upper_odds)
    lower_share = 1 / (1 + lower_odds)
    above = upper_odds * upper_share if upper > 0 else upper_share
    below = lower_odds * lower_share if lower < 0 else lower_share
    excess = upper_odds + lower_odds + upper_odds * lower_odds
    loss = math.log1p(excess + narrowness * (1 + excess)) + max(-upper, 0.0) + max(lower, 0.0)
    return loss, above + narrowness, below + narrowness, upper_odds * upper_share**2, lower_odds * lower_share**2


@leaf_kernel
def _lower_tail(is_normal: bool, z: float) -> tuple[float, float, float]:
    """Return ``log F``, ``F' / F`` and ``F'' / F'`` of the normal distribution or of Gumbel's."""
    if math.isinf(z):
        return min(z, 0.0), 0.0, 0.0
    if not is_normal:
        rate = math.exp(-z)
        return -rate, rate, rate - 1
    log_density = -z * z / 2 - _LOG_ROOT_TWO_PI
    if z > _FAR_TAIL:
        probability = math.erfc(-z / math.sqrt(2.0)) / 2
        return math.log(probability), math.exp(log_density) / probability, -z
    t = 1 / (z * z)
    ratio = -z / (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t))))
    return log_density - math.log(ratio), ratio, -z


@inner_kernel
def _tail_terms(is_normal: bool, upper: float, lower: float) -> tuple[float, float, float, float, float]:
    log_upper, upper_ratio, upper_slope = _lower_tail(is_normal, upper)
    log_lower, lower_ratio, lower_slope = _lower_tail(is_normal, lower)
    within = -math.expm1(log_lower - log_upper)
    loss = -log_upper - math.log(within)
    upper_pull = upper_ratio / within
    below = math.exp(log_lower - log_upper)
    lower_pull = lower_ratio * below / within if below > 0 else 0.0
    upper_curvature = max(upper_pull * (upper_pull - lower_pull - upper_slope), 0.0)
    lower_curvature = max(lower_pull * (lower_pull - upper_pull + lower_slope), 0.0) if below > 0 else 0.0
    return loss, upper_pull, lower_pull, upper_curvature, lower_curvature


@inner_kernel
def _terms(link: int, upper: float, lower: float, narrowness: float) -> tuple[float, float, float, float, float]:
    """Return a row's loss, its upper and lower pull, and its upper and lower curvature.

    `narrowness` is ``1 / expm1(upper - lower)``, which all rows of a class share.
    """
    if link == LOGIT:
        return _logit_terms(upper, lower, narrowness)
    # Lower tails keep their digits. The complementary log-log link is the mirror image of the log-log one.
    is_mirrored = link == CLOGLOG or (link == PROBIT and upper > -lower)
    if not is_mirrored:
        return _tail_terms(link == PROBIT, upper, lower)
    loss, lower_pull, upper_pull, lower_curvature, upper_curvature = _tail_terms(link == PROBIT, -lower, -upper)
    return loss, upper_pull, lower_pull, upper_curvature, lower_curvature


@kernel
def bound_terms(link: int, upper: Array, lower: Array, terms: Array) -> None:
    """Fill the five rows of `terms` with each pair of bounds' loss, pulls and curvatures."""
    for i in range(len(upper)):
        found = _terms(link, upper[i], lower[i], 1 / math.expm1(upper[i] - lower[i]))
        for k in range(5):
            terms[k, i] = found[k]


@inner_kernel
def _sum_logit_rows(rows: RankedRows, edges: Array, narrowness: Array, profile: Profile, by_class: Array) -> float:
    """Do the work of `_sum_any_rows` from the rows' odds, with no exponential and few logarithms."""
    scales = np.empty(len(edges))
    inverses = np.empty(len(edges))
    for j in range(len(edges)):
        scales[j] = math.exp(edges[j])
        inverses[j] = math.exp(-edges[j])

    total = 0.0
    # The loss of a run of equally weighted rows is the log of a product, of which this is the excess over one.
    run_excess = 0.0
    run_weight = rows.weights[0]
    for i in range(len(rows.classes)):
        k = np.uint64(rows.classes[i])  # so that no index is checked for its sign
        weight = rows.weights[i]
        odds_above = profile.odds[i] * inverses[k + np.uint64(1)]
        odds_below = scales[k] / profile.odds[i]
        both = 1 / ((1 + odds_above) * (1 + odds_below))
        not_above = both * (1 + odds_below)
        not_below = both * (1 + odds_above)
        above = odds_above * not_above
        below = odds_below * not_below
        profile.gradients[i] = above - below
        profile.upper_curvatures[i] = above * not_above
        profile.lower_curvatures[i] = below * not_below
        by_class[k, _UPPER_PULL] += weight * (above + narrowness[k])
        by_class[k, _LOWER_PULL] += weight * (below + narrowness[k])
        by_class[k, _UPPER_CURVATURE] += weight * above * not_above
        by_class[k, _LOWER_CURVATURE] += weight * below * not_below
        by_class[k, _BOTH_PULLS] += weight * (above + narrowness[k]) * (below + narrowness[k])

        if weight != run_weight or run_excess > _MAX_PRODUCT:
            total += run_weight * math.log1p(run_excess)
            run_excess = 0.0
            run_weight = weight
        excess = odds_above + odds_below + odds_above * odds_below
        excess += narrowness[k] * (1 + excess)
        run_excess += excess + run_excess * excess
    return total + run_weight * math.log1p(run_excess)


@inner_kernel
def _sum_any_rows(
    rows: RankedRows, eta: Array, edges: Array, narrowness: Array, profile: Profile, by_class: Array
) -> float:
    """Return the loss, write the derivatives by row, and add them up by class."""
    total = 0.0
    for i in range(len(eta)):
        k = rows.classes[i]
        weight = rows.weights[i]
        terms = _terms(rows.link, edges[k + 1] - eta[i], edges[k] - eta[i], narrowness[k])
        loss, upper_pull, lower_pull, upper_curvature, lower_curvature = terms
        total += weight * loss
        profile.gradients[i] = upper_pull - lower_pull
        profile.upper_curvatures[i] = upper_curvature
        profile.lower_curvatures[i] = lower_curvature
        by_class[k, _UPPER_PULL] += weight * upper_pull
        by_class[k, _LOWER_PULL] += weight * lower_pull
        by_class[k, _UPPER_CURVATURE] += weight * upper_curvature
        by_class[k, _LOWER_CURVATURE] += weight * lower_curvature
        by_class[k, _BOTH_PULLS] += weight * upper_pull * lower_pull
    return total


@inner_kernel
def _sum_rows(rows: RankedRows, eta: Array, has_odds: bool, profile: Profile) -> float:
    """Return the loss at the profile's thresholds, and fill in its derivatives; infinite if they are out of order."""
    size = len(profile.thresholds)
    edges = np.empty(size + 2)
    edges[0] = -math.inf
    edges[size + 1] = math.inf
    for j in range(size):
        edges[j + 1] = profile.thresholds[j]
        has_odds = has_odds and abs(edges[j + 1]) < _MAX_LOG_ODDS
    narrowness = np.empty(size + 1)
    by_class = np.empty((size + 1, 5))
    for k in range(size + 1):
        if not edges[k + 1] > edges[k]:
            return math.inf
        narrowness[k] = 1 / math.expm1(edges[k + 1] - edges[k])
        for column in range(5):
            by_class[k, column] = 0.0

    if has_odds:
        total = _sum_logit_rows(rows, edges, narrowness, profile, by_class)
    else:
        total = _sum_any_rows(rows, eta, edges, narrowness, profile, by_class)
    for j in range(size):
        profile.sums[_GRADIENT, j] = by_class[j + 1, _LOWER_PULL] - by_class[j, _UPPER_PULL]
        profile.sums[_CURVATURE, j] = by_class[j + 1, _LOWER_CURVATURE] + by_class[j, _UPPER_CURVATURE]
        profile.sums[_LINK, j] = by_class[j, _BOTH_PULLS]
    return total if math.isfinite(total) else math.inf


@leaf_kernel
def _fill_odds(eta: Array, odds: Array) -> bool:
    """Write the exponential of a linear predictor, unless products of it could overflow."""
    for i in range(len(eta)):
        if not abs(eta[i]) < _MAX_LOG_ODDS:
            return False
        odds[i] = math.exp(eta[i])
    return True


@leaf_kernel
def _newton_step(profile: Profile) -> float:
    """Factor the thresholds' Hessian, write their Newton step, and return what it would gain."""
    size = len(profile.thresholds)
    sums = profile.sums
    gain = 0.0
    # What a pivot has beyond its link with the next threshold is a sum of positive parts, and so keeps its digits.
    excess = 0.0
    for j in range(size):
        multiplier = sums[_LINK, j] / profile.pivots[j - 1] if j else 0.0
        excess = sums[_CURVATURE, j] + multiplier * excess + _MIN_PIVOT
        profile.multipliers[j] = multiplier
        profile.pivots[j] = excess + (sums[_LINK, j + 1] if j + 1 < size else 0.0)
        sums[_STEP, j] = (multiplier * sums[_STEP, j - 1] if j else 0.0) - sums[_GRADIENT, j]
        gain += sums[_STEP, j] ** 2 / profile.pivots[j] / 2
    for j in range(size - 1, -1, -1):
        sums[_STEP, j] /= profile.pivots[j]
        if j + 1 < size:
            sums[_STEP, j] += profile.multipliers[j + 1] * sums[_STEP, j + 1]
    return gain


@leaf_kernel
def _centre(rows: RankedRows, eta: Array) -> tuple[float, float]:
    """Take its mean from a linear predictor, and return that and its SD."""
    total = 0.0
    mean = 0.0
    for i in range(len(eta)):
        total += rows.weights[i]
        mean += rows.weights[i] * eta[i]
    mean /= total
    squares = 0.0
    for i in range(len(eta)):
        eta[i] -= mean
        squares += rows.weights[i] * eta[i] ** 2
    return mean, math.sqrt(squares / total)


@leaf_kernel
def _take_last_step(rows: RankedRows, profile: Profile) -> None:
    """Move the thresholds by their Newton step, and the rows' gradients with them."""
    size = len(profile.thresholds)
    for j in range(size):
        profile.thresholds[j] += profile.sums[_STEP, j]
    for i in range(len(rows.classes)):
        k = rows.classes[i]
        if k < size:
            profile.gradients[i] -= profile.upper_curvatures[i] * profile.sums[_STEP, k]
        if k > 0:
            profile.gradients[i] -= profile.lower_curvatures[i] * profile.sums[_STEP, k - 1]


@inner_kernel
def find_thresholds(rows: RankedRows, eta: Array, profile: Profile) -> tuple[float, float]:
    """Centre a linear predictor, and move a profile to its best thresholds. Return the loss there, and the centre."""
    size = len(profile.thresholds)
    centre, sd = _centre(rows, eta)
    has_odds = rows.link == LOGIT and _fill_odds(eta, profile.odds)
    loss = _sum_rows(rows, eta, has_odds, profile)
    if math.isinf(loss):
        # The predictor's variance adds to that of the errors, about three for the logit link and one otherwise.
        stretch = math.sqrt(1 + sd * sd / (3.0 if rows.link == LOGIT else 1.0))
        for j in range(size):
            profile.thresholds[j] = stretch * rows.quantiles[j]
        loss = _sum_rows(rows, eta, has_odds, profile)

    start = np.empty(size)
    share = 1.0
    best = math.inf
    for _ in range(_MAX_PASSES):
        if math.isfinite(loss) and loss <= best + _ROUNDING * abs(best):
            best = loss
            gain = _newton_step(profile)
            longest = 0.0
            for j in range(size):
                start[j] = profile.thresholds[j]
                longest = max(longest, abs(profile.sums[_STEP, j]))
            share = min((_MAX_STEP + sd) / longest, 1.0)
            if gain <= _LAST_GAIN * loss:
                if share == 1:
                    _take_last_step(rows, profile)
                return loss - gain, centre
        elif math.isinf(best):
            break
        else:
            share /= 2
        for j in range(size):
            profile.thresholds[j] = start[j] + share * profile.sums[_STEP, j]
        loss = _sum_rows(rows, eta, has_odds, profile)
    return loss, centre


@kernel
def profile_batch(rows: RankedRows, eta: Array, profile: Profile, losses: Array, thresholds: Array) -> None:
    """Write each fit's loss and thresholds, and overwrite its row of `eta` with the weighted gradient."""
    for fit in range(len(eta)):
        losses[fit], centre = find_thresholds(rows, eta[fit], profile)
        for j in range(len(profile.thresholds)):
            thresholds[fit, j] = profile.thresholds[j] + centre
        for i in range(len(rows.classes)):
            eta[fit, i] = rows.weights[i] * profile.gradients[i]


@inner_kernel
def fill_absorbed(rows: RankedRows, profile: Profile, vectors: Array, roots: Array) -> None:
    """Write, for each of some changes of the linear predictor, a vector whose square the thresholds take up."""
    size = len(profile.thresholds)
    for v in range(len(vectors)):
        for j in range(size):
            roots[v, j] = 0.0
        for i in range(len(rows.classes)):
            k = rows.classes[i]
            change = rows.weights[i] * vectors[v, i]
            if k < size:
                roots[v, k] += change * profile.upper_curvatures[i]
            if k > 0:
                roots[v, k - 1] += change * profile.lower_curvatures[i]
        for j in range(1, size):
            roots[v, j] += profile.multipliers[j] * roots[v, j - 1]
        for j in range(size):
            roots[v, j] /= math.sqrt(profile.pivots[j])


@kernel
def absorbed(rows: RankedRows, profile: Profile, vectors: Array, roots: Array) -> None:
    """Call `fill_absorbed` from Python."""
    fill_absorbed(rows, profile, vectors, roots)
