"""What every model of words shares: the engine, put behind tables."""

import copy
import dataclasses
import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import Hits, Pile, csr, row_sums
from fts_batch._engine import Matching, QueryBatch, SavedMatrix, Vectors, WeightMatrix, read_search
from fts_batch._runtime import Array, float_type, require_memory, thread_count
from fts_batch._tables import (
    Queries,
    Scorer,
    Search,
    Texts,
    boost_by_id,
    column,
    distinct_documents,
    distinct_queries,
    factors,
    factors_by_id,
    pair_docs,
    query_array,
    query_cells,
    require_room_for_run,
    takes_tables,
    takes_tables_as_they_lie,
)
from fts_batch.index import Index
from fts_batch.scoring._explain import explain
from fts_batch.scoring._weigh_counts import WeighedCounts
from fts_batch.scoring._weighting import Weighting


class LexicalScorer(Scorer):
    """Scores by a `Weighting`. A subclass only checks its parameters, and makes one."""

    index: Index
    is_exact = True

    def __init__(
        self,
        index: Index,
        weighting: Weighting,
        dtype: Any,
        n_jobs: int | None,
        progress: bool | None,
        boost: Any = None,
    ) -> None:
        thread_count(n_jobs)
        self.index, self.weighting = index, weighting
        self.dtype, self.n_jobs, self.progress = float_type(dtype), n_jobs, progress
        self._given_boost = boost = copy.copy(boost_by_id(boost, self.ids))
        if isinstance(boost, str):
            values = index.reader.stored.numbers(boost, self.ids.labels, "boost")
            self.boosts: Array | None = factors(values, f"The boost {boost!r}")
        else:
            self.boosts = None if boost is None else factors_by_id(boost, "boost", self.ids)

    @property
    def params(self) -> dict[str, Any]:
        """The model's parameters, such that ``type(scorer)(index, **params)`` scores alike."""
        boost = {} if self.boosts is None else {"boost": copy.copy(self._given_boost)}
        return dataclasses.asdict(self.weighting) | boost

    @takes_tables_as_they_lie
    def score(
        self,
        pairs: pd.DataFrame,
        *,
        query: str = "query",
        doc: str | None = None,
        missing: Literal["raise", "nan"] = "raise",
        keep: bool = False,
    ) -> Any:
        return self._scored(pairs, column(pairs, query, "pairs", "query=", as_it_lies=True), doc, missing, keep)

    score.__doc__ = Scorer.score.__doc__

    @takes_tables_as_they_lie
    def score_texts(self, frame: pd.DataFrame, *, query: str = "query") -> pd.Series:
        """Score each row's query against the text in that row's field columns, by the index's statistics.

        Such text has no id, and so no boost.
        """
        queries, (docs, scorer) = column(frame, query, "frame", "query="), self.on_texts(frame)
        return pd.Series(scorer.score_rows(queries, docs, frame), frame.index, name="score", copy=False)

    @takes_tables
    def score_matrix(self, queries: Queries, *, query: str = "query", qid: str = "qid") -> sparse.csr_array:
        """The score of every document that `search` could return, as a matrix of shape (n_queries, n_docs)."""
        vectors = self.vectors(self.batch(query_array(query_cells(queries, query, qid)), query))
        n_scores = int(self.matrix.most_hits(vectors, len(self.index)).sum())
        require_memory(n_scores * 20, f"A matrix of up to {n_scores:,} scores", "Pass the queries in chunks.")
        return csr(self.matrix.all_hits(vectors), len(self.index))

    @takes_tables
    def explain(self, pairs: pd.DataFrame, *, query: str = "query", doc: str | None = None) -> pd.DataFrame:
        """Show where each pair's score comes from.

        Returns
        -------
        DataFrame
            A row for each matching term and field, labelled as its pair is: query, document id, ``term``,
            ``field``, ``tf``, ``norm_tf`` (after length normalisation, before the weight), ``weight``,
            ``idf`` and ``contribution``. A model's offset for the document itself has a row with no ``term``.
            A pair's contributions sum to its score.
        """
        docs = pair_docs(pairs, self.ids, doc, "raise", self.n_jobs)
        codes, batch = self.batch_of_rows(queries := column(pairs, query, "pairs", "query="))
        table = explain(self.index.reader, self.weighting, self.rarity, self.vectors(batch), codes, docs)
        if self.boosts is not None:
            table["contribution"] *= self.boosts[docs[table.index]]
        return self._beside_pairs(table, pairs, queries, doc)

    def __repr__(self) -> str:
        shown = (f"{name}={'...' if isinstance(own, pd.Series) else repr(own)}" for name, own in self.params.items())
        return f"{type(self).__name__}({self.index!r}, {', '.join(shown)})"

    def __setattr__(self, name: str, value: Any) -> None:
        if "boosts" in vars(self) and name in ("index", "boost", *vars(self.weighting)):
            raise AttributeError(f"A scorer cannot be changed. Make another: {type(self).__name__}(..., {name}=...).")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("matrix", "rarity", "_weights")}

    # The rest works on row numbers. It is the seam for scorers that build on this one.

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        codes, batch = self.batch_of_rows(queries)
        return self.matrix.score(self.vectors(batch), codes, docs)

    def prepared(self, queries: pd.Series, rows: pd.DataFrame) -> Callable[[Array, Array], Array]:
        codes, batch = self.batch_of_rows(queries)
        vectors = self.vectors(batch)
        return lambda places, docs: self.matrix.score(vectors, codes[places], docs)

    def top_rows(self, search: Search) -> Hits:
        batch, matching = self.read(search)
        return self.top_of(self.vectors(batch), search, matching)

    def read(self, search: Search) -> tuple[QueryBatch, Matching | None]:
        return read_search(
            search, self.index.reader, self.batch, (name for name, own in self.weighting.weights.items() if own)
        )

    def on_texts(self, frame: pd.DataFrame, positions: bool = False) -> tuple[Array, Self]:
        """Each row's document among the frame's own, and this scorer on those, with the index's statistics."""
        docs, texts = distinct_documents(frame, fields := self.index.fields, self.n_jobs)
        built = Index.build(
            texts, fields, analyzer=self.index.analyzer, positions=positions, n_jobs=self.n_jobs, progress=self.progress
        )
        return docs, self.changed(Index(built.reader.contents, self.index.stats), boost=None)

    def top_of(self, vectors: Vectors, search: Search, matching: Matching | None = None) -> Hits:
        """`top_rows`, with the queries' vectors given."""
        require_room_for_run(int(self.matrix.most_hits(vectors, search.k, search.filters).sum()), search.qids, self.ids)
        return self.matrix.top(vectors, search.k, search.filters, matching, search.min_score)

    def batch(self, queries: Texts, name: Any) -> QueryBatch:
        self.index.reader.prepare(self.n_jobs)
        return QueryBatch(queries, name, self.index.reader, self.weighting.piece_count, self.n_jobs)

    def batch_of_rows(self, queries: pd.Series) -> tuple[Array, QueryBatch]:
        """Each row's place among the distinct queries, and a batch of those."""
        codes, distinct = distinct_queries(queries, self.n_jobs)
        return codes, self.batch(distinct, queries.name)

    def vectors(self, batch: QueryBatch) -> Vectors:
        weights = self.weighting.query_weights(batch.counts, self.weighting.rarity(batch.in_corpus, self.index.stats))
        sizes = row_sums(batch.counts._replace(data=weights))
        return Vectors(batch.indexed(weights.astype(self.dtype)), sizes.astype(self.dtype))

    def changed(self, index: Index, **changes: Any) -> Self:
        """This scorer on another index, or with other arguments. None stands for an argument's default."""
        options = self.params | {"dtype": self.dtype, "n_jobs": self.n_jobs, "progress": self.progress} | changes
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        return type(self)(index, **given)

    @cached_property
    def rarity(self) -> Array:
        return self._weights.rarity(np.arange(len(self.index.reader.vocabulary)))

    @cached_property
    def matrix(self) -> WeightMatrix:
        offsets = self.weighting.document_offsets(self.index.reader.lengths)
        parts = self._weights, None if offsets is None else offsets.astype(self.dtype), self.n_jobs, self.progress
        saved = self.index.reader.saved_scorer(self.key)
        return WeightMatrix(*parts) if saved is None else SavedMatrix(saved, *parts)

    @cached_property
    def _weights(self) -> WeighedCounts:
        reader = self.index.reader
        return WeighedCounts(
            reader, self.weighting, self.boosts, self.dtype, self.n_jobs, reader.saved_scorer(self.key)
        )

    @property
    def key(self) -> str:
        """Equal for scorers that give an index the same matrix."""
        boost = None if self.boosts is None else hashlib.sha256(self.boosts.data).hexdigest()
        return json.dumps([type(self).__name__, dataclasses.asdict(self.weighting), boost, self.dtype.name])

    def to_save(self, pile: Callable[[Any], Pile]) -> dict[str, Array]:
        return self.matrix.to_save(pile) | self._weights.to_save()
