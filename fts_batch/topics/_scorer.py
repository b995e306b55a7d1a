"""Retrieval through topics: Hofmann's PLSI-U and PLSI-Q ("Probabilistic Latent Semantic Indexing", 1999).

Both are cosines, and both reduce to a dot product of two vectors over all the models' topics side by side.
So no documents x terms matrix is ever made.
"""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import Hits, column_sizes
from fts_batch._engine import DenseMatrix, QueryBatch, words_asked
from fts_batch._runtime import Array, even_chunks, machine_count, one_of, padded, padded_zeros, require_memory
from fts_batch._tables import Scorer, Search, Texts, distinct_queries, query_array, require_room_for_run
from fts_batch.index import Index, checked_index
from fts_batch.topics._counts import summary_of
from fts_batch.topics._folding import folded_in
from fts_batch.topics._plsa import PLSA

_ROWS_PER_CHUNK = 1 << 14


class TopicScorer(Scorer):
    """Scores queries by an average of pLSA models, and so finds documents that share no word with the query.

    Parameters
    ----------
    index : Index
    n_topics : int or list of int
        A model is fitted for each.
    method : {"u", "q"}
        ``"u"`` is the cosine of the query and the document's smoothed words, P(w|d), both weighted by idf.
        ``"q"`` folds the query in, and is the mean cosine of the two topic mixtures.
    models : list of PLSA, optional
        Models that were fitted on an Index and share their terms, in place of new ones.
    **plsa_options
        As for `PLSA`, but by default ``beta="auto"`` and ``stopwords="english"``.

    Attributes
    ----------
    index : Index
    models : list of PLSA
    """

    def __init__(
        self,
        index: Index,
        n_topics: int | Iterable[int] = (32, 48, 64, 80, 128),
        *,
        method: Literal["u", "q"] = "u",
        models: PLSA | Iterable[PLSA] | None = None,
        **plsa_options: Any,
    ) -> None:
        self.index, self._method = checked_index(index), one_of("method", method, ("u", "q"))
        self.n_jobs, progress = plsa_options.get("n_jobs"), plsa_options.get("progress")
        if models is None:
            sizes = [machine_count("n_topics", n) for n in (n_topics if isinstance(n_topics, Iterable) else [n_topics])]
            self._require_room(sum(sizes))
            options: dict[str, Any] = {"beta": "auto", "stopwords": "english"} | plsa_options
            options = PLSA(**options).get_params()
            models = [PLSA(**options | {"n_topics": size}).fit(index) for size in sizes]
        elif unused := set(plsa_options) - {"n_jobs", "progress"}:
            raise ValueError(f"models are fitted already, so {min(unused)} would have no effect. Leave it out.")
        self.models = list(models) if isinstance(models, Iterable) else [models]
        vocabularies: list[Any] = [
            model.state_.vocabulary if hasattr(model, "state_") else None for model in self.models
        ]
        if not vocabularies or not all(own and own.terms == vocabularies[0].terms for own in vocabularies):
            raise ValueError("models must be one or more PLSA models, fitted on an Index with the same term filters.")
        self._vocabulary = vocabularies[0]
        self._require_room(sum(len(model.components_) for model in self.models))

        counts = self._vocabulary.counts_in(index)
        doc_freq = column_sizes(counts.indices, counts.shape[1])
        self._idf = np.log((len(index) + 1) / (doc_freq + 0.5)).astype(np.float32)
        self._topics = np.vstack([model.components_ for model in self.models], dtype=np.float32) * self._idf
        self._docs = DenseMatrix(self._doc_vectors(counts), self.n_jobs, progress)

    def __repr__(self) -> str:
        sizes = tuple(len(model.components_) for model in self.models)
        return f"TopicScorer({self.index!r}, n_topics={sizes}, method={self._method!r})"

    def _require_room(self, width: int) -> None:
        what = f"{width:,} topics for {len(self.index):,} documents"
        overlaps = width if self._method == "u" else 0  # Of every topic with every other.
        require_memory(4 * width * (3 * len(self.index) + overlaps), what, "Use fewer or smaller models.")

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        codes, distinct = distinct_queries(queries, self.n_jobs)
        return self._docs.score(self._query_vectors(distinct, queries.name), codes, docs)

    def top_rows(self, search: Search) -> Hits:
        require_room_for_run(min(search.k, len(self.index)) * len(search.qids), search.qids, self.ids)
        matching, terms = words_asked(search, self.index.reader)
        vectors = self._query_vectors(query_array(search.queries), search.queries.name)
        return self._docs.top(vectors, search.k, search.filters, matching, terms)

    def _doc_vectors(self, counts: sparse.csr_array) -> Array:
        checksum = summary_of([counts], counts.shape[1]).checksum
        by_model = [_mixtures(model, counts, checksum) for model in self.models]
        if self._method == "q":
            return self._unit_mixtures(counts, by_model)
        vectors = padded_zeros(counts.shape[0], len(self._topics), np.float32)
        mixtures = vectors[:, : len(self._topics)]
        np.concatenate(by_model, axis=1, out=mixtures)
        overlap = self._topics @ self._topics.T
        for rows in even_chunks(len(vectors), _ROWS_PER_CHUNK):
            mixtures[rows] /= np.sqrt(((mixtures[rows] @ overlap) * mixtures[rows]).sum(axis=1, keepdims=True))
        vectors[np.diff(counts.indptr) == 0] = 0
        return vectors

    def _query_vectors(self, texts: Texts, name: Any) -> Array:
        require_memory(12 * len(texts) * len(self._topics), f"{len(texts):,} queries", "Pass them in chunks.")
        counts = self._vocabulary.counts_of_queries(
            QueryBatch(texts, name, self.index.reader, 1, self.n_jobs, self._vocabulary.analyzer)
        )
        if self._method == "q":
            return self._unit_mixtures(counts, [model.transform(counts) for model in self.models] if len(texts) else [])
        weighted = (counts * self._idf).tocsr().astype(np.float32)
        used = np.unique(weighted.indices)
        norms = np.sqrt(weighted.power(2).sum(axis=1))[:, None]
        return padded(weighted[:, used] @ self._topics[:, used].T / np.where(norms > 0, norms, 1), np.float32)

    def _unit_mixtures(self, counts: sparse.csr_array, mixtures: list[Array]) -> Array:
        """Each model's P(z|d), weighted by its topics' mean idf and scaled so that dot products are mean cosines."""
        vectors, start = padded_zeros(counts.shape[0], len(self._topics), np.float32), 0
        for mixture in mixtures:
            own = slice(start, start := start + mixture.shape[1])
            weighted = np.asarray(mixture) * self._topics[own].sum(axis=1)
            vectors[:, own] = weighted / np.sqrt(len(mixtures) * np.square(weighted).sum(axis=1, keepdims=True))
        vectors[np.diff(counts.indptr) == 0] = 0
        return vectors


def _mixtures(model: PLSA, counts: sparse.csr_array, checksum: list[int]) -> Array:
    """P(z|d): as fitted if these are the fitted documents, or else folded in."""
    if (fitted := model.state_.fitted_mixtures(checksum)) is not None:
        return fitted
    return folded_in(model.state_, counts, model.max_iter, model.n_jobs, model.progress).mixtures
