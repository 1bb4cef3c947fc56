"""Does a quantile fit have the right share of new rows below it, and do its intervals cover?

    python benchmarks/quantile_coverage.py [--runs 100] [--only rows | intervals]

Each run draws eight variables, of which three matter. The first table has the share of new rows below the default
fit, on average over the runs. The second has the share of 95% intervals that hold their slope.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from scipy import stats

import penreg
from penreg.families import Quantile

SLOPES = np.array([1, -1, 0.5, 0, 0, 0, 0, 0])
N_NEW_ROWS = 5000
#: The errors' distribution, and how fast their spread grows with the last variable, which is then uniform.
ERRORS = {
    "normal": (stats.norm(), 0.0),
    "t, 3 df": (stats.t(3), 0.0),
    "lognormal": (stats.lognorm(1), 0.0),
    "heteroscedastic": (stats.norm(), 0.8),
}


def draw(random, n, errors):
    distribution, growth = ERRORS[errors]
    x = random.normal(size=(n, len(SLOPES)))
    if growth:
        x[:, -1] = random.uniform(-1, 1, n)
    return x, x @ SLOPES + (1 + growth * x[:, -1]) * distribution.rvs(n, random_state=random)


def share_below(seed, n, errors, tau):
    random = np.random.default_rng(seed)
    x, y = draw(random, n, errors)
    new_x, new_y = draw(random, N_NEW_ROWS, errors)
    return np.mean(new_y <= penreg.Model.from_arrays(y, x, family=Quantile(tau)).fit().predict(new_x))


def share_covered(seed, n, errors, family):
    x, y = draw(np.random.default_rng(seed), n, errors)
    distribution, growth = ERRORS[errors]
    truth = SLOPES.copy()
    truth[-1] += growth * distribution.ppf(family.tau)
    lower, upper = penreg.Model.from_arrays(y, x, family=family).fit(lam=0).inference().conf_int().to_numpy().T
    return np.mean((lower <= truth) & (truth <= upper))


def print_means(measure, sizes, columns, runs):
    rows = {
        (n, errors): {
            name: np.mean([measure(seed, n, errors, setting) for seed in range(runs)])
            for name, setting in columns.items()
        }
        for n, errors in itertools.product(sizes, ERRORS)
    }
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--only", choices=["rows", "intervals"])
    options = parser.parse_args()
    if options.only != "intervals":
        print_means(share_below, (50, 200, 1000), {tau: tau for tau in (0.1, 0.9, 0.95, 0.99)}, options.runs)
    if options.only != "rows":
        families = {f"{tau}, bandwidth={h}": Quantile(tau, h) for tau in (0.5, 0.9) for h in (None, 0)}
        print_means(share_covered, (200, 1000), families, options.runs)


if __name__ == "__main__":
    main()
