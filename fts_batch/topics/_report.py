"""Showing topics: the documents that represent each one best, and a report as one HTML file."""

import html
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import Array
from fts_batch._storage import PathLike, atomic_write, holds_saved_file, local_path
from fts_batch._tables import ColumnSelection, unknown_ids_error
from fts_batch.index import Index
from fts_batch.topics._documents import checksum_of
from fts_batch.topics._state import FittedDocuments, TopicState

_MAX_TEXT_LENGTH = 240
_MAX_WORD_LENGTH = 60
_WORDS_PER_LABEL = 4
_SAME_INDEX = "Give the index that the model was fitted on."

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<header id="top"><h1>{title}</h1><p>{summary}</p></header>
<nav>{overview}</nav>
<main>
{sections}
</main>
</body>
</html>
"""


# The top documents.


def top_documents_of(state: TopicState, n: int) -> pd.DataFrame:
    """See `PLSA.top_documents`. Shards are read one at a time, and only the best rows of each are kept."""
    tables = []
    id_name = None
    for documents in _fitted_documents(state):
        id_name = documents.ids.name
        tables.append(_top_of_shard(documents, n))
    filled = [table for table in tables if len(table)]
    top = pd.concat(filled or tables[:1], ignore_index=True)
    top = top.sort_values(["topic", "probability", "length"], ascending=[True, False, False])
    top = top.assign(rank=top.groupby("topic").cumcount() + 1)
    top = top.loc[top["rank"] <= n, ["topic", "rank", "docno", "probability"]].reset_index(drop=True)
    if id_name is None or id_name in top:
        return top
    return top.rename(columns={"docno": id_name})


def _fitted_documents(state: TopicState) -> Iterable[FittedDocuments]:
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
        lengths = is_filled if is_filled.any() else np.ones_like(is_filled)
    return [FittedDocuments(ids=state.ids, doc_topic=state.doc_topic, lengths=lengths)]


def _top_of_shard(documents: FittedDocuments, n: int) -> pd.DataFrame:
    # Many documents are wholly of one topic, and the longest of those is the best evidence. So ties go by length.
    n_filled = np.count_nonzero(documents.lengths)
    longest_first = np.argsort(-documents.lengths.astype(float), kind="stable")[:n_filled]
    n = min(n, len(longest_first))
    rows = np.concatenate([longest_first[_largest(shares[longest_first], n)] for shares in documents.doc_topic.T])
    topics = np.arange(documents.doc_topic.shape[1]).repeat(n)
    table = pd.DataFrame({"topic": topics, "docno": documents.ids.take(rows).to_flat_index()})
    return table.assign(probability=documents.doc_topic[rows, topics], length=documents.lengths[rows])


def _largest(values: Array, n: int) -> Array:
    """The places of the `n` largest values, largest first. Ties go to the earlier place."""
    if not n:
        return np.arange(0)
    threshold = np.partition(values, -n)[-n]
    places = np.flatnonzero(values >= threshold)
    return places[np.argsort(-values[places], kind="stable")[:n]]


# The report.


def report_path(path: PathLike) -> Path:
    """Where a report would go. It is checked ahead, so that a bad path wastes no fit and overwrites no saved file."""
    target = local_path(path).resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: it must be a file in a folder that exists.")
    if holds_saved_file(target.parent, target):
        raise FileExistsError(f"{path} is a part of a saved folder, so it is left alone. Choose another name.")
    return target


def write_report(
    path: Path, state: TopicState, words: pd.DataFrame, *, n_documents: int, index: Any, columns: ColumnSelection
) -> None:
    """`words` is a table from `PLSA.top_words`."""
    weights = state.topic_weights
    document_lists = _documents_html(state, n_documents, index, columns)
    words_by_topic = words.groupby("topic")
    overview = []
    sections = []
    for topic in np.argsort(-weights, kind="stable"):
        top_words = words_by_topic.get_group(topic)
        share = f"{weights[topic]:.1%}"
        label = ", ".join(_escaped(word, _MAX_WORD_LENGTH) for word in top_words.term[:_WORDS_PER_LABEL])
        heading = f'<span class="number">{topic}</span><span class="label">{label}</span>'
        overview.append(f'<a href="#topic-{topic}">{heading}{_bar_html(weights[topic] / weights.max(), share)}</a>')
        sections.append(
            f'<section id="topic-{topic}"><h2>{heading}<a href="#top">{share} of the text &uarr;</a></h2>'
            f"{_words_html(top_words)}{document_lists.get(topic, '')}</section>"
        )
    page = _PAGE.format(
        title="1 topic" if len(weights) == 1 else f"{len(weights):,} topics",
        style=files(__package__).joinpath("_report.css").read_text("utf-8"),
        summary=_summary(state),
        overview="\n".join(overview),
        sections="\n".join(sections),
    )
    with atomic_write(path) as file:
        file.write(page.encode("utf-8", "replace"))


def _summary(state: TopicState) -> str:
    documents = "" if state.ids is None else f"{len(state.ids):,} documents and "
    caution = "" if state.converged else " The fit was stopped before it had converged."
    return (
        f"Found by pLSA in {documents}{state.components.shape[1]:,} terms. A topic is a group of words that occur "
        f"together, and each document is a mixture of topics. The largest come first.{caution}"
    )


def _words_html(words: pd.DataFrame) -> str:
    largest = words.probability.max()
    items = []
    for word, probability in zip(words.term, words.probability, strict=True):
        bar = _bar_html(probability / largest, f"{probability:.1%}")
        items.append(f"<li>{_escaped(word, _MAX_WORD_LENGTH)}{bar}</li>")
    return f'<div><h3>Words, by share of the topic</h3><ol class="words">{"".join(items)}</ol></div>'


def _documents_html(state: TopicState, n: int, index: Any, columns: ColumnSelection) -> dict[int, str]:
    """Each topic's list of documents, if the model knows its documents."""
    if state.doc_topic is None and state.shards is None:
        return {}
    top = top_documents_of(state, n)
    ids = top.drop(columns=["topic", "rank", "probability"]).squeeze(axis="columns")
    shown_columns = [] if index is None else _shown_columns(state, index, columns)
    texts = [""] * len(top)
    if shown_columns and len(top):
        stored = _stored_rows(state, index, ids, shown_columns)
        texts = [_row_html(row) for row in stored.astype(object).to_dict("records")]
    items = [
        f'<li><span class="share">{share:.0%}</span><div>{text}<code>{_escaped(docno)}</code></div></li>'
        for docno, share, text in zip(ids, top.probability, texts, strict=True)
    ]
    lists = pd.Series(items, dtype=object).groupby(top.topic).agg("".join)
    heading = "<h3>Documents, by the topic's share of each</h3>"
    return {topic: f'<div>{heading}<ol class="documents">{listed}</ol></div>' for topic, listed in lists.items()}


def _row_html(row: dict[Any, Any]) -> str:
    """A paragraph for each stored value that is not missing or blank. `pd.isna` gives an array for a list."""
    shown = {name: value for name, value in row.items() if pd.isna(value) is not True and str(value).strip()}
    return "".join(
        f'<p>{_escaped(value)} <span class="column">{_escaped(name, _MAX_WORD_LENGTH)}</span></p>'
        for name, value in shown.items()
    )


def _bar_html(fraction: float, figure: str) -> str:
    return f'<span class="bar"><i style="width:{fraction:.1%}"></i></span><span class="share">{figure}</span>'


def _escaped(value: Any, max_length: int = _MAX_TEXT_LENGTH) -> str:
    """Any value as HTML text of a bounded length. ``bdi`` keeps its writing direction from affecting its neighbours."""
    text = str(value)
    ellipsis = "&hellip;" if len(text) > max_length else ""
    return f"<bdi>{html.escape(text[:max_length])}{ellipsis}</bdi>"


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
            [pd.Series(part.lengths, part.ids)[part.ids.isin(shown_ids)] for part in _fitted_documents(state)]
        )
        rows = index.reader.ids.find(fitted_lengths.index.to_series())
        lengths = counts[rows].sum(axis=1)
        is_unchanged = np.allclose(lengths.astype(fitted_lengths.dtype), fitted_lengths)
    if not is_unchanged:
        raise ValueError(
            "Some documents have changed or gone since the fit. "
            "Give the index that the model was fitted on, or fit it again."
        )
