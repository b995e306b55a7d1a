"""Every score of every query. With nothing to prune, bounds are of no use, so this adds up the weights themselves."""

import numpy as np

from fts_batch._arrays import Rows, offsets_of, rows_of, stack
from fts_batch._engine._weights import Vectors
from fts_batch._runtime import Array, in_threads, kernel, weighted_chunks

_SCORES_PER_CHUNK = 1 << 20


def all_scores(
    vectors: Vectors,
    columns: Rows,
    offsets: Array | None,
    n_docs: int,
    limits: Array,
    n_jobs: int | None,
    progress: bool | None,
) -> Rows:
    """Queries x documents, where the sum over terms is above 0. `columns` is terms x documents."""
    offsets = vectors.scales[:0] if offsets is None else offsets

    def score(queries: slice) -> Rows:
        indptr, room = np.zeros(queries.stop - queries.start + 1, np.int64), limits[queries].sum() + 1
        out = Rows(indptr, np.empty(room, np.int32), np.empty(room, dtype := columns.data.dtype))
        _accumulate(vectors, queries.start, columns, offsets, np.zeros(n_docs, dtype), out)
        return Rows(out.indptr, out.indices[: out.indptr[-1]], out.data[: out.indptr[-1]])

    chunks = weighted_chunks(offsets_of(limits + n_docs // 8), _SCORES_PER_CHUNK)
    return rows_of(stack(in_threads(score, chunks, n_jobs, progress, "Scoring"), n_docs, n_jobs))


@kernel
def _accumulate(vectors: Vectors, first: int, columns: Rows, offsets: Array, scratch_sums: Array, out: Rows) -> None:
    size = np.uint64(0)
    for query in range(first, first + len(out.indptr) - 1):
        for entry in range(vectors.terms.indptr[query], vectors.terms.indptr[query + 1]):
            term, weight = vectors.terms.indices[entry], vectors.terms.data[entry]
            for at in range(np.uint64(columns.indptr[term]), np.uint64(columns.indptr[term + 1])):
                scratch_sums[np.uint64(columns.indices[at])] += weight * columns.data[at]
        for doc in range(len(scratch_sums)):
            if scratch_sums[doc] > 0 and size < len(out.data):
                out.indices[size], out.data[size], scratch_sums[doc] = doc, scratch_sums[doc], 0
                if len(offsets):
                    out.data[size] += vectors.scales[query] * offsets[doc]
                size += np.uint64(1)
        out.indptr[query - first + 1] = size
