"""`functools.cached_property` without its lock.

On Python 3.11 all instances of a class share that lock, so folds in threads would wait for one another.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

__all__ = ["cached_names", "cached_property"]

if TYPE_CHECKING:
    # Type checkers treat the standard decorator specially, and would not follow a subclass of it.
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """A property that is computed on first use and kept. Two threads may both compute it."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            attributes = vars(instance)
            if self.attrname not in attributes:
                attributes[self.attrname] = self.func(instance)
            return attributes[self.attrname]


@functools.cache
def cached_names(owner: type) -> frozenset[str]:
    """Return the names of a class's cached properties, including those that it inherits."""
    return frozenset(name for name in dir(owner) if isinstance(getattr(owner, name, None), cached_property))
