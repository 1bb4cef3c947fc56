"""The conditions that a grpreg or ncvreg fit must meet, computed from the data with NumPy alone.

Throughout, z holds the standardized columns, t their coefficients, and h the curvature by which R rescales the
penalty. The score is minus the gradient of the mean loss.
"""

import numpy as np
from scipy.special import expit

#: R's defaults.
GAMMAS = {"MCP": 3, "grMCP": 3, "cMCP": 3, "SCAD": 3.7, "grSCAD": 4, "gBridge": 0.5}
TAU = 1 / 3
#: ncvreg's floor on a row's part in h.
MIN_BINOMIAL_CURVATURE = 1e-4
BILEVEL = ("gel", "cMCP", "gBridge")


def violation(x, y, args, lam, coef):
    """Return the largest violation at one lambda. Without `group` in `args`, the conditions are ncvreg's."""
    n, p = x.shape
    slopes = coef[-p:]
    intercept = coef[:-p].sum()  # zero for Cox, which has none
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    t = slopes * x.std(axis=0)
    residuals, row_curvatures = _residuals(args["family"], y, x @ slopes + intercept)
    h = _curvatures(args, z, row_curvatures)
    group = np.asarray(args.get("group", np.arange(p) + 1))
    alpha = args.get("alpha", 1)
    bilevel = args["penalty"] in BILEVEL

    # The intercept and the columns of group 0 have no penalty, so their scores must be zero.
    violations = [abs(residuals.mean()), *np.abs(residuals @ z[:, group == 0] / n)]
    for position, label in enumerate(np.unique(group[group > 0])):
        columns = group == label
        multiplier = 1 if bilevel else columns.sum() ** 0.5
        if "group_multiplier" in args:
            multiplier = args["group_multiplier"][position]
        if "penalty_factor" in args:
            multiplier = args["penalty_factor"][position]
        level = lam * multiplier * alpha
        ridge = lam * multiplier * (1 - alpha)
        check = _bilevel_violation if bilevel else _group_violation
        violations.append(check(args, residuals, z[:, columns], t[columns], h[columns], level=level, ridge=ridge))
    return max(violations)


def _residuals(family, y, eta):
    """Return the residuals and the curvature of each row's loss. Survival times must not be tied."""
    if family == "cox":
        time, status = y.T
        at_risk = time[:, None] <= time  # row i marks who is at risk at time i
        hazard_jumps = status / (at_risk @ np.exp(eta))
        expected = np.exp(eta) * (hazard_jumps @ at_risk)
        return status - expected, expected
    if family == "binomial":
        mean = expit(eta)
        return y - mean, np.maximum(mean * (1 - mean), MIN_BINOMIAL_CURVATURE)
    if family == "poisson":
        mean = np.exp(eta)
        return y - mean, mean
    return y - eta, np.ones(len(y))


def _curvatures(args, z, row_curvatures):
    """Return h for each column."""
    n, p = z.shape
    family = args["family"]
    if "group" not in args or (args["penalty"] in BILEVEL and family == "cox"):
        return row_curvatures @ z**2 / n
    bounds = {"binomial": 0.25, "poisson": row_curvatures.max()}
    return np.full(p, bounds.get(family, 1.0))


def _gamma(args):
    return args.get("gamma") or GAMMAS[args["penalty"]]


def _penalty_derivative(args, size, level):
    """Return the derivative of the lasso, MCP or SCAD at a size."""
    if args["penalty"] in ("MCP", "grMCP"):
        return np.maximum(level - size / _gamma(args), 0)
    if args["penalty"] in ("SCAD", "grSCAD"):
        gamma = _gamma(args)
        return np.clip((gamma * level - size) / (gamma - 1), 0, level)
    return level


def _group_violation(args, residuals, z, t, h, *, level, ridge):
    """Return the violation in a group that is selected as a whole, on an orthonormal basis of its columns."""
    basis = np.linalg.qr(z).Q / np.sqrt(len(z))
    theta = z @ t @ basis
    score = residuals @ basis
    size = np.linalg.norm(theta)
    if size == 0:
        return np.linalg.norm(score) - level
    derivative = _penalty_derivative(args, h[0] * size, level) + ridge * h[0] * size
    return np.linalg.norm(score - derivative * theta / size)


def _bilevel_violation(args, residuals, z, t, h, *, level, ridge):
    """Return the largest violation among the columns of a group under a bi-level penalty."""
    sizes = np.abs(t)
    if args["penalty"] == "gel":
        derivative = level * np.exp(-args.get("tau", TAU) * (sizes / h).sum() / level)
    elif args["penalty"] == "gBridge":
        if not sizes.any():
            return 0.0  # the bridge's slope at zero is infinite
        derivative = level * _gamma(args) * (sizes / h).sum() ** (_gamma(args) - 1)
    else:
        flat_beyond = _gamma(args) * level**0.5
        outer = ((1 - sizes / h / flat_beyond).clip(0) ** 2).mean()
        inner = (1 - sizes / flat_beyond).clip(0)
        derivative = level * outer * inner
    score = residuals @ z / len(z) - ridge * h * t
    return np.where(sizes > 0, np.abs(score - derivative * np.sign(t)), np.abs(score) - derivative).max()
