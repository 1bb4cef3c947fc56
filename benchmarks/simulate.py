"""The benchmark's data."""

import numpy as np


def columns(n, p, rho=0.5, common=0.5, order="F"):
    """Return AR(1) columns plus a common factor with the SD `common`."""
    random = np.random.default_rng(0)
    x = random.standard_normal((p, n))
    for j in range(1, p):
        x[j] = rho * x[j - 1] + np.sqrt(1 - rho**2) * x[j]
    x += common * random.standard_normal(n)
    return np.asarray(x.T, order=order)


def response(x, family="gaussian", effects=20):
    """Return a response whose linear predictor has three times the variance of the noise."""
    random, (n, p) = np.random.default_rng(1), x.shape

    def signal():
        slopes = np.zeros(p)
        slopes[random.choice(p, min(effects, p), replace=False)] = random.choice([-1, 1], min(effects, p))
        eta = x @ slopes
        return (eta - eta.mean()) / eta.std() * np.sqrt(3)

    eta = signal()
    if family == "binomial":
        return 1.0 * (random.random(n) < 1 / (1 + np.exp(-eta)))
    if family == "poisson":
        return 1.0 * random.poisson(np.exp(eta / 3))
    if family == "cox":
        return np.column_stack([random.exponential(np.exp(-eta / 2)), random.random(n) < 0.7])
    if family == "multinomial":
        return (np.column_stack([eta, signal(), signal(), signal()]) + random.gumbel(size=(n, 4))).argmax(axis=1)
    return eta + random.standard_normal(n)
