"""Random calls of cv.glmnet and cv.grpreg, as JSON that R and penreg.r both run, and their comparison."""

import numpy as np
import scipy.sparse

from penreg import families, r

ALLOWED = 1e-4


def _design(rng, wide, small):
    n = int(rng.integers(36, 46) if small or wide else rng.integers(80, 160))
    p = n + int(rng.integers(2, 8 if small else 40)) if wide else int(rng.integers(4, 6 if small else 13))
    x = (rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))) * rng.uniform(0.5, 2, p)
    return x + rng.normal(size=p) / 2


def _response(rng, x, family):
    n, outputs = len(x), 3 if family in ("multinomial", "mgaussian") else 1
    eta = (x[:, :3] - x[:, :3].mean(axis=0)) @ rng.normal(size=(3, outputs)) / 3
    if family == "multinomial":
        return (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    if family == "mgaussian":
        return (eta + rng.normal(size=eta.shape) * [1, 2, 0.5] + 1).round(2)
    eta = eta[:, 0]
    if family == "cox":
        return np.column_stack([np.argsort(np.argsort(rng.exponential(np.exp(-eta)))) + 1, rng.random(n) < 0.75])
    if family == "gaussian":
        return (3 * (eta + rng.normal(size=n)) + 2).round(2)
    return rng.poisson(np.exp(0.7 + eta / 2)) if family == "poisson" else 1 * (eta + rng.logistic(size=n) > 0)


def _plain(case):
    return {k: _plain(v) if isinstance(v, dict) else np.asarray(v).tolist() for k, v in case.items()}


def _some(rng, chances):
    """Keep each option with its chance."""
    return {name: value for name, (chance, value) in chances.items() if rng.random() < chance}


def random_glmnet(seed, small=False):
    rng = np.random.default_rng(seed)
    family = ["gaussian", "binomial", "poisson", "cox", "gaussian", "multinomial", "mgaussian"][seed % 7]
    wide, sparse = rng.random() < (0.08 if small else 0.25), rng.random() < 0.25
    x = _design(rng, wide, small)
    x = (x * (rng.random(x.shape) < (0.5 if sparse else 1))).round(2)
    (n, p), y, several = x.shape, _response(rng, x, family), family in ("multinomial", "mgaussian")
    case = {"package": "glmnet", "seed": seed, "x": x, "y": y, "sparse": sparse}
    case["object"] = family in ("gaussian", "binomial", "poisson") and not wide and rng.random() < 0.1
    factors = rng.uniform(0.3, 2, p).round(1) * (np.arange(p) != rng.integers(0, 2 * p))
    limited = not several
    args = {"family": family, "foldid": rng.permutation(n) % 3 + 1} | _some(
        rng,
        {
            "alpha": (0.6, rng.choice([0, 0.05, 0.3, 0.5, 0.9])),
            "weights": (0.4, rng.uniform(0.3, 3, n).round(1)),
            "offset": (0.3, (rng.normal(size=(n, 3) if several else n) / 3).round(1)),
            "penalty_factor": (0.35, factors),
            "exclude": (0.1, [p - 1]),
            "lower_limits": (0.2 * limited, rng.choice([0, -0.1, -0.3])),
            "upper_limits": (0.2 * limited, rng.uniform(0.05, 0.5, p).round(2)),
            "standardize": (0.3, False),
            "intercept": (0.2 * (family != "cox"), False),
            "nlambda": (1.0 if small else 0.3, 8 if small else 30),
            "lambda_min_ratio": (0.15, 0.05),
            "lambda_": (0.1, [0.3, 0.1, 0.2, 0.05, 0.02]),
            "dfmax": (0.1, 3),
            "type_measure": (0.4, rng.choice(r.glmnet_measures()["GLM" if case["object"] else family])),
            "grouped": (0.15, False),
            "alignment": (0.1, "fraction"),
            "relax": (0.1 * (not wide and not several and not small), True),
            "type_multinomial": (0.5 * (family == "multinomial"), "grouped"),
            "standardize_response": (0.3 * (family == "mgaussian"), True),
        },
    )
    if family == "cox":
        args["cox_ties"] = rng.choice(["breslow", "efron"])
        y[:, 0] = np.ceil(y[:, 0] / rng.choice([1, 4]))
        if not wide and rng.random() < 0.2:
            case["y"] = np.column_stack([(y[:, 0] * rng.uniform(0, 0.6, n)).round(1), y])
        if not wide and rng.random() < 0.2:
            case["strata"] = rng.integers(1, 3, n)
    return _plain(case | {"args": args})


def random_grpreg(seed, small=False):
    rng = np.random.default_rng(seed)
    family = ["gaussian", "binomial", "poisson", "cox"][seed % 4]
    penalty = ["grLasso", "grMCP", "grSCAD", "grLasso", "gel", "cMCP", "grLasso"][seed % 7]
    x = _design(rng, penalty == "grLasso" and rng.random() < (0.1 if small else 0.3), small).round(2)
    n, p = x.shape
    group = rng.permutation(np.arange(p) // (2 if p < 7 else 3)) + (rng.random() < 0.75)
    args = {"family": family, "penalty": penalty, "group": group, "fold": rng.permutation(n) % 3 + 1} | _some(
        rng,
        {
            "alpha": (0.4, rng.choice([0.3, 0.7])),
            "group_multiplier": (0.3, rng.uniform(0.5, 2, group.max()).round(1)),
            "nlambda": (1.0 if small else 0.5, 8 if small else 30),
            "lambda_min": (0.2, 0.1),
            "log_lambda": (0.1 * (family != "cox"), False),
            "gamma": (0.6 * (penalty in ("grMCP", "grSCAD", "cMCP")), 12),
            "tau": (0.6 * (penalty == "gel"), 0.05),
            "gmax": (0.1, 1),
            "dfmax": (0.1, 3),
        },
    )
    return _plain({"package": "grpreg", "seed": seed, "x": x, "y": _response(rng, x, family), "args": args})


def run(case):
    """Return penreg's answer, under the keys of R's."""
    x, y, args = np.array(case["x"]), np.array(case["y"]), dict(case["args"], tol=1e-10)
    if case["package"] == "grpreg":
        cv = r.cv_grpreg(x, y, **args)
        fit = cv.fit
        path = {"lambda": fit.lambda_, "coef": fit.beta, "df": fit.df, "deviance": fit.deviance}
        return path | {"cve": cv.cve, "cvse": cv.cvse, "loglik": fit.logLik().value, "fit": fit}
    if case["object"]:
        args["family"] = families.as_family(args["family"])
    y = r.stratify_surv(y, case["strata"]) if "strata" in case else y
    cv = r.cv_glmnet(scipy.sparse.csc_array(x) if case["sparse"] else x, y, **args)
    fit, coef = cv.glmnet_fit, cv.glmnet_fit.coef()
    return {
        "lambda": fit.lambda_,
        "coef": np.vstack(list(coef.values())) if isinstance(coef, dict) else coef,
        "dev_ratio": fit.dev_ratio,
        "nulldev": fit.nulldev,
        "cvm": cv.cvm,
        "cvsd": cv.cvsd,
        "lambda_1se": cv.lambda_1se,
        "relaxed_cvm": cv.relaxed and cv.relaxed.cvm,
        "fit": fit,
    }


def error(got, want):
    """Return the largest difference over the spread of R's values; infinite if the shapes differ."""
    got, want = np.squeeze(np.asarray(got, float)), np.squeeze(np.asarray(want, float))
    if got.shape != want.shape or not np.isfinite(want).all():
        return np.inf
    return np.abs(got - want).max() / (max(np.ptp(want), 0.01 * np.abs(want).max()) or 1.0)


def errors(result, answer):
    return {name: error(result[name], want) for name, want in answer.items() if name in result}
