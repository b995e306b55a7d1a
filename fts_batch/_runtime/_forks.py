"""What keeps a fork safe. A child has only the thread that forked, so a lock that another thread held stays held."""

import os
import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from numba.core import event

# A fork waits for this. It is held while a kernel is compiled or loaded, and while a library is imported late.
LOADING = threading.RLock()

_LOCKS = WeakSet["ProcessLock"]()


class ProcessLock:
    """A lock that is free in a forked child, whoever held it in the parent."""

    def __init__(self) -> None:
        self.renew()
        _LOCKS.add(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: Any) -> None:
        self._lock.release()


def _after_fork_in_child() -> None:
    LOADING.release()
    for lock in _LOCKS:
        lock.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=_after_fork_in_child)


class _WhileCompiling(event.Listener):
    def on_start(self, _: Any) -> None:
        LOADING.acquire()

    def on_end(self, _: Any) -> None:
        LOADING.release()


event.register("numba:compiler_lock", _WhileCompiling())


def import_late(module: str) -> ModuleType:
    """Import a library that is too slow to import at the start."""
    with LOADING:
        return import_module(module)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """As in Python 3.12. That of 3.11 holds one lock for all instances while it works a value out."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
