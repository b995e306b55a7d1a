"""Showing topics: the documents that show each one best, and a report as one HTML file."""

import html
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import Array
from fts_batch._storage import PathLike, holds_saved_file, local_path, replacing
from fts_batch._tables import Columns, unknown_ids
from fts_batch.index import Index
from fts_batch.topics._counts import summary_of
from fts_batch.topics._state import Fitted, TopicState

_LONGEST_TEXT = 240
_LONGEST_WORD = 60
_LABEL_WORDS = 4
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


def top_documents_of(state: TopicState, n: int) -> pd.DataFrame:
    """See `PLSA.top_documents`. Of each shard, only its best rows are held."""
    tables, id_name = [], None
    for part in _parts(state):
        id_name = part.ids.name
        tables.append(_best_of(part, n))
    table = pd.concat([part for part in tables if len(part)] or tables[:1], ignore_index=True)
    table = table.sort_values(["topic", "probability", "length"], ascending=[True, False, False])
    table = table.assign(rank=table.groupby("topic").cumcount() + 1)
    table = table.loc[table["rank"] <= n, ["topic", "rank", "docno", "probability"]].reset_index(drop=True)
    return table if id_name is None or id_name in table else table.rename(columns={"docno": id_name})


def _parts(state: TopicState) -> Iterable[Fitted]:
    if state.doc_topic is None:
        if state.shards is not None:
            return state.shards.parts()
        raise ValueError(
            "This model was fitted on Dask and saved without its documents. Fit it with gather=True, or use transform."
        )
    lengths = state.lengths
    if lengths is None:  # They were not saved, but an empty document is known by its mixture.
        lengths = (state.doc_topic != state.topic_weights.astype(state.doc_topic.dtype)).any(axis=1)
        lengths |= lengths.sum() == 0
    return [Fitted(state.ids, state.doc_topic, lengths)]


def _best_of(part: Fitted, n: int) -> pd.DataFrame:
    # Many documents are wholly of one topic, and the longest of them is the best evidence.
    longest = np.argsort(-part.lengths.astype(float), kind="stable")[: np.count_nonzero(part.lengths)]
    n = min(n, len(longest))
    rows = np.concatenate([longest[_largest(shares[longest], n)] for shares in part.doc_topic.T])
    topics = np.arange(part.doc_topic.shape[1]).repeat(n)
    table = pd.DataFrame({"topic": topics, "docno": part.ids.take(rows).to_flat_index()})
    return table.assign(probability=part.doc_topic[rows, topics], length=part.lengths[rows])


def _largest(values: Array, n: int) -> Array:
    """The places of the `n` largest, the earlier of equals first."""
    places = np.flatnonzero(values >= np.partition(values, -n)[-n]) if n else np.arange(0)
    return places[np.argsort(-values[places], kind="stable")[:n]]


def report_path(path: PathLike) -> Path:
    """Where a report would go, checked so that no work is lost to it."""
    target = local_path(path).resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: it must be a file in a folder that exists.")
    if holds_saved_file(target.parent, target):
        raise FileExistsError(f"{path} is a part of a saved folder, so it is left alone. Choose another name.")
    return target


def write_report(
    path: Path, state: TopicState, words: pd.DataFrame, n_documents: int, index: Any, columns: Columns
) -> None:
    """`words` is a table from `PLSA.top_words`."""
    weights, documents = state.topic_weights, _documents(state, n_documents, index, columns)
    words_of, overview, sections = words.groupby("topic"), [], []
    for topic in np.argsort(-weights, kind="stable"):
        top_words, share = words_of.get_group(topic), f"{weights[topic]:.1%}"
        label = ", ".join(_text(word, _LONGEST_WORD) for word in top_words.term[:_LABEL_WORDS])
        heading = f'<span class="number">{topic}</span><span class="label">{label}</span>'
        overview.append(f'<a href="#topic-{topic}">{heading}{_bar(weights[topic] / weights.max(), share)}</a>')
        sections.append(
            f'<section id="topic-{topic}"><h2>{heading}<a href="#top">{share} of the text &uarr;</a></h2>'
            f"{_words(top_words)}{documents.get(topic, '')}</section>"
        )
    title = f"{len(weights):,} topic{'s' * (len(weights) > 1)}"
    style = files(__package__).joinpath("_report.css").read_text("utf-8")
    parts = {"overview": "\n".join(overview), "sections": "\n".join(sections)}
    page = _PAGE.format(title=title, style=style, summary=_summary(state), **parts)
    with replacing(path) as file:
        file.write(page.encode("utf-8", "replace"))


def _summary(state: TopicState) -> str:
    documents = "" if state.ids is None else f"{len(state.ids):,} documents and "
    caution = "" if state.converged else " The fit was stopped before it had converged."
    return (
        f"Found by pLSA in {documents}{state.components.shape[1]:,} terms. A topic is a group of words that occur "
        f"together, and each document is a mixture of topics. The largest come first.{caution}"
    )


def _words(words: pd.DataFrame) -> str:
    largest = words.probability.max()
    items = (
        f"<li>{_text(word, _LONGEST_WORD)}{_bar(probability / largest, f'{probability:.1%}')}</li>"
        for word, probability in zip(words.term, words.probability, strict=True)
    )
    return f'<div><h3>Words, by share of the topic</h3><ol class="words">{"".join(items)}</ol></div>'


def _documents(state: TopicState, n: int, index: Any, columns: Columns) -> dict[int, str]:
    """Each topic's list of documents, if the model knows its documents."""
    if state.doc_topic is None and state.shards is None:
        return {}
    top = top_documents_of(state, n)
    ids = top.iloc[:, 2]
    cells = [""] * len(top)
    if index is not None and (shown := _shown_columns(state, index, columns)) and len(top):
        cells = [_cells(row) for row in _stored(state, index, ids, shown).astype(object).to_dict("records")]
    items = [
        f'<li><span class="share">{share:.0%}</span><div>{cell}<code>{_text(docno)}</code></div></li>'
        for docno, share, cell in zip(ids, top.probability, cells, strict=True)
    ]
    lists = pd.Series(items, dtype=object).groupby(top.topic).agg("".join)
    heading = "<h3>Documents, by the topic's share of each</h3>"
    return {topic: f'<div>{heading}<ol class="documents">{listed}</ol></div>' for topic, listed in lists.items()}


def _shown_columns(state: TopicState, index: Any, columns: Columns) -> list[str]:
    """A report is passed around, so by default it shows only the text that its topics came from."""
    if columns is not None:
        return index.reader.stored.chosen(columns, "columns")
    fields = index.fields if state.vocabulary is None else state.vocabulary.fields
    return [name for name in index.stored if name in fields]


def _stored(state: TopicState, index: Any, ids: pd.Series, columns: list[str]) -> pd.DataFrame:
    """The documents' stored columns, from an index that is whole or in shards."""
    if isinstance(index, Index):
        index.reader.ids.require(ids, _SAME_INDEX)
        _require_as_fitted(state, index, ids)
        return index.documents(ids, columns)[columns]
    parts = []
    for shard in map(index.reader.shard, np.unique(index.reader.locate(ids)[1])):
        found = ids[shard.reader.ids.find(ids) >= 0]
        _require_as_fitted(state._replace(checksum=[]), shard, found)
        parts.append(shard.documents(found, columns)[columns].set_axis(found.index))
    if len(lacking := ids.drop([row for part in parts for row in part.index])):
        raise unknown_ids(lacking, _SAME_INDEX)
    return pd.concat(parts).sort_index()


def _require_as_fitted(state: TopicState, index: Index, shown: pd.Series) -> None:
    """A document that was replaced would stand under its old text's topic. Documents may have been added since."""
    if state.vocabulary is None:
        return
    counts = state.vocabulary.counts_in(index)
    if state.checksum and state.ids is not None:
        rows = index.reader.ids.find(state.ids.to_series())
        is_same = rows.min() >= 0 and summary_of([counts[rows]], counts.shape[1]).checksum == state.checksum
    else:  # A fit on Dask has no checksum, but knows how many of its terms each document had.
        lengths = pd.concat([pd.Series(part.lengths, part.ids)[part.ids.isin(shown)] for part in _parts(state)])
        now = counts[index.reader.ids.find(lengths.index.to_series())].sum(axis=1)
        is_same = np.allclose(now.astype(lengths.dtype), lengths)
    if not is_same:
        raise ValueError(f"Some documents have changed or gone since the fit. {_SAME_INDEX[:-1]}, or fit it again.")


def _cells(row: dict[Any, Any]) -> str:
    shown = {name: value for name, value in row.items() if pd.isna(value) is not True and str(value).strip()}
    return "".join(
        f'<p>{_text(value)} <span class="column">{_text(name, _LONGEST_WORD)}</span></p>'
        for name, value in shown.items()
    )


def _bar(fraction: float, figure: str) -> str:
    return f'<span class="bar"><i style="width:{fraction:.1%}"></i></span><span class="share">{figure}</span>'


def _text(value: Any, longest: int = _LONGEST_TEXT) -> str:
    """Any value as text of a bounded length. ``bdi`` keeps its writing direction from affecting its neighbours."""
    text = str(value)
    return f"<bdi>{html.escape(text[:longest])}{'&hellip;' * (len(text) > longest)}</bdi>"
