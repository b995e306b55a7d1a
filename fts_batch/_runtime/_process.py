"""The running process: how many cores and how much memory it may use, and what keeps it safe to fork.

In a container, the limits are the container's quota and not the host's.

A forked child has only the thread that forked, so a lock that another thread held would stay held for ever. A fork
therefore waits for `LOADING_LOCK`, and the child gets a fresh copy of every `ProcessLock`.
"""

import functools
import os
import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from fts_batch._runtime._checks import check_integer

# Held while a kernel is compiled or loaded, and while a library is imported on first use.
LOADING_LOCK = threading.RLock()

# A job of fewer bytes than this is assumed to fit, which saves asking the system.
_SMALL_JOB_BYTES = 1 << 26
# The share of the memory quota that DuckDB takes as its own limit.
_DUCKDB_SHARE = 0.8
# The first letters of DuckDB's units: bytes, KiB, MiB and so on.
_UNIT_LETTERS = "bKMGTP"

_PROCESS_LOCKS = WeakSet["ProcessLock"]()


# Cores and memory


def thread_count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` stands for: None and -1 mean every usable core."""
    if n_jobs is None or n_jobs == -1:
        return _usable_cores()
    return check_integer("n_jobs", n_jobs, also=", or None for all cores")


@functools.cache
def _usable_cores() -> int:
    return lazy_import("joblib").cpu_count()


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse a job before it allocates more memory than is free."""
    if not fits_in_memory(n_bytes):
        free = _free_memory()
        raise MemoryError(f"{what} would need {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free. {remedy}")


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes < _SMALL_JOB_BYTES or n_bytes <= _free_memory()


def _free_memory() -> float:
    """The bytes that the system has available, or that are left of the quota if those are fewer."""
    psutil = lazy_import("psutil")
    usage = psutil.Process().memory_info()
    private_bytes = usage.rss - getattr(usage, "shared", 0)
    free = min(psutil.virtual_memory().available, memory_quota() - private_bytes)
    return max(free, 0)


@functools.cache
def memory_quota() -> float:
    """The bytes that this process may use in all.

    DuckDB already reads Slurm's limit and both versions of Linux's control groups, so this is derived from its limit.
    """
    duckdb = lazy_import("duckdb")
    try:
        with LOADING_LOCK, duckdb.connect() as connection:
            setting = connection.sql("SELECT current_setting('memory_limit')").fetchall()[0][0]
    except duckdb.OutOfMemoryException:  # To Slurm, a limit of 0 means all of the node's memory.
        setting = "0 bytes"
    size, unit = setting.split()
    duckdb_limit = float(size) * 1024 ** _UNIT_LETTERS.index(unit[0])
    if duckdb_limit == 0:
        return lazy_import("psutil").virtual_memory().total
    return duckdb_limit / _DUCKDB_SHARE


# Fork safety


def lazy_import(module: str) -> ModuleType:
    """Import a library that is too slow to import at start-up. A fork waits until the import is done."""
    with LOADING_LOCK:
        return import_module(module)


class ProcessLock:
    """A lock that is free in a forked child, whichever thread held it in the parent."""

    def __init__(self) -> None:
        self.reset()
        _PROCESS_LOCKS.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: Any) -> None:
        self._lock.release()


def _after_fork_in_child() -> None:
    LOADING_LOCK.release()
    for lock in _PROCESS_LOCKS:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOADING_LOCK.acquire,
        after_in_parent=LOADING_LOCK.release,
        after_in_child=_after_fork_in_child,
    )


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """`functools.cached_property` without a lock, as in Python 3.12.

        Python 3.11's holds one lock for all instances while it computes a value, and a fork could leave that held.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = self._compute(instance)
            # If two threads race, both get the value that was stored first.
            return vars(instance).setdefault(self._compute.__name__, value)
