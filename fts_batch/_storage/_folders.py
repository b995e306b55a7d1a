"""Saved folders: Arrow files behind a JSON manifest that is replaced in one step.

A folder holds::

    manifest.json     the kind, the format's version, the settings, and each file's size and checksums
    data-<random>/    an Arrow file for each array
    save.lock

A save writes a new data folder, replaces the manifest, and only then removes the old data folder. So a reader finds
either the old save or the new one, even if the writer is killed. A folder of an older format opens through
`_migrations.upgrade`.
"""

import contextlib
import functools
import json
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from fts_batch._runtime import Array, parallel_map
from fts_batch._storage._files import (
    DamagedError,
    DiskArrayBuilder,
    PathLike,
    SavedFile,
    local_path,
    open_synced,
    releasing_mapped_pages,
    sync_folder,
    write_array,
)
from fts_batch._storage._migrations import FORMAT_VERSION, FORMER_KINDS, upgrade

Value = TypeVar("Value")

_MANIFEST = "manifest.json"
_LOCK = "save.lock"
_SCRATCH = "scratch"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
# A folder of up to this many bytes is always checked as it is opened, which takes a few milliseconds.
_CHECKED_AT_ONCE = 1 << 24
_RETRY_SECONDS = (0.01, 0.1, 1)


# Loading


class SavedFolder(NamedTuple):
    """The contents of an open folder."""

    path: Path
    fingerprint: str  # The name of the data folder, which differs for every save.
    settings: dict[str, Any]
    files: dict[str, SavedFile]
    is_lazy: bool  # Whether each file is checked only as it is read.

    @property
    def arrays(self) -> Mapping[str, pa.Array]:
        """Each file's array, which is checked in full when it is first asked for."""
        return LazyMapping(self.files, lambda name: self.files[name].whole)

    def numbers(self, name: str) -> Array:
        """One file's array in NumPy, checked in full."""
        return self.files[name].whole.to_numpy()

    def part(self, prefix: str) -> "SavedFolder":
        """The files whose names start with `prefix`, under their names without it."""
        files = {name.removeprefix(prefix): file for name, file in self.files.items() if name.startswith(prefix)}
        return self._replace(files=files)

    def require(self, is_sound: Any, name: str) -> None:
        """Report the file `name` as damaged, unless the caller's test found that it `is_sound`.

        Kernels trust their arrays, and checksums cannot show that another program wrote valid ones.
        """
        if not is_sound:
            raise DamagedError(f"{self.files[name].path} and the files beside it are not well-formed.")


def load(
    path: PathLike, kind: str, restore: Callable[[SavedFolder], Value], mmap: bool = True, check: bool = True
) -> Value:
    """Open a folder that holds a `kind`, such as "Index", and return the object that `restore` makes of it.

    Every file is checked first, except that without `check`, a large mapped folder is checked as it is read.
    """
    path = local_path(path).absolute()
    manifest = _read_manifest(path, kind)
    data_folder = path / manifest["folder"]

    def open_file(name: str, entry: Mapping[str, Any]) -> SavedFile:
        return SavedFile(data_folder / name, entry, mmap)

    try:
        upgrade(
            kind=manifest["format"].partition(".")[2],
            version=manifest["version"],
            manifest=manifest,
            read=lambda name, entry: open_file(name, entry).whole,
        )
        files = {name.removesuffix(".arrow"): open_file(name, entry) for name, entry in manifest["files"].items()}
    except FileNotFoundError:
        if _current_fingerprint(path) == data_folder.name:
            raise
        return load(path, kind, restore, mmap, check)  # Another process has just saved over the folder.

    is_large = sum(file.n_bytes for file in files.values()) > _CHECKED_AT_ONCE
    is_lazy = mmap and is_large and not check
    if not is_lazy:
        parallel_map(lambda file: file.whole, list(files.values()), n_jobs=None)
    try:
        return restore(
            SavedFolder(
                path=path, fingerprint=data_folder.name, settings=manifest["settings"], files=files, is_lazy=is_lazy
            )
        )
    except DamagedError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise DamagedError(f"{path / _MANIFEST} does not describe a valid {kind} ({error}).") from error


def _read_manifest(path: Path, kind: str) -> dict[str, Any]:
    """Read a folder's manifest, and check its kind, its version and its checksum."""
    file = path / _MANIFEST
    if not file.is_file():
        raise FileNotFoundError(f"{file} is missing: {path} is not a saved {kind}, or its save never finished.")
    found_kind = kind_of(path)
    if found_kind != kind:
        problem = "is damaged, or is not from fts_batch" if found_kind is None else f"is of a saved {found_kind}"
        raise ValueError(f"{file} {problem}. A saved {kind} is needed.")
    manifest = json.loads(file.read_bytes())
    version = manifest.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(f"{file} has format version {version}, newer than {FORMAT_VERSION}. Upgrade fts_batch.")
    saved_checksum = manifest.pop("crc32", None)
    if saved_checksum != _manifest_checksum(manifest):
        raise DamagedError(f"{file} has been altered: its checksum does not match.")
    return manifest


def _manifest_checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


class LazyMapping(Mapping[str, Value]):
    """A mapping that calls `read` for a key's value when that is first asked for. It pickles as a plain dict."""

    def __init__(self, keys: Iterable[str], read: Callable[[str], Value]) -> None:
        self._keys = list(keys)
        self._read = functools.cache(read)

    def __getitem__(self, key: str) -> Value:
        if key not in self:
            raise KeyError(key)
        return self._read(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


# Saving


def save(path: PathLike, kind: str, settings: Mapping[str, Any], arrays: Mapping[str, Any], overwrite: bool) -> str:
    """Save JSON settings and arrays as a folder, and return the fingerprint of the save."""
    with open_draft(path, kind, overwrite) as draft:
        return draft.commit(settings, arrays)


class Draft:
    """A save in progress. Readers see nothing of its data `folder` until `commit`."""

    def __init__(self, folder: Path, kind: str, replaces: str | None) -> None:
        self.folder = folder
        self.replaces = replaces  # The fingerprint of the save that is there now, if any.
        self.is_committed = False
        self._kind = kind

    def new_builder(self, dtype: Any) -> DiskArrayBuilder:
        """A builder for an array that may be too large for memory."""
        return DiskArrayBuilder(self.folder / _SCRATCH, dtype)

    def commit(self, settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
        """Write the arrays and the manifest, make them the current save, and return its fingerprint."""

        def write(name: str) -> tuple[str, dict[str, Any]]:
            file_name = f"{name}.arrow"
            return file_name, write_array(self.folder / file_name, arrays[name])

        files = dict(parallel_map(write, list(arrays), n_jobs=None))
        shutil.rmtree(self.folder / _SCRATCH, ignore_errors=True)

        manifest = {
            "format": f"fts_batch.{self._kind}",
            "version": FORMAT_VERSION,
            "folder": self.folder.name,
            "settings": settings,
            "files": files,
        }
        manifest["crc32"] = _manifest_checksum(manifest)
        with open_synced(self.folder / _MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode() + b"\n")
        sync_folder(self.folder)

        # This is set before the rename, so that an interrupt just after it cannot remove the data that is now current.
        self.is_committed = True
        _replace_with_retries(self.folder / _MANIFEST, self.folder.parent / _MANIFEST)
        sync_folder(self.folder.parent)
        return self.folder.name


@contextlib.contextmanager
def open_draft(path: PathLike, kind: str, overwrite: bool) -> Iterator[Draft]:
    """Lock a folder and give a `Draft`, which the caller must commit. The data of the previous save is then removed.

    If the caller fails before it commits, the draft is removed instead.
    """
    from filelock import FileLock

    path = require_writable(path, kind, overwrite)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path / _LOCK):
        require_writable(path, kind, overwrite)  # Another process may have saved while this one waited for the lock.
        current = None
        if not _is_damaged(path):
            current = _current_fingerprint(path)
            _remove_data_folders(path, keep=current)  # Killed saves may have left some.
        draft = Draft(folder=path / f"data-{secrets.token_hex(8)}", kind=kind, replaces=current)
        try:
            draft.folder.mkdir()
            with releasing_mapped_pages():
                yield draft
        except BaseException:
            if not draft.is_committed:
                holds_nothing_else = is_new and not kind_of(path)
                shutil.rmtree(path if holds_nothing_else else draft.folder, ignore_errors=True)
            raise
        _remove_data_folders(path, keep=draft.folder.name)


def require_writable(path: PathLike, kind: str, overwrite: bool) -> Path:
    """Return the path, if it is a new or empty folder or, with `overwrite`, one that holds the same `kind`."""
    path = local_path(path)
    found_kind = kind_of(path)
    if found_kind == kind or (found_kind is None and _is_damaged(path)):
        if not overwrite:
            raise FileExistsError(
                f"{path} holds a {'saved' if found_kind else 'damaged'} {kind} already. "
                "Choose another path, or pass overwrite=True (--overwrite)."
            )
    elif path.exists() and not _is_unused_folder(path):
        raise FileExistsError(f"{path} exists and is not a saved {kind}, so it is left alone. Choose another path.")
    return path


def _replace_with_retries(new: Path, old: Path) -> None:
    """Windows cannot replace a file while another process reads it, and reading a manifest takes only a moment."""
    for seconds in _RETRY_SECONDS:
        try:
            new.replace(old)
        except PermissionError:
            time.sleep(seconds)
        else:
            return
    new.replace(old)


def _remove_data_folders(path: Path, keep: str | None) -> None:
    for entry in path.iterdir():
        if _DATA_FOLDER.fullmatch(entry.name) and entry.name != keep:
            shutil.rmtree(entry, ignore_errors=True)  # A process that has mapped the files can still read them.


# What a path holds


def kind_of(path: PathLike) -> str | None:
    """The kind of object that the folder's manifest names, or None if it has no readable manifest of ours."""
    try:
        manifest = json.loads(Path(path, _MANIFEST).expanduser().read_bytes())
        package, _, kind = manifest["format"].partition(".")
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return FORMER_KINDS.get(kind, kind) if package == "fts_batch" else None


def is_saved_folder(folder: Path) -> bool:
    """Whether something is saved in the folder, or is being saved."""
    return (folder / _LOCK).exists() or kind_of(folder) is not None


def holds_saved_file(folder: PathLike, file: Path) -> bool:
    """Whether `file`, whose links must be resolved, is a part of what is saved in `folder`."""
    if not kind_of(folder):
        return False
    root = local_path(folder).resolve()
    if not file.is_relative_to(root):
        return False
    top_name = file.relative_to(root).parts[0]
    return top_name == _MANIFEST or bool(_DATA_FOLDER.fullmatch(top_name))


def _current_fingerprint(path: Path) -> str | None:
    """The name of the data folder that the manifest points to, if there is a manifest."""
    kind = kind_of(path)
    return None if kind is None else _read_manifest(path, kind)["folder"]


def _is_damaged(path: Path) -> bool:
    """Whether this is one of our folders, with a manifest that cannot be read."""
    if not (path / _MANIFEST).is_file():
        return False
    if not any(_DATA_FOLDER.fullmatch(entry.name) for entry in path.iterdir()):
        return False
    try:
        return _current_fingerprint(path) is None
    except ValueError:
        return True


def _is_unused_folder(path: Path) -> bool:
    """Whether this is a folder that is empty, but for what an unfinished save may have left."""
    return path.is_dir() and all(entry.name == _LOCK or _DATA_FOLDER.fullmatch(entry.name) for entry in path.iterdir())
