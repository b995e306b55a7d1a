"""The same two products for dense vectors, whose rows are `padded`. No BLAS: its sums depend on the batch."""

import numpy as np

from fts_batch._arrays import Filters, Hits, Rows, best_of, join_hits
from fts_batch._engine._matching import Matching, match_pairs
from fts_batch._runtime import Array, Lanes, dot, even_chunks, in_threads, kernel, lanes_for

_PAIRS_PER_CHUNK = 1 << 14
_QUERIES_PER_CHUNK = 16
_FEW = 1 / 32


class DenseMatrix:
    """``score(q, d) = vectors[q] . rows[d]``. A search returns only documents that score above 0."""

    def __init__(self, rows: Array, n_jobs: int | None, progress: bool | None) -> None:
        self.rows, self._n_jobs, self._progress = rows, n_jobs, progress

    def score(self, vectors: Array, queries: Array, docs: Array) -> Array:
        """The score of each pair: NaN where the document is -1."""
        queries, scores = queries.astype(np.int64, copy=False), np.empty(len(docs), self.rows.dtype)

        def score(pairs: slice) -> None:
            _pair_dots(vectors, self.rows, queries[pairs], docs[pairs], lanes_for(vectors), scores[pairs])

        in_threads(score, even_chunks(len(docs), _PAIRS_PER_CHUNK), self._n_jobs, self._progress, "Scoring pairs")
        return scores

    def top(self, vectors: Array, k: int, filters: Filters, matching: Matching | None, terms: Rows) -> Hits:
        """Each query's best `k` documents, with ties in index order. `matching` looks for words in `terms`."""

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            scores = self.score(vectors, queries, docs)
            return scores, (scores > 0) & match_pairs(matching, terms, queries, docs)

        if filters.lists_few(_FEW):
            return filters.best_listed(score, len(vectors), k)
        k = min(k, len(self.rows))

        def search(chunk: slice) -> Hits:
            scores = np.empty((chunk.stop - chunk.start, len(self.rows)), self.rows.dtype)
            _all_dots(vectors[chunk], self.rows, lanes_for(vectors), scores)
            scores *= filters.mask(chunk, len(self.rows))
            if matching is not None:
                queries, docs = np.nonzero(scores > 0)
                scores[queries, docs] *= match_pairs(matching, terms, queries + chunk.start, docs)
            kth = np.partition(scores, -k, axis=1)[:, -k, None] if k else 0
            queries, docs = np.nonzero((scores >= kth) & (scores > 0))
            return best_of(queries, docs, scores[queries, docs], len(scores), k)

        chunks = even_chunks(len(vectors), _QUERIES_PER_CHUNK)
        return join_hits(in_threads(search, chunks, self._n_jobs, self._progress, "Searching"))


@kernel
def _pair_dots(vectors: Array, doc_vectors: Array, queries: Array, docs: Array, lanes: Lanes, out: Array) -> None:
    for pair in range(len(out)):
        out[pair] = dot(vectors, queries[pair], doc_vectors, docs[pair], lanes) if docs[pair] >= 0 else np.nan


@kernel
def _all_dots(vectors: Array, doc_vectors: Array, lanes: Lanes, out: Array) -> None:
    """Each document is read once for all the queries."""
    for doc in range(len(doc_vectors)):
        for query in range(len(vectors)):
            out[query, doc] = dot(vectors, query, doc_vectors, doc, lanes)
