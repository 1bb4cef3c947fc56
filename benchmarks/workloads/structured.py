"""Fused signals, trends, images and fused regression. Accuracy comes from the optimality conditions."""

import numpy as np
from harness import Case, workload
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import maximum_flow

import penreg
from penreg.penalties import FusedLasso, GeneralizedLasso, grid_edges


def steps(n):
    random = np.random.default_rng(0)
    return np.repeat(random.standard_normal(20), n // 20) + random.standard_normal(n)


def doppler(n):
    return np.sin(4 / (np.arange(n) / n + 0.2)) + 0.3 * np.random.default_rng(0).standard_normal(n)


def multipliers(residual, order):
    """The u with ``D' u = residual / n``, by running sums in extended precision, then what must be 0."""
    sums = residual.astype(np.longdouble) / len(residual)
    for _ in range(order + 1):
        sums = -np.cumsum(sums)
    return sums


def trend_case(y, order, lam=None):
    """One fit, or with no lam the default path and its tuning, of which every tenth fit is checked."""
    x = np.linspace(-1, 1, len(y))
    lam_max = np.abs(multipliers(y - np.polyval(np.polyfit(x, y, order), x), order)).max()

    def answer(res):
        fits = [res] + ([] if lam else [res.path.at(value) for value in res.path.lam[::10]])
        return {"lam": np.array([fit.lam for fit in fits]), "fitted": np.array([fit.fittedvalues for fit in fits])}

    def error(found):
        worst = 0.0
        for level, fitted in zip(found["lam"], found["fitted"], strict=True):
            (u, rest), jumps = (np.split(multipliers(y - fitted, order), [-order - 1]), np.diff(fitted, order + 1))
            gaps = np.where(np.abs(jumps) > 1e-13, np.abs(u - level * np.sign(jumps)), np.abs(u) - level)
            worst = max(worst, gaps.max(), np.abs(rest).max())
        return float(worst / lam_max)

    return Case(ours=lambda: penreg.trend_filter(y, order=order, lam=lam), answer=answer, error=error)


def image_case(size, lam=None):
    a, b = np.mgrid[:size, :size] / size
    y = ((a - 0.4) ** 2 + (b - 0.4) ** 2 < 0.06) + 2.0 * ((a > 0.7) & (b > 0.5))
    y += 0.5 * np.random.default_rng(0).standard_normal(y.shape)
    (heads, tails), n, unit = grid_edges(size, size).T, y.size, 2**24

    def error(found):
        """The share of the residual that fused edges cannot carry away, by SciPy's integer maximum flow."""
        fitted = found["fitted"].ravel()
        signs = np.sign(fitted[heads] - fitted[tails])
        excess = (y.ravel() - fitted) / n / found["lam"] - np.bincount(heads, signs, n) + np.bincount(tails, signs, n)
        excess, nodes, fused = np.round(excess * unit), np.arange(n), signs == 0
        starts = np.r_[heads[fused], tails[fused], np.where(excess > 0, n, nodes)]
        ends = np.r_[tails[fused], heads[fused], np.where(excess > 0, nodes, n + 1)]
        room = np.r_[np.full(2 * fused.sum(), unit), np.abs(excess)].astype(np.int32)
        network = sparse.csr_array((room, (starts.astype(np.int32), ends.astype(np.int32))), shape=(n + 2, n + 2))
        carried = maximum_flow(network, n, n + 1).flow[[n]].data.sum(dtype=float)
        return float(1 - 2 * carried / np.abs(excess).sum())

    return Case(
        ours=lambda: penreg.fused_signal(y, lam=lam),
        answer=lambda res: {"lam": res.lam, "fitted": res.fittedvalues},
        error=error,
    )


def regression_case(n, p, penalty, D):
    random = np.random.default_rng(0)
    x = random.standard_normal((n, p))
    for j in range(1, p):
        x[:, j] = 0.5 * x[:, j - 1] + np.sqrt(0.75) * x[:, j]
    x += 0.5 * random.standard_normal((n, 1))
    signal = x @ np.repeat([0, 1, 0, 0, -1, 0, 0, 2, 0, 0], p // 10)
    y = signal + signal.std() / np.sqrt(3) * random.standard_normal(n)

    def violation(lam, params):
        """The smallest largest entry of a subgradient, by linear programming."""
        gradient, jumps = x.T @ (params[0] + x @ params[1:] - y) / n / lam, D @ params[1:]
        bounds = [(-1, 1) if abs(jump) < 1e-10 else (np.sign(jump),) * 2 for jump in jumps] + [(0, None)]
        sides = np.column_stack([np.vstack([D.T, -D.T]), -np.ones(2 * p)])
        u = linprog(np.eye(len(bounds))[-1], sides, np.r_[-gradient, gradient], bounds=bounds).x[:-1]
        return lam * np.abs(gradient + D.T @ u).max()

    return Case(
        ours=lambda: penreg.Model.from_arrays(y, x, penalty=penalty).path(),
        answer=lambda path: {"lam": path.lam, "params": path.params.to_numpy()},
        error=lambda found: max(map(violation, found["lam"][::5], found["params"][::5])) / found["lam"][0],
    )


def fused_regression(n, p):
    return regression_case(n, p, FusedLasso(), np.vstack([np.eye(p), np.diff(np.eye(p), axis=0)]) / 2)


def smooth_regression(n, p):
    D = np.diff(np.eye(p), 2, axis=0)
    return regression_case(n, p, GeneralizedLasso(D), D)


workload("fused signal 5000, path")(lambda: trend_case(steps(5000), 0))
workload("fused signal 1000000, one lam")(lambda: trend_case(steps(1_000_000), 0, lam=1e-4))
workload("linear trend 2000, path")(lambda: trend_case(doppler(2000), 1))
workload("linear trend 10000, path")(lambda: trend_case(doppler(10_000), 1))
workload("linear trend 100000, path")(lambda: trend_case(doppler(100_000), 1))
workload("cubic trend 10000, path")(lambda: trend_case(doppler(10_000), 3))
workload("image 256 x 256, one lam")(lambda: image_case(256, lam=1.5e-5))
workload("image 256 x 256, path")(lambda: image_case(256))
workload("fused regression 500 x 200")(lambda: fused_regression(500, 200))
workload("fused regression 100 x 1000")(lambda: fused_regression(100, 1000))
workload("second differences 500 x 200")(lambda: smooth_regression(500, 200))
