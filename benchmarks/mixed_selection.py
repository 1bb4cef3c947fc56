"""Whether the default rule names the shapes of smooths rightly, and keeps noise out under random effects.

Run ``python benchmarks/mixed_selection.py [STUDY ...]``; it prints Markdown tables. Every study is seeded.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from validity import print_studies

import penreg

N_RUNS = 60
N_ROWS = 800
N_VARIABLES = 12
SHAPES = ["curved", "curved", "linear"] + ["out"] * (N_VARIABLES - 3)

CURVES = {
    "sine, parabola": (lambda x: np.sin(2 * np.pi * x), lambda x: (x - 0.5) ** 2),
    "bump, exponential": (lambda x: np.exp(-50 * (x - 0.4) ** 2), lambda x: np.exp(4 * x)),
    "two waves, kink": (lambda x: np.sin(4 * np.pi * x), lambda x: np.abs(x - 0.4)),
}


def draw_response(random, family, eta):
    if family == "binomial":
        return 1 * (random.random(len(eta)) < expit(eta))
    if family == "poisson":
        return random.poisson(np.exp(eta))
    return eta + random.normal(size=len(eta))


def shapes_found(run, curves, size, family="gaussian", correlation=0.0, skewed=False):
    """Return whether the true terms, and the noise, were named rightly. Each true term has an SD of `size`."""
    random = np.random.default_rng(run)
    shared = random.normal(size=(N_ROWS, 1))
    normal = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * random.normal(size=(N_ROWS, N_VARIABLES))
    x = ndtr(normal)
    if skewed:
        x = -np.log1p(-x) / 4
    parts = [curve(x[:, j].clip(max=1.2)) for j, curve in enumerate(CURVES[curves])] + [x[:, 2]]
    eta = sum(size * (part - part.mean()) / part.std() for part in parts)
    data = pd.DataFrame(x).add_prefix("x").assign(y=draw_response(random, family, eta))
    is_right = penreg.fit("y ~ s(.)", data, family=family).smooths["shape"].to_numpy() == SHAPES
    return [is_right.all(), is_right[:2].all(), is_right[2], is_right[3:].all()]


def shapes():
    """Two curved variables, one linear and nine of noise, in 800 rows: the share of 60 runs that name them rightly."""
    settings = {
        "sine, parabola; SD 0.7": ("sine, parabola", 0.7),
        "sine, parabola; SD 0.3": ("sine, parabola", 0.3),
        "bump, exponential; SD 0.5": ("bump, exponential", 0.5),
        "two waves, kink; SD 0.5": ("two waves, kink", 0.5),
        "correlation 0.5; SD 0.5": ("sine, parabola", 0.5, "gaussian", 0.5),
        "skewed; SD 0.5": ("sine, parabola", 0.5, "gaussian", 0.0, True),
        "binomial; SD 0.8": ("sine, parabola", 0.8, "binomial"),
        "Poisson; SD 0.4": ("sine, parabola", 0.4, "poisson"),
    }
    rows = {}
    for position, (name, setting) in enumerate(settings.items()):
        seeds = range(position * N_RUNS, (position + 1) * N_RUNS)
        rows[name] = np.mean([shapes_found(seed, *setting) for seed in seeds], axis=0)
    table = pd.DataFrame(rows, ["all twelve", "both curves", "the line", "all noise"]).T
    table.loc["**mean**"] = table.mean()
    return table


def group_noise_kept(run, n_groups, family):
    """Return how many of five columns of noise by group are kept, and whether both true terms are."""
    random = np.random.default_rng(run)
    group = np.arange(N_ROWS) % n_groups
    by_group = pd.DataFrame(random.normal(size=(n_groups, 6))[group]).add_prefix("c")
    data = by_group.join(pd.DataFrame(random.normal(size=(N_ROWS, 6))).add_prefix("x"))
    eta = 0.8 * data["c0"] + 0.5 * data["x0"] + 0.7 * random.normal(size=n_groups)[group]
    formula = f"y ~ {' + '.join(data)} + (1 | g)"
    selected = set(
        penreg.fit(formula, data.assign(g=group, y=draw_response(random, family, eta)), family=family).selected
    )
    n_kept = len(selected & set(by_group.columns[1:]))
    return [n_kept == 0, n_kept, {"c0", "x0"} <= selected]


def group_noise():
    """Twelve columns under (1 | g), of which five are noise that is constant within groups; 60 runs."""
    rows = {}
    for n_groups, family in [(15, "gaussian"), (40, "gaussian"), (200, "gaussian"), (40, "binomial")]:
        runs = [group_noise_kept(run, n_groups, family) for run in range(N_RUNS)]
        rows[f"{n_groups} groups, {family}"] = np.mean(runs, axis=0)
    return pd.DataFrame(rows, ["none of them kept", "mean kept", "both true terms kept"]).T


if __name__ == "__main__":
    print_studies([shapes, group_noise], sys.argv[1:])
