"""Shards as the corpus of a pLSA fit.

The EM loop runs in the calling process. In each iteration a task sweeps each shard, and sends back only its
(terms, topics) sums.

Each shard's P(z|d), its "mixtures", is a file in a shared folder or at a URL, and each iteration has a new folder.
A task reads one file and writes the next, so it can safely be run again if its worker dies.
"""

import io
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import Rows, column_sums, keep_columns, rows_of, stack_rows
from fts_batch._runtime import Array, even_chunks, pad_rows
from fts_batch._storage import AnyPath, Url, atomic_write, remove_folder
from fts_batch.distributed._cluster import LazyObject, ShardObjects, compute, require_shared, task
from fts_batch.distributed._sharded import IndexReference, ShardedIndex
from fts_batch.topics import (
    HELD_OUT_SHARE,
    Background,
    Documents,
    FitSettings,
    FittedDocuments,
    HeldOutSplit,
    TopicState,
    Vocabulary,
    WarmStart,
    background_of,
    binary_counts,
    digest_keys,
    hold_out,
    sampled_rows,
    without_unseen_terms,
)

# Shards are run in rounds, so that the calling process holds the sums of only this many at a time.
_SHARDS_PER_ROUND = 64
# Estimates of a worker's memory for each nonzero count, and for each value of P(z|d).
_BYTES_PER_ENTRY = 16
_BYTES_PER_PROBABILITY = 4
# For each term of the index, its number in the model's vocabulary, or -1.
_TERM_NUMBERS_FILE = "numbers.npy"


class ShardedCorpus:
    """The corpus that `fit_topics` asks for, in shards.

    Mixtures are passed around as the path of their folder. All but the final ones are inside `work_folder`.
    """

    def __init__(
        self, sharded: ShardedIndex, vocabulary: Vocabulary, settings: FitSettings, work_folder: AnyPath
    ) -> None:
        self._reader = sharded.reader
        self._settings = settings
        self._work_folder = work_folder
        self.shape = len(sharded), len(vocabulary.terms)
        self.vocabulary: Vocabulary | None = vocabulary
        self.checksum: list[int] = []  # There is none, since the counts are never all in one place.

        term_numbers = np.full(len(sharded.stats.terms.vocabulary), -1)
        term_numbers[sharded.stats.terms.table.find(vocabulary.terms)] = np.arange(len(vocabulary.terms))
        _save_atomically(work_folder / _TERM_NUMBERS_FILE, term_numbers)
        self._is_binary = vocabulary.is_binary
        self._shards = self._load_shards(held_out_seed=None)
        self.term_totals, _ = self._count_tokens(self._shards)
        self.background = background_of(self.term_totals, settings.background, settings.dtype)

    def sample(self, share: float) -> sparse.csr_array:
        _, n_terms = self.shape
        samples = _map_shards(_sample, self._shards, self._work_folder, self._reader.doc_offsets, share, n_terms)
        return stack_rows(list(samples), n_terms)

    def trial(self, random: np.random.Generator) -> HeldOutSplit:
        shards = self._load_shards(held_out_seed=int(random.integers(2**31)))
        term_totals, n_held_out = self._count_tokens(shards)
        totals_file = self._work_folder / "totals.npy"
        _save_atomically(totals_file, term_totals)
        background = background_of(term_totals, self._settings.background, self._settings.dtype)
        training = _ShardSweeper(shards, self._work_folder, background)
        training.start(None, self._settings.dtype)
        held_out_log_likelihood = partial(training.log_likelihood, training_totals_file=totals_file)
        return HeldOutSplit(training, term_totals, held_out_log_likelihood, n_held_out)

    def start(self, warm: WarmStart | None) -> "_ShardSweeper":
        sweeper = _ShardSweeper(self._shards, self._work_folder, self.background)
        dtype = self._settings.dtype
        if warm is None or warm.mixtures is None:
            sweeper.start(warm, dtype)
        else:
            for number, mixtures in enumerate(np.split(warm.mixtures, self._reader.doc_offsets[1:-1])):
                _save_atomically(_mixtures_file(sweeper.mixtures, number), mixtures.astype(dtype))
        return sweeper

    def topic_totals(self, mixtures: AnyPath) -> Array:
        return np.sum(list(_map_shards(_topic_totals, self._shards, mixtures)), axis=0)

    def finish(self, mixtures: AnyPath, state: TopicState) -> TopicState:
        folder = self._work_folder.with_name(f"doc-{self._work_folder.name}")
        folder.mkdir()
        try:
            list(_map_shards(_finish, self._shards, mixtures, state.topic_weights, self.shape[1], folder))
        except BaseException:
            remove_folder(folder)
            raise
        return state._replace(shards=ShardMixtures(self._reader.reference, folder))

    def _load_shards(self, held_out_seed: int | None) -> list[Any]:
        """A handle on each shard's `_ShardCounts`, which stays on its worker."""
        settings = self._settings
        sizes = [
            shard.n_entries * _BYTES_PER_ENTRY + shard.n_docs * settings.n_topics * _BYTES_PER_PROBABILITY
            for shard in self._reader.shards
        ]
        load = partial(
            _load_shard,
            reference=self._reader.reference,
            work_folder=self._work_folder,
            is_binary=self._is_binary,
            n_topics=settings.n_topics,
            dtype=settings.dtype,
            n_jobs=settings.n_jobs,
            held_out_seed=held_out_seed,
        )
        return ShardObjects(load, sizes).handles()

    def _count_tokens(self, shards: list[Any]) -> tuple[Array, float]:
        """Each term's number of training tokens, and the total number of held-out tokens."""
        _, n_terms = self.shape
        term_totals = np.zeros(n_terms)
        n_held_out = 0.0
        for terms, shard_totals, shard_n_held_out in _map_shards(_term_totals, shards, self._work_folder):
            term_totals[terms] += shard_totals
            n_held_out += shard_n_held_out
        return term_totals, n_held_out


class _ShardSweeper:
    """The documents' side of one EM run. `mixtures` is the folder that has each shard's current P(z|d)."""

    def __init__(self, shards: list[Any], work_folder: AnyPath, background: Background) -> None:
        self._shards = shards
        self._work_folder = work_folder
        self._background_share = background.share
        self._background_file = None
        self._topics_file: AnyPath | None = None
        if background.words is not None:
            self._background_file = work_folder / f"background-{secrets.token_hex(8)}.npy"
            _save_atomically(self._background_file, background.words)
        self.mixtures = self._new_folder()

    def start(self, warm: WarmStart | None, dtype: Any) -> None:
        """Make P(z|d) uniform. With a warm start, then fold the documents into its topics."""
        fold_in = () if warm is None else (self._publish(warm.term_topic(dtype)), warm.beta, warm.n_steps)
        list(_map_shards(_start, self._shards, self.mixtures, *fold_in))

    def sweep(self, term_topic: Array, beta: float, reach: float = 0) -> tuple[Array, float]:
        topics = self._publish(term_topic)
        next_mixtures = self._new_folder()
        sums = np.zeros_like(term_topic)
        log_likelihood = 0.0
        results = _map_shards(_sweep, self._shards, self.mixtures, topics, beta, reach, next_mixtures)
        for terms, shard_sums, shard_log_likelihood in results:
            sums[terms] += shard_sums
            log_likelihood += shard_log_likelihood
        remove_folder(self.mixtures)
        self.mixtures = next_mixtures
        return sums, log_likelihood

    def log_likelihood(self, term_topic: Array, training_totals_file: AnyPath | None = None) -> float:
        topics = self._publish(term_topic)
        return sum(_map_shards(_log_likelihood, self._shards, self.mixtures, topics, training_totals_file))

    def _publish(self, term_topic: Array) -> "_PublishedTopics":
        """Write P(w|z) to a file for the workers, so that it is not copied into every task."""
        if self._topics_file is not None:
            self._topics_file.unlink()
        path = self._topics_file = self._work_folder / f"topics-{secrets.token_hex(8)}.npy"
        _save_atomically(path, term_topic)
        return _PublishedTopics(path, self._background_file, self._background_share)

    def _new_folder(self) -> AnyPath:
        folder = self._work_folder / f"state-{secrets.token_hex(8)}"
        folder.mkdir()
        return folder


class ShardMixtures(NamedTuple):
    """Where a finished fit left P(z|d)."""

    reference: IndexReference
    folder: AnyPath

    def parts(self) -> Iterator[FittedDocuments]:
        require_shared(self.folder, "folder=")
        sharded = self.reference.open()
        for number in range(sharded.n_shards):
            path = _mixtures_file(self.folder, number)
            doc_topic = _load(path)
            lengths = _load(_lengths_file(path))
            digests = _load(_digests_file(path))
            yield FittedDocuments(sharded.reader.shard(number).ids, doc_topic, lengths, digests)

    def frame(self, columns: Array, number: int) -> pd.DataFrame:
        """One shard's P(z|d), indexed by id."""
        require_shared(self.folder, "folder=")
        doc_topic = _load(_mixtures_file(self.folder, number))
        return pd.DataFrame(doc_topic, index=self.reference.open().reader.shard(number).ids, columns=columns)


def _map_shards(function: Callable[..., Any], shards: list[Any], mixtures: AnyPath, *args: Any) -> Iterator[Any]:
    """``function(shard, mixtures_file, *args)`` for each shard on its worker. The results come in shard order."""
    for chunk in even_chunks(len(shards), _SHARDS_PER_ROUND):
        tasks = [
            task(_run_on_shard, function, shards[number], _mixtures_file(mixtures, number), *args)
            for number in range(chunk.start, chunk.stop)
        ]
        yield from compute(tasks)


def _mixtures_file(folder: AnyPath, shard_number: int) -> AnyPath:
    return folder / f"{shard_number}.npy"


def _lengths_file(mixtures_file: AnyPath) -> AnyPath:
    return mixtures_file.with_suffix(".lengths.npy")


def _digests_file(mixtures_file: AnyPath) -> AnyPath:
    return mixtures_file.with_suffix(".digests.npy")


def _save_atomically(path: AnyPath, values: Array) -> None:
    """These files last only for a fit, so a local one is not synced to the disk."""
    if isinstance(path, Url):
        with atomic_write(path) as file:
            np.save(file, values)
        return
    temporary = path.with_name(f"{secrets.token_hex(8)}.npy")
    np.save(temporary, values)
    temporary.replace(path)


def _load(path: AnyPath) -> Array:
    return np.load(io.BytesIO(path.read_bytes())) if isinstance(path, Url) else np.load(path, mmap_mode="c")


# The rest runs on the workers.


class _PublishedTopics(NamedTuple):
    """The files of P(w|z) and of any background's P(w), which have a row for each of the model's terms."""

    term_topic_file: AnyPath
    background_file: AnyPath | None
    background_share: float

    def term_topic(self, shard: "_ShardCounts") -> Array:
        """The rows of P(w|z) for the shard's terms."""
        rows = _load(self.term_topic_file)[shard.terms]
        return pad_rows(rows, rows.dtype)

    def documents(self, shard: "_ShardCounts") -> Documents:
        """The shard's documents, with the corpus's background, which was not yet known when they were loaded."""
        if self.background_file is not None:
            words = _load(self.background_file)[shard.terms]
            shard.documents.background = Background(self.background_share, words)
        return shard.documents


class _ShardCounts(NamedTuple):
    """A shard's counts. They have a column only for each of the model's terms that occurs in the shard."""

    number: int
    terms: Array  # For each column, the term's number in the model.
    index_counts: sparse.csr_array  # Before they are made binary, and before any are held out.
    counts: sparse.csr_array
    held_out: sparse.csr_array
    documents: Documents


def _load_shard(
    number: int,
    *,
    reference: IndexReference,
    work_folder: AnyPath,
    is_binary: bool,
    n_topics: int,
    dtype: Any,
    n_jobs: int | None,
    held_out_seed: int | None,
) -> _ShardCounts:
    require_shared(work_folder, "folder=")
    shard = reference.open().reader.shard(number)
    corpus_terms = shard.stats.terms.table.find(shard.reader.vocabulary)
    model_terms = _load(work_folder / _TERM_NUMBERS_FILE)[corpus_terms]
    is_modelled = model_terms >= 0
    new_columns = np.where(is_modelled, is_modelled.cumsum() - 1, -1)
    index_counts = keep_columns(shard.counts(), new_columns, int(is_modelled.sum()))
    counts = binary_counts(index_counts) if is_binary else index_counts
    held_out = counts[:0]
    if held_out_seed is not None:
        counts, held_out = hold_out(counts, HELD_OUT_SHARE, np.random.default_rng([held_out_seed, number]))
    return _ShardCounts(
        number=number,
        terms=model_terms[is_modelled],
        index_counts=index_counts,
        counts=counts,
        held_out=held_out,
        documents=Documents(counts, n_topics, Background(share=0, words=None), dtype, n_jobs),
    )


def _run_on_shard(function: Callable[..., Any], lazy_shard: LazyObject, mixtures_file: AnyPath, *args: Any) -> Any:
    """Read the shard's P(z|d) from its file, if there is one yet, and call `function`."""
    require_shared(mixtures_file.parent, "folder=")
    shard = lazy_shard.get()
    if mixtures_file.exists():
        shard.documents.start_from(_load(mixtures_file))
    return function(shard, mixtures_file, *args)


def _term_totals(shard: _ShardCounts, mixtures_file: AnyPath) -> tuple[Array, Array, float]:
    return shard.terms, column_sums(shard.counts), float(shard.held_out.sum())


def _topic_totals(shard: _ShardCounts, mixtures_file: AnyPath) -> Array:
    return np.einsum("d,dz->z", shard.counts.sum(axis=1), shard.documents.mixtures, dtype=np.float64)


def _sample(shard: _ShardCounts, mixtures_file: AnyPath, doc_offsets: Array, share: float, n_terms: int) -> Rows:
    """The counts of the shard's sampled documents, with a column for each of the model's terms."""
    rows = sampled_rows(doc_offsets[shard.number], shard.counts.shape[0], share)
    return rows_of(keep_columns(shard.index_counts[rows], shard.terms, n_terms))


def _start(
    shard: _ShardCounts,
    mixtures_file: AnyPath,
    topics: _PublishedTopics | None = None,
    beta: float = 1,
    n_steps: int = 0,
) -> None:
    shard.documents.start_from(None)
    if topics is not None:
        topics.documents(shard).fold_in(topics.term_topic(shard), beta, n_steps, False)
    _save_atomically(mixtures_file, shard.documents.mixtures)


def _sweep(
    shard: _ShardCounts,
    mixtures_file: AnyPath,
    topics: _PublishedTopics,
    beta: float,
    reach: float,
    next_mixtures: AnyPath,
) -> tuple[Array, Array, float]:
    sums, log_likelihood = topics.documents(shard).sweep(topics.term_topic(shard), beta, reach)
    _save_atomically(_mixtures_file(next_mixtures, shard.number), shard.documents.mixtures)
    return shard.terms, sums, log_likelihood


def _log_likelihood(
    shard: _ShardCounts, mixtures_file: AnyPath, topics: _PublishedTopics, training_totals_file: AnyPath | None
) -> float:
    """The log-likelihood of the training tokens or, given the corpus's training totals, of the held-out tokens."""
    documents = topics.documents(shard)
    if training_totals_file is not None:
        training_totals = _load(training_totals_file)[shard.terms]
        documents = documents.with_counts(without_unseen_terms(shard.held_out, training_totals))
    return documents.log_likelihood(topics.term_topic(shard))


def _finish(shard: _ShardCounts, mixtures_file: AnyPath, topic_weights: Array, n_terms: int, folder: AnyPath) -> None:
    """Give the empty documents the corpus's topic weights, and save each document's length and digest beside P(z|d)."""
    mixtures_file = _mixtures_file(folder, shard.number)
    is_empty = np.diff(shard.counts.indptr) == 0
    shard.documents.mixtures[is_empty] = topic_weights
    _save_atomically(mixtures_file, shard.documents.mixtures)
    _save_atomically(_lengths_file(mixtures_file), shard.counts.sum(axis=1))
    _save_atomically(_digests_file(mixtures_file), shard.counts @ digest_keys(n_terms)[shard.terms])
