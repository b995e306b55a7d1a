"""From an index's counts to a weighting's matrix."""

from typing import Any

import numpy as np

from fts_batch._arrays import Rows, pooled, rows_of, some_rows, summed
from fts_batch._engine import Weights
from fts_batch._runtime import Array, fenceposts, kernel
from fts_batch.index import IndexReader
from fts_batch.scoring._weighting import Weighting


def weigh(
    reader: IndexReader, weighting: Weighting, boost: Array | None, dtype: np.dtype[Any], n_jobs: int | None
) -> Weights:
    """Documents x terms, with an entry wherever tf is above 0. It shares the index's own pattern if it can."""
    fields = {name: reader.discounted(name, weighting.piece_count) for name, own in weighting.weights.items() if own}
    if not fields:
        return Weights(np.zeros(len(reader.ids) + 1, np.int32), np.empty(0, np.int32), lambda _: np.empty(0, dtype))
    pattern = reader.all_fields if len(fields) == len(reader.counts) else summed(fields.values(), n_jobs)
    stats, rarity = reader.stats, weighting.rarity(reader.vocabulary, reader.stats)

    def values_of(docs: slice) -> Array:
        indptr, indices, _ = some_rows(rows_of(pattern), docs)
        tf, values = Rows(indptr, indices, pooled(len(indices), np.float64)), pooled(len(indices), dtype)
        tf.data[:] = 0
        for field, counts in fields.items():
            norms = weighting.field_norm(field, reader.lengths[field][docs], stats)
            chunk = rows_of(counts)._replace(indptr=fenceposts(counts.indptr, docs))
            _add_field(chunk, weighting.weights[field], norms, tf.indptr, tf.indices, tf.data)
        weighting.document_weights(tf, rarity, values)
        if boost is not None:
            values *= np.repeat(boost[docs], np.diff(indptr))
        return values

    return Weights(pattern.indptr, pattern.indices, values_of)


@kernel
def _add_field(counts: Rows, weight: float, norms: Array, indptr: Array, terms: Array, out_tf: Array) -> None:
    """Add one field to tf. Each of its rows is a subset of that row of `terms`, and both are sorted."""
    for doc in range(len(norms)):
        scale, at = weight / norms[doc], indptr[doc]
        for entry in range(np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])):
            while terms[np.uint64(at)] != counts.indices[entry]:
                at += 1
            out_tf[np.uint64(at)] += scale * counts.data[entry]
            at += 1
