"""Compares penreg.r with the installed glmnet, grpreg and ncvreg on random problems.

    PENREG_PEERS=DIR python benchmarks/differential.py [--glmnet 360] [--grpreg 140] [--ncvreg 120] [--store FILE]

Both sides run with tight thresholds. An error is the largest difference over the range of R's values. Each
disagreement is printed with its case; one that is not explained makes the exit status 1. `--store` writes
small cases with R's answers, for the tests. A package that no R under DIR has is skipped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.r.cases import ALLOWED, error, errors, random_glmnet, random_grpreg, random_ncvreg, run
from tests.r.conditions import violation

SCRIPT = Path(__file__).parents[1] / "tests" / "reference" / "r_cases.R"

# The outcomes of a case other than a known cause of disagreement.
AGREES = "agrees"
R_FAILS = "R fails"
UNEXPLAINED = "unexplained"

#: Relative to the largest lambda, a violation of the optimality conditions below the first is only the solver's
#: tolerance, and one above the second is a wrong answer.
CONDITIONS_MET = 1e-7
CONDITIONS_BROKEN = 1e-6
#: glmnet's defaults: the length of its grid, and the number of fits that it makes before any rule can end a path.
NLAMBDA = 100
MNLAM = 5
#: What grpreg adds to its first lambda if some columns are unpenalized.
FIRST_LAMBDA_SHIFT = 1e-5


@cache
def find_r(package):
    """Return an Rscript under PENREG_PEERS that has a package, by preference that in the folder of its name."""
    peers = Path(os.environ["PENREG_PEERS"])
    for folder in [peers / package, *sorted(peers.iterdir())]:
        if (folder / "lib" / "R" / "library" / package).is_dir():
            return folder / "bin" / "Rscript"
    return None


def ask_r(package, cases):
    """Return R's answer to each case."""
    if not cases:
        return []
    with tempfile.TemporaryDirectory() as folder:
        cases_file = Path(folder, "cases.json")
        answers_file = Path(folder, "answers.json")
        cases_file.write_text(json.dumps(cases))
        subprocess.run([find_r(package), SCRIPT, package, cases_file, answers_file], check=True)
        return json.loads(answers_file.read_text())


def both_coefficients(result, answer):
    """Return penreg's coefficients and R's, each with a column for each of its lambdas."""
    ours = np.asarray(result["coef"])
    theirs = np.array(answer["coef"], float).reshape(len(ours), -1)
    return ours, theirs


def explain_glmnet(case, result, answer, differing):
    """Return the cause of a disagreement in the quantities `differing`, if there is evidence of one."""
    args = case["args"]
    warning = answer.get("warning", "")
    ours, theirs = both_coefficients(result, answer)
    # No known cause changes a fit that both sides made.
    n_shared = min(ours.shape[1], theirs.shape[1])
    if error(ours[:, :n_shared], theirs[:, :n_shared]) > ALLOWED:
        return None

    if differing == {"nulldev"} and args["family"] == "mgaussian" and args.get("intercept") is False:
        return "R centres y in nulldev but not in dev.ratio"
    if "exceeds pmax" in warning:
        return "R's pmax counts columns that enter only during its iterations"
    if differing <= {"cvm", "cvsd", "lambda_1se"} and args.get("type_measure") == "C" and "offset" in args:
        return "R leaves the offset out of the C-index"
    if "convergence" in warning.lower():
        return "R runs out of iterations; the fits that it made agree"
    # The slopes of the fits at which dfmax could have ended R's path, and did not.
    slopes_passed = theirs[1:, MNLAM - 1 : -1]
    if case["object"] and np.count_nonzero(slopes_passed, axis=0).max(initial=0) > args.get("dfmax", np.inf):
        return "R ignores dfmax for a family object"
    # With a limit of zero, the R script notes the length of the shortest of the folds' paths.
    if "note_shortest" in answer and min(answer["note_shortest"], theirs.shape[1]) < args.get("nlambda", NLAMBDA):
        return "with a limit of zero, rounding ends one of R's paths where it is flat"
    return None


def first_loss_is_doubled(result, answer):
    """Tell whether ncvreg's losses and log-likelihoods are penreg's, but for a first loss that is counted twice."""
    if len(result["loss"]) != len(answer["loss"]):
        return False
    extra = np.zeros(len(result["loss"]))
    extra[0] = result["loss"][0]
    sizes = [error(result["loss"] + extra, answer["loss"]), error(result["loglik"] - extra, answer["loglik"])]
    return max(sizes) <= ALLOWED


def explain_grpreg(case, result, answer, differing):
    """Return the cause of a disagreement, judging both sides by the optimality conditions."""
    fit = result["fit"]
    if "loss" in differing and first_loss_is_doubled(result, answer):
        differing = differing - {"loss", "loglik"}
        if not differing:
            return "R's loss and logLik are doubled at the first lambda"
    if differing <= {"cve", "cvse", "corrected_cve"}:
        return explain_folds(case, fit)

    x = np.array(case["x"])
    y = np.array(case["y"])
    args = case["args"]
    ours, theirs = both_coefficients(result, answer)
    our_violations = []
    their_violations = []
    their_lams = np.atleast_1d(answer["lambda"])
    for lam, their_lam, our_coef, their_coef in zip(fit.lambda_, their_lams, ours.T, theirs.T, strict=False):
        # Check every fit that comes near the limit, and not only those beyond it.
        if error(our_coef, their_coef) > ALLOWED / 10:
            our_violations.append(violation(x, y, args, lam, our_coef) / fit.lambda_[0])
            their_violations.append(violation(x, y, args, their_lam, their_coef) / fit.lambda_[0])
    if not our_violations or np.max(our_violations) > CONDITIONS_MET:
        return None
    if np.max(their_violations) > CONDITIONS_BROKEN:
        return "R's fit breaks the optimality conditions, and ours meets them"
    if "lambda_" in args and np.isclose(their_lams[0] - fit.lambda_[0], FIRST_LAMBDA_SHIFT, rtol=0.01, atol=0):
        return "with group 0, R raises the first lambda of a fold's grid"
    return None if args["penalty"] in ("grLasso", "lasso") else "nonconvex: both are local solutions"


def explain_folds(case, fit):
    """Explain the error curves, where only they differ, by running each training set as a case of its own."""
    args = case["args"]
    if "lambda_" in args:
        return None  # this is already such a training set
    x = np.array(case["x"])
    y = np.array(case["y"])
    fold_of_row = np.array(args["fold"])
    as_in_folds = args | {"lambda_": fit.lambda_.tolist()}
    if case["package"] == "grpreg":
        fold_of_row[fit.order] = args["fold"]
        as_in_folds["group_multiplier"] = fit.group_multiplier.tolist()

    training_cases = []
    for fold in np.unique(fold_of_row):
        kept = fold_of_row != fold
        inner_folds = [1 + row % 3 for row in range(kept.sum())]  # every case is cross-validated, so it needs some
        training = {"x": x[kept].tolist(), "y": y[kept].tolist(), "args": as_in_folds | {"fold": inner_folds}}
        training_cases.append(case | training)
    causes = set()
    for training_case, answer in zip(training_cases, ask_r(case["package"], training_cases), strict=True):
        outcome, _ = judge(training_case, answer)
        causes.add(outcome)
    return min(causes - {AGREES, UNEXPLAINED, R_FAILS}, default=None)


def judge(case, answer):
    """Return a case's outcome or the cause of its disagreement, and the error of each quantity."""
    if "error" in answer:
        return R_FAILS, {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = run(case)
    sizes = errors(result, answer)
    if max(sizes.values()) <= ALLOWED:
        return AGREES, sizes
    differing = {name for name, size in sizes.items() if not size <= ALLOWED}
    explain = explain_glmnet if case["package"] == "glmnet" else explain_grpreg
    return explain(case, result, answer, differing) or UNEXPLAINED, sizes


def print_disagreement(case, answer, outcome, sizes):
    """Print a case's options, with only the names of long ones, and then what went wrong."""
    options = []
    for name, value in case["args"].items():
        if name not in ("fold", "foldid"):
            options.append(name if isinstance(value, list) else f"{name}={value}")
    details = {name: f"{size:.0e}" for name, size in sizes.items() if size > ALLOWED}
    if outcome == R_FAILS:
        details = {"message": answer["error"]}
    print(case["package"], case["seed"], np.shape(case["x"]), *options)
    print(f"    {outcome}: {details} {answer.get('warning', '')}")


def compare(package, cases):
    """Run cases on both sides and print a report. Return the count of each outcome, and the cases that agree."""
    outcomes = Counter()
    agreeing = []
    largest_errors = [0.0]  # never empty, so that it has a median
    for case, answer in zip(cases, ask_r(package, cases), strict=True):
        outcome, sizes = judge(case, answer)
        outcomes[outcome] += 1
        if outcome == AGREES:
            largest_errors.append(max(sizes.values()))
            agreeing.append(case | {"answer": answer})
        else:
            print_disagreement(case, answer, outcome, sizes)
    median = np.median(largest_errors)
    print(f"{package}: {dict(outcomes)}; median error {median:.0e}, largest {max(largest_errors):.0e}")
    return outcomes, agreeing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--glmnet", type=int, default=360, help="the number of glmnet cases")
    parser.add_argument("--grpreg", type=int, default=140, help="the number of grpreg cases")
    parser.add_argument("--ncvreg", type=int, default=120, help="the number of ncvreg cases")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--store", type=Path, help="draw small cases, and write those that agree to this file")
    args = parser.parse_args()

    stored = []
    n_unexplained = 0
    for package, draw in {"glmnet": random_glmnet, "grpreg": random_grpreg, "ncvreg": random_ncvreg}.items():
        count = getattr(args, package)
        if find_r(package) is None:
            print(f"{package}: not installed, so skipped")
            continue
        cases = [draw(seed, small=bool(args.store)) for seed in range(args.first, args.first + count)]
        outcomes, agreeing = compare(package, cases)
        n_unexplained += outcomes[UNEXPLAINED]
        stored += agreeing
    if args.store:
        args.store.write_text(json.dumps(stored, separators=(",", ":")))
    return 1 if n_unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
