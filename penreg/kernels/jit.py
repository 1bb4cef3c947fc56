"""The one decorator that compiles kernels.

Numba does not notice when a callee in another file changes, so a kernel calls only kernels of its own file.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordered sums vectorize. Infinities keep their meaning, which bounds rely on.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, release the GIL while it runs, and keep the machine code on disk."""
    try:
        return numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)


def inner_kernel(function: Function) -> Function:
    """Compile a function that only other kernels call, which saves building its Python entry point."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def leaf_kernel(function: Function) -> Function:
    """Compile an inner kernel that allocates nothing. Counting references would cost more than its work."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**options, **_OPTIONS)(function)


class _CompileNotice(event.Listener):
    """Explains the pause, once in a process that has to compile."""

    shown = False

    def on_start(self, started: Any) -> None:
        if not self.shown and str(started.data["dispatcher"].py_func.__module__).startswith("penreg."):
            self.shown = True
            print("penreg: compiling its solver for this machine; later runs reuse it.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
