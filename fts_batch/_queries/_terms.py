"""Analysing queries into weighted terms, in the one order in which every kernel sums them.

That order is by rising document frequency, with ties in vocabulary order. It depends only on the corpus's statistics,
so a pair has one score to the last bit, in any batch and on any shard. It also puts last the common terms, which are
the ones that MaxScore can skip.

A term may stand for a *group* that is scored as one term: itself with its synonyms, or all the variants of a prefix or
a fuzzy word. A group takes its statistic, and its place in the order, from its commonest term.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    csr,
    factorize_rows,
    intern,
    offsets_of,
    pair_keys,
    row_entries,
    row_numbers,
    rows_of,
    slice_rows,
    sorted_unique,
    spans_of,
    stack_rows,
    upcast_counts,
)
from fts_batch._queries._syntax import Syntax
from fts_batch._queries._variants import Variants, variants_of
from fts_batch._runtime import Array, cached_property, check_choice, parallel_map, weighted_chunks
from fts_batch._tables import WEIGHTED_TERMS, Texts
from fts_batch.index import IndexReader
from fts_batch.text import (
    ACCENTED,
    BREAK,
    PIECE,
    SECOND_STEM,
    WHOLE,
    Analyzer,
    Lexicon,
    WordRows,
    analyse_words,
    count_terms,
    insert_terms,
    is_unspaced,
    merge_words,
    plain_lexicon,
    read_words,
    sort_vocabulary,
    thesaurus_of,
)

# What counts once in a query: a word as it was typed, or each token that the word gives.
QueryUnit: TypeAlias = Literal["word", "token"]

# What a compound's pieces are worth between them. It is under 1, so that the word itself beats all its pieces.
_SHARE_OF_PIECES = 0.9
# If the corpus has a fuzzy word as typed, a match of another variant is worth at most this share of its own.
_SHARE_OF_VARIANTS = 0.25
# Shares are multiples of this, so that their sums are exact in any order.
_RESOLUTION = 2.0**-40
_ENTRIES_PER_CHUNK = 1 << 17
_NONE = np.empty(0, np.int64)


def checked_query_unit(unit: Any) -> QueryUnit:
    return "word" if check_choice("query_unit", unit, ("word", "token")) == "word" else "token"


class QueryWords(NamedTuple):
    """Row i has the distinct words ``words[indptr[i]:indptr[i + 1]]``, which are rows of `QueryTerms.lexicon`."""

    indptr: Array
    words: Array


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
        Queries x `terms`, with sorted rows. A group has one entry, for its commonest term.
    groups : Rows
        Groups x `terms`, with sorted rows, and what an occurrence of each term counts for. Group t is what term t
        stands for, which is mostly itself alone. The sets of variants follow.
    entry_groups : array or None
        The group of each entry of `counts`, or -1 if the entry is just its term. None if all are.
    syntax : Syntax or None
    """

    def __init__(
        self,
        queries: Any,
        name: Any,
        reader: IndexReader,
        n_jobs: int | None = 1,
        *,
        piece_weight: float = 1,
        unit: QueryUnit = "word",
        analyzer: Analyzer | None = None,
    ) -> None:
        reader.set_n_jobs(n_jobs)
        self._reader = reader
        self._analyzer = analyzer or reader.analyzer
        self._n_jobs = n_jobs
        self._variants: Variants | None = None
        self._synonyms: tuple[Array, Array, Array] = _NONE, _NONE, _NONE  # Sources, targets and weights.
        self.entry_groups: Array | None = None
        self.syntax = queries if isinstance(queries, Syntax) else None

        if isinstance(queries, TermMatrix):
            self.counts = self._count_matrix(queries)
        elif isinstance(queries, Syntax):
            self._variants = variants_of(queries, reader, n_jobs)
            self._analyse(self._variants.texts, name)
            self._set_counts(self._sum_items(self._count_words(piece_weight, unit), queries, self._variants))
        elif queries.type == WEIGHTED_TERMS:
            self.counts = self._count_matrix(_as_matrix(queries))
        else:
            self._analyse(queries, name)
            self._set_counts(rows_of(self._count_words(piece_weight, unit)))

    def __len__(self) -> int:
        return len(self.counts.indptr) - 1

    @cached_property
    def groups(self) -> Rows:
        n_terms = len(self.terms)
        sources, targets, weights = self._synonyms
        # A term that nothing has would only slow its synonyms' search.
        is_own_member = self._is_known | (np.bincount(sources, minlength=n_terms) == 0)
        own = np.flatnonzero(is_own_member)
        groups = [own, sources]
        members = [own, targets]
        factors = [np.ones(len(own)), weights]
        n_groups = n_terms
        if self._variants is not None:
            sets = self._variants.sets
            groups.append(n_terms + row_numbers(sets.indptr))
            members.append(self._numbers_of(sets.values))
            factors.append(np.ones(len(sets.values)))
            n_groups += len(sets.indptr) - 1
        entries = np.concatenate(factors), (np.concatenate(groups), np.concatenate(members))
        return rows_of(sparse.csr_array(entries, shape=(n_groups, n_terms)))

    @cached_property
    def indexed_groups(self) -> Rows:
        """`groups` over the index's own terms, sorted by those."""
        in_index = self.indexed(self.groups)
        sorted_rows = rows_of(csr(in_index, len(self._reader.vocabulary)).sorted_indices())
        return Rows(sorted_rows.indptr.astype(np.int64), sorted_rows.indices.astype(np.int32), sorted_rows.data)

    @cached_property
    def n_members(self) -> Array:
        """For each query, how many terms its groups have. Its other terms do not count."""
        if self.entry_groups is None:
            return np.zeros(len(self), np.int64)
        sizes = np.append(np.diff(self.groups.indptr), 0)[self.entry_groups]
        return np.diff(offsets_of(sizes)[self.counts.indptr])

    def indexed(self, weights: Rows) -> Rows:
        """Renumber rows over `terms` to the index's own terms, in the same order. Entries that add nothing go."""
        columns = self.columns[weights.indices]
        is_kept = (columns >= 0) & (weights.data > 0)
        return Rows(offsets_of(is_kept)[weights.indptr], columns[is_kept], weights.data[is_kept])

    def spread(self, weights: Array, factors: Array | None = None) -> Rows:
        """Queries x `terms`, with sorted rows, in which each member of a group has the weight of the group's entry.

        `weights` are for the entries of `counts`, and any `factors`, which multiply them, for those of `groups`.
        """
        if self.entry_groups is None:
            return self.counts._replace(data=weights)
        weighted = np.flatnonzero(weights)
        is_grouped = self.entry_groups[weighted] >= 0
        owners, members = row_entries(
            self.groups.indptr, np.where(is_grouped, self.entry_groups[weighted], self.counts.indices[weighted])
        )
        data = weights[weighted][owners]
        if factors is not None:
            data = data * factors[members]
        indptr = np.searchsorted(weighted[owners], self.counts.indptr)
        matrix = csr(Rows(indptr, self.groups.indices[members], data), len(self.terms))
        matrix.sum_duplicates()
        return rows_of(matrix)

    # Finding the terms.

    def _analyse(self, texts: Texts, name: Any) -> None:
        analyzer = self._analyzer
        partitions = read_words(texts, name, analyzer, self._n_jobs)
        self._words, (self._runs,) = merge_words([partitions], analyzer, self._n_jobs, is_query=True)
        self._n_typed_words = len(self._words)
        if self._variants is not None and len(self._variants.near_words):
            self._words = pa.concat_arrays([self._words, self._variants.near_words])
        lexicon, vocabulary = analyse_words(self._words, analyzer)
        if not analyzer.synonyms:
            self._order_terms(lexicon, vocabulary)
            return

        sources, targets, weights = thesaurus_of(analyzer).expand(vocabulary)
        codes, distinct = intern(spans_of(targets))
        old_numbers, target_numbers, vocabulary = insert_terms(vocabulary, distinct)
        numbers = self._order_terms(lexicon.renumbered(old_numbers), vocabulary)
        target_terms = numbers[target_numbers[codes]]
        is_known = self._is_known[target_terms]
        self._synonyms = numbers[old_numbers[sources[is_known]]], target_terms[is_known], weights[is_known]

    def _order_terms(self, lexicon: Lexicon, vocabulary: pa.LargeStringArray) -> Array:
        """Set `terms` to a sorted `vocabulary` and any variants, in the order of summation. Returns the new numbers."""
        corpus = self._reader.stats.terms
        in_corpus = corpus.table.find(vocabulary)
        if self._variants is not None and len(self._variants.sets.values):
            variants = sorted_unique(self._variants.sets.values)
            added = variants[~np.isin(variants, in_corpus)]
            in_corpus = np.append(in_corpus, added)
            vocabulary = pa.concat_arrays([vocabulary, corpus.vocabulary.take(added)])
        rarest_first = np.argsort(pair_keys(corpus.of(in_corpus, corpus.doc_freq), in_corpus + 1), kind="stable")
        numbers = np.empty(len(vocabulary), np.int64)
        numbers[rarest_first] = np.arange(len(vocabulary))
        self.terms = vocabulary.take(rarest_first)
        self.in_corpus = in_corpus[rarest_first]
        self._lexicon = lexicon.renumbered(numbers)
        is_whole_corpus = self._reader.term_table is corpus.table
        columns = self.in_corpus if is_whole_corpus else self._reader.term_table.find(self.terms)
        self.columns = columns.astype(np.int32)
        return numbers

    @property
    def _is_known(self) -> Array:
        return (self.in_corpus >= 0) | (self.columns >= 0)

    def _numbers_of(self, corpus_terms: Array) -> Array:
        """The places in `terms` of some terms of the corpus."""
        places = np.empty(len(self._reader.stats.terms.doc_freq) + 1, np.int32)
        places[self.in_corpus] = np.arange(len(self.terms))
        return places[corpus_terms]

    # Weighing them.

    def _count_matrix(self, queries: TermMatrix) -> Rows:
        """Queries x `terms`. Weighted terms are not analysed, so each is a word whose only term is itself."""
        by_word, self._words = queries
        self._runs = [WordRows(by_word.indptr, by_word.indices, np.arange(len(self._words)))]

        term_of_word, vocabulary = sort_vocabulary(self._words)
        self._order_terms(plain_lexicon(len(self._words)).renumbered(term_of_word), vocabulary)

        def renumber(chunk: slice) -> Rows:
            rows = slice_rows(rows_of(by_word), chunk)
            matrix = csr(Rows(rows.indptr, self._lexicon.terms[rows.indices], rows.data.copy()), len(self.terms))
            matrix.sort_indices()
            return rows_of(matrix)

        chunks = weighted_chunks(by_word.indptr, _ENTRIES_PER_CHUNK)
        return rows_of(stack_rows(parallel_map(renumber, chunks, self._n_jobs), len(self.terms), self._n_jobs))

    def _count_words(self, piece_weight: float, unit: QueryUnit) -> sparse.csr_array:
        """Texts x `terms`: the sum of each term's shares of the text's words."""
        lexicon = self._lexicon
        n_terms = len(self.terms)
        shares = _shares(lexicon, self._words, self._analyzer, piece_weight, unit) if lexicon.roles.any() else None
        if shares is None or (shares == 1).all():
            return upcast_counts(count_terms(self._runs, lexicon, n_terms, self._n_jobs)[0])

        # The few words with shares are counted as words, and then multiplied out.
        word_of_token = row_numbers(lexicon.indptr)
        has_shares = np.bincount(word_of_token, shares != 1, len(self._words)) > 0
        is_shared = has_shares[word_of_token]
        counts, _ = count_terms(self._runs, lexicon.where(~is_shared), n_terms, self._n_jobs)
        as_words = plain_lexicon(len(self._words)).where(has_shares)
        word_counts, _ = count_terms(self._runs, as_words, len(self._words), self._n_jobs)
        shared = lexicon.where(is_shared)
        by_term = word_counts @ csr(Rows(shared.indptr, shared.terms, shares[is_shared]), n_terms)
        return counts + by_term.sorted_indices()

    def _sum_items(self, item_counts: sparse.csr_array, syntax: Syntax, variants: Variants) -> Rows:
        """Queries x `groups`, from the counts of the syntax's items and from their variants."""
        n_items, n_terms = item_counts.shape
        if len(variants.items):
            n_groups = len(self.groups.indptr) - 1
            set_shares, typed_terms = self._shares_of_sets(variants)
            has_typed = typed_terms[variants.item_sets] >= 0
            items = np.append(variants.items, variants.items[has_typed])
            groups = np.append(n_terms + variants.item_sets, typed_terms[variants.item_sets[has_typed]])
            shares = np.append(set_shares[variants.item_sets], np.full(has_typed.sum(), 1 - _SHARE_OF_VARIANTS))
            of_variants = sparse.csr_array((shares, (items, groups)), shape=(n_items, n_groups))
            item_counts = csr(rows_of(item_counts), n_groups) + of_variants
        items_by_query = csr(Rows(syntax.indptr, np.arange(n_items), syntax.weights * syntax.is_scored), n_items)
        return rows_of((items_by_query @ item_counts).sorted_indices())

    def _shares_of_sets(self, variants: Variants) -> tuple[Array, Array]:
        """Each set's share of its word, and the term that gets most of a share beside it, or -1.

        A fuzzy word that the corpus has must outrank its variants. If it is a rare slip, its idf already sees to that.
        """
        sizes = np.diff(variants.sets.indptr)
        shares = (sizes > 0).astype(np.float64)
        rivalled = np.flatnonzero((variants.typed_terms >= 0) & (sizes > 1))
        typed_terms = np.full(len(sizes), -1)
        typed_terms[rivalled] = self._numbers_of(variants.typed_terms[rivalled])
        commonest = self.groups.indices[self.groups.indptr[len(self.terms) + rivalled + 1] - 1]
        stats = self._reader.stats
        doc_freq = stats.terms.doc_freq[self.in_corpus[np.array([typed_terms[rivalled], commonest])]]
        typed_idf, set_idf = np.log((stats.n_docs + 1) / (doc_freq + 0.5))
        shares[rivalled] = np.minimum(_SHARE_OF_VARIANTS * typed_idf / set_idf, 1)
        return shares, typed_terms

    def _set_counts(self, by_group: Rows) -> None:
        """Set `counts` and `entry_groups`, from queries x `groups`."""
        self.counts = by_group
        sources, _, _ = self._synonyms
        is_grouped = by_group.indices >= len(self.terms)
        if len(sources):
            is_grouped |= np.isin(by_group.indices, sources)
        if not is_grouped.any():
            return
        commonest = self.groups.indices[self.groups.indptr[by_group.indices + 1] - 1]
        order = np.argsort(pair_keys(row_numbers(by_group.indptr), commonest), kind="stable")
        self.counts = Rows(by_group.indptr, commonest[order].astype(np.int32), by_group.data[order])
        self.entry_groups = np.where(is_grouped, by_group.indices, -1)[order].astype(np.int64)

    # Words, which are what clauses and coverage count.

    @cached_property
    def lexicon(self) -> Lexicon:
        """The tokens of each word, as rows of `groups`. After the typed words, each set of variants is a word."""
        lexicon = self._lexicon
        sets = np.arange(len(self.terms), len(self.groups.indptr) - 1)
        return Lexicon(
            indptr=np.append(lexicon.indptr, lexicon.indptr[-1] + 1 + np.arange(len(sets))),
            terms=np.append(lexicon.terms, sets).astype(np.int32),
            roles=np.append(lexicon.roles, np.full(len(sets), WHOLE, np.uint8)),
        )

    @cached_property
    def words(self) -> QueryWords:
        """Each query's words, without stop words. Words that stand for the same terms count once."""
        rows, words = self._occurrences
        if self.syntax is None:
            return self._distinct_words(rows, words, len(self))
        is_scored = self.syntax.is_scored[rows]
        return self._distinct_words(row_numbers(self.syntax.indptr)[rows[is_scored]], words[is_scored], len(self))

    def words_of_items(self) -> tuple[QueryWords, Array]:
        """For each item of the syntax, its words, and whether any one of them will do, and not only all."""
        assert self._variants is not None
        items, words = self._occurrences
        near_items = self._variants.near_items
        needs_one = np.bincount(near_items, minlength=len(self._variants.texts)) > 0
        words = np.append(words[~needs_one[items]], self._n_typed_words + np.arange(len(near_items)))
        return self._distinct_words(np.append(items[~needs_one[items]], near_items), words, len(needs_one)), needs_one

    def items_with_parts(self) -> Array:
        """Whether each item of the syntax has several words, stop words included, or a word with pieces."""
        assert self._variants is not None
        items, words = self._occurrences
        n_words = self.n_typed_words
        if not self._analyzer.ngrams:
            has_pieces = np.diff(offsets_of(self.lexicon.roles == PIECE)[self.lexicon.indptr]) > 0
            n_words[items[has_pieces[words]]] += 1
        return n_words > 1

    @property
    def n_typed_words(self) -> Array:
        """For each item of the syntax, with its stop words."""
        return np.concatenate([np.diff(run.indptr) for run in self._runs]) + self.has_variants

    @property
    def has_variants(self) -> Array:
        """Whether each item of the syntax ends in a word that sets of variants stand for."""
        assert self._variants is not None
        return np.bincount(self._variants.items, minlength=len(self._variants.texts)) > 0

    def is_set(self, words: Array) -> Array:
        return words >= len(self._words)

    @cached_property
    def _occurrences(self) -> tuple[Array, Array]:
        """Each occurrence of a word that has terms: its query, or its item of the syntax, and the word's number."""
        rows = row_numbers(offsets_of(np.concatenate([np.diff(run.indptr) for run in self._runs])))
        words = np.concatenate([np.append(run.numbers, BREAK)[run.codes] for run in self._runs])
        is_kept = np.append(np.diff(self._lexicon.indptr), 0)[words] > 0  # The added entry is for BREAK, or -1.
        rows, words = rows[is_kept], words[is_kept]
        if len(self._synonyms[0]):
            is_kept = ~self._straddles_synonym(rows, words)
            rows, words = rows[is_kept], words[is_kept]
        if self._variants is None:
            return rows, words
        return np.append(rows, self._variants.items), np.append(words, len(self._words) + self._variants.item_sets)

    def _straddles_synonym(self, rows: Array, words: Array) -> Array:
        """Whether each occurrence is a bigram with one character in a word that has synonyms, which lack that."""
        has_synonyms = np.isin(self._lexicon.terms[self._lexicon.indptr[words]], self._synonyms[0])
        is_bigram = is_unspaced(spans_of(self._words), self._analyzer)[words]
        lefts = np.flatnonzero(is_bigram[:-1] & is_bigram[1:] & (rows[:-1] == rows[1:]))
        first_characters = pc.utf8_slice_codeunits(self._words.take(words[lefts + 1]), 0, 1)
        last_letters = pc.replace_substring_regex(self._words.take(words[lefts]), r"^.*(\PM)\pM*$", r"\1")
        lefts = lefts[np.asarray(pc.equal(last_letters, first_characters))]
        straddles = np.zeros(len(words), bool)
        straddles[lefts[has_synonyms[lefts + 1]]] = True
        straddles[lefts[has_synonyms[lefts]] + 1] = True
        return straddles & ~has_synonyms

    def _distinct_words(self, rows: Array, words: Array, n_rows: int) -> QueryWords:
        """From pairs of a row and a word, keep one word of each identity in each row."""
        _, firsts = np.unique(pair_keys(rows, self._identities[words]), return_index=True)
        return QueryWords(offsets_of(np.bincount(rows[firsts], minlength=n_rows)), words[firsts].astype(np.int32))

    @cached_property
    def _identities(self) -> Array:
        if not len(self._synonyms[0]):
            return self.lexicon.identities
        same_group = np.arange(len(self.groups.indptr) - 1)
        same_group[: len(self.terms)] = factorize_rows(slice_rows(self.groups, slice(0, len(self.terms))))
        return self.lexicon.renumbered(same_group).identities


def _shares(
    lexicon: Lexicon, words: pa.LargeStringArray, analyzer: Analyzer, piece_weight: float, unit: QueryUnit
) -> Array:
    """What each token counts for.

    By words, a word's forms share 1, and its pieces a little less. An n-gram is no piece of a word in that sense, nor
    is a character of a script without spaces, so those count in full.
    """
    shares = np.where(lexicon.is_piece(analyzer), piece_weight, 1.0)
    if unit == "word":
        word_of_token = row_numbers(lexicon.indptr)

        def in_word(flags: Array) -> Array:
            return np.maximum(np.bincount(word_of_token, flags), 1)[word_of_token]

        is_form = np.isin(lexicon.roles, (WHOLE, ACCENTED, SECOND_STEM))
        if analyzer.ngrams:  # Those with accents must not make their word heavier.
            by_word = shares * in_word(lexicon.roles == PIECE) / np.diff(lexicon.indptr)[word_of_token]
        else:
            by_word = np.where(is_form, 1 / in_word(is_form), shares * _SHARE_OF_PIECES / in_word(~is_form))
        shares = np.where(is_unspaced(spans_of(words), analyzer)[word_of_token], shares, by_word)
    return np.round(shares / _RESOLUTION) * _RESOLUTION
