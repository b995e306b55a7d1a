"""A whole fit, wherever the documents are: the warm start, the choice of beta, restarts and the result.

A `Corpus` knows where its counts and P(z|d) are kept, and a solver (`run_em`) knows only a `Sweeper`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fts_batch._runtime import Array, warn
from fts_batch.topics._em import Fit, choose_beta, random_topics, run_em
from fts_batch.topics._settings import FitSettings
from fts_batch.topics._starts import WarmStart, sampled_topics, start_from_pair, start_from_state
from fts_batch.topics._state import TopicState, history_table
from fts_batch.topics._steps import PlainSteps, Sweeper
from fts_batch.topics._vocabulary import Vocabulary

# Topics have collapsed into one if the standard deviations of P(w|z) sum to less than this over the terms.
_ALIKE = 0.05
# The fit itself goes on with the documents, so they need only a rough start.
_STEPS_AFTER_SAMPLES = 3


class Trial(NamedTuple):
    """Uniform documents with some tokens held out, the totals of the others, and the held ones' log-likelihood."""

    training: Sweeper
    term_totals: Array
    held_out: Callable[[Array], float]
    n_held: float


class Corpus(Protocol):
    """Counts of shape (n_docs, n_terms), in this process or in shards. `mixtures` are those of its own sweepers."""

    shape: tuple[int, int]
    vocabulary: Vocabulary | None
    checksum: list[int]
    term_totals: Array

    def sample(self, share: float) -> sparse.csr_array:
        """The counts of the `sampled_rows`, in this process."""

    def trial(self, random: np.random.Generator) -> Trial: ...

    def start(self, warm: WarmStart | None) -> Sweeper:
        """The documents with a P(z|d) of their own, which is uniform unless `warm`."""

    def topic_totals(self, mixtures: Any) -> Array:
        """The number of tokens that each topic accounts for."""

    def finish(self, mixtures: Any, state: TopicState) -> TopicState:
        """Give empty documents the topics' weights, and add P(z|d), or its whereabouts, to `state`."""


def fit_topics(corpus: Corpus, settings: FitSettings, init: Any) -> TopicState:
    """The likeliest of the runs that `settings` ask for. `init` is None, a `TopicState` or a user's two matrices."""
    given, schedule = _warm_start(corpus, settings.n_topics, init), settings.schedule
    if settings.chooses_beta:
        schedule = schedule._replace(beta=_held_out_beta(corpus, settings))

    def run(seed: int) -> tuple[Fit, Any]:
        warm = _sampled_start(corpus, settings, schedule.beta, seed) if settings.starts_from_samples else given
        documents, course = corpus.start(warm), schedule
        if warm is None:
            random, will_temper = np.random.default_rng(seed), schedule.beta < 1
            term_topic = random_topics(corpus.term_totals, settings.n_topics, settings.dtype, random, will_temper)
        else:  # Its topics are apart, so they can be tempered at once.
            term_topic, course = warm.term_topic(settings.dtype), schedule._replace(n_plain=0)
        fit = run_em(documents, term_topic, corpus.term_totals, course, settings.n_jobs, settings.progress)
        return fit, documents.mixtures

    fit, mixtures = max(map(run, settings.start_seeds), key=lambda result: result[0].log_likelihoods[-1])
    totals = corpus.topic_totals(mixtures)
    state = TopicState(
        components=np.ascontiguousarray(fit.term_topic[:, : settings.n_topics].T),
        topic_weights=(totals / totals.sum()).astype(settings.dtype),
        beta=fit.betas[-1],
        history=history_table(fit.log_likelihoods, fit.betas),
        converged=fit.converged,
        checksum=corpus.checksum,
        vocabulary=corpus.vocabulary,
    )
    if problem := _problem(state):
        warn(problem, ConvergenceWarning)
    return corpus.finish(mixtures, state)


def _warm_start(corpus: Corpus, n_topics: int, init: Any) -> WarmStart | None:
    if isinstance(init, TopicState):
        return start_from_state(init, corpus.vocabulary, corpus.checksum, corpus.shape[1], n_topics)
    return None if init is None else start_from_pair(init, corpus.shape, n_topics)


def _sampled_start(corpus: Corpus, settings: FitSettings, beta: float, seed: int) -> WarmStart | None:
    term_topic = sampled_topics(corpus.sample, corpus.term_totals, settings, beta, seed)
    return (
        None if term_topic is None else WarmStart(term_topic[:, : settings.n_topics].T, None, 1.0, _STEPS_AFTER_SAMPLES)
    )


def _held_out_beta(corpus: Corpus, settings: FitSettings) -> float:
    """What ``beta="auto"`` stands for. It is found by EM's own steps, so that it does not depend on the solver."""
    trial = corpus.trial(random := np.random.default_rng(settings.split_seed))
    if not trial.term_totals.any():
        return 1.0
    start = random_topics(trial.term_totals, settings.n_topics, settings.dtype, random, will_temper=True)
    training = PlainSteps(trial.training, settings.n_topics, settings.n_jobs)
    return choose_beta(training, trial.held_out, start, trial.n_held, settings.progress)


def _problem(state: TopicState) -> str | None:
    if not state.converged:
        return f"pLSA had not converged after max_iter={len(state.history)} iterations. Raise max_iter or tol."
    if len(state.components) > 1 and state.components.std(axis=0).sum() < _ALIKE:
        return (
            f"pLSA's topics are all alike at beta={state.beta:g}, so they cannot tell documents apart. "
            "Give it more text, or a higher beta."
        )
    return None
