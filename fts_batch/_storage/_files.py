"""Single files: writing them durably, mapping them into memory, and saving an array with checksums."""

import contextlib
import ctypes
import mmap
import os
import secrets
import stat
import sys
import threading
import weakref
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from fts_batch._arrays import ArrayBuilder, expand_ranges, sorted_unique, string_buffers
from fts_batch._runtime import Array, cached_property, even_chunks, parallel_map
from fts_batch._storage._cache import staging_folder
from fts_batch._storage._paths import AnyPath, Url

_TEMPORARY_NAME = ".fts-batch-{}.partial"

_BLOCK = 1 << 16  # The bytes that one checksum covers.
_BLOCKS_PER_CHUNK = 256
_CHECKSUM_TYPE = ">u4"
_IPC_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True)  # Allows arrays of 2^31 entries or more.
_DAMAGE_REMEDY = "Restore it from a copy, or make and save it again."
# The indices of an Arrow array's buffers.
_VALIDITY_BUFFER = 0
_NUMBER_BUFFER = 1
_STRING_OFFSET_BUFFER = 1
_STRING_DATA_BUFFER = 2

_HELD_BYTES = 1 << 20  # An array that is being built moves to the disk once it is larger than this.
_RELEASE_SECONDS = 0.1
_LIVE_MAPS = weakref.WeakValueDictionary[int, pa.Buffer]()


# Saved arrays. Each is an Arrow file with a CRC-32 for each block, so a reader checks only the blocks that it reads.


class DamagedError(ValueError):
    """A saved file is not what was saved."""

    def __str__(self) -> str:
        return f"{super().__str__()} {_DAMAGE_REMEDY}"


def write_array(path: Path, values: Any) -> dict[str, Any]:
    """Write an array as an Arrow file of one column, and return the file's entry for the manifest."""
    batch = pa.record_batch({"values": values})
    with open_synced(path) as file, pa.ipc.new_file(file, batch.schema, options=_IPC_OPTIONS) as writer:
        writer.write(batch)
    content = _map_file(path)
    n_blocks = (len(content) + _BLOCK - 1) // _BLOCK
    checksums = _block_checksums(content, np.arange(n_blocks), _BLOCK)
    return {"size": len(content), "blocks": checksums.astype(_CHECKSUM_TYPE).tobytes().hex()}


class SavedFile:
    """An open file that `write_array` wrote, with its `entry` in the manifest.

    Its size is checked at once. Each block is checked against its checksum before anything in the block is used.
    """

    def __init__(self, path: Path, entry: Mapping[str, Any], mmap: bool) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing. {_DAMAGE_REMEDY}")
        self.path = path
        self._content = _map_file(path) if mmap else _read_file(path)
        self.n_bytes = len(self._content)
        if self.n_bytes != entry["size"]:
            raise DamagedError(f"{path} has {self.n_bytes:,} bytes, not the {entry['size']:,} saved.")
        self._block_size = entry.get("block_size", _BLOCK)
        self._checksums = np.frombuffer(bytes.fromhex(entry["blocks"]), _CHECKSUM_TYPE)
        self._is_checked = np.zeros(len(self._checksums), bool)

    def __len__(self) -> int:
        return len(self._array)

    @property
    def type(self) -> pa.DataType:
        return self._array.type

    @property
    def null_count(self) -> int:
        return self._array.null_count

    @cached_property
    def whole(self) -> pa.Array:
        """The array, checked in full."""
        self._check_all_bytes()
        return self._validated(self._array)

    def unchecked(self) -> Array:
        """An array of numbers, for a caller that will `check` each range before it reads it."""
        return self._array.to_numpy()

    def check(self, starts: Array, ends: Array) -> None:
        """Check the ranges from `starts` to `ends` of an array of numbers."""
        width = self.type.byte_width
        self._check_buffer(_NUMBER_BUFFER, starts * width, ends * width)

    def take(self, rows: Array) -> pa.Array:
        """The values at `rows`. For a few numbers or strings, only the blocks that hold them are read and checked."""
        rows = rows.astype(np.int64)
        is_text = self.type == pa.large_string()
        is_numeric = pa.types.is_integer(self.type) or pa.types.is_floating(self.type)
        if len(rows) > len(self._checksums) or not (is_text or is_numeric):
            return self.whole.take(rows)
        self._check_buffer(_VALIDITY_BUFFER, rows // 8, rows // 8 + 1)
        if is_text:
            self._check_buffer(_STRING_OFFSET_BUFFER, 8 * rows, 8 * (rows + 2))
            data, offsets = string_buffers(self._array)
            starts = offsets[rows]
            ends = offsets[rows + 1]
            if ((starts < 0) | (starts > ends) | (ends > len(data))).any():
                return self.whole  # The full check raises the error.
            self._check_buffer(_STRING_DATA_BUFFER, starts, ends)
        else:
            self.check(rows, rows + 1)
        return self._validated(self._array.take(rows))

    @cached_property
    def _array(self) -> pa.Array:
        """The array, with only its metadata checked. Arrow keeps that at both ends of the file."""
        head_end = min(_BLOCK, self.n_bytes)
        tail_start = max(self.n_bytes - _BLOCK, 0)
        self._check_bytes(starts=np.array([0, tail_start]), ends=np.array([head_end, self.n_bytes]))
        reader = pa.ipc.open_file(self._content)
        if pa.types.is_nested(reader.schema.types[0]):
            # A nested type may hold a dictionary, which would lie before the metadata and push it out of the head.
            self._check_all_bytes()
        return self._validated(reader.get_batch(0).column(0), full=False)

    def _validated(self, array: pa.Array, full: bool = True) -> pa.Array:
        try:
            array.validate(full=full)
        except pa.ArrowException as error:
            raise DamagedError(f"{self.path} is not well-formed ({error}).") from error
        return array

    def _check_buffer(self, buffer_index: int, starts: Array, ends: Array) -> None:
        """Check ranges of the bytes of one of the array's buffers, if it has that buffer."""
        buffer = self._array.buffers()[buffer_index]
        if buffer and not self._is_checked.all():
            offset_in_file = buffer.address - self._content.address
            self._check_bytes(starts + offset_in_file, ends + offset_in_file)

    def _check_all_bytes(self) -> None:
        self._check_bytes(starts=np.array([0]), ends=np.array([self.n_bytes]))

    def _check_bytes(self, starts: Array, ends: Array) -> None:
        """Check the blocks that ranges of the file's bytes touch, except those that were checked before."""
        has_bytes = starts < ends
        first_blocks = starts[has_bytes] // self._block_size
        last_blocks = (ends[has_bytes] - 1) // self._block_size
        _, blocks = expand_ranges(first_blocks, last_blocks + 1)
        blocks = sorted_unique(blocks[~self._is_checked[blocks]])
        if (_block_checksums(self._content, blocks, self._block_size) != self._checksums[blocks]).any():
            raise DamagedError(f"{self.path} has been altered: its checksum does not match.")
        self._is_checked[blocks] = True


def _block_checksums(content: pa.Buffer, blocks: Array, block_size: int) -> Array:
    view = memoryview(content)

    def checksum_chunk(chunk: slice) -> Array:
        starts = (blocks[chunk] * block_size).tolist()
        return np.array([zlib.crc32(view[start : start + block_size]) for start in starts])

    return np.concatenate(parallel_map(checksum_chunk, even_chunks(len(blocks), _BLOCKS_PER_CHUNK), n_jobs=None))


def _read_file(path: Path) -> pa.Buffer:
    with pa.OSFile(str(path)) as file:
        return file.read_buffer()


# Memory maps, so that an index larger than memory can be built and saved


def _map_file(path: Path) -> pa.Buffer:
    """Map a file's bytes. The map holds no file descriptor, and stays valid if the file is deleted."""
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    _LIVE_MAPS[id(content)] = content
    return content


@contextlib.contextmanager
def releasing_mapped_pages() -> Iterator[None]:
    """In this context, a thread keeps handing the pages of all mapped files back to the system's page cache.

    A job that passes over a whole index would otherwise have all of it counted as its own resident memory.
    """
    is_done = threading.Event()

    def release_until_done() -> None:
        madvise = ctypes.CDLL(None).madvise
        while not is_done.wait(_RELEASE_SECONDS):
            for reference in _LIVE_MAPS.valuerefs():
                content = reference()
                if content:
                    madvise(ctypes.c_void_p(content.address), ctypes.c_size_t(content.size), mmap.MADV_DONTNEED)

    if os.name == "posix":
        threading.Thread(target=release_until_done, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()


class DiskArrayBuilder(ArrayBuilder):
    """An `ArrayBuilder` that spills to a file in `folder` once it is large. The finished array maps that file."""

    def __init__(self, folder: Path, dtype: Any) -> None:
        super().__init__(dtype)
        self._path = folder / secrets.token_hex(8)
        self._n_bytes = 0

    def add(self, values: Array) -> None:
        super().add(values)
        self._n_bytes += len(values) * self.dtype.itemsize
        if self._n_bytes > _HELD_BYTES:
            self._path.parent.mkdir(exist_ok=True)
            with _open_for_saving(self._path, "ab") as file:
                in_memory = super().finish()  # This also empties the base class's list of pieces.
                file.write(np.ascontiguousarray(in_memory).data)

    def finish(self) -> Array:
        if self._n_bytes <= _HELD_BYTES:
            return super().finish()
        content = _map_file(self._path)
        # Windows cannot delete a mapped file. Elsewhere, the file's space is freed when the map is.
        with contextlib.suppress(OSError):
            self._path.unlink()
        return np.frombuffer(content, self.dtype)


# Durable writes


@contextlib.contextmanager
def open_synced(path: Path, mode: str = "wb") -> Iterator[Any]:
    """Open a file for writing, and make sure that its bytes are on the disk when the context ends."""
    with _open_for_saving(path, mode) as file:
        yield file
        file.flush()
        _sync_file(file)


@contextlib.contextmanager
def _open_for_saving(path: Path, mode: str) -> Iterator[Any]:
    """Open a file of a save in progress. An error, such as a full disk, names it and says that nothing was saved."""
    try:
        with path.open(mode) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror or error}; nothing was saved", str(path)) from error


def _sync_file(file: BinaryIO) -> None:
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # On macOS, fsync leaves the bytes in the drive's own cache.
        import fcntl

        with contextlib.suppress(OSError):  # Network mounts have no such call.
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    """Make sure that the names of a folder's files are on the disk."""
    with contextlib.suppress(OSError):  # Windows and some network mounts cannot sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


# Replacing one file atomically


def require_file_path(path: AnyPath) -> None:
    """Check ahead that a file can be written there, so that a bad path wastes no work."""
    if isinstance(path, Url):
        path.require_bucket()
    if path.is_dir() or not (isinstance(path, Url) or path.parent.is_dir()):
        raise FileNotFoundError(f"{path} cannot be written: it must be a file in a folder that exists.")


@contextlib.contextmanager
def atomic_write(path: AnyPath, tidies: bool = True) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` whole or not at all. The caller may close it.

    The bytes go to a temporary file, which takes the place and the permissions of `path` once it is on the disk. With
    `tidies`, the folder is first searched for temporary files that killed writers left, and those are removed.
    For a URL, the temporary file is in the cache, and is uploaded at the end.
    """
    if isinstance(path, Url):
        with staging_folder() as folder:
            with (folder / "upload").open("wb") as staged:
                yield staged
            path.upload(folder / "upload")
        return
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced by a file.
        with path.open("wb") as device:
            yield device
        return
    if tidies:
        _remove_abandoned_files(path.parent)
    with _temporary_file_beside(path) as (temporary, locked_file):
        # The caller gets a second handle, so that closing it does not release the lock.
        with open(locked_file.fileno(), "wb", closefd=False) as file:
            yield file
        _sync_file(locked_file)
        if sys.platform == "win32":
            locked_file.close()  # Windows cannot rename an open file.
        temporary.replace(path)
    sync_folder(path.parent)


@contextlib.contextmanager
def _temporary_file_beside(path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Create a file beside `path`. It is locked while its writer lives, which tells it from an abandoned file."""
    old_status = path.stat() if path.exists() else None
    # The replacement for an existing file is private until it has that file's permissions.
    opener = partial(os.open, mode=0o600 if old_status else 0o666)
    while True:
        temporary = path.with_name(_TEMPORARY_NAME.format(secrets.token_hex(8)))
        try:
            with open(temporary, "xb", opener=opener) as file:
                # Where a file system has no locks, other writers cannot lock the file either, and so leave it alone.
                with contextlib.suppress(OSError):
                    _lock(file, as_writer=True)
                if not temporary.exists():  # Another writer removed it as abandoned before it was locked.
                    continue
                if old_status:
                    _copy_permissions(old_status, temporary)
                yield temporary, file
                return
        finally:
            temporary.unlink(missing_ok=True)


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    with contextlib.suppress(OSError, AttributeError):  # Windows has no chown.
        owner = status.st_uid if os.geteuid() == 0 else -1  # Only root may change the owner, and -1 leaves it.
        os.chown(path, owner, status.st_gid)
    with contextlib.suppress(PermissionError):  # Some file systems have no modes.
        path.chmod(stat.S_IMODE(status.st_mode))


def _remove_abandoned_files(folder: Path) -> None:
    pattern = _TEMPORARY_NAME.format("[0-9a-f]" * 16)
    for temporary in filter(Path.is_file, folder.glob(pattern)):
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                temporary.unlink()  # This fails while the file's writer has it open.
            else:
                with temporary.open("rb") as file:
                    _lock(file, as_writer=False)
                    temporary.unlink()


def _lock(file: BinaryIO, as_writer: bool) -> None:
    """A writer waits for an exclusive lock. Anyone else gets an `OSError` at once if a writer holds that."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if as_writer else fcntl.LOCK_SH | fcntl.LOCK_NB)
