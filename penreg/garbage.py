"""Pausing Python's garbage collector while libraries are imported or kernels compiled."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """Hold off the search for reference cycles, and then leave the collector on or off as it was.

    Python searches whenever enough objects are new. Where nearly all of them last, that takes long and finds little.
    """
    was_enabled = gc.isenabled()
    if was_enabled:  # otherwise another thread's pause may end right now, and no one would turn it on again
        gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # or the caller's frozen objects would thaw too
            # This counts the new objects as old. Otherwise each would be searched twice on its way there.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
