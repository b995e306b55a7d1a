"""Warm starts: an earlier model, or a user's two matrices, as the place where EM begins."""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import checked_counts
from fts_batch._runtime import Array, padded
from fts_batch.topics._kernels import FLOOR
from fts_batch.topics._state import TopicState
from fts_batch.topics._steps import normalised
from fts_batch.topics._vocabulary import Vocabulary

# A start from another corpus's fit gets this much of a uniform topic, or EM could never move what is zero there.
_FRESH_SHARE = 1e-3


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
