"""One iteration of each solver, from P(w|z) to the next.

The tempered E-step is Q(z|d, w) proportional to (P(z|d) P(w|z))^beta, in fitting and in fold-in.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from fts_batch._runtime import Array, even_chunks, in_threads, lanes_for, padded, padded_zeros, thread_count
from fts_batch.topics import _kernels

# How far the fast solver goes beyond a step of EM, as a share of that step.
_DOC_REACH, _TOPIC_REACH = 0.9, 0.8
_CHUNK_CELLS = 1 << 19
_TOPICS_PER_SUM = 32


class Sweeper(Protocol):
    """The documents' side of one run, here or on other machines. See `Documents`."""

    @property
    def mixtures(self) -> Any:
        """P(z|d), or where it is kept."""

    def sweep(self, term_topic: Array, beta: float, reach: float = 0) -> tuple[Array, float]: ...

    def log_likelihood(self, term_topic: Array) -> float: ...


class PlainSteps:
    """EM's own steps."""

    def __init__(self, documents: Sweeper, n_topics: int, n_jobs: int | None) -> None:
        self._documents, self._n_topics, self._n_jobs = documents, n_topics, n_jobs

    def step(self, term_topic: Array, beta: float) -> tuple[Array, float]:
        """The next P(w|z), and the log-likelihood before the step, under the weights that the E-step used."""
        weights = tempered(term_topic, beta)
        sums, log_likelihood = self._documents.sweep(weights, beta)
        _by_rows(np.multiply, [sums, weights, sums], self._n_jobs)
        return normalised(sums, self._n_topics, self._n_jobs), log_likelihood


class FastSteps(PlainSteps):
    """Each document takes an over-relaxed step before EM's, and P(w|z) has Nesterov's momentum.

    The fixed points are EM's. When the likelihood falls, the momentum is dropped (O'Donoghue and Candès, 2015) and
    the next step is EM's. As all documents meet the same P(w|z), neither their order nor their shards matter.
    """

    def __init__(self, documents: Sweeper, n_topics: int, n_jobs: int | None) -> None:
        super().__init__(documents, n_topics, n_jobs)
        self._expected: Array | None = None
        self._beta, self._log_likelihood, self._fell = 1.0, -np.inf, False

    def step(self, term_topic: Array, beta: float) -> tuple[Array, float]:
        weights = tempered(term_topic, beta)
        sums, log_likelihood = self._documents.sweep(weights, beta, 0 if self._fell else _DOC_REACH)
        self._fell = beta == self._beta and log_likelihood < self._log_likelihood
        ahead, reach = self._expected, 0.0 if self._fell or beta != self._beta else _TOPIC_REACH
        if ahead is None:
            ahead, reach = padded_zeros(len(sums), self._n_topics, sums.dtype), 0.0

        def carry_on(some_weights: Array, some_sums: Array, some_ahead: Array) -> None:
            _kernels.carry_on(some_weights, reach, lanes_for(weights), some_sums, some_ahead)

        _by_rows(carry_on, [weights, sums, ahead], self._n_jobs)
        self._expected, self._beta, self._log_likelihood = sums, beta, log_likelihood
        return normalised(ahead, self._n_topics, self._n_jobs), log_likelihood


SOLVERS = {"em": PlainSteps, "fast": FastSteps}


def normalised(term_topic: Array, n_topics: int, n_jobs: int | None = 1) -> Array:
    """Make each topic sum to 1, in place. Threads share out whole columns to sum, so they change no bit."""
    n_parts = max(1, n_topics // _TOPICS_PER_SUM) if term_topic.size > _CHUNK_CELLS else 1
    parts = np.array_split(term_topic[:, :n_topics], min(n_parts, thread_count(n_jobs)), axis=1)
    totals = np.concatenate(in_threads(lambda part: part.sum(axis=0, dtype=np.float64), parts, n_jobs))
    scales = (1 / np.maximum(totals, 1e-35)).astype(term_topic.dtype)
    _by_rows(partial(_kernels.rescale, scales), [term_topic], n_jobs)
    return term_topic


def tempered(term_topic: Array, beta: float) -> Array:
    return term_topic if beta == 1 else padded(term_topic**beta, term_topic.dtype)


def _by_rows(work: Callable[..., Any], matrices: list[Array], n_jobs: int | None) -> None:
    """Call `work` on the same rows of each of `matrices`, a chunk at a time."""
    n_rows, width = matrices[0].shape
    chunks = even_chunks(n_rows, max(1, _CHUNK_CELLS // width))
    in_threads(lambda rows: work(*(matrix[rows] for matrix in matrices)), chunks, n_jobs)
