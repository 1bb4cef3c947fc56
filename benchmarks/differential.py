"""Compares penreg.r with the installed glmnet and grpreg on random problems.

    PENREG_PEERS=DIR python benchmarks/differential.py [--glmnet 360] [--grpreg 140] [--store FILE]

Both sides run with tight thresholds. An error is the largest difference over the spread of R's values. Each
disagreement is printed with its case; one that is not explained makes the exit status 1. `--store` writes
small cases with R's answers, for the tests.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.r.cases import ALLOWED, error, errors, random_glmnet, random_grpreg, run
from tests.r.conditions import violation

SCRIPT = Path(__file__).parents[1] / "tests" / "reference" / "r_cases.R"


def ask_r(package, cases):
    """Return R's answer to each case."""
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "cases.json"), Path(folder, "answers.json")
        asked.write_text(json.dumps(cases))
        rscript = Path(os.environ["PENREG_PEERS"], package, "bin", "Rscript")
        subprocess.run([rscript, SCRIPT, package, asked, answered], check=True)
        return json.loads(answered.read_text())


def explain_glmnet(case, result, answer, off):
    """Return the cause of a disagreement, if there is evidence of one."""
    args, theirs = case["args"], np.array(answer["coef"], float).reshape(len(result["coef"]), -1)
    shared = min(theirs.shape[1], len(result["lambda"]))
    if error(np.asarray(result["coef"])[:, :shared], theirs[:, :shared]) > ALLOWED:
        return None
    if off == {"nulldev"} and args["family"] == "mgaussian" and args.get("intercept") is False:
        return "R centres y in nulldev but not in dev.ratio"
    if "exceeds pmax" in answer.get("warning", ""):
        return "R's pmax counts columns that enter only during its iterations"
    if off <= {"cvm", "cvsd", "lambda_1se"} and args.get("type_measure") == "C" and "offset" in args:
        return "R leaves the offset out of the C-index"
    if "onvergence" in answer.get("warning", ""):
        return "R runs out of iterations; the fits that it made agree"
    if case["object"] and np.count_nonzero(theirs[1:, 4:-1], axis=0).max(initial=0) > args.get("dfmax", np.inf):
        return "R ignores dfmax for a family object"
    if (
        min(answer.get("note_shortest", np.inf), theirs.shape[1]) < args.get("nlambda", 100)
        and "note_shortest" in answer
    ):
        return "with a limit of zero, rounding ends one of R's paths where it is flat"
    return None


def explain_grpreg(case, result, answer, off):
    """Judge both sides by the optimality conditions; if only the curves differ, do so in each fold."""
    x, y, args, fit = np.array(case["x"]), np.array(case["y"]), case["args"], result["fit"]
    if off <= {"cve", "cvse"}:
        if "lambda_" in args:
            return None
        folds = np.empty(len(x), int)
        folds[fit.order] = args["fold"]
        fixed = args | {"lambda_": fit.lambda_.tolist(), "group_multiplier": fit.group_multiplier.tolist()}
        parts = [
            case
            | {
                "x": x[kept].tolist(),
                "y": y[kept].tolist(),
                "args": fixed | {"fold": [1 + i % 3 for i in range(kept.sum())]},
            }
            for kept in (folds != k for k in np.unique(folds))
        ]
        verdicts = {judge(*pair)[0] for pair in zip(parts, ask_r("grpreg", parts), strict=True)}
        return min(verdicts - {"agrees", "unexplained", "R fails"}, default=None)
    ours, theirs = (np.asarray(result["coef"]), np.array(answer["coef"], float).reshape(len(result["coef"]), -1))
    gaps = [
        [violation(x, y, args, lam, coef) / fit.lambda_[0] for coef in pair]
        for lam, *pair in zip(fit.lambda_, ours.T, theirs.T, strict=False)
        if error(*pair) > ALLOWED / 10
    ]
    if not gaps or np.max(gaps, axis=0)[0] > 1e-7:
        return None
    if np.max(gaps) > 1e-6:
        return "R's fit breaks the optimality conditions, and ours meets them"
    return None if args["penalty"] == "grLasso" else "nonconvex: both are local solutions"


def judge(case, answer):
    """Return "agrees", "unexplained" or the cause of a disagreement, and the errors."""
    if "error" in answer:
        return "R fails", {"message": answer["error"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = run(case)
    found = errors(result, answer)
    if max(found.values()) <= ALLOWED:
        return "agrees", found
    explain = explain_glmnet if case["package"] == "glmnet" else explain_grpreg
    return explain(case, result, answer, {name for name in found if not found[name] <= ALLOWED}) or "unexplained", found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--glmnet", type=int, default=360)
    parser.add_argument("--grpreg", type=int, default=140)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--store", type=Path)
    args = parser.parse_args()
    stored, failed = [], False
    for package, draw in [("glmnet", random_glmnet), ("grpreg", random_grpreg)]:
        cases = [draw(args.first + i, small=bool(args.store)) for i in range(getattr(args, package))]
        verdicts, worst = Counter(), [0.0]
        for case, answer in zip(cases, ask_r(package, cases) if cases else [], strict=True):
            verdict, found = judge(case, answer)
            verdicts[verdict] += 1
            if verdict == "agrees":
                worst.append(max(found.values()))
                stored.append(case | {"answer": answer})
                continue
            off = {
                k: v if isinstance(v, str) else f"{v:.0e}"
                for k, v in found.items()
                if isinstance(v, str) or v > ALLOWED
            }
            options = [k if isinstance(v, list) else f"{k}={v}" for k, v in case["args"].items() if "fold" not in k]
            print(
                package,
                case["seed"],
                np.shape(case["x"]),
                *options,
                f"\n    {verdict}: {off} {answer.get('warning', '')}",
            )
        print(f"{package}: {dict(verdicts)}; median error {np.median(worst):.0e}, largest {max(worst):.0e}")
        failed |= "unexplained" in verdicts
    if args.store:
        args.store.write_text(json.dumps(stored, separators=(",", ":")))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
