"""This machine's copies of folders that are saved elsewhere, since only a local file can be mapped into memory.

An entry is a save's data folder, named by a digest of its manifest, so it never changes and is never stale. It is
filled under another name, and renamed once it is whole. Entries are removed in order of their last use. A process that
has mapped an entry's files can still read them then.
"""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fts_batch._storage._paths import local_path

_DEFAULT_GIGABYTES = 20
_ENTRY = re.compile("[0-9a-f]{32}")
_STAGING_PREFIX = "partial-"
_STAGING_LOCK = "lock"
# A new staging folder is left alone, since it may not have been locked yet.
_STAGING_GRACE_SECONDS = 60


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fts_batch", "folders")
    folder = local_path(os.environ.get("FTS_BATCH_CACHE") or default, "FTS_BATCH_CACHE").absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # The store's permissions do not reach the copies.
    except OSError as error:
        raise OSError(
            f"The cache {folder} cannot be made ({error.strerror}). Set FTS_BATCH_CACHE to another."
        ) from None
    return folder


@contextlib.contextmanager
def locked_entry(digest: str) -> Iterator[Path]:
    """The place of an entry, which may be absent. Meanwhile, no other process fills or removes it."""
    entry = cache_folder() / digest
    with _lock_of(entry):
        with contextlib.suppress(OSError):
            os.utime(entry)
        yield entry


@contextlib.contextmanager
def staging_folder() -> Iterator[Path]:
    """An empty folder, which may be renamed to an entry. Otherwise it is removed, even if this process is killed."""
    from filelock import FileLock

    with (
        tempfile.TemporaryDirectory("", _STAGING_PREFIX, cache_folder(), ignore_cleanup_errors=True) as name,
        FileLock(Path(name, _STAGING_LOCK)),
    ):
        folder = Path(name, "data")
        folder.mkdir()
        yield folder


def make_room(n_bytes: int) -> None:
    """Remove what killed processes left, and then the oldest entries, until `n_bytes` more fit or none is left."""
    from filelock import FileLock

    cache = cache_folder()
    for staging in cache.glob(f"{_STAGING_PREFIX}*"):
        with contextlib.suppress(OSError):  # A lock's timeout is one.
            if staging.stat().st_mtime < time.time() - _STAGING_GRACE_SECONDS:
                with FileLock(staging / _STAGING_LOCK, timeout=0):
                    shutil.rmtree(staging)

    entries = []
    for entry in cache.iterdir():
        with contextlib.suppress(OSError):  # Another process may have just removed it.
            if _ENTRY.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime, entry, sum(file.stat().st_size for file in entry.iterdir())))
    excess = n_bytes + sum(size for _, _, size in entries) - _limit()
    for _, entry, size in sorted(entries):
        if excess <= 0:
            break
        with contextlib.suppress(OSError), _lock_of(entry, timeout=0) as lock:
            shutil.rmtree(entry)
            excess -= size
            Path(lock.lock_file).unlink()  # filelock makes a waiting process start again, on a new file.


def _limit() -> float:
    text = os.environ.get("FTS_BATCH_CACHE_GB") or str(_DEFAULT_GIGABYTES)
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise ValueError(f"FTS_BATCH_CACHE_GB must be a number of gigabytes, such as 50; got {text!r}.")
    return float(text) * 1e9


def _lock_of(entry: Path, timeout: float = -1) -> Any:
    from filelock import FileLock

    return FileLock(entry.with_suffix(".lock"), timeout=timeout)
