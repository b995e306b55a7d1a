"""The lexical features of pairs, in one kernel."""

from typing import NamedTuple

import numpy as np

from fts_batch._intrinsics import prefetch
from fts_batch._jit import Array, kernel, step
from fts_batch._sparse import Rows, position_of, row_numbers, rows_of
from fts_batch._threads import even_chunks, in_threads
from fts_batch.scoring import BM25F
from fts_batch.scoring._formula import Curve, length_norm, saturate
from fts_batch.scoring._matching import holds_word
from fts_batch.scoring._pairs import prefetch_rows, score_pairs
from fts_batch.scoring._queries import AnalysedQueries, QueryWords
from fts_batch.scoring._weights import term_idf
from fts_batch.text._lexicon import Lexicon

OF_EACH_FIELD = ("bm25", "length", "query_coverage", "field_coverage", "same_words")
_PAIRS_PER_CHUNK = 1 << 13


class _Queries(NamedTuple):
    vectors: Rows
    idf: Array  # Of each entry of `vectors`, times its count.
    sorted_terms: Array  # The entries of `vectors`, with each row in vocabulary order.
    words: QueryWords


class _Field(NamedTuple):
    counts: Rows
    discounted: Array  # The counts under `piece_weight`.
    compounds: Rows  # The counts of those words, as written, that have pieces.
    lengths: Array
    norms: Array


def lexical_features(bm25: BM25F, analysed: AnalysedQueries, codes: Array, docs: Array) -> dict[str, Array]:
    index, parameters, vectors = bm25.index, bm25._parameters, analysed.vectors
    owners, codes, docs = row_numbers(vectors.indptr), codes.astype(np.int32), docs.astype(np.int64, copy=False)
    idf = term_idf(index, parameters.variant)[vectors.indices] * vectors.data
    queries = _Queries(vectors, idf, vectors.indices[np.lexsort((vectors.indices, owners))], analysed.words)
    fields = [_field(bm25, name) for name in index.fields]
    scores = np.empty(len(docs), bm25._dtype)
    values = np.empty((len(fields), len(OF_EACH_FIELD), len(docs)), bm25._dtype)
    weights, lexicon = bm25._weights, index._lexicon

    def measure(pairs: slice) -> None:
        scores[pairs] = score_pairs(vectors, weights, codes[pairs], docs[pairs], 1)
        for field, out in zip(fields, values, strict=True):
            _measure(queries, field, lexicon, parameters.curve, codes[pairs], docs[pairs], pairs.start, out)

    in_threads(measure, even_chunks(len(docs), _PAIRS_PER_CHUNK), bm25._n_jobs, bm25._progress, "Features")
    columns = {"bm25f": scores}
    for name, own in zip(index.fields, values, strict=True):
        columns |= {f"{name}_{feature}": row for feature, row in zip(OF_EACH_FIELD, own, strict=True)}
    columns["query_length"] = np.diff(analysed.words.indptr).astype(bm25._dtype)[codes]
    columns["query_idf"] = np.bincount(owners, idf, len(vectors.indptr) - 1).astype(bm25._dtype)[codes]
    return columns


def _field(bm25: BM25F, name: str) -> _Field:
    index, parameters = bm25.index, bm25._parameters
    lengths, discounted = index.lengths(name), index._discounted(name, parameters.piece_weight).data
    norms = length_norm(lengths, index.stats.avg_length[name], parameters.b[name])
    return _Field(rows_of(index.counts(name)), discounted, rows_of(index._compounds[name]), lengths, norms)


@kernel
def _measure(
    queries: _Queries, field: _Field, lexicon: Lexicon, curve: Curve, codes: Array, docs: Array, first: int, out: Array
) -> None:
    """Fill the columns of `out`, of shape (len(OF_EACH_FIELD), n_pairs), from `first` on."""
    counts, vectors, words = field.counts, queries.vectors, queries.words
    for pair in range(len(docs)):
        _prefetch(field, lexicon, docs, pair)
        query, doc = codes[pair], docs[pair]
        start, end = counts.indptr[doc], counts.indptr[doc + 1]
        score = matched = query_coverage = field_coverage = 0.0
        for entry in range(vectors.indptr[query], vectors.indptr[query + 1]):
            at = position_of(counts.indices, start, end, vectors.indices[entry])
            if at >= 0:
                score += queries.idf[entry] * saturate(field.discounted[at] / field.norms[doc], curve)
                matched += counts.data[at]
        if matched > 0:
            own = words.words[words.indptr[query] : words.indptr[query + 1]]
            for word in own:
                query_coverage += holds_word(counts.indices, start, end, words.lexicon, word)
            query_coverage /= len(own)
            terms = queries.sorted_terms[vectors.indptr[query] : vectors.indptr[query + 1]]
            covered = matched + _compound_correction(field.compounds, doc, lexicon, terms)
            field_coverage = min(covered / field.lengths[doc], 1.0)
        column = first + pair
        out[0, column], out[1, column] = score, field.lengths[doc]
        out[2, column], out[3, column] = query_coverage, field_coverage
        out[4, column] = query_coverage == 1 and field_coverage == 1


@step
def _prefetch(field: _Field, lexicon: Lexicon, docs: Array, pair: int) -> None:
    """Start loading what later pairs need. Each link from a document to its compounds' tokens is a cache miss."""
    prefetch_rows(field.counts, docs, pair)
    compounds = field.compounds
    if pair + 16 < len(docs):
        prefetch(field.norms, docs[pair + 16])
        prefetch(field.lengths, docs[pair + 16])
        prefetch(compounds.indptr, docs[pair + 16])
        prefetch(compounds.indices, compounds.indptr[docs[pair + 8]])
        prefetch(compounds.data, compounds.indptr[docs[pair + 8]])
        for entry in range(compounds.indptr[docs[pair + 4]], compounds.indptr[docs[pair + 4] + 1]):
            prefetch(lexicon.indptr, compounds.indices[entry])
        for entry in range(compounds.indptr[docs[pair + 2]], compounds.indptr[docs[pair + 2] + 1]):
            prefetch(lexicon.terms, lexicon.indptr[compounds.indices[entry]])
            prefetch(lexicon.roles, lexicon.indptr[compounds.indices[entry]])


@step
def _compound_correction(compounds: Rows, doc: int, lexicon: Lexicon, terms: Array) -> int:
    """From the tokens that match to the words that do: a compound counts once if it is held, or else not at all."""
    correction = 0
    for entry in range(compounds.indptr[doc], compounds.indptr[doc + 1]):
        word, n_matching = compounds.indices[entry], 0
        for token in range(lexicon.indptr[word], lexicon.indptr[word + 1]):
            n_matching += position_of(terms, 0, len(terms), lexicon.terms[token]) >= 0
        if n_matching:
            correction += compounds.data[entry] * (holds_word(terms, 0, len(terms), lexicon, word) - n_matching)
    return correction
