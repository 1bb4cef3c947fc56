"""What penreg shares with the rest of the process and the disk: BLAS's threads and Numba's cache."""

import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from penreg.selection.parallel import run_tasks

KERNEL = "from penreg.kernels.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"
PATIENCE = 30


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_callers_leave_blas_as_it_was(request):
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first(_):
        assert blas_threads() <= {1}
        first_in.set()
        assert second_in.wait(PATIENCE)

    def second(_):
        second_in.set()
        assert first_out.wait(PATIENCE)

    # Not a `with`: while one lasts, recent threadpoolctl lets no other thread change the limit.
    original = threadpool_limits(None)
    request.addfinalizer(original.restore_original_limits)
    with ThreadPoolExecutor(1) as passing:
        passing.submit(threadpool_limits, 2, "blas").result()
    with ThreadPoolExecutor(2) as pool:
        before = blas_threads()
        earlier = pool.submit(run_tasks, first, [0], 1)
        assert first_in.wait(PATIENCE)
        later = pool.submit(run_tasks, second, [0], 1)
        earlier.result()
        first_out.set()
        later.result()
        assert blas_threads() == before


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Return a function that loads one kernel as a new process would, with its cache in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source = tmp_path / "doubling.py"
    source.write_text(KERNEL)

    def load():
        spec = importlib.util.spec_from_file_location("doubling", source)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.double

    return load


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_damaged_cache_is_rebuilt(fresh_kernel, tmp_path, suffix, kept):
    fresh_kernel()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert fresh_kernel()(2) == 4
    repaired = fresh_kernel()
    assert repaired(3) == 6
    assert repaired.stats.cache_hits


def test_an_index_that_cannot_be_read_or_written_is_done_without(fresh_kernel, tmp_path):
    fresh_kernel()(1)
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert fresh_kernel()(2) == 4
