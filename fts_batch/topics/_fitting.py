"""A whole fit: its settings, where it starts, the choice of beta, the restarts and the result.

`fit_topics` is the same wherever the documents are. It reaches them through a `TopicCorpus`, which is a `LocalCorpus`
in this process, or the shards of an index on Dask.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fts_batch._arrays import checked_counts, column_sums
from fts_batch._runtime import (
    Array,
    check_choice,
    check_count,
    check_float_dtype,
    check_integer,
    check_number,
    pad_rows,
    warn,
    with_progress,
)
from fts_batch.index import Index
from fts_batch.topics._clusters import cluster_words, distinct_rows
from fts_batch.topics._documents import (
    HELD_OUT_SHARE,
    Background,
    Counts,
    Documents,
    IndexCounts,
    background_of,
    hold_out,
    index_rows,
    require_topic_memory,
    summarise,
    without_unseen_terms,
)
from fts_batch.topics._em import (
    SOLVERS,
    WARM_UP_ITERATIONS,
    AcceleratedSolver,
    EMResult,
    EMSolver,
    Schedule,
    Sweeper,
    annealing,
    choose_beta,
    normalised,
    random_topics,
    run_em,
)
from fts_batch.topics._kernels import FLOOR
from fts_batch.topics._state import MAX_BACKGROUND, TermFilter, TopicState, Vocabulary, history_table

_MAX_STARTS = 1e6
# What ``tol="auto"`` stands for with each start. Clusters are near the topics already, and further steps only make
# those fit the documents' accidents. The other starts must cross plateaus.
_TOLERANCES = {"clusters": 1e-2, "random": 1e-4, "sample": 1e-4}
# The topics have collapsed into one if the standard deviations of P(w|z) across topics sum to less than this.
_MIN_TOPIC_SPREAD = 0.05
# Topics from another corpus are mixed with this much of a uniform topic, since EM can never move a probability of 0.
_UNIFORM_SHARE = 1e-3

# ``start="clusters"`` takes a sample of this many documents. If they are long, it takes fewer, to keep to this many
# tokens, but no fewer than this many for each topic.
_CLUSTERED_DOCS = 20_000
_MAX_CLUSTERED_TOKENS = 1 << 23
_MIN_CLUSTERED_DOCS_PER_TOPIC = 20
# A cluster's words are mixed with this much of the corpus's, as a start for the terms that the cluster lacks.
_CLUSTER_SMOOTHING = 0.1

# The stages of ``start="sample"``: the share of the documents that each fits, and its beta. Without tempering, the
# topics would keep a sample's accidents.
_SAMPLE_STAGES = ((1 / 32, 0.8), (1 / 8, 0.9))
_STEPS_PER_STAGE = 40
# A stage is skipped if its share of the corpus has fewer tokens for each topic than this.
_MIN_TOKENS_PER_TOPIC = 1 << 11
# In a huge corpus, all the shares shrink so that the largest sample has this many tokens.
_MAX_SAMPLE_TOKENS = 1 << 24
# After a stage, the topics get this much of the corpus's word distribution, as a start for terms that the sample lacks.
_SAMPLE_SMOOTHING = 0.01
# The fit itself goes on to improve the documents' mixtures, so they need only a rough start.
_FOLD_IN_STEPS_AFTER_SAMPLES = 3
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Its fractional part, times 2**64.


class FitSettings(NamedTuple):
    """A model's parameters, checked and in the form that a fit uses."""

    schedule: Schedule
    chooses_beta: bool
    start: str
    background: float
    dtype: np.dtype[Any]
    term_filter: TermFilter
    split_seed: int  # For holding out tokens.
    start_seeds: list[int]  # One for each run.
    n_jobs: int | None
    progress: bool | None

    @property
    def n_topics(self) -> int:
        return self.schedule.n_topics


def fit_settings(model: Any, is_warm: bool) -> FitSettings:
    """The settings of a `PLSA`. A warm fit, which starts from given topics, has only one run."""
    n_topics = check_count("n_topics", model.n_topics)
    max_iter = check_count("max_iter", model.max_iter)
    chooses_beta = model.beta == "auto"
    start = check_choice("start", model.start, tuple(_TOLERANCES))
    background = check_number("background", model.background, high=MAX_BACKGROUND)
    schedule = Schedule(
        n_topics=n_topics,
        max_iter=max_iter,
        beta=1.0 if chooses_beta else check_number('beta, unless "auto",', model.beta, 0.01, 1),
        tol=_TOLERANCES[start] if model.tol == "auto" else check_number('tol, unless "auto",', model.tol),
        n_warm_up=min(WARM_UP_ITERATIONS, max_iter // 2),
        solver=check_choice("solver", model.solver, tuple(SOLVERS)),
    )
    dtype = check_float_dtype(model.dtype)
    n_init = int(check_number("n_init", check_integer("n_init", model.n_init), 1, _MAX_STARTS))
    n_runs = 1 if is_warm else n_init
    split_seed, *start_seeds = check_random_state(model.random_state).randint(2**31, size=1 + n_runs)
    term_filter = TermFilter(stopwords=model.stopwords, min_df=model.min_df, max_df=model.max_df, binary=model.binary)
    return FitSettings(
        schedule=schedule,
        chooses_beta=chooses_beta,
        start=start,
        background=background,
        dtype=dtype,
        term_filter=term_filter if background else term_filter.without_auto(),
        split_seed=split_seed,
        start_seeds=start_seeds,
        n_jobs=model.n_jobs,
        progress=model.progress,
    )


class WarmStart(NamedTuple):
    """P(w|z) and P(z|d) to start from, shaped as a model has them.

    Without `mixtures`, the documents are folded in first, for `n_steps` steps at `beta`.
    """

    components: Array
    mixtures: Array | None
    beta: float = 1.0
    n_steps: int = 10

    def term_topic(self, dtype: np.dtype[Any]) -> Array:
        """`components` as the kernels take them."""
        return normalised(pad_rows(np.maximum(self.components.T, FLOOR), dtype), len(self.components))


class HeldOutSplit(NamedTuple):
    """A corpus whose tokens are split into training and held-out ones, for choosing beta."""

    training: Sweeper  # The documents' training tokens, with uniform mixtures.
    term_totals: Array  # Of the training tokens.
    held_out: Callable[[Array], float]  # From P(w|z) to the held-out tokens' log-likelihood.
    n_held: float  # The number of held-out tokens.


class TopicCorpus(Protocol):
    """Counts of shape (n_docs, n_terms). The `mixtures` that it takes are those of a `Sweeper` from its `start`."""

    shape: tuple[int, int]
    vocabulary: Vocabulary | None
    checksum: list[int]
    term_totals: Array
    background: Background

    def sample(self, share: float) -> sparse.csr_array:
        """The counts of the `sampled_rows`, in this process. They are not made binary, as clusters are better so."""

    def trial(self, random: np.random.Generator) -> HeldOutSplit:
        """Hold out `HELD_OUT_SHARE` of the tokens."""

    def start(self, warm: WarmStart | None) -> Sweeper:
        """The documents for one run, with a P(z|d) of their own, which is uniform unless `warm` is given."""

    def topic_totals(self, mixtures: Any) -> Array:
        """The number of tokens that each topic accounts for."""

    def finish(self, mixtures: Any, state: TopicState) -> TopicState:
        """Give empty documents the topics' weights, and add P(z|d), or where it is kept, to `state`."""


def fit_topics(corpus: TopicCorpus, settings: FitSettings, init: Any) -> TopicState:
    """The likeliest of the runs that `settings` ask for. `init` is None, a `TopicState` or a user's two matrices."""
    given_start = _given_start(init, corpus, settings.n_topics)
    schedule = settings.schedule
    if settings.chooses_beta:
        best_beta = _beta_by_fits if settings.start == "clusters" else _beta_by_annealing
        schedule = schedule._replace(beta=best_beta(corpus, settings))

    runs = (_run(corpus, settings, schedule, given_start, seed) for seed in settings.start_seeds)
    result, mixtures = max(runs, key=lambda run: run[0].log_likelihoods[-1])
    topic_totals = corpus.topic_totals(mixtures)
    state = TopicState(
        components=np.ascontiguousarray(result.term_topic[:, : settings.n_topics].T),
        topic_weights=(topic_totals / topic_totals.sum()).astype(settings.dtype),
        beta=result.betas[-1],
        history=history_table(result.log_likelihoods, result.betas),
        converged=result.converged,
        checksum=corpus.checksum,
        vocabulary=corpus.vocabulary,
        background=corpus.background.words,
        background_share=corpus.background.share,
    )
    _warn_of_a_poor_fit(state)
    return corpus.finish(mixtures, state)


def _run(
    corpus: TopicCorpus, settings: FitSettings, schedule: Schedule, given_start: WarmStart | None, seed: int
) -> tuple[EMResult, Any]:
    """One run of EM from its start: the result, and the documents' mixtures."""
    warm = given_start
    if warm is None and settings.start == "clusters":
        warm = _start_from_clusters(corpus, settings, seed)
    elif warm is None and settings.start == "sample":
        warm = _start_from_samples(corpus, settings, schedule.beta, seed)
    documents = corpus.start(warm)
    if warm is None:
        random = np.random.default_rng(seed)
        will_temper = schedule.beta < 1
        term_topic = random_topics(
            corpus.term_totals, settings.n_topics, settings.dtype, random, will_temper=will_temper
        )
    else:
        term_topic = warm.term_topic(settings.dtype)
        schedule = schedule._replace(n_warm_up=0)  # These topics differ already, so they can be tempered at once.
    result = run_em(documents, term_topic, corpus.term_totals, schedule, settings.n_jobs, settings.progress)
    return result, documents.mixtures


def _beta_by_fits(corpus: TopicCorpus, settings: FitSettings) -> float:
    """``beta="auto"`` from clusters. Such a run is short and overfits little, so each beta is judged by a whole run."""
    start = _start_from_clusters(corpus, settings, settings.start_seeds[0])

    def held_out_score(beta: float) -> float:
        split = corpus.trial(np.random.default_rng(settings.split_seed))
        if not split.term_totals.any():
            return -np.inf
        schedule = settings.schedule._replace(beta=beta, n_warm_up=0)
        term_topic = start.term_topic(settings.dtype)
        result = run_em(split.training, term_topic, split.term_totals, schedule, settings.n_jobs, progress=False)
        return split.held_out(result.term_topic)

    return choose_beta(held_out_score, settings.progress)


def _beta_by_annealing(corpus: TopicCorpus, settings: FitSettings) -> float:
    """``beta="auto"`` from any other start. It is found by plain EM, so that it does not depend on the solver."""
    random = np.random.default_rng(settings.split_seed)
    split = corpus.trial(random)
    if not split.term_totals.any():
        return 1.0
    term_topic = random_topics(split.term_totals, settings.n_topics, settings.dtype, random, will_temper=True)
    solver = EMSolver(split.training, settings.n_topics, settings.n_jobs)
    return choose_beta(annealing(solver, term_topic, split.held_out, split.n_held), settings.progress)


def _warn_of_a_poor_fit(state: TopicState) -> None:
    if not state.converged:
        warn(
            f"pLSA had not converged after max_iter={len(state.history)} iterations. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    elif state.beta < 1 and len(state.components) > 1 and state.components.std(axis=0).sum() < _MIN_TOPIC_SPREAD:
        warn(
            f"pLSA's topics are all alike at beta={state.beta:g}, so they cannot tell documents apart. "
            "Give it more text, or a higher beta.",
            ConvergenceWarning,
        )


# Starting from given topics.


def _given_start(init: Any, corpus: TopicCorpus, n_topics: int) -> WarmStart | None:
    if init is None:
        return None
    if isinstance(init, TopicState):
        return _start_from_state(init, corpus, n_topics)
    return _start_from_matrices(init, corpus.shape, n_topics)


def _start_from_state(state: TopicState, corpus: TopicCorpus, n_topics: int) -> WarmStart:
    """An earlier model's topics over this corpus's terms."""
    n_terms = corpus.shape[1]
    components = state.components
    if corpus.vocabulary is not None and state.vocabulary is not None:
        columns = state.terms.get_indexer(corpus.vocabulary.terms.to_pandas())
        components = components[:, columns] * (columns >= 0)
    if components.shape != (n_topics, n_terms):
        raise ValueError(f"init has {components.shape} topics and terms, but this fit has {(n_topics, n_terms)}.")
    mixtures = state.fitted_mixtures(corpus.checksum)
    if mixtures is not None:
        return WarmStart(state.components, mixtures)
    return WarmStart(components + _UNIFORM_SHARE / n_terms, mixtures=None, beta=state.beta)


def _start_from_matrices(init: Any, shape: tuple[int, int], n_topics: int) -> WarmStart:
    """A user's two matrices, in either order."""
    n_docs, n_terms = shape
    wanted = ((n_docs, n_topics), (n_topics, n_terms))
    matrices = [checked_counts(matrix, "init") for matrix in init] if isinstance(init, list | tuple) else []
    shapes = tuple(matrix.shape for matrix in matrices)
    if shapes not in (wanted, wanted[::-1]):
        raise ValueError(
            f"init must be a fitted PLSA, or the pair (doc_topic, components) with shapes {wanted}; "
            f"got {shapes or type(init).__name__}."
        )
    doc_topic, components = matrices if shapes == wanted else matrices[::-1]
    mixtures = np.maximum(doc_topic.toarray(), FLOOR)
    mixtures = np.maximum(mixtures / mixtures.sum(axis=1, keepdims=True), FLOOR)
    return WarmStart(components.toarray(), mixtures)


# Starting from a sample's clusters, or from fits of samples.


def _start_from_clusters(corpus: TopicCorpus, settings: FitSettings, seed: int) -> WarmStart:
    """A topic for each cluster of a sample. If there are too few clusters, the other topics start at random."""
    n_topics = settings.n_topics
    sample = _sample_to_cluster(corpus, n_topics)
    clusters = np.empty((0, corpus.shape[1]), settings.dtype)
    if sample.nnz:
        clusters = cluster_words(sample, n_topics, seed, settings.n_jobs, settings.progress)
    components = np.tile((corpus.term_totals / corpus.term_totals.sum()).astype(settings.dtype), (n_topics, 1))
    clustered, others = np.split(components, [len(clusters)])
    clustered *= _CLUSTER_SMOOTHING
    clustered += (1 - _CLUSTER_SMOOTHING) * clusters
    others *= np.random.default_rng(seed).standard_exponential(others.shape, np.float32)
    return WarmStart(components, mixtures=None, n_steps=_FOLD_IN_STEPS_AFTER_SAMPLES)


def _sample_to_cluster(corpus: TopicCorpus, n_topics: int) -> sparse.csr_array:
    """Distinct documents. Where most are copies or empty, the sample grows as far as the bound on its tokens allows."""
    n_docs, _ = corpus.shape
    n_wanted = _MIN_CLUSTERED_DOCS_PER_TOPIC * n_topics
    max_share = min(1, max(_MAX_CLUSTERED_TOKENS / corpus.term_totals.sum(), n_wanted / n_docs))
    share = _CLUSTERED_DOCS / n_docs
    while True:
        sample = distinct_rows(corpus.sample(min(share, max_share)))
        if share >= max_share or sample.shape[0] >= _CLUSTERED_DOCS / 2:
            return sample
        share *= 2


def _start_from_samples(corpus: TopicCorpus, settings: FitSettings, beta: float, seed: int) -> WarmStart | None:
    """Topics from tempered fits of growing samples, or None if the corpus is too small to sample.

    A small sample has the same topics as the corpus, and gives them at a fraction of the cost.
    """
    n_topics = settings.n_topics
    n_tokens = corpus.term_totals.sum()
    largest_share, _ = _SAMPLE_STAGES[-1]
    shrinkage = min(_MAX_SAMPLE_TOKENS / (largest_share * n_tokens), 1)
    smoothing = (_SAMPLE_SMOOTHING / n_tokens * corpus.term_totals).astype(settings.dtype)

    term_topic = None
    for share, stage_beta in _SAMPLE_STAGES:
        if share * n_tokens < _MIN_TOKENS_PER_TOPIC * n_topics:
            continue
        counts = corpus.sample(share * shrinkage)
        if not counts.nnz:
            continue
        if corpus.vocabulary is not None:
            counts = corpus.vocabulary.capped(counts)
        n_warm_up = 0
        if term_topic is None:
            random = np.random.default_rng(seed)
            term_topic = random_topics(corpus.term_totals, n_topics, settings.dtype, random, will_temper=True)
            n_warm_up = WARM_UP_ITERATIONS
        documents = Documents(counts, n_topics, corpus.background, settings.dtype, settings.n_jobs)
        solver = AcceleratedSolver(documents, n_topics, settings.n_jobs)
        for step in with_progress(range(_STEPS_PER_STAGE), _STEPS_PER_STAGE, settings.progress, "Fitting a sample"):
            term_topic, _ = solver.step(term_topic, 1.0 if step < n_warm_up else min(stage_beta, beta))
        term_topic[:, :n_topics] += smoothing[:, None]
        term_topic = normalised(term_topic, n_topics, settings.n_jobs)

    if term_topic is None:
        return None
    return WarmStart(term_topic[:, :n_topics].T, mixtures=None, n_steps=_FOLD_IN_STEPS_AFTER_SAMPLES)


def sampled_rows(first: int, n_rows: int, share: float) -> Array:
    """Which of `n_rows` rows are in the sample, as places among them. The first of them is row `first` of the corpus.

    Rows are chosen by Fibonacci hashing of their numbers in the corpus, so the sample does not depend on the shards.
    It is spread evenly, yet has no period that could coincide with one in the corpus's order.
    """
    if share >= 1:
        return np.arange(n_rows)
    hashes = np.arange(first, first + n_rows, dtype=np.uint64) * _GOLDEN_RATIO
    return np.flatnonzero(hashes < np.uint64(share * 2.0**64))


# The corpus in this process.


class LocalCorpus:
    """A `TopicCorpus` of counts with their rows' `ids`. They may be an `index`'s, or have a frame's `columns`."""

    def __init__(
        self,
        counts: Counts,
        ids: pd.Index,
        settings: FitSettings,
        *,
        index: Index | None = None,
        vocabulary: Vocabulary | None = None,
        columns: Array | None = None,
    ) -> None:
        if not counts.nnz:
            raise ValueError(f"X, of shape {counts.shape}, is empty or all zeros, so there is nothing to model.")
        n_entries_in_memory = 0 if isinstance(counts, IndexCounts) else counts.nnz
        require_topic_memory(counts.shape, n_entries_in_memory, settings.n_topics, settings.dtype)
        summary = counts.summary if isinstance(counts, IndexCounts) else summarise([counts], counts.shape[1])
        self.shape = counts.shape
        self.vocabulary = vocabulary
        self.checksum = summary.checksum
        self.term_totals = summary.term_totals
        self.background = background_of(self.term_totals, settings.background, settings.dtype)
        self._counts = counts
        self._lengths = summary.lengths
        self._ids = ids
        self._index = index
        self._columns = columns
        self._settings = settings

    def sample(self, share: float) -> sparse.csr_array:
        n_docs, n_terms = self.shape
        docs = sampled_rows(0, n_docs, share)
        if self._index is None or self.vocabulary is None:
            return self._counts[docs]
        return index_rows(self._index, self.vocabulary.columns_for(self._index), n_terms, docs)

    def trial(self, random: np.random.Generator) -> HeldOutSplit:
        training, held_out = hold_out(self._counts[0 : self.shape[0]], HELD_OUT_SHARE, random)
        term_totals = column_sums(training)
        documents = self._documents(
            training, background_of(term_totals, self._settings.background, self._settings.dtype)
        )
        held_out = without_unseen_terms(held_out, term_totals)
        return HeldOutSplit(
            training=documents,
            term_totals=term_totals,
            held_out=documents.with_counts(held_out).log_likelihood,
            n_held=held_out.data.sum(),
        )

    def start(self, warm: WarmStart | None) -> Documents:
        documents = self._documents(self._counts, self.background)
        if warm is None:
            return documents
        if warm.mixtures is None:
            documents.fold_in(warm.term_topic(self._settings.dtype), warm.beta, warm.n_steps, progress=False)
        else:
            documents.start_from(warm.mixtures)
        return documents

    def topic_totals(self, mixtures: Array) -> Array:
        return np.einsum("d,dz->z", self._lengths, mixtures)

    def finish(self, mixtures: Array, state: TopicState) -> TopicState:
        mixtures[np.diff(self._counts.indptr) == 0] = state.topic_weights
        return state._replace(doc_topic=mixtures, ids=self._ids, columns=self._columns, lengths=self._lengths)

    def _documents(self, counts: Counts, background: Background) -> Documents:
        return Documents(counts, self._settings.n_topics, background, self._settings.dtype, self._settings.n_jobs)
