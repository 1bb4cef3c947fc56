"""Does the default fit of ``y ~ .^2`` find exactly the true terms, whatever the kind of response?

    python benchmarks/responses.py [--runs 100] [part of a setting's name ...]

Each run draws normal variables with a correlation of 0.3. The truth has three main effects and one interaction. A
setting says how the response is drawn from that linear predictor, and which family is fitted. The target is 85%.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from workloads.competing_risks import draw_states

import penreg

TRUE_TERMS = {"x1", "x2", "x3", "x1:x2"}
CORRELATION = 0.3


class Setting(NamedTuple):
    """`draw` takes a generator and the linear predictor, and returns the columns that the formula's `left` reads."""

    family: Any
    draw: Callable[[np.random.Generator, np.ndarray], dict[str, Any]]
    left: str = "y"
    n: int = 1000
    p: int = 8


def normal(random, eta):
    return {"y": eta + random.normal(size=len(eta))}


def negative_binomial(random, eta):
    return {"y": random.negative_binomial(2, 2 / (2 + np.exp(1 + eta)))}


def poisson(random, eta):
    return {"y": random.poisson(np.exp(1 + eta))}


def inflated_counts(random, eta):
    """Draw counts whose variance is four times their mean."""
    return {"y": random.negative_binomial(np.exp(1 + eta) / 3, 1 / 4)}


def shares(random, eta):
    mean = 1 / (1 + np.exp(-eta))
    return {"y": random.beta(4 * mean, 4 * (1 - mean))}


def outliers(random, eta):
    """Add a gross error, of either sign and about 50 SDs, to 5% of normal responses."""
    n = len(eta)
    return {"y": eta + random.normal(size=n) + 50 * random.normal(size=n) * (random.random(n) < 0.05)}


def graded(random, eta, n_classes=5, errors="logistic"):
    latent = eta + getattr(random, errors)(size=len(eta))
    return {"y": pd.qcut(latent, n_classes, labels=False)}


SETTINGS = {
    "gaussian": Setting("gaussian", normal),
    "ordinal": Setting("ordinal", graded),
    "ordinal, probit": Setting(penreg.families.Ordinal("probit"), partial(graded, errors="normal")),
    "ordinal, 50 classes": Setting("ordinal", partial(graded, n_classes=50)),
    "negative binomial, theta = 2": Setting("negative_binomial", negative_binomial),
    "negative binomial, Poisson counts": Setting("negative_binomial", poisson),
    "quasipoisson, dispersion 4": Setting("quasipoisson", inflated_counts),
    "quasibinomial, beta shares": Setting("quasibinomial", shares),
    "huber, normal errors": Setting("huber", normal),
    "huber, 5% outliers": Setting("huber", outliers),
    "gaussian, 5% outliers": Setting("gaussian", outliers),
    "quantile 0.5": Setting("quantile", normal),
    "quantile 0.5, exact": Setting(penreg.families.Quantile(0.5, bandwidth=0), normal),
    "quantile 0.5, Cauchy errors": Setting(
        "quantile", lambda random, eta: {"y": eta + random.standard_cauchy(len(eta))}
    ),
    "quantile 0.9": Setting(penreg.families.Quantile(0.9), normal),
    "fine-gray": Setting("fine_gray", draw_states, left="Surv(time, state)"),
}


def simulate(setting, seed):
    random = np.random.default_rng(seed)
    shared = random.normal(size=(setting.n, 1))
    x = np.sqrt(CORRELATION) * shared + np.sqrt(1 - CORRELATION) * random.normal(size=(setting.n, setting.p))
    table = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(setting.p)])
    eta = 0.6 * table.x1 - 0.5 * table.x2 + 0.4 * table.x3 + 0.4 * table.x1 * table.x2
    return table.assign(**setting.draw(random, eta.to_numpy()))


def one_run(setting, seed):
    table = simulate(setting, seed)
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        selected = set(penreg.fit(f"{setting.left} ~ .^2", table, family=setting.family).selected)
    return {
        "exact": selected == TRUE_TERMS,
        "missed": len(TRUE_TERMS - selected),
        "false": len(selected - TRUE_TERMS),
        "warned": bool(caught),
        "seconds": time.process_time() - start,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the settings whose names contain one of these")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    rows = {}
    for name, setting in SETTINGS.items():
        if not options.names or any(part in name for part in options.names):
            runs = pd.DataFrame([one_run(setting, seed) for seed in range(options.runs)])
            rows[name] = {"n": setting.n, "p": setting.p, **runs.mean()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


if __name__ == "__main__":
    main()
