"""A sharded index: ordinary saved indexes, the statistics of them all, and a directory of their ids."""

import functools
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._ids import Ids, labels_from_saved
from fts_batch._jit import Array
from fts_batch._sparse import entries_of
from fts_batch._storage import PathLike, Saved, load
from fts_batch.distributed._cluster import require_visible
from fts_batch.index import CorpusStats, Index
from fts_batch.index._index import reopen
from fts_batch.text._analyzer import analyzer_from_saved

KIND = "ShardedIndex"
_OPENING = threading.Lock()


class Shard(NamedTuple):
    folder: str
    fingerprint: str
    n_docs: int
    n_entries: int


class ShardedIndex:
    """An index in shards, from `build_index` or `open_index`. It pickles as its path.

    Attributes
    ----------
    path : Path
    fields, analyzer, stats
        As for `Index`, over all the shards.
    n_shards : int
    """

    def __init__(self, saved: Saved) -> None:
        settings = saved.settings
        self.path, self.fields, self._saved = saved.path, list(settings["total_length"]), saved
        self.analyzer = analyzer_from_saved(settings["analyzer"], saved.path)
        self._shards = [Shard(**shard) for shard in settings["shards"]]
        self.n_shards, n_docs = len(self._shards), sum(shard.n_docs for shard in self._shards)
        self.stats = CorpusStats(n_docs, saved.arrays["terms"], saved.numbers("doc_freq"), settings["total_length"])
        # One id stands for the name and type of them all.
        self._ids = Ids(labels_from_saved(settings["ids"], saved.arrays["first_id"]))

    def __len__(self) -> int:
        return self.stats.n_docs

    def __repr__(self) -> str:
        return f"<ShardedIndex of {len(self):,} documents in {self.n_shards} shards, with fields {self.fields}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference.open, (self._reference,)

    @property
    def _reference(self) -> "Reference":
        return Reference(self.path, self._saved.fingerprint)

    @property
    def _folder(self) -> Path:
        return self.path / self._saved.fingerprint

    def _shard(self, number: int) -> Index:
        """One shard, which scores as a part of the whole."""
        shard = self._shards[number]
        return reopen(self._folder / shard.folder, shard.fingerprint)._scored_as(self.stats)

    def _real_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
        if "words" not in self._saved.arrays:
            return self.stats._terms, self.stats._doc_freq
        return self._saved.arrays["words"], self._saved.numbers("word_doc_freq")

    def _locate(self, ids: pd.Series) -> tuple[Array, Array]:
        """Pairs of a row of `ids` and a shard that may hold it. Ids that share a hash lead to more than one."""
        self._ids.find(ids.dropna().iloc[:1])  # Raises if the ids are of the wrong kind.
        rows = np.flatnonzero(ids.notna())
        hashes, known = (
            self._ids.hashes(ids.iloc[rows] if len(rows) < len(ids) else ids),
            self._saved.numbers("id_hashes"),
        )
        order = np.argsort(hashes)  # Sorted look-ups stay in the cache.
        hashes = hashes[order]
        bounds = np.repeat(np.searchsorted(known, hashes)[:, None], 2, axis=1)
        growing = np.arange(len(hashes))
        while len(growing := growing[bounds[growing, 1] < len(known)]):
            growing = growing[known[bounds[growing, 1]] == hashes[growing]]
            bounds[growing, 1] += 1
        owners, entries = entries_of(bounds.ravel(), 2 * np.arange(len(bounds)))
        return rows[order[owners]], self._saved.numbers("id_shards")[entries]


def open_index(path: PathLike) -> ShardedIndex:
    """Open what `build_index` wrote. Each shard is checked by the worker that first uses it."""
    return load(path, KIND, ShardedIndex)


class Reference(NamedTuple):
    """What tasks carry. A scheduler unpickles every task, and need not be able to see the folder."""

    path: Path
    fingerprint: str

    def open(self) -> ShardedIndex:
        with _OPENING:
            return _opened(*self)


@functools.lru_cache(maxsize=2)
def _opened(path: Path, fingerprint: str) -> ShardedIndex:
    require_visible(path / fingerprint)
    return open_index(path)
