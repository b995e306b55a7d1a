"""From ``min_match``, phrases and operators to the engine's Boolean trees.

A query, like a pair of brackets, is a sequence of *chains*, each an item or several that AND, OR and NOT join. A chain
is required if it says more than which words to look for: if it has a sign, a field, quotes or AND. The others are
optional. A hit must hold one of the query's words, and brackets with no required chain need one of their optional ones.

Two rules keep the short forms natural. In brackets with a sign or a field, such as ``+("oak table" elm)``, only a sign
makes a lone item required. And ``a NOT b`` with no AND or OR around it is ``a -b``, so words before it stay optional.
"""

import functools
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Rows, SortedLists, expand_ranges, offsets_of, row_entries, row_numbers, rows_of
from fts_batch._engine import ALL, Clauses, Field, FieldTable, Tree, TreeBuilder, WordlessHits, value_leaves
from fts_batch._queries._phrases import phrase_automata, phrases_for_search
from fts_batch._queries._syntax import (
    AND,
    BRACKETS,
    DEFAULT_SLOP,
    MINUS,
    OR,
    PREFIX,
    UNQUOTED,
    Syntax,
    parse_quotes,
)
from fts_batch._queries._terms import QueryTerms, QueryWords
from fts_batch._queries._values import StoredValues, stored_values
from fts_batch._runtime import Array, short_repr
from fts_batch._tables import Texts
from fts_batch.index import IndexReader
from fts_batch.text import PIECE, SECOND_STEM, WHOLE

# A number of words, a share of them under 1, or all.
MinMatch: TypeAlias = int | float | Literal["all"]

_MORE_THAN_ANY_QUERY = 2**30


class WordConditions(NamedTuple):
    """The arguments of `search` that say which words a hit must hold."""

    min_match: MinMatch = 1
    phrases: str | None = None
    slop: int = 0
    # With ``syntax=True``, the index whose fields and stored columns the operators may name.
    syntax_of: IndexReader | None = None

    @property
    def are_any(self) -> bool:
        return self.min_match != 1 or self.phrases is not None or self.syntax_of is not None


def build_clauses(
    texts: Texts,
    terms: QueryTerms,
    reader: IndexReader,
    fields: Iterable[str],
    conditions: WordConditions,
    n_jobs: int | None,
) -> Clauses | None:
    """The clauses that the queries' hits must pass, or None if there are none.

    `texts` are the queries without any operators. `terms` are the same queries analysed, with their syntax if that was
    parsed. `fields` are those that the scorer's postings are made of.
    """
    builder = _ClauseBuilder(len(terms), reader, np.flatnonzero(np.isin(reader.fields, list(fields))), conditions)
    queries = np.arange(len(terms))
    min_match = conditions.min_match
    if terms.syntax is not None:
        builder.add_operators(terms, terms.syntax)
    if min_match != 1 and not (min_match == "all" and terms.syntax is not None):
        builder.add_words(builder.nodes.add(queries, _n_needed(min_match, terms.words)), terms, terms.words)
    if conditions.phrases == "whole":
        builder.add_phrases(queries, texts, terms)
    elif conditions.phrases == "quoted":
        quoted, indptr = parse_quotes(texts).phrases()
        builder.add_phrases(row_numbers(indptr), quoted, QueryTerms(quoted, "phrase", reader, n_jobs))
    return builder.finish()


def _n_needed(min_match: MinMatch, words: QueryWords) -> Array | int:
    if isinstance(min_match, str):
        return ALL
    if isinstance(min_match, float):  # In floats, 0.28 times 25 is a little over 7.
        return np.ceil(np.diff(words.indptr) * min_match - 1e-9)
    return min(min_match, _MORE_THAN_ANY_QUERY)


class _Chains(NamedTuple):
    """For each item of a syntax. A chain, and a conjunction inside it, is known by its first item."""

    chains: Array
    conjunctions: Array
    is_required: Array  # Whether its chain is.
    is_lone_word: Array  # Whether it stands outside any brackets, with no operator but a weight, * or ~.
    is_used: Array  # Whether the tree needs it.


def _chains_of(syntax: Syntax, asks_something: Array, requires_all: bool) -> _Chains:
    """An item that `asks_something` of no document, such as a stop word, is as if it were not there."""
    n_items = len(syntax.kinds)
    parents = syntax.parents
    siblings = np.argsort(parents, kind="stable")

    def first_of_run(starts_run: Array) -> Array:
        firsts = np.empty(n_items, np.int64)
        firsts[siblings] = siblings[np.maximum.accumulate(np.where(starts_run[siblings], np.arange(n_items), 0))]
        return firsts

    def any_in(runs: Array, flags: Array) -> Array:
        return np.bincount(runs + 1, flags, n_items + 1)[runs + 1] > 0

    is_alone = ~any_in(first_of_run(syntax.joints < 0), np.isin(syntax.joints, (AND, OR)))
    starts_chain = (syntax.joints < 0) | is_alone
    chains = first_of_run(starts_chain)

    has_sign = syntax.signs >= 0
    is_strict = has_sign | syntax.names_field | (syntax.slops != UNQUOTED) | (syntax.joints == AND)
    asks_something = asks_something.copy()
    for level in reversed(syntax.levels[1:]):
        is_strict[parents[level[is_strict[level]]]] = True
        asks_something[parents[level[asks_something[level]]]] = True
    is_in_choice = np.append(has_sign | syntax.names_field, False)[parents]
    is_required = any_in(chains, is_strict) | (requires_all & ~is_in_choice)
    is_required = np.where(is_alone & is_in_choice, has_sign, is_required)

    is_wanted = asks_something & is_required & ~(is_alone & (syntax.signs == MINUS))
    is_used = asks_something & (is_required | ((parents >= 0) & ~any_in(parents, is_wanted)))
    for level in syntax.levels[1:]:
        is_used[level] &= is_used[parents[level]]
    return _Chains(
        chains=chains,
        conjunctions=first_of_run(starts_chain | (syntax.joints == OR)),
        is_required=is_required,
        is_lone_word=is_alone & ~is_strict & (parents < 0),
        is_used=is_used,
    )


class _ClauseBuilder:
    """Collects the `nodes`, and the sets of terms, phrases and stored columns that their leaves refer to."""

    def __init__(self, n_queries: int, reader: IndexReader, searched_fields: Array, conditions: WordConditions) -> None:
        self.nodes = TreeBuilder(n_queries)
        self._n_queries = n_queries
        self._reader = reader
        self._searched_fields = searched_fields
        self._conditions = conditions
        self._set_sizes: list[Array] = []
        self._set_values: list[Array] = []
        self._first_sets: dict[QueryTerms, int] = {}
        self._phrase_texts: list[Texts] = []
        self._slops: list[Array] = []
        self._ends_in_prefix: list[Array] = []
        self._stored: list[StoredValues] = []  # They are numbered as fields, after the index's own.
        self._has_optional_words = np.zeros(n_queries, bool)

    def add_words(self, parents: Array, terms: QueryTerms, words: QueryWords, fields: Array | int = -1) -> None:
        """Put each row of `words` under one of `parents`. A word is there whole, or in all its pieces."""
        if terms not in self._first_sets:
            groups = terms.indexed_groups
            self._first_sets[terms] = self._add_sets(np.diff(groups.indptr), groups.indices)
        lexicon = terms.lexicon.where(np.isin(terms.lexicon.roles, (WHOLE, SECOND_STEM, PIECE)))
        rows = row_numbers(words.indptr)
        word_of_token, tokens = row_entries(lexicon.indptr, words.words)
        is_piece = lexicon.roles[tokens] == PIECE

        word_nodes = parents[rows]
        has_choice = np.diff(lexicon.indptr)[words.words] != 1
        word_nodes[has_choice] = self.nodes.add(word_nodes[has_choice], needed=1)
        piece_nodes = word_nodes.copy()
        has_pieces = np.bincount(word_of_token, is_piece, len(rows)) > 1
        piece_nodes[has_pieces] = self.nodes.add(word_nodes[has_pieces])
        self.nodes.add(
            np.where(is_piece, piece_nodes[word_of_token], word_nodes[word_of_token]),
            terms=self._first_sets[terms] + lexicon.terms[tokens],
            fields=np.broadcast_to(fields, len(parents))[rows[word_of_token]],
        )

    def add_phrases(self, queries: Array, texts: Texts, terms: QueryTerms) -> None:
        """Require each of `texts`, whose words are those of `terms`, as a phrase."""
        self._reader.require_positions("A phrase search")
        self.add_words(queries, terms, terms.words)
        self._add_phrase_leaves(queries, texts, self._conditions.slop, ends_in_prefix=False, fields=-1)

    def add_operators(self, terms: QueryTerms, syntax: Syntax) -> None:
        is_quoted = (syntax.slops != UNQUOTED) & syntax.is_text
        if is_quoted.any():
            self._reader.require_positions(f"The phrase {short_repr(syntax.texts.filter(is_quoted)[0].as_py())}")
        requires_all = self._conditions.min_match == "all"
        has_operators = (syntax.signs >= 0) | (syntax.fields >= 0) | (syntax.joints == AND) | is_quoted
        if not (requires_all or has_operators.any()):
            return

        words, needs_one = terms.words_of_items()
        has_words = (np.diff(words.indptr) > 0) & syntax.is_text
        is_value = (syntax.kinds != BRACKETS) & ~syntax.is_text
        is_quoted[is_quoted] = terms.n_typed_words[is_quoted] > 0  # In a phrase, stop words count.
        chains = _chains_of(syntax, has_words | is_value | is_quoted, requires_all)
        is_optional = has_words & ~chains.is_used & syntax.is_scored
        self._has_optional_words[row_numbers(syntax.indptr)[is_optional]] = True
        item_nodes = self._add_chains(syntax, chains, needed=np.where(needs_one, 1, ALL))

        # An operator on a word with parts, such as usb-c, is about those parts side by side. That takes positions.
        is_phrase = is_quoted
        if self._reader.contents.has_positions:
            is_one_word = ~np.asarray(pc.match_substring_regex(syntax.texts, r"[\x00-\x20\p{Z}]"))
            is_compound = terms.items_with_parts() & is_one_word & (syntax.kinds <= PREFIX) & ~chains.is_lone_word
            is_phrase = is_quoted | (is_compound & has_words)
        self._add_texts(np.flatnonzero(chains.is_used & syntax.is_text), item_nodes, is_phrase, words, terms, syntax)
        self._add_values(np.flatnonzero(chains.is_used & is_value), item_nodes, syntax)

    def finish(self) -> Clauses | None:
        if self.nodes.size == self._n_queries:
            return None
        phrases = None
        if self._phrase_texts:
            texts = pa.concat_arrays(self._phrase_texts)
            automata = phrase_automata(texts, self._reader, np.concatenate(self._ends_in_prefix))
            phrases = phrases_for_search(automata, np.concatenate(self._slops), self._reader)
        sets = SortedLists(offsets_of(np.concatenate(self._set_sizes)), np.concatenate(self._set_values))
        tree = self.nodes.finish(sets, self._searched_fields, phrases)
        reader = self._reader
        stored_fields = [values.field for values in self._stored]

        @functools.cache
        def open_fields() -> FieldTable:
            indexed = [Field(rows_of(reader.counts[name]), reader.lengths[name]) for name in reader.fields]
            return FieldTable(indexed + stored_fields)

        return Clauses(tree, open_fields, tree.reads_fields, self._wordless_hits(tree) if self._stored else None)

    def _add_chains(self, syntax: Syntax, chains: _Chains, needed: Array) -> Array:
        """Add the nodes down to those of the items that are used, and return each item's."""
        queries = row_numbers(syntax.indptr)
        item_nodes = np.full(len(queries), -1)

        def add_shared(keys: Array, parents: Array, n_needed: int) -> Array:
            _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
            return self.nodes.add(parents[firsts], n_needed)[codes]

        for depth, level in enumerate(syntax.levels):
            items = level[chains.is_used[level]]
            parents = item_nodes[syntax.parents[items]] if depth else queries[items]
            is_optional = ~chains.is_required[items]
            parents[is_optional] = add_shared(parents[is_optional], parents[is_optional], 1)
            parents = add_shared(chains.conjunctions[items], add_shared(chains.chains[items], parents, 1), ALL)
            item_nodes[items] = self.nodes.add(parents, needed[items], is_negated=syntax.signs[items] == MINUS)
        return item_nodes

    def _add_texts(
        self, items: Array, item_nodes: Array, is_phrase: Array, words: QueryWords, terms: QueryTerms, syntax: Syntax
    ) -> None:
        # The syntax may name a field of another index of the same documents. If this index lacks it, any field will do.
        indexed = self._reader.fields
        field_numbers = [indexed.index(name) if name in indexed else -1 for name in syntax.field_names]
        fields = np.array([*field_numbers, -1])[syntax.fields]

        # A phrase also needs its words, so that postings rule most documents out. The phrase itself tests the field.
        owners, entries = row_entries(words.indptr, items)
        is_needed = np.ones(len(entries), bool)
        if self._reader.analyzer.drops_words:  # Then a phrase's prefix may match a word that has no term.
            is_needed = ~(is_phrase[items[owners]] & terms.is_set(words.words[entries]))
        indptr = offsets_of(np.bincount(owners[is_needed], minlength=len(items)))
        word_fields = np.where(is_phrase & np.isin(fields, self._searched_fields), -1, fields)
        self.add_words(
            item_nodes[items], terms, QueryWords(indptr, words.words[entries[is_needed]]), word_fields[items]
        )

        items = items[is_phrase[items]]
        slops = syntax.slops[items]
        slops = np.where(slops == DEFAULT_SLOP, self._conditions.slop, np.maximum(slops, 0))
        texts = syntax.texts.take(items)
        self._add_phrase_leaves(item_nodes[items], texts, slops, terms.has_variants[items], fields[items])

    def _add_phrase_leaves(
        self, parents: Array, texts: Texts, slops: Array | int, ends_in_prefix: Array | bool, fields: Array | int
    ) -> None:
        if len(texts):
            self.nodes.add(parents, phrases=sum(map(len, self._phrase_texts)) + np.arange(len(texts)), fields=fields)
            self._phrase_texts.append(texts)
            self._slops.append(np.broadcast_to(slops, len(texts)))
            self._ends_in_prefix.append(np.broadcast_to(ends_in_prefix, len(texts)))

    def _add_values(self, items: Array, item_nodes: Array, syntax: Syntax) -> None:
        assert self._conditions.syntax_of is not None
        for column in np.unique(syntax.fields[items]):
            own = items[syntax.fields[items] == column]
            values = stored_values(self._conditions.syntax_of, syntax.field_names[column])
            starts, ends = values.ranges(syntax.texts.take(own), syntax.kinds[own] == PREFIX)
            first_set = self._add_sets(ends - starts, expand_ranges(starts, ends)[1])
            field = len(self._reader.fields) + len(self._stored)
            self.nodes.add(item_nodes[own], terms=first_set + np.arange(len(own)), fields=field)
            self._stored.append(values)

    def _add_sets(self, sizes: Array, values: Array) -> int:
        """Returns the number of the first new set."""
        self._set_sizes.append(sizes)
        self._set_values.append(values)
        return sum(map(len, self._set_sizes[:-1]))

    def _wordless_hits(self, tree: Tree) -> WordlessHits | None:
        """A query with optional words, such as ``laptop brand:acer``, has none: a hit must hold one of those."""
        n_indexed = len(self._reader.fields)
        queries, fields, sets = value_leaves(tree, n_indexed)
        set_indptr, set_values = tree.term_sets
        is_kept = ~self._has_optional_words[queries] & (set_indptr[sets] < set_indptr[sets + 1])
        queries, fields, sets = queries[is_kept], fields[is_kept], sets[is_kept]
        if not len(queries):
            return None
        # A set's values are consecutive, and so are their documents.
        lists = [values.docs for values in self._stored]
        indptr = offsets_of(np.concatenate([np.diff(each.indptr) for each in lists]))
        first_lists = offsets_of(np.array([len(each.indptr) - 1 for each in lists]))[fields - n_indexed]
        ranges = Rows(
            indptr=offsets_of(np.bincount(queries, minlength=self._n_queries)),
            indices=indptr[first_lists + set_values[set_indptr[sets]]],
            data=indptr[first_lists + set_values[set_indptr[sets + 1] - 1] + 1],
        )
        return WordlessHits(ranges, np.concatenate([each.values for each in lists]))
