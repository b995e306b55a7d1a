"""Each document's nearest others by tf-idf cosine, found by searching for its heaviest terms."""

import numpy as np

from fts_batch._arrays import Hits, Rows, best_of, join_hits, row_numbers, some_rows
from fts_batch._engine import Vectors
from fts_batch._runtime import even_chunks, in_threads
from fts_batch.index import Index
from fts_batch.scoring import TfIdf

_TERMS = 25
_CANDIDATES_PER_NEIGHBOUR = 3
_PAIRS_PER_CHUNK = 1 << 15


def nearest_documents(index: Index, n: int, n_jobs: int | None) -> Hits:
    """Candidates come from a few terms, which keeps the work far below all pairs. Their cosines are exact."""
    matrix, n = TfIdf(index, sublinear=True, n_jobs=1, progress=False).matrix, min(n, len(index))
    rows, is_shared, n_candidates = matrix.rows, matrix.postings.sizes > 1, _CANDIDATES_PER_NEIGHBOUR * n + 1

    def nearest(chunk: slice) -> Hits:
        own, count = some_rows(rows, chunk), chunk.stop - chunk.start
        kept, scales = is_shared[own.indices], np.zeros(count, matrix.dtype)
        heaviest = best_of(row_numbers(own.indptr)[kept], own.indices[kept], own.data[kept], count, _TERMS)
        order = np.lexsort((heaviest.docs, row_numbers(heaviest.indptr)))
        hits = matrix.top(
            Vectors(Rows(heaviest.indptr, heaviest.docs[order], heaviest.scores[order]), scales), n_candidates
        )
        owners = row_numbers(hits.indptr)
        others = hits.docs != owners + chunk.start
        owners, docs = owners[others], hits.docs[others]
        return best_of(owners, docs, matrix.score(Vectors(own, scales), owners, docs), count, n)

    chunks = even_chunks(len(index), max(_PAIRS_PER_CHUNK // n_candidates, 1))
    return join_hits(in_threads(nearest, chunks, n_jobs, None, "Finding neighbours"))
