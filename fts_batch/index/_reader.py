"""What other parts may know of an index."""

import hashlib
import json
import zlib
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    DocLists,
    SortedStrings,
    StringTable,
    column_sizes,
    column_sums,
    hash_strings,
    keep_columns,
    narrowed,
    offsets_of,
    rows_of,
    scaled_sum,
    some_rows,
    summed,
    tally,
)
from fts_batch._runtime import Array, cached_property, even_chunks, in_threads, thread_count, weighted_chunks
from fts_batch._storage import Saved
from fts_batch._tables import Ids, Stored
from fts_batch.index._contents import Contents
from fts_batch.index._positions import Sequences, sequences_of
from fts_batch.index._postings import postings_key
from fts_batch.index._signatures import Signatures, signatures_of
from fts_batch.index._stats import CorpusStats
from fts_batch.text import (
    Analyzer,
    Lexicon,
    analyse_words,
    as_run,
    count_terms,
    discount_pieces,
    for_real_words,
    plain_lexicon,
    with_synonyms_of,
)

T = TypeVar("T")

_CHUNK_ENTRIES = 1 << 17
_DOCS_PER_CHUNK, _WORDS_PER_CHUNK = 1 << 13, 1 << 24


class CorpusReader(Protocol):
    """The part of a reader that a sharded index has too."""

    analyzer: Analyzer
    ids: Ids
    stored: Stored

    @property
    def stats(self) -> CorpusStats: ...

    def real_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]: ...


class IndexReader:
    """An index's contents, and the statistics to score them under: their own, or those of a larger corpus.

    `scorers` are postings that were saved for those statistics.
    """

    def __init__(
        self, contents: Contents, stats: CorpusStats | None = None, scorers: Mapping[str, Saved] | None = None
    ) -> None:
        self.contents, self._corpus = contents, stats
        self._scorers = contents.saved_scorers if stats is None else scorers or {}
        self.ids, self.analyzer, self.lengths = contents.ids, contents.analyzer, contents.lengths
        self.vocabulary, self.counts = contents.terms
        self.stored = contents.stored
        self._n_jobs: int | None = 1
        self._some_fields: tuple[tuple[str, ...], DocLists] | None = None
        self._cache: dict[Hashable, Any] = {}

    def prepare(self, n_jobs: int | None) -> None:
        """Let what is worked out on first use take this many threads."""
        self._n_jobs = n_jobs

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What another part derives from this index, made once for each `key` and freed with the index."""
        if key not in self._cache:
            self._cache.setdefault(key, make())
        return cast(T, self._cache[key])

    def saved_scorer(self, label: dict[str, Any]) -> Saved | None:
        return self._scorers.get(postings_key(label))

    def add_scorers(self, scorers: Mapping[str, Saved]) -> None:
        """Use postings that were saved elsewhere, for an index with this `digest`."""
        self._scorers = {**scorers, **self._scorers}

    @cached_property
    def digest(self) -> str:
        """Of the ids, the terms and every count, however they were made and are held."""
        parts = [self.ids.hashes(self.ids.labels.to_series()), hash_strings(self.vocabulary)]
        for field, counts in self.counts.items():
            parts += [np.diff(counts.indptr).astype(np.int64), counts.indices.astype(np.int32, copy=False)]
            parts += [narrowed(counts.data), self.lengths[field].astype(np.float64)]
        sums = in_threads(lambda values: zlib.crc32(np.ascontiguousarray(values).data), parts, None)
        return hashlib.sha256(json.dumps([list(self.counts), sums]).encode()).hexdigest()

    @property
    def stats(self) -> CorpusStats:
        return self._corpus or self.own_stats

    @cached_property
    def own_stats(self) -> CorpusStats:
        if (known := self.contents.own_stats()) is not None:
            return known
        doc_freq = _doc_freq(list(self.counts.values()), self._n_jobs)
        total_length = {field: float(lengths.sum()) for field, lengths in self.lengths.items()}
        return CorpusStats(len(self.ids), self.vocabulary, doc_freq, total_length, partial(_totals, self.counts))

    def in_corpus(self, terms: Array) -> Array:
        """The places of some of this index's terms in the vocabulary of `stats`, or -1."""
        return terms if self._corpus is None else self.stats.terms.table.find(self.vocabulary.take(terms))

    @cached_property
    def all_fields(self) -> sparse.csr_array:
        """The sum of `counts`."""
        return summed(self.counts.values(), self._n_jobs)

    @cached_property
    def term_table(self) -> SortedStrings:
        """Finds terms in this index's own vocabulary."""
        return self.stats.terms.table if self._corpus is None else SortedStrings(self.vocabulary)

    @cached_property
    def lexicon(self) -> Lexicon:
        """The terms of each word as written."""
        if (words := self.contents.words) is None:
            return plain_lexicon(0)
        lexicon, vocabulary = analyse_words(words.vocabulary, self.analyzer)
        lexicon = lexicon.renumbered(self.term_table.find(vocabulary))
        return lexicon.where(lexicon.terms >= 0)  # Another version of the stemmer may give terms that are not here.

    @cached_property
    def compounds(self) -> dict[str, sparse.csr_array]:
        """For each field, the counts of those words as written that have pieces."""
        if (words := self.contents.words) is None:
            return dict.fromkeys(self.counts, sparse.csr_array((len(self.ids), 0), dtype=np.int32))
        has_pieces = self.lexicon.has_pieces
        numbers = np.where(has_pieces, np.arange(len(has_pieces)), -1)
        return {field: keep_columns(bags, numbers, len(numbers)) for field, bags in words.fields.items()}

    def require_positions(self, what: str) -> None:
        if not self.contents.has_positions:
            raise ValueError(f"{what} needs the words' positions. Build the index with positions=True (--positions).")

    @cached_property
    def sequences(self) -> tuple[Sequences, StringTable]:
        """The positions for kernels, and the table that finds their keys."""
        self.require_positions("This")
        assert self.contents.positions is not None
        return sequences_of(self.contents.positions, self.analyzer, len(self.ids))

    def chunks_by_words(self, docs: Array) -> list[slice]:
        """Runs of `docs` whose words are soon read, so that Ctrl-C is heard between them."""
        if self._longest * _DOCS_PER_CHUNK <= _WORDS_PER_CHUNK:
            return even_chunks(len(docs), _DOCS_PER_CHUNK)
        sizes: Any = sum(lengths[docs].astype(np.int64) for lengths in self.lengths.values())
        return weighted_chunks(offsets_of(sizes), _WORDS_PER_CHUNK, _DOCS_PER_CHUNK)

    @cached_property
    def _longest(self) -> float:
        return float(sum(lengths.max(initial=0) for lengths in self.lengths.values()))

    @cached_property
    def signatures(self) -> Signatures:
        return signatures_of(self.sequences[0], True, self._n_jobs)

    @cached_property
    def word_signatures(self) -> Signatures:
        return signatures_of(self.sequences[0], False, self._n_jobs)

    def discounted(self, field: str, piece_weight: float, docs: slice | Array | None = None) -> sparse.csr_array:
        """The field's counts in `docs` or in all, with the pieces of compounds counting `piece_weight` each."""
        counts = self.counts[field] if docs is None else self.counts[field][docs]
        if piece_weight == 1:
            return counts
        compounds = self.compounds[field] if docs is None else self.compounds[field][docs]
        return discount_pieces(counts, [as_run(compounds)], self._pieces, piece_weight, 1)

    def real_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
        """The corpus's sorted words as they were before stems, n-grams or synonyms, and their numbers of documents."""
        if self.stats.words is not None:
            return self.stats.words
        terms = self.stats.terms
        vocabulary, doc_freq = terms.vocabulary, terms.doc_freq
        if (words := self.contents.words) is not None and self.analyzer.hides_words:
            lexicon, vocabulary = analyse_words(words.vocabulary, for_real_words(self.analyzer))
            counts, _ = count_terms([as_run(summed(words.fields.values()))], lexicon, len(vocabulary), n_jobs)
            doc_freq = column_sizes(counts.indices, len(vocabulary))
            vocabulary, doc_freq = vocabulary.filter(doc_freq > 0), doc_freq[doc_freq > 0]
        if self.analyzer.synonyms:
            return with_synonyms_of(vocabulary, doc_freq, terms.table, terms.doc_freq, self.analyzer)
        return vocabulary, doc_freq

    def some_fields(self, fields: tuple[str, ...]) -> DocLists:
        """The terms of field f in document d as row ``f * n_docs + d``. The rows of other fields are empty."""
        if (known := self._some_fields) is None or known[0] != fields:
            nothing = np.zeros(len(self.ids), np.int32)
            sizes = [np.diff(self.counts[field].indptr) if field in fields else nothing for field in self.lengths]
            terms = [self.counts[field].indices for field in self.lengths if field in fields]
            rows = DocLists(offsets_of(np.concatenate(sizes)), terms[0] if len(terms) == 1 else np.concatenate(terms))
            self._some_fields = known = fields, rows
        return known[1]

    @cached_property
    def _pieces(self) -> Lexicon:
        return self.lexicon.pieces


def _doc_freq(fields: list[sparse.csr_array], n_jobs: int | None) -> Array:
    """The fields are merged a run of rows at a time, so that their sum is never held."""
    n_terms = fields[0].shape[1]
    if len(fields) == 1:
        return column_sizes(fields[0].indices, n_terms, n_jobs)
    entries = sum((field.indptr for field in fields[1:]), fields[0].indptr.astype(np.int64))
    chunks = weighted_chunks(entries, _CHUNK_ENTRIES)

    def count(first: int) -> Array:
        sizes = np.zeros(n_terms, np.int64)
        for docs in chunks[first :: thread_count(n_jobs)]:
            ones = np.ones(docs.stop - docs.start)
            tally(scaled_sum([(some_rows(rows_of(field), docs), ones) for field in fields], len(ones)).indices, sizes)
        return sizes

    return np.sum(in_threads(count, range(min(thread_count(n_jobs), len(chunks))), n_jobs), axis=0)


def _totals(counts: Mapping[str, sparse.csr_array], field: str) -> Array:
    return column_sums(counts[field])
