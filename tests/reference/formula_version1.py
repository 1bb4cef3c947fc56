"""Wrote formula_version1.json under the penreg that saved format version 1. It must never be rewritten."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from penreg.formula import build

RIGHT_SIDES = [
    "o * x",
    "ns(x, knots=-1:1) + I(k %in% -2:2)",
    "scale(round(z, digits=1)) + C(round(z / 2, 1) > 0.25) + round(z, 1)",
    "C(k, contr.treatment(0)):x",
    "relevel(k, ref=2) + I(z - min(z, 0))",
]

if __name__ == "__main__":
    columns = {
        "x": np.linspace(-3, 3, 12).tolist(),
        "z": [0.15, 0.35, 0.45, 1.15, 0.65, 2.5] * 2,
        "k": [0, 2, 4, -1] * 3,
        "o": ["low", "mid", "high"] * 4,
    }
    data = pd.DataFrame(columns).astype({"o": pd.CategoricalDtype(["low", "mid", "high"], ordered=True)})
    frames = {right: build(f"~ {right}", data, scope={}) for right in RIGHT_SIDES}
    cases = {
        right: {"spec": frame.spec.to_dict(), "names": frame.spec.names, "design": frame.design.toarray().tolist()}
        for right, frame in frames.items()
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps({"data": columns, "cases": cases}) + "\n")
