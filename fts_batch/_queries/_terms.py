"""Analysing queries into counts of terms, in the one order in which every kernel sums them.

That order is by rising document frequency, with ties in vocabulary order. It depends only on the corpus's statistics,
so a pair has one score to the last bit, in any batch and on any shard. It also puts last the common terms, which are
the ones that MaxScore can skip.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    SortedLists,
    csr,
    doc_lists,
    expand_ranges,
    intern,
    offsets_of,
    pair_keys,
    ranks,
    row_entries,
    row_numbers,
    rows_of,
    slice_rows,
    spans_of,
    stack_rows,
    upcast_counts,
)
from fts_batch._queries._syntax import Syntax
from fts_batch._queries._variants import N_SCORED_VARIANTS, variants_of
from fts_batch._runtime import Array, cached_property, parallel_map, weighted_chunks
from fts_batch._tables import WEIGHTED_TERMS, Texts
from fts_batch.index import IndexReader
from fts_batch.text import (
    BREAK,
    WHOLE,
    Analyzer,
    Lexicon,
    WordRows,
    analyse_words,
    count_terms,
    discount_pieces,
    merge_words,
    plain_lexicon,
    read_words,
    sort_vocabulary,
)

# The identities of sets of variants start above those of any words.
_FIRST_SET_IDENTITY = 2**31

_ENTRIES_PER_CHUNK = 1 << 17


class QueryWords(NamedTuple):
    """Row i has the distinct words ``words[indptr[i]:indptr[i + 1]]``, which are rows of the lexicon."""

    indptr: Array
    words: Array
    lexicon: Lexicon  # Each word's terms, as the index numbers them, or -1.

    def take(self, rows: Array) -> "QueryWords":
        _, entries = row_entries(self.indptr, rows)
        return QueryWords(offsets_of(np.diff(self.indptr)[rows]), self.words[entries], self.lexicon)


class TermMatrix(NamedTuple):
    """Weighted terms as a matrix of queries by distinct `terms`, with no repeated or zero entry."""

    weights: sparse.csr_array
    terms: pa.LargeStringArray


def _as_matrix(queries: pa.LargeListArray) -> TermMatrix:
    terms, weights = queries.flatten().flatten()
    codes, distinct = intern(spans_of(terms))
    matrix = csr(Rows(offsets_of(np.diff(queries.offsets)), codes, weights.to_numpy().copy()), len(distinct))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return TermMatrix(matrix, distinct)


class QueryTerms:
    """Queries that are analysed for one index. They may be texts, weighted terms, a `TermMatrix` or a `Syntax`.

    Attributes
    ----------
    terms : Arrow strings
        All the batch's terms, indexed or not, in the order of summation.
    in_corpus, columns : array
        Their places in the vocabulary of the corpus's statistics, and in the index's own vocabulary, or -1.
    counts : Rows
        Queries x `terms`, with sorted rows. A prefix or a fuzzy word has one entry, for its commonest term.
    term_groups : Rows or None
        A row for each entry of `counts`, with all the terms that the entry stands for. The data repeat the row's
        number. None if no query has a prefix or a fuzzy word.
    has_variants : array
        Whether each query scores the variants of a prefix or a fuzzy word.
    syntax : Syntax or None
    """

    def __init__(
        self,
        queries: Any,
        name: Any,
        reader: IndexReader,
        piece_weight: float = 1,
        n_jobs: int | None = 1,
        analyzer: Analyzer | None = None,
    ) -> None:
        reader.set_n_jobs(n_jobs)
        self._analyzer = analyzer or reader.analyzer
        self.syntax = queries if isinstance(queries, Syntax) else None
        self.term_groups: Rows | None = None

        if self.syntax is not None:
            self._variants = variants_of(self.syntax, reader, n_jobs)
            # A word's n-grams match its variants by themselves, so there the word is scored as typed.
            item_texts = self.syntax.texts if self._analyzer.ngrams else self._variants.texts
            item_counts = self._count_texts(item_texts, name, reader, piece_weight, n_jobs)
            self._sum_items(item_counts, self.syntax)
            return
        if isinstance(queries, TermMatrix):
            self.counts = rows_of(self._count_matrix(queries, reader, n_jobs))
        elif queries.type == WEIGHTED_TERMS:
            self.counts = rows_of(self._count_matrix(_as_matrix(queries), reader, n_jobs))
        else:
            self.counts = rows_of(self._count_texts(queries, name, reader, piece_weight, n_jobs))
        self.has_variants = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.counts.indptr) - 1

    def indexed(self, weights: Rows) -> Rows:
        """Renumber rows over `terms` to the index's own terms, in the same order. Entries that add nothing go."""
        columns = self.columns[weights.indices]
        is_kept = (columns >= 0) & (weights.data > 0)
        return Rows(offsets_of(is_kept)[weights.indptr], columns[is_kept], weights.data[is_kept])

    def spread(self, weights: Array) -> Rows:
        """Queries x `terms`, with sorted rows, from a weight for each entry of `term_groups`, or else of `counts`."""
        if self.term_groups is None:
            return self.counts._replace(data=weights)
        indptr = self.term_groups.indptr[self.counts.indptr]
        # These are copies because scipy sorts and sums in place.
        matrix = csr(Rows(indptr, self.term_groups.indices.copy(), weights.copy()), len(self.terms))
        matrix.sum_duplicates()
        return rows_of(matrix)

    # Counting terms.

    def _count_texts(
        self, texts: Texts, name: Any, reader: IndexReader, piece_weight: float, n_jobs: int | None
    ) -> sparse.csr_array:
        """Texts x `terms`. The lexicon has the texts' own words, and after them any variants."""
        stripes = read_words(texts, name, self._analyzer, n_jobs)
        words, (self._runs,) = merge_words([stripes], self._analyzer, n_jobs)
        self._n_typed_words = len(words)
        if self.syntax is not None:
            words = pa.concat_arrays([words, self._variants.words])
        lexicon, vocabulary = analyse_words(words, self._analyzer)
        self._order_terms(lexicon, vocabulary, reader)

        counts, _ = count_terms(self._runs, self._lexicon, len(self.terms), n_jobs)
        counts = upcast_counts(counts)
        if piece_weight != 1:
            counts = discount_pieces(counts, self._runs, self._lexicon.pieces, piece_weight, n_jobs)
        return counts

    def _count_matrix(self, queries: TermMatrix, reader: IndexReader, n_jobs: int | None) -> sparse.csr_array:
        """Queries x `terms`. Weighted terms are not analysed, so each is a word whose only term is itself."""
        by_word, words = queries
        self._runs = [WordRows(by_word.indptr, by_word.indices, np.arange(len(words)))]

        term_of_word, vocabulary = sort_vocabulary(words)
        self._order_terms(plain_lexicon(len(words)).renumbered(term_of_word), vocabulary, reader)

        def renumber(chunk: slice) -> Rows:
            rows = slice_rows(rows_of(by_word), chunk)
            matrix = csr(Rows(rows.indptr, self._lexicon.terms[rows.indices], rows.data.copy()), len(self.terms))
            matrix.sort_indices()
            return rows_of(matrix)

        chunks = weighted_chunks(by_word.indptr, _ENTRIES_PER_CHUNK)
        return stack_rows(parallel_map(renumber, chunks, n_jobs), len(self.terms), n_jobs)

    def _order_terms(self, lexicon: Lexicon, vocabulary: pa.LargeStringArray, reader: IndexReader) -> None:
        """Set `terms` to a sorted vocabulary in the order of summation, and look them up in the index."""
        corpus = reader.stats.terms
        in_corpus = corpus.table.find(vocabulary)
        rarest_first = np.argsort(corpus.of(in_corpus, corpus.doc_freq), kind="stable")
        self.terms = vocabulary.take(rarest_first)
        self.in_corpus = in_corpus[rarest_first]
        self._lexicon = lexicon.renumbered(np.argsort(rarest_first))
        is_whole_corpus = reader.term_table is corpus.table
        columns = self.in_corpus if is_whole_corpus else reader.term_table.find(self.terms)
        self.columns = columns.astype(np.int32)

    def _sum_items(self, item_counts: sparse.csr_array, syntax: Syntax) -> None:
        """Set `counts`, `term_groups` and `has_variants` from the counts of the syntax's items."""
        n_queries = len(syntax.indptr) - 1
        weights = syntax.weights * ~syntax.is_forbidden
        items_by_query = csr(Rows(syntax.indptr, np.arange(len(weights)), weights), len(weights))
        plain = rows_of((items_by_query @ item_counts).sorted_indices())

        sets = self._terms_of_sets(N_SCORED_VARIANTS, np.arange(len(self.terms)))
        set_sizes = np.append(np.diff(sets.indptr), 0)[self._variants.set_of_item]
        items = np.flatnonzero((set_sizes > 0) & (weights > 0))
        query_of_item = row_numbers(syntax.indptr)[items]
        self.has_variants = np.bincount(query_of_item, minlength=n_queries) > 0
        if not len(items):
            self.counts = plain
            return

        # Each plain entry is a group of one term, and each item with variants is a group of its set's terms.
        # Group g is ``members[starts[g]:ends[g]]``.
        members = np.append(sets.values, plain.indices)
        plain_starts = len(sets.values) + np.arange(len(plain.indices))
        item_sets = self._variants.set_of_item[items]
        starts = np.append(plain_starts, sets.indptr[item_sets])
        ends = np.append(plain_starts + 1, sets.indptr[item_sets + 1])
        queries = np.append(row_numbers(plain.indptr), query_of_item)

        # A group takes its place in the order of summation from its commonest term, which is its last.
        commonest = members[ends - 1]
        order = np.argsort(pair_keys(queries, commonest), kind="stable")
        groups, entries = expand_ranges(starts[order], ends[order])
        self.term_groups = Rows(offsets_of((ends - starts)[order]), members[entries], groups)
        self.counts = Rows(
            indptr=offsets_of(np.bincount(queries, minlength=n_queries)),
            indices=commonest[order].astype(np.int32),
            data=np.append(plain.data, weights[items])[order],
        )

    def _terms_of_sets(self, max_variants: int | None, term_numbers: Array) -> SortedLists:
        """For each set of variants, the sorted whole terms of its first `max_variants` words, or of all its words.

        `term_numbers` renumbers `terms`. Those that it makes -1 are left out.
        """
        sets = self._variants.sets
        is_taken = ranks(sets.indptr) <= (max_variants or len(sets.indices))
        set_of_word = row_numbers(sets.indptr)[is_taken]
        word_of_token, tokens = row_entries(self._lexicon.indptr, self._n_typed_words + sets.indices[is_taken])
        terms = term_numbers[self._lexicon.terms[tokens]]
        is_kept = (self._lexicon.roles[tokens] == WHOLE) & (terms >= 0)
        return doc_lists(set_of_word[word_of_token[is_kept]], terms[is_kept], len(sets.indptr) - 1)

    # Words, which are what clauses and coverage count.

    @cached_property
    def words(self) -> QueryWords:
        """Each query's words, without stop words. Words with the same term count once, as does a set of variants."""
        if self.syntax is not None:
            return self.words_of(~self.syntax.is_forbidden)
        queries, words = self._typed_words
        return self._distinct_words(queries, words, len(self))

    def words_of(self, is_counted: Array) -> QueryWords:
        """`words`, from only those items of the syntax that are in the mask `is_counted`."""
        assert self.syntax is not None
        items, words = self._item_words(only_scored_variants=True)
        is_kept = is_counted[items]
        queries = row_numbers(self.syntax.indptr)[items[is_kept]]
        return self._distinct_words(queries, words[is_kept], len(self))

    def words_of_items(self) -> tuple[QueryWords, Array]:
        """For each item of the syntax, its words, and how many of them a document needs to meet it."""
        if self._analyzer.ngrams:
            return self._words_of_items_for_ngrams()
        items, words = self._item_words(only_scored_variants=False)
        distinct = self._distinct_words(items, words, len(self._variants.set_of_item))
        return distinct, np.diff(distinct.indptr)

    def _words_of_items_for_ngrams(self) -> tuple[QueryWords, Array]:
        """No one n-gram shows that a word is there. So each variant is a word of its own, and any one will do."""
        sets = self._variants.sets
        set_of_item = self._variants.set_of_item
        has_set = set_of_item >= 0

        items_with_sets = np.flatnonzero(has_set)
        starts = sets.indptr[set_of_item[has_set]]
        ends = np.minimum(starts + N_SCORED_VARIANTS, sets.indptr[set_of_item[has_set] + 1])
        owners, entries = expand_ranges(starts, ends)

        typed_items, typed_words = self._typed_words
        is_plain = ~has_set[typed_items]
        items = np.append(typed_items[is_plain], items_with_sets[owners])
        words = np.append(typed_words[is_plain], self._n_typed_words + sets.indices[entries])
        distinct = self._distinct_words(items, words, len(set_of_item))
        return distinct, np.where(has_set, 1, np.diff(distinct.indptr))

    @cached_property
    def _typed_words(self) -> tuple[Array, Array]:
        """Each occurrence of a word that has terms: its query, or its item of the syntax, and the word's number."""
        row_sizes = np.concatenate([np.diff(run.indptr) for run in self._runs])
        words = np.concatenate([np.append(run.numbers, BREAK)[run.codes] for run in self._runs])
        has_terms = np.append(np.diff(self._lexicon.indptr), 0)[words] > 0  # The added entry is for BREAK, or -1.
        return row_numbers(offsets_of(row_sizes))[has_terms], words[has_terms]

    def _item_words(self, only_scored_variants: bool) -> tuple[Array, Array]:
        """`_typed_words`, and then each item's set of variants as one word of `_extended_lexicon`."""
        items, words = self._typed_words
        if self._analyzer.ngrams:  # Then the typed words include the prefixes and fuzzy words.
            return items, words
        first_set = len(self._lexicon.indptr) - 1
        if not only_scored_variants:
            first_set += len(self._variants.sets.indptr) - 1
        set_of_item = self._variants.set_of_item
        items_with_sets = np.flatnonzero(set_of_item >= 0)
        return np.append(items, items_with_sets), np.append(words, first_set + set_of_item[items_with_sets])

    def _distinct_words(self, rows: Array, words: Array, n_rows: int) -> QueryWords:
        """From pairs of a row and a word, keep one word of each identity in each row."""
        lexicon, identities = self._extended_lexicon
        _, firsts = np.unique(pair_keys(rows, identities[words]), return_index=True)
        indptr = offsets_of(np.bincount(rows[firsts], minlength=n_rows))
        return QueryWords(indptr, words[firsts].astype(np.int32), lexicon)

    @cached_property
    def _extended_lexicon(self) -> tuple[Lexicon, Array]:
        """The lexicon in the index's own terms, and an identity for each word, which equivalent words share.

        With a syntax, two blocks of words are added: each set of variants with its scored terms, and then each set with
        all its terms.
        """
        lexicon = self._lexicon.renumbered(self.columns)
        identities = self._lexicon.identities
        if self.syntax is None:
            return lexicon, identities
        scored = self._terms_of_sets(N_SCORED_VARIANTS, self.columns)
        complete = self._terms_of_sets(None, self.columns)
        sizes = np.concatenate([np.diff(lexicon.indptr), np.diff(scored.indptr), np.diff(complete.indptr)])
        extended = Lexicon(
            indptr=offsets_of(sizes),
            terms=np.concatenate([lexicon.terms, scored.values, complete.values], dtype=np.int32),
            roles=np.append(lexicon.roles, np.full(len(scored.values) + len(complete.values), WHOLE, np.uint8)),
        )
        set_identities = _FIRST_SET_IDENTITY + np.arange(len(sizes) - len(identities))
        return extended, np.append(identities, set_identities)
