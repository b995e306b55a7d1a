"""Taking scores apart, term by term and field by field."""

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import Rows, csr, entries_of, offsets_of, row_numbers, rows_of, summed, widened
from fts_batch._engine import Vectors
from fts_batch._runtime import Array, require_memory, weighted_chunks
from fts_batch.index import IndexReader
from fts_batch.scoring._weighting import Weighting, row_norms

_TERMS_PER_CHUNK = 1 << 19
_BYTES_PER_ROW = 250


def explain(
    reader: IndexReader, weighting: Weighting, term_statistic: Array, vectors: Vectors, queries: Array, docs: Array
) -> pd.DataFrame:
    """A row for each field that holds a term of a pair's query, indexed by the pair's position.

    Only the pairs' own documents are weighed, so the cost does not follow the corpus.
    """
    sizes = np.diff(vectors.terms.indptr)[queries]
    n_rows = sum(int(np.minimum(sizes, np.diff(counts.indptr)[docs]).sum()) for counts in reader.counts.values())
    require_memory(n_rows * _BYTES_PER_ROW, f"Explaining {len(docs):,} pairs", "Explain them in chunks.")
    parts = []
    for pairs in weighted_chunks(offsets_of(sizes), _TERMS_PER_CHUNK, len(docs) + 1):
        part = _explain_some(reader, weighting, term_statistic, vectors, queries[pairs], docs[pairs])
        parts.append(part.set_axis(part.index + pairs.start))
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def _explain_some(
    reader: IndexReader, weighting: Weighting, term_statistic: Array, vectors: Vectors, queries: Array, docs: Array
) -> pd.DataFrame:
    fields, weights = list(weighting.weights), np.array(list(weighting.weights.values()))
    distinct, docs = np.unique(docs, return_inverse=True)
    lengths = {field: reader.lengths[field][distinct] for field in fields}
    counts = [widened(reader.discounted(field, weighting.piece_count, distinct)) for field in fields]
    normed = [
        _divided(matrix, weighting.field_norm(field, lengths[field], reader.stats))
        for field, matrix in zip(fields, counts, strict=True)
    ]
    total = summed(matrix * weight for matrix, weight in zip(normed, weights, strict=True))
    total.eliminate_zeros()

    pairs, entries = entries_of(vectors.terms.indptr, queries)
    cells = docs[pairs], vectors.terms.indices[entries]
    tf, norm_tf = (np.column_stack([_at(matrix, *cells) for matrix in matrices]) for matrices in (counts, normed))
    term_tf, idf = _at(total, *cells).astype(np.float64), term_statistic[cells[1]]
    if vectors.term_groups is not None:
        term_groups, idf = np.cumsum(~vectors.term_groups.indices[entries]), vectors.term_groups.data[entries]
        term_tf = np.bincount(term_groups, term_tf)[term_groups]
    weighed = weighting.term_weights(Rows(np.array([0, len(idf)]), np.arange(len(idf), dtype=np.int32), term_tf), idf)
    if weighting.has_unit_rows:
        weighed /= row_norms(rows_of(total)._replace(data=weighting.term_weights(rows_of(total), term_statistic)))[
            cells[0]
        ]
    rows, columns = np.nonzero(norm_tf * weights)
    term_score = (vectors.terms.data[entries] * weighed)[rows]
    table = pd.DataFrame(
        {
            "term": reader.vocabulary.take(cells[1][rows]).to_pandas(),
            "field": pd.Index(fields).take(columns),
            "tf": tf[rows, columns],
            "norm_tf": norm_tf[rows, columns],
            "weight": weights[columns],
            "idf": idf[rows],
            # A term is weighed after the fields are summed, so each field gets its share of the term's score.
            "contribution": term_score * norm_tf[rows, columns] * weights[columns] / term_tf[rows],
        }
    ).set_axis(pairs[rows])
    if (doc_offsets := weighting.document_offsets(lengths)) is None:
        return table
    offsets = pd.DataFrame({"tf": 0, "contribution": vectors.scales[queries] * doc_offsets[docs]})
    return pd.concat([table, offsets[offsets.contribution != 0]]).sort_index(kind="stable")


def _divided(counts: sparse.csr_array, norms: Array) -> sparse.csr_array:
    return csr(rows_of(counts)._replace(data=counts.data / norms[row_numbers(counts.indptr)]), counts.shape[1])


def _at(matrix: sparse.csr_array, rows: Array, columns: Array) -> Array:
    return matrix[rows, columns] if len(rows) else matrix.data[:0]
