"""Taking scores apart, term by term and field by field."""

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    csr,
    expand_ranges,
    offsets_of,
    row_entries,
    row_numbers,
    rows_of,
    sum_matrices,
    upcast_counts,
)
from fts_batch._engine import Vectors
from fts_batch._queries import QueryTerms
from fts_batch._runtime import Array, require_memory, weighted_chunks
from fts_batch.index import IndexReader
from fts_batch.scoring._weighting import Weighting, row_norms

_TERMS_PER_CHUNK = 1 << 19
_BYTES_PER_ROW = 250


def explain(
    reader: IndexReader, weighting: Weighting, term_statistic: Array, vectors: Vectors, queries: Array, docs: Array
) -> pd.DataFrame:
    """A row for each field that holds a term of a pair's query, indexed by the pair's position.

    Only the pairs' own documents are weighed, so the cost does not grow with the corpus.
    """
    sizes = np.diff(offsets_of(_n_terms_of_entries(vectors))[vectors.terms.indptr])[queries]
    n_rows = sum(int(np.minimum(sizes, np.diff(counts.indptr)[docs]).sum()) for counts in reader.counts.values())
    require_memory(n_rows * _BYTES_PER_ROW, f"Explaining {len(docs):,} pairs", "Explain them in chunks.")
    parts = []
    for pairs in weighted_chunks(offsets_of(sizes), _TERMS_PER_CHUNK, len(docs) + 1):
        part = _explain_some(reader, weighting, term_statistic, vectors, queries[pairs], docs[pairs])
        parts.append(part.set_axis(part.index + pairs.start))
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def _n_terms_of_entries(vectors: Vectors) -> Array:
    groups = vectors.term_groups
    if groups is None:
        return np.ones(len(vectors.terms.indices), np.int64)
    return np.where(groups.of_entries < 0, 1, np.diff(groups.members.indptr)[groups.of_entries])


def _explain_some(
    reader: IndexReader, weighting: Weighting, term_statistic: Array, vectors: Vectors, queries: Array, docs: Array
) -> pd.DataFrame:
    fields = list(weighting.weights)
    field_weights = np.array(list(weighting.weights.values()))

    # Each field's counts in the distinct documents, those counts normalised by length, and their weighted sum.
    distinct, docs = np.unique(docs, return_inverse=True)
    lengths = {field: reader.lengths[field][distinct] for field in fields}
    counts = [upcast_counts(reader.discounted(field, weighting.weight_of_piece, distinct)) for field in fields]
    normed = [
        _divided(matrix, weighting.field_norm(field, lengths[field], reader.stats))
        for field, matrix in zip(fields, counts, strict=True)
    ]
    total = sum_matrices(matrix * weight for matrix, weight in zip(normed, field_weights, strict=True))
    total.eliminate_zeros()

    # From here on, arrays have a row for each term of each pair.
    pairs, entries = row_entries(vectors.terms.indptr, queries)
    terms = vectors.terms.indices[entries]
    groups = vectors.term_groups
    factors: Array = np.ones(len(terms))
    if groups is not None:  # A group gives a row for each of its terms.
        is_group = groups.of_entries[entries] >= 0
        starts = groups.members.indptr[groups.of_entries[entries]] * is_group
        ends = np.where(is_group, groups.members.indptr[groups.of_entries[entries] + 1], 1)
        owners, members = expand_ranges(starts, ends)
        pairs, entries = pairs[owners], entries[owners]
        terms = np.where(is_group[owners], groups.members.indices[members], terms[owners])
        factors = np.where(is_group[owners], groups.members.data[members], 1)
    term_docs = docs[pairs]
    tf = np.column_stack([_at(matrix, term_docs, terms) for matrix in counts])
    norm_tf = np.column_stack([_at(matrix, term_docs, terms) for matrix in normed]) * factors[:, None]
    total_tf: Array = _at(total, term_docs, terms) * factors
    idf = term_statistic[terms]
    if groups is not None:
        total_tf = np.bincount(owners, total_tf)[owners]
        idf = groups.statistics[entries]
    as_one_row = Rows(np.array([0, len(idf)]), np.arange(len(idf), dtype=np.int32), total_tf)
    doc_weights = weighting.formula.weigh(as_one_row, idf)
    if weighting.has_unit_rows:
        whole_rows = rows_of(total)
        norms = row_norms(whole_rows._replace(data=weighting.formula.weigh(whole_rows, term_statistic)))
        doc_weights /= norms[term_docs]
    term_scores = vectors.terms.data[entries] * doc_weights

    rows, columns = np.nonzero(norm_tf * field_weights)
    table = pd.DataFrame(
        {
            "term": reader.vocabulary.take(terms[rows]).to_pandas(),
            "field": pd.Index(fields).take(columns),
            "tf": tf[rows, columns],
            "norm_tf": norm_tf[rows, columns],
            "weight": field_weights[columns],
            "idf": idf[rows],
            # A term is weighed after the fields are summed, so each field gets its share of the term's score.
            "contribution": term_scores[rows] * norm_tf[rows, columns] * field_weights[columns] / total_tf[rows],
        }
    ).set_axis(pairs[rows])
    doc_offsets = weighting.document_offsets(lengths)
    if doc_offsets is None:
        return table
    offsets = pd.DataFrame({"tf": 0, "contribution": vectors.scales[queries] * doc_offsets[docs]})
    return pd.concat([table, offsets[offsets.contribution != 0]]).sort_index(kind="stable")


def absent_terms(terms: QueryTerms, counts: sparse.csr_array, queries: Array, docs: Array) -> pd.DataFrame:
    """A row for each term of a pair's query that its row `docs` of `counts` lacks, indexed by the pair's position.

    The rarest come first, and ``entry`` is the term's among ``terms.counts``. A group is absent if all its members are.
    """
    n_terms = int((np.diff(terms.counts.indptr) + terms.n_members)[queries].sum())
    require_memory(n_terms * _BYTES_PER_ROW, f"Explaining {len(docs):,} pairs", "Explain them in chunks.")
    pairs, entries = row_entries(terms.counts.indptr, queries)
    groups = terms.counts.indices[entries]
    if terms.entry_groups is not None:
        groups = np.where(terms.entry_groups[entries] >= 0, terms.entry_groups[entries], groups)
    owners, members = row_entries(terms.indexed_groups.indptr, groups)
    member_counts = _at(counts, docs[pairs[owners]], terms.indexed_groups.indices[members])
    is_absent = (np.bincount(owners, member_counts, len(pairs)) == 0) & (terms.counts.data[entries] > 0)
    # A word with synonyms is named as it was typed, and a set of variants by its commonest.
    names = np.where(groups < len(terms.terms), groups, terms.counts.indices[entries])[is_absent]
    columns = {"term": terms.terms.take(names).to_pandas(), "tf": 0, "entry": entries[is_absent], "contribution": 0.0}
    return pd.DataFrame(columns).set_axis(pairs[is_absent])


def _divided(counts: sparse.csr_array, norms: Array) -> sparse.csr_array:
    return csr(rows_of(counts)._replace(data=counts.data / norms[row_numbers(counts.indptr)]), counts.shape[1])


def _at(matrix: sparse.csr_array, rows: Array, columns: Array) -> Array:
    return matrix[rows, columns] if len(rows) else matrix.data[:0]
