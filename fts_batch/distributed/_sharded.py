"""A sharded index: ordinary saved indexes, the statistics of them all, and a directory of their ids.

Its arrays are the whole corpus's ``terms``, ``doc_freq`` and ``F-totals`` (with a stemmer, also ``words`` and
``word_doc_freq``), ``first_id``, an empty ``stored-C`` of each stored column's type, and the sorted ``id_hashes`` with
their ``id_shards``. Each shard is a saved index inside the data folder, with a folder of its postings beside it.
"""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import entries_between
from fts_batch._runtime import Array, ProcessLock
from fts_batch._storage import PathLike, Saved, kind_of, load
from fts_batch._tables import Ids, joined_ids, joined_stores, labels_from_saved
from fts_batch.distributed._cluster import require_visible
from fts_batch.index import CorpusStats, Index, reopen, scorers_from_saved, stored_from_saved, stored_scorers
from fts_batch.text import analyzer_from_saved

SHARDED, POSTINGS = "ShardedIndex", "Postings"
_OPENING = ProcessLock()


class Shard(NamedTuple):
    folder: str
    fingerprint: str
    n_docs: int
    n_entries: int
    postings: str = ""  # The folder of those that were stored for the statistics of all the shards.


class ShardedIndex:
    """An index in shards, from `build_index` or `open_index`. It pickles as its path.

    Attributes
    ----------
    path : Path
    fields, analyzer, stats, stored, has_positions
        As for `Index`, over all the shards.
    n_shards : int
    """

    def __init__(self, saved: Saved) -> None:
        self.reader = reader = ShardReader(saved)
        self.path, self.fields, self.n_shards = saved.path, list(reader.stats.total_length), len(reader.shards)
        self.analyzer, self.stats, self.stored = reader.analyzer, reader.stats, reader.stored.names
        self.has_positions = saved.settings.get("positions", False)

    def __len__(self) -> int:
        return self.stats.n_docs

    def __repr__(self) -> str:
        return f"<ShardedIndex of {len(self):,} documents in {self.n_shards} shards, with fields {self.fields}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference.open, (self.reader.reference,)


class ShardReader:
    """What other modules may know of a sharded index. In `ids`, one id stands for the name and type of them all."""

    def __init__(self, saved: Saved) -> None:
        settings, self._saved = saved.settings, saved
        self.reference, self.folder = Reference(saved.path, saved.fingerprint), saved.path / saved.fingerprint
        self.analyzer = analyzer_from_saved(
            settings["analyzer"], saved.path, saved.arrays.get("words"), saved.arrays["terms"]
        )
        self.shards = [Shard(**shard) for shard in settings["shards"]]
        self.ids = Ids(labels_from_saved(settings["ids"], saved.arrays["first_id"]))
        self.stored = stored_from_saved(saved, 0)  # Only their names and types.
        n_docs, terms = sum(shard.n_docs for shard in self.shards), saved.arrays["terms"]
        words = (saved.arrays["words"], saved.numbers("word_doc_freq")) if "words" in saved.arrays else None
        self.stats = CorpusStats(
            n_docs, terms, saved.numbers("doc_freq"), settings["total_length"], self._totals, words
        )

    def shard(self, number: int) -> Index:
        """One shard, which scores as a part of the whole."""
        shard, scorers = self.shards[number], None
        if shard.postings:
            scorers = load(self.folder / shard.postings, POSTINGS, scorers_from_saved, check=False)
        return Index(reopen(self.folder / shard.folder, shard.fingerprint).reader.contents, self.stats, scorers)

    def check(self) -> list[dict[str, Any]]:
        """Check every shard now. Gives the labels of the scorers whose postings they have."""
        for shard in self.shards:
            Index.load(self.folder / shard.folder, check=True)
            if shard.postings:
                load(self.folder / shard.postings, POSTINGS, scorers_from_saved)
        return stored_scorers(self._saved)

    def all_ids(self) -> Ids:
        parts = [pd.Series(self.shard(number).ids) for number in range(len(self.shards))]
        return Ids(joined_ids(parts), known_unique=True)

    def real_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
        return self.stats.words or (self.stats.terms.vocabulary, self.stats.terms.doc_freq)

    def locate(self, ids: pd.Series) -> tuple[Array, Array]:
        """Pairs of a row of `ids` and a shard that may hold it. Ids that share a hash lead to more than one."""
        self.ids.find(ids.dropna().iloc[:1])  # Raises if the ids are of the wrong kind.
        rows = np.flatnonzero(ids.notna())
        hashes = self.ids.hashes(ids.iloc[rows] if len(rows) < len(ids) else ids)
        known = self._saved.numbers("id_hashes")
        order = np.argsort(hashes)  # Sorted look-ups stay in the cache.
        hashes = hashes[order]
        owners, entries = entries_between(np.searchsorted(known, hashes), np.searchsorted(known, hashes, "right"))
        return rows[order[owners]], self._saved.numbers("id_shards")[entries]

    def _totals(self, field: str) -> Array:
        if (name := f"{list(self.stats.total_length).index(field)}-totals") in self._saved.arrays:
            return self._saved.numbers(name)
        totals = np.zeros(len(self.stats.terms.vocabulary))  # Format 1 did not store them.
        for reader in (self.shard(number).reader for number in range(len(self.shards))):
            totals[self.stats.terms.table.find(reader.vocabulary)] += reader.counts[field].sum(axis=0, dtype=float)
        return totals


def open_index(path: PathLike) -> ShardedIndex:
    """Open what `build_index` wrote. Each shard is checked by the worker that first uses it."""
    return load(path, SHARDED, ShardedIndex)


def open_any(path: PathLike) -> Index | ShardedIndex:
    """A saved index, whole or in shards."""
    return open_index(path) if kind_of(path) == SHARDED else Index.load(path)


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


def empty_index(index: Index | ShardedIndex) -> Index:
    """An index with no documents, but with the fields, the types and the statistics of this one."""
    ids, stored = index.reader.ids, joined_stores([index.reader.stored.table(np.arange(0))])
    nothing = pd.DataFrame({ids.name: ids.take(np.arange(0))} | dict.fromkeys(index.fields, ""))
    options = {"id_column": ids.name, "analyzer": index.analyzer, "positions": index.has_positions}
    contents = Index.build(nothing, index.fields, **options).reader.contents
    return Index(dataclasses.replace(contents, stored=stored), index.stats)
