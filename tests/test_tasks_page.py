"""Every call in the tables of docs/tasks.md runs."""

import html
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

PAGE = (Path(__file__).parent.parent / "docs" / "tasks.md").read_text("utf-8")
IMPORTS = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[0]
LAST_CELLS = re.findall(r"^\|.*\| ([`<].*) \|$", PAGE, re.M)


@pytest.fixture(scope="module")
def names():
    rng = np.random.default_rng(0)
    n = 120
    x, z, noise = rng.normal(size=(3, n))
    y = x + noise
    df = pd.DataFrame({"y": y, "x": x, "z": z, "g": rng.choice(list("abc"), n), "site": np.arange(n) % 30})
    df["status"] = rng.integers(3, size=n)
    df["event"] = rng.integers(2, size=n)
    df["time"] = rng.exponential(size=n)
    df["count"] = rng.negative_binomial(2, 0.4, n)
    df["grade"] = pd.cut(y + rng.normal(size=n), [-np.inf, -1, 1, np.inf])
    names = {"df": df, "new": df.head(20), "numbers": df[["x", "y", "z"]], "imputed_tables": [df, df]}
    exec(IMPORTS, names)
    return names | {"res": names["fit"]("y ~ x + z", df)}


def test_every_row_is_found():
    n_tables = PAGE.count("|---|---|---|")
    assert len(LAST_CELLS) == PAGE.count("\n|") - 2 * n_tables


@pytest.mark.parametrize("cell", LAST_CELLS)
def test_the_call_runs(cell, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(html.unescape(re.sub(r"`|</?code>", "", cell)), names)
    plt.close("all")
