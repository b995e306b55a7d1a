"""A file that appears whole or not at all."""

import contextlib
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

_DRAFT = ".fts-batch-{}.partial"


@contextlib.contextmanager
def replacing(path: Path, tidies: bool = True) -> Iterator[BinaryIO]:
    """A draft that takes the place and the mode of `path` once it is on the disk. The caller may close it.

    If it `tidies`, it first looks through the folder for drafts that killed writers left.
    """
    if path.exists() and not path.is_file():  # A pipe or a device must stay one.
        with path.open("wb") as device:
            yield device
        return
    if tidies:
        _remove_dead_drafts(path.parent)
    with _draft_for(path) as (draft, held):
        with open(held.fileno(), "wb", closefd=False) as file:
            yield file
        sync_file(held)
        if sys.platform == "win32":
            held.close()  # An open file cannot be renamed there.
        draft.replace(path)
    sync_folder(path.parent)


def sync_file(file: BinaryIO) -> None:
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # There, fsync leaves the bytes in the drive's own cache.
        import fcntl

        with contextlib.suppress(OSError):  # Network mounts have no such call.
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some network mounts cannot.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _draft_for(path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file beside `path`. It is locked while its writer lives, which tells it from a killed writer's."""
    old = path.stat() if path.exists() else None
    while True:
        draft = path.with_name(_DRAFT.format(secrets.token_hex(8)))
        try:
            with open(draft, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as held:
                with contextlib.suppress(OSError):  # Where there are no locks, no draft is taken for dead either.
                    _lock(held, wait=True)
                if not draft.exists():  # Another writer saw it before it was locked.
                    continue
                if old:
                    with contextlib.suppress(OSError, AttributeError):
                        os.chown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                    with contextlib.suppress(PermissionError):  # Some file systems have no modes.
                        draft.chmod(stat.S_IMODE(old.st_mode))
                yield draft, held
                return
        finally:
            draft.unlink(missing_ok=True)


def _remove_dead_drafts(folder: Path) -> None:
    for draft in filter(Path.is_file, folder.glob(_DRAFT.format("[0-9a-f]" * 16))):
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                draft.unlink()  # This fails while its writer has it open.
            else:
                with draft.open("rb") as file:
                    _lock(file, wait=False)
                    draft.unlink()


def _lock(file: BinaryIO, wait: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
