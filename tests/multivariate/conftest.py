import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.fixture(scope="session")
def r():
    """R's answers, with the data as `x`."""
    stored = json.loads((REFERENCE / "multivariate_components.json").read_text())
    return {key: np.array(value) if isinstance(value, list) else value for key, value in stored.items()}


@pytest.fixture(scope="session")
def sparcl():
    return json.loads((REFERENCE / "multivariate_clusters.json").read_text())


@pytest.fixture
def frame(r):
    return pd.DataFrame(r["x"], index=np.arange(80) * 3, columns=list("abcdefghij"))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def chain(random):
    """Make rows whose graph joins each variable to the next."""

    def make(n, p, rho=0.5):
        return random.multivariate_normal(np.zeros(p), rho ** np.abs(np.subtract.outer(range(p), range(p))), n)

    return make


@pytest.fixture
def planted(random):
    """Make rows driven by three factors, on 8, 6 and 4 variables, and return that pattern too."""

    def make(n, p):
        pattern = np.zeros((p, 3), dtype=bool)
        pattern[:8, 0] = pattern[8:14, 1] = pattern[14:18, 2] = True
        return 1.5 * random.standard_normal((n, 3)) @ pattern.T + random.standard_normal((n, p)), pattern

    return make
