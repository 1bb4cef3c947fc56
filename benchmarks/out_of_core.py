"""Fits Parquet files that are three times the size of all workers' memory, and counts passes and bytes.

    python benchmarks/out_of_core.py passes   each kind of fit's passes, bytes and distance from pandas'
    python benchmarks/out_of_core.py large    2.8 GB of Parquet on two workers of 450 MB

The files go in a temporary folder, which is removed.
"""

import argparse
import pickle
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import penreg
from penreg.dask.passes import Partitions
from penreg.selection import CV

WORKERS, WORKER_BYTES = 2, 450_000_000
NUMERIC = [f"x{j}" for j in range(1, 21)]
RIGHT = " + ".join([*NUMERIC, "region", "x1:x2"])
TRUTH = {"x1": 0.5, "x2": -0.3, "x3": 0.1, "region[T.south]": 0.4, "x1:x2": 0.2}

FITS = {
    "Gaussian, default selection": (f"y ~ {RIGHT}", {}),
    "Gaussian, 10-fold CV": (f"y ~ {RIGHT}", {"select": CV("fold")}),
    "Gaussian, with scale(), poly(, 3) and bs(, df=6)": ("y ~ scale(x1) + poly(x2, 3) + bs(x3, df=6)", {}),
    "binomial, one lam": (f"event ~ {RIGHT}", {"family": "binomial", "lam": 0.01}),
    "binomial, default selection": (f"event ~ {RIGHT}", {"family": "binomial"}),
    "binomial, 10-fold CV": (f"event ~ {RIGHT}", {"family": "binomial", "select": CV("fold")}),
    "binomial, SCAD": (f"event ~ {RIGHT}", {"family": "binomial", "penalty": "scad"}),
    "Poisson, default selection": (f"count ~ {RIGHT}", {"family": "poisson"}),
    "multinomial (3 classes), default selection": (f"grade ~ {RIGHT}", {"family": "multinomial"}),
}
LARGE_FITS = ["Gaussian, default selection", "binomial, default selection"]


def simulate(seed, n):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(n, len(NUMERIC))), columns=NUMERIC)
    df["region"], df["fold"] = rng.choice(["east", "north", "south", "west"], n), rng.integers(0, 10, n)
    eta = 0.5 * df.x1 - 0.3 * df.x2 + 0.1 * df.x3 + 0.4 * (df.region == "south") + 0.2 * df.x1 * df.x2
    latent = eta + rng.logistic(size=n)
    responses = {"event": latent > 0, "grade": np.digitize(latent, [-1, 1]), "count": rng.poisson(np.exp(eta))}
    return df.assign(y=eta + rng.normal(size=n), **responses)


@contextmanager
def parquet(rows_per_file, enough):
    """Write files until `enough(files, bytes)`, and yield their folder and size."""
    with tempfile.TemporaryDirectory() as folder:
        files = size = 0
        while not enough(files, size):
            path = Path(folder, f"{files:05}.parquet")
            simulate(files, rows_per_file).to_parquet(path, use_dictionary=["region"])
            files, size = files + 1, size + path.stat().st_size
        yield folder, size


def measured_fit(formula, data, options):
    """Return a summarized fit, and the size of what each of its passes brought to the client."""
    reduce, sizes = Partitions.reduce, []

    def counting(self, function, join):
        result = reduce(self, function, join)
        sizes.append(len(pickle.dumps(result)))
        return result

    with mock.patch.object(Partitions, "reduce", counting):
        res = penreg.fit(formula, data, **options)
        res.summary()
    return res, sizes


def passes(_):
    print("| fit | passes | kB, all passes | kB, largest | difference from pandas |\n|---|---|---|---|---|")
    with parquet(10_000, lambda files, _: files == 2) as (folder, _):
        for name, (formula, options) in FITS.items():
            res, sizes = measured_fit(formula, dd.read_parquet(folder), options)
            gap = np.abs(res.params - penreg.fit(formula, pd.read_parquet(folder), **options).params).max(axis=None)
            print(f"| {name} | {len(sizes)} | {sum(sizes) / 1e3:,.0f} | {max(sizes) / 1e3:,.0f} | {gap:.0e} |")
            assert gap < 1e-6


def peak_memory():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def large(client):
    limit, workers = WORKERS * WORKER_BYTES, set(client.nthreads())
    with parquet(50_000, lambda _, size: size >= 3.1 * limit) as (folder, size):
        data = dd.read_parquet(folder)
        print(f"{size / 1e9:.2f} GB in {data.npartitions} files: {size / limit:.1f} times the workers' memory")
        for name in LARGE_FITS:
            formula, options = FITS[name]
            start = time.perf_counter()
            res, sizes = measured_fit(formula, data, options)
            error = (res.params - pd.Series(TRUTH).reindex(res.params.index, fill_value=0)).abs().max()
            print(
                f"{name}: {res.nobs:,} rows, {len(sizes)} passes, {sum(sizes) / 1e3:,.0f} kB to the client, "
                f"{time.perf_counter() - start:.0f} s; selected {res.selected}; largest error {error:.4f}",
                flush=True,
            )
            assert set(client.nthreads()) == workers, "a worker ran out of memory and was restarted"
            peak = max(client.run(peak_memory).values())
            print(f"Peak memory: worker {peak / 1e6:.0f} MB, client {peak_memory() / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["passes", "large"])
    part = {"passes": passes, "large": large}[parser.parse_args().part]
    # Imports alone fill most of so small a worker. Pausing would free nothing; at 95% it is still killed.
    dask.config.set({"distributed.worker.memory.pause": False, "distributed.worker.memory.spill": False})
    # Dask's profiler keeps the stacks that it samples, which adds about 0.3 MB for each second that a worker computes.
    dask.config.set({"distributed.worker.profile.enabled": False})
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        env={"ARROW_DEFAULT_MEMORY_POOL": "system"},  # Arrow's own pool keeps what it has freed
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        part(client)
