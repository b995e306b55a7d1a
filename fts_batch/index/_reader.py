"""An index's data, as the other parts read it.

`Contents` is what an index stores about its own documents. `CorpusStats` is what a score needs to know of the whole
corpus, which may be larger, as it is for a shard. `IndexReader` pairs the two, and caches what is derived from them.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    SortedStrings,
    StringTable,
    bincount_into,
    column_nnz,
    column_sums,
    downcast_counts,
    hash_strings,
    keep_columns,
    offsets_of,
    rows_of,
    scaled_sum,
    slice_rows,
    sum_matrices,
)
from fts_batch._runtime import (
    Array,
    cached_property,
    even_chunks,
    parallel_map,
    read_only,
    thread_count,
    weighted_chunks,
)
from fts_batch._storage import SavedFolder
from fts_batch._tables import Ids, StoredColumns
from fts_batch.index._positions import ForwardIndex, Positions, Signatures, forward_index_of, signatures_of
from fts_batch.text import (
    Analyzer,
    Lexicon,
    add_merged_words,
    analyse_words,
    count_terms,
    discount_pieces,
    expand_counts,
    folded,
    is_multiword,
    plain_lexicon,
    surface_analyzer,
)

T = TypeVar("T")

_ENTRIES_PER_CHUNK = 1 << 17
_DOCS_PER_CHUNK = 1 << 13
_WORDS_PER_CHUNK = 1 << 24


class Counts(NamedTuple):
    """A documents x vocabulary matrix for each field. Every entry of the vocabulary occurs in some document."""

    vocabulary: pa.LargeStringArray
    fields: Mapping[str, sparse.csr_array]


@dataclass(eq=False, repr=False)
class Contents:
    """Everything that an index stores. `SavedContents` overrides the methods to read from a folder.

    Whole counts have the narrowest type that holds them, so they must be widened before they are added up.
    """

    ids: Ids
    analyzer: Analyzer
    terms: Counts  # The vocabulary and each row are sorted.
    # The counts of the words as written that their terms do not reveal: compounds or, with stems or n-grams, all words.
    # It is None for an index that was not made from text.
    words: Counts | None
    lengths: Mapping[str, Array]  # For each field, in the fields' order.
    ids_are_a_column: bool  # Otherwise the ids came from the frames' index.
    stored: StoredColumns
    positions: Positions | None
    has_untyped_columns: bool = False  # Whether numbers and dates from CSV may have been stored as text.

    @property
    def has_positions(self) -> bool:
        return self.positions is not None

    def n_counts(self, field: str) -> int:
        """The number of nonzero entries in the field's matrix."""
        return int(self.terms.fields[field].nnz)

    def field_for(self, field: str, docs: slice | Array) -> tuple[Rows, Array]:
        """The field's counts and lengths. The caller may read only those of `docs`, as others may be unchecked."""
        return rows_of(self.terms.fields[field]), self.lengths[field]

    def own_stats(self) -> "CorpusStats | None":
        """The statistics of just these documents, if they were saved with them."""
        return None

    @property
    def saved_postings(self) -> Mapping[str, SavedFolder]:
        """The postings that were saved with these documents, by `postings_key`."""
        return {}


def postings_key(label: dict[str, Any]) -> str:
    """A key that is equal for scorers with the same weight matrix. A boost counts by its values, not by its source."""
    return json.dumps([label["kind"], label["params"] | {"boost": label["boost_digest"]}], sort_keys=True)


class CorpusStats:
    """All that a scorer knows of the corpus as a whole, as given by `Index.stats`.

    Attributes
    ----------
    n_docs : int
        The number of documents, empty ones included.
    doc_freq : Series
        For each term, the number of documents that hold it in any field.
    avg_length : dict
        For each field, its mean number of words.
    """

    def __init__(
        self,
        n_docs: int,
        terms: pa.LargeStringArray,
        doc_freq: Array,
        total_length: dict[str, float],
        count_field: Callable[[str], Array] | None = None,
        words: tuple[pa.LargeStringArray, Array] | None = None,
    ) -> None:
        self.n_docs = n_docs
        self.total_length = total_length
        self.terms = TermStats(terms, read_only(doc_freq), count_field)
        # The result of `IndexReader.surface_words` for a sharded corpus, where no one shard could compute it.
        self.words = words

    @property
    def doc_freq(self) -> pd.Series:
        labels = pd.Index(self.terms.vocabulary.to_pandas(), name="term")
        return pd.Series(self.terms.doc_freq, labels, name="df", copy=True)

    @property
    def avg_length(self) -> dict[str, float]:
        return {field: total / max(self.n_docs, 1) for field, total in self.total_length.items()}

    def __repr__(self) -> str:
        return f"CorpusStats(n_docs={self.n_docs}, n_terms={len(self.terms.doc_freq)}, avg_length={self.avg_length})"


class TermStats:
    """The corpus's sorted `vocabulary`, and statistics of its terms in that order."""

    def __init__(
        self, vocabulary: pa.LargeStringArray, doc_freq: Array, count_field: Callable[[str], Array] | None
    ) -> None:
        self.vocabulary = vocabulary
        self.doc_freq = doc_freq
        self._count_field = count_field
        self._totals: dict[str, Array] = {}

    @cached_property
    def table(self) -> SortedStrings:
        """Finds terms in `vocabulary`."""
        return SortedStrings(self.vocabulary)

    def totals(self, field: str) -> Array:
        """Each term's collection frequency in `field`. Few models need it, so `count_field` gives it on first use."""
        if field not in self._totals:
            assert self._count_field is not None
            self._totals[field] = self._count_field(field)
        return self._totals[field]

    def of(self, terms: Array, figures: Array) -> Array:
        """``figures[terms]``, with 0 for the term -1, which stands for one that the corpus lacks."""
        if not len(figures):
            return np.zeros(len(terms), figures.dtype)
        return np.where(terms < 0, 0, figures[terms])


class CorpusReader(Protocol):
    """What the readers of an `Index` and of a `ShardedIndex` have in common."""

    analyzer: Analyzer
    ids: Ids
    stored: StoredColumns

    @property
    def stats(self) -> CorpusStats: ...

    def surface_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]: ...


class IndexReader:
    """An index's contents, and the statistics to score them under.

    Those are the contents' own, unless `stats` gives those of a larger corpus. Postings depend on the statistics, so in
    that case the saved postings are those in `scorers`, and not the contents' own.
    """

    def __init__(
        self, contents: Contents, stats: CorpusStats | None = None, scorers: Mapping[str, SavedFolder] | None = None
    ) -> None:
        self.contents = contents
        self.ids = contents.ids
        self.analyzer = contents.analyzer
        self.fields = list(contents.lengths)
        self.lengths = contents.lengths
        self.vocabulary = contents.terms.vocabulary
        self.counts = contents.terms.fields
        self.stored = contents.stored
        self._corpus_stats = stats
        self._saved_postings = contents.saved_postings if stats is None else scorers or {}
        self._n_jobs: int | None = 1
        self._cache: dict[Hashable, Any] = {}

    def set_n_jobs(self, n_jobs: int | None) -> None:
        """Set the number of threads for whatever is computed on first use."""
        self._n_jobs = n_jobs

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What another part derives from this index, made once for each `key` and freed with the index."""
        if key not in self._cache:
            self._cache.setdefault(key, make())  # If two threads race, both get the first result.
        return cast(T, self._cache[key])

    # Saved postings

    def postings_for(self, label: dict[str, Any]) -> SavedFolder | None:
        """The saved postings of the scorer with this label, if there are any."""
        return self._saved_postings.get(postings_key(label))

    def add_postings(self, scorers: Mapping[str, SavedFolder]) -> None:
        """Also use postings that were saved in another folder, for an index with this `digest`."""
        self._saved_postings = {**scorers, **self._saved_postings}

    @cached_property
    def digest(self) -> str:
        """A hash of the ids, terms, counts and lengths. It does not depend on the integer types that hold them."""
        arrays = [self.ids.hashes(self.ids.labels.to_series()), hash_strings(self.vocabulary)]
        for field, counts in self.counts.items():
            arrays += [
                np.diff(counts.indptr).astype(np.int64),
                counts.indices.astype(np.int32, copy=False),
                downcast_counts(counts.data),
                self.lengths[field].astype(np.float64),
            ]
        checksums = parallel_map(lambda values: zlib.crc32(np.ascontiguousarray(values).data), arrays, None)
        return hashlib.sha256(json.dumps([list(self.counts), checksums]).encode()).hexdigest()

    # Terms and their statistics

    @property
    def stats(self) -> CorpusStats:
        """The statistics to score under."""
        return self._corpus_stats or self.own_stats

    @cached_property
    def own_stats(self) -> CorpusStats:
        """The statistics of just this index's documents."""
        saved = self.contents.own_stats()
        if saved is not None:
            return saved
        return CorpusStats(
            n_docs=len(self.ids),
            terms=self.vocabulary,
            doc_freq=_doc_freq(list(self.counts.values()), self._n_jobs),
            total_length={field: float(lengths.sum()) for field, lengths in self.lengths.items()},
            count_field=partial(_collection_freq, self.counts),
        )

    @cached_property
    def term_table(self) -> SortedStrings:
        """Finds terms in this index's own vocabulary."""
        return self.stats.terms.table if self._corpus_stats is None else SortedStrings(self.vocabulary)

    def in_corpus(self, terms: Array) -> Array:
        """Convert the numbers of terms in this index's vocabulary to those in the vocabulary of `stats`, or to -1."""
        return terms if self._corpus_stats is None else self.stats.terms.table.find(self.vocabulary.take(terms))

    @cached_property
    def all_fields(self) -> sparse.csr_array:
        """The sum of the fields' counts."""
        return sum_matrices(self.counts.values(), self._n_jobs)

    # Words as written

    @cached_property
    def lexicon(self) -> Lexicon:
        """The terms of each word in `contents.words`."""
        words = self.contents.words
        if words is None:
            return plain_lexicon(0)
        lexicon, vocabulary = analyse_words(words.vocabulary, self.analyzer)
        lexicon = lexicon.renumbered(self.term_table.find(vocabulary))
        return lexicon.where(lexicon.terms >= 0)  # Another version of the stemmer may give terms that the index lacks.

    @cached_property
    def compounds(self) -> dict[str, sparse.csr_array]:
        """For each field, the counts in `contents.words` of just the words that have pieces."""
        words = self.contents.words
        if words is None:
            return dict.fromkeys(self.counts, sparse.csr_array((len(self.ids), 0), dtype=np.int32))
        has_pieces = self.lexicon.has_pieces(self.analyzer)
        columns = np.where(has_pieces, np.arange(len(has_pieces)), -1)
        return {field: keep_columns(counts, columns, len(columns)) for field, counts in words.fields.items()}

    def discounted(self, field: str, piece_weight: float, docs: slice | Array | None = None) -> sparse.csr_array:
        """The field's counts for `docs`, or for all, with each piece of a compound counting `piece_weight`."""
        counts = self.counts[field] if docs is None else self.counts[field][docs]
        if piece_weight == 1:
            return counts
        compounds = self.compounds[field] if docs is None else self.compounds[field][docs]
        return discount_pieces(counts, [expand_counts(compounds)], self._pieces, piece_weight, n_jobs=1)

    @cached_property
    def _pieces(self) -> Lexicon:
        return self.lexicon.where(self.lexicon.is_piece(self.analyzer))

    def surface_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
        """The corpus's sorted words as they were before stems or n-grams, folded, and their document frequencies."""
        if self.stats.words is not None:
            return self.stats.words
        terms = self.stats.terms
        words = self.contents.words
        if words is not None and self.analyzer.needs_surface_words:
            vocabulary, doc_freq = _doc_freq_of_words(words, surface_analyzer(self.analyzer), n_jobs)
        else:
            vocabulary, doc_freq = terms.vocabulary, terms.doc_freq
            if self.analyzer.fold_accents == "both" and not self.analyzer.pretokenized:
                is_folded = np.asarray(pc.equal(folded(vocabulary, self.analyzer), vocabulary))
                vocabulary, doc_freq = vocabulary.filter(is_folded), doc_freq[is_folded]
        if self.analyzer.synonyms or self.analyzer.merged_synonyms:
            is_single = ~is_multiword(vocabulary)
            vocabulary, doc_freq = vocabulary.filter(is_single), doc_freq[is_single]
        if self.analyzer.merged_synonyms:
            return add_merged_words(vocabulary, doc_freq, terms.table, terms.doc_freq, self.analyzer)
        return vocabulary, doc_freq

    # Positions

    def require_positions(self, what: str) -> None:
        if not self.contents.has_positions:
            raise ValueError(f"{what} needs the words' positions. Build the index with positions=True (--positions).")

    @cached_property
    def forward_index(self) -> tuple[ForwardIndex, StringTable]:
        """The positions for kernels, and the table that finds a key's number from its text."""
        self.require_positions("This")
        assert self.contents.positions is not None
        return forward_index_of(self.contents.positions, self.analyzer, len(self.ids))

    @cached_property
    def signatures(self) -> Signatures:
        """The signatures of pairs of neighbouring words, for exact phrases."""
        return signatures_of(self.forward_index[0], of_pairs=True, n_jobs=self._n_jobs)

    @cached_property
    def word_signatures(self) -> Signatures:
        """The signatures of single words, for phrases with slop."""
        return signatures_of(self.forward_index[0], of_pairs=False, n_jobs=self._n_jobs)

    def chunks_by_words(self, docs: Array, scale: int = 1) -> list[slice]:
        """Cut `docs` into chunks of `scale` times a bounded number of words, between which Ctrl-C can interrupt."""
        if self._max_doc_length * _DOCS_PER_CHUNK <= _WORDS_PER_CHUNK:
            return even_chunks(len(docs), scale * _DOCS_PER_CHUNK)
        doc_lengths: Any = sum(lengths[docs].astype(np.int64) for lengths in self.lengths.values())
        return weighted_chunks(offsets_of(doc_lengths), scale * _WORDS_PER_CHUNK, scale * _DOCS_PER_CHUNK)

    @cached_property
    def _max_doc_length(self) -> float:
        """An upper bound on a document's length over all its fields."""
        return float(sum(lengths.max(initial=0) for lengths in self.lengths.values()))


def _doc_freq(fields: list[sparse.csr_array], n_jobs: int | None) -> Array:
    """How many documents hold each term in any field. Fields are summed a chunk of rows at a time, to save memory."""
    first, *others = fields
    n_terms = first.shape[1]
    if not others:
        return column_nnz(first.indices, n_terms, n_jobs)
    entries_before = sum((field.indptr for field in others), first.indptr.astype(np.int64))
    chunks = weighted_chunks(entries_before, _ENTRIES_PER_CHUNK)
    n_threads = min(thread_count(n_jobs), len(chunks))

    def count(thread: int) -> Array:
        doc_freq = np.zeros(n_terms, np.int64)
        for docs in chunks[thread::n_threads]:
            ones = np.ones(docs.stop - docs.start)
            union = scaled_sum([(slice_rows(rows_of(field), docs), ones) for field in fields], len(ones))
            bincount_into(union.indices, doc_freq)
        return doc_freq

    return np.sum(parallel_map(count, range(n_threads), n_jobs), axis=0)


def _collection_freq(counts: Mapping[str, sparse.csr_array], field: str) -> Array:
    return column_sums(counts[field])


def _doc_freq_of_words(words: Counts, analyzer: Analyzer, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
    """The sorted terms that `analyzer` gives the words as written, and their document frequencies."""
    lexicon, vocabulary = analyse_words(words.vocabulary, analyzer)
    counts, _ = count_terms([expand_counts(sum_matrices(words.fields.values()))], lexicon, len(vocabulary), n_jobs)
    doc_freq = column_nnz(counts.indices, len(vocabulary))
    is_used = doc_freq > 0
    return vocabulary.filter(is_used), doc_freq[is_used]
