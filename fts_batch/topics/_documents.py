"""The documents' side of EM: their counts, read in blocks, and each document's P(z|d).

The blocks depend on the data alone. Each block sums into rows of its own, one for each term that it holds, and those
rows are added up in block order. So any number of threads gives the same bits. To bound the memory, the blocks run in
waves of a few for each thread, and only one wave holds such rows at a time.
"""

import zlib
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    column_nnz,
    column_sums,
    csr,
    keep_columns,
    offsets_of,
    remap_columns,
    rows_of,
    slice_rows,
    sum_matrices,
    take_rows,
    upcast_counts,
)
from fts_batch._runtime import (
    VECTOR_WIDTH,
    Array,
    cached_property,
    check_count,
    even_chunks,
    pad_rows,
    padded_zeros,
    parallel_imap,
    parallel_map,
    require_memory,
    thread_count,
    thread_pool,
    vector_size_for,
    weighted_chunks,
)
from fts_batch.index import Index
from fts_batch.topics import _kernels
from fts_batch.topics._kernels import FLOOR, new_predictions
from fts_batch.topics._state import TopicState, Vocabulary

# The share of the tokens that ``beta="auto"`` holds out.
HELD_OUT_SHARE = 0.1

# A larger block shares its rows of sums among more entries, but the threads need enough blocks to share. So blocks grow
# towards the large size once there are enough of them, and beyond it only to keep their number under the maximum.
_BLOCK_ENTRIES = 1 << 17
_LARGE_BLOCK_ENTRIES = 1 << 19
_ENOUGH_BLOCKS = 32
_MAX_BLOCKS = 1024
_BLOCKS_PER_THREAD = 4
# A chunk of fold-in has about this many entries times iterations, and at least this many entries.
_FOLD_IN_WORK = 1 << 19
_MIN_FOLD_IN_ENTRIES = 1 << 13
_SUMMARY_CHUNK_ENTRIES = 1 << 20
# A block that is kept in memory has a term, a count and a row of sums for each entry.
_BYTES_PER_ENTRY = 16


# Counts.


class CountsSummary(NamedTuple):
    """What one pass over the counts finds."""

    indptr: Array
    lengths: Array
    term_totals: Array
    checksum: list[int]


def summarise(chunks: Iterable[sparse.csr_array], n_terms: int) -> CountsSummary:
    """`chunks` are consecutive runs of rows. The result, checksum included, does not depend on where they end."""
    row_sizes = []
    lengths = []
    term_totals = np.zeros(n_terms)
    terms_crc = 0
    counts_crc = 0
    for chunk in chunks:
        row_sizes.append(np.diff(chunk.indptr))
        lengths.append(chunk.sum(axis=1))
        term_totals += column_sums(chunk)
        terms_crc = zlib.crc32(chunk.indices, terms_crc)
        counts_crc = zlib.crc32(chunk.data, counts_crc)
    indptr = offsets_of(np.concatenate(row_sizes))
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
    checksum = [len(indptr) - 1, n_terms, zlib.crc32(indptr.data), terms_crc, counts_crc]
    return CountsSummary(indptr=indptr, lengths=np.concatenate(lengths), term_totals=term_totals, checksum=checksum)


def checksum_of(counts: sparse.csr_array) -> list[int]:
    return summarise([counts], counts.shape[1]).checksum


def index_rows(index: Index, columns: Array, n_terms: int, docs: slice | Array) -> sparse.csr_array:
    """Some documents' counts, summed over the fields. `columns` has each term's place among `n_terms`, or -1."""
    columns = columns.astype(np.int32, copy=False)
    fields = (remap_columns(take_rows(rows_of(field), docs), columns) for field in index.reader.counts.values())
    return upcast_counts(sum_matrices(csr(rows, n_terms) for rows in fields))


class IndexCounts:
    """The counts of a large index, which are read on demand and never held whole. It is sliced by rows, like a matrix.

    The fields are summed, and the columns are the terms of `vocabulary`.
    """

    def __init__(self, index: Index, vocabulary: Vocabulary, n_jobs: int | None) -> None:
        n_terms = len(vocabulary.terms)
        fields = index.reader.counts.values()
        self._index = index
        self._vocabulary = vocabulary
        self._columns = vocabulary.columns_for(index).astype(np.int32)
        self.shape = len(index), n_terms
        indptr_of_all_fields = sum((field.indptr for field in fields), np.zeros(self.shape[0] + 1, np.int64))
        chunks = weighted_chunks(indptr_of_all_fields, _SUMMARY_CHUNK_ENTRIES)
        self.summary = summarise(parallel_imap(self.__getitem__, chunks, n_jobs), n_terms)
        self.indptr = self.summary.indptr
        self.nnz = int(self.indptr[-1])

    def __getitem__(self, docs: slice | Array) -> sparse.csr_array:
        return self._vocabulary.capped(index_rows(self._index, self._columns, self.shape[1], docs))


Counts: TypeAlias = sparse.csr_array | IndexCounts


def hold_out(
    counts: sparse.csr_array, share: float, random: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Hold out about `share` of the tokens at random. Returns the remaining counts, and the held-out ones.

    A fractional count is split into equal tokens: 2.5 into three.
    """
    n_tokens = np.ceil(counts.data).astype(np.int64)
    held_out = counts.data * (random.binomial(n_tokens, share) / n_tokens)
    return _with_data(counts, counts.data - held_out), _with_data(counts, held_out)


def without_unseen_terms(held_out: sparse.csr_array, training_totals: Array) -> sparse.csr_array:
    """Held-out counts without the terms that training never saw. No model predicts those, whatever its beta."""
    n_terms = len(training_totals)
    return keep_columns(held_out, np.where(training_totals > 0, np.arange(n_terms), -1), n_terms)


def _with_data(counts: sparse.csr_array, data: Array) -> sparse.csr_array:
    result = csr(rows_of(counts)._replace(data=data), counts.shape[1]).copy()
    result.eliminate_zeros()
    return result


# Documents with their mixtures of topics.


class Background(NamedTuple):
    """The `share` of each document's tokens that come from no topic, and their P(w), which is None if that is 0."""

    share: float
    words: Array | None

    def for_kernels(self, beta: float, dtype: Any) -> Array:
        if self.words is None:
            return np.empty(0, dtype)
        return ((self.words * (self.share / (1 - self.share))) ** beta).astype(dtype)


def background_of(term_totals: Array, share: float, dtype: Any) -> Background:
    """The background is the corpus's own word distribution."""
    if not share or not term_totals.any():
        return Background(share=0.0, words=None)
    return Background(share=share, words=np.maximum(term_totals / term_totals.sum(), FLOOR).astype(dtype))


class _Block(NamedTuple):
    """A block as the kernels read it."""

    counts: Rows
    sum_rows: Array  # For each entry, the place of its term among the block's distinct terms.


class _Wave(NamedTuple):
    """Blocks that run together. Block i sums into the rows ``offsets[i]:offsets[i + 1]`` of the scratch sums."""

    blocks: list[slice]
    offsets: Array
    terms: Array  # The term of each of those rows. They ascend within a block.
    # To add up the blocks' sums, each thread takes a range of terms. This has shape (n_threads + 1, n_blocks), and says
    # at which of each block's rows each thread's range starts.
    thread_bounds: Array


class Documents:
    """Counts of shape (n_docs, n_terms), with a mixture of topics for each document. It is uniform unless given."""

    def __init__(
        self,
        counts: Counts,
        n_topics: int,
        background: Background,
        dtype: Any,
        n_jobs: int | None,
        doc_topic: Array | None = None,
    ) -> None:
        self._counts = counts
        self._n_topics = n_topics
        self.background = background
        self._dtype = dtype
        self._n_jobs = n_jobs
        self._floors = pad_rows(np.full((1, n_topics), FLOOR), dtype)
        self._lanes = vector_size_for(self._floors)
        self._cached_blocks: dict[int, _Block] = {}  # By the block's first document.
        self.doc_topic = padded_zeros(counts.shape[0], n_topics, dtype) if doc_topic is None else doc_topic
        if doc_topic is None:
            self.start_from(None)

    @property
    def mixtures(self) -> Array:
        """`doc_topic` without its padding."""
        return self.doc_topic[:, : self._n_topics]

    def start_from(self, mixtures: Array | None) -> None:
        """Set P(z|d). None makes it uniform."""
        self.mixtures[:] = 1 / self._n_topics if mixtures is None else mixtures

    def with_counts(self, counts: sparse.csr_array) -> "Documents":
        """Other counts for the same documents. The two objects share P(z|d)."""
        return Documents(counts, self._n_topics, self.background, self._dtype, self._n_jobs, doc_topic=self.doc_topic)

    def sweep(self, term_topic: Array, beta: float, extrapolation: float = 0) -> tuple[Array, float]:
        """Update P(z|d). Returns each term's sum of ratio * P(z|d), and the log-likelihood before the update.

        `term_topic` is tempered already. Under tempering, the likelihood is the tempered one, which is what EM raises.
        With an `extrapolation`, each document first takes an over-relaxed step, longer than EM's by that share.
        """
        sums = padded_zeros(len(term_topic), self._n_topics, self._dtype)
        background = self.background.for_kernels(beta, self._dtype)
        log_likelihoods: list[float] = []
        with thread_pool(self._n_jobs, len(self._blocks)) as run:
            for wave in self._waves:
                sweep_block = partial(
                    self._sweep_block, term_topic, background, beta, extrapolation, self._scratch_sums, wave
                )
                log_likelihoods += run(sweep_block, range(len(wave.blocks)))
                list(run(partial(self._add_block_sums, sums, wave), pairwise(wave.thread_bounds)))
        return sums, sum(log_likelihoods)

    def log_likelihood(self, term_topic: Array) -> float:
        """The sum of X[d, w] ln P(w|d)."""
        background = self.background.for_kernels(1, self._dtype)

        def of_block(docs: slice) -> float:
            cached = self._cached_blocks.get(docs.start)
            counts = self._read(docs) if cached is None else cached.counts
            predicted = new_predictions(counts)
            _kernels.predict(counts, self.doc_topic[docs], term_topic, background, self._lanes, predicted)
            return _log_likelihood(counts, predicted, 1 - self.background.share)

        return sum(parallel_map(of_block, self._blocks, self._n_jobs))

    def fold_in(self, term_topic: Array, beta: float, max_iter: int, progress: bool | None) -> None:
        """Fit P(z|d) with the topics fixed."""
        tempered_topics = tempered(term_topic, beta)
        background = self.background.for_kernels(beta, self._dtype)
        typed_beta = term_topic.dtype.type(beta)

        def fold_chunk(docs: slice) -> None:
            counts = self._read(docs)
            scratch_tempered = np.empty_like(self._floors)
            scratch_predicted = new_predictions(counts)
            _kernels.fold_in(
                counts,
                tempered_topics,
                background,
                self._floors,
                typed_beta,
                max_iter,
                self._lanes,
                scratch_tempered,
                scratch_predicted,
                self.doc_topic[docs],
            )

        chunk_entries = min(max(_MIN_FOLD_IN_ENTRIES, _FOLD_IN_WORK // max_iter), _BLOCK_ENTRIES)
        chunks = weighted_chunks(self._counts.indptr, chunk_entries)
        parallel_map(fold_chunk, chunks, self._n_jobs, progress, "Folding in")

    def _sweep_block(
        self,
        term_topic: Array,
        background: Array,
        beta: float,
        extrapolation: float,
        scratch_sums: Array,
        wave: _Wave,
        number: int,
    ) -> float:
        """Sweep one of a wave's blocks, and return its log-likelihood before the update."""
        docs = wave.blocks[number]
        rows = slice(wave.offsets[number], wave.offsets[number + 1])
        counts, sum_rows = self._block(docs, wave.terms[rows])
        doc_topic = self.doc_topic[docs]
        predicted_before = new_predictions(counts)
        scratch_predicted = new_predictions(counts)

        out_predicted = predicted_before
        if beta != 1:
            if extrapolation:
                # P(z|d) must be tempered again after the over-relaxed step, so that step cannot be fused with EM's.
                _kernels.over_relax(
                    counts,
                    doc_topic**beta,
                    term_topic,
                    background,
                    self._floors,
                    extrapolation,
                    self._lanes,
                    doc_topic,
                    predicted_before,
                )
                extrapolation = 0
                out_predicted = scratch_predicted
            doc_topic **= beta
        _kernels.sweep(
            counts,
            sum_rows,
            term_topic,
            background,
            self._floors,
            float(extrapolation),
            self._lanes,
            scratch_predicted,
            doc_topic,
            scratch_sums[rows],
            out_predicted,
        )
        return _log_likelihood(counts, predicted_before, (1 - self.background.share) ** beta)

    def _add_block_sums(self, sums: Array, wave: _Wave, bounds: tuple[Array, Array]) -> None:
        starts, ends = bounds
        _kernels.add_block_sums(wave.terms, starts, ends, self._lanes, self._scratch_sums, sums)

    def _block(self, docs: slice, terms: Array) -> _Block:
        """`terms` are the block's distinct terms. The blocks of a large index are not cached, to save memory."""
        if docs.start in self._cached_blocks:
            return self._cached_blocks[docs.start]
        row_of_term = np.empty(terms.max(initial=0) + 1, np.int32)
        row_of_term[terms] = np.arange(len(terms))
        counts = self._read(docs)
        block = _Block(counts, sum_rows=row_of_term.take(counts.indices, mode="clip"))
        if not isinstance(self._counts, IndexCounts):
            self._cached_blocks[docs.start] = block
        return block

    def _read(self, docs: slice) -> Rows:
        """The counts of a run of documents, in the kernels' types."""
        if isinstance(self._counts, IndexCounts):
            rows = rows_of(self._counts[docs])
        else:
            rows = slice_rows(rows_of(self._counts), docs)
        return Rows(rows.indptr.astype(np.int64), rows.indices, np.maximum(rows.data.astype(self._dtype), FLOOR))

    @cached_property
    def _blocks(self) -> list[slice]:
        n_entries = self._counts.nnz
        preferred_size = min(n_entries // _ENOUGH_BLOCKS, _LARGE_BLOCK_ENTRIES)
        size = max(_BLOCK_ENTRIES, preferred_size, n_entries // _MAX_BLOCKS)
        return weighted_chunks(self._counts.indptr, size)

    @cached_property
    def _waves(self) -> list[_Wave]:
        def distinct_terms(docs: slice) -> Array:
            return np.flatnonzero(column_nnz(self._read(docs).indices, self._counts.shape[1])).astype(np.int32)

        n_threads = min(thread_count(self._n_jobs), len(self._blocks))
        waves = []
        for group in even_chunks(len(self._blocks), n_threads * _BLOCKS_PER_THREAD):
            blocks = self._blocks[group]
            waves.append(_plan_wave(blocks, parallel_map(distinct_terms, blocks, n_threads), n_threads))
        return waves

    @cached_property
    def _scratch_sums(self) -> Array:
        """The blocks' rows of sums, which all waves reuse. They are 0 between waves."""
        n_rows = max(len(wave.terms) for wave in self._waves)
        return padded_zeros(n_rows, self._n_topics, self._dtype)


def _plan_wave(blocks: list[slice], block_terms: list[Array], n_threads: int) -> _Wave:
    """The threads' ranges of terms are chosen so that each thread has about as many rows to add."""
    offsets = offsets_of(np.array([len(terms) for terms in block_terms]))
    row_terms = np.concatenate(block_terms)
    rows_below_term = offsets_of(np.bincount(row_terms))
    first_terms = np.searchsorted(rows_below_term, np.linspace(0, rows_below_term[-1], n_threads + 1))
    bounds = np.array([np.searchsorted(terms, first_terms) for terms in block_terms]).T + offsets[:-1]
    return _Wave(blocks=blocks, offsets=offsets, terms=row_terms, thread_bounds=np.ascontiguousarray(bounds))


def _log_likelihood(counts: Rows, predicted: Array, scale: float) -> float:
    """This overwrites `predicted`. Times `scale`, which the kernels leave out, that is P(w|d)."""
    logs = predicted[0, : len(counts.data)]
    if scale != 1:
        logs *= scale
    np.log(logs, out=logs)
    logs *= counts.data
    return float(logs.sum(dtype=np.float64))


def tempered(term_topic: Array, beta: float) -> Array:
    """The tempered E-step has Q(z|d, w) proportional to (P(z|d) P(w|z)) ** beta, both in fitting and in fold-in."""
    return term_topic if beta == 1 else pad_rows(term_topic**beta, term_topic.dtype)


def documents_under(state: TopicState, counts: sparse.csr_array, n_jobs: int | None) -> Documents:
    """Documents for a fitted model, with uniform mixtures."""
    n_topics = len(state.components)
    dtype = state.components.dtype
    require_topic_memory(counts.shape, counts.nnz, n_topics, dtype)
    return Documents(counts, n_topics, Background(state.background_share, state.background), dtype, n_jobs)


def folded_in(
    state: TopicState, counts: sparse.csr_array, max_iter: int, n_jobs: int | None, progress: bool | None
) -> Documents:
    """Documents with their P(z|d) under a fitted model. An empty document gets the topics' weights."""
    documents = documents_under(state, counts, n_jobs)
    term_topic = pad_rows(state.components.T, state.components.dtype)
    documents.fold_in(term_topic, state.beta, check_count("max_iter", max_iter), progress)
    documents.mixtures[np.diff(counts.indptr) == 0] = state.topic_weights
    return documents


def require_topic_memory(shape: tuple[int, ...], n_entries: int, n_topics: int, dtype: np.dtype[Any]) -> None:
    """Refuse work that would not fit in memory. A fit holds about two copies of P(z|d), and five of P(w|z)."""
    n_docs, n_terms = shape
    row_bytes = (n_topics + VECTOR_WIDTH) * dtype.itemsize
    require_memory(
        (2 * n_docs + 5 * n_terms) * row_bytes + _BYTES_PER_ENTRY * n_entries,
        f"{n_topics:,} topics for {n_docs:,} documents and {n_terms:,} terms",
        "Use fewer topics, a higher min_df, or a sample of the documents.",
    )
