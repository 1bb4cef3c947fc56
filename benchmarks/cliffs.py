"""Looks for default fits that cost far more than they should. It needs no peers.

    python benchmarks/cliffs.py

The first tables give each family and penalty's default fit as a multiple of the binomial lasso's path on the same X.
The last gives what ten times the rows, or ten times the levels of a factor, multiplies the time by.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from report import table_line
from simulate import columns, response
from timing import best_time, restart_on_one_thread

import penreg

SHAPE = (1000, 150)
#: A ridge keeps every column, so wide data are its worst case.
WIDE_SHAPE = (1000, 1500)
FAMILIES = ["gaussian", "binomial", "poisson", "cox", "multinomial"]
COLUMN_PENALTIES = ["lasso", "elastic_net", "ridge", "adaptive_lasso", "mcp", "scad", "bridge", "fused_lasso"]
GROUP_PENALTIES = ["group_lasso", "sparse_group_lasso", "group_mcp"]
GROUP_SIZE = 5

ROWS = [500, 5000, 50_000]
COLUMNS_OF_TALL = 50
LEVELS = [500, 5000, 50_000]
ROWS_PER_LEVEL = 10

#: The aims: a fit costs at most this many paths, and ten times the size at most this many times as much.
MAX_PATHS = 3
MAX_GROWTH = 12

Call = Callable[[], object]


def default_fit(x: np.ndarray, family: str, penalty: str) -> Call:
    y = response(x, family)
    groups = np.arange(x.shape[1]) // GROUP_SIZE if penalty in GROUP_PENALTIES else None
    return lambda: penreg.Model.from_arrays(y, x, family=family, penalty=penalty, groups=groups).fit()


def binomial_path(x: np.ndarray) -> Call:
    y = response(x, "binomial")
    return lambda: penreg.Model.from_arrays(y, x, family="binomial", penalty="lasso").path()


def tall_fit(family: str, n: int) -> Call:
    return default_fit(columns(n, COLUMNS_OF_TALL), family, "lasso")


def factor_fit(n_levels: int) -> Call:
    random = np.random.default_rng(0)
    n = ROWS_PER_LEVEL * n_levels
    g = random.permutation(n) % n_levels
    x = random.standard_normal(n)
    y = x + random.standard_normal(n_levels)[g] + random.standard_normal(n)
    return partial(penreg.fit, "y ~ C(g) + x", pd.DataFrame({"y": y, "x": x, "g": g}))


def marked(ratio: float, limit: float) -> str:
    """Format a ratio, in bold if it is over its limit."""
    return f"**{ratio:.1f}**" if ratio > limit else f"{ratio:.1f}"


def print_header(*titles: str) -> None:
    print(table_line(*titles))
    print("|---|" + "--:|" * (len(titles) - 1))


def compare_with_path(shape: tuple[int, int], families: list[str], penalties: list[str]) -> None:
    x = columns(*shape)
    path_seconds = best_time(binomial_path(x)).seconds
    print(f"Default fits on {shape[0]} x {shape[1]}, in binomial lasso paths of {path_seconds:.3g} s:\n")
    print_header("penalty", *families)
    for penalty in penalties:
        ratios = [best_time(default_fit(x, family, penalty)).seconds / path_seconds for family in families]
        print(table_line(penalty, *(marked(ratio, MAX_PATHS) for ratio in ratios)), flush=True)
    print()


def print_growth(title: str, make_call: Callable[[int], Call], sizes: list[int]) -> None:
    seconds = [best_time(make_call(size)).seconds for size in sizes]
    factors = [marked(larger / smaller, MAX_GROWTH) for smaller, larger in pairwise(seconds)]
    listed_sizes = ", ".join(map(str, sizes))
    listed_seconds = ", ".join(f"{time:.3g}" for time in seconds)
    print(table_line(title, listed_sizes, listed_seconds, ", ".join(factors)), flush=True)


def main() -> None:
    compare_with_path(SHAPE, FAMILIES, COLUMN_PENALTIES + GROUP_PENALTIES)
    compare_with_path(WIDE_SHAPE, ["gaussian", "binomial"], ["lasso", "ridge"])
    print_header("default fit", "sizes", "seconds", "growth")
    for family in FAMILIES:
        print_growth(f"rows, {family} lasso", partial(tall_fit, family), ROWS)
    print_growth("levels of `y ~ C(g) + x`", factor_fit, LEVELS)


if __name__ == "__main__":
    restart_on_one_thread()
    main()
