"""Runs the peers in their own environments under $PENREG_PEERS.

Each package has one process, started on first use. It reads a command a line and answers each with a line; arrays
travel through files. So no peer's time includes its start-up, and one that passes a time limit can be stopped.
"""

import atexit
import os
import select
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Timing, TooSlow, best_of

HERE = Path(__file__).parent
#: The environment of install_peers.sh that holds each package. The others share "glmnet" (R) or "python".
ENVIRONMENTS = {
    **{package: package for package in ("grpreg", "sparcl", "adelie")},
    **dict.fromkeys(("mgcv", "lme4", "glmmLasso", "ordinalNet", "smurf"), "mixed"),
    **dict.fromkeys(("conquer", "hqreg", "mpath"), "mixed"),
    **dict.fromkeys(("cmprsk", "fastcmprsk"), "mixed"),
}
#: install_peers.sh cannot provide these. They are used if their environment has them.
CRAN_ONLY = (
    "ncvreg",
    "sparsegl",
    "glinternet",
    "genlasso",
    "glassoFast",
    "glmmLasso",
    "ordinalNet",
    "fastcmprsk",
    "hqreg",
    "mpath",
)
#: Starts a worker's answer, which tells it from whatever the package prints.
ANSWER_MARK = b"answer:"


class NotInstalled(Exception):
    """An optional peer is missing."""


def peers_folder() -> Path:
    if "PENREG_PEERS" not in os.environ:
        raise SystemExit("Set PENREG_PEERS to the folder that benchmarks/install_peers.sh has filled.")
    return Path(os.environ["PENREG_PEERS"])


def peer_program(environment: str, program: str) -> Path:
    """Return the path of a program in one of the environments that install_peers.sh makes."""
    return peers_folder() / environment / "bin" / program


def is_missing(package: str) -> bool:
    """Return whether a package is one of the optional ones, and not installed."""
    library = peers_folder() / ENVIRONMENTS.get(package, "glmnet") / "lib/R/library"
    return package in CRAN_ONLY and not (library / package).exists()


class Worker:
    """The process of one peer."""

    def __init__(self, *command: str | Path):
        self.command = command
        self.process = None
        atexit.register(self.stop)

    def ask(self, line: str, limit: float | None = None) -> list[str]:
        """Send a command and return the words of its answer, or raise TooSlow after `limit` seconds of silence."""
        if self.process is None:
            self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        try:
            self.process.stdin.write(f"{line}\n".encode())
            return self._read_answer(limit)
        except BaseException:
            self.stop()
            raise

    def _read_answer(self, limit):
        while select.select([self.process.stdout], [], [], limit)[0]:
            line = self.process.stdout.readline()
            if not line:
                raise RuntimeError(f"The process of {self.command[-1]} failed; its message is above.")
            if line.startswith(ANSWER_MARK):
                return line.decode().split()[1:]
        raise TooSlow

    def best_time(self, limit: float | None) -> float:
        """Time the call that has been loaded."""
        return best_of(lambda: float(self.ask("time", limit)[0]))

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None


_workers: dict[str, Worker] = {}


def _worker(package: str, shared_environment: str, program: str, script: str) -> Worker:
    if is_missing(package):
        raise NotInstalled(package)
    if package not in _workers:
        environment = ENVIRONMENTS.get(package, shared_environment)
        _workers[package] = Worker(peer_program(environment, program), HERE / script, package)
    return _workers[package]


def _write_for_r(folder: str, name: str, values) -> str:
    """Save a table or a numeric array, and return the R code that reads it."""
    if isinstance(values, pd.DataFrame):
        values.to_csv(Path(folder, name), index=False)
        return f'{name} <- read.csv("{name}", stringsAsFactors = TRUE, na.strings = "")'
    values = np.asarray(values, dtype=float)
    values.ravel(order="F").tofile(Path(folder, name))
    code = f'{name} <- readBin("{name}", "double", {values.size})'
    return f"{code}; dim({name}) <- c{values.shape}" if values.ndim == 2 else code


def run_r(package: str, *, call: str, inputs: dict, outputs: dict, setup: str = "", limit=None) -> Timing:
    """Time the R code `call`, whose value is then named `fit`, with `package` attached.

    `inputs` maps R names to numeric arrays or tables, and `setup` is R code that runs before the timing. `outputs`
    maps the keys of the answer to R expressions with numeric values.
    """
    worker = _worker(package, "glmnet", "Rscript", "worker.R")
    with tempfile.TemporaryDirectory() as folder:
        lines = [_write_for_r(folder, name, values) for name, values in inputs.items()]
        lines += [setup, f".call <- quote({{ {call} }})"]
        Path(folder, "problem.R").write_text("\n".join(lines))
        worker.ask(f"load {folder}")
        seconds = worker.best_time(limit)
        answer = {}
        for key, expression in outputs.items():
            shape = [int(length) for length in worker.ask(f"save {expression}")]
            answer[key] = np.fromfile(Path(folder, "value")).reshape(shape, order="F")
        worker.ask("clear")
    return Timing(seconds, answer)


def run_python(package: str, *, limit=None, **problem) -> Timing:
    """Time the path of a Python peer. `problem` holds the fields of `worker.Problem`."""
    worker = _worker(package, "python", "python", "worker.py")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "problem.npz"), **{name: value for name, value in problem.items() if value is not None})
        worker.ask(f"load {folder}")
        seconds = worker.best_time(limit)
        worker.ask("save")
        coef = np.load(Path(folder, "value.npy"))
    return Timing(seconds, {"lam": problem["lam"][: len(coef)], "coef": coef})
