"""Each document's nearest others by tf-idf cosine, found by searching for its heaviest terms."""

import numpy as np

from fts_batch._arrays import Hits, Rows, best_of, join_hits, offsets_of, row_numbers, some_rows
from fts_batch._engine import Vectors
from fts_batch._runtime import Array, even_chunks, in_threads
from fts_batch.index import Index
from fts_batch.scoring._tfidf import TfIdf

_TERMS = 25
_POSTINGS = 1 << 14
_CANDIDATES_PER_NEIGHBOUR = 10
_PAIRS_PER_CHUNK = 1 << 16


def nearest_documents(index: Index, n: int, n_jobs: int | None) -> Hits:
    """Candidates come from a few short lists, which keeps the work far below all pairs. Their cosines are exact."""
    matrix, n = TfIdf(index, sublinear=True, n_jobs=1, progress=False).core.matrix, min(n, len(index))
    rows, sizes, n_candidates = (
        matrix.weights.all_rows(n_jobs),
        matrix.weights.doc_freq,
        _CANDIDATES_PER_NEIGHBOUR * n + 1,
    )

    def nearest(chunk: slice) -> Hits:
        asked, count = some_rows(rows, chunk), chunk.stop - chunk.start
        scales = np.zeros(count, matrix.dtype)
        hits = matrix.top(Vectors(_telling_terms(asked, sizes), scales), n_candidates)
        owners = row_numbers(hits.indptr)
        others = hits.docs != owners + chunk.start
        owners, docs = owners[others], hits.docs[others]
        return best_of(owners, docs, matrix.score(Vectors(asked, scales), owners, docs), count, n)

    chunks = even_chunks(len(index), max(_PAIRS_PER_CHUNK // n_candidates, 1))
    return join_hits(in_threads(nearest, chunks, n_jobs, None, "Finding neighbours"))


def _telling_terms(docs: Rows, sizes: Array) -> Rows:
    """Of each document's heaviest shared terms, the rarest first, until their lists hold `_POSTINGS` documents."""
    shared, n_docs = sizes[docs.indices] > 1, len(docs.indptr) - 1
    indptr, terms, weights = best_of(
        row_numbers(docs.indptr)[shared], docs.indices[shared], docs.data[shared], n_docs, _TERMS
    )
    owners = row_numbers(indptr)
    order = np.lexsort((sizes[terms], owners))
    read = offsets_of(sizes[terms[order]])
    kept = read[:-1] - read[indptr[owners]] < _POSTINGS
    return Rows(offsets_of(kept)[indptr], terms[order[kept]], weights[order[kept]])
