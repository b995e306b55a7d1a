"""The documents' side of EM: the counts in blocks, and each document's P(z|d).

Blocks are fixed by the data alone. Each sums into rows of its own, one for each term that it touches, and
those rows are added up in block order. So any number of threads gives the same bits. Only a wave of blocks,
a few for each thread, holds such rows at one time.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fts_batch._arrays import Rows, column_sizes, offsets_of, rows_of, some_rows
from fts_batch._runtime import (
    GROUP,
    Array,
    cached_property,
    even_chunks,
    in_threads,
    lanes_for,
    padded,
    padded_zeros,
    require_memory,
    thread_count,
    thread_pool,
    weighted_chunks,
)
from fts_batch.topics import _kernels
from fts_batch.topics._counts import Counts, IndexCounts
from fts_batch.topics._kernels import FLOOR, new_predictions
from fts_batch.topics._steps import tempered

# A larger block shares its rows among more entries, but threads need enough blocks to share.
_BLOCK_ENTRIES, _LARGE_BLOCK_ENTRIES = 1 << 17, 1 << 19
_ENOUGH_BLOCKS, _MOST_BLOCKS = 32, 1024
_BLOCKS_PER_THREAD = 4
_FOLD_IN_ENTRIES, _FOLD_IN_STEPS = 1 << 13, 1 << 19


class _Wave(NamedTuple):
    """Blocks that run together. Block i sums into the rows ``offsets[i]:offsets[i + 1]``, which are for `terms`."""

    blocks: list[slice]
    offsets: Array
    terms: Array
    cuts: Array  # (n_threads + 1, n_blocks): where each thread's share of the terms starts in each block's rows.


class Documents:
    """Counts of shape (n_docs, n_terms), with a mixture of topics for each document. It is uniform unless given."""

    def __init__(
        self, counts: Counts, n_topics: int, dtype: Any, n_jobs: int | None, doc_topic: Array | None = None
    ) -> None:
        self._counts, self._n_topics, self._dtype, self._n_jobs = counts, n_topics, dtype, n_jobs
        self._floors = padded(np.full((1, n_topics), FLOOR), dtype)
        self._lanes = lanes_for(self._floors)
        self.doc_topic = padded_zeros(counts.shape[0], n_topics, dtype) if doc_topic is None else doc_topic
        self._kept: dict[int, tuple[Rows, Array]] = {}  # By a block's first document: its counts and their slots.
        if doc_topic is None:
            self.start_from(None)

    @property
    def mixtures(self) -> Array:
        """`doc_topic` without its padding."""
        return self.doc_topic[:, : self._n_topics]

    def start_from(self, mixtures: Array | None) -> None:
        self.mixtures[:] = 1 / self._n_topics if mixtures is None else mixtures

    def sweep(self, term_topic: Array, beta: float, reach: float = 0) -> tuple[Array, float]:
        """Update P(z|d). Returns each term's sum of ratio * P(z|d), and the log-likelihood before the step.

        `term_topic` is tempered already. Under tempering, the likelihood is the tempered one that EM raises.
        With a `reach`, each document first takes a step of its own, which is longer than EM's by that share.
        """
        sums = padded_zeros(len(term_topic), self._n_topics, self._dtype)
        parts: list[float] = []
        with thread_pool(self._n_jobs, len(self._blocks)) as run:
            for wave in self._waves:
                parts += run(
                    partial(self._sweep, term_topic, beta, reach, self._scratch, wave), range(len(wave.blocks))
                )
                list(run(partial(self._drain, sums, wave), pairwise(wave.cuts)))
        return sums, sum(parts)

    def log_likelihood(self, term_topic: Array) -> float:
        """The sum of X[d, w] ln P(w|d)."""

        def measure(docs: slice) -> float:
            counts = self._kept[docs.start][0] if docs.start in self._kept else self._read(docs)
            _kernels.predict(
                counts, self.doc_topic[docs], term_topic, self._lanes, predicted := new_predictions(counts)
            )
            return _log_likelihood(counts, predicted)

        return sum(in_threads(measure, self._blocks, self._n_jobs))

    def fold_in(self, term_topic: Array, beta: float, max_iter: int, progress: bool | None) -> None:
        """Fit P(z|d) with the topics fixed."""
        options = (tempered(term_topic, beta), self._floors, term_topic.dtype.type(beta), max_iter, self._lanes)

        def fold(docs: slice) -> None:
            counts = self._read(docs)
            _kernels.fold_in(counts, *options, self._floors.copy(), new_predictions(counts), self.doc_topic[docs])

        size = min(max(_FOLD_IN_ENTRIES, _FOLD_IN_STEPS // max_iter), _BLOCK_ENTRIES)
        in_threads(fold, weighted_chunks(self._counts.indptr, size), self._n_jobs, progress, "Folding in")

    def with_counts(self, counts: sparse.csr_array) -> "Documents":
        """Other counts for the same documents. The two share P(z|d)."""
        return Documents(counts, self._n_topics, self._dtype, self._n_jobs, self.doc_topic)

    def _read(self, docs: slice) -> Rows:
        counts = self._counts
        indptr, terms, data = (
            rows_of(counts[docs]) if isinstance(counts, IndexCounts) else some_rows(rows_of(counts), docs)
        )
        return Rows(indptr.astype(np.int64), terms, np.maximum(data.astype(self._dtype), FLOOR))

    def _slotted(self, docs: slice, terms: Array) -> tuple[Rows, Array]:
        """A block's counts, and each one's place among the block's `terms`. Those of a large index are not kept."""
        if docs.start in self._kept:
            return self._kept[docs.start]
        slot_of = np.empty(terms.max(initial=0) + 1, np.int32)
        slot_of[terms] = np.arange(len(terms))
        block = (counts := self._read(docs)), slot_of.take(counts.indices, mode="clip")
        if not isinstance(self._counts, IndexCounts):
            self._kept[docs.start] = block
        return block

    @cached_property
    def _blocks(self) -> list[slice]:
        n_entries = self._counts.nnz
        size = max(_BLOCK_ENTRIES, min(n_entries // _ENOUGH_BLOCKS, _LARGE_BLOCK_ENTRIES), n_entries // _MOST_BLOCKS)
        return weighted_chunks(self._counts.indptr, size)

    @cached_property
    def _waves(self) -> list[_Wave]:
        def terms_of(docs: slice) -> Array:
            return np.flatnonzero(column_sizes(self._read(docs).indices, self._counts.shape[1])).astype(np.int32)

        n_threads, blocks = min(thread_count(self._n_jobs), len(self._blocks)), self._blocks
        groups = even_chunks(len(blocks), n_threads * _BLOCKS_PER_THREAD)
        return [_wave(blocks[group], in_threads(terms_of, blocks[group], n_threads), n_threads) for group in groups]

    @cached_property
    def _scratch(self) -> Array:
        return padded_zeros(max(len(wave.terms) for wave in self._waves), self._n_topics, self._dtype)

    def _sweep(self, term_topic: Array, beta: float, reach: float, scratch: Array, wave: _Wave, number: int) -> float:
        docs, rows = wave.blocks[number], slice(*wave.offsets[number : number + 2])
        (counts, slots), doc_topic = self._slotted(docs, wave.terms[rows]), self.doc_topic[docs]
        before, later = new_predictions(counts), new_predictions(counts)

        def sweep(reach: float, predicted: Array) -> None:
            options = term_topic, self._floors, float(reach), self._lanes
            _kernels.sweep(counts, slots, *options, later, doc_topic, scratch[rows], predicted)

        if beta == 1:
            sweep(reach, before)
        else:
            if reach:
                _kernels.leap(counts, doc_topic**beta, term_topic, self._floors, reach, self._lanes, doc_topic, before)
            doc_topic **= beta
            sweep(0, later if reach else before)
        return _log_likelihood(counts, before)

    def _drain(self, sums: Array, wave: _Wave, cuts: tuple[Array, Array]) -> None:
        _kernels.drain(wave.terms, *cuts, self._lanes, self._scratch, sums)


def require_room(shape: tuple[int, ...], n_entries: int, n_topics: int, dtype: np.dtype[Any]) -> None:
    n_docs, n_terms = shape
    require_memory(
        (2 * n_docs + 5 * n_terms) * (n_topics + GROUP) * dtype.itemsize + 16 * n_entries,
        f"{n_topics:,} topics for {n_docs:,} documents and {n_terms:,} terms",
        "Use fewer topics, a higher min_df, or a sample of the documents.",
    )


def _wave(blocks: list[slice], terms: list[Array], n_threads: int) -> _Wave:
    offsets, every_term = offsets_of(np.array([len(held) for held in terms])), np.concatenate(terms)
    below = offsets_of(np.bincount(every_term))
    shares = np.searchsorted(below, np.linspace(0, below[-1], n_threads + 1))
    cuts = np.array([np.searchsorted(held, shares) for held in terms]).T + offsets[:-1]
    return _Wave(blocks, offsets, every_term, np.ascontiguousarray(cuts))


def _log_likelihood(counts: Rows, predicted: Array) -> float:
    logs = predicted[0, : len(counts.data)]
    np.log(logs, out=logs)
    logs *= counts.data
    return float(logs.sum(dtype=np.float64))
