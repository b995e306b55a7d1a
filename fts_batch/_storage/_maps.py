"""Arrays that lie on the disk, so that an index larger than memory can be built and saved."""

import contextlib
import ctypes
import mmap
import os
import secrets
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fts_batch._arrays import ArrayBuilder
from fts_batch._runtime import Array

_HELD_BYTES = 1 << 20
_SECONDS_MAPPED = 0.1
_MAPS = weakref.WeakValueDictionary[int, pa.Buffer]()


def mapped(path: Path) -> pa.Buffer:
    """A file's bytes. They outlast its name, and take no file descriptor."""
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    _MAPS[id(content)] = content
    return content


@contextlib.contextmanager
def passing_through() -> Iterator[None]:
    """Meanwhile, keep handing the pages of mapped files back to the system's cache.

    A job that passes over a whole index would otherwise count all of it as its own memory.
    """
    is_done = threading.Event()

    def release() -> None:
        advise = ctypes.CDLL(None).madvise
        while not is_done.wait(_SECONDS_MAPPED):
            for content in filter(None, (held() for held in _MAPS.valuerefs())):
                advise(ctypes.c_void_p(content.address), ctypes.c_size_t(content.size), mmap.MADV_DONTNEED)

    if os.name == "posix":
        threading.Thread(target=release, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()


@contextlib.contextmanager
def writing(path: Path, mode: str = "wb") -> Iterator[Any]:
    try:
        with path.open(mode) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror or error}; nothing was saved", str(path)) from error


class DiskArrayBuilder(ArrayBuilder):
    """Once it is large, it goes to a file in `folder`, and `whole` maps that."""

    def __init__(self, folder: Path, dtype: Any) -> None:
        super().__init__(dtype)
        self._path, self._n_bytes = folder / secrets.token_hex(8), 0

    def add(self, values: Array) -> None:
        super().add(values)
        self._n_bytes += len(values) * self.dtype.itemsize
        if self._n_bytes > _HELD_BYTES:
            self._path.parent.mkdir(exist_ok=True)
            with writing(self._path, "ab") as file:
                file.write(np.ascontiguousarray(super().whole()).data)

    def whole(self) -> Array:
        if self._n_bytes <= _HELD_BYTES:
            return super().whole()
        content = mapped(self._path)
        with contextlib.suppress(OSError):  # Windows keeps a mapped file. Elsewhere its space is freed with the map.
            self._path.unlink()
        return np.frombuffer(content, self.dtype)
