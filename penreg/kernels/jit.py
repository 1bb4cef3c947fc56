"""The decorators that compile kernels.

Python calls a `kernel`. An `inner_kernel` is called only by other kernels, and so is a `leaf_kernel`, which is inlined.

Numba would optimize every function and make machine code of it, and then do both again as part of each caller. Here
that is done once, for the kernel that Python calls. The others cannot reach the interpreter: a `print` in one hangs.
"""

from __future__ import annotations

import functools
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import get_cython_function_address

from penreg.garbage import collection_paused

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "nogil": True,  # parallel work uses threads
    "error_model": "numpy",  # division by zero gives an infinity or NaN, with no check
    # Sums may be reordered, so that they vectorize. Infinities keep their meaning, which bounds rely on.
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,  # nothing calls a kernel through a C pointer, so that need not be compiled
}


@functools.cache
def _source_digest() -> int:
    """Return a checksum of the source of all kernels."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


class _SavedResult(CompileResult):
    """A compiled kernel, without the Python namespaces of the functions that it calls.

    Only code that handles Python objects uses those, and loading them would import much of Numba's compiler.
    """

    def _find_referenced_environments(self) -> list[object]:
        return []


class _ForgivingCache(FunctionCache):
    """Numba's cache on disk, where a damaged file or a full disk costs a compilation and not the fit."""

    def _index_key(self, sig: object, codegen: object) -> tuple[object, ...]:
        # Numba watches only a kernel's own file, but its machine code includes kernels from the others.
        return (*super()._index_key(sig, codegen), _source_digest())

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            # Numba's own method first imports all that its compiler can compile, a fifth of a small script's time.
            # Finished code needs only the runtime.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()  # an empty index, so that the new code can be saved
            return None

    def save_overload(self, sig: object, data: CompileResult) -> None:
        with suppress(Exception):  # saving reads the index too, which may still be damaged
            super().save_overload(sig, _SavedResult(*data))


class _LinkedLibrary(JITCodeLibrary):
    """A function's intermediate code, which is optimized and made into machine code only as part of its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InnerCompiler(Compiler):
    """Numba's compiler, stopping at a `_LinkedLibrary`."""

    def compile_extra(self, function: Callable[..., Any]) -> CompileResult:
        self.state.library = _LinkedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers look the code up by its entry point, which is otherwise the machine code. Any new object will do.
        entry_point = functools.partial(function)
        result.target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class _InnerKernel(CPUDispatcher):
    """A function that only kernels call, so that it has no machine code of its own."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        options = {"no_cpython_wrapper": True, **options}
        super().__init__(function, targetoptions=_OPTIONS | options, pipeline_class=_InnerCompiler)

    def add_overload(self, result: CompileResult) -> None:
        self.overloads[tuple(result.signature.args)] = result  # Numba's own method also offers it to Python


class _Kernel(CPUDispatcher):
    """A function that Python calls. Other kernels that call it get an inner kernel from the same source."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._inner = _InnerKernel(function)
        super().__init__(function, targetoptions=dict(_OPTIONS))
        with suppress(RuntimeError, OSError):  # no folder is writable
            self._cache = _ForgivingCache(function)  # what cache=True does, with Numba's own class

    @property
    def _numba_type_(self) -> numba.types.Dispatcher:
        return numba.types.Dispatcher(self._inner)

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)  # pickled by name, as a plain function is

    def compile(self, sig: object) -> object:
        with collection_paused():
            return super().compile(sig)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, release the GIL while it runs, and keep the machine code on disk."""
    return function if numba.config.DISABLE_JIT else _Kernel(function)


def inner_kernel(function: Function) -> Function:
    """Compile a function as part of the kernels that call it."""
    return function if numba.config.DISABLE_JIT else _InnerKernel(function)


def leaf_kernel(function: Function) -> Function:
    """Compile a small inner kernel that allocates nothing, and inline it."""
    # Numba's runtime (NRT) counts references to arrays, which would cost more than such a kernel's work.
    return function if numba.config.DISABLE_JIT else _InnerKernel(function, _nrt=False, forceinline=True)


def lapack_routine(library: str, name: str, n_arguments: int) -> Any:
    """Return a routine of SciPy's "blas" or "lapack", for kernels to call with the address of each argument."""
    # A kernel that called it by address could not be cached, so it is linked by a name of its own.
    symbol = f"penreg_{name}"
    llvmlite.binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return numba.types.ExternalFunction(symbol, numba.types.void(*[numba.types.voidptr] * n_arguments))


class _CompileNotice(event.Listener):
    """Explains the pause, once in a process that has to compile."""

    shown = False

    def on_start(self, started: event.Event) -> None:
        if self.shown:
            return
        module = str(started.data["dispatcher"].py_func.__module__)
        if module.startswith("penreg."):  # other libraries' compilations raise the same event
            self.shown = True
            print("penreg: compiling its solver for this machine; later runs reuse it.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
