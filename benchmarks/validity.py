"""Whether intervals, tests, df and selection do what they promise, by simulation.

Run ``python benchmarks/validity.py [STUDY ...]``; it prints Markdown tables. Every study is seeded.
"""

import sys

import numpy as np
import pandas as pd

import penreg
from penreg import penalties


def predictors(random, n, p, rho=0.5, common=False):
    """Normal columns, correlated by rho^distance, or all by rho if `common`."""
    distance = np.abs(np.arange(p)[:, None] - np.arange(p))
    correlation = rho ** (distance.clip(max=1) if common else distance)
    return random.standard_normal((n, p)) @ np.linalg.cholesky(correlation).T


def response(random, eta, family):
    if family == "binomial":
        return 1.0 * (random.random(len(eta)) < 1 / (1 + np.exp(-eta)))
    if family == "poisson":
        return random.poisson(np.exp(eta))
    if family == "cox":
        failure, censoring = random.exponential(np.exp(-eta)), random.exponential(3.0, len(eta))
        return np.column_stack([np.minimum(failure, censoring), failure <= censoring])
    return eta + random.standard_normal(len(eta))


def sparse_case(run, n, p, family, sizes, **correlation):
    """Return a fit to data with slopes of the given sizes in random places, and all the slopes."""
    random = np.random.default_rng(run)
    x, slopes = predictors(random, n, p, **correlation), np.zeros(p)
    slopes[random.choice(p, len(sizes), replace=False)] = sizes
    return penreg.Model.from_arrays(response(random, x @ slopes, family), x, family=family).fit(1e3), slopes


STRONG, MIXED = [1.0, -1.0, 1.0, 0.5, -0.5], np.linspace(0.1, 1, 10)
CASES = {
    "Gaussian, 5 slopes": (150, 200, "gaussian", STRONG, {}),
    "Gaussian, 10 slopes from 0.1 to 1": (150, 200, "gaussian", MIXED, {}),
    "Gaussian, 5 slopes, neighbours correlated 0.9": (150, 200, "gaussian", STRONG, {"rho": 0.9}),
    "Gaussian, 5 slopes, all correlated 0.5": (150, 200, "gaussian", STRONG, {"common": True}),
    "binomial, 3 slopes": (150, 200, "binomial", [1.0, -1.0, 1.0], {}),
    "Poisson, 3 slopes": (150, 200, "poisson", [0.5, -0.5, 0.5], {}),
    "Cox, 3 slopes": (150, 200, "cox", [0.7, -0.7, 0.7], {}),
}


def over_cases(measure, runs):
    table = {}
    for name, (*case, correlation) in CASES.items():
        table[name] = pd.DataFrame(measure(*sparse_case(run, *case, **correlation)) for run in range(runs)).mean()
    return pd.DataFrame(table).T


def debiased():
    """Coverage of 95% debiased intervals; n = 150, p = 200, 100 runs."""

    def measure(fit, slopes):
        found = fit.inference("debiased")
        lower, upper = found.conf_int().to_numpy().T
        covered, rejected = ((lower <= slopes) & (slopes <= upper), found.terms["p_adjusted"].to_numpy() <= 0.05)
        return {
            "all slopes": covered.mean(),
            "nonzero slopes": covered[slopes != 0].mean(),
            "median width": np.median(upper - lower),
            "any false term (Holm)": rejected[slopes == 0].any(),
        }

    return over_cases(measure, 100)


def split():
    """Repeated sample splitting at the 5% level; n = 150, p = 200, 40 runs."""

    def measure(fit, slopes):
        found = fit.inference("split")
        rejected, (lower, upper) = found.pvalues.to_numpy() <= 0.05, found.conf_int().to_numpy().T
        return {
            "any false term": rejected[slopes == 0].any(),
            "true terms found": rejected[slopes != 0].mean(),
            "all intervals cover": ((lower <= slopes) & (slopes <= upper)).all(),
        }

    return over_cases(measure, 40)


def stability():
    """Stability selection with its defaults; n = 150, p = 200, 20 runs."""

    def measure(fit, slopes):
        found = fit.stability()
        stable = found.frequencies.to_numpy() >= found.threshold
        return {
            "bound": found.error_bound,
            "false terms": stable[slopes == 0].sum(),
            "true terms found": stable[slopes != 0].mean(),
        }

    return over_cases(measure, 20)


def df():
    """df_model against Monte Carlo df, sum(cov(fitted, y)) - 1; n = 100, 1,000 responses."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(predictors(random, 100, 12), columns=[f"x{j}" for j in range(12)])
    mean = (data.x0 + data.x1 - data.x4 + 0.5 * data.x0 * data.x1).to_numpy()
    groups = {f"g{g}": [f"x{j}" for j in range(3 * g, 3 * g + 3)] for g in range(4)}
    cases = dict.fromkeys(["lasso", "elastic_net", "ridge", "mcp", "fused_lasso"], ("y ~ .", None))
    cases |= dict.fromkeys(["group_lasso", "sparse_group_lasso"], ("y ~ .", groups))
    cases["strong_heredity"] = ("y ~ (x0 + x1 + x4 + x7 + x9)^2", None)
    noise, table = random.standard_normal((1000, 100)), {}
    for penalty, (formula, joined) in cases.items():
        lams = [1.0, 0.1] if penalty == "ridge" else [0.2, 0.05]
        paths = [
            penreg.Model(formula, data.assign(y=mean + e), penalty=penalty, groups=joined).path(lams, tol=1e-6)
            for e in noise
        ]
        fitted = np.array([path.predict().to_numpy() for path in paths])
        products = np.einsum("ril,ri->rl", fitted - fitted.mean(axis=0), noise) - 1
        reported = np.array([path.table()["df"] for path in paths])
        error = (products - reported).std(axis=0) / np.sqrt(len(noise))
        for i, lam in enumerate(lams):
            row = {"df_model": reported[:, i].mean(), "Monte Carlo": products[:, i].mean(), "its SE": error[i]}
            table[f"{penalty}, lam = {lam}"] = row
    return pd.DataFrame(table).T


def factor_and_six(random, n):
    data = pd.DataFrame(predictors(random, n, 6, 0.3), columns=[f"x{j}" for j in range(1, 7)])
    return data.assign(g=random.choice(list("abc"), n))


def defaults():
    """How often the defaults select exactly the true terms; 100 runs."""

    def interactions(random, n, size):
        data = factor_and_six(random, n)
        mean = data.x1 + data.x2 + data.x1 * data.x2 + 0.7 * data.x3 + data.g.map({"a": 0, "b": 1, "c": -1})
        fit = penreg.fit("y ~ .^2", data.assign(y=size * mean + random.standard_normal(n)))
        return set(fit.selected) == ({"x1", "x2", "x3", "g", "x1:x2"} if size else set())

    def wide_noise(random):
        return not penreg.Model.from_arrays(random.normal(size=80), random.normal(size=(80, 1500))).fit().selected

    cases = {
        "y ~ .^2, five true terms, n = 200": lambda random: interactions(random, 200, 1),
        "y ~ .^2, five true terms, n = 1000": lambda random: interactions(random, 1000, 1),
        "y ~ .^2, pure noise, n = 200": lambda random: interactions(random, 200, 0),
        "y ~ .^2, pure noise, n = 1000": lambda random: interactions(random, 1000, 0),
        "lasso, pure noise, n = 80, p = 1500": wide_noise,
    }
    shares = {name: np.mean([case(np.random.default_rng(run)) for run in range(100)]) for name, case in cases.items()}
    return pd.DataFrame({"exactly right": shares})


def oracle():
    """Squared error of the slopes over that of least squares on the true columns; p = 30, BIC, 100 runs."""
    slopes, table = np.zeros(30), {}
    slopes[[0, 1, 4]] = 3, 1.5, 2
    for n in (100, 400, 1600):
        errors = []
        for run in range(100):
            random = np.random.default_rng(run)
            x = predictors(random, n, 30)
            y = x @ slopes + 2 * random.standard_normal(n)
            best = penreg.Model.from_arrays(y, x[:, slopes != 0]).fit(0).params.to_numpy()[1:]
            row = {"oracle": np.sum((best - slopes[slopes != 0]) ** 2)}
            for penalty in ("lasso", "adaptive_lasso", "scad", "mcp"):
                fit = penreg.Model.from_arrays(y, x, penalty=penalty).fit(select="bic")
                row[penalty] = np.sum((fit.params.to_numpy()[1:] - slopes) ** 2)
            errors.append(row)
        means = pd.DataFrame(errors).mean()
        table[f"n = {n}"] = means.drop("oracle") / means["oracle"]
    return pd.DataFrame(table)


def bilevel():
    """Ten groups of five, two with two true columns each: the share of columns selected; n = 200, 50 runs."""
    slopes, groups, table = np.zeros(50), np.arange(50) // 5, {}
    slopes[[0, 1, 5, 6]] = 1, -1, 1, 0.7
    kinds = {"true": slopes != 0, "noise in true groups": (slopes == 0) & (groups < 2), "other noise": groups >= 2}
    for penalty in ("group_lasso", "sparse_group_lasso", "group_bridge", "composite_mcp", "group_exponential"):
        chosen = []
        for run in range(50):
            random = np.random.default_rng(run)
            x = predictors(random, 200, 50, 0.3)
            y = response(random, x @ slopes, "gaussian")
            chosen.append(penreg.Model.from_arrays(y, x, groups=groups, penalty=penalty).fit().params.iloc[1:] != 0)
        table[penalty] = {kind: np.array(chosen)[:, columns].mean() for kind, columns in kinds.items()}
    return pd.DataFrame(table).T


def shim():
    """SHIM on six variables and their pairs; n = 200, 30 runs."""
    rows = []
    for run in range(30):
        random = np.random.default_rng(run)
        data = factor_and_six(random, 200).drop(columns="g")
        data["y"] = response(random, data.x1 + data.x2 + data.x1 * data.x2 + 0.7 * data.x3, "gaussian")
        fit = penreg.fit("y ~ .^2", data, penalty=penalties.SHIM())
        used = fit.path.params != 0
        pairs = [(name, *name.split(":")) for name in used if ":" in name]
        orphans = sum((used[pair] & ~(used[first] & used[second])).sum() for pair, first, second in pairs)
        rows.append(
            {
                "interactions on the path without a parent": orphans,
                "exactly the true terms": set(fit.selected) == {"x1", "x2", "x3", "x1:x2"},
            }
        )
    return pd.DataFrame(rows).mean().to_frame("mean")


def adaptive():
    """Squared error of the fitted means, summed over rows, by rule; MCP, n = 100, p = 20, 30 runs."""
    table = {}
    for count, size in ((2, 1.0), (8, 0.5), (20, 0.3)):
        losses = []
        for run in range(30):
            random = np.random.default_rng(run)
            x = predictors(random, 100, 20, 0.0)
            mean = size * x[:, :count].sum(axis=1)
            path = penreg.Model.from_arrays(response(random, mean, "gaussian"), x, penalty="mcp").path(
                n_lam=25, lam_min_ratio=0.01
            )
            fits = {rule: path.select(rule) for rule in ("aic", "bic", "adaptive")}
            losses.append({rule: np.sum((fit.fittedvalues - mean) ** 2) for rule, fit in fits.items()})
        table[f"{count} slopes of {size}"] = pd.DataFrame(losses).mean()
    return pd.DataFrame(table).T


def print_studies(studies, names):
    """Run the studies that are named, or all, and print each as a Markdown table."""
    for study in studies:
        if study.__name__ in names or not names:
            table = study()
            print(f"\n{study.__doc__}\n\n| | {' | '.join(table.columns)} |\n|{'---|' * (table.shape[1] + 1)}")
            for label, *values in table.itertuples():
                print(f"| {label} | {' | '.join(f'{value:.3f}' for value in values)} |", flush=True)


if __name__ == "__main__":
    print_studies([debiased, split, stability, df, defaults, oracle, bilevel, shim, adaptive], sys.argv[1:])
