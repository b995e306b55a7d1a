"""One saved array: an Arrow file with a checksum for each block, so that a reader need check only what it reads."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fts_batch._arrays import buffers, entries_of, sorted_distinct
from fts_batch._runtime import Array, cached_property, even_chunks, in_threads
from fts_batch._storage._maps import mapped, writing
from fts_batch._storage._replacing import sync_file

_REMEDY = "Restore it from a copy, or make and save it again."
_BLOCK = 1 << 16
_BLOCKS_PER_CHUNK = 256
_ANY_LENGTH = pa.ipc.IpcWriteOptions(allow_64bit=True)


class DamagedError(ValueError):
    """A saved file is not what was saved."""

    def __str__(self) -> str:
        return f"{super().__str__()} {_REMEDY}"


def write_array(path: Path, values: Any) -> dict[str, Any]:
    """Returns the file's entry in the manifest."""
    batch = pa.record_batch({"values": values})
    with synced(path) as file, pa.ipc.new_file(file, batch.schema, options=_ANY_LENGTH) as writer:
        writer.write(batch)
    content = mapped(path)
    sums = _checksums(memoryview(content), np.arange(-(-len(content) // _BLOCK)), _BLOCK)
    return {"size": len(content), "blocks": sums.astype(">u4").tobytes().hex()}


class SavedFile:
    """A file that is open and of the right size. Nothing in it is used before its blocks have been checked."""

    def __init__(self, path: Path, entry: Mapping[str, Any], mmap: bool) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing. {_REMEDY}")
        self.path, self._content = path, mapped(path) if mmap else _read(path)
        if (size := len(self._content)) != entry["size"]:
            raise DamagedError(f"{path} has {size:,} bytes, not the {entry['size']:,} saved.")
        self._block = entry.get("block_size", _BLOCK)
        self._sums = np.frombuffer(bytes.fromhex(entry["blocks"]), ">u4")
        self._is_checked, self.n_bytes = np.zeros(len(self._sums), bool), size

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
        self._check_bytes(np.array([0]), np.array([len(self._content)]))
        return self._validated(self._array)

    def unchecked(self) -> Array:
        """The numbers, for a caller that will `check` those that it reads."""
        return self._array.to_numpy()

    def check(self, starts: Array, ends: Array) -> None:
        """Check the numbers from each start to its end."""
        self._check_buffer(1, starts * self.type.byte_width, ends * self.type.byte_width)

    def take(self, rows: Array) -> pa.Array:
        """Some of the values. If they are few numbers or strings, only their own blocks are read."""
        is_text, rows = self.type == pa.large_string(), rows.astype(np.int64)
        if len(rows) > len(self._sums) or not (
            is_text or pa.types.is_integer(self.type) or pa.types.is_floating(self.type)
        ):
            return self.whole.take(rows)
        self._check_buffer(0, rows // 8, rows // 8 + 1)
        if is_text:
            self._check_buffer(1, 8 * rows, 8 * rows + 16)
            data, offsets = buffers(self._array)
            starts, ends = offsets[rows], offsets[rows + 1]
            if ((starts < 0) | (starts > ends) | (ends > len(data))).any():
                return self.whole  # That raises.
            self._check_buffer(2, starts, ends)
        else:
            self.check(rows, rows + 1)
        return self._validated(self._array.take(rows))

    @cached_property
    def _array(self) -> pa.Array:
        """Arrow describes the array at both ends of the file."""
        size = len(self._content)
        self._check_bytes(np.array([0, max(size - _BLOCK, 0)]), np.array([min(_BLOCK, size), size]))
        if pa.types.is_nested((reader := pa.ipc.open_file(self._content)).schema.types[0]):
            self._check_bytes(np.array([0]), np.array([size]))  # A dictionary inside would lie before the description.
        return self._validated(reader.get_batch(0).column(0), full=False)

    def _validated(self, array: pa.Array, full: bool = True) -> pa.Array:
        try:
            array.validate(full=full)
        except pa.ArrowException as error:
            raise DamagedError(f"{self.path} is not well-formed ({error}).") from error
        return array

    def _check_buffer(self, number: int, starts: Array, ends: Array) -> None:
        if (buffer := self._array.buffers()[number]) and not self._is_checked.all():
            self._check_bytes(*(offsets + (buffer.address - self._content.address) for offsets in (starts, ends)))

    def _check_bytes(self, starts: Array, ends: Array) -> None:
        bounds = np.column_stack([starts // self._block, -(-ends // self._block)])[starts < ends]
        blocks = entries_of(bounds.ravel(), 2 * np.arange(len(bounds)))[1]
        blocks = sorted_distinct(blocks[~self._is_checked[blocks]])
        if (_checksums(memoryview(self._content), blocks, self._block) != self._sums[blocks]).any():
            raise DamagedError(f"{self.path} has been altered: its checksum does not match.")
        self._is_checked[blocks] = True


def _read(path: Path) -> pa.Buffer:
    with pa.OSFile(str(path)) as file:
        return file.read_buffer()


def _checksums(content: memoryview, blocks: Array, size: int) -> Array:
    def some(chunk: slice) -> Array:
        return np.array([zlib.crc32(content[block * size : (block + 1) * size]) for block in blocks[chunk].tolist()])

    return np.concatenate(in_threads(some, even_chunks(len(blocks), _BLOCKS_PER_CHUNK), None))


@contextlib.contextmanager
def synced(path: Path) -> Iterator[Any]:
    with writing(path) as file:
        yield file
        file.flush()
        sync_file(file)
