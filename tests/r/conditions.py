"""The conditions that a grpreg or ncvreg fit must meet, computed from the data with NumPy alone."""

import numpy as np
from scipy.special import expit


def _residuals(family, y, eta):
    """Return the residuals and the curvature of each row's loss. Survival times must not be tied."""
    if family == "cox":
        at_risk = y[:, 0][:, None] <= y[:, 0]
        expected = np.exp(eta) * ((y[:, 1] / (at_risk @ np.exp(eta))) @ at_risk)
        return y[:, 1] - expected, expected
    mean = {"gaussian": np.asarray, "binomial": expit, "poisson": np.exp}[family](eta)
    return y - mean, {"gaussian": np.ones(len(y)), "binomial": mean * (1 - mean), "poisson": mean}[family]


def _slope(penalty, size, level, gamma):
    if "MCP" in penalty:
        return np.maximum(level - size / (gamma or 3), 0)
    gamma = gamma or (4 if penalty == "grSCAD" else 3.7)
    return np.clip((gamma * level - size) / (gamma - 1), 0, level) if "SCAD" in penalty else level


def violation(x, y, args, lam, coef):
    """Return the largest violation at one lambda. Without `group` in `args`, the conditions are ncvreg's."""
    family, penalty, alpha, gamma = args["family"], args["penalty"], args.get("alpha", 1), args.get("gamma")
    n, p = x.shape
    z, t = (x - x.mean(axis=0)) / x.std(axis=0), coef[-p:] * x.std(axis=0)
    residuals, weights = _residuals(family, y, x @ coef[-p:] + coef[:-p].sum())
    bilevel, group = penalty in ("gel", "cMCP"), np.asarray(args.get("group", np.arange(p) + 1))
    h = np.full(p, {"binomial": 0.25, "poisson": weights.max()}.get(family, 1.0))
    if "group" not in args or (bilevel and family == "cox"):
        h = weights @ z**2 / n
    worst = [abs(residuals.mean()), *np.abs(residuals @ z[:, group == 0] / n)]
    for k, label in enumerate(np.unique(group[group > 0])):
        own = group == label
        m = args["group_multiplier"][k] if "group_multiplier" in args else 1 if bilevel else own.sum() ** 0.5
        level, ridge = lam * m * alpha, lam * m * (1 - alpha)
        if bilevel:
            sizes, flat = np.abs(t[own]), (gamma or 3) * level**0.5
            slope = level * np.exp(-args.get("tau", 1 / 3) * (sizes / h[own]).sum() / level)
            if penalty == "cMCP":
                slope = level * ((1 - sizes / h[own] / flat).clip(0) ** 2).mean() * (1 - sizes / flat).clip(0)
            pull = residuals @ z[:, own] / n - ridge * h[own] * t[own]
            worst += list(np.where(sizes > 0, np.abs(pull - slope * np.sign(t[own])), np.abs(pull) - slope))
            continue
        basis = np.linalg.qr(z[:, own])[0] / np.sqrt(n)
        theta, pull, scale = z[:, own] @ t[own] @ basis, residuals @ basis, h[own][0]
        size = np.linalg.norm(theta)
        slope = _slope(penalty, scale * size, level, gamma) + ridge * scale * size
        worst.append(np.linalg.norm(pull - slope * theta / size) if size else np.linalg.norm(pull) - level)
    return max(worst)
