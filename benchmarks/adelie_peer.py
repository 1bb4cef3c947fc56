"""Runs in adelie's own environment: times a path, standardizing included, on the problem in a folder."""

import sys
from pathlib import Path

import adelie
import numpy as np
from harness import best_time

folder = Path(sys.argv[1])
given = dict(np.load(folder / "problem.npz"))
x, y, size = np.asfortranarray(given["x"]), given["y"], int(given["size"])
n, p = x.shape


def solve():
    mean = x.mean(axis=0)
    centred = x - mean
    if size == 1:
        whiten = 1 / np.sqrt(np.einsum("ij,ij->j", centred, centred) / n).reshape(p, 1, 1)
        centred *= whiten.ravel()
    else:
        blocks = centred.T.reshape(-1, size, n)
        whiten = np.linalg.inv(np.linalg.cholesky(blocks @ blocks.transpose(0, 2, 1) / n))
        centred = (whiten @ blocks).reshape(p, n).T
    options = {"lmda_path": given["lam"], "alpha": float(given["mix"]), "early_exit": False}
    glm = getattr(adelie.glm, str(given["family"]))(y)
    return (adelie.grpnet(centred, glm, groups=np.arange(0, p, size), progress_bar=False, **options), mean, whiten)


seconds, (state, mean, whiten) = best_time(solve)
latents = state.betas.toarray().reshape(len(state.intercepts), -1, size)
slopes = np.einsum("kgi,gij->kgj", latents, whiten).reshape(-1, p)
np.savez(folder / "answer.npz", seconds=seconds, coef=np.column_stack([state.intercepts - slopes @ mean, slopes]))
