"""What a user does with fitted topics: list them, label documents, and rename, merge or drop some.

An edit never fits anything again. New text is folded in under the topics as they were fitted, and its mixture then goes
through the same edits as the fitted documents did. So an edit moves no document among the topics that it leaves alone.
"""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._runtime import Array, check_flag, parallel_map, short_repr, type_name, weighted_chunks
from fts_batch._tables import as_pandas, attach_to_rows, require_no_clash
from fts_batch.topics._documents import Counts, folded_in
from fts_batch.topics._state import Edits, FittedDocuments, Occurrences, TopicState

WORDS_PER_LABEL = 3
# The number of a document's topic if it has none, and the new number of a topic that is dropped.
NO_TOPIC = -1

_WORDS_PER_COHERENCE = 10
# More words are recorded than coherence needs, since a merged topic's top words may rank lower in each of its parts.
_RECORDED_WORDS = 20
# A small sample would understate coherence, since a pair of words that it never shows together counts as -1.
_MAX_SAMPLE_ENTRIES = 1 << 23
_CHUNK_ENTRIES = 1 << 20


# What is recorded after a fit, while the counts are at hand.


def with_records(state: TopicState, sample: sparse.csr_array) -> TopicState:
    """Add the topics' sizes, and where their top words occur in a `sample` of the fitted counts."""
    terms = _recorded_terms(state)
    return state._replace(sizes=topic_sizes(state), occurrences=Occurrences(terms, sample[:, terms] > 0))


def recorded_share(n_entries: int) -> float:
    """The share of a corpus's documents that `with_records` wants as its sample."""
    return min(1, _MAX_SAMPLE_ENTRIES / n_entries)


def with_local_records(state: TopicState, counts: Counts, n_jobs: int | None) -> TopicState:
    """`with_records`, and each document's digest, for counts in this process. They are read once, a chunk at a time."""
    n_docs, n_terms = counts.shape
    terms = _recorded_terms(state)
    keys = digest_keys(n_terms)
    is_sampled = np.random.default_rng(0).random(n_docs) < recorded_share(counts.nnz)

    def read(docs: slice) -> tuple[Array, sparse.csr_array]:
        chunk = counts[docs]
        return chunk @ keys, chunk[:, terms][is_sampled[docs]] > 0

    digests, is_present = zip(*parallel_map(read, weighted_chunks(counts.indptr, _CHUNK_ENTRIES), n_jobs), strict=True)
    occurrences = Occurrences(terms, sparse.csr_array(sparse.vstack(is_present)))
    return state._replace(digests=np.concatenate(digests), sizes=topic_sizes(state), occurrences=occurrences)


def _recorded_terms(state: TopicState) -> Array:
    n_words = min(_RECORDED_WORDS, state.components.shape[1])
    return np.unique([np.argpartition(topic, -n_words)[-n_words:].copy() for topic in state.components])


def digest_keys(n_terms: int) -> Array:
    """A document's digest is its counts times these random numbers, so only copies of it have the same."""
    return np.random.default_rng(0).random(n_terms)


# The fitted documents.


def knows_documents(state: TopicState) -> bool:
    return state.doc_topic is not None or state.shards is not None


def fitted_documents(state: TopicState) -> Iterable[FittedDocuments]:
    """All the fitted documents: a shard at a time if they stayed on Dask, and otherwise as one shard."""
    if state.doc_topic is None:
        if state.shards is not None:
            return state.shards.parts()
        raise ValueError(
            "This model was fitted on Dask and saved without its documents. Fit it with gather=True, or use transform."
        )
    lengths = state.lengths
    if lengths is None:
        # It is still known which documents are empty, since their mixture is exactly the topics' weights. If that
        # is so of all documents, as it is with one topic, then none is taken to be empty.
        is_filled = (state.doc_topic != state.topic_weights.astype(state.doc_topic.dtype)).any(axis=1)
        lengths = (is_filled if is_filled.any() else np.ones_like(is_filled)).astype(float)
    return [FittedDocuments(ids=state.ids, doc_topic=state.doc_topic, lengths=lengths, digests=state.digests)]


def likeliest_topics(mixtures: Array, lengths: Array) -> Array:
    """Each document's topic, or `NO_TOPIC` if its length is 0."""
    return np.where(lengths > 0, mixtures.argmax(axis=1), NO_TOPIC)


def topic_sizes(state: TopicState) -> Array | None:
    """For each topic, the number of fitted documents whose likeliest topic it is, or None if that is not known."""
    if state.sizes is not None or not knows_documents(state):
        return state.sizes
    sizes = np.zeros(len(state.components), np.int64)
    for documents in fitted_documents(state):
        topics = likeliest_topics(documents.doc_topic, documents.lengths)
        sizes += np.bincount(topics[topics != NO_TOPIC], minlength=len(sizes))
    return sizes


# Tables of topics and of labels.


def topic_labels(state: TopicState, words: pd.DataFrame) -> pd.Series:
    """Each topic's name, or else its first few `words`, which are a table from `PLSA.top_words`."""
    first_words = words[words["rank"] <= WORDS_PER_LABEL]
    labels = first_words.term.map(str).groupby(first_words.topic.to_numpy()).agg(" ".join)
    return labels if state.names is None else labels.mask(state.names != "", state.names)


def topics_table(state: TopicState, words: pd.DataFrame) -> pd.DataFrame:
    """See `PLSA.topics`."""
    return pd.DataFrame(
        {
            "topic": np.arange(len(state.components)),
            "label": topic_labels(state, words),
            "documents": pd.Series(topic_sizes(state), dtype="Int64"),
            "share": state.topic_weights,
            "coherence": _recorded_coherence(state),
        },
        index=pd.RangeIndex(len(state.components)),
    )


def mixtures_and_topics(model: Any, counts: sparse.csr_array, max_iter: int | None = None) -> tuple[Array, Array]:
    """Fold documents in under a `PLSA`. Gives their P(z|d), and each one's topic or `NO_TOPIC`."""
    state = model.state_
    edits = state.edits or Edits(state.components, state.topic_weights, steps=[])
    as_fitted = state._replace(components=edits.components, topic_weights=edits.topic_weights)
    max_iter = model.max_iter if max_iter is None else max_iter
    mixtures = folded_in(as_fitted, counts, max_iter, model.n_jobs, model.progress).mixtures
    lengths = np.diff(counts.indptr)
    for numbers in edits.steps:
        mixtures, lengths = _regrouped(mixtures, lengths, np.array(numbers))
    return mixtures, likeliest_topics(mixtures, lengths)


def labels_table(X: Any, index: pd.Index | None, mixtures: Array, topics: Array, labels: pd.Series, keep: bool) -> Any:
    """See `PLSA.label`. `index` labels the rows of `X`, unless that is a matrix."""
    has_none = topics == NO_TOPIC
    table = pd.DataFrame(
        {
            "topic": pd.arrays.IntegerArray(topics.astype(np.int64), has_none),
            "topic_label": labels.astype("string").array.take(topics, allow_fill=True),
            "probability": np.where(has_none, np.nan, mixtures.max(axis=1)),
        },
        index=X.index if isinstance(X, pd.DataFrame) else index,
    )
    if not check_flag("keep", keep):
        return attach_to_rows(X, table)
    if isinstance(X, pd.Series):
        X = X.to_frame("text" if X.name is None else X.name)
    if not isinstance(X, pd.DataFrame):
        raise TypeError(f"keep=True adds columns to a table, so X must be a table or a column; got {type_name(X)}.")
    require_no_clash(table.columns, X.columns, "X")
    return X.assign(**{name: values.array for name, values in table.items()})


def _recorded_coherence(state: TopicState) -> Array | float:
    if state.occurrences is None or len(state.occurrences.terms) < 2:
        return np.nan
    terms, is_present = state.occurrences
    top_terms = np.argsort(-state.components[:, terms], axis=1, kind="stable")[:, :_WORDS_PER_COHERENCE]
    return mean_npmi(is_present, top_terms)


def mean_npmi(counts: sparse.csr_array, top_terms: Array) -> Array:
    """For each row of `top_terms`, the mean normalised PMI of its pairs of terms, by the documents that they share.

    A pair that never occurs together gets -1, and one that is in every document gets 1 (Bouma, 2009).
    """
    terms, columns = np.unique(top_terms, return_inverse=True)
    is_present = (counts[:, terms] > 0).astype(np.float64).tocsc()
    first, second = np.triu_indices(top_terms.shape[1], 1)
    means = []
    for topic_columns in columns.reshape(top_terms.shape):
        occurrences = is_present[:, topic_columns]
        probabilities = (occurrences.T @ occurrences).toarray() / counts.shape[0]
        joint = probabilities[first, second]
        marginal = probabilities.diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            npmi = np.log(joint / (marginal[first] * marginal[second])) / -np.log(joint)
        means.append(np.select([joint == 0, joint == 1], [-1, 1], npmi).mean())
    return np.array(means)


# Edits.


def edited(model: Any, *, names: Any = MappingProxyType({}), groups: Any = (), dropped: Any = ()) -> Any:
    """A new `PLSA` with some topics named, some `groups` merged and some `dropped`, all by their numbers in `model`."""
    state = model.state_
    n_topics = len(state.components)
    groups = _checked_groups(groups, n_topics)
    dropped = _checked_topics("topics", [dropped] if isinstance(dropped, Integral) else dropped, n_topics)
    all_names = np.full(n_topics, "", object) if state.names is None else state.names.copy()
    for topic, name in _checked_names(names, n_topics).items():
        all_names[topic] = name
    for group in groups:
        all_names[group] = next(filter(None, all_names[group]), "")

    numbers = _new_numbers(groups, dropped, n_topics)
    if not np.array_equal(numbers, np.arange(n_topics)):
        state = _regrouped_state(state, numbers)
    first_parts = [np.argmax(numbers == topic) for topic in range(len(state.components))]
    result = type(model)(**model.get_params() | {"n_topics": len(state.components)})
    result.state_ = state._replace(names=all_names[first_parts])
    return result


def _new_numbers(groups: list[list[int]], dropped: list[int], n_topics: int) -> Array:
    """Each topic's number after an edit. The topics keep their order, and a group stands where its lowest one stood."""
    lowest = np.arange(n_topics)
    for group in groups:
        lowest[group] = min(group)
        if contested := set(group) & set(dropped):
            raise ValueError(f"Topic {min(contested)} cannot be both merged and dropped. Leave it out of one of them.")
    is_kept = ~np.isin(np.arange(n_topics), dropped)
    if not is_kept.any():
        raise ValueError("That would drop every topic of the model. Keep at least one.")
    return np.where(is_kept, np.searchsorted(np.unique(lowest[is_kept]), lowest), NO_TOPIC)


def _regrouped_state(state: TopicState, numbers: Array) -> TopicState:
    dtype = state.components.dtype
    # A merged topic's P(w|z) is the mean of its parts', weighted by their tokens. A topic may have no tokens at all.
    weights = np.maximum(state.topic_weights.astype(np.float64), np.finfo(dtype).tiny)
    new_weights = _summed(weights, numbers)
    components = _summed(state.components.T * weights, numbers) / new_weights
    edits = state.edits or Edits(state.components, state.topic_weights, steps=[])
    result = state._replace(
        components=np.ascontiguousarray(components.T, dtype),
        topic_weights=(new_weights / new_weights.sum()).astype(dtype),
        edits=edits._replace(steps=[*edits.steps, numbers.tolist()]),
    )
    if not knows_documents(state):
        return result._replace(sizes=None if state.sizes is None else _summed(state.sizes, numbers))
    if state.shards is not None:
        result = result._replace(shards=_RegroupedShards(state.shards, numbers))
    if state.doc_topic is not None:
        (documents,) = fitted_documents(state)
        doc_topic, lengths = _regrouped(documents.doc_topic, documents.lengths, numbers)
        result = result._replace(doc_topic=doc_topic, lengths=lengths)
    # The documents are counted again, since two merged topics may together outweigh a document's likeliest one.
    return result._replace(sizes=topic_sizes(result._replace(sizes=None)))


def _regrouped(mixtures: Array, lengths: Array, numbers: Array) -> tuple[Array, Array]:
    """P(z|d) and the lengths after one edit. The documents of a dropped topic get a length of 0, and so no topic."""
    result = _summed(mixtures, numbers)
    is_dropped = numbers == NO_TOPIC
    if not is_dropped.any():
        return result, lengths
    has_topic = result.max(axis=1) >= mixtures[:, is_dropped].max(axis=1)
    result = np.maximum(result, np.finfo(result.dtype).tiny)
    return result / result.sum(axis=1, keepdims=True), lengths * has_topic


def _summed(values: Array, numbers: Array) -> Array:
    """Add up the topics, along the last axis, that get the same number. BLAS's sums would depend on the batch."""
    order = np.argsort(numbers, kind="stable")
    starts = np.searchsorted(numbers[order], np.arange(numbers.max() + 1))
    return np.add.reduceat(values.take(order, axis=-1), starts, axis=-1)


class _RegroupedShards(NamedTuple):
    """The P(z|d) that a fit on Dask left in files, which goes through an edit as it is read."""

    shards: Any
    numbers: Array

    @property
    def reference(self) -> Any:
        return self.shards.reference

    def parts(self) -> Iterator[FittedDocuments]:
        for documents in self.shards.parts():
            doc_topic, lengths = _regrouped(documents.doc_topic, documents.lengths, self.numbers)
            yield documents._replace(doc_topic=doc_topic, lengths=lengths)

    def frame(self, columns: Array, number: int) -> pd.DataFrame:
        before = self.shards.frame(np.arange(len(self.numbers)), number)
        doc_topic, _ = _regrouped(before.to_numpy(), np.ones(len(before)), self.numbers)
        return pd.DataFrame(doc_topic, before.index, columns)


# Reading the user's edits.


def _checked_names(names: Any, n_topics: int) -> dict[int, str]:
    """A name of None becomes the empty string, which stands for no name."""
    if not isinstance(names, Mapping | pd.Series):
        raise TypeError(f'names must be a dict of topics and names, as in {{3: "Music"}}; got {type_name(names)}.')
    topics = _checked_topics("names", list(names.keys()), n_topics)
    for topic, name in names.items():
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise ValueError(f"Topic {topic}'s name must be text that is not blank; got {short_repr(name)}.")
        if name and name.encode("utf-8", "replace").decode() != name:
            raise ValueError(f"Topic {topic}'s name is not valid Unicode: {short_repr(name)}. Check its encoding.")
    return {topic: name or "" for topic, (_, name) in zip(topics, names.items(), strict=True)}


def _checked_groups(groups: Any, n_topics: int) -> list[list[int]]:
    listed = list(groups) if _is_list(groups) else [groups]
    if not all(map(_is_list, listed)):
        raise TypeError(f"groups must be a list of lists of topics, as in [[1, 7]]; got {short_repr(groups)}.")
    checked = [_checked_topics("groups", group, n_topics) for group in listed]
    seen: set[int] = set()
    for group in checked:
        if len(set(group)) < 2:
            raise ValueError(f"A group to merge needs two or more different topics; got {short_repr(group)}.")
        if repeated := seen & set(group):
            raise ValueError(f"Topic {min(repeated)} is in two groups. To merge all of them, list them as one group.")
        seen.update(group)
    return checked


def _checked_topics(parameter: str, topics: Any, n_topics: int) -> list[int]:
    if not _is_list(topics):
        raise TypeError(f"{parameter} must be a list of topics' numbers; got {short_repr(topics)}.")
    listed = list(as_pandas(topics))
    for topic in listed:
        if isinstance(topic, bool) or not isinstance(topic, Integral) or not 0 <= int(topic) < n_topics:
            shown = short_repr(topic.item() if isinstance(topic, np.generic) else topic)
            raise ValueError(f"The model has no topic {shown}. Give a topic by its number, from 0 to {n_topics - 1}.")
    return list(map(int, listed))


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | pd.DataFrame)
