"""Smooths, random effects and penalties by term, each from a formula to a tuned fit.

The packages fit different models, so no optimality condition is common to them. The error is the root mean square
distance of the fitted linear predictor from the one that generated the data.
"""

from functools import partial

import numpy as np
import pandas as pd
from case import Case, Peer
from harness import run_r

import penreg

#: The true curves of the first columns. The other columns are noise.
CURVES = (lambda x: np.sin(2 * np.pi * x), lambda x: 8 * (x - 0.5) ** 2, lambda x: np.exp(2 * x) / 3, lambda x: x)
#: The true slopes of the first columns, likewise.
SLOPES = np.array([0.5, -0.4, 0.3, -0.2, 0.2])
#: glmmLasso has no default grid. It gets this many lambdas, from about the one that selects nothing down to zero.
GLMMLASSO_LAMBDAS = 20


def truth_case(eta, ours, peers):
    return Case(
        ours=ours,
        answer=lambda result: {"eta": result.predict(which="linear").to_numpy()},
        error=lambda answer: float(np.sqrt(np.mean((answer["eta"].ravel() - eta) ** 2))),
        peers=peers,
    )


def r_peer(package, table, call, eta):
    """Return an R call that reads the table as `data`. `eta` is the R code for the linear predictor of its `fit`."""
    return Peer(partial(run_r, package, call=call, inputs={"data": table}, outputs={"eta": eta}))


def labelled(codes):
    """Return codes as text, which both sides read as a factor with its levels in the same order."""
    return [f"level{code:05}" for code in codes]


def smooths(n, p, function):
    """Compare with one of mgcv's functions. Each has a row of its own, as gam would be stopped at bam's time."""
    random = np.random.default_rng(0)
    x = random.uniform(size=(n, p))
    eta = sum(curve(column) for curve, column in zip(CURVES, x.T, strict=False))
    table = pd.DataFrame(x).add_prefix("x").assign(y=eta + random.normal(size=n))
    formula = "y ~ " + " + ".join(f"s(x{j})" for j in range(p))
    options = {"gam": "method = 'REML'", "bam": "discrete = TRUE"}[function]
    peer = r_peer("mgcv", table, f"{function}({formula}, data = data, select = TRUE, {options})", "fitted(fit)")
    return truth_case(eta, lambda: penreg.fit(formula, table), {f"mgcv's {function}": peer})


def grouped_table(n, p, n_groups):
    """Return a table with random intercepts of variance one, its linear predictor, and its fixed terms."""
    random = np.random.default_rng(1)
    x = random.normal(size=(n, p))
    groups = random.permutation(n) % n_groups
    eta = x[:, : len(SLOPES)] @ SLOPES + random.normal(size=n_groups)[groups]
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(g=labelled(groups), y=eta + random.normal(size=n)), eta, " + ".join(table.columns)


def against_glmmlasso(n, p, n_groups):
    """Both sides choose by BIC, and estimate the selected model again."""
    table, eta, terms = grouped_table(n, p, n_groups)
    largest = np.abs(table.filter(like="x").T @ (table["y"] - table["y"].mean())).max()
    fit_at = f"function(lambda) glmmLasso(y ~ {terms}, list(g = ~1), data, lambda, final.re = TRUE)"
    call = (
        f"fits <- lapply(seq({largest}, 0, length = {GLMMLASSO_LAMBDAS}), {fit_at});"
        "fits[[which.min(sapply(fits, function(each) each$bic))]]"
    )
    return truth_case(
        eta,
        lambda: penreg.fit(f"y ~ {terms} + (1 | g)", table, select="bic", relax=True),
        {"glmmLasso": r_peer("glmmLasso", table, call, "fit$fitted.values")},
    )


def against_lmer(n, p, n_groups):
    """penreg selects among the columns, and lmer fits the one model that has them all."""
    table, eta, terms = grouped_table(n, p, n_groups)
    formula = f"y ~ {terms} + (1 | g)"
    peer = r_peer("lme4", table, f"lmer({formula}, data)", "fitted(fit)")
    return truth_case(eta, lambda: penreg.fit(formula, table), {"one lmer fit": peer})


def against_smurf(n, p):
    """Counts, with a nominal factor, an ordinal one and numbers. Both sides choose by BIC, and estimate again."""
    random = np.random.default_rng(2)
    x = random.normal(size=(n, p))
    region = random.integers(12, size=n)
    band = random.integers(20, size=n)
    eta = x[:, : len(SLOPES)] @ SLOPES / 2 + 0.3 * (region % 3) - 0.2 * (band // 5)
    numbers = pd.DataFrame(x).add_prefix("x")
    table = numbers.assign(region=labelled(region), band=labelled(band), y=random.poisson(np.exp(eta)))
    table["band"] = pd.Categorical(table["band"], ordered=True)
    terms = [
        "p(region, pen = 'gflasso')",
        "p(band, pen = 'flasso')",
        *(f"p({name}, pen = 'lasso')" for name in numbers),
    ]
    options = "lambda = 'is.bic', pen.weights = 'glm.stand', control = list(ncores = 1)"
    call = f"glmsmurf(y ~ {' + '.join(terms)}, poisson(), data, {options})"
    penalty = {"region": "fused_levels", "band": "fused_levels", ".": "lasso"}
    return truth_case(
        eta,
        lambda: penreg.fit("y ~ .", table, family="poisson", penalty=penalty, select="bic", relax=True),
        {"smurf": r_peer("smurf", table, call, "fit$linear.predictors.reest")},
    )


WORKLOADS = {
    "30 smooths, 20000 rows, against bam": lambda: smooths(20_000, 30, "bam"),
    "30 smooths, 20000 rows, against gam": lambda: smooths(20_000, 30, "gam"),
    "10 smooths, 2000 rows, against gam": lambda: smooths(2000, 10, "gam"),
    "random intercepts, tuned by BIC, 1200 x 20 in 120 groups": lambda: against_glmmlasso(1200, 20, 120),
    "random intercepts, a whole selection, 50000 x 20 in 5000 groups": lambda: against_lmer(50_000, 20, 5000),
    "penalties by term, Poisson, tuned by BIC, 10000 rows": lambda: against_smurf(10_000, 10),
}
