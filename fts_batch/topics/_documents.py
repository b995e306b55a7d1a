"""The documents' side of EM: the counts in blocks, and each document's P(z|d).

Blocks are fixed by the data alone. Each sums into rows of its own, one for each term that it touches, and
those rows are added up in block order. So any number of threads gives the same bits. Only a wave of blocks,
a few for each thread, holds such rows at one time.
"""

from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fts_batch._arrays import Rows, offsets_of
from fts_batch._runtime import (
    GROUP,
    Array,
    even_chunks,
    fenceposts,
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
from fts_batch.topics._kernels import FLOOR
from fts_batch.topics._steps import tempered

_BLOCK_ENTRIES = 1 << 17
_MOST_BLOCKS = 1024
_BLOCKS_PER_THREAD = 4
_FOLD_IN_ENTRIES = 1 << 13


class _Block(NamedTuple):
    docs: slice
    counts: Rows


class _Wave(NamedTuple):
    """Blocks that run together. Block i sums into the rows ``offsets[i]:offsets[i + 1]``, which are for `terms`."""

    blocks: list[_Block]
    slots: list[Array]
    offsets: Array
    terms: Array
    cuts: Array  # (n_threads + 1, n_blocks): where each thread's share of the terms starts in each block's rows.


class Documents:
    """Counts of shape (n_docs, n_terms), with a mixture of topics for each document. It is uniform unless given."""

    def __init__(
        self, counts: sparse.csr_array, n_topics: int, dtype: Any, n_jobs: int | None, doc_topic: Array | None = None
    ) -> None:
        self._counts, self._n_topics, self._dtype, self._n_jobs = counts, n_topics, dtype, n_jobs
        self._floors = padded(np.full((1, n_topics), FLOOR), dtype)
        self._lanes = lanes_for(self._floors)
        self.doc_topic = padded_zeros(counts.shape[0], n_topics, dtype) if doc_topic is None else doc_topic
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

        def measure(block: _Block) -> float:
            predicted = np.empty_like(block.counts.data)
            _kernels.predict(block.counts, self.doc_topic[block.docs], term_topic, self._lanes, predicted)
            return _log_likelihood(block, predicted)

        return sum(in_threads(measure, self._blocks, self._n_jobs))

    def fold_in(self, term_topic: Array, beta: float, max_iter: int, progress: bool | None) -> None:
        """Fit P(z|d) with the topics fixed."""
        options = (tempered(term_topic, beta), self._floors, term_topic.dtype.type(beta), max_iter, self._lanes)

        def fold(docs: slice) -> None:
            counts = self._block(docs).counts
            _kernels.fold_in(counts, *options, self._floors.copy(), np.empty_like(counts.data), self.doc_topic[docs])

        in_threads(fold, weighted_chunks(self._counts.indptr, _FOLD_IN_ENTRIES), self._n_jobs, progress, "Folding in")

    def with_counts(self, counts: sparse.csr_array) -> "Documents":
        """Other counts for the same documents. The two share P(z|d)."""
        return Documents(counts, self._n_topics, self._dtype, self._n_jobs, self.doc_topic)

    def _block(self, docs: slice) -> _Block:
        indptr = fenceposts(self._counts.indptr, docs).astype(np.int64)
        entries = slice(indptr[0], indptr[-1])
        data = np.maximum(self._counts.data[entries], FLOOR).astype(self._dtype)
        return _Block(docs, Rows(indptr - indptr[0], self._counts.indices[entries], data))

    @cached_property
    def _blocks(self) -> list[_Block]:
        size = max(_BLOCK_ENTRIES, self._counts.nnz // _MOST_BLOCKS)
        return [self._block(docs) for docs in weighted_chunks(self._counts.indptr, size)]

    @cached_property
    def _waves(self) -> list[_Wave]:
        n_threads = min(thread_count(self._n_jobs), len(self._blocks))
        groups = even_chunks(len(self._blocks), n_threads * _BLOCKS_PER_THREAD)
        return in_threads(lambda group: _wave(self._blocks[group], n_threads), groups, self._n_jobs)

    @cached_property
    def _scratch(self) -> Array:
        return padded_zeros(max(len(wave.terms) for wave in self._waves), self._n_topics, self._dtype)

    def _sweep(self, term_topic: Array, beta: float, reach: float, scratch: Array, wave: _Wave, number: int) -> float:
        block, sums = wave.blocks[number], scratch[wave.offsets[number] : wave.offsets[number + 1]]
        predicted = np.empty_like(block.counts.data)
        before = self._leap(block, term_topic, beta, reach, predicted) if reach else None
        if beta < 1:
            self.doc_topic[block.docs] **= beta
        options = (term_topic, self._floors, self._lanes)
        _kernels.sweep(block.counts, wave.slots[number], *options, self.doc_topic[block.docs], sums, predicted)
        return _log_likelihood(block, predicted) if before is None else before

    def _leap(self, block: _Block, term_topic: Array, beta: float, reach: float, predicted: Array) -> float:
        doc_topic = self.doc_topic[block.docs]
        weights = tempered(doc_topic, beta)
        _kernels.leap(block.counts, weights, term_topic, self._floors, reach, self._lanes, doc_topic, predicted)
        return _log_likelihood(block, predicted)

    def _drain(self, sums: Array, wave: _Wave, cuts: tuple[Array, Array]) -> None:
        _kernels.drain(wave.terms, *cuts, self._lanes, self._scratch, sums)


def require_room(shape: tuple[int, ...], n_entries: int, n_topics: int, dtype: np.dtype[Any]) -> None:
    n_docs, n_terms = shape
    require_memory(
        (2 * n_docs + 5 * n_terms) * (n_topics + GROUP) * dtype.itemsize + 16 * n_entries,
        f"{n_topics:,} topics for {n_docs:,} documents and {n_terms:,} terms",
        "Use fewer topics, a higher min_df, or a sample of the documents.",
    )


def _wave(blocks: list[_Block], n_threads: int) -> _Wave:
    terms, slots = [], []
    for block in blocks:
        terms.append(np.flatnonzero(np.bincount(block.counts.indices)))
        slot_of = np.empty(terms[-1].max(initial=0) + 1, np.int32)
        slot_of[terms[-1]] = np.arange(len(terms[-1]))
        slots.append(slot_of[block.counts.indices])
    offsets, every_term = offsets_of(np.array([len(own) for own in terms])), np.concatenate(terms)
    below = offsets_of(np.bincount(every_term))
    shares = np.searchsorted(below, np.linspace(0, below[-1], n_threads + 1))
    cuts = np.array([np.searchsorted(own, shares) for own in terms]).T + offsets[:-1]
    return _Wave(blocks, slots, offsets, every_term, np.ascontiguousarray(cuts))


def _log_likelihood(block: _Block, predicted: Array) -> float:
    np.log(predicted, out=predicted)
    predicted *= block.counts.data
    return float(predicted.sum(dtype=np.float64))
