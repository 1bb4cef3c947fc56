"""Times every workload beside its peers.

    PENREG_PEERS=DIR python benchmarks/run.py [WORD ...] [--two-threads] [--again] [--write]

Finished rows are saved and not measured again, so a run that was interrupted or partial can be completed.
"""

from dataclasses import asdict, dataclass

import report
from case import Case, Peer
from harness import NotInstalled
from report import SavedRows, format_error, format_gain, table_line
from threadpoolctl import threadpool_limits
from timing import Timing, TooSlow, best_time, restart_on_one_thread
from workloads import competing_risks, counts, mixed, multivariate, ordinal, quantiles, regression, structured, tables

WORKLOADS = (
    regression.WORKLOADS
    | tables.WORKLOADS
    | mixed.WORKLOADS
    | ordinal.WORKLOADS
    | structured.WORKLOADS
    | multivariate.WORKLOADS
)
WORKLOADS |= competing_risks.WORKLOADS | counts.WORKLOADS | quantiles.WORKLOADS
HEADER = [
    "| workload | penreg | error | two threads | peers: seconds (error) | speed-up |",
    "|---|--:|--:|--:|---|--:|",
]

#: A peer is stopped at its case's limit, or sooner if another has finished: at that one's time, or these seconds.
MIN_LIMIT = 5.0
#: A peer whose error is this many times penreg's is timed again at a tighter tolerance, if the case allows one.
FAR_LARGER = 10
#: No peer has to reach a smaller error than this, a tenth of penreg's default tolerance.
SMALLEST_TARGET = 1e-5
MAX_TIGHTENINGS = 3
#: A new tolerance aims at this share of the target, so that one more run usually suffices.
AIM = 0.8


@dataclass
class PeerRun:
    """One timing of a peer, as the table shows it. `seconds` is None if it was stopped."""

    text: str
    seconds: float | None = None
    error: float | None = None


@dataclass
class Row:
    """What is saved of a workload."""

    seconds: float
    error: float | None
    peers: list[str]
    gain: float | None
    simulated: bool


def describe(case: Case, timing: Timing) -> PeerRun:
    error = case.error(timing.answer)
    text = f"{timing.seconds:.3g}" if error is None else f"{timing.seconds:.3g} ({format_error(error)})"
    return PeerRun(text, timing.seconds, error)


def attempt(case: Case, peer: Peer, limit: float, **tolerance: float) -> PeerRun:
    try:
        return describe(case, peer.run(limit=limit, **tolerance))
    except TooSlow:
        return PeerRun(f"over {limit:.3g}")


def time_peer(case: Case, peer: Peer, our_error: float | None, limit: float) -> PeerRun:
    """Time a peer at its default tolerance and, if that leaves it far less accurate, at one that reaches our error."""
    default = describe(case, peer.timing) if peer.timing else attempt(case, peer, limit)
    if peer.tolerance is None or default.seconds is None or default.seconds > limit:
        return default
    target = max(our_error, SMALLEST_TARGET)
    if default.error <= FAR_LARGER * target:
        return default
    tol = peer.tolerance.default
    run = default
    for _ in range(MAX_TIGHTENINGS):
        tol *= (AIM * target / run.error) ** (1 / peer.tolerance.power)
        tol = float(f"{tol:.0e}")
        run = attempt(case, peer, limit, tol=tol)
        if run.seconds is None or run.error <= target:
            break
    return PeerRun(f"{default.text}, at a tolerance of {tol:.0e} {run.text}", run.seconds, run.error)


def measure(name: str) -> dict:
    case = WORKLOADS[name]()
    seconds, result = best_time(case.ours)
    error = case.error(case.answer(result))
    listed = []
    finished = []
    for label, peer in case.peers.items():
        limit = min(max(min(finished, default=case.limit), MIN_LIMIT), case.limit)
        try:
            run = time_peer(case, peer, error, limit)
        except NotInstalled:
            continue
        listed.append(f"{label} {run.text}")
        if run.seconds is not None:
            finished.append(run.seconds)
    if case.floor:
        listed.append(f"X'X alone {best_time(case.floor).seconds:.3g}")
    gain = min(finished) / seconds if finished else None
    return asdict(Row(seconds, error, listed, gain, case.simulated))


def measure_two_threads(name: str) -> dict:
    case = WORKLOADS[name]()
    with threadpool_limits(2):
        return {"seconds": best_time(case.ours).seconds}


def show(name: str, saved: dict, threaded: dict | None = None) -> str:
    row = Row(**saved)
    two_threads = f"{threaded['seconds']:.3g}" if threaded else ""
    peers = "; ".join(row.peers)
    return table_line(name, f"{row.seconds:.3g}", format_error(row.error), two_threads, peers, format_gain(row.gain))


def summary(rows: dict[str, dict]) -> list[str]:
    compared = [row for row in rows.values() if row["gain"]]
    gains = {
        "simulated rows with a peer": [row["gain"] for row in compared if row["simulated"]],
        "all rows with a peer": [row["gain"] for row in compared],
    }
    return report.summary_table(gains)


def draw(gains: dict[str, float]) -> None:
    from matplotlib.figure import Figure

    names = sorted(gains, key=gains.get)
    ticks = [1, 2, 4, 10, 30, 100, 300]
    ax = Figure(figsize=(8, 0.8 + 0.2 * len(names)), layout="constrained").subplots()
    ax.scatter([gains[name] for name in names], names, c=["C0" if gains[name] >= 2 else "C3" for name in names])
    ax.set(xscale="log", xlabel="times as fast as the fastest peer, on one thread", ylim=(-1, len(names)))
    ax.set_xticks(ticks, labels=ticks, minor=False)
    ax.tick_params(axis="y", labelsize=8)
    ax.axvline(2, color="grey", linewidth=0.8)
    ax.grid(alpha=0.25)
    ax.figure.savefig(report.PAGE.with_suffix(".png"), dpi=100)


def write(rows: dict[str, dict], threaded: dict[str, dict]) -> None:
    lines = [show(name, row, threaded.get(name)) for name, row in rows.items()]
    missing = report.note("Not measured", [name for name in WORKLOADS if name not in rows])
    report.write_section("results", [*HEADER, *lines, "", *summary(rows), *missing])
    draw({name: row["gain"] for name, row in rows.items() if row["gain"]})


def main() -> None:
    parser = report.option_parser(__doc__)
    parser.add_argument("--two-threads", action="store_true", help="measure that column only; needs two idle cores")
    options = parser.parse_args()
    single = SavedRows("workloads", options)
    threaded = SavedRows("two_threads", options)
    if options.two_threads:
        threaded.complete(WORKLOADS, measure_two_threads, lambda name, row: f"{name}: {row['seconds']:.3g}")
    else:
        print(*HEADER, sep="\n")
        single.complete(WORKLOADS, measure, show)
    rows = single.read(WORKLOADS)
    print(f"\n{len(rows)} of {len(WORKLOADS)} rows are saved in {single.path}.\n", *summary(rows), sep="\n")
    if options.write:
        write(rows, threaded.read(WORKLOADS))
    report.exit_if_failed(single, threaded)


if __name__ == "__main__":
    restart_on_one_thread()
    main()
