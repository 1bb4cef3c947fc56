"""A simulated table with every kind of response, and a fit of each family and penalty to it."""

import numpy as np
import pandas as pd
from statsmodels.genmod import families as sm

import penreg
from penreg import families, penalties

HOSTILE = ["$\\frac{a$", "_<script>&", "50%\n#{x}--"]
RIGHT = "ns(a, 3) + b*g"


def simulate(n=150):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    data["g"] = rng.choice(["p", "q", "r"], n)
    data["odd"] = rng.choice(HOSTILE, n)
    eta = 0.6 * np.sin(2 * data.a) + 0.5 * data.b * (1 + (data.g == "q"))
    data["y"] = eta + rng.normal(0, 0.5, (2, n))[0]
    data["y2"] = data.b + rng.normal(size=n)
    data["yes"] = data.y2 + eta > 0
    data["kind"] = pd.qcut(data.y2, 3, labels=HOSTILE)
    data["count"] = rng.poisson(np.exp(eta / 2))
    data["amount"] = rng.gamma(8, np.exp(eta / 4))
    data["time"] = rng.exponential(np.exp(-eta))
    data["event"] = rng.random(n) < 0.7
    return data.assign(size=rng.uniform(1, 2, n), site=rng.integers(0, 2, n))


DATA = simulate()
FAMILIES = {
    "gaussian": ("y", "gaussian"),
    "responses": ("cbind(y, y2)", "gaussian"),
    "binomial": ("yes", "binomial"),
    "trials": ("cbind(count, 3 + site)", "binomial"),
    "multinomial": ("kind", "multinomial"),
    "ordinal": ("count", families.Ordinal("cloglog")),
    "poisson": ("count", "poisson"),
    "gamma": ("amount", "gamma"),
    "negative_binomial": ("count", families.NegativeBinomial(2.5)),
    "tweedie": ("count", families.Tweedie(1.3)),
    "cox": ("Surv(time, event)", families.Cox("breslow")),
    "fine_gray": ("Surv(time, event * (1 + site))", families.FineGray(2)),
    "probit": ("yes", sm.Binomial(sm.links.Probit())),
    "cauchy": ("yes", sm.Binomial(sm.links.Cauchy())),
    "power": ("amount", sm.Tweedie(sm.links.Power(0.3), var_power=2.5)),
    "inverse_gaussian": ("amount", sm.InverseGaussian(sm.links.Log())),
    "root": ("count", sm.NegativeBinomial(sm.links.Power(0.1), alpha=0.4)),
}
SPECIAL = {
    "composite": penalties.Composite(penalties.SCAD(5), penalties.Exponential(0.2)),
    "generalized_lasso": penalties.GeneralizedLasso(np.diff(np.eye(8), axis=0)),
    "named_D": penalties.GeneralizedLasso([(2, pd.DataFrame({"b": [1], "g[T.q]": [-1]})), (1, np.eye(8))]),
    "edges": penalties.FusedLasso(0.3, [("b", "g[T.q]", 2.0), ("g[T.q]", "g[T.r]", 1.0)]),
    "given": penalties.Adaptive(penalties.ElasticNet(0.7), np.arange(8.0), 2),
    "by_term": penalties.Adaptive("group_lasso", "ridge"),
}
PENALTIES = {name: name for name in penalties.BY_NAME} | SPECIAL


def fit_family(name, lam=0.003, **options):
    response, family = FAMILIES[name]
    extra = {"cox": " + strata(site)", "poisson": " + offset(log(size))"}.get(name, "")
    return penreg.fit(f"{response} ~ {RIGHT}{extra}", DATA, family=family, lam=lam, **options)
