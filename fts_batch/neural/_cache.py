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
from fts_batch._storage import PathLike, replacing
from fts_batch.neural._models import Model, Role

# From row numbers to a row of numbers for each.
Compute: TypeAlias = Callable[[Array], Array]

_STEP = 256
_RECENT = 1 << 15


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
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        if self._folder and self._folder.is_file():
            raise NotADirectoryError(f"cache must be a folder, but {self._folder} is a file. Choose another path.")

    def get(self, role: Role, keys: pa.Array, sizes: Array, inputs: Callable[[Array], list[Any]]) -> Array:
        """A row for each of one or more distinct keys. `inputs` gives the texts or pairs at some of their rows."""
        result, is_done = None, np.zeros(len(keys), bool)
        folder = self._folder and self._folder / hashlib.sha256(self.model.identity.encode()).hexdigest()[:16] / role

        def computed() -> Iterator[tuple[Array, Array]]:
            # Texts of like size are padded least.
            todo = np.flatnonzero(~is_done)[np.argsort(-sizes[~is_done], kind="stable")]
            steps = even_chunks(len(todo), _STEP) if len(todo) else []
            for step in tracked(steps, len(steps), self.model.progress, f"Encoding {len(todo):,} {role} texts"):
                values = self.model(role, inputs(todo[step])).astype(np.float32)
                yield todo[step], values
                if folder:
                    _write_step(folder, keys.take(todo[step]), values)

        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        for rows, values in itertools.chain(_read_steps(folder, keys) if folder else (), computed()):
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


def _write_step(folder: Path, keys: pa.Array, values: Array) -> None:
    batch = pa.record_batch({"key": keys, "values": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])})
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write(batch)
    with replacing(folder / _file_name(content := sink.getvalue())) as file:
        file.write(content)


def _read_steps(folder: Path, keys: pa.Array) -> Iterator[tuple[Array, Array]]:
    """The rows of `keys` that each sound file holds, and their values."""
    batches = []
    for path in sorted(folder.glob("*.arrow")):
        with pa.memory_map(str(path)) as file:
            content = file.read_buffer()
        if path.name == _file_name(content):
            batches.append(pa.ipc.open_file(content).get_batch(0))
        else:
            warn(f"{path} is damaged, so its texts are encoded again. Delete it.")
    places, start = _places(pa.chunked_array([batch["key"] for batch in batches], keys.type), keys), 0
    for batch in batches:
        rows = places[start : (start := start + len(batch))]
        if (is_wanted := rows >= 0).any():
            yield rows[is_wanted], batch["values"].values.to_numpy().reshape(len(batch), -1)[is_wanted]


def _file_name(content: pa.Buffer) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.arrow"
