"""Where a fit starts, if not at random: from a given model, or from tempered fits of growing samples.

A small sample has the corpus's topics, at a fraction of the cost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fts_batch._arrays import checked_counts
from fts_batch._runtime import Array, padded, tracked
from fts_batch.topics._documents import Documents
from fts_batch.topics._em import PLAIN_ITERATIONS, random_topics
from fts_batch.topics._kernels import FLOOR
from fts_batch.topics._settings import FitSettings
from fts_batch.topics._state import TopicState
from fts_batch.topics._steps import FastSteps, normalised
from fts_batch.topics._vocabulary import Vocabulary

# A start from another corpus's fit gets this much of a uniform topic, or EM could never move what is zero there.
_FRESH_SHARE = 1e-3
# Each stage's share of the documents, its beta and its steps. Untempered, a sample's own accidents would stay.
_STAGES = ((1 / 32, 0.8, 40), (1 / 8, 0.9, 40))
# A sample with fewer tokens for each topic than this is passed over, and none has more tokens than the second number.
_TOKENS_PER_TOPIC, _MOST_TOKENS = 1 << 11, 1 << 24
# This much of each topic is the corpus's own distribution, which gives the terms that a sample lacks a start.
_BACKGROUND = 0.01
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class WarmStart(NamedTuple):
    """P(w|z) and P(z|d), shaped as a model has them. Without `mixtures`, `n_steps` fold documents in at `beta`."""

    components: Array
    mixtures: Array | None
    beta: float = 1.0
    n_steps: int = 10

    def term_topic(self, dtype: np.dtype[Any]) -> Array:
        return normalised(padded(np.maximum(self.components.T, FLOOR), dtype), len(self.components))


def start_from_state(
    state: TopicState, vocabulary: Vocabulary | None, checksum: list[int], n_terms: int, n_topics: int
) -> WarmStart:
    """An earlier model's topics over this corpus's terms."""
    components = state.components
    if vocabulary is not None and state.vocabulary is not None:
        found = state.terms.get_indexer(vocabulary.terms.to_pandas())
        components = components[:, found] * (found >= 0)
    if components.shape != (n_topics, n_terms):
        raise ValueError(f"init has {components.shape} topics and terms, but this fit has {(n_topics, n_terms)}.")
    if (mixtures := state.fitted_mixtures(checksum)) is not None:
        return WarmStart(state.components, mixtures)
    return WarmStart(components + _FRESH_SHARE / n_terms, None, state.beta)


def start_from_pair(init: Any, shape: tuple[int, int], n_topics: int) -> WarmStart:
    """A user's two matrices, in either order."""
    wanted = ((shape[0], n_topics), (n_topics, shape[1]))
    given = [checked_counts(part, "init") for part in init] if isinstance(init, list | tuple) else []
    shapes = tuple(part.shape for part in given)
    if shapes not in (wanted, wanted[::-1]):
        raise ValueError(
            f"init must be a fitted PLSA, or the pair (doc_topic, components) with shapes {wanted}; "
            f"got {shapes or type(init).__name__}."
        )
    doc_topic, components = given if shapes == wanted else given[::-1]
    mixtures = np.maximum(doc_topic.toarray(), FLOOR)
    return WarmStart(components.toarray(), np.maximum(mixtures / mixtures.sum(axis=1, keepdims=True), FLOOR))


def sampled_rows(first: int, n_rows: int, share: float) -> Array:
    """Of the corpus's rows from `first` on. They are spread evenly, but have no period for a corpus's order to meet."""
    turns = np.arange(first, first + n_rows, dtype=np.uint64) * _GOLDEN_RATIO
    return np.flatnonzero(turns < np.uint64(share * 2.0**64))


def sampled_topics(
    sample: Callable[[float], sparse.csr_array], term_totals: Array, settings: FitSettings, beta: float, seed: int
) -> Array | None:
    """P(w|z), or None if the corpus is too small to sample. `sample` gives the counts of a share of the documents."""
    n_topics, n_tokens, term_topic = settings.n_topics, term_totals.sum(), None
    scale = min(_MOST_TOKENS / (_STAGES[-1][0] * n_tokens), 1)
    for share, stage_beta, n_steps in _STAGES:
        if share * n_tokens < _TOKENS_PER_TOPIC * n_topics or not (counts := sample(share * scale)).nnz:
            continue
        n_plain = PLAIN_ITERATIONS if term_topic is None else 0
        if term_topic is None:
            term_topic = random_topics(term_totals, n_topics, settings.dtype, np.random.default_rng(seed), True)
        solver = FastSteps(Documents(counts, n_topics, settings.dtype, settings.n_jobs), n_topics, settings.n_jobs)
        for step in tracked(range(n_steps), n_steps, settings.progress, "Fitting a sample"):
            term_topic, _ = solver.step(term_topic, 1.0 if step < n_plain else min(stage_beta, beta))
        term_topic[:, :n_topics] += (_BACKGROUND / n_tokens * term_totals).astype(settings.dtype)[:, None]
        term_topic = normalised(term_topic, n_topics, settings.n_jobs)
    return term_topic
