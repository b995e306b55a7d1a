"""The lexical features of pairs, in one kernel."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fts_batch._arrays import Rows, position_of, row_numbers, row_sums, rows_of
from fts_batch._engine import holds_word, prefetch_rows
from fts_batch._queries import BatchRows, QueryBatch, QueryWords
from fts_batch._runtime import Array, even_chunks, in_threads, kernel, prefetch, step
from fts_batch.scoring import BM25F, Curve, curve_of, saturate
from fts_batch.text import Lexicon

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


# These are the size of the corpus, so they are worked out once for a scorer, and kept while it lives.
_FIELDS = WeakKeyDictionary[BM25F, list[_Field]]()


def lexical_features(bm25: BM25F, batch: QueryBatch) -> Callable[[BatchRows, Array], dict[str, Array]]:
    """A function from some of the batch's rows, and their documents, to the features."""
    prepared, reader, fields, curve = batch.prepared(bm25), bm25.index.reader, _fields(bm25), curve_of(bm25)
    vectors, words = prepared.vectors.terms, prepared.terms.words
    in_order = vectors.indices[np.lexsort((vectors.indices, row_numbers(vectors.indptr)))]
    queries = _Queries(vectors, bm25.term_statistics[vectors.indices] * vectors.data, in_order, words)
    of_queries = {"query_length": np.diff(words.indptr).astype(bm25.dtype), "query_idf": query_idf(bm25, batch)}

    def features_of(rows: BatchRows, docs: Array) -> dict[str, Array]:
        columns, codes = {"bm25f": prepared.score(rows, docs)}, batch.codes[rows].astype(np.int32)
        values, docs = (
            np.empty((len(fields), len(OF_EACH_FIELD), len(docs)), bm25.dtype),
            docs.astype(np.int64, copy=False),
        )

        def measure(pairs: slice) -> None:
            for field, out in zip(fields, values, strict=True):
                _measure(queries, field, reader.lexicon, curve, codes[pairs], docs[pairs], pairs.start, out)

        in_threads(measure, even_chunks(len(docs), _PAIRS_PER_CHUNK), bm25.n_jobs, bm25.progress, "Features")
        for name, of_field in zip(reader.counts, values, strict=True):
            columns |= {f"{name}_{feature}": row for feature, row in zip(OF_EACH_FIELD, of_field, strict=True)}
        return columns | {name: figures[codes] for name, figures in of_queries.items()}

    return features_of


def query_idf(bm25: BM25F, batch: QueryBatch) -> Array:
    """For each of the batch's texts, the sum over its indexed terms."""
    vectors = batch.prepared(bm25).vectors.terms
    return row_sums(vectors._replace(data=bm25.term_statistics[vectors.indices] * vectors.data)).astype(bm25.dtype)


def _fields(bm25: BM25F) -> list[_Field]:
    if bm25 not in _FIELDS:
        reader, weighting = bm25.index.reader, bm25.weighting
        _FIELDS[bm25] = [
            _Field(
                rows_of(reader.counts[name]),
                reader.discounted(name, weighting.piece_count).data,
                rows_of(reader.compounds[name]),
                lengths,
                weighting.field_norm(name, lengths, reader.stats),
            )
            for name, lengths in reader.lengths.items()
        ]
    return _FIELDS[bm25]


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
            of_query = words.words[words.indptr[query] : words.indptr[query + 1]]
            for word in of_query:
                query_coverage += holds_word(counts.indices, start, end, words.lexicon, word)
            query_coverage /= len(of_query)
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
