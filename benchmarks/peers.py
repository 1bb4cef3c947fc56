"""The regression peers. Each returns its seconds, and its lams with coefficients of shape (lams, 1 + p, ...)."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
from harness import best_time, peer_program, run_r

_RESPONSES = {"cox": "survival::Surv(y[, 1], y[, 2])", "multinomial": "factor(y)"}


def _r_matrix(x):
    """Return the inputs and the R code that rebuild a matrix."""
    if not scipy.sparse.issparse(x):
        return {"x": x}, ""
    entries = x.tocoo()
    inputs = {"i": entries.row + 1, "j": entries.col + 1, "v": entries.data}
    return inputs, f"x <- Matrix::sparseMatrix(i, j, x = v, dims = c{x.shape});"


def glmnet(x, y, family, mix=1.0):
    """Run glmnet on its own grid."""
    inputs, setup = _r_matrix(x)
    setup += f"library(glmnet); y <- {_RESPONSES.get(family, 'y')}"
    ties = ", cox.ties = 'efron'" * (family == "cox")
    call = f"glmnet(x, y, family = '{family}', alpha = {mix}{ties})"
    coef = {"cox": "rbind(0, as.matrix(coef(fit)))", "multinomial": "sapply(coef(fit), as.matrix, simplify = 'array')"}
    outputs = {"lam": "fit$lambda", "coef": coef.get(family, "as.matrix(coef(fit))")}
    seconds, answer = run_r("glmnet", setup=setup, call=call, outputs=outputs, inputs=inputs | {"y": y})
    return seconds, answer | {"coef": answer["coef"].swapaxes(0, 1)}


def cv_glmnet(x, y, folds):
    call, outputs = (
        "cv.glmnet(x, y, foldid = folds)",
        {"lam": "fit$lambda", "coef": "t(as.matrix(coef(fit$glmnet.fit)))"},
    )
    return run_r("glmnet", setup="library(glmnet)", call=call, outputs=outputs, inputs={"x": x, "y": y, "folds": folds})


def grpreg(x, y, family, labels, penalty="grLasso"):
    """Run grpreg on its own grid, down to a twentieth of lam_max."""
    call = f"grpreg(x, y, labels, family = '{family}', penalty = '{penalty}', lambda.min = 0.05)"
    outputs, inputs = {"lam": "fit$lambda", "coef": "t(fit$beta)"}, {"x": x, "y": y, "labels": labels + 1}
    return run_r("grpreg", setup="library(grpreg)", call=call, outputs=outputs, inputs=inputs)


def adelie(x, y, family, lam, size=1, mix=1.0):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "problem.npz"), x=x, y=y, family=family, lam=lam, size=size, mix=mix)
        script = Path(__file__).with_name("adelie_peer.py")
        subprocess.run([peer_program("adelie", "python"), script, folder], check=True)
        with np.load(Path(folder, "answer.npz")) as answer:
            return float(answer["seconds"]), {"lam": lam[: len(answer["coef"])], "coef": answer["coef"]}


def scikit_learn(x, y, lam):
    from sklearn.linear_model import lasso_path

    def solve():
        mean = x.mean(axis=0)
        z = x - mean
        sd = np.sqrt(np.einsum("ij,ij->j", z, z) / len(z))
        z /= sd
        slopes = lasso_path(z, y - y.mean(), alphas=lam, copy_X=False)[1].T / sd
        return np.column_stack([y.mean() - slopes @ mean, slopes])

    seconds, coef = best_time(solve)
    return seconds, {"lam": lam, "coef": coef}
