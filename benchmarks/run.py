"""Times every workload beside its peers.

    PENREG_PEERS=DIR python benchmarks/run.py [WORD ...] [--write]

With words, only the workloads whose names hold one of them. --write replaces the table and the chart in
docs/performance.md.
"""

import argparse
import importlib
import os
from pathlib import Path

# These pin an older BLAS kernel on some machines. Peers inherit the limit of one thread.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import numpy as np  # noqa: E402
from harness import WORKLOADS, best_time  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
HEADER = [
    "| workload | penreg | error | two threads | peers: seconds (error) | speed-up |",
    "|---|--:|--:|--:|---|--:|",
]


def measure(name):
    """Return a row of the table, and the speed-up over the fastest peer, if there is one."""
    case = WORKLOADS[name]()
    seconds, result = best_time(case.ours)
    with threadpool_limits(2):
        threaded = best_time(case.ours)[0]
    peers = {peer: run() for peer, run in case.peers.items()}
    listed = [f"{peer} {time:.3g} ({shown(case.error(answer))})" for peer, (time, answer) in peers.items()]
    if case.floor:
        listed.append(f"X'X alone {best_time(case.floor)[0]:.3g}")
    gain = min(time for time, _ in peers.values()) / seconds if peers else None
    cells = [name, f"{seconds:.3g}", shown(case.error(case.answer(result))), f"{threaded:.3g}", "; ".join(listed)]
    return "| " + " | ".join([*cells, f"{gain:.1f}" if gain else ""]).replace(" ()", "") + " |", gain


def shown(error):
    return "" if np.isnan(error) else f"{error:.0e}" if abs(error) < 0.01 else f"{error:.3g}"


def draw(gains, path):
    from matplotlib.figure import Figure

    names = sorted(gains, key=gains.get)
    ax = Figure(figsize=(8, 0.8 + 0.2 * len(names)), layout="constrained").subplots()
    ax.scatter([gains[name] for name in names], names, c=["C0" if gains[name] >= 2 else "C3" for name in names])
    ax.set(xscale="log", xlabel="times as fast as the fastest peer, on one thread", ylim=(-1, len(names)))
    ax.set_xticks([1, 2, 4, 10, 30, 100], labels=[1, 2, 4, 10, 30, 100], minor=False)
    ax.tick_params(axis="y", labelsize=8)
    ax.axvline(2, color="grey", linewidth=0.8)
    ax.grid(alpha=0.25)
    ax.figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if arguments.write and arguments.words:
        parser.error("--write replaces the whole table, so it runs every workload")
    for module in ("regression", "tables", "structured", "multivariate"):
        importlib.import_module(f"workloads.{module}")
    lines, gains = list(HEADER), {}
    print(*lines, sep="\n")
    for name in WORKLOADS:
        if not arguments.words or any(word in name for word in arguments.words):
            line, gain = measure(name)
            print(line, flush=True)
            lines.append(line)
            gains |= {name: gain} if gain else {}
    if gains:
        mean, fast = np.exp(np.mean(np.log(list(gains.values())))), sum(gain >= 2 for gain in gains.values())
        lines += [
            "",
            f"Geometric mean speed-up: {mean:.1f}. At least 2 on {fast} of the {len(gains)} rows with a peer.",
        ]
        print(lines[-1])
    if arguments.write:
        before, _, after = PAGE.read_text().split("<!-- results -->")
        PAGE.write_text("<!-- results -->".join([before, "\n" + "\n".join(lines) + "\n", after]))
        draw(gains, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
