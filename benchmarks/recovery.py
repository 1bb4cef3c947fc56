"""How often the unsupervised methods, with their defaults, find planted structure.

Run ``python benchmarks/recovery.py [RUNS] [NAME_PREFIX]``.
"""

import sys

import numpy as np
import scipy.optimize
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from penreg import multivariate as mv


def support_scores(found, true):
    hits = (found & true).sum()
    return {"recall": hits / true.sum(), "precision": hits / max(found.sum(), 1), "exact": (found == true).all()}


def graph(estimator, n, p):
    """A ring with p / 5 random chords, and partial correlations of about 0.3 with either sign."""

    def run(random):
        links = np.roll(np.eye(p), 1, axis=1)
        links[tuple(random.permutation(p)[: p // 5 * 2].reshape(2, -1))] = 1
        links = np.triu(links + links.T > 0, 1) * random.choice([-0.3, 0.3], (p, p))
        precision = np.eye(p) + links + links.T
        x = random.multivariate_normal(np.zeros(p), np.linalg.inv(precision), n)
        return support_scores(estimator(x).adjacency.to_numpy(), links + links.T != 0)

    return run


def loadings(estimator, n, p):
    """Three factors, on 12, 8 and 5 variables."""

    def run(random):
        true = np.zeros((p, 3), dtype=bool)
        true[:12, 0] = true[12:20, 1] = true[20:25, 2] = True
        x = random.standard_normal((n, 3)) @ (true * random.uniform(1.0, 1.5, (p, 1))).T
        found = estimator(x + random.standard_normal((n, p))).loadings.to_numpy() != 0
        order = scipy.optimize.linear_sum_assignment(true.T.astype(int) @ found, maximize=True)[1]
        return support_scores(found[:, order], true)

    return run


def blocks(n, sizes):
    """Blocks with correlations from 0.4 to 0.7, in shuffled order."""

    def run(random):
        labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
        shared = random.uniform(0.4, 0.7, len(labels))
        x = random.standard_normal((n, len(sizes)))[:, labels] * np.sqrt(shared)
        x += random.standard_normal(x.shape) * np.sqrt(1 - shared)
        score = adjusted_rand_score(labels, mv.group_variables(x).labels)
        return {"ARI": score, "exact": score == 1}

    return run


def clusters(method, n, p, shift):
    """Three clusters whose means differ by `shift` in 5% of the columns."""

    def run(random):
        labels, carried = np.arange(n) % 3, np.arange(p) < p // 20
        x = random.standard_normal((n, p)) + shift * np.outer(labels, carried)
        result = mv.sparse_kmeans(x, 3, method=method)
        weights = np.atleast_2d(result.weights).sum(axis=0)
        plain = KMeans(3, n_init=20, random_state=0).fit_predict(x / x.std(axis=0))
        return {
            "ARI": adjusted_rand_score(labels, result.labels),
            "ARI of K-means": adjusted_rand_score(labels, plain),
            "weight on the 5%": weights[carried].sum() / weights.sum(),
            "columns used": np.count_nonzero(weights),
        }

    return run


def noise(estimator, n, p):
    return lambda random: {"empty": estimator(random.standard_normal((n, p))).edges.empty}


GRAPHS = [mv.graphical_lasso, mv.neighborhood_selection, mv.partial_correlation]
COMPONENTS = {
    "sparse_pca": lambda x: mv.sparse_pca(x, 3),
    "sparse_pca scotlass": lambda x: mv.sparse_pca(x, 3, method="scotlass"),
    "sparse_factor_analysis": lambda x: mv.sparse_factor_analysis(x, 3),
}
DESIGNS = {
    **{f"{f.__name__} {n} x {p}": graph(f, n, p) for f in GRAPHS for n, p in [(500, 50), (150, 200)]},
    **{f"{f.__name__} noise 100 x 100": noise(f, 100, 100) for f in GRAPHS},
    **{
        f"{name} {n} x {p}": loadings(f, n, p)
        for name, f in COMPONENTS.items()
        for n, p in [(200, 50), (200, 500), (100, 500)]
    },
    "group_variables 200 x 40": blocks(200, [12, 10, 6, 4, 3, 2, 1, 1, 1]),
    "group_variables 100 x 200": blocks(100, [80, 50, 30, 20, 10] + [1] * 10),
    **{f"sparse_kmeans {m} 90 x 500": clusters(m, 90, 500, 1.0) for m in ["global", "cluster"]},
}

if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    for name, design in DESIGNS.items():
        if name.startswith("".join(sys.argv[2:])):
            scores = [design(np.random.default_rng(seed)) for seed in range(runs)]
            means = ", ".join(f"{key} {np.mean([score[key] for score in scores]):.3f}" for key in scores[0])
            print(f"{name:42}{means}", flush=True)
