"""The little that every distributed job needs of Dask."""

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
from fts_batch._tables import ColumnError, is_strings

_FAN_IN, _RETRIES = 16, 3
_PRINTED = r"""(?s)[\[(]\(?(np\.str_\()?['"].*['"),\d][\])]|\{['"].*['"]: .+\}"""


def dataframes() -> Any:
    return import_extra("dask.dataframe", "dask")


def task(function: Callable[..., Any], *args: Any) -> Any:
    """A lazy call. It gets a name of its own, so that Dask hashes nothing."""
    return import_extra("dask", "dask").delayed(function, pure=False)(*args)


def compute(tasks: Sequence[Any]) -> list[Any]:
    return list(import_extra("dask", "dask").compute(*tasks))


def current_client() -> Any:
    try:
        return import_extra("distributed", "dask").get_client()
    except ValueError:
        return None


def reduced(combine: Callable[..., Any], parts: list[Any], *args: Any) -> Any:
    """``combine(parts, *args)`` as a tree of tasks, in order, so that no task holds every part."""
    while len(parts) > _FAN_IN:
        parts = [task(combine, parts[start : start + _FAN_IN], *args) for start in range(0, len(parts), _FAN_IN)]
    return task(combine, parts, *args)


def require_visible(folder: Path) -> None:
    if not folder.is_dir():
        raise FileNotFoundError(
            f"A worker on {socket.gethostname()} cannot see {folder}. Every worker needs it at that path, on a "
            "shared file system, and it must not be saved over while it is in use."
        )


class Resident:
    """A worker's costly object. Dask sees its size, and moves or spills it as the recipe that makes it."""

    def __init__(self, make: Callable[[], Any], n_bytes: int) -> None:
        self._make, self._n_bytes, self._value = make, n_bytes, None

    def get(self) -> Any:
        if self._value is None:
            self._value = self._make()
        return self._value

    def __sizeof__(self) -> int:
        return self._n_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (self._make, self._n_bytes)


class Residents:
    """A `Resident` for each shard, from ``make(number)``. Each stays on one worker while this object lives."""

    def __init__(self, make: Callable[[int], Any], sizes: list[int]) -> None:
        self._local = [Resident(partial(make, number), size) for number, size in enumerate(sizes)]
        self._token, self._futures = secrets.token_hex(8), list[Any]()

    def handles(self) -> list[Any]:
        """Arguments for tasks, which then run where their shard is."""
        if (client := current_client()) is None:
            return self._local
        # A restart cancels every future.
        if not self._futures or any(future.client is not client or future.cancelled() for future in self._futures):
            keys = [f"shard-{self._token}-{number}" for number in range(len(self._local))]
            self._futures = client.map(copy.copy, self._local, key=keys)
        return self._futures

    def visit(self, function: Callable[[Resident, Any], Any], items: list[Any]) -> list[Any]:
        """From inside a task, send each shard its item and wait for ``function(resident, item)``."""
        library = import_extra("distributed", "dask")
        try:
            library.get_worker()
        except ValueError:
            return list(map(function, self._local, items))
        with library.worker_client() as client:
            # Dask redoes the tasks of a worker that dies, but cancels those whose scattered items it held.
            for _ in range(_RETRIES):
                with contextlib.suppress(CancelledError):
                    return self._ask(client, function, items)
            return self._ask(client, function, items)

    def _ask(self, client: Any, function: Callable[[Resident, Any], Any], items: list[Any]) -> list[Any]:
        import_extra("distributed", "dask").wait(handles := self.handles())
        holders, futures = client.who_has(handles), []
        for handle, item in zip(handles, client.scatter(items, hash=False), strict=True):
            # A shard has no holder if its worker has just died.
            place = {"workers": holders[handle.key], "allow_other_workers": True} if holders[handle.key] else {}
            futures.append(client.submit(function, handle, item, pure=False, **place))
        return client.gather(futures)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_futures": []}

    def __dask_tokenize__(self) -> str:
        return self._token


def meta_of(frame: Any) -> Any:
    """An empty pandas object with a Dask frame's columns and types."""
    return import_extra("dask.dataframe.utils", "dask").make_meta(frame)


def objects_kept() -> Any:
    """By default, Dask turns every column of objects into strings, be they lists, dates or bytes."""
    return import_extra("dask", "dask").config.set({"dataframe.convert-string": False})


def refuse_printed(cells: pd.Series) -> None:
    """A frame that the user made has been through that already."""
    if is_strings(cells) and cells.str.fullmatch(_PRINTED, na=False).any():
        raise ColumnError(
            f"Column {cells.name!r} holds lists or dicts that Dask has turned into strings. "
            'Call dask.config.set({"dataframe.convert-string": False}) before making the frame.'
        )
