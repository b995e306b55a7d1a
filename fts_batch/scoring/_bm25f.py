"""The BM25F scorer: frames in, frames out."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._checks import float_type, require_memory, whole_number
from fts_batch._columns import Texts, column, distinct_rows, distinct_texts, texts_of
from fts_batch._ids import Ids
from fts_batch._jit import Array
from fts_batch._runs import (
    Filters,
    Hits,
    Queries,
    Selection,
    best_of,
    included_pairs,
    no_filters,
    pair_docs,
    query_texts,
    read_filters,
    read_queries,
    require_room_for_run,
    run_frame,
)
from fts_batch._scorer import Scorer
from fts_batch._sparse import Rows, csr
from fts_batch._threads import thread_count
from fts_batch.index._index import Index, checked_index
from fts_batch.scoring._explain import explain
from fts_batch.scoring._formula import DEFAULT_B, Parameters, checked_parameters
from fts_batch.scoring._matching import ANY_MATCH, Matching, match_pairs, read_min_match
from fts_batch.scoring._pairs import score_pairs
from fts_batch.scoring._postings import Postings, invert
from fts_batch.scoring._queries import AnalysedQueries
from fts_batch.scoring._search import most_hits, search
from fts_batch.scoring._weights import weigh


class BM25F(Scorer):
    """Scores queries against an index's documents. With one field, this is plain BM25.

    Parameters
    ----------
    index : Index
    weights : dict, optional
        Each field's weight, 0 or more. A field left out gets 1.
    b : float or dict
        How much a field's length counts, from 0 to 1. A field left out gets 0.75.
    k1 : float
        How slowly repeats of a term saturate, 0 or more.
    variant : {"lucene", "robertson", "atire", "bm25l", "bm25+"}
    delta : float, optional
        For ``"bm25l"`` (default 0.5) and ``"bm25+"`` (default 1).
    piece_weight : float
        What a piece of a compound counts for beside a whole word, up to 1, in documents and in queries.
    dtype : {"float32", "float64"}
        The type of the scores.
    n_jobs : int, optional
        The number of threads. By default, all usable cores.
    progress : bool, optional
        By default, a bar appears for long work on a terminal or in a notebook.

    Examples
    --------
    >>> docs = pd.DataFrame({"text": ["rust rust db", "rust db lang", "python db tool"]})
    >>> BM25F(Index.build(docs, ["text"])).search("rust")
       qid  docno     score  rank
    0    0      0  0.671434     1
    1    0      1  0.470004     2
    """

    index: Index

    def __init__(
        self,
        index: Index,
        *,
        weights: Mapping[str, float] | None = None,
        b: float | Mapping[str, float] = DEFAULT_B,
        k1: float = 1.5,
        variant: str = "lucene",
        delta: float | None = None,
        piece_weight: float = 1.0,
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.index = checked_index(index)
        self._parameters = checked_parameters(index.fields, weights, b, k1, variant, delta, piece_weight)
        thread_count(n_jobs)
        self._dtype, self._n_jobs, self._progress = float_type(dtype), n_jobs, progress

    @property
    def params(self) -> dict[str, Any]:
        """The formula's parameters, such that ``BM25F(index, **params)`` scores alike."""
        return copy.deepcopy(self._parameters._asdict())

    def search(
        self,
        queries: Queries,
        k: int = 10,
        *,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
        min_match: int | Literal["all"] = 1,
        include: Selection = None,
        exclude: Selection = None,
    ) -> pd.DataFrame:
        """Find each query's best `k` documents, exactly, among those that score above 0.

        Parameters
        ----------
        queries : DataFrame, Series, list or str
            A Series's index, or a list's positions, give the query ids.
        query, qid, doc : str
            The columns of query text, query ids and, in `include` and `exclude`, document ids.
        min_match : int or "all"
            How many distinct query words a document must hold. At 1, any term will do, even one piece.
        include, exclude : collection of ids, or DataFrame of query ids and document ids
            The only documents to return, or those never to return: for all queries, or for each.

        Returns
        -------
        DataFrame
            Query id, document id, ``score`` and ``rank``. Equal scores come in index order.
        """
        qids, texts = read_queries(queries, query, qid)
        hits = self._best(
            qids, texts, whole_number("k", k), read_filters(include, exclude, qids, self._ids, doc), min_match
        )
        return run_frame(hits, qids, self._ids, self._n_jobs)

    def score_texts(self, frame: pd.DataFrame, *, query: str = "query") -> pd.Series:
        """Score each row's query against the text in that row's field columns, by the index's statistics."""
        queries, fields = column(frame, query, "frame", "query="), self.index.fields
        docs, firsts = distinct_rows([column(frame, field, "frame", "fields") for field in fields], self._n_jobs)
        texts = Index.build(
            frame[fields].iloc[firsts].reset_index(drop=True),
            fields,
            analyzer=self.index.analyzer,
            n_jobs=self._n_jobs,
            progress=self._progress,
        )
        scores = self._with(texts._scored_as(self.index.stats))._scores(queries, docs, frame)
        return pd.Series(scores, frame.index, name="score", copy=False)

    def score_matrix(self, queries: Queries, *, query: str = "query") -> sparse.csr_array:
        """Every score above 0, as a matrix of shape (n_queries, n_docs)."""
        vectors = self._analyse(texts_of(query_texts(queries, query)), query).vectors
        limits = most_hits(vectors, self._postings, len(self.index))
        n_scores = int(limits.sum())
        require_memory(n_scores * 20, f"A matrix of up to {n_scores:,} scores", "Pass the queries in chunks.")
        hits = self._search(vectors, limits, no_filters(len(limits)), ANY_MATCH, ranked=False)
        return csr(Rows(*hits), len(self.index))

    def explain(self, pairs: pd.DataFrame, *, query: str = "query", doc: str | None = None) -> pd.DataFrame:
        """Show where each pair's score comes from.

        Returns
        -------
        DataFrame
            A row for each matching term and field, labelled as its pair is: query, document id, ``term``,
            ``field``, ``tf``, ``norm_tf`` (after length normalisation, before the weight), ``weight``,
            ``idf`` and ``contribution``. A pair's contributions sum to its score.
        """
        docs = pair_docs(pairs, self._ids, doc, "raise", self._n_jobs)
        codes, analysed = self._analyse_rows(column(pairs, query, "pairs", "query="))
        table = explain(self.index, self._parameters, analysed.vectors, codes, docs)
        named = pairs[[query, self._ids.labels.name if doc is None else doc]].iloc[table.index]
        if clash := set(named.columns) & set(table.columns):
            raise ValueError(f"An explanation has its own column {clash.pop()!r}. Rename that column of pairs.")
        return pd.concat([named, table.set_axis(named.index)], axis=1)

    def __repr__(self) -> str:
        return f"BM25F({self.index!r}, {', '.join(f'{name}={value!r}' for name, value in self.params.items())})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Parameters._fields or (name == "index" and hasattr(self, name)):
            raise AttributeError(f"A scorer cannot be changed. Make another: BM25F(..., {name}=...).")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_weights", "_postings")}

    @cached_property
    def _weights(self) -> Rows:
        return weigh(self.index, self._parameters, self._dtype, self._n_jobs)

    @cached_property
    def _postings(self) -> Postings:
        return invert(self._weights, len(self.index._contents.terms.vocabulary), self._n_jobs)

    def _with(self, index: Index, **changes: Any) -> "BM25F":
        """This scorer on another index, or with other parameters."""
        options: dict[str, Any] = {"dtype": self._dtype, "n_jobs": self._n_jobs, "progress": self._progress}
        return BM25F(index, **self.params | options | changes)

    def _analyse(self, texts: Texts, name: Any) -> AnalysedQueries:
        return AnalysedQueries(texts, name, self.index, self._parameters.piece_weight, self._dtype, self._n_jobs)

    def _analyse_rows(self, queries: pd.Series) -> tuple[Array, AnalysedQueries]:
        """Analyse each distinct query once, and give each row's place among them."""
        codes, texts = distinct_texts(queries, self._n_jobs)
        return codes, self._analyse(texts, queries.name)

    def _scores(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        codes, analysed = self._analyse_rows(queries)
        return score_pairs(analysed.vectors, self._weights, codes, docs, self._n_jobs, self._progress)

    def _best(self, qids: Ids, texts: pd.Series, k: int, filters: Filters, min_match: Any = 1) -> Hits:
        analysed = self._analyse(texts_of(texts), texts.name)
        return self._hits(analysed.vectors, qids, k, filters, read_min_match(min_match, analysed))

    def _hits(self, vectors: Rows, qids: Ids, k: int, filters: Filters, matching: Matching = ANY_MATCH) -> Hits:
        if filters.included is None:
            limits = most_hits(vectors, self._postings, k)
            require_room_for_run(int(limits.sum()), qids, self._ids)
            return self._search(vectors, limits, filters, matching, ranked=True)
        # Listed candidates are scored as pairs, so that time follows their number and not the corpus's.
        queries, docs = included_pairs(filters, len(self.index))
        scores = score_pairs(vectors, self._weights, queries, docs, self._n_jobs, self._progress)
        kept = np.empty(len(docs), bool)
        match_pairs(matching, self._weights, queries, docs, kept)
        kept &= scores > 0
        return best_of(queries[kept], docs[kept], scores[kept], len(qids), k)

    def _search(self, vectors: Rows, limits: Array, filters: Filters, matching: Matching, ranked: bool) -> Hits:
        options: dict[str, Any] = {"ranked": ranked, "n_jobs": self._n_jobs, "progress": self._progress}
        return search(vectors, self._weights, self._postings, limits, filters, matching, **options)


def checked_bm25f(bm25: Any) -> BM25F:
    if not isinstance(bm25, BM25F):
        raise TypeError(f"bm25 must be an fts_batch.BM25F, as from BM25F(index); got {type(bm25)}.")
    return bm25
