"""The curved part of a smooth of one variable, as columns in which its roughness is diagonal.

A smooth is a cubic spline f, and its roughness is the integral of f''^2. The splines come from SciPy. Their
combinations are chosen to be orthonormal on the training rows, orthogonal there to 1 and x, and eigenvectors of the
roughness (Demmler and Reinsch, 1975). A thin plate basis keeps the leading part of a spline with many knots, as in
Wood (2003), "Thin plate regression splines".

Across a long gap in x, such as that before an outlier, bending costs next to nothing, and the spline would swing
widely there. So beyond Tukey's outer fences the spline is one of a compressed x. Straight lines in x itself stay free.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from penreg.arrays import Array
from penreg.errors import DataError
from penreg.formula.training_column import TrainingColumn

BasisKind = Literal["thin plate", "cubic", "cyclic"]

#: Knots go at quantiles of the distinct values if there are at most this many, and otherwise at those of the rows.
MAX_DISTINCT = 2000
#: If those are tied, this many stand in for the distinct values, which leaves 10 where 98% of the rows are tied.
FINE_QUANTILES = 500
#: A thin plate basis is drawn from this many knots for each of its dimensions. More do not change the fit visibly.
KNOTS_PER_DIMENSION = 4
#: A thin plate basis serves until one outer decile is this many times as far from the median as the other, as in a
#: lognormal with a log SD of 1.25. In simulations, knots at quantiles were much more accurate beyond that.
MAX_SKEW = 5.0
#: Tukey's outer fences lie this many interquartile ranges beyond the quartiles.
FENCE = 3.0
#: A shorter tail beyond a fence, in the same unit, is left as it is: compressing would hardly change it.
MIN_TAIL = 1.0
#: Knots closer than this many interquartile ranges count as one: they may differ only by rounding.
MIN_KNOT_GAP = 1e-4
#: A combination with less than this share of the largest variance, for its roughness, is rounding error.
MIN_VARIANCE = 1e-12
#: The coefficients of a cubic.
ORDER = 4


class Margin(NamedTuple):
    """What a formula asks of one variable's basis: its kind, its dimension with 1 and x counted, and any knots."""

    kind: BasisKind
    k: int
    knots: tuple[float, ...] | None = None

    @property
    def is_cyclic(self) -> bool:
        return self.kind == "cyclic"


class Axis(NamedTuple):
    """The scale on which splines are drawn: x in a standard unit, compressed beyond the fences or else wrapped.

    Attributes
    ----------
    origin, unit : float
        The other fields are in terms of ``(x - origin) / unit``.
    low, high : float
        The training range, or the ends of a cycle.
    lower_fence, upper_fence : float
        Within that range.
    is_cyclic : bool
    """

    origin: float
    unit: float
    low: float
    high: float
    lower_fence: float
    upper_fence: float
    is_cyclic: bool

    def standardized(self, x: Array) -> Array:
        return (x - self.origin) / self.unit

    def positions(self, z: Array) -> Array:
        """Return where some standardized values lie on the axis, which is linear in them beyond the training range."""
        if self.is_cyclic:
            return self.low + (z - self.low) % (self.high - self.low)
        if not self.bending:
            return z
        in_range = np.clip(z, self.low, self.high)
        fenced = np.clip(z, self.lower_fence, self.upper_fence)
        excess = np.abs(in_range - fenced)
        return fenced + np.copysign(np.log1p(excess), z - fenced) + (z - in_range) / (1 + excess)

    @property
    def bending(self) -> float:
        """The roughness of `positions` itself, as a function of x; zero unless some values are outlying."""
        tails = (self.lower_fence - self.low, self.high - self.upper_fence)
        return sum((1 - (1 + tail) ** -3) / 3 for tail in tails)


class SmoothBasis(NamedTuple):
    """Functions that are a piecewise cubic on an axis, plus a multiple of x.

    Attributes
    ----------
    axis : Axis
    knots : ndarray of shape (knots,)
        Positions on the axis.
    coefs : ndarray of shape (4 * (knots + 1) + 1, columns)
        The coefficients of each piece, in rising powers of the distance from its knot, and last those of x. The first
        and the last piece are straight lines.
    roughness : ndarray of shape (columns,)
        Of each function, relative to the least.
    mean, sd : float
        Of x on the training rows.
    """

    axis: Axis
    knots: Array
    coefs: Array
    roughness: Array
    mean: float = 0.0
    sd: float = 1.0

    def _locate(self, z: Array) -> tuple[Array, Array]:
        """Return the piece of each standardized value, and its distance from that piece's knot."""
        positions = self.axis.positions(z)
        # For the usual few dozen knots, counting them is several times faster than a binary search.
        counts = np.zeros(len(z), np.min_scalar_type(len(self.knots)))
        for knot in self.knots.tolist():
            counts += (positions >= knot).view(np.uint8)
        pieces = counts.astype(np.intp)
        return pieces, positions - np.append(self.knots[0], self.knots)[pieces]

    def curves(self, x: Array) -> Array:
        """Return the functions at some values, with shape (n, columns)."""
        z = self.axis.standardized(x)
        pieces, distances = self._locate(z)

        # A row uses only the coefficients of its own piece, and those of x: a sparse product.
        n = len(x)
        entries = np.empty((n, ORDER + 1))
        used = np.empty((n, ORDER + 1), np.int32)
        first_coefs = ORDER * pieces
        power = np.ones(n)
        for degree in range(ORDER):
            entries[:, degree] = power
            used[:, degree] = first_coefs + degree
            power *= distances
        entries[:, ORDER] = z
        used[:, ORDER] = len(self.coefs) - 1
        row_starts = np.arange(0, entries.size + 1, ORDER + 1)
        rows = scipy.sparse.csr_array((entries.ravel(), used.ravel(), row_starts), shape=(n, len(self.coefs)))
        return rows @ self.coefs

    def cross_products(self, x: Array) -> Array:
        """Return ``curves(x).T @ curves(x)``, from the sums of powers within each piece."""
        z = self.axis.standardized(x)
        pieces, distances = self._locate(z)
        # Sorted values, as training has them, make one run for each piece.
        starts = np.flatnonzero(np.diff(pieces, prepend=-1))
        powers = np.ones((2 * ORDER - 1, len(x)))
        for degree in range(1, len(powers)):
            np.multiply(powers[degree - 1], distances, out=powers[degree])
        n_pieces = len(self.knots) + 1
        moments = np.zeros((n_pieces, len(powers)))
        with_z = np.zeros((n_pieces, ORDER))
        np.add.at(moments, pieces[starts], np.add.reduceat(powers, starts, axis=1).T)
        np.add.at(with_z, pieces[starts], np.add.reduceat(powers[:ORDER] * z, starts, axis=1).T)

        cubics = self.coefs[:-1]
        slopes = self.coefs[-1]
        degrees = np.add.outer(np.arange(ORDER), np.arange(ORDER))
        weighted = moments[:, degrees] @ cubics.reshape(n_pieces, ORDER, -1)
        mixed = np.outer(with_z.ravel() @ cubics, slopes)
        return cubics.T @ weighted.reshape(cubics.shape) + mixed + mixed.T + (z @ z) * np.outer(slopes, slopes)

    def line(self, x: Array) -> Array:
        """Return x with the mean 0 and the variance 1 that the curves have."""
        return (x - self.mean) / self.sd


def learn_basis(column: TrainingColumn, margin: Margin) -> SmoothBasis:
    """Return the curves for some training values. There are fewer than asked for if few values are distinct."""
    n_quantiles = KNOTS_PER_DIMENSION * margin.k if margin.kind == "thin plate" else margin.k
    points, shares = _spread_points(column, n_quantiles, midpoints=margin.kind == "thin plate")
    if margin.kind == "thin plate" and _is_very_skewed(points):
        # Its functions would resolve the long tail and not the crowded end. Knots at quantiles follow the rows.
        return learn_basis(column, margin._replace(kind="cubic"))
    axis = _learn_axis(points, margin)
    if margin.knots is not None and len(margin.knots) > 2:
        points = np.array(margin.knots)
    elif margin.knots is not None:
        points = np.concatenate([margin.knots[:1], points[1:-1], margin.knots[1:]])
    z = axis.standardized(points)
    knots, is_kept = _distinct_knots(z if margin.is_cyclic else axis.positions(z))
    if len(knots) < 3:
        no_curves = np.zeros((ORDER * (len(knots) + 1) + 1, 0))
        return _orthonormalized(SmoothBasis(axis, knots, no_curves, np.zeros(0)), np.zeros((0, 0)), column)

    if margin.kind == "thin plate" and len(knots) > margin.k:
        values = _thin_plate_values(knots, shares[is_kept], margin.k)
    else:
        values = np.eye(len(knots))[:, 1:-1]  # with the free columns, these span all splines on the knots
    if axis.bending:
        values = np.column_stack([values, knots])
    coefs, roughness = _interpolate(knots, values, margin.is_cyclic)
    roughness[-1, -1] += axis.bending
    return _orthonormalized(SmoothBasis(axis, knots, coefs, np.diag(roughness)), roughness, column)


def _spread_points(column: TrainingColumn, count: int, midpoints: bool) -> tuple[Array, Array]:
    """Return the extremes of x with evenly spread quantiles between, and the share of the values nearest to each.

    With `midpoints`, the quantiles are the middles of `count` equal parts; otherwise there are `count` points in all.
    """
    extent = column.extent  # which refuses a column without values
    distinct = column.smallest_distinct(MAX_DISTINCT + 1)
    if len(distinct) <= count:
        return distinct, np.full(len(distinct), 1 / len(distinct))
    inner = (np.arange(count) + 0.5) / count if midpoints else np.linspace(0, 1, count)[1:-1]
    quantiles = _interpolated(distinct, inner) if len(distinct) <= MAX_DISTINCT else _untied_quantiles(column, inner)
    borders = np.concatenate([[0, inner[0] / 2], (inner[1:] + inner[:-1]) / 2, [(inner[-1] + 1) / 2, 1]])
    return np.concatenate([[extent.low], quantiles, [extent.high]]), np.diff(borders)


def _interpolated(ascending: Array, probs: Array) -> Array:
    """Return quantiles of some values that are in order."""
    return np.interp(probs, np.linspace(0, 1, len(ascending)), ascending)


def _untied_quantiles(column: TrainingColumn, probs: Array) -> Array:
    """Return quantiles of the rows, in which a value that very many of them share does not use up the knots."""
    # Ties are most common at the extremes, as in a cost that is often zero, and are cheap to leave out there.
    low = np.nextafter(column.extent.low, np.inf)
    high = np.nextafter(column.extent.high, -np.inf)
    quantiles = column.quantiles(probs, low, high)
    if (np.diff(quantiles) > 0).all():
        return quantiles
    fine = column.quantiles(np.linspace(0, 1, FINE_QUANTILES), low, high)
    return _interpolated(np.unique(fine), probs)


def _is_very_skewed(points: Array) -> bool:
    spans = np.diff(_interpolated(points, np.array([0.1, 0.5, 0.9])))
    return bool(spans.max() > MAX_SKEW * spans.min())


def _learn_axis(points: Array, margin: Margin) -> Axis:
    """Return the axis whose unit is the interquartile range of the distinct `points`."""
    distinct = np.unique(points)
    lower_quartile, upper_quartile = _interpolated(distinct, np.array([0.25, 0.75])).tolist()
    unit = upper_quartile - lower_quartile or 1.0
    ends = (points[0], points[-1]) if margin.knots is None else (margin.knots[0], margin.knots[-1])
    if margin.knots is not None and (points[0] < ends[0] or points[-1] > ends[1]):
        raise DataError(f"the knots must span the values, which go from {points[0]:g} to {points[-1]:g}.")
    low, high = (float((end - lower_quartile) / unit) for end in ends)
    if margin.is_cyclic and low == high:
        raise DataError("a cyclic smooth needs at least two distinct values.")
    if margin.is_cyclic or margin.knots is not None:
        return Axis(lower_quartile, unit, low, high, low, high, margin.is_cyclic)
    # The quartiles are at 0 and 1.
    lower_fence = -FENCE if low < -FENCE - MIN_TAIL else low
    upper_fence = 1 + FENCE if high > 1 + FENCE + MIN_TAIL else high
    return Axis(lower_quartile, unit, low, high, lower_fence, upper_fence, is_cyclic=False)


def _distinct_knots(positions: Array) -> tuple[Array, Array]:
    """Return the ascending positions that stand apart from their neighbours, with both ends, and which they are."""
    is_kept = np.diff(positions, prepend=-np.inf) > MIN_KNOT_GAP
    is_kept &= positions < positions[-1] - MIN_KNOT_GAP
    is_kept[-1] = True
    return positions[is_kept], is_kept


def _thin_plate_values(knots: Array, shares: Array, k: int) -> Array:
    """Return the values at the knots of the k - 2 curves of a thin plate regression spline."""
    kernel = np.abs(knots[:, None] - knots) ** 3
    root_shares = np.sqrt(shares)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(root_shares * kernel * root_shares.T)
    leading = root_shares * eigenvectors[:, np.argsort(-np.abs(eigenvalues))[:k]]
    # A sum of the cubes is straight beyond the knots if its coefficients are orthogonal to 1 and x.
    moments = leading.T @ np.column_stack([np.ones(len(knots)), knots])
    q, _ = np.linalg.qr(moments, mode="complete")
    return kernel @ leading @ q[:, 2:]


def _interpolate(knots: Array, values: Array, is_cyclic: bool) -> tuple[Array, Array]:
    """Return `SmoothBasis.coefs` for the splines through some values, and the integrals of f'' g'' for their pairs."""
    from scipy.interpolate import CubicSpline  # slow to import, and few formulas need it

    splines = CubicSpline(knots, values, bc_type="periodic" if is_cyclic else "natural")
    n_columns = values.shape[1]
    pieces = np.zeros((len(knots) + 1, ORDER, n_columns))
    pieces[1:-1] = splines.c[::-1].transpose(1, 0, 2)
    pieces[[0, -1], 0] = values[[0, -1]]
    pieces[[0, -1], 1] = splines(knots[[0, -1]], nu=1)

    # In each piece f'' is a line: its value at the middle, and its rise over the piece, contribute separately.
    widths = np.diff(knots)[:, None]
    rises = 6 * pieces[1:-1, 3] * widths
    middles = 2 * pieces[1:-1, 2] + rises / 2
    roughness = middles.T @ (widths * middles) + rises.T @ (widths * rises) / 12
    return np.vstack([pieces.reshape(-1, n_columns), np.zeros(n_columns)]), roughness


def _orthonormalized(raw: SmoothBasis, roughness: Array, column: TrainingColumn) -> SmoothBasis:
    """Return the combinations of 1, x and some curves that the module's docstring describes."""
    axis = raw.axis
    mean = float(column.mean)
    sd = (column.sum_of_squares(mean) / column.extent.size) ** 0.5 or 1.0
    if not len(roughness):
        return raw._replace(mean=mean, sd=sd)

    # With curves of unit roughness, an ordinary eigendecomposition of their covariance diagonalizes both.
    curves = scipy.linalg.solve_triangular(np.linalg.cholesky(roughness), raw.coefs.T, lower=True).T
    constant = np.zeros(len(curves))
    constant[:-1:ORDER] = 1.0
    line = constant * (axis.origin - mean) / sd
    line[-1] = axis.unit / sd
    free = np.column_stack([constant] if axis.is_cyclic else [constant, line])
    n_free = free.shape[1]
    everything = raw._replace(coefs=np.hstack([free, curves]))
    gram = column.reduce(everything.cross_products) / column.extent.size

    # The free columns are orthonormal already.
    projections = gram[:n_free, n_free:]
    variances, directions = np.linalg.eigh(gram[n_free:, n_free:] - projections.T @ projections)
    kept = np.flatnonzero(variances > MIN_VARIANCE * variances[-1])[::-1]
    coefs = (curves - free @ projections) @ (directions[:, kept] / np.sqrt(variances[kept]))
    # An eigenvector's sign is arbitrary. Each curve starts above zero.
    starts = coefs[0] + axis.low * coefs[-1]
    coefs *= np.where(starts < 0, -1.0, 1.0)
    return SmoothBasis(axis, raw.knots, coefs, variances[-1] / variances[kept], mean, sd)
