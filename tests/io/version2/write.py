"""Wrote the files beside it, as ``python -m tests.io.version2.write``. Once released, they are never rewritten."""

import json
from pathlib import Path

from penreg.selection import CV
from tests.results.examples import DATA, fit_family

if __name__ == "__main__":
    fits = {name: fit_family(name, lam=None) for name in ("cox", "multinomial")}
    fits["blend"] = fit_family("poisson", [0.1, 0.01], select=CV(3), relax=True, penalty_factor={"b": 0})
    new, here = DATA[["a", "b", "g", "size", "site"]].head(4), Path(__file__).parent
    for name, fit in fits.items():
        fit.save(here / f"{name}.json")
    expected = {name: fit.predict(new).to_numpy().tolist() for name, fit in fits.items()}
    (here / "expected.json").write_text(json.dumps({"new": new.to_dict("list"), "predictions": expected}) + "\n")
