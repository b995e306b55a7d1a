"""Scoring one table that holds both the queries and the documents' text."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._queries import EVERY_ROW, QueryBatch
from fts_batch._runtime import brief
from fts_batch._tables import (
    ColumnError,
    accepts_tables,
    column,
    decoded,
    distinct_documents,
    first_rows,
    for_rows,
    row_label,
)
from fts_batch.index import Index, field_names
from fts_batch.scoring._bm25f import BM25F
from fts_batch.text import Analyzer


@accepts_tables(copy=False)
def score_frame(
    frame: pd.DataFrame,
    fields: Iterable[str] | Mapping[str, float],
    *,
    query: str = "query",
    id_column: str | None = None,
    analyzer: Analyzer | None = None,
    **bm25f_options: Any,
) -> pd.Series:
    """Score each row's query against that row's text, with the frame's own documents as the corpus.

    Scores depend on the whole frame. To score in chunks, build an `Index` once and use `BM25F.score_texts`.

    Parameters
    ----------
    frame : DataFrame
    fields : list or dict
        The text columns, or a map from them to their weights.
    query : str
        The column of query text.
    id_column : str, optional
        The corpus has a document per id, or by default per distinct combination of texts.
    analyzer : Analyzer, optional
    **bm25f_options
        As for `BM25F`.

    Examples
    --------
    >>> clicks = pd.DataFrame({"query": ["oak", "oak"], "title": ["red oak", "red elm"]})
    >>> score_frame(clicks, {"title": 3}).gt(0).tolist()
    [True, False]
    """
    names, n_jobs = field_names(list(fields) if isinstance(fields, Mapping) else fields), bm25f_options.get("n_jobs")
    if isinstance(fields, Mapping):
        if "weights" in bm25f_options:
            raise ValueError("The weights are given twice. Leave weights= out, or make fields a list.")
        bm25f_options["weights"] = fields
    queries = column(frame, query, "frame", "query=")
    docs, corpus = distinct_documents(frame, names, n_jobs)
    if id_column is not None:
        docs, texts = _by_id(decoded(column(frame, id_column, "frame", "id_column")), docs)
        corpus = corpus.iloc[texts].reset_index(drop=True).rename_axis("document")
    index = Index.build(corpus, names, analyzer=analyzer, n_jobs=n_jobs, progress=bm25f_options.get("progress"))
    scores = BM25F(index, **bm25f_options).prepare(QueryBatch(queries, frame, n_jobs)).score(EVERY_ROW, docs)
    return for_rows(frame, pd.Series(scores, frame.index, name="score", copy=False))


def _by_id(ids: pd.Series, texts: Any) -> tuple[Any, Any]:
    """Each row's document and each document's text, given a code for each row's text."""
    docs, _ = pd.factorize(ids)
    if (docs < 0).any():
        row = row_label(ids, int(docs.argmin()))
        raise ColumnError(f"Column {ids.name!r} has no id in {row}. Fill it in, or drop the row.")
    firsts = first_rows(docs)
    if len(differing := np.flatnonzero(texts != texts[firsts][docs])):
        row = differing[0]
        raise ColumnError(
            f"Column {ids.name!r} has the id {brief(ids.iloc[[row]].tolist()[0])} with different text in "
            f"{row_label(ids, firsts[docs[row]])} and {row_label(ids, row)}. "
            "Give each version its own id, or leave id_column out."
        )
    return docs, texts[firsts]
