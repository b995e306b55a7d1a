"""One run of EM, from the topics' side: the solvers' steps, when to stop, and how to choose beta.

Everything here works on `term_topic`, which is P(w|z) as the kernels take it. The documents are behind a `Sweeper`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from fts_batch._runtime import (
    Array,
    even_chunks,
    pad_rows,
    padded_zeros,
    parallel_map,
    thread_count,
    vector_size_for,
    with_progress,
)
from fts_batch.topics import _kernels
from fts_batch.topics._documents import tempered

# Tempering would collapse topics that are still nearly alike into one, so a random start first runs without it.
WARM_UP_ITERATIONS = 10
# EM starts on a plateau, where small steps do not mean convergence. A run is on the plateau until it has gained this
# much log-likelihood per token over a single topic, or has had this many iterations.
_PLATEAU_GAIN = 0.01
_PLATEAU_PATIENCE = 50
# The relative size of the noise in an untempered run's random start.
_FAINT_NOISE = 0.03

# The values of beta to try, in order. Each runs until the held-out log-likelihood per token changes by less than the
# tolerance.
_BETAS = [percent / 100 for percent in range(100, 25, -5)]
_MAX_ITERATIONS_PER_BETA = 40
_BETA_TOLERANCE = 5e-4

# How far the fast solver goes beyond a step of EM, as a share of that step: for P(z|d), and for P(w|z).
_DOC_EXTRAPOLATION = 0.9
_TOPIC_MOMENTUM = 0.8

_CHUNK_CELLS = 1 << 19
_MIN_TOPICS_PER_THREAD = 32
_MIN_TOPIC_TOTAL = 1e-35  # Its reciprocal still fits in a float32.


class Sweeper(Protocol):
    """The documents of one run, in this process or on other machines. `Documents` describes the methods."""

    @property
    def mixtures(self) -> Any:
        """P(z|d), or where it is kept."""

    def sweep(self, term_topic: Array, beta: float, extrapolation: float = 0, /) -> tuple[Array, float]: ...

    def log_likelihood(self, term_topic: Array) -> float: ...


class Schedule(NamedTuple):
    """How one run goes. Its first `n_warm_up` iterations are not tempered."""

    n_topics: int
    max_iter: int
    tol: float
    beta: float
    n_warm_up: int
    solver: str


class EMResult(NamedTuple):
    """The topics that a run ended with, the log-likelihood after each iteration, and each iteration's beta."""

    term_topic: Array
    log_likelihoods: list[float]
    betas: list[float]
    converged: bool


def run_em(
    documents: Sweeper,
    term_topic: Array,
    term_totals: Array,
    schedule: Schedule,
    n_jobs: int | None,
    progress: bool | None,
) -> EMResult:
    """Iterate until the log-likelihood per token changes by less than `tol`, and the change is not growing."""
    n_tokens = term_totals.sum()
    plateau_end = -np.inf
    if schedule.n_topics > 1:
        plateau_end = _one_topic_log_likelihood(term_totals) + _PLATEAU_GAIN * n_tokens
    # From faint noise, similar topics separate well after the unlike ones have settled, so an untempered run waits
    # longer. The test for convergence then needs two more iterations.
    min_iterations = schedule.n_warm_up * (1 if schedule.beta < 1 else 3) + 2

    solver = SOLVERS[schedule.solver](documents, schedule.n_topics, n_jobs)
    log_likelihoods = []  # From before each iteration.
    betas = []
    converged = False
    for iteration in with_progress(range(schedule.max_iter), schedule.max_iter, progress, "Fitting topics"):
        beta = 1.0 if iteration < schedule.n_warm_up else schedule.beta
        if beta < 1:  # A tempered step gives only the tempered likelihood, so the true one takes a pass of its own.
            log_likelihood = documents.log_likelihood(term_topic)
            term_topic, _ = solver.step(term_topic, beta)
        else:
            term_topic, log_likelihood = solver.step(term_topic, beta)
        log_likelihoods.append(log_likelihood)
        betas.append(beta)

        is_past_plateau = log_likelihood > plateau_end or iteration >= _PLATEAU_PATIENCE
        if iteration >= min_iterations and is_past_plateau:
            previous_change, latest_change = np.abs(np.diff(log_likelihoods[-3:])) / n_tokens
            if latest_change <= previous_change < schedule.tol:
                converged = True
                break
    after_each = [*log_likelihoods[1:], documents.log_likelihood(term_topic)]
    return EMResult(term_topic=term_topic, log_likelihoods=after_each, betas=betas, converged=converged)


def _one_topic_log_likelihood(term_totals: Array) -> float:
    totals = term_totals[term_totals > 0]
    return (totals * np.log(totals / term_totals.sum())).sum()


def choose_beta(held_out_score: Callable[[float], float], progress: bool | None) -> float:
    """Lower beta for as long as that improves the held-out likelihood."""
    best_beta = 1.0
    best_score = -np.inf
    for beta in with_progress(_BETAS, None, progress, "Choosing beta"):
        score = held_out_score(beta)
        if score <= best_score:
            break
        best_beta = beta
        best_score = score
    return best_beta


def annealing(
    solver: "EMSolver", term_topic: Array, held_out_log_likelihood: Callable[[Array], float], n_held_out: float
) -> Callable[[float], float]:
    """Hofmann's inverse annealing, as a score for `choose_beta`: each beta goes on from where the last one ended.

    Each runs until the held-out likelihood settles, so that it is judged by where it leads. Untempered EM always gets
    all its iterations, because its held-out likelihood also stands still at its peak, just before it overfits.
    """

    def held_out_score(beta: float) -> float:
        nonlocal term_topic
        score = -np.inf
        for iteration in range(_MAX_ITERATIONS_PER_BETA):
            term_topic, _ = solver.step(term_topic, beta)
            previous_score = score
            score = held_out_log_likelihood(term_topic)
            may_stop = beta < 1 and iteration >= WARM_UP_ITERATIONS
            if may_stop and abs(score - previous_score) <= _BETA_TOLERANCE * n_held_out:
                break
        return score

    return held_out_score


def random_topics(
    term_totals: Array, n_topics: int, dtype: Any, random: np.random.Generator, *, will_temper: bool
) -> Array:
    """The corpus's word distribution, with noise. Documents start uniform, so their order plays no part.

    Faint noise leaves it to the data to separate the topics, which leads to likelier models in fewer iterations.
    Tempering needs topics that separate sooner, so it gets strong noise.
    """
    noise = random.standard_exponential((len(term_totals), n_topics), np.float32)
    if not will_temper:
        noise += 1 / _FAINT_NOISE
    noise *= (term_totals / term_totals.max()).astype(np.float32)[:, None]
    return normalised(pad_rows(noise, dtype), n_topics)


# The solvers. Each has a `step` from one P(w|z) to the next.


class EMSolver:
    """Plain EM."""

    def __init__(self, documents: Sweeper, n_topics: int, n_jobs: int | None) -> None:
        self._documents = documents
        self._n_topics = n_topics
        self._n_jobs = n_jobs

    def step(self, term_topic: Array, beta: float) -> tuple[Array, float]:
        """The next P(w|z), and the log-likelihood before the step, which is tempered if the step is."""
        term_topic = tempered(term_topic, beta)
        sums, log_likelihood = self._documents.sweep(term_topic, beta)
        _in_row_chunks(np.multiply, [sums, term_topic, sums], self._n_jobs)  # In place, the expected counts.
        return normalised(sums, self._n_topics, self._n_jobs), log_likelihood


class AcceleratedSolver(EMSolver):
    """Each document takes an over-relaxed step before EM's, and P(w|z) has Nesterov's momentum.

    The fixed points are EM's. When the likelihood falls, the solver restarts (O'Donoghue and Candès, 2015): the
    momentum is dropped, and the next step is EM's. As all documents meet the same P(w|z), neither their order nor their
    shards matter.
    """

    def __init__(self, documents: Sweeper, n_topics: int, n_jobs: int | None) -> None:
        super().__init__(documents, n_topics, n_jobs)
        # These describe the previous step.
        self._expected_counts: Array | None = None
        self._beta = 1.0
        self._log_likelihood = -np.inf
        self._has_fallen = False

    def step(self, term_topic: Array, beta: float) -> tuple[Array, float]:
        term_topic = tempered(term_topic, beta)
        sums, log_likelihood = self._documents.sweep(term_topic, beta, 0 if self._has_fallen else _DOC_EXTRAPOLATION)
        has_same_beta = beta == self._beta  # Otherwise, this step cannot be compared with the previous one.
        self._has_fallen = has_same_beta and log_likelihood < self._log_likelihood

        if self._expected_counts is None:
            extrapolated = padded_zeros(len(sums), self._n_topics, sums.dtype)
            momentum = 0.0
        else:
            extrapolated = self._expected_counts  # The kernel overwrites them.
            momentum = _TOPIC_MOMENTUM if has_same_beta and not self._has_fallen else 0.0

        def apply_momentum(term_topic_rows: Array, sum_rows: Array, extrapolated_rows: Array) -> None:
            _kernels.apply_momentum(term_topic_rows, momentum, vector_size_for(term_topic), sum_rows, extrapolated_rows)

        _in_row_chunks(apply_momentum, [term_topic, sums, extrapolated], self._n_jobs)
        self._expected_counts = sums
        self._beta = beta
        self._log_likelihood = log_likelihood
        return normalised(extrapolated, self._n_topics, self._n_jobs), log_likelihood


SOLVERS = {"em": EMSolver, "fast": AcceleratedSolver}


def normalised(term_topic: Array, n_topics: int, n_jobs: int | None = 1) -> Array:
    """Make each topic sum to 1, in place. Each thread sums whole columns, so the number of threads changes no bit."""
    max_parts = max(1, n_topics // _MIN_TOPICS_PER_THREAD) if term_topic.size > _CHUNK_CELLS else 1
    parts = np.array_split(term_topic[:, :n_topics], min(max_parts, thread_count(n_jobs)), axis=1)
    totals = np.concatenate(parallel_map(lambda part: part.sum(axis=0, dtype=np.float64), parts, n_jobs))
    scales = (1 / np.maximum(totals, _MIN_TOPIC_TOTAL)).astype(term_topic.dtype)
    _in_row_chunks(partial(_kernels.scale_topics, scales), [term_topic], n_jobs)
    return term_topic


def _in_row_chunks(work: Callable[..., Any], matrices: list[Array], n_jobs: int | None) -> None:
    """Call `work` on the same rows of each of `matrices`, a chunk at a time, in threads."""
    n_rows, width = matrices[0].shape
    chunks = even_chunks(n_rows, max(1, _CHUNK_CELLS // width))
    parallel_map(lambda rows: work(*(matrix[rows] for matrix in matrices)), chunks, n_jobs)
