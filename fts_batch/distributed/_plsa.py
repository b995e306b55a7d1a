"""pLSA over shards: EM runs here, and only the terms x topics sums travel."""

import secrets
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._checks import float_type
from fts_batch._jit import Array
from fts_batch._storage import PathLike
from fts_batch._threads import even_chunks
from fts_batch.distributed import _plsa_tasks as tasks
from fts_batch.distributed._cluster import Residents, compute, dataframes, task
from fts_batch.distributed._sharded import ShardedIndex
from fts_batch.topics import PLSA
from fts_batch.topics._em import choose_beta, random_topics, run_em
from fts_batch.topics._fitting import checked_start, require_room, starting_topics

# The sums of this many shards are held at one time.
_SHARDS_PER_ROUND = 64
_BYTES_PER_ENTRY = 16


def fit_plsa(
    sharded: ShardedIndex,
    n_topics: int = 10,
    *,
    init: Any = None,
    gather: bool = False,
    folder: PathLike | None = None,
    n_jobs: int | None = 1,
    **plsa_options: Any,
) -> PLSA:
    """Fit topics to a sharded index. A seed gives the same start as on one machine.

    Parameters
    ----------
    sharded : ShardedIndex
    n_topics, init, **plsa_options
        As for `PLSA` and its `fit`.
    gather : bool
        Also bring ``doc_topic_`` and ``ids_`` into this process. Otherwise `doc_topic` reads them lazily.
    folder : path, optional
        A shared folder for each shard's P(z|d). By default, the index's own.
    n_jobs : int
        The number of threads in each task.
    """
    if not isinstance(sharded, ShardedIndex):
        raise TypeError(f"sharded must come from build_index or open_index; got {type(sharded).__name__}.")
    model = PLSA(n_topics, n_jobs=n_jobs, **plsa_options)
    schedule, dtype = model._schedule(is_warm=init is not None), float_type(model.dtype)
    vocabulary = model._term_filter().vocabulary(sharded, n_jobs)
    if not (n_terms := len(vocabulary.terms)):
        raise ValueError("The index is empty, so there is nothing to model.")
    require_room((0, n_terms), 0, n_topics, dtype)
    home = Path(folder or sharded._folder).expanduser().absolute() / f"topics-{secrets.token_hex(8)}"
    home.mkdir(parents=True)
    try:
        numbers = np.full(len(sharded.stats._terms), -1)
        numbers[sharded.stats._table.find(vocabulary.terms)] = np.arange(n_terms)
        tasks.write(home / "numbers.npy", numbers)
        splitter, *starters = model._generators(is_warm=init is not None)
        if model.beta == "auto":
            split = _Shards(sharded, home, n_terms, model, seed=int(splitter.integers(2**31)))
            start = split.restart(None, vocabulary, splitter, will_temper=True)
            beta = choose_beta(split, split.held_out_likelihood, start, n_topics, split.n_held, model.progress)
            schedule = schedule._replace(beta=beta)
        shards, runs = _Shards(sharded, home, n_terms, model), []
        for random in starters:
            start = shards.restart(init, vocabulary, random, will_temper=schedule.beta < 1)
            runs.append((run_em(shards, start, shards.totals, schedule, model.progress), shards.state))
            runs = [max(runs, key=lambda run: run[0].history[-1][0])]
        fit, shards.state = runs[0]
        model._finish(fit, np.sum(list(shards.each(tasks.totals_by_topic)), axis=0), vocabulary)
        list(shards.each(tasks.fill_empty, model.topic_weights_))
        state = shards.state.replace(home.with_name(f"doc-{home.name}"))
    finally:
        shutil.rmtree(home, ignore_errors=True)
    model._checksum, model._sharded_state = [], (sharded._reference, state)
    if gather:
        table = doc_topic(model).compute()
        model.doc_topic_, model.ids_ = table.to_numpy(), table.index
    return model


def doc_topic(model: PLSA) -> Any:
    """P(z|d) of a model from `fit_plsa`, as a lazy Dask DataFrame that is indexed by id."""
    if getattr(model, "_sharded_state", None) is None:
        raise ValueError("model must come straight from fit_plsa. For any other, use model.transform.")
    (reference, state), columns = model._sharded_state, model.get_feature_names_out()
    read = partial(tasks.labelled, reference, state, columns)
    meta = pd.DataFrame(index=reference.open()._ids.labels[:0], columns=columns, dtype=model.components_.dtype)
    return dataframes().from_delayed([task(read, n) for n in range(reference.open().n_shards)], meta, verify_meta=False)


class _Shards:
    """The `Corpus` that EM sees. `state` is the folder with each shard's current P(z|d)."""

    def __init__(self, sharded: ShardedIndex, home: Path, n_terms: int, model: PLSA, seed: int | None = None) -> None:
        self._home, self._n_terms, self._model, self._shards = home, n_terms, model, sharded._shards
        settings = model.n_topics, float_type(model.dtype), model.n_jobs
        recipe = partial(tasks.read_part, sharded._reference, home, settings, seed)
        sizes = [shard.n_entries * _BYTES_PER_ENTRY + shard.n_docs * 4 * model.n_topics for shard in self._shards]
        self._parts = Residents(recipe, sizes).handles()
        self.state, self.totals, self.n_held = home, np.zeros(n_terms), 0.0
        for terms, totals, n_held in self.each(tasks.totals_by_term):
            self.totals[terms] += totals
            self.n_held += n_held
        tasks.write(home / "totals.npy", self.totals)

    def each(self, function: Any, *args: Any) -> Any:
        """``function(part, its file of P(z|d), *args)`` for each shard, in order."""
        for group in even_chunks(len(self._parts), _SHARDS_PER_ROUND):
            numbers = range(group.start, group.stop)
            yield from compute(
                [task(tasks.on_part, function, self._parts[n], self.state / f"{n}.npy", *args) for n in numbers]
            )

    def restart(self, init: Any, vocabulary: Any, random: np.random.Generator, will_temper: bool) -> Array:
        """Set every shard's P(z|d) to its start, and give P(w|z)'s."""
        n_topics, dtype = self._model.n_topics, float_type(self._model.dtype)
        self.state = self._new_state()
        if init is None:
            list(self.each(tasks.start, None, 1.0))
            return random_topics(self.totals, n_topics, dtype, random, will_temper)
        if isinstance(init, PLSA):
            term_topic = starting_topics(init._components_for(vocabulary, self._n_terms, n_topics), dtype)
            list(self.each(tasks.start, self._shared(term_topic), init.beta_))
            return term_topic
        sizes = [shard.n_docs for shard in self._shards]
        mixtures, components = checked_start(init, (sum(sizes), self._n_terms), n_topics)
        for number, own in enumerate(np.split(mixtures, np.cumsum(sizes)[:-1])):
            tasks.write(self.state / f"{number}.npy", own.astype(dtype))
        return starting_topics(components, dtype)

    def sweep(self, term_topic: Array, beta: float) -> tuple[Array, float]:
        sums, total, following = np.zeros_like(term_topic), 0.0, self._new_state()
        for terms, own, log_likelihood in self.each(tasks.sweep, self._shared(term_topic), beta, following):
            sums[terms] += own
            total += log_likelihood
        shutil.rmtree(self.state)
        self.state = following
        return sums, total

    def log_likelihood(self, term_topic: Array) -> float:
        return sum(self.each(tasks.log_likelihood, self._shared(term_topic), None))

    def held_out_likelihood(self, term_topic: Array) -> float:
        return sum(self.each(tasks.log_likelihood, self._shared(term_topic), self._home / "totals.npy"))

    def _shared(self, term_topic: Array) -> Path:
        """Workers read P(w|z) from a file, so that it is not copied into every task."""
        for earlier in self._home.glob("topics-*.npy"):
            earlier.unlink()
        tasks.write(path := self._home / f"topics-{secrets.token_hex(8)}.npy", term_topic)
        return path

    def _new_state(self) -> Path:
        (folder := self._home / f"state-{secrets.token_hex(8)}").mkdir()
        return folder
