"""Sweeps of the graphical lasso and of SPACE, both on a correlation matrix."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.kernels.jit import inner_kernel, kernel

_MAX_ROUNDS = 200
_PAD = 16  # short rows are padded to a multiple of this, so that loops over them have no scalar tail


@inner_kernel
def _descend(gram: Array, slope: Array, level: Array, coef: Array, k: int, tol: float) -> bool:
    """Run coordinate descent, for about the cost of a Newton step, on a lasso with a unit diagonal."""
    for _ in range(8 + k // 4):
        largest = 0.0
        for a in range(k):
            z = coef[a] + slope[a]
            step = z - min(max(z, -level[a]), level[a]) - coef[a]
            if step != 0.0:
                coef[a] += step
                largest = max(largest, abs(step))
                for b in range(gram.shape[1]):
                    slope[b] -= step * gram[a, b]
        if largest <= tol:
            return True
    return False


@inner_kernel
def _newton(gram: Array, slope: Array, level: Array, coef: Array, k: int) -> bool:
    """Step to the minimum over the nonzero coefficients, or to the first that would change sign."""
    lower = np.empty((k, k))
    step = np.empty(k)
    for a in range(k):
        row = lower[a]
        total = slope[a] - np.sign(coef[a]) * level[a] if coef[a] != 0.0 else 0.0
        pivot = 1.0
        for b in range(a):
            entry = 0.0
            if coef[a] != 0.0 and coef[b] != 0.0:
                other = lower[b]
                entry = gram[a, b]
                for c in range(b):
                    entry -= row[c] * other[c]
                entry /= other[b]
            row[b] = entry
            pivot -= entry * entry
            total -= entry * step[b]
        if not pivot > 0.0:
            return False
        row[a] = np.sqrt(pivot)
        step[a] = total / row[a]
    length, blocked = 1.0, -1
    for a in range(k - 1, -1, -1):
        step[a] /= lower[a, a]
        for b in range(a):
            step[b] -= step[a] * lower[a, b]
        if level[a] > 0.0 and coef[a] * (coef[a] + length * step[a]) < 0.0:
            length, blocked = -coef[a] / step[a], a
    for a in range(k):
        move = -coef[a] if a == blocked else length * step[a]
        coef[a] += move
        for b in range(k):
            slope[b] -= move * gram[a, b]
    return True


@inner_kernel
def _gather(cov: Array, chosen: Array, coef: Array, k: int, gram: Array, slope: Array) -> None:
    """Copy the chosen block of `cov` to `gram`, and subtract ``gram @ coef`` from `slope`."""
    for a in range(k):
        source = chosen[a]
        for b in range(a + 1):
            gram[a, b] = gram[b, a] = cov[source, chosen[b]]
    for a in range(k):
        weight = coef[a]
        for b in range(gram.shape[1]):
            slope[b] -= weight * gram[a, b]


@inner_kernel
def _combine(cov: Array, chosen: Array, coef: Array, k: int, out: Array) -> None:
    """Set `out` to a combination of rows of `cov`, four at a time to save passes over `out`."""
    p = len(out)
    for i in range(p):
        out[i] = 0.0
    for a in range(0, k - 3, 4):
        r0, r1, r2, r3 = cov[chosen[a]], cov[chosen[a + 1]], cov[chosen[a + 2]], cov[chosen[a + 3]]
        c0, c1, c2, c3 = coef[a], coef[a + 1], coef[a + 2], coef[a + 3]
        for i in range(p):
            out[i] += c0 * r0[i] + c1 * r1[i] + c2 * r2[i] + c3 * r3[i]
    for a in range(k - k % 4, k):
        r0, c0 = cov[chosen[a]], coef[a]
        for i in range(p):
            out[i] += c0 * r0[i]


@inner_kernel
def _admit(excess: Array, chosen: Array, k: int, tol: float) -> int:
    """Append the worst violators, few enough that the set about doubles at most, and return its size."""
    cut, count = tol, 0
    for i in range(len(excess)):
        count += excess[i] > cut
    if count == 0:
        return k
    if count > k + 8:
        top = 0.0
        for i in range(len(excess)):
            top = max(top, excess[i])
        for _ in range(20):
            cut += 0.2 * (top - cut)
            count = 0
            for i in range(len(excess)):
                count += excess[i] > cut
            if count <= k + 8:
                break
    for i in range(len(excess)):
        if excess[i] > cut:
            chosen[k] = i
            k += 1
    return k


@kernel
def glasso_sweep(
    cov: Array, coefs: Array, sample: Array, levels: Array, columns: Array, tol: float, stretch: float
) -> float:
    """Maximize ``log det cov`` over each of `columns` in turn, within `levels` of `sample`.

    Row j of `coefs` holds that column's lasso, solved to `tol` on a small copy of its active block; its
    diagonal entry is minus one. Entries off the support go past their optimum by `stretch` of the step.
    Returns the largest change,
    or infinity if `cov` would cease to be positive definite.
    """
    p = len(cov)
    chosen = np.empty(p, dtype=np.uint64)
    coef, slope, level = np.empty(p), np.zeros(p + _PAD), np.empty(p)
    gram = np.zeros((0, 0))
    fitted, excess = np.empty(p), np.empty(p)
    change = 0.0
    for j in columns:
        beta, target, limit, current = coefs[j], sample[j], levels[j], cov[j]
        beta[j] = 0.0
        k = 0
        for i in range(p):
            chosen[k] = i
            k += beta[i] != 0.0
        for _ in range(_MAX_ROUNDS):
            for a in range(k):
                coef[a], level[a], slope[a] = beta[chosen[a]], limit[chosen[a]], target[chosen[a]]
            width = (k + _PAD - 1) // _PAD * _PAD
            if width != len(gram):
                gram = np.zeros((width, width))
            _gather(cov, chosen, coef, k, gram, slope)
            for _ in range(_MAX_ROUNDS):
                if _descend(gram, slope, level, coef, k, tol):
                    break
                if not _newton(gram, slope, level, coef, k):
                    return np.inf
            kept = 0
            for a in range(k):
                beta[chosen[a]] = coef[a]
                chosen[kept], coef[kept] = chosen[a], coef[a]
                kept += coef[a] != 0.0
            _combine(cov, chosen, coef, kept, fitted)
            for i in range(p):
                excess[i] = abs(target[i] - fitted[i]) - limit[i]
            excess[j] = 0.0
            explained = 0.0
            for a in range(kept):
                excess[chosen[a]] = 0.0
                explained += coef[a] * fitted[chosen[a]]
            k = _admit(excess, chosen, kept, 2.0 * tol)
            if k == kept:
                break
        if not explained < 1.0:
            return np.inf
        beta[j], fitted[j] = -1.0, 1.0
        for i in range(p):
            excess[i] = abs(fitted[i] - current[i])
        # Nonnegative floats order as their bits do, and a maximum of integers vectorizes.
        bits, top = excess.view(np.int64), 0
        for i in range(p):
            top = max(top, bits[i])
        bits[0] = top
        change = max(change, excess[0])
        for i in range(p):
            beyond = fitted[i] + stretch * (fitted[i] - current[i])
            beyond = min(max(beyond, target[i] - limit[i]), target[i] + limit[i])
            current[i] = beyond if beta[i] == 0.0 else fitted[i]
        for i in range(p):
            cov[i, j] = current[i]
    return change


@kernel
def space_sweep(
    cov: Array, weight: Array, product: Array, rows: Array, columns: Array, rho: Array, levels: Array
) -> None:
    """Minimize ``weight' diag(A cov A) / 2 + 2 sum levels abs(rho)`` over each listed pair in turn.

    A is ``I - rho``, and `product` is kept equal to ``A @ cov``.
    """
    for e in range(len(rho)):
        i, j = rows[e], columns[e]
        curvature = weight[j] * cov[i, i] + weight[i] * cov[j, j]
        z = rho[e] + (weight[i] * product[i, j] + weight[j] * product[j, i]) / curvature
        threshold = 2.0 * levels[e] / curvature
        step = z - min(max(z, -threshold), threshold) - rho[e]
        if step != 0.0:
            rho[e] += step
            for changed, by in ((i, j), (j, i)):
                out, source = product[changed], cov[by]
                for c in range(len(out)):
                    out[c] -= step * source[c]
