"""A model's results, kept so that no text is read twice: the latest in memory, and all in a folder."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._runtime import Array, brief, even_chunks, require_memory, tracked, warn
from fts_batch._storage import PathLike, local_path, replacing
from fts_batch.neural._models import Model, Role

# From row numbers to a row of numbers for each.
Compute: TypeAlias = Callable[[Array], Array]

_STEP = 256
_RECENT, _SMALL_FILE = 1 << 15, 1 << 16


def digests(texts: pa.LargeStringArray) -> Array:
    """Sixteen bytes for each text, as rows. A digest costs a thousandth of what a model does."""
    parts = (texts[rows].cast(pa.large_binary()).to_pylist() for rows in even_chunks(len(texts), _RECENT))
    joined = b"".join(hashlib.sha256(text).digest()[:16] for part in parts for text in part)
    return np.frombuffer(joined, np.uint8).reshape(-1, 16)


def keys_of(rows: Array) -> pa.Array:
    """Each row of bytes as one value."""
    return pa.Array.from_buffers(pa.binary(rows.shape[1]), len(rows), [None, pa.py_buffer(rows.tobytes())])


class Recent:
    """The results for the last batch, and for some before it."""

    def __init__(self) -> None:
        self._kept: tuple[pa.Array, Array] | None = None

    def get(self, keys: pa.Array, compute: Compute) -> Array:
        """A row for each of one or more distinct keys."""
        known, values = self._kept or (keys[:0], np.empty(0))
        places = _places(keys, known)
        if len(new := np.flatnonzero(places < 0)):
            computed = compute(new)
            places[new] = len(known) + np.arange(len(new))
            known = pa.concat_arrays([known, keys.take(new)])
            values = np.concatenate([values, computed]) if len(values) else computed
            self._kept = (known, values) if len(known) <= _RECENT else (keys, values[places])
        return values[places]


class Cache:
    """Runs a model in steps. With a `folder`, each step is a file there, named by its checksum."""

    def __init__(self, model: Model, folder: PathLike | None) -> None:
        if not isinstance(folder, str | os.PathLike | None):
            raise TypeError(f"cache must be a folder's path; got {brief(folder)}.")
        self.model = model
        self._folder = None if folder is None else local_path(folder).absolute()
        if self._folder and self._folder.is_file():
            raise NotADirectoryError(f"cache must be a folder, but {self._folder} is a file. Choose another path.")
        if self._folder and not (model.name or model.model_id or hasattr(model.given, "state_dict")):
            raise ValueError("cache needs a model_id= that names the function and its version. Pass one, or no cache.")
        self._shelves: dict[Role, _Shelf] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shelves": {}}

    def get(self, role: Role, keys: pa.Array, sizes: Array, inputs: Callable[[Array], list[Any]]) -> Array:
        """A row for each of one or more distinct keys. `inputs` gives the texts or pairs at some of their rows."""
        result, is_done = None, np.zeros(len(keys), bool)
        if self._folder and role not in self._shelves:
            name = hashlib.sha256(str(self.model.identity).encode()).hexdigest()[:16]
            self._shelves[role] = _Shelf(self._folder / name / role)
        shelf = self._shelves.get(role)

        def computed() -> Iterator[tuple[Array, Array]]:
            # Texts of like size are padded least.
            todo = np.flatnonzero(~is_done)[np.argsort(-sizes[~is_done], kind="stable")]
            steps = even_chunks(len(todo), _STEP) if len(todo) else []
            for step in tracked(steps, len(steps), self.model.progress, f"Encoding {len(todo):,} {role} texts"):
                values = self.model(role, inputs(todo[step])).astype(np.float32)
                yield todo[step], values
                if shelf:
                    shelf.add(keys.take(todo[step]), values)

        for rows, values in itertools.chain(shelf.find(keys) if shelf else (), computed()):
            if result is None:
                require_memory(12 * len(keys) * values.shape[1], f"{len(keys):,} vectors", "Pass fewer texts.")
                result = np.empty((len(keys), values.shape[1]), np.float32)
            if values.shape[1] != result.shape[1]:
                raise ValueError(
                    f"The model gave vectors of {result.shape[1]} dimensions and then of {values.shape[1]}. "
                    "Give all texts one size of vector, and a changed model a new cache."
                )
            result[rows], is_done[rows] = values, True
        assert result is not None
        return result


def _places(keys: Any, among: pa.Array) -> Array:
    return np.array(pc.index_in(keys, among).fill_null(-1), np.int64)


class _Shelf:
    """The files of one model and role. Each is checked and read once, so a small call does not pay for them all."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._seen = folder, set[str]()
        self._values, self._places = list[Array](), dict[bytes, tuple[int, int]]()
        folder.mkdir(parents=True, exist_ok=True)
        self._read_new_files()

    def add(self, keys: pa.Array, values: Array) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        batch = pa.record_batch({"key": keys, "values": vectors})
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write(batch)
        self._folder.mkdir(parents=True, exist_ok=True)  # A cache may be deleted at any time.
        with replacing(
            path := self._folder / _file_name(content := sink.getvalue()), tidies=len(self._seen) % _STEP == 0
        ) as file:
            file.write(content)
        self._read(path)

    def find(self, keys: pa.Array) -> Iterator[tuple[Array, Array]]:
        """The rows of `keys` that each file holds, and their values. A large call looks for other jobs' files too."""
        if len(keys) >= _STEP:
            self._read_new_files()
        found = np.array([self._places.get(key, (-1, -1)) for key in keys.to_pylist()])
        order = np.argsort(found[:, 0], kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(found[order, 0])) + 1):
            if (file := found[rows[0], 0]) >= 0:
                yield rows, self._values[file][found[rows, 1]]

    def _read_new_files(self) -> None:
        for path in sorted(self._folder.glob("*.arrow")):
            if path.name not in self._seen:
                self._read(path)

    def _read(self, path: Path) -> None:
        self._seen.add(path.name)
        with pa.memory_map(str(path)) as file:
            # A process may hold only so many maps, so the file of a few texts is copied.
            content = file.read_buffer() if file.size() > _SMALL_FILE else pa.py_buffer(file.read())
        if path.name != _file_name(content):
            warn(f"{path} is damaged, so its texts are encoded again. Delete it.")
            return
        batch = pa.ipc.open_file(content).get_batch(0)
        self._places.update(
            zip(batch["key"].to_pylist(), zip(itertools.repeat(len(self._values)), itertools.count()), strict=False)
        )
        self._values.append(batch["values"].values.to_numpy().reshape(len(batch), -1))


def _file_name(content: pa.Buffer) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.arrow"
