"""Whether a noise term of any kind is as likely to enter under a penalty by term, by simulation.

Run ``python benchmarks/by_term.py [STUDY ...]``; it prints Markdown tables. Every study is seeded.
"""

import sys

import numpy as np
import pandas as pd
from validity import print_studies

import penreg
from penreg.penalties import FusedLevels, grid_edges

N_ROWS = 3000
#: Each factor's number of levels and its penalty. The map has 5 by 6 regions.
FACTORS = {
    "group3": (3, "group_lasso"),
    "group30": (30, "group_lasso"),
    "lasso10": (10, "lasso"),
    "ordered10": (10, "fused_levels"),
    "unordered5": (5, "fused_levels"),
    "unordered30": (30, "fused_levels"),
    "map30": (30, FusedLevels(graph=grid_edges(5, 6))),
}
PENALTY = {name: penalty for name, (_, penalty) in FACTORS.items()} | {"a:b": "fused_levels", ".": "lasso"}
TERMS = ["number", *FACTORS, "a:b"]


def noise_table(random, balanced):
    """Return factors whose levels are equally common, or up to 20 times as common as one another."""

    def factor(n_levels, ordered):
        shares = np.ones(n_levels) if balanced else random.permutation(np.geomspace(1, 20, n_levels))
        return pd.Categorical(random.choice(n_levels, N_ROWS, p=shares / shares.sum()), ordered=ordered)

    columns = {name: factor(n_levels, name.startswith("ordered")) for name, (n_levels, _) in FACTORS.items()}
    return pd.DataFrame(columns | {"a": factor(4, True), "b": factor(5, True)}).assign(
        number=random.normal(size=N_ROWS), signal=random.normal(size=N_ROWS), y=random.normal(size=N_ROWS)
    )


def entry_levels(random, data, scaled, n_runs):
    """Return the lam at which each term would leave the null model, in units of the SD of a number's gradient."""
    model = penreg.Model("y ~ " + " + ".join(TERMS), data, penalty=PENALTY)
    centred = model.exog - model.exog.mean(axis=0)
    gradients = random.normal(size=(n_runs, N_ROWS)) @ centred / np.sqrt(N_ROWS)
    levels = {}
    for term in TERMS:
        # Each term's entry level is lam_max with all others left out. One solver serves for every response.
        factors = {other: np.inf for other in TERMS if other != term}
        factors[term] = 1.0 if scaled else 1 / model.terms.loc[term, "scale"]
        alone = penreg.Model(model.formula, data, penalty=PENALTY, penalty_factor=factors)
        regularizer = alone._regression.problem.solver.regularizer
        origin = regularizer.origin()
        levels[term] = [regularizer.entry_levels(origin, row).max() for row in regularizer.basis.contract(gradients)]
    return pd.DataFrame(levels)


def entering():
    """The chance to enter at the lam where a number's is 0.1, and to be the first of the nine (400 runs)."""
    table = {}
    for label, balanced, scaled in [("balanced", True, True), ("unbalanced", False, True), ("unscaled", True, False)]:
        random = np.random.default_rng(0)
        levels = entry_levels(random, noise_table(random, balanced), scaled, 400)
        table[f"enters, {label}"] = (levels > 1.645).mean()
        table[f"first, {label}"] = levels.idxmax(axis=1).value_counts(normalize=True).reindex(TERMS, fill_value=0)
    return pd.DataFrame(table)


def default_rule():
    """How often the default fit selects each term, when only `signal` has an effect (40 runs, unbalanced)."""
    selected = []
    for run in range(40):
        data = noise_table(np.random.default_rng(run), balanced=False)
        data["y"] += 0.2 * data["signal"]
        res = penreg.fit("y ~ signal + " + " + ".join(TERMS), data, penalty=PENALTY)
        selected.append({term: term in res.selected for term in ["signal", *TERMS]})
    return pd.DataFrame(selected).mean().to_frame("selected")


if __name__ == "__main__":
    print_studies([entering, default_rule], sys.argv[1:])
