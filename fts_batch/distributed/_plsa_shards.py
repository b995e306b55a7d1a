"""Shards as the corpus of a pLSA fit: EM runs here, and only the terms x topics sums travel."""

import secrets
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fts_batch._arrays import offsets_of, stack
from fts_batch._runtime import Array, even_chunks
from fts_batch.distributed import _plsa_tasks as tasks
from fts_batch.distributed._cluster import Residents, compute, task
from fts_batch.distributed._sharded import ShardedIndex
from fts_batch.topics import FitSettings, TopicState, Trial, Vocabulary, WarmStart

# The sums of this many shards are held at one time.
_SHARDS_PER_ROUND = 64
_BYTES_PER_ENTRY = 16


class ShardedCorpus:
    """Its mixtures are a folder with a file for each shard. All but the finished one are inside `home`."""

    def __init__(self, sharded: ShardedIndex, vocabulary: Vocabulary, settings: FitSettings, home: Path) -> None:
        self._reader, self._settings, self._home = sharded.reader, settings, home
        self.shape, self.checksum = (len(sharded), len(vocabulary.terms)), list[int]()
        self.vocabulary: Vocabulary | None = vocabulary
        numbers = np.full(len(sharded.stats.terms.vocabulary), -1)
        numbers[sharded.stats.terms.table.find(vocabulary.terms)] = np.arange(len(vocabulary.terms))
        tasks.write(home / "numbers.npy", numbers)
        self._parts = self._read_parts(None)
        self.term_totals, _ = self._totals(self._parts)

    def sample(self, share: float) -> sparse.csr_array:
        firsts, n_terms = offsets_of(np.array([shard.n_docs for shard in self._reader.shards])), self.shape[1]
        return stack(list(_each(tasks.sample, self._parts, self._home, firsts, share, n_terms)), n_terms)

    def trial(self, random: np.random.Generator) -> Trial:
        parts = self._read_parts(int(random.integers(2**31)))
        totals, n_held = self._totals(parts)
        tasks.write(path := self._home / "totals.npy", totals)
        training = _ShardSweeper(parts, self._home)
        training.start(None, None)
        return Trial(training, totals, partial(training.log_likelihood, training_totals=path), n_held)

    def start(self, warm: WarmStart | None) -> "_ShardSweeper":
        documents, dtype = _ShardSweeper(self._parts, self._home), self._settings.dtype
        if warm is None or warm.mixtures is None:
            documents.start(warm, dtype)
        else:
            ends = np.cumsum([shard.n_docs for shard in self._reader.shards])
            for number, mixtures in enumerate(np.split(warm.mixtures, ends[:-1])):
                tasks.write(documents.mixtures / f"{number}.npy", mixtures.astype(dtype))
        return documents

    def topic_totals(self, mixtures: Path) -> Array:
        return np.sum(list(_each(tasks.totals_by_topic, self._parts, mixtures)), axis=0)

    def finish(self, mixtures: Path, state: TopicState) -> TopicState:
        list(_each(tasks.fill_empty, self._parts, mixtures, state.topic_weights))
        folder = mixtures.replace(self._home.with_name(f"doc-{self._home.name}"))
        return state._replace(shards=tasks.ShardMixtures(self._reader.reference, folder))

    def _read_parts(self, seed: int | None) -> list[Any]:
        n_topics = self._settings.n_topics
        options = n_topics, self._settings.dtype, self._settings.n_jobs
        sizes = [shard.n_entries * _BYTES_PER_ENTRY + shard.n_docs * 4 * n_topics for shard in self._reader.shards]
        return Residents(partial(tasks.read_part, self._reader.reference, self._home, options, seed), sizes).handles()

    def _totals(self, parts: list[Any]) -> tuple[Array, float]:
        """Each term's number of fitted tokens, and the number that are held out."""
        totals, n_held = np.zeros(self.shape[1]), 0.0
        for terms, of_shard, held_of_shard in _each(tasks.totals_by_term, parts, self._home):
            totals[terms] += of_shard
            n_held += held_of_shard
        return totals, n_held


class _ShardSweeper:
    """One run's documents. `mixtures` is the folder with each shard's current P(z|d)."""

    def __init__(self, parts: list[Any], home: Path) -> None:
        self._parts, self._home = parts, home
        self.mixtures = self._new_folder()

    def start(self, warm: WarmStart | None, dtype: Any) -> None:
        """Make P(z|d) uniform, and then fold the documents in if there are topics."""
        folding = () if warm is None else (self._shared(warm.term_topic(dtype)), warm.beta, warm.n_steps)
        list(_each(tasks.start, self._parts, self.mixtures, *folding))

    def sweep(self, term_topic: Array, beta: float, reach: float = 0) -> tuple[Array, float]:
        sums, total = np.zeros_like(term_topic), 0.0
        topics, following = self._shared(term_topic), self._new_folder()
        swept = _each(tasks.sweep, self._parts, self.mixtures, topics, beta, reach, following)
        for terms, of_shard, log_likelihood in swept:
            sums[terms] += of_shard
            total += log_likelihood
        shutil.rmtree(self.mixtures)
        self.mixtures = following
        return sums, total

    def log_likelihood(self, term_topic: Array, training_totals: Path | None = None) -> float:
        return sum(_each(tasks.log_likelihood, self._parts, self.mixtures, self._shared(term_topic), training_totals))

    def _shared(self, term_topic: Array) -> Path:
        """Workers read P(w|z) from a file, so that it is not copied into every task."""
        for earlier in self._home.glob("topics-*.npy"):
            earlier.unlink()
        tasks.write(path := self._home / f"topics-{secrets.token_hex(8)}.npy", term_topic)
        return path

    def _new_folder(self) -> Path:
        (folder := self._home / f"state-{secrets.token_hex(8)}").mkdir()
        return folder


def _each(function: Callable[..., Any], parts: list[Any], mixtures: Path, *args: Any) -> Iterator[Any]:
    """``function(part, its file of P(z|d), *args)`` for each shard, in order."""
    for group in even_chunks(len(parts), _SHARDS_PER_ROUND):
        numbers = range(group.start, group.stop)
        yield from compute([task(tasks.on_part, function, parts[n], mixtures / f"{n}.npy", *args) for n in numbers])
