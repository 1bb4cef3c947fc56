"""What penreg shares with the process and the disk: BLAS's threads, the garbage collector and Numba's cache."""

import gc
import importlib.util
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from penreg.garbage import collection_paused
from penreg.kernels.jit import inner_kernel, kernel, leaf_kernel
from penreg.kernels.products import pair_sums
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


def test_kernels_of_each_kind_can_be_called_by_a_kernel():
    @leaf_kernel
    def square(x):
        return x * x

    @inner_kernel
    def squares(values):
        result = np.empty(len(values))
        for i in range(len(values)):
            result[i] = square(values[i])
        return result

    @kernel
    def last_square(values):
        return squares(values)[-1]

    @kernel
    def both_types(floats, integers):
        return last_square(floats) + last_square(integers)

    assert both_types(np.array([1.0, 1.5]), np.array([2, 3])) == 1.5**2 + 3**2
    assert not last_square.signatures  # it was compiled only as part of its caller
    assert last_square(np.array([4.0])) == 16


@pytest.mark.parametrize("enabled", [True, False])
def test_a_pause_leaves_the_collector_as_it_was_even_after_an_error(request, enabled):
    request.addfinalizer(gc.enable)
    if not enabled:
        gc.disable()
    n_frozen = gc.get_freeze_count()
    with pytest.raises(KeyError), collection_paused():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled() == enabled
    assert gc.get_freeze_count() == n_frozen


def test_a_pause_that_begins_as_another_threads_ends_leaves_the_collector_on(request, monkeypatch):
    def look_and_then_let_the_other_end():
        monkeypatch.undo()
        was_enabled = gc.isenabled()
        other.__exit__(None, None, None)
        return was_enabled

    request.addfinalizer(gc.enable)
    other = collection_paused()
    other.__enter__()
    monkeypatch.setattr(gc, "isenabled", look_and_then_let_the_other_end)
    with collection_paused():
        pass
    assert gc.isenabled()


def test_a_pause_leaves_the_callers_objects_frozen(request):
    request.addfinalizer(gc.unfreeze)
    gc.freeze()
    with collection_paused():
        pass
    assert gc.get_freeze_count() > 0


def test_importing_leaves_the_collector_on_and_the_optional_parts_of_scipy_out():
    # An older scipy.sparse imports its graph routines itself.
    script = (
        "import gc, sys, scipy.sparse; before = set(sys.modules); import penreg;"
        "print(gc.isenabled(), 'scipy.sparse.csgraph' in set(sys.modules) - before)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["True", "False"]


def test_a_kernel_can_be_sent_to_another_process():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).__name__)"
    run = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(pair_sums), capture_output=True, check=True)
    assert run.stdout.split() == [b"pair_sums"]
