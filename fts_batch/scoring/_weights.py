"""The weight matrix: what each term of each document adds to a score."""

from typing import Any

import numpy as np

from fts_batch._jit import Array, kernel
from fts_batch._sparse import Rows, rows_of
from fts_batch._threads import fenceposts, in_threads, weighted_chunks
from fts_batch.index import Index
from fts_batch.index._contents import summed
from fts_batch.scoring._formula import IDF, Curve, Parameters, length_norm, saturate

_CHUNK_ENTRIES = 1 << 17


def term_idf(index: Index, variant: str) -> Array:
    """The idf of each of the index's terms."""
    return IDF[variant](index.stats._doc_freq_of(index._contents.terms.vocabulary), index.stats.n_docs)


def weigh(index: Index, parameters: Parameters, dtype: np.dtype[Any], n_jobs: int | None) -> Rows:
    """Documents x terms, with an entry wherever tf~ is above 0. It shares the index's own pattern if it can."""
    fields = {
        field: index._discounted(field, parameters.piece_weight)
        for field, weight in parameters.weights.items()
        if weight > 0
    }
    if not fields:
        return Rows(np.zeros(len(index) + 1, np.int32), np.empty(0, np.int32), np.empty(0, dtype))
    pattern = index.counts() if len(fields) == len(index.fields) else summed(fields.values())
    idf, averages = term_idf(index, parameters.variant), index.stats.avg_length
    weights = np.empty(pattern.nnz, dtype)

    def weigh_chunk(docs: slice) -> None:
        indptr = fenceposts(pattern.indptr, docs)
        entries = slice(indptr[0], indptr[-1])
        tf = Rows(indptr - indptr[0], pattern.indices[entries], np.zeros(indptr[-1] - indptr[0]))
        for field, counts in fields.items():
            norms = length_norm(index.lengths(field)[docs], averages[field], parameters.b[field])
            chunk = rows_of(counts)._replace(indptr=fenceposts(counts.indptr, docs))
            _add_field(chunk, parameters.weights[field], norms, tf.indptr, tf.indices, tf.data)
        _saturate(tf, idf, parameters.curve, weights[entries])

    in_threads(weigh_chunk, weighted_chunks(pattern.indptr, _CHUNK_ENTRIES), n_jobs)
    return Rows(pattern.indptr, pattern.indices, weights)


@kernel
def _add_field(counts: Rows, weight: float, norms: Array, indptr: Array, terms: Array, out_tf: Array) -> None:
    """Add one field to tf~. Each of its rows is a subset of that row of `terms`, and both are sorted."""
    for doc in range(len(norms)):
        scale, at = weight / norms[doc], indptr[doc]
        for entry in range(np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])):
            while terms[np.uint64(at)] != counts.indices[entry]:
                at += 1
            out_tf[np.uint64(at)] += scale * counts.data[entry]
            at += 1


@kernel
def _saturate(tf: Rows, idf: Array, curve: Curve, out: Array) -> None:
    for entry in range(len(out)):
        value = idf[np.uint64(tf.indices[entry])] * saturate(tf.data[entry], curve)
        out[entry] = value if tf.data[entry] > 0 else 0
