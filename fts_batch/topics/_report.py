"""Showing topics: the documents that represent each one best, and a report as one HTML file."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._page import MAX_WORD_LENGTH, cell_html, counted, document_html, escaped, write_page
from fts_batch._runtime import Array
from fts_batch._storage import AnyPath
from fts_batch._tables import ColumnSelection, unknown_ids_error
from fts_batch.index import Index
from fts_batch.topics._documents import checksum_of
from fts_batch.topics._labels import fitted_documents, knows_documents, likeliest_topics, topic_labels, topic_sizes
from fts_batch.topics._state import FittedDocuments, TopicState

_MAX_LABEL_LENGTH = 120
# Typical documents are the middle ones of a sample that is this many times as large.
_SAMPLED_PER_TYPICAL = 10
_SAME_INDEX = "Give the index that the model was fitted on."


# The documents that show a topic.


def top_documents_of(state: TopicState, n: int) -> pd.DataFrame:
    """See `PLSA.top_documents`."""
    top, id_name = _purest_documents(state, n)
    top = top.assign(rank=top.groupby("topic").cumcount() + 1)[["topic", "rank", "docno", "probability"]]
    if id_name is None or id_name in top:
        return top
    return top.rename(columns={"docno": id_name})


def _purest_documents(state: TopicState, n: int) -> tuple[pd.DataFrame, Any]:
    """Each topic's `n` documents of highest P(z|d), and the name of their ids."""
    candidates, id_name = _from_each_shard(state, partial(_purest_of_shard, n=n))
    candidates = candidates.sort_values(["topic", "probability", "length"], ascending=[True, False, False])
    return candidates.groupby("topic").head(n).reset_index(drop=True), id_name


def _typical_documents(state: TopicState, n: int, purest: pd.DataFrame) -> pd.DataFrame:
    """From a random sample of each topic's documents other than its `purest`, the `n` with the most middling P(z|d)."""
    n_sampled = _SAMPLED_PER_TYPICAL * n
    sample, _ = _from_each_shard(state, partial(_sample_of_shard, n=n_sampled))
    sample = sample.iloc[_random_order(sample.digest.to_numpy())].groupby("topic").head(n_sampled)
    pair = ["topic", "digest"]
    sample = sample[~pd.MultiIndex.from_frame(sample[pair]).isin(pd.MultiIndex.from_frame(purest[pair]))]
    probabilities = sample.groupby("topic").probability
    from_median = (probabilities.rank(method="first") - (probabilities.transform("size") + 1) / 2).abs()
    typical = sample.iloc[np.argsort(from_median.to_numpy(), kind="stable")].groupby("topic").head(n)
    return typical.sort_values(["topic", "probability"], ascending=[True, False])


def _from_each_shard(
    state: TopicState, choose: Callable[[FittedDocuments, Array], tuple[Array, Array]]
) -> tuple[pd.DataFrame, Any]:
    """The pairs of a document and a topic that `choose` picks, and the name of the ids. One shard is held at a time.

    `choose` is given a shard and its digests, and gives rows and their topics. Copies in later shards are left out.
    """
    tables = []
    id_name = None
    n_earlier = 0
    for documents in fitted_documents(state):
        id_name = documents.ids.name
        # Without digests, no document is taken for a copy.
        digests = n_earlier + np.arange(len(documents.ids)) if documents.digests is None else documents.digests
        n_earlier += len(digests)
        rows, topics = choose(documents, digests)
        columns = {
            "topic": topics,
            "docno": documents.ids.take(rows).to_flat_index(),
            "probability": documents.doc_topic[rows, topics],
            "length": documents.lengths[rows],
            "digest": digests[rows],
        }
        tables.append(pd.DataFrame(columns))
    filled = [table for table in tables if len(table)]
    return pd.concat(filled or tables[:1], ignore_index=True).drop_duplicates(["topic", "digest"]), id_name


def _purest_of_shard(documents: FittedDocuments, digests: Array, n: int) -> tuple[Array, Array]:
    rows = _distinct_rows(documents, digests)
    # Many documents are wholly of one topic, and the longest of those is the best evidence. So ties go by length.
    longest_first = rows[np.argsort(-documents.lengths[rows].astype(float), kind="stable")]
    n = min(n, len(longest_first))
    purest = np.concatenate([longest_first[_largest(shares[longest_first], n)] for shares in documents.doc_topic.T])
    return purest, np.arange(documents.doc_topic.shape[1]).repeat(n)


def _sample_of_shard(documents: FittedDocuments, digests: Array, n: int) -> tuple[Array, Array]:
    """Up to `n` of each topic's documents. They come first in an order that all shards share, so samples can merge."""
    rows = _distinct_rows(documents, digests)
    rows = rows[_random_order(digests[rows])]
    topics = pd.Series(likeliest_topics(documents.doc_topic, documents.lengths)[rows], rows)
    sampled = topics.groupby(topics.to_numpy()).head(n)
    return sampled.index.to_numpy(), sampled.to_numpy()


def _distinct_rows(documents: FittedDocuments, digests: Array) -> Array:
    """The documents that have a topic, without any that is a copy of an earlier one."""
    rows = np.flatnonzero(documents.lengths)
    return rows[~pd.Index(digests[rows]).duplicated()]


def _random_order(digests: Array) -> Array:
    return np.argsort(pd.util.hash_array(digests), kind="stable")


def _largest(values: Array, n: int) -> Array:
    """The places of the `n` largest values, largest first. Ties go to the earlier place."""
    if not n:
        return np.arange(0)
    threshold = np.partition(values, -n)[-n]
    places = np.flatnonzero(values >= threshold)
    return places[np.argsort(-values[places], kind="stable")[:n]]


# The report.


def write_report(
    path: AnyPath, state: TopicState, words: pd.DataFrame, *, n_documents: int, index: Any, columns: ColumnSelection
) -> None:
    """`words` is a table from `PLSA.top_words`."""
    weights = state.topic_weights
    labels = topic_labels(state, words)
    sizes = topic_sizes(state)
    document_lists = _documents_html(state, n_documents, index, columns)
    words_by_topic = words.groupby("topic")
    overview = []
    sections = []
    for topic in np.argsort(-weights, kind="stable"):
        share = f"{weights[topic]:.1%}"
        size = "" if sizes is None else counted(sizes[topic], "document")
        label = escaped(labels[topic], _MAX_LABEL_LENGTH)
        heading = f'<span class="number">{topic}</span><span class="label">{label}</span>'
        bar = _bar_html(weights[topic] / weights.max(), share)
        overview.append(f'<a href="#topic-{topic}">{heading}<span class="size">{size}</span>{bar}</a>')
        figures = ", ".join(filter(None, [size, f"{share} of the text"]))
        sections.append(
            f'<section class="topic" id="topic-{topic}"><h2>{heading}<a href="#top">{figures} &uarr;</a></h2>'
            f"{_words_html(words_by_topic.get_group(topic))}{document_lists.get(topic, '')}</section>"
        )
    write_page(
        path,
        title=counted(len(weights), "topic"),
        summary=_summary(state, sizes),
        overview="<nav>{}</nav>".format("\n".join(overview)),
        sections=sections,
    )


def _summary(state: TopicState, sizes: Array | None) -> str:
    documents = "" if state.ids is None else f"{counted(len(state.ids), 'document')} and "
    sentences = [
        f"Found by pLSA in {documents}{counted(state.components.shape[1], 'term')}.",
        "A topic is a group of words that occur together, and the largest come first.",
    ]
    if knows_documents(state):
        sentences.append("A document is a mixture of topics, and counts for the one with the largest share of it.")
    if state.ids is not None and sizes is not None and sizes.sum() < len(state.ids):
        sentences.append(f"No topic is given to {counted(len(state.ids) - sizes.sum(), 'document')}.")
    if not state.converged:
        sentences.append("The fit was stopped before it had converged.")
    return " ".join(sentences)


def _words_html(words: pd.DataFrame) -> str:
    largest = words.probability.max()
    items = []
    for word, probability in zip(words.term, words.probability, strict=True):
        bar = _bar_html(probability / largest, f"{probability:.1%}")
        items.append(f"<li>{escaped(word, MAX_WORD_LENGTH)}{bar}</li>")
    return f'<div><h3>Words, by share of the topic</h3><ol class="words">{"".join(items)}</ol></div>'


def _documents_html(state: TopicState, n: int, index: Any, columns: ColumnSelection) -> dict[int, str]:
    """Each topic's lists of typical and purest documents, if the model knows its documents."""
    if not knows_documents(state):
        return {}
    purest, _ = _purest_documents(state, n)
    lists = {"Typical documents": _typical_documents(state, n, purest), "Purest documents": purest}
    shown = pd.concat([table.assign(heading=heading) for heading, table in lists.items()], ignore_index=True)
    shown_columns = [] if index is None else _shown_columns(state, index, columns)
    cells: list[dict[Any, str]] = [{}] * len(shown)
    if shown_columns and len(shown):
        stored = _stored_rows(state, index, shown.docno, shown_columns)
        cells = stored.astype(object).map(cell_html).to_dict("records")
    items = [
        f'<li><span class="share">{share:.0%}</span>{document_html(docno, row)}</li>'
        for docno, share, row in zip(shown.docno, shown.probability, cells, strict=True)
    ]
    listed = pd.Series(items, dtype=object).groupby([shown.topic, shown.heading], sort=False).agg("".join)
    result: dict[int, str] = defaultdict(str)
    for (topic, heading), list_items in listed.items():
        title = f"<h3>{heading}, with the topic&rsquo;s share of each</h3>"
        result[topic] += f'<div>{title}<ol class="documents">{list_items}</ol></div>'
    return result


def _bar_html(fraction: float, figure: str) -> str:
    return f'<span class="bar"><i style="width:{fraction:.1%}"></i></span><span class="share">{figure}</span>'


# The documents' text, from the index.


def _shown_columns(state: TopicState, index: Any, columns: ColumnSelection) -> list[str]:
    """A report is passed around, so by default it shows only the text that its topics came from."""
    if columns is not None:
        return index.reader.stored.resolve_names(columns, "columns")
    fields = index.fields if state.vocabulary is None else state.vocabulary.fields
    return [name for name in index.stored if name in fields]


def _stored_rows(state: TopicState, index: Any, ids: pd.Series, columns: list[str]) -> pd.DataFrame:
    """The documents' stored columns, from an index that is whole or in shards."""
    if isinstance(index, Index):
        index.reader.ids.require(ids, _SAME_INDEX)
        _require_unchanged(state, index, ids)
        return index.documents(ids, columns)[columns]

    without_checksum = state._replace(checksum=[])  # The checksum of a whole corpus cannot be compared with a shard.
    parts = []
    for number in np.unique(index.reader.locate(ids)[1]):
        shard = index.reader.shard(number)
        found = ids[shard.reader.ids.find(ids) >= 0]
        _require_unchanged(without_checksum, shard, found)
        parts.append(shard.documents(found, columns)[columns].set_axis(found.index))
    missing = ids.drop([row for part in parts for row in part.index])
    if len(missing):
        raise unknown_ids_error(missing, _SAME_INDEX)
    return pd.concat(parts).sort_index()


def _require_unchanged(state: TopicState, index: Index, shown_ids: pd.Series) -> None:
    """A document that was replaced since the fit would be listed under its old text's topic. Added ones do no harm."""
    if state.vocabulary is None:
        return
    counts = state.vocabulary.counts_in(index)
    if state.checksum and state.ids is not None:
        rows = index.reader.ids.find(state.ids.to_series())
        is_unchanged = rows.min() >= 0 and checksum_of(counts[rows]) == state.checksum
    else:  # A fit on Dask has no checksum, but it knows each document's number of fitted tokens.
        fitted_lengths = pd.concat(
            [pd.Series(part.lengths, part.ids)[part.ids.isin(shown_ids)] for part in fitted_documents(state)]
        )
        rows = index.reader.ids.find(fitted_lengths.index.to_series())
        lengths = counts[rows].sum(axis=1)
        is_unchanged = np.allclose(lengths.astype(fitted_lengths.dtype), fitted_lengths)
    if not is_unchanged:
        raise ValueError(
            "Some documents have changed or gone since the fit. "
            "Give the index that the model was fitted on, or fit it again."
        )
