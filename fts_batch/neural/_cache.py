"""Caches of a model's results, so that no text is encoded twice: the latest in memory, and all of them in a folder."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import factorize
from fts_batch._runtime import Array, even_chunks, require_memory, short_repr, warn, with_progress
from fts_batch._storage import PathLike, atomic_write, local_path
from fts_batch.neural._models import Model, Role

# From the positions of some keys to the texts, or the pairs of texts, that they stand for.
Inputs: TypeAlias = Callable[[Array], list[Any]]

# The library's names for the ways to compare vectors. A cache holds a position in this list.
_SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_DIGEST_BYTES = 16
_TEXTS_HASHED_AT_ONCE = 1 << 15
_MEMORY_CACHE_SIZE = 1 << 15
# The model is given this many texts at a time, and each such batch becomes one file.
_BATCH_SIZE = 256
# Room for three float32 copies of each value.
_BYTES_PER_VALUE = 12
# A process may hold only so many memory maps, so a file of up to this many bytes is copied and not mapped.
_LARGEST_COPIED_FILE = 1 << 16
# Looking for abandoned temporary files lists the whole folder, so it is done only once in this many files.
_FILES_PER_TIDYING = 256


def text_digests(texts: pa.LargeStringArray) -> Array:
    """A row of 16 bytes for each text. Hashing in a Python loop still costs a thousandth of what a model does."""
    chunks = (
        texts[rows].cast(pa.large_binary()).to_pylist() for rows in even_chunks(len(texts), _TEXTS_HASHED_AT_ONCE)
    )
    joined = b"".join(hashlib.sha256(text).digest()[:_DIGEST_BYTES] for chunk in chunks for text in chunk)
    return np.frombuffer(joined, np.uint8).reshape(-1, _DIGEST_BYTES)


def as_keys(rows: Array) -> pa.Array:
    """Each row of a matrix of bytes as one binary value."""
    return pa.Array.from_buffers(pa.binary(rows.shape[1]), len(rows), [None, pa.py_buffer(rows.tobytes())])


class MemoryCache:
    """The results of recent calls. When it is full, it keeps only those of the last call."""

    def __init__(self) -> None:
        # The keys and their values are one attribute, so that another thread never sees one without the other.
        self._entries: tuple[pa.Array, Array] | None = None

    def get(self, keys: pa.Array, compute: Callable[[Array], Array]) -> Array:
        """A row for each of one or more distinct keys. `compute` is given the positions of the keys that are new."""
        known_keys, values = self._entries or (keys[:0], np.empty(0))
        rows = np.array(pc.index_in(keys, known_keys).fill_null(-1), np.int64)
        new = np.flatnonzero(rows < 0)
        if len(new):
            computed = compute(new)
            rows[new] = len(known_keys) + np.arange(len(new))
            known_keys = pa.concat_arrays([known_keys, keys.take(new)])
            values = np.concatenate([values, computed]) if len(values) else computed
            self._entries = (known_keys, values) if len(known_keys) <= _MEMORY_CACHE_SIZE else (keys, values[rows])
        return values[rows]


class _Task(NamedTuple):
    """Something that a model gives a row of numbers for, in each of a list of inputs."""

    folder: str  # Its name in the cache.
    run: Callable[[list[Any]], Array]
    label: str  # For a progress bar, with a place for the number of inputs. If it is empty, there is no bar.


class Encoder:
    """Runs a model in batches. With a cache `folder`, it saves each batch there, and runs only what is not saved.

    A vector's key is the very text that the model was given, so a window never gets the vector of a truncated text.
    Counts of tokens and the model's settings are saved too, so work that is all cached does not load the model.
    """

    def __init__(self, model: Model, folder: PathLike | None) -> None:
        if not isinstance(folder, str | os.PathLike | None):
            raise TypeError(f"cache must be a folder's path; got {short_repr(folder)}.")
        self.model = model
        self._folder = None if folder is None else local_path(folder, "cache").absolute()
        if self._folder and self._folder.is_file():
            raise NotADirectoryError(f"cache must be a folder, but {self._folder} is a file. Choose another path.")
        if self._folder and model.is_function and not model.model_id:
            raise ValueError("cache needs a model_id= that names the function and its version. Pass one, or no cache.")
        self._disk_caches: dict[str, _DiskCache] = {}
        self._token_counts = MemoryCache()
        self._settings: dict[str, float] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy reads the cache's files again, so their contents are not pickled."""
        return vars(self) | {"_disk_caches": {}}

    def encode(self, role: Role, keys: pa.Array, lengths: Array, inputs: Inputs) -> Array:
        """A row for each of one or more distinct keys, whose texts have these `lengths`."""
        task = _Task(self._name_of(role), partial(self.model, role), f"Encoding {{:,}} {role} texts")
        return self._results(task, keys, lengths, inputs)

    def count_tokens(self, texts: pa.LargeStringArray) -> Array:
        if not len(texts):
            return np.empty(0)
        task = _Task("tokens", self.model.count_tokens, "Counting the tokens of {:,} texts")
        codes, distinct = factorize(texts, 1)
        keys = as_keys(text_digests(distinct))
        lengths = pc.binary_length(distinct).to_numpy()

        def count(new: Array) -> Array:
            return self._results(task, keys.take(new), lengths[new], lambda rows: distinct.take(new[rows]).to_pylist())

        return self._token_counts.get(keys, count)[codes, 0]

    def max_tokens(self, role: Role) -> float:
        return self._setting(f"max_tokens {self._name_of(role)}", partial(self.model.max_tokens, role))

    def similarity(self) -> str:
        return _SIMILARITIES[int(self._setting("similarity", lambda: _SIMILARITIES.index(self.model.similarity)))]

    def _name_of(self, role: Role) -> str:
        """A model's identity covers the prompts that it declares, so only another prompt needs a name of its own."""
        if role not in self.model.prompts:
            return role
        return f"{role}-{hashlib.sha256(self.model.prompts[role].encode()).hexdigest()[:16]}"

    def _setting(self, name: str, read: Callable[[], float]) -> float:
        """A number that only the loaded model can tell."""
        if name not in self._settings and self.model.name is None:
            self._settings[name] = read()
        if name not in self._settings:
            task = _Task("settings", lambda _: np.array([[read()]]), "")
            keys = as_keys(text_digests(pa.array([name], pa.large_string())))
            self._settings[name] = self._results(task, keys, np.zeros(1), lambda _: [name]).item()
        return self._settings[name]

    def _results(self, task: _Task, keys: pa.Array, lengths: Array, inputs: Inputs) -> Array:
        result = None
        for rows, values in self._batches(task, keys, lengths, inputs):
            n_dimensions = values.shape[1]
            if result is None:
                n_bytes = _BYTES_PER_VALUE * len(keys) * n_dimensions
                require_memory(n_bytes, f"{len(keys):,} vectors", "Pass fewer texts.")
                result = np.empty((len(keys), n_dimensions), np.float32)
            if n_dimensions != result.shape[1]:
                raise ValueError(
                    f"The model gave vectors of {result.shape[1]} dimensions and then of {n_dimensions}. "
                    "Give all texts one size of vector, and a changed model a new cache."
                )
            result[rows] = values
        assert result is not None
        return result

    def _batches(self, task: _Task, keys: pa.Array, lengths: Array, inputs: Inputs) -> Iterator[tuple[Array, Array]]:
        """The positions of some keys and their values: first all that are cached, and then the rest from the model."""
        cache = self._disk_cache(task.folder)
        is_missing = np.ones(len(keys), bool)
        if cache:
            for rows, values in cache.find(keys):
                is_missing[rows] = False
                yield rows, values

        # A batch is padded to its longest text, so texts of similar length go together.
        missing = np.flatnonzero(is_missing)[np.argsort(-lengths[is_missing], kind="stable")]
        chunks = even_chunks(len(missing), _BATCH_SIZE) if len(missing) else []
        progress = self.model.progress if task.label else False
        for batch in with_progress(chunks, len(chunks), progress, task.label.format(len(missing))):
            rows = missing[batch]
            values = task.run(inputs(rows)).astype(np.float32)
            yield rows, values
            if cache:  # This follows the yield, so that a batch which the caller refuses is not saved.
                cache.add(keys.take(rows), values)

    def _disk_cache(self, name: str) -> "_DiskCache | None":
        if self._folder and name not in self._disk_caches:
            model_name = hashlib.sha256(str(self.model.identity).encode()).hexdigest()[:16]
            self._disk_caches[name] = _DiskCache(self._folder / model_name / name)
        return self._disk_caches.get(name)


class _DiskCache:
    """The saved results of one model in one task: Arrow files of keys and values, each named by its checksum.

    Each file is checked and read only once, so that a small call does not pay for them all.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names_read: set[str] = set()
        self._values_by_file: list[Array] = []
        self._locations: dict[bytes, tuple[int, int]] = {}  # From a key to the number of its file, and its row there.
        folder.mkdir(parents=True, exist_ok=True)
        self._read_new_files()

    def find(self, keys: pa.Array) -> Iterator[tuple[Array, Array]]:
        """For each file that holds some of the keys, the positions of those keys and their values."""
        if len(keys) >= _BATCH_SIZE:  # A large call is worth a look for the files that other jobs have added.
            self._read_new_files()
        files, file_rows = np.array([self._locations.get(key, (-1, -1)) for key in keys.to_pylist()]).T
        order = np.argsort(files, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
            file = files[positions[0]]
            if file >= 0:
                yield positions, self._values_by_file[file][file_rows[positions]]

    def add(self, keys: pa.Array, values: Array) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        batch = pa.record_batch({"key": keys, "values": vectors})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write(batch)
        content = sink.getvalue()
        path = self._folder / _file_name(content)
        self._folder.mkdir(parents=True, exist_ok=True)  # A cache may be deleted at any time.
        with atomic_write(path, tidies=len(self._names_read) % _FILES_PER_TIDYING == 0) as file:
            file.write(content)
        self._read(path)

    def _read_new_files(self) -> None:
        for path in sorted(self._folder.glob("*.arrow")):
            if path.name not in self._names_read:
                self._read(path)

    def _read(self, path: Path) -> None:
        self._names_read.add(path.name)
        with pa.memory_map(str(path)) as file:
            content = file.read_buffer() if file.size() > _LARGEST_COPIED_FILE else pa.py_buffer(file.read())
        if path.name != _file_name(content):
            warn(f"{path} is damaged, so its texts are encoded again. Delete it.")
            return
        batch = pa.ipc.open_file(content).get_batch(0)
        file_number = len(self._values_by_file)
        locations = zip(itertools.repeat(file_number), range(len(batch)))
        self._locations.update(zip(batch["key"].to_pylist(), locations, strict=True))
        self._values_by_file.append(batch["values"].values.to_numpy().reshape(len(batch), -1))


def _file_name(content: pa.Buffer) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.arrow"
