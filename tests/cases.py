"""Simulated data with a response for every family."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

from penreg import families, penalties

LINKS = sm.families.links

# Each is the left side of a formula on `table`, and its family.
FAMILIES = {
    "gaussian": ("y", families.Gaussian()),
    "several": ("cbind(y, y2)", families.Gaussian()),
    "binomial": ("event", families.Binomial()),
    "counts": ("cbind(wins, losses)", families.Binomial()),
    "poisson": ("count", families.Poisson()),
    "gamma": ("amount", families.Gamma()),
    "negative binomial": ("count", families.NegativeBinomial(2.5)),
    "quasipoisson": ("count", families.QuasiPoisson()),
    "quasibinomial": ("cbind(wins, losses)", families.QuasiBinomial()),
    "huber": ("y", families.Huber(scale=1.0)),
    "tweedie": ("claim", families.Tweedie(1.4)),
    "probit": ("event", sm.families.Binomial(LINKS.Probit())),
    "inverse gaussian": ("amount", sm.families.InverseGaussian(LINKS.Log())),
    "quantile": ("y", families.Quantile(0.7, bandwidth=0.5)),
    "multinomial": ("kind", families.Multinomial()),
    "ordinal": ("ifelse(wins > 3, 3, wins)", families.Ordinal()),
    "cox": ("Surv(time, event)", families.Cox()),
    "cox breslow": ("Surv(entry, time, event)", families.Cox("breslow")),
    # Tests know a partial likelihood by the start of its name.
    "cox competing": ("Surv(time, ifelse(event == 1, 1, 2 * (wins > 1)))", families.FineGray()),
}

PENALTIES = {
    "lasso": penalties.Lasso(),
    "ridge": penalties.Ridge(),
    "elastic net": penalties.ElasticNet(0.4),
    "scad": penalties.SCAD(),
    "mcp": penalties.MCP(),
    "mcp ridge": penalties.MCP(2.5, l1_ratio=0.7),
    "bridge": penalties.Bridge(),
    "exponential": penalties.Exponential(),
    "group lasso": penalties.GroupLasso(),
    "group net": penalties.GroupLasso(0.6),
    "group scad": penalties.GroupSCAD(),
    "group mcp": penalties.GroupMCP(),
    "sparse group": penalties.SparseGroupLasso(),
    "group bridge": penalties.GroupBridge(),
    "composite mcp": penalties.CompositeMCP(),
    "group exponential": penalties.GroupExponential(),
    "composite": penalties.Composite(penalties.SCAD(), penalties.Lasso()),
    "heredity": penalties.StrongHeredity(),
    "shim": penalties.SHIM(0.2),
    "adaptive lasso": penalties.Adaptive(),
    "adaptive group": penalties.Adaptive(penalties.GroupLasso(), initial="ols", power=2),
    "adaptive sparse group": penalties.Adaptive(penalties.SparseGroupLasso(), initial="ols"),
}


def table(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4)) + 0.6 * rng.normal(size=(n, 1))
    data = pd.DataFrame(x * [1, 2, 0.5, 10] + [0, 1, 0, 50], columns=["a", "b", "c", "d"])
    data["g"] = rng.choice(["north", "south", "west"], n)
    eta = 0.5 * x[:, 0] - 0.4 * x[:, 1] + 0.3 * x[:, 0] * x[:, 1] + 0.7 * (data["g"] == "west").to_numpy()
    chance = 1 / (1 + np.exp(-eta))
    data["y"], data["y2"] = eta + rng.normal(size=n), 0.5 * x[:, 2] - eta + rng.normal(size=n)
    data["event"] = rng.binomial(1, chance)
    trials = rng.integers(1, 9, n)
    data["wins"] = rng.binomial(trials, chance)
    data["losses"] = trials - data["wins"]
    data["count"] = rng.poisson(np.exp(0.7 * eta))
    data["amount"] = rng.gamma(6, np.exp(0.5 * eta) / 6)
    data["claim"] = data["amount"] * (rng.random(n) < chance)
    utility = np.column_stack([eta, x[:, 2], 0 * eta]) + rng.gumbel(size=(n, 3))
    data["kind"] = np.array(["bus", "car", "foot"])[utility.argmax(axis=1)]
    data["time"] = np.ceil(10 * rng.exponential(np.exp(-eta))) + 1
    data["entry"] = np.floor(data["time"] * rng.random(n) * 0.5)
    data["w"], data["shift"] = rng.integers(1, 4, n), 0.3 * rng.normal(size=n)
    return data


def weighted(family):
    """Return the options that weight `table` by its column w. The Cox oracles repeat rows, and so need counts."""
    cox = isinstance(family, families.Cox) or str(family).startswith("cox")
    return {"weights": "w", "weight_type": "frequency" if cox else "sampling"}


def arrays(n, p, seed=0, correlation=0.3, effects=5):
    """Return equicorrelated columns and a linear predictor on the first few."""
    rng = np.random.default_rng(seed)
    x = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    return x, x[:, :effects] @ (-1.0) ** np.arange(effects), rng
