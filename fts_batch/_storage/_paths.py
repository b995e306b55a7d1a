"""Users' paths, which are local or are URLs of a store that fsspec can reach.

A `Url` has those methods of `pathlib.Path` that this package uses, so the same code reads both. Its keys are in its
options and never in its text, so it may be shown anywhere.
"""

import contextlib
import copy
import io
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeAlias

from fts_batch._runtime import import_extra, type_name

# One slash is enough, since pathlib drops the second. A single letter before the colon is a Windows drive.
_SCHEME = re.compile(r"(?P<chain>([A-Za-z]\w+::)*)(?P<protocol>[A-Za-z][A-Za-z0-9+.-]+):(?P<slashes>[/\\]+)")
# A user's name may be a token on the web. Elsewhere it is a login, or Azure's container.
_CREDENTIALS = re.compile(r"^https?://[^/]*@|^[^/]*//[^/]*:.*@|\?[\w-]+=", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?\[]")
_PROTOCOL_OF_ALIAS = {"s3a": "s3", "gcs": "gs"}
# These have buckets in place of folders, and can create a file only if it is absent, in one step.
_OBJECT_STORES = ("s3", "gs", "abfs", "abfss", "az", "memory")
_SECRET_VARIABLE = re.compile("KEY|SECRET|TOKEN|PASSWORD")
_SHORTEST_SECRET = 6
_BUFFER_BYTES = 1 << 23
REQUESTS_AT_ONCE = 16
# The only errors that a `Url` raises as it is read. A reader must not take them for damage.
STORE_ERRORS = (FileNotFoundError, PermissionError, ConnectionError)


class HiddenOptions(dict[str, Any]):
    """A user's ``storage_options``, which no log or traceback may show."""

    def __repr__(self) -> str:
        return "<storage options>"


class Url:
    """A file or a folder in a store."""

    def __init__(self, text: str, options: HiddenOptions) -> None:
        self._text = text.rstrip("/")
        self.options = options

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str(other) == self._text

    def __lt__(self, other: "Url") -> bool:
        return self.parts < other.parts

    def __hash__(self) -> int:
        return hash(self._text)

    # Names

    def __truediv__(self, name: str) -> Self:
        return self._with_text(f"{self._text}/{name}")

    @property
    def protocol(self) -> str:
        return self._text.partition("://")[0]

    @property
    def parts(self) -> tuple[str, ...]:
        """The bucket or host, and the names below it."""
        return tuple(self._text.partition("://")[2].split("/"))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return self._with_text(posixpath.dirname(self._text)) if len(self.parts) > 1 else self

    @property
    def parents(self) -> list[Self]:
        return [self.parent, *self.parent.parents] if len(self.parts) > 1 else []

    @property
    def glob_root(self) -> Self:
        """The part before the first wildcard."""
        return self.parent.glob_root if _WILDCARD.search("/".join(self.parts[1:])) else self

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Self:
        return self._with_text(self._text.removesuffix(self.suffix) + suffix)

    def relative_to(self, other: Any) -> PurePosixPath:
        return PurePosixPath(*self.parts[len(other.parts) :])

    def resolve(self) -> Self:
        """A store has no links, and no working folder."""
        return self

    absolute = resolve

    # What is there

    @property
    def is_in_object_store(self) -> bool:
        return self.protocol in _OBJECT_STORES

    def exists(self) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def is_fifo(self) -> bool:
        return False

    def require_bucket(self) -> None:
        """A missing bucket otherwise looks like a missing file. A user may be allowed only a part of the bucket."""
        if not self.is_in_object_store or self.protocol == "memory":
            return
        try:
            with contextlib.suppress(PermissionError), self._store() as (store, _):
                bucket = f"{self.protocol}://{self.parts[0]}"
                if not store.exists(bucket):  # That hides any failure, which `info` raises.
                    store.info(bucket)
        except FileNotFoundError:
            raise FileNotFoundError(f"{self}: the bucket {self.parts[0]} does not exist. Check its name.") from None

    def iterdir(self) -> list[Self]:
        return list(self.children())

    def children(self) -> dict[Self, bool]:
        """Whether each thing in this folder is a file."""
        with contextlib.suppress(FileNotFoundError), self._store() as (store, key):
            entries = _entries(self, key, store.ls(key, detail=True))
            return {entry: _is_file(details) for entry, details in entries.items()}
        return {}

    def files(self) -> dict[Self, int]:
        """The size of every file below this folder. An object store gives them in one listing."""
        options = {} if self.is_in_object_store else {"on_error": "raise"}
        with self._store() as (store, key):
            entries = _entries(self, key, store.find(key, detail=True, **options).values())
        return {entry: details["size"] for entry, details in entries.items() if _is_file(details)}

    def matches(self) -> dict[Self, bool]:
        """Whether each thing that this glob matches is a file.

        fsspec's own glob passes over a folder that it fails to list, and so could give only a part of a table.
        """
        root = self.glob_root
        if root == self:
            return {self: self.is_file()} if self.exists() else {}
        patterns = self.parts[len(root.parts) :]
        found = {root: False}
        for depth, pattern in enumerate(patterns):
            folders = [entry for entry, is_file in found.items() if not is_file]
            if pattern == "**":
                files = [file for folder in folders for file in folder.files()]
                found = {
                    folder: False
                    for file in files
                    for folder in file.parents[: len(file.parts) - len(root.parts) - depth]
                }
                found |= dict.fromkeys(files, True)
                break
            listed = (child for folder in folders for child in folder.children().items())
            found = {entry: is_file for entry, is_file in listed if fnmatchcase(entry.name, pattern)}
        return {entry: is_file for entry, is_file in found.items() if _fits(entry.relative_to(root).parts, patterns)}

    # Reading

    def read_bytes(self) -> bytes:
        with self._store() as (store, key):
            return store.cat_file(key)

    def read_text(self, encoding: str) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding).read()

    def open(self, mode: str = "rb", buffering: int = _BUFFER_BYTES) -> Any:
        """A file to read and seek in. With no `buffering`, each read is one request for just its bytes."""
        with self._store() as (store, key):
            file = _RemoteFile(store.open(key, mode, cache_type="none"), self._store)
        return io.BufferedReader(file, buffering) if buffering else file

    def download(self, path: Path) -> None:
        with self._store() as (store, key):
            store.get_file(key, str(path))

    # Writing. In an object store, a file appears whole or not at all.

    def mkdir(self, parents: bool = False) -> None:
        """A folder appears with its first file."""

    def upload(self, path: Path) -> None:
        with self._store(writes=True) as (store, key):
            store.put_file(str(path), key)

    def create(self, content: bytes) -> bool:
        """Write the file only if it is absent, and return whether it was."""
        try:
            with self._store(writes=True) as (store, key):
                store.pipe_file(key, content, mode="create")
        except ConnectionError:  # Stores have many ways to say that the file is there.
            if not self.exists():
                raise
            return False
        return True

    def unlink(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._store() as (store, key):
            store.rm_file(key)

    def _with_text(self, text: str) -> Self:
        other = copy.copy(self)
        vars(other)["_text"] = text
        return other

    def _type(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), self._store() as (store, key):
            return store.info(key)["type"]
        return None

    @contextlib.contextmanager
    def _store(self, writes: bool = False) -> Iterator[tuple[Any, str]]:
        """fsspec's file system, and this URL as a path in it. An error in the context names the URL and no secret."""
        # A cached listing would hide what another process has saved since.
        defaults = {"use_listings_cache": False} if self.is_in_object_store else {}
        try:
            store, key = import_extra("fsspec", "remote").url_to_fs(self._text, **defaults | self.options)
            if writes and not self.is_in_object_store:  # There, this would create a misspelt bucket.
                store.makedirs(posixpath.dirname(key), exist_ok=True)
            yield store, key
        except Exception as error:  # Each store's client has errors of its own.
            raise self._described(error) from None

    def _described(self, error: Exception) -> Exception:
        cause = " ".join(str(error).split()) or type(error).__name__
        of_environment = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
        for secret in [*_strings_in(self.options), *of_environment]:
            if len(secret.strip()) >= _SHORTEST_SECRET:
                cause = cause.replace(secret.strip(), "***")
        cause = f"{cause:.300}".rstrip(".")
        if isinstance(error, ImportError):
            return ImportError(f"{self} needs the extra fts-batch[remote], with a package for its store ({cause}).")
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(f"{self} was not found ({cause}).")
        if isinstance(error, PermissionError) or "credentials" in cause.lower():
            return PermissionError(
                f"{self}: access was refused ({cause}). Check the keys in the environment or in storage_options."
            )
        return ConnectionError(f"{self} could not be reached, or its store failed ({type(error).__name__}: {cause}).")


def _fits(names: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    if not patterns:
        return not names
    if patterns[0] == "**":
        return any(_fits(names[skipped:], patterns[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])


def _entries(folder: Any, key: str, listing: Any) -> dict[Any, dict[str, Any]]:
    """The details of what is below a folder, whose path in the store is `key`. A listing may have the folder too."""
    by_name = {details["name"].removeprefix(key).strip("/"): details for details in listing}
    return {folder / name: details for name, details in by_name.items() if name}


def _is_file(details: Mapping[str, Any]) -> bool:
    """Some tools mark a folder with an empty object."""
    return details["type"] == "file" and not details["name"].endswith("/")


def _strings_in(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [text for inner in value for text in _strings_in(inner)]
    return [value] if isinstance(value, str) else []


class _RemoteFile(io.RawIOBase):
    """One of fsspec's files, with its URL's errors."""

    def __init__(self, file: Any, errors: Any) -> None:
        self._file = file
        self._errors = errors

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with self._errors():
            return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()


AnyPath: TypeAlias = Path | Url
PathLike: TypeAlias = str | os.PathLike[str] | Url
StorageOptions: TypeAlias = Mapping[str, Any] | None


def path_of(path: PathLike, storage_options: StorageOptions = None) -> AnyPath:
    """A URL with its options, or a local path with ``~`` expanded. As in pandas, options need a URL."""
    found = path_in_store(path, storage_options)
    if storage_options and isinstance(found, Path):
        raise ValueError(f"storage_options is for a URL, and {path} is a local path. Leave it out.")
    return found


def path_in_store(path: PathLike, storage_options: StorageOptions) -> AnyPath:
    """`path_of`, for one of several paths that share the options."""
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, as fsspec takes; got {type_name(storage_options)}.")
    if isinstance(path, Url):
        return path
    if isinstance(path, Location):
        return path.path
    text = os.fspath(path)
    scheme = _SCHEME.match(text)
    if scheme is None:
        return Path(text).expanduser()
    protocol = scheme["protocol"].lower()
    rest = text[scheme.end("protocol") :].removeprefix("://")
    if scheme["chain"] or not scheme["slashes"].startswith("//"):
        raise ValueError(
            f"The path that starts with {scheme[0]!r} is no plain URL. Give one such as 's3://bucket/key' as a string, "
            "and not as a pathlib.Path or a chain."
        )
    if protocol == "file":
        return Path(rest)
    if _CREDENTIALS.search(text):
        raise ValueError(
            f"The URL that starts with {scheme[0]!r} has a password or a query, which would show in errors and specs. "
            "Put keys in the environment or in storage_options."
        )
    return Url(f"{_PROTOCOL_OF_ALIAS.get(protocol, protocol)}://{rest}", HiddenOptions(storage_options or {}))


def local_path(path: PathLike, parameter: str) -> Path:
    found = path_of(path)
    if isinstance(found, Url):
        raise ValueError(f"{parameter} must be on a local disk, and {found} is a URL. Use a local or mounted folder.")
    return found


class Location(str):
    """An absolute `path` that remembers how it was `given`. Users share scorers' specs, so those show only that."""

    path: AnyPath
    given: str


def location_of(path: PathLike, storage_options: StorageOptions = None) -> Location:
    if isinstance(path, Location):
        return path
    found = path_of(path, storage_options)
    location = Location(found.absolute())
    location.path = found.absolute()
    location.given = str(found) if isinstance(path, Url) or _SCHEME.match(os.fspath(path)) else os.fspath(path)
    return location
