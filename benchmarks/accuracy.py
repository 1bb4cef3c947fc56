"""The worst violation of the optimality conditions along a path, computed without any solver."""

import numpy as np
import scipy.sparse
from scipy.special import expit, softmax


def loss_slopes(family, y, eta):
    """Differentiate the loss by row; `eta` has a column for each output. Survival times are untied."""
    if family == "multinomial":
        return softmax(eta, axis=1) - np.eye(eta.shape[1])[y]
    if family == "cox":
        order = np.argsort(y[:, 0])
        scores, events, slopes = np.exp(eta[order, 0]), y[order, 1], np.empty_like(eta)
        slopes[order, 0] = scores * np.cumsum(events / np.cumsum(scores[::-1])[::-1]) - events
        return slopes
    return {"gaussian": np.asarray, "binomial": expit, "poisson": np.exp}[family](eta) - y[:, None]


def path_violation(x, y, family, lams, coefs, groups=None, mix=1.0, gamma=np.inf, l1=0.0):
    """Return the worst violation over the first lam, or for ridge over the lasso's first.

    `coefs` has the shape (lams, 1 + p) or (lams, 1 + p, outputs), and `groups` lists each group's columns.
    `mix` is the elastic net's, `gamma` MCP's, and `l1` the sparse-group lasso's.
    """
    n, p = x.shape
    mean = np.asarray(x.mean(axis=0)).ravel()
    sd = np.sqrt(np.asarray((x * x).mean(axis=0)).ravel() - mean**2) if scipy.sparse.issparse(x) else x.std(axis=0)
    sd = np.where(sd > 0, sd, 1.0)
    coefs = coefs.reshape(len(lams), p + 1, -1)
    eta = (x @ coefs[:, 1:].transpose(1, 0, 2).reshape(p, -1)).reshape(n, len(lams), -1) + coefs[:, 0]
    slopes = np.hstack([loss_slopes(family, y, eta[:, k]) for k in range(len(lams))]) / n
    gradients = ((x.T @ slopes - np.outer(mean, slopes.sum(axis=0))) / sd[:, None]).reshape(p, len(lams), -1)
    thetas, lam = coefs[:, 1:].transpose(1, 0, 2) * sd[:, None, None], lams[:, None]
    if groups is None:
        slope = np.maximum(mix * lam - np.abs(thetas) / gamma, 0)
        pull = gradients + (1 - mix) * lam * thetas
        gaps = np.where(thetas != 0, np.abs(pull + slope * np.sign(thetas)), np.abs(pull) - slope)
        # glmnet starts ridge at 1000 times the lasso's lam_max, with a fit that is not at that lam.
        return gaps.max() / lams[0] if mix else gaps[:, 1:].max() / (lams[0] / 1000)
    worst = 0.0
    for group in groups:
        theta, gradient, level = (thetas[group, :, 0], gradients[group, :, 0], (1 - l1) * lams * np.sqrt(len(group)))
        if not l1:
            block = x[:, group].toarray() if scipy.sparse.issparse(x) else x[:, group]
            root = np.linalg.cholesky(np.atleast_2d(np.corrcoef(block.T)))
            theta, gradient = root.T @ theta, np.linalg.solve(root, gradient)
        size = np.linalg.norm(theta, axis=0)
        pull = gradient + level * theta / np.where(size > 0, size, 1)
        gaps = np.where(theta != 0, np.abs(pull + l1 * lams * np.sign(theta)), (np.abs(pull) - l1 * lams).clip(0))
        worst = max(worst, (np.linalg.norm(gaps, axis=0) - level * (size == 0)).max())
    return worst / lams[0]
