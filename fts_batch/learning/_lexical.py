"""The features that are computed from a pair's words: lexical ones from the counts, and positional ones.

Each group is a class that analyses a batch of queries once, and a kernel that it runs for any pairs of that batch.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Rows, binary_search, row_numbers, row_sums, rows_of
from fts_batch._engine import (
    Phrases,
    ProximityCounts,
    Slots,
    holds_phrase,
    holds_word,
    measure_proximity,
    new_phrase_costs,
    new_proximity_counts,
    prefetch_rows,
    prefetch_sequence,
)
from fts_batch._queries import (
    BatchRows,
    QueryBatch,
    QueryWords,
    compile_phrases,
    phrase_automata,
    proximity_slots,
    require_word_order,
)
from fts_batch._runtime import Array, even_chunks, kernel, parallel_map, prefetch, step
from fts_batch.scoring import BM25F, Curve, curve_of, saturate
from fts_batch.text import Lexicon

# The features of each field, and the rows of the kernels' outputs that hold them.
_LEXICAL = ("bm25", "length", "query_coverage", "field_coverage", "same_words")
_BM25, _LENGTH, _QUERY_COVERAGE, _FIELD_COVERAGE, _SAME_WORDS = range(len(_LEXICAL))
_POSITIONAL = ("phrase", "ordered_pairs", "window_pairs", "shortest_span", "first_match")
_PHRASE, _ORDERED_PAIRS, _WINDOW_PAIRS, _SHORTEST_SPAN, _FIRST_MATCH = range(len(_POSITIONAL))
# The lexical features that are the same for all of a query's documents.
QUERY_FEATURES = ("query_length", "query_idf")

_PAIRS_PER_CHUNK = 1 << 13
_WINDOW = 8  # In words, for ``window_pairs``.


def lexical_names(fields: Iterable[str]) -> list[str]:
    return ["bm25f", *_names_by_field(fields, _LEXICAL), *QUERY_FEATURES]


def positional_names(fields: Iterable[str]) -> list[str]:
    return _names_by_field(fields, _POSITIONAL)


def _names_by_field(fields: Iterable[str], features: tuple[str, ...]) -> list[str]:
    return [f"{field}_{feature}" for field in fields for feature in features]


def _by_name(values: Array, names: list[str]) -> dict[str, Array]:
    """The rows of `values`, of shape (n_fields, n_features, n_pairs), under their `names`."""
    return dict(zip(names, values.reshape(len(names), values.shape[-1]), strict=True))


# Lexical features.


class _QueryArrays(NamedTuple):
    """A batch's distinct queries, as the kernel reads them."""

    vectors: Rows
    weights: Array  # For each entry of `vectors`, the term's idf times its count.
    sorted_terms: Array  # The terms of `vectors`, with each row in vocabulary order.
    words: QueryWords


class _FieldArrays(NamedTuple):
    """One field of all the documents, as the kernel reads it."""

    counts: Rows
    discounted_counts: Array  # The data of `counts`, with each piece of a compound counting `piece_weight`.
    compounds: Rows  # The counts of the words, as written, that have pieces.
    lengths: Array
    length_norms: Array


class LexicalFeatures:
    """The features in `lexical_names`, for one batch of queries."""

    def __init__(self, bm25: BM25F, batch: QueryBatch) -> None:
        self._bm25 = bm25
        self._batch = batch
        self._prepared = batch.prepared(bm25)
        self._fields = [_field_arrays(bm25, field) for field in bm25.index.reader.counts]
        vectors = self._prepared.vectors.terms
        words = self._prepared.terms.words
        self._queries = _QueryArrays(
            vectors=vectors,
            weights=_idf_weights(bm25, vectors),
            sorted_terms=vectors.indices[np.lexsort((vectors.indices, row_numbers(vectors.indptr)))],
            words=words,
        )
        self._query_length = np.diff(words.indptr).astype(bm25.dtype)
        self._query_idf = query_idf(bm25, batch)

    def compute(self, rows: BatchRows, docs: Array) -> dict[str, Array]:
        """The features of some of the batch's rows, each paired with its document in `docs`."""
        bm25 = self._bm25
        reader = bm25.index.reader
        curve = curve_of(bm25)
        scores = self._prepared.score(rows, docs)
        codes = self._batch.codes[rows].astype(np.int32)
        docs = docs.astype(np.int64, copy=False)
        values = np.empty((len(self._fields), len(_LEXICAL), len(docs)), bm25.dtype)

        def compute_chunk(pairs: slice) -> None:
            for field, out in zip(self._fields, values, strict=True):
                _lexical_kernel(
                    self._queries, field, reader.lexicon, curve, codes[pairs], docs[pairs], pairs.start, out
                )

        parallel_map(compute_chunk, even_chunks(len(docs), _PAIRS_PER_CHUNK), bm25.n_jobs, bm25.progress, "Features")
        return {
            "bm25f": scores,
            **_by_name(values, _names_by_field(reader.counts, _LEXICAL)),
            "query_length": self._query_length[codes],
            "query_idf": self._query_idf[codes],
        }


def query_idf(bm25: BM25F, batch: QueryBatch) -> Array:
    """For each of the batch's distinct queries, the sum of the idf of its indexed terms."""
    vectors = batch.prepared(bm25).vectors.terms
    return row_sums(vectors._replace(data=_idf_weights(bm25, vectors))).astype(bm25.dtype)


def _idf_weights(bm25: BM25F, vectors: Rows) -> Array:
    return bm25.term_statistics[vectors.indices] * vectors.data


def _field_arrays(bm25: BM25F, field: str) -> _FieldArrays:
    """Two of the arrays take a pass over the corpus to make, so the index caches each by the parameter that it uses."""
    reader = bm25.index.reader
    weighting: Any = bm25.weighting
    lengths = reader.lengths[field]
    discounted_counts = reader.cached(
        ("discounted_counts", field, weighting.weight_of_piece),
        lambda: reader.discounted(field, weighting.weight_of_piece).data,
    )
    length_norms = reader.cached(
        ("bm25f_length_norms", field, weighting.b[field]),
        lambda: weighting.field_norm(field, lengths, reader.stats),
    )
    return _FieldArrays(
        counts=rows_of(reader.counts[field]),
        discounted_counts=discounted_counts,
        compounds=rows_of(reader.compounds[field]),
        lengths=lengths,
        length_norms=length_norms,
    )


@kernel
def _lexical_kernel(
    queries: _QueryArrays,
    field: _FieldArrays,
    lexicon: Lexicon,
    curve: Curve,
    codes: Array,
    docs: Array,
    first_column: int,
    out: Array,
) -> None:
    """One field's features for the pairs of query `codes[i]` and document `docs[i]`.

    `out` has shape (len(_LEXICAL), n_pairs of all chunks), and this chunk's columns start at `first_column`.
    It is fast because later pairs' rows are prefetched, and a field that matches no term skips the coverages.
    """
    for pair in range(len(docs)):
        _prefetch_later_pairs(field, lexicon, docs, pair)
        query = codes[pair]
        doc = docs[pair]
        score, n_matched_tokens = _field_bm25(queries, query, field, doc, curve)
        query_coverage = 0.0
        field_coverage = 0.0
        if n_matched_tokens > 0:
            query_coverage = _query_coverage(queries.words, query, field.counts, doc)
            terms = queries.sorted_terms[queries.vectors.indptr[query] : queries.vectors.indptr[query + 1]]
            n_matched_words = n_matched_tokens + _compound_correction(field.compounds, doc, lexicon, terms)
            field_coverage = min(n_matched_words / field.lengths[doc], 1.0)
        column = first_column + pair
        out[_BM25, column] = score
        out[_LENGTH, column] = field.lengths[doc]
        out[_QUERY_COVERAGE, column] = query_coverage
        out[_FIELD_COVERAGE, column] = field_coverage
        out[_SAME_WORDS, column] = query_coverage == 1 and field_coverage == 1


@step
def _prefetch_later_pairs(field: _FieldArrays, lexicon: Lexicon, docs: Array, pair: int) -> None:
    """Each link from a document to the tokens of its compounds is a cache miss.

    So the four links are prefetched in stages, 16, 8, 4 and 2 pairs ahead, and each stage reads what the last loaded.
    """
    prefetch_rows(field.counts, docs, pair)
    compounds = field.compounds
    if pair + 16 < len(docs):
        prefetch(field.length_norms, docs[pair + 16])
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
def _field_bm25(queries: _QueryArrays, query: int, field: _FieldArrays, doc: int, curve: Curve) -> tuple[float, float]:
    """The BM25 score of this field alone, and how many of the field's tokens are terms of the query."""
    counts = field.counts
    vectors = queries.vectors
    start, end = counts.indptr[doc], counts.indptr[doc + 1]
    score = 0.0
    n_matched_tokens = 0.0
    for entry in range(vectors.indptr[query], vectors.indptr[query + 1]):
        found = binary_search(counts.indices, start, end, vectors.indices[entry])
        if found >= 0:
            score += queries.weights[entry] * saturate(field.discounted_counts[found] / field.length_norms[doc], curve)
            n_matched_tokens += counts.data[found]
    return score, n_matched_tokens


@step
def _query_coverage(words: QueryWords, query: int, counts: Rows, doc: int) -> float:
    """The share of the query's words that the field holds."""
    start, end = counts.indptr[doc], counts.indptr[doc + 1]
    query_words = words.words[words.indptr[query] : words.indptr[query + 1]]
    n_held = 0.0
    for word in query_words:
        n_held += holds_word(counts.indices, start, end, words.lexicon, word)
    return n_held / len(query_words)


@step
def _compound_correction(compounds: Rows, doc: int, lexicon: Lexicon, terms: Array) -> int:
    """What to add to a field's number of matched tokens to get its number of matched words.

    A compound has several tokens. It counts as one word if the query's sorted `terms` hold it, and otherwise as none.
    """
    correction = 0
    for entry in range(compounds.indptr[doc], compounds.indptr[doc + 1]):
        word = compounds.indices[entry]
        n_matched = 0
        for token in range(lexicon.indptr[word], lexicon.indptr[word + 1]):
            n_matched += binary_search(terms, 0, len(terms), lexicon.terms[token]) >= 0
        if n_matched:
            correction += compounds.data[entry] * (holds_word(terms, 0, len(terms), lexicon, word) - n_matched)
    return correction


# Positional features.


class PositionalFeatures:
    """The features in `positional_names`, for one batch of queries. The index must have positions."""

    def __init__(self, bm25: BM25F, batch: QueryBatch) -> None:
        self._bm25 = bm25
        self._batch = batch
        reader = bm25.index.reader
        chains = phrase_automata(require_word_order(batch.texts, "Positional features"), reader)
        self._phrases = compile_phrases(chains, 0, np.empty(0, np.int64), reader.forward_index[0])
        self._slots = proximity_slots(chains, reader)[0]

    def compute(self, rows: BatchRows, docs: Array) -> dict[str, Array]:
        """The features of some of the batch's rows, each paired with its document in `docs`."""
        bm25 = self._bm25
        reader = bm25.index.reader
        phrases = self._phrases
        slots = self._slots
        codes = self._batch.codes[rows].astype(np.int32)
        docs = docs.astype(np.int64, copy=False)
        values = np.empty((len(reader.counts), len(_POSITIONAL), len(docs)), bm25.dtype)

        def compute_chunk(pairs: slice) -> None:
            costs = new_phrase_costs(phrases)
            nearness = new_proximity_counts(slots)
            for field, out in enumerate(values):
                first_row = field * len(reader.ids)
                _positional_kernel(
                    phrases, slots, first_row, codes[pairs], docs[pairs], pairs.start, costs, nearness, out
                )

        parallel_map(compute_chunk, reader.chunks_by_words(docs), bm25.n_jobs, bm25.progress, "Positions")
        return _by_name(values, positional_names(reader.counts))


@kernel
def _positional_kernel(
    phrases: Phrases,
    slots: Slots,
    first_row: int,
    codes: Array,
    docs: Array,
    first_column: int,
    scratch_costs: Array,
    scratch: ProximityCounts,
    out: Array,
) -> None:
    """One field's features for the pairs of query `codes[i]` and document `docs[i]`.

    The field's words in document d are row ``first_row + d`` of `phrases.text`. `out` has shape (len(_POSITIONAL),
    n_pairs of all chunks), and this chunk's columns start at `first_column`. It is fast because later pairs' words are
    prefetched, and one pass over the words gives every feature but the phrase.
    """
    for pair in range(len(docs)):
        prefetch_sequence(phrases.text, first_row, docs, pair)
        query = codes[pair]
        row = first_row + docs[pair]
        shortest_span, first_match = measure_proximity(slots, query, phrases.text, row, _WINDOW, scratch)
        n_ordered = 0
        n_in_window = 0
        for slot in range(slots.indptr[query + 1] - slots.indptr[query]):
            n_ordered += scratch.ordered[slot]
            n_in_window += scratch.unordered[slot]
        column = first_column + pair
        out[_PHRASE, column] = phrases.sizes[query] > 0 and holds_phrase(phrases, query, row, scratch_costs)
        out[_ORDERED_PAIRS, column] = n_ordered
        out[_WINDOW_PAIRS, column] = n_in_window
        out[_SHORTEST_SPAN, column] = shortest_span
        out[_FIRST_MATCH, column] = first_match
