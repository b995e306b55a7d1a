"""Each document's nearest others by tf-idf cosine, found by searching for its heaviest terms."""

import numpy as np

from fts_batch._arrays import (
    Hits,
    Repeats,
    Rows,
    best_of,
    join_hits,
    offsets_of,
    ranks,
    row_codes,
    row_numbers,
    rows_of,
    some_rows,
)
from fts_batch._engine import Vectors
from fts_batch._runtime import Array, even_chunks, in_threads
from fts_batch.index import Index, some_documents
from fts_batch.scoring._tfidf import TfIdf

_TERMS = 25
_POSTINGS = 1 << 14
_CANDIDATES_PER_NEIGHBOUR = 10
_PAIRS_PER_CHUNK = 1 << 16


def nearest_documents(index: Index, n: int, n_jobs: int | None) -> Hits:
    """Copies of a document have its neighbours, and each other. So only the distinct ones are searched for."""
    n, repeats = min(n, len(index)), Repeats(row_codes(rows_of(index.reader.all_fields)))
    hits = repeats.expanded(_nearest(some_documents(index, repeats.firsts), n, n_jobs), n + 1).part(repeats.codes)
    hits = hits.where(hits.docs != row_numbers(hits.indptr))
    return hits.where(ranks(hits.indptr) <= n)


def _nearest(index: Index, n: int, n_jobs: int | None) -> Hits:
    """Each document itself, and `n` others.

    Candidates come from a few short lists, which keeps the work far below all pairs. Their cosines are exact.
    """
    matrix = TfIdf(index, sublinear=True, n_jobs=1, progress=False).core.matrix
    rows, sizes = matrix.weights.all_rows(n_jobs), matrix.weights.doc_freq
    n_candidates = _CANDIDATES_PER_NEIGHBOUR * n + 1

    def nearest(chunk: slice) -> Hits:
        asked, count = some_rows(rows, chunk), chunk.stop - chunk.start
        scales = np.zeros(count, matrix.dtype)
        hits = matrix.top(Vectors(_telling_terms(asked, sizes), scales), n_candidates)
        owners = row_numbers(hits.indptr)
        others = hits.docs != owners + chunk.start
        filled = np.flatnonzero(np.diff(asked.indptr))
        owners, docs = np.append(owners[others], filled), np.append(hits.docs[others], filled + chunk.start)
        return best_of(owners, docs, matrix.score(Vectors(asked, scales), owners, docs), count, n + 1)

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
