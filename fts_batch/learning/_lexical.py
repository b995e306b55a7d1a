"""The features that are computed from a pair's words: lexical ones from the counts, and positional ones.

Each group is a class that analyses a batch of queries once, and a kernel that it runs for any pairs of that batch.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from fts_batch._arrays import Rows, SortedLists, binary_search, offsets_of, row_entries, row_numbers, row_sums, rows_of
from fts_batch._engine import (
    DOC,
    POSITION,
    PREFETCH_DISTANCE,
    QUERY,
    Field,
    FieldTable,
    Phrases,
    ProximityCounts,
    Slots,
    TermGroups,
    Vectors,
    add_counts,
    add_group_counts,
    holds_phrase,
    length_norm,
    length_of,
    measure_proximity,
    new_phrase_costs,
    new_proximity_counts,
    prefetch_field,
    prefetch_sequence,
    score_by_document,
)
from fts_batch._queries import (
    BatchRows,
    QueryBatch,
    QueryTerms,
    QueryWords,
    compile_phrases,
    phrase_automata,
    proximity_slots,
    require_word_order,
)
from fts_batch._runtime import Array, kernel, prefetch, routine, step, zero_unless
from fts_batch.index import IndexReader
from fts_batch.scoring import BM25F, Curve, curve_of, saturate
from fts_batch.text import PIECE, SECOND_STEM, WHOLE, Lexicon, folded

# The features of each field, and the rows of the kernels' outputs that hold them.
_LEXICAL = ("bm25", "length", "query_coverage", "field_coverage", "same_words")
_BM25, _LENGTH, _QUERY_COVERAGE, _FIELD_COVERAGE, _SAME_WORDS = range(len(_LEXICAL))
_POSITIONAL = ("phrase", "ordered_pairs", "window_pairs", "shortest_span", "first_match")
_PHRASE, _ORDERED_PAIRS, _WINDOW_PAIRS, _SHORTEST_SPAN, _FIRST_MATCH = range(len(_POSITIONAL))
# The lexical features that are the same for all of a query's documents.
QUERY_FEATURES = ("query_length", "query_idf")

_PAIRS_PER_CHUNK = 1 << 14
# Ctrl-C waits for one document's pairs, so for positions, pairs are sorted in parts with a bounded number of words.
_CHUNKS_PER_SORT = 64
_MANY_TERMS = 256
_WINDOW = 8  # In words, for ``window_pairs``.


def lexical_names(fields: Iterable[str]) -> list[str]:
    return ["bm25f", *_names_by_field(fields, _LEXICAL), *QUERY_FEATURES]


def positional_names(fields: Iterable[str]) -> list[str]:
    return _names_by_field(fields, _POSITIONAL)


def _names_by_field(fields: Iterable[str], features: tuple[str, ...]) -> list[str]:
    return [f"{field}_{feature}" for field in fields for feature in features]


# Lexical features.


class _QueryArrays(NamedTuple):
    """A batch's distinct queries, as the kernel reads them."""

    vectors: Rows  # A term's weight is its idf times its count.
    is_token: Array  # For each entry, false if it is a word's accented form, whose folded form is counted already.
    sorted_terms: Array  # The terms of those entries, or -1, with each row in vocabulary order.
    words: QueryWords
    lexicon: Lexicon  # Of those words, in the index's terms.
    is_plain: Array  # For each query, whether its words and its terms go one to one.


class _FieldArrays(NamedTuple):
    """One field of all the documents, as the kernel reads it."""

    # Records of a `FieldTable`: the counts and then, if pieces of compounds are discounted, the discounted counts.
    records: Array
    terms: SortedLists
    compounds: Rows  # The counts of the words, as written, that have pieces.


class LexicalFeatures:
    """The features in `lexical_names`, for one batch of queries."""

    def __init__(self, bm25: BM25F, batch: QueryBatch) -> None:
        self._bm25 = bm25
        self._batch = batch
        self._prepared = batch.prepared(bm25)
        self._tables = {field: _field_table(bm25, field) for field in bm25.index.fields}
        vectors = self._prepared.vectors.terms
        terms = self._prepared.terms
        words = terms.words
        lexicon = _indexed_lexicon(terms)
        is_token = ~_is_accented(vectors.indices, bm25.index.reader)
        tokens = np.where(is_token, vectors.indices, np.int32(-1))
        self._queries = _QueryArrays(
            vectors=vectors._replace(data=_idf_weights(bm25, self._prepared.vectors)),
            is_token=is_token,
            sorted_terms=tokens[np.lexsort((tokens, row_numbers(vectors.indptr)))],
            words=words,
            lexicon=lexicon,
            is_plain=_has_a_term_for_each_word(vectors, words, lexicon)
            & (terms.n_members == 0)
            & (batch.syntax is None),
        )
        self._query_length = np.diff(words.indptr).astype(bm25.dtype)
        self._query_idf = query_idf(bm25, batch)

    def compute(self, rows: BatchRows, docs: Array) -> dict[str, Array]:
        """The features of some of the batch's rows, each paired with its document in `docs`."""
        bm25 = self._bm25
        reader = bm25.index.reader
        curve = curve_of(bm25)
        scores = self._prepared.score(rows, docs)
        codes = self._batch.codes[rows]
        max_terms = np.diff(self._queries.vectors.indptr).max(initial=0)
        groups = self._prepared.vectors.term_groups
        fields = []
        for name, table in self._tables.items():
            terms = SortedLists(reader.counts[name].indptr, reader.counts[name].indices)
            fields.append(_FieldArrays(table.records, terms, rows_of(reader.compounds[name])))

        def compute_chunk(pairs: Array, out: Array) -> None:
            counts = np.zeros((2, max_terms))
            for number, field in enumerate(fields):
                column = number * len(_LEXICAL)
                _lexical_kernel(self._queries, groups, field, reader.lexicon, curve, pairs, column, counts, out)

        names = _names_by_field(reader.fields, _LEXICAL)
        values = np.empty((len(docs), len(names)), bm25.dtype)
        n_docs = len(reader.ids)
        score_by_document(
            compute_chunk, codes, docs, n_docs, _PAIRS_PER_CHUNK, True, values, bm25.n_jobs, bm25.progress
        )
        return {
            "bm25f": scores,
            **dict(zip(names, values.T, strict=True)),
            "query_length": self._query_length[codes],
            "query_idf": self._query_idf[codes],
        }


def query_idf(bm25: BM25F, batch: QueryBatch) -> Array:
    """For each of the batch's distinct queries, the sum of the idf of its indexed terms."""
    vectors = batch.prepared(bm25).vectors
    return row_sums(vectors.terms._replace(data=_idf_weights(bm25, vectors))).astype(bm25.dtype)


def _idf_weights(bm25: BM25F, vectors: Vectors) -> Array:
    groups = vectors.term_groups
    return vectors.terms.data * (bm25.term_statistics[vectors.terms.indices] if groups is None else groups.statistics)


def _is_accented(terms: Array, reader: IndexReader) -> Array:
    """Without `exact_accents`, an accented form is a piece of its word, and `_compound_correction` sees to it."""
    analyzer = reader.analyzer
    is_accented = np.zeros(len(terms), bool)
    if analyzer.fold_accents == "both" and analyzer.exact_accents and not analyzer.pretokenized:
        texts = reader.vocabulary.take(terms[terms >= 0])
        is_accented[terms >= 0] = pc.not_equal(folded(texts, analyzer), texts)
    return is_accented


def _indexed_lexicon(terms: QueryTerms) -> Lexicon:
    """The queries' words in the index's terms, or -1. A whole word has a token for each term that it stands for."""
    lexicon = terms.lexicon
    groups = terms.indexed_groups
    n_members = np.diff(groups.indptr)[lexicon.terms]
    is_expanded = (lexicon.roles == WHOLE) & (n_members > 0)
    sizes = np.where(is_expanded, n_members, 1)
    columns = np.repeat(np.append(terms.columns, -1)[np.minimum(lexicon.terms, len(terms.columns))], sizes)
    columns[np.repeat(is_expanded, sizes)] = groups.indices[row_entries(groups.indptr, lexicon.terms[is_expanded])[1]]
    return Lexicon(offsets_of(sizes)[lexicon.indptr], columns.astype(np.int32), np.repeat(lexicon.roles, sizes))


def _has_a_term_for_each_word(vectors: Rows, words: QueryWords, lexicon: Lexicon) -> Array:
    """For each query, whether each of its words is one whole term, and its vector has no other terms."""
    first_tokens = lexicon.indptr[words.words]
    is_one_term = (np.diff(lexicon.indptr)[words.words] == 1) & (np.append(lexicon.roles, 0)[first_tokens] == WHOLE)
    is_indexed = np.append(lexicon.terms, -1)[first_tokens] >= 0
    n_other_words = np.diff(offsets_of(~is_one_term)[words.indptr])
    n_indexed_words = np.diff(offsets_of(is_indexed)[words.indptr])
    return (n_other_words == 0) & (n_indexed_words == np.diff(vectors.indptr))


def _field_table(bm25: BM25F, field: str) -> FieldTable:
    reader = bm25.index.reader
    piece_weight = bm25.weighting.weight_of_piece
    average_length, b = bm25.weighting.pivot(field, reader.stats)
    plain = Field(rows_of(reader.counts[field]), reader.lengths[field], b=b, average_length=average_length)
    if piece_weight == 1:
        return FieldTable([plain])
    discounted = reader.cached(("discounted", field, piece_weight), lambda: reader.discounted(field, piece_weight))
    return FieldTable([plain, plain._replace(counts=rows_of(discounted))])


@kernel
def _lexical_kernel(
    queries: _QueryArrays,
    groups: TermGroups | None,
    field: _FieldArrays,
    lexicon: Lexicon,
    curve: Curve,
    pairs: Array,
    first_column: int,
    scratch_counts: Array,
    out: Array,
) -> None:
    """One field's features for `pairs` that are sorted by document. They go to `out`'s columns from `first_column` on.

    `scratch_counts` has a row for each of the field's records, with a zero for each term of the longest query.
    """
    record = field.records[0]
    vectors = queries.vectors
    last = len(pairs) - 1
    counts = scratch_counts[0]
    scored_counts = scratch_counts[len(field.records) - 1]
    for pair in range(len(pairs)):
        later = np.uint64(min(pair + 2 * PREFETCH_DISTANCE, last))
        soon = np.uint64(min(pair + PREFETCH_DISTANCE, last))
        prefetch_field(record, pairs[later, DOC], pairs[soon, DOC])
        prefetch(out, pairs[later, POSITION] * out.shape[1] + first_column)
        query = np.uint64(pairs[pair, QUERY])
        doc = pairs[pair, DOC]
        first, end = np.uint64(vectors.indptr[query]), np.uint64(vectors.indptr[query + np.uint64(1)])
        for number in range(len(field.records)):
            add_counts(field.records[number], doc, vectors.indices[first:end], 1.0, scratch_counts[number])
            add_group_counts(
                groups, np.int64(first), np.int64(end), field.records[number], doc, 1.0, scratch_counts[number]
            )

        length = length_of(record, doc)
        norm = length_norm(length, record.average_length, record.b)
        score = 0.0
        n_matched_terms = 0
        n_matched_tokens = 0.0
        for term in range(end - first):
            is_matched = counts[term] > 0
            score += zero_unless(is_matched, vectors.data[first + term] * saturate(scored_counts[term] / norm, curve))
            n_matched_terms += is_matched
            n_matched_tokens += counts[term] * queries.is_token[first + term]
            counts[term] = scored_counts[term] = 0

        if queries.is_plain[query]:
            n_words = queries.words.indptr[query + np.uint64(1)] - queries.words.indptr[query]
            query_coverage = n_matched_terms / max(n_words, 1)
        else:
            query_coverage = (
                _query_coverage(queries.words, queries.lexicon, pairs[pair, QUERY], field.terms, doc)
                if n_matched_terms
                else 0.0
            )
        n_matched_words = n_matched_tokens
        if field.compounds.indptr[doc] < field.compounds.indptr[doc + 1] and n_matched_terms:
            n_matched_words += _compound_correction(field.compounds, doc, lexicon, queries.sorted_terms[first:end])
        field_coverage = zero_unless(n_matched_terms > 0, min(n_matched_words / length, 1.0))

        row = out[np.uint64(pairs[pair, POSITION]), first_column:]
        row[_BM25] = score
        row[_LENGTH] = length
        row[_QUERY_COVERAGE] = query_coverage
        row[_FIELD_COVERAGE] = field_coverage
        row[_SAME_WORDS] = (query_coverage == 1) & (field_coverage == 1)


@routine
def _query_coverage(words: QueryWords, lexicon: Lexicon, query: int, terms: SortedLists, doc: int) -> float:
    """The share of the query's words that the field holds."""
    start, end = terms.indptr[doc], terms.indptr[doc + 1]
    query_words = words.words[words.indptr[query] : words.indptr[query + 1]]
    n_held = 0.0
    for word in query_words:
        n_held += _holds_word(terms.values, start, end, lexicon, word)
    return n_held / len(query_words)


@routine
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
            correction += compounds.data[entry] * (_holds_word(terms, 0, len(terms), lexicon, word) - n_matched)
    return correction


@step
def _holds_word(terms: Array, start: int, end: int, lexicon: Lexicon, word: int) -> bool:
    """Whether sorted ``terms[start:end]`` has the word whole, or has all its pieces."""
    first = lexicon.indptr[word]
    last = lexicon.indptr[word + 1]
    n_found = 0
    if last - first > _MANY_TERMS and lexicon.roles[last - 1] == WHOLE:  # A short prefix, whose terms are sorted.
        for term in terms[start:end]:
            n_found += binary_search(lexicon.terms, first, last, term) >= 0
        return n_found > 0
    n_pieces = 0
    for token in range(first, last):
        is_found = binary_search(terms, start, end, lexicon.terms[token]) >= 0
        if is_found and (lexicon.roles[token] == WHOLE) | (lexicon.roles[token] == SECOND_STEM):
            return True
        if lexicon.roles[token] == PIECE:
            n_pieces += 1
            n_found += is_found
    return 0 < n_pieces == n_found


# Positional features.


class PositionalFeatures:
    """The features in `positional_names`, for one batch of queries. The index must have positions."""

    def __init__(self, bm25: BM25F, batch: QueryBatch) -> None:
        self._bm25 = bm25
        self._batch = batch
        reader = bm25.index.reader
        automata = phrase_automata(require_word_order(batch.texts, "Positional features"), reader)
        self._phrases = compile_phrases(automata, 0, reader.forward_index[0])
        self._slots = proximity_slots(automata, reader)[0]
        # Without compounds, a phrase's match holds every slot.
        self._is_plain = np.diff(offsets_of(~automata.edges.is_step)[automata.indptr]) == 0

    def compute(self, rows: BatchRows, docs: Array) -> dict[str, Array]:
        """The features of some of the batch's rows, each paired with its document in `docs`."""
        bm25 = self._bm25
        reader = bm25.index.reader
        phrases = self._phrases
        slots = self._slots
        codes = self._batch.codes[rows]

        def compute_chunk(pairs: Array, out: Array) -> None:
            costs = new_phrase_costs(phrases)
            counts = new_proximity_counts(slots)
            for field in range(len(reader.fields)):
                first_row = field * len(reader.ids)
                _positional_kernel(
                    phrases, slots, self._is_plain, first_row, pairs, field * len(_POSITIONAL), costs, counts, out
                )

        names = positional_names(reader.fields)
        values = np.empty((len(docs), len(names)), bm25.dtype)
        for part in reader.chunks_by_words(docs, _CHUNKS_PER_SORT):
            score_by_document(
                compute_chunk,
                codes[part],
                docs[part],
                len(reader.ids),
                _PAIRS_PER_CHUNK,
                True,
                values[part],
                bm25.n_jobs,
                bm25.progress,
            )
        return dict(zip(names, values.T, strict=True))


@kernel
def _positional_kernel(
    phrases: Phrases,
    slots: Slots,
    is_plain: Array,
    first_row: int,
    pairs: Array,
    first_column: int,
    scratch_costs: Array,
    scratch: ProximityCounts,
    out: Array,
) -> None:
    """One field's features for `pairs` that are sorted by document. They go to `out`'s columns from `first_column` on.

    The field's words in document d are row ``first_row + d`` of `phrases.text`. One pass over the words gives every
    feature but the phrase, which is sought only where all the words match, if the query `is_plain`.
    """
    docs = pairs[:, DOC]
    for pair in range(len(pairs)):
        prefetch_sequence(phrases.text, first_row, docs, pair)
        prefetch(out, pairs[min(pair + PREFETCH_DISTANCE, len(pairs) - 1), POSITION] * out.shape[1] + first_column)
        query = pairs[pair, QUERY]
        row = first_row + docs[pair]
        shortest_span, first_match, may_have_all = measure_proximity(slots, query, phrases.text, row, _WINDOW, scratch)
        n_ordered = 0
        n_in_window = 0
        for slot in range(slots.indptr[query + 1] - slots.indptr[query]):
            n_ordered += scratch.ordered[slot]
            n_in_window += scratch.unordered[slot]
        may_hold_phrase = may_have_all or not is_plain[query]
        features = out[np.uint64(pairs[pair, POSITION]), first_column:]
        features[_PHRASE] = (
            may_hold_phrase and phrases.sizes[query] > 0 and holds_phrase(phrases, query, row, scratch_costs)
        )
        features[_ORDERED_PAIRS] = n_ordered
        features[_WINDOW_PAIRS] = n_in_window
        features[_SHORTEST_SPAN] = shortest_span
        features[_FIRST_MATCH] = first_match
