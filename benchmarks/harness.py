"""Times penreg and its peers on the same data. Peers run in their own environments under $PENREG_PEERS."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

REPEATS = 3
# A peer that takes longer than this many seconds is timed once.
PATIENCE = 8.0
# One that takes less than this is timed more often, as the clock's noise matters.
BRIEF, BRIEF_REPEATS = 0.01, 30

WORKLOADS = {}


@dataclass
class Case:
    """One row of the benchmark.

    `ours` is the public call that is timed, and `answer` turns its result into a dict of arrays. Each peer
    returns its seconds and a dict with the same keys. `error` scores such a dict: smaller is more accurate.
    Where a peer costs little more than one X'X, `floor` computes that product, and is timed too.
    """

    ours: Callable
    answer: Callable
    error: Callable
    peers: dict = field(default_factory=dict)
    floor: Callable | None = None


def workload(name):
    """Register a function that builds a Case."""

    def register(build):
        WORKLOADS[name] = build
        return build

    return register


def best_time(call):
    """Return the best of REPEATS timings, and the call's result."""
    best = np.inf
    for attempt in range(BRIEF_REPEATS):
        start = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - start)
        if best > PATIENCE or (attempt + 1 >= REPEATS and best > BRIEF):
            break
    return best, result


def peer_program(environment, program):
    """Return the path of a program in one of the environments that install_peers.sh makes."""
    return str(Path(os.environ["PENREG_PEERS"]) / environment / "bin" / program)


def run_r(environment, *, setup, call, outputs, inputs):
    """Time the R expression `call`, whose value is named `fit`.

    `inputs` maps R names to numeric arrays, and `outputs` maps keys to R expressions with numeric values.
    Returns the best time and the outputs as arrays.
    """
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for name, values in inputs.items():
            values = np.asarray(values, dtype=float)
            values.ravel(order="F").tofile(Path(folder, name))
            lines.append(f'{name} <- readBin("{name}", "double", {values.size})')
            if values.ndim == 2:
                lines.append(f"dim({name}) <- c{values.shape}")
        lines.append(f"""
            suppressMessages({{ {setup} }})
            best <- Inf
            for (attempt in 1:{BRIEF_REPEATS}) {{
                start <- Sys.time()
                fit <- {{ {call} }}
                best <- min(best, as.numeric(Sys.time() - start, units = "secs"))
                if (best > {PATIENCE} || (attempt >= {REPEATS} && best > {BRIEF})) break
            }}
            shapes <- list()""")
        for key, expression in outputs.items():
            lines.append(f"""
                value <- {expression}
                shapes[["{key}"]] <- if (is.null(dim(value))) length(value) else dim(value)
                writeBin(as.double(value), "{key}.out")""")
        lines.append('writeLines(jsonlite::toJSON(list(best = best, shapes = shapes), digits = 9), "report")')
        Path(folder, "run.R").write_text("\n".join(lines))
        subprocess.run([peer_program(environment, "Rscript"), "run.R"], cwd=folder, check=True)
        report = json.loads(Path(folder, "report").read_text())
        return report["best"][0], {
            key: np.fromfile(Path(folder, f"{key}.out")).reshape(report["shapes"][key], order="F") for key in outputs
        }
