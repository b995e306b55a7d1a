"""Saved folders: Arrow files behind a JSON manifest that is replaced in one step. See docs/architecture.md."""

import contextlib
import json
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from fts_batch._runtime import Array, in_threads
from fts_batch._storage._files import DamagedError, SavedFile, synced, write_array
from fts_batch._storage._lazy import Lazy
from fts_batch._storage._maps import DiskArrayBuilder, passing_through
from fts_batch._storage._migrations import FORMAT_VERSION, FORMER_KINDS, upgrade
from fts_batch._storage._paths import PathLike, local_path
from fts_batch._storage._replacing import sync_folder

Loaded = TypeVar("Loaded")

_CHECKED_AT_ONCE = 1 << 24  # Bytes, which take a few milliseconds.
_MANIFEST, _LOCK, _SCRATCH = "manifest.json", "save.lock", "scratch"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")


class Saved(NamedTuple):
    """What a folder holds. `fingerprint` differs for every save."""

    path: Path
    fingerprint: str
    settings: dict[str, Any]
    files: dict[str, SavedFile]
    is_lazy: bool  # Whether to leave each file's check until it is read.

    @property
    def arrays(self) -> Mapping[str, pa.Array]:
        return Lazy(self.files, lambda name: self.files[name].whole)

    def numbers(self, name: str) -> Array:
        return self.files[name].whole.to_numpy()

    def part(self, prefix: str) -> "Saved":
        """The files whose names start with `prefix`, without it."""
        return self._replace(
            files={name[len(prefix) :]: file for name, file in self.files.items() if name.startswith(prefix)}
        )

    def require(self, is_sound: Any, name: str) -> None:
        """Kernels trust their arrays, and checksums do not show that another program wrote sound ones."""
        if not is_sound:
            raise DamagedError(f"{self.files[name].path} and the files beside it are not well-formed.")


class Draft:
    """A save in progress. Nothing in its `folder` counts until `commit`."""

    def __init__(self, folder: Path, kind: str, replaces: str | None) -> None:
        self.folder, self._kind, self.is_committed = folder, kind, False
        self.replaces = replaces  # The fingerprint of the save that is there now, if any.

    def new_builder(self, dtype: Any) -> DiskArrayBuilder:
        """Room on the disk for an array that is too large to hold."""
        return DiskArrayBuilder(self.folder / _SCRATCH, dtype)

    def commit(self, settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
        """Write the arrays and make them current. Returns the fingerprint."""
        entries = in_threads(lambda name: write_array(self.folder / f"{name}.arrow", arrays[name]), list(arrays), None)
        files = {f"{name}.arrow": entry for name, entry in zip(arrays, entries, strict=True)}
        shutil.rmtree(self.folder / _SCRATCH, ignore_errors=True)
        manifest = {"format": f"fts_batch.{self._kind}", "version": FORMAT_VERSION, "folder": self.folder.name}
        manifest |= {"settings": settings, "files": files}
        with synced(self.folder / _MANIFEST) as file:
            file.write(json.dumps(manifest | {"crc32": _manifest_checksum(manifest)}, indent=1).encode() + b"\n")
        sync_folder(self.folder)
        self.is_committed = True
        _replace_patiently(self.folder / _MANIFEST, self.folder.parent / _MANIFEST)
        sync_folder(self.folder.parent)
        return self.folder.name


def _replace_patiently(new: Path, old: Path) -> Path:
    """Windows cannot replace a file while another process reads it, which for a manifest takes a moment."""
    for seconds in (0.01, 0.1, 1):
        with contextlib.suppress(PermissionError):
            return new.replace(old)
        time.sleep(seconds)
    return new.replace(old)


@contextlib.contextmanager
def drafting(path: PathLike, kind: str, overwrite: bool) -> Iterator[Draft]:
    """Lock the folder for a save, and afterwards remove the data that is not current."""
    from filelock import FileLock

    path = require_writable(path, kind, overwrite)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path / _LOCK):
        require_writable(path, kind, overwrite)
        current = None
        if not _is_damaged(path):
            current = _current_folder(path)
            _remove_data(path, but=current)  # What killed saves left.
        draft = Draft(path / f"data-{secrets.token_hex(8)}", kind, current)
        try:
            draft.folder.mkdir()
            with passing_through():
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
    path = local_path(path)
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
    return FORMER_KINDS.get(kind, kind) if owner == "fts_batch" else None


def load(
    path: PathLike, kind: str, restore: Callable[[Saved], Loaded], mmap: bool = True, check: bool = True
) -> Loaded:
    """Open every file, and pass them to `restore`. Without `check`, a large map is checked as it is read."""
    path = local_path(path).absolute()
    manifest = _read_manifest(path, kind)
    folder = path / manifest["folder"]
    try:
        saved_kind = manifest["format"].partition(".")[2]
        upgrade(
            saved_kind, manifest["version"], manifest, lambda name, entry: SavedFile(folder / name, entry, mmap).whole
        )
        entries = manifest["files"]
        files = {name.removesuffix(".arrow"): SavedFile(folder / name, entry, mmap) for name, entry in entries.items()}
    except FileNotFoundError:
        if _current_folder(path) == folder.name:
            raise
        return load(path, kind, restore, mmap, check)  # Another process has just saved over it.
    is_large = sum(file.n_bytes for file in files.values()) > _CHECKED_AT_ONCE
    if not (is_lazy := mmap and is_large and not check):
        in_threads(lambda file: file.whole, list(files.values()), None)
    try:
        return restore(Saved(path, folder.name, manifest["settings"], files, is_lazy))
    except DamagedError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise DamagedError(f"{path / _MANIFEST} does not describe a valid {kind} ({error}).") from error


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
        raise DamagedError(f"{file} has been altered: its checksum does not match.")
    return manifest


def _manifest_checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def is_saved_folder(folder: Path) -> bool:
    """Whether something is saved there, or is being saved."""
    return (folder / _LOCK).exists() or kind_of(folder) is not None


def holds_saved_file(folder: PathLike, file: Path) -> bool:
    """Whether `file`, with its links resolved, is a part of what is saved in `folder`."""
    if not kind_of(folder) or not file.is_relative_to(root := local_path(folder).resolve()):
        return False
    first = file.relative_to(root).parts[0]
    return first == _MANIFEST or bool(_DATA_FOLDER.fullmatch(first))
