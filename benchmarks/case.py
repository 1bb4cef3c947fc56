"""A row of run.py: a call of penreg, its peers, and a measure of their errors."""

from collections.abc import Callable
from dataclasses import dataclass, field

from timing import Timing


@dataclass(frozen=True)
class Tolerance:
    """A peer's convergence threshold. Its error falls about as ``threshold ** power``."""

    default: float
    power: float


@dataclass(frozen=True)
class Peer:
    """Another package's call.

    `run` takes the keyword `limit`, in seconds, and also `tol` if the peer has a `tolerance` that may be tightened.
    `timing` is that of a default run, if the case has made one already to learn the peer's grid.
    """

    run: Callable[..., Timing]
    tolerance: Tolerance | None = None
    timing: Timing | None = None

    @classmethod
    def after_one_run(cls, run: Callable[..., Timing], tolerance: Tolerance | None = None) -> "Peer":
        return cls(run, tolerance, run())


@dataclass(frozen=True)
class Case:
    """One row of the benchmark.

    `ours` is the public call that is timed, and `answer` turns its result into a dict of arrays. Each peer's answer
    has the same keys. `error` scores such a dict: smaller is more accurate. The peers run in order, and slower ones
    are stopped, so the likely fastest comes first. Where a peer costs little more than one X'X, `floor` computes that
    product, and is timed too. A peer's call is stopped after `limit` seconds.
    """

    ours: Callable[[], object]
    answer: Callable[[object], dict]
    error: Callable[[dict], float | None]
    peers: dict[str, Peer] = field(default_factory=dict)
    floor: Callable[[], object] | None = None
    simulated: bool = True
    limit: float = 40.0
