"""Saved folders: Arrow files behind a JSON manifest that is replaced in one step. See docs/storage.md."""

import contextlib
import json
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import pyarrow as pa

from fts_batch._runtime import Array, in_threads

PathLike: TypeAlias = str | os.PathLike[str]
Loaded = TypeVar("Loaded")

FORMAT_VERSION = 2
_MANIFEST, _LOCK = "manifest.json", "save.lock"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
_ANY_LENGTH = pa.ipc.IpcWriteOptions(allow_64bit=True)
_REMEDY = "Restore it from a copy, or make and save it again."


class Saved(NamedTuple):
    """What a folder holds, checked. `fingerprint` differs for every save."""

    path: Path
    fingerprint: str
    settings: dict[str, Any]
    arrays: dict[str, pa.Array]

    def numbers(self, name: str) -> Array:
        return self.arrays[name].to_numpy()


class Draft:
    """A save in progress. Nothing in its `folder` counts until `commit`."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self._kind, self.is_committed = folder, kind, False

    def commit(self, settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
        """Write the arrays and make them current. Returns the fingerprint."""
        files = {f"{name}.arrow": _write_array(self.folder / f"{name}.arrow", arrays[name]) for name in arrays}
        manifest = {"format": f"fts_batch.{self._kind}", "version": FORMAT_VERSION, "folder": self.folder.name}
        manifest |= {"settings": settings, "files": files}
        with _synced(self.folder / _MANIFEST) as file:
            file.write(json.dumps(manifest | {"crc32": _manifest_checksum(manifest)}, indent=1).encode() + b"\n")
        _sync_folder(self.folder)
        self.is_committed = True
        (self.folder / _MANIFEST).replace(self.folder.parent / _MANIFEST)
        _sync_folder(self.folder.parent)
        return self.folder.name


@contextlib.contextmanager
def drafting(path: PathLike, kind: str, overwrite: bool) -> Iterator[Draft]:
    """Lock the folder for a save, and afterwards remove the data that is not current."""
    from filelock import FileLock

    path = require_writable(path, kind, overwrite)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path / _LOCK):
        require_writable(path, kind, overwrite)
        if not _is_damaged(path):
            _remove_data(path, but=_current_folder(path))  # What killed saves left.
        draft = Draft(path / f"data-{secrets.token_hex(8)}", kind)
        try:
            draft.folder.mkdir()
            yield draft
        except BaseException:
            if not draft.is_committed:
                shutil.rmtree(path if is_new and not kind_of(path) else draft.folder, ignore_errors=True)
            raise
        _remove_data(path, but=draft.folder.name)


def _remove_data(path: Path, but: str | None) -> None:
    for entry in path.iterdir():
        if _DATA_FOLDER.fullmatch(entry.name) and entry.name != but:
            shutil.rmtree(entry, ignore_errors=True)  # Those who have its files mapped keep them.


def _current_folder(path: Path) -> str | None:
    kind = kind_of(path)
    return None if kind is None else _read_manifest(path, kind)["folder"]


def _is_damaged(path: Path) -> bool:
    """Whether this is one of our folders, with a manifest that cannot be read."""
    if not (path / _MANIFEST).is_file() or not any(_DATA_FOLDER.fullmatch(entry.name) for entry in path.iterdir()):
        return False
    try:
        return _current_folder(path) is None
    except ValueError:
        return True


def save(path: PathLike, kind: str, settings: Mapping[str, Any], arrays: Mapping[str, Any], overwrite: bool) -> str:
    with drafting(path, kind, overwrite) as draft:
        return draft.commit(settings, arrays)


def require_writable(path: PathLike, kind: str, overwrite: bool) -> Path:
    """Only a new or empty folder may be saved to, or with `overwrite`, one that holds the same kind of thing."""
    path = Path(path).expanduser()
    if (found := kind_of(path)) == kind or (found is None and _is_damaged(path)):
        if not overwrite:
            raise FileExistsError(
                f"{path} holds a {'saved' if found else 'damaged'} {kind} already. "
                "Choose another path, or pass overwrite=True (--overwrite)."
            )
    elif path.exists() and not (
        path.is_dir() and all(entry.name == _LOCK or _DATA_FOLDER.fullmatch(entry.name) for entry in path.iterdir())
    ):
        raise FileExistsError(f"{path} exists and is not a saved {kind}, so it is left alone. Choose another path.")
    return path


def kind_of(path: PathLike) -> str | None:
    """What the folder's manifest says that it holds."""
    try:
        owner, _, kind = json.loads(Path(path, _MANIFEST).expanduser().read_bytes())["format"].partition(".")
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return kind if owner == "fts_batch" else None


def load(path: PathLike, kind: str, restore: Callable[[Saved], Loaded], mmap: bool = True) -> Loaded:
    """Check every file against the manifest, and pass them to `restore`."""
    path = Path(path).expanduser().absolute()
    manifest = _read_manifest(path, kind)
    folder, files = path / manifest["folder"], manifest["files"]
    try:
        arrays = in_threads(lambda name: _read_array(folder / name, files[name], mmap), list(files), None)
    except FileNotFoundError:
        if _read_manifest(path, kind) == manifest:
            raise
        return load(path, kind, restore, mmap)  # Another process has just saved over it.
    named = {name.removesuffix(".arrow"): array for name, array in zip(files, arrays, strict=True)}
    try:
        return restore(Saved(path, folder.name, manifest["settings"], named))
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path / _MANIFEST} does not describe a valid {kind} ({error}). {_REMEDY}") from error


def _read_manifest(path: Path, kind: str) -> dict[str, Any]:
    file = path / _MANIFEST
    if not file.is_file():
        raise FileNotFoundError(f"{file} is missing: {path} is not a saved {kind}, or its save never finished.")
    if (found := kind_of(path)) != kind:
        problem = "is damaged, or is not from fts_batch" if found is None else f"is of a saved {found}"
        raise ValueError(f"{file} {problem}. A saved {kind} is needed.")
    manifest = json.loads(file.read_bytes())
    if isinstance(version := manifest.get("version"), int) and version > FORMAT_VERSION:
        raise ValueError(f"{file} has format version {version}, newer than {FORMAT_VERSION}. Upgrade fts_batch.")
    if manifest.pop("crc32", None) != _manifest_checksum(manifest):
        raise ValueError(f"{file} has been altered: its checksum does not match. {_REMEDY}")
    return manifest


def _manifest_checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def _write_array(path: Path, values: Any) -> dict[str, int]:
    batch = pa.record_batch({"values": values})
    with _synced(path) as file, pa.ipc.new_file(file, batch.schema, options=_ANY_LENGTH) as writer:
        writer.write(batch)
    with pa.memory_map(str(path)) as written:
        return {"size": written.size(), "crc32": zlib.crc32(written.read_buffer())}


def _read_array(path: Path, expected: Mapping[str, int], mmap: bool) -> pa.Array:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. {_REMEDY}")
    with (pa.memory_map if mmap else pa.OSFile)(str(path)) as file:
        content = file.read_buffer()
    if len(content) != expected["size"]:
        raise ValueError(f"{path} has {len(content):,} bytes, not the {expected['size']:,} saved. {_REMEDY}")
    if zlib.crc32(content) != expected["crc32"]:
        raise ValueError(f"{path} has been altered: its checksum does not match. {_REMEDY}")
    array = pa.ipc.open_file(content).get_batch(0).column(0)
    array.validate(full=True)
    return array


@contextlib.contextmanager
def _synced(path: Path) -> Iterator[Any]:
    try:
        with path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror or error}; nothing was saved", str(path)) from error


def _sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
