"""Running independent fits side by side."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from penreg.errors import check_count
from penreg.threads import single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

# A progress bar for work that takes less than this would only flicker.
_PROGRESS_DELAY_SECONDS = 2
# As in joblib, a negative count means all cores but so many; no machine has more than this.
_LEAST_N_JOBS = -1024


def _with_progress(results: Iterator[Result], total: int, label: str) -> Iterator[Result]:
    """Show a bar once the work has taken a while, on a terminal or in a notebook."""
    in_notebook = "ipykernel" in sys.modules
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not (in_notebook or on_terminal):
        return results
    from tqdm import tqdm

    return iter(tqdm(results, desc=label, total=total, delay=_PROGRESS_DELAY_SECONDS, leave=False))


def run_tasks(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None = None,
    label: str = "",
    heavy: bool = True,
    threads_only: bool = False,
) -> list[Result]:
    """Return ``[function(item) for item in items]``, computed through joblib.

    Workers are threads, as the solvers release the GIL, unless `joblib.parallel_config` names a backend and the
    tasks are not for `threads_only`.
    With ``n_jobs=None``, that configuration decides; without one, `heavy` tasks get as many workers as BLAS
    has threads. BLAS itself gets one, so the cores are not oversubscribed and rounding is always the same.
    """
    items = list(items)
    if n_jobs is not None:
        check_count("n_jobs, which cannot be 0,", n_jobs or None, low=_LEAST_N_JOBS)
    with single_threaded_blas() as blas_threads:
        if n_jobs is None and not _configured():
            n_jobs = blas_threads if heavy else 1
        results = map(function, items) if n_jobs == 1 else _through_joblib(function, items, n_jobs, threads_only)
        return list(_with_progress(results, len(items), label))


def _through_joblib(
    function: Callable[[Item], Result], items: list[Item], n_jobs: int | None, threads_only: bool
) -> Iterator[Result]:
    import joblib

    require = "sharedmem" if threads_only else None
    # A progress bar needs the results as they come, which not every backend can give.
    backend, _ = joblib.parallel.get_active_backend(prefer="threads", require=require)
    return_as = "generator" if backend.supports_return_generator else "list"
    parallel = joblib.Parallel(n_jobs=n_jobs, prefer="threads", require=require, return_as=return_as)
    return parallel(joblib.delayed(function)(item) for item in items)


def _configured() -> bool:
    """Tell whether the caller has asked joblib for workers."""
    return "joblib" in sys.modules and sys.modules["joblib"].effective_n_jobs(None) > 1
