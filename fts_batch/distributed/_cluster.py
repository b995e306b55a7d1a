"""What every distributed job needs of Dask: tasks, frames, and objects that stay on the workers."""

import contextlib
import copy
import secrets
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fts_batch._runtime import import_extra
from fts_batch._storage import AnyPath
from fts_batch._tables import ColumnError, is_strings

_FAN_IN = 16
_RETRIES = 3
# What `str` makes of a list, a tuple or an array of strings or of (term, weight) pairs, or of a dict of terms.
_STRINGIFIED_COLLECTION = r"""(?s)[\[(]\(?(np\.str_\()?['"].*['"),\d][\])]|\{['"].*['"]: .+\}"""


def task(function: Callable[..., Any], *args: Any) -> Any:
    """A lazy call. It gets a random key, so that Dask need not hash the arguments."""
    return import_extra("dask", "dask").delayed(function, pure=False)(*args)


def compute(tasks: Sequence[Any]) -> list[Any]:
    return list(import_extra("dask", "dask").compute(*tasks))


def tree_reduce(combine: Callable[..., Any], parts: list[Any], *args: Any) -> Any:
    """``combine(parts, *args)`` as a tree of tasks, so that no task holds every part. The parts keep their order."""
    while len(parts) > _FAN_IN:
        parts = [task(combine, parts[start : start + _FAN_IN], *args) for start in range(0, len(parts), _FAN_IN)]
    return task(combine, parts, *args)


def current_client() -> Any:
    """The Dask client in use, or None if tasks run on one of Dask's local schedulers."""
    try:
        return import_extra("distributed", "dask").get_client()
    except ValueError:
        return None


def require_shared(folder: AnyPath, parameter: str) -> None:
    """Workers can be sent a folder to read, but one that they write in must be a URL or on a shared disk."""
    if isinstance(folder, Path) and not folder.is_dir():
        raise FileNotFoundError(
            f"A worker on {socket.gethostname()} cannot see {folder}, which it must write in. Give a URL, or a folder "
            f"that all workers have at one path, as {parameter}."
        )


def dask_dataframe() -> Any:
    return import_extra("dask.dataframe", "dask")


def meta_of(frame: Any) -> Any:
    """An empty pandas object with a Dask frame's columns and types."""
    return import_extra("dask.dataframe.utils", "dask").make_meta(frame)


def without_string_conversion() -> Any:
    """A context in which Dask leaves columns of objects alone. By default, lists, dates and bytes become strings."""
    return import_extra("dask", "dask").config.set({"dataframe.convert-string": False})


def refuse_stringified(cells: pd.Series) -> None:
    """Refuse lists and dicts that Dask converted to strings when the user made the frame. That cannot be undone."""
    if is_strings(cells) and cells.str.fullmatch(_STRINGIFIED_COLLECTION, na=False).any():
        raise ColumnError(
            f"Column {cells.name!r} holds lists or dicts that Dask has turned into strings. "
            'Call dask.config.set({"dataframe.convert-string": False}) before making the frame.'
        )


class LazyObject:
    """A costly object that a worker makes on first use.

    Dask is told the size of the object, but to move or spill it, pickles only the function that makes it.
    """

    def __init__(self, make: Callable[[], Any], n_bytes: int) -> None:
        self._make = make
        self._n_bytes = n_bytes
        self._value = None

    def get(self) -> Any:
        if self._value is None:
            self._value = self._make()
        return self._value

    def __sizeof__(self) -> int:
        return self._n_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyObject, (self._make, self._n_bytes)


class ShardObjects:
    """A `LazyObject` for each shard, made by ``make(shard_number)``. Each stays on one worker while this one lives."""

    def __init__(self, make: Callable[[int], Any], sizes: list[int]) -> None:
        self._objects = [LazyObject(partial(make, number), size) for number, size in enumerate(sizes)]
        self._token = secrets.token_hex(8)
        self._futures: list[Any] = []

    def handles(self) -> list[Any]:
        """A task argument for each shard's object. Dask runs a task on the worker that holds its argument."""
        client = current_client()
        if client is None:
            return self._objects
        # A restart of the cluster cancels every future.
        are_stale = any(future.client is not client or future.cancelled() for future in self._futures)
        if are_stale or not self._futures:
            keys = [f"shard-{self._token}-{number}" for number in range(len(self._objects))]
            self._futures = client.map(copy.copy, self._objects, key=keys)
        return self._futures

    def scatter_gather(self, function: Callable[[LazyObject, Any], Any], items: list[Any]) -> list[Any]:
        """From inside a task, send each shard its item, and wait for every ``function(lazy_object, item)``."""
        distributed = import_extra("distributed", "dask")
        try:
            distributed.get_worker()
        except ValueError:  # A local scheduler is running the task, so the shards are in this process.
            return list(map(function, self._objects, items))
        with distributed.worker_client() as client:
            # Dask reruns the tasks of a worker that dies, but cancels any task whose scattered item that worker held.
            for _ in range(_RETRIES):
                with contextlib.suppress(CancelledError):
                    return self._scatter_gather_once(client, function, items)
            return self._scatter_gather_once(client, function, items)

    def _scatter_gather_once(
        self, client: Any, function: Callable[[LazyObject, Any], Any], items: list[Any]
    ) -> list[Any]:
        handles = self.handles()
        import_extra("distributed", "dask").wait(handles)
        holders = client.who_has(handles)
        futures = []
        for handle, item in zip(handles, client.scatter(items, hash=False), strict=True):
            workers = holders[handle.key]  # There are none if the shard's worker has just died.
            placement = {"workers": workers, "allow_other_workers": True} if workers else {}
            futures.append(client.submit(function, handle, item, pure=False, **placement))
        return client.gather(futures)

    def __getstate__(self) -> dict[str, Any]:
        """Futures belong to one client. A copy asks for the same keys again, and so finds the same objects."""
        return vars(self) | {"_futures": []}

    def __dask_tokenize__(self) -> str:
        return self._token
