"""Queries as counts of terms in the one order in which every kernel adds them.

That order is rarest first, with ties in vocabulary order. It depends only on the corpus's statistics, so a pair
has one score to the last bit, in any batch and on any shard. It also lets a search meet last the terms that it
can skip.
"""

from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    DocLists,
    Rows,
    csr,
    doc_lists,
    entries_between,
    entries_of,
    intern,
    keep_columns,
    offsets_of,
    pair_keys,
    ranks,
    row_numbers,
    rows_of,
    spans_of,
    widened,
)
from fts_batch._queries._syntax import Syntax
from fts_batch._queries._variants import N_SCORED, variants_of
from fts_batch._runtime import Array, cached_property
from fts_batch._tables import WEIGHTED_TERMS
from fts_batch.index import IndexReader
from fts_batch.text import (
    BREAK,
    WHOLE,
    Analyzer,
    Lexicon,
    Run,
    analyse_words,
    count_terms,
    discount_pieces,
    merge_words,
    plain_lexicon,
    read_words,
    sort_vocabulary,
)


class QueryWords(NamedTuple):
    """Each row's distinct words, ``words[indptr[i]:indptr[i + 1]]``, and their terms (-1 if not indexed)."""

    indptr: Array
    words: Array
    lexicon: Lexicon


class QueryTerms:
    """Queries that are analysed for one index: texts, weighted terms, or a `Syntax`.

    Attributes
    ----------
    terms : Arrow strings
        All the batch's terms, indexed or not, in the order of summation.
    in_corpus, columns : array
        Their places in the vocabulary of the corpus's statistics, and in the index's own, or -1.
    counts : Rows
        Queries x `terms`, with sorted rows. A prefix or a fuzzy word has one entry, for its commonest term.
    term_groups : Rows or None
        If there is such a word: a row for each entry of `counts`, with all the terms that it stands for, and its
        number as their data.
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
        reader.prepare(n_jobs)
        self._analyzer = analyzer = analyzer or reader.analyzer
        self.syntax, self.term_groups = queries if isinstance(queries, Syntax) else None, cast(Rows | None, None)
        if self.syntax is not None:
            self._variants = variants_of(self.syntax, reader, n_jobs)
            # N-grams find a word's variants by themselves.
            queries = self.syntax.texts if analyzer.ngrams else self._variants.texts
        if is_listed := queries.type == WEIGHTED_TERMS:
            bags, lexicon, vocabulary = _listed(queries)
            self._runs = [Run(bags.indptr, bags.indices, np.arange(bags.shape[1]))]
        else:
            words, (self._runs,) = merge_words([read_words(queries, name, analyzer, n_jobs)], analyzer, n_jobs)
            self._n_typed = len(words)
            words = words if self.syntax is None else pa.concat_arrays([words, self._variants.words])
            lexicon, vocabulary = analyse_words(words, analyzer)

        corpus = reader.stats.terms
        numbers = corpus.table.find(vocabulary)
        rarest_first = np.argsort(corpus.of(numbers, corpus.doc_freq), kind="stable")
        self.terms, self._lexicon = vocabulary.take(rarest_first), lexicon.renumbered(np.argsort(rarest_first))
        self.in_corpus = numbers[rarest_first]
        is_whole = reader.term_table is corpus.table
        self.columns = (self.in_corpus if is_whole else reader.term_table.find(self.terms)).astype(np.int32)

        if is_listed:
            counts = keep_columns(bags, self._lexicon.terms, len(self.terms)).sorted_indices()
        else:
            counts = widened(count_terms(self._runs, self._lexicon, len(self.terms), n_jobs)[0])
            if piece_weight != 1:
                counts = discount_pieces(counts, self._runs, self._lexicon.pieces, piece_weight, n_jobs)
        self.counts = rows_of(counts) if self.syntax is None else self._of_queries(counts, self.syntax)

    def __len__(self) -> int:
        return len(self.counts.indptr) - 1

    def indexed(self, weights: Rows) -> Rows:
        """Rows over `terms` as rows over the index's own. Each keeps its order."""
        columns = self.columns[weights.indices]
        kept = (columns >= 0) & (weights.data > 0)
        return Rows(offsets_of(kept)[weights.indptr], columns[kept], weights.data[kept])

    def spread(self, weights: Array) -> Rows:
        """Queries x `terms`, with sorted rows, from a weight for each entry of `term_groups`, or else of `counts`."""
        if self.term_groups is None:
            return self.counts._replace(data=weights)
        matrix = csr(
            Rows(self.term_groups.indptr[self.counts.indptr], self.term_groups.indices.copy(), weights.copy()),
            len(self.terms),
        )
        matrix.sum_duplicates()
        return rows_of(matrix)

    @cached_property
    def words(self) -> QueryWords:
        """The words that `min_match` and coverage count: no stop words, and one for all that share a term."""
        if self.syntax is None:
            return self._distinct(*self._typed_words, len(self))
        return self.words_of(~self.syntax.is_forbidden)

    def words_of(self, is_counted: Array) -> QueryWords:
        """`words`, from only some items of the syntax."""
        assert self.syntax is not None
        items, words = self._item_words(are_scored=True)
        return self._distinct(
            row_numbers(self.syntax.indptr)[items[is_counted[items]]], words[is_counted[items]], len(self)
        )

    def words_of_items(self) -> tuple[QueryWords, Array]:
        """For each item of the syntax, its words and how many of them a document needs to meet it."""
        sets, of_items = self._variants.sets, self._variants.of_items
        if not self._analyzer.ngrams:
            distinct = self._distinct(*self._item_words(are_scored=False), len(of_items))
            return distinct, np.diff(distinct.indptr)
        # No one term tells that a word is there, so a document must have all the n-grams of any variant.
        (items, words), varied = self._typed_words, np.flatnonzero(of_items >= 0)
        starts = sets.indptr[of_items[varied]]
        owners, entries = entries_between(starts, np.minimum(starts + N_SCORED, sets.indptr[of_items[varied] + 1]))
        items, words = items[of_items[items] < 0], words[of_items[items] < 0]
        distinct = self._distinct(
            np.append(items, varied[owners]), np.append(words, self._n_typed + sets.indices[entries]), len(of_items)
        )
        return distinct, np.where(of_items >= 0, 1, np.diff(distinct.indptr))

    @cached_property
    def _typed_words(self) -> tuple[Array, Array]:
        """Each word that has terms, in order: its row of the analysed texts, and its number."""
        sizes = np.concatenate([np.diff(run.indptr) for run in self._runs])
        codes = np.concatenate([np.append(run.numbers, BREAK)[run.codes] for run in self._runs])
        has_terms = np.append(np.diff(self._lexicon.indptr), 0)[codes] > 0
        return row_numbers(offsets_of(sizes))[has_terms], codes[has_terms]

    def _item_words(self, are_scored: bool) -> tuple[Array, Array]:
        """`_typed_words`, and then each set of variants as one word: with the terms that are scored, or with all."""
        (items, words), of_items = self._typed_words, self._variants.of_items
        varied = np.flatnonzero((of_items >= 0) & (not self._analyzer.ngrams))
        first = len(self._lexicon.indptr) - 1 + (0 if are_scored else len(self._variants.sets.indptr) - 1)
        return np.append(items, varied), np.append(words, first + of_items[varied])

    def _distinct(self, rows: Array, words: Array, n_rows: int) -> QueryWords:
        lexicon, identities = self._words_and_sets
        _, firsts = np.unique(pair_keys(rows, identities[words]), return_index=True)
        return QueryWords(
            offsets_of(np.bincount(rows[firsts], minlength=n_rows)), words[firsts].astype(np.int32), lexicon
        )

    @cached_property
    def _words_and_sets(self) -> tuple[Lexicon, Array]:
        """A lexicon in the index's own terms, and a number that tells its words apart."""
        lexicon, identities = self._lexicon.renumbered(self.columns), self._lexicon.identities
        if self.syntax is None:
            return lexicon, identities
        sets = [self._terms_of_sets(most, self.columns) for most in (N_SCORED, None)]
        sizes = np.concatenate([np.diff(rows[0]) for rows in (lexicon, *sets)])
        terms = np.concatenate([lexicon.terms, *(rows.docs for rows in sets)], dtype=np.int32)
        roles = np.append(lexicon.roles, np.full(len(terms) - len(lexicon.terms), WHOLE, np.uint8))
        return Lexicon(offsets_of(sizes), terms, roles), np.append(
            identities, 2**31 + np.arange(len(sizes) - len(identities))
        )

    def _terms_of_sets(self, most: int | None, numbers: Array) -> DocLists:
        """For each set of variants, the sorted `numbers` of the whole terms of its first words, or of all."""
        sets = self._variants.sets
        kept = ranks(sets.indptr) <= (most or len(sets.indices))
        owners, tokens = entries_of(self._lexicon.indptr, self._n_typed + sets.indices[kept])
        terms = numbers[self._lexicon.terms[tokens]]
        is_whole = (self._lexicon.roles[tokens] == WHOLE) & (terms >= 0)
        return doc_lists(row_numbers(sets.indptr)[kept][owners[is_whole]], terms[is_whole], len(sets.indptr) - 1)

    def _of_queries(self, counts: sparse.csr_array, syntax: Syntax) -> Rows:
        """From the counts of the items. This also sets `term_groups`, and which queries `has_variants`."""
        weights, of_items = syntax.weights * ~syntax.is_forbidden, self._variants.of_items
        by_query = csr(Rows(syntax.indptr, np.arange(len(weights)), weights), len(weights))
        plain = rows_of((by_query @ counts).sorted_indices())
        sets = self._terms_of_sets(N_SCORED, np.arange(len(self.terms)))
        items = np.flatnonzero((np.append(np.diff(sets.indptr), 0)[of_items] > 0) & (weights > 0))
        self.has_variants = np.bincount(row_numbers(syntax.indptr)[items], minlength=len(syntax.indptr) - 1) > 0
        if not len(items):
            return plain
        starts = np.append(len(sets.docs) + np.arange(len(plain.indices)), sets.indptr[of_items[items]])
        ends = np.append(starts[: len(plain.indices)] + 1, sets.indptr[of_items[items] + 1])
        queries, terms = (
            np.append(row_numbers(plain.indptr), row_numbers(syntax.indptr)[items]),
            np.append(sets.docs, plain.indices),
        )
        order = np.argsort(pair_keys(queries, terms[ends - 1]), kind="stable")
        owners, members = entries_between(starts[order], ends[order])
        self.term_groups = Rows(offsets_of((ends - starts)[order]), terms[members], owners)
        indptr = offsets_of(np.bincount(queries, minlength=len(syntax.indptr) - 1))
        return Rows(indptr, terms[ends - 1][order].astype(np.int32), np.append(plain.data, weights[items])[order])


def _listed(queries: pa.LargeListArray) -> tuple[sparse.csr_array, Lexicon, pa.LargeStringArray]:
    """Weighted terms as words that are each their own term, with the sorted vocabulary of those terms."""
    terms, weights = queries.flatten().flatten()
    codes, words = intern(spans_of(terms))
    indptr = offsets_of(np.diff(queries.offsets))
    bags = csr(Rows(indptr, codes, weights.to_numpy().copy()), len(words))
    bags.sum_duplicates()
    bags.eliminate_zeros()
    numbers, vocabulary = sort_vocabulary(words)
    return bags, plain_lexicon(len(words)).renumbered(numbers), vocabulary
