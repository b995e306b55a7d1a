"""Sending a large file to the disk as it grows."""

import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

_SYNC_BYTES = 1 << 24


@contextlib.contextmanager
def syncing(descriptor: int) -> Iterator[None]:
    """The disk works while we do, so that the last sync has little to wait for."""
    done = threading.Event()

    def follow() -> None:
        synced = 0
        while not done.wait(0.1):
            if (size := os.fstat(descriptor).st_size) > synced + _SYNC_BYTES:
                os.fsync(descriptor)
                synced = size

    with ThreadPoolExecutor(1) as pool:
        try:
            following = pool.submit(follow)
            yield
        finally:
            done.set()
    following.result()  # The system reports a failed write to only one sync.
