"""The course of a run of EM: its start, when it is tempered and how much, and when it stops."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fts_batch._runtime import Array, padded, tracked
from fts_batch.topics._steps import SOLVERS, PlainSteps, Sweeper, normalised

# Tempering a start that is still near uniform would collapse the topics into one.
PLAIN_ITERATIONS = 10
# While the topics have gained less than this per token over a single topic, small steps are not convergence.
_FLAT_GAIN, _FLAT_PATIENCE = 0.01, 50
_FAINT_NOISE = 0.03
_MOST_PER_BETA, _SETTLED = 40, 5e-4
_BETAS = [percent / 100 for percent in range(100, 25, -5)]


class Schedule(NamedTuple):
    n_topics: int
    max_iter: int
    tol: float
    beta: float
    n_plain: int
    solver: str


class Fit(NamedTuple):
    """A solver's result, with the log-likelihood after each iteration and that iteration's beta."""

    term_topic: Array
    log_likelihoods: list[float]
    betas: list[float]
    converged: bool


def random_topics(
    term_totals: Array, n_topics: int, dtype: Any, random: np.random.Generator, will_temper: bool
) -> Array:
    """The corpus's word distribution, with noise. Documents start uniform, so their order plays no part.

    Faint noise lets the data part the topics, which leads to likelier models in fewer iterations. Tempering needs
    topics that are apart sooner.
    """
    noise = random.standard_exponential((len(term_totals), n_topics), np.float32)
    noise += 0 if will_temper else 1 / _FAINT_NOISE
    noise *= (term_totals / term_totals.max()).astype(np.float32)[:, None]
    return normalised(padded(noise, dtype), n_topics)


def run_em(
    documents: Sweeper,
    term_topic: Array,
    term_totals: Array,
    schedule: Schedule,
    n_jobs: int | None,
    progress: bool | None,
) -> Fit:
    """Iterate until the log-likelihood per token changes by less than `tol`, and the change is not growing."""
    n_tokens, used = term_totals.sum(), term_totals[term_totals > 0]
    flat_below = (used * np.log(used / n_tokens)).sum() + _FLAT_GAIN * n_tokens if schedule.n_topics > 1 else -np.inf
    # From a faint random start, similar topics part well after unlike ones have settled.
    earliest = 2 + schedule.n_plain * (1 if schedule.beta < 1 else 3)
    solver = SOLVERS[schedule.solver](documents, schedule.n_topics, n_jobs)
    before, betas, converged = [], [], False
    for iteration in tracked(range(schedule.max_iter), schedule.max_iter, progress, "Fitting topics"):
        betas.append(1.0 if iteration < schedule.n_plain else schedule.beta)
        # An untempered step gives the likelihood of the parameters that it started from for free.
        exact = documents.log_likelihood(term_topic) if betas[-1] < 1 else None
        term_topic, estimate = solver.step(term_topic, betas[-1])
        before.append(estimate if exact is None else exact)
        if iteration >= earliest and (before[-1] > flat_below or iteration >= _FLAT_PATIENCE):
            earlier, latest = np.abs(np.diff(before[-3:])) / n_tokens
            if converged := bool(latest <= earlier < schedule.tol):
                break
    after = [*before[1:], documents.log_likelihood(term_topic)]
    return Fit(term_topic, after, betas, converged)


def choose_beta(
    training: PlainSteps,
    held_out: Callable[[Array], float],
    term_topic: Array,
    n_held: float,
    progress: bool | None,
) -> float:
    """Hofmann's inverse annealing: lower beta for as long as that improves the held-out likelihood.

    Each beta runs until that likelihood settles, so that it is judged by where it leads. Plain EM runs its
    full course: its held-out likelihood also stands still at the peak, just before it overfits.
    """
    chosen, best = 1.0, -np.inf
    for beta in tracked(_BETAS, None, progress, "Choosing beta"):
        score = -np.inf
        for iteration in range(_MOST_PER_BETA):
            term_topic, _ = training.step(term_topic, beta)
            earlier, score = score, held_out(term_topic)
            if beta < 1 and iteration >= PLAIN_ITERATIONS and abs(score - earlier) <= _SETTLED * n_held:
                break
        if score <= best:
            break
        chosen, best = beta, score
    return chosen
