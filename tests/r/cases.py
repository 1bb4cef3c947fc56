"""Random calls of cv.glmnet, cv.grpreg and cv.ncvreg, as JSON that R and penreg.r both run, and their comparison.

A case is a dict with "package", "seed", "x", "y" and the call's "args". Tests name cases by their seeds, so the order
of the random draws must not change.
"""

import numpy as np
import scipy.sparse

from penreg import families, r

#: The largest `error` at which penreg and R are said to agree.
ALLOWED = 1e-4

#: The seed cycles through these. A repeated entry is drawn more often.
GLMNET_FAMILIES = ["gaussian", "binomial", "poisson", "cox", "gaussian", "multinomial", "mgaussian"]
GRPREG_FAMILIES = ["gaussian", "binomial", "poisson", "cox"]
GRPREG_PENALTIES = ["grLasso", "grMCP", "grSCAD", "grLasso", "gel", "cMCP", "grLasso"]
NCVREG_PENALTIES = ["MCP", "SCAD", "lasso"]
SEVERAL_OUTPUTS = ("multinomial", "mgaussian")


def _design(rng, wide, small):
    """Return correlated columns with unequal means and SDs. A `wide` design has more columns than rows."""
    n = int(rng.integers(36, 46) if small or wide else rng.integers(80, 160))
    if wide:
        extra_columns = rng.integers(2, 8 if small else 40)
        p = n + int(extra_columns)
    else:
        p = int(rng.integers(4, 6 if small else 13))
    correlated = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    return correlated * rng.uniform(0.5, 2, p) + rng.normal(size=p) / 2


def _response(rng, x, family):
    """Return a response that depends on the first three columns."""
    n = len(x)
    n_outputs = 3 if family in SEVERAL_OUTPUTS else 1
    eta = (x[:, :3] - x[:, :3].mean(axis=0)) @ rng.normal(size=(3, n_outputs)) / 3
    if family == "multinomial":
        return (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    if family == "mgaussian":
        return (eta + rng.normal(size=eta.shape) * [1, 2, 0.5] + 1).round(2)
    eta = eta[:, 0]
    if family == "cox":
        untied_times = np.argsort(np.argsort(rng.exponential(np.exp(-eta)))) + 1
        return np.column_stack([untied_times, rng.random(n) < 0.75])
    if family == "gaussian":
        return (3 * (eta + rng.normal(size=n)) + 2).round(2)
    if family == "poisson":
        return rng.poisson(np.exp(0.7 + eta / 2))
    return (eta + rng.logistic(size=n) > 0).astype(int)


def _as_json(value):
    """Turn arrays and NumPy scalars, in dicts too, into Python's own types."""
    if isinstance(value, dict):
        return {name: _as_json(entry) for name, entry in value.items()}
    return np.asarray(value).tolist()


def _draw_options(rng, options):
    """Given each option's (chance, value), return those that are drawn."""
    return {name: value for name, (chance, value) in options.items() if rng.random() < chance}


def random_glmnet(seed, small=False):
    """Return a call of cv.glmnet. A `small` one is short enough to store with R's answer."""
    rng = np.random.default_rng(seed)
    family = GLMNET_FAMILIES[seed % len(GLMNET_FAMILIES)]
    several = family in SEVERAL_OUTPUTS
    wide = rng.random() < (0.08 if small else 0.25)
    sparse = rng.random() < 0.25
    x = _design(rng, wide, small)
    density = 0.5 if sparse else 1
    x = (x * (rng.random(x.shape) < density)).round(2)
    n, p = x.shape
    y = _response(rng, x, family)
    family_object = family in ("gaussian", "binomial", "poisson") and not wide and rng.random() < 0.1
    case = {"package": "glmnet", "seed": seed, "x": x, "y": y, "sparse": sparse, "object": family_object}

    factors = rng.uniform(0.3, 2, p).round(1)
    factors[np.arange(p) == rng.integers(0, 2 * p)] = 0  # half of the time, one column is unpenalized
    args = {"family": family, "foldid": rng.permutation(n) % 3 + 1}
    options = {
        "alpha": (0.6, rng.choice([0, 0.05, 0.3, 0.5, 0.9])),
        "weights": (0.4, rng.uniform(0.3, 3, n).round(1)),
        "offset": (0.3, (rng.normal(size=(n, 3) if several else n) / 3).round(1)),
        "penalty_factor": (0.35, factors),
        "exclude": (0.1, [p - 1]),
        "lower_limits": (0 if several else 0.2, rng.choice([0, -0.1, -0.3])),
        "upper_limits": (0 if several else 0.2, rng.uniform(0.05, 0.5, p).round(2)),
        "standardize": (0.3, False),
        "intercept": (0 if family == "cox" else 0.2, False),
        "nlambda": (1.0, 8) if small else (0.3, 30),
        "lambda_min_ratio": (0.15, 0.05),
        "lambda_": (0.1, [0.3, 0.1, 0.2, 0.05, 0.02]),
        "dfmax": (0.1, 3),
        "type_measure": (0.4, rng.choice(r.glmnet_measures()["GLM" if family_object else family])),
        "grouped": (0.15, False),
        "alignment": (0.1, "fraction"),
        "relax": (0 if wide or several or small else 0.1, True),
        "type_multinomial": (0.5 if family == "multinomial" else 0, "grouped"),
        "standardize_response": (0.3 if family == "mgaussian" else 0, True),
    }
    args |= _draw_options(rng, options)
    if family == "cox":
        args["cox_ties"] = rng.choice(["breslow", "efron"])
        y[:, 0] = np.ceil(y[:, 0] / rng.choice([1, 4]))  # half of the time, tie the times in fours
        if not wide and rng.random() < 0.2:
            starts = (y[:, 0] * rng.uniform(0, 0.6, n)).round(1)
            case["y"] = np.column_stack([starts, y])
        if not wide and rng.random() < 0.2:
            case["strata"] = rng.integers(1, 3, n)
    return _as_json(case | {"args": args})


def random_grpreg(seed, small=False):
    """Return a call of cv.grpreg. A `small` one is short enough to store with R's answer."""
    rng = np.random.default_rng(seed)
    family = GRPREG_FAMILIES[seed % len(GRPREG_FAMILIES)]
    penalty = GRPREG_PENALTIES[seed % len(GRPREG_PENALTIES)]
    wide = penalty == "grLasso" and rng.random() < (0.1 if small else 0.3)
    x = _design(rng, wide, small).round(2)
    n, p = x.shape
    group_size = 2 if p < 7 else 3
    group = rng.permutation(np.arange(p) // group_size)
    if rng.random() < 0.75:
        group += 1  # there is then no unpenalized group 0

    args = {"family": family, "penalty": penalty, "group": group, "fold": rng.permutation(n) % 3 + 1}
    options = {
        "alpha": (0.4, rng.choice([0.3, 0.7])),
        "group_multiplier": (0.3, rng.uniform(0.5, 2, group.max()).round(1)),
        "nlambda": (1.0, 8) if small else (0.5, 30),
        "lambda_min": (0.2, 0.1),
        "log_lambda": (0 if family == "cox" else 0.1, False),
        "gamma": (0.6 if penalty in ("grMCP", "grSCAD", "cMCP") else 0, 12),
        "tau": (0.6 if penalty == "gel" else 0, 0.05),
        "gmax": (0.1, 1),
        "dfmax": (0.1, 3),
    }
    args |= _draw_options(rng, options)
    return _as_json({"package": "grpreg", "seed": seed, "x": x, "y": _response(rng, x, family), "args": args})


def random_ncvreg(seed, small=False):
    """Return a call of cv.ncvreg. A `small` one is short enough to store with R's answer."""
    rng = np.random.default_rng(seed)
    family = GRPREG_FAMILIES[seed % len(GRPREG_FAMILIES)]
    penalty = NCVREG_PENALTIES[seed % len(NCVREG_PENALTIES)]
    wide = penalty == "lasso" and rng.random() < (0.1 if small else 0.3)
    x = _design(rng, wide, small).round(2)
    n, p = x.shape
    factors = rng.uniform(0.3, 2, p).round(1)
    factors[np.arange(p) == rng.integers(0, 2 * p)] = 0  # half of the time, one column is unpenalized

    args = {"family": family, "penalty": penalty, "fold": rng.permutation(n) % 3 + 1}
    options = {
        "alpha": (0.4, rng.choice([0.3, 0.7])),
        "penalty_factor": (0.4, factors),
        "nlambda": (1.0, 8) if small else (0.5, 30),
        "lambda_min": (0.2, 0.1),
        "gamma": (0 if penalty == "lasso" else 0.6, 12),
        "dfmax": (0.1, 3),
    }
    args |= _draw_options(rng, options)
    return _as_json({"package": "ncvreg", "seed": seed, "x": x, "y": _response(rng, x, family), "args": args})


def run(case):
    """Return penreg's answer, under the keys of R's, and the path itself under "fit"."""
    x = np.array(case["x"])
    y = np.array(case["y"])
    args = dict(case["args"], tol=1e-10)
    if case["package"] == "grpreg":
        return _grpreg_answer(r.cv_grpreg(x, y, **args))
    if case["package"] == "ncvreg":
        return _grpreg_answer(r.cv_ncvreg(x, y, **args))
    if case["object"]:
        args["family"] = families.as_family(args["family"])
    if case["sparse"]:
        x = scipy.sparse.csc_array(x)
    if "strata" in case:
        y = r.stratify_surv(y, case["strata"])
    return _glmnet_answer(r.cv_glmnet(x, y, **args))


def _grpreg_answer(cv):
    fit = cv.fit
    return {
        "lambda": fit.lambda_,
        "coef": fit.beta,
        "df": fit.df,
        "deviance": fit.deviance,
        "loss": fit.loss,
        "corrected_cve": None if cv.Bias is None else cv.cve + cv.Bias,
        "cve": cv.cve,
        "cvse": cv.cvse,
        "loglik": fit.logLik().value,
        "fit": fit,
    }


def _glmnet_answer(cv):
    fit = cv.glmnet_fit
    coef = fit.coef()
    return {
        "lambda": fit.lambda_,
        "coef": np.vstack(list(coef.values())) if isinstance(coef, dict) else coef,
        "dev_ratio": fit.dev_ratio,
        "nulldev": fit.nulldev,
        "cvm": cv.cvm,
        "cvsd": cv.cvsd,
        "lambda_1se": cv.lambda_1se,
        "relaxed_cvm": None if cv.relaxed is None else cv.relaxed.cvm,
        "fit": fit,
    }


def error(got, want):
    """Return the largest difference over the range of R's values; infinite if the shapes differ."""
    got = np.squeeze(np.asarray(got, float))
    want = np.squeeze(np.asarray(want, float))
    if got.shape != want.shape or not np.isfinite(want).all():
        return np.inf
    # A single number, or values that hardly vary, are measured against 1% of their size.
    scale = max(np.ptp(want), 0.01 * np.abs(want).max())
    return np.abs(got - want).max() / (scale or 1.0)


def errors(result, answer):
    """Return the `error` of each quantity that both penreg's `result` and R's `answer` have."""
    return {name: error(result[name], want) for name, want in answer.items() if name in result}
