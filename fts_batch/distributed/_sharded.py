"""A sharded index: ordinary saved indexes, the statistics of the whole corpus, and a directory of their ids.

Each shard is a saved index inside the data folder, with a folder of its postings beside it. The arrays are:

- ``terms``, ``doc_freq`` and ``F-totals``: the corpus's vocabulary, each term's document frequency, and its
  collection frequency in field number F.
- ``words`` and ``word_doc_freq``: the same for words as they were written. If they are absent, they are the terms.
- ``first_id``, and an empty ``stored-C`` for each stored column: these carry only their types.
- ``id_hashes`` and ``id_shards``: the sorted hashes of all the ids, and the shard that holds each id.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import expand_ranges, offsets_of
from fts_batch._runtime import Array, ProcessLock
from fts_batch._storage import AnyPath, PathLike, SavedFolder, StorageOptions, kind_of, load, path_of, require_same_save
from fts_batch._tables import Ids, concat_ids, concat_stored, labels_from_saved
from fts_batch.distributed._sending import reachable
from fts_batch.index import CorpusStats, Index, postings_from_saved, postings_labels, reopen, stored_from_saved
from fts_batch.text import analyzer_from_saved

# The kinds that the manifests name.
SHARDED = "ShardedIndex"
POSTINGS = "Postings"

_OPEN_LOCK = ProcessLock()


class Shard(NamedTuple):
    """A shard's entry in the manifest."""

    folder: str
    fingerprint: str
    n_docs: int
    n_entries: int  # The number of distinct (document, term) pairs.
    postings: str  # The folder of its postings, which are weighted by the whole corpus's statistics. Empty if none.


class ShardedIndex:
    """An index in shards, from `build_index` or `open_index`. It pickles as its path.

    Attributes
    ----------
    path : Path or URL
    fields, analyzer, stats, stored, has_positions
        As for `Index`, over all the shards.
    n_shards : int
    """

    def __init__(self, saved: SavedFolder) -> None:
        self.reader = ShardReader(saved)
        self.path = saved.path
        self.fields = list(self.reader.stats.total_length)
        self.analyzer = self.reader.analyzer
        self.stats = self.reader.stats
        self.stored = self.reader.stored.names
        self.has_positions = saved.settings["positions"]
        self.n_shards = len(self.reader.shards)

    def __len__(self) -> int:
        return self.stats.n_docs

    def __repr__(self) -> str:
        return f"<ShardedIndex of {len(self):,} documents in {self.n_shards} shards, with fields {self.fields}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexReference.open, (self.reader.reference,)


class ShardReader:
    """What other modules may know of a sharded index.

    Attributes
    ----------
    ids, stored
        These give only the names and types of the id column and the stored columns. The values are in the shards.
    doc_offsets : array of shape (n_shards + 1,)
        Documents are numbered through all the shards in order. Shard i has ``doc_offsets[i]:doc_offsets[i + 1]``.
    """

    def __init__(self, saved: SavedFolder) -> None:
        settings = saved.settings
        terms = saved.arrays["terms"]
        words = saved.arrays.get("words")
        self._saved = saved
        self.reference = IndexReference(saved.path, saved.fingerprint)
        self.folder = saved.path / saved.fingerprint
        self.analyzer = analyzer_from_saved(settings["analyzer"], saved.path, words, terms)
        self.shards = [Shard(**shard) for shard in settings["shards"]]
        self.doc_offsets = offsets_of(np.array([shard.n_docs for shard in self.shards]))
        self.ids = Ids(labels_from_saved(settings["ids"], saved.arrays["first_id"]))
        self.stored = stored_from_saved(saved, 0)
        self.stats = CorpusStats(
            n_docs=int(self.doc_offsets[-1]),
            terms=terms,
            doc_freq=saved.numbers("doc_freq"),
            total_length=settings["total_length"],
            count_field=self._term_totals,
            words=None if words is None else (words, saved.numbers("word_doc_freq")),
        )

    def shard(self, number: int) -> Index:
        """One shard, as an index that is scored under the whole corpus's statistics."""
        shard = self.shards[number]
        postings = None
        if shard.postings:
            postings = load(self.folder / shard.postings, POSTINGS, postings_from_saved, check=False)
        contents = reopen(self.folder / shard.folder, shard.fingerprint).reader.contents
        return Index(contents, self.stats, postings)

    def check(self) -> list[dict[str, Any]]:
        """Verify every shard's checksums now. Gives the labels of the scorers whose postings the shards store."""
        for shard in self.shards:
            Index.load(self.folder / shard.folder, check=True)
            if shard.postings:
                load(self.folder / shard.postings, POSTINGS, postings_from_saved)
        return postings_labels(self._saved)

    def all_ids(self) -> Ids:
        parts = [pd.Series(self.shard(number).ids) for number in range(len(self.shards))]
        return Ids(concat_ids(parts), known_unique=True)

    def surface_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
        """The corpus's words as they were written, and their document frequencies."""
        return self.stats.words or (self.stats.terms.vocabulary, self.stats.terms.doc_freq)

    def locate(self, ids: pd.Series) -> tuple[Array, Array]:
        """Pairs of a row of `ids` and a shard that may hold that id. A hash collision gives a row several shards."""
        self.ids.find(ids.dropna().iloc[:1])  # Raises if the ids are of the wrong type.
        rows = np.flatnonzero(ids.notna())
        hashes = self.ids.hashes(ids.iloc[rows] if len(rows) < len(ids) else ids)
        order = np.argsort(hashes)  # Binary searches in sorted order stay in the CPU's cache.
        hashes = hashes[order]
        indexed_hashes = self._saved.numbers("id_hashes")
        starts = np.searchsorted(indexed_hashes, hashes)
        ends = np.searchsorted(indexed_hashes, hashes, "right")
        found, entries = expand_ranges(starts, ends)
        return rows[order[found]], self._saved.numbers("id_shards")[entries]

    def _term_totals(self, field: str) -> Array:
        """Each term's collection frequency in a field."""
        if not self._saved.settings.get("lacks_term_totals"):  # Only a migration writes this setting.
            return self._saved.numbers(term_totals_name(list(self.stats.total_length).index(field)))
        totals = np.zeros(len(self.stats.terms.vocabulary))
        for number in range(len(self.shards)):
            reader = self.shard(number).reader
            terms = self.stats.terms.table.find(reader.vocabulary)
            totals[terms] += reader.counts[field].sum(axis=0, dtype=float)
        return totals


def term_totals_name(field_number: int) -> str:
    return f"{field_number}-totals"


def open_index(path: PathLike, *, storage_options: StorageOptions = None) -> ShardedIndex:
    """Open what `build_index` wrote. Each shard is checked by the worker that first uses it."""
    return load(path_of(path, storage_options), SHARDED, ShardedIndex)


def open_any(path: PathLike) -> Index | ShardedIndex:
    """A saved index, whole or in shards."""
    return open_index(path) if kind_of(path) == SHARDED else Index.load(path)


class IndexReference(NamedTuple):
    """What a task carries in place of a `ShardedIndex`.

    The scheduler unpickles every task. Unpickling an index would open its folder, which the scheduler may not see.
    """

    path: AnyPath
    fingerprint: str

    def open(self) -> ShardedIndex:
        with _OPEN_LOCK:
            return _cached_index(self.path, self.fingerprint)


@functools.lru_cache(maxsize=2)
def _cached_index(path: AnyPath, fingerprint: str) -> ShardedIndex:
    index = open_index(reachable(path, fingerprint))
    require_same_save(path, fingerprint, index.reader.reference.fingerprint)
    return index


def empty_index(index: Index | ShardedIndex) -> Index:
    """An index with no documents, but with the fields, the types and the statistics of the given one."""
    no_rows = np.arange(0)
    ids = index.reader.ids
    stored = concat_stored([index.reader.stored.table(no_rows)])
    no_docs = pd.DataFrame({ids.name: ids.take(no_rows)} | dict.fromkeys(index.fields, ""))
    empty = Index.build(
        no_docs, index.fields, id_column=ids.name, analyzer=index.analyzer, positions=index.has_positions
    )
    return Index(dataclasses.replace(empty.reader.contents, stored=stored), index.stats)
