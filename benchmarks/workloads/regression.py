"""Paths and cross-validation from arrays, on the grid that the R peer chose."""

from functools import partial

import numpy as np
import peers
import scipy.sparse
from accuracy import path_violation
from harness import Case, workload
from simulate import columns, response

import penreg
from penreg import Model, penalties
from penreg.selection import CV


def path_answer(path):
    coefs = path.params.to_numpy().reshape(len(path.lam), -1, len(path.model.exog_names)).swapaxes(1, 2)
    missing = path.model.exog_names[0] != "Intercept"
    return {"lam": path.lam, "coef": np.pad(coefs, ((0, 0), (int(missing), 0), (0, 0)))}


def checker(x, y, family, **penalty):
    return lambda answer: path_violation(x, y, family, answer["lam"], answer["coef"], **penalty)


def lasso_case(x, family="gaussian", effects=20, mix=1.0, through_r=False):
    y = response(x, family, effects)
    if mix < 1 and family == "gaussian":
        y /= y.std()  # glmnet's ridge part is relative to this
    timed = peers.glmnet(x, y, family, mix)
    lam, others, dense = timed[1]["lam"], {}, not scipy.sparse.issparse(x)
    if dense and mix > 0 and family in ("gaussian", "binomial", "poisson"):
        others["adelie"] = partial(peers.adelie, x, y, family, lam, mix=mix)
    tall = dense and family == "gaussian" and x.shape[0] >= 100 * x.shape[1]
    if dense and family == "gaussian" and mix == 1 and (tall or x.size < 1e5):
        others["scikit-learn"] = partial(peers.scikit_learn, x, y, lam)
    error, rivals = checker(x, y, family, mix=mix), {"glmnet": lambda: timed} | others
    if through_r:
        return Case(lambda: penreg.r.glmnet(x, y, family=family), r_answer, error, rivals)
    penalty = penalties.ElasticNet(mix)
    ours = lambda: Model.from_arrays(y, x, family=family, penalty=penalty).path(lam)  # noqa: E731
    return Case(ours, path_answer, error, rivals, (lambda: x.T @ x) if tall else None)


def r_answer(fit):
    return {"lam": np.asarray(fit.lambda_), "coef": np.asarray(fit.coef()).T}


def group_case(x, family="gaussian", size=5, penalty="group_lasso"):
    y, labels = response(x, family), np.arange(x.shape[1]) // size
    groups = np.arange(x.shape[1]).reshape(-1, size)
    if penalty == "group_lasso":
        timed = peers.grpreg(x, y, family, labels)
        rivals = {"grpreg": lambda: timed, "adelie": partial(peers.adelie, x, y, family, timed[1]["lam"], size)}
        grid, error = {"lam": timed[1]["lam"]}, checker(x, y, family, groups=groups)
    else:
        rivals, grid = {}, {"lam_min_ratio": 0.05}
        error = checker(x, y, family, **({"gamma": 3} if penalty == "mcp" else {"groups": groups, "l1": 0.5}))
    options = {"family": family, "penalty": penalty, "groups": None if penalty == "mcp" else labels}
    return Case(lambda: Model.from_arrays(y, x, **options).path(**grid), path_answer, error, rivals)


def cv_case(x, through_r=False):
    y, folds = response(x), np.arange(len(x)) % 10 + 1
    timed = peers.cv_glmnet(x, y, folds)
    error, rivals = checker(x, y, "gaussian"), {"cv.glmnet": lambda: timed}
    if through_r:
        return Case(lambda: penreg.r.cv_glmnet(x, y, foldid=folds), lambda fit: r_answer(fit.glmnet_fit), error, rivals)
    ours = lambda: Model.from_arrays(y, x).fit(timed[1]["lam"], select=CV(folds))  # noqa: E731
    return Case(ours, lambda result: path_answer(result.path), error, rivals)


def text_like(n, p, words=40):
    """Return word counts, with Zipf's frequencies."""
    random, frequency = np.random.default_rng(0), 1 / (np.arange(p) + 30)
    chosen = random.choice(p, n * words, p=frequency / frequency.sum())
    return scipy.sparse.csc_array((np.ones(n * words), (np.arange(n * words) // words, chosen)), shape=(n, p))


def register(name, build, n, p, data=None, make=columns, **options):
    workload(f"{name} {n} x {p}")(lambda: build(make(n, p, **(data or {})), **options))


for shape in [(100_000, 200), (5000, 2000), (1000, 10_000), (200, 20_000), (200, 20)]:
    register("lasso", lasso_case, *shape)
for shape in [(50_000, 200), (5000, 1000), (500, 10_000)]:
    register("binomial", lasso_case, *shape, family="binomial")
register("Poisson", lasso_case, 50_000, 200, family="poisson")
register("Cox", lasso_case, 10_000, 200, family="cox")
register("4-class", lasso_case, 10_000, 200, family="multinomial")
for shape in [(100_000, 200), (1000, 10_000)]:
    register("10-fold CV", cv_case, *shape)
for title, kind in {"groups of 5": "group_lasso", "sparse group": "sparse_group_lasso", "MCP": "mcp"}.items():
    register(title, group_case, 100_000, 200, penalty=kind)
    register(title, group_case, 1000, 10_000, penalty=kind)
    register(f"{title}, binomial", group_case, 5000, 1000, penalty=kind, family="binomial")

register("penreg.r.glmnet", lasso_case, 1000, 10_000, through_r=True)
register("penreg.r.glmnet, binomial", lasso_case, 5000, 1000, through_r=True, family="binomial")
register("penreg.r.cv_glmnet", cv_case, 20_000, 300, through_r=True)
register("lasso, independent", lasso_case, 2000, 5000, {"rho": 0, "common": 0})
register("lasso, correlation 0.95", lasso_case, 3000, 800, {"rho": 0.95})
register("lasso, C order", lasso_case, 600, 30_000, {"order": "C"})
register("lasso, dense signal", lasso_case, 1500, 3000, effects=1000)
register("binomial, correlation 0.95", lasso_case, 20_000, 100, {"rho": 0.95}, family="binomial")
register("lasso, sparse text", lasso_case, 10_000, 50_000, make=text_like, effects=300)
register("binomial, sparse text", lasso_case, 10_000, 50_000, make=text_like, effects=300, family="binomial")
register("ridge", lasso_case, 300, 100_000, mix=0.0)
register("l1_ratio 0.05", lasso_case, 300, 100_000, mix=0.05)
register("groups of 100", group_case, 3000, 3000, size=100)
