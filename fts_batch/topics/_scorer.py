"""Retrieval through topics: Hofmann's PLSI-U and PLSI-Q ("Probabilistic Latent Semantic Indexing", 1999).

Both are cosines, and both reduce to a dot product of two vectors over all the models' topics side by side.
So no documents x terms matrix is ever made.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._checks import one_of, require_memory, whole_number
from fts_batch._columns import distinct_rows
from fts_batch._ids import Ids
from fts_batch._jit import Array, kernel
from fts_batch._runs import Filters, Hits, best_of, join_hits, permitted, require_room_for_run
from fts_batch._scorer import Scorer
from fts_batch._sparse import column_sizes
from fts_batch._threads import even_chunks, in_threads
from fts_batch._vectors import Lanes, lanes_for, padded, padded_zeros
from fts_batch.index._index import Index, checked_index
from fts_batch.topics._kernels import dot
from fts_batch.topics._plsa import PLSA

_ROWS_PER_CHUNK = 1 << 14
_QUERIES_PER_CHUNK = 16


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
        self._n_jobs, self._progress = plsa_options.get("n_jobs"), plsa_options.get("progress")
        if models is None:
            sizes = [whole_number("n_topics", n) for n in (n_topics if isinstance(n_topics, Iterable) else [n_topics])]
            self._require_room(sum(sizes))
            options: dict[str, Any] = {"beta": "auto", "stopwords": "english"} | plsa_options
            models = [PLSA(size, **options).fit(index) for size in sizes]
        elif unused := set(plsa_options) - {"n_jobs", "progress"}:
            raise ValueError(f"models are fitted already, so {min(unused)} would have no effect. Leave it out.")
        self.models = list(models) if isinstance(models, Iterable) else [models]
        vocabularies: list[Any] = [getattr(model, "_vocabulary", None) for model in self.models]
        if not vocabularies or not all(own and own.terms == vocabularies[0].terms for own in vocabularies):
            raise ValueError("models must be one or more PLSA models, fitted on an Index with the same term filters.")
        self._vocabulary = vocabularies[0]
        self._require_room(sum(len(model.components_) for model in self.models))

        counts = self._vocabulary.counts_in(index)
        doc_freq = column_sizes(counts.indices, counts.shape[1])
        self._idf = np.log((len(index) + 1) / (doc_freq + 0.5)).astype(np.float32)
        self._topics = np.vstack([model.components_ for model in self.models], dtype=np.float32) * self._idf
        self._docs = self._doc_vectors(counts)

    def __repr__(self) -> str:
        sizes = tuple(len(model.components_) for model in self.models)
        return f"TopicScorer({self.index!r}, n_topics={sizes}, method={self._method!r})"

    def _require_room(self, width: int) -> None:
        what = f"{width:,} topics for {len(self.index):,} documents"
        require_memory(12 * width * len(self.index), what, "Use fewer or smaller models.")

    def _scores(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        codes, firsts = distinct_rows([queries], self._n_jobs)
        vectors, scores = self._query_vectors(queries.iloc[firsts]), np.empty(len(docs), np.float32)

        def score(rows: slice) -> None:
            _pair_dots(vectors, self._docs, codes[rows], docs[rows], lanes_for(vectors), scores[rows])

        in_threads(score, even_chunks(len(docs), _ROWS_PER_CHUNK), self._n_jobs, self._progress, "Scoring pairs")
        return scores

    def _best(self, qids: Ids, texts: pd.Series, k: int, filters: Filters) -> Hits:
        k = min(k, len(self.index))
        require_room_for_run(k * len(qids), qids, self._ids)
        search = partial(self._best_of_all, self._query_vectors(texts), k, filters)
        chunks = even_chunks(len(qids), _QUERIES_PER_CHUNK)
        return join_hits(in_threads(search, chunks, self._n_jobs, self._progress, "Searching"))

    def _best_of_all(self, vectors: Array, k: int, filters: Filters, rows: slice) -> Hits:
        vectors = vectors[rows]
        scores = np.empty((len(vectors), len(self._docs)), np.float32)
        _all_dots(vectors, self._docs, lanes_for(vectors), scores)
        scores *= permitted(filters, rows, len(self._docs))
        kth = np.partition(scores, -k, axis=1)[:, -k, None] if k else 0
        queries, docs = np.nonzero((scores >= kth) & (scores > 0))
        return best_of(queries, docs, scores[queries, docs], len(vectors), k)

    def _doc_vectors(self, counts: sparse.csr_array) -> Array:
        if self._method == "q":
            return self._unit_mixtures(counts, [model._mixtures(counts) for model in self.models])
        vectors = padded_zeros(counts.shape[0], len(self._topics), np.float32)
        mixtures = vectors[:, : len(self._topics)]
        np.concatenate([model._mixtures(counts) for model in self.models], axis=1, out=mixtures)
        overlap = self._topics @ self._topics.T
        for rows in even_chunks(len(vectors), _ROWS_PER_CHUNK):
            mixtures[rows] /= np.sqrt(((mixtures[rows] @ overlap) * mixtures[rows]).sum(axis=1, keepdims=True))
        vectors[np.diff(counts.indptr) == 0] = 0
        return vectors

    def _query_vectors(self, texts: pd.Series) -> Array:
        require_memory(12 * len(texts) * len(self._topics), f"{len(texts):,} queries", "Pass them in chunks.")
        counts, _ = self._vocabulary.read(texts, self._n_jobs)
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


@kernel
def _pair_dots(vectors: Array, doc_vectors: Array, queries: Array, docs: Array, lanes: Lanes, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = dot(vectors, queries[pair], doc_vectors, docs[pair], lanes) if docs[pair] >= 0 else np.nan


@kernel
def _all_dots(vectors: Array, doc_vectors: Array, lanes: Lanes, out: Array) -> None:
    """Not BLAS, whose sums depend on the batch. Each document is read once for all the queries."""
    for doc in range(len(doc_vectors)):
        for query in range(len(vectors)):
            out[query, doc] = dot(vectors, query, doc_vectors, doc, lanes)
