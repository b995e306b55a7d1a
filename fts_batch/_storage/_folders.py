"""Saved folders: Arrow files behind a JSON manifest that is replaced in one step.

A folder holds::

    manifest.json     the kind, the format's version, the settings, and each file's size and checksums
    data-<random>/    an Arrow file for each array
    save.lock

A save writes a new data folder, replaces the manifest, and only then removes the old data folder. So a reader finds
either the old save or the new one, even if the writer is killed. A folder of an older format opens through
`_migrations.upgrade`.

A folder at a URL has the same files. They are written and read through a local copy in `_cache.py`, and `_claims.py`
takes the place of the lock.
"""

import contextlib
import copy
import functools
import hashlib
import json
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from fts_batch._runtime import Array, parallel_map
from fts_batch._storage._cache import locked_entry, make_room, staging_folder
from fts_batch._storage._claims import (
    CLAIMS,
    DATA_FOLDER,
    LOCK,
    MANIFEST,
    claim,
    current_save,
    manifest_to_load,
    record_removal,
    require_claims,
)
from fts_batch._storage._files import (
    DamagedError,
    DiskArrayBuilder,
    SavedFile,
    open_synced,
    releasing_mapped_pages,
    sync_folder,
    write_array,
)
from fts_batch._storage._migrations import FORMAT_VERSION, FORMER_KINDS, upgrade
from fts_batch._storage._paths import REQUESTS_AT_ONCE, AnyPath, PathLike, Url, path_of

Value = TypeVar("Value")
# The settings and the open files of a save, in the current format.
_Contents = tuple[dict[str, Any], dict[str, SavedFile]]

_SCRATCH = "scratch"
_FILE_NAME = re.compile(r"[\w-]+\.arrow")
# A folder of up to this many bytes is always checked as it is opened, which takes a few milliseconds.
_CHECKED_AT_ONCE = 1 << 24
_RETRY_SECONDS = (0.01, 0.1, 1)


# Loading


class SavedFolder(NamedTuple):
    """The contents of an open folder."""

    path: AnyPath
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
    path = path_of(path).absolute()
    manifest = _read_manifest(path, kind)
    data_folder = path / manifest["folder"]
    is_lazy = mmap and _n_bytes(manifest) > _CHECKED_AT_ONCE and not check
    open_files = functools.partial(_open_files, manifest=manifest, mmap=mmap, is_lazy=is_lazy)
    try:
        if isinstance(data_folder, Url):
            settings, files = _open_copy(data_folder, manifest, open_files)
        else:
            settings, files = open_files(data_folder)
    except FileNotFoundError:
        if _current_fingerprint(path) == data_folder.name:
            raise
        return load(path, kind, restore, mmap, check)  # Another process has just saved over the folder.

    try:
        return restore(
            SavedFolder(path=path, fingerprint=data_folder.name, settings=settings, files=files, is_lazy=is_lazy)
        )
    except DamagedError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise DamagedError(f"{path / MANIFEST} does not describe a valid {kind} ({error}).") from error


def require_same_save(path: PathLike, fingerprint: str, found: str | None) -> None:
    """A folder that is opened again, as by a worker, must still hold the save that was first opened."""
    if found != fingerprint:
        raise ValueError(f"{path} has been saved over since it was opened. Open it again.")


def _open_files(folder: Path, manifest: dict[str, Any], mmap: bool, is_lazy: bool) -> _Contents:
    def open_file(name: str, entry: Mapping[str, Any]) -> SavedFile:
        return SavedFile(folder / name, entry, mmap)

    manifest = copy.deepcopy(manifest)
    upgrade(
        kind=manifest["format"].partition(".")[2],
        version=manifest["version"],
        manifest=manifest,
        read=lambda name, entry: open_file(name, entry).whole,
    )
    files = {name.removesuffix(".arrow"): open_file(name, entry) for name, entry in manifest["files"].items()}
    if not is_lazy:
        parallel_map(lambda file: file.whole, list(files.values()), n_jobs=None)
    return manifest["settings"], files


def _open_copy(folder: Url, manifest: dict[str, Any], open_files: Callable[[Path], _Contents]) -> _Contents:
    """`open_files` on this machine's copy of a data folder. If there is none that is whole, one is downloaded."""
    if not all(map(_FILE_NAME.fullmatch, manifest["files"])):  # A name could lead out of the cache.
        raise DamagedError(f"{folder.with_name(MANIFEST)} names a file that is not one of ours.")
    with locked_entry(_digest(manifest)) as entry:
        with contextlib.suppress(FileNotFoundError, DamagedError):
            return open_files(entry)
        shutil.rmtree(entry, ignore_errors=True)
        make_room(_n_bytes(manifest))
        with staging_folder() as staging:
            for name in manifest["files"]:
                (folder / name).download(staging / name)
            try:
                _open_files(staging, manifest, mmap=True, is_lazy=False)
            except DamagedError as error:
                raise DamagedError(error.args[0].replace(str(staging), str(folder))) from None
            for file in staging.iterdir():  # After a power cut, an entry must be whole or absent.
                with open_synced(file, "ab"):
                    pass
            staging.rename(entry)
        return open_files(entry)


def _n_bytes(manifest: Mapping[str, Any]) -> int:
    return sum(entry["size"] for entry in manifest["files"].values())


def _read_manifest(path: AnyPath, kind: str) -> dict[str, Any]:
    """Read a folder's manifest, and check its kind, its version and its checksum."""
    file = path / MANIFEST
    content = manifest_to_load(path)
    if content is None:
        if isinstance(path, Url):
            path.require_bucket()
        raise FileNotFoundError(f"{file} is missing: {path} is not a saved {kind}, or its save never finished.")
    found_kind = _kind_in(content)
    if found_kind != kind:
        problem = "is damaged, or is not from fts_batch" if found_kind is None else f"is of a saved {found_kind}"
        raise ValueError(f"{file} {problem}. A saved {kind} is needed.")
    manifest = json.loads(content)
    version = manifest.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(f"{file} has format version {version}, newer than {FORMAT_VERSION}. Upgrade fts_batch.")
    saved_checksum = manifest.pop("crc32", None)
    if saved_checksum != _manifest_checksum(manifest):
        raise DamagedError(f"{file} has been altered: its checksum does not match.")
    return manifest


def _manifest_checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def _digest(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:32]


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

    def __init__(self, path: AnyPath, kind: str, replaces: str | None, staging: Path | None = None) -> None:
        self.folder: AnyPath = path / f"data-{secrets.token_hex(8)}"
        self._staging = staging or Path(str(self.folder))  # Where the files are written.
        self.replaces = replaces  # The fingerprint of the save that is there now, if any.
        self.is_committed = False
        self._kind = kind

    def new_builder(self, dtype: Any) -> DiskArrayBuilder:
        """A builder for an array that may be too large for memory."""
        return DiskArrayBuilder(self._staging / _SCRATCH, dtype)

    def commit(self, settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
        """Write the arrays and the manifest, make them the current save, and return its fingerprint."""

        def write(name: str) -> tuple[str, dict[str, Any]]:
            file_name = f"{name}.arrow"
            return file_name, write_array(self._staging / file_name, arrays[name])

        files = dict(parallel_map(write, list(arrays), n_jobs=None))
        shutil.rmtree(self._staging / _SCRATCH, ignore_errors=True)

        manifest = {
            "format": f"fts_batch.{self._kind}",
            "version": FORMAT_VERSION,
            "folder": self.folder.name,
            "settings": settings,
            "files": files,
        }
        with open_synced(self._staging / MANIFEST) as file:
            file.write(json.dumps(manifest | {"crc32": _manifest_checksum(manifest)}, indent=1).encode() + b"\n")
        if isinstance(self.folder, Url):
            self._upload(self.folder, list(files))
            self._keep_copy()
        else:
            self._replace_manifest()
        return self.folder.name

    def _replace_manifest(self) -> None:
        sync_folder(self._staging)
        # This is set before the rename, so that an interrupt just after it cannot remove the data that is now current.
        self.is_committed = True
        _replace_with_retries(self._staging / MANIFEST, self._staging.parent / MANIFEST)
        sync_folder(self._staging.parent)

    def _upload(self, folder: Url, names: list[str]) -> None:
        for name in [*names, MANIFEST]:
            (folder / name).upload(self._staging / name)
        # No draft that is there before the claim can win after it. A later one can, and must be left alone.
        # Only an update has checked that the store honours claims, so only an update removes any.
        others = [other for other in _data_folders(folder.parent) if other != folder] if self.replaces else []
        self.is_committed = True  # A claim may have been made even if its request fails.
        self.is_committed = claim(folder.parent, self.replaces, folder.name)
        if not self.is_committed:
            raise FileExistsError(
                f"Another process has saved to {folder.parent} meanwhile, so this save is dropped. Load it again and "
                "repeat your own changes, or save to another folder."
            )
        with contextlib.suppress(OSError):  # The save stands without these steps, and the next one repeats them.
            folder.with_name(MANIFEST).upload(self._staging / MANIFEST)
            for other in others:
                remove_folder(other)
            if self.replaces:
                record_removal(folder.with_name(self.replaces))

    def _keep_copy(self) -> None:
        """This machine need not download what it has just uploaded."""
        manifest = json.loads((self._staging / MANIFEST).read_bytes())
        del manifest["crc32"]
        with contextlib.suppress(OSError), locked_entry(_digest(manifest)) as entry:
            make_room(_n_bytes(manifest))
            self._staging.rename(entry)


@contextlib.contextmanager
def open_draft(path: PathLike, kind: str, overwrite: bool) -> Iterator[Draft]:
    """Give a `Draft`, which the caller must commit. The data of the previous save is then removed.

    If the caller fails before it commits, the draft is removed instead. A local folder is locked meanwhile. At a URL,
    the commit fails if another has been made since.
    """
    path = path_of(path)
    opened = _remote_draft(path, kind, overwrite) if isinstance(path, Url) else _local_draft(path, kind, overwrite)
    with opened as draft, releasing_mapped_pages():
        yield draft


@contextlib.contextmanager
def _remote_draft(path: Url, kind: str, overwrite: bool) -> Iterator[Draft]:
    current, _ = current_save(path)  # If another save lands after this, the commit fails, whatever is checked below.
    require_writable(path, kind, overwrite)
    require_claims(path, is_update=current is not None)
    with staging_folder() as staging:
        draft = Draft(path, kind, replaces=current, staging=staging)
        try:
            yield draft
        finally:
            if not draft.is_committed:
                remove_folder(draft.folder)


@contextlib.contextmanager
def _local_draft(path: Path, kind: str, overwrite: bool) -> Iterator[Draft]:
    from filelock import FileLock

    require_writable(path, kind, overwrite)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path / LOCK):
        require_writable(path, kind, overwrite)  # Another process may have saved while this one waited for the lock.
        current = None
        if not _is_damaged(path):
            current = _current_fingerprint(path)
            _remove_data_folders(path, keep=current)  # Killed saves may have left some.
        draft = Draft(path, kind, replaces=current)
        try:
            draft.folder.mkdir()
            yield draft
        except BaseException:
            if not draft.is_committed:
                holds_nothing_else = is_new and not kind_of(path)
                remove_folder(path if holds_nothing_else else draft.folder)
            raise
        _remove_data_folders(path, keep=draft.folder.name)


def require_writable(path: PathLike, kind: str, overwrite: bool) -> None:
    """The path must be a new or empty folder or, with `overwrite`, one that holds the same `kind`."""
    path = path_of(path)
    found_kind = kind_of(path)
    if found_kind == kind or (found_kind is None and _is_damaged(path)):
        if not overwrite:
            raise FileExistsError(
                f"{path} holds a {'saved' if found_kind else 'damaged'} {kind} already. "
                "Choose another path, or pass overwrite=True (--overwrite)."
            )
    elif path.exists() and not _is_unused_folder(path):
        raise FileExistsError(f"{path} exists and is not a saved {kind}, so it is left alone. Choose another path.")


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
    for folder in _data_folders(path):
        if folder.name != keep:
            remove_folder(folder)  # A process that has mapped the files can still read them.


def _data_folders(path: AnyPath) -> list[Any]:
    return [entry for entry in path.iterdir() if DATA_FOLDER.fullmatch(entry.name)]


def remove_folder(folder: AnyPath) -> None:
    """Remove as much as can be. What is left takes room, and does no other harm."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with contextlib.suppress(OSError), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(Url.unlink, folder.files()))


# What a path holds


def kind_of(path: PathLike) -> str | None:
    """The kind of object that the folder's manifest names, or None if it has no readable manifest of ours."""
    path = path_of(path)
    # Any local path may be asked about, even one that cannot be read. A store's errors must reach the user.
    ignored = () if isinstance(path, Url) else (OSError, ValueError)
    with contextlib.suppress(*ignored):
        _, manifest = current_save(path)
        return _kind_in(manifest or b"")
    return None


def saved_bytes(path: PathLike) -> int:
    """The size of a saved folder's arrays, with those of any folders in it."""
    path = path_of(path)
    if isinstance(path, Url):
        return sum(size for file, size in path.files().items() if file.suffix == ".arrow")
    return sum(file.stat().st_size for file in path.rglob("*.arrow"))


def _kind_in(manifest: bytes) -> str | None:
    try:
        package, _, kind = json.loads(manifest)["format"].partition(".")
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return FORMER_KINDS.get(kind, kind) if package == "fts_batch" else None


def is_saved_folder(folder: Path) -> bool:
    """Whether something is saved in the folder, or is being saved."""
    return (folder / LOCK).exists() or kind_of(folder) is not None


def holds_saved_file(folder: PathLike, file: AnyPath) -> bool:
    """Whether `file`, whose links must be resolved, is a part of what is saved in `folder`."""
    root = path_of(folder).resolve()
    if root not in file.parents or not kind_of(root):
        return False
    top_name = file.parts[len(root.parts)]
    return top_name in (MANIFEST, CLAIMS) or bool(DATA_FOLDER.fullmatch(top_name))


def _current_fingerprint(path: AnyPath) -> str | None:
    """The name of the data folder that the manifest points to, if there is a manifest."""
    kind = kind_of(path)
    return None if kind is None else _read_manifest(path, kind)["folder"]


def _is_damaged(path: AnyPath) -> bool:
    """Whether this is one of our folders, with a manifest that cannot be read."""
    if not (path / MANIFEST).is_file():
        return False
    if not _data_folders(path):
        return False
    try:
        return _current_fingerprint(path) is None
    except ValueError:
        return True


def _is_unused_folder(path: AnyPath) -> bool:
    """Whether this is a folder that is empty, but for what an unfinished save may have left."""
    return path.is_dir() and all(
        entry.name in (LOCK, CLAIMS) or DATA_FOLDER.fullmatch(entry.name) for entry in path.iterdir()
    )
